
/*
 * Polls the store's due queue, which also renews this worker's lease, and deals
 * with the tasks that nobody else will.
 */

#include "task/ngx_http_a2a_live.h"
#include "task/ngx_http_a2a_push.h"


#define NGX_HTTP_A2A_POLL_INTERVAL 500

/* a little less than the store gives */
#define NGX_HTTP_A2A_LEASE_TRUSTED (NGX_HTTP_A2A_LEASE - 1000)

/* a store that leaves a poll unanswered for this long counts as down */
#define NGX_HTTP_A2A_POLL_OVERDUE 2000

#define NGX_HTTP_A2A_POLL_MIN 8
#define NGX_HTTP_A2A_POLL_MAX 256


typedef struct {
    ngx_msec_t          msec;
    ngx_http_a2a_time_t time;
} ngx_http_a2a_moment_t;

#define ngx_http_a2a_moment()                                                  \
    (ngx_http_a2a_moment_t)                                                    \
    {                                                                          \
        ngx_current_msec, ngx_http_a2a_now()                                   \
    }


typedef struct {
    ngx_event_t           event;
    ngx_http_a2a_space_t *space;
    ngx_uint_t            lease; /* its number */
    ngx_http_a2a_moment_t
        renewed; /* when the last poll that succeeded was sent */
    ngx_http_a2a_moment_t sent;
    unsigned              pushes:1; /* one of its agents has webhooks on */
    unsigned              busy:1;
    unsigned              again:1;
    unsigned              polled:1; /* a poll has ended */
    unsigned              failed:1; /* the last one did so badly */
} ngx_http_a2a_poller_t;


static void ngx_http_a2a_due_poll(ngx_event_t *ev);
static void ngx_http_a2a_due_polled(ngx_http_a2a_op_t *op);
static void ngx_http_a2a_due_take(ngx_http_a2a_poller_t *poller,
                                  ngx_http_a2a_due_t    *due);
static void ngx_http_a2a_due_orphan_stored(ngx_http_a2a_op_t *op);


/* one for each namespace, in workers only */
static ngx_http_a2a_poller_t *ngx_http_a2a_pollers;


ngx_int_t
ngx_http_a2a_due_init(ngx_cycle_t *cycle, ngx_http_a2a_main_conf_t *amcf)
{
    ngx_uint_t             i, j;
    ngx_http_a2a_agent_t **agents;
    ngx_http_a2a_space_t **spaces = amcf->spaces.elts;
    ngx_http_a2a_poller_t *poller;

    ngx_http_a2a_pollers = ngx_pcalloc(
        cycle->pool, amcf->spaces.nelts * sizeof(ngx_http_a2a_poller_t));
    if (ngx_http_a2a_pollers == NULL) {
        return NGX_ERROR;
    }

    for (i = 0; i < amcf->spaces.nelts; i++) {
        poller = &ngx_http_a2a_pollers[i];
        agents = spaces[i]->agents.elts;

        for (j = 0; j < spaces[i]->agents.nelts; j++) {
            poller->pushes |= (agents[j]->push != NULL);
        }

        poller->space = spaces[i];
        poller->lease = 1;
        poller->renewed = ngx_http_a2a_moment();
        poller->event.handler = ngx_http_a2a_due_poll;
        poller->event.data = poller;
        poller->event.log = cycle->log;
        poller->event.cancelable = 1;

        ngx_add_timer(&poller->event, 0);
    }

    return NGX_OK;
}


ngx_uint_t
ngx_http_a2a_lease(ngx_http_a2a_space_t *space)
{
    ngx_http_a2a_poller_t *poller = &ngx_http_a2a_pollers[space->index];

    /* the first clock stops while a host is suspended; the second can be set */

    return (ngx_current_msec - poller->renewed.msec < NGX_HTTP_A2A_LEASE_TRUSTED
            && ngx_http_a2a_now() - poller->renewed.time
                   < NGX_HTTP_A2A_LEASE_TRUSTED)
               ? poller->lease
               : 0;
}


ngx_int_t
ngx_http_a2a_store_health(ngx_http_a2a_space_t *space)
{
    ngx_http_a2a_poller_t *poller = &ngx_http_a2a_pollers[space->index];

    if (poller->failed
        || (poller->busy
            && ngx_current_msec - poller->sent.msec
                   > NGX_HTTP_A2A_POLL_OVERDUE))
    {
        return NGX_ERROR;
    }

    return poller->polled ? NGX_OK : NGX_AGAIN;
}


void
ngx_http_a2a_due_poll_now(ngx_http_a2a_space_t *space)
{
    ngx_post_event(&ngx_http_a2a_pollers[space->index].event,
                   &ngx_posted_events);
}


static void
ngx_http_a2a_due_poll(ngx_event_t *ev)
{
    ngx_uint_t             room;
    ngx_http_a2a_op_t     *op;
    ngx_http_a2a_poller_t *poller = ev->data;

    if (poller->busy) {
        poller->again = 1;
        return;
    }

    op = ngx_http_a2a_op(poller->space, NULL, NGX_HTTP_A2A_OP_POLL);
    if (op == NULL) {
        ngx_add_timer(ev, NGX_HTTP_A2A_POLL_INTERVAL);
        return;
    }

    if (ev->timer_set) {
        ngx_del_timer(ev);
    }

    room = poller->pushes ? ngx_http_a2a_push_room() : NGX_HTTP_A2A_POLL_MAX;
    room = ngx_min(ngx_max(room, NGX_HTTP_A2A_POLL_MIN), NGX_HTTP_A2A_POLL_MAX);

    op->poll.limit = (ngx_exiting || ngx_http_a2a_closing) ? 0 : room;
    op->handler = ngx_http_a2a_due_polled;
    op->data = poller;

    poller->busy = 1;
    poller->again = 0;
    poller->sent = ngx_http_a2a_moment();

    ngx_http_a2a_store_submit(op);
}


static void
ngx_http_a2a_due_polled(ngx_http_a2a_op_t *op)
{
    ngx_uint_t             i, soon;
    ngx_http_a2a_poller_t *poller = op->data;

    poller->busy = 0;
    poller->polled = 1;
    poller->failed = op->result != NGX_HTTP_A2A_STORE_OK;

    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        ngx_add_timer(&poller->event, NGX_HTTP_A2A_POLL_INTERVAL);
        return;
    }

    if (ngx_http_a2a_lease(op->space) == 0) {
        poller->lease++;
        ngx_http_a2a_live_each(op->space, ngx_http_a2a_live_wake);
    }

    poller->renewed = poller->sent;

    /* an item that is not dealt with comes back when its claim runs out */

    for (i = 0; i < op->poll.ndue; i++) {
        ngx_http_a2a_due_take(poller, &op->poll.due[i]);
    }

    soon = (op->poll.more || poller->again) && !ngx_exiting
           && (!poller->pushes || ngx_http_a2a_push_room());

    ngx_add_timer(&poller->event, soon ? 1 : NGX_HTTP_A2A_POLL_INTERVAL);
}


static void
ngx_http_a2a_due_take(ngx_http_a2a_poller_t *poller, ngx_http_a2a_due_t *due)
{
    ngx_http_a2a_live_t *live;

    switch (due->kind) {

    case NGX_HTTP_A2A_DUE_HOOK:
        if (poller->pushes) {
            ngx_http_a2a_push_deliver(poller->space, due);
        }

        break;

    case NGX_HTTP_A2A_DUE_ORPHAN:
        ngx_http_a2a_takeover_begin(poller->space, &due->head);
        break;

    case NGX_HTTP_A2A_DUE_UNCONFIRMED:
        live = ngx_http_a2a_live_find(poller->space, &due->head.id);

        if (live == NULL || !(ngx_http_a2a_is_runner(live) || live->turn)) {
            ngx_http_a2a_due_fail(poller->space, &due->head, due->kind,
                                  "the task store lost the end of the task");
        }

        break;

    default:
        ngx_http_a2a_due_fail(poller->space, &due->head, due->kind,
                              ngx_http_a2a_is_interrupted(due->head.state)
                                  ? "Task expired waiting for input"
                                  : "TTL expired");
    }
}


void
ngx_http_a2a_due_fail(ngx_http_a2a_space_t *space, ngx_http_a2a_head_t *head,
                      ngx_uint_t kind, const char *cause)
{
    ngx_str_t            text = { ngx_strlen(cause), (u_char *) cause };
    ngx_pool_t          *pool;
    ngx_http_a2a_op_t   *op;
    ngx_http_a2a_event_t ev;

    pool = ngx_create_pool(512, ngx_cycle->log);
    if (pool == NULL) {
        return;
    }

    (void) ngx_http_a2a_status_event(pool, &ev, NGX_HTTP_A2A_FAILED, &text);

    op = ngx_http_a2a_status_op(space, NULL, head, &ev);

    ngx_destroy_pool(pool);

    if (op == NULL) {
        return;
    }

    /* a follow-up, or any other sign of life since the claim, wins */

    op->append.at = head->size;
    op->append.as_runner = (kind == NGX_HTTP_A2A_DUE_ORPHAN);

    op->handler = (kind == NGX_HTTP_A2A_DUE_ORPHAN)
                      ? ngx_http_a2a_due_orphan_stored
                      : ngx_http_a2a_status_stored;

    ngx_http_a2a_store_submit(op);
}


static void
ngx_http_a2a_due_orphan_stored(ngx_http_a2a_op_t *op)
{
    if (op->result == NGX_HTTP_A2A_STORE_OK) {
        ngx_log_error(NGX_LOG_WARN, ngx_cycle->log, 0,
                      "a2a task %V fails: its worker process is gone",
                      &op->append.id);
    }

    op->append.had_runner = 0;

    ngx_http_a2a_status_stored(op);
}
