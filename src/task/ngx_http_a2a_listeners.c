
/* The queries that follow a live task: they join, are notified, and leave. */

#include "call/ngx_http_a2a_connections.h"
#include "task/ngx_http_a2a_live.h"


/* per caller, task and worker */
#define NGX_HTTP_A2A_MAX_QUERIES 256


ngx_int_t
ngx_http_a2a_live_attach(ngx_http_a2a_live_t *live, ngx_queue_t *queue,
                         ngx_http_a2a_query_t *q)
{
    if (q->cleanup == NULL) {
        q->cleanup = ngx_pool_cleanup_add(q->pool, 0);
        if (q->cleanup == NULL) {
            return ngx_http_a2a_no_memory(&q->error);
        }

        q->cleanup->handler = ngx_http_a2a_query_end;
        q->cleanup->data = q;
    }

    ngx_http_a2a_query_end(q);

    ngx_queue_insert_tail(queue, &q->queue);

    ngx_log_debug1(NGX_LOG_DEBUG_HTTP, q->pool->log, 0,
                   "a2a task: %V is followed", &live->head.id);

    q->live = live;
    live->nqueries++;

    return NGX_OK;
}


void
ngx_http_a2a_query_end(void *query)
{
    ngx_http_a2a_query_t *q = query;

    if (q->live == NULL) {
        return;
    }

    ngx_queue_remove(&q->queue);

    if (--q->live->nqueries == 0) {
        ngx_http_a2a_live_wake(q->live);
    }

    q->live = NULL;
}


size_t
ngx_http_a2a_query_memory(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_live_t *live = q->live;

    return (live && !ngx_http_a2a_is_runner(live))
               ? live->events.size / live->nqueries
               : 0;
}


void
ngx_http_a2a_query_refuse(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_query_end(q);

    q->head = NULL;
    q->log = NULL;
    q->step = NULL;

    q->handler(q);
}


static ngx_int_t
ngx_http_a2a_query_update(ngx_http_a2a_live_t *live, ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_vars_t *vars = q->vars, *outcome = &live->outcome;

    if (!ngx_http_a2a_query_finds(q, &live->head)) {
        return ngx_http_a2a_not_found(&q->error, &live->head.id);
    }

    if (ngx_exiting && q->caller->key
        && ngx_http_a2a_host_is_revoked(q->agent->space, q->caller->key))
    {
        return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_UNAUTHORIZED,
                                  "Unauthorized: the API key is no longer "
                                  "valid");
    }

    q->head = &live->head;
    q->log = &live->events.str;

    if (ngx_http_a2a_query_vars(q, q->head) != NGX_OK) {
        return NGX_ERROR;
    }

    if (q->turn && q->extensions.len == 0 && live->extensions.len
        && ngx_http_a2a_copy(q->pool, &q->extensions, &live->extensions)
               != NGX_OK)
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    if (vars && !ngx_http_a2a_is_runner(live)
        && outcome->provider.len + outcome->model.len
        && (ngx_http_a2a_copy(q->pool, &vars->provider, &outcome->provider)
                != NGX_OK
            || ngx_http_a2a_copy(q->pool, &vars->model, &outcome->model)
                   != NGX_OK
            || ngx_http_a2a_copy(q->pool, &vars->cost, &outcome->cost)
                   != NGX_OK))
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    return NGX_OK;
}


void
ngx_http_a2a_live_notify_queries(ngx_http_a2a_live_t *live, ngx_queue_t *queue,
                                 ngx_http_a2a_error_t *err)
{
    ngx_queue_t           rest;
    ngx_http_a2a_query_t *q;
    ngx_http_a2a_query_pt handler;

    if (ngx_queue_empty(queue)) {
        return;
    }

    /* a handler can end any query, not only its own: they share connections */

    ngx_queue_init(&rest);
    ngx_queue_add(&rest, queue);
    ngx_queue_init(queue);

    while (!ngx_queue_empty(&rest)) {
        q = ngx_queue_data(ngx_queue_head(&rest), ngx_http_a2a_query_t, queue);

        ngx_queue_remove(&q->queue);
        ngx_queue_insert_tail(&live->listeners, &q->queue);

        if (err) {
            q->error = *err;
        }

        if (err || ngx_http_a2a_query_update(live, q) != NGX_OK) {
            ngx_http_a2a_query_refuse(q);
            continue;
        }

        if (live->left && ngx_http_a2a_closing && !ngx_http_a2a_is_runner(live)
            && ngx_http_a2a_is_active(live->head.state) && q->step == NULL)
        {
            q->moved = 1;

            (void) ngx_http_a2a_error(
                &q->error, NGX_HTTP_A2A_ERR_UNAVAILABLE,
                "This server is shutting down, and task %V goes on in another "
                "worker; subscribe to it",
                &live->head.id);

            ngx_http_a2a_query_end(q);
        }

        handler = q->step ? q->step : q->handler;
        q->step = NULL;

        handler(q);
    }
}


static void
ngx_http_a2a_follow_probed(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_query_t *q = op->data;

    if (op->result >= NGX_HTTP_A2A_STORE_DOWN && q->live) {
        (void) ngx_http_a2a_store_error(op, &q->error);
        ngx_http_a2a_query_refuse(q);
    }
}


/*
 * The query's read is queued behind a write, which waits out a store outage.
 * A separate read detects the outage, so that the query fails at once.
 */

static void
ngx_http_a2a_follow_probe(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_op_t *op;

    op = ngx_http_a2a_op(q->agent->space, q->pool, NGX_HTTP_A2A_OP_READ);

    if (op == NULL
        || ngx_http_a2a_copy(q->pool, &op->read.id, &q->live->head.id)
               != NGX_OK)
    {
        return;
    }

    op->read.at = NGX_HTTP_A2A_ANY_SIZE;
    op->handler = ngx_http_a2a_follow_probed;
    op->data = q;

    ngx_http_a2a_store_submit(op);
}


void
ngx_http_a2a_live_probe(ngx_http_a2a_live_t *live)
{
    ngx_queue_t *q;

    for (q = ngx_queue_head(&live->joining);
         q != ngx_queue_sentinel(&live->joining); q = ngx_queue_next(q))
    {
        ngx_http_a2a_follow_probe(
            ngx_queue_data(q, ngx_http_a2a_query_t, queue));
    }
}


static void
ngx_http_a2a_follow_deny(ngx_http_a2a_query_t *q)
{
    (void) ngx_http_a2a_not_found(&q->error, &q->head->id);
    ngx_http_a2a_query_refuse(q);
}


static ngx_uint_t
ngx_http_a2a_queue_count(ngx_queue_t *queue, uint64_t share)
{
    ngx_uint_t            n = 0;
    ngx_queue_t          *link;
    ngx_http_a2a_query_t *q;

    for (link = ngx_queue_head(queue); link != queue; link = link->next) {
        q = ngx_queue_data(link, ngx_http_a2a_query_t, queue);
        n += (q->caller->share == share);
    }

    return n;
}


static ngx_uint_t
ngx_http_a2a_live_has_too_many(ngx_http_a2a_live_t *live, uint64_t share)
{
    return live->nqueries >= NGX_HTTP_A2A_MAX_QUERIES
           && ngx_http_a2a_queue_count(&live->joining, share)
                      + ngx_http_a2a_queue_count(&live->reading, share)
                      + ngx_http_a2a_queue_count(&live->listeners, share)
                  >= NGX_HTTP_A2A_MAX_QUERIES;
}


ngx_int_t
ngx_http_a2a_task_follow(ngx_http_a2a_query_t *q, ngx_str_t *id)
{
    ngx_http_a2a_live_t *live;

    if (!ngx_http_a2a_is_uuid(id)) {
        return ngx_http_a2a_not_found(&q->error, id);
    }

    if (q->claim && q->claim->held[NGX_HTTP_A2A_CLIENTS]
        && ngx_http_a2a_connections_admit(ngx_http_a2a_connections_of(q->claim),
                                          &q->error)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    live = ngx_http_a2a_live_find(q->agent->space, id);

    if (live == NULL) {
        live = ngx_http_a2a_live_create(q->agent, id);
        if (live == NULL) {
            return ngx_http_a2a_no_memory(&q->error);
        }
    }

    /* another's task must look like a missing one, also if the store is down */

    if (live->events.str.len && !ngx_http_a2a_query_finds(q, &live->head)) {
        return ngx_http_a2a_query_read(q, id, NGX_HTTP_A2A_ANY_SIZE,
                                       ngx_http_a2a_follow_deny);
    }

    if (q->live != live
        && ngx_http_a2a_live_has_too_many(live, q->caller->share)) {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_BUSY,
            "Too many subscribers: a caller may have %d of a task",
            NGX_HTTP_A2A_MAX_QUERIES);
    }

    if (ngx_http_a2a_live_attach(live, &live->joining, q) != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_http_a2a_live_wake(live);

    if (ngx_http_a2a_is_runner(live) && live->io == NGX_HTTP_A2A_IO_WRITING) {
        ngx_http_a2a_follow_probe(q);
    }

    return NGX_OK;
}
