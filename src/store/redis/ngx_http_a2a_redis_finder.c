
/*
 * Finds the primaries, for Sentinel and for a cluster alike: asks one server
 * after another, and asks again before each new connection to a primary.  The
 * link then stays open, for news.
 */


#include "store/redis/ngx_http_a2a_redis.h"


/*
 * requests wait while a silent server is passed over, but not for a second one
 */
#define NGX_HTTP_A2A_REDIS_FINDER_TIMEOUTS 2


in_port_t
ngx_http_a2a_redis_port(ngx_str_t *host, ngx_int_t port)
{
    size_t i;

    if (host->len == 0 || host->len > NGX_HTTP_A2A_REDIS_HOST_MAX || port < 1
        || port > 65535)
    {
        return 0;
    }

    for (i = 0; i < host->len; i++) {
        if (host->data[i] <= ' ' || host->data[i] >= 0x7f
            || host->data[i] == '?') {
            return 0;
        }
    }

    return (in_port_t) port;
}


void
ngx_http_a2a_redis_set_node(ngx_http_a2a_redis_t      *redis,
                            ngx_http_a2a_redis_node_t *node, ngx_str_t *host,
                            in_port_t port)
{
    ngx_uint_t                   i;
    ngx_sockaddr_t              *sa;
    ngx_http_a2a_redis_server_t *server, *urls;

    server = &node->server;

    server->host.data = node->host;
    server->host.len = host->len;
    server->port = port;
    server->user = redis->user;
    server->password = redis->password;

    /* "host" may be this node's own */

    ngx_memmove(node->host, host->data, host->len);
    node->host[server->host.len] = '\0';

    server->name.data = node->name;
    server->name.len =
        ngx_sprintf(node->name,
                    ngx_strchr(node->host, ':') ? "[%V]:%d" : "%V:%d",
                    &server->host, (int) port)
        - node->name;

    sa = &node->sockaddr;
    ngx_memzero(sa, sizeof(ngx_sockaddr_t));

    node->addr.sockaddr = &sa->sockaddr;

    server->addrs = &node->addr;
    server->naddrs = 1;
    server->named = 0;

#if (NGX_HAVE_INET6)
    if (ngx_inet6_addr(node->host, server->host.len,
                       sa->sockaddr_in6.sin6_addr.s6_addr)
        == NGX_OK)
    {
        sa->sockaddr.sa_family = AF_INET6;
        node->addr.socklen = sizeof(struct sockaddr_in6);
        return;
    }
#endif

    sa->sockaddr_in.sin_addr.s_addr =
        ngx_inet_addr(node->host, server->host.len);

    if (sa->sockaddr_in.sin_addr.s_addr != INADDR_NONE) {
        sa->sockaddr.sa_family = AF_INET;
        node->addr.socklen = sizeof(struct sockaddr_in);
        return;
    }

    server->named = 1;
    server->naddrs = 0;

    /* a name that a URL has too was looked up at load */

    urls = redis->urls.elts;

    for (i = 0; i < redis->urls.nelts; i++) {
        if (ngx_http_a2a_redis_has_host(&urls[i], &server->host)) {
            server->addrs = urls[i].addrs;
            server->naddrs = urls[i].naddrs;
        }
    }
}


static void
ngx_http_a2a_redis_finder_start(ngx_http_a2a_redis_link_t *link)
{
    ngx_uint_t                   i, n;
    ngx_http_a2a_redis_server_t *server;
    ngx_http_a2a_redis_t        *redis = link->redis;
    ngx_http_a2a_redis_finder_t *finder = &redis->finder;

    n = redis->urls.nelts + finder->nnodes;
    i = finder->next % n;

    /* each round tries the next address of every name */

    link->attempts = finder->next++ / n;

    if (i < redis->urls.nelts) {
        ngx_http_a2a_redis_open(
            link, (ngx_http_a2a_redis_server_t *) redis->urls.elts + i);
        return;
    }

    /* a copy, as the answer replaces the list */

    server = &finder->nodes[i - redis->urls.nelts].server;

    ngx_http_a2a_redis_set_node(redis, &finder->node, &server->host,
                                server->port);
    ngx_http_a2a_redis_open(link, &finder->node.server);
}


/* how many it takes to try each address of each server */

static ngx_uint_t
ngx_http_a2a_redis_finder_attempts(ngx_http_a2a_redis_t *redis)
{
    ngx_uint_t                   i, rounds;
    ngx_http_a2a_redis_server_t *urls = redis->urls.elts;

    rounds = 1;

    for (i = 0; i < redis->urls.nelts; i++) {
        rounds = ngx_max(rounds, urls[i].naddrs);
    }

    return rounds * (redis->urls.nelts + redis->finder.nnodes);
}


static void
ngx_http_a2a_redis_finder_failed(ngx_http_a2a_redis_link_t *link)
{
    ngx_uint_t                   i, all;
    ngx_http_a2a_redis_t        *redis = link->redis;
    ngx_http_a2a_redis_finder_t *finder = &redis->finder;

    finder->answered = 0;
    finder->timeouts += link->timedout;

    all = (++finder->failures >= ngx_http_a2a_redis_finder_attempts(redis));

    if (all || finder->timeouts >= NGX_HTTP_A2A_REDIS_FINDER_TIMEOUTS) {
        for (i = 0; i < redis->nspaces; i++) {
            if (redis->shards[i].asking && !redis->shards[i].found) {
                ngx_http_a2a_redis_requeue_shard(&redis->shards[i], 1);
            }
        }
    }

    if (!all) {
        link->delay = 0;
    }

    ngx_http_a2a_redis_retry(link);
}


void
ngx_http_a2a_redis_find(ngx_http_a2a_redis_t *redis)
{
    ngx_http_a2a_redis_finder_t *finder = &redis->finder;

    /* the last to answer may be cut off from the rest, so another is asked */

    if (finder->answered || !finder->started) {
        finder->started = 1;
        finder->answered = 0;

        ngx_http_a2a_redis_retry(&finder->link);
    }
}


void
ngx_http_a2a_redis_found(ngx_http_a2a_redis_t *redis)
{
    redis->finder.answered = 1;
    redis->finder.failures = 0;
    redis->finder.timeouts = 0;
}


void
ngx_http_a2a_redis_finder_init(ngx_http_a2a_redis_t *redis)
{
    ngx_http_a2a_redis_link_t *link = &redis->finder.link;

    ngx_http_a2a_redis_link_init(redis, NULL, link);

    link->start = ngx_http_a2a_redis_finder_start;
    link->failed = ngx_http_a2a_redis_finder_failed;

    if (redis->master_name.len) {
        ngx_http_a2a_redis_sentinel_init(link);

    } else {
        ngx_http_a2a_redis_cluster_init(link);
    }
}
