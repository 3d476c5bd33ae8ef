
/* A task's place in a trace, and the spans of its turns.  Private to task/. */


#ifndef _NGX_HTTP_A2A_TRACING_H_INCLUDED_
#define _NGX_HTTP_A2A_TRACING_H_INCLUDED_


#include "task/ngx_http_a2a_live.h"


/*
 * Puts a new turn in its task's trace, whose stored form is "last", or in its
 * sender's.  "stored" is for its input, and stays empty if there is neither.
 */
ngx_int_t ngx_http_a2a_turn_trace(ngx_http_a2a_turn_t *turn, ngx_str_t *last,
                                  ngx_str_t *stored);

/* the same for a turn that is taken over */
ngx_int_t ngx_http_a2a_turn_trace_on(ngx_http_a2a_turn_t  *turn,
                                     ngx_http_a2a_event_t *input);

/* ends live->span, of a turn that has left the task in this state */
void ngx_http_a2a_turn_span_end(ngx_http_a2a_live_t *live, ngx_uint_t state);

/* frees live->span, if any, without ending it */
void ngx_http_a2a_turn_span_drop(ngx_http_a2a_live_t *live);

/* for a task that has ended with no runner, perhaps in the middle of a turn */
void ngx_http_a2a_turn_span_lost(ngx_pool_t *pool, ngx_http_a2a_agent_t *agent,
                                 ngx_http_a2a_head_t *head, ngx_str_t *log);

/* the stored trace of a log's first turn; empty if it has none */
ngx_int_t ngx_http_a2a_task_trace(ngx_pool_t *pool, ngx_str_t *log,
                                  ngx_str_t *stored);

/* adds the stored trace of a task to a webhook that is in its stored form */
ngx_int_t ngx_http_a2a_hook_trace(ngx_pool_t *pool, ngx_str_t *hook,
                                  ngx_str_t *trace);

/* the same with the trace of the task that the query has read */
ngx_int_t ngx_http_a2a_hook_join_trace(ngx_http_a2a_query_t *q,
                                       ngx_str_t            *hook);


#endif /* _NGX_HTTP_A2A_TRACING_H_INCLUDED_ */
