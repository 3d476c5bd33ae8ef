
/* The A2A endpoint: decodes a request, and answers with its outcome. */

#include "auth/ngx_http_a2a_access.h"
#include "card/ngx_http_a2a_card.h"
#include "http/ngx_http_a2a_client.h"
#include "http/ngx_http_a2a_endpoint.h"


static ngx_int_t ngx_http_a2a_endpoint_admit(ngx_http_a2a_ctx_t     *ctx,
                                             ngx_http_a2a_request_t *req,
                                             ngx_http_a2a_error_t   *err);
static void      ngx_http_a2a_endpoint_prepare(ngx_http_a2a_ctx_t     *ctx,
                                               ngx_http_a2a_request_t *req);
static ngx_int_t ngx_http_a2a_endpoint_start(ngx_http_a2a_ctx_t     *ctx,
                                             ngx_http_a2a_request_t *req);
static void      ngx_http_a2a_endpoint_read(ngx_http_a2a_ctx_t *ctx);
static ngx_int_t ngx_http_a2a_endpoint_card(ngx_http_a2a_ctx_t     *ctx,
                                            ngx_http_a2a_request_t *req);
static void      ngx_http_a2a_endpoint_answer(ngx_http_a2a_query_t *q);


void
ngx_http_a2a_endpoint_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_int_t               rc;
    ngx_str_t              *version, allow;
    ngx_http_request_t     *r = ctx->request;
    ngx_http_a2a_error_t   *err = &ctx->query.error;
    ngx_http_a2a_request_t *req;

    req = ngx_pcalloc(r->pool, sizeof(ngx_http_a2a_request_t));
    if (req == NULL) {
        ngx_http_a2a_finalize(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
        return;
    }

    /* by the time of the reply the work is done, whatever If-Match says */

    r->disable_not_modified = 1;

    req->pool = r->pool;
    req->http_method = r->method;
    req->args = r->args;

    if (ctx->path.len > 1) {
        req->path = ctx->path;
    }

    version = ngx_http_a2a_header(&r->headers_in.headers, "a2a-version");

    if (version) {
        req->version = *version;
    }

    rc = ngx_http_a2a_wire_begin(req, &allow);

    if (rc == NGX_HTTP_NOT_ALLOWED) {
        ngx_http_a2a_reply_allow(ctx, (char *) allow.data);
        return;
    }

    ctx->data = req;

    if (rc != NGX_OK) {
        (void) ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_METHOD,
                                  "No such route: %V", &r->uri);

    } else if (ngx_http_a2a_endpoint_admit(ctx, req, err) == NGX_OK) {
        ngx_http_a2a_endpoint_prepare(ctx, req);
        return;
    }

    ngx_http_a2a_endpoint_error(ctx, req, err);
}


static ngx_int_t
ngx_http_a2a_endpoint_admit(ngx_http_a2a_ctx_t     *ctx,
                            ngx_http_a2a_request_t *req,
                            ngx_http_a2a_error_t   *err)
{
    ngx_int_t            rc;
    ngx_uint_t           admitted;
    ngx_http_request_t  *r = ctx->request;
    ngx_http_a2a_error_t ignored;

    admitted = ngx_http_a2a_authenticate(r, ctx->agent, NGX_HTTP_A2A_ENDPOINT,
                                         &ctx->caller, err)
               == NGX_OK;

    ctx->vars.caller = ctx->caller.name;

    if (admitted && !ctx->agent->enabled) {
        admitted = 0;

        (void) ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_DISABLED,
            "A2A endpoint is disabled. Enable it with \"a2a on\".");
    }

    if (!admitted) {
        if (ctx->body.len <= NGX_HTTP_A2A_REFUSED_BODY_MAX) {
            (void) ngx_http_a2a_wire_decode(req, &ctx->body, &ignored);
        }

        ctx->vars.method = req->method;

        return NGX_ERROR;
    }

    req->input.idempotency_key = ngx_http_a2a_header(
        &ctx->request->headers_in.headers, "idempotency-key");

    rc = ngx_http_a2a_wire_decode(req, &ctx->body, err);

    ctx->vars.method = req->method;

    ngx_log_debug2(NGX_LOG_DEBUG_HTTP, r->connection->log, 0,
                   "a2a request: %V, %uz bytes", &req->method, ctx->body.len);

    if (ctx->body.len == 0 || ngx_http_a2a_body_is_json(ctx)) {
        return rc;
    }

    /* a page of any origin can have a browser post the other types */

    if (ngx_http_a2a_wire_takes_any_type(req)
        && ngx_http_a2a_header(&r->headers_in.headers, "origin") == NULL)
    {
        return rc;
    }

    return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_CONTENT_TYPE,
                              "Content-Type must be application/json");
}


/* a send at a skill's own URL is one that names the skill */

static ngx_int_t
ngx_http_a2a_endpoint_bind(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_input_t *input)
{
    ngx_str_t parts[2];

    if (input->skill.len && !ngx_http_a2a_equal(&input->skill, &ctx->skill)) {
        return ngx_http_a2a_error(
            &ctx->query.error, NGX_HTTP_A2A_ERR_PARAMS,
            "Invalid params: this URL runs only the skill %V, and the send "
            "names %V",
            &ctx->skill, &input->skill);
    }

    input->skill = ctx->skill;

    /* the same parameters for another skill are no repeat */

    if (input->digests) {
        parts[0] = ctx->skill;
        parts[1].len = NGX_HTTP_A2A_DIGEST_LEN;

        parts[1].data = input->digests->in_order;
        ngx_http_a2a_digest(parts[1].data, parts, 2);

        parts[1].data = input->digests->sorted;
        ngx_http_a2a_digest(parts[1].data, parts, 2);
    }

    return NGX_OK;
}


static void
ngx_http_a2a_endpoint_ready(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_request_t *req = ctx->data;

    if (ngx_http_a2a_endpoint_start(ctx, req) != NGX_OK) {
        ngx_http_a2a_endpoint_error(ctx, req, &ctx->query.error);
    }
}


/* a remote's card says which skills there are, and what a send must have */

static void
ngx_http_a2a_endpoint_prepare(ngx_http_a2a_ctx_t     *ctx,
                              ngx_http_a2a_request_t *req)
{
    ngx_uint_t            unknown;
    ngx_http_a2a_skill_t *skill;
    ngx_http_a2a_input_t *input = &req->input;

    if (req->operation == NGX_HTTP_A2A_EXTENDED_CARD) {
        ngx_http_a2a_await(ctx, ctx->query.skill, 1,
                           ngx_http_a2a_endpoint_ready);
        return;
    }

    if (req->operation != NGX_HTTP_A2A_SEND
        && req->operation != NGX_HTTP_A2A_STREAM)
    {
        ngx_http_a2a_endpoint_ready(ctx);
        return;
    }

    if (ngx_http_a2a_extensions_read(ctx, &input->extensions) != NGX_OK
        || (ctx->skill.len && ngx_http_a2a_endpoint_bind(ctx, input) != NGX_OK))
    {
        ngx_http_a2a_endpoint_error(ctx, req, &ctx->query.error);
        return;
    }

    skill =
        ngx_http_a2a_skill_chosen(ctx->agent, ctx->caller.grant, &input->skill);

    unknown = (skill == NULL);
    skill = unknown ? ngx_http_a2a_skill_fronted(ctx->agent) : skill;

    if (skill) {
        ngx_http_a2a_await(ctx, skill, unknown, ngx_http_a2a_endpoint_ready);

    } else {
        ngx_http_a2a_endpoint_ready(ctx);
    }
}


/* after NGX_OK the reply is somebody else's to send, or has been sent */

static ngx_int_t
ngx_http_a2a_endpoint_start(ngx_http_a2a_ctx_t     *ctx,
                            ngx_http_a2a_request_t *req)
{
    ngx_uint_t            waits;
    ngx_http_a2a_query_t *q = &ctx->query;

    q->handler = ngx_http_a2a_endpoint_answer;

    if ((req->operation == NGX_HTTP_A2A_STREAM
         || req->operation == NGX_HTTP_A2A_SUBSCRIBE)
        && !ctx->agent->card->conf.streaming
        && ngx_http_a2a_wire_follows_card(req))
    {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_UNSUPPORTED,
            "This agent does not stream: its a2a_card has \"streaming off\"");
    }

    switch (req->operation) {

    case NGX_HTTP_A2A_STREAM:
        if (ngx_http_a2a_stream(ctx, req) != NGX_OK) {
            return NGX_ERROR;
        }

        /* fall through */

    case NGX_HTTP_A2A_SEND:
        req->input.stream = req->operation == NGX_HTTP_A2A_STREAM
                            || !req->blocking || req->input.hook;

        waits = req->operation == NGX_HTTP_A2A_STREAM || req->blocking;

        if (ngx_http_a2a_client_admit(ctx, waits) != NGX_OK) {
            return NGX_ERROR;
        }

        return ngx_http_a2a_client_send(ctx, &req->input);

    case NGX_HTTP_A2A_SUBSCRIBE:
        if (ngx_http_a2a_stream(ctx, req) != NGX_OK
            || ngx_http_a2a_client_admit(ctx, 1) != NGX_OK)
        {
            return NGX_ERROR;
        }

        return ngx_http_a2a_task_follow(q, &req->task_id);

    case NGX_HTTP_A2A_GET:
    case NGX_HTTP_A2A_CANCEL:
    case NGX_HTTP_A2A_LIST:
        return ngx_http_a2a_client_read(ctx, 0, ngx_http_a2a_endpoint_read);

    case NGX_HTTP_A2A_HOOK_SET:
        return ngx_http_a2a_task_hooks(
            q, &req->task_id, NGX_HTTP_A2A_OP_HOOK_SET, req->input.hook);

    case NGX_HTTP_A2A_HOOK_GET:
        return ngx_http_a2a_task_hooks(
            q, &req->task_id, NGX_HTTP_A2A_OP_HOOK_LIST, req->input.hook);

    case NGX_HTTP_A2A_HOOK_LIST:
        return ngx_http_a2a_task_hooks(q, &req->task_id,
                                       NGX_HTTP_A2A_OP_HOOK_LIST, NULL);

    case NGX_HTTP_A2A_HOOK_DELETE:
        return ngx_http_a2a_task_hooks(
            q, &req->task_id, NGX_HTTP_A2A_OP_HOOK_DELETE, req->input.hook);

    default: /* NGX_HTTP_A2A_EXTENDED_CARD */
        return ngx_http_a2a_endpoint_card(ctx, req);
    }
}


static void
ngx_http_a2a_endpoint_read(ngx_http_a2a_ctx_t *ctx)
{
    ngx_int_t               rc;
    ngx_http_a2a_query_t   *q = &ctx->query;
    ngx_http_a2a_request_t *req = ctx->data;

    switch (req->operation) {

    case NGX_HTTP_A2A_LIST:
        rc = ngx_http_a2a_list_start(q, req);
        break;

    case NGX_HTTP_A2A_CANCEL:
        rc = ngx_http_a2a_task_cancel(q, &req->task_id);
        break;

    default:
        rc = ngx_http_a2a_task_get(q, &req->task_id);
    }

    if (rc != NGX_OK) {
        ngx_http_a2a_endpoint_error(ctx, req, &q->error);
    }
}


static void
ngx_http_a2a_endpoint_read_again(ngx_http_a2a_ctx_t *ctx)
{
    if (ngx_http_a2a_task_get(&ctx->query, &ctx->vars.task_id) != NGX_OK) {
        ngx_http_a2a_endpoint_error(ctx, ctx->data, &ctx->query.error);
    }
}


/*
 * A read is refused if there is no room for its reply.  After a send or a
 * cancel the work is done, so the reply is let go and made again once there is.
 */

static void
ngx_http_a2a_endpoint_reply(ngx_http_a2a_ctx_t *ctx, ngx_uint_t status,
                            ngx_http_a2a_buf_t *b)
{
    size_t                  size = b->size;
    ngx_uint_t              done;
    ngx_http_a2a_query_t   *q = &ctx->query;
    ngx_http_a2a_request_t *req = ctx->data;

    done = req->operation == NGX_HTTP_A2A_SEND
           || req->operation == NGX_HTTP_A2A_CANCEL;

    /* a webhook that has been set cannot be refused either, and is not large */

    if ((done && size <= NGX_HTTP_A2A_SMALL_REPLY)
        || req->operation == NGX_HTTP_A2A_HOOK_SET
        || req->operation == NGX_HTTP_A2A_HOOK_DELETE
        || ngx_http_a2a_client_room(ctx, size, done ? NULL : &q->error)
               == NGX_OK)
    {
        if (ngx_http_a2a_extensions_confirm(ctx, req) != NGX_OK) {
            b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        }

        ngx_http_a2a_reply_json(ctx, status, b);
        return;
    }

    ngx_http_a2a_buf_reset(b);

    if (done) {
        req->blocking = 0;

        ngx_http_a2a_query_end(q);
        ngx_http_a2a_client_read_end(ctx);

        if (ngx_http_a2a_client_read(ctx, size,
                                     ngx_http_a2a_endpoint_read_again)
            == NGX_OK)
        {
            return;
        }
    }

    ngx_http_a2a_endpoint_error(ctx, req, &q->error);
}


static ngx_int_t
ngx_http_a2a_endpoint_card(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_request_t *req)
{
    ngx_int_t          rc;
    ngx_str_t          card;
    ngx_http_a2a_buf_t b;

    rc = ngx_http_a2a_card_extended(ctx, ngx_http_a2a_wire_is_v1(req), &card);

    if (rc == NGX_DECLINED) {
        return ngx_http_a2a_error(&ctx->query.error,
                                  NGX_HTTP_A2A_ERR_NO_EXTENDED_CARD,
                                  "This agent has no extended card");
    }

    if (rc != NGX_OK) {
        return ngx_http_a2a_no_memory(&ctx->query.error);
    }

    /* "a2a_require_key off" lets in anyone, with any bearer or none */

    if (ngx_http_a2a_knows_callers(ctx->agent->access)
        && (ctx->caller.owner.len == 0
            || ngx_http_a2a_starts(&ctx->caller.owner, "bearer:")))
    {
        return ngx_http_a2a_error(
            &ctx->query.error, NGX_HTTP_A2A_ERR_UNAUTHORIZED,
            "Unauthorized: the extended card needs a valid credential");
    }

    ngx_http_a2a_reply_buf(ctx, &b);
    ngx_http_a2a_wire_card(&b, req, &card);
    ngx_http_a2a_reply_json(ctx, NGX_HTTP_OK, &b);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_endpoint_task(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                           ngx_http_a2a_query_t *q)
{
    ngx_int_t               rc;
    ngx_uint_t              waits;
    ngx_pool_t             *pool;
    ngx_http_a2a_snapshot_t task;

    waits = req->operation == NGX_HTTP_A2A_SEND && req->blocking
            && ngx_http_a2a_is_active(q->head->state);

    /* some clients wait only for a delegation's second event: it was taken */

    if (waits
        && (!q->head->delegated || ngx_http_a2a_wire_awaits_delegated(req))) {
        return NGX_AGAIN;
    }

    /* a large snapshot must not stay for as long as the client takes to read */

    pool = (q->log->len > NGX_HTTP_A2A_SMALL_REPLY / 4)
               ? ngx_create_pool(NGX_DEFAULT_POOL_SIZE, q->pool->log)
               : q->pool;

    if (pool == NULL) {
        return NGX_ERROR;
    }

    if (ngx_http_a2a_snapshot(pool, q->head, q->log, 0, &task) != NGX_OK) {
        rc = NGX_ERROR;

    } else if (waits && task.sequence == 1) {
        rc = NGX_AGAIN;

    } else {
        rc = ngx_http_a2a_wire_task(b, req, &task);
    }

    if (pool != q->pool) {
        ngx_destroy_pool(pool);
    }

    return rc;
}


static void
ngx_http_a2a_endpoint_answer(ngx_http_a2a_query_t *q)
{
    ngx_int_t               status;
    ngx_http_a2a_buf_t      b;
    ngx_http_a2a_ctx_t     *ctx = q->data;
    ngx_http_a2a_request_t *req = ctx->data;

    /* an error would invite a second send, so the client gets the task */

    if (q->moved) {
        q->moved = 0;
        q->error.kind = NGX_HTTP_A2A_ERR_NONE;
        req->blocking = 0;

    } else if (q->error.kind) {
        ngx_http_a2a_endpoint_error(ctx, req, &q->error);
        return;
    }

    ngx_http_a2a_reply_buf(ctx, &b);

    switch (req->operation) {

    case NGX_HTTP_A2A_SEND:
    case NGX_HTTP_A2A_GET:
    case NGX_HTTP_A2A_CANCEL:
        status = ngx_http_a2a_endpoint_task(&b, req, q);
        break;

    case NGX_HTTP_A2A_LIST:
        status = ngx_http_a2a_list_write(&b, req, q);
        break;

    default:
        ngx_http_a2a_wire_hooks(&b, req, q->items, q->nitems);
        status = NGX_HTTP_OK;
    }

    if (status == NGX_ERROR) {
        (void) ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_INTERNAL,
                                  "A stored task cannot be read");

        ngx_http_a2a_endpoint_error(ctx, req, &q->error);

    } else if (status != NGX_AGAIN) {
        ngx_http_a2a_endpoint_reply(ctx, status, &b);
    }
}


void
ngx_http_a2a_endpoint_error(ngx_http_a2a_ctx_t     *ctx,
                            ngx_http_a2a_request_t *req,
                            ngx_http_a2a_error_t   *err)
{
    ngx_uint_t         status, as_stream;
    ngx_http_a2a_buf_t b;

    as_stream = 0;

    ngx_http_a2a_reply_buf(ctx, &b);

    status = ngx_http_a2a_wire_error(&b, req, err, &as_stream);

    if (as_stream) {
        ngx_http_a2a_json_escape_breaks(&b);
    }

    if (as_stream && !b.failed) {
        ngx_http_a2a_reply(ctx, status, "text/event-stream", &b.str);

    } else {
        ngx_http_a2a_reply_json(ctx, status, &b);
    }
}
