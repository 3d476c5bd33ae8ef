
/*
 * The connections in use are nginx's own count, which covers other locations
 * and multiplexed clients, plus the calls that are claimed but not yet open.
 * Idle connections count as free, since they can be closed.
 */


#include "base/ngx_http_a2a_util.h"
#include "call/ngx_http_a2a_connections.h"


/* for what a worker opens besides connections, such as reopened logs */
#define NGX_HTTP_A2A_SPARE_DESCRIPTORS 8

/* idle connections that one admission closes */
#define NGX_HTTP_A2A_CLOSE_AT_ONCE 32


/* in the pool of an upstream connection that has been kept alive */
typedef struct {
    ngx_queue_t       queue;
    ngx_connection_t *idle; /* NULL while a call uses it */
} ngx_http_a2a_kept_t;


ngx_uint_t ngx_http_a2a_calls_open;

static ngx_uint_t ngx_http_a2a_capacity;
static ngx_uint_t ngx_http_a2a_reserve;

/* the keepalive module's own, the same for every call */
static ngx_event_get_peer_pt  ngx_http_a2a_keepalive_get;
static ngx_event_free_peer_pt ngx_http_a2a_keepalive_free;

/* the idle connections that it keeps, oldest first */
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


/*
 * Closes idle upstream connections, and then idle clients: nginx closes those
 * when it runs out of connections, but not when it runs out of descriptors.
 */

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
ngx_http_a2a_kept_remove(void *data)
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
    ngx_http_a2a_kept_t *kept;
    ngx_pool_cleanup_t  *cln;

    kept = ngx_http_a2a_cleanup_data(c->pool, ngx_http_a2a_kept_remove);
    if (kept) {
        return kept;
    }

    cln = ngx_pool_cleanup_add(c->pool, sizeof(ngx_http_a2a_kept_t));
    if (cln == NULL) {
        return NULL;
    }

    ngx_memzero(cln->data, sizeof(ngx_http_a2a_kept_t));
    cln->handler = ngx_http_a2a_kept_remove;

    return cln->data;
}


static ngx_int_t
ngx_http_a2a_kept_get(ngx_peer_connection_t *pc, void *data)
{
    ngx_int_t            rc;
    ngx_http_a2a_kept_t *kept;

    rc = ngx_http_a2a_keepalive_get(pc, data);

    kept = (rc == NGX_DONE) ? ngx_http_a2a_kept_of(pc->connection) : NULL;

    if (kept) {
        ngx_http_a2a_kept_remove(kept);
    }

    return rc;
}


static void
ngx_http_a2a_kept_free(ngx_peer_connection_t *pc, void *data, ngx_uint_t state)
{
    ngx_connection_t    *c = pc->connection;
    ngx_http_a2a_kept_t *kept;

    ngx_http_a2a_keepalive_free(pc, data, state);

    /* the module may take the connection and at once find it closed */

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


void
ngx_http_a2a_connections_watch(ngx_peer_connection_t *pc)
{
    ngx_http_a2a_keepalive_get = pc->get;
    ngx_http_a2a_keepalive_free = pc->free;

    pc->get = ngx_http_a2a_kept_get;
    pc->free = ngx_http_a2a_kept_free;
}
