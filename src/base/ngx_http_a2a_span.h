
/*
 * JSON input.  One pass checks a text and lists its values as spans, in the
 * order of the text:
 *
 *     {"a":[1,2],"b":"x"}     object  "a"  array  1  2  "b"  "x"
 *                       size:   7      1     3    1  1   1    1
 *
 * All that JSON's grammar allows is accepted, after a BOM if there is one.  A
 * number keeps its digits, a lone surrogate becomes U+FFFD, and a repeated key
 * has its first place and its last value.
 *
 * Every function takes NULL, or a value of another type, as an empty one.
 */

#ifndef _NGX_HTTP_A2A_SPAN_H_INCLUDED_
#define _NGX_HTTP_A2A_SPAN_H_INCLUDED_


#include "base/ngx_http_a2a_buf.h"
#include "base/ngx_http_a2a_util.h"


#define NGX_HTTP_A2A_JSON_DEPTH 128

#define NGX_HTTP_A2A_REPLACEMENT "\xef\xbf\xbd" /* U+FFFD */


typedef enum {
    NGX_HTTP_A2A_JSON_NULL = 0,
    NGX_HTTP_A2A_JSON_FALSE,
    NGX_HTTP_A2A_JSON_TRUE,
    NGX_HTTP_A2A_JSON_INTEGER,
    NGX_HTTP_A2A_JSON_REAL, /* has a fraction or an exponent */
    NGX_HTTP_A2A_JSON_STRING,
    NGX_HTTP_A2A_JSON_ARRAY,
    NGX_HTTP_A2A_JSON_OBJECT
} ngx_http_a2a_json_type_e;


typedef struct {
    /*
     * A string's characters, decoded, and any other value's JSON.  The byte
     * after a number can be read, and ends it.
     */
    u_char  *data;
    uint32_t len;

    unsigned type:3;

    /*
     * An array or an object cannot be copied as it is: it has white space, a
     * repeated key, or an escape that we would not write.  A string is cut
     * inside a surrogate pair; see ngx_http_a2a_span_piece().
     */
    unsigned irregular:1;

    /*
     * How many spans a value takes up.  For a key, how far on its value is, or
     * 0 if it repeats an earlier key.
     */
    unsigned size:28;
} ngx_http_a2a_span_t;


/* meant for the stack: a short text then needs no allocation */

typedef struct {
    /* after a failure; "why" names the line and the column */
    ngx_str_t why;
    unsigned  no_memory:1;
    unsigned  not_utf8:1;

    /* private */
    unsigned             compact:1;
    ngx_pool_t          *pool;
    ngx_str_t            text;
    ngx_http_a2a_span_t *spans;
    size_t               size; /* of their block */
    u_char              *strings;
    u_char              *strings_end;
    ngx_uint_t           irregular; /* counts the causes */
    ngx_http_a2a_span_t  first_spans[128];
    u_char               first_strings[1024];
} ngx_http_a2a_scan_t;


/*
 * Returns the text's value, or NULL.  The spans last until
 * ngx_http_a2a_scan_free(), which is optional after NULL.  Their data is in the
 * text, but for strings with escapes: those are in the pool or, if that is
 * NULL, go with the spans.
 */
ngx_http_a2a_span_t *ngx_http_a2a_scan(ngx_http_a2a_scan_t *scan,
                                       ngx_pool_t *pool, const ngx_str_t *text);

/* the same for JSON that we wrote, which saves the search for repeated keys */
ngx_http_a2a_span_t *ngx_http_a2a_rescan(ngx_http_a2a_scan_t *scan,
                                         ngx_pool_t          *pool,
                                         const ngx_str_t     *text);

void ngx_http_a2a_scan_free(ngx_http_a2a_scan_t *scan);


static ngx_inline ngx_uint_t
ngx_http_a2a_span_has_type(const ngx_http_a2a_span_t *value, ngx_uint_t type)
{
    return value && value->type == type;
}

#define ngx_http_a2a_span_is(value, type)                                      \
    ngx_http_a2a_span_has_type(value, NGX_HTTP_A2A_JSON_##type)

#define ngx_http_a2a_span_is_number(value)                                     \
    (ngx_http_a2a_span_is(value, INTEGER) || ngx_http_a2a_span_is(value, REAL))


/* gives a string's characters; returns 0 and empties "s" for any other value */

static ngx_inline ngx_uint_t
ngx_http_a2a_span_text(const ngx_http_a2a_span_t *value, ngx_str_t *s)
{
    if (!ngx_http_a2a_span_is(value, STRING)) {
        ngx_str_null(s);
        return 0;
    }

    s->data = value->data;
    s->len = value->len;

    return 1;
}


/* An array's elements, and then NULL. */

static ngx_inline ngx_http_a2a_span_t *
ngx_http_a2a_span_first(ngx_http_a2a_span_t *array)
{
    return ngx_http_a2a_span_is(array, ARRAY) && array->size > 1 ? array + 1
                                                                 : NULL;
}


static ngx_inline ngx_http_a2a_span_t *
ngx_http_a2a_span_next(ngx_http_a2a_span_t *array, ngx_http_a2a_span_t *element)
{
    element += element->size;

    return element < array + array->size ? element : NULL;
}

#define ngx_http_a2a_each_element(element, array)                              \
    for (element = ngx_http_a2a_span_first(array); element;                    \
         element = ngx_http_a2a_span_next(array, element))


/* An object's keys, each once, and then NULL. */

static ngx_inline ngx_http_a2a_span_t *
ngx_http_a2a_span_first_key(ngx_http_a2a_span_t *object)
{
    return ngx_http_a2a_span_is(object, OBJECT) && object->size > 1 ? object + 1
                                                                    : NULL;
}


static ngx_inline ngx_http_a2a_span_t *
ngx_http_a2a_span_next_key(ngx_http_a2a_span_t *object,
                           ngx_http_a2a_span_t *key)
{
    do {
        key = ngx_http_a2a_span_next(object, key + 1);
    } while (key && key->size == 0);

    return key;
}

#define ngx_http_a2a_each_key(key, object)                                     \
    for (key = ngx_http_a2a_span_first_key(object); key;                       \
         key = ngx_http_a2a_span_next_key(object, key))

#define ngx_http_a2a_span_value(key) ((key) + (key)->size)


/* These take time in proportion to the number of members or elements. */

ngx_http_a2a_span_t *ngx_http_a2a_span_find(ngx_http_a2a_span_t *object,
                                            const char *key, size_t len);

/* a member, or NULL if it is absent */
#define ngx_http_a2a_span_member(object, key)                                  \
    ngx_http_a2a_span_find(object, key, ngx_strlen(key))


/* the same, but null counts as absent */

static ngx_inline ngx_http_a2a_span_t *
ngx_http_a2a_span_get(ngx_http_a2a_span_t *object, const char *key)
{
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_span_member(object, key);

    return ngx_http_a2a_span_is(value, NULL) ? NULL : value;
}

size_t ngx_http_a2a_span_elements(ngx_http_a2a_span_t *array);
size_t ngx_http_a2a_span_members(ngx_http_a2a_span_t *object);


/* the nearest double, which may be infinite */
double ngx_http_a2a_span_number(const ngx_http_a2a_span_t *value);

/* 0 for an integer of more than 18 digits too */
int64_t ngx_http_a2a_span_integer(const ngx_http_a2a_span_t *value);


/* a text that comes as several strings, which may be cut inside a character */

typedef struct {
    uint16_t high; /* the surrogate that the last string ended in, or 0 */
    u_char   character[4];
} ngx_http_a2a_pieces_t;

/*
 * Gives the next string as two texts, either of which may be empty: the
 * character that the last one began, and the rest, less any that this begins.
 */
void ngx_http_a2a_span_piece(const ngx_http_a2a_span_t *string,
                             ngx_http_a2a_pieces_t *pieces, ngx_str_t text[2]);


/* Compact JSON, with each key once and only the escapes that are needed. */

/* "key" is as for the writer in ngx_http_a2a_json.h; NULL is written as null */
void ngx_http_a2a_json_span(ngx_http_a2a_buf_t *b, const char *key,
                            ngx_http_a2a_span_t *value);

/* a scanned object's key, and the same with its value */
void ngx_http_a2a_json_span_key(ngx_http_a2a_buf_t  *b,
                                ngx_http_a2a_span_t *key);
void ngx_http_a2a_json_span_pair(ngx_http_a2a_buf_t  *b,
                                 ngx_http_a2a_span_t *key);

/* a member of "object", unless it is absent or null, under the name "as" */
void ngx_http_a2a_json_span_member(ngx_http_a2a_buf_t *b, const char *as,
                                   ngx_http_a2a_span_t *object,
                                   const char          *key);

/* the value's own bytes if they are that already, else a text in the pool */
ngx_int_t ngx_http_a2a_span_json(ngx_pool_t *pool, ngx_http_a2a_span_t *value,
                                 ngx_str_t *json);

/*
 * Takes the next "key":value off a compact object, or an empty text, and
 * returns 0 if there is none.  Unlike a scan, it needs no memory.
 */
ngx_uint_t ngx_http_a2a_json_next_member(ngx_str_t *rest, ngx_str_t *member);

/* whether a compact object has a key whose JSON starts so, quote included */
ngx_uint_t ngx_http_a2a_json_has_key(const ngx_str_t *object,
                                     const char      *start);

/*
 * Merging objects: the first adds a compact object, or an empty text, to a
 * buffer that holds nothing else.  The second writes them as one, in which the
 * last value of each key wins.  A failure of "objects" passes to "b".
 */
void ngx_http_a2a_merge_add(ngx_http_a2a_buf_t *objects,
                            const ngx_str_t    *object);
void ngx_http_a2a_merge_write(ngx_http_a2a_buf_t *b, const char *key,
                              ngx_http_a2a_buf_t *objects);


/*
 * Writes a real as ngx_http_a2a_real_print() writes its double, and needs as
 * much room.  Returns the end, or NULL if it is too large for a double.
 */
u_char *ngx_http_a2a_real_normal(u_char *out, const ngx_http_a2a_span_t *real);


/* these are stored, so the way they are computed never changes */

typedef struct {
    u_char in_order[NGX_HTTP_A2A_DIGEST_LEN];
    u_char sorted[NGX_HTTP_A2A_DIGEST_LEN]; /* equal for any order of members */
} ngx_http_a2a_digests_t;

void ngx_http_a2a_span_digests(ngx_http_a2a_span_t    *value,
                               ngx_http_a2a_digests_t *digests);


#endif /* _NGX_HTTP_A2A_SPAN_H_INCLUDED_ */
