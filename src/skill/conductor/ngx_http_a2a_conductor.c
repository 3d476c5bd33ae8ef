
/* Conductor's executor, its directive, and what calls to the hub share. */

#include "base/ngx_http_a2a_directive.h"
#include "skill/ngx_http_a2a_catalogue.h"
#include "skill/conductor/ngx_http_a2a_hub.h"


#define NGX_HTTP_A2A_HUB_TTL     (24 * 3600 * 1000)
#define NGX_HTTP_A2A_HUB_TIMEOUT 10000


static ngx_int_t  ngx_http_a2a_conductor_option(ngx_conf_t         *cf,
                                                ngx_http_a2a_hub_t *hub,
                                                ngx_str_t          *arg);
static ngx_int_t  ngx_http_a2a_conductor_describe(ngx_conf_t         *cf,
                                                  ngx_http_a2a_hub_t *hub);
static ngx_uint_t ngx_http_a2a_conductor_has_skill(ngx_http_a2a_skill_t *skill,
                                                   ngx_str_t            *id);
static ngx_int_t  ngx_http_a2a_conductor_init_agent(ngx_conf_t           *cf,
                                                    ngx_http_a2a_agent_t *agent,
                                                    ngx_http_a2a_skill_t *skill);
static ngx_int_t  ngx_http_a2a_conductor_init_worker(
     ngx_http_a2a_agent_t *agent, ngx_http_a2a_skill_t *skill);
static void ngx_http_a2a_conductor_exit_worker(ngx_http_a2a_skill_t *skill);


static const ngx_http_a2a_area_t ngx_http_a2a_delegation_area = {
    ngx_string("a2a-delegation"),
    ngx_string("Delegation"),
    ngx_string("operations"),
    NGX_HTTP_A2A_NEEDS_MANAGEMENT,
    "POST @/tasks",
    ngx_string("Hand a coding job to the Conductor fleet."),
    "Post `{\"messages\": [{\"role\": \"user\", \"content\": JOB}], "
    "\"metadata\": {\"conductor\": {\"repo\": {\"url\": URL}}}}`. The "
    "answer's `conductor_task_id` works in get and cancel."
};


const ngx_http_a2a_executor_t ngx_http_a2a_conductor_executor = {
    .check = ngx_http_a2a_delegation_check,
    .start = ngx_http_a2a_delegation_start,
    .cancel = ngx_http_a2a_delegation_cancel,
    .alias_key = ngx_http_a2a_hub_alias_key,
    .list_skills = ngx_http_a2a_fleet_skills,
    .has_skill = ngx_http_a2a_conductor_has_skill,
    .init_agent = ngx_http_a2a_conductor_init_agent,
    .init_worker = ngx_http_a2a_conductor_init_worker,
    .exit_worker = ngx_http_a2a_conductor_exit_worker,
    .reserved_id = ngx_string("conductor"),
    .name = ngx_string("Conductor"),
    .example_metadata = ngx_string(
        "\"conductor\":{\"repo\":{\"url\":\"https://git.example/app.git\"}}"),
    .area = &ngx_http_a2a_delegation_area,
    .delegates = 1,
};


char *
ngx_http_a2a_conductor_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t             *value = cf->args->elts;
    ngx_uint_t             i;
    ngx_http_a2a_hub_t    *hub;
    ngx_http_a2a_skill_t **slot;

    slot = (ngx_http_a2a_skill_t **) ((char *) conf + cmd->offset);

    if (*slot) {
        return "is duplicate";
    }

    hub = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_hub_t));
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
        || ngx_http_a2a_conductor_describe(cf, hub) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    *slot = hub->base.elts;

    return NGX_CONF_OK;
}


static ngx_int_t
ngx_http_a2a_conductor_option(ngx_conf_t *cf, ngx_http_a2a_hub_t *hub,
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


static ngx_int_t
ngx_http_a2a_conductor_init_agent(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent,
                                  ngx_http_a2a_skill_t *skill)
{
    ngx_uint_t             i;
    ngx_http_a2a_hub_t    *hub = skill->data;
    ngx_http_a2a_skill_t  *other;
    ngx_http_a2a_agent_t **agents = agent->space->agents.elts;

    /* the cursor and the aliases are the namespace's */

    for (i = 0; i < agent->space->agents.nelts; i++) {
        other = ngx_http_a2a_skill_find(agents[i], &skill->id);

        if (other
            && !ngx_http_a2a_equal(
                &((ngx_http_a2a_hub_t *) other->data)->target->text,
                &hub->target->text))
        {
            ngx_log_error(
                NGX_LOG_EMERG, cf->log, 0,
                "the agents of namespace \"%V\" name different hubs in "
                "\"a2a_conductor\"; give each a namespace of its own in %V:%ui",
                &agent->space->name, &agent->file, agent->line);
            return NGX_ERROR;
        }
    }

    if (hub->agent == NULL) {
        hub->agent = agent;
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_conductor_describe(ngx_conf_t *cf, ngx_http_a2a_hub_t *hub)
{
    ngx_http_a2a_skill_t *skill;

    static ngx_str_t tags = ngx_string("conductor,fleet,delegation");
    static ngx_str_t text = ngx_string("text/plain");

    if (ngx_array_init(&hub->base, cf->pool, 1, sizeof(*skill)) != NGX_OK) {
        return NGX_ERROR;
    }

    skill = ngx_array_push(&hub->base);
    ngx_memzero(skill, sizeof(ngx_http_a2a_skill_t));

    skill->id = ngx_http_a2a_conductor_executor.reserved_id;
    skill->name = ngx_http_a2a_conductor_executor.name;
    ngx_str_set(
        &skill->description,
        "Hands a coding job to the Conductor fleet. Name the repository in "
        "metadata.conductor.repo.url.");

    skill->executor = &ngx_http_a2a_conductor_executor;
    skill->data = hub;
    skill->key = hub->token;

    if (ngx_http_a2a_conf_list(cf, &tags, &skill->tags) != NGX_OK
        || ngx_http_a2a_conf_list(cf, &text, &skill->input_modes) != NGX_OK)
    {
        return NGX_ERROR;
    }

    skill->output_modes = skill->input_modes;

    return NGX_OK;
}


/* the fleet is asked later, as this worker may have no list of it yet */

static ngx_uint_t
ngx_http_a2a_conductor_has_skill(ngx_http_a2a_skill_t *skill, ngx_str_t *id)
{
    return (ngx_http_a2a_starts(id, NGX_HTTP_A2A_CLI_PREFIX)
            && id->len >= sizeof(NGX_HTTP_A2A_CLI_PREFIX))
           || (ngx_http_a2a_starts(id, NGX_HTTP_A2A_SKILL_PREFIX)
               && id->len >= sizeof(NGX_HTTP_A2A_SKILL_PREFIX));
}


static ngx_int_t
ngx_http_a2a_conductor_init_worker(ngx_http_a2a_agent_t *agent,
                                   ngx_http_a2a_skill_t *skill)
{
    ngx_http_a2a_hub_t *hub = skill->data;

    if (hub->agent == agent) {
        ngx_http_a2a_fleet_start(hub);
    }

    return ngx_http_a2a_follower_start(agent, skill);
}


static void
ngx_http_a2a_conductor_exit_worker(ngx_http_a2a_skill_t *skill)
{
    ngx_http_a2a_fleet_stop(skill->data);
    ngx_http_a2a_follower_stop(skill);
}


ngx_msec_t
ngx_http_a2a_hub_timeout(ngx_http_a2a_hub_t *hub)
{
    return hub->target->timeout ? hub->target->timeout
                                : NGX_HTTP_A2A_HUB_TIMEOUT;
}


ngx_http_a2a_call_t *
ngx_http_a2a_hub_call(ngx_pool_t *pool, ngx_http_a2a_hub_t *hub,
                      ngx_http_a2a_origin_t *origin, ngx_uint_t method,
                      const char *path, ngx_uint_t orchestrator)
{
    ngx_http_a2a_call_t *call;

    call = ngx_http_a2a_call(pool, hub->target, origin);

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


ngx_int_t
ngx_http_a2a_hub_alias_key(ngx_pool_t *pool, ngx_str_t *hub_id, ngx_str_t *key)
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

    conductor =
        json_object_get(ngx_http_a2a_json_parse(pool, metadata), "conductor");

    return json_is_object(conductor) ? conductor : NULL;
}


void
ngx_http_a2a_conductor_hub_id(ngx_pool_t *pool, ngx_http_a2a_snapshot_t *task,
                              ngx_str_t *hub_id)
{
    *hub_id = task->checkpoint;

    if (hub_id->len) {
        return;
    }

    /* a task that release 0.1.0 stored has it only in its metadata */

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
