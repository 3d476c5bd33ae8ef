
/* POST of the management's "/tasks": a send that goes to the Conductor hub. */

#include "base/ngx_http_a2a_json.h"
#include "skill/conductor/ngx_http_a2a_conductor.h"
#include "skill/ngx_http_a2a_executors.h"
#include "manage/ngx_http_a2a_management.h"
#include "wire/ngx_http_a2a_wire.h"


static ngx_int_t ngx_http_a2a_delegate_start(ngx_http_a2a_ctx_t *ctx);
static void      ngx_http_a2a_delegate_answer(ngx_http_a2a_query_t *q);


void
ngx_http_a2a_delegate_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_str_t             id = ngx_http_a2a_conductor_executor.reserved_id;
    ngx_http_a2a_skill_t *skill = ngx_http_a2a_skill_find(ctx->agent, &id);

    if (skill == NULL || !ngx_http_a2a_may_run(ctx->caller.grant, skill)) {
        ngx_http_a2a_reply_error(
            ctx, NGX_HTTP_SERVICE_UNAVAILABLE,
            "Conductor hub is not configured (a2a_conductor)");
        return;
    }

    if (ngx_http_a2a_delegate_start(ctx) != NGX_OK) {
        ngx_http_a2a_delegate_answer(&ctx->query);
    }
}


static ngx_int_t
ngx_http_a2a_delegate_start(ngx_http_a2a_ctx_t *ctx)
{

    ngx_http_request_t   *r = ctx->request;
    ngx_http_a2a_error_t *err = &ctx->query.error;
    ngx_http_a2a_input_t *input;

    if (!ngx_http_a2a_body_is_json(ctx)) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_CONTENT_TYPE,
                                  "Content-Type must be application/json");
    }

    input = ngx_pcalloc(r->pool, sizeof(ngx_http_a2a_input_t));
    if (input == NULL) {
        return ngx_http_a2a_no_memory(err);
    }

    input->idempotency_key =
        ngx_http_a2a_header(&r->headers_in.headers, "idempotency-key");

    if (ngx_http_a2a_wire_legacy_input(r->pool, &ctx->body, input, err)
        != NGX_OK) {
        return NGX_ERROR;
    }

    if (input->skill.len == 0) {
        input->skill = ngx_http_a2a_conductor_executor.reserved_id;
    }

    if (ngx_http_a2a_executor_reserving(ngx_http_a2a_executors, &input->skill)
            != &ngx_http_a2a_conductor_executor
        || input->task_id.len)
    {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_PARAMS,
            "This route only starts tasks of the skills conductor, "
            "conductor-cli-* and conductor-skill-*");
    }

    ctx->query.handler = ngx_http_a2a_delegate_answer;

    return ngx_http_a2a_client_send(ctx, input);
}


static void
ngx_http_a2a_delegate_refused(ngx_http_a2a_ctx_t      *ctx,
                              ngx_http_a2a_snapshot_t *task)
{
    ngx_str_t   cause = ngx_string("The delegation failed");
    ngx_uint_t  status;
    ngx_pool_t *pool = ctx->request->pool;

    if (task->message) {
        (void) ngx_http_a2a_parts_text(pool, task->message->parts,
                                       task->message->nparts, &cause);
    }

    status = ngx_http_a2a_conductor_refusal(pool, task);

    /* the hub's doubts about our token are not about the caller's */

    if (status == 0) {
        status = (task->head.state == NGX_HTTP_A2A_REJECTED)
                     ? NGX_HTTP_BAD_REQUEST
                     : NGX_HTTP_SERVICE_UNAVAILABLE;

    } else if (status < 400 || status > 599 || status == NGX_HTTP_UNAUTHORIZED
               || status == NGX_HTTP_FORBIDDEN || status == 407)
    {
        status = NGX_HTTP_BAD_GATEWAY;
    }

    ngx_http_a2a_reply_error(ctx, status, "%V", &cause);
}


static void
ngx_http_a2a_delegate_answer(ngx_http_a2a_query_t *q)
{
    ngx_str_t               hub_id;
    ngx_http_a2a_buf_t      b;
    ngx_http_a2a_ctx_t     *ctx = q->data;
    ngx_http_a2a_snapshot_t task;

    if (!q->error.kind
        && ngx_http_a2a_snapshot(q->pool, q->head, q->log, 0, &task) != NGX_OK)
    {
        (void) ngx_http_a2a_no_memory(&q->error);
    }

    if (q->error.kind) {
        ngx_http_a2a_management_error(ctx, &q->error, NULL);
        return;
    }

    ngx_http_a2a_conductor_hub_id(q->pool, &task, &hub_id);

    if (hub_id.len == 0) {
        if (task.metadata.len && ngx_http_a2a_json_no_memory) {
            ngx_http_a2a_reply_error(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR,
                                     "Out of memory");

        } else if (!ngx_http_a2a_is_active(task.head.state)) {
            ngx_http_a2a_delegate_refused(ctx, &task);
        }

        return;
    }

    ngx_http_a2a_reply_buf(ctx, &b);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_string(&b, "conductor_task_id", &hub_id);
    ngx_http_a2a_json_string(&b, "state",
                             ngx_http_a2a_wire_legacy_state(task.head.state));
    ngx_http_a2a_json_string(&b, "task_id", &task.head.id);
    ngx_http_a2a_json_cstring(
        &b, "note",
        "Either id works in get and cancel; the task follows the hub's events");
    ngx_http_a2a_json_object_end(&b);

    ngx_http_a2a_reply_json(ctx, NGX_HTTP_CREATED, &b);
}
