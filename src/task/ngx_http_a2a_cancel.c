
/*
 * Cancel is one more append: the store picks the winner against completion,
 * and tells the runner, wherever that is.
 */

#include "base/ngx_http_a2a_conversation.h"
#include "task/ngx_http_a2a_live.h"


static void      ngx_http_a2a_cancel_found(ngx_http_a2a_query_t *q);
static ngx_int_t ngx_http_a2a_cancel_outside(ngx_http_a2a_query_t *q);
static ngx_int_t ngx_http_a2a_cancel_store(ngx_http_a2a_query_t *q);
static void      ngx_http_a2a_cancel_stored(ngx_http_a2a_op_t *op);


ngx_int_t
ngx_http_a2a_task_cancel(ngx_http_a2a_query_t *q, ngx_str_t *id)
{
    if (ngx_http_a2a_may_write(q) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_http_a2a_query_read(q, id, NGX_HTTP_A2A_ANY_SIZE,
                                   ngx_http_a2a_cancel_found);
}


static ngx_int_t
ngx_http_a2a_cancel_too_late(ngx_http_a2a_query_t *q, ngx_uint_t state)
{
    q->error.state = state;

    return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_NOT_CANCELABLE,
                              "Task %V cannot be canceled: it is %V",
                              &q->head->id, &ngx_http_a2a_state_names[state]);
}


static void
ngx_http_a2a_cancel_found(ngx_http_a2a_query_t *q)
{
    ngx_int_t rc;

    if (!q->caller->cancels_all && ngx_http_a2a_must_own(q) != NGX_OK) {
        rc = NGX_ERROR;

    } else if (ngx_http_a2a_is_terminal(q->head->state)) {
        rc = ngx_http_a2a_cancel_too_late(q, q->head->state);

    } else {
        rc = ngx_http_a2a_cancel_outside(q);

        if (rc == NGX_DECLINED) {
            rc = ngx_http_a2a_cancel_store(q);
        }
    }

    if (rc != NGX_OK) {
        q->handler(q);
    }
}


static void
ngx_http_a2a_cancel_outside_done(ngx_http_a2a_cancel_t *cancel, ngx_int_t rc)
{
    ngx_http_a2a_query_t *q = cancel->data;

    if (rc != NGX_OK || ngx_http_a2a_cancel_store(q) != NGX_OK) {
        q->handler(q);
    }
}


/* the executor goes first, so no task reads as canceled while its work runs */

static ngx_int_t
ngx_http_a2a_cancel_outside(ngx_http_a2a_query_t *q)
{
    ngx_int_t                      rc;
    ngx_http_a2a_cancel_t         *cancel;
    const ngx_http_a2a_executor_t *executor;
    ngx_int_t (*start)(ngx_http_a2a_cancel_t * cancel);

    executor = ngx_http_a2a_task_executor(q->agent, q->head);

    start = executor ? ngx_http_a2a_canceler(executor, q->head->state) : NULL;

    if (start == NULL) {
        return NGX_DECLINED;
    }

    /* a task that has no owner may be somebody else's */

    if (q->caller->owner.len == 0
        && ngx_http_a2a_may_use(q, executor) != NGX_OK) {
        return NGX_ERROR;
    }

    /* the checkpoint is in the log, which other cancels do not need */

    if (q->log->len == 0 && q->head->size) {
        return ngx_http_a2a_query_read(q, &q->head->id, 0,
                                       ngx_http_a2a_cancel_found);
    }

    cancel = ngx_palloc(q->pool, sizeof(ngx_http_a2a_cancel_t));

    if (cancel == NULL
        || ngx_http_a2a_snapshot(q->pool, q->head, q->log, 0, &cancel->task)
               != NGX_OK)
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    cancel->pool = q->pool;
    cancel->agent = q->agent;
    cancel->skill = ngx_http_a2a_skill_find(q->agent, &q->head->skill);
    cancel->log = *q->log;
    cancel->error = &q->error;
    cancel->done = ngx_http_a2a_cancel_outside_done;
    cancel->data = q;

    rc = start(cancel);

    if (rc == NGX_OK && q->paused) {
        q->paused(q);
    }

    return rc;
}


static void
ngx_http_a2a_cancel_abandoned(void *data)
{
    ngx_http_a2a_op_t *op = data;

    op->handler = ngx_http_a2a_status_stored;
}


/* the status that says who cancels the task */

static ngx_int_t
ngx_http_a2a_cancel_event(ngx_http_a2a_query_t *q, ngx_http_a2a_event_t *ev)
{
    ngx_uint_t own;

    static const ngx_str_t caller = ngx_string(NGX_HTTP_A2A_CALLER);
    static const ngx_str_t texts[] = {
        ngx_string("Cancelled by an operator"),
        ngx_string("Cancelled by client"),
    };

    own = ngx_http_a2a_equal(&q->caller->owner, &q->head->owner);

    if (ngx_http_a2a_status_event(q->pool, ev, NGX_HTTP_A2A_CANCELED,
                                  &texts[own])
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    ev->actor = own ? caller : q->caller->owner;

    /* the task may come from a host whose clock is ahead */
    ev->time = ngx_max(ev->time, q->head->created);

    return NGX_OK;
}


/* adds who canceled to a task whose end was stored by somebody else */

static void
ngx_http_a2a_cancel_amend(ngx_http_a2a_query_t *q, size_t size)
{
    ngx_http_a2a_op_t   *op;
    ngx_http_a2a_event_t ev;

    if (ngx_http_a2a_cancel_event(q, &ev) != NGX_OK) {
        return;
    }

    ev.amendment = 1;
    ev.nmessages = 0;

    op = ngx_http_a2a_status_op(q->agent->space, NULL, q->head, &ev);

    if (op) {
        op->append.at = size;
        op->append.amend = 1;

        ngx_http_a2a_store_submit(op);
    }
}


/* the append outlasts a client that leaves, as the end must be counted */

static ngx_int_t
ngx_http_a2a_cancel_store(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_op_t   *op;
    ngx_pool_cleanup_t  *cln;
    ngx_http_a2a_event_t ev;

    cln = ngx_pool_cleanup_add(q->pool, 0);

    if (cln == NULL || ngx_http_a2a_cancel_event(q, &ev) != NGX_OK) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    op = ngx_http_a2a_status_op(q->agent->space, NULL, q->head, &ev);
    if (op == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    cln->handler = ngx_http_a2a_cancel_abandoned;
    cln->data = op;

    q->state = cln;

    op->handler = ngx_http_a2a_cancel_stored;
    ngx_http_a2a_status_data(op) = q;

    ngx_http_a2a_store_submit(op);

    return NGX_OK;
}


static void
ngx_http_a2a_cancel_stored(ngx_http_a2a_op_t *op)
{
    ngx_int_t                      rc;
    ngx_uint_t                     finished;
    ngx_http_a2a_live_t           *live;
    ngx_http_a2a_query_t          *q = ngx_http_a2a_status_data(op);
    ngx_pool_cleanup_t            *cln = q->state;
    const ngx_http_a2a_executor_t *executor;

    cln->handler = NULL;

    ngx_http_a2a_status_stored(op);

    /* if the run is here, the reply can already show what it has cost */

    live = ngx_http_a2a_live_find(op->space, &op->append.id);

    if (op->result == NGX_HTTP_A2A_STORE_OK && live
        && ngx_http_a2a_is_runner(live)) {
        ngx_http_a2a_writer_amend(live, op->append.stored_state,
                                  op->append.stored_size);
    }

    finished = (op->result == NGX_HTTP_A2A_STORE_FINISHED);

    /* whoever follows work outside nginx may have stored this cancel first */

    executor = ngx_http_a2a_task_executor(q->agent, q->head);

    if (op->result == NGX_HTTP_A2A_STORE_OK) {
        rc = ngx_http_a2a_task_get(q, &q->head->id);

    } else if (finished && op->append.stored_state == NGX_HTTP_A2A_CANCELED
               && executor && executor->cancel)
    {
        ngx_http_a2a_cancel_amend(q, op->append.stored_size);
        rc = ngx_http_a2a_task_get(q, &q->head->id);

    } else if (finished) {
        rc = ngx_http_a2a_cancel_too_late(q, op->append.stored_state);

    } else {
        rc = ngx_http_a2a_store_error(op, &q->error);
    }

    if (rc != NGX_OK) {
        q->handler(q);
    }
}
