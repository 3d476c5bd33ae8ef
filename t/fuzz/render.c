/* Writes a log in every form, and checks what comes out. */

#include "fuzz.h"
#include "wire/ngx_http_a2a_wire.h"


static void
fuzz_release(void *data)
{
    json_decref(data);
}


ngx_uint_t
fuzz_is_beyond_jansson(json_error_t *error)
{
    return json_error_code(error) == json_error_numeric_overflow
           || json_error_code(error) == json_error_null_byte_in_key;
}


json_t *
fuzz_json(ngx_str_t *text)
{
    json_t *value;

    ngx_pool_cleanup_t *cln;
    json_error_t        error;

    /* jansson judges, but for what only we can hold */

    value = json_loadb(
        (char *) text->data, text->len,
        JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);

    if (value == NULL) {
        if (!fuzz_is_beyond_jansson(&error)) {
            FAIL("not JSON (%s): %V", error.text, text);
        }

        return ngx_http_a2a_json_parse(unit_pool, text);
    }

    cln = ngx_pool_cleanup_add(unit_pool, 0);
    CHECK(cln != NULL);

    cln->handler = fuzz_release;
    cln->data = value;

    return value;
}


void
fuzz_check_reply(ngx_http_a2a_buf_t *b, ngx_uint_t is_stream)
{
    ngx_str_t line, rest = b->str;

    CHECK(!b->failed);

    if (!is_stream) {
        (void) fuzz_json(&b->str);
    }

    while (is_stream && rest.len) {
        line = fuzz_line(&rest);

        if (ngx_http_a2a_starts(&line, "data: ")) {
            line.data += 6;
            line.len -= 6;

            (void) fuzz_json(&line);
            CHECK_INT(fuzz_byte(&rest), LF);

        } else if (!ngx_http_a2a_starts(&line, "id: ")
                   && !ngx_http_a2a_starts(&line, "event: "))
        {
            FAIL("a stray line \"%V\" in: %V", &line, &b->str);
        }
    }
}


static void
fuzz_written(ngx_http_a2a_buf_t *b, ngx_uint_t is_stream, ngx_uint_t sound)
{
    if (sound) {
        fuzz_check_reply(b, is_stream);
    }

    ngx_http_a2a_buf_reset(b);
}


static void
fuzz_render_dialect(ngx_uint_t dialect, ngx_http_a2a_snapshot_t *task,
                    ngx_str_t log, ngx_uint_t sound)
{
    ngx_uint_t             sequence;
    ngx_http_a2a_buf_t    *b = fuzz_buf();
    ngx_http_a2a_event_t   ev;
    ngx_http_a2a_request_t req;

    ngx_memzero(&req, sizeof(req));

    req.pool = unit_pool;
    req.dialect = dialect;
    req.history_length = (ngx_int_t) (log.len % 3) - 1;
    req.with_artifacts = 1;
    ngx_str_set(&req.rpc_id, "1");

    req.operation = log.len % 2 ? NGX_HTTP_A2A_GET : NGX_HTTP_A2A_SEND;
    (void) ngx_http_a2a_wire_task(b, &req, task);
    fuzz_written(b, 0, sound);

    req.operation = NGX_HTTP_A2A_STREAM;

    if (task->bare) {
        ngx_http_a2a_wire_frame_bare(b, &req, unit_pool, task);
    }

    ngx_http_a2a_wire_frame_task(b, &req, unit_pool, task,
                                 !ngx_http_a2a_is_active(task->head.state));

    for (sequence = 1;
         ngx_http_a2a_event_decode(unit_pool, &log, &ev) == NGX_OK; sequence++)
    {
        ngx_http_a2a_wire_frame_event(
            b, &req, unit_pool, &task->head, &ev, sequence,
            log.len == 0 && ev.type == NGX_HTTP_A2A_EVENT_STATUS);
    }

    fuzz_written(b, 1, sound);
}


void
fuzz_render(ngx_str_t log, ngx_uint_t sound)
{
    ngx_uint_t              dialect;
    ngx_http_a2a_buf_t     *b = fuzz_buf();
    ngx_http_a2a_event_t    ev;
    ngx_http_a2a_snapshot_t task;

    ngx_http_a2a_head_t head = { .id = ngx_string(FUZZ_TASK_ID),
                                 .context_id = ngx_string("c"),
                                 .skill = ngx_string("s"),
                                 .created = 1 };

    if (ngx_http_a2a_snapshot(unit_pool, &head, &log, 0, &task) != NGX_OK) {
        CHECK(!sound);
        return;
    }

    for (dialect = 0; dialect <= NGX_HTTP_A2A_REST_10; dialect++) {
        fuzz_render_dialect(dialect, &task, log, sound);
    }

    ngx_http_a2a_wire_legacy_task(b, NULL, unit_pool, &task);
    fuzz_written(b, 0, sound);

    ngx_http_a2a_wire_push_task(b, unit_pool, &task);
    fuzz_written(b, 0, sound);

    while (ngx_http_a2a_event_decode(unit_pool, &log, &ev) == NGX_OK) {
        if (ev.type != NGX_HTTP_A2A_EVENT_INPUT) {
            ngx_http_a2a_wire_push_event(b, unit_pool, &head, &ev);
            fuzz_written(b, 0, sound);
        }
    }
}
