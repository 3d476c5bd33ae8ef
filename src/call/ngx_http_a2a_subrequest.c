
/*
 * Does the work of nginx's core: creates a fake connection and a parent
 * request, and runs a subrequest under them.  nginx never closes or frees
 * either; ngx_http_a2a_subrequest_free() does.
 */


#include "call/ngx_http_a2a_connections.h"
#include "call/ngx_http_a2a_parent.h"


/*
 * A parent, its subrequest and an upstream take 10 kB, so three blocks of this
 * size hold them with little to spare for as long as a stream is open.
 */
#define NGX_HTTP_A2A_PARENT_POOL 3584


static ngx_listening_t ngx_http_a2a_no_listening;
static ngx_buf_t       ngx_http_a2a_no_buffer;


ngx_chain_t *
ngx_http_a2a_no_send(ngx_connection_t *c, ngx_chain_t *in, off_t limit)
{
    return NGX_CHAIN_ERROR;
}


ngx_http_a2a_transfer_t *
ngx_http_a2a_transfer_of(ngx_http_request_t *r)
{
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_parent_of(r);

    return parent ? parent->transfer : NULL;
}


static void
ngx_http_a2a_terminated(void *data)
{
    ngx_http_a2a_parent_t *parent = data;

    if (!parent->finalized) {
        ngx_http_a2a_transfer_end(parent->transfer, NGX_HTTP_A2A_CALL_CUT,
                                  "nginx ended the request");
    }
}


/* a call to a URL skips the phases, so no handler set in "http" applies */

static void
ngx_http_a2a_proxy(ngx_http_request_t *r)
{
    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_get_module_loc_conf(r, ngx_http_core_module);

    r->write_event_handler = ngx_http_request_empty_handler;

    ngx_http_a2a_parent_of(r)->content = clcf->handler;

    ngx_http_finalize_request(r, ngx_http_a2a_upstream_content(r));
}


static void
ngx_http_a2a_wake(ngx_event_t *ev)
{
    ngx_connection_t   *c = ev->data;
    ngx_http_request_t *r = c->data;

    if (ev->delayed && ev->timedout) {
        ev->delayed = 0;
        ev->timedout = 0;
    }

    if (ev->write && !c->destroyed) {
        r->write_event_handler(r);
        ngx_http_run_posted_requests(c);
    }
}


static void
ngx_http_a2a_make_connection(ngx_http_a2a_transfer_t *t)
{
    ngx_connection_t      *c;
    ngx_http_a2a_origin_t *origin = t->origin;
    ngx_http_a2a_parent_t *parent = t->parent;

    c = &parent->connection;

    c->fd = (ngx_socket_t) -1;
    c->pool = t->call.pool;
    c->log = &t->log;
    c->read = &parent->read;
    c->write = &parent->write;
    c->send_chain = ngx_http_a2a_no_send;
    c->listening = &ngx_http_a2a_no_listening;
    c->buffer = &ngx_http_a2a_no_buffer;
    c->type = SOCK_STREAM;
    c->start_time = ngx_current_msec;
    c->data = &parent->http;

    /* with these, nginx makes no system call on the descriptor */

    c->tcp_nodelay = NGX_TCP_NODELAY_DISABLED;
    c->tcp_nopush = NGX_TCP_NOPUSH_DISABLED;

    parent->read.data = c;
    parent->read.log = c->log;
    parent->read.handler = ngx_http_a2a_wake;

    parent->write = parent->read;
    parent->write.write = 1;
    parent->write.ready = 1;
    parent->write.active = (ngx_event_flags & NGX_USE_CLEAR_EVENT) != 0;

    parent->read.active = 1;

    if (origin->socklen) {
        c->sockaddr = &origin->sockaddr.sockaddr;
        c->socklen = origin->socklen;
        c->local_sockaddr = &origin->local_sockaddr.sockaddr;
        c->local_socklen = origin->local_socklen;
        c->addr_text = origin->addr_text;
        c->proxy_protocol = origin->proxy_protocol;

    } else {

        /* the client's address is 0.0.0.0, as a gateway might trust loopback */

        parent->no_client.sin_family = AF_INET;
        parent->loopback.sin_family = AF_INET;
        parent->loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);

        c->sockaddr = (struct sockaddr *) &parent->no_client;
        c->socklen = sizeof(struct sockaddr_in);
        c->local_sockaddr = (struct sockaddr *) &parent->loopback;
        c->local_socklen = sizeof(struct sockaddr_in);
        ngx_str_set(&c->addr_text, "0.0.0.0");
    }

    parent->http.conf_ctx = t->peer ? t->peer->server->ctx : origin->server;
    parent->log.connection = c;

    t->log.data = &parent->log;
}


static ngx_int_t
ngx_http_a2a_make_parent(ngx_http_a2a_transfer_t *t)
{
    size_t                    pool_size;
    ngx_log_t                 log;
    ngx_http_cleanup_t       *cln;
    ngx_http_request_t       *r, *sr;
    ngx_http_a2a_parent_t    *parent;
    ngx_http_core_srv_conf_t *cscf;

    parent = ngx_pcalloc(t->call.pool, sizeof(ngx_http_a2a_parent_t));
    if (parent == NULL) {
        return NGX_ERROR;
    }

    parent->transfer = t;
    t->parent = parent;

    ngx_http_a2a_make_connection(t);

    cscf = ngx_http_get_module_srv_conf(parent->http.conf_ctx,
                                        ngx_http_core_module);

    /* nginx takes the pool's size, and the error log, from the server */

    pool_size = cscf->request_pool_size;
    cscf->request_pool_size = NGX_HTTP_A2A_PARENT_POOL;
    log = t->log;

    r = ngx_http_create_request(&parent->connection);

    cscf->request_pool_size = pool_size;
    t->log = log;

    if (r == NULL) {
        return NGX_ERROR;
    }

    parent->request = r;
    parent->connection.data = r;

    /* nginx can neither free it, keep it alive nor log it */

    r->blocked = 1;
    r->count = 2;
    r->logged = 1;
    r->write_event_handler = ngx_http_request_empty_handler;

    cln = ngx_http_cleanup_add(r, 0);
    if (cln == NULL) {
        return NGX_ERROR;
    }

    cln->handler = ngx_http_a2a_terminated;
    cln->data = parent;

    parent->finished.handler = ngx_http_a2a_capture_end;
    parent->finished.data = parent;

    if (ngx_http_a2a_request_fill(t, r) != NGX_OK
        || ngx_http_subrequest(r, &r->uri, &r->args, &sr, &parent->finished, 0)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    parent->sub = sr;

    sr->method = r->method;
    sr->method_name = r->method_name;
    sr->valid_unparsed_uri = 1;

    /* with these, "rewrite" escapes a capture that it moves into the query */

    sr->quoted_uri = r->quoted_uri;
    sr->plus_in_uri = r->plus_in_uri;

    /* the list was copied with a pointer to the original's last part */

    if (sr->headers_in.headers.part.next == NULL) {
        sr->headers_in.headers.last = &sr->headers_in.headers.part;
    }

    if (t->peer) {
        sr->loc_conf = t->peer->server->location->loc_conf;
        sr->write_event_handler = ngx_http_a2a_proxy;
    }

    return NGX_OK;
}


void
ngx_http_a2a_subrequest_run(ngx_http_a2a_transfer_t *t)
{
    if (ngx_http_a2a_make_parent(t) != NGX_OK) {
        ngx_http_a2a_transfer_fault(t);
        return;
    }

    t->parent->open = 1;
    ngx_http_a2a_calls_open++;

    ngx_http_run_posted_requests(&t->parent->connection);
}


void
ngx_http_a2a_subrequest_halt(ngx_http_a2a_transfer_t *t)
{
    ngx_http_cleanup_t    *cln;
    ngx_http_a2a_parent_t *parent = t->parent;

    if (parent == NULL || parent->request == NULL) {
        return;
    }

    ngx_http_a2a_calls_open -= parent->open;

    parent->open = 0;
    parent->finalized = 1;

    cln = parent->request->cleanup;
    parent->request->cleanup = NULL;

    for (/* void */; cln; cln = cln->next) {
        if (cln->handler) {
            cln->handler(cln->data);
        }
    }

    /* a thread that reports back must find nothing left to do */

    parent->connection.error = 1;
    parent->connection.destroyed = 1;

    if (parent->request->request_body) {
        parent->request->request_body->bufs = NULL;
    }

    if (parent->sub) {
        parent->sub->write_event_handler = ngx_http_request_empty_handler;
    }
}


ngx_int_t
ngx_http_a2a_subrequest_free(ngx_http_a2a_transfer_t *t)
{
    ngx_http_a2a_parent_t *parent = t->parent;

    if (parent == NULL) {
        return NGX_OK;
    }

    if (parent->request) {
        if (parent->request->blocked > 1) {
            return NGX_AGAIN;
        }

        /* there is no socket to reset */

        parent->connection.timedout = 0;

        ngx_http_free_request(parent->request, 0);
    }

    ngx_http_a2a_cancel_event(&parent->read);
    ngx_http_a2a_cancel_event(&parent->write);

    t->parent = NULL;
    t->address.len = 0;

    return NGX_OK;
}
