
/*
 * What lies below "/skills/": the SKILL.md of each entry of the catalogue, and
 * each skill as an agent of its own.
 */

#include "auth/ngx_http_a2a_access.h"
#include "card/ngx_http_a2a_card.h"
#include "http/ngx_http_a2a_http.h"
#include "skill/ngx_http_a2a_catalogue.h"


#define NGX_HTTP_A2A_PAGE_SUFFIX "/SKILL.md"


void
ngx_http_a2a_learn_grant(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_error_t ignored;

    if (ctx->agent->access->limits_skills) {
        (void) ngx_http_a2a_authenticate(ctx->request, ctx->agent,
                                         NGX_HTTP_A2A_ENDPOINT, &ctx->caller,
                                         &ignored);
    }
}


ngx_http_a2a_skill_t *
ngx_http_a2a_route_skill(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_skill_t     *skill = NULL;
    ngx_http_a2a_skill_iter_t it = { ctx->agent, ctx->caller.grant, 0, 0 };

    while (ctx->skill.len && (skill = ngx_http_a2a_skill_next(&it))) {
        if (ngx_http_a2a_equal(&skill->id, &ctx->skill)) {
            break;
        }
    }

    return skill;
}


/*
 * The listed id that the path begins with, or an empty one.  A remote's may
 * hold a slash, so the shortest wins, lest it take the routes of another skill.
 */

static ngx_str_t
ngx_http_a2a_leading_id(ngx_http_a2a_ctx_t *ctx)
{
    size_t                    len;
    ngx_str_t                 id = { 0, ctx->path.data }, *path = &ctx->path;
    ngx_http_a2a_skill_t     *skill;
    ngx_http_a2a_skill_iter_t it = { ctx->agent, ctx->caller.grant, 0, 0 };

    while ((skill = ngx_http_a2a_skill_next(&it))) {
        len = skill->id.len;

        if (len <= path->len && (id.len == 0 || len < id.len)
            && (len == path->len || path->data[len] == '/')
            && ngx_memcmp(path->data, skill->id.data, len) == 0)
        {
            id.len = len;
        }
    }

    return id;
}


static void
ngx_http_a2a_no_such_skill(ngx_http_a2a_ctx_t *ctx, const char *fmt)
{
    ngx_str_t id, rest;

    ngx_http_a2a_cut(&ctx->path, '/', &id, &rest);

    if (ngx_http_a2a_skills_missing(ctx->agent)) {
        ngx_http_a2a_reply_error(ctx, NGX_HTTP_SERVICE_UNAVAILABLE,
                                 NGX_HTTP_A2A_SKILL_MISSING, &id);

    } else {
        ngx_http_a2a_reply_error(ctx, NGX_HTTP_NOT_FOUND, fmt, &id);
    }
}


static void
ngx_http_a2a_skill_agent(ngx_http_a2a_ctx_t *ctx)
{
    ctx->skill = ngx_http_a2a_leading_id(ctx);

    if (ctx->skill.len == 0) {
        ngx_http_a2a_no_such_skill(
            ctx, "Unknown skill: %V; the agent's card lists its skills");
        return;
    }

    ctx->query.skill = ngx_http_a2a_skill_chosen(ctx->agent, NULL, &ctx->skill);

    ctx->path.data += ctx->skill.len;
    ctx->path.len -= ctx->skill.len;

    ctx->route = ngx_http_a2a_starts(&ctx->path, "/.well-known/")
                     ? ngx_http_a2a_card_route
                     : ngx_http_a2a_endpoint_route;
    ctx->route(ctx);
}


static void
ngx_http_a2a_skill_page(ngx_http_a2a_ctx_t *ctx)
{
    ngx_str_t             url;
    ngx_uint_t            i;
    ngx_array_t          *entries;
    ngx_http_request_t   *r = ctx->request;
    ngx_http_a2a_buf_t    b;
    ngx_http_a2a_entry_t *entry;

    static ngx_str_t nosniff = ngx_string("nosniff");

    entries = ngx_http_a2a_catalogue(ctx->agent, ctx->caller.grant, r->pool);

    if (entries == NULL || ngx_http_a2a_request_url(ctx, &url) != NGX_OK
        || ngx_http_a2a_reply_header(r, "X-Content-Type-Options", &nosniff)
               != NGX_OK)
    {
        ngx_http_a2a_finalize(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
        return;
    }

    for (entry = entries->elts, i = 0; i < entries->nelts; i++, entry++) {
        if (ngx_http_a2a_equal(&entry->id, &ctx->path)) {
            break;
        }
    }

    if (i == entries->nelts) {
        ngx_http_a2a_no_such_skill(
            ctx, "No such page; the skill list-capabilities lists them");
        return;
    }

    ngx_http_a2a_reply_buf(ctx, &b);
    ngx_http_a2a_entry_page(&b, ctx->agent, entry, &url);

    if (b.failed) {
        ngx_http_a2a_finalize(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
        return;
    }

    ngx_http_a2a_reply(ctx, NGX_HTTP_OK, "text/markdown; charset=utf-8",
                       &b.str);
}


void
ngx_http_a2a_skill_route(ngx_http_a2a_ctx_t *ctx)
{
    size_t     suffix = sizeof(NGX_HTTP_A2A_PAGE_SUFFIX) - 1;
    ngx_str_t *path = &ctx->path;

    ngx_http_a2a_learn_grant(ctx);

    path->data += sizeof(NGX_HTTP_A2A_SKILLS_PATH) - 1;
    path->len -= sizeof(NGX_HTTP_A2A_SKILLS_PATH) - 1;

    if (path->len < suffix
        || ngx_memcmp(path->data + path->len - suffix, NGX_HTTP_A2A_PAGE_SUFFIX,
                      suffix)
               != 0)
    {
        if (ngx_http_a2a_leading_id(ctx).len) {
            ngx_http_a2a_skill_agent(ctx);

        } else {
            ngx_http_a2a_await(ctx, NULL, 1, ngx_http_a2a_skill_agent);
        }

        return;
    }

    path->len -= suffix;

    if (!(ctx->request->method & (NGX_HTTP_GET | NGX_HTTP_HEAD))) {
        ngx_http_a2a_reply_allow(ctx, "GET, HEAD, OPTIONS");

    } else if (!ctx->agent->enabled) {
        ngx_http_a2a_reply_error(ctx, NGX_HTTP_SERVICE_UNAVAILABLE,
                                 "A2A endpoint is disabled");

    } else {
        ngx_http_a2a_await(ctx, NULL, 1, ngx_http_a2a_skill_page);
    }
}
