
/* The opening of a turn: its input and first status, stored before it runs. */

#include "base/ngx_http_a2a_json.h"
#include "task/ngx_http_a2a_send.h"
#include "task/ngx_http_a2a_tracing.h"


/* last bytes compared to recognize our opening; they include its nonce */
#define NGX_HTTP_A2A_OPENING_TAIL 32


/* the append that fails a task, kept while a read checks the end of its log */
typedef struct {
    ngx_str_t                  tail;
    ngx_http_a2a_op_append_t   append;
    ngx_http_a2a_status_ctx_t *status;
} ngx_http_a2a_opening_check_t;


static void ngx_http_a2a_opening_stored(ngx_http_a2a_op_t *op);
static void ngx_http_a2a_opening_refused(ngx_http_a2a_op_t *op);


/* adds the events that open a turn to the log */

static ngx_int_t
ngx_http_a2a_opening_encode(ngx_http_a2a_query_t *q, ngx_http_a2a_turn_t *turn,
                            ngx_str_t *last_trace)
{
    u_char               nonce[8];
    ngx_http_a2a_buf_t  *log = &turn->live->events;
    ngx_http_a2a_send_t *send = q->state;
    ngx_http_a2a_event_t ev;

    ngx_memzero(&ev, sizeof(ev));

    ev.type = NGX_HTTP_A2A_EVENT_INPUT;
    ev.time = ngx_http_a2a_now();
    ev.expires = ev.time + q->agent->task_ttl;
    ev.messages = send->spec.input->messages;
    ev.nmessages = send->spec.input->nmessages;
    ev.metadata = send->spec.input->metadata;
    ev.actor = send->spec.input->actor;
    ev.chat_form = send->spec.input->chat_form;
    ev.unique = send->key;
    ev.digest = send->digest;
    ev.sorted_digest = send->sorted_digest;

    turn->named_context = send->spec.input->context_id.len && !q->marks_task;
    turn->text_as_data = (send->data.len != 0);

    if (ngx_http_a2a_turn_resumable(turn, send->spec.input, NULL)
        && ngx_http_a2a_sender_encode(turn, send->spec.input, &ev.sender)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (q->trace) {
        turn->run.origin.trace =
            ngx_http_a2a_trace_copy(turn->run.pool, q->trace);
    }

    if ((q->agent->otel || turn->run.origin.trace || last_trace->len)
        && (ngx_http_a2a_turn_trace(turn, last_trace, &ev.trace) != NGX_OK
            || ngx_http_a2a_hook_trace(q->pool, &send->hook.value, &ev.trace)
                   != NGX_OK))
    {
        return NGX_ERROR;
    }

    ngx_http_a2a_event_encode(log, &ev);

    turn->opening_state = NGX_HTTP_A2A_SUBMITTED;
    turn->opening_time = ev.time;

    if (turn->run.skill->executor->delegates) {
        return log->failed ? NGX_ERROR : NGX_OK;
    }

    turn->opening_state = NGX_HTTP_A2A_WORKING;

    (void) ngx_http_a2a_status_event(NULL, &ev, NGX_HTTP_A2A_WORKING, NULL);

    /*
     * The store treats the same bytes at the same offset as a retry.  Without a
     * nonce, two identical follow-ups in one millisecond would both run.
     */

    if (q->turn > 1) {
        if (ngx_http_a2a_random(nonce, sizeof(nonce)) != NGX_OK) {
            return NGX_ERROR;
        }

        ev.unique.data = nonce;
        ev.unique.len = sizeof(nonce);
    }

    ngx_http_a2a_event_encode(log, &ev);

    return log->failed ? NGX_ERROR : NGX_OK;
}


static ngx_str_t
ngx_http_a2a_opening_bytes(ngx_http_a2a_live_t *live, ngx_http_a2a_turn_t *turn)
{
    ngx_str_t bytes = { turn->opening_size,
                        live->events.str.data + live->events.str.len };

    return bytes;
}


/*
 * Makes the run's input point into the task's log, as the client may leave.
 * NGX_DECLINED: the task would be too large.
 */

static ngx_int_t
ngx_http_a2a_opening_prepare(ngx_http_a2a_query_t *q, ngx_http_a2a_turn_t *turn)
{
    size_t                  size;
    ngx_int_t               rc;
    ngx_str_t               log;
    ngx_http_a2a_run_t     *run = &turn->run;
    ngx_http_a2a_send_t    *send = q->state;
    ngx_http_a2a_live_t    *live = turn->live;
    ngx_http_a2a_event_t    ev;
    ngx_http_a2a_snapshot_t task;

    size = live->events.str.len;

    ngx_str_null(&task.trace);

    if (size) {
        live->events.pinned = 1;

        if (ngx_http_a2a_snapshot(run->pool, &live->head, &live->events.str, 0,
                                  &task)
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    if (ngx_http_a2a_turn_after(turn, size ? &task : NULL) != NGX_OK) {
        return NGX_ERROR;
    }

    q->turn = run->turn;
    run->deadline = ngx_current_msec + q->agent->task_ttl;

    rc = ngx_http_a2a_opening_encode(q, turn, &task.trace);

    turn->opening_size = live->events.str.len - size;

    live->events.str.len = size;
    live->events.failed = 0;
    live->events.pinned = 1;

    if (rc != NGX_OK) {
        return NGX_ERROR;
    }

    if (size + turn->opening_size > q->agent->task_max_size) {
        return NGX_DECLINED;
    }

    run->stored.data = live->events.str.data;
    run->stored.len = size + turn->opening_size;

    log = ngx_http_a2a_opening_bytes(live, turn);

    if (ngx_http_a2a_event_decode(run->pool, &log, &ev) != NGX_OK
        || ngx_http_a2a_copy(run->pool, &run->input.skill,
                             &send->spec.input->skill)
               != NGX_OK
        || ngx_http_a2a_copy(run->pool, &run->input.extensions,
                             &send->spec.input->extensions)
               != NGX_OK
        || ngx_http_a2a_copy(run->pool, &run->input.output_modes,
                             &send->spec.input->output_modes)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (send->data.len) {
        ev.messages->parts->kind = NGX_HTTP_A2A_PART_DATA;

        if (ngx_http_a2a_copy(run->pool, &ev.messages->parts->value,
                              &send->data)
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    run->input.messages = ev.messages;
    run->input.nmessages = ev.nmessages;
    run->input.metadata = ev.metadata;

    if (ngx_http_a2a_settings_copy(run->pool, &run->input, send->spec.input)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    run->input.chat_form = send->spec.input->chat_form;
    run->input.stream = send->spec.input->stream;
    run->input.hides_context = send->spec.input->hides_context;

    if (turn->named_context) {
        run->input.context_id = live->head.context_id;
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_send_turn(ngx_http_a2a_query_t *q, ngx_http_a2a_live_t *live)
{
    ngx_int_t            rc;
    ngx_uint_t           first;
    ngx_http_a2a_op_t   *op;
    ngx_http_a2a_send_t *send = q->state;
    ngx_http_a2a_turn_t *turn;

    turn = ngx_http_a2a_turn_create(&send->spec, live, &q->error);
    if (turn == NULL) {
        send->over_limit = 1;
        return NGX_ERROR;
    }

    first = (live->events.str.len == 0);

    live->agent = q->agent;
    live->extensions.len = 0;

    op = ngx_http_a2a_writer_op(live, first ? NGX_HTTP_A2A_OP_CREATE
                                            : NGX_HTTP_A2A_OP_APPEND);

    rc = op ? ngx_http_a2a_opening_prepare(q, turn) : NGX_ERROR;

    if (rc != NGX_OK) {
        goto failed;
    }

    if (first
        && (ngx_http_a2a_copy(live->pool, &op->create.idempotency.key,
                              &send->key)
                != NGX_OK
            || ngx_http_a2a_copy(live->pool, &op->create.idempotency.digest,
                                 &send->digest)
                   != NGX_OK
            || ngx_http_a2a_copy(live->pool, &op->create.hook.id,
                                 &send->hook.id)
                   != NGX_OK
            || ngx_http_a2a_copy(live->pool, &op->create.hook.value,
                                 &send->hook.value)
                   != NGX_OK))
    {
        goto failed;
    }

    if (ngx_http_a2a_live_attach(live, &live->reading, q) != NGX_OK) {
        goto failed;
    }

    q->may_be_bare = first && turn->run.skill->executor->may_be_bare;

    if (first) {
        op->create.head.state = turn->opening_state;
        op->create.head.updated = turn->opening_time;
        op->create.log = ngx_http_a2a_opening_bytes(live, turn);

    } else {
        op->append.at = live->events.str.len;
        op->append.log = ngx_http_a2a_opening_bytes(live, turn);
        op->append.state = turn->opening_state;
        op->append.updated = turn->opening_time;
    }

    op->handler = ngx_http_a2a_opening_stored;

    live->turn = turn;
    live->io = NGX_HTTP_A2A_IO_WRITING;

    ngx_http_a2a_live_set_state(live, NGX_HTTP_A2A_LIVE_OPENING);

    ngx_add_timer(&live->timer, q->agent->task_ttl);

    ngx_http_a2a_store_submit(op);

    return NGX_OK;

failed:

    ngx_http_a2a_turn_span_drop(live);

    ngx_destroy_pool(turn->run.pool);

    if (rc == NGX_DECLINED) {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_TOO_LARGE,
            "The task would be larger than %uz bytes (a2a_task_max_size)",
            q->agent->task_max_size);
    }

    return ngx_http_a2a_no_memory(&q->error);
}


static void
ngx_http_a2a_opening_stored(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_live_t *live = op->data;
    ngx_http_a2a_turn_t *turn = live->turn;

    live->io = NGX_HTTP_A2A_IO_IDLE;

    ngx_http_a2a_live_wake(live);

    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        ngx_http_a2a_opening_refused(op);
        return;
    }

    live->events.str.len += turn->opening_size;
    live->stored = live->events.str.len;
    live->lease = live->lease_sent;
    live->head.size = live->stored;
    live->head.state = turn->opening_state;
    live->head.updated = turn->opening_time;
    ngx_http_a2a_live_set_state(live, NGX_HTTP_A2A_LIVE_RUNNING);

    if (op->type == NGX_HTTP_A2A_OP_CREATE) {
        ngx_http_a2a_count(turn->run.skill->stats->started);
    }

    if (op->type == NGX_HTTP_A2A_OP_CREATE ? op->create.hooked
                                           : op->append.hooked) {
        ngx_http_a2a_due_poll_now(op->space);
    }

    if (!turn->run.ended) {
        ngx_log_debug2(NGX_LOG_DEBUG_HTTP, &live->log, 0,
                       "a2a task: %V starts skill %V", &live->head.id,
                       &turn->run.skill->id);
        turn->run.skill->executor->start(&turn->run);
    }

    ngx_http_a2a_live_notify_queries(live, &live->listeners, NULL);
    ngx_http_a2a_live_notify_queries(live, &live->reading, NULL);
}


static void
ngx_http_a2a_opening_checked(ngx_http_a2a_op_t *op)
{
    size_t                        size;
    ngx_http_a2a_opening_check_t *check = op->data;

    if (op->result != NGX_HTTP_A2A_STORE_OK
        || !ngx_http_a2a_equal(&op->read.log, &check->tail))
    {
        return;
    }

    size = op->read.head.size;

    op->type = NGX_HTTP_A2A_OP_APPEND;
    op->append = check->append;
    op->append.at = size;
    op->append.updated = ngx_http_a2a_now();
    op->handler = ngx_http_a2a_status_stored;
    op->data = check->status;

    ngx_http_a2a_store_submit(op);
}


/*
 * The store did not answer, but may have the opening, which nobody will run:
 * so the task is failed.  The log is read first, as it may instead end in the
 * client's retry, which another worker is running.
 */

static void
ngx_http_a2a_opening_fail_if_stored(ngx_http_a2a_op_t *sent)
{
    size_t    end;
    ngx_str_t tail, cause = ngx_string("the task store did not answer");
    ngx_http_a2a_op_t            *op;
    ngx_http_a2a_live_t          *live = sent->data;
    ngx_http_a2a_opening_check_t *check;
    ngx_http_a2a_event_t          ev;

    (void) ngx_http_a2a_status_event(live->pool, &ev, NGX_HTTP_A2A_FAILED,
                                     &cause);

    op = ngx_http_a2a_status_op(sent->space, NULL, &live->head, &ev);
    if (op == NULL) {
        return;
    }

    tail = ngx_http_a2a_opening_bytes(live, live->turn);

    end = live->events.str.len + tail.len;

    if (tail.len > NGX_HTTP_A2A_OPENING_TAIL) {
        tail.data += tail.len - NGX_HTTP_A2A_OPENING_TAIL;
        tail.len = NGX_HTTP_A2A_OPENING_TAIL;
    }

    check = ngx_palloc(op->pool, sizeof(ngx_http_a2a_opening_check_t));

    if (check == NULL
        || ngx_http_a2a_copy(op->pool, &check->tail, &tail) != NGX_OK) {
        ngx_http_a2a_op_free(op);
        return;
    }

    check->append = op->append;
    check->status = op->data;

    ngx_http_a2a_op_reuse(op, NGX_HTTP_A2A_OP_READ);

    op->read.id = check->append.id;
    op->read.at = end - tail.len;
    op->durable = 1;
    op->data = check;
    op->handler = ngx_http_a2a_opening_checked;

    ngx_http_a2a_store_submit(op);
}


static void
ngx_http_a2a_opening_refused(ngx_http_a2a_op_t *op)
{
    ngx_int_t             rc;
    ngx_http_a2a_live_t  *live = op->data;
    ngx_http_a2a_error_t  err;
    ngx_http_a2a_query_t *q;

    if (op->result == NGX_HTTP_A2A_STORE_UNSURE) {
        ngx_http_a2a_opening_fail_if_stored(op);
    }

    live->turn->run.ended = 1;

    ngx_http_a2a_writer_stop(live, NGX_HTTP_A2A_WORKING);

    if (ngx_queue_empty(&live->reading)) {
        return;
    }

    q = ngx_queue_data(ngx_queue_head(&live->reading), ngx_http_a2a_query_t,
                       queue);

    q->turn = 0;
    q->may_be_bare = 0;

    if (op->result == NGX_HTTP_A2A_STORE_EXISTS
        || (op->result == NGX_HTTP_A2A_STORE_CONFLICT
            && op->type == NGX_HTTP_A2A_OP_CREATE))
    {
        rc = ngx_http_a2a_send_key_taken(q, op->result,
                                         &op->create.idempotency.task_id);

    } else if (op->result == NGX_HTTP_A2A_STORE_CONFLICT
               || op->result == NGX_HTTP_A2A_STORE_FINISHED)
    {
        /* the task has moved on, so the follow-up is checked again */

        rc = ngx_http_a2a_follow_up(q);

    } else {
        rc = ngx_http_a2a_store_error(op, &q->error);
    }

    if (rc != NGX_OK) {
        err = q->error;
        ngx_http_a2a_live_notify_queries(live, &live->reading, &err);
    }
}
