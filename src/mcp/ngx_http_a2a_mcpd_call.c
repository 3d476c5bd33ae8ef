
/* The start of a call: a new task, or an answer to the question of one. */

#include "http/ngx_http_a2a_client.h"
#include "mcp/ngx_http_a2a_mcpd_call.h"
#include "task/ngx_http_a2a_abandon.h"


static void ngx_http_a2a_mcpd_start(ngx_http_a2a_ctx_t *ctx);
static void ngx_http_a2a_mcpd_returned(ngx_http_a2a_query_t *q);
static void ngx_http_a2a_mcpd_responded(ngx_http_a2a_query_t *q);


static void
ngx_http_a2a_mcpd_left(void *data)
{
    ngx_http_a2a_mcpd_call_t *call = data;

    if (call->cancels) {
        ngx_http_a2a_task_abandon(&call->ctx->query);
    }
}


static ngx_http_a2a_mcpd_call_t *
ngx_http_a2a_mcpd_call_create(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_cleanup_t       *cln;
    ngx_http_a2a_mcpd_call_t *call;

    /*
     * a request's cleanups run before its pool's, while the query still lasts
     */

    call = ngx_pcalloc(ctx->request->pool, sizeof(ngx_http_a2a_mcpd_call_t));
    cln = ngx_http_cleanup_add(ctx->request, 0);

    if (call == NULL || cln == NULL
        || ngx_http_a2a_frames_init(&call->frames, ctx) != NGX_OK)
    {
        ngx_http_a2a_finalize(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
        return NULL;
    }

    cln->handler = ngx_http_a2a_mcpd_left;
    cln->data = call;

    call->ctx = ctx;
    call->req = ctx->data;

    call->message.parts = &call->part;
    call->message.nparts = 1;

    call->input.messages = &call->message;
    call->input.nmessages = 1;
    call->input.hides_context = 1;
    call->input.stream = call->req->progress_token.len != 0;

    ctx->data = call;
    ctx->query.trace = call->req->trace;

    return call;
}


void
ngx_http_a2a_mcpd_call(ngx_http_a2a_ctx_t *ctx)
{
    ngx_event_t              *rev = ctx->request->connection->read;
    ngx_http_a2a_skill_t     *skill;
    ngx_http_a2a_mcpd_call_t *call;

    call = ngx_http_a2a_mcpd_call_create(ctx);
    if (call == NULL) {
        return;
    }

    /* a close that came with the request's bytes has no event of its own */

    if (call->req->modern && rev->pending_eof) {
        ngx_post_event(rev, &ngx_posted_events);
    }

    /* a remote's card says which skills there are, and what a send must have */

    skill = ngx_http_a2a_mcpd_tool(ctx, &call->req->name);
    skill = skill ? ngx_http_a2a_skill_chosen(ctx->agent, ctx->caller.grant,
                                              &skill->id)
                  : NULL;

    ngx_http_a2a_await(ctx, skill, skill == NULL, ngx_http_a2a_mcpd_start);
}


/* follows the task that a token names, to see whether its question is open */

static ngx_int_t
ngx_http_a2a_mcpd_return(ngx_http_a2a_mcpd_call_t *call, ngx_str_t *text,
                         ngx_uint_t use)
{
    ngx_http_a2a_query_t        *q = &call->ctx->query;
    ngx_http_a2a_mcpd_request_t *req = call->req;

    call->token.use = use;

    if (ngx_http_a2a_mcpd_token_read(text, &q->caller->owner, req, &call->token)
        == NGX_OK)
    {
        q->handler = ngx_http_a2a_mcpd_returned;

        return ngx_http_a2a_task_follow(q, &call->token.task_id);
    }

    if (use == NGX_HTTP_A2A_MCPD_FOR_TOOL) {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_PARAMS,
            "Invalid params: \"" NGX_HTTP_A2A_MCPD_REPLY_TO "\" is not what a "
            "result of this tool gave; leave it out to start a new task");
    }

    req->code = NGX_HTTP_A2A_MCP_ERR_PARAMS;

    return ngx_http_a2a_error(
        &q->error, NGX_HTTP_A2A_ERR_PARAMS, "Invalid params: %s",
        req->modern ? "requestState is not that of this caller and this call"
                    : "the id is not that of a request in this session");
}


static ngx_int_t
ngx_http_a2a_mcpd_send(ngx_http_a2a_mcpd_call_t *call)
{
    ngx_http_a2a_ctx_t          *ctx = call->ctx;
    ngx_http_a2a_skill_t        *skill;
    ngx_http_a2a_mcpd_request_t *req = call->req;

    skill = ngx_http_a2a_mcpd_tool(ctx, &req->name);

    if (skill == NULL && ngx_http_a2a_skills_missing(ctx->agent)) {
        return ngx_http_a2a_error(req->error, NGX_HTTP_A2A_ERR_UNAVAILABLE,
                                  NGX_HTTP_A2A_SKILL_MISSING, &req->name);
    }

    if (skill == NULL) {
        return ngx_http_a2a_error(req->error, NGX_HTTP_A2A_ERR_UNKNOWN_SKILL,
                                  "Unknown tool: %V", &req->name);
    }

    call->typed = ngx_http_a2a_mcpd_is_typed(req, skill);

    if (skill->body == NGX_HTTP_A2A_BODY_DATA) {
        call->part.kind = NGX_HTTP_A2A_PART_DATA;
        call->part.value = req->arguments;

        /* whichever type the skill gives its data, this is of that type */

        call->part.media_type = *(ngx_str_t *) skill->input_modes->elts;

        if (ngx_http_a2a_mcpd_check_params(req, &skill->schema) != NGX_OK) {
            return NGX_ERROR;
        }

    } else if (req->message.data) {
        call->part.value = req->message;

    } else {
        return ngx_http_a2a_error(req->error, NGX_HTTP_A2A_ERR_PARAMS,
                                  "Invalid params: the tool %V takes "
                                  "{\"message\": TEXT}",
                                  &req->name);
    }

    if (ngx_http_a2a_extensions_read(ctx, &call->input.extensions) != NGX_OK
        || ngx_http_a2a_client_admit(ctx, 1) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (req->state.len) {
        return ngx_http_a2a_mcpd_return(call, &req->state,
                                        NGX_HTTP_A2A_MCPD_FOR_CALL);
    }

    if (req->reply_to.len) {
        return ngx_http_a2a_mcpd_return(call, &req->reply_to,
                                        NGX_HTTP_A2A_MCPD_FOR_TOOL);
    }

    if (ngx_http_a2a_copy(req->pool, &call->input.skill, &skill->id) != NGX_OK
        || (req->session.len
            && ngx_http_a2a_mcpd_context(req, &req->id, &call->input.context_id)
                   != NGX_OK))
    {
        return ngx_http_a2a_no_memory(req->error);
    }

    call->cancels = req->modern;
    ctx->query.handler = ngx_http_a2a_mcpd_follow;
    ctx->query.marks_task = 1;

    return ngx_http_a2a_client_send(ctx, &call->input);
}


static void
ngx_http_a2a_mcpd_start(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_mcpd_call_t *call = ctx->data;

    if (ngx_http_a2a_mcpd_send(call) != NGX_OK) {
        ngx_http_a2a_mcpd_refuse(ctx, call->req);
    }
}


void
ngx_http_a2a_mcpd_response(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_mcpd_call_t *call;

    call = ngx_http_a2a_mcpd_call_create(ctx);

    if (call
        && (ngx_http_a2a_extensions_read(ctx, &call->input.extensions) != NGX_OK
            || ngx_http_a2a_client_admit(ctx, 0) != NGX_OK
            || ngx_http_a2a_mcpd_return(call, &call->req->state,
                                        NGX_HTTP_A2A_MCPD_FOR_SESSION)
                   != NGX_OK))
    {
        ngx_http_a2a_mcpd_refuse(ctx, call->req);
    }
}


/* as ngx_http_a2a_mcpd_answer(), or NGX_AGAIN if the question is not open */

static ngx_int_t
ngx_http_a2a_mcpd_reply_part(ngx_http_a2a_mcpd_call_t *call, ngx_pool_t *pool)
{
    ngx_str_t                   *data = NULL;
    ngx_http_a2a_query_t        *q = &call->ctx->query;
    ngx_http_a2a_skill_t        *skill;
    ngx_http_a2a_message_t      *first;
    ngx_http_a2a_snapshot_t      task;
    ngx_http_a2a_mcpd_question_t question;

    if (ngx_http_a2a_snapshot(pool, q->head, q->log, 0, &task) != NGX_OK
        || ngx_http_a2a_mcpd_question(pool, &task, &question) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (question.number != call->token.number || question.for_operator) {
        return NGX_AGAIN;
    }

    if (call->token.use == NGX_HTTP_A2A_MCPD_FOR_TOOL) {
        return NGX_OK;
    }

    skill = ngx_http_a2a_skill_find(q->agent, &q->head->skill);
    first = task.history.nelts ? task.history.elts : NULL;

    if (skill && skill->body == NGX_HTTP_A2A_BODY_DATA && first && first->nparts
        && first->parts->kind == NGX_HTTP_A2A_PART_DATA
        && ngx_http_a2a_starts(&first->parts->value, "{"))
    {
        data = &first->parts->value;
        call->part.media_type = *(ngx_str_t *) skill->input_modes->elts;
    }

    return ngx_http_a2a_mcpd_answer(call->req, &question, data, &call->part);
}


static ngx_int_t
ngx_http_a2a_mcpd_give_up(ngx_http_a2a_mcpd_call_t *call)
{
    ngx_http_a2a_query_t *q = &call->ctx->query;

    ngx_http_a2a_query_end(q);

    q->error.kind = NGX_HTTP_A2A_ERR_NONE;

    call->input.task_id.len = 0;
    call->req->progress_token.len = 0;

    return ngx_http_a2a_task_cancel(q, &call->token.task_id);
}


static void
ngx_http_a2a_mcpd_returned(ngx_http_a2a_query_t *q)
{
    ngx_int_t                 rc = NGX_AGAIN;
    ngx_pool_t               *pool;
    ngx_http_a2a_ctx_t       *ctx = q->data;
    ngx_http_a2a_mcpd_call_t *call = ctx->data;

    q->handler = call->req->kind == NGX_HTTP_A2A_MCPD_RESPONSE
                     ? ngx_http_a2a_mcpd_responded
                     : ngx_http_a2a_mcpd_follow;

    /* the right to read everyone's tasks does not make them one's own calls */

    if (!q->error.kind
        && !ngx_http_a2a_equal(&q->head->owner, &q->caller->owner)) {
        (void) ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_NOT_FOUND,
                                  "Task not found: %V", &call->token.task_id);
    }

    if (q->error.kind) {
        q->handler(q);
        return;
    }

    call->cancels = call->req->modern;
    call->offset = q->log->len;

    if (ngx_http_a2a_is_interrupted(q->head->state)) {
        pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE / 4, q->pool->log);
        rc = pool ? ngx_http_a2a_mcpd_reply_part(call, pool) : NGX_ERROR;

        if (pool) {
            ngx_destroy_pool(pool);
        }
    }

    /* a legacy call shows a form once, so a result that is no answer ends it */

    if (rc == NGX_DECLINED
        || (rc == NGX_DONE && call->req->kind == NGX_HTTP_A2A_MCPD_RESPONSE))
    {
        rc = ngx_http_a2a_mcpd_give_up(call);

    } else if (rc == NGX_ERROR) {
        rc = ngx_http_a2a_no_memory(&q->error);

    } else if (rc == NGX_OK) {

        /* of answers that race, all but one are repeats, whatever they say */

        call->input.task_id = call->token.task_id;
        q->answers = q->log->len;

        rc = ngx_http_a2a_client_send(ctx, &call->input);
    }

    if (rc != NGX_OK) {
        q->handler(q);
    }
}


static void
ngx_http_a2a_mcpd_responded(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_ctx_t       *ctx = q->data;
    ngx_http_a2a_mcpd_call_t *call = ctx->data;

    /* the first two say that the task has gone on without this answer */

    if (q->error.kind == NGX_HTTP_A2A_ERR_UNSUPPORTED
        || q->error.kind == NGX_HTTP_A2A_ERR_NOT_CANCELABLE || q->moved
        || q->error.kind == NGX_HTTP_A2A_ERR_NONE)
    {
        ngx_http_a2a_reply(ctx, NGX_HTTP_ACCEPTED, NULL, NULL);
        return;
    }

    /* clients do not repeat a response, so the call would be left waiting */

    if (call->input.task_id.len) {
        ngx_log_error(NGX_LOG_WARN, ctx->request->connection->log, 0,
                      "a2a cancels task %V, as its answer is refused: %*s",
                      &call->token.task_id, q->error.len, q->error.text);

        if (ngx_http_a2a_mcpd_give_up(call) == NGX_OK) {
            return;
        }
    }

    ngx_http_a2a_mcpd_refuse(ctx, call->req);
}
