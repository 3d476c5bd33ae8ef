
#include "call/ngx_http_a2a_connections.h"
#include "http/ngx_http_a2a_client.h"


/*
 * Unread replies may take the larger of these.  Reading tasks and rendering
 * them takes up to as much again.
 */
#define NGX_HTTP_A2A_UNREAD_MAX   (64 * 1024 * 1024)
#define NGX_HTTP_A2A_UNREAD_TASKS 8

/* a reply whose client takes nothing for this long makes way for work done */
#define NGX_HTTP_A2A_STALL 2000

/* a request's own pools and buffers */
#define NGX_HTTP_A2A_REQUEST_COST 16384

/* a body stays in the pool as it came, as it was parsed and as it was read */
#define NGX_HTTP_A2A_BODY_COPIES 3

/*
 * A read's size is known only when it is over, and large ones hold up all that
 * the worker asks of Redis, so few are under way at once.  Past this many, each
 * caller has one.
 */
#define NGX_HTTP_A2A_READS_AT_ONCE 4
#define NGX_HTTP_A2A_READ_POOL     4096

/* callers whose reads have been small may have more, to share a round trip */
#define NGX_HTTP_A2A_SMALL_READS      256
#define NGX_HTTP_A2A_SMALL_READS_EACH 64

/* a large read is held against its caller for 1 ms per this many bytes */
#define NGX_HTTP_A2A_READ_RATE     16384
#define NGX_HTTP_A2A_READ_DEBT_MAX 60000

#define NGX_HTTP_A2A_HABITS 251


/* how a caller has been reading; a share may not last between two requests */
typedef struct {
    ngx_rbtree_key_t key;
    ngx_msec_t       time; /* of its latest read */
    ngx_msec_t       debt; /* for how much longer its large ones then counted */
} ngx_http_a2a_habit_t;


struct ngx_http_a2a_client_s {
    ngx_http_a2a_ctx_t   *ctx;
    ngx_http_a2a_claim_t *claim;

    /* each is in its queue unless "next" is NULL */
    ngx_queue_t unread;
    ngx_queue_t reader;

    /* what the client was last seen to have taken, and when */
    off_t      sent;
    ngx_msec_t seen;

    ngx_http_a2a_resume_pt start;
    size_t                 wanted;
    ngx_event_t           *resume;
    ngx_pool_t            *read_pool;
};


static void ngx_http_a2a_client_cleanup(void *data);
static void ngx_http_a2a_client_resume(ngx_event_t *ev);


/* oldest first */
static ngx_queue_t ngx_http_a2a_unread = { &ngx_http_a2a_unread,
                                           &ngx_http_a2a_unread };

static ngx_http_a2a_habit_t ngx_http_a2a_habits[NGX_HTTP_A2A_HABITS];

#define ngx_http_a2a_habit_of(share)                                           \
    (&ngx_http_a2a_habits[(share)->node.key % NGX_HTTP_A2A_HABITS])


static ngx_http_a2a_client_t *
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
ngx_http_a2a_client_leave(ngx_queue_t *link)
{
    if (link->next) {
        ngx_queue_remove(link);
        link->next = NULL;
    }
}


static void
ngx_http_a2a_client_forget(ngx_http_a2a_client_t *client)
{
    ngx_http_a2a_client_leave(&client->unread);

    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_UNREAD, 0);
    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_MEMORY, 0);
}


/*
 * While a caller has clients in line, either it has a read under way or the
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


/* gives up the client's turn to read, or its place in line */

static void
ngx_http_a2a_client_pass_turn(ngx_http_a2a_client_t *client)
{
    ngx_http_a2a_client_leave(&client->reader);

    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_QUEUED, 0);
    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_READS, 0);

    ngx_http_a2a_readers_wake(client->claim->share);
}


static void
ngx_http_a2a_client_cleanup(void *data)
{
    ngx_http_a2a_client_t *client = data;

    ngx_http_a2a_client_leave(&client->unread);
    ngx_http_a2a_client_pass_turn(client);

    if (client->read_pool) {
        ngx_destroy_pool(client->read_pool);
    }

    if (client->resume && client->resume->timer_set) {
        ngx_del_timer(client->resume);
    }

    if (client->resume && client->resume->posted) {
        ngx_delete_posted_event(client->resume);
    }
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


/* whether "a" is of a heavier caller, or bearer, than "b" with "more" bytes */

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


/* the oldest unread reply of the heaviest caller, or NULL */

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


/* there is also room if it can be taken from a heavier caller */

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

    /* a reply that is larger than the limit must have its turn too */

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


static void
ngx_http_a2a_habit_note(ngx_http_a2a_share_t *share, ngx_http_a2a_query_t *q)
{
    size_t                 size;
    ngx_uint_t             i;
    ngx_msec_t             debt;
    ngx_http_a2a_habit_t  *habit = ngx_http_a2a_habit_of(share);
    ngx_http_a2a_stored_t *page = q->items;

    size = q->log ? q->log->len : 0;

    for (i = 0; i < q->nitems; i++) {
        size += page[i].log.len;
    }

    if (habit->key != share->node.key) {
        habit->key = share->node.key;
        habit->debt = 0;
    }

    debt = habit->debt - ngx_min(ngx_current_msec - habit->time, habit->debt);

    if (size > NGX_HTTP_A2A_SMALL_REPLY) {
        debt += size / NGX_HTTP_A2A_READ_RATE;
    }

    habit->time = ngx_current_msec;
    habit->debt = ngx_min(debt, NGX_HTTP_A2A_READ_DEBT_MAX);
}


static ngx_uint_t
ngx_http_a2a_has_few_reads(ngx_http_a2a_share_t *share)
{
    return share->held[NGX_HTTP_A2A_READS] == 0
           || ngx_http_a2a_held[NGX_HTTP_A2A_READS]
                  < NGX_HTTP_A2A_READS_AT_ONCE;
}


static ngx_uint_t
ngx_http_a2a_has_turn(ngx_http_a2a_share_t *share)
{
    ngx_http_a2a_habit_t *habit = ngx_http_a2a_habit_of(share);

    return ngx_http_a2a_has_few_reads(share)
           || (habit->key == share->node.key && habit->debt == 0
               && share->held[NGX_HTTP_A2A_READS]
                      < NGX_HTTP_A2A_SMALL_READS_EACH
               && ngx_http_a2a_held[NGX_HTTP_A2A_READS]
                      < NGX_HTTP_A2A_SMALL_READS);
}


static void
ngx_http_a2a_client_aside(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_ctx_t *ctx = q->data;

    ngx_http_a2a_client_pass_turn(ctx->client);
}


/* after NGX_OK the request may be gone */

static ngx_int_t
ngx_http_a2a_client_take_turn(ngx_http_a2a_client_t *client)
{
    ngx_http_a2a_ctx_t   *ctx = client->ctx;
    ngx_http_a2a_query_t *q = &ctx->query;

    client->read_pool =
        ngx_create_pool(NGX_HTTP_A2A_READ_POOL, ctx->request->connection->log);
    if (client->read_pool == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    ngx_http_a2a_client_leave(&client->reader);

    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_QUEUED, 0);
    ngx_http_a2a_claim_set(client->claim, NGX_HTTP_A2A_READS, 1);

    q->pool = client->read_pool;
    q->log = NULL;
    q->aside = ngx_http_a2a_client_aside;

    client->start(ctx);

    return NGX_OK;
}


static void
ngx_http_a2a_client_line_up(ngx_http_a2a_client_t *client)
{
    ngx_http_a2a_claim_t *claim = client->claim;

    ngx_http_a2a_claim_set(claim, NGX_HTTP_A2A_QUEUED, 1);
    ngx_queue_insert_tail(&claim->share->readers, &client->reader);

    ngx_http_a2a_readers_wake(claim->share);
}


static void
ngx_http_a2a_client_resume(ngx_event_t *ev)
{
    ngx_http_a2a_client_t *client = ev->data;
    ngx_http_a2a_share_t  *share = client->claim->share;

    if (client->wanted
        && ngx_http_a2a_client_room(client->ctx, client->wanted, NULL)
               != NGX_OK)
    {
        ngx_http_a2a_client_pass_turn(client);
        ngx_add_timer(ev, NGX_HTTP_A2A_ROOM_POLL);
        return;
    }

    if (client->reader.next == NULL) {
        ngx_http_a2a_client_line_up(client);
        return;
    }

    if (!ngx_http_a2a_has_turn(share)) {
        return;
    }

    ngx_http_a2a_share_hold(share);

    if (ngx_http_a2a_client_take_turn(client) != NGX_OK) {
        ngx_http_a2a_finalize(client->ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
    }

    /*
     * The next comes behind the handler of a read that took its memory at once,
     * so those never pile up.  Redis answers only so many bytes at a time.
     */

    ngx_http_a2a_readers_wake(share);
    ngx_http_a2a_share_put(share);
}


ngx_int_t
ngx_http_a2a_client_read(ngx_http_a2a_ctx_t *ctx, size_t size,
                         ngx_http_a2a_resume_pt start)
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
        return ngx_http_a2a_client_take_turn(client);
    }

    /* a line takes connections, but a caller with many tasks may still read */

    if (size == 0 && !ngx_http_a2a_has_turn(claim->share)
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

        client->resume->handler = ngx_http_a2a_client_resume;
        client->resume->data = client;
        client->resume->log = r->connection->log;
    }

    ngx_http_a2a_client_line_up(client);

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

    ngx_http_a2a_habit_note(client->claim->share, &ctx->query);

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

    ngx_destroy_pool(client->read_pool);
    client->read_pool = NULL;

    ngx_http_a2a_client_pass_turn(client);
}
