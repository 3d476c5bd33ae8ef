
/* Whether a skill takes a message, from a caller or as a tool call. */

#include "base/ngx_http_a2a_json.h"
#include "task/ngx_http_a2a_executor.h"


/* frameworks can send only text, so a JSON object in it stands for data */

static ngx_int_t
ngx_http_a2a_input_as_data(ngx_pool_t *pool, ngx_http_a2a_skill_t *skill,
                           ngx_http_a2a_input_t *input,
                           ngx_http_a2a_part_t *data, ngx_http_a2a_error_t *err)
{
    ngx_int_t            rc;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *value;
    ngx_str_t            other = ngx_string("it is another kind of value");
    ngx_http_a2a_part_t *part;

    part = input->messages->parts;

    if (skill->body != NGX_HTTP_A2A_BODY_DATA || input->nmessages != 1
        || input->messages->nparts != 1 || part->kind != NGX_HTTP_A2A_PART_TEXT
        || (input->task_id.len && skill->executor->reads_answers))
    {
        return NGX_DECLINED;
    }

    value = ngx_http_a2a_scan(&scan, NULL, &part->value);

    if (ngx_http_a2a_span_is(value, OBJECT)) {
        data->kind = NGX_HTTP_A2A_PART_DATA;

        /* whichever type the skill gives its data, this is of that type */

        data->media_type = *(ngx_str_t *) skill->input_modes->elts;

        rc = ngx_http_a2a_span_json(pool, value, &data->value);
        ngx_http_a2a_scan_free(&scan);

        return rc == NGX_OK ? NGX_OK : ngx_http_a2a_no_memory(err);
    }

    ngx_http_a2a_scan_free(&scan);

    if (scan.no_memory) {
        return ngx_http_a2a_no_memory(err);
    }

    return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
                              "Skill %V takes one data part, or text that is a "
                              "JSON object; this text is not: %V",
                              &skill->id, value ? &other : &scan.why);
}


static ngx_int_t
ngx_http_a2a_check_part(ngx_http_a2a_skill_t *skill, ngx_http_a2a_part_t *part,
                        ngx_http_a2a_error_t *err)
{
    ngx_str_t *type, *modes;
    ngx_uint_t i;

    static ngx_str_t any_text = ngx_string("text/*");

    static ngx_str_t usual[] = {
        ngx_string("text/plain"),
        ngx_string("application/octet-stream"),
        ngx_string("application/octet-stream"),
        ngx_string("application/json"),
    };

    type = part->media_type.len ? &part->media_type : &usual[part->kind];
    modes = skill->input_modes->elts;

    for (i = 0; i < skill->input_modes->nelts; i++) {

        /* text is text and data is JSON, whatever finer type they name */

        if (ngx_http_a2a_media_matches(type, &modes[i])
            || ((part->kind == NGX_HTTP_A2A_PART_TEXT
                 || part->kind == NGX_HTTP_A2A_PART_DATA)
                && ngx_http_a2a_media_matches(&usual[part->kind], &modes[i])))
        {
            return NGX_OK;
        }

        if (skill->executor->reads_text_formats
            && ngx_http_a2a_media_is_text(type)
            && ngx_http_a2a_media_matches(&any_text, &modes[i]))
        {
            return NGX_OK;
        }
    }

    return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
                              "Skill %V cannot take a part of type %V",
                              &skill->id, type);
}


ngx_int_t
ngx_http_a2a_check_input(ngx_http_a2a_past_t *past, ngx_http_a2a_input_t *sent,
                         ngx_str_t *data, ngx_http_a2a_error_t *err)
{
    ngx_int_t               rc;
    ngx_uint_t              i, j;
    ngx_http_a2a_input_t    input;
    ngx_http_a2a_skill_t   *skill = past->skill;
    ngx_http_a2a_message_t *m, as_data;
    ngx_http_a2a_part_t     part = { 0 };

    if (past->log.len && skill->executor->check_answer) {
        return skill->executor->check_answer(past, sent, err);
    }

    if (sent->actor.len) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_CONFLICT,
                                  NGX_HTTP_A2A_NO_APPROVAL);
    }

    rc = ngx_http_a2a_input_as_data(past->pool, skill, sent, &part, err);
    if (rc == NGX_ERROR) {
        return NGX_ERROR;
    }

    /* the history keeps the message as it was sent */

    input = *sent;

    if (rc == NGX_OK) {
        as_data = *input.messages;
        as_data.parts = &part;
        *data = part.value;
        input.messages = &as_data;
    }

    for (i = 0; i < input.nmessages; i++) {
        m = &input.messages[i];

        for (j = 0; j < m->nparts; j++) {
            if (ngx_http_a2a_check_part(skill, &m->parts[j], err) != NGX_OK) {
                return NGX_ERROR;
            }
        }
    }

    return skill->executor->check
                   && skill->executor->check(past->agent, skill, &input, err)
                          != NGX_OK
               ? NGX_ERROR
               : NGX_OK;
}


ngx_int_t
ngx_http_a2a_answered_arguments(ngx_pool_t *pool, ngx_str_t *arguments,
                                ngx_str_t *answer, ngx_str_t *data)
{
    ngx_http_a2a_buf_t b, objects, added;

    ngx_http_a2a_buf_init(&b, pool, 128, NGX_MAX_INT32_VALUE);
    objects = added = b;

    ngx_http_a2a_json_object(&added, NULL);
    ngx_http_a2a_json_raw(&added, "answer", answer);
    ngx_http_a2a_json_object_end(&added);

    objects.failed = added.failed;

    ngx_http_a2a_merge_add(&objects, arguments);
    ngx_http_a2a_merge_add(&objects, &added.str);
    ngx_http_a2a_merge_write(&b, NULL, &objects);

    *data = b.str;

    return b.failed ? NGX_ERROR : NGX_OK;
}
