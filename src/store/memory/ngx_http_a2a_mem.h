
/*
 * The memory store, inside.
 *
 *   zone:  | slab: items, chunks, workers | table | tree roots | shared |
 *
 * Every keyed object is an item in one hash table.  Byte strings are chains of
 * chunks no larger than a page, which shrink to fit the free slots.  Nothing
 * else is larger than a task, so evicting one task makes room for it.
 * Lists come from the indexes of ngx_http_a2a_mem_index.c.
 *
 * One lock covers the zone; these functions expect it held unless they say
 * otherwise.  Any allocation may drop what has expired and evict what is
 * finished, except for the item in "pinned".
 */


#ifndef _NGX_HTTP_A2A_MEM_H_INCLUDED_
#define _NGX_HTTP_A2A_MEM_H_INCLUDED_


#include "store/ngx_http_a2a_store.h"


#define NGX_HTTP_A2A_MEM_INDEXES  8
#define NGX_HTTP_A2A_MEM_TAGS     3
#define NGX_HTTP_A2A_MEM_EVENTFDS 256

/* an inbox has its notices in blocks that are no larger than a task */
#define NGX_HTTP_A2A_MEM_NOTICES 80
#define NGX_HTTP_A2A_MEM_BLOCK   10
#define NGX_HTTP_A2A_MEM_BLOCKS                                                \
    (NGX_HTTP_A2A_MEM_NOTICES / NGX_HTTP_A2A_MEM_BLOCK)

/* the slot that the slab gives a task */
#define NGX_HTTP_A2A_MEM_TASK_SIZE 512

/* the longest key of an account or a row */
#define NGX_HTTP_A2A_MEM_NAME_MAX 800


/* a task's last append must succeed if this small; it uses up to RESERVE */
#define NGX_HTTP_A2A_MEM_FINAL_APPEND 4096
#define NGX_HTTP_A2A_MEM_RESERVE      4608


typedef enum {
    NGX_HTTP_A2A_MEM_TASK = 0,
    NGX_HTTP_A2A_MEM_IDEMPOTENCY,
    NGX_HTTP_A2A_MEM_VALUE,
    NGX_HTTP_A2A_MEM_WINDOW,
    NGX_HTTP_A2A_MEM_CONVERSATION,
    NGX_HTTP_A2A_MEM_ACCOUNT,
    NGX_HTTP_A2A_MEM_HOLD,
    NGX_HTTP_A2A_MEM_ROW,
    NGX_HTTP_A2A_MEM_TOTAL,
    NGX_HTTP_A2A_MEM_OWNER_SIZE,
    NGX_HTTP_A2A_MEM_SHARE,
    NGX_HTTP_A2A_MEM_ACCOUNT_CHANGE,
    NGX_HTTP_A2A_MEM_ROW_CHANGE,

    /* not items */
    NGX_HTTP_A2A_MEM_HOOK,
    NGX_HTTP_A2A_MEM_SPACE,
    NGX_HTTP_A2A_MEM_TAG /* first of MEM_TAGS values, one per tag */
} ngx_http_a2a_mem_kind_e;


/* how much of the headroom an allocation may use when nothing can be freed */
typedef enum {
    NGX_HTTP_A2A_MEM_ORDINARY = 0,
    NGX_HTTP_A2A_MEM_ESSENTIAL, /* most: budgets, usage, worker records */
    NGX_HTTP_A2A_MEM_TRANSIENT, /* the same, and evicts nothing */
    NGX_HTTP_A2A_MEM_FINAL      /* all: for the append that ends a task */
} ngx_http_a2a_mem_need_e;


typedef struct ngx_http_a2a_mem_chunk_s  ngx_http_a2a_mem_chunk_t;
typedef struct ngx_http_a2a_mem_hook_s   ngx_http_a2a_mem_hook_t;
typedef struct ngx_http_a2a_mem_item_s   ngx_http_a2a_mem_item_t;
typedef struct ngx_http_a2a_mem_saver_s  ngx_http_a2a_mem_saver_t;
typedef struct ngx_http_a2a_mem_space_s  ngx_http_a2a_mem_space_t;
typedef struct ngx_http_a2a_mem_worker_s ngx_http_a2a_mem_worker_t;


typedef struct {
    ngx_http_a2a_mem_chunk_t *last;
    size_t                    len;
} ngx_http_a2a_mem_bytes_t;


typedef struct {
    ngx_rbtree_node_t
            node; /* node.data is the kind of the structure it is in */
    int64_t at;   /* 0: not set */
} ngx_http_a2a_mem_timer_t;


typedef struct {
    ngx_rbtree_t              tree;
    ngx_rbtree_node_t         sentinel;
    ngx_http_a2a_mem_timer_t *first;
} ngx_http_a2a_mem_timers_t;


/*
 * An item's text is its key and any names.  It follows the item's structure
 * or, if that would pass a task's size, is in a chain.  Then key.data is NULL,
 * except in a task, which keeps a copy of its id for the indexes.
 */
struct ngx_http_a2a_mem_item_s {
    ngx_http_a2a_mem_timer_t
        timer; /* its expiry, or an unfinished task's deadline */
    ngx_http_a2a_mem_item_t  *next;
    uint32_t                  hash;
    uint32_t                  chain; /* its offset in the item; 0: none */
    ngx_http_a2a_mem_space_t *space;
    ngx_str_t                 key;
    ngx_queue_t               queue; /* its use depends on the kind */
};

#define ngx_http_a2a_mem_kind(item) (item)->timer.node.data

#define ngx_http_a2a_mem_queued(q)                                             \
    ((void *) ngx_queue_data(q, ngx_http_a2a_mem_item_t, queue))


/* memory used by one owner or payer (the key); in sh->heavy while large */
typedef struct {
    ngx_http_a2a_mem_item_t item;
    size_t                  size;
    size_t                  evictable_size;
    size_t                  first_turns_size;

    /* what is evictable, oldest first */
    ngx_queue_t first_turns; /* conversations that have had one turn */
    ngx_queue_t uses;        /* the rest */
} ngx_http_a2a_mem_share_t;


/* the bytes that one task or conversation adds to its share */
typedef struct {
    ngx_queue_t               queue; /* in the share, once evictable */
    ngx_http_a2a_mem_share_t *share;
    ngx_http_a2a_mem_item_t  *item;

    /* one word, so that the usual task fits in 512 bytes */
    __extension__ uint64_t size:63;
    __extension__ uint64_t first_turn:1;
} ngx_http_a2a_mem_use_t;


/* a node of a tree; a child is an offset in the zone, in units of 256 bytes */
typedef struct {
    uint32_t child[2];
    uint32_t size;
} ngx_http_a2a_mem_link_t;


/* the keyed hashes that a task is indexed under */
typedef struct {
    uint64_t state;                       /* with the namespace */
    uint64_t hash[NGX_HTTP_A2A_MEM_TAGS]; /* owner, skill, context */
} ngx_http_a2a_mem_tags_t;


/* item.queue is in its runner's "tasks", or in sh->evictable once finished */
typedef struct {
    ngx_http_a2a_mem_item_t    item;
    ngx_http_a2a_mem_bytes_t   log;
    ngx_http_a2a_mem_worker_t *runner;

    /* all that a step down a tree compares, in one cache line */
    ngx_http_a2a_mem_tags_t tags;
    ngx_http_a2a_time_t     time[2]; /* created, updated */


    uint32_t priority;
    u_char   initial; /* the id's first byte */
    unsigned state:8;
    unsigned indexed:1;
    unsigned orphan:1;
    unsigned has_payer:1;
    unsigned log_shared:1; /* with a turn, which happens once at most */

    ngx_http_a2a_mem_link_t links[NGX_HTTP_A2A_MEM_INDEXES];

    /* the item's names; its key is the id */
    uint32_t context_len;
    uint32_t skill_len;
    uint32_t owner_len; /* without a payer, the share's key is the owner */

    ngx_queue_t              unindexed;
    uint64_t                 watchers; /* a bit for each slot, modulo 64 */
    int64_t                  deadline; /* 0: none */
    ngx_msec_t               retention;
    ngx_http_a2a_mem_hook_t *hooks;
    ngx_http_a2a_mem_item_t *idempotency;
    ngx_http_a2a_mem_use_t   use;
} ngx_http_a2a_mem_task_t;


struct ngx_http_a2a_mem_space_s {
    ngx_http_a2a_mem_space_t *next;
    ngx_str_t                 name;
    uint64_t                  salt;
    int64_t                   polled;
    ngx_http_a2a_mem_timers_t due;
    ngx_queue_t               accounts;
    ngx_queue_t               days;        /* of the ledger, oldest first */
    size_t                    ledger_size; /* of all its rows */
};


typedef struct {
    ngx_http_a2a_mem_space_t *space;
    uint32_t                  len;
    u_char                    id[NGX_HTTP_A2A_UUID_LEN];
} ngx_http_a2a_mem_notice_t;


typedef struct {
    ngx_uint_t                 count;
    ngx_uint_t                 overflow;
    ngx_http_a2a_mem_notice_t *blocks[NGX_HTTP_A2A_MEM_BLOCKS];
} ngx_http_a2a_mem_inbox_t;


struct ngx_http_a2a_mem_worker_s {
    ngx_uint_t               slot;
    ngx_queue_t              tasks;
    ngx_queue_t              holds;
    ngx_http_a2a_mem_inbox_t inbox;
};


typedef struct {
    ngx_pid_t         pid;             /* 0: free; outlives a reset */
    volatile uint32_t exiting;         /* its worker sets it without the lock */
    ngx_http_a2a_mem_worker_t *worker; /* NULL until it has joined */
} ngx_http_a2a_mem_slot_t;


/* what the zone knows of its state file; see ngx_http_a2a_mem_state.h */
typedef struct {
    uint64_t    file;   /* a hash of its path; 0: there is none */
    uint64_t    writer; /* tags this zone's writes; changes with a reset */
    uint64_t    series; /* the file's id, from its header; 0 until read */
    uint64_t    generation;
    uint64_t    read; /* bytes of the file applied to the zone */
    int64_t     next_commit;
    int64_t     trusted; /* failed writes are tolerated until this time */
    ngx_queue_t changes;
    ngx_uint_t  incomplete; /* a change was not recorded */
    ngx_uint_t  writing;    /* dequeued changes may not be on disk yet */
    ngx_uint_t  fault;
} ngx_http_a2a_mem_state_t;


typedef struct {
    ngx_atomic_t dirty; /* the pid of a worker that is changing the zone */
    uint64_t     seed[2];

    /* the store's clock: nginx's monotonic one, widened */
    int64_t    now;
    ngx_msec_t tick;

    ngx_http_a2a_mem_item_t **table;
    uint32_t                 *roots;
    ngx_uint_t                table_mask;
    ngx_uint_t                roots_mask; /* of each index's roots */

    ngx_http_a2a_mem_space_t *spaces;
    ngx_http_a2a_mem_timers_t expiry;
    ngx_queue_t               evictable; /* oldest first */
    size_t                    evictable_size;
    ngx_queue_t               heavy; /* shares */
    ngx_uint_t                unfinished;
    ngx_queue_t               unindexed;
    ngx_uint_t                nunindexed;

    ngx_http_a2a_mem_state_t state;

    /* since the last line in the log */
    ngx_uint_t evicted;
    ngx_uint_t refused;
    int64_t    next_report;

    int64_t                 next_reap;
    ngx_uint_t              nslots; /* ever used */
    ngx_http_a2a_mem_slot_t slots[NGX_MAX_PROCESSES];
} ngx_http_a2a_mem_shared_t;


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
