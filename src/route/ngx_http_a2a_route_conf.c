
/* The directive "a2a_combo", and what ties an agent to the providers. */


#include "route/ngx_http_a2a_route_conf.h"
#include "base/ngx_http_a2a_directive.h"
#include "route/ngx_http_a2a_route.h"


#define NGX_HTTP_A2A_MAX_WEIGHT 1000000


static char *
ngx_http_a2a_combo_strategy(ngx_conf_t *cf, ngx_http_a2a_combo_t *combo,
                            ngx_str_t *name)
{
    ngx_uint_t s;

    for (s = 0; s <= NGX_HTTP_A2A_AUTO; s++) {
        if (ngx_http_a2a_equal(name, &ngx_http_a2a_strategy_names[s])) {
            combo->strategy = s;
            return NGX_CONF_OK;
        }
    }

    return ngx_http_a2a_reject(
        cf,
        "unknown strategy \"%V\", expected priority, weighted, "
        "round-robin, least-used, cost-optimized or auto",
        name);
}


char *
ngx_http_a2a_combo_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_main_conf_t *amcf = conf;

    ngx_str_t            *value, *word, s;
    ngx_uint_t            i;
    ngx_http_a2a_combo_t *combo, **slot;

    value = cf->args->elts;

    if (value[1].len == 0 || strpbrk((char *) value[1].data, "/=")) {
        return "needs a name, without \"/\", before its models";
    }

    if (ngx_http_a2a_find_combo(amcf, &value[1])) {
        return ngx_http_a2a_reject(cf, "duplicate combo \"%V\"", &value[1]);
    }

    combo = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_combo_t));
    slot = ngx_array_push(&amcf->combos);

    if (combo == NULL || slot == NULL
        || ngx_array_init(&combo->words, cf->pool, cf->args->nelts,
                          sizeof(ngx_str_t))
               != NGX_OK
        || ngx_array_init(&combo->members, cf->pool, cf->args->nelts,
                          sizeof(ngx_http_a2a_member_t))
               != NGX_OK
        || ngx_http_a2a_copy(cf->pool, &combo->file, &cf->conf_file->file.name)
               != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    *slot = combo;
    combo->name = value[1];
    combo->line = cf->conf_file->line;

    for (i = 2; i < cf->args->nelts; i++) {

        if (ngx_http_a2a_conf_option(&value[i], "strategy", &s)) {
            if (ngx_http_a2a_combo_strategy(cf, combo, &s) != NGX_CONF_OK) {
                return NGX_CONF_ERROR;
            }

            continue;
        }

        word = ngx_array_push(&combo->words);
        if (word == NULL) {
            return NGX_CONF_ERROR;
        }

        *word = value[i];
    }

    return combo->words.nelts ? NGX_CONF_OK
                              : "needs at least one PROVIDER/MODEL";
}


/* takes "@WEIGHT" off the end; a date, as in "claude@20240620", stays */

static ngx_uint_t
ngx_http_a2a_take_weight(ngx_str_t *id)
{
    size_t    at;
    ngx_int_t weight;

    at = id->len - 1;

    while (at && id->data[at] != '@') {
        at--;
    }

    weight = at ? ngx_atoi(id->data + at + 1, id->len - at - 1) : NGX_ERROR;

    if (weight == NGX_ERROR || weight > NGX_HTTP_A2A_MAX_WEIGHT) {
        return 1;
    }

    id->len = at;

    return weight;
}


/* NULL, or what is wrong with the word */

static const char *
ngx_http_a2a_combo_add(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf,
                       ngx_http_a2a_combo_t *combo, ngx_str_t *word)
{
    ngx_str_t                id;
    ngx_http_a2a_member_t   *member;
    ngx_http_a2a_provider_t *provider;

    provider = ngx_http_a2a_split_name(amcf, word, &id);
    if (provider == NULL) {
        return "is not PROVIDER/MODEL with the name of an \"a2a_provider\"";
    }

    member = ngx_array_push(&combo->members);
    if (member == NULL) {
        return "could not be added";
    }

    member->weight = 1;
    member->model = ngx_http_a2a_find_model(provider, &id);

    if (member->model == NULL) {
        member->weight = ngx_http_a2a_take_weight(&id);
        member->model = ngx_http_a2a_find_model(provider, &id);
    }

    if (member->model == NULL && provider->any_model) {
        member->model = ngx_http_a2a_add_model(cf, provider, &id);
    }

    return member->model ? NULL
                         : "is not among that provider's \"model\" lines";
}


ngx_int_t
ngx_http_a2a_route_init_conf(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf)
{
    ngx_str_t                *words;
    ngx_uint_t                i, k;
    const char               *mistake;
    ngx_http_a2a_combo_t     *combo;
    ngx_http_a2a_provider_t **providers;

    for (i = 0; i < amcf->combos.nelts; i++) {
        combo = ((ngx_http_a2a_combo_t **) amcf->combos.elts)[i];
        words = combo->words.elts;

        for (k = 0; k < combo->words.nelts; k++) {
            mistake = ngx_http_a2a_combo_add(cf, amcf, combo, &words[k]);

            if (mistake) {
                ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                              "\"%V\" of combo \"%V\" %s in %V:%ui", &words[k],
                              &combo->name, mistake, &combo->file, combo->line);
                return NGX_ERROR;
            }
        }

        if (ngx_http_a2a_host_block(cf, "combo", &combo->name,
                                    sizeof(ngx_atomic_t), &combo->turn)
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    providers = amcf->providers.elts;

    for (i = 0; i < amcf->providers.nelts; i++) {
        if (ngx_http_a2a_health_init(cf, providers[i], &providers[i]->name)
            != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


/* "/v1" is a different service in each server, so health is kept per agent */

static ngx_int_t
ngx_http_a2a_own_gateway(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent)
{
    ngx_str_t                name;
    ngx_http_a2a_provider_t *gateway;

    gateway = ngx_palloc(cf->pool, sizeof(ngx_http_a2a_provider_t));

    if (gateway == NULL
        || ngx_http_a2a_format(cf->pool, &name, "%V/%V", &agent->space->name,
                               &agent->gateway->target->text)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    *gateway = *agent->gateway;
    agent->gateway = gateway;


    return ngx_http_a2a_health_init(cf, gateway, &name);
}


static void
ngx_http_a2a_router_note(ngx_http_a2a_router_t   *router,
                         ngx_http_a2a_provider_t *provider)
{
    router->usable = 1;
    router->spends |= (provider->key.len != 0);
    router->local |= provider->target->local
                     || (provider->reports && provider->reports->local);
}


ngx_int_t
ngx_http_a2a_route_init_agent(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf,
                              ngx_http_a2a_agent_t *agent)
{
    ngx_uint_t                i, k;
    ngx_http_a2a_model_t    **models;
    ngx_http_a2a_member_t    *member;
    ngx_http_a2a_router_t    *router;
    ngx_http_a2a_provider_t **providers;

    router = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_router_t));

    if (router == NULL
        || ngx_array_init(&router->pool, cf->pool, 4,
                          sizeof(ngx_http_a2a_member_t))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    router->main = amcf;
    agent->router = router;

    providers = amcf->providers.elts;

    for (i = 0; i < amcf->providers.nelts; i++) {
        if (ngx_http_a2a_permits_provider(agent, NULL, providers[i])) {
            ngx_http_a2a_router_note(router, providers[i]);
        }

        models = providers[i]->models.elts;

        for (k = 0; k < providers[i]->models.nelts; k++) {
            if (!ngx_http_a2a_permits(agent, NULL, NULL, models[k])) {
                continue;
            }

            member = ngx_array_push(&router->pool);
            if (member == NULL) {
                return NGX_ERROR;
            }

            member->model = models[k];
            member->weight = 1;
        }
    }

    if (agent->gateway == NULL) {
        return NGX_OK;
    }

    ngx_http_a2a_router_note(router, agent->gateway);

    return agent->space ? ngx_http_a2a_own_gateway(cf, agent) : NGX_OK;
}


ngx_uint_t
ngx_http_a2a_route_usable(ngx_http_a2a_agent_t *agent)
{
    return ngx_http_a2a_router(agent)->usable;
}


ngx_uint_t
ngx_http_a2a_route_knows(ngx_http_a2a_agent_t *agent, ngx_str_t *name)
{
    ngx_http_a2a_plan_t plan;

    return ngx_http_a2a_resolve(agent, name, &plan) == NGX_OK;
}


ngx_uint_t
ngx_http_a2a_route_permits(ngx_http_a2a_agent_t *agent, ngx_str_t *name)
{
    ngx_uint_t             i;
    ngx_http_a2a_plan_t    plan;
    ngx_http_a2a_member_t *members;

    if (ngx_http_a2a_resolve(agent, name, &plan) != NGX_OK) {
        return 0;
    }

    if (plan.members == NULL) {
        return ngx_http_a2a_permits_directly(agent, NULL, plan.model);
    }

    members = plan.members->elts;

    for (i = 0; i < plan.members->nelts; i++) {
        if (ngx_http_a2a_permits(agent, NULL, plan.combo, members[i].model)) {
            return 1;
        }
    }

    return 0;
}
