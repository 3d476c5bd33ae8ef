
/* What the workers know of each model, and learn from the calls to it. */


#include "route/ngx_http_a2a_health_state.h"


#define NGX_HTTP_A2A_COOLDOWN_DOUBLINGS 5
#define NGX_HTTP_A2A_LOCKOUT_DOUBLINGS  4
#define NGX_HTTP_A2A_NO_CREDIT_WAIT     600000

/* how long each fact is trusted; the first is a quota with no reset time */
#define NGX_HTTP_A2A_REPORT_LIFE      60000
#define NGX_HTTP_A2A_UNSUPPORTED_LIFE 3600000
#define NGX_HTTP_A2A_UNPRICED_LIFE    600000
#define NGX_HTTP_A2A_COST_LIFE        86400000

/* follows a rise at once, and a fall by an eighth of the way */
#define ngx_http_a2a_peak(old, now)                                            \
    ((now) > (old) ? (now) : (old) - ((old) - (now)) / 8)


ngx_http_a2a_model_state_t *
ngx_http_a2a_model_state(ngx_http_a2a_model_t *model, ngx_uint_t add)
{
    uint64_t                 provider;
    ngx_uint_t               i, first, oldest;
    ngx_http_a2a_unlisted_t *table;

    if (model->state) {
        return model->state;
    }

    table = model->provider->unlisted;
    provider = model->provider->in_flight_key;

    first = (model->key ^ provider) % NGX_HTTP_A2A_UNLISTED;
    first -= first % NGX_HTTP_A2A_UNLISTED_WAYS;
    oldest = first;

    for (i = first; i < first + NGX_HTTP_A2A_UNLISTED_WAYS; i++) {
        if (table->keys[i].model == model->key
            && table->keys[i].provider == provider) {
            break;
        }

        if (table->keys[i].used < table->keys[oldest].used) {
            oldest = i;
        }
    }

    if (i == first + NGX_HTTP_A2A_UNLISTED_WAYS) {
        if (!add) {
            return NULL;
        }

        i = oldest;

        ngx_memzero(&table->states[i], sizeof(ngx_http_a2a_model_state_t));

        table->keys[i].provider = provider;
        table->keys[i].model = model->key;
    }

    if (add) {
        table->keys[i].used = ngx_http_a2a_now();
    }

    return &table->states[i];
}


ngx_http_a2a_model_state_t *
ngx_http_a2a_next_state(ngx_http_a2a_provider_t *provider, ngx_uint_t *i)
{
    ngx_uint_t             slot;
    ngx_http_a2a_model_t **models;

    models = provider->models.elts;

    if (*i < provider->models.nelts) {
        return models[(*i)++]->state;
    }

    while (provider->unlisted
           && *i < provider->models.nelts + NGX_HTTP_A2A_UNLISTED)
    {
        slot = (*i)++ - provider->models.nelts;

        if (provider->unlisted->keys[slot].provider == provider->in_flight_key)
        {
            return &provider->unlisted->states[slot];
        }
    }

    return NULL;
}


ngx_msec_t
ngx_http_a2a_limited_for(ngx_http_a2a_model_state_t *model,
                         ngx_http_a2a_time_t         now)
{
    ngx_uint_t          i;
    ngx_http_a2a_time_t until;

    until = model->cooldown.until;

    for (i = 0; i < 2; i++) {
        if (model->reports[i].remaining == 0) {
            until = ngx_max(until, model->reports[i].until);
        }
    }

    return ngx_http_a2a_left(until, now);
}


/* for reading only: a blank state if none is kept */

static ngx_http_a2a_model_state_t *
ngx_http_a2a_known(ngx_http_a2a_model_t *model)
{
    ngx_http_a2a_model_state_t *state = ngx_http_a2a_model_state(model, 0);

    static ngx_http_a2a_model_state_t blank;

    return state ? state : &blank;
}


/* these three read without the lock: a slightly stale figure will do */

ngx_msec_t
ngx_http_a2a_locked_for(ngx_http_a2a_model_t *model)
{
    ngx_http_a2a_time_t         now = ngx_http_a2a_now();
    ngx_http_a2a_model_state_t *state = ngx_http_a2a_known(model);
    ngx_msec_t                  limited = ngx_http_a2a_limited_for(state, now);
    ngx_http_a2a_time_t         until = state->lockout.until;

    return ngx_max(ngx_http_a2a_left(until, now), limited);
}


ngx_uint_t
ngx_http_a2a_has_answered(ngx_http_a2a_model_t *model)
{
    return ngx_http_a2a_known(model)->measured != 0;
}


ngx_uint_t
ngx_http_a2a_unsupported(ngx_http_a2a_model_t *model)
{
    ngx_http_a2a_model_state_t *state = ngx_http_a2a_known(model);

    return state->unsupported_until > ngx_http_a2a_now() ? state->unsupported
                                                         : 0;
}


void
ngx_http_a2a_recent_costs(ngx_http_a2a_model_t *model,
                          ngx_http_a2a_costs_t *costs)
{
    ngx_http_a2a_host_lock();
    *costs = ngx_http_a2a_known(model)->costs;
    ngx_http_a2a_host_unlock();

    if (ngx_http_a2a_now() - costs->when > NGX_HTTP_A2A_COST_LIFE) {
        costs->cost = NGX_HTTP_A2A_UNKNOWN;
    }
}


static void
ngx_http_a2a_learn_cost(ngx_http_a2a_costs_t   *costs,
                        ngx_http_a2a_attempt_t *attempt,
                        ngx_http_a2a_time_t     now)
{
    double rate;

    if (now - costs->when > NGX_HTTP_A2A_COST_LIFE) {
        costs->cost = 0;
        costs->rate = 0;
        costs->output = 0;
    }

    rate = attempt->cost
           / ngx_http_a2a_call_size(attempt->input, attempt->tokens.output);

    costs->cost = ngx_http_a2a_peak(costs->cost, attempt->cost);
    costs->rate = ngx_http_a2a_peak(costs->rate, rate);
    costs->output = ngx_http_a2a_peak(costs->output, attempt->tokens.output);
    costs->when = now;
    costs->unpriced_until[attempt->stream] = 0;
}


static void
ngx_http_a2a_learn_success(ngx_http_a2a_model_state_t *model,
                           ngx_http_a2a_attempt_t     *attempt,
                           ngx_http_a2a_time_t         now)
{
    if (model->cooldown.until <= now) {
        model->cooldown.rounds = 0;
    }

    model->lockout.rounds = 0;
    model->latency =
        attempt->first_output
        + (now - model->measured < NGX_HTTP_A2A_MEMORY
               ? (model->latency - (int64_t) attempt->first_output) * 3 / 4
               : 0);
    model->measured = now;

    if (attempt->unsupported) {
        if (model->unsupported_until <= now) {
            model->unsupported = 0;
            model->unsupported_until = now + NGX_HTTP_A2A_UNSUPPORTED_LIFE;
        }

        model->unsupported |= attempt->unsupported;
    }

    if (attempt->typical) {
        ngx_http_a2a_learn_cost(&model->costs, attempt, now);

    } else if (attempt->unpriced) {
        model->costs.unpriced_until[attempt->stream] =
            now + NGX_HTTP_A2A_UNPRICED_LIFE;
    }
}


/*
 * Holds a model back for "wait".  Failures during a wait do not start a new
 * round, so calls that fail together double the next wait only once.
 */

static void
ngx_http_a2a_pause(ngx_http_a2a_pause_t *pause, int64_t wait,
                   ngx_http_a2a_kind_t blame, ngx_http_a2a_time_t now)
{
    if (pause->until <= now) {
        pause->until = now + wait;
        pause->blamed = blame;
        pause->rounds++;

    } else if (ngx_http_a2a_same_caller(pause->blamed, blame)) {
        pause->until = ngx_max(pause->until, now + wait);
        pause->blamed = blame;

    } else if (pause->blamed) {

        /* a second caller failed: all wait, but not for the first one's time */

        pause->until = blame ? ngx_min(pause->until, now + wait) : now + wait;
        pause->blamed = 0;
    }
}


static int64_t
ngx_http_a2a_back_off(ngx_http_a2a_pause_t *pause, ngx_msec_t first,
                      ngx_uint_t doublings, ngx_http_a2a_time_t now)
{
    ngx_uint_t earlier;

    earlier = pause->rounds - (pause->rounds && pause->until > now);

    return (int64_t) first << ngx_min(earlier, doublings);
}


static void
ngx_http_a2a_learn_fault(ngx_http_a2a_model_state_t *model,
                         ngx_http_a2a_attempt_t     *attempt,
                         ngx_http_a2a_time_t         now)
{
    int64_t                  wait;
    ngx_http_a2a_pause_t    *pause;
    ngx_http_a2a_provider_t *provider;

    provider = attempt->model->provider;
    wait = attempt->limits.retry_after;
    pause = &model->cooldown;

    if (attempt->outcome == NGX_HTTP_A2A_OUTCOME_NO_MODEL) {
        pause = &model->lockout;
        wait = ngx_http_a2a_back_off(pause, provider->lockout,
                                     NGX_HTTP_A2A_LOCKOUT_DOUBLINGS, now);

    } else if (wait < 0
               && attempt->outcome == NGX_HTTP_A2A_OUTCOME_RATE_LIMITED) {
        wait = ngx_http_a2a_back_off(pause, provider->cooldown,
                                     NGX_HTTP_A2A_COOLDOWN_DOUBLINGS, now);

    } else if (wait < 0 && attempt->outcome == NGX_HTTP_A2A_OUTCOME_NO_CREDIT) {
        wait = NGX_HTTP_A2A_NO_CREDIT_WAIT;
    }

    if (wait > 0) {
        ngx_http_a2a_pause(pause, wait, attempt->blame, now);
    }
}


/*
 * The wait for a quota that is used up.  One that refills steadily has room
 * again long before its reset.
 */

static int64_t
ngx_http_a2a_limit_wait(ngx_http_a2a_limits_t *limits, ngx_uint_t tokens)
{
    int64_t least;

    if (limits->retry_after >= 0) {
        return limits->retry_after;
    }

    /* Anthropic rounds what remains to thousands of tokens */

    least = tokens ? 1000 : 1;

    if (limits->refills && limits->of[tokens].reset > 0
        && limits->of[tokens].limit > least)
    {
        return limits->of[tokens].reset * least / limits->of[tokens].limit;
    }

    return limits->of[tokens].reset;
}


static void
ngx_http_a2a_learn_limits(ngx_http_a2a_model_state_t *model,
                          ngx_http_a2a_limits_t      *limits)
{
    int64_t                        reset;
    ngx_uint_t                     i;
    ngx_http_a2a_reported_quota_t *report;

    for (i = 0; i < 2; i++) {
        report = &model->reports[i];

        /* a slow call ends after later ones, whose headers were more recent */
        if (limits->of[i].remaining < 0 || limits->when < report->heard
            || (limits->when == report->heard
                && limits->of[i].remaining > report->remaining))
        {
            continue;
        }

        reset = limits->of[i].remaining ? limits->of[i].reset
                                        : ngx_http_a2a_limit_wait(limits, i);

        report->heard = limits->when;
        report->limit = limits->of[i].limit;
        report->remaining = limits->of[i].remaining;
        report->resets = (reset >= 0);
        report->until =
            limits->when + (report->resets ? reset : NGX_HTTP_A2A_REPORT_LIFE);
    }
}


void
ngx_http_a2a_model_learn(ngx_http_a2a_model_state_t *model,
                         ngx_http_a2a_attempt_t     *attempt,
                         ngx_http_a2a_time_t         now)
{
    if (attempt->outcome == NGX_HTTP_A2A_OUTCOME_SUCCESS) {
        ngx_http_a2a_learn_success(model, attempt, now);

    } else if (ngx_http_a2a_is_fault(attempt->outcome) && !attempt->excused) {
        ngx_http_a2a_learn_fault(model, attempt, now);
    }

    ngx_http_a2a_learn_limits(model, &attempt->limits);
}
