
/* Replies that are sent whole. */

#include "base/ngx_http_a2a_json.h"
#include "call/ngx_http_a2a_connections.h"
#include "http/ngx_http_a2a_client.h"


/* an escape can be six times its byte; a page may hold two large tasks */
#define NGX_HTTP_A2A_REPLY_FACTOR 16
#define NGX_HTTP_A2A_REPLY_MIN    (64 * 1024 * 1024)


ngx_int_t
ngx_http_a2a_reply_header(ngx_http_request_t *r, const char *name,
                          const ngx_str_t *value)
{
    ngx_table_elt_t *h;

    h = ngx_list_push(&r->headers_out.headers);
    if (h == NULL) {
        return NGX_ERROR;
    }

    ngx_memzero(h, sizeof(ngx_table_elt_t));

    h->hash = 1;
    h->key.data = (u_char *) name;
    h->key.len = ngx_strlen(name);
    h->value = *value;

    return NGX_OK;
}


void
ngx_http_a2a_reply_buf(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_buf_t *b)
{
    uint64_t max;

    max = (uint64_t) ctx->agent->task_max_size * NGX_HTTP_A2A_REPLY_FACTOR;
    max = ngx_min(ngx_max(max, NGX_HTTP_A2A_REPLY_MIN), NGX_MAX_INT32_VALUE);

    ngx_http_a2a_buf_init(b, ctx->request->pool, 1280, max);
}


void
ngx_http_a2a_finalize(ngx_http_a2a_ctx_t *ctx, ngx_int_t rc)
{
    ngx_uint_t        nested = ctx->in_content_handler;
    ngx_connection_t *c = ctx->request->connection;

    /* the request may live on, writing to a slow client */

    ngx_http_a2a_query_end(&ctx->query);
    ngx_http_a2a_client_read_end(ctx);

    ngx_http_finalize_request(ctx->request, rc);

    /* under the content handler, nginx has yet to finalize on its own part */

    if (!nested) {
        ngx_http_run_posted_requests(c);
    }
}


static ngx_int_t
ngx_http_a2a_reply_retry(ngx_http_a2a_ctx_t *ctx)
{
    ngx_str_t  seconds;
    ngx_uint_t n = ctx->query.error.retry_after;

    if (ngx_http_a2a_format(ctx->request->pool, &seconds, "%ui", n ? n : 1)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_reply_header(ctx->request, "Retry-After", &seconds);
}


static ngx_int_t
ngx_http_a2a_reply_send(ngx_http_a2a_ctx_t *ctx, ngx_uint_t status,
                        const char *type, ngx_str_t *body)
{
    ngx_int_t           rc;
    ngx_buf_t          *b;
    ngx_chain_t         out;
    ngx_http_request_t *r = ctx->request;

    ngx_log_debug2(NGX_LOG_DEBUG_HTTP, r->connection->log, 0,
                   "a2a reply: %ui, %uz bytes", status, body ? body->len : 0);

    rc = NGX_OK;

    if (status == NGX_HTTP_UNAUTHORIZED || status == NGX_HTTP_FORBIDDEN) {
        rc = ngx_http_a2a_challenge(ctx, status);

    } else if (status == NGX_HTTP_TOO_MANY_REQUESTS
               || status == NGX_HTTP_SERVICE_UNAVAILABLE)
    {
        rc = ngx_http_a2a_reply_retry(ctx);

        if (ngx_http_a2a_connections_scarce()) {
            r->keepalive = 0;
        }
    }

    b = ngx_calloc_buf(r->pool);

    if (rc != NGX_OK || b == NULL) {
        return NGX_ERROR;
    }

    if (type) {
        r->headers_out.content_type.data = (u_char *) type;
        r->headers_out.content_type.len = ngx_strlen(type);
        r->headers_out.content_type_len = strcspn(type, ";");
    }

    r->headers_out.status = status;

    if (status != NGX_HTTP_NOT_MODIFIED) {
        r->headers_out.content_length_n = body ? body->len : 0;
    }

    rc = ngx_http_send_header(r);

    if (rc == NGX_ERROR || rc > NGX_OK || r->header_only) {
        return rc;
    }

    if (body && body->len) {
        b->start = b->pos = body->data;
        b->end = b->last = body->data + body->len;
        b->memory = 1;

    } else {
        b->sync = 1;
    }

    b->last_buf = (r == r->main);
    b->last_in_chain = 1;

    out.buf = b;
    out.next = NULL;

    rc = ngx_http_output_filter(r, &out);

    /* a lingering close keeps the pool for as long as the client likes */

    if (rc == NGX_OK && body && body->len && b->pos == b->last) {
        (void) ngx_pfree(r->pool, body->data);
    }

    return rc;
}


/* "size" is the memory that the body takes */

static void
ngx_http_a2a_reply_held(ngx_http_a2a_ctx_t *ctx, ngx_uint_t status,
                        const char *type, ngx_str_t *body, size_t size)
{
    ngx_int_t           rc = NGX_OK;
    ngx_http_request_t *r = ctx->request;

    static ngx_str_t no_store = ngx_string("no-store");

    /* a cache in front would give one caller's tasks to the next */

    if (r->method != NGX_HTTP_POST && ctx->route == ngx_http_a2a_endpoint_route)
    {
        rc = ngx_http_a2a_reply_header(r, "Cache-Control", &no_store);
    }

    if (rc == NGX_OK) {
        rc = ngx_http_a2a_reply_send(ctx, status, type, body);
    }

    if (rc != NGX_ERROR && ngx_http_a2a_is_unread(r)
        && ngx_http_a2a_client_unread(ctx, size) != NGX_OK)
    {
        rc = NGX_ERROR;
    }

    ngx_http_a2a_finalize(ctx, rc);
}


void
ngx_http_a2a_reply(ngx_http_a2a_ctx_t *ctx, ngx_uint_t status, const char *type,
                   ngx_str_t *body)
{
    ngx_http_a2a_reply_held(ctx, status, type, body, body ? body->len : 0);
}


void
ngx_http_a2a_reply_json(ngx_http_a2a_ctx_t *ctx, ngx_uint_t status,
                        ngx_http_a2a_buf_t *b)
{
    if (b->failed) {
        ngx_log_error(
            NGX_LOG_ERR, ctx->request->connection->log, 0, "a2a reply %s",
            b->failed == NGX_HTTP_A2A_BUF_TOO_LARGE ? "is too large"
                                                    : "does not fit in memory");

        ngx_http_a2a_finalize(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
        return;
    }

    ngx_http_a2a_reply_held(ctx, status, "application/json", &b->str, b->size);
}


void
ngx_http_a2a_reply_error(ngx_http_a2a_ctx_t *ctx, ngx_uint_t status,
                         const char *fmt, ...)
{
    u_char             text[512], *end;
    va_list            args;
    ngx_str_t          s;
    ngx_http_a2a_buf_t b;

    va_start(args, fmt);
    end = ngx_vslprintf(text, text + sizeof(text), fmt, args);
    va_end(args);

    s.data = text;
    s.len = ngx_http_a2a_utf8_whole(text, end - text);

    ngx_http_a2a_reply_buf(ctx, &b);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_string(&b, "error", &s);
    ngx_http_a2a_json_object_end(&b);

    ngx_http_a2a_reply_json(ctx, status, &b);
}


void
ngx_http_a2a_reply_allow(ngx_http_a2a_ctx_t *ctx, const char *allow)
{
    ngx_str_t           methods;
    ngx_http_request_t *r = ctx->request;

    static ngx_str_t headers = ngx_string(
        "Content-Type, Authorization, A2A-Version, A2A-Extensions, "
        "X-A2A-Extensions, Idempotency-Key, Last-Event-ID, traceparent, "
        "tracestate");

    methods.data = (u_char *) allow;
    methods.len = ngx_strlen(allow);

    /* no origin is allowed: that is for add_header, where one is wanted */

    if (ngx_http_a2a_reply_header(r, "Allow", &methods) != NGX_OK
        || (r->method == NGX_HTTP_OPTIONS
            && (ngx_http_a2a_reply_header(r, "Access-Control-Allow-Methods",
                                          &methods)
                    != NGX_OK
                || ngx_http_a2a_reply_header(r, "Access-Control-Allow-Headers",
                                             &headers)
                       != NGX_OK)))
    {
        ngx_http_a2a_finalize(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);

    } else if (r->method == NGX_HTTP_OPTIONS) {
        ngx_http_a2a_reply(ctx, NGX_HTTP_NO_CONTENT, NULL, NULL);

    } else {
        ngx_http_a2a_reply_error(ctx, NGX_HTTP_NOT_ALLOWED,
                                 "Method not allowed; this route takes %s",
                                 allow);
    }
}
