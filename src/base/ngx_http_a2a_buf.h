
/*
 * A growing, capped byte buffer in a pool.
 *
 * Failure is sticky: once the cap is passed or memory runs out, "failed" is
 * set and writes do nothing, so a writer checks once, at the end.  Growth
 * moves the data; keep offsets, not pointers, across writes.
 */


#ifndef _NGX_HTTP_A2A_BUF_H_INCLUDED_
#define _NGX_HTTP_A2A_BUF_H_INCLUDED_


#include "base/ngx_http_a2a.h"


#define NGX_HTTP_A2A_BUF_TOO_LARGE 1
#define NGX_HTTP_A2A_BUF_NO_MEMORY 2


typedef struct {
    ngx_str_t   str; /* the contents; lower str.len to reuse the space */
    size_t      size;
    size_t      first;
    size_t      max;
    ngx_pool_t *pool;
    unsigned    failed:2;

    /* set by whoever keeps pointers: growth leaves this block in the pool */
    unsigned pinned:1;
} ngx_http_a2a_buf_t;


/* allocates nothing; the first write takes at least "first" bytes */
void ngx_http_a2a_buf_init(ngx_http_a2a_buf_t *b, ngx_pool_t *pool,
                           size_t first, size_t max);

/* empties the buffer, clears a failure and returns a large block to malloc */
void ngx_http_a2a_buf_reset(ngx_http_a2a_buf_t *b);

u_char *ngx_http_a2a_buf_grow(ngx_http_a2a_buf_t *b, size_t n);

/* ngx_sprintf() formats */
void ngx_http_a2a_buf_printf(ngx_http_a2a_buf_t *b, const char *fmt, ...);

/* percent-encoded, as one segment of a path or one value of a query */
void ngx_http_a2a_buf_escape(ngx_http_a2a_buf_t *b, u_char *s, size_t len);


/* room for n bytes at the end, or NULL; the caller advances str.len */

static ngx_inline u_char *
ngx_http_a2a_buf_reserve(ngx_http_a2a_buf_t *b, size_t n)
{
    if (n < b->size - b->str.len && !b->failed) {
        return b->str.data + b->str.len;
    }

    return ngx_http_a2a_buf_grow(b, n);
}


static ngx_inline void
ngx_http_a2a_buf_add(ngx_http_a2a_buf_t *b, const void *data, size_t len)
{
    u_char *p;

    p = ngx_http_a2a_buf_reserve(b, len);

    if (p && len) {
        ngx_memcpy(p, data, len);
        b->str.len += len;
    }
}


static ngx_inline void
ngx_http_a2a_buf_byte(ngx_http_a2a_buf_t *b, u_char c)
{
    ngx_http_a2a_buf_add(b, &c, 1);
}


#define ngx_http_a2a_buf_str(b, s) ngx_http_a2a_buf_add(b, (s)->data, (s)->len)

#define ngx_http_a2a_buf_literal(b, s) ngx_http_a2a_buf_add(b, s, sizeof(s) - 1)


#endif /* _NGX_HTTP_A2A_BUF_H_INCLUDED_ */
