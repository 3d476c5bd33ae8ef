
/* The route for probes. */


#ifndef _NGX_HTTP_A2A_HEALTHZ_H_INCLUDED_
#define _NGX_HTTP_A2A_HEALTHZ_H_INCLUDED_


#include "http/ngx_http_a2a_http.h"


#define NGX_HTTP_A2A_HEALTHZ_PATH "/healthz"


void ngx_http_a2a_healthz_route(ngx_http_a2a_ctx_t *ctx);


#endif /* _NGX_HTTP_A2A_HEALTHZ_H_INCLUDED_ */
