
/* GET of the management's "/usage": the ledger. */


#include "manage/ngx_http_a2a_management.h"


#define NGX_HTTP_A2A_USAGE_DAYS     30
#define NGX_HTTP_A2A_USAGE_DAYS_MAX 366

/* a page of owners' rows ends with the read that takes it this far */
#define NGX_HTTP_A2A_USAGE_PAGE 20000


typedef struct {
    ngx_array_t rows;     /* ngx_http_a2a_usage_t */
    int64_t     last_day; /* that was asked for */
    ngx_uint_t  by_owner;
} ngx_http_a2a_usage_page_t;


static int
ngx_http_a2a_usage_compare(const ngx_str_t *a, const ngx_str_t *b)
{
    if (a->len == 0 || b->len == 0) {
        return (a->len != 0) - (b->len != 0);
    }

    return (int) ngx_memn2cmp(a->data, b->data, a->len, b->len);
}


static int ngx_libc_cdecl
ngx_http_a2a_usage_order(const void *one, const void *two)
{
    int                         rc;
    const ngx_http_a2a_usage_t *a = one, *b = two;

    if (a->day != b->day) {
        return a->day < b->day ? -1 : 1;
    }

    rc = ngx_http_a2a_usage_compare(&a->owner, &b->owner);
    rc = rc ? rc : ngx_http_a2a_usage_compare(&a->provider, &b->provider);

    return rc ? rc : ngx_http_a2a_usage_compare(&a->model, &b->model);
}


static void
ngx_http_a2a_usage_day(ngx_http_a2a_buf_t *b, const char *key,
                       ngx_http_a2a_time_t day)
{
    u_char    time[NGX_HTTP_A2A_TIME_LEN];
    ngx_str_t date;

    (void) ngx_http_a2a_time_print(time, day * NGX_HTTP_A2A_DAY);

    date.data = time;
    date.len = NGX_HTTP_A2A_DATE_LEN;

    ngx_http_a2a_json_string(b, key, &date);
}


/* "owner" is NULL if rows have none */

static void
ngx_http_a2a_usage_row(ngx_http_a2a_buf_t *b, ngx_http_a2a_usage_t *row,
                       ngx_str_t *owner)
{
    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_usage_day(b, "day", (ngx_http_a2a_time_t) row->day);

    if (owner) {
        ngx_http_a2a_json_nullable(b, "owner", owner);
    }

    ngx_http_a2a_json_nullable(b, "provider", &row->provider);
    ngx_http_a2a_json_nullable(b, "model", &row->model);
    ngx_http_a2a_json_int(b, "requests", row->requests);
    ngx_http_a2a_json_int(b, "failures", row->failures);
    ngx_http_a2a_json_int(b, "fallbacks", row->fallbacks);
    ngx_http_a2a_json_int(b, "unpriced", row->unpriced);
    ngx_http_a2a_json_int(b, "estimated", row->estimated);
    ngx_http_a2a_json_int(b, "inputTokens", row->input_tokens);
    ngx_http_a2a_json_int(b, "outputTokens", row->output_tokens);
    ngx_http_a2a_json_money(
        b, "cost",
        row->cost == 0 && row->unpriced ? NGX_HTTP_A2A_UNKNOWN : row->cost);
    ngx_http_a2a_json_object_end(b);
}


/* "read" is the last read of the store */

static void
ngx_http_a2a_usage_reply(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_op_usage_t *read)
{
    ngx_uint_t                 i;
    ngx_http_a2a_buf_t         b;
    ngx_http_a2a_usage_t      *row;
    ngx_http_a2a_usage_page_t *page = ctx->data;

    ngx_qsort(page->rows.elts, page->rows.nelts, sizeof(ngx_http_a2a_usage_t),
              ngx_http_a2a_usage_order);

    ngx_http_a2a_reply_buf(ctx, &b);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_usage_day(&b, "from", read->first_day);
    ngx_http_a2a_usage_day(&b, "to", page->last_day);
    ngx_http_a2a_json_cstring(&b, "scope",
                              ctx->caller.reads_all ? "all" : "own");
    ngx_http_a2a_json_bool(&b, "truncated", read->more || read->partial);

    if (read->more && read->by_owner) {
        ngx_http_a2a_buf_printf(&b, ",\"nextCursor\":\"%L.%08xi\"",
                                read->last_day, read->position);
    }

    ngx_http_a2a_json_array(&b, "usage");

    for (i = 0, row = page->rows.elts; i < page->rows.nelts; i++, row++) {
        ngx_http_a2a_usage_row(&b, row,
                               !page->by_owner ? NULL
                               : read->owner   ? read->owner
                                               : &row->owner);
    }

    ngx_http_a2a_json_array_end(&b);
    ngx_http_a2a_json_object_end(&b);

    ngx_http_a2a_reply_json(ctx, NGX_HTTP_OK, &b);
}


static void
ngx_http_a2a_usage_read(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_ctx_t        *ctx = op->data;
    ngx_http_a2a_error_t       err;
    ngx_http_a2a_usage_t      *rows;
    ngx_http_a2a_usage_page_t *page = ctx->data;

    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        (void) ngx_http_a2a_store_error(op, &err);
        ngx_http_a2a_management_error(ctx, &err, NULL);
        return;
    }

    if (op->usage.nrows) {
        rows = ngx_array_push_n(&page->rows, op->usage.nrows);
        if (rows == NULL) {
            ngx_http_a2a_reply_no_memory(ctx);
            return;
        }

        ngx_memcpy(rows, op->usage.rows,
                   op->usage.nrows * sizeof(ngx_http_a2a_usage_t));
    }

    if (op->usage.by_owner && op->usage.more
        && page->rows.nelts < NGX_HTTP_A2A_USAGE_PAGE)
    {
        ngx_http_a2a_store_submit(op);
        return;
    }

    ngx_http_a2a_usage_reply(ctx, &op->usage);
}


/* on NGX_ERROR it has replied */

static ngx_int_t
ngx_http_a2a_usage_period(ngx_http_a2a_ctx_t      *ctx,
                          ngx_http_a2a_op_usage_t *read)
{
    ngx_int_t           rc, days;
    ngx_http_a2a_time_t from, to;

    from = 0;
    to = ngx_http_a2a_now();

    if (ngx_http_a2a_time_parameter(ctx, "usage", "from", 0, &from) != NGX_OK
        || ngx_http_a2a_time_parameter(ctx, "usage", "to", 0, &to) != NGX_OK)
    {
        return NGX_ERROR;
    }

    /* for the store, 0 means no bound */
    read->last_day = ngx_max(to / NGX_HTTP_A2A_DAY, 1);

    days = from ? 0 : NGX_HTTP_A2A_USAGE_DAYS;
    rc = ngx_http_a2a_number_parameter(ctx->request, "days", &days);

    if (rc == NGX_ERROR) {
        ngx_http_a2a_reply_no_memory(ctx);
        return NGX_ERROR;
    }

    if (rc != NGX_OK
        || (from ? days != 0 : days < 1 || days > NGX_HTTP_A2A_USAGE_DAYS_MAX))
    {
        return ngx_http_a2a_reply_bad_query(
            ctx, "usage",
            from ? "days must be left out when from is given"
                 : "days must be a whole number from 1 to 366");
    }

    read->first_day =
        from ? from / NGX_HTTP_A2A_DAY : ngx_max(read->last_day - days + 1, 0);

    if (read->first_day > read->last_day
        || read->last_day - read->first_day >= NGX_HTTP_A2A_USAGE_DAYS_MAX)
    {
        return ngx_http_a2a_reply_bad_query(
            ctx, "usage",
            "from must be within the 366 days that end with to, or else today");
    }

    return NGX_OK;
}


/* on NGX_ERROR it has replied */

static ngx_int_t
ngx_http_a2a_usage_query(ngx_http_a2a_ctx_t        *ctx,
                         ngx_http_a2a_usage_page_t *page,
                         ngx_http_a2a_op_usage_t   *read)
{
    int64_t   day;
    ngx_str_t by, position;

    if (ngx_http_a2a_parameter(ctx->request, "by", &by) != NGX_OK) {
        ngx_http_a2a_reply_no_memory(ctx);
        return NGX_ERROR;
    }

    if (by.len && !ngx_http_a2a_is_word(&by, "owner")) {
        return ngx_http_a2a_reply_bad_query(ctx, "usage", "by must be owner");
    }

    if (ngx_http_a2a_usage_period(ctx, read) != NGX_OK
        || ngx_http_a2a_owner_parameter(ctx, "usage", &read->owner) != NGX_OK
        || ngx_http_a2a_cursor_parameter(ctx, "usage", "xxxxxxxx", &day,
                                         &position)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (read->owner == NULL && !ctx->caller.reads_all) {
        read->owner = &ctx->caller.owner;
    }

    page->last_day = read->last_day;
    page->by_owner = (by.len != 0);
    read->by_owner = page->by_owner && read->owner == NULL;

    if (position.len == 0) {
        return NGX_OK;
    }

    if (!read->by_owner || day == 0 || day > read->last_day) {
        return ngx_http_a2a_reply_bad_query(
            ctx, "usage",
            "cursor must be given with the parameters of the page that it came "
            "from");
    }

    read->last_day = day;
    read->position = ngx_hextoi(position.data, position.len);

    return NGX_OK;
}


void
ngx_http_a2a_usage_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_pool_t                *pool = ctx->request->pool;
    ngx_http_a2a_op_t         *op;
    ngx_http_a2a_usage_page_t *page;

    op = ngx_http_a2a_op(ctx->agent->space, pool, NGX_HTTP_A2A_OP_USAGE);
    page = ngx_palloc(pool, sizeof(ngx_http_a2a_usage_page_t));

    if (op == NULL || page == NULL
        || ngx_array_init(&page->rows, pool, 1, sizeof(ngx_http_a2a_usage_t))
               != NGX_OK)
    {
        ngx_http_a2a_reply_no_memory(ctx);
        return;
    }

    if (ngx_http_a2a_usage_query(ctx, page, &op->usage) != NGX_OK) {
        return;
    }

    ctx->data = page;

    if (op->usage.owner
        && !ngx_http_a2a_may_read(&ctx->caller, op->usage.owner)) {
        ngx_http_a2a_usage_reply(ctx, &op->usage);
        return;
    }

    op->handler = ngx_http_a2a_usage_read;
    op->data = ctx;

    ngx_http_a2a_store_submit(op);
}
