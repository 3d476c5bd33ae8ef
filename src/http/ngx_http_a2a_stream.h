
/* A task's events as server-sent events, for as long as the client reads. */


#ifndef _NGX_HTTP_A2A_STREAM_H_INCLUDED_
#define _NGX_HTTP_A2A_STREAM_H_INCLUDED_


#include "http/ngx_http_a2a_http.h"
#include "wire/ngx_http_a2a_wire.h"


/*
 * Takes over ctx->query, before the send or the follow that feeds it.  Errors
 * that come before the first frame go to ngx_http_a2a_endpoint_error().
 */
ngx_int_t ngx_http_a2a_stream(ngx_http_a2a_ctx_t     *ctx,
                              ngx_http_a2a_request_t *req);

/* replies with an error in the request's dialect */
void ngx_http_a2a_endpoint_error(ngx_http_a2a_ctx_t     *ctx,
                                 ngx_http_a2a_request_t *req,
                                 ngx_http_a2a_error_t   *err);


#endif /* _NGX_HTTP_A2A_STREAM_H_INCLUDED_ */
