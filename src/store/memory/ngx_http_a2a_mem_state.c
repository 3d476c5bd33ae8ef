
/* Turns the zone's money into the entries of the state file, and back. */


#include "store/memory/ngx_http_a2a_mem_state.h"


/* part of the file's format; the namespace's name and the key follow */
typedef struct {
    uint16_t is_row; /* else an account, whose first figure is its spending */
    uint16_t space_len;
    uint32_t key_len;
    int64_t  expires; /* since the epoch; 0: never */
    int64_t  figures[NGX_HTTP_A2A_USAGE_FIGURES];
} ngx_http_a2a_mem_entry_t;


/* what the file lacks of one account or row, whose key it has */
typedef struct {
    ngx_http_a2a_mem_item_t item;
    int64_t                 expires; /* by the store's clock */
    int64_t                 figures[NGX_HTTP_A2A_USAGE_FIGURES];
} ngx_http_a2a_mem_change_t;


void
ngx_http_a2a_mem_change(ngx_http_a2a_mem_t *m, ngx_uint_t kind, ngx_str_t *key,
                        int64_t *figures, int64_t expires)
{
    ngx_uint_t                 i, need;
    ngx_http_a2a_mem_change_t *change;

    /* once the file has been read, the first write is of every figure */

    if (m->sh->state.file == 0 || m->sh->state.series == 0 || m->replaying) {
        return;
    }

    need = m->need;
    m->need = NGX_HTTP_A2A_MEM_TRANSIENT;

    change = ngx_http_a2a_mem_find(m, kind, key);

    if (change == NULL) {
        change = ngx_http_a2a_mem_item_add(m, kind, key, sizeof(*change), NULL);
    }

    m->need = need;

    if (change == NULL) {
        m->sh->state.incomplete = 1;
        return;
    }

    for (i = 0; i < NGX_HTTP_A2A_USAGE_FIGURES; i++) {
        change->figures[i] =
            ngx_http_a2a_mem_sum(change->figures[i], figures[i]);
    }

    change->expires = expires;

    ngx_http_a2a_mem_requeue(&change->item, &m->sh->state.changes);
}


static void
ngx_http_a2a_mem_entry_write(ngx_http_a2a_mem_t *m, ngx_http_a2a_buf_t *b,
                             ngx_http_a2a_mem_item_t *item, int64_t *figures,
                             int64_t expires)
{
    u_char                   buf[NGX_HTTP_A2A_MEM_NAME_MAX];
    ngx_str_t                key;
    ngx_uint_t               kind;
    ngx_http_a2a_mem_entry_t entry;

    if (ngx_http_a2a_mem_is_zero(figures)) {
        return;
    }

    kind = ngx_http_a2a_mem_kind(item);
    key = ngx_http_a2a_mem_item_key(item, buf);

    entry.is_row =
        (kind == NGX_HTTP_A2A_MEM_ROW || kind == NGX_HTTP_A2A_MEM_ROW_CHANGE);
    entry.space_len = item->space->name.len;
    entry.key_len = key.len;
    entry.expires = expires ? ngx_http_a2a_now() + (expires - m->sh->now) : 0;
    ngx_memcpy(entry.figures, figures, sizeof(entry.figures));

    ngx_http_a2a_buf_add(b, &entry, sizeof(entry));
    ngx_http_a2a_buf_str(b, &item->space->name);
    ngx_http_a2a_buf_str(b, &key);
}


/* takes the first entry off "rest"; NGX_ERROR if there is no whole one */

static ngx_int_t
ngx_http_a2a_mem_entry_read(ngx_str_t *rest, ngx_http_a2a_mem_entry_t *entry,
                            ngx_str_t *space, ngx_str_t *key)
{
    if (rest->len < sizeof(*entry)) {
        return NGX_ERROR;
    }

    ngx_memcpy(entry, rest->data, sizeof(*entry));

    if ((uint64_t) entry->space_len + entry->key_len
        > rest->len - sizeof(*entry)) {
        return NGX_ERROR;
    }

    space->data = rest->data + sizeof(*entry);
    space->len = entry->space_len;
    key->data = space->data + space->len;
    key->len = entry->key_len;

    rest->data = key->data + key->len;
    rest->len -= sizeof(*entry) + space->len + key->len;

    return NGX_OK;
}


ngx_uint_t
ngx_http_a2a_mem_entries_valid(ngx_str_t *entries)
{
    ngx_str_t                rest, space, key;
    ngx_http_a2a_usage_t     usage;
    ngx_http_a2a_mem_entry_t entry;

    for (rest = *entries; rest.len; /* void */) {
        if (ngx_http_a2a_mem_entry_read(&rest, &entry, &space, &key) != NGX_OK
            || (entry.is_row
                && ngx_http_a2a_mem_row_read(&key, entry.figures, &usage)
                       != NGX_OK))
        {
            return 0;
        }
    }

    return 1;
}


static ngx_int_t
ngx_http_a2a_mem_entry_apply(ngx_http_a2a_mem_t       *m,
                             ngx_http_a2a_mem_entry_t *entry, ngx_str_t *key)
{
    int64_t                     left;
    ngx_http_a2a_usage_t        usage;
    ngx_http_a2a_mem_account_t *account;

    if (entry->is_row) {
        (void) ngx_http_a2a_mem_row_read(key, entry->figures, &usage);

        return ngx_http_a2a_mem_ledger_add(m, &usage);
    }

    left = ngx_http_a2a_mem_sum(entry->expires, -ngx_http_a2a_now());

    if (entry->expires && left <= 0) {
        return NGX_OK;
    }

    account = ngx_http_a2a_mem_account(m, key,
                                       entry->expires ? (ngx_msec_t) left : 0);
    if (account == NULL) {
        return NGX_ERROR;
    }

    account->spent = ngx_http_a2a_mem_sum(account->spent, entry->figures[0]);

    return NGX_OK;
}


void
ngx_http_a2a_mem_entries_apply(ngx_http_a2a_mem_t *m, ngx_str_t *entries)
{
    ngx_str_t                rest, space, key;
    ngx_http_a2a_mem_entry_t entry;

    rest = *entries;

    while (ngx_http_a2a_mem_entry_read(&rest, &entry, &space, &key) == NGX_OK) {
        m->need = NGX_HTTP_A2A_MEM_ESSENTIAL;
        m->space = ngx_http_a2a_mem_space(m, &space);
        m->replaying = 1;

        if (m->space == NULL
            || ngx_http_a2a_mem_entry_apply(m, &entry, &key) != NGX_OK) {
            m->sh->refused++;
        }

        m->replaying = 0;
    }
}


static void
ngx_http_a2a_mem_changes_write(ngx_http_a2a_mem_t *m, ngx_http_a2a_buf_t *b)
{
    ngx_queue_t               *q, *changes;
    ngx_http_a2a_mem_change_t *change;

    changes = &m->sh->state.changes;

    for (q = ngx_queue_head(changes); q != changes; q = ngx_queue_next(q)) {
        change = ngx_http_a2a_mem_queued(q);

        ngx_http_a2a_mem_entry_write(m, b, &change->item, change->figures,
                                     change->expires);
    }
}


static void
ngx_http_a2a_mem_changes_drop(ngx_http_a2a_mem_t *m)
{
    while (!ngx_queue_empty(&m->sh->state.changes)) {
        ngx_http_a2a_mem_item_free(
            m, ngx_http_a2a_mem_queued(ngx_queue_head(&m->sh->state.changes)));
    }
}


/* writes the figures of every account and row or, without "b", zeroes them */

static void
ngx_http_a2a_mem_figures_visit(ngx_http_a2a_mem_t *m, ngx_http_a2a_buf_t *b)
{
    int64_t                     figures[NGX_HTTP_A2A_USAGE_FIGURES] = { 0 };
    ngx_queue_t                *d, *q;
    ngx_http_a2a_mem_day_t     *day;
    ngx_http_a2a_mem_row_t     *row;
    ngx_http_a2a_mem_space_t   *space;
    ngx_http_a2a_mem_account_t *account;

    for (space = m->sh->spaces; space; space = space->next) {

        for (q = space->accounts.next; q != &space->accounts; q = q->next) {
            account = ngx_http_a2a_mem_queued(q);

            if (b == NULL) {
                account->spent = 0;
                continue;
            }

            figures[0] = account->spent;

            ngx_http_a2a_mem_entry_write(m, b, &account->item, figures,
                                         account->item.timer.at);
        }

        for (d = space->days.next; d != &space->days; d = d->next) {
            day = ngx_queue_data(d, ngx_http_a2a_mem_day_t, queue);

            for (q = day->rows.next; q != &day->rows; q = q->next) {
                row = ngx_http_a2a_mem_queued(q);

                if (b == NULL) {
                    ngx_memzero(row->figures, sizeof(row->figures));
                    ngx_memzero(row->total->figures, sizeof(row->figures));
                    continue;
                }

                ngx_http_a2a_mem_entry_write(m, b, &row->item, row->figures, 0);
            }
        }
    }
}


void
ngx_http_a2a_mem_entries_take(ngx_http_a2a_mem_t *m, ngx_http_a2a_buf_t *b,
                              ngx_uint_t all)
{
    if (all) {
        ngx_http_a2a_mem_holds_save(m, 0);
        ngx_http_a2a_mem_changes_drop(m);
        ngx_http_a2a_mem_figures_visit(m, b);

        m->sh->state.incomplete = 0;
    }

    ngx_http_a2a_mem_holds_save(m, 1);
    ngx_http_a2a_mem_changes_write(m, b);
    ngx_http_a2a_mem_changes_drop(m);
}


void
ngx_http_a2a_mem_entries_unapply(ngx_http_a2a_mem_t *m,
                                 ngx_http_a2a_buf_t *scratch)
{
    ngx_http_a2a_mem_holds_save(m, 0);
    ngx_http_a2a_mem_changes_write(m, scratch);
    ngx_http_a2a_mem_figures_visit(m, NULL);
    ngx_http_a2a_mem_entries_apply(m, &scratch->str);

    ngx_http_a2a_buf_reset(scratch);
}
