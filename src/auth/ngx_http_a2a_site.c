
/* Where a request comes from: this machine, or a page of some origin. */


#include "auth/ngx_http_a2a_access.h"
#include "auth/ngx_http_a2a_site.h"
#include "base/ngx_http_a2a_directive.h"
#include "call/ngx_http_a2a_call.h"


/* whether a URL or an Origin has this host and port */

static ngx_uint_t
ngx_http_a2a_has_authority(ngx_str_t *url, ngx_str_t *authority)
{
    u_char *p, *last;

    last = url->data + url->len;
    p = url->len ? ngx_strlchr(url->data, last, '/') : NULL;

    if (p == NULL || (size_t) (last - p) < 2 + authority->len) {
        return 0;
    }

    p += 2;

    return ngx_strncasecmp(p, authority->data, authority->len) == 0
           && (p + authority->len == last || p[authority->len] == '/');
}


/* a proxy in front may have changed the Host, but not the card's URL */

static ngx_uint_t
ngx_http_a2a_is_card_origin(ngx_http_a2a_agent_t *agent, ngx_str_t *origin)
{
    ngx_str_t *url = &agent->url;

    return origin->len > sizeof("https://") && origin->len <= url->len
           && ngx_strncasecmp(url->data, origin->data, origin->len) == 0
           && (origin->len == url->len || url->data[origin->len] == '/');
}


/* whether a browser sent this for a page of another origin */

static ngx_uint_t
ngx_http_a2a_is_cross_site(ngx_http_request_t *r, ngx_http_a2a_agent_t *agent)
{
    ngx_str_t  *site, *origin, host;
    ngx_list_t *headers;

    headers = &r->headers_in.headers;
    site = ngx_http_a2a_header(headers, "sec-fetch-site");

    if (site) {
        return !ngx_http_a2a_is(site, "same-origin")
               && !ngx_http_a2a_is(site, "none");
    }

    origin = ngx_http_a2a_header(headers, "origin");
    if (origin == NULL) {
        return 0;
    }

    ngx_http_a2a_request_host(r, &host);

    return !(host.len && ngx_http_a2a_has_authority(origin, &host))
           && !ngx_http_a2a_is_card_origin(agent, origin);
}


ngx_uint_t
ngx_http_a2a_cors_admits(ngx_http_request_t *r, ngx_http_a2a_agent_t *agent,
                         ngx_str_t **origin)
{
    ngx_str_t *named;
    ngx_uint_t i;

    *origin = agent->cors
                  ? ngx_http_a2a_header(&r->headers_in.headers, "origin")
                  : NULL;

    /* "null" is what sandboxed frames, files and redirects have in common */

    if (*origin == NULL || (*origin)->len == 0
        || ngx_http_a2a_is_word(*origin, "null"))
    {
        return NGX_HTTP_A2A_CORS_REFUSED;
    }

    named = agent->cors->origins.elts;

    for (i = 0; i < agent->cors->origins.nelts; i++) {
        if (ngx_http_a2a_equal(&named[i], *origin)) {
            return NGX_HTTP_A2A_CORS_NAMED;
        }
    }

    return agent->cors->any ? NGX_HTTP_A2A_CORS_ANY : NGX_HTTP_A2A_CORS_REFUSED;
}


ngx_uint_t
ngx_http_a2a_may_be_forged(ngx_http_request_t *r, ngx_http_a2a_agent_t *agent)
{
    ngx_str_t *origin;
    ngx_uint_t admitted;

    admitted = ngx_http_a2a_cors_admits(r, agent, &origin);

    /* a read is harmless while the browser keeps the reply from the page */

    if (admitted == NGX_HTTP_A2A_CORS_NAMED
        || (admitted == NGX_HTTP_A2A_CORS_REFUSED
            && ngx_http_a2a_only_reads(r)))
    {
        return 0;
    }

    return ngx_http_a2a_is_cross_site(r, agent);
}


/* unlike Basic or Negotiate, a browser never adds this scheme by itself */

static ngx_uint_t
ngx_http_a2a_has_bearer(ngx_http_request_t *r)
{
    ngx_str_t value;

    if (r->headers_in.authorization == NULL) {
        return 0;
    }

    value = r->headers_in.authorization->value;

    return ngx_http_a2a_take(&value, "bearer ");
}


static ngx_uint_t
ngx_http_a2a_has_certificate(ngx_http_request_t *r)
{
    ngx_str_t verdict;

    return r->connection->ssl
           && (ngx_ssl_get_client_verify(r->connection, r->pool, &verdict)
                   != NGX_OK
               || !ngx_http_a2a_is(&verdict, "NONE"));
}


/* whether auth_request has run, or a map or the like has read the header */

static ngx_uint_t
ngx_http_a2a_bearer_was_read(ngx_http_request_t *r)
{
    ngx_uint_t                 i;
    ngx_module_t              *module;
    ngx_http_variable_t       *v;
    ngx_http_core_main_conf_t *cmcf;

    module = ngx_http_a2a_module_named((ngx_cycle_t *) ngx_cycle,
                                       "ngx_http_auth_request_module");

    if (module && r->ctx[module->ctx_index]) {
        return 1;
    }

    cmcf = ngx_http_get_module_main_conf(r, ngx_http_core_module);
    v = cmcf->variables.elts;

    for (i = 0; i < cmcf->variables.nelts; i++) {
        if (ngx_http_a2a_is(&v[i].name, "http_authorization")) {
            return r->variables[i].valid;
        }
    }

    return 0;
}


/*
 * Any page can make up a bearer, so one proves something only where nothing
 * else can have led to the identity.
 */

ngx_uint_t
ngx_http_a2a_identity_may_be_forged(ngx_http_request_t   *r,
                                    ngx_http_a2a_agent_t *agent)
{
    return ngx_http_a2a_may_be_forged(r, agent)
           && (!ngx_http_a2a_has_bearer(r) || !ngx_http_a2a_bearer_was_read(r)
               || ngx_http_a2a_header(&r->headers_in.headers, "cookie")
               || ngx_http_a2a_has_certificate(r));
}


static ngx_uint_t
ngx_http_a2a_is_forwarded(ngx_http_request_t *r)
{
    ngx_str_t        name;
    ngx_uint_t       i;
    ngx_list_part_t *part;
    ngx_table_elt_t *h;

    for (part = &r->headers_in.headers.part; part; part = part->next) {
        h = part->elts;

        for (i = 0; i < part->nelts; i++) {
            name.data = h[i].lowcase_key;
            name.len = h[i].key.len;

            if (ngx_http_a2a_starts(&name, "x-forwarded-")
                || ngx_http_a2a_is(&name, "forwarded")
                || ngx_http_a2a_is(&name, "via")
                || ngx_http_a2a_is(&name, "x-real-ip")
                || ngx_http_a2a_is(&name, "true-client-ip")
                || ngx_http_a2a_is(&name, "cf-connecting-ip"))
            {
                return 1;
            }
        }
    }

    /* a bare proxy_pass adds no header, but speaks HTTP/1.0 and names a host */

    return r->connection->proxy_protocol != NULL || r != r->main
           || (r->http_version == NGX_HTTP_VERSION_10 && r->headers_in.host);
}


static ngx_uint_t
ngx_http_a2a_is_loopback(struct sockaddr *sa)
{
#if (NGX_HAVE_INET6)
    struct in6_addr *a;

    if (sa->sa_family == AF_INET6) {
        a = &((struct sockaddr_in6 *) sa)->sin6_addr;

        return IN6_IS_ADDR_LOOPBACK(a)
               || (IN6_IS_ADDR_V4MAPPED(a) && a->s6_addr[12] == 127);
    }
#endif

    return sa->sa_family == AF_INET
           && ntohl(((struct sockaddr_in *) sa)->sin_addr.s_addr) >> 24 == 127;
}


/* a web page can point a name of its own at 127.0.0.1, but none of these */

static ngx_uint_t
ngx_http_a2a_asks_for_loopback(ngx_http_request_t *r)
{
    size_t     suffix = sizeof(".localhost") - 1;
    ngx_str_t  host = r->headers_in.server;
    ngx_addr_t addr;

    if (host.len == 0 || ngx_http_a2a_is(&host, "localhost")
        || (host.len > suffix
            && ngx_memcmp(host.data + host.len - suffix, ".localhost", suffix)
                   == 0))
    {
        return 1;
    }

    if (host.len > 2 && host.data[0] == '[') {
        host.data++;
        host.len -= 2;
    }

    return ngx_parse_addr(r->pool, &addr, host.data, host.len) == NGX_OK
           && ngx_http_a2a_is_loopback(addr.sockaddr);
}


ngx_uint_t
ngx_http_a2a_is_local_client(ngx_http_request_t *r)
{
    return ngx_http_a2a_is_loopback(r->connection->sockaddr)
           && ngx_http_a2a_asks_for_loopback(r)
           && !ngx_http_a2a_is_forwarded(r);
}


/* whether the Host is no name that a stranger has pointed at our address */

static ngx_uint_t
ngx_http_a2a_host_is_ours(ngx_http_request_t *r)
{
    ngx_str_t                *host = &r->headers_in.server;
    ngx_http_core_srv_conf_t *cscf;

    cscf = ngx_http_get_module_srv_conf(r, ngx_http_core_module);

    /* over TLS, the browser has checked the name against our certificate */

    return r->connection->ssl || ngx_http_a2a_asks_for_loopback(r)
           || ngx_http_a2a_equal(host, &cscf->server_name)
           || host->data[0] == '['
           || ngx_inet_addr(host->data, host->len) != INADDR_NONE;
}


ngx_uint_t
ngx_http_a2a_has_foreign_origin(ngx_http_request_t   *r,
                                ngx_http_a2a_agent_t *agent)
{
    ngx_str_t *origin, host;

    if (ngx_http_a2a_cors_admits(r, agent, &origin)
        != NGX_HTTP_A2A_CORS_REFUSED) {
        return 0;
    }

    origin = ngx_http_a2a_header(&r->headers_in.headers, "origin");

    if (origin == NULL || ngx_http_a2a_is_card_origin(agent, origin)) {
        return 0;
    }

    ngx_http_a2a_request_host(r, &host);

    return host.len == 0 || !ngx_http_a2a_has_authority(origin, &host)
           || !ngx_http_a2a_host_is_ours(r);
}
