
/* Brings a live task up to date, and notices if the store has lost events. */

#include "task/ngx_http_a2a_live.h"


/* how long a runner has to put back what the store lost */
#define NGX_HTTP_A2A_MAX_MISSES                                                \
    (2 * NGX_HTTP_A2A_LEASE / NGX_HTTP_A2A_RETRY_DELAY)


static void      ngx_http_a2a_live_read_done(ngx_http_a2a_op_t *op);
static ngx_int_t ngx_http_a2a_live_take(ngx_http_a2a_live_t *live,
                                        ngx_http_a2a_op_t   *op);


void
ngx_http_a2a_live_read(ngx_http_a2a_live_t *live)
{
    ngx_http_a2a_op_t   *op;
    ngx_http_a2a_error_t err;

    /* a pool for each read, since a long stream makes many */

    live->read_pool = ngx_create_pool(1024, &live->log);

    op = live->read_pool ? ngx_http_a2a_op(live->agent->space, live->read_pool,
                                           NGX_HTTP_A2A_OP_READ)
                         : NULL;

    if (op == NULL) {
        if (live->read_pool) {
            ngx_destroy_pool(live->read_pool);
            live->read_pool = NULL;
        }

        (void) ngx_http_a2a_no_memory(&err);

        ngx_http_a2a_live_retry(live);
        ngx_http_a2a_live_notify_queries(live, &live->joining, &err);
        return;
    }

    if (!ngx_queue_empty(&live->joining)) {
        ngx_queue_add(&live->reading, &live->joining);
        ngx_queue_init(&live->joining);
    }

    op->read.id = live->head.id;
    op->read.at = live->events.str.len;
    op->read.watch = 1;
    op->handler = ngx_http_a2a_live_read_done;
    op->data = live;

    live->io = NGX_HTTP_A2A_IO_READING;
    live->read_last = 1;
    live->stale = 0;

    ngx_http_a2a_store_submit(op);
}


static void
ngx_http_a2a_live_read_done(ngx_http_a2a_op_t *op)
{
    ngx_int_t            rc;
    ngx_http_a2a_error_t err;
    ngx_http_a2a_live_t *live = op->data;

    rc = ngx_http_a2a_live_take(live, op);

    if (rc == NGX_ERROR) {
        (void) ngx_http_a2a_no_memory(&err);

    } else if (rc == NGX_ABORT) {
        (void) ngx_http_a2a_error(&err, NGX_HTTP_A2A_ERR_INTERNAL,
                                  "The task store has lost events of task %V",
                                  &live->head.id);

    } else if (rc == NGX_AGAIN) {
        (void) ngx_http_a2a_store_error(op, &err);
    }

    ngx_destroy_pool(live->read_pool);

    live->read_pool = NULL;
    live->io = NGX_HTTP_A2A_IO_IDLE;

    ngx_http_a2a_live_wake(live);

    if (rc == NGX_ERROR || rc == NGX_ABORT) {
        ngx_http_a2a_live_abort(live, &err);
        return;
    }

    /* the task comes back from the due queue if it is still an orphan */

    if (live->events.str.len < live->orphan_size) {
        live->orphan_size = 0;
    }

    if (rc == NGX_AGAIN) {
        live->stale = 1;
        ngx_http_a2a_live_retry(live);
        ngx_http_a2a_live_notify_queries(live, &live->reading, &err);
        return;
    }

    if (rc == NGX_OK) {
        ngx_http_a2a_live_notify_queries(live, &live->listeners, NULL);
    }

    ngx_http_a2a_live_notify_queries(live, &live->reading, NULL);
}


/*
 * NGX_OK: the log has grown; NGX_DECLINED: it is current; NGX_AGAIN: the read
 * failed; NGX_ABORT: the store has lost what we saw, for good.
 */

static ngx_int_t
ngx_http_a2a_live_take(ngx_http_a2a_live_t *live, ngx_http_a2a_op_t *op)
{
    size_t               size;
    ngx_uint_t           found;
    ngx_http_a2a_head_t *head = &live->head;

    size = live->events.str.len;
    found = (op->result == NGX_HTTP_A2A_STORE_OK);

    /* a task that never was, or whose retention is over, has lost nothing */

    if (!found
        && (op->result != NGX_HTTP_A2A_STORE_NOT_FOUND || size == 0
            || ngx_http_a2a_is_terminal(head->state)))
    {
        return NGX_AGAIN;
    }

    if (!found || op->read.head.size < size) {

        /* a restart or a failover of the store, which the runner repairs */

        if (found && ngx_http_a2a_is_terminal(op->read.head.state)) {
            return NGX_ABORT;
        }

        if (ngx_http_a2a_is_runner(live)) {
            live->stored = found ? op->read.head.size : 0;
            return NGX_DECLINED;
        }

        if (++live->misses > NGX_HTTP_A2A_MAX_MISSES) {
            return NGX_ABORT;
        }

        live->stale = 1;
        ngx_http_a2a_live_retry(live);

        return found ? NGX_DECLINED : NGX_AGAIN;
    }

    live->misses = 0;
    live->watching = 1;

    if (op->read.log.len == 0) {
        return (op->read.head.state == head->state || !size) ? NGX_DECLINED
                                                             : NGX_ABORT;
    }

    /* our own append, whose reply was lost; it is acknowledged when repeated */

    if (ngx_http_a2a_is_runner(live) && live->sending.events.str.len
        && ngx_http_a2a_equal(&op->read.log, &live->sending.events.str))
    {
        return NGX_DECLINED;
    }

    if (size == 0
        && (ngx_http_a2a_copy(live->pool, &head->context_id,
                              &op->read.head.context_id)
                != NGX_OK
            || ngx_http_a2a_copy(live->pool, &head->owner, &op->read.head.owner)
                   != NGX_OK
            || ngx_http_a2a_copy(live->pool, &head->skill, &op->read.head.skill)
                   != NGX_OK))
    {
        return NGX_ERROR;
    }

    ngx_http_a2a_buf_str(&live->events, &op->read.log);

    if (live->events.failed) {
        live->events.failed = 0;
        return NGX_ERROR;
    }

    if (size == 0) {
        ngx_http_a2a_task_classify(live->agent, head);
    }

    head->state = op->read.head.state;
    head->created = op->read.head.created;
    head->updated = op->read.head.updated;
    head->size = live->events.str.len;

    if (ngx_http_a2a_is_runner(live)) {
        ngx_http_a2a_writer_overtaken(live, head->state, head->size);
    }

    return NGX_OK;
}
