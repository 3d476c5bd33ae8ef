
/*
 * The span of a call, by the conventions for HTTP clients.  Whoever makes the
 * call may rename it, add to it and, up to the end of "done", correct its
 * error.
 */


#include "trace/ngx_http_a2a_otel.h"


/* by ngx_http_a2a_call_e; a call that we broke off has not failed */
static const char *const ngx_http_a2a_call_errors[] = {
    "", "unreachable", "timeout", "cut", "too_large", "", "refused", "internal",
};


static void
ngx_http_a2a_call_span_end(void *data)
{
    ngx_http_a2a_otel_span_t *span = data;

    /* else the call was never started */
    if (span->end) {
        ngx_http_a2a_otel_end(span);
    }
}


static ngx_http_a2a_trace_t *
ngx_http_a2a_call_span_open(ngx_http_a2a_call_t  *call,
                            ngx_http_a2a_trace_t *parent)
{
    ngx_http_a2a_otel_span_t *span;
    ngx_pool_cleanup_t       *cln;

    cln = ngx_pool_cleanup_add(call->pool, 0);
    if (cln == NULL) {
        ngx_http_a2a_count(ngx_http_a2a_otel_of(parent)->stats->dropped);
        return NULL;
    }

    span = ngx_http_a2a_otel_span(call->pool, ngx_http_a2a_otel_of(parent),
                                  parent);

    /* the call's pool may outlive its origin */

    if (span == NULL
        || (parent->state.len
            && ngx_http_a2a_copy(call->pool, &span->context.state,
                                 &parent->state)
                   != NGX_OK))
    {
        return NULL;
    }

    span->kind = NGX_HTTP_A2A_OTEL_CLIENT;

    cln->handler = ngx_http_a2a_call_span_end;
    cln->data = span;

    return &span->context;
}


/* a URL's path may hold a secret or a caller's data, and so may any query */

static void
ngx_http_a2a_call_span_close(ngx_http_a2a_call_t   *call,
                             ngx_http_a2a_target_t *target,
                             ngx_http_a2a_url_t    *url)
{
    const char               *method = ngx_http_a2a_method_name(call->method);
    ngx_http_a2a_otel_span_t *span = (ngx_http_a2a_otel_span_t *) call->trace;

    span->end = ngx_http_a2a_otel_now();

    if (span->operation == NULL) {
        ngx_http_a2a_otel_name(span, method, NULL);
    }

    ngx_http_a2a_otel_cstring(span, "http.request.method", method);

    if (url) {
        ngx_http_a2a_otel_string(span, "server.address", &url->host);
        ngx_http_a2a_otel_int(span, "server.port", url->port);

    } else {
        ngx_http_a2a_otel_string(span, "url.template", &target->text);
    }

    if (call->status) {
        ngx_http_a2a_otel_int(span, "http.response.status_code", call->status);
    }

    if (span->error[0]) {
        return;
    }

    if (call->status >= NGX_HTTP_BAD_REQUEST) {
        ngx_http_a2a_otel_error(span, "%ui", call->status);

    } else if (*ngx_http_a2a_call_errors[call->result]) {
        ngx_http_a2a_otel_error(span, "%s",
                                ngx_http_a2a_call_errors[call->result]);
        span->cause = call->cause;
    }
}


const ngx_http_a2a_tracer_t ngx_http_a2a_call_tracer = {
    ngx_http_a2a_call_span_open,
    ngx_http_a2a_call_span_close,
};
