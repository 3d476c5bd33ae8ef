
/* What tests do to the memory store's zone, past the store's interface. */


#include "probe.h"
#include "store/memory/ngx_http_a2a_mem.h"


void
probe_crash(ngx_http_a2a_store_t *store, ngx_uint_t dirty)
{
    ngx_http_a2a_mem_t *m = store->data;

    ngx_http_a2a_mem_lock(m);

    if (dirty) {
        ngx_http_a2a_mem_dirty(m, 1);
        ngx_memset(m->shpool->pages, 0xa5,
                   (u_char *) m->sh - (u_char *) m->shpool->pages);
    }

    (void) raise(SIGKILL);
}


/* checks the sizes, priorities and depth of a tree, and returns its size */
static uint32_t
probe_audit_tree(ngx_http_a2a_mem_t *m, ngx_uint_t index, uint32_t ref,
                 uint32_t priority, ngx_uint_t depth)
{
    uint32_t                 size, side;
    ngx_http_a2a_mem_task_t *task;

    if (ref == 0) {
        return 0;
    }

    task = (void *) ((u_char *) m->shpool + (size_t) ref * 256);

    /* a treap of a few thousand tasks is about 30 deep */
    REQUIRE(task->priority <= priority && depth < 64);

    for (size = 1, side = 0; side < 2; side++) {
        size += probe_audit_tree(m, index, task->links[index].child[side],
                                 task->priority, depth + 1);
    }

    REQUIRE(task->links[index].size == size);

    return size;
}


void
probe_audit(ngx_http_a2a_store_t *store, json_int_t later)
{
    ngx_uint_t          i, roots;
    ngx_http_a2a_mem_t *m = store->data;

    ngx_http_a2a_mem_lock(m);

    m->sh->now += later;
    roots = m->sh->roots_mask + 1;

    for (i = 0; i < NGX_HTTP_A2A_MEM_INDEXES * roots; i++) {
        (void) probe_audit_tree(m, i % NGX_HTTP_A2A_MEM_INDEXES,
                                m->sh->roots[i], UINT32_MAX, 0);
    }

    ngx_http_a2a_mem_unlock(m);
}
