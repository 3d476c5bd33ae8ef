
/* Live tasks: their tree, and the handler that drives each. */

#include "task/ngx_http_a2a_tracing.h"


#define NGX_HTTP_A2A_LIVE_POOL  2048
#define NGX_HTTP_A2A_IDLE_TIMER 3600000


typedef struct {
    ngx_rbtree_t      tree;
    ngx_rbtree_node_t sentinel;
} ngx_http_a2a_live_tree_t;


static void    ngx_http_a2a_live_store_changed(ngx_http_a2a_space_t *space,
                                               ngx_str_t            *id);
static void    ngx_http_a2a_live_handler(ngx_event_t *ev);
static void    ngx_http_a2a_live_timer(ngx_event_t *ev);
static u_char *ngx_http_a2a_live_log(ngx_log_t *log, u_char *buf, size_t len);


/* one for each namespace, in workers only */
static ngx_http_a2a_live_tree_t *ngx_http_a2a_live_trees;


ngx_int_t
ngx_http_a2a_live_init(ngx_cycle_t *cycle, ngx_http_a2a_main_conf_t *amcf)
{
    ngx_uint_t                i;
    ngx_http_a2a_live_tree_t *trees;

    trees = ngx_palloc(cycle->pool, amcf->spaces.nelts * sizeof(*trees));
    if (trees == NULL) {
        return NGX_ERROR;
    }

    for (i = 0; i < amcf->spaces.nelts; i++) {
        ngx_rbtree_init(&trees[i].tree, &trees[i].sentinel,
                        ngx_str_rbtree_insert_value);
    }

    ngx_http_a2a_live_trees = trees;
    amcf->store->notify = ngx_http_a2a_live_store_changed;

    return NGX_OK;
}


ngx_http_a2a_live_t *
ngx_http_a2a_live_find(ngx_http_a2a_space_t *space, ngx_str_t *id)
{
    return (ngx_http_a2a_live_t *) ngx_str_rbtree_lookup(
        &ngx_http_a2a_live_trees[space->index].tree, id,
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

    /* the buffers' larger blocks are then freed as they are outgrown */

    pool->max = 511;

    live->pool = pool;
    live->agent = agent;

    live->log = *agent->core->error_log;
    live->log.handler = ngx_http_a2a_live_log;
    live->log.data = live;

    /* these are bounded by a2a_task_max_size, which output.c enforces */

    ngx_http_a2a_buf_init(&live->events, pool, 512, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_buf_init(&live->text, pool, 64, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_buf_init(&live->pending.events, pool, 128,
                          NGX_MAX_INT32_VALUE);

    live->sending = live->pending;

    ngx_queue_init(&live->joining);
    ngx_queue_init(&live->reading);
    ngx_queue_init(&live->listeners);

    live->event.handler = ngx_http_a2a_live_handler;
    live->event.data = live;
    live->event.log = &live->log;

    live->timer.handler = ngx_http_a2a_live_timer;
    live->timer.data = live;
    live->timer.log = &live->log;

    ngx_add_timer(&live->timer, agent->task_ttl);

    live->node.str = live->head.id;
    live->node.node.key =
        ngx_murmur_hash2(live->head.id.data, live->head.id.len);

    ngx_rbtree_insert(&ngx_http_a2a_live_trees[agent->space->index].tree,
                      &live->node.node);

    ngx_http_a2a_live_wake(live);

    return live;
}


static void
ngx_http_a2a_live_free(ngx_http_a2a_live_t *live)
{
    ngx_log_debug1(NGX_LOG_DEBUG_HTTP, &live->log, 0, "a2a task: %V freed",
                   &live->head.id);
    ngx_rbtree_delete(&ngx_http_a2a_live_trees[live->agent->space->index].tree,
                      &live->node.node);

    ngx_del_timer(&live->timer);

    if (live->event.timer_set) {
        ngx_del_timer(&live->event);
    }

    if (live->event.posted) {
        ngx_delete_posted_event(&live->event);
    }

    if (live->read_pool) {
        ngx_destroy_pool(live->read_pool);
    }

    ngx_http_a2a_turn_span_drop(live);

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

    tree = &ngx_http_a2a_live_trees[space->index].tree;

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
ngx_http_a2a_live_set_state(ngx_http_a2a_live_t *live, ngx_uint_t state)
{
    ngx_log_debug2(NGX_LOG_DEBUG_HTTP, &live->log, 0, "a2a task: %V state: %s",
                   &live->head.id,
                   state == NGX_HTTP_A2A_LIVE_FOLLOWING ? "following"
                   : state == NGX_HTTP_A2A_LIVE_OPENING ? "opening"
                   : state == NGX_HTTP_A2A_LIVE_RUNNING ? "running"
                                                        : "failing");

    live->state = state;
}


void
ngx_http_a2a_live_save(ngx_http_a2a_live_t *live, ngx_str_t *dst,
                       const ngx_str_t *src)
{
    if (ngx_http_a2a_copy(live->pool, dst, src) != NGX_OK) {
        ngx_str_null(dst);
    }
}


void
ngx_http_a2a_live_wake(ngx_http_a2a_live_t *live)
{
    ngx_post_event(&live->event, &ngx_posted_events);
}


void
ngx_http_a2a_live_retry(ngx_http_a2a_live_t *live)
{
    ngx_add_timer(&live->event, NGX_HTTP_A2A_RETRY_DELAY);
}


static void
ngx_http_a2a_live_mark_stale(ngx_http_a2a_live_t *live)
{
    live->stale = 1;
    ngx_http_a2a_live_wake(live);
}


static void
ngx_http_a2a_live_store_changed(ngx_http_a2a_space_t *space, ngx_str_t *id)
{
    ngx_http_a2a_live_t *live;

    if (id == NULL) {
        ngx_http_a2a_live_each(space, ngx_http_a2a_live_mark_stale);
        return;
    }

    live = ngx_http_a2a_live_find(space, id);

    if (live) {
        ngx_http_a2a_live_mark_stale(live);
    }
}


static void
ngx_http_a2a_live_timer(ngx_event_t *ev)
{
    ngx_http_a2a_live_t *live = ev->data;

    ngx_add_timer(ev, NGX_HTTP_A2A_IDLE_TIMER);

    /* the due queue ends a task that waits */

    if (live->turn && !live->turn->awaits_auth) {
        if (live->span && !live->turn->run.ended) {
            ngx_http_a2a_otel_error(live->span, "timeout");
        }

        live->turn->run.expired = 1;
        ngx_http_a2a_turn_fail(live, "TTL expired");
    }
}


static void
ngx_http_a2a_live_handler(ngx_event_t *ev)
{
    ngx_http_a2a_live_t *live = ev->data;

    if (live->turn && live->turn->run.ended
        && live->state != NGX_HTTP_A2A_LIVE_OPENING)
    {
        ngx_destroy_pool(live->turn->run.pool);
        live->turn = NULL;
    }

    if (live->state == NGX_HTTP_A2A_LIVE_FOLLOWING && live->nqueries == 0
        && live->turn == NULL && live->orphan_size == 0)
    {
        ngx_http_a2a_live_free(live);
        return;
    }

    if (live->io != NGX_HTTP_A2A_IO_IDLE) {
        return;
    }

    if (live->orphan_size
        && (live->events.str.len >= live->orphan_size
            || ngx_http_a2a_is_terminal(live->head.state)))
    {
        ngx_http_a2a_takeover(live);
        ngx_http_a2a_live_wake(live);
        return;
    }

    /*
     * Joining queries get their read even during a pause after a failure.  But
     * a write goes between two reads, or new queries could starve the run.
     */

    if (!ngx_queue_empty(&live->joining)) {
        if (live->read_last && !ev->timer_set
            && ngx_http_a2a_writer_flush(live) == NGX_OK
            && live->io != NGX_HTTP_A2A_IO_IDLE)
        {
            ngx_http_a2a_live_probe(live);

        } else {
            ngx_http_a2a_live_read(live);
        }

        return;
    }

    if (ev->timer_set || ngx_http_a2a_writer_flush(live) == NGX_OK) {
        return;
    }

    if (!ngx_http_a2a_is_terminal(live->head.state)
        && (live->stale || live->orphan_size
            || !(ngx_http_a2a_is_runner(live) || live->watching)))
    {
        ngx_http_a2a_live_read(live);
    }
}


void
ngx_http_a2a_live_abort(ngx_http_a2a_live_t *live, ngx_http_a2a_error_t *err)
{
    ngx_log_error(NGX_LOG_ERR, &live->log, 0, "a2a gives up a task: %*s",
                  err->len, err->text);

    /* the due queue ends the task in the store, by its deadline */

    live->orphan_size = 0;

    ngx_http_a2a_writer_stop(live, NGX_HTTP_A2A_WORKING);

    ngx_http_a2a_live_wake(live);
    ngx_http_a2a_live_notify_queries(live, &live->reading, err);
    ngx_http_a2a_live_notify_queries(live, &live->listeners, err);
}
