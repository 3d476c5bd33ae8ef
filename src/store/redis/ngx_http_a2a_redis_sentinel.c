
/*
 * Finds the primary through Sentinel, by its client guidelines: ask one
 * sentinel after another, check the role on connecting, and ask again before
 * each new connection.  The link then stays, to learn of a failover at once.
 */


#include "store/redis/ngx_http_a2a_redis.h"


/* NGX_OK if it is another server than before, NGX_DECLINED if it is the same */

static ngx_int_t
ngx_http_a2a_redis_set_master(ngx_http_a2a_redis_t *redis, ngx_str_t *host,
                              ngx_str_t *port_text)
{
    u_char                      *p;
    ngx_int_t                    port;
    ngx_sockaddr_t              *sa;
    ngx_http_a2a_redis_server_t *server;

    server = &redis->server;
    port = ngx_atoi(port_text->data, port_text->len);

    if (host->len == 0 || host->len > NGX_HTTP_A2A_REDIS_HOST_MAX || port < 1
        || port > 65535)
    {
        return NGX_ERROR;
    }

    if (ngx_http_a2a_equal(host, &server->host) && port == server->port) {
        return NGX_DECLINED;
    }

    /* a lookup under way reads the name that is about to change */

    if (redis->commands.resolving) {
        ngx_http_a2a_redis_close(&redis->commands);
    }

    ngx_http_a2a_redis_close(&redis->notices);

    p = ngx_cpymem(redis->master_host, host->data, host->len);
    *p = '\0';

    server->host.data = redis->master_host;
    server->host.len = host->len;
    server->port = (in_port_t) port;

    p = ngx_sprintf(redis->master_text, "%V:%i", host, port);

    server->name.data = redis->master_text;
    server->name.len = p - redis->master_text;

    sa = &redis->master_sockaddr;
    ngx_memzero(sa, sizeof(ngx_sockaddr_t));

    sa->sockaddr_in.sin_addr.s_addr = ngx_inet_addr(host->data, host->len);

    if (sa->sockaddr_in.sin_addr.s_addr != INADDR_NONE) {
        sa->sockaddr.sa_family = AF_INET;
        redis->master_addr.socklen = sizeof(struct sockaddr_in);
    }

#if (NGX_HAVE_INET6)
    if (ngx_inet6_addr(host->data, host->len,
                       sa->sockaddr_in6.sin6_addr.s6_addr)
        == NGX_OK)
    {
        sa->sockaddr.sa_family = AF_INET6;
        sa->sockaddr_in6.sin6_flowinfo = 0;
        redis->master_addr.socklen = sizeof(struct sockaddr_in6);
    }
#endif

    ngx_inet_set_port(&sa->sockaddr, server->port);
    redis->master_addr.sockaddr = &sa->sockaddr;

    server->named = (sa->sockaddr.sa_family == AF_UNSPEC);
    server->addrs = &redis->master_addr;
    server->naddrs = !server->named;

    return NGX_OK;
}


static void
ngx_http_a2a_redis_sentinel_start(ngx_http_a2a_redis_link_t *link)
{
    ngx_http_a2a_redis_t        *redis;
    ngx_http_a2a_redis_server_t *sentinels;
    ngx_uint_t                   n;

    redis = link->redis;
    sentinels = redis->sentinels.elts;
    n = redis->next_sentinel++;

    /* each round tries the next address of every name */

    link->attempts = n / redis->sentinels.nelts;

    ngx_http_a2a_redis_open(link, &sentinels[n % redis->sentinels.nelts]);
}


static void
ngx_http_a2a_redis_sentinel_opened(ngx_http_a2a_redis_link_t *link)
{
    ngx_str_t channel = ngx_string("+switch-master");
    ngx_str_t question[] = { ngx_string("get-master-addr-by-name"),
                             link->redis->master_name };

    ngx_http_a2a_redis_command(link, "SENTINEL", question, 2);
    ngx_http_a2a_redis_command(link, "SUBSCRIBE", &channel, 1);
    ngx_http_a2a_redis_send(link);
}


static void
ngx_http_a2a_redis_sentinel_named(ngx_http_a2a_redis_link_t *link,
                                  ngx_str_t *host, ngx_str_t *port)
{
    ngx_int_t             rc;
    ngx_http_a2a_redis_t *redis;

    redis = link->redis;
    rc = ngx_http_a2a_redis_set_master(redis, host, port);

    if (rc == NGX_ERROR) {
        ngx_http_a2a_redis_fail(link, "it knows no primary named \"%V\"",
                                &redis->master_name);
        return;
    }

    link->delay = 0;
    redis->failed_sentinels = 0;

    if (redis->needs_master) {
        redis->needs_master = 0;
        ngx_http_a2a_redis_open(&redis->commands, &redis->server);

    } else if (rc == NGX_OK) {
        /* other sentinels may not know yet, so this one is asked next */

        redis->next_sentinel--;
        redis->commands.delay = 0;

        ngx_http_a2a_redis_fail(&redis->commands,
                                "moving here, as it is the new primary");
    }
}


static void
ngx_http_a2a_redis_sentinel_reply(ngx_http_a2a_redis_link_t *link,
                                  redisReply                *reply)
{
    u_char    *p, *last, *space;
    ngx_str_t  first, second, words[5];
    ngx_uint_t i;

    first = ngx_http_a2a_redis_text(reply, 0);
    second = ngx_http_a2a_redis_text(reply, 1);

    if (reply->type == REDIS_REPLY_ERROR) {
        ngx_http_a2a_redis_fail(link, "%V", &first);
        return;
    }

    if (ngx_http_a2a_is(&first, "subscribe") || ngx_http_a2a_is(&first, "pong"))
    {
        return;
    }

    if (!ngx_http_a2a_is(&first, "message")) {
        ngx_http_a2a_redis_sentinel_named(link, &first, &second);
        return;
    }

    /* "NAME OLD_HOST OLD_PORT NEW_HOST NEW_PORT" */

    second = ngx_http_a2a_redis_text(reply, 2);
    p = second.data;
    last = p + second.len;

    for (i = 0; i < 5; i++) {
        space = ngx_strlchr(p, last, ' ');

        words[i].data = p;
        words[i].len = (space ? space : last) - p;

        p = space ? space + 1 : last;
    }

    if (ngx_http_a2a_equal(&words[0], &link->redis->master_name)) {
        ngx_http_a2a_redis_sentinel_named(link, &words[3], &words[4]);
    }
}


static void
ngx_http_a2a_redis_sentinel_failed(ngx_http_a2a_redis_link_t *link)
{
    ngx_http_a2a_redis_t *redis;

    redis = link->redis;

    if (++redis->failed_sentinels < redis->sentinels.nelts) {
        link->delay = 0;

    } else if (redis->needs_master) {
        ngx_http_a2a_redis_outage(redis);
    }

    ngx_http_a2a_redis_retry(link);
}


void
ngx_http_a2a_redis_find_master(ngx_http_a2a_redis_t *redis)
{
    redis->needs_master = 1;

    /* a subscribed connection cannot be asked; any other is about to be */

    if (redis->sentinel.ready) {
        ngx_http_a2a_redis_retry(&redis->sentinel);
    }
}


void
ngx_http_a2a_redis_sentinel_init(ngx_http_a2a_redis_t *redis)
{
    ngx_http_a2a_redis_link_t *link;

    link = &redis->sentinel;

    ngx_http_a2a_redis_link_init(redis, link);

    link->subscriber = 1;
    link->start = ngx_http_a2a_redis_sentinel_start;
    link->opened = ngx_http_a2a_redis_sentinel_opened;
    link->reply = ngx_http_a2a_redis_sentinel_reply;
    link->failed = ngx_http_a2a_redis_sentinel_failed;

    redis->needs_master = 1;

    ngx_http_a2a_redis_retry(link);
}
