
#include "call/ngx_http_a2a_address.h"


#define NGX_HTTP_A2A_HOST_MAX 253


typedef struct {
    u_char     prefix[12];
    ngx_uint_t bits;
    ngx_uint_t kind;
} ngx_http_a2a_range_t;


const char ngx_http_a2a_url_no_memory[] = "does not fit in memory";


/* After IANA's special-purpose registries.  The first match counts. */

/* clang-format off */

static const ngx_http_a2a_range_t  ngx_http_a2a_ranges4[] = {
    { { 0 },                 8, NGX_HTTP_A2A_ADDRESS_PRIVATE },
    { { 10 },                8, NGX_HTTP_A2A_ADDRESS_PRIVATE },
    { { 100, 64 },          10, NGX_HTTP_A2A_ADDRESS_PRIVATE },
    { { 127 },               8, NGX_HTTP_A2A_ADDRESS_PRIVATE },
    { { 169, 254 },         16, NGX_HTTP_A2A_ADDRESS_PRIVATE },
    { { 172, 16 },          12, NGX_HTTP_A2A_ADDRESS_PRIVATE },
    { { 192, 168 },         16, NGX_HTTP_A2A_ADDRESS_PRIVATE },
    { { 198, 18 },          15, NGX_HTTP_A2A_ADDRESS_PRIVATE },
    { { 192, 0, 0 },        24, NGX_HTTP_A2A_ADDRESS_RESERVED },
    { { 192, 0, 2 },        24, NGX_HTTP_A2A_ADDRESS_RESERVED },
    { { 192, 88, 99 },      24, NGX_HTTP_A2A_ADDRESS_RESERVED },
    { { 198, 51, 100 },     24, NGX_HTTP_A2A_ADDRESS_RESERVED },
    { { 203, 0, 113 },      24, NGX_HTTP_A2A_ADDRESS_RESERVED },
    { { 224 },               3, NGX_HTTP_A2A_ADDRESS_RESERVED },

    /* Azure's platform services, which answer only to its own machines */
    { { 168, 63, 129, 16 }, 32, NGX_HTTP_A2A_ADDRESS_RESERVED },

    { { 0 },                 0, NGX_HTTP_A2A_ADDRESS_PUBLIC }
};

#if (NGX_HAVE_INET6)

static const ngx_http_a2a_range_t  ngx_http_a2a_ranges6[] = {
    { { 0xfc },                    7, NGX_HTTP_A2A_ADDRESS_PRIVATE },
    { { 0xfe, 0x80 },              9, NGX_HTTP_A2A_ADDRESS_PRIVATE },
    { { 0x20, 0x01 },             23, NGX_HTTP_A2A_ADDRESS_RESERVED },
    { { 0x20, 0x01, 0x0d, 0xb8 }, 32, NGX_HTTP_A2A_ADDRESS_RESERVED },
    { { 0x20, 0x02 },             16, NGX_HTTP_A2A_ADDRESS_RESERVED },
    { { 0x3f, 0xff },             20, NGX_HTTP_A2A_ADDRESS_RESERVED },
    { { 0x20 },                    3, NGX_HTTP_A2A_ADDRESS_PUBLIC },
    { { 0 },                       0, NGX_HTTP_A2A_ADDRESS_RESERVED }
};

static const u_char  ngx_http_a2a_nat64[12] = { 0, 0x64, 0xff, 0x9b };

#endif

/* clang-format on */


static ngx_uint_t
ngx_http_a2a_range_kind(const ngx_http_a2a_range_t *range, const u_char *addr)
{
    ngx_uint_t n, rest;

    for (/* void */; range->bits; range++) {
        n = range->bits / 8;
        rest = range->bits % 8;

        if (ngx_memcmp(addr, range->prefix, n) == 0
            && (rest == 0 || (addr[n] ^ range->prefix[n]) >> (8 - rest) == 0))
        {
            break;
        }
    }

    return range->kind;
}


#if (NGX_HAVE_INET6)

static ngx_uint_t
ngx_http_a2a_address_class6(struct in6_addr *addr)
{
    ngx_uint_t embedded;

    if (IN6_IS_ADDR_LOOPBACK(addr) || IN6_IS_ADDR_UNSPECIFIED(addr)) {
        return NGX_HTTP_A2A_ADDRESS_PRIVATE;
    }

    embedded =
        ngx_http_a2a_range_kind(ngx_http_a2a_ranges4, addr->s6_addr + 12);

    if (IN6_IS_ADDR_V4MAPPED(addr)) {
        return embedded;
    }

    if (embedded == NGX_HTTP_A2A_ADDRESS_PUBLIC
        && ngx_memcmp(addr->s6_addr, ngx_http_a2a_nat64, 12) == 0)
    {
        return embedded;
    }

    return ngx_http_a2a_range_kind(ngx_http_a2a_ranges6, addr->s6_addr);
}

#endif


ngx_uint_t
ngx_http_a2a_address_class(struct sockaddr *sa)
{
    switch (sa->sa_family) {

    case AF_INET:
        return ngx_http_a2a_range_kind(
            ngx_http_a2a_ranges4,
            (u_char *) &((struct sockaddr_in *) sa)->sin_addr);

#if (NGX_HAVE_INET6)
    case AF_INET6:
        return ngx_http_a2a_address_class6(
            &((struct sockaddr_in6 *) sa)->sin6_addr);
#endif

    default:
        return NGX_HTTP_A2A_ADDRESS_RESERVED;
    }
}


const char *
ngx_http_a2a_url_path(ngx_pool_t *pool, const ngx_str_t *text, ngx_str_t *path)
{
    u_char *p;
    size_t  i, len, wide;

    wide = 0;

    for (len = 0; len < text->len && text->data[len] != '#'; len++) {
        if (text->data[len] <= ' ' || text->data[len] == 0x7f) {
            return "has a space or a control character";
        }

        wide += text->data[len] > 0x7f;
    }

    p = ngx_pnalloc(pool, len + 2 * wide + 1);
    if (p == NULL) {
        return ngx_http_a2a_url_no_memory;
    }

    path->data = p;

    if (len && text->data[0] == '?') {
        *p++ = '/';
    }

    for (i = 0; i < len; i++) {
        if (text->data[i] > 0x7f) {
            p = ngx_sprintf(p, "%%%02Xd", (int) text->data[i]);

        } else {
            *p++ = text->data[i];
        }
    }

    path->len = p - path->data;

    return NULL;
}


static ngx_uint_t
ngx_http_a2a_is_host_name(ngx_str_t *host)
{
    u_char c;
    size_t i;

    for (i = 0; i < host->len; i++) {
        c = ngx_tolower(host->data[i]);

        if (!((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-'
              || c == '_' || (c == '.' && i && host->data[i - 1] != '.')))
        {
            return 0;
        }
    }

    return host->len <= NGX_HTTP_A2A_HOST_MAX;
}


static const char *
ngx_http_a2a_url_authority(ngx_pool_t *pool, ngx_http_a2a_url_t *url)
{
    u_char    *p, *end, *last;
    ngx_int_t  rc, port;
    ngx_uint_t bracket;

    p = url->authority.data;
    last = p + url->authority.len;
    bracket = (p < last && *p == '[');

    end = ngx_strlchr(p, last, bracket ? ']' : ':');

    if (end == NULL) {
        if (bracket) {
            return "has an invalid host";
        }

        end = last;
    }

    url->host.data = p + bracket;
    url->host.len = end - url->host.data;
    end += bracket;

    if (url->host.len == 0) {
        return "has no host";
    }

    port = url->tls ? 443 : 80;

    if (end < last) {
        port = (*end == ':') ? ngx_atoi(end + 1, last - end - 1) : NGX_ERROR;

        if (port < 1 || port > 65535) {
            return "has an invalid port";
        }
    }

    url->port = (in_port_t) port;

    rc = ngx_parse_addr(pool, &url->literal, url->host.data, url->host.len);

    if (rc == NGX_ERROR) {
        return ngx_http_a2a_url_no_memory;
    }

    if (bracket ? rc != NGX_OK || url->literal.sockaddr->sa_family == AF_INET
                : !ngx_http_a2a_is_host_name(&url->host))
    {
        return "has an invalid host";
    }

    return NULL;
}


const char *
ngx_http_a2a_url_parse(ngx_pool_t *pool, const ngx_str_t *text,
                       ngx_http_a2a_url_t *url)
{
    u_char     *p, *start, *last;
    ngx_str_t   rest;
    const char *wrong;

    ngx_memzero(url, sizeof(ngx_http_a2a_url_t));

    rest = *text;
    url->tls = ngx_http_a2a_take(&rest, "https://");

    if (!url->tls && !ngx_http_a2a_take(&rest, "http://")) {
        return "must start with http:// or https://";
    }

    start = rest.data;
    last = text->data + text->len;

    url->authority.data = start;

    for (p = start; p < last && *p != '/' && *p != '?' && *p != '#'; p++) {
        if (*p == '@') {
            url->userinfo.data = start;
            url->userinfo.len = p - start;
            url->authority.data = p + 1;
        }
    }

    url->authority.len = p - url->authority.data;

    wrong = ngx_http_a2a_url_authority(pool, url);
    if (wrong) {
        return wrong;
    }

    rest.data = p;
    rest.len = last - p;

    return ngx_http_a2a_url_path(pool, &rest, &url->path);
}


/* 1 for the segment ".", 2 for "..", however they are escaped; else 0 */

static ngx_uint_t
ngx_http_a2a_segment_dots(ngx_str_t segment)
{
    ngx_uint_t n = 0;

    while (ngx_http_a2a_take(&segment, ".")
           || ngx_http_a2a_take(&segment, "%2e")) {
        n++;
    }

    return (segment.len == 0 && n <= 2) ? n : 0;
}


/* RFC 3986, 5.2.4, in place; "uri" starts with a slash and may have a query */

static void
ngx_http_a2a_remove_dots(ngx_str_t *uri)
{
    u_char    *p;
    ngx_str_t  rest, segment, query;
    ngx_uint_t dots, more, has_query;

    has_query = ngx_http_a2a_cut(uri, '?', &rest, &query);

    (void) ngx_http_a2a_take(&rest, "/");

    p = uri->data;

    do {
        more = ngx_http_a2a_cut(&rest, '/', &segment, &rest);
        dots = ngx_http_a2a_segment_dots(segment);

        while (dots == 2 && p > uri->data && *--p != '/') {
            /* void */
        }

        if (dots == 0 || !more) {
            *p++ = '/';
            p = ngx_movemem(p, segment.data, dots ? 0 : segment.len);
        }

    } while (more);

    if (has_query) {
        *p++ = '?';
        p = ngx_movemem(p, query.data, query.len);
    }

    uri->len = p - uri->data;
}


const char *
ngx_http_a2a_url_resolve(ngx_pool_t *pool, const ngx_str_t *base,
                         ngx_uint_t tls, const ngx_str_t *reference,
                         ngx_http_a2a_url_t *url)
{
    u_char     *p;
    size_t      i;
    ngx_str_t   ref, start, rest, text;
    ngx_uint_t  absolute;
    const char *wrong;

    ngx_http_a2a_cut(reference, '#', &ref, &rest);
    ngx_http_a2a_trim(&ref);

    if (ref.len == 0) {
        return "is empty";
    }

    for (i = 0; i < ref.len && !ngx_strchr(":/?", ref.data[i]); i++) {
        /* void */
    }

    absolute = (i < ref.len && ref.data[i] == ':');

    /* what goes before the reference */

    ngx_http_a2a_cut(base, '?', &start, &rest);

    if (ngx_http_a2a_starts(&ref, "//")) {
        absolute = 1;
        start.data = (u_char *) (tls ? "https:" : "http:");
        start.len = ngx_strlen(start.data);

    } else if (absolute || ref.data[0] == '/') {
        start.len = 0;

    } else if (ref.data[0] != '?') {
        while (start.len && start.data[start.len - 1] != '/') {
            start.len--;
        }
    }

    text.data = ngx_pnalloc(pool, start.len + 3 * ref.len);
    if (text.data == NULL) {
        return ngx_http_a2a_url_no_memory;
    }

    p = ngx_cpymem(text.data, start.data, start.len);

    for (i = 0; i < ref.len; i++) {
        p = (ref.data[i] == ' ') ? ngx_cpymem(p, "%20", 3)
                                 : ngx_cpymem(p, &ref.data[i], 1);
    }

    text.len = p - text.data;

    ngx_memzero(url, sizeof(ngx_http_a2a_url_t));
    url->tls = tls;

    wrong = absolute ? ngx_http_a2a_url_parse(pool, &text, url)
                     : ngx_http_a2a_url_path(pool, &text, &url->path);
    if (wrong) {
        return wrong;
    }

    if (url->path.len == 0) {
        ngx_str_set(&url->path, "/");

    } else {
        ngx_http_a2a_remove_dots(&url->path);
    }

    return NULL;
}


/* Windows also ends a segment at a backslash, and Java ignores what ";" adds */

ngx_uint_t
ngx_http_a2a_has_dot_segment(const ngx_str_t *path)
{
    u_char c;
    size_t i, start, dots;

    start = 0;
    dots = 0;

    for (i = 0; i <= path->len; i++) {
        c = (i < path->len) ? path->data[i] : '/';

        if ((c == '/' || c == '\\' || c == ';') && dots == i - start
            && (dots == 1 || dots == 2))
        {
            return 1;
        }

        dots += (c == '.');

        if (c == '/' || c == '\\') {
            start = i + 1;
            dots = 0;
        }
    }

    return 0;
}


ngx_uint_t
ngx_http_a2a_url_is_localhost(ngx_http_a2a_url_t *url)
{
    return ngx_http_a2a_is_word(&url->host, "localhost")
           || ngx_http_a2a_is_word(&url->host, "localhost.");
}


ngx_uint_t
ngx_http_a2a_same_host(ngx_http_a2a_url_t *a, ngx_http_a2a_url_t *b)
{
    if (a->literal.sockaddr && b->literal.sockaddr) {
        return ngx_cmp_sockaddr(a->literal.sockaddr, a->literal.socklen,
                                b->literal.sockaddr, b->literal.socklen, 0)
               == NGX_OK;
    }

    return a->host.len == b->host.len
           && ngx_strncasecmp(a->host.data, b->host.data, a->host.len) == 0;
}
