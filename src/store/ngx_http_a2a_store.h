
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
 * Tasks, webhooks and conversations count against their payer (see
 * ngx_http_a2a_payer()) or, if that is 0, their owner.  When memory is short,
 * those who use most get FULL first, with "over_share".
 *
 * Deadlines, leases and retention go by the store's clock, and are given as
 * durations.  The times in a head are the caller's and only order lists.
 */


#ifndef _NGX_HTTP_A2A_STORE_H_INCLUDED_
#define _NGX_HTTP_A2A_STORE_H_INCLUDED_


#include "base/ngx_http_a2a_agent.h"


/* a worker that has not polled for this long is dead */
#define NGX_HTTP_A2A_LEASE 10000

/* how long a claimed item stays out of other polls */
#define NGX_HTTP_A2A_TASK_CLAIM 3000
#define NGX_HTTP_A2A_HOOK_CLAIM 15000

/* a turn and a log are worth keeping once only for a run longer than this */
#define NGX_HTTP_A2A_SHORT_RUN (2 * ngx_pagesize)

#define NGX_HTTP_A2A_MAX_HOOKS     10
#define NGX_HTTP_A2A_USAGE_FIGURES 8
#define NGX_HTTP_A2A_ANY_SIZE      ((size_t) -1)


/* each has its fields in the member of ngx_http_a2a_op_t that is named here */
typedef enum {
    NGX_HTTP_A2A_OP_CREATE = 0,  /* create */
    NGX_HTTP_A2A_OP_FIND,        /* find */
    NGX_HTTP_A2A_OP_APPEND,      /* append */
    NGX_HTTP_A2A_OP_READ,        /* read */
    NGX_HTTP_A2A_OP_LIST,        /* list */
    NGX_HTTP_A2A_OP_COUNT,       /* count */
    NGX_HTTP_A2A_OP_POLL,        /* poll */
    NGX_HTTP_A2A_OP_HOOK_SET,    /* webhook */
    NGX_HTTP_A2A_OP_HOOK_DELETE, /* webhook */
    NGX_HTTP_A2A_OP_HOOK_LIST,   /* webhooks */
    NGX_HTTP_A2A_OP_HOOK_ACK,    /* webhook */
    NGX_HTTP_A2A_OP_GET,         /* get */
    NGX_HTTP_A2A_OP_PUT,         /* put */
    NGX_HTTP_A2A_OP_REMEMBER,    /* remember */
    NGX_HTTP_A2A_OP_RECALL,      /* recall */
    NGX_HTTP_A2A_OP_RATE,        /* rate */
    NGX_HTTP_A2A_OP_RESERVE,     /* reserve */
    NGX_HTTP_A2A_OP_CHARGE,      /* charge */
    NGX_HTTP_A2A_OP_USAGE        /* usage */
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

    /* the page starts after this task, or else at the offset */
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

    /*
     * The store has this worker as the runner, but may have lost writes.  If
     * the task is not running here, its end was among them.
     */
    NGX_HTTP_A2A_DUE_UNCONFIRMED
} ngx_http_a2a_due_e;


typedef struct {
    ngx_uint_t                 kind;
    ngx_http_a2a_head_t        head;
    ngx_http_a2a_stored_hook_t hook;
} ngx_http_a2a_due_t;


/*
 * A row of the ledger.  Past a cap its provider and model become "other", and
 * past a later one its owner too.  Anybody can make up owners that begin with
 * "bearer:", so their caps are far lower.
 */
typedef struct {
    ngx_uint_t day; /* since the epoch, UTC */
    ngx_str_t  provider;
    ngx_str_t  model;
    ngx_str_t  owner;

    /* the state file has the figures in this order */
    __extension__ union {
        int64_t figures[NGX_HTTP_A2A_USAGE_FIGURES];

        struct {
            int64_t requests;
            int64_t failures;
            int64_t fallbacks; /* requests that followed a failed one */
            int64_t unpriced;  /* requests whose cost is unknown */
            int64_t estimated; /* requests whose cost is our estimate */
            int64_t input_tokens;
            int64_t output_tokens;
            ngx_http_a2a_money_t cost;
        };
    };
} ngx_http_a2a_usage_t;


/*
 * The operations.  Fields are inputs, up to a comment that says "out".  Outputs
 * are set with OK, and with other results where that is said.
 */


/*
 * Looks up an idempotency key.  NOT_FOUND: it is free.  EXISTS: it is taken,
 * with this digest.  CONFLICT: with another.  GONE: as EXISTS, but the task was
 * evicted.
 */
typedef struct {
    ngx_str_t key;
    ngx_str_t digest; /* of the send */

    /* out, with EXISTS and CONFLICT; names no task if that was evicted */
    ngx_str_t task_id;
} ngx_http_a2a_op_find_t;


/*
 * Stores a new task.  If its idempotency key is taken, the result is that of
 * FIND.  EXISTS also if its id is taken, but a repeat of this very create is
 * OK.
 */
typedef struct {
    ngx_http_a2a_head_t head; /* but for its size */
    ngx_str_t           log;
    ngx_msec_t          timeout;   /* until its deadline; 0: none */
    ngx_msec_t          retention; /* once it is terminal */

    /* optional; the key stays taken to the end of the retention */
    ngx_http_a2a_op_find_t idempotency;

    /* optional: the id and value of a webhook, which gets the whole log */
    ngx_http_a2a_stored_hook_t hook;

    unsigned running:1; /* this worker runs the task; 0: nobody does */

    /* out */
    unsigned hooked:1; /* the task has webhooks, so a poll will find work */
} ngx_http_a2a_op_create_t;


/*
 * Adds to a task's log.  FINISHED: the task is terminal.  CONFLICT: the log's
 * size is not "at".  A repeat is OK: the log has these bytes at "at" or, for
 * ANY_SIZE, ends in them.
 *
 * A terminal state ends the deadline and starts the retention.  Ending a task
 * with under 4 kB is never FULL.  Idle webhooks become due.  The runner and the
 * watchers are notified.
 *
 * Any append that applies sets the runner, so the task is an orphan no more and
 * is next due at its deadline.  With an empty log and no "updated" it does only
 * that: it is never FULL, and wakes no watcher or webhook.
 */
typedef struct {
    ngx_str_t           id;
    size_t              at; /* the size that the log must have, or ANY_SIZE */
    ngx_str_t           log;
    ngx_uint_t          state;
    ngx_http_a2a_time_t updated; /* 0: this and the state stay */
    ngx_msec_t          timeout; /* until a new deadline; 0: it stays */

    unsigned running:1; /* this worker runs the task from now on; 0: nobody */
    unsigned quiet:1;   /* this worker is not notified */

    /*
     * CONFLICT with "replaced" if another worker runs the task, whatever "at"
     * is, and for a repeat too.  Nobody runs an orphan or a terminal task.
     */
    unsigned as_runner:1;

    /*
     * With as_runner, in place of "running": the task becomes an orphan, due at
     * once.  No effect on one that ends, or that is no orphan and has no
     * runner.
     */
    unsigned orphan:1;

    /*
     * Adds a last record to a task that is terminal already; else CONFLICT.
     * Only the log changes, nobody is notified, and no webhook becomes due.
     * Under 4 kB is never FULL.
     */
    unsigned amend:1;

    /* out, with FINISHED and CONFLICT too */
    unsigned   hooked:1; /* the task has webhooks, so a poll will find work */
    unsigned   had_runner:1; /* before this append */
    unsigned   replaced:1;
    ngx_uint_t stored_state;
    size_t     stored_size;
} ngx_http_a2a_op_append_t;


typedef struct {
    ngx_str_t id;
    size_t    at;      /* where in the log to start; ANY_SIZE: no log */
    unsigned  watch:1; /* this worker is notified of every later append */

    /* out */
    ngx_http_a2a_head_t head;
    ngx_str_t           log;
} ngx_http_a2a_op_read_t;


typedef struct {
    ngx_http_a2a_filter_t *filter;

    /* out */
    ngx_http_a2a_stored_t *tasks;
    ngx_uint_t             ntasks;
    ngx_uint_t             total;  /* on all pages */
    unsigned               more:1; /* a page follows */
} ngx_http_a2a_op_list_t;


typedef struct {
    /* out */
    ngx_uint_t          tasks[NGX_HTTP_A2A_STATES];
    ngx_http_a2a_time_t updated; /* the latest, or 0 */
    ngx_str_t           warning; /* why budgets are not safe, or empty */
} ngx_http_a2a_op_count_t;


/*
 * Renews this worker's lease, drops a bounded amount of what has expired, and
 * claims due work.  A dead worker's tasks become due and its holds on budgets
 * are booked.  If no worker has polled for half a lease, nobody is declared
 * dead for one lease, or for half of one if this worker has seen no outage.  A
 * worker that has exited is dead at once.
 */
typedef struct {
    ngx_uint_t limit; /* of claims; may be 0 */

    /* out */
    ngx_http_a2a_due_t *due;
    ngx_uint_t          ndue;
    unsigned            more:1; /* another poll would find work */
} ngx_http_a2a_op_poll_t;


/*
 * Webhooks belong to a task, terminal or not, and go with it.
 *
 * SET takes hook.id and hook.value.  A new one starts at the end of the log; a
 * known id keeps its progress.  CONFLICT: the task has too many.
 *
 * DELETE takes hook.id, and is OK if the task has no such webhook.
 *
 * ACK takes hook.id, hook.cursor, hook.attempts and the delay, and ends a
 * claim. The webhook is then idle if the cursor is at the end of the log.  A
 * cursor behind the stored one is from a lapsed claim, and changes nothing.
 */
typedef struct {
    ngx_str_t                  task_id;
    ngx_http_a2a_stored_hook_t hook;
    ngx_msec_t                 delay; /* until it is due again; may be 0 */
} ngx_http_a2a_op_webhook_t;


typedef struct {
    ngx_str_t task_id;

    /* out, ordered by id */
    ngx_http_a2a_stored_hook_t *hooks;
    ngx_uint_t                  nhooks;
} ngx_http_a2a_op_webhooks_t;


/* small named values, which are never evicted */
typedef struct {
    ngx_str_t key;

    /* out */
    ngx_str_t value;
} ngx_http_a2a_op_get_t;


typedef struct {
    ngx_str_t  key;
    ngx_str_t  value; /* empty: delete it */
    ngx_msec_t ttl;   /* 0: for ever */

    /* CONFLICT unless the old value is absent, "expected" or the new one */
    unsigned  compare:1;
    ngx_str_t expected;

    /* out, only with CONFLICT */
    ngx_str_t old_value;
} ngx_http_a2a_op_put_t;


/* adds a turn to a conversation, which the memory store may evict */
typedef struct {
    ngx_str_t  key;
    ngx_str_t  turn;
    ngx_str_t  owner;
    uint64_t   payer;
    ngx_msec_t ttl; /* of the conversation, from now */

    /* past either, the oldest turns go; 0: no limit */
    ngx_uint_t max_turns;
    size_t     max_bytes;

    /*
     * Optional: a task whose log may hold a run of the turn's bytes, so that a
     * store can keep them once.  "len" is 0 if there is none.
     */
    struct {
        ngx_str_t task_id;
        size_t    in_log;
        size_t    in_turn;
        size_t    len;
    } common;
} ngx_http_a2a_op_remember_t;


typedef struct {
    ngx_str_t key;

    /* out: oldest first, perhaps none */
    ngx_str_t *turns;
    ngx_uint_t nturns;
} ngx_http_a2a_op_recall_t;


/*
 * Counts one use of a key.  A window opens with the first use that is counted,
 * and goes when it has lasted its period.  CONFLICT: it has had "limit" uses,
 * and this one is not counted.  A key has a separate window for each period.
 */
typedef struct {
    ngx_str_t  key; /* up to 800 bytes */
    ngx_uint_t limit;
    ngx_msec_t period; /* not 0 */

    /* out, only with CONFLICT: until the window ends, from 1 to the period */
    ngx_msec_t wait;
} ngx_http_a2a_op_rate_t;


/* names a task's hold on a budget */
typedef struct {
    ngx_str_t  account;     /* up to 800 bytes */
    ngx_msec_t account_ttl; /* from now */
    ngx_str_t  task_id;
} ngx_http_a2a_hold_key_t;


/*
 * Holds an amount of a budget for a task, in place of its earlier hold.
 * CONFLICT: spent + held + amount is over the budget, or spent + held has
 * reached it; the earlier hold stays.
 *
 * If this worker dies or exits while it holds, the hold is booked: "usage", day
 * included, goes to the ledger, and its cost to the account's spending.
 */
typedef struct {
    ngx_http_a2a_hold_key_t hold;
    ngx_http_a2a_money_t    amount;
    ngx_http_a2a_money_t    budget;
    ngx_http_a2a_usage_t   *usage; /* NULL: the hold is only released */

    /* out, with CONFLICT too */
    ngx_http_a2a_money_t spent;
    ngx_http_a2a_money_t held; /* by other tasks */

    /* out, only with DOWN: a sentence for clients, or empty */
    ngx_str_t cause;
} ngx_http_a2a_op_reserve_t;


/*
 * Adds to the ledger.  With an account, it also adds to that account's spending
 * and releases the task's hold.  It applies once, however often it has to be
 * sent.  If this worker was taken for dead and its hold booked, the charge
 * replaces that booking.
 */
typedef struct {
    ngx_http_a2a_hold_key_t hold; /* optional */
    ngx_http_a2a_money_t    amount;
    ngx_http_a2a_usage_t   *usage; /* may be NULL */
} ngx_http_a2a_op_charge_t;


/*
 * Reads the ledger, from the last day back: a row for each day, provider and
 * model, without owners, and at most 20,000.
 *
 * With "by_owner" it has a row for each owner too, and gives a few thousand at
 * a time.  It then moves "last_day" and "position" on, so that submitting it
 * again continues.  Rows that are added meanwhile move no others.
 */
typedef struct {
    int64_t    first_day;
    int64_t    last_day; /* 0: no bound */
    ngx_uint_t position; /* within the last day */
    ngx_str_t *owner;    /* NULL: everyone, as it must be with "by_owner" */
    unsigned   by_owner:1;

    /* out */
    unsigned more:1;
    unsigned
        partial:1; /* owners that release 0.1 stored are still being found */
    ngx_http_a2a_usage_t *rows; /* unordered */
    ngx_uint_t            nrows;
} ngx_http_a2a_op_usage_t;


typedef struct ngx_http_a2a_op_s ngx_http_a2a_op_t;

typedef void (*ngx_http_a2a_op_pt)(ngx_http_a2a_op_t *op);

struct ngx_http_a2a_op_s {
    ngx_uint_t            type;
    ngx_http_a2a_space_t *space;
    ngx_pool_t           *pool;
    ngx_http_a2a_op_pt    handler; /* may be NULL */
    void                 *data;

    ngx_uint_t result;

    /*
     * Waits out an outage instead of answering DOWN or UNSURE, within a cap on
     * what waits, and keeps an exiting worker alive meanwhile.
     */
    unsigned durable:1;

    unsigned over_share:1; /* out: FULL for this owner, if not for others */

    /* private to store/ */
    unsigned    detached:1;
    ngx_event_t event;
    void       *pending;

    /* must be last */
    __extension__ union {
        ngx_http_a2a_op_create_t   create;
        ngx_http_a2a_op_find_t     find;
        ngx_http_a2a_op_append_t   append;
        ngx_http_a2a_op_read_t     read;
        ngx_http_a2a_op_list_t     list;
        ngx_http_a2a_op_count_t    count;
        ngx_http_a2a_op_poll_t     poll;
        ngx_http_a2a_op_webhook_t  webhook;
        ngx_http_a2a_op_webhooks_t webhooks;
        ngx_http_a2a_op_get_t      get;
        ngx_http_a2a_op_put_t      put;
        ngx_http_a2a_op_remember_t remember;
        ngx_http_a2a_op_recall_t   recall;
        ngx_http_a2a_op_rate_t     rate;
        ngx_http_a2a_op_reserve_t  reserve;
        ngx_http_a2a_op_charge_t   charge;
        ngx_http_a2a_op_usage_t    usage;
    };
};


/* "id" is NULL if notices were lost, so that any task may have changed */
typedef void (*ngx_http_a2a_notify_pt)(ngx_http_a2a_space_t *space,
                                       ngx_str_t            *id);


struct ngx_http_a2a_store_s {
    ngx_str_t kind; /* "memory" or "redis" */

    /* once the namespaces are known; may be NULL */
    ngx_int_t (*init_conf)(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf);

    ngx_int_t (*init_worker)(ngx_cycle_t              *cycle,
                             ngx_http_a2a_main_conf_t *amcf);

    /* worker_shutdown_timeout has passed: wait for nothing beyond a second */
    void (*stop_waiting)(ngx_http_a2a_store_t *store);

    /* whether another worker could carry on what this exiting one leaves */
    ngx_uint_t (*has_successor)(ngx_http_a2a_store_t *store);

    /*
     * Writes what it can within a second, and gives up the lease.  It calls no
     * handler and gives no notice.
     */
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

/* gives an operation that is not under way another type, with zeroed fields */
void ngx_http_a2a_op_reuse(ngx_http_a2a_op_t *op, ngx_uint_t type);

/* the task that an operation is about; empty if there is none */
ngx_str_t *ngx_http_a2a_op_task_id(ngx_http_a2a_op_t *op);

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
