
/*
 * Digests of JSON that do not depend on its spelling.
 *
 * One is the SHA-256 of the normal form.  That is compact; it has reals as
 * ngx_http_a2a_real_print() writes their doubles, and escapes only quotes,
 * backslashes and control characters, of which \n, \r and \t go by their
 * letters.
 *
 * The other comes from a hash of 64 bits that runs through the same text, but
 * adds up the members of an object, so their order does not count.  It is not
 * proof against a collision made on purpose, but it only compares sends with
 * the same caller and key: such a caller would get its own earlier task.
 */

/* as in ngx_http_a2a_crypto.c */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "base/ngx_http_a2a_bytes.h"
#include "base/ngx_http_a2a_json.h"

#include <openssl/sha.h>


/* the normal form is hashed whenever this much of it is written */
#define NGX_HTTP_A2A_NORMAL_BLOCK 4096

/* a long value is written in pieces of this size, which \u0000 makes sixfold */
#define NGX_HTTP_A2A_NORMAL_PIECE 512

/* 2^64 divided by the golden ratio: odd, and with no pattern in its bits */
#define NGX_HTTP_A2A_SPREAD UINT64_C(0x9e3779b97f4a7c15)


typedef struct {
    SHA256_CTX sha;
    uint64_t   hash;
    u_char    *hashed; /* how far "hash" has taken the text */
    u_char     text[NGX_HTTP_A2A_NORMAL_BLOCK + 8 * NGX_HTTP_A2A_NORMAL_PIECE];
} ngx_http_a2a_normal_t;


/* an array or an object that is being written */

typedef struct {
    ngx_http_a2a_span_t *span;
    ngx_http_a2a_span_t *key;   /* of the current member; NULL in an array */
    uint64_t             start; /* the hash that each member starts from */
    uint64_t             sum;   /* of the hashes that members ended with */
} ngx_http_a2a_normal_level_t;


/* one to one, and each bit of the result depends on all of "h" */

static ngx_inline uint64_t
ngx_http_a2a_mix(uint64_t h)
{
    h = (h ^ h >> 32) * NGX_HTTP_A2A_SPREAD;
    h = (h ^ h >> 29) * NGX_HTTP_A2A_SPREAD;

    return h ^ h >> 32;
}


/* the result is the same for either byte order of the machine */

static ngx_inline uint64_t
ngx_http_a2a_word(const u_char *p)
{
    uint64_t w;

    ngx_memcpy(&w, p, 8);

#if !(NGX_HAVE_LITTLE_ENDIAN)
    w = __builtin_bswap64(w);
#endif

    return w;
}


static ngx_inline void
ngx_http_a2a_hash_words(ngx_http_a2a_normal_t *normal, u_char *out)
{
    for (/* void */; out - normal->hashed >= 8; normal->hashed += 8) {
        normal->hash =
            ngx_http_a2a_mix(normal->hash ^ ngx_http_a2a_word(normal->hashed));
    }
}


/* the hash of all up to "out"; the text has no zero byte, so that can pad it */

static ngx_inline uint64_t
ngx_http_a2a_hash_rest(ngx_http_a2a_normal_t *normal, u_char *out)
{
    u_char  *p;
    uint64_t w = 0;

    ngx_http_a2a_hash_words(normal, out);

    for (p = normal->hashed; p < out; p++) {
        w = w << 8 | *p;
    }

    normal->hashed = out;

    return ngx_http_a2a_mix((normal->hash ^ w) + NGX_HTTP_A2A_SPREAD);
}


static u_char *
ngx_http_a2a_normal_flush(ngx_http_a2a_normal_t *normal, u_char *out)
{
    size_t rest;

    ngx_http_a2a_hash_words(normal, out);

    SHA256_Update(&normal->sha, normal->text, normal->hashed - normal->text);

    rest = out - normal->hashed;
    ngx_memcpy(normal->text, normal->hashed, rest);
    normal->hashed = normal->text;

    return normal->text + rest;
}


/* makes room for a piece, and for the brackets of the deepest nesting */

#define ngx_http_a2a_normal_room(normal, out)                                  \
    ((out) < (normal)->text + NGX_HTTP_A2A_NORMAL_BLOCK                        \
         ? (out)                                                               \
         : ngx_http_a2a_normal_flush(normal, out))


static ngx_inline u_char *
ngx_http_a2a_normal_escape(u_char *out, u_char *p, u_char *last)
{
    size_t n;

    static const u_char letters[256] = {
        ['"'] = '"', ['\\'] = '\\', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't',
    };

    for (/* void */; p < last; p += n) {
        n = 1;

        if (letters[*p]) {
            *out++ = '\\';
            *out++ = letters[*p];

        } else if (*p < ' ') {
            out = ngx_cpymem(out, *p < 0x10 ? "\\u000" : "\\u001", 5);
            *out++ = "0123456789abcdef"[*p & 0xf];

        } else if (*p >= 0x80 || last - p < 16) {
            *out++ = *p;

        } else {
            n = ngx_http_a2a_plain_bytes(out, p, last);
            out += n;
        }
    }

    return out;
}


static u_char *
ngx_http_a2a_normal_text(ngx_http_a2a_normal_t *normal, u_char *out,
                         ngx_http_a2a_span_t *value)
{
    u_char *p, *end, *last = value->data + value->len;

    for (p = value->data; p < last; p = end) {
        end = p + ngx_min(last - p, NGX_HTTP_A2A_NORMAL_PIECE);
        out = ngx_http_a2a_normal_escape(ngx_http_a2a_normal_room(normal, out),
                                         p, end);
    }

    return out;
}


static ngx_inline u_char *
ngx_http_a2a_normal_scalar(ngx_http_a2a_normal_t *normal, u_char *out,
                           ngx_http_a2a_span_t *value)
{
    u_char *end;

    if (value->type == NGX_HTTP_A2A_JSON_STRING) {
        *out++ = '"';
        out = ngx_http_a2a_normal_text(normal, out, value);
        *out++ = '"';

        return out;
    }

    /* a digit or "-0": nothing else fits as many values in a text */

    if (value->len == 1 || ngx_http_a2a_is(value, "-0")) {
        *out++ = value->data[value->len - 1];
        return out;
    }

    /* a real that is too large for a double stays as it came */

    end = (value->type == NGX_HTTP_A2A_JSON_REAL)
              ? ngx_http_a2a_real_normal(out, value)
              : NULL;

    return end ? end : ngx_http_a2a_normal_text(normal, out, value);
}


/* each turn writes a value or opens one, and closes those that end with it */

static u_char *
ngx_http_a2a_normal_values(ngx_http_a2a_normal_t *normal,
                           ngx_http_a2a_span_t   *value)
{
    u_char                      *out = normal->text;
    ngx_http_a2a_normal_level_t *level, levels[1 + NGX_HTTP_A2A_JSON_DEPTH];

    level = levels;
    level->key = NULL;

    for (;;) {
        if (level->key) {
            out = ngx_http_a2a_normal_scalar(normal, out, level->key);
            *out++ = ':';
            value = ngx_http_a2a_span_value(level->key);
        }

        out = ngx_http_a2a_normal_room(normal, out);

        if (value->type < NGX_HTTP_A2A_JSON_ARRAY) {
            out = ngx_http_a2a_normal_scalar(normal, out, value);

        } else if (value->size == 1) {
            out = ngx_cpymem(out, value->data[0] == '[' ? "[]" : "{}", 2);

        } else {
            *out++ = value->data[0];

            (++level)->span = value;
            level->key = ngx_http_a2a_span_first_key(value++);

            if (level->key) {
                level->start = ngx_http_a2a_hash_rest(normal, out);
                level->sum = 0;
                normal->hash = level->start;
            }

            continue;
        }

        for (/* void */; level > levels; value = (level--)->span) {

            if (level->key == NULL) {
                value = ngx_http_a2a_span_next(level->span, value);
                *out++ = value ? ',' : ']';

                if (value) {
                    break;
                }

                continue;
            }

            level->sum += ngx_http_a2a_hash_rest(normal, out);
            level->key = ngx_http_a2a_span_next_key(level->span, level->key);

            /* the hash skips this byte, which depends on the order */

            *out++ = level->key ? ',' : '}';
            normal->hashed = out;
            normal->hash = level->key ? level->start : level->sum;

            if (level->key) {
                break;
            }
        }

        if (level == levels) {
            return out;
        }
    }
}


void
ngx_http_a2a_span_digests(ngx_http_a2a_span_t    *value,
                          ngx_http_a2a_digests_t *digests)
{
    u_char               *end;
    ngx_str_t             hash;
    ngx_http_a2a_normal_t normal;

    SHA256_Init(&normal.sha);
    normal.hash = 0;
    normal.hashed = normal.text;

    end = ngx_http_a2a_normal_values(&normal, value);
    normal.hash = ngx_http_a2a_hash_rest(&normal, end);

    SHA256_Update(&normal.sha, normal.text, end - normal.text);
    SHA256_Final(digests->in_order, &normal.sha);

    hash.data = normal.text;
    hash.len = ngx_sprintf(hash.data, "%016xL", normal.hash) - hash.data;

    ngx_http_a2a_digest(digests->sorted, &hash, 1);
}
