
/* health-report: what this host has measured, and what the gateway says. */

#include "skill/report/ngx_http_a2a_behind.h"


typedef struct {
    ngx_http_a2a_report_t report;
    json_t               *health; /* the gateway's, if it lists providers */

    /* the items of the two lists in the metadata, and their lines of text */
    ngx_http_a2a_buf_t degraded;
    ngx_http_a2a_buf_t limited;
    ngx_http_a2a_buf_t lines;

    ngx_uint_t total;
    ngx_uint_t ndegraded;
    ngx_uint_t untested;
    ngx_uint_t lockouts;
    ngx_uint_t queued;
    ngx_uint_t explained; /* the gateway has named trouble behind it */

    uint64_t    attempts;
    uint64_t    faults;
    ngx_array_t samples; /* uint32_t */
} ngx_http_a2a_health_report_t;


/* opens the provider's item, for the caller to end after "lastFailure" */

static void
ngx_http_a2a_health_degraded(ngx_http_a2a_health_report_t *h, ngx_str_t *id,
                             ngx_str_t *state, int64_t failures, int64_t wait)
{
    ngx_str_t *name;

    name = ngx_http_a2a_behind_name(&h->report, id);

    h->ndegraded++;

    ngx_http_a2a_buf_literal(&h->lines, "- ");
    ngx_http_a2a_markdown(&h->lines, name);
    ngx_http_a2a_buf_literal(&h->lines, ": breaker ");
    ngx_http_a2a_markdown(&h->lines, state);

    if (failures > 0) {
        ngx_http_a2a_buf_printf(&h->lines, ", %L failure%s", failures,
                                failures == 1 ? "" : "s");
    }

    if (wait > 0) {
        ngx_http_a2a_buf_printf(&h->lines, ", retry in %L ms", wait);
    }

    ngx_http_a2a_buf_literal(&h->lines, "\n");

    ngx_http_a2a_json_object(&h->degraded, NULL);
    ngx_http_a2a_json_string(&h->degraded, "provider", id);
    ngx_http_a2a_json_string(&h->degraded, "name", name);
    ngx_http_a2a_json_string(&h->degraded, "state", state);
    ngx_http_a2a_json_figure(&h->degraded, "failures", failures);
    ngx_http_a2a_json_figure(&h->degraded, "retryAfterMs", wait);
}


static void
ngx_http_a2a_health_limited(ngx_http_a2a_health_report_t *h, ngx_str_t *key,
                            int64_t queued, int64_t running, int64_t most)
{
    ngx_http_a2a_buf_literal(&h->lines, "- ");
    ngx_http_a2a_markdown(&h->lines, ngx_http_a2a_behind_name(&h->report, key));
    ngx_http_a2a_buf_literal(&h->lines, ": at its rate limit\n");

    ngx_http_a2a_json_object(&h->limited, NULL);
    ngx_http_a2a_json_string(&h->limited, "key", key);
    ngx_http_a2a_json_figure(&h->limited, "queued", queued);
    ngx_http_a2a_json_figure(&h->limited, "running", running);
    ngx_http_a2a_json_figure(&h->limited, "maxConcurrent", most);
    ngx_http_a2a_json_object_end(&h->limited);
}


/*
 * A gateway passes on the errors and waits of its providers.  So if it lists
 * them, it counts as degraded itself only when none of them does.
 */

static ngx_int_t
ngx_http_a2a_health_measured(ngx_http_a2a_health_report_t *h,
                             ngx_http_a2a_provider_t      *provider)
{
    uint32_t             *samples;
    ngx_uint_t            i, excused;
    ngx_http_a2a_health_t health;

    ngx_http_a2a_health(provider, &health);

    excused = provider->gateway && h->explained;

    /* the wait that comes with an error is no rate limit */

    if (health.limited && !excused && !(provider->gateway && health.failures)) {
        ngx_http_a2a_health_limited(h, &provider->name, 0, health.in_flight,
                                    NGX_HTTP_A2A_UNKNOWN);
    }

    if (!excused
        && (health.limited || health.failures || health.lockouts
            || health.breaker != NGX_HTTP_A2A_BREAKER_CLOSED))
    {
        ngx_http_a2a_health_degraded(
            h, &provider->name, &ngx_http_a2a_breaker_names[health.breaker],
            health.failures, ngx_max(health.open_for, health.cooling_for));
        ngx_http_a2a_json_time(&h->degraded, "lastFailure",
                               health.last_failure);
        ngx_http_a2a_json_object_end(&h->degraded);

        h->total++;

    } else if (!(provider->gateway && h->health)) {
        h->total++;
        h->untested += (health.last_success == 0);
    }

    h->lockouts += excused ? 0 : health.lockouts;

    for (i = 0; i < NGX_HTTP_A2A_OUTCOMES; i++) {
        h->attempts += health.totals.attempts[i];
        h->faults += ngx_http_a2a_is_fault(i) ? health.totals.attempts[i] : 0;
    }

    samples = ngx_array_push_n(&h->samples, health.latency.samples);
    if (samples == NULL) {
        return NGX_ERROR;
    }

    ngx_memcpy(samples, health.samples,
               health.latency.samples * sizeof(uint32_t));

    return NGX_OK;
}


static void
ngx_http_a2a_health_behind(ngx_http_a2a_health_report_t *h)
{
    json_t                *breaker, *cooling;
    int64_t                active;
    ngx_str_t              state;
    ngx_uint_t             i, n, heard, waits;
    ngx_http_a2a_behind_t *behind = h->report.behind.elts;

    active = ngx_http_a2a_report_count(
        json_object_get(h->health, "providerSummary"), "activeCount");

    n = 0;
    heard = 0;

    for (i = 0; i < h->report.behind.nelts; i++, behind++) {
        breaker = behind->breaker;
        cooling = behind->cooling;

        /*
         * without the gateway's own count, those that have a breaker are
         * counted
         */

        if (active < 0 ? breaker == NULL : !behind->exists) {
            continue;
        }

        n++;
        waits = cooling || ngx_http_a2a_behind_is_spent(behind);
        heard += (breaker || waits);

        if (ngx_http_a2a_behind_state(behind) == NGX_HTTP_A2A_BREAKER_CLOSED
            && !waits) {
            continue;
        }

        if (!ngx_http_a2a_json_text(json_object_get(breaker, "state"), &state))
        {
            ngx_str_set(&state, "unknown");
        }

        ngx_http_a2a_health_degraded(
            h, breaker ? &behind->breaker_name : &behind->id, &state,
            ngx_http_a2a_report_count(breaker, "failures"),
            ngx_max(ngx_http_a2a_report_count(breaker, "retryAfterMs"),
                    ngx_http_a2a_report_count(cooling, "soonestRetryAfterMs")));
        ngx_http_a2a_json_value(&h->degraded, "lastFailure",
                                json_object_get(breaker, "lastFailure"));
        ngx_http_a2a_json_object_end(&h->degraded);

        /* OmniRoute shows the wait after an error as a spent quota too */

        if (waits
            && ngx_http_a2a_behind_state(behind) == NGX_HTTP_A2A_BREAKER_CLOSED)
        {
            ngx_http_a2a_health_limited(h, &behind->id, 0, NGX_HTTP_A2A_UNKNOWN,
                                        NGX_HTTP_A2A_UNKNOWN);
        }
    }

    h->total = (active < 0) ? n : ngx_max((ngx_uint_t) active, h->ndegraded);
    h->untested = h->total - ngx_min(heard, h->total);
}


static void
ngx_http_a2a_health_reported(ngx_http_a2a_health_report_t *h)
{
    json_t     *item;
    ngx_str_t   name;
    const char *key;

    ngx_http_a2a_health_behind(h);

    /* a request in flight is no trouble; one that has to wait is */

    json_object_foreach(json_object_get(h->health, "rateLimitStatus"), key,
                        item)
    {
        name.data = (u_char *) key;
        name.len = ngx_strlen(key);

        if (ngx_http_a2a_report_count(item, "queued") > 0
            && h->queued++ < NGX_HTTP_A2A_REPORT_ROWS)
        {
            ngx_http_a2a_health_limited(
                h, &name, ngx_http_a2a_report_count(item, "queued"),
                ngx_http_a2a_report_count(item, "running"),
                ngx_http_a2a_report_count(item, "maxConcurrent"));
        }
    }

    item = json_object_get(h->health, "lockouts");

    h->lockouts += json_array_size(item) + json_object_size(item);

    h->explained = h->ndegraded || h->lockouts;
}


/* returns whether the gateway says that it is unwell, or refused to say */

static ngx_uint_t
ngx_http_a2a_health_verdict(ngx_http_a2a_health_report_t *h, json_t *reply)
{
    ngx_str_t              status;
    ngx_http_a2a_report_t *report = &h->report;

    (void) ngx_http_a2a_json_text(json_object_get(reply, "status"), &status);

    if (status.len && json_object_get(reply, "providerHealth") == NULL) {
        report->usable = 1;

        ngx_str_set(&report->refusal,
                    "the gateway gives this key only its overall status "
                    "(OmniRoute 3.8 needs a key with the scope manage)");

    } else if (ngx_http_a2a_report_expect(report, reply, "providerHealth",
                                          JSON_OBJECT))
    {
        h->health = reply;

    } else {
        return report->refusal.len != 0;
    }

    if (status.len == 0) {
        return 0;
    }

    ngx_http_a2a_json_string(&report->metadata, "gatewayStatus", &status);

    if (h->health && ngx_http_a2a_is(&status, "healthy")) {
        return 0;
    }

    ngx_http_a2a_buf_literal(&h->lines, "- The gateway calls itself ");
    ngx_http_a2a_markdown(&h->lines, &status);
    ngx_http_a2a_buf_literal(&h->lines, "\n");

    return !ngx_http_a2a_is(&status, "healthy")
           && !ngx_http_a2a_is(&status, "ok");
}


static void
ngx_http_a2a_health_telemetry(ngx_http_a2a_health_report_t *h)
{
    ngx_http_a2a_buf_t    *meta = &h->report.metadata;
    ngx_http_a2a_latency_t latency;

    ngx_http_a2a_latency(h->samples.elts, h->samples.nelts, &latency);

    ngx_http_a2a_json_object(meta, "telemetry");
    ngx_http_a2a_json_int(meta, "count", latency.samples);
    ngx_http_a2a_json_int(meta, "totalRequests", (int64_t) h->attempts);

    if (h->attempts) {
        ngx_http_a2a_json_real(meta, "errorRate",
                               (double) h->faults / (double) h->attempts);
        ngx_http_a2a_buf_printf(&h->report.text,
                                "Calls: %uL, of which %uL failed\n",
                                h->attempts, h->faults);

    } else {
        ngx_http_a2a_json_null(meta, "errorRate");
    }

    if (latency.samples) {
        ngx_http_a2a_json_int(meta, "avg", latency.mean);
        ngx_http_a2a_json_int(meta, "p50", latency.p50);
        ngx_http_a2a_json_int(meta, "p95", latency.p95);
        ngx_http_a2a_json_int(meta, "p99", latency.p99);
        ngx_http_a2a_buf_printf(&h->report.text,
                                "Latency: p50 %M ms, p95 %M ms, p99 %M ms\n",
                                latency.p50, latency.p95, latency.p99);

    } else {
        ngx_http_a2a_buf_literal(
            meta, ",\"avg\":null,\"p50\":null,\"p95\":null,\"p99\":null");
    }

    ngx_http_a2a_json_object_end(meta);
}


static void
ngx_http_a2a_health_list(ngx_http_a2a_buf_t *meta, const char *key,
                         ngx_http_a2a_buf_t *items)
{
    ngx_http_a2a_json_array(meta, key);
    ngx_http_a2a_buf_str(meta, &items->str);
    ngx_http_a2a_json_array_end(meta);

    meta->failed |= items->failed;
}


static void
ngx_http_a2a_health_write(ngx_http_a2a_report_t *report, json_t *reply)
{
    json_t                   *telemetry;
    ngx_uint_t                i, unwell;
    ngx_pool_t               *pool = report->run->pool;
    const char               *status;
    ngx_http_a2a_buf_t       *text = &report->text, *meta = &report->metadata;
    ngx_http_a2a_provider_t **provider = report->providers.elts;
    ngx_http_a2a_health_report_t *h = (ngx_http_a2a_health_report_t *) report;

    ngx_http_a2a_buf_init(&h->lines, pool, 256, text->max);

    h->degraded = h->lines;
    h->limited = h->lines;

    if (ngx_array_init(&h->samples, pool, NGX_HTTP_A2A_SAMPLES,
                       sizeof(uint32_t))
        != NGX_OK)
    {
        goto failed;
    }

    unwell = ngx_http_a2a_health_verdict(h, reply);

    if (h->health) {
        ngx_http_a2a_health_reported(h);
    }

    for (i = 0; i <= report->providers.nelts && provider[i]; i++) {
        if (ngx_http_a2a_health_measured(h, provider[i]) != NGX_OK) {
            goto failed;
        }
    }

    status = (h->ndegraded || h->queued || h->lockouts || unwell) ? "degraded"
                                                                  : "healthy";

    ngx_http_a2a_buf_printf(text,
                            "Health report: %s\n\nProviders: %ui, of which %ui "
                            "degraded and %ui not yet "
                            "heard from\nLocked-out models: %ui\n",
                            status, h->total, h->ndegraded, h->untested,
                            h->lockouts);

    ngx_http_a2a_json_cstring(meta, "status", status);
    ngx_http_a2a_json_object(meta, "providerSummary");
    ngx_http_a2a_json_int(meta, "total", h->total);
    ngx_http_a2a_json_int(meta, "healthy", h->total - h->ndegraded);
    ngx_http_a2a_json_int(meta, "degradedCount", h->ndegraded);
    ngx_http_a2a_json_int(meta, "untested", h->untested);
    ngx_http_a2a_json_object_end(meta);

    ngx_http_a2a_health_list(meta, "degradedProviders", &h->degraded);
    ngx_http_a2a_health_list(meta, "activeRateLimits", &h->limited);
    ngx_http_a2a_json_int(meta, "lockoutCount", h->lockouts);

    telemetry = report->replies[NGX_HTTP_A2A_SOURCE_TELEMETRY];

    if (telemetry) {
        ngx_http_a2a_json_value(meta, "telemetry", telemetry);

    } else {
        ngx_http_a2a_health_telemetry(h);
    }

    ngx_http_a2a_buf_add(text, "\n", h->lines.str.len != 0);
    ngx_http_a2a_buf_str(text, &h->lines.str);

    text->failed |= h->lines.failed;

    ngx_http_a2a_report_end(report);
    return;

failed:

    ngx_http_a2a_run_fail(report->run, "out of memory");
}


static void
ngx_http_a2a_health_start(ngx_http_a2a_run_t *run)
{
    ngx_http_a2a_report_t *report;

    report =
        ngx_http_a2a_report_begin(run, sizeof(ngx_http_a2a_health_report_t));
    if (report == NULL) {
        return;
    }

    ngx_http_a2a_report_ask(report, NGX_HTTP_A2A_SOURCE_HEALTH,
                            ngx_http_a2a_extra(MODELS)
                                | ngx_http_a2a_extra(TELEMETRY)
                                | ngx_http_a2a_extra(QUOTA),
                            ngx_http_a2a_health_write);
}


const ngx_http_a2a_executor_t ngx_http_a2a_health_executor = {
    .start = ngx_http_a2a_health_start,
};
