
/* The content handler of an agent's locations: picks a request's route. */


#include "conf/ngx_http_a2a_conf.h"
#include "http/ngx_http_a2a_healthz.h"
#include "manage/ngx_http_a2a_management.h"
#include "mcp/ngx_http_a2a_mcpd.h"


static ngx_uint_t
ngx_http_a2a_below(ngx_str_t *uri, ngx_str_t *prefix, ngx_str_t *rest)
{
    if (uri->len < prefix->len
        || (prefix->len
            && ngx_memcmp(uri->data, prefix->data, prefix->len) != 0)
        || (uri->len > prefix->len && uri->data[prefix->len] != '/'))
    {
        return 0;
    }

    rest->data = uri->data + prefix->len;
    rest->len = uri->len - prefix->len;

    return 1;
}


ngx_int_t
ngx_http_a2a_handler(ngx_http_request_t *r)
{
    ngx_str_t               path, rest;
    ngx_uint_t              below;
    ngx_http_a2a_vars_t    *vars;
    ngx_http_a2a_agent_t   *agent = ngx_http_a2a_agent_of(r);
    ngx_http_a2a_handler_pt route;

    if (ngx_http_a2a_call_owns(r, &vars)) {
        ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
                      "a2a calls \"%V\", which is an agent's own route",
                      &r->uri);
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    if (agent == NULL) {
        return NGX_HTTP_NOT_FOUND;
    }

    if (ngx_http_a2a_is_resource_uri(agent, &r->uri, &path)) {
        return ngx_http_a2a_serve(r, agent, ngx_http_a2a_resource_route, &path);
    }

    path = r->uri;
    below = ngx_http_a2a_below(&r->uri, &agent->endpoint, &path);

    /* as among locations, the longer prefix wins */

    if (agent->managed && ngx_http_a2a_below(&r->uri, &agent->management, &rest)
        && (!below || rest.len < path.len))
    {
        path = rest;
        route = ngx_http_a2a_management_route;

    } else if ((below || agent->server_level)
               && ngx_http_a2a_starts(&path, "/.well-known/"))
    {
        route = ngx_http_a2a_card_route;

    } else if (!below) {
        return NGX_HTTP_NOT_FOUND;

    } else if (ngx_http_a2a_is(&path, NGX_HTTP_A2A_HEALTHZ_PATH)
               || ngx_http_a2a_is(&path, NGX_HTTP_A2A_HEALTHZ_PATH "/"))
    {
        route = ngx_http_a2a_healthz_route;

    } else if (ngx_http_a2a_starts(&path, NGX_HTTP_A2A_SKILLS_PATH)) {
        route = ngx_http_a2a_skill_route;

    } else if (agent->enabled && agent->mcp
               && (ngx_http_a2a_is(&path, NGX_HTTP_A2A_MCPD_PATH)
                   || ngx_http_a2a_is(&path, NGX_HTTP_A2A_MCPD_PATH "/")))
    {
        route = ngx_http_a2a_mcpd_route;

    } else {
        route = ngx_http_a2a_endpoint_route;
    }

    return ngx_http_a2a_serve(r, agent, route, &path);
}
