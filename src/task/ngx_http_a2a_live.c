
/* Live tasks: finding them, keeping them current and telling listeners. */

#include "task/ngx_http_a2a_live.h"


#define NGX_HTTP_A2A_LIVE_POOL 3072

/* of one task, in one worker */
#define NGX_HTTP_A2A_MAX_QUERIES 256

#define NGX_HTTP_A2A_RETRY 500
#define NGX_HTTP_A2A_HOLD  3600000

/* how long a runner has to put back what the store lost */
#define NGX_HTTP_A2A_MAX_MISSES (2 * NGX_HTTP_A2A_LEASE / NGX_HTTP_A2A_RETRY)


typedef struct {
    ngx_rbtree_t      tree;
    ngx_rbtree_node_t sentinel;
} ngx_http_a2a_lives_t;


static void      ngx_http_a2a_live_notify(ngx_http_a2a_space_t *space,
                                          ngx_str_t            *id);
static void      ngx_http_a2a_live_pump(ngx_event_t *ev);
static void      ngx_http_a2a_live_timer(ngx_event_t *ev);
static void      ngx_http_a2a_live_read(ngx_http_a2a_live_t *live);
static void      ngx_http_a2a_live_read_done(ngx_http_a2a_op_t *op);
static ngx_int_t ngx_http_a2a_live_take(ngx_http_a2a_live_t *live,
                                        ngx_http_a2a_op_t   *op);
static u_char   *ngx_http_a2a_live_log(ngx_log_t *log, u_char *buf, size_t len);


/* one for each namespace, in workers only */
static ngx_http_a2a_lives_t *ngx_http_a2a_lives;


ngx_int_t
ngx_http_a2a_live_init(ngx_cycle_t *cycle, ngx_http_a2a_main_conf_t *amcf)
{
    ngx_uint_t            i;
    ngx_http_a2a_lives_t *lives;

    lives = ngx_palloc(cycle->pool, amcf->spaces.nelts * sizeof(*lives));
    if (lives == NULL) {
        return NGX_ERROR;
    }

    for (i = 0; i < amcf->spaces.nelts; i++) {
        ngx_rbtree_init(&lives[i].tree, &lives[i].sentinel,
                        ngx_str_rbtree_insert_value);
    }

    ngx_http_a2a_lives = lives;
    amcf->store->notify = ngx_http_a2a_live_notify;

    return NGX_OK;
}


static ngx_http_a2a_live_t *
ngx_http_a2a_live_find(ngx_http_a2a_space_t *space, ngx_str_t *id)
{
    return (ngx_http_a2a_live_t *) ngx_str_rbtree_lookup(
        &ngx_http_a2a_lives[space->index].tree, id,
        ngx_murmur_hash2(id->data, id->len));
}


ngx_http_a2a_live_t *
ngx_http_a2a_live_create(ngx_http_a2a_agent_t *agent, ngx_str_t *id)
{
    ngx_pool_t          *pool;
    ngx_http_a2a_live_t *live;

    pool = ngx_create_pool(NGX_HTTP_A2A_LIVE_POOL, agent->core->error_log);
    if (pool == NULL) {
        return NULL;
    }

    live = ngx_pcalloc(pool, sizeof(ngx_http_a2a_live_t));

    if (live == NULL
        || (id ? ngx_http_a2a_copy(pool, &live->head.id, id)
               : ngx_http_a2a_uuid(pool, &live->head.id))
               != NGX_OK)
    {
        ngx_destroy_pool(pool);
        return NULL;
    }

    live->pool = pool;
    live->agent = agent;

    live->log = *agent->core->error_log;
    live->log.handler = ngx_http_a2a_live_log;
    live->log.data = live;

    /* these are bounded by a2a_task_max_size, which run.c enforces */

    ngx_http_a2a_buf_init(&live->events, pool, 512, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_buf_init(&live->text, pool, 64, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_buf_init(&live->pending.events, pool, 128,
                          NGX_MAX_INT32_VALUE);

    live->flight = live->pending;

    ngx_queue_init(&live->joining);
    ngx_queue_init(&live->reading);
    ngx_queue_init(&live->listeners);

    live->pump.handler = ngx_http_a2a_live_pump;
    live->pump.data = live;
    live->pump.log = &live->log;

    live->timer.handler = ngx_http_a2a_live_timer;
    live->timer.data = live;
    live->timer.log = &live->log;

    ngx_add_timer(&live->timer, agent->task_ttl);

    live->node.str = live->head.id;
    live->node.node.key =
        ngx_murmur_hash2(live->head.id.data, live->head.id.len);

    ngx_rbtree_insert(&ngx_http_a2a_lives[agent->space->index].tree,
                      &live->node.node);

    ngx_http_a2a_live_wake(live);

    return live;
}


static void
ngx_http_a2a_live_free(ngx_http_a2a_live_t *live)
{
    ngx_rbtree_delete(&ngx_http_a2a_lives[live->agent->space->index].tree,
                      &live->node.node);

    ngx_del_timer(&live->timer);

    if (live->pump.timer_set) {
        ngx_del_timer(&live->pump);
    }

    if (live->pump.posted) {
        ngx_delete_posted_event(&live->pump);
    }

    if (live->read_pool) {
        ngx_destroy_pool(live->read_pool);
    }

    ngx_destroy_pool(live->pool);
}


static u_char *
ngx_http_a2a_live_log(ngx_log_t *log, u_char *buf, size_t len)
{
    ngx_http_a2a_live_t *live = log->data;

    return ngx_snprintf(buf, len, ", a2a task: %V", &live->head.id);
}


void
ngx_http_a2a_live_each(ngx_http_a2a_space_t *space,
                       void (*visit)(ngx_http_a2a_live_t *live))
{
    ngx_rbtree_t      *tree;
    ngx_rbtree_node_t *node;

    tree = &ngx_http_a2a_lives[space->index].tree;

    if (tree->root == tree->sentinel) {
        return;
    }

    for (node = ngx_rbtree_min(tree->root, tree->sentinel); node;
         node = ngx_rbtree_next(tree, node))
    {
        visit((ngx_http_a2a_live_t *) node);
    }
}


void
ngx_http_a2a_live_wake(ngx_http_a2a_live_t *live)
{
    ngx_post_event(&live->pump, &ngx_posted_events);
}


void
ngx_http_a2a_live_retry(ngx_http_a2a_live_t *live)
{
    ngx_add_timer(&live->pump, NGX_HTTP_A2A_RETRY);
}


static void
ngx_http_a2a_live_suspect(ngx_http_a2a_live_t *live)
{
    live->stale = 1;
    ngx_http_a2a_live_wake(live);
}


static void
ngx_http_a2a_live_notify(ngx_http_a2a_space_t *space, ngx_str_t *id)
{
    ngx_http_a2a_live_t *live;

    if (id == NULL) {
        ngx_http_a2a_live_each(space, ngx_http_a2a_live_suspect);
        return;
    }

    live = ngx_http_a2a_live_find(space, id);

    if (live) {
        ngx_http_a2a_live_suspect(live);
    }
}


static void
ngx_http_a2a_live_timer(ngx_event_t *ev)
{
    ngx_add_timer(ev, NGX_HTTP_A2A_HOLD);

    ngx_http_a2a_turn_fail(ev->data, "TTL expired");
}


static void
ngx_http_a2a_live_pump(ngx_event_t *ev)
{
    ngx_http_a2a_live_t *live = ev->data;

    if (live->turn && live->turn->run.ended && live->turn->stored) {
        ngx_destroy_pool(live->turn->run.pool);
        live->turn = NULL;
    }

    if (live->nqueries == 0 && live->turn == NULL && !live->writer
        && (!live->busy || live->read_pool))
    {
        ngx_http_a2a_live_free(live);
        return;
    }

    if (live->busy) {
        return;
    }

    /* a pause between tries holds up nobody who has yet to be answered */

    if (!ngx_queue_empty(&live->joining)) {
        ngx_http_a2a_live_read(live);
        return;
    }

    if (ev->timer_set || ngx_http_a2a_writer_flush(live) == NGX_OK) {
        return;
    }

    if (!ngx_http_a2a_is_terminal(live->head.state)
        && (live->stale || !(live->writer || live->watching)))
    {
        ngx_http_a2a_live_read(live);
    }
}


static void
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
        ngx_http_a2a_live_tell(live, &live->joining, &err);
        return;
    }

    if (!ngx_queue_empty(&live->joining)) {
        ngx_queue_add(&live->reading, &live->joining);
        ngx_queue_init(&live->joining);
    }

    op->head.id = live->head.id;
    op->at = live->events.str.len;
    op->watch = 1;
    op->handler = ngx_http_a2a_live_read_done;
    op->data = live;

    live->busy = 1;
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
    live->busy = 0;

    ngx_http_a2a_live_wake(live);

    if (rc == NGX_ERROR || rc == NGX_ABORT) {
        ngx_http_a2a_live_abort(live, &err);
        return;
    }

    if (rc == NGX_AGAIN) {
        live->stale = 1;
        ngx_http_a2a_live_retry(live);
        ngx_http_a2a_live_tell(live, &live->reading, &err);
        return;
    }

    if (rc == NGX_OK) {
        ngx_http_a2a_live_tell(live, &live->listeners, NULL);
    }

    ngx_http_a2a_live_tell(live, &live->reading, NULL);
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

    if (!found && (op->result != NGX_HTTP_A2A_STORE_NOT_FOUND || size == 0)) {
        return NGX_AGAIN;
    }

    if (!found || op->head.size < size) {

        /* a restart or a failover of the store, which the runner repairs */

        if (found && ngx_http_a2a_is_terminal(op->head.state)) {
            return NGX_ABORT;
        }

        if (live->writer) {
            live->stored = found ? op->head.size : 0;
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

    if (op->log.len == 0) {
        return (op->head.state == head->state || !size) ? NGX_DECLINED
                                                        : NGX_ABORT;
    }

    /* an append of ours, whose answer was lost; its repeat will settle that */

    if (live->writer && live->flight.events.str.len
        && ngx_http_a2a_equal(&op->log, &live->flight.events.str))
    {
        return NGX_DECLINED;
    }

    if (size == 0
        && (ngx_http_a2a_copy(live->pool, &head->context_id,
                              &op->head.context_id)
                != NGX_OK
            || ngx_http_a2a_copy(live->pool, &head->owner, &op->head.owner)
                   != NGX_OK
            || ngx_http_a2a_copy(live->pool, &head->skill, &op->head.skill)
                   != NGX_OK))
    {
        return NGX_ERROR;
    }

    ngx_http_a2a_buf_str(&live->events, &op->log);

    if (live->events.failed) {
        live->events.failed = 0;
        return NGX_ERROR;
    }

    head->state = op->head.state;
    head->created = op->head.created;
    head->updated = op->head.updated;
    head->size = live->events.str.len;

    if (live->writer) {
        ngx_http_a2a_writer_resign(live, head->state);
    }

    return NGX_OK;
}


void
ngx_http_a2a_live_abort(ngx_http_a2a_live_t *live, ngx_http_a2a_error_t *err)
{
    ngx_log_error(NGX_LOG_ERR, &live->log, 0, "a2a gives up a task: %*s",
                  err->len, err->text);

    /* the due queue ends the task in the store, at its deadline at the latest
     */

    ngx_http_a2a_turn_stop(live);

    live->writer = 0;

    ngx_http_a2a_live_wake(live);
    ngx_http_a2a_live_tell(live, &live->reading, err);
    ngx_http_a2a_live_tell(live, &live->listeners, err);
}


ngx_int_t
ngx_http_a2a_live_attach(ngx_http_a2a_live_t *live, ngx_queue_t *queue,
                         ngx_http_a2a_query_t *q)
{
    if (q->cleanup == NULL) {
        q->cleanup = ngx_pool_cleanup_add(q->pool, 0);
        if (q->cleanup == NULL) {
            return ngx_http_a2a_no_memory(&q->error);
        }

        q->cleanup->handler = ngx_http_a2a_query_end;
        q->cleanup->data = q;
    }

    ngx_http_a2a_query_end(q);

    ngx_queue_insert_tail(queue, &q->queue);

    q->live = live;
    live->nqueries++;

    return NGX_OK;
}


void
ngx_http_a2a_query_end(void *query)
{
    ngx_http_a2a_query_t *q = query;

    if (q->live == NULL) {
        return;
    }

    ngx_queue_remove(&q->queue);

    if (--q->live->nqueries == 0) {
        ngx_http_a2a_live_wake(q->live);
    }

    q->live = NULL;
}


static ngx_int_t
ngx_http_a2a_live_show(ngx_http_a2a_live_t *live, ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_vars_t *vars = q->vars, *outcome = &live->outcome;

    if (!ngx_http_a2a_may_read(q->caller, &live->head.owner)) {
        return ngx_http_a2a_not_found(&q->error, &live->head.id);
    }

    q->head = &live->head;
    q->log = &live->events.str;

    if (ngx_http_a2a_query_vars(q, q->head) != NGX_OK) {
        return NGX_ERROR;
    }

    if (vars && !live->writer && outcome->provider.len + outcome->model.len
        && (ngx_http_a2a_copy(q->pool, &vars->provider, &outcome->provider)
                != NGX_OK
            || ngx_http_a2a_copy(q->pool, &vars->model, &outcome->model)
                   != NGX_OK
            || ngx_http_a2a_copy(q->pool, &vars->cost, &outcome->cost)
                   != NGX_OK))
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    return NGX_OK;
}


void
ngx_http_a2a_live_tell(ngx_http_a2a_live_t *live, ngx_queue_t *queue,
                       ngx_http_a2a_error_t *err)
{
    ngx_queue_t           rest;
    ngx_http_a2a_query_t *q;
    ngx_http_a2a_query_pt handler;

    if (ngx_queue_empty(queue)) {
        return;
    }

    /* a handler can end any query, not only its own: they share connections */

    ngx_queue_init(&rest);
    ngx_queue_add(&rest, queue);
    ngx_queue_init(queue);

    while (!ngx_queue_empty(&rest)) {
        q = ngx_queue_data(ngx_queue_head(&rest), ngx_http_a2a_query_t, queue);

        ngx_queue_remove(&q->queue);
        ngx_queue_insert_tail(&live->listeners, &q->queue);

        handler = q->step ? q->step : q->handler;
        q->step = NULL;

        if (err) {
            q->error = *err;
        }

        if (err || ngx_http_a2a_live_show(live, q) != NGX_OK) {
            ngx_http_a2a_query_end(q);

            q->head = NULL;
            q->log = NULL;
            handler = q->handler;
        }

        handler(q);
    }
}


ngx_int_t
ngx_http_a2a_task_follow(ngx_http_a2a_query_t *q, ngx_str_t *id)
{
    ngx_http_a2a_live_t *live;

    if (!ngx_http_a2a_is_uuid(id)) {
        return ngx_http_a2a_not_found(&q->error, id);
    }

    live = ngx_http_a2a_live_find(q->agent->space, id);

    if (live == NULL) {
        live = ngx_http_a2a_live_create(q->agent, id);
        if (live == NULL) {
            return ngx_http_a2a_no_memory(&q->error);
        }
    }

    if (live->events.str.len
        && !ngx_http_a2a_may_read(q->caller, &live->head.owner))
    {
        return ngx_http_a2a_not_found(&q->error, id);
    }

    if (live->nqueries >= NGX_HTTP_A2A_MAX_QUERIES && q->live != live) {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_BUSY,
            "Too many subscribers: one worker serves %d of a task",
            NGX_HTTP_A2A_MAX_QUERIES);
    }

    ngx_http_a2a_live_wake(live);

    return ngx_http_a2a_live_attach(live, &live->joining, q);
}
