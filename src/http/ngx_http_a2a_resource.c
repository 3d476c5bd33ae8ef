
/*
 * What tells a client how to get a token: the challenge of a refusal (RFC
 * 6750), and the metadata that it points to (RFC 9728).  The endpoint and its
 * MCP route are two resources, as a client checks that it is told of its own
 * URL.
 */


#include "auth/ngx_http_a2a_jwt.h"
#include "http/ngx_http_a2a_http.h"


#define NGX_HTTP_A2A_CHALLENGE_MAX 16384


static ngx_uint_t
ngx_http_a2a_take_path(ngx_str_t *uri, ngx_str_t *prefix)
{
    ngx_str_t start = { prefix->len, uri->data };

    if (uri->len < prefix->len || !ngx_http_a2a_equal(&start, prefix)) {
        return 0;
    }

    uri->data += prefix->len;
    uri->len -= prefix->len;

    return 1;
}


ngx_uint_t
ngx_http_a2a_is_resource_uri(ngx_http_a2a_agent_t *agent, ngx_str_t *uri,
                             ngx_str_t *path)
{
    ngx_str_t  rest;
    ngx_uint_t i;

    static ngx_str_t well_known = ngx_string(NGX_HTTP_A2A_RESOURCE_PATH);

    ngx_str_t *parts[] = { &well_known, &agent->endpoint };

    /* in either order: see ngx_http_a2a_metadata_url() */

    for (i = 0; agent->access->issuers && i < 2; i++) {
        rest = *uri;

        if (ngx_http_a2a_take_path(&rest, parts[i])
            && ngx_http_a2a_take_path(&rest, parts[!i])
            && (rest.len == 0
                || (agent->mcp
                    && ngx_http_a2a_is(&rest, NGX_HTTP_A2A_MCPD_PATH))))
        {
            *path = rest;
            return 1;
        }
    }

    return 0;
}


/* the endpoint's, with no slash at the end */

static ngx_int_t
ngx_http_a2a_resource_url(ngx_http_a2a_ctx_t *ctx, ngx_str_t *url)
{
    if (ngx_http_a2a_request_url(ctx, url) != NGX_OK) {
        return NGX_ERROR;
    }

    while (url->len && url->data[url->len - 1] == '/') {
        url->len--;
    }

    return NGX_OK;
}


/* clients sign in at the first issuer that has a URL; NULL if none has */

static ngx_http_a2a_issuer_t *
ngx_http_a2a_sign_in_issuer(ngx_http_a2a_agent_t *agent)
{
    ngx_uint_t              i;
    ngx_http_a2a_issuer_t **issuers = agent->access->issuers->elts;

    for (i = 0; i < agent->access->issuers->nelts; i++) {
        if (ngx_http_a2a_is_http_url(&issuers[i]->url)) {
            return issuers[i];
        }
    }

    return NULL;
}


void
ngx_http_a2a_resource_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_str_t              url;
    ngx_uint_t             i;
    ngx_array_t           *issuers = ctx->agent->access->issuers;
    ngx_http_a2a_buf_t     b;
    ngx_http_a2a_issuer_t *issuer;

    if (!(ctx->request->method & (NGX_HTTP_GET | NGX_HTTP_HEAD))) {
        ngx_http_a2a_reply_allow(ctx, "GET, HEAD, OPTIONS");
        return;
    }

    if (ngx_http_a2a_resource_url(ctx, &url) != NGX_OK) {
        ngx_http_a2a_finalize(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
        return;
    }

    ngx_http_a2a_reply_buf(ctx, &b);
    ngx_http_a2a_json_object(&b, NULL);

    ngx_http_a2a_json_put(&b, "resource", "\"", 1);
    ngx_http_a2a_json_escape(&b, &url);
    ngx_http_a2a_buf_printf(&b, "%V\"", &ctx->path);

    issuer = ngx_http_a2a_sign_in_issuer(ctx->agent);

    if (issuer && issuer->scopes) {
        ngx_http_a2a_json_strings(&b, "scopes_supported", issuer->scopes);
    }

    if (issuer) {
        ngx_http_a2a_json_array(&b, "authorization_servers");

        for (i = 0; i < issuers->nelts; i++) {
            issuer = ((ngx_http_a2a_issuer_t **) issuers->elts)[i];

            if (ngx_http_a2a_is_http_url(&issuer->url)) {
                ngx_http_a2a_json_string(&b, NULL, &issuer->url);
            }
        }

        ngx_http_a2a_json_array_end(&b);
    }

    ngx_http_a2a_json_array(&b, "bearer_methods_supported");
    ngx_http_a2a_json_cstring(&b, NULL, "header");
    ngx_http_a2a_json_array_end(&b);
    ngx_http_a2a_json_object_end(&b);

    ngx_http_a2a_reply_json(ctx, NGX_HTTP_OK, &b);
}


/* a challenge's values are ASCII, and have no way to escape a quote */

static void
ngx_http_a2a_challenge_text(ngx_http_a2a_buf_t *b, u_char *p, size_t len)
{
    for (/* void */; len; p++, len--) {
        ngx_http_a2a_buf_byte(b, *p == '"'                              ? '\''
                                 : (*p < ' ' || *p > '~' || *p == '\\') ? '?'
                                                                        : *p);
    }
}


/*
 * The standard place is at the root of the host.  A proxy that shows the agent
 * at another path passes on only what lies below that, so the metadata is there
 * too.
 */

static void
ngx_http_a2a_metadata_url(ngx_http_a2a_buf_t *b, ngx_http_a2a_ctx_t *ctx,
                          ngx_str_t *url)
{
    u_char   *p, *last = url->data + url->len;
    ngx_str_t path;

    p = ngx_strlchr(url->data, last, '/');
    p = (p && last - p > 2) ? ngx_strlchr(p + 2, last, '/') : NULL;

    path.data = p ? p : last;
    path.len = last - path.data;

    if (!ngx_http_a2a_equal(&path, &ctx->agent->endpoint)) {
        path.len = 0;
    }

    ngx_http_a2a_challenge_text(b, url->data, url->len - path.len);
    ngx_http_a2a_buf_literal(b, NGX_HTTP_A2A_RESOURCE_PATH);
    ngx_http_a2a_challenge_text(b, path.data, path.len);

    if (ctx->route != ngx_http_a2a_endpoint_route
        && ngx_http_a2a_starts(&ctx->path, NGX_HTTP_A2A_MCPD_PATH))
    {
        ngx_http_a2a_buf_literal(b, NGX_HTTP_A2A_MCPD_PATH);
    }
}


ngx_int_t
ngx_http_a2a_challenge(ngx_http_a2a_ctx_t *ctx, ngx_uint_t status)
{
    ngx_str_t              url, reason, *scopes;
    ngx_uint_t             i;
    ngx_http_request_t    *r = ctx->request;
    ngx_http_a2a_buf_t     b;
    ngx_http_a2a_issuer_t *issuer;

    static ngx_str_t bearer = ngx_string("Bearer");

    /* only a token's holder can mend a 403, by asking for another */

    if (status == NGX_HTTP_FORBIDDEN
        && (ngx_http_a2a_judged_token(r) == NULL || ctx->caller.name.len == 0))
    {
        return NGX_OK;
    }

    if (ctx->agent->access->issuers == NULL) {
        return ngx_http_a2a_reply_header(r, "WWW-Authenticate", &bearer);
    }

    if (ngx_http_a2a_resource_url(ctx, &url) != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_http_a2a_buf_init(&b, r->pool, 512, NGX_HTTP_A2A_CHALLENGE_MAX);
    ngx_http_a2a_buf_literal(&b, "Bearer ");

    /* a request that has no credential gets no error */

    if (ngx_http_a2a_shows_secret(r)) {
        reason.data = ctx->query.error.text;
        reason.len = ctx->query.error.len;

        (void) ngx_http_a2a_take(&reason, "unauthorized: ");
        (void) ngx_http_a2a_take(&reason, "forbidden: ");

        ngx_log_error(NGX_LOG_INFO, r->connection->log, 0,
                      "a2a refuses a bearer: %V", &reason);

        ngx_http_a2a_buf_printf(&b, "error=\"%s\", error_description=\"",
                                status == NGX_HTTP_FORBIDDEN
                                    ? "insufficient_scope"
                                    : "invalid_token");
        ngx_http_a2a_challenge_text(&b, reason.data, reason.len);
        ngx_http_a2a_buf_literal(&b, "\", ");
    }

    ngx_http_a2a_buf_literal(&b, "resource_metadata=\"");
    ngx_http_a2a_metadata_url(&b, ctx, &url);

    /* a token that fits a rule would gain nothing by these */

    issuer = ngx_http_a2a_sign_in_issuer(ctx->agent);
    scopes = (issuer && issuer->scopes && ctx->caller.grant == NULL)
                 ? issuer->scopes->elts
                 : NULL;

    for (i = 0; scopes && i < issuer->scopes->nelts; i++) {
        ngx_http_a2a_buf_printf(&b, i ? " " : "\", scope=\"");
        ngx_http_a2a_challenge_text(&b, scopes[i].data, scopes[i].len);
    }

    ngx_http_a2a_buf_byte(&b, '"');

    return b.failed ? NGX_ERROR
                    : ngx_http_a2a_reply_header(r, "WWW-Authenticate", &b.str);
}
