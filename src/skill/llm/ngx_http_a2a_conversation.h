
/* What LLM skills remember of a caller's earlier turns in a context. */


#ifndef _NGX_HTTP_A2A_CONVERSATION_H_INCLUDED_
#define _NGX_HTTP_A2A_CONVERSATION_H_INCLUDED_


#include "task/ngx_http_a2a_executor.h"
#include "store/ngx_http_a2a_store.h"


/* past either of these the oldest turns are forgotten */
#define NGX_HTTP_A2A_CONVERSATION_TURNS 50
#define NGX_HTTP_A2A_CONVERSATION_SIZE  (256 * 1024)


/* whether the caller could come back to this run's context */
ngx_uint_t ngx_http_a2a_conversation_kept(ngx_http_a2a_run_t *run);

/*
 * Asks for the earlier turns; op->data is the run.  NGX_DECLINED if there can
 * be none, and then the handler is not called.
 */
ngx_int_t ngx_http_a2a_conversation_recall(ngx_http_a2a_run_t *run,
                                           ngx_http_a2a_op_pt  handler);

/* adds the recalled turns to an array of ngx_http_a2a_message_t */
ngx_int_t ngx_http_a2a_conversation_read(ngx_http_a2a_op_t *op,
                                         ngx_array_t       *messages);

/*
 * Adds a turn: the caller's messages and the answer to them.  "round" is the
 * route's "callers_round", or NULL.
 */
void ngx_http_a2a_conversation_add(ngx_http_a2a_run_t     *run,
                                   ngx_http_a2a_message_t *messages,
                                   ngx_uint_t n, ngx_str_t *answer,
                                   ngx_str_t *round);


#endif /* _NGX_HTTP_A2A_CONVERSATION_H_INCLUDED_ */
