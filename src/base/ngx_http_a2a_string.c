
/* The text helpers of ngx_http_a2a_util.h. */

#include "base/ngx_http_a2a_error.h"
#include "base/ngx_http_a2a_util.h"


#define ngx_http_a2a_is_space(c)                                               \
    ((c) == ' ' || (c) == '\t' || (c) == CR || (c) == LF)


ngx_int_t
ngx_http_a2a_copy(ngx_pool_t *pool, ngx_str_t *dst, const ngx_str_t *src)
{
    u_char *p;

    if (src->len == 0) {
        ngx_str_set(dst, "");
        return NGX_OK;
    }

    p = ngx_pnalloc(pool, src->len);
    if (p == NULL) {
        return NGX_ERROR;
    }

    ngx_memcpy(p, src->data, src->len);

    dst->len = src->len;
    dst->data = p;

    return NGX_OK;
}


void
ngx_http_a2a_trim(ngx_str_t *s)
{
    while (s->len && ngx_http_a2a_is_space(s->data[0])) {
        s->data++;
        s->len--;
    }

    while (s->len && ngx_http_a2a_is_space(s->data[s->len - 1])) {
        s->len--;
    }
}


size_t
ngx_http_a2a_utf8_length(const u_char *p, size_t len)
{
    u_char  *next;
    uint32_t c;

    if (*p < 0x80) {
        return 1;
    }

    /* ngx_utf8_decode() lets these leads and surrogates through */

    if (*p < 0xc2 || *p > 0xf4) {
        return 0;
    }

    next = (u_char *) p;
    c = ngx_utf8_decode(&next, len);

    if (c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff)) {
        return 0;
    }

    for (len = 1; p + len < next; len++) {
        if ((p[len] & 0xc0) != 0x80) {
            return 0;
        }
    }

    return len;
}


size_t
ngx_http_a2a_utf8_whole(const u_char *p, size_t len)
{
    size_t back, need;
    u_char c;

    for (back = 1; back <= 3 && back <= len; back++) {
        c = p[len - back];

        if ((c & 0xc0) != 0x80) {
            need = (c >= 0xf0) ? 4 : (c >= 0xe0) ? 3 : (c >= 0xc0) ? 2 : 1;
            return (need > back) ? len - back : len;
        }
    }

    return len;
}


size_t
ngx_http_a2a_clean(u_char *dst, size_t size, const ngx_str_t *src)
{
    size_t i, n, len;
    u_char c;

    len = 0;

    for (i = 0; i < src->len; i += n) {
        c = src->data[i];
        n = ngx_http_a2a_utf8_length(src->data + i, src->len - i);

        if (len + ngx_max(n, 1) > size) {
            break;
        }

        if (n == 0 || c < ' ' || c == 0x7f) {
            dst[len++] = n ? ' ' : '?';
            n = 1;
            continue;
        }

        ngx_memmove(dst + len, src->data + i, n);
        len += n;
    }

    return len;
}


static void
ngx_http_a2a_media_essence(const ngx_str_t *type, ngx_str_t *essence)
{
    essence->data = type->data;

    for (essence->len = 0;
         essence->len < type->len && type->data[essence->len] != ';';
         essence->len++)
    {
        /* void */
    }

    ngx_http_a2a_trim(essence);
}


ngx_uint_t
ngx_http_a2a_media_matches(const ngx_str_t *type, const ngx_str_t *pattern)
{
    ngx_str_t t, p;

    ngx_http_a2a_media_essence(type, &t);
    ngx_http_a2a_media_essence(pattern, &p);

    if (ngx_http_a2a_is(&p, "*/*") || ngx_http_a2a_is(&p, "*")) {
        return 1;
    }

    if (p.len > 1 && p.data[p.len - 1] == '*' && p.data[p.len - 2] == '/') {
        p.len--;
    }

    if (p.len && p.data[p.len - 1] == '/') {
        t.len = ngx_min(t.len, p.len);
    }

    return t.len == p.len && ngx_strncasecmp(t.data, p.data, p.len) == 0;
}


ngx_uint_t
ngx_http_a2a_media_is_text(const ngx_str_t *type)
{
    u_char    *plus;
    ngx_str_t  s;
    ngx_uint_t i;

    static const char *const formats[] = {
        "json", "jsonl", "ndjson", "xml", "yaml",       "toml",
        "csv",  "sql",   "sh",     "tex", "javascript", NULL
    };

    ngx_http_a2a_media_essence(type, &s);

    if (!ngx_http_a2a_take(&s, "application/")) {
        return ngx_http_a2a_take(&s, "text/");
    }

    /* the suffix of "ld+json" names its format */

    plus = ngx_strlchr(s.data, s.data + s.len, '+');

    if (plus) {
        s.len -= plus + 1 - s.data;
        s.data = plus + 1;
    }

    (void) ngx_http_a2a_take(&s, "x-");

    for (i = 0; formats[i]; i++) {
        if (ngx_http_a2a_is_word(&s, formats[i])) {
            return 1;
        }
    }

    return 0;
}


ngx_str_t *
ngx_http_a2a_header(ngx_list_t *headers, const char *name)
{
    size_t           len;
    ngx_uint_t       i;
    ngx_list_part_t *part;
    ngx_table_elt_t *h;

    len = ngx_strlen(name);

    for (part = headers ? &headers->part : NULL; part; part = part->next) {
        h = part->elts;

        for (i = 0; i < part->nelts; i++) {
            if (h[i].key.len == len && h[i].hash
                && ngx_strncasecmp(h[i].key.data, (u_char *) name, len) == 0)
            {
                return &h[i].value;
            }
        }
    }

    return NULL;
}


ngx_int_t
ngx_http_a2a_error(ngx_http_a2a_error_t *err, ngx_uint_t kind, const char *fmt,
                   ...)
{
    u_char *end;
    va_list args;

    va_start(args, fmt);
    end = ngx_vslprintf(err->text, err->text + sizeof(err->text), fmt, args);
    va_end(args);

    err->kind = kind;
    err->len = ngx_http_a2a_utf8_whole(err->text, end - err->text);

    return NGX_ERROR;
}
