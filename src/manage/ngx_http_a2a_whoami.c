
/* GET of the management's "/whoami": what the request's credential may do. */


#include "auth/ngx_http_a2a_jwt.h"
#include "manage/ngx_http_a2a_management.h"


static void
ngx_http_a2a_whoami_names(ngx_http_a2a_buf_t *b, const char *key,
                          ngx_array_t *names)
{
    if (names) {
        ngx_http_a2a_json_strings(b, key, names);

    } else {
        ngx_http_a2a_json_null(b, key);
    }
}


static void
ngx_http_a2a_whoami_limits(ngx_http_a2a_buf_t         *b,
                           const ngx_http_a2a_grant_t *grant)
{
    ngx_http_a2a_json_object(b, "limits");

    if (grant->budget == NGX_HTTP_A2A_UNKNOWN) {
        ngx_http_a2a_json_null(b, "budget");

    } else {
        ngx_http_a2a_json_object(b, "budget");
        ngx_http_a2a_json_money(b, "amount", grant->budget);
        ngx_http_a2a_json_cstring(b, "period",
                                  grant->monthly ? "month" : "day");
        ngx_http_a2a_json_object_end(b);
    }

    if (grant->rate == 0) {
        ngx_http_a2a_json_null(b, "rate");

    } else {
        ngx_http_a2a_json_object(b, "rate");
        ngx_http_a2a_json_int(b, "sends", grant->rate);
        ngx_http_a2a_json_int(b, "periodSeconds", grant->period / 1000);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_whoami_names(b, "models", grant->models);
    ngx_http_a2a_whoami_names(b, "skills", grant->skills);

    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_whoami_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_str_t              kind, rest;
    ngx_http_a2a_buf_t     b;
    ngx_http_a2a_token_t  *token;
    ngx_http_a2a_caller_t *caller = &ctx->caller;

    static const ngx_http_a2a_grant_t unlimited = { .budget =
                                                        NGX_HTTP_A2A_UNKNOWN };

    if (!ngx_http_a2a_cut(&caller->owner, ':', &kind, &rest)) {
        ngx_str_set(&kind, "none");
    }

    token = ngx_http_a2a_is(&kind, "jwt")
                ? ngx_http_a2a_judged_token(ctx->request)
                : NULL;

    ngx_http_a2a_reply_buf(ctx, &b);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_nullable(&b, "owner", &caller->owner);
    ngx_http_a2a_json_nullable(&b, "name", &caller->name);
    ngx_http_a2a_json_string(&b, "kind", &kind);
    ngx_http_a2a_json_cstring(&b, "scope",
                              caller->cancels_all ? "manage"
                              : caller->reads_all ? "read"
                                                  : "invoke");
    ngx_http_a2a_json_bool(&b, "management", !ctx->query.error.kind);
    ngx_http_a2a_json_time(&b, "expiresAt",
                           token ? (ngx_http_a2a_time_t) token->expires * 1000
                                 : 0);
    ngx_http_a2a_whoami_limits(&b, caller->grant ? caller->grant : &unlimited);
    ngx_http_a2a_json_object_end(&b);

    ctx->query.error.kind = NGX_HTTP_A2A_ERR_NONE;

    ngx_http_a2a_reply_json(ctx, NGX_HTTP_OK, &b);
}
