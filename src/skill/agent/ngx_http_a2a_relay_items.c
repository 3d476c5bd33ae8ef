
/* What each of a remote's items means for the turn. */


#include "skill/agent/ngx_http_a2a_relay.h"


/*
 * Without a timestamp, a question that looks like the last one counts as new
 * after this long: if it has the same message, and if it has none.
 */
#define NGX_HTTP_A2A_SAME_QUESTION  30000
#define NGX_HTTP_A2A_BLANK_QUESTION 5000

/* the remote may leave "auth-required" by itself */
#define ngx_http_a2a_ends_turn(state)                                          \
    (ngx_http_a2a_is_terminal(state) || (state) == NGX_HTTP_A2A_INPUT_REQUIRED)


/* whether a task still shows the question that this turn has answered */

static ngx_uint_t
ngx_http_a2a_still_asks(ngx_http_a2a_relay_t *relay, ngx_http_a2a_item_t *task)
{
    ngx_http_a2a_event_t *ev = task->event;

    return relay->asking && ngx_http_a2a_is_interrupted(ev->state)
           && (ev->nmessages == 0
               || ngx_http_a2a_copy_has(&relay->copy, ev->messages))
           && ngx_http_a2a_equal(&task->timestamp, &relay->link.asked)
           && (task->timestamp.len
               || ngx_current_msec - relay->since
                      < (ev->nmessages ? NGX_HTTP_A2A_SAME_QUESTION
                                       : NGX_HTTP_A2A_BLANK_QUESTION));
}


static void
ngx_http_a2a_relay_hold(ngx_http_a2a_relay_t *relay, ngx_http_a2a_event_t *ev)
{
    ngx_http_a2a_event_encode(&relay->held, ev);

    if (relay->held.failed) {
        ngx_http_a2a_run_fail(relay->run, "Out of memory");
    }
}


static ngx_int_t
ngx_http_a2a_relay_unhold(ngx_http_a2a_relay_t *relay, ngx_pool_t *pool,
                          ngx_http_a2a_event_t *ev)
{
    ngx_str_t bytes = relay->held.str;

    relay->held.str.len = 0;

    if (ngx_http_a2a_event_decode(pool, &bytes, ev) != NGX_OK) {
        ngx_http_a2a_run_fail(relay->run, "Out of memory");
        return NGX_ERROR;
    }

    return NGX_OK;
}


void
ngx_http_a2a_relay_flush(ngx_http_a2a_relay_t *relay, ngx_pool_t *pool,
                         ngx_uint_t state)
{
    ngx_http_a2a_event_t ev;

    if (relay->held.str.len
        && ngx_http_a2a_relay_unhold(relay, pool, &ev) == NGX_OK)
    {
        ev.state = ev.bare ? state : ev.state;
        ev.bare = 0;

        ngx_http_a2a_copy_event(&relay->copy, pool, &ev);
    }
}


/* ends the turn with what was held, once the task has made the output whole */

static void
ngx_http_a2a_relay_confirm(ngx_http_a2a_relay_t *relay, ngx_pool_t *pool,
                           ngx_http_a2a_item_t *task)
{
    ngx_http_a2a_event_t ev;

    if (ngx_http_a2a_relay_unhold(relay, pool, &ev) != NGX_OK) {
        return;
    }

    /* the SDKs leave a task as it was when its agent answers with a message */

    if (ev.bare && !ngx_http_a2a_is_active(task->event->state)) {
        ev.state = task->event->state;
    }

    ev.bare = 0;

    if (ev.metadata.len == 0) {
        ev.metadata = task->event->metadata;
    }

    ngx_http_a2a_copy_output(&relay->copy, pool, task,
                             ev.nmessages ? ev.messages : NULL);
    ngx_http_a2a_copy_event(&relay->copy, pool, &ev);
}


static ngx_int_t
ngx_http_a2a_relay_task(ngx_http_a2a_relay_t *relay, ngx_pool_t *pool,
                        ngx_http_a2a_item_t *task)
{
    ngx_http_a2a_event_t *ev = task->event;

    if (relay->held.str.len) {
        ngx_http_a2a_relay_confirm(relay, pool, task);
        return NGX_OK;
    }

    relay->asking = ngx_http_a2a_still_asks(relay, task);

    /* an agent need not say that it is at work again */

    if (relay->asking && relay->copy.state == NGX_HTTP_A2A_WORKING) {
        ev->state = NGX_HTTP_A2A_WORKING;
    }

    ngx_http_a2a_copy_output(&relay->copy, pool, task,
                             ev->nmessages ? ev->messages : NULL);
    ngx_http_a2a_copy_status(&relay->copy, pool, ev);

    /* the updates that follow would repeat what we have */

    if (relay->copy.ahead
        && relay->exchange.request.operation == NGX_HTTP_A2A_SUBSCRIBE)
    {
        return NGX_DONE;
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_relay_update(ngx_http_a2a_relay_t *relay, ngx_pool_t *pool,
                          ngx_http_a2a_event_t *ev)
{
    if (ev->type == NGX_HTTP_A2A_EVENT_STATUS) {
        relay->asking = 0;
    }

    /* a server may lose or repeat an update while a subscription opens */

    if (relay->exchange.request.operation == NGX_HTTP_A2A_SUBSCRIBE
        && ev->type == NGX_HTTP_A2A_EVENT_STATUS
        && ngx_http_a2a_ends_turn(ev->state))
    {
        ngx_http_a2a_relay_hold(relay, ev);
        return NGX_DONE;
    }

    ngx_http_a2a_copy_event(&relay->copy, pool, ev);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_relay_take(ngx_http_a2a_relay_t *relay, ngx_pool_t *pool,
                        ngx_http_a2a_item_t *item)
{
    ngx_uint_t operation = relay->exchange.request.operation;

    /* a message with more behind it was not the answer */

    if (operation != NGX_HTTP_A2A_GET) {
        ngx_http_a2a_relay_flush(relay, pool, NGX_HTTP_A2A_WORKING);
    }

    if (item->type == NGX_HTTP_A2A_ITEM_TASK) {
        relay->joined = 1;

        return ngx_http_a2a_relay_task(relay, pool, item);
    }

    /* without the task first, nothing shows what was missed */

    if (operation == NGX_HTTP_A2A_SUBSCRIBE && !relay->joined) {
        relay->polls = 1;
        return NGX_DONE;
    }

    if (item->type != NGX_HTTP_A2A_ITEM_MESSAGE) {
        return ngx_http_a2a_relay_update(relay, pool, item->event);
    }

    if (relay->link.task_id.len) {
        ngx_http_a2a_relay_hold(relay, item->event);

    } else {
        ngx_http_a2a_copy_event(&relay->copy, pool, item->event);
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_relay_item(ngx_http_a2a_exchange_t *x, ngx_pool_t *pool,
                        ngx_http_a2a_item_t *item)
{
    ngx_int_t             rc;
    ngx_uint_t            asks;
    ngx_http_a2a_relay_t *relay = x->data;
    ngx_http_a2a_run_t   *run = relay->run;

    if (x->active.len) {
        ngx_http_a2a_run_extensions(run, &x->active);
    }

    ngx_http_a2a_context_note(relay, &item->context_id);

    asks = item->type != NGX_HTTP_A2A_ITEM_ARTIFACT
           && ngx_http_a2a_is_interrupted(item->event->state)
           && item->event->state != relay->copy.state;

    if (ngx_http_a2a_link_update(relay, pool, item,
                                 asks ? &item->timestamp : NULL)
        != NGX_OK)
    {
        ngx_http_a2a_run_fail(run, "Out of memory");
    }

    if (run->ended) {
        return NGX_OK;
    }

    relay->failures = 0;
    relay->invalid = 0;

    rc = ngx_http_a2a_relay_take(relay, pool, item);

    relay->settled = ngx_http_a2a_ends_turn(relay->copy.state);

    return rc;
}
