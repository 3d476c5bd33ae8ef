
/* Reads a client's message, in either kind of revision. */

#include "call/ngx_http_a2a_trace.h"
#include "mcp/ngx_http_a2a_mcpd.h"


/* of an id or a progress token, which are written again and again */
#define NGX_HTTP_A2A_MCPD_ID_MAX 1024

#define NGX_HTTP_A2A_MCPD_IN_LEGACY 1
#define NGX_HTTP_A2A_MCPD_IN_MODERN 2
#define NGX_HTTP_A2A_MCPD_IN_BOTH   3

/* legacy clients take any other status than 200 for a fault of the transport */
#define ngx_http_a2a_mcpd_bad_params(req, text)                                \
    ngx_http_a2a_mcpd_fail(req, (req)->modern ? 400 : 200, PARAMS,             \
                           "Invalid params: " text)


static const struct {
    ngx_str_t  name;
    ngx_uint_t kind;
    ngx_uint_t in;
} ngx_http_a2a_mcpd_methods[] = {
    { ngx_string("tools/call"), NGX_HTTP_A2A_MCPD_CALL,
      NGX_HTTP_A2A_MCPD_IN_BOTH },
    { ngx_string("tools/list"), NGX_HTTP_A2A_MCPD_LIST,
      NGX_HTTP_A2A_MCPD_IN_BOTH },
    { ngx_string("server/discover"), NGX_HTTP_A2A_MCPD_DISCOVER,
      NGX_HTTP_A2A_MCPD_IN_MODERN },
    { ngx_string("initialize"), NGX_HTTP_A2A_MCPD_INITIALIZE,
      NGX_HTTP_A2A_MCPD_IN_LEGACY },
    { ngx_string("ping"), NGX_HTTP_A2A_MCPD_PING, NGX_HTTP_A2A_MCPD_IN_LEGACY },
    { ngx_null_string, 0, 0 }
};


/* a string or a number; NGX_DECLINED, and no text, for any other value */

static ngx_int_t
ngx_http_a2a_mcpd_read_id(ngx_http_a2a_mcpd_request_t *req,
                          ngx_http_a2a_span_t *value, ngx_str_t *json)
{
    if (!(ngx_http_a2a_span_is(value, STRING)
          || ngx_http_a2a_span_is_number(value))
        || value->len > NGX_HTTP_A2A_MCPD_ID_MAX)
    {
        return NGX_DECLINED;
    }

    return ngx_http_a2a_span_json(req->pool, value, json) == NGX_OK
               ? NGX_OK
               : ngx_http_a2a_no_memory(req->error);
}


/* "elicitation" that names no mode stands for forms */

static ngx_uint_t
ngx_http_a2a_mcpd_has_forms(ngx_http_a2a_span_t *capabilities)
{
    ngx_http_a2a_span_t *modes;

    modes = ngx_http_a2a_span_get(capabilities, "elicitation");

    return ngx_http_a2a_span_is(modes, OBJECT)
           && (ngx_http_a2a_span_get(modes, "form")
               || !ngx_http_a2a_span_get(modes, "url"));
}


static ngx_int_t
ngx_http_a2a_mcpd_unsupported(ngx_http_a2a_mcpd_request_t *req)
{
    return ngx_http_a2a_mcpd_fail(
        req, 400, VERSION, "Unsupported protocol version: %V", &req->version);
}


static ngx_int_t
ngx_http_a2a_mcpd_read_modern(ngx_http_a2a_mcpd_request_t *req,
                              ngx_http_a2a_span_t *meta, ngx_str_t *method)
{
    ngx_http_a2a_span_t *capabilities;

    capabilities =
        ngx_http_a2a_span_get(meta, NGX_HTTP_A2A_MCP_META_CAPABILITIES);

    if (!ngx_http_a2a_mcp_text(meta, NGX_HTTP_A2A_MCP_META_VERSION,
                               &req->version)
        || !ngx_http_a2a_span_is(capabilities, OBJECT))
    {
        return ngx_http_a2a_mcpd_bad_params(
            req, "_meta must have " NGX_HTTP_A2A_MCP_META_VERSION
                 " and " NGX_HTTP_A2A_MCP_META_CAPABILITIES);
    }

    if (ngx_http_a2a_mcpd_expect(req, "MCP-Protocol-Version", &req->version, 0)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    req->revision = ngx_http_a2a_mcp_revision(&req->version);
    req->elicits = ngx_http_a2a_mcpd_has_forms(capabilities);

    return req->revision == NGX_HTTP_A2A_MCP_MODERN
               ? ngx_http_a2a_mcpd_expect(req, "Mcp-Method", method, 0)
               : ngx_http_a2a_mcpd_unsupported(req);
}


static ngx_int_t
ngx_http_a2a_mcpd_read_legacy(ngx_http_a2a_mcpd_request_t *req)
{
    ngx_str_t *session, uuid, rest;

    if (req->revision == NGX_HTTP_A2A_MCP_UNKNOWN) {
        return ngx_http_a2a_mcpd_unsupported(req);
    }

    session = ngx_http_a2a_header(req->headers, "mcp-session-id");

    if (session == NULL || session->len == 0) {
        return NGX_OK;
    }

    uuid.data = session->data;
    uuid.len = ngx_min(session->len, NGX_HTTP_A2A_UUID_LEN);

    rest.data = uuid.data + uuid.len;
    rest.len = session->len - uuid.len;

    if (!ngx_http_a2a_is_uuid(&uuid)
        || !(ngx_http_a2a_is(&rest, NGX_HTTP_A2A_MCPD_ELICITS)
             || ngx_http_a2a_is(&rest, NGX_HTTP_A2A_MCPD_PLAIN)))
    {
        return ngx_http_a2a_mcpd_fail(req, 404, REQUEST,
                                      "Unknown session; initialize a new one");
    }

    req->session = *session;
    req->elicits =
        req->streams && ngx_http_a2a_is(&rest, NGX_HTTP_A2A_MCPD_ELICITS);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_mcpd_read_initialize(ngx_http_a2a_mcpd_request_t *req,
                                  ngx_http_a2a_span_t         *params)
{
    if (!ngx_http_a2a_mcp_text(params, "protocolVersion", &req->version)) {
        return ngx_http_a2a_mcpd_bad_params(req,
                                            "protocolVersion must be a string");
    }

    req->revision = ngx_http_a2a_mcp_revision(&req->version);

    if (req->revision == NGX_HTTP_A2A_MCP_UNKNOWN
        || req->revision > NGX_HTTP_A2A_MCP_LEGACY)
    {
        req->revision = NGX_HTTP_A2A_MCP_LEGACY;
    }

    req->elicits = ngx_http_a2a_mcpd_has_forms(
        ngx_http_a2a_span_get(params, "capabilities"));

    return NGX_OK;
}


/* leaves the action as it is if the result has none that is known */

static ngx_int_t
ngx_http_a2a_mcpd_read_form(ngx_http_a2a_mcpd_request_t *req,
                            ngx_http_a2a_span_t         *result)
{
    ngx_str_t            action;
    ngx_http_a2a_span_t *content = ngx_http_a2a_span_get(result, "content");

    ngx_http_a2a_mcp_text(result, "action", &action);

    if (ngx_http_a2a_is(&action, "accept")) {
        req->action = NGX_HTTP_A2A_MCPD_ACCEPT;

    } else if (ngx_http_a2a_is(&action, "decline")
               || ngx_http_a2a_is(&action, "cancel"))
    {
        req->action = NGX_HTTP_A2A_MCPD_DECLINE;
    }

    ngx_str_set(&req->content, "{}");

    if (ngx_http_a2a_span_is(content, OBJECT)
        && ngx_http_a2a_span_json(req->pool, content, &req->content) != NGX_OK)
    {
        return ngx_http_a2a_no_memory(req->error);
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_mcpd_read_retry(ngx_http_a2a_mcpd_request_t *req,
                             ngx_http_a2a_span_t         *params)
{
    ngx_http_a2a_span_t *state, *responses, *result;

    state = ngx_http_a2a_span_get(params, "requestState");
    responses = ngx_http_a2a_span_get(params, "inputResponses");
    result = ngx_http_a2a_span_get(responses, NGX_HTTP_A2A_MCPD_ANSWER);

    ngx_http_a2a_span_text(state, &req->state);

    /* taken for a first call, it would do the work a second time */

    if ((state || result) && req->state.len == 0) {
        return ngx_http_a2a_mcpd_bad_params(
            req, "requestState must be that of the result that asked");
    }

    if (ngx_http_a2a_mcpd_read_form(req, result) != NGX_OK) {
        return NGX_ERROR;
    }

    if ((responses && !ngx_http_a2a_span_is(responses, OBJECT))
        || (result && req->action == NGX_HTTP_A2A_MCPD_UNANSWERED))
    {
        return ngx_http_a2a_mcpd_bad_params(
            req, "inputResponses must be an object of results, each with the "
                 "action accept, decline or cancel");
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_mcpd_read_arguments(ngx_http_a2a_mcpd_request_t *req,
                                 ngx_http_a2a_span_t         *arguments)
{
    ngx_str_t            rest, member;
    ngx_http_a2a_buf_t   b;
    ngx_http_a2a_span_t *token;

    ngx_str_set(&req->arguments, "{}");

    if (ngx_http_a2a_span_first_key(arguments) == NULL) {
        return NGX_OK;
    }

    if (ngx_http_a2a_span_json(req->pool, arguments, &req->arguments) != NGX_OK)
    {
        return ngx_http_a2a_no_memory(req->error);
    }

    if (req->modern) {
        ngx_http_a2a_span_digests(arguments, &req->digests);
    }

    ngx_http_a2a_mcp_text(arguments, "message", &req->message);

    token = ngx_http_a2a_span_member(arguments, NGX_HTTP_A2A_MCPD_REPLY_TO);
    if (token == NULL) {
        return NGX_OK;
    }

    /* a value of another type is a wrong token, and must start no new task */

    if (!ngx_http_a2a_span_is(token, NULL)) {
        req->reply_to.data = token->data;
        req->reply_to.len = token->len;
    }

    ngx_http_a2a_trim(&req->reply_to);

    ngx_http_a2a_buf_init(&b, req->pool, req->arguments.len,
                          NGX_MAX_INT32_VALUE);
    ngx_http_a2a_json_object(&b, NULL);

    for (rest = req->arguments; ngx_http_a2a_json_next_member(&rest, &member);)
    {
        if (!ngx_http_a2a_starts(&member, "\"" NGX_HTTP_A2A_MCPD_REPLY_TO "\""))
        {
            ngx_http_a2a_json_raw(&b, NULL, &member);
        }
    }

    ngx_http_a2a_json_object_end(&b);

    req->arguments = b.str;

    return b.failed ? ngx_http_a2a_no_memory(req->error) : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_mcpd_read_call(ngx_http_a2a_mcpd_request_t *req,
                            ngx_http_a2a_span_t         *params)
{
    ngx_str_t            parent, state;
    ngx_http_a2a_span_t *arguments, *meta, *token;

    arguments = ngx_http_a2a_span_get(params, "arguments");
    meta = ngx_http_a2a_span_get(params, "_meta");
    token = ngx_http_a2a_span_get(meta, "progressToken");

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_get(meta, "tracestate"),
                                  &state);

    if (ngx_http_a2a_span_text(ngx_http_a2a_span_get(meta, "traceparent"),
                               &parent)
        && ngx_http_a2a_trace_read(req->pool, parent, state, &req->trace)
               != NGX_OK)
    {
        return ngx_http_a2a_no_memory(req->error);
    }

    if (!ngx_http_a2a_mcp_text(params, "name", &req->name)) {
        return ngx_http_a2a_mcpd_bad_params(req, "name must be a string");
    }

    if (arguments && !ngx_http_a2a_span_is(arguments, OBJECT)) {
        return ngx_http_a2a_mcpd_bad_params(req, "arguments must be an object");
    }

    if (req->modern
        && (ngx_http_a2a_mcpd_expect(req, "Mcp-Name", &req->name,
                                     NGX_HTTP_A2A_MCPD_ENCODED)
                != NGX_OK
            || ngx_http_a2a_mcpd_read_retry(req, params) != NGX_OK))
    {
        return NGX_ERROR;
    }

    if (req->streams
        && ngx_http_a2a_mcpd_read_id(req, token, &req->progress_token)
               == NGX_ERROR)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_mcpd_read_arguments(req, arguments);
}


static ngx_int_t
ngx_http_a2a_mcpd_read_request(ngx_http_a2a_mcpd_request_t *req,
                               ngx_str_t *method, ngx_http_a2a_span_t *params)
{
    ngx_int_t            rc;
    ngx_uint_t           i;
    ngx_http_a2a_span_t *meta = ngx_http_a2a_span_get(params, "_meta");

    for (i = 0; ngx_http_a2a_mcpd_methods[i].in; i++) {
        if (ngx_http_a2a_equal(method, &ngx_http_a2a_mcpd_methods[i].name)) {
            break;
        }
    }

    req->kind = ngx_http_a2a_mcpd_methods[i].kind;
    req->method = ngx_http_a2a_mcpd_methods[i].name;

    req->modern = ngx_http_a2a_span_get(meta, NGX_HTTP_A2A_MCP_META_VERSION)
                  || req->kind == NGX_HTTP_A2A_MCPD_DISCOVER
                  || (req->modern && req->kind != NGX_HTTP_A2A_MCPD_INITIALIZE);

    if (!req->modern && req->kind == NGX_HTTP_A2A_MCPD_INITIALIZE) {
        return ngx_http_a2a_mcpd_read_initialize(req, params);
    }

    rc = req->modern ? ngx_http_a2a_mcpd_read_modern(req, meta, method)
                     : ngx_http_a2a_mcpd_read_legacy(req);
    if (rc != NGX_OK) {
        return NGX_ERROR;
    }

    if (!(ngx_http_a2a_mcpd_methods[i].in
          & (req->modern ? NGX_HTTP_A2A_MCPD_IN_MODERN
                         : NGX_HTTP_A2A_MCPD_IN_LEGACY)))
    {
        return ngx_http_a2a_mcpd_fail(req, req->modern ? 404 : 200, METHOD,
                                      "Method not found: %V", method);
    }

    if (req->kind == NGX_HTTP_A2A_MCPD_LIST
        && ngx_http_a2a_span_get(params, "cursor"))
    {
        return ngx_http_a2a_mcpd_bad_params(
            req, "the list has one page, and so no cursor");
    }

    return req->kind == NGX_HTTP_A2A_MCPD_CALL
               ? ngx_http_a2a_mcpd_read_call(req, params)
               : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_mcpd_read_notification(ngx_http_a2a_mcpd_request_t *req,
                                    ngx_str_t                   *method,
                                    ngx_http_a2a_span_t         *params)
{
    /* silence would hide from a person with curl that nothing was done */

    if (!ngx_http_a2a_starts(method, "notifications/")) {
        return ngx_http_a2a_mcpd_fail(
            req, 400, REQUEST, "Invalid request: %V needs an id", method);
    }

    if (req->modern) {
        return NGX_OK;
    }

    if (ngx_http_a2a_is(method, "notifications/cancelled")) {
        req->kind = NGX_HTTP_A2A_MCPD_CANCEL;
        ngx_str_set(&req->method, "notifications/cancelled");

        if (ngx_http_a2a_mcpd_read_id(
                req, ngx_http_a2a_span_get(params, "requestId"), &req->canceled)
            == NGX_ERROR)
        {
            return NGX_ERROR;
        }
    }

    return ngx_http_a2a_mcpd_read_legacy(req);
}


static ngx_int_t
ngx_http_a2a_mcpd_read_message(ngx_http_a2a_mcpd_request_t *req,
                               ngx_http_a2a_span_t         *root)
{
    ngx_str_t            word, method;
    ngx_http_a2a_span_t *id, *params, *result;

    if (!ngx_http_a2a_span_is(root, OBJECT)) {
        return ngx_http_a2a_mcpd_fail(
            req, 400, REQUEST,
            "Invalid request: the body must be one message, and not a batch");
    }

    id = ngx_http_a2a_span_member(root, "id");
    params = ngx_http_a2a_span_get(root, "params");
    result = ngx_http_a2a_span_get(root, "result");

    ngx_http_a2a_mcp_text(root, "jsonrpc", &word);

    if (ngx_http_a2a_mcp_text(root, "method", &method)
        && ngx_http_a2a_mcpd_read_id(req, id, &req->id) == NGX_ERROR)
    {
        return NGX_ERROR;
    }

    if (!ngx_http_a2a_is(&word, "2.0")) {
        return ngx_http_a2a_mcpd_fail(
            req, 400, REQUEST, "Invalid request: jsonrpc must be \"2.0\"");
    }

    if (method.len && id == NULL) {
        return ngx_http_a2a_mcpd_read_notification(req, &method, params);
    }

    if (method.len && req->id.len) {
        return ngx_http_a2a_mcpd_read_request(req, &method, params);
    }

    if (method.len || req->modern
        || !(result || ngx_http_a2a_span_get(root, "error")))
    {
        return ngx_http_a2a_mcpd_fail(
            req, 400, REQUEST,
            "Invalid request: it needs a method, and an id that is a number or "
            "a string of up to %d bytes",
            NGX_HTTP_A2A_MCPD_ID_MAX);
    }

    req->kind = NGX_HTTP_A2A_MCPD_RESPONSE;
    req->action = NGX_HTTP_A2A_MCPD_DECLINE;

    ngx_str_set(&req->method, "elicitation/create");
    ngx_http_a2a_span_text(id, &req->state);

    return ngx_http_a2a_mcpd_read_legacy(req) == NGX_OK
               ? ngx_http_a2a_mcpd_read_form(req, result)
               : NGX_ERROR;
}


ngx_int_t
ngx_http_a2a_mcpd_read(ngx_http_a2a_mcpd_request_t *req, ngx_str_t *body)
{
    ngx_int_t            rc;
    ngx_str_t           *header;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *root;

    static u_char events[] = "text/event-stream";

    header = ngx_http_a2a_header(req->headers, "accept");

    req->streams = header && header->len
                   && ngx_strlcasestrn(header->data, header->data + header->len,
                                       events, sizeof(events) - 2);

    /* the revisions before 2025-06-18 have no such header */

    header = ngx_http_a2a_header(req->headers, "mcp-protocol-version");

    req->version =
        header ? *header
               : ngx_http_a2a_mcp_revisions[NGX_HTTP_A2A_MCP_2025_03_26];

    req->revision = ngx_http_a2a_mcp_revision(&req->version);
    req->modern = req->revision == NGX_HTTP_A2A_MCP_MODERN;

    root = ngx_http_a2a_scan(&scan, req->pool, body);

    if (root) {
        rc = ngx_http_a2a_mcpd_read_message(req, root);

    } else if (scan.no_memory) {
        rc = ngx_http_a2a_no_memory(req->error);

    } else {
        rc = ngx_http_a2a_mcpd_fail(req, 400, PARSE, "Parse error: %V",
                                    &scan.why);
    }

    ngx_http_a2a_scan_free(&scan);

    return rc;
}
