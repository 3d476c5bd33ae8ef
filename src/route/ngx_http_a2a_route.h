
/*
 * A route takes one chat from the name of a model or combo to an answer.
 *
 *     plan ─► for each candidate: price ─► reserve ─► admit ─► call ─► charge
 *
 * A model that refuses a part of the request is tried again without that part.
 *
 * It lives in a pool, and must be stopped or done before that is destroyed.
 */


#ifndef _NGX_HTTP_A2A_ROUTE_H_INCLUDED_
#define _NGX_HTTP_A2A_ROUTE_H_INCLUDED_


#include "route/ngx_http_a2a_answer.h"
#include "route/ngx_http_a2a_chat.h"
#include "route/ngx_http_a2a_health.h"
#include "route/ngx_http_a2a_tally.h"
#include "store/ngx_http_a2a_store.h"
#include "trace/ngx_http_a2a_otel.h"


#define NGX_HTTP_A2A_CAUSE_MAX 320

/* after so many refusals of a request, another model will hardly differ */
#define NGX_HTTP_A2A_MAX_CALLER_ERRORS 3

/* an estimate of input, with room for dense text and for a chat template */
#define ngx_http_a2a_padded(tokens) ((tokens) + (tokens) / 2 + 64)


typedef struct {
    ngx_http_a2a_model_t *model;
    ngx_uint_t            position; /* in the list that it came from */
    ngx_uint_t            weight;
    double                rank;     /* the highest goes first */
    ngx_uint_t            doubtful; /* not known to have what is needed */
} ngx_http_a2a_candidate_t;


/* what a name stands for */
typedef struct {
    ngx_str_t             name;
    ngx_http_a2a_combo_t *combo;
    ngx_uint_t            strategy;

    /* ngx_http_a2a_member_t, of a combo or "auto"; else NULL, and "model" */
    ngx_array_t          *members;
    ngx_http_a2a_model_t *model;
    ngx_http_a2a_model_t  unlisted; /* a gateway's, or one of "any_model" */

    /* the permitted ones, in the order to try them */
    ngx_http_a2a_candidate_t *candidates;
    ngx_uint_t                ncandidates;

    int64_t    input_tokens; /* an estimate */
    ngx_uint_t images;
    ngx_uint_t earlier_images; /* in remembered turns and tools' results */
    ngx_uint_t stays;          /* the first candidate made the last round */
} ngx_http_a2a_plan_t;


typedef struct ngx_http_a2a_route_s ngx_http_a2a_route_t;

struct ngx_http_a2a_route_s {
    ngx_pool_t            *pool;
    ngx_log_t             *log;
    ngx_http_a2a_agent_t  *agent;
    ngx_http_a2a_caller_t *caller;
    ngx_http_a2a_origin_t *origin;
    ngx_http_a2a_tally_t  *tally;
    ngx_http_a2a_chat_t    chat;
    ngx_msec_t deadline;     /* when the task expires, as ngx_current_msec */
    ngx_uint_t callers_name; /* the caller chose the name to route */

    /* must have the task's id; gets the provider, the model and the cost */
    ngx_http_a2a_vars_t *vars;

    /* names its hold on the budget, apart from any other route's */
    ngx_str_t hold_id;

    /* "text" may stop the route; "done" may run inside the start */
    void (*text)(ngx_http_a2a_route_t *route, ngx_str_t *text);
    void (*done)(ngx_http_a2a_route_t *route);

    /* before each call under a request's budget: the tally is to be stored */
    void (*commit)(ngx_http_a2a_route_t *route);
    void *data;

    /* the outcome: completed, or failed or rejected with a cause */
    ngx_uint_t  state;
    ngx_str_t   cause;
    ngx_array_t images; /* ngx_str_t: the URLs of those that a model made */

    /* if the answer calls tools, one of these is a round in its stored form */
    ngx_str_t round;         /* with the chat's own tools */
    ngx_str_t callers_round; /* with the caller's */

    /* private to route/ */

    ngx_http_a2a_plan_t       plan;
    ngx_uint_t                next;
    ngx_http_a2a_candidate_t *candidate; /* being considered or called */
    ngx_http_a2a_candidate_t *called;    /* the latest that was called */
    ngx_http_a2a_attempt_t    attempt;
    ngx_http_a2a_call_t      *call;   /* under way, or NULL */
    ngx_http_a2a_answer_t    *answer; /* in the call's pool */

    /* for a wait on the budget, a silent model, or a reply that stays open */
    ngx_event_t timer;

    ngx_http_a2a_time_t began;
    ngx_msec_t          started; /* the call, or the wait before it */
    ngx_msec_t          heard;   /* when the answer last grew */
    ngx_uint_t          tried;   /* how many models were called */
    ngx_uint_t caller_errors;    /* refusals that may be the caller's fault */
    ngx_uint_t skips;
    ngx_uint_t refusals;    /* skips that waiting cannot cure */
    ngx_uint_t unsupported; /* options dropped for the retry */

    int64_t max_tokens;            /* of this attempt; 0: no limit */
    int64_t most_input;            /* under a budget: a count that errs high */
    ngx_http_a2a_money_t ceiling;  /* what it may cost, under a budget */
    ngx_http_a2a_money_t estimate; /* of the candidate that was called */
    ngx_http_a2a_claim_t hold;     /* of the request's budget, in the tally */
    ngx_str_t            account;  /* of the budget */

    ngx_http_a2a_op_t *reserve; /* used again for each hold */

    /* held by the key's first call to a gateway's model of unknown cost */
    ngx_http_a2a_gauge_t *cost_probe;

    ngx_http_a2a_tokens_t tokens;     /* of the latest attempt */
    ngx_str_t             tool_calls; /* members of the metadata */
    ngx_str_t             response_model;
    ngx_str_t             confirmed_combo;
    ngx_str_t             finish_reason;

    unsigned ended:1;
    unsigned emitted:1;  /* output has reached the caller */
    unsigned held:1;     /* the store may hold some of the budget */
    unsigned deferred:1; /* the candidate has yet to be sent the schema */

    /* of the latest attempt */
    unsigned retry:1;     /* it repeats the one before, with less in it */
    unsigned lingering:1; /* its stream's last event has come */
    unsigned billed:1;
    unsigned guessed:1; /* its tokens are estimates */

    u_char cause_text[NGX_HTTP_A2A_CAUSE_MAX];
};


/* fills in what the name stands for; NGX_DECLINED if it is unknown */
ngx_int_t ngx_http_a2a_resolve(ngx_http_a2a_agent_t *agent, ngx_str_t *name,
                               ngx_http_a2a_plan_t *plan);

/* the caller zeroes the route, and sets the members before its outcome */
void ngx_http_a2a_route_start(ngx_http_a2a_route_t *route, ngx_str_t *name);

/* charges for what has been used; nothing is called after this */
void ngx_http_a2a_route_stop(ngx_http_a2a_route_t *route, ngx_uint_t expired);

/* JSON objects, of a route that has ended: for the task, and for a2a_log */
void ngx_http_a2a_route_metadata(ngx_http_a2a_route_t *route,
                                 ngx_http_a2a_buf_t   *b);
void ngx_http_a2a_route_decision(ngx_http_a2a_route_t *route,
                                 ngx_http_a2a_buf_t   *b);


/* Between the files of route/. */

/* route.c */

/* sets the cause, by ngx_sprintf() formats, cut to fit */
void ngx_http_a2a_route_cause(ngx_http_a2a_route_t *route, const char *fmt,
                              ...);


/* ends the route in this state, and calls "done" */
void ngx_http_a2a_route_end(ngx_http_a2a_route_t *route, ngx_uint_t state);

#define ngx_http_a2a_route_fail(route, ...)                                    \
    (ngx_http_a2a_route_cause(route, __VA_ARGS__),                             \
     ngx_http_a2a_route_end(route, NGX_HTTP_A2A_FAILED))

/* passes over the candidate; "refused" if waiting would not help */
void ngx_http_a2a_route_skip(ngx_http_a2a_route_t *route, ngx_uint_t refused,
                             ngx_msec_t wait, const char *fmt, ...);

/* NGX_DECLINED if the candidate is held back; else the route goes on or ends */
ngx_int_t ngx_http_a2a_route_call(ngx_http_a2a_route_t *route);

/* the same, after the checks of what the candidate can do and may cost */
ngx_int_t ngx_http_a2a_route_try(ngx_http_a2a_route_t *route);

/* goes on to the next candidate, or ends */
void ngx_http_a2a_route_next(ngx_http_a2a_route_t *route);

/* the "done" handler of an attempt's call */
void ngx_http_a2a_route_called(ngx_http_a2a_call_t *call);

/* whether a candidate is left that could be called now */
ngx_uint_t ngx_http_a2a_route_has_successor(ngx_http_a2a_route_t *route);


/* attempt.c */

/* starts the call to the candidate; NGX_ERROR if memory runs out */
ngx_int_t ngx_http_a2a_attempt_start(ngx_http_a2a_route_t *route);

/* once the answer has ended: returns the outcome, and sets a failure's cause */
ngx_uint_t ngx_http_a2a_attempt_judge(ngx_http_a2a_route_t *route);

/* settles, charges and traces the attempt, and lets go of its answer */
ngx_int_t ngx_http_a2a_attempt_conclude(ngx_http_a2a_route_t *route,
                                        ngx_uint_t            outcome);


/* attempt_span.c: describes an attempt, once it is charged */
void ngx_http_a2a_attempt_span(ngx_http_a2a_route_t     *route,
                               ngx_http_a2a_otel_span_t *span);


/* outcome.c */

/* an ngx_http_a2a_outcome_e for an answer that is "failed" or "finished" */
ngx_uint_t ngx_http_a2a_answer_outcome(ngx_http_a2a_answer_t *answer,
                                       ngx_http_a2a_model_t  *model,
                                       ngx_uint_t             callers_key);

ngx_http_a2a_kind_t ngx_http_a2a_request_kind(ngx_http_a2a_route_t *route,
                                              ngx_http_a2a_model_t *model);

/* notes in the attempt whether its own request may have caused the fault */
void ngx_http_a2a_attempt_blame(ngx_http_a2a_route_t *route);


/* retry.c: changes the chat so that the model may accept it; else returns 0 */

ngx_uint_t ngx_http_a2a_retry(ngx_http_a2a_route_t  *route,
                              ngx_http_a2a_answer_t *answer);


/* plan.c */

/* fills in the rest of a plan that is resolved; NGX_DECLINED: too many calls */
ngx_int_t ngx_http_a2a_plan(ngx_http_a2a_route_t *route);

/* NULL, or what a model lacks for this chat */
const char *ngx_http_a2a_plan_lacks(ngx_http_a2a_route_t *route,
                                    ngx_http_a2a_model_t *model);

/* the bits of the options to leave out, as the model is known to refuse them */
ngx_uint_t ngx_http_a2a_plan_omits(ngx_http_a2a_route_t *route,
                                   ngx_http_a2a_model_t *model);

/* drops the oldest turns of a conversation until it fits in "room" tokens */
ngx_int_t ngx_http_a2a_plan_forget(ngx_http_a2a_route_t *route, int64_t room);


/* budget.c */

#define ngx_http_a2a_has_key_budget(route)                                     \
    ((route)->caller->grant && (route)->caller->grant->budget >= 0)

/* what the candidate is expected to cost, or NGX_HTTP_A2A_UNKNOWN */
ngx_http_a2a_money_t ngx_http_a2a_estimate(ngx_http_a2a_route_t *route,
                                           ngx_http_a2a_model_t *model);

/* what a gateway's model may cost; an "output" of 0 is that of our own limit */
ngx_http_a2a_money_t ngx_http_a2a_forecast(ngx_http_a2a_model_t *model,
                                           ngx_http_a2a_costs_t *costs,
                                           int64_t input, int64_t output);

#define ngx_http_a2a_budget_release(route)                                     \
    ngx_http_a2a_tally_hold((route)->tally, &(route)->hold, 0, 0)

/* as ngx_http_a2a_route_call(), at once or when the budgets allow it */
ngx_int_t ngx_http_a2a_budget_call(ngx_http_a2a_route_t *route);


/* charge.c */

/* submits a hold on the budget; op->data is the route */
ngx_int_t ngx_http_a2a_charge_reserve(ngx_http_a2a_route_t *route,
                                      ngx_http_a2a_money_t  amount,
                                      ngx_http_a2a_op_pt    handler);

/* works out what the attempt used, and books that in place of the hold */
void ngx_http_a2a_charge_attempt(ngx_http_a2a_route_t *route);

/* gives up the hold, and books "usage" unless it is NULL */
void ngx_http_a2a_charge(ngx_http_a2a_route_t *route,
                         ngx_http_a2a_usage_t *usage);


/* round_keep.c: keeps a good answer's tool calls, and what goes with them */

ngx_int_t ngx_http_a2a_keep_round(ngx_http_a2a_route_t *route);


/* explain.c */

/* add to the trace: a candidate that was passed over, and an attempt's end */
void ngx_http_a2a_trace_skip(ngx_http_a2a_route_t *route, ngx_str_t *reason,
                             ngx_msec_t wait);
void ngx_http_a2a_trace_attempt(ngx_http_a2a_route_t *route);

/* keeps what the metadata needs of the answer, whose pool is about to go */
ngx_int_t ngx_http_a2a_keep_answer(ngx_http_a2a_route_t *route);


#endif /* _NGX_HTTP_A2A_ROUTE_H_INCLUDED_ */
