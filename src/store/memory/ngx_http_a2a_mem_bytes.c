
/*
 * Bytes as a chain of chunks.  The chain runs backwards, because both appends
 * and a subscriber's reads are at the end.  So two chains can also share their
 * beginning.
 */


#include "store/memory/ngx_http_a2a_mem.h"


#define NGX_HTTP_A2A_MEM_MIN_CHUNK 128
#define NGX_HTTP_A2A_MEM_MAX_CHUNK ngx_min(ngx_pagesize, 65536)

/*
 * An old chain is out of the cache, so freeing it would wait for one page after
 * another.  Prefetching the chunk this many links ahead saves a third of that.
 */
#define NGX_HTTP_A2A_MEM_AHEAD 4


struct ngx_http_a2a_mem_chunk_s {
    ngx_http_a2a_mem_chunk_t *prev;
    signed   ahead:31; /* the offset of an earlier chunk, in 4 kB; a hint */
    unsigned shared:1; /* two chains lead here, and the last frees it */
    uint16_t len;
    uint16_t room;
    u_char   data[];
};


static size_t ngx_http_a2a_mem_chunk_size(size_t len);
static void   ngx_http_a2a_mem_chunks_free(ngx_http_a2a_mem_t       *m,
                                           ngx_http_a2a_mem_chunk_t *chunk,
                                           ngx_http_a2a_mem_chunk_t *until);


ngx_int_t
ngx_http_a2a_mem_bytes_add(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_bytes_t *b,
                           ngx_str_t *s, ngx_uint_t growing)
{
    size_t                    done, first, size, spare;
    ngx_uint_t                n;
    ngx_http_a2a_mem_chunk_t *chunk, *last, **ahead,
        *recent[NGX_HTTP_A2A_MEM_AHEAD] = { NULL };

    if (!ngx_http_a2a_mem_may_fit(m, s->len)) {
        return NGX_ERROR;
    }

    last = b->last;
    first = last ? ngx_min(s->len, last->room) : 0;
    spare = growing ? b->len / 8 : 0;

    for (n = 0, done = first; done < s->len; n++, done += chunk->len) {
        size = ngx_http_a2a_mem_chunk_size(ngx_max(s->len - done, spare));

        chunk = ngx_http_a2a_mem_alloc_any(m, &size);
        if (chunk == NULL) {
            ngx_http_a2a_mem_chunks_free(m, last, b->last);
            return NGX_ERROR;
        }

        size -= sizeof(ngx_http_a2a_mem_chunk_t);

        ahead = &recent[n % NGX_HTTP_A2A_MEM_AHEAD];

        chunk->ahead =
            *ahead ? ((u_char *) *ahead - (u_char *) chunk) / 4096 : 0;
        *ahead = chunk;

        chunk->prev = last;
        chunk->shared = 0;
        chunk->len = ngx_min(size, s->len - done);
        chunk->room = size - chunk->len;
        ngx_memcpy(chunk->data, s->data + done, chunk->len);

        last = chunk;
    }

    if (first) {
        ngx_memcpy(b->last->data + b->last->len, s->data, first);
        b->last->len += first;
        b->last->room -= first;
    }

    b->last = last;
    b->len += s->len;

    return NGX_OK;
}


/* the largest power of two that wastes less than the smallest chunk */

static size_t
ngx_http_a2a_mem_chunk_size(size_t len)
{
    size_t size;

    len += sizeof(ngx_http_a2a_mem_chunk_t) + NGX_HTTP_A2A_MEM_MIN_CHUNK;
    size = NGX_HTTP_A2A_MEM_MIN_CHUNK;

    while (size < NGX_HTTP_A2A_MEM_MAX_CHUNK && size * 2 < len) {
        size *= 2;
    }

    return size;
}


ngx_int_t
ngx_http_a2a_mem_bytes_set(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_bytes_t *b,
                           ngx_str_t *s)
{
    ngx_http_a2a_mem_bytes_t fresh = { NULL, 0 };

    if (ngx_http_a2a_mem_bytes_equal(b, s)) {
        return NGX_OK;
    }

    if (ngx_http_a2a_mem_bytes_add(m, &fresh, s, 0) != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_http_a2a_mem_bytes_free(m, b);
    *b = fresh;

    return NGX_OK;
}


void
ngx_http_a2a_mem_bytes_copy(u_char *p, ngx_http_a2a_mem_bytes_t *b, size_t at)
{
    size_t                    left, n;
    ngx_http_a2a_mem_chunk_t *chunk;

    for (left = b->len - at, chunk = b->last; left; chunk = chunk->prev) {
        n = ngx_min(left, chunk->len);
        left -= n;

        ngx_memcpy(p + left, chunk->data + chunk->len - n, n);
    }
}


ngx_str_t
ngx_http_a2a_mem_bytes_get(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_bytes_t *b,
                           size_t at)
{
    u_char   *p;
    ngx_str_t s = ngx_string("");

    p = at < b->len ? ngx_http_a2a_mem_output(m, b->len - at) : NULL;

    if (p) {
        s.data = p;
        s.len = b->len - at;

        ngx_http_a2a_mem_bytes_copy(p, b, at);
    }

    return s;
}


void
ngx_http_a2a_mem_bytes_share(ngx_http_a2a_mem_bytes_t *to,
                             ngx_http_a2a_mem_bytes_t *from, size_t least,
                             size_t most)
{
    size_t                    len = from->len;
    ngx_http_a2a_mem_chunk_t *chunk = from->last;

    /* a chunk that has room may still change */

    while (chunk && (len > most || chunk->room)) {
        len -= chunk->len;
        chunk = chunk->prev;
    }

    if (chunk && len >= least) {
        chunk->shared = 1;

        to->last = chunk;
        to->len = len;
    }
}


ngx_uint_t
ngx_http_a2a_mem_bytes_is_shared(ngx_http_a2a_mem_bytes_t *b)
{
    return b->last && b->last->shared;
}


ngx_uint_t
ngx_http_a2a_mem_bytes_match(ngx_http_a2a_mem_bytes_t *b, size_t at,
                             ngx_str_t *s)
{
    size_t                    start, from, to;
    ngx_http_a2a_mem_chunk_t *chunk;

    if (at > b->len || s->len > b->len - at) {
        return 0;
    }

    for (start = b->len, chunk = b->last; start > at; chunk = chunk->prev) {
        to = ngx_min(start, at + s->len);
        start -= chunk->len;
        from = ngx_max(start, at);

        if (from < to
            && ngx_memcmp(chunk->data + (from - start), s->data + (from - at),
                          to - from)
                   != 0)
        {
            return 0;
        }
    }

    return 1;
}


void
ngx_http_a2a_mem_bytes_free(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_bytes_t *b)
{
    ngx_http_a2a_mem_chunks_free(m, b->last, NULL);

    b->last = NULL;
    b->len = 0;
}


static void
ngx_http_a2a_mem_chunks_free(ngx_http_a2a_mem_t       *m,
                             ngx_http_a2a_mem_chunk_t *chunk,
                             ngx_http_a2a_mem_chunk_t *until)
{
    ngx_http_a2a_mem_chunk_t *prev;

    for (/* void */; chunk != until; chunk = prev) {
        if (chunk->shared) {
            chunk->shared = 0;
            return;
        }

        __builtin_prefetch((u_char *) chunk + (ssize_t) chunk->ahead * 4096);

        prev = chunk->prev;
        ngx_http_a2a_mem_free(m, chunk);
    }
}
