/* What the MCP server reads: a client's message, with its headers. */

#include "fuzz.h"
#include "mcp/ngx_http_a2a_mcpd.h"


#define MODERN                                                                 \
    "\"_meta\":{\"io.modelcontextprotocol/protocolVersion\":\"2026-07-28\","   \
    "\"io.modelcontextprotocol/clientCapabilities\":{\"elicitation\":{}},"     \
    "\"progressToken\":1}"

#define SESSION FUZZ_TASK_ID NGX_HTTP_A2A_MCPD_ELICITS


/* a line for each of these, which is absent if that is empty; then the body */

static ngx_str_t mcp_headers[] = { ngx_string("mcp-protocol-version"),
                                   ngx_string("mcp-method"),
                                   ngx_string("mcp-name"),
                                   ngx_string("mcp-param-id"),
                                   ngx_string("mcp-session-id"),
                                   ngx_string("accept") };

static ngx_str_t mcp_request_seeds[] = {
    SEED("2026-07-28\ntools/call\n=?base64?b3JkZXI=?=\n7.0\n\n"
         "text/event-stream\n"
         "{\"jsonrpc\":\"2.0\",\"id\":\"a\",\"method\":\"tools/call\","
         "\"params\":{" MODERN ",\"name\":\"order\",\"arguments\":{\"id\":7,"
         "\"a2a_reply_to\":\"x\",\"message\":\"\\u00e9\"},"
         "\"requestState\":\"" FUZZ_TASK_ID ".3.0\",\"inputResponses\":"
         "{\"answer\":{\"action\":\"accept\",\"content\":{\"answer\":1}}}}}"),
    SEED("2026-07-28\ntools/list\n\n\n\n\n"
         "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/list\","
         "\"params\":{" MODERN "}}"),
    SEED("\n\n\n\n\n\n{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"initialize\","
         "\"params\":{\"protocolVersion\":\"2025-06-18\","
         "\"capabilities\":{\"elicitation\":{\"url\":{}}}}}"),
    SEED("2025-11-25\n\n\n\n" SESSION "\n\n{\"jsonrpc\":\"2.0\",\"method\":"
         "\"notifications/cancelled\",\"params\":{\"requestId\":1}}"),
    SEED("2025-11-25\n\n\n\n" SESSION "\n\n{\"jsonrpc\":\"2.0\",\"id\":"
         "\"" FUZZ_TASK_ID ".3.0\",\"result\":{\"action\":\"decline\"}}"),
};


FUZZ(mcp_request)
{
    u_char                      bytes[NGX_HTTP_A2A_MCPD_TOKEN_MAX];
    ngx_str_t                   line, owner = ngx_string("key:ann");
    ngx_uint_t                  i;
    ngx_list_t                  headers;
    ngx_table_elt_t            *h;
    ngx_http_a2a_buf_t         *b = fuzz_buf();
    ngx_http_a2a_ctx_t          ctx = { 0 };
    ngx_http_a2a_error_t        err = { 0 };
    ngx_http_a2a_mcpd_token_t   token = { .use = NGX_HTTP_A2A_MCPD_FOR_CALL };
    ngx_http_a2a_mcpd_request_t req = { .pool = unit_pool,
                                        .headers = &headers,
                                        .error = &err };

    static ngx_str_t schema =
        ngx_string("{\"properties\":{\"id\":{\"x-mcp-header\":\"Id\"}}}");

    CHECK(ngx_list_init(&headers, unit_pool, 2, sizeof(*h)) == NGX_OK);

    for (i = 0; i < sizeof(mcp_headers) / sizeof(ngx_str_t); i++) {
        line = fuzz_line(&input);

        if (line.len) {
            h = ngx_list_push(&headers);
            *h = (ngx_table_elt_t){ .hash = 1,
                                    .key = mcp_headers[i],
                                    .value = line,
                                    .lowcase_key = mcp_headers[i].data };
        }
    }

    if (ngx_http_a2a_mcpd_read(&req, &input) != NGX_OK
        || (req.kind == NGX_HTTP_A2A_MCPD_CALL
            && ngx_http_a2a_mcpd_check_params(&req, &schema) != NGX_OK))
    {
        CHECK(req.code != 0 && ngx_http_a2a_mcpd_error(b, &ctx, &req) < 500);
        fuzz_check_reply(b, 0);
        return;
    }

    ngx_http_a2a_json_array(b, NULL);
    ngx_http_a2a_json_raw(b, NULL, &req.id);
    ngx_http_a2a_json_raw(b, NULL, &req.progress_token);
    ngx_http_a2a_json_raw(b, NULL, &req.arguments);
    ngx_http_a2a_json_raw(b, NULL, &req.content);
    ngx_http_a2a_json_string(b, NULL, &req.name);
    ngx_http_a2a_json_string(b, NULL, &req.message);
    ngx_http_a2a_json_array_end(b);

    fuzz_check_reply(b, 0);

    CHECK(!ngx_http_a2a_json_has_key(&req.arguments,
                                     "\"" NGX_HTTP_A2A_MCPD_REPLY_TO "\""));

    (void) ngx_http_a2a_mcpd_token_read(&req.state, &owner, &req, &token);

    /* a token reads back, but not for another caller */

    ngx_str_set(&token.task_id, FUZZ_TASK_ID);
    line = ngx_http_a2a_mcpd_token_print(bytes, &owner, &req, &token);

    CHECK(ngx_http_a2a_mcpd_token_read(&line, &owner, &req, &token) == NGX_OK);

    owner.len--;

    CHECK(ngx_http_a2a_mcpd_token_read(&line, &owner, &req, &token) != NGX_OK);
}
