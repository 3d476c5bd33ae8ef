
/* A cancel that outlasts the client whose leaving has asked for it. */


#ifndef _NGX_HTTP_A2A_ABANDON_H_INCLUDED_
#define _NGX_HTTP_A2A_ABANDON_H_INCLUDED_


#include "task/ngx_http_a2a_task.h"


/*
 * Cancels the task that a query sends to, follows or has in its "vars", if that
 * is its caller's own, and even if it is still being stored.  It keeps nothing
 * of the query, and a failure is only logged.
 */
void ngx_http_a2a_task_abandon(ngx_http_a2a_query_t *q);


#endif /* _NGX_HTTP_A2A_ABANDON_H_INCLUDED_ */
