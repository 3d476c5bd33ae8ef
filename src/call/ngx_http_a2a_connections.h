
/*
 * The worker's connections: how many callers may take, beside a reserve for
 * the server's other locations.
 */


#ifndef _NGX_HTTP_A2A_CONNECTIONS_H_INCLUDED_
#define _NGX_HTTP_A2A_CONNECTIONS_H_INCLUDED_


#include "base/ngx_http_a2a_error.h"
#include "base/ngx_http_a2a_share.h"


/* "descriptors" is how many the worker has open at its start */
ngx_int_t ngx_http_a2a_connections_init(ngx_cycle_t *cycle,
                                        ngx_uint_t   descriptors);

/*
 * Whether a caller who held "own" connections may go on with what has been
 * claimed since.  If not, it fills "err", which may be NULL.  It may close idle
 * connections to make room.
 */
ngx_int_t ngx_http_a2a_connections_admit(ngx_http_a2a_own_t    own,
                                         ngx_http_a2a_error_t *err);

/* whether the heaviest callers are being refused */
ngx_uint_t ngx_http_a2a_connections_scarce(void);

/* what the claim's caller holds besides */
ngx_http_a2a_own_t ngx_http_a2a_connections_of(ngx_http_a2a_claim_t *claim);


/* private to call/ */

/* calls that nginx counts among its connections already */
extern ngx_uint_t ngx_http_a2a_calls_open;

/* after the keepalive module's balancer: learns which connections it keeps */
ngx_int_t ngx_http_a2a_connections_watch(ngx_http_request_t *r);


#endif /* _NGX_HTTP_A2A_CONNECTIONS_H_INCLUDED_ */
