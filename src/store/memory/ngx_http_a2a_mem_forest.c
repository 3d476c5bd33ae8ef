
/*
 * Filing tasks in the forest.  The newest changes wait in a short queue, so
 * that a task that finishes at once is filed only once.
 */


#include "store/memory/ngx_http_a2a_mem_forest.h"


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


/* the way down one tree */
typedef struct {
    uint32_t  *ref;    /* where it has come to */
    uint32_t  *parent; /* the step before, or NULL */
    uint64_t   weight; /* the parent's size plus one, after the change */
    ngx_uint_t ntilted;
    uint32_t  *tilted[NGX_HTTP_A2A_MEM_MAX_DEPTH];
} ngx_http_a2a_mem_walk_t;


static void ngx_http_a2a_mem_enqueue(ngx_http_a2a_mem_t      *m,
                                     ngx_http_a2a_mem_task_t *task,
                                     ngx_uint_t               state,
                                     ngx_http_a2a_time_t      updated);
static void ngx_http_a2a_mem_file_oldest(ngx_http_a2a_mem_t *m);
static void ngx_http_a2a_mem_toggle(ngx_http_a2a_mem_t      *m,
                                    ngx_http_a2a_mem_task_t *task);
static void ngx_http_a2a_mem_insert(ngx_http_a2a_mem_tree_t *t,
                                    ngx_http_a2a_mem_task_t *task,
                                    ngx_http_a2a_mem_walk_t *w);
static void ngx_http_a2a_mem_remove(ngx_http_a2a_mem_tree_t *t,
                                    ngx_http_a2a_mem_task_t *task,
                                    ngx_http_a2a_mem_walk_t *w);
static void ngx_http_a2a_mem_balance(ngx_http_a2a_mem_tree_t *t, uint32_t *ref);
static void ngx_http_a2a_mem_lift(ngx_http_a2a_mem_tree_t *t, uint32_t *ref,
                                  ngx_uint_t side);


static ngx_inline uint64_t
ngx_http_a2a_mem_partition(ngx_http_a2a_mem_tree_t *t,
                           ngx_http_a2a_mem_tags_t *tags)
{
    return tags->state + (tags->owner & t->owner_mask)
           + (tags->topic[t->order] & t->topic_mask);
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
ngx_http_a2a_mem_tree(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_tree_t *t,
                      ngx_uint_t index, ngx_http_a2a_mem_tags_t *tags)
{
    t->base = (u_char *) m->shpool;
    t->index = index;
    t->order = (index & NGX_HTTP_A2A_MEM_BY_UPDATE) != 0;
    t->owner_mask = index & NGX_HTTP_A2A_MEM_BY_OWNER ? UINT64_MAX : 0;
    t->topic_mask = index & NGX_HTTP_A2A_MEM_BY_TOPIC ? UINT64_MAX : 0;
    t->partition = ngx_http_a2a_mem_partition(t, tags);

    t->root = &m->sh->forest[index * (m->sh->forest_mask + 1)
                             + (t->partition & m->sh->forest_mask)];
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
    task->initial = task->item.key.len ? task->item.key.data[0] : 0;

    ngx_http_a2a_mem_enqueue(m, task, head->state, head->updated);
}


void
ngx_http_a2a_mem_refile(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                        ngx_uint_t state, ngx_http_a2a_time_t updated)
{
    ngx_http_a2a_mem_unfile(m, task);
    ngx_http_a2a_mem_enqueue(m, task, state, updated);
}


static void
ngx_http_a2a_mem_enqueue(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                         ngx_uint_t state, ngx_http_a2a_time_t updated)
{
    task->state = state;
    task->time[1] = updated;
    task->tags.state = ngx_http_a2a_mem_state_tag(m->space, state);

    ngx_queue_insert_tail(&m->sh->unfiled, &task->unfiled);

    if (++m->sh->nunfiled > NGX_HTTP_A2A_MEM_MAX_UNFILED) {
        ngx_http_a2a_mem_file_oldest(m);
    }
}


void
ngx_http_a2a_mem_unfile(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task)
{
    if (task->filed) {
        ngx_http_a2a_mem_toggle(m, task);

    } else {
        ngx_queue_remove(&task->unfiled);
        m->sh->nunfiled--;
    }
}


static void
ngx_http_a2a_mem_file_oldest(ngx_http_a2a_mem_t *m)
{
    ngx_http_a2a_mem_task_t *task;

    task = ngx_queue_data(ngx_queue_head(&m->sh->unfiled),
                          ngx_http_a2a_mem_task_t, unfiled);

    ngx_http_a2a_mem_unfile(m, task);
    ngx_http_a2a_mem_toggle(m, task);
}


void
ngx_http_a2a_mem_catch_up(ngx_http_a2a_mem_t *m)
{
    ngx_http_a2a_mem_dirty(m, 1);

    (void) ngx_http_a2a_mem_sweep(m);

    while (m->sh->nunfiled) {
        ngx_http_a2a_mem_file_oldest(m);
    }

    ngx_http_a2a_mem_dirty(m, 0);
}


/*
 * Notes the parent if a child of this size puts it out of balance, which is
 * when one side weighs more than three times the other.
 */

static ngx_inline void
ngx_http_a2a_mem_weigh(ngx_http_a2a_mem_walk_t *w, uint32_t size)
{
    uint64_t weight;

    weight = (uint64_t) size + 1;

    if (w->parent && (4 * weight < w->weight || 4 * weight > 3 * w->weight)) {
        w->tilted[w->ntilted++] = w->parent;
    }
}


/* passes a node whose subtree grows or shrinks by one */

static ngx_inline void
ngx_http_a2a_mem_pass(ngx_http_a2a_mem_walk_t *w, ngx_http_a2a_mem_link_t *link,
                      int change, ngx_uint_t side)
{
    link->size += change;

    ngx_http_a2a_mem_weigh(w, link->size);

    w->parent = w->ref;
    w->weight = (uint64_t) link->size + 1;
    w->ref = &link->child[side];
}


/*
 * Puts a task in all its trees, or takes it out.  Each step down waits for
 * memory, so the trees are walked in turns, and those waits overlap.
 */

static void
ngx_http_a2a_mem_toggle(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task)
{
    int                      change;
    ngx_uint_t               i, moved, side;
    ngx_http_a2a_mem_task_t *node;
    ngx_http_a2a_mem_tree_t *t, trees[NGX_HTTP_A2A_MEM_INDEXES];
    ngx_http_a2a_mem_walk_t *w, walks[NGX_HTTP_A2A_MEM_INDEXES];

    change = task->filed ? -1 : 1;

    for (i = 0; i < NGX_HTTP_A2A_MEM_INDEXES; i++) {
        ngx_http_a2a_mem_tree(m, &trees[i], i, &task->tags);

        walks[i].ref = trees[i].root;
        walks[i].parent = NULL;
        walks[i].weight = 0;
        walks[i].ntilted = 0;
    }

    do {
        moved = 0;

        for (i = 0; i < NGX_HTTP_A2A_MEM_INDEXES; i++) {
            t = &trees[i];
            w = &walks[i];
            node = ngx_http_a2a_mem_at(t, *w->ref);

            if (*w->ref && node != task) {
                side = ngx_http_a2a_mem_side(t, task->time[t->order],
                                             &task->item.key, node);
                ngx_http_a2a_mem_pass(w, &node->links[i], change, side);
                moved = 1;
            }
        }

    } while (moved);

    for (i = 0; i < NGX_HTTP_A2A_MEM_INDEXES; i++) {
        w = &walks[i];

        if (task->filed) {
            ngx_http_a2a_mem_remove(&trees[i], task, w);

        } else {
            ngx_http_a2a_mem_insert(&trees[i], task, w);
        }

        while (w->ntilted) {
            ngx_http_a2a_mem_balance(&trees[i], w->tilted[--w->ntilted]);
        }
    }

    task->filed = !task->filed;
}


static void
ngx_http_a2a_mem_insert(ngx_http_a2a_mem_tree_t *t,
                        ngx_http_a2a_mem_task_t *task,
                        ngx_http_a2a_mem_walk_t *w)
{
    ngx_http_a2a_mem_link_t *link;

    link = &task->links[t->index];
    link->child[0] = 0;
    link->child[1] = 0;
    link->size = 1;

    *w->ref = ((u_char *) task - t->base) >> NGX_HTTP_A2A_MEM_REF_SHIFT;

    ngx_http_a2a_mem_weigh(w, 1);
}


static void
ngx_http_a2a_mem_remove(ngx_http_a2a_mem_tree_t *t,
                        ngx_http_a2a_mem_task_t *task,
                        ngx_http_a2a_mem_walk_t *w)
{
    uint32_t                *place, heir;
    ngx_uint_t               i;
    ngx_http_a2a_mem_link_t *link, *next;

    place = w->ref;
    link = &task->links[t->index];

    if (link->child[0] == 0 || link->child[1] == 0) {
        *place = link->child[0] | link->child[1];
        ngx_http_a2a_mem_weigh(w, link->size - 1);
        return;
    }

    /* the next task in order takes this one's place */

    ngx_http_a2a_mem_pass(w, link, -1, 1);

    for (;;) {
        heir = *w->ref;
        next = ngx_http_a2a_mem_link(t, heir);

        if (next->child[0] == 0) {
            break;
        }

        ngx_http_a2a_mem_pass(w, next, -1, 0);
    }

    ngx_http_a2a_mem_weigh(w, next->size - 1);

    *w->ref = next->child[1];
    *next = *link;
    *place = heir;

    for (i = 0; i < w->ntilted; i++) {
        if (w->tilted[i] == &link->child[1]) {
            w->tilted[i] = &next->child[1];
        }
    }
}


/* with the ratios 3 and 2, one single or double rotation is always enough */

static void
ngx_http_a2a_mem_balance(ngx_http_a2a_mem_tree_t *t, uint32_t *ref)
{
    uint64_t                 inner, outer;
    ngx_uint_t               side;
    ngx_http_a2a_mem_link_t *link, *heavy;

    link = ngx_http_a2a_mem_link(t, *ref);
    side = ngx_http_a2a_mem_size(t, link->child[1]) > link->size / 2;
    heavy = ngx_http_a2a_mem_link(t, link->child[side]);

    inner = (uint64_t) ngx_http_a2a_mem_size(t, heavy->child[!side]) + 1;
    outer = heavy->size + 1 - inner;

    if (inner >= 2 * outer) {
        ngx_http_a2a_mem_lift(t, &link->child[side], !side);
    }

    ngx_http_a2a_mem_lift(t, ref, side);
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


ngx_uint_t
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
