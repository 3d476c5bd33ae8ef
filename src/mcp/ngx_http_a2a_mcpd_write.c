
/* Responses: results, a task's outcome as content, and errors. */

#include "card/ngx_http_a2a_card.h"
#include "mcp/ngx_http_a2a_mcpd.h"


static void
ngx_http_a2a_mcpd_envelope(ngx_http_a2a_buf_t          *b,
                           ngx_http_a2a_mcpd_request_t *req, const char *member)
{
    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_cstring(b, "jsonrpc", "2.0");
    ngx_http_a2a_json_raw(b, "id", &req->id);
    ngx_http_a2a_json_object(b, member);
}


void
ngx_http_a2a_mcpd_result(ngx_http_a2a_buf_t          *b,
                         ngx_http_a2a_mcpd_request_t *req, const char *type)
{
    ngx_http_a2a_mcpd_envelope(b, req, "result");

    if (req->modern) {
        ngx_http_a2a_json_cstring(b, "resultType", type);
    }
}


void
ngx_http_a2a_mcpd_result_end(ngx_http_a2a_buf_t *b, ngx_http_a2a_ctx_t *ctx,
                             ngx_http_a2a_mcpd_request_t *req)
{
    if (req->modern || ctx->vars.task_id.len) {
        ngx_http_a2a_json_object(b, "_meta");
        ngx_http_a2a_json_optional(b, "a2a/taskId", &ctx->vars.task_id);
        ngx_http_a2a_json_optional(b, "a2a/state", &ctx->vars.state);

        if (req->modern) {
            ngx_http_a2a_mcpd_server_info(b, NGX_HTTP_A2A_MCP_META_SERVER,
                                          ctx->agent);
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_buf_literal(b, "}}");
}


void
ngx_http_a2a_mcpd_server_info(ngx_http_a2a_buf_t *b, const char *key,
                              ngx_http_a2a_agent_t *agent)
{
    ngx_http_a2a_subject_t subject;

    ngx_http_a2a_card_subject(agent, NULL, NULL, &subject);

    ngx_http_a2a_json_object(b, key);
    ngx_http_a2a_json_string(b, "name", &subject.conf.name);
    ngx_http_a2a_json_string(b, "version", &subject.conf.version);
    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_mcpd_versions(ngx_http_a2a_buf_t *b, const char *key)
{
    ngx_uint_t i;

    ngx_http_a2a_json_array(b, key);

    for (i = NGX_HTTP_A2A_MCP_MODERN; i >= NGX_HTTP_A2A_MCP_2025_03_26; i--) {
        ngx_http_a2a_json_string(b, NULL, &ngx_http_a2a_mcp_revisions[i]);
    }

    ngx_http_a2a_json_array_end(b);
}


/* an element of "content", by ngx_sprintf() formats, for a short text */

static void
ngx_http_a2a_mcpd_say(ngx_http_a2a_buf_t *b, const char *fmt, ...)
{
    u_char              text[1024];
    va_list             args;
    ngx_http_a2a_part_t part = { .value.data = text };

    va_start(args, fmt);
    part.value.len = ngx_vslprintf(text, text + sizeof(text), fmt, args) - text;
    va_end(args);

    ngx_http_a2a_mcp_write_content(b, &part, NGX_HTTP_A2A_MCP_MODERN);
}


static void
ngx_http_a2a_mcpd_message(ngx_http_a2a_buf_t *b, ngx_http_a2a_message_t *m,
                          ngx_uint_t revision)
{
    ngx_uint_t i;

    for (i = 0; m && i < m->nparts; i++) {
        ngx_http_a2a_mcp_write_content(b, &m->parts[i], revision);
    }
}


static void
ngx_http_a2a_mcpd_content(ngx_http_a2a_buf_t          *b,
                          ngx_http_a2a_mcpd_request_t *req)
{
    ngx_http_a2a_mcpd_result(b, req, "complete");
    ngx_http_a2a_json_array(b, "content");
}


static void
ngx_http_a2a_mcpd_content_end(ngx_http_a2a_buf_t *b, ngx_uint_t is_error)
{
    ngx_http_a2a_json_array_end(b);
    ngx_http_a2a_json_bool(b, "isError", is_error);
}


/* an error, so that no program takes the question for the tool's output */

void
ngx_http_a2a_mcpd_come_back(ngx_http_a2a_buf_t *b, ngx_http_a2a_ctx_t *ctx,
                            ngx_http_a2a_mcpd_request_t  *req,
                            ngx_http_a2a_mcpd_question_t *question,
                            ngx_str_t *token, ngx_uint_t takes_data)
{
    const char *why, *how;

    if (question == NULL) {
        why = "The task goes on, but this server is shutting down. To get its "
              "result";
        how = "the same arguments";

    } else if (question->calls) {
        why = "The task waits for the user's approval. Ask them. Then";
        how = "\"yes\" as the message, or else why not";

    } else if (ctx->query.head->state == NGX_HTTP_A2A_AUTH_REQUIRED) {
        why = "The task waits for authorization. Once that is given";
        how = "the same arguments";

    } else {
        why = "The task waits for an answer. To give it";
        how = takes_data ? "the other arguments, which are to hold the answer"
                         : "the answer as the message";
    }

    ngx_http_a2a_mcpd_content(b, req);
    ngx_http_a2a_mcpd_message(b, question ? question->message : NULL,
                              req->revision);
    ngx_http_a2a_mcpd_say(b,
                          "%s, call %V again with \"" NGX_HTTP_A2A_MCPD_REPLY_TO
                          "\": \"%V\" and %s.",
                          why, &req->name, token, how);
    ngx_http_a2a_mcpd_content_end(b, 1);
    ngx_http_a2a_mcpd_result_end(b, ctx, req);
}


/* counts the data among the parts, and notes the last */

static ngx_uint_t
ngx_http_a2a_mcpd_find_data(ngx_http_a2a_part_t *parts, ngx_uint_t nparts,
                            ngx_str_t **data)
{
    ngx_uint_t i, n = 0;

    for (i = 0; i < nparts; i++) {
        if (parts[i].kind == NGX_HTTP_A2A_PART_DATA) {
            *data = &parts[i].value;
            n++;
        }
    }

    return n;
}


void
ngx_http_a2a_mcpd_outcome(ngx_http_a2a_buf_t *b, ngx_http_a2a_ctx_t *ctx,
                          ngx_http_a2a_mcpd_request_t *req,
                          ngx_http_a2a_snapshot_t *task, ngx_uint_t typed)
{
    ngx_str_t               *data = NULL;
    ngx_uint_t               i, j, ndata = 0, done;
    ngx_http_a2a_message_t  *message = task->message;
    ngx_http_a2a_artifact_t *a = task->artifacts.elts;

    done = task->head.state == NGX_HTTP_A2A_COMPLETED;

    ngx_http_a2a_mcpd_content(b, req);

    /* the cause goes before whatever the task had produced by then */

    if (!done) {
        ngx_http_a2a_mcpd_message(b, message, req->revision);

        if (message == NULL || message->nparts == 0) {
            ngx_http_a2a_mcpd_say(b, "The task ended as %V.",
                                  &ngx_http_a2a_state_names[task->head.state]);
        }
    }

    for (i = 0; i < task->artifacts.nelts; i++) {
        for (j = 0; j < a[i].nparts; j++) {
            ngx_http_a2a_mcp_write_content(b, &a[i].parts[j], req->revision);
        }

        ndata += ngx_http_a2a_mcpd_find_data(a[i].parts, a[i].nparts, &data);
    }

    if (done && message) {
        ngx_http_a2a_mcpd_message(b, message, req->revision);

        if (ndata == 0) {
            ndata = ngx_http_a2a_mcpd_find_data(message->parts, message->nparts,
                                                &data);
        }
    }

    /* a legacy client takes only an object; several data have no one value */

    if (!done || (ndata > 1 && !typed)
        || (data && !req->modern && !ngx_http_a2a_starts(data, "{")))
    {
        data = NULL;
    }

    if (done && typed && data == NULL) {
        ngx_http_a2a_mcpd_say(b, "The task gave no data of the outputSchema.");
        done = 0;
    }

    ngx_http_a2a_mcpd_content_end(b, !done);

    if (data) {
        ngx_http_a2a_json_raw(b, "structuredContent", data);
    }

    ngx_http_a2a_mcpd_result_end(b, ctx, req);
}


/* a code of 0 is for what a model can put right, which is a call's result */

static const struct {
    ngx_uint_t kind;
    ngx_uint_t status;
    ngx_int_t  code;
} ngx_http_a2a_mcpd_errors[] = {
    { NGX_HTTP_A2A_ERR_PARAMS, 400, 0 },
    { NGX_HTTP_A2A_ERR_MEDIA_TYPE, 400, 0 },
    { NGX_HTTP_A2A_ERR_TOO_LARGE, 400, 0 },
    { NGX_HTTP_A2A_ERR_EXTENSION, 400, 0 },
    { NGX_HTTP_A2A_ERR_NOT_FOUND, 400, 0 },
    { NGX_HTTP_A2A_ERR_NOT_CANCELABLE, 400, 0 },
    { NGX_HTTP_A2A_ERR_UNSUPPORTED, 400, 0 },
    { NGX_HTTP_A2A_ERR_CONFLICT, 400, 0 },
    { NGX_HTTP_A2A_ERR_UNKNOWN_SKILL, 200, NGX_HTTP_A2A_MCP_ERR_PARAMS },
    { NGX_HTTP_A2A_ERR_CONTENT_TYPE, 415, NGX_HTTP_A2A_MCP_ERR_REQUEST },
    { NGX_HTTP_A2A_ERR_UNAUTHORIZED, 401, NGX_HTTP_A2A_MCP_ERR_REQUEST },
    { NGX_HTTP_A2A_ERR_FORBIDDEN, 403, NGX_HTTP_A2A_MCP_ERR_REQUEST },
    { NGX_HTTP_A2A_ERR_BUSY, 429, NGX_HTTP_A2A_MCP_ERR_INTERNAL },
    { NGX_HTTP_A2A_ERR_UNAVAILABLE, 503, NGX_HTTP_A2A_MCP_ERR_INTERNAL },
    { NGX_HTTP_A2A_ERR_NONE, 500, NGX_HTTP_A2A_MCP_ERR_INTERNAL }
};


ngx_uint_t
ngx_http_a2a_mcpd_error(ngx_http_a2a_buf_t *b, ngx_http_a2a_ctx_t *ctx,
                        ngx_http_a2a_mcpd_request_t *req)
{
    ngx_int_t  code;
    ngx_str_t  text = { req->error->len, req->error->text };
    ngx_uint_t i = 0;

    while (ngx_http_a2a_mcpd_errors[i].kind
           && ngx_http_a2a_mcpd_errors[i].kind != req->error->kind)
    {
        i++;
    }

    code = req->code ? req->code : ngx_http_a2a_mcpd_errors[i].code;

    if (code == 0 && req->kind == NGX_HTTP_A2A_MCPD_CALL) {
        ngx_http_a2a_mcpd_content(b, req);
        ngx_http_a2a_mcpd_say(b, "%V", &text);
        ngx_http_a2a_mcpd_content_end(b, 1);
        ngx_http_a2a_mcpd_result_end(b, ctx, req);

        return NGX_HTTP_OK;
    }

    ngx_http_a2a_mcpd_envelope(b, req, "error");
    ngx_http_a2a_json_int(b, "code", code ? code : NGX_HTTP_A2A_MCP_ERR_PARAMS);
    ngx_http_a2a_json_string(b, "message", &text);

    if (code == NGX_HTTP_A2A_MCP_ERR_VERSION) {
        ngx_http_a2a_json_object(b, "data");
        ngx_http_a2a_mcpd_versions(b, "supported");
        ngx_http_a2a_json_string(b, "requested", &req->version);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_buf_literal(b, "}}");

    return req->status ? req->status : ngx_http_a2a_mcpd_errors[i].status;
}


void
ngx_http_a2a_mcpd_refuse(ngx_http_a2a_ctx_t          *ctx,
                         ngx_http_a2a_mcpd_request_t *req)
{
    ngx_uint_t         status;
    ngx_http_a2a_buf_t b;

    ngx_http_a2a_reply_buf(ctx, &b);

    status = ngx_http_a2a_mcpd_error(&b, ctx, req);

    ngx_http_a2a_reply_json(ctx, status, &b);
}
