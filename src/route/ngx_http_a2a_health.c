
/* Reads the state that workers share of each provider and model. */


#include "route/ngx_http_a2a_health_state.h"


ngx_str_t ngx_http_a2a_breaker_names[] = {
    ngx_string("CLOSED"),
    ngx_string("HALF_OPEN"),
    ngx_string("OPEN"),
};

ngx_str_t ngx_http_a2a_outcome_names[NGX_HTTP_A2A_OUTCOMES] = {
    ngx_string("success"),      ngx_string("error"),
    ngx_string("timeout"),      ngx_string("rate_limited"),
    ngx_string("no_credit"),    ngx_string("model_unavailable"),
    ngx_string("caller_error"), ngx_string("refused"),
    ngx_string("empty"),        ngx_string("internal"),
    ngx_string("canceled"),
};


ngx_int_t
ngx_http_a2a_health_init(ngx_conf_t *cf, ngx_http_a2a_provider_t *provider,
                         ngx_str_t *name)
{
    ngx_uint_t             i;
    ngx_http_a2a_model_t **models;

    static ngx_str_t all = ngx_string("all");

    provider->in_flight_key = ngx_http_a2a_gauge_key("calls", name, NULL);
    provider->probe_key = ngx_http_a2a_gauge_key("probes", name, NULL);

    models = provider->models.elts;

    for (i = 0; i < provider->models.nelts; i++) {
        if (ngx_http_a2a_host_block(cf, "model", &models[i]->name,
                                    sizeof(ngx_http_a2a_model_state_t),
                                    &models[i]->state)
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    if (provider->any_model
        && ngx_http_a2a_host_block(cf, "unlisted", &all,
                                   sizeof(ngx_http_a2a_unlisted_t),
                                   &provider->unlisted)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_host_block(cf, "provider", name,
                                   sizeof(ngx_http_a2a_provider_state_t),
                                   &provider->state);
}


ngx_uint_t
ngx_http_a2a_window_is_current(ngx_http_a2a_window_t     *window,
                               ngx_http_a2a_quota_rule_t *rule,
                               ngx_http_a2a_time_t        now)
{
    return window->tokens == rule->tokens
           && now - window->start < (ngx_http_a2a_time_t) rule->period;
}


ngx_uint_t
ngx_http_a2a_quotas(ngx_http_a2a_provider_t    *provider,
                    ngx_http_a2a_model_state_t *model, ngx_http_a2a_time_t now,
                    ngx_http_a2a_quota_t *quotas)
{
    ngx_uint_t                     i, n;
    ngx_http_a2a_quota_t          *quota;
    ngx_http_a2a_reported_quota_t *report;
    ngx_http_a2a_window_t         *window;
    ngx_http_a2a_quota_rule_t     *rule;

    quota = quotas;

    for (i = 0; i < provider->nquotas; i++, quota++) {
        rule = &provider->quotas[i];
        window = &provider->state->windows[i];

        ngx_memzero(quota, sizeof(ngx_http_a2a_quota_t));

        if (ngx_http_a2a_window_is_current(window, rule, now)) {
            quota->used = window->used;
            quota->reset = window->start + rule->period;
        }

        quota->limit = rule->limit;
        quota->remaining = ngx_max(rule->limit - quota->used, 0);
        quota->tokens = rule->tokens;
    }

    for (i = 0; model && i < 2; i++) {
        report = &model->reports[i];

        if (report->until <= now) {
            continue;
        }

        quota->limit = report->limit;
        quota->remaining = report->remaining;
        quota->used = report->limit < 0
                          ? NGX_HTTP_A2A_UNKNOWN
                          : ngx_max(report->limit - report->remaining, 0);
        quota->reset = report->resets ? report->until : 0;
        quota->tokens = i;
        quota->reported = 1;
        quota++;
    }

    n = quota - quotas;

    for (quota = quotas; quota < quotas + n; quota++) {
        quota->share = quota->remaining < quota->limit
                           ? (double) quota->remaining / quota->limit
                           : quota->remaining != 0;
    }

    return n;
}


static ngx_http_a2a_quota_t
ngx_http_a2a_tightest(ngx_http_a2a_quota_t *quotas, ngx_uint_t n)
{
    ngx_http_a2a_quota_t tightest = { .limit = NGX_HTTP_A2A_UNKNOWN,
                                      .used = NGX_HTTP_A2A_UNKNOWN,
                                      .remaining = NGX_HTTP_A2A_UNKNOWN,
                                      .share = 1 };

    /* of equals, the first */

    while (n--) {
        if (quotas[n].share <= tightest.share) {
            tightest = quotas[n];
        }
    }

    return tightest;
}


static int ngx_libc_cdecl
ngx_http_a2a_compare_samples(const void *one, const void *two)
{
    uint32_t a, b;

    a = *(const uint32_t *) one;
    b = *(const uint32_t *) two;

    return (a > b) - (a < b);
}


void
ngx_http_a2a_latency(uint32_t *samples, ngx_uint_t n,
                     ngx_http_a2a_latency_t *latency)
{
    uint64_t   sum;
    ngx_uint_t i;

    ngx_memzero(latency, sizeof(ngx_http_a2a_latency_t));

    if (n == 0) {
        return;
    }

    ngx_qsort(samples, n, sizeof(uint32_t), ngx_http_a2a_compare_samples);

    sum = 0;

    for (i = 0; i < n; i++) {
        sum += samples[i];
    }

    /* by nearest rank */

    latency->samples = n;
    latency->mean = (sum + n / 2) / n;
    latency->p50 = samples[(n * 50 - 1) / 100];
    latency->p95 = samples[(n * 95 - 1) / 100];
    latency->p99 = samples[(n * 99 - 1) / 100];
}


/*
 * A provider is in cooldown only if all its models are.  It shows the quotas
 * that were reported last, but not for a model that is used up while another
 * has room.
 */

static void
ngx_http_a2a_health_models(ngx_http_a2a_provider_t *provider,
                           ngx_http_a2a_health_t   *health,
                           ngx_http_a2a_time_t      now)
{
    ngx_uint_t                  i, n, held, locked, limited, is_limited;
    ngx_msec_t                  cooling;
    ngx_http_a2a_time_t         heard, latest[2] = { 0, 0 };
    ngx_http_a2a_model_state_t *model, *shown[2] = { NULL, NULL };

    i = 0;
    held = 0;
    locked = 0;
    limited = 0;
    cooling = 0;

    for (n = 0; (model = ngx_http_a2a_next_state(provider, &i)); n++) {
        is_limited = (ngx_http_a2a_limited_for(model, now) != 0);

        limited += is_limited;
        locked += (model->lockout.until > now);
        held += (is_limited || model->lockout.until > now);

        if (n == 0 || ngx_http_a2a_left(model->cooldown.until, now) < cooling) {
            cooling = ngx_http_a2a_left(model->cooldown.until, now);
        }

        heard = ngx_max(model->reports[0].heard, model->reports[1].heard);

        if (heard > latest[is_limited]) {
            latest[is_limited] = heard;
            shown[is_limited] = model;
        }
    }

    health->cooling_for = cooling;
    health->lockouts = (limited == n) ? locked : held;
    health->nquotas =
        ngx_http_a2a_quotas(provider, shown[limited == n], now, health->quotas);
}


void
ngx_http_a2a_health(ngx_http_a2a_provider_t *provider,
                    ngx_http_a2a_health_t   *health)
{
    uint64_t                       answers;
    ngx_http_a2a_time_t            now;
    ngx_http_a2a_provider_state_t *state;

    now = ngx_http_a2a_now();
    state = provider->state;

    health->in_flight = ngx_http_a2a_gauge_sum(provider->in_flight_key);

    ngx_http_a2a_host_lock();

    health->breaker = state->open_until == 0 ? NGX_HTTP_A2A_BREAKER_CLOSED
                      : state->open_until > now
                          ? NGX_HTTP_A2A_BREAKER_OPEN
                          : NGX_HTTP_A2A_BREAKER_HALF_OPEN;
    health->failures = state->failures;
    health->last_failure = state->last_failure;
    health->last_success = state->last_success;
    health->open_for = ngx_http_a2a_left(state->open_until, now);
    health->totals = state->totals;

    ngx_memcpy(health->samples, state->samples, sizeof(state->samples));

    ngx_http_a2a_health_models(provider, health, now);

    ngx_http_a2a_host_unlock();

    health->down = health->breaker == NGX_HTTP_A2A_BREAKER_OPEN
                   || (health->breaker == NGX_HTTP_A2A_BREAKER_HALF_OPEN
                       && health->last_success == 0);

    health->tightest = ngx_http_a2a_tightest(health->quotas, health->nquotas);
    health->limited = health->cooling_for || health->tightest.remaining == 0;

    answers = health->totals.attempts[NGX_HTTP_A2A_OUTCOME_SUCCESS];

    ngx_http_a2a_latency(health->samples,
                         ngx_min(answers, NGX_HTTP_A2A_SAMPLES),
                         &health->latency);
}


uint64_t
ngx_http_a2a_recent_uses(ngx_http_a2a_model_state_t *state,
                         ngx_http_a2a_time_t         now)
{
    uint64_t halvings;

    halvings = ngx_http_a2a_left(now / NGX_HTTP_A2A_MEMORY, state->halved);

    return halvings < 64 ? state->uses >> halvings : 0;
}


/* reads without the lock: a slightly stale figure only changes a rank */

void
ngx_http_a2a_rating(ngx_http_a2a_model_t *model, ngx_http_a2a_kind_t kind,
                    ngx_http_a2a_rating_t *rating)
{
    ngx_http_a2a_time_t            now;
    ngx_uint_t                     breaker, n;
    ngx_http_a2a_quota_t           quotas[NGX_HTTP_A2A_QUOTAS];
    ngx_http_a2a_provider_t       *provider;
    ngx_http_a2a_provider_state_t *state;

    now = ngx_http_a2a_now();
    provider = model->provider;
    state = provider->state;

    /*
     * failures stop counting, or a provider that ranks low would never recover
     */

    breaker = ngx_http_a2a_binds(state->blamed, kind);

    if ((breaker && state->open_until > now)
        || ngx_http_a2a_paused_for(&model->state->cooldown, kind, now)
        || ngx_http_a2a_paused_for(&model->state->lockout, kind, now))
    {
        rating->health = 0;

    } else if (breaker
               && now - state->last_failure
                      < (ngx_http_a2a_time_t) provider->breaker_open)
    {
        rating->health = 1.0 / (1 + state->failures);

    } else {
        rating->health = 1;
    }

    n = ngx_http_a2a_quotas(provider, model->state, now, quotas);

    rating->quota = ngx_http_a2a_tightest(quotas, n).share;
    rating->uses = ngx_http_a2a_recent_uses(model->state, now);
    rating->latency = now - model->state->measured < NGX_HTTP_A2A_MEMORY
                          ? model->state->latency
                          : NGX_HTTP_A2A_UNKNOWN;
}
