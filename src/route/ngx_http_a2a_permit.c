
/* What "a2a_models" and a grant's "models=" permit. */


#include "route/ngx_http_a2a_provider.h"


/* a word that ends in "*" stands for every name that begins like it */

static ngx_uint_t
ngx_http_a2a_listed(ngx_array_t *list, ngx_str_t *name)
{
    size_t     len;
    ngx_str_t *words;
    ngx_uint_t i;

    if (list == NULL) {
        return 1;
    }

    words = list->elts;

    for (i = 0; i < list->nelts; i++) {
        len = words[i].len;

        if (len && words[i].data[len - 1] == '*') {
            if (name->len >= len - 1
                && ngx_memcmp(name->data, words[i].data, len - 1) == 0) {
                return 1;
            }

        } else if (ngx_http_a2a_equal(&words[i], name)) {
            return 1;
        }
    }

    return 0;
}


static ngx_uint_t
ngx_http_a2a_lists_model(ngx_array_t *list, ngx_http_a2a_model_t *model)
{
    ngx_str_t *words;
    ngx_uint_t i;

    if (ngx_http_a2a_listed(list, &model->name)) {
        return 1;
    }

    /* as in a request, a bare id names only a configured model */
    if (!model->configured) {
        return 0;
    }

    words = list->elts;

    /* an id with a slash could be read as another provider's model */

    for (i = 0; i < list->nelts; i++) {
        if (ngx_http_a2a_equal(&words[i], &model->id)) {
            return !ngx_strlchr(model->id.data, model->id.data + model->id.len,
                                '/');
        }
    }

    return 0;
}


/* a listed combo permits all its members, unless some are listed too */

static ngx_uint_t
ngx_http_a2a_combo_grants(ngx_array_t *list, ngx_http_a2a_combo_t *combo,
                          ngx_http_a2a_model_t *model)
{
    ngx_uint_t             i, found;
    ngx_http_a2a_member_t *members;

    if (!ngx_http_a2a_listed(list, &combo->name)) {
        return 0;
    }

    found = 0;
    members = combo->members.elts;

    for (i = 0; i < combo->members.nelts; i++) {
        if (ngx_http_a2a_lists_model(list, members[i].model)) {
            return 0;
        }

        found |= (members[i].model == model);
    }

    return found;
}


/* "auto" stands for every model only in a list that names nothing else */

static ngx_uint_t
ngx_http_a2a_lists_only_auto(ngx_array_t *list)
{
    ngx_str_t *words;
    ngx_uint_t i;

    words = list->elts;

    for (i = 0; i < list->nelts; i++) {
        if (!ngx_http_a2a_is(&words[i], "auto")
            && !ngx_http_a2a_starts(&words[i], "auto/"))
        {
            return 0;
        }
    }

    return 1;
}


static ngx_uint_t
ngx_http_a2a_list_permits(ngx_http_a2a_main_conf_t *amcf, ngx_array_t *list,
                          ngx_http_a2a_combo_t *combo,
                          ngx_http_a2a_model_t *model)
{
    ngx_uint_t             i;
    ngx_http_a2a_combo_t **combos;

    if (ngx_http_a2a_lists_model(list, model)) {
        return 1;
    }

    if (combo) {
        return ngx_http_a2a_combo_grants(list, combo, model);
    }

    combos = amcf->combos.elts;

    for (i = 0; i < amcf->combos.nelts; i++) {
        if (ngx_http_a2a_combo_grants(list, combos[i], model)) {
            return 1;
        }
    }

    return ngx_http_a2a_lists_only_auto(list);
}


ngx_uint_t
ngx_http_a2a_permits_name(ngx_http_a2a_agent_t *agent,
                          ngx_http_a2a_grant_t *grant, ngx_str_t *name)
{
    return ngx_http_a2a_listed(agent->models, name)
           && (grant == NULL || ngx_http_a2a_listed(grant->models, name));
}


ngx_uint_t
ngx_http_a2a_permits_directly(ngx_http_a2a_agent_t *agent,
                              ngx_http_a2a_grant_t *grant,
                              ngx_http_a2a_model_t *model)
{
    return ngx_http_a2a_lists_model(agent->models, model)
           && (grant == NULL || ngx_http_a2a_lists_model(grant->models, model));
}


ngx_uint_t
ngx_http_a2a_permits(ngx_http_a2a_agent_t *agent, ngx_http_a2a_grant_t *grant,
                     ngx_http_a2a_combo_t *combo, ngx_http_a2a_model_t *model)
{
    ngx_http_a2a_main_conf_t *amcf;

    amcf = ngx_http_a2a_router(agent)->main;

    return ngx_http_a2a_list_permits(amcf, agent->models, combo, model)
           && (grant == NULL
               || ngx_http_a2a_list_permits(amcf, grant->models, combo, model));
}


static ngx_uint_t
ngx_http_a2a_lists_provider(ngx_array_t             *list,
                            ngx_http_a2a_provider_t *provider)
{
    size_t     len;
    ngx_str_t *words;
    ngx_uint_t i;

    if (ngx_http_a2a_listed(list, &provider->name)) {
        return 1;
    }

    len = provider->name.len;
    words = list->elts;

    for (i = 0; i < list->nelts; i++) {
        if (words[i].len > len && words[i].data[len] == '/'
            && ngx_memcmp(words[i].data, provider->name.data, len) == 0)
        {
            return 1;
        }
    }

    return 0;
}


ngx_uint_t
ngx_http_a2a_permits_provider(ngx_http_a2a_agent_t    *agent,
                              ngx_http_a2a_grant_t    *grant,
                              ngx_http_a2a_provider_t *provider)
{
    ngx_uint_t             i;
    ngx_http_a2a_model_t **models;

    models = provider->models.elts;

    for (i = 0; i < provider->models.nelts; i++) {
        if (ngx_http_a2a_permits(agent, grant, NULL, models[i])) {
            return 1;
        }
    }

    return provider->any_model
           && ngx_http_a2a_lists_provider(agent->models, provider)
           && (grant == NULL
               || ngx_http_a2a_lists_provider(grant->models, provider));
}
