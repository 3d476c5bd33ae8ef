
/* What providers really send: cut in two at every byte, and byte by byte. */

#include "unit.h"
#include "route/ngx_http_a2a_route.h"


#define DELTA(members) "data: {\"choices\":[{\"delta\":{" members "}}]}\n\n"
#define TEXT(text)     DELTA("\"content\":\"" text "\"")
#define FINISH(reason)                                                         \
    "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"" reason "\"}]}"    \
    "\n\n"
#define USAGE(in, out)                                                         \
    "\"usage\":{\"prompt_tokens\":" #in ",\"completion_tokens\":" #out "}"
#define BARE_DONE "data: [DONE]\n\n"
#define DONE      FINISH("stop") BARE_DONE
#define EVENT(type, members)                                                   \
    "event: " type "\ndata: {\"type\": \"" type "\"" members "  }\n\n"


/* what an answer comes to is one line, so that a case is two strings */

static ngx_str_t
summary(ngx_http_a2a_answer_t *answer, ngx_str_t *text)
{
    ngx_uint_t                i;
    ngx_http_a2a_buf_t        b;
    ngx_http_a2a_tool_call_t *call;

    ngx_http_a2a_buf_init(&b, unit_pool, 64, 4096);
    ngx_http_a2a_buf_printf(&b, "[%V%V]", text, &answer->text.str);

    if (answer->failed) {
        ngx_http_a2a_buf_printf(&b, " failed: %V%s", &answer->error.message,
                                answer->fault ? answer->fault : "");
    }

    if (answer->refusal.str.len) {
        ngx_http_a2a_buf_printf(&b, " refused: %V", &answer->refusal.str);
    }

    if (answer->tokens.input >= 0 || answer->tokens.output >= 0) {
        ngx_http_a2a_buf_printf(&b, " %L+%L", answer->tokens.input,
                                answer->tokens.output);
    }

    if (answer->cost >= 0) {
        ngx_http_a2a_buf_printf(&b, " $%L", answer->cost);
    }

    if (answer->provider.len) {
        ngx_http_a2a_buf_printf(&b, " via %V", &answer->provider);
    }

    for (i = 0; answer->tool_calls && i < answer->tool_calls->nelts; i++) {
        call = (ngx_http_a2a_tool_call_t *) answer->tool_calls->elts + i;

        ngx_http_a2a_buf_printf(&b, " %V:%V(%V)", &call->id, &call->name,
                                &call->arguments.str);
    }

    CHECK(answer->failed || answer->finished);

    return b.str;
}


static ngx_int_t
collect(ngx_http_a2a_answer_t *answer, ngx_str_t *text)
{
    ngx_http_a2a_buf_str((ngx_http_a2a_buf_t *) answer->data, text);

    return NGX_OK;
}


static ngx_str_t
read_in_pieces(ngx_http_a2a_answer_t *answer, ngx_uint_t api, ngx_uint_t status,
               const char *body, size_t first, size_t step)
{
    size_t             at, len;
    ngx_str_t          piece, type = ngx_null_string;
    ngx_http_a2a_buf_t text;

    ngx_http_a2a_buf_init(&text, unit_pool, 16, 4096);
    ngx_http_a2a_answer_init(answer, unit_pool, api, 1024);
    ngx_http_a2a_answer_head(answer, status, &type, NULL);

    answer->emit = first % 2 ? collect : NULL;
    answer->data = &text;

    len = ngx_strlen(body);

    for (at = 0; at < len; at += piece.len) {
        piece = unit_bytes(body + at, ngx_min(at ? step : first, len - at));

        if (ngx_http_a2a_answer_feed(answer, piece.data, piece.len) != NGX_OK) {
            break;
        }
    }

    ngx_http_a2a_answer_end(answer, at == len);

    return summary(answer, &text.str);
}


static void
expect(ngx_uint_t api, const char *body, const char *expected)
{
    size_t                cut, len;
    ngx_str_t             got;
    ngx_http_a2a_answer_t answer;

    len = ngx_strlen(body);

    for (cut = 0; cut <= len; cut++) {
        got = read_in_pieces(&answer, api, 200, body, cut ? cut : 1,
                             cut ? len : 1);
        CHECK_STR(got, expected);
    }
}


#define openai(body, expected) expect(NGX_HTTP_A2A_API_OPENAI, body, expected)
#define anthropic(body, expected)                                              \
    expect(NGX_HTTP_A2A_API_ANTHROPIC, body, expected)
#define responses(body, expected)                                              \
    expect(NGX_HTTP_A2A_API_RESPONSES, body, expected)


/* clang-format off */

TEST(framing)
{
    openai(TEXT("h\xc3\xa9") TEXT("\xf0\x9f\x99\x82\\ud83d\\ude42") DONE,
           "[h\xc3\xa9\xf0\x9f\x99\x82\xf0\x9f\x99\x82]");
    openai("data:{\"choices\":[{\"delta\":\r\ndata: {\"content\":\"a\"}}]}\r\n\r\n"
           FINISH("stop") "data: [DONE]\r\r", "[a]");
    openai("\xef\xbb\xbf\n: OPENROUTER PROCESSING\n\n" TEXT("a") FINISH("stop")
           "data: [DONE]",
           "[a]");
    openai(TEXT("a") "data:\n\n" FINISH("unheard-of"), "[a]");
    openai(TEXT("a") DONE TEXT("b"), "[a]");
    openai("data: : waiting\n\n" TEXT("a") "data: keep-alive\n\n" DONE, "[a]");
}


#define CUT "failed: the stream ended before the answer was finished"

TEST(done_alone_is_no_end)
{
    openai(TEXT("a") BARE_DONE, "[a] " CUT);
    openai(TEXT("a") "data: {" USAGE(9, 2) "}\n\n" BARE_DONE, "[a] 9+2");
    openai(TEXT("a") "data: {" USAGE(9, 2) "}\n\n: x-omniroute-model=m\n"
           BARE_DONE, "[a] " CUT " 9+2");
}


#define RECAP(members) "data: {\"choices\":[{\"message\":{" members "}}]}\n\n"
#define CALL "\"tool_calls\":[{\"id\":\"t\",\"function\":"                    \
             "{\"name\":\"f\",\"arguments\":\"{}\"}}]"

TEST(a_last_chunk_that_repeats_the_answer)
{
    openai(TEXT("fi") TEXT("ne") RECAP("\"content\":\"fine\"") DONE, "[fine]");
    openai(TEXT("fi") RECAP("\"content\":\"fine\"") DONE, "[fine]");
    openai(DELTA("") RECAP("\"content\":\"fine\"") DONE, "[fine]");
    openai(RECAP("\"content\":\"fi\"") RECAP("\"content\":\"ne\"") DONE, "[fine]");
    openai(RECAP("\"content\":\"fi\"") RECAP("\"content\":\"fine\"") DONE,
           "[fine]");
    openai(TEXT("fine") RECAP("\"content\":\"<think/>fine\"") DONE, "[fine]");
    openai(DELTA(CALL) RECAP(CALL) DONE, "[] t:f({})");
}


TEST(chunks_without_text)
{
    openai("data: {\"choices\":[],\"obfuscation\":\"x\"}\n\n"
           DELTA("\"role\":\"assistant\",\"content\":null") TEXT("") DELTA("")
           DELTA("\"reasoning\":\"hm\"") DELTA("\"reasoning_content\":\"hm\"")
           TEXT("a") FINISH("stop") DONE, "[a]");
    openai(DELTA("\"reasoning\":\"hm\"") FINISH("length") DONE, "[]");
    openai(DELTA("\"content\":null,\"refusal\":\"no\"") DONE, "[] refused: no");
}


TEST(usage)
{
    openai(TEXT("a") FINISH("stop") "data: {\"choices\":[]," USAGE(9, 2) "}\n\n"
           "data: {\"usage\":null}\n\n" DONE, "[a] 9+2");
    openai("data: {" USAGE(9, 1) "}\n\ndata: {" USAGE(9, 3) "}\n\n" DONE,
           "[] 9+3");
    openai("data: {\"x_groq\":{" USAGE(4, 5) "}}\n\n" DONE, "[] 4+5");
    openai("data: {\"usage\":{\"prompt_tokens\":5,\"completion_tokens\":1,"
           "\"total_tokens\":50}}\n\n" DONE, "[] 5+45");
    openai("data: {\"provider\":\"P\",\"usage\":{\"cost\":1.5e-7}}\n\n" DONE,
           "[] $1500 via P");
    openai("data: {" USAGE(0, 0) "}\n\ndata: {" USAGE(-4, 1e99) "}\n\n" DONE,
           "[]");
}


TEST(omniroutes_comments)
{
    openai(TEXT("a") "data: {" USAGE(2011, 7) "}\n\n"
           ": x-omniroute-response-cost=0.0250000000\n"
           ": x-omniroute-tokens-in=11\n: x-omniroute-provider=acme\n" DONE,
           "[a] 11+7 $250000000 via acme");
    openai(": x-omniroute-response-cost=0.0000000000\n" DONE, "[]");
    openai(": x-omniroute-response-cost=0.5\n: x-omniroute-cache-hit=true\n" DONE,
           "[] 0+0 $0");
}


#define NO_ID(name, arguments)                                                 \
    "\"tool_calls\":[{\"function\":{\"name\":\"" name "\","                    \
    "\"arguments\":\"" arguments "\"}}]"

TEST(tool_calls)
{
    openai(DELTA("\"tool_calls\":[{\"index\":0,\"id\":\"a\",\"function\":"
                 "{\"name\":\"f\",\"arguments\":\"{\"}}]")
           DELTA("\"tool_calls\":[{\"index\":1,\"id\":\"b\",\"function\":"
                 "{\"name\":\"g\"}}]")
           DELTA("\"tool_calls\":[{\"index\":0,\"function\":"
                 "{\"arguments\":\"cut\"}}]")
           DELTA("\"tool_calls\":[{\"index\":1,\"id\":\"c\",\"function\":"
                 "{\"name\":\"h\"}}]")
           FINISH("stop"), "[] a:f({cut) b:g() c:h()");
    openai(DELTA(NO_ID("f", "{}")) DELTA(NO_ID("f", "{ }")) DONE,
           "[] :f({}) :f({ })");
    openai(DELTA(NO_ID("f", "{\\\"a\\\":")) DELTA(NO_ID("f", "{}"))
           DELTA(NO_ID("f", "}")) DONE, "[] :f({\"a\":{}})");
}


TEST(failures_under_200)
{
    openai(TEXT("a") "data: {\"error\":{\"message\":\"no\"}}\n\n" DONE,
           "[a] failed: no");
    openai("data: {\"x_groq\":{\"error\":\"full\"}}\n\n", "[] failed: full");
    openai(TEXT("a") "error: {\"code\":500,\"message\":\"no\"}\n\n" DONE,
           "[a] failed: no");
    openai(TEXT("a") DELTA(""),
           "[a] failed: the stream ended before the answer was finished");
    openai("data: {\"choi\n\n" DONE, "[] failed: the reply is not valid JSON");
    openai("{\"choices\":[{\"message\":{\"content\":\"a\"},"
           "\"error\":{\"message\":\"no\"}}]}", "[] failed: no");
}


TEST(whole_replies)
{
    openai("\n \n{\"choices\":[{\"message\":{\"content\":\"a\"}}]," USAGE(3, 1) "}",
           "[a] 3+1");
    openai("{\"choices\":[{\"message\":{\"content\":[{\"type\":\"text\","
           "\"text\":\"a\"}]}}]}", "[a]");
    openai("[1]", "[] failed: the reply is not a chat completion");
    anthropic("{\"type\":\"message\",\"content\":[{\"type\":\"thinking\","
              "\"thinking\":\"hm\"},{\"type\":\"text\",\"text\":\"a\"}],"
              "\"usage\":{\"input_tokens\":3,\"output_tokens\":1}}", "[a] 3+1");
}


TEST(a_surrogate_pair_may_be_split_between_chunks)
{
    openai(TEXT("a\\ud83d") TEXT("") TEXT("\\ude00b") DONE, "[a😀b]");
    openai(TEXT("\\ud83d") TEXT("a") TEXT("\\ud83d") DONE,
           "[\xef\xbf\xbd" "a\xef\xbf\xbd]");
    openai(DELTA("\"tool_calls\":[{\"id\":\"t\",\"function\":{\"name\":\"f\","
                 "\"arguments\":\"\\ud83d\"}}]")
           DELTA("\"tool_calls\":[{\"function\":{\"arguments\":\"\\ude00\"}}]")
           DONE, "[] t:f(😀)");
    openai("{\"choices\":[{\"message\":{\"content\":\"a\\ud83d\"}}]}",
           "[a\xef\xbf\xbd]");
}


#define START                                                                  \
    EVENT("message_start", ",\"message\":{\"content\":[],\"usage\":{"          \
          "\"input_tokens\":1,\"cache_creation_input_tokens\":20,"             \
          "\"cache_read_input_tokens\":300,\"output_tokens\":1}}")
#define BLOCK(index, delta)                                                    \
    EVENT("content_block_delta", ",\"index\":" #index ",\"delta\":{" delta "}")

TEST(anthropics_stream)
{
    anthropic(START EVENT("ping", "")
              BLOCK(0, "\"type\":\"thinking_delta\",\"thinking\":\"hm\"")
              BLOCK(0, "\"type\":\"signature_delta\",\"signature\":\"x\"")
              EVENT("content_block_stop", ",\"index\":0")
              BLOCK(1, "\"type\":\"text_delta\",\"text\":\"a\"")
              EVENT("content_block_start", ",\"index\":2,\"content_block\":{"
                    "\"type\":\"tool_use\",\"id\":\"t\",\"name\":\"f\","
                    "\"input\":{}}")
              BLOCK(2, "\"type\":\"input_json_delta\",\"partial_json\":\"{}\"")
              EVENT("message_delta", ",\"usage\":{\"output_tokens\":4}")
              EVENT("message_delta", ",\"delta\":{\"stop_reason\":\"tool_use\"},"
                    "\"usage\":{\"output_tokens\":9}")
              EVENT("message_stop", ""), "[a] 321+9 t:f({})");
    anthropic(START EVENT("error", ",\"error\":{\"type\":\"overloaded_error\"}"),
              "[] failed: overloaded_error 321+-1");
}


#define SAID(text)                                                             \
    "{\"type\":\"message\",\"content\":[{\"type\":\"output_text\","            \
    "\"text\":\"" text "\"}]}"
#define CALLED                                                                 \
    "{\"type\":\"function_call\",\"call_id\":\"t\",\"name\":\"f\","            \
    "\"arguments\":\"{}\"}"
#define PIECE(text) EVENT("response.output_text.delta", ",\"delta\":\"" text "\"")
#define ITEM(item)  EVENT("response.output_item.done", ",\"item\":" item)
#define RESPONSE(output)                                                       \
    "{\"status\":\"completed\",\"error\":null,\"output\":[" output "],"        \
    "\"usage\":{\"input_tokens\":9,\"output_tokens\":2,\"total_tokens\":11,"   \
    "\"input_tokens_details\":{\"cached_tokens\":4}}}"
#define COMPLETED(output)                                                      \
    EVENT("response.completed", ",\"response\":" RESPONSE(output))

TEST(the_responses_api)
{
    ngx_http_a2a_answer_t answer;

    responses(RESPONSE(SAID("ab") "," CALLED), "[ab] 9+2 t:f({})");
    responses(PIECE("a") PIECE("b") ITEM(SAID("ab")) ITEM(CALLED)
              COMPLETED(SAID("ab") "," CALLED), "[ab] 9+2 t:f({})");
    responses(PIECE("a") ITEM(SAID("a")) ITEM(SAID("b")) COMPLETED(""),
              "[ab] 9+2");
    responses(PIECE("ab") COMPLETED(SAID("ab") "," CALLED), "[ab] 9+2 t:f({})");
    responses(PIECE("a") ITEM(SAID("a")) BARE_DONE, "[a] " CUT);
    responses(PIECE("a") EVENT("response.failed", ",\"response\":{\"error\":"
              "{\"code\":\"server_error\",\"message\":\"no\"}}"),
              "[a] failed: no");
    responses(EVENT("error", ",\"code\":null,\"message\":\"no\""),
              "[] failed: no");
    responses("{\"choices\":[]}",
              "[] failed: the reply is not a chat completion");

    (void) read_in_pieces(&answer, NGX_HTTP_A2A_API_RESPONSES, 200,
                          RESPONSE(SAID("a")), 1, 1);
    CHECK_INT(answer.tokens.cache_read, 4);
}


static const struct {
    ngx_uint_t  status;
    const char *body;
    const char *outcome;
} errors[] = {
    { 400, "{\"error\":{\"type\":\"exceed_context_size_error\"}}", "caller_error" },
    { 400, "{\"error\":{\"type\":\"budget_exceeded\",\"code\":\"400\"}}", "no_credit" },
    { 400, "[{\"error\":{\"message\":\"API key not valid\"}}]", "error" },
    { 400, "{\"error\":{\"message\":\"bad role API key \"}}", "caller_error" },
    { 401, "", "error" },
    { 402, "<html>", "no_credit" },
    { 404, "{\"detail\":\"Not Found\"}", "model_unavailable" },
    { 408, "", "timeout" },
    { 409, "", "error" },
    { 413, "", "caller_error" },
    { 429, "{\"error\":{\"code\":null}}", "rate_limited" },
    { 429, "{\"error\":{\"code\":\"insufficient_quota\"}}", "no_credit" },
    { 498, "", "rate_limited" },
    { 529, "", "error" },
    { 200, FINISH("error") DONE, "error" },
    { 200, TEXT("a") FINISH("insufficient_system_resource") DONE, "error" },
    { 200, TEXT("a") FINISH("content_filter") DONE, "refused" },
    { 200, TEXT("a") FINISH("length") DONE, "success" },
    { 200, TEXT("\\n") FINISH("length") DONE, "empty" },
    { 200, DONE, "empty" },
    { 200, "data: {\"error\":{\"code\":429}}\n\n", "rate_limited" },
    { 200, "data: {\"error\":{\"type\":\"invalid_request_error\"}}\n\n", "caller_error" },
};

/* clang-format on */


TEST(whose_fault)
{
    ngx_uint_t            i, outcome;
    ngx_http_a2a_model_t  model;
    ngx_http_a2a_answer_t answer;

    model.configured = 1;

    for (i = 0; i < sizeof(errors) / sizeof(errors[0]); i++) {
        (void) read_in_pieces(&answer, NGX_HTTP_A2A_API_OPENAI,
                              errors[i].status, errors[i].body, 1, 1);

        outcome = ngx_http_a2a_answer_outcome(&answer, &model, 0);
        CHECK_STR(ngx_http_a2a_outcome_names[outcome], errors[i].outcome);
    }
}


TEST(an_endless_line_is_cut_off)
{
    char                  body[2048];
    ngx_str_t             got;
    ngx_http_a2a_answer_t answer;

    ngx_memset(body, 'd', sizeof(body) - 1);
    body[sizeof(body) - 1] = '\0';

    got = read_in_pieces(&answer, NGX_HTTP_A2A_API_OPENAI, 200, body, 1, 100);
    CHECK_STR(got, "[] failed: the reply is too large");
}


static int64_t
wait_of(const char *text)
{
    ngx_str_t value;

    value = unit_str(text);

    /* 2026-01-01T00:00:00Z */
    return ngx_http_a2a_wait_parse(&value, INT64_C(1767225600000));
}


TEST(waits)
{
    CHECK_INT(wait_of("1.5"), 1500);
    CHECK_INT(wait_of("20ms"), 20);
    CHECK_INT(wait_of("20m"), 1200000);
    CHECK_INT(wait_of("1h2m59.56s"), 3779560);
    CHECK_INT(wait_of("1767225605"), 5000);
    CHECK_INT(wait_of("1767225600250"), 250);
    CHECK_INT(wait_of("2026-01-01T00:00:07Z"), 7000);
    CHECK_INT(wait_of("Thu, 01 Jan 2026 00:01:00 GMT"), 60000);
    CHECK_INT(wait_of("Wed, 31 Dec 2025 00:00:00 GMT"), 0);
    CHECK_INT(wait_of("99999999"), 86400000);
    CHECK_INT(wait_of("-1"), NGX_HTTP_A2A_UNKNOWN);
    CHECK_INT(wait_of("None"), NGX_HTTP_A2A_UNKNOWN);
    CHECK_INT(wait_of("1s5"), NGX_HTTP_A2A_UNKNOWN);
    CHECK_INT(wait_of(""), NGX_HTTP_A2A_UNKNOWN);
}


TEST(rate_limit_headers)
{
    ngx_list_t           *headers;
    ngx_uint_t            i;
    ngx_table_elt_t      *h;
    ngx_http_a2a_limits_t limits;

    static const char *lines[][2] = {
        { "retry-after-ms", "250" },
        { "Retry-After", "9" },
        { "X-RateLimit-Limit", "20" },
        { "x-ratelimit-remaining-requests", "-1" },
        { "x-ratelimit-reset-requests", "6m0s" },
        { "anthropic-ratelimit-tokens-remaining", "7000" },
        { "anthropic-ratelimit-input-tokens-remaining", "1" },
        { "x-ratelimit-limit-tokens", "None" },
        { "llm_provider-x-ratelimit-remaining-tokens", "2" },
    };

    headers = ngx_list_create(unit_pool, 4, sizeof(ngx_table_elt_t));
    CHECK(headers != NULL);

    for (i = 0; i < sizeof(lines) / sizeof(lines[0]); i++) {
        h = ngx_list_push(headers);
        CHECK(h != NULL);

        h->hash = 1;
        h->key = unit_str(lines[i][0]);
        h->value = unit_str(lines[i][1]);
    }

    ngx_http_a2a_limits_read(headers, &limits);

    CHECK_INT(limits.retry_after, 250);
    CHECK_INT(limits.of[0].limit, 20);
    CHECK_INT(limits.of[0].remaining, NGX_HTTP_A2A_UNKNOWN);
    CHECK_INT(limits.of[0].reset, 360000);
    CHECK_INT(limits.of[1].limit, NGX_HTTP_A2A_UNKNOWN);
    CHECK_INT(limits.of[1].remaining, 7000);
}
