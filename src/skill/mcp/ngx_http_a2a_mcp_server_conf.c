
/* The directive "a2a_mcp_server", and the life of a server's state. */


#include "skill/mcp/ngx_http_a2a_mcp_state.h"
#include "base/ngx_http_a2a_directive.h"


/* the block's lines, which may come in any order */
typedef struct {
    ngx_http_a2a_mcp_server_t *server;
    ngx_msec_t                 timeout;
    ngx_str_t                  ca;
} ngx_http_a2a_mcp_block_t;


static char *
ngx_http_a2a_mcp_url_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_mcp_block_t *block = conf;

    ngx_int_t              rc = NGX_OK;
    ngx_str_t             *value = cf->args->elts;
    ngx_uint_t             i;
    ngx_http_a2a_target_t *target;

    if (block->server->target) {
        return "is duplicate";
    }

    target = ngx_http_a2a_target(cf, &value[1]);
    if (target == NULL) {
        return NGX_CONF_ERROR;
    }

    block->server->target = target;

    for (i = 2; i < cf->args->nelts && rc == NGX_OK; i++) {
        rc = ngx_http_a2a_target_option(cf, target, &value[i]);
    }

    return rc == NGX_DECLINED ? "takes only timeout= and ca= after the URL"
                              : ngx_http_a2a_conf_result(rc);
}


static char *
ngx_http_a2a_mcp_key_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_mcp_block_t *block = conf;

    ngx_str_t *value = cf->args->elts;

    if (block->server->key.len) {
        return "is duplicate";
    }

    return ngx_http_a2a_conf_result(
        ngx_http_a2a_conf_secret(cf, &value[1], &block->server->key));
}


static char *
ngx_http_a2a_mcp_idempotent_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_mcp_block_t *block = conf;

    ngx_int_t  rc = NGX_OK;
    ngx_str_t *value = cf->args->elts;
    ngx_uint_t i;

    for (i = 1; i < cf->args->nelts && rc == NGX_OK; i++) {
        rc = ngx_http_a2a_conf_list(cf, &value[i], &block->server->idempotent);
    }

    return ngx_http_a2a_conf_result(rc);
}


static char *
ngx_http_a2a_mcp_timeout_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_mcp_block_t *block = conf;

    ngx_str_t *value = cf->args->elts;

    if (block->timeout) {
        return "is duplicate";
    }

    return ngx_http_a2a_conf_result(
        ngx_http_a2a_conf_time(cf, &value[1], &block->timeout));
}


static ngx_command_t ngx_http_a2a_mcp_server_commands[] = {
    { ngx_string("url"), NGX_CONF_1MORE, ngx_http_a2a_mcp_url_line, 0, 0,
      NULL },
    { ngx_string("key"), NGX_CONF_TAKE1, ngx_http_a2a_mcp_key_line, 0, 0,
      NULL },
    { ngx_string("idempotent"), NGX_CONF_1MORE,
      ngx_http_a2a_mcp_idempotent_line, 0, 0, NULL },
    { ngx_string("timeout"), NGX_CONF_TAKE1, ngx_http_a2a_mcp_timeout_line, 0,
      0, NULL },
    { ngx_string("ca"), NGX_CONF_TAKE1, ngx_conf_set_str_slot, 0,
      offsetof(ngx_http_a2a_mcp_block_t, ca), NULL },
    ngx_null_command
};


static ngx_http_a2a_mcp_server_t *
ngx_http_a2a_mcp_find_server(ngx_http_a2a_main_conf_t *amcf, ngx_str_t *name)
{
    ngx_uint_t                  i;
    ngx_http_a2a_mcp_server_t **servers = amcf->mcp_servers.elts;

    for (i = 0; i < amcf->mcp_servers.nelts; i++) {
        if (ngx_http_a2a_equal(&servers[i]->name, name)) {
            return servers[i];
        }
    }

    return NULL;
}


static ngx_http_a2a_mcp_server_t *
ngx_http_a2a_mcp_server_create(ngx_pool_t                *pool,
                               ngx_http_a2a_mcp_server_t *like)
{
    ngx_http_a2a_mcp_state_t  *state;
    ngx_http_a2a_mcp_server_t *server;

    server = ngx_palloc(pool, sizeof(ngx_http_a2a_mcp_server_t));
    state = ngx_pcalloc(pool, sizeof(ngx_http_a2a_mcp_state_t));

    if (server == NULL || state == NULL) {
        return NULL;
    }

    *server = *like;

    server->state = state;
    state->pool = pool;

    ngx_queue_init(&state->waiters);
    ngx_queue_init(&state->idle);
    ngx_queue_init(&state->notices);

    ngx_rbtree_init(&state->sessions, &state->sentinel,
                    ngx_str_rbtree_insert_value);

    return server;
}


ngx_http_a2a_mcp_server_t *
ngx_http_a2a_mcp_server(ngx_http_a2a_agent_t *agent, ngx_str_t *name)
{
    ngx_http_conf_ctx_t       *block = agent->origin.server;
    ngx_http_a2a_mcp_state_t  *state;
    ngx_http_a2a_mcp_server_t *server;

    server = ngx_http_a2a_mcp_find_server(
        block->main_conf[ngx_http_a2a_module.ctx_index], name);

    while (server && server->target->local) {
        state = server->state;

        if (state->block == NULL || state->block == block) {
            state->block = block;
            break;
        }

        if (state->next == NULL) {
            state->next = ngx_http_a2a_mcp_server_create(state->pool, server);
        }

        server = state->next;
    }

    return server;
}


static void
ngx_http_a2a_mcp_each_state(void (*visit)(ngx_http_a2a_mcp_state_t *state))
{
    ngx_uint_t                 i;
    ngx_http_a2a_main_conf_t  *amcf;
    ngx_http_a2a_mcp_server_t *server, **servers;

    amcf = ngx_http_cycle_get_module_main_conf(ngx_cycle, ngx_http_a2a_module);
    servers = amcf->mcp_servers.elts;

    for (i = 0; i < amcf->mcp_servers.nelts; i++) {
        for (server = servers[i]; server; server = server->state->next) {
            visit(server->state);
        }
    }
}


static void
ngx_http_a2a_mcp_state_stop(ngx_http_a2a_mcp_state_t *state)
{
    ngx_http_a2a_mcp_list_stop(state);
    ngx_http_a2a_mcp_sessions_end(state);
}


void
ngx_http_a2a_mcp_shutdown(void)
{
    ngx_http_a2a_mcp_each_state(ngx_http_a2a_mcp_state_stop);
}


static void
ngx_http_a2a_mcp_state_free(ngx_http_a2a_mcp_state_t *state)
{
    ngx_http_a2a_mcp_state_stop(state);
    ngx_http_a2a_mcp_notices_free(state);

    if (state->tools) {
        ngx_destroy_pool(state->tools->pool);
        state->tools = NULL;
    }
}


void
ngx_http_a2a_mcp_exit_process(void)
{
    ngx_http_a2a_mcp_each_state(ngx_http_a2a_mcp_state_free);
}


char *
ngx_http_a2a_mcp_server_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf)
{
    ngx_http_a2a_main_conf_t *amcf = conf;

    char                      *rv;
    ngx_str_t                  name;
    ngx_http_a2a_mcp_block_t   block;
    ngx_http_a2a_mcp_server_t *server, **slot;

    name = ((ngx_str_t *) cf->args->elts)[1];

    if (name.len == 0 || ngx_strchr(name.data, '/')) {
        return "needs a name without \"/\"; the URL goes in its \"url\" line";
    }

    if (ngx_http_a2a_mcp_find_server(amcf, &name)) {
        return ngx_http_a2a_reject(cf, "duplicate MCP server \"%V\"", &name);
    }

    server = ngx_http_a2a_mcp_server_create(
        cf->pool, &(ngx_http_a2a_mcp_server_t){ .name = name });
    slot = ngx_array_push(&amcf->mcp_servers);

    if (server == NULL || slot == NULL) {
        return NGX_CONF_ERROR;
    }

    *slot = server;

    block = (ngx_http_a2a_mcp_block_t){ .server = server };

    rv = ngx_http_a2a_conf_block(cf, ngx_http_a2a_mcp_server_commands, &block);
    if (rv != NGX_CONF_OK) {
        return rv;
    }

    if (server->target == NULL) {
        return ngx_http_a2a_reject(cf, "MCP server \"%V\" has no \"url\"",
                                   &name);
    }

    if (block.timeout) {
        server->target->timeout = block.timeout;
    }

    if (block.ca.len) {
        server->target->ca = block.ca;
    }

    return ngx_http_a2a_conf_result(
        ngx_http_a2a_target_finish(cf, server->target, server->key.len != 0));
}
