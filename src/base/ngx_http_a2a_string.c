
/* The text helpers of ngx_http_a2a_util.h. */

#include "base/ngx_http_a2a_bytes.h"
#include "base/ngx_http_a2a_error.h"
#include "base/ngx_http_a2a_util.h"


/* the shortest piece of a key that is hidden, and how much text is searched */
#define NGX_HTTP_A2A_KEY_PIECE  12
#define NGX_HTTP_A2A_REDACT_MAX 512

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


ngx_int_t
ngx_http_a2a_format(ngx_pool_t *pool, ngx_str_t *dst, const char *fmt, ...)
{
    size_t  size;
    u_char *p, *end;
    va_list args;

    /* text that fills the space may have been cut short */

    for (size = 64; (p = ngx_pnalloc(pool, size)); size *= 4) {
        va_start(args, fmt);
        end = ngx_vslprintf(p, p + size, fmt, args);
        va_end(args);

        if (end < p + size) {
            *end = '\0';
            dst->data = p;
            dst->len = end - p;
            return NGX_OK;
        }
    }

    return NGX_ERROR;
}


ngx_uint_t
ngx_http_a2a_has_form(const ngx_str_t *s, const char *form)
{
    size_t i;
    u_char c;

    for (i = 0; i < s->len && form[i]; i++) {
        c = s->data[i];

        if (form[i] == 'x' ? !((c >= '0' && c <= '9') || (c >= 'a' && c <= 'f'))
                           : c != (u_char) form[i])
        {
            return 0;
        }
    }

    return i == s->len && form[i] == '\0';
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
    return (*p < 0x80) ? 1 : ngx_http_a2a_multibyte(p, len);
}


ngx_uint_t
ngx_http_a2a_is_utf8(const ngx_str_t *s)
{
    size_t i, n;

    for (i = 0; i < s->len; i += n) {
        n = ngx_http_a2a_utf8_length(s->data + i, s->len - i);
        if (n == 0) {
            return 0;
        }
    }

    return 1;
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


/* how many bytes at "p" are the key, a long piece of it or an "sk-" token */

static size_t
ngx_http_a2a_key_length(u_char *p, size_t len, ngx_uint_t word_start,
                        const ngx_str_t *key)
{
    size_t  n, longest;
    u_char *piece;

    n = ngx_min(key->len, NGX_HTTP_A2A_KEY_PIECE);

    /* a text that was cut may end in the start of the key */

    if (len > 3 && len < n && ngx_memcmp(p, key->data, len) == 0) {
        return len;
    }

    piece = n && n <= len ? memmem(key->data, key->len, p, n) : NULL;
    longest = 0;

    while (piece && longest < len && piece + longest < key->data + key->len
           && p[longest] == piece[longest])
    {
        longest++;
    }

    /* a gateway may quote a key of its own, and OpenAI a half-masked one */

    if (word_start && len > 3 && ngx_strncmp(p, "sk-", 3) == 0) {
        n = 3;

        while (n < len && p[n] > ' ' && !ngx_strchr("\"',)", p[n])) {
            n++;
        }

        longest = ngx_max(longest, n);
    }

    return longest;
}


size_t
ngx_http_a2a_redact(u_char *dst, size_t size, const ngx_str_t *src,
                    const ngx_str_t *key)
{
    size_t    i, n;
    ngx_str_t hidden;
    u_char    text[NGX_HTTP_A2A_REDACT_MAX + sizeof("[key]")];

    hidden.data = text;
    hidden.len = 0;

    for (i = 0; i < src->len && hidden.len < NGX_HTTP_A2A_REDACT_MAX; i += n) {
        n = ngx_http_a2a_key_length(src->data + i, src->len - i,
                                    i == 0 || src->data[i - 1] < 'A', key);

        if (n) {
            hidden.len = ngx_cpymem(text + hidden.len, "[key]", 5) - text;

        } else {
            text[hidden.len++] = src->data[i];
            n = 1;
        }
    }

    hidden.len = ngx_http_a2a_utf8_whole(text, hidden.len);

    return ngx_http_a2a_clean(dst, size, &hidden);
}


static void
ngx_http_a2a_media_type(const ngx_str_t *content_type, ngx_str_t *type)
{
    ngx_str_t parameters;

    ngx_http_a2a_cut(content_type, ';', type, &parameters);
    ngx_http_a2a_trim(type);
}


ngx_uint_t
ngx_http_a2a_media_matches(const ngx_str_t *type, const ngx_str_t *pattern)
{
    ngx_str_t t, p;

    ngx_http_a2a_media_type(type, &t);
    ngx_http_a2a_media_type(pattern, &p);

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
    ngx_str_t  s, suffix;
    ngx_uint_t i;

    static const char *const formats[] = {
        "json", "jsonl", "ndjson", "xml", "yaml",       "toml",
        "csv",  "sql",   "sh",     "tex", "javascript", NULL
    };

    ngx_http_a2a_media_type(type, &s);

    if (!ngx_http_a2a_take(&s, "application/")) {
        return ngx_http_a2a_take(&s, "text/");
    }

    /* the suffix of "ld+json" names its format */

    if (ngx_http_a2a_cut(&s, '+', &s, &suffix)) {
        s = suffix;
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
    err->retry_after = 0;
    err->of_token = 0;
    err->len = ngx_http_a2a_utf8_whole(err->text, end - err->text);

    return NGX_ERROR;
}
