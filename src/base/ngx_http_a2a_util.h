
/* Strings, ids, digests, times and money. */


#ifndef _NGX_HTTP_A2A_UTIL_H_INCLUDED_
#define _NGX_HTTP_A2A_UTIL_H_INCLUDED_


#include "base/ngx_http_a2a.h"


#define NGX_HTTP_A2A_UUID_LEN   36
#define NGX_HTTP_A2A_DIGEST_LEN 32
#define NGX_HTTP_A2A_TIME_LEN   (sizeof("2026-01-02T03:04:05.678Z") - 1)
#define NGX_HTTP_A2A_MONEY_LEN  (NGX_INT64_LEN + 2)


static ngx_inline ngx_uint_t
ngx_http_a2a_equal(const ngx_str_t *a, const ngx_str_t *b)
{
    return a->len == b->len
           && (a->len == 0 || ngx_memcmp(a->data, b->data, a->len) == 0);
}


#define ngx_http_a2a_is(s, literal)                                            \
    ((s)->len == sizeof(literal) - 1                                           \
     && ngx_memcmp((s)->data, literal, sizeof(literal) - 1) == 0)

#define ngx_http_a2a_starts(s, literal)                                        \
    ((s)->len >= sizeof(literal) - 1                                           \
     && ngx_memcmp((s)->data, literal, sizeof(literal) - 1) == 0)


/* compares without regard to case */

static ngx_inline ngx_uint_t
ngx_http_a2a_is_word(ngx_str_t *s, const char *word)
{
    return s->len == ngx_strlen(word)
           && ngx_strncasecmp(s->data, (u_char *) word, s->len) == 0;
}


/* removes a lower-case literal, in any case, from the front of a name */

#define ngx_http_a2a_take(name, literal)                                       \
    ngx_http_a2a_take_prefix(name, literal, sizeof(literal) - 1)

static ngx_inline ngx_uint_t
ngx_http_a2a_take_prefix(ngx_str_t *name, const char *word, size_t len)
{
    if (name->len < len || ngx_tolower(name->data[0]) != (u_char) word[0]
        || ngx_strncasecmp(name->data, (u_char *) word, len) != 0)
    {
        return 0;
    }

    name->data += len;
    name->len -= len;

    return 1;
}


/*
 * Splits "s" around its first "c" and returns 1.  Without one, "before" is all
 * of it and "after" is empty.  Either may be "s" itself.
 */

static ngx_inline ngx_uint_t
ngx_http_a2a_cut(const ngx_str_t *s, u_char c, ngx_str_t *before,
                 ngx_str_t *after)
{
    u_char   *p;
    ngx_str_t all = *s;

    p = all.len ? memchr(all.data, c, all.len) : NULL;

    before->data = all.data;
    before->len = p ? (size_t) (p - all.data) : all.len;

    after->data = p ? p + 1 : all.data;
    after->len = p ? all.len - before->len - 1 : 0;

    return p != NULL;
}


/* the data of the pool's latest cleanup with this handler, or NULL */

static ngx_inline void *
ngx_http_a2a_cleanup_data(ngx_pool_t *pool, ngx_pool_cleanup_pt handler)
{
    ngx_pool_cleanup_t *cln;

    for (cln = pool->cleanup; cln; cln = cln->next) {
        if (cln->handler == handler) {
            return cln->data;
        }
    }

    return NULL;
}


/* as ngx_sprintf(), into the pool, with a NUL after the text */
ngx_int_t ngx_http_a2a_format(ngx_pool_t *pool, ngx_str_t *dst, const char *fmt,
                              ...);

/* "dst" may be "src" */
ngx_int_t ngx_http_a2a_copy(ngx_pool_t *pool, ngx_str_t *dst,
                            const ngx_str_t *src);

/* drops spaces, tabs and line ends at both ends */
void ngx_http_a2a_trim(ngx_str_t *s);

/* the length of the well-formed character at "p", or 0 */
size_t ngx_http_a2a_utf8_length(const u_char *p, size_t len);

ngx_uint_t ngx_http_a2a_is_utf8(const ngx_str_t *s);

/* how many of the bytes can be taken without splitting a UTF-8 character */
size_t ngx_http_a2a_utf8_whole(const u_char *p, size_t len);

/*
 * Copies outside text for a log line or a message: one line, no control
 * characters, cut at a character to "size" bytes.  Returns the length.
 */
size_t ngx_http_a2a_clean(u_char *dst, size_t size, const ngx_str_t *src);

/* the same for a peer's error text, with "[key]" wherever it quotes a key */
size_t ngx_http_a2a_redact(u_char *dst, size_t size, const ngx_str_t *src,
                           const ngx_str_t *key);

/* whether a Content-Type matches a media type, which may have wildcards */
ngx_uint_t ngx_http_a2a_media_matches(const ngx_str_t *type,
                                      const ngx_str_t *pattern);

/* any "text/" type, or a text format such as application/xml */
ngx_uint_t ngx_http_a2a_media_is_text(const ngx_str_t *type);

/* the first header with this lower-case name, or NULL */
ngx_str_t *ngx_http_a2a_header(ngx_list_t *headers, const char *name);

/* in a worker only: the bytes are drawn in batches */
ngx_int_t ngx_http_a2a_random(u_char *p, size_t len);
ngx_int_t ngx_http_a2a_uuid(ngx_pool_t *pool, ngx_str_t *uuid);

/* whether "s" is "form" with a lower-case hexadecimal digit for each "x" */
ngx_uint_t ngx_http_a2a_has_form(const ngx_str_t *s, const char *form);

#define ngx_http_a2a_is_uuid(s)                                                \
    ngx_http_a2a_has_form(s, "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx")

/* SHA-256 of one string, or of several with each one's length before it */
void ngx_http_a2a_digest(u_char *digest, const ngx_str_t *parts, ngx_uint_t n);

ngx_http_a2a_time_t ngx_http_a2a_now(void);
u_char *ngx_http_a2a_time_print(u_char *p, ngx_http_a2a_time_t time);

/* RFC 3339, or a date alone; NGX_ERROR if it is neither */
ngx_http_a2a_time_t ngx_http_a2a_time_parse(const ngx_str_t *text);

/* "0.025", with no trailing zeros */
u_char *ngx_http_a2a_money_print(u_char *p, ngx_http_a2a_money_t money);

/* the same as a C string, which lasts to the end of the enclosing block */
#define ngx_http_a2a_dollars(money)                                            \
    ngx_http_a2a_dollars_text((u_char[NGX_HTTP_A2A_MONEY_LEN + 1]){ 0 }, money)

static ngx_inline u_char *
ngx_http_a2a_dollars_text(u_char *text, ngx_http_a2a_money_t money)
{
    *ngx_http_a2a_money_print(text, money) = '\0';

    return text;
}

/* both give NGX_HTTP_A2A_UNKNOWN for what is negative, huge or no number */
ngx_http_a2a_money_t ngx_http_a2a_money_parse(const ngx_str_t *dollars);
ngx_http_a2a_money_t ngx_http_a2a_money_from(double dollars);


#endif /* _NGX_HTTP_A2A_UTIL_H_INCLUDED_ */
