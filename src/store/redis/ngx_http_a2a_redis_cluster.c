
/*
 * Redis Cluster: the map of slots, and batches that a node turns away.
 *
 * A namespace's keys share a hash tag, and so a slot.  While that slot moves
 * key by key, its old node answers ASK.  Following that would run the script on
 * a part of the keys, so the namespace stalls until MOVED says that all are
 * there.
 */


#include "store/redis/ngx_http_a2a_redis.h"


#define NGX_HTTP_A2A_REDIS_SLOTS 16384

/* how many nodes are kept, to ask when those of the URLs are gone */
#define NGX_HTTP_A2A_REDIS_NODES 32

/* ms after which the map is asked for again */
#define NGX_HTTP_A2A_REDIS_MAP_VALID 2000

/* ms without a reply, after which the map is believed rather than waited out */
#define NGX_HTTP_A2A_REDIS_OVERDUE 1000

/* ms between the batches of a stalled namespace */
#define NGX_HTTP_A2A_REDIS_FIRST_PAUSE 5
#define NGX_HTTP_A2A_REDIS_LAST_PAUSE  200


/* CRC-16/XMODEM of the hash tag, which is never empty */

static long long
ngx_http_a2a_redis_slot(ngx_http_a2a_redis_space_t *ns)
{
    u_char    *p;
    uint16_t   crc;
    ngx_uint_t bit;

    crc = 0;

    for (p = ns->prefix.data + sizeof(NGX_HTTP_A2A_REDIS_PREFIX "{") - 1;
         *p != '}'; p++)
    {
        crc ^= *p << 8;

        for (bit = 0; bit < 8; bit++) {
            crc = (uint16_t) (crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0));
        }
    }

    return crc % NGX_HTTP_A2A_REDIS_SLOTS;
}


/*
 * The address of a range's node: 0 is its primary, and its replicas follow.
 * Returns the port, or 0.  A range is [FIRST, LAST, [HOST, PORT, ...], ...].
 */

static in_port_t
ngx_http_a2a_redis_range_node(ngx_http_a2a_redis_link_t *link,
                              redisReply *range, size_t n, ngx_str_t *host)
{
    redisReply *node;

    node = range->element[2 + n];

    if (node->elements < 2
        || node->element[1]->integer != (in_port_t) node->element[1]->integer)
    {
        return 0;
    }

    *host = ngx_http_a2a_redis_text(node, 0);

    if (host->len == 0) {
        *host = link->server->host;
    }

    return ngx_http_a2a_redis_port(host, (ngx_int_t) node->element[1]->integer);
}


static in_port_t
ngx_http_a2a_redis_slot_primary(ngx_http_a2a_redis_link_t *link,
                                redisReply *map, long long slot,
                                ngx_str_t *host)
{
    size_t      i;
    redisReply *range;

    for (i = 0; i < map->elements; i++) {
        range = map->element[i];

        if (range->elements > 2 && range->element[0]->integer <= slot
            && slot <= range->element[1]->integer)
        {
            return ngx_http_a2a_redis_range_node(link, range, 0, host);
        }
    }

    return 0;
}


static void
ngx_http_a2a_redis_add_node(ngx_http_a2a_redis_t *redis, ngx_str_t *host,
                            in_port_t port)
{
    ngx_uint_t                   i;
    ngx_http_a2a_redis_finder_t *finder = &redis->finder;
    ngx_http_a2a_redis_server_t *urls = redis->urls.elts;

    for (i = 0; i < redis->urls.nelts; i++) {
        if (ngx_http_a2a_redis_is_at(&urls[i], host, port)) {
            return;
        }
    }

    for (i = 0; i < finder->nnodes; i++) {
        if (ngx_http_a2a_redis_is_at(&finder->nodes[i].server, host, port)) {
            return;
        }
    }

    if (finder->nnodes < NGX_HTTP_A2A_REDIS_NODES) {
        ngx_http_a2a_redis_set_node(redis, &finder->nodes[finder->nnodes++],
                                    host, port);
    }
}


static void
ngx_http_a2a_redis_learn_nodes(ngx_http_a2a_redis_link_t *link, redisReply *map)
{
    size_t                       i, n;
    in_port_t                    port;
    ngx_str_t                    host;
    ngx_http_a2a_redis_finder_t *finder = &link->redis->finder;

    if (finder->nodes == NULL) {
        finder->nodes = ngx_palloc(ngx_cycle->pool,
                                   NGX_HTTP_A2A_REDIS_NODES
                                       * sizeof(ngx_http_a2a_redis_node_t));
        if (finder->nodes == NULL) {
            return;
        }
    }

    finder->nnodes = 0;

    for (i = 0; i < map->elements; i++) {
        for (n = 0; 2 + n < map->element[i]->elements; n++) {
            port =
                ngx_http_a2a_redis_range_node(link, map->element[i], n, &host);

            if (port) {
                ngx_http_a2a_redis_add_node(link->redis, &host, port);
            }
        }
    }
}


/* a map may be out of date, so a namespace that works is left to MOVED */

static ngx_uint_t
ngx_http_a2a_redis_needs_map(ngx_http_a2a_redis_space_t *ns)
{
    if (ns->in_flight) {
        return ngx_current_msec - ns->sent >= NGX_HTTP_A2A_REDIS_OVERDUE;
    }

    return ns->shard->asking || ns->down || ns->stalled;
}


static void
ngx_http_a2a_redis_cluster_ask(ngx_http_a2a_redis_link_t *link)
{
    ngx_str_t slots = ngx_string("SLOTS");

    /* CLUSTER SHARDS, which replaces it, came only with Redis 7 */

    ngx_http_a2a_redis_command(link, "CLUSTER", &slots, 1);
    ngx_http_a2a_redis_send(link);
}


static void
ngx_http_a2a_redis_cluster_reply(ngx_http_a2a_redis_link_t *link,
                                 redisReply                *reply)
{
    in_port_t                   port;
    ngx_str_t                   host, error;
    ngx_uint_t                  i, denied;
    ngx_http_a2a_redis_space_t *ns, *missing;
    ngx_http_a2a_redis_t       *redis = link->redis;

    error = ngx_http_a2a_redis_text(reply, 0);
    denied = (reply->type == REDIS_REPLY_ERROR
              && ngx_http_a2a_starts(&error, "NOPERM"));

    if (denied) {
        ngx_http_a2a_redis_warn(
            link, "this user may not run CLUSTER SLOTS, so a failover is found "
                  "only through the nodes in \"a2a_store\"");

    } else if (reply->type != REDIS_REPLY_ARRAY) {
        ngx_http_a2a_redis_fail(link, "it gave no map of slots: %V", &error);
        return;
    }

    missing = NULL;

    for (i = 0; i < redis->nspaces; i++) {
        ns = &redis->spaces[i];

        if (!ngx_http_a2a_redis_needs_map(ns) || (denied && ns->in_flight)) {
            continue;
        }

        if (denied) {
            /* any node knows the way */

            host = link->server->host;
            port = ngx_http_a2a_redis_port(&host, link->server->port);

        } else {
            port = ngx_http_a2a_redis_slot_primary(
                link, reply, ngx_http_a2a_redis_slot(ns), &host);
        }

        if (port) {
            ngx_http_a2a_redis_place(ns, &host, port);

        } else {
            missing = ns;
        }
    }

    /* the other namespaces need these to find a failover */

    if (reply->elements) {
        ngx_http_a2a_redis_learn_nodes(link, reply);
    }

    if (missing) {
        ngx_http_a2a_redis_fail(
            link,
            "it knows no address for slot %L, which holds namespace \"%V\"; "
            "see \"redis-cli --cluster check\"",
            (int64_t) ngx_http_a2a_redis_slot(missing), &missing->space->name);
        return;
    }

    ngx_http_a2a_redis_found(redis);
    ngx_http_a2a_redis_idle(link);

    if (!denied) {
        ngx_add_timer(&link->timer, NGX_HTTP_A2A_REDIS_MAP_VALID);
    }
}


void
ngx_http_a2a_redis_cluster_init(ngx_http_a2a_redis_link_t *link)
{
    link->opened = ngx_http_a2a_redis_cluster_ask;
    link->silent = ngx_http_a2a_redis_cluster_ask;
    link->reply = ngx_http_a2a_redis_cluster_reply;
}


/* "SLOT HOST:PORT", where an IPv6 address has no brackets */

static void
ngx_http_a2a_redis_moved(ngx_http_a2a_redis_space_t *ns, ngx_str_t *rest)
{
    u_char   *p, *last;
    in_port_t port;
    ngx_str_t slot, host;

    (void) ngx_http_a2a_cut(rest, ' ', &slot, &host);

    last = host.data + host.len;

    for (p = last; p > host.data && p[-1] != ':'; p--) { /* void */
    }

    if (p == host.data) {
        return;
    }

    host.len = p - 1 - host.data;

    if (host.len == 0) {
        host = ns->shard->primary.server.host;
    }

    port = ngx_http_a2a_redis_port(&host, ngx_atoi(p, last - p));

    if (port) {
        ngx_http_a2a_redis_place(ns, &host, port);
    }
}


static void
ngx_http_a2a_redis_pause_ended(ngx_event_t *ev)
{
    ngx_http_a2a_redis_flush_soon((ngx_http_a2a_redis_t *) ev->data);
}


/* requests wait out a stall as they would a silent server */

static void
ngx_http_a2a_redis_stall(ngx_http_a2a_redis_space_t *ns, ngx_str_t *error)
{
    ngx_http_a2a_redis_t *redis = ns->space->store->data;

    if (!ns->stalled) {
        ns->stalled = 1;
        ns->stalled_at = ngx_current_msec;
        ns->delay = NGX_HTTP_A2A_REDIS_FIRST_PAUSE;

        /* no worker may be able to renew its lease */

        ns->reconnected = 1;

        return;
    }

    ns->pause.handler = ngx_http_a2a_redis_pause_ended;
    ns->pause.data = redis;
    ns->pause.log = ngx_cycle->log;
    ns->pause.cancelable = 1;

    ngx_add_timer(&ns->pause, ns->delay);

    ns->delay = ngx_min(2 * ns->delay, NGX_HTTP_A2A_REDIS_LAST_PAUSE);

    if (ngx_current_msec - ns->stalled_at >= redis->timeout) {
        ngx_http_a2a_redis_warn(
            &ns->shard->commands, "namespace \"%V\" %s: %V", &ns->space->name,
            ngx_http_a2a_starts(error, "ASK") ? "waits until its slot has moved"
                                              : "is not served",
            error);

        ngx_http_a2a_redis_requeue(ns, 1);
    }
}


static void
ngx_http_a2a_redis_resume(ngx_http_a2a_redis_space_t *ns)
{
    ngx_http_a2a_redis_t *redis = ns->space->store->data;

    if (ns->down) {
        ngx_log_error(NGX_LOG_NOTICE, ngx_cycle->log, 0,
                      "a2a: redis %V: namespace \"%V\" is served again",
                      &ns->shard->primary.server.name, &ns->space->name);
    }

    ns->stalled = 0;
    ns->down = 0;

    /* writes and notices may have been lost, as with a new connection */

    ns->connections++;

    if (!redis->left) {
        redis->store.notify(ns->space, NULL);
    }
}


ngx_int_t
ngx_http_a2a_redis_cluster_answered(ngx_http_a2a_redis_space_t *ns,
                                    redisReply                 *reply)
{
    ngx_str_t code, rest;
    ngx_str_t error = ngx_string("");

    if (reply->type == REDIS_REPLY_ERROR) {
        error = ngx_http_a2a_redis_text(reply, 0);
    }

    (void) ngx_http_a2a_cut(&error, ' ', &code, &rest);

    if (ngx_http_a2a_is(&code, "MOVED")) {
        ngx_http_a2a_redis_stall(ns, &error);
        ngx_http_a2a_redis_moved(ns, &rest);
        return NGX_DONE;
    }

    if (ngx_http_a2a_is(&code, "CLUSTERDOWN")) {
        /* the node may be cut off, and replaced by the others */

        ngx_http_a2a_redis_stall(ns, &error);
        ngx_http_a2a_redis_find(ns->space->store->data);
        return NGX_DONE;
    }

    if (ngx_http_a2a_is(&code, "ASK") || ngx_http_a2a_is(&code, "TRYAGAIN")) {
        ngx_http_a2a_redis_stall(ns, &error);
        return NGX_DONE;
    }

    if (ns->stalled) {
        ngx_http_a2a_redis_resume(ns);
    }

    return NGX_OK;
}
