
/*
 * Limits how many of the worker's connections callers may take, so that a
 * reserve stays for the server's other locations.
 */


#ifndef _NGX_HTTP_A2A_CONNECTIONS_H_INCLUDED_
#define _NGX_HTTP_A2A_CONNECTIONS_H_INCLUDED_


#include "base/ngx_http_a2a_error.h"
#include "base/ngx_http_a2a_share.h"


/* "descriptors" is how many the worker has open at its start */
ngx_int_t ngx_http_a2a_connections_init(ngx_cycle_t *cycle,
                                        ngx_uint_t   descriptors);

/*
 * Checks that the worker has room for the connections now claimed; "own" is
 * what the caller held before.  A refusal fills "err", which may be NULL.  It
 * may close idle connections to make room.
 */
ngx_int_t ngx_http_a2a_connections_admit(ngx_http_a2a_own_t    own,
                                         ngx_http_a2a_error_t *err);

/* whether the heaviest callers are being refused */
ngx_uint_t ngx_http_a2a_connections_scarce(void);

/* the clients and calls in the caller's other claims */
ngx_http_a2a_own_t ngx_http_a2a_connections_of(ngx_http_a2a_claim_t *claim);


/* private to call/ */

/* calls that nginx counts among its connections already */
extern ngx_uint_t ngx_http_a2a_calls_open;

/* wraps the keepalive module's balancer, to list the connections it keeps */
void ngx_http_a2a_connections_watch(ngx_peer_connection_t *pc);


#endif /* _NGX_HTTP_A2A_CONNECTIONS_H_INCLUDED_ */
