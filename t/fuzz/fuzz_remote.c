
/* What a remote agent answers: what is taken can be stored and sent on. */

#include "fuzz.h"
#include "golden.h"
#include "wire/ngx_http_a2a_outbound.h"
#include "wire/ngx_http_a2a_profile.h"


/* a byte for the dialect, one for the HTTP status, and the text */

/* clang-format off */

static ngx_str_t reply_seeds[] = {
    SEED("00" QUOTE({"jsonrpc":"2.0","id":1,"result":{"kind":"task","id":"t",
        "contextId":"c","status":{"state":"input-required","timestamp":"x",
        "message":{"messageId":"m","parts":[{"kind":"text","text":"?"}]}},
        "history":[{"role":"user"},{"role":"agent","messageId":"h","parts":[]}],
        "artifacts":[{"artifactId":"a","parts":[{"file":{"bytes":"AA"}}]}]}})),
    SEED("00" QUOTE({"result":{"taskId":"t","append":true,"metadata":{"a":1},
        "artifact":{"parts":[{"kind":"data","data":{"a":[1]}}]}}})),
    SEED("10" QUOTE({"message":{"messageId":"m","role":"ROLE_AGENT",
        "content":[{"data":{"data":{}}}],"referenceTaskIds":["t"]}})),
    SEED("11" QUOTE({"message":"Task not found"})),
    SEED("20" QUOTE({"result":{"statusUpdate":{"taskId":"t/..",
        "status":{"state":"TASK_STATE_COMPLETED","message":{}}}}})),
    SEED("20" QUOTE({"error":{"code":-32001,"message":"No"}})),
    SEED("30" QUOTE({"id":"..","status":{"state":2},"artifacts":[{}]})),
    SEED("31" QUOTE({"error":{"code":404,"message":"No",
        "details":[{"reason":"TASK_NOT_FOUND"}]}})),
};


static ngx_str_t card_seeds[] = {
    SEED(QUOTE({"name":"n","url":"http://h/a","protocolVersion":"0.3.0",
        "preferredTransport":"GRPC","provider":{"organization":"o","url":"u"},
        "additionalInterfaces":[{"url":"/b","transport":"HTTP+JSON"}]})),
    SEED(QUOTE({"name":"n","supportedInterfaces":[{"url":"http://h",
        "protocolBinding":"JSONRPC","protocolVersion":"1.0","tenant":"t"}],
        "capabilities":{"streaming":true,"extensions":[{"uri":"urn:e",
        "required":true,"params":{"a":1}}]},"defaultInputModes":["text"],
        "skills":[{"id":"s","name":"S","tags":["t"],"examples":["e"]}]})),
};

/* clang-format on */


static void
fuzz_ask(ngx_uint_t dialect, ngx_str_t *id)
{
    size_t                  i;
    ngx_http_a2a_written_t  written;
    ngx_http_a2a_outgoing_t out = { .dialect = dialect,
                                    .operation = NGX_HTTP_A2A_CANCEL,
                                    .tenant = *id,
                                    .task_id = *id };

    CHECK_INT(ngx_http_a2a_wire_outgoing(unit_pool, &out, &written), NGX_OK);

    (void) fuzz_json(&written.content);

    for (i = 0; i < written.path.len; i++) {
        CHECK(written.path.data[i] > ' ' && written.path.data[i] < 0x7f);
        CHECK(written.path.data[i] != '?' && written.path.data[i] != '#');
    }
}


FUZZ(reply)
{
    ngx_uint_t           i, dialect, status;
    ngx_http_a2a_buf_t  *b = fuzz_buf();
    ngx_http_a2a_item_t  item;
    ngx_http_a2a_error_t err;
    ngx_http_a2a_event_t said = { .type = NGX_HTTP_A2A_EVENT_STATUS,
                                  .state = NGX_HTTP_A2A_WORKING,
                                  .time = 1,
                                  .nmessages = 1 };

    dialect = NGX_HTTP_A2A_RPC_03 + fuzz_byte(&input) % 4;
    status = fuzz_byte(&input) % 2 ? NGX_HTTP_NOT_FOUND : NGX_HTTP_OK;

    switch (ngx_http_a2a_wire_incoming(unit_pool, dialect, status, &input,
                                       &item, &err))
    {
    case NGX_OK:
        break;

    case NGX_DECLINED:
        CHECK(err.kind != NGX_HTTP_A2A_ERR_NONE);
        return;

    default:
        CHECK(err.len && err.kind != NGX_HTTP_A2A_ERR_INTERNAL);
        return;
    }

    CHECK(item.type != NGX_HTTP_A2A_ITEM_TASK || item.task_id.len);

    ngx_http_a2a_buf_literal(b, GOLDEN_INPUT);

    for (i = 0; i < item.nsaid; i++) {
        said.messages = &item.said[i];
        ngx_http_a2a_event_encode(b, &said);
    }

    for (i = 0; i < item.nartifacts; i++) {
        ngx_http_a2a_event_encode(b, &item.artifacts[i]);
    }

    ngx_http_a2a_event_encode(b, item.event);
    fuzz_render(b->str, 1);

    if (item.task_id.len) {
        fuzz_ask(dialect, &item.task_id);
    }
}


FUZZ(card)
{
    size_t                 n;
    ngx_str_t             *uri;
    ngx_uint_t             i;
    const char            *why = NULL;
    ngx_http_a2a_profile_t profile;

    if (ngx_http_a2a_wire_profile(unit_pool, &input, &profile, &why) != NGX_OK)
    {
        CHECK(why != NULL);
        return;
    }

    CHECK(profile.dialect >= NGX_HTTP_A2A_RPC_03
          && profile.dialect <= NGX_HTTP_A2A_REST_10);

    if (profile.extensions.len) {
        CHECK(profile.extensions.data[0] == '[');
        (void) fuzz_json(&profile.extensions);
    }

    for (i = 0; profile.required && i < profile.required->nelts; i++) {
        uri = (ngx_str_t *) profile.required->elts + i;

        for (n = 0; n < uri->len; n++) {
            CHECK(uri->data[n] > ' ' && uri->data[n] != ',');
        }
    }

    fuzz_ask(profile.dialect, &profile.tenant);
}
