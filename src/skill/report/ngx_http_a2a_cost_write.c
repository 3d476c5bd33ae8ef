
/* cost-analysis: the tables, the advice and the estimates. */

#include "skill/report/ngx_http_a2a_cost.h"


#define NGX_HTTP_A2A_COST_TOP       10
#define NGX_HTTP_A2A_COST_ESTIMATES 100

/* a fallback rate above this many percent is worth a word */
#define NGX_HTTP_A2A_COST_FALLBACKS 10


/* failed and free calls beside unpriced ones do not make the sum a known 0 */

static ngx_http_a2a_money_t
ngx_http_a2a_spend_cost(ngx_http_a2a_spend_t *spend)
{
    return (spend->cost == 0 && spend->unpriced) ? NGX_HTTP_A2A_UNKNOWN
                                                 : spend->cost;
}


static int ngx_libc_cdecl
ngx_http_a2a_spend_order(const void *one, const void *two)
{
    ngx_http_a2a_spend_t *a = *(ngx_http_a2a_spend_t **) one;
    ngx_http_a2a_spend_t *b = *(ngx_http_a2a_spend_t **) two;

    if (a->cost != b->cost) {
        return a->cost > b->cost ? -1 : 1;
    }

    return ngx_memn2cmp(a->node.str.data, b->node.str.data, a->node.str.len,
                        b->node.str.len);
}


static void
ngx_http_a2a_spend_name(ngx_http_a2a_report_t *report, ngx_http_a2a_buf_t *b,
                        ngx_http_a2a_spend_t *spend)
{
    ngx_http_a2a_buf_str(b, ngx_http_a2a_behind_name(report, &spend->provider));

    if (spend->model.len) {
        ngx_http_a2a_buf_printf(b, "/%V", &spend->model);
    }
}


/* returns the dearest, if anything had a cost */

static ngx_http_a2a_spend_t *
ngx_http_a2a_cost_table(ngx_http_a2a_report_t *report, const char *key,
                        ngx_http_a2a_spends_t *spends)
{
    ngx_uint_t             i, n;
    ngx_http_a2a_buf_t    *text = &report->text, *meta = &report->metadata;
    ngx_http_a2a_spend_t **row = spends->all.elts;

    ngx_qsort(row, spends->all.nelts, sizeof(void *), ngx_http_a2a_spend_order);

    n = ngx_min(spends->all.nelts, NGX_HTTP_A2A_COST_TOP);

    if (n) {
        ngx_http_a2a_buf_printf(text,
                                "\n| Provider%s | Requests | Tokens | Cost "
                                "|\n|---|---|---|---|%s\n",
                                row[0]->model.len ? " | Model" : "",
                                row[0]->model.len ? "---|" : "");
    }

    ngx_http_a2a_json_array(meta, key);

    for (i = 0; i < n; i++) {
        ngx_http_a2a_buf_literal(text, "| ");
        ngx_http_a2a_markdown(
            text, ngx_http_a2a_behind_name(report, &row[i]->provider));

        if (row[i]->model.len) {
            ngx_http_a2a_buf_literal(text, " | ");
            ngx_http_a2a_markdown(text, &row[i]->model);
        }

        ngx_http_a2a_buf_printf(text, " | %L | %L | ", row[i]->requests,
                                row[i]->tokens);
        ngx_http_a2a_markdown_money(text, ngx_http_a2a_spend_cost(row[i]));
        ngx_http_a2a_buf_literal(text, " |\n");

        ngx_http_a2a_json_object(meta, NULL);

        if (row[i]->model.len) {
            ngx_http_a2a_json_string(meta, "id", &row[i]->model);
            ngx_http_a2a_json_string(meta, "provider", &row[i]->provider);

        } else {
            ngx_http_a2a_json_string(meta, "id", &row[i]->provider);
        }

        ngx_http_a2a_json_int(meta, "requests", row[i]->requests);
        ngx_http_a2a_json_money(meta, "cost", ngx_http_a2a_spend_cost(row[i]));
        ngx_http_a2a_json_int(meta, "tokens", row[i]->tokens);
        ngx_http_a2a_json_object_end(meta);
    }

    ngx_http_a2a_json_array_end(meta);

    return (n && row[0]->cost) ? row[0] : NULL;
}


/* one sentence, in the text and in the metadata; "dearest" starts it, if any */

static void
ngx_http_a2a_cost_advise(ngx_http_a2a_report_t *report,
                         ngx_http_a2a_spend_t *dearest, const char *fmt,
                         ngx_uint_t n)
{
    ngx_http_a2a_buf_t b;

    ngx_http_a2a_buf_init(&b, report->run->pool, 128, report->text.max);

    if (dearest) {
        ngx_http_a2a_spend_name(report, &b, dearest);
        ngx_http_a2a_buf_literal(&b, ", at ");
        ngx_http_a2a_markdown_money(&b, dearest->cost);
    }

    ngx_http_a2a_buf_printf(&b, fmt, n);

    ngx_http_a2a_buf_literal(&report->text, "- ");
    ngx_http_a2a_markdown(&report->text, &b.str);
    ngx_http_a2a_buf_literal(&report->text, "\n");

    ngx_http_a2a_json_string(&report->metadata, NULL, &b.str);

    report->text.failed |= b.failed;
}


static void
ngx_http_a2a_cost_estimate(ngx_http_a2a_cost_report_t *c, ngx_str_t *model,
                           ngx_http_a2a_money_t cost, ngx_uint_t averaged)
{
    ngx_http_a2a_buf_t *text = &c->report.text, *meta = &c->report.metadata;

    if (c->estimates == NGX_HTTP_A2A_COST_ESTIMATES) {
        return;
    }

    ngx_http_a2a_buf_printf(
        text, "%s| ",
        c->estimates++ ? "" : "\n| Model | Estimate |\n|---|---|\n");
    ngx_http_a2a_markdown(text, model);
    ngx_http_a2a_buf_literal(text, " | ");
    ngx_http_a2a_markdown_money(text, cost);
    ngx_http_a2a_buf_printf(text, "%s |\n",
                            averaged ? ", at its average so far" : "");

    ngx_http_a2a_json_object(meta, NULL);
    ngx_http_a2a_json_string(meta, "model", model);
    ngx_http_a2a_json_money(meta, "cost", cost);

    if (averaged) {
        ngx_http_a2a_json_bool(meta, "averaged", 1);
    }

    ngx_http_a2a_json_object_end(meta);
}


#define ngx_http_a2a_cost_on(c, model)                                         \
    ngx_http_a2a_model_cost(model, (c)->input_tokens, NGX_HTTP_A2A_USUAL_OUTPUT)


/* by the gateway's price list; returns whether that had anything */

static ngx_uint_t
ngx_http_a2a_cost_listed(ngx_http_a2a_cost_report_t *c)
{
    ngx_uint_t             i, j, before = c->estimates;
    ngx_http_a2a_money_t   cost;
    ngx_http_a2a_behind_t *behind = c->report.behind.elts;
    ngx_http_a2a_listed_t *listed;

    for (i = 0; i < c->report.behind.nelts; i++) {
        listed = behind[i].models.elts;

        for (j = 0; j < behind[i].models.nelts; j++) {
            cost = ngx_http_a2a_cost_on(c, &listed[j].model);

            if (cost >= 0) {
                ngx_http_a2a_cost_estimate(c, &listed[j].model.name, cost, 0);
            }
        }
    }

    return c->estimates != before;
}


/* by the prices of "a2a_gateway"; returns whether it has them */

static ngx_uint_t
ngx_http_a2a_cost_configured(ngx_http_a2a_cost_report_t *c)
{
    ngx_str_t            *name;
    ngx_http_a2a_model_t  model;
    ngx_http_a2a_money_t  cost;
    ngx_http_a2a_agent_t *agent = c->report.run->agent;

    /* beside providers, the default model may be one of theirs */

    name = (agent->default_model.len
            && ngx_http_a2a_router(agent)->pool.nelts == 0)
               ? &agent->default_model
               : &agent->gateway->name;

    ngx_http_a2a_model_init(&model, agent->gateway, name, name);

    cost = ngx_http_a2a_cost_on(c, &model);

    if (cost >= 0) {
        ngx_http_a2a_cost_estimate(c, name, cost, 0);
    }

    return cost >= 0;
}


/* by what a token of each of the gateway's models has cost in the range */

static void
ngx_http_a2a_cost_averaged(ngx_http_a2a_cost_report_t *c)
{
    double                 dollars;
    ngx_uint_t             i;
    ngx_http_a2a_buf_t     name;
    ngx_http_a2a_run_t    *run = c->report.run;
    ngx_http_a2a_spend_t **row = c->models.all.elts;

    for (i = 0; i < ngx_min(c->models.all.nelts, NGX_HTTP_A2A_COST_TOP); i++) {

        if (row[i]->paid_tokens == 0
            || ngx_http_a2a_find_provider(ngx_http_a2a_router(run->agent)->main,
                                          &row[i]->provider))
        {
            continue;
        }

        dollars = (double) row[i]->cost / NGX_HTTP_A2A_DOLLAR
                  / (double) row[i]->paid_tokens
                  * (double) (c->input_tokens + NGX_HTTP_A2A_USUAL_OUTPUT);

        ngx_http_a2a_buf_init(&name, run->pool, 128, c->report.text.max);
        ngx_http_a2a_spend_name(&c->report, &name, row[i]);

        ngx_http_a2a_cost_estimate(c, &name.str,
                                   ngx_http_a2a_money_from(dollars), 1);

        c->report.text.failed |= name.failed;
    }
}


static void
ngx_http_a2a_cost_estimates(ngx_http_a2a_cost_report_t *c)
{
    ngx_uint_t             i;
    ngx_array_t           *pool;
    ngx_http_a2a_buf_t    *text = &c->report.text, *meta = &c->report.metadata;
    ngx_http_a2a_run_t    *run = c->report.run;
    ngx_http_a2a_member_t *member;

    pool = &ngx_http_a2a_router(run->agent)->pool;
    member = pool->elts;

    ngx_http_a2a_buf_printf(text,
                            "\nThis conversation is about %L tokens. Estimates "
                            "assume an answer of %d.\n",
                            c->input_tokens, NGX_HTTP_A2A_USUAL_OUTPUT);

    ngx_http_a2a_json_object(meta, "conversation");
    ngx_http_a2a_json_int(meta, "inputTokens", c->input_tokens);
    ngx_http_a2a_json_int(meta, "outputTokens", NGX_HTTP_A2A_USUAL_OUTPUT);
    ngx_http_a2a_json_array(meta, "estimates");

    for (i = 0; i < pool->nelts; i++) {
        if (ngx_http_a2a_permits(run->agent, run->caller.grant, NULL,
                                 member[i].model)) {
            ngx_http_a2a_cost_estimate(c, &member[i].model->name,
                                       ngx_http_a2a_cost_on(c, member[i].model),
                                       0);
        }
    }

    if (run->agent->gateway && !ngx_http_a2a_cost_listed(c)
        && !ngx_http_a2a_cost_configured(c))
    {
        ngx_http_a2a_cost_averaged(c);
    }

    if (c->estimates == 0) {
        ngx_http_a2a_buf_literal(text,
                                 "No model has a price here to estimate by.\n");
    }

    ngx_http_a2a_json_array_end(meta);
    ngx_http_a2a_json_object_end(meta);
}


void
ngx_http_a2a_cost_write(ngx_http_a2a_cost_report_t *c)
{
    double                 rate;
    ngx_http_a2a_buf_t    *text = &c->report.text, *meta = &c->report.metadata;
    ngx_http_a2a_spend_t  *provider, *model;
    ngx_http_a2a_report_t *report = &c->report;

    ngx_http_a2a_buf_printf(text,
                            "**Cost analysis (%s)**\n\nTotal: ", c->range_name);
    ngx_http_a2a_markdown_money(text, ngx_http_a2a_spend_cost(&c->total));
    ngx_http_a2a_buf_printf(text, " for %L requests", c->total.requests);
    ngx_http_a2a_buf_printf(
        text, c->total.unpriced ? ", of which %L have no known cost.\n" : ".\n",
        c->total.unpriced);

    if (c->partial) {
        ngx_http_a2a_buf_literal(text, "The range has too many rows to read, "
                                       "so this is only a part of it.\n");
        ngx_http_a2a_json_bool(meta, "partial", 1);
    }

    ngx_http_a2a_json_cstring(meta, "range", c->range_name);
    ngx_http_a2a_json_money(meta, "totalCost",
                            ngx_http_a2a_spend_cost(&c->total));
    ngx_http_a2a_json_int(meta, "totalRequests", c->total.requests);
    ngx_http_a2a_json_int(meta, "unpricedRequests", c->total.unpriced);

    provider = ngx_http_a2a_cost_table(report, "providerCosts", &c->providers);
    model = ngx_http_a2a_cost_table(report, "modelCosts", &c->models);

    rate =
        c->total.requests ? 100 * c->fallbacks / (double) c->total.requests : 0;

    ngx_http_a2a_buf_literal(text, "\n");
    ngx_http_a2a_json_array(meta, "savings");

    if (provider) {
        ngx_http_a2a_cost_advise(
            report, provider,
            ", is the dearest provider; a cheaper one could go before it.", 0);
    }

    if (model) {
        ngx_http_a2a_cost_advise(
            report, model,
            ", is the dearest model; simple prompts could use a smaller one.",
            0);
    }

    if (rate > NGX_HTTP_A2A_COST_FALLBACKS) {
        ngx_http_a2a_cost_advise(report, NULL,
                                 "%ui%% of requests were fallbacks; look at "
                                 "the first choices' health.",
                                 (ngx_uint_t) rate);

    } else if (provider == NULL && model == NULL) {
        ngx_http_a2a_cost_advise(report, NULL, "No savings were found.", 0);
    }

    ngx_http_a2a_json_array_end(meta);

    ngx_http_a2a_cost_estimates(c);
    ngx_http_a2a_report_end(report);
}
