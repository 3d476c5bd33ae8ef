
/* A server's list of tools: fetched when a task needs it, once for all. */


#include "skill/mcp/ngx_http_a2a_mcp_state.h"


#define NGX_HTTP_A2A_MCP_PAGES_MAX 200
#define NGX_HTTP_A2A_MCP_TOOLS_MAX 1000
#define NGX_HTTP_A2A_MCP_LIST_MAX  (4 * 1024 * 1024)
#define NGX_HTTP_A2A_MCP_NAME_MAX  128

#define NGX_HTTP_A2A_MCP_LIST_DEADLINE 20000

/* how long a list is kept: unless the server says, at least, and at most */
#define NGX_HTTP_A2A_MCP_TTL     60000
#define NGX_HTTP_A2A_MCP_TTL_MIN 1000
#define NGX_HTTP_A2A_MCP_TTL_MAX 3600000

/* between a failed fetch and the next */
#define NGX_HTTP_A2A_MCP_PAUSE 250

/* how long tasks wait for a fetch: with no list, and with an old one */
#define NGX_HTTP_A2A_MCP_WAIT       5000
#define NGX_HTTP_A2A_MCP_WAIT_STALE 1000


struct ngx_http_a2a_mcp_fetch_s {
    ngx_http_a2a_mcp_request_t request; /* comes first */
    ngx_pool_t                *pool;
    ngx_array_t               *tools; /* in a pool of its own */
    ngx_event_t                wait;  /* its timer is set while tasks wait */
    ngx_http_a2a_buf_t         params;
    ngx_msec_t                 started;
    ngx_msec_t                 ttl;
    ngx_uint_t                 pages;
    ngx_uint_t                 seen; /* tools, usable or not */
    size_t                     size;

    /* the first tool that is left out, and how many are */
    ngx_http_a2a_error_t dropped;
    ngx_uint_t           ndropped;
};


typedef struct {
    ngx_queue_t             queue;
    ngx_http_a2a_awaited_pt handler; /* NULL once it has been called */
    void                   *data;
} ngx_http_a2a_mcp_waiter_t;


ngx_array_t *
ngx_http_a2a_mcp_tools(ngx_http_a2a_mcp_server_t *server)
{
    return server->state->tools;
}


static void
ngx_http_a2a_mcp_fetch_free(ngx_http_a2a_mcp_state_t *state)
{
    ngx_http_a2a_mcp_fetch_t *fetch = state->fetch;

    state->fetch = NULL;

    if (fetch->wait.timer_set) {
        ngx_del_timer(&fetch->wait);
    }

    ngx_http_a2a_mcp_request_close(&fetch->request, 0);

    if (fetch->tools) {
        ngx_destroy_pool(fetch->tools->pool);
    }

    ngx_destroy_pool(fetch->pool);
}


void
ngx_http_a2a_mcp_list_stop(ngx_http_a2a_mcp_state_t *state)
{
    if (state->fetch && ngx_queue_empty(&state->waiters)) {
        ngx_http_a2a_mcp_fetch_free(state);
    }
}


/* a handler may end other waits, or begin one for the next fetch */

static void
ngx_http_a2a_mcp_list_wake(ngx_http_a2a_mcp_state_t *state)
{
    ngx_queue_t                woken;
    ngx_http_a2a_awaited_pt    handler;
    ngx_http_a2a_mcp_waiter_t *waiter;

    if (ngx_queue_empty(&state->waiters)) {
        return;
    }

    ngx_queue_init(&woken);
    ngx_queue_add(&woken, &state->waiters);
    ngx_queue_init(&state->waiters);

    while (!ngx_queue_empty(&woken)) {
        waiter = ngx_queue_data(ngx_queue_head(&woken),
                                ngx_http_a2a_mcp_waiter_t, queue);

        ngx_queue_remove(&waiter->queue);

        handler = waiter->handler;
        waiter->handler = NULL;

        handler(waiter->data);
    }
}


/* says each thing once, however many tasks have the list fetched */

static void
ngx_http_a2a_mcp_list_log(ngx_http_a2a_mcp_fetch_t *fetch, const char *fmt, ...)
{
    u_char                     text[2 * NGX_HTTP_A2A_MCP_WHY_LEN];
    size_t                     len;
    va_list                    args;
    uint32_t                   hash;
    ngx_http_a2a_mcp_server_t *server = fetch->request.rpc.terms.server;

    va_start(args, fmt);
    len = ngx_vslprintf(text, text + sizeof(text), fmt, args) - text;
    va_end(args);

    hash = len ? ngx_crc32_long(text, len) : 0;

    if (hash == server->state->logged) {
        return;
    }

    server->state->logged = hash;

    ngx_log_error((len ? NGX_LOG_ERR : NGX_LOG_NOTICE), fetch->wait.log, 0,
                  "a2a MCP server \"%V\": %*s%s", &server->name, len, text,
                  len ? "" : "its tools have been listed");
}


static void
ngx_http_a2a_mcp_list_waited(ngx_event_t *ev)
{
    ngx_http_a2a_mcp_fetch_t *fetch = ev->data;
    ngx_http_a2a_mcp_state_t *state = fetch->request.rpc.terms.server->state;

    ngx_http_a2a_mcp_list_log(
        fetch, "it is slow to list its tools, so tasks go on %s",
        state->tools ? "with the last list" : "without them");

    state->slow = 1;

    ngx_http_a2a_mcp_list_wake(state);

    if (ngx_exiting) {
        ngx_http_a2a_mcp_list_stop(state);
    }
}


static void
ngx_http_a2a_mcp_list_end(ngx_http_a2a_mcp_fetch_t *fetch, const u_char *why)
{
    ngx_array_t              *old;
    ngx_http_a2a_mcp_state_t *state = fetch->request.rpc.terms.server->state;

    state->fetched = ngx_current_msec;

    /* a server that fails slowly costs only the first tasks a wait */

    state->slow = state->fetched - fetch->started >= NGX_HTTP_A2A_MCP_WAIT_STALE
                  && (why || state->tools);

    if (why) {
        state->fresh = NGX_HTTP_A2A_MCP_PAUSE;

        ngx_http_a2a_mcp_list_log(
            fetch, "its tools could not be listed%s: %s",
            state->tools ? ", and the last list is kept" : "", why);

    } else {
        state->fresh = ngx_max(fetch->ttl, NGX_HTTP_A2A_MCP_TTL_MIN);

        old = state->tools;
        state->tools = fetch->tools;
        fetch->tools = old;

        ngx_http_a2a_mcp_list_log(fetch, "%*s%s", fetch->dropped.len,
                                  fetch->dropped.text,
                                  fetch->ndropped > 1 ? "; so are others" : "");
    }

    ngx_http_a2a_mcp_fetch_free(state);
    ngx_http_a2a_mcp_list_wake(state);
}


ngx_int_t
ngx_http_a2a_mcp_read_tool(ngx_pool_t *pool, ngx_http_a2a_span_t *json,
                           ngx_http_a2a_mcp_tool_t *tool,
                           ngx_http_a2a_error_t    *why)
{
    u_char                    shown[NGX_HTTP_A2A_MCP_NAME_MAX];
    ngx_str_t                 name, type;
    const char               *wrong = NULL;
    ngx_http_a2a_buf_t        b;
    ngx_http_a2a_span_t      *schema;
    ngx_http_a2a_mcp_params_t params = { NULL, NULL, NULL };

    ngx_http_a2a_mcp_text(json, "name", &tool->name);

    name.data = shown;
    name.len = ngx_http_a2a_clean(shown, sizeof(shown), &tool->name);

    schema = ngx_http_a2a_span_get(json, "inputSchema");

    if (name.len == 0 || !ngx_http_a2a_equal(&name, &tool->name)) {
        wrong = "its name is empty, too long or not printable";

    } else if ((schema && !ngx_http_a2a_span_is(schema, OBJECT))
               || (ngx_http_a2a_span_member(schema, "type")
                   && !(ngx_http_a2a_mcp_text(schema, "type", &type)
                        && ngx_http_a2a_is(&type, "object"))))
    {
        wrong = "its inputSchema is not that of an object";

    } else if (ngx_http_a2a_mcp_params(&params, schema, NULL) != NGX_OK) {
        wrong = "its x-mcp-header ";
    }

    if (wrong) {
        ngx_http_a2a_error(why, NGX_HTTP_A2A_ERR_PARAMS,
                           "the tool \"%V\" is left out, as %s%s", &name, wrong,
                           params.why ? params.why : "");
        return NGX_DECLINED;
    }

    if (!ngx_http_a2a_mcp_text(json, "description", &tool->description)) {
        ngx_http_a2a_mcp_text(json, "title", &tool->description);
    }

    ngx_http_a2a_buf_init(&b, pool, (schema ? schema->len : 0) + 32,
                          NGX_MAX_INT32_VALUE);

    if (schema) {
        ngx_http_a2a_json_span(&b, NULL, schema);

    } else {
        ngx_http_a2a_buf_literal(&b, "{}");
    }

    /* providers refuse a schema that does not say so, and every tool with it */

    if (!b.failed && ngx_http_a2a_span_member(schema, "type") == NULL) {
        b.str.len--;

        ngx_http_a2a_json_cstring(&b, "type", "object");
        ngx_http_a2a_json_object_end(&b);
    }

    tool->schema = b.str;

    return (b.failed
            || ngx_http_a2a_copy(pool, &tool->name, &tool->name) != NGX_OK
            || ngx_http_a2a_copy(pool, &tool->description, &tool->description)
                   != NGX_OK)
               ? NGX_ERROR
               : NGX_OK;
}


/* NGX_DONE if the list is full */

static ngx_int_t
ngx_http_a2a_mcp_list_add(ngx_http_a2a_mcp_fetch_t *fetch,
                          ngx_http_a2a_span_t      *json)
{
    ngx_int_t                rc;
    ngx_str_t                name;
    ngx_uint_t               i;
    ngx_http_a2a_error_t     later;
    ngx_http_a2a_mcp_tool_t *tools = fetch->tools->elts, tool, *slot;

    fetch->size += json->len;

    if (fetch->seen++ == NGX_HTTP_A2A_MCP_TOOLS_MAX
        || fetch->size > NGX_HTTP_A2A_MCP_LIST_MAX)
    {
        return NGX_DONE;
    }

    /* a list that changes between two pages may repeat a tool */

    ngx_http_a2a_mcp_text(json, "name", &name);

    for (i = 0; i < fetch->tools->nelts; i++) {
        if (ngx_http_a2a_equal(&tools[i].name, &name)) {
            return NGX_OK;
        }
    }

    rc = ngx_http_a2a_mcp_read_tool(fetch->tools->pool, json, &tool,
                                    fetch->ndropped ? &later : &fetch->dropped);
    if (rc == NGX_DECLINED) {
        fetch->ndropped++;
        return NGX_OK;
    }

    slot = rc == NGX_OK ? ngx_array_push(fetch->tools) : NULL;
    if (slot == NULL) {
        return NGX_ERROR;
    }

    *slot = tool;

    return NGX_OK;
}


/* NGX_AGAIN if there is another page, with its cursor in the parameters */

static ngx_int_t
ngx_http_a2a_mcp_list_read(ngx_http_a2a_mcp_fetch_t *fetch,
                           ngx_http_a2a_span_t      *result)
{
    double               ttl;
    ngx_int_t            rc;
    ngx_str_t            cursor;
    ngx_http_a2a_span_t *tools, *value;

    value = ngx_http_a2a_span_get(result, "ttlMs");

    ttl = ngx_http_a2a_span_is_number(value) ? ngx_http_a2a_span_number(value)
                                             : NGX_HTTP_A2A_MCP_TTL;

    if (ttl < (double) fetch->ttl) {
        fetch->ttl = ttl > 0 ? (ngx_msec_t) ttl : 0;
    }

    tools = ngx_http_a2a_span_get(result, "tools");

    if (!ngx_http_a2a_span_is(tools, ARRAY)) {
        return NGX_DECLINED;
    }

    ngx_http_a2a_each_element (value, tools) {
        rc = ngx_http_a2a_mcp_list_add(fetch, value);
        if (rc != NGX_OK) {
            return rc;
        }
    }

    if (!ngx_http_a2a_mcp_text(result, "nextCursor", &cursor)) {
        return NGX_OK;
    }

    if (++fetch->pages == NGX_HTTP_A2A_MCP_PAGES_MAX) {
        return NGX_DONE;
    }

    fetch->params.str.len = 0;

    ngx_http_a2a_json_object(&fetch->params, NULL);
    ngx_http_a2a_json_string(&fetch->params, "cursor", &cursor);
    ngx_http_a2a_json_object_end(&fetch->params);

    return fetch->params.failed ? NGX_ERROR : NGX_AGAIN;
}


static void
ngx_http_a2a_mcp_list_page(ngx_http_a2a_mcp_request_t *req,
                           ngx_http_a2a_mcp_outcome_t *out)
{
    ngx_msec_t                spent;
    ngx_http_a2a_mcp_fetch_t *fetch = (ngx_http_a2a_mcp_fetch_t *) req;

    switch (out->ok ? ngx_http_a2a_mcp_list_read(fetch, out->result) : NGX_OK) {

    case NGX_AGAIN:
        spent = ngx_current_msec - fetch->started;

        if (spent >= NGX_HTTP_A2A_MCP_LIST_DEADLINE) {
            ngx_http_a2a_mcp_why(out, "timed out");
            break;
        }

        req->message.params = fetch->params.str;
        req->message.deadline = NGX_HTTP_A2A_MCP_LIST_DEADLINE - spent;

        ngx_http_a2a_mcp_request_send(req);
        return;

    case NGX_DONE:
        fetch->ndropped++;

        ngx_http_a2a_error(&fetch->dropped, NGX_HTTP_A2A_ERR_TOO_LARGE,
                           "the tools past %d pages, %d tools or %d bytes are "
                           "left out",
                           NGX_HTTP_A2A_MCP_PAGES_MAX,
                           NGX_HTTP_A2A_MCP_TOOLS_MAX,
                           NGX_HTTP_A2A_MCP_LIST_MAX);
        break;

    case NGX_DECLINED:
        ngx_http_a2a_mcp_why(out, "its result has no array \"tools\"");
        break;

    case NGX_ERROR:
        ngx_http_a2a_mcp_why(out, "out of memory");
        break;

    default:
        break;
    }

    ngx_http_a2a_mcp_list_end(fetch, out->ok ? NULL : out->why);
}


static void
ngx_http_a2a_mcp_list_fetch(ngx_http_a2a_mcp_server_t *server,
                            ngx_http_a2a_agent_t      *agent)
{
    ngx_log_t                *log = agent->core->error_log;
    ngx_pool_t               *pool, *own;
    ngx_array_t              *tools = NULL;
    ngx_http_a2a_mcp_fetch_t *fetch = NULL;
    ngx_http_a2a_mcp_state_t *state = server->state;

    pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, log);
    if (pool == NULL) {
        return;
    }

    own = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, log);

    if (own) {
        fetch = ngx_pcalloc(pool, sizeof(ngx_http_a2a_mcp_fetch_t));
        tools = ngx_array_create(own, 16, sizeof(ngx_http_a2a_mcp_tool_t));
    }

    if (fetch == NULL || tools == NULL) {
        if (own) {
            ngx_destroy_pool(own);
        }

        ngx_destroy_pool(pool);
        return;
    }

    state->fetch = fetch;
    state->changed = 0;

    fetch->pool = pool;
    fetch->tools = tools;
    fetch->started = ngx_current_msec;
    fetch->ttl = NGX_HTTP_A2A_MCP_TTL_MAX;

    ngx_http_a2a_buf_init(&fetch->params, pool, 256, NGX_MAX_INT32_VALUE);

    fetch->wait.handler = ngx_http_a2a_mcp_list_waited;
    fetch->wait.data = fetch;
    fetch->wait.log = log;

    if (!state->slow) {
        ngx_add_timer(&fetch->wait, state->tools ? NGX_HTTP_A2A_MCP_WAIT_STALE
                                                 : NGX_HTTP_A2A_MCP_WAIT);
    }

    ngx_http_a2a_mcp_request_init(&fetch->request, server, agent, NULL);

    fetch->request.message.method = "tools/list";
    fetch->request.message.max_reply = NGX_HTTP_A2A_MCP_LIST_MAX;
    fetch->request.message.deadline = NGX_HTTP_A2A_MCP_LIST_DEADLINE;
    fetch->request.done = ngx_http_a2a_mcp_list_page;

    ngx_http_a2a_mcp_request_send(&fetch->request);
}


static void
ngx_http_a2a_mcp_list_withdraw(void *data)
{
    ngx_http_a2a_mcp_waiter_t *waiter = data;

    if (waiter->handler) {
        ngx_queue_remove(&waiter->queue);
    }
}


ngx_int_t
ngx_http_a2a_mcp_await_tools(ngx_http_a2a_mcp_server_t *server,
                             ngx_http_a2a_run_t        *run,
                             ngx_http_a2a_awaited_pt handler, void *data)
{
    ngx_pool_cleanup_t        *cln;
    ngx_http_a2a_mcp_state_t  *state = server->state;
    ngx_http_a2a_mcp_waiter_t *waiter;

    if (state->fetch == NULL && !(state->slow && ngx_exiting)
        && (state->changed
            || ngx_current_msec - state->fetched >= state->fresh))
    {
        ngx_http_a2a_mcp_list_fetch(server, run->agent);
    }

    if (state->fetch == NULL || !state->fetch->wait.timer_set) {
        return NGX_OK;
    }

    cln = ngx_pool_cleanup_add(run->pool, sizeof(ngx_http_a2a_mcp_waiter_t));
    if (cln == NULL) {
        return NGX_OK;
    }

    cln->handler = ngx_http_a2a_mcp_list_withdraw;

    waiter = cln->data;
    waiter->handler = handler;
    waiter->data = data;

    ngx_queue_insert_tail(&state->waiters, &waiter->queue);

    return NGX_AGAIN;
}
