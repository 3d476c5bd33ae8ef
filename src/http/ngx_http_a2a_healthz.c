
/*
 * Whether this worker can take tasks.  Anyone may ask, so the answer comes
 * from what the worker knows already.
 */


#include "http/ngx_http_a2a_healthz.h"


#define NGX_HTTP_A2A_HEALTHZ_RECHECK 10


static void
ngx_http_a2a_healthz_reply(ngx_http_a2a_ctx_t *ctx, ngx_uint_t status,
                           const char *word)
{
    ngx_str_t body;

    static ngx_str_t no_store = ngx_string("no-store");

    if (ngx_http_a2a_format(ctx->request->pool, &body, "{\"status\":\"%s\"}",
                            word)
            != NGX_OK
        || ngx_http_a2a_reply_header(ctx->request, "Cache-Control", &no_store)
               != NGX_OK)
    {
        ngx_http_a2a_finalize(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
        return;
    }

    ctx->request->disable_not_modified = 1;

    ngx_http_a2a_reply(ctx, status, "application/json", &body);
}


static void
ngx_http_a2a_healthz_recheck(ngx_event_t *ev)
{
    ngx_http_a2a_healthz_route(ev->data);
}


static void
ngx_http_a2a_healthz_cleanup(void *data)
{
    ngx_event_t *ev = data;

    if (ev->timer_set) {
        ngx_del_timer(ev);
    }
}


/* a new worker has yet to hear from its store, and a reload is no outage */

static void
ngx_http_a2a_healthz_wait(ngx_http_a2a_ctx_t *ctx)
{
    ngx_event_t        *ev = ctx->data;
    ngx_pool_cleanup_t *cln;

    if (ev == NULL) {
        cln = ngx_pool_cleanup_add(ctx->request->pool, sizeof(ngx_event_t));
        if (cln == NULL) {
            ngx_http_a2a_finalize(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
            return;
        }

        cln->handler = ngx_http_a2a_healthz_cleanup;

        ev = cln->data;
        ngx_memzero(ev, sizeof(ngx_event_t));

        ev->handler = ngx_http_a2a_healthz_recheck;
        ev->data = ctx;
        ev->log = ctx->request->connection->log;

        ctx->data = ev;
    }

    ngx_add_timer(ev, NGX_HTTP_A2A_HEALTHZ_RECHECK);
}


void
ngx_http_a2a_healthz_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_int_t   rc;
    const char *trouble;

    if (!(ctx->request->method & (NGX_HTTP_GET | NGX_HTTP_HEAD))) {
        ngx_http_a2a_reply_allow(ctx, "GET, HEAD, OPTIONS");
        return;
    }

    if (!ctx->agent->enabled) {
        trouble = "disabled";

    } else if (ngx_exiting || ngx_terminate) {
        trouble = "leaving";

    } else {
        rc = ngx_http_a2a_store_health(ctx->agent->space);

        if (rc == NGX_AGAIN) {
            ngx_http_a2a_healthz_wait(ctx);
            return;
        }

        trouble = rc == NGX_OK ? NULL : "store_down";
    }

    ngx_http_a2a_healthz_reply(
        ctx, trouble ? NGX_HTTP_SERVICE_UNAVAILABLE : NGX_HTTP_OK,
        trouble ? trouble : "ok");
}
