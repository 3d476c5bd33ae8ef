
/* Sends a namespace's requests as one script call, and takes the reply. */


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

#define ngx_http_a2a_redis_first(ns)                                           \
    ngx_queue_data(ngx_queue_head(&(ns)->requests),                            \
                   ngx_http_a2a_redis_request_t, queue)


/* which ACL check the next batch makes, if any; see rights.lua */

static const char *
ngx_http_a2a_redis_check(ngx_http_a2a_redis_space_t *ns)
{
    if (!ns->shard->script_known || ns->shard->commands.delay) {
        return "first";
    }

    if (ngx_current_msec - ns->checked < NGX_HTTP_A2A_REDIS_CHECK_EVERY) {
        return "";
    }

    ns->checked = ngx_current_msec;

    return "again";
}


/*
 * Adds the requests from "q" on as one script call; returns how many.  Its only
 * declared key is the prefix, which is never stored: so a cluster refuses the
 * call for as long as the namespace's keys are split between two nodes.
 */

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

    b = &ns->shard->commands.out;

    check = ngx_http_a2a_redis_check(ns);

    ngx_http_a2a_buf_printf(b, "*%ui" CRLF, 7 + 2 * n);

    if (ns->shard->script_known) {
        ngx_http_a2a_buf_literal(b, "$7" CRLF "EVALSHA" CRLF "$40" CRLF);
        ngx_http_a2a_buf_add(b, redis->script_sha, sizeof(redis->script_sha));
        ngx_http_a2a_buf_literal(b, CRLF);

    } else {
        ngx_http_a2a_buf_literal(b, "$4" CRLF "EVAL" CRLF);
        ngx_http_a2a_redis_bulk(b, redis->script.data, redis->script.len);
        ns->shard->script_known = 1;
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


void
ngx_http_a2a_redis_send_batches(ngx_http_a2a_redis_t *redis)
{
    ngx_uint_t                  i;
    ngx_queue_t                *q;
    ngx_http_a2a_redis_link_t  *link;
    ngx_http_a2a_redis_space_t *ns;

    for (i = 0; i < redis->nspaces; i++) {
        ns = &redis->spaces[i];

        if (!ns->shard->commands.ready || ns->in_flight || ns->pause.timer_set
            || (!ns->stalled && ngx_queue_empty(&ns->requests)))
        {
            continue;
        }

        /* an empty batch is enough to learn whether a stall is over */

        q = ns->stalled ? ngx_queue_sentinel(&ns->requests)
                        : ngx_queue_head(&ns->requests);

        ns->nsent = ngx_http_a2a_redis_add_batch(redis, ns, &q);
        ns->in_flight = 1;
        ns->sent = ngx_current_msec;

        ngx_queue_insert_tail(&ns->shard->in_flight, &ns->queue);
    }

    for (i = 0; i < redis->nspaces; i++) {
        link = &redis->shards[i].commands;

        if (link->ready && (link->out.str.len || link->out.failed)) {
            ngx_http_a2a_redis_send(link);
        }
    }
}


void
ngx_http_a2a_redis_send_rest(ngx_http_a2a_redis_space_t *ns)
{
    ngx_uint_t   n;
    ngx_queue_t *q;

    if (!ns->shard->commands.ready || ns->stalled
        || ngx_queue_empty(&ns->requests)) {
        return;
    }

    q = ngx_queue_head(&ns->requests);

    for (n = 0; n < ns->nsent; n++) {
        q = ngx_queue_next(q);
    }

    while (q != ngx_queue_sentinel(&ns->requests)) {
        (void) ngx_http_a2a_redis_add_batch(ns->space->store->data, ns, &q);
    }

    ngx_http_a2a_redis_send(&ns->shard->commands);
}


void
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
ngx_http_a2a_redis_refused(ngx_http_a2a_redis_space_t *ns, ngx_uint_t nsent,
                           ngx_str_t *error)
{
    ngx_http_a2a_redis_link_t    *link;
    ngx_http_a2a_redis_request_t *req;

    link = &ns->shard->commands;

    if (ngx_http_a2a_starts(error, "NOSCRIPT")) {
        ns->shard->script_known = 0;

    } else if (ngx_http_a2a_starts(error, "OOM") && !ns->full) {
        ngx_http_a2a_redis_warn(
            link, "it is out of memory, so new tasks are refused; "
                  "raise maxmemory or lower a2a_task_retention");
        ns->full = 1;

    } else if (ngx_http_a2a_starts(error, "ERR")) {
        /* the script failed midway, and a retry would fail too */

        ngx_http_a2a_redis_warn(link, "%V", error);

        while (nsent--) {
            req = ngx_http_a2a_redis_first(ns);
            req->maybe_applied++;
            ngx_http_a2a_redis_finish(ns, req, NGX_HTTP_A2A_STORE_UNSURE);
        }

    } else {
        /* LOADING, BUSY, READONLY, NOPERM and the like: nothing was applied */

        ns->full = 0;
        ngx_http_a2a_redis_fail(link, "%V", error);
    }
}


void
ngx_http_a2a_redis_answered(ngx_http_a2a_redis_link_t *link, redisReply *reply)
{
    size_t                        i;
    ngx_str_t                     text;
    ngx_uint_t                    nsent, result;
    ngx_http_a2a_redis_t         *redis;
    ngx_http_a2a_redis_space_t   *ns;
    ngx_http_a2a_redis_request_t *req, *waiter;

    redis = link->redis;

    ns = ngx_queue_empty(&link->shard->in_flight)
             ? NULL
             : ngx_queue_data(ngx_queue_head(&link->shard->in_flight),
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
    ns->in_flight = 0;

    ngx_queue_remove(&ns->queue);

    if (ngx_queue_empty(&link->shard->in_flight)) {
        ngx_http_a2a_redis_idle(link);
    }

    if (redis->cluster
        && ngx_http_a2a_redis_cluster_answered(ns, reply) == NGX_DONE)
    {
        ngx_http_a2a_redis_flush_soon(redis);
        return;
    }

    if (reply->type == REDIS_REPLY_ERROR) {
        text = ngx_http_a2a_redis_text(reply, 0);
        ngx_http_a2a_redis_refused(ns, nsent, &text);

    } else {
        ns->full = 0;
        link->delay = 0;
        ns->exit_ticks = 0;
        ns->gave_up &= redis->last_tick;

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
            ngx_http_a2a_redis_finish(ns, req, result);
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
        ngx_http_a2a_redis_flush_soon(redis);
    }
}
