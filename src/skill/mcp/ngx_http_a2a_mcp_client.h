
/*
 * The tools of MCP servers, as skills.  A server lasts as long as the
 * configuration; each worker keeps its own list of tools and its own sessions.
 */


#ifndef _NGX_HTTP_A2A_MCP_CLIENT_H_INCLUDED_
#define _NGX_HTTP_A2A_MCP_CLIENT_H_INCLUDED_


#include "task/ngx_http_a2a_executor.h"


typedef struct ngx_http_a2a_mcp_state_s ngx_http_a2a_mcp_state_t;

typedef struct {
    ngx_str_t              name; /* has no slash */
    ngx_http_a2a_target_t *target;

    /* private to skill/mcp/ */
    ngx_str_t                 key;
    ngx_array_t              *idempotent; /* ngx_str_t; or NULL */
    ngx_http_a2a_mcp_state_t *state;
} ngx_http_a2a_mcp_server_t;


typedef struct {
    ngx_str_t name;
    ngx_str_t description; /* may be empty */
    ngx_str_t schema;      /* JSON, of type "object" */
} ngx_http_a2a_mcp_tool_t;


char *ngx_http_a2a_mcp_server_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                        void *conf);

/* or NULL; from an executor's init_agent on */
ngx_http_a2a_mcp_server_t *ngx_http_a2a_mcp_server(ngx_http_a2a_agent_t *agent,
                                                   ngx_str_t            *name);

/*
 * The last good list, of ngx_http_a2a_mcp_tool_t, or NULL if there has been
 * none.  It is valid until the next nginx event.
 */
ngx_array_t *ngx_http_a2a_mcp_tools(ngx_http_a2a_mcp_server_t *server);

/*
 * Has the list fetched if it is due.  Gives NGX_AGAIN if that is worth a short
 * wait, and then calls the handler once, from a later event, unless the run's
 * pool is destroyed first; the run may have ended by then.  Else NGX_OK.
 */
ngx_int_t ngx_http_a2a_mcp_await_tools(ngx_http_a2a_mcp_server_t *server,
                                       ngx_http_a2a_run_t        *run,
                                       ngx_http_a2a_awaited_pt    handler,
                                       void                      *data);

/*
 * Fills in a zeroed skill, from the pool, with a copy of the tool, which need
 * not be on the list.  A run of it takes the arguments as its one data part.
 */
ngx_int_t ngx_http_a2a_mcp_skill(ngx_pool_t                *pool,
                                 ngx_http_a2a_mcp_server_t *server,
                                 ngx_http_a2a_mcp_tool_t   *tool,
                                 ngx_http_a2a_skill_t      *skill);

/* when a worker begins to shut down, any number of times: ends its sessions */
void ngx_http_a2a_mcp_shutdown(void);

/* after its runs have gone */
void ngx_http_a2a_mcp_exit_process(void);


#endif /* _NGX_HTTP_A2A_MCP_CLIENT_H_INCLUDED_ */
