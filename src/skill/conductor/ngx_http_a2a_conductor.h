
/* Delegation to an OmniConductor hub, and the mirror of its tasks. */


#ifndef _NGX_HTTP_A2A_CONDUCTOR_H_INCLUDED_
#define _NGX_HTTP_A2A_CONDUCTOR_H_INCLUDED_


#include "task/ngx_http_a2a_executor.h"


/* sets the pointer to a skill at cmd->offset, which is NULL before */
char *ngx_http_a2a_conductor_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                       void *conf);

/* the hub's id of a task; empty if it has none */
void ngx_http_a2a_conductor_hub_id(ngx_pool_t              *pool,
                                   ngx_http_a2a_snapshot_t *task,
                                   ngx_str_t               *hub_id);

/* the status with which the hub refused a delegation, or 0 */
ngx_uint_t ngx_http_a2a_conductor_refusal(ngx_pool_t              *pool,
                                          ngx_http_a2a_snapshot_t *task);


extern const ngx_http_a2a_executor_t ngx_http_a2a_conductor_executor;


#endif /* _NGX_HTTP_A2A_CONDUCTOR_H_INCLUDED_ */
