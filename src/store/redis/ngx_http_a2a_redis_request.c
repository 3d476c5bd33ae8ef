
/*
 * Packs an operation for the scripts.  Each function here mirrors the
 * struct.unpack() format of the Lua function that it names.
 */


#include "store/redis/ngx_http_a2a_redis.h"


/* numbers have six bytes, which Lua holds exactly */
#define NGX_HTTP_A2A_REDIS_NUMBER_MAX ((UINT64_C(1) << 48) - 1)

/* bounds on the work of one script call */
#define NGX_HTTP_A2A_REDIS_PAGE_MAX  2000
#define NGX_HTTP_A2A_REDIS_CLAIM_MAX 500

#define NGX_HTTP_A2A_REDIS_ROW_LEN (8 * 8)

#define NGX_HTTP_A2A_REDIS_NOBODY "----------------"

#define ngx_http_a2a_redis_function(part, name, writes)                        \
    {                                                                          \
        ngx_string(part "\0" name "\0"), writes                                \
    }


typedef struct {
    ngx_str_t  name;
    ngx_uint_t writes; /* a lost reply leaves the caller unsure */
} ngx_http_a2a_redis_function_t;


static ngx_http_a2a_redis_function_t ngx_http_a2a_redis_functions[] = {
    [NGX_HTTP_A2A_OP_CREATE] = ngx_http_a2a_redis_function("task", "create", 1),
    [NGX_HTTP_A2A_OP_FIND] = ngx_http_a2a_redis_function("task", "find_key", 0),
    [NGX_HTTP_A2A_OP_APPEND] = ngx_http_a2a_redis_function("task", "append", 1),
    [NGX_HTTP_A2A_OP_READ] = ngx_http_a2a_redis_function("task", "read", 0),
    [NGX_HTTP_A2A_OP_LIST] = ngx_http_a2a_redis_function("list", "page", 0),
    [NGX_HTTP_A2A_OP_COUNT] = ngx_http_a2a_redis_function("list", "count", 0),
    [NGX_HTTP_A2A_OP_POLL] = ngx_http_a2a_redis_function("poll", "poll", 1),
    [NGX_HTTP_A2A_OP_HOOK_SET] = ngx_http_a2a_redis_function("hooks", "set", 1),
    [NGX_HTTP_A2A_OP_HOOK_DELETE] =
        ngx_http_a2a_redis_function("hooks", "delete", 1),
    [NGX_HTTP_A2A_OP_HOOK_LIST] =
        ngx_http_a2a_redis_function("hooks", "list", 0),
    [NGX_HTTP_A2A_OP_HOOK_ACK] = ngx_http_a2a_redis_function("hooks", "ack", 1),
    [NGX_HTTP_A2A_OP_GET] = ngx_http_a2a_redis_function("values", "get", 0),
    [NGX_HTTP_A2A_OP_PUT] = ngx_http_a2a_redis_function("values", "put", 1),
    [NGX_HTTP_A2A_OP_REMEMBER] =
        ngx_http_a2a_redis_function("values", "remember", 1),
    [NGX_HTTP_A2A_OP_RECALL] =
        ngx_http_a2a_redis_function("values", "recall", 0),
    [NGX_HTTP_A2A_OP_RATE] = ngx_http_a2a_redis_function("values", "rate", 1),
    [NGX_HTTP_A2A_OP_RESERVE] =
        ngx_http_a2a_redis_function("budget", "reserve", 1),
    [NGX_HTTP_A2A_OP_CHARGE] =
        ngx_http_a2a_redis_function("ledger", "charge", 1),
    [NGX_HTTP_A2A_OP_USAGE] = ngx_http_a2a_redis_function("ledger", "usage", 0)
};

static ngx_http_a2a_redis_function_t ngx_http_a2a_redis_leave =
    ngx_http_a2a_redis_function("poll", "leave", 1);


static u_char *
ngx_http_a2a_redis_big_endian(u_char *p, uint64_t value, size_t size)
{
    while (size--) {
        *p++ = (u_char) (value >> (8 * size));
    }

    return p;
}


static void
ngx_http_a2a_redis_put(ngx_http_a2a_buf_t *b, uint64_t value, size_t size)
{
    u_char *p;

    p = ngx_http_a2a_buf_reserve(b, size);

    if (p) {
        ngx_http_a2a_redis_big_endian(p, value, size);
        b->str.len += size;
    }
}


static void
ngx_http_a2a_redis_put_number(ngx_http_a2a_buf_t *b, uint64_t value)
{
    ngx_http_a2a_redis_put(b, ngx_min(value, NGX_HTTP_A2A_REDIS_NUMBER_MAX), 6);
}


static void
ngx_http_a2a_redis_put_time(ngx_http_a2a_buf_t *b, ngx_http_a2a_time_t time)
{
    ngx_http_a2a_redis_put_number(b, ngx_max(time, 0));
}


/* 0 is no bound; so is ANY_SIZE, whatever the width of size_t */

static void
ngx_http_a2a_redis_put_bound(ngx_http_a2a_buf_t *b, uint64_t value,
                             uint64_t none)
{
    ngx_http_a2a_redis_put_number(b, value == none ? UINT64_MAX : value);
}


static void
ngx_http_a2a_redis_put_money(ngx_http_a2a_buf_t *b, ngx_http_a2a_money_t money)
{
    ngx_http_a2a_redis_put(b, ngx_max(money, 0), 8);
}


static void
ngx_http_a2a_redis_put_string(ngx_http_a2a_buf_t *b, ngx_str_t *s)
{
    ngx_http_a2a_redis_put(b, s->len, 4);
    ngx_http_a2a_buf_str(b, s);
}


/* starts a string whose length is not known yet */

static size_t
ngx_http_a2a_redis_begin(ngx_http_a2a_buf_t *b)
{
    ngx_http_a2a_redis_put(b, 0, 4);

    return b->str.len;
}


static void
ngx_http_a2a_redis_end(ngx_http_a2a_buf_t *b, size_t start)
{
    if (!b->failed) {
        ngx_http_a2a_redis_big_endian(b->str.data + start - 4,
                                      b->str.len - start, 4);
    }
}


/* a string of up to two labels, "LENGTH:TEXT"; NULL adds none */

static void
ngx_http_a2a_redis_put_labels(ngx_http_a2a_buf_t *b, ngx_str_t *first,
                              ngx_str_t *second)
{
    size_t start;

    start = ngx_http_a2a_redis_begin(b);

    if (first) {
        ngx_http_a2a_buf_printf(b, "%uz:%V", first->len, first);
    }

    if (second) {
        ngx_http_a2a_buf_printf(b, "%uz:%V", second->len, second);
    }

    ngx_http_a2a_redis_end(b, start);
}


/* the payer or else the owner, as room.lua names them */

static void
ngx_http_a2a_redis_put_payer(ngx_http_a2a_buf_t *b, ngx_str_t *owner,
                             uint64_t payer)
{
    size_t start;

    if (payer == 0) {
        ngx_http_a2a_redis_put_labels(b, owner, NULL);
        return;
    }

    start = ngx_http_a2a_redis_begin(b);
    ngx_http_a2a_buf_printf(b, "@%xL", payer);
    ngx_http_a2a_redis_end(b, start);
}


static void
ngx_http_a2a_redis_put_create(ngx_http_a2a_buf_t       *b,
                              ngx_http_a2a_op_create_t *create)
{
    ngx_http_a2a_redis_put_string(b, &create->head.id);

    if (ngx_http_a2a_is_terminal(create->head.state)) {
        ngx_http_a2a_redis_put_number(b, create->retention);

    } else {
        ngx_http_a2a_redis_put_bound(b, create->timeout, 0);
    }

    ngx_http_a2a_redis_put_string(b, &create->idempotency.key);
    ngx_http_a2a_redis_put_string(b, &create->idempotency.digest);
    ngx_http_a2a_redis_put_string(b, &create->hook.id);
    ngx_http_a2a_redis_put_string(b, &create->hook.value);
}


/* a new task's head, as task.lua stores it */

static void
ngx_http_a2a_redis_put_head(ngx_http_a2a_buf_t       *b,
                            ngx_http_a2a_op_create_t *create, u_char *worker)
{
    size_t head, start;

    head = b->str.len;

    ngx_http_a2a_redis_put(b, create->head.state, 1);
    ngx_http_a2a_redis_put(b, 0, 3); /* filed, orphan, watched */
    ngx_http_a2a_redis_put(b, create->hook.id.len != 0, 1);
    ngx_http_a2a_redis_put(b, 0, 1); /* had_runner */
    ngx_http_a2a_redis_put_number(b, create->log.len);
    ngx_http_a2a_redis_put_number(b, 0); /* the deadline */

    if (create->running && !ngx_http_a2a_is_terminal(create->head.state)) {
        ngx_http_a2a_buf_add(b, worker, NGX_HTTP_A2A_REDIS_ID_LEN);

    } else {
        ngx_http_a2a_buf_literal(b, NGX_HTTP_A2A_REDIS_NOBODY);
    }

    ngx_http_a2a_redis_put_time(b, create->head.updated);

    start = ngx_http_a2a_redis_begin(b);

    ngx_http_a2a_redis_put_time(b, create->head.created);
    ngx_http_a2a_redis_put_number(b, create->retention);
    ngx_http_a2a_redis_put_labels(b, &create->head.owner, NULL);
    ngx_http_a2a_redis_put_labels(b, &create->head.context_id, NULL);
    ngx_http_a2a_redis_put_labels(b, &create->head.skill, NULL);
    ngx_http_a2a_redis_put_string(b, &create->idempotency.key);

    if (create->head.payer) {
        ngx_http_a2a_redis_put_payer(b, &create->head.owner,
                                     create->head.payer);
    }

    if (!b->failed) {
        ngx_http_a2a_redis_big_endian(b->str.data + start - 4,
                                      b->str.len - head, 4);
    }
}


static void
ngx_http_a2a_redis_put_filter(ngx_http_a2a_buf_t *b, ngx_http_a2a_filter_t *f)
{
    size_t     start;
    ngx_str_t *other;

    other = f->by_update ? &f->context_id : &f->skill;

    ngx_http_a2a_redis_put_number(b, NGX_HTTP_A2A_LEASE);
    ngx_http_a2a_redis_put(b, f->by_update, 1);
    ngx_http_a2a_redis_put_labels(b, f->owner, NULL);
    ngx_http_a2a_redis_put_labels(b, other->len ? other : NULL, NULL);
    ngx_http_a2a_redis_put(b, f->states, 1);
    ngx_http_a2a_redis_put_time(b, f->from);

    /* the script's upper bound is exclusive */

    ngx_http_a2a_redis_put_bound(b, f->to < 0 ? 0 : (uint64_t) f->to + 1, 1);

    start = ngx_http_a2a_redis_begin(b);

    if (f->after_id.len) {
        ngx_http_a2a_redis_put_time(b, f->after_time);
        ngx_http_a2a_buf_str(b, &f->after_id);
    }

    ngx_http_a2a_redis_end(b, start);

    ngx_http_a2a_redis_put_number(b, f->after_id.len ? 0 : f->offset);
    ngx_http_a2a_redis_put_number(
        b, ngx_min(f->limit, NGX_HTTP_A2A_REDIS_PAGE_MAX));
    ngx_http_a2a_redis_put_number(b, f->max_bytes);
}


/* the row's name ends the fields, and its figures are the bytes */

static void
ngx_http_a2a_redis_put_usage(ngx_http_a2a_buf_t *b, ngx_http_a2a_usage_t *u,
                             ngx_str_t *row)
{
    ngx_uint_t i;

    if (u) {
        int64_t figures[] = { u->requests, u->failures,     u->fallbacks,
                              u->unpriced, u->input_tokens, u->output_tokens,
                              u->cost,     u->estimated };

        ngx_http_a2a_buf_printf(b, "%ui%Z", u->day);
        ngx_http_a2a_redis_put_labels(b, &u->owner, NULL);
        ngx_http_a2a_redis_put_labels(b, &u->provider, &u->model);

        for (i = 0; i < NGX_HTTP_A2A_REDIS_ROW_LEN / 8; i++) {
            ngx_http_a2a_redis_big_endian(row->data + 8 * i,
                                          ngx_max(figures[i], 0), 8);
        }

        row->len = NGX_HTTP_A2A_REDIS_ROW_LEN;
    }
}


/* "bytes" comes empty, with room for a row of the ledger */

static void
ngx_http_a2a_redis_put_op(ngx_http_a2a_buf_t *b, ngx_http_a2a_op_t *op,
                          ngx_str_t *bytes)
{
    ngx_http_a2a_redis_space_t *ns = ngx_http_a2a_redis_space_of(op);

    switch (op->type) {

    case NGX_HTTP_A2A_OP_CREATE:
        ngx_http_a2a_redis_put_create(b, &op->create);
        *bytes = op->create.log;
        break;

    case NGX_HTTP_A2A_OP_FIND:
        ngx_http_a2a_redis_put_string(b, &op->find.key);
        ngx_http_a2a_redis_put_string(b, &op->find.digest);
        break;

    case NGX_HTTP_A2A_OP_APPEND:
        ngx_http_a2a_redis_put_string(b, &op->append.id);
        ngx_http_a2a_redis_put_bound(b, op->append.at, NGX_HTTP_A2A_ANY_SIZE);
        ngx_http_a2a_redis_put(b, op->append.state, 1);
        ngx_http_a2a_redis_put_time(b, op->append.updated);
        ngx_http_a2a_redis_put_number(b, op->append.timeout);
        ngx_http_a2a_redis_put(b, op->append.running && !op->append.orphan, 1);
        ngx_http_a2a_redis_put(b, op->append.quiet || op->append.amend, 1);
        ngx_http_a2a_redis_put(b, op->append.amend, 1);
        ngx_http_a2a_redis_put(b, op->append.as_runner, 1);
        ngx_http_a2a_redis_put(b, op->append.orphan, 1);
        *bytes = op->append.log;
        break;

    case NGX_HTTP_A2A_OP_READ:
        ngx_http_a2a_redis_put_string(b, &op->read.id);
        ngx_http_a2a_redis_put_bound(b, op->read.at, NGX_HTTP_A2A_ANY_SIZE);
        ngx_http_a2a_redis_put(b, op->read.watch, 1);
        break;

    case NGX_HTTP_A2A_OP_LIST:
        ngx_http_a2a_redis_put_filter(b, op->list.filter);
        break;

    case NGX_HTTP_A2A_OP_COUNT:
        ngx_http_a2a_redis_put_number(b, NGX_HTTP_A2A_LEASE);
        break;

    case NGX_HTTP_A2A_OP_POLL:
        ngx_http_a2a_redis_put_number(b, NGX_HTTP_A2A_LEASE);

        /* without an outage, a silence most likely means that nginx was down */

        ngx_http_a2a_redis_put_number(
            b, ns->reconnected ? NGX_HTTP_A2A_LEASE : NGX_HTTP_A2A_LEASE / 2);
        ngx_http_a2a_redis_put_number(b, NGX_HTTP_A2A_TASK_CLAIM);
        ngx_http_a2a_redis_put_number(b, NGX_HTTP_A2A_HOOK_CLAIM);
        ngx_http_a2a_redis_put_number(
            b, ngx_min(op->poll.limit, NGX_HTTP_A2A_REDIS_CLAIM_MAX));
        ngx_http_a2a_redis_put_number(b, ns->connections);
        break;

    case NGX_HTTP_A2A_OP_HOOK_SET:
        ngx_http_a2a_redis_put_string(b, &op->webhook.task_id);
        ngx_http_a2a_redis_put_string(b, &op->webhook.hook.id);
        ngx_http_a2a_redis_put_number(b, NGX_HTTP_A2A_MAX_HOOKS);
        *bytes = op->webhook.hook.value;
        break;

    case NGX_HTTP_A2A_OP_HOOK_LIST:
        ngx_http_a2a_redis_put_string(b, &op->webhooks.task_id);
        break;

    case NGX_HTTP_A2A_OP_HOOK_DELETE:
    case NGX_HTTP_A2A_OP_HOOK_ACK:
        ngx_http_a2a_redis_put_string(b, &op->webhook.task_id);
        ngx_http_a2a_redis_put_string(b, &op->webhook.hook.id);
        ngx_http_a2a_redis_put_number(b, op->webhook.hook.cursor);
        ngx_http_a2a_redis_put_number(b, op->webhook.hook.attempts);
        ngx_http_a2a_redis_put_number(b, op->webhook.delay);
        break;

    case NGX_HTTP_A2A_OP_GET:
        ngx_http_a2a_redis_put_string(b, &op->get.key);
        break;

    case NGX_HTTP_A2A_OP_RECALL:
        ngx_http_a2a_redis_put_string(b, &op->recall.key);
        break;

    case NGX_HTTP_A2A_OP_PUT:
        ngx_http_a2a_redis_put_string(b, &op->put.key);
        ngx_http_a2a_buf_printf(b, "%M%Z", op->put.ttl);
        ngx_http_a2a_redis_put(b, op->put.compare, 1);
        ngx_http_a2a_redis_put_string(b, &op->put.expected);
        *bytes = op->put.value;
        break;

    case NGX_HTTP_A2A_OP_REMEMBER:
        ngx_http_a2a_redis_put_string(b, &op->remember.key);
        ngx_http_a2a_buf_printf(b, "%M%Z", op->remember.ttl);
        ngx_http_a2a_redis_put_bound(b, op->remember.max_turns, 0);
        ngx_http_a2a_redis_put_bound(b, op->remember.max_bytes, 0);
        ngx_http_a2a_redis_put_payer(b, &op->remember.owner,
                                     op->remember.payer);
        *bytes = op->remember.turn;
        break;

    case NGX_HTTP_A2A_OP_RATE:
        ngx_http_a2a_redis_put_string(b, &op->rate.key);
        ngx_http_a2a_redis_put_number(b, op->rate.limit);
        ngx_http_a2a_buf_printf(b, "%M%Z", op->rate.period);
        break;

    case NGX_HTTP_A2A_OP_RESERVE:
        ngx_http_a2a_redis_put_string(b, &op->reserve.hold.account);
        ngx_http_a2a_redis_put_string(b, &op->reserve.hold.task_id);
        ngx_http_a2a_redis_put_number(b, op->reserve.hold.account_ttl);
        ngx_http_a2a_redis_put_money(b, op->reserve.amount);
        ngx_http_a2a_redis_put_money(b, op->reserve.budget);
        ngx_http_a2a_redis_put_number(b, NGX_HTTP_A2A_LEASE);
        ngx_http_a2a_redis_put_usage(b, op->reserve.usage, bytes);
        break;

    case NGX_HTTP_A2A_OP_CHARGE:
        ngx_http_a2a_redis_put_string(b, &op->charge.hold.account);

        if (op->charge.hold.account.len) {
            ngx_http_a2a_redis_put_string(b, &op->charge.hold.task_id);
            ngx_http_a2a_redis_put_number(b, op->charge.hold.account_ttl);
            ngx_http_a2a_redis_put_money(b, op->charge.amount);
        }

        ngx_http_a2a_redis_put_usage(b, op->charge.usage, bytes);
        break;

    default: /* NGX_HTTP_A2A_OP_USAGE */
        ngx_http_a2a_redis_put_time(b, op->usage.first_day);
        ngx_http_a2a_redis_put_bound(b, op->usage.last_day, 0);
        ngx_http_a2a_redis_put_labels(b, op->usage.owner, NULL);
        ngx_http_a2a_redis_put(b, op->usage.by_owner, 1);
        ngx_http_a2a_redis_put_number(b, op->usage.position);
    }
}


ngx_http_a2a_redis_request_t *
ngx_http_a2a_redis_request(ngx_http_a2a_redis_t *redis, ngx_http_a2a_op_t *op)
{
    u_char                        *p, row[NGX_HTTP_A2A_REDIS_ROW_LEN];
    size_t                         nfields;
    ngx_str_t                      bytes, opening;
    ngx_http_a2a_buf_t            *b;
    ngx_http_a2a_redis_request_t  *req;
    ngx_http_a2a_redis_function_t *function;

    function = op ? &ngx_http_a2a_redis_functions[op->type]
                  : &ngx_http_a2a_redis_leave;

    b = &redis->fields;
    b->str.len = 0;

    bytes.len = 0;
    bytes.data = row;

    ngx_http_a2a_buf_str(b, &function->name);
    ngx_http_a2a_redis_put_number(b, ++redis->serial);
    ngx_http_a2a_redis_put(b, op && op->durable, 1);

    if (op) {
        ngx_http_a2a_redis_put_op(b, op, &bytes);
    }

    /* the start of the stored value, as joining strings is slow in Lua */

    nfields = b->str.len;

    if (op && op->type == NGX_HTTP_A2A_OP_CREATE) {
        ngx_http_a2a_redis_put_head(b, &op->create, redis->id);

    } else if (op && op->type == NGX_HTTP_A2A_OP_REMEMBER) {
        ngx_http_a2a_redis_put(b, bytes.len, 4);
    }

    if (b->failed) {
        ngx_http_a2a_buf_reset(b);
        return NULL;
    }

    req =
        ngx_alloc(sizeof(ngx_http_a2a_redis_request_t) + b->str.len + bytes.len
                      + 2 * (sizeof("$" CRLF CRLF) + NGX_SIZE_T_LEN),
                  ngx_cycle->log);
    if (req == NULL) {
        return NULL;
    }

    opening.data = b->str.data + nfields;
    opening.len = b->str.len - nfields;

    p = ngx_sprintf(req->data, "$%uz" CRLF, nfields);

    req->fields = p - req->data + function->name.len + 6;

    p = ngx_sprintf(p, "%*s" CRLF "$%uz" CRLF "%V", nfields, b->str.data,
                    opening.len + bytes.len, &opening);

    if (bytes.len) {
        p = ngx_cpymem(p, bytes.data, bytes.len);
    }

    *p++ = CR;
    *p++ = LF;

    req->op = op;
    req->len = p - req->data;
    req->maybe_applied = 0;
    req->merged = NULL;
    req->durable = op && op->durable;
    req->writes = function->writes;
    req->sent = 0;

    return req;
}


ngx_int_t
ngx_http_a2a_redis_add_charge(ngx_http_a2a_redis_request_t *sum,
                              ngx_http_a2a_redis_request_t *req)
{
    size_t   at, i;
    uint64_t a, b;

    at = req->len - NGX_HTTP_A2A_REDIS_ROW_LEN - 2;

    if (sum->len != req->len || sum->fields != req->fields
        || ngx_memcmp(sum->data + sum->fields, req->data + req->fields,
                      at - req->fields)
               != 0)
    {
        return NGX_DECLINED;
    }

    for (/* void */; at < req->len - 2; at += 8) {
        a = 0;
        b = 0;

        for (i = at; i < at + 8; i++) {
            a = a << 8 | sum->data[i];
            b = b << 8 | req->data[i];
        }

        ngx_http_a2a_redis_big_endian(sum->data + at,
                                      ngx_min(a + b, (uint64_t) INT64_MAX), 8);
    }

    return NGX_OK;
}
