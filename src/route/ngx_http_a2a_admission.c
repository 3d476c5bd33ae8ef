
/*
 * Lets calls through or holds them back, and learns from how they end.  A call
 * takes the host's lock twice: when it is admitted and when it is settled.
 */


#include "route/ngx_http_a2a_health_state.h"


/* milliseconds between admitting a probe and its showing in the gauge */
#define NGX_HTTP_A2A_PROBE_GRACE 1000


static void
ngx_http_a2a_quotas_use(ngx_http_a2a_provider_t *provider,
                        ngx_http_a2a_time_t now, ngx_uint_t tokens, int64_t n)
{
    ngx_uint_t             i;
    ngx_http_a2a_window_t *window;

    for (i = 0; i < provider->nquotas; i++) {
        if (provider->quotas[i].tokens != tokens || n == 0) {
            continue;
        }

        window = &provider->state->windows[i];

        if (!ngx_http_a2a_window_is_current(window, &provider->quotas[i], now))
        {
            window->used = 0;
            window->start = now;
            window->tokens = tokens;
        }

        window->used = ngx_max(window->used + n, 0);
    }
}


static const char *
ngx_http_a2a_obstacle(ngx_http_a2a_model_t *model, ngx_http_a2a_time_t now,
                      ngx_http_a2a_kind_t kind, ngx_uint_t probing,
                      ngx_msec_t *wait)
{
    ngx_uint_t                     i, n;
    ngx_http_a2a_quota_t           quotas[NGX_HTTP_A2A_QUOTAS];
    ngx_http_a2a_model_state_t    *own;
    ngx_http_a2a_provider_state_t *state;

    state = model->provider->state;
    own = ngx_http_a2a_model_state(model, 0);

    if (state->open_until && ngx_http_a2a_binds(state->blamed, kind)) {
        *wait = ngx_http_a2a_left(state->open_until, now);
        if (*wait) {
            return "the circuit breaker is open";
        }

        if (probing || now - state->probed < NGX_HTTP_A2A_PROBE_GRACE) {
            return "the circuit breaker is half open, and a probe is under way";
        }
    }

    *wait = own ? ngx_http_a2a_paused_for(&own->cooldown, kind, now) : 0;
    if (*wait) {
        return "the model is in cooldown";
    }

    *wait = own ? ngx_http_a2a_paused_for(&own->lockout, kind, now) : 0;
    if (*wait) {
        return "the model is in lockout";
    }

    n = ngx_http_a2a_quotas(model->provider, own, now, quotas);

    for (i = 0; i < n; i++) {
        if (quotas[i].remaining == 0) {
            *wait = ngx_http_a2a_left(quotas[i].reset, now);
            return quotas[i].reported ? "the model's quota is used up"
                                      : "the provider's quota is used up";
        }
    }

    return NULL;
}


const char *
ngx_http_a2a_admit(ngx_http_a2a_attempt_t *attempt, ngx_http_a2a_model_t *model,
                   ngx_http_a2a_kind_t kind, ngx_msec_t *wait)
{
    ngx_uint_t                     probe;
    const char                    *obstacle;
    ngx_http_a2a_time_t            now;
    ngx_http_a2a_provider_t       *provider;
    ngx_http_a2a_provider_state_t *state;

    provider = model->provider;
    state = provider->state;
    probe = 0;

    if (!provider->gateway) {
        now = ngx_http_a2a_now();

        /* a gauge, so that a dead worker's probe stops counting */
        probe =
            state->open_until && ngx_http_a2a_gauge_sum(provider->probe_key);

        ngx_http_a2a_host_lock();

        obstacle = ngx_http_a2a_obstacle(model, now, kind, probe, wait);

        if (obstacle) {
            ngx_http_a2a_host_unlock();
            return obstacle;
        }

        probe = state->open_until && ngx_http_a2a_binds(state->blamed, kind);

        if (probe) {
            state->probed = now;
        }

        ngx_http_a2a_quotas_use(provider, now, 0, 1);

        if (model->state) {
            model->state->uses =
                ngx_http_a2a_recent_uses(model->state, now) + 1;
            model->state->halved = now / NGX_HTTP_A2A_MEMORY;
        }

        ngx_http_a2a_host_unlock();
    }

    ngx_memzero(attempt, sizeof(ngx_http_a2a_attempt_t));
    ngx_http_a2a_limits_read(NULL, &attempt->limits);

    attempt->model = model;
    attempt->outcome = NGX_HTTP_A2A_OUTCOME_CANCELED;
    attempt->in_flight = ngx_http_a2a_gauge_add(provider->in_flight_key);
    attempt->probe = probe ? ngx_http_a2a_gauge_add(provider->probe_key) : NULL;

    return NULL;
}


void
ngx_http_a2a_answering(ngx_http_a2a_attempt_t *attempt)
{
    ngx_http_a2a_provider_state_t *state;

    if (attempt->probe == NULL) {
        return;
    }

    state = attempt->model->provider->state;

    /* the failure count stays until the answer ends: one more reopens it */

    ngx_http_a2a_host_lock();
    state->open_until = 0;
    state->probed = 0;
    ngx_http_a2a_host_unlock();

    ngx_http_a2a_gauge_drop(attempt->probe);
    attempt->probe = NULL;
}


static void
ngx_http_a2a_note_success(ngx_http_a2a_attempt_t *attempt,
                          ngx_http_a2a_time_t     now)
{
    uint64_t                       answers;
    ngx_http_a2a_provider_state_t *state;

    state = attempt->model->provider->state;

    /* a call from before the breaker opened says nothing about now */

    if (state->open_until == 0 || attempt->probe || state->blamed
        || attempt->model->provider->gateway)
    {
        state->open_until = 0;
        state->failures = 0;
    }

    state->last_success = now;

    answers = state->totals.attempts[NGX_HTTP_A2A_OUTCOME_SUCCESS];
    state->samples[answers % NGX_HTTP_A2A_SAMPLES] = attempt->duration;

    ngx_http_a2a_observe(&state->totals.duration, attempt->duration);
}


static void
ngx_http_a2a_note_fault(ngx_http_a2a_attempt_t *attempt,
                        ngx_http_a2a_time_t     now)
{
    ngx_http_a2a_provider_t       *provider;
    ngx_http_a2a_provider_state_t *state;

    provider = attempt->model->provider;
    state = provider->state;

    state->last_failure = now;

    if (attempt->outcome > NGX_HTTP_A2A_OUTCOME_TIMEOUT) {
        return;
    }

    if (state->failures == 0
        || ngx_http_a2a_same_caller(state->blamed, attempt->blame))
    {
        state->blamed = attempt->blame;

    } else if (state->blamed) {

        /* a second caller failed too, so count again, now for everyone */

        state->blamed = 0;
        state->failures = 0;
        state->open_until = 0;
    }

    if (++state->failures >= provider->breaker_failures || attempt->probe) {
        state->open_until = now + provider->breaker_open;
    }
}


void
ngx_http_a2a_settle(ngx_http_a2a_attempt_t *attempt)
{
    ngx_uint_t                     success, fault;
    ngx_http_a2a_time_t            now;
    ngx_http_a2a_provider_t       *provider;
    ngx_http_a2a_model_state_t    *model;
    ngx_http_a2a_provider_state_t *state;

    now = ngx_http_a2a_now();
    provider = attempt->model->provider;
    state = provider->state;

    success = (attempt->outcome == NGX_HTTP_A2A_OUTCOME_SUCCESS);
    fault = ngx_http_a2a_is_fault(attempt->outcome) && !attempt->excused;

    ngx_http_a2a_host_lock();

    if (success) {
        ngx_http_a2a_note_success(attempt, now);

    } else if (fault) {
        ngx_http_a2a_note_fault(attempt, now);

    } else if (!attempt->sent) {
        ngx_http_a2a_quotas_use(provider, now, 0, -1);
    }

    /* only a success or a fault adds a state, so made-up names take no room */

    model = ngx_http_a2a_model_state(attempt->model, success || fault);

    if (model) {
        ngx_http_a2a_model_learn(model, attempt, now);
    }

    if (attempt->probe) {
        state->probed = 0;
    }

    ngx_http_a2a_quotas_use(provider, now, 1,
                            attempt->tokens.input + attempt->tokens.output);

    state->totals.attempts[attempt->outcome]++;
    state->totals.input_tokens += attempt->tokens.input;
    state->totals.output_tokens += attempt->tokens.output;

    if (attempt->cost < 0) {
        state->totals.unpriced++;

    } else {
        state->totals.cost +=
            ngx_min(attempt->cost, INT64_MAX - state->totals.cost);
    }

    ngx_http_a2a_host_unlock();

    ngx_http_a2a_gauge_drop(attempt->in_flight);
    ngx_http_a2a_gauge_drop(attempt->probe);

    attempt->model = NULL;
}
