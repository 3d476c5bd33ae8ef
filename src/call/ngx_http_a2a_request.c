
/* Fills in a request as nginx would have, had it read the call off a socket. */


#include "call/ngx_http_a2a_transfer.h"

#include <nginx.h>


#if (nginx_version >= 1023000)

static ngx_int_t
ngx_http_a2a_link_many(ngx_pool_t *pool, ngx_table_elt_t **first,
                       ngx_table_elt_t *h)
{
    h->next = *first;
    *first = h;

    return NGX_OK;
}

#define ngx_http_a2a_cookies(in) (&(in)->cookie)

#else

static ngx_int_t
ngx_http_a2a_link_many(ngx_pool_t *pool, ngx_array_t *all, ngx_table_elt_t *h)
{
    ngx_table_elt_t **slot;

    if (all->elts == NULL
        && ngx_array_init(all, pool, 1, sizeof(void *)) != NGX_OK) {
        return NGX_ERROR;
    }

    slot = ngx_array_push(all);
    if (slot == NULL) {
        return NGX_ERROR;
    }

    *slot = h;

    return NGX_OK;
}

#define ngx_http_a2a_cookies(in) (&(in)->cookies)

#endif


static ngx_int_t
ngx_http_a2a_link_header(ngx_http_request_t *r, ngx_table_elt_t *h)
{
    ngx_str_t              name = { h->key.len, h->lowcase_key };
    ngx_http_headers_in_t *in = &r->headers_in;

    if (ngx_http_a2a_is(&name, "host")) {
        in->host = h;

    } else if (ngx_http_a2a_is(&name, "authorization")) {
        in->authorization = h;

    } else if (ngx_http_a2a_is(&name, "content-type")) {
        in->content_type = h;

    } else if (ngx_http_a2a_is(&name, "user-agent")) {
        in->user_agent = h;

#if (NGX_HTTP_REALIP)
    } else if (ngx_http_a2a_is(&name, "x-real-ip") && in->x_real_ip == NULL) {
        in->x_real_ip = h;
#endif

    } else if (ngx_http_a2a_is(&name, "x-forwarded-for")) {
        return ngx_http_a2a_link_many(r->pool, &in->x_forwarded_for, h);

    } else if (ngx_http_a2a_is(&name, "cookie")) {
        return ngx_http_a2a_link_many(r->pool, ngx_http_a2a_cookies(in), h);
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_request_headers(ngx_http_request_t *r, ngx_list_t *headers)
{
    ngx_uint_t       i;
    ngx_list_part_t *part;

    r->headers_in.headers = *headers;

    for (part = &headers->part; part; part = part->next) {
        for (i = 0; i < part->nelts; i++) {
            if (ngx_http_a2a_link_header(r, (ngx_table_elt_t *) part->elts + i)
                != NGX_OK) {
                return NGX_ERROR;
            }
        }
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_fill_body(ngx_http_a2a_transfer_t *t, ngx_http_request_t *r)
{
    struct {
        ngx_http_request_body_t body;
        ngx_chain_t             chain;
        ngx_buf_t               buf;
    } * all;

    all = ngx_pcalloc(r->pool, sizeof(*all));
    if (all == NULL) {
        return NGX_ERROR;
    }

    r->request_body = &all->body;

    if (r->headers_in.content_length_n > 0) {

        /* nginx rewinds to "start" for the next address */

        all->buf.start = t->call.content.data;
        all->buf.end = all->buf.start + t->call.content.len;
        all->buf.pos = all->buf.start;
        all->buf.last = all->buf.end;
        all->buf.memory = 1;

        all->chain.buf = &all->buf;
        all->body.bufs = &all->chain;
    }

    return NGX_OK;
}


/* nginx derives these variables from a TLS connection, which ours is not */

static void
ngx_http_a2a_fill_tls(ngx_http_a2a_origin_t *origin, ngx_http_request_t *r)
{
    ngx_uint_t                 i;
    ngx_http_a2a_calls_t      *calls;
    ngx_http_a2a_main_conf_t  *amcf;
    ngx_http_variable_value_t *v;

    ngx_str_t values[NGX_HTTP_A2A_TLS_VARIABLES] = {
        ngx_string("https"), ngx_string("on"), origin->ssl_protocol,
        origin->ssl_client_verify
    };

    amcf = ngx_http_get_module_main_conf(r, ngx_http_a2a_module);
    calls = amcf->calls;

    for (i = 0; i < NGX_HTTP_A2A_TLS_VARIABLES; i++) {
        v = &r->variables[calls->tls_variables[i]];

        v->valid = 1;
        v->len = values[i].len;
        v->data = values[i].data;
    }
}


/* makes the request look like the client's own to the server's rules */

static ngx_int_t
ngx_http_a2a_fill_local(ngx_http_a2a_transfer_t *t, ngx_http_request_t *r)
{
    u_char   *p;
    ngx_str_t path, args;
#if (nginx_version >= 1029003)
    size_t len;
#endif

    p = ngx_pnalloc(r->pool, 2 * t->uri.len + sizeof("DELETE  HTTP/1.1"));
    if (p == NULL) {
        return NGX_ERROR;
    }

    r->request_line.data = p;
    p = ngx_sprintf(p, "%V %V HTTP/1.1", &r->method_name, &t->uri);
    r->request_line.len = p - r->request_line.data;

    if (ngx_http_a2a_cut(&t->uri, '?', &path, &args)) {
        r->args = args;
    }

    r->quoted_uri = (memchr(path.data, '%', path.len) != NULL);
    r->plus_in_uri = (memchr(path.data, '+', path.len) != NULL);

    r->uri.data = p;
    ngx_unescape_uri(&p, &path.data, path.len, 0);
    r->uri.len = p - r->uri.data;

    r->headers_in.server = t->origin->server_name;

#if (nginx_version >= 1029003)
    p = t->origin->host.data + t->origin->host.len;

    for (len = 1; len < 7 && len < t->origin->host.len; len++) {
        if (*(p - len) == ':') {
            r->port = (in_port_t) ngx_max(ngx_atoi(p - len + 1, len - 1), 0);
            break;
        }
    }
#endif

    /* "PASSED": the client's request has been counted already */

    r->limit_req_status = 1;
    r->limit_conn_status = 1;

    if (t->origin->https) {
        ngx_http_a2a_fill_tls(t->origin, r);
    }

    return NGX_OK;
}


const char *
ngx_http_a2a_method_name(ngx_uint_t method)
{
    switch (method) {

    case NGX_HTTP_GET:
        return "GET";

    case NGX_HTTP_PUT:
        return "PUT";

    case NGX_HTTP_PATCH:
        return "PATCH";

    case NGX_HTTP_DELETE:
        return "DELETE";

    default:
        return "POST";
    }
}


ngx_int_t
ngx_http_a2a_request_fill(ngx_http_a2a_transfer_t *t, ngx_http_request_t *r)
{
    r->method = t->call.method;
    r->http_version = NGX_HTTP_VERSION_11;
    r->uri = t->uri;
    r->unparsed_uri = t->uri;

    ngx_str_set(&r->http_protocol, "HTTP/1.1");

    r->method_name.data = (u_char *) ngx_http_a2a_method_name(r->method);
    r->method_name.len = ngx_strlen(r->method_name.data);

    if (!(r->method & (NGX_HTTP_GET | NGX_HTTP_DELETE))) {
        r->headers_in.content_length_n = t->call.content.len;
    }

    if (ngx_http_a2a_request_headers(r, &t->headers) != NGX_OK
        || ngx_http_a2a_fill_body(t, r) != NGX_OK)
    {
        return NGX_ERROR;
    }

    return t->peer ? NGX_OK : ngx_http_a2a_fill_local(t, r);
}
