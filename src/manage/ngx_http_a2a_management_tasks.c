
/* Tasks in the management API: the two lists, get and cancel. */


#include "http/ngx_http_a2a_client.h"
#include "manage/ngx_http_a2a_management.h"
#include "wire/ngx_http_a2a_wire.h"


#define NGX_HTTP_A2A_TASKS_PAGE       50
#define NGX_HTTP_A2A_TASKS_PAGE_MAX   200
#define NGX_HTTP_A2A_HISTORY_PAGE     100
#define NGX_HTTP_A2A_HISTORY_PAGE_MAX 500

/* a page is written in one go, so its size bounds the worker's pause */
#define NGX_HTTP_A2A_PAGE_BYTES (4 * 1024 * 1024)


static ngx_http_a2a_filter_t *
ngx_http_a2a_page_filter(ngx_http_a2a_ctx_t *ctx, ngx_str_t *state)
{
    ngx_http_request_t    *r = ctx->request;
    ngx_http_a2a_skill_t  *skill;
    ngx_http_a2a_filter_t *filter;

    filter = ngx_pcalloc(r->pool, sizeof(ngx_http_a2a_filter_t));

    if (filter == NULL || ngx_http_a2a_parameter(r, "state", state) != NGX_OK
        || ngx_http_a2a_parameter(r, "skill", &filter->skill) != NGX_OK)
    {
        return NULL;
    }

    filter->states = ngx_http_a2a_states_named(state);

    /* the remote chooses among its skills, so their tasks are all one skill's
     */

    skill = ngx_http_a2a_skill_chosen(ctx->agent, NULL, &filter->skill);

    if (filter->skill.len && skill && skill->fronted) {
        filter->skill = skill->id;
    }

    return filter;
}


/* a read is refused if there is no room for its reply */

static void
ngx_http_a2a_read_reply(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_buf_t *b)
{
    ngx_http_a2a_error_t err;

    if ((ctx->request->method & NGX_HTTP_POST)
        || ngx_http_a2a_client_room(ctx, b->size, &err) == NGX_OK)
    {
        ngx_http_a2a_reply_json(ctx, NGX_HTTP_OK, b);
        return;
    }

    ngx_http_a2a_buf_reset(b);
    ngx_http_a2a_management_error(ctx, &err, NULL);
}


static void
ngx_http_a2a_history_item(ngx_http_a2a_buf_t *b, ngx_http_a2a_head_t *head)
{
    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_string(b, "id", &head->id);
    ngx_http_a2a_json_string(b, "state",
                             ngx_http_a2a_wire_legacy_state(head->state));
    ngx_http_a2a_json_string(b, "skill", &head->skill);
    ngx_http_a2a_json_time(b, "createdAt", head->created);
    ngx_http_a2a_json_time(b, "updatedAt", head->updated);
    ngx_http_a2a_json_time(b, "completedAt",
                           ngx_http_a2a_is_terminal(head->state) ? head->updated
                                                                 : 0);
    ngx_http_a2a_json_object_end(b);
}


/* a failure goes to the query's error */

static void
ngx_http_a2a_whole_task(ngx_http_a2a_buf_t *b, const char *key,
                        ngx_http_a2a_query_t *q, ngx_http_a2a_head_t *head,
                        ngx_str_t *log)
{
    ngx_http_a2a_snapshot_t task;

    if (ngx_http_a2a_snapshot(q->pool, head, log, 0, &task) != NGX_OK) {
        (void) ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_INTERNAL,
                                  "Task %V could not be read", &head->id);
        return;
    }

    ngx_http_a2a_wire_legacy_task(b, key, q->pool, &task);
}


static void
ngx_http_a2a_page_reply(ngx_http_a2a_query_t *q)
{
    ngx_uint_t             i;
    ngx_http_a2a_buf_t     b;
    ngx_http_a2a_ctx_t    *ctx;
    ngx_http_a2a_filter_t *filter;
    ngx_http_a2a_stored_t *tasks;

    ctx = q->data;
    filter = ctx->data;
    tasks = q->items;

    ngx_http_a2a_reply_buf(ctx, &b);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_array(&b, "tasks");

    for (i = 0; i < q->nitems && !q->error.kind; i++) {

        if (filter->max_bytes == 0) {
            ngx_http_a2a_history_item(&b, &tasks[i].head);

        } else {
            ngx_http_a2a_whole_task(&b, NULL, q, &tasks[i].head, &tasks[i].log);
        }
    }

    if (q->error.kind) {
        ngx_http_a2a_management_error(ctx, &q->error, NULL);
        return;
    }

    ngx_http_a2a_json_array_end(&b);
    ngx_http_a2a_json_int(&b, "total", q->total);
    ngx_http_a2a_json_int(&b, "limit", filter->limit);
    ngx_http_a2a_json_int(&b, "offset", filter->offset);
    ngx_http_a2a_json_object_end(&b);

    ngx_http_a2a_read_reply(ctx, &b);
}


static void
ngx_http_a2a_page_read(ngx_http_a2a_ctx_t *ctx)
{
    if (ngx_http_a2a_task_list(&ctx->query, ctx->data) != NGX_OK) {
        ngx_http_a2a_page_reply(&ctx->query);
    }
}


static void
ngx_http_a2a_page_start(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_filter_t *filter)
{
    ngx_http_a2a_query_t *q;

    ctx->data = filter;

    q = &ctx->query;
    q->handler = ngx_http_a2a_page_reply;

    if (!ctx->agent->enabled
        || ngx_http_a2a_client_read(ctx, 0, ngx_http_a2a_page_read) != NGX_OK)
    {
        q->handler(q);
    }
}


/* as in OmniRoute, bad parameters of this list are clamped or ignored */

void
ngx_http_a2a_tasks_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_int_t              limit, offset;
    ngx_str_t              state;
    ngx_http_request_t    *r;
    ngx_http_a2a_filter_t *filter;

    r = ctx->request;

    limit = NGX_HTTP_A2A_TASKS_PAGE;
    offset = 0;

    filter = ngx_http_a2a_page_filter(ctx, &state);

    if (filter == NULL
        || ngx_http_a2a_number_parameter(r, "limit", &limit) == NGX_ERROR
        || ngx_http_a2a_number_parameter(r, "offset", &offset) == NGX_ERROR)
    {
        ngx_http_a2a_reply_no_memory(ctx);
        return;
    }

    filter->limit = ngx_max(1, ngx_min(limit, NGX_HTTP_A2A_TASKS_PAGE_MAX));
    filter->offset = ngx_max(0, offset);
    filter->max_bytes = NGX_HTTP_A2A_PAGE_BYTES;

    ngx_http_a2a_page_start(ctx, filter);
}


/* "day_part" is the moment within its day that a date alone stands for */

static ngx_int_t
ngx_http_a2a_history_bound(ngx_http_request_t *r, const char *name,
                           ngx_http_a2a_time_t  day_part,
                           ngx_http_a2a_time_t *time)
{
    ngx_str_t text;

    if (ngx_http_a2a_parameter(r, name, &text) != NGX_OK) {
        return NGX_ERROR;
    }

    if (text.len == 0) {
        return NGX_OK;
    }

    *time = ngx_http_a2a_time_parse(&text);

    if (*time == NGX_ERROR) {
        return NGX_DECLINED;
    }

    if (text.len == NGX_HTTP_A2A_DATE_LEN) {
        *time += day_part;
    }

    /* for the store, 0 means no bound */
    *time = ngx_max(*time, 1);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_history_filter(ngx_http_request_t    *r,
                            ngx_http_a2a_filter_t *filter, const char **problem)
{
    ngx_int_t rc, limit, offset;

    *problem = "limit must be a whole number, 1 or more";
    limit = NGX_HTTP_A2A_HISTORY_PAGE;

    rc = ngx_http_a2a_number_parameter(r, "limit", &limit);
    if (rc != NGX_OK || limit < 1) {
        return rc == NGX_ERROR ? NGX_ERROR : NGX_DECLINED;
    }

    *problem = "offset must be a whole number, 0 or more";
    offset = 0;

    rc = ngx_http_a2a_number_parameter(r, "offset", &offset);
    if (rc != NGX_OK || offset < 0) {
        return rc == NGX_ERROR ? NGX_ERROR : NGX_DECLINED;
    }

    filter->limit = ngx_min(limit, NGX_HTTP_A2A_HISTORY_PAGE_MAX);
    filter->offset = offset;

    *problem = "from must be a date or a time, as in 2026-01-02T03:04:05Z";

    rc = ngx_http_a2a_history_bound(r, "from", 0, &filter->from);
    if (rc != NGX_OK) {
        return rc;
    }

    *problem = "to must be a date or a time, as in 2026-01-02T03:04:05Z";

    return ngx_http_a2a_history_bound(r, "to", NGX_HTTP_A2A_DAY - 1,
                                      &filter->to);
}


void
ngx_http_a2a_history_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_int_t              rc;
    ngx_str_t              state;
    const char            *problem;
    ngx_http_a2a_filter_t *filter;

    filter = ngx_http_a2a_page_filter(ctx, &state);

    if (filter == NULL) {
        rc = NGX_ERROR;

    } else if (state.len && filter->states == 0) {
        problem = "state must be submitted, working, input-required, "
                  "auth-required, completed, failed or cancelled";
        rc = NGX_DECLINED;

    } else {
        rc = ngx_http_a2a_history_filter(ctx->request, filter, &problem);
    }

    if (rc == NGX_OK) {
        ngx_http_a2a_page_start(ctx, filter);

    } else if (rc == NGX_DECLINED) {
        ngx_http_a2a_reply_bad_query(ctx, "history", problem);

    } else {
        ngx_http_a2a_reply_no_memory(ctx);
    }
}


ngx_uint_t
ngx_http_a2a_states_named(ngx_str_t *name)
{
    ngx_uint_t i, states;

    for (states = 0, i = 0; i < NGX_HTTP_A2A_STATES; i++) {
        if (ngx_http_a2a_equal(name, ngx_http_a2a_wire_legacy_state(i))
            || ngx_http_a2a_equal(name, &ngx_http_a2a_state_names[i]))
        {
            states |= (ngx_uint_t) 1 << i;
        }
    }

    return states;
}


void
ngx_http_a2a_task_reply(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_buf_t  b;
    ngx_http_a2a_ctx_t *ctx;

    ctx = q->data;

    if (q->error.kind) {
        goto failed;
    }

    ngx_http_a2a_reply_buf(ctx, &b);
    ngx_http_a2a_json_object(&b, NULL);

    if (ctx->request->method & NGX_HTTP_POST) {
        ngx_http_a2a_json_object(&b, "task");
        ngx_http_a2a_json_string(&b, "id", &q->head->id);
        ngx_http_a2a_json_string(
            &b, "state", ngx_http_a2a_wire_legacy_state(q->head->state));
        ngx_http_a2a_json_object_end(&b);

    } else {
        ngx_http_a2a_whole_task(&b, "task", q, q->head, q->log);

        if (q->error.kind) {
            goto failed;
        }

        ngx_http_a2a_providers_calling(&b, ctx, q->head);

        /* arguments and results are not for a task's own caller */

        if (ctx->caller.reads_all) {
            ngx_http_a2a_task_describe(&b, q);
        }
    }

    ngx_http_a2a_json_object_end(&b);
    ngx_http_a2a_read_reply(ctx, &b);

    return;

failed:

    ngx_http_a2a_management_error(ctx, &q->error, ctx->data);
}


static void
ngx_http_a2a_task_start(ngx_http_a2a_ctx_t *ctx)
{
    ngx_int_t rc;

    rc = (ctx->request->method & NGX_HTTP_POST)
             ? ngx_http_a2a_task_cancel(&ctx->query, ctx->data)
             : ngx_http_a2a_task_get(&ctx->query, ctx->data);

    if (rc != NGX_OK) {
        ngx_http_a2a_task_reply(&ctx->query);
    }
}


void
ngx_http_a2a_task_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_query_t *q;

    q = &ctx->query;
    q->handler = ngx_http_a2a_task_reply;

    if (!ctx->agent->enabled) {
        q->error.kind = NGX_HTTP_A2A_ERR_NOT_FOUND;

    } else if (ngx_http_a2a_client_read(ctx, 0, ngx_http_a2a_task_start)
               == NGX_OK) {
        return;
    }

    q->handler(q);
}
