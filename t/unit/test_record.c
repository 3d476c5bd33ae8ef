/* The stored form of events and webhooks, and what a log adds up to. */

#include "unit.h"
#include "golden.h"
#include "random.h"
#include "base/ngx_http_a2a_model.h"


#define BYTES(literal) unit_bytes(literal, sizeof(literal) - 1)

#define NEW_YEAR INT64_C(1767225600000)


static ngx_int_t
add_up(ngx_str_t log, ngx_uint_t limit, ngx_http_a2a_snapshot_t *task)
{
    ngx_http_a2a_head_t head;

    ngx_memzero(&head, sizeof(head));

    return ngx_http_a2a_snapshot(unit_pool, &head, &log, limit, task);
}


TEST(version_1_of_an_input_is_read)
{
    ngx_str_t               log = BYTES(GOLDEN_INPUT);
    ngx_http_a2a_event_t    ev;
    ngx_http_a2a_message_t *m;

    CHECK_INT(ngx_http_a2a_event_decode(unit_pool, &log, &ev), NGX_OK);
    CHECK_INT(ev.type, NGX_HTTP_A2A_EVENT_INPUT);
    CHECK(ev.chat_form && !ev.append && !ev.last && !ev.bare);
    CHECK_INT(ev.time, NEW_YEAR);
    CHECK_INT(ev.expires, NEW_YEAR + 300000);
    CHECK_STR(ev.metadata, "{\"model\":\"m\"}");
    CHECK_STR(ev.unique, "u1");
    CHECK_STR(ev.digest, "d1");
    CHECK_INT(ev.nmessages, 1);

    m = ev.messages;

    CHECK(!m->from_agent);
    CHECK_STR(m->id, "m1");
    CHECK_STR(m->chat_role, "system");
    CHECK_STR(m->metadata, "{\"a\":1}");
    CHECK_STR(m->extensions, "[\"e\"]");
    CHECK_STR(m->references, "[\"r\"]");
    CHECK_INT(m->nparts, 4);
    CHECK_INT(m->parts[0].kind, NGX_HTTP_A2A_PART_TEXT);
    CHECK_STR(m->parts[0].value, "Hello");
    CHECK_INT(m->parts[1].kind, NGX_HTTP_A2A_PART_RAW);
    CHECK_STR(m->parts[1].value, "AAEC");
    CHECK_STR(m->parts[1].media_type, "image/png");
    CHECK_STR(m->parts[1].filename, "a.png");
    CHECK_STR(m->parts[1].metadata, "{\"b\":2}");
    CHECK_INT(m->parts[2].kind, NGX_HTTP_A2A_PART_URL);
    CHECK_INT(m->parts[3].kind, NGX_HTTP_A2A_PART_DATA);
    CHECK_STR(m->parts[3].value, "[1,2]");

    CHECK_INT(ngx_http_a2a_event_decode(unit_pool, &log, &ev), NGX_DONE);
}


TEST(version_1_of_a_log_adds_up)
{
    ngx_http_a2a_snapshot_t  task;
    ngx_http_a2a_artifact_t *a;

    CHECK_INT(add_up(BYTES(GOLDEN_LOG), 0, &task), NGX_OK);
    CHECK_INT(task.sequence, 5);
    CHECK_INT(task.head.state, NGX_HTTP_A2A_COMPLETED);
    CHECK_INT(task.head.updated, NEW_YEAR + 2);
    CHECK_INT(task.head.size, sizeof(GOLDEN_LOG) - 1);
    CHECK_INT(task.statuses.nelts, 3);
    CHECK_INT(task.history.nelts, 2);
    CHECK(task.chat_form && !task.bare && task.message->from_agent);
    CHECK_STR(task.message->parts->value, "Done");
    CHECK_STR(task.metadata, "{\"x\":1,\"y\":2}");
    CHECK_INT(task.artifacts.nelts, 1);

    a = task.artifacts.elts;

    CHECK_STR(a->id, "out");
    CHECK_STR(a->name, "Name");
    CHECK_STR(a->description, "About");
    CHECK_STR(a->metadata, "{\"c\":3}");
    CHECK_STR(a->extensions, "[\"f\"]");
    CHECK_INT(a->nparts, 1);
    CHECK_STR(a->parts->value, "Hi, you");

    CHECK_INT(add_up(BYTES(GOLDEN_LOG), 3, &task), NGX_OK);
    CHECK_INT(task.head.state, NGX_HTTP_A2A_WORKING);

    a = task.artifacts.elts;

    CHECK_STR(a->parts->value, "Hi,");

    CHECK_INT(add_up(BYTES(GOLDEN_INPUT GOLDEN_COMPLETED), 0, &task), NGX_OK);
    CHECK(task.bare);
}


TEST(version_1_of_a_webhook_is_read)
{
    ngx_str_t           stored = BYTES(GOLDEN_HOOK);
    ngx_http_a2a_buf_t  b;
    ngx_http_a2a_hook_t hook;

    CHECK_INT(ngx_http_a2a_hook_decode(&stored, &hook), NGX_OK);
    CHECK_INT(hook.version, 10);
    CHECK_STR(hook.id, "h1");
    CHECK_STR(hook.url, "http://a.example");
    CHECK_STR(hook.token, "token");
    CHECK_STR(hook.schemes, "[\"Basic\"]");
    CHECK_STR(hook.credentials, "secret");

    ngx_http_a2a_buf_init(&b, unit_pool, 1, 1024);
    ngx_http_a2a_hook_encode(&b, &hook);

    CHECK_BYTES(b.str, stored);
}


TEST(stored_numbers_keep_their_meaning)
{
    ngx_uint_t         i;
    ngx_http_a2a_buf_t b;

    ngx_http_a2a_buf_init(&b, unit_pool, 1, 1024);

    for (i = 0; i < 8; i++) {
        ngx_http_a2a_buf_printf(&b, "%V ", &ngx_http_a2a_state_names[i]);
    }

    CHECK_STR(b.str, "submitted working input-required auth-required "
                     "completed failed canceled rejected ");
}


TEST(an_unknown_tag_is_skipped_and_an_unknown_version_refused)
{
    ngx_http_a2a_snapshot_t task;

    CHECK_INT(
        add_up(BYTES(GOLDEN_INPUT "\022\177\003new\002\001\005\000"), 0, &task),
        NGX_OK);
    CHECK_INT(task.head.state, NGX_HTTP_A2A_FAILED);

    CHECK_INT(add_up(BYTES(GOLDEN_INPUT "\042\000"), 0, &task), NGX_ERROR);
    CHECK_INT(add_up(BYTES(GOLDEN_INPUT "\022\002\001\010\000"), 0, &task),
              NGX_ERROR);
    CHECK_INT(add_up(BYTES(GOLDEN_WORKING), 0, &task), NGX_ERROR);
}


TEST(a_cut_record_is_refused)
{
    size_t                  len;
    ngx_str_t               cut;
    ngx_http_a2a_hook_t     hook;
    ngx_http_a2a_snapshot_t task;

    for (len = 0; len < sizeof(GOLDEN_INPUT) - 1; len++) {
        CHECK_INT(add_up(unit_bytes(GOLDEN_INPUT, len), 0, &task), NGX_ERROR);
    }

    for (len = 0; len < sizeof(GOLDEN_HOOK) - 1; len++) {
        cut = unit_bytes(GOLDEN_HOOK, len);
        CHECK_INT(ngx_http_a2a_hook_decode(&cut, &hook), NGX_ERROR);
    }
}


/* Each of these fills its structure at random or, given another, compares. */

static void
text(ngx_str_t *s, ngx_str_t *other)
{
    size_t i;

    /* around the lengths that take one more byte to write */
    static size_t lengths[] = { 0, 0, 0, 1, 2, 9, 127, 128, 16383, 16384 };
    static u_char noise[17000];

    if (other) {
        CHECK_BYTES(*other, *s);
        return;
    }

    for (i = noise[0] ? sizeof(noise) : 0; i < sizeof(noise); i++) {
        noise[i] = i ? random_below(256) : 1;
    }

    s->data = noise + random_below(600);
    s->len = lengths[random_below(random_below(20) ? 8 : 10)];
}

#define TEXT(member) text(&a->member, b ? &b->member : NULL)

#define NUMBER(member, bound)                                                  \
    (b ? CHECK_INT(b->member, a->member)                                       \
       : (void) (a->member = random_below(bound)))

#define EACH(list, count, visit)                                               \
    NUMBER(count, 4);                                                          \
    a->list = b ? a->list : ngx_pcalloc(unit_pool, 4 * sizeof(*a->list));      \
    for (ngx_uint_t i = 0; i < a->count; i++) {                                \
        visit(&a->list[i], b ? &b->list[i] : NULL);                            \
    }


static void
part(ngx_http_a2a_part_t *a, ngx_http_a2a_part_t *b)
{
    NUMBER(kind, 4);
    TEXT(value);
    TEXT(media_type);
    TEXT(filename);
    TEXT(metadata);
}


static void
message(ngx_http_a2a_message_t *a, ngx_http_a2a_message_t *b)
{
    NUMBER(from_agent, 2);
    TEXT(id);
    TEXT(chat_role);
    TEXT(metadata);
    TEXT(extensions);
    TEXT(references);
    EACH(parts, nparts, part);
}


static void
event(ngx_http_a2a_event_t *a, ngx_http_a2a_event_t *b)
{
    NUMBER(state, NGX_HTTP_A2A_STATES);
    NUMBER(time, (size_t) 1 << random_below(48));
    NUMBER(expires, (size_t) 1 << random_below(48));
    NUMBER(epoch, 300);
    NUMBER(append, 2);
    NUMBER(last, 2);
    NUMBER(bare, 2);
    NUMBER(chat_form, 2);
    NUMBER(amendment, 2);
    TEXT(metadata);
    TEXT(unique);
    TEXT(digest);
    TEXT(sorted_digest);
    TEXT(checkpoint);
    TEXT(sender);
    TEXT(artifact.id);
    TEXT(artifact.name);
    TEXT(artifact.description);
    TEXT(artifact.metadata);
    TEXT(artifact.extensions);
    EACH(artifact.parts, artifact.nparts, part);
    EACH(messages, nmessages, message);
}


TEST(encode_then_decode_is_identity)
{
    ngx_uint_t           i;
    ngx_http_a2a_buf_t   b;
    ngx_http_a2a_event_t got;

    static ngx_http_a2a_event_t events[1000];

    ngx_http_a2a_buf_init(&b, unit_pool, 1, NGX_MAX_INT32_VALUE);

    for (i = 0; i < 1000; i++) {
        events[i].type = NGX_HTTP_A2A_EVENT_INPUT + random_below(3);
        event(&events[i], NULL);
        ngx_http_a2a_event_encode(&b, &events[i]);
    }

    for (i = 0; i < 1000; i++) {
        CHECK_INT(ngx_http_a2a_event_decode(unit_pool, &b.str, &got), NGX_OK);
        CHECK_INT(got.type, events[i].type);
        event(&events[i], &got);
    }

    CHECK_INT(b.str.len, 0);
}
