
#include "route/ngx_http_a2a_tally.h"


/* the largest integer that the scanner reads */
#define NGX_HTTP_A2A_STORED_MAX INT64_C(999999999999999999)

/* these are stored: never renumber them */
#define NGX_HTTP_A2A_TALLY_CALLED    0x01
#define NGX_HTTP_A2A_TALLY_PRICED    0x02
#define NGX_HTTP_A2A_TALLY_UNPRICED  0x04
#define NGX_HTTP_A2A_TALLY_ESTIMATED 0x08
#define NGX_HTTP_A2A_TALLY_BILLED    0x10
#define NGX_HTTP_A2A_TALLY_GUESSED   0x20


void
ngx_http_a2a_tally_init(ngx_http_a2a_tally_t *tally, ngx_pool_t *pool,
                        size_t max)
{
    ngx_memzero(tally, sizeof(ngx_http_a2a_tally_t));

    tally->budget = NGX_HTTP_A2A_UNKNOWN;
    tally->estimate = NGX_HTTP_A2A_UNKNOWN;

    ngx_queue_init(&tally->waiting);
    ngx_http_a2a_buf_init(&tally->trace, pool, 256, max);
}


static void
ngx_http_a2a_tally_put(ngx_http_a2a_buf_t *b, const char *key, int64_t n,
                       int64_t usual)
{
    if (n != usual) {
        ngx_http_a2a_json_int(b, key, ngx_min(n, NGX_HTTP_A2A_STORED_MAX));
    }
}


static int64_t
ngx_http_a2a_tally_get(ngx_http_a2a_span_t *object, const char *key,
                       int64_t usual)
{
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_span_member(object, key);

    return value ? ngx_max(ngx_http_a2a_span_integer(value), usual) : usual;
}


void
ngx_http_a2a_tally_encode(ngx_http_a2a_buf_t *b, ngx_http_a2a_tally_t *tally)
{
    size_t     from;
    ngx_str_t *trace = &tally->trace.str;

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_int(b, "flags",
                          tally->called * NGX_HTTP_A2A_TALLY_CALLED
                              | tally->priced * NGX_HTTP_A2A_TALLY_PRICED
                              | tally->unpriced * NGX_HTTP_A2A_TALLY_UNPRICED
                              | tally->estimated * NGX_HTTP_A2A_TALLY_ESTIMATED
                              | tally->billed * NGX_HTTP_A2A_TALLY_BILLED
                              | tally->guessed * NGX_HTTP_A2A_TALLY_GUESSED);

    ngx_http_a2a_tally_put(b, "budget", tally->budget, NGX_HTTP_A2A_UNKNOWN);
    ngx_http_a2a_tally_put(b, "estimate", tally->estimate,
                           NGX_HTTP_A2A_UNKNOWN);
    ngx_http_a2a_tally_put(b, "unestimated", tally->unestimated != 0, 0);
    ngx_http_a2a_tally_put(b, "spent", tally->spent, 0);
    ngx_http_a2a_tally_put(b, "held",
                           tally->held.amount + tally->inherited.amount, 0);
    ngx_http_a2a_tally_put(
        b, "unbounded", tally->held.unbounded || tally->inherited.unbounded, 0);
    ngx_http_a2a_tally_put(b, "input", tally->tokens.input, 0);
    ngx_http_a2a_tally_put(b, "output", tally->tokens.output, 0);
    ngx_http_a2a_tally_put(b, "cache_read", tally->tokens.cache_read, 0);
    ngx_http_a2a_tally_put(b, "cache_write", tally->tokens.cache_write, 0);

    b->failed |= tally->trace.failed;

    if (trace->len > tally->encoded) {
        from = tally->encoded + (tally->encoded != 0);

        ngx_http_a2a_json_array(b, "trace");
        ngx_http_a2a_buf_add(b, trace->data + from, trace->len - from);
        ngx_http_a2a_json_array_end(b);
    }

    ngx_http_a2a_json_object_end(b);

    if (!b->failed) {
        tally->encoded = trace->len;
    }
}


ngx_int_t
ngx_http_a2a_tally_decode(ngx_http_a2a_tally_t *tally, ngx_str_t *stored)
{
    int64_t              flags, budget;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *root, *trace, *item;

    root = ngx_http_a2a_scan(&scan, NULL, stored);
    flags = ngx_http_a2a_tally_get(root, "flags", -1);

    if (flags < 0) {
        ngx_http_a2a_scan_free(&scan);
        return scan.no_memory ? NGX_ERROR : NGX_DECLINED;
    }

    tally->called = (flags & NGX_HTTP_A2A_TALLY_CALLED) != 0;
    tally->priced = (flags & NGX_HTTP_A2A_TALLY_PRICED) != 0;
    tally->unpriced = (flags & NGX_HTTP_A2A_TALLY_UNPRICED) != 0;
    tally->estimated = (flags & NGX_HTTP_A2A_TALLY_ESTIMATED) != 0;
    tally->billed = (flags & NGX_HTTP_A2A_TALLY_BILLED) != 0;
    tally->guessed = (flags & NGX_HTTP_A2A_TALLY_GUESSED) != 0;

    budget = ngx_http_a2a_tally_get(root, "budget", NGX_HTTP_A2A_UNKNOWN);

    tally->budget = budget < 0 ? tally->budget : budget;
    tally->estimate =
        ngx_http_a2a_tally_get(root, "estimate", NGX_HTTP_A2A_UNKNOWN);
    tally->unestimated = (ngx_http_a2a_tally_get(root, "unestimated", 0) != 0);
    tally->spent = ngx_http_a2a_tally_get(root, "spent", 0);
    tally->inherited.amount = ngx_http_a2a_tally_get(root, "held", 0);
    tally->inherited.unbounded =
        (ngx_http_a2a_tally_get(root, "unbounded", 0) != 0);
    tally->tokens.input = ngx_http_a2a_tally_get(root, "input", 0);
    tally->tokens.output = ngx_http_a2a_tally_get(root, "output", 0);
    tally->tokens.cache_read = ngx_http_a2a_tally_get(root, "cache_read", 0);
    tally->tokens.cache_write = ngx_http_a2a_tally_get(root, "cache_write", 0);

    trace = ngx_http_a2a_span_member(root, "trace");

    ngx_http_a2a_each_element (item, trace) {
        ngx_http_a2a_json_span(&tally->trace, NULL, item);
    }

    ngx_http_a2a_scan_free(&scan);

    tally->encoded = tally->trace.str.len;

    return tally->trace.failed ? NGX_ERROR : NGX_OK;
}


/* under a budget, every call that can cost anything is stored as a hold */

void
ngx_http_a2a_tally_lost(ngx_http_a2a_tally_t *tally)
{
    if (tally->budget < 0 || tally->inherited.unbounded) {
        tally->unpriced = 1;
    }

    if (tally->inherited.amount) {
        ngx_http_a2a_money_add(tally->spent, tally->inherited.amount);

        tally->priced = 1;
        tally->estimated = 1;
    }

    tally->inherited.amount = 0;
    tally->inherited.unbounded = 0;
}


ngx_http_a2a_money_t
ngx_http_a2a_tally_actual(ngx_http_a2a_tally_t *tally)
{
    return (!tally->called || tally->priced) && !tally->unpriced
               ? tally->spent
               : NGX_HTTP_A2A_UNKNOWN;
}


void
ngx_http_a2a_tally_cost(ngx_http_a2a_tally_t *tally, ngx_str_t *cost)
{
    ngx_str_null(cost);

    if (tally->priced && !tally->unpriced) {
        cost->data = tally->cost_text;
        cost->len = ngx_http_a2a_money_print(tally->cost_text, tally->spent)
                    - tally->cost_text;
    }
}


ngx_http_a2a_money_t
ngx_http_a2a_tally_room(ngx_http_a2a_tally_t *tally)
{
    ngx_http_a2a_money_t room;

    if (tally->budget < 0) {
        return NGX_HTTP_A2A_UNKNOWN;
    }

    room = ngx_max(tally->budget - tally->spent, 0) - tally->inherited.amount;

    return ngx_max(room, 0);
}


void
ngx_http_a2a_tally_hold(ngx_http_a2a_tally_t *tally, ngx_http_a2a_claim_t *hold,
                        ngx_http_a2a_money_t amount, ngx_uint_t unbounded)
{
    if ((amount < hold->amount || unbounded < hold->unbounded)
        && !ngx_queue_empty(&tally->waiting))
    {
        ngx_queue_add(&ngx_posted_events, &tally->waiting);
        ngx_queue_init(&tally->waiting);
    }

    tally->held.amount += amount - hold->amount;
    tally->held.unbounded += unbounded - hold->unbounded;

    hold->amount = amount;
    hold->unbounded = unbounded;
}


void
ngx_http_a2a_tally_trace(ngx_http_a2a_tally_t *tally, ngx_http_a2a_buf_t *b,
                         const char *key)
{
    b->failed |= tally->trace.failed;

    ngx_http_a2a_json_array(b, key);
    ngx_http_a2a_buf_str(b, &tally->trace.str);
    ngx_http_a2a_json_array_end(b);
}


void
ngx_http_a2a_tally_members(ngx_http_a2a_tally_t *tally, ngx_http_a2a_buf_t *b)
{
    ngx_http_a2a_tokens_t *tokens = &tally->tokens;

    ngx_http_a2a_json_object(b, "cost_envelope");
    ngx_http_a2a_json_money(b, "estimated",
                            tally->unestimated ? NGX_HTTP_A2A_UNKNOWN
                                               : tally->estimate);
    ngx_http_a2a_json_money(b, "actual", ngx_http_a2a_tally_actual(tally));

    if (tally->estimated && !tally->unpriced) {
        ngx_http_a2a_json_bool(b, "actual_is_estimate", 1);
    }

    ngx_http_a2a_buf_literal(b, ",\"currency\":\"USD\"}");

    ngx_http_a2a_tally_trace(tally, b, "resilience_trace");

    if (!tally->billed) {
        return;
    }

    ngx_http_a2a_json_object(b, "usage");
    ngx_http_a2a_json_int(b, "input_tokens", tokens->input);
    ngx_http_a2a_json_int(b, "output_tokens", tokens->output);

    if (tokens->cache_read) {
        ngx_http_a2a_json_int(b, "cache_read_tokens", tokens->cache_read);
    }

    if (tokens->cache_write) {
        ngx_http_a2a_json_int(b, "cache_write_tokens", tokens->cache_write);
    }

    ngx_http_a2a_json_bool(b, "estimated", tally->guessed);
    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_tally_metadata(ngx_http_a2a_tally_t *tally, ngx_http_a2a_buf_t *b)
{
    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_tally_members(tally, b);
    ngx_http_a2a_json_object_end(b);
}
