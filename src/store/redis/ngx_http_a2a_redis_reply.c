
/*
 * Unpacks what the scripts reply into an operation.  Nothing that comes from
 * Redis is trusted to be well-formed.
 */


#include "store/redis/ngx_http_a2a_redis.h"


typedef struct {
    ngx_http_a2a_op_t *op;
    redisReply        *reply;
    size_t             next; /* element */

    /* its "bad" is kept from one element to the next */
    ngx_http_a2a_redis_cursor_t c;

    ngx_uint_t no_memory;
} ngx_http_a2a_redis_unpack_t;


ngx_http_a2a_redis_cursor_t
ngx_http_a2a_redis_cursor(ngx_str_t text)
{
    ngx_http_a2a_redis_cursor_t c;

    c.pos = text.data;
    c.last = text.data + text.len;
    c.bad = 0;

    return c;
}


static ngx_str_t
ngx_http_a2a_redis_take(ngx_http_a2a_redis_cursor_t *c, size_t len)
{
    ngx_str_t s;

    if (len > (size_t) (c->last - c->pos)) {
        c->pos = c->last;
        c->bad = 1;
        len = 0;
    }

    s.data = c->pos;
    s.len = len;

    c->pos += len;

    return s;
}


static ngx_str_t
ngx_http_a2a_redis_take_rest(ngx_http_a2a_redis_cursor_t *c)
{
    return ngx_http_a2a_redis_take(c, c->last - c->pos);
}


static uint64_t
ngx_http_a2a_redis_take_number(ngx_http_a2a_redis_cursor_t *c, size_t size)
{
    size_t    i;
    uint64_t  value;
    ngx_str_t s;

    s = ngx_http_a2a_redis_take(c, size);
    value = 0;

    for (i = 0; i < s.len; i++) {
        value = value << 8 | s.data[i];
    }

    return value;
}


ngx_str_t
ngx_http_a2a_redis_take_string(ngx_http_a2a_redis_cursor_t *c)
{
    return ngx_http_a2a_redis_take(c, ngx_http_a2a_redis_take_number(c, 4));
}


/* the text of "LENGTH:TEXT" */

static ngx_str_t
ngx_http_a2a_redis_take_label(ngx_http_a2a_redis_cursor_t *c)
{
    u_char   *colon;
    ngx_int_t len;

    len = NGX_ERROR;
    colon = ngx_strlchr(c->pos, c->last, ':');

    if (colon) {
        len = ngx_atoi(c->pos, colon - c->pos);
        c->pos = colon + 1;
    }

    return ngx_http_a2a_redis_take(c, (size_t) len);
}


static ngx_uint_t
ngx_http_a2a_redis_take_below(ngx_http_a2a_redis_cursor_t *c, ngx_uint_t bound)
{
    ngx_uint_t value;

    value = ngx_http_a2a_redis_take_number(c, 1);
    c->bad |= (value >= bound);

    return value;
}


/* moves the cursor to the reply's next element */

static ngx_http_a2a_redis_cursor_t *
ngx_http_a2a_redis_next(ngx_http_a2a_redis_unpack_t *u)
{
    ngx_str_t text;

    text = ngx_http_a2a_redis_text(u->reply, u->next++);

    u->c.pos = text.data;
    u->c.last = text.data + text.len;

    return &u->c;
}


/* a copy in the operation's pool */

static ngx_str_t
ngx_http_a2a_redis_keep(ngx_http_a2a_redis_unpack_t *u, ngx_str_t s)
{
    if (ngx_http_a2a_copy(u->op->pool, &s, &s) != NGX_OK) {
        u->no_memory = 1;
        ngx_str_null(&s);
    }

    return s;
}


static ngx_str_t
ngx_http_a2a_redis_keep_next(ngx_http_a2a_redis_unpack_t *u)
{
    return ngx_http_a2a_redis_keep(
        u, ngx_http_a2a_redis_take_rest(ngx_http_a2a_redis_next(u)));
}


/* sets "items" and "nitems", which is 0 if there is no memory */

/* sets "n" to 0 if there is no memory */
static void *
ngx_http_a2a_redis_items(ngx_http_a2a_redis_unpack_t *u, ngx_uint_t *n,
                         size_t size)
{
    void *items;

    items = ngx_pcalloc(u->op->pool, *n * size);

    if (items == NULL) {
        u->no_memory = 1;
        *n = 0;
    }

    return items;
}


/* room for the items that follow, of "width" elements each */

/* room for the "n" items that follow, of "width" elements each */
static void *
ngx_http_a2a_redis_rows(ngx_http_a2a_redis_unpack_t *u, size_t width,
                        ngx_uint_t *n, size_t size)
{
    *n = u->reply->type == REDIS_REPLY_ARRAY && u->reply->elements
             ? (u->reply->elements - 1) / width
             : 0;

    return ngx_http_a2a_redis_items(u, n, size);
}


/* the layout is task.lua's */

static void
ngx_http_a2a_redis_head(ngx_http_a2a_redis_unpack_t *u,
                        ngx_http_a2a_head_t         *head)
{
    ngx_str_t *labels[] = { &head->owner, &head->context_id, &head->skill };

    ngx_uint_t                   i;
    ngx_http_a2a_redis_cursor_t *c;

    c = ngx_http_a2a_redis_next(u);

    head->state = ngx_http_a2a_redis_take_below(c, NGX_HTTP_A2A_STATES);
    (void) ngx_http_a2a_redis_take(c, 5);
    head->size = ngx_http_a2a_redis_take_number(c, 6);
    (void) ngx_http_a2a_redis_take(c, 6 + NGX_HTTP_A2A_REDIS_ID_LEN);
    head->updated = ngx_http_a2a_redis_take_number(c, 6);
    (void) ngx_http_a2a_redis_take(c, 4);
    head->created = ngx_http_a2a_redis_take_number(c, 6);
    (void) ngx_http_a2a_redis_take(c, 6);

    for (i = 0; i < 3; i++) {
        (void) ngx_http_a2a_redis_take(c, 4);
        *labels[i] =
            ngx_http_a2a_redis_keep(u, ngx_http_a2a_redis_take_label(c));
    }
}


static void
ngx_http_a2a_redis_hook(ngx_http_a2a_redis_unpack_t *u,
                        ngx_http_a2a_stored_hook_t  *hook)
{
    ngx_http_a2a_redis_cursor_t *c;

    c = ngx_http_a2a_redis_next(u);

    if (c->pos == c->last) {
        return;
    }

    hook->id = ngx_http_a2a_redis_keep(u, ngx_http_a2a_redis_take_string(c));
    hook->cursor = ngx_http_a2a_redis_take_number(c, 6);
    hook->attempts = ngx_http_a2a_redis_take_number(c, 6);
    hook->value = ngx_http_a2a_redis_keep(u, ngx_http_a2a_redis_take_rest(c));
}


static int ngx_libc_cdecl
ngx_http_a2a_redis_hook_order(const void *one, const void *two)
{
    const ngx_http_a2a_stored_hook_t *a = one, *b = two;

    return (int) ngx_memn2cmp(a->id.data, b->id.data, a->id.len, b->id.len);
}


static void
ngx_http_a2a_redis_hooks(ngx_http_a2a_redis_unpack_t *u)
{
    ngx_uint_t                  i;
    ngx_http_a2a_stored_hook_t *hooks;

    hooks = ngx_http_a2a_redis_rows(u, 1, &u->op->webhooks.nhooks,
                                    sizeof(ngx_http_a2a_stored_hook_t));
    u->op->webhooks.hooks = hooks;

    for (i = 0; i < u->op->webhooks.nhooks; i++) {
        ngx_http_a2a_redis_hook(u, &hooks[i]);
    }

    if (i > 1 && !u->no_memory) {
        ngx_qsort(hooks, i, sizeof(ngx_http_a2a_stored_hook_t),
                  ngx_http_a2a_redis_hook_order);
    }
}


static void
ngx_http_a2a_redis_page(ngx_http_a2a_redis_unpack_t *u)
{
    ngx_uint_t             i;
    ngx_http_a2a_stored_t *tasks;

    u->op->list.total = ngx_http_a2a_redis_take_number(&u->c, 6);
    u->op->list.more = ngx_http_a2a_redis_take_below(&u->c, 2);

    tasks = ngx_http_a2a_redis_rows(u, 3, &u->op->list.ntasks,
                                    sizeof(ngx_http_a2a_stored_t));
    u->op->list.tasks = tasks;

    for (i = 0; i < u->op->list.ntasks; i++) {
        tasks[i].head.id = ngx_http_a2a_redis_keep_next(u);
        ngx_http_a2a_redis_head(u, &tasks[i].head);
        tasks[i].log = ngx_http_a2a_redis_keep_next(u);
    }
}


static void
ngx_http_a2a_redis_counts(ngx_http_a2a_redis_unpack_t *u)
{
    ngx_uint_t i;

    for (i = 0; i < NGX_HTTP_A2A_STATES; i++) {
        u->op->count.tasks[i] = ngx_http_a2a_redis_take_number(&u->c, 6);
    }

    u->op->count.updated = ngx_http_a2a_redis_take_number(&u->c, 6);
    u->op->count.warning =
        ngx_http_a2a_redis_keep(u, ngx_http_a2a_redis_take_rest(&u->c));
}


static void
ngx_http_a2a_redis_due(ngx_http_a2a_redis_unpack_t *u)
{
    ngx_uint_t                   i;
    ngx_http_a2a_due_t          *due;
    ngx_http_a2a_redis_cursor_t *c;

    u->op->poll.more = ngx_http_a2a_redis_take_below(&u->c, 2);

    due = ngx_http_a2a_redis_rows(u, 3, &u->op->poll.ndue,
                                  sizeof(ngx_http_a2a_due_t));
    u->op->poll.due = due;

    for (i = 0; i < u->op->poll.ndue; i++) {
        c = ngx_http_a2a_redis_next(u);

        due[i].kind =
            ngx_http_a2a_redis_take_below(c, NGX_HTTP_A2A_DUE_UNCONFIRMED + 1);
        due[i].head.id =
            ngx_http_a2a_redis_keep(u, ngx_http_a2a_redis_take_rest(c));

        ngx_http_a2a_redis_head(u, &due[i].head);
        ngx_http_a2a_redis_hook(u, &due[i].hook);
    }
}


static void
ngx_http_a2a_redis_conversation(ngx_http_a2a_redis_unpack_t *u)
{
    ngx_str_t                  *entries;
    ngx_uint_t                  i;
    ngx_http_a2a_redis_cursor_t c, counter;

    c = ngx_http_a2a_redis_cursor(ngx_http_a2a_redis_keep_next(u));
    counter = c;

    for (i = 0; counter.pos < counter.last; i++) {
        (void) ngx_http_a2a_redis_take_string(&counter);
    }

    u->c.bad |= counter.bad;

    u->op->recall.nturns = i;
    entries =
        ngx_http_a2a_redis_items(u, &u->op->recall.nturns, sizeof(ngx_str_t));
    u->op->recall.turns = entries;

    for (i = 0; i < u->op->recall.nturns; i++) {
        entries[i] = ngx_http_a2a_redis_take_string(&c);
    }
}


static void
ngx_http_a2a_redis_usage(ngx_http_a2a_redis_unpack_t *u)
{
    ngx_uint_t                   i;
    ngx_http_a2a_usage_t        *row;
    ngx_http_a2a_redis_cursor_t *c;

    u->op->usage.more = ngx_http_a2a_redis_take_below(&u->c, 2);

    row = ngx_http_a2a_redis_rows(u, 1, &u->op->usage.nrows,
                                  sizeof(ngx_http_a2a_usage_t));
    u->op->usage.rows = row;

    for (i = 0; i < u->op->usage.nrows; i++, row++) {
        c = ngx_http_a2a_redis_next(u);

        row->day = ngx_http_a2a_redis_take_number(c, 6);
        row->provider =
            ngx_http_a2a_redis_keep(u, ngx_http_a2a_redis_take_label(c));
        row->model =
            ngx_http_a2a_redis_keep(u, ngx_http_a2a_redis_take_label(c));
        row->requests = ngx_http_a2a_redis_take_number(c, 8);
        row->failures = ngx_http_a2a_redis_take_number(c, 8);
        row->fallbacks = ngx_http_a2a_redis_take_number(c, 8);
        row->unpriced = ngx_http_a2a_redis_take_number(c, 8);
        row->input_tokens = ngx_http_a2a_redis_take_number(c, 8);
        row->output_tokens = ngx_http_a2a_redis_take_number(c, 8);
        row->cost = ngx_http_a2a_redis_take_number(c, 8);

        if (c->pos < c->last) {
            row->estimated = ngx_http_a2a_redis_take_number(c, 8);
        }
    }
}


static void
ngx_http_a2a_redis_outputs(ngx_http_a2a_redis_unpack_t *u, ngx_uint_t result)
{
    ngx_http_a2a_op_t           *op;
    ngx_http_a2a_redis_cursor_t *c;

    op = u->op;
    c = &u->c;

    switch (op->type) {

    case NGX_HTTP_A2A_OP_CREATE:
        if (result == NGX_HTTP_A2A_STORE_OK) {
            op->create.hooked = ngx_http_a2a_redis_take_below(c, 2);

        } else {
            op->create.idempotency.task_id =
                ngx_http_a2a_redis_keep(u, ngx_http_a2a_redis_take_rest(c));
        }

        break;

    case NGX_HTTP_A2A_OP_FIND:
        op->find.task_id =
            ngx_http_a2a_redis_keep(u, ngx_http_a2a_redis_take_rest(c));
        break;

    case NGX_HTTP_A2A_OP_APPEND:
        op->append.stored_state =
            ngx_http_a2a_redis_take_below(c, NGX_HTTP_A2A_STATES);
        op->append.stored_size = ngx_http_a2a_redis_take_number(c, 6);
        op->append.hooked = ngx_http_a2a_redis_take_below(c, 2);
        op->append.had_runner = ngx_http_a2a_redis_take_below(c, 2);
        break;

    case NGX_HTTP_A2A_OP_READ:
        op->read.head.id = op->read.id;
        ngx_http_a2a_redis_head(u, &op->read.head);
        op->read.log = ngx_http_a2a_redis_keep_next(u);
        break;

    case NGX_HTTP_A2A_OP_LIST:
        ngx_http_a2a_redis_page(u);
        break;

    case NGX_HTTP_A2A_OP_COUNT:
        ngx_http_a2a_redis_counts(u);
        break;

    case NGX_HTTP_A2A_OP_POLL:
        ngx_http_a2a_redis_due(u);
        break;

    case NGX_HTTP_A2A_OP_HOOK_LIST:
        ngx_http_a2a_redis_hooks(u);
        break;

    case NGX_HTTP_A2A_OP_GET:
        op->get.value = ngx_http_a2a_redis_keep_next(u);
        break;

    case NGX_HTTP_A2A_OP_PUT:
        if (result == NGX_HTTP_A2A_STORE_CONFLICT) {
            op->put.old_value = ngx_http_a2a_redis_keep_next(u);
        }

        break;

    case NGX_HTTP_A2A_OP_RECALL:
        ngx_http_a2a_redis_conversation(u);
        break;

    case NGX_HTTP_A2A_OP_RESERVE:
        op->reserve.spent = ngx_http_a2a_redis_take_number(c, 8);
        op->reserve.held = ngx_http_a2a_redis_take_number(c, 8);
        break;

    case NGX_HTTP_A2A_OP_USAGE:
        ngx_http_a2a_redis_usage(u);
        break;

    default:
        break;
    }
}


ngx_uint_t
ngx_http_a2a_redis_result(ngx_http_a2a_redis_t *redis, ngx_http_a2a_op_t *op,
                          redisReply *reply)
{
    ngx_str_t                   text;
    ngx_uint_t                  result;
    ngx_http_a2a_redis_unpack_t u;

    ngx_memzero(&u, sizeof(ngx_http_a2a_redis_unpack_t));

    u.op = op;
    u.reply = reply;

    result = ngx_http_a2a_redis_take_below(ngx_http_a2a_redis_next(&u),
                                           NGX_HTTP_A2A_STORE_GONE + 1);

    if (result == NGX_HTTP_A2A_STORE_UNSURE) {
        text = ngx_http_a2a_redis_take_rest(&u.c);
        ngx_http_a2a_redis_warn(&redis->commands, "an operation failed: %V",
                                &text);
        return result;
    }

    if (result == NGX_HTTP_A2A_STORE_FULL) {
        op->over_share = (u.c.pos < u.c.last);

    } else if (result != NGX_HTTP_A2A_STORE_NOT_FOUND && !u.c.bad) {
        ngx_http_a2a_redis_outputs(&u, result);
    }

    if (u.c.bad) {
        ngx_http_a2a_redis_warn(&redis->commands,
                                "namespace \"%V\" holds a damaged record",
                                &op->space->name);
        return NGX_HTTP_A2A_STORE_UNSURE;
    }

    return u.no_memory ? NGX_HTTP_A2A_STORE_DOWN : result;
}
