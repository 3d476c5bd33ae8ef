
#include "base/ngx_http_a2a_bytes.h"
#include "base/ngx_http_a2a_json.h"
#include "base/ngx_http_a2a_util.h"

#include <float.h>


void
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
    ngx_http_a2a_json_put(b, NULL, "\"", 1);
    ngx_http_a2a_json_escape(b, key);
    ngx_http_a2a_buf_literal(b, "\":");
}


void
ngx_http_a2a_json_escape(ngx_http_a2a_buf_t *b, const ngx_str_t *s)
{
    size_t  n, spare;
    u_char *p, *last, *out, c;

    static const u_char letters[128] = {
        ['"'] = '"',  ['\\'] = '\\', ['\n'] = 'n', ['\r'] = 'r',
        ['\t'] = 't', ['\b'] = 'b',  ['\f'] = 'f',
    };

    out = s->len ? ngx_http_a2a_buf_reserve(b, s->len) : NULL;
    if (out == NULL) {
        return;
    }

    p = s->data;
    last = p + s->len;

    /* there is always room for the rest as it is, and for "spare" bytes more */

    spare = b->size - b->str.len - s->len;

    for (;;) {
        n = ngx_http_a2a_plain_bytes(out, p, last);
        p += n;
        out += n;

        if (p == last) {
            break;
        }

        c = *p;

        if (c >= 0x80 && (n = ngx_http_a2a_multibyte_run(out, p, last))) {
            p += n;
            out += n;
            continue;
        }

        /* how much longer the byte becomes */

        n = (c >= 0x80) ? 2 : letters[c] ? 1 : 5;

        if (spare < n) {
            b->str.len = out - b->str.data;

            out = ngx_http_a2a_buf_reserve(b, last - p + n);
            if (out == NULL) {
                return;
            }

            spare = b->size - b->str.len - (last - p);
        }

        spare -= n;

        if (n == 1) {
            *out++ = '\\';
            *out++ = letters[c];

        } else if (n == 2) {
            out = ngx_cpymem(out, NGX_HTTP_A2A_REPLACEMENT, 3);

        } else {
            out = ngx_hex_dump(ngx_cpymem(out, "\\u00", 4), p, 1);
        }

        p++;
    }

    b->str.len = out - b->str.data;
}


void
ngx_http_a2a_json_quote(ngx_http_a2a_buf_t *b, const ngx_str_t *s)
{
    ngx_http_a2a_buf_byte(b, '"');
    ngx_http_a2a_json_escape(b, s);
    ngx_http_a2a_buf_byte(b, '"');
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
    size_t  i, n, more;
    u_char *text, *p, *last;

    if (b->str.len == 0) {
        return;
    }

    text = b->str.data;
    last = text + b->str.len;
    more = 0;

    /* by their first bytes: 0xc2 for the one of two, and 0xe2 for the others */

    for (n = 2; n <= 3; n++) {
        for (p = text; (p = memchr(p, n == 2 ? 0xc2 : 0xe2, last - p)); p++) {
            if ((size_t) (last - p) >= n
                && ngx_http_a2a_json_break(p, n - 1) == n) {
                more += 6 - n;
            }
        }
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


u_char *
ngx_http_a2a_real_print(u_char *p, double d)
{
    int   n, digits;
    char *text = (char *) p;

    /* %g drops trailing zeros, so only subnormals can need fewer than 15 */

    digits = (d > -DBL_MIN && d < DBL_MIN) ? 1 : 15;

    do {
        n = snprintf(text, NGX_HTTP_A2A_REAL_LEN, "%.*g", digits, d);
    } while (++digits <= 17 && strtod(text, NULL) != d);

    return strpbrk(text, ".e") ? p + n : ngx_cpymem(p + n, ".0", 2);
}


void
ngx_http_a2a_json_real(ngx_http_a2a_buf_t *b, const char *key, double d)
{
    u_char text[NGX_HTTP_A2A_REAL_LEN];

    if (!(d >= -DBL_MAX && d <= DBL_MAX)) {
        ngx_http_a2a_json_null(b, key);
        return;
    }

    ngx_http_a2a_json_put(b, key, text,
                          ngx_http_a2a_real_print(text, d) - text);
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
        (void) ngx_http_a2a_json_text(value, &s);
        ngx_http_a2a_json_string(b, key, &s);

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
