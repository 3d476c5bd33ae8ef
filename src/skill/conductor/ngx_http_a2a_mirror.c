
/*
 * Applies one event of the hub to the task that mirrors the hub's:
 *
 *   look up the hub's id -- known --> read the task --> append what changes
 *        | unknown                        ^ (create it if it is not there)
 *   wait for delegations under way        |
 *        +--> claim the id for a new task +
 *
 * The hub may announce a job before its answer to our delegation is in; without
 * that wait, such a job would get a second mirror that has no owner.
 */

#include "skill/conductor/ngx_http_a2a_hub.h"


#define NGX_HTTP_A2A_MIRROR_TEXT 16384


typedef struct {
    ngx_str_t  type;
    ngx_uint_t state;
} ngx_http_a2a_hub_type_t;


typedef struct {
    ngx_pool_t               *pool;
    ngx_http_a2a_hub_event_t *event;
    ngx_http_a2a_hub_t       *hub;
    ngx_uint_t                state;
    ngx_str_t                 hub_id;
    ngx_str_t                 alias;
    ngx_str_t                 task_id;
    ngx_http_a2a_filter_t     filter;
} ngx_http_a2a_mirror_t;


static void ngx_http_a2a_mirror_looked_up(ngx_http_a2a_op_t *op);
static void ngx_http_a2a_mirror_listed(ngx_http_a2a_op_t *op);
static void ngx_http_a2a_mirror_claimed(ngx_http_a2a_op_t *op);
static void ngx_http_a2a_mirror_read(ngx_http_a2a_op_t *op);
static void ngx_http_a2a_mirror_created(ngx_http_a2a_op_t *op);
static void ngx_http_a2a_mirror_stored(ngx_http_a2a_op_t *op);


static ngx_http_a2a_hub_type_t ngx_http_a2a_hub_types[] = {
    { ngx_string("task.created"), NGX_HTTP_A2A_SUBMITTED },
    { ngx_string("task.scheduled"), NGX_HTTP_A2A_WORKING },
    { ngx_string("task.input_required"), NGX_HTTP_A2A_WORKING },
    { ngx_string("task.completed"), NGX_HTTP_A2A_COMPLETED },
    { ngx_string("task.failed"), NGX_HTTP_A2A_FAILED },
    { ngx_string("task.canceled"), NGX_HTTP_A2A_CANCELED },
    { ngx_null_string, 0 },
};


static ngx_http_a2a_op_t *
ngx_http_a2a_mirror_op(ngx_http_a2a_mirror_t *m, ngx_uint_t type,
                       ngx_http_a2a_op_pt handler)
{
    ngx_http_a2a_op_t *op;

    op = ngx_http_a2a_op(m->event->agent->space, m->pool, type);

    if (op) {
        op->handler = handler;
        op->data = m;
    }

    return op;
}


/* takes the next step, or has the event tried again if there is none */

static void
ngx_http_a2a_mirror_next(ngx_http_a2a_mirror_t *m, ngx_http_a2a_op_t *op)
{
    if (op) {
        ngx_http_a2a_store_submit(op);

    } else {
        m->event->done(m->event, NGX_AGAIN);
    }
}


ngx_int_t
ngx_http_a2a_mirror(ngx_pool_t *pool, ngx_http_a2a_hub_event_t *event)
{
    ngx_http_a2a_op_t       *op;
    ngx_http_a2a_mirror_t   *m;
    ngx_http_a2a_hub_type_t *t;

    m = ngx_pcalloc(pool, sizeof(ngx_http_a2a_mirror_t));
    if (m == NULL) {
        return NGX_ERROR;
    }

    for (t = ngx_http_a2a_hub_types; t->type.len; t++) {
        if (ngx_http_a2a_equal(&t->type, &event->type)) {
            break;
        }
    }

    (void) ngx_http_a2a_json_text(json_object_get(event->payload, "task_id"),
                                  &m->hub_id);

    if (t->type.len == 0 || m->hub_id.len == 0
        || m->hub_id.len > NGX_HTTP_A2A_ID_MAX)
    {
        return NGX_DECLINED;
    }

    m->pool = pool;
    m->event = event;
    m->hub = event->skill->data;
    m->state = t->state;

    op = ngx_http_a2a_mirror_op(m, NGX_HTTP_A2A_OP_GET,
                                ngx_http_a2a_mirror_looked_up);

    if (op == NULL
        || ngx_http_a2a_hub_alias_key(pool, &m->hub_id, &m->alias) != NGX_OK)
    {
        return NGX_ERROR;
    }

    op->get.key = m->alias;

    ngx_http_a2a_store_submit(op);

    return NGX_OK;
}


static ngx_http_a2a_op_t *
ngx_http_a2a_mirror_read_op(ngx_http_a2a_mirror_t *m)
{
    ngx_http_a2a_op_t *op;

    op = ngx_http_a2a_mirror_op(m, NGX_HTTP_A2A_OP_READ,
                                ngx_http_a2a_mirror_read);

    if (op) {
        op->read.id = m->task_id;
    }

    return op;
}


static void
ngx_http_a2a_mirror_looked_up(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_op_t     *next = NULL;
    ngx_http_a2a_mirror_t *m = op->data;

    if (op->result == NGX_HTTP_A2A_STORE_OK) {
        m->task_id = op->get.value;
        next = ngx_http_a2a_mirror_read_op(m);

    } else if (op->result == NGX_HTTP_A2A_STORE_NOT_FOUND) {

        /* later delegations cannot be this job, so they hold nothing up */

        ngx_str_set(&m->filter.skill, "conductor");

        m->filter.states = 1 << NGX_HTTP_A2A_SUBMITTED;
        m->filter.to = m->event->received + 1000;
        m->filter.from =
            ngx_http_a2a_now() - 1000 - ngx_http_a2a_hub_timeout(m->hub);
        m->filter.limit = 200;
        m->filter.max_bytes = 4 * 1024 * 1024;

        next = ngx_http_a2a_mirror_op(m, NGX_HTTP_A2A_OP_LIST,
                                      ngx_http_a2a_mirror_listed);

        if (next) {
            next->list.filter = &m->filter;
        }
    }

    ngx_http_a2a_mirror_next(m, next);
}


/* whether the task's delegation has yet to store the hub's answer */

static ngx_uint_t
ngx_http_a2a_mirror_under_way(ngx_http_a2a_snapshot_t *task)
{
    return task->metadata.len == 0 && ngx_http_a2a_is_active(task->head.state);
}


static void
ngx_http_a2a_mirror_listed(ngx_http_a2a_op_t *op)
{
    ngx_uint_t              i;
    ngx_http_a2a_op_t      *next;
    ngx_http_a2a_agent_t   *agent;
    ngx_http_a2a_mirror_t  *m = op->data;
    ngx_http_a2a_stored_t  *stored = op->list.tasks;
    ngx_http_a2a_snapshot_t task;

    for (i = 0; op->result == NGX_HTTP_A2A_STORE_OK && i < op->list.ntasks; i++)
    {
        if (ngx_http_a2a_snapshot(m->pool, &stored[i].head, &stored[i].log, 0,
                                  &task)
                != NGX_OK
            || ngx_http_a2a_mirror_under_way(&task))
        {
            break;
        }
    }

    if (op->result != NGX_HTTP_A2A_STORE_OK || i < op->list.ntasks
        || ngx_http_a2a_uuid(m->pool, &m->task_id) != NGX_OK)
    {
        ngx_http_a2a_mirror_next(m, NULL);
        return;
    }

    next = ngx_http_a2a_mirror_op(m, NGX_HTTP_A2A_OP_PUT,
                                  ngx_http_a2a_mirror_claimed);

    if (next) {
        agent = m->event->agent;

        next->put.key = m->alias;
        next->put.value = m->task_id;
        next->put.ttl = m->hub->ttl + agent->task_retention;
        next->put.compare = 1;
    }

    ngx_http_a2a_mirror_next(m, next);
}


static void
ngx_http_a2a_mirror_claimed(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_mirror_t *m = op->data;

    if (op->result == NGX_HTTP_A2A_STORE_CONFLICT) {
        m->task_id = op->put.old_value;

    } else if (op->result != NGX_HTTP_A2A_STORE_OK) {
        ngx_http_a2a_mirror_next(m, NULL);
        return;
    }

    ngx_http_a2a_mirror_next(m, ngx_http_a2a_mirror_read_op(m));
}


/* a mirror of a job that somebody gave to the hub directly */

static ngx_http_a2a_op_t *
ngx_http_a2a_mirror_create_op(ngx_http_a2a_mirror_t *m)
{
    ngx_str_t             mode;
    ngx_http_a2a_op_t    *op;
    ngx_http_a2a_buf_t    text, log;
    ngx_http_a2a_agent_t *agent = m->event->agent;
    ngx_http_a2a_event_t  ev;

    if (!ngx_http_a2a_json_text(json_object_get(m->event->payload, "mode"),
                                &mode)
        || mode.len > NGX_HTTP_A2A_ID_MAX)
    {
        ngx_str_set(&mode, "?");
    }

    ngx_http_a2a_buf_init(&text, m->pool, 128, 4096);
    ngx_http_a2a_buf_printf(&text, "Conductor task %V (%V)", &m->hub_id, &mode);

    op = ngx_http_a2a_mirror_op(m, NGX_HTTP_A2A_OP_CREATE,
                                ngx_http_a2a_mirror_created);

    if (op == NULL || text.failed
        || ngx_http_a2a_uuid(m->pool, &op->create.head.context_id) != NGX_OK
        || ngx_http_a2a_status_event(m->pool, &ev, NGX_HTTP_A2A_SUBMITTED,
                                     &text.str)
               != NGX_OK)
    {
        return NULL;
    }

    ev.type = NGX_HTTP_A2A_EVENT_INPUT;
    ev.expires = ev.time + m->hub->ttl;
    ev.chat_form = 1;
    ev.messages->from_agent = 0;

    ngx_http_a2a_buf_init(&log, m->pool, 512, 8192);
    ngx_http_a2a_event_encode(&log, &ev);

    ngx_http_a2a_buf_init(&text, m->pool, 128, 4096);
    ngx_http_a2a_buf_literal(&text, "{\"conductor\":{");
    ngx_http_a2a_json_string(&text, "task_id", &m->hub_id);
    ngx_http_a2a_buf_literal(&text, "}}");

    (void) ngx_http_a2a_status_event(m->pool, &ev, NGX_HTTP_A2A_SUBMITTED,
                                     NULL);

    ev.metadata = text.str;
    ev.checkpoint = m->hub_id;

    ngx_http_a2a_event_encode(&log, &ev);

    ngx_str_set(&op->create.head.skill, "conductor");

    op->create.head.id = m->task_id;
    op->create.head.created = ev.time;
    op->create.head.updated = ev.time;
    op->create.log = log.str;
    op->create.timeout = m->hub->ttl;
    op->create.retention = agent->task_retention;

    return (text.failed || log.failed) ? NULL : op;
}


static void
ngx_http_a2a_mirror_created(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_mirror_t *m = op->data;

    if (op->result == NGX_HTTP_A2A_STORE_OK) {
        ngx_http_a2a_count(m->event->skill->stats->started);
    }

    ngx_http_a2a_mirror_next(m, op->result == NGX_HTTP_A2A_STORE_OK
                                    ? ngx_http_a2a_mirror_read_op(m)
                                    : NULL);
}


/* NGX_OK if that changed "conductor", NGX_DECLINED if it did not */

static ngx_int_t
ngx_http_a2a_mirror_copy(json_t *conductor, const char *key, json_t *value)
{
    ngx_str_t text;

    if (ngx_http_a2a_json_text(value, &text)) {
        text.len = ngx_http_a2a_utf8_whole(
            text.data, ngx_min(text.len, NGX_HTTP_A2A_MIRROR_TEXT));
        value = json_stringn_nocheck((char *) text.data, text.len);

    } else if (!json_is_true(value)) {
        return NGX_DECLINED;
    }

    if (json_equal(value, json_object_get(conductor, key))) {
        json_decref(value);
        return NGX_DECLINED;
    }

    return json_object_set_new(conductor, key, value) == 0 ? NGX_OK : NGX_ERROR;
}


static ngx_int_t
ngx_http_a2a_mirror_update(ngx_http_a2a_hub_event_t *event, json_t *conductor)
{
    json_t    *manifest, *payload = event->payload;
    ngx_int_t  rc, changed;
    ngx_uint_t i;

    static const char *keys[] = { "mode",           "from",    "runner",
                                  "input_required", "summary", "branch",
                                  "error" };

    json_t *values[sizeof(keys) / sizeof(keys[0])];

    manifest = json_object_get(payload, "manifest");

    for (i = 0; i < 2; i++) {
        values[i] = json_object_get(conductor, keys[i])
                        ? NULL
                        : json_object_get(payload, keys[i]);
    }

    values[2] = json_object_get(payload, "runner_id");
    values[3] =
        json_boolean(ngx_http_a2a_is(&event->type, "task.input_required"));

    changed = NGX_DECLINED;

    for (i = 0; i < sizeof(keys) / sizeof(keys[0]); i++) {
        rc = ngx_http_a2a_mirror_copy(
            conductor, keys[i],
            i < 4 ? values[i] : json_object_get(manifest, keys[i]));

        if (rc == NGX_ERROR) {
            return NGX_ERROR;
        }

        changed = (rc == NGX_OK) ? NGX_OK : changed;
    }

    return changed;
}


/* the append, or NULL; "idle" says that there is nothing to append */

static ngx_http_a2a_op_t *
ngx_http_a2a_mirror_append_op(ngx_http_a2a_mirror_t   *m,
                              ngx_http_a2a_snapshot_t *task, ngx_uint_t *idle)
{
    json_t              *conductor;
    ngx_int_t            rc;
    ngx_str_t            text = ngx_null_string;
    ngx_uint_t           state;
    ngx_http_a2a_op_t   *op;
    ngx_http_a2a_buf_t   b;
    ngx_http_a2a_event_t ev;

    conductor = ngx_http_a2a_hub_metadata(m->pool, &task->metadata);
    state = ngx_max(m->state, task->head.state);

    /* completion passes through "working"; the event is then applied again */

    if (state == NGX_HTTP_A2A_COMPLETED
        && task->head.state != NGX_HTTP_A2A_WORKING) {
        state = NGX_HTTP_A2A_WORKING;
        rc = NGX_OK;

    } else {
        rc = ngx_http_a2a_mirror_update(m->event, conductor);
    }

    *idle = (rc == NGX_DECLINED && state == task->head.state);

    if (conductor == NULL || rc == NGX_ERROR || *idle) {
        return NULL;
    }

    if (ngx_http_a2a_is_terminal(state)) {
        (void) ngx_http_a2a_json_text(
            json_object_get(conductor,
                            state == NGX_HTTP_A2A_FAILED ? "error" : "summary"),
            &text);
    }

    ngx_http_a2a_buf_init(&b, m->pool, 512, NGX_MAX_INT32_VALUE);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_value(&b, "conductor", conductor);
    ngx_http_a2a_json_object_end(&b);

    if (b.failed
        || ngx_http_a2a_status_event(m->pool, &ev, state, &text) != NGX_OK) {
        return NULL;
    }

    /* a job that flaps between runners for ever must not outgrow the limit */

    if (ngx_http_a2a_is_active(state) && state == task->head.state
        && task->head.size + b.str.len > m->event->agent->task_max_size)
    {
        *idle = 1;
        return NULL;
    }

    ev.metadata = b.str;

    op = ngx_http_a2a_status_op(m->event->agent->space, m->pool, &task->head,
                                &ev);

    if (op) {
        op->append.at = task->head.size;
        op->handler = ngx_http_a2a_mirror_stored;
        ngx_http_a2a_status_data(op) = m;
    }

    return op;
}


static void
ngx_http_a2a_mirror_read(ngx_http_a2a_op_t *op)
{
    ngx_uint_t              idle;
    ngx_http_a2a_op_t      *next;
    ngx_http_a2a_mirror_t  *m = op->data;
    ngx_http_a2a_snapshot_t task;

    next = NULL;
    idle = 0;

    if (op->result == NGX_HTTP_A2A_STORE_NOT_FOUND) {
        next = ngx_http_a2a_mirror_create_op(m);

    } else if (op->result == NGX_HTTP_A2A_STORE_OK) {
        idle = ngx_http_a2a_is_terminal(op->read.head.state);

        if (!idle
            && ngx_http_a2a_snapshot(m->pool, &op->read.head, &op->read.log, 0,
                                     &task)
                   == NGX_OK
            && !ngx_http_a2a_mirror_under_way(&task))
        {
            next = ngx_http_a2a_mirror_append_op(m, &task, &idle);
        }
    }

    if (idle) {
        m->event->done(m->event, NGX_OK);

    } else {
        ngx_http_a2a_mirror_next(m, next);
    }
}


static void
ngx_http_a2a_mirror_stored(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_mirror_t *m = ngx_http_a2a_status_data(op);

    ngx_http_a2a_status_stored(op);

    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        ngx_http_a2a_mirror_next(m, NULL);

    } else if (op->append.stored_state < m->state) {
        ngx_http_a2a_mirror_next(m, ngx_http_a2a_mirror_read_op(m));

    } else {
        m->event->done(m->event, NGX_OK);
    }
}
