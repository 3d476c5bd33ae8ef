
/* The management API: its routes, who may use them, and its errors. */


#include "auth/ngx_http_a2a_access.h"
#include "manage/ngx_http_a2a_management.h"
#include "wire/ngx_http_a2a_wire.h"


#define NGX_HTTP_A2A_READING (NGX_HTTP_GET | NGX_HTTP_HEAD)

#define NGX_HTTP_A2A_PUBLIC     0x01
#define NGX_HTTP_A2A_IF_ENABLED 0x02
#define NGX_HTTP_A2A_MANAGERS   0x04 /* even where no login is required */
#define NGX_HTTP_A2A_ANY_SCOPE  0x08

#define NGX_HTTP_A2A_LIST_PARAMETERS                                           \
    "owner contextId state skill from to limit offset cursor"


typedef void (*ngx_http_a2a_management_pt)(ngx_http_a2a_ctx_t *ctx);

typedef struct {
    const char                *pattern; /* "*" stands for one segment */
    const char                *name;
    ngx_uint_t                 flags;
    ngx_http_a2a_management_pt get;
    ngx_http_a2a_management_pt post;

    /* those of GET; NULL: any, as probes and browsers add their own */
    const char *parameters;
} ngx_http_a2a_management_route_t;


/* clang-format off */

static const ngx_http_a2a_management_route_t  ngx_http_a2a_management[] = {

    { "/status", "status", NGX_HTTP_A2A_PUBLIC,
      ngx_http_a2a_status_route, NULL, NULL },

    { "/whoami", "whoami", NGX_HTTP_A2A_ANY_SCOPE,
      ngx_http_a2a_whoami_route, NULL, "" },

    /* OmniRoute's command line sends "status", "since" and "include" */

    { "/tasks", "tasks", 0,
      ngx_http_a2a_tasks_route, ngx_http_a2a_delegate_route,
      NGX_HTTP_A2A_LIST_PARAMETERS " status since" },

    { "/tasks/history", "history", 0,
      ngx_http_a2a_history_route, NULL, NGX_HTTP_A2A_LIST_PARAMETERS },

    { "/tasks/*", "task", 0,
      ngx_http_a2a_task_route, NULL, "include" },

    { "/tasks/*/cancel", "cancel", 0,
      NULL, ngx_http_a2a_task_route, "" },

    { "/tasks/*/approve", "approve", NGX_HTTP_A2A_MANAGERS,
      NULL, ngx_http_a2a_approve_route, "" },

    { "/traffic", "traffic", NGX_HTTP_A2A_IF_ENABLED,
      ngx_http_a2a_traffic_route, NULL, "" },

    { "/usage", "usage", NGX_HTTP_A2A_IF_ENABLED,
      ngx_http_a2a_usage_route, NULL, "by owner days from to cursor" },

    { "/metrics", "metrics", NGX_HTTP_A2A_IF_ENABLED,
      ngx_http_a2a_metrics_route, NULL, NULL },

    { "/providers", "providers", NGX_HTTP_A2A_IF_ENABLED,
      ngx_http_a2a_providers_route, NULL, "" },

    { "/dashboard", "dashboard", NGX_HTTP_A2A_PUBLIC,
      ngx_http_a2a_dashboard_route, NULL, NULL },

    { "/dashboard/*", "dashboard", NGX_HTTP_A2A_PUBLIC,
      ngx_http_a2a_dashboard_file_route, NULL, NULL },

    { NULL, NULL, 0, NULL, NULL, NULL }
};

/* clang-format on */


static ngx_uint_t
ngx_http_a2a_management_status(ngx_uint_t kind)
{
    static const ngx_uint_t statuses[] = {
        [NGX_HTTP_A2A_ERR_INTERNAL] = NGX_HTTP_INTERNAL_SERVER_ERROR,
        [NGX_HTTP_A2A_ERR_NOT_FOUND] = NGX_HTTP_NOT_FOUND,
        [NGX_HTTP_A2A_ERR_CONTENT_TYPE] = NGX_HTTP_UNSUPPORTED_MEDIA_TYPE,
        [NGX_HTTP_A2A_ERR_CONFLICT] = NGX_HTTP_CONFLICT,
        [NGX_HTTP_A2A_ERR_TOO_LARGE] = NGX_HTTP_REQUEST_ENTITY_TOO_LARGE,
        [NGX_HTTP_A2A_ERR_UNAUTHORIZED] = NGX_HTTP_UNAUTHORIZED,
        [NGX_HTTP_A2A_ERR_FORBIDDEN] = NGX_HTTP_FORBIDDEN,
        [NGX_HTTP_A2A_ERR_BUSY] = NGX_HTTP_TOO_MANY_REQUESTS,
        [NGX_HTTP_A2A_ERR_UNAVAILABLE] = NGX_HTTP_SERVICE_UNAVAILABLE,
        [NGX_HTTP_A2A_ERR_DISABLED] = NGX_HTTP_SERVICE_UNAVAILABLE,
    };

    return (kind < sizeof(statuses) / sizeof(statuses[0]) && statuses[kind])
               ? statuses[kind]
               : NGX_HTTP_BAD_REQUEST;
}


/* OmniRoute's codes and messages; "detail" adds the cause */

static void
ngx_http_a2a_management_refuse(ngx_http_a2a_ctx_t   *ctx,
                               ngx_http_a2a_error_t *err, const char *code)
{
    ngx_str_t           id, detail;
    ngx_uint_t          status;
    ngx_http_request_t *r;
    ngx_http_a2a_buf_t  b;

    r = ctx->request;

    if (ngx_http_a2a_uuid(r->pool, &id) != NGX_OK
        || ngx_http_a2a_reply_header(r, "X-Request-Id", &id) != NGX_OK)
    {
        ngx_http_a2a_reply_no_memory(ctx);
        return;
    }

    detail.data = err->text;
    detail.len = err->len;

    ngx_log_error(NGX_LOG_INFO, r->connection->log, 0,
                  "a2a management request %V refused: %V", &id, &detail);

    status = ngx_http_a2a_management_status(err->kind);

    ngx_http_a2a_reply_buf(ctx, &b);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_object(&b, "error");
    ngx_http_a2a_json_cstring(&b, "code", code);
    ngx_http_a2a_json_cstring(&b, "message",
                              status == NGX_HTTP_UNAUTHORIZED
                                  ? "Authentication required"
                                  : "Invalid management token");
    ngx_http_a2a_json_string(&b, "correlation_id", &id);
    ngx_http_a2a_json_string(&b, "detail", &detail);

    if (status == NGX_HTTP_UNAUTHORIZED
        && !ngx_http_a2a_knows_callers(ctx->agent->access))
    {
        ngx_http_a2a_json_cstring(&b, "hint",
                                  "This agent has no keys yet. Add an a2a_key "
                                  "with scope=manage, and reload nginx.");
    }

    ngx_http_a2a_json_object_end(&b);
    ngx_http_a2a_json_object_end(&b);

    ngx_http_a2a_reply_json(ctx, status, &b);
}


/* on NGX_ERROR it has replied */

static ngx_int_t
ngx_http_a2a_management_admit(ngx_http_a2a_ctx_t *ctx, ngx_uint_t flags)
{
    ngx_int_t             rc;
    ngx_uint_t            known;
    ngx_http_a2a_error_t *err = &ctx->query.error;

    rc = ngx_http_a2a_authenticate(ctx->request, ctx->agent,
                                   NGX_HTTP_A2A_MANAGEMENT, &ctx->caller, err);

    ctx->vars.caller = ctx->caller.name;

    /* a caller who is known, but may not manage, keeps that error */

    if ((flags & NGX_HTTP_A2A_ANY_SCOPE) && ctx->caller.agent) {
        return NGX_OK;
    }

    if (rc != NGX_OK) {
        ngx_http_a2a_management_error(ctx, err, NULL);

    } else if (!ctx->caller.may_write && !ngx_http_a2a_only_reads(ctx->request))
    {
        rc = ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_FORBIDDEN,
                                "Forbidden: the scope \"read\" only reads");

        ngx_http_a2a_management_refuse(ctx, err, "AUTH_SCOPE");

    } else if ((flags & NGX_HTTP_A2A_MANAGERS) && !ctx->caller.cancels_all) {
        known = (ctx->caller.grant != NULL);

        rc = ngx_http_a2a_error(err,
                                known ? NGX_HTTP_A2A_ERR_FORBIDDEN
                                      : NGX_HTTP_A2A_ERR_UNAUTHORIZED,
                                "%s: this needs the scope \"manage\"",
                                known ? "Forbidden" : "Unauthorized");

        ngx_http_a2a_management_error(ctx, err, NULL);
    }

    return rc;
}


/* a slash at the end of the path makes no difference */

static ngx_uint_t
ngx_http_a2a_management_match(const char *pattern, ngx_str_t *path,
                              ngx_str_t *segment)
{
    size_t i;

    segment->len = 0;

    for (i = 0; *pattern; pattern++) {

        if (i == path->len) {
            return 0;
        }

        if (*pattern != '*') {
            if (path->data[i++] != (u_char) *pattern) {
                return 0;
            }

            continue;
        }

        segment->data = &path->data[i];

        for (/* void */; i < path->len && path->data[i] != '/'; i++) {
            segment->len++;
        }

        if (segment->len == 0) {
            return 0;
        }
    }

    return i == path->len || (i + 1 == path->len && path->data[i] == '/');
}


void
ngx_http_a2a_management_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_str_t                             *segment;
    ngx_http_request_t                    *r;
    ngx_http_a2a_management_pt             handler;
    const ngx_http_a2a_management_route_t *route;

    static const ngx_str_t no_store = ngx_string("no-store");
    static const ngx_str_t nosniff = ngx_string("nosniff");

    r = ctx->request;

    segment = ngx_pcalloc(r->pool, sizeof(ngx_str_t));

    if (segment == NULL
        || ngx_http_a2a_reply_header(r, "Cache-Control", &no_store) != NGX_OK
        || ngx_http_a2a_reply_header(r, "X-Content-Type-Options", &nosniff)
               != NGX_OK)
    {
        ngx_http_a2a_reply_no_memory(ctx);
        return;
    }

    for (route = ngx_http_a2a_management; route->pattern; route++) {
        if (ngx_http_a2a_management_match(route->pattern, &ctx->path, segment))
        {
            break;
        }
    }

    if (route->pattern == NULL) {
        ngx_http_a2a_reply_error(ctx, NGX_HTTP_NOT_FOUND, "Not found");
        return;
    }

    handler = (r->method & NGX_HTTP_A2A_READING) ? route->get
              : (r->method & NGX_HTTP_POST)      ? route->post
                                                 : NULL;

    if (handler == NULL) {
        ngx_http_a2a_reply_allow(ctx, !route->post ? "GET, HEAD, OPTIONS"
                                      : route->get ? "GET, HEAD, POST, OPTIONS"
                                                   : "POST, OPTIONS");
        return;
    }

    if (!(route->flags & NGX_HTTP_A2A_PUBLIC)
        && ngx_http_a2a_management_admit(ctx, route->flags) != NGX_OK)
    {
        return;
    }

    if (!ctx->agent->enabled
        && ((route->flags & NGX_HTTP_A2A_IF_ENABLED)
            || handler == ngx_http_a2a_delegate_route))
    {
        ngx_http_a2a_reply_error(ctx, NGX_HTTP_SERVICE_UNAVAILABLE,
                                 "A2A endpoint is disabled");
        return;
    }

    if (route->parameters
        && ngx_http_a2a_parameters_check(
               ctx, route->name, handler == route->get ? route->parameters : "")
               != NGX_OK)
    {
        return;
    }

    ctx->data = segment->len ? segment : NULL;

    handler(ctx);
}


void
ngx_http_a2a_ask_counts(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_op_pt handler)
{
    ngx_http_a2a_op_t *op;

    op = ngx_http_a2a_op(ctx->agent->space, ctx->request->pool,
                         NGX_HTTP_A2A_OP_COUNT);
    if (op == NULL) {
        ngx_http_a2a_reply_no_memory(ctx);
        return;
    }

    op->handler = handler;
    op->data = ctx;

    ngx_http_a2a_store_submit(op);
}


void
ngx_http_a2a_reply_no_memory(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_reply_error(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR,
                             "Out of memory");
}


void
ngx_http_a2a_management_error(ngx_http_a2a_ctx_t   *ctx,
                              ngx_http_a2a_error_t *err, ngx_str_t *id)
{
    ngx_uint_t status;

    status = ngx_http_a2a_management_status(err->kind);

    if (status == NGX_HTTP_UNAUTHORIZED || status == NGX_HTTP_FORBIDDEN) {
        ngx_http_a2a_management_refuse(ctx, err, "AUTH_001");

    } else if (err->kind == NGX_HTTP_A2A_ERR_NOT_FOUND && id) {
        ngx_http_a2a_reply_error(ctx, status,
                                 (ctx->request->method & NGX_HTTP_POST)
                                     ? "Task %V not found"
                                     : "Task not found: %V",
                                 id);

    } else if (err->kind == NGX_HTTP_A2A_ERR_NOT_CANCELABLE) {
        ngx_http_a2a_reply_error(
            ctx, status, "Invalid transition: %V \xe2\x86\x92 cancelled",
            ngx_http_a2a_wire_legacy_state(err->state));

    } else {
        ngx_http_a2a_reply_error(ctx, status, "%*s", err->len, err->text);
    }
}
