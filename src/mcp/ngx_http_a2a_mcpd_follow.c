
/* What a call's client is told of its task: progress, a question, the end. */

#include "http/ngx_http_a2a_client.h"
#include "mcp/ngx_http_a2a_mcpd_call.h"


/* output counts as progress this often; a status always does */
#define NGX_HTTP_A2A_MCPD_PROGRESS_EVERY 1000
#define NGX_HTTP_A2A_MCPD_PROGRESS_TEXT  1024


/* the buffer for the next message */

static ngx_http_a2a_buf_t *
ngx_http_a2a_mcpd_begin(ngx_http_a2a_mcpd_call_t *call)
{
    ngx_http_a2a_buf_t *b = &call->body;

    if (call->frames.opened) {
        b = ngx_http_a2a_frames_out(&call->frames);
        ngx_http_a2a_buf_literal(b, "event: message\ndata: ");

    } else {
        ngx_http_a2a_reply_buf(call->ctx, b);
    }

    return b;
}


static void
ngx_http_a2a_mcpd_progress(ngx_http_a2a_mcpd_call_t *call, ngx_str_t text)
{
    ngx_http_a2a_buf_t *b = ngx_http_a2a_mcpd_begin(call);

    text.len = ngx_http_a2a_utf8_whole(
        text.data, ngx_min(text.len, NGX_HTTP_A2A_MCPD_PROGRESS_TEXT));

    call->progressed = ngx_current_msec;

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_cstring(b, "jsonrpc", "2.0");
    ngx_http_a2a_json_cstring(b, "method", "notifications/progress");
    ngx_http_a2a_json_object(b, "params");
    ngx_http_a2a_json_raw(b, "progressToken", &call->req->progress_token);
    ngx_http_a2a_json_int(b, "progress", ++call->progress);
    ngx_http_a2a_json_optional(b, "message", &text);
    ngx_http_a2a_buf_literal(b, "}}\n\n");
}


/* clients renew their timeouts on progress, and proxies on any bytes */

static void
ngx_http_a2a_mcpd_heartbeat(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_mcpd_call_t *call = ctx->data;

    if (call->req->progress_token.len) {
        ngx_http_a2a_mcpd_progress(call, (ngx_str_t) ngx_string(""));

    } else {
        ngx_http_a2a_buf_literal(ngx_http_a2a_frames_out(&call->frames),
                                 ": heartbeat\n\n");
    }
}


/* takes events off the log until a batch of notifications is full */

static ngx_int_t
ngx_http_a2a_mcpd_report(ngx_http_a2a_mcpd_call_t *call, ngx_pool_t *pool)
{
    ngx_str_t            rest, text, *log = call->ctx->query.log;
    ngx_http_a2a_event_t ev;

    while (call->offset < log->len) {
        if (call->frames.out.str.len >= NGX_HTTP_A2A_FRAMES_BATCH) {
            return NGX_AGAIN;
        }

        rest.data = log->data + call->offset;
        rest.len = log->len - call->offset;
        ngx_str_set(&text, "");

        if (ngx_http_a2a_event_decode(pool, &rest, &ev) != NGX_OK
            || (ev.type == NGX_HTTP_A2A_EVENT_STATUS && ev.nmessages
                && ngx_http_a2a_parts_text(pool, ev.messages->parts,
                                           ev.messages->nparts, &text)
                       != NGX_OK))
        {
            return NGX_ERROR;
        }

        call->offset = log->len - rest.len;

        if (ev.type == NGX_HTTP_A2A_EVENT_STATUS
                ? !ev.amendment && ngx_http_a2a_is_active(ev.state)
                : ev.type == NGX_HTTP_A2A_EVENT_ARTIFACT
                      && ngx_current_msec - call->progressed
                             >= NGX_HTTP_A2A_MCPD_PROGRESS_EVERY)
        {
            ngx_http_a2a_mcpd_progress(call, text);
        }
    }

    return NGX_OK;
}


/* a response with which the client is to come back to the task */

static void
ngx_http_a2a_mcpd_suspend(ngx_http_a2a_mcpd_call_t     *call,
                          ngx_http_a2a_mcpd_question_t *question,
                          ngx_uint_t                    by_state)
{
    u_char                       bytes[NGX_HTTP_A2A_MCPD_TOKEN_MAX];
    ngx_str_t                    text;
    ngx_http_a2a_buf_t          *b = ngx_http_a2a_mcpd_begin(call);
    ngx_http_a2a_ctx_t          *ctx = call->ctx;
    ngx_http_a2a_mcpd_request_t *req = call->req;

    ngx_http_a2a_mcpd_token_t token = { .use = by_state
                                                   ? NGX_HTTP_A2A_MCPD_FOR_CALL
                                                   : NGX_HTTP_A2A_MCPD_FOR_TOOL,
                                        .task_id = ctx->vars.task_id,
                                        .number =
                                            question ? question->number : 0 };

    text =
        ngx_http_a2a_mcpd_token_print(bytes, &ctx->caller.owner, req, &token);

    if (!by_state) {
        ngx_http_a2a_mcpd_come_back(b, ctx, req, question, &text,
                                    call->part.kind == NGX_HTTP_A2A_PART_DATA);
        return;
    }

    ngx_http_a2a_mcpd_result(b, req, "input_required");

    if (question) {
        ngx_http_a2a_json_object(b, "inputRequests");
        ngx_http_a2a_json_object(b, NGX_HTTP_A2A_MCPD_ANSWER);
        ngx_http_a2a_mcpd_form(b, question);
        ngx_http_a2a_buf_literal(b, "}}");
    }

    ngx_http_a2a_json_string(b, "requestState", &text);
    ngx_http_a2a_mcpd_result_end(b, ctx, req);
}


/* NGX_OK: the response is written; NGX_AGAIN: the call stays open */

static ngx_int_t
ngx_http_a2a_mcpd_ask(ngx_http_a2a_mcpd_call_t     *call,
                      ngx_http_a2a_mcpd_question_t *question)
{
    u_char                       bytes[NGX_HTTP_A2A_MCPD_TOKEN_MAX];
    ngx_str_t                    id;
    ngx_uint_t                   form;
    ngx_http_a2a_buf_t          *b;
    ngx_http_a2a_ctx_t          *ctx = call->ctx;
    ngx_http_a2a_mcpd_token_t    token;
    ngx_http_a2a_mcpd_request_t *req = call->req;

    if (question->number == call->asked) {
        return NGX_AGAIN;
    }

    call->asked = question->number;

    if (question->for_operator) {
        if (req->progress_token.len) {
            ngx_http_a2a_mcpd_progress(
                call,
                (ngx_str_t) ngx_string("Waiting for an operator's approval"));
        }

        return NGX_AGAIN;
    }

    /* MCP forbids a form that asks for a credential */

    form =
        req->elicits && ctx->query.head->state == NGX_HTTP_A2A_INPUT_REQUIRED;

    if (req->modern || !form) {
        ngx_http_a2a_mcpd_suspend(call, question, form);
        return NGX_OK;
    }

    token.use = NGX_HTTP_A2A_MCPD_FOR_SESSION;
    token.task_id = ctx->vars.task_id;
    token.number = question->number;

    id = ngx_http_a2a_mcpd_token_print(bytes, &ctx->caller.owner, req, &token);
    b = ngx_http_a2a_mcpd_begin(call);

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_cstring(b, "jsonrpc", "2.0");
    ngx_http_a2a_json_string(b, "id", &id);
    ngx_http_a2a_mcpd_form(b, question);
    ngx_http_a2a_buf_literal(b, "}\n\n");

    return NGX_AGAIN;
}


/* writes what is new of the task; the results are as above, or NGX_ERROR */

static ngx_int_t
ngx_http_a2a_mcpd_examine(ngx_http_a2a_mcpd_call_t *call, ngx_pool_t *pool)
{
    ngx_int_t                    rc;
    ngx_http_a2a_ctx_t          *ctx = call->ctx;
    ngx_http_a2a_query_t        *q = &ctx->query;
    ngx_http_a2a_snapshot_t      task;
    ngx_http_a2a_mcpd_question_t question;

    rc = call->req->progress_token.len ? ngx_http_a2a_mcpd_report(call, pool)
                                       : NGX_OK;
    if (rc != NGX_OK) {
        return rc;
    }

    if (ngx_http_a2a_is_active(q->head->state)) {
        call->examined = q->log->len;
        return NGX_AGAIN;
    }

    /* the work is done, so a large result waits for room and is not refused */

    if (q->log->len > NGX_HTTP_A2A_SMALL_REPLY
        && ngx_http_a2a_client_room(ctx, q->log->len, NULL) != NGX_OK)
    {
        ngx_add_timer(&call->frames.timer, NGX_HTTP_A2A_ROOM_POLL);
        return NGX_AGAIN;
    }

    call->examined = q->log->len;

    if (ngx_http_a2a_snapshot(pool, q->head, q->log, 0, &task) != NGX_OK) {
        return NGX_ERROR;
    }

    if (ngx_http_a2a_is_terminal(q->head->state)) {
        ngx_http_a2a_mcpd_outcome(ngx_http_a2a_mcpd_begin(call), ctx, call->req,
                                  &task, call->typed);
        return NGX_OK;
    }

    return ngx_http_a2a_mcpd_question(pool, &task, &question) == NGX_OK
               ? ngx_http_a2a_mcpd_ask(call, &question)
               : NGX_ERROR;
}


/* the HTTP status once the response is written, and 0 until then */

static ngx_uint_t
ngx_http_a2a_mcpd_advance(ngx_http_a2a_mcpd_call_t *call)
{
    ngx_int_t             rc = NGX_OK;
    ngx_pool_t           *pool;
    ngx_http_a2a_query_t *q = &call->ctx->query;

    /*
     * An error would invite a second call.  A modern client returns by itself,
     * so its wait for an operator need not keep an old worker alive either.
     */

    if (q->moved
        || (ngx_exiting && call->req->modern && call->asked && !q->error.kind
            && ngx_http_a2a_is_interrupted(q->head->state)
            && call->examined == q->log->len))
    {
        ngx_http_a2a_mcpd_suspend(call, NULL, call->req->modern);

    } else if (q->error.kind) {
        rc = NGX_DECLINED;

    } else if (call->examined == q->log->len) {
        return 0;

    } else {
        pool = ngx_create_pool(NGX_HTTP_A2A_FRAMES_POOL, q->pool->log);
        rc = pool ? ngx_http_a2a_mcpd_examine(call, pool) : NGX_ERROR;

        if (pool) {
            ngx_destroy_pool(pool);
        }
    }

    if (rc == NGX_AGAIN) {
        return 0;
    }

    if (rc == NGX_ERROR) {
        (void) ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_INTERNAL,
                                  "A stored task cannot be read");
    }

    call->cancels = 0;

    return rc == NGX_OK ? NGX_HTTP_OK
                        : ngx_http_a2a_mcpd_error(ngx_http_a2a_mcpd_begin(call),
                                                  call->ctx, call->req);
}


static void
ngx_http_a2a_mcpd_render(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_mcpd_call_t *call = ctx->data;

    if (ngx_http_a2a_mcpd_advance(call)) {
        ngx_http_a2a_buf_literal(&call->frames.out, "\n\n");
        call->frames.ending = 1;
    }
}


void
ngx_http_a2a_mcpd_follow(ngx_http_a2a_query_t *q)
{
    ngx_int_t                 rc;
    ngx_uint_t                status;
    ngx_http_a2a_ctx_t       *ctx = q->data;
    ngx_http_a2a_mcpd_call_t *call = ctx->data;
    ngx_http_a2a_frames_t    *frames = &call->frames;

    if (!frames->opened && call->req->streams && !q->error.kind) {
        frames->render = ngx_http_a2a_mcpd_render;
        frames->heartbeat = ngx_http_a2a_mcpd_heartbeat;

        rc = ngx_http_a2a_frames_open(frames);

        if (!frames->opened) {

            /* a mirror takes no reply, but has not left */

            call->cancels &= !ctx->request->header_only;

            ngx_http_a2a_frames_end(frames, rc);
            return;
        }

        /* the first frame may be long in coming, and the header must not be */

        if (ngx_http_send_special(ctx->request, NGX_HTTP_FLUSH) == NGX_ERROR) {
            ngx_http_a2a_frames_end(frames, NGX_ERROR);
            return;
        }
    }

    if (frames->opened) {
        ngx_http_a2a_frames_write(frames);
        return;
    }

    status = ngx_http_a2a_mcpd_advance(call);

    if (status) {
        ngx_http_a2a_frames_discard(frames);
        ngx_http_a2a_reply_json(ctx, status, &call->body);
    }
}
