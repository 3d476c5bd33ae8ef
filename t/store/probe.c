
/*
 * A module that stands in for the real one and hands the store's interface to
 * tests.  Each worker listens on an abstract socket named by its pid, reads a
 * line with a JSON array of operations, submits them all, and answers when
 * they have ended.  Strings are in base64.  A connection keeps its worker
 * alive after a reload.
 */


#include "store/memory/ngx_http_a2a_mem.h"

#include <sys/un.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif


typedef struct {
    const char *name;
    size_t      offset;
    ngx_uint_t  is_string; /* else a 64-bit number */
} probe_field_t;

/* clang-format off */
#define NUMBER(type, name, member)  { name, offsetof(type, member), 0 }
#define STRING(type, name, member)  { name, offsetof(type, member), 1 }
#define END                         { NULL, 0, 0 }

#define HEAD(type)                                                             \
    STRING(type, "id", head.id), STRING(type, "context", head.context_id),     \
    STRING(type, "owner", head.owner), STRING(type, "skill", head.skill),      \
    NUMBER(type, "state", head.state), NUMBER(type, "created", head.created),  \
    NUMBER(type, "updated", head.updated), NUMBER(type, "size", head.size)

#define HOOK(type)                                                             \
    STRING(type, "hook", hook.id), STRING(type, "hook_value", hook.value),     \
    NUMBER(type, "cursor", hook.cursor), NUMBER(type, "attempts", hook.attempts)

#define SAME(kind, type, member)    kind(type, #member, member)
#define OP(kind, name, member) kind(ngx_http_a2a_op_t, name, member)
#define FILTER(kind, member)        SAME(kind, ngx_http_a2a_filter_t, member)
#define USAGE(kind, member)         SAME(kind, ngx_http_a2a_usage_t, member)

#define FIELDS(...) (const probe_field_t[]) { __VA_ARGS__, END }

static const probe_field_t *probe_inputs[NGX_HTTP_A2A_OP_USAGE + 1] = {
    [NGX_HTTP_A2A_OP_CREATE] = FIELDS(
        OP(STRING, "id", create.head.id),
        OP(STRING, "context", create.head.context_id),
        OP(STRING, "owner", create.head.owner),
        OP(STRING, "skill", create.head.skill),
        OP(NUMBER, "state", create.head.state),
        OP(NUMBER, "created", create.head.created),
        OP(NUMBER, "updated", create.head.updated),
        OP(NUMBER, "payer", create.head.payer),
        OP(STRING, "log", create.log), OP(NUMBER, "timeout", create.timeout),
        OP(NUMBER, "retention", create.retention),
        OP(STRING, "key", create.idempotency.key),
        OP(STRING, "value", create.idempotency.digest),
        OP(STRING, "hook", create.hook.id),
        OP(STRING, "hook_value", create.hook.value)),
    [NGX_HTTP_A2A_OP_FIND] = FIELDS(
        OP(STRING, "key", find.key), OP(STRING, "value", find.digest)),
    [NGX_HTTP_A2A_OP_APPEND] = FIELDS(
        OP(STRING, "id", append.id), OP(NUMBER, "at", append.at),
        OP(STRING, "log", append.log), OP(NUMBER, "state", append.state),
        OP(NUMBER, "updated", append.updated),
        OP(NUMBER, "timeout", append.timeout)),
    [NGX_HTTP_A2A_OP_READ] = FIELDS(
        OP(STRING, "id", read.id), OP(NUMBER, "at", read.at)),
    [NGX_HTTP_A2A_OP_POLL] = FIELDS(
        OP(NUMBER, "limit", poll.limit)),
    [NGX_HTTP_A2A_OP_HOOK_SET] = FIELDS(
        OP(STRING, "id", webhook.task_id),
        OP(STRING, "hook", webhook.hook.id),
        OP(STRING, "hook_value", webhook.hook.value)),
    [NGX_HTTP_A2A_OP_HOOK_DELETE] = FIELDS(
        OP(STRING, "id", webhook.task_id),
        OP(STRING, "hook", webhook.hook.id)),
    [NGX_HTTP_A2A_OP_HOOK_LIST] = FIELDS(
        OP(STRING, "id", webhooks.task_id)),
    [NGX_HTTP_A2A_OP_HOOK_ACK] = FIELDS(
        OP(STRING, "id", webhook.task_id),
        OP(STRING, "hook", webhook.hook.id),
        OP(NUMBER, "cursor", webhook.hook.cursor),
        OP(NUMBER, "attempts", webhook.hook.attempts),
        OP(NUMBER, "timeout", webhook.delay)),
    [NGX_HTTP_A2A_OP_GET] = FIELDS(
        OP(STRING, "key", get.key)),
    [NGX_HTTP_A2A_OP_PUT] = FIELDS(
        OP(STRING, "key", put.key), OP(STRING, "value", put.value),
        OP(STRING, "expected", put.expected), OP(NUMBER, "timeout", put.ttl)),
    [NGX_HTTP_A2A_OP_REMEMBER] = FIELDS(
        OP(STRING, "key", remember.key), OP(STRING, "value", remember.turn),
        OP(STRING, "owner", remember.owner),
        OP(NUMBER, "payer", remember.payer),
        OP(NUMBER, "timeout", remember.ttl),
        OP(NUMBER, "limit", remember.max_turns),
        OP(NUMBER, "at", remember.max_bytes),
        OP(STRING, "id", remember.common.task_id),
        OP(NUMBER, "in_log", remember.common.in_log),
        OP(NUMBER, "in_turn", remember.common.in_turn),
        OP(NUMBER, "common", remember.common.len)),
    [NGX_HTTP_A2A_OP_RECALL] = FIELDS(
        OP(STRING, "key", recall.key)),
    [NGX_HTTP_A2A_OP_RATE] = FIELDS(
        OP(STRING, "key", rate.key), OP(NUMBER, "limit", rate.limit),
        OP(NUMBER, "period", rate.period)),

    [NGX_HTTP_A2A_OP_RESERVE] = FIELDS(
        OP(STRING, "key", reserve.hold.account),
        OP(NUMBER, "timeout", reserve.hold.account_ttl),
        OP(STRING, "id", reserve.hold.task_id),
        OP(NUMBER, "amount", reserve.amount),
        OP(NUMBER, "budget", reserve.budget)),
    [NGX_HTTP_A2A_OP_CHARGE] = FIELDS(
        OP(STRING, "key", charge.hold.account),
        OP(NUMBER, "timeout", charge.hold.account_ttl),
        OP(STRING, "id", charge.hold.task_id),
        OP(NUMBER, "amount", charge.amount))
};

static const probe_field_t *probe_outputs[NGX_HTTP_A2A_OP_USAGE + 1] = {
    [NGX_HTTP_A2A_OP_CREATE] = FIELDS(
        OP(STRING, "id", create.head.id),
        OP(STRING, "id", create.idempotency.task_id)),
    [NGX_HTTP_A2A_OP_FIND] = FIELDS(
        OP(STRING, "id", find.task_id)),
    [NGX_HTTP_A2A_OP_APPEND] = FIELDS(
        OP(NUMBER, "state", append.stored_state),
        OP(NUMBER, "size", append.stored_size)),
    [NGX_HTTP_A2A_OP_READ] = FIELDS(
        OP(STRING, "id", read.head.id),
        OP(STRING, "context", read.head.context_id),
        OP(STRING, "owner", read.head.owner),
        OP(STRING, "skill", read.head.skill),
        OP(NUMBER, "state", read.head.state),
        OP(NUMBER, "created", read.head.created),
        OP(NUMBER, "updated", read.head.updated),
        OP(NUMBER, "size", read.head.size), OP(STRING, "log", read.log)),
    [NGX_HTTP_A2A_OP_LIST] = FIELDS(
        OP(NUMBER, "total", list.total)),
    [NGX_HTTP_A2A_OP_COUNT] = FIELDS(
        OP(NUMBER, "updated", count.updated),
        OP(STRING, "value", count.warning)),
    [NGX_HTTP_A2A_OP_GET] = FIELDS(
        OP(STRING, "value", get.value)),
    [NGX_HTTP_A2A_OP_PUT] = FIELDS(
        OP(STRING, "value", put.old_value)),
    [NGX_HTTP_A2A_OP_RATE] = FIELDS(
        OP(NUMBER, "wait", rate.wait)),

    [NGX_HTTP_A2A_OP_RESERVE] = FIELDS(
        OP(NUMBER, "spent", reserve.spent), OP(NUMBER, "held", reserve.held),
        OP(STRING, "value", reserve.cause))
};

static const probe_field_t probe_filter_fields[] = {
    STRING(ngx_http_a2a_filter_t, "context", context_id),
    NUMBER(ngx_http_a2a_filter_t, "since", from),
    NUMBER(ngx_http_a2a_filter_t, "until", to),
    FILTER(STRING, skill), FILTER(NUMBER, states), FILTER(NUMBER, after_time),
    FILTER(STRING, after_id), FILTER(NUMBER, offset), FILTER(NUMBER, limit),
    FILTER(NUMBER, max_bytes), END
};

static const probe_field_t probe_usage_fields[] = {
    USAGE(NUMBER, day), USAGE(STRING, provider), USAGE(STRING, model),
    USAGE(STRING, owner), USAGE(NUMBER, requests), USAGE(NUMBER, failures),
    USAGE(NUMBER, fallbacks), USAGE(NUMBER, unpriced), USAGE(NUMBER, estimated),
    USAGE(NUMBER, input_tokens), USAGE(NUMBER, output_tokens),
    USAGE(NUMBER, cost), END
};

static const probe_field_t probe_stored_fields[] = {
    HEAD(ngx_http_a2a_stored_t), STRING(ngx_http_a2a_stored_t, "log", log), END
};

static const probe_field_t probe_due_fields[] = {
    HEAD(ngx_http_a2a_due_t), HOOK(ngx_http_a2a_due_t),
    NUMBER(ngx_http_a2a_due_t, "kind", kind), END
};

static const probe_field_t probe_hook_fields[] = {
    STRING(ngx_http_a2a_stored_hook_t, "hook", id),
    STRING(ngx_http_a2a_stored_hook_t, "hook_value", value),
    NUMBER(ngx_http_a2a_stored_hook_t, "cursor", cursor),
    NUMBER(ngx_http_a2a_stored_hook_t, "attempts", attempts), END
};

static const probe_field_t probe_count_fields[] = { { "count", 0, 0 }, END };
static const probe_field_t probe_turn_fields[] = { { "value", 0, 1 }, END };

/* clang-format on */


static struct {
    ngx_http_a2a_main_conf_t *amcf;
    ngx_connection_t         *listener;
    ngx_connection_t         *client;
    FILE                     *in;
    ngx_event_t               keepalive;
    ngx_pool_t               *pool; /* of the batch */
    json_t                   *results;
    json_t                   *notices;
    ngx_uint_t                waiting;
    ngx_uint_t                submitting;
    int64_t                   nanoseconds;
} probe;


/* a test rig has no better answer to a failure than an alert in the log */
#define REQUIRE(condition) ((condition) ? (void) 0 : abort())

#define FLAG(json, name) json_is_true(json_object_get(json, name))


static void *
probe_alloc(ngx_pool_t *pool, size_t size)
{
    void *p = ngx_pcalloc(pool, size);

    REQUIRE(p);

    return p;
}


static void
probe_decode(ngx_pool_t *pool, json_t *json, ngx_str_t *s)
{
    ngx_str_t text;

    text.data = (u_char *) json_string_value(json);
    text.len = json_string_length(json);

    s->data = probe_alloc(pool, ngx_base64_decoded_length(text.len) + 1);

    REQUIRE(ngx_decode_base64(s, &text) == NGX_OK);
}


static json_t *
probe_encode(ngx_str_t *s)
{
    json_t   *json;
    ngx_str_t text;

    text.data = malloc(ngx_base64_encoded_length(s->len) + 1);
    REQUIRE(text.data);

    ngx_encode_base64(&text, s);
    json = json_stringn_nocheck((char *) text.data, text.len);
    free(text.data);

    return json;
}


static void
probe_load(ngx_pool_t *pool, json_t *json, const probe_field_t *field, void *p)
{
    void   *member;
    json_t *value;

    for (/* void */; field && field->name; field++) {
        value = json_object_get(json, field->name);
        member = (u_char *) p + field->offset;

        if (value && field->is_string) {
            probe_decode(pool, value, member);

        } else if (value) {
            *(int64_t *) member = json_integer_value(value);
        }
    }
}


/* leaves out what is zero or empty */

static json_t *
probe_dump(const probe_field_t *field, void *p)
{
    void   *member;
    json_t *json;

    for (json = json_object(); field && field->name; field++) {
        member = (u_char *) p + field->offset;

        if (field->is_string && ((ngx_str_t *) member)->len) {
            json_object_set_new(json, field->name, probe_encode(member));

        } else if (!field->is_string && *(int64_t *) member) {
            json_object_set_new(json, field->name,
                                json_integer(*(int64_t *) member));
        }
    }

    return json;
}


static void
probe_release(void)
{
    char                  *text;
    json_t                *reply;
    json_int_t             evictions;
    ngx_http_a2a_space_t **spaces;

    if (--probe.waiting) {
        return;
    }

    spaces = probe.amcf->spaces.elts;
    evictions = spaces[0]->stats->evictions;

    reply =
        json_pack("{so so sI sI sb}", "results", probe.results, "notices",
                  probe.notices, "evictions", evictions, "nanoseconds",
                  (json_int_t) probe.nanoseconds, "exiting", ngx_exiting != 0);
    text = json_dumps(reply, JSON_COMPACT);
    REQUIRE(text);

    if (probe.client) {
        (void) dprintf(probe.client->fd, "%s\n", text);
    }

    free(text);
    json_decref(reply);
    ngx_destroy_pool(probe.pool);

    probe.notices = json_array();
}


static void
probe_flag(json_t *json, const char *name, ngx_uint_t value)
{
    json_object_set_new(json, name, json_boolean(value));
}


static void
probe_items(json_t *json, const probe_field_t *fields, void *items,
            ngx_uint_t n, size_t size)
{
    ngx_uint_t i;

    for (i = 0; i < n; i++) {
        json_array_append_new(json_object_get(json, "items"),
                              probe_dump(fields, (u_char *) items + i * size));
    }
}

#define ITEMS(fields, items, n)                                                \
    probe_items(json, fields, items, n, sizeof(*(items)))


static void
probe_done(ngx_http_a2a_op_t *op)
{
    json_t *json;

    REQUIRE(!probe.submitting);

    json = probe_dump(probe_outputs[op->type], op);

    json_object_set_new(json, "result", json_integer(op->result));
    json_object_set_new(json, "items", json_array());

    probe_flag(json, "over_share", op->over_share);
    probe_flag(json, "hooked", 0);
    probe_flag(json, "had_runner", 0);
    probe_flag(json, "replaced", 0);
    probe_flag(json, "more", 0);

    switch (op->type) {

    case NGX_HTTP_A2A_OP_CREATE:
        probe_flag(json, "hooked", op->create.hooked);
        break;

    case NGX_HTTP_A2A_OP_APPEND:
        probe_flag(json, "hooked", op->append.hooked);
        probe_flag(json, "had_runner", op->append.had_runner);
        probe_flag(json, "replaced", op->append.replaced);
        break;

    case NGX_HTTP_A2A_OP_LIST:
        ITEMS(probe_stored_fields, op->list.tasks, op->list.ntasks);
        probe_flag(json, "more", op->list.more);
        break;

    case NGX_HTTP_A2A_OP_COUNT:
        ITEMS(probe_count_fields, op->count.tasks,
              op->result == NGX_HTTP_A2A_STORE_OK ? NGX_HTTP_A2A_STATES : 0);
        break;

    case NGX_HTTP_A2A_OP_POLL:
        ITEMS(probe_due_fields, op->poll.due, op->poll.ndue);
        probe_flag(json, "more", op->poll.more);
        break;

    case NGX_HTTP_A2A_OP_HOOK_LIST:
        ITEMS(probe_hook_fields, op->webhooks.hooks, op->webhooks.nhooks);
        break;

    case NGX_HTTP_A2A_OP_RECALL:
        ITEMS(probe_turn_fields, op->recall.turns, op->recall.nturns);
        break;

    case NGX_HTTP_A2A_OP_USAGE:
        ITEMS(probe_usage_fields, op->usage.rows, op->usage.nrows);
        probe_flag(json, "more", op->usage.more);
        break;
    }

    json_array_set_new(probe.results, (uintptr_t) op->data, json);

    probe_release();
}


/* submits the operation a second time, from its own handler */

static void
probe_again(ngx_http_a2a_op_t *op)
{
    op->handler = probe_done;
    ngx_http_a2a_store_submit(op);
}


static void
probe_notify(ngx_http_a2a_space_t *space, ngx_str_t *id)
{
    REQUIRE(!probe.submitting);

    json_array_append_new(probe.notices,
                          json_pack("[s# o]", space->name.data,
                                    (int) space->name.len,
                                    id ? probe_encode(id) : json_null()));
}


/* dies with the memory store's lock, and perhaps with its slab in ruins */

static void
probe_crash(ngx_uint_t dirty)
{
    ngx_http_a2a_mem_t *m = probe.amcf->store->data;

    ngx_http_a2a_mem_lock(m);

    if (dirty) {
        ngx_http_a2a_mem_dirty(m, 1);
        ngx_memset(m->shpool->pages, 0xa5,
                   (u_char *) m->sh - (u_char *) m->shpool->pages);
    }

    (void) raise(SIGKILL);
}


/* checks the sizes, priorities and depth of a tree, and returns its size */
static uint32_t
probe_audit_tree(ngx_http_a2a_mem_t *m, ngx_uint_t index, uint32_t ref,
                 uint32_t priority, ngx_uint_t depth)
{
    uint32_t                 size, side;
    ngx_http_a2a_mem_task_t *task;

    if (ref == 0) {
        return 0;
    }

    task = (void *) ((u_char *) m->shpool + (size_t) ref * 256);

    /* a treap of a few thousand tasks is about 30 deep */
    REQUIRE(task->priority <= priority && depth < 64);

    for (size = 1, side = 0; side < 2; side++) {
        size += probe_audit_tree(m, index, task->links[index].child[side],
                                 task->priority, depth + 1);
    }

    REQUIRE(task->links[index].size == size);

    return size;
}


/* moves the memory store's clock on, and checks its indexes */

static void
probe_audit(json_int_t later)
{
    ngx_uint_t          i, roots;
    ngx_http_a2a_mem_t *m = probe.amcf->store->data;

    ngx_http_a2a_mem_lock(m);

    m->sh->now += later;
    roots = m->sh->roots_mask + 1;

    for (i = 0; i < NGX_HTTP_A2A_MEM_INDEXES * roots; i++) {
        (void) probe_audit_tree(m, i % NGX_HTTP_A2A_MEM_INDEXES,
                                m->sh->roots[i], UINT32_MAX, 0);
    }

    ngx_http_a2a_mem_unlock(m);
}


static ngx_http_a2a_op_t *
probe_op(json_t *json)
{
    json_t                *part;
    ngx_pool_t            *pool;
    ngx_http_a2a_filter_t *filter = NULL;
    ngx_http_a2a_usage_t  *usage = NULL;
    ngx_http_a2a_op_t     *op;
    ngx_http_a2a_space_t **spaces;

    if (FLAG(json, "crash")) {
        probe_crash(FLAG(json, "dirty"));
    }

    if (FLAG(json, "audit")) {
        probe_audit(json_integer_value(json_object_get(json, "later")));
    }

    /* the worker exits while the batch is under way */

    if (FLAG(json, "terminate")) {
        ngx_terminate = 1;
    }

    spaces = probe.amcf->spaces.elts;
    pool = FLAG(json, "detached") || FLAG(json, "abandon") ? NULL : probe.pool;

    op = ngx_http_a2a_op(
        spaces[json_integer_value(json_object_get(json, "space"))], pool,
        json_integer_value(json_object_get(json, "type")));
    REQUIRE(op);

    probe_load(op->pool, json, probe_inputs[op->type], op);

    op->handler = FLAG(json, "twice") ? probe_again : probe_done;
    op->durable = FLAG(json, "durable");


    part = json_object_get(json, "filter");

    if (part) {
        filter = probe_alloc(op->pool, sizeof(ngx_http_a2a_filter_t));
        probe_load(op->pool, part, probe_filter_fields, filter);
        filter->by_update = FLAG(part, "by_update");

        if (json_object_get(part, "owner")) {
            filter->owner = probe_alloc(op->pool, sizeof(ngx_str_t));
            probe_decode(op->pool, json_object_get(part, "owner"),
                         filter->owner);
        }
    }

    part = json_object_get(json, "usage");

    if (part) {
        usage = probe_alloc(op->pool, sizeof(ngx_http_a2a_usage_t));
        probe_load(op->pool, part, probe_usage_fields, usage);
    }

    switch (op->type) {

    case NGX_HTTP_A2A_OP_CREATE:
        op->create.running = FLAG(json, "running");
        break;

    case NGX_HTTP_A2A_OP_APPEND:
        op->append.running = FLAG(json, "running");
        op->append.quiet = FLAG(json, "quiet");
        op->append.amend = FLAG(json, "amend");
        op->append.as_runner = FLAG(json, "as_runner");
        op->append.orphan = FLAG(json, "orphan");
        break;

    case NGX_HTTP_A2A_OP_READ:
        op->read.watch = FLAG(json, "watch");
        break;

    case NGX_HTTP_A2A_OP_LIST:
        op->list.filter = filter;
        break;

    case NGX_HTTP_A2A_OP_PUT:
        op->put.compare = FLAG(json, "compare");
        break;

    case NGX_HTTP_A2A_OP_RESERVE:
        op->reserve.usage = usage;
        break;

    case NGX_HTTP_A2A_OP_CHARGE:
        op->charge.usage = usage;
        break;

    case NGX_HTTP_A2A_OP_USAGE:
        REQUIRE(filter);
        op->usage.first_day = filter->from;
        op->usage.last_day = filter->to;
        op->usage.owner = filter->owner;
        break;
    }

    return op;
}


static int64_t
probe_cpu_time(void)
{
    struct timespec ts;

    (void) clock_gettime(CLOCK_THREAD_CPUTIME_ID, &ts);

    return ts.tv_sec * INT64_C(1000000000) + ts.tv_nsec;
}


static void
probe_run(json_t *batch)
{
    size_t              i, n;
    ngx_http_a2a_op_t **ops;

    probe.pool = ngx_create_pool(16384, ngx_cycle->log);
    REQUIRE(probe.pool);

    n = json_array_size(batch);
    ops = probe_alloc(probe.pool, n * sizeof(void *));

    probe.results = json_array();
    probe.waiting = 1;

    for (i = 0; i < n; i++) {
        ops[i] = probe_op(json_array_get(batch, i));
        ops[i]->data = (void *) i;

        if (FLAG(json_array_get(batch, i), "abandon")) {
            ops[i]->data = &probe;

        } else {
            probe.waiting++;
        }

        json_array_append_new(probe.results, json_null());
    }

    probe.submitting = 1;
    probe.nanoseconds = probe_cpu_time();

    for (i = 0; i < n; i++) {
        ngx_http_a2a_store_submit(ops[i]);

        if (ops[i]->data == &probe) {
            ngx_http_a2a_op_free(ops[i]);
        }
    }

    probe.nanoseconds = probe_cpu_time() - probe.nanoseconds;
    probe.submitting = 0;

    probe_release();
}


static void
probe_hang_up(void)
{
    if (probe.client) {
        ngx_close_connection(probe.client);
        (void) fclose(probe.in);
        probe.client = NULL;
    }

    if (probe.keepalive.timer_set) {
        ngx_del_timer(&probe.keepalive);
    }
}


static void
probe_read(ngx_event_t *rev)
{
    char   *line = NULL;
    size_t  size = 0;
    json_t *batch;

    if (probe.client->close || getline(&line, &size, probe.in) == -1) {
        probe_hang_up();

    } else {
        batch = json_loads(line, 0, NULL);
        REQUIRE(batch && probe.waiting == 0);

        ngx_time_update();
        probe_run(batch);
        json_decref(batch);
    }

    free(line);
}


static ngx_connection_t *
probe_watch(ngx_socket_t fd, ngx_event_handler_pt handler)
{
    ngx_connection_t *c = ngx_get_connection(fd, ngx_cycle->log);

    REQUIRE(fd != -1 && c);

    c->read->handler = handler;
    c->read->log = c->log;
    c->write->log = c->log;

    REQUIRE(ngx_add_event(c->read, NGX_READ_EVENT, 0) == NGX_OK);

    return c;
}


static void
probe_accept(ngx_event_t *rev)
{
    probe_hang_up();

    probe.client =
        probe_watch(accept(probe.listener->fd, NULL, NULL), probe_read);
    probe.in = fdopen(dup(probe.client->fd), "r");
    REQUIRE(probe.in);

    ngx_add_timer(&probe.keepalive, 3600000);
}


static ngx_int_t
probe_init_worker(ngx_cycle_t *cycle)
{
    u_char            *end;
    ngx_socket_t       fd;
    struct sockaddr_un address = { .sun_family = AF_UNIX };

    probe.amcf =
        ngx_http_cycle_get_module_main_conf(cycle, ngx_http_a2a_module);
    probe.notices = json_array();
    probe.keepalive.log = cycle->log;
    probe.keepalive.handler = probe_accept;

    probe.amcf->store->notify = probe_notify;

    if (probe.amcf->store->init_worker(cycle, probe.amcf) != NGX_OK) {
        return NGX_ERROR;
    }

    end = ngx_sprintf((u_char *) address.sun_path + 1, "a2a-probe.%P", ngx_pid);
    fd = socket(AF_UNIX, SOCK_STREAM, 0);

    REQUIRE(bind(fd, (struct sockaddr *) &address, end - (u_char *) &address)
            == 0);
    REQUIRE(listen(fd, 1) == 0);

    probe.listener = probe_watch(fd, probe_accept);
    probe.listener->read->channel = 1;

    return NGX_OK;
}


static void
probe_exit_worker(ngx_cycle_t *cycle)
{
    probe_hang_up();

    ngx_log_error(
        NGX_LOG_NOTICE, cycle->log, 0, "probe %P has %s successor", ngx_pid,
        probe.amcf->store->has_successor(probe.amcf->store) ? "a" : "no");

    probe.amcf->store->exit_worker(probe.amcf->store);
    json_decref(probe.notices);

    if (probe.waiting) {
        json_decref(probe.results);
        ngx_destroy_pool(probe.pool);
    }

#ifdef __SANITIZE_ADDRESS__
    /* nginx never frees these, and here nothing else points to them */
    __lsan_ignore_object(cycle->connections);
#endif
}


static void *
probe_create_conf(ngx_conf_t *cf)
{
    ngx_http_a2a_main_conf_t *amcf = probe_alloc(cf->pool, sizeof(*amcf));

    REQUIRE(ngx_array_init(&amcf->spaces, cf->pool, 2, sizeof(void *))
            == NGX_OK);

    return amcf;
}


static char *
probe_namespaces(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_main_conf_t *amcf = conf;

    ngx_uint_t            i;
    ngx_http_a2a_space_t *space, **slot;

    for (i = 1; i < cf->args->nelts; i++) {
        space = probe_alloc(cf->pool, sizeof(ngx_http_a2a_space_t));
        space->name = ((ngx_str_t *) cf->args->elts)[i];
        space->index = i - 1;
        space->stats = probe_alloc(cf->pool, sizeof(ngx_http_a2a_stats_t));

        slot = ngx_array_push(&amcf->spaces);
        REQUIRE(slot);

        *slot = space;
    }

    return NGX_CONF_OK;
}


static ngx_int_t
probe_init_conf(ngx_conf_t *cf)
{
    return ngx_http_a2a_store_init_conf(
        cf, ngx_http_conf_get_module_main_conf(cf, ngx_http_a2a_module));
}


static ngx_command_t probe_commands[] = {
    { ngx_string("a2a_store"), NGX_HTTP_MAIN_CONF | NGX_CONF_1MORE,
      ngx_http_a2a_store_directive, NGX_HTTP_MAIN_CONF_OFFSET, 0, NULL },
    { ngx_string("a2a_state_path"), NGX_HTTP_MAIN_CONF | NGX_CONF_TAKE1,
      ngx_http_a2a_state_path_directive, NGX_HTTP_MAIN_CONF_OFFSET, 0, NULL },
    { ngx_string("probe_namespaces"), NGX_HTTP_MAIN_CONF | NGX_CONF_1MORE,
      probe_namespaces, NGX_HTTP_MAIN_CONF_OFFSET, 0, NULL },
    ngx_null_command
};


static ngx_http_module_t probe_ctx = {
    .postconfiguration = probe_init_conf,
    .create_main_conf = probe_create_conf,
};


/* clang-format off */
ngx_module_t ngx_http_a2a_module = {
    NGX_MODULE_V1, &probe_ctx, probe_commands, NGX_HTTP_MODULE,
    NULL, NULL, probe_init_worker, NULL, NULL, probe_exit_worker, NULL,
    NGX_MODULE_V1_PADDING
};
/* clang-format on */


#pragma GCC visibility push(default)

ngx_module_t *ngx_modules[] = { &ngx_http_a2a_module, NULL };
char         *ngx_module_names[] = { "ngx_http_a2a_module", NULL };

#pragma GCC visibility pop
