
/*
 * A legacy client's cancel.  It may reach any worker, and names the call only
 * by an id that other clients use too.  So the task of a call has a context
 * that is made from the session and that id, and is found among its owner's.
 */

#include "http/ngx_http_a2a_client.h"
#include "mcp/ngx_http_a2a_mcpd.h"


ngx_int_t
ngx_http_a2a_mcpd_context(ngx_http_a2a_mcpd_request_t *req, ngx_str_t *id,
                          ngx_str_t *context)
{
    u_char    digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_str_t parts[] = { req->session, *id };

    ngx_http_a2a_digest(digest, parts, 2);

    return ngx_http_a2a_format(req->pool, context, "mcp-%*xs", (size_t) 16,
                               digest);
}


/* an unknown call is no error: the cancel may have crossed its response */

static void
ngx_http_a2a_mcpd_cancel_done(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_ctx_t *ctx = q->data;

    if (q->error.kind && q->error.kind != NGX_HTTP_A2A_ERR_NOT_FOUND
        && q->error.kind != NGX_HTTP_A2A_ERR_NOT_CANCELABLE)
    {
        ngx_http_a2a_mcpd_refuse(ctx, ctx->data);
        return;
    }

    ngx_http_a2a_reply(ctx, NGX_HTTP_ACCEPTED, NULL, NULL);
}


static void
ngx_http_a2a_mcpd_cancel_found(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_stored_t *task = q->items;

    q->handler = ngx_http_a2a_mcpd_cancel_done;

    if (q->error.kind || q->nitems == 0
        || ngx_http_a2a_task_cancel(q, &task->head.id) != NGX_OK)
    {
        q->handler(q);
    }
}


static void
ngx_http_a2a_mcpd_cancel_find(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_query_t        *q = &ctx->query;
    ngx_http_a2a_filter_t       *filter;
    ngx_http_a2a_mcpd_request_t *req = ctx->data;

    filter = ngx_pcalloc(req->pool, sizeof(ngx_http_a2a_filter_t));

    if (filter == NULL
        || ngx_http_a2a_mcpd_context(req, &req->canceled, &filter->context_id)
               != NGX_OK)
    {
        (void) ngx_http_a2a_no_memory(&q->error);
        ngx_http_a2a_mcpd_refuse(ctx, req);
        return;
    }

    /* the owner is set for a manager too */

    filter->owner = &ctx->caller.owner;
    filter->states = (1 << NGX_HTTP_A2A_COMPLETED) - 1;
    filter->by_update = 1;
    filter->limit = 1;

    q->handler = ngx_http_a2a_mcpd_cancel_found;

    if (ngx_http_a2a_task_list(q, filter) != NGX_OK) {
        ngx_http_a2a_mcpd_refuse(ctx, req);
    }
}


void
ngx_http_a2a_mcpd_cancel(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_mcpd_request_t *req = ctx->data;

    /*
     * without a session, the id could be that of another client with this key
     */

    if (req->session.len == 0 || req->canceled.len == 0) {
        ngx_http_a2a_reply(ctx, NGX_HTTP_ACCEPTED, NULL, NULL);

    } else if (ngx_http_a2a_client_read(ctx, 0, ngx_http_a2a_mcpd_cancel_find)
               != NGX_OK)
    {
        ngx_http_a2a_mcpd_refuse(ctx, req);
    }
}
