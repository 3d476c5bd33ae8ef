
/* The counters behind the metrics.  Each structure is in the host zone. */


#ifndef _NGX_HTTP_A2A_STATS_H_INCLUDED_
#define _NGX_HTTP_A2A_STATS_H_INCLUDED_


#include "base/ngx_http_a2a_model.h"


#define NGX_HTTP_A2A_BUCKETS 14


typedef struct {
    /* not cumulative; the last one is for values past every bound */
    ngx_atomic_t buckets[NGX_HTTP_A2A_BUCKETS + 1];
    ngx_atomic_t sum; /* milliseconds */
} ngx_http_a2a_histogram_t;


/* of one skill in one namespace */
typedef struct {
    ngx_atomic_t             started;
    ngx_atomic_t             finished[NGX_HTTP_A2A_STATES];
    ngx_http_a2a_histogram_t duration;
    ngx_http_a2a_histogram_t first_token;
} ngx_http_a2a_skill_stats_t;


/* of one namespace */
typedef struct {
    ngx_atomic_t store_errors;
    ngx_atomic_t evictions;
    ngx_atomic_t streams_opened;
    ngx_atomic_t streams_dropped;
    ngx_atomic_t tasks_refused;
    ngx_atomic_t takeovers;
    ngx_atomic_t webhooks_delivered;
    ngx_atomic_t webhooks_retried;
    ngx_atomic_t webhooks_abandoned;
    ngx_atomic_t webhooks_refused;
} ngx_http_a2a_stats_t;


#define ngx_http_a2a_count(counter) (void) ngx_atomic_fetch_add(&(counter), 1)

void ngx_http_a2a_observe(ngx_http_a2a_histogram_t *h, ngx_msec_t time);


extern const ngx_msec_t ngx_http_a2a_bucket_bounds[NGX_HTTP_A2A_BUCKETS];


#endif /* _NGX_HTTP_A2A_STATS_H_INCLUDED_ */
