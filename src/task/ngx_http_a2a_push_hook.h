
/* Between the checks on a webhook and its delivery. */


#ifndef _NGX_HTTP_A2A_PUSH_HOOK_H_INCLUDED_
#define _NGX_HTTP_A2A_PUSH_HOOK_H_INCLUDED_


#include "call/ngx_http_a2a_call.h"
#include "task/ngx_http_a2a_push.h"


struct ngx_http_a2a_push_s {
    ngx_http_a2a_guard_t *guard;
    ngx_msec_t backoff; /* the first pause, which doubles with each attempt */
};


typedef struct {
    ngx_http_a2a_target_t target;
    ngx_str_t             authorization; /* the header's value, or empty */
} ngx_http_a2a_receiver_t;


/* checks a webhook against the agent's rules; the result is in "pool" */
ngx_int_t ngx_http_a2a_push_receiver(ngx_http_a2a_agent_t    *agent,
                                     ngx_pool_t              *pool,
                                     ngx_http_a2a_hook_t     *hook,
                                     ngx_http_a2a_receiver_t *receiver,
                                     ngx_http_a2a_error_t    *err);


#endif /* _NGX_HTTP_A2A_PUSH_HOOK_H_INCLUDED_ */
