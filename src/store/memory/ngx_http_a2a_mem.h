
/*
 * A process's view of the memory store, and the functions that its files share.
 *
 * One lock covers the zone; these functions expect it held unless they say
 * otherwise.  Any allocation may drop what has expired and evict what is
 * finished, except for the item in "pinned".
 */


#ifndef _NGX_HTTP_A2A_MEM_H_INCLUDED_
#define _NGX_HTTP_A2A_MEM_H_INCLUDED_


#include "store/memory/ngx_http_a2a_mem_zone.h"


#define NGX_HTTP_A2A_MEM_EVENTFDS 256


typedef struct ngx_http_a2a_mem_saver_s ngx_http_a2a_mem_saver_t;


/* how much of the headroom an allocation may use when nothing can be freed */
typedef enum {
    NGX_HTTP_A2A_MEM_ORDINARY = 0,
    NGX_HTTP_A2A_MEM_ESSENTIAL, /* most: budgets, usage, worker records */
    NGX_HTTP_A2A_MEM_TRANSIENT, /* the same, and evicts nothing */
    NGX_HTTP_A2A_MEM_FINAL      /* all: for the append that ends a task */
} ngx_http_a2a_mem_need_e;


/* the eventfds that wake the first slots' workers; they outlast reloads */
typedef struct {
    ngx_uint_t cycles;
    ngx_uint_t count;
    ngx_fd_t   fds[NGX_HTTP_A2A_MEM_EVENTFDS];
} ngx_http_a2a_mem_eventfds_t;


/* one process's view of the zone */
typedef struct {
    ngx_http_a2a_store_t         store;
    ngx_http_a2a_main_conf_t    *amcf;
    ngx_cycle_t                 *cycle;
    size_t                       size;
    ngx_uint_t                   evict;
    ngx_slab_pool_t             *shpool;
    ngx_http_a2a_mem_shared_t   *sh;
    ngx_http_a2a_mem_eventfds_t *eventfds;
    ngx_http_a2a_mem_saver_t    *saver; /* NULL without a state file */

    ngx_http_a2a_mem_slot_t   *slot;
    ngx_http_a2a_mem_space_t **spaces; /* by the namespaces' indexes */
    ngx_connection_t          *connection;
    ngx_event_t                wake;
    ngx_uint_t                 joined;
    ngx_uint_t lost; /* notices were lost, and task/ has yet to be told */

    /* of the operation under way */
    ngx_http_a2a_op_t *op;
    ngx_uint_t         no_memory;   /* its pool failed: the result is DOWN */
    ngx_http_a2a_mem_task_t  *task; /* looked up first, if it must exist */
    ngx_http_a2a_mem_space_t *space;
    ngx_http_a2a_mem_item_t  *pinned; /* its task or conversation */
    ngx_http_a2a_mem_share_t
              *payer; /* the share to charge; not freed while empty */
    ngx_uint_t need;
    ngx_uint_t holes_made; /* evictions that freed no page */
    ngx_uint_t replaying;  /* applying the state file: record no changes */
    ngx_uint_t wake_self;
    ngx_uint_t nwakeups;
    ngx_fd_t   wakeups[NGX_HTTP_A2A_MEM_EVENTFDS];
} ngx_http_a2a_mem_t;


/* an operation; returns its result */
typedef ngx_uint_t ngx_http_a2a_mem_op_t(ngx_http_a2a_mem_t *m,
                                         ngx_http_a2a_op_t  *op);


/* The zone. */

/* resets the zone if the last holder died while changing it */
void ngx_http_a2a_mem_lock(ngx_http_a2a_mem_t *m);

/* also wakes the workers that ngx_http_a2a_mem_wake() was called for */
void ngx_http_a2a_mem_unlock(ngx_http_a2a_mem_t *m);


/* brackets changes that would leave the zone broken if cut short */

static ngx_inline void
ngx_http_a2a_mem_dirty(ngx_http_a2a_mem_t *m, ngx_uint_t dirty)
{
    ngx_memory_barrier();
    m->sh->dirty = dirty ? ngx_pid : 0;
    ngx_memory_barrier();
}


/* room for an output in the operation's pool; NULL sets "no_memory" */
void *ngx_http_a2a_mem_output(ngx_http_a2a_mem_t *m, size_t size);

/* a copy there; empty if there is no memory */
ngx_str_t ngx_http_a2a_mem_output_string(ngx_http_a2a_mem_t *m, ngx_str_t *s);


/* Room. */

/* zeroed, or NULL */
void *ngx_http_a2a_mem_alloc(ngx_http_a2a_mem_t *m, size_t size);

/* allocates *size bytes, a power of two, or fewer if short; updates *size */
void *ngx_http_a2a_mem_alloc_any(ngx_http_a2a_mem_t *m, size_t *size);

#define ngx_http_a2a_mem_free(m, p) ngx_slab_free_locked((m)->shpool, p)

/* whether that many bytes could be had, by evicting everything if need be */
ngx_uint_t ngx_http_a2a_mem_may_fit(ngx_http_a2a_mem_t *m, size_t size);

/* whether that many bytes are free, once what has expired is dropped */
ngx_uint_t ngx_http_a2a_mem_is_free(ngx_http_a2a_mem_t *m, size_t size);

/* drops an item of a kind that expires, with all that belongs to it */
void ngx_http_a2a_mem_drop(ngx_http_a2a_mem_t      *m,
                           ngx_http_a2a_mem_item_t *item);

/* drops a bounded number of expired items; returns whether more are left */
ngx_uint_t ngx_http_a2a_mem_sweep(ngx_http_a2a_mem_t *m);


/* Shares. */

/* finds or adds the share of a payer, or else an owner, and sets it as payer */
ngx_http_a2a_mem_share_t *ngx_http_a2a_mem_share(ngx_http_a2a_mem_t *m,
                                                 ngx_str_t          *owner,
                                                 uint64_t            payer);

/* sets m->payer, which may be NULL, and frees the previous one if empty */
void ngx_http_a2a_mem_set_payer(ngx_http_a2a_mem_t       *m,
                                ngx_http_a2a_mem_share_t *share);

/* whether the payer may take more; if not, may set op->over_share */
ngx_int_t ngx_http_a2a_mem_admit(ngx_http_a2a_mem_t *m, size_t bytes,
                                 ngx_uint_t under_way);

/* frees a share that becomes empty, unless it is m->payer */
void ngx_http_a2a_mem_share_add(ngx_http_a2a_mem_t       *m,
                                ngx_http_a2a_mem_share_t *share, ssize_t bytes);
void ngx_http_a2a_mem_use_add(ngx_http_a2a_mem_t     *m,
                              ngx_http_a2a_mem_use_t *use, ssize_t bytes);

/* makes it evictable, and the newest of those */
void ngx_http_a2a_mem_use_evictable(ngx_http_a2a_mem_t     *m,
                                    ngx_http_a2a_mem_use_t *use,
                                    ngx_uint_t              first_turn);
void ngx_http_a2a_mem_use_end(ngx_http_a2a_mem_t     *m,
                              ngx_http_a2a_mem_use_t *use);

/* what to evict next, or NULL */
ngx_http_a2a_mem_item_t *ngx_http_a2a_mem_victim(ngx_http_a2a_mem_t *m);


/* Bytes. */

/* all or nothing; "growing" leaves room for more */
ngx_int_t ngx_http_a2a_mem_bytes_add(ngx_http_a2a_mem_t       *m,
                                     ngx_http_a2a_mem_bytes_t *b, ngx_str_t *s,
                                     ngx_uint_t growing);

/* replaces the bytes, or leaves them as they were */
ngx_int_t ngx_http_a2a_mem_bytes_set(ngx_http_a2a_mem_t       *m,
                                     ngx_http_a2a_mem_bytes_t *b, ngx_str_t *s);

/*
 * Makes "to", which is empty, a beginning of "from" that has from "least" to
 * "most" bytes, with no copy; or leaves it empty.  Either may be freed first,
 * only "from" may grow, and neither may be shared again.
 */
void ngx_http_a2a_mem_bytes_share(ngx_http_a2a_mem_bytes_t *to,
                                  ngx_http_a2a_mem_bytes_t *from, size_t least,
                                  size_t most);

/* of such a "to": whether "from" is still there */
ngx_uint_t ngx_http_a2a_mem_bytes_is_shared(ngx_http_a2a_mem_bytes_t *b);

/* these copy the bytes from "at" on, the second to the operation's pool */
void      ngx_http_a2a_mem_bytes_copy(u_char *p, ngx_http_a2a_mem_bytes_t *b,
                                      size_t at);
ngx_str_t ngx_http_a2a_mem_bytes_get(ngx_http_a2a_mem_t       *m,
                                     ngx_http_a2a_mem_bytes_t *b, size_t at);

ngx_uint_t ngx_http_a2a_mem_bytes_match(ngx_http_a2a_mem_bytes_t *b, size_t at,
                                        ngx_str_t *s);

#define ngx_http_a2a_mem_bytes_equal(b, s)                                     \
    ((b)->len == (s)->len && ngx_http_a2a_mem_bytes_match(b, 0, s))

void ngx_http_a2a_mem_bytes_free(ngx_http_a2a_mem_t       *m,
                                 ngx_http_a2a_mem_bytes_t *b);


/* Items, of the current namespace, and timers. */

uint64_t ngx_http_a2a_mem_hash(ngx_http_a2a_mem_t *m, ngx_uint_t kind,
                               ngx_str_t *key);

/* an expired item is not found */
void *ngx_http_a2a_mem_find(ngx_http_a2a_mem_t *m, ngx_uint_t kind,
                            ngx_str_t *key);

ngx_uint_t ngx_http_a2a_mem_is_expired(ngx_http_a2a_mem_t      *m,
                                       ngx_http_a2a_mem_item_t *item);

/* a zeroed structure of "size" bytes; "names" is NULL, or ends in NULL */
void *ngx_http_a2a_mem_item_add(ngx_http_a2a_mem_t *m, ngx_uint_t kind,
                                ngx_str_t *key, size_t size, ngx_str_t **names);

/* copies an item's whole text, which has "len" bytes */
void ngx_http_a2a_mem_item_copy(u_char *p, ngx_http_a2a_mem_item_t *item,
                                size_t len);

/* whether the text has "s" at this place; it must be that long */
ngx_uint_t ngx_http_a2a_mem_item_match(ngx_http_a2a_mem_item_t *item, size_t at,
                                       ngx_str_t *s);

/* of an account, a row or a change; it may be put in "buf", of MEM_NAME_MAX */
ngx_str_t ngx_http_a2a_mem_item_key(ngx_http_a2a_mem_item_t *item, u_char *buf);

/* frees the item and its text, with its expiry and its place in a queue */
void ngx_http_a2a_mem_item_free(ngx_http_a2a_mem_t      *m,
                                ngx_http_a2a_mem_item_t *item);

/* takes the item out of its queue, and puts it last in "queue", if any */
void ngx_http_a2a_mem_requeue(ngx_http_a2a_mem_item_t *item,
                              ngx_queue_t             *queue);

/* the store's time after this duration; 0 for a duration of 0 */
int64_t ngx_http_a2a_mem_after(ngx_http_a2a_mem_t *m, ngx_msec_t span);

#define ngx_http_a2a_mem_expire(m, item, span)                                 \
    ngx_http_a2a_mem_timer_set(&(m)->sh->expiry, &(item)->timer,               \
                               ngx_http_a2a_mem_after(m, span))

void ngx_http_a2a_mem_timers_init(ngx_http_a2a_mem_timers_t *timers);

/* 0 clears it */
void ngx_http_a2a_mem_timer_set(ngx_http_a2a_mem_timers_t *timers,
                                ngx_http_a2a_mem_timer_t *timer, int64_t at);

/* the earliest timer if its time has come, else NULL */
ngx_http_a2a_mem_timer_t *ngx_http_a2a_mem_timer_due(
    ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_timers_t *timers);


/* Workers. */

/* these four are called without the lock; "old" may be NULL */
ngx_int_t  ngx_http_a2a_mem_eventfds_init(ngx_http_a2a_mem_t *m,
                                          ngx_http_a2a_mem_t *old);
ngx_int_t  ngx_http_a2a_mem_init_worker(ngx_cycle_t              *cycle,
                                        ngx_http_a2a_main_conf_t *amcf);
ngx_uint_t ngx_http_a2a_mem_has_successor(ngx_http_a2a_store_t *store);
void       ngx_http_a2a_mem_exit_worker(ngx_http_a2a_store_t *store);

/* makes this worker's record and finds its namespaces, also after a reset */
ngx_int_t ngx_http_a2a_mem_join(ngx_http_a2a_mem_t *m);

/* releases the slots, tasks and holds of workers that have died */
void ngx_http_a2a_mem_reap(ngx_http_a2a_mem_t *m);

ngx_uint_t ngx_http_a2a_mem_is_dead(ngx_pid_t pid);

/* notifies the task's runner, if that is another worker */
void ngx_http_a2a_mem_notify_runner(ngx_http_a2a_mem_t      *m,
                                    ngx_http_a2a_mem_task_t *task);

/* notifies the task's runner and watchers, and this worker unless "quiet" */
void ngx_http_a2a_mem_notify(ngx_http_a2a_mem_t      *m,
                             ngx_http_a2a_mem_task_t *task, ngx_uint_t quiet);

/* wakes the worker in a slot once the lock is released */
void ngx_http_a2a_mem_wake(ngx_http_a2a_mem_t *m, ngx_uint_t slot);

/* finds or adds a namespace */
ngx_http_a2a_mem_space_t *ngx_http_a2a_mem_space(ngx_http_a2a_mem_t *m,
                                                 ngx_str_t          *name);

/* this configuration's namespace, or NULL if it has no such one */
ngx_http_a2a_space_t *ngx_http_a2a_mem_local(ngx_http_a2a_mem_t       *m,
                                             ngx_http_a2a_mem_space_t *space);


/* Tasks. */

ngx_http_a2a_mem_op_t ngx_http_a2a_mem_create;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_key_find;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_append;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_read;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_poll;

/* copies the head, with its strings, to the operation's pool */
void ngx_http_a2a_mem_task_head(ngx_http_a2a_mem_t      *m,
                                ngx_http_a2a_mem_task_t *task,
                                ngx_http_a2a_head_t     *head);


void ngx_http_a2a_mem_task_orphan(ngx_http_a2a_mem_t      *m,
                                  ngx_http_a2a_mem_task_t *task);
void ngx_http_a2a_mem_task_drop(ngx_http_a2a_mem_t      *m,
                                ngx_http_a2a_mem_task_t *task);
void ngx_http_a2a_mem_idempotency_drop(ngx_http_a2a_mem_t      *m,
                                       ngx_http_a2a_mem_item_t *item);


/* Webhooks. */

ngx_http_a2a_mem_op_t ngx_http_a2a_mem_hook_set;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_hook_delete;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_hook_list;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_hook_ack;

/* adds or replaces one; a new one starts at the end of the log */
ngx_uint_t ngx_http_a2a_mem_hook_put(ngx_http_a2a_mem_t         *m,
                                     ngx_http_a2a_mem_task_t    *task,
                                     ngx_http_a2a_stored_hook_t *stored);

void ngx_http_a2a_mem_hook_claim(ngx_http_a2a_mem_t      *m,
                                 ngx_http_a2a_mem_hook_t *hook,
                                 ngx_http_a2a_due_t      *due);

/* schedules the task's idle webhooks that have events to deliver */
void ngx_http_a2a_mem_hooks_wake(ngx_http_a2a_mem_t      *m,
                                 ngx_http_a2a_mem_task_t *task);
void ngx_http_a2a_mem_hooks_drop(ngx_http_a2a_mem_t      *m,
                                 ngx_http_a2a_mem_task_t *task);


/* Values, rates and conversations. */

ngx_http_a2a_mem_op_t ngx_http_a2a_mem_get;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_put;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_rate;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_remember;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_recall;

void ngx_http_a2a_mem_value_drop(ngx_http_a2a_mem_t      *m,
                                 ngx_http_a2a_mem_item_t *item);
void ngx_http_a2a_mem_conversation_drop(ngx_http_a2a_mem_t      *m,
                                        ngx_http_a2a_mem_item_t *item);


/* ngx_cpymem() for a string that may be null */

static ngx_inline u_char *
ngx_http_a2a_mem_copy(u_char *p, ngx_str_t *s)
{
    return s->len ? ngx_cpymem(p, s->data, s->len) : p;
}


/* saturating addition, as amounts from outside may be huge */

static ngx_inline int64_t
ngx_http_a2a_mem_sum(int64_t a, int64_t b)
{
    if (b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b) {
        return b > 0 ? INT64_MAX : INT64_MIN;
    }

    return a + b;
}


#endif /* _NGX_HTTP_A2A_MEM_H_INCLUDED_ */
