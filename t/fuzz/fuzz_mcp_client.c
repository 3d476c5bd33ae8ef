/* What the MCP client reads: a server's reply, and an answer to its form. */

#include "fuzz.h"
#include "call/ngx_http_a2a_transfer.h"
#include "skill/mcp/ngx_http_a2a_mcp_question.h"
#include "skill/mcp/ngx_http_a2a_mcp_state.h"


#define KEY "a-secret-key"

/* clang-format off */

#define RESULT(...) "{\"id\":\"i\",\"result\":" #__VA_ARGS__ "}"

/*
 * A byte for the kind of reply, one for the size of its pieces, a line that a
 * caller has typed, and the body.
 */

static ngx_str_t mcp_reply_seeds[] = {
    SEED("01\n" RESULT({"nextCursor":"","ttlMs":1,"tools":[{"name":"a"},
        {"name":"b","title":"B","inputSchema":{"type":"object","$defs":{"d":{}},
        "properties":{"a":{"type":["string","null"],"x-mcp-header":"A"},
        "b":{"properties":{"c":{"x-mcp-header":"C"}}}}}}]})),
    SEED("01\n" RESULT({"isError":true,"structuredContent":{"n":1},"content":[
        {"type":"text","text":"{\"n\":1}"},{"type":"text","text":"a-secret-key"},
        {"type":"image","data":"AA==","mimeType":"image/png"},
        {"type":"resource_link","uri":"a:b","name":"n","description":"d"},
        {"type":"resource","resource":{"uri":"a:c","blob":"MSwy"}},7]})),
    SEED("01\n" RESULT({"structuredContent":{"result":[1,"b"]},"content":[
        {"type":"text","text":"1"},{"type":"text","text":"b"}]})),
    SEED("01red, b\n" RESULT({"requestState":"s","inputRequests":{"q":{
        "method":"elicitation/create","params":{"message":"?",
        "requestedSchema":{"type":"object","required":["a"],"properties":{
        "a":{"type":"array","items":{"anyOf":[{"const":"r","title":"Red"}],
        "enum":["b"]}},"b":{"type":"boolean","default":true}}}}}}})),
    SEED("01" QUOTE({"action":"accept","content":{"a":1}}) "\n"
        RESULT({"inputRequests":{"q":{"method":"elicitation/create","params":{
        "requestedSchema":{"type":"object",
        "properties":{"a":{"type":"integer"}}}}}}})),
    SEED("13\nretry: 5\nid: 1\ndata:\n\n: hello\r\nevent: message\r\ndata: "
        QUOTE([{"id":0,"method":"ping"},
        {"method":"notifications/tools/list_changed"}])
        "\r\n\r\nid: 2\ndata: " RESULT({"content":[]}) "\n\n"),
    SEED("21\n" QUOTE({"id":null,"error":{"code":-32022,
        "message":"a-secret-key\n","data":{"supported":["2026-07-28"]}}})),
    SEED("21\nNo session\n"),
};

/* clang-format on */


static ngx_str_t fuzz_key = ngx_string(KEY);
static ngx_str_t fuzz_arguments = SEED(QUOTE({ "a": " \n", "b": { "c": 7 } }));


/* reads the body as a call would, but sends nothing and sets no timer */

static ngx_http_a2a_mcp_rpc_t *
fuzz_receive(ngx_uint_t kind, size_t step, ngx_str_t body)
{
    size_t    n;
    ngx_str_t piece;
    ngx_int_t rc = NGX_OK;

    struct {
        ngx_http_a2a_mcp_rpc_t    rpc;
        ngx_http_a2a_transfer_t   t;
        ngx_http_a2a_target_t     target;
        ngx_http_a2a_mcp_server_t server;
        ngx_http_a2a_mcp_state_t  state;
    } *all = ngx_pcalloc(unit_pool, sizeof(*all));

    ngx_http_a2a_call_t    *call = &all->t.call;
    ngx_http_a2a_mcp_rpc_t *rpc = &all->rpc;

    all->server.state = &all->state;
    all->t.target = &all->target;
    all->t.key = fuzz_key;
    all->t.ended = 1;

    ngx_str_set(&all->target.path, "/");
    ngx_str_set(&rpc->id, "i");

    rpc->terms.server = &all->server;
    rpc->terms.revision = NGX_HTTP_A2A_MCP_LEGACY;
    rpc->out.pool = unit_pool;
    rpc->event_id = rpc->last_id = *fuzz_buf();
    rpc->timer.log = unit_log;
    rpc->timer.timer_set = 1;
    rpc->call = call;
    rpc->sent = 1;

    call->pool = unit_pool;
    call->data = rpc;
    call->max_reply = 8192;
    call->status = kind == 2 ? NGX_HTTP_BAD_REQUEST : NGX_HTTP_OK;
    call->reply = *fuzz_buf();

    if (kind == 1) {
        ngx_str_set(&call->reply_type, "text/event-stream");
    }

    CHECK_INT(ngx_http_a2a_mcp_reply_header(call), NGX_OK);

    /* a worker that is told to stop answers no ping */

    ngx_terminate = 1;

    for (/* void */; body.len && rc == NGX_OK; body.data += n, body.len -= n) {
        n = ngx_min(step, body.len);
        piece = unit_bytes(body.data, n);

        if (call->body) {
            rc = call->body(call, piece.data, n);

        } else {
            ngx_http_a2a_buf_str(&call->reply, &piece);
        }
    }

    CHECK_INT(rc, NGX_OK);

    ngx_http_a2a_mcp_reply_end(rpc, call);

    ngx_terminate = 0;

    return rpc;
}


static void
fuzz_check_line(ngx_str_t *text)
{
    size_t i;

    for (i = 0; i < text->len; i++) {
        CHECK(text->data[i] >= ' ' && text->data[i] != 0x7f);
    }

    CHECK(ngx_http_a2a_is_utf8(text));
}


static void
fuzz_check_parts(ngx_http_a2a_part_t *part, ngx_uint_t n)
{
    CHECK_INT(ngx_http_a2a_mcp_hide_key(unit_pool, part, n, &fuzz_key), NGX_OK);

    for (/* void */; n; n--, part++) {
        CHECK(ngx_http_a2a_is_utf8(&part->value));
        CHECK(part->kind == NGX_HTTP_A2A_PART_RAW || part->value.len == 0
              || !memmem(part->value.data, part->value.len, KEY, fuzz_key.len));

        if (part->kind == NGX_HTTP_A2A_PART_DATA) {
            (void) fuzz_json(&part->value);
        }
    }
}


static ngx_int_t
fuzz_header(ngx_http_a2a_mcp_params_t *params, ngx_str_t *name, ngx_str_t *text)
{
    ngx_str_t value;

    fuzz_check_line(name);
    CHECK(name->len && !memchr(name->data, ':', name->len));

    if (text) {
        CHECK(ngx_http_a2a_mcp_header_encode(unit_pool, text, &value)
              == NGX_OK);
        fuzz_check_line(&value);
    }

    return NGX_OK;
}


static void
fuzz_tool(ngx_http_a2a_span_t *json)
{
    ngx_http_a2a_scan_t       first, second;
    ngx_http_a2a_span_t      *schema, *arguments;
    ngx_http_a2a_error_t      err;
    ngx_http_a2a_mcp_tool_t   tool;
    ngx_http_a2a_mcp_params_t params = { fuzz_header, NULL, NULL };

    if (ngx_http_a2a_mcp_read_tool(unit_pool, json, &tool, &err) != NGX_OK) {
        fuzz_check_line(&(ngx_str_t){ err.len, err.text });
        return;
    }

    fuzz_check_line(&tool.name);

    schema = ngx_http_a2a_scan(&first, NULL, &tool.schema);
    arguments = ngx_http_a2a_scan(&second, NULL, &fuzz_arguments);

    CHECK(ngx_http_a2a_span_get(schema, "type") != NULL);
    CHECK_INT(ngx_http_a2a_mcp_params(&params, schema, arguments), NGX_OK);

    ngx_http_a2a_scan_free(&first);
    ngx_http_a2a_scan_free(&second);
}


/* gives each question the same answer, until that does not fit */

static void
fuzz_questions(ngx_http_a2a_span_t *result, ngx_str_t typed)
{
    ngx_int_t              rc;
    ngx_str_t              stored;
    const char            *why;
    ngx_http_a2a_scan_t    scan;
    ngx_http_a2a_span_t   *paused;
    ngx_http_a2a_error_t   err;
    ngx_http_a2a_part_t    parts[2], answer = { .value = typed };
    ngx_http_a2a_message_t message = { .parts = &answer, .nparts = 1 };

    rc = ngx_http_a2a_mcp_pause(unit_pool, &fuzz_arguments, result, &stored,
                                &why);

    while (rc == NGX_OK && ngx_http_a2a_is_utf8(&typed)) {
        paused = ngx_http_a2a_scan(&scan, unit_pool, &stored);
        CHECK(paused != NULL);

        rc = ngx_http_a2a_mcp_question(unit_pool, paused, parts);

        if (rc == NGX_OK) {
            fuzz_check_parts(parts, 2);
            rc = ngx_http_a2a_mcp_answer(unit_pool, paused, &message, &stored,
                                         &err);
        }

        ngx_http_a2a_scan_free(&scan);
    }

    CHECK(rc != NGX_ERROR);
}


FUZZ(mcp_reply)
{
    size_t                  step;
    ngx_str_t               typed, why;
    ngx_uint_t              kind;
    ngx_http_a2a_scan_t     scan;
    ngx_http_a2a_span_t    *result, *tools, *tool;
    ngx_http_a2a_mcp_rpc_t *rpc, *cut;
    ngx_http_a2a_artifact_t artifact;

    kind = fuzz_byte(&input) % 3;
    step = fuzz_byte(&input) % 48 + 1;
    typed = fuzz_line(&input);

    rpc = fuzz_receive(kind, input.len, input);
    cut = fuzz_receive(kind, step, input);

    CHECK(rpc->out.ok == cut->out.ok && rpc->out.in_doubt == cut->out.in_doubt);
    CHECK(ngx_http_a2a_equal(&rpc->answer, &cut->answer));
    CHECK(ngx_http_a2a_equal(&rpc->last_id.str, &cut->last_id.str));

    if (!rpc->out.ok) {
        why = (ngx_str_t){ ngx_strlen(rpc->out.why), rpc->out.why };

        fuzz_check_line(&why);
        CHECK(why.len && ngx_strstr(why.data, KEY) == NULL);
        return;
    }

    result = ngx_http_a2a_span_get(
        ngx_http_a2a_scan(&scan, unit_pool, &rpc->answer), "result");
    CHECK(ngx_http_a2a_span_is(result, OBJECT));

    tools = ngx_http_a2a_span_get(result, "tools");

    ngx_http_a2a_each_element (tool, tools) {
        fuzz_tool(tool);
    }

    CHECK(ngx_http_a2a_mcp_read_content(unit_pool, result, &artifact)
          == NGX_OK);

    fuzz_check_parts(artifact.parts, artifact.nparts);
    fuzz_questions(result, typed);

    ngx_http_a2a_scan_free(&scan);
}
