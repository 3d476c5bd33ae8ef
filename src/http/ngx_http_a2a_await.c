
/* A request's short waits: for remote agents' cards, and an issuer's keys. */


#include "auth/ngx_http_a2a_access.h"
#include "http/ngx_http_a2a_http.h"


#define NGX_HTTP_A2A_AWAIT_MAX 2000

/* any worker may be fetching the keys, so a request looks for itself */
#define NGX_HTTP_A2A_KEYS_POLL     20
#define NGX_HTTP_A2A_KEYS_WAIT_MAX 3000


typedef struct {
    ngx_http_a2a_ctx_t     *ctx;
    ngx_http_a2a_handler_pt next;
    ngx_uint_t              pending;
    ngx_msec_t              began;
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


static void
ngx_http_a2a_await_keys_poll(ngx_event_t *ev)
{
    ngx_http_a2a_await_t *wait = ev->data;

    if (ngx_current_msec - wait->began < NGX_HTTP_A2A_KEYS_WAIT_MAX
        && ngx_http_a2a_awaits_keys(wait->ctx->request, wait->ctx->agent))
    {
        ngx_add_timer(ev, NGX_HTTP_A2A_KEYS_POLL);
        return;
    }

    wait->next(wait->ctx);
}


void
ngx_http_a2a_await_keys(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_handler_pt next)
{
    ngx_http_a2a_await_t *wait = NULL;

    if (ctx->agent->access->issuers
        && ngx_http_a2a_awaits_keys(ctx->request, ctx->agent))
    {
        wait = ngx_http_a2a_await_create(ctx, next);
    }

    if (wait == NULL) {
        next(ctx);
        return;
    }

    wait->began = ngx_current_msec;
    wait->timer.handler = ngx_http_a2a_await_keys_poll;

    ngx_add_timer(&wait->timer, NGX_HTTP_A2A_KEYS_POLL);
}
