
/*
 * Metrics in Prometheus's text format.  Every label value comes from the
 * configuration or from a fixed table, so callers cannot add a series.
 */


#include "auth/ngx_http_a2a_access.h"
#include "manage/ngx_http_a2a_management.h"
#include "trace/ngx_http_a2a_otel.h"


/* a family is written whole: its header, then each subject's series */
typedef struct {
    ngx_http_a2a_buf_t buf;
    const char        *family;

    /* the skill or provider whose series are being written, as a label */
    const char      *label; /* NULL: none */
    const ngx_str_t *subject;
    ngx_uint_t       next; /* the index of the one after it */
} ngx_http_a2a_metrics_t;


#define ngx_http_a2a_literal(text) &(ngx_str_t) ngx_string(text)


static void
ngx_http_a2a_metric_family(ngx_http_a2a_metrics_t *m, const char *name,
                           const char *type, const char *help)
{
    m->family = name;
    m->label = NULL;
    m->next = 0;

    ngx_http_a2a_buf_printf(&m->buf, "# HELP a2a_%s %s\n# TYPE a2a_%s %s\n",
                            name, help, name, type);
}


static void
ngx_http_a2a_metric_label(ngx_http_a2a_buf_t *b, char separator,
                          const char *name, const ngx_str_t *value)
{
    size_t  n;
    u_char *p, *last;

    ngx_http_a2a_buf_printf(b, "%c%s=\"", separator, name);

    last = value->data + value->len;

    for (p = value->data; p < last; p += n) {
        n = ngx_http_a2a_utf8_length(p, last - p);

        if (n == 0) {

            /* one byte that is not UTF-8 would fail the whole scrape */

            ngx_http_a2a_buf_printf(b, "%%%02Xd", (int) *p);
            n = 1;

        } else if (*p == '\\' || *p == '"' || *p == LF) {
            ngx_http_a2a_buf_printf(b, "\\%c", *p == LF ? 'n' : *p);

        } else {
            ngx_http_a2a_buf_add(b, p, n);
        }
    }

    ngx_http_a2a_buf_literal(b, "\"");
}


/* a series up to its value; "label", if any, follows the subject's */

static void
ngx_http_a2a_metric_name(ngx_http_a2a_metrics_t *m, const char *suffix,
                         const char *label, const ngx_str_t *value)
{
    ngx_http_a2a_buf_printf(&m->buf, "a2a_%s%s", m->family, suffix);

    if (m->label) {
        ngx_http_a2a_metric_label(&m->buf, '{', m->label, m->subject);
    }

    if (label) {
        ngx_http_a2a_metric_label(&m->buf, m->label ? ',' : '{', label, value);
    }

    ngx_http_a2a_buf_printf(&m->buf, (m->label || label) ? "} " : " ");
}


static void
ngx_http_a2a_metric_by(ngx_http_a2a_metrics_t *m, const char *label,
                       const ngx_str_t *value, uint64_t n)
{
    ngx_http_a2a_metric_name(m, "", label, value);
    ngx_http_a2a_buf_printf(&m->buf, "%uL\n", n);
}


#define ngx_http_a2a_metric(m, n) ngx_http_a2a_metric_by(m, NULL, NULL, n)


static void
ngx_http_a2a_metric_histogram(ngx_http_a2a_metrics_t   *m,
                              ngx_http_a2a_histogram_t *h)
{
    u_char     text[NGX_HTTP_A2A_MONEY_LEN];
    uint64_t   count, sum;
    ngx_str_t  bound;
    ngx_uint_t i;

    count = 0;

    for (i = 0; i <= NGX_HTTP_A2A_BUCKETS; i++) {
        ngx_str_set(&bound, "+Inf");

        if (i < NGX_HTTP_A2A_BUCKETS) {

            /* seconds print as dollars do, with no trailing zeros */

            bound.data = text;
            bound.len = ngx_http_a2a_money_print(
                            text, (int64_t) ngx_http_a2a_bucket_bounds[i]
                                      * (NGX_HTTP_A2A_DOLLAR / 1000))
                        - text;
        }

        count += h->buckets[i];

        ngx_http_a2a_metric_name(m, "_bucket", "le", &bound);
        ngx_http_a2a_buf_printf(&m->buf, "%uL\n", count);
    }

    sum = h->sum;

    ngx_http_a2a_metric_name(m, "_sum", NULL, NULL);
    ngx_http_a2a_buf_printf(&m->buf, "%uL.%03uL\n", sum / 1000, sum % 1000);

    ngx_http_a2a_metric_name(m, "_count", NULL, NULL);
    ngx_http_a2a_buf_printf(&m->buf, "%uL\n", count);
}


static void
ngx_http_a2a_metric_single(ngx_http_a2a_metrics_t *m, const char *name,
                           const char *type, const char *help, uint64_t n)
{
    ngx_http_a2a_metric_family(m, name, type, help);
    ngx_http_a2a_metric(m, n);
}


/* "op" is the store's count of its tasks */

static void
ngx_http_a2a_metrics_store(ngx_http_a2a_metrics_t *m, ngx_http_a2a_op_t *op)
{
    ngx_uint_t            i, up, *counts;
    ngx_http_a2a_space_t *space;

    space = op->space;
    up = (op->result == NGX_HTTP_A2A_STORE_OK);
    counts = op->count.tasks;

    ngx_http_a2a_metric_family(m, "info", "gauge",
                               "The module's version and the kind of store.");
    m->label = "version";
    m->subject = ngx_http_a2a_literal(NGX_HTTP_A2A_VERSION);
    ngx_http_a2a_metric_by(m, "store", &space->store->kind, 1);

    ngx_http_a2a_metric_single(m, "store_up", "gauge",
                               "Whether the store answered this scrape.", up);

    ngx_http_a2a_metric_single(m, "store_errors_total", "counter",
                               "Store operations that failed.",
                               space->stats->store_errors);

    ngx_http_a2a_metric_single(m, "store_evictions_total", "counter",
                               "Finished tasks dropped early for lack of room.",
                               space->stats->evictions);

    ngx_http_a2a_metric_family(m, "tasks_stored", "gauge",
                               "Tasks in the store, from every host.");

    for (i = 0; up && i < NGX_HTTP_A2A_STATES; i++) {
        ngx_http_a2a_metric_by(m, "state", &ngx_http_a2a_state_names[i],
                               counts[i]);
    }
}


static void
ngx_http_a2a_metrics_space(ngx_http_a2a_metrics_t *m,
                           ngx_http_a2a_space_t   *space)
{
    ngx_http_a2a_stats_t *stats;

    stats = space->stats;

    ngx_http_a2a_metric_single(
        m, "tasks_running", "gauge", "Tasks that this nginx is running.",
        ngx_http_a2a_gauge_sum(ngx_http_a2a_running_key(space)));

    ngx_http_a2a_metric_single(m, "tasks_refused_total", "counter",
                               "Sends refused at a limit.",
                               stats->tasks_refused);

    ngx_http_a2a_metric_single(
        m, "takeovers_total", "counter",
        "Tasks carried on after their worker died or had to leave.",
        stats->takeovers);

    ngx_http_a2a_metric_single(
        m, "streams_open", "gauge", "Event streams open to clients.",
        ngx_http_a2a_gauge_sum(ngx_http_a2a_streams_key(space)));

    ngx_http_a2a_metric_single(m, "streams_opened_total", "counter",
                               "Event streams opened.", stats->streams_opened);

    ngx_http_a2a_metric_single(m, "streams_dropped_total", "counter",
                               "Event streams closed on a slow reader.",
                               stats->streams_dropped);

    ngx_http_a2a_metric_family(m, "webhooks_total", "counter",
                               "Webhook deliveries by outcome.");
    ngx_http_a2a_metric_by(m, "outcome", ngx_http_a2a_literal("delivered"),
                           stats->webhooks_delivered);
    ngx_http_a2a_metric_by(m, "outcome", ngx_http_a2a_literal("retried"),
                           stats->webhooks_retried);
    ngx_http_a2a_metric_by(m, "outcome", ngx_http_a2a_literal("abandoned"),
                           stats->webhooks_abandoned);
    ngx_http_a2a_metric_by(m, "outcome", ngx_http_a2a_literal("refused"),
                           stats->webhooks_refused);
}


static void
ngx_http_a2a_metrics_spans(ngx_http_a2a_metrics_t *m, ngx_http_a2a_otel_t *otel)
{
    ngx_http_a2a_metric_family(m, "spans_total", "counter",
                               "Spans for the agent's collector, by outcome.");
    ngx_http_a2a_metric_by(m, "outcome", ngx_http_a2a_literal("exported"),
                           otel ? otel->stats->exported : 0);
    ngx_http_a2a_metric_by(m, "outcome", ngx_http_a2a_literal("dropped"),
                           otel ? otel->stats->dropped : 0);
}


/* these go through the subjects of the current family, and then give NULL */

static ngx_http_a2a_skill_stats_t *
ngx_http_a2a_next_skill(ngx_http_a2a_metrics_t *m, ngx_http_a2a_agent_t *agent)
{
    ngx_http_a2a_skill_t *skills = agent->skills.elts;

    while (m->next < agent->skills.nelts && skills[m->next].internal) {
        m->next++;
    }

    if (m->next == agent->skills.nelts) {
        return NULL;
    }

    m->label = "skill";
    m->subject = &skills[m->next].id;

    return skills[m->next++].stats;
}


static ngx_http_a2a_health_t *
ngx_http_a2a_next_provider(ngx_http_a2a_metrics_t *m, ngx_array_t *views)
{
    ngx_http_a2a_provider_view_t *view = views->elts;

    if (m->next == views->nelts) {
        return NULL;
    }

    m->label = "provider";
    m->subject = &view[m->next].provider->name;

    return &view[m->next++].health;
}


static void
ngx_http_a2a_metrics_skills(ngx_http_a2a_metrics_t *m,
                            ngx_http_a2a_agent_t   *agent)
{
    ngx_uint_t                  i;
    ngx_http_a2a_skill_stats_t *stats;

    ngx_http_a2a_metric_family(m, "tasks_started_total", "counter",
                               "Tasks created.");

    while ((stats = ngx_http_a2a_next_skill(m, agent))) {
        ngx_http_a2a_metric(m, stats->started);
    }

    ngx_http_a2a_metric_family(m, "tasks_finished_total", "counter",
                               "Tasks finished, by their final state.");

    while ((stats = ngx_http_a2a_next_skill(m, agent))) {
        for (i = NGX_HTTP_A2A_COMPLETED; i < NGX_HTTP_A2A_STATES; i++) {
            ngx_http_a2a_metric_by(m, "state", &ngx_http_a2a_state_names[i],
                                   stats->finished[i]);
        }
    }

    ngx_http_a2a_metric_family(m, "task_duration_seconds", "histogram",
                               "Time from creation to the final state.");

    while ((stats = ngx_http_a2a_next_skill(m, agent))) {
        ngx_http_a2a_metric_histogram(m, &stats->duration);
    }

    ngx_http_a2a_metric_family(m, "task_first_token_seconds", "histogram",
                               "Time from a send to its first output.");

    while ((stats = ngx_http_a2a_next_skill(m, agent))) {
        ngx_http_a2a_metric_histogram(m, &stats->first_token);
    }
}


static void
ngx_http_a2a_metrics_health(ngx_http_a2a_metrics_t *m, ngx_array_t *views)
{
    ngx_uint_t             i;
    ngx_http_a2a_health_t *health;

    ngx_http_a2a_metric_family(m, "provider_attempts_total", "counter",
                               "Calls to a provider by outcome.");

    while ((health = ngx_http_a2a_next_provider(m, views))) {
        for (i = 0; i < NGX_HTTP_A2A_OUTCOMES; i++) {
            ngx_http_a2a_metric_by(m, "outcome", &ngx_http_a2a_outcome_names[i],
                                   health->totals.attempts[i]);
        }
    }

    ngx_http_a2a_metric_family(m, "provider_duration_seconds", "histogram",
                               "Time that successful calls took.");

    while ((health = ngx_http_a2a_next_provider(m, views))) {
        ngx_http_a2a_metric_histogram(m, &health->totals.duration);
    }

    ngx_http_a2a_metric_family(m, "provider_in_flight", "gauge",
                               "Calls under way.");

    while ((health = ngx_http_a2a_next_provider(m, views))) {
        ngx_http_a2a_metric(m, health->in_flight);
    }

    ngx_http_a2a_metric_family(
        m, "provider_breaker_state", "gauge",
        "The circuit breaker: 0 closed, 1 half-open, 2 open.");

    while ((health = ngx_http_a2a_next_provider(m, views))) {
        ngx_http_a2a_metric(m, health->breaker);
    }

    ngx_http_a2a_metric_family(m, "provider_quota_remaining_ratio", "gauge",
                               "The share that is left of the tightest quota.");

    while ((health = ngx_http_a2a_next_provider(m, views))) {
        if (health->tightest.limit != NGX_HTTP_A2A_UNKNOWN) {
            ngx_http_a2a_metric_name(m, "", NULL, NULL);
            ngx_http_a2a_buf_printf(&m->buf, "%.4f\n", health->tightest.share);
        }
    }
}


static void
ngx_http_a2a_metrics_spend(ngx_http_a2a_metrics_t *m, ngx_array_t *views)
{
    ngx_http_a2a_health_t *health;

    ngx_http_a2a_metric_family(m, "provider_tokens_total", "counter",
                               "Tokens sent and received.");

    while ((health = ngx_http_a2a_next_provider(m, views))) {
        ngx_http_a2a_metric_by(m, "direction", ngx_http_a2a_literal("input"),
                               health->totals.input_tokens);
        ngx_http_a2a_metric_by(m, "direction", ngx_http_a2a_literal("output"),
                               health->totals.output_tokens);
    }

    ngx_http_a2a_metric_family(
        m, "provider_cost_dollars_total", "counter",
        "US dollars spent on calls whose cost is known.");

    while ((health = ngx_http_a2a_next_provider(m, views))) {
        ngx_http_a2a_metric_name(m, "", NULL, NULL);
        ngx_http_a2a_buf_printf(&m->buf, "%s\n",
                                ngx_http_a2a_dollars(health->totals.cost));
    }

    ngx_http_a2a_metric_family(m, "provider_unpriced_total", "counter",
                               "Calls whose cost is unknown.");

    while ((health = ngx_http_a2a_next_provider(m, views))) {
        ngx_http_a2a_metric(m, health->totals.unpriced);
    }
}


/* a store that is down must not take the metrics down with it */

static void
ngx_http_a2a_metrics_reply(ngx_http_a2a_op_t *op)
{
    ngx_array_t           *views;
    ngx_http_a2a_ctx_t    *ctx;
    ngx_http_a2a_metrics_t m;

    ctx = op->data;

    views = ngx_http_a2a_provider_views(ctx);
    if (views == NULL) {
        ngx_http_a2a_reply_no_memory(ctx);
        return;
    }

    ngx_http_a2a_reply_buf(ctx, &m.buf);

    ngx_http_a2a_metrics_store(&m, op);
    ngx_http_a2a_metrics_space(&m, op->space);
    ngx_http_a2a_metrics_spans(&m, ctx->agent->otel);
    ngx_http_a2a_metrics_skills(&m, ctx->agent);
    ngx_http_a2a_metrics_health(&m, views);

    /*
     * Spending is shown to those who may read all tasks and, if the agent has
     * no keys or identity, to a scraper without a credential.
     */

    if (ctx->caller.reads_all
        || (ctx->caller.owner.len == 0
            && !ngx_http_a2a_knows_callers(ctx->agent->access)))
    {
        ngx_http_a2a_metrics_spend(&m, views);
    }

    if (m.buf.failed) {
        ngx_http_a2a_reply_no_memory(ctx);
        return;
    }

    ngx_http_a2a_reply(ctx, NGX_HTTP_OK,
                       "text/plain; version=0.0.4; charset=utf-8", &m.buf.str);
}


void
ngx_http_a2a_metrics_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_ask_counts(ctx, ngx_http_a2a_metrics_reply);
}
