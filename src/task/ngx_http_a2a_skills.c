
/* Finding and listing an agent's skills. */


#include "task/ngx_http_a2a_executor.h"


ngx_uint_t
ngx_http_a2a_may_run(ngx_http_a2a_grant_t *grant, ngx_http_a2a_skill_t *skill)
{
    ngx_uint_t i;

    if (grant == NULL || grant->skills == NULL) {
        return 1;
    }

    for (i = 0; i < grant->skills->nelts; i++) {
        if (ngx_http_a2a_equal((ngx_str_t *) grant->skills->elts + i,
                               &skill->id)) {
            return 1;
        }
    }

    return 0;
}


ngx_http_a2a_skill_t *
ngx_http_a2a_skill_next(ngx_http_a2a_skill_iter_t *it)
{
    ngx_uint_t            version;
    ngx_array_t          *listed;
    ngx_http_a2a_skill_t *skill;

    for (/* void */; it->skill < it->agent->skills.nelts; it->skill++) {
        skill = (ngx_http_a2a_skill_t *) it->agent->skills.elts + it->skill;

        if (skill->internal || !ngx_http_a2a_may_run(it->grant, skill)) {
            continue;
        }

        if (skill->executor->list_skills == NULL) {
            it->skill++;
            return skill;
        }

        listed = skill->executor->list_skills(skill, &version);

        if (it->listed < listed->nelts) {
            return (ngx_http_a2a_skill_t *) listed->elts + it->listed++;
        }

        it->listed = 0;
    }

    return NULL;
}


ngx_uint_t
ngx_http_a2a_skills_version(ngx_http_a2a_agent_t *agent)
{
    ngx_uint_t            i, version, sum;
    ngx_http_a2a_skill_t *skill = agent->skills.elts;

    for (sum = 0, i = 0; i < agent->skills.nelts; i++, skill++) {
        if (!skill->internal && skill->executor->list_skills) {
            (void) skill->executor->list_skills(skill, &version);
            sum += version;
        }
    }

    return sum;
}


ngx_http_a2a_skill_t *
ngx_http_a2a_skill_among(ngx_array_t *skills, ngx_str_t *id)
{
    ngx_uint_t            i;
    ngx_http_a2a_skill_t *skill = skills->elts;

    for (i = 0; i < skills->nelts; i++, skill++) {
        if (ngx_http_a2a_equal(&skill->id, id)) {
            return skill;
        }
    }

    return NULL;
}


ngx_http_a2a_skill_t *
ngx_http_a2a_skill_find(ngx_http_a2a_agent_t *agent, ngx_str_t *id)
{
    ngx_uint_t            i;
    ngx_http_a2a_skill_t *skill, *found;

    found = ngx_http_a2a_skill_among(&agent->skills, id);
    skill = agent->skills.elts;

    if (found && found->internal) {
        found = NULL;
    }

    for (i = 0; found == NULL && i < agent->skills.nelts; i++, skill++) {
        if (!skill->fronted && !skill->internal && skill->executor->has_skill
            && skill->executor->has_skill(skill, id))
        {
            found = skill;
        }
    }

    return found;
}


ngx_http_a2a_skill_t *
ngx_http_a2a_skill_fronted(ngx_http_a2a_agent_t *agent)
{
    ngx_uint_t            i;
    ngx_http_a2a_skill_t *skill = agent->skills.elts;

    for (i = 0; i < agent->skills.nelts; i++, skill++) {
        if (skill->fronted) {
            return skill;
        }
    }

    return NULL;
}


ngx_http_a2a_skill_t *
ngx_http_a2a_skill_default(ngx_http_a2a_agent_t *agent,
                           ngx_http_a2a_grant_t *grant)
{
    ngx_uint_t            i;
    ngx_http_a2a_skill_t *skill = agent->default_skill;

    if (skill == NULL || ngx_http_a2a_may_run(grant, skill)) {
        return skill;
    }

    for (i = 0; i < grant->skills->nelts; i++) {
        skill = ngx_http_a2a_skill_among(&agent->skills,
                                         (ngx_str_t *) grant->skills->elts + i);

        if (skill && !skill->internal) {
            return skill;
        }
    }

    return NULL;
}


ngx_http_a2a_skill_t *
ngx_http_a2a_skill_chosen(ngx_http_a2a_agent_t *agent,
                          ngx_http_a2a_grant_t *grant, ngx_str_t *id)
{
    ngx_http_a2a_skill_t *skill;

    if (id->len == 0) {
        return ngx_http_a2a_skill_default(agent, grant);
    }

    skill = ngx_http_a2a_skill_find(agent, id);

    if (skill == NULL) {
        skill = ngx_http_a2a_skill_fronted(agent);
        skill = skill && skill->executor->has_skill(skill, id) ? skill : NULL;
    }

    return skill && ngx_http_a2a_may_run(grant, skill) ? skill : NULL;
}


ngx_uint_t
ngx_http_a2a_skills_missing(ngx_http_a2a_agent_t *agent)
{
    ngx_http_a2a_skill_t *skill = ngx_http_a2a_skill_fronted(agent);

    return skill && skill->executor->profile(skill) == NULL;
}


const ngx_http_a2a_executor_t *
ngx_http_a2a_executor_reserving(const ngx_http_a2a_executor_t *const *executors,
                                ngx_str_t                            *id)
{
    const ngx_str_t *own;

    for (/* void */; *executors; executors++) {
        own = &(*executors)->reserved_id;

        if (own->len && id->len >= own->len
            && ngx_memcmp(id->data, own->data, own->len) == 0
            && (id->len == own->len || id->data[own->len] == '-'))
        {
            break;
        }
    }

    return *executors;
}
