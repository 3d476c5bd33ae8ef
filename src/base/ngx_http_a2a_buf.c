
#include "base/ngx_http_a2a_buf.h"


/* a buffer that is reused keeps a block up to this size */
#define NGX_HTTP_A2A_BUF_KEEP 16384


void
ngx_http_a2a_buf_init(ngx_http_a2a_buf_t *b, ngx_pool_t *pool, size_t first,
                      size_t max)
{
    ngx_str_null(&b->str);

    b->size = 0;
    b->first = first;
    b->max = max;
    b->pool = pool;
    b->failed = 0;
    b->pinned = 0;
}


void
ngx_http_a2a_buf_reset(ngx_http_a2a_buf_t *b)
{
    b->str.len = 0;
    b->failed = 0;

    if (b->size > NGX_HTTP_A2A_BUF_KEEP) {
        (void) ngx_pfree(b->pool, b->str.data);
        b->str.data = NULL;
        b->size = 0;
    }
}


u_char *
ngx_http_a2a_buf_grow(ngx_http_a2a_buf_t *b, size_t n)
{
    size_t  size;
    u_char *p;

    if (b->failed) {
        return NULL;
    }

    if (n > b->max - b->str.len) {
        b->failed = NGX_HTTP_A2A_BUF_TOO_LARGE;
        return NULL;
    }

    if (b->str.data && n <= b->size - b->str.len) {
        return b->str.data + b->str.len;
    }

    /* the slack spares a large write a copy for its escapes and what follows */

    size = b->size ? b->size * 2 : b->first;

    if (size < b->str.len + n) {
        size = b->str.len + n + ngx_min(n / 4, 2048) + ngx_min(n / 16, 32768);
    }

    size = ngx_min(size, b->max);

    p = ngx_pnalloc(b->pool, size ? size : 1);
    if (p == NULL) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return NULL;
    }

    if (b->str.data) {
        ngx_memcpy(p, b->str.data, b->str.len);

        if (b->size > b->pool->max && !b->pinned) {
            (void) ngx_pfree(b->pool, b->str.data);
        }
    }

    b->str.data = p;
    b->size = size;
    b->pinned = 0;

    return p + b->str.len;
}


void
ngx_http_a2a_buf_printf(ngx_http_a2a_buf_t *b, const char *fmt, ...)
{
    size_t  room;
    u_char *p, *end;
    va_list args;

    /* output that fills the room may have been cut, so it is done again */

    for (room = 1; /* void */; room++) {
        p = ngx_http_a2a_buf_reserve(b, room);
        if (p == NULL) {
            return;
        }

        room = b->size - b->str.len;

        va_start(args, fmt);
        end = ngx_vslprintf(p, p + room, fmt, args);
        va_end(args);

        if (end < p + room) {
            b->str.len += end - p;
            return;
        }
    }
}


void
ngx_http_a2a_buf_escape(ngx_http_a2a_buf_t *b, u_char *s, size_t len)
{
    size_t  size;
    u_char *p;

    size = len + 2 * ngx_escape_uri(NULL, s, len, NGX_ESCAPE_URI_COMPONENT);

    p = ngx_http_a2a_buf_reserve(b, size);

    if (p) {
        (void) ngx_escape_uri(p, s, len, NGX_ESCAPE_URI_COMPONENT);
        b->str.len += size;
    }
}
