
/*
 * The subscription to the hub's events.  Of all workers on all hosts, the one
 * that holds the namespace's lease reads them, applies them one at a time, and
 * stores the cursor after each.  The next holder starts from that cursor.
 */

#include "call/ngx_http_a2a_sse.h"
#include "skill/conductor/ngx_http_a2a_hub.h"


#define NGX_HTTP_A2A_HUB_LEASE 6000
#define NGX_HTTP_A2A_HUB_RENEW 1000

#define NGX_HTTP_A2A_HUB_RETRY     100
#define NGX_HTTP_A2A_RECONNECT_MIN 1000
#define NGX_HTTP_A2A_RECONNECT_MAX 30000

/* a quiet stream is reopened this often, in case the link is dead */
#define NGX_HTTP_A2A_HUB_SILENCE 300000

#define NGX_HTTP_A2A_HUB_EVENT_MAX (1024 * 1024)
#define NGX_HTTP_A2A_HUB_BACKLOG   (4 * 1024 * 1024)


typedef struct ngx_http_a2a_follower_s ngx_http_a2a_follower_t;

struct ngx_http_a2a_follower_s {
    ngx_http_a2a_follower_t *next;
    ngx_http_a2a_agent_t    *agent;
    ngx_http_a2a_skill_t    *skill;
    ngx_log_t               *log;
    ngx_str_t                token; /* this worker's, in the lease */

    ngx_event_t lease;
    ngx_event_t connect;
    ngx_event_t work;
    ngx_msec_t  backoff;

    ngx_pool_t           *stream; /* of the connection, if there is one */
    ngx_http_a2a_target_t target;
    ngx_http_a2a_sse_t    sse;

    ngx_queue_t events;
    size_t      backlog;
    ngx_uint_t  applied;
    ngx_pool_t *scratch; /* while the first event is being applied */

    unsigned leader:1;
    unsigned stopped:1;
    unsigned overrun:1;
};


static void      ngx_http_a2a_follower_renew(ngx_event_t *ev);
static void      ngx_http_a2a_follower_renewed(ngx_http_a2a_op_t *op);
static void      ngx_http_a2a_follower_connect(ngx_event_t *ev);
static void      ngx_http_a2a_follower_subscribe(ngx_http_a2a_op_t *op);
static ngx_int_t ngx_http_a2a_follower_header(ngx_http_a2a_call_t *call);
static ngx_int_t ngx_http_a2a_follower_body(ngx_http_a2a_call_t *call,
                                            u_char *p, size_t len);
static ngx_int_t ngx_http_a2a_follower_event(ngx_http_a2a_sse_t *sse,
                                             ngx_str_t *name, ngx_str_t *data);
static void      ngx_http_a2a_follower_skipped(ngx_http_a2a_sse_t *sse);
static void      ngx_http_a2a_follower_closed(ngx_http_a2a_call_t *call);
static void      ngx_http_a2a_follower_work(ngx_event_t *ev);
static void      ngx_http_a2a_follower_applied(ngx_http_a2a_hub_event_t *event,
                                               ngx_int_t                 rc);
static void      ngx_http_a2a_follower_saved(ngx_http_a2a_op_t *op);


static ngx_http_a2a_follower_t *ngx_http_a2a_followers;

static ngx_str_t ngx_http_a2a_lease_key = ngx_string("conductor:lease");
static ngx_str_t ngx_http_a2a_cursor_key = ngx_string("conductor:cursor");


static void
ngx_http_a2a_follower_timer(ngx_http_a2a_follower_t *f, ngx_event_t *ev,
                            ngx_event_handler_pt handler)
{
    ev->handler = handler;
    ev->data = f;
    ev->log = f->log;
    ev->cancelable = 1;
}


ngx_int_t
ngx_http_a2a_follower_start(ngx_http_a2a_agent_t *agent,
                            ngx_http_a2a_skill_t *skill)
{
    ngx_http_a2a_follower_t *f;

    for (f = ngx_http_a2a_followers; f; f = f->next) {
        if (f->agent->space == agent->space) {
            return NGX_OK;
        }
    }

    f = ngx_pcalloc(ngx_cycle->pool, sizeof(ngx_http_a2a_follower_t));

    if (f == NULL || ngx_http_a2a_uuid(ngx_cycle->pool, &f->token) != NGX_OK) {
        return NGX_ERROR;
    }

    f->agent = agent;
    f->skill = skill;
    f->log = agent->core->error_log;
    f->next = ngx_http_a2a_followers;

    ngx_http_a2a_followers = f;

    ngx_queue_init(&f->events);

    ngx_http_a2a_follower_timer(f, &f->lease, ngx_http_a2a_follower_renew);
    ngx_http_a2a_follower_timer(f, &f->connect, ngx_http_a2a_follower_connect);
    ngx_http_a2a_follower_timer(f, &f->work, ngx_http_a2a_follower_work);

    ngx_add_timer(&f->lease, 0);

    return NGX_OK;
}


static void
ngx_http_a2a_follower_free(ngx_pool_t **pool)
{
    if (*pool) {
        ngx_destroy_pool(*pool);
        *pool = NULL;
    }
}


static void
ngx_http_a2a_follower_drop(ngx_http_a2a_follower_t *f, ngx_queue_t *q)
{
    ngx_http_a2a_hub_event_t *event = (ngx_http_a2a_hub_event_t *) q;

    ngx_queue_remove(&event->queue);

    f->backlog -= event->size;

    ngx_destroy_pool(event->pool);
}


/* what was not applied is behind the stored cursor, for the next leader */

static void
ngx_http_a2a_follower_step_down(ngx_http_a2a_follower_t *f)
{
    ngx_queue_t *q, *next;

    f->leader = 0;

    ngx_http_a2a_follower_free(&f->stream);
    ngx_http_a2a_follower_free(&f->scratch);

    for (q = ngx_queue_head(&f->events); q != ngx_queue_sentinel(&f->events);
         q = next)
    {
        next = ngx_queue_next(q);
        ngx_http_a2a_follower_drop(f, q);
    }

    if (f->connect.timer_set) {
        ngx_del_timer(&f->connect);
    }
}


/* takes or renews the lease, or with "release" gives it up */

static ngx_int_t
ngx_http_a2a_follower_lease(ngx_http_a2a_follower_t *f, ngx_uint_t release)
{
    ngx_http_a2a_op_t *op;

    op = ngx_http_a2a_op(f->agent->space, NULL, NGX_HTTP_A2A_OP_PUT);
    if (op == NULL) {
        return NGX_ERROR;
    }

    op->put.key = ngx_http_a2a_lease_key;
    op->put.expected = f->token;
    op->put.compare = 1;

    if (!release) {
        op->put.value = f->token;
        op->put.ttl = NGX_HTTP_A2A_HUB_LEASE;
        op->handler = ngx_http_a2a_follower_renewed;
        op->data = f;
    }

    ngx_http_a2a_store_submit(op);

    return NGX_OK;
}


void
ngx_http_a2a_follower_stop(ngx_http_a2a_skill_t *skill)
{
    ngx_http_a2a_follower_t *f;

    for (f = ngx_http_a2a_followers; f; f = f->next) {
        if (f->skill == skill) {
            f->stopped = 1;

            ngx_http_a2a_follower_step_down(f);
            (void) ngx_http_a2a_follower_lease(f, 1);
        }
    }
}


static void
ngx_http_a2a_follower_renew(ngx_event_t *ev)
{
    ngx_http_a2a_follower_t *f = ev->data;

    if (!f->stopped && ngx_http_a2a_follower_lease(f, 0) != NGX_OK) {
        ngx_add_timer(ev, NGX_HTTP_A2A_HUB_RENEW);
    }
}


static void
ngx_http_a2a_follower_renewed(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_follower_t *f = op->data;

    if (f->stopped) {
        return;
    }

    ngx_add_timer(&f->lease, NGX_HTTP_A2A_HUB_RENEW);

    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        ngx_http_a2a_follower_step_down(f);

    } else if (!f->leader) {
        f->leader = 1;
        f->backoff = NGX_HTTP_A2A_RECONNECT_MIN;

        ngx_http_a2a_follower_connect(&f->connect);
    }
}


static void
ngx_http_a2a_follower_reconnect(ngx_http_a2a_follower_t *f)
{
    ngx_http_a2a_follower_free(&f->stream);

    ngx_add_timer(&f->connect,
                  f->overrun ? NGX_HTTP_A2A_HUB_RETRY : f->backoff);

    f->backoff = ngx_min(f->backoff * 2, NGX_HTTP_A2A_RECONNECT_MAX);
}


static void
ngx_http_a2a_follower_connect(ngx_event_t *ev)
{
    ngx_http_a2a_op_t       *op;
    ngx_http_a2a_follower_t *f = ev->data;

    /* the stored cursor is current only when the backlog is applied */

    if (!ngx_queue_empty(&f->events)) {
        ngx_add_timer(ev, NGX_HTTP_A2A_HUB_RETRY);
        return;
    }

    f->overrun = 0;
    f->stream = ngx_create_pool(2048, f->log);

    op = f->stream
             ? ngx_http_a2a_op(f->agent->space, f->stream, NGX_HTTP_A2A_OP_GET)
             : NULL;

    if (op == NULL) {
        ngx_http_a2a_follower_reconnect(f);
        return;
    }

    op->get.key = ngx_http_a2a_cursor_key;
    op->handler = ngx_http_a2a_follower_subscribe;
    op->data = f;

    ngx_http_a2a_store_submit(op);
}


static void
ngx_http_a2a_follower_subscribe(ngx_http_a2a_op_t *op)
{
    u_char                  *args, *p;
    ngx_http_a2a_call_t     *call;
    ngx_http_a2a_follower_t *f = op->data;
    ngx_http_a2a_hub_t      *hub = f->skill->data;

    static ngx_str_t accept = ngx_string("text/event-stream");

    if (op->result == NGX_HTTP_A2A_STORE_NOT_FOUND) {
        ngx_str_set(&op->get.value, "0");

    } else if (op->result != NGX_HTTP_A2A_STORE_OK) {
        ngx_http_a2a_follower_reconnect(f);
        return;
    }

    /* timeout= is for requests; between events the hub may well be silent */

    f->target = *hub->target;
    f->target.timeout = NGX_HTTP_A2A_HUB_SILENCE;

    args = ngx_pnalloc(f->stream,
                       sizeof("last_event_id=") + 3 * op->get.value.len);
    call = ngx_http_a2a_call(f->stream, &f->target, &f->agent->origin);

    if (args == NULL || call == NULL
        || ngx_http_a2a_call_key(call, NULL, &hub->token) != NGX_OK
        || ngx_http_a2a_call_header(call, "Accept", &accept) != NGX_OK)
    {
        ngx_http_a2a_follower_reconnect(f);
        return;
    }

    p = ngx_sprintf(args, "last_event_id=");
    p = (u_char *) ngx_escape_uri(p, op->get.value.data, op->get.value.len,
                                  NGX_ESCAPE_URI_COMPONENT);

    ngx_str_set(&call->path, "/v1/events");

    call->method = NGX_HTTP_GET;
    call->args.data = args;
    call->args.len = p - args;
    call->header = ngx_http_a2a_follower_header;
    call->body = ngx_http_a2a_follower_body;
    call->done = ngx_http_a2a_follower_closed;
    call->data = f;

    ngx_http_a2a_sse_init(&f->sse, f->stream, NGX_HTTP_A2A_HUB_EVENT_MAX);

    f->sse.event = ngx_http_a2a_follower_event;
    f->sse.skipped = ngx_http_a2a_follower_skipped;
    f->sse.data = f;

    ngx_http_a2a_call_start(call);
}


static ngx_int_t
ngx_http_a2a_follower_header(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_follower_t *f = call->data;

    if (call->status != NGX_HTTP_OK) {
        return NGX_ERROR;
    }

    f->backoff = NGX_HTTP_A2A_RECONNECT_MIN;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_follower_body(ngx_http_a2a_call_t *call, u_char *p, size_t len)
{
    ngx_http_a2a_follower_t *f = call->data;

    return ngx_http_a2a_sse_feed(&f->sse, p, len) == NGX_OK ? NGX_OK
                                                            : NGX_ERROR;
}


/* asking the hub again would only repeat the event */

static void
ngx_http_a2a_follower_skipped(ngx_http_a2a_sse_t *sse)
{
    ngx_http_a2a_follower_t *f = sse->data;

    ngx_log_error(
        NGX_LOG_ERR, f->log, 0,
        "a2a skips an event of the Conductor hub that has over %d bytes",
        NGX_HTTP_A2A_HUB_EVENT_MAX);
}


static ngx_int_t
ngx_http_a2a_follower_event(ngx_http_a2a_sse_t *sse, ngx_str_t *name,
                            ngx_str_t *data)
{
    json_t                   *json, *id;
    ngx_pool_t               *pool;
    ngx_http_a2a_follower_t  *f = sse->data;
    ngx_http_a2a_hub_event_t *event;

    /* a hub that outruns the store is asked for the rest later */

    if (f->backlog > NGX_HTTP_A2A_HUB_BACKLOG) {
        f->overrun = 1;
        return NGX_ERROR;
    }

    pool = ngx_create_pool(512, f->log);
    if (pool == NULL) {
        return NGX_ERROR;
    }

    event = ngx_pcalloc(pool, sizeof(ngx_http_a2a_hub_event_t));
    json = ngx_http_a2a_json_parse(pool, data);
    id = json_object_get(json, "id");

    if (event == NULL || ngx_http_a2a_json_no_memory
        || (json_is_integer(id)
            && ngx_http_a2a_json_dump(pool, id, &event->id) != NGX_OK))
    {
        ngx_destroy_pool(pool);
        return NGX_ERROR;
    }

    if (!json_is_integer(id)) {
        (void) ngx_http_a2a_json_text(id, &event->id);
    }

    if (event->id.len == 0 || event->id.len > NGX_HTTP_A2A_ID_MAX
        || !ngx_http_a2a_json_text(json_object_get(json, "type"), &event->type))
    {
        ngx_log_error(
            NGX_LOG_WARN, f->log, 0,
            "a2a skips an event of the Conductor hub that has no id or type");

        ngx_destroy_pool(pool);
        return NGX_OK;
    }

    event->pool = pool;
    event->agent = f->agent;
    event->skill = f->skill;
    event->payload = json_object_get(json, "payload");
    event->size = data->len + 1024;
    event->received = ngx_http_a2a_now();
    event->done = ngx_http_a2a_follower_applied;
    event->data = f;

    f->backlog += event->size;

    ngx_queue_insert_tail(&f->events, &event->queue);

    if (!f->work.timer_set) {
        ngx_post_event(&f->work, &ngx_posted_events);
    }

    return NGX_OK;
}


static void
ngx_http_a2a_follower_closed(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_follower_t *f = call->data;

    if (call->status != NGX_HTTP_OK) {
        ngx_log_error(
            NGX_LOG_WARN, f->log, 0,
            "a2a cannot follow the Conductor hub \"%V\": %s, status %ui",
            &f->target.text, call->status ? "refused" : call->cause,
            call->status);
    }

    ngx_http_a2a_follower_reconnect(f);
}


static void
ngx_http_a2a_follower_work(ngx_event_t *ev)
{
    ngx_int_t                 rc;
    ngx_http_a2a_follower_t  *f = ev->data;
    ngx_http_a2a_hub_event_t *event;

    if (f->scratch || ngx_queue_empty(&f->events)) {
        return;
    }

    event = (ngx_http_a2a_hub_event_t *) ngx_queue_head(&f->events);

    f->scratch = ngx_create_pool(4096, f->log);

    rc = f->scratch ? ngx_http_a2a_mirror(f->scratch, event) : NGX_ERROR;

    if (rc != NGX_OK) {
        ngx_http_a2a_follower_applied(event,
                                      rc == NGX_DECLINED ? NGX_OK : NGX_AGAIN);
    }
}


static void
ngx_http_a2a_follower_applied(ngx_http_a2a_hub_event_t *event, ngx_int_t rc)
{
    ngx_http_a2a_op_t       *op;
    ngx_http_a2a_follower_t *f = event->data;

    op = (rc == NGX_OK)
             ? ngx_http_a2a_op(f->agent->space, f->scratch, NGX_HTTP_A2A_OP_PUT)
             : NULL;

    if (op == NULL) {
        ngx_http_a2a_follower_free(&f->scratch);
        ngx_add_timer(&f->work, NGX_HTTP_A2A_HUB_RETRY);
        return;
    }

    op->put.key = ngx_http_a2a_cursor_key;
    op->put.value = event->id;
    op->handler = ngx_http_a2a_follower_saved;
    op->data = f;

    ngx_http_a2a_store_submit(op);
}


static void
ngx_http_a2a_follower_saved(ngx_http_a2a_op_t *op)
{
    ngx_uint_t               saved = (op->result == NGX_HTTP_A2A_STORE_OK);
    ngx_http_a2a_follower_t *f = op->data;

    ngx_http_a2a_follower_free(&f->scratch);

    if (!saved) {
        ngx_add_timer(&f->work, NGX_HTTP_A2A_HUB_RETRY);
        return;
    }

    ngx_http_a2a_follower_drop(f, ngx_queue_head(&f->events));

    /* a long backlog goes in slices, as posted events all run before any I/O */

    if (++f->applied % 32) {
        ngx_post_event(&f->work, &ngx_posted_events);

    } else {
        ngx_add_timer(&f->work, 1);
    }
}
