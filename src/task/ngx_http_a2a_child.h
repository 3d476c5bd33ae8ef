
/* What nested.c, which runs a tool call, shares with child_output.c. */


#ifndef _NGX_HTTP_A2A_CHILD_H_INCLUDED_
#define _NGX_HTTP_A2A_CHILD_H_INCLUDED_


#include "task/ngx_http_a2a_nested.h"
#include "task/ngx_http_a2a_sink.h"


typedef struct {
    ngx_http_a2a_run_t     run;
    ngx_http_a2a_nested_t *nested;

    /* what was stored at the start, and then this turn's artifacts */
    ngx_http_a2a_buf_t log;

    ngx_http_a2a_buf_t text;
    ngx_http_a2a_buf_t said; /* the latest status that had a message */

    ngx_uint_t  sequence; /* the number of the last event that was stored */
    ngx_uint_t  unnamed;  /* numbers the artifacts that have no id */
    ngx_event_t done;

    ngx_http_a2a_otel_span_t *span; /* or NULL */
} ngx_http_a2a_child_t;


/* ends the run, with no status */
void ngx_http_a2a_child_stop(ngx_http_a2a_child_t *child);

extern const ngx_http_a2a_sink_t ngx_http_a2a_child_sink;


#endif /* _NGX_HTTP_A2A_CHILD_H_INCLUDED_ */
