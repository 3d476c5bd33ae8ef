
/* Tasks in the management API: the two lists, get and cancel. */


#include "base/ngx_http_a2a_conversation.h"
#include "http/ngx_http_a2a_client.h"
#include "manage/ngx_http_a2a_management.h"
#include "wire/ngx_http_a2a_wire.h"


#define NGX_HTTP_A2A_TASKS_PAGE       50
#define NGX_HTTP_A2A_TASKS_PAGE_MAX   200
#define NGX_HTTP_A2A_HISTORY_PAGE     100
#define NGX_HTTP_A2A_HISTORY_PAGE_MAX 500

/* a page is written in one go, so its size bounds the worker's pause */
#define NGX_HTTP_A2A_PAGE_BYTES (4 * 1024 * 1024)


/* what the lists have in common; NULL if it has replied */

static ngx_http_a2a_filter_t *
ngx_http_a2a_page_filter(ngx_http_a2a_ctx_t *ctx, const char *route,
                         ngx_str_t *state)
{
    ngx_http_request_t    *r = ctx->request;
    ngx_http_a2a_skill_t  *skill;
    ngx_http_a2a_filter_t *filter;

    filter = ngx_pcalloc(r->pool, sizeof(ngx_http_a2a_filter_t));

    if (filter == NULL || ngx_http_a2a_parameter(r, "state", state) != NGX_OK
        || (state->len == 0
            && ngx_http_a2a_parameter(r, "status", state) != NGX_OK)
        || ngx_http_a2a_text_parameter(r, "contextId", &filter->context_id)
               != NGX_OK
        || ngx_http_a2a_parameter(r, "skill", &filter->skill) != NGX_OK)
    {
        ngx_http_a2a_reply_no_memory(ctx);
        return NULL;
    }

    filter->states = ngx_http_a2a_states_named(state);

    /*
     * the remote chooses among its skills, so their tasks are all one skill's
     */

    skill = ngx_http_a2a_skill_chosen(ctx->agent, NULL, &filter->skill);

    if (filter->skill.len && skill && skill->fronted) {
        filter->skill = skill->id;
    }

    if (ngx_http_a2a_owner_parameter(ctx, route, &filter->owner) != NGX_OK
        || ngx_http_a2a_time_parameter(ctx, route, "since", 0, &filter->from)
               != NGX_OK
        || ngx_http_a2a_time_parameter(ctx, route, "from", 0, &filter->from)
               != NGX_OK
        || ngx_http_a2a_time_parameter(ctx, route, "to", NGX_HTTP_A2A_DAY - 1,
                                       &filter->to)
               != NGX_OK
        || ngx_http_a2a_cursor_parameter(ctx, route,
                                         "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx",
                                         &filter->after_time, &filter->after_id)
               != NGX_OK)
    {
        return NULL;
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
    ngx_http_a2a_json_optional(b, "owner", &head->owner);
    ngx_http_a2a_json_optional(b, "contextId", &head->context_id);
    ngx_http_a2a_json_time(b, "createdAt", head->created);
    ngx_http_a2a_json_time(b, "updatedAt", head->updated);
    ngx_http_a2a_json_time(b, "completedAt",
                           ngx_http_a2a_is_terminal(head->state) ? head->updated
                                                                 : 0);
    ngx_http_a2a_json_object_end(b);
}


/* leaves the object open; a failure goes to the query's error */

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

    /* takes back the closing brace */
    b->str.len -= !b->failed;

    ngx_http_a2a_json_optional(b, "contextId", &head->context_id);
}


/* one that waits also says for which approval, so that those can be listed */

static void
ngx_http_a2a_page_task(ngx_http_a2a_buf_t *b, ngx_http_a2a_query_t *q,
                       ngx_http_a2a_stored_t *task)
{
    ngx_http_a2a_whole_task(b, NULL, q, &task->head, &task->log);

    if (task->head.state == NGX_HTTP_A2A_INPUT_REQUIRED && q->caller->reads_all)
    {
        q->head = &task->head;
        q->log = &task->log;

        ngx_http_a2a_task_describe(b, q);
    }

    ngx_http_a2a_json_object_end(b);
}


/* a client that pages by offset gets OmniRoute's reply and no more */

static void
ngx_http_a2a_page_cursor(ngx_http_a2a_buf_t *b, ngx_http_a2a_query_t *q,
                         ngx_http_request_t *r)
{
    ngx_str_t            offset;
    ngx_http_a2a_head_t *last;

    if (!q->more || q->nitems == 0
        || ngx_http_arg(r, (u_char *) "offset", sizeof("offset") - 1, &offset)
               == NGX_OK)
    {
        return;
    }

    last = &((ngx_http_a2a_stored_t *) q->items)[q->nitems - 1].head;

    ngx_http_a2a_buf_printf(b, ",\"nextCursor\":\"%L.", last->created);
    ngx_http_a2a_json_escape(b, &last->id);
    ngx_http_a2a_buf_literal(b, "\"");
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
            ngx_http_a2a_page_task(&b, q, &tasks[i]);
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
    ngx_http_a2a_page_cursor(&b, q, ctx->request);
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
ngx_http_a2a_page_start(ngx_http_a2a_ctx_t *ctx, const char *route,
                        ngx_http_a2a_filter_t *filter)
{
    ngx_http_a2a_query_t *q;

    if (filter->offset && filter->after_id.len) {
        (void) ngx_http_a2a_reply_bad_query(
            ctx, route, "cursor must be given without an offset");
        return;
    }

    ctx->data = filter;

    q = &ctx->query;
    q->handler = ngx_http_a2a_page_reply;

    if (!ctx->agent->enabled
        || ngx_http_a2a_client_read(ctx, 0, ngx_http_a2a_page_read) != NGX_OK)
    {
        q->handler(q);
    }
}


/*
 * as in OmniRoute, a bad state, limit or offset of this list is clamped or
 * ignored
 */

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

    filter = ngx_http_a2a_page_filter(ctx, "tasks", &state);
    if (filter == NULL) {
        return;
    }

    if (ngx_http_a2a_number_parameter(r, "limit", &limit) == NGX_ERROR
        || ngx_http_a2a_number_parameter(r, "offset", &offset) == NGX_ERROR)
    {
        ngx_http_a2a_reply_no_memory(ctx);
        return;
    }

    filter->limit = ngx_max(1, ngx_min(limit, NGX_HTTP_A2A_TASKS_PAGE_MAX));
    filter->offset = ngx_max(0, offset);
    filter->max_bytes = NGX_HTTP_A2A_PAGE_BYTES;

    ngx_http_a2a_page_start(ctx, "tasks", filter);
}


/* on NGX_ERROR it has replied */

static ngx_int_t
ngx_http_a2a_history_number(ngx_http_a2a_ctx_t *ctx, const char *name,
                            ngx_int_t least, ngx_int_t *n)
{
    ngx_int_t rc;

    rc = ngx_http_a2a_number_parameter(ctx->request, name, n);

    if (rc == NGX_ERROR) {
        ngx_http_a2a_reply_no_memory(ctx);
        return NGX_ERROR;
    }

    if (rc != NGX_OK || *n < least) {
        return ngx_http_a2a_reply_bad_query(
            ctx, "history", "%s must be a whole number, %i or more", name,
            least);
    }

    return NGX_OK;
}


void
ngx_http_a2a_history_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_int_t              limit, offset;
    ngx_str_t              state;
    ngx_http_a2a_filter_t *filter;

    limit = NGX_HTTP_A2A_HISTORY_PAGE;
    offset = 0;

    filter = ngx_http_a2a_page_filter(ctx, "history", &state);

    if (filter == NULL
        || ngx_http_a2a_history_number(ctx, "limit", 1, &limit) != NGX_OK
        || ngx_http_a2a_history_number(ctx, "offset", 0, &offset) != NGX_OK)
    {
        return;
    }

    if (state.len && filter->states == 0) {
        (void) ngx_http_a2a_reply_bad_query(
            ctx, "history",
            "state must be submitted, working, input-required, "
            "auth-required, completed, failed or cancelled");
        return;
    }

    filter->limit = ngx_min(limit, NGX_HTTP_A2A_HISTORY_PAGE_MAX);
    filter->offset = offset;

    ngx_http_a2a_page_start(ctx, "history", filter);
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


/* operators are not named to those who see only their own tasks */

static void
ngx_http_a2a_task_actor(ngx_http_a2a_buf_t *b, const char *key,
                        ngx_http_a2a_query_t *q, ngx_str_t *actor)
{
    static ngx_str_t somebody = ngx_string("operator");

    ngx_http_a2a_json_optional(
        b, key,
        q->caller->reads_all || actor->len == 0
                || ngx_http_a2a_is(actor, NGX_HTTP_A2A_CALLER)
            ? actor
            : &somebody);
}


static void
ngx_http_a2a_task_conversation(ngx_http_a2a_buf_t *b, ngx_http_a2a_query_t *q)
{
    ngx_uint_t                  i;
    ngx_http_a2a_said_t        *said;
    ngx_http_a2a_conversation_t conversation;

    if (ngx_http_a2a_conversation(q->pool, q->log, &conversation) != NGX_OK) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return;
    }

    ngx_http_a2a_json_array(b, "conversation");

    for (i = 0, said = conversation.said.elts; i < conversation.said.nelts;
         i++, said++)
    {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_time(b, "timestamp", said->time);
        ngx_http_a2a_json_string(b, "role", &said->role);

        if (said->is_status) {
            ngx_http_a2a_json_string(
                b, "state", ngx_http_a2a_wire_legacy_state(said->state));
        }

        ngx_http_a2a_task_actor(b, "by", q, &said->actor);
        ngx_http_a2a_wire_message(b, "message", q->head, said->message);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);

    ngx_http_a2a_task_actor(b, "canceledBy", q, &conversation.canceled_by);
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

        ngx_http_a2a_json_object_end(&b);

        ngx_http_a2a_task_conversation(&b, q);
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
