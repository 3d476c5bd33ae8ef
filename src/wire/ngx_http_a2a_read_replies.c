
/* What a remote agent answers: results, stream items and errors. */


#include "wire/ngx_http_a2a_reader.h"


/* the errors that a client tells apart; any other is INTERNAL */
static const struct {
    ngx_int_t  code;
    ngx_str_t  reason;
    ngx_uint_t status; /* on HTTP+JSON, where it stands for this error alone */
    ngx_uint_t kind;
} ngx_http_a2a_refusals[] = {
    { -32001, ngx_string("TASK_NOT_FOUND"), 404, NGX_HTTP_A2A_ERR_NOT_FOUND },
    { -32002, ngx_string("TASK_NOT_CANCELABLE"), 409,
      NGX_HTTP_A2A_ERR_NOT_CANCELABLE },
    { -32004, ngx_string("UNSUPPORTED_OPERATION"), 501,
      NGX_HTTP_A2A_ERR_UNSUPPORTED },
    { -32009, ngx_string("VERSION_NOT_SUPPORTED"), 0,
      NGX_HTTP_A2A_ERR_VERSION },
    { -32601, ngx_string("METHOD_NOT_FOUND"), 405, NGX_HTTP_A2A_ERR_METHOD },
    { -32600, ngx_string("INVALID_REQUEST"), 0, NGX_HTTP_A2A_ERR_REQUEST },
    { -32602, ngx_string("INVALID_PARAMS"), 400, NGX_HTTP_A2A_ERR_PARAMS },
    { -32602, ngx_string("INVALID_PARAMS"), 422, NGX_HTTP_A2A_ERR_PARAMS },
    { -32000, ngx_string("UNAVAILABLE"), 503, NGX_HTTP_A2A_ERR_UNAVAILABLE },
    { 0, ngx_null_string, 0, NGX_HTTP_A2A_ERR_INTERNAL },
};


static ngx_uint_t
ngx_http_a2a_refusal_kind(ngx_http_a2a_span_t *error, ngx_uint_t status)
{
    int64_t              code;
    ngx_str_t            reason = ngx_null_string;
    ngx_uint_t           i;
    ngx_http_a2a_span_t *details, *detail;

    code = ngx_http_a2a_span_integer(ngx_http_a2a_span_get(error, "code"));
    details = ngx_http_a2a_span_get(error, "details");

    ngx_http_a2a_each_element (detail, details) {
        if (ngx_http_a2a_span_text(ngx_http_a2a_span_get(detail, "reason"),
                                   &reason)) {
            break;
        }
    }

    /* inside a stream of HTTP+JSON, the code is the status */

    if (code > 0) {
        status = (ngx_uint_t) code;
    }

    for (i = 0; ngx_http_a2a_refusals[i].code; i++) {
        if (code < 0 ? code == ngx_http_a2a_refusals[i].code
            : reason.len
                ? ngx_http_a2a_equal(&reason, &ngx_http_a2a_refusals[i].reason)
                : status == ngx_http_a2a_refusals[i].status)
        {
            break;
        }
    }

    return ngx_http_a2a_refusals[i].kind;
}


/* 0.3 defines no error for HTTP+JSON; its servers send the inner object */

static ngx_uint_t
ngx_http_a2a_read_refusal(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *root,
                          ngx_uint_t status)
{
    ngx_str_t            text;
    ngx_http_a2a_span_t *error;

    error = ngx_http_a2a_span_get(root, "error");

    if (!ngx_http_a2a_span_is(error, OBJECT)) {
        if (rd->dialect->rpc
            || !ngx_http_a2a_span_is(ngx_http_a2a_span_get(root, "message"),
                                     STRING))
        {
            return 0;
        }

        error = root;
    }

    if (!ngx_http_a2a_span_text(ngx_http_a2a_span_get(error, "message"), &text)
        || text.len == 0)
    {
        ngx_str_set(&text, "no cause was given");
    }

    (void) ngx_http_a2a_error(rd->err, ngx_http_a2a_refusal_kind(error, status),
                              "%V", &text);

    return 1;
}


static ngx_uint_t
ngx_http_a2a_is_agents(ngx_http_a2a_span_t *message)
{
    ngx_str_t            s;
    ngx_http_a2a_span_t *role;

    role = ngx_http_a2a_span_get(message, "role");

    (void) ngx_http_a2a_span_text(role, &s);

    return ngx_http_a2a_is(&s, "agent") || ngx_http_a2a_is(&s, "ROLE_AGENT")
           || ngx_http_a2a_span_integer(role) == 2;
}


static void
ngx_http_a2a_read_said(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *task,
                       ngx_http_a2a_item_t *item)
{
    size_t                  i, n;
    ngx_http_a2a_span_t    *history, *element, *first;
    ngx_http_a2a_message_t *message;

    history = ngx_http_a2a_enter(rd, task, "history", NGX_HTTP_A2A_JSON_ARRAY);

    first = NULL;
    n = 0;

    ngx_http_a2a_each_element (element, history) {
        n = ngx_http_a2a_is_agents(element) ? n + 1 : 0;

        if (n == 1) {
            first = element;
        }
    }

    if (n) {
        item->said =
            ngx_http_a2a_reader_alloc(rd, n * sizeof(ngx_http_a2a_message_t));
    }

    for (i = 0; i < n && !rd->failed; i++) {
        message = ngx_http_a2a_read_message(rd, first);

        if (message) {
            item->said[item->nsaid++] = *message;
        }

        first = ngx_http_a2a_span_next(history, first);
    }

    ngx_http_a2a_leave(rd);
}


/*
 * The type of an object that is not wrapped, as in 0.3's JSON-RPC and in any
 * reply to a get.  Its members tell, as some servers leave out "kind".
 */

static ngx_int_t
ngx_http_a2a_unwrapped_type(ngx_http_a2a_span_t *object)
{
    if (ngx_http_a2a_span_get(object, "artifact")) {
        return NGX_HTTP_A2A_ITEM_ARTIFACT;
    }

    if (ngx_http_a2a_span_get(object, "status")) {
        return ngx_http_a2a_member(object, "taskId") ? NGX_HTTP_A2A_ITEM_STATUS
                                                     : NGX_HTTP_A2A_ITEM_TASK;
    }

    return ngx_http_a2a_span_get(object, "parts") ? NGX_HTTP_A2A_ITEM_MESSAGE
                                                  : NGX_DECLINED;
}


static void
ngx_http_a2a_read_result(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                         ngx_http_a2a_item_t *item)
{
    ngx_int_t   type;
    ngx_array_t events;

    if (ngx_array_init(&events, rd->pool, 1, sizeof(ngx_http_a2a_event_t))
        != NGX_OK)
    {
        ngx_http_a2a_reader_no_memory(rd);
        return;
    }

    type = ngx_http_a2a_unwrapped_type(object);

    if (type == NGX_DECLINED) {
        item->type = ngx_http_a2a_read_wrapped(rd, &object, &events);

    } else {
        item->type = type;
        ngx_http_a2a_read_item(rd, type, object, &events);
    }

    if (rd->failed) {
        return;
    }

    item->artifacts = events.elts;
    item->nartifacts = events.nelts - 1;
    item->event = &item->artifacts[item->nartifacts];

    ngx_http_a2a_read_id(rd, object, "contextId", &item->context_id);

    switch (item->type) {

    case NGX_HTTP_A2A_ITEM_MESSAGE:
        if (item->event->messages->nparts == 0) {
            ngx_http_a2a_refuse(rd, NULL, "the message has no parts");
        }

        return;

    case NGX_HTTP_A2A_ITEM_TASK:
        if (!ngx_http_a2a_read_id(rd, object, "id", &item->task_id)) {
            ngx_http_a2a_refuse(rd, NULL, "the task has no id");
        }

        ngx_http_a2a_read_said(rd, object, item);
        break;

    default:
        ngx_http_a2a_read_id(rd, object, "taskId", &item->task_id);
    }

    ngx_http_a2a_read_id(rd, ngx_http_a2a_span_get(object, "status"),
                         "timestamp", &item->timestamp);
}


ngx_int_t
ngx_http_a2a_wire_incoming(ngx_pool_t *pool, ngx_uint_t dialect,
                           ngx_uint_t status, ngx_str_t *json,
                           ngx_http_a2a_item_t *item, ngx_http_a2a_error_t *err)
{
    ngx_http_a2a_scan_t   scan;
    ngx_http_a2a_span_t  *root;
    ngx_http_a2a_reader_t rd;

    root = ngx_http_a2a_scan(&scan, pool, json);

    if (root == NULL) {
        return scan.no_memory
                   ? ngx_http_a2a_no_memory(err)
                   : ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARSE,
                                        "invalid JSON: %V", &scan.why);
    }

    ngx_http_a2a_reader_init(&rd, pool, dialect, err);

    rd.prefix = "";
    rd.service = 1;
    rd.remote = 1;

    if (ngx_http_a2a_read_refusal(&rd, root, status)) {
        ngx_http_a2a_scan_free(&scan);
        return NGX_DECLINED;
    }

    if (rd.dialect->rpc) {
        root = ngx_http_a2a_span_get(root, "result");
    }

    if (!ngx_http_a2a_span_is(root, OBJECT)) {
        ngx_http_a2a_refuse(&rd, NULL, "it has neither a result nor an error");
    }

    ngx_memzero(item, sizeof(ngx_http_a2a_item_t));

    ngx_http_a2a_read_result(&rd, root, item);
    ngx_http_a2a_scan_free(&scan);

    return ngx_http_a2a_reader_result(&rd);
}
