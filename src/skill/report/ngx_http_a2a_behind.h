
/*
 * The providers behind a gateway, put together from whichever of its replies a
 * report has.  Everything lives in the report's pool or points into a reply.
 */


#ifndef _NGX_HTTP_A2A_BEHIND_H_INCLUDED_
#define _NGX_HTTP_A2A_BEHIND_H_INCLUDED_


#include "skill/report/ngx_http_a2a_reporting.h"


typedef struct {
    ngx_str_t id;
    ngx_str_t prefix; /* of its models' ids, by which callers know it */

    /*
     * Its entry in "providerHealth", or NULL, and that entry's name.  Calls
     * through a combo are counted under the prefix; this is the worse of both.
     */
    json_t   *breaker;
    ngx_str_t breaker_name;

    /* its entry in "connectionHealth", while an account waits out a 429 */
    json_t *cooling;

    ngx_array_t models; /* ngx_http_a2a_listed_t: those the caller may use */

    /* its accounts in the quota report, and how many have nothing left */
    ngx_uint_t accounts;
    ngx_uint_t spent;

    ngx_str_t auth;         /* of an active account; "oauth" goes first */
    ngx_str_t token_status; /* the best of its accounts' */
    ngx_int_t free;         /* 1, 0 or NGX_HTTP_A2A_UNKNOWN */

    /* OmniRoute keeps a breaker even for a name that a caller mistyped */
    unsigned exists:1;
} ngx_http_a2a_behind_t;


/* an item of the gateway's /models */
typedef struct {
    ngx_http_a2a_model_t model; /* with its prices, if the gateway tells them */
    json_t              *item;
} ngx_http_a2a_listed_t;


#define ngx_http_a2a_behind_is_spent(behind)                                   \
    ((behind)->spent && (behind)->spent == (behind)->accounts)


/* fills the report's "behind" */
ngx_int_t ngx_http_a2a_behind_read(ngx_http_a2a_report_t *report);

/* by id or prefix; NULL if there is none */
ngx_http_a2a_behind_t *ngx_http_a2a_behind_find(ngx_http_a2a_report_t *report,
                                                ngx_str_t             *name);

/* its breaker in our terms; one that is closed after a failure is half open */
ngx_uint_t ngx_http_a2a_behind_state(ngx_http_a2a_behind_t *behind);

/* what to show of a provider's id: the prefix, if the id is a generated one */
ngx_str_t *ngx_http_a2a_behind_name(ngx_http_a2a_report_t *report,
                                    ngx_str_t             *id);

/* whether the gateway's price list has this model at no cost */
ngx_uint_t ngx_http_a2a_behind_is_free(ngx_http_a2a_report_t *report,
                                       ngx_str_t *provider, ngx_str_t *model);


#endif /* _NGX_HTTP_A2A_BEHIND_H_INCLUDED_ */
