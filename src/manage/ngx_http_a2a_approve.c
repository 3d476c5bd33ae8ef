
/* POST of the management's "/tasks/ID/approve": a decision on tool calls. */

#include "manage/ngx_http_a2a_management.h"


/* far more than the calls of one round */
#define NGX_HTTP_A2A_APPROVE_IDS 1024

#define ngx_http_a2a_bad_decision(err, why)                                    \
    ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS, "Invalid decision: %s",   \
                       why)


typedef struct {
    ngx_uint_t   approved;
    ngx_array_t *ids; /* ngx_str_t; or NULL, for whatever the task asks */
} ngx_http_a2a_approve_t;


static ngx_int_t
ngx_http_a2a_approve_ids(ngx_pool_t *pool, ngx_http_a2a_span_t *list,
                         ngx_array_t **ids, ngx_http_a2a_error_t *err)
{
    size_t               n;
    ngx_str_t           *id;
    ngx_http_a2a_span_t *element;

    n = ngx_http_a2a_span_elements(list);

    if (n == 0 || n > NGX_HTTP_A2A_APPROVE_IDS) {
        goto invalid;
    }

    *ids = ngx_array_create(pool, n, sizeof(ngx_str_t));
    if (*ids == NULL) {
        return ngx_http_a2a_no_memory(err);
    }

    (*ids)->nelts = n;
    id = (*ids)->elts;

    ngx_http_a2a_each_element (element, list) {
        if (!ngx_http_a2a_span_text(element, id++)) {
            goto invalid;
        }
    }

    return NGX_OK;

invalid:

    return ngx_http_a2a_bad_decision(
        err, "\"ids\" must list the ids of the calls that wait, as strings");
}


static ngx_int_t
ngx_http_a2a_approve_members(ngx_pool_t *pool, ngx_http_a2a_span_t *body,
                             ngx_http_a2a_approve_t *decision,
                             ngx_http_a2a_error_t   *err)
{
    ngx_http_a2a_span_t *key, *value;

    value = ngx_http_a2a_span_get(body, "approved");
    decision->approved = ngx_http_a2a_span_is(value, TRUE);

    if (!decision->approved && !ngx_http_a2a_span_is(value, FALSE)) {
        return ngx_http_a2a_bad_decision(err,
                                         "\"approved\" must be true or false");
    }

    /* were a misspelt "ids" ignored, this could approve what nobody has seen */

    ngx_http_a2a_each_key (key, body) {
        if (!ngx_http_a2a_is(key, "approved") && !ngx_http_a2a_is(key, "ids")) {
            return ngx_http_a2a_bad_decision(
                err, "its only members are \"approved\" and \"ids\"");
        }
    }

    value = ngx_http_a2a_span_member(body, "ids");

    return value ? ngx_http_a2a_approve_ids(pool, value, &decision->ids, err)
                 : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_approve_start(ngx_http_a2a_ctx_t *ctx)
{
    ngx_int_t              rc;
    ngx_pool_t            *pool = ctx->request->pool;
    ngx_http_a2a_scan_t    scan;
    ngx_http_a2a_span_t   *body;
    ngx_http_a2a_error_t  *err = &ctx->query.error;
    ngx_http_a2a_approve_t decision = { 0, NULL };

    if (!ngx_http_a2a_body_is_json(ctx)) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_CONTENT_TYPE,
                                  "Content-Type must be application/json");
    }

    body = ngx_http_a2a_scan(&scan, pool, &ctx->body);

    if (body == NULL) {
        return scan.no_memory ? ngx_http_a2a_no_memory(err)
                              : ngx_http_a2a_error(
                                  err, NGX_HTTP_A2A_ERR_PARSE,
                                  "Invalid decision: expected JSON such as "
                                  "{\"approved\":true} (%V)",
                                  &scan.why);
    }

    rc = ngx_http_a2a_approve_members(pool, body, &decision, err);

    ngx_http_a2a_scan_free(&scan);

    if (rc != NGX_OK) {
        return NGX_ERROR;
    }

    if (!ctx->agent->enabled) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_NOT_FOUND, "");
    }

    return ngx_http_a2a_task_decide(&ctx->query, ctx->data, decision.approved,
                                    decision.ids);
}


static void
ngx_http_a2a_approve_reply(ngx_http_a2a_query_t *q)
{
    /* the task goes on, and this request does not follow it */

    ngx_http_a2a_query_end(q);
    ngx_http_a2a_task_reply(q);
}


void
ngx_http_a2a_approve_route(ngx_http_a2a_ctx_t *ctx)
{
    ctx->query.handler = ngx_http_a2a_approve_reply;

    if (ngx_http_a2a_approve_start(ctx) != NGX_OK) {
        ngx_http_a2a_task_reply(&ctx->query);
    }
}
