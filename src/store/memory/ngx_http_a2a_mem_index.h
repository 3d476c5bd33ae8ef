
/* The memory store's lists, and their indexes. */


#ifndef _NGX_HTTP_A2A_MEM_INDEX_H_INCLUDED_
#define _NGX_HTTP_A2A_MEM_INDEX_H_INCLUDED_


#include "store/memory/ngx_http_a2a_mem.h"


/* a partition of an index, and the tree that holds it */
typedef struct {
    u_char    *base;
    uint32_t  *root;
    ngx_uint_t index;
    ngx_uint_t by_update;
    uint64_t   partition;
} ngx_http_a2a_mem_tree_t;


ngx_http_a2a_mem_op_t ngx_http_a2a_mem_list;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_count;

#define ngx_http_a2a_mem_state_tag(space, state)                               \
    ((space)->salt + UINT64_C(0x9e3779b97f4a7c15) * (state))

/* hashes an owner, a skill and a context; NULL gives 0, which matches any */
void ngx_http_a2a_mem_tag(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_tags_t *tags,
                          ngx_str_t **names);

/* sets the state and time of update of a task that is not in the indexes */
void ngx_http_a2a_mem_index_add(ngx_http_a2a_mem_t      *m,
                                ngx_http_a2a_mem_task_t *task, ngx_uint_t state,
                                ngx_http_a2a_time_t updated);
void ngx_http_a2a_mem_index_remove(ngx_http_a2a_mem_t      *m,
                                   ngx_http_a2a_mem_task_t *task);

/* puts added tasks in their trees, until no more than "keep" are waiting */
void ngx_http_a2a_mem_index_flush(ngx_http_a2a_mem_t *m, ngx_uint_t keep);

/* for a task that will soon be added or removed */
void ngx_http_a2a_mem_index_prefetch(ngx_http_a2a_mem_t      *m,
                                     ngx_http_a2a_mem_task_t *task);

/* finds the partition with these tags; there must be an index for them */
void ngx_http_a2a_mem_index_find(ngx_http_a2a_mem_t      *m,
                                 ngx_http_a2a_mem_tree_t *t,
                                 ngx_uint_t               by_update,
                                 ngx_http_a2a_mem_tags_t *tags);

/* how many tasks of the tree come before this time and id in the partition */
ngx_uint_t ngx_http_a2a_mem_rank(ngx_http_a2a_mem_tree_t *t,
                                 ngx_http_a2a_time_t time, ngx_str_t *id);

/* the rank must be one that the tree has */
ngx_http_a2a_mem_task_t *ngx_http_a2a_mem_select(ngx_http_a2a_mem_tree_t *t,
                                                 ngx_uint_t               rank);

/* whether a time and an id come after a task's */
static ngx_inline ngx_uint_t
ngx_http_a2a_mem_is_later(ngx_uint_t by_update, ngx_http_a2a_time_t time,
                          ngx_str_t *id, ngx_http_a2a_mem_task_t *task)
{
    if (time != task->time[by_update]) {
        return time > task->time[by_update];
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


#endif /* _NGX_HTTP_A2A_MEM_INDEX_H_INCLUDED_ */
