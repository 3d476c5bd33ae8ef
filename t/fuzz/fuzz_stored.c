/* What comes back from a store, which may be damaged. */

#include "fuzz.h"
#include "golden.h"
#include "store/redis/ngx_http_a2a_redis.h"


static ngx_str_t record_seeds[] = {
    SEED(GOLDEN_LOG),
    SEED(GOLDEN_INPUT GOLDEN_COMPLETED),
    SEED(GOLDEN_INPUT GOLDEN_LAST_CHUNK GOLDEN_INPUT GOLDEN_WORKING),
    SEED(GOLDEN_HOOK),
};


/* Stored JSON is copied out unread, so replies are JSON only if it is. */

static ngx_uint_t
fuzz_is_sound(ngx_str_t *text, const char *starts)
{
    ngx_str_t            compact;
    ngx_uint_t           sound;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *value;

    if (text->len == 0) {
        return starts != NULL;
    }

    value = ngx_http_a2a_scan(&scan, unit_pool, text);

    sound = value && (starts == NULL || *text->data == (u_char) *starts)
            && ngx_http_a2a_span_json(unit_pool, value, &compact) == NGX_OK
            && ngx_http_a2a_equal(&compact, text);

    ngx_http_a2a_scan_free(&scan);

    return sound;
}


static ngx_uint_t
fuzz_parts_are_sound(ngx_http_a2a_part_t *part, ngx_uint_t n)
{
    for (/* void */; n; n--, part++) {
        if (!fuzz_is_sound(&part->metadata, "{")
            || (part->kind == NGX_HTTP_A2A_PART_DATA
                && !fuzz_is_sound(&part->value, NULL)))
        {
            return 0;
        }
    }

    return 1;
}


static ngx_uint_t
fuzz_event_is_sound(ngx_http_a2a_event_t *ev)
{
    ngx_http_a2a_message_t *m;

    for (m = ev->messages; m < ev->messages + ev->nmessages; m++) {
        if (!fuzz_is_sound(&m->metadata, "{")
            || !fuzz_is_sound(&m->extensions, "[")
            || !fuzz_is_sound(&m->references, "[")
            || !fuzz_parts_are_sound(m->parts, m->nparts))
        {
            return 0;
        }
    }

    return fuzz_is_sound(&ev->metadata, "{")
           && fuzz_is_sound(&ev->artifact.metadata, "{")
           && fuzz_is_sound(&ev->artifact.extensions, "[")
           && fuzz_parts_are_sound(ev->artifact.parts, ev->artifact.nparts);
}


/* encodes what decodes; returns whether that is all, and a sound task */

static ngx_uint_t
fuzz_recode(ngx_str_t log, ngx_http_a2a_buf_t *b)
{
    ngx_uint_t           sound = log.len > 0;
    ngx_http_a2a_event_t ev;

    while (ngx_http_a2a_event_decode(unit_pool, &log, &ev) == NGX_OK) {
        sound = sound && (b->str.len || ev.type == NGX_HTTP_A2A_EVENT_INPUT)
                && fuzz_event_is_sound(&ev);

        ngx_http_a2a_event_encode(b, &ev);
    }

    return sound && log.len == 0;
}


FUZZ(record)
{
    ngx_http_a2a_buf_t *once = fuzz_buf(), *twice = fuzz_buf();
    ngx_http_a2a_hook_t hook;

    if (ngx_http_a2a_hook_decode(&input, &hook) == NGX_OK) {
        ngx_http_a2a_hook_encode(once, &hook);
        CHECK_INT(ngx_http_a2a_hook_decode(&once->str, &hook), NGX_OK);
        ngx_http_a2a_hook_encode(twice, &hook);

    } else {
        fuzz_render(input, fuzz_recode(input, once));
        (void) fuzz_recode(once->str, twice);
    }

    CHECK_BYTES(twice->str, once->str);
}


/* clang-format off */

#define Z6   "\0\0\0\0\0\0"
#define Z24  Z6 Z6 Z6 Z6
#define HEAD "\4" Z24 Z24 Z6 "\0" "\0\0\0\0" "1:o" "\0\0\0\0" "1:c" "\0\0\0\0" "1:s"
#define ROW  Z24 Z24 Z6 Z6 "\0\0\0\0"
#define HOOK "\0\0\0\1h" Z6 Z6 "value"

/* the operation, and then each element of the script's reply on a line */
static ngx_str_t redis_seeds[] = {
    SEED("\0" "\2" FUZZ_TASK_ID),
    SEED("\1" "\0\4" Z6 "\0\1"),
    SEED("\2" "\0\n" HEAD "\nlog"),
    SEED("\3" "\0" Z6 "\1\nid\n" HEAD "\nlog"),
    SEED("\4" "\0" Z24 Z24 Z6),
    SEED("\5" "\0\0\n\2id\n" HEAD "\n" HOOK),
    SEED("\10" "\0\n" HOOK "\n" HOOK),
    SEED("\13" "\3\nvalue"),
    SEED("\16" "\0\n\0\0\0\1a\0\0\0\2bc"),
    SEED("\17" "\3" Z6),
    SEED("\20" "\0" Z24),
    SEED("\22" "\0\0\n" Z6 "1:p1:m" ROW),
    SEED("\45" "\0\1\0" Z6 Z6 "\n" Z6 "1:o1:p1:m" ROW),
};

/* clang-format on */


FUZZ(redis)
{
    redisReply reply = { .type = REDIS_REPLY_ARRAY }, *list[32], elements[32];

    ngx_str_t              text;
    ngx_uint_t             i, result;
    ngx_http_a2a_op_t      op = { .pool = unit_pool };
    ngx_http_a2a_stored_t *tasks;

    static ngx_http_a2a_space_t space;
    static ngx_http_a2a_redis_t redis;

    ngx_str_set(&space.name, "default");

    op.space = &space;
    i = fuzz_byte(&input);
    op.type = i % (NGX_HTTP_A2A_OP_USAGE + 1);

    if (op.type == NGX_HTTP_A2A_OP_USAGE) {
        op.usage.by_owner = (i != op.type);
    }

    ngx_memzero(elements, sizeof(elements));

    for (i = 0; input.len && i < 32; i++) {
        text = fuzz_line(&input);

        list[i] = &elements[i];
        list[i]->type = text.len ? REDIS_REPLY_STRING : REDIS_REPLY_NIL;
        list[i]->str = text.len ? (char *) text.data : NULL;
        list[i]->len = text.len;
    }

    reply.element = list;
    reply.elements = i;

    result = ngx_http_a2a_redis_result(&redis, &op, i == 1 ? *list : &reply);

    CHECK(result <= NGX_HTTP_A2A_STORE_GONE);

    if (result >= NGX_HTTP_A2A_STORE_DOWN) {
        return;
    }

    /* states index tables */

    CHECK(op.type != NGX_HTTP_A2A_OP_READ
          || op.read.head.state < NGX_HTTP_A2A_STATES);
    CHECK(op.type != NGX_HTTP_A2A_OP_APPEND
          || op.append.stored_state < NGX_HTTP_A2A_STATES);

    tasks = op.list.tasks;

    for (i = 0; op.type == NGX_HTTP_A2A_OP_LIST && i < op.list.ntasks; i++) {
        CHECK(tasks[i].head.state < NGX_HTTP_A2A_STATES);
    }
}
