
/* W3C Trace Context: where a call stands in a trace. */


#ifndef _NGX_HTTP_A2A_TRACE_H_INCLUDED_
#define _NGX_HTTP_A2A_TRACE_H_INCLUDED_


#include "call/ngx_http_a2a_call.h"


/* a traceparent is 00-TRACE-SPAN-FLAGS; later versions may add to its end */
#define NGX_HTTP_A2A_TRACEPARENT_LEN 55
#define NGX_HTTP_A2A_TRACE_ID_AT     3
#define NGX_HTTP_A2A_TRACE_ID_LEN    32
#define NGX_HTTP_A2A_SPAN_ID_AT      36
#define NGX_HTTP_A2A_SPAN_ID_LEN     16
#define NGX_HTTP_A2A_TRACE_FLAGS_AT  53

#define NGX_HTTP_A2A_TRACESTATE_MAX 512


typedef struct ngx_http_a2a_tracer_s ngx_http_a2a_tracer_t;

/* gives calls spans of their own; see trace/ */
struct ngx_http_a2a_tracer_s {
    /* in the call's pool; NULL if there is no memory */
    ngx_http_a2a_trace_t *(*open)(ngx_http_a2a_call_t  *call,
                                  ngx_http_a2a_trace_t *parent);

    /* a call that was started is over; "url" is NULL for a local URI */
    void (*close)(ngx_http_a2a_call_t *call, ngx_http_a2a_target_t *target,
                  ngx_http_a2a_url_t *url);
};


/* both strings are well formed, and fit for a header as they are */
struct ngx_http_a2a_trace_s {
    ngx_str_t parent; /* the traceparent to send */
    ngx_str_t state;  /* the tracestate, or empty */

    ngx_http_a2a_tracer_t *tracer; /* NULL unless the trace is being recorded */
};


/*
 * Sets "trace" to a context in the pool, or to NULL if the traceparent is
 * malformed.  A malformed tracestate is dropped, and a long one shortened.
 */
ngx_int_t ngx_http_a2a_trace_read(ngx_pool_t *pool, ngx_str_t parent,
                                  ngx_str_t              state,
                                  ngx_http_a2a_trace_t **trace);

/* NULL if there is no memory */
ngx_http_a2a_trace_t *ngx_http_a2a_trace_copy(ngx_pool_t           *pool,
                                              ngx_http_a2a_trace_t *trace);


#endif /* _NGX_HTTP_A2A_TRACE_H_INCLUDED_ */
