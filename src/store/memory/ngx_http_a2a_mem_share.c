
/*
 * Fair shares of the zone: whose writes are refused, and whose items evicted.
 *
 * An owner with a 32nd of the zone is heavy, so there are at most 32 of those.
 * The heaviest loses its oldest items first.  With none, the oldest of all go.
 */


#include "store/memory/ngx_http_a2a_mem.h"


/* fractions of the zone, as divisors */
#define NGX_HTTP_A2A_MEM_HEAVY 32
#define NGX_HTTP_A2A_MEM_SPARE 8
#define NGX_HTTP_A2A_MEM_LARGE 4

/* past this fraction of a share, one-turn conversations go before tasks */
#define NGX_HTTP_A2A_MEM_FIRST_TURNS 32

#define ngx_http_a2a_mem_is_heavy(m, bytes)                                    \
    ((bytes) >= (m)->size / NGX_HTTP_A2A_MEM_HEAVY)

#define ngx_http_a2a_mem_has_several(q) ((q)->next != (q)->prev)

/* a payer's key is a null, with which no owner begins, and the payer */
#define NGX_HTTP_A2A_MEM_PAYER_LEN (1 + sizeof(uint64_t))


static ngx_str_t
ngx_http_a2a_mem_payer_name(u_char *buf, uint64_t payer)
{
    ngx_str_t name = { NGX_HTTP_A2A_MEM_PAYER_LEN, buf };

    buf[0] = '\0';
    ngx_memcpy(&buf[1], &payer, sizeof(payer));

    return name;
}


ngx_http_a2a_mem_share_t *
ngx_http_a2a_mem_share(ngx_http_a2a_mem_t *m, ngx_str_t *owner, uint64_t payer)
{
    u_char                    buf[NGX_HTTP_A2A_MEM_PAYER_LEN];
    ngx_str_t                 name;
    ngx_http_a2a_mem_share_t *share;

    name = payer ? ngx_http_a2a_mem_payer_name(buf, payer) : *owner;

    share = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_SHARE, &name);

    if (share == NULL) {
        share = ngx_http_a2a_mem_item_add(m, NGX_HTTP_A2A_MEM_SHARE, &name,
                                          sizeof(*share), NULL);
        if (share == NULL) {
            return NULL;
        }

        ngx_queue_init(&share->uses);
        ngx_queue_init(&share->first_turns);
    }

    ngx_http_a2a_mem_set_payer(m, share);

    return share;
}


void
ngx_http_a2a_mem_set_payer(ngx_http_a2a_mem_t       *m,
                           ngx_http_a2a_mem_share_t *share)
{
    ngx_http_a2a_mem_share_t *before = m->payer;

    m->payer = share;

    if (before && before != share) {
        ngx_http_a2a_mem_share_add(m, before, 0);
    }
}


void
ngx_http_a2a_mem_share_add(ngx_http_a2a_mem_t       *m,
                           ngx_http_a2a_mem_share_t *share, ssize_t bytes)
{
    ngx_uint_t heavy;

    share->size += bytes;
    heavy = ngx_http_a2a_mem_is_heavy(m, share->size);

    if (share->size == 0 && share != m->payer) {
        ngx_http_a2a_mem_item_free(m, &share->item);

    } else if (heavy == ngx_queue_empty(&share->item.queue)) {
        ngx_http_a2a_mem_requeue(&share->item, heavy ? &m->sh->heavy : NULL);
    }
}


/* counts bytes of a use as evictable, if it is */

static void
ngx_http_a2a_mem_use_count(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_use_t *use,
                           ssize_t bytes)
{
    if (use->queue.next == NULL) {
        return;
    }

    m->sh->evictable_size += bytes;
    use->share->evictable_size += bytes;

    if (use->first_turn) {
        use->share->first_turns_size += bytes;
    }
}


void
ngx_http_a2a_mem_use_add(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_use_t *use,
                         ssize_t bytes)
{
    use->size += bytes;

    ngx_http_a2a_mem_use_count(m, use, bytes);
    ngx_http_a2a_mem_share_add(m, use->share, bytes);
}


static void
ngx_http_a2a_mem_use_dequeue(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_use_t *use)
{
    ngx_http_a2a_mem_use_count(m, use, -(ssize_t) use->size);

    if (use->queue.next) {
        ngx_queue_remove(&use->queue);
    }
}


void
ngx_http_a2a_mem_use_evictable(ngx_http_a2a_mem_t     *m,
                               ngx_http_a2a_mem_use_t *use,
                               ngx_uint_t              first_turn)
{
    ngx_queue_t *queue;

    ngx_http_a2a_mem_use_dequeue(m, use);

    use->first_turn = first_turn;
    queue = first_turn ? &use->share->first_turns : &use->share->uses;

    ngx_queue_insert_tail(queue, &use->queue);
    ngx_http_a2a_mem_requeue(use->item, &m->sh->evictable);
    ngx_http_a2a_mem_use_count(m, use, use->size);
}


void
ngx_http_a2a_mem_use_end(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_use_t *use)
{
    ngx_http_a2a_mem_use_dequeue(m, use);
    ngx_http_a2a_mem_share_add(m, use->share, -(ssize_t) use->size);
}


/* the oldest in one of a share's queues that is not pinned, or NULL */

static ngx_http_a2a_mem_item_t *
ngx_http_a2a_mem_oldest(ngx_http_a2a_mem_t *m, ngx_queue_t *queue)
{
    ngx_queue_t            *q;
    ngx_http_a2a_mem_use_t *use;

    for (q = ngx_queue_head(queue); q != queue; q = ngx_queue_next(q)) {
        use = ngx_queue_data(q, ngx_http_a2a_mem_use_t, queue);

        if (use->item != m->pinned) {
            return use->item;
        }
    }

    return NULL;
}


/* an owner's only result is spared, as it may not have been fetched yet */

static ngx_http_a2a_mem_share_t *
ngx_http_a2a_mem_heaviest(ngx_http_a2a_mem_t *m)
{
    ngx_queue_t              *q;
    ngx_http_a2a_mem_share_t *share, *heaviest;

    heaviest = NULL;

    for (q = m->sh->heavy.next; q != &m->sh->heavy; q = q->next) {
        share = ngx_http_a2a_mem_queued(q);

        if ((heaviest == NULL || share->size > heaviest->size)
            && (share == m->payer
                    ? share->evictable_size != 0
                    : ngx_http_a2a_mem_has_several(&share->uses)
                          || ngx_http_a2a_mem_has_several(&share->first_turns)))
        {
            heaviest = share;
        }
    }

    return heaviest;
}


ngx_http_a2a_mem_item_t *
ngx_http_a2a_mem_victim(ngx_http_a2a_mem_t *m)
{
    ngx_queue_t              *q;
    ngx_http_a2a_mem_item_t  *item, *turn;
    ngx_http_a2a_mem_share_t *share;

    share = ngx_http_a2a_mem_heaviest(m);
    item = NULL;

    if (share) {
        item = ngx_http_a2a_mem_oldest(m, &share->uses);
        turn = ngx_http_a2a_mem_oldest(m, &share->first_turns);

        /* conversations last equally long, so the older expires first */

        if (turn
            && (item == NULL
                || (ngx_http_a2a_mem_kind(item) == NGX_HTTP_A2A_MEM_TASK
                        ? !ngx_http_a2a_mem_has_several(&share->uses)
                        : turn->timer.at < item->timer.at)))
        {
            return turn;
        }
    }

    for (q = m->sh->evictable.next; item == NULL; q = q->next) {
        if (q == &m->sh->evictable) {
            return NULL;
        }

        if (ngx_http_a2a_mem_queued(q) != m->pinned) {
            item = ngx_http_a2a_mem_queued(q);
        }
    }

    if (ngx_http_a2a_mem_kind(item) != NGX_HTTP_A2A_MEM_TASK) {
        return item;
    }

    /* most sends start a conversation that nobody comes back to */

    share = ((ngx_http_a2a_mem_task_t *) item)->use.share;

    if (share->first_turns_size > share->size / NGX_HTTP_A2A_MEM_FIRST_TURNS
        && ngx_http_a2a_mem_has_several(&share->first_turns))
    {
        return ngx_http_a2a_mem_oldest(m, &share->first_turns);
    }

    return item;
}


static size_t
ngx_http_a2a_mem_unevictable(ngx_http_a2a_mem_t       *m,
                             ngx_http_a2a_mem_share_t *share)
{
    return share->size - (m->evict ? share->evictable_size : 0);
}


/* what cannot be evicted of all the payers at this one's address */

static size_t
ngx_http_a2a_mem_address_size(ngx_http_a2a_mem_t       *m,
                              ngx_http_a2a_mem_share_t *share)
{
    size_t     sum;
    u_char     buf[NGX_HTTP_A2A_MEM_PAYER_LEN];
    uint64_t   payer;
    ngx_str_t  name;
    ngx_uint_t n;

    name = share->item.key;

    if (name.len != sizeof(buf) || name.data[0] != '\0') {
        return ngx_http_a2a_mem_unevictable(m, share);
    }

    ngx_memcpy(&payer, &name.data[1], sizeof(payer));

    sum = 0;

    for (n = 0; n < 16; n++) {
        name = ngx_http_a2a_mem_payer_name(buf, payer >> 4 << 4 | n);
        share = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_SHARE, &name);

        if (share) {
            sum += ngx_http_a2a_mem_unevictable(m, share);
        }
    }

    return sum;
}


static ngx_uint_t
ngx_http_a2a_mem_can_free(ngx_http_a2a_mem_t *m, size_t size, size_t evictable)
{
    return size <= evictable || ngx_http_a2a_mem_is_free(m, size - evictable);
}


/*
 * A write must leave free, or evictable, as much as its payer has that cannot
 * be evicted, up to an eighth of the zone.  For all the payers at one address
 * together, that is up to a 32nd.  Work that is under way need leave only half
 * as much, so that what was admitted can finish.
 */

ngx_int_t
ngx_http_a2a_mem_admit(ngx_http_a2a_mem_t *m, size_t bytes,
                       ngx_uint_t under_way)
{
    size_t                    own, last, parts, evictable;
    ngx_http_a2a_mem_share_t *share, *heaviest;

    share = m->payer;
    own = ngx_http_a2a_mem_unevictable(m, share) + bytes;
    evictable = m->evict ? m->sh->evictable_size : 0;

    /* a payer with a quarter of the zone may not evict lighter ones' items */

    if (m->evict && own > m->size / NGX_HTTP_A2A_MEM_LARGE) {
        heaviest = ngx_http_a2a_mem_heaviest(m);

        if (heaviest == NULL || heaviest->size <= share->size) {
            evictable = share->evictable_size;
        }
    }

    own = ngx_min(own, m->size / NGX_HTTP_A2A_MEM_SPARE);
    last = m->size / NGX_HTTP_A2A_MEM_HEAVY;
    parts = under_way ? 2 : 1;

    if (ngx_http_a2a_mem_can_free(m, bytes + ngx_max(own, last) / parts,
                                  evictable)) {
        return NGX_OK;
    }

    own = ngx_http_a2a_mem_address_size(m, share) + bytes;

    if (own < last
        && ngx_http_a2a_mem_can_free(m, bytes + own / parts, evictable)) {
        return NGX_OK;
    }

    m->op->over_share =
        share->item.key.len && ngx_http_a2a_mem_is_heavy(m, share->size);

    return NGX_DECLINED;
}
