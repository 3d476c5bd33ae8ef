
#include "base/ngx_http_a2a_stats.h"


const ngx_msec_t ngx_http_a2a_bucket_bounds[NGX_HTTP_A2A_BUCKETS] = {
    5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 60000, 300000
};


void
ngx_http_a2a_observe(ngx_http_a2a_histogram_t *h, ngx_msec_t time)
{
    ngx_uint_t i;

    for (i = 0; i < NGX_HTTP_A2A_BUCKETS; i++) {
        if (time <= ngx_http_a2a_bucket_bounds[i]) {
            break;
        }
    }

    ngx_http_a2a_count(h->buckets[i]);
    (void) ngx_atomic_fetch_add(&h->sum, time);
}
