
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
#define OP(kind, member)            SAME(kind, ngx_http_a2a_op_t, member)
#define FILTER(kind, member)        SAME(kind, ngx_http_a2a_filter_t, member)
#define USAGE(kind, member)         SAME(kind, ngx_http_a2a_usage_t, member)

static const probe_field_t probe_op_fields[] = {
    HEAD(ngx_http_a2a_op_t), HOOK(ngx_http_a2a_op_t),
    OP(STRING, log), OP(STRING, key), OP(STRING, value), OP(STRING, expected),
    OP(NUMBER, result), OP(NUMBER, at), OP(NUMBER, timeout),
    OP(NUMBER, retention), OP(NUMBER, amount), OP(NUMBER, budget),
    OP(NUMBER, spent), OP(NUMBER, held), OP(NUMBER, limit), OP(NUMBER, total),
    NUMBER(ngx_http_a2a_op_t, "payer", head.payer), END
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

static const struct {
    const probe_field_t *fields;
    size_t               size;
} probe_items[] = {
    [NGX_HTTP_A2A_OP_LIST] =
        { probe_stored_fields, sizeof(ngx_http_a2a_stored_t) },
    [NGX_HTTP_A2A_OP_COUNT] = { probe_count_fields, sizeof(ngx_uint_t) },
    [NGX_HTTP_A2A_OP_POLL] = { probe_due_fields, sizeof(ngx_http_a2a_due_t) },
    [NGX_HTTP_A2A_OP_HOOK_LIST] =
        { probe_hook_fields, sizeof(ngx_http_a2a_stored_hook_t) },
    [NGX_HTTP_A2A_OP_RECALL] = { probe_turn_fields, sizeof(ngx_str_t) },
    [NGX_HTTP_A2A_OP_USAGE] =
        { probe_usage_fields, sizeof(ngx_http_a2a_usage_t) }
};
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

    for (/* void */; field->name; field++) {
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

    for (json = json_object(); field->name; field++) {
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

    reply = json_pack("{so so sI sI}", "results", probe.results, "notices",
                      probe.notices, "evictions", evictions, "nanoseconds",
                      (json_int_t) probe.nanoseconds);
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
probe_done(ngx_http_a2a_op_t *op)
{
    json_t    *json, *items;
    ngx_uint_t i;

    REQUIRE(!probe.submitting);

    if (op->type != NGX_HTTP_A2A_OP_READ) {
        op->log.len = 0;
    }

    json = probe_dump(probe_op_fields, op);
    items = json_array();

    for (i = 0; i < op->nitems; i++) {
        json_array_append_new(
            items,
            probe_dump(probe_items[op->type].fields,
                       (u_char *) op->items + i * probe_items[op->type].size));
    }

    json_object_set_new(json, "items", items);
    json_object_set_new(json, "hooked", json_boolean(op->hooked));
    json_object_set_new(json, "had_runner", json_boolean(op->had_runner));
    json_object_set_new(json, "over_share", json_boolean(op->over_share));
    json_object_set_new(json, "more", json_boolean(op->more));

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


/* checks the sizes and the balance of a tree, and returns its size */

static uint32_t
probe_audit_tree(ngx_http_a2a_mem_t *m, ngx_uint_t index, uint32_t ref)
{
    uint32_t                 left, right;
    ngx_http_a2a_mem_task_t *task;

    if (ref == 0) {
        return 0;
    }

    task = (void *) ((u_char *) m->shpool + (size_t) ref * 256);

    left = probe_audit_tree(m, index, task->links[index].child[0]) + 1;
    right = probe_audit_tree(m, index, task->links[index].child[1]) + 1;

    REQUIRE(left <= 3 * right && right <= 3 * left);
    REQUIRE(task->links[index].size == left + right - 1);

    return left + right - 1;
}


/* moves the memory store's clock on, and checks its forest */

static void
probe_audit(json_int_t later)
{
    ngx_uint_t          i, roots;
    ngx_http_a2a_mem_t *m = probe.amcf->store->data;

    ngx_http_a2a_mem_lock(m);

    m->sh->now += later;
    roots = m->sh->forest_mask + 1;

    for (i = 0; i < NGX_HTTP_A2A_MEM_INDEXES * roots; i++) {
        (void) probe_audit_tree(m, i / roots, m->sh->forest[i]);
    }

    ngx_http_a2a_mem_unlock(m);
}


static ngx_http_a2a_op_t *
probe_op(json_t *json)
{
    json_t                *part;
    ngx_pool_t            *pool;
    ngx_http_a2a_op_t     *op;
    ngx_http_a2a_space_t **spaces;

    if (FLAG(json, "crash")) {
        probe_crash(FLAG(json, "dirty"));
    }

    if (FLAG(json, "audit")) {
        probe_audit(json_integer_value(json_object_get(json, "later")));
    }

    spaces = probe.amcf->spaces.elts;
    pool = FLAG(json, "detached") || FLAG(json, "abandon") ? NULL : probe.pool;

    op = ngx_http_a2a_op(
        spaces[json_integer_value(json_object_get(json, "space"))], pool,
        json_integer_value(json_object_get(json, "type")));
    REQUIRE(op);

    probe_load(op->pool, json, probe_op_fields, op);

    op->handler = FLAG(json, "twice") ? probe_again : probe_done;
    op->durable = FLAG(json, "durable");
    op->running = FLAG(json, "running");
    op->quiet = FLAG(json, "quiet");
    op->amend = FLAG(json, "amend");
    op->watch = FLAG(json, "watch");
    op->compare = FLAG(json, "compare");

    part = json_object_get(json, "filter");

    if (part) {
        op->filter = probe_alloc(op->pool, sizeof(ngx_http_a2a_filter_t));
        probe_load(op->pool, part, probe_filter_fields, op->filter);
        op->filter->by_update = FLAG(part, "by_update");

        if (json_object_get(part, "owner")) {
            op->filter->owner = probe_alloc(op->pool, sizeof(ngx_str_t));
            probe_decode(op->pool, json_object_get(part, "owner"),
                         op->filter->owner);
        }
    }

    part = json_object_get(json, "usage");

    if (part) {
        op->usage = probe_alloc(op->pool, sizeof(ngx_http_a2a_usage_t));
        probe_load(op->pool, part, probe_usage_fields, op->usage);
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
    probe.amcf->store->exit_worker(probe.amcf->store);
    json_decref(probe.notices);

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
