
/* The store's operations as the probe reads and writes them. */


#include "probe.h"


typedef struct {
    const char *name;
    size_t      offset;
    ngx_uint_t  is_string; /* else a 64-bit number */
} probe_field_t;

/* clang-format off */
#define NUMBER(type, name, member)  { name, offsetof(type, member), 0 }
#define STRING(type, name, member)  { name, offsetof(type, member), 1 }
#define END                         { NULL, 0, 0 }

#define HEAD(type)                                                             \
    STRING(type, "id", head.id), STRING(type, "context", head.context_id),     \
    STRING(type, "owner", head.owner), STRING(type, "skill", head.skill),      \
    NUMBER(type, "state", head.state), NUMBER(type, "created", head.created),  \
    NUMBER(type, "updated", head.updated), NUMBER(type, "size", head.size)

#define HOOK(type)                                                             \
    STRING(type, "hook", hook.id), STRING(type, "hook_value", hook.value),     \
    NUMBER(type, "cursor", hook.cursor), NUMBER(type, "attempts", hook.attempts)

#define SAME(kind, type, member)    kind(type, #member, member)
#define OP(kind, name, member) kind(ngx_http_a2a_op_t, name, member)
#define FILTER(kind, member)        SAME(kind, ngx_http_a2a_filter_t, member)
#define USAGE(kind, member)         SAME(kind, ngx_http_a2a_usage_t, member)

#define FIELDS(...) (const probe_field_t[]) { __VA_ARGS__, END }

static const probe_field_t *probe_inputs[NGX_HTTP_A2A_OP_USAGE + 1] = {
    [NGX_HTTP_A2A_OP_CREATE] = FIELDS(
        OP(STRING, "id", create.head.id),
        OP(STRING, "context", create.head.context_id),
        OP(STRING, "owner", create.head.owner),
        OP(STRING, "skill", create.head.skill),
        OP(NUMBER, "state", create.head.state),
        OP(NUMBER, "created", create.head.created),
        OP(NUMBER, "updated", create.head.updated),
        OP(NUMBER, "payer", create.head.payer),
        OP(STRING, "log", create.log), OP(NUMBER, "timeout", create.timeout),
        OP(NUMBER, "retention", create.retention),
        OP(STRING, "key", create.idempotency.key),
        OP(STRING, "value", create.idempotency.digest),
        OP(STRING, "hook", create.hook.id),
        OP(STRING, "hook_value", create.hook.value)),
    [NGX_HTTP_A2A_OP_FIND] = FIELDS(
        OP(STRING, "key", find.key), OP(STRING, "value", find.digest)),
    [NGX_HTTP_A2A_OP_APPEND] = FIELDS(
        OP(STRING, "id", append.id), OP(NUMBER, "at", append.at),
        OP(STRING, "log", append.log), OP(NUMBER, "state", append.state),
        OP(NUMBER, "updated", append.updated),
        OP(NUMBER, "timeout", append.timeout)),
    [NGX_HTTP_A2A_OP_READ] = FIELDS(
        OP(STRING, "id", read.id), OP(NUMBER, "at", read.at)),
    [NGX_HTTP_A2A_OP_POLL] = FIELDS(
        OP(NUMBER, "limit", poll.limit)),
    [NGX_HTTP_A2A_OP_HOOK_SET] = FIELDS(
        OP(STRING, "id", webhook.task_id),
        OP(STRING, "hook", webhook.hook.id),
        OP(STRING, "hook_value", webhook.hook.value)),
    [NGX_HTTP_A2A_OP_HOOK_DELETE] = FIELDS(
        OP(STRING, "id", webhook.task_id),
        OP(STRING, "hook", webhook.hook.id)),
    [NGX_HTTP_A2A_OP_HOOK_LIST] = FIELDS(
        OP(STRING, "id", webhooks.task_id)),
    [NGX_HTTP_A2A_OP_HOOK_ACK] = FIELDS(
        OP(STRING, "id", webhook.task_id),
        OP(STRING, "hook", webhook.hook.id),
        OP(NUMBER, "cursor", webhook.hook.cursor),
        OP(NUMBER, "attempts", webhook.hook.attempts),
        OP(NUMBER, "timeout", webhook.delay)),
    [NGX_HTTP_A2A_OP_GET] = FIELDS(
        OP(STRING, "key", get.key)),
    [NGX_HTTP_A2A_OP_PUT] = FIELDS(
        OP(STRING, "key", put.key), OP(STRING, "value", put.value),
        OP(STRING, "expected", put.expected), OP(NUMBER, "timeout", put.ttl)),
    [NGX_HTTP_A2A_OP_REMEMBER] = FIELDS(
        OP(STRING, "key", remember.key), OP(STRING, "value", remember.turn),
        OP(STRING, "owner", remember.owner),
        OP(NUMBER, "payer", remember.payer),
        OP(NUMBER, "timeout", remember.ttl),
        OP(NUMBER, "limit", remember.max_turns),
        OP(NUMBER, "at", remember.max_bytes),
        OP(STRING, "id", remember.common.task_id),
        OP(NUMBER, "in_log", remember.common.in_log),
        OP(NUMBER, "in_turn", remember.common.in_turn),
        OP(NUMBER, "common", remember.common.len)),
    [NGX_HTTP_A2A_OP_RECALL] = FIELDS(
        OP(STRING, "key", recall.key)),
    [NGX_HTTP_A2A_OP_RATE] = FIELDS(
        OP(STRING, "key", rate.key), OP(NUMBER, "limit", rate.limit),
        OP(NUMBER, "period", rate.period)),

    [NGX_HTTP_A2A_OP_RESERVE] = FIELDS(
        OP(STRING, "key", reserve.hold.account),
        OP(NUMBER, "timeout", reserve.hold.account_ttl),
        OP(STRING, "id", reserve.hold.task_id),
        OP(NUMBER, "amount", reserve.amount),
        OP(NUMBER, "budget", reserve.budget)),
    [NGX_HTTP_A2A_OP_CHARGE] = FIELDS(
        OP(STRING, "key", charge.hold.account),
        OP(NUMBER, "timeout", charge.hold.account_ttl),
        OP(STRING, "id", charge.hold.task_id),
        OP(NUMBER, "amount", charge.amount))
};

static const probe_field_t *probe_outputs[NGX_HTTP_A2A_OP_USAGE + 1] = {
    [NGX_HTTP_A2A_OP_CREATE] = FIELDS(
        OP(STRING, "id", create.head.id),
        OP(STRING, "id", create.idempotency.task_id)),
    [NGX_HTTP_A2A_OP_FIND] = FIELDS(
        OP(STRING, "id", find.task_id)),
    [NGX_HTTP_A2A_OP_APPEND] = FIELDS(
        OP(NUMBER, "state", append.stored_state),
        OP(NUMBER, "size", append.stored_size)),
    [NGX_HTTP_A2A_OP_READ] = FIELDS(
        OP(STRING, "id", read.head.id),
        OP(STRING, "context", read.head.context_id),
        OP(STRING, "owner", read.head.owner),
        OP(STRING, "skill", read.head.skill),
        OP(NUMBER, "state", read.head.state),
        OP(NUMBER, "created", read.head.created),
        OP(NUMBER, "updated", read.head.updated),
        OP(NUMBER, "size", read.head.size), OP(STRING, "log", read.log)),
    [NGX_HTTP_A2A_OP_LIST] = FIELDS(
        OP(NUMBER, "total", list.total)),
    [NGX_HTTP_A2A_OP_COUNT] = FIELDS(
        OP(NUMBER, "updated", count.updated),
        OP(STRING, "value", count.warning)),
    [NGX_HTTP_A2A_OP_GET] = FIELDS(
        OP(STRING, "value", get.value)),
    [NGX_HTTP_A2A_OP_PUT] = FIELDS(
        OP(STRING, "value", put.old_value)),
    [NGX_HTTP_A2A_OP_RATE] = FIELDS(
        OP(NUMBER, "wait", rate.wait)),

    [NGX_HTTP_A2A_OP_RESERVE] = FIELDS(
        OP(NUMBER, "spent", reserve.spent), OP(NUMBER, "held", reserve.held),
        OP(STRING, "value", reserve.cause)),

    [NGX_HTTP_A2A_OP_USAGE] = FIELDS(
        OP(NUMBER, "until", usage.last_day),
        OP(NUMBER, "offset", usage.position))
};

static const probe_field_t probe_filter_fields[] = {
    STRING(ngx_http_a2a_filter_t, "context", context_id),
    NUMBER(ngx_http_a2a_filter_t, "since", from),
    NUMBER(ngx_http_a2a_filter_t, "until", to),
    FILTER(STRING, skill), FILTER(NUMBER, states), FILTER(NUMBER, after_time),
    FILTER(STRING, after_id), FILTER(NUMBER, offset), FILTER(NUMBER, limit),
    FILTER(NUMBER, max_bytes), END
};

static const probe_field_t probe_usage_fields[] = {
    USAGE(NUMBER, day), USAGE(STRING, provider), USAGE(STRING, model),
    USAGE(STRING, owner), USAGE(NUMBER, requests), USAGE(NUMBER, failures),
    USAGE(NUMBER, fallbacks), USAGE(NUMBER, unpriced), USAGE(NUMBER, estimated),
    USAGE(NUMBER, input_tokens), USAGE(NUMBER, output_tokens),
    USAGE(NUMBER, cost), END
};

static const probe_field_t probe_stored_fields[] = {
    HEAD(ngx_http_a2a_stored_t), STRING(ngx_http_a2a_stored_t, "log", log), END
};

static const probe_field_t probe_due_fields[] = {
    HEAD(ngx_http_a2a_due_t), HOOK(ngx_http_a2a_due_t),
    NUMBER(ngx_http_a2a_due_t, "kind", kind), END
};

static const probe_field_t probe_hook_fields[] = {
    STRING(ngx_http_a2a_stored_hook_t, "hook", id),
    STRING(ngx_http_a2a_stored_hook_t, "hook_value", value),
    NUMBER(ngx_http_a2a_stored_hook_t, "cursor", cursor),
    NUMBER(ngx_http_a2a_stored_hook_t, "attempts", attempts), END
};

static const probe_field_t probe_count_fields[] = { { "count", 0, 0 }, END };
static const probe_field_t probe_turn_fields[] = { { "value", 0, 1 }, END };

/* clang-format on */


void *
probe_alloc(ngx_pool_t *pool, size_t size)
{
    void *p = ngx_pcalloc(pool, size);

    REQUIRE(p);

    return p;
}


static void
probe_decode(ngx_pool_t *pool, json_t *json, ngx_str_t *s)
{
    ngx_str_t text;

    text.data = (u_char *) json_string_value(json);
    text.len = json_string_length(json);

    s->data = probe_alloc(pool, ngx_base64_decoded_length(text.len) + 1);

    REQUIRE(ngx_decode_base64(s, &text) == NGX_OK);
}


json_t *
probe_encode(ngx_str_t *s)
{
    json_t   *json;
    ngx_str_t text;

    text.data = malloc(ngx_base64_encoded_length(s->len) + 1);
    REQUIRE(text.data);

    ngx_encode_base64(&text, s);
    json = json_stringn_nocheck((char *) text.data, text.len);
    free(text.data);

    return json;
}


static void
probe_load(ngx_pool_t *pool, json_t *json, const probe_field_t *field, void *p)
{
    void   *member;
    json_t *value;

    for (/* void */; field && field->name; field++) {
        value = json_object_get(json, field->name);
        member = (u_char *) p + field->offset;

        if (value && field->is_string) {
            probe_decode(pool, value, member);

        } else if (value) {
            *(int64_t *) member = json_integer_value(value);
        }
    }
}


/* leaves out what is zero or empty */

static json_t *
probe_dump(const probe_field_t *field, void *p)
{
    void   *member;
    json_t *json;

    for (json = json_object(); field && field->name; field++) {
        member = (u_char *) p + field->offset;

        if (field->is_string && ((ngx_str_t *) member)->len) {
            json_object_set_new(json, field->name, probe_encode(member));

        } else if (!field->is_string && *(int64_t *) member) {
            json_object_set_new(json, field->name,
                                json_integer(*(int64_t *) member));
        }
    }

    return json;
}


static void
probe_flag(json_t *json, const char *name, ngx_uint_t value)
{
    json_object_set_new(json, name, json_boolean(value));
}


static void
probe_items(json_t *json, const probe_field_t *fields, void *items,
            ngx_uint_t n, size_t size)
{
    ngx_uint_t i;

    for (i = 0; i < n; i++) {
        json_array_append_new(json_object_get(json, "items"),
                              probe_dump(fields, (u_char *) items + i * size));
    }
}

#define ITEMS(fields, items, n)                                                \
    probe_items(json, fields, items, n, sizeof(*(items)))


json_t *
probe_result(ngx_http_a2a_op_t *op)
{
    json_t *json;

    json = probe_dump(probe_outputs[op->type], op);

    json_object_set_new(json, "result", json_integer(op->result));
    json_object_set_new(json, "items", json_array());

    probe_flag(json, "over_share", op->over_share);
    probe_flag(json, "hooked", 0);
    probe_flag(json, "had_runner", 0);
    probe_flag(json, "replaced", 0);
    probe_flag(json, "more", 0);

    switch (op->type) {

    case NGX_HTTP_A2A_OP_CREATE:
        probe_flag(json, "hooked", op->create.hooked);
        break;

    case NGX_HTTP_A2A_OP_APPEND:
        probe_flag(json, "hooked", op->append.hooked);
        probe_flag(json, "had_runner", op->append.had_runner);
        probe_flag(json, "replaced", op->append.replaced);
        break;

    case NGX_HTTP_A2A_OP_LIST:
        ITEMS(probe_stored_fields, op->list.tasks, op->list.ntasks);
        probe_flag(json, "more", op->list.more);
        break;

    case NGX_HTTP_A2A_OP_COUNT:
        ITEMS(probe_count_fields, op->count.tasks,
              op->result == NGX_HTTP_A2A_STORE_OK ? NGX_HTTP_A2A_STATES : 0);
        break;

    case NGX_HTTP_A2A_OP_POLL:
        ITEMS(probe_due_fields, op->poll.due, op->poll.ndue);
        probe_flag(json, "more", op->poll.more);
        break;

    case NGX_HTTP_A2A_OP_HOOK_LIST:
        ITEMS(probe_hook_fields, op->webhooks.hooks, op->webhooks.nhooks);
        break;

    case NGX_HTTP_A2A_OP_RECALL:
        ITEMS(probe_turn_fields, op->recall.turns, op->recall.nturns);
        break;

    case NGX_HTTP_A2A_OP_USAGE:
        ITEMS(probe_usage_fields, op->usage.rows, op->usage.nrows);
        probe_flag(json, "more", op->usage.more);
        probe_flag(json, "partial", op->usage.partial);
        break;
    }

    return json;
}


void
probe_fill(ngx_http_a2a_op_t *op, json_t *json)
{
    json_t                *part;
    ngx_http_a2a_filter_t *filter = NULL;
    ngx_http_a2a_usage_t  *usage = NULL;

    probe_load(op->pool, json, probe_inputs[op->type], op);

    part = json_object_get(json, "filter");

    if (part) {
        filter = probe_alloc(op->pool, sizeof(ngx_http_a2a_filter_t));
        probe_load(op->pool, part, probe_filter_fields, filter);
        filter->by_update = FLAG(part, "by_update");

        if (json_object_get(part, "owner")) {
            filter->owner = probe_alloc(op->pool, sizeof(ngx_str_t));
            probe_decode(op->pool, json_object_get(part, "owner"),
                         filter->owner);
        }
    }

    part = json_object_get(json, "usage");

    if (part) {
        usage = probe_alloc(op->pool, sizeof(ngx_http_a2a_usage_t));
        probe_load(op->pool, part, probe_usage_fields, usage);
    }

    switch (op->type) {

    case NGX_HTTP_A2A_OP_CREATE:
        op->create.running = FLAG(json, "running");
        break;

    case NGX_HTTP_A2A_OP_APPEND:
        op->append.running = FLAG(json, "running");
        op->append.quiet = FLAG(json, "quiet");
        op->append.amend = FLAG(json, "amend");
        op->append.as_runner = FLAG(json, "as_runner");
        op->append.orphan = FLAG(json, "orphan");
        break;

    case NGX_HTTP_A2A_OP_READ:
        op->read.watch = FLAG(json, "watch");
        break;

    case NGX_HTTP_A2A_OP_LIST:
        op->list.filter = filter;
        break;

    case NGX_HTTP_A2A_OP_PUT:
        op->put.compare = FLAG(json, "compare");
        break;

    case NGX_HTTP_A2A_OP_RESERVE:
        op->reserve.usage = usage;
        break;

    case NGX_HTTP_A2A_OP_CHARGE:
        op->charge.usage = usage;
        break;

    case NGX_HTTP_A2A_OP_USAGE:
        REQUIRE(filter);
        op->usage.first_day = filter->from;
        op->usage.last_day = filter->to;
        op->usage.owner = filter->owner;
        op->usage.position = filter->offset;
        op->usage.by_owner = FLAG(json, "by_owner");
        break;
    }
}
