
/* The handlers and filters that follow a call's subrequest and take its reply.
 */


#include "call/ngx_http_a2a_parent.h"


/* how much of a reply is read before other events get their turn */
#define NGX_HTTP_A2A_TURN (128 * 1024)


static ngx_http_output_header_filter_pt ngx_http_next_header_filter;
static ngx_http_output_body_filter_pt   ngx_http_next_body_filter;


/* the parent, if "r" is the very subrequest whose reply is wanted */

static ngx_inline ngx_http_a2a_parent_t *
ngx_http_a2a_captor_of(ngx_http_request_t *r)
{
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_parent_of(r);

    return (parent && parent->sub == r) ? parent : NULL;
}


/* runs whenever a local call enters a location, after a redirect too */

static ngx_int_t
ngx_http_a2a_rewrite_phase(ngx_http_request_t *r)
{
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_captor_of(r);

    if (parent == NULL) {
        return NGX_DECLINED;
    }

    /*
     * A cache's background update would be cut off with the call, every time.
     * Until it ends, the call passes for one, and so renews the entry itself.
     */

    r->background = 1;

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


/*
 * A close acknowledges all that came before it, so one that leaves the whole
 * request unacknowledged proves that the peer never had it.  A reset proves
 * nothing, and nginx reports one under TLS as an end of file.
 */

static ngx_uint_t
ngx_http_a2a_has_crossed(ngx_connection_t *c)
{
#if (NGX_LINUX)
    int unacknowledged;

    return c->read->eof
           && (c->ssl == NULL
               || SSL_get_shutdown(c->ssl->connection) & SSL_RECEIVED_SHUTDOWN)
           && ioctl(c->fd, TIOCOUTQ, &unacknowledged) == 0
           && unacknowledged >= c->sent;
#else
    return 0;
#endif
}


/* only this callback is told why a reply ends, and still has the socket */

static void
ngx_http_a2a_upstream_finalize(ngx_http_request_t *r, ngx_int_t rc)
{
    ngx_connection_t      *c = r->upstream->peer.connection;
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_parent_of(r);

    parent->silent = (rc == NGX_HTTP_GATEWAY_TIME_OUT);
    parent->crossed =
        (rc == NGX_HTTP_BAD_GATEWAY && c && ngx_http_a2a_has_crossed(c));

    parent->finalize(r, rc);
}


void
ngx_http_a2a_capture_watch(ngx_http_a2a_parent_t *parent)
{
    ngx_http_upstream_t *u = parent->sub->upstream;

    if (u && u->finalize_request != ngx_http_a2a_upstream_finalize) {
        parent->finalize = u->finalize_request;
        u->finalize_request = ngx_http_a2a_upstream_finalize;
    }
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

    ngx_http_a2a_capture_watch(parent);

    u = r->upstream;

    if (u && !u->cacheable && !u->store) {
        u->buffering = 0;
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

    } else if (u->state && u->peer.cached && !t->retried
               && (t->parent->crossed || u->state->bytes_sent == 0))
    {
        /* a request that may have been acted on is never sent again */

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

ngx_int_t
ngx_http_a2a_capture_end(ngx_http_request_t *r, void *data, ngx_int_t rc)
{
    ngx_http_upstream_t     *u = r->upstream;
    ngx_http_a2a_parent_t   *parent = data;
    ngx_http_a2a_transfer_t *t = parent->transfer;

    r->background = 0;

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


ngx_int_t
ngx_http_a2a_capture_init(ngx_conf_t *cf)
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
