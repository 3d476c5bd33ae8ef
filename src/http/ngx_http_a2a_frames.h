
/*
 * A reply of server-sent events, in one buffer.  Nothing more is rendered until
 * the client has taken that buffer, so a slow client costs little memory and
 * holds up nobody; send_timeout drops it.  All of it goes with the request's
 * pool.
 */


#ifndef _NGX_HTTP_A2A_FRAMES_H_INCLUDED_
#define _NGX_HTTP_A2A_FRAMES_H_INCLUDED_


#include "base/ngx_http_a2a_host.h"
#include "http/ngx_http_a2a_http.h"


/* "render" stops once the buffer holds this much */
#define NGX_HTTP_A2A_FRAMES_BATCH 12288

/* small enough for malloc's fastest path, and large enough for a chunk */
#define NGX_HTTP_A2A_FRAMES_POOL 1000


struct ngx_http_a2a_frames_s {
    /* these write the next frames, if any, and the frame of an idle stream */
    ngx_http_a2a_handler_pt render;
    ngx_http_a2a_handler_pt heartbeat;

    ngx_http_a2a_buf_t out;

    /* may be set sooner; until the stream is open, calls the query's handler */
    ngx_event_t timer;

    unsigned opened:1;
    unsigned ending:1; /* set by whoever renders the last frame */

    /* private */
    ngx_http_a2a_ctx_t   *ctx;
    ngx_http_a2a_gauge_t *gauge;
    ngx_pool_t *pool; /* of "out", only until the client has taken that */
    ngx_buf_t   buf;
};


/* "f" is zeroed, and in the request's pool */
ngx_int_t ngx_http_a2a_frames_init(ngx_http_a2a_frames_t *f,
                                   ngx_http_a2a_ctx_t    *ctx);

/* readies the buffer for a write, which fails if this does */
ngx_http_a2a_buf_t *ngx_http_a2a_frames_out(ngx_http_a2a_frames_t *f);

/* sends the header; unless it sets "opened", end the request with its result */
ngx_int_t ngx_http_a2a_frames_open(ngx_http_a2a_frames_t *f);

/* writes until nothing is left or the socket is full; may end the request */
void ngx_http_a2a_frames_write(ngx_http_a2a_frames_t *f);

/* finalizes the request */
void ngx_http_a2a_frames_end(ngx_http_a2a_frames_t *f, ngx_int_t rc);

/* stops the timer and frees the buffer of "data", before another reply */
void ngx_http_a2a_frames_discard(void *data);


#endif /* _NGX_HTTP_A2A_FRAMES_H_INCLUDED_ */
