
/*
 * Delivery to webhooks.  A claim from the due queue makes this worker the only
 * one that serves a webhook; it posts what lies past the webhook's cursor, one
 * notification at a time, and acknowledges how far it got.  All progress is in
 * the store, so whatever is dropped here comes due again when the claim ends.
 */


#include "call/ngx_http_a2a_connections.h"
#include "task/ngx_http_a2a_push_hook.h"
#include "task/ngx_http_a2a_task.h"
#include "trace/ngx_http_a2a_otel.h"
#include "wire/ngx_http_a2a_wire.h"


#define NGX_HTTP_A2A_PUSH_AT_ONCE  64
#define NGX_HTTP_A2A_PUSH_ATTEMPTS 8
#define NGX_HTTP_A2A_PUSH_TIMEOUT  10000

/* the least and the most that a webhook waits when its caller has no room */
#define NGX_HTTP_A2A_PUSH_DEFER     100
#define NGX_HTTP_A2A_PUSH_DEFER_MAX 30000

/* a post begins only this early in a claim, which leaves time for the ack */
#define NGX_HTTP_A2A_PUSH_WINDOW                                               \
    (NGX_HTTP_A2A_HOOK_CLAIM - NGX_HTTP_A2A_PUSH_TIMEOUT - 3000)

/* a task up to this size is posted whole on every change */
#define NGX_HTTP_A2A_PUSH_SMALL 4096


typedef struct {
    ngx_queue_t           queue;
    ngx_pool_t           *pool;
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_op_t    *op; /* the read, and then the ack */
    ngx_http_a2a_call_t  *call;
    ngx_msec_t            claimed;

    ngx_http_a2a_hook_t     hook;
    ngx_http_a2a_receiver_t receiver;
    ngx_http_a2a_vars_t     vars;
    ngx_http_a2a_origin_t  *origin;

    ngx_http_a2a_stored_hook_t progress;
    ngx_http_a2a_head_t        head;
    ngx_str_t                  log;  /* what is not yet posted */
    size_t                     sent; /* the cursor, if this post succeeds */

    ngx_uint_t admitted; /* counts against the limit */
} ngx_http_a2a_delivery_t;


static void ngx_http_a2a_push_next(ngx_http_a2a_delivery_t *d);


static ngx_queue_t ngx_http_a2a_deliveries = { &ngx_http_a2a_deliveries,
                                               &ngx_http_a2a_deliveries };


ngx_uint_t
ngx_http_a2a_push_room(void)
{
    return NGX_HTTP_A2A_PUSH_AT_ONCE
           - ngx_http_a2a_held[NGX_HTTP_A2A_DELIVERIES];
}


static void
ngx_http_a2a_push_drop(ngx_http_a2a_delivery_t *d)
{
    ngx_queue_remove(&d->queue);
    ngx_destroy_pool(d->pool);
}


static void
ngx_http_a2a_push_acked(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_delivery_t *d = op->data;

    /* the log may have grown meanwhile, and others may wait for the room */

    if (d->admitted) {
        ngx_http_a2a_due_poll_now(op->space);
    }

    ngx_http_a2a_push_drop(d);
}


static void
ngx_http_a2a_push_ack(ngx_http_a2a_delivery_t *d, ngx_msec_t delay)
{
    ngx_http_a2a_op_t *op = d->op;

    ngx_http_a2a_op_reuse(op, NGX_HTTP_A2A_OP_HOOK_ACK);

    op->webhook.task_id = d->vars.task_id;
    op->webhook.hook = d->progress;
    op->webhook.delay = delay;
    op->handler = ngx_http_a2a_push_acked;

    ngx_http_a2a_store_submit(op);
}


/* passes over the log up to "cursor" without posting it */

static void
ngx_http_a2a_push_skip(ngx_http_a2a_delivery_t *d, size_t cursor)
{
    d->progress.cursor = ngx_max(cursor, d->progress.cursor);
    d->progress.attempts = 0;

    ngx_http_a2a_push_ack(d, 0);
}


/* trying again would change nothing */

static void
ngx_http_a2a_push_refuse(ngx_http_a2a_delivery_t *d, const u_char *why,
                         size_t len)
{
    ngx_log_error(NGX_LOG_ERR, d->pool->log, 0,
                  "a2a webhook \"%V\" of task %V is refused: %*s",
                  &d->receiver.target.text, &d->vars.task_id, len, why);

    ngx_http_a2a_count(d->agent->space->stats->webhooks_refused);

    ngx_http_a2a_push_skip(d, d->head.size);
}


static void
ngx_http_a2a_push_failed(ngx_http_a2a_delivery_t *d, const u_char *why)
{
    ngx_msec_t            delay;
    ngx_http_a2a_stats_t *stats = d->agent->space->stats;

    if (++d->progress.attempts >= NGX_HTTP_A2A_PUSH_ATTEMPTS) {
        ngx_log_error(
            NGX_LOG_ERR, d->pool->log, 0,
            "a2a webhook \"%V\" of task %V failed: %s; giving up on this "
            "notification after %ui attempts",
            &d->receiver.target.text, &d->vars.task_id, why,
            d->progress.attempts);

        ngx_http_a2a_count(stats->webhooks_abandoned);
        ngx_http_a2a_push_skip(d, d->sent);
        return;
    }

    delay = d->agent->push->backoff << (d->progress.attempts - 1);

    ngx_log_error(
        NGX_LOG_WARN, d->pool->log, 0,
        "a2a webhook \"%V\" of task %V failed: %s; next attempt in %M ms",
        &d->receiver.target.text, &d->vars.task_id, why, delay);

    ngx_http_a2a_count(stats->webhooks_retried);
    ngx_http_a2a_push_ack(d, delay);
}


static void
ngx_http_a2a_push_posted(ngx_http_a2a_call_t *call)
{
    u_char                   status[sizeof("HTTP ") + NGX_INT_T_LEN];
    ngx_http_a2a_delivery_t *d = call->data;

    d->call = NULL;

    /* the status decides, whatever becomes of the body */

    if (call->recorded && call->status / 100 == 2) {
        ngx_http_a2a_otel_no_error(ngx_http_a2a_call_span(call));

    } else if (call->recorded && call->status) {
        ngx_http_a2a_otel_error(ngx_http_a2a_call_span(call), "%ui",
                                call->status);
    }

    if (call->status >= NGX_HTTP_OK && call->status < NGX_HTTP_SPECIAL_RESPONSE)
    {
        ngx_http_a2a_count(d->agent->space->stats->webhooks_delivered);

        d->progress.cursor = d->sent;
        d->progress.attempts = 0;

        ngx_http_a2a_push_next(d);

    } else if (call->result == NGX_HTTP_A2A_CALL_REFUSED) {
        ngx_http_a2a_push_refuse(d, (u_char *) call->cause,
                                 ngx_strlen(call->cause));

    } else if (call->status) {
        ngx_sprintf(status, "HTTP %ui%Z", call->status);
        ngx_http_a2a_push_failed(d, status);

    } else {
        ngx_http_a2a_push_failed(d, (u_char *) call->cause);
    }
}


/* takes the next notification off the log; "b" stays empty if there is none */

static ngx_int_t
ngx_http_a2a_push_render(ngx_http_a2a_delivery_t *d, ngx_http_a2a_buf_t *b)
{
    ngx_str_t               rest;
    ngx_http_a2a_event_t    ev;
    ngx_http_a2a_snapshot_t task;

    if (ngx_http_a2a_wire_pushes_task(&d->hook)) {
        rest.len = d->log.len - ngx_min(d->progress.cursor, d->log.len);
        rest.data = d->log.data + d->log.len - rest.len;

        /* amendments alone are not worth a post */

        while (ngx_http_a2a_event_decode(b->pool, &rest, &ev) == NGX_OK
               && ev.amendment) {
            if (rest.len == 0) {
                return NGX_OK;
            }
        }

        if (ngx_http_a2a_snapshot(b->pool, &d->head, &d->log, 0, &task)
            != NGX_OK) {
            return NGX_ERROR;
        }

        ngx_http_a2a_wire_push_task(b, b->pool, &task);
        d->log.len = 0;
    }

    while (d->log.len && b->str.len == 0 && !b->failed) {
        if (ngx_http_a2a_event_decode(b->pool, &d->log, &ev) != NGX_OK) {
            return NGX_ERROR;
        }

        if (!ev.amendment) {
            ngx_http_a2a_wire_push_event(b, b->pool, &d->head, &ev);
        }
    }

    d->sent = d->head.size - d->log.len;

    return b->failed ? NGX_ERROR : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_push_post(ngx_http_a2a_delivery_t *d, ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_buf_t        b;
    ngx_http_a2a_otel_span_t *span = ngx_http_a2a_call_span(call);

    /* stored text grows at most sixfold when it is escaped */

    ngx_http_a2a_buf_init(&b, call->pool, 512, 16 * d->head.size + 65536);

    if (ngx_http_a2a_push_render(d, &b) != NGX_OK
        || ngx_http_a2a_call_key(call, "X-A2A-Notification-Token",
                                 &d->hook.token)
               != NGX_OK
        || ngx_http_a2a_call_key(call, "Authorization",
                                 &d->receiver.authorization)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (b.str.len == 0) {
        return NGX_DECLINED;
    }

    call->content_type.data = (u_char *) ngx_http_a2a_wire_push_type(&d->hook);
    call->content_type.len = ngx_strlen(call->content_type.data);
    call->content = b.str;
    call->deadline = NGX_HTTP_A2A_PUSH_TIMEOUT;
    call->max_reply = 4096;
    call->vars = &d->vars;
    call->done = ngx_http_a2a_push_posted;
    call->data = d;

    if (span) {
        ngx_http_a2a_otel_name(span, "webhook", NULL);
        ngx_http_a2a_otel_string(span, "a2a.task.id", &d->vars.task_id);

        if (d->progress.attempts) {
            ngx_http_a2a_otel_int(span, "http.request.resend_count",
                                  d->progress.attempts);
        }
    }

    d->call = call;
    ngx_http_a2a_call_start(call);

    return NGX_OK;
}


static void
ngx_http_a2a_push_next(ngx_http_a2a_delivery_t *d)
{
    ngx_int_t            rc;
    ngx_http_a2a_call_t *call;

    if (d->log.len == 0 || ngx_exiting
        || ngx_current_msec - d->claimed > NGX_HTTP_A2A_PUSH_WINDOW)
    {
        ngx_http_a2a_push_ack(d, 0);
        return;
    }

    d->sent = d->head.size;

    call = ngx_http_a2a_call(d->pool, &d->receiver.target, d->origin);

    rc = call ? ngx_http_a2a_push_post(d, call) : NGX_ERROR;

    if (rc == NGX_OK) {
        return;
    }

    if (call) {
        ngx_http_a2a_call_cancel(call);
    }

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_push_skip(d, d->sent);

    } else {
        ngx_http_a2a_push_failed(d, (u_char *) "no memory or an invalid log");
    }
}


static void
ngx_http_a2a_push_read(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_delivery_t *d = op->data;

    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        ngx_http_a2a_push_drop(d);
        return;
    }

    d->head = op->read.head;
    d->head.size = op->read.at + op->read.log.len;
    d->log = op->read.log;

    ngx_http_a2a_push_next(d);
}


/*
 * Posting a whole task on every change would cost the square of its size.  So
 * a large one that is still active is posted when its size has passed a power
 * of two, and all those posts add up to less than four times the last.
 */

static ngx_uint_t
ngx_http_a2a_push_is_due(ngx_http_a2a_head_t *head, size_t cursor)
{
    if (head->size <= cursor) {
        return 0;
    }

    return !ngx_http_a2a_is_active(head->state)
           || head->size <= NGX_HTTP_A2A_PUSH_SMALL
           || (head->size ^ cursor) > cursor;
}


static ngx_http_a2a_delivery_t *
ngx_http_a2a_push_claim(ngx_http_a2a_agent_t *agent, ngx_pool_t *pool,
                        ngx_http_a2a_due_t *due)
{
    ngx_http_a2a_delivery_t *d;

    d = ngx_pcalloc(pool, sizeof(ngx_http_a2a_delivery_t));
    if (d == NULL) {
        return NULL;
    }

    d->pool = pool;
    d->agent = agent;
    d->claimed = ngx_current_msec;
    d->progress = due->hook;
    d->head.size = due->head.size;
    d->op = ngx_http_a2a_op(agent->space, pool, NGX_HTTP_A2A_OP_READ);

    if (d->op == NULL
        || ngx_http_a2a_copy(pool, &d->vars.task_id, &due->head.id) != NGX_OK
        || ngx_http_a2a_copy(pool, &d->progress.id, &due->hook.id) != NGX_OK
        || ngx_http_a2a_copy(pool, &d->progress.value, &due->hook.value)
               != NGX_OK)
    {
        return NULL;
    }

    d->op->data = d;

    ngx_queue_insert_tail(&ngx_http_a2a_deliveries, &d->queue);

    return d;
}


static ngx_int_t
ngx_http_a2a_push_admit(ngx_http_a2a_delivery_t *d, ngx_http_a2a_due_t *due)
{
    uint64_t              owner, id;
    ngx_http_a2a_own_t    own;
    ngx_http_a2a_claim_t *claim;

    owner = ngx_http_a2a_share_id(&d->agent->space->name, &due->head.owner);
    id = d->hook.share ? d->hook.share : owner;

    claim = ngx_http_a2a_claim_create(
        d->pool, id, (id != owner && due->head.owner.len) ? owner : 0);
    if (claim == NULL) {
        return NGX_ERROR;
    }

    own = ngx_http_a2a_claim_others(claim, NGX_HTTP_A2A_DELIVERIES);

    if (!ngx_http_a2a_share_fits(NGX_HTTP_A2A_PUSH_AT_ONCE,
                                 ngx_http_a2a_held[NGX_HTTP_A2A_DELIVERIES],
                                 own, 1))
    {
        return NGX_DECLINED;
    }

    ngx_http_a2a_claim_set(claim, NGX_HTTP_A2A_CALLS, 1);

    /* a caller whose tasks take all its connections still gets one webhook */

    if (ngx_http_a2a_connections_admit(
            own.caller ? ngx_http_a2a_connections_of(claim) : own, NULL)
        != NGX_OK)
    {
        ngx_http_a2a_claim_set(claim, NGX_HTTP_A2A_CALLS, 0);
        return NGX_DECLINED;
    }

    ngx_http_a2a_claim_set(claim, NGX_HTTP_A2A_DELIVERIES, 1);

    d->admitted = 1;

    return NGX_OK;
}


/*
 * Deferred webhooks become due a millisecond apart, so that a long backlog
 * neither keeps the store busy nor delays another caller's webhook.
 */

static void
ngx_http_a2a_push_defer(ngx_http_a2a_delivery_t *d)
{
    ngx_msec_t delay;

    static ngx_msec_t last;

    delay = last + 1 - ngx_current_msec;

    if (delay < NGX_HTTP_A2A_PUSH_DEFER
        || delay > NGX_HTTP_A2A_PUSH_DEFER_MAX + 1) {
        delay = NGX_HTTP_A2A_PUSH_DEFER;
    }

    delay = ngx_min(delay, NGX_HTTP_A2A_PUSH_DEFER_MAX);
    last = ngx_current_msec + delay;

    ngx_http_a2a_push_ack(d, delay);
}


void
ngx_http_a2a_push_deliver(ngx_http_a2a_space_t *space, ngx_http_a2a_due_t *due)
{
    ngx_str_t                stored;
    ngx_uint_t               i;
    ngx_pool_t              *pool;
    ngx_http_a2a_error_t     err;
    ngx_http_a2a_agent_t   **agents = space->agents.elts;
    ngx_http_a2a_delivery_t *d;

    for (i = 0; i < space->agents.nelts && agents[i]->push == NULL; i++) {
        /* void */
    }

    if (i == space->agents.nelts) {
        return;
    }

    pool =
        ngx_create_pool(NGX_DEFAULT_POOL_SIZE / 4, agents[i]->core->error_log);
    if (pool == NULL) {
        return;
    }

    d = ngx_http_a2a_push_claim(agents[i], pool, due);
    if (d == NULL) {
        ngx_destroy_pool(pool);
        return;
    }

    stored = d->progress.value;

    /* a later release wrote it, and one of its workers can take the claim */

    if (ngx_http_a2a_hook_decode(&stored, &d->hook) != NGX_OK) {
        ngx_log_error(NGX_LOG_ERR, pool->log, 0,
                      "a2a webhook of task %V cannot be read",
                      &d->vars.task_id);

        ngx_http_a2a_push_drop(d);
        return;
    }

    if (ngx_http_a2a_push_admit(d, due) != NGX_OK) {
        ngx_http_a2a_push_defer(d);
        return;
    }

    /* the rules may have changed since it was registered */

    if (ngx_http_a2a_push_receiver(d->agent, pool, &d->hook, &d->receiver, &err)
        != NGX_OK)
    {
        if (err.kind == NGX_HTTP_A2A_ERR_INTERNAL) {
            ngx_http_a2a_push_ack(d, d->agent->push->backoff);

        } else {
            ngx_http_a2a_push_refuse(d, err.text, err.len);
        }

        return;
    }

    if (ngx_http_a2a_wire_pushes_task(&d->hook)
        && !ngx_http_a2a_push_is_due(&due->head, due->hook.cursor))
    {
        ngx_http_a2a_push_skip(d, due->head.size);
        return;
    }

    d->origin = ngx_http_a2a_traced_origin(pool, d->agent, &d->hook.trace);

    d->op->read.id = d->vars.task_id;
    d->op->read.at =
        ngx_http_a2a_wire_pushes_task(&d->hook) ? 0 : due->hook.cursor;
    d->op->handler = ngx_http_a2a_push_read;

    ngx_http_a2a_store_submit(d->op);
}


void
ngx_http_a2a_push_abort(void)
{
    ngx_queue_t             *q;
    ngx_http_a2a_delivery_t *d;

    for (q = ngx_queue_head(&ngx_http_a2a_deliveries);
         q != ngx_queue_sentinel(&ngx_http_a2a_deliveries);
         q = ngx_queue_next(q))
    {
        d = ngx_queue_data(q, ngx_http_a2a_delivery_t, queue);

        if (d->call) {
            ngx_http_a2a_call_cancel(d->call);
            d->call = NULL;

            ngx_http_a2a_push_ack(d, 0);
        }
    }
}
