
/* The store's entry points, and a worker's start and end. */


#include "store/redis/ngx_http_a2a_redis.h"

#include <poll.h>


/* an exiting worker waits this many ticks for Redis to come back */
#define NGX_HTTP_A2A_REDIS_EXIT_TICKS 30


static void
ngx_http_a2a_redis_give_up(ngx_http_a2a_redis_space_t *ns)
{
    ngx_http_a2a_redis_shard_t *shard = ns->shard;

    if (!ngx_queue_empty(&ns->requests)) {
        ngx_log_error(
            NGX_LOG_ERR, ngx_cycle->log, 0,
            "a2a: redis %V: this worker is exiting and waits no longer; "
            "what it has not stored in namespace \"%V\" is lost",
            &shard->primary.server.name, &ns->space->name);
    }

    ns->gave_up = 1;

    ngx_http_a2a_redis_close(&shard->notices);
    ngx_http_a2a_redis_retry(&shard->commands);
    ngx_http_a2a_redis_requeue_shard(shard, 0);
    ngx_http_a2a_redis_requeue(ns, 1);
}


static void
ngx_http_a2a_redis_exit_timer(ngx_event_t *ev)
{
    ngx_uint_t                  i;
    ngx_http_a2a_redis_space_t *ns;
    ngx_http_a2a_redis_t       *redis = ev->data;

    for (i = 0; i < redis->nspaces; i++) {
        ns = &redis->spaces[i];

        if (redis->last_tick
            || (ngx_exiting && ++ns->exit_ticks >= NGX_HTTP_A2A_REDIS_EXIT_TICKS
                && !ngx_queue_empty(&ns->requests)))
        {
            ngx_http_a2a_redis_give_up(ns);
        }
    }

    if (redis->queued) {
        ngx_add_timer(ev, NGX_HTTP_A2A_REDIS_TICK);
    }
}


static void
ngx_http_a2a_redis_stop_waiting(ngx_http_a2a_store_t *store)
{
    ngx_http_a2a_redis_t *redis = store->data;

    redis->last_tick = 1;

    /* the next tick is the last */

    if (redis->exit_timer.timer_set) {
        ngx_add_timer(&redis->exit_timer, NGX_HTTP_A2A_REDIS_TICK);
    }
}


static ngx_int_t
ngx_http_a2a_redis_init_worker(ngx_cycle_t              *cycle,
                               ngx_http_a2a_main_conf_t *amcf)
{
    u_char                id[NGX_HTTP_A2A_REDIS_ID_LEN / 2];
    ngx_http_a2a_redis_t *redis;

    redis = amcf->store->data;

    if (ngx_http_a2a_random(id, sizeof(id)) != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_hex_dump(redis->id, id, sizeof(id));

    ngx_http_a2a_buf_init(&redis->fields, cycle->pool, 2048,
                          NGX_HTTP_A2A_REDIS_MAX);

    redis->flush.handler = ngx_http_a2a_redis_flush;
    redis->flush.data = redis;
    redis->flush.log = cycle->log;

    redis->exit_timer.handler = ngx_http_a2a_redis_exit_timer;
    redis->exit_timer.data = redis;
    redis->exit_timer.log = cycle->log;

    ngx_http_a2a_redis_finder_init(redis);

    return ngx_http_a2a_redis_shards_init(cycle, redis);
}


static ngx_uint_t
ngx_http_a2a_redis_has_successor(ngx_http_a2a_store_t *store)
{
    return 1;
}


/*
 * In place of the event loop, once that has ended: blocks until a link with a
 * batch in flight has read or written.  NGX_DECLINED if there is none, or
 * ngx_current_msec has reached "until".
 */

static ngx_int_t
ngx_http_a2a_redis_block(ngx_http_a2a_redis_t *redis, struct pollfd *fds,
                         ngx_msec_t until)
{
    ngx_uint_t                 i, busy;
    ngx_msec_int_t             left;
    ngx_http_a2a_redis_link_t *link;

    busy = 0;

    for (i = 0; i < redis->nspaces; i++) {
        link = &redis->shards[i].commands;

        fds[i].fd = -1;
        fds[i].revents = 0;

        if (!ngx_queue_empty(&link->shard->in_flight)) {
            fds[i].fd = link->connection->fd;
            fds[i].events = POLLIN | (link->out.str.len ? POLLOUT : 0);
            busy = 1;
        }
    }

    ngx_time_update();
    left = (ngx_msec_int_t) (until - ngx_current_msec);

    if (!busy || left <= 0
        || (poll(fds, redis->nspaces, (int) left) == -1
            && ngx_errno != NGX_EINTR))
    {
        return NGX_DECLINED;
    }

    for (i = 0; i < redis->nspaces; i++) {
        ngx_http_a2a_redis_polled(&redis->shards[i].commands, fds[i].revents);
    }

    return NGX_OK;
}


/*
 * Queues this worker's deregistration, and waits a while for all replies.  A
 * script may leave part of its batch to be sent again, and Redis drops what it
 * has not read from a client that it cannot answer.
 */

static void
ngx_http_a2a_redis_leave(ngx_http_a2a_redis_t *redis)
{
    ngx_uint_t                    i;
    ngx_msec_t                    until;
    struct pollfd                *fds;
    ngx_http_a2a_redis_request_t *req;

    for (i = 0; i < redis->nspaces; i++) {
        req = ngx_http_a2a_redis_request(redis, NULL);

        if (req) {
            ngx_http_a2a_redis_enqueue(redis, &redis->spaces[i], req);
        }
    }

    fds = ngx_palloc(ngx_cycle->pool, redis->nspaces * sizeof(struct pollfd));

    ngx_time_update();
    until = ngx_current_msec + NGX_HTTP_A2A_REDIS_TICK;

    do {
        ngx_http_a2a_redis_send_batches(redis);

    } while (fds && ngx_http_a2a_redis_block(redis, fds, until) == NGX_OK);
}


static void
ngx_http_a2a_redis_exit_worker(ngx_http_a2a_store_t *store)
{
    ngx_uint_t            i;
    ngx_http_a2a_redis_t *redis;

    redis = store->data;
    redis->left = 1;

    ngx_http_a2a_redis_leave(redis);

    for (i = 0; i < redis->nspaces; i++) {
        ngx_http_a2a_redis_send_rest(&redis->spaces[i]);
    }

    ngx_http_a2a_redis_close(&redis->finder.link);

    for (i = 0; i < redis->nspaces; i++) {
        ngx_http_a2a_redis_close(&redis->shards[i].commands);
        ngx_http_a2a_redis_close(&redis->shards[i].notices);
    }

    for (i = 0; i < redis->nspaces; i++) {
        redis->spaces[i].gave_up = 1;
        ngx_http_a2a_redis_requeue(&redis->spaces[i], 1);
    }
}


void
ngx_http_a2a_redis_init_store(ngx_http_a2a_redis_t *redis)
{
    ngx_http_a2a_store_t *store;

    store = &redis->store;

    ngx_str_set(&store->kind, "redis");

    store->init_worker = ngx_http_a2a_redis_init_worker;
    store->stop_waiting = ngx_http_a2a_redis_stop_waiting;
    store->has_successor = ngx_http_a2a_redis_has_successor;
    store->exit_worker = ngx_http_a2a_redis_exit_worker;
    store->submit = ngx_http_a2a_redis_submit;
    store->abandon = ngx_http_a2a_redis_abandon;
    store->data = redis;
}
