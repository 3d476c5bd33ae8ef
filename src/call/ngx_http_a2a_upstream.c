
/*
 * Wraps the callbacks of the upstream that a call's location creates, by
 * proxy_pass or any other directive.  They learn what was sent and why a reply
 * ended, and keep one caller's reply out of another's cache entry.
 */


#include "call/ngx_http_a2a_parent.h"


/* of all the interim replies to one request together */
#define NGX_HTTP_A2A_INTERIM_MAX (256 * 1024)


static ngx_int_t
ngx_http_a2a_upstream_output(void *data, ngx_chain_t *in)
{
    ngx_int_t              rc;
    ngx_http_a2a_parent_t *parent = data;

    rc = parent->output(parent->output_ctx, in);

    if (parent->sub->upstream->writer.connection->sent) {
        parent->transfer->call.sent = 1;
    }

    return rc;
}


static u_char *
ngx_http_a2a_first_of(const ngx_str_t *s, const char *set)
{
    u_char *p;

    for (p = s->data; p < s->data + s->len; p++) {
        if (ngx_strchr(set, *p)) {
            return p;
        }
    }

    return NULL;
}


/*
 * A location has the path decoded.  nginx escapes it again, but not where the
 * location copies it by a variable, as in "proxy_pass http://host/$1".  There a
 * caller's "?", "&" or "%2f" would become syntax.  Gives NGX_DECLINED then.
 */

static ngx_int_t
ngx_http_a2a_upstream_escaped(ngx_http_request_t    *r,
                              ngx_http_a2a_parent_t *parent)
{
    u_char    *p, *end;
    ngx_str_t  path, query, rest;
    ngx_str_t *sent = &r->upstream->uri, *asked = &parent->transfer->uri;
    ngx_str_t *decoded = &parent->request->uri;

    if (ngx_http_a2a_first_of(sent, " #")) {
        return NGX_DECLINED;
    }

    /* FastCGI and its like send no URI, but the query in a parameter */

    if (!ngx_http_a2a_cut(sent, '?', &path, &query)) {
        query = r->args;
    }

    p = ngx_http_a2a_first_of(decoded, "&");

    if (p && query.len && !ngx_http_a2a_equal(&query, &parent->request->args)) {
        rest.data = p;
        rest.len = decoded->data + decoded->len - p;

        end = ngx_http_a2a_first_of(&rest, "=/");

        if (memmem(query.data, query.len, p,
                   end ? (size_t) (end - p) : rest.len)) {
            return NGX_DECLINED;
        }
    }

    if (r->upstream->resolved == NULL || sent->len == 0
        || ngx_http_a2a_first_of(decoded, "?%") == NULL)
    {
        return NGX_OK;
    }

    /* $request_uri is still escaped */

    if (sent->len >= asked->len
        && ngx_memcmp(sent->data + sent->len - asked->len, asked->data,
                      asked->len)
               == 0)
    {
        return NGX_OK;
    }

    /* with variables only for the host, nginx has escaped the path itself */

    rest.data = ngx_pnalloc(r->pool, 3 * r->uri.len);
    if (rest.data == NULL) {
        return NGX_ERROR;
    }

    end = (u_char *) ngx_escape_uri(rest.data, r->uri.data, r->uri.len,
                                    NGX_ESCAPE_URI);
    rest.len = end - rest.data;

    return ngx_http_a2a_equal(&rest, &path) ? NGX_OK : NGX_DECLINED;
}


static ngx_int_t
ngx_http_a2a_upstream_create(ngx_http_request_t *r)
{
    ngx_int_t                rc;
    ngx_http_upstream_t     *u = r->upstream;
    ngx_http_a2a_parent_t   *parent = ngx_http_a2a_parent_of(r);
    ngx_http_a2a_transfer_t *t = parent->transfer;

    rc = parent->create(r);

    /* only such a URI holds the text of a caller or a service */

    if (rc == NGX_OK && t->peer == NULL && t->call.uri.len && !t->call.sent) {
        rc = ngx_http_a2a_upstream_escaped(r, parent);
    }

    if (rc == NGX_DECLINED) {
        return ngx_http_a2a_call_end(
            &t->call, NGX_HTTP_A2A_CALL_REFUSED,
            "its location would pass a part of the path on unescaped");
    }

    if (rc != NGX_OK) {
        return NGX_ERROR;
    }

    if (u->output.output_filter) {
        parent->output = u->output.output_filter;
        parent->output_ctx = u->output.filter_ctx;

    } else {
        parent->output = ngx_chain_writer;
        parent->output_ctx = &u->writer;
    }

    u->output.output_filter = ngx_http_a2a_upstream_output;
    u->output.filter_ctx = parent;

    return NGX_OK;
}


#if (NGX_HTTP_CACHE)

/*
 * adds the caller and the request to whatever key the location gives its cache
 */

static ngx_int_t
ngx_http_a2a_upstream_create_key(ngx_http_request_t *r)
{
    u_char                   digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_str_t               *key, call[6];
    ngx_http_a2a_parent_t   *parent = ngx_http_a2a_parent_of(r);
    ngx_http_a2a_transfer_t *t = parent->transfer;
    ngx_http_a2a_origin_t   *origin = t->origin;

    if (parent->create_key(r) != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_str_null(&call[0]);

    if (origin->agent) {
        call[0] = origin->agent->space->name;
    }

    call[1] = origin->owner.len ? origin->owner : origin->addr_text;
    call[2] = t->key;
    call[3] = parent->request->request_line;
    call[4] = t->call.content_type;
    call[5] = t->call.content;

    ngx_http_a2a_digest(digest, call, 6);

    key = ngx_array_push(&r->cache->keys);
    if (key == NULL) {
        return NGX_ERROR;
    }

    key->data = ngx_pnalloc(r->pool, 1 + 2 * sizeof(digest));
    if (key->data == NULL) {
        return NGX_ERROR;
    }

    /* no URI or header has this byte, so no client can spell a call's key */

    key->data[0] = '\0';
    key->len = ngx_hex_dump(key->data + 1, digest, sizeof(digest)) - key->data;

    return NGX_OK;
}

#endif


/* proxy_store would save a caller's reply where anyone could fetch it */

static ngx_int_t
ngx_http_a2a_upstream_no_store(ngx_http_request_t *r, ngx_http_upstream_t *u)
{
    ngx_http_upstream_conf_t *conf;

    conf = ngx_palloc(r->pool, sizeof(ngx_http_upstream_conf_t));
    if (conf == NULL) {
        return NGX_ERROR;
    }

    *conf = *u->conf;
    conf->store = 0;
    u->conf = conf;

    return NGX_OK;
}


/* NGX_OK for a status of 1xx but 101; NGX_AGAIN if it is too early to tell */

static ngx_int_t
ngx_http_a2a_starts_interim(u_char *p, u_char *last)
{
    const char *form;

    for (form = "HTTP/1.# 1##"; *form; form++, p++) {
        if (p == last) {
            return NGX_AGAIN;
        }

        if (*form == '#' ? (*p < '0' || *p > '9') : *p != (u_char) *form) {
            return NGX_DECLINED;
        }
    }

    return (p[-2] == '0' && p[-1] == '1') ? NGX_DECLINED : NGX_OK;
}


/*
 * Takes interim replies out of the buffer before the upstream's own parser
 * sees them, since it would take one for the final reply.
 */

static ngx_int_t
ngx_http_a2a_upstream_header(ngx_http_request_t *r)
{
    u_char                *p;
    ngx_int_t              rc;
    ngx_buf_t             *b = &r->upstream->buffer;
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_parent_of(r);

    rc = NGX_AGAIN;

    for (p = b->pos; p < b->last; p++) {
        if (!parent->interim) {
            rc = ngx_http_a2a_starts_interim(p, b->last);
            if (rc != NGX_OK) {
                break;
            }

            parent->interim = 1;
        }

        if (*p != CR) {
            parent->interim = !(*p == LF && parent->line_ended);
            parent->line_ended = (*p == LF);
        }
    }

    if (p != b->pos) {
        parent->transfer->last_read = ngx_current_msec;
        parent->skipped += p - b->pos;

        b->last = ngx_movemem(b->pos, p, b->last - p);
    }

    if (parent->skipped > NGX_HTTP_A2A_INTERIM_MAX) {
        ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
                      "upstream sent too many interim replies");
        return NGX_HTTP_UPSTREAM_INVALID_HEADER;
    }

    if (rc != NGX_DECLINED) {
        return NGX_AGAIN;
    }

    r->upstream->process_header = parent->header;

    return parent->header(r);
}


static void
ngx_http_a2a_expect_header(ngx_http_a2a_parent_t *parent,
                           ngx_http_upstream_t   *u)
{
    if (u->process_header != ngx_http_a2a_upstream_header) {
        parent->header = u->process_header;
        u->process_header = ngx_http_a2a_upstream_header;
    }

    parent->interim = 0;
    parent->skipped = 0;
}


static ngx_int_t
ngx_http_a2a_upstream_reinit(ngx_http_request_t *r)
{
    ngx_int_t              rc;
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_parent_of(r);

    rc = parent->reinit(r);

    ngx_http_a2a_expect_header(parent, r->upstream);

    return rc;
}


/*
 * Whether the peer closed the connection without having received the request.
 * Its FIN acknowledges all that it had read, so that is proved if the whole
 * request is still unacknowledged.  A reset proves nothing, and under TLS nginx
 * reports a reset as an end of file.
 */

static ngx_uint_t
ngx_http_a2a_is_undelivered(ngx_connection_t *c)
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
    ngx_err_t              err = ngx_socket_errno;
    ngx_http_upstream_t   *u = r->upstream;
    ngx_connection_t      *c = u->peer.connection;
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_parent_of(r);

    if (rc == NGX_HTTP_INTERNAL_SERVER_ERROR && c == NULL) {
        parent->no_family = (err == EAFNOSUPPORT);
        ngx_http_a2a_note_no_socket(parent->transfer, err);

    } else if (rc == NGX_HTTP_BAD_GATEWAY && c == NULL && u->state) {
        ngx_http_a2a_note_no_connect(parent->transfer, err, u->state->peer);
    }

    parent->timed_out = (rc == NGX_HTTP_GATEWAY_TIME_OUT);
    parent->undelivered =
        (rc == NGX_HTTP_BAD_GATEWAY && c && ngx_http_a2a_is_undelivered(c));

    r->method = parent->method;

    parent->finalize(r, rc);
}


void
ngx_http_a2a_upstream_release(ngx_http_a2a_parent_t *parent)
{
    if (parent->deferred) {
        parent->deferred = 0;
        parent->sub->aio = 0;
    }
}


/*
 * A content handler creates its upstream and starts it at once, unless r->aio
 * says that the request is waiting for a file.  So r->aio is set here until our
 * callbacks are in place, or the handler answers in some other way.
 */

ngx_int_t
ngx_http_a2a_upstream_content(ngx_http_request_t *r)
{
    ngx_int_t              rc;
    ngx_uint_t             deferred;
    ngx_http_upstream_t   *u, *earlier = r->upstream;
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_parent_of(r);

    parent->deferred = 1;
    r->aio = 1;

    ngx_set_errno(0);

    rc = parent->content(r);

    deferred = parent->deferred;
    ngx_http_a2a_upstream_release(parent);

    if (!deferred || rc != NGX_DONE) {
        parent->no_memory |=
            (rc == NGX_HTTP_INTERNAL_SERVER_ERROR && ngx_errno == NGX_ENOMEM);
        return rc;
    }

    u = r->upstream;

    if (u == earlier) {

        /* no new upstream: some other handler, such as a script, took it */

        parent->transfer->call.sent = 1;
        return rc;
    }

    if (u->conf->store > 0 && ngx_http_a2a_upstream_no_store(r, u) != NGX_OK) {
        return ngx_http_a2a_transfer_fault(parent->transfer);
    }

#if (NGX_HTTP_CACHE)
    parent->create_key = u->create_key;
    u->create_key = ngx_http_a2a_upstream_create_key;
#endif

    parent->create = u->create_request;
    parent->reinit = u->reinit_request;
    parent->finalize = u->finalize_request;

    u->create_request = ngx_http_a2a_upstream_create;
    u->reinit_request = ngx_http_a2a_upstream_reinit;
    u->finalize_request = ngx_http_a2a_upstream_finalize;

    ngx_http_a2a_expect_header(parent, u);

    /*
     * nginx would send a PUT or a DELETE again, to the next server or after a
     * kept connection fails.  It goes by this number, but sends the name.
     */

    parent->method = r->method;

    if (r->method & (NGX_HTTP_PUT | NGX_HTTP_DELETE)) {
        r->method = NGX_HTTP_PATCH;
    }

    ngx_http_upstream_init(r);

    return rc;
}
