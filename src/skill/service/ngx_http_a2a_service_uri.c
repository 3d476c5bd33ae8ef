
/* Service skills: the data's members in the request's path and query. */


#include "skill/service/ngx_http_a2a_service.h"
#include "base/ngx_http_a2a_json.h"


/* servers refuse a request line at 8 kB or not much more */
#define NGX_HTTP_A2A_URI_MAX 16384

/* of a placeholder's name, and of that of a parameter which the URL fixes */
#define NGX_HTTP_A2A_MEMBER_MAX 255


typedef struct {
    ngx_http_a2a_skill_t *skill;
    ngx_http_a2a_span_t  *data;
    ngx_http_a2a_buf_t    uri;
    ngx_http_a2a_buf_t    json; /* of the array or object at hand */
    ngx_http_a2a_error_t *err;
} ngx_http_a2a_uri_t;


/*
 * Takes the text up to the next "{name}" off "rest", and then that.  Without
 * one, it takes all and gives 0.  The name is still escaped.
 */

static ngx_uint_t
ngx_http_a2a_next_placeholder(ngx_str_t *rest, ngx_str_t *before,
                              ngx_str_t *name)
{
    u_char *p, *open, *last;

    last = rest->data + rest->len;
    open = NULL;

    *before = *rest;

    for (p = rest->data; p < last; p++) {
        if (*p == '}' && open && p > open + 1
            && p - open <= NGX_HTTP_A2A_MEMBER_MAX) {
            before->len = open - before->data;

            name->data = open + 1;
            name->len = p - name->data;

            rest->data = p + 1;
            rest->len = last - rest->data;

            return 1;
        }

        if (*p == '{') {
            open = p;

        } else if (!isalnum(*p) && !ngx_strchr("_-.%", *p)) {
            open = NULL;
        }
    }

    rest->len = 0;

    return 0;
}


static ngx_uint_t
ngx_http_a2a_has_brace(const ngx_str_t *s)
{
    return ngx_strlchr(s->data, s->data + s->len, '{')
           || ngx_strlchr(s->data, s->data + s->len, '}');
}


const char *
ngx_http_a2a_placeholders(const ngx_str_t *uri, ngx_uint_t *n)
{
    ngx_str_t path, query, key, value, text, name;

    *n = 0;

    ngx_http_a2a_cut(uri, '?', &path, &query);

    while (path.len) {
        *n += ngx_http_a2a_next_placeholder(&path, &text, &name);

        if (ngx_http_a2a_has_brace(&text)) {
            return "has a brace that is no part of a placeholder; write one "
                   "as {name}, with letters, digits, \"_\", \"-\" and \".\", "
                   "and a brace itself as %7B or %7D";
        }
    }

    /* other braces stay in a query, which may hold JSON */

    while (query.len) {
        ngx_http_a2a_cut(&query, '&', &key, &query);
        ngx_http_a2a_cut(&key, '=', &key, &value);

        if (ngx_http_a2a_next_placeholder(&key, &text, &name)) {
            return "has a placeholder for a parameter's name; put it after "
                   "the \"=\", as in \"?id={id}\"";
        }

        while (ngx_http_a2a_next_placeholder(&value, &text, &name)) {
            (*n)++;
        }
    }

    return NULL;
}


/* "buf" has room for NGX_HTTP_A2A_MEMBER_MAX bytes */

static void
ngx_http_a2a_name_unescape(ngx_str_t *name, u_char *buf)
{
    u_char *p = buf, *src = name->data;

    ngx_unescape_uri(&p, &src, ngx_min(name->len, NGX_HTTP_A2A_MEMBER_MAX), 0);

    name->data = buf;
    name->len = p - buf;
}


/* as the keys of "properties", or as the items of "required" */

static void
ngx_http_a2a_placeholder_names(ngx_http_a2a_buf_t *b, const ngx_str_t *uri,
                               ngx_uint_t as_keys)
{
    u_char    buf[NGX_HTTP_A2A_MEMBER_MAX];
    ngx_str_t rest, earlier, text, name, first;

    for (rest = *uri; ngx_http_a2a_next_placeholder(&rest, &text, &name);
         /* void */)
    {
        earlier = *uri;

        while (ngx_http_a2a_next_placeholder(&earlier, &text, &first)
               && !ngx_http_a2a_equal(&first, &name))
        {
            /* void */
        }

        if (first.data != name.data) {
            continue;
        }

        ngx_http_a2a_name_unescape(&name, buf);

        if (as_keys) {
            ngx_http_a2a_json_key(b, &name);
            ngx_http_a2a_buf_literal(b, "{\"type\":\"string\"}");

        } else {
            ngx_http_a2a_json_string(b, NULL, &name);
        }
    }
}


void
ngx_http_a2a_placeholders_schema(ngx_http_a2a_buf_t *b, const char *key,
                                 const ngx_str_t *uri)
{
    ngx_str_t rest = *uri, text, name;

    ngx_http_a2a_json_object(b, key);
    ngx_http_a2a_json_cstring(b, "type", "object");

    ngx_http_a2a_json_object(b, "properties");
    ngx_http_a2a_placeholder_names(b, uri, 1);
    ngx_http_a2a_json_object_end(b);

    if (ngx_http_a2a_next_placeholder(&rest, &text, &name)) {
        ngx_http_a2a_json_array(b, "required");
        ngx_http_a2a_placeholder_names(b, uri, 0);
        ngx_http_a2a_json_array_end(b);
    }

    ngx_http_a2a_json_object_end(b);
}


/* NULL if a member may stand for a placeholder, else what it must do */

static const char *
ngx_http_a2a_member_fault(ngx_http_a2a_span_t *value, ngx_uint_t decoded)
{
    size_t    i;
    ngx_str_t text;

    if (value == NULL || ngx_http_a2a_span_is(value, NULL)) {
        return "be given";
    }

    if (ngx_http_a2a_span_is(value, ARRAY)
        || ngx_http_a2a_span_is(value, OBJECT)) {
        return "be a string, a number or a boolean";
    }

    text.data = value->data;
    text.len = value->len;

    if (text.len == 0) {
        return "not be empty";
    }

    for (i = 0; i < text.len; i++) {
        if (text.data[i] == '/') {
            return "not hold a slash";
        }

        if (decoded && (text.data[i] < ' ' || text.data[i] == 0x7f)) {
            return "not hold a control character";
        }
    }

    return ngx_http_a2a_has_dot_segment(&text) ? "not be \".\" or \"..\""
                                               : NULL;
}


static ngx_int_t
ngx_http_a2a_uri_fill(ngx_http_a2a_uri_t *u)
{
    u_char               buf[NGX_HTTP_A2A_MEMBER_MAX];
    ngx_str_t            rest, text, name;
    const char          *must;
    ngx_http_a2a_span_t *value;

    rest = u->skill->target->path;

    while (ngx_http_a2a_next_placeholder(&rest, &text, &name)) {
        ngx_http_a2a_name_unescape(&name, buf);

        value = ngx_http_a2a_span_find(u->data, (char *) name.data, name.len);

        /* a location sees its URI decoded, and may pass it on as it is */

        must = ngx_http_a2a_member_fault(value, u->skill->target->local);

        if (must) {
            return ngx_http_a2a_error(
                u->err, NGX_HTTP_A2A_ERR_PARAMS,
                "For skill \"%V\", the data's member \"%V\" must %s",
                &u->skill->id, &name, must);
        }

        ngx_http_a2a_buf_str(&u->uri, &text);
        ngx_http_a2a_buf_escape(&u->uri, value->data, value->len);
    }

    ngx_http_a2a_buf_str(&u->uri, &text);

    return NGX_OK;
}


/*
 * Whether some server would take two parameters for one.  Many ignore case,
 * many read "a[b]" as a part of "a", PHP reads " a.b" as "a_b" and "a[b]c" as
 * "a[b]", and Rack reads "[a]" as "a".
 */

static ngx_uint_t
ngx_http_a2a_same_parameter(ngx_str_t a, ngx_str_t b)
{
    u_char x, y;
    size_t i;

    while (ngx_http_a2a_take(&a, "[") || ngx_http_a2a_take(&a, "]")
           || ngx_http_a2a_take(&b, "[") || ngx_http_a2a_take(&b, "]"))
    {
        /* void */
    }

    ngx_http_a2a_trim(&a);
    ngx_http_a2a_trim(&b);

    for (i = 0; i < a.len && i < b.len; i++) {
        x = ngx_strchr(". +[", a.data[i]) ? '_' : ngx_tolower(a.data[i]);
        y = ngx_strchr(". +[", b.data[i]) ? '_' : ngx_tolower(b.data[i]);

        if (x != y) {
            return 0;
        }
    }

    if (a.len == b.len) {
        return 1;
    }

    x = (a.len > b.len) ? a.data[i] : b.data[i];

    return x == '[' || x == ']' || x == '\0' || (i && a.data[i - 1] == ']');
}


/* whether the URL has a placeholder or a parameter of this name */

static ngx_uint_t
ngx_http_a2a_uri_names(const ngx_str_t *uri, ngx_str_t *member)
{
    u_char    buf[NGX_HTTP_A2A_MEMBER_MAX];
    ngx_str_t rest, text, name;

    rest = *uri;

    while (ngx_http_a2a_next_placeholder(&rest, &text, &name)) {
        ngx_http_a2a_name_unescape(&name, buf);

        if (ngx_http_a2a_equal(&name, member)) {
            return 1;
        }
    }

    ngx_http_a2a_cut(uri, '?', &text, &rest);

    while (rest.len) {
        ngx_http_a2a_cut(&rest, '&', &name, &rest);
        ngx_http_a2a_cut(&name, '=', &name, &text);
        ngx_http_a2a_name_unescape(&name, buf);

        if (ngx_http_a2a_same_parameter(name, *member)) {
            return 1;
        }
    }

    return 0;
}


static void
ngx_http_a2a_uri_parameter(ngx_http_a2a_uri_t *u, ngx_str_t *name,
                           ngx_http_a2a_span_t *value)
{
    u_char    last;
    ngx_str_t text = { value->len, value->data }, *uri = &u->uri.str;

    if (ngx_http_a2a_span_is(value, NULL) || u->uri.failed) {
        return;
    }

    if (ngx_http_a2a_span_is(value, ARRAY)
        || ngx_http_a2a_span_is(value, OBJECT)) {
        u->json.str.len = 0;
        ngx_http_a2a_json_span(&u->json, NULL, value);

        u->uri.failed = u->json.failed;
        text = u->json.str;
    }

    last = uri->data[uri->len - 1];

    if (memchr(uri->data, '?', uri->len) == NULL) {
        ngx_http_a2a_buf_literal(&u->uri, "?");

    } else if (last != '?' && last != '&') {
        ngx_http_a2a_buf_literal(&u->uri, "&");
    }

    ngx_http_a2a_buf_escape(&u->uri, name->data, name->len);
    ngx_http_a2a_buf_literal(&u->uri, "=");
    ngx_http_a2a_buf_escape(&u->uri, text.data, text.len);
}


/* as OpenAPI's default style has it, an array repeats its parameter */

static void
ngx_http_a2a_uri_query(ngx_http_a2a_uri_t *u)
{
    ngx_str_t            name;
    ngx_http_a2a_span_t *key, *value, *element;

    /* members that add nothing, such as nulls, still take time */

    if (u->data->len > 4 * NGX_HTTP_A2A_URI_MAX) {
        u->uri.failed = NGX_HTTP_A2A_BUF_TOO_LARGE;
        return;
    }

    ngx_http_a2a_each_key (key, u->data) {
        (void) ngx_http_a2a_span_text(key, &name);
        value = ngx_http_a2a_span_value(key);

        if (u->uri.failed || ngx_http_a2a_span_is(value, NULL)
            || ngx_http_a2a_uri_names(&u->skill->target->path, &name))
        {
            continue;
        }

        if (!ngx_http_a2a_span_is(value, ARRAY)) {
            ngx_http_a2a_uri_parameter(u, &name, value);
            continue;
        }

        ngx_http_a2a_each_element (element, value) {
            ngx_http_a2a_uri_parameter(u, &name, element);
        }
    }
}


static ngx_int_t
ngx_http_a2a_uri_build(ngx_http_a2a_uri_t *u)
{
    if (!ngx_http_a2a_span_is(u->data, OBJECT)) {
        return ngx_http_a2a_error(
            u->err, NGX_HTTP_A2A_ERR_PARAMS,
            "For skill \"%V\", the data must be an object", &u->skill->id);
    }

    if (u->skill->target->path.len == 0) {
        ngx_http_a2a_buf_literal(&u->uri, "/");

    } else if (ngx_http_a2a_uri_fill(u) != NGX_OK) {
        return NGX_ERROR;
    }

    if (!ngx_http_a2a_service_has_body(ngx_http_a2a_service_of(u->skill))) {
        ngx_http_a2a_uri_query(u);
    }

    if (u->uri.failed == NGX_HTTP_A2A_BUF_TOO_LARGE) {
        return ngx_http_a2a_error(
            u->err, NGX_HTTP_A2A_ERR_PARAMS,
            "For skill \"%V\", the data must fit in a URL of %d bytes",
            &u->skill->id, NGX_HTTP_A2A_URI_MAX);
    }

    return u->uri.failed ? ngx_http_a2a_no_memory(u->err) : NGX_OK;
}


ngx_int_t
ngx_http_a2a_service_uri(ngx_pool_t *pool, ngx_http_a2a_skill_t *skill,
                         const ngx_str_t *data, ngx_str_t *uri,
                         ngx_http_a2a_error_t *err)
{
    ngx_int_t           rc;
    ngx_http_a2a_uri_t  u;
    ngx_http_a2a_scan_t scan;

    u.skill = skill;
    u.err = err;
    u.data = ngx_http_a2a_scan(&scan, NULL, data);

    ngx_http_a2a_buf_init(&u.uri, pool, 256, NGX_HTTP_A2A_URI_MAX);
    ngx_http_a2a_buf_init(&u.json, pool, 256, NGX_HTTP_A2A_URI_MAX);

    rc = (u.data == NULL && scan.no_memory) ? ngx_http_a2a_no_memory(err)
                                            : ngx_http_a2a_uri_build(&u);

    ngx_http_a2a_scan_free(&scan);

    *uri = u.uri.str;

    return rc;
}
