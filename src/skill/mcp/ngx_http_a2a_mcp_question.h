
/*
 * A call that waits for the caller's answers.  It is kept as the JSON of a
 * checkpoint, so that any worker can carry it on:
 *
 *     {"arguments":{},"inputRequests":{},"inputResponses":{},"requestState":""}
 *
 * The first of the requests, which are those yet to be answered, is the one
 * that is being asked.  Results are in the pool, and NGX_ERROR is for memory.
 */


#ifndef _NGX_HTTP_A2A_MCP_QUESTION_H_INCLUDED_
#define _NGX_HTTP_A2A_MCP_QUESTION_H_INCLUDED_


#include "base/ngx_http_a2a_error.h"
#include "base/ngx_http_a2a_model.h"


/* from a result of "input_required"; or NGX_DECLINED, and a clause in "why" */
ngx_int_t ngx_http_a2a_mcp_pause(ngx_pool_t *pool, ngx_str_t *arguments,
                                 ngx_http_a2a_span_t *result, ngx_str_t *paused,
                                 const char **why);

/* the open question's text and schema; NGX_DONE if all have their answers */
ngx_int_t ngx_http_a2a_mcp_question(ngx_pool_t          *pool,
                                    ngx_http_a2a_span_t *paused,
                                    ngx_http_a2a_part_t  parts[2]);

/* "next" has the answer to that; NGX_DECLINED with "err" if it does not fit */
ngx_int_t ngx_http_a2a_mcp_answer(ngx_pool_t *pool, ngx_http_a2a_span_t *paused,
                                  ngx_http_a2a_message_t *message,
                                  ngx_str_t *next, ngx_http_a2a_error_t *err);


#endif /* _NGX_HTTP_A2A_MCP_QUESTION_H_INCLUDED_ */
