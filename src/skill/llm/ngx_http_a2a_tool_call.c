
/* What goes into a tool call, and what the model gets of its output. */

#include "base/ngx_http_a2a_json.h"
#include "skill/llm/ngx_http_a2a_journal.h"
#include "skill/llm/ngx_http_a2a_llm_files.h"


/* of a result's text, and of its images as base64 */
#define NGX_HTTP_A2A_RESULT_TEXT          (128 * 1024)
#define ngx_http_a2a_result_images(agent) ((agent)->task_max_size / 4)
#define NGX_HTTP_A2A_RESULT_IMAGES        16


typedef struct {
    ngx_pool_t             *pool;
    ngx_http_a2a_buf_t      text;
    size_t                  lost; /* bytes of text that are left out */
    size_t                  room; /* for images */
    ngx_http_a2a_message_t *message;
} ngx_http_a2a_result_t;


ngx_int_t
ngx_http_a2a_step_skill(ngx_http_a2a_journal_t *j, ngx_http_a2a_skill_t *skill,
                        ngx_http_a2a_tool_step_t *step)
{
    ngx_str_t                 server;
    ngx_http_a2a_tool_rule_t *rule;
    ngx_http_a2a_mcp_tool_t   tool;

    if (step->nested.skill) {
        return NGX_OK;
    }

    rule = step->tool
               ? ngx_http_a2a_tool_listed(skill->tools, &step->tool->listed)
               : NULL;

    if (rule == NULL) {
        return NGX_DECLINED;
    }

    if (rule->skill) {
        step->nested.skill = rule->skill;
        return NGX_OK;
    }

    ngx_memzero(&tool, sizeof(ngx_http_a2a_mcp_tool_t));

    (void) ngx_http_a2a_cut(&step->tool->listed, '/', &server, &tool.name);

    tool.schema = step->tool->parameters;

    skill = ngx_pcalloc(j->pool, sizeof(ngx_http_a2a_skill_t));

    if (skill == NULL
        || ngx_http_a2a_mcp_skill(j->pool, rule->server, &tool, skill)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    step->nested.skill = skill;

    return NGX_OK;
}


/* with "message", only that member's text */

static ngx_int_t
ngx_http_a2a_arguments_read(ngx_pool_t *pool, ngx_http_a2a_tool_step_t *step,
                            ngx_uint_t message, ngx_str_t *value,
                            ngx_http_a2a_error_t *err)
{
    ngx_int_t            rc = NGX_DECLINED;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *object;

    object = ngx_http_a2a_scan(&scan, pool, &step->use->arguments);

    if (object == NULL) {
        if (scan.no_memory) {
            return ngx_http_a2a_no_memory(err);
        }

        (void) ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                  "The arguments are not valid JSON: %V",
                                  &scan.why);

    } else if (!ngx_http_a2a_span_is(object, OBJECT)) {
        (void) ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                  "The arguments must be a JSON object");

    } else if (!message) {
        rc = ngx_http_a2a_span_json(pool, object, value) == NGX_OK
                 ? NGX_OK
                 : ngx_http_a2a_no_memory(err);

    } else if (ngx_http_a2a_span_text(
                   ngx_http_a2a_span_member(object, "message"), value)
               && value->len)
    {
        rc = NGX_OK;

    } else {
        (void) ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_PARAMS,
            "The arguments must have \"message\", a string that is not empty");
    }

    ngx_http_a2a_scan_free(&scan);

    return rc;
}


ngx_int_t
ngx_http_a2a_step_arguments(ngx_pool_t *pool, ngx_http_a2a_tool_step_t *step,
                            ngx_str_t *json, ngx_http_a2a_error_t *err)
{
    return ngx_http_a2a_arguments_read(pool, step, 0, json, err);
}


static ngx_int_t
ngx_http_a2a_arguments_answer(ngx_pool_t *pool, ngx_http_a2a_message_t *answer,
                              ngx_str_t *arguments, ngx_http_a2a_error_t *err)
{
    ngx_str_t            json;
    ngx_http_a2a_buf_t   b;
    ngx_http_a2a_part_t *part = answer->parts;

    if (answer->nparts != 1
        || (part->kind != NGX_HTTP_A2A_PART_TEXT
            && part->kind != NGX_HTTP_A2A_PART_DATA))
    {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
            "The tool that asks takes one text or data part as its answer");
    }

    json = part->value;

    ngx_http_a2a_buf_init(&b, pool, json.len + 16, NGX_MAX_INT32_VALUE);

    if (part->kind == NGX_HTTP_A2A_PART_TEXT) {
        ngx_http_a2a_json_string(&b, NULL, &part->value);
        json = b.str;
    }

    return b.failed
                   || ngx_http_a2a_answered_arguments(pool, arguments, &json,
                                                      arguments)
                          != NGX_OK
               ? ngx_http_a2a_no_memory(err)
               : NGX_OK;
}


ngx_int_t
ngx_http_a2a_step_input(ngx_http_a2a_journal_t *j, ngx_http_a2a_agent_t *agent,
                        ngx_http_a2a_tool_step_t *step,
                        ngx_http_a2a_message_t   *answer,
                        ngx_http_a2a_input_t *input, ngx_http_a2a_error_t *err)
{
    ngx_int_t               rc;
    ngx_uint_t              is_data;
    ngx_http_a2a_past_t     past;
    ngx_http_a2a_part_t    *part;
    ngx_http_a2a_message_t *message;

    past.pool = j->pool;
    past.agent = agent;
    past.skill = step->nested.skill;
    past.log = step->log.str;

    message = ngx_pcalloc(j->pool, sizeof(ngx_http_a2a_message_t)
                                       + sizeof(ngx_http_a2a_part_t));

    if (message == NULL || ngx_http_a2a_uuid(j->pool, &message->id) != NGX_OK) {
        return ngx_http_a2a_no_memory(err);
    }

    part = (ngx_http_a2a_part_t *) (message + 1);

    input->messages = message;
    input->nmessages = 1;

    message->parts = part;
    message->nparts = 1;

    /* the caller's ids and metadata are for this task, not for the tool */

    if (answer) {
        input->task_id = step->id;
    }

    is_data = past.skill->body == NGX_HTTP_A2A_BODY_DATA;

    if (answer && (!is_data || past.skill->executor->reads_answers)) {
        message->parts = answer->parts;
        message->nparts = answer->nparts;

    } else if (ngx_http_a2a_arguments_read(j->pool, step, !is_data,
                                           &part->value, err)
                   != NGX_OK
               || (answer
                   && ngx_http_a2a_arguments_answer(j->pool, answer,
                                                    &part->value, err)
                          != NGX_OK))
    {
        return NGX_ERROR;

    } else if (is_data) {
        part->kind = NGX_HTTP_A2A_PART_DATA;
        part->media_type = *(ngx_str_t *) past.skill->input_modes->elts;
    }

    /* no text is left that could stand for data */

    rc = ngx_http_a2a_check_input(&past, input, NULL, err);

    ngx_str_null(&part->media_type);

    return rc;
}


static void
ngx_http_a2a_result_add(ngx_http_a2a_result_t *r, const ngx_str_t *text)
{
    size_t len;

    if (text->len && r->text.str.len && r->lost == 0) {
        ngx_http_a2a_buf_literal(&r->text, "\n");
    }

    len = (r->lost || r->text.str.len > NGX_HTTP_A2A_RESULT_TEXT)
              ? 0
              : NGX_HTTP_A2A_RESULT_TEXT - r->text.str.len;
    len =
        text->len <= len ? text->len : ngx_http_a2a_utf8_whole(text->data, len);

    ngx_http_a2a_buf_add(&r->text, text->data, len);

    r->lost += text->len - len;
}


static ngx_uint_t
ngx_http_a2a_is_usual_image(ngx_http_a2a_part_t *part)
{
    return ngx_http_a2a_is(&part->media_type, "image/png")
           || ngx_http_a2a_is(&part->media_type, "image/jpeg")
           || ngx_http_a2a_is(&part->media_type, "image/gif")
           || ngx_http_a2a_is(&part->media_type, "image/webp");
}


/* a model can take text and the usual images; it is told of any other file */

static void
ngx_http_a2a_result_file(ngx_http_a2a_result_t *r, ngx_http_a2a_part_t *part)
{
    u_char                 buf[1024];
    ngx_str_t              note = { 0, buf };
    ngx_http_a2a_input_t   input;
    ngx_http_a2a_error_t   err;
    ngx_http_a2a_message_t one, *taken;

    ngx_memzero(&input, sizeof(ngx_http_a2a_input_t));
    ngx_memzero(&one, sizeof(ngx_http_a2a_message_t));

    one.parts = part;
    one.nparts = 1;
    input.messages = &one;
    input.nmessages = 1;

    if (ngx_http_a2a_llm_files(r->pool, &input, &taken, &err) != NGX_OK) {
        r->text.failed |= (err.kind == NGX_HTTP_A2A_ERR_INTERNAL)
                              ? NGX_HTTP_A2A_BUF_NO_MEMORY
                              : 0;

    } else if (taken->parts->kind == NGX_HTTP_A2A_PART_TEXT) {
        ngx_http_a2a_result_add(r, &taken->parts->value);
        return;

    } else if (ngx_http_a2a_is_usual_image(taken->parts)
               && part->value.len <= r->room
               && r->message->nparts <= NGX_HTTP_A2A_RESULT_IMAGES)
    {
        r->room -= part->value.len;
        r->message->parts[r->message->nparts++] = *taken->parts;
        return;
    }

    note.len =
        ngx_snprintf(buf, sizeof(buf),
                     "[A file that cannot be shown: %V%s%V, about %uz bytes]",
                     &part->filename, part->filename.len ? ", " : "",
                     &part->media_type, part->value.len / 4 * 3)
        - buf;
    note.len = ngx_http_a2a_utf8_whole(buf, note.len);

    ngx_http_a2a_result_add(r, &note);
}


static void
ngx_http_a2a_result_parts(ngx_http_a2a_result_t *r, ngx_http_a2a_part_t *parts,
                          ngx_uint_t n)
{
    ngx_http_a2a_part_t part;

    while (n--) {
        part = *parts++;

        if (part.kind == NGX_HTTP_A2A_PART_URL) {
            ngx_http_a2a_llm_image(&part);
        }

        if (part.kind == NGX_HTTP_A2A_PART_RAW) {
            ngx_http_a2a_result_file(r, &part);
            continue;
        }

        /* a link stays text, or the provider would fetch it */

        if (part.kind == NGX_HTTP_A2A_PART_URL) {
            ngx_http_a2a_result_add(r, &part.filename);
        }

        ngx_http_a2a_result_add(r, &part.value);
    }
}


ngx_int_t
ngx_http_a2a_step_result(ngx_pool_t *pool, ngx_http_a2a_agent_t *agent,
                         ngx_http_a2a_snapshot_t *call,
                         ngx_http_a2a_message_t  *result)
{
    ngx_uint_t               i, failed;
    ngx_http_a2a_result_t    r;
    ngx_http_a2a_artifact_t *a = call->artifacts.elts;

    ngx_memzero(result, sizeof(ngx_http_a2a_message_t));

    result->parts = ngx_pcalloc(pool, (1 + NGX_HTTP_A2A_RESULT_IMAGES)
                                          * sizeof(ngx_http_a2a_part_t));
    if (result->parts == NULL) {
        return NGX_ERROR;
    }

    result->nparts = 1;

    r.pool = pool;
    r.lost = 0;
    r.room = ngx_http_a2a_result_images(agent);
    r.message = result;

    ngx_http_a2a_buf_init(&r.text, pool, 256, NGX_MAX_INT32_VALUE);

    /* the cause of a failure comes first, where it is not cut off */

    failed = (call->head.state != NGX_HTTP_A2A_COMPLETED);

    if (call->message && failed) {
        ngx_http_a2a_result_parts(&r, call->message->parts,
                                  call->message->nparts);
    }

    for (i = 0; i < call->artifacts.nelts; i++) {
        ngx_http_a2a_result_parts(&r, a[i].parts, a[i].nparts);
    }

    /* many agents end with their artifact's text once more */

    if (call->message && !failed
        && !(call->message->nparts == 1
             && ngx_http_a2a_equal(&call->message->parts->value, &r.text.str)))
    {
        ngx_http_a2a_result_parts(&r, call->message->parts,
                                  call->message->nparts);
    }

    if (r.lost) {
        ngx_http_a2a_buf_printf(
            &r.text, "\n[The result is cut here; %uz more bytes are left out.]",
            r.lost);
    }

    if (r.text.str.len == 0) {
        ngx_http_a2a_buf_printf(&r.text, "The call ended as %V, with no text.",
                                &ngx_http_a2a_state_names[call->head.state]);
    }

    result->parts->value = r.text.str;

    return r.text.failed ? NGX_ERROR : NGX_OK;
}
