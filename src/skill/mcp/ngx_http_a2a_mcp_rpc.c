
/* Sends one message, and resumes its stream until the answer comes. */


#include "skill/mcp/ngx_http_a2a_mcp_state.h"


/* the pause before a stream is resumed: unless the server says, and at most */
#define NGX_HTTP_A2A_MCP_RETRY     250
#define NGX_HTTP_A2A_MCP_RETRY_MAX 60000

#define NGX_HTTP_A2A_MCP_RESUME_FAILURES 3

/* how long resumed streams may bring nothing, without a "timeout" */
#define NGX_HTTP_A2A_MCP_SILENCE 300000

#define NGX_HTTP_A2A_MCP_EVENT_ID_MAX 1024


static void ngx_http_a2a_mcp_rpc_ended(ngx_http_a2a_call_t *call);


void
ngx_http_a2a_mcp_why(ngx_http_a2a_mcp_outcome_t *out, const char *fmt, ...)
{
    u_char *end;
    va_list args;

    va_start(args, fmt);
    end = ngx_vslprintf(out->why, out->why + sizeof(out->why) - 1, fmt, args);
    va_end(args);

    out->why[ngx_http_a2a_utf8_whole(out->why, end - out->why)] = '\0';
    out->ok = 0;
    out->result = NULL;
}


ngx_http_a2a_call_t *
ngx_http_a2a_mcp_call(ngx_pool_t *pool, ngx_http_a2a_mcp_terms_t *terms,
                      ngx_http_a2a_origin_t *origin)
{
    u_char               number[NGX_INT_T_LEN];
    ngx_str_t            hops = { 0, number };
    ngx_http_a2a_call_t *call;

    static ngx_str_t both = ngx_string("application/json, text/event-stream");

    hops.len = ngx_sprintf(number, "%ui", origin->hops + 1) - number;

    call = ngx_http_a2a_call(pool, terms->server->target, origin);

    if (call == NULL
        || ngx_http_a2a_call_header(call, "Accept", &both) != NGX_OK
        || ngx_http_a2a_call_header(
               call, "MCP-Protocol-Version",
               &ngx_http_a2a_mcp_revisions[terms->revision])
               != NGX_OK
        || ngx_http_a2a_call_verbatim(call, "Mcp-Session-Id", &terms->session)
               != NGX_OK
        || ngx_http_a2a_call_header(call, "X-A2A-Hops", &hops) != NGX_OK
        || ngx_http_a2a_call_key(call, NULL, &terms->server->key) != NGX_OK)
    {
        return NULL;
    }

    return call;
}


static void
ngx_http_a2a_mcp_write_params(ngx_http_a2a_buf_t     *b,
                              ngx_http_a2a_mcp_rpc_t *rpc,
                              ngx_http_a2a_trace_t   *trace)
{
    ngx_str_t *params = &rpc->message.params;
    ngx_uint_t modern = rpc->terms.revision == NGX_HTTP_A2A_MCP_MODERN;

    static ngx_str_t client = ngx_string(NGX_HTTP_A2A_MCP_CLIENT_INFO);
    static ngx_str_t forms = ngx_string("{\"elicitation\":{\"form\":{}}}");

    ngx_http_a2a_json_object(b, "params");

    if (params->len) {
        ngx_http_a2a_buf_add(b, params->data + 1, params->len - 2);
    }

    if (modern || trace || rpc->message.cancelable) {
        ngx_http_a2a_json_object(b, "_meta");

        if (trace) {
            ngx_http_a2a_json_string(b, "traceparent", &trace->parent);
            ngx_http_a2a_json_optional(b, "tracestate", &trace->state);
        }

        /* a long call's reports of progress keep it from timing out */

        if (rpc->message.cancelable) {
            ngx_http_a2a_json_string(b, "progressToken", &rpc->id);
        }

        if (modern) {
            ngx_http_a2a_json_string(
                b, NGX_HTTP_A2A_MCP_META_VERSION,
                &ngx_http_a2a_mcp_revisions[NGX_HTTP_A2A_MCP_MODERN]);
            ngx_http_a2a_json_raw(b, NGX_HTTP_A2A_MCP_META_CLIENT, &client);
            ngx_http_a2a_json_raw(b, NGX_HTTP_A2A_MCP_META_CAPABILITIES,
                                  &forms);
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_object_end(b);
}


/* the conventions have a tool's own span stand for its "tools/call" */

static void
ngx_http_a2a_mcp_span(ngx_http_a2a_mcp_rpc_t   *rpc,
                      ngx_http_a2a_otel_span_t *span)
{
    ngx_http_a2a_otel_string(span, "jsonrpc.request.id", &rpc->id);

    if (!rpc->message.cancelable) {
        ngx_http_a2a_otel_name(span, rpc->message.method, NULL);
        ngx_http_a2a_mcp_describe(rpc, span);
    }
}


void
ngx_http_a2a_mcp_describe(ngx_http_a2a_mcp_rpc_t   *rpc,
                          ngx_http_a2a_otel_span_t *span)
{
    ngx_http_a2a_otel_cstring(span, "mcp.method.name", rpc->message.method);
    ngx_http_a2a_otel_string(span, "mcp.protocol.version",
                             &ngx_http_a2a_mcp_revisions[rpc->terms.revision]);
}


static ngx_int_t
ngx_http_a2a_mcp_fill_post(ngx_http_a2a_mcp_rpc_t *rpc,
                           ngx_http_a2a_call_t    *call)
{
    ngx_str_t                   method;
    ngx_http_a2a_buf_t          b;
    ngx_http_a2a_mcp_message_t *message = &rpc->message;

    method.data = (u_char *) message->method;
    method.len = ngx_strlen(message->method);

    ngx_http_a2a_buf_init(&b, call->pool, message->params.len + 512,
                          NGX_MAX_INT32_VALUE);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_cstring(&b, "jsonrpc", "2.0");
    ngx_http_a2a_json_optional(&b, "id", &rpc->id);
    ngx_http_a2a_json_string(&b, "method", &method);

    if (!message->notification) {
        ngx_http_a2a_mcp_write_params(&b, rpc, call->trace);
    }

    ngx_http_a2a_json_object_end(&b);

    if (call->recorded) {
        ngx_http_a2a_mcp_span(rpc, ngx_http_a2a_call_span(call));
    }

    ngx_str_set(&call->content_type, "application/json");
    call->content = b.str;

    if (b.failed
        || (rpc->terms.revision == NGX_HTTP_A2A_MCP_MODERN
            && ngx_http_a2a_call_header(call, "Mcp-Method", &method) != NGX_OK))
    {
        return NGX_ERROR;
    }

    return message->headers ? message->headers(rpc, call) : NGX_OK;
}


/* the POST, or a GET that resumes its stream */

static ngx_int_t
ngx_http_a2a_mcp_rpc_call(ngx_http_a2a_mcp_rpc_t *rpc)
{
    ngx_int_t            rc;
    ngx_msec_t           spent, deadline = rpc->message.deadline;
    ngx_http_a2a_call_t *call;

    call = ngx_http_a2a_mcp_call(rpc->out.pool, &rpc->terms, rpc->origin);
    if (call == NULL) {
        return NGX_ERROR;
    }

    if (rpc->resuming) {
        call->method = NGX_HTTP_GET;
        rc = ngx_http_a2a_call_verbatim(call, "Last-Event-ID",
                                        &rpc->last_id.str);

    } else {
        rc = ngx_http_a2a_mcp_fill_post(rpc, call);
    }

    if (rc != NGX_OK) {
        return NGX_ERROR;
    }

    spent = ngx_current_msec - rpc->started;

    call->deadline = deadline ? deadline - ngx_min(spent, deadline - 1) : 0;
    call->max_reply = rpc->message.max_reply;
    call->vars = rpc->vars;
    call->header = ngx_http_a2a_mcp_reply_header;
    call->done = ngx_http_a2a_mcp_rpc_ended;
    call->data = rpc;

    rpc->call = call;
    rpc->streams = 0;

    ngx_http_a2a_call_start(call);

    return NGX_OK;
}


/* in the modern revision, the closed stream says it */

static void
ngx_http_a2a_mcp_rpc_cancel(ngx_http_a2a_mcp_rpc_t *rpc)
{
    u_char    text[128 + NGX_HTTP_A2A_UUID_LEN];
    ngx_str_t json = { 0, text };

    if (!rpc->message.cancelable
        || rpc->terms.revision == NGX_HTTP_A2A_MCP_MODERN) {
        return;
    }

    json.len = ngx_sprintf(text,
                           "{\"jsonrpc\":\"2.0\","
                           "\"method\":\"notifications/cancelled\","
                           "\"params\":{\"requestId\":\"%V\"}}",
                           &rpc->id)
               - text;

    ngx_http_a2a_mcp_notify(&rpc->terms, &json);
}


/* closes the call, and leaves the pool to the caller */

static ngx_pool_t *
ngx_http_a2a_mcp_rpc_detach(ngx_http_a2a_mcp_rpc_t *rpc)
{
    ngx_pool_t *pool = rpc->out.pool;

    if (rpc->timer.timer_set) {
        ngx_del_timer(&rpc->timer);
    }

    if (rpc->call) {
        ngx_http_a2a_call_cancel(rpc->call);
    }

    rpc->call = NULL;
    rpc->out.pool = NULL;

    return pool;
}


void
ngx_http_a2a_mcp_rpc_stop(ngx_http_a2a_mcp_rpc_t *rpc, ngx_uint_t cancel)
{
    ngx_pool_t *pool;

    if (cancel && rpc->out.pool && rpc->answer.len == 0
        && (rpc->sent || (rpc->call && rpc->call->sent)))
    {
        ngx_http_a2a_mcp_rpc_cancel(rpc);
    }

    pool = ngx_http_a2a_mcp_rpc_detach(rpc);

    if (pool) {
        ngx_destroy_pool(pool);
    }
}


static void
ngx_http_a2a_mcp_rpc_finish(ngx_http_a2a_mcp_rpc_t *rpc)
{
    ngx_pool_t                *pool;
    ngx_http_a2a_scan_t        scan;
    ngx_http_a2a_span_t       *answer = NULL;
    ngx_http_a2a_mcp_outcome_t out = rpc->out;

    if (rpc->answer.len) {
        answer = ngx_http_a2a_scan(&scan, out.pool, &rpc->answer);

        if (answer == NULL) {
            ngx_http_a2a_mcp_why(&out, "out of memory");
            out.in_doubt = 1;

        } else if (out.ok) {
            out.result = ngx_http_a2a_span_get(answer, "result");

        } else {
            out.error = ngx_http_a2a_span_get(answer, "error");
        }

    } else if (out.in_doubt) {
        ngx_http_a2a_mcp_rpc_cancel(rpc);
    }

    pool = ngx_http_a2a_mcp_rpc_detach(rpc);

    rpc->done(rpc, &out);

    if (answer) {
        ngx_http_a2a_scan_free(&scan);
    }

    if (pool) {
        ngx_destroy_pool(pool);
    }
}


/* ends a pause before a resumption, or the wait for an answered stream's end */

static void
ngx_http_a2a_mcp_rpc_timer(ngx_event_t *ev)
{
    ngx_http_a2a_mcp_rpc_t *rpc = ev->data;

    if (rpc->answer.len || !rpc->resuming
        || ngx_http_a2a_mcp_rpc_call(rpc) != NGX_OK)
    {
        ngx_http_a2a_mcp_rpc_finish(rpc);
    }
}


static ngx_uint_t
ngx_http_a2a_mcp_may_resume(ngx_http_a2a_mcp_rpc_t *rpc,
                            ngx_http_a2a_call_t    *call)
{
    ngx_msec_t silence, deadline = rpc->message.deadline;

    if (rpc->answer.len || rpc->last_id.str.len == 0 || rpc->last_id.failed
        || rpc->garbled || rpc->terms.revision == NGX_HTTP_A2A_MCP_MODERN
        || (call->result != NGX_HTTP_A2A_CALL_OK
            && call->result != NGX_HTTP_A2A_CALL_CUT
            && call->result != NGX_HTTP_A2A_CALL_UNREACHABLE))
    {
        return 0;
    }

    /* 409: the server has yet to notice that the last stream is gone */

    if (rpc->streams) {
        rpc->failures = 0;

    } else if (++rpc->failures == NGX_HTTP_A2A_MCP_RESUME_FAILURES
               || (call->status && call->status != NGX_HTTP_CONFLICT
                   && call->status < NGX_HTTP_INTERNAL_SERVER_ERROR))
    {
        return 0;
    }

    silence = rpc->terms.server->target->timeout;

    return ngx_current_msec - rpc->heard
               < (silence ? silence : NGX_HTTP_A2A_MCP_SILENCE)
           && (deadline == 0
               || ngx_current_msec - rpc->started + rpc->retry < deadline);
}


static void
ngx_http_a2a_mcp_rpc_ended(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_mcp_rpc_t *rpc = call->data;

    rpc->sent |= call->sent;

    ngx_http_a2a_mcp_reply_end(rpc, call);

    if (call->recorded && rpc->answer.len && !rpc->out.ok) {
        ngx_http_a2a_otel_error(ngx_http_a2a_call_span(call), "%L",
                                rpc->out.code);
    }

    rpc->call = NULL;
    rpc->retry = ngx_min(rpc->retry, NGX_HTTP_A2A_MCP_RETRY_MAX);

    if (!ngx_http_a2a_mcp_may_resume(rpc, call)) {
        ngx_http_a2a_mcp_rpc_finish(rpc);
        return;
    }

    ngx_log_debug1(NGX_LOG_DEBUG_HTTP, rpc->timer.log, 0,
                   "a2a mcp: resuming a stream in %M ms", rpc->retry);

    /* a stream may have ended before its session had a name here */

    if (rpc->terms.session.len == 0) {
        rpc->terms.session = rpc->out.issued;
    }

    rpc->resuming = 1;

    ngx_add_timer(&rpc->timer, rpc->retry);
}


void
ngx_http_a2a_mcp_rpc_start(ngx_http_a2a_mcp_rpc_t *rpc)
{
    ngx_log_t  *log = rpc->terms.agent->core->error_log;
    ngx_pool_t *pool;

    ngx_memzero(&rpc->out, sizeof(ngx_http_a2a_mcp_rpc_t)
                               - offsetof(ngx_http_a2a_mcp_rpc_t, out));

    ngx_log_debug3(NGX_LOG_DEBUG_HTTP, log, 0,
                   "a2a mcp: %s to \"%V\", revision \"%V\"",
                   rpc->message.method, &rpc->terms.server->name,
                   &ngx_http_a2a_mcp_revisions[rpc->terms.revision]);

    rpc->timer.handler = ngx_http_a2a_mcp_rpc_timer;
    rpc->timer.data = rpc;
    rpc->timer.log = log;

    rpc->retry = NGX_HTTP_A2A_MCP_RETRY;
    rpc->started = ngx_current_msec;

    pool = ngx_create_pool(1024, log);
    rpc->out.pool = pool;

    ngx_http_a2a_buf_init(&rpc->event_id, pool, 64,
                          NGX_HTTP_A2A_MCP_EVENT_ID_MAX);
    ngx_http_a2a_buf_init(&rpc->last_id, pool, 64,
                          NGX_HTTP_A2A_MCP_EVENT_ID_MAX);

    /* a server without sessions must not take one caller's id for another's */

    if (pool == NULL
        || (!rpc->message.notification
            && ngx_http_a2a_uuid(pool, &rpc->id) != NGX_OK)
        || ngx_http_a2a_copy(pool, &rpc->terms.session, &rpc->terms.session)
               != NGX_OK
        || ngx_http_a2a_mcp_rpc_call(rpc) != NGX_OK)
    {
        ngx_http_a2a_mcp_why(&rpc->out, "out of memory");
        ngx_add_timer(&rpc->timer, 0);
    }
}
