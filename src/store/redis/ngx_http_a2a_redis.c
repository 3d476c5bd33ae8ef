
/* Queues a worker's operations, sends them in batches and handles outages. */


#include "store/redis/ngx_http_a2a_redis.h"


/* a batch ends at either limit; its last request may overshoot the bytes */
#define NGX_HTTP_A2A_REDIS_BATCH_REQUESTS 128
#define NGX_HTTP_A2A_REDIS_BATCH_BYTES    (1024 * 1024)

/*
 * Turns of the event loop that a batch may wait while it keeps growing.  With
 * 32 clients this saves a third of the script calls, and 8% of Redis's time in
 * them.
 */
#define NGX_HTTP_A2A_REDIS_BATCH_TURNS 4

/* ms between ACL checks, as one costs Redis as much as a task does */
#define NGX_HTTP_A2A_REDIS_CHECK_EVERY 10

/* the most that a worker queues; durable requests get twice as much */
#define NGX_HTTP_A2A_REDIS_QUEUE_BYTES (128 * 1024 * 1024)

/* an exiting worker waits this many ticks for Redis to come back */
#define NGX_HTTP_A2A_REDIS_TICK       1000
#define NGX_HTTP_A2A_REDIS_EXIT_TICKS 30

#define ngx_http_a2a_redis_first(ns)                                           \
    ngx_queue_data(ngx_queue_head(&(ns)->requests),                            \
                   ngx_http_a2a_redis_request_t, queue)


static void
ngx_http_a2a_redis_enqueue(ngx_http_a2a_redis_t         *redis,
                           ngx_http_a2a_redis_space_t   *ns,
                           ngx_http_a2a_redis_request_t *req)
{
    ngx_queue_insert_tail(&ns->requests, &req->queue);
    redis->queued += req->len;

    if (!redis->exit_timer.timer_set) {
        ngx_add_timer(&redis->exit_timer, NGX_HTTP_A2A_REDIS_TICK);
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
        result = req->writes && req->maybe_applied ? NGX_HTTP_A2A_STORE_UNSURE
                                                   : NGX_HTTP_A2A_STORE_DOWN;
    }

    for (/* void */; req; req = next) {
        next = req->merged;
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
 * Queues again what was in flight on a connection that is gone, and fails what
 * cannot wait.  Every operation is safe to repeat, so a connection that merely
 * broke costs nobody an error the first time.
 */

static void
ngx_http_a2a_redis_requeue(ngx_http_a2a_redis_t *redis)
{
    ngx_uint_t                    i;
    ngx_queue_t                  *q, *next;
    ngx_http_a2a_redis_space_t   *ns;
    ngx_http_a2a_redis_request_t *req;

    ngx_queue_init(&redis->in_flight);

    for (i = 0; i < redis->nspaces; i++) {
        ns = &redis->spaces[i];
        ns->charge = NULL;

        for (q = ngx_queue_head(&ns->requests);
             q != ngx_queue_sentinel(&ns->requests); q = next)
        {
            next = ngx_queue_next(q);
            req = ngx_queue_data(q, ngx_http_a2a_redis_request_t, queue);

            if (ns->nsent) {
                ns->nsent--;
                req->maybe_applied++;
            }

            if ((redis->down || req->maybe_applied > 1)
                && (!req->durable || redis->gave_up))
            {
                ngx_http_a2a_redis_finish(redis, req, NGX_HTTP_A2A_STORE_DOWN);
            }
        }
    }
}


void
ngx_http_a2a_redis_outage(ngx_http_a2a_redis_t *redis)
{
    redis->down = 1;

    ngx_http_a2a_redis_requeue(redis);
}


/* which ACL check the next batch makes, if any; see rights.lua */

static const char *
ngx_http_a2a_redis_check(ngx_http_a2a_redis_t       *redis,
                         ngx_http_a2a_redis_space_t *ns)
{
    if (!redis->script_known || redis->commands.delay) {
        return "first";
    }

    if (ngx_current_msec - ns->checked < NGX_HTTP_A2A_REDIS_CHECK_EVERY) {
        return "";
    }

    ns->checked = ngx_current_msec;

    return "again";
}


/* adds the requests from "q" on as one script call; returns how many */

static ngx_uint_t
ngx_http_a2a_redis_add_batch(ngx_http_a2a_redis_t       *redis,
                             ngx_http_a2a_redis_space_t *ns, ngx_queue_t **q)
{
    size_t                        bytes;
    ngx_uint_t                    i, n;
    const char                   *check;
    ngx_queue_t                  *end;
    ngx_http_a2a_buf_t           *b;
    ngx_http_a2a_redis_request_t *req;

    n = 0;
    bytes = 0;

    for (end = *q; end != ngx_queue_sentinel(&ns->requests)
                   && n < NGX_HTTP_A2A_REDIS_BATCH_REQUESTS
                   && bytes < NGX_HTTP_A2A_REDIS_BATCH_BYTES;
         end = ngx_queue_next(end))
    {
        req = ngx_queue_data(end, ngx_http_a2a_redis_request_t, queue);
        bytes += req->len;
        n++;
    }

    ns->charge = NULL;

    b = &redis->commands.out;

    check = ngx_http_a2a_redis_check(redis, ns);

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
    ngx_http_a2a_redis_bulk(b, ns->prefix.data, ns->prefix.len);
    ngx_http_a2a_redis_bulk(b, redis->id, sizeof(redis->id));
    ngx_http_a2a_redis_bulk(b, "full", ns->full ? 4 : 0);
    ngx_http_a2a_redis_bulk(b, check, ngx_strlen(check));

    for (i = 0; i < n; i++) {
        req = ngx_queue_data(*q, ngx_http_a2a_redis_request_t, queue);
        req->sent = 1;
        ngx_http_a2a_buf_add(b, req->data, req->len);
        *q = ngx_queue_next(*q);
    }

    return n;
}


/* one for each namespace that has requests and none in flight */

static void
ngx_http_a2a_redis_send_batches(ngx_http_a2a_redis_t *redis)
{
    ngx_uint_t                  i, added;
    ngx_queue_t                *q;
    ngx_http_a2a_redis_space_t *ns;

    added = 0;

    for (i = 0; i < redis->nspaces && redis->commands.ready; i++) {
        ns = &redis->spaces[i];

        if (ns->nsent == 0 && !ngx_queue_empty(&ns->requests)) {
            q = ngx_queue_head(&ns->requests);
            ns->nsent = ngx_http_a2a_redis_add_batch(redis, ns, &q);

            ngx_queue_insert_tail(&redis->in_flight, &ns->queue);
            added = 1;
        }
    }

    if (added) {
        ngx_http_a2a_redis_send(&redis->commands);
    }
}


static void
ngx_http_a2a_redis_flush(ngx_event_t *ev)
{
    ngx_http_a2a_redis_t *redis = ev->data;

    /* script calls are costly: while requests keep coming, wait a loop turn */

    if (redis->flush_serial != redis->serial
        && redis->flush_turns++ < NGX_HTTP_A2A_REDIS_BATCH_TURNS)
    {
        redis->flush_serial = redis->serial;
        ngx_post_event(ev, &ngx_posted_next_events);
        return;
    }

    redis->flush_turns = 0;

    ngx_http_a2a_redis_send_batches(redis);
}


static void
ngx_http_a2a_redis_refused(ngx_http_a2a_redis_t       *redis,
                           ngx_http_a2a_redis_space_t *ns, ngx_uint_t nsent,
                           ngx_str_t *error)
{
    ngx_http_a2a_redis_request_t *req;

    if (ngx_http_a2a_starts(error, "NOSCRIPT")) {
        redis->script_known = 0;

    } else if (ngx_http_a2a_starts(error, "OOM") && !ns->full) {
        ngx_http_a2a_redis_warn(
            &redis->commands, "it is out of memory, so new tasks are refused; "
                              "raise maxmemory or lower a2a_task_retention");
        ns->full = 1;

    } else if (ngx_http_a2a_starts(error, "ERR")) {
        /* the script failed midway, and a retry would fail too */

        ngx_http_a2a_redis_warn(&redis->commands, "%V", error);

        while (nsent--) {
            req = ngx_http_a2a_redis_first(ns);
            req->maybe_applied++;
            ngx_http_a2a_redis_finish(redis, req, NGX_HTTP_A2A_STORE_UNSURE);
        }

    } else {
        /* LOADING, BUSY, READONLY, NOPERM and the like: nothing was applied */

        ns->full = 0;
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
    ngx_http_a2a_redis_space_t   *ns;
    ngx_http_a2a_redis_request_t *req, *waiter;

    redis = link->redis;

    ns = ngx_queue_empty(&redis->in_flight)
             ? NULL
             : ngx_queue_data(ngx_queue_head(&redis->in_flight),
                              ngx_http_a2a_redis_space_t, queue);

    if (ns == NULL
        || (reply->type != REDIS_REPLY_ERROR
            && (reply->type != REDIS_REPLY_ARRAY || reply->elements < 2
                || reply->elements - 2 > ns->nsent)))
    {
        ngx_http_a2a_redis_fail(link, "it sent a reply that was not asked for");
        return;
    }

    nsent = ns->nsent;
    ns->nsent = 0;

    ngx_queue_remove(&ns->queue);

    if (ngx_queue_empty(&redis->in_flight)) {
        ngx_http_a2a_redis_idle(link);
    }

    if (reply->type == REDIS_REPLY_ERROR) {
        text = ngx_http_a2a_redis_text(reply, 0);
        ngx_http_a2a_redis_refused(redis, ns, nsent, &text);

    } else {
        ns->full = 0;
        link->delay = 0;
        redis->exit_ticks = 0;
        redis->gave_up &= redis->last_tick;

        for (i = 0; i < reply->elements - 2; i++) {
            req = ngx_http_a2a_redis_first(ns);

            /* if this one was abandoned, a merged one gets the result */

            for (waiter = req; waiter && waiter->op == NULL;
                 waiter = waiter->merged) {
                /* void */
            }

            result = waiter ? ngx_http_a2a_redis_result(redis, waiter->op,
                                                        reply->element[i])
                            : NGX_HTTP_A2A_STORE_OK;

            /* it ran, so a failed write must be reported as UNSURE, not DOWN */

            req->maybe_applied++;
            ngx_http_a2a_redis_finish(redis, req, result);
        }

        if (!redis->left) {
            ngx_http_a2a_redis_notify(ns, ngx_http_a2a_redis_text(reply, i));
        }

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
        ngx_http_a2a_redis_find_master(link->redis);

    } else {
        ngx_http_a2a_redis_open(link, &link->redis->server);
    }
}


static void
ngx_http_a2a_redis_opened(ngx_http_a2a_redis_link_t *link)
{
    ngx_uint_t i;
    ngx_http_a2a_redis_t *redis;

    redis = link->redis;

    if (redis->down) {
        ngx_log_error(NGX_LOG_NOTICE, ngx_cycle->log, 0,
                      "a2a: redis %V: connected again", &link->server->name);
    }

    redis->reconnected |= redis->down || redis->connections;
    redis->connections++;

    for (i = 0; i < redis->nspaces; i++) {
        redis->spaces[i].reconnected = redis->reconnected;
        redis->spaces[i].connections = redis->connections;
    }

    redis->down = 0;
    redis->script_known = 0;

    /* resubscribing makes live tasks reread, which covers missed notices */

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
        redis->attempts_left = ngx_max(redis->server.naddrs, 1);

    } else if (redis->attempts_left) {
        redis->attempts_left--;
    }

    if (redis->attempts_left == 0 || link->timedout) {
        redis->down = 1;
    }

    ngx_http_a2a_redis_requeue(redis);
    ngx_http_a2a_redis_retry(link);
}


static void
ngx_http_a2a_redis_exit_timer(ngx_event_t *ev)
{
    ngx_http_a2a_redis_t *redis = ev->data;

    if (!redis->last_tick
        && (!ngx_exiting
            || ++redis->exit_ticks < NGX_HTTP_A2A_REDIS_EXIT_TICKS))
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


static void
ngx_http_a2a_redis_submit(ngx_http_a2a_op_t *op)
{
    ngx_uint_t                    durable;
    ngx_http_a2a_redis_t         *redis;
    ngx_http_a2a_redis_space_t   *ns;
    ngx_http_a2a_redis_request_t *req;

    redis = op->space->store->data;
    ns = &redis->spaces[op->space->index];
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

    if (ngx_http_a2a_redis_merge(ns, req)) {
        redis->queued += req->len;
        return;
    }

    ngx_http_a2a_redis_enqueue(redis, ns, req);

    if (ns->nsent == 0) {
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

    if (redis->exit_timer.timer_set) {
        ngx_add_timer(&redis->exit_timer, NGX_HTTP_A2A_REDIS_TICK);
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

    redis->exit_timer.handler = ngx_http_a2a_redis_exit_timer;
    redis->exit_timer.data = redis;
    redis->exit_timer.log = cycle->log;

    ngx_http_a2a_redis_link_init(redis, &redis->commands);

    redis->commands.start = ngx_http_a2a_redis_start;
    redis->commands.opened = ngx_http_a2a_redis_opened;
    redis->commands.reply = ngx_http_a2a_redis_answered;
    redis->commands.failed = ngx_http_a2a_redis_failed;

    redis->attempts_left = redis->server.naddrs;

    ngx_http_a2a_redis_notices_init(redis);

    if (redis->sentinels.nelts) {
        ngx_http_a2a_redis_sentinel_init(redis);

    } else {
        ngx_http_a2a_redis_retry(&redis->commands);
    }

    return NGX_OK;
}


static ngx_uint_t
ngx_http_a2a_redis_has_successor(ngx_http_a2a_store_t *store)
{
    return 1;
}


/*
 * Queues this worker's deregistration, and waits a while for all replies.  A
 * script may leave part of its batch to be sent again, and Redis drops what it
 * has not read from a client that it cannot answer.
 */

static void
ngx_http_a2a_redis_leave(ngx_http_a2a_redis_t *redis)
{
    ngx_uint_t                    i;
    ngx_msec_t                    until;
    ngx_http_a2a_redis_request_t *req;

    for (i = 0; i < redis->nspaces; i++) {
        req = ngx_http_a2a_redis_request(redis, NULL);

        if (req) {
            ngx_http_a2a_redis_enqueue(redis, &redis->spaces[i], req);
        }
    }

    ngx_time_update();
    until = ngx_current_msec + NGX_HTTP_A2A_REDIS_TICK;

    do {
        ngx_http_a2a_redis_send_batches(redis);

    } while (redis->queued && redis->commands.ready
             && ngx_http_a2a_redis_block(&redis->commands, until) == NGX_OK);
}


/* pipelines all unsent requests, which a slow server may yet get to */

static void
ngx_http_a2a_redis_send_rest(ngx_http_a2a_redis_t *redis)
{
    ngx_uint_t                  i, n;
    ngx_queue_t                *q;
    ngx_http_a2a_redis_space_t *ns;

    for (i = 0; i < redis->nspaces; i++) {
        ns = &redis->spaces[i];
        q = ngx_queue_head(&ns->requests);

        for (n = 0; n < ns->nsent; n++) {
            q = ngx_queue_next(q);
        }

        while (q != ngx_queue_sentinel(&ns->requests)) {
            (void) ngx_http_a2a_redis_add_batch(redis, ns, &q);
        }
    }

    ngx_http_a2a_redis_send(&redis->commands);
}


static void
ngx_http_a2a_redis_exit_worker(ngx_http_a2a_store_t *store)
{
    ngx_http_a2a_redis_t *redis;

    redis = store->data;
    redis->gave_up = 1;
    redis->left = 1;

    if (redis->commands.ready) {
        ngx_http_a2a_redis_leave(redis);
    }

    if (redis->commands.ready && redis->queued) {
        ngx_http_a2a_redis_send_rest(redis);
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
    store->has_successor = ngx_http_a2a_redis_has_successor;
    store->exit_worker = ngx_http_a2a_redis_exit_worker;
    store->submit = ngx_http_a2a_redis_submit;
    store->abandon = ngx_http_a2a_redis_abandon;
    store->data = redis;
}
