
/* Private to the files that make up the A2A endpoint. */


#ifndef _NGX_HTTP_A2A_ENDPOINT_H_INCLUDED_
#define _NGX_HTTP_A2A_ENDPOINT_H_INCLUDED_


#include "http/ngx_http_a2a_http.h"
#include "wire/ngx_http_a2a_wire.h"


/*
 * A task's events as server-sent events, for as long as the client reads.  It
 * takes over ctx->query, before the send or the follow that feeds it.  Errors
 * that come before the first frame go to ngx_http_a2a_endpoint_error().
 */
ngx_int_t ngx_http_a2a_stream(ngx_http_a2a_ctx_t     *ctx,
                              ngx_http_a2a_request_t *req);

/* whether a bare message, or the extensions that are active, may yet come */
ngx_uint_t ngx_http_a2a_stream_must_wait(ngx_http_a2a_query_t   *q,
                                         ngx_http_a2a_request_t *req);

/*
 * whether the log has only checkpoints after "offset", which moves to its end
 */
ngx_uint_t ngx_http_a2a_stream_is_silent(ngx_http_a2a_query_t *q,
                                         size_t               *offset);

/* replies with an error in the request's dialect */
void ngx_http_a2a_endpoint_error(ngx_http_a2a_ctx_t     *ctx,
                                 ngx_http_a2a_request_t *req,
                                 ngx_http_a2a_error_t   *err);

/* the query of a list, and then its reply, which gives a status or NGX_ERROR */
ngx_int_t ngx_http_a2a_list_start(ngx_http_a2a_query_t   *q,
                                  ngx_http_a2a_request_t *req);
ngx_int_t ngx_http_a2a_list_write(ngx_http_a2a_buf_t     *b,
                                  ngx_http_a2a_request_t *req,
                                  ngx_http_a2a_query_t   *q);

/* adds the extensions that the query says are active to the reply's headers */
ngx_int_t ngx_http_a2a_extensions_confirm(ngx_http_a2a_ctx_t     *ctx,
                                          ngx_http_a2a_request_t *req);


#endif /* _NGX_HTTP_A2A_ENDPOINT_H_INCLUDED_ */
