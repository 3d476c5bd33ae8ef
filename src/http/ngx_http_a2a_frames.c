
/* A reply of server-sent events, and its client's pace. */

#include "base/ngx_http_a2a_json.h"
#include "http/ngx_http_a2a_client.h"
#include "http/ngx_http_a2a_frames.h"


#define NGX_HTTP_A2A_FRAMES_FIRST 768


static void ngx_http_a2a_frames_timer(ngx_event_t *ev);
static void ngx_http_a2a_frames_writable(ngx_http_request_t *r);


ngx_int_t
ngx_http_a2a_frames_init(ngx_http_a2a_frames_t *f, ngx_http_a2a_ctx_t *ctx)
{
    ngx_pool_cleanup_t *cln;

    cln = ngx_pool_cleanup_add(ctx->request->pool, 0);
    if (cln == NULL) {
        return NGX_ERROR;
    }

    cln->handler = ngx_http_a2a_frames_discard;
    cln->data = f;

    f->ctx = ctx;

    f->timer.handler = ngx_http_a2a_frames_timer;
    f->timer.data = f;
    f->timer.log = ctx->request->connection->log;

    ngx_http_a2a_reply_buf(ctx, &f->out);
    f->out.first = NGX_HTTP_A2A_FRAMES_FIRST;

    ctx->frames = f;

    return NGX_OK;
}


ngx_http_a2a_buf_t *
ngx_http_a2a_frames_out(ngx_http_a2a_frames_t *f)
{
    if (f->pool) {
        return &f->out;
    }

    f->pool = ngx_create_pool(NGX_HTTP_A2A_FRAMES_POOL, f->timer.log);

    if (f->pool) {
        f->out.pool = f->pool;

    } else {
        f->out.failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
    }

    return &f->out;
}


static void
ngx_http_a2a_frames_free_out(ngx_http_a2a_frames_t *f)
{
    if (f->pool) {
        ngx_destroy_pool(f->pool);
        f->pool = NULL;
    }

    ngx_http_a2a_buf_init(&f->out, f->ctx->request->pool,
                          NGX_HTTP_A2A_FRAMES_FIRST, f->out.max);
}


static void
ngx_http_a2a_frames_stop(ngx_http_a2a_frames_t *f)
{
    ngx_http_a2a_gauge_drop(f->gauge);
    f->gauge = NULL;

    if (f->timer.timer_set) {
        ngx_del_timer(&f->timer);
    }
}


void
ngx_http_a2a_frames_discard(void *data)
{
    ngx_http_a2a_frames_stop(data);
    ngx_http_a2a_frames_free_out(data);
}


void
ngx_http_a2a_frames_end(ngx_http_a2a_frames_t *f, ngx_int_t rc)
{
    ngx_http_a2a_frames_stop(f);
    ngx_http_a2a_finalize(f->ctx, rc);
}


ngx_int_t
ngx_http_a2a_frames_open(ngx_http_a2a_frames_t *f)
{
    ngx_int_t             rc;
    ngx_http_request_t   *r = f->ctx->request;
    ngx_http_a2a_space_t *space = f->ctx->agent->space;

    static ngx_str_t no_cache = ngx_string("no-cache, no-transform");
    static ngx_str_t no = ngx_string("no");

    r->headers_out.status = NGX_HTTP_OK;
    ngx_str_set(&r->headers_out.content_type, "text/event-stream");
    r->headers_out.content_type_len = r->headers_out.content_type.len;

    if (f->out.failed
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

    f->opened = 1;
    f->gauge = ngx_http_a2a_gauge_add(ngx_http_a2a_streams_key(space));

    ngx_http_a2a_count(space->stats->streams_opened);

    r->write_event_handler = ngx_http_a2a_frames_writable;

    ngx_add_timer(&f->timer, f->ctx->agent->heartbeat);

    return NGX_OK;
}


static void
ngx_http_a2a_frames_drop(ngx_http_a2a_frames_t *f, ngx_int_t rc)
{
    ngx_http_a2a_count(f->ctx->agent->space->stats->streams_dropped);
    ngx_http_a2a_frames_end(f, rc);
}


void
ngx_http_a2a_frames_write(ngx_http_a2a_frames_t *f)
{
    ngx_int_t                 rc;
    ngx_buf_t                *b = &f->buf;
    ngx_chain_t               out;
    ngx_event_t              *wev;
    ngx_http_request_t       *r = f->ctx->request;
    ngx_http_core_loc_conf_t *clcf;

    while (b->pos == b->last) {

        if (b->start) {
            ngx_memzero(b, sizeof(ngx_buf_t));
            ngx_http_a2a_frames_free_out(f);
        }

        if (!f->ending) {
            f->render(f->ctx);
        }

        /* some readers of event streams end a line wherever Unicode does */

        ngx_http_a2a_json_escape_breaks(&f->out);

        if (f->out.failed) {
            ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
                          "a2a has no room for the frames of a stream");
            ngx_http_a2a_frames_drop(f, NGX_ERROR);
            return;
        }

        if (f->out.str.len == 0 && !f->ending) {
            break;
        }

        b->start = b->pos = f->out.str.data;
        b->end = b->last = b->pos + f->out.str.len;
        b->memory = (f->out.str.len != 0);
        b->flush = 1;
        b->last_buf = (f->ending && r == r->main);
        b->last_in_chain = f->ending;

        out.buf = b;
        out.next = NULL;

        rc = ngx_http_output_filter(r, &out);

        if (rc != NGX_ERROR && f->ending && ngx_http_a2a_is_unread(r)
            && ngx_http_a2a_client_unread(f->ctx, f->out.size) != NGX_OK)
        {
            rc = NGX_ERROR;
        }

        /* a lingering close keeps the pool for as long as the client likes */

        if (rc == NGX_OK && f->ending && b->pos == b->last) {
            ngx_http_a2a_frames_free_out(f);
        }

        if (rc == NGX_ERROR || f->ending) {
            ngx_http_a2a_frames_end(f, rc);
            return;
        }
    }

    if (b->pos == b->last) {
        ngx_http_a2a_client_caught_up(f->ctx);

    } else if (ngx_http_a2a_client_unread(
                   f->ctx,
                   f->out.size + ngx_http_a2a_query_memory(&f->ctx->query))
               != NGX_OK)
    {
        ngx_http_a2a_frames_end(f, NGX_ERROR);
        return;
    }

    wev = r->connection->write;

    /* no timeout runs under limit_rate, or while another subrequest writes */

    if (wev->delayed || r != r->connection->data) {
        return;
    }

    clcf = ngx_http_get_module_loc_conf(r, ngx_http_core_module);

    if (ngx_handle_write_event(wev, clcf->send_lowat) != NGX_OK) {
        ngx_http_a2a_frames_end(f, NGX_ERROR);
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
ngx_http_a2a_frames_writable(ngx_http_request_t *r)
{
    ngx_connection_t      *c = r->connection;
    ngx_http_a2a_ctx_t    *ctx;
    ngx_http_a2a_frames_t *f;

    ctx = ngx_http_get_module_ctx(r, ngx_http_a2a_module);
    f = ctx->frames;

    if (c->write->timedout) {
        ngx_log_error(NGX_LOG_INFO, c->log, NGX_ETIMEDOUT, "client timed out");

        c->timedout = 1;

        ngx_http_a2a_frames_drop(f, NGX_HTTP_REQUEST_TIME_OUT);
        return;
    }

    if (!c->write->delayed) {
        if (c->write->timer_set) {
            ngx_del_timer(c->write);
        }

        if (ngx_http_output_filter(r, NULL) == NGX_ERROR) {
            ngx_http_a2a_frames_end(f, NGX_ERROR);
            return;
        }
    }

    ngx_http_a2a_frames_write(f);
}


static void
ngx_http_a2a_frames_timer(ngx_event_t *ev)
{
    ngx_http_a2a_frames_t *f = ev->data;

    if (!f->opened) {
        f->ctx->query.handler(&f->ctx->query);
        return;
    }

    ngx_add_timer(ev, f->ctx->agent->heartbeat);

    /* an idle stream's buffer has been taken and emptied */

    if (f->buf.start == NULL) {
        f->heartbeat(f->ctx);
    }

    ngx_http_a2a_frames_write(f);
}
