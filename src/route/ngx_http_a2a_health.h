
/*
 * The health of providers, as all the workers of this nginx have seen it since
 * it started.  The breaker, configured quotas and counters belong to a
 * provider; cooldowns, lockouts, reported quotas and recent costs to a model.
 *
 * A gateway's state is kept and shown like any other's, but holds no call back,
 * as there is nothing to use in its place.
 */


#ifndef _NGX_HTTP_A2A_HEALTH_H_INCLUDED_
#define _NGX_HTTP_A2A_HEALTH_H_INCLUDED_


#include "base/ngx_http_a2a_host.h"
#include "route/ngx_http_a2a_provider.h"


/* the configured ones, and requests and tokens as the provider reports them */
#define NGX_HTTP_A2A_QUOTAS (NGX_HTTP_A2A_MAX_QUOTAS + 2)

/* how many of the latest answers the latency figures cover */
#define NGX_HTTP_A2A_SAMPLES 128


typedef enum {
    NGX_HTTP_A2A_BREAKER_CLOSED = 0,
    NGX_HTTP_A2A_BREAKER_HALF_OPEN,
    NGX_HTTP_A2A_BREAKER_OPEN
} ngx_http_a2a_breaker_e;


/* how an attempt ended */
typedef enum {
    NGX_HTTP_A2A_OUTCOME_SUCCESS = 0,
    NGX_HTTP_A2A_OUTCOME_ERROR,        /* counts toward the breaker */
    NGX_HTTP_A2A_OUTCOME_TIMEOUT,      /* likewise */
    NGX_HTTP_A2A_OUTCOME_RATE_LIMITED, /* starts the model's cooldown */
    NGX_HTTP_A2A_OUTCOME_NO_CREDIT,    /* starts a long one */
    NGX_HTTP_A2A_OUTCOME_NO_MODEL,     /* locks the model out */

    /* these say nothing of the provider */
    NGX_HTTP_A2A_OUTCOME_CALLER_ERROR,
    NGX_HTTP_A2A_OUTCOME_REFUSED, /* by moderation */
    NGX_HTTP_A2A_OUTCOME_EMPTY,
    NGX_HTTP_A2A_OUTCOME_INTERNAL, /* a shortage of ours */
    NGX_HTTP_A2A_OUTCOME_CANCELED,
    NGX_HTTP_A2A_OUTCOMES
} ngx_http_a2a_outcome_e;

#define ngx_http_a2a_is_fault(outcome)                                         \
    ((outcome) >= NGX_HTTP_A2A_OUTCOME_ERROR                                   \
     && (outcome) <= NGX_HTTP_A2A_OUTCOME_NO_MODEL)


typedef struct {
    /* a reported one's limit and use may be NGX_HTTP_A2A_UNKNOWN */
    int64_t             limit;
    int64_t             used;
    int64_t             remaining;
    double              share;  /* left, from 0 to 1; without a limit, 0 or 1 */
    ngx_http_a2a_time_t reset;  /* 0: unknown, or the period has not begun */
    ngx_uint_t          tokens; /* 0: it counts requests */
    ngx_uint_t          reported; /* by the provider's headers */
} ngx_http_a2a_quota_t;


typedef struct {
    uint64_t                 attempts[NGX_HTTP_A2A_OUTCOMES];
    uint64_t                 input_tokens;
    uint64_t                 output_tokens;
    uint64_t                 unpriced; /* attempts whose cost is unknown */
    ngx_http_a2a_money_t     cost;
    ngx_http_a2a_histogram_t duration; /* of successes */
} ngx_http_a2a_totals_t;


/* milliseconds that the latest whole answers took; all 0 without samples */
typedef struct {
    ngx_uint_t samples;
    ngx_msec_t mean;
    ngx_msec_t p50;
    ngx_msec_t p95;
    ngx_msec_t p99;
} ngx_http_a2a_latency_t;


/* the latest call that failed through the provider's fault; texts are cut */
typedef struct {
    ngx_http_a2a_time_t when; /* 0: there was none */
    ngx_uint_t          outcome;
    ngx_uint_t          status; /* 0: there was no reply */
    uint64_t            space;  /* a hash of the namespace whose task it was */
    size_t              model_len;
    size_t              message_len;
    u_char              model[96];
    u_char              message[320]; /* it may quote the caller */
} ngx_http_a2a_last_error_t;


/* a snapshot; a time of 0 means "never", and a wait of 0 "none" */
typedef struct {
    ngx_uint_t          breaker;
    ngx_uint_t          failures; /* in a row */
    ngx_http_a2a_time_t last_failure;
    ngx_http_a2a_time_t last_success;
    ngx_msec_t          open_for; /* until the breaker lets a probe through */
    ngx_msec_t          cooling_for; /* if all its models are in cooldown */
    ngx_uint_t lockouts; /* models held back; cooldowns count only if not all */
    ngx_uint_t in_flight;

    /* its breaker is open, or has opened and it has never answered */
    ngx_uint_t down;

    ngx_http_a2a_quota_t quotas[NGX_HTTP_A2A_QUOTAS];
    ngx_uint_t           nquotas;

    /* the one with the least left; without any, its figures are unknown */
    ngx_http_a2a_quota_t tightest;
    ngx_uint_t           limited; /* by that quota or by cooldowns */

    ngx_http_a2a_latency_t latency;
    ngx_http_a2a_totals_t  totals;

    uint32_t samples[NGX_HTTP_A2A_SAMPLES]; /* behind "latency", rising */
} ngx_http_a2a_health_t;


/* "CLOSED", "HALF_OPEN", "OPEN";  "success", "rate_limited" and so on */
extern ngx_str_t ngx_http_a2a_breaker_names[];
extern ngx_str_t ngx_http_a2a_outcome_names[NGX_HTTP_A2A_OUTCOMES];


void ngx_http_a2a_health(ngx_http_a2a_provider_t *provider,
                         ngx_http_a2a_health_t   *health);

#define ngx_http_a2a_all_locked(provider, health)                              \
    (!(provider)->any_model && (health)->lockouts >= (provider)->models.nelts)

/* the texts are empty if it was a task of another namespace, or this is NULL */
void ngx_http_a2a_last_error(ngx_http_a2a_provider_t   *provider,
                             ngx_str_t                 *space,
                             ngx_http_a2a_last_error_t *error);

/*
 * Since when a task waits for this provider, or 0.  "model" is NULL if it is
 * not a configured one.  Among many calls at once, some are not known.
 */
ngx_http_a2a_time_t ngx_http_a2a_called_since(ngx_http_a2a_provider_t *provider,
                                              ngx_str_t               *task,
                                              ngx_http_a2a_model_t   **model);

/* sorts the samples, which may be those of several providers */
void ngx_http_a2a_latency(uint32_t *samples, ngx_uint_t n,
                          ngx_http_a2a_latency_t *latency);


/* how much longer a model is held back by a lockout or a limit, or 0 */
ngx_msec_t ngx_http_a2a_locked_for(ngx_http_a2a_model_t *model);


/* for reports: a figure in JSON, which is null if it is unknown */
#define ngx_http_a2a_json_figure(b, key, n)                                    \
    ((n) < 0 ? ngx_http_a2a_json_null(b, key)                                  \
             : ngx_http_a2a_json_int(b, key, n))


/* The rest is for the router. */

/* what a reply's headers say; figures may be NGX_HTTP_A2A_UNKNOWN */
typedef struct {
    ngx_http_a2a_time_t when;
    int64_t             retry_after; /* milliseconds, as are the resets */

    struct {
        int64_t limit;
        int64_t remaining;
        int64_t reset;
    } of[2]; /* requests, tokens */

    ngx_uint_t refills; /* steadily; a reset is when a quota is full again */
} ngx_http_a2a_limits_t;


/* what the strategies go by */
typedef struct {
    double   health; /* both from 0 to 1 */
    double   quota;
    int64_t  latency; /* to the first output, or NGX_HTTP_A2A_UNKNOWN */
    uint64_t uses;    /* recent ones */
} ngx_http_a2a_rating_t;


/* what a gateway's model has cost of late */
typedef struct {
    ngx_http_a2a_money_t cost;   /* a peak, which cheaper calls lower slowly */
    double               rate;   /* likewise, for a unit of a call's size */
    int64_t              output; /* likewise, in tokens */
    ngx_http_a2a_time_t  when;
    ngx_http_a2a_time_t  unpriced_until[2]; /* for sends, for streams */
} ngx_http_a2a_costs_t;

/* output is commonly priced at four times the input */
#define ngx_http_a2a_call_size(input, output)                                  \
    ((double) (input) + 4.0 * (output) + 1)


/*
 * The kind of a request: a hash of its caller, and a bit for whether it is
 * unusual; never 0.  A fault that a request may itself have caused holds back
 * only requests of its kind, until another caller's fail too.
 */
typedef uint64_t ngx_http_a2a_kind_t;

#define NGX_HTTP_A2A_UNUSUAL 1


/* an admitted call and its result; ngx_http_a2a_settle() clears "model" */
typedef struct {
    ngx_http_a2a_model_t *model;
    ngx_http_a2a_gauge_t *in_flight;
    ngx_http_a2a_gauge_t *probe;

    ngx_uint_t            outcome;
    ngx_msec_t            duration;
    ngx_msec_t            first_output;
    ngx_http_a2a_tokens_t tokens;
    ngx_http_a2a_money_t  cost;
    ngx_http_a2a_limits_t limits;

    ngx_http_a2a_kind_t blame; /* of a fault; 0: it is the provider's own */

    /* for the model's state */
    ngx_uint_t unsupported; /* bits of the options it refused */
    int64_t    input;       /* our estimate, by which costs are scaled */

    unsigned sent:1;
    unsigned stream:1;
    unsigned excused:1;   /* its input most likely caused the fault */
    unsigned estimated:1; /* the cost is our estimate */
    unsigned typical:1;   /* it is a fair sample of a gateway's costs */
    unsigned unpriced:1;  /* a gateway's answer under a budget had no cost */
} ngx_http_a2a_attempt_t;


/* reserves the shared state of a provider, under "name", and of its models */
ngx_int_t ngx_http_a2a_health_init(ngx_conf_t              *cf,
                                   ngx_http_a2a_provider_t *provider,
                                   ngx_str_t               *name);

void ngx_http_a2a_rating(ngx_http_a2a_model_t *model, ngx_http_a2a_kind_t kind,
                         ngx_http_a2a_rating_t *rating);

ngx_uint_t ngx_http_a2a_has_answered(ngx_http_a2a_model_t *model);

/* the bits of the request options that a model is known to refuse */
ngx_uint_t ngx_http_a2a_unsupported(ngx_http_a2a_model_t *model);

/* "cost" is NGX_HTTP_A2A_UNKNOWN unless one was seen in the last day */
void ngx_http_a2a_recent_costs(ngx_http_a2a_model_t *model,
                               ngx_http_a2a_costs_t *costs);

/* NULL if admitted, and then it must be settled; else the reason why not */
const char *ngx_http_a2a_admit(ngx_http_a2a_attempt_t *attempt,
                               ngx_http_a2a_model_t   *model,
                               ngx_http_a2a_kind_t kind, ngx_msec_t *wait);

/*
 * What operators are shown of a task's call: while it lasts, and if it fails.
 * The second comes after the outcome and the blame, and before settling.
 */
void ngx_http_a2a_note_call(ngx_http_a2a_attempt_t *attempt, ngx_str_t *task);
void ngx_http_a2a_note_call_end(ngx_http_a2a_attempt_t *attempt,
                                ngx_str_t *space, ngx_str_t *task,
                                ngx_uint_t status, ngx_str_t *cause);

/* output has begun, which ends a probe without waiting for a long stream */
void ngx_http_a2a_answering(ngx_http_a2a_attempt_t *attempt);

void ngx_http_a2a_settle(ngx_http_a2a_attempt_t *attempt);

/* "headers" may be NULL */
void ngx_http_a2a_limits_read(ngx_list_t            *headers,
                              ngx_http_a2a_limits_t *limits);

/*
 * "1.5", "20ms", "2m59.56s", a date or a time since the epoch, as milliseconds
 * from now, at most a day; NGX_HTTP_A2A_UNKNOWN for anything else.
 */
int64_t ngx_http_a2a_wait_parse(ngx_str_t *value, ngx_http_a2a_time_t now);


#endif /* _NGX_HTTP_A2A_HEALTH_H_INCLUDED_ */
