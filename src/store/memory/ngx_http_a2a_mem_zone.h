
/*
 * What the memory store keeps in shared memory.
 *
 *   zone:  | slab: items, chunks, workers | table | tree roots | shared |
 *
 * Every keyed object is an item in one hash table.  Byte strings are chains of
 * chunks no larger than a page, which shrink to fit the free slots.  Nothing
 * else is larger than a task, so evicting one task makes room for it.
 * Lists come from the indexes of ngx_http_a2a_mem_index.c.
 */


#ifndef _NGX_HTTP_A2A_MEM_ZONE_H_INCLUDED_
#define _NGX_HTTP_A2A_MEM_ZONE_H_INCLUDED_


#include "store/ngx_http_a2a_store.h"


#define NGX_HTTP_A2A_MEM_INDEXES 8
#define NGX_HTTP_A2A_MEM_TAGS    3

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


typedef struct ngx_http_a2a_mem_chunk_s  ngx_http_a2a_mem_chunk_t;
typedef struct ngx_http_a2a_mem_hook_s   ngx_http_a2a_mem_hook_t;
typedef struct ngx_http_a2a_mem_item_s   ngx_http_a2a_mem_item_t;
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


#endif /* _NGX_HTTP_A2A_MEM_ZONE_H_INCLUDED_ */
