
/*
 * A round of a tool loop: an answer that calls tools, and their results.  Its
 * stored form has the answer as the provider sent it, for that model, and is
 * read only by route/.
 */


#ifndef _NGX_HTTP_A2A_ROUND_H_INCLUDED_
#define _NGX_HTTP_A2A_ROUND_H_INCLUDED_


#include "base/ngx_http_a2a_model.h"


/* in one answer */
#define NGX_HTTP_A2A_MAX_TOOL_CALLS 128

/* what every provider takes as a name */
#define NGX_HTTP_A2A_TOOL_NAME_MAX 64

/* of the ids that we make up: the only length that Mistral takes */
#define NGX_HTTP_A2A_CALL_ID_LEN 9


typedef struct {
    ngx_str_t name;      /* as the model wrote it; may be empty */
    ngx_str_t arguments; /* likewise, so not always JSON; "{}" for none */

    /* set by the loop before the next request; every file is an image */
    ngx_http_a2a_message_t result;
    ngx_uint_t             is_error;

    /* private to route/ */

    ngx_str_t id;
    ngx_str_t json; /* the whole call, in the chat API's form */

    /* what any model accepts */
    ngx_str_t plain_name;
    ngx_str_t plain_arguments;
    u_char    plain_id[NGX_HTTP_A2A_CALL_ID_LEN];

    ngx_str_t sent_id; /* in the request that is being written */

    unsigned answered:1;
    unsigned distinct:1; /* no other call of its round has the id */
    unsigned portable:1; /* nor of the chat, and every API takes it */
} ngx_http_a2a_tool_use_t;


typedef struct {
    ngx_str_t                text; /* what the model said beside its calls */
    ngx_http_a2a_tool_use_t *calls;
    ngx_uint_t               ncalls; /* 0 if the model only paused */

    /* private to route/ */

    ngx_str_t  json;  /* compact, with the chat API's members */
    ngx_str_t  model; /* that made it; empty if a caller did not tell */
    ngx_uint_t api;
    ngx_uint_t omitted; /* from the request that it answered */
    ngx_str_t  native;  /* JSON: the blocks or items of another API */
    ngx_uint_t exact;   /* in the request that is being written */
} ngx_http_a2a_round_t;


/* points into "stored" and the pool; NGX_DECLINED if that is not a round */
ngx_int_t ngx_http_a2a_round_decode(ngx_pool_t *pool, ngx_str_t *stored,
                                    ngx_http_a2a_round_t *round);

/* for route/: the same for a message's metadata, which may be a caller's */
ngx_int_t ngx_http_a2a_round_of_message(ngx_pool_t             *pool,
                                        ngx_http_a2a_message_t *message,
                                        ngx_http_a2a_round_t   *round);


#endif /* _NGX_HTTP_A2A_ROUND_H_INCLUDED_ */
