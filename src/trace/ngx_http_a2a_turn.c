
/*
 * A turn has one span, whichever workers run it, and a task has one trace.  So
 * each input stores up to four lines:
 *
 *     the traceparent for the turn's calls
 *     the id of its parent, if that traceparent names a span of ours
 *     the tracestate
 *     the mark of its agent, if the namespace has several
 */


#include "base/ngx_http_a2a_agent_mark.h"
#include "trace/ngx_http_a2a_otel.h"


#define ngx_http_a2a_is_sampled(trace)                                         \
    (ngx_hextoi((trace)->parent.data + NGX_HTTP_A2A_TRACE_FLAGS_AT, 2) & 1)


/* by chance and not by the trace's id, which a caller could choose */

static ngx_uint_t
ngx_http_a2a_otel_samples(ngx_http_a2a_otel_t *otel)
{
    uint32_t n;

    return otel->sample == NGX_HTTP_A2A_SAMPLE_ALL
           || (ngx_http_a2a_random((u_char *) &n, sizeof(n)) == NGX_OK
               && (uint64_t) n * NGX_HTTP_A2A_SAMPLE_ALL >> 32 < otel->sample);
}


ngx_http_a2a_otel_span_t *
ngx_http_a2a_otel_turn(ngx_pool_t *pool, ngx_http_a2a_otel_t *otel,
                       ngx_http_a2a_trace_t *sent, ngx_http_a2a_trace_t *task)
{
    ngx_uint_t                sampled, foreign;
    ngx_http_a2a_otel_span_t *span;

    sampled = task ? ngx_http_a2a_is_sampled(task)
              : (sent && !otel->ignores_parent)
                  ? ngx_http_a2a_is_sampled(sent)
                  : ngx_http_a2a_otel_samples(otel);

    foreign = task && sent
              && ngx_memcmp(task->parent.data + NGX_HTTP_A2A_TRACE_ID_AT,
                            sent->parent.data + NGX_HTTP_A2A_TRACE_ID_AT,
                            NGX_HTTP_A2A_TRACE_ID_LEN)
                     != 0;

    span = ngx_http_a2a_otel_span(pool, sampled ? otel : NULL,
                                  (sent && !foreign) ? sent : task);

    if (span == NULL
        || (span->context.state.len
            && ngx_http_a2a_copy(pool, &span->context.state,
                                 &span->context.state)
                   != NGX_OK))
    {
        return NULL;
    }

    if (foreign) {
        span->link = (u_char *) ngx_pstrdup(pool, &sent->parent);
    }

    return span;
}


ngx_int_t
ngx_http_a2a_trace_encode(ngx_pool_t *pool, ngx_http_a2a_agent_t *agent,
                          ngx_http_a2a_trace_t     *trace,
                          ngx_http_a2a_otel_span_t *span, ngx_str_t *stored)
{
    u_char *p;

    p = ngx_pnalloc(pool, trace->parent.len + NGX_HTTP_A2A_SPAN_ID_LEN
                              + trace->state.len + NGX_INT64_LEN + 3);
    if (p == NULL) {
        return NGX_ERROR;
    }

    stored->data = p;

    p = ngx_cpymem(p, trace->parent.data, trace->parent.len);
    *p++ = LF;

    if (span) {
        p = ngx_cpymem(p, span->parent_id, NGX_HTTP_A2A_SPAN_ID_LEN);
    }

    if (trace->state.len) {
        p = ngx_sprintf(p, "\n%V", &trace->state);
    }

    if (agent->space->agents.nelts > 1) {
        p = ngx_sprintf(p, trace->state.len ? "\n%uL" : "\n\n%uL",
                        ngx_http_a2a_agent_mark(agent));
    }

    stored->len = p - stored->data;

    return NGX_OK;
}


/* the line of this number, from 0; later releases may add more */

static ngx_str_t
ngx_http_a2a_stored_line(ngx_str_t *stored, ngx_uint_t n)
{
    ngx_str_t line, rest = *stored;

    do {
        (void) ngx_http_a2a_cut(&rest, LF, &line, &rest);
    } while (n--);

    return line;
}


ngx_http_a2a_agent_t *
ngx_http_a2a_trace_agent(ngx_http_a2a_agent_t *agent, ngx_str_t *stored)
{
    ngx_str_t             line = ngx_http_a2a_stored_line(stored, 3);
    ngx_http_a2a_agent_t *marked;

    marked = line.len ? ngx_http_a2a_marked_agent(
                 agent->space, ngx_atoof(line.data, line.len))
                      : NULL;

    return marked ? marked : agent;
}


ngx_int_t
ngx_http_a2a_trace_decode(ngx_pool_t *pool, ngx_http_a2a_otel_t *otel,
                          ngx_str_t *stored, ngx_http_a2a_trace_t **trace)
{
    *trace = NULL;

    if (stored->len == 0) {
        return NGX_OK;
    }

    if (ngx_http_a2a_trace_read(pool, ngx_http_a2a_stored_line(stored, 0),
                                ngx_http_a2a_stored_line(stored, 2), trace)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (*trace && otel && ngx_http_a2a_is_sampled(*trace)) {
        (*trace)->tracer = &otel->tracer;
    }

    return NGX_OK;
}


ngx_http_a2a_otel_span_t *
ngx_http_a2a_otel_adopt(ngx_pool_t *pool, ngx_http_a2a_otel_t *otel,
                        ngx_http_a2a_event_t *input)
{
    ngx_str_t             parent = ngx_http_a2a_stored_line(&input->trace, 1);
    ngx_http_a2a_trace_t *trace;
    ngx_http_a2a_otel_span_t *span;

    if (!ngx_http_a2a_has_form(&parent, "xxxxxxxxxxxxxxxx")
        || ngx_http_a2a_trace_decode(pool, otel, &input->trace, &trace)
               != NGX_OK
        || trace == NULL)
    {
        return NULL;
    }

    span = ngx_http_a2a_otel_span(pool, ngx_http_a2a_otel_of(trace), trace);

    if (span) {
        ngx_memcpy(span->traceparent, trace->parent.data,
                   NGX_HTTP_A2A_TRACEPARENT_LEN);
        ngx_memcpy(span->parent_id, parent.data, NGX_HTTP_A2A_SPAN_ID_LEN);
        span->start = (uint64_t) input->time * 1000000;
    }

    return span;
}


ngx_http_a2a_origin_t *
ngx_http_a2a_traced_origin(ngx_pool_t *pool, ngx_http_a2a_agent_t *agent,
                           ngx_str_t *stored)
{
    ngx_http_a2a_origin_t *origin;

    origin =
        stored->len ? ngx_palloc(pool, sizeof(ngx_http_a2a_origin_t)) : NULL;
    if (origin == NULL) {
        return &agent->origin;
    }

    *origin = agent->origin;

    (void) ngx_http_a2a_trace_decode(
        pool, ngx_http_a2a_trace_agent(agent, stored)->otel, stored,
        &origin->trace);

    return origin;
}
