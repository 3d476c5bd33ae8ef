
#include "base/ngx_http_a2a_json.h"
#include "base/ngx_http_a2a_util.h"

#include <openssl/rand.h>


#define NGX_HTTP_A2A_JSON_FLAGS (JSON_DECODE_ANY | JSON_ALLOW_NUL)

/* an integer with fewer digits always fits in 64 bits */
#define NGX_HTTP_A2A_LONG_DIGITS 19

#define NGX_HTTP_A2A_TOKEN_LEN 16

#define NGX_HTTP_A2A_JSON_SHORT 2048


typedef struct {
    ngx_uint_t  active;
    ngx_pool_t *pool; /* NULL: the heap */
} ngx_http_a2a_json_loading_t;


static ngx_uint_t ngx_http_a2a_json_may_be_deep(ngx_str_t *text);
static json_t    *ngx_http_a2a_json_load(ngx_pool_t *pool, u_char *text,
                                         size_t len, json_error_t *error);
static void       ngx_http_a2a_json_free(void *p);
static void      *ngx_http_a2a_json_malloc(size_t size);
static json_t    *ngx_http_a2a_json_load_long(ngx_str_t    *text,
                                              json_error_t *error);
static u_char    *ngx_http_a2a_json_quote_long(u_char *dst, ngx_str_t *text,
                                               u_char *token);
static ngx_int_t  ngx_http_a2a_json_walk(json_t *value, ngx_uint_t depth,
                                         u_char *token);
static void       ngx_http_a2a_json_release(void *data);


ngx_uint_t ngx_http_a2a_json_no_memory;

static json_malloc_t ngx_http_a2a_json_next_malloc;
static json_free_t   ngx_http_a2a_json_next_free;

static _Thread_local ngx_http_a2a_json_loading_t ngx_http_a2a_json_loading;


json_t *
ngx_http_a2a_json_parse(ngx_pool_t *pool, ngx_str_t *text, ngx_str_t *why)
{
    json_t             *value;
    u_char             *p;
    ngx_str_t           s, cause;
    json_error_t        error;
    ngx_pool_cleanup_t *cln;

    static u_char message[128];

    s = *text;

    if (ngx_http_a2a_starts(&s, "\xef\xbb\xbf")) {
        s.data += 3;
        s.len -= 3;
    }

    ngx_http_a2a_json_no_memory = 0;

    value = ngx_http_a2a_json_load(NULL, s.data, s.len, &error);

    if (value == NULL && !ngx_http_a2a_json_no_memory
        && json_error_code(&error) == json_error_numeric_overflow)
    {
        value = ngx_http_a2a_json_load_long(&s, &error);
    }

    if (ngx_http_a2a_json_no_memory) {
        goto no_memory;
    }

    if (value == NULL && json_error_code(&error) != json_error_stack_overflow) {
        cause.data = (u_char *) error.text;
        cause.len = ngx_strlen(error.text);

        p = message + ngx_http_a2a_clean(message, 80, &cause);
        p = ngx_sprintf(p, " at line %d, column %d", error.line, error.column);
        goto failed;
    }

    if (value == NULL
        || (ngx_http_a2a_json_may_be_deep(&s)
            && ngx_http_a2a_json_walk(value, 0, NULL) != NGX_OK))
    {
        p = ngx_sprintf(message, "nested deeper than %d levels",
                        NGX_HTTP_A2A_JSON_DEPTH);
        goto failed;
    }

    if (pool) {
        cln = ngx_pool_cleanup_add(pool, 0);
        if (cln == NULL) {
            goto no_memory;
        }

        cln->handler = ngx_http_a2a_json_release;
        cln->data = value;
    }

    return value;

no_memory:

    ngx_http_a2a_json_no_memory = 1;
    p = ngx_sprintf(message, "out of memory");

failed:

    json_decref(value);

    if (why) {
        why->data = message;
        why->len = p - message;
    }

    return NULL;
}


json_t *
ngx_http_a2a_json_view(ngx_pool_t *pool, ngx_str_t *text, ngx_str_t *why)
{
    json_t      *value;
    json_error_t error;

    /* a pool would keep all the scratch that a long text needs */

    if (text->len <= NGX_HTTP_A2A_JSON_SHORT
        && !ngx_http_a2a_json_may_be_deep(text))
    {
        ngx_http_a2a_json_no_memory = 0;

        value = ngx_http_a2a_json_load(pool, text->data, text->len, &error);

        if (value && !ngx_http_a2a_json_no_memory) {
            return value;
        }
    }

    return ngx_http_a2a_json_parse(pool, text, why);
}


static ngx_uint_t
ngx_http_a2a_json_may_be_deep(ngx_str_t *text)
{
    u_char     *p, *last;
    ngx_uint_t  n;
    const char *bracket;

    if (text->len / 2 <= NGX_HTTP_A2A_JSON_DEPTH) {
        return 0;
    }

    last = text->data + text->len;
    n = 0;

    for (bracket = "[{"; *bracket; bracket++) {
        for (p = text->data; (p = memchr(p, *bracket, last - p)); p++) {
            if (++n > NGX_HTTP_A2A_JSON_DEPTH) {
                return 1;
            }
        }
    }

    return 0;
}


/*
 * jansson's allocator is the whole process's, so ours stands in for one parse
 * only, and serves only the thread that parses.
 *
 * When its token buffer cannot grow, jansson drops the byte and goes on: a text
 * loses a character or, if that was its quote, is read past its end.  So one
 * failure makes all that follow fail.
 */

static json_t *
ngx_http_a2a_json_load(ngx_pool_t *pool, u_char *text, size_t len,
                       json_error_t *error)
{
    json_t *value;

    json_get_alloc_funcs(&ngx_http_a2a_json_next_malloc,
                         &ngx_http_a2a_json_next_free);
    json_set_alloc_funcs(ngx_http_a2a_json_malloc, ngx_http_a2a_json_free);

    ngx_http_a2a_json_loading.active = 1;
    ngx_http_a2a_json_loading.pool = pool;

    value = json_loadb(len ? (char *) text : "", len, NGX_HTTP_A2A_JSON_FLAGS,
                       error);

    ngx_http_a2a_json_loading.active = 0;
    ngx_http_a2a_json_loading.pool = NULL;

    json_set_alloc_funcs(ngx_http_a2a_json_next_malloc,
                         ngx_http_a2a_json_next_free);

    return value;
}


static void *
ngx_http_a2a_json_malloc(size_t size)
{
    void                       *p;
    ngx_http_a2a_json_loading_t loading = ngx_http_a2a_json_loading;

    if (!loading.active) {
        return ngx_http_a2a_json_next_malloc(size);
    }

    if (ngx_http_a2a_json_no_memory) {
        return NULL;
    }

    p = loading.pool ? ngx_palloc(loading.pool, size)
                     : ngx_http_a2a_json_next_malloc(size);

    ngx_http_a2a_json_no_memory = (p == NULL);

    return p;
}


static void
ngx_http_a2a_json_free(void *p)
{
    if (ngx_http_a2a_json_loading.pool == NULL) {
        ngx_http_a2a_json_next_free(p);
    }
}


/*
 * jansson refuses integers past 64 bits, yet they are valid JSON and turn up
 * as ids.  They are parsed as strings that start with a random token, which
 * is then replaced by a byte that no parsed string can hold.
 */

static json_t *
ngx_http_a2a_json_load_long(ngx_str_t *text, json_error_t *error)
{
    json_t *value;
    u_char *copy, *end;
    u_char  bytes[NGX_HTTP_A2A_TOKEN_LEN / 2], token[NGX_HTTP_A2A_TOKEN_LEN];

    if (RAND_bytes(bytes, sizeof(bytes)) != 1) {
        return NULL;
    }

    ngx_hex_dump(token, bytes, sizeof(bytes));

    /* a token and two quotes are shorter than the shortest such integer */

    copy = ngx_alloc(text->len * 2, ngx_cycle->log);
    if (copy == NULL) {
        ngx_http_a2a_json_no_memory = 1;
        return NULL;
    }

    end = ngx_http_a2a_json_quote_long(copy, text, token);

    value = ngx_http_a2a_json_load(NULL, copy, end - copy, error);

    ngx_free(copy);

    /* a value that is too deep is left for the caller to refuse */

    if (value && ngx_http_a2a_json_walk(value, 0, token) == NGX_ERROR) {
        ngx_http_a2a_json_no_memory = 1;
    }

    return value;
}


static u_char *
ngx_http_a2a_json_quote_long(u_char *dst, ngx_str_t *text, u_char *token)
{
    u_char    *p, *last, *start, *digits, *next;
    ngx_uint_t integer;

    p = text->data;
    last = p + text->len;

    while (p < last) {
        start = p++;

        if (*start == '"') {
            while (p < last && *p != '"') {
                p += (*p == '\\' && p + 1 < last) ? 2 : 1;
            }

            p += (p < last);

        } else if (*start == '-' || (*start >= '0' && *start <= '9')) {
            digits = start + (*start == '-');
            integer = 1;

            for (/* void */;
                 p < last && *p && ngx_strchr("0123456789+-.eE", *p); p++) {
                integer &= (*p >= '0' && *p <= '9');
            }

            for (next = p; next < last && *next <= ' '; next++) { /* void */
            }

            if (integer && p - digits >= NGX_HTTP_A2A_LONG_DIGITS
                && *digits != '0' && (next == last || *next != ':'))
            {
                dst = ngx_sprintf(dst, "\"%*s%*s\"",
                                  (size_t) NGX_HTTP_A2A_TOKEN_LEN, token,
                                  (size_t) (p - start), start);
                continue;
            }
        }

        dst = ngx_cpymem(dst, start, p - start);
    }

    return dst;
}


/* NGX_DECLINED if too deep; with a token, marks the strings that have it */

static ngx_int_t
ngx_http_a2a_json_walk(json_t *value, ngx_uint_t depth, u_char *token)
{
    void     *iter;
    size_t    i;
    u_char   *p;
    ngx_int_t rc;
    ngx_str_t s;

    if (token && ngx_http_a2a_json_text(value, &s)
        && s.len > NGX_HTTP_A2A_TOKEN_LEN
        && ngx_memcmp(s.data, token, NGX_HTTP_A2A_TOKEN_LEN) == 0)
    {
        p = s.data + NGX_HTTP_A2A_TOKEN_LEN - 1;
        *p = NGX_HTTP_A2A_JSON_NUMBER;

        return json_string_setn_nocheck(value, (char *) p, s.data + s.len - p)
                   ? NGX_ERROR
                   : NGX_OK;
    }

    if (!json_is_object(value) && !json_is_array(value)) {
        return NGX_OK;
    }

    if (depth == NGX_HTTP_A2A_JSON_DEPTH) {
        return NGX_DECLINED;
    }

    rc = NGX_OK;

    for (i = 0; rc == NGX_OK && i < json_array_size(value); i++) {
        rc = ngx_http_a2a_json_walk(json_array_get(value, i), depth + 1, token);
    }

    for (iter = json_object_iter(value); rc == NGX_OK && iter;
         iter = json_object_iter_next(value, iter))
    {
        rc = ngx_http_a2a_json_walk(json_object_iter_value(iter), depth + 1,
                                    token);
    }

    return rc;
}


static void
ngx_http_a2a_json_release(void *data)
{
    json_decref(data);
}


ngx_uint_t
ngx_http_a2a_json_is_text(json_t *value)
{
    return json_is_string(value)
           && (u_char) *json_string_value(value) != NGX_HTTP_A2A_JSON_NUMBER;
}


ngx_uint_t
ngx_http_a2a_json_text(json_t *value, ngx_str_t *s)
{
    if (!ngx_http_a2a_json_is_text(value)) {
        ngx_str_null(s);
        return 0;
    }

    s->data = (u_char *) json_string_value(value);
    s->len = json_string_length(value);

    return 1;
}


json_t *
ngx_http_a2a_json_get(json_t *object, const char *key)
{
    json_t *value;

    value = json_object_get(object, key);

    return json_is_null(value) ? NULL : value;
}
