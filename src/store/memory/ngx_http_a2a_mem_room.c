
/*
 * Finding room: the headroom, expiry and eviction.
 *
 * A slab page serves one size until all of it is free, and a few long-lived
 * tasks can pin most pages.  So free slots ("holes") in used pages are tried
 * before evicting, and evicting one task usually makes room for one more.
 */


#include "store/memory/ngx_http_a2a_mem_index.h"
#include "store/memory/ngx_http_a2a_mem_money.h"


#define NGX_HTTP_A2A_MEM_HEADROOM_PAGES 32
#define NGX_HTTP_A2A_MEM_SMALLEST_SHIFT 6
#define NGX_HTTP_A2A_MEM_SWEEP          256

/* so many evictions that free no page show that the pages are pinned */
#define ngx_http_a2a_mem_is_fragmented(m) ((m)->holes_made >= 16)


static void      *ngx_http_a2a_mem_alloc_evicting(ngx_http_a2a_mem_t *m,
                                                  size_t *size, ngx_uint_t any);
static void      *ngx_http_a2a_mem_take(ngx_http_a2a_mem_t *m, size_t *size,
                                        ngx_uint_t any, ngx_uint_t keep);
static ngx_uint_t ngx_http_a2a_mem_headroom(ngx_http_a2a_mem_t *m,
                                            ngx_uint_t          need);
static ngx_uint_t ngx_http_a2a_mem_holes(ngx_slab_pool_t *shpool,
                                         ngx_uint_t       shift);
static size_t     ngx_http_a2a_mem_holes_size(ngx_slab_pool_t *shpool);
static ngx_uint_t ngx_http_a2a_mem_expire_one(ngx_http_a2a_mem_t *m);
static ngx_uint_t ngx_http_a2a_mem_evict_one(ngx_http_a2a_mem_t *m);


void *
ngx_http_a2a_mem_alloc(ngx_http_a2a_mem_t *m, size_t size)
{
    void *p;

    p = ngx_http_a2a_mem_alloc_evicting(m, &size, 0);

    if (p) {
        ngx_memzero(p, size);
    }

    return p;
}


void *
ngx_http_a2a_mem_alloc_any(ngx_http_a2a_mem_t *m, size_t *size)
{
    return ngx_http_a2a_mem_alloc_evicting(m, size, 1);
}


/*
 * A long log that fills small holes is slow to write and to free, and leaves as
 * many behind.  So it evicts for whole pages until the holes are worth having.
 */

static ngx_uint_t
ngx_http_a2a_mem_wants_page(ngx_http_a2a_mem_t *m, size_t size)
{
    return size >= ngx_pagesize && !ngx_http_a2a_mem_is_fragmented(m)
           && ngx_http_a2a_mem_holes_size(m->shpool) <= m->size / 64;
}


static void *
ngx_http_a2a_mem_alloc_evicting(ngx_http_a2a_mem_t *m, size_t *size,
                                ngx_uint_t any)
{
    void      *p;
    ngx_uint_t keep, least, pages;

    if (m->need == NGX_HTTP_A2A_MEM_TRANSIENT) {
        keep = ngx_http_a2a_mem_headroom(m, NGX_HTTP_A2A_MEM_ESSENTIAL);

        return ngx_http_a2a_mem_take(m, size, any, keep);
    }

    keep = ngx_http_a2a_mem_headroom(m, NGX_HTTP_A2A_MEM_ORDINARY);
    least = ngx_http_a2a_mem_headroom(m, m->need);

    for (;;) {
        p = ngx_http_a2a_mem_take(
            m, size, any && !ngx_http_a2a_mem_wants_page(m, *size), keep);
        if (p) {
            return p;
        }

        if (ngx_http_a2a_mem_expire_one(m)) {
            continue;
        }

        if (ngx_http_a2a_mem_is_fragmented(m) && least < keep) {
            p = ngx_http_a2a_mem_take(m, size, any, least);
            if (p) {
                return p;
            }
        }

        pages = m->shpool->pfree;

        if (!ngx_http_a2a_mem_evict_one(m)) {
            return ngx_http_a2a_mem_take(m, size, any, least);
        }

        m->holes_made += (m->shpool->pfree == pages);
    }
}


/*
 * Allocates without going below "keep" free pages.  While there are fewer, even
 * holes in used pages are refused, as filling them would keep those pages from
 * becoming free, until evictions have shown that none will.
 */

static void *
ngx_http_a2a_mem_take(ngx_http_a2a_mem_t *m, size_t *size, ngx_uint_t any,
                      ngx_uint_t keep)
{
    ngx_uint_t       shift, other;
    ngx_slab_pool_t *shpool;

    shpool = m->shpool;

    if (shpool->pfree < keep && !ngx_http_a2a_mem_is_fragmented(m)) {
        return NULL;
    }

    if (*size + (keep << ngx_pagesize_shift) <= shpool->pfree
                                                    << ngx_pagesize_shift) {
        return ngx_slab_alloc_locked(shpool, *size);
    }

    shift = shpool->min_shift;

    while ((size_t) 1 << shift < *size) {
        shift++;
    }

    if (ngx_http_a2a_mem_holes(shpool, shift)) {
        return ngx_slab_alloc_locked(shpool, *size);
    }

    for (other = shift - 1; any && other >= NGX_HTTP_A2A_MEM_SMALLEST_SHIFT;
         other--)
    {
        if (ngx_http_a2a_mem_holes(shpool, other)) {
            *size = (size_t) 1 << other;
            return ngx_slab_alloc_locked(shpool, *size);
        }
    }

    /* wasteful, but evicting may never make a hole of the right size */

    while (ngx_http_a2a_mem_is_fragmented(m) && ++shift < ngx_pagesize_shift) {
        if (ngx_http_a2a_mem_holes(shpool, shift)) {
            return ngx_slab_alloc_locked(shpool, (size_t) 1 << shift);
        }
    }

    return NULL;
}


/*
 * Pages kept free so that every task can store its final status.  With
 * full=evict a fixed number is enough, as an ended task can be evicted for the
 * next.  With full=refuse, each unfinished task needs a reserve of its own.
 */

static ngx_uint_t
ngx_http_a2a_mem_headroom(ngx_http_a2a_mem_t *m, ngx_uint_t need)
{
    size_t     endings;
    ngx_uint_t pages;

    if (need == NGX_HTTP_A2A_MEM_FINAL) {
        return 0;
    }

    pages = (m->size >> ngx_pagesize_shift) / 128;
    pages = ngx_max(pages, NGX_HTTP_A2A_MEM_HEADROOM_PAGES);

    if (need == NGX_HTTP_A2A_MEM_ESSENTIAL) {
        pages = NGX_HTTP_A2A_MEM_HEADROOM_PAGES / 4;
    }

    endings = m->evict ? 0 : m->sh->unfinished * NGX_HTTP_A2A_MEM_RESERVE;

    return pages + (endings >> ngx_pagesize_shift);
}


static ngx_uint_t
ngx_http_a2a_mem_holes(ngx_slab_pool_t *shpool, ngx_uint_t shift)
{
    ngx_slab_stat_t *stat;

    if (shift >= ngx_pagesize_shift) {
        return 0;
    }

    stat = &shpool->stats[shift - shpool->min_shift];

    return stat->total - stat->used;
}


static size_t
ngx_http_a2a_mem_holes_size(ngx_slab_pool_t *shpool)
{
    size_t     size = 0;
    ngx_uint_t shift;

    for (shift = NGX_HTTP_A2A_MEM_SMALLEST_SHIFT; shift < ngx_pagesize_shift;
         shift++)
    {
        size += ngx_http_a2a_mem_holes(shpool, shift) << shift;
    }

    return size;
}


static ngx_uint_t
ngx_http_a2a_mem_has_room(ngx_http_a2a_mem_t *m, size_t size, size_t room)
{
    size += size / 128;
    size += ngx_http_a2a_mem_headroom(m, m->need) << ngx_pagesize_shift;

    room += m->shpool->pfree << ngx_pagesize_shift;

    return size <= room
           || size - room <= ngx_http_a2a_mem_holes_size(m->shpool);
}


ngx_uint_t
ngx_http_a2a_mem_is_free(ngx_http_a2a_mem_t *m, size_t size)
{
    while (!ngx_http_a2a_mem_has_room(m, size, 0)) {
        if (!ngx_http_a2a_mem_expire_one(m)) {
            return 0;
        }
    }

    return 1;
}


ngx_uint_t
ngx_http_a2a_mem_may_fit(ngx_http_a2a_mem_t *m, size_t size)
{
    return size <= 2 * ngx_pagesize
           || (m->evict
                   ? ngx_http_a2a_mem_has_room(m, size, m->sh->evictable_size)
                   : ngx_http_a2a_mem_is_free(m, size));
}


ngx_uint_t
ngx_http_a2a_mem_sweep(ngx_http_a2a_mem_t *m)
{
    ngx_uint_t n;

    for (n = 0; n < NGX_HTTP_A2A_MEM_SWEEP; n++) {
        if (!ngx_http_a2a_mem_expire_one(m)) {
            return 0;
        }
    }

    return 1;
}


static ngx_uint_t
ngx_http_a2a_mem_expire_one(ngx_http_a2a_mem_t *m)
{
    ngx_http_a2a_mem_timer_t *timer;

    timer = ngx_http_a2a_mem_timer_due(m, &m->sh->expiry);
    if (timer == NULL) {
        return 0;
    }

    ngx_http_a2a_mem_drop(m, (ngx_http_a2a_mem_item_t *) timer);

    return 1;
}


static ngx_uint_t
ngx_http_a2a_mem_evict_one(ngx_http_a2a_mem_t *m)
{
    ngx_http_a2a_space_t    *space;
    ngx_http_a2a_mem_item_t *item;

    item = m->evict ? ngx_http_a2a_mem_victim(m) : NULL;
    if (item == NULL) {
        return 0;
    }

    space = ngx_http_a2a_mem_local(m, item->space);

    if (space) {
        ngx_http_a2a_count(space->stats->evictions);
    }

    m->sh->evicted++;

    ngx_http_a2a_mem_drop(m, item);

    /* the oldest usually goes next */

    item = ngx_http_a2a_mem_queued(ngx_queue_head(&m->sh->evictable));

    if (!ngx_queue_empty(&m->sh->evictable)
        && ngx_http_a2a_mem_kind(item) == NGX_HTTP_A2A_MEM_TASK)
    {
        ngx_http_a2a_mem_index_prefetch(m, (ngx_http_a2a_mem_task_t *) item);
    }

    return 1;
}


void
ngx_http_a2a_mem_drop(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_item_t *item)
{
    switch (ngx_http_a2a_mem_kind(item)) {

    case NGX_HTTP_A2A_MEM_TASK:
        ngx_http_a2a_mem_task_drop(m, (ngx_http_a2a_mem_task_t *) item);
        break;

    case NGX_HTTP_A2A_MEM_CONVERSATION:
        ngx_http_a2a_mem_conversation_drop(m, item);
        break;

    case NGX_HTTP_A2A_MEM_IDEMPOTENCY:
        ngx_http_a2a_mem_idempotency_drop(m, item);
        break;

    case NGX_HTTP_A2A_MEM_ACCOUNT:
        ngx_http_a2a_mem_account_drop(m, item);
        break;

    case NGX_HTTP_A2A_MEM_WINDOW:
    case NGX_HTTP_A2A_MEM_OWNER_SIZE:
        ngx_http_a2a_mem_item_free(m, item);
        break;

    default: /* NGX_HTTP_A2A_MEM_VALUE */
        ngx_http_a2a_mem_value_drop(m, item);
    }
}
