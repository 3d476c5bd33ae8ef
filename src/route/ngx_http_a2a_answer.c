
/* Reads a chat reply: its framing, and what it adds up to. */


#include "route/ngx_http_a2a_answer.h"


#define NGX_HTTP_A2A_MAX_IMAGES     32
#define NGX_HTTP_A2A_MAX_REFUSAL    1024
#define NGX_HTTP_A2A_MAX_ERROR_BODY 65536


ngx_int_t
ngx_http_a2a_answer_fault(ngx_http_a2a_answer_t *reply, const char *fault)
{
    if (!reply->failed) {
        reply->failed = 1;
        reply->fault = fault;
    }

    return NGX_ERROR;
}


ngx_int_t
ngx_http_a2a_answer_no_memory(ngx_http_a2a_answer_t *reply)
{
    reply->no_memory = 1;

    return ngx_http_a2a_answer_fault(reply, "out of memory");
}


ngx_int_t
ngx_http_a2a_answer_oversized(ngx_http_a2a_answer_t *reply, const char *fault)
{
    reply->oversized = (reply->status / 100 == 2);

    return ngx_http_a2a_answer_fault(reply, fault);
}


ngx_int_t
ngx_http_a2a_answer_check(ngx_http_a2a_answer_t *reply, ngx_http_a2a_buf_t *b,
                          const char *too_large)
{
    if (b->failed == NGX_HTTP_A2A_BUF_NO_MEMORY) {
        return ngx_http_a2a_answer_no_memory(reply);
    }

    return b->failed ? ngx_http_a2a_answer_oversized(reply, too_large) : NGX_OK;
}


void
ngx_http_a2a_answer_keep(ngx_http_a2a_answer_t *reply, ngx_str_t *name,
                         ngx_str_t *value)
{
    size_t size;

    if (name->data || value->len == 0) {
        return;
    }

    size = ngx_min(value->len, NGX_HTTP_A2A_NAME_MAX);

    name->data = ngx_pnalloc(reply->pool, size);

    if (name->data) {
        name->len = ngx_http_a2a_clean(name->data, size, value);
    }
}


void
ngx_http_a2a_answer_name(ngx_http_a2a_answer_t *reply, ngx_str_t *name,
                         ngx_http_a2a_span_t *value)
{
    ngx_str_t s;

    if (value && name->len == 0 && ngx_http_a2a_span_text(value, &s)) {
        ngx_http_a2a_answer_keep(reply, name, &s);
    }
}


int64_t
ngx_http_a2a_answer_count(ngx_http_a2a_span_t *object, const char *key)
{
    double               n;
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_span_member(object, key);
    n = ngx_http_a2a_span_is_number(value) ? ngx_http_a2a_span_number(value)
                                           : -1;

    return n >= 0 && n <= NGX_HTTP_A2A_MAX_TOKENS ? (int64_t) n
                                                  : NGX_HTTP_A2A_UNKNOWN;
}


void
ngx_http_a2a_answer_unseen(ngx_http_a2a_answer_t *reply,
                           ngx_http_a2a_span_t   *value)
{
    ngx_str_t s;

    if (value && ngx_http_a2a_span_text(value, &s)) {
        reply->seen_tokens += ngx_http_a2a_text_tokens(&s);
    }
}


void
ngx_http_a2a_answer_finish(ngx_http_a2a_answer_t *reply,
                           ngx_http_a2a_span_t   *reason)
{
    ngx_str_t s;

    if (reason && ngx_http_a2a_span_text(reason, &s) && s.len
        && (reply->finish_reason.len == 0
            || ngx_http_a2a_is(&reply->finish_reason, "stop"))
        && !ngx_http_a2a_is(&s, "null"))
    {
        reply->finish_reason.data = reply->finish_text;
        reply->finish_reason.len = ngx_http_a2a_clean(
            reply->finish_text, sizeof(reply->finish_text), &s);
    }
}


void
ngx_http_a2a_answer_refusal(ngx_http_a2a_answer_t *reply,
                            ngx_http_a2a_span_t   *value)
{
    ngx_str_t s;

    if (value && ngx_http_a2a_span_text(value, &s)) {
        reply->seen_tokens += ngx_http_a2a_text_tokens(&s);

        s.len =
            ngx_min(s.len, NGX_HTTP_A2A_MAX_REFUSAL - reply->refusal.str.len);
        ngx_http_a2a_buf_str(&reply->refusal, &s);
    }
}


static ngx_int_t
ngx_http_a2a_answer_append(ngx_http_a2a_answer_t *reply, ngx_str_t text)
{
    if (text.len == 0) {
        return NGX_OK;
    }

    reply->seen_tokens += ngx_http_a2a_text_tokens(&text);
    reply->text_bytes += text.len;
    reply->visible = reply->visible || !ngx_http_a2a_is_blank(&text);

    if (reply->streamed) {
        ngx_crc32_update(&reply->text_crc, text.data, text.len);

        if (reply->emit && !reply->keeps) {
            return reply->emit(reply, &text);
        }
    }

    ngx_http_a2a_buf_str(&reply->text, &text);

    if (ngx_http_a2a_answer_check(reply, &reply->text,
                                  "the answer is too large")
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    return reply->streamed && reply->emit ? reply->emit(reply, &text) : NGX_OK;
}


ngx_int_t
ngx_http_a2a_answer_text(ngx_http_a2a_answer_t *reply,
                         ngx_http_a2a_span_t *value, size_t skip)
{
    ngx_str_t text[2];

    if (!ngx_http_a2a_span_text(value, &text[1]) || text[1].len <= skip) {
        return NGX_OK;
    }

    /* a text that starts over has the character that was cut */

    if (skip) {
        reply->pieces.high = 0;
    }

    ngx_http_a2a_span_piece(value, &reply->pieces, text);

    skip = ngx_min(skip, text[1].len);
    text[1].data += skip;
    text[1].len -= skip;

    return ngx_http_a2a_answer_append(reply, text[0]) == NGX_OK
               ? ngx_http_a2a_answer_append(reply, text[1])
               : NGX_ERROR;
}


/* a character that was begun and never ended becomes U+FFFD */

static void
ngx_http_a2a_answer_end_pieces(ngx_http_a2a_answer_t *reply)
{
    ngx_uint_t                i;
    ngx_http_a2a_tool_call_t *call;

    static ngx_str_t replacement = ngx_string(NGX_HTTP_A2A_REPLACEMENT);

    for (i = 0; reply->tool_calls && i < reply->tool_calls->nelts; i++) {
        call = (ngx_http_a2a_tool_call_t *) reply->tool_calls->elts + i;

        if (call->pieces.high) {
            ngx_http_a2a_buf_str(&call->arguments, &replacement);
            (void) ngx_http_a2a_answer_check(reply, &call->arguments,
                                             "the tool calls are too large");
        }
    }

    if (reply->pieces.high) {
        (void) ngx_http_a2a_answer_append(reply, replacement);
    }
}


ngx_int_t
ngx_http_a2a_answer_image(ngx_http_a2a_answer_t *reply,
                          ngx_http_a2a_span_t   *url)
{
    ngx_str_t s, *image;

    if (!ngx_http_a2a_span_text(url, &s) || s.len == 0) {
        return NGX_OK;
    }

    if (reply->images == NULL) {
        reply->images = ngx_array_create(reply->pool, 1, sizeof(ngx_str_t));
        if (reply->images == NULL) {
            return ngx_http_a2a_answer_no_memory(reply);
        }
    }

    reply->other_bytes += s.len;

    if (reply->images->nelts == NGX_HTTP_A2A_MAX_IMAGES
        || reply->other_bytes > reply->text.max)
    {
        return ngx_http_a2a_answer_oversized(reply, "the images are too large");
    }

    image = ngx_array_push(reply->images);

    return image && ngx_http_a2a_copy(reply->pool, image, &s) == NGX_OK
               ? NGX_OK
               : ngx_http_a2a_answer_no_memory(reply);
}


static ngx_int_t
ngx_http_a2a_answer_json(ngx_http_a2a_answer_t *reply, ngx_str_t *text)
{
    ngx_int_t            rc;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *root;

    root = ngx_http_a2a_scan(&scan, NULL, text);

    if (root == NULL) {
        return scan.no_memory ? ngx_http_a2a_answer_no_memory(reply)
                              : ngx_http_a2a_answer_fault(
                                  reply, "the reply is not valid JSON");
    }

    /* Google may wrap an error in an array */

    if (ngx_http_a2a_span_get(ngx_http_a2a_span_first(root), "error")) {
        rc = ngx_http_a2a_answer_error(reply, root);

    } else if (reply->api == NGX_HTTP_A2A_API_ANTHROPIC) {
        rc = ngx_http_a2a_anthropic_read(reply, root);

    } else if (reply->api == NGX_HTTP_A2A_API_RESPONSES) {
        rc = ngx_http_a2a_responses_read(reply, root);

    } else {
        rc = ngx_http_a2a_openai_read(reply, root);
    }

    ngx_http_a2a_scan_free(&scan);

    return rc;
}


static ngx_int_t
ngx_http_a2a_answer_event(ngx_http_a2a_sse_t *sse, ngx_str_t *name,
                          ngx_str_t *data)
{
    ngx_str_t              text;
    ngx_http_a2a_answer_t *reply;

    reply = sse->data;

    if (reply->closed) {
        return NGX_OK;
    }

    if (ngx_http_a2a_is(name, "error")) {
        return ngx_http_a2a_answer_error_text(reply, data);
    }

    text = *data;
    ngx_http_a2a_trim(&text);

    if (ngx_http_a2a_is(&text, "[DONE]")) {
        reply->closed = 1;
        return NGX_OK;
    }

    /* some proxies wrap the comments that keep a stream alive in events */

    if (text.len == 0 || (text.data[0] != '{' && text.data[0] != '[')
        || ngx_http_a2a_is(name, "ping"))
    {
        if (ngx_http_a2a_take(&text, ":")) {
            ngx_http_a2a_gateway_comment(reply, text);
        }

        return NGX_OK;
    }

    return ngx_http_a2a_answer_json(reply, &text) == NGX_ERROR ? NGX_ERROR
                                                               : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_answer_field(ngx_http_a2a_sse_t *sse, ngx_str_t *name,
                          ngx_str_t *value)
{
    /* older llama.cpp writes "error:" in place of "data:" */

    if (ngx_http_a2a_is(name, "error")) {
        return ngx_http_a2a_answer_error_text(sse->data, value);
    }

    if (name->len == 0) {
        ngx_http_a2a_gateway_comment(sse->data, *value);
    }

    return NGX_OK;
}


void
ngx_http_a2a_answer_init(ngx_http_a2a_answer_t *reply, ngx_pool_t *pool,
                         ngx_uint_t api, size_t max)
{
    ngx_memzero(reply, sizeof(ngx_http_a2a_answer_t));

    reply->pool = pool;
    reply->api = api;
    reply->tokens.input = NGX_HTTP_A2A_UNKNOWN;
    reply->tokens.output = NGX_HTTP_A2A_UNKNOWN;
    reply->cost = NGX_HTTP_A2A_UNKNOWN;
    reply->gateway.input_tokens = NGX_HTTP_A2A_UNKNOWN;
    reply->error.retry_after = NGX_HTTP_A2A_UNKNOWN;

    ngx_http_a2a_buf_init(&reply->text, pool, 64, max);
    ngx_http_a2a_buf_init(&reply->body, pool, 256, max);
    ngx_http_a2a_buf_init(&reply->refusal, pool, 128,
                          NGX_HTTP_A2A_MAX_REFUSAL + 1);
}


void
ngx_http_a2a_answer_head(ngx_http_a2a_answer_t *reply, ngx_uint_t status,
                         ngx_str_t *type, ngx_list_t *headers)
{
    ngx_str_t name;

    name = *type;

    reply->status = status;
    reply->labeled_stream = ngx_http_a2a_take(&name, "text/event-stream");

    if (status / 100 != 2) {
        reply->sniffed = 1;
        reply->body.max = NGX_HTTP_A2A_MAX_ERROR_BODY;
    }

    ngx_http_a2a_gateway_headers(reply, headers);
}


/* servers mislabel replies, so the first byte that means anything decides */

static u_char *
ngx_http_a2a_answer_sniff(ngx_http_a2a_answer_t *reply, u_char *p, u_char *last)
{
    while (p < last && (*p <= ' ' || *p == 0xef || *p == 0xbb || *p == 0xbf)) {
        p++;
    }

    if (p == last) {
        return p;
    }

    reply->sniffed = 1;

    if (*p == '{' || *p == '['
        || !(reply->labeled_stream || ngx_strchr("de:", *p))) {
        return p;
    }

    reply->streamed = 1;

    ngx_http_a2a_sse_init(&reply->sse, reply->pool, reply->body.max);

    reply->sse.event = ngx_http_a2a_answer_event;
    reply->sse.field = ngx_http_a2a_answer_field;
    reply->sse.data = reply;

    return p;
}


static ngx_int_t
ngx_http_a2a_answer_sse_result(ngx_http_a2a_answer_t *reply, ngx_int_t rc)
{
    if (rc == NGX_OK || reply->failed) {
        return rc == NGX_OK ? NGX_OK : NGX_ERROR;
    }

    return rc == NGX_ABORT
               ? ngx_http_a2a_answer_oversized(reply, "the reply is too large")
               : ngx_http_a2a_answer_no_memory(reply);
}


ngx_int_t
ngx_http_a2a_answer_feed(ngx_http_a2a_answer_t *reply, u_char *p, size_t len)
{
    u_char *last;

    last = p + len;

    if (!reply->sniffed) {
        p = ngx_http_a2a_answer_sniff(reply, p, last);
    }

    if (p == last) {
        return NGX_OK;
    }

    if (reply->streamed) {
        return ngx_http_a2a_answer_sse_result(
            reply, ngx_http_a2a_sse_feed(&reply->sse, p, last - p));
    }

    ngx_http_a2a_buf_add(&reply->body, p, last - p);

    /* an answer is billed whether or not we can keep it */

    if (reply->body.failed == NGX_HTTP_A2A_BUF_TOO_LARGE
        && reply->status / 100 == 2)
    {
        reply->seen_tokens = reply->body.max / 4;
    }

    return ngx_http_a2a_answer_check(reply, &reply->body,
                                     "the reply is too large");
}


/*
 * "[DONE]" proves nothing: gateways send it after their provider has died.
 * Without a finish reason, only a count that was measured shows that the model
 * came to its end, and OmniRoute makes counts up.
 */

static void
ngx_http_a2a_answer_end_stream(ngx_http_a2a_answer_t *reply, ngx_uint_t whole)
{
    if (whole) {
        (void) ngx_http_a2a_answer_sse_result(
            reply, ngx_http_a2a_sse_end(&reply->sse));
    }

    reply->finished =
        reply->finish_reason.len
        || (reply->closed
            && (reply->api == NGX_HTTP_A2A_API_ANTHROPIC
                || (reply->counted && reply->tokens.output > 0
                    && !reply->estimated && !reply->gateway.omniroute)));

    if ((whole || reply->closed) && !reply->finished) {
        (void) ngx_http_a2a_answer_fault(
            reply, "the stream ended before the answer was finished");
    }
}


void
ngx_http_a2a_answer_end(ngx_http_a2a_answer_t *reply, ngx_uint_t whole)
{
    if (reply->failed || reply->status == 0) {
        /* there is nothing more to read */

    } else if (reply->status / 100 != 2) {
        (void) ngx_http_a2a_answer_error_text(reply, &reply->body.str);

    } else if (reply->streamed) {
        ngx_http_a2a_answer_end_stream(reply, whole);

    } else if (whole && reply->body.str.len == 0) {
        (void) ngx_http_a2a_answer_fault(reply, "the reply is empty");

    } else if (whole) {
        reply->finished = 1;
        reply->counted = 1;

        if (ngx_http_a2a_answer_json(reply, &reply->body.str) != NGX_OK) {
            (void) ngx_http_a2a_answer_fault(
                reply, "the reply is not a chat completion");
        }
    }

    if (reply->finished && !reply->failed) {
        ngx_http_a2a_answer_end_pieces(reply);
    }

    reply->priced = reply->cost >= 0 && reply->finished && reply->counted;

    ngx_http_a2a_gateway_figures(reply);
}
