
/*
 * What the finder asks of a sentinel, by Sentinel's client guidelines: the
 * primary's address, and to be told of a failover at once.
 */


#include "store/redis/ngx_http_a2a_redis.h"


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
                                  ngx_str_t *host, ngx_str_t *port_text)
{
    in_port_t             port;
    ngx_uint_t            i;
    ngx_http_a2a_redis_t *redis = link->redis;

    port = ngx_http_a2a_redis_port(host,
                                   ngx_atoi(port_text->data, port_text->len));

    if (port == 0) {
        ngx_http_a2a_redis_fail(link, "it knows no primary named \"%V\"",
                                &redis->master_name);
        return;
    }

    for (i = 0; i < redis->nspaces; i++) {
        ngx_http_a2a_redis_place(&redis->spaces[i], host, port);
    }

    ngx_http_a2a_redis_found(redis);
}


static void
ngx_http_a2a_redis_sentinel_reply(ngx_http_a2a_redis_link_t *link,
                                  redisReply                *reply)
{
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

    for (i = 0; i < 5; i++) {
        (void) ngx_http_a2a_cut(&second, ' ', &words[i], &second);
    }

    if (ngx_http_a2a_equal(&words[0], &link->redis->master_name)) {
        ngx_http_a2a_redis_sentinel_named(link, &words[3], &words[4]);
    }
}


void
ngx_http_a2a_redis_sentinel_init(ngx_http_a2a_redis_link_t *link)
{
    link->subscriber = 1;
    link->opened = ngx_http_a2a_redis_sentinel_opened;
    link->reply = ngx_http_a2a_redis_sentinel_reply;
}
