
/*
 * The state that workers share of each provider and model.  It changes under
 * the host's lock: once when a call is admitted and once when it is settled.
 */


#include "route/ngx_http_a2a_health.h"


#define NGX_HTTP_A2A_COOLDOWN_DOUBLINGS 5
#define NGX_HTTP_A2A_LOCKOUT_DOUBLINGS  4
#define NGX_HTTP_A2A_NO_CREDIT_WAIT     600000

/* a reported quota with no reset time is believed for this long */
#define NGX_HTTP_A2A_REPORT_LIFE 60000

/* a model's latency is forgotten, and its uses halved, after this long */
#define NGX_HTTP_A2A_MEMORY 600000

/* covers the moment between taking the probe and counting it in its tally */
#define NGX_HTTP_A2A_PROBE_GRACE 1000


typedef struct {
    int64_t             used;
    ngx_http_a2a_time_t start;
    ngx_uint_t          tokens; /* a reload may change what the slot counts */
} ngx_http_a2a_window_t;


typedef struct {
    int64_t             limit;
    int64_t             remaining;
    ngx_http_a2a_time_t until;
    ngx_uint_t          resets; /* "until" is the provider's own word */
} ngx_http_a2a_report_t;


struct ngx_http_a2a_provider_state_s {
    ngx_uint_t          failures;
    ngx_http_a2a_time_t last_failure;
    ngx_http_a2a_time_t last_success;
    ngx_http_a2a_time_t open_until; /* 0: closed; past: half open */
    ngx_http_a2a_time_t probed;

    ngx_http_a2a_time_t cool_until;
    ngx_uint_t          cooldowns;

    ngx_http_a2a_window_t windows[NGX_HTTP_A2A_MAX_QUOTAS];
    ngx_http_a2a_report_t reports[2];

    ngx_http_a2a_totals_t totals;
    uint32_t              samples[NGX_HTTP_A2A_SAMPLES];
};


struct ngx_http_a2a_model_state_s {
    ngx_http_a2a_time_t locked_until;
    ngx_uint_t          lockouts;
    uint64_t            uses;
    ngx_http_a2a_time_t halved;
    int64_t             latency;
    ngx_http_a2a_time_t measured;
};


#define ngx_http_a2a_left(until, now)                                          \
    ((ngx_msec_t) ((until) > (now) ? (until) - (now) : 0))


ngx_str_t ngx_http_a2a_breaker_names[] = {
    ngx_string("CLOSED"),
    ngx_string("HALF_OPEN"),
    ngx_string("OPEN"),
};

ngx_str_t ngx_http_a2a_outcome_names[NGX_HTTP_A2A_OUTCOMES] = {
    ngx_string("success"),      ngx_string("error"),
    ngx_string("timeout"),      ngx_string("rate_limited"),
    ngx_string("no_credit"),    ngx_string("model_unavailable"),
    ngx_string("caller_error"), ngx_string("canceled"),
};


ngx_int_t
ngx_http_a2a_health_init(ngx_conf_t *cf, ngx_http_a2a_provider_t *provider,
                         ngx_str_t *name)
{
    ngx_uint_t             i;
    ngx_http_a2a_model_t **models;

    provider->in_flight_key = ngx_http_a2a_tally_key("calls", name, NULL);
    provider->probe_key = ngx_http_a2a_tally_key("probes", name, NULL);

    models = provider->models.elts;

    for (i = 0; i < provider->models.nelts; i++) {
        if (ngx_http_a2a_host_cell(cf, "model", &models[i]->name,
                                   sizeof(ngx_http_a2a_model_state_t),
                                   &models[i]->state)
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    return ngx_http_a2a_host_cell(cf, "provider", name,
                                  sizeof(ngx_http_a2a_provider_state_t),
                                  &provider->state);
}


static ngx_uint_t
ngx_http_a2a_window_is_current(ngx_http_a2a_window_t     *window,
                               ngx_http_a2a_quota_rule_t *rule,
                               ngx_http_a2a_time_t        now)
{
    return window->tokens == rule->tokens
           && now - window->start < (ngx_http_a2a_time_t) rule->period;
}


static ngx_uint_t
ngx_http_a2a_quotas(ngx_http_a2a_provider_t *provider, ngx_http_a2a_time_t now,
                    ngx_http_a2a_quota_t *quotas)
{
    ngx_uint_t                 i;
    ngx_http_a2a_quota_t      *quota;
    ngx_http_a2a_report_t     *report;
    ngx_http_a2a_window_t     *window;
    ngx_http_a2a_quota_rule_t *rule;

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

    for (i = 0; i < 2; i++) {
        report = &provider->state->reports[i];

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

    return quota - quotas;
}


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

        window->used += n;
    }
}


double
ngx_http_a2a_quota_share(ngx_http_a2a_quota_t *quota)
{
    if (quota->remaining == 0) {
        return 0;
    }

    return quota->remaining < quota->limit
               ? (double) quota->remaining / quota->limit
               : 1;
}


ngx_http_a2a_quota_t *
ngx_http_a2a_tightest(ngx_http_a2a_quota_t *quotas, ngx_uint_t n)
{
    ngx_uint_t            i;
    ngx_http_a2a_quota_t *tightest;

    tightest = n ? quotas : NULL;

    for (i = 1; i < n; i++) {
        if (ngx_http_a2a_quota_share(&quotas[i])
            < ngx_http_a2a_quota_share(tightest)) {
            tightest = &quotas[i];
        }
    }

    return tightest;
}


ngx_msec_t
ngx_http_a2a_locked_for(ngx_http_a2a_model_t *model)
{
    ngx_http_a2a_time_t now, until;

    now = ngx_http_a2a_now();
    until = model->state ? model->state->locked_until : 0;

    return ngx_http_a2a_left(until, now);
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


void
ngx_http_a2a_health(ngx_http_a2a_provider_t *provider,
                    ngx_http_a2a_health_t   *health)
{
    uint64_t                       answers;
    ngx_uint_t                     i;
    ngx_http_a2a_time_t            now;
    ngx_http_a2a_model_t         **models;
    ngx_http_a2a_provider_state_t *state;

    now = ngx_http_a2a_now();
    state = provider->state;
    models = provider->models.elts;

    health->in_flight = ngx_http_a2a_tally_sum(provider->in_flight_key);
    health->lockouts = 0;

    ngx_http_a2a_host_lock();

    health->breaker = state->open_until == 0 ? NGX_HTTP_A2A_BREAKER_CLOSED
                      : state->open_until > now
                          ? NGX_HTTP_A2A_BREAKER_OPEN
                          : NGX_HTTP_A2A_BREAKER_HALF_OPEN;
    health->failures = state->failures;
    health->last_failure = state->last_failure;
    health->last_success = state->last_success;
    health->open_for = ngx_http_a2a_left(state->open_until, now);
    health->cooling_for = ngx_http_a2a_left(state->cool_until, now);
    health->nquotas = ngx_http_a2a_quotas(provider, now, health->quotas);
    health->totals = state->totals;

    ngx_memcpy(health->samples, state->samples, sizeof(state->samples));

    for (i = 0; i < provider->models.nelts; i++) {
        health->lockouts += (ngx_http_a2a_locked_for(models[i]) != 0);
    }

    ngx_http_a2a_host_unlock();

    answers = health->totals.attempts[NGX_HTTP_A2A_OUTCOME_SUCCESS];

    ngx_http_a2a_latency(health->samples,
                         ngx_min(answers, NGX_HTTP_A2A_SAMPLES),
                         &health->latency);
}


static uint64_t
ngx_http_a2a_recent_uses(ngx_http_a2a_model_state_t *state,
                         ngx_http_a2a_time_t         now)
{
    uint64_t halvings;

    halvings = ngx_http_a2a_left(now / NGX_HTTP_A2A_MEMORY, state->halved);

    return halvings < 64 ? state->uses >> halvings : 0;
}


/* reads without the lock: a figure that is a moment old only changes a rank */

void
ngx_http_a2a_standing(ngx_http_a2a_model_t    *model,
                      ngx_http_a2a_standing_t *standing)
{
    ngx_http_a2a_time_t            now;
    ngx_http_a2a_quota_t          *tightest, quotas[NGX_HTTP_A2A_QUOTAS];
    ngx_http_a2a_provider_t       *provider;
    ngx_http_a2a_provider_state_t *state;

    now = ngx_http_a2a_now();
    provider = model->provider;
    state = provider->state;

    /* failures fade, or a provider that ranks low could never redeem itself */

    if (state->open_until > now || state->cool_until > now
        || ngx_http_a2a_locked_for(model))
    {
        standing->health = 0;

    } else if (now - state->last_failure
               < (ngx_http_a2a_time_t) provider->breaker_open)
    {
        standing->health = 1.0 / (1 + state->failures);

    } else {
        standing->health = 1;
    }

    tightest = ngx_http_a2a_tightest(
        quotas, ngx_http_a2a_quotas(provider, now, quotas));

    standing->quota = tightest ? ngx_http_a2a_quota_share(tightest) : 1;
    standing->uses = ngx_http_a2a_recent_uses(model->state, now);
    standing->latency = now - model->state->measured < NGX_HTTP_A2A_MEMORY
                            ? model->state->latency
                            : NGX_HTTP_A2A_UNKNOWN;
}


static const char *
ngx_http_a2a_obstacle(ngx_http_a2a_model_t *model, ngx_http_a2a_time_t now,
                      ngx_uint_t probing, ngx_msec_t *wait)
{
    ngx_uint_t                     i, n;
    ngx_http_a2a_quota_t           quotas[NGX_HTTP_A2A_QUOTAS];
    ngx_http_a2a_provider_state_t *state;

    state = model->provider->state;

    *wait = ngx_http_a2a_left(state->open_until, now);
    if (*wait) {
        return "the circuit breaker is open";
    }

    if (state->open_until
        && (probing || now - state->probed < NGX_HTTP_A2A_PROBE_GRACE))
    {
        return "the circuit breaker is half open, and a probe is under way";
    }

    *wait = ngx_http_a2a_left(state->cool_until, now);
    if (*wait) {
        return "the provider is in cooldown";
    }

    *wait = ngx_http_a2a_locked_for(model);
    if (*wait) {
        return "the model is in lockout";
    }

    n = ngx_http_a2a_quotas(model->provider, now, quotas);

    for (i = 0; i < n; i++) {
        if (quotas[i].remaining == 0) {
            *wait = ngx_http_a2a_left(quotas[i].reset, now);
            return "the provider's quota is used up";
        }
    }

    return NULL;
}


const char *
ngx_http_a2a_admit(ngx_http_a2a_attempt_t *attempt, ngx_http_a2a_model_t *model,
                   ngx_msec_t *wait)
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

        /* a tally, so that the probe of a worker that dies is given up */
        probe =
            state->open_until && ngx_http_a2a_tally_sum(provider->probe_key);

        ngx_http_a2a_host_lock();

        obstacle = ngx_http_a2a_obstacle(model, now, probe, wait);

        if (obstacle) {
            ngx_http_a2a_host_unlock();
            return obstacle;
        }

        probe = (state->open_until != 0);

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
    attempt->in_flight = ngx_http_a2a_tally_add(provider->in_flight_key);
    attempt->probe = probe ? ngx_http_a2a_tally_add(provider->probe_key) : NULL;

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

    /* the failures stand until the answer is whole: one more opens it again */

    ngx_http_a2a_host_lock();
    state->open_until = 0;
    state->probed = 0;
    ngx_http_a2a_host_unlock();

    ngx_http_a2a_tally_drop(attempt->probe);
    attempt->probe = NULL;
}


static void
ngx_http_a2a_note_success(ngx_http_a2a_attempt_t *attempt,
                          ngx_http_a2a_time_t     now)
{
    uint64_t                       answers;
    ngx_http_a2a_model_state_t    *model;
    ngx_http_a2a_provider_state_t *state;

    state = attempt->model->provider->state;
    model = attempt->model->state;

    /* a call from before the breaker opened says nothing about now */

    if (state->open_until == 0 || attempt->probe
        || attempt->model->provider->gateway)
    {
        state->open_until = 0;
        state->failures = 0;
    }

    if (state->cool_until <= now) {
        state->cooldowns = 0;
    }

    state->last_success = now;

    answers = state->totals.attempts[NGX_HTTP_A2A_OUTCOME_SUCCESS];
    state->samples[answers % NGX_HTTP_A2A_SAMPLES] = attempt->duration;

    ngx_http_a2a_observe(&state->totals.duration, attempt->duration);

    if (model) {
        model->lockouts = 0;
        model->latency =
            attempt->first_output
            + (now - model->measured < NGX_HTTP_A2A_MEMORY
                   ? (model->latency - (int64_t) attempt->first_output) * 3 / 4
                   : 0);
        model->measured = now;
    }
}


/* calls that were refused together count as one round */

static void
ngx_http_a2a_back_off(ngx_http_a2a_time_t *until, ngx_uint_t *rounds,
                      ngx_msec_t first, ngx_uint_t doublings,
                      ngx_http_a2a_time_t now)
{
    if (*until <= now) {
        *until = now + ((int64_t) first << ngx_min(*rounds, doublings));
        ++*rounds;
    }
}


static void
ngx_http_a2a_note_fault(ngx_http_a2a_attempt_t *attempt,
                        ngx_http_a2a_time_t     now)
{
    int64_t                        wait;
    ngx_http_a2a_provider_t       *provider;
    ngx_http_a2a_model_state_t    *model;
    ngx_http_a2a_provider_state_t *state;

    provider = attempt->model->provider;
    state = provider->state;
    model = attempt->model->state;
    wait = attempt->limits.retry_after;

    state->last_failure = now;

    switch (attempt->outcome) {

    case NGX_HTTP_A2A_OUTCOME_NO_MODEL:
        if (model) {
            ngx_http_a2a_back_off(&model->locked_until, &model->lockouts,
                                  provider->lockout,
                                  NGX_HTTP_A2A_LOCKOUT_DOUBLINGS, now);
        }

        return;

    case NGX_HTTP_A2A_OUTCOME_RATE_LIMITED:
        if (wait < 0) {
            ngx_http_a2a_back_off(&state->cool_until, &state->cooldowns,
                                  provider->cooldown,
                                  NGX_HTTP_A2A_COOLDOWN_DOUBLINGS, now);
        }

        break;

    case NGX_HTTP_A2A_OUTCOME_NO_CREDIT:
        if (wait < 0) {
            wait = NGX_HTTP_A2A_NO_CREDIT_WAIT;
        }

        break;

    default:
        if (++state->failures >= provider->breaker_failures || attempt->probe) {
            state->open_until = now + provider->breaker_open;
        }
    }

    if (wait > 0) {
        state->cool_until = ngx_max(state->cool_until, now + wait);
    }
}


static void
ngx_http_a2a_note_limits(ngx_http_a2a_provider_state_t *state,
                         ngx_http_a2a_limits_t         *limits)
{
    ngx_uint_t             i;
    ngx_http_a2a_report_t *report;

    for (i = 0; i < 2; i++) {
        if (limits->of[i].remaining < 0) {
            continue;
        }

        report = &state->reports[i];

        report->limit = limits->of[i].limit;
        report->remaining = limits->of[i].remaining;
        report->resets = (limits->of[i].reset >= 0);
        report->until =
            limits->when
            + (report->resets ? limits->of[i].reset : NGX_HTTP_A2A_REPORT_LIFE);
    }
}


void
ngx_http_a2a_settle(ngx_http_a2a_attempt_t *attempt)
{
    ngx_http_a2a_time_t            now;
    ngx_http_a2a_provider_t       *provider;
    ngx_http_a2a_provider_state_t *state;

    now = ngx_http_a2a_now();
    provider = attempt->model->provider;
    state = provider->state;

    ngx_http_a2a_host_lock();

    if (attempt->outcome == NGX_HTTP_A2A_OUTCOME_SUCCESS) {
        ngx_http_a2a_note_success(attempt, now);

    } else if (ngx_http_a2a_is_fault(attempt->outcome)) {
        ngx_http_a2a_note_fault(attempt, now);
    }

    if (attempt->probe) {
        state->probed = 0;
    }

    ngx_http_a2a_note_limits(state, &attempt->limits);
    ngx_http_a2a_quotas_use(provider, now, 1,
                            attempt->input_tokens + attempt->output_tokens);

    state->totals.attempts[attempt->outcome]++;
    state->totals.input_tokens += attempt->input_tokens;
    state->totals.output_tokens += attempt->output_tokens;

    if (attempt->cost < 0) {
        state->totals.unpriced++;

    } else {
        state->totals.cost +=
            ngx_min(attempt->cost, INT64_MAX - state->totals.cost);
    }

    ngx_http_a2a_host_unlock();

    ngx_http_a2a_tally_drop(attempt->in_flight);
    ngx_http_a2a_tally_drop(attempt->probe);

    attempt->model = NULL;
}
