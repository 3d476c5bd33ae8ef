
#include "call/ngx_http_a2a_link.h"
#include "skill/report/ngx_http_a2a_behind.h"


#define NGX_HTTP_A2A_REPORT_SIZE    (1024 * 1024)
#define NGX_HTTP_A2A_REPORT_REPLY   (4 * 1024 * 1024)
#define NGX_HTTP_A2A_REPORT_TIMEOUT 15000
#define NGX_HTTP_A2A_EXTRA_TIMEOUT  5000


static void ngx_http_a2a_report_fetched(ngx_http_a2a_call_t *call);


static const char *const ngx_http_a2a_source_paths[NGX_HTTP_A2A_SOURCES] = {
    "/models",      "/monitoring/health", "/telemetry/summary", "/usage/quota",
    "/combos",      "/usage/analytics",   "/providers",         "/pricing",
    "/free-models",
};


static ngx_int_t
ngx_http_a2a_report_providers(ngx_http_a2a_report_t *report)
{
    ngx_uint_t                i;
    ngx_array_t              *all;
    ngx_http_a2a_run_t       *run = report->run;
    ngx_http_a2a_provider_t **provider, **kept;

    all = &ngx_http_a2a_router(run->agent)->main->providers;

    if (ngx_array_init(&report->providers, run->pool, all->nelts + 1,
                       sizeof(void *))
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    provider = all->elts;
    kept = report->providers.elts;

    for (i = 0; i < all->nelts; i++) {
        if (ngx_http_a2a_permits_provider(run->agent, run->caller.grant,
                                          provider[i])) {
            kept[report->providers.nelts++] = provider[i];
        }
    }

    kept[report->providers.nelts] = run->agent->gateway;

    return NGX_OK;
}


void *
ngx_http_a2a_report_begin(ngx_http_a2a_run_t *run, size_t size)
{
    ngx_http_a2a_report_t  *report;
    ngx_http_a2a_message_t *last;

    report = ngx_pcalloc(run->pool, size);
    if (report == NULL) {
        goto failed;
    }

    report->run = run;

    last = &run->input.messages[run->input.nmessages - 1];

    if (ngx_http_a2a_parts_text(run->pool, last->parts, last->nparts,
                                &report->query)
            != NGX_OK
        || ngx_http_a2a_report_providers(report) != NGX_OK)
    {
        goto failed;
    }

    ngx_http_a2a_buf_init(&report->text, run->pool, 1024,
                          NGX_HTTP_A2A_REPORT_SIZE);
    ngx_http_a2a_buf_init(&report->metadata, run->pool, 1024,
                          NGX_HTTP_A2A_REPORT_SIZE);

    ngx_http_a2a_json_object(&report->metadata, NULL);

    return report;

failed:

    ngx_http_a2a_run_fail(run, "out of memory");

    return NULL;
}


void
ngx_http_a2a_report_end(ngx_http_a2a_report_t *report)
{
    ngx_http_a2a_run_t *run = report->run;

    if (report->refusal.len) {
        if (report->providers.nelts == 0 && !report->usable) {
            ngx_http_a2a_run_fail(run, "%V", &report->refusal);
            return;
        }

        ngx_http_a2a_buf_literal(&report->text,
                                 "\nThe gateway's figures are missing: ");
        ngx_http_a2a_markdown(&report->text, &report->refusal);
        ngx_http_a2a_buf_literal(&report->text, "\n");

        ngx_http_a2a_json_string(&report->metadata, "gatewayError",
                                 &report->refusal);
    }

    ngx_http_a2a_json_object_end(&report->metadata);

    if (report->text.failed || report->metadata.failed) {
        ngx_http_a2a_run_fail(run, "the report is too large");
        return;
    }

    ngx_http_a2a_run_text(run, &report->text.str);
    ngx_http_a2a_run_finish(run, NGX_HTTP_A2A_COMPLETED, NULL,
                            &report->metadata.str);
}


ngx_uint_t
ngx_http_a2a_topic(ngx_str_t *text, const char *const *keywords, ngx_uint_t n)
{
    size_t      len;
    ngx_uint_t  i;
    const char *word;

    for (i = 0; i + 1 < n; i++) {
        for (word = keywords[i]; *word; word += len + (word[len] == '|')) {
            len = strcspn(word, "|");

            if (text->len >= len
                && ngx_strlcasestrn(text->data, text->data + text->len,
                                    (u_char *) word, len - 1))
            {
                return i;
            }
        }
    }

    return i;
}


static ngx_http_a2a_target_t *
ngx_http_a2a_report_target(ngx_http_a2a_report_t *report, ngx_uint_t source)
{
    ngx_http_a2a_caller_t   *caller = &report->run->caller;
    ngx_http_a2a_provider_t *gateway = report->run->agent->gateway;

    if (gateway == NULL) {
        return NULL;
    }

    if (source == NGX_HTTP_A2A_SOURCE_MODELS) {
        return gateway->target;
    }

    /*
     * the agent's own key sees all of the gateway, which not every caller may
     */

    if (gateway->key.len && !ngx_http_a2a_passes_key(gateway, caller)
        && !caller->reads_all && !(caller->owner.len == 0 && caller->lists_own))
    {
        return NULL;
    }

    return gateway->reports;
}


static void
ngx_http_a2a_report_refuse(ngx_http_a2a_report_t *report, const char *fmt, ...)
{
    u_char *end, *p = report->refusal_text;
    va_list args;

    va_start(args, fmt);
    end = ngx_vslprintf(p, p + sizeof(report->refusal_text), fmt, args);
    va_end(args);

    report->refusal.data = p;
    report->refusal.len = end - p;

    ngx_log_error(NGX_LOG_WARN, report->run->log, 0, "a2a skill %V: %V",
                  &report->run->skill->id, &report->refusal);
}


static void
ngx_http_a2a_report_fetch(ngx_http_a2a_report_t *report, ngx_uint_t source)
{
    ngx_http_a2a_run_t  *run = report->run;
    ngx_http_a2a_call_t *call;

    call = ngx_http_a2a_provider_call(
        run->pool, run->agent->gateway,
        ngx_http_a2a_report_target(report, source),
        ngx_http_a2a_source_paths[source], &run->caller, &run->origin);

    if (call == NULL) {
        ngx_http_a2a_run_fail(run, "out of memory");
        return;
    }

    if (source == report->needed) {
        call->args = report->args;
        call->deadline = NGX_HTTP_A2A_REPORT_TIMEOUT;

    } else {
        call->deadline = NGX_HTTP_A2A_EXTRA_TIMEOUT;
    }

    call->max_reply = NGX_HTTP_A2A_REPORT_REPLY;
    call->vars = &run->vars;
    call->done = ngx_http_a2a_report_fetched;
    call->data = report;

    report->asking = source;

    ngx_http_a2a_call_start(call);
}


static void
ngx_http_a2a_report_next(ngx_http_a2a_report_t *report)
{
    json_t    *reply = report->replies[report->needed];
    ngx_uint_t source;

    if (reply == NULL) {
        report->extras &= report->forbidden ? ngx_http_a2a_extra(MODELS) : 0;
    }

    for (source = 0; source < NGX_HTTP_A2A_SOURCES; source++) {

        if ((report->extras & ((ngx_uint_t) 1 << source))
            && ngx_http_a2a_report_target(report, source))
        {
            report->extras ^= (ngx_uint_t) 1 << source;
            ngx_http_a2a_report_fetch(report, source);
            return;
        }
    }

    if (ngx_http_a2a_behind_read(report) != NGX_OK) {
        ngx_http_a2a_run_fail(report->run, "out of memory");
        return;
    }

    report->fetched(report, reply);
}


void
ngx_http_a2a_report_ask(ngx_http_a2a_report_t *report, ngx_uint_t needed,
                        ngx_uint_t extras, ngx_http_a2a_fetched_pt fetched)
{
    report->needed = needed;
    report->extras = extras;
    report->fetched = fetched;

    if (ngx_http_a2a_report_target(report, needed)) {
        ngx_http_a2a_report_fetch(report, needed);

    } else {
        fetched(report, NULL);
    }
}


static void
ngx_http_a2a_report_refused(ngx_http_a2a_report_t *report,
                            ngx_http_a2a_call_t *call, json_t *reply)
{
    size_t    len;
    json_t   *error;
    u_char    words[200];
    ngx_str_t message;

    if (call->result != NGX_HTTP_A2A_CALL_OK) {
        ngx_http_a2a_report_refuse(report, "the gateway did not answer %V: %s",
                                   &call->path, call->cause);
        return;
    }

    if (call->status / 100 == 2) {
        ngx_http_a2a_report_refuse(
            report, "the gateway's answer to %V is not a JSON object",
            &call->path);
        return;
    }

    error = json_object_get(reply, "error");

    (void) ngx_http_a2a_json_text(
        json_is_object(error) ? json_object_get(error, "message") : error,
        &message);

    len = ngx_http_a2a_call_redact(call, words, sizeof(words), &message);

    report->forbidden = call->status == NGX_HTTP_FORBIDDEN
                        && report->needed != NGX_HTTP_A2A_SOURCE_MODELS;

    ngx_http_a2a_report_refuse(
        report, "API [%ui]: the gateway refused %V%s%*s%s", call->status,
        &call->path, len ? ": " : "", len, words,
        report->forbidden
            ? " (OmniRoute 3.8 needs a key with the scope manage, "
              "and 3.7 needs requireLogin off)"
            : "");
}


static void
ngx_http_a2a_report_fetched(ngx_http_a2a_call_t *call)
{
    json_t                *reply;
    ngx_http_a2a_report_t *report = call->data;

    reply = ngx_http_a2a_json_parse(report->run->pool, &call->reply.str);

    if (call->result == NGX_HTTP_A2A_CALL_OK && call->status / 100 == 2
        && json_is_object(reply))
    {
        report->replies[report->asking] = reply;

    } else if (report->asking == report->needed) {
        ngx_http_a2a_report_refused(report, call, reply);

    } else {
        ngx_log_debug2(NGX_LOG_DEBUG_HTTP, report->run->log, 0,
                       "a2a report: continuing without %V, status %ui",
                       &call->path, call->status);
    }

    ngx_http_a2a_report_next(report);
}


json_t *
ngx_http_a2a_report_expect(ngx_http_a2a_report_t *report, json_t *reply,
                           const char *member, json_type type)
{
    json_t *value;

    value = json_object_get(reply, member);

    if (value && json_typeof(value) == type) {
        return value;
    }

    if (reply) {
        ngx_http_a2a_report_refuse(
            report, "the gateway's answer has no usable \"%s\"", member);
    }

    return NULL;
}


int64_t
ngx_http_a2a_report_count(json_t *object, const char *key)
{
    double  n;
    json_t *value;

    value = json_object_get(object, key);
    n = json_number_value(value);

    /* small enough to add up over every row */

    return (json_is_number(value) && n >= 0 && n < 1e15) ? (int64_t) n
                                                         : NGX_HTTP_A2A_UNKNOWN;
}


ngx_http_a2a_money_t
ngx_http_a2a_report_money(json_t *object, const char *key)
{
    json_t *value;

    value = json_object_get(object, key);

    return json_is_number(value)
               ? ngx_http_a2a_money_from(json_number_value(value))
               : NGX_HTTP_A2A_UNKNOWN;
}
