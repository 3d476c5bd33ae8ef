
/*
 * The indexes behind lists.  Each orders tasks by one of their two times, and
 * partitions them by namespace, state and some of their tags.  A partition is
 * named by the sum of those keyed hashes.  The sum also picks one of the
 * index's trees, so that a small partition is in a small tree and indexing
 * allocates nothing.
 *
 * The trees are treaps, ordered by partition, time and id, whose nodes know the
 * sizes of their subtrees.  A task's priority is its keyed hash, so no order of
 * arrival can make a tree deep.
 */


#include "store/memory/ngx_http_a2a_mem_index.h"


/* changed tasks wait in a queue, so one that ends soon is indexed only once */
#define NGX_HTTP_A2A_MEM_MAX_UNINDEXED 256
#define NGX_HTTP_A2A_MEM_INDEX_BATCH   32

/* the slab aligns a task to its size, which is more than this */
#define NGX_HTTP_A2A_MEM_REF_SHIFT 8

#define ngx_http_a2a_mem_at(t, ref)                                            \
    ((ngx_http_a2a_mem_task_t *) ((t)->base                                    \
                                  + ((size_t) (ref)                            \
                                     << NGX_HTTP_A2A_MEM_REF_SHIFT)))

#define ngx_http_a2a_mem_link(t, ref)                                          \
    (&ngx_http_a2a_mem_at(t, ref)->links[(t)->index])

#define ngx_http_a2a_mem_size(t, ref)                                          \
    ((ref) ? ngx_http_a2a_mem_link(t, ref)->size : 0)


/* one for each combination that a filter may have */
static const struct {
    u_char by_update;
    u_char tags[NGX_HTTP_A2A_MEM_TAGS]; /* the owner, the skill, the context */
} ngx_http_a2a_mem_indexes[NGX_HTTP_A2A_MEM_INDEXES] = {
    { 0, { 0, 0, 0 } }, { 0, { 1, 0, 0 } }, { 0, { 0, 1, 0 } },
    { 0, { 1, 1, 0 } }, { 1, { 0, 0, 0 } }, { 1, { 1, 0, 0 } },
    { 1, { 0, 0, 1 } }, { 1, { 1, 0, 1 } }
};


static ngx_inline uint64_t
ngx_http_a2a_mem_partition(ngx_uint_t index, ngx_http_a2a_mem_tags_t *tags)
{
    const u_char *has = ngx_http_a2a_mem_indexes[index].tags;

    return tags->state + has[0] * tags->hash[0] + has[1] * tags->hash[1]
           + has[2] * tags->hash[2];
}


/* 1 if this partition, time and id come after the node */
static ngx_inline ngx_uint_t
ngx_http_a2a_mem_side(ngx_uint_t index, uint64_t partition,
                      ngx_http_a2a_time_t time, ngx_str_t *id,
                      ngx_http_a2a_mem_task_t *node)
{
    uint64_t other = ngx_http_a2a_mem_partition(index, &node->tags);

    if (partition != other) {
        return partition > other;
    }

    return ngx_http_a2a_mem_is_later(ngx_http_a2a_mem_indexes[index].by_update,
                                     time, id, node);
}


static ngx_inline void
ngx_http_a2a_mem_tree(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_tree_t *t,
                      ngx_uint_t index, ngx_http_a2a_mem_tags_t *tags)
{
    uint64_t bucket;

    t->base = (u_char *) m->shpool;
    t->index = index;
    t->by_update = ngx_http_a2a_mem_indexes[index].by_update;
    t->partition = ngx_http_a2a_mem_partition(index, tags);

    /* the two indexes of a context share their cache misses */

    bucket = ngx_http_a2a_mem_indexes[index].tags[2]
                 ? tags->state + tags->hash[2]
                 : t->partition;

    t->root =
        &m->sh->roots[(bucket & m->sh->roots_mask) * NGX_HTTP_A2A_MEM_INDEXES
                      + index];
}


/* divides a subtree into the tasks before this one and those after it */
static void
ngx_http_a2a_mem_split(ngx_http_a2a_mem_tree_t *t, uint32_t ref,
                       ngx_http_a2a_mem_task_t *task, uint32_t *halves)
{
    ngx_uint_t               side;
    ngx_http_a2a_mem_link_t *link;

    if (ref == 0) {
        halves[0] = 0;
        halves[1] = 0;
        return;
    }

    link = ngx_http_a2a_mem_link(t, ref);
    side =
        ngx_http_a2a_mem_side(t->index, t->partition, task->time[t->by_update],
                              &task->item.key, ngx_http_a2a_mem_at(t, ref));

    ngx_http_a2a_mem_split(t, link->child[side], task, halves);

    link->size -= ngx_http_a2a_mem_size(t, halves[side]);
    link->child[side] = halves[!side];
    halves[!side] = ref;
}


/* the reverse: puts the two halves together as the subtree at "place" */
static void
ngx_http_a2a_mem_join_halves(ngx_http_a2a_mem_tree_t *t, uint32_t *place,
                             uint32_t *halves)
{
    ngx_uint_t               side;
    ngx_http_a2a_mem_link_t *link;

    while (halves[0] && halves[1]) {
        side = ngx_http_a2a_mem_at(t, halves[1])->priority
               > ngx_http_a2a_mem_at(t, halves[0])->priority;

        link = ngx_http_a2a_mem_link(t, halves[side]);
        link->size += ngx_http_a2a_mem_link(t, halves[!side])->size;

        *place = halves[side];
        place = &link->child[!side];
        halves[side] = *place;
    }

    *place = halves[0] | halves[1];
}


/*
 * Finds the task's place in each of its trees, and adds "change" to the sizes
 * above it.  Each step waits for memory, so the trees take theirs in turn.
 */
static ngx_inline void
ngx_http_a2a_mem_descend(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                         int change, ngx_http_a2a_mem_tree_t *trees,
                         uint32_t **places)
{
    ngx_uint_t               i, side, moved;
    ngx_http_a2a_mem_task_t *node;
    ngx_http_a2a_mem_tree_t *t;

    for (i = 0; i < NGX_HTTP_A2A_MEM_INDEXES; i++) {
        ngx_http_a2a_mem_tree(m, &trees[i], i, &task->tags);
        places[i] = trees[i].root;
    }

    do {
        moved = 0;

        /* unrolled, each tree adds up only the tags that it has */

#pragma GCC unroll 8
        for (i = 0, t = trees; i < NGX_HTTP_A2A_MEM_INDEXES; i++, t++) {
            node = ngx_http_a2a_mem_at(t, *places[i]);

            if (*places[i] == 0 || node == task
                || node->priority < task->priority) {
                continue;
            }

            node->links[i].size += change;

            side =
                ngx_http_a2a_mem_side(i, t->partition, task->time[t->by_update],
                                      &task->item.key, node);

            places[i] = &node->links[i].child[side];
            moved = 1;
        }

    } while (moved);
}


static void
ngx_http_a2a_mem_insert(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task)
{
    uint32_t                *places[NGX_HTTP_A2A_MEM_INDEXES];
    ngx_uint_t               i;
    ngx_http_a2a_mem_tree_t *t, trees[NGX_HTTP_A2A_MEM_INDEXES];

    ngx_http_a2a_mem_descend(m, task, 1, trees, places);

    for (i = 0, t = trees; i < NGX_HTTP_A2A_MEM_INDEXES; i++, t++) {
        task->links[i].size = ngx_http_a2a_mem_size(t, *places[i]) + 1;

        ngx_http_a2a_mem_split(t, *places[i], task, task->links[i].child);
        *places[i] = ((u_char *) task - t->base) >> NGX_HTTP_A2A_MEM_REF_SHIFT;
    }

    task->indexed = 1;
}


/* a context's trees, the last two, are seldom in the cache */
void
ngx_http_a2a_mem_index_prefetch(ngx_http_a2a_mem_t      *m,
                                ngx_http_a2a_mem_task_t *task)
{
    ngx_http_a2a_mem_tree_t t;

    ngx_http_a2a_mem_tree(m, &t, NGX_HTTP_A2A_MEM_INDEXES - 1, &task->tags);

    __builtin_prefetch(&ngx_http_a2a_mem_at(&t, *t.root)->tags);
    __builtin_prefetch(ngx_http_a2a_mem_link(&t, *t.root));

    /* or gcc finds that a call has no effect, and drops it */
    __asm__ volatile("");
}


void
ngx_http_a2a_mem_index_flush(ngx_http_a2a_mem_t *m, ngx_uint_t keep)
{
    ngx_uint_t               n;
    ngx_queue_t             *q;
    ngx_http_a2a_mem_task_t *task;

    q = ngx_queue_head(&m->sh->unindexed);

    for (n = keep; n < m->sh->nunindexed; n++, q = ngx_queue_next(q)) {
        ngx_http_a2a_mem_index_prefetch(
            m, ngx_queue_data(q, ngx_http_a2a_mem_task_t, unindexed));
    }

    while (m->sh->nunindexed > keep) {
        task = ngx_queue_data(ngx_queue_head(&m->sh->unindexed),
                              ngx_http_a2a_mem_task_t, unindexed);

        ngx_http_a2a_mem_index_remove(m, task);
        ngx_http_a2a_mem_insert(m, task);
    }
}


void
ngx_http_a2a_mem_index_add(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                           ngx_uint_t state, ngx_http_a2a_time_t updated)
{
    task->priority = task->item.hash;
    task->initial = task->item.key.len ? task->item.key.data[0] : 0;
    task->state = state;
    task->time[1] = updated;
    task->tags.state = ngx_http_a2a_mem_state_tag(m->space, state);

    ngx_queue_insert_tail(&m->sh->unindexed, &task->unindexed);
    m->sh->nunindexed++;

    /* many at once, so that the trees' upper nodes stay in the cache */

    if (m->sh->nunindexed > NGX_HTTP_A2A_MEM_MAX_UNINDEXED) {
        ngx_http_a2a_mem_index_flush(m, NGX_HTTP_A2A_MEM_MAX_UNINDEXED
                                            - NGX_HTTP_A2A_MEM_INDEX_BATCH);
    }
}


void
ngx_http_a2a_mem_index_remove(ngx_http_a2a_mem_t      *m,
                              ngx_http_a2a_mem_task_t *task)
{
    uint32_t               *places[NGX_HTTP_A2A_MEM_INDEXES];
    ngx_uint_t              i;
    ngx_http_a2a_mem_tree_t trees[NGX_HTTP_A2A_MEM_INDEXES];

    if (!task->indexed) {
        ngx_queue_remove(&task->unindexed);
        m->sh->nunindexed--;
        return;
    }

    ngx_http_a2a_mem_descend(m, task, -1, trees, places);

    for (i = 0; i < NGX_HTTP_A2A_MEM_INDEXES; i++) {
        ngx_http_a2a_mem_join_halves(&trees[i], places[i],
                                     task->links[i].child);
    }

    task->indexed = 0;
}


void
ngx_http_a2a_mem_tag(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_tags_t *tags,
                     ngx_str_t **names)
{
    ngx_uint_t i;

    for (i = 0; i < NGX_HTTP_A2A_MEM_TAGS; i++) {
        tags->hash[i] =
            names[i]
                ? ngx_http_a2a_mem_hash(m, NGX_HTTP_A2A_MEM_TAG + i, names[i])
                      | 1
                : 0;
    }
}


void
ngx_http_a2a_mem_index_find(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_tree_t *t,
                            ngx_uint_t by_update, ngx_http_a2a_mem_tags_t *tags)
{
    ngx_uint_t    i;
    const u_char *has;

    for (i = 0; i < NGX_HTTP_A2A_MEM_INDEXES - 1; i++) {
        has = ngx_http_a2a_mem_indexes[i].tags;

        if (ngx_http_a2a_mem_indexes[i].by_update == by_update
            && !has[0] == !tags->hash[0] && !has[1] == !tags->hash[1]
            && !has[2] == !tags->hash[2])
        {
            break;
        }
    }

    ngx_http_a2a_mem_tree(m, t, i, tags);
}


ngx_uint_t
ngx_http_a2a_mem_rank(ngx_http_a2a_mem_tree_t *t, ngx_http_a2a_time_t time,
                      ngx_str_t *id)
{
    uint32_t                 ref;
    ngx_uint_t               rank, side;
    ngx_http_a2a_mem_link_t *link;

    for (rank = 0, ref = *t->root; ref; ref = link->child[side]) {
        link = ngx_http_a2a_mem_link(t, ref);
        side = ngx_http_a2a_mem_side(t->index, t->partition, time, id,
                                     ngx_http_a2a_mem_at(t, ref));

        if (side) {
            rank += ngx_http_a2a_mem_size(t, link->child[0]) + 1;
        }
    }

    return rank;
}


ngx_http_a2a_mem_task_t *
ngx_http_a2a_mem_select(ngx_http_a2a_mem_tree_t *t, ngx_uint_t rank)
{
    uint32_t                 ref;
    ngx_uint_t               before;
    ngx_http_a2a_mem_link_t *link;

    for (ref = *t->root; /* void */; /* void */) {
        link = ngx_http_a2a_mem_link(t, ref);
        before = ngx_http_a2a_mem_size(t, link->child[0]);

        if (rank == before) {
            return ngx_http_a2a_mem_at(t, ref);
        }

        ref = link->child[rank > before];

        if (rank > before) {
            rank -= before + 1;
        }
    }
}
