/* What callers and services send: whatever is taken can be written out. */

#include "fuzz.h"
#include "golden.h"
#include "wire_seeds.inc"
#include "wire/ngx_http_a2a_wire.h"


static void
fuzz_refused(ngx_http_a2a_request_t *req, ngx_http_a2a_error_t *err)
{
    ngx_uint_t          status, as_stream = 0;
    ngx_http_a2a_buf_t *b = fuzz_buf();

    CHECK(err->kind != NGX_HTTP_A2A_ERR_NONE && err->len);
    CHECK(err->kind != NGX_HTTP_A2A_ERR_INTERNAL);

    status = ngx_http_a2a_wire_error(b, req, err, &as_stream);

    CHECK(status >= 200 && status < 600);
    fuzz_check_reply(b, as_stream);
}


static void
fuzz_sent(ngx_http_a2a_input_t *input)
{
    ngx_http_a2a_buf_t  *b = fuzz_buf();
    ngx_http_a2a_event_t ev = { .type = NGX_HTTP_A2A_EVENT_INPUT, .time = 1 };

    CHECK(input->nmessages > 0);

    ev.messages = input->messages;
    ev.nmessages = input->nmessages;
    ev.chat_form = input->chat_form;

    ev.metadata = input->metadata;

    ngx_http_a2a_event_encode(b, &ev);
    fuzz_render(b->str, 1);
}


FUZZ(request)
{
    ngx_str_t              method, allow;
    ngx_http_a2a_buf_t    *b = fuzz_buf();
    ngx_http_a2a_error_t   err = { 0 };
    ngx_http_a2a_request_t req = { .pool = unit_pool };

    method = fuzz_line(&input);

    req.http_method = ngx_http_a2a_is(&method, "G")   ? NGX_HTTP_GET
                      : ngx_http_a2a_is(&method, "D") ? NGX_HTTP_DELETE
                                                      : NGX_HTTP_POST;
    req.version = fuzz_line(&input);
    req.path = fuzz_line(&input);
    req.args = fuzz_line(&input);

    if (ngx_http_a2a_wire_begin(&req, &allow) != NGX_OK) {
        return;
    }

    if (ngx_http_a2a_wire_decode(&req, &input, &err) != NGX_OK) {
        fuzz_refused(&req, &err);

    } else if (req.operation <= NGX_HTTP_A2A_STREAM) {
        fuzz_sent(&req.input);

    } else if (req.operation == NGX_HTTP_A2A_HOOK_SET) {
        ngx_http_a2a_wire_hooks(b, &req, req.input.hook, 1);
        fuzz_check_reply(b, 0);

    } else {
        (void) ngx_http_a2a_error(&err, NGX_HTTP_A2A_ERR_NOT_FOUND, "No %V",
                                  &req.task_id);
        fuzz_refused(&req, &err);
    }
}


FUZZ(item)
{
    ngx_str_t            line;
    ngx_uint_t           i;
    ngx_array_t         *events;
    ngx_http_a2a_buf_t  *b = fuzz_buf();
    ngx_http_a2a_error_t err;

    events = ngx_array_create(unit_pool, 1, sizeof(ngx_http_a2a_event_t));
    CHECK(events != NULL);

    while (input.len) {
        line = fuzz_line(&input);

        if (ngx_http_a2a_wire_item(unit_pool, &line, events, &err) != NGX_OK) {
            CHECK(err.len && err.kind != NGX_HTTP_A2A_ERR_INTERNAL);
            return;
        }
    }

    ngx_http_a2a_buf_literal(b, GOLDEN_INPUT);

    for (i = 0; i < events->nelts; i++) {
        ngx_http_a2a_event_encode(b, (ngx_http_a2a_event_t *) events->elts + i);
    }

    fuzz_render(b->str, 1);
}


static ngx_str_t cursor_seeds[] = {
    SEED("1767225600000." FUZZ_TASK_ID),
    SEED("1%2E" FUZZ_TASK_ID),
};


static ngx_int_t
fuzz_list(ngx_http_a2a_request_t *req, ngx_str_t *token)
{
    ngx_str_t            allow, body = ngx_null_string;
    ngx_http_a2a_buf_t  *b = fuzz_buf();
    ngx_http_a2a_error_t err;

    ngx_http_a2a_buf_literal(b, "pageToken=");
    ngx_http_a2a_buf_str(b, token);

    ngx_memzero(req, sizeof(*req));

    req->pool = unit_pool;
    req->http_method = NGX_HTTP_GET;
    req->args = unit_bytes(b->str.data, b->str.len);
    ngx_str_set(&req->path, "/tasks");

    CHECK_INT(ngx_http_a2a_wire_begin(req, &allow), NGX_OK);

    return ngx_http_a2a_wire_decode(req, &body, &err);
}


/*
 * the place that a token names is the place of the token written for it
 */

FUZZ(cursor)
{
    ngx_str_t               token, log = ngx_string(GOLDEN_INPUT);
    ngx_http_a2a_buf_t     *b = fuzz_buf();
    ngx_http_a2a_head_t     head = { .id = ngx_string(FUZZ_TASK_ID) };
    ngx_http_a2a_request_t  req, next;
    ngx_http_a2a_snapshot_t task;

    if (fuzz_list(&req, &input) != NGX_OK || req.after_id.len == 0) {
        return;
    }

    CHECK(req.after_time > 0 && req.after_id.len == NGX_HTTP_A2A_UUID_LEN);
    CHECK_INT(ngx_http_a2a_snapshot(unit_pool, &head, &log, 0, &task), NGX_OK);

    task.head.updated = req.after_time;
    ngx_http_a2a_wire_tasks(b, &req, &task, 1, 2, &task.head);

    CHECK(ngx_http_a2a_json_text(
        json_object_get(fuzz_json(&b->str), "nextPageToken"), &token));

    CHECK_INT(fuzz_list(&next, &token), NGX_OK);
    CHECK_INT(next.after_time, req.after_time);
    CHECK_BYTES(next.after_id, head.id);
}
