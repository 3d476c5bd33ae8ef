
/* cost-analysis: adds up spending, from the ledger and from the gateway. */

#include "skill/llm/ngx_http_a2a_conversation.h"
#include "skill/report/ngx_http_a2a_cost.h"


static ngx_int_t ngx_http_a2a_cost_check(ngx_http_a2a_agent_t *agent,
                                         ngx_http_a2a_skill_t *skill,
                                         ngx_http_a2a_input_t *input,
                                         ngx_http_a2a_error_t *err);
static void      ngx_http_a2a_cost_start(ngx_http_a2a_run_t *run);
static void      ngx_http_a2a_cost_recalled(ngx_http_a2a_op_t *op);
static void      ngx_http_a2a_cost_ask(ngx_http_a2a_cost_report_t *c);
static void      ngx_http_a2a_cost_fetched(ngx_http_a2a_report_t *report,
                                           json_t                *reply);
static void      ngx_http_a2a_cost_counted(ngx_http_a2a_op_t *op);


const ngx_http_a2a_executor_t ngx_http_a2a_cost_executor = {
    .check = ngx_http_a2a_cost_check,
    .start = ngx_http_a2a_cost_start,
};


#define NGX_HTTP_A2A_RANGES 5

static const char *const ngx_http_a2a_ranges[] = { "1d", "7d", "90d", "ytd",
                                                   "30d" };
static const ngx_uint_t  ngx_http_a2a_range_days[] = { 1, 7, 90, 0, 30 };

static const char *const ngx_http_a2a_range_words[] = {
    "today|24h",
    "week|7d",
    "quarter|90d",
    "year|ytd",
};


/* the index of the range that the metadata names, or NGX_DECLINED */

static ngx_int_t
ngx_http_a2a_cost_range(ngx_http_a2a_input_t *input)
{
    ngx_http_a2a_span_t *value;
    ngx_int_t            i;
    ngx_str_t            name;

    value = ngx_http_a2a_setting(input, "range");
    if (value == NULL) {
        return NGX_DECLINED;
    }

    (void) ngx_http_a2a_span_text(value, &name);
    ngx_http_a2a_trim(&name);

    for (i = 0; i < NGX_HTTP_A2A_RANGES; i++) {
        if (ngx_http_a2a_is_word(&name, ngx_http_a2a_ranges[i])) {
            return i;
        }
    }

    return NGX_ERROR;
}


static ngx_int_t
ngx_http_a2a_cost_check(ngx_http_a2a_agent_t *agent,
                        ngx_http_a2a_skill_t *skill,
                        ngx_http_a2a_input_t *input, ngx_http_a2a_error_t *err)
{
    if (ngx_http_a2a_cost_range(input) == NGX_ERROR) {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_PARAMS,
            "Invalid params: metadata.range must be 1d, 7d, 30d, 90d or ytd");
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_spends_init(ngx_http_a2a_spends_t *spends, ngx_pool_t *pool)
{
    ngx_rbtree_init(&spends->tree, &spends->sentinel,
                    ngx_str_rbtree_insert_value);

    return ngx_array_init(&spends->all, pool, 16, sizeof(void *));
}


static void
ngx_http_a2a_spend_add(ngx_http_a2a_spend_t *sum, ngx_http_a2a_spend_t *row)
{
    sum->requests += row->requests;
    sum->unpriced += row->unpriced;
    sum->tokens += row->tokens;
    sum->paid_tokens += row->cost ? row->tokens : 0;
    sum->cost += ngx_min(row->cost, INT64_MAX - sum->cost);
}


/* "model" is NULL for a provider's sum */

static ngx_int_t
ngx_http_a2a_spends_add(ngx_http_a2a_spends_t *spends, ngx_str_t *provider,
                        ngx_str_t *model, ngx_http_a2a_spend_t *row)
{
    uint32_t              hash;
    ngx_str_t             id;
    ngx_http_a2a_spend_t *sum, **slot;

    static ngx_str_t unknown = ngx_string("unknown");

    provider = provider->len ? provider : &unknown;
    id = *provider;

    if (model) {
        model = model->len ? model : &unknown;

        if (ngx_http_a2a_format(spends->all.pool, &id, "%V/%V", provider, model)
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    hash = ngx_murmur_hash2(id.data, id.len);

    sum = (ngx_http_a2a_spend_t *) ngx_str_rbtree_lookup(&spends->tree, &id,
                                                         hash);

    if (sum == NULL) {
        sum = ngx_pcalloc(spends->all.pool, sizeof(ngx_http_a2a_spend_t));
        slot = sum ? ngx_array_push(&spends->all) : NULL;

        if (slot == NULL) {
            return NGX_ERROR;
        }

        *slot = sum;

        sum->provider = *provider;
        sum->model = model ? *model : sum->model;
        sum->node.str = id;
        sum->node.node.key = hash;

        ngx_rbtree_insert(&spends->tree, &sum->node.node);
    }

    ngx_http_a2a_spend_add(sum, row);

    return NGX_OK;
}


static void
ngx_http_a2a_cost_start(ngx_http_a2a_run_t *run)
{
    ngx_int_t                   rc;
    ngx_http_a2a_cost_report_t *c;

    c = ngx_http_a2a_report_begin(run, sizeof(ngx_http_a2a_cost_report_t));
    if (c == NULL) {
        return;
    }

    run->data = c;

    rc = ngx_http_a2a_cost_range(&run->input);

    c->range = (rc >= 0) ? (ngx_uint_t) rc
                         : ngx_http_a2a_topic(&c->report.query,
                                              ngx_http_a2a_range_words,
                                              NGX_HTTP_A2A_RANGES);

    c->range_name = ngx_http_a2a_ranges[c->range];

    c->input_tokens =
        ngx_http_a2a_message_tokens(run->input.messages, run->input.nmessages);

    rc = (ngx_http_a2a_spends_init(&c->providers, run->pool) == NGX_OK
          && ngx_http_a2a_spends_init(&c->models, run->pool) == NGX_OK)
             ? ngx_http_a2a_conversation_recall(run, ngx_http_a2a_cost_recalled)
             : NGX_ERROR;

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_cost_ask(c);

    } else if (rc == NGX_ERROR) {
        ngx_http_a2a_run_fail(run, "out of memory");
    }
}


static void
ngx_http_a2a_cost_recalled(ngx_http_a2a_op_t *op)
{
    ngx_array_t                 earlier;
    ngx_http_a2a_run_t         *run = op->data;
    ngx_http_a2a_cost_report_t *c = run->data;

    if (op->result != NGX_HTTP_A2A_STORE_OK
        || ngx_array_init(&earlier, run->pool, 8,
                          sizeof(ngx_http_a2a_message_t))
               != NGX_OK
        || ngx_http_a2a_conversation_read(op, &earlier) != NGX_OK)
    {
        ngx_http_a2a_run_fail(run, "the conversation cannot be read");
        return;
    }

    c->input_tokens += ngx_http_a2a_message_tokens(earlier.elts, earlier.nelts);

    ngx_http_a2a_cost_ask(c);
}


static void
ngx_http_a2a_cost_ask(ngx_http_a2a_cost_report_t *c)
{
    ngx_str_t *args = &c->report.args;

    args->data = c->args;
    args->len = ngx_sprintf(c->args, "range=%s&presets=1d,7d,30d,90d,ytd",
                            c->range_name)
                - c->args;

    ngx_http_a2a_report_ask(&c->report, NGX_HTTP_A2A_SOURCE_ANALYTICS,
                            ngx_http_a2a_extra(MODELS)
                                | ngx_http_a2a_extra(PRICES),
                            ngx_http_a2a_cost_fetched);
}


/* OmniRoute gives 0 where it has no price; only failed calls use no tokens */

static void
ngx_http_a2a_cost_row(json_t *item, const char *requests, const char *cost,
                      ngx_http_a2a_spend_t *row)
{
    int64_t tokens;

    tokens = ngx_http_a2a_report_count(item, "totalTokens");

    row->requests = ngx_max(ngx_http_a2a_report_count(item, requests), 0);
    row->tokens = ngx_max(tokens, 0);
    row->cost = ngx_http_a2a_report_money(item, cost);

    row->unpriced =
        (row->cost < 0 || (row->cost == 0 && tokens)) ? row->requests : 0;
    row->cost = ngx_max(row->cost, 0);
}


static ngx_int_t
ngx_http_a2a_cost_rows(ngx_http_a2a_cost_report_t *c, json_t *reply)
{
    size_t               i;
    json_t              *models, *list, *item;
    ngx_str_t            provider, model;
    ngx_http_a2a_spend_t row, unpriced;

    ngx_memzero(&unpriced, sizeof(unpriced));

    /* prices are a model's, so its rows tell best which calls had none */

    models = json_object_get(reply, "byModel");

    if (json_array_size(models)) {
        c->total.unpriced = 0;
    }

    for (i = 0;
         i < NGX_HTTP_A2A_REPORT_ROWS && (item = json_array_get(models, i));
         i++)
    {
        (void) ngx_http_a2a_json_text(json_object_get(item, "provider"),
                                      &provider);
        (void) ngx_http_a2a_json_text(json_object_get(item, "model"), &model);

        ngx_http_a2a_cost_row(item, "requests", "cost", &row);

        if (row.unpriced
            && ngx_http_a2a_behind_is_free(&c->report, &provider, &model)) {
            row.unpriced = 0;
        }

        unpriced.unpriced = row.unpriced;
        c->total.unpriced += row.unpriced;

        if (ngx_http_a2a_spends_add(&c->models, &provider, &model, &row)
                != NGX_OK
            || (row.unpriced && provider.len
                && ngx_http_a2a_spends_add(&c->providers, &provider, NULL,
                                           &unpriced)
                       != NGX_OK))
        {
            return NGX_ERROR;
        }
    }

    list = json_object_get(reply, "byProvider");

    for (i = 0;
         i < NGX_HTTP_A2A_REPORT_ROWS && (item = json_array_get(list, i)); i++)
    {
        (void) ngx_http_a2a_json_text(json_object_get(item, "provider"),
                                      &provider);

        ngx_http_a2a_cost_row(item, "requests", "cost", &row);

        if (json_array_size(models)) {
            row.unpriced = 0;
        }

        if (ngx_http_a2a_spends_add(&c->providers, &provider, NULL, &row)
            != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


static void
ngx_http_a2a_cost_fetched(ngx_http_a2a_report_t *report, json_t *reply)
{
    json_t                     *summary;
    ngx_uint_t                  days;
    struct tm                   tm;
    ngx_http_a2a_op_t          *op;
    ngx_http_a2a_run_t         *run = report->run;
    ngx_http_a2a_cost_report_t *c = (ngx_http_a2a_cost_report_t *) report;

    summary = ngx_http_a2a_report_expect(report, reply, "summary", JSON_OBJECT);

    if (summary) {
        c->from_gateway = 1;

        ngx_http_a2a_cost_row(summary, "totalRequests", "totalCost", &c->total);

        c->fallbacks =
            json_number_value(json_object_get(summary, "fallbackRatePct"));
        c->fallbacks =
            ngx_min(c->fallbacks, 100) * (double) c->total.requests / 100;
    }

    op = ngx_http_a2a_op(run->agent->space, run->pool, NGX_HTTP_A2A_OP_USAGE);

    if (op == NULL || (summary && ngx_http_a2a_cost_rows(c, reply) != NGX_OK)) {
        ngx_http_a2a_run_fail(run, "out of memory");
        return;
    }

    ngx_libc_gmtime(ngx_time(), &tm);

    days = ngx_http_a2a_range_days[c->range];

    op->usage.last_day = ngx_time() / 86400;
    op->usage.first_day =
        op->usage.last_day - (days ? (int64_t) days - 1 : tm.tm_yday);
    op->usage.owner = run->caller.reads_all ? NULL : &run->caller.owner;

    op->handler = ngx_http_a2a_cost_counted;
    op->data = c;

    ngx_http_a2a_store_submit(op);
}


static void
ngx_http_a2a_cost_counted(ngx_http_a2a_op_t *op)
{
    ngx_uint_t                  i;
    ngx_http_a2a_spend_t        row;
    ngx_http_a2a_usage_t       *usage = op->usage.rows;
    ngx_http_a2a_cost_report_t *c = op->data;
    ngx_http_a2a_run_t         *run = c->report.run;

    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        ngx_http_a2a_run_fail(run, "the usage ledger is unavailable");
        return;
    }

    c->partial = op->usage.more;

    for (i = 0; i < op->usage.nrows; i++, usage++) {

        /* what went through the gateway is in its figures already */

        if (c->from_gateway
            && ngx_http_a2a_find_provider(ngx_http_a2a_router(run->agent)->main,
                                          &usage->provider)
                   == NULL)
        {
            continue;
        }

        row.requests = usage->requests;
        row.unpriced = usage->unpriced;
        row.tokens = usage->input_tokens + usage->output_tokens;
        row.cost = usage->cost;

        c->fallbacks += (double) usage->fallbacks;

        ngx_http_a2a_spend_add(&c->total, &row);

        if (ngx_http_a2a_spends_add(&c->providers, &usage->provider, NULL, &row)
                != NGX_OK
            || ngx_http_a2a_spends_add(&c->models, &usage->provider,
                                       &usage->model, &row)
                   != NGX_OK)
        {
            ngx_http_a2a_run_fail(run, "out of memory");
            return;
        }
    }

    /* a key that the gateway refuses may still have calls in our own ledger */

    c->report.usable = c->report.forbidden && c->total.requests;

    ngx_http_a2a_cost_write(c);
}
