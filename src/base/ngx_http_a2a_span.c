
/* Reading spans, and writing them out again. */

#include "base/ngx_http_a2a_json.h"
#include "base/ngx_http_a2a_util.h"


ngx_http_a2a_span_t *
ngx_http_a2a_span_find(ngx_http_a2a_span_t *object, const char *key, size_t len)
{
    ngx_http_a2a_span_t *k, *end;

    if (!ngx_http_a2a_span_is(object, OBJECT)) {
        return NULL;
    }

    end = object + object->size;

    /* of equal keys, the first is the one that leads to the value */

    for (k = object + 1; k < end; k += 1 + k[1].size) {
        if (k->len == len
            && (len == 0
                || (k->data[0] == (u_char) key[0]
                    && ngx_memcmp(k->data, key, len) == 0)))
        {
            return ngx_http_a2a_span_value(k);
        }
    }

    return NULL;
}


size_t
ngx_http_a2a_span_elements(ngx_http_a2a_span_t *array)
{
    size_t               n = 0;
    ngx_http_a2a_span_t *element;

    ngx_http_a2a_each_element (element, array) {
        n++;
    }

    return n;
}


size_t
ngx_http_a2a_span_members(ngx_http_a2a_span_t *object)
{
    size_t               n = 0;
    ngx_http_a2a_span_t *key;

    ngx_http_a2a_each_key (key, object) {
        n++;
    }

    return n;
}


int64_t
ngx_http_a2a_span_integer(const ngx_http_a2a_span_t *value)
{
    size_t  i, minus;
    int64_t n;

    if (!ngx_http_a2a_span_is(value, INTEGER)) {
        return 0;
    }

    minus = (value->data[0] == '-');

    for (n = 0, i = minus; i < value->len && value->len - minus <= 18; i++) {
        n = n * 10 + (value->data[i] - '0');
    }

    return minus ? -n : n;
}


double
ngx_http_a2a_span_number(const ngx_http_a2a_span_t *value)
{
    if (!ngx_http_a2a_span_is_number(value)) {
        return 0;
    }

    return value->type == NGX_HTTP_A2A_JSON_INTEGER && value->len <= 18
               ? (double) ngx_http_a2a_span_integer(value)
               : strtod((char *) value->data, NULL);
}


static void ngx_http_a2a_span_rewrite(ngx_http_a2a_buf_t  *b,
                                      ngx_http_a2a_span_t *value);


static ngx_inline void
ngx_http_a2a_span_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_span_t *value)
{
    ngx_str_t s;

    if (ngx_http_a2a_span_text(value, &s)) {
        ngx_http_a2a_json_quote(b, &s);

    } else if (value->len == 1) {
        /* a call of memcpy() would double the time for an array of digits */
        ngx_http_a2a_buf_byte(b, value->data[0]);

    } else if (value->irregular) {
        ngx_http_a2a_span_rewrite(b, value);

    } else {
        ngx_http_a2a_buf_add(b, value->data, value->len);
    }
}


/* arrays nest at two bytes a level, so they take a loop and not a call each */

static void
ngx_http_a2a_span_rewrite_array(ngx_http_a2a_buf_t  *b,
                                ngx_http_a2a_span_t *value)
{
    ngx_uint_t           depth = 0;
    ngx_http_a2a_span_t *ends[NGX_HTTP_A2A_JSON_DEPTH];

    do {
        if (value->type == NGX_HTTP_A2A_JSON_ARRAY && value->irregular) {
            ngx_http_a2a_buf_byte(b, '[');
            ends[depth++] = value + value->size;

            if (value++->size > 1) {
                continue;
            }

        } else {
            ngx_http_a2a_span_write(b, value);
            value += value->size;
        }

        for (/* void */; depth && value == ends[depth - 1]; depth--) {
            ngx_http_a2a_buf_byte(b, ']');
        }

        if (depth) {
            ngx_http_a2a_buf_byte(b, ',');
        }

    } while (depth);
}


/* the recursion is bounded by the scanner's limit on depth */

static void
ngx_http_a2a_span_rewrite(ngx_http_a2a_buf_t *b, ngx_http_a2a_span_t *value)
{
    ngx_http_a2a_span_t *key;

    if (value->type == NGX_HTTP_A2A_JSON_ARRAY) {
        ngx_http_a2a_span_rewrite_array(b, value);
        return;
    }

    ngx_http_a2a_buf_byte(b, '{');

    ngx_http_a2a_each_key (key, value) {
        if (key != value + 1) {
            ngx_http_a2a_buf_byte(b, ',');
        }

        ngx_http_a2a_span_write(b, key);
        ngx_http_a2a_buf_byte(b, ':');
        ngx_http_a2a_span_write(b, ngx_http_a2a_span_value(key));
    }

    ngx_http_a2a_buf_byte(b, '}');
}


void
ngx_http_a2a_json_span(ngx_http_a2a_buf_t *b, const char *key,
                       ngx_http_a2a_span_t *value)
{
    if (value == NULL) {
        ngx_http_a2a_json_null(b, key);
        return;
    }

    ngx_http_a2a_json_put(b, key, "", 0);
    ngx_http_a2a_span_write(b, value);
}


ngx_int_t
ngx_http_a2a_span_json(ngx_pool_t *pool, ngx_http_a2a_span_t *value,
                       ngx_str_t *json)
{
    ngx_http_a2a_buf_t b;

    if (value->type != NGX_HTTP_A2A_JSON_STRING && !value->irregular) {
        json->data = value->data;
        json->len = value->len;
        return NGX_OK;
    }

    /* the text is in proportion to input that had its own cap */

    ngx_http_a2a_buf_init(&b, pool, value->len + 3, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_span_write(&b, value);

    if (b.failed) {
        return NGX_ERROR;
    }

    *json = b.str;

    return NGX_OK;
}


/* "rest" starts with the brace or the comma before the member */

ngx_uint_t
ngx_http_a2a_json_next_member(ngx_str_t *rest, ngx_str_t *member)
{
    size_t    i, len = rest->len;
    u_char   *p = rest->data;
    ngx_int_t depth = 0;

    static const signed char nesting[256] = {
        ['{'] = 1, ['['] = 1, ['}'] = -1, [']'] = -1
    };

    if (len <= 2) {
        return 0;
    }

    for (i = 1; i < len - 1 && (depth || p[i] != ','); i++) {
        depth += nesting[p[i]];

        if (p[i] == '"') {
            for (i++; i < len - 1 && p[i] != '"'; i++) {
                i += (p[i] == '\\');
            }
        }
    }

    i = ngx_min(i, len - 1);

    *member = (ngx_str_t){ i - 1, p + 1 };
    *rest = (ngx_str_t){ len - i, p + i };

    return 1;
}


ngx_uint_t
ngx_http_a2a_json_has_key(const ngx_str_t *object, const char *start)
{
    size_t    len = ngx_strlen(start);
    ngx_str_t member, rest = *object;

    /* a search is many times as fast as the walk, but slow to start */

    if (rest.len <= len
        || (rest.len > 64 && memmem(rest.data, rest.len, start, len) == NULL))
    {
        return 0;
    }

    do {
        if (rest.len > len && ngx_memcmp(rest.data + 1, start, len) == 0) {
            return 1;
        }

    } while (ngx_http_a2a_json_next_member(&rest, &member));

    return 0;
}


/* the buffer is one object with all the members, for the scanner to sort out */

void
ngx_http_a2a_merge_add(ngx_http_a2a_buf_t *objects, const ngx_str_t *object)
{
    if (object->len <= 2 || objects->failed) {
        return;
    }

    if (objects->str.len == 0) {
        ngx_http_a2a_buf_str(objects, object);
        return;
    }

    objects->str.data[objects->str.len - 1] = ',';
    ngx_http_a2a_buf_add(objects, object->data + 1, object->len - 1);
}


void
ngx_http_a2a_merge_write(ngx_http_a2a_buf_t *b, const char *key,
                         ngx_http_a2a_buf_t *objects)
{
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *merged;

    if (objects->failed) {
        b->failed = objects->failed;
        return;
    }

    if (objects->str.len == 0) {
        ngx_http_a2a_json_put(b, key, "{}", 2);
        return;
    }

    merged = ngx_http_a2a_scan(&scan, NULL, &objects->str);
    if (merged == NULL) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return;
    }

    ngx_http_a2a_json_span(b, key, merged);
    ngx_http_a2a_scan_free(&scan);
}


void
ngx_http_a2a_json_span_key(ngx_http_a2a_buf_t *b, ngx_http_a2a_span_t *key)
{
    ngx_str_t name;

    (void) ngx_http_a2a_span_text(key, &name);

    ngx_http_a2a_json_key(b, &name);
}


void
ngx_http_a2a_json_span_pair(ngx_http_a2a_buf_t *b, ngx_http_a2a_span_t *key)
{
    ngx_http_a2a_span_t *value = ngx_http_a2a_span_value(key);

    /* a key that was not decoded, with its value's JSON right behind it */

    if (value->data == key->data + key->len + 2
        && value->type != NGX_HTTP_A2A_JSON_STRING && !value->irregular)
    {
        ngx_http_a2a_json_put(b, NULL, key->data - 1,
                              key->len + 3 + value->len);
        return;
    }

    ngx_http_a2a_json_span_key(b, key);
    ngx_http_a2a_span_write(b, value);
}


void
ngx_http_a2a_json_span_member(ngx_http_a2a_buf_t *b, const char *as,
                              ngx_http_a2a_span_t *object, const char *key)
{
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_span_get(object, key);

    if (value) {
        ngx_http_a2a_json_span(b, as, value);
    }
}
