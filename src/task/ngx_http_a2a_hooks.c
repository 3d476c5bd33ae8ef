
/* A caller's operations on the webhooks of a task. */

#include "task/ngx_http_a2a_push.h"
#include "task/ngx_http_a2a_tracing.h"


#define NGX_HTTP_A2A_HOOK_MAX_SIZE 16384


typedef struct {
    ngx_http_a2a_op_t   *op;
    ngx_http_a2a_hook_t *hook;
} ngx_http_a2a_hooks_t;


static void      ngx_http_a2a_hooks_found(ngx_http_a2a_query_t *q);
static void      ngx_http_a2a_hooks_done(ngx_http_a2a_op_t *op);
static ngx_int_t ngx_http_a2a_hooks_decode(ngx_http_a2a_query_t *q,
                                           ngx_http_a2a_op_t    *op,
                                           ngx_http_a2a_hook_t  *wanted);


ngx_int_t
ngx_http_a2a_hook_prepare(ngx_http_a2a_query_t *q, ngx_http_a2a_hook_t *hook,
                          ngx_http_a2a_stored_hook_t *stored)
{
    ngx_http_a2a_buf_t b;

    if (ngx_http_a2a_push_check(q->agent, hook, &q->error) != NGX_OK) {
        return NGX_ERROR;
    }

    if (hook->id.len == 0 && ngx_http_a2a_uuid(q->pool, &hook->id) != NGX_OK) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    hook->share = q->caller->share;

    ngx_http_a2a_buf_init(&b, q->pool, 256, NGX_HTTP_A2A_HOOK_MAX_SIZE);
    ngx_http_a2a_hook_encode(&b, hook);

    if (b.failed == NGX_HTTP_A2A_BUF_TOO_LARGE) {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_PARAMS,
            "Invalid params: a push notification config may take %d bytes",
            NGX_HTTP_A2A_HOOK_MAX_SIZE);
    }

    stored->id = hook->id;
    stored->value = b.str;

    return b.failed ? ngx_http_a2a_no_memory(&q->error) : NGX_OK;
}


ngx_int_t
ngx_http_a2a_task_hooks(ngx_http_a2a_query_t *q, ngx_str_t *id, ngx_uint_t type,
                        ngx_http_a2a_hook_t *hook)
{
    ngx_http_a2a_op_t    *op;
    ngx_http_a2a_hooks_t *hooks;

    if (q->agent->push == NULL) {
        return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_NO_PUSH,
                                  "Push notifications are not supported");
    }

    if (type != NGX_HTTP_A2A_OP_HOOK_LIST
        && ngx_http_a2a_may_write(q) != NGX_OK) {
        return NGX_ERROR;
    }

    op = ngx_http_a2a_op(q->agent->space, q->pool, type);
    hooks = ngx_palloc(q->pool, sizeof(ngx_http_a2a_hooks_t));

    if (op == NULL || hooks == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    op->handler = ngx_http_a2a_hooks_done;
    op->data = q;

    hooks->op = op;
    hooks->hook = hook;

    q->state = hooks;

    /* the task's trace is in its log */

    return ngx_http_a2a_query_read(
        q, id,
        (type == NGX_HTTP_A2A_OP_HOOK_SET && q->agent->otel)
            ? 0
            : NGX_HTTP_A2A_ANY_SIZE,
        ngx_http_a2a_hooks_found);
}


static void
ngx_http_a2a_hooks_found(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_hooks_t *hooks = q->state;
    ngx_http_a2a_op_t    *op = hooks->op;

    if ((op->type != NGX_HTTP_A2A_OP_HOOK_LIST
         && ngx_http_a2a_must_own(q) != NGX_OK)
        || (op->type == NGX_HTTP_A2A_OP_HOOK_SET
            && (ngx_http_a2a_hook_prepare(q, hooks->hook, &op->webhook.hook)
                    != NGX_OK
                || ngx_http_a2a_hook_join_trace(q, &op->webhook.hook.value)
                       != NGX_OK)))
    {
        q->handler(q);
        return;
    }

    if (op->type == NGX_HTTP_A2A_OP_HOOK_DELETE) {
        op->webhook.hook.id = hooks->hook->id;
    }

    *ngx_http_a2a_op_task_id(op) = q->head->id;

    ngx_http_a2a_store_submit(op);
}


static void
ngx_http_a2a_hooks_done(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_query_t *q = op->data;
    ngx_http_a2a_hooks_t *hooks = q->state;

    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        (void) ngx_http_a2a_store_error(op, &q->error);

    } else if (op->type == NGX_HTTP_A2A_OP_HOOK_SET) {
        q->items = hooks->hook;
        q->nitems = 1;

    } else if (op->type == NGX_HTTP_A2A_OP_HOOK_LIST) {
        (void) ngx_http_a2a_hooks_decode(q, op, hooks->hook);
    }

    q->handler(q);
}


static ngx_int_t
ngx_http_a2a_hooks_decode(ngx_http_a2a_query_t *q, ngx_http_a2a_op_t *op,
                          ngx_http_a2a_hook_t *wanted)
{
    ngx_uint_t                  i;
    ngx_http_a2a_hook_t        *hook;
    ngx_http_a2a_stored_hook_t *stored = op->webhooks.hooks;

    hook = ngx_palloc(q->pool,
                      (op->webhooks.nhooks + 1) * sizeof(ngx_http_a2a_hook_t));
    if (hook == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    q->items = hook;

    for (i = 0; i < op->webhooks.nhooks && !(wanted && q->nitems); i++) {

        if (wanted && wanted->id.len
            && !ngx_http_a2a_equal(&wanted->id, &stored[i].id)) {
            continue;
        }

        if (ngx_http_a2a_hook_decode(&stored[i].value, hook) != NGX_OK) {
            return ngx_http_a2a_error(
                &q->error, NGX_HTTP_A2A_ERR_INTERNAL,
                "A stored push notification config cannot be read");
        }

        /* a URL can hold a secret too, in its path or its query */

        if (!ngx_http_a2a_equal(&q->caller->owner, &q->head->owner)) {
            ngx_str_set(&hook->url, "hidden:");
            ngx_str_null(&hook->token);
            ngx_str_null(&hook->credentials);
        }

        hook++;
        q->nitems++;
    }

    if (wanted && q->nitems == 0) {
        return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_NOT_FOUND,
                                  "Push notification config not found: %V",
                                  &wanted->id);
    }

    return NGX_OK;
}
