
/* Appends a status to a task that this worker does not run. */


#include "task/ngx_http_a2a_live.h"


ngx_http_a2a_op_t *
ngx_http_a2a_status_op(ngx_http_a2a_space_t *space, ngx_pool_t *pool,
                       ngx_http_a2a_head_t *head, ngx_http_a2a_event_t *ev)
{
    ngx_http_a2a_op_t         *op;
    ngx_http_a2a_buf_t         b;
    ngx_http_a2a_status_ctx_t *ctx;

    op = ngx_http_a2a_op(space, pool, NGX_HTTP_A2A_OP_APPEND);
    if (op == NULL) {
        return NULL;
    }

    ngx_http_a2a_buf_init(&b, op->pool, 128, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_event_encode(&b, ev);

    ctx = ngx_pcalloc(op->pool, sizeof(ngx_http_a2a_status_ctx_t));

    if (b.failed || ctx == NULL
        || ngx_http_a2a_copy(op->pool, &ctx->head.id, &head->id) != NGX_OK
        || ngx_http_a2a_copy(op->pool, &ctx->head.context_id, &head->context_id)
               != NGX_OK
        || ngx_http_a2a_copy(op->pool, &ctx->head.owner, &head->owner) != NGX_OK
        || ngx_http_a2a_copy(op->pool, &ctx->head.skill, &head->skill)
               != NGX_OK)
    {
        if (pool == NULL) {
            ngx_http_a2a_op_free(op);
        }

        return NULL;
    }

    ctx->head.created = head->created;

    op->append.id = ctx->head.id;
    op->append.at = NGX_HTTP_A2A_ANY_SIZE;
    op->append.log = b.str;
    op->append.state = ev->state;
    op->append.updated = ev->time;
    op->data = ctx;

    return op;
}


void
ngx_http_a2a_status_stored(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_status_ctx_t *ctx = op->data;

    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        return;
    }

    if (op->append.hooked) {
        ngx_http_a2a_due_poll_now(op->space);
    }

    if (ngx_http_a2a_is_terminal(op->append.stored_state)
        && !op->append.had_runner) {
        ctx->head.state = op->append.stored_state;
        ctx->head.size = op->append.stored_size;
        ctx->head.updated = op->append.updated;

        ngx_http_a2a_report(op->space, &ctx->head, NULL);
    }
}
