
/*
 * Logs in on a new connection, and checks what kind of server it has reached.
 */


#include "store/redis/ngx_http_a2a_redis.h"


void
ngx_http_a2a_redis_login(ngx_http_a2a_redis_link_t *link)
{
    u_char    number[NGX_INT_T_LEN];
    ngx_str_t database;
    ngx_str_t hello[] = { ngx_string("2"),         ngx_string("SETNAME"),
                          ngx_string("nginx-a2a"), ngx_string("AUTH"),
                          ngx_string("default"),   link->server->password };

    if (link->server->user.len) {
        hello[4] = link->server->user;
    }

    ngx_http_a2a_redis_command(
        link, "HELLO", hello,
        link->server->user.len || link->server->password.len ? 6 : 3);

    link->login_replies = 2;

    if (link->shard && link == &link->shard->commands && link->redis->database)
    {
        database.data = number;
        database.len =
            ngx_sprintf(number, "%ui", link->redis->database) - number;

        ngx_http_a2a_redis_command(link, "SELECT", &database, 1);
        link->login_replies++;
    }

    /* unlike HELLO, it is refused while Redis is loading or busy */

    ngx_http_a2a_redis_ping(link);
}


static ngx_str_t
ngx_http_a2a_redis_hello_field(redisReply *hello, const char *name)
{
    size_t    i;
    ngx_str_t text;

    for (i = 0; i < hello->elements; i += 2) {
        text = ngx_http_a2a_redis_text(hello, i);

        if (ngx_http_a2a_is_word(&text, name)) {
            return ngx_http_a2a_redis_text(hello, i + 1);
        }
    }

    ngx_str_set(&text, "");

    return text;
}


/* why a server in this mode and role will not do, or NULL */

static const char *
ngx_http_a2a_redis_unfit(ngx_http_a2a_redis_link_t *link, ngx_str_t *mode,
                         ngx_str_t *role)
{
    if (ngx_http_a2a_redis_to_sentinel(link)) {
        return ngx_http_a2a_is(mode, "sentinel")
                   ? NULL
                   : "it is not a sentinel; with sentinel= in \"a2a_store\", "
                     "the URLs are the sentinels'";
    }

    if (ngx_http_a2a_is(mode, "sentinel")) {
        return "it is a sentinel; add sentinel=NAME to \"a2a_store\"";
    }

    /* a cluster's replica says where its primary is */

    if (link->redis->cluster) {
        return ngx_http_a2a_is(mode, "cluster") ? NULL
               : link->redis->urls.nelts > 1
                   ? "it is not in cluster mode; several URLs in \"a2a_store\" "
                     "are a cluster's nodes or, with sentinel=NAME, sentinels"
                   : "it is not in cluster mode, as the store has been; if "
                     "that is meant, reload nginx";
    }

    if (ngx_http_a2a_is(mode, "cluster")) {
        return "it runs in cluster mode; name the cluster's nodes in "
               "\"a2a_store\", without sentinel=";
    }

    if (role->len && !ngx_http_a2a_is(role, "master")) {
        return "it is a replica, and tasks need the primary";
    }

    return NULL;
}


static void
ngx_http_a2a_redis_login_refused(ngx_http_a2a_redis_link_t *link,
                                 ngx_str_t                 *error)
{
    if (ngx_http_a2a_starts(error, "WRONGPASS")) {
        ngx_http_a2a_redis_fail(
            link, "the user name or password in \"a2a_store\" is wrong");

    } else if (ngx_http_a2a_starts(error, "NOAUTH")) {
        ngx_http_a2a_redis_fail(
            link, "it needs a password, and \"a2a_store\" gives it none");

    } else if (ngx_http_a2a_starts(error, "ERR unknown command")) {
        /* the rest of this error repeats the password */

        ngx_http_a2a_redis_fail(link, "it lacks HELLO, SELECT or PING; Redis "
                                      "6.2 or later, or Valkey, is needed");

    } else if (link->redis->cluster && link->greeted && link->login_replies == 2
               && ngx_http_a2a_starts(error, "ERR"))
    {
        ngx_http_a2a_redis_fail(
            link,
            "the cluster has no database %ui; leave it out of \"a2a_store\", "
            "and keep tasks apart with \"a2a_namespace\" (%V)",
            link->redis->database, error);

    } else {
        ngx_http_a2a_redis_fail(link, "it refused the connection: %V", error);
    }
}


void
ngx_http_a2a_redis_login_reply(ngx_http_a2a_redis_link_t *link,
                               redisReply                *reply)
{
    ngx_str_t             text, mode, role;
    const char           *cause;
    ngx_http_a2a_redis_t *redis = link->redis;

    if (reply->type == REDIS_REPLY_ERROR) {
        text = ngx_http_a2a_redis_text(reply, 0);
        ngx_http_a2a_redis_login_refused(link, &text);
        return;
    }

    if (!link->greeted) {
        link->greeted = 1;

        mode = ngx_http_a2a_redis_hello_field(reply, "mode");
        role = ngx_http_a2a_redis_hello_field(reply, "role");

        if (ngx_http_a2a_is(&mode, "cluster") && !redis->cluster
            && redis->master_name.len == 0)
        {
            /* the one URL is a seed, so the next attempt begins by asking it */

            redis->cluster = 1;

            link->delay = 0;
            ngx_http_a2a_redis_retry(link);
            return;
        }

        cause = ngx_http_a2a_redis_unfit(link, &mode, &role);

        if (cause) {
            ngx_http_a2a_redis_fail(link, "%s", cause);
            return;
        }
    }

    if (--link->login_replies == 0) {
        link->ready = 1;
        ngx_http_a2a_redis_idle(link);
        link->opened(link);
    }
}
