
/*
 * Unpacks what the scripts reply into an operation.  Nothing that comes from
 * Redis is trusted to be well-formed.
 */


#include "store/redis/ngx_http_a2a_redis.h"


/* reading past the end of an element sets "bad", and gives zeros */
typedef struct {
    ngx_pool_t *pool;
    redisReply *reply;
    size_t      next; /* element */
    ngx_str_t   rest; /* of the current one */
    ngx_uint_t  bad;
    ngx_uint_t  no_memory;
} ngx_http_a2a_redis_unpack_t;


static void
ngx_http_a2a_redis_next(ngx_http_a2a_redis_unpack_t *u)
{
    u->rest = ngx_http_a2a_redis_text(u->reply, u->next++);
}


static ngx_str_t
ngx_http_a2a_redis_take(ngx_http_a2a_redis_unpack_t *u, size_t len)
{
    ngx_str_t s = { len, u->rest.data };

    if (len > u->rest.len) {
        u->bad = 1;
        u->rest.len = 0;
        s.len = 0;
    }

    u->rest.data += s.len;
    u->rest.len -= s.len;

    return s;
}


static uint64_t
ngx_http_a2a_redis_take_number(ngx_http_a2a_redis_unpack_t *u, size_t size)
{
    size_t    i;
    uint64_t  value;
    ngx_str_t s;

    s = ngx_http_a2a_redis_take(u, size);

    for (value = 0, i = 0; i < s.len; i++) {
        value = value << 8 | s.data[i];
    }

    return value;
}


/* a byte that must be less than the bound */
static ngx_uint_t
ngx_http_a2a_redis_take_below(ngx_http_a2a_redis_unpack_t *u, ngx_uint_t bound)
{
    ngx_uint_t value;

    value = ngx_http_a2a_redis_take_number(u, 1);
    u->bad |= (value >= bound);

    return value;
}


ngx_uint_t
ngx_http_a2a_redis_unpack_string(ngx_str_t *rest, ngx_str_t *s)
{
    ngx_http_a2a_redis_unpack_t u = { .rest = *rest };

    *s = ngx_http_a2a_redis_take(&u, ngx_http_a2a_redis_take_number(&u, 4));
    *rest = u.rest;

    return !u.bad;
}


/* takes bytes, and copies them to the operation's pool */
static ngx_str_t
ngx_http_a2a_redis_copy(ngx_http_a2a_redis_unpack_t *u, size_t len)
{
    ngx_str_t s;

    s = ngx_http_a2a_redis_take(u, len);

    if (ngx_http_a2a_copy(u->pool, &s, &s) != NGX_OK) {
        u->no_memory = 1;
        ngx_str_null(&s);
    }

    return s;
}

#define ngx_http_a2a_redis_copy_rest(u)                                        \
    ngx_http_a2a_redis_copy(u, (u)->rest.len)


static ngx_str_t
ngx_http_a2a_redis_copy_next(ngx_http_a2a_redis_unpack_t *u)
{
    ngx_http_a2a_redis_next(u);

    return ngx_http_a2a_redis_copy_rest(u);
}


/* the text of "LENGTH:TEXT" */
static ngx_str_t
ngx_http_a2a_redis_copy_label(ngx_http_a2a_redis_unpack_t *u)
{
    u_char   *colon;
    ngx_str_t digits;

    colon = ngx_strlchr(u->rest.data, u->rest.data + u->rest.len, ':');
    digits = ngx_http_a2a_redis_take(u, colon ? colon - u->rest.data : 0);

    (void) ngx_http_a2a_redis_take(u, 1);

    return ngx_http_a2a_redis_copy(u,
                                   (size_t) ngx_atoi(digits.data, digits.len));
}


/* room for "n" items; sets "n" to 0 if there is no memory */
static void *
ngx_http_a2a_redis_items(ngx_http_a2a_redis_unpack_t *u, ngx_uint_t *n,
                         size_t size)
{
    void *items;

    items = ngx_pcalloc(u->pool, *n * size);

    if (items == NULL) {
        u->no_memory = 1;
        *n = 0;
    }

    return items;
}


/* how many items of "width" elements follow the first element */
#define ngx_http_a2a_redis_rows(u, width)                                      \
    ((u)->reply->elements ? ((u)->reply->elements - 1) / (width) : 0)


/* the layout is task.lua's */
static void
ngx_http_a2a_redis_head(ngx_http_a2a_redis_unpack_t *u,
                        ngx_http_a2a_head_t         *head)
{
    ngx_str_t *labels[] = { &head->owner, &head->context_id, &head->skill };
    ngx_uint_t i;

    ngx_http_a2a_redis_next(u);

    head->state = ngx_http_a2a_redis_take_below(u, NGX_HTTP_A2A_STATES);
    (void) ngx_http_a2a_redis_take(u, 5);
    head->size = ngx_http_a2a_redis_take_number(u, 6);
    (void) ngx_http_a2a_redis_take(u, 6 + NGX_HTTP_A2A_REDIS_ID_LEN);
    head->updated = ngx_http_a2a_redis_take_number(u, 6);
    (void) ngx_http_a2a_redis_take(u, 4);
    head->created = ngx_http_a2a_redis_take_number(u, 6);
    (void) ngx_http_a2a_redis_take(u, 6);

    for (i = 0; i < 3; i++) {
        (void) ngx_http_a2a_redis_take(u, 4);
        *labels[i] = ngx_http_a2a_redis_copy_label(u);
    }
}


static void
ngx_http_a2a_redis_hook(ngx_http_a2a_redis_unpack_t *u,
                        ngx_http_a2a_stored_hook_t  *hook)
{
    ngx_http_a2a_redis_next(u);

    if (u->rest.len) {
        hook->id =
            ngx_http_a2a_redis_copy(u, ngx_http_a2a_redis_take_number(u, 4));
        hook->cursor = ngx_http_a2a_redis_take_number(u, 6);
        hook->attempts = ngx_http_a2a_redis_take_number(u, 6);
        hook->value = ngx_http_a2a_redis_copy_rest(u);
    }
}


static int ngx_libc_cdecl
ngx_http_a2a_redis_hook_order(const void *one, const void *two)
{
    const ngx_http_a2a_stored_hook_t *a = one, *b = two;

    return (int) ngx_memn2cmp(a->id.data, b->id.data, a->id.len, b->id.len);
}


static void
ngx_http_a2a_redis_hooks(ngx_http_a2a_redis_unpack_t *u,
                         ngx_http_a2a_op_webhooks_t  *out)
{
    ngx_uint_t i;

    out->nhooks = ngx_http_a2a_redis_rows(u, 1);
    out->hooks = ngx_http_a2a_redis_items(u, &out->nhooks, sizeof(*out->hooks));

    for (i = 0; i < out->nhooks; i++) {
        ngx_http_a2a_redis_hook(u, &out->hooks[i]);
    }

    if (i > 1 && !u->no_memory) {
        ngx_qsort(out->hooks, i, sizeof(*out->hooks),
                  ngx_http_a2a_redis_hook_order);
    }
}


static void
ngx_http_a2a_redis_page(ngx_http_a2a_redis_unpack_t *u,
                        ngx_http_a2a_op_list_t      *out)
{
    ngx_uint_t i;

    out->total = ngx_http_a2a_redis_take_number(u, 6);
    out->more = ngx_http_a2a_redis_take_below(u, 2);
    out->ntasks = ngx_http_a2a_redis_rows(u, 3);
    out->tasks = ngx_http_a2a_redis_items(u, &out->ntasks, sizeof(*out->tasks));

    for (i = 0; i < out->ntasks; i++) {
        out->tasks[i].head.id = ngx_http_a2a_redis_copy_next(u);
        ngx_http_a2a_redis_head(u, &out->tasks[i].head);
        out->tasks[i].log = ngx_http_a2a_redis_copy_next(u);
    }
}


static void
ngx_http_a2a_redis_due(ngx_http_a2a_redis_unpack_t *u,
                       ngx_http_a2a_op_poll_t      *out)
{
    ngx_uint_t          i;
    ngx_http_a2a_due_t *due;

    out->more = ngx_http_a2a_redis_take_below(u, 2);
    out->ndue = ngx_http_a2a_redis_rows(u, 3);
    out->due = ngx_http_a2a_redis_items(u, &out->ndue, sizeof(*out->due));

    for (i = 0, due = out->due; i < out->ndue; i++, due++) {
        ngx_http_a2a_redis_next(u);

        due->kind =
            ngx_http_a2a_redis_take_below(u, NGX_HTTP_A2A_DUE_UNCONFIRMED + 1);
        due->head.id = ngx_http_a2a_redis_copy_rest(u);

        ngx_http_a2a_redis_head(u, &due->head);
        ngx_http_a2a_redis_hook(u, &due->hook);
    }
}


static void
ngx_http_a2a_redis_turns(ngx_http_a2a_redis_unpack_t *u,
                         ngx_http_a2a_op_recall_t    *out)
{
    ngx_str_t  all, turn;
    ngx_uint_t i;

    all = ngx_http_a2a_redis_copy_next(u);

    for (u->rest = all, out->nturns = 0; u->rest.len; out->nturns++) {
        u->bad |= !ngx_http_a2a_redis_unpack_string(&u->rest, &turn);
    }

    out->turns = ngx_http_a2a_redis_items(u, &out->nturns, sizeof(ngx_str_t));

    for (i = 0; i < out->nturns; i++) {
        (void) ngx_http_a2a_redis_unpack_string(&all, &out->turns[i]);
    }
}


static void
ngx_http_a2a_redis_usage(ngx_http_a2a_redis_unpack_t *u,
                         ngx_http_a2a_op_usage_t     *out)
{
    ngx_uint_t            i;
    ngx_http_a2a_usage_t *row;

    out->more = ngx_http_a2a_redis_take_below(u, 2);

    if (out->by_owner) {
        out->partial = ngx_http_a2a_redis_take_below(u, 2);
    }

    if (out->by_owner && out->more) {
        out->last_day = ngx_http_a2a_redis_take_number(u, 6);
        out->position = ngx_http_a2a_redis_take_number(u, 6);
    }

    out->nrows = ngx_http_a2a_redis_rows(u, 1);
    out->rows = ngx_http_a2a_redis_items(u, &out->nrows, sizeof(*out->rows));

    for (i = 0, row = out->rows; i < out->nrows; i++, row++) {
        ngx_http_a2a_redis_next(u);

        row->day = ngx_http_a2a_redis_take_number(u, 6);
        if (out->by_owner) {
            row->owner = ngx_http_a2a_redis_copy_label(u);
        }

        row->provider = ngx_http_a2a_redis_copy_label(u);
        row->model = ngx_http_a2a_redis_copy_label(u);
        row->requests = ngx_http_a2a_redis_take_number(u, 8);
        row->failures = ngx_http_a2a_redis_take_number(u, 8);
        row->fallbacks = ngx_http_a2a_redis_take_number(u, 8);
        row->unpriced = ngx_http_a2a_redis_take_number(u, 8);
        row->input_tokens = ngx_http_a2a_redis_take_number(u, 8);
        row->output_tokens = ngx_http_a2a_redis_take_number(u, 8);
        row->cost = ngx_http_a2a_redis_take_number(u, 8);
        row->estimated = ngx_http_a2a_redis_take_number(u, u->rest.len ? 8 : 0);
    }
}


static void
ngx_http_a2a_redis_outputs(ngx_http_a2a_redis_unpack_t *u,
                           ngx_http_a2a_op_t *op, ngx_uint_t result)
{
    ngx_uint_t i;

    switch (op->type) {

    case NGX_HTTP_A2A_OP_CREATE:
        if (result == NGX_HTTP_A2A_STORE_OK) {
            op->create.hooked = ngx_http_a2a_redis_take_below(u, 2);

        } else {
            op->create.idempotency.task_id = ngx_http_a2a_redis_copy_rest(u);
        }

        break;

    case NGX_HTTP_A2A_OP_FIND:
        op->find.task_id = ngx_http_a2a_redis_copy_rest(u);
        break;

    case NGX_HTTP_A2A_OP_APPEND:
        op->append.stored_state =
            ngx_http_a2a_redis_take_below(u, NGX_HTTP_A2A_STATES);
        op->append.stored_size = ngx_http_a2a_redis_take_number(u, 6);
        op->append.hooked = ngx_http_a2a_redis_take_below(u, 2);
        op->append.had_runner = ngx_http_a2a_redis_take_below(u, 2);
        op->append.replaced = ngx_http_a2a_redis_take_below(u, 2);
        break;

    case NGX_HTTP_A2A_OP_READ:
        ngx_http_a2a_redis_head(u, &op->read.head);
        op->read.head.id = op->read.id;
        op->read.log = ngx_http_a2a_redis_copy_next(u);
        break;

    case NGX_HTTP_A2A_OP_LIST:
        ngx_http_a2a_redis_page(u, &op->list);
        break;

    case NGX_HTTP_A2A_OP_COUNT:
        for (i = 0; i < NGX_HTTP_A2A_STATES; i++) {
            op->count.tasks[i] = ngx_http_a2a_redis_take_number(u, 6);
        }

        op->count.updated = ngx_http_a2a_redis_take_number(u, 6);
        op->count.warning = ngx_http_a2a_redis_copy_rest(u);
        break;

    case NGX_HTTP_A2A_OP_POLL:
        ngx_http_a2a_redis_due(u, &op->poll);
        break;

    case NGX_HTTP_A2A_OP_HOOK_LIST:
        ngx_http_a2a_redis_hooks(u, &op->webhooks);
        break;

    case NGX_HTTP_A2A_OP_GET:
        op->get.value = ngx_http_a2a_redis_copy_next(u);
        break;

    case NGX_HTTP_A2A_OP_PUT:
        op->put.old_value = ngx_http_a2a_redis_copy_next(u);
        break;

    case NGX_HTTP_A2A_OP_RECALL:
        ngx_http_a2a_redis_turns(u, &op->recall);
        break;

    case NGX_HTTP_A2A_OP_RATE:
        if (result == NGX_HTTP_A2A_STORE_CONFLICT) {
            op->rate.wait = ngx_http_a2a_redis_take_number(u, 6);
        }

        break;

    case NGX_HTTP_A2A_OP_RESERVE:
        op->reserve.spent = ngx_http_a2a_redis_take_number(u, 8);
        op->reserve.held = ngx_http_a2a_redis_take_number(u, 8);
        break;

    case NGX_HTTP_A2A_OP_USAGE:
        ngx_http_a2a_redis_usage(u, &op->usage);
        break;

    default:
        break;
    }
}


ngx_uint_t
ngx_http_a2a_redis_result(ngx_http_a2a_redis_t *redis, ngx_http_a2a_op_t *op,
                          redisReply *reply)
{
    ngx_uint_t                  result;
    ngx_http_a2a_redis_unpack_t u = { .pool = op->pool, .reply = reply };

    ngx_http_a2a_redis_next(&u);

    result = ngx_http_a2a_redis_take_below(&u, NGX_HTTP_A2A_STORE_GONE + 1);

    if (result == NGX_HTTP_A2A_STORE_UNSURE) {
        ngx_http_a2a_redis_store_warn(redis, "an operation failed: %V",
                                      &u.rest);
        return result;
    }

    if (result == NGX_HTTP_A2A_STORE_FULL) {
        op->over_share = (u.rest.len != 0);

    } else if (result != NGX_HTTP_A2A_STORE_NOT_FOUND && !u.bad) {
        ngx_http_a2a_redis_outputs(&u, op, result);
    }

    if (u.bad) {
        ngx_http_a2a_redis_store_warn(
            redis, "namespace \"%V\" holds a damaged record", &op->space->name);
        return NGX_HTTP_A2A_STORE_UNSURE;
    }

    return u.no_memory ? NGX_HTTP_A2A_STORE_DOWN : result;
}
