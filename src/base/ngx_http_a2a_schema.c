
#include "base/ngx_http_a2a_schema.h"


/* a unit of work is a comparison, or a few bytes of a long one */
#define NGX_HTTP_A2A_SCHEMA_WORK 4000000

/* enough for a $ref and an anyOf at each level of the deepest value */
#define NGX_HTTP_A2A_SCHEMA_DEPTH (3 * NGX_HTTP_A2A_JSON_DEPTH)

/* the longest $ref that is followed, and the longest piece of a message */
#define NGX_HTTP_A2A_SCHEMA_REF  256
#define NGX_HTTP_A2A_SCHEMA_TEXT 110


typedef struct {
    ngx_http_a2a_span_t *value;
    const char          *rule;
    ngx_http_a2a_span_t *wanted; /* what the rule goes on to quote, or NULL */
} ngx_http_a2a_mismatch_t;


typedef struct {
    /* NULL inside a schema with an id, where "#" means something else */
    ngx_http_a2a_span_t *root;

    ngx_int_t               work; /* that is left */
    ngx_uint_t              depth;
    ngx_uint_t              old; /* draft 7 or earlier */
    ngx_http_a2a_mismatch_t mismatch;
} ngx_http_a2a_checker_t;


static ngx_uint_t ngx_http_a2a_schema_fits(ngx_http_a2a_checker_t *ck,
                                           ngx_http_a2a_span_t    *schema,
                                           ngx_http_a2a_span_t    *value);


static const char ngx_http_a2a_wrong_type[] = "must be of type ";


/* returns 0 once the work is used up, after which no result counts */

static ngx_inline ngx_uint_t
ngx_http_a2a_schema_spend(ngx_http_a2a_checker_t *ck, size_t bytes)
{
    if (ck->work > 0) {
        ck->work -= 1 + bytes / 16;
    }

    return ck->work > 0;
}


static ngx_uint_t
ngx_http_a2a_schema_refuse(ngx_http_a2a_checker_t *ck,
                           ngx_http_a2a_span_t *value, const char *rule,
                           ngx_http_a2a_span_t *wanted)
{
    ck->mismatch = (ngx_http_a2a_mismatch_t){ value, rule, wanted };

    return 0;
}


/* ngx_http_a2a_span_find(), at a price */

static ngx_http_a2a_span_t *
ngx_http_a2a_schema_find(ngx_http_a2a_checker_t *ck,
                         ngx_http_a2a_span_t *object, const void *name,
                         size_t len)
{
    ngx_http_a2a_span_t *key;

    for (key = ngx_http_a2a_span_first_key(object);
         key && ngx_http_a2a_schema_spend(ck, key->len == len ? len : 0);
         key = ngx_http_a2a_span_next(object, key + 1))
    {
        if (key->len == len && ngx_memcmp(key->data, name, len) == 0) {
            return ngx_http_a2a_span_value(key);
        }
    }

    return NULL;
}

#define ngx_http_a2a_keyword(ck, schema, name)                                 \
    ngx_http_a2a_schema_find(ck, schema, name, sizeof(name) - 1)


/* numbers that round to the same double pass for equal */

static double
ngx_http_a2a_schema_number(ngx_http_a2a_checker_t *ck,
                           ngx_http_a2a_span_t    *number)
{
    return ngx_http_a2a_schema_spend(ck, (size_t) 16 * number->len)
               ? ngx_http_a2a_span_number(number)
               : 0;
}


/* the recursion is bounded by the scanner's limit on depth */

static ngx_uint_t
ngx_http_a2a_schema_equal(ngx_http_a2a_checker_t *ck, ngx_http_a2a_span_t *a,
                          ngx_http_a2a_span_t *b)
{
    ngx_http_a2a_span_t *x, *y;

    if (ngx_http_a2a_span_is_number(a) && ngx_http_a2a_span_is_number(b)) {
        return ngx_http_a2a_schema_number(ck, a)
               == ngx_http_a2a_schema_number(ck, b);
    }

    if (!ngx_http_a2a_schema_spend(ck, 0) || b == NULL || a->type != b->type) {
        return 0;
    }

    switch (a->type) {

    case NGX_HTTP_A2A_JSON_STRING:
        return a->len == b->len && ngx_http_a2a_schema_spend(ck, a->len)
               && ngx_memcmp(a->data, b->data, a->len) == 0;

    case NGX_HTTP_A2A_JSON_ARRAY:
        y = ngx_http_a2a_span_first(b);

        ngx_http_a2a_each_element (x, a) {
            if (y == NULL || !ngx_http_a2a_schema_equal(ck, x, y)) {
                return 0;
            }

            y = ngx_http_a2a_span_next(b, y);
        }

        return y == NULL;

    case NGX_HTTP_A2A_JSON_OBJECT:
        if (!ngx_http_a2a_schema_spend(ck, (size_t) a->size + b->size)
            || ngx_http_a2a_span_members(a) != ngx_http_a2a_span_members(b))
        {
            return 0;
        }

        ngx_http_a2a_each_key (x, a) {
            y = ngx_http_a2a_schema_find(ck, b, x->data, x->len);

            if (!ngx_http_a2a_schema_equal(ck, ngx_http_a2a_span_value(x), y)) {
                return 0;
            }
        }
    }

    return 1;
}


static ngx_uint_t
ngx_http_a2a_schema_is_type(ngx_http_a2a_checker_t *ck,
                            ngx_http_a2a_span_t    *name,
                            ngx_http_a2a_span_t    *value)
{
    double     d;
    ngx_uint_t type, known;

    /* in the order of ngx_http_a2a_json_type_e */
    static const ngx_str_t names[] = {
        ngx_string("null"),    ngx_string("boolean"), ngx_string("boolean"),
        ngx_string("integer"), ngx_string("number"),  ngx_string("string"),
        ngx_string("array"),   ngx_string("object")
    };

    if (!ngx_http_a2a_schema_spend(ck, 0)
        || !ngx_http_a2a_span_is(name, STRING)) {
        return 1;
    }

    if (value->type == NGX_HTTP_A2A_JSON_REAL
        && ngx_http_a2a_is(name, "integer")) {
        d = ngx_http_a2a_schema_number(ck, value);
        return d > 1e18 || d < -1e18 || d == (double) (int64_t) d;
    }

    if (ngx_http_a2a_is(name, "number")) {
        return ngx_http_a2a_span_is_number(value);
    }

    known = 0;

    for (type = 0; type <= NGX_HTTP_A2A_JSON_OBJECT; type++) {
        if (name->len == names[type].len
            && ngx_memcmp(name->data, names[type].data, name->len) == 0)
        {
            known |= 1 << type;
        }
    }

    return known == 0 || (known & 1 << value->type);
}


/* type, const and enum */

static ngx_uint_t
ngx_http_a2a_schema_itself(ngx_http_a2a_checker_t *ck,
                           ngx_http_a2a_span_t    *schema,
                           ngx_http_a2a_span_t    *value)
{
    ngx_http_a2a_span_t *wanted, *one;

    wanted = ngx_http_a2a_keyword(ck, schema, "type");

    ngx_http_a2a_each_element (one, wanted) {
        if (ngx_http_a2a_schema_is_type(ck, one, value)) {
            break;
        }
    }

    if (ngx_http_a2a_span_first(wanted)
            ? one == NULL
            : !ngx_http_a2a_schema_is_type(ck, wanted, value))
    {
        return ngx_http_a2a_schema_refuse(ck, value, ngx_http_a2a_wrong_type,
                                          wanted);
    }

    wanted = ngx_http_a2a_keyword(ck, schema, "const");

    if (wanted && !ngx_http_a2a_schema_equal(ck, wanted, value)) {
        return ngx_http_a2a_schema_refuse(ck, value, "must be ", wanted);
    }

    wanted = ngx_http_a2a_keyword(ck, schema, "enum");

    ngx_http_a2a_each_element (one, wanted) {
        if (ngx_http_a2a_schema_equal(ck, one, value) || ck->work <= 0) {
            return 1;
        }
    }

    return !ngx_http_a2a_span_is(wanted, ARRAY)
           || ngx_http_a2a_schema_refuse(ck, value, "must be one of ", wanted);
}


static ngx_uint_t
ngx_http_a2a_schema_members(ngx_http_a2a_checker_t *ck,
                            ngx_http_a2a_span_t    *schema,
                            ngx_http_a2a_span_t    *object)
{
    ngx_http_a2a_span_t *required, *properties, *others, *key, *sub;

    required = ngx_http_a2a_keyword(ck, schema, "required");

    ngx_http_a2a_each_element (key, required) {
        if (!ngx_http_a2a_schema_spend(ck, 0)) {
            return 1;
        }

        if (ngx_http_a2a_span_is(key, STRING)
            && !ngx_http_a2a_schema_find(ck, object, key->data, key->len))
        {
            return ngx_http_a2a_schema_refuse(ck, object,
                                              "must have the member ", key);
        }
    }

    properties = ngx_http_a2a_keyword(ck, schema, "properties");

    /* any member may be one that a pattern allows */

    others = ngx_http_a2a_keyword(ck, schema, "patternProperties")
                 ? NULL
                 : ngx_http_a2a_keyword(ck, schema, "additionalProperties");

    for (key = ngx_http_a2a_span_first_key(object);
         key && ngx_http_a2a_schema_spend(ck, 0);
         key = ngx_http_a2a_span_next(object, key + 1))
    {
        if (key->size == 0) {
            continue;
        }

        sub = ngx_http_a2a_schema_find(ck, properties, key->data, key->len);

        if (!ngx_http_a2a_schema_fits(ck, sub ? sub : others,
                                      ngx_http_a2a_span_value(key)))
        {
            return 0;
        }
    }

    return 1;
}


static ngx_uint_t
ngx_http_a2a_schema_elements(ngx_http_a2a_checker_t *ck,
                             ngx_http_a2a_span_t    *schema,
                             ngx_http_a2a_span_t    *array)
{
    ngx_http_a2a_span_t *prefix, *others, *sub, *element;

    prefix = ck->old ? NULL : ngx_http_a2a_keyword(ck, schema, "prefixItems");
    others = ngx_http_a2a_keyword(ck, schema, "items");

    /* how a tuple was written before draft 2020-12 */

    if (ngx_http_a2a_span_is(others, ARRAY)) {
        prefix = others;
        others = ngx_http_a2a_keyword(ck, schema, "additionalItems");
    }

    sub = ngx_http_a2a_span_first(prefix);

    ngx_http_a2a_each_element (element, array) {
        if ((sub == NULL && others == NULL) || ck->work <= 0) {
            break;
        }

        if (!ngx_http_a2a_schema_fits(ck, sub ? sub : others, element)) {
            return 0;
        }

        sub = sub ? ngx_http_a2a_span_next(prefix, sub) : NULL;
    }

    return 1;
}


/* if just one alternative is of the value's type, its mismatch says the most */

static ngx_uint_t
ngx_http_a2a_schema_any(ngx_http_a2a_checker_t *ck, ngx_http_a2a_span_t *list,
                        ngx_http_a2a_span_t *value)
{
    ngx_uint_t              near = 0;
    ngx_http_a2a_span_t    *sub;
    ngx_http_a2a_mismatch_t nearest = { 0 };

    if (ngx_http_a2a_span_first(list) == NULL) {
        return 1;
    }

    ngx_http_a2a_each_element (sub, list) {
        if (ngx_http_a2a_schema_fits(ck, sub, value)) {
            return 1;
        }

        if (ck->mismatch.value != value
            || ck->mismatch.rule != ngx_http_a2a_wrong_type) {
            nearest = ck->mismatch;
            near++;
        }
    }

    if (near == 1) {
        ck->mismatch = nearest;
        return 0;
    }

    return ngx_http_a2a_schema_refuse(ck, value,
                                      "fits none of its alternatives", NULL);
}


static void
ngx_http_a2a_schema_enter(ngx_http_a2a_checker_t *ck,
                          ngx_http_a2a_span_t    *schema)
{
    if (schema != ck->root
        && (ngx_http_a2a_span_is(ngx_http_a2a_keyword(ck, schema, "$id"),
                                 STRING)
            || (ck->old
                && ngx_http_a2a_span_is(ngx_http_a2a_keyword(ck, schema, "id"),
                                        STRING))))
    {
        ck->root = NULL;
    }
}


/* the schema that a $ref names, or NULL; not inlined, for its buffer's sake */

static __attribute__((noinline)) ngx_http_a2a_span_t *
ngx_http_a2a_schema_resolve(ngx_http_a2a_checker_t *ck,
                            ngx_http_a2a_span_t    *ref)
{
    u_char              *p, *end, *name, *last;
    ngx_int_t            n;
    ngx_http_a2a_span_t *at, *element;
    u_char               text[NGX_HTTP_A2A_SCHEMA_REF];

    if (ref->len == 0 || ref->len > sizeof(text) || ref->data[0] != '#'
        || !ngx_http_a2a_schema_spend(ck, (size_t) 16 * ref->len))
    {
        return NULL;
    }

    p = ref->data + 1;
    end = text;
    ngx_unescape_uri(&end, &p, ref->len - 1, 0);

    for (at = ck->root, p = text; at && p < end; /* void */) {
        if (*p++ != '/') {
            return NULL;
        }

        for (name = last = p; p < end && *p != '/'; p++) {
            if (*p == '~' && p + 1 < end) {
                *last++ = (*++p == '1') ? '/' : '~';

            } else {
                *last++ = *p;
            }
        }

        ngx_http_a2a_schema_enter(ck, at);

        if (at->type != NGX_HTTP_A2A_JSON_ARRAY) {
            at = ngx_http_a2a_schema_find(ck, at, name, last - name);
            continue;
        }

        n = ngx_atoi(name, last - name);

        ngx_http_a2a_each_element (element, at) {
            if (n-- == 0 || !ngx_http_a2a_schema_spend(ck, 0)) {
                break;
            }
        }

        at = element;
    }

    return at;
}


static ngx_uint_t
ngx_http_a2a_schema_keywords(ngx_http_a2a_checker_t *ck,
                             ngx_http_a2a_span_t    *schema,
                             ngx_http_a2a_span_t    *value)
{
    ngx_http_a2a_span_t *root, *list, *sub;

    /* OpenAPI 3.0's way to allow null */

    if (value->type == NGX_HTTP_A2A_JSON_NULL
        && ngx_http_a2a_span_is(ngx_http_a2a_keyword(ck, schema, "nullable"),
                                TRUE))
    {
        return 1;
    }

    sub = ngx_http_a2a_keyword(ck, schema, "$ref");

    if (ngx_http_a2a_span_is(sub, STRING)) {
        root = ck->root;
        sub = ngx_http_a2a_schema_resolve(ck, sub);

        if (!ngx_http_a2a_schema_fits(ck, sub, value)) {
            return 0;
        }

        /* the old drafts ignore what stands beside a $ref */

        if (ck->old) {
            return 1;
        }

        ck->root = root;
    }

    if (!ngx_http_a2a_schema_itself(ck, schema, value)
        || (value->type == NGX_HTTP_A2A_JSON_OBJECT
            && !ngx_http_a2a_schema_members(ck, schema, value))
        || (value->type == NGX_HTTP_A2A_JSON_ARRAY
            && !ngx_http_a2a_schema_elements(ck, schema, value)))
    {
        return 0;
    }

    list = ngx_http_a2a_keyword(ck, schema, "allOf");

    ngx_http_a2a_each_element (sub, list) {
        if (!ngx_http_a2a_schema_fits(ck, sub, value) || ck->work <= 0) {
            return 0;
        }
    }

    /* two alternatives may differ only in keywords that are not checked */

    return ngx_http_a2a_schema_any(
               ck, ngx_http_a2a_keyword(ck, schema, "anyOf"), value)
           && ngx_http_a2a_schema_any(
               ck, ngx_http_a2a_keyword(ck, schema, "oneOf"), value);
}


static ngx_uint_t
ngx_http_a2a_schema_fits(ngx_http_a2a_checker_t *ck,
                         ngx_http_a2a_span_t    *schema,
                         ngx_http_a2a_span_t    *value)
{
    ngx_uint_t           fits;
    ngx_http_a2a_span_t *root;

    if (!ngx_http_a2a_schema_spend(ck, 0)) {
        return 1;
    }

    if (ngx_http_a2a_span_is(schema, FALSE)) {
        return ngx_http_a2a_schema_refuse(ck, value, "is not allowed", NULL);
    }

    if (!ngx_http_a2a_span_is(schema, OBJECT)
        || ck->depth == NGX_HTTP_A2A_SCHEMA_DEPTH)
    {
        return 1;
    }

    root = ck->root;
    ngx_http_a2a_schema_enter(ck, schema);

    ck->depth++;
    fits = ngx_http_a2a_schema_keywords(ck, schema, value);
    ck->depth--;

    ck->root = root;

    return fits || ck->work <= 0;
}


/* the JSON Pointer of a value inside "at", as far as there is room for it */

static u_char *
ngx_http_a2a_schema_pointer(u_char *p, u_char *last, ngx_http_a2a_span_t *at,
                            ngx_http_a2a_span_t *value)
{
    u_char               c;
    ngx_uint_t           i;
    ngx_http_a2a_span_t *key, *inner;

    for (/* void */; at && at != value; at = inner) {
        i = 0;

        ngx_http_a2a_each_element (inner, at) {
            if (value < inner + inner->size) {
                p = ngx_slprintf(p, last, "/%ui", i);
                break;
            }

            i++;
        }

        ngx_http_a2a_each_key (key, at) {
            inner = ngx_http_a2a_span_value(key);

            if (value >= inner && value < inner + inner->size) {
                p = ngx_slprintf(p, last, "/");
                break;
            }
        }

        for (i = 0; key && i < key->len && p < last; i++) {
            c = key->data[i];
            p = (c == '~' || c == '/')
                    ? ngx_slprintf(p, last, c == '~' ? "~0" : "~1")
                    : ngx_slprintf(p, last, "%c", c);
        }
    }

    return p;
}


/* makes text of one line, which ends in dots if it had to be cut */

static void
ngx_http_a2a_schema_text(ngx_str_t *s, u_char *text)
{
    size_t len = s->len;

    s->len = ngx_http_a2a_clean(text, NGX_HTTP_A2A_SCHEMA_TEXT - 3, s);
    s->data = text;

    if (s->len < len) {
        s->len = ngx_cpymem(text + s->len, "...", 3) - text;
    }
}


ngx_int_t
ngx_http_a2a_schema_check(ngx_http_a2a_span_t *schema,
                          ngx_http_a2a_span_t *value, ngx_http_a2a_error_t *err)
{
    ngx_str_t              draft, place, wanted = ngx_string("");
    const char            *quote;
    ngx_http_a2a_checker_t ck = { .root = schema,
                                  .work = NGX_HTTP_A2A_SCHEMA_WORK };
    u_char                 text[2][NGX_HTTP_A2A_SCHEMA_TEXT + 4];

    ck.old =
        ngx_http_a2a_span_text(ngx_http_a2a_span_get(schema, "$schema"), &draft)
        && memmem(draft.data, draft.len, "/draft-0", 8) != NULL;

    if (ngx_http_a2a_schema_fits(&ck, schema, value)) {
        return NGX_OK;
    }

    place.data = text[0];
    place.len = ngx_http_a2a_schema_pointer(text[0], text[0] + sizeof(text[0]),
                                            value, ck.mismatch.value)
                - text[0];

    if (place.len == 0) {
        ngx_str_set(&place, "the value");
    }

    if (ck.mismatch.wanted) {
        wanted.data = ck.mismatch.wanted->data;
        wanted.len = ck.mismatch.wanted->len;
    }

    ngx_http_a2a_schema_text(&place, text[0]);
    ngx_http_a2a_schema_text(&wanted, text[1]);

    quote = ngx_http_a2a_span_is(ck.mismatch.wanted, STRING) ? "\"" : "";

    return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS, "%V %s%s%V%s",
                              &place, ck.mismatch.rule, quote, &wanted, quote);
}
