
/*
 * The usage ledger, which may take an eighth of the zone.  A day may take a
 * 32nd of that, so callers who invent models or bearers can neither fill the
 * zone nor push out the last month.  As a day fills up, a row loses its
 * provider and model to "other", and at last its owner too.
 */


#include "store/memory/ngx_http_a2a_mem.h"


#define NGX_HTTP_A2A_MEM_LEDGER_SHARE 8
#define NGX_HTTP_A2A_MEM_MIN_DAYS     32
#define NGX_HTTP_A2A_MEM_MAX_DAYS     366
#define NGX_HTTP_A2A_MEM_MIN_DAY_SIZE 4096
#define NGX_HTTP_A2A_MEM_MAX_DAY_SIZE (1024 * 1024)
#define NGX_HTTP_A2A_MEM_MAX_ROWS     20000


/*
 * How a row's key begins; the provider, the model and the owner follow.  The
 * state file has these keys, and the figures in their order.
 */
typedef struct {
    uint32_t day;
    uint16_t provider_len;
    uint16_t model_len;
} ngx_http_a2a_mem_row_key_t;


static ngx_http_a2a_mem_row_t *ngx_http_a2a_mem_row(ngx_http_a2a_mem_t   *m,
                                                    ngx_http_a2a_usage_t *usage,
                                                    ngx_uint_t quarters);
static ngx_int_t ngx_http_a2a_mem_row_key(ngx_http_a2a_usage_t *usage,
                                          u_char *buf, ngx_str_t *key);
static ngx_http_a2a_mem_day_t *ngx_http_a2a_mem_day(ngx_http_a2a_mem_t *m,
                                                    ngx_uint_t          number);
static size_t                  ngx_http_a2a_mem_day_cap(ngx_http_a2a_mem_t *m);
static size_t                  ngx_http_a2a_mem_row_size(ngx_str_t *key);
static size_t ngx_http_a2a_mem_owner_size(ngx_http_a2a_mem_day_t *day,
                                          uint64_t                owner);
static void   ngx_http_a2a_mem_ledger_trim(ngx_http_a2a_mem_t *m,
                                           ngx_uint_t          today);
static int ngx_libc_cdecl ngx_http_a2a_mem_usage_cmp(const void *one,
                                                     const void *two);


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
    }

    for (i = 0; i < NGX_HTTP_A2A_USAGE_FIGURES; i++) {
        row->figures[i] =
            ngx_http_a2a_mem_sum(row->figures[i], usage->figures[i]);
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


/* adds a missing row if the day is under that many quarters full; 0: always */

static ngx_http_a2a_mem_row_t *
ngx_http_a2a_mem_row(ngx_http_a2a_mem_t *m, ngx_http_a2a_usage_t *usage,
                     ngx_uint_t quarters)
{
    u_char                  buf[NGX_HTTP_A2A_MEM_NAME_MAX];
    size_t                  size, quarter;
    uint64_t                owner;
    ngx_str_t               key;
    ngx_http_a2a_mem_day_t *day;
    ngx_http_a2a_mem_row_t *row;

    if (ngx_http_a2a_mem_row_key(usage, buf, &key) != NGX_OK) {
        return NULL;
    }

    row = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_ROW, &key);
    if (row) {
        return row;
    }

    ngx_http_a2a_mem_ledger_trim(m, usage->day);

    day = ngx_http_a2a_mem_day(m, usage->day);
    if (day == NULL) {
        return NULL;
    }

    size = ngx_http_a2a_mem_row_size(&key);
    quarter = ngx_http_a2a_mem_day_cap(m) / 4;
    owner = ngx_http_a2a_mem_hash(m, NGX_HTTP_A2A_MEM_TAG, &usage->owner);

    if (quarters && day->size + size > quarters * quarter) {
        return NULL;
    }

    /* one owner's named rows leave room for those of others */

    if (quarters == 3 && day->size >= quarter
        && ngx_http_a2a_mem_owner_size(day, owner) >= quarter)
    {
        return NULL;
    }

    row = ngx_http_a2a_mem_item_add(m, NGX_HTTP_A2A_MEM_ROW, &key, sizeof(*row),
                                    NULL);
    if (row == NULL) {
        return NULL;
    }

    row->owner = owner;
    ngx_http_a2a_mem_requeue(&row->item, &day->rows);

    day->size += size;
    m->space->ledger_size += size;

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


static size_t
ngx_http_a2a_mem_owner_size(ngx_http_a2a_mem_day_t *day, uint64_t owner)
{
    size_t                  size;
    ngx_queue_t            *q;
    ngx_http_a2a_mem_row_t *row;

    size = 0;

    for (q = ngx_queue_head(&day->rows); q != &day->rows; q = q->next) {
        row = ngx_http_a2a_mem_queued(q);

        if (row->owner == owner) {
            size += ngx_http_a2a_mem_row_size(&row->item.key);
        }
    }

    return size;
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

    while (!ngx_queue_empty(&day->rows)) {
        ngx_http_a2a_mem_item_free(
            m, ngx_http_a2a_mem_queued(ngx_queue_head(&day->rows)));
    }

    m->space->ledger_size -= day->size;

    ngx_queue_remove(&day->queue);
    ngx_http_a2a_mem_free(m, day);
}


ngx_uint_t
ngx_http_a2a_mem_usage(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    u_char                  buf[NGX_HTTP_A2A_MEM_NAME_MAX];
    ngx_str_t               key;
    ngx_array_t             rows;
    ngx_queue_t            *d, *q, *days;
    ngx_http_a2a_usage_t    its, *usage;
    ngx_http_a2a_mem_day_t *day;
    ngx_http_a2a_mem_row_t *row;

    if (ngx_array_init(&rows, op->pool, 8, sizeof(ngx_http_a2a_usage_t))
        != NGX_OK) {
        return NGX_HTTP_A2A_STORE_DOWN;
    }

    days = &m->space->days;

    for (d = ngx_queue_head(days); d != days; d = ngx_queue_next(d)) {
        day = ngx_queue_data(d, ngx_http_a2a_mem_day_t, queue);

        if ((int64_t) day->day < op->usage.first_day
            || (op->usage.last_day && (int64_t) day->day > op->usage.last_day))
        {
            continue;
        }

        for (q = ngx_queue_head(&day->rows); q != &day->rows; q = q->next) {
            row = ngx_http_a2a_mem_queued(q);
            key = ngx_http_a2a_mem_item_key(&row->item, buf);

            /* a row is all zeros if its only booking was taken back */

            if (ngx_http_a2a_mem_row_read(&key, row->figures, &its) != NGX_OK
                || (op->usage.owner
                    && !ngx_http_a2a_equal(op->usage.owner, &its.owner))
                || ngx_http_a2a_mem_is_zero(its.figures))
            {
                continue;
            }

            usage = ngx_array_push(&rows);
            if (usage == NULL) {
                return NGX_HTTP_A2A_STORE_DOWN;
            }

            *usage = its;
            usage->provider = ngx_http_a2a_mem_output_string(m, &its.provider);
            usage->model = ngx_http_a2a_mem_output_string(m, &its.model);
            ngx_str_null(&usage->owner);
        }
    }

    op->usage.rows = rows.elts;
    op->usage.nrows = rows.nelts;

    return NGX_HTTP_A2A_STORE_OK;
}


void
ngx_http_a2a_mem_usage_merge(ngx_http_a2a_op_t *op)
{
    ngx_uint_t            i, j;
    ngx_http_a2a_usage_t *rows, *last;

    rows = op->usage.rows;

    ngx_qsort(rows, op->usage.nrows, sizeof(ngx_http_a2a_usage_t),
              ngx_http_a2a_mem_usage_cmp);

    for (last = rows, i = 1; i < op->usage.nrows; i++) {

        if (ngx_http_a2a_mem_usage_cmp(last, &rows[i]) != 0) {
            *++last = rows[i];
            continue;
        }

        for (j = 0; j < NGX_HTTP_A2A_USAGE_FIGURES; j++) {
            last->figures[j] =
                ngx_http_a2a_mem_sum(last->figures[j], rows[i].figures[j]);
        }
    }

    op->usage.nrows = last - rows + 1;

    if (op->usage.nrows > NGX_HTTP_A2A_MEM_MAX_ROWS) {
        op->usage.nrows = NGX_HTTP_A2A_MEM_MAX_ROWS;
        op->usage.more = 1;
    }
}


/* the latest days first, as they are the ones to keep past the limit */

static int ngx_libc_cdecl
ngx_http_a2a_mem_usage_cmp(const void *one, const void *two)
{
    const ngx_http_a2a_usage_t *a = one, *b = two;

    ngx_int_t rc;

    if (a->day != b->day) {
        return a->day > b->day ? -1 : 1;
    }

    rc = ngx_memn2cmp(a->provider.data, b->provider.data, a->provider.len,
                      b->provider.len);
    if (rc != 0) {
        return (int) rc;
    }

    return (int) ngx_memn2cmp(a->model.data, b->model.data, a->model.len,
                              b->model.len);
}
