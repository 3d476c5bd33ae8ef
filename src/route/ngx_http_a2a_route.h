
/*
 * A route: one chat, taken from a name to an answer.
 *
 *     plan ─► for each candidate: price ─► reserve ─► admit ─► call ─► charge
 *
 * It lives in a pool, and must be stopped or done before that is destroyed.
 */


#ifndef _NGX_HTTP_A2A_ROUTE_H_INCLUDED_
#define _NGX_HTTP_A2A_ROUTE_H_INCLUDED_


#include "route/ngx_http_a2a_chat.h"
#include "route/ngx_http_a2a_health.h"
#include "store/ngx_http_a2a_store.h"


#define NGX_HTTP_A2A_CAUSE_MAX 320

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
} ngx_http_a2a_plan_t;


typedef struct ngx_http_a2a_route_s ngx_http_a2a_route_t;

struct ngx_http_a2a_route_s {
    ngx_pool_t            *pool;
    ngx_log_t             *log;
    ngx_http_a2a_agent_t  *agent;
    ngx_http_a2a_caller_t *caller;
    ngx_http_a2a_origin_t *origin;
    ngx_http_a2a_chat_t    chat;

    /* must have the task's id; gets the provider, the model and the cost */
    ngx_http_a2a_vars_t *vars;

    /* "text" may stop the route; "done" may run inside the start */
    void (*text)(ngx_http_a2a_route_t *route, ngx_str_t *text);
    void (*done)(ngx_http_a2a_route_t *route);
    void *data;

    /* the outcome: completed, or failed or rejected with a cause */
    ngx_uint_t state;
    ngx_str_t  cause;

    /* private to route/ */

    ngx_http_a2a_plan_t       plan;
    ngx_uint_t                next;
    ngx_http_a2a_candidate_t *candidate; /* being considered or called */
    ngx_http_a2a_candidate_t *called;    /* the latest that was */
    ngx_http_a2a_attempt_t    attempt;
    ngx_http_a2a_answer_t    *answer; /* in the call's pool */
    ngx_event_t        *linger; /* set once a stream's last event has come */
    ngx_http_a2a_time_t began;
    ngx_msec_t          started;
    ngx_uint_t          attempts;
    ngx_uint_t          skips;
    ngx_uint_t          refusals; /* skips that waiting cannot cure */

    int64_t              max_tokens; /* of this attempt; 0: no limit */
    ngx_http_a2a_money_t ceiling;    /* what it may cost, for the key's hold */
    ngx_http_a2a_money_t estimate;   /* of the candidate that was called */
    ngx_http_a2a_money_t spent;      /* as far as it is known */
    ngx_str_t            account;    /* of the key's budget */

    ngx_http_a2a_buf_t trace;      /* the items of a JSON array */
    ngx_str_t          tool_calls; /* JSON */
    ngx_str_t          response_model;
    ngx_str_t          confirmed_combo;
    ngx_str_t          finish_reason;

    unsigned ended:1;
    unsigned spoke:1;    /* output has reached the caller */
    unsigned held:1;     /* the store may hold some of the key's budget */
    unsigned priced:1;   /* an attempt's cost is known */
    unsigned unpriced:1; /* one that gave output has none */
    unsigned guessed:1;  /* the latest attempt's tokens are estimates */

    u_char cause_text[NGX_HTTP_A2A_CAUSE_MAX];
    u_char cost_text[NGX_HTTP_A2A_MONEY_LEN];
};


/* NGX_DECLINED if the name leads nowhere; else fills in the first members */
ngx_int_t ngx_http_a2a_resolve(ngx_http_a2a_agent_t *agent, ngx_str_t *name,
                               ngx_http_a2a_plan_t *plan);

/* the route is zeroed but for the members above its outcome */
void ngx_http_a2a_route_start(ngx_http_a2a_route_t *route, ngx_str_t *name);

/* charges for what has been used; nothing is called after this */
void ngx_http_a2a_route_stop(ngx_http_a2a_route_t *route);

/* JSON objects, of a route that has ended: for the task, and for a2a_log */
void ngx_http_a2a_route_metadata(ngx_http_a2a_route_t *route,
                                 ngx_http_a2a_buf_t   *b);
void ngx_http_a2a_route_decision(ngx_http_a2a_route_t *route,
                                 ngx_http_a2a_buf_t   *b);


/* Between the files of route/. */

/* sets the cause, by ngx_sprintf() formats, cut to fit */
void ngx_http_a2a_route_cause(ngx_http_a2a_route_t *route, const char *fmt,
                              ...);

/* a call that lacks only its "done" handler, or NULL if memory runs out */
ngx_http_a2a_call_t *ngx_http_a2a_attempt_prepare(ngx_http_a2a_route_t *route,
                                                  ngx_http_a2a_model_t *model);

/* once the answer has ended: returns the outcome, and sets a failure's cause */
ngx_uint_t ngx_http_a2a_attempt_judge(ngx_http_a2a_route_t *route,
                                      ngx_http_a2a_call_t  *call);

/* settles, charges and traces the attempt, and lets go of its answer */
ngx_int_t ngx_http_a2a_attempt_conclude(ngx_http_a2a_route_t *route,
                                        ngx_uint_t            outcome);

/* fills in the rest of a plan that is resolved */
ngx_int_t ngx_http_a2a_plan(ngx_http_a2a_route_t *route);

/* NULL, or what a model lacks for this chat */
const char *ngx_http_a2a_plan_lacks(ngx_http_a2a_route_t *route,
                                    ngx_http_a2a_model_t *model);

#define ngx_http_a2a_has_key_budget(route)                                     \
    ((route)->caller->key && (route)->caller->key->budget >= 0)

/*
 * Sets the candidate's limit on tokens and its ceiling so that it costs at
 * most "room", which may be NGX_HTTP_A2A_UNKNOWN; NGX_DECLINED if it cannot.
 */
ngx_int_t ngx_http_a2a_budget_fit(ngx_http_a2a_route_t *route,
                                  ngx_http_a2a_money_t  room);

/* what the candidate is expected to cost, or NGX_HTTP_A2A_UNKNOWN */
ngx_http_a2a_money_t ngx_http_a2a_estimate(ngx_http_a2a_route_t *route,
                                           ngx_http_a2a_model_t *model);

/* submits a hold of the ceiling on the key's budget; op->data is the route */
ngx_int_t ngx_http_a2a_budget_reserve(ngx_http_a2a_route_t *route,
                                      ngx_http_a2a_op_pt    handler);

/* records "usage", which may be NULL, and gives up the hold */
void ngx_http_a2a_budget_charge(ngx_http_a2a_route_t *route,
                                ngx_http_a2a_usage_t *usage);

/* add to the trace: a candidate that was passed over, and an attempt's end */
void ngx_http_a2a_trace_skip(ngx_http_a2a_route_t *route, ngx_str_t *reason,
                             ngx_msec_t wait);
void ngx_http_a2a_trace_attempt(ngx_http_a2a_route_t *route);

/* keeps what the metadata needs of the answer, whose pool is about to go */
ngx_int_t ngx_http_a2a_keep_answer(ngx_http_a2a_route_t *route);

/* an ngx_http_a2a_outcome_e for an answer that is "failed" */
ngx_uint_t ngx_http_a2a_answer_outcome(ngx_http_a2a_answer_t *answer,
                                       ngx_http_a2a_model_t  *model,
                                       ngx_uint_t             callers_key);


#endif /* _NGX_HTTP_A2A_ROUTE_H_INCLUDED_ */
