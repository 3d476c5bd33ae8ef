
#include "skill/agent/ngx_http_a2a_exchange_reply.h"
#include "skill/agent/ngx_http_a2a_remote.h"
#include "trace/ngx_http_a2a_otel.h"


static void
ngx_http_a2a_exchange_posted(ngx_event_t *ev)
{
    ngx_http_a2a_exchange_t *x = ev->data;

    x->done(x);
}


static void
ngx_http_a2a_exchange_cleanup(void *data)
{
    ngx_http_a2a_exchange_t *x = data;

    if (x->posted.posted) {
        ngx_delete_posted_event(&x->posted);
    }
}


ngx_int_t
ngx_http_a2a_exchange_init(ngx_http_a2a_exchange_t *x, ngx_pool_t *pool,
                           ngx_http_a2a_agent_t *agent,
                           ngx_http_a2a_skill_t *skill)
{
    ngx_pool_cleanup_t *cln;

    ngx_memzero(x, sizeof(ngx_http_a2a_exchange_t));

    cln = ngx_pool_cleanup_add(pool, 0);
    if (cln == NULL) {
        return NGX_ERROR;
    }

    cln->handler = ngx_http_a2a_exchange_cleanup;
    cln->data = x;

    x->pool = pool;
    x->agent = agent;
    x->skill = skill;

    x->posted.handler = ngx_http_a2a_exchange_posted;
    x->posted.data = x;
    x->posted.log = agent->core->error_log;

    return NGX_OK;
}


static void
ngx_http_a2a_exchange_span(ngx_http_a2a_exchange_t  *x,
                           ngx_http_a2a_otel_span_t *span, ngx_str_t *version)
{
    ngx_uint_t  operation = x->request.operation;
    const char *method = operation == NGX_HTTP_A2A_SEND ? "SendMessage"
                         : operation == NGX_HTTP_A2A_STREAM
                             ? "SendStreamingMessage"
                         : operation == NGX_HTTP_A2A_GET ? "GetTask"
                                                         : "CancelTask";

    if (operation <= NGX_HTTP_A2A_STREAM) {
        ngx_http_a2a_otel_operation(span, "invoke_agent", &x->skill->id);

    } else {
        ngx_http_a2a_otel_name(span, method, NULL);
    }

    ngx_http_a2a_otel_string(span, "gen_ai.agent.name", &x->skill->id);
    ngx_http_a2a_otel_cstring(span, "a2a.method.name", method);
    ngx_http_a2a_otel_string(span, "a2a.protocol.version", version);
}


static ngx_int_t
ngx_http_a2a_exchange_request(ngx_http_a2a_exchange_t  *x,
                              ngx_http_a2a_call_t      *call,
                              ngx_http_a2a_interface_t *interface)
{
    u_char                   number[NGX_INT_T_LEN];
    ngx_str_t                hops = { 0, number };
    ngx_http_a2a_written_t   w;
    ngx_http_a2a_outgoing_t *out = &x->request;

    static ngx_str_t json = ngx_string("application/json");
    static ngx_str_t stream = ngx_string("text/event-stream, application/json");

    if (out->operation == NGX_HTTP_A2A_STREAM && !interface->streaming) {
        out->operation = NGX_HTTP_A2A_SEND;
    }

    x->streams = interface->streaming;

    call->location = interface->location;

    out->dialect = interface->dialect;
    out->tenant = interface->tenant;

    if (ngx_http_a2a_wire_outgoing(call->pool, out, &w) != NGX_OK
        || ngx_http_a2a_copy(call->pool, &call->uri, &interface->uri) != NGX_OK)
    {
        return NGX_ERROR;
    }

    call->method = w.method;
    call->path = w.path;
    call->args = w.args;
    call->content = w.content;

    /* a local location, like many servers, decodes the id in a path */

    if (w.path.len && out->operation > NGX_HTTP_A2A_STREAM
        && (ngx_http_a2a_has_dot_segment(&out->task_id)
            || memchr(out->task_id.data, LF, out->task_id.len)
            || memchr(out->task_id.data, CR, out->task_id.len)))
    {
        return ngx_http_a2a_exchange_fail(
            x, INVALID, "The remote agent's task id cannot be put in a URL");
    }

    if (w.content.len) {
        call->content_type = json;
    }

    if (call->recorded) {
        ngx_http_a2a_exchange_span(x, ngx_http_a2a_call_span(call), &w.version);
    }

    call->deadline = x->deadline;

    hops.len = ngx_sprintf(number, "%ui", x->origin->hops + 1) - number;

    if (ngx_http_a2a_call_header(call, "Accept",
                                 out->operation == NGX_HTTP_A2A_STREAM ? &stream
                                                                       : &json)
            != NGX_OK
        || ngx_http_a2a_call_header(call, "A2A-Version", &w.version) != NGX_OK
        || ngx_http_a2a_call_verbatim(call, w.extensions_header, &x->extensions)
               != NGX_OK
        || ngx_http_a2a_call_header(call, "X-A2A-Caller", &x->vars->caller)
               != NGX_OK
        || ngx_http_a2a_call_header(call, "X-A2A-Hops", &hops) != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_call_key(call, NULL, &x->skill->key);
}


static void
ngx_http_a2a_exchange_call(void *data, ngx_http_a2a_interface_t *interface,
                           const char *cause)
{
    ngx_http_a2a_call_t     *call;
    ngx_http_a2a_exchange_t *x = data;

    x->waiting = 0;

    if (interface == NULL) {
        (void) ngx_http_a2a_exchange_fail(
            x, UNSENT, "The remote agent cannot be used: %s", cause);

        ngx_post_event(&x->posted, &ngx_posted_events);
        return;
    }

    call = ngx_http_a2a_call(x->pool, x->skill->target, x->origin);

    if (call == NULL
        || ngx_http_a2a_exchange_request(x, call, interface) != NGX_OK) {
        if (call) {
            ngx_http_a2a_call_cancel(call);
        }

        (void) ngx_http_a2a_exchange_fail(x, UNSENT, "Out of memory");

        ngx_post_event(&x->posted, &ngx_posted_events);
        return;
    }

    call->vars = x->vars;
    call->max_reply = ngx_http_a2a_exchange_max(x);
    call->header = ngx_http_a2a_exchange_header;
    call->done = ngx_http_a2a_exchange_done;
    call->data = x;

    x->call = call;

    ngx_http_a2a_call_start(call);
}


void
ngx_http_a2a_exchange_start(ngx_http_a2a_exchange_t *x, ngx_uint_t operation)
{
    if (x->call) {
        ngx_http_a2a_call_cancel(x->call);
        x->call = NULL;
    }

    ngx_http_a2a_exchange_cleanup(x);

    x->request.operation = operation;
    x->result = NGX_HTTP_A2A_EXCHANGE_OK;
    x->error.kind = NGX_HTTP_A2A_ERR_NONE;
    x->size = 0;
    x->streamed = 0;
    x->unreachable = 0;
    x->sse = NULL;

    /* an operation that still waits for the card has just become this one */

    if (!x->waiting) {
        x->waiting = 1;

        ngx_http_a2a_remote_interface(x->skill, x->pool,
                                      ngx_http_a2a_exchange_call, x);
    }
}
