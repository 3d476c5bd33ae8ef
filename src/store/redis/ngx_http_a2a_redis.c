
/* Queues a worker's operations, sends them in batches and rides out outages. */


#include "store/redis/ngx_http_a2a_redis.h"


/* a batch ends at either; its first request may be larger */
#define NGX_HTTP_A2A_REDIS_BATCH_REQUESTS 128
#define NGX_HTTP_A2A_REDIS_BATCH_BYTES    (1024 * 1024)

/* turns of the event loop that a batch may wait while it keeps growing */
#define NGX_HTTP_A2A_REDIS_BATCH_TURNS 4

/* checking a batch's rights costs Redis as much as a task does */
#define NGX_HTTP_A2A_REDIS_CHECK_EVERY 10

/* what may wait in one worker; durable requests get twice as much */
#define NGX_HTTP_A2A_REDIS_QUEUE_BYTES (128 * 1024 * 1024)

/* an exiting worker waits this many ticks for Redis to come back */
#define NGX_HTTP_A2A_REDIS_TICK     1000
#define NGX_HTTP_A2A_REDIS_PATIENCE 30

#define ngx_http_a2a_redis_first(lane)                                         \
    ngx_queue_data(ngx_queue_head(&(lane)->requests),                          \
                   ngx_http_a2a_redis_request_t, queue)


static void
ngx_http_a2a_redis_enqueue(ngx_http_a2a_redis_t         *redis,
                           ngx_http_a2a_redis_lane_t    *lane,
                           ngx_http_a2a_redis_request_t *req)
{
    ngx_queue_insert_tail(&lane->requests, &req->queue);
    redis->queued += req->len;

    if (!redis->hold.timer_set) {
        ngx_add_timer(&redis->hold, NGX_HTTP_A2A_REDIS_TICK);
    }
}


static void
ngx_http_a2a_redis_finish(ngx_http_a2a_redis_t         *redis,
                          ngx_http_a2a_redis_request_t *req, ngx_uint_t result)
{
    ngx_http_a2a_redis_request_t *next;

    ngx_queue_remove(&req->queue);

    if (result == NGX_HTTP_A2A_STORE_DOWN
        || result == NGX_HTTP_A2A_STORE_UNSURE) {
        result = req->writes && req->losses ? NGX_HTTP_A2A_STORE_UNSURE
                                            : NGX_HTTP_A2A_STORE_DOWN;
    }

    for (/* void */; req; req = next) {
        next = req->rider;
        redis->queued -= req->len;

        if (req->op) {
            ngx_http_a2a_store_done(req->op, result);
        }

        ngx_free(req);
    }

    if (redis->queued == 0 && redis->hold.timer_set) {
        ngx_del_timer(&redis->hold);
    }
}


/*
 * Takes back what was in flight on a connection that is gone, and fails what
 * cannot wait.  Every operation is safe to repeat, so a connection that merely
 * broke costs nobody an error the first time.
 */

static void
ngx_http_a2a_redis_recall(ngx_http_a2a_redis_t *redis)
{
    ngx_uint_t                    i;
    ngx_queue_t                  *q, *next;
    ngx_http_a2a_redis_lane_t    *lane;
    ngx_http_a2a_redis_request_t *req;

    ngx_queue_init(&redis->in_flight);

    for (i = 0; i < redis->nlanes; i++) {
        lane = &redis->lanes[i];
        lane->charge = NULL;

        for (q = ngx_queue_head(&lane->requests);
             q != ngx_queue_sentinel(&lane->requests); q = next)
        {
            next = ngx_queue_next(q);
            req = ngx_queue_data(q, ngx_http_a2a_redis_request_t, queue);

            if (lane->nsent) {
                lane->nsent--;
                req->losses++;
            }

            if ((redis->down || req->losses > 1)
                && (!req->durable || redis->gave_up)) {
                ngx_http_a2a_redis_finish(redis, req, NGX_HTTP_A2A_STORE_DOWN);
            }
        }
    }
}


void
ngx_http_a2a_redis_outage(ngx_http_a2a_redis_t *redis)
{
    redis->down = 1;

    ngx_http_a2a_redis_recall(redis);
}


/* how the next batch is to check its rights; see rights.lua */

static const char *
ngx_http_a2a_redis_check(ngx_http_a2a_redis_t      *redis,
                         ngx_http_a2a_redis_lane_t *lane)
{
    if (!redis->script_known || redis->commands.delay) {
        return "anew";
    }

    if (ngx_current_msec - lane->checked < NGX_HTTP_A2A_REDIS_CHECK_EVERY) {
        return "";
    }

    lane->checked = ngx_current_msec;

    return "again";
}


/* adds the requests from "q" on as one script call; returns how many */

static ngx_uint_t
ngx_http_a2a_redis_add_batch(ngx_http_a2a_redis_t      *redis,
                             ngx_http_a2a_redis_lane_t *lane, ngx_queue_t **q)
{
    size_t                        bytes;
    ngx_uint_t                    i, n;
    const char                   *check;
    ngx_queue_t                  *end;
    ngx_http_a2a_buf_t           *b;
    ngx_http_a2a_redis_request_t *req;

    n = 0;
    bytes = 0;

    for (end = *q; end != ngx_queue_sentinel(&lane->requests)
                   && n < NGX_HTTP_A2A_REDIS_BATCH_REQUESTS
                   && bytes < NGX_HTTP_A2A_REDIS_BATCH_BYTES;
         end = ngx_queue_next(end))
    {
        req = ngx_queue_data(end, ngx_http_a2a_redis_request_t, queue);
        bytes += req->len;
        n++;
    }

    lane->charge = NULL;

    b = &redis->commands.out;

    check = ngx_http_a2a_redis_check(redis, lane);

    ngx_http_a2a_buf_printf(b, "*%ui" CRLF, 7 + 2 * n);

    if (redis->script_known) {
        ngx_http_a2a_buf_literal(b, "$7" CRLF "EVALSHA" CRLF "$40" CRLF);
        ngx_http_a2a_buf_add(b, redis->script_sha, sizeof(redis->script_sha));
        ngx_http_a2a_buf_literal(b, CRLF);

    } else {
        ngx_http_a2a_buf_literal(b, "$4" CRLF "EVAL" CRLF);
        ngx_http_a2a_redis_bulk(b, redis->script.data, redis->script.len);
        redis->script_known = 1;
    }

    ngx_http_a2a_buf_literal(b, "$1" CRLF "1" CRLF);
    ngx_http_a2a_redis_bulk(b, lane->prefix.data, lane->prefix.len);
    ngx_http_a2a_redis_bulk(b, redis->id, sizeof(redis->id));
    ngx_http_a2a_redis_bulk(b, "full", lane->full ? 4 : 0);
    ngx_http_a2a_redis_bulk(b, check, ngx_strlen(check));

    for (i = 0; i < n; i++) {
        req = ngx_queue_data(*q, ngx_http_a2a_redis_request_t, queue);
        req->sent = 1;
        ngx_http_a2a_buf_add(b, req->data, req->len);
        *q = ngx_queue_next(*q);
    }

    return n;
}


static void
ngx_http_a2a_redis_flush(ngx_event_t *ev)
{
    ngx_uint_t                 i, added;
    ngx_queue_t               *q;
    ngx_http_a2a_redis_t      *redis;
    ngx_http_a2a_redis_lane_t *lane;

    redis = ev->data;
    added = 0;

    /* a script call costs both sides more than an operation; this never sleeps
     */

    if (redis->flush_serial != redis->serial
        && redis->flush_turns++ < NGX_HTTP_A2A_REDIS_BATCH_TURNS)
    {
        redis->flush_serial = redis->serial;
        ngx_post_event(ev, &ngx_posted_next_events);
        return;
    }

    redis->flush_turns = 0;

    for (i = 0; i < redis->nlanes && redis->commands.ready; i++) {
        lane = &redis->lanes[i];

        if (lane->nsent == 0 && !ngx_queue_empty(&lane->requests)) {
            q = ngx_queue_head(&lane->requests);
            lane->nsent = ngx_http_a2a_redis_add_batch(redis, lane, &q);

            ngx_queue_insert_tail(&redis->in_flight, &lane->queue);
            added = 1;
        }
    }

    if (added) {
        ngx_http_a2a_redis_send(&redis->commands);
    }
}


static void
ngx_http_a2a_redis_refused(ngx_http_a2a_redis_t      *redis,
                           ngx_http_a2a_redis_lane_t *lane, ngx_uint_t nsent,
                           ngx_str_t *error)
{
    ngx_http_a2a_redis_request_t *req;

    if (ngx_http_a2a_starts(error, "NOSCRIPT")) {
        redis->script_known = 0;

    } else if (ngx_http_a2a_starts(error, "OOM") && !lane->full) {
        ngx_http_a2a_redis_warn(
            &redis->commands, "it is out of memory, so new tasks are refused; "
                              "raise maxmemory or lower a2a_task_retention");
        lane->full = 1;

    } else if (ngx_http_a2a_starts(error, "ERR")) {
        /* the script broke off, and would do so again */

        ngx_http_a2a_redis_warn(&redis->commands, "%V", error);

        while (nsent--) {
            req = ngx_http_a2a_redis_first(lane);
            req->losses++;
            ngx_http_a2a_redis_finish(redis, req, NGX_HTTP_A2A_STORE_UNSURE);
        }

    } else {
        /* LOADING, BUSY, READONLY, NOPERM and the like: nothing was applied */

        lane->full = 0;
        ngx_http_a2a_redis_fail(&redis->commands, "%V", error);
    }
}


static void
ngx_http_a2a_redis_answered(ngx_http_a2a_redis_link_t *link, redisReply *reply)
{
    size_t                        i;
    ngx_str_t                     text;
    ngx_uint_t                    nsent, result;
    ngx_http_a2a_redis_t         *redis;
    ngx_http_a2a_redis_lane_t    *lane;
    ngx_http_a2a_redis_request_t *req, *heir;

    redis = link->redis;

    lane = ngx_queue_empty(&redis->in_flight)
               ? NULL
               : ngx_queue_data(ngx_queue_head(&redis->in_flight),
                                ngx_http_a2a_redis_lane_t, queue);

    if (lane == NULL
        || (reply->type != REDIS_REPLY_ERROR
            && (reply->type != REDIS_REPLY_ARRAY || reply->elements < 2
                || reply->elements - 2 > lane->nsent)))
    {
        ngx_http_a2a_redis_fail(link, "it sent a reply that was not asked for");
        return;
    }

    nsent = lane->nsent;
    lane->nsent = 0;

    ngx_queue_remove(&lane->queue);

    if (ngx_queue_empty(&redis->in_flight)) {
        ngx_http_a2a_redis_rest(link);
    }

    if (reply->type == REDIS_REPLY_ERROR) {
        text = ngx_http_a2a_redis_text(reply, 0);
        ngx_http_a2a_redis_refused(redis, lane, nsent, &text);

    } else {
        lane->full = 0;
        link->delay = 0;
        redis->patience = 0;
        redis->gave_up &= redis->last_tick;

        for (i = 0; i < reply->elements - 2; i++) {
            req = ngx_http_a2a_redis_first(lane);

            /* riders need the result, though the first has been abandoned */

            for (heir = req; heir && heir->op == NULL; heir = heir->rider) {
                /* void */
            }

            result = heir ? ngx_http_a2a_redis_result(redis, heir->op,
                                                      reply->element[i])
                          : NGX_HTTP_A2A_STORE_OK;

            /* if the result is a failure, it is of an operation that ran */

            req->losses++;
            ngx_http_a2a_redis_finish(redis, req, result);
        }

        ngx_http_a2a_redis_notify(lane, ngx_http_a2a_redis_text(reply, i));

        text = ngx_http_a2a_redis_text(reply, i + 1);

        if (text.len) {
            ngx_http_a2a_redis_warn(link, "%V", &text);
        }
    }

    /* behind the handlers, so that what they submit joins the batch */

    if (redis->queued) {
        ngx_post_event(&redis->flush, &ngx_posted_events);
    }
}


static void
ngx_http_a2a_redis_start(ngx_http_a2a_redis_link_t *link)
{
    if (link->redis->sentinels.nelts) {
        ngx_http_a2a_redis_seek(link->redis);

    } else {
        ngx_http_a2a_redis_open(link, &link->redis->server);
    }
}


static void
ngx_http_a2a_redis_opened(ngx_http_a2a_redis_link_t *link)
{
    ngx_http_a2a_redis_t *redis;

    redis = link->redis;

    if (redis->down) {
        ngx_log_error(NGX_LOG_NOTICE, ngx_cycle->log, 0,
                      "a2a: redis %V: connected again", &link->server->name);
    }

    redis->connections++;
    redis->down = 0;
    redis->script_known = 0;

    /* subscribing ends in a notice that anything may have changed */

    redis->notices.delay = 0;
    ngx_http_a2a_redis_retry(&redis->notices);

    ngx_post_event(&redis->flush, &ngx_posted_events);
}


static void
ngx_http_a2a_redis_failed(ngx_http_a2a_redis_link_t *link)
{
    ngx_http_a2a_redis_t *redis;

    redis = link->redis;

    ngx_http_a2a_redis_close(&redis->notices);

    /*
     * Requests wait for one new attempt after a working connection broke, and
     * for one at each of a name's addresses, as in "localhost".
     */

    if (link->delay == 0) {
        redis->chances = ngx_max(redis->server.naddrs, 1);

    } else if (redis->chances) {
        redis->chances--;
    }

    if (redis->chances == 0 || link->timedout) {
        redis->down = 1;
    }

    ngx_http_a2a_redis_recall(redis);
    ngx_http_a2a_redis_retry(link);
}


static void
ngx_http_a2a_redis_hold(ngx_event_t *ev)
{
    ngx_http_a2a_redis_t *redis = ev->data;

    if (!redis->last_tick
        && (!ngx_exiting || ++redis->patience < NGX_HTTP_A2A_REDIS_PATIENCE))
    {
        ngx_add_timer(ev, NGX_HTTP_A2A_REDIS_TICK);
        return;
    }

    ngx_log_error(NGX_LOG_ERR, ev->log, 0,
                  "a2a: redis %V: this worker is exiting and waits no longer; "
                  "what it has not stored is lost",
                  &redis->server.name);

    redis->gave_up = 1;

    ngx_http_a2a_redis_close(&redis->notices);
    ngx_http_a2a_redis_retry(&redis->commands);
    ngx_http_a2a_redis_outage(redis);
}


/*
 * Most charges only add to one row of the ledger, so those of a batch travel as
 * one.  Returns whether "req" now rides on an earlier request.
 */

static ngx_uint_t
ngx_http_a2a_redis_ride(ngx_http_a2a_redis_lane_t    *lane,
                        ngx_http_a2a_redis_request_t *req)
{
    ngx_http_a2a_op_t *op = req->op;

    /* it must not see charges that were submitted after it */

    if (op->type == NGX_HTTP_A2A_OP_USAGE) {
        lane->charge = NULL;
    }

    if (op->type != NGX_HTTP_A2A_OP_CHARGE || op->charge.usage == NULL
        || op->charge.hold.account.len)
    {
        return 0;
    }

    if (lane->charge == NULL
        || ngx_http_a2a_redis_add_charge(lane->charge, req) != NGX_OK)
    {
        lane->charge = req;
        return 0;
    }

    req->rider = lane->charge->rider;
    lane->charge->rider = req;

    return 1;
}


static void
ngx_http_a2a_redis_submit(ngx_http_a2a_op_t *op)
{
    ngx_uint_t                    durable;
    ngx_http_a2a_redis_t         *redis;
    ngx_http_a2a_redis_lane_t    *lane;
    ngx_http_a2a_redis_request_t *req;

    redis = op->space->store->data;
    lane = &redis->lanes[op->space->index];
    durable = op->durable && !redis->gave_up;

    req = NULL;

    if (redis->queued >= (durable ? 2 : 1) * NGX_HTTP_A2A_REDIS_QUEUE_BYTES) {
        ngx_http_a2a_redis_warn(&redis->commands,
                                "too much is waiting for it in this worker");

    } else if (durable || !redis->down) {
        req = ngx_http_a2a_redis_request(redis, op);
    }

    if (req == NULL) {
        ngx_http_a2a_store_done(op, NGX_HTTP_A2A_STORE_DOWN);
        return;
    }

    op->pending = req;

    if (ngx_http_a2a_redis_ride(lane, req)) {
        redis->queued += req->len;
        return;
    }

    ngx_http_a2a_redis_enqueue(redis, lane, req);

    if (lane->nsent == 0) {
        ngx_post_event(&redis->flush, &ngx_posted_events);
    }
}


static void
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
        ngx_http_a2a_redis_finish(op->space->store->data, req,
                                  NGX_HTTP_A2A_STORE_OK);
    }
}


static void
ngx_http_a2a_redis_stop_waiting(ngx_http_a2a_store_t *store)
{
    ngx_http_a2a_redis_t *redis = store->data;

    redis->last_tick = 1;

    /* the next tick is the last */

    if (redis->hold.timer_set) {
        ngx_add_timer(&redis->hold, NGX_HTTP_A2A_REDIS_TICK);
    }
}


static ngx_int_t
ngx_http_a2a_redis_init_worker(ngx_cycle_t              *cycle,
                               ngx_http_a2a_main_conf_t *amcf)
{
    u_char                id[NGX_HTTP_A2A_REDIS_ID_LEN / 2];
    ngx_http_a2a_redis_t *redis;

    redis = amcf->store->data;

    if (ngx_http_a2a_random(id, sizeof(id)) != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_hex_dump(redis->id, id, sizeof(id));

    ngx_queue_init(&redis->in_flight);
    ngx_http_a2a_buf_init(&redis->fields, cycle->pool, 2048,
                          NGX_HTTP_A2A_REDIS_MAX);

    redis->flush.handler = ngx_http_a2a_redis_flush;
    redis->flush.data = redis;
    redis->flush.log = cycle->log;

    redis->hold.handler = ngx_http_a2a_redis_hold;
    redis->hold.data = redis;
    redis->hold.log = cycle->log;

    ngx_http_a2a_redis_link_init(redis, &redis->commands);

    redis->commands.start = ngx_http_a2a_redis_start;
    redis->commands.opened = ngx_http_a2a_redis_opened;
    redis->commands.reply = ngx_http_a2a_redis_answered;
    redis->commands.failed = ngx_http_a2a_redis_failed;

    redis->chances = redis->server.naddrs;

    ngx_http_a2a_redis_notices_init(redis);

    if (redis->sentinels.nelts) {
        ngx_http_a2a_redis_sentinel_init(redis);

    } else {
        ngx_http_a2a_redis_retry(&redis->commands);
    }

    return NGX_OK;
}


/* no reply is awaited, so the batches follow each other unanswered */

static void
ngx_http_a2a_redis_add_farewell(ngx_http_a2a_redis_t      *redis,
                                ngx_http_a2a_redis_lane_t *lane)
{
    ngx_uint_t                    i;
    ngx_queue_t                  *q;
    ngx_http_a2a_redis_request_t *req;

    req = ngx_http_a2a_redis_request(redis, NULL);

    if (req) {
        ngx_http_a2a_redis_enqueue(redis, lane, req);
    }

    q = ngx_queue_head(&lane->requests);

    for (i = 0; i < lane->nsent; i++) {
        q = ngx_queue_next(q);
    }

    while (q != ngx_queue_sentinel(&lane->requests)) {
        (void) ngx_http_a2a_redis_add_batch(redis, lane, &q);
    }
}


static void
ngx_http_a2a_redis_exit_worker(ngx_http_a2a_store_t *store)
{
    ngx_uint_t            i;
    ngx_http_a2a_redis_t *redis;

    redis = store->data;
    redis->gave_up = 1;

    if (redis->commands.ready) {
        redis->script_known = 0;

        for (i = 0; i < redis->nlanes; i++) {
            ngx_http_a2a_redis_add_farewell(redis, &redis->lanes[i]);
        }

        ngx_http_a2a_redis_send(&redis->commands);
    }

    ngx_http_a2a_redis_close(&redis->commands);
    ngx_http_a2a_redis_close(&redis->notices);
    ngx_http_a2a_redis_close(&redis->sentinel);

    ngx_http_a2a_redis_outage(redis);
}


void
ngx_http_a2a_redis_init_store(ngx_http_a2a_redis_t *redis)
{
    ngx_http_a2a_store_t *store;

    store = &redis->store;

    ngx_str_set(&store->kind, "redis");

    store->init_worker = ngx_http_a2a_redis_init_worker;
    store->stop_waiting = ngx_http_a2a_redis_stop_waiting;
    store->exit_worker = ngx_http_a2a_redis_exit_worker;
    store->submit = ngx_http_a2a_redis_submit;
    store->abandon = ngx_http_a2a_redis_abandon;
    store->data = redis;
}
