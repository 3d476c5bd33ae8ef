
/*
 * Sends spans to a collector by OTLP/HTTP, as JSON.
 *
 * Spans are written straight into the body of a request, a batch.  A worker has
 * a few batches for each "a2a_otel" and sends the oldest, so it uses one
 * connection.  When all are full, new spans are dropped.
 */


#include "base/ngx_http_a2a_json.h"
#include "call/ngx_http_a2a_link.h"
#include "trace/ngx_http_a2a_otel.h"


#define NGX_HTTP_A2A_BATCHES   8
#define NGX_HTTP_A2A_BATCH_MAX (512 * 1024)
#define NGX_HTTP_A2A_BATCH_FULL                                                \
    (NGX_HTTP_A2A_BATCH_MAX - 32 * 1024) /* any span fits the rest */
#define NGX_HTTP_A2A_BATCH_DELAY 1000

#define NGX_HTTP_A2A_EXPORT_TIMEOUT  10000
#define NGX_HTTP_A2A_EXPORT_ATTEMPTS 6
#define NGX_HTTP_A2A_EXPORT_BACKOFF  1000
#define NGX_HTTP_A2A_EXPORT_WAIT_MAX 300 /* seconds of Retry-After */

/* how soon it sees that the worker is leaving, and what a call may then take */
#define NGX_HTTP_A2A_EXPORT_TICK  100
#define NGX_HTTP_A2A_EXPORT_GRACE 1000

#define NGX_HTTP_A2A_EXPORT_QUIET 60 /* seconds between complaints */


typedef struct {
    ngx_http_a2a_buf_t body; /* in a pool of its own */
    ngx_uint_t         spans;
    ngx_uint_t         attempts; /* after the first, it takes no more spans */
    ngx_msec_t         opened;
} ngx_http_a2a_export_batch_t;


struct ngx_http_a2a_exporter_s {
    ngx_http_a2a_otel_t     *otel;
    ngx_http_a2a_agent_t    *agent; /* lends its server and its log */
    ngx_http_a2a_exporter_t *next;
    ngx_pool_t              *pool;

    ngx_http_a2a_export_batch_t batches[NGX_HTTP_A2A_BATCHES]; /* a ring */
    ngx_uint_t                  first;
    ngx_uint_t                  nbatches;
    size_t mark; /* where the span that is being written begins */

    ngx_http_a2a_call_t *call;
    ngx_msec_t           called;
    ngx_msec_t           pause; /* from "called" to the next attempt; 0: none */

    /* set while there is a batch, which keeps a leaving worker alive */
    ngx_event_t timer;

    time_t     complained;
    ngx_uint_t dropped; /* by this worker, since then */
};


#define ngx_http_a2a_oldest_batch(e) (&(e)->batches[(e)->first])
#define ngx_http_a2a_newest_batch(e)                                           \
    (&(e)->batches[((e)->first + (e)->nbatches - 1) % NGX_HTTP_A2A_BATCHES])

#define ngx_http_a2a_may_complain(e)                                           \
    (ngx_time() - (e)->complained >= NGX_HTTP_A2A_EXPORT_QUIET)


static void ngx_http_a2a_export_step(ngx_event_t *ev);


static ngx_http_a2a_exporter_t *ngx_http_a2a_exporters;


static ngx_http_a2a_exporter_t *
ngx_http_a2a_exporter_create(ngx_http_a2a_otel_t *otel)
{
    ngx_pool_t               *pool;
    ngx_http_a2a_agent_t    **agent;
    ngx_http_a2a_exporter_t  *e;
    ngx_http_a2a_main_conf_t *amcf;

    amcf = ngx_http_cycle_get_module_main_conf(ngx_cycle, ngx_http_a2a_module);

    for (agent = amcf->agents.elts;
         !(*agent)->enabled || (*agent)->otel != otel; agent++)
    {
        /* void */
    }

    pool = ngx_create_pool(2048, (*agent)->core->error_log);
    if (pool == NULL) {
        return NULL;
    }

    e = ngx_pcalloc(pool, sizeof(ngx_http_a2a_exporter_t));
    if (e == NULL) {
        ngx_destroy_pool(pool);
        return NULL;
    }

    e->otel = otel;
    e->agent = *agent;
    e->pool = pool;
    e->timer.handler = ngx_http_a2a_export_step;
    e->timer.data = e;
    e->timer.log = pool->log;

    e->next = ngx_http_a2a_exporters;
    ngx_http_a2a_exporters = e;

    return e;
}


static void
ngx_http_a2a_export_count(ngx_http_a2a_exporter_t *e, ngx_uint_t exported,
                          ngx_uint_t dropped)
{
    (void) ngx_atomic_fetch_add(&e->otel->stats->exported, exported);
    (void) ngx_atomic_fetch_add(&e->otel->stats->dropped, dropped);

    e->dropped += dropped;
}


static void
ngx_http_a2a_export_complain(ngx_http_a2a_exporter_t *e, const char *fmt, ...)
{
    u_char  why[400], *end;
    va_list args;

    if (!ngx_http_a2a_may_complain(e)) {
        return;
    }

    va_start(args, fmt);
    end = ngx_vslprintf(why, why + sizeof(why), fmt, args);
    va_end(args);

    ngx_log_error(NGX_LOG_ERR, e->pool->log, 0,
                  "a2a cannot export spans to \"%V\": %*s; %ui dropped since "
                  "the last such line",
                  &e->otel->target->text, (size_t) (end - why), why,
                  e->dropped);

    e->complained = ngx_time();
    e->dropped = 0;
}


/* the request up to its first span */

static void
ngx_http_a2a_batch_begin(ngx_http_a2a_buf_t *b, ngx_http_a2a_otel_t *otel)
{
    u_char    text[NGX_MAXHOSTNAMELEN + NGX_INT64_LEN + 1];
    ngx_str_t instance = { 0, text }, host = ngx_cycle->hostname;

    static ngx_str_t version = ngx_string(NGX_HTTP_A2A_VERSION);

    instance.len =
        ngx_snprintf(text, sizeof(text), "%V:%P", &host, ngx_pid) - text;

    ngx_http_a2a_buf_literal(
        b, "{\"resourceSpans\":[{\"resource\":{\"attributes\":[");

    ngx_http_a2a_otel_write_string(b, "service.name", &otel->service);
    ngx_http_a2a_otel_write_string(b, "service.version", &version);
    ngx_http_a2a_otel_write_string(b, "service.instance.id", &instance);
    ngx_http_a2a_otel_write_string(b, "host.name", &host);

    ngx_http_a2a_buf_literal(
        b, "]},\"scopeSpans\":[{\"scope\":{\"name\":\"ngx_http_a2a_module\","
           "\"version\":\"" NGX_HTTP_A2A_VERSION "\"},\"spans\":[");
}

#define NGX_HTTP_A2A_BATCH_END "]}]}]}"


static ngx_int_t
ngx_http_a2a_batch_open(ngx_http_a2a_exporter_t *e)
{
    ngx_pool_t                  *pool;
    ngx_http_a2a_export_batch_t *batch;

    if (e->nbatches == NGX_HTTP_A2A_BATCHES) {
        return NGX_BUSY;
    }

    pool = ngx_create_pool(256, e->pool->log);
    if (pool == NULL) {
        return NGX_ERROR;
    }

    e->nbatches++;

    batch = ngx_http_a2a_newest_batch(e);
    batch->spans = 0;
    batch->attempts = 0;
    batch->opened = ngx_current_msec;

    ngx_http_a2a_buf_init(&batch->body, pool, 8192, NGX_HTTP_A2A_BATCH_MAX);
    ngx_http_a2a_batch_begin(&batch->body, e->otel);

    if (batch->body.failed) {
        e->nbatches--;
        ngx_destroy_pool(pool);
        return NGX_ERROR;
    }

    /* the one before is ready to go */

    if (!e->timer.timer_set || (e->nbatches == 2 && e->call == NULL)) {
        if (e->timer.timer_set) {
            ngx_del_timer(&e->timer);
        }

        ngx_add_timer(&e->timer, 1);
    }

    return NGX_OK;
}


static void
ngx_http_a2a_batch_close(ngx_http_a2a_exporter_t *e, ngx_uint_t exported)
{
    ngx_http_a2a_export_batch_t *batch = ngx_http_a2a_oldest_batch(e);

    ngx_http_a2a_export_count(e, exported, batch->spans - exported);

    ngx_destroy_pool(batch->body.pool);

    e->first = (e->first + 1) % NGX_HTTP_A2A_BATCHES;
    e->nbatches--;
    e->pause = 0;
}


ngx_http_a2a_buf_t *
ngx_http_a2a_export_begin(ngx_http_a2a_otel_t *otel)
{
    ngx_int_t                    rc;
    ngx_http_a2a_exporter_t     *e;
    ngx_http_a2a_export_batch_t *batch;

    if (otel->exporter == NULL) {
        otel->exporter = ngx_http_a2a_exporter_create(otel);

        if (otel->exporter == NULL) {
            ngx_http_a2a_count(otel->stats->dropped);
            return NULL;
        }
    }

    e = otel->exporter;
    batch = e->nbatches ? ngx_http_a2a_newest_batch(e) : NULL;

    if (batch == NULL || batch->attempts
        || batch->body.str.len > NGX_HTTP_A2A_BATCH_FULL)
    {
        rc = ngx_http_a2a_batch_open(e);

        if (rc != NGX_OK) {
            ngx_http_a2a_export_count(e, 0, 1);
            ngx_http_a2a_export_complain(
                e, rc == NGX_BUSY ? "they end faster than it takes them"
                                  : "out of memory");
            return NULL;
        }

        batch = ngx_http_a2a_newest_batch(e);
    }

    e->mark = batch->body.str.len;

    return &batch->body;
}


void
ngx_http_a2a_export_end(ngx_http_a2a_otel_t *otel)
{
    ngx_http_a2a_exporter_t     *e = otel->exporter;
    ngx_http_a2a_export_batch_t *batch = ngx_http_a2a_newest_batch(e);

    /* with room for its end, a batch can always be sent */

    if (ngx_http_a2a_buf_reserve(&batch->body, sizeof(NGX_HTTP_A2A_BATCH_END)))
    {
        batch->spans++;
        return;
    }

    batch->body.failed = 0;
    batch->body.str.len = e->mark;

    ngx_http_a2a_export_count(e, 0, 1);
}


static void
ngx_http_a2a_export_drop_all(ngx_http_a2a_exporter_t *e)
{
    if (e->call) {
        ngx_http_a2a_call_cancel(e->call);
        e->call = NULL;
    }

    while (e->nbatches) {
        ngx_http_a2a_batch_close(e, 0);
    }
}


/* a 2xx may say that some spans were rejected, which are not sent again */

static void
ngx_http_a2a_export_accepted(ngx_http_a2a_exporter_t *e,
                             ngx_http_a2a_call_t     *call)
{
    u_char               line[200];
    int64_t              rejected;
    ngx_str_t            text;
    ngx_uint_t           spans = ngx_http_a2a_oldest_batch(e)->spans;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *partial, *count;

    partial = ngx_http_a2a_span_get(
        ngx_http_a2a_scan(&scan, call->pool, &call->reply.str),
        "partialSuccess");
    count = ngx_http_a2a_span_get(partial, "rejectedSpans");

    rejected = ngx_http_a2a_span_text(count, &text)
                   ? ngx_atoi(text.data, text.len)
                   : ngx_http_a2a_span_integer(count);
    rejected = ngx_min(ngx_max(rejected, 0), (int64_t) spans);

    ngx_http_a2a_batch_close(e, spans - rejected);

    if (rejected) {
        (void) ngx_http_a2a_span_text(
            ngx_http_a2a_span_get(partial, "errorMessage"), &text);

        ngx_http_a2a_export_complain(
            e, "it rejected some: \"%*s\"",
            ngx_http_a2a_call_redact(call, line, sizeof(line), &text), line);
    }

    ngx_http_a2a_scan_free(&scan);
}


static ngx_uint_t
ngx_http_a2a_export_may_retry(ngx_http_a2a_call_t *call)
{
    if (call->status == 0) {
        return call->result != NGX_HTTP_A2A_CALL_REFUSED;
    }

    return call->status == NGX_HTTP_TOO_MANY_REQUESTS
           || (call->status >= NGX_HTTP_BAD_GATEWAY
               && call->status <= NGX_HTTP_GATEWAY_TIME_OUT);
}


/* what Retry-After asks for, else a backoff that differs between workers */

static ngx_msec_t
ngx_http_a2a_export_pause(ngx_http_a2a_call_t *call, ngx_uint_t attempts)
{
    time_t     wait;
    ngx_str_t *value;
    ngx_msec_t backoff = NGX_HTTP_A2A_EXPORT_BACKOFF << (attempts - 1);

    value = call->status
                ? ngx_http_a2a_header(call->reply_headers, "retry-after")
                : NULL;

    if (value) {
        wait = ngx_atotm(value->data, value->len);

        if (wait == NGX_ERROR) {
            wait = ngx_parse_http_time(value->data, value->len) - ngx_time();
        }

        if (wait > 0) {
            return ngx_min(wait, NGX_HTTP_A2A_EXPORT_WAIT_MAX) * 1000;
        }
    }

    return backoff - ngx_random() % (backoff / 2);
}


static void
ngx_http_a2a_export_failed(ngx_http_a2a_exporter_t *e,
                           ngx_http_a2a_call_t     *call)
{
    ngx_uint_t attempts = ngx_http_a2a_oldest_batch(e)->attempts;

    if (ngx_exiting) {
        ngx_http_a2a_export_drop_all(e);

    } else if (attempts == NGX_HTTP_A2A_EXPORT_ATTEMPTS
               || !ngx_http_a2a_export_may_retry(call))
    {
        ngx_http_a2a_batch_close(e, 0);

    } else {
        e->called = ngx_current_msec;
        e->pause = ngx_http_a2a_export_pause(call, attempts);
    }

    if (call->status) {
        ngx_http_a2a_export_complain(e, "HTTP %ui%s", call->status,
                                     call->status
                                             == NGX_HTTP_UNSUPPORTED_MEDIA_TYPE
                                         ? " (it must take OTLP as JSON)"
                                         : "");

    } else {
        ngx_http_a2a_export_complain(
            e, "%s%s", call->cause,
            ngx_strnstr(e->otel->target->text.data, ":4317",
                        e->otel->target->text.len)
                ? " (4317 is the port for gRPC; that for HTTP is 4318)"
                : "");
    }
}


static void
ngx_http_a2a_export_done(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_exporter_t *e = call->data;

    e->call = NULL;

    if (call->status / 100 == 2) {
        ngx_http_a2a_export_accepted(e, call);

    } else {
        ngx_http_a2a_export_failed(e, call);
    }

    ngx_http_a2a_export_step(&e->timer);
}


static ngx_int_t
ngx_http_a2a_export_send(ngx_http_a2a_exporter_t *e)
{
    ngx_http_a2a_otel_t         *otel = e->otel;
    ngx_http_a2a_call_t         *call;
    ngx_http_a2a_export_batch_t *batch = ngx_http_a2a_oldest_batch(e);

    call = batch->spans
               ? ngx_http_a2a_call(e->pool, otel->target, &e->agent->origin)
               : NULL;
    if (call == NULL) {
        return NGX_ERROR;
    }

    if (ngx_http_a2a_call_key(call, NULL, &otel->key) != NGX_OK) {
        ngx_http_a2a_call_cancel(call);
        return NGX_ERROR;
    }

    if (batch->attempts++ == 0) {
        ngx_http_a2a_buf_literal(&batch->body, NGX_HTTP_A2A_BATCH_END);
    }

    /* nginx would log each connection that fails */

    if (!ngx_http_a2a_may_complain(e) && call->log->log_level < NGX_LOG_DEBUG) {
        call->log->log_level = ngx_min(call->log->log_level, NGX_LOG_CRIT);
    }

    ngx_str_set(&call->content_type, "application/json");
    call->uri = otel->uri;
    call->content = batch->body.str;
    call->deadline = otel->target->timeout ? otel->target->timeout
                                           : NGX_HTTP_A2A_EXPORT_TIMEOUT;
    call->max_reply = 16384;
    call->done = ngx_http_a2a_export_done;
    call->data = e;

    e->call = call;
    e->called = ngx_current_msec;

    ngx_http_a2a_call_start(call);

    return NGX_OK;
}


static ngx_uint_t
ngx_http_a2a_export_is_due(ngx_http_a2a_exporter_t *e)
{
    if (e->pause) {
        return ngx_exiting || ngx_current_msec - e->called >= e->pause;
    }

    return ngx_exiting || e->nbatches > 1
           || ngx_current_msec - ngx_http_a2a_oldest_batch(e)->opened
                  >= NGX_HTTP_A2A_BATCH_DELAY;
}


static void
ngx_http_a2a_export_step(ngx_event_t *ev)
{
    ngx_http_a2a_exporter_t *e = ev->data;

    if (e->call && ngx_exiting
        && ngx_current_msec - e->called >= NGX_HTTP_A2A_EXPORT_GRACE)
    {
        ngx_http_a2a_export_drop_all(e);
        ngx_http_a2a_export_complain(e,
                                     "no answer came before the worker left");
    }

    while (e->call == NULL && e->nbatches && ngx_http_a2a_export_is_due(e)) {
        if (ngx_http_a2a_export_send(e) != NGX_OK) {
            ngx_http_a2a_batch_close(e, 0);
        }
    }

    if (e->nbatches == 0 && ev->timer_set) {
        ngx_del_timer(ev);

    } else if (e->nbatches && !ev->timer_set) {
        ngx_add_timer(ev, NGX_HTTP_A2A_EXPORT_TICK);
    }
}


void
ngx_http_a2a_otel_exit_process(void)
{
    ngx_http_a2a_exporter_t *e;

    while (ngx_http_a2a_exporters) {
        e = ngx_http_a2a_exporters;
        ngx_http_a2a_exporters = e->next;

        ngx_http_a2a_export_drop_all(e);

        if (e->timer.timer_set) {
            ngx_del_timer(&e->timer);
        }

        e->otel->exporter = NULL;
        ngx_destroy_pool(e->pool);
    }
}
