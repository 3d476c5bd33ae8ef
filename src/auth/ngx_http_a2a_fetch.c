
/* One fetch of an issuer's keys: its discovery document, and then the set. */


#include "auth/ngx_http_a2a_issuer.h"
#include "base/ngx_http_a2a_directive.h"


/*
 * An issuer may keep its keys on any host, public or private, but it may not
 * send us to the link-local addresses where clouds keep their secrets.
 */

static ngx_http_a2a_guard_t *
ngx_http_a2a_discovery_guard(ngx_conf_t *cf, ngx_str_t *ca)
{
    ngx_str_t   *range;
    ngx_cidr_t  *cidr;
    ngx_array_t *allow;

    static ngx_str_t ranges[] = {
        ngx_string("10.0.0.0/8"),
        ngx_string("100.64.0.0/10"),
        ngx_string("127.0.0.0/8"),
        ngx_string("172.16.0.0/12"),
        ngx_string("192.168.0.0/16"),
#if (NGX_HAVE_INET6)
        ngx_string("::1"),
        ngx_string("fc00::/7"),
#endif
        ngx_null_string
    };

    allow = ngx_array_create(cf->pool, 8, sizeof(ngx_cidr_t));

    for (range = ranges; allow && range->len; range++) {
        cidr = ngx_array_push(allow);

        if (cidr == NULL || ngx_ptocidr(range, cidr) != NGX_OK) {
            return NULL;
        }
    }

    return allow ? ngx_http_a2a_guard(cf, allow, ca) : NULL;
}


/* OpenID Connect puts its path after the issuer's, and RFC 8414 before it */

ngx_int_t
ngx_http_a2a_discovery_init(ngx_conf_t *cf, ngx_http_a2a_key_source_t *source)
{
    ngx_str_t           path;
    ngx_http_a2a_url_t *url = &source->url;

    if (ngx_http_a2a_url_parse(cf->pool, &source->issuer->url, url)) {
        return NGX_ERROR;
    }

    if (!url->tls && url->literal.sockaddr
        && ngx_http_a2a_address_class(url->literal.sockaddr)
               != NGX_HTTP_A2A_ADDRESS_PRIVATE)
    {
        return ngx_http_a2a_conf_error(
            cf, "keys that come over plain HTTP from a public address can be "
                "forged; use https:// for the issuer, or name its keys with "
                "\"jwks\"");
    }

    path = url->path;
    path.len -= (path.len && path.data[path.len - 1] == '/');

    source->guard = ngx_http_a2a_discovery_guard(cf, &source->target->ca);

    if (source->guard == NULL
        || ngx_http_a2a_format(cf->pool, &source->paths[0],
                               "%V" NGX_HTTP_A2A_OPENID_PATH, &path)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_format(cf->pool, &source->paths[1],
                               "/.well-known/oauth-authorization-server%V",
                               &path);
}


static void
ngx_http_a2a_fetch_fail(ngx_http_a2a_key_source_t *source, const char *fmt, ...)
{
    u_char  text[NGX_HTTP_A2A_TROUBLE_MAX], *end;
    va_list args;

    va_start(args, fmt);
    end = ngx_vslprintf(text, text + sizeof(text) - 1, fmt, args);
    va_end(args);

    text[ngx_http_a2a_utf8_whole(text, end - text)] = '\0';

    ngx_http_a2a_fetch_end(source, NULL, 0, text);
}


/* "uri" may be NULL */

static void
ngx_http_a2a_fetch_call(ngx_http_a2a_key_source_t *source,
                        ngx_http_a2a_target_t *target, ngx_str_t *uri,
                        void (*done)(ngx_http_a2a_call_t *call))
{
    ngx_http_a2a_call_t *call;

    static ngx_str_t types =
        ngx_string("application/json, application/jwk-set+json");

    call = source->pool
               ? ngx_http_a2a_call(source->pool, target, &source->agent->origin)
               : NULL;

    if (call == NULL
        || ngx_http_a2a_call_header(call, "Accept", &types) != NGX_OK) {
        ngx_http_a2a_fetch_fail(source, "out of memory");
        return;
    }

    if (uri) {
        call->uri = *uri;
    }

    call->method = NGX_HTTP_GET;
    call->deadline = source->target->timeout;
    call->trusted = (source->guard != NULL);
    call->done = done;
    call->data = source;

    ngx_http_a2a_call_start(call);
}


/* whether the reply is a 200; if not, the fetch has failed */

static ngx_uint_t
ngx_http_a2a_fetch_succeeded(ngx_http_a2a_call_t *call, const char *what)
{
    ngx_http_a2a_key_source_t *source = call->data;

    source->timed_out = (call->result == NGX_HTTP_A2A_CALL_TIMEOUT);

    if (call->result != NGX_HTTP_A2A_CALL_OK) {
        ngx_http_a2a_fetch_fail(source, "the %s could not be fetched: %s", what,
                                call->cause);
        return 0;
    }

    if (call->status != NGX_HTTP_OK) {
        ngx_http_a2a_fetch_fail(
            source, "the request for the %s got HTTP %ui%s", what, call->status,
            call->status / 100 == 3 ? ", and redirects are not followed" : "");
        return 0;
    }

    return 1;
}


/* an issuer may ask for an earlier fetch than ours, but not for a later one */

static ngx_msec_t
ngx_http_a2a_keys_lifetime(ngx_http_a2a_call_t *call)
{
    ngx_int_t  seconds;
    ngx_str_t *header, rest, word;

    header = ngx_http_a2a_header(call->reply_headers, "cache-control");

    for (rest = header ? *header : (ngx_str_t) ngx_null_string; rest.len;
         /* void */)
    {
        (void) ngx_http_a2a_cut(&rest, ',', &word, &rest);
        ngx_http_a2a_trim(&word);

        seconds = ngx_http_a2a_take(&word, "max-age=")
                      ? ngx_atoi(word.data, word.len)
                      : 0;

        if (seconds > 0 && seconds < NGX_HTTP_A2A_FETCH_REFRESH / 1000) {
            return seconds * 1000;
        }
    }

    return NGX_HTTP_A2A_FETCH_REFRESH;
}


static void
ngx_http_a2a_keys_fetched(ngx_http_a2a_call_t *call)
{
    const char                *why;
    ngx_http_a2a_keyset_t     *set;
    ngx_http_a2a_key_source_t *source = call->data;

    if (!ngx_http_a2a_fetch_succeeded(call, "key set")) {
        return;
    }

    set = ngx_http_a2a_issuer_read(source, &call->reply.str, &why);

    if (set == NULL) {
        ngx_http_a2a_fetch_fail(source, "the key set %s", why);
        return;
    }

    ngx_http_a2a_fetch_end(source, &set->text, ngx_http_a2a_keys_lifetime(call),
                           (u_char *) "");

    ngx_destroy_pool(set->pool);
}


static void
ngx_http_a2a_discovery_follow(ngx_http_a2a_key_source_t *source,
                              ngx_str_t                 *jwks_uri)
{
    ngx_int_t              rc;
    const char            *wrong;
    ngx_http_a2a_url_t     url;
    ngx_http_a2a_target_t *target;

    wrong = ngx_http_a2a_copy(source->pool, jwks_uri, jwks_uri) == NGX_OK
                ? ngx_http_a2a_url_parse(source->pool, jwks_uri, &url)
                : ngx_http_a2a_url_no_memory;

    if (wrong == NULL && source->url.tls && !url.tls) {
        wrong = "is plain HTTP, although the issuer is HTTPS";
    }

    if (wrong) {
        ngx_http_a2a_fetch_fail(source, "the discovery document's jwks_uri %s",
                                wrong);
        return;
    }

    /* the issuer's own host needs no resolver */

    if (url.tls == source->url.tls && url.port == source->url.port
        && ngx_http_a2a_equal(&url.host, &source->url.host) && url.path.len)
    {
        ngx_http_a2a_fetch_call(source, source->target, &url.path,
                                ngx_http_a2a_keys_fetched);
        return;
    }

    target = ngx_palloc(source->pool, sizeof(ngx_http_a2a_target_t));

    rc = target ? ngx_http_a2a_guard_target(source->guard, source->pool, &url,
                                            source->agent->core, target)
                : NGX_ERROR;

    if (rc == NGX_OK) {
        ngx_http_a2a_fetch_call(source, target, NULL,
                                ngx_http_a2a_keys_fetched);

    } else {
        ngx_http_a2a_fetch_fail(source, "the discovery document's jwks_uri %s",
                                rc == NGX_ERROR
                                    ? ngx_http_a2a_url_no_memory
                                    : "is a link-local or reserved address");
    }
}


static void
ngx_http_a2a_discovery_fetched(ngx_http_a2a_call_t *call)
{
    u_char                     shown[96];
    ngx_str_t                  named, jwks_uri;
    ngx_http_a2a_scan_t        scan;
    ngx_http_a2a_span_t       *root;
    ngx_http_a2a_key_source_t *source = call->data;

    if (call->result == NGX_HTTP_A2A_CALL_OK
        && call->status == NGX_HTTP_NOT_FOUND && source->path++ == 0)
    {
        ngx_http_a2a_fetch_call(source, source->target, &source->paths[1],
                                ngx_http_a2a_discovery_fetched);
        return;
    }

    if (!ngx_http_a2a_fetch_succeeded(call, "discovery document")) {
        return;
    }

    root = ngx_http_a2a_scan(&scan, NULL, &call->reply.str);

    if (!ngx_http_a2a_span_text(ngx_http_a2a_span_get(root, "issuer"), &named)
        || !ngx_http_a2a_span_text(ngx_http_a2a_span_get(root, "jwks_uri"),
                                   &jwks_uri))
    {
        ngx_http_a2a_fetch_fail(
            source, "the discovery document is not JSON with an issuer "
                    "and a jwks_uri");

    } else if (!ngx_http_a2a_equal(&named, &source->issuer->url)) {
        ngx_http_a2a_fetch_fail(
            source,
            "\"issuer\" must be exactly as in the discovery "
            "document, which has \"%*s\"",
            ngx_http_a2a_clean(shown, sizeof(shown), &named), shown);

    } else {
        ngx_http_a2a_discovery_follow(source, &jwks_uri);
    }

    ngx_http_a2a_scan_free(&scan);
}


void
ngx_http_a2a_fetch_start(ngx_http_a2a_key_source_t *source)
{
    source->path = 0;
    source->timed_out = 0;

    if (source->guard) {
        ngx_http_a2a_fetch_call(source, source->target, source->paths,
                                ngx_http_a2a_discovery_fetched);

    } else {
        ngx_http_a2a_fetch_call(source, source->target, NULL,
                                ngx_http_a2a_keys_fetched);
    }
}
