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

/* and here the second is the API, the status, the type and whether to keep */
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
    SEED("\5\24"
        DATA({"choices":[{"delta":{"reasoning_content":"r","reasoning_details":
            [{"type":"reasoning.text","index":0,"text":"a","signature":null}]}}]})
        DATA({"choices":[{"delta":{"reasoning_details":[{"type":"reasoning.text",
            "index":0,"signature":"s"}],"extra_content":{"a":1}}}]})
        DATA({"choices":[{"delta":{"tool_calls":[{"extra_content":{"b":2},
            "function":{"name":"f","arguments":"{}"}}]},
            "finish_reason":"stop"}]})),
    SEED("\7\25"
        DATA({"type":"content_block_start","index":0,
            "content_block":{"type":"thinking","thinking":"","signature":""}})
        DATA({"type":"content_block_delta","index":0,
            "delta":{"type":"signature_delta","signature":"s"}})
        DATA({"type":"content_block_start","index":1,"content_block":
            {"type":"tool_use","id":"t","name":"f","input":{}}})
        DATA({"type":"message_delta","delta":{"stop_reason":"tool_use"}})),
    SEED("\3\34" DATA({"type":"response.output_text.delta","delta":"a"})
        DATA({"type":"response.output_item.done","item":{"type":"reasoning",
            "id":"r","summary":[],"encrypted_content":"e"}})
        DATA({"type":"response.output_item.done","item":{"type":"function_call",
            "call_id":"t","name":"f","arguments":"{}"}})
        DATA({"type":"response.completed","response":{"status":"completed",
            "usage":{"input_tokens":1,"output_tokens":2}}})),
    SEED("\1\10" QUOTE({"status":"incomplete","output":[{"type":"message",
        "content":[{"type":"output_text","text":"a"},{"refusal":"no"}]}],
        "incomplete_details":{"reason":"content_filter"}})),
    SEED("\1\2" QUOTE([{"error":{"message":"no","type":"t","code":429}}])),
    SEED("\1\4" DATA({"error":{"message":"no","code":"c"}})),
};

#define CALLS QUOTE([{"id":"t.1","function":{"name":"f g","arguments":"{"}},   \
    {"id":"t","extra_content":{"a":1},"function":{"name":"f","arguments":{}}}])

/* the first byte has omissions; then a round, a result's metadata, a schema */
static ngx_str_t round_seeds[] = {
    SEED("\0" "{\"text\":\"a\",\"reasoning_content\":\"r\",\"tool_calls\":"
        CALLS "," QUOTE("a2a_origin":{"model":"p/m","api":"openai",
            "without":["signatures"]}) "}\n"
        QUOTE({"tool_call_id":"t","is_error":true,"name":"f"}) "\n"
        QUOTE({"type":"object","additionalProperties":false,"required":["a"],
            "properties":{"a":{"type":"array","items":{"$ref":"#"}}}})),
    SEED("\1" QUOTE({"tool_calls":[{"id":"t","function":{"name":"f"}}],
        "a2a_origin":{"model":"p/m","api":"anthropic","native":[
            {"type":"thinking","signature":"s"},{"type":"tool_use","id":"t"}]}})
        "\n{\"tool_call_id\":\"u\",\"tool_calls\":" CALLS "}\n"
        QUOTE({"anyOf":[{"type":["array","null"]}],"description":"d"})),
};

static ngx_str_t tally_seeds[] = {
    SEED(QUOTE({"flags":19,"budget":9,"estimate":3,"spent":2,"held":1,
        "unbounded":1,"input":4,"output":5,"trace":[{"event":"skipped"}]})),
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


static ngx_http_a2a_model_t *
fuzz_model(ngx_uint_t api)
{
    static ngx_http_a2a_model_t    model = { .id = ngx_string("m"),
                                             .name = ngx_string("p/m") };
    static ngx_http_a2a_provider_t provider = { .max_tokens_field =
                                                    ngx_string("max_tokens") };

    provider.api = api;
    model.provider = &provider;

    return &model;
}


/* a request is JSON in every API */

static void
fuzz_requests(ngx_http_a2a_chat_t *chat)
{
    ngx_uint_t          api;
    ngx_http_a2a_buf_t *b;

    CHECK(ngx_http_a2a_history_read(unit_pool, chat) == NGX_OK);
    CHECK(ngx_http_a2a_chat_tokens(chat) >= 0);

    for (api = 0; api < NGX_HTTP_A2A_APIS; api++) {
        b = fuzz_buf();

        ngx_http_a2a_chat_write(b, chat, fuzz_model(api), 0);
        fuzz_check_reply(b, 0);
    }
}


/* whatever calls an answer has, they are stored and read back */

static void
fuzz_keep(ngx_http_a2a_answer_t *answer, ngx_uint_t loops)
{
    ngx_int_t                rc;
    ngx_http_a2a_input_t     input = { 0 };
    ngx_http_a2a_round_t     round;
    ngx_http_a2a_route_t     route = { 0 };
    ngx_http_a2a_candidate_t called = { 0 };

    answer->loops = (loops != 0);
    called.model = fuzz_model(answer->api);

    route.pool = unit_pool;
    route.answer = answer;
    route.called = &called;

    CHECK(ngx_http_a2a_keep_round(&route) == NGX_OK);

    if (ngx_http_a2a_answer_is_cut(answer)) {
        CHECK(route.round.len + route.callers_round.len == 0);
        return;
    }

    rc = ngx_http_a2a_round_decode(
        unit_pool, loops ? &route.round : &route.callers_round, &round);

    CHECK(rc == NGX_OK && round.ncalls == answer->tool_calls->nelts);

    route.chat.input = &input;
    route.chat.rounds = &round;
    route.chat.nrounds = 1;

    fuzz_requests(&route.chat);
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

    ngx_http_a2a_answer_init(
        &a, unit_pool, (kind & 8) ? NGX_HTTP_A2A_API_RESPONSES : kind & 1, max);
    a.keeps = (kind & 16) != 0;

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

    if (!a.failed && a.tool_calls) {
        fuzz_keep(&a, kind & 64);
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


/* the compact form of a line that is a JSON object, as metadata is kept */

static ngx_str_t
fuzz_object(ngx_str_t line)
{
    ngx_str_t            json = ngx_null_string;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_scan(&scan, unit_pool, &line);

    if (ngx_http_a2a_span_is(value, OBJECT)) {
        CHECK(ngx_http_a2a_span_json(unit_pool, value, &json) == NGX_OK);
    }

    ngx_http_a2a_scan_free(&scan);

    return json;
}


FUZZ(round)
{
    ngx_str_t              stored;
    ngx_uint_t             bits = fuzz_byte(&input);
    ngx_http_a2a_chat_t    chat = { 0 };
    ngx_http_a2a_part_t    parts[2] = { 0 };
    ngx_http_a2a_input_t   sent = { 0 };
    ngx_http_a2a_round_t   round;
    ngx_http_a2a_message_t messages[2] = { 0 };

    stored = fuzz_line(&input);

    messages[0].from_agent = 1;
    messages[0].metadata = fuzz_object(stored);
    messages[1].metadata = fuzz_object(fuzz_line(&input));
    messages[1].parts = parts;
    messages[1].nparts = 2;

    parts[0].kind = NGX_HTTP_A2A_PART_DATA;
    parts[0].value = messages[1].metadata;
    parts[1].kind = NGX_HTTP_A2A_PART_URL;
    ngx_str_set(&parts[1].value, "http://a/b");

    sent.chat_form = bits & 1;

    chat.input = &sent;
    chat.messages = messages;
    chat.nmessages = 2;
    chat.nearlier = bits >> 1 & 1;
    chat.omitted =
        bits >> 2 << NGX_HTTP_A2A_EARLIER_IMAGES & NGX_HTTP_A2A_REPLAY_MEMBERS;
    chat.rounds = &round;
    chat.nrounds =
        (ngx_http_a2a_round_decode(unit_pool, &stored, &round) == NGX_OK);
    chat.output_schema = fuzz_object(input);

    CHECK(ngx_http_a2a_format(
              unit_pool, &chat.own_tools,
              "[{\"function\":{\"name\":\"f\",\"parameters\":%V}}]", &input)
          == NGX_OK);

    fuzz_requests(&chat);
}


FUZZ(tally)
{
    ngx_http_a2a_buf_t  *first = fuzz_buf(), *second = fuzz_buf();
    ngx_http_a2a_tally_t tally, copy;

    ngx_http_a2a_tally_init(&tally, unit_pool, 1 << 20);
    ngx_http_a2a_tally_init(&copy, unit_pool, 1 << 20);

    if (ngx_http_a2a_tally_decode(&tally, &input) != NGX_OK) {
        return;
    }

    ngx_http_a2a_tally_lost(&tally);

    tally.encoded = 0;
    ngx_http_a2a_tally_encode(first, &tally);

    CHECK(ngx_http_a2a_tally_decode(&copy, &first->str) == NGX_OK);

    copy.encoded = 0;
    ngx_http_a2a_tally_encode(second, &copy);

    CHECK_BYTES(first->str, second->str);

    first = fuzz_buf();
    ngx_http_a2a_tally_metadata(&tally, first);
    fuzz_check_reply(first, 0);
}
