
/*
 * A URL's addresses, and the balancer that connects to them.  nginx's proxy
 * never sees a host name, so a call goes only to an address checked here.
 */


#include "call/ngx_http_a2a_connections.h"
#include "call/ngx_http_a2a_transfer.h"


/* after a failed lookup, the old addresses serve for so many seconds */
#define NGX_HTTP_A2A_RESOLVE_AGAIN   5
#define NGX_HTTP_A2A_RESOLVE_TIMEOUT 30000

/* how long a call waits for a lookup when there are old addresses */
#define NGX_HTTP_A2A_REFRESH_TIMEOUT 1000


/* the balancer's state for one request */
typedef struct {
    ngx_http_a2a_transfer_t *transfer;
    ngx_http_request_t      *request;
    ngx_uint_t               next;
    ngx_sockaddr_t           sockaddr;
    u_char                   text[NGX_SOCKADDR_STRLEN];
} ngx_http_a2a_peer_data_t;


ngx_uint_t
ngx_http_a2a_peer_add(ngx_http_a2a_peer_t *peer, struct sockaddr *sa,
                      socklen_t socklen)
{
    ngx_uint_t      kind;
    ngx_sockaddr_t *addr;

    kind = ngx_http_a2a_address_class(sa);

    if (peer->guard && kind != NGX_HTTP_A2A_ADDRESS_PUBLIC
        && ngx_cidr_match(sa, peer->guard->allow) != NGX_OK)
    {
        return 0;
    }

    if (!peer->url.tls && kind != NGX_HTTP_A2A_ADDRESS_PRIVATE) {
        peer->exposed = 1;
    }

    if (peer->naddrs < NGX_HTTP_A2A_MAX_ADDRS) {
        peer->socklens[peer->naddrs] = socklen;
        addr = &peer->addrs[peer->naddrs++];

        ngx_memcpy(addr, sa, socklen);
        ngx_inet_set_port(&addr->sockaddr, peer->url.port);
    }

    return 1;
}


ngx_uint_t
ngx_http_a2a_peer_set_static(ngx_http_a2a_peer_t *peer)
{
    ngx_addr_t    *literal = &peer->url.literal;
    ngx_sockaddr_t loop;

    if (literal->sockaddr) {
        ngx_http_a2a_peer_add(peer, literal->sockaddr, literal->socklen);

    } else if (ngx_http_a2a_url_is_localhost(&peer->url)) {
        ngx_memzero(&loop, sizeof(loop));
        loop.sockaddr_in.sin_family = AF_INET;
        loop.sockaddr_in.sin_addr.s_addr = htonl(INADDR_LOOPBACK);

        ngx_http_a2a_peer_add(peer, &loop.sockaddr, sizeof(loop.sockaddr_in));

#if (NGX_HAVE_INET6)
        ngx_memzero(&loop, sizeof(loop));
        loop.sockaddr_in6.sin6_family = AF_INET6;
        loop.sockaddr_in6.sin6_addr = in6addr_loopback;

        ngx_http_a2a_peer_add(peer, &loop.sockaddr, sizeof(loop.sockaddr_in6));
#endif

    } else {
        return 0;
    }

    peer->core = NULL;

    return 1;
}


/* takes the resolver's addresses; gives 0 if the guard refuses any of them */

static ngx_uint_t
ngx_http_a2a_peer_update(ngx_http_a2a_peer_t *peer, ngx_resolver_ctx_t *ctx)
{
    ngx_uint_t           i, pass;
    ngx_resolver_addr_t *addr;

    peer->naddrs = 0;
    peer->exposed = 0;
    peer->preferred = 0;
    peer->valid = ctx->valid;

    /* IPv4 first: many hosts that get AAAA records have no route for them */

    for (pass = 0; pass < 2; pass++) {
        for (i = 0; i < ctx->naddrs; i++) {
            addr = &ctx->addrs[i];

            if ((addr->sockaddr->sa_family != AF_INET) == pass
                && !ngx_http_a2a_peer_add(peer, addr->sockaddr, addr->socklen))
            {
                peer->naddrs = 0;
                return 0;
            }
        }
    }

    return 1;
}


static void
ngx_http_a2a_peer_resolved(ngx_resolver_ctx_t *ctx)
{
    ngx_http_a2a_transfer_t *t = ctx->data;
    ngx_http_a2a_peer_t     *peer = t->peer;

    if (ctx->state) {
        ngx_log_error(
            NGX_LOG_ERR, &t->log, 0, "\"%V\" could not be resolved (%i: %s)%s",
            &peer->url.host, ctx->state, ngx_resolver_strerror(ctx->state),
            peer->naddrs ? ", using its last addresses" : "");

        peer->valid = ngx_time() + NGX_HTTP_A2A_RESOLVE_AGAIN;

    } else if (!ngx_http_a2a_peer_update(peer, ctx)) {
        ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_REFUSED,
                                  "the host has an address that is not public, "
                                  "and no \"allow=\" covers it");
    }

    t->resolving = NULL;
    ngx_resolve_name_done(ctx);

    if (peer->naddrs) {
        ngx_http_a2a_transfer_attempt(t);

    } else {
        ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_UNREACHABLE,
                                  "the host name could not be resolved");
    }
}


static ngx_uint_t
ngx_http_a2a_resolver_is_open(ngx_resolver_t *resolver)
{
    ngx_uint_t                 i;
    ngx_resolver_connection_t *rec = resolver->connections.elts;

    for (i = 0; i < resolver->connections.nelts; i++) {
        if (rec[i].udp || rec[i].tcp) {
            return 1;
        }
    }

    return 0;
}


ngx_int_t
ngx_http_a2a_peer_resolve(ngx_http_a2a_transfer_t *t)
{
    ngx_resolver_ctx_t  *ctx;
    ngx_http_a2a_peer_t *peer = t->peer;

    if (peer->naddrs && (peer->core == NULL || ngx_time() <= peer->valid)) {
        return NGX_OK;
    }

    if (peer->core == NULL || !ngx_http_a2a_has_resolver(peer->core)) {
        return ngx_http_a2a_transfer_end(
            t, NGX_HTTP_A2A_CALL_REFUSED,
            "a host name needs nginx's \"resolver\" directive, "
            "and none is set");
    }

    ctx = ngx_resolve_start(peer->core->resolver, NULL);
    if (ctx == NULL) {
        return ngx_http_a2a_transfer_fault(t);
    }

    ctx->name = peer->url.host;
    ctx->handler = ngx_http_a2a_peer_resolved;
    ctx->data = t;
    ctx->timeout = peer->core->resolver_timeout;

    /* at the "http" level the timeout may still be unset */

    ngx_conf_init_msec_value(ctx->timeout, NGX_HTTP_A2A_RESOLVE_TIMEOUT);

    if (peer->naddrs) {
        ctx->timeout = ngx_min(ctx->timeout, NGX_HTTP_A2A_REFRESH_TIMEOUT);
    }

    t->resolving = ctx;

    if (ngx_resolve_name(ctx) != NGX_OK) {
        t->resolving = NULL;
        return ngx_http_a2a_transfer_fault(t);
    }

    /* a resolver that could not open a socket reports only a timeout */

    if (t->resolving && peer->naddrs == 0
        && !ngx_http_a2a_resolver_is_open(peer->core->resolver))
    {
        ngx_http_a2a_note_no_socket(t, ngx_socket_errno);

        if (t->shortage) {
            return ngx_http_a2a_transfer_fault(t);
        }
    }

    return NGX_AGAIN;
}


static ngx_int_t
ngx_http_a2a_peer_get(ngx_peer_connection_t *pc, void *data)
{
    ngx_uint_t                i;
    ngx_http_a2a_peer_data_t *pd = data;
    ngx_http_a2a_transfer_t  *t = pd->transfer;
    ngx_http_a2a_peer_t      *peer = t->peer;

    pc->cached = 0;
    pc->connection = NULL;
    pc->name = &t->address;

    /* another call may have resolved the name anew since this one began */

    if (peer->naddrs == 0 || ((t->keyed || t->call.trusted) && peer->exposed)) {
        return NGX_BUSY;
    }

    i = pd->next++ % peer->naddrs;
    pd->sockaddr = peer->addrs[i];

    pc->sockaddr = &pd->sockaddr.sockaddr;
    pc->socklen = peer->socklens[i];

    t->address.data = pd->text;
    t->address.len = ngx_sock_ntop(pc->sockaddr, pc->socklen, pd->text,
                                   NGX_SOCKADDR_STRLEN, 1);

    return NGX_OK;
}


static void
ngx_http_a2a_peer_free(ngx_peer_connection_t *pc, void *data, ngx_uint_t state)
{
    ngx_http_a2a_peer_data_t *pd = data;
    ngx_http_a2a_transfer_t  *t = pd->transfer;

    if (pd->request->upstream->request_sent) {
        pc->tries = 0;
        return;
    }

    if (pc->connection == NULL && state) {
        ngx_http_a2a_note_no_connect(t, ngx_socket_errno, &t->address);
    }

    t->peer->preferred = pd->next;

    if (pc->connection && pc->connection->ssl) {
        t->tls_failed = 1;
    }

    if (pc->tries) {
        pc->tries--;
    }
}


/* replaces nginx's callback, which lets every handshake go on */

static int
ngx_http_a2a_peer_verify(int ok, X509_STORE_CTX *store)
{
    return ok;
}


/*
 * nginx checks a certificate only against host names.  For an IP address,
 * OpenSSL does the check instead, and fails the handshake on a mismatch.
 */

static ngx_int_t
ngx_http_a2a_peer_expect_address(ngx_http_a2a_peer_data_t *pd, SSL *ssl)
{
    u_char                    text[NGX_SOCKADDR_STRLEN + 1];
    size_t                    len;
    ngx_addr_t               *literal = &pd->transfer->peer->url.literal;
    ngx_http_upstream_t      *u = pd->request->upstream;
    ngx_http_upstream_conf_t *conf;

    len = ngx_sock_ntop(literal->sockaddr, literal->socklen, text,
                        NGX_SOCKADDR_STRLEN, 0);
    text[len] = '\0';

    conf = ngx_palloc(pd->request->pool, sizeof(ngx_http_upstream_conf_t));

    if (conf == NULL
        || !X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), (char *) text))
    {
        return NGX_ERROR;
    }

    SSL_set_verify(ssl, SSL_VERIFY_PEER, ngx_http_a2a_peer_verify);

    *conf = *u->conf;
    conf->ssl_verify = 0;
    u->conf = conf;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_peer_set_session(ngx_peer_connection_t *pc, void *data)
{
    ngx_http_a2a_peer_data_t *pd = data;
    ngx_http_a2a_peer_t      *peer = pd->transfer->peer;

    if (peer->url.literal.sockaddr
        && ngx_http_a2a_peer_expect_address(pd, pc->connection->ssl->connection)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_ssl_set_session(pc->connection, peer->session);
}


static void
ngx_http_a2a_peer_save_session(ngx_peer_connection_t *pc, void *data)
{
    ngx_ssl_session_t        *session;
    ngx_http_a2a_peer_data_t *pd = data;
    ngx_http_a2a_peer_t      *peer = pd->transfer->peer;

    /* a session keeps a failed verification, so save only one that worked */

    if (peer->guard || !pd->request->upstream->request_sent) {
        return;
    }

    session = ngx_ssl_get_session(pc->connection);
    if (session == NULL) {
        return;
    }

    if (peer->session) {
        ngx_ssl_free_session(peer->session);
    }

    peer->session = session;
}


static ngx_int_t
ngx_http_a2a_peer_init(ngx_http_request_t *r, ngx_http_upstream_srv_conf_t *us)
{
    ngx_http_a2a_peer_data_t *pd;
    ngx_peer_connection_t    *pc = &r->upstream->peer;
    ngx_http_a2a_transfer_t  *t = ngx_http_a2a_transfer_of(r);

    /* a proxy_pass with variables can name any upstream */

    if (t == NULL || t->peer == NULL) {
        return NGX_ERROR;
    }

    pd = ngx_palloc(r->pool, sizeof(ngx_http_a2a_peer_data_t));
    if (pd == NULL) {
        return NGX_ERROR;
    }

    pd->transfer = t;
    pd->request = r;
    pd->next = t->peer->preferred;

    pc->data = pd;
    pc->tries = t->peer->naddrs;
    pc->get = ngx_http_a2a_peer_get;
    pc->free = ngx_http_a2a_peer_free;
    pc->set_session = ngx_http_a2a_peer_set_session;
    pc->save_session = ngx_http_a2a_peer_save_session;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_peer_choose(ngx_http_request_t           *r,
                         ngx_http_upstream_srv_conf_t *us)
{
    ngx_http_a2a_transfer_t *t = ngx_http_a2a_transfer_of(r);

    /*
     * A kept connection is matched by address alone, whatever name it was
     * verified for.  So each configured URL has an upstream of its own, and a
     * URL that a caller names uses none; nor does the retry after a stale
     * connection.
     */

    if (t && t->peer && !t->peer->guard && !t->retried) {
        us = t->peer->upstream;

        if (us->peer.init(r, us) != NGX_OK) {
            return NGX_ERROR;
        }

        ngx_http_a2a_connections_watch(&r->upstream->peer);
        return NGX_OK;
    }

    return ngx_http_a2a_peer_init(r, us);
}


ngx_int_t
ngx_http_a2a_peer_init_upstream(ngx_conf_t                   *cf,
                                ngx_http_upstream_srv_conf_t *us)
{
    us->peer.init = ngx_http_a2a_peer_init;

    return NGX_OK;
}
