
/* A client's claim, and the memory of replies that are not yet read. */


#include "call/ngx_http_a2a_connections.h"
#include "http/ngx_http_a2a_client.h"


/*
 * Unread replies may take the larger of these.  Reading tasks and rendering
 * them takes up to as much again.
 */
#define NGX_HTTP_A2A_UNREAD_MAX   (64 * 1024 * 1024)
#define NGX_HTTP_A2A_UNREAD_TASKS 8

/* a client that reads nothing for this long may be dropped to make room */
#define NGX_HTTP_A2A_STALL 2000

/* a request's own pools and buffers */
#define NGX_HTTP_A2A_REQUEST_COST 16384

/* a body stays in the pool as it came, as it was parsed and as it was read */
#define NGX_HTTP_A2A_BODY_COPIES 3

static void ngx_http_a2a_client_cleanup(void *data);


/* oldest first */
static ngx_queue_t ngx_http_a2a_unread = { &ngx_http_a2a_unread,
                                           &ngx_http_a2a_unread };


ngx_http_a2a_client_t *
ngx_http_a2a_client(ngx_http_a2a_ctx_t *ctx)
{
    uint64_t               id;
    ngx_http_request_t    *r = ctx->request;
    ngx_pool_cleanup_t    *cln;
    ngx_http_a2a_claim_t  *claim;
    ngx_http_a2a_client_t *client;

    if (ctx->client) {
        return ctx->client;
    }

    /* cleanups run last first, and ours needs the claim */

    id = ctx->caller.share
             ? ctx->caller.share
             : ngx_http_a2a_share_of_address(r->connection->sockaddr);

    claim = ngx_http_a2a_claim_create(r->pool, id, ctx->caller.bearer_share);

    cln = claim ? ngx_pool_cleanup_add(r->pool, sizeof(*client)) : NULL;
    if (cln == NULL) {
        return NULL;
    }

    client = cln->data;
    ngx_memzero(client, sizeof(ngx_http_a2a_client_t));

    client->ctx = ctx;
    client->claim = claim;

    cln->handler = ngx_http_a2a_client_cleanup;

    ctx->client = client;
    ctx->query.claim = claim;

    return client;
}


static void
ngx_http_a2a_client_forget(ngx_http_a2a_client_t *client)
{
    ngx_http_a2a_client_unlink(&client->unread);

    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_UNREAD, 0);
    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_MEMORY, 0);
}


static void
ngx_http_a2a_client_cleanup(void *data)
{
    ngx_http_a2a_client_t *client = data;

    ngx_http_a2a_client_unlink(&client->unread);
    ngx_http_a2a_read_queue_leave(client);
}


static size_t
ngx_http_a2a_unread_limit(ngx_http_a2a_ctx_t *ctx)
{
    size_t task;

    task = ngx_min(ctx->agent->task_max_size,
                   NGX_MAX_SIZE_T_VALUE / 4 / NGX_HTTP_A2A_UNREAD_TASKS);

    return ngx_max(task * NGX_HTTP_A2A_UNREAD_TASKS, NGX_HTTP_A2A_UNREAD_MAX);
}


static size_t
ngx_http_a2a_unread_cost(ngx_http_a2a_ctx_t *ctx, size_t size)
{
    return size + NGX_HTTP_A2A_REQUEST_COST
           + NGX_HTTP_A2A_BODY_COPIES * ctx->body.len;
}


/* whether the caller of "a" holds more memory than that of "b", plus "more" */

static ngx_uint_t
ngx_http_a2a_outweighs(ngx_http_a2a_claim_t *a, ngx_http_a2a_claim_t *b,
                       size_t more)
{
    ngx_http_a2a_share_t *x = a->share, *y = b->share;

    if (x == y && a->bearer && b->bearer) {
        x = a->bearer;
        y = b->bearer;
    }

    return x->held[NGX_HTTP_A2A_MEMORY] > y->held[NGX_HTTP_A2A_MEMORY] + more;
}


/* the oldest unread reply of the caller who holds the most, or NULL */

static ngx_http_a2a_client_t *
ngx_http_a2a_unread_heaviest(ngx_http_a2a_client_t *except)
{
    ngx_queue_t           *q;
    ngx_http_a2a_client_t *client, *found = NULL;

    for (q = ngx_queue_head(&ngx_http_a2a_unread);
         q != ngx_queue_sentinel(&ngx_http_a2a_unread); q = ngx_queue_next(q))
    {
        client = ngx_queue_data(q, ngx_http_a2a_client_t, unread);

        if (client != except
            && (found == NULL
                || ngx_http_a2a_outweighs(client->claim, found->claim, 0)))
        {
            found = client;
        }
    }

    return found;
}


static ngx_uint_t
ngx_http_a2a_client_has_stalled(ngx_http_a2a_client_t *client)
{
    off_t sent = client->ctx->request->connection->sent;

    if (client->sent != sent) {
        client->sent = sent;
        client->seen = ngx_current_msec;
    }

    return ngx_current_msec - client->seen >= NGX_HTTP_A2A_STALL;
}


/* there is also room if a caller who holds more can be dropped */

static ngx_int_t
ngx_http_a2a_unread_admit(ngx_http_a2a_client_t *client, size_t cost,
                          ngx_http_a2a_error_t *err)
{
    size_t                 used, limit;
    ngx_http_a2a_own_t     own;
    ngx_http_a2a_client_t *heaviest;
    ngx_http_a2a_claim_t  *claim = client->claim;

    limit = ngx_http_a2a_unread_limit(client->ctx);
    own = ngx_http_a2a_claim_others(claim, NGX_HTTP_A2A_MEMORY);
    used = ngx_http_a2a_held[NGX_HTTP_A2A_MEMORY]
           - claim->held[NGX_HTTP_A2A_MEMORY];

    /* a reply that is larger than the limit must be possible too */

    cost = ngx_min(cost, limit / 2);

    if (ngx_http_a2a_share_fits(limit, used, own, cost)) {
        return NGX_OK;
    }

    heaviest = ngx_http_a2a_unread_heaviest(client);

    if (heaviest && ngx_http_a2a_outweighs(heaviest->claim, claim, cost)) {
        return NGX_OK;
    }

    if (err == NULL) {
        return (used + cost <= limit
                || (heaviest && ngx_http_a2a_client_has_stalled(heaviest)))
                   ? NGX_OK
                   : NGX_ERROR;
    }

    return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_UNAVAILABLE,
                              "Too many large replies are waiting to be read: "
                              "this caller has %uz kB of a worker's %uz kB",
                              own.caller / 1024, limit / 1024);
}


ngx_int_t
ngx_http_a2a_client_admit(ngx_http_a2a_ctx_t *ctx, ngx_uint_t waits)
{
    size_t                *held;
    ngx_http_a2a_client_t *client;

    client = ngx_http_a2a_client(ctx);
    if (client == NULL) {
        return ngx_http_a2a_no_memory(&ctx->query.error);
    }

    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_CLIENTS, waits != 0);

    held = client->claim->share->held;

    if (held[NGX_HTTP_A2A_UNREAD] == 0) {
        return NGX_OK;
    }

    /* the best guess at its reply is the caller's others */

    return ngx_http_a2a_unread_admit(
        client, held[NGX_HTTP_A2A_MEMORY] / held[NGX_HTTP_A2A_UNREAD],
        &ctx->query.error);
}


ngx_int_t
ngx_http_a2a_client_room(ngx_http_a2a_ctx_t *ctx, size_t size,
                         ngx_http_a2a_error_t *err)
{
    ngx_http_a2a_claim_t  *claim;
    ngx_http_a2a_client_t *client;

    if (ngx_http_a2a_held[NGX_HTTP_A2A_UNREAD] == 0) {
        return NGX_OK;
    }

    client = ngx_http_a2a_client(ctx);
    if (client == NULL) {
        return err ? ngx_http_a2a_no_memory(err) : NGX_ERROR;
    }

    claim = client->claim;

    /* a caller who reads its replies holds no connection by them */

    if (err && claim->held[NGX_HTTP_A2A_CLIENTS] == 0
        && claim->share->held[NGX_HTTP_A2A_UNREAD]
        && ngx_http_a2a_connections_admit(ngx_http_a2a_connections_of(claim),
                                          err)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_unread_admit(client,
                                     ngx_http_a2a_unread_cost(ctx, size), err);
}


/* ends the request as send_timeout would */

static void
ngx_http_a2a_client_drop(ngx_http_a2a_client_t *client)
{
    ngx_http_request_t *r = client->ctx->request;
    ngx_connection_t   *c = r->connection;

    ngx_log_error(NGX_LOG_WARN, c->log, 0,
                  "a2a drops a client that has not read its reply, "
                  "to make room for others");

    ngx_http_a2a_client_forget(client);

    /* all is written, and a lingering close heeds only the read event */

    if (c->reusable) {
        c->close = 1;
        ngx_post_event(c->read, &ngx_posted_events);
        return;
    }

#if (NGX_HTTP_V2)

    /* a stream keeps its memory for as long as its frames wait to be sent */

    if (r->stream && r->stream->queued) {
        c = r->stream->connection->connection;
    }

#endif

    if (c->write->timer_set) {
        ngx_del_timer(c->write);
    }

    c->write->delayed = 0;
    c->write->timedout = 1;

    ngx_post_event(c->write, &ngx_posted_events);
}


ngx_int_t
ngx_http_a2a_client_unread(ngx_http_a2a_ctx_t *ctx, size_t size)
{
    size_t                 limit;
    ngx_http_a2a_client_t *client, *heaviest;

    client = ngx_http_a2a_client(ctx);
    if (client == NULL) {
        return NGX_ERROR;
    }

    if (client->unread.next == NULL) {
        ngx_queue_insert_tail(&ngx_http_a2a_unread, &client->unread);

        client->sent = ctx->request->connection->sent;
        client->seen = ngx_current_msec;
    }

    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_CLIENTS, 1);
    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_UNREAD, 1);
    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_MEMORY,
                           ngx_http_a2a_unread_cost(ctx, size));

    limit = ngx_http_a2a_unread_limit(ctx);

    while (ngx_http_a2a_held[NGX_HTTP_A2A_MEMORY] > limit) {
        heaviest = ngx_http_a2a_unread_heaviest(client);
        if (heaviest == NULL) {
            break;
        }

        ngx_http_a2a_client_drop(heaviest);
    }

    return NGX_OK;
}


void
ngx_http_a2a_client_caught_up(ngx_http_a2a_ctx_t *ctx)
{
    if (ctx->client && ctx->client->unread.next) {
        ngx_http_a2a_client_forget(ctx->client);
    }
}
