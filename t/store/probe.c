
/*
 * A module that stands in for the real one and hands the store's interface to
 * tests.  Each worker listens on an abstract socket named by its pid, reads a
 * line with a JSON array of operations, submits them all, and answers when
 * they have ended.  Strings are in base64.  A connection keeps its worker
 * alive after a reload.
 */


#include "probe.h"

#include <sys/un.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif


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
probe_done(ngx_http_a2a_op_t *op)
{
    REQUIRE(!probe.submitting);

    json_array_set_new(probe.results, (uintptr_t) op->data, probe_result(op));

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


static ngx_http_a2a_op_t *
probe_op(json_t *json)
{
    ngx_pool_t            *pool;
    ngx_http_a2a_op_t     *op;
    ngx_http_a2a_space_t **spaces;

    if (FLAG(json, "crash")) {
        probe_crash(probe.amcf->store, FLAG(json, "dirty"));
    }

    if (FLAG(json, "audit")) {
        probe_audit(probe.amcf->store,
                    json_integer_value(json_object_get(json, "later")));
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

    probe_fill(op, json);

    op->handler = FLAG(json, "twice") ? probe_again : probe_done;
    op->durable = FLAG(json, "durable");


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
