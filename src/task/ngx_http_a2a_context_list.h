
/* Private to task/. */


#ifndef _NGX_HTTP_A2A_CONTEXT_LIST_H_INCLUDED_
#define _NGX_HTTP_A2A_CONTEXT_LIST_H_INCLUDED_


#include "task/ngx_http_a2a_task.h"


/*
 * ngx_http_a2a_task_list() for a filter that has a context and orders by
 * creation
 */
ngx_int_t ngx_http_a2a_context_list(ngx_http_a2a_query_t  *q,
                                    ngx_http_a2a_filter_t *filter);


#endif /* _NGX_HTTP_A2A_CONTEXT_LIST_H_INCLUDED_ */
