
/*
 * Metrics in Prometheus's text format.  Every label value comes from the
 * configuration or from a fixed table, so callers cannot add a series.
 */


#include "auth/ngx_http_a2a_access.h"
#include "manage/ngx_http_a2a_management.h"


/* a family is written whole: its header, then each subject's series */
typedef struct {
    ngx_http_a2a_buf_t buf;
    const char        *family;

    /* the first label of the series being written; NULL: none */
    const char      *label;
    const ngx_str_t *subject;
} ngx_http_a2a_metrics_t;


typedef void (*ngx_http_a2a_series_pt)(ngx_http_a2a_metrics_t *m, void *of);

typedef struct {
    const char            *name;
    const char            *type;
    const char            *help;
    ngx_http_a2a_series_pt series;
} ngx_http_a2a_family_t;


static void
ngx_http_a2a_metric_family(ngx_http_a2a_metrics_t *m, const char *name,
                           const char *type, const char *help)
{
    m->family = name;
    m->label = NULL;

    ngx_http_a2a_buf_printf(&m->buf, "# HELP a2a_%s %s\n# TYPE a2a_%s %s\n",
                            name, help, name, type);
}


static void
ngx_http_a2a_metric_label(ngx_http_a2a_buf_t *b, char separator,
                          const char *name, const ngx_str_t *value)
{
    size_t   n;
    u_char  *p, *next, *last;
    uint32_t c;

    ngx_http_a2a_buf_printf(b, "%c%s=\"", separator, name);

    last = value->data + value->len;

    for (p = value->data; p < last; p += n) {
        next = p;
        c = (*p < 0x80) ? *next++ : ngx_utf8_decode(&next, last - p);
        n = next - p;

        if (c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff)) {

            /* one byte that is not UTF-8 would fail the whole scrape */

            ngx_http_a2a_buf_printf(b, "%%%02Xd", (int) *p);
            n = 1;

        } else if (c == '\\' || c == '"' || c == '\n') {
            ngx_http_a2a_buf_printf(b, "\\%c", c == '\n' ? 'n' : *p);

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

    static const ngx_str_t version = ngx_string(NGX_HTTP_A2A_VERSION);

    space = op->space;
    up = (op->result == NGX_HTTP_A2A_STORE_OK);
    counts = op->count.tasks;

    ngx_http_a2a_metric_family(m, "info", "gauge",
                               "The module's version and the kind of store.");
    m->label = "version";
    m->subject = &version;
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

    static const ngx_str_t delivered = ngx_string("delivered");
    static const ngx_str_t retried = ngx_string("retried");
    static const ngx_str_t abandoned = ngx_string("abandoned");
    static const ngx_str_t refused = ngx_string("refused");

    stats = space->stats;

    ngx_http_a2a_metric_single(
        m, "tasks_running", "gauge", "Tasks that this nginx is running.",
        ngx_http_a2a_gauge_sum(ngx_http_a2a_running_key(space)));

    ngx_http_a2a_metric_single(m, "tasks_refused_total", "counter",
                               "Sends refused at a limit.",
                               stats->tasks_refused);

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
    ngx_http_a2a_metric_by(m, "outcome", &delivered, stats->webhooks_delivered);
    ngx_http_a2a_metric_by(m, "outcome", &retried, stats->webhooks_retried);
    ngx_http_a2a_metric_by(m, "outcome", &abandoned, stats->webhooks_abandoned);
    ngx_http_a2a_metric_by(m, "outcome", &refused, stats->webhooks_refused);
}


static void
ngx_http_a2a_series_started(ngx_http_a2a_metrics_t *m, void *of)
{
    ngx_http_a2a_metric(m, ((ngx_http_a2a_skill_stats_t *) of)->started);
}


static void
ngx_http_a2a_series_finished(ngx_http_a2a_metrics_t *m, void *of)
{
    ngx_http_a2a_skill_stats_t *stats = of;

    ngx_uint_t i;

    for (i = NGX_HTTP_A2A_COMPLETED; i < NGX_HTTP_A2A_STATES; i++) {
        ngx_http_a2a_metric_by(m, "state", &ngx_http_a2a_state_names[i],
                               stats->finished[i]);
    }
}


static void
ngx_http_a2a_series_duration(ngx_http_a2a_metrics_t *m, void *of)
{
    ngx_http_a2a_metric_histogram(
        m, &((ngx_http_a2a_skill_stats_t *) of)->duration);
}


static void
ngx_http_a2a_series_first_token(ngx_http_a2a_metrics_t *m, void *of)
{
    ngx_http_a2a_metric_histogram(
        m, &((ngx_http_a2a_skill_stats_t *) of)->first_token);
}


static const ngx_http_a2a_family_t ngx_http_a2a_skill_families[] = {

    { "tasks_started_total", "counter", "Tasks created.",
      ngx_http_a2a_series_started },

    { "tasks_finished_total", "counter",
      "Tasks finished, by their final state.", ngx_http_a2a_series_finished },

    { "task_duration_seconds", "histogram",
      "Time from creation to the final state.", ngx_http_a2a_series_duration },

    { "task_first_token_seconds", "histogram",
      "Time from a send to its first output.",
      ngx_http_a2a_series_first_token },

    { NULL, NULL, NULL, NULL }
};


static void
ngx_http_a2a_metrics_skills(ngx_http_a2a_metrics_t *m,
                            ngx_http_a2a_agent_t   *agent)
{
    ngx_uint_t                   i;
    ngx_http_a2a_skill_t        *skills = agent->skills.elts;
    const ngx_http_a2a_family_t *family;

    for (family = ngx_http_a2a_skill_families; family->name; family++) {
        ngx_http_a2a_metric_family(m, family->name, family->type, family->help);

        for (i = 0; i < agent->skills.nelts; i++) {
            m->label = "skill";
            m->subject = &skills[i].id;

            family->series(m, skills[i].stats);
        }
    }
}


static void
ngx_http_a2a_series_attempts(ngx_http_a2a_metrics_t *m, void *of)
{
    ngx_http_a2a_health_t *health = of;

    ngx_uint_t i;

    for (i = 0; i < NGX_HTTP_A2A_OUTCOMES; i++) {
        ngx_http_a2a_metric_by(m, "outcome", &ngx_http_a2a_outcome_names[i],
                               health->totals.attempts[i]);
    }
}


static void
ngx_http_a2a_series_latency(ngx_http_a2a_metrics_t *m, void *of)
{
    ngx_http_a2a_metric_histogram(
        m, &((ngx_http_a2a_health_t *) of)->totals.duration);
}


static void
ngx_http_a2a_series_in_flight(ngx_http_a2a_metrics_t *m, void *of)
{
    ngx_http_a2a_metric(m, ((ngx_http_a2a_health_t *) of)->in_flight);
}


static void
ngx_http_a2a_series_breaker(ngx_http_a2a_metrics_t *m, void *of)
{
    ngx_http_a2a_metric(m, ((ngx_http_a2a_health_t *) of)->breaker);
}


static void
ngx_http_a2a_series_quota(ngx_http_a2a_metrics_t *m, void *of)
{
    ngx_http_a2a_health_t *health = of;

    ngx_http_a2a_quota_t *quota;

    quota = ngx_http_a2a_tightest(health->quotas, health->nquotas);

    if (quota && quota->limit != NGX_HTTP_A2A_UNKNOWN) {
        ngx_http_a2a_metric_name(m, "", NULL, NULL);
        ngx_http_a2a_buf_printf(&m->buf, "%.4f\n",
                                ngx_http_a2a_quota_share(quota));
    }
}


static void
ngx_http_a2a_series_tokens(ngx_http_a2a_metrics_t *m, void *of)
{
    ngx_http_a2a_health_t *health = of;

    static const ngx_str_t input = ngx_string("input");
    static const ngx_str_t output = ngx_string("output");

    ngx_http_a2a_metric_by(m, "direction", &input, health->totals.input_tokens);
    ngx_http_a2a_metric_by(m, "direction", &output,
                           health->totals.output_tokens);
}


static void
ngx_http_a2a_series_cost(ngx_http_a2a_metrics_t *m, void *of)
{
    ngx_http_a2a_health_t *health = of;

    u_char text[NGX_HTTP_A2A_MONEY_LEN], *last;

    last = ngx_http_a2a_money_print(text, health->totals.cost);

    ngx_http_a2a_metric_name(m, "", NULL, NULL);
    ngx_http_a2a_buf_printf(&m->buf, "%*s\n", (size_t) (last - text), text);
}


static void
ngx_http_a2a_series_unpriced(ngx_http_a2a_metrics_t *m, void *of)
{
    ngx_http_a2a_metric(m, ((ngx_http_a2a_health_t *) of)->totals.unpriced);
}


static const ngx_http_a2a_family_t ngx_http_a2a_health_families[] = {

    { "provider_attempts_total", "counter", "Calls to a provider by outcome.",
      ngx_http_a2a_series_attempts },

    { "provider_duration_seconds", "histogram",
      "Time that successful calls took.", ngx_http_a2a_series_latency },

    { "provider_in_flight", "gauge", "Calls under way.",
      ngx_http_a2a_series_in_flight },

    { "provider_breaker_state", "gauge",
      "The circuit breaker: 0 closed, 1 half-open, 2 open.",
      ngx_http_a2a_series_breaker },

    { "provider_quota_remaining_ratio", "gauge",
      "The share that is left of the tightest quota.",
      ngx_http_a2a_series_quota },

    { NULL, NULL, NULL, NULL }
};


static const ngx_http_a2a_family_t ngx_http_a2a_spend_families[] = {

    { "provider_tokens_total", "counter", "Tokens sent and received.",
      ngx_http_a2a_series_tokens },

    { "provider_cost_dollars_total", "counter",
      "US dollars spent on calls whose cost is known.",
      ngx_http_a2a_series_cost },

    { "provider_unpriced_total", "counter", "Calls whose cost is unknown.",
      ngx_http_a2a_series_unpriced },

    { NULL, NULL, NULL, NULL }
};


static void
ngx_http_a2a_metrics_providers(ngx_http_a2a_metrics_t *m, ngx_array_t *views,
                               const ngx_http_a2a_family_t *family)
{
    ngx_uint_t                    i;
    ngx_http_a2a_provider_view_t *view;

    for (/* void */; family->name; family++) {
        ngx_http_a2a_metric_family(m, family->name, family->type, family->help);

        for (i = 0, view = views->elts; i < views->nelts; i++, view++) {
            m->label = "provider";
            m->subject = &view->provider->name;

            family->series(m, &view->health);
        }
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
    ngx_http_a2a_metrics_skills(&m, ctx->agent);
    ngx_http_a2a_metrics_providers(&m, views, ngx_http_a2a_health_families);

    /*
     * Everyone's spend is for those who read everyone's tasks, and for an
     * anonymous scraper where there is no such credential to give it.
     */

    if (ctx->caller.reads_all
        || (ctx->caller.owner.len == 0
            && !ngx_http_a2a_knows_callers(ctx->agent->access)))
    {
        ngx_http_a2a_metrics_providers(&m, views, ngx_http_a2a_spend_families);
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
