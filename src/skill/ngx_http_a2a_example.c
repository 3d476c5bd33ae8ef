
/*
 * The schema's own examples come first.  Else a value is made up from types,
 * formats and lower bounds; a "pattern" is beyond that.
 */


#include "skill/ngx_http_a2a_example.h"


/* references may form a cycle, so only so many schemas are visited */
#define NGX_HTTP_A2A_EXAMPLE_VISITS 256
#define NGX_HTTP_A2A_EXAMPLE_DEPTH  16


typedef struct {
    ngx_http_a2a_buf_t  *b;
    ngx_http_a2a_span_t *root;
    ngx_uint_t           visits;
} ngx_http_a2a_example_t;


static void ngx_http_a2a_example_value(ngx_http_a2a_example_t *ex,
                                       const char             *key,
                                       ngx_http_a2a_span_t    *schema,
                                       ngx_uint_t              depth);


static ngx_uint_t
ngx_http_a2a_example_says(ngx_http_a2a_span_t *value, const char *word)
{
    ngx_str_t s;

    return ngx_http_a2a_span_text(value, &s) && ngx_http_a2a_is_word(&s, word);
}


static ngx_http_a2a_span_t *
ngx_http_a2a_example_given(ngx_http_a2a_span_t *schema)
{
    ngx_uint_t           i;
    ngx_http_a2a_span_t *value;

    static const struct {
        const char *name;
        ngx_uint_t  list;
    } keywords[] = { { "const", 0 },   { "examples", 1 }, { "example", 0 },
                     { "default", 0 }, { "enum", 1 },     { NULL, 0 } };

    for (value = NULL, i = 0; value == NULL && keywords[i].name; i++) {
        value = ngx_http_a2a_span_get(schema, keywords[i].name);
        value = keywords[i].list ? ngx_http_a2a_span_first(value) : value;
    }

    return value;
}


/* the schema that this one refers to, or its first alternative; else NULL */

static ngx_http_a2a_span_t *
ngx_http_a2a_example_other(ngx_http_a2a_example_t *ex,
                           ngx_http_a2a_span_t    *schema)
{
    ngx_str_t            pointer, name;
    ngx_uint_t           i;
    ngx_http_a2a_span_t *list, *other;

    static const char *const keywords[] = { "allOf", "anyOf", "oneOf", NULL };

    ngx_http_a2a_span_text(ngx_http_a2a_span_get(schema, "$ref"), &pointer);

    if (ngx_http_a2a_take(&pointer, "#")) {
        (void) ngx_http_a2a_take(&pointer, "/");

        for (other = ex->root; pointer.len; /* void */) {
            ngx_http_a2a_cut(&pointer, '/', &name, &pointer);
            other = ngx_http_a2a_span_find(other, (char *) name.data, name.len);
        }

        return other;
    }

    for (i = 0; keywords[i]; i++) {
        list = ngx_http_a2a_span_get(schema, keywords[i]);

        ngx_http_a2a_each_element (other, list) {
            if (!ngx_http_a2a_example_says(ngx_http_a2a_span_get(other, "type"),
                                           "null")) {
                return other;
            }
        }
    }

    return NULL;
}


/* the required members or, at the top if there are none, all of them */

static void
ngx_http_a2a_example_object(ngx_http_a2a_example_t *ex, const char *key,
                            ngx_http_a2a_span_t *schema, ngx_uint_t depth)
{
    ngx_str_t            name;
    ngx_http_a2a_span_t *properties, *required, *item;

    properties = ngx_http_a2a_span_get(schema, "properties");
    required = ngx_http_a2a_span_get(schema, "required");

    ngx_http_a2a_json_object(ex->b, key);

    ngx_http_a2a_each_element (item, required) {
        if (ex->visits && ngx_http_a2a_span_text(item, &name)) {
            ngx_http_a2a_json_key(ex->b, &name);
            ngx_http_a2a_example_value(
                ex, NULL,
                ngx_http_a2a_span_find(properties, (char *) name.data,
                                       name.len),
                depth + 1);
        }
    }

    if (depth == 0 && ngx_http_a2a_span_first(required) == NULL) {
        ngx_http_a2a_each_key (item, properties) {
            if (ex->visits && ngx_http_a2a_span_text(item, &name)) {
                ngx_http_a2a_json_key(ex->b, &name);
                ngx_http_a2a_example_value(
                    ex, NULL, ngx_http_a2a_span_value(item), depth + 1);
            }
        }
    }

    ngx_http_a2a_json_object_end(ex->b);
}


static void
ngx_http_a2a_example_array(ngx_http_a2a_example_t *ex, const char *key,
                           ngx_http_a2a_span_t *schema, ngx_uint_t depth)
{
    int64_t n;

    n = ngx_http_a2a_span_integer(ngx_http_a2a_span_get(schema, "minItems"));

    ngx_http_a2a_json_array(ex->b, key);

    /* a tree's nodes are shown without children */

    for (n = ngx_max(n, (depth < 2)); n > 0 && ex->visits; n--) {
        ngx_http_a2a_example_value(
            ex, NULL, ngx_http_a2a_span_get(schema, "items"), depth + 1);
    }

    ngx_http_a2a_json_array_end(ex->b);
}


/* 1 if the bounds allow it */

static void
ngx_http_a2a_example_number(ngx_http_a2a_buf_t *b, const char *key,
                            ngx_http_a2a_span_t *schema)
{
    double               n = 1, low = 0, high;
    ngx_uint_t           bounded;
    ngx_http_a2a_span_t *least, *most, *above, *below;

    least = ngx_http_a2a_span_get(schema, "minimum");
    most = ngx_http_a2a_span_get(schema, "maximum");
    above = ngx_http_a2a_span_get(schema, "exclusiveMinimum");
    below = ngx_http_a2a_span_get(schema, "exclusiveMaximum");

    bounded = ngx_http_a2a_span_is_number(above);

    if (bounded) {
        low = ngx_http_a2a_span_number(above);
        n = ngx_max(n, low + 1);

    } else if (ngx_http_a2a_span_is_number(least)) {
        bounded = 1;
        low = ngx_http_a2a_span_number(least);
        n = ngx_max(n, low);
    }

    high = ngx_http_a2a_span_number(most ? most : below);

    if (ngx_http_a2a_span_is_number(most)) {
        n = ngx_min(n, high);

    } else if (ngx_http_a2a_span_is_number(below) && n >= high) {
        n = (bounded && high - 1 <= low) ? (low + high) / 2 : high - 1;
    }

    n = (n > -1e15 && n < 1e15) ? n : 1;

    if (n == (double) (int64_t) n) {
        ngx_http_a2a_json_int(b, key, (int64_t) n);

    } else {
        ngx_http_a2a_json_real(b, key, n);
    }
}


static void
ngx_http_a2a_example_string(ngx_http_a2a_buf_t *b, const char *key,
                            ngx_http_a2a_span_t *schema)
{
    int64_t              len;
    ngx_uint_t           i;
    ngx_http_a2a_span_t *most;

    static const char *const formats[][2] = {
        { "date", "2026-01-31" },
        { "date-time", "2026-01-31T09:30:00Z" },
        { "time", "09:30:00Z" },
        { "email", "user@example.com" },
        { "uri", "https://example.com/" },
        { "uuid", "00000000-0000-4000-8000-000000000000" },
        { NULL, NULL }
    };

    for (i = 0; formats[i][0]; i++) {
        if (ngx_http_a2a_example_says(ngx_http_a2a_span_get(schema, "format"),
                                      formats[i][0]))
        {
            ngx_http_a2a_json_cstring(b, key, formats[i][1]);
            return;
        }
    }

    len = ngx_http_a2a_span_integer(ngx_http_a2a_span_get(schema, "minLength"));
    len = ngx_min(ngx_max(len, 4), 256);
    most = ngx_http_a2a_span_get(schema, "maxLength");

    if (most) {
        len = ngx_min(len, ngx_http_a2a_span_integer(most));
    }

    ngx_http_a2a_json_put(b, key, "\"", 1);

    for (i = 0; (int64_t) i < len; i++) {
        ngx_http_a2a_buf_byte(b, "text"[i % 4]);
    }

    ngx_http_a2a_buf_literal(b, "\"");
}


static void
ngx_http_a2a_example_value(ngx_http_a2a_example_t *ex, const char *key,
                           ngx_http_a2a_span_t *schema, ngx_uint_t depth)
{
    ngx_http_a2a_span_t *given, *other, *types, *type;

    for (;;) {
        given = ngx_http_a2a_example_given(schema);

        if (ex->visits == 0 || depth > NGX_HTTP_A2A_EXAMPLE_DEPTH || given) {
            ex->visits -= (ex->visits != 0);
            ngx_http_a2a_json_span(ex->b, key, given);
            return;
        }

        ex->visits--;

        other = ngx_http_a2a_example_other(ex, schema);

        if (other == NULL || ngx_http_a2a_span_get(schema, "properties")) {
            break;
        }

        schema = other;
    }

    types = ngx_http_a2a_span_get(schema, "type");

    ngx_http_a2a_each_element (type, types) {
        if (!ngx_http_a2a_example_says(type, "null")) {
            break;
        }
    }

    type = type ? type : types;

    if (ngx_http_a2a_example_says(type, "array")) {
        ngx_http_a2a_example_array(ex, key, schema, depth);

    } else if (ngx_http_a2a_example_says(type, "integer")
               || ngx_http_a2a_example_says(type, "number"))
    {
        ngx_http_a2a_example_number(ex->b, key, schema);

    } else if (ngx_http_a2a_example_says(type, "boolean")) {
        ngx_http_a2a_json_bool(ex->b, key, 1);

    } else if (ngx_http_a2a_example_says(type, "null")) {
        ngx_http_a2a_json_null(ex->b, key);

    } else if (ngx_http_a2a_example_says(type, "object")
               || (type == NULL
                   && (depth == 0
                       || ngx_http_a2a_span_get(schema, "properties"))))
    {
        ngx_http_a2a_example_object(ex, key, schema, depth);

    } else {
        ngx_http_a2a_example_string(ex->b, key, schema);
    }
}


void
ngx_http_a2a_schema_example(ngx_http_a2a_buf_t *b, const char *key,
                            ngx_str_t *schema)
{
    ngx_http_a2a_scan_t    scan;
    ngx_http_a2a_example_t ex = { b, NULL, NGX_HTTP_A2A_EXAMPLE_VISITS };

    if (schema->len == 0) {
        ngx_http_a2a_json_put(b, key, "{}", 2);
        return;
    }

    ex.root = ngx_http_a2a_scan(&scan, NULL, schema);

    if (ex.root == NULL) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return;
    }

    ngx_http_a2a_example_value(&ex, key, ex.root, 0);
    ngx_http_a2a_scan_free(&scan);
}
