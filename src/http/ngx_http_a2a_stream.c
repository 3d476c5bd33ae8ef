
/*
 * A stream is a cursor into its task's log and one buffer.  Nothing more is
 * rendered until the client has taken that buffer, so a slow client costs
 * little memory and holds up nobody; send_timeout drops it.
 */

#include "base/ngx_http_a2a_host.h"
#include "base/ngx_http_a2a_json.h"
#include "http/ngx_http_a2a_client.h"
#include "http/ngx_http_a2a_endpoint.h"


#define NGX_HTTP_A2A_STREAM_BATCH 12288

/* small enough for malloc's fastest path, and large enough for a chunk */
#define NGX_HTTP_A2A_STREAM_POOL  1000
#define NGX_HTTP_A2A_STREAM_FIRST 768

/*
 * How long the first frame waits to see if a bare message is the answer, or
 * which extensions are active: a small part of the silence that the agent's
 * clients put up with.
 */
#define ngx_http_a2a_bare_wait(agent) ngx_max((agent)->heartbeat / 12, 250)


typedef struct {
    ngx_http_a2a_ctx_t     *ctx;
    ngx_http_a2a_request_t *req;
    ngx_http_a2a_gauge_t   *gauge;

    ngx_http_a2a_head_t head; /* the ids, which outlast the query */
    ngx_uint_t          sequence;
    size_t              offset;

    /* an "input-required" before this offset is history, and ends no stream */
    size_t replayed;

    ngx_uint_t resume; /* Last-Event-ID, or 0 */

    ngx_pool_t *pool; /* of "out", only until the client has taken that */
    ngx_http_a2a_buf_t out;
    ngx_buf_t          buf;
    ngx_event_t        timer;

    unsigned opened:1;
    unsigned waited:1;
    unsigned ending:1; /* the last frame is rendered */
} ngx_http_a2a_stream_t;


static void      ngx_http_a2a_stream_cleanup(void *data);
static void      ngx_http_a2a_stream_changed(ngx_http_a2a_query_t *q);
static void      ngx_http_a2a_stream_timer(ngx_event_t *ev);
static void      ngx_http_a2a_stream_writable(ngx_http_request_t *r);
static ngx_int_t ngx_http_a2a_stream_open(ngx_http_a2a_stream_t *s);
static void      ngx_http_a2a_stream_write(ngx_http_a2a_stream_t *s);


ngx_int_t
ngx_http_a2a_stream(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_request_t *req)
{
    ngx_int_t              n;
    ngx_str_t             *id;
    ngx_http_request_t    *r = ctx->request;
    ngx_pool_cleanup_t    *cln;
    ngx_http_a2a_stream_t *s;

    s = ngx_pcalloc(r->pool, sizeof(ngx_http_a2a_stream_t));
    cln = ngx_pool_cleanup_add(r->pool, 0);

    if (s == NULL || cln == NULL) {
        return ngx_http_a2a_no_memory(&ctx->query.error);
    }

    cln->handler = ngx_http_a2a_stream_cleanup;
    cln->data = s;

    s->ctx = ctx;
    s->req = req;

    s->timer.handler = ngx_http_a2a_stream_timer;
    s->timer.data = s;
    s->timer.log = r->connection->log;

    ngx_http_a2a_reply_buf(ctx, &s->out);
    s->out.first = NGX_HTTP_A2A_STREAM_FIRST;

    ctx->data = s;
    ctx->query.handler = ngx_http_a2a_stream_changed;

    id = ngx_http_a2a_header(&r->headers_in.headers, "last-event-id");

    if (id && id->len && req->operation == NGX_HTTP_A2A_SUBSCRIBE) {
        n = ngx_atoi(id->data, id->len);

        if (n == NGX_ERROR) {
            return ngx_http_a2a_error(
                &ctx->query.error, NGX_HTTP_A2A_ERR_PARAMS,
                "Invalid params: Last-Event-ID must be the id of an event");
        }

        s->resume = ngx_max(n, 1);
    }

    return NGX_OK;
}


/* readies the buffer for a write, which fails if this does */

static ngx_http_a2a_buf_t *
ngx_http_a2a_stream_out(ngx_http_a2a_stream_t *s)
{
    if (s->pool) {
        return &s->out;
    }

    s->pool = ngx_create_pool(NGX_HTTP_A2A_STREAM_POOL, s->timer.log);

    if (s->pool) {
        s->out.pool = s->pool;

    } else {
        s->out.failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
    }

    return &s->out;
}


static void
ngx_http_a2a_stream_free_out(ngx_http_a2a_stream_t *s)
{
    if (s->pool) {
        ngx_destroy_pool(s->pool);
        s->pool = NULL;
    }

    ngx_http_a2a_buf_init(&s->out, s->ctx->request->pool,
                          NGX_HTTP_A2A_STREAM_FIRST, s->out.max);
}


static void
ngx_http_a2a_stream_stop(ngx_http_a2a_stream_t *s)
{

    ngx_http_a2a_gauge_drop(s->gauge);
    s->gauge = NULL;

    if (s->timer.timer_set) {
        ngx_del_timer(&s->timer);
    }
}


static void
ngx_http_a2a_stream_cleanup(void *data)
{
    ngx_http_a2a_stream_stop(data);
    ngx_http_a2a_stream_free_out(data);
}


static void
ngx_http_a2a_stream_end(ngx_http_a2a_stream_t *s, ngx_int_t rc)
{
    ngx_http_a2a_stream_stop(s);
    ngx_http_a2a_finalize(s->ctx, rc);
}


static void
ngx_http_a2a_stream_changed(ngx_http_a2a_query_t *q)
{
    ngx_int_t              rc;
    ngx_http_a2a_ctx_t    *ctx = q->data;
    ngx_http_a2a_stream_t *s = ctx->data;

    if (s->opened) {
        ngx_http_a2a_stream_write(s);
        return;
    }

    if (!q->error.kind && s->timer.timer_set
        && ngx_http_a2a_stream_is_silent(q, &s->offset))
    {
        return;
    }

    if (!q->error.kind && !s->waited
        && ngx_http_a2a_stream_must_wait(q, s->req)) {
        s->waited = 1;
        s->offset = q->log->len;

        ngx_add_timer(&s->timer, ngx_http_a2a_bare_wait(ctx->agent));
        return;
    }

    rc = q->error.kind ? NGX_DECLINED : ngx_http_a2a_stream_open(s);

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_stream_cleanup(s);
        ngx_http_a2a_endpoint_error(ctx, s->req, &q->error);

    } else if (!s->opened) {
        ngx_http_a2a_stream_end(s, rc);

    } else {
        ngx_http_a2a_stream_write(s);
    }
}


static ngx_int_t
ngx_http_a2a_stream_first_frame(ngx_http_a2a_stream_t *s, ngx_pool_t *pool)
{
    ngx_uint_t              limit, state;
    ngx_http_a2a_query_t   *q = &s->ctx->query;
    ngx_http_a2a_snapshot_t task;

    /* a follow-up opens after its "working", so as not to look interrupted */

    limit = q->turn ? q->turn + (q->turn > 1) : s->resume;

    if (s->waited && q->head->state == NGX_HTTP_A2A_COMPLETED) {
        if (ngx_http_a2a_snapshot(pool, q->head, q->log, 0, &task) != NGX_OK) {
            goto unreadable;
        }

        if (task.bare) {
            ngx_http_a2a_wire_frame_bare(ngx_http_a2a_stream_out(s), s->req,
                                         pool, &task);
            s->ending = 1;
            return NGX_OK;
        }
    }

    if (ngx_http_a2a_snapshot(pool, q->head, q->log, limit, &task) != NGX_OK) {
        goto unreadable;
    }

    state = task.head.state;

    if (s->req->operation != NGX_HTTP_A2A_SUBSCRIBE) {
        s->ending = !ngx_http_a2a_is_active(state);

    } else if (task.sequence < s->resume) {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_PARAMS,
            "Invalid params: Last-Event-ID is past the task's last event, %ui",
            task.sequence);

    } else {
        s->ending = ngx_http_a2a_is_terminal(state);
        s->replayed = q->log->len;

        if (s->ending && !s->resume && !s->req->may_be_finished) {
            return ngx_http_a2a_error(
                &q->error, NGX_HTTP_A2A_ERR_UNSUPPORTED,
                "Task %V is %V; there is nothing to subscribe to", &q->head->id,
                &ngx_http_a2a_state_names[state]);
        }
    }

    s->sequence = task.sequence;
    s->offset = task.head.size;

    ngx_http_a2a_wire_frame_task(ngx_http_a2a_stream_out(s), s->req, pool,
                                 &task, s->ending);

    return NGX_OK;

unreadable:

    return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_INTERNAL,
                              "A stored task cannot be read");
}


/* NGX_DECLINED: refused, with the query's error; else opened, or to be ended */

static ngx_int_t
ngx_http_a2a_stream_open(ngx_http_a2a_stream_t *s)
{
    ngx_int_t             rc;
    ngx_pool_t           *pool;
    ngx_http_request_t   *r = s->ctx->request;
    ngx_http_a2a_query_t *q = &s->ctx->query;
    ngx_http_a2a_space_t *space = q->agent->space;

    static ngx_str_t no_cache = ngx_string("no-cache, no-transform");
    static ngx_str_t no = ngx_string("no");

    /* room is checked first, so that refused subscribers cost no snapshot */

    if (!q->turn
        && ngx_http_a2a_client_room(s->ctx, q->log->len, &q->error) != NGX_OK)
    {
        return NGX_DECLINED;
    }

    pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE / 4, r->connection->log);
    if (pool == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    rc = ngx_http_a2a_stream_first_frame(s, pool);

    ngx_destroy_pool(pool);

    if (rc != NGX_OK) {
        return NGX_DECLINED;
    }

    s->head.id = s->ctx->vars.task_id;
    s->head.context_id = s->ctx->vars.context_id;

    r->headers_out.status = NGX_HTTP_OK;
    ngx_str_set(&r->headers_out.content_type, "text/event-stream");
    r->headers_out.content_type_len = r->headers_out.content_type.len;

    if (s->out.failed
        || ngx_http_a2a_extensions_confirm(s->ctx, s->req) != NGX_OK
        || ngx_http_a2a_reply_header(r, "Cache-Control", &no_cache) != NGX_OK
        || ngx_http_a2a_reply_header(r, "X-Accel-Buffering", &no) != NGX_OK)
    {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    if (ngx_tcp_nodelay(r->connection) != NGX_OK) {
        return NGX_ERROR;
    }

    rc = ngx_http_send_header(r);

    /* under "mirror", nobody would ever take the frames */

    if (rc == NGX_ERROR || rc > NGX_OK || r->header_only) {
        return rc;
    }

    s->opened = 1;
    s->gauge = ngx_http_a2a_gauge_add(ngx_http_a2a_streams_key(space));

    ngx_http_a2a_count(space->stats->streams_opened);

    r->write_event_handler = ngx_http_a2a_stream_writable;

    ngx_add_timer(&s->timer, q->agent->heartbeat);

    return NGX_OK;
}


/* what some clients need before the event that ends their stream */

static ngx_int_t
ngx_http_a2a_stream_sum_up(ngx_http_a2a_stream_t *s, ngx_pool_t *pool,
                           ngx_http_a2a_event_t *ev)
{
    ngx_http_a2a_query_t   *q = &s->ctx->query;
    ngx_http_a2a_snapshot_t task;

    if (ngx_http_a2a_snapshot(pool, q->head, q->log, s->sequence + 1, &task)
        != NGX_OK)
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    ngx_http_a2a_wire_frame_ending(ngx_http_a2a_stream_out(s), s->req, pool,
                                   &task, ev);

    return NGX_OK;
}


/* renders the next batch of events, or the query's error */

static void
ngx_http_a2a_stream_render(ngx_http_a2a_stream_t *s)
{
    size_t                end, size;
    ngx_str_t             rest;
    ngx_uint_t            last, whole;
    ngx_pool_t           *pool;
    ngx_http_a2a_event_t  ev;
    ngx_http_a2a_query_t *q = &s->ctx->query;

    if (!q->error.kind && s->offset == q->log->len) {
        return;
    }

    pool = q->error.kind
               ? NULL
               : ngx_create_pool(NGX_HTTP_A2A_STREAM_POOL, s->timer.log);

    while (pool && !s->ending && s->offset < q->log->len
           && s->out.str.len < NGX_HTTP_A2A_STREAM_BATCH && !s->out.failed)
    {
        rest.data = q->log->data + s->offset;
        rest.len = q->log->len - s->offset;

        if (ngx_http_a2a_event_decode(pool, &rest, &ev) != NGX_OK) {
            (void) ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_INTERNAL,
                                      "A stored task cannot be read");
            break;
        }

        end = q->log->len - rest.len;

        last = ev.type == NGX_HTTP_A2A_EVENT_STATUS && !ev.amendment
               && (ngx_http_a2a_is_terminal(ev.state)
                   || (ngx_http_a2a_is_interrupted(ev.state)
                       && end >= s->replayed));

        whole = last && ngx_http_a2a_wire_needs_task(s->req, &ev);
        size = whole ? end : end - s->offset;

        if (size > NGX_HTTP_A2A_SMALL_REPLY
            && ngx_http_a2a_client_room(s->ctx, size, NULL) != NGX_OK)
        {
            ngx_add_timer(&s->timer, NGX_HTTP_A2A_ROOM_POLL);
            break;
        }

        s->offset = end;
        s->ending = last;

        if (whole && ngx_http_a2a_stream_sum_up(s, pool, &ev) != NGX_OK) {
            break;
        }

        ngx_http_a2a_wire_frame_event(ngx_http_a2a_stream_out(s), s->req, pool,
                                      &s->head, &ev, ++s->sequence, s->ending);
    }

    if (pool) {
        ngx_destroy_pool(pool);

    } else if (!q->error.kind) {
        (void) ngx_http_a2a_no_memory(&q->error);
    }

    if (q->error.kind) {
        ngx_http_a2a_wire_frame_error(ngx_http_a2a_stream_out(s), s->req,
                                      &s->head, &q->error);
        s->ending = 1;
    }
}


static void
ngx_http_a2a_stream_drop(ngx_http_a2a_stream_t *s, ngx_int_t rc)
{
    ngx_http_a2a_count(s->ctx->agent->space->stats->streams_dropped);
    ngx_http_a2a_stream_end(s, rc);
}


/* writes until the log ends or the socket is full; may end the request */

static void
ngx_http_a2a_stream_write(ngx_http_a2a_stream_t *s)
{
    ngx_int_t                 rc;
    ngx_buf_t                *b = &s->buf;
    ngx_chain_t               out;
    ngx_event_t              *wev;
    ngx_http_request_t       *r = s->ctx->request;
    ngx_http_core_loc_conf_t *clcf;

    while (b->pos == b->last) {

        if (b->start) {
            ngx_memzero(b, sizeof(ngx_buf_t));
            ngx_http_a2a_stream_free_out(s);
        }

        if (!s->ending) {
            ngx_http_a2a_stream_render(s);
        }

        /* some readers of event streams end a line wherever Unicode does */

        ngx_http_a2a_json_escape_breaks(&s->out);

        if (s->out.failed) {
            ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
                          "a2a has no room for the frames of a stream");
            ngx_http_a2a_stream_drop(s, NGX_ERROR);
            return;
        }

        if (s->out.str.len == 0 && !s->ending) {
            break;
        }

        b->start = b->pos = s->out.str.data;
        b->end = b->last = b->pos + s->out.str.len;
        b->memory = (s->out.str.len != 0);
        b->flush = 1;
        b->last_buf = (s->ending && r == r->main);
        b->last_in_chain = s->ending;

        out.buf = b;
        out.next = NULL;

        rc = ngx_http_output_filter(r, &out);

        if (rc != NGX_ERROR && s->ending && ngx_http_a2a_is_unread(r)
            && ngx_http_a2a_client_unread(s->ctx, s->out.size) != NGX_OK)
        {
            rc = NGX_ERROR;
        }

        /* a lingering close keeps the pool for as long as the client likes */

        if (rc == NGX_OK && s->ending && b->pos == b->last) {
            ngx_http_a2a_stream_free_out(s);
        }

        if (rc == NGX_ERROR || s->ending) {
            ngx_http_a2a_stream_end(s, rc);
            return;
        }
    }

    if (b->pos == b->last) {
        ngx_http_a2a_client_caught_up(s->ctx);

    } else if (ngx_http_a2a_client_unread(
                   s->ctx,
                   s->out.size + ngx_http_a2a_query_memory(&s->ctx->query))
               != NGX_OK)
    {
        ngx_http_a2a_stream_end(s, NGX_ERROR);
        return;
    }

    wev = r->connection->write;

    /* no timeout runs under limit_rate, or while another subrequest writes */

    if (wev->delayed || r != r->connection->data) {
        return;
    }

    clcf = ngx_http_get_module_loc_conf(r, ngx_http_core_module);

    if (ngx_handle_write_event(wev, clcf->send_lowat) != NGX_OK) {
        ngx_http_a2a_stream_end(s, NGX_ERROR);
        return;
    }

    /* only the client's progress, in the write handler, renews the timeout */

    if (b->pos != b->last || (wev->active && !wev->ready)) {
        if (!wev->timer_set) {
            ngx_add_timer(wev, clcf->send_timeout);
        }

    } else if (wev->timer_set) {
        ngx_del_timer(wev);
    }
}


static void
ngx_http_a2a_stream_writable(ngx_http_request_t *r)
{
    ngx_connection_t      *c = r->connection;
    ngx_http_a2a_ctx_t    *ctx;
    ngx_http_a2a_stream_t *s;

    ctx = ngx_http_get_module_ctx(r, ngx_http_a2a_module);
    s = ctx->data;

    if (c->write->timedout) {
        ngx_log_error(NGX_LOG_INFO, c->log, NGX_ETIMEDOUT, "client timed out");

        c->timedout = 1;

        ngx_http_a2a_stream_drop(s, NGX_HTTP_REQUEST_TIME_OUT);
        return;
    }

    if (!c->write->delayed) {
        if (c->write->timer_set) {
            ngx_del_timer(c->write);
        }

        if (ngx_http_output_filter(r, NULL) == NGX_ERROR) {
            ngx_http_a2a_stream_end(s, NGX_ERROR);
            return;
        }
    }

    ngx_http_a2a_stream_write(s);
}


static void
ngx_http_a2a_stream_timer(ngx_event_t *ev)
{
    ngx_http_a2a_stream_t *s = ev->data;

    if (!s->opened) {
        ngx_http_a2a_stream_changed(&s->ctx->query);
        return;
    }

    ngx_add_timer(ev, s->ctx->agent->heartbeat);

    /* an idle stream's buffer has been taken and emptied */

    if (s->buf.start == NULL) {
        ngx_http_a2a_wire_heartbeat(ngx_http_a2a_stream_out(s), s->req);
    }

    ngx_http_a2a_stream_write(s);
}
