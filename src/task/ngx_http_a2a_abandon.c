
/* A cancel that has no client to wait for it. */

#include "task/ngx_http_a2a_abandon.h"
#include "task/ngx_http_a2a_live.h"


#define NGX_HTTP_A2A_ABANDON_POOL    2048
#define NGX_HTTP_A2A_ABANDON_TIMEOUT 30000


typedef struct {
    ngx_http_a2a_query_t  query;
    ngx_http_a2a_caller_t caller;
    ngx_str_t             id;
    ngx_event_t           timer; /* also keeps an exiting worker alive */
} ngx_http_a2a_abandon_t;


static void
ngx_http_a2a_abandon_end(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_abandon_t *a = q->data;

    if (q->error.kind && q->error.kind != NGX_HTTP_A2A_ERR_NOT_CANCELABLE
        && q->error.kind != NGX_HTTP_A2A_ERR_NOT_FOUND)
    {
        ngx_log_error(NGX_LOG_WARN, q->pool->log, 0,
                      "a2a could not cancel task %V, whose client left: %*s",
                      &a->id, q->error.len, q->error.text);
    }

    if (a->timer.timer_set) {
        ngx_del_timer(&a->timer);
    }

    ngx_destroy_pool(q->pool);
}


static void
ngx_http_a2a_abandon_timeout(ngx_event_t *ev)
{
    ngx_http_a2a_query_t *q = ev->data;

    (void) ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_UNAVAILABLE,
                              "timed out");

    ngx_http_a2a_abandon_end(q);
}


void
ngx_http_a2a_task_abandon(ngx_http_a2a_query_t *q)
{
    ngx_str_t              *id;
    ngx_pool_t             *pool;
    ngx_http_a2a_abandon_t *a;

    /* a write that fails or times out ends the query before its request */

    id = q->live ? &q->live->head.id : &q->vars->task_id;

    /* a worker that is closing drops its clients; they have not left */

    if (id->len == 0 || ngx_http_a2a_closing
        || (q->live && ngx_http_a2a_is_terminal(q->live->head.state)))
    {
        return;
    }

    pool =
        ngx_create_pool(NGX_HTTP_A2A_ABANDON_POOL, q->agent->core->error_log);
    if (pool == NULL) {
        return;
    }

    a = ngx_pcalloc(pool, sizeof(ngx_http_a2a_abandon_t));

    if (a == NULL || ngx_http_a2a_copy(pool, &a->id, id) != NGX_OK
        || ngx_http_a2a_copy(pool, &a->caller.owner, &q->caller->owner)
               != NGX_OK)
    {
        ngx_destroy_pool(pool);
        return;
    }

    a->caller.may_write = q->caller->may_write;
    a->caller.may_delegate = q->caller->may_delegate;

    a->query.pool = pool;
    a->query.agent = q->agent;
    a->query.caller = &a->caller;
    a->query.handler = ngx_http_a2a_abandon_end;
    a->query.data = a;

    a->timer.handler = ngx_http_a2a_abandon_timeout;
    a->timer.data = &a->query;
    a->timer.log = pool->log;

    ngx_add_timer(&a->timer, NGX_HTTP_A2A_ABANDON_TIMEOUT);

    /* a worker's operations apply in order, so this one follows the create */

    if (ngx_http_a2a_task_cancel(&a->query, &a->id) != NGX_OK) {
        ngx_http_a2a_abandon_end(&a->query);
    }
}
