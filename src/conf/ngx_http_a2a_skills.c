
/* The skills that an agent offers: its own, the built-in ones, the default. */


#include "base/ngx_http_a2a_host.h"
#include "conf/ngx_http_a2a_conf.h"
#include "route/ngx_http_a2a_route_conf.h"


static const ngx_http_a2a_builtin_t *
ngx_http_a2a_builtin_named(const ngx_str_t *id)
{
    const ngx_http_a2a_builtin_t *builtin;

    for (builtin = ngx_http_a2a_builtins; builtin->id.len; builtin++) {
        if (ngx_http_a2a_equal(&builtin->id, id)) {
            return builtin;
        }
    }

    return NULL;
}


char *
ngx_http_a2a_builtins_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_loc_conf_t *alcf = conf;

    char                         *rv;
    ngx_str_t                    *ids;
    ngx_uint_t                    i;
    ngx_array_t                  *list;
    ngx_http_a2a_buf_t            known;
    const ngx_http_a2a_builtin_t *builtin;

    rv = ngx_http_a2a_words_directive(cf, cmd, conf);
    if (rv != NGX_CONF_OK) {
        return rv;
    }

    list = alcf->builtins->list;
    ids = list->elts;

    if (list->nelts == 1 && ngx_http_a2a_is(&ids[0], "off")) {
        list->nelts = 0;
    }

    for (i = 0; i < list->nelts; i++) {
        if (ngx_http_a2a_builtin_named(&ids[i])) {
            continue;
        }

        ngx_http_a2a_buf_init(&known, cf->temp_pool, 256, NGX_MAX_CONF_ERRSTR);

        for (builtin = ngx_http_a2a_builtins; builtin->id.len; builtin++) {
            ngx_http_a2a_buf_printf(&known, "%V, ", &builtin->id);
        }

        return ngx_http_a2a_reject(cf,
                                   "unknown built-in skill \"%V\"; choose "
                                   "from %Vor say \"off\" alone",
                                   &ids[i], &known.str);
    }

    return NGX_CONF_OK;
}


static ngx_http_a2a_skill_t *
ngx_http_a2a_offer(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent,
                   ngx_http_a2a_skill_t *from)
{
    ngx_http_a2a_buf_t    name;
    ngx_http_a2a_skill_t *skill;

    skill = ngx_array_push(&agent->skills);
    if (skill == NULL) {
        return NULL;
    }

    *skill = *from;

    if (!agent->enabled) {
        return skill;
    }

    ngx_http_a2a_buf_init(&name, cf->pool, 64, NGX_HTTP_A2A_ID_MAX);
    ngx_http_a2a_buf_printf(&name, "%V/%V", &agent->space->name, &skill->id);

    if (name.failed
        || ngx_http_a2a_host_block(cf, "skill", &name.str,
                                   sizeof(ngx_http_a2a_skill_stats_t),
                                   &skill->stats)
               != NGX_OK
        || (skill->executor->init_agent
            && skill->executor->init_agent(cf, agent, skill) != NGX_OK))
    {
        return NULL;
    }

    return skill;
}


static ngx_int_t
ngx_http_a2a_offer_own(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent,
                       ngx_http_a2a_skill_conf_t *scf)
{
    ngx_http_a2a_skill_t *skill;

    skill = &scf->skill;

    if (skill->target == NULL && !ngx_http_a2a_route_usable(agent)) {
        if (!agent->enabled) {
            return NGX_OK;
        }

        ngx_http_a2a_conf_move_to(cf, &scf->place);

        return ngx_http_a2a_conf_error(
            cf,
            "the agent at %V:%ui has no model for the skill \"%V\"; add "
            "\"a2a_gateway\" or \"a2a_provider\"",
            &agent->file, agent->line, &skill->id);
    }

    if (skill->model.len && agent->enabled) {
        if (!ngx_http_a2a_route_knows(agent, &skill->model)) {
            return ngx_http_a2a_unknown_model(cf, &scf->place, &skill->model);
        }

        if (!ngx_http_a2a_route_permits(agent, &skill->model)) {
            ngx_http_a2a_conf_move_to(cf, &scf->place);

            return ngx_http_a2a_conf_error(
                cf,
                "\"a2a_models\" of the agent at %V:%ui does not permit the "
                "model \"%V\" of the skill \"%V\"",
                &agent->file, agent->line, &skill->model, &skill->id);
        }
    }

    return ngx_http_a2a_offer(cf, agent, skill) ? NGX_OK : NGX_ERROR;
}


static ngx_int_t
ngx_http_a2a_offer_pass(ngx_conf_t *cf, ngx_http_a2a_loc_conf_t *alcf)
{
    ngx_http_a2a_skill_t      *skill = &alcf->pass->skill;
    ngx_http_a2a_skill_conf_t *own;

    own = alcf->skills
              ? (void *) ngx_http_a2a_skill_named(alcf->skills, &skill->id)
              : NULL;

    if (own) {
        ngx_http_a2a_conf_move_to(cf, &own->place);

        return ngx_http_a2a_conf_error(
            cf,
            "the skill id \"%V\" is that of \"a2a_pass\" at %V:%ui; choose "
            "another",
            &skill->id, &alcf->pass->place.file, alcf->pass->place.line);
    }

    return ngx_http_a2a_offer(cf, alcf->agent, skill) ? NGX_OK : NGX_ERROR;
}


static ngx_int_t
ngx_http_a2a_offer_builtin(ngx_conf_t *cf, ngx_http_a2a_loc_conf_t *alcf,
                           const ngx_http_a2a_builtin_t *builtin)
{
    ngx_http_a2a_skill_t  skill;
    ngx_http_a2a_agent_t *agent;

    agent = alcf->agent;

    /* an a2a_skill with this id takes its place */

    if (ngx_http_a2a_skill_named(&agent->skills, &builtin->id)) {
        return NGX_OK;
    }

    if (builtin->usable && !builtin->usable(agent)) {
        if (alcf->builtins && agent->enabled) {
            ngx_conf_log_error(
                NGX_LOG_WARN, cf, 0,
                "the skill \"%V\" is left out, as it needs \"a2a_gateway\" or "
                "\"a2a_provider\"",
                &builtin->id);
        }

        return NGX_OK;
    }

    ngx_memzero(&skill, sizeof(ngx_http_a2a_skill_t));

    skill.id = builtin->id;
    skill.name = builtin->name;
    skill.description = builtin->description;
    skill.executor = builtin->executor;

    if (ngx_http_a2a_add_example(cf, &skill, &builtin->example) != NGX_OK
        || ngx_http_a2a_skill_defaults(cf, &skill, builtin->tags,
                                       builtin->input_modes,
                                       ngx_http_a2a_text_mode)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_offer(cf, agent, &skill) ? NGX_OK : NGX_ERROR;
}


/* the first "a2a_skill" that callers can reach, or NULL */

static ngx_http_a2a_skill_t *
ngx_http_a2a_first_own(ngx_http_a2a_loc_conf_t *alcf)
{
    ngx_uint_t                 i;
    ngx_http_a2a_skill_conf_t *own;

    for (i = 0; alcf->skills && i < alcf->skills->nelts; i++) {
        own = (ngx_http_a2a_skill_conf_t *) alcf->skills->elts + i;

        if (!own->skill.internal) {
            return ngx_http_a2a_skill_named(&alcf->agent->skills,
                                            &own->skill.id);
        }
    }

    return NULL;
}


/* "more" says that skills will follow, which cannot be the default */

static ngx_int_t
ngx_http_a2a_choose_default(ngx_conf_t *cf, ngx_http_a2a_loc_conf_t *alcf,
                            ngx_uint_t more)
{
    static ngx_str_t routing = ngx_string("smart-routing");

    ngx_uint_t            i;
    ngx_http_a2a_buf_t    known;
    ngx_http_a2a_word_t  *named;
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_skill_t *skills, *skill, *first;

    agent = alcf->agent;
    named = alcf->default_skill;
    skills = agent->skills.elts;

    if (alcf->pass && named == NULL) {
        agent->default_skill = &skills[0];
        return NGX_OK;
    }

    first = ngx_http_a2a_first_own(alcf);
    skill = ngx_http_a2a_skill_named(&agent->skills,
                                     named ? &named->value : &routing);

    agent->default_skill = (skill && !skill->internal) ? skill : NULL;

    if (agent->default_skill && agent->enabled && named == NULL && first
        && ngx_http_a2a_skill_named(alcf->skills, &routing) == NULL)
    {
        ngx_conf_log_error(
            NGX_LOG_WARN, cf, 0,
            "standard clients name no skill, and so reach \"smart-routing\" "
            "and none of this agent's own; choose with \"a2a_default_skill "
            "%V\" or \"a2a_default_skill smart-routing\"",
            &first->id);
    }

    if (agent->default_skill || !agent->enabled) {
        return NGX_OK;
    }

    if (named && skill) {
        ngx_http_a2a_conf_move_to(cf, &named->place);

        return ngx_http_a2a_conf_error(
            cf,
            "the skill \"%V\" is \"internal\", so it cannot be the default; "
            "choose a skill that callers may reach",
            &skill->id);
    }

    if (named) {
        ngx_http_a2a_buf_init(&known, cf->temp_pool, 256, 512);

        for (i = 0; i < agent->skills.nelts; i++) {
            if (!skills[i].internal) {
                ngx_http_a2a_buf_printf(&known, known.str.len ? ", %V" : "%V",
                                        &skills[i].id);
            }
        }

        ngx_http_a2a_conf_move_to(cf, &named->place);

        return ngx_http_a2a_conf_error(
            cf,
            "the agent at %V:%ui has no skill \"%V\"; define it with "
            "\"a2a_skill\", add the gateway or provider that it needs, or "
            "choose from [%V]",
            &agent->file, agent->line, &named->value, &known.str);
    }

    if (first) {
        agent->default_skill = first;

    } else if (alcf->builtins == NULL && !more) {
        ngx_conf_log_error(
            NGX_LOG_WARN, cf, 0,
            "this agent has nothing to answer messages with; add %s",
            alcf->skills
                ? "an \"a2a_skill\" that is not \"internal\""
                : "\"a2a_gateway\", \"a2a_provider\" or \"a2a_skill\"");
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_init_skills(ngx_conf_t *cf, ngx_http_a2a_loc_conf_t *alcf)
{
    ngx_str_t                    *ids;
    ngx_uint_t                    i, nown, nbuiltin, more;
    ngx_http_a2a_skill_conf_t    *own;
    const ngx_http_a2a_builtin_t *builtin;

    own = alcf->skills ? alcf->skills->elts : NULL;
    nown = alcf->skills ? alcf->skills->nelts : 0;

    for (nbuiltin = 0; ngx_http_a2a_builtins[nbuiltin].id.len; nbuiltin++) {
        /* void */
    }

    /* the array must never move, as the host zone writes into it later */

    if (ngx_array_init(&alcf->agent->skills, cf->pool,
                       1 + nown + nbuiltin + NGX_HTTP_A2A_DIRECTIVE_SKILLS,
                       sizeof(ngx_http_a2a_skill_t))
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (alcf->pass && ngx_http_a2a_offer_pass(cf, alcf) != NGX_OK) {
        return NGX_ERROR;
    }

    for (i = 0; i < nown; i++) {
        if (ngx_http_a2a_offer_own(cf, alcf->agent, &own[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    ids = alcf->builtins ? alcf->builtins->list->elts : NULL;

    if (ids || alcf->pass) {
        nbuiltin = ids ? alcf->builtins->list->nelts : 0;
    }

    for (i = 0; i < nbuiltin; i++) {
        builtin = ids ? ngx_http_a2a_builtin_named(&ids[i])
                      : &ngx_http_a2a_builtins[i];

        if (builtin && ngx_http_a2a_offer_builtin(cf, alcf, builtin) != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    for (more = 0, i = 0; i < NGX_HTTP_A2A_DIRECTIVE_SKILLS; i++) {
        more |= alcf->directive_skills[i] != NULL;
    }

    if (ngx_http_a2a_choose_default(cf, alcf, more) != NGX_OK) {
        return NGX_ERROR;
    }

    for (i = 0; alcf->agent->enabled && i < NGX_HTTP_A2A_DIRECTIVE_SKILLS; i++)
    {
        if (alcf->directive_skills[i]
            && ngx_http_a2a_offer(cf, alcf->agent, alcf->directive_skills[i])
                   == NULL)
        {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


ngx_uint_t
ngx_http_a2a_skills_route(ngx_http_a2a_agent_t *agent)
{
    ngx_uint_t                    i;
    ngx_http_a2a_skill_t         *skills;
    const ngx_http_a2a_builtin_t *builtin;

    skills = agent->skills.elts;

    for (i = 0; i < agent->skills.nelts; i++) {
        builtin = ngx_http_a2a_builtin_named(&skills[i].id);

        if (skills[i].executor == &ngx_http_a2a_llm_executor
            || (builtin && builtin->usable && skills[i].target == NULL))
        {
            return 1;
        }
    }

    return 0;
}
