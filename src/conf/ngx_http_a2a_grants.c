
/* A grant: the parameters of a2a_key, a2a_identity and a2a_jwt's "allow". */


#include "conf/ngx_http_a2a_conf.h"
#include "route/ngx_http_a2a_route_conf.h"


#define NGX_HTTP_A2A_RATE_MAX 1000000000


static const char *ngx_http_a2a_grant_words[] = { "scope", "budget", "models",
                                                  "rate",  "skills", NULL };


ngx_uint_t
ngx_http_a2a_is_grant_word(ngx_str_t *arg)
{
    ngx_str_t    value;
    const char **word;

    for (word = ngx_http_a2a_grant_words; *word; word++) {
        if (ngx_http_a2a_conf_option(arg, *word, &value)) {
            return 1;
        }
    }

    return 0;
}


static ngx_int_t
ngx_http_a2a_parse_scope(ngx_conf_t *cf, ngx_str_t *value, ngx_uint_t *scope)
{
    if (ngx_http_a2a_scope(value, scope) == NGX_OK) {
        return NGX_OK;
    }

    return ngx_http_a2a_conf_error(cf,
                                   "unknown scope \"%V\"; use invoke, read or "
                                   "manage",
                                   value);
}


static ngx_int_t
ngx_http_a2a_parse_budget(ngx_conf_t *cf, ngx_str_t *value,
                          ngx_http_a2a_grant_t *grant)
{
    ngx_str_t amount, period;

    ngx_http_a2a_cut(value, '/', &amount, &period);
    (void) ngx_http_a2a_take(&amount, "$");

    grant->budget = ngx_http_a2a_money_parse(&amount);
    grant->monthly = ngx_http_a2a_is(&period, "month");

    if (grant->budget != NGX_HTTP_A2A_UNKNOWN
        && (grant->monthly || ngx_http_a2a_is(&period, "day")))
    {
        return NGX_OK;
    }

    return ngx_http_a2a_conf_error(
        cf,
        "invalid budget \"%V\"; write dollars and a period, as in "
        "budget=2.50/day or budget=100/month",
        value);
}


static ngx_int_t
ngx_http_a2a_parse_rate(ngx_conf_t *cf, ngx_str_t *value,
                        ngx_http_a2a_grant_t *grant)
{
    ngx_int_t  n;
    ngx_str_t  count, unit;
    ngx_uint_t i;

    static const struct {
        const char *name;
        ngx_msec_t  period;
    } units[] = {
        { "s", 1000 },    { "sec", 1000 },     { "second", 1000 },
        { "m", 60000 },   { "min", 60000 },    { "minute", 60000 },
        { "h", 3600000 }, { "hour", 3600000 },
    };

    ngx_http_a2a_cut(value, '/', &count, &unit);

    /* as limit_req_zone has it */

    if (count.len && count.data[count.len - 1] == 'r') {
        count.len--;
    }

    n = ngx_atoi(count.data, count.len);

    for (i = 0; i < sizeof(units) / sizeof(units[0]); i++) {

        if (n > 0 && n <= NGX_HTTP_A2A_RATE_MAX
            && ngx_http_a2a_is_word(&unit, units[i].name))
        {
            grant->rate = n;
            grant->period = units[i].period;
            return NGX_OK;
        }
    }

    return ngx_http_a2a_conf_error(
        cf,
        "invalid rate \"%V\"; write a number of sends above zero and s, m or "
        "h, as in rate=60/m",
        value);
}


static ngx_int_t
ngx_http_a2a_parse_names(ngx_conf_t *cf, ngx_str_t *value, const char *what,
                         ngx_array_t **names)
{
    if (ngx_http_a2a_conf_list(cf, value, names) != NGX_OK) {
        return NGX_ERROR;
    }

    if (*names == NULL || (*names)->nelts == 0) {
        return ngx_http_a2a_conf_error(cf, "\"%ss=\" names no %s", what, what);
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_grant_word(ngx_conf_t *cf, ngx_uint_t n,
                        ngx_http_a2a_grant_t *grant, ngx_str_t *scope)
{
    ngx_str_t *args = cf->args->elts, value;

    if (ngx_http_a2a_conf_option(&args[n], "scope", &value)) {

        if (scope && ngx_http_script_variables_count(&value)) {
            *scope = value;
            return NGX_OK;
        }

        return ngx_http_a2a_parse_scope(cf, &value, &grant->scope);
    }

    if (ngx_http_a2a_conf_option(&args[n], "budget", &value)) {
        return ngx_http_a2a_parse_budget(cf, &value, grant);
    }

    if (ngx_http_a2a_conf_option(&args[n], "rate", &value)) {
        return ngx_http_a2a_parse_rate(cf, &value, grant);
    }

    if (ngx_http_a2a_conf_option(&args[n], "models", &value)) {
        return ngx_http_a2a_parse_names(cf, &value, "model", &grant->models);
    }

    if (ngx_http_a2a_conf_option(&args[n], "skills", &value)) {
        return ngx_http_a2a_parse_names(cf, &value, "skill", &grant->skills);
    }

    /* the parameter is not shown, as it may be a key */

    return ngx_http_a2a_conf_error(cf,
                                   "invalid parameter %ui of \"%V\"; expected "
                                   "scope=, budget=, models=, rate= or skills=",
                                   n, &args[0]);
}


/* lists add up, but a second limit would silently replace the first */

static ngx_int_t
ngx_http_a2a_check_repeats(ngx_conf_t *cf, ngx_uint_t first)
{
    ngx_str_t   *args = cf->args->elts, value;
    ngx_uint_t   n, seen;
    const char **word;

    static const char *single[] = { "scope", "budget", "rate", NULL };

    for (word = single; *word; word++) {
        for (seen = 0, n = first; n < cf->args->nelts; n++) {
            seen += ngx_http_a2a_conf_option(&args[n], *word, &value) ? 1 : 0;
        }

        if (seen > 1) {
            return ngx_http_a2a_conf_error(cf, "\"%V\" takes one \"%s=\"",
                                           &args[0], *word);
        }
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_conf_grant(ngx_conf_t *cf, ngx_uint_t first, void *source,
                        ngx_http_a2a_grant_t *grant, ngx_str_t *scope)
{
    ngx_uint_t                 n;
    ngx_http_a2a_main_conf_t  *amcf;
    ngx_http_a2a_grant_conf_t *limited;

    *grant = (ngx_http_a2a_grant_t){ .budget = NGX_HTTP_A2A_UNKNOWN };

    if (scope) {
        ngx_str_set(scope, "");
    }

    if (ngx_http_a2a_check_repeats(cf, first) != NGX_OK) {
        return NGX_ERROR;
    }

    for (n = first; n < cf->args->nelts; n++) {
        if (ngx_http_a2a_grant_word(cf, n, grant, scope) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    if (grant->budget == NGX_HTTP_A2A_UNKNOWN && !grant->models
        && !grant->skills) {
        return NGX_OK;
    }

    amcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_a2a_module);

    limited = ngx_array_push(&amcf->grants);
    if (limited == NULL) {
        return NGX_ERROR;
    }

    limited->grant = grant;
    limited->source = source;
    limited->place = ngx_http_a2a_here(cf);

    return NGX_OK;
}


/* the next enabled agent that accepts the grant, from *i on; or NULL */

static ngx_http_a2a_agent_t *
ngx_http_a2a_next_accepting(ngx_http_a2a_main_conf_t  *amcf,
                            ngx_http_a2a_grant_conf_t *gcf, ngx_uint_t *i)
{
    ngx_http_a2a_agent_t *agent;

    while (*i < amcf->agents.nelts) {
        agent = ((ngx_http_a2a_agent_t **) amcf->agents.elts)[(*i)++];

        if (agent->enabled
            && (gcf->source == agent->access->keys
                || gcf->source == agent->access->identity
                || gcf->source == agent->access->issuers))
        {
            return agent;
        }
    }

    return NULL;
}


/* a mistake if agents with models accept the grant, and none has this one */

static ngx_int_t
ngx_http_a2a_check_granted_model(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf,
                                 ngx_http_a2a_grant_conf_t *gcf,
                                 ngx_str_t                 *name)
{
    ngx_uint_t            i = 0, unknown = 0;
    ngx_http_a2a_agent_t *agent;

    while ((agent = ngx_http_a2a_next_accepting(amcf, gcf, &i))) {

        if (!ngx_http_a2a_route_usable(agent)) {
            continue;
        }

        if (ngx_http_a2a_route_knows_entry(agent, name)) {
            return NGX_OK;
        }

        unknown = 1;
    }

    return unknown ? ngx_http_a2a_unknown_model(cf, &gcf->place, name) : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_check_granted_skill(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf,
                                 ngx_http_a2a_grant_conf_t *gcf, ngx_str_t *id)
{
    ngx_uint_t            i = 0;
    const char           *advice = NULL;
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_skill_t *skill;

    while ((agent = ngx_http_a2a_next_accepting(amcf, gcf, &i))) {
        skill = ngx_http_a2a_skill_among(&agent->skills, id);

        if (skill && !skill->internal) {
            return NGX_OK;
        }

        if (skill) {
            advice = "an \"internal\" skill is only a tool, and needs no grant";

        } else if (ngx_http_a2a_executor_reserving(ngx_http_a2a_executors, id))
        {
            advice =
                "\"conductor\" stands for all the skills of \"a2a_conductor\"";

        } else if (ngx_http_a2a_skill_fronted(agent)) {
            advice = "the agent of \"a2a_pass\" chooses among its own skills, "
                     "and \"remote\" stands for all of them";

        } else if (advice == NULL) {
            advice = "name an \"a2a_skill\" or a built-in skill that the agent "
                     "offers";
        }
    }

    if (advice == NULL) {
        return NGX_OK;
    }

    ngx_http_a2a_conf_move_to(cf, &gcf->place);

    return ngx_http_a2a_conf_error(cf, "\"skills=\" cannot name \"%V\"; %s", id,
                                   advice);
}


ngx_int_t
ngx_http_a2a_check_grants(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf)
{
    ngx_uint_t                 i, n;
    ngx_array_t               *names;
    ngx_http_a2a_agent_t      *agent;
    ngx_http_a2a_grant_conf_t *gcf = amcf->grants.elts;

    for (i = 0; i < amcf->grants.nelts; i++, gcf++) {

        for (n = 0; (agent = ngx_http_a2a_next_accepting(amcf, gcf, &n));
             /* void */)
        {
            amcf->budgets |= (gcf->grant->budget != NGX_HTTP_A2A_UNKNOWN);
            agent->access->limits_skills |= (gcf->grant->skills != NULL);
        }

        for (names = gcf->grant->models, n = 0; names && n < names->nelts; n++)
        {
            if (ngx_http_a2a_check_granted_model(cf, amcf, gcf,
                                                 (ngx_str_t *) names->elts + n)
                != NGX_OK)
            {
                return NGX_ERROR;
            }
        }

        for (names = gcf->grant->skills, n = 0; names && n < names->nelts; n++)
        {
            if (ngx_http_a2a_check_granted_skill(cf, amcf, gcf,
                                                 (ngx_str_t *) names->elts + n)
                != NGX_OK)
            {
                return NGX_ERROR;
            }
        }
    }

    return NGX_OK;
}
