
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


#define ngx_http_a2a_says_nothing_new(relay, ev)                               \
    ((ev)->nmessages == 0                                                      \
     || ngx_http_a2a_copy_has(&(relay)->copy, (ev)->messages))


/* whether a task still shows the question that this turn has answered */

static ngx_uint_t
ngx_http_a2a_still_asks(ngx_http_a2a_relay_t *relay, ngx_http_a2a_item_t *task)
{
    ngx_http_a2a_event_t *ev = task->event;

    return relay->asking && ngx_http_a2a_is_interrupted(ev->state)
           && ngx_http_a2a_says_nothing_new(relay, ev)
           && ngx_http_a2a_equal(&task->timestamp, &relay->link.asked)
           && (task->timestamp.len
               || ngx_current_msec - relay->since
                      < (ev->nmessages ? NGX_HTTP_A2A_SAME_QUESTION
                                       : NGX_HTTP_A2A_BLANK_QUESTION));
}


/* a message inside a task has no state, which a get of the task will give */

static void
ngx_http_a2a_relay_hold(ngx_http_a2a_relay_t *relay, ngx_http_a2a_event_t *ev)
{
    ngx_http_a2a_event_encode(&relay->held, ev);
    ngx_http_a2a_copy_note(&relay->copy, ev->messages);

    if (relay->held.failed) {
        ngx_http_a2a_run_fail(relay->run, "Out of memory");
    }
}


void
ngx_http_a2a_relay_flush(ngx_http_a2a_relay_t *relay, ngx_pool_t *pool,
                         ngx_uint_t state)
{
    ngx_str_t            bytes = relay->held.str;
    ngx_http_a2a_event_t ev;

    if (bytes.len == 0) {
        return;
    }

    relay->held.str.len = 0;

    if (ngx_http_a2a_event_decode(pool, &bytes, &ev) != NGX_OK) {
        ngx_http_a2a_run_fail(relay->run, "Out of memory");
        return;
    }

    ev.state = state;
    ev.bare = 0;

    ngx_http_a2a_copy_event(&relay->copy, pool, &ev);
}


/*
 * The state that a held message stands for.  The SDKs leave a task as it was
 * when its agent answers with a message.  So that was no answer if the task has
 * changed since, or if a crash may have ended the stream.
 */

static ngx_uint_t
ngx_http_a2a_held_state(ngx_http_a2a_relay_t *relay, ngx_http_a2a_event_t *ev)
{
    if (!ngx_http_a2a_says_nothing_new(relay, ev)) {
        return NGX_HTTP_A2A_WORKING;
    }

    if (!ngx_http_a2a_is_active(ev->state)) {
        return ev->state;
    }

    return relay->asking || relay->failures ? NGX_HTTP_A2A_WORKING
                                            : NGX_HTTP_A2A_COMPLETED;
}


static void
ngx_http_a2a_relay_task(ngx_http_a2a_relay_t *relay, ngx_pool_t *pool,
                        ngx_http_a2a_item_t *task)
{
    ngx_uint_t               state;
    ngx_http_a2a_event_t    *ev = task->event;
    ngx_http_a2a_exchange_t *x = &relay->exchange;

    relay->copy.in_chunks = x->streams && !ngx_http_a2a_is_send(x);

    state = relay->held.str.len ? ngx_http_a2a_held_state(relay, ev)
                                : NGX_HTTP_A2A_WORKING;

    if (state != NGX_HTTP_A2A_WORKING) {
        ngx_http_a2a_copy_output(&relay->copy, pool, task);
        ngx_http_a2a_relay_flush(relay, pool, state);
        return;
    }

    ngx_http_a2a_relay_flush(relay, pool, state);

    relay->asking = ngx_http_a2a_still_asks(relay, task);

    /* an agent need not say that it is at work again */

    if (relay->asking && relay->copy.state == NGX_HTTP_A2A_WORKING) {
        ev->state = NGX_HTTP_A2A_WORKING;
    }

    ngx_http_a2a_copy_output(&relay->copy, pool, task);
    ngx_http_a2a_copy_status(&relay->copy, pool, ev);
}


static void
ngx_http_a2a_relay_take(ngx_http_a2a_relay_t *relay, ngx_pool_t *pool,
                        ngx_http_a2a_item_t *item)
{
    /* a message with more behind it was not the answer */

    if (ngx_http_a2a_is_send(&relay->exchange)) {
        ngx_http_a2a_relay_flush(relay, pool, NGX_HTTP_A2A_WORKING);
    }

    if (item->type == NGX_HTTP_A2A_ITEM_TASK) {
        ngx_http_a2a_relay_task(relay, pool, item);

    } else if (item->type == NGX_HTTP_A2A_ITEM_MESSAGE
               && relay->link.task_id.len) {
        ngx_http_a2a_relay_hold(relay, item->event);

    } else {
        relay->asking &= item->type == NGX_HTTP_A2A_ITEM_ARTIFACT;

        ngx_http_a2a_copy_event(&relay->copy, pool, item->event);
    }
}


ngx_int_t
ngx_http_a2a_relay_item(ngx_http_a2a_exchange_t *x, ngx_pool_t *pool,
                        ngx_http_a2a_item_t *item)
{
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

    ngx_http_a2a_relay_take(relay, pool, item);

    relay->failures = 0;
    relay->invalid = 0;
    relay->settled = ngx_http_a2a_ends_turn(relay->copy.state);

    return NGX_OK;
}
