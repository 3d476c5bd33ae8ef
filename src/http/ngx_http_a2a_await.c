
/* A request's short wait for the cards of remote agents. */


#include "http/ngx_http_a2a_http.h"


#define NGX_HTTP_A2A_AWAIT_MAX 2000


typedef struct {
    ngx_http_a2a_ctx_t     *ctx;
    ngx_http_a2a_handler_pt next;
    ngx_uint_t              pending;
    ngx_event_t             timer; /* set for as long as it waits */
} ngx_http_a2a_await_t;


static void
ngx_http_a2a_await_cleanup(void *data)
{
    ngx_http_a2a_await_t *wait = data;

    if (wait->timer.timer_set) {
        ngx_del_timer(&wait->timer);
    }
}


static void
ngx_http_a2a_await_end(ngx_event_t *ev)
{
    ngx_http_a2a_await_t *wait = ev->data;

    ngx_http_a2a_await_cleanup(wait);

    wait->next(wait->ctx);
}


static void
ngx_http_a2a_await_one(void *data)
{
    ngx_http_a2a_await_t *wait = data;

    if (--wait->pending == 0 && wait->timer.timer_set) {
        ngx_http_a2a_await_end(&wait->timer);
    }
}


static ngx_http_a2a_await_t *
ngx_http_a2a_await_create(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_handler_pt next)
{
    ngx_pool_cleanup_t   *cln;
    ngx_http_a2a_await_t *wait;

    cln = ngx_pool_cleanup_add(ctx->request->pool, sizeof(*wait));
    if (cln == NULL) {
        return NULL;
    }

    cln->handler = ngx_http_a2a_await_cleanup;

    wait = cln->data;
    *wait = (ngx_http_a2a_await_t){ .ctx = ctx, .next = next };

    wait->timer.handler = ngx_http_a2a_await_end;
    wait->timer.data = wait;
    wait->timer.log = ctx->request->connection->log;

    return wait;
}


void
ngx_http_a2a_await(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_skill_t *skill,
                   ngx_uint_t fresh, ngx_http_a2a_handler_pt next)
{
    ngx_uint_t            n;
    ngx_http_a2a_await_t *wait = NULL;

    n = skill ? 1 : ctx->agent->skills.nelts;
    skill = skill ? skill : ctx->agent->skills.elts;

    for (/* void */; n--; skill++) {
        if (skill->executor->await == NULL || skill->internal) {
            continue;
        }

        wait = wait ? wait : ngx_http_a2a_await_create(ctx, next);

        if (wait
            && skill->executor->await(skill, fresh, ctx->request->pool,
                                      ngx_http_a2a_await_one, wait)
                   == NGX_AGAIN)
        {
            wait->pending++;
        }
    }

    if (wait && wait->pending) {
        ngx_add_timer(&wait->timer, NGX_HTTP_A2A_AWAIT_MAX);
        return;
    }

    next(ctx);
}
