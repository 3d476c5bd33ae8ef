
/*
 * A round of a tool loop: an answer that calls tools, and their results.  Its
 * stored form has the answer as the provider sent it, for that model, and is
 * read only by route/.
 */


#ifndef _NGX_HTTP_A2A_ROUND_H_INCLUDED_
#define _NGX_HTTP_A2A_ROUND_H_INCLUDED_


#include "base/ngx_http_a2a_model.h"


typedef struct {
    ngx_str_t name;      /* as the model wrote it; may be empty */
    ngx_str_t arguments; /* likewise, so not always JSON; "{}" for none */

    /* set by the loop before the next request; every file is an image */
    ngx_http_a2a_message_t result;
    ngx_uint_t             is_error;
} ngx_http_a2a_tool_use_t;


typedef struct {
    ngx_str_t                text; /* what the model said beside its calls */
    ngx_http_a2a_tool_use_t *calls;
    ngx_uint_t               ncalls;
} ngx_http_a2a_round_t;


/* points into "stored" and the pool; NGX_DECLINED if that is not a round */
ngx_int_t ngx_http_a2a_round_decode(ngx_pool_t *pool, ngx_str_t *stored,
                                    ngx_http_a2a_round_t *round);


#endif /* _NGX_HTTP_A2A_ROUND_H_INCLUDED_ */
