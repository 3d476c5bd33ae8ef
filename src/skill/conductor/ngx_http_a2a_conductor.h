
/* Delegation to an OmniConductor hub, and the mirror of its tasks. */


#ifndef _NGX_HTTP_A2A_CONDUCTOR_H_INCLUDED_
#define _NGX_HTTP_A2A_CONDUCTOR_H_INCLUDED_


#include "skill/ngx_http_a2a_skill.h"
#include "store/ngx_http_a2a_store.h"


/* sets the pointer at cmd->offset, which is NGX_CONF_UNSET_PTR before */
char *ngx_http_a2a_conductor_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                       void *conf);

/*
 * For an enabled agent that has a hub, once its namespace is known.  Its
 * "skills" never hold Conductor's, and no a2a_skill may have such an id.
 */
ngx_int_t ngx_http_a2a_conductor_init_agent(ngx_conf_t           *cf,
                                            ngx_http_a2a_agent_t *agent);

#define ngx_http_a2a_is_conductor_id(id)                                       \
    (ngx_http_a2a_is(id, "conductor") || ngx_http_a2a_starts(id, "conductor-"))

/*
 * "conductor" and the fleet's skills as this worker last heard of them, an
 * array of ngx_http_a2a_skill_t that is valid until the next event.  "edition"
 * changes whenever they do.  The agent must have a hub.
 */
ngx_array_t *ngx_http_a2a_conductor_skills(ngx_http_a2a_agent_t *agent,
                                           ngx_uint_t           *edition);


/* For task/. */

/* the skill that runs every delegation, if "id" is one of those above */
ngx_http_a2a_skill_t *ngx_http_a2a_conductor_skill(ngx_http_a2a_agent_t *agent,
                                                   ngx_str_t            *id);

/* the store's key whose value is the task that mirrors a hub's id */
ngx_int_t ngx_http_a2a_conductor_alias(ngx_pool_t *pool, ngx_str_t *hub_id,
                                       ngx_str_t *key);

/* the hub's id of a task; empty if it has none */
void ngx_http_a2a_conductor_hub_id(ngx_pool_t              *pool,
                                   ngx_http_a2a_snapshot_t *task,
                                   ngx_str_t               *hub_id);

/* the status with which the hub refused a delegation, or 0 */
ngx_uint_t ngx_http_a2a_conductor_refusal(ngx_pool_t              *pool,
                                          ngx_http_a2a_snapshot_t *task);

/* a call that cancels the hub's task, for the caller to complete and start */
ngx_http_a2a_call_t *ngx_http_a2a_conductor_cancel(ngx_pool_t           *pool,
                                                   ngx_http_a2a_agent_t *agent,
                                                   ngx_str_t *hub_id);

ngx_int_t ngx_http_a2a_conductor_init_worker(ngx_http_a2a_main_conf_t *amcf);

/* the worker is leaving: lets another one have the subscription */
void ngx_http_a2a_conductor_resign(ngx_http_a2a_main_conf_t *amcf);


#endif /* _NGX_HTTP_A2A_CONDUCTOR_H_INCLUDED_ */
