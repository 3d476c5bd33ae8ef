
/* quota-management: what each provider has left, and what is free. */

#include "skill/report/ngx_http_a2a_behind.h"


/* a provider with this share or less left gets a warning */
#define NGX_HTTP_A2A_QUOTA_LOW 0.10


typedef enum {
    NGX_HTTP_A2A_QUOTA_RANKING = 0,
    NGX_HTTP_A2A_QUOTA_FREE,
    NGX_HTTP_A2A_QUOTA_SUMMARY,
    NGX_HTTP_A2A_QUOTA_TOPICS
} ngx_http_a2a_quota_topic_e;


/* counts may be NGX_HTTP_A2A_UNKNOWN */
typedef struct {
    ngx_str_t   id;
    ngx_str_t   account; /* of a gateway's provider, if it has a name */
    const char *trouble; /* why it can take no call, or NULL */
    const char *unit;
    int64_t     used;
    int64_t     limit;
    int64_t     remaining;
    ngx_uint_t  position;
} ngx_http_a2a_quota_row_t;


static const char *const ngx_http_a2a_quota_words[] = {
    "ranking|most quota|best", "free|suggest"
};

#define ngx_http_a2a_quota_topic(report)                                       \
    ngx_http_a2a_topic(&(report)->query, ngx_http_a2a_quota_words,             \
                       NGX_HTTP_A2A_QUOTA_TOPICS)


/* why a provider is not to be recommended, whatever its quota; or NULL */

static const char *
ngx_http_a2a_trouble(ngx_http_a2a_provider_t *provider,
                     ngx_http_a2a_health_t   *health)
{
    ngx_http_a2a_health(provider, health);

    if (health->down) {
        return "it is down";
    }

    if (health->breaker == NGX_HTTP_A2A_BREAKER_HALF_OPEN
        || (health->failures && health->last_success == 0))
    {
        return "its calls fail";
    }

    if (health->cooling_for) {
        return "it is cooling down";
    }

    return ngx_http_a2a_all_locked(provider, health)
               ? "its models are locked out"
               : NULL;
}


static ngx_uint_t
ngx_http_a2a_is_usable(ngx_http_a2a_provider_t *provider)
{
    ngx_http_a2a_health_t health;

    return ngx_http_a2a_trouble(provider, &health) == NULL && !health.limited;
}


static ngx_uint_t
ngx_http_a2a_named_free(ngx_str_t *name)
{
    static const char *const keywords[] = { "free|gratis" };

    return ngx_http_a2a_topic(name, keywords, 2) == 0;
}


/* whether a combo is free, by its name or its prices, and usable now */

static ngx_uint_t
ngx_http_a2a_combo_is_free(ngx_http_a2a_run_t *run, ngx_http_a2a_combo_t *combo)
{
    ngx_uint_t             i, usable, costs;
    ngx_http_a2a_member_t *member = combo->members.elts;

    usable = 0;
    costs = 0;

    for (i = 0; i < combo->members.nelts; i++) {
        if (ngx_http_a2a_permits(run->agent, run->caller.grant, combo,
                                 member[i].model)) {
            usable |= ngx_http_a2a_is_usable(member[i].model->provider)
                      && !ngx_http_a2a_locked_for(member[i].model);
            costs |=
                member[i].model->input_price || member[i].model->output_price;
        }
    }

    return usable && (!costs || ngx_http_a2a_named_free(&combo->name));
}


static void
ngx_http_a2a_quota_suggest(ngx_http_a2a_report_t *report, const char *kind,
                           ngx_str_t *name)
{
    ngx_http_a2a_buf_printf(&report->text, "- %s ", kind);
    ngx_http_a2a_markdown(&report->text,
                          ngx_http_a2a_behind_name(report, name));
    ngx_http_a2a_buf_literal(&report->text, "\n");

    ngx_http_a2a_json_string(&report->metadata, NULL, name);
}


static void
ngx_http_a2a_quota_free(ngx_http_a2a_report_t *report, json_t *reply)
{
    json_t                   *listed, *item;
    ngx_str_t                 name;
    ngx_uint_t                i, combos, providers;
    ngx_array_t              *own;
    ngx_http_a2a_buf_t       *meta = &report->metadata;
    ngx_http_a2a_combo_t    **combo;
    ngx_http_a2a_behind_t    *behind = report->behind.elts;
    ngx_http_a2a_provider_t **provider = report->providers.elts;

    own = &ngx_http_a2a_router(report->run->agent)->main->combos;
    combo = own->elts;
    combos = 0;
    providers = 0;

    ngx_http_a2a_buf_literal(&report->text, "**Free options**\n\n");
    ngx_http_a2a_json_cstring(meta, "queryType", "free_suggestion");
    ngx_http_a2a_json_array(meta, "combos");

    for (i = 0; i < own->nelts; i++) {
        if (ngx_http_a2a_combo_is_free(report->run, combo[i])) {
            ngx_http_a2a_quota_suggest(report, "Combo", &combo[i]->name);
            combos++;
        }
    }

    listed = ngx_http_a2a_report_expect(report, reply, "combos", JSON_ARRAY);

    for (i = 0;
         i < NGX_HTTP_A2A_REPORT_ROWS && (item = json_array_get(listed, i));
         i++)
    {
        if (ngx_http_a2a_json_text(json_object_get(item, "name"), &name)
            && ngx_http_a2a_named_free(&name))
        {
            ngx_http_a2a_quota_suggest(report, "Combo", &name);
            combos++;
        }
    }

    ngx_http_a2a_json_array_end(meta);
    ngx_http_a2a_json_int(meta, "freeCombos", combos);
    ngx_http_a2a_json_array(meta, "freeProviders");

    for (i = 0; i < report->providers.nelts; i++) {
        if (provider[i]->free && ngx_http_a2a_is_usable(provider[i])) {
            ngx_http_a2a_quota_suggest(report, "Provider", &provider[i]->name);
            providers++;
        }
    }

    for (i = 0; i < report->behind.nelts; i++) {
        if (behind[i].free == 1 && behind[i].models.nelts
            && ngx_http_a2a_behind_state(&behind[i])
                   != NGX_HTTP_A2A_BREAKER_OPEN)
        {
            ngx_http_a2a_quota_suggest(report, "Provider", &behind[i].id);
            providers++;
        }
    }

    ngx_http_a2a_json_array_end(meta);

    if (combos + providers == 0) {
        ngx_http_a2a_buf_literal(&report->text,
                                 "No free combo or provider is known.\n");
    }

    ngx_http_a2a_report_end(report);
}


static void
ngx_http_a2a_quota_measured(ngx_http_a2a_quota_row_t *row,
                            ngx_http_a2a_provider_t  *provider)
{
    ngx_http_a2a_health_t health;

    row->id = provider->name;
    row->trouble = ngx_http_a2a_trouble(provider, &health);
    row->unit = health.tightest.tokens ? "tokens" : "requests";
    row->used = health.tightest.used;
    row->limit = health.tightest.limit;
    row->remaining = health.tightest.remaining;
}


static void
ngx_http_a2a_quota_reported(ngx_http_a2a_report_t    *report,
                            ngx_http_a2a_quota_row_t *row, json_t *item)
{
    ngx_str_t token;

    (void) ngx_http_a2a_json_text(json_object_get(item, "name"), &row->account);
    (void) ngx_http_a2a_json_text(json_object_get(item, "tokenStatus"), &token);

    if (!ngx_http_a2a_json_text(json_object_get(item, "provider"), &row->id)) {
        row->id = row->account;
    }

    if (row->id.len == 0) {
        ngx_str_set(&row->id, "unknown");
    }

    if (ngx_http_a2a_behind_state(ngx_http_a2a_behind_find(report, &row->id))
        == NGX_HTTP_A2A_BREAKER_OPEN)
    {
        row->trouble = "it is down";

    } else if (ngx_http_a2a_is(&token, "expired")) {
        row->trouble = "its token has expired";
    }

    row->unit = "units";
    row->used = ngx_http_a2a_report_count(item, "quotaUsed");
    row->limit = ngx_http_a2a_report_count(item, "quotaTotal");

    row->remaining = (row->limit < 0 || row->used < 0)
                         ? NGX_HTTP_A2A_UNKNOWN
                         : ngx_max(row->limit - row->used, 0);
}


/* no known limit comes first, and one that can take no call last */

static int ngx_libc_cdecl
ngx_http_a2a_quota_order(const void *one, const void *two)
{
    const ngx_http_a2a_quota_row_t *a = one, *b = two;

    if (!a->trouble != !b->trouble) {
        return a->trouble ? 1 : -1;
    }

    if (a->remaining != b->remaining) {
        return (uint64_t) a->remaining > (uint64_t) b->remaining ? -1 : 1;
    }

    return a->position < b->position ? -1 : 1;
}


static ngx_uint_t
ngx_http_a2a_quota_line(ngx_http_a2a_report_t    *report,
                        ngx_http_a2a_quota_row_t *row)
{
    ngx_uint_t          low;
    ngx_http_a2a_buf_t *text = &report->text, *meta = &report->metadata;

    low = row->remaining == 0
          || (row->remaining > 0 && row->limit > 0
              && (double) row->remaining
                     <= NGX_HTTP_A2A_QUOTA_LOW * (double) row->limit);

    ngx_http_a2a_markdown(text, ngx_http_a2a_behind_name(report, &row->id));

    if (row->account.len && !ngx_http_a2a_equal(&row->account, &row->id)) {
        ngx_http_a2a_buf_literal(text, " (");
        ngx_http_a2a_markdown(text, &row->account);
        ngx_http_a2a_buf_literal(text, ")");
    }

    if (row->remaining < 0) {
        ngx_http_a2a_buf_literal(text, ": no known limit");

    } else {
        ngx_http_a2a_buf_printf(text, ": %L %s left", row->remaining,
                                row->unit);
    }

    if (row->used >= 0) {
        ngx_http_a2a_buf_printf(text,
                                row->limit < 0 ? " (used %L)" : " (used %L/%L)",
                                row->used, row->limit);
    }

    if (row->trouble) {
        ngx_http_a2a_buf_printf(text, ", but %s", row->trouble);
    }

    ngx_http_a2a_buf_printf(text, "%s\n",
                            low ? ". Warning: 10% or less is left" : "");

    ngx_http_a2a_json_object(meta, NULL);
    ngx_http_a2a_json_string(meta, "provider", &row->id);
    ngx_http_a2a_json_optional(meta, "name", &row->account);
    ngx_http_a2a_json_bool(meta, "available", !row->trouble && row->remaining);
    ngx_http_a2a_json_cstring(meta, "unit", row->unit);
    ngx_http_a2a_json_figure(meta, "used", row->used);
    ngx_http_a2a_json_figure(meta, "limit", row->limit);
    ngx_http_a2a_json_figure(meta, "remaining", row->remaining);
    ngx_http_a2a_json_object_end(meta);

    return low;
}


static void
ngx_http_a2a_quota_write(ngx_http_a2a_report_t    *report,
                         ngx_http_a2a_quota_row_t *rows, ngx_uint_t n)
{
    ngx_uint_t          i, ranking, warnings;
    ngx_http_a2a_buf_t *text = &report->text, *meta = &report->metadata;

    ranking = ngx_http_a2a_quota_topic(report) == NGX_HTTP_A2A_QUOTA_RANKING;

    ngx_http_a2a_json_cstring(meta, "queryType",
                              ranking ? "ranking" : "summary");

    if (ranking) {
        ngx_qsort(rows, n, sizeof(*rows), ngx_http_a2a_quota_order);

        ngx_http_a2a_buf_literal(text, "**Providers by quota left**\n\n");
        ngx_http_a2a_json_array(meta, "providers");

        for (i = 0; i < n; i++) {
            ngx_http_a2a_json_string(meta, NULL, &rows[i].id);
        }

        ngx_http_a2a_json_array_end(meta);

    } else {
        ngx_http_a2a_buf_printf(text, "**Quota of %ui provider%s**\n\n", n,
                                n == 1 ? "" : "s");
    }

    warnings = 0;

    ngx_http_a2a_json_array(meta, "quotas");

    for (i = 0; i < n; i++) {
        ngx_http_a2a_buf_printf(text, ranking ? "%ui. " : "- ", i + 1);
        warnings += ngx_http_a2a_quota_line(report, &rows[i]);
    }

    ngx_http_a2a_json_array_end(meta);
    ngx_http_a2a_json_int(meta, "providerCount", n);
    ngx_http_a2a_json_int(meta, "warnings", warnings);
}


static void
ngx_http_a2a_quota_left(ngx_http_a2a_report_t *report, json_t *reply)
{
    json_t                   *listed;
    ngx_uint_t                i, own, n;
    ngx_http_a2a_quota_row_t *rows;
    ngx_http_a2a_provider_t **provider = report->providers.elts;

    listed = ngx_http_a2a_report_expect(report, reply, "providers", JSON_ARRAY);

    /* a gateway that was not asked gets one row, from its replies' headers */

    own = report->providers.nelts;
    own += (provider[own] && listed == NULL && report->refusal.len == 0);

    n = own + ngx_min(json_array_size(listed), NGX_HTTP_A2A_REPORT_ROWS);

    rows = ngx_pcalloc(report->run->pool, (n + 1) * sizeof(*rows));
    if (rows == NULL) {
        ngx_http_a2a_run_fail(report->run, "out of memory");
        return;
    }

    for (i = 0; i < n; i++) {
        rows[i].position = i;

        if (i < own) {
            ngx_http_a2a_quota_measured(&rows[i], provider[i]);

        } else {
            ngx_http_a2a_quota_reported(report, &rows[i],
                                        json_array_get(listed, i - own));
        }
    }

    ngx_http_a2a_quota_write(report, rows, n);
    ngx_http_a2a_report_end(report);
}


static void
ngx_http_a2a_quota_start(ngx_http_a2a_run_t *run)
{
    ngx_http_a2a_report_t *report;

    report = ngx_http_a2a_report_begin(run, sizeof(ngx_http_a2a_report_t));
    if (report == NULL) {
        return;
    }

    if (ngx_http_a2a_quota_topic(report) == NGX_HTTP_A2A_QUOTA_FREE) {
        ngx_http_a2a_report_ask(
            report, NGX_HTTP_A2A_SOURCE_COMBOS,
            ngx_http_a2a_extra(MODELS) | ngx_http_a2a_extra(HEALTH)
                | ngx_http_a2a_extra(PRICES) | ngx_http_a2a_extra(FREE),
            ngx_http_a2a_quota_free);

    } else {
        ngx_http_a2a_report_ask(report, NGX_HTTP_A2A_SOURCE_QUOTA,
                                ngx_http_a2a_extra(MODELS)
                                    | ngx_http_a2a_extra(HEALTH),
                                ngx_http_a2a_quota_left);
    }
}


const ngx_http_a2a_executor_t ngx_http_a2a_quota_executor = {
    .start = ngx_http_a2a_quota_start,
};
