/* What a tool loop reads of its own records, which may be damaged. */

#include "fuzz.h"
#include "skill/llm/ngx_http_a2a_journal.h"


/* clang-format off */

/*
 * Each line is an event.  After "<" it is a message, and after "!" one from an
 * operator.  Any other is a record, with "|" for its line break; what follows
 * "^" goes in an event, as its metadata and its message.
 */
#define BEGUN "<hi\nloop:begin|^" QUOTE({"tag":"t","settings":{"seed":1},      \
    "listed":["s/f"],"tools":[{"function":{"name":"f","parameters":{}}}]})    \
    "\nloop:round|" QUOTE({"tool_calls":[                                     \
    {"id":"a","function":{"name":"f","arguments":"{}"}},                      \
    {"id":"b","function":{"name":"g","arguments":"["}}]}) "\n"

static ngx_str_t journal_seeds[] = {
    SEED(BEGUN "loop:step 1 7 0 5|^no\nloop:ask 1 0\n<Yes.\nloop:step 0 2 1 6|"),
    SEED(BEGUN "loop:ask 2 0\n!" QUOTE({"type":"tool_approval_response",
        "approvals":[{"id":"call-1-1-t","approved":false}]}) "\nloop:ask 4"),
    SEED(BEGUN "loop:step 0 3 1 6|^x\nloop:ask 3 0\n<red\nloop:ask 1 0"),
};

/* clang-format on */


static void
fuzz_event(ngx_http_a2a_buf_t *log, ngx_str_t text, ngx_uint_t by_operator)
{
    ngx_http_a2a_part_t    part = { .value = text };
    ngx_http_a2a_message_t message = { .parts = &part, .nparts = 1 };
    ngx_http_a2a_event_t   ev = { .type = NGX_HTTP_A2A_EVENT_INPUT,
                                  .messages = &message,
                                  .nmessages = 1,
                                  .metadata = text };

    if (by_operator) {
        ngx_str_set(&ev.actor, "key:ops");
    }

    ngx_http_a2a_event_encode(log, &ev);
}


FUZZ(journal)
{
    ngx_str_t               line, head, inner;
    ngx_uint_t              by_operator;
    ngx_http_a2a_buf_t      log, record, *b;
    ngx_http_a2a_past_t     past = { .pool = unit_pool };
    ngx_http_a2a_input_t    again = { 0 };
    ngx_http_a2a_error_t    err;
    ngx_http_a2a_event_t    ev = { .type = NGX_HTTP_A2A_EVENT_STATUS,
                                   .amendment = 1 };
    ngx_http_a2a_journal_t *j;

    ngx_http_a2a_buf_init(&log, unit_pool, 256, NGX_MAX_INT32_VALUE);

    while (input.len) {
        line = fuzz_line(&input);

        by_operator = ngx_http_a2a_take(&line, "!");

        if (by_operator || ngx_http_a2a_take(&line, "<")) {
            fuzz_event(&log, line, by_operator);
            continue;
        }

        ngx_http_a2a_buf_init(&record, unit_pool, 64, NGX_MAX_INT32_VALUE);

        (void) ngx_http_a2a_cut(&line, '|', &head, &inner);

        ngx_http_a2a_buf_printf(&record, "%V\n", &head);

        if (ngx_http_a2a_take(&inner, "^")) {
            fuzz_event(&record, inner, 0);

        } else {
            ngx_http_a2a_buf_str(&record, &inner);
        }

        ev.checkpoint = record.str;
        ngx_http_a2a_event_encode(&log, &ev);
    }

    j = ngx_http_a2a_journal_read(unit_pool, &log.str, NULL);
    if (j == NULL) {
        return;
    }

    if (j->answered.nelts) {
        again.messages = j->answered.elts;
        again.nmessages = 1;

        (void) ngx_http_a2a_approval_check(j, &again, &err);
    }

    past.log = log.str;

    b = fuzz_buf();

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_steps_describe(&past, NGX_HTTP_A2A_INPUT_REQUIRED, b);
    ngx_http_a2a_json_object_end(b);

    if (!b->failed) {
        (void) fuzz_json(&b->str);
    }
}
