
/* What both stores share: the life of an operation, and the choice of store. */


#include "store/ngx_http_a2a_store.h"


#define NGX_HTTP_A2A_OP_POOL_SIZE 2048


static void ngx_http_a2a_op_handler(ngx_event_t *ev);
static void ngx_http_a2a_op_cleanup(void *data);


#if (NGX_DEBUG)

static const char *ngx_http_a2a_op_names[] = {
    [NGX_HTTP_A2A_OP_CREATE] = "create",
    [NGX_HTTP_A2A_OP_FIND] = "find",
    [NGX_HTTP_A2A_OP_APPEND] = "append",
    [NGX_HTTP_A2A_OP_READ] = "read",
    [NGX_HTTP_A2A_OP_LIST] = "list",
    [NGX_HTTP_A2A_OP_COUNT] = "count",
    [NGX_HTTP_A2A_OP_POLL] = "poll",
    [NGX_HTTP_A2A_OP_HOOK_SET] = "hook set",
    [NGX_HTTP_A2A_OP_HOOK_DELETE] = "hook delete",
    [NGX_HTTP_A2A_OP_HOOK_LIST] = "hook list",
    [NGX_HTTP_A2A_OP_HOOK_ACK] = "hook ack",
    [NGX_HTTP_A2A_OP_GET] = "get",
    [NGX_HTTP_A2A_OP_PUT] = "put",
    [NGX_HTTP_A2A_OP_REMEMBER] = "remember",
    [NGX_HTTP_A2A_OP_RECALL] = "recall",
    [NGX_HTTP_A2A_OP_RATE] = "rate",
    [NGX_HTTP_A2A_OP_RESERVE] = "reserve",
    [NGX_HTTP_A2A_OP_CHARGE] = "charge",
    [NGX_HTTP_A2A_OP_USAGE] = "usage",
};

static const char *ngx_http_a2a_store_results[] = {
    [NGX_HTTP_A2A_STORE_OK] = "ok",
    [NGX_HTTP_A2A_STORE_NOT_FOUND] = "not found",
    [NGX_HTTP_A2A_STORE_EXISTS] = "exists",
    [NGX_HTTP_A2A_STORE_CONFLICT] = "conflict",
    [NGX_HTTP_A2A_STORE_FINISHED] = "finished",
    [NGX_HTTP_A2A_STORE_FULL] = "full",
    [NGX_HTTP_A2A_STORE_DOWN] = "down",
    [NGX_HTTP_A2A_STORE_UNSURE] = "unsure",
    [NGX_HTTP_A2A_STORE_GONE] = "gone",
};

#endif


/* the operation whose handler is running, if its own pool must then go */
static ngx_http_a2a_op_t *ngx_http_a2a_op_ending;


ngx_http_a2a_op_t *
ngx_http_a2a_op(ngx_http_a2a_space_t *space, ngx_pool_t *pool, ngx_uint_t type)
{
    ngx_uint_t          detached;
    ngx_http_a2a_op_t  *op;
    ngx_pool_cleanup_t *cln;

    detached = (pool == NULL);

    if (detached) {
        pool = ngx_create_pool(NGX_HTTP_A2A_OP_POOL_SIZE, ngx_cycle->log);
        if (pool == NULL) {
            return NULL;
        }
    }

    cln = ngx_pool_cleanup_add(pool, sizeof(ngx_http_a2a_op_t));
    if (cln == NULL) {
        if (detached) {
            ngx_destroy_pool(pool);
        }

        return NULL;
    }

    op = cln->data;
    ngx_memzero(op, sizeof(ngx_http_a2a_op_t));

    op->type = type;
    op->space = space;
    op->pool = pool;
    op->detached = detached;

    op->event.handler = ngx_http_a2a_op_handler;
    op->event.data = op;
    op->event.log = ngx_cycle->log;

    cln->handler = ngx_http_a2a_op_cleanup;

    return op;
}


void
ngx_http_a2a_op_reuse(ngx_http_a2a_op_t *op, ngx_uint_t type)
{
    op->type = type;

    ngx_memzero(&op->create, sizeof(ngx_http_a2a_op_t)
                                 - offsetof(ngx_http_a2a_op_t, create));
}


ngx_str_t *
ngx_http_a2a_op_task_id(ngx_http_a2a_op_t *op)
{
    static ngx_str_t none = ngx_string("");

    switch (op->type) {

    case NGX_HTTP_A2A_OP_CREATE:
        return &op->create.head.id;

    case NGX_HTTP_A2A_OP_APPEND:
        return &op->append.id;

    case NGX_HTTP_A2A_OP_READ:
        return &op->read.id;

    case NGX_HTTP_A2A_OP_HOOK_SET:
    case NGX_HTTP_A2A_OP_HOOK_DELETE:
    case NGX_HTTP_A2A_OP_HOOK_ACK:
        return &op->webhook.task_id;

    case NGX_HTTP_A2A_OP_HOOK_LIST:
        return &op->webhooks.task_id;

    case NGX_HTTP_A2A_OP_RESERVE:
        return &op->reserve.hold.task_id;

    case NGX_HTTP_A2A_OP_CHARGE:
        return &op->charge.hold.task_id;

    default:
        return &none;
    }
}


void
ngx_http_a2a_store_submit(ngx_http_a2a_op_t *op)
{
    ngx_log_debug3(NGX_LOG_DEBUG_HTTP, ngx_cycle->log, 0,
                   "a2a store: %s submitted, task:\"%V\" op:%p",
                   ngx_http_a2a_op_names[op->type], ngx_http_a2a_op_task_id(op),
                   op);

    if (op == ngx_http_a2a_op_ending) {
        ngx_http_a2a_op_ending = NULL;
    }

    op->over_share = 0;

    op->space->store->submit(op);
}


void
ngx_http_a2a_store_done(ngx_http_a2a_op_t *op, ngx_uint_t result)
{
    ngx_log_debug4(NGX_LOG_DEBUG_HTTP, ngx_cycle->log, 0,
                   "a2a store: %s done: %s, task:\"%V\" op:%p",
                   ngx_http_a2a_op_names[op->type],
                   ngx_http_a2a_store_results[result],
                   ngx_http_a2a_op_task_id(op), op);

    op->pending = NULL;
    op->result = result;

    if (result >= NGX_HTTP_A2A_STORE_FULL && result != NGX_HTTP_A2A_STORE_GONE)
    {
        ngx_http_a2a_count(op->space->stats->store_errors);
    }

    if (op->handler || op->detached) {
        ngx_post_event(&op->event, &ngx_posted_events);
    }
}


static void
ngx_http_a2a_op_handler(ngx_event_t *ev)
{
    ngx_http_a2a_op_t *op;

    op = ev->data;

    ngx_http_a2a_op_ending = op->detached ? op : NULL;

    if (op->handler) {
        op->handler(op);
    }

    if (ngx_http_a2a_op_ending) {
        ngx_http_a2a_op_free(ngx_http_a2a_op_ending);
    }
}


static void
ngx_http_a2a_op_cleanup(void *data)
{
    ngx_http_a2a_op_t *op = data;

    if (op == ngx_http_a2a_op_ending) {
        ngx_http_a2a_op_ending = NULL;
    }

    if (op->event.posted) {
        ngx_delete_posted_event(&op->event);
    }

    if (op->pending) {
        op->space->store->abandon(op);
    }
}


char *
ngx_http_a2a_store_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_main_conf_t *amcf = conf;

    ngx_str_t *args;
    ngx_uint_t nargs;

    if (amcf->store) {
        return "is duplicate";
    }

    args = (ngx_str_t *) cf->args->elts + 1;
    nargs = cf->args->nelts - 1;

    if (ngx_http_a2a_is(&args[0], "memory")) {
        amcf->store = ngx_http_a2a_memory_create(cf, args, nargs);

    } else if (ngx_strlchr(args[0].data, args[0].data + args[0].len, ':')) {
        amcf->store = ngx_http_a2a_redis_create(cf, args, nargs);

    } else {
        return "must begin with \"memory\" or with the address of Redis: "
               "redis://HOST, rediss://HOST or unix:PATH";
    }

    return amcf->store ? NGX_CONF_OK : NGX_CONF_ERROR;
}


char *
ngx_http_a2a_state_path_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf)
{
    ngx_http_a2a_main_conf_t *amcf = conf;

    if (amcf->state_path.data) {
        return "is duplicate";
    }

    amcf->state_path = ((ngx_str_t *) cf->args->elts)[1];

    if (amcf->state_path.len == 0 || ngx_http_a2a_is(&amcf->state_path, "on")
        || ngx_http_script_variables_count(&amcf->state_path))
    {
        return "takes a directory, without variables, or \"off\"";
    }

    return NGX_CONF_OK;
}


ngx_int_t
ngx_http_a2a_store_init_conf(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf)
{
    ngx_uint_t             i;
    ngx_http_a2a_space_t **spaces;

    if (amcf->store == NULL) {
        amcf->store = ngx_http_a2a_memory_create(cf, NULL, 0);
        if (amcf->store == NULL) {
            return NGX_ERROR;
        }
    }

    spaces = amcf->spaces.elts;

    for (i = 0; i < amcf->spaces.nelts; i++) {
        spaces[i]->store = amcf->store;
    }

    return amcf->store->init_conf ? amcf->store->init_conf(cf, amcf) : NGX_OK;
}
