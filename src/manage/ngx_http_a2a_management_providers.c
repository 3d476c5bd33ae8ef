
/* Providers in the management API: health, quotas and models, never URLs. */


#include "auth/ngx_http_a2a_access.h"
#include "manage/ngx_http_a2a_management.h"


/* a caller who may read all tasks sees all models, whatever its grant permits
 */
#define ngx_http_a2a_viewing_grant(ctx)                                        \
    ((ctx)->caller.reads_all ? NULL : (ctx)->caller.grant)


ngx_array_t *
ngx_http_a2a_provider_views(ngx_http_a2a_ctx_t *ctx)
{
    ngx_uint_t                    i;
    ngx_array_t                  *views;
    ngx_http_a2a_provider_t     **providers;
    ngx_http_a2a_main_conf_t     *amcf;
    ngx_http_a2a_provider_view_t *view;

    amcf = ngx_http_get_module_main_conf(ctx->request, ngx_http_a2a_module);
    providers = amcf->providers.elts;

    views = ngx_array_create(ctx->request->pool, amcf->providers.nelts + 1,
                             sizeof(ngx_http_a2a_provider_view_t));
    if (views == NULL) {
        return NULL;
    }

    view = views->elts;

    if (ctx->agent->gateway) {
        view[views->nelts++].provider = ctx->agent->gateway;
    }

    for (i = 0; i < amcf->providers.nelts; i++) {
        if (ngx_http_a2a_permits_provider(
                ctx->agent, ngx_http_a2a_viewing_grant(ctx), providers[i]))
        {
            view[views->nelts++].provider = providers[i];
        }
    }

    for (i = 0; i < views->nelts; i++) {
        ngx_http_a2a_health(view[i].provider, &view[i].health);
    }

    return views;
}


/* the worst status that applies; only an answer makes a provider healthy */

static const char *
ngx_http_a2a_providers_status(ngx_http_a2a_health_t *health)
{
    if (health->down) {
        return "down";
    }

    if (health->limited) {
        return "limited";
    }

    if (health->breaker == NGX_HTTP_A2A_BREAKER_HALF_OPEN) {
        return "recovering";
    }

    if (health->failures || health->lockouts) {
        return "degraded";
    }

    return health->last_success ? "healthy" : "unknown";
}


static void
ngx_http_a2a_providers_quotas(ngx_http_a2a_buf_t    *b,
                              ngx_http_a2a_health_t *health)
{
    ngx_uint_t            i;
    ngx_http_a2a_quota_t *quota;

    ngx_http_a2a_json_array(b, "quotas");

    for (i = 0, quota = health->quotas; i < health->nquotas; i++, quota++) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_cstring(b, "unit",
                                  quota->tokens ? "tokens" : "requests");
        ngx_http_a2a_json_cstring(b, "source",
                                  quota->reported ? "reported" : "configured");
        ngx_http_a2a_json_figure(b, "limit", quota->limit);
        ngx_http_a2a_json_figure(b, "remaining", quota->remaining);
        ngx_http_a2a_json_time(b, "resetAt", quota->reset);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);
}


static void
ngx_http_a2a_providers_models(ngx_http_a2a_buf_t *b, ngx_http_a2a_ctx_t *ctx,
                              ngx_http_a2a_provider_t *provider)
{
    ngx_uint_t             i;
    ngx_http_a2a_model_t **models;

    ngx_http_a2a_json_array(b, "models");

    models = provider->models.elts;

    for (i = 0; i < provider->models.nelts; i++) {

        if (!ngx_http_a2a_permits(ctx->agent, ngx_http_a2a_viewing_grant(ctx),
                                  NULL, models[i]))
        {
            continue;
        }

        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_string(b, "name", &models[i]->name);
        ngx_http_a2a_json_money(b, "inputPrice", models[i]->input_price);
        ngx_http_a2a_json_money(b, "outputPrice", models[i]->output_price);
        ngx_http_a2a_json_figure(b, "context", models[i]->context);
        ngx_http_a2a_json_int(b, "lockedForMs",
                              ngx_http_a2a_locked_for(models[i]));
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);
}


static void
ngx_http_a2a_providers_error(ngx_http_a2a_buf_t *b, ngx_http_a2a_ctx_t *ctx,
                             ngx_http_a2a_provider_t *provider)
{
    ngx_str_t                 model, message;
    ngx_uint_t                whole;
    ngx_http_a2a_access_t    *access = ctx->agent->access;
    ngx_http_a2a_space_t     *space = ctx->agent->space;
    ngx_http_a2a_last_error_t error;

    ngx_http_a2a_last_error(provider, space ? &space->name : NULL, &error);

    if (error.when == 0) {
        ngx_http_a2a_json_null(b, "lastError");
        return;
    }

    /* the words may be another caller's; without keys, this is the operator */
    whole = ctx->caller.reads_all
            || (access->require_login && !ngx_http_a2a_knows_callers(access));

    model.data = error.model;
    model.len = whole ? error.model_len : 0;
    message.data = error.message;
    message.len = whole ? error.message_len : 0;

    ngx_http_a2a_json_object(b, "lastError");
    ngx_http_a2a_json_time(b, "at", error.when);
    ngx_http_a2a_json_string(b, "outcome",
                             &ngx_http_a2a_outcome_names[error.outcome]);

    if (error.status) {
        ngx_http_a2a_json_int(b, "status", error.status);

    } else {
        ngx_http_a2a_json_null(b, "status");
    }

    ngx_http_a2a_json_nullable(b, "model", &model);
    ngx_http_a2a_json_nullable(b, "message", &message);
    ngx_http_a2a_json_object_end(b);
}


static void
ngx_http_a2a_providers_item(ngx_http_a2a_buf_t *b, ngx_http_a2a_ctx_t *ctx,
                            ngx_http_a2a_provider_view_t *view)
{
    ngx_uint_t             i;
    ngx_http_a2a_health_t *health;

    health = &view->health;

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_string(b, "name", &view->provider->name);
    ngx_http_a2a_json_bool(b, "gateway", view->provider->gateway);
    ngx_http_a2a_json_string(b, "api",
                             &ngx_http_a2a_api_names[view->provider->api]);
    ngx_http_a2a_json_bool(b, "free", view->provider->free);

    ngx_http_a2a_json_cstring(b, "status",
                              ngx_http_a2a_providers_status(health));
    ngx_http_a2a_json_string(b, "breaker",
                             &ngx_http_a2a_breaker_names[health->breaker]);
    ngx_http_a2a_json_int(b, "failuresInRow", health->failures);
    ngx_http_a2a_json_int(b, "retryAfterMs",
                          ngx_max(health->open_for, health->cooling_for));
    ngx_http_a2a_json_time(b, "lastSuccessAt", health->last_success);
    ngx_http_a2a_json_time(b, "lastFailureAt", health->last_failure);
    ngx_http_a2a_providers_error(b, ctx, view->provider);
    ngx_http_a2a_json_int(b, "inFlight", health->in_flight);

    ngx_http_a2a_json_object(b, "attempts");

    for (i = 0; i < NGX_HTTP_A2A_OUTCOMES; i++) {
        ngx_http_a2a_json_key(b, &ngx_http_a2a_outcome_names[i]);
        ngx_http_a2a_json_int(b, NULL, health->totals.attempts[i]);
    }

    ngx_http_a2a_json_object_end(b);

    if (health->latency.samples) {
        ngx_http_a2a_json_object(b, "latencyMs");
        ngx_http_a2a_json_int(b, "samples", health->latency.samples);
        ngx_http_a2a_json_int(b, "p50", health->latency.p50);
        ngx_http_a2a_json_int(b, "p95", health->latency.p95);
        ngx_http_a2a_json_int(b, "p99", health->latency.p99);
        ngx_http_a2a_json_object_end(b);

    } else {
        ngx_http_a2a_json_null(b, "latencyMs");
    }

    ngx_http_a2a_providers_quotas(b, health);
    ngx_http_a2a_providers_models(b, ctx, view->provider);

    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_providers_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_uint_t                    i;
    ngx_array_t                  *views;
    ngx_http_a2a_buf_t            b;
    ngx_http_a2a_provider_view_t *view;

    views = ngx_http_a2a_provider_views(ctx);
    if (views == NULL) {
        ngx_http_a2a_reply_no_memory(ctx);
        return;
    }

    ngx_http_a2a_reply_buf(ctx, &b);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_array(&b, "providers");

    for (i = 0, view = views->elts; i < views->nelts; i++, view++) {
        ngx_http_a2a_providers_item(&b, ctx, view);
    }

    ngx_http_a2a_json_array_end(&b);
    ngx_http_a2a_json_object_end(&b);

    ngx_http_a2a_reply_json(ctx, NGX_HTTP_OK, &b);
}


void
ngx_http_a2a_providers_calling(ngx_http_a2a_buf_t *b, ngx_http_a2a_ctx_t *ctx,
                               ngx_http_a2a_head_t *head)
{
    ngx_uint_t                i;
    ngx_http_a2a_time_t       since;
    ngx_http_a2a_model_t     *model;
    ngx_http_a2a_provider_t  *provider, **providers;
    ngx_http_a2a_main_conf_t *amcf;

    if (head->state != NGX_HTTP_A2A_WORKING
        && head->state != NGX_HTTP_A2A_SUBMITTED)
    {
        return;
    }

    amcf = ngx_http_get_module_main_conf(ctx->request, ngx_http_a2a_module);
    providers = amcf->providers.elts;

    for (i = 0; i <= amcf->providers.nelts; i++) {
        provider =
            i < amcf->providers.nelts ? providers[i] : ctx->agent->gateway;

        since = provider
                    ? ngx_http_a2a_called_since(provider, &head->id, &model)
                    : 0;

        if (since == 0) {
            continue;
        }

        ngx_http_a2a_json_object(b, "calling");
        ngx_http_a2a_json_string(b, "provider", &provider->name);

        if (model) {
            ngx_http_a2a_json_string(b, "model", &model->id);
        }

        ngx_http_a2a_json_time(b, "since", since);
        ngx_http_a2a_json_object_end(b);

        return;
    }
}
