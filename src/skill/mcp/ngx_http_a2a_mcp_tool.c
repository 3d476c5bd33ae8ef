
/* An MCP server's tool as a skill.  Calls to the server are still to come. */


#include "skill/mcp/ngx_http_a2a_mcp_client.h"


static void
ngx_http_a2a_mcp_tool_start(ngx_http_a2a_run_t *run)
{
    ngx_http_a2a_run_fail(run, "MCP tools cannot be called yet");
}


static const ngx_http_a2a_executor_t ngx_http_a2a_mcp_executor = {
    .start = ngx_http_a2a_mcp_tool_start,
};


ngx_array_t *
ngx_http_a2a_mcp_tools(ngx_http_a2a_mcp_server_t *server)
{
    return NULL;
}


ngx_int_t
ngx_http_a2a_mcp_await_tools(ngx_http_a2a_mcp_server_t *server,
                             ngx_http_a2a_run_t        *run,
                             ngx_http_a2a_awaited_pt handler, void *data)
{
    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_mcp_skill(ngx_pool_t *pool, ngx_http_a2a_mcp_server_t *server,
                       ngx_http_a2a_mcp_tool_t *tool,
                       ngx_http_a2a_skill_t    *skill)
{
    skill->executor = &ngx_http_a2a_mcp_executor;
    skill->target = server->target;
    skill->body = NGX_HTTP_A2A_BODY_DATA;

    return ngx_http_a2a_format(pool, &skill->id, "%V/%V", &server->name,
                               &tool->name);
}
