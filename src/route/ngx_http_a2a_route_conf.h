
/* How the configuration reaches the router. */


#ifndef _NGX_HTTP_A2A_ROUTE_CONF_H_INCLUDED_
#define _NGX_HTTP_A2A_ROUTE_CONF_H_INCLUDED_


#include "route/ngx_http_a2a_provider.h"


/* "conf" is the main configuration */
char *ngx_http_a2a_provider_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                      void *conf);
char *ngx_http_a2a_combo_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                   void *conf);

/* sets the pointer at cmd->offset, which is NGX_CONF_UNSET_PTR before */
char *ngx_http_a2a_gateway_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                     void *conf);

/* once the http block is parsed, before any agent: checks the combos */
ngx_int_t ngx_http_a2a_route_init_conf(ngx_conf_t               *cf,
                                       ngx_http_a2a_main_conf_t *amcf);

/* once an agent's gateway and models are set, before its skills are */
ngx_int_t ngx_http_a2a_route_init_agent(ngx_conf_t               *cf,
                                        ngx_http_a2a_main_conf_t *amcf,
                                        ngx_http_a2a_agent_t     *agent);

/* whether the agent has a gateway or a provider's model to use */
ngx_uint_t ngx_http_a2a_route_usable(ngx_http_a2a_agent_t *agent);

/* whether a configured name leads anywhere, permitted or not */
ngx_uint_t ngx_http_a2a_route_knows(ngx_http_a2a_agent_t *agent,
                                    ngx_str_t            *name);

/* the same for an entry of a list of models, which may end in "*" */
#define ngx_http_a2a_route_knows_entry(agent, name)                            \
    ((name)->data[(name)->len - 1] == '*'                                      \
     || ngx_http_a2a_route_knows(agent, name))

/* whether a request for this name has a model that "a2a_models" permits */
ngx_uint_t ngx_http_a2a_route_permits(ngx_http_a2a_agent_t *agent,
                                      ngx_str_t            *name);

/* whether routing could spend a stored key, and could call a local URI */
#define ngx_http_a2a_route_spends(agent)   ngx_http_a2a_router(agent)->spends
#define ngx_http_a2a_route_is_local(agent) ngx_http_a2a_router(agent)->local


#endif /* _NGX_HTTP_A2A_ROUTE_CONF_H_INCLUDED_ */
