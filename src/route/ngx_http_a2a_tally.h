
/*
 * The account of a whole task: what its routes have spent and tried, and what
 * their calls under way may yet spend.  It outlives them, and does not move.
 */


#ifndef _NGX_HTTP_A2A_TALLY_H_INCLUDED_
#define _NGX_HTTP_A2A_TALLY_H_INCLUDED_


#include "base/ngx_http_a2a_json.h"
#include "route/ngx_http_a2a_provider.h"


/* the most that calls may cost, and how many more have no known limit */
typedef struct {
    ngx_http_a2a_money_t amount;
    ngx_uint_t           unbounded;
} ngx_http_a2a_claim_t;


typedef struct {
    ngx_http_a2a_money_t budget; /* the request's, or NGX_HTTP_A2A_UNKNOWN */

    /* private to route/ */

    ngx_http_a2a_money_t  spent;       /* as far as it is known */
    ngx_http_a2a_money_t  estimate;    /* or NGX_HTTP_A2A_UNKNOWN */
    ngx_int_t             unestimated; /* routes that it leaves out */
    ngx_http_a2a_tokens_t tokens;      /* of answers, and last attempts */

    ngx_http_a2a_claim_t held;      /* by this worker's routes */
    ngx_http_a2a_claim_t inherited; /* from a stored tally */
    ngx_queue_t          waiting;   /* events, posted when a hold ends */

    ngx_http_a2a_buf_t trace;   /* the items of a JSON array */
    size_t             encoded; /* how much of it has been */

    unsigned called:1;    /* a model was */
    unsigned priced:1;    /* an attempt's cost is known */
    unsigned unpriced:1;  /* a possibly billed attempt's cost is unknown */
    unsigned estimated:1; /* an attempt's cost is our estimate */
    unsigned billed:1;    /* "tokens" has counts */
    unsigned guessed:1;   /* some of them are estimates */

    u_char cost_text[NGX_HTTP_A2A_MONEY_LEN];
} ngx_http_a2a_tally_t;


/* "max" caps the trace */
void ngx_http_a2a_tally_init(ngx_http_a2a_tally_t *tally, ngx_pool_t *pool,
                             size_t max);

/* a JSON object: the budget, sums and holds, and what is new of the trace */
void ngx_http_a2a_tally_encode(ngx_http_a2a_buf_t   *b,
                               ngx_http_a2a_tally_t *tally);

/* takes each stored one in order; NGX_DECLINED if that is not a tally */
ngx_int_t ngx_http_a2a_tally_decode(ngx_http_a2a_tally_t *tally,
                                    ngx_str_t            *stored);

/* after decoding, if a call may have been under way in a worker that is gone */
void ngx_http_a2a_tally_lost(ngx_http_a2a_tally_t *tally);

/* an object with "cost_envelope", "resilience_trace" and "usage" */
void ngx_http_a2a_tally_metadata(ngx_http_a2a_tally_t *tally,
                                 ngx_http_a2a_buf_t   *b);

/* the dollars spent, as a text in the tally; empty if that is unknown */
void ngx_http_a2a_tally_cost(ngx_http_a2a_tally_t *tally, ngx_str_t *cost);


/* Between the files of route/. */

#define ngx_http_a2a_money_add(sum, amount)                                    \
    ((sum) += ngx_min(amount, INT64_MAX - (sum)))

/* the total, or NGX_HTTP_A2A_UNKNOWN */
ngx_http_a2a_money_t ngx_http_a2a_tally_actual(ngx_http_a2a_tally_t *tally);

/* what is left of the budget, before the holds of this worker's routes */
ngx_http_a2a_money_t ngx_http_a2a_tally_room(ngx_http_a2a_tally_t *tally);

/* changes a route's hold; if that makes room, the waiting events are posted */
void ngx_http_a2a_tally_hold(ngx_http_a2a_tally_t *tally,
                             ngx_http_a2a_claim_t *hold,
                             ngx_http_a2a_money_t amount, ngx_uint_t unbounded);

/* the members of that metadata, and the trace alone as an array */
void ngx_http_a2a_tally_members(ngx_http_a2a_tally_t *tally,
                                ngx_http_a2a_buf_t   *b);
void ngx_http_a2a_tally_trace(ngx_http_a2a_tally_t *tally,
                              ngx_http_a2a_buf_t *b, const char *key);


#endif /* _NGX_HTTP_A2A_TALLY_H_INCLUDED_ */
