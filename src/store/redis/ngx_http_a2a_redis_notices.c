
/*
 * Learns which tasks other workers have appended to.  Each worker has a channel
 * named by its random id, so databases and namespaces need none of their own.
 * The link is open only while its shard's "commands" is, and to the same
 * server. A cluster passes each notice to all its nodes, but may lose it on the
 * way, so only a namespace's own primary is listened to.
 */


#include "store/redis/ngx_http_a2a_redis.h"


void
ngx_http_a2a_redis_notify(ngx_http_a2a_redis_space_t *ns, ngx_str_t ids)
{
    ngx_str_t id;

    while (ngx_http_a2a_redis_unpack_string(&ids, &id)) {
        ns->space->store->notify(ns->space, &id);
    }
}


static void
ngx_http_a2a_redis_notify_all(ngx_http_a2a_redis_link_t *link)
{
    ngx_uint_t            i;
    ngx_http_a2a_redis_t *redis = link->redis;

    for (i = 0; i < redis->nspaces; i++) {
        if (redis->spaces[i].shard == link->shard) {
            redis->store.notify(redis->spaces[i].space, NULL);
        }
    }
}


static void
ngx_http_a2a_redis_notices_start(ngx_http_a2a_redis_link_t *link)
{
    link->attempts = link->shard->commands.attempts;

    ngx_http_a2a_redis_open(link, &link->shard->primary.server);
}


static void
ngx_http_a2a_redis_notices_opened(ngx_http_a2a_redis_link_t *link)
{
    u_char name[sizeof(NGX_HTTP_A2A_REDIS_PREFIX) + NGX_HTTP_A2A_REDIS_ID_LEN];
    ngx_str_t channel;

    channel.data = name;
    channel.len = ngx_sprintf(name, NGX_HTTP_A2A_REDIS_PREFIX "%*s",
                              sizeof(link->redis->id), link->redis->id)
                  - name;

    ngx_http_a2a_redis_command(link, "SUBSCRIBE", &channel, 1);
    ngx_http_a2a_redis_send(link);
}


static void
ngx_http_a2a_redis_notices_reply(ngx_http_a2a_redis_link_t *link,
                                 redisReply                *reply)
{
    ngx_str_t             kind, prefix, text;
    ngx_uint_t            i;
    ngx_http_a2a_redis_t *redis;

    redis = link->redis;
    kind = ngx_http_a2a_redis_text(reply, 0);

    if (reply->type == REDIS_REPLY_ERROR) {
        ngx_http_a2a_redis_fail(link, "cannot subscribe: %V", &kind);

    } else if (ngx_http_a2a_is(&kind, "subscribe")) {
        link->delay = 0;
        ngx_http_a2a_redis_notify_all(link);

    } else if (ngx_http_a2a_is(&kind, "message")) {
        text = ngx_http_a2a_redis_text(reply, 2);

        (void) ngx_http_a2a_redis_unpack_string(&text, &prefix);

        for (i = 0; i < redis->nspaces; i++) {
            if (redis->spaces[i].shard == link->shard
                && ngx_http_a2a_equal(&redis->spaces[i].prefix, &prefix))
            {
                ngx_http_a2a_redis_notify(&redis->spaces[i], text);
            }
        }
    }
}


/* while subscribing fails, each attempt has task/ read its tasks again */

static void
ngx_http_a2a_redis_notices_failed(ngx_http_a2a_redis_link_t *link)
{
    if (link->delay) {
        ngx_http_a2a_redis_notify_all(link);
    }

    ngx_http_a2a_redis_retry(link);
}


void
ngx_http_a2a_redis_notices_init(ngx_http_a2a_redis_t       *redis,
                                ngx_http_a2a_redis_shard_t *shard)
{
    ngx_http_a2a_redis_link_t *link;

    link = &shard->notices;

    ngx_http_a2a_redis_link_init(redis, shard, link);

    link->subscriber = 1;
    link->start = ngx_http_a2a_redis_notices_start;
    link->opened = ngx_http_a2a_redis_notices_opened;
    link->reply = ngx_http_a2a_redis_notices_reply;
    link->failed = ngx_http_a2a_redis_notices_failed;
}
