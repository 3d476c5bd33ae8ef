
/*
 * The usage ledger.  A day may take a 32nd of an eighth of the zone, so callers
 * who invent models or bearers can neither fill the zone nor push out the last
 * month.  Other owners are needed for chargeback, so their rows go on until the
 * ledger has half the zone.  As either fills up, a row loses its provider and
 * model to "other", and at last its owner too.
 */


#include "store/memory/ngx_http_a2a_mem_money.h"


#define NGX_HTTP_A2A_MEM_LEDGER_SHARE 8
#define NGX_HTTP_A2A_MEM_LEDGER_MOST  2
#define NGX_HTTP_A2A_MEM_MIN_DAYS     32
#define NGX_HTTP_A2A_MEM_MAX_DAYS     366
#define NGX_HTTP_A2A_MEM_MIN_DAY_SIZE 4096
#define NGX_HTTP_A2A_MEM_MAX_DAY_SIZE (1024 * 1024)
#define NGX_HTTP_A2A_MEM_MAX_ROWS     20000
#define NGX_HTTP_A2A_MEM_OWNERS_ROWS  5000
#define NGX_HTTP_A2A_MEM_DAY_MSEC     86400000


/*
 * How a row's key begins; the provider, the model and the owner follow.  The
 * state file has these keys, and the figures in their order.
 */
typedef struct {
    uint32_t day;
    uint16_t provider_len;
    uint16_t model_len;
} ngx_http_a2a_mem_row_key_t;


/* what an owner's named rows take of a day; keyed by that and a hash */
typedef struct {
    ngx_http_a2a_mem_item_t item;
    size_t                  size;
} ngx_http_a2a_mem_owner_size_t;


static ngx_http_a2a_mem_row_t *ngx_http_a2a_mem_row(ngx_http_a2a_mem_t   *m,
                                                    ngx_http_a2a_usage_t *usage,
                                                    ngx_uint_t quarters);
static ngx_int_t ngx_http_a2a_mem_row_key(ngx_http_a2a_usage_t *usage,
                                          u_char *buf, ngx_str_t *key);
static ngx_http_a2a_mem_day_t *ngx_http_a2a_mem_day(ngx_http_a2a_mem_t *m,
                                                    ngx_uint_t          number);
static size_t                  ngx_http_a2a_mem_day_cap(ngx_http_a2a_mem_t *m);
static size_t                  ngx_http_a2a_mem_row_size(ngx_str_t *key);
static ngx_uint_t ngx_http_a2a_mem_has_room_for(ngx_http_a2a_mem_t     *m,
                                                ngx_http_a2a_mem_day_t *day,
                                                ngx_http_a2a_usage_t   *usage,
                                                size_t                  size,
                                                ngx_uint_t quarters);
static ngx_http_a2a_mem_row_t *ngx_http_a2a_mem_row_add(
    ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_day_t *day, ngx_uint_t kind,
    ngx_str_t *key);
static ngx_http_a2a_mem_owner_size_t *ngx_http_a2a_mem_owner_size(
    ngx_http_a2a_mem_t *m, ngx_http_a2a_usage_t *usage);
static void ngx_http_a2a_mem_ledger_trim(ngx_http_a2a_mem_t *m,
                                         ngx_uint_t          today);


static ngx_str_t ngx_http_a2a_mem_other = ngx_string("other");


ngx_int_t
ngx_http_a2a_mem_ledger_add(ngx_http_a2a_mem_t *m, ngx_http_a2a_usage_t *usage)
{
    ngx_uint_t              i;
    ngx_http_a2a_usage_t    names;
    ngx_http_a2a_mem_row_t *row;

    names = *usage;
    m->need = NGX_HTTP_A2A_MEM_ORDINARY;

    row = ngx_http_a2a_mem_row(m, &names, 3);

    if (row == NULL) {
        names.provider = ngx_http_a2a_mem_other;
        names.model = ngx_http_a2a_mem_other;

        row = ngx_http_a2a_mem_row(m, &names, 4);
    }

    if (row == NULL) {
        names.owner = ngx_http_a2a_mem_other;
        m->need = NGX_HTTP_A2A_MEM_ESSENTIAL;

        row = ngx_http_a2a_mem_row(m, &names, 0);
        if (row == NULL) {
            return NGX_ERROR;
        }

        if (ngx_http_a2a_mem_is_zero(row->figures)) {
            ngx_log_error(
                NGX_LOG_WARN, ngx_cycle->log, 0,
                "a2a_store memory has no room for more callers in the "
                "ledger of namespace \"%V\", so their usage is booked "
                "to \"other\"; raise size=",
                &m->space->name);
        }
    }

    for (i = 0; i < NGX_HTTP_A2A_USAGE_FIGURES; i++) {
        row->figures[i] =
            ngx_http_a2a_mem_sum(row->figures[i], usage->figures[i]);
        row->total->figures[i] =
            ngx_http_a2a_mem_sum(row->total->figures[i], usage->figures[i]);
    }

    ngx_http_a2a_mem_ledger_change(m, &names, 1);

    return NGX_OK;
}


void
ngx_http_a2a_mem_ledger_change(ngx_http_a2a_mem_t   *m,
                               ngx_http_a2a_usage_t *usage, int64_t sign)
{
    u_char     buf[NGX_HTTP_A2A_MEM_NAME_MAX];
    int64_t    figures[NGX_HTTP_A2A_USAGE_FIGURES];
    ngx_str_t  key;
    ngx_uint_t i;

    if (m->sh->state.file == 0) {
        return;
    }

    key = ngx_http_a2a_mem_row_name(usage, buf);

    for (i = 0; i < NGX_HTTP_A2A_USAGE_FIGURES; i++) {
        figures[i] = sign * usage->figures[i];
    }

    ngx_http_a2a_mem_change(m, NGX_HTTP_A2A_MEM_ROW_CHANGE, &key, figures, 0);
}


ngx_str_t
ngx_http_a2a_mem_row_name(ngx_http_a2a_usage_t *usage, u_char *buf)
{
    ngx_str_t            key;
    ngx_http_a2a_usage_t names;

    if (ngx_http_a2a_mem_row_key(usage, buf, &key) == NGX_OK) {
        return key;
    }

    names = *usage;
    names.provider = ngx_http_a2a_mem_other;
    names.model = ngx_http_a2a_mem_other;

    if (ngx_http_a2a_mem_row_key(&names, buf, &key) != NGX_OK) {
        names.owner = ngx_http_a2a_mem_other;
        (void) ngx_http_a2a_mem_row_key(&names, buf, &key);
    }

    return key;
}


static ngx_int_t
ngx_http_a2a_mem_row_key(ngx_http_a2a_usage_t *usage, u_char *buf,
                         ngx_str_t *key)
{
    u_char                    *p;
    ngx_http_a2a_mem_row_key_t start;

    key->data = buf;
    key->len = sizeof(start) + usage->provider.len + usage->model.len
               + usage->owner.len;

    if (key->len > NGX_HTTP_A2A_MEM_NAME_MAX) {
        return NGX_ERROR;
    }

    start.day = usage->day;
    start.provider_len = usage->provider.len;
    start.model_len = usage->model.len;

    p = ngx_cpymem(buf, &start, sizeof(start));
    p = ngx_http_a2a_mem_copy(p, &usage->provider);
    p = ngx_http_a2a_mem_copy(p, &usage->model);
    (void) ngx_http_a2a_mem_copy(p, &usage->owner);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_mem_row_read(ngx_str_t *key, int64_t *figures,
                          ngx_http_a2a_usage_t *usage)
{
    size_t                     used;
    ngx_http_a2a_mem_row_key_t start;

    if (key->len < sizeof(start)) {
        return NGX_ERROR;
    }

    ngx_memcpy(&start, key->data, sizeof(start));

    used = sizeof(start) + start.provider_len + start.model_len;

    if (used > key->len) {
        return NGX_ERROR;
    }

    usage->day = start.day;
    usage->provider.data = key->data + sizeof(start);
    usage->provider.len = start.provider_len;
    usage->model.data = usage->provider.data + start.provider_len;
    usage->model.len = start.model_len;
    usage->owner.data = key->data + used;
    usage->owner.len = key->len - used;

    ngx_memcpy(usage->figures, figures, sizeof(usage->figures));

    return NGX_OK;
}


/* adds a missing row within that many quarters of the caps; 0: always */

static ngx_http_a2a_mem_row_t *
ngx_http_a2a_mem_row(ngx_http_a2a_mem_t *m, ngx_http_a2a_usage_t *usage,
                     ngx_uint_t quarters)
{
    u_char                         buf[NGX_HTTP_A2A_MEM_NAME_MAX];
    size_t                         before;
    ngx_str_t                      key, route;
    ngx_http_a2a_mem_day_t        *day;
    ngx_http_a2a_mem_row_t        *row, *total;
    ngx_http_a2a_mem_owner_size_t *owner;

    if (ngx_http_a2a_mem_row_key(usage, buf, &key) != NGX_OK) {
        return NULL;
    }

    row = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_ROW, &key);
    if (row) {
        return row;
    }

    ngx_http_a2a_mem_ledger_trim(m, usage->day);

    day = ngx_http_a2a_mem_day(m, usage->day);

    if (day == NULL
        || (quarters
            && !ngx_http_a2a_mem_has_room_for(
                m, day, usage, ngx_http_a2a_mem_row_size(&key), quarters)))
    {
        return NULL;
    }

    /* one owner's named rows leave room for those of others */

    owner = NULL;

    if (quarters == 3 && day->size >= ngx_http_a2a_mem_day_cap(m) / 4
        && !m->replaying)
    {
        owner = ngx_http_a2a_mem_owner_size(m, usage);

        if (owner == NULL || owner->size >= ngx_http_a2a_mem_day_cap(m) / 4) {
            return NULL;
        }
    }

    before = day->size;

    route.data = key.data;
    route.len = key.len - usage->owner.len;

    total = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_TOTAL, &route);

    if (total == NULL) {
        total =
            ngx_http_a2a_mem_row_add(m, day, NGX_HTTP_A2A_MEM_TOTAL, &route);
    }

    row = total ? ngx_http_a2a_mem_row_add(m, day, NGX_HTTP_A2A_MEM_ROW, &key)
                : NULL;

    if (row) {
        row->total = total;
    }

    if (owner) {
        owner->size += day->size - before;
    }

    return row;
}


static ngx_uint_t
ngx_http_a2a_mem_has_room_for(ngx_http_a2a_mem_t     *m,
                              ngx_http_a2a_mem_day_t *day,
                              ngx_http_a2a_usage_t *usage, size_t size,
                              ngx_uint_t quarters)
{
    size_t most;

    if (day->size + size <= ngx_http_a2a_mem_day_cap(m) / 4 * quarters) {
        return 1;
    }

    most = m->size / NGX_HTTP_A2A_MEM_LEDGER_MOST / m->amcf->spaces.nelts;

    return !ngx_http_a2a_starts(&usage->owner, "bearer:")
           && m->space->ledger_size + size <= most / 4 * quarters;
}


static ngx_http_a2a_mem_row_t *
ngx_http_a2a_mem_row_add(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_day_t *day,
                         ngx_uint_t kind, ngx_str_t *key)
{
    ngx_http_a2a_mem_row_t *row;

    row = ngx_http_a2a_mem_item_add(m, kind, key, sizeof(*row), NULL);
    if (row == NULL) {
        return NULL;
    }

    ngx_http_a2a_mem_requeue(
        &row->item, kind == NGX_HTTP_A2A_MEM_ROW ? &day->rows : &day->totals);

    day->size += ngx_http_a2a_mem_row_size(key);
    m->space->ledger_size += ngx_http_a2a_mem_row_size(key);

    return row;
}


static ngx_http_a2a_mem_day_t *
ngx_http_a2a_mem_day(ngx_http_a2a_mem_t *m, ngx_uint_t number)
{
    ngx_queue_t            *q, *days;
    ngx_http_a2a_mem_day_t *day;

    days = &m->space->days;

    for (q = ngx_queue_last(days); q != days; q = ngx_queue_prev(q)) {
        day = ngx_queue_data(q, ngx_http_a2a_mem_day_t, queue);

        if (day->day == number) {
            return day;
        }

        if (day->day < number) {
            break;
        }
    }

    day = ngx_http_a2a_mem_alloc(m, sizeof(ngx_http_a2a_mem_day_t));
    if (day == NULL) {
        return NULL;
    }

    day->day = number;
    ngx_queue_init(&day->rows);
    ngx_queue_init(&day->totals);
    ngx_queue_insert_after(q, &day->queue);

    return day;
}


static size_t
ngx_http_a2a_mem_day_cap(ngx_http_a2a_mem_t *m)
{
    size_t cap;

    cap = m->size / NGX_HTTP_A2A_MEM_LEDGER_SHARE / NGX_HTTP_A2A_MEM_MIN_DAYS
          / m->amcf->spaces.nelts;
    cap = ngx_max(cap, NGX_HTTP_A2A_MEM_MIN_DAY_SIZE);

    return ngx_min(cap, NGX_HTTP_A2A_MEM_MAX_DAY_SIZE);
}


/* as the slab rounds it; about that, if the key is in a chain */

static size_t
ngx_http_a2a_mem_row_size(ngx_str_t *key)
{
    size_t size;

    size = 128;

    while (size < sizeof(ngx_http_a2a_mem_row_t) + key->len) {
        size *= 2;
    }

    return size <= NGX_HTTP_A2A_MEM_TASK_SIZE
               ? size
               : NGX_HTTP_A2A_MEM_TASK_SIZE + ngx_align(key->len, 128);
}


/* finds or adds it; it has not expired, so it outlasts the operation */

static ngx_http_a2a_mem_owner_size_t *
ngx_http_a2a_mem_owner_size(ngx_http_a2a_mem_t *m, ngx_http_a2a_usage_t *usage)
{
    uint64_t                       words[2];
    ngx_str_t                      key = { sizeof(words), (u_char *) words };
    ngx_http_a2a_mem_owner_size_t *owner;

    words[0] = usage->day;
    words[1] = ngx_http_a2a_mem_hash(m, NGX_HTTP_A2A_MEM_TAG, &usage->owner);

    owner = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_OWNER_SIZE, &key);
    if (owner) {
        return owner;
    }

    owner = ngx_http_a2a_mem_item_add(m, NGX_HTTP_A2A_MEM_OWNER_SIZE, &key,
                                      sizeof(*owner), NULL);

    if (owner) {
        ngx_http_a2a_mem_expire(m, &owner->item, NGX_HTTP_A2A_MEM_DAY_MSEC);
    }

    return owner;
}


/* drops the oldest day after a year, or after 32 days if the ledger is full */

static void
ngx_http_a2a_mem_ledger_trim(ngx_http_a2a_mem_t *m, ngx_uint_t today)
{
    ngx_uint_t              keep;
    ngx_http_a2a_mem_day_t *day;

    if (ngx_queue_empty(&m->space->days)) {
        return;
    }

    day = ngx_queue_data(ngx_queue_head(&m->space->days),
                         ngx_http_a2a_mem_day_t, queue);

    keep = m->space->ledger_size / NGX_HTTP_A2A_MEM_MIN_DAYS
                   < ngx_http_a2a_mem_day_cap(m)
               ? NGX_HTTP_A2A_MEM_MAX_DAYS
               : NGX_HTTP_A2A_MEM_MIN_DAYS;

    if (day->day + keep > today) {
        return;
    }

    if (!ngx_queue_empty(&day->totals)) {
        ngx_queue_add(&day->rows, &day->totals);
    }

    while (!ngx_queue_empty(&day->rows)) {
        ngx_http_a2a_mem_item_free(
            m, ngx_http_a2a_mem_queued(ngx_queue_head(&day->rows)));
    }

    m->space->ledger_size -= day->size;

    ngx_queue_remove(&day->queue);
    ngx_http_a2a_mem_free(m, day);
}


/*
 * Copies a row or, for one owner, that owner's part of a total.  So a caller
 * who reads its own usage does not go through everybody's.
 */

static ngx_int_t
ngx_http_a2a_mem_usage_row(ngx_http_a2a_mem_t      *m,
                           ngx_http_a2a_op_usage_t *wanted,
                           ngx_http_a2a_mem_row_t *row, ngx_array_t *rows)
{
    u_char               buf[NGX_HTTP_A2A_MEM_NAME_MAX];
    ngx_str_t            key;
    ngx_http_a2a_usage_t its, *usage;

    key = ngx_http_a2a_mem_item_key(&row->item, buf);

    if (wanted->owner) {
        if (key.len + wanted->owner->len > sizeof(buf)) {
            return NGX_OK;
        }

        ngx_memmove(buf, key.data, key.len);

        key.data = buf;
        key.len = ngx_http_a2a_mem_copy(buf + key.len, wanted->owner) - buf;

        row = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_ROW, &key);
        if (row == NULL) {
            return NGX_OK;
        }
    }

    /* a row is all zeros if its only booking was taken back */

    if (ngx_http_a2a_mem_row_read(&key, row->figures, &its) != NGX_OK

        || ngx_http_a2a_mem_is_zero(its.figures))
    {
        return NGX_OK;
    }

    usage = ngx_array_push(rows);
    if (usage == NULL) {
        return NGX_ERROR;
    }

    its.owner.len = wanted->by_owner ? its.owner.len : 0;

    *usage = its;
    usage->provider = ngx_http_a2a_mem_output_string(m, &its.provider);
    usage->model = ngx_http_a2a_mem_output_string(m, &its.model);
    usage->owner = ngx_http_a2a_mem_output_string(m, &its.owner);

    return NGX_OK;
}


ngx_uint_t
ngx_http_a2a_mem_usage(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_uint_t               position, start, most;
    ngx_array_t              rows;
    ngx_queue_t             *d, *q, *days, *queue;
    ngx_http_a2a_mem_day_t  *day;
    ngx_http_a2a_op_usage_t *wanted = &op->usage;

    if (ngx_array_init(&rows, op->pool, 8, sizeof(ngx_http_a2a_usage_t))
        != NGX_OK) {
        return NGX_HTTP_A2A_STORE_DOWN;
    }

    days = &m->space->days;
    most = wanted->by_owner ? NGX_HTTP_A2A_MEM_OWNERS_ROWS
                            : NGX_HTTP_A2A_MEM_MAX_ROWS;
    wanted->more = 0;

    for (d = ngx_queue_last(days); d != days && !wanted->more;
         d = ngx_queue_prev(d))
    {
        day = ngx_queue_data(d, ngx_http_a2a_mem_day_t, queue);

        if ((int64_t) day->day < wanted->first_day
            || (wanted->last_day && (int64_t) day->day > wanted->last_day))
        {
            continue;
        }

        queue = wanted->by_owner ? &day->rows : &day->totals;
        start = ((int64_t) day->day == wanted->last_day) ? wanted->position : 0;

        for (position = 0, q = queue->next; q != queue; q = q->next, position++)
        {
            if (rows.nelts == most) {
                wanted->more = 1;
                break;
            }

            if (position >= start
                && ngx_http_a2a_mem_usage_row(m, wanted,
                                              ngx_http_a2a_mem_queued(q), &rows)
                       != NGX_OK)
            {
                return NGX_HTTP_A2A_STORE_DOWN;
            }
        }

        if (wanted->more && wanted->by_owner) {
            wanted->last_day = day->day;
            wanted->position = position;
        }
    }

    wanted->rows = rows.elts;
    wanted->nrows = rows.nelts;

    return NGX_HTTP_A2A_STORE_OK;
}
