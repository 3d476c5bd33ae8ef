
/* Whole replies and the frames of streams. */


#include "wire/ngx_http_a2a_dialect.h"


static const char *ngx_http_a2a_open_result(ngx_http_a2a_buf_t     *b,
                                            ngx_http_a2a_request_t *req);
static void        ngx_http_a2a_close_result(ngx_http_a2a_buf_t     *b,
                                             ngx_http_a2a_request_t *req);
static void        ngx_http_a2a_write_answer(ngx_http_a2a_buf_t      *b,
                                             ngx_http_a2a_request_t  *req,
                                             ngx_http_a2a_snapshot_t *task,
                                             ngx_uint_t               bare);
static void ngx_http_a2a_write_hook(ngx_http_a2a_buf_t *b, const char *key,
                                    ngx_http_a2a_request_t *req,
                                    ngx_http_a2a_hook_t    *hook);
static void ngx_http_a2a_write_authentication(ngx_http_a2a_buf_t     *b,
                                              ngx_http_a2a_request_t *req,
                                              ngx_http_a2a_hook_t    *hook);
static void ngx_http_a2a_open_frame(ngx_http_a2a_buf_t *b, ngx_uint_t sequence);


#define ngx_http_a2a_close_frame(b) ngx_http_a2a_buf_literal(b, "\n\n")


void
ngx_http_a2a_write_envelope(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req)
{
    if (!ngx_http_a2a_dialect(req)->rpc) {
        return;
    }

    ngx_http_a2a_buf_literal(b, "{\"jsonrpc\":\"2.0\"");

    /* OmniRoute answers a sound request that has no id without one */

    if (req->rpc_id.len) {
        ngx_http_a2a_json_raw(b, "id", &req->rpc_id);

    } else if (req->dialect != NGX_HTTP_A2A_OMNIROUTE || !req->dialect_known) {
        ngx_http_a2a_json_null(b, "id");
    }
}


/* returns the key to write the result under */

static const char *
ngx_http_a2a_open_result(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req)
{
    ngx_http_a2a_write_envelope(b, req);

    return ngx_http_a2a_dialect(req)->rpc ? "result" : NULL;
}


static void
ngx_http_a2a_close_result(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req)
{
    if (ngx_http_a2a_dialect(req)->rpc) {
        ngx_http_a2a_json_object_end(b);
    }
}


ngx_uint_t
ngx_http_a2a_wire_task(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                       ngx_http_a2a_snapshot_t *task)
{
    if (req->dialect == NGX_HTTP_A2A_OMNIROUTE) {
        return ngx_http_a2a_legacy_reply(b, req, task);
    }

    if (req->operation == NGX_HTTP_A2A_SEND) {
        ngx_http_a2a_view_task(b, req, req->pool, task);
        ngx_http_a2a_write_answer(b, req, task, task->bare);
        return NGX_HTTP_OK;
    }

    ngx_http_a2a_json_object(b, ngx_http_a2a_open_result(b, req));
    ngx_http_a2a_write_task(b, req, task);

    /* the request is the same bytes in both, so the task's origin decides */

    if (req->dialect == NGX_HTTP_A2A_RPC_03 && task->chat_form) {
        ngx_http_a2a_legacy_member(b, req, task);
    }

    ngx_http_a2a_json_object_end(b);
    ngx_http_a2a_close_result(b, req);

    return NGX_HTTP_OK;
}


/* a result that is either a Task or a Message */

static void
ngx_http_a2a_write_answer(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                          ngx_http_a2a_snapshot_t *task, ngx_uint_t bare)
{
    const char                   *key;
    ngx_http_a2a_head_t           head;
    ngx_http_a2a_message_t        message;
    const ngx_http_a2a_dialect_t *d;

    d = ngx_http_a2a_dialect(req);
    bare = bare && task->message;

    key = ngx_http_a2a_open_result(b, req);

    if (!d->tagged) {
        ngx_http_a2a_json_object(b, key);
        key = bare ? "message" : "task";
    }

    if (bare) {
        message = *task->message;

        if (message.id.len == 0) {
            message.id = task->head.id;
        }

        head = task->head;
        head.id.len = 0;

        ngx_http_a2a_write_message(b, key, d, &head, &message);

    } else {
        ngx_http_a2a_json_object(b, key);
        ngx_http_a2a_write_task(b, req, task);
        ngx_http_a2a_json_object_end(b);
    }

    if (!d->tagged) {
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_close_result(b, req);
}


void
ngx_http_a2a_wire_tasks(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                        ngx_http_a2a_snapshot_t *tasks, ngx_uint_t n,
                        ngx_uint_t total, ngx_http_a2a_head_t *last)
{
    u_char     buf[NGX_INT64_LEN + 1 + NGX_HTTP_A2A_UUID_LEN];
    ngx_str_t  token;
    ngx_uint_t i, v1;

    v1 = ngx_http_a2a_dialect(req)->v1;

    if (v1) {
        ngx_http_a2a_json_object(b, ngx_http_a2a_open_result(b, req));
    }

    ngx_http_a2a_json_array(b, v1 ? "tasks" : NULL);

    for (i = 0; i < n; i++) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_write_task(b, req, &tasks[i]);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);

    /* 0.3 has the array alone */

    if (!v1) {
        return;
    }

    token.data = buf;
    token.len = 0;

    if (last) {
        token.len =
            ngx_snprintf(buf, sizeof(buf), "%L.%V", last->updated, &last->id)
            - buf;
    }

    ngx_http_a2a_json_string(b, "nextPageToken", &token);
    ngx_http_a2a_json_int(b, "pageSize", req->page_size);
    ngx_http_a2a_json_int(b, "totalSize", total);

    ngx_http_a2a_json_object_end(b);
    ngx_http_a2a_close_result(b, req);
}


void
ngx_http_a2a_wire_hooks(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                        ngx_http_a2a_hook_t *hooks, ngx_uint_t n)
{
    ngx_uint_t                    i;
    const char                   *key;
    const ngx_http_a2a_dialect_t *d;

    d = ngx_http_a2a_dialect(req);
    key = ngx_http_a2a_open_result(b, req);

    if (req->operation == NGX_HTTP_A2A_HOOK_LIST) {

        if (!d->tagged) {
            ngx_http_a2a_json_object(b, key);
            key = "configs";
        }

        ngx_http_a2a_json_array(b, key);

        for (i = 0; i < n; i++) {
            ngx_http_a2a_write_hook(b, NULL, req, &hooks[i]);
        }

        ngx_http_a2a_json_array_end(b);

        if (!d->tagged) {
            ngx_http_a2a_buf_literal(b, ",\"nextPageToken\":\"\"}");
        }

    } else if (n) {
        ngx_http_a2a_write_hook(b, key, req, hooks);

    } else if (d->tagged) {
        ngx_http_a2a_json_null(b, key);

    } else {
        ngx_http_a2a_json_object(b, key);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_close_result(b, req);
}


static void
ngx_http_a2a_write_hook(ngx_http_a2a_buf_t *b, const char *key,
                        ngx_http_a2a_request_t *req, ngx_http_a2a_hook_t *hook)
{
    const ngx_http_a2a_dialect_t *d;

    d = ngx_http_a2a_dialect(req);

    ngx_http_a2a_json_object(b, key);

    if (req->dialect == NGX_HTTP_A2A_REST_03) {
        ngx_http_a2a_buf_literal(b, "\"name\":\"tasks/");
        ngx_http_a2a_json_escape(b, &req->task_id);
        ngx_http_a2a_buf_literal(b, "/pushNotificationConfigs/");
        ngx_http_a2a_json_escape(b, &hook->id);
        ngx_http_a2a_buf_literal(b, "\"");

    } else {
        ngx_http_a2a_json_string(b, "taskId", &req->task_id);
    }

    if (!d->v1) {
        ngx_http_a2a_json_object(b, "pushNotificationConfig");
    }

    ngx_http_a2a_json_string(b, "id", &hook->id);
    ngx_http_a2a_json_string(b, "url", &hook->url);
    ngx_http_a2a_json_optional(b, "token", &hook->token);

    if (hook->schemes.len || hook->credentials.len) {
        ngx_http_a2a_write_authentication(b, req, hook);
    }

    if (!d->v1) {
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_object_end(b);
}


static void
ngx_http_a2a_write_authentication(ngx_http_a2a_buf_t     *b,
                                  ngx_http_a2a_request_t *req,
                                  ngx_http_a2a_hook_t    *hook)
{
    ngx_str_t scheme;

    static ngx_str_t none = ngx_string("[]");

    ngx_http_a2a_json_object(b, "authentication");

    if (!ngx_http_a2a_dialect(req)->v1) {
        ngx_http_a2a_json_raw(b, "schemes",
                              hook->schemes.len ? &hook->schemes : &none);

    } else if (hook->schemes.len) {
        if (ngx_http_a2a_hook_scheme(req->pool, hook, &scheme) != NGX_OK) {
            b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
            return;
        }


        ngx_http_a2a_json_string(b, "scheme", &scheme);
    }

    ngx_http_a2a_json_optional(b, "credentials", &hook->credentials);
    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_wire_card(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                       ngx_str_t *card)
{
    ngx_http_a2a_json_raw(b, ngx_http_a2a_open_result(b, req), card);
    ngx_http_a2a_close_result(b, req);
}


static void
ngx_http_a2a_open_frame(ngx_http_a2a_buf_t *b, ngx_uint_t sequence)
{
    ngx_http_a2a_buf_literal(b, "id: ");
    ngx_http_a2a_json_int(b, NULL, sequence);
    ngx_http_a2a_buf_literal(b, "\ndata: ");
}


void
ngx_http_a2a_wire_frame_task(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                             ngx_pool_t *pool, ngx_http_a2a_snapshot_t *task,
                             ngx_uint_t final)
{
    ngx_http_a2a_event_t ev;

    if (req->dialect == NGX_HTTP_A2A_OMNIROUTE) {
        ngx_http_a2a_legacy_frame_task(b, req, task, final);
        return;
    }

    ngx_http_a2a_view_task(b, req, pool, task);

    ngx_http_a2a_open_frame(b, task->sequence);
    ngx_http_a2a_write_answer(b, req, task, 0);
    ngx_http_a2a_close_frame(b);

    /* whoever sends in 0.3 waits for an event that says "final" */

    if (final && req->operation == NGX_HTTP_A2A_STREAM
        && !ngx_http_a2a_dialect(req)->v1)
    {
        ngx_memzero(&ev, sizeof(ngx_http_a2a_event_t));

        ev.type = NGX_HTTP_A2A_EVENT_STATUS;
        ev.state = task->head.state;
        ev.time = task->head.updated;
        ev.messages = task->message;
        ev.nmessages = (task->message != NULL);

        ngx_http_a2a_wire_frame_event(b, req, pool, &task->head, &ev,
                                      task->sequence, 1);
    }
}


void
ngx_http_a2a_wire_frame_bare(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                             ngx_pool_t *pool, ngx_http_a2a_snapshot_t *task)
{
    if (req->dialect == NGX_HTTP_A2A_OMNIROUTE) {
        ngx_http_a2a_legacy_frame_task(b, req, task, 1);
        return;
    }

    ngx_http_a2a_view_task(b, req, pool, task);

    ngx_http_a2a_open_frame(b, task->sequence);
    ngx_http_a2a_write_answer(b, req, task, 1);
    ngx_http_a2a_close_frame(b);
}


void
ngx_http_a2a_wire_frame_event(ngx_http_a2a_buf_t     *b,
                              ngx_http_a2a_request_t *req, ngx_pool_t *pool,
                              ngx_http_a2a_head_t  *head,
                              ngx_http_a2a_event_t *ev, ngx_uint_t sequence,
                              ngx_uint_t final)
{
    if (ev->type == NGX_HTTP_A2A_EVENT_INPUT || ev->amendment) {
        return;
    }

    if (req->dialect == NGX_HTTP_A2A_OMNIROUTE) {
        ngx_http_a2a_legacy_frame_event(b, req, head, ev, final);
        return;
    }

    if (!ngx_http_a2a_view_event(req, ev)) {
        return;
    }

    ngx_http_a2a_open_frame(b, sequence);

    ngx_http_a2a_write_event(b, ngx_http_a2a_open_result(b, req),
                             ngx_http_a2a_dialect(req), head, ev, final);

    ngx_http_a2a_close_result(b, req);
    ngx_http_a2a_close_frame(b);
}


void
ngx_http_a2a_wire_heartbeat(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req)
{
    u_char *last, time[NGX_HTTP_A2A_TIME_LEN];

    last = ngx_http_a2a_time_print(time, ngx_http_a2a_now());

    ngx_http_a2a_buf_printf(b, ": heartbeat %*s\n", (size_t) (last - time),
                            time);

    /*
     * Once it has seen an id, Python's 0.3 client takes a blank line for an
     * event with no data, and fails on that.
     */

    if (req->dialect != NGX_HTTP_A2A_RPC_03
        && req->dialect != NGX_HTTP_A2A_REST_03) {
        ngx_http_a2a_buf_literal(b, "\n");
    }
}
