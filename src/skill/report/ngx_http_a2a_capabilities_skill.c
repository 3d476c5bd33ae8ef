
/* list-capabilities: the catalogue as a table. */

#include "card/ngx_http_a2a_card.h"
#include "skill/ngx_http_a2a_catalogue.h"
#include "skill/report/ngx_http_a2a_reporting.h"


static void
ngx_http_a2a_capabilities_row(ngx_http_a2a_buf_t   *b,
                              ngx_http_a2a_agent_t *agent,
                              ngx_http_a2a_entry_t *entry, ngx_str_t *url)
{
    ngx_str_t *cells[] = { &entry->id, &entry->name, &entry->category,
                           &entry->area };
    ngx_uint_t i;

    for (i = 0; i < sizeof(cells) / sizeof(cells[0]); i++) {
        ngx_http_a2a_buf_literal(b, "| ");
        ngx_http_a2a_markdown(b, cells[i]);
        ngx_http_a2a_buf_literal(b, " ");
    }

    ngx_http_a2a_buf_literal(b, "| ");
    ngx_http_a2a_entry_routes(b, agent, entry);
    ngx_http_a2a_buf_literal(b, " | ");
    ngx_http_a2a_markdown(b, url);
    ngx_http_a2a_skill_path(b, &entry->id);
    ngx_http_a2a_buf_literal(b, "/SKILL.md |\n");
}


/* every entry has its page, so "have" is the total */

static void
ngx_http_a2a_capabilities_coverage(ngx_http_a2a_buf_t *b, ngx_array_t *entries,
                                   const char *category)
{
    ngx_uint_t            i, n;
    ngx_http_a2a_entry_t *entry = entries->elts;

    for (i = 0, n = 0; i < entries->nelts; i++) {
        n += (ngx_strcmp(entry[i].category.data, category) == 0);
    }

    ngx_http_a2a_json_object(b, category);
    ngx_http_a2a_json_int(b, "have", n);
    ngx_http_a2a_json_int(b, "total", n);
    ngx_http_a2a_json_object_end(b);
}


static void
ngx_http_a2a_capabilities_start(ngx_http_a2a_run_t *run)
{
    ngx_str_t              url;
    ngx_uint_t             i;
    ngx_array_t           *entries;
    ngx_http_a2a_buf_t    *meta;
    ngx_http_a2a_report_t *report;

    report = ngx_http_a2a_report_begin(run, sizeof(ngx_http_a2a_report_t));
    if (report == NULL) {
        return;
    }

    entries = ngx_http_a2a_catalogue(run->agent, run->caller.grant, run->pool);

    if (entries == NULL
        || ngx_http_a2a_public_url(run->agent, run->origin.https,
                                   &run->origin.host, run->origin.url,
                                   run->pool, &url)
               != NGX_OK)
    {
        ngx_http_a2a_run_fail(run, "out of memory");
        return;
    }

    url.len -= (url.len && url.data[url.len - 1] == '/');

    ngx_http_a2a_buf_printf(
        &report->text,
        "# Capabilities\n\nTotal: %ui\n\n"
        "| ID | Name | Category | Area | Endpoints/Commands | Raw URL |\n"
        "|---|---|---|---|---|---|\n",
        entries->nelts);

    for (i = 0; i < entries->nelts; i++) {
        ngx_http_a2a_capabilities_row(
            &report->text, run->agent,
            (ngx_http_a2a_entry_t *) entries->elts + i, &url);
    }

    meta = &report->metadata;

    ngx_http_a2a_json_object(meta, "coverage");
    ngx_http_a2a_capabilities_coverage(meta, entries, "skill");
    ngx_http_a2a_capabilities_coverage(meta, entries, "api");
    ngx_http_a2a_capabilities_coverage(meta, entries, "cli");
    ngx_http_a2a_capabilities_coverage(meta, entries, "config");
    ngx_http_a2a_json_object_end(meta);
    ngx_http_a2a_json_int(meta, "totalSkills", entries->nelts);
    ngx_http_a2a_json_time(meta, "generatedAt", ngx_http_a2a_now());
    ngx_http_a2a_json_cstring(meta, "source", "agent-skills-catalog");

    ngx_http_a2a_report_end(report);
}


const ngx_http_a2a_executor_t ngx_http_a2a_capabilities_executor = {
    .start = ngx_http_a2a_capabilities_start,
};
