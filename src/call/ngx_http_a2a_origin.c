
/* What a call keeps of the client's request, which it may outlive. */


#include "call/ngx_http_a2a_trace.h"


static ngx_int_t
ngx_http_a2a_origin_headers(ngx_http_request_t *r, ngx_pool_t *pool,
                            ngx_http_a2a_origin_t *origin)
{
    ngx_str_t          name, traceparent = ngx_null_string;
    ngx_uint_t         i, parents = 0;
    ngx_list_part_t   *part;
    ngx_table_elt_t   *h;
    ngx_http_a2a_buf_t hops, state;

    ngx_http_a2a_buf_init(&hops, pool, 64, NGX_MAX_INT32_VALUE);
    state = hops;

    for (part = &r->headers_in.headers.part; part; part = part->next) {
        h = part->elts;

        for (i = 0; i < part->nelts; i++) {
            if (h[i].hash == 0) {
                continue;
            }

            name.len = h[i].key.len;
            name.data = h[i].lowcase_key;

            if (ngx_http_a2a_is(&name, "x-forwarded-for")) {
                if (hops.str.len) {
                    ngx_http_a2a_buf_literal(&hops, ", ");
                }

                ngx_http_a2a_buf_str(&hops, &h[i].value);

            } else if (ngx_http_a2a_is(&name, "x-forwarded-proto")) {
                origin->forwarded_proto = h[i].value;

            } else if (ngx_http_a2a_is(&name, "x-a2a-hops")) {
                origin->hops =
                    ngx_max(ngx_atoi(h[i].value.data, h[i].value.len), 0);

            } else if (ngx_http_a2a_is(&name, "traceparent")) {
                traceparent = h[i].value;
                parents++;

            } else if (ngx_http_a2a_is(&name, "tracestate")) {
                ngx_http_a2a_buf_printf(&state, state.str.len ? ",%V" : "%V",
                                        &h[i].value);
            }
        }
    }

    origin->forwarded_for = hops.str;

    if (hops.failed || state.failed) {
        return NGX_ERROR;
    }

    return parents == 1 ? ngx_http_a2a_trace_read(pool, traceparent, state.str,
                                                  &origin->trace)
                        : NGX_OK;
}


static ngx_list_t *
ngx_http_a2a_copy_headers(ngx_pool_t *pool, ngx_list_t *from)
{
    u_char          *p;
    ngx_uint_t       i;
    ngx_list_t      *headers;
    ngx_list_part_t *part;
    ngx_table_elt_t *h, *copy;

    headers = ngx_list_create(pool, 16, sizeof(ngx_table_elt_t));
    if (headers == NULL) {
        return NULL;
    }

    for (part = &from->part; part; part = part->next) {
        for (i = 0, h = part->elts; i < part->nelts; i++, h++) {
            copy = ngx_list_push(headers);
            p = ngx_pnalloc(pool, 2 * h->key.len + h->value.len + 2);

            if (copy == NULL || p == NULL) {
                return NULL;
            }

            ngx_memzero(copy, sizeof(ngx_table_elt_t));

            copy->hash = h->hash;
            copy->key.len = h->key.len;
            copy->value.len = h->value.len;

            copy->lowcase_key = p;
            copy->key.data = ngx_cpymem(p, h->lowcase_key, h->key.len);
            copy->value.data = ngx_sprintf(copy->key.data, "%V%Z", &h->key);
            ngx_sprintf(copy->value.data, "%V%Z", &h->value);
        }
    }

    return headers;
}


static ngx_proxy_protocol_t *
ngx_http_a2a_copy_proxy_protocol(ngx_pool_t *pool, ngx_proxy_protocol_t *from)
{
    ngx_proxy_protocol_t *pp;

    pp = ngx_pcalloc(pool, sizeof(ngx_proxy_protocol_t));

    if (pp == NULL
        || ngx_http_a2a_copy(pool, &pp->src_addr, &from->src_addr) != NGX_OK
        || ngx_http_a2a_copy(pool, &pp->dst_addr, &from->dst_addr) != NGX_OK)
    {
        return NULL;
    }

    pp->src_port = from->src_port;
    pp->dst_port = from->dst_port;

    return pp;
}


void
ngx_http_a2a_request_host(ngx_http_request_t *r, ngx_str_t *host)
{
    if (r->headers_in.host) {
        *host = r->headers_in.host->value;

    } else if (r->host_start && r->host_end) {

        /* HTTP/3's ":authority", for which older versions add no header */

        host->data = r->host_start;
        host->len = r->host_end - r->host_start;

    } else {
        ngx_str_null(host);
    }
}


ngx_int_t
ngx_http_a2a_origin(ngx_http_request_t *r, ngx_http_a2a_caller_t *caller,
                    ngx_http_a2a_origin_t *origin)
{
    ngx_pool_t               *pool = r->pool;
    ngx_connection_t         *c = r->connection;
    ngx_http_core_srv_conf_t *cscf;

    cscf = ngx_http_get_module_srv_conf(r, ngx_http_core_module);

    ngx_memzero(origin, sizeof(ngx_http_a2a_origin_t));

    /* asks the kernel once for each connection to a wildcard address */

    if (ngx_connection_local_sockaddr(c, NULL, 0) != NGX_OK) {
        return NGX_ERROR;
    }

    origin->server = cscf->ctx;
    origin->loc_conf = r->loc_conf;
    origin->agent = caller->agent;
    origin->owner = caller->owner;
    origin->addr_text = c->addr_text;
    origin->proxy_protocol = c->proxy_protocol;
    origin->https = (c->ssl != NULL);

    origin->socklen = ngx_min(c->socklen, (socklen_t) NGX_SOCKADDRLEN);
    ngx_memcpy(&origin->sockaddr, c->sockaddr, origin->socklen);

    origin->local_socklen =
        ngx_min(c->local_socklen, (socklen_t) NGX_SOCKADDRLEN);
    ngx_memcpy(&origin->local_sockaddr, c->local_sockaddr,
               origin->local_socklen);

    origin->server_name =
        r->headers_in.server.len ? r->headers_in.server : cscf->server_name;

    ngx_http_a2a_request_host(r, &origin->host);

    if (c->ssl
        && (ngx_ssl_get_protocol(c, pool, &origin->ssl_protocol) != NGX_OK
            || ngx_ssl_get_client_verify(c, pool, &origin->ssl_client_verify)
                   != NGX_OK))
    {
        return NGX_ERROR;
    }

    /* nginx points to a constant of OpenSSL's, and leaves the length unset */

    if (origin->ssl_protocol.data) {
        origin->ssl_protocol.len = ngx_strlen(origin->ssl_protocol.data);
    }

    if (caller->agent->variable_url) {
        origin->url = ngx_palloc(pool, sizeof(ngx_str_t));

        if (origin->url == NULL
            || ngx_http_complex_value(r, caller->agent->variable_url,
                                      origin->url)
                   != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    if (caller->agent->bound) {
        origin->headers = &r->headers_in.headers;
    }

    return ngx_http_a2a_origin_headers(r, pool, origin);
}


ngx_int_t
ngx_http_a2a_origin_copy(ngx_pool_t *pool, ngx_http_a2a_origin_t *dst,
                         ngx_http_a2a_origin_t *src)
{
    ngx_uint_t i;

    ngx_str_t *strings[] = { &dst->addr_text,        &dst->host,
                             &dst->server_name,      &dst->owner,
                             &dst->forwarded_for,    &dst->forwarded_proto,
                             &dst->ssl_client_verify };

    *dst = *src;

    dst->gate = NULL;

    for (i = 0; i < sizeof(strings) / sizeof(strings[0]); i++) {
        if (strings[i]->len
            && ngx_http_a2a_copy(pool, strings[i], strings[i]) != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    if (src->url) {
        dst->url = ngx_palloc(pool, sizeof(ngx_str_t));

        if (dst->url == NULL
            || ngx_http_a2a_copy(pool, dst->url, src->url) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    if (src->trace) {
        dst->trace = ngx_http_a2a_trace_copy(pool, src->trace);
        if (dst->trace == NULL) {
            return NGX_ERROR;
        }
    }

    if (src->proxy_protocol) {
        dst->proxy_protocol =
            ngx_http_a2a_copy_proxy_protocol(pool, src->proxy_protocol);
        if (dst->proxy_protocol == NULL) {
            return NGX_ERROR;
        }
    }

    if (src->headers) {
        dst->headers = ngx_http_a2a_copy_headers(pool, src->headers);
        if (dst->headers == NULL) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}
