
/*
 * What is in use is taken from nginx, which knows of other locations and of
 * clients that share a connection.  To that come the calls that are claimed
 * and not yet open.  Idle connections count as free, since they can be closed.
 */


#include "call/ngx_http_a2a_connections.h"


/* for what a worker opens besides connections, such as reopened logs */
#define NGX_HTTP_A2A_SPARE_DESCRIPTORS 8

/* idle connections that one admission closes */
#define NGX_HTTP_A2A_CLOSE_AT_ONCE 32


/* in the pool of a connection that has been kept */
typedef struct {
    ngx_queue_t       queue;
    ngx_connection_t *idle; /* NULL while a call uses it */
} ngx_http_a2a_kept_t;


/* the keepalive module's balancer for one request */
typedef struct {
    void                          *data;
    ngx_event_get_peer_pt          get;
    ngx_event_free_peer_pt         free;
    ngx_event_set_peer_session_pt  set_session;
    ngx_event_save_peer_session_pt save_session;
} ngx_http_a2a_keeper_t;


ngx_uint_t ngx_http_a2a_calls_open;

static ngx_uint_t ngx_http_a2a_capacity;
static ngx_uint_t ngx_http_a2a_reserve;

/* oldest first */
static ngx_uint_t  ngx_http_a2a_nkept;
static ngx_queue_t ngx_http_a2a_kept = { &ngx_http_a2a_kept,
                                         &ngx_http_a2a_kept };


ngx_int_t
ngx_http_a2a_connections_init(ngx_cycle_t *cycle, ngx_uint_t descriptors)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == -1) {
        ngx_log_error(NGX_LOG_EMERG, cycle->log, ngx_errno,
                      "getrlimit(RLIMIT_NOFILE) failed");
        return NGX_ERROR;
    }

    descriptors += NGX_HTTP_A2A_SPARE_DESCRIPTORS;
    files.rlim_cur -= ngx_min(files.rlim_cur, descriptors);

    ngx_http_a2a_capacity = ngx_min(files.rlim_cur, cycle->connection_n);
    ngx_http_a2a_reserve = ngx_http_a2a_capacity / 8;

    return NGX_OK;
}


static ngx_uint_t
ngx_http_a2a_connections_taken(void)
{
    size_t calls = ngx_http_a2a_held[NGX_HTTP_A2A_CALLS];

    return ngx_cycle->connection_n - ngx_cycle->free_connection_n + calls
           - ngx_min(calls, ngx_http_a2a_calls_open);
}


/* nginx closes idle clients for want of connections, but not of descriptors */

static void
ngx_http_a2a_connections_trim(ngx_uint_t limit)
{
    ngx_uint_t           n;
    ngx_queue_t         *q;
    ngx_connection_t    *c;
    ngx_http_a2a_kept_t *kept;

    for (n = 0; n < NGX_HTTP_A2A_CLOSE_AT_ONCE
                && ngx_http_a2a_connections_taken() > limit;
         n++)
    {
        if (ngx_http_a2a_nkept) {
            q = ngx_queue_head(&ngx_http_a2a_kept);
            kept = ngx_queue_data(q, ngx_http_a2a_kept_t, queue);
            c = kept->idle;

        } else if (ngx_http_a2a_capacity < ngx_cycle->connection_n
                   && ngx_cycle->reusable_connections_n
                          > ngx_http_a2a_reserve / 2)
        {
            q = ngx_queue_last(&ngx_cycle->reusable_connections_queue);
            c = ngx_queue_data(q, ngx_connection_t, queue);

        } else {
            return;
        }

        c->close = 1;
        c->read->handler(c->read);
    }
}


ngx_http_a2a_own_t
ngx_http_a2a_connections_of(ngx_http_a2a_claim_t *claim)
{
    ngx_http_a2a_own_t own, calls;

    own = ngx_http_a2a_claim_others(claim, NGX_HTTP_A2A_CLIENTS);
    calls = ngx_http_a2a_claim_others(claim, NGX_HTTP_A2A_CALLS);

    own.caller += calls.caller;
    own.bearer += calls.bearer;

    return own;
}


ngx_int_t
ngx_http_a2a_connections_admit(ngx_http_a2a_own_t    own,
                               ngx_http_a2a_error_t *err)
{
    size_t limit, used, ours;

    limit = ngx_http_a2a_capacity - ngx_http_a2a_reserve;
    used = ngx_http_a2a_connections_taken();

    if (ngx_http_a2a_share_fits(limit, used, own, 0)) {
        return NGX_OK;
    }

    ngx_http_a2a_connections_trim(limit);

    used = ngx_http_a2a_connections_taken() - ngx_http_a2a_nkept
           - ngx_cycle->reusable_connections_n;

    ours = ngx_http_a2a_held[NGX_HTTP_A2A_CLIENTS]
           + ngx_http_a2a_held[NGX_HTTP_A2A_CALLS];

    /* a light caller is not refused just because other traffic has grown */

    if (ngx_http_a2a_share_fits(limit, used, own, 0)
        || (ngx_http_a2a_share_fits(limit, ours, own, 0)
            && used + 2 * own.caller <= limit + ngx_http_a2a_reserve / 2))
    {
        return NGX_OK;
    }

    if (err == NULL) {
        return NGX_ERROR;
    }

    return ngx_http_a2a_error(
        err, NGX_HTTP_A2A_ERR_UNAVAILABLE,
        "Too many open connections: this caller has %uz of a worker's %uz (%s)",
        own.caller, limit,
        ngx_http_a2a_capacity < ngx_cycle->connection_n ? "worker_rlimit_nofile"
                                                        : "worker_connections");
}


ngx_uint_t
ngx_http_a2a_connections_scarce(void)
{
    return ngx_http_a2a_connections_taken() + 2 * ngx_http_a2a_reserve
           > ngx_http_a2a_capacity;
}


static void
ngx_http_a2a_kept_leave(void *data)
{
    ngx_http_a2a_kept_t *kept = data;

    if (kept->idle) {
        kept->idle = NULL;

        ngx_queue_remove(&kept->queue);
        ngx_http_a2a_nkept--;
    }
}


static ngx_http_a2a_kept_t *
ngx_http_a2a_kept_of(ngx_connection_t *c)
{
    ngx_pool_cleanup_t *cln;

    for (cln = c->pool->cleanup; cln; cln = cln->next) {
        if (cln->handler == ngx_http_a2a_kept_leave) {
            return cln->data;
        }
    }

    cln = ngx_pool_cleanup_add(c->pool, sizeof(ngx_http_a2a_kept_t));
    if (cln == NULL) {
        return NULL;
    }

    ngx_memzero(cln->data, sizeof(ngx_http_a2a_kept_t));
    cln->handler = ngx_http_a2a_kept_leave;

    return cln->data;
}


static ngx_int_t
ngx_http_a2a_keeper_get(ngx_peer_connection_t *pc, void *data)
{
    ngx_int_t              rc;
    ngx_http_a2a_kept_t   *kept;
    ngx_http_a2a_keeper_t *keeper = data;

    rc = keeper->get(pc, keeper->data);

    kept = (rc == NGX_DONE) ? ngx_http_a2a_kept_of(pc->connection) : NULL;

    if (kept) {
        ngx_http_a2a_kept_leave(kept);
    }

    return rc;
}


static void
ngx_http_a2a_keeper_free(ngx_peer_connection_t *pc, void *data,
                         ngx_uint_t state)
{
    ngx_connection_t      *c = pc->connection;
    ngx_http_a2a_kept_t   *kept;
    ngx_http_a2a_keeper_t *keeper = data;

    keeper->free(pc, keeper->data, state);

    /* it may take the connection, and then find that the peer has closed it */

    if (c == NULL || pc->connection || c->fd == (ngx_socket_t) -1) {
        return;
    }

    kept = ngx_http_a2a_kept_of(c);

    if (kept) {
        kept->idle = c;

        ngx_queue_insert_tail(&ngx_http_a2a_kept, &kept->queue);
        ngx_http_a2a_nkept++;
    }
}


static ngx_int_t
ngx_http_a2a_keeper_set_session(ngx_peer_connection_t *pc, void *data)
{
    ngx_http_a2a_keeper_t *keeper = data;

    return keeper->set_session(pc, keeper->data);
}


static void
ngx_http_a2a_keeper_save_session(ngx_peer_connection_t *pc, void *data)
{
    ngx_http_a2a_keeper_t *keeper = data;

    keeper->save_session(pc, keeper->data);
}


ngx_int_t
ngx_http_a2a_connections_watch(ngx_http_request_t *r)
{
    ngx_peer_connection_t *pc = &r->upstream->peer;
    ngx_http_a2a_keeper_t *keeper;

    keeper = ngx_palloc(r->pool, sizeof(ngx_http_a2a_keeper_t));
    if (keeper == NULL) {
        return NGX_ERROR;
    }

    keeper->data = pc->data;
    keeper->get = pc->get;
    keeper->free = pc->free;
    keeper->set_session = pc->set_session;
    keeper->save_session = pc->save_session;

    pc->data = keeper;
    pc->get = ngx_http_a2a_keeper_get;
    pc->free = ngx_http_a2a_keeper_free;
    pc->set_session = ngx_http_a2a_keeper_set_session;
    pc->save_session = ngx_http_a2a_keeper_save_session;

    return NGX_OK;
}
