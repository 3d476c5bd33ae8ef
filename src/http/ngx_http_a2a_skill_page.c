
/* The SKILL.md of each entry of the catalogue. */

#include "http/ngx_http_a2a_http.h"
#include "skill/ngx_http_a2a_catalogue.h"


#define NGX_HTTP_A2A_PAGE_PREFIX "/skills/"
#define NGX_HTTP_A2A_PAGE_SUFFIX "/SKILL.md"


static ngx_http_a2a_entry_t *
ngx_http_a2a_skill_page_entry(ngx_array_t *entries, ngx_str_t *path)
{
    ngx_str_t             id, suffix;
    ngx_uint_t            i;
    ngx_http_a2a_entry_t *entry = entries->elts;

    suffix.len = sizeof(NGX_HTTP_A2A_PAGE_SUFFIX) - 1;

    if (path->len < sizeof(NGX_HTTP_A2A_PAGE_PREFIX) + suffix.len) {
        return NULL;
    }

    suffix.data = path->data + path->len - suffix.len;

    id.data = path->data + sizeof(NGX_HTTP_A2A_PAGE_PREFIX) - 1;
    id.len = suffix.data - id.data;

    for (i = 0; i < entries->nelts; i++) {
        if (ngx_http_a2a_equal(&entry[i].id, &id)
            && ngx_http_a2a_is(&suffix, NGX_HTTP_A2A_PAGE_SUFFIX))
        {
            return &entry[i];
        }
    }

    return NULL;
}


void
ngx_http_a2a_skill_page_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_str_t             url;
    ngx_array_t          *entries;
    ngx_http_request_t   *r = ctx->request;
    ngx_http_a2a_buf_t    b;
    ngx_http_a2a_entry_t *entry;

    static ngx_str_t nosniff = ngx_string("nosniff");

    if (!(r->method & (NGX_HTTP_GET | NGX_HTTP_HEAD))) {
        ngx_http_a2a_reply_allow(ctx, "GET, HEAD, OPTIONS");
        return;
    }

    if (!ctx->agent->enabled) {
        ngx_http_a2a_reply_error(ctx, NGX_HTTP_SERVICE_UNAVAILABLE,
                                 "A2A endpoint is disabled");
        return;
    }

    entries = ngx_http_a2a_catalogue(ctx->agent, r->pool);

    if (entries == NULL || ngx_http_a2a_request_url(ctx, &url) != NGX_OK
        || ngx_http_a2a_reply_header(r, "X-Content-Type-Options", &nosniff)
               != NGX_OK)
    {
        ngx_http_a2a_finalize(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
        return;
    }

    entry = ngx_http_a2a_skill_page_entry(entries, &ctx->path);

    if (entry == NULL) {
        ngx_http_a2a_reply_error(
            ctx, NGX_HTTP_NOT_FOUND,
            "No such page; the skill list-capabilities lists them");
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
