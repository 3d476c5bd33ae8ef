
/* The module's table of contents: directives, structures and start-up. */


#include "skill/conductor/ngx_http_a2a_conductor.h"
#include "skill/mcp/ngx_http_a2a_mcp_client.h"
#include "auth/ngx_http_a2a_jwt.h"
#include "conf/ngx_http_a2a_conf.h"
#include "conf/ngx_http_a2a_cors.h"
#include "base/ngx_http_a2a_host.h"
#include "route/ngx_http_a2a_route_conf.h"
#include "task/ngx_http_a2a_push.h"
#include "task/ngx_http_a2a_task.h"
#include "trace/ngx_http_a2a_otel.h"


/* a row for a setting that agents inherit from http, server and location */
#define ngx_http_a2a_command(name, args, set, field)                           \
    {                                                                          \
        ngx_string(name),                                                      \
            NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF         \
                | (args),                                                      \
            set, NGX_HTTP_LOC_CONF_OFFSET,                                     \
            offsetof(ngx_http_a2a_loc_conf_t, field), NULL                     \
    }


static ngx_int_t ngx_http_a2a_preconfiguration(ngx_conf_t *cf);
static ngx_int_t ngx_http_a2a_postconfiguration(ngx_conf_t *cf);
static void     *ngx_http_a2a_create_main_conf(ngx_conf_t *cf);
static char     *ngx_http_a2a_init_main_conf(ngx_conf_t *cf, void *conf);
static ngx_int_t ngx_http_a2a_init_process(ngx_cycle_t *cycle);
static void      ngx_http_a2a_exit_process(ngx_cycle_t *cycle);


/* clang-format off */

static ngx_command_t  ngx_http_a2a_commands[] = {

    { ngx_string("a2a"),
      NGX_HTTP_SRV_CONF|NGX_HTTP_LOC_CONF|NGX_CONF_FLAG,
      ngx_http_a2a_mount_directive,
      NGX_HTTP_LOC_CONF_OFFSET,
      offsetof(ngx_http_a2a_loc_conf_t, enable),
      NULL },

    /* what all agents share */

    { ngx_string("a2a_store"),
      NGX_HTTP_MAIN_CONF|NGX_CONF_1MORE,
      ngx_http_a2a_store_directive,
      NGX_HTTP_MAIN_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("a2a_state_path"),
      NGX_HTTP_MAIN_CONF|NGX_CONF_TAKE1,
      ngx_http_a2a_state_path_directive,
      NGX_HTTP_MAIN_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("a2a_provider"),
      NGX_HTTP_MAIN_CONF|NGX_CONF_BLOCK|NGX_CONF_TAKE1,
      ngx_http_a2a_provider_directive,
      NGX_HTTP_MAIN_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("a2a_combo"),
      NGX_HTTP_MAIN_CONF|NGX_CONF_2MORE,
      ngx_http_a2a_combo_directive,
      NGX_HTTP_MAIN_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("a2a_mcp_server"),
      NGX_HTTP_MAIN_CONF|NGX_CONF_BLOCK|NGX_CONF_TAKE1,
      ngx_http_a2a_mcp_server_directive,
      NGX_HTTP_MAIN_CONF_OFFSET,
      0,
      NULL },

    /* the agent and its callers */

    ngx_http_a2a_command("a2a_namespace", NGX_CONF_TAKE1,
                         ngx_http_a2a_namespace_directive, space),

    ngx_http_a2a_command("a2a_card", NGX_CONF_BLOCK|NGX_CONF_NOARGS,
                         ngx_http_a2a_card_directive, card),

    ngx_http_a2a_command("a2a_key", NGX_CONF_2MORE,
                         ngx_http_a2a_key_directive, keys),

    /* the first line of an included file that was saved with a BOM */
    ngx_http_a2a_command("\357\273\277a2a_key", NGX_CONF_2MORE,
                         ngx_http_a2a_key_directive, keys),

    ngx_http_a2a_command("a2a_identity", NGX_CONF_1MORE,
                         ngx_http_a2a_identity_directive, identity),

    ngx_http_a2a_command("a2a_jwt", NGX_CONF_BLOCK|NGX_CONF_NOARGS,
                         ngx_http_a2a_jwt_directive, issuers),

    ngx_http_a2a_command("a2a_require_key", NGX_CONF_FLAG,
                         ngx_conf_set_flag_slot, require_key),

    ngx_http_a2a_command("a2a_require_login", NGX_CONF_FLAG,
                         ngx_conf_set_flag_slot, require_login),

    ngx_http_a2a_command("a2a_cors", NGX_CONF_1MORE,
                         ngx_http_a2a_cors_directive, cors),

    ngx_http_a2a_command("a2a_management", NGX_CONF_TAKE1,
                         ngx_http_a2a_management_directive, management),

    /* models and skills */

    ngx_http_a2a_command("a2a_gateway", NGX_CONF_1MORE,
                         ngx_http_a2a_gateway_directive, gateway),

    ngx_http_a2a_command("a2a_default_model", NGX_CONF_TAKE1,
                         ngx_http_a2a_word_directive, default_model),

    ngx_http_a2a_command("a2a_models", NGX_CONF_1MORE,
                         ngx_http_a2a_words_directive, models),

    ngx_http_a2a_command("a2a_skill", NGX_CONF_BLOCK|NGX_CONF_TAKE1,
                         ngx_http_a2a_skill_directive, skills),

    ngx_http_a2a_command("a2a_pass", NGX_CONF_1MORE,
                         ngx_http_a2a_pass_directive, pass),

    ngx_http_a2a_command("a2a_builtin_skills", NGX_CONF_1MORE,
                         ngx_http_a2a_builtins_directive, builtins),

    ngx_http_a2a_command("a2a_default_skill", NGX_CONF_TAKE1,
                         ngx_http_a2a_word_directive, default_skill),

    ngx_http_a2a_command("a2a_conductor", NGX_CONF_1MORE,
                         ngx_http_a2a_conductor_directive,
                         directive_skills[NGX_HTTP_A2A_CONDUCTOR]),

    /* tasks */

    ngx_http_a2a_command("a2a_task_ttl", NGX_CONF_TAKE1,
                         ngx_http_a2a_time_directive, task_ttl),

    ngx_http_a2a_command("a2a_task_retention", NGX_CONF_TAKE1,
                         ngx_http_a2a_time_directive, task_retention),

    ngx_http_a2a_command("a2a_input_timeout", NGX_CONF_TAKE1,
                         ngx_http_a2a_time_directive, input_timeout),

    ngx_http_a2a_command("a2a_context_ttl", NGX_CONF_TAKE1,
                         ngx_http_a2a_time_directive, context_ttl),

    ngx_http_a2a_command("a2a_heartbeat", NGX_CONF_TAKE1,
                         ngx_http_a2a_time_directive, heartbeat),

    ngx_http_a2a_command("a2a_task_max_size", NGX_CONF_TAKE1,
                         ngx_http_a2a_max_size_directive, task_max_size),

    ngx_http_a2a_command("a2a_max_tasks", NGX_CONF_TAKE12,
                         ngx_http_a2a_max_tasks_directive, max_tasks),

    ngx_http_a2a_command("a2a_takeover", NGX_CONF_TAKE1,
                         ngx_http_a2a_takeover_directive, takeovers),

    ngx_http_a2a_command("a2a_mcp", NGX_CONF_FLAG, ngx_conf_set_flag_slot, mcp),

    ngx_http_a2a_command("a2a_push", NGX_CONF_1MORE,
                         ngx_http_a2a_push_directive, push),

    ngx_http_a2a_command("a2a_log", NGX_CONF_TAKE12,
                         ngx_http_a2a_log_directive, decision_log),

    ngx_http_a2a_command("a2a_otel", NGX_CONF_1MORE,
                         ngx_http_a2a_otel_directive, otel),

    /* internal: marks the servers that are generated for URL targets */

    { ngx_string("a2a_call_server"),
      NGX_HTTP_SRV_CONF|NGX_CONF_NOARGS,
      ngx_http_a2a_call_server_directive,
      NGX_HTTP_MAIN_CONF_OFFSET,
      0,
      NULL },

      ngx_null_command
};


static ngx_http_module_t  ngx_http_a2a_module_ctx = {
    ngx_http_a2a_preconfiguration,         /* preconfiguration */
    ngx_http_a2a_postconfiguration,        /* postconfiguration */

    ngx_http_a2a_create_main_conf,         /* create main configuration */
    ngx_http_a2a_init_main_conf,           /* init main configuration */

    NULL,                                  /* create server configuration */
    NULL,                                  /* merge server configuration */

    ngx_http_a2a_create_loc_conf,          /* create location configuration */
    NULL                                   /* merge location configuration */
};


ngx_module_t  ngx_http_a2a_module = {
    NGX_MODULE_V1,
    &ngx_http_a2a_module_ctx,              /* module context */
    ngx_http_a2a_commands,                 /* module directives */
    NGX_HTTP_MODULE,                       /* module type */
    NULL,                                  /* init master */
    ngx_http_a2a_revoke_keys,              /* init module */
    ngx_http_a2a_init_process,             /* init process */
    NULL,                                  /* init thread */
    NULL,                                  /* exit thread */
    ngx_http_a2a_exit_process,             /* exit process */
    NULL,                                  /* exit master */
    NGX_MODULE_V1_PADDING
};

/* clang-format on */


static ngx_int_t
ngx_http_a2a_preconfiguration(ngx_conf_t *cf)
{
    if (ngx_http_a2a_add_variables(cf) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_http_a2a_call_add_variables(cf);
}


static void *
ngx_http_a2a_create_main_conf(ngx_conf_t *cf)
{
    ngx_http_a2a_main_conf_t *amcf;

    amcf = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_main_conf_t));
    if (amcf == NULL) {
        return NULL;
    }

    if (ngx_array_init(&amcf->agents, cf->pool, 1, sizeof(void *)) != NGX_OK
        || ngx_array_init(&amcf->spaces, cf->pool, 1, sizeof(void *)) != NGX_OK
        || ngx_array_init(&amcf->providers, cf->pool, 1, sizeof(void *))
               != NGX_OK
        || ngx_array_init(&amcf->combos, cf->pool, 1, sizeof(void *)) != NGX_OK
        || ngx_array_init(&amcf->mcp_servers, cf->pool, 1, sizeof(void *))
               != NGX_OK
        || ngx_array_init(&amcf->mounts, cf->pool, 1,
                          sizeof(ngx_http_a2a_mount_t))
               != NGX_OK
        || ngx_array_init(&amcf->grants, cf->pool, 1,
                          sizeof(ngx_http_a2a_grant_conf_t))
               != NGX_OK)
    {
        return NULL;
    }

    return amcf;
}


/*
 * Settings are inherited here and not by a merge handler: which paths an agent
 * claims depends on all of them, and nginx has no hook between the last merge
 * and the building of its location trees.
 */

static char *
ngx_http_a2a_init_main_conf(ngx_conf_t *cf, void *conf)
{
    ngx_http_a2a_main_conf_t *amcf = conf;

    ngx_int_t            rc;
    ngx_http_a2a_place_t end;

    if (ngx_http_a2a_route_init_conf(cf, amcf) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    if (amcf->mounts.nelts == 0) {
        return NGX_CONF_OK;
    }

    ngx_http_a2a_inherit_settings(cf);

    end = ngx_http_a2a_here(cf);
    rc = ngx_http_a2a_create_agents(cf, amcf);

    if (rc == NGX_OK) {
        rc = ngx_http_a2a_add_locations(cf, amcf);
    }

    ngx_http_a2a_conf_move_to(cf, &end);

    return rc == NGX_OK ? NGX_CONF_OK : NGX_CONF_ERROR;
}


static ngx_int_t
ngx_http_a2a_postconfiguration(ngx_conf_t *cf)
{
    ngx_http_a2a_main_conf_t *amcf;

    amcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_a2a_module);

    if (ngx_http_a2a_bind_aliases(cf, amcf) != NGX_OK
        || ngx_http_a2a_cors_init(cf, amcf) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (amcf->spaces.nelts == 0) {
        return NGX_OK;
    }

    if (ngx_http_a2a_store_init_conf(cf, amcf) != NGX_OK
        || ngx_http_a2a_call_init_conf(cf) != NGX_OK)
    {
        return NGX_ERROR;
    }

    /* last, when every cell has been asked for */

    return ngx_http_a2a_host_init_conf(cf);
}


/* NULL with no enabled agent, and in the cache manager and loader */

static ngx_http_a2a_main_conf_t *
ngx_http_a2a_worker_conf(ngx_cycle_t *cycle)
{
    ngx_http_a2a_main_conf_t *amcf;

    if (ngx_process != NGX_PROCESS_WORKER && ngx_process != NGX_PROCESS_SINGLE)
    {
        return NULL;
    }

    amcf = ngx_http_cycle_get_module_main_conf(cycle, ngx_http_a2a_module);

    return amcf && amcf->spaces.nelts ? amcf : NULL;
}


static ngx_int_t
ngx_http_a2a_init_process(ngx_cycle_t *cycle)
{
    ngx_http_a2a_main_conf_t *amcf;

    amcf = ngx_http_a2a_worker_conf(cycle);
    if (amcf == NULL) {
        return NGX_OK;
    }

    ngx_http_a2a_host_init_worker(cycle);
    ngx_http_a2a_issuers_init_worker(amcf);

    return ngx_http_a2a_task_init_worker(cycle, amcf, ngx_http_a2a_executors);
}


static void
ngx_http_a2a_exit_process(ngx_cycle_t *cycle)
{
    ngx_http_a2a_main_conf_t *amcf;

    amcf = ngx_http_a2a_worker_conf(cycle);

    if (amcf) {
        ngx_http_a2a_issuers_exit_worker(amcf);
        ngx_http_a2a_task_exit_worker(amcf);
        ngx_http_a2a_mcp_exit_process();
        ngx_http_a2a_otel_exit_process();
    }
}
