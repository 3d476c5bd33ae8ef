
/* The request for an approval, and what an answer to it means. */

#include "base/ngx_http_a2a_json.h"
#include "skill/llm/ngx_http_a2a_journal.h"


/* of an answer that is quoted to the model */
#define NGX_HTTP_A2A_QUOTED_ANSWER 2000


typedef struct {
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *response; /* the data, if it is one */
    ngx_http_a2a_span_t *approvals;
    ngx_str_t            text;
} ngx_http_a2a_answer_read_t;


void
ngx_http_a2a_approval_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_journal_t *j)
{
    ngx_str_t                 json;
    ngx_uint_t                i;
    ngx_http_a2a_tool_step_t *step;
    ngx_http_a2a_error_t      err;

    ngx_http_a2a_json_array(b, "tools");

    for (i = 0; i < j->nopen; i++) {
        step = j->open[i];

        if (!step->asked) {
            continue;
        }

        if (ngx_http_a2a_step_arguments(j->pool, step, &json, &err) != NGX_OK) {
            b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
            return;
        }

        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_string(b, "id", &step->id);
        ngx_http_a2a_json_string(b, "name", &step->tool->listed);
        ngx_http_a2a_json_raw(b, "args", &json);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);

    ngx_http_a2a_json_cstring(
        b, "by", j->question == NGX_HTTP_A2A_ASKS_MANAGE ? "manage" : "caller");
}


/* as JSON, the arguments cannot break the line, and so cannot add a question */

static void
ngx_http_a2a_approval_text(ngx_http_a2a_buf_t *b, ngx_http_a2a_journal_t *j)
{
    ngx_str_t            json;
    ngx_uint_t           i;
    ngx_http_a2a_error_t err;

    ngx_http_a2a_buf_printf(
        b, "%s approval is needed to call:",
        j->question == NGX_HTTP_A2A_ASKS_MANAGE ? "An operator's" : "Your");

    for (i = 0; i < j->nopen; i++) {

        if (!j->open[i]->asked) {
            continue;
        }

        if (ngx_http_a2a_step_arguments(j->pool, j->open[i], &json, &err)
            != NGX_OK) {
            b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
            return;
        }

        ngx_http_a2a_buf_printf(b, "\n%V %V", &j->open[i]->tool->listed, &json);
    }

    ngx_http_a2a_json_escape_breaks(b);

    ngx_http_a2a_buf_printf(
        b, "\n%s",
        j->question == NGX_HTTP_A2A_ASKS_MANAGE
            ? "The task goes on once an operator has decided; a message cannot "
              "decide it."
            : "Answer \"yes\" to approve. Any other answer declines.");
}


ngx_int_t
ngx_http_a2a_approval_request(ngx_http_a2a_journal_t *j,
                              ngx_http_a2a_message_t *message)
{
    ngx_http_a2a_buf_t text, data;

    ngx_http_a2a_buf_init(&text, j->pool, 256, NGX_MAX_INT32_VALUE);
    data = text;

    ngx_http_a2a_approval_text(&text, j);

    ngx_http_a2a_json_object(&data, NULL);
    ngx_http_a2a_json_cstring(&data, "type", NGX_HTTP_A2A_APPROVAL_REQUEST);
    ngx_http_a2a_approval_write(&data, j);
    ngx_http_a2a_json_object_end(&data);

    message->parts = ngx_pcalloc(j->pool, 2 * sizeof(ngx_http_a2a_part_t));

    if (message->parts == NULL || text.failed || data.failed) {
        return NGX_ERROR;
    }

    message->nparts = 2;
    message->parts[0].value = text.str;
    message->parts[1].value = data.str;
    message->parts[1].kind = NGX_HTTP_A2A_PART_DATA;

    return NGX_OK;
}


/*
 * a part's object of this type, also as text, which is all that some can send
 */

static ngx_int_t
ngx_http_a2a_typed_part(ngx_http_a2a_scan_t *scan, ngx_http_a2a_part_t *part,
                        const char *type, ngx_http_a2a_span_t **object)
{
    ngx_str_t name;

    *object = NULL;

    if (ngx_http_a2a_is_file(part)) {
        return NGX_DECLINED;
    }

    *object = ngx_http_a2a_scan(scan, NULL, &part->value);

    if (ngx_http_a2a_span_text(ngx_http_a2a_span_member(*object, "type"), &name)
        && ngx_http_a2a_is_word(&name, type))
    {
        return NGX_OK;
    }

    *object = NULL;

    ngx_http_a2a_scan_free(scan);

    return scan->no_memory ? NGX_ERROR : NGX_DECLINED;
}


ngx_int_t
ngx_http_a2a_approval_quote(ngx_http_a2a_journal_t   *j,
                            ngx_http_a2a_tool_step_t *step,
                            ngx_http_a2a_message_t   *question)
{
    ngx_int_t            rc;
    ngx_uint_t           i;
    ngx_http_a2a_buf_t   b;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *object;
    ngx_http_a2a_part_t *part;

    for (i = 0; i < question->nparts; i++) {
        part = &question->parts[i];

        rc = ngx_http_a2a_typed_part(&scan, part, NGX_HTTP_A2A_APPROVAL_REQUEST,
                                     &object);

        if (rc == NGX_DECLINED) {
            continue;
        }

        if (rc == NGX_ERROR) {
            return NGX_ERROR;
        }

        ngx_http_a2a_buf_init(&b, j->pool, part->value.len + 128,
                              NGX_MAX_INT32_VALUE);

        ngx_http_a2a_json_object(&b, NULL);
        ngx_http_a2a_json_cstring(&b, "type", "tool_question");
        ngx_http_a2a_json_string(&b, "tool", &step->tool->listed);
        ngx_http_a2a_json_span(&b, "data", object);
        ngx_http_a2a_json_object_end(&b);

        ngx_http_a2a_scan_free(&scan);

        if (b.failed) {
            return NGX_ERROR;
        }

        part->value = b.str;
    }

    return NGX_OK;
}


/* free the scan if there is a response */

static ngx_int_t
ngx_http_a2a_answer_read(ngx_pool_t *pool, ngx_http_a2a_message_t *message,
                         ngx_http_a2a_answer_read_t *a)
{
    ngx_int_t  rc;
    ngx_uint_t i;

    a->response = NULL;

    if (ngx_http_a2a_parts_text(pool, message->parts, message->nparts, &a->text)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    ngx_http_a2a_trim(&a->text);

    for (rc = NGX_DECLINED, i = 0; i < message->nparts && rc == NGX_DECLINED;
         i++) {
        rc = ngx_http_a2a_typed_part(&a->scan, &message->parts[i],
                                     NGX_HTTP_A2A_APPROVAL_RESPONSE,
                                     &a->response);
    }

    a->approvals = ngx_http_a2a_span_member(a->response, "approvals");

    return rc == NGX_ERROR ? NGX_ERROR : NGX_OK;
}


/*
 * NGX_OK for yes; NGX_DECLINED for no, or for both; NGX_DONE if it is not named
 */

static ngx_int_t
ngx_http_a2a_answer_for(ngx_http_a2a_answer_read_t *a,
                        ngx_http_a2a_tool_step_t   *step)
{
    ngx_int_t            rc = NGX_DONE;
    ngx_str_t            id;
    ngx_http_a2a_span_t *item;

    ngx_http_a2a_each_element (item, a->approvals) {
        if (ngx_http_a2a_span_text(ngx_http_a2a_span_member(item, "id"), &id)
            && ngx_http_a2a_equal(&id, &step->id))
        {

            if (!ngx_http_a2a_span_is(
                    ngx_http_a2a_span_member(item, "approved"), TRUE)) {
                return NGX_DECLINED;
            }

            rc = NGX_OK;
        }
    }

    return rc;
}


/* "Yes." and "yes!" too, as people and models type it */

static ngx_uint_t
ngx_http_a2a_says_yes(ngx_http_a2a_message_t *message, ngx_str_t text)
{
    ngx_uint_t i;

    for (i = 0; i < message->nparts; i++) {
        if (message->parts[i].kind != NGX_HTTP_A2A_PART_TEXT) {
            return 0;
        }
    }

    (void) ngx_http_a2a_take(&text, "\xef\xbb\xbf");

    if (text.len > 2 && text.data[0] == '"' && text.data[text.len - 1] == '"') {
        text.data++;
        text.len -= 2;
    }

    while (
        text.len
        && (text.data[text.len - 1] == '.' || text.data[text.len - 1] == '!'))
    {
        text.len--;
    }

    return ngx_http_a2a_is_word(&text, "yes");
}


/*
 * whether an id is one of this journal's, or of a call inside one, before the
 * question
 */

static ngx_uint_t
ngx_http_a2a_is_past(ngx_http_a2a_journal_t *j, ngx_str_t id)
{
    ngx_int_t round, call;
    ngx_str_t word;

    if (!ngx_http_a2a_take(&id, "call-") || id.len < j->path.len + j->tag.len
        || j->tag.len == 0
        || ngx_memcmp(id.data + id.len - j->tag.len, j->tag.data, j->tag.len)
               != 0
        || (j->path.len && ngx_memcmp(id.data, j->path.data, j->path.len) != 0))
    {
        return 0;
    }

    id.data += j->path.len;
    id.len -= j->path.len;

    (void) ngx_http_a2a_cut(&id, '-', &word, &id);
    round = ngx_atoi(word.data, word.len);

    (void) ngx_http_a2a_cut(&id, '-', &word, &id);
    call = ngx_atoi(word.data, word.len);

    if (round < 1 || call < 1 || (ngx_uint_t) round > j->rounds.nelts) {
        return 0;
    }

    return (ngx_uint_t) round < j->rounds.nelts
           || ((ngx_uint_t) call <= j->nopen && !j->open[call - 1]->asked);
}


/* whether it names calls, and only ones that the question is not about */

static ngx_uint_t
ngx_http_a2a_answer_is_stale(ngx_http_a2a_journal_t     *j,
                             ngx_http_a2a_answer_read_t *a)
{
    ngx_str_t            id;
    ngx_http_a2a_span_t *item;

    ngx_http_a2a_each_element (item, a->approvals) {
        if (!ngx_http_a2a_span_text(ngx_http_a2a_span_member(item, "id"), &id)
            || !ngx_http_a2a_is_past(j, id))
        {
            return 0;
        }
    }

    return ngx_http_a2a_span_first(a->approvals) != NULL;
}


/* an operator decides exactly the calls that were shown */

static ngx_uint_t
ngx_http_a2a_answer_fits(ngx_http_a2a_journal_t     *j,
                         ngx_http_a2a_answer_read_t *a)
{
    ngx_uint_t i, n;

    for (n = 0, i = 0; a->approvals && i < j->nopen; i++) {

        if (j->open[i]->asked) {
            if (ngx_http_a2a_answer_for(a, j->open[i]) == NGX_DONE) {
                return 0;
            }

            n++;
        }
    }

    return n == ngx_http_a2a_span_elements(a->approvals);
}


ngx_int_t
ngx_http_a2a_approval_check(ngx_http_a2a_journal_t *j,
                            ngx_http_a2a_input_t   *input,
                            ngx_http_a2a_error_t   *err)
{
    ngx_int_t                  rc = NGX_OK;
    ngx_http_a2a_answer_read_t a;

    if (input->actor.len
        && (j->question == NGX_HTTP_A2A_ASKS_NOTHING
            || j->question == NGX_HTTP_A2A_ASKS_FOR_KEY))
    {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_CONFLICT,
                                  NGX_HTTP_A2A_NO_APPROVAL);
    }

    if (ngx_http_a2a_answer_read(j->pool,
                                 &input->messages[input->nmessages - 1], &a)
        != NGX_OK)
    {
        return ngx_http_a2a_no_memory(err);
    }

    if (input->actor.len == 0) {
        if (j->question == NGX_HTTP_A2A_ASKS_MANAGE
            || (j->question != NGX_HTTP_A2A_ASKS_FOR_KEY
                && ngx_http_a2a_answer_is_stale(j, &a)))
        {
            rc = NGX_DECLINED;
        }

    } else if (j->question != NGX_HTTP_A2A_ASKS_FOR_TOOL
               && !ngx_http_a2a_answer_fits(j, &a))
    {
        rc = ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_CONFLICT,
                                "The task waits for the approval of other "
                                "calls than those in \"ids\"");
    }

    if (a.response) {
        ngx_http_a2a_scan_free(&a.scan);
    }

    return rc;
}


static ngx_int_t
ngx_http_a2a_approval_decline(ngx_http_a2a_journal_t   *j,
                              ngx_http_a2a_tool_step_t *step,
                              ngx_http_a2a_event_t *answer, ngx_str_t text)
{
    ngx_http_a2a_part_t *part;

    part = ngx_pcalloc(j->pool, sizeof(ngx_http_a2a_part_t));
    if (part == NULL) {
        return NGX_ERROR;
    }

    step->outcome = NGX_HTTP_A2A_STEP_DECLINED;
    step->ended = answer->time;
    step->use->is_error = 1;
    step->use->result.parts = part;
    step->use->result.nparts = 1;

    text.len = ngx_http_a2a_utf8_whole(
        text.data, ngx_min(text.len, NGX_HTTP_A2A_QUOTED_ANSWER));

    return ngx_http_a2a_format(
        j->pool, &part->value,
        "The call was not made, because %s declined it.%s%V",
        answer->actor.len ? "an operator" : "the user",
        text.len ? " The answer was: " : "", &text);
}


ngx_int_t
ngx_http_a2a_approval_apply(ngx_http_a2a_journal_t *j,
                            ngx_http_a2a_event_t   *answer)
{
    ngx_int_t                 rc = NGX_OK;
    ngx_uint_t                i, yes;
    ngx_http_a2a_tool_step_t *step;
    ngx_http_a2a_message_t *message = &answer->messages[answer->nmessages - 1];
    ngx_http_a2a_answer_read_t a;

    static ngx_str_t caller = ngx_string("caller");

    if (ngx_http_a2a_answer_read(j->pool, message, &a) != NGX_OK) {
        return NGX_ERROR;
    }

    yes = a.response
              ? answer->actor.len
                    && ngx_http_a2a_span_is(
                        ngx_http_a2a_span_member(a.response, "approved"), TRUE)
              : ngx_http_a2a_says_yes(message, a.text);

    for (i = 0; i < j->nopen && rc == NGX_OK; i++) {
        step = j->open[i];

        if (!step->asked) {
            continue;
        }

        step->decided_by = answer->actor.len ? answer->actor : caller;

        if (yes || ngx_http_a2a_answer_for(&a, step) == NGX_OK) {
            step->outcome = NGX_HTTP_A2A_STEP_PENDING;
            step->approved = answer->actor.len ? NGX_HTTP_A2A_BY_MANAGE
                                               : NGX_HTTP_A2A_BY_CALLER;

        } else {
            rc = ngx_http_a2a_approval_decline(j, step, answer, a.text);
        }
    }

    if (a.response) {
        ngx_http_a2a_scan_free(&a.scan);
    }

    return rc;
}
