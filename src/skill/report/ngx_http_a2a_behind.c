
#include "skill/report/ngx_http_a2a_behind.h"


#define NGX_HTTP_A2A_BEHIND_MAX 256

#define ngx_http_a2a_reported(report, source, member)                          \
    json_object_get((report)->replies[NGX_HTTP_A2A_SOURCE_##source], member)


ngx_http_a2a_behind_t *
ngx_http_a2a_behind_find(ngx_http_a2a_report_t *report, ngx_str_t *name)
{
    ngx_uint_t             i;
    ngx_http_a2a_behind_t *all = report->behind.elts, *prefixed = NULL;

    for (i = 0; name->len && i < report->behind.nelts; i++) {
        if (ngx_http_a2a_equal(&all[i].id, name)) {
            return &all[i];
        }

        if (ngx_http_a2a_equal(&all[i].prefix, name)) {
            prefixed = &all[i];
        }
    }

    return prefixed;
}


/* NULL for an unusable id, or past the limit */

static ngx_http_a2a_behind_t *
ngx_http_a2a_behind_add(ngx_http_a2a_report_t *report, ngx_str_t *id)
{
    ngx_http_a2a_behind_t *behind;

    behind = ngx_http_a2a_behind_find(report, id);

    if (behind || id->len == 0 || id->len > NGX_HTTP_A2A_ID_MAX
        || report->behind.nelts == report->behind.nalloc)
    {
        return behind;
    }

    behind =
        (ngx_http_a2a_behind_t *) report->behind.elts + report->behind.nelts++;

    ngx_memzero(behind, sizeof(ngx_http_a2a_behind_t));

    behind->id = *id;
    behind->free = NGX_HTTP_A2A_UNKNOWN;

    return behind;
}


static json_t *
ngx_http_a2a_member(json_t *object, ngx_str_t *name)
{
    u_char key[NGX_HTTP_A2A_ID_MAX + 1];

    if (name->len == 0 || name->len >= sizeof(key)) {
        return NULL;
    }

    *ngx_cpymem(key, name->data, name->len) = '\0';

    return json_object_get(object, (char *) key);
}


/* the price list knows a provider by its id or by its prefix */

static json_t *
ngx_http_a2a_behind_prices(ngx_http_a2a_report_t *report, ngx_str_t *provider,
                           ngx_str_t *model)
{
    json_t                *all, *prices;
    ngx_http_a2a_behind_t *behind;

    all = report->replies[NGX_HTTP_A2A_SOURCE_PRICES];
    prices = ngx_http_a2a_member(ngx_http_a2a_member(all, provider), model);
    behind =
        (all && !prices) ? ngx_http_a2a_behind_find(report, provider) : NULL;

    return behind ? ngx_http_a2a_member(
               ngx_http_a2a_member(all, &behind->prefix), model)
                  : prices;
}


static ngx_http_a2a_money_t
ngx_http_a2a_behind_price(json_t *prices, const char *key)
{
    ngx_http_a2a_money_t price;

    price = ngx_http_a2a_report_money(prices, key);

    return price > NGX_HTTP_A2A_MAX_PRICE ? NGX_HTTP_A2A_UNKNOWN : price;
}


ngx_uint_t
ngx_http_a2a_behind_is_free(ngx_http_a2a_report_t *report, ngx_str_t *provider,
                            ngx_str_t *model)
{
    json_t *prices;

    prices = ngx_http_a2a_behind_prices(report, provider, model);

    return ngx_http_a2a_behind_price(prices, "input") == 0
           && ngx_http_a2a_behind_price(prices, "output") == 0;
}


static ngx_int_t
ngx_http_a2a_behind_model(ngx_http_a2a_report_t *report, json_t *item)
{
    json_t                *prices;
    ngx_str_t              name, prefix, owner, parent, id, rest;
    ngx_http_a2a_run_t    *run = report->run;
    ngx_http_a2a_behind_t *behind;
    ngx_http_a2a_listed_t *listed;

    (void) ngx_http_a2a_json_text(json_object_get(item, "id"), &name);
    (void) ngx_http_a2a_json_text(json_object_get(item, "owned_by"), &owner);
    (void) ngx_http_a2a_json_text(json_object_get(item, "parent"), &parent);

    if (name.len == 0 || name.len > NGX_HTTP_A2A_ID_MAX
        || ngx_http_a2a_is(&owner, "combo"))
    {
        return NGX_OK;
    }

    if (!ngx_http_a2a_cut(&name, '/', &prefix, &rest) || prefix.len == 0) {
        prefix.len = 0;
        rest = name;
    }

    if (owner.len == 0 || owner.len > NGX_HTTP_A2A_ID_MAX) {
        owner = prefix.len ? prefix : run->agent->gateway->name;
    }

    behind = ngx_http_a2a_behind_add(report, &owner);
    if (behind == NULL) {
        return NGX_OK;
    }

    behind->exists = 1;

    /* only OmniRoute's items have a root, and their prefix is the provider's */

    if (!ngx_http_a2a_json_text(json_object_get(item, "root"), &id)) {
        id = rest;

    } else if (behind->prefix.len == 0 && parent.len == 0) {
        behind->prefix = prefix;
    }

    /* an item with a parent is an alias of that model */

    if (!ngx_http_a2a_permits_name(run->agent, run->caller.grant, &name)
        || (parent.len && !ngx_http_a2a_equal(&parent, &name)
            && ngx_http_a2a_permits_name(run->agent, run->caller.grant,
                                         &parent)))
    {
        return NGX_OK;
    }

    if (behind->models.elts == NULL
        && ngx_array_init(&behind->models, run->pool, 4, sizeof(*listed))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    listed = ngx_array_push(&behind->models);
    if (listed == NULL) {
        return NGX_ERROR;
    }

    listed->item = item;

    ngx_http_a2a_model_init(&listed->model, run->agent->gateway, &name, &id);

    prices = ngx_http_a2a_behind_prices(report, &behind->id, &id);
    prices = prices ? prices : json_object_get(item, "pricing");

    listed->model.input_price = ngx_http_a2a_behind_price(prices, "input");
    listed->model.output_price = ngx_http_a2a_behind_price(prices, "output");

    return NGX_OK;
}


/* 1 if any model is free, 0 if all have a price, and else unknown */

static ngx_int_t
ngx_http_a2a_behind_free(ngx_http_a2a_behind_t *behind)
{
    ngx_int_t              free;
    ngx_uint_t             i;
    ngx_http_a2a_listed_t *listed = behind->models.elts;

    free = behind->models.nelts ? 0 : NGX_HTTP_A2A_UNKNOWN;

    for (i = 0; i < behind->models.nelts; i++, listed++) {
        if (json_is_true(json_object_get(listed->item, "free"))
            || (listed->model.input_price == 0
                && listed->model.output_price == 0))
        {
            return 1;
        }

        if (listed->model.input_price < 0 || listed->model.output_price < 0) {
            free = NGX_HTTP_A2A_UNKNOWN;
        }
    }

    return free;
}


static ngx_http_a2a_behind_t *
ngx_http_a2a_behind_of(ngx_http_a2a_report_t *report, json_t *item)
{
    ngx_str_t              id;
    ngx_http_a2a_behind_t *behind;

    (void) ngx_http_a2a_json_text(json_object_get(item, "provider"), &id);

    behind = ngx_http_a2a_behind_add(report, &id);

    if (behind) {
        behind->exists = 1;
    }

    return behind;
}


static void
ngx_http_a2a_behind_accounts(ngx_http_a2a_report_t *report)
{
    size_t                 i;
    json_t                *item;
    int64_t                limit;
    ngx_str_t              word;
    ngx_http_a2a_behind_t *behind;

    json_array_foreach(ngx_http_a2a_reported(report, ACCOUNTS, "connections"),
                       i, item)
    {
        behind = json_is_false(json_object_get(item, "isActive"))
                     ? NULL
                     : ngx_http_a2a_behind_of(report, item);

        if (behind == NULL) {
            continue;
        }

        if (!ngx_http_a2a_is(&behind->auth, "oauth")) {
            (void) ngx_http_a2a_json_text(json_object_get(item, "authType"),
                                          &behind->auth);
        }

        if (behind->prefix.len == 0) {
            (void) ngx_http_a2a_json_text(
                json_object_get(json_object_get(item, "providerSpecificData"),
                                "prefix"),
                &behind->prefix);
        }
    }

    json_array_foreach(ngx_http_a2a_reported(report, QUOTA, "providers"), i,
                       item)
    {
        behind = ngx_http_a2a_behind_of(report, item);

        if (behind == NULL) {
            continue;
        }

        limit = ngx_http_a2a_report_count(item, "quotaTotal");

        behind->accounts++;
        behind->spent +=
            limit >= 0 && ngx_http_a2a_report_count(item, "quotaUsed") >= limit;

        if (ngx_http_a2a_json_text(json_object_get(item, "tokenStatus"), &word)
            && (behind->token_status.len == 0 || ngx_http_a2a_is(&word, "valid")
                || ngx_http_a2a_is(&behind->token_status, "expired")))
        {
            behind->token_status = word;
        }
    }
}


static ngx_uint_t
ngx_http_a2a_breaker_state(json_t *breaker)
{
    ngx_str_t state;

    (void) ngx_http_a2a_json_text(json_object_get(breaker, "state"), &state);

    if (ngx_http_a2a_is(&state, "OPEN")) {
        return NGX_HTTP_A2A_BREAKER_OPEN;
    }

    return (breaker
            && (!ngx_http_a2a_is(&state, "CLOSED")
                || ngx_http_a2a_report_count(breaker, "failures") > 0))
               ? NGX_HTTP_A2A_BREAKER_HALF_OPEN
               : NGX_HTTP_A2A_BREAKER_CLOSED;
}


ngx_uint_t
ngx_http_a2a_behind_state(ngx_http_a2a_behind_t *behind)
{
    return ngx_http_a2a_breaker_state(behind ? behind->breaker : NULL);
}


static void
ngx_http_a2a_behind_breaker(ngx_http_a2a_report_t *report, ngx_str_t *name,
                            json_t *breaker)
{
    ngx_uint_t             state, known;
    ngx_http_a2a_behind_t *behind;

    behind = ngx_http_a2a_behind_add(report, name);
    if (behind == NULL) {
        return;
    }

    state = ngx_http_a2a_breaker_state(breaker);
    known = ngx_http_a2a_behind_state(behind);

    if (behind->breaker == NULL || state > known
        || (state == known
            && ngx_http_a2a_report_count(breaker, "failures")
                   > ngx_http_a2a_report_count(behind->breaker, "failures")))
    {
        behind->breaker = breaker;
        behind->breaker_name = *name;
    }

    /* a call has to reach a provider to fail there */

    behind->exists |= (state != NGX_HTTP_A2A_BREAKER_CLOSED);
}


static void
ngx_http_a2a_behind_health(ngx_http_a2a_report_t *report)
{
    json_t                *item;
    ngx_str_t              name;
    ngx_uint_t             failing;
    const char            *key;
    ngx_http_a2a_behind_t *behind;

    /* each account has a queue, named PROVIDER:ACCOUNT */

    json_object_foreach(
        ngx_http_a2a_reported(report, HEALTH, "rateLimitStatus"), key, item)
    {
        name.data = (u_char *) key;
        name.len = strcspn(key, ":");

        behind = ngx_http_a2a_behind_add(report, &name);

        if (behind) {
            behind->exists = 1;
        }
    }

    /* those in trouble first, so that mistyped names cannot crowd them out */

    for (failing = 2; failing--; /* void */) {
        json_object_foreach(
            ngx_http_a2a_reported(report, HEALTH, "providerHealth"), key, item)
        {
            name.data = (u_char *) key;
            name.len = ngx_strlen(key);

            if (failing
                == (ngx_http_a2a_breaker_state(item)
                    != NGX_HTTP_A2A_BREAKER_CLOSED))
            {
                ngx_http_a2a_behind_breaker(report, &name, item);
            }
        }
    }
}


ngx_int_t
ngx_http_a2a_behind_read(ngx_http_a2a_report_t *report)
{
    size_t                 i;
    json_t                *item;
    ngx_str_t              id, type;
    ngx_http_a2a_behind_t *behind;

    if (ngx_array_init(&report->behind, report->run->pool,
                       NGX_HTTP_A2A_BEHIND_MAX, sizeof(ngx_http_a2a_behind_t))
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    json_array_foreach(ngx_http_a2a_reported(report, MODELS, "data"), i, item)
    {
        if (ngx_http_a2a_behind_model(report, item) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    ngx_http_a2a_behind_accounts(report);
    ngx_http_a2a_behind_health(report);

    behind = report->behind.elts;

    for (i = 0; i < report->behind.nelts; i++) {
        behind[i].free = ngx_http_a2a_behind_free(&behind[i]);
        behind[i].cooling = ngx_http_a2a_member(
            ngx_http_a2a_reported(report, HEALTH, "connectionHealth"),
            &behind[i].id);
    }

    json_array_foreach(ngx_http_a2a_reported(report, FREE, "models"), i, item)
    {
        (void) ngx_http_a2a_json_text(json_object_get(item, "provider"), &id);
        (void) ngx_http_a2a_json_text(json_object_get(item, "freeType"), &type);

        behind = ngx_http_a2a_behind_find(report, &id);

        if (behind && !ngx_http_a2a_is(&type, "discontinued")) {
            behind->free = 1;
        }
    }

    return NGX_OK;
}


ngx_str_t *
ngx_http_a2a_behind_name(ngx_http_a2a_report_t *report, ngx_str_t *id)
{
    ngx_http_a2a_behind_t *behind;

    static const char *const generated[] = { "-compatible-" };

    behind = ngx_http_a2a_topic(id, generated, 2) == 0
                 ? ngx_http_a2a_behind_find(report, id)
                 : NULL;

    return (behind && behind->prefix.len) ? &behind->prefix : id;
}
