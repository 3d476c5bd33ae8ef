
/* Makes a link's connection: the name and the socket. */


#include "store/redis/ngx_http_a2a_redis.h"


static void
ngx_http_a2a_redis_connected(ngx_event_t *ev)
{
    int                        err;
    u_char                     text[128];
    socklen_t                  len;
    ngx_connection_t          *c;
    ngx_http_a2a_redis_link_t *link;

    c = ev->data;
    link = c->data;

    /* worker_shutdown_timeout calls every read handler */

    if (c->close) {
        c->close = 0;
        c->error = 0;
        return;
    }

    err = 0;
    len = sizeof(err);

    if (getsockopt(c->fd, SOL_SOCKET, SO_ERROR, &err, &len) == -1) {
        err = ngx_socket_errno;
    }

    if (err) {
        ngx_http_a2a_redis_fail(
            link, "cannot connect (%d: %*s)", err,
            (size_t) (ngx_strerror(err, text, sizeof(text)) - text), text);
        return;
    }

    if (ngx_tcp_nodelay(c) != NGX_OK) {
        ngx_http_a2a_redis_fail(link, "the connection broke%V", &link->error);

    } else if (link->redis->ssl) {
        ngx_http_a2a_redis_tls_start(link);

    } else {
        ngx_http_a2a_redis_established(link);
    }
}


static void
ngx_http_a2a_redis_connect(ngx_http_a2a_redis_link_t *link,
                           struct sockaddr *sockaddr, socklen_t socklen)
{
    ngx_int_t             rc;
    ngx_sockaddr_t        sa;
    ngx_connection_t     *c;
    ngx_peer_connection_t pc;

    /* the nodes of one host share its addresses */

    ngx_memcpy(&sa, sockaddr, socklen);
    ngx_inet_set_port(&sa.sockaddr, link->server->port);

    ngx_memzero(&pc, sizeof(ngx_peer_connection_t));

    pc.sockaddr = &sa.sockaddr;
    pc.socklen = socklen;
    pc.name = &link->server->name;
    pc.get = ngx_event_get_peer;
    pc.log = &link->log;
    pc.log_error = NGX_ERROR_ERR;

    rc = ngx_event_connect_peer(&pc);

    if (rc != NGX_OK && rc != NGX_AGAIN) {
        ngx_http_a2a_redis_fail(link, "cannot connect%V", &link->error);
        return;
    }

    c = pc.connection;
    link->connection = c;

    c->data = link;
    c->read->handler = ngx_http_a2a_redis_connected;
    c->write->handler = ngx_http_a2a_redis_connected;

    c->pool = ngx_create_pool(1024, &link->log);
    if (c->pool == NULL) {
        ngx_http_a2a_redis_fail(link, "no memory for a connection");
        return;
    }

    if (rc == NGX_OK) {
        ngx_http_a2a_redis_connected(c->write);
    }
}


/* to an address from the configuration; "cause" says why there may be none */

static void
ngx_http_a2a_redis_connect_known(ngx_http_a2a_redis_link_t *link,
                                 const char                *cause)
{
    ngx_addr_t *addr;

    if (link->server->naddrs == 0) {
        ngx_http_a2a_redis_fail(link, "cannot resolve the name (%s)", cause);
        return;
    }

    addr = &link->server->addrs[link->attempts % link->server->naddrs];

    ngx_http_a2a_redis_connect(link, addr->sockaddr, addr->socklen);
}


static void
ngx_http_a2a_redis_resolved(ngx_resolver_ctx_t *ctx)
{
    ngx_int_t                  state;
    socklen_t                  socklen;
    ngx_sockaddr_t             sa;
    ngx_resolver_addr_t       *addr;
    ngx_http_a2a_redis_link_t *link;

    link = ctx->data;
    link->resolving = NULL;

    state = ctx->state;

    if (state != NGX_OK) {
        /* a name from the hosts file, such as "localhost", ends up here */

        ngx_resolve_name_done(ctx);
        ngx_http_a2a_redis_connect_known(link, ngx_resolver_strerror(state));
        return;
    }

    addr = &ctx->addrs[link->attempts % ctx->naddrs];

    socklen = addr->socklen;
    ngx_memcpy(&sa, addr->sockaddr, socklen);

    ngx_resolve_name_done(ctx);

    ngx_http_a2a_redis_connect(link, &sa.sockaddr, socklen);
}


void
ngx_http_a2a_redis_open(ngx_http_a2a_redis_link_t   *link,
                        ngx_http_a2a_redis_server_t *server)
{
    ngx_resolver_ctx_t   *ctx;
    ngx_http_a2a_redis_t *redis;

    redis = link->redis;

    ngx_http_a2a_redis_close(link);

    link->server = server;
    link->error.len = 0;
    link->waiting = 1;

    ngx_add_timer(&link->timer, redis->timeout);

    if (!server->named || redis->resolver == NULL) {
        ngx_http_a2a_redis_connect_known(link, "there is no \"resolver\"");
        return;
    }

    ctx = ngx_resolve_start(redis->resolver, NULL);

    if (ctx == NULL || ctx == NGX_NO_RESOLVER) {
        ngx_http_a2a_redis_connect_known(link, "no memory");
        return;
    }

    ctx->name = server->host;
    ctx->handler = ngx_http_a2a_redis_resolved;
    ctx->data = link;
    ctx->cancelable = 1;

    /* leaves time to try the addresses from the configuration */

    ctx->timeout = redis->timeout / 2 + 1;

    link->resolving = ctx;

    if (ngx_resolve_name(ctx) != NGX_OK) {
        link->resolving = NULL;
        ngx_http_a2a_redis_connect_known(link, "the resolver failed");
    }
}
