
/* Which operation a request is, and in which dialect. */


#include "wire/ngx_http_a2a_reader.h"


/* every frame of a stream repeats the id */
#define NGX_HTTP_A2A_STREAM_ID_MAX 4096

#define NGX_HTTP_A2A_READ (NGX_HTTP_GET | NGX_HTTP_HEAD)


typedef struct {
    /* "*" is the task's id, and "#" a webhook's */
    const char *pattern;
    const char *allow;

    /* ends with an entry that has no methods */
    struct {
        ngx_uint_t methods;
        ngx_uint_t operation;
    } verbs[3];
} ngx_http_a2a_rest_route_t;


static ngx_uint_t ngx_http_a2a_match_route(const char *pattern, ngx_str_t *path,
                                           ngx_http_a2a_request_t *req);
static void       ngx_http_a2a_find_version(ngx_http_a2a_request_t *req);
static ngx_uint_t ngx_http_a2a_version_is(ngx_str_t *version, const char *name);
static ngx_int_t  ngx_http_a2a_check_version(ngx_http_a2a_request_t *req,
                                             ngx_http_a2a_error_t   *err);
static ngx_int_t  ngx_http_a2a_decode_rpc(ngx_http_a2a_request_t *req,
                                          ngx_http_a2a_span_t    *root,
                                          ngx_http_a2a_error_t   *err);

static void ngx_http_a2a_find_dialect(ngx_http_a2a_request_t *req,
                                      ngx_str_t              *method,
                                      ngx_http_a2a_span_t    *params,
                                      ngx_uint_t              well_formed);

static ngx_uint_t ngx_http_a2a_is_legacy(ngx_uint_t           operation,
                                         ngx_http_a2a_span_t *params);
static ngx_int_t  ngx_http_a2a_decode_rest(ngx_http_a2a_request_t *req,
                                           ngx_str_t              *body,
                                           ngx_http_a2a_error_t   *err);

static ngx_http_a2a_span_t *ngx_http_a2a_scan_body(ngx_http_a2a_scan_t    *scan,
                                                   ngx_http_a2a_request_t *req,
                                                   ngx_str_t              *body,
                                                   ngx_http_a2a_error_t   *err);

static ngx_uint_t ngx_http_a2a_next_arg(ngx_str_t *args, ngx_str_t *name,
                                        ngx_str_t *value);
static ngx_int_t  ngx_http_a2a_query_json(ngx_http_a2a_request_t *req,
                                          ngx_str_t              *json,
                                          ngx_http_a2a_error_t   *err);


/* clang-format off */

ngx_str_t  ngx_http_a2a_methods[][2] = {
    { ngx_string("message/send"),
      ngx_string("SendMessage") },
    { ngx_string("message/stream"),
      ngx_string("SendStreamingMessage") },
    { ngx_string("tasks/get"),
      ngx_string("GetTask") },
    { ngx_string("tasks/list"),
      ngx_string("ListTasks") },
    { ngx_string("tasks/cancel"),
      ngx_string("CancelTask") },
    { ngx_string("tasks/resubscribe"),
      ngx_string("SubscribeToTask") },
    { ngx_string("tasks/pushNotificationConfig/set"),
      ngx_string("CreateTaskPushNotificationConfig") },
    { ngx_string("tasks/pushNotificationConfig/get"),
      ngx_string("GetTaskPushNotificationConfig") },
    { ngx_string("tasks/pushNotificationConfig/list"),
      ngx_string("ListTaskPushNotificationConfigs") },
    { ngx_string("tasks/pushNotificationConfig/delete"),
      ngx_string("DeleteTaskPushNotificationConfig") },
    { ngx_string("agent/getAuthenticatedExtendedCard"),
      ngx_string("GetExtendedAgentCard") }
};


/* the first that matches decides; 0.3 has them under "/v1" */
static const ngx_http_a2a_rest_route_t  ngx_http_a2a_rest_routes[] = {

    { "/message:send", "POST, OPTIONS",
      { { NGX_HTTP_POST, NGX_HTTP_A2A_SEND } } },

    { "/message:stream", "POST, OPTIONS",
      { { NGX_HTTP_POST, NGX_HTTP_A2A_STREAM } } },

    { "/tasks", "GET, HEAD, OPTIONS",
      { { NGX_HTTP_A2A_READ, NGX_HTTP_A2A_LIST } } },

    { "/tasks/*:cancel", "POST, OPTIONS",
      { { NGX_HTTP_POST, NGX_HTTP_A2A_CANCEL } } },

    { "/tasks/*:subscribe", "GET, POST, OPTIONS",
      { { NGX_HTTP_GET | NGX_HTTP_POST, NGX_HTTP_A2A_SUBSCRIBE } } },

    { "/tasks/*", "GET, HEAD, OPTIONS",
      { { NGX_HTTP_A2A_READ, NGX_HTTP_A2A_GET } } },

    { "/tasks/*/pushNotificationConfigs", "GET, HEAD, POST, OPTIONS",
      { { NGX_HTTP_A2A_READ, NGX_HTTP_A2A_HOOK_LIST },
        { NGX_HTTP_POST, NGX_HTTP_A2A_HOOK_SET } } },

    { "/tasks/*/pushNotificationConfigs/#", "GET, HEAD, DELETE, OPTIONS",
      { { NGX_HTTP_A2A_READ, NGX_HTTP_A2A_HOOK_GET },
        { NGX_HTTP_DELETE, NGX_HTTP_A2A_HOOK_DELETE } } },

    { "/extendedAgentCard", "GET, HEAD, OPTIONS",
      { { NGX_HTTP_A2A_READ, NGX_HTTP_A2A_EXTENDED_CARD } } },

    { "/card", "GET, HEAD, OPTIONS",
      { { NGX_HTTP_A2A_READ, NGX_HTTP_A2A_EXTENDED_CARD } } },

    { NULL, NULL, { { 0, 0 } } }
};

/* clang-format on */


ngx_int_t
ngx_http_a2a_wire_begin(ngx_http_a2a_request_t *req, ngx_str_t *allow)
{
    ngx_str_t                        path;
    ngx_uint_t                       i, v1;
    const ngx_http_a2a_rest_route_t *route;

    req->history_length = -1;
    req->with_artifacts = 1;

    ngx_http_a2a_find_version(req);

    path = req->path;

    if (path.len && path.data[path.len - 1] == '/') {
        path.len--;
    }

    if (path.len == 0) {
        req->dialect = ngx_http_a2a_version_is(&req->version, "1.0")
                           ? NGX_HTTP_A2A_RPC_10
                           : NGX_HTTP_A2A_RPC_03;

        ngx_str_set(allow, "POST, OPTIONS");

        return req->http_method == NGX_HTTP_POST ? NGX_OK
                                                 : NGX_HTTP_NOT_ALLOWED;
    }

    v1 = !ngx_http_a2a_starts(&path, "/v1/");

    if (!v1) {
        path.data += sizeof("/v1") - 1;
        path.len -= sizeof("/v1") - 1;
    }

    req->dialect = v1 ? NGX_HTTP_A2A_REST_10 : NGX_HTTP_A2A_REST_03;
    req->dialect_known = 1;

    for (route = ngx_http_a2a_rest_routes; route->pattern; route++) {

        if (!ngx_http_a2a_match_route(route->pattern, &path, req)) {
            continue;
        }

        for (i = 0; route->verbs[i].methods; i++) {
            if (route->verbs[i].methods & req->http_method) {
                req->operation = route->verbs[i].operation;
                req->method = ngx_http_a2a_methods[req->operation][v1];
                return NGX_OK;
            }
        }

        allow->data = (u_char *) route->allow;
        allow->len = ngx_strlen(route->allow);

        return NGX_HTTP_NOT_ALLOWED;
    }

    return NGX_DECLINED;
}


static ngx_uint_t
ngx_http_a2a_match_route(const char *pattern, ngx_str_t *path,
                         ngx_http_a2a_request_t *req)
{
    u_char   *p, *last;
    ngx_str_t ids[2], *id;

    ngx_memzero(ids, sizeof(ids));

    p = path->data;
    last = p + path->len;

    for (/* void */; *pattern && p < last; pattern++) {

        if (*pattern != '*' && *pattern != '#') {
            if (*p++ != (u_char) *pattern) {
                return 0;
            }

            continue;
        }

        /* callers name their webhooks, so any character may be in that id */

        id = &ids[*pattern == '#'];
        id->data = p;

        while (p < last && (*pattern == '#' || (*p != '/' && *p != ':'))) {
            p++;
        }

        id->len = p - id->data;

        if (id->len == 0) {
            return 0;
        }
    }

    if (*pattern || p < last) {
        return 0;
    }

    req->task_id = ids[0];
    req->hook_id = ids[1];

    return 1;
}


static void
ngx_http_a2a_find_version(ngx_http_a2a_request_t *req)
{
    ngx_str_t args, name, value;

    args = req->args;

    while (req->version.len == 0 && ngx_http_a2a_next_arg(&args, &name, &value))
    {
        if (ngx_http_a2a_is_word(&name, "a2a-version")) {
            req->version = value;
        }
    }
}


/* a patch number does not count */

static ngx_uint_t
ngx_http_a2a_version_is(ngx_str_t *version, const char *name)
{
    return version->len >= 3 && ngx_memcmp(version->data, name, 3) == 0
           && (version->len == 3 || version->data[3] == '.');
}


static ngx_int_t
ngx_http_a2a_check_version(ngx_http_a2a_request_t *req,
                           ngx_http_a2a_error_t   *err)
{
    if (req->version.len == 0 || ngx_http_a2a_version_is(&req->version, "1.0")
        || ngx_http_a2a_version_is(&req->version, "0.3"))
    {
        return NGX_OK;
    }

    return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_VERSION,
                              "A2A-Version must be 0.3 or 1.0, not \"%V\"",
                              &req->version);
}


ngx_int_t
ngx_http_a2a_wire_decode(ngx_http_a2a_request_t *req, ngx_str_t *body,
                         ngx_http_a2a_error_t *err)
{
    ngx_int_t            rc;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *root;

    if (!ngx_http_a2a_dialect(req)->rpc) {
        return ngx_http_a2a_decode_rest(req, body, err);
    }

    root = ngx_http_a2a_scan_body(&scan, req, body, err);
    if (root == NULL) {
        return NGX_ERROR;
    }

    rc = ngx_http_a2a_decode_rpc(req, root, err);

    ngx_http_a2a_scan_free(&scan);

    return rc;
}


static ngx_int_t
ngx_http_a2a_decode_rpc(ngx_http_a2a_request_t *req, ngx_http_a2a_span_t *root,
                        ngx_http_a2a_error_t *err)
{
    ngx_http_a2a_span_t  *id, *params;
    ngx_str_t             version, method;
    ngx_uint_t            well_formed;
    ngx_http_a2a_reader_t rd;

    id = ngx_http_a2a_span_member(root, "id");
    params = ngx_http_a2a_span_get(root, "params");

    ngx_http_a2a_span_text(ngx_http_a2a_span_member(root, "jsonrpc"), &version);
    ngx_http_a2a_span_text(ngx_http_a2a_span_member(root, "method"), &method);

    well_formed = ngx_http_a2a_is(&version, "2.0") && method.len;

    ngx_http_a2a_find_dialect(req, &method, params, well_formed);

    /* OmniRoute echoes any id, but it takes parameters to show its dialect */

    if ((ngx_http_a2a_span_is(id, OBJECT) || ngx_http_a2a_span_is(id, ARRAY)
         || ngx_http_a2a_span_is(id, TRUE) || ngx_http_a2a_span_is(id, FALSE))
        && (req->dialect != NGX_HTTP_A2A_OMNIROUTE
            || ngx_http_a2a_span_first_key(params) == NULL))
    {
        req->dialect = ngx_max(req->dialect, NGX_HTTP_A2A_RPC_03);

        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_REQUEST,
            "Invalid request: id must be a string, a number or null");
    }

    if (id && ngx_http_a2a_span_json(req->pool, id, &req->rpc_id) != NGX_OK) {

        return ngx_http_a2a_no_memory(err);
    }

    if (!well_formed) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_REQUEST,
                                  "Invalid request: missing jsonrpc or method");
    }

    if (ngx_http_a2a_check_version(req, err) != NGX_OK) {
        return NGX_ERROR;
    }

    if (req->method.len == 0) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_METHOD,
                                  "Method not found: %V", &method);
    }

    if (req->rpc_id.len > NGX_HTTP_A2A_STREAM_ID_MAX
        && (req->operation == NGX_HTTP_A2A_STREAM
            || req->operation == NGX_HTTP_A2A_SUBSCRIBE))
    {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_REQUEST,
            "Invalid request: the id of a stream must be at most %d bytes long",
            NGX_HTTP_A2A_STREAM_ID_MAX);
    }

    ngx_http_a2a_reader_init(&rd, req->pool, req->dialect, err);

    params =
        ngx_http_a2a_member_of(&rd, root, "params", NGX_HTTP_A2A_JSON_OBJECT);

    ngx_http_a2a_read_params(&rd, params, req);

    return ngx_http_a2a_reader_result(&rd);
}


/* the method's name and the shape of the parameters decide, not the version */

static void
ngx_http_a2a_find_dialect(ngx_http_a2a_request_t *req, ngx_str_t *method,
                          ngx_http_a2a_span_t *params, ngx_uint_t well_formed)
{
    ngx_uint_t op, v1;

    for (op = 0; op <= NGX_HTTP_A2A_EXTENDED_CARD && well_formed; op++) {
        for (v1 = 0; v1 < 2; v1++) {

            /* 0.3 has a list on HTTP+JSON only */

            if (!ngx_http_a2a_equal(method, &ngx_http_a2a_methods[op][v1])
                || (op == NGX_HTTP_A2A_LIST && !v1))
            {
                continue;
            }

            req->operation = op;
            req->method = ngx_http_a2a_methods[op][v1];
            req->dialect_known = 1;

            if (v1) {
                req->dialect = NGX_HTTP_A2A_RPC_10;
                req->unversioned =
                    (req->version.len == 0 && op <= NGX_HTTP_A2A_STREAM);

            } else {
                req->dialect = ngx_http_a2a_is_legacy(op, params)
                                   ? NGX_HTTP_A2A_OMNIROUTE
                                   : NGX_HTTP_A2A_RPC_03;
            }

            return;
        }
    }

    /* a broken request is OmniRoute's only by members that no other has */

    if (ngx_http_a2a_span_get(params, "messages")
        || ngx_http_a2a_span_get(params, "skill"))
    {
        req->dialect = NGX_HTTP_A2A_OMNIROUTE;
        req->dialect_known = well_formed;
    }
}


static ngx_uint_t
ngx_http_a2a_is_legacy(ngx_uint_t operation, ngx_http_a2a_span_t *params)
{
    ngx_http_a2a_span_t *message;

    switch (operation) {

    case NGX_HTTP_A2A_SEND:
    case NGX_HTTP_A2A_STREAM:
        message = ngx_http_a2a_span_get(params, "message");

        return ngx_http_a2a_span_get(params, "messages")
               || ngx_http_a2a_span_get(params, "skill")
               || ngx_http_a2a_span_is(
                   ngx_http_a2a_span_member(message, "content"), STRING)
               || (ngx_http_a2a_member(message, "messageId") == NULL
                   && ngx_http_a2a_member(message, "kind") == NULL);

    case NGX_HTTP_A2A_GET:
    case NGX_HTTP_A2A_CANCEL:
        return ngx_http_a2a_span_get(params, "id") == NULL;

    default:
        return 0;
    }
}


static ngx_int_t
ngx_http_a2a_decode_rest(ngx_http_a2a_request_t *req, ngx_str_t *body,
                         ngx_http_a2a_error_t *err)
{
    ngx_str_t             query = ngx_null_string;
    ngx_http_a2a_scan_t   scan;
    ngx_http_a2a_span_t  *params;
    ngx_http_a2a_reader_t rd;

    if (ngx_http_a2a_check_version(req, err) != NGX_OK) {
        return NGX_ERROR;
    }

    if (req->task_id.len > NGX_HTTP_A2A_ID_MAX
        || req->hook_id.len > NGX_HTTP_A2A_ID_MAX)
    {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_PARAMS,
            "Invalid params: an id in the path must be at most %d bytes long",
            NGX_HTTP_A2A_ID_MAX);
    }

    ngx_http_a2a_reader_init(&rd, req->pool, req->dialect, err);

    if (req->operation <= NGX_HTTP_A2A_STREAM
        || req->operation == NGX_HTTP_A2A_HOOK_SET)
    {
        /* the parameters are the body */

    } else if (req->args.len == 0) {
        ngx_http_a2a_read_params(&rd, NULL, req);
        return ngx_http_a2a_reader_result(&rd);

    } else if (ngx_http_a2a_query_json(req, &query, err) == NGX_OK) {
        body = &query;
        rd.query = 1;

    } else {
        return NGX_ERROR;
    }

    params = ngx_http_a2a_scan_body(&scan, req, body, err);
    if (params == NULL) {
        return NGX_ERROR;
    }

    if (!ngx_http_a2a_span_is(params, OBJECT)) {
        ngx_http_a2a_refuse(&rd, NULL, "the body must be a JSON object");
    }

    ngx_http_a2a_read_params(&rd, params, req);
    ngx_http_a2a_scan_free(&scan);

    return ngx_http_a2a_reader_result(&rd);
}


/* for the ways in which shells and their tools spoil a body */

static const char *
ngx_http_a2a_parse_advice(ngx_str_t *body, ngx_http_a2a_scan_t *scan)
{
    if (body->len == 0) {
        return "; the body is empty";
    }

    if (scan->not_utf8
        || ngx_strlchr(body->data, body->data + ngx_min(body->len, 2), '\0'))
    {
        return "; the body must be in UTF-8";
    }

    if (ngx_http_a2a_starts(body, "'") || ngx_http_a2a_starts(body, "{\\")
        || ngx_http_a2a_starts(body, "{jsonrpc:")
        || ngx_http_a2a_starts(body, "{message:"))
    {
        return "; if a shell changed the quotes, send the body from a file";
    }

    return "";
}


static ngx_http_a2a_span_t *
ngx_http_a2a_scan_body(ngx_http_a2a_scan_t *scan, ngx_http_a2a_request_t *req,
                       ngx_str_t *body, ngx_http_a2a_error_t *err)
{
    ngx_http_a2a_span_t *root;

    root = ngx_http_a2a_scan(scan, req->pool, body);

    if (root == NULL && scan->no_memory) {
        ngx_http_a2a_no_memory(err);

    } else if (root == NULL) {
        ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARSE,
                           NGX_HTTP_A2A_BAD_JSON ": %V%s", &scan->why,
                           ngx_http_a2a_parse_advice(body, scan));
    }

    return root;
}


/* takes the next argument that has a value off a query string, still escaped */

static ngx_uint_t
ngx_http_a2a_next_arg(ngx_str_t *args, ngx_str_t *name, ngx_str_t *value)
{
    u_char *last, *end, *equals;

    while (args->len) {
        last = args->data + args->len;
        end = ngx_strlchr(args->data, last, '&');
        end = end ? end : last;
        equals = ngx_strlchr(args->data, end, '=');

        name->data = args->data;
        args->data = end + (end < last);
        args->len = last - args->data;

        if (equals && equals + 1 < end) {
            name->len = equals - name->data;
            value->data = equals + 1;
            value->len = end - value->data;
            return 1;
        }
    }

    return 0;
}


/* an object of strings, so that one reader serves both bindings */

static ngx_int_t
ngx_http_a2a_query_json(ngx_http_a2a_request_t *req, ngx_str_t *json,
                        ngx_http_a2a_error_t *err)
{
    size_t             i;
    u_char            *src, *dst;
    ngx_str_t          args, name, value;
    ngx_http_a2a_buf_t b;

    if (ngx_http_a2a_copy(req->pool, &args, &req->args) != NGX_OK) {
        return ngx_http_a2a_no_memory(err);
    }

    ngx_http_a2a_buf_init(&b, req->pool, 2 * args.len, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_json_object(&b, NULL);

    while (ngx_http_a2a_next_arg(&args, &name, &value)) {

        /* a plus is a space, but for the one typed in a timestamp's offset */

        for (i = 0; i < value.len; i++) {
            if (value.data[i] == '+' && !ngx_http_a2a_starts(&name, "status")) {
                value.data[i] = ' ';
            }
        }

        src = value.data;
        dst = value.data;

        ngx_unescape_uri(&dst, &src, value.len, 0);
        value.len = dst - value.data;

        if (!ngx_http_a2a_is_utf8(&name) || !ngx_http_a2a_is_utf8(&value)) {
            return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                      "Invalid params: %V must be UTF-8",
                                      &name);
        }

        ngx_http_a2a_json_key(&b, &name);
        ngx_http_a2a_json_string(&b, NULL, &value);
    }

    ngx_http_a2a_json_object_end(&b);

    *json = b.str;

    return b.failed ? ngx_http_a2a_no_memory(err) : NGX_OK;
}
