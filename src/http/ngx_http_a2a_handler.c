
/* The start of a client's request: its context and its body. */

#include "http/ngx_http_a2a_http.h"


static void ngx_http_a2a_body_handler(ngx_http_request_t *r);


ngx_int_t
ngx_http_a2a_serve(ngx_http_request_t *r, ngx_http_a2a_agent_t *agent,
                   ngx_http_a2a_handler_pt route, ngx_str_t *path)
{
    ngx_int_t           rc;
    ngx_http_a2a_ctx_t *ctx;

    ctx = ngx_pcalloc(r->pool, sizeof(ngx_http_a2a_ctx_t));
    if (ctx == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ctx->request = r;
    ctx->agent = agent;
    ctx->route = route;
    ctx->path = *path;

    ctx->query.pool = r->pool;
    ctx->query.agent = ctx->agent;
    ctx->query.caller = &ctx->caller;
    ctx->query.vars = &ctx->vars;
    ctx->query.data = ctx;

    ngx_http_set_ctx(r, ctx, ngx_http_a2a_module);

    r->request_body_in_single_buf = 1;

    ctx->in_content_handler = 1;

    rc = ngx_http_read_client_request_body(r, ngx_http_a2a_body_handler);

    ctx->in_content_handler = 0;

    return (rc >= NGX_HTTP_SPECIAL_RESPONSE) ? rc : NGX_DONE;
}


/* joins the body's buffers; NGX_DECLINED if no task could be that large */

static ngx_int_t
ngx_http_a2a_body_join(ngx_http_a2a_ctx_t *ctx, ngx_chain_t *in)
{
    off_t        total, size;
    u_char      *p;
    ngx_buf_t   *b;
    ngx_chain_t *cl;

    total = 0;

    for (cl = in; cl; cl = cl->next) {
        total += ngx_buf_size(cl->buf);
    }

    /* escapes such as \u0436 make a body up to three times what is stored */

    if (ctx->agent->enabled
        && (total - 65536) / 3 > (off_t) ctx->agent->task_max_size)
    {
        return NGX_DECLINED;
    }

    /* a disabled agent has no limits, and wants only the id */

    if (!ctx->agent->enabled) {
        total = ngx_min(total, 65536);
    }

    if (in->next == NULL && ngx_buf_in_memory(in->buf)) {
        ctx->body.data = in->buf->pos;
        ctx->body.len = total;
        return NGX_OK;
    }

    p = ngx_pnalloc(ctx->request->pool, total + 1);
    if (p == NULL) {
        return NGX_ERROR;
    }

    ctx->body.data = p;
    ctx->body.len = total;

    for (cl = in; cl && total; cl = cl->next) {
        b = cl->buf;
        size = ngx_min(ngx_buf_size(b), total);

        if (ngx_buf_in_memory(b)) {
            ngx_memcpy(p, b->pos, size);

        } else if (size && ngx_read_file(b->file, p, size, b->file_pos) != size)
        {
            return NGX_ERROR;
        }

        p += size;
        total -= size;
    }

    return NGX_OK;
}


static void
ngx_http_a2a_body_handler(ngx_http_request_t *r)
{
    ngx_int_t           rc;
    ngx_temp_file_t    *file;
    ngx_http_a2a_ctx_t *ctx;

    ctx = ngx_http_get_module_ctx(r, ngx_http_a2a_module);

    rc = (r->request_body && r->request_body->bufs)
             ? ngx_http_a2a_body_join(ctx, r->request_body->bufs)
             : NGX_OK;

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_reply_error(
            ctx, NGX_HTTP_REQUEST_ENTITY_TOO_LARGE,
            "The request is too large for a task of %uz bytes "
            "(a2a_task_max_size)",
            ctx->agent->task_max_size);
        return;
    }

    if (rc != NGX_OK) {
        ngx_http_a2a_finalize(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
        return;
    }

    /* a waiting client is to cost one descriptor; a mirror may need the file */

    file = r->request_body ? r->request_body->temp_file : NULL;

    if (file && file->file.fd != NGX_INVALID_FILE && !file->persistent
        && r == r->main && !r->preserve_body)
    {
        ngx_pool_run_cleanup_file(r->pool, file->file.fd);
        file->file.fd = NGX_INVALID_FILE;
    }

    r->read_event_handler = ngx_http_test_reading;
    r->write_event_handler = ngx_http_request_empty_handler;

    ngx_http_a2a_await_keys(ctx, ctx->route);
}


ngx_uint_t
ngx_http_a2a_body_is_json(ngx_http_a2a_ctx_t *ctx)
{
    ngx_str_t          *type;
    ngx_http_request_t *r = ctx->request;

    static ngx_str_t json = ngx_string("application/json");
    static ngx_str_t a2a = ngx_string("application/a2a+json");
    static ngx_str_t form = ngx_string("application/x-www-form-urlencoded");

    type =
        r->headers_in.content_type ? &r->headers_in.content_type->value : NULL;

    if (type && type->len) {
        if (ngx_http_a2a_media_matches(type, &json)
            || ngx_http_a2a_media_matches(type, &a2a))
        {
            return 1;
        }

        if (!ngx_http_a2a_media_matches(type, &form)) {
            return 0;
        }
    }

    return ngx_http_a2a_header(&r->headers_in.headers, "origin") == NULL;
}


ngx_int_t
ngx_http_a2a_client_send(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_input_t *input)
{
    ngx_http_a2a_origin_t origin;

    if (ngx_http_a2a_origin(ctx->request, &ctx->caller, &origin) != NGX_OK) {
        return ngx_http_a2a_no_memory(&ctx->query.error);
    }

    return ngx_http_a2a_task_send(&ctx->query, input, &origin);
}
