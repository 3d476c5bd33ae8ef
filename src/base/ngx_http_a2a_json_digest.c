
/*
 * Digests of JSON that do not depend on its spelling.  The normal form is
 * compact; it has reals as ngx_http_a2a_real_print() writes their doubles, and
 * escapes only quotes, backslashes and control characters, of which \n, \r and
 * \t go by their letters.
 */

#include "base/ngx_http_a2a_bytes.h"
#include "base/ngx_http_a2a_json.h"

#include <float.h>


/* up to this many keys are sorted by insertion */
#define NGX_HTTP_A2A_FEW_KEYS 16

/* a key's byte plus 1, or 0 past its end */
#define ngx_http_a2a_key_byte(key, at)                                         \
    ((at) < (key)->len ? (key)->data[at] + 1 : 0)

/* how much longer than a span its normal form can be: a byte takes \u0000 */
#define NGX_HTTP_A2A_NORMAL_GROWTH 6


typedef struct {
    u_char  *data;
    uint32_t len;
    uint32_t key_json; /* how far before the value's JSON the key's starts */
    ngx_http_a2a_span_t *value;
} ngx_http_a2a_sort_key_t;


/*
 * A real of up to 15 digits, in the range of normal doubles, is printed with
 * the digits that it has, so it needs no conversion.  Returns NULL for others.
 */

static u_char *
ngx_http_a2a_short_real(u_char *out, ngx_http_a2a_span_t *real)
{
    u_char   *p, *last, digits[DBL_DIG];
    ngx_int_t i, n, zeros, exponent, written, fraction;

    p = real->data;
    last = p + real->len;

    if (*p == '-') {
        *out++ = *p++;
    }

    n = 0;
    zeros = 0;
    exponent = -1;
    fraction = 0;

    for (/* void */; p < last && (*p | 0x20) != 'e'; p++) {
        if (*p == '.') {
            fraction = 1;

        } else if (*p == '0') {
            zeros += (n != 0);
            exponent += n ? !fraction : -fraction;

        } else if (n + zeros >= DBL_DIG) {
            return NULL;

        } else {
            for (/* void */; zeros; zeros--) {
                digits[n++] = '0';
            }

            digits[n++] = *p;
            exponent += !fraction;
        }
    }

    if (p < last) {
        for (written = 0, i = 1 + (p[1] < '0'); p + i < last; i++) {
            written = ngx_min(written * 10 + p[i] - '0', 100000000);
        }

        if (written == 100000000) {
            return NULL;
        }

        exponent += (p[1] == '-') ? -written : written;
    }

    /* what is too small for a double is zero */

    if (n == 0 || exponent < -324) {
        return ngx_cpymem(out, "0.0", 3);
    }

    if (exponent < DBL_MIN_10_EXP || exponent > DBL_MAX_10_EXP) {
        return NULL;
    }

    /* as "%.15g" lays it out */

    if (exponent < -4 || exponent >= DBL_DIG) {
        for (i = 0; i < n; i++) {
            if (i == 1) {
                *out++ = '.';
            }

            *out++ = digits[i];
        }

        *out++ = 'e';
        *out++ = (exponent < 0) ? '-' : '+';
        exponent = ngx_abs(exponent);

        if (exponent >= 100) {
            *out++ = '0' + exponent / 100;
        }

        *out++ = '0' + exponent / 10 % 10;
        *out++ = '0' + exponent % 10;

        return out;
    }

    /* "i" is the power of ten of each place */

    for (i = ngx_max(exponent, 0); i >= ngx_min(exponent - n + 1, -1); i--) {
        if (i == -1) {
            *out++ = '.';
        }

        *out++ =
            (i <= exponent && exponent - i < n) ? digits[exponent - i] : '0';
    }

    return out;
}


static u_char *
ngx_http_a2a_normal_real(u_char *out, ngx_http_a2a_span_t *real)
{
    double  d;
    u_char *end;

    end = ngx_http_a2a_short_real(out, real);
    if (end) {
        return end;
    }

    d = ngx_http_a2a_span_number(real);

    /* what is too large for a double stays as it came */

    return ngx_abs(d) > DBL_MAX ? ngx_cpymem(out, real->data, real->len)
                                : ngx_http_a2a_real_print(out, d);
}


static u_char *
ngx_http_a2a_normal_string(u_char *out, ngx_http_a2a_span_t *string)
{
    size_t  n;
    u_char *p, *last;

    static const u_char letters[256] = {
        ['"'] = '"', ['\\'] = '\\', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't',
    };

    *out++ = '"';

    for (p = string->data, last = p + string->len; p < last; p += n) {
        n = 1;

        if (letters[*p]) {
            *out++ = '\\';
            *out++ = letters[*p];

        } else if (*p < ' ') {
            out = ngx_cpymem(out, *p < 0x10 ? "\\u000" : "\\u001", 5);
            *out++ = "0123456789abcdef"[*p & 0xf];

        } else if (*p >= 0x80) {
            *out++ = *p;

        } else {
            n = ngx_http_a2a_plain_bytes(out, p, last);
            out += n;
        }
    }

    *out++ = '"';

    return out;
}


static u_char *ngx_http_a2a_normal_container(u_char              *out,
                                             ngx_http_a2a_span_t *value,
                                             size_t              *keys);


/*
 * Writes the normal form, and counts the keys.  Each value's span is moved to
 * what was written, and is "irregular" if sorting could change that.
 */

static ngx_inline u_char *
ngx_http_a2a_normal_value(u_char *out, ngx_http_a2a_span_t *value, size_t *keys)
{
    size_t  i;
    u_char *start = out;

    if (value->type >= NGX_HTTP_A2A_JSON_ARRAY) {
        out = ngx_http_a2a_normal_container(out, value, keys);

    } else if (value->type == NGX_HTTP_A2A_JSON_STRING) {
        out = ngx_http_a2a_normal_string(out, value);
        value->irregular = 0;

    } else if (value->type == NGX_HTTP_A2A_JSON_REAL) {
        out = ngx_http_a2a_normal_real(out, value);

    } else {
        for (i = ngx_http_a2a_is(value, "-0"); i < value->len; i++) {
            *out++ = value->data[i];
        }
    }

    value->data = start;
    value->len = out - start;

    return out;
}


static u_char *
ngx_http_a2a_normal_container(u_char *out, ngx_http_a2a_span_t *value,
                              size_t *keys)
{
    ngx_uint_t           irregular = 0;
    ngx_http_a2a_span_t *item;

    *out++ = value->data[0];

    ngx_http_a2a_each_element (item, value) {
        out = ngx_http_a2a_normal_value(out, item, keys);
        *out++ = ',';
        irregular |= item->irregular;
    }

    ngx_http_a2a_each_key (item, value) {
        out = ngx_http_a2a_normal_string(out, item);
        *out++ = ':';
        out =
            ngx_http_a2a_normal_value(out, ngx_http_a2a_span_value(item), keys);
        *out++ = ',';
        irregular |=
            item != value + 1 || ngx_http_a2a_span_value(item)->irregular;
        (*keys)++;
    }

    /* in place of the last comma */

    out -= (value->size > 1);
    *out++ = value->data[value->len - 1];

    value->irregular = irregular;

    return out;
}


static ngx_inline ngx_uint_t
ngx_http_a2a_key_before(ngx_http_a2a_sort_key_t *a, ngx_http_a2a_sort_key_t *b,
                        size_t at)
{
    while (at < a->len && at < b->len && a->data[at] == b->data[at]) {
        at++;
    }

    return ngx_http_a2a_key_byte(a, at) < ngx_http_a2a_key_byte(b, at);
}


/*
 * Sorts distinct keys that agree in their first "at" bytes; "spare" has room
 * for as many.  qsort() would stall the worker on a megabyte of them, so this
 * is a radix sort.  It recurses into all but the largest group: log n deep.
 */

static void
ngx_http_a2a_sort_keys(ngx_http_a2a_sort_key_t *keys, size_t n, size_t at,
                       ngx_http_a2a_sort_key_t *spare)
{
    size_t                  i, k;
    uint32_t                ends[258];
    ngx_uint_t              c, largest;
    ngx_http_a2a_sort_key_t key;

    for (/* void */; n > NGX_HTTP_A2A_FEW_KEYS; at++) {

        for (i = 1; i < n
                    && ngx_http_a2a_key_byte(&keys[i], at)
                           == ngx_http_a2a_key_byte(&keys[0], at);
             i++)
        {
            /* void */
        }

        if (i == n) {
            continue;
        }

        ngx_memzero(ends, sizeof(ends));

        for (i = 0; i < n; i++) {
            spare[i] = keys[i];
            ends[ngx_http_a2a_key_byte(&keys[i], at) + 1]++;
        }

        /* from the sizes to the starts, which the keys then move to the ends */

        for (largest = 0, k = 0, c = 0; c < 257; c++) {
            if (ends[c + 1] > k) {
                k = ends[c + 1];
                largest = c;
            }

            ends[c + 1] += ends[c];
        }

        for (i = 0; i < n; i++) {
            keys[ends[ngx_http_a2a_key_byte(&spare[i], at)]++] = spare[i];
        }

        for (i = 0; i < n; i = ends[c]) {
            c = ngx_http_a2a_key_byte(&keys[i], at);

            if (c != largest) {
                ngx_http_a2a_sort_keys(keys + i, ends[c] - i, at + 1, spare);
            }
        }

        keys += ends[largest] - k;
        n = k;
    }

    for (i = 1; i < n; i++) {
        key = keys[i];

        for (k = i; k && ngx_http_a2a_key_before(&key, &keys[k - 1], at); k--) {
            keys[k] = keys[k - 1];
        }

        keys[k] = key;
    }
}


/* copies the normal form with sorted keys; "keys" has room for all, twice */

static u_char *
ngx_http_a2a_write_sorted(u_char *out, ngx_http_a2a_span_t *value,
                          ngx_http_a2a_sort_key_t *keys)
{
    size_t               i, n;
    u_char              *from;
    ngx_http_a2a_span_t *item, *member;

    if (!value->irregular) {
        return ngx_cpymem(out, value->data, value->len);
    }

    /* all up to "from" has been taken */

    from = value->data;

    ngx_http_a2a_each_element (item, value) {
        if (item->irregular) {
            out = ngx_cpymem(out, from, item->data - from);
            out = ngx_http_a2a_write_sorted(out, item, keys);
            from = item->data + item->len;
        }
    }

    if (value->type == NGX_HTTP_A2A_JSON_ARRAY) {
        return ngx_cpymem(out, from, value->data + value->len - from);
    }

    n = 0;

    ngx_http_a2a_each_key (item, value) {
        member = ngx_http_a2a_span_value(item);
        keys[n++] =
            (ngx_http_a2a_sort_key_t){ item->data, item->len,
                                       member->data - (from + 1), member };
        from = member->data + member->len;
    }

    ngx_http_a2a_sort_keys(keys, n, 0, keys + n);

    for (i = 0; i < n; i++) {
        member = keys[i].value;

        *out++ = i ? ',' : '{';
        out =
            ngx_cpymem(out, member->data - keys[i].key_json, keys[i].key_json);
        out = ngx_http_a2a_write_sorted(out, member, keys + n);
    }

    *out++ = '}';

    return out;
}


ngx_int_t
ngx_http_a2a_span_digests(ngx_http_a2a_span_t    *value,
                          ngx_http_a2a_digests_t *digests)
{
    size_t                   n;
    u_char                  *normal;
    ngx_str_t                text;
    ngx_http_a2a_sort_key_t *keys;


    normal = ngx_alloc(NGX_HTTP_A2A_NORMAL_GROWTH * (size_t) value->len
                           + NGX_HTTP_A2A_REAL_LEN,
                       ngx_cycle->log);
    if (normal == NULL) {
        return NGX_ERROR;
    }

    n = 0;

    text.data = normal;
    text.len = ngx_http_a2a_normal_value(normal, value, &n) - normal;

    ngx_http_a2a_digest(digests->in_order, &text, 1);

    keys = ngx_alloc(2 * n * sizeof(*keys) + text.len, ngx_cycle->log);

    if (keys == NULL) {
        ngx_free(normal);
        return NGX_ERROR;
    }

    text.data = (u_char *) (keys + 2 * n);
    (void) ngx_http_a2a_write_sorted(text.data, value, keys);

    ngx_http_a2a_digest(digests->sorted, &text, 1);

    ngx_free(keys);
    ngx_free(normal);

    return NGX_OK;
}
