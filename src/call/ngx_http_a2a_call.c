
#include "call/ngx_http_a2a_trace.h"
#include "call/ngx_http_a2a_transfer.h"


#define NGX_HTTP_A2A_CALL_POOL   3392
#define NGX_HTTP_A2A_MAX_REPLY   (1024 * 1024)
#define NGX_HTTP_A2A_THREAD_POLL 10

/* a model that thinks before it answers is silent for minutes */
#define NGX_HTTP_A2A_IDLE_TIMEOUT 300000

static void ngx_http_a2a_call_step(ngx_event_t *ev);
static void ngx_http_a2a_call_timer(ngx_event_t *ev);


static u_char *
ngx_http_a2a_call_log(ngx_log_t *log, u_char *buf, size_t len)
{
    u_char                  *last;
    ngx_http_a2a_transfer_t *t;

    t = (ngx_http_a2a_transfer_t *) ((u_char *) log
                                     - offsetof(ngx_http_a2a_transfer_t, log));
    last = buf + len;

    if (t->closing) {
        return buf;
    }

    if (log->action) {
        buf = ngx_slprintf(buf, last, " while %s", log->action);
    }

    buf = ngx_slprintf(buf, last, ", a2a call: \"%V\"", &t->target->text);

    if (t->address.len) {
        buf = ngx_slprintf(buf, last, ", address: %V", &t->address);
    }

    if (t->call.vars && t->call.vars->task_id.len) {
        buf = ngx_slprintf(buf, last, ", task: %V", &t->call.vars->task_id);
    }

    return buf;
}


static void
ngx_http_a2a_call_owner_gone(void *data)
{
    if (data) {
        ngx_http_a2a_call_cancel(data);
    }
}


/* reuses a finished call's cleanup, so that a long-lived pool does not grow */

static ngx_pool_cleanup_t *
ngx_http_a2a_call_cleanup(ngx_pool_t *owner)
{
    ngx_pool_cleanup_t *cln;

    for (cln = owner->cleanup; cln; cln = cln->next) {
        if (cln->handler == ngx_http_a2a_call_owner_gone && cln->data == NULL) {
            return cln;
        }
    }

    return ngx_pool_cleanup_add(owner, 0);
}


ngx_http_a2a_call_t *
ngx_http_a2a_call(ngx_pool_t *owner, ngx_http_a2a_target_t *target,
                  ngx_http_a2a_origin_t *origin)
{
    ngx_pool_t               *pool;
    ngx_pool_cleanup_t       *cln;
    ngx_http_a2a_trace_t     *own;
    ngx_http_a2a_transfer_t  *t;
    ngx_http_core_loc_conf_t *clcf;

    clcf = origin->server->loc_conf[ngx_http_core_module.ctx_index];

    pool = ngx_create_pool(NGX_HTTP_A2A_CALL_POOL, clcf->error_log);
    if (pool == NULL) {
        return NULL;
    }

    t = ngx_pcalloc(pool, sizeof(ngx_http_a2a_transfer_t));
    cln = ngx_http_a2a_call_cleanup(owner);

    if (t == NULL || cln == NULL
        || ngx_list_init(&t->headers, pool, 8, sizeof(ngx_table_elt_t))
               != NGX_OK)
    {
        ngx_destroy_pool(pool);
        return NULL;
    }

    cln->handler = ngx_http_a2a_call_owner_gone;
    cln->data = t;

    t->owner = cln;
    t->target = target;
    t->peer = target->peer;
    t->origin = origin;

    t->log = *clcf->error_log;
    t->log.handler = ngx_http_a2a_call_log;

    t->step.handler = ngx_http_a2a_call_step;
    t->step.data = t;
    t->step.log = &t->log;

    t->timer.handler = ngx_http_a2a_call_timer;
    t->timer.data = t;
    t->timer.log = &t->log;

    t->call.pool = pool;
    t->call.log = &t->log;
    t->call.method = NGX_HTTP_POST;
    t->call.max_reply = NGX_HTTP_A2A_MAX_REPLY;
    t->call.trace = origin->trace;

    if (origin->trace && origin->trace->tracer) {
        own = origin->trace->tracer->open(&t->call, origin->trace);

        t->call.trace = own ? own : origin->trace;
        t->call.recorded = (own != NULL);
    }

    return &t->call;
}


/* the target's path, the call's path, the target's query, the call's query */

static ngx_int_t
ngx_http_a2a_call_uri(ngx_http_a2a_transfer_t *t)
{
    u_char              *p;
    ngx_uint_t           has_query;
    ngx_str_t            base, query;
    ngx_http_a2a_call_t *call = &t->call;

    base = call->uri.len ? call->uri : t->target->path;

    p = ngx_pnalloc(call->pool, base.len + call->path.len + call->args.len + 2);
    if (p == NULL) {
        return NGX_ERROR;
    }

    t->uri.data = p;

    has_query = ngx_http_a2a_cut(&base, '?', &base, &query);

    if (base.len && base.data[base.len - 1] == '/' && call->path.len
        && call->path.data[0] == '/')
    {
        base.len--;
    }

    p = ngx_cpymem(p, base.data, base.len);

    if (call->path.len) {
        p = ngx_cpymem(p, call->path.data, call->path.len);

    } else if (base.len == 0) {
        *p++ = '/';
    }

    if (has_query) {
        p = ngx_sprintf(p, "?%V", &query);
    }

    if (call->args.len) {
        p = ngx_sprintf(p, has_query ? "&%V" : "?%V", &call->args);
    }

    t->uri.len = p - t->uri.data;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_call_prepare(ngx_http_a2a_transfer_t *t)
{
    ngx_str_t             *host;
    ngx_http_a2a_trace_t  *trace = t->call.trace;
    ngx_http_a2a_origin_t *origin = t->origin;

    static ngx_str_t agent = ngx_string("nginx-a2a/" NGX_HTTP_A2A_VERSION);
    static ngx_str_t close = ngx_string("close");

    host = t->peer ? &t->peer->url.authority : &origin->host;

    if (ngx_http_a2a_call_push(t, "Host", "", host) != NGX_OK
        || ngx_http_a2a_call_push(t, "User-Agent", "", &agent) != NGX_OK
        || ngx_http_a2a_call_push(t, "Content-Type", "", &t->call.content_type)
               != NGX_OK
        || ngx_http_a2a_call_uri(t) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (trace
        && (ngx_http_a2a_call_push(t, "traceparent", "", &trace->parent)
                != NGX_OK
            || ngx_http_a2a_call_push(t, "tracestate", "", &trace->state)
                   != NGX_OK))
    {
        return NGX_ERROR;
    }

    if (t->peer) {
        if (t->peer->guard
            && ngx_http_a2a_call_push(t, "Connection", "", &close) != NGX_OK)
        {
            return NGX_ERROR;
        }

        return ngx_http_a2a_call_push(t, "Authorization", "Basic ",
                                      &t->peer->basic);
    }

    if (ngx_http_a2a_call_push(t, "X-Forwarded-Proto", "",
                               &origin->forwarded_proto)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_call_push(t, "X-Forwarded-For", "",
                                  &origin->forwarded_for);
}


/* the time to the idle timeout or to the deadline, whichever comes first */

static ngx_msec_int_t
ngx_http_a2a_call_time_left(ngx_http_a2a_transfer_t *t)
{
    ngx_msec_t     idle;
    ngx_msec_int_t left, whole;

    idle = t->target->timeout ? t->target->timeout : NGX_HTTP_A2A_IDLE_TIMEOUT;

    left = (ngx_msec_int_t) (t->last_read + idle - ngx_current_msec);
    whole = (ngx_msec_int_t) (t->started + t->call.deadline - ngx_current_msec);

    return t->call.deadline ? ngx_min(left, whole) : left;
}


static void
ngx_http_a2a_call_debug_start(ngx_http_a2a_transfer_t *t)
{
#if (NGX_DEBUG)
    ngx_str_t task = ngx_string("none");

    ngx_log_debug5(NGX_LOG_DEBUG_HTTP, &t->log, 0,
                   "a2a call: start %s \"%V%V\", task: %V, call: %p",
                   ngx_http_a2a_method_name(t->call.method), &t->target->text,
                   &t->call.path, t->call.vars ? &t->call.vars->task_id : &task,
                   t);
#endif
}


void
ngx_http_a2a_call_start(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_transfer_t *t = ngx_http_a2a_transfer(call);

    t->started = ngx_current_msec;
    t->last_read = ngx_current_msec;

    ngx_http_a2a_call_debug_start(t);

    if (ngx_http_a2a_call_prepare(t) != NGX_OK) {
        ngx_http_a2a_transfer_fault(t);
        return;
    }

    ngx_add_timer(&t->timer, (ngx_msec_t) ngx_http_a2a_call_time_left(t));

    if (t->peer == NULL || ngx_http_a2a_peer_resolve(t) == NGX_OK) {
        ngx_http_a2a_transfer_attempt(t);
    }
}


ngx_int_t
ngx_http_a2a_call_end(ngx_http_a2a_call_t *call, ngx_uint_t result,
                      const char *cause)
{
    ngx_http_a2a_transfer_t *t = ngx_http_a2a_transfer(call);

    if (!t->ended) {
        t->ended = 1;
        t->call.result = result;
        t->call.cause = cause;

        if (t->call.held) {
            ngx_http_a2a_cancel_event(&t->step);
        }

        ngx_post_event(&t->step, &ngx_posted_events);
    }

    return NGX_ERROR;
}


ngx_int_t
ngx_http_a2a_transfer_header(ngx_http_a2a_transfer_t *t)
{
    ngx_str_t           *coding;
    ngx_http_a2a_call_t *call = &t->call;

    t->last_read = ngx_current_msec;

    ngx_log_debug2(NGX_LOG_DEBUG_HTTP, &t->log, 0,
                   "a2a call: response %ui, call: %p", call->status, t);

    if (call->status < NGX_HTTP_OK) {
        return ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_CUT,
                                         "only an interim reply came");
    }

    coding = ngx_http_a2a_header(call->reply_headers, "content-encoding");

    if (coding && t->peer == NULL && ngx_http_a2a_is_word(coding, "gzip")) {
        if (ngx_http_a2a_gzip_begin(t) != NGX_OK) {
            return NGX_ERROR;
        }

    } else if (coding && coding->len && !ngx_http_a2a_is(coding, "identity")) {

        if (call->status < NGX_HTTP_SPECIAL_RESPONSE) {
            return ngx_http_a2a_transfer_end(
                t, NGX_HTTP_A2A_CALL_CUT,
                "the reply is compressed (Content-Encoding), "
                "which was not asked for");
        }

        /* the status of a refusal is still worth having */

        t->unreadable = 1;
    }

    if (call->header && call->header(call) != NGX_OK) {
        return ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_ABORTED,
                                         "the reply was not usable");
    }

    ngx_http_a2a_buf_init(&call->reply, call->pool, 0, call->max_reply);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_transfer_body(ngx_http_a2a_transfer_t *t, u_char *p, size_t len)
{
    ngx_http_a2a_call_t *call = &t->call;

    t->last_read = ngx_current_msec;
    t->received += len;

    if (t->unreadable) {
        return ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_OK, NULL);
    }

    if (call->body) {
        if (call->body(call, p, len) != NGX_OK) {
            return ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_ABORTED,
                                             "the reply was not usable");
        }

        return NGX_OK;
    }

    ngx_http_a2a_buf_add(&call->reply, p, len);

    if (call->reply.failed == NGX_HTTP_A2A_BUF_TOO_LARGE) {
        return ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_TOO_LARGE,
                                         "the reply is too large");
    }

    return call->reply.failed ? ngx_http_a2a_transfer_fault(t) : NGX_OK;
}


/* stops everything that could reach the owner's memory */

static void
ngx_http_a2a_call_close(ngx_http_a2a_transfer_t *t)
{
    t->ended = 1;
    t->closing = 1;
    t->owner->data = NULL;

    if (t->call.recorded && t->uri.len) {
        t->call.trace->tracer->close(&t->call, t->target,
                                     t->peer ? &t->peer->url : NULL);
    }

    if (t->resolving) {
        ngx_resolve_name_done(t->resolving);
        t->resolving = NULL;
    }

    ngx_http_a2a_subrequest_halt(t);

    ngx_http_a2a_cancel_event(&t->step);
    ngx_http_a2a_cancel_event(&t->timer);
}


static void
ngx_http_a2a_call_free(ngx_http_a2a_transfer_t *t)
{
    t->call.vars = NULL;

    if (ngx_http_a2a_subrequest_free(t) == NGX_AGAIN) {
        ngx_add_timer(&t->timer, NGX_HTTP_A2A_THREAD_POLL);
        return;
    }

    ngx_destroy_pool(t->call.pool);
}


void
ngx_http_a2a_call_cancel(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_transfer_t *t = ngx_http_a2a_transfer(call);

    if (!t->closing) {
        ngx_log_debug1(NGX_LOG_DEBUG_HTTP, &t->log, 0,
                       "a2a call: abandoned, call: %p", t);

        ngx_http_a2a_call_close(t);
        ngx_http_a2a_call_free(t);
    }
}


static void
ngx_http_a2a_call_step(ngx_event_t *ev)
{
    ngx_http_a2a_transfer_t *t = ev->data;

    if (t->ended) {
        ngx_log_debug5(
            NGX_LOG_DEBUG_HTTP, &t->log, 0,
            "a2a call: end (%s), %O bytes in %M ms, sent: %d, call: %p",
            t->call.cause ? t->call.cause : "ok", t->received,
            ngx_current_msec - t->started, t->call.sent, t);

        ngx_http_a2a_call_close(t);
        t->call.done(&t->call);
        ngx_http_a2a_call_free(t);
        return;
    }

    if (t->keyed && t->peer && (t->peer->basic.len || t->peer->exposed)) {
        ngx_http_a2a_transfer_end(
            t, NGX_HTTP_A2A_CALL_REFUSED,
            t->peer->basic.len
                ? "a key is never sent to a URL that holds credentials"
                : "a key is never sent over plain HTTP to a public address");
        return;
    }

    if (t->call.trusted && t->peer && t->peer->exposed) {
        ngx_http_a2a_transfer_end(
            t, NGX_HTTP_A2A_CALL_REFUSED,
            "plain HTTP to a public address is not trusted");
        return;
    }

    if (t->origin->gate && t->origin->gate->holds(t->origin->gate, ev)) {
        t->call.held = 1;
        ngx_http_a2a_cancel_event(&t->timer);
        return;
    }

    /* the wait was not the peer's */

    if (t->call.held) {
        t->call.held = 0;
        t->started = ngx_current_msec;
        t->last_read = ngx_current_msec;

        ngx_add_timer(&t->timer, (ngx_msec_t) ngx_http_a2a_call_time_left(t));
    }

    /* on a retry, free the attempt that met a stale connection */

    ngx_http_a2a_subrequest_halt(t);

    if (ngx_http_a2a_subrequest_free(t) != NGX_OK) {
        ngx_http_a2a_transfer_fault(t);
        return;
    }

    ngx_http_a2a_subrequest_run(t);
}


static void
ngx_http_a2a_call_timer(ngx_event_t *ev)
{
    ngx_msec_int_t           left;
    ngx_http_a2a_transfer_t *t = ev->data;

    if (t->closing) {
        ngx_http_a2a_call_free(t);
        return;
    }

    left = ngx_http_a2a_call_time_left(t);

    if (left > 0) {
        ngx_add_timer(ev, (ngx_msec_t) left);

    } else if (!t->ended) {
        ngx_log_error(NGX_LOG_ERR, &t->log, 0, "timed out after %M ms",
                      ngx_current_msec - t->started);

        ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_TIMEOUT, "timed out");
    }
}


ngx_uint_t
ngx_http_a2a_call_owns(ngx_http_request_t *r, ngx_http_a2a_vars_t **vars)
{
    ngx_http_a2a_transfer_t *t;

    t = ngx_http_a2a_transfer_of(r);

    if (vars) {
        *vars = t ? t->call.vars : NULL;
    }

    return t != NULL;
}
