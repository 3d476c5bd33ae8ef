
/*
 * Cancel is one more append: the store picks the winner against completion,
 * and tells the runner, wherever that is.
 */

#include "skill/conductor/ngx_http_a2a_conductor.h"
#include "task/ngx_http_a2a_live.h"


static void      ngx_http_a2a_cancel_found(ngx_http_a2a_query_t *q);
static ngx_int_t ngx_http_a2a_cancel_at_hub(ngx_http_a2a_query_t *q);
static void      ngx_http_a2a_cancel_hub_done(ngx_http_a2a_call_t *call);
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
        rc = ngx_http_a2a_cancel_at_hub(q);

        if (rc == NGX_DECLINED) {
            rc = ngx_http_a2a_cancel_store(q);
        }
    }

    if (rc != NGX_OK) {
        q->handler(q);
    }
}


/* the hub goes first, so that no task reads as canceled while its job runs */

static ngx_int_t
ngx_http_a2a_cancel_at_hub(ngx_http_a2a_query_t *q)
{
    ngx_str_t               hub_id;
    ngx_http_a2a_call_t    *call;
    ngx_http_a2a_snapshot_t task;

    if (!ngx_http_a2a_is(&q->head->skill, "conductor")) {
        return NGX_DECLINED;
    }

    if (q->caller->owner.len == 0 && ngx_http_a2a_may_delegate(q) != NGX_OK) {
        return NGX_ERROR;
    }

    if (q->agent->conductor == NULL) {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_UNSUPPORTED,
            "This agent has no Conductor hub to pass the cancel to");
    }

    /* the hub's id is in the log, which other cancels have no need to hold */

    if (q->log->len == 0 && q->head->size) {
        return ngx_http_a2a_query_read(q, &q->head->id, 0,
                                       ngx_http_a2a_cancel_found);
    }

    if (ngx_http_a2a_snapshot(q->pool, q->head, q->log, 0, &task) != NGX_OK) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    ngx_http_a2a_conductor_hub_id(q->pool, &task, &hub_id);

    if (hub_id.len == 0) {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_UNAVAILABLE,
            "The task is on its way to the Conductor hub; try again");
    }

    call = ngx_http_a2a_conductor_cancel(q->pool, q->agent, &hub_id);
    if (call == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    call->done = ngx_http_a2a_cancel_hub_done;
    call->data = q;

    ngx_http_a2a_call_start(call);

    if (q->aside) {
        q->aside(q);
    }

    return NGX_OK;
}


static void
ngx_http_a2a_cancel_hub_done(ngx_http_a2a_call_t *call)
{
    ngx_int_t             rc;
    ngx_http_a2a_query_t *q = call->data;

    if (call->result != NGX_HTTP_A2A_CALL_OK) {
        rc = ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_UNAVAILABLE,
                                "Conductor hub did not take the cancel: %s",
                                call->cause);

    } else if (call->status / 100 == 2 || call->status == NGX_HTTP_NOT_FOUND) {
        rc = ngx_http_a2a_cancel_store(q);

    } else {
        rc = ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_UNAVAILABLE,
                                "Conductor hub refused the cancel (HTTP %ui)",
                                call->status);
    }

    if (rc != NGX_OK) {
        q->handler(q);
    }
}


static void
ngx_http_a2a_cancel_deserted(void *data)
{
    ngx_http_a2a_op_t *op = data;

    op->handler = ngx_http_a2a_status_stored;
}


/* the append outlasts a client that leaves, as the task must be accounted for
 */

static ngx_int_t
ngx_http_a2a_cancel_store(ngx_http_a2a_query_t *q)
{
    ngx_str_t            text = ngx_string("Cancelled by client");
    ngx_http_a2a_op_t   *op;
    ngx_pool_cleanup_t  *cln;
    ngx_http_a2a_event_t ev;

    cln = ngx_pool_cleanup_add(q->pool, 0);

    if (cln == NULL
        || ngx_http_a2a_status_event(q->pool, &ev, NGX_HTTP_A2A_CANCELED, &text)
               != NGX_OK)
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    op = ngx_http_a2a_status_op(q->agent->space, NULL, q->head, &ev);
    if (op == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    cln->handler = ngx_http_a2a_cancel_deserted;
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
    ngx_int_t             rc;
    ngx_uint_t            finished;
    ngx_http_a2a_live_t  *live;
    ngx_http_a2a_query_t *q = ngx_http_a2a_status_data(op);
    ngx_pool_cleanup_t   *cln = q->state;

    cln->handler = NULL;

    ngx_http_a2a_status_stored(op);

    /* if the run is here, the reply can already show what it has cost */

    live = ngx_http_a2a_live_find(op->space, &op->append.id);

    if (op->result == NGX_HTTP_A2A_STORE_OK && live && live->writer) {
        ngx_http_a2a_writer_amend(live, op->append.stored_state,
                                  op->append.stored_size);
    }

    finished = (op->result == NGX_HTTP_A2A_STORE_FINISHED);

    /* the hub's event may have come back before its reply did */

    if (op->result == NGX_HTTP_A2A_STORE_OK
        || (finished && op->append.stored_state == NGX_HTTP_A2A_CANCELED
            && ngx_http_a2a_is(&q->head->skill, "conductor")))
    {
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
