
/* The store's figures in the management API: status and traffic. */


#include "manage/ngx_http_a2a_management.h"
#include "wire/ngx_http_a2a_wire.h"


#define NGX_HTTP_A2A_TRAFFIC_STEPS 20


/* a list query, of which only the total is used */
typedef struct {
    ngx_http_a2a_query_t  query;
    ngx_http_a2a_filter_t filter;
} ngx_http_a2a_traffic_count_t;


typedef struct {
    ngx_http_a2a_traffic_count_t all[NGX_HTTP_A2A_TRAFFIC_STEPS];
    ngx_http_a2a_traffic_count_t failed[NGX_HTTP_A2A_TRAFFIC_STEPS];

    ngx_http_a2a_time_t   step;
    ngx_uint_t            pending;
    ngx_http_a2a_error_t *error;
} ngx_http_a2a_traffic_t;


static void
ngx_http_a2a_status_tasks(ngx_http_a2a_buf_t *b, ngx_http_a2a_agent_t *agent,
                          ngx_uint_t *counts, ngx_http_a2a_time_t latest)
{
    ngx_str_t *name;
    ngx_uint_t i, k, n, states, written, total, streams;

    ngx_http_a2a_json_object(b, "tasks");
    ngx_http_a2a_json_object(b, "counts");

    written = 0;
    total = 0;

    for (i = 0; i < NGX_HTTP_A2A_STATES; i++) {

        /* several states may have one name, as "rejected" and "failed" do */

        name = ngx_http_a2a_wire_legacy_state(i);
        states = ngx_http_a2a_states_named(name) & ~written;
        written |= states;

        for (n = 0, k = 0; k < NGX_HTTP_A2A_STATES; k++) {
            n += ((states >> k) & 1) ? counts[k] : 0;
        }

        /* the states that OmniRoute lacks appear only while in use */

        if (states && (n || !ngx_http_a2a_is_interrupted(i))) {
            ngx_http_a2a_json_key(b, name);
            ngx_http_a2a_json_int(b, NULL, n);
            total += n;
        }
    }

    streams =
        agent->enabled
            ? ngx_http_a2a_gauge_sum(ngx_http_a2a_streams_key(agent->space))
            : 0;

    ngx_http_a2a_json_object_end(b);
    ngx_http_a2a_json_int(b, "total", total);
    ngx_http_a2a_json_int(b, "activeStreams", streams);
    ngx_http_a2a_json_time(b, "lastTaskAt", latest);
    ngx_http_a2a_json_object_end(b);
}


/* an error that comes with counts is only a warning */

static void
ngx_http_a2a_status_reply(ngx_http_a2a_ctx_t *ctx, ngx_uint_t *counts,
                          ngx_http_a2a_time_t latest, ngx_http_a2a_error_t *err)
{
    ngx_str_t             cause;
    ngx_http_a2a_buf_t    b;
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_skill_t *skill;

    agent = ctx->agent;

    ngx_http_a2a_reply_buf(ctx, &b);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_cstring(&b, "status",
                              !agent->enabled ? "disabled"
                              : !counts       ? "unavailable"
                              : err           ? "degraded"
                                              : "ok");
    ngx_http_a2a_json_bool(&b, "online", agent->enabled && counts);
    ngx_http_a2a_json_bool(&b, "enabled", agent->enabled);

    if (err) {
        cause.data = err->text;
        cause.len = err->len;

        ngx_http_a2a_json_string(&b, "error", &cause);
    }

    if (counts) {
        ngx_http_a2a_status_tasks(&b, agent, counts, latest);

    } else {
        ngx_http_a2a_json_null(&b, "tasks");
    }

    ngx_http_a2a_card_summary(ctx, &b);

    skill = agent->enabled
                ? ngx_http_a2a_skill_default(agent, ctx->caller.grant)
                : NULL;

    if (skill) {
        ngx_http_a2a_json_string(&b, "defaultSkill", &skill->id);

    } else {
        ngx_http_a2a_json_null(&b, "defaultSkill");
    }

    ngx_http_a2a_json_object(&b, "paths");
    ngx_http_a2a_json_string(&b, "endpoint", &agent->endpoint);
    ngx_http_a2a_json_string(&b, "management", &agent->management);
    ngx_http_a2a_json_object_end(&b);

    ngx_http_a2a_json_object_end(&b);

    ngx_http_a2a_reply_json(
        ctx, counts ? NGX_HTTP_OK : NGX_HTTP_SERVICE_UNAVAILABLE, &b);
}


static void
ngx_http_a2a_status_counted(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_error_t err;

    if (op->result == NGX_HTTP_A2A_STORE_OK) {
        (void) ngx_http_a2a_error(&err, NGX_HTTP_A2A_ERR_UNAVAILABLE, "%V",
                                  &op->count.warning);

        ngx_http_a2a_status_reply(op->data, op->count.tasks, op->count.updated,
                                  op->count.warning.len ? &err : NULL);
        return;
    }

    (void) ngx_http_a2a_store_error(op, &err);

    ngx_http_a2a_status_reply(op->data, NULL, 0, &err);
}


void
ngx_http_a2a_status_route(ngx_http_a2a_ctx_t *ctx)
{
    static ngx_uint_t none[NGX_HTTP_A2A_STATES];

    if (!ctx->agent->enabled) {
        ngx_http_a2a_status_reply(ctx, none, 0, NULL);
        return;
    }

    ngx_http_a2a_ask_counts(ctx, ngx_http_a2a_status_counted);
}


/* the longest round step that keeps the whole series within the retention */

static ngx_http_a2a_time_t
ngx_http_a2a_traffic_step(ngx_msec_t retention)
{
    const ngx_msec_t *seconds;

    static const ngx_msec_t steps[] = { 3600, 1800, 600, 300, 120, 60,
                                        30,   15,   10,  5,   2,   1 };

    for (seconds = steps; *seconds > 1; seconds++) {
        if (*seconds * 1000 <= retention / NGX_HTTP_A2A_TRAFFIC_STEPS) {
            break;
        }
    }

    return (ngx_http_a2a_time_t) *seconds * 1000;
}


static void
ngx_http_a2a_traffic_counted(ngx_http_a2a_query_t *q)
{
    ngx_uint_t              i;
    ngx_http_a2a_buf_t      b;
    ngx_http_a2a_ctx_t     *ctx;
    ngx_http_a2a_traffic_t *traffic;

    ctx = q->data;
    traffic = ctx->data;

    if (q->error.kind) {
        traffic->error = &q->error;
    }

    /*
     * the other queries would still call back, so an error waits for them too
     */

    if (--traffic->pending) {
        return;
    }

    if (traffic->error) {
        ngx_http_a2a_management_error(ctx, traffic->error, NULL);
        return;
    }

    ngx_http_a2a_reply_buf(ctx, &b);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_int(&b, "stepSeconds", traffic->step / 1000);
    ngx_http_a2a_json_array(&b, "traffic");

    for (i = 0; i < NGX_HTTP_A2A_TRAFFIC_STEPS; i++) {
        ngx_http_a2a_json_object(&b, NULL);
        ngx_http_a2a_json_time(&b, "from", traffic->all[i].filter.from);
        ngx_http_a2a_json_int(&b, "tasks", traffic->all[i].query.total);
        ngx_http_a2a_json_int(&b, "failed", traffic->failed[i].query.total);
        ngx_http_a2a_json_object_end(&b);
    }

    ngx_http_a2a_json_array_end(&b);
    ngx_http_a2a_json_object_end(&b);

    ngx_http_a2a_reply_json(ctx, NGX_HTTP_OK, &b);
}


static void
ngx_http_a2a_traffic_count(ngx_http_a2a_ctx_t           *ctx,
                           ngx_http_a2a_traffic_count_t *count,
                           ngx_http_a2a_time_t from, ngx_uint_t states)
{
    ngx_http_a2a_traffic_t *traffic;

    traffic = ctx->data;

    count->query = ctx->query;
    count->query.handler = ngx_http_a2a_traffic_counted;

    count->filter.from = from;
    count->filter.to = from + traffic->step - 1;
    count->filter.states = states;
    count->filter.limit = 1;

    if (ngx_http_a2a_task_list(&count->query, &count->filter) != NGX_OK) {
        traffic->error = &count->query.error;
        return;
    }

    traffic->pending++;
}


void
ngx_http_a2a_traffic_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_uint_t              i, failed;
    ngx_http_a2a_time_t     from;
    ngx_http_a2a_traffic_t *traffic;

    traffic = ngx_pcalloc(ctx->request->pool, sizeof(ngx_http_a2a_traffic_t));
    if (traffic == NULL) {
        ngx_http_a2a_reply_no_memory(ctx);
        return;
    }

    ctx->data = traffic;

    traffic->step = ngx_http_a2a_traffic_step(ctx->agent->task_retention);

    failed = ngx_http_a2a_states_named(
        &ngx_http_a2a_state_names[NGX_HTTP_A2A_FAILED]);

    from = ngx_http_a2a_now();
    from -= from % traffic->step;

    for (i = NGX_HTTP_A2A_TRAFFIC_STEPS; i--; from -= traffic->step) {
        ngx_http_a2a_traffic_count(ctx, &traffic->all[i], from, 0);
        ngx_http_a2a_traffic_count(ctx, &traffic->failed[i], from, failed);
    }

    if (traffic->pending == 0) {
        ngx_http_a2a_management_error(ctx, traffic->error, NULL);
    }
}
