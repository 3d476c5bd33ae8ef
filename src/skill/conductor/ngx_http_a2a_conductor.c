
/* The hub's configuration, and what every call to it has in common. */

#include "base/ngx_http_a2a_directive.h"
#include "base/ngx_http_a2a_host.h"
#include "skill/conductor/ngx_http_a2a_hub.h"


#define NGX_HTTP_A2A_HUB_TTL     (24 * 3600 * 1000)
#define NGX_HTTP_A2A_HUB_TIMEOUT 10000


static ngx_int_t ngx_http_a2a_conductor_option(ngx_conf_t               *cf,
                                               ngx_http_a2a_conductor_t *hub,
                                               ngx_str_t                *arg);
static ngx_int_t ngx_http_a2a_conductor_describe(ngx_conf_t           *cf,
                                                 ngx_http_a2a_skill_t *skill);


char *
ngx_http_a2a_conductor_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t                *value = cf->args->elts;
    ngx_uint_t                i;
    ngx_http_a2a_conductor_t *hub, **slot;

    slot = (ngx_http_a2a_conductor_t **) ((char *) conf + cmd->offset);

    if (*slot != NGX_CONF_UNSET_PTR) {
        return "is duplicate";
    }

    hub = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_conductor_t));
    if (hub == NULL) {
        return NGX_CONF_ERROR;
    }

    hub->ttl = NGX_HTTP_A2A_HUB_TTL;

    hub->target = ngx_http_a2a_target(cf, &value[1]);
    if (hub->target == NULL) {
        return NGX_CONF_ERROR;
    }

    for (i = 2; i < cf->args->nelts; i++) {
        if (ngx_http_a2a_conductor_option(cf, hub, &value[i]) != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    if (hub->token.len == 0) {
        return "needs the hub's token, as token=SECRET or token=file:PATH";
    }

    if (hub->orchestrator_token.len == 0) {
        hub->orchestrator_token = hub->token;
    }

    if (ngx_http_a2a_target_finish(cf, hub->target, 1) != NGX_OK
        || ngx_array_init(&hub->skills, cf->pool, 1, sizeof(void *)) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    *slot = hub;

    return NGX_CONF_OK;
}


static ngx_int_t
ngx_http_a2a_conductor_option(ngx_conf_t *cf, ngx_http_a2a_conductor_t *hub,
                              ngx_str_t *arg)
{
    ngx_int_t rc;
    ngx_str_t value;

    if (ngx_http_a2a_conf_option(arg, "token", &value)) {
        return ngx_http_a2a_conf_secret(cf, &value, &hub->token);
    }

    if (ngx_http_a2a_conf_option(arg, "orchestrator_token", &value)) {
        return ngx_http_a2a_conf_secret(cf, &value, &hub->orchestrator_token);
    }

    if (ngx_http_a2a_conf_option(arg, "ttl", &value)) {
        return ngx_http_a2a_conf_time(cf, &value, &hub->ttl);
    }

    rc = ngx_http_a2a_target_option(cf, hub->target, arg);

    /* the parameter is not shown, as it may be a token that lacks its name */

    if (rc == NGX_DECLINED) {
        ngx_conf_log_error(
            NGX_LOG_EMERG, cf, 0,
            "unknown parameter in \"a2a_conductor\", which takes token=, "
            "orchestrator_token=, ttl=, timeout= and ca=");
    }

    return rc;
}


ngx_int_t
ngx_http_a2a_conductor_init_agent(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent)
{
    ngx_uint_t                i;
    ngx_http_a2a_agent_t    **agents = agent->space->agents.elts;
    ngx_http_a2a_skill_t     *skill, **slot;
    ngx_http_a2a_conductor_t *hub = agent->conductor, *other;

    /* the cursor and the id map are the namespace's */

    for (i = 0; i < agent->space->agents.nelts; i++) {
        other = agents[i]->conductor;

        if (other
            && !ngx_http_a2a_equal(&other->target->text, &hub->target->text)) {
            ngx_log_error(
                NGX_LOG_EMERG, cf->log, 0,
                "the agents of namespace \"%V\" name different hubs in "
                "\"a2a_conductor\"; give each a namespace of its own in %V:%ui",
                &agent->space->name, &agent->file, agent->line);
            return NGX_ERROR;
        }
    }

    while (hub->skills.nelts <= agent->space->index) {
        slot = ngx_array_push(&hub->skills);
        if (slot == NULL) {
            return NGX_ERROR;
        }

        *slot = NULL;
    }

    skill = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_skill_t));

    if (skill == NULL || ngx_http_a2a_conductor_describe(cf, skill) != NGX_OK) {
        return NGX_ERROR;
    }

    slot = hub->skills.elts;
    slot[agent->space->index] = skill;

    if (hub->agent == NULL) {
        hub->agent = agent;

        hub->base = ngx_array_create(cf->pool, 1, sizeof(ngx_http_a2a_skill_t));
        if (hub->base == NULL) {
            return NGX_ERROR;
        }

        *(ngx_http_a2a_skill_t *) ngx_array_push(hub->base) = *skill;
    }

    return ngx_http_a2a_host_block(cf, "conductor", &agent->space->name,
                                   sizeof(ngx_http_a2a_skill_stats_t),
                                   &skill->stats);
}


static ngx_int_t
ngx_http_a2a_conductor_describe(ngx_conf_t *cf, ngx_http_a2a_skill_t *skill)
{
    static ngx_str_t tags = ngx_string("conductor,fleet,delegation");
    static ngx_str_t text = ngx_string("text/plain");

    ngx_str_set(&skill->id, "conductor");
    ngx_str_set(&skill->name, "Conductor");
    ngx_str_set(
        &skill->description,
        "Hands a coding job to the Conductor fleet. Name the repository in "
        "metadata.conductor.repo.url.");

    skill->worker = &ngx_http_a2a_delegation_worker;
    skill->examples = ngx_array_create(cf->pool, 1, sizeof(ngx_str_t));

    if (skill->examples == NULL
        || ngx_http_a2a_conf_list(cf, &tags, &skill->tags) != NGX_OK
        || ngx_http_a2a_conf_list(cf, &text, &skill->input_modes) != NGX_OK)
    {
        return NGX_ERROR;
    }

    skill->output_modes = skill->input_modes;

    return NGX_OK;
}


ngx_http_a2a_skill_t *
ngx_http_a2a_conductor_skill(ngx_http_a2a_agent_t *agent, ngx_str_t *id)
{
    ngx_http_a2a_skill_t **skills;

    /* a send is checked against the fleet, but a task outlasts its runner */

    if (agent->conductor == NULL || !agent->enabled
        || !(ngx_http_a2a_is(id, "conductor")
             || (ngx_http_a2a_starts(id, NGX_HTTP_A2A_CLI_PREFIX)
                 && id->len >= sizeof(NGX_HTTP_A2A_CLI_PREFIX))
             || (ngx_http_a2a_starts(id, NGX_HTTP_A2A_SKILL_PREFIX)
                 && id->len >= sizeof(NGX_HTTP_A2A_SKILL_PREFIX))))
    {
        return NULL;
    }

    skills = agent->conductor->skills.elts;

    return skills[agent->space->index];
}


ngx_int_t
ngx_http_a2a_conductor_init_worker(ngx_http_a2a_main_conf_t *amcf)
{
    ngx_uint_t             i, j, followed;
    ngx_http_a2a_agent_t **agents;
    ngx_http_a2a_space_t **spaces = amcf->spaces.elts;

    for (i = 0; i < amcf->spaces.nelts; i++) {
        agents = spaces[i]->agents.elts;
        followed = 0;

        for (j = 0; j < spaces[i]->agents.nelts; j++) {

            if (agents[j]->conductor == NULL) {
                continue;
            }

            if (agents[j]->conductor->agent == agents[j]) {
                ngx_http_a2a_fleet_start(agents[j]->conductor);
            }

            if (!followed++ && ngx_http_a2a_follower_start(agents[j]) != NGX_OK)
            {
                return NGX_ERROR;
            }
        }
    }

    return NGX_OK;
}


void
ngx_http_a2a_conductor_resign(ngx_http_a2a_main_conf_t *amcf)
{
    ngx_uint_t             i;
    ngx_http_a2a_agent_t **agents = amcf->agents.elts;

    for (i = 0; i < amcf->agents.nelts; i++) {
        if (agents[i]->conductor) {
            ngx_http_a2a_fleet_stop(agents[i]->conductor);
        }
    }

    ngx_http_a2a_followers_stop();
}


ngx_msec_t
ngx_http_a2a_hub_timeout(ngx_http_a2a_conductor_t *hub)
{
    return hub->target->timeout ? hub->target->timeout
                                : NGX_HTTP_A2A_HUB_TIMEOUT;
}


ngx_http_a2a_call_t *
ngx_http_a2a_hub_call(ngx_pool_t *pool, ngx_http_a2a_agent_t *agent,
                      ngx_http_a2a_origin_t *origin, ngx_uint_t method,
                      const char *path, ngx_uint_t orchestrator)
{
    ngx_http_a2a_call_t      *call;
    ngx_http_a2a_conductor_t *hub = agent->conductor;

    call =
        ngx_http_a2a_call(pool, hub->target, origin ? origin : &agent->origin);

    if (call == NULL
        || ngx_http_a2a_call_key(call, NULL,
                                 orchestrator ? &hub->orchestrator_token
                                              : &hub->token)
               != NGX_OK)
    {
        return NULL;
    }

    call->method = method;
    call->path.data = (u_char *) path;
    call->path.len = ngx_strlen(path);
    call->deadline = ngx_http_a2a_hub_timeout(hub);

    return call;
}


ngx_http_a2a_call_t *
ngx_http_a2a_conductor_cancel(ngx_pool_t *pool, ngx_http_a2a_agent_t *agent,
                              ngx_str_t *hub_id)
{
    u_char *path, *p;

    path = ngx_pnalloc(pool, sizeof("/v1/tasks//cancel") + 3 * hub_id->len);
    if (path == NULL) {
        return NULL;
    }

    p = ngx_sprintf(path, "/v1/tasks/");
    p = (u_char *) ngx_escape_uri(p, hub_id->data, hub_id->len,
                                  NGX_ESCAPE_URI_COMPONENT);
    ngx_sprintf(p, "/cancel%Z");

    return ngx_http_a2a_hub_call(pool, agent, NULL, NGX_HTTP_POST,
                                 (char *) path, 0);
}


ngx_int_t
ngx_http_a2a_conductor_alias(ngx_pool_t *pool, ngx_str_t *hub_id,
                             ngx_str_t *key)
{
    key->data = ngx_pnalloc(pool, sizeof("conductor:task:") + hub_id->len);
    if (key->data == NULL) {
        return NGX_ERROR;
    }

    key->len = ngx_sprintf(key->data, "conductor:task:%V", hub_id) - key->data;

    return NGX_OK;
}


json_t *
ngx_http_a2a_hub_metadata(ngx_pool_t *pool, ngx_str_t *metadata)
{
    json_t *conductor;

    if (metadata->len == 0) {
        return NULL;
    }

    conductor = json_object_get(ngx_http_a2a_json_parse(pool, metadata, NULL),
                                "conductor");

    return json_is_object(conductor) ? conductor : NULL;
}


void
ngx_http_a2a_conductor_hub_id(ngx_pool_t *pool, ngx_http_a2a_snapshot_t *task,
                              ngx_str_t *hub_id)
{
    (void) ngx_http_a2a_json_text(
        json_object_get(ngx_http_a2a_hub_metadata(pool, &task->metadata),
                        "task_id"),
        hub_id);
}


ngx_uint_t
ngx_http_a2a_conductor_refusal(ngx_pool_t *pool, ngx_http_a2a_snapshot_t *task)
{
    return json_integer_value(json_object_get(
        ngx_http_a2a_hub_metadata(pool, &task->metadata), "hub_status"));
}
