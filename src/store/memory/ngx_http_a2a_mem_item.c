
/* The table of named items, and timers on the store's clock. */


#include "store/memory/ngx_http_a2a_mem.h"


#define ngx_http_a2a_mem_rotate(x, n) ((x) << (n) | (x) >> (64 - (n)))

#define ngx_http_a2a_mem_bucket(m, hash)                                       \
    (&(m)->sh->table[(hash) & (m)->sh->table_mask])

#define ngx_http_a2a_mem_chain(item)                                           \
    ((ngx_http_a2a_mem_bytes_t *) ((u_char *) (item) + (item)->chain))


static ngx_http_a2a_mem_item_t *ngx_http_a2a_mem_item_chained(
    ngx_http_a2a_mem_t *m, ngx_uint_t kind, ngx_str_t *key, size_t size,
    ngx_str_t **names);
static void ngx_http_a2a_mem_timer_insert(ngx_rbtree_node_t *parent,
                                          ngx_rbtree_node_t *node,
                                          ngx_rbtree_node_t *sentinel);


static ngx_inline void
ngx_http_a2a_mem_sip(uint64_t *v, uint64_t word)
{
    v[3] ^= word;

    v[0] += v[1];
    v[2] += v[3];
    v[1] = ngx_http_a2a_mem_rotate(v[1], 13) ^ v[0];
    v[3] = ngx_http_a2a_mem_rotate(v[3], 16) ^ v[2];
    v[0] = ngx_http_a2a_mem_rotate(v[0], 32);

    v[2] += v[1];
    v[0] += v[3];
    v[1] = ngx_http_a2a_mem_rotate(v[1], 17) ^ v[2];
    v[3] = ngx_http_a2a_mem_rotate(v[3], 21) ^ v[0];
    v[2] = ngx_http_a2a_mem_rotate(v[2], 32);

    v[0] ^= word;
}


/*
 * SipHash-1-3 of the namespace, the kind and the key.  Callers choose many of
 * the keys, and could make nginx's own unkeyed hashes collide.
 */

uint64_t
ngx_http_a2a_mem_hash(ngx_http_a2a_mem_t *m, ngx_uint_t kind, ngx_str_t *key)
{
    size_t   i;
    uint64_t v[4], word;

    v[0] = m->sh->seed[0] ^ UINT64_C(0x736f6d6570736575);
    v[1] = m->sh->seed[1] ^ UINT64_C(0x646f72616e646f6d);
    v[2] = m->sh->seed[0] ^ UINT64_C(0x6c7967656e657261);
    v[3] = m->sh->seed[1] ^ UINT64_C(0x7465646279746573);

    ngx_http_a2a_mem_sip(v, (uintptr_t) m->space + kind);

    for (i = 0; i + 8 <= key->len; i += 8) {
        ngx_memcpy(&word, key->data + i, 8);
        ngx_http_a2a_mem_sip(v, word);
    }

    for (word = (uint64_t) key->len << 56; i < key->len; i++) {
        word |= (uint64_t) key->data[i] << i % 8 * 8;
    }

    ngx_http_a2a_mem_sip(v, word);

    v[2] ^= 0xff;

    for (i = 0; i < 3; i++) {
        ngx_http_a2a_mem_sip(v, 0);
    }

    return v[0] ^ v[1] ^ v[2] ^ v[3];
}


void *
ngx_http_a2a_mem_find(ngx_http_a2a_mem_t *m, ngx_uint_t kind, ngx_str_t *key)
{
    uint32_t                 hash;
    ngx_http_a2a_mem_item_t *item;

    hash = (uint32_t) ngx_http_a2a_mem_hash(m, kind, key);

    for (item = *ngx_http_a2a_mem_bucket(m, hash); item; item = item->next) {

        if (item->hash == hash && item->space == m->space
            && ngx_http_a2a_mem_kind(item) == kind && item->key.len == key->len
            && ngx_http_a2a_mem_item_match(item, 0, key))
        {
            break;
        }
    }

    if (item && ngx_http_a2a_mem_is_expired(m, item)) {

        /* a writer may use the name again, and names must be unique */

        if (m->sh->dirty) {
            ngx_http_a2a_mem_drop(m, item);
        }

        return NULL;
    }


    return item;
}


ngx_uint_t
ngx_http_a2a_mem_is_expired(ngx_http_a2a_mem_t      *m,
                            ngx_http_a2a_mem_item_t *item)
{
    if (item->timer.at == 0 || item->timer.at > m->sh->now) {
        return 0;
    }

    return ngx_http_a2a_mem_kind(item) != NGX_HTTP_A2A_MEM_TASK
           || ngx_http_a2a_is_terminal(
               ((ngx_http_a2a_mem_task_t *) item)->state);
}


void *
ngx_http_a2a_mem_item_add(ngx_http_a2a_mem_t *m, ngx_uint_t kind,
                          ngx_str_t *key, size_t size, ngx_str_t **names)
{
    size_t                   len;
    u_char                  *p;
    ngx_str_t              **name;
    ngx_http_a2a_mem_item_t *item, **bucket;

    len = size + key->len;

    for (name = names; name && *name; name++) {
        len += (*name)->len;
    }

    item = len <= NGX_HTTP_A2A_MEM_TASK_SIZE
               ? ngx_http_a2a_mem_alloc(m, len)
               : ngx_http_a2a_mem_item_chained(m, kind, key, size, names);
    if (item == NULL) {
        return NULL;
    }

    if (!item->chain) {
        item->key.data = (u_char *) item + size;
        p = ngx_http_a2a_mem_copy(item->key.data, key);

        for (name = names; name && *name; name++) {
            p = ngx_http_a2a_mem_copy(p, *name);
        }
    }

    ngx_http_a2a_mem_kind(item) = (u_char) kind;

    item->hash = (uint32_t) ngx_http_a2a_mem_hash(m, kind, key);
    item->space = m->space;
    item->key.len = key->len;

    ngx_queue_init(&item->queue);

    bucket = ngx_http_a2a_mem_bucket(m, item->hash);
    item->next = *bucket;
    *bucket = item;

    return item;
}


static ngx_http_a2a_mem_item_t *
ngx_http_a2a_mem_item_chained(ngx_http_a2a_mem_t *m, ngx_uint_t kind,
                              ngx_str_t *key, size_t size, ngx_str_t **names)
{
    size_t                    id_len;
    ngx_int_t                 rc;
    ngx_http_a2a_mem_item_t  *item;
    ngx_http_a2a_mem_bytes_t *text;

    id_len = (kind == NGX_HTTP_A2A_MEM_TASK) ? key->len : 0;

    item = ngx_http_a2a_mem_alloc(m, size + sizeof(*text) + id_len);
    if (item == NULL) {
        return NULL;
    }

    item->chain = size;
    text = ngx_http_a2a_mem_chain(item);

    rc = ngx_http_a2a_mem_bytes_add(m, text, key, 0);

    while (rc == NGX_OK && names && *names) {
        rc = ngx_http_a2a_mem_bytes_add(m, text, *names++, 0);
    }

    if (rc != NGX_OK) {
        ngx_http_a2a_mem_bytes_free(m, text);
        ngx_http_a2a_mem_free(m, item);
        return NULL;
    }

    if (id_len) {
        item->key.data = (u_char *) &text[1];
        ngx_memcpy(item->key.data, key->data, id_len);
    }

    return item;
}


void
ngx_http_a2a_mem_item_copy(u_char *p, ngx_http_a2a_mem_item_t *item, size_t len)
{
    if (item->chain) {
        ngx_http_a2a_mem_bytes_copy(p, ngx_http_a2a_mem_chain(item), 0);

    } else {
        ngx_memcpy(p, item->key.data, len);
    }
}


ngx_uint_t
ngx_http_a2a_mem_item_match(ngx_http_a2a_mem_item_t *item, size_t at,
                            ngx_str_t *s)
{
    if (s->len == 0) {
        return 1;
    }

    if (item->chain) {
        return ngx_http_a2a_mem_bytes_match(ngx_http_a2a_mem_chain(item), at,
                                            s);
    }

    return ngx_memcmp(item->key.data + at, s->data, s->len) == 0;
}


ngx_str_t
ngx_http_a2a_mem_item_key(ngx_http_a2a_mem_item_t *item, u_char *buf)
{
    ngx_str_t key = item->key;

    if (item->chain) {
        key.data = buf;
        ngx_http_a2a_mem_item_copy(buf, item, key.len);
    }

    return key;
}


void
ngx_http_a2a_mem_item_free(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_item_t *item)
{
    ngx_http_a2a_mem_item_t **link;

    link = ngx_http_a2a_mem_bucket(m, item->hash);

    while (*link != item) {
        link = &(*link)->next;
    }

    *link = item->next;

    if (item->chain) {
        ngx_http_a2a_mem_bytes_free(m, ngx_http_a2a_mem_chain(item));
    }

    ngx_http_a2a_mem_expire(m, item, 0);
    ngx_queue_remove(&item->queue);

    ngx_http_a2a_mem_free(m, item);
}


void
ngx_http_a2a_mem_requeue(ngx_http_a2a_mem_item_t *item, ngx_queue_t *queue)
{
    ngx_queue_remove(&item->queue);

    if (queue) {
        ngx_queue_insert_tail(queue, &item->queue);

    } else {
        ngx_queue_init(&item->queue);
    }
}


int64_t
ngx_http_a2a_mem_after(ngx_http_a2a_mem_t *m, ngx_msec_t span)
{
    return span ? ngx_http_a2a_mem_sum(m->sh->now, (int64_t) span) : 0;
}


void
ngx_http_a2a_mem_timers_init(ngx_http_a2a_mem_timers_t *timers)
{
    ngx_rbtree_init(&timers->tree, &timers->sentinel, NULL);

    timers->first = NULL;
}


void
ngx_http_a2a_mem_timer_set(ngx_http_a2a_mem_timers_t *timers,
                           ngx_http_a2a_mem_timer_t *timer, int64_t at)
{
    if (timer->at) {
        if (timer == timers->first) {
            timers->first = (ngx_http_a2a_mem_timer_t *) ngx_rbtree_next(
                &timers->tree, &timer->node);
        }

        ngx_rbtree_delete(&timers->tree, &timer->node);
    }

    timer->at = at;

    if (at == 0) {
        return;
    }

    if (timers->first == NULL || at < timers->first->at) {
        timers->first = timer;
    }

    /* an address of code is good in this process only */
    timers->tree.insert = ngx_http_a2a_mem_timer_insert;

    ngx_rbtree_insert(&timers->tree, &timer->node);
}


static void
ngx_http_a2a_mem_timer_insert(ngx_rbtree_node_t *parent,
                              ngx_rbtree_node_t *node,
                              ngx_rbtree_node_t *sentinel)
{
    int64_t             at;
    ngx_rbtree_node_t **link;

    at = ((ngx_http_a2a_mem_timer_t *) node)->at;

    for (;;) {
        link = at < ((ngx_http_a2a_mem_timer_t *) parent)->at ? &parent->left
                                                              : &parent->right;
        if (*link == sentinel) {
            break;
        }

        parent = *link;
    }

    *link = node;
    node->parent = parent;
    node->left = sentinel;
    node->right = sentinel;
    ngx_rbt_red(node);
}


ngx_http_a2a_mem_timer_t *
ngx_http_a2a_mem_timer_due(ngx_http_a2a_mem_t        *m,
                           ngx_http_a2a_mem_timers_t *timers)
{
    if (timers->first && timers->first->at <= m->sh->now) {
        return timers->first;
    }

    return NULL;
}
