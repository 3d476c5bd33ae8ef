
/* The arguments that a tool's schema has copied into headers. */


#include "wire/ngx_http_a2a_mcp.h"


#define NGX_HTTP_A2A_MCP_PARAMS_MAX 32
#define NGX_HTTP_A2A_MCP_PARAM_NAME 128


typedef struct {
    ngx_http_a2a_mcp_params_t *params;
    ngx_http_a2a_span_t       *arguments;
    ngx_str_t                  names[NGX_HTTP_A2A_MCP_PARAMS_MAX];
    ngx_uint_t                 nnames;
} ngx_http_a2a_mcp_walk_t;


/* how a schema is reached by "properties" alone; NULL stands for other ways */

typedef struct ngx_http_a2a_mcp_path_s ngx_http_a2a_mcp_path_t;

struct ngx_http_a2a_mcp_path_s {
    ngx_http_a2a_mcp_path_t *outer; /* NULL at the root */
    ngx_http_a2a_span_t     *name;
};


static ngx_uint_t
ngx_http_a2a_mcp_is_token(ngx_str_t *s)
{
    size_t i;

    for (i = 0; i < s->len; i++) {
        if (s->data[i] <= ' ' || s->data[i] > '~'
            || ngx_strchr("\"(),/:;<=>?@[\\]{}", s->data[i]))
        {
            return 0;
        }
    }

    return s->len && s->len <= NGX_HTTP_A2A_MCP_PARAM_NAME;
}


static ngx_uint_t
ngx_http_a2a_mcp_is_primitive(ngx_http_a2a_span_t *type, ngx_uint_t or_null)
{
    ngx_str_t name;

    ngx_http_a2a_span_text(type, &name);

    return ngx_http_a2a_is(&name, "string") || ngx_http_a2a_is(&name, "integer")
           || ngx_http_a2a_is(&name, "boolean")
           || (or_null && ngx_http_a2a_is(&name, "null"));
}


/* NULL, or what is wrong with the mark */

static const char *
ngx_http_a2a_mcp_check_mark(ngx_http_a2a_mcp_walk_t *walk,
                            ngx_http_a2a_span_t *schema, ngx_str_t *name)
{
    ngx_uint_t           i;
    ngx_http_a2a_span_t *type, *element;

    static const char wrong_type[] =
        "is on a property that is no string, integer or boolean";

    if (!ngx_http_a2a_mcp_is_token(name)) {
        return "is not the name of a header";
    }

    type = ngx_http_a2a_span_get(schema, "type");

    if (type && !ngx_http_a2a_span_is(type, ARRAY)
        && !ngx_http_a2a_mcp_is_primitive(type, 0))
    {
        return wrong_type;
    }

    ngx_http_a2a_each_element (element, type) {
        if (!ngx_http_a2a_mcp_is_primitive(element, 1)) {
            return wrong_type;
        }
    }

    for (i = 0; i < walk->nnames; i++) {
        if (walk->names[i].len == name->len
            && ngx_strncasecmp(walk->names[i].data, name->data, name->len) == 0)
        {
            return "names a header twice";
        }
    }

    if (walk->nnames == NGX_HTTP_A2A_MCP_PARAMS_MAX) {
        return "is used more than " ngx_value(
            NGX_HTTP_A2A_MCP_PARAMS_MAX) " times";
    }

    walk->names[walk->nnames++] = *name;

    return NULL;
}


/* only marks seek theirs, or the time would be properties times arguments */

static ngx_http_a2a_span_t *
ngx_http_a2a_mcp_argument(ngx_http_a2a_mcp_walk_t *walk,
                          ngx_http_a2a_mcp_path_t *path)
{
    if (path->outer == NULL) {
        return walk->arguments;
    }

    return ngx_http_a2a_span_find(ngx_http_a2a_mcp_argument(walk, path->outer),
                                  (char *) path->name->data, path->name->len);
}


static ngx_int_t
ngx_http_a2a_mcp_take_mark(ngx_http_a2a_mcp_walk_t *walk,
                           ngx_http_a2a_span_t     *schema,
                           ngx_http_a2a_span_t     *mark,
                           ngx_http_a2a_mcp_path_t *path)
{
    ngx_str_t                  name, text;
    ngx_http_a2a_span_t       *value;
    ngx_http_a2a_mcp_params_t *params = walk->params;

    ngx_http_a2a_span_text(mark, &name);

    params->why = (path && path->outer)
                      ? ngx_http_a2a_mcp_check_mark(walk, schema, &name)
                      : "is not reached through \"properties\" alone";

    if (params->why) {
        return NGX_DECLINED;
    }

    if (params->handler == NULL) {
        return NGX_OK;
    }

    value = ngx_http_a2a_mcp_argument(walk, path);

    if (value == NULL || value->type == NGX_HTTP_A2A_JSON_NULL
        || value->type > NGX_HTTP_A2A_JSON_STRING)
    {
        return params->handler(params, &name, NULL);
    }

    text.data = value->data;
    text.len = value->len;

    return params->handler(params, &name, &text);
}


/* the scanner has limited the depth */

static ngx_int_t
ngx_http_a2a_mcp_walk(ngx_http_a2a_mcp_walk_t *walk,
                      ngx_http_a2a_span_t     *schema,
                      ngx_http_a2a_mcp_path_t *path)
{
    ngx_int_t               rc = NGX_OK;
    ngx_str_t               word;
    ngx_http_a2a_span_t    *key, *member;
    ngx_http_a2a_mcp_path_t inner = { path, NULL };

    ngx_http_a2a_each_element (member, schema) {
        rc = ngx_http_a2a_mcp_walk(walk, member, NULL);
        if (rc != NGX_OK) {
            return rc;
        }
    }

    for (key = ngx_http_a2a_span_first_key(schema); key && rc == NGX_OK;
         key = ngx_http_a2a_span_next_key(schema, key))
    {
        ngx_http_a2a_span_text(key, &word);
        member = ngx_http_a2a_span_value(key);

        if (ngx_http_a2a_is(&word, "x-mcp-header")) {
            rc = ngx_http_a2a_mcp_take_mark(walk, schema, member, path);
            continue;
        }

        /* these hold values, whose members mean nothing */

        if (ngx_http_a2a_is(&word, "const") || ngx_http_a2a_is(&word, "enum")
            || ngx_http_a2a_is(&word, "default")
            || ngx_http_a2a_is(&word, "examples"))
        {
            continue;
        }

        if (!ngx_http_a2a_is(&word, "properties")
            && !ngx_http_a2a_is(&word, "$defs")
            && !ngx_http_a2a_is(&word, "definitions"))
        {
            rc = ngx_http_a2a_mcp_walk(walk, member, NULL);
            continue;
        }

        for (inner.name = ngx_http_a2a_span_first_key(member);
             inner.name && rc == NGX_OK;
             inner.name = ngx_http_a2a_span_next_key(member, inner.name))
        {
            rc = ngx_http_a2a_mcp_walk(
                walk, ngx_http_a2a_span_value(inner.name),
                (path && word.data[0] == 'p') ? &inner : NULL);
        }
    }

    return rc;
}


ngx_int_t
ngx_http_a2a_mcp_params(ngx_http_a2a_mcp_params_t *params,
                        ngx_http_a2a_span_t       *schema,
                        ngx_http_a2a_span_t       *arguments)
{
    ngx_http_a2a_mcp_walk_t walk;
    ngx_http_a2a_mcp_path_t root = { NULL, NULL };

    walk.params = params;
    walk.arguments = arguments;
    walk.nnames = 0;

    params->why = NULL;

    return ngx_http_a2a_mcp_walk(&walk, schema, &root);
}


ngx_int_t
ngx_http_a2a_mcp_params_of_json(ngx_http_a2a_mcp_params_t *params,
                                ngx_str_t *schema, ngx_str_t *arguments)
{
    ngx_int_t            rc;
    ngx_http_a2a_scan_t  scans[2];
    ngx_http_a2a_span_t *marks, *values;

    if (schema->len == 0
        || ngx_strnstr(schema->data, "\"x-mcp-header\"", schema->len) == NULL)
    {
        return NGX_OK;
    }

    marks = ngx_http_a2a_scan(&scans[0], NULL, schema);
    values = ngx_http_a2a_scan(&scans[1], NULL, arguments);

    rc = (marks && values) ? ngx_http_a2a_mcp_params(params, marks, values)
                           : NGX_ABORT;

    ngx_http_a2a_scan_free(&scans[0]);
    ngx_http_a2a_scan_free(&scans[1]);

    return rc;
}
