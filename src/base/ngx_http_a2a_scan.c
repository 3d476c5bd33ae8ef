
/* The JSON scanner.  A step returns where the text goes on, or NULL. */

#include "base/ngx_http_a2a_bytes.h"
#include "base/ngx_http_a2a_span.h"
#include "base/ngx_http_a2a_util.h"

#include <openssl/rand.h>


/* every value takes two bytes, so the sizes of spans then fit their 28 bits */
#define NGX_HTTP_A2A_SCAN_MAX (500 * 1024 * 1024)

/* pages are mapped for so many spans at once */
#define NGX_HTTP_A2A_SCAN_STEP 16384

#define ngx_http_a2a_is_digit(c) ((u_char) ((c) - '0') < 10)
#define ngx_http_a2a_is_high(u)  (((u) & ~0x3ff) == 0xd800)
#define ngx_http_a2a_is_low(u)   (((u) & ~0x3ff) == 0xdc00)

#define ngx_http_a2a_surrogate_pair(high, low)                                 \
    (0x10000 + (((high) -0xd800) << 10) + ((low) -0xdc00))


/* an array or an object that is still open */

typedef struct {
    size_t     index;     /* of its span */
    ngx_uint_t irregular; /* the scan's count when it opened */
    uint64_t   keys;      /* a bit for each key, which equal keys share */
    u_char     close;
    u_char     may_repeat;
} ngx_http_a2a_level_t;


static u_char *
ngx_http_a2a_scan_error(ngx_http_a2a_scan_t *scan, u_char *at, const char *what)
{
    size_t     left;
    u_char    *p;
    ngx_uint_t line, column;

    line = 1;
    column = 1;

    for (p = scan->text.data; p != at; p++) {
        line += (*p == LF);
        column = (*p == LF) ? 1 : column + ((*p & 0xc0) != 0x80);
    }

    left = scan->text.data + scan->text.len - at;

    scan->not_utf8 = left && ngx_http_a2a_utf8_length(at, left) == 0;

    what = scan->not_utf8 ? "invalid UTF-8"
           : left         ? what
                          : "unexpected end of the text";

    scan->why.data = scan->first_strings;
    scan->why.len = ngx_sprintf(scan->why.data, "%s at line %ui, column %ui",
                                what, line, column)
                    - scan->why.data;

    return NULL;
}


static void *
ngx_http_a2a_scan_alloc(ngx_http_a2a_scan_t *scan, ngx_pool_t *pool,
                        size_t size)
{
    void *p;

    p = pool ? ngx_pnalloc(pool, size) : ngx_alloc(size, ngx_cycle->log);

    if (p == NULL) {
        scan->no_memory = 1;
        ngx_str_set(&scan->why, "out of memory");
    }

    return p;
}


/* no string grows as it is decoded, so one block serves all that are left */

static u_char *
ngx_http_a2a_scan_strings(ngx_http_a2a_scan_t *scan, size_t left)
{
    if (scan->strings == NULL) {
        scan->strings =
            scan->pool == NULL && left <= sizeof(scan->first_strings)
                ? scan->first_strings
                : ngx_http_a2a_scan_alloc(scan, scan->pool, left);
        scan->strings_end = scan->strings;
    }

    return scan->strings_end;
}


/* the code unit of a \u escape, or NGX_ERROR */

static ngx_inline ngx_int_t
ngx_http_a2a_scan_unit(u_char *p, u_char *last)
{
    return last - p >= 6 && p[0] == '\\' && p[1] == 'u' ? ngx_hextoi(p + 2, 4)
                                                        : NGX_ERROR;
}


static u_char *
ngx_http_a2a_put_utf8(u_char *p, uint32_t c)
{
    ngx_uint_t more;

    static const u_char leads[] = { 0, 0xc0, 0xe0, 0xf0 };

    more = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);

    *p++ = leads[more] | c >> 6 * more;

    while (more--) {
        *p++ = 0x80 | (c >> 6 * more & 0x3f);
    }

    return p;
}


/* the rest of a string, from its first escape at "p" */

static u_char *
ngx_http_a2a_scan_escaped(ngx_http_a2a_scan_t *scan, ngx_http_a2a_span_t *span,
                          u_char *p, u_char *last)
{
    size_t    n;
    u_char   *start, *out;
    uint16_t  cut[2] = { 0, 0 };
    ngx_int_t unit, next;

    static const u_char escapes[256] = {
        ['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
        ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t',
    };

    start = span->data;

    span->data = ngx_http_a2a_scan_strings(scan, last - start + 1);
    if (span->data == NULL) {
        return NULL;
    }

    out = ngx_cpymem(span->data, start, p - start);

    while (p == last || *p != '"') {

        if (last - p < 2 || *p != '\\') {
            n = ngx_http_a2a_multibyte_run(out, p, last);
            if (n == 0) {
                return ngx_http_a2a_scan_error(
                    scan, p < last && *p == '\\' ? last : p,
                    "unescaped control character");
            }

            p += n;
            out += n;

        } else if (escapes[p[1]]) {
            scan->irregular += (p[1] == '/');
            *out++ = escapes[p[1]];
            p += 2;

        } else {
            unit = ngx_http_a2a_scan_unit(p, last);
            if (unit == NGX_ERROR) {
                return ngx_http_a2a_scan_error(scan, p, "invalid escape");
            }

            scan->irregular++;
            p += 6;

            if (ngx_http_a2a_is_high(unit)) {
                next = ngx_http_a2a_scan_unit(p, last);

                if (ngx_http_a2a_is_low(next)) {
                    unit = ngx_http_a2a_surrogate_pair(unit, next);
                    p += 6;

                } else {
                    cut[1] = (p < last && *p == '"') ? unit : 0;
                    unit = 0xfffd;
                }

            } else if (ngx_http_a2a_is_low(unit)) {
                cut[0] = (out == span->data) ? unit : cut[0];
                unit = 0xfffd;
            }

            out = ngx_http_a2a_put_utf8(out, unit);
        }

        n = ngx_http_a2a_plain_bytes(out, p, last);
        p += n;
        out += n;
    }

    span->len = out - span->data;

    /* they follow the text, in the room that the escape and a quote left */

    if (cut[0] || cut[1]) {
        span->irregular = 1;
        out = ngx_cpymem(out, cut, sizeof(cut));
    }

    scan->strings_end = out;

    return p + 1;
}


void
ngx_http_a2a_span_piece(const ngx_http_a2a_span_t *string,
                        ngx_http_a2a_pieces_t *pieces, ngx_str_t text[2])
{
    uint16_t cut[2] = { 0, 0 };

    ngx_str_null(&text[0]);

    if (!ngx_http_a2a_span_text(string, &text[1]) || text[1].len == 0) {
        return;
    }

    if (string->irregular) {
        ngx_memcpy(cut, string->data + string->len, sizeof(cut));
    }

    if (pieces->high && cut[0]) {
        text[0].data = pieces->character;
        text[0].len = sizeof(pieces->character);

        (void) ngx_http_a2a_put_utf8(
            text[0].data, ngx_http_a2a_surrogate_pair(pieces->high, cut[0]));

        text[1].data += sizeof(NGX_HTTP_A2A_REPLACEMENT) - 1;
        text[1].len -= sizeof(NGX_HTTP_A2A_REPLACEMENT) - 1;

    } else if (pieces->high) {
        ngx_str_set(&text[0], NGX_HTTP_A2A_REPLACEMENT);
    }

    pieces->high = cut[1];

    if (cut[1]) {
        text[1].len -= sizeof(NGX_HTTP_A2A_REPLACEMENT) - 1;
    }
}


/* "p" is at the opening quote */

static ngx_inline u_char *
ngx_http_a2a_scan_string(ngx_http_a2a_scan_t *scan, ngx_http_a2a_span_t *span,
                         u_char *p, u_char *last)
{
    size_t n;

    *span = (ngx_http_a2a_span_t){ ++p, 0, NGX_HTTP_A2A_JSON_STRING, 0, 1 };

    for (;;) {
        p += ngx_http_a2a_plain_bytes(NULL, p, last);

        if (p < last && *p == '"') {
            span->len = p - span->data;
            return p + 1;
        }

        if (p < last && *p == '\\') {
            return ngx_http_a2a_scan_escaped(scan, span, p, last);
        }

        n = ngx_http_a2a_multibyte_run(NULL, p, last);
        if (n == 0) {
            return ngx_http_a2a_scan_error(scan, p,
                                           "unescaped control character");
        }

        p += n;
    }
}


static ngx_inline u_char *
ngx_http_a2a_scan_digits(ngx_http_a2a_scan_t *scan, u_char *p, u_char *last)
{
    if (p == last || !ngx_http_a2a_is_digit(*p)) {
        return ngx_http_a2a_scan_error(scan, p, "digit expected");
    }

    while (++p < last && ngx_http_a2a_is_digit(*p)) {
        /* void */
    }

    return p;
}


static ngx_inline u_char *
ngx_http_a2a_scan_number(ngx_http_a2a_scan_t *scan, ngx_http_a2a_span_t *span,
                         u_char *p, u_char *last)
{
    u_char    *start;
    ngx_uint_t type;

    start = p;
    type = NGX_HTTP_A2A_JSON_INTEGER;

    p += (*p == '-');
    p = (p < last && *p == '0') ? p + 1
                                : ngx_http_a2a_scan_digits(scan, p, last);

    if (p && p < last && *p == '.') {
        type = NGX_HTTP_A2A_JSON_REAL;
        p = ngx_http_a2a_scan_digits(scan, p + 1, last);
    }

    if (p && p < last && (*p | 0x20) == 'e') {
        type = NGX_HTTP_A2A_JSON_REAL;
        p++;
        p += (p < last && (*p == '+' || *p == '-'));
        p = ngx_http_a2a_scan_digits(scan, p, last);
    }

    if (p == NULL) {
        return NULL;
    }

    *span = (ngx_http_a2a_span_t){ start, p - start, type, 0, 1 };

    /* strtod() needs a byte after it */

    if (p == last) {
        span->data = ngx_http_a2a_scan_strings(scan, span->len + 2);
        if (span->data == NULL) {
            return NULL;
        }

        *(u_char *) ngx_cpymem(span->data, start, span->len) = '\0';
    }

    return p;
}


static u_char *
ngx_http_a2a_scan_literal(ngx_http_a2a_scan_t *scan, ngx_http_a2a_span_t *span,
                          u_char *p, u_char *last)
{
    ngx_str_t  rest = { last - p, p };
    ngx_uint_t type;

    if (ngx_http_a2a_starts(&rest, "null")) {
        type = NGX_HTTP_A2A_JSON_NULL;

    } else if (ngx_http_a2a_starts(&rest, "true")) {
        type = NGX_HTTP_A2A_JSON_TRUE;

    } else if (ngx_http_a2a_starts(&rest, "false")) {
        type = NGX_HTTP_A2A_JSON_FALSE;

    } else {
        return ngx_http_a2a_scan_error(scan, p, "value expected");
    }

    *span = (ngx_http_a2a_span_t){ p, 4 + (type == NGX_HTTP_A2A_JSON_FALSE),
                                   type, 0, 1 };

    return p + span->len;
}


/* skips white space, and returns the byte after it, or 0 at the end */

static ngx_inline u_char
ngx_http_a2a_scan_peek(ngx_http_a2a_scan_t *scan, u_char **pos, u_char *last)
{
    u_char c;

    for (/* void */; *pos < last; (*pos)++) {
        c = **pos;

        if (c > ' ' || (c != ' ' && c != LF && c != CR && c != '\t')) {
            return c;
        }

        scan->irregular++;
    }

    return '\0';
}


/* the hash has a secret, so that nobody can choose keys that collide */

static uint32_t
ngx_http_a2a_key_hash(ngx_http_a2a_span_t *key)
{
    size_t   i;
    uint64_t h;

    static uint64_t secret;

    if (secret == 0) {
        (void) RAND_bytes((u_char *) &secret, sizeof(secret));
        secret = (secret ^ UINT64_C(0x9e3779b97f4a7c15)) | 1;
    }

    for (h = secret, i = 0; i < key->len; i++) {
        h = (h ^ h >> 32 ^ key->data[i]) * secret;
    }

    return (h ^ h >> 32) * secret >> 32;
}


/* points the first of equal keys at the last one's value */

static ngx_int_t
ngx_http_a2a_scan_repeats(ngx_http_a2a_scan_t *scan,
                          ngx_http_a2a_span_t *object)
{
    size_t               i, n, size;
    uint32_t            *table, small[128];
    ngx_http_a2a_span_t *key, *first;

    n = ngx_http_a2a_span_members(object);

    for (size = 8; size < 2 * n; size *= 2) {
        /* void */
    }

    table = size * sizeof(uint32_t) <= sizeof(small)
                ? small
                : ngx_http_a2a_scan_alloc(scan, NULL, size * sizeof(uint32_t));

    if (table == NULL) {
        return NGX_ERROR;
    }

    ngx_memzero(table, size * sizeof(uint32_t));

    ngx_http_a2a_each_key (key, object) {

        for (i = ngx_http_a2a_key_hash(key); table[i &= size - 1]; i++) {
            first = object + table[i];

            if (first->len == key->len
                && ngx_memcmp(first->data, key->data, key->len) == 0) {
                first->size = key + 1 - first;
                key->size = 0;
                scan->irregular++;
                break;
            }
        }

        if (table[i] == 0) {
            table[i] = key - object;
        }
    }

    if (table != small) {
        ngx_free(table);
    }

    return NGX_OK;
}


/* moves "n" spans to a larger block */

static ngx_int_t
ngx_http_a2a_scan_grow(ngx_http_a2a_scan_t *scan, size_t n, size_t left)
{
    size_t               size;
    ngx_http_a2a_span_t *spans;

    size = n + ngx_min(15 * n, left / 2 + NGX_HTTP_A2A_JSON_DEPTH);

    spans = ngx_http_a2a_scan_alloc(scan, NULL, size * sizeof(*spans));
    if (spans == NULL) {
        return NGX_ERROR;
    }

    ngx_memcpy(spans, scan->spans, n * sizeof(*spans));

    if (scan->spans != scan->first_spans) {
        ngx_free(scan->spans);
    }

    scan->spans = spans;
    scan->size = size;

    return NGX_OK;
}


/* makes room after "n" spans, and returns for how many in all, or 0 */

static size_t
ngx_http_a2a_scan_room(ngx_http_a2a_scan_t *scan, size_t n, size_t left)
{
    size_t more;

    if (n + 2 > scan->size && ngx_http_a2a_scan_grow(scan, n, left) != NGX_OK) {
        return 0;
    }

    more = ngx_min(scan->size - n, NGX_HTTP_A2A_SCAN_STEP);

#ifdef MADV_POPULATE_WRITE

    /* a fault for each page would take as long as the scan itself */

    if (n >= NGX_HTTP_A2A_SCAN_STEP) {
        (void) madvise(
            (void *) ((uintptr_t) (scan->spans + n) & ~(ngx_pagesize - 1)),
            more * sizeof(ngx_http_a2a_span_t), MADV_POPULATE_WRITE);
    }

#endif

    return n + more;
}


/* a member's key and colon */

static ngx_inline u_char *
ngx_http_a2a_scan_key(ngx_http_a2a_scan_t *scan, ngx_http_a2a_level_t *level,
                      ngx_http_a2a_span_t *key, u_char *p, u_char *last)
{
    uint64_t bit;

    if (ngx_http_a2a_scan_peek(scan, &p, last) != '"') {
        return ngx_http_a2a_scan_error(scan, p,
                                       "key in double quotes expected");
    }

    p = ngx_http_a2a_scan_string(scan, key, p, last);
    if (p == NULL) {
        return NULL;
    }

    bit = key->len ? key->len + 3 * key->data[0] + 9 * key->data[key->len - 1]
                   : 0;
    bit = (uint64_t) 1 << bit % 64;

    level->may_repeat |= (level->keys & bit) != 0;
    level->keys |= bit;

    if (ngx_http_a2a_scan_peek(scan, &p, last) != ':') {
        return ngx_http_a2a_scan_error(scan, p, "':' expected");
    }

    return p + 1;
}


/* each turn takes a value or opens one, and closes those that end with it */

static u_char *
ngx_http_a2a_scan_values(ngx_http_a2a_scan_t *scan, u_char *p, u_char *last)
{
    u_char                c;
    size_t                n, size;
    ngx_http_a2a_span_t  *span;
    ngx_http_a2a_level_t *level, levels[1 + NGX_HTTP_A2A_JSON_DEPTH];

    n = 0;
    size = scan->size;

    level = levels;
    level->close = '\0';

    for (;;) {
        if (n + 2 > size) {
            size = ngx_http_a2a_scan_room(scan, n, last - p);
            if (size == 0) {
                return NULL;
            }
        }

        if (level->close == '}') {
            p = ngx_http_a2a_scan_key(scan, level, &scan->spans[n++], p, last);
            if (p == NULL) {
                return NULL;
            }
        }

        span = &scan->spans[n++];
        c = ngx_http_a2a_scan_peek(scan, &p, last);

        if (c == '"') {
            p = ngx_http_a2a_scan_string(scan, span, p, last);

        } else if (ngx_http_a2a_is_digit(c) || c == '-') {
            p = ngx_http_a2a_scan_number(scan, span, p, last);

        } else if (c != '[' && c != '{') {
            p = ngx_http_a2a_scan_literal(scan, span, p, last);

        } else if (level == levels + NGX_HTTP_A2A_JSON_DEPTH) {
            return ngx_http_a2a_scan_error(
                scan, p,
                "nested deeper than " ngx_value(
                    NGX_HTTP_A2A_JSON_DEPTH) " levels");

        } else {
            span->data = p++;
            *++level = (ngx_http_a2a_level_t){ n - 1, scan->irregular, 0,
                                               c == '[' ? ']' : '}', 0 };

            if (ngx_http_a2a_scan_peek(scan, &p, last) != level->close) {
                continue;
            }
        }

        if (p == NULL) {
            return NULL;
        }

        for (;;) {
            c = ngx_http_a2a_scan_peek(scan, &p, last);

            if (level == levels) {
                return p == last ? p
                                 : ngx_http_a2a_scan_error(
                                     scan, p, "end of the text expected");
            }

            if (c == ',') {
                p++;
                break;
            }

            if (c != level->close) {
                return ngx_http_a2a_scan_error(scan, p,
                                               level->close == ']'
                                                   ? "',' or ']' expected"
                                                   : "',' or '}' expected");
            }

            span = &scan->spans[level->index];

            *span = (ngx_http_a2a_span_t){ span->data, ++p - span->data,
                                           c == ']' ? NGX_HTTP_A2A_JSON_ARRAY
                                                    : NGX_HTTP_A2A_JSON_OBJECT,
                                           scan->irregular != level->irregular,
                                           n - level->index };

            if (level->may_repeat && !scan->compact) {
                if (ngx_http_a2a_scan_repeats(scan, span) != NGX_OK) {
                    return NULL;
                }

                span->irregular = (scan->irregular != level->irregular);
            }

            level--;
        }
    }
}


static ngx_http_a2a_span_t *
ngx_http_a2a_scan_text(ngx_http_a2a_scan_t *scan, ngx_pool_t *pool,
                       const ngx_str_t *text, ngx_uint_t compact)
{
    ngx_str_t *s = &scan->text;

    ngx_memzero(scan, offsetof(ngx_http_a2a_scan_t, first_spans));

    scan->pool = pool;
    scan->compact = compact;
    scan->spans = scan->first_spans;
    scan->size = sizeof(scan->first_spans) / sizeof(ngx_http_a2a_span_t);

    *s = *text;

    if (s->len == 0) {
        ngx_str_set(&scan->why, "unexpected end of the text");
        return NULL;
    }

    if (ngx_http_a2a_starts(s, "\xef\xbb\xbf")) {
        s->data += 3;
        s->len -= 3;
    }

    if (s->len > NGX_HTTP_A2A_SCAN_MAX) {
        ngx_str_set(&scan->why, "the text is too long");
        return NULL;
    }

    if (ngx_http_a2a_scan_values(scan, s->data, s->data + s->len) == NULL) {
        ngx_http_a2a_scan_free(scan);
        return NULL;
    }

    return scan->spans;
}


ngx_http_a2a_span_t *
ngx_http_a2a_scan(ngx_http_a2a_scan_t *scan, ngx_pool_t *pool,
                  const ngx_str_t *text)
{
    return ngx_http_a2a_scan_text(scan, pool, text, 0);
}


ngx_http_a2a_span_t *
ngx_http_a2a_rescan(ngx_http_a2a_scan_t *scan, ngx_pool_t *pool,
                    const ngx_str_t *text)
{
    return ngx_http_a2a_scan_text(scan, pool, text, 1);
}


void
ngx_http_a2a_scan_free(ngx_http_a2a_scan_t *scan)
{
    if (scan->spans != scan->first_spans) {
        ngx_free(scan->spans);
        scan->spans = scan->first_spans;
    }

    if (scan->strings && scan->strings != scan->first_strings
        && scan->pool == NULL) {
        ngx_free(scan->strings);
        scan->strings = NULL;
    }
}
