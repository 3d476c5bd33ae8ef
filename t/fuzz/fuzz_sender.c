/* What a takeover reads of a turn's sender, which may be damaged. */

#include "fuzz.h"
#include "task/ngx_http_a2a_live.h"


/* the sender, the request's metadata, the message's, and its text */

static ngx_str_t sender_seeds[] = {
    SEED(QUOTE({
        "method": "SendMessage",
        "key": 513,
        "bearer": 1,
        "settings": 2
    }) "\n" QUOTE({ "model": "m" }) "\n" QUOTE({ "seed": 1 }) "\nhi"),
    SEED(QUOTE({
        "agent": 7,
        "skill": "s",
        "share": 9,
        "context": 1,
        "data": 1
    }) "\n\n\n" QUOTE({ "id": 1 })),
    SEED(QUOTE({
        "host": "a\u002eb",
        "from": "127.0.0.1:5",
        "to": "[::1]:80",
        "https": 1,
        "proxy": { "from": "192.0.2.1", "fromPort": 1 }
    })),
    SEED(QUOTE({ "from": "unix:", "to": "unix:/run/a.sock" })),
};


FUZZ(sender)
{
    ngx_str_t              text;
    ngx_http_a2a_head_t    head = { 0 };
    ngx_http_a2a_part_t    part = { 0 };
    ngx_http_a2a_event_t   ev = { 0 };
    ngx_http_a2a_sender_t  sender;
    ngx_http_a2a_message_t message = { .parts = &part, .nparts = 1 };

    text = fuzz_line(&input);

    ev.metadata = fuzz_line(&input);
    ev.messages = &message;
    ev.nmessages = 1;

    message.metadata = fuzz_line(&input);
    part.value = input;

    if (ngx_http_a2a_sender_decode(unit_pool, &text, &head, &ev, &sender)
        != NGX_OK) {
        return;
    }

    CHECK(sender.origin.socklen <= sizeof(ngx_sockaddr_t));
    CHECK(sender.origin.local_socklen <= sizeof(ngx_sockaddr_t));

    /* reads each byte, after the scan that gave it has been freed */

    ngx_http_a2a_json_string(fuzz_buf(), NULL, &sender.origin.host);
    ngx_http_a2a_json_string(fuzz_buf(), NULL, &sender.input.skill);

    if (part.kind == NGX_HTTP_A2A_PART_DATA) {
        (void) fuzz_json(&part.value);
    }
}
