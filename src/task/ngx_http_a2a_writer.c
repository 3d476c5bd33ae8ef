
/*
 * Stores what a run produces.  Each append names the size that the log must
 * have, so a repeat applies once and a loss shows.  Since the runner has the
 * whole log, it puts back whatever a restart or a failover of the store lost.
 * A takeover makes the log longer and names another runner, and either makes
 * the store refuse the old one.
 */

#include "task/ngx_http_a2a_tracing.h"


#define ngx_http_a2a_batch_is_empty(batch)                                     \
    ((batch)->events.str.len == 0 && !(batch)->forced)


static void ngx_http_a2a_writer_done(ngx_http_a2a_op_t *op);
static void ngx_http_a2a_writer_stored(ngx_http_a2a_live_t *live);
static void ngx_http_a2a_writer_drop_output(ngx_http_a2a_live_t *live);


static void
ngx_http_a2a_batch_reset(ngx_http_a2a_batch_t *batch)
{
    ngx_http_a2a_buf_reset(&batch->events);

    batch->updated = 0;
    batch->timeout = 0;
    batch->ends_run = 0;
    batch->leaves = 0;
    batch->holds_calls = 0;
    batch->forced = 0;
}


static void
ngx_http_a2a_batch_load(ngx_http_a2a_batch_t *batch, ngx_http_a2a_op_t *op)
{
    op->append.log = batch->events.str;
    op->append.state = batch->state;
    op->append.updated = batch->updated;
    op->append.timeout = batch->timeout;
    op->append.running = !batch->ends_run;
    op->append.orphan = batch->leaves;
    op->append.as_runner = 1;
}


ngx_http_a2a_op_t *
ngx_http_a2a_writer_op(ngx_http_a2a_live_t *live, ngx_uint_t type)
{
    ngx_msec_t         timeout;
    ngx_http_a2a_op_t *op;

    if (live->op == NULL) {
        live->op = ngx_http_a2a_op(live->agent->space, live->pool, type);
        if (live->op == NULL) {
            return NULL;
        }
    }

    op = live->op;

    op->durable = 0;
    op->data = live;

    ngx_http_a2a_op_reuse(op, type);

    live->lease_sent = ngx_http_a2a_lease(op->space);

    timeout = live->agent->task_ttl + NGX_HTTP_A2A_EXPIRY_GRACE;

    if (type == NGX_HTTP_A2A_OP_CREATE) {
        op->create.head = live->head;
        op->create.timeout = timeout;
        op->create.retention = live->agent->task_retention;
        op->create.running = 1;

    } else {
        op->append.id = live->head.id;
        op->append.state = live->head.state;
        op->append.updated = live->head.updated;
        op->append.timeout = timeout;
        op->append.running = 1;
        op->append.quiet = 1;
    }

    return op;
}


/* a task that is put back takes its idempotency key again */

static ngx_int_t
ngx_http_a2a_writer_key(ngx_http_a2a_live_t *live, ngx_http_a2a_op_t *op)
{
    ngx_str_t            log = live->events.str;
    ngx_http_a2a_event_t ev;

    if (op->type != NGX_HTTP_A2A_OP_CREATE || live->key_taken) {
        return NGX_OK;
    }

    if (ngx_http_a2a_event_decode(live->pool, &log, &ev) != NGX_OK) {
        return NGX_ERROR;
    }

    op->create.idempotency.key = ev.unique;
    op->create.idempotency.digest = ev.digest;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_writer_flush(ngx_http_a2a_live_t *live)
{
    ngx_str_t           *log = &live->events.str;
    ngx_uint_t           lease;
    ngx_http_a2a_op_t   *op;
    ngx_http_a2a_batch_t spare, *sending = &live->sending;

    if (!ngx_http_a2a_is_runner(live)) {
        return NGX_DECLINED;
    }

    if (ngx_http_a2a_batch_is_empty(sending)) {
        ngx_http_a2a_turn_flush_text(live, 0);

        /* under a new lease, a write shows whether the task is still ours */

        lease = ngx_http_a2a_lease(live->agent->space);
        live->pending.forced |= (lease && lease != live->lease);

        if (live->pending.events.failed) {
            ngx_http_a2a_writer_drop_output(live);
            ngx_http_a2a_live_wake(live);
            return NGX_OK;
        }

        spare = *sending;
        *sending = live->pending;
        live->pending = spare;
    }

    if (ngx_http_a2a_batch_is_empty(sending) && live->stored == log->len) {
        return NGX_DECLINED;
    }

    /* reserve now, so that the copy after the store's reply cannot fail */

    if (ngx_http_a2a_buf_reserve(&live->events, sending->events.str.len)
        == NULL) {
        live->events.failed = 0;
        ngx_http_a2a_live_retry(live);
        return NGX_OK;
    }

    /* cannot fail: live->op was allocated when the turn was opened */

    op = ngx_http_a2a_writer_op(live, live->stored ? NGX_HTTP_A2A_OP_APPEND
                                                   : NGX_HTTP_A2A_OP_CREATE);

    if (ngx_http_a2a_writer_key(live, op) != NGX_OK) {
        ngx_http_a2a_live_retry(live);
        return NGX_OK;
    }

    op->durable = 1;
    op->handler = ngx_http_a2a_writer_done;

    if (live->stored < log->len) {
        ngx_log_error(NGX_LOG_WARN, &live->log, 0,
                      "a2a puts back %uz bytes that the store has lost",
                      log->len - live->stored);

        if (op->type == NGX_HTTP_A2A_OP_CREATE) {
            op->create.log = *log;

        } else {
            op->append.at = live->stored;
            op->append.log.data = log->data + live->stored;
            op->append.log.len = log->len - live->stored;
            op->append.as_runner = 1;
        }

    } else {
        op->append.at = live->stored;
        ngx_http_a2a_batch_load(sending, op);
    }

    live->io = NGX_HTTP_A2A_IO_WRITING;
    live->read_last = 0;

    ngx_http_a2a_store_submit(op);

    return NGX_OK;
}


void
ngx_http_a2a_writer_exit(ngx_http_a2a_live_t *live)
{
    size_t             ahead;
    ngx_http_a2a_op_t *op;

    if (!live->pending.ends_run || live->pending.events.failed) {
        return;
    }

    op =
        ngx_http_a2a_op(live->agent->space, live->pool, NGX_HTTP_A2A_OP_APPEND);
    if (op == NULL) {
        return;
    }

    ahead = live->state == NGX_HTTP_A2A_LIVE_OPENING
                ? live->turn->opening_size
                : live->sending.events.str.len;

    op->append.id = live->head.id;
    op->append.at = live->events.str.len + ahead;

    ngx_http_a2a_batch_load(&live->pending, op);
    ngx_http_a2a_store_submit(op);
}


static void
ngx_http_a2a_writer_done(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_error_t err;
    ngx_http_a2a_live_t *live = op->data;

    live->io = NGX_HTTP_A2A_IO_IDLE;

    ngx_http_a2a_live_wake(live);

    if (op->type == NGX_HTTP_A2A_OP_CREATE && op->create.idempotency.key.len
        && (op->result == NGX_HTTP_A2A_STORE_EXISTS
            || op->result == NGX_HTTP_A2A_STORE_CONFLICT
            || op->result == NGX_HTTP_A2A_STORE_GONE))
    {
        live->key_taken = 1;
        return;
    }

    switch (op->result) {

    case NGX_HTTP_A2A_STORE_OK:
        if (op->type == NGX_HTTP_A2A_OP_CREATE ? op->create.hooked
                                               : op->append.hooked) {
            ngx_http_a2a_due_poll_now(op->space);
        }

        if (live->stored < live->events.str.len) {
            live->stored = live->events.str.len;
            return;
        }

        ngx_http_a2a_writer_stored(live);
        return;

    case NGX_HTTP_A2A_STORE_NOT_FOUND:
        live->stored = 0;
        return;

    case NGX_HTTP_A2A_STORE_CONFLICT:
        if (op->append.stored_size < live->stored && !op->append.replaced) {
            live->stored = op->append.stored_size;
            return;
        }

        /* fall through */

    case NGX_HTTP_A2A_STORE_FINISHED:

        /* somebody else has ended the task or taken it; a read will say how */

        ngx_http_a2a_writer_overtaken(live, op->append.stored_state,
                                      op->append.stored_size);
        live->stale = 1;
        return;

    case NGX_HTTP_A2A_STORE_EXISTS:
        /* the task was not lost after all; a read will say how it stands */
        ngx_http_a2a_writer_overtaken(live, op->create.head.state,
                                      op->create.head.size);
        live->stale = 1;
        return;

    case NGX_HTTP_A2A_STORE_FULL:
        if (live->state == NGX_HTTP_A2A_LIVE_RUNNING) {
            ngx_http_a2a_writer_drop_output(live);
            return;
        }

        /* fall through */

    default:
        if (ngx_exiting) {
            (void) ngx_http_a2a_store_error(op, &err);
            ngx_http_a2a_live_abort(live, &err);
            return;
        }

        ngx_http_a2a_live_retry(live);
    }
}


static void
ngx_http_a2a_writer_stored(ngx_http_a2a_live_t *live)
{
    ngx_uint_t            claimed;
    ngx_http_a2a_batch_t *sending = &live->sending;

    ngx_http_a2a_buf_str(&live->events, &sending->events.str);

    live->stored = live->events.str.len;
    live->lease = live->lease_sent;
    live->head.size = live->stored;

    if (sending->updated) {
        live->head.state = sending->state;
        live->head.updated = sending->updated;
        live->span_waits = (sending->state == NGX_HTTP_A2A_AUTH_REQUIRED);
    }

    ngx_log_debug3(NGX_LOG_DEBUG_HTTP, &live->log, 0,
                   "a2a task: %V stored %uz bytes, %V", &live->head.id,
                   live->stored, &ngx_http_a2a_state_names[live->head.state]);

    claimed = live->claiming;
    live->claiming = 0;

    if (sending->ends_run) {
        if (live->span && !sending->leaves) {
            ngx_http_a2a_turn_span_end(live, live->head.state);
        }

        ngx_http_a2a_writer_stop(live, live->head.state);

    } else {
        ngx_http_a2a_batch_reset(sending);
        ngx_http_a2a_turn_release(live->turn);

        if (claimed) {
            ngx_http_a2a_takeover_stored(live);
        }
    }

    ngx_http_a2a_live_notify_queries(live, &live->listeners, NULL);
}


/* drops the output that cannot be stored, and fails the task instead */

static void
ngx_http_a2a_writer_drop_output(ngx_http_a2a_live_t *live)
{
    ngx_str_t            cause = ngx_string("no room to store the output");
    ngx_http_a2a_event_t ev;

    ngx_log_error(NGX_LOG_ERR, &live->log, 0, "a2a task fails: %V", &cause);

    ngx_http_a2a_turn_stop(live, NGX_HTTP_A2A_FAILED);

    ngx_http_a2a_batch_reset(&live->sending);
    ngx_http_a2a_batch_reset(&live->pending);

    ngx_http_a2a_live_set_state(live, NGX_HTTP_A2A_LIVE_FAILING);

    /* a failure here leaves the event without its message, which will do */

    (void) ngx_http_a2a_status_event(live->pool, &ev, NGX_HTTP_A2A_FAILED,
                                     &cause);

    ngx_http_a2a_event_encode(&live->pending.events, &ev);

    live->pending.state = ev.state;
    live->pending.updated = ev.time;
    live->pending.ends_run = 1;
}


/* recovers the metadata of a final status that lost the race with a cancel */

static void
ngx_http_a2a_batch_metadata(ngx_http_a2a_live_t  *live,
                            ngx_http_a2a_batch_t *batch)
{
    ngx_str_t            rest;
    ngx_http_a2a_event_t ev;

    rest = batch->events.str;

    while (batch->ends_run && !batch->events.failed
           && ngx_http_a2a_event_decode(live->pool, &rest, &ev) == NGX_OK)
    {
        live->metadata = ev.metadata;
    }
}


void
ngx_http_a2a_writer_amend(ngx_http_a2a_live_t *live, ngx_uint_t state,
                          size_t size)
{
    ngx_http_a2a_op_t   *op;
    ngx_http_a2a_event_t ev;

    if (!ngx_http_a2a_is_terminal(state) || !ngx_http_a2a_is_confirmed(live)) {
        return;
    }

    ngx_http_a2a_turn_stop(live, state);

    if (live->metadata.len == 0 && live->outcome.model.len) {
        ngx_http_a2a_batch_metadata(live, &live->sending);
        ngx_http_a2a_batch_metadata(live, &live->pending);
    }

    if (live->metadata.len == 0) {
        return;
    }

    (void) ngx_http_a2a_status_event(NULL, &ev, state, NULL);

    ev.amendment = 1;
    ev.metadata = live->metadata;

    ngx_str_null(&live->metadata);

    op = ngx_http_a2a_status_op(live->agent->space, NULL, &live->head, &ev);

    if (op) {
        op->append.at = size;
        op->append.amend = 1;
        op->durable = 1;

        ngx_http_a2a_store_submit(op);
    }
}


/*
 * A task that ended with no runner, or with another, has been accounted for.
 * Only a confirmed runner knows that neither is the case.
 */

void
ngx_http_a2a_writer_overtaken(ngx_http_a2a_live_t *live, ngx_uint_t state,
                              size_t size)
{
    ngx_http_a2a_writer_amend(live, state, size);
    ngx_http_a2a_writer_stop(
        live, ngx_http_a2a_is_confirmed(live) ? state : NGX_HTTP_A2A_WORKING);
}


void
ngx_http_a2a_writer_stop(ngx_http_a2a_live_t *live, ngx_uint_t state)
{
    ngx_http_a2a_head_t head;

    ngx_http_a2a_turn_stop(live, state);

    ngx_http_a2a_live_set_state(live, NGX_HTTP_A2A_LIVE_FOLLOWING);

    ngx_str_null(&live->metadata);

    ngx_http_a2a_batch_reset(&live->sending);
    ngx_http_a2a_batch_reset(&live->pending);
    ngx_http_a2a_buf_reset(&live->text);

    /*
     * A turn that has not ended here has its span ended by another worker,
     * unless it was waiting: a follow-up that is sent there begins a new turn.
     */

    if (live->span && live->span_waits && !live->left && !live->claiming) {
        ngx_http_a2a_turn_span_end(live, NGX_HTTP_A2A_AUTH_REQUIRED);

    } else if (live->span && ngx_http_a2a_is_terminal(state)) {
        ngx_http_a2a_turn_span_end(live, state);
    }

    ngx_http_a2a_turn_span_drop(live);

    if (ngx_http_a2a_is_terminal(state)) {
        head = live->head;
        head.state = state;

        ngx_http_a2a_report(live->agent->space, &head, live);
    }

    live->claiming = 0;
}
