
/* The figures of cost-analysis, between their gathering and their writing. */


#ifndef _NGX_HTTP_A2A_COST_H_INCLUDED_
#define _NGX_HTTP_A2A_COST_H_INCLUDED_


#include "skill/report/ngx_http_a2a_behind.h"
#include "store/ngx_http_a2a_store.h"


typedef struct {
    ngx_str_node_t       node; /* its string is PROVIDER or PROVIDER/MODEL */
    ngx_str_t            provider;
    ngx_str_t            model; /* empty in a provider's sum */
    int64_t              requests;
    int64_t              unpriced;
    int64_t              tokens;
    int64_t              paid_tokens; /* of the rows that have a cost */
    ngx_http_a2a_money_t cost;
} ngx_http_a2a_spend_t;


typedef struct {
    ngx_rbtree_t      tree;
    ngx_rbtree_node_t sentinel;
    ngx_array_t       all; /* ngx_http_a2a_spend_t * */
} ngx_http_a2a_spends_t;


typedef struct {
    ngx_http_a2a_report_t report;
    ngx_uint_t            range;
    const char           *range_name;
    int64_t               input_tokens; /* of the caller's conversation */

    ngx_http_a2a_spend_t  total;
    double                fallbacks;
    ngx_http_a2a_spends_t providers;
    ngx_http_a2a_spends_t models;
    ngx_uint_t            estimates; /* written so far */

    unsigned from_gateway:1; /* it has answered for the calls made to it */
    unsigned partial:1;

    u_char args[64];
} ngx_http_a2a_cost_report_t;


/* writes the report and ends it */
void ngx_http_a2a_cost_write(ngx_http_a2a_cost_report_t *c);


#endif /* _NGX_HTTP_A2A_COST_H_INCLUDED_ */
