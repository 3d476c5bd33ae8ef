
/* What a page of another origin may do. */


#ifndef _NGX_HTTP_A2A_SITE_H_INCLUDED_
#define _NGX_HTTP_A2A_SITE_H_INCLUDED_


#include "base/ngx_http_a2a_agent.h"


struct ngx_http_a2a_cors_s {
    ngx_array_t origins; /* ngx_str_t, spelt as browsers send them */
    ngx_uint_t  any;
};


typedef enum {
    NGX_HTTP_A2A_CORS_REFUSED = 0, /* or the request has no Origin */
    NGX_HTTP_A2A_CORS_ANY,
    NGX_HTTP_A2A_CORS_NAMED
} ngx_http_a2a_cors_e;


/* how a2a_cors admits the request's Origin, which "origin" is pointed at */
ngx_uint_t ngx_http_a2a_cors_admits(ngx_http_request_t   *r,
                                    ngx_http_a2a_agent_t *agent,
                                    ngx_str_t           **origin);

/*
 * Whether a page that is neither the agent's own nor named would use this
 * request to act, or to read, with what its browser has by itself: cookies, a
 * password, a certificate or an address.
 */
ngx_uint_t ngx_http_a2a_may_be_forged(ngx_http_request_t   *r,
                                      ngx_http_a2a_agent_t *agent);

/* the same, unless the identity comes from a token that the page itself has */
ngx_uint_t ngx_http_a2a_identity_may_be_forged(ngx_http_request_t   *r,
                                               ngx_http_a2a_agent_t *agent);


#endif /* _NGX_HTTP_A2A_SITE_H_INCLUDED_ */
