
/* The MCP route: admits a request, and answers those that need no task. */

#include "auth/ngx_http_a2a_access.h"
#include "card/ngx_http_a2a_card.h"
#include "http/ngx_http_a2a_client.h"
#include "mcp/ngx_http_a2a_mcpd.h"


/* how long a client may keep the list of tools, in milliseconds */
#define NGX_HTTP_A2A_MCPD_TTL 60000


static ngx_int_t ngx_http_a2a_mcpd_admit(ngx_http_a2a_ctx_t          *ctx,
                                         ngx_http_a2a_mcpd_request_t *req);
static void      ngx_http_a2a_mcpd_describe(ngx_http_a2a_ctx_t *ctx);


void
ngx_http_a2a_mcpd_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_request_t          *r = ctx->request;
    ngx_http_a2a_mcpd_request_t *req;

    req = ngx_pcalloc(r->pool, sizeof(ngx_http_a2a_mcpd_request_t));
    if (req == NULL) {
        ngx_http_a2a_finalize(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
        return;
    }

    r->disable_not_modified = 1;

    req->pool = r->pool;
    req->headers = &r->headers_in.headers;
    req->error = &ctx->query.error;

    ctx->data = req;

    if (ngx_http_a2a_has_foreign_origin(r, ctx->agent)) {
        (void) ngx_http_a2a_error(
            req->error, NGX_HTTP_A2A_ERR_FORBIDDEN,
            "Forbidden: the Origin is not in a2a_cors, nor this agent's own, "
            "which is that of its server_name or of the url in its a2a_card");

        ngx_http_a2a_mcpd_refuse(ctx, req);
        return;
    }

    /* there is no stream but a call's, and no session to delete */

    if (r->method != NGX_HTTP_POST) {
        ngx_http_a2a_reply_allow(ctx, "POST");
        return;
    }

    if (ngx_http_a2a_mcpd_admit(ctx, req) != NGX_OK) {
        ngx_http_a2a_mcpd_refuse(ctx, req);
        return;
    }

    switch (req->kind) {

    case NGX_HTTP_A2A_MCPD_IGNORED:
        ngx_http_a2a_reply(ctx, NGX_HTTP_ACCEPTED, NULL, NULL);
        break;

    case NGX_HTTP_A2A_MCPD_CALL:
        ngx_http_a2a_mcpd_call(ctx);
        break;

    case NGX_HTTP_A2A_MCPD_RESPONSE:
        ngx_http_a2a_mcpd_response(ctx);
        break;

    case NGX_HTTP_A2A_MCPD_CANCEL:
        ngx_http_a2a_mcpd_cancel(ctx);
        break;

    case NGX_HTTP_A2A_MCPD_LIST:
        ngx_http_a2a_await(ctx, NULL, 1, ngx_http_a2a_mcpd_describe);
        break;

    default:
        ngx_http_a2a_mcpd_describe(ctx);
    }
}


static ngx_int_t
ngx_http_a2a_mcpd_admit(ngx_http_a2a_ctx_t          *ctx,
                        ngx_http_a2a_mcpd_request_t *req)
{
    ngx_int_t            rc;
    ngx_uint_t           admitted;
    ngx_http_a2a_error_t refusal;

    admitted =
        ngx_http_a2a_authenticate(ctx->request, ctx->agent,
                                  NGX_HTTP_A2A_ENDPOINT, &ctx->caller, &refusal)
        == NGX_OK;

    ctx->vars.caller = ctx->caller.name;

    rc = (admitted || ctx->body.len <= NGX_HTTP_A2A_REFUSED_BODY_MAX)
             ? ngx_http_a2a_mcpd_read(req, &ctx->body)
             : NGX_ERROR;

    ctx->vars.method = req->method;

    ngx_log_debug2(NGX_LOG_DEBUG_HTTP, ctx->request->connection->log, 0,
                   "a2a request: %V, %uz bytes", &req->method, ctx->body.len);

    if (admitted && ngx_http_a2a_body_is_json(ctx)) {
        return rc;
    }

    req->status = 0;
    req->code = 0;

    if (!admitted) {
        *req->error = refusal;
        return NGX_ERROR;
    }

    return ngx_http_a2a_error(req->error, NGX_HTTP_A2A_ERR_CONTENT_TYPE,
                              "Content-Type must be application/json");
}


static ngx_int_t
ngx_http_a2a_mcpd_session(ngx_http_a2a_ctx_t          *ctx,
                          ngx_http_a2a_mcpd_request_t *req)
{
    ngx_str_t uuid;

    if (ngx_http_a2a_uuid(req->pool, &uuid) != NGX_OK
        || ngx_http_a2a_format(req->pool, &req->session, "%V%s", &uuid,
                               req->elicits ? NGX_HTTP_A2A_MCPD_ELICITS
                                            : NGX_HTTP_A2A_MCPD_PLAIN)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_reply_header(ctx->request, "Mcp-Session-Id",
                                     &req->session);
}


static void
ngx_http_a2a_mcpd_offer(ngx_http_a2a_buf_t *b, ngx_http_a2a_agent_t *agent)
{
    ngx_http_a2a_subject_t subject;

    ngx_http_a2a_card_subject(agent, NULL, NULL, &subject);

    ngx_http_a2a_json_object(b, "capabilities");
    ngx_http_a2a_json_put(b, "tools", "{}", 2);
    ngx_http_a2a_json_object_end(b);

    ngx_http_a2a_json_optional(b, "instructions", &subject.conf.description);
}


static void
ngx_http_a2a_mcpd_describe(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_buf_t           b;
    ngx_http_a2a_agent_t        *agent = ctx->agent;
    ngx_http_a2a_mcpd_request_t *req = ctx->data;

    ngx_http_a2a_reply_buf(ctx, &b);
    ngx_http_a2a_mcpd_result(&b, req, "complete");

    switch (req->kind) {

    case NGX_HTTP_A2A_MCPD_INITIALIZE:
        ngx_http_a2a_json_string(&b, "protocolVersion",
                                 &ngx_http_a2a_mcp_revisions[req->revision]);
        ngx_http_a2a_mcpd_server_info(&b, "serverInfo", agent);
        ngx_http_a2a_mcpd_offer(&b, agent);

        if (ngx_http_a2a_mcpd_session(ctx, req) != NGX_OK) {
            b.failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        }

        break;

    case NGX_HTTP_A2A_MCPD_DISCOVER:
        ngx_http_a2a_mcpd_versions(&b, "supportedVersions");
        ngx_http_a2a_mcpd_offer(&b, agent);
        break;

    case NGX_HTTP_A2A_MCPD_LIST:
        ngx_http_a2a_mcpd_tools(&b, ctx, req);
        break;

    default: /* NGX_HTTP_A2A_MCPD_PING */
        break;
    }

    /* a shared cache would show the list to callers whom the agent refuses */

    if (req->modern) {
        ngx_http_a2a_json_int(
            &b, "ttlMs",
            ngx_http_a2a_skills_missing(agent) ? 0 : NGX_HTTP_A2A_MCPD_TTL);
        ngx_http_a2a_json_cstring(&b, "cacheScope", "private");
    }

    ngx_http_a2a_mcpd_result_end(&b, ctx, req);

    if (ngx_http_a2a_client_room(ctx, b.size, req->error) != NGX_OK) {
        ngx_http_a2a_buf_reset(&b);
        ngx_http_a2a_mcpd_refuse(ctx, req);
        return;
    }

    ngx_http_a2a_reply_json(ctx, NGX_HTTP_OK, &b);
}
