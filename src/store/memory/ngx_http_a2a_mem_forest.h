
/*
 * The forest.  A task is in eight indexes: by creation or by update, with or
 * without its owner, with or without its topic (the skill or the context).
 * Within an index, the tasks that agree in these and in their state are a
 * partition, named by a 64-bit keyed hash.  That hash also picks one of the
 * index's trees, so a conversation's partition is found in a tiny tree and
 * filing a task allocates nothing.
 *
 * The trees are weight-balanced, ordered by partition, time and id, and know
 * their sizes.
 */


#ifndef _NGX_HTTP_A2A_MEM_FOREST_H_INCLUDED_
#define _NGX_HTTP_A2A_MEM_FOREST_H_INCLUDED_


#include "store/memory/ngx_http_a2a_mem.h"


/* the bits of an index's number */
#define NGX_HTTP_A2A_MEM_BY_OWNER  1
#define NGX_HTTP_A2A_MEM_BY_TOPIC  2
#define NGX_HTTP_A2A_MEM_BY_UPDATE 4

#define ngx_http_a2a_mem_state_tag(space, state)                               \
    ((space)->salt + (state) *UINT64_C(0x9e3779b97f4a7c15))


/* a partition and the tree that holds it */
typedef struct {
    u_char    *base;
    uint32_t  *root;
    ngx_uint_t index;
    ngx_uint_t order; /* which of a task's times and topics counts */
    uint64_t   owner_mask;
    uint64_t   topic_mask;
    uint64_t   partition;
} ngx_http_a2a_mem_tree_t;


void ngx_http_a2a_mem_tree(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_tree_t *t,
                           ngx_uint_t index, ngx_http_a2a_mem_tags_t *tags);

/* brings the trees up to date */
void ngx_http_a2a_mem_catch_up(ngx_http_a2a_mem_t *m);

/* how many tasks of the tree come before this time and id in the partition */
ngx_uint_t ngx_http_a2a_mem_rank(ngx_http_a2a_mem_tree_t *t,
                                 ngx_http_a2a_time_t time, ngx_str_t *id);

/* the rank must be one that the tree has */
ngx_http_a2a_mem_task_t *ngx_http_a2a_mem_select(ngx_http_a2a_mem_tree_t *t,
                                                 ngx_uint_t               rank);


/* whether a time and an id come after a task's */

static ngx_inline ngx_uint_t
ngx_http_a2a_mem_is_later(ngx_uint_t order, ngx_http_a2a_time_t time,
                          ngx_str_t *id, ngx_http_a2a_mem_task_t *task)
{
    if (time != task->time[order]) {
        return time > task->time[order];
    }

    if (id->len == 0) {
        return 0;
    }

    /* many tasks share a millisecond, and their ids are random */

    if (id->data[0] != task->initial) {
        return id->data[0] > task->initial;
    }

    return ngx_memn2cmp(id->data, task->item.key.data, id->len,
                        task->item.key.len)
           > 0;
}


#endif /* _NGX_HTTP_A2A_MEM_FOREST_H_INCLUDED_ */
