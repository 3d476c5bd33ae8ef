
/* The phase handlers and filters that capture a call's reply. */


#include "call/ngx_http_a2a_parent.h"


/* how much of a reply is read before other events get their turn */
#define NGX_HTTP_A2A_YIELD_BYTES (128 * 1024)


static ngx_http_output_header_filter_pt ngx_http_next_header_filter;
static ngx_http_output_body_filter_pt   ngx_http_next_body_filter;


/*
 * Whether a regular expression such as "\.php$" has matched only because of
 * what stands for a placeholder: it does not match the target as it is written,
 * and does not need the directory before the placeholder.
 */

static ngx_uint_t
ngx_http_a2a_chosen_by_data(ngx_http_a2a_parent_t    *parent,
                            ngx_http_core_loc_conf_t *clcf)
{
#if (NGX_PCRE)
    ngx_str_t path, fixed, rest, *uri = &parent->sub->uri;

    ngx_http_a2a_cut(&parent->transfer->target->path, '?', &path, &rest);

    if (clcf->regex == NULL || !ngx_http_a2a_cut(&path, '{', &fixed, &rest)) {
        return 0;
    }

    while (fixed.len && fixed.data[--fixed.len] != '/') {
        /* void */
    }

    if (fixed.len == 0 || uri->len <= fixed.len
        || ngx_memcmp(uri->data, fixed.data, fixed.len) != 0)
    {
        return 0;
    }

    rest.data = uri->data + fixed.len;
    rest.len = uri->len - fixed.len;

    return ngx_regex_exec(clcf->regex->regex, &path, NULL, 0) < 0
           && ngx_regex_exec(clcf->regex->regex, &rest, NULL, 0)
                  != NGX_REGEX_NO_MATCHED;
#else
    return 0;
#endif
}


/* later locations are the choice of the configuration, and not of the URI */

static ngx_int_t
ngx_http_a2a_first_location(ngx_http_a2a_parent_t *parent)
{
    ngx_str_t                 name = ngx_string("/");
    ngx_uint_t                other;
    ngx_http_a2a_call_t      *call = &parent->transfer->call;
    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_get_module_loc_conf(parent->sub, ngx_http_core_module);

    /* with no name, it is the server's own settings */

    if (clcf->name.len) {
        name = clcf->name;
    }

    other = call->location.len ? !ngx_http_a2a_equal(&call->location, &name)
                               : ngx_http_a2a_chosen_by_data(parent, clcf);

    call->location = name;
    parent->located = 1;

    return other ? ngx_http_a2a_call_end(call, NGX_HTTP_A2A_CALL_REFUSED,
                                         "the URI is in another location")
                 : NGX_OK;
}


/* runs whenever a local call enters a location, after a redirect too */

static ngx_int_t
ngx_http_a2a_rewrite_phase(ngx_http_request_t *r)
{
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_captured(r);

    if (parent == NULL) {
        return NGX_DECLINED;
    }

    ngx_http_a2a_upstream_release(parent);

    if (!parent->located && ngx_http_a2a_first_location(parent) != NGX_OK) {
        return NGX_HTTP_FORBIDDEN;
    }

    /*
     * nginx would update a stale cache entry in a background subrequest, which
     * the end of the call would always cut off.  A request that is itself
     * marked as background updates the entry directly.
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


static ngx_int_t
ngx_http_a2a_precontent_phase(ngx_http_request_t *r)
{
    ngx_int_t              rc;
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_captured(r);

    if (parent == NULL) {
        return NGX_DECLINED;
    }

    rc = ngx_http_a2a_check_access(parent);
    if (rc != NGX_OK) {
        return rc;
    }

    if (r->content_handler) {
        parent->content = r->content_handler;
        r->content_handler = ngx_http_a2a_upstream_content;
    }

    return NGX_DECLINED;
}


/*
 * Runs only where a location serves files, which nginx denies to a POST.  Any
 * other method stays, or a DELETE would seem to have worked.
 */

static ngx_int_t
ngx_http_a2a_content_phase(ngx_http_request_t *r)
{
    if (ngx_http_a2a_captured(r) && r->method == NGX_HTTP_POST) {
        r->method = NGX_HTTP_GET;
    }

    return NGX_DECLINED;
}


static ngx_int_t
ngx_http_a2a_take_header(ngx_http_a2a_transfer_t *t, ngx_http_request_t *r,
                         ngx_uint_t status)
{
    ngx_http_upstream_t *u = r->upstream;

    t->call.sent = 1;
    t->call.status = status;
    t->call.reply_type = r->headers_out.content_type;

    /* the upstream's own list also has what proxy_hide_header drops */

    t->call.reply_headers = (u && u->headers_in.status_n == status)
                                ? &u->headers_in.headers
                                : &r->headers_out.headers;

    /* but the Location that counts is the one that proxy_redirect made */

    if (u && u->headers_in.location && r->headers_out.location) {
        u->headers_in.location->value = r->headers_out.location->value;
    }

    return ngx_http_a2a_transfer_header(t);
}


static ngx_int_t
ngx_http_a2a_header_filter(ngx_http_request_t *r)
{
    ngx_http_upstream_t   *u;
    ngx_http_a2a_parent_t *parent;

    parent = ngx_http_a2a_captured(r);
    if (parent == NULL) {
        return ngx_http_next_header_filter(r);
    }

    ngx_http_a2a_upstream_release(parent);

    if (parent->transfer->ended) {
        return NGX_ERROR;
    }

    r->header_sent = 1;
    r->filter_need_in_memory = 1;

    u = r->upstream;

    if (u && !u->cacheable) {
        u->buffering = 0;
    }

    /*
     * llama.cpp closes after each stream despite its Keep-Alive, and so late
     * that the next request would be lost on that connection
     */

    if (u && u->headers_in.chunked && u->headers_in.server
        && ngx_http_a2a_is(&u->headers_in.server->value, "llama.cpp"))
    {
        u->headers_in.connection_close = 1;
    }

    return ngx_http_a2a_take_header(parent->transfer, r, r->headers_out.status);
}


/*
 * nginx reads until the socket is empty; this defers the rest to a later cycle
 */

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
    ssize_t                len;
    ngx_buf_t             *b;
    ngx_http_a2a_parent_t *parent;

    parent = ngx_http_a2a_captured(r);
    if (parent == NULL) {
        return ngx_http_next_body_filter(r, in);
    }

    if (parent->transfer->ended) {
        return NGX_ERROR;
    }

    for (/* void */; in; in = in->next) {
        b = in->buf;
        len = ngx_buf_in_memory(b) ? b->last - b->pos : 0;

        if (len && parent->transfer->gzip) {
            len = ngx_http_a2a_gzip_body(parent->transfer, b->pos, len);

        } else if (len
                   && ngx_http_a2a_transfer_body(parent->transfer, b->pos, len)
                          != NGX_OK)
        {
            len = NGX_ERROR;
        }

        if (len == NGX_ERROR) {
            return NGX_ERROR;
        }

        b->pos = b->last;
        b->file_pos = b->file_last;

        parent->taken += len;
        parent->last_buf |= b->last_in_chain | b->last_buf;
    }

    if (parent->taken > NGX_HTTP_A2A_YIELD_BYTES) {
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
    if (t->shortage && !t->call.sent) {
        ngx_http_a2a_transfer_fault(t);

    } else if (rc == NGX_HTTP_GATEWAY_TIME_OUT) {
        ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_TIMEOUT, "timed out");

    } else if (rc != NGX_HTTP_BAD_GATEWAY && !t->parent->no_family) {
        ngx_http_a2a_transfer_fault(t);

    } else if (u->state && u->state->bytes_received) {
        ngx_http_a2a_transfer_end(
            t, NGX_HTTP_A2A_CALL_CUT,
            "the reply's headers were cut, invalid or too large");

    } else if (u->state && u->peer.cached && !t->retried
               && (t->parent->undelivered || u->state->bytes_sent == 0))
    {
        /* a request that may have been acted on is never sent again */

        t->retried = 1;
        t->call.sent = 0;
        ngx_http_a2a_transfer_attempt(t);

    } else if (t->call.sent) {
        ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_CUT,
                                  "the connection was closed without a reply");

    } else {
        ngx_http_a2a_transfer_end(
            t, NGX_HTTP_A2A_CALL_UNREACHABLE,
            t->tls_failed ? "the TLS handshake or certificate check failed"
                          : "the connection failed");
    }
}


/* returns no HTTP status, as nginx would then run an error_page */

ngx_int_t
ngx_http_a2a_capture_end(ngx_http_request_t *r, void *data, ngx_int_t rc)
{
    ngx_http_upstream_t     *u = r->upstream;
    ngx_http_a2a_parent_t   *parent = data;
    ngx_http_a2a_transfer_t *t = parent->transfer;

    r->background = 0;

    if (parent->finalized || t->ended) {
        return NGX_OK;
    }

    if ((rc == NGX_OK || rc == NGX_AGAIN) && r->buffered) {

        /* a file is still being read, and nginx will finalize again */

        return rc;
    }

    parent->finalized = 1;

    if (r->header_sent) {

        /* an upstream's reply that is cut short also ends in NGX_OK */

        if (rc == NGX_OK && !t->unfinished
            && (parent->last_buf || r->header_only || u == NULL || r->cached
                || r->headers_out.content_length_n == 0))
        {
            ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_OK, NULL);

        } else if (parent->timed_out) {
            ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_TIMEOUT,
                                      "timed out");

        } else {
            ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_CUT,
                                      "the reply was cut short");
        }

    } else if (rc < NGX_HTTP_OK || parent->no_memory) {
        ngx_http_a2a_transfer_fault(t);

    } else if (ngx_http_a2a_was_limited(r)) {
        ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_REFUSED,
                                  "the caller is past the location's limit");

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
    ngx_uint_t                 i;
    ngx_http_handler_pt       *h;
    ngx_http_core_main_conf_t *cmcf;

    static const struct {
        ngx_http_phases     phase;
        ngx_http_handler_pt handler;
    } phases[] = {
        { NGX_HTTP_REWRITE_PHASE, ngx_http_a2a_rewrite_phase },
        { NGX_HTTP_PREACCESS_PHASE, ngx_http_a2a_limits_phase },
        { NGX_HTTP_PRECONTENT_PHASE, ngx_http_a2a_precontent_phase },
        { NGX_HTTP_CONTENT_PHASE, ngx_http_a2a_content_phase },
    };

    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);

    for (i = 0; i < sizeof(phases) / sizeof(phases[0]); i++) {
        h = ngx_array_push(&cmcf->phases[phases[i].phase].handlers);
        if (h == NULL) {
            return NGX_ERROR;
        }

        *h = phases[i].handler;
    }

    ngx_http_next_header_filter = ngx_http_top_header_filter;
    ngx_http_top_header_filter = ngx_http_a2a_header_filter;

    ngx_http_next_body_filter = ngx_http_top_body_filter;
    ngx_http_top_body_filter = ngx_http_a2a_body_filter;

    return NGX_OK;
}
