
/* Limits the reads of the store that are under way, and queues the rest. */


#include "call/ngx_http_a2a_connections.h"
#include "http/ngx_http_a2a_client.h"


/*
 * A read's size is not known in advance, and a large one delays the worker's
 * other Redis requests, so few run at once.  At this limit, a caller with no
 * read under way may still start one.
 */
#define NGX_HTTP_A2A_READS_AT_ONCE 4
#define NGX_HTTP_A2A_READ_POOL     4096

/* higher limits (worker, caller) if recent reads were small, to batch them */
#define NGX_HTTP_A2A_SMALL_READS      256
#define NGX_HTTP_A2A_SMALL_READS_EACH 64

/* a large read suspends the higher limits for 1 ms per this many bytes */
#define NGX_HTTP_A2A_PENALTY_BYTES_PER_MS 16384
#define NGX_HTTP_A2A_READ_PENALTY_MAX     60000

#define NGX_HTTP_A2A_READ_HISTORIES 251


/* a caller's recent reads; not in its share, which is freed when it is idle */
typedef struct {
    ngx_rbtree_key_t key;
    ngx_msec_t       time;    /* of its latest read */
    ngx_msec_t       penalty; /* ms left at "time" */
} ngx_http_a2a_read_history_t;


static ngx_http_a2a_read_history_t
    ngx_http_a2a_read_histories[NGX_HTTP_A2A_READ_HISTORIES];

#define ngx_http_a2a_read_history(share)                                       \
    (&ngx_http_a2a_read_histories[(share)->node.key                            \
                                  % NGX_HTTP_A2A_READ_HISTORIES])


/*
 * While a caller has clients queued, either it has a read under way or the
 * first of them has been woken.
 */

static void
ngx_http_a2a_readers_wake(ngx_http_a2a_share_t *share)
{
    ngx_http_a2a_client_t *first;

    if (!ngx_queue_empty(&share->readers)) {
        first = ngx_queue_data(ngx_queue_head(&share->readers),
                               ngx_http_a2a_client_t, reader);

        ngx_post_event(first->resume, &ngx_posted_events);
    }
}


/* gives up the client's read slot, or its place in the queue */

static void
ngx_http_a2a_read_release(ngx_http_a2a_client_t *client)
{
    ngx_http_a2a_client_unlink(&client->reader);

    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_QUEUED, 0);
    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_READS, 0);

    ngx_http_a2a_readers_wake(client->claim->share);
}


void
ngx_http_a2a_read_queue_leave(ngx_http_a2a_client_t *client)
{
    ngx_http_a2a_read_release(client);

    if (client->read_pool) {
        ngx_destroy_pool(client->read_pool);
        client->read_pool = NULL;
    }

    if (client->resume && client->resume->timer_set) {
        ngx_del_timer(client->resume);
    }

    if (client->resume && client->resume->posted) {
        ngx_delete_posted_event(client->resume);
    }
}


static void
ngx_http_a2a_read_record(ngx_http_a2a_share_t *share, ngx_http_a2a_query_t *q)
{
    size_t                       size;
    ngx_uint_t                   i;
    ngx_msec_t                   penalty;
    ngx_http_a2a_read_history_t *history = ngx_http_a2a_read_history(share);
    ngx_http_a2a_stored_t       *page = q->items;

    size = q->log ? q->log->len : 0;

    for (i = 0; i < q->nitems; i++) {
        size += page[i].log.len;
    }

    if (history->key != share->node.key) {
        history->key = share->node.key;
        history->penalty = 0;
    }

    penalty = history->penalty
              - ngx_min(ngx_current_msec - history->time, history->penalty);

    if (size > NGX_HTTP_A2A_SMALL_REPLY) {
        penalty += size / NGX_HTTP_A2A_PENALTY_BYTES_PER_MS;
    }

    history->time = ngx_current_msec;
    history->penalty = ngx_min(penalty, NGX_HTTP_A2A_READ_PENALTY_MAX);
}


static ngx_uint_t
ngx_http_a2a_has_few_reads(ngx_http_a2a_share_t *share)
{
    return share->held[NGX_HTTP_A2A_READS] == 0
           || ngx_http_a2a_held[NGX_HTTP_A2A_READS]
                  < NGX_HTTP_A2A_READS_AT_ONCE;
}


static ngx_uint_t
ngx_http_a2a_has_read_slot(ngx_http_a2a_share_t *share)
{
    ngx_http_a2a_read_history_t *history = ngx_http_a2a_read_history(share);

    return ngx_http_a2a_has_few_reads(share)
           || (history->key == share->node.key && history->penalty == 0
               && share->held[NGX_HTTP_A2A_READS]
                      < NGX_HTTP_A2A_SMALL_READS_EACH
               && ngx_http_a2a_held[NGX_HTTP_A2A_READS]
                      < NGX_HTTP_A2A_SMALL_READS);
}


static void
ngx_http_a2a_read_paused(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_ctx_t *ctx = q->data;

    ngx_http_a2a_read_release(ctx->client);
}


/* after NGX_OK the request may be gone */

static ngx_int_t
ngx_http_a2a_read_start(ngx_http_a2a_client_t *client)
{
    ngx_http_a2a_ctx_t   *ctx = client->ctx;
    ngx_http_a2a_query_t *q = &ctx->query;

    client->read_pool =
        ngx_create_pool(NGX_HTTP_A2A_READ_POOL, ctx->request->connection->log);
    if (client->read_pool == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    ngx_http_a2a_client_unlink(&client->reader);

    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_QUEUED, 0);
    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_READS, 1);

    q->pool = client->read_pool;
    q->log = NULL;
    q->paused = ngx_http_a2a_read_paused;

    client->start(ctx);

    return NGX_OK;
}


static void
ngx_http_a2a_read_enqueue(ngx_http_a2a_client_t *client)
{
    ngx_http_a2a_claim_t *claim = client->claim;

    ngx_http_a2a_claim_set(claim, NGX_HTTP_A2A_QUEUED, 1);
    ngx_queue_insert_tail(&claim->share->readers, &client->reader);

    ngx_http_a2a_readers_wake(claim->share);
}


static void
ngx_http_a2a_read_resume(ngx_event_t *ev)
{
    ngx_http_a2a_client_t *client = ev->data;
    ngx_http_a2a_share_t  *share = client->claim->share;

    if (client->wanted
        && ngx_http_a2a_client_room(client->ctx, client->wanted, NULL)
               != NGX_OK)
    {
        ngx_http_a2a_read_release(client);
        ngx_add_timer(ev, NGX_HTTP_A2A_ROOM_POLL);
        return;
    }

    if (client->reader.next == NULL) {
        ngx_http_a2a_read_enqueue(client);
        return;
    }

    if (!ngx_http_a2a_has_read_slot(share)) {
        return;
    }

    ngx_http_a2a_share_hold(share);

    if (ngx_http_a2a_read_start(client) != NGX_OK) {
        ngx_http_a2a_finalize(client->ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
    }

    /*
     * The memory store has already allocated the result and posted its handler.
     * Waking the next client behind that keeps results from piling up.
     */

    ngx_http_a2a_readers_wake(share);
    ngx_http_a2a_share_put(share);
}


ngx_int_t
ngx_http_a2a_client_read(ngx_http_a2a_ctx_t *ctx, size_t size,
                         ngx_http_a2a_handler_pt start)
{
    ngx_http_request_t    *r = ctx->request;
    ngx_http_a2a_claim_t  *claim;
    ngx_http_a2a_error_t  *err = &ctx->query.error;
    ngx_http_a2a_client_t *client;

    client = ngx_http_a2a_client(ctx);
    if (client == NULL) {
        return ngx_http_a2a_no_memory(err);
    }

    claim = client->claim;

    client->start = start;
    client->wanted = size;

    if (size == 0 && ngx_queue_empty(&claim->share->readers)
        && ngx_http_a2a_has_few_reads(claim->share))
    {
        return ngx_http_a2a_read_start(client);
    }

    /* apply the connection limit, counting only the caller's queued clients */

    if (size == 0 && !ngx_http_a2a_has_read_slot(claim->share)
        && ngx_http_a2a_connections_admit(
               ngx_http_a2a_claim_others(claim, NGX_HTTP_A2A_QUEUED), err)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (client->resume == NULL) {
        client->resume = ngx_pcalloc(r->pool, sizeof(ngx_event_t));
        if (client->resume == NULL) {
            return ngx_http_a2a_no_memory(err);
        }

        client->resume->handler = ngx_http_a2a_read_resume;
        client->resume->data = client;
        client->resume->log = r->connection->log;
    }

    ngx_http_a2a_read_enqueue(client);

    return NGX_OK;
}


void
ngx_http_a2a_client_read_end(ngx_http_a2a_ctx_t *ctx)
{
    ngx_pool_t            *pool = ctx->request->pool;
    ngx_http_a2a_vars_t   *vars = &ctx->vars;
    ngx_http_a2a_client_t *client = ctx->client;

    if (ctx->query.pool == pool) {
        return;
    }

    ngx_http_a2a_read_record(client->claim->share, &ctx->query);

    /* the access log reads these later */

    if (ngx_http_a2a_copy(pool, &vars->task_id, &vars->task_id) != NGX_OK
        || ngx_http_a2a_copy(pool, &vars->context_id, &vars->context_id)
               != NGX_OK
        || ngx_http_a2a_copy(pool, &vars->skill, &vars->skill) != NGX_OK)
    {
        ngx_str_null(&vars->task_id);
        ngx_str_null(&vars->context_id);
        ngx_str_null(&vars->skill);
    }

    ctx->query.pool = pool;

    ngx_http_a2a_read_queue_leave(client);
}
