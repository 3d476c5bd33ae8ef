
/* JSON output, straight into a buffer, and jansson's values. */


#ifndef _NGX_HTTP_A2A_JSON_H_INCLUDED_
#define _NGX_HTTP_A2A_JSON_H_INCLUDED_


#include "base/ngx_http_a2a_span.h"


#define NGX_HTTP_A2A_REAL_LEN 32


/*
 * Parses a text into values that the pool owns, or returns NULL.  This is for
 * documents that are changed or seldom read, and never for a caller's: it is
 * many times as costly as spans.  Numbers are rounded to what jansson holds,
 * and members with a NUL in their key are left out.
 */
json_t *ngx_http_a2a_json_parse(ngx_pool_t *pool, ngx_str_t *text);

/* whether the last parse failed for lack of memory, whatever the text was */
extern ngx_uint_t ngx_http_a2a_json_no_memory;

/* points "s" into a string value; returns 0 and empties "s" for any other */
ngx_uint_t ngx_http_a2a_json_text(json_t *value, ngx_str_t *s);

/* a member, or NULL if it is absent or null or "object" is no object */
json_t *ngx_http_a2a_json_get(json_t *object, const char *key);

/* compact text of a value, in the pool */
ngx_int_t ngx_http_a2a_json_dump(ngx_pool_t *pool, json_t *value,
                                 ngx_str_t *text);


/*
 * The writer.  "key" is a member name that needs no escaping, or NULL inside
 * an array, at the top, and after ngx_http_a2a_json_key().  A comma is added
 * unless the buffer is empty or ends in one of "{[:", a space or a newline.
 * Bytes that are not UTF-8 become U+FFFD.
 */

/* the comma, the member's name, and "text" as the start of its value */
void ngx_http_a2a_json_put(ngx_http_a2a_buf_t *b, const char *key,
                           const void *text, size_t len);

void ngx_http_a2a_json_object(ngx_http_a2a_buf_t *b, const char *key);
void ngx_http_a2a_json_array(ngx_http_a2a_buf_t *b, const char *key);

#define ngx_http_a2a_json_object_end(b) ngx_http_a2a_buf_literal(b, "}")
#define ngx_http_a2a_json_array_end(b)  ngx_http_a2a_buf_literal(b, "]")

/* a member name from outside */
void ngx_http_a2a_json_key(ngx_http_a2a_buf_t *b, const ngx_str_t *key);

void ngx_http_a2a_json_string(ngx_http_a2a_buf_t *b, const char *key,
                              const ngx_str_t *s);
void ngx_http_a2a_json_cstring(ngx_http_a2a_buf_t *b, const char *key,
                               const char *s);

/* null if "s" is empty */
void ngx_http_a2a_json_nullable(ngx_http_a2a_buf_t *b, const char *key,
                                const ngx_str_t *s);

/* nothing at all if "s" is empty */
void ngx_http_a2a_json_optional(ngx_http_a2a_buf_t *b, const char *key,
                                const ngx_str_t *s);

/* text that is already JSON; nothing at all if it is empty */
void ngx_http_a2a_json_raw(ngx_http_a2a_buf_t *b, const char *key,
                           const ngx_str_t *json);

/* an array of ngx_str_t; NULL gives [] */
void ngx_http_a2a_json_strings(ngx_http_a2a_buf_t *b, const char *key,
                               ngx_array_t *strings);

void ngx_http_a2a_json_int(ngx_http_a2a_buf_t *b, const char *key, int64_t n);
void ngx_http_a2a_json_real(ngx_http_a2a_buf_t *b, const char *key, double d);
void ngx_http_a2a_json_bool(ngx_http_a2a_buf_t *b, const char *key,
                            ngx_uint_t on);
void ngx_http_a2a_json_null(ngx_http_a2a_buf_t *b, const char *key);
void ngx_http_a2a_json_value(ngx_http_a2a_buf_t *b, const char *key,
                             json_t *value);


/* ISO 8601 with milliseconds; null for 0 */
void ngx_http_a2a_json_time(ngx_http_a2a_buf_t *b, const char *key,
                            ngx_http_a2a_time_t time);

/* exact dollars; null if unknown */
void ngx_http_a2a_json_money(ngx_http_a2a_buf_t *b, const char *key,
                             ngx_http_a2a_money_t money);

/* a finite double, in the fewest digits that read back as it */
u_char *ngx_http_a2a_real_print(u_char *p, double d);

/* a string with no comma before it */
void ngx_http_a2a_json_quote(ngx_http_a2a_buf_t *b, const ngx_str_t *s);

/* the inside of a string, for one that is written in pieces */
void ngx_http_a2a_json_escape(ngx_http_a2a_buf_t *b, const ngx_str_t *s);

/* escapes, in all that is written, what Unicode counts as the end of a line */
void ngx_http_a2a_json_escape_breaks(ngx_http_a2a_buf_t *b);


#endif /* _NGX_HTTP_A2A_JSON_H_INCLUDED_ */
