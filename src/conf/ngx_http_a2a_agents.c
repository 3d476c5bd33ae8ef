
/* Makes an agent of each "a2a" directive, and checks it as a whole. */


#include "auth/ngx_http_a2a_jwt.h"
#include "base/ngx_http_a2a_host.h"
#include "conf/ngx_http_a2a_conf.h"
#include "route/ngx_http_a2a_route_conf.h"


static ngx_http_a2a_space_t *
ngx_http_a2a_find_space(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf,
                        ngx_str_t *name)
{
    ngx_uint_t            i;
    ngx_http_a2a_space_t *space, **spaces;

    spaces = amcf->spaces.elts;

    for (i = 0; i < amcf->spaces.nelts; i++) {
        if (ngx_http_a2a_equal(&spaces[i]->name, name)) {
            return spaces[i];
        }
    }

    space = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_space_t));
    if (space == NULL) {
        return NULL;
    }

    space->name = *name;
    space->index = i;
    space->store = amcf->store;

    spaces = ngx_array_push(&amcf->spaces);
    if (spaces == NULL) {
        return NULL;
    }

    *spaces = space;

    if (ngx_array_init(&space->agents, cf->pool, 1, sizeof(void *)) != NGX_OK
        || ngx_http_a2a_host_block(cf, "space", &space->name,
                                   sizeof(ngx_http_a2a_stats_t), &space->stats)
               != NGX_OK)
    {
        return NULL;
    }

    return space;
}


static ngx_int_t
ngx_http_a2a_join_space(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf,
                        ngx_http_a2a_loc_conf_t *alcf)
{
    static ngx_str_t unnamed = ngx_string("default");

    ngx_uint_t             i;
    ngx_http_a2a_mount_t  *other;
    ngx_http_a2a_agent_t **member;
    ngx_http_a2a_space_t  *space;

    other = amcf->mounts.elts;

    for (i = 0; alcf->space == NULL && i < amcf->mounts.nelts; i++) {
        if (other[i].conf != alcf && other[i].conf->enable) {
            return ngx_http_a2a_conf_error(
                cf,
                "there is another agent at %V:%ui, so each needs an "
                "\"a2a_namespace\": different names keep their tasks apart "
                "and the same name shares them; it is missing for the agent",
                &other[i].place.file, other[i].place.line);
        }
    }

    space = ngx_http_a2a_find_space(
        cf, amcf, alcf->space ? &alcf->space->value : &unnamed);
    if (space == NULL) {
        return NGX_ERROR;
    }

    member = ngx_array_push(&space->agents);
    if (member == NULL) {
        return NGX_ERROR;
    }

    *member = alcf->agent;
    alcf->agent->space = space;

    return NGX_OK;
}


/* a call that has no client looks like one to the server's first name */

static void
ngx_http_a2a_own_origin(ngx_http_core_srv_conf_t *cscf,
                        ngx_http_a2a_origin_t    *origin)
{
    ngx_str_t               *name;
    ngx_http_ssl_srv_conf_t *sscf;

    name = &cscf->server_name;
    sscf = cscf->ctx->srv_conf[ngx_http_ssl_module.ctx_index];

    if (name->len == 0 || name->data[0] == '~' || name->data[0] == '_'
        || ngx_strlchr(name->data, name->data + name->len, '*'))
    {
        ngx_str_set(&origin->host, "localhost");

    } else {
        origin->host = *name;
    }

    origin->server = cscf->ctx;
    origin->server_name = origin->host;
    origin->https = sscf->certificates != NULL;
}


ngx_int_t
ngx_http_a2a_unknown_model(ngx_conf_t *cf, ngx_http_a2a_place_t *place,
                           ngx_str_t *name)
{
    ngx_http_a2a_conf_move_to(cf, place);

    return ngx_http_a2a_conf_error(
        cf,
        "unknown model \"%V\"; name an \"a2a_combo\", or PROVIDER/MODEL of an "
        "\"a2a_provider\"",
        name);
}


static ngx_int_t
ngx_http_a2a_check_models(ngx_conf_t *cf, ngx_http_a2a_loc_conf_t *alcf)
{
    ngx_uint_t i;
    ngx_str_t *names;

    for (i = 0; alcf->models && i < alcf->models->list->nelts; i++) {
        names = alcf->models->list->elts;

        if (!ngx_http_a2a_route_knows_entry(alcf->agent, &names[i])) {
            return ngx_http_a2a_unknown_model(cf, &alcf->models->place,
                                              &names[i]);
        }
    }

    if (alcf->default_model
        && !ngx_http_a2a_route_knows(alcf->agent, &alcf->default_model->value))
    {
        return ngx_http_a2a_unknown_model(cf, &alcf->default_model->place,
                                          &alcf->default_model->value);
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_init_models(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf,
                         ngx_http_a2a_loc_conf_t *alcf)
{
    ngx_http_a2a_agent_t *agent;

    agent = alcf->agent;

    agent->gateway = alcf->gateway;
    agent->models = alcf->models ? alcf->models->list : NULL;

    if (alcf->default_model) {
        agent->default_model = alcf->default_model->value;

    } else {
        ngx_str_set(&agent->default_model, "auto");
    }

    if (ngx_http_a2a_route_init_agent(cf, amcf, agent) != NGX_OK) {
        return NGX_ERROR;
    }

    /* a gateway has names of its own, and with no provider none is used */

    if (!agent->enabled || agent->gateway || amcf->providers.nelts == 0) {
        return NGX_OK;
    }

    return ngx_http_a2a_check_models(cf, alcf);
}


/* only a warning, as callers may always name a model */
static void
ngx_http_a2a_check_default_model(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent)
{
    ngx_uint_t            i, needed;
    ngx_http_a2a_skill_t *skills;

    skills = agent->skills.elts;
    needed = 0;

    for (i = 0; i < agent->skills.nelts; i++) {
        needed |= skills[i].executor == &ngx_http_a2a_llm_executor
                  && skills[i].model.len == 0;
    }

    if (needed && !ngx_http_a2a_route_permits(agent, &agent->default_model)) {
        ngx_conf_log_error(
            NGX_LOG_WARN, cf, 0,
            "the default model \"%V\" cannot be used, so a message that names "
            "no model is refused; set \"a2a_default_model\" to one that "
            "exists and that \"a2a_models\" permits",
            &agent->default_model);
    }
}


/* an agent that knows no callers, and does not say that it means to be open */

static ngx_int_t
ngx_http_a2a_check_guard(ngx_conf_t *cf, ngx_http_a2a_loc_conf_t *alcf)
{
    ngx_uint_t            i, spends, local;
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_skill_t *skills;

    if (ngx_http_a2a_knows_callers(alcf->agent->access)
        || alcf->require_key == 0) {
        return NGX_OK;
    }

    agent = alcf->agent;
    skills = agent->skills.elts;

    spends = 0;
    local = 0;

    if (ngx_http_a2a_skills_route(agent)) {
        spends |= ngx_http_a2a_route_spends(agent);
        local |= ngx_http_a2a_route_is_local(agent);
    }

    for (i = 0; i < agent->skills.nelts; i++) {
        spends |= skills[i].key.len != 0;
        local |= skills[i].target && skills[i].target->local;

        spends |= ngx_http_a2a_tools_spend(skills[i].tools);
        local |= skills[i].local_tools;
    }

    if (spends) {
        return ngx_http_a2a_conf_error(
            cf, "anyone could spend a stored key or token through this agent; "
                "add \"a2a_key\", \"a2a_jwt\" or \"a2a_identity\", or say "
                "\"a2a_require_key off\" if that is intended");
    }

    agent->bound = local;

    if (alcf->require_key == 1) {
        ngx_conf_log_error(
            NGX_LOG_WARN, cf, 0,
            "\"a2a_require_key on\" without \"a2a_key\", \"a2a_jwt\" or "
            "\"a2a_identity\" refuses every caller of the agent");

    } else if (local) {
        ngx_conf_log_error(
            NGX_LOG_WARN, cf, 0,
            "this agent is open to anyone and calls a local URI for them; add "
            "\"a2a_key\", \"a2a_jwt\" or \"a2a_identity\", or say "
            "\"a2a_require_key off\" if that is intended; each also lifts the "
            "location's own access rules and limits");
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_create_agent(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf,
                          ngx_http_a2a_mount_t *mount)
{
    ngx_http_a2a_agent_t    *agent, **listed;
    ngx_http_a2a_loc_conf_t *alcf;

    agent = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_agent_t));
    listed = ngx_array_push(&amcf->agents);

    if (agent == NULL || listed == NULL) {
        return NGX_ERROR;
    }

    alcf = mount->conf;
    alcf->agent = agent;
    *listed = agent;

    agent->enabled = alcf->enable;
    agent->server_level = mount->server_level;
    agent->core = mount->location;
    agent->file = mount->place.file;
    agent->line = mount->place.line;

    agent->task_ttl = alcf->task_ttl;
    agent->task_retention = alcf->task_retention;
    agent->input_timeout = alcf->input_timeout;
    agent->context_ttl = alcf->context_ttl;
    agent->heartbeat = alcf->heartbeat;
    agent->task_max_size = alcf->task_max_size;
    agent->mcp = alcf->mcp;
    agent->takeovers = alcf->takeovers;
    agent->max_tasks = alcf->max_tasks;
    agent->max_tasks_per_caller = alcf->max_tasks_per_caller;
    agent->push = alcf->push;
    agent->decision_log = alcf->decision_log;
    agent->cors = alcf->cors;
    agent->otel = alcf->otel;

    ngx_http_a2a_own_origin(mount->server, &agent->origin);

    if (agent->enabled && ngx_http_a2a_join_space(cf, amcf, alcf) != NGX_OK) {
        return NGX_ERROR;
    }

    if (ngx_http_a2a_choose_paths(cf, mount) != NGX_OK
        || ngx_http_a2a_init_access(cf, alcf) != NGX_OK
        || ngx_http_a2a_init_models(cf, amcf, alcf) != NGX_OK
        || ngx_http_a2a_init_skills(cf, alcf) != NGX_OK
        || ngx_http_a2a_init_tools(cf, alcf) != NGX_OK
        || ngx_http_a2a_init_card(cf, alcf) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (!agent->enabled) {
        return NGX_OK;
    }

    ngx_http_a2a_check_default_model(cf, agent);

    return ngx_http_a2a_check_guard(cf, alcf);
}


ngx_int_t
ngx_http_a2a_create_agents(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf)
{
    ngx_uint_t            i;
    ngx_http_a2a_mount_t *mounts;

    mounts = amcf->mounts.elts;

    for (i = 0; i < amcf->mounts.nelts; i++) {
        ngx_http_a2a_conf_move_to(cf, &mounts[i].place);

        if (ngx_http_a2a_create_agent(cf, amcf, &mounts[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    if (ngx_http_a2a_check_grants(cf, amcf) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_http_a2a_issuers_init_conf(cf, amcf);
}
