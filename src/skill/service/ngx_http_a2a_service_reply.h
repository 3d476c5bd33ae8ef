
/* Between the files that read a service's reply. */


#ifndef _NGX_HTTP_A2A_SERVICE_REPLY_H_INCLUDED_
#define _NGX_HTTP_A2A_SERVICE_REPLY_H_INCLUDED_


#include "skill/service/ngx_http_a2a_service.h"
#include "call/ngx_http_a2a_sse.h"


typedef struct ngx_http_a2a_output_s ngx_http_a2a_output_t;

/* the call's "data", in its pool */
struct ngx_http_a2a_output_s {
    ngx_http_a2a_run_t  *run;
    ngx_http_a2a_call_t *call;

    /* takes what is left when the reply has come whole */
    void (*finish)(ngx_http_a2a_output_t *a);

    ngx_http_a2a_buf_t  text; /* bytes that are not yet a whole character */
    ngx_http_a2a_sse_t *sse;

    /* the ids of the task's artifacts */
    ngx_rbtree_t      artifacts;
    ngx_rbtree_node_t sentinel;

    unsigned latin:1;
    unsigned begun:1;
};


/* each sets "finish" and, for a stream, the call's "body" */
void      ngx_http_a2a_expect_content(ngx_http_a2a_output_t *a);
ngx_int_t ngx_http_a2a_expect_items(ngx_http_a2a_output_t *a,
                                    ngx_uint_t             stream);


static ngx_inline void
ngx_http_a2a_service_too_large(ngx_http_a2a_run_t *run)
{
    ngx_http_a2a_run_fail(
        run, "The service's reply is too large: a2a_task_max_size is %uz bytes",
        run->agent->task_max_size);
}


#endif /* _NGX_HTTP_A2A_SERVICE_REPLY_H_INCLUDED_ */
