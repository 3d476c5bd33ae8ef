
/*
 * A call starts a task or returns to one, and follows that until it ends or has
 * a question.  A legacy call stays open through a question, and learns of the
 * answer, which is another request's, from the task's log.
 */


#ifndef _NGX_HTTP_A2A_MCPD_CALL_H_INCLUDED_
#define _NGX_HTTP_A2A_MCPD_CALL_H_INCLUDED_


#include "http/ngx_http_a2a_frames.h"
#include "mcp/ngx_http_a2a_mcpd.h"


/* in the request's pool; it is ctx->data */

typedef struct {
    ngx_http_a2a_ctx_t          *ctx;
    ngx_http_a2a_mcpd_request_t *req;
    ngx_http_a2a_frames_t        frames;
    ngx_http_a2a_buf_t           body; /* for a client that takes no stream */

    ngx_http_a2a_input_t   input;
    ngx_http_a2a_message_t message;
    ngx_http_a2a_part_t    part;

    /* the question that the request returns to */
    ngx_http_a2a_mcpd_token_t token;

    size_t     offset;   /* in the log, of what has counted as progress */
    size_t     examined; /* the log's size at the last look for a question */
    ngx_uint_t asked;    /* the number of the question that the call waits on */
    ngx_uint_t progress;
    ngx_msec_t progressed;

    unsigned typed:1;
    unsigned cancels:1; /* if the client leaves now */
} ngx_http_a2a_mcpd_call_t;


/* the query's handler once it has the task; it ends in the call's reply */
void ngx_http_a2a_mcpd_follow(ngx_http_a2a_query_t *q);


#endif /* _NGX_HTTP_A2A_MCPD_CALL_H_INCLUDED_ */
