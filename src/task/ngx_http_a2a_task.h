
/*
 * What a caller can do with tasks, under the rules of ownership: someone
 * else's task is a missing one.
 *
 * A query lives in a pool, and destroying that withdraws it; a task goes on
 * regardless.  A function that returns NGX_ERROR has filled "error" and calls
 * nothing.  After NGX_OK the handler is called from a later event, and may
 * destroy the pool.
 */


#ifndef _NGX_HTTP_A2A_TASK_H_INCLUDED_
#define _NGX_HTTP_A2A_TASK_H_INCLUDED_


#include "base/ngx_http_a2a_share.h"
#include "task/ngx_http_a2a_executor.h"
#include "store/ngx_http_a2a_store.h"


typedef struct ngx_http_a2a_query_s ngx_http_a2a_query_t;
typedef struct ngx_http_a2a_live_s  ngx_http_a2a_live_t;

typedef void (*ngx_http_a2a_query_pt)(ngx_http_a2a_query_t *q);

struct ngx_http_a2a_query_s {
    ngx_pool_t            *pool;
    ngx_http_a2a_agent_t  *agent;
    ngx_http_a2a_caller_t *caller;
    ngx_http_a2a_query_pt  handler;
    void                  *data;

    /* one of the agent's, whose tasks alone are then found; or NULL */
    ngx_http_a2a_skill_t *skill;

    /* filled in as things become known, from the query's pool; may be NULL */
    ngx_http_a2a_vars_t *vars;

    /* the client's, or NULL; a connection in it counts against its caller */
    ngx_http_a2a_claim_t *claim;

    /* for a send: a trace context to use in place of the origin's; or NULL */
    ngx_http_a2a_trace_t *trace;

    /* called before a wait for something other than the store; or NULL */
    ngx_http_a2a_query_pt paused;

    /*
     * For a follow-up: the size of the log whose question it answers, or 0 for
     * the log as it is first read.  With a size, a late answer is a repeat.
     */
    size_t answers;

    /* for a first send: its context only marks it, and is no conversation */
    unsigned marks_task:1;

    /* the outcome: an error of any kind but NONE, or the members below */
    ngx_http_a2a_error_t error;

    /* get, cancel, send and follow: the task as the store acknowledged it */
    ngx_http_a2a_head_t *head;
    ngx_str_t           *log;

    /* send: the number of its input event, or 0 if it was a repeat */
    ngx_uint_t turn;
    ngx_str_t  extensions; /* those that its run says are active */
    unsigned   may_be_bare:1;

    /* with an error: this worker is leaving, and the task goes on in another */
    unsigned moved:1;

    /* list: ngx_http_a2a_stored_t;  webhooks: ngx_http_a2a_hook_t */
    void      *items;
    ngx_uint_t nitems;
    ngx_uint_t total;
    unsigned   more:1;

    /* private to task/ */
    ngx_http_a2a_live_t  *live;
    ngx_queue_t           queue;
    ngx_pool_cleanup_t   *cleanup;
    ngx_http_a2a_query_pt step; /* runs in the handler's place, once */
    void                 *state;
};


static ngx_inline ngx_uint_t
ngx_http_a2a_query_finds(ngx_http_a2a_query_t *q, ngx_http_a2a_head_t *head)
{
    return ngx_http_a2a_may_read(q->caller, &head->owner)
           && (q->skill == NULL
               || ngx_http_a2a_equal(&q->skill->id, &head->skill));
}


/* These call the handler once. */

ngx_int_t ngx_http_a2a_task_get(ngx_http_a2a_query_t *q, ngx_str_t *id);
ngx_int_t ngx_http_a2a_task_cancel(ngx_http_a2a_query_t *q, ngx_str_t *id);

/* after a get: adds what is for management alone to an open JSON object */
void ngx_http_a2a_task_describe(ngx_http_a2a_buf_t *b, ngx_http_a2a_query_t *q);

/* narrows filter->owner to what the caller may see */
ngx_int_t ngx_http_a2a_task_list(ngx_http_a2a_query_t  *q,
                                 ngx_http_a2a_filter_t *filter);

/*
 * "type" is the store's HOOK_SET, HOOK_DELETE or HOOK_LIST.  A list with a
 * "hook" finds one: that with its id or, if it has none, the first.
 */
ngx_int_t ngx_http_a2a_task_hooks(ngx_http_a2a_query_t *q, ngx_str_t *id,
                                  ngx_uint_t type, ngx_http_a2a_hook_t *hook);


/*
 * These call the handler once the task is stored or found, and again whenever
 * its log may have grown, until an error or the end of the pool.  "head" and
 * "log" stay current, but the log's bytes move between events.
 */

/* the input must last as long as the query; the origin is copied */
ngx_int_t ngx_http_a2a_task_send(ngx_http_a2a_query_t  *q,
                                 ngx_http_a2a_input_t  *input,
                                 ngx_http_a2a_origin_t *origin);
ngx_int_t ngx_http_a2a_task_follow(ngx_http_a2a_query_t *q, ngx_str_t *id);

/*
 * Approves or declines, for an operator whose rights the caller has checked.
 * With "ids", of ngx_str_t, those must be the calls that the task asks about.
 */
ngx_int_t ngx_http_a2a_task_decide(ngx_http_a2a_query_t *q, ngx_str_t *id,
                                   ngx_uint_t approved, ngx_array_t *ids);

/* stops those calls sooner; "head" and "log" last until the handler returns */
void ngx_http_a2a_query_end(void *query);

/* the memory that this query keeps: its part of a log that no run needs */
size_t ngx_http_a2a_query_memory(ngx_http_a2a_query_t *q);


/* fills "err" for an operation that failed, and returns NGX_ERROR */
ngx_int_t ngx_http_a2a_store_error(ngx_http_a2a_op_t    *op,
                                   ngx_http_a2a_error_t *err);

/* the op->data of a status append; "data" is for the caller */
typedef struct {
    ngx_http_a2a_head_t head;
    void               *data;
} ngx_http_a2a_status_ctx_t;

#define ngx_http_a2a_status_data(op)                                           \
    ((ngx_http_a2a_status_ctx_t *) (op)->data)->data

/*
 * An append of one status event to a task that this worker does not run, at
 * any size; "head" is copied, and "pool" is as for ngx_http_a2a_op().  Its
 * handler must pass it to ngx_http_a2a_status_stored(), which counts and logs a
 * task that has ended with no runner to do so.
 */
ngx_http_a2a_op_t *ngx_http_a2a_status_op(ngx_http_a2a_space_t *space,
                                          ngx_pool_t           *pool,
                                          ngx_http_a2a_head_t  *head,
                                          ngx_http_a2a_event_t *ev);
void               ngx_http_a2a_status_stored(ngx_http_a2a_op_t *op);

/* NGX_OK or NGX_ERROR, by this worker's polls; NGX_AGAIN during the first */
ngx_int_t ngx_http_a2a_store_health(ngx_http_a2a_space_t *space);

/* polls the due queue from a posted event, as there is work in it now */
void ngx_http_a2a_due_poll_now(ngx_http_a2a_space_t *space);

/* the host's running tasks and open streams in a namespace, as gauge keys */
#define ngx_http_a2a_running_key(space)                                        \
    ngx_http_a2a_gauge_key("running", &(space)->name, NULL)
#define ngx_http_a2a_streams_key(space)                                        \
    ngx_http_a2a_gauge_key("streams", &(space)->name, NULL)

/*
 * When there is an enabled agent; these start and stop the store and the
 * executors too.  "executors" are those that reserve ids, and end with NULL.
 */
ngx_int_t ngx_http_a2a_task_init_worker(
    ngx_cycle_t *cycle, ngx_http_a2a_main_conf_t *amcf,
    const ngx_http_a2a_executor_t *const *executors);
void ngx_http_a2a_task_exit_worker(ngx_http_a2a_main_conf_t *amcf);


#endif /* _NGX_HTTP_A2A_TASK_H_INCLUDED_ */
