
/*
 * The dashboard's files, compiled in.  Their URLs have no extension, so that
 * a "location ~ \.js$" for a site's static files does not take them.
 */


#include "manage/ngx_http_a2a_management.h"


#define NGX_HTTP_A2A_SCRIPT "text/javascript; charset=utf-8"

#define ngx_http_a2a_asset(name, type)                                         \
    {                                                                          \
        ngx_string(#name), type,                                               \
        {                                                                      \
            sizeof(ngx_http_a2a_dashboard_##name),                             \
                ngx_http_a2a_dashboard_##name                                  \
        }                                                                      \
    }


typedef struct {
    ngx_str_t   name;
    const char *type;
    ngx_str_t   body;
} ngx_http_a2a_asset_t;


static u_char ngx_http_a2a_dashboard_page[] = {
#include "page.html.inc"
};

static u_char ngx_http_a2a_dashboard_style[] = {
#include "style.css.inc"
};

static u_char ngx_http_a2a_dashboard_a2a[] = {
#include "a2a.js.inc"
};

static u_char ngx_http_a2a_dashboard_answer[] = {
#include "answer.js.inc"
};

static u_char ngx_http_a2a_dashboard_api[] = {
#include "api.js.inc"
};

static u_char ngx_http_a2a_dashboard_approvals[] = {
#include "approvals.js.inc"
};

static u_char ngx_http_a2a_dashboard_chart[] = {
#include "chart.js.inc"
};

static u_char ngx_http_a2a_dashboard_conversation[] = {
#include "conversation.js.inc"
};

static u_char ngx_http_a2a_dashboard_credential[] = {
#include "credential.js.inc"
};

static u_char ngx_http_a2a_dashboard_dom[] = {
#include "dom.js.inc"
};

static u_char ngx_http_a2a_dashboard_main[] = {
#include "main.js.inc"
};

static u_char ngx_http_a2a_dashboard_markdown[] = {
#include "markdown.js.inc"
};

static u_char ngx_http_a2a_dashboard_overview[] = {
#include "overview.js.inc"
};

static u_char ngx_http_a2a_dashboard_parts[] = {
#include "parts.js.inc"
};

static u_char ngx_http_a2a_dashboard_patch[] = {
#include "patch.js.inc"
};

static u_char ngx_http_a2a_dashboard_playground[] = {
#include "playground.js.inc"
};

static u_char ngx_http_a2a_dashboard_providers[] = {
#include "providers.js.inc"
};

static u_char ngx_http_a2a_dashboard_routing[] = {
#include "routing.js.inc"
};

static u_char ngx_http_a2a_dashboard_steps[] = {
#include "steps.js.inc"
};

static u_char ngx_http_a2a_dashboard_task[] = {
#include "task.js.inc"
};

static u_char ngx_http_a2a_dashboard_tasks[] = {
#include "tasks.js.inc"
};


static const ngx_http_a2a_asset_t ngx_http_a2a_assets[] = {
    ngx_http_a2a_asset(style, "text/css; charset=utf-8"),
    ngx_http_a2a_asset(a2a, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(answer, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(api, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(approvals, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(chart, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(conversation, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(credential, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(dom, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(main, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(markdown, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(overview, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(parts, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(patch, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(playground, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(providers, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(routing, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(steps, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(task, NGX_HTTP_A2A_SCRIPT),
    ngx_http_a2a_asset(tasks, NGX_HTTP_A2A_SCRIPT),
    { ngx_null_string, NULL, ngx_null_string }
};


void
ngx_http_a2a_dashboard_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_str_t           page;
    ngx_http_request_t *r;

    /* Trusted Types make any attempt to parse text as HTML an exception */
    static const ngx_str_t policy =
        ngx_string("default-src 'none'; script-src 'self'; style-src 'self'; "
                   "connect-src 'self'; img-src data:; base-uri 'none'; "
                   "form-action 'none'; frame-ancestors 'none'; "
                   "require-trusted-types-for 'script'");

    /* relative, as are the page's links: a proxy may have added a prefix */
    static const ngx_str_t location = ngx_string("../dashboard");

    r = ctx->request;

    if (ctx->path.data[ctx->path.len - 1] == '/') {

        if (ngx_http_a2a_reply_header(r, "Location", &location) != NGX_OK) {
            ngx_http_a2a_reply_no_memory(ctx);
            return;
        }

        ngx_http_a2a_reply(ctx, NGX_HTTP_MOVED_TEMPORARILY, "text/plain", NULL);
        return;
    }

    if (ngx_http_a2a_reply_header(r, "Content-Security-Policy", &policy)
        != NGX_OK) {
        ngx_http_a2a_reply_no_memory(ctx);
        return;
    }

    page.data = ngx_http_a2a_dashboard_page;
    page.len = sizeof(ngx_http_a2a_dashboard_page);

    ngx_http_a2a_reply(ctx, NGX_HTTP_OK, "text/html; charset=utf-8", &page);
}


void
ngx_http_a2a_dashboard_file_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_str_t                   body;
    const ngx_http_a2a_asset_t *asset;

    for (asset = ngx_http_a2a_assets; asset->name.len; asset++) {

        if (ngx_http_a2a_equal(&asset->name, ctx->data)) {
            body = asset->body;
            ngx_http_a2a_reply(ctx, NGX_HTTP_OK, asset->type, &body);
            return;
        }
    }

    ngx_http_a2a_reply_error(ctx, NGX_HTTP_NOT_FOUND, "Not found");
}
