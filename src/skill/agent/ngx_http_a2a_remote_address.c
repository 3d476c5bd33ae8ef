
/*
 * Where a remote agent's card is, and where its calls go.  A card often names
 * the address that its server listens on, and knows nothing of a proxy's
 * prefix, so it gives only the end of a path.
 */


#include "card/ngx_http_a2a_card.h"
#include "skill/agent/ngx_http_a2a_remote_state.h"
#include "wire/ngx_http_a2a_wire.h"


static ngx_uint_t
ngx_http_a2a_drop_suffix(ngx_str_t *s, const char *suffix)
{
    size_t len = ngx_strlen(suffix);

    if (s->len < len || ngx_memcmp(s->data + s->len - len, suffix, len) != 0) {
        return 0;
    }

    s->len -= len;

    return 1;
}


static ngx_int_t
ngx_http_a2a_remote_join(ngx_pool_t *pool, ngx_str_t *uri, ngx_str_t *start,
                         ngx_str_t *end, ngx_str_t *query)
{
    return ngx_http_a2a_format(pool, uri, "%V%V%s%V", start, end,
                               query->len ? "?" : "", query);
}


ngx_int_t
ngx_http_a2a_remote_address(ngx_pool_t *pool, ngx_http_a2a_target_t *target,
                            ngx_http_a2a_remote_address_t *address)
{
    ngx_str_t  path, *base = &address->base;
    ngx_uint_t i;

    static ngx_str_t none = ngx_string("");

    static ngx_str_t names[] = { ngx_string("/.well-known/agent-card.json"),
                                 ngx_string("/.well-known/agent.json") };

    if (!target->local
        && ngx_http_a2a_url_parse(pool, &target->text, &address->url))
    {
        return NGX_ERROR;
    }

    path = target->path.len ? target->path : none;

    ngx_http_a2a_cut(&path, '?', &path, &address->query);

    while (ngx_http_a2a_drop_suffix(&path, "/")) {
        address->slash = target->local;
    }

    *base = path;

    if (!ngx_http_a2a_drop_suffix(base, ".json")) {
        for (i = 0; i < 2; i++) {
            if (ngx_http_a2a_remote_join(pool, &address->cards[i], base,
                                         &names[i], &address->query)
                != NGX_OK)
            {
                return NGX_ERROR;
            }
        }

        return NGX_OK;
    }

    /* the card's own URL; outside .well-known it says nothing of the agent's */

    do {
        base->len--;
    } while (base->data[base->len] != '/');

    if (!ngx_http_a2a_drop_suffix(base, "/.well-known") && !target->local) {
        base->len = 0;
    }

    address->slash = 0;

    return ngx_http_a2a_remote_join(pool, &address->cards[0], &path, &none,
                                    &address->query);
}


/*
 * A local location sees the path decoded and may put it into a request line,
 * and a server behind it may decode it again.
 */

static ngx_int_t
ngx_http_a2a_remote_check_path(ngx_pool_t *pool, ngx_str_t *path)
{
    u_char   *p, *src;
    size_t    i;
    ngx_str_t rest;

    rest.data = ngx_pnalloc(pool, path->len + 1);
    if (rest.data == NULL) {
        return NGX_ERROR;
    }

    p = rest.data;
    src = path->data;

    ngx_unescape_uri(&p, &src, path->len, 0);
    rest.len = p - rest.data;

    for (i = 0; i < rest.len; i++) {
        if (rest.data[i] <= ' ' || ngx_strchr("\\%?#\x7f", rest.data[i])) {
            return NGX_DECLINED;
        }
    }

    return ngx_http_a2a_has_dot_segment(&rest) ? NGX_DECLINED : NGX_OK;
}


/* the length of the most segments that end "base" and also begin "path" */

static size_t
ngx_http_a2a_remote_overlap(ngx_str_t *base, ngx_str_t *path)
{
    size_t  n;
    u_char *start;

    for (n = ngx_min(base->len, path->len); n; n--) {
        start = base->data + base->len - n;

        if (*start == '/' && (n == path->len || path->data[n] == '/')
            && ngx_memcmp(start, path->data, n) == 0)
        {
            break;
        }
    }

    return n;
}


/* takes the scheme and the host off, even if one is missing or malformed */

static void
ngx_http_a2a_remote_drop_origin(ngx_str_t *url)
{
    if (!ngx_http_a2a_take(url, "https://")) {
        (void) ngx_http_a2a_take(url, "http://");
    }

    while (url->len && url->data[0] != '/' && url->data[0] != '?') {
        url->data++;
        url->len--;
    }
}


static ngx_uint_t
ngx_http_a2a_has_public_host(ngx_http_a2a_url_t *url)
{
    if (url->literal.sockaddr) {
        return ngx_http_a2a_address_class(url->literal.sockaddr)
               == NGX_HTTP_A2A_ADDRESS_PUBLIC;
    }

    return ngx_strlchr(url->host.data, url->host.data + url->host.len - 1, '.')
           != NULL;
}


/* puts a card's path below "base" */

static ngx_int_t
ngx_http_a2a_remote_place(ngx_pool_t                    *pool,
                          ngx_http_a2a_remote_address_t *address,
                          ngx_str_t *base, ngx_str_t path, ngx_str_t *query,
                          ngx_str_t *uri)
{
    size_t    shared;
    ngx_int_t rc;

    if (path.len == 0) {
        ngx_str_set(&path, "/");
    }

    shared = ngx_http_a2a_remote_overlap(base, &path);

    path.data += shared;
    path.len -= shared;

    if (path.len == 0 && address->slash) {
        ngx_str_set(&path, "/");
    }

    rc = ngx_http_a2a_remote_check_path(pool, &path);
    if (rc != NGX_OK) {
        return rc;
    }

    return ngx_http_a2a_remote_join(
        pool, uri, base, &path, address->query.len ? &address->query : query);
}


static ngx_uint_t
ngx_http_a2a_drop_segments(ngx_str_t *path, ngx_str_t *prefix)
{
    if (prefix->len == 0
        || ngx_http_a2a_remote_overlap(prefix, path) != prefix->len)
    {
        return 0;
    }

    path->data += prefix->len;
    path->len -= prefix->len;

    return 1;
}


ngx_int_t
ngx_http_a2a_remote_uris(ngx_http_a2a_remote_t      *remote,
                         ngx_http_a2a_remote_card_t *card)
{
    ngx_int_t                      rc;
    ngx_str_t                      base, path, query, ours;
    ngx_uint_t                     at_target, published;
    const char                    *wrong;
    ngx_pool_t                    *pool = card->pool;
    ngx_http_a2a_url_t             named;
    ngx_http_a2a_interface_t      *interface = &card->interface;
    ngx_http_a2a_remote_address_t *address = &remote->address;

    wrong = ngx_http_a2a_url_parse(pool, &card->profile.url, &named);

    published = wrong == NULL && ngx_http_a2a_has_public_host(&named);
    at_target = wrong == NULL && named.port == address->url.port
                && ngx_http_a2a_same_host(&named, &address->url);

    if (wrong && wrong != ngx_http_a2a_url_no_memory) {
        path = card->profile.url;
        ngx_http_a2a_remote_drop_origin(&path);

        wrong = ngx_http_a2a_url_path(pool, &path, &named.path);
    }

    if (wrong) {
        return wrong == ngx_http_a2a_url_no_memory ? NGX_ERROR : NGX_DECLINED;
    }

    ngx_http_a2a_cut(&named.path, '?', &path, &query);

    /* a card that knows the target's host knows its own whole path too */

    base = address->base;
    base.len = at_target ? 0 : base.len;

    rc = ngx_http_a2a_remote_place(pool, address, &base, path, &query,
                                   &interface->uri);

    /* here the tenant is a part of the path */

    if (rc == NGX_OK && card->profile.dialect == NGX_HTTP_A2A_REST_10) {
        rc = ngx_http_a2a_remote_check_path(pool, &card->profile.tenant);
    }

    if (rc != NGX_OK || at_target) {
        return rc;
    }

    /* a card that names a proxy's URL may hold a prefix which that takes off */

    if (ngx_http_a2a_format(pool, &ours, "%V" NGX_HTTP_A2A_SKILLS_PATH "%V",
                            &remote->agent->endpoint, &remote->skill->id)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (!ngx_http_a2a_drop_segments(&path, &ours)
        && !ngx_http_a2a_drop_segments(&path, &remote->agent->endpoint)
        && published)
    {
        path.len = 0;
    }

    rc = ngx_http_a2a_remote_place(pool, address, &base, path, &query,
                                   &card->spare);

    if (ngx_http_a2a_equal(&card->spare, &interface->uri)) {
        card->spare.len = 0;
    }

    return rc == NGX_ERROR ? NGX_ERROR : NGX_OK;
}


ngx_int_t
ngx_http_a2a_remote_link(ngx_pool_t                    *pool,
                         ngx_http_a2a_remote_address_t *address,
                         ngx_str_t                     *link)
{
    const char        *wrong;
    ngx_http_a2a_url_t url;

    if (link->len == 0) {
        return NGX_OK;
    }

    wrong = ngx_http_a2a_url_parse(pool, link, &url);

    if (wrong || url.userinfo.len || !ngx_http_a2a_has_public_host(&url)
        || ngx_http_a2a_same_host(&url, &address->url))
    {
        link->len = 0;
    }

    return wrong == ngx_http_a2a_url_no_memory ? NGX_ERROR : NGX_OK;
}
