
#include "base/ngx_http_a2a_json.h"
#include "base/ngx_http_a2a_util.h"

#include <float.h>


#define NGX_HTTP_A2A_EACH_BYTE(c) (UINT64_C(0x0101010101010101) * (c))


static void ngx_http_a2a_json_put(ngx_http_a2a_buf_t *b, const char *key,
                                  const void *text, size_t len);


/* writes the comma, the member's name and the start of its value */

static void
ngx_http_a2a_json_put(ngx_http_a2a_buf_t *b, const char *key, const void *text,
                      size_t len)
{
    size_t     n;
    u_char    *p, last;
    ngx_uint_t comma;

    last = b->str.len ? b->str.data[b->str.len - 1] : ' ';

    comma = last != '{' && last != '[' && last != ':' && last != ' '
            && last != '\n';

    n = key ? ngx_strlen(key) : 0;

    p = ngx_http_a2a_buf_reserve(b, comma + (key ? n + 3 : 0) + len);
    if (p == NULL) {
        return;
    }

    if (comma) {
        *p++ = ',';
    }

    if (key) {
        *p++ = '"';
        p = ngx_cpymem(p, key, n);
        *p++ = '"';
        *p++ = ':';
    }

    b->str.len = ngx_cpymem(p, text, len) - b->str.data;
}


void
ngx_http_a2a_json_object(ngx_http_a2a_buf_t *b, const char *key)
{
    ngx_http_a2a_json_put(b, key, "{", 1);
}


void
ngx_http_a2a_json_array(ngx_http_a2a_buf_t *b, const char *key)
{
    ngx_http_a2a_json_put(b, key, "[", 1);
}


void
ngx_http_a2a_json_key(ngx_http_a2a_buf_t *b, const ngx_str_t *key)
{
    ngx_http_a2a_json_string(b, NULL, key);
    ngx_http_a2a_buf_literal(b, ":");
}


/* whether eight bytes are all ASCII that needs no escape */

static ngx_inline ngx_uint_t
ngx_http_a2a_json_plain(const u_char *p)
{
    uint64_t w, found;

    ngx_memcpy(&w, p, 8);

    /* a byte below what is subtracted borrows, which sets its top bit */

    found = w | (w - NGX_HTTP_A2A_EACH_BYTE(' '))
            | ((w ^ NGX_HTTP_A2A_EACH_BYTE('"')) - NGX_HTTP_A2A_EACH_BYTE(1))
            | ((w ^ NGX_HTTP_A2A_EACH_BYTE('\\')) - NGX_HTTP_A2A_EACH_BYTE(1));

    return (found & NGX_HTTP_A2A_EACH_BYTE(0x80)) == 0;
}


void
ngx_http_a2a_json_escape(ngx_http_a2a_buf_t *b, const ngx_str_t *s)
{
    size_t  n;
    u_char *p, *last, *run, c, escape[6];

    if (s->len == 0) {
        return;
    }

    p = s->data;
    last = p + s->len;
    run = p;

    while (p < last) {

        if (last - p >= 8 && ngx_http_a2a_json_plain(p)) {
            p += 8;
            continue;
        }

        c = *p;

        if (c >= ' ' && c != '"' && c != '\\') {
            n = (c < 0x80) ? 1 : ngx_http_a2a_utf8_length(p, last - p);

            if (n) {
                p += n;
                continue;
            }
        }

        ngx_http_a2a_buf_add(b, run, p - run);
        run = ++p;

        switch (c) {

        case '"':
            ngx_http_a2a_buf_literal(b, "\\\"");
            break;

        case '\\':
            ngx_http_a2a_buf_literal(b, "\\\\");
            break;

        case '\n':
            ngx_http_a2a_buf_literal(b, "\\n");
            break;

        case '\r':
            ngx_http_a2a_buf_literal(b, "\\r");
            break;

        case '\t':
            ngx_http_a2a_buf_literal(b, "\\t");
            break;

        default:
            if (c >= 0x80) {
                ngx_http_a2a_buf_literal(b, "\xef\xbf\xbd");
                break;
            }

            ngx_hex_dump(ngx_cpymem(escape, "\\u00", 4), &c, 1);
            ngx_http_a2a_buf_add(b, escape, sizeof(escape));
        }
    }

    ngx_http_a2a_buf_add(b, run, p - run);
}


/* the length of U+0085, U+2028 or U+2029 if one ends with the byte at "i" */

static ngx_inline size_t
ngx_http_a2a_json_break(const u_char *text, size_t i)
{
    if (text[i] == 0x85) {
        return (i >= 1 && text[i - 1] == 0xc2) ? 2 : 0;
    }

    return ((text[i] | 1) == 0xa9 && i >= 2 && text[i - 1] == 0x80
            && text[i - 2] == 0xe2)
               ? 3
               : 0;
}


void
ngx_http_a2a_json_escape_breaks(ngx_http_a2a_buf_t *b)
{
    size_t   i, n, more;
    u_char  *text, *p;
    uint64_t w;

    text = b->str.data;
    more = 0;

    for (i = 0; i < b->str.len; i++) {
        if (b->str.len - i >= 8) {
            ngx_memcpy(&w, text + i, 8);

            if ((w & NGX_HTTP_A2A_EACH_BYTE(0x80)) == 0) {
                i += 7;
                continue;
            }
        }

        n = ngx_http_a2a_json_break(text, i);
        more += n ? 6 - n : 0;
    }

    if (more == 0 || ngx_http_a2a_buf_reserve(b, more) == NULL) {
        return;
    }

    /* from the end, so that each byte moves once */

    text = b->str.data;
    i = b->str.len;

    b->str.len += more;

    for (p = text + b->str.len; p != text + i; i -= n ? n : 1) {
        n = ngx_http_a2a_json_break(text, i - 1);

        if (n == 0) {
            *--p = text[i - 1];
            continue;
        }

        p -= 6;
        ngx_memcpy(p,
                   n == 2                ? "\\u0085"
                   : text[i - 1] == 0xa8 ? "\\u2028"
                                         : "\\u2029",
                   6);
    }
}


void
ngx_http_a2a_json_string(ngx_http_a2a_buf_t *b, const char *key,
                         const ngx_str_t *s)
{
    ngx_http_a2a_json_put(b, key, "\"", 1);
    ngx_http_a2a_json_escape(b, s);
    ngx_http_a2a_buf_literal(b, "\"");
}


void
ngx_http_a2a_json_cstring(ngx_http_a2a_buf_t *b, const char *key, const char *s)
{
    ngx_str_t text;

    text.data = (u_char *) s;
    text.len = ngx_strlen(s);

    ngx_http_a2a_json_string(b, key, &text);
}


void
ngx_http_a2a_json_nullable(ngx_http_a2a_buf_t *b, const char *key,
                           const ngx_str_t *s)
{
    if (s->len) {
        ngx_http_a2a_json_string(b, key, s);

    } else {
        ngx_http_a2a_json_null(b, key);
    }
}


void
ngx_http_a2a_json_optional(ngx_http_a2a_buf_t *b, const char *key,
                           const ngx_str_t *s)
{
    if (s->len) {
        ngx_http_a2a_json_string(b, key, s);
    }
}


void
ngx_http_a2a_json_raw(ngx_http_a2a_buf_t *b, const char *key,
                      const ngx_str_t *json)
{
    if (json->len) {
        ngx_http_a2a_json_put(b, key, json->data, json->len);
    }
}


void
ngx_http_a2a_json_strings(ngx_http_a2a_buf_t *b, const char *key,
                          ngx_array_t *strings)
{
    ngx_uint_t i;

    ngx_http_a2a_json_array(b, key);

    for (i = 0; strings && i < strings->nelts; i++) {
        ngx_http_a2a_json_string(b, NULL, (ngx_str_t *) strings->elts + i);
    }

    ngx_http_a2a_json_array_end(b);
}


void
ngx_http_a2a_json_int(ngx_http_a2a_buf_t *b, const char *key, int64_t n)
{
    u_char *end, text[NGX_INT64_LEN];

    end = (n < 0) ? ngx_sprintf(text, "-%uL", 0 - (uint64_t) n)
                  : ngx_sprintf(text, "%uL", (uint64_t) n);

    ngx_http_a2a_json_put(b, key, text, end - text);
}


void
ngx_http_a2a_json_real(ngx_http_a2a_buf_t *b, const char *key, double d)
{
    int  n, digits;
    char text[32];

    if (!(d >= -DBL_MAX && d <= DBL_MAX)) {
        ngx_http_a2a_json_null(b, key);
        return;
    }

    /* %g drops trailing zeros, so only subnormals can need fewer than 15 */

    digits = (d > -DBL_MIN && d < DBL_MIN) ? 1 : 15;

    do {
        n = snprintf(text, sizeof(text), "%.*g", digits, d);
    } while (++digits <= 17 && strtod(text, NULL) != d);

    ngx_http_a2a_json_put(b, key, text, n);

    if (strpbrk(text, ".e") == NULL) {
        ngx_http_a2a_buf_literal(b, ".0");
    }
}


void
ngx_http_a2a_json_bool(ngx_http_a2a_buf_t *b, const char *key, ngx_uint_t on)
{
    ngx_http_a2a_json_put(b, key, on ? "true" : "false", on ? 4 : 5);
}


void
ngx_http_a2a_json_null(ngx_http_a2a_buf_t *b, const char *key)
{
    ngx_http_a2a_json_put(b, key, "null", 4);
}


void
ngx_http_a2a_json_value(ngx_http_a2a_buf_t *b, const char *key, json_t *value)
{
    void     *iter;
    size_t    i;
    ngx_str_t s;

    switch (value ? json_typeof(value) : JSON_NULL) {

    case JSON_OBJECT:
        ngx_http_a2a_json_object(b, key);

        for (iter = json_object_iter(value); iter;
             iter = json_object_iter_next(value, iter))
        {
            s.data = (u_char *) json_object_iter_key(iter);
            s.len = ngx_strlen(s.data);

            ngx_http_a2a_json_key(b, &s);
            ngx_http_a2a_json_value(b, NULL, json_object_iter_value(iter));
        }

        ngx_http_a2a_json_object_end(b);
        break;

    case JSON_ARRAY:
        ngx_http_a2a_json_array(b, key);

        for (i = 0; i < json_array_size(value); i++) {
            ngx_http_a2a_json_value(b, NULL, json_array_get(value, i));
        }

        ngx_http_a2a_json_array_end(b);
        break;

    case JSON_STRING:
        if (ngx_http_a2a_json_text(value, &s)) {
            ngx_http_a2a_json_string(b, key, &s);

        } else {
            ngx_http_a2a_json_put(b, key, json_string_value(value) + 1,
                                  json_string_length(value) - 1);
        }

        break;

    case JSON_INTEGER:
        ngx_http_a2a_json_int(b, key, json_integer_value(value));
        break;

    case JSON_REAL:
        ngx_http_a2a_json_real(b, key, json_real_value(value));
        break;

    case JSON_NULL:
        ngx_http_a2a_json_null(b, key);
        break;

    default:
        ngx_http_a2a_json_bool(b, key, json_is_true(value));
    }
}


static int ngx_libc_cdecl
ngx_http_a2a_json_by_name(const void *one, const void *two)
{
    return ngx_strcmp(json_object_iter_key(*(void *const *) one),
                      json_object_iter_key(*(void *const *) two));
}


void
ngx_http_a2a_json_sorted(ngx_http_a2a_buf_t *b, json_t *value)
{
    void **members;
    size_t i, n;

    if (json_is_array(value)) {
        ngx_http_a2a_json_array(b, NULL);

        for (i = 0; i < json_array_size(value); i++) {
            ngx_http_a2a_json_sorted(b, json_array_get(value, i));
        }

        ngx_http_a2a_json_array_end(b);
        return;
    }

    n = json_object_size(value);

    if (n == 0) {
        ngx_http_a2a_json_value(b, NULL, value);
        return;
    }

    members = ngx_palloc(b->pool, n * sizeof(void *));
    if (members == NULL) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return;
    }

    for (i = 0; i < n; i++) {
        members[i] = i ? json_object_iter_next(value, members[i - 1])
                       : json_object_iter(value);
    }

    ngx_qsort(members, n, sizeof(void *), ngx_http_a2a_json_by_name);

    ngx_http_a2a_json_object(b, NULL);

    for (i = 0; i < n; i++) {
        ngx_http_a2a_json_cstring(b, NULL, json_object_iter_key(members[i]));
        ngx_http_a2a_buf_literal(b, ":");
        ngx_http_a2a_json_sorted(b, json_object_iter_value(members[i]));
    }

    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_json_time(ngx_http_a2a_buf_t *b, const char *key,
                       ngx_http_a2a_time_t time)
{
    u_char text[NGX_HTTP_A2A_TIME_LEN + 2];

    if (time == 0) {
        ngx_http_a2a_json_null(b, key);
        return;
    }

    text[0] = '"';
    *ngx_http_a2a_time_print(text + 1, time) = '"';

    ngx_http_a2a_json_put(b, key, text, sizeof(text));
}


void
ngx_http_a2a_json_money(ngx_http_a2a_buf_t *b, const char *key,
                        ngx_http_a2a_money_t money)
{
    u_char text[NGX_HTTP_A2A_MONEY_LEN];

    if (money < 0) {
        ngx_http_a2a_json_null(b, key);
        return;
    }

    ngx_http_a2a_json_put(b, key, text,
                          ngx_http_a2a_money_print(text, money) - text);
}


ngx_int_t
ngx_http_a2a_json_dump(ngx_pool_t *pool, json_t *value, ngx_str_t *text)
{
    ngx_http_a2a_buf_t b;

    /* the text is in proportion to input that had its own cap */

    ngx_http_a2a_buf_init(&b, pool, 64, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_json_value(&b, NULL, value);

    *text = b.str;

    return b.failed ? NGX_ERROR : NGX_OK;
}
