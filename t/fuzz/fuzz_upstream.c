/* What providers send: how it is cut into pieces must not matter. */

#include "fuzz.h"
#include "route/ngx_http_a2a_route.h"


/* clang-format off */

/* the first byte is the size of the pieces */
static ngx_str_t sse_seeds[] = {
    SEED("\1" "\xef\xbb\xbf" "event: a\r\ndata: b\r\ndata:c\r\n\r\n: d\n\n"),
    SEED("\3" "id: 1\rretry: 5\rdata\r\rdata: no end"),
};

#define DATA(...) "data: " QUOTE(__VA_ARGS__) "\n\n"

/* and here the second is the API, the status and the type */
static ngx_str_t answer_seeds[] = {
    SEED("\1\0" QUOTE({"model":"m","provider":"p","choices":[{"message":{
        "content":"hi","reasoning_content":"r","tool_calls":[{"id":"t",
        "function":{"name":"f","arguments":"{}"}}]},"finish_reason":"stop"}],
        "usage":{"prompt_tokens":1,"completion_tokens":2,"cost":0.5}})),
    SEED("\2\4" ": x-omniroute-response-cost=0.5\n\n"
        DATA({"choices":[{"delta":{"content":[{"type":"text","text":"a"}]}}]})
        DATA({"choices":[{"delta":{"tool_calls":[{"index":0,"id":"t",
            "function":{"name":"f","arguments":"{"}}]},
            "finish_reason":"tool_calls"}]})
        DATA({"choices":[],"usage":{"prompt_tokens":1,"completion_tokens":2}})
        "data: [DONE]\n\n"),
    SEED("\3\1" QUOTE({"type":"message","model":"m","stop_reason":"end_turn",
        "content":[{"type":"text","text":"hi"},
            {"type":"tool_use","id":"t","name":"f","input":{"a":1}}],
        "usage":{"input_tokens":1,"output_tokens":2,
            "cache_read_input_tokens":3}})),
    SEED("\7\5" "event: message_start\n"
        DATA({"type":"message_start","message":{"usage":{"input_tokens":1}}})
        DATA({"type":"content_block_start","index":1,
            "content_block":{"type":"tool_use","id":"t","name":"f"}})
        DATA({"type":"content_block_delta","index":1,
            "delta":{"type":"input_json_delta","partial_json":"{}"}})
        DATA({"type":"content_block_delta",
            "delta":{"type":"text_delta","text":"a"}})
        DATA({"type":"message_delta","delta":{"stop_reason":"end_turn"},
            "usage":{"output_tokens":2}})
        DATA({"type":"message_stop"})),
    SEED("\1\2" QUOTE([{"error":{"message":"no","type":"t","code":429}}])),
    SEED("\1\4" DATA({"error":{"message":"no","code":"c"}})),
};

/* clang-format on */


static ngx_str_t
fuzz_piece(ngx_str_t *rest, size_t size)
{
    ngx_str_t piece;

    piece = unit_bytes(rest->data, ngx_min(size, rest->len));

    rest->data += piece.len;
    rest->len -= piece.len;

    return piece;
}


static ngx_int_t
fuzz_sse_field(ngx_http_a2a_sse_t *sse, ngx_str_t *name, ngx_str_t *value)
{
    ngx_http_a2a_json_key(sse->data, name);
    ngx_http_a2a_json_string(sse->data, NULL, value);

    return NGX_OK;
}


static ngx_int_t
fuzz_sse_event(ngx_http_a2a_sse_t *sse, ngx_str_t *name, ngx_str_t *data)
{
    ngx_http_a2a_buf_literal(sse->data, "event ");

    return fuzz_sse_field(sse, name, data);
}


static ngx_str_t
fuzz_sse_read(ngx_str_t rest, size_t size, size_t max)
{
    ngx_int_t           rc = NGX_OK;
    ngx_str_t           piece;
    ngx_http_a2a_sse_t  sse;
    ngx_http_a2a_buf_t *b = fuzz_buf();

    ngx_http_a2a_sse_init(&sse, unit_pool, max);

    sse.event = fuzz_sse_event;
    sse.field = fuzz_sse_field;
    sse.data = b;

    while (rest.len && rc == NGX_OK) {
        piece = fuzz_piece(&rest, size);
        rc = ngx_http_a2a_sse_feed(&sse, piece.data, piece.len);
    }

    rc = (rc == NGX_OK) ? ngx_http_a2a_sse_end(&sse) : rc;

    CHECK(rc == NGX_OK || rc == NGX_ABORT);
    ngx_http_a2a_json_int(b, NULL, rc);

    return b->str;
}


FUZZ(sse)
{
    size_t size = fuzz_byte(&input);

    size += !size;

    CHECK_BYTES(fuzz_sse_read(input, size, 65536),
                fuzz_sse_read(input, input.len, 65536));

    (void) fuzz_sse_read(input, size, 16);
}


static ngx_str_t
fuzz_answer_read(ngx_str_t rest, ngx_uint_t kind, size_t size, size_t max)
{
    ngx_int_t                 rc = NGX_OK;
    ngx_str_t                 piece, type = ngx_string("text/event-stream");
    ngx_uint_t                i;
    ngx_http_a2a_buf_t       *b = fuzz_buf();
    ngx_http_a2a_answer_t     a;
    ngx_http_a2a_tool_call_t *call;

    type.len = (kind & 4) ? type.len : 0;

    ngx_http_a2a_answer_init(&a, unit_pool, kind & 1, max);
    ngx_http_a2a_answer_head(&a, (kind & 2) ? 429 : 200, &type, NULL);

    while (rest.len && rc == NGX_OK) {
        piece = fuzz_piece(&rest, size);
        rc = ngx_http_a2a_answer_feed(&a, piece.data, piece.len);
    }

    ngx_http_a2a_answer_end(&a, rc == NGX_OK);

    CHECK(a.failed || a.finished);
    CHECK(a.tokens.input >= -1 && a.tokens.output >= -1 && a.cost >= -1);

    ngx_http_a2a_json_bool(b, "failed", a.failed);
    ngx_http_a2a_json_string(b, "text", &a.text.str);
    ngx_http_a2a_json_string(b, "model", &a.model);
    ngx_http_a2a_json_string(b, "error", &a.error.message);
    ngx_http_a2a_json_int(b, "tokens", a.tokens.input + a.tokens.output);
    ngx_http_a2a_json_int(b, "cost", a.cost);

    for (i = 0; a.tool_calls && i < a.tool_calls->nelts; i++) {
        call = (ngx_http_a2a_tool_call_t *) a.tool_calls->elts + i;

        ngx_http_a2a_json_key(b, &call->name);
        ngx_http_a2a_json_string(b, NULL, &call->arguments.str);
    }

    return b->str;
}


FUZZ(answer)
{
    size_t     size = fuzz_byte(&input);
    ngx_uint_t kind = fuzz_byte(&input);

    size += !size;

    CHECK_BYTES(fuzz_answer_read(input, kind, size, 65536),
                fuzz_answer_read(input, kind, input.len, 65536));

    (void) fuzz_answer_read(input, kind, size, 100);
}
