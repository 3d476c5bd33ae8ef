
/*
 * The one file that stands in for nginx's core: it makes up a connection and
 * a parent request, runs a subrequest under them and captures the reply.
 * nginx never closes or frees either; ngx_http_a2a_subrequest_free() does.
 */


#include "call/ngx_http_a2a_transfer.h"


/* how much of a reply is read before other events get their turn */
#define NGX_HTTP_A2A_TURN (128 * 1024)

/* a close that crosses our request arrives within a round trip */
#define NGX_HTTP_A2A_STALE 1000


struct ngx_http_a2a_parent_s {
    ngx_connection_t           connection;
    ngx_event_t                read;
    ngx_event_t                write;
    ngx_http_connection_t      http;
    ngx_http_log_ctx_t         log;
    ngx_http_post_subrequest_t finished;
    struct sockaddr_in         nobody;
    struct sockaddr_in         here;

    ngx_http_a2a_transfer_t *transfer;
    ngx_http_request_t      *request;
    ngx_http_request_t      *sub;
    size_t                   taken; /* in this turn */

    /* the upstream module's own, which ours stands before */
    void (*finalize)(ngx_http_request_t *r, ngx_int_t rc);

    unsigned silent:1; /* the location's own timeout has passed */
    unsigned whole:1;  /* the last buffer has come */
    unsigned over:1;
};


static ngx_http_output_header_filter_pt ngx_http_next_header_filter;
static ngx_http_output_body_filter_pt   ngx_http_next_body_filter;

static ngx_listening_t ngx_http_a2a_no_listening;
static ngx_buf_t       ngx_http_a2a_no_buffer;


/* also the mark by which our connections are known */

static ngx_chain_t *
ngx_http_a2a_no_send(ngx_connection_t *c, ngx_chain_t *in, off_t limit)
{
    return NGX_CHAIN_ERROR;
}


static ngx_inline ngx_http_a2a_parent_t *
ngx_http_a2a_parent_of(ngx_http_request_t *r)
{
    return r->connection->send_chain == ngx_http_a2a_no_send
               ? (ngx_http_a2a_parent_t *) r->connection
               : NULL;
}


/* the parent, if "r" is the very subrequest whose reply is wanted */

static ngx_inline ngx_http_a2a_parent_t *
ngx_http_a2a_captor_of(ngx_http_request_t *r)
{
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_parent_of(r);

    return (parent && parent->sub == r) ? parent : NULL;
}


ngx_http_a2a_transfer_t *
ngx_http_a2a_transfer_of(ngx_http_request_t *r)
{
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_parent_of(r);

    return parent ? parent->transfer : NULL;
}


static ngx_int_t
ngx_http_a2a_take_header(ngx_http_a2a_transfer_t *t, ngx_http_request_t *r,
                         ngx_uint_t status)
{
    ngx_http_upstream_t *u = r->upstream;

    t->call.status = status;
    t->call.reply_type = r->headers_out.content_type;

    /* the upstream's own list also has what proxy_hide_header drops */

    t->call.reply_headers = (u && u->headers_in.status_n == status)
                                ? &u->headers_in.headers
                                : &r->headers_out.headers;

    return ngx_http_a2a_transfer_header(t);
}


/* once a reply has begun, only this callback is told why it ends */

static void
ngx_http_a2a_upstream_finalize(ngx_http_request_t *r, ngx_int_t rc)
{
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_parent_of(r);

    parent->silent = (rc == NGX_HTTP_GATEWAY_TIME_OUT);
    parent->finalize(r, rc);
}


static ngx_int_t
ngx_http_a2a_header_filter(ngx_http_request_t *r)
{
    ngx_http_upstream_t   *u;
    ngx_http_a2a_parent_t *parent;

    parent = ngx_http_a2a_captor_of(r);
    if (parent == NULL) {
        return ngx_http_next_header_filter(r);
    }

    if (parent->transfer->ended) {
        return NGX_ERROR;
    }

    r->header_sent = 1;
    r->filter_need_in_memory = 1;

    u = r->upstream;

    if (u && parent->finalize == NULL) {
        parent->finalize = u->finalize_request;
        u->finalize_request = ngx_http_a2a_upstream_finalize;

        if (!u->cacheable && !u->store) {
            u->buffering = 0;
        }
    }

    return ngx_http_a2a_take_header(parent->transfer, r, r->headers_out.status);
}


/* nginx reads for as long as there is data; this resumes in the next cycle */

static void
ngx_http_a2a_yield(ngx_http_upstream_t *u)
{
    ngx_event_t *rev;

    if (u == NULL || u->buffering || u->length == 0
        || u->peer.connection == NULL) {
        return;
    }

    rev = u->peer.connection->read;

    if (rev->ready && !rev->posted) {
        rev->ready = 0;
        ngx_post_event(rev, &ngx_posted_next_events);
    }
}


static ngx_int_t
ngx_http_a2a_body_filter(ngx_http_request_t *r, ngx_chain_t *in)
{
    size_t                 len;
    ngx_buf_t             *b;
    ngx_http_a2a_parent_t *parent;

    parent = ngx_http_a2a_captor_of(r);
    if (parent == NULL) {
        return ngx_http_next_body_filter(r, in);
    }

    if (parent->transfer->ended) {
        return NGX_ERROR;
    }

    for (/* void */; in; in = in->next) {
        b = in->buf;
        len = ngx_buf_in_memory(b) ? b->last - b->pos : 0;

        if (len
            && ngx_http_a2a_transfer_body(parent->transfer, b->pos, len)
                   != NGX_OK) {
            return NGX_ERROR;
        }

        b->pos = b->last;
        b->file_pos = b->file_last;

        parent->taken += len;
        parent->whole |= b->last_in_chain | b->last_buf;
    }

    if (parent->taken > NGX_HTTP_A2A_TURN) {
        parent->taken = 0;
        ngx_http_a2a_yield(r->upstream);
    }

    return NGX_OK;
}


/* nginx gave up on the upstream, with this status, before a reply began */

static void
ngx_http_a2a_upstream_failed(ngx_http_a2a_transfer_t *t, ngx_http_upstream_t *u,
                             ngx_int_t rc)
{
    if (rc == NGX_HTTP_GATEWAY_TIME_OUT) {
        ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_TIMEOUT, "timed out");

    } else if (rc != NGX_HTTP_BAD_GATEWAY) {
        ngx_http_a2a_transfer_fault(t);

    } else if (u->state && u->state->bytes_received) {
        ngx_http_a2a_transfer_end(
            t, NGX_HTTP_A2A_CALL_CUT,
            "the reply's headers were cut, invalid or too large");

    } else if (u->peer.cached && !t->retried
               && ngx_current_msec - u->start_time < NGX_HTTP_A2A_STALE)
    {
        t->retried = 1;
        ngx_http_a2a_transfer_attempt(t);

    } else if (u->request_sent) {
        ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_CUT,
                                  "the connection was closed without a reply");

    } else {
        ngx_http_a2a_transfer_end(
            t, NGX_HTTP_A2A_CALL_UNREACHABLE,
            t->tls_failed ? "the TLS handshake or certificate check failed"
                          : "the connection failed");
    }
}


/* never passes a status on, for which nginx would run an error_page */

static ngx_int_t
ngx_http_a2a_finished(ngx_http_request_t *r, void *data, ngx_int_t rc)
{
    ngx_http_upstream_t     *u = r->upstream;
    ngx_http_a2a_parent_t   *parent = data;
    ngx_http_a2a_transfer_t *t = parent->transfer;

    if (parent->over || t->ended) {
        return NGX_OK;
    }

    if ((rc == NGX_OK || rc == NGX_AGAIN) && r->buffered) {

        /* a file is still being read, and nginx will finalize again */

        return rc;
    }

    parent->over = 1;

    if (r->header_sent) {

        /* an upstream's reply that is cut short also ends in NGX_OK */

        if (rc == NGX_OK
            && (parent->whole || r->header_only || u == NULL || r->cached
                || r->headers_out.content_length_n == 0))
        {
            ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_OK, NULL);

        } else if (parent->silent) {
            ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_TIMEOUT,
                                      "timed out");

        } else {
            ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_CUT,
                                      "the reply was cut short");
        }

    } else if (rc < NGX_HTTP_OK) {
        ngx_http_a2a_transfer_fault(t);

    } else if (u && u->headers_in.status_n != (ngx_uint_t) rc
               && u->headers_in.x_accel_redirect == NULL)
    {
        ngx_http_a2a_upstream_failed(t, u, rc);

    } else if (ngx_http_a2a_take_header(t, r, rc) == NGX_OK) {

        /* "return 404", a missing file or an intercepted error: no body */

        ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_OK, NULL);
    }

    return NGX_OK;
}


static void
ngx_http_a2a_terminated(void *data)
{
    ngx_http_a2a_parent_t *parent = data;

    if (!parent->over) {
        ngx_http_a2a_transfer_end(parent->transfer, NGX_HTTP_A2A_CALL_CUT,
                                  "nginx ended the request");
    }
}


/* runs whenever a local call enters a location, after a redirect too */

static ngx_int_t
ngx_http_a2a_rewrite_phase(ngx_http_request_t *r)
{
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_captor_of(r);

    if (parent == NULL) {
        return NGX_DECLINED;
    }

    if (r->upstream == NULL) {
        r->method = parent->request->method;

    } else if (parent->transfer->keyed) {
        ngx_http_a2a_transfer_end(
            parent->transfer, NGX_HTTP_A2A_CALL_REFUSED,
            "a key is never sent after a redirect (X-Accel-Redirect)");

        return NGX_HTTP_FORBIDDEN;
    }

    return NGX_DECLINED;
}


/* runs only where a location serves files, which nginx denies to a POST */

static ngx_int_t
ngx_http_a2a_content_phase(ngx_http_request_t *r)
{
    if (ngx_http_a2a_captor_of(r)) {
        r->method = NGX_HTTP_GET;
    }

    return NGX_DECLINED;
}


/* a URL's call skips the phases, and so whatever "http" has put in them */

static void
ngx_http_a2a_proxy(ngx_http_request_t *r)
{
    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_get_module_loc_conf(r, ngx_http_core_module);

    r->write_event_handler = ngx_http_request_empty_handler;

    ngx_http_finalize_request(r, clcf->handler(r));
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

    } else {

        /* not loopback, which a gateway might trust */

        parent->nobody.sin_family = AF_INET;
        parent->here.sin_family = AF_INET;
        parent->here.sin_addr.s_addr = htonl(INADDR_LOOPBACK);

        c->sockaddr = (struct sockaddr *) &parent->nobody;
        c->socklen = sizeof(struct sockaddr_in);
        c->local_sockaddr = (struct sockaddr *) &parent->here;
        c->local_socklen = sizeof(struct sockaddr_in);
        ngx_str_set(&c->addr_text, "0.0.0.0");
    }

    parent->http.conf_ctx = t->peer ? t->peer->site->server : origin->server;
    parent->log.connection = c;

    t->log.data = &parent->log;
}


static ngx_int_t
ngx_http_a2a_make_parent(ngx_http_a2a_transfer_t *t)
{
    ngx_log_t              log;
    ngx_http_cleanup_t    *cln;
    ngx_http_request_t    *r, *sr;
    ngx_http_a2a_parent_t *parent;

    parent = ngx_pcalloc(t->call.pool, sizeof(ngx_http_a2a_parent_t));
    if (parent == NULL) {
        return NGX_ERROR;
    }

    parent->transfer = t;
    t->parent = parent;

    ngx_http_a2a_make_connection(t);

    /* errors go to the agent's log, not to that of a generated server */

    log = t->log;
    r = ngx_http_create_request(&parent->connection);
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

    parent->finished.handler = ngx_http_a2a_finished;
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

    /* the list was copied with a pointer to the original's last part */

    if (sr->headers_in.headers.part.next == NULL) {
        sr->headers_in.headers.last = &sr->headers_in.headers.part;
    }

    if (t->peer) {
        sr->loc_conf = t->peer->site->location->loc_conf;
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

    parent->over = 1;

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


static void
ngx_http_a2a_forget_event(ngx_event_t *ev)
{
    if (ev->timer_set) {
        ngx_del_timer(ev);
    }

    if (ev->posted) {
        ngx_delete_posted_event(ev);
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

    ngx_http_a2a_forget_event(&parent->read);
    ngx_http_a2a_forget_event(&parent->write);

    t->parent = NULL;
    t->address.len = 0;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_subrequest_init(ngx_conf_t *cf)
{
    ngx_http_handler_pt       *rewrite, *content;
    ngx_http_core_main_conf_t *cmcf;

    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);

    rewrite = ngx_array_push(&cmcf->phases[NGX_HTTP_REWRITE_PHASE].handlers);
    content = ngx_array_push(&cmcf->phases[NGX_HTTP_CONTENT_PHASE].handlers);

    if (rewrite == NULL || content == NULL) {
        return NGX_ERROR;
    }

    *rewrite = ngx_http_a2a_rewrite_phase;
    *content = ngx_http_a2a_content_phase;

    ngx_http_next_header_filter = ngx_http_top_header_filter;
    ngx_http_top_header_filter = ngx_http_a2a_header_filter;

    ngx_http_next_body_filter = ngx_http_top_body_filter;
    ngx_http_top_body_filter = ngx_http_a2a_body_filter;

    return NGX_OK;
}
