
/* A connection to Redis once it is made: commands, replies, timeouts. */


#include "store/redis/ngx_http_a2a_redis.h"

#include <poll.h>


#define NGX_HTTP_A2A_REDIS_FIRST_DELAY 50
#define NGX_HTTP_A2A_REDIS_LAST_DELAY  500

/* seconds between log lines that say the same */
#define NGX_HTTP_A2A_REDIS_LOG_PAUSE 10

/* a larger output buffer is not kept for the next commands */
#define NGX_HTTP_A2A_REDIS_OUT_KEPT (256 * 1024)

/* hiredis allocates whatever length an array claims; ours are far shorter */
#define NGX_HTTP_A2A_REDIS_MAX_ELEMENTS 65536


/* hiredis 1 takes any depth, and frees by recursion; a map of slots has 4 */
#define NGX_HTTP_A2A_REDIS_MAX_DEPTH 6

#if (HIREDIS_MAJOR >= 1)
typedef size_t ngx_http_a2a_redis_elements_t;
#else
typedef int ngx_http_a2a_redis_elements_t;
#endif


static void ngx_http_a2a_redis_timer(ngx_event_t *ev);


/* hiredis's own, and the same with a cap on arrays */
static redisReplyObjectFunctions *ngx_http_a2a_redis_builders;
static redisReplyObjectFunctions  ngx_http_a2a_redis_capped_builders;


static void *
ngx_http_a2a_redis_create_array(const redisReadTask          *task,
                                ngx_http_a2a_redis_elements_t n)
{
    ngx_uint_t           depth;
    const redisReadTask *outer;

    for (depth = 0, outer = task; outer; outer = outer->parent) {
        depth++;
    }

    return (n > NGX_HTTP_A2A_REDIS_MAX_ELEMENTS
            || depth > NGX_HTTP_A2A_REDIS_MAX_DEPTH)
               ? NULL
               : ngx_http_a2a_redis_builders->createArray(task, n);
}


redisReader *
ngx_http_a2a_redis_reader(void)
{
    redisReader *reader = redisReaderCreate();

    if (reader) {
        ngx_http_a2a_redis_builders = reader->fn;
        ngx_http_a2a_redis_capped_builders = *reader->fn;
        ngx_http_a2a_redis_capped_builders.createArray =
            ngx_http_a2a_redis_create_array;
        reader->fn = &ngx_http_a2a_redis_capped_builders;
    }

    return reader;
}


/* or nginx would log each failed attempt itself, some as critical */

static void
ngx_http_a2a_redis_log_writer(ngx_log_t *log, ngx_uint_t level, u_char *buf,
                              size_t len)
{
    u_char                    *p;
    ngx_str_t                  text;
    ngx_http_a2a_redis_link_t *link;

    link = log->wdata;

    /* past the time, the level and the process */

    p = ngx_strlchr(buf, buf + len, '#');
    p = p ? ngx_strlchr(p, buf + len, ' ') : NULL;

    text.data = p ? p : buf;
    text.len = buf + len - text.data;

    ngx_http_a2a_trim(&text);

    p = ngx_cpymem(link->error_text, ": ", 2);

    link->error.len =
        2 + ngx_http_a2a_clean(p, sizeof(link->error_text) - 2, &text);
}


void
ngx_http_a2a_redis_link_init(ngx_http_a2a_redis_t       *redis,
                             ngx_http_a2a_redis_shard_t *shard,
                             ngx_http_a2a_redis_link_t  *link)
{
    link->redis = redis;
    link->shard = shard;
    link->server = shard ? &shard->primary.server : redis->urls.elts;
    link->silent = ngx_http_a2a_redis_ping;

    link->timer.handler = ngx_http_a2a_redis_timer;
    link->timer.data = link;
    link->timer.log = ngx_cycle->log;
    link->timer.cancelable = 1;

    link->log.log_level = NGX_LOG_INFO;
    link->log.writer = ngx_http_a2a_redis_log_writer;
    link->log.wdata = link;
    link->log.file = ngx_cycle->log->file;

    link->error.data = link->error_text;
}


void
ngx_http_a2a_redis_close(ngx_http_a2a_redis_link_t *link)
{
    ngx_pool_t       *pool;
    ngx_connection_t *c;

    if (link->timer.timer_set) {
        ngx_del_timer(&link->timer);
    }

    if (link->resolving) {
        ngx_resolve_name_done(link->resolving);
        link->resolving = NULL;
    }

    if (link->reader) {
        redisReaderFree(link->reader);
        link->reader = NULL;
    }

    c = link->connection;

    if (c) {
        if (c->ssl) {
            c->ssl->no_wait_shutdown = 1;
            c->ssl->no_send_shutdown = 1;
            (void) ngx_ssl_shutdown(c);
        }

        pool = c->pool;
        ngx_close_connection(c);

        if (pool) {
            ngx_destroy_pool(pool);
        }
    }

    link->connection = NULL;
    link->ready = 0;
    link->waiting = 0;
    link->greeted = 0;
    link->lacks_cert = 0;
}


void
ngx_http_a2a_redis_retry(ngx_http_a2a_redis_link_t *link)
{
    ngx_http_a2a_redis_close(link);

    ngx_add_timer(&link->timer, link->delay);

    link->delay = ngx_min(2 * link->delay + NGX_HTTP_A2A_REDIS_FIRST_DELAY,
                          NGX_HTTP_A2A_REDIS_LAST_DELAY);
}


/* "link" may be NULL */

static void
ngx_http_a2a_redis_log(ngx_http_a2a_redis_logged_t *logged,
                       ngx_http_a2a_redis_link_t *link, const char *fmt,
                       va_list args)
{
    u_char    raw[512], line[512];
    uint32_t  hash;
    ngx_str_t text;

    text.data = raw;
    text.len = ngx_vslprintf(raw, raw + sizeof(raw), fmt, args) - raw;

    hash = ngx_murmur_hash2(text.data, text.len);

    /* a new cause is logged at once, but at most four in one pause */

    if (ngx_time() - logged->since >= NGX_HTTP_A2A_REDIS_LOG_PAUSE) {
        logged->since = ngx_time();
        logged->lines = 0;

    } else if (hash == logged->hash || logged->lines == 4) {
        return;
    }

    logged->hash = hash;
    logged->lines++;

    text.len = ngx_http_a2a_clean(line, sizeof(line), &text);
    text.data = line;

    if (link == NULL) {
        ngx_log_error(NGX_LOG_ERR, ngx_cycle->log, 0, "a2a: redis: %V", &text);
        return;
    }

    ngx_log_error(NGX_LOG_ERR, ngx_cycle->log, 0, "a2a: %s %V: %V",
                  ngx_http_a2a_redis_to_sentinel(link) ? "sentinel" : "redis",
                  &link->server->name, &text);
}


void
ngx_http_a2a_redis_store_warn(ngx_http_a2a_redis_t *redis, const char *fmt, ...)
{
    va_list args;

    va_start(args, fmt);
    ngx_http_a2a_redis_log(&redis->logged, NULL, fmt, args);
    va_end(args);
}


void
ngx_http_a2a_redis_warn(ngx_http_a2a_redis_link_t *link, const char *fmt, ...)
{
    va_list args;

    va_start(args, fmt);
    ngx_http_a2a_redis_log(&link->logged, link, fmt, args);
    va_end(args);
}


void
ngx_http_a2a_redis_fail(ngx_http_a2a_redis_link_t *link, const char *fmt, ...)
{
    va_list args;

    va_start(args, fmt);
    ngx_http_a2a_redis_log(&link->logged, link, fmt, args);
    va_end(args);

    /* the next attempt is at the name's next address */

    link->attempts += !link->ready;

    ngx_http_a2a_redis_close(link);

    link->failed(link);
    link->timedout = 0;
}


static void
ngx_http_a2a_redis_wait(ngx_http_a2a_redis_link_t *link)
{
    link->waiting = 1;
    ngx_add_timer(&link->timer, link->redis->timeout);
}


void
ngx_http_a2a_redis_idle(ngx_http_a2a_redis_link_t *link)
{
    link->waiting = 0;

    if (link->subscriber) {
        ngx_add_timer(&link->timer, link->redis->timeout);

    } else if (link->timer.timer_set) {
        ngx_del_timer(&link->timer);
    }
}


static void
ngx_http_a2a_redis_timer(ngx_event_t *ev)
{
    ngx_http_a2a_redis_link_t *link = ev->data;

    if (link->waiting) {
        link->timedout = 1;
        ngx_http_a2a_redis_fail(link, "no answer%s within %M ms",
                                link->resolving ? " from the resolver" : "",
                                link->redis->timeout);

    } else if (link->ready) {
        link->silent(link);

    } else {
        link->start(link);
    }
}


void
ngx_http_a2a_redis_ping(ngx_http_a2a_redis_link_t *link)
{
    ngx_http_a2a_redis_command(link, "PING", NULL, 0);
    ngx_http_a2a_redis_send(link);
}


void
ngx_http_a2a_redis_bulk(ngx_http_a2a_buf_t *b, const void *data, size_t len)
{
    ngx_http_a2a_buf_printf(b, "$%uz" CRLF, len);
    ngx_http_a2a_buf_add(b, data, len);
    ngx_http_a2a_buf_literal(b, CRLF);
}


void
ngx_http_a2a_redis_command(ngx_http_a2a_redis_link_t *link, const char *name,
                           ngx_str_t *args, ngx_uint_t nargs)
{
    ngx_uint_t i;

    ngx_http_a2a_buf_printf(&link->out, "*%ui" CRLF, nargs + 1);
    ngx_http_a2a_redis_bulk(&link->out, name, ngx_strlen(name));

    for (i = 0; i < nargs; i++) {
        ngx_http_a2a_redis_bulk(&link->out, args[i].data, args[i].len);
    }
}


static void
ngx_http_a2a_redis_write(ngx_event_t *wev)
{
    ssize_t                    n;
    ngx_str_t                 *out;
    ngx_connection_t          *c;
    ngx_http_a2a_redis_link_t *link;

    c = wev->data;
    link = c->data;
    out = &link->out.str;

    while (link->sent < out->len) {
        n = c->send(c, out->data + link->sent, out->len - link->sent);

        if (n == NGX_ERROR) {
            ngx_http_a2a_redis_fail(link, "the connection broke%s%V",
                                    ngx_http_a2a_redis_tls_hint(link),
                                    &link->error);
            return;
        }

        if (n <= 0) {
            break;
        }

        /* progress in sending restarts the timeout */

        ngx_http_a2a_redis_wait(link);

        link->sent += n;
    }

    if (link->sent > out->len / 2) {
        out->len -= link->sent;
        ngx_memmove(out->data, out->data + link->sent, out->len);
        link->sent = 0;

        if (out->len == 0 && link->out.size > NGX_HTTP_A2A_REDIS_OUT_KEPT) {
            ngx_http_a2a_buf_reset(&link->out);
        }
    }

    if (ngx_handle_write_event(wev, 0) != NGX_OK) {
        ngx_http_a2a_redis_fail(link, "the connection broke%V", &link->error);
    }
}


void
ngx_http_a2a_redis_send(ngx_http_a2a_redis_link_t *link)
{
    if (link->out.failed) {
        ngx_http_a2a_redis_fail(link, "no memory for a command");
        return;
    }

    if (!link->waiting) {
        ngx_http_a2a_redis_wait(link);
    }

    ngx_http_a2a_redis_write(link->connection->write);
}


ngx_str_t
ngx_http_a2a_redis_text(redisReply *reply, size_t i)
{
    ngx_str_t text = ngx_string("");

    if (reply->type == REDIS_REPLY_ARRAY && i < reply->elements) {
        reply = reply->element[i];

    } else if (i) {
        return text;
    }

    if (reply->str) {
        text.data = (u_char *) reply->str;
        text.len = reply->len;
    }

    return text;
}


/* NGX_DONE if the link has been closed */

static ngx_int_t
ngx_http_a2a_redis_parse(ngx_http_a2a_redis_link_t *link, u_char *p, size_t len)
{
    void *reply;

    /* a failure here is kept for redisReaderGetReply() */

    (void) redisReaderFeed(link->reader, (char *) p, len);

    link->received += len;

    while (redisReaderGetReply(link->reader, &reply) == REDIS_OK) {
        if (reply == NULL) {
            if (link->received <= NGX_HTTP_A2A_REDIS_MAX) {
                return NGX_OK;
            }

            break;
        }

        link->received = 0;

        if (!link->ready) {
            ngx_http_a2a_redis_login_reply(link, reply);

        } else {
            if (link->subscriber) {
                ngx_http_a2a_redis_idle(link);
            }

            link->reply(link, reply);
        }

        freeReplyObject(reply);

        if (link->connection == NULL) {
            return NGX_DONE;
        }
    }

    ngx_http_a2a_redis_fail(link, "its answer is not Redis's protocol: %s",
                            link->reader->err ? link->reader->errstr
                                              : "it is too long");
    return NGX_DONE;
}


static void
ngx_http_a2a_redis_read(ngx_event_t *rev)
{
    u_char                     buf[32768];
    ssize_t                    n;
    ngx_connection_t          *c;
    ngx_http_a2a_redis_link_t *link;

    c = rev->data;
    link = c->data;

    /* worker_shutdown_timeout sets these, but final states must be stored */

    c->close = 0;
    c->error = 0;

    do {
        n = c->recv(c, buf, sizeof(buf));

        if (n == NGX_AGAIN) {
            break;
        }

        if (n <= 0) {
            ngx_http_a2a_redis_fail(link, "it closed the connection%s%V",
                                    ngx_http_a2a_redis_tls_hint(link),
                                    &link->error);
            return;
        }

        if (link->waiting) {
            ngx_http_a2a_redis_wait(link);
        }

        if (ngx_http_a2a_redis_parse(link, buf, n) != NGX_OK) {
            return;
        }

    } while (rev->ready);

    if (ngx_handle_read_event(rev, 0) != NGX_OK) {
        ngx_http_a2a_redis_fail(link, "the connection broke%V", &link->error);
    }
}


void
ngx_http_a2a_redis_polled(ngx_http_a2a_redis_link_t *link, short revents)
{
    if (link->connection && (revents & POLLOUT)) {
        link->connection->write->ready = 1;
        ngx_http_a2a_redis_write(link->connection->write);
    }

    if (link->connection && (revents & ~POLLOUT)) {
        link->connection->read->ready = 1;
        link->connection->read->available = -1;
        ngx_http_a2a_redis_read(link->connection->read);
    }
}


void
ngx_http_a2a_redis_established(ngx_http_a2a_redis_link_t *link)
{
    ngx_connection_t *c;

    c = link->connection;

    c->read->handler = ngx_http_a2a_redis_read;
    c->write->handler = ngx_http_a2a_redis_write;

    link->reader = ngx_http_a2a_redis_reader();
    if (link->reader == NULL) {
        ngx_http_a2a_redis_fail(link, "no memory for a connection");
        return;
    }

    link->received = 0;

    ngx_http_a2a_buf_init(&link->out, c->pool, 16384, NGX_MAX_INT32_VALUE);
    link->sent = 0;

    ngx_http_a2a_redis_login(link);

    if (link->connection && c->read->ready) {
        ngx_post_event(c->read, &ngx_posted_events);
    }
}
