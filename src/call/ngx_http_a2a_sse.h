
/* A reader of server-sent events that can stop and go on at any byte. */


#ifndef _NGX_HTTP_A2A_SSE_H_INCLUDED_
#define _NGX_HTTP_A2A_SSE_H_INCLUDED_


#include "base/ngx_http_a2a_buf.h"


typedef struct ngx_http_a2a_sse_s ngx_http_a2a_sse_t;

/* strings last until a handler returns; anything but NGX_OK stops the feed */
struct ngx_http_a2a_sse_s {
    /* an event with data; "name" is empty if it had none */
    ngx_int_t (*event)(ngx_http_a2a_sse_t *sse, ngx_str_t *name,
                       ngx_str_t *data);

    /* optional: a comment, whose name is empty, or a field other than those */
    ngx_int_t (*field)(ngx_http_a2a_sse_t *sse, ngx_str_t *name,
                       ngx_str_t *value);

    /* optional: an event past the cap is then skipped, and the feed goes on */
    void (*skipped)(ngx_http_a2a_sse_t *sse);

    /* optional: the end of any event, also of one that has no data */
    void (*event_end)(ngx_http_a2a_sse_t *sse);

    void *data;

    /* private */
    ngx_http_a2a_buf_t line;
    ngx_http_a2a_buf_t name;
    ngx_http_a2a_buf_t text;
    ngx_str_t  first; /* the first line of data, until it has to be copied */
    ngx_uint_t state;
};


/* zeroes "sse"; "max" caps a line and an event */
void ngx_http_a2a_sse_init(ngx_http_a2a_sse_t *sse, ngx_pool_t *pool,
                           size_t max);

/* NGX_OK, NGX_ABORT past the cap, NGX_ERROR, or what a handler returned */
ngx_int_t ngx_http_a2a_sse_feed(ngx_http_a2a_sse_t *sse, u_char *p, size_t len);

/* at a clean end: delivers a last event that lacks its blank line */
ngx_int_t ngx_http_a2a_sse_end(ngx_http_a2a_sse_t *sse);


#endif /* _NGX_HTTP_A2A_SSE_H_INCLUDED_ */
