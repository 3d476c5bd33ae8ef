
/* Live tasks: their making, their finding, and the pump that drives each. */

#include "task/ngx_http_a2a_live.h"


#define NGX_HTTP_A2A_LIVE_POOL 3072
#define NGX_HTTP_A2A_HOLD      3600000


typedef struct {
    ngx_rbtree_t      tree;
    ngx_rbtree_node_t sentinel;
} ngx_http_a2a_lives_t;


static void    ngx_http_a2a_live_notify(ngx_http_a2a_space_t *space,
                                        ngx_str_t            *id);
static void    ngx_http_a2a_live_pump(ngx_event_t *ev);
static void    ngx_http_a2a_live_timer(ngx_event_t *ev);
static u_char *ngx_http_a2a_live_log(ngx_log_t *log, u_char *buf, size_t len);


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


ngx_http_a2a_live_t *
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
    ngx_http_a2a_live_t *live = ev->data;

    ngx_add_timer(ev, NGX_HTTP_A2A_HOLD);

    if (live->turn) {
        live->turn->run.expired = 1;
    }

    ngx_http_a2a_turn_fail(live, "TTL expired");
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

    /*
     * A pause between tries holds up nobody who has yet to be answered; but a
     * write goes between two reads, or endless joining would starve the run.
     */

    if (!ngx_queue_empty(&live->joining)) {
        if (live->read_last && !ev->timer_set
            && ngx_http_a2a_writer_flush(live) == NGX_OK && live->busy)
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
        && (live->stale || !(live->writer || live->watching)))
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

    ngx_http_a2a_writer_resign(live, NGX_HTTP_A2A_WORKING);

    ngx_http_a2a_live_wake(live);
    ngx_http_a2a_live_tell(live, &live->reading, err);
    ngx_http_a2a_live_tell(live, &live->listeners, err);
}
