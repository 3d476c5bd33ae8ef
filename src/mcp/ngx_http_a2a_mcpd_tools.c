
/* Skills as tools: their names and their schemas. */

#include "mcp/ngx_http_a2a_mcpd.h"
#include "skill/ngx_http_a2a_parameters.h"


/* it declares REPLY_TO, since some models can send no other members */

static ngx_str_t ngx_http_a2a_mcpd_message_schema = ngx_string(
    ngx_http_a2a_message_schema(",\"" NGX_HTTP_A2A_MCPD_REPLY_TO
                                "\":{\"type\":\"string\",\"description\":"
                                "\"Leave this out, unless a result of this "
                                "tool has given its value\"}"));


/* the id, if MCP allows it; else what it allows of the id, and a digest */

static ngx_str_t
ngx_http_a2a_mcpd_name(u_char text[NGX_HTTP_A2A_MCPD_NAME_MAX], ngx_str_t *id)
{
    u_char    c, digest[NGX_HTTP_A2A_DIGEST_LEN];
    size_t    i;
    ngx_str_t name = { ngx_min(id->len, NGX_HTTP_A2A_MCPD_NAME_MAX), text };

    for (i = 0; i < name.len; i++) {
        c = id->data[i];

        text[i] = ((c >= '0' && c <= '9') || c == '-' || c == '.'
                   || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'))
                      ? c
                      : '_';
    }

    if (!ngx_http_a2a_equal(&name, id)) {
        ngx_http_a2a_digest(digest, id, 1);

        i = ngx_min(name.len, NGX_HTTP_A2A_MCPD_NAME_MAX - 9);
        name.len = ngx_sprintf(text + i, "-%*xs", (size_t) 4, digest) - text;
    }

    return name;
}


/* whether a schema has no "type", or one that includes objects */

static ngx_uint_t
ngx_http_a2a_mcpd_allows_object(ngx_str_t *schema)
{
    ngx_str_t member, rest = *schema;

    while (ngx_http_a2a_json_next_member(&rest, &member)) {
        if (ngx_http_a2a_starts(&member, "\"type\":")) {
            return ngx_strnstr(member.data, "\"object\"", member.len) != NULL;
        }
    }

    return 1;
}


/* clients refuse the whole list unless each schema has exactly this "type" */

static void
ngx_http_a2a_mcpd_object_schema(ngx_http_a2a_buf_t *b, const char *key,
                                ngx_str_t *schema)
{
    ngx_str_t member, rest = *schema;

    ngx_http_a2a_json_object(b, key);
    ngx_http_a2a_json_cstring(b, "type", "object");

    while (ngx_http_a2a_json_next_member(&rest, &member)) {
        if (!ngx_http_a2a_starts(&member, "\"type\":")) {
            ngx_http_a2a_json_raw(b, NULL, &member);
        }
    }

    ngx_http_a2a_json_object_end(b);
}


/* a call's arguments are an object, so a skill that wants none is no tool */

static ngx_http_a2a_skill_t *
ngx_http_a2a_mcpd_next(ngx_http_a2a_skill_iter_t *it)
{
    ngx_http_a2a_skill_t *skill;

    do {
        skill = ngx_http_a2a_skill_next(it);

    } while (skill && skill->body == NGX_HTTP_A2A_BODY_DATA
             && !ngx_http_a2a_mcpd_allows_object(&skill->schema));

    return skill;
}


ngx_uint_t
ngx_http_a2a_mcpd_is_typed(ngx_http_a2a_mcpd_request_t *req,
                           ngx_http_a2a_skill_t        *skill)
{
    return skill->output_schema.len
           && (req->modern
               || ngx_http_a2a_mcpd_allows_object(&skill->output_schema));
}


void
ngx_http_a2a_mcpd_tools(ngx_http_a2a_buf_t *b, ngx_http_a2a_ctx_t *ctx,
                        ngx_http_a2a_mcpd_request_t *req)
{
    u_char                    text[NGX_HTTP_A2A_MCPD_NAME_MAX];
    ngx_str_t                 name;
    ngx_http_a2a_skill_t     *skill;
    ngx_http_a2a_skill_iter_t it = { ctx->agent, ctx->caller.grant, 0, 0 };

    ngx_http_a2a_json_array(b, "tools");

    while ((skill = ngx_http_a2a_mcpd_next(&it))) {
        name = ngx_http_a2a_mcpd_name(text, &skill->id);

        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_string(b, "name", &name);
        ngx_http_a2a_json_optional(b, "title", &skill->name);
        ngx_http_a2a_json_optional(b, "description", &skill->description);

        if (skill->body != NGX_HTTP_A2A_BODY_DATA) {
            ngx_http_a2a_json_raw(b, "inputSchema",
                                  &ngx_http_a2a_mcpd_message_schema);

        } else if (skill->schema.len) {
            ngx_http_a2a_mcpd_object_schema(b, "inputSchema", &skill->schema);

        } else {
            ngx_http_a2a_skill_parameters(b, "inputSchema", skill);
        }

        if (req->modern) {
            ngx_http_a2a_json_raw(b, "outputSchema", &skill->output_schema);

        } else if (ngx_http_a2a_mcpd_is_typed(req, skill)) {
            ngx_http_a2a_mcpd_object_schema(b, "outputSchema",
                                            &skill->output_schema);
        }

        ngx_http_a2a_json_object(b, "annotations");
        ngx_http_a2a_json_bool(b, "idempotentHint", skill->idempotent == 1);
        ngx_http_a2a_json_object_end(b);

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);
}


ngx_http_a2a_skill_t *
ngx_http_a2a_mcpd_tool(ngx_http_a2a_ctx_t *ctx, ngx_str_t *name)
{
    u_char                    text[NGX_HTTP_A2A_MCPD_NAME_MAX];
    ngx_str_t                 own;
    ngx_http_a2a_skill_t     *skill;
    ngx_http_a2a_skill_iter_t it = { ctx->agent, ctx->caller.grant, 0, 0 };

    while ((skill = ngx_http_a2a_mcpd_next(&it))) {
        own = ngx_http_a2a_mcpd_name(text, &skill->id);

        if (ngx_http_a2a_equal(&own, name)) {
            break;
        }
    }

    return skill;
}
