
/* The connections to a primary, and which namespaces use them. */


#include "store/redis/ngx_http_a2a_redis.h"


static void
ngx_http_a2a_redis_shard_start(ngx_http_a2a_redis_link_t *link)
{
    ngx_http_a2a_redis_t       *redis = link->redis;
    ngx_http_a2a_redis_shard_t *shard = link->shard;

    shard->asking = !shard->found && (redis->master_name.len || redis->cluster);
    shard->found = 0;

    if (!shard->asking) {
        ngx_http_a2a_redis_open(link, &shard->primary.server);
        return;
    }

    /* this link's own delay has spaced the questions */

    if (redis->finder.answered) {
        redis->finder.link.delay = 0;
    }

    ngx_http_a2a_redis_find(redis);
}


/* returns whether that has ended an outage */

static ngx_uint_t
ngx_http_a2a_redis_space_connected(ngx_http_a2a_redis_space_t *ns)
{
    ns->reconnected |= (ns->connections != 0);
    ns->connections++;

    if (!ns->down || ns->stalled) {
        return 0;
    }

    ns->down = 0;

    return 1;
}


static void
ngx_http_a2a_redis_shard_opened(ngx_http_a2a_redis_link_t *link)
{
    ngx_uint_t                  i, again;
    ngx_http_a2a_redis_t       *redis = link->redis;
    ngx_http_a2a_redis_shard_t *shard = link->shard;

    again = 0;

    for (i = 0; i < redis->nspaces; i++) {
        if (redis->spaces[i].shard == shard) {
            again |= ngx_http_a2a_redis_space_connected(&redis->spaces[i]);
        }
    }

    if (again) {
        ngx_log_error(NGX_LOG_NOTICE, ngx_cycle->log, 0,
                      "a2a: redis %V: connected again", &link->server->name);
    }

    shard->script_known = 0;

    /* resubscribing makes live tasks reread, which covers missed notices */

    shard->notices.delay = 0;
    ngx_http_a2a_redis_retry(&shard->notices);

    ngx_http_a2a_redis_flush_soon(redis);
}


void
ngx_http_a2a_redis_requeue_shard(ngx_http_a2a_redis_shard_t *shard,
                                 ngx_uint_t                  down)
{
    ngx_uint_t            i;
    ngx_http_a2a_redis_t *redis = shard->commands.redis;

    for (i = 0; i < redis->nspaces; i++) {
        if (redis->spaces[i].shard == shard) {
            ngx_http_a2a_redis_requeue(&redis->spaces[i], down);
        }
    }
}


static void
ngx_http_a2a_redis_shard_failed(ngx_http_a2a_redis_link_t *link)
{
    ngx_http_a2a_redis_shard_t *shard = link->shard;

    ngx_http_a2a_redis_close(&shard->notices);

    /*
     * Requests wait for one new attempt after a working connection broke, and
     * for one at each of a name's addresses, as in "localhost".
     */

    if (link->delay == 0) {
        shard->attempts_left = ngx_max(link->server->naddrs, 1);

    } else if (shard->attempts_left) {
        shard->attempts_left--;
    }

    ngx_http_a2a_redis_requeue_shard(shard, shard->attempts_left == 0
                                                || link->timedout);
    ngx_http_a2a_redis_retry(link);
}


static void
ngx_http_a2a_redis_shard_begin(ngx_http_a2a_redis_shard_t *shard)
{
    shard->attempts_left = shard->primary.server.naddrs;
    shard->commands.delay = 0;

    ngx_http_a2a_redis_retry(&shard->commands);
}


/* the shard of that primary; a new one starts to connect */

static ngx_http_a2a_redis_shard_t *
ngx_http_a2a_redis_shard(ngx_http_a2a_redis_t *redis, ngx_str_t *host,
                         in_port_t port)
{
    ngx_uint_t                  i;
    ngx_http_a2a_redis_shard_t *shard;

    for (i = 0; i < redis->nspaces; i++) {
        shard = &redis->shards[i];

        if (shard->nspaces
            && ngx_http_a2a_redis_is_at(&shard->primary.server, host, port))
        {
            return shard;
        }
    }

    /* the namespace that asks is on no shard, so one is free */

    for (shard = redis->shards; shard->nspaces; shard++) { /* void */
    }

    ngx_http_a2a_redis_set_node(redis, &shard->primary, host, port);

    shard->found = 1;
    ngx_http_a2a_redis_shard_begin(shard);

    return shard;
}


void
ngx_http_a2a_redis_place(ngx_http_a2a_redis_space_t *ns, ngx_str_t *host,
                         in_port_t port)
{
    ngx_http_a2a_redis_t       *redis = ns->space->store->data;
    ngx_http_a2a_redis_shard_t *shard = ns->shard;

    if (!ngx_http_a2a_redis_is_at(&shard->primary.server, host, port)) {
        ngx_log_error(NGX_LOG_NOTICE, ngx_cycle->log, 0,
                      "a2a: redis: namespace \"%V\" is now on %V, port %d",
                      &ns->space->name, host, (int) port);

        if (ns->in_flight) {
            shard->commands.delay = 0;
            ngx_http_a2a_redis_fail(&shard->commands,
                                    "it has been replaced, with a reply due");
        }

        if (--shard->nspaces == 0) {
            shard->asking = 0;

            ngx_http_a2a_redis_close(&shard->commands);
            ngx_http_a2a_redis_close(&shard->notices);
        }

        shard = ngx_http_a2a_redis_shard(redis, host, port);

        shard->nspaces++;
        ns->shard = shard;

        if (shard->commands.ready && !redis->left) {
            (void) ngx_http_a2a_redis_space_connected(ns);

            redis->store.notify(ns->space, NULL);
            ngx_http_a2a_redis_flush_soon(redis);
        }
    }

    if (shard->asking) {
        shard->found = 1;
        ngx_add_timer(&shard->commands.timer, 0);
    }
}


ngx_int_t
ngx_http_a2a_redis_shards_init(ngx_cycle_t *cycle, ngx_http_a2a_redis_t *redis)
{
    ngx_uint_t                  i;
    ngx_http_a2a_redis_shard_t *shard;

    redis->shards = ngx_pcalloc(
        cycle->pool, redis->nspaces * sizeof(ngx_http_a2a_redis_shard_t));
    if (redis->shards == NULL) {
        return NGX_ERROR;
    }

    for (i = 0; i < redis->nspaces; i++) {
        redis->spaces[i].shard = redis->shards;

        shard = &redis->shards[i];

        ngx_queue_init(&shard->in_flight);

        ngx_http_a2a_redis_link_init(redis, shard, &shard->commands);
        ngx_http_a2a_redis_notices_init(redis, shard);

        shard->commands.start = ngx_http_a2a_redis_shard_start;
        shard->commands.opened = ngx_http_a2a_redis_shard_opened;
        shard->commands.reply = ngx_http_a2a_redis_answered;
        shard->commands.failed = ngx_http_a2a_redis_shard_failed;
    }

    shard = redis->shards;
    shard->nspaces = redis->nspaces;

    if (redis->master_name.len) {
        shard->primary.server.name = redis->master_name;

    } else {
        shard->primary.server =
            *(ngx_http_a2a_redis_server_t *) redis->urls.elts;
    }

    ngx_http_a2a_redis_shard_begin(shard);

    return NGX_OK;
}
