
/* Stops the remote's work, for a cancel or any other end of our task. */


#include "skill/agent/ngx_http_a2a_relay.h"
#include "base/ngx_http_a2a_share.h"
#include "trace/ngx_http_a2a_otel.h"


/* for one call; a caller that cancels waits this long at most */
#define NGX_HTTP_A2A_CANCEL_DEADLINE 5000

/* how long a relay may go on after its run to cancel the remote's task */
#define NGX_HTTP_A2A_WITHDRAW_MAX   30000
#define NGX_HTTP_A2A_WITHDRAW_PAUSE 1000

/* and to see the end of a stream, which keeps the connection for reuse */
#define NGX_HTTP_A2A_DRAIN_MAX 250


typedef struct {
    ngx_http_a2a_exchange_t exchange;
    ngx_http_a2a_cancel_t  *cancel;
    ngx_http_a2a_vars_t     vars;
    ngx_uint_t              state; /* of the remote's task, if it has said */
} ngx_http_a2a_canceling_t;


static ngx_int_t
ngx_http_a2a_cancel_item(ngx_http_a2a_exchange_t *x, ngx_pool_t *pool,
                         ngx_http_a2a_item_t *item)
{
    ngx_http_a2a_canceling_t *c = x->data;

    if (item->type == NGX_HTTP_A2A_ITEM_TASK) {
        c->state = item->event->state;
    }

    return NGX_OK;
}


/*
 * Only a remote that says that its work goes on, or is done, stands in the way.
 * If it cannot be reached, our task is canceled and its runner keeps trying.
 */

static void
ngx_http_a2a_cancel_done(ngx_http_a2a_exchange_t *x)
{
    ngx_int_t                 rc = NGX_OK;
    ngx_http_a2a_canceling_t *c = x->data;
    ngx_http_a2a_cancel_t    *cancel = c->cancel;
    ngx_http_a2a_head_t      *head = &cancel->task.head;

    if (ngx_http_a2a_is_interrupted(head->state)) {
        /* no work goes on, and our task might never learn of an end */

    } else if (x->result == NGX_HTTP_A2A_EXCHANGE_REFUSED
               && x->error.kind != NGX_HTTP_A2A_ERR_NOT_FOUND)
    {
        cancel->error->state = head->state;

        rc = ngx_http_a2a_error(cancel->error, NGX_HTTP_A2A_ERR_NOT_CANCELABLE,
                                "Task %V cannot be canceled. %*s", &head->id,
                                x->error.len, x->error.text);

    } else if (ngx_http_a2a_is_terminal(c->state)
               && c->state != NGX_HTTP_A2A_CANCELED)
    {
        cancel->error->state = c->state;

        rc = ngx_http_a2a_error(cancel->error, NGX_HTTP_A2A_ERR_NOT_CANCELABLE,
                                "Task %V cannot be canceled: it is %V",
                                &head->id, &ngx_http_a2a_state_names[c->state]);
    }

    cancel->done(cancel, rc);
}


ngx_int_t
ngx_http_a2a_relay_cancel(ngx_http_a2a_cancel_t *cancel)
{
    ngx_int_t                 rc;
    ngx_http_a2a_link_t       link;
    ngx_http_a2a_caller_t     owner;
    ngx_http_a2a_exchange_t  *x;
    ngx_http_a2a_canceling_t *c;

    c = ngx_pcalloc(cancel->pool, sizeof(ngx_http_a2a_canceling_t));
    rc =
        ngx_http_a2a_link_decode(cancel->pool, &cancel->task.checkpoint, &link);

    if (c == NULL || rc == NGX_ERROR
        || ngx_http_a2a_exchange_init(&c->exchange, cancel->pool, cancel->agent,
                                      cancel->skill)
               != NGX_OK)
    {
        return ngx_http_a2a_no_memory(cancel->error);
    }

    c->cancel = cancel;

    /* the remote knows the task as its owner's, whoever cancels it */

    ngx_memzero(&owner, sizeof(ngx_http_a2a_caller_t));
    owner.owner = cancel->task.head.owner;

    (void) cancel->agent->readmit(cancel->agent, &owner);

    c->vars.caller = owner.name;
    c->vars.task_id = cancel->task.head.id;
    c->vars.context_id = cancel->task.head.context_id;
    c->vars.skill = cancel->task.head.skill;
    c->vars.state = ngx_http_a2a_state_names[cancel->task.head.state];

    x = &c->exchange;

    x->origin = ngx_http_a2a_traced_origin(cancel->pool, cancel->agent,
                                           &cancel->task.trace);
    x->vars = &c->vars;
    x->deadline = NGX_HTTP_A2A_CANCEL_DEADLINE;
    x->item = ngx_http_a2a_cancel_item;
    x->done = ngx_http_a2a_cancel_done;
    x->data = c;

    /* without the id or the skill, it is left to the runner */

    if (rc == NGX_DECLINED || cancel->skill == NULL) {
        ngx_http_a2a_exchange_skip(x);
        return NGX_OK;
    }

    x->request.task_id = link.task_id;

    ngx_http_a2a_exchange_start(x, NGX_HTTP_A2A_CANCEL);

    return NGX_OK;
}


static void
ngx_http_a2a_relay_free(ngx_http_a2a_relay_t *relay)
{
    if (relay->timer.timer_set) {
        ngx_del_timer(&relay->timer);
    }

    ngx_destroy_pool(relay->exchange.pool);
}


/* a get comes first, as whoever canceled our task has mostly told the remote */

static void
ngx_http_a2a_withdraw(ngx_event_t *ev)
{
    ngx_http_a2a_relay_t *relay = ev->data;

    if (relay->settled || relay->link.task_id.len == 0) {
        ngx_http_a2a_relay_free(relay);
        return;
    }

    relay->exchange.deadline = NGX_HTTP_A2A_CANCEL_DEADLINE;

    ngx_http_a2a_exchange_start(&relay->exchange, NGX_HTTP_A2A_GET);
}


static ngx_int_t
ngx_http_a2a_withdraw_item(ngx_http_a2a_exchange_t *x, ngx_pool_t *pool,
                           ngx_http_a2a_item_t *item)
{
    ngx_http_a2a_relay_t *relay = x->data;

    if (relay->settled) {
        return NGX_OK;
    }

    relay->settled = item->type != NGX_HTTP_A2A_ITEM_ARTIFACT
                     && ngx_http_a2a_is_terminal(item->event->state);

    if (ngx_http_a2a_link_update(relay, pool, item, NULL) != NGX_OK) {
        return NGX_ERROR;
    }

    return relay->link.task_id.len ? NGX_DONE : NGX_OK;
}


static void
ngx_http_a2a_withdraw_done(ngx_http_a2a_exchange_t *x)
{
    ngx_uint_t            away;
    ngx_http_a2a_relay_t *relay = x->data;

    if (relay->timer.timer_set) {
        ngx_del_timer(&relay->timer);
    }

    away = x->result == NGX_HTTP_A2A_EXCHANGE_UNSENT
           || x->result == NGX_HTTP_A2A_EXCHANGE_BROKEN;

    if (relay->settled || relay->link.task_id.len == 0
        || x->error.kind == NGX_HTTP_A2A_ERR_NOT_FOUND)
    {
        /* there is nothing to stop */

    } else if (ngx_http_a2a_is_send(x)
               || (x->request.operation == NGX_HTTP_A2A_GET && !away))
    {
        x->deadline = NGX_HTTP_A2A_CANCEL_DEADLINE;

        ngx_http_a2a_exchange_start(x, NGX_HTTP_A2A_CANCEL);
        return;

    } else if (away && !ngx_exiting
               && ngx_current_msec - relay->since < NGX_HTTP_A2A_WITHDRAW_MAX)
    {
        ngx_add_timer(&relay->timer, NGX_HTTP_A2A_WITHDRAW_PAUSE);
        return;

    } else if (x->result != NGX_HTTP_A2A_EXCHANGE_OK) {
        ngx_log_error(NGX_LOG_WARN, x->pool->log, 0,
                      "a2a skill \"%V\" could not cancel its task %V at "
                      "\"%V\": %*s",
                      &x->skill->id, &relay->vars.task_id,
                      &x->skill->target->text, x->error.len, x->error.text);
    }

    ngx_http_a2a_relay_free(relay);
}


void
ngx_http_a2a_relay_release(void *data)
{
    ngx_http_a2a_relay_t *relay = data;

    ngx_uint_t               listens;
    ngx_http_a2a_run_t      *run = relay->run;
    ngx_http_a2a_claim_t    *claim;
    ngx_http_a2a_exchange_t *x = &relay->exchange;

    relay->run = NULL;
    relay->origin.gate = NULL;

    listens = x->call && x->call->sent
              && (relay->settled || relay->link.task_id.len == 0);

    if (run->goes_on || ngx_terminate
        || (!listens && (relay->settled || relay->link.task_id.len == 0)))
    {
        ngx_http_a2a_relay_free(relay);
        return;
    }

    /* the connection is still the caller's */

    claim = ngx_http_a2a_claim_create(x->pool, run->caller.share,
                                      run->caller.bearer_share);
    if (claim) {
        ngx_http_a2a_claim_set(claim, NGX_HTTP_A2A_CALLS, 1);
    }

    x->item = ngx_http_a2a_withdraw_item;
    x->done = ngx_http_a2a_withdraw_done;

    if (relay->timer.timer_set) {
        ngx_del_timer(&relay->timer);
    }

    relay->since = ngx_current_msec;
    relay->timer.handler = ngx_http_a2a_withdraw;

    if (listens) {
        ngx_add_timer(&relay->timer, relay->settled
                                         ? NGX_HTTP_A2A_DRAIN_MAX
                                         : NGX_HTTP_A2A_WITHDRAW_MAX);

    } else {
        ngx_http_a2a_withdraw(&relay->timer);
    }
}
