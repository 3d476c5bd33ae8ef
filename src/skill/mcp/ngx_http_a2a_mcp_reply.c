
/* Finds the answer in a JSON reply or a stream, or why there is none. */


#include "skill/mcp/ngx_http_a2a_mcp_state.h"
#include "call/ngx_http_a2a_link.h"


/* the wait for an answered stream's end, which saves the connection */
#define NGX_HTTP_A2A_MCP_DRAIN 50

#define NGX_HTTP_A2A_MCP_RETRY_MIN 10

#define NGX_HTTP_A2A_MCP_SESSION_MAX 4096
#define NGX_HTTP_A2A_MCP_REFUSAL_MAX 16384
#define NGX_HTTP_A2A_MCP_QUOTED      400

/* of the server, that are answered during one of ours; and their ids */
#define NGX_HTTP_A2A_MCP_REQUESTS_MAX 1000
#define NGX_HTTP_A2A_MCP_ID_MAX       256

#define ngx_http_a2a_mcp_is_lost(status)                                       \
    ((status) >= NGX_HTTP_SPECIAL_RESPONSE && !ngx_http_a2a_is_refusal(status))


/* "text" has room for NGX_HTTP_A2A_MCP_QUOTED bytes */

static void
ngx_http_a2a_mcp_quote(ngx_http_a2a_mcp_rpc_t *rpc, ngx_str_t *text,
                       ngx_str_t *src)
{
    text->len = ngx_http_a2a_call_redact(rpc->call, text->data,
                                         NGX_HTTP_A2A_MCP_QUOTED, src);

    if (rpc->terms.session.len) {
        text->len = ngx_http_a2a_redact(text->data, NGX_HTTP_A2A_MCP_QUOTED,
                                        text, &rpc->terms.session);
    }

    ngx_http_a2a_trim(text);
}


/* the client declares no capability in a session, so only a ping is served */

static void
ngx_http_a2a_mcp_serve(ngx_http_a2a_mcp_rpc_t *rpc, ngx_str_t *method,
                       ngx_http_a2a_span_t *id)
{
    ngx_pool_t        *pool;
    ngx_http_a2a_buf_t b;

    if (rpc->terms.revision == NGX_HTTP_A2A_MCP_MODERN
        || id->len > NGX_HTTP_A2A_MCP_ID_MAX
        || rpc->requests++ >= NGX_HTTP_A2A_MCP_REQUESTS_MAX)
    {
        return;
    }

    pool = ngx_create_pool(1024, rpc->timer.log);
    if (pool == NULL) {
        return;
    }

    ngx_http_a2a_buf_init(&b, pool, 256, NGX_MAX_INT32_VALUE);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_cstring(&b, "jsonrpc", "2.0");
    ngx_http_a2a_json_span(&b, "id", id);

    if (ngx_http_a2a_is(method, "ping")) {
        ngx_http_a2a_json_object(&b, "result");

    } else {
        ngx_http_a2a_json_object(&b, "error");
        ngx_http_a2a_json_int(&b, "code", NGX_HTTP_A2A_MCP_ERR_METHOD);
        ngx_http_a2a_json_cstring(&b, "message",
                                  "This client does not support the method");
    }

    ngx_http_a2a_json_object_end(&b);
    ngx_http_a2a_json_object_end(&b);

    if (!b.failed) {
        ngx_http_a2a_mcp_notify(&rpc->terms, &b.str);
    }

    ngx_destroy_pool(pool);
}


static void
ngx_http_a2a_mcp_take_error(ngx_http_a2a_mcp_rpc_t *rpc,
                            ngx_http_a2a_span_t    *error)
{
    u_char     words[NGX_HTTP_A2A_MCP_QUOTED];
    ngx_str_t  message, text = { 0, words };
    ngx_uint_t status = rpc->call->status;

    rpc->out.code =
        ngx_http_a2a_span_integer(ngx_http_a2a_span_get(error, "code"));

    ngx_http_a2a_mcp_text(error, "message", &message);
    ngx_http_a2a_mcp_quote(rpc, &text, &message);

    if (status >= NGX_HTTP_SPECIAL_RESPONSE) {
        ngx_http_a2a_mcp_why(&rpc->out, "it answered HTTP %ui, error %L: %V",
                             status, rpc->out.code, &text);

    } else {
        ngx_http_a2a_mcp_why(&rpc->out, "it answered error %L: %V",
                             rpc->out.code, &text);
    }
}


static ngx_int_t
ngx_http_a2a_mcp_take_message(ngx_http_a2a_mcp_rpc_t *rpc,
                              ngx_http_a2a_span_t    *message)
{
    ngx_str_t            text;
    ngx_uint_t           ours;
    ngx_http_a2a_span_t *id, *error;

    id = ngx_http_a2a_span_get(message, "id");

    if (ngx_http_a2a_mcp_text(message, "method", &text)) {

        if (id) {
            ngx_http_a2a_mcp_serve(rpc, &text, id);

        } else if (ngx_http_a2a_is(&text, "notifications/tools/list_changed")) {
            rpc->terms.server->state->changed = 1;
        }

        return NGX_OK;
    }

    if (rpc->answer.len) {
        return NGX_OK;
    }

    ours = ngx_http_a2a_span_text(id, &text) && text.len
           && ngx_http_a2a_equal(&text, &rpc->id);

    error = ngx_http_a2a_span_get(message, "error");

    /* a refusal has no id, or one that the server has made up */

    if (ngx_http_a2a_span_is(error, OBJECT)
        && (ours || id == NULL || !rpc->streams))
    {
        ngx_http_a2a_mcp_take_error(rpc, error);

    } else if (!ours || rpc->call->status >= NGX_HTTP_SPECIAL_RESPONSE) {
        return NGX_OK;

    } else if (ngx_http_a2a_span_is(ngx_http_a2a_span_get(message, "result"),
                                    OBJECT))
    {
        rpc->out.ok = 1;

    } else {
        rpc->garbled = 1;
        return NGX_OK;
    }

    /* once a stream is open, only the request's own answer says how it ended */

    rpc->out.addressed = ours;
    rpc->out.in_doubt =
        ngx_http_a2a_mcp_is_lost(rpc->call->status) || (rpc->streams && !ours);

    text.data = message->data;
    text.len = message->len;

    if (ngx_http_a2a_copy(rpc->out.pool, &rpc->answer, &text) != NGX_OK) {
        ngx_str_null(&rpc->answer);
        return NGX_ERROR;
    }

    return NGX_OK;
}


/* one message or, in revision 2025-03-26, several */

static ngx_int_t
ngx_http_a2a_mcp_take(ngx_http_a2a_mcp_rpc_t *rpc, ngx_str_t *text)
{
    ngx_int_t            rc;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *json, *message;

    json = ngx_http_a2a_scan(&scan, NULL, text);

    if (json == NULL) {
        rpc->garbled = 1;
        return scan.no_memory ? NGX_ERROR : NGX_OK;
    }

    rc = ngx_http_a2a_mcp_take_message(rpc, json);

    for (message = ngx_http_a2a_span_first(json); message && rc == NGX_OK;
         message = ngx_http_a2a_span_next(json, message))
    {
        rc = ngx_http_a2a_mcp_take_message(rpc, message);
    }

    ngx_http_a2a_scan_free(&scan);

    return rc;
}


static ngx_int_t
ngx_http_a2a_mcp_event(ngx_http_a2a_sse_t *sse, ngx_str_t *name,
                       ngx_str_t *data)
{
    ngx_http_a2a_trim(data);

    if (data->len == 0 || (name->len && !ngx_http_a2a_is(name, "message"))) {
        return NGX_OK;
    }

    return ngx_http_a2a_mcp_take(sse->data, data);
}


static ngx_int_t
ngx_http_a2a_mcp_field(ngx_http_a2a_sse_t *sse, ngx_str_t *name,
                       ngx_str_t *value)
{
    ngx_int_t               retry;
    ngx_http_a2a_mcp_rpc_t *rpc = sse->data;

    if (ngx_http_a2a_is(name, "id")) {
        rpc->event_id.str.len = 0;
        ngx_http_a2a_buf_str(&rpc->event_id, value);

    } else if (ngx_http_a2a_is(name, "retry")) {
        retry = ngx_atoi(value->data, value->len);

        if (retry != NGX_ERROR) {
            rpc->retry = ngx_max(retry, NGX_HTTP_A2A_MCP_RETRY_MIN);
        }
    }

    return NGX_OK;
}


/* an id counts once its event is whole, or a resumption would skip that */

static void
ngx_http_a2a_mcp_event_end(ngx_http_a2a_sse_t *sse)
{
    ngx_http_a2a_mcp_rpc_t *rpc = sse->data;

    if (rpc->event_id.str.len
        && !ngx_http_a2a_equal(&rpc->event_id.str, &rpc->last_id.str))
    {
        rpc->last_id.str.len = 0;
        rpc->heard = ngx_current_msec;

        ngx_http_a2a_buf_str(&rpc->last_id, &rpc->event_id.str);
    }
}


static ngx_int_t
ngx_http_a2a_mcp_stream(ngx_http_a2a_call_t *call, u_char *p, size_t len)
{
    ngx_int_t               rc;
    ngx_http_a2a_mcp_rpc_t *rpc = call->data;

    rc = ngx_http_a2a_sse_feed(&rpc->sse, p, len);

    if (rc == NGX_ABORT) {
        return ngx_http_a2a_call_end(call, NGX_HTTP_A2A_CALL_TOO_LARGE,
                                     "the reply is too large");
    }

    if (rc != NGX_OK) {
        return ngx_http_a2a_call_end(call, NGX_HTTP_A2A_CALL_INTERNAL,
                                     "out of memory");
    }

    if (rpc->answer.len && !rpc->timer.timer_set) {
        ngx_add_timer(&rpc->timer, NGX_HTTP_A2A_MCP_DRAIN);
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_mcp_refusal(ngx_http_a2a_call_t *call, u_char *p, size_t len)
{
    size_t room = NGX_HTTP_A2A_MCP_REFUSAL_MAX - call->reply.str.len;

    ngx_http_a2a_buf_add(&call->reply, p, ngx_min(len, room));

    return len < room ? NGX_OK : NGX_ERROR;
}


ngx_int_t
ngx_http_a2a_mcp_reply_header(ngx_http_a2a_call_t *call)
{
    ngx_str_t              *issued;
    ngx_http_a2a_mcp_rpc_t *rpc = call->data;

    static ngx_str_t stream = ngx_string("text/event-stream");

    if (!rpc->resuming) {
        rpc->out.status = call->status;
    }

    if (call->status >= NGX_HTTP_SPECIAL_RESPONSE) {
        call->max_reply = 2 * NGX_HTTP_A2A_MCP_REFUSAL_MAX;
        call->body = ngx_http_a2a_mcp_refusal;

        return NGX_OK;
    }

    issued = ngx_http_a2a_header(call->reply_headers, "mcp-session-id");

    if (issued && rpc->terms.revision == NGX_HTTP_A2A_MCP_UNKNOWN
        && !rpc->resuming) {
        if (issued->len > NGX_HTTP_A2A_MCP_SESSION_MAX) {
            return ngx_http_a2a_call_end(call, NGX_HTTP_A2A_CALL_TOO_LARGE,
                                         "the session's id is too long");
        }

        if (ngx_http_a2a_copy(rpc->out.pool, &rpc->out.issued, issued)
            != NGX_OK) {
            return ngx_http_a2a_call_end(call, NGX_HTTP_A2A_CALL_INTERNAL,
                                         "out of memory");
        }
    }

    if (call->reply_type.len
        && ngx_http_a2a_media_matches(&call->reply_type, &stream))
    {
        ngx_http_a2a_sse_init(&rpc->sse, call->pool, call->max_reply);

        rpc->sse.event = ngx_http_a2a_mcp_event;
        rpc->sse.field = ngx_http_a2a_mcp_field;
        rpc->sse.event_end = ngx_http_a2a_mcp_event_end;
        rpc->sse.data = rpc;

        rpc->event_id.str.len = 0;
        rpc->streams = 1;

        call->body = ngx_http_a2a_mcp_stream;
    }

    return NGX_OK;
}


static void
ngx_http_a2a_mcp_refused(ngx_http_a2a_mcp_rpc_t *rpc, ngx_http_a2a_call_t *call)
{
    u_char    words[NGX_HTTP_A2A_MCP_QUOTED];
    ngx_str_t text = { 0, words };

    static ngx_str_t html = ngx_string("text/html");

    if (call->status < NGX_HTTP_BAD_REQUEST) {
        ngx_str_set(&text, "redirects are not followed");

    } else if (call->reply_type.len == 0
               || !ngx_http_a2a_media_matches(&call->reply_type, &html))
    {
        ngx_http_a2a_mcp_quote(rpc, &text, &call->reply.str);
    }

    ngx_http_a2a_mcp_why(&rpc->out, "it answered HTTP %ui%s%V", call->status,
                         text.len ? ": " : "", &text);

    rpc->out.in_doubt = ngx_http_a2a_mcp_is_lost(call->status);
}


void
ngx_http_a2a_mcp_reply_end(ngx_http_a2a_mcp_rpc_t *rpc,
                           ngx_http_a2a_call_t    *call)
{
    ngx_int_t                   rc = NGX_OK;
    ngx_uint_t                  refused, whole, garbled = rpc->garbled;
    ngx_http_a2a_mcp_outcome_t *out = &rpc->out;

    refused = call->status >= NGX_HTTP_SPECIAL_RESPONSE;
    whole = call->result == NGX_HTTP_A2A_CALL_OK;

    if (rpc->message.notification && call->status && !refused) {
        out->ok = 1;
        return;
    }

    /* a GET's refusal says nothing of how the request has ended */

    if (rpc->resuming && !rpc->streams) {
        ngx_http_a2a_mcp_why(out, "its stream broke and could not be resumed");
        return;
    }

    if (rpc->streams && whole) {

        /* what follows the last blank line may have been cut */

        rpc->sse.event_end = NULL;
        rc = ngx_http_a2a_sse_end(&rpc->sse);
        rpc->garbled = garbled;

    } else if (!rpc->streams && (whole || refused) && call->reply.str.len) {
        rc = ngx_http_a2a_mcp_take(rpc, &call->reply.str);
    }

    if (rpc->answer.len) {
        return;
    }

    if (refused) {
        ngx_http_a2a_mcp_refused(rpc, call);
        return;
    }

    out->in_doubt = rpc->sent;

    ngx_http_a2a_mcp_why(out, "%s",
                         !whole            ? call->cause
                         : rc == NGX_ERROR ? "out of memory"
                         : rpc->garbled    ? "its reply is not JSON-RPC"
                         : rpc->streams ? "its stream ended without an answer"
                                        : "its reply holds no answer");
}
