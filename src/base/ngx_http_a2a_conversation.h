
/* What was said in a task, and by whom: the view of its log for an audit. */


#ifndef _NGX_HTTP_A2A_CONVERSATION_H_INCLUDED_
#define _NGX_HTTP_A2A_CONVERSATION_H_INCLUDED_


#include "base/ngx_http_a2a_model.h"


/* the actor of a cancel by the task's owner */
#define NGX_HTTP_A2A_CALLER "caller"


typedef struct {
    ngx_http_a2a_message_t *message;
    ngx_str_t               role; /* "user", "agent" or a chat's own */
    ngx_http_a2a_time_t     time;
    ngx_uint_t              is_status;
    ngx_uint_t              state; /* of that status */
    ngx_str_t               actor; /* the operator who sent it, if one did */
} ngx_http_a2a_said_t;


typedef struct {
    ngx_array_t said;        /* ngx_http_a2a_said_t, oldest first */
    ngx_str_t   canceled_by; /* as an event's actor; empty if not known */
} ngx_http_a2a_conversation_t;


/* the result points into the log and the pool */
ngx_int_t ngx_http_a2a_conversation(ngx_pool_t *pool, ngx_str_t *log,
                                    ngx_http_a2a_conversation_t *conversation);


#endif /* _NGX_HTTP_A2A_CONVERSATION_H_INCLUDED_ */
