
/*
 * The store: one narrow interface over shared memory and Redis.
 *
 * The store treats logs, webhooks and values as opaque bytes.  Each operation
 * is atomic, and one worker's operations apply in the order submitted.  The
 * handler is called once, from a posted event, never inside the submit.
 *
 * An operation lives in a pool.  What it points to must stay valid until its
 * handler runs; results are allocated from that pool.  Destroying the pool
 * abandons the operation: no handler runs, and a write may still apply.  The
 * handler may submit the operation again, or destroy the pool.
 *
 * Tasks, webhooks and conversations take the room of their head.payer or, if
 * that is 0, of their head.owner.  When room is short, a write for one who has
 * much of it is FULL before those of others are, with "over_share".
 *
 * Deadlines, leases and retention go by the store's clock, and are given as
 * spans.  The times in a head are the caller's and only order lists.
 */


#ifndef _NGX_HTTP_A2A_STORE_H_INCLUDED_
#define _NGX_HTTP_A2A_STORE_H_INCLUDED_


#include "base/ngx_http_a2a_agent.h"


/* a worker that has not polled for this long is dead */
#define NGX_HTTP_A2A_LEASE 10000

/* how long a claimed item stays out of other polls */
#define NGX_HTTP_A2A_TASK_CLAIM 3000
#define NGX_HTTP_A2A_HOOK_CLAIM 15000

#define NGX_HTTP_A2A_MAX_HOOKS 10
#define NGX_HTTP_A2A_ANY_SIZE  ((size_t) -1)


typedef enum {

    /*
     * in: head but for size, log, timeout, retention, running; optionally
     *     key and value (an idempotency key, which lasts to the end of the
     *     task's retention, and the digest of its send), and hook (id and
     *     value; cursor 0)
     * EXISTS: the key is taken, with this digest, by the task in head.id; or
     *     the id is taken (a repeat of this very create is OK, though)
     * CONFLICT: the key is taken with another digest, by the task in head.id
     * GONE: as EXISTS, but that task was evicted.  After this or a CONFLICT
     *     with such a key, head.id names no task
     */
    NGX_HTTP_A2A_OP_CREATE = 0,

    /* in: key and value;  EXISTS, CONFLICT, GONE as for CREATE; NOT_FOUND */
    NGX_HTTP_A2A_OP_FIND,

    /*
     * in: head.id, at (the size that the log must have, or ANY_SIZE), log,
     *     running, quiet; head.state and head.updated, unless the latter is 0;
     *     timeout, unless it is 0
     * out: head.state and head.size (with FINISHED and CONFLICT too), hooked,
     *     had_runner
     * OK also answers a repeat: the log has these bytes at "at" or, for
     *     ANY_SIZE, ends in them
     * FINISHED: the task is terminal;  CONFLICT: the size differs
     *
     * A terminal state ends the deadline and starts the retention.  Ending a
     * task with under 4 kB is never FULL.  Idle webhooks become due.  The
     * runner and the watchers are notified, this worker too unless "quiet".
     *
     * With "amend", only head.id, at and log are read, and the task must be
     * terminal already; else CONFLICT, as when the size differs.  The state,
     * the times and the retention stay, nobody is notified, and no webhook
     * becomes due.  A repeat is OK, and under 4 kB is never FULL.
     */
    NGX_HTTP_A2A_OP_APPEND,

    /*
     * in: head.id, at (where to start; ANY_SIZE: no log), watch
     * out: head, log
     * With "watch" this worker is notified of every later append.
     */
    NGX_HTTP_A2A_OP_READ,

    /* in: filter;  out: items (ngx_http_a2a_stored_t), total, more */
    NGX_HTTP_A2A_OP_LIST,

    /*
     * out: items (ngx_uint_t for each state), head.updated (latest, or 0), and
     *     value: empty, or a sentence that says why budgets are not safe
     */
    NGX_HTTP_A2A_OP_COUNT,

    /*
     * Renews this worker's lease, drops a bounded amount of what has expired,
     * and claims due work.  A dead worker's tasks become due and its holds on
     * budgets are booked.  If no worker has polled for half a lease, nobody
     * is declared dead for one lease.
     * in: limit (0: claim nothing);  out: items (ngx_http_a2a_due_t), more
     */
    NGX_HTTP_A2A_OP_POLL,

    /*
     * Webhooks belong to a task, terminal or not, and go with it.
     * SET    in: head.id, hook.id, hook.value.  A new one starts at the end of
     *        the log; a known id keeps its progress.  CONFLICT: too many
     * DELETE in: head.id, hook.id.  OK if the task has no such webhook
     * LIST   in: head.id;  out: items (ngx_http_a2a_stored_hook_t), by id
     * ACK    in: head.id, hook.id, hook.cursor, hook.attempts, timeout.  Ends
     *        the claim: the webhook is idle if the cursor is at the end of the
     *        log, and else due after the timeout, which may be 0.  A cursor
     *        behind the stored one is from a lapsed claim, and changes nothing
     */
    NGX_HTTP_A2A_OP_HOOK_SET,
    NGX_HTTP_A2A_OP_HOOK_DELETE,
    NGX_HTTP_A2A_OP_HOOK_LIST,
    NGX_HTTP_A2A_OP_HOOK_ACK,

    /*
     * Small named values, never evicted.
     * GET in: key;  out: value;  NOT_FOUND
     * PUT in: key, value (empty: delete), timeout (0: for ever), compare.
     *     With "compare" the old value must be absent, "expected" or the new
     *     one; else CONFLICT, with the old one in "value"
     */
    NGX_HTTP_A2A_OP_GET,
    NGX_HTTP_A2A_OP_PUT,

    /*
     * Conversations: capped lists, which the memory store may evict.
     * REMEMBER in: key, value, head.owner, head.payer, timeout (renewed), limit
     *          (entries) and at (bytes), past which the oldest entries go
     * RECALL   in: key;  out: items (ngx_str_t), oldest first, perhaps none
     */
    NGX_HTTP_A2A_OP_REMEMBER,
    NGX_HTTP_A2A_OP_RECALL,

    /*
     * Holds "amount" of a budget for a task, in place of its earlier hold.
     * in: key (the account), timeout (how long the account is kept), head.id,
     *     amount, budget, usage (may be NULL)
     * out: spent, held (by other tasks)
     * CONFLICT: spent + held + amount is over the budget, or spent + held has
     *     reached it.  The earlier hold stays
     * DOWN: "value", unless it is empty, is the cause, as a sentence for
     * callers
     *
     * If this worker dies or exits while it holds, the hold is booked: "usage",
     * day included, goes to the ledger, and its cost to the account's spending.
     * A hold without "usage" is only released.
     */
    NGX_HTTP_A2A_OP_RESERVE,

    /*
     * Adds "usage", unless it is NULL, to the ledger.  With a key it also adds
     * "amount" to that account's spending and releases the task's hold.  It
     * applies once, however often it has to be sent.  If this worker was taken
     * for dead and its hold booked, a charge with the key replaces that
     * booking. in: usage; optionally key, timeout, head.id, amount
     */
    NGX_HTTP_A2A_OP_CHARGE,

    /*
     * in: filter.from and filter.to (days, inclusive), filter.owner
     * out: items (ngx_http_a2a_usage_t, without an owner), one for each day,
     *     provider and model, in no order; more, if past 20,000 rows
     */
    NGX_HTTP_A2A_OP_USAGE
} ngx_http_a2a_op_e;


typedef enum {
    NGX_HTTP_A2A_STORE_OK = 0,
    NGX_HTTP_A2A_STORE_NOT_FOUND,
    NGX_HTTP_A2A_STORE_EXISTS,
    NGX_HTTP_A2A_STORE_CONFLICT,
    NGX_HTTP_A2A_STORE_FINISHED,
    NGX_HTTP_A2A_STORE_FULL,
    NGX_HTTP_A2A_STORE_DOWN,   /* or out of memory here; nothing was applied */
    NGX_HTTP_A2A_STORE_UNSURE, /* down, and a write may have been applied */
    NGX_HTTP_A2A_STORE_GONE    /* the key's task was evicted */
} ngx_http_a2a_store_e;


/* newest first, and by falling id among equal times */
typedef struct {
    ngx_str_t *owner;      /* NULL: everyone's; empty: nobody's */
    ngx_str_t  context_id; /* only with by_update */
    ngx_str_t  skill;      /* only without by_update */
    ngx_uint_t states;     /* a mask of 1 << state; 0: all */

    /* inclusive bounds on the time that orders the list; 0: none */
    ngx_http_a2a_time_t from;
    ngx_http_a2a_time_t to;

    /* the page starts after this task, or at the offset; "total" ignores both
     */
    ngx_http_a2a_time_t after_time;
    ngx_str_t           after_id;
    ngx_uint_t          offset;

    ngx_uint_t limit;

    /* the page ends with the task whose log passes this total; 0: no logs */
    size_t max_bytes;

    unsigned by_update:1; /* else by creation */
} ngx_http_a2a_filter_t;


typedef struct {
    ngx_http_a2a_head_t head;
    ngx_str_t           log;
} ngx_http_a2a_stored_t;


typedef struct {
    ngx_str_t  id;
    ngx_str_t  value;
    size_t     cursor; /* how much of the log is delivered */
    ngx_uint_t attempts;
} ngx_http_a2a_stored_hook_t;


typedef enum {
    NGX_HTTP_A2A_DUE_DEADLINE = 0,
    NGX_HTTP_A2A_DUE_ORPHAN,
    NGX_HTTP_A2A_DUE_HOOK,

    /* stored as this worker's, by a store that may have lost its end */
    NGX_HTTP_A2A_DUE_SUSPECT
} ngx_http_a2a_due_e;


typedef struct {
    ngx_uint_t                 kind;
    ngx_http_a2a_head_t        head;
    ngx_http_a2a_stored_hook_t hook;
} ngx_http_a2a_due_t;


/* a row of the ledger; rows past a day's cap go to provider and model "other"
 */
typedef struct {
    ngx_uint_t day; /* since the epoch, UTC */
    ngx_str_t  provider;
    ngx_str_t  model;
    ngx_str_t  owner;

    int64_t              requests;
    int64_t              failures;
    int64_t              fallbacks; /* requests that followed a failed one */
    int64_t              unpriced;  /* requests whose cost is unknown */
    int64_t              estimated; /* requests whose cost is our estimate */
    int64_t              input_tokens;
    int64_t              output_tokens;
    ngx_http_a2a_money_t cost;
} ngx_http_a2a_usage_t;


typedef struct ngx_http_a2a_op_s ngx_http_a2a_op_t;

typedef void (*ngx_http_a2a_op_pt)(ngx_http_a2a_op_t *op);

struct ngx_http_a2a_op_s {
    ngx_uint_t            type;
    ngx_http_a2a_space_t *space;
    ngx_pool_t           *pool;
    ngx_http_a2a_op_pt    handler; /* may be NULL */
    void                 *data;

    ngx_uint_t result;

    ngx_http_a2a_head_t head;
    ngx_str_t           log;
    size_t              at;
    ngx_msec_t          timeout;
    ngx_msec_t          retention;

    ngx_str_t key;
    ngx_str_t value;
    ngx_str_t expected;

    ngx_http_a2a_stored_hook_t hook;
    ngx_http_a2a_filter_t     *filter;
    ngx_http_a2a_usage_t      *usage;

    ngx_http_a2a_money_t amount;
    ngx_http_a2a_money_t budget;
    ngx_http_a2a_money_t spent;
    ngx_http_a2a_money_t held;

    ngx_uint_t limit;
    void      *items;
    ngx_uint_t nitems;
    ngx_uint_t total;

    /*
     * Waits out an outage instead of answering DOWN or UNSURE, within a cap on
     * what waits, and keeps an exiting worker alive meanwhile.
     */
    unsigned durable:1;

    unsigned running:1; /* this worker runs the task from now on; 0: nobody */
    unsigned quiet:1;
    unsigned amend:1; /* adds a last record to a task that is terminal */
    unsigned watch:1;
    unsigned compare:1;

    unsigned hooked:1;     /* the task has webhooks, so a poll will find work */
    unsigned had_runner:1; /* before this append */
    unsigned more:1;
    unsigned over_share:1; /* FULL for this owner, if not for others */

    /* private to store/ */
    unsigned    detached:1;
    ngx_event_t event;
    void       *pending;
};


/* "id" is NULL when any task may have changed unnoticed */
typedef void (*ngx_http_a2a_notify_pt)(ngx_http_a2a_space_t *space,
                                       ngx_str_t            *id);


struct ngx_http_a2a_store_s {
    ngx_str_t kind; /* "memory" or "redis" */

    /* once the namespaces are known; may be NULL */
    ngx_int_t (*init_conf)(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf);

    ngx_int_t (*init_worker)(ngx_cycle_t              *cycle,
                             ngx_http_a2a_main_conf_t *amcf);

    /* worker_shutdown_timeout has passed: wait for nothing beyond a second */
    void (*hurry)(ngx_http_a2a_store_t *store);

    /* writes what it can without waiting, and gives up the lease */
    void (*exit_worker)(ngx_http_a2a_store_t *store);

    /* ends, at once or later, in ngx_http_a2a_store_done() */
    void (*submit)(ngx_http_a2a_op_t *op);

    /* called instead if the pool goes while op->pending is set */
    void (*abandon)(ngx_http_a2a_op_t *op);

    /* set by task/ before init_worker; never called inside a submit */
    ngx_http_a2a_notify_pt notify;

    void *data;
};


/*
 * A zeroed operation, or NULL.  Without a pool it gets one of its own, for the
 * caller to copy arguments into, which goes when the handler has returned
 * without submitting again; such an operation must be submitted or freed.
 */
ngx_http_a2a_op_t *ngx_http_a2a_op(ngx_http_a2a_space_t *space,
                                   ngx_pool_t *pool, ngx_uint_t type);

#define ngx_http_a2a_op_free(op) ngx_destroy_pool((op)->pool)

void ngx_http_a2a_store_submit(ngx_http_a2a_op_t *op);

/* for the stores: clears op->pending, counts a failure, posts the handler */
void ngx_http_a2a_store_done(ngx_http_a2a_op_t *op, ngx_uint_t result);


/* "a2a_store"; "conf" is the main configuration */
char *ngx_http_a2a_store_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                   void *conf);

/* "a2a_state_path" */
char *ngx_http_a2a_state_path_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                        void *conf);

/* when there is an enabled agent; sets up the default store if none is named */
ngx_int_t ngx_http_a2a_store_init_conf(ngx_conf_t               *cf,
                                       ngx_http_a2a_main_conf_t *amcf);

/* "args" are the directive's, after its name; NULL with the cause logged */
ngx_http_a2a_store_t *ngx_http_a2a_memory_create(ngx_conf_t *cf,
                                                 ngx_str_t  *args,
                                                 ngx_uint_t  nargs);
ngx_http_a2a_store_t *ngx_http_a2a_redis_create(ngx_conf_t *cf, ngx_str_t *args,
                                                ngx_uint_t nargs);


#endif /* _NGX_HTTP_A2A_STORE_H_INCLUDED_ */
