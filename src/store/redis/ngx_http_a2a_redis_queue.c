
/* A namespace's requests, from their submission to their end. */


#include "store/redis/ngx_http_a2a_redis.h"


/*
 * The most that a worker queues; durable requests get twice as much.  Past
 * that, a namespace still gets its equal share, as it may be on another shard
 * than the one that waits.
 */
#define NGX_HTTP_A2A_REDIS_QUEUE_BYTES (128 * 1024 * 1024)


void
ngx_http_a2a_redis_enqueue(ngx_http_a2a_redis_t         *redis,
                           ngx_http_a2a_redis_space_t   *ns,
                           ngx_http_a2a_redis_request_t *req)
{
    ngx_queue_insert_tail(&ns->requests, &req->queue);
    ns->queued += req->len;
    redis->queued += req->len;

    if (!redis->exit_timer.timer_set) {
        ngx_add_timer(&redis->exit_timer, NGX_HTTP_A2A_REDIS_TICK);
    }
}


void
ngx_http_a2a_redis_finish(ngx_http_a2a_redis_space_t   *ns,
                          ngx_http_a2a_redis_request_t *req, ngx_uint_t result)
{
    ngx_http_a2a_redis_t         *redis = ns->space->store->data;
    ngx_http_a2a_redis_request_t *next;

    ngx_queue_remove(&req->queue);

    if (result == NGX_HTTP_A2A_STORE_DOWN
        || result == NGX_HTTP_A2A_STORE_UNSURE) {
        result = req->writes && req->maybe_applied ? NGX_HTTP_A2A_STORE_UNSURE
                                                   : NGX_HTTP_A2A_STORE_DOWN;
    }

    for (/* void */; req; req = next) {
        next = req->merged;
        ns->queued -= req->len;
        redis->queued -= req->len;

        if (req->op) {
            ngx_http_a2a_store_done(req->op, result);
        }

        ngx_free(req);
    }

    if (redis->queued == 0 && redis->exit_timer.timer_set) {
        ngx_del_timer(&redis->exit_timer);
    }
}


/*
 * Every operation is safe to repeat, so a connection that merely broke costs
 * nobody an error the first time.
 */

void
ngx_http_a2a_redis_requeue(ngx_http_a2a_redis_space_t *ns, ngx_uint_t down)
{
    ngx_queue_t                  *q, *next;
    ngx_http_a2a_redis_request_t *req;

    if (ns->in_flight) {
        ns->in_flight = 0;
        ngx_queue_remove(&ns->queue);
    }

    ns->charge = NULL;
    ns->down |= down;
    ns->reconnected |= down;

    for (q = ngx_queue_head(&ns->requests);
         q != ngx_queue_sentinel(&ns->requests); q = next)
    {
        next = ngx_queue_next(q);
        req = ngx_queue_data(q, ngx_http_a2a_redis_request_t, queue);

        if (ns->nsent) {
            ns->nsent--;
            req->maybe_applied++;
        }

        if ((ns->down || req->maybe_applied > 1)
            && (!req->durable || ns->gave_up)) {
            ngx_http_a2a_redis_finish(ns, req, NGX_HTTP_A2A_STORE_DOWN);
        }
    }
}


/*
 * Most charges only add to one row of the ledger, so those of a batch are sent
 * as one, which saves Redis 9% of a send's instructions.  Returns whether "req"
 * was merged into an earlier request.
 */

static ngx_uint_t
ngx_http_a2a_redis_merge(ngx_http_a2a_redis_space_t   *ns,
                         ngx_http_a2a_redis_request_t *req)
{
    ngx_http_a2a_op_t *op = req->op;

    /* a USAGE must not see charges that were submitted after it */

    if (op->type == NGX_HTTP_A2A_OP_USAGE) {
        ns->charge = NULL;
    }

    if (op->type != NGX_HTTP_A2A_OP_CHARGE || op->charge.usage == NULL
        || op->charge.hold.account.len)
    {
        return 0;
    }

    if (ns->charge == NULL
        || ngx_http_a2a_redis_add_charge(ns->charge, req) != NGX_OK)
    {
        ns->charge = req;
        return 0;
    }

    req->merged = ns->charge->merged;
    ns->charge->merged = req;

    return 1;
}


void
ngx_http_a2a_redis_submit(ngx_http_a2a_op_t *op)
{
    size_t                        most;
    ngx_uint_t                    durable;
    ngx_http_a2a_redis_t         *redis;
    ngx_http_a2a_redis_space_t   *ns;
    ngx_http_a2a_redis_request_t *req;

    redis = op->space->store->data;
    ns = &redis->spaces[op->space->index];
    durable = op->durable && !ns->gave_up;

    most = (durable ? 2 : 1) * NGX_HTTP_A2A_REDIS_QUEUE_BYTES;
    req = NULL;

    if (redis->queued >= most && ns->queued >= most / redis->nspaces) {
        ngx_http_a2a_redis_store_warn(
            redis, "too much is waiting for it in this worker");

    } else if (durable || !ns->down) {
        req = ngx_http_a2a_redis_request(redis, op);
    }

    if (req == NULL) {
        ngx_http_a2a_store_done(op, NGX_HTTP_A2A_STORE_DOWN);
        return;
    }

    op->pending = req;

    if (ngx_http_a2a_redis_merge(ns, req)) {
        ns->queued += req->len;
        redis->queued += req->len;
        return;
    }

    ngx_http_a2a_redis_enqueue(redis, ns, req);

    if (!ns->in_flight) {
        ngx_http_a2a_redis_flush_soon(redis);
    }
}


void
ngx_http_a2a_redis_abandon(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_redis_request_t *req = op->pending;

    req->op = NULL;
    op->pending = NULL;

    /* a read that nobody waits for would only hold up what is behind it */

    if (!req->sent
        && (op->type == NGX_HTTP_A2A_OP_READ
            || op->type == NGX_HTTP_A2A_OP_LIST))
    {
        ngx_http_a2a_redis_finish(ngx_http_a2a_redis_space_of(op), req,
                                  NGX_HTTP_A2A_STORE_OK);
    }
}
