
/*
 * The shared state behind ngx_http_a2a_health.h; it changes under the host
 * lock.
 */


#ifndef _NGX_HTTP_A2A_HEALTH_STATE_H_INCLUDED_
#define _NGX_HTTP_A2A_HEALTH_STATE_H_INCLUDED_


#include "route/ngx_http_a2a_health.h"


/* a model's latency is forgotten, and its uses halved, after this long */
#define NGX_HTTP_A2A_MEMORY 600000

/* the cache's entries, and how many make a set */
#define NGX_HTTP_A2A_UNLISTED      1024
#define NGX_HTTP_A2A_UNLISTED_WAYS 8

/* the slots for a provider's calls under way; a task has one, by its hash */
#define NGX_HTTP_A2A_OPEN_CALLS 128


typedef struct {
    int64_t             used;
    ngx_http_a2a_time_t start;
    ngx_uint_t          tokens; /* a reload may change what the slot counts */
} ngx_http_a2a_window_t;


typedef struct {
    int64_t             limit;
    int64_t             remaining;
    ngx_http_a2a_time_t heard;
    ngx_http_a2a_time_t until;
    ngx_uint_t          resets; /* "until" was reported, not assumed */
} ngx_http_a2a_reported_quota_t;


typedef struct {
    ngx_http_a2a_time_t until;
    ngx_uint_t          rounds; /* in a row, each twice as long */
    ngx_http_a2a_kind_t blamed; /* 0: it binds every request */
} ngx_http_a2a_pause_t;


typedef struct {
    uint64_t  key;   /* of the task and the model; 0: free */
    uint32_t  began; /* in seconds */
    ngx_pid_t pid;
} ngx_http_a2a_open_call_t;


struct ngx_http_a2a_provider_state_s {
    ngx_http_a2a_kind_t blamed; /* for all the failures in a row, or 0 */
    ngx_uint_t          failures;
    ngx_http_a2a_time_t last_failure;
    ngx_http_a2a_time_t last_success;
    ngx_http_a2a_time_t open_until; /* 0: closed; past: half open */
    ngx_http_a2a_time_t probed;

    ngx_http_a2a_window_t windows[NGX_HTTP_A2A_MAX_QUOTAS];

    ngx_http_a2a_totals_t totals;
    uint32_t              samples[NGX_HTTP_A2A_SAMPLES];

    ngx_http_a2a_last_error_t last_error;
    ngx_http_a2a_open_call_t  calls[NGX_HTTP_A2A_OPEN_CALLS];
};


struct ngx_http_a2a_model_state_s {
    ngx_http_a2a_pause_t lockout;
    ngx_http_a2a_pause_t cooldown;

    ngx_http_a2a_reported_quota_t reports[2]; /* requests, tokens */

    ngx_uint_t          unsupported;
    ngx_http_a2a_time_t unsupported_until;

    ngx_http_a2a_costs_t costs;

    uint64_t            uses;
    ngx_http_a2a_time_t halved;
    int64_t             latency;
    ngx_http_a2a_time_t measured; /* 0: it has never answered */
};


/*
 * A set-associative cache, shared by all providers, of the states of models
 * that are not configured.  A full set drops its least recently used entry.
 */
struct ngx_http_a2a_unlisted_s {
    struct {
        uint64_t            provider; /* its "in_flight_key"; 0: free */
        uint64_t            model;
        ngx_http_a2a_time_t used;
    } keys[NGX_HTTP_A2A_UNLISTED];

    ngx_http_a2a_model_state_t states[NGX_HTTP_A2A_UNLISTED];
};


#define ngx_http_a2a_left(until, now)                                          \
    ((ngx_msec_t) ((until) > (now) ? (until) - (now) : 0))


#define ngx_http_a2a_binds(blamed, kind) ((blamed) == 0 || (blamed) == (kind))

#define ngx_http_a2a_same_caller(one, two)                                     \
    ((((one) ^ (two)) & ~(ngx_http_a2a_kind_t) NGX_HTTP_A2A_UNUSUAL) == 0)

#define ngx_http_a2a_paused_for(pause, kind, now)                              \
    (ngx_http_a2a_binds((pause)->blamed, kind)                                 \
         ? ngx_http_a2a_left((pause)->until, now)                              \
         : 0)


ngx_uint_t ngx_http_a2a_window_is_current(ngx_http_a2a_window_t     *window,
                                          ngx_http_a2a_quota_rule_t *rule,
                                          ngx_http_a2a_time_t        now);

/*
 * Fills in up to NGX_HTTP_A2A_QUOTAS, and returns how many: the provider's,
 * and those reported for a model, which may be NULL.
 */
ngx_uint_t ngx_http_a2a_quotas(ngx_http_a2a_provider_t    *provider,
                               ngx_http_a2a_model_state_t *model,
                               ngx_http_a2a_time_t         now,
                               ngx_http_a2a_quota_t       *quotas);

/* NULL if none is kept; "add", which needs the lock, then makes one */
ngx_http_a2a_model_state_t *ngx_http_a2a_model_state(
    ngx_http_a2a_model_t *model, ngx_uint_t add);

/* the states of a provider's models in turn, then NULL; "i" starts at 0 */
ngx_http_a2a_model_state_t *ngx_http_a2a_next_state(
    ngx_http_a2a_provider_t *provider, ngx_uint_t *i);

/* until its cooldown is over and the quotas reported for it have room */
ngx_msec_t ngx_http_a2a_limited_for(ngx_http_a2a_model_state_t *model,
                                    ngx_http_a2a_time_t         now);

/* under the lock: what an attempt teaches about its model */
void ngx_http_a2a_model_learn(ngx_http_a2a_model_state_t *model,
                              ngx_http_a2a_attempt_t     *attempt,
                              ngx_http_a2a_time_t         now);

uint64_t ngx_http_a2a_recent_uses(ngx_http_a2a_model_state_t *state,
                                  ngx_http_a2a_time_t         now);


#endif /* _NGX_HTTP_A2A_HEALTH_STATE_H_INCLUDED_ */
