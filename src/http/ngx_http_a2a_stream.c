
/* An A2A stream: a cursor into its task's log, rendered as the client reads. */

#include "http/ngx_http_a2a_client.h"
#include "http/ngx_http_a2a_endpoint.h"
#include "http/ngx_http_a2a_frames.h"


/*
 * How long the first frame waits to see if a bare message is the answer, or
 * which extensions are active: a small part of the silence that the agent's
 * clients put up with.
 */
#define ngx_http_a2a_bare_wait(agent) ngx_max((agent)->heartbeat / 12, 250)


typedef struct {
    ngx_http_a2a_ctx_t     *ctx;
    ngx_http_a2a_request_t *req;
    ngx_http_a2a_frames_t   frames;

    ngx_http_a2a_head_t head; /* the ids, which outlast the query */
    ngx_uint_t          sequence;
    size_t              offset;

    /* an "input-required" before this offset is history, and ends no stream */
    size_t replayed;

    ngx_uint_t resume; /* Last-Event-ID, or 0 */

    unsigned waited:1;
} ngx_http_a2a_stream_t;


static void      ngx_http_a2a_stream_changed(ngx_http_a2a_query_t *q);
static ngx_int_t ngx_http_a2a_stream_open(ngx_http_a2a_stream_t *s);
static void      ngx_http_a2a_stream_render(ngx_http_a2a_ctx_t *ctx);
static void      ngx_http_a2a_stream_heartbeat(ngx_http_a2a_ctx_t *ctx);


ngx_int_t
ngx_http_a2a_stream(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_request_t *req)
{
    ngx_int_t              n;
    ngx_str_t             *id;
    ngx_http_request_t    *r = ctx->request;
    ngx_http_a2a_stream_t *s;

    s = ngx_pcalloc(r->pool, sizeof(ngx_http_a2a_stream_t));
    if (s == NULL || ngx_http_a2a_frames_init(&s->frames, ctx) != NGX_OK) {
        return ngx_http_a2a_no_memory(&ctx->query.error);
    }

    s->ctx = ctx;
    s->req = req;

    s->frames.render = ngx_http_a2a_stream_render;
    s->frames.heartbeat = ngx_http_a2a_stream_heartbeat;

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


static void
ngx_http_a2a_stream_changed(ngx_http_a2a_query_t *q)
{
    ngx_int_t              rc;
    ngx_http_a2a_ctx_t    *ctx = q->data;
    ngx_http_a2a_stream_t *s = ctx->data;

    if (s->frames.opened) {
        ngx_http_a2a_frames_write(&s->frames);
        return;
    }

    if (!q->error.kind && s->frames.timer.timer_set
        && ngx_http_a2a_stream_is_silent(q, &s->offset))
    {
        return;
    }

    if (!q->error.kind && !s->waited
        && ngx_http_a2a_stream_must_wait(q, s->req)) {
        s->waited = 1;
        s->offset = q->log->len;

        ngx_add_timer(&s->frames.timer, ngx_http_a2a_bare_wait(ctx->agent));
        return;
    }

    rc = q->error.kind ? NGX_DECLINED : ngx_http_a2a_stream_open(s);

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_frames_discard(&s->frames);
        ngx_http_a2a_endpoint_error(ctx, s->req, &q->error);

    } else if (!s->frames.opened) {
        ngx_http_a2a_frames_end(&s->frames, rc);

    } else {
        ngx_http_a2a_frames_write(&s->frames);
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
            ngx_http_a2a_wire_frame_bare(ngx_http_a2a_frames_out(&s->frames),
                                         s->req, pool, &task);
            s->frames.ending = 1;
            return NGX_OK;
        }
    }

    if (ngx_http_a2a_snapshot(pool, q->head, q->log, limit, &task) != NGX_OK) {
        goto unreadable;
    }

    state = task.head.state;

    if (s->req->operation != NGX_HTTP_A2A_SUBSCRIBE) {
        s->frames.ending = !ngx_http_a2a_is_active(state);

    } else if (task.sequence < s->resume) {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_PARAMS,
            "Invalid params: Last-Event-ID is past the task's last event, %ui",
            task.sequence);

    } else {
        s->frames.ending = ngx_http_a2a_is_terminal(state);
        s->replayed = q->log->len;

        if (s->frames.ending && !s->resume && !s->req->may_be_finished) {
            return ngx_http_a2a_error(
                &q->error, NGX_HTTP_A2A_ERR_UNSUPPORTED,
                "Task %V is %V; there is nothing to subscribe to", &q->head->id,
                &ngx_http_a2a_state_names[state]);
        }
    }

    s->sequence = task.sequence;
    s->offset = task.head.size;

    ngx_http_a2a_wire_frame_task(ngx_http_a2a_frames_out(&s->frames), s->req,
                                 pool, &task, s->frames.ending);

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

    if (ngx_http_a2a_extensions_confirm(s->ctx, s->req) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    return ngx_http_a2a_frames_open(&s->frames);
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

    ngx_http_a2a_wire_frame_ending(ngx_http_a2a_frames_out(&s->frames), s->req,
                                   pool, &task, ev);

    return NGX_OK;
}


/* renders the next batch of events, or the query's error */

static void
ngx_http_a2a_stream_render(ngx_http_a2a_ctx_t *ctx)
{
    size_t                 end, size;
    ngx_str_t              rest;
    ngx_uint_t             last, whole;
    ngx_pool_t            *pool;
    ngx_http_a2a_event_t   ev;
    ngx_http_a2a_query_t  *q = &ctx->query;
    ngx_http_a2a_stream_t *s = ctx->data;

    if (!q->error.kind && s->offset == q->log->len) {
        return;
    }

    pool = q->error.kind
               ? NULL
               : ngx_create_pool(NGX_HTTP_A2A_FRAMES_POOL, s->frames.timer.log);

    while (pool && !s->frames.ending && s->offset < q->log->len
           && s->frames.out.str.len < NGX_HTTP_A2A_FRAMES_BATCH
           && !s->frames.out.failed)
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
            ngx_add_timer(&s->frames.timer, NGX_HTTP_A2A_ROOM_POLL);
            break;
        }

        s->offset = end;
        s->frames.ending = last;

        if (whole && ngx_http_a2a_stream_sum_up(s, pool, &ev) != NGX_OK) {
            break;
        }

        ngx_http_a2a_wire_frame_event(ngx_http_a2a_frames_out(&s->frames),
                                      s->req, pool, &s->head, &ev,
                                      ++s->sequence, s->frames.ending);
    }

    if (pool) {
        ngx_destroy_pool(pool);

    } else if (!q->error.kind) {
        (void) ngx_http_a2a_no_memory(&q->error);
    }

    if (q->error.kind) {
        ngx_http_a2a_wire_frame_error(ngx_http_a2a_frames_out(&s->frames),
                                      s->req, &s->head, &q->error);
        s->frames.ending = 1;
    }
}


static void
ngx_http_a2a_stream_heartbeat(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_stream_t *s = ctx->data;

    ngx_http_a2a_wire_heartbeat(ngx_http_a2a_frames_out(&s->frames), s->req);
}
