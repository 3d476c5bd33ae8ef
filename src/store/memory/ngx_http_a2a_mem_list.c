
/*
 * Lists.  A task is in eight indexes: by creation or by update, with or
 * without its owner, with or without its topic (the skill or the context).
 * Within an index, the tasks that agree in these and in their state are a
 * partition, named by a 64-bit keyed hash.  That hash also picks one of the
 * index's trees, so a conversation's partition is found in a tiny tree and
 * filing a task allocates nothing.
 *
 * The trees are weight-balanced, ordered by partition, time and id, and know
 * their sizes.  Any filter is thus one range of ranks for each state, and a
 * page is a merge of those ranges.
 *
 * The newest changes wait in a short queue, so that a task that finishes at
 * once is filed only once.
 */


#include "store/memory/ngx_http_a2a_mem.h"


#define NGX_HTTP_A2A_MEM_BY_OWNER  1
#define NGX_HTTP_A2A_MEM_BY_TOPIC  2
#define NGX_HTTP_A2A_MEM_BY_UPDATE 4

#define NGX_HTTP_A2A_MEM_MAX_UNFILED 256

/* a child has at most 3/4 of its parent's weight, and (4/3)^78 > 2^32 */
#define NGX_HTTP_A2A_MEM_MAX_DEPTH 80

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

#define ngx_http_a2a_mem_state_tag(space, state)                               \
    ((space)->salt + (state) *UINT64_C(0x9e3779b97f4a7c15))


/* a partition and the tree that holds it */
typedef struct {
    u_char    *base;
    uint32_t  *root;
    ngx_uint_t index;
    ngx_uint_t order; /* which of a task's times and topics counts */
    uint64_t   partition;
} ngx_http_a2a_mem_tree_t;


/* the ranks from "low" up to "high" */
typedef struct {
    ngx_http_a2a_mem_tree_t  tree;
    ngx_uint_t               low;
    ngx_uint_t               high;
    ngx_http_a2a_mem_task_t *next; /* where the next step ends, if known */
} ngx_http_a2a_mem_range_t;


static void ngx_http_a2a_mem_enqueue(ngx_http_a2a_mem_t      *m,
                                     ngx_http_a2a_mem_task_t *task,
                                     ngx_http_a2a_head_t     *head);
static void ngx_http_a2a_mem_file_oldest(ngx_http_a2a_mem_t *m);
static void ngx_http_a2a_mem_catch_up(ngx_http_a2a_mem_t *m);
static void ngx_http_a2a_mem_insert(ngx_http_a2a_mem_tree_t *t,
                                    ngx_http_a2a_mem_task_t *task);
static void ngx_http_a2a_mem_remove(ngx_http_a2a_mem_tree_t *t,
                                    ngx_http_a2a_mem_task_t *task);
static void ngx_http_a2a_mem_restore(ngx_http_a2a_mem_tree_t *t,
                                     uint32_t **path, ngx_uint_t depth);
static void ngx_http_a2a_mem_lift(ngx_http_a2a_mem_tree_t *t, uint32_t *ref,
                                  ngx_uint_t side);
static ngx_uint_t ngx_http_a2a_mem_rank(ngx_http_a2a_mem_tree_t *t,
                                        ngx_http_a2a_time_t      time,
                                        ngx_str_t               *id);
static ngx_http_a2a_mem_task_t *ngx_http_a2a_mem_select(
    ngx_http_a2a_mem_tree_t *t, ngx_uint_t rank);
static ngx_uint_t                ngx_http_a2a_mem_ranges(ngx_http_a2a_mem_t       *m,
                                                         ngx_http_a2a_filter_t    *filter,
                                                         ngx_http_a2a_mem_range_t *ranges);
static ngx_http_a2a_mem_range_t *ngx_http_a2a_mem_newest(
    ngx_http_a2a_mem_range_t *ranges, ngx_uint_t step);
static void ngx_http_a2a_mem_skip(ngx_http_a2a_mem_range_t *ranges,
                                  ngx_uint_t                n);


static ngx_inline uint64_t
ngx_http_a2a_mem_partition(ngx_http_a2a_mem_tree_t *t,
                           ngx_http_a2a_mem_tags_t *tags)
{
    return tags->state
           + (t->index & NGX_HTTP_A2A_MEM_BY_OWNER ? tags->owner : 0)
           + (t->index & NGX_HTTP_A2A_MEM_BY_TOPIC ? tags->topic[t->order] : 0);
}


static ngx_inline void
ngx_http_a2a_mem_tree(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_tree_t *t,
                      ngx_uint_t index, ngx_http_a2a_mem_tags_t *tags)
{
    t->base = (u_char *) m->shpool;
    t->index = index;
    t->order = (index & NGX_HTTP_A2A_MEM_BY_UPDATE) != 0;
    t->partition = ngx_http_a2a_mem_partition(t, tags);

    t->root = &m->sh->forest[index * (m->sh->forest_mask + 1)
                             + (t->partition & m->sh->forest_mask)];
}


/* whether a time and an id come after a task's */

static ngx_inline ngx_uint_t
ngx_http_a2a_mem_is_later(ngx_uint_t order, ngx_http_a2a_time_t time,
                          ngx_str_t *id, ngx_http_a2a_mem_task_t *task)
{
    if (time != task->time[order]) {
        return time > task->time[order];
    }

    return id->len
           && ngx_memn2cmp(id->data, task->item.key.data, id->len,
                           task->item.key.len)
                  > 0;
}


/* on which side of a node a time and an id of the partition lie */

static ngx_inline ngx_uint_t
ngx_http_a2a_mem_side(ngx_http_a2a_mem_tree_t *t, ngx_http_a2a_time_t time,
                      ngx_str_t *id, ngx_http_a2a_mem_task_t *node)
{
    uint64_t partition;

    partition = ngx_http_a2a_mem_partition(t, &node->tags);

    if (t->partition != partition) {
        return t->partition > partition;
    }

    return ngx_http_a2a_mem_is_later(t->order, time, id, node);
}


void
ngx_http_a2a_mem_file(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                      ngx_http_a2a_head_t *head)
{
    ngx_http_a2a_mem_tags_t *tags;

    tags = &task->tags;

    tags->owner =
        ngx_http_a2a_mem_hash(m, NGX_HTTP_A2A_MEM_OWNER, &head->owner);
    tags->topic[0] =
        ngx_http_a2a_mem_hash(m, NGX_HTTP_A2A_MEM_TOPIC, &head->skill);
    tags->topic[1] =
        ngx_http_a2a_mem_hash(m, NGX_HTTP_A2A_MEM_TOPIC, &head->context_id);
    task->time[0] = head->created;

    ngx_http_a2a_mem_enqueue(m, task, head);
}


void
ngx_http_a2a_mem_refile(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                        ngx_http_a2a_head_t *head)
{
    ngx_http_a2a_mem_unfile(m, task);
    ngx_http_a2a_mem_enqueue(m, task, head);
}


static void
ngx_http_a2a_mem_enqueue(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                         ngx_http_a2a_head_t *head)
{
    task->state = head->state;
    task->time[1] = head->updated;
    task->tags.state = ngx_http_a2a_mem_state_tag(m->space, head->state);

    ngx_queue_insert_tail(&m->sh->unfiled, &task->unfiled);

    if (++m->sh->nunfiled > NGX_HTTP_A2A_MEM_MAX_UNFILED) {
        ngx_http_a2a_mem_file_oldest(m);
    }
}


void
ngx_http_a2a_mem_unfile(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task)
{
    ngx_uint_t              i;
    ngx_http_a2a_mem_tree_t tree;

    if (!task->filed) {
        ngx_queue_remove(&task->unfiled);
        m->sh->nunfiled--;
        return;
    }

    task->filed = 0;

    for (i = 0; i < NGX_HTTP_A2A_MEM_INDEXES; i++) {
        ngx_http_a2a_mem_tree(m, &tree, i, &task->tags);
        ngx_http_a2a_mem_remove(&tree, task);
    }
}


static void
ngx_http_a2a_mem_file_oldest(ngx_http_a2a_mem_t *m)
{
    ngx_uint_t               i;
    ngx_http_a2a_mem_task_t *task;
    ngx_http_a2a_mem_tree_t  tree;

    task = ngx_queue_data(ngx_queue_head(&m->sh->unfiled),
                          ngx_http_a2a_mem_task_t, unfiled);

    ngx_http_a2a_mem_unfile(m, task);
    task->filed = 1;

    for (i = 0; i < NGX_HTTP_A2A_MEM_INDEXES; i++) {
        ngx_http_a2a_mem_tree(m, &tree, i, &task->tags);
        ngx_http_a2a_mem_insert(&tree, task);
    }
}


static void
ngx_http_a2a_mem_catch_up(ngx_http_a2a_mem_t *m)
{
    ngx_http_a2a_mem_dirty(m, 1);

    (void) ngx_http_a2a_mem_sweep(m);

    while (m->sh->nunfiled) {
        ngx_http_a2a_mem_file_oldest(m);
    }

    ngx_http_a2a_mem_dirty(m, 0);
}


/* records the way down to a task, or to where it belongs; returns the depth */

static ngx_inline ngx_uint_t
ngx_http_a2a_mem_descend(ngx_http_a2a_mem_tree_t *t,
                         ngx_http_a2a_mem_task_t *task, uint32_t **path)
{
    uint32_t                *ref;
    ngx_uint_t               depth, side;
    ngx_http_a2a_mem_task_t *node;

    for (ref = t->root, depth = 0; *ref; depth++) {
        node = ngx_http_a2a_mem_at(t, *ref);
        if (node == task) {
            break;
        }

        side = ngx_http_a2a_mem_side(t, task->time[t->order], &task->item.key,
                                     node);
        path[depth] = ref;
        ref = &node->links[t->index].child[side];
    }

    path[depth] = ref;

    return depth;
}


static void
ngx_http_a2a_mem_insert(ngx_http_a2a_mem_tree_t *t,
                        ngx_http_a2a_mem_task_t *task)
{
    uint32_t                *path[NGX_HTTP_A2A_MEM_MAX_DEPTH];
    ngx_uint_t               depth;
    ngx_http_a2a_mem_link_t *link;

    depth = ngx_http_a2a_mem_descend(t, task, path);

    link = &task->links[t->index];
    link->child[0] = 0;
    link->child[1] = 0;
    link->size = 1;

    *path[depth] = ((u_char *) task - t->base) >> NGX_HTTP_A2A_MEM_REF_SHIFT;

    ngx_http_a2a_mem_restore(t, path, depth);
}


static void
ngx_http_a2a_mem_remove(ngx_http_a2a_mem_tree_t *t,
                        ngx_http_a2a_mem_task_t *task)
{
    uint32_t                *path[NGX_HTTP_A2A_MEM_MAX_DEPTH], heir;
    ngx_uint_t               depth, found;
    ngx_http_a2a_mem_link_t *link, *next;

    found = ngx_http_a2a_mem_descend(t, task, path);
    link = &task->links[t->index];

    if (link->child[0] == 0 || link->child[1] == 0) {
        *path[found] = link->child[0] | link->child[1];
        ngx_http_a2a_mem_restore(t, path, found);
        return;
    }

    /* the next task in order takes this one's place */

    depth = found + 1;
    path[depth] = &link->child[1];

    for (;;) {
        heir = *path[depth];
        next = ngx_http_a2a_mem_link(t, heir);

        if (next->child[0] == 0) {
            break;
        }

        path[++depth] = &next->child[0];
    }

    *path[depth] = next->child[1];
    *next = *link;
    *path[found] = heir;
    path[found + 1] = &next->child[1];

    ngx_http_a2a_mem_restore(t, path, depth);
}


/*
 * Mends sizes and balance upwards from a change.  A weight is a size plus one;
 * 3 and 2 are the only whole ratios with which one pass is enough.
 */

static void
ngx_http_a2a_mem_restore(ngx_http_a2a_mem_tree_t *t, uint32_t **path,
                         ngx_uint_t depth)
{
    uint64_t                 left, right, inner, outer;
    ngx_uint_t               side;
    ngx_http_a2a_mem_link_t *link, *heavy;

    while (depth--) {
        link = ngx_http_a2a_mem_link(t, *path[depth]);

        left = ngx_http_a2a_mem_size(t, link->child[0]) + 1;
        right = ngx_http_a2a_mem_size(t, link->child[1]) + 1;
        link->size = left + right - 1;

        if (left <= 3 * right && right <= 3 * left) {
            continue;
        }

        side = right > left;
        heavy = ngx_http_a2a_mem_link(t, link->child[side]);

        inner = ngx_http_a2a_mem_size(t, heavy->child[!side]) + 1;
        outer = heavy->size + 1 - inner;

        if (inner >= 2 * outer) {
            ngx_http_a2a_mem_lift(t, &link->child[side], !side);
        }

        ngx_http_a2a_mem_lift(t, path[depth], side);
    }
}


/* rotates a node's child into its place */

static void
ngx_http_a2a_mem_lift(ngx_http_a2a_mem_tree_t *t, uint32_t *ref,
                      ngx_uint_t side)
{
    uint32_t                 lifted, size;
    ngx_http_a2a_mem_link_t *parent, *child;

    parent = ngx_http_a2a_mem_link(t, *ref);
    lifted = parent->child[side];
    child = ngx_http_a2a_mem_link(t, lifted);

    size = parent->size;
    parent->size -= child->size - ngx_http_a2a_mem_size(t, child->child[!side]);
    child->size = size;

    parent->child[side] = child->child[!side];
    child->child[!side] = *ref;
    *ref = lifted;
}


/* how many tasks of the tree come before this time and id in the partition */

static ngx_uint_t
ngx_http_a2a_mem_rank(ngx_http_a2a_mem_tree_t *t, ngx_http_a2a_time_t time,
                      ngx_str_t *id)
{
    uint32_t                 ref;
    ngx_uint_t               rank, side;
    ngx_http_a2a_mem_link_t *link;

    for (rank = 0, ref = *t->root; ref; ref = link->child[side]) {
        link = ngx_http_a2a_mem_link(t, ref);
        side = ngx_http_a2a_mem_side(t, time, id, ngx_http_a2a_mem_at(t, ref));

        if (side) {
            rank += ngx_http_a2a_mem_size(t, link->child[0]) + 1;
        }
    }

    return rank;
}


static ngx_http_a2a_mem_task_t *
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


ngx_uint_t
ngx_http_a2a_mem_list(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    size_t                    bytes;
    ngx_uint_t                i, left, rank;
    ngx_http_a2a_filter_t    *filter;
    ngx_http_a2a_stored_t    *items;
    ngx_http_a2a_mem_task_t  *task;
    ngx_http_a2a_mem_range_t *range, ranges[NGX_HTTP_A2A_STATES];

    filter = op->filter;
    op->total = ngx_http_a2a_mem_ranges(m, filter, ranges);
    left = op->total;

    if (filter->after_id.len) {
        for (range = ranges; range < ranges + NGX_HTTP_A2A_STATES; range++) {
            rank = ngx_http_a2a_mem_rank(&range->tree, filter->after_time,
                                         &filter->after_id);
            rank = ngx_max(range->low, ngx_min(rank, range->high));

            left -= range->high - rank;
            range->high = rank;
        }

    } else if (filter->offset < left) {
        ngx_http_a2a_mem_skip(ranges, filter->offset);
        left -= filter->offset;

    } else {
        left = 0;
    }

    items = ngx_pcalloc(op->pool, ngx_min(left, filter->limit)
                                      * sizeof(ngx_http_a2a_stored_t));
    if (items == NULL) {
        return NGX_HTTP_A2A_STORE_DOWN;
    }

    bytes = 0;

    for (i = 0; i < left && i < filter->limit && bytes <= filter->max_bytes;
         i++) {
        range = ngx_http_a2a_mem_newest(ranges, 1);
        if (range == NULL) {
            break;
        }

        task = range->next;
        range->next = NULL;
        range->high--;

        if (ngx_http_a2a_mem_task_head(task, op->pool, &items[i].head) != NGX_OK
            || (filter->max_bytes
                && ngx_http_a2a_mem_bytes_get(&task->log, 0, op->pool,
                                              &items[i].log)
                       != NGX_OK))
        {
            return NGX_HTTP_A2A_STORE_DOWN;
        }

        bytes += items[i].log.len;
    }

    op->items = items;
    op->nitems = i;
    op->more = (i < left);

    return NGX_HTTP_A2A_STORE_OK;
}


ngx_uint_t
ngx_http_a2a_mem_count(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_uint_t                i, *counts;
    ngx_http_a2a_filter_t     filter;
    ngx_http_a2a_mem_range_t *newest, ranges[NGX_HTTP_A2A_STATES];

    counts = ngx_palloc(op->pool, NGX_HTTP_A2A_STATES * sizeof(ngx_uint_t));
    if (counts == NULL) {
        return NGX_HTTP_A2A_STORE_DOWN;
    }

    ngx_memzero(&filter, sizeof(ngx_http_a2a_filter_t));
    filter.by_update = 1;

    op->total = ngx_http_a2a_mem_ranges(m, &filter, ranges);

    for (i = 0; i < NGX_HTTP_A2A_STATES; i++) {
        counts[i] = ranges[i].high - ranges[i].low;
    }

    newest = ngx_http_a2a_mem_newest(ranges, 1);

    op->head.updated = newest ? newest->next->time[1] : 0;
    op->items = counts;
    op->nitems = NGX_HTTP_A2A_STATES;

    return NGX_HTTP_A2A_STORE_OK;
}


/* fills a range for each state, and returns how many tasks they hold */

static ngx_uint_t
ngx_http_a2a_mem_ranges(ngx_http_a2a_mem_t *m, ngx_http_a2a_filter_t *filter,
                        ngx_http_a2a_mem_range_t *ranges)
{
    ngx_str_t                *topic, none = ngx_null_string;
    ngx_uint_t                index, state, total;
    ngx_http_a2a_time_t       from, until;
    ngx_http_a2a_mem_tags_t   tags;
    ngx_http_a2a_mem_range_t *range;

    ngx_http_a2a_mem_catch_up(m);

    index = filter->by_update ? NGX_HTTP_A2A_MEM_BY_UPDATE : 0;
    topic = filter->by_update ? &filter->context_id : &filter->skill;

    ngx_memzero(&tags, sizeof(ngx_http_a2a_mem_tags_t));

    if (filter->owner) {
        index |= NGX_HTTP_A2A_MEM_BY_OWNER;
        tags.owner =
            ngx_http_a2a_mem_hash(m, NGX_HTTP_A2A_MEM_OWNER, filter->owner);
    }

    if (topic->len) {
        index |= NGX_HTTP_A2A_MEM_BY_TOPIC;
        tags.topic[filter->by_update] =
            ngx_http_a2a_mem_hash(m, NGX_HTTP_A2A_MEM_TOPIC, topic);
    }

    from = filter->from ? filter->from : INT64_MIN;
    until = filter->to ? ngx_http_a2a_mem_sum(filter->to, 1) : INT64_MAX;
    total = 0;

    for (state = 0; state < NGX_HTTP_A2A_STATES; state++) {
        range = &ranges[state];

        tags.state = ngx_http_a2a_mem_state_tag(m->space, state);
        ngx_http_a2a_mem_tree(m, &range->tree, index, &tags);

        range->low = 0;
        range->high = 0;
        range->next = NULL;

        if (from < until
            && (filter->states == 0 || (filter->states >> state & 1))) {
            range->low = ngx_http_a2a_mem_rank(&range->tree, from, &none);
            range->high = ngx_http_a2a_mem_rank(&range->tree, until, &none);
            total += range->high - range->low;
        }
    }

    return total;
}


/* the range that is newest "step" tasks down; NULL if all are empty */

static ngx_http_a2a_mem_range_t *
ngx_http_a2a_mem_newest(ngx_http_a2a_mem_range_t *ranges, ngx_uint_t step)
{
    ngx_uint_t                order;
    ngx_http_a2a_mem_range_t *range, *best;

    best = NULL;
    order = ranges->tree.order;

    for (range = ranges; range < ranges + NGX_HTTP_A2A_STATES; range++) {

        if (range->low == range->high) {
            continue;
        }

        if (range->next == NULL) {
            range->next = ngx_http_a2a_mem_select(
                &range->tree,
                range->high - ngx_min(step, range->high - range->low));
        }

        if (best == NULL
            || ngx_http_a2a_mem_is_later(order, range->next->time[order],
                                         &range->next->item.key, best->next))
        {
            best = range;
        }
    }

    return best;
}


/*
 * Passes the newest n tasks.  With steps of at most n / 8, the range that is
 * newest after one step has taken none but tasks among those n.
 */

static void
ngx_http_a2a_mem_skip(ngx_http_a2a_mem_range_t *ranges, ngx_uint_t n)
{
    ngx_uint_t                i, step, taken;
    ngx_http_a2a_mem_range_t *range;

    while (n) {
        step = ngx_max(n / (2 * NGX_HTTP_A2A_STATES), 1);

        do {
            range = ngx_http_a2a_mem_newest(ranges, step);
            if (range == NULL) {
                return;
            }

            taken = ngx_min(step, range->high - range->low);

            range->high -= taken;
            range->next = NULL;
            n -= taken;

        } while (n >= step * NGX_HTTP_A2A_STATES);

        for (i = 0; i < NGX_HTTP_A2A_STATES; i++) {
            ranges[i].next = NULL;
        }
    }
}
