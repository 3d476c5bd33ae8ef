
/* Budgets: what an account has spent, and what running tasks hold of it. */


#include "store/memory/ngx_http_a2a_mem_money.h"


#define NGX_HTTP_A2A_MEM_HOLD_KEY_MAX (sizeof(void *) + NGX_HTTP_A2A_ID_MAX)


/*
 * Keyed by the account's address and the task's id, and queued with its worker.
 * Its name is the key of the row to book.
 */
typedef struct {
    ngx_http_a2a_mem_item_t     item;
    ngx_queue_t                 sibling;
    ngx_http_a2a_mem_account_t *account;
    ngx_http_a2a_money_t        amount;
    size_t                      row_len; /* 0: there is nothing to book */
    int64_t                     figures[NGX_HTTP_A2A_USAGE_FIGURES];
    ngx_uint_t                  saved; /* as booked, in the state file */
} ngx_http_a2a_mem_hold_t;


typedef struct {
    ngx_http_a2a_mem_account_t *account;
    ngx_http_a2a_mem_hold_t    *hold; /* or NULL */
    ngx_str_t                   name; /* of the hold */
    u_char                      buf[NGX_HTTP_A2A_MEM_HOLD_KEY_MAX];
} ngx_http_a2a_mem_lookup_t;


/* a copy of a hold's row, whose names point into "text" */
typedef struct {
    ngx_http_a2a_usage_t row;
    u_char text[NGX_HTTP_A2A_MEM_HOLD_KEY_MAX + NGX_HTTP_A2A_MEM_NAME_MAX];
} ngx_http_a2a_mem_booking_t;


static ngx_int_t ngx_http_a2a_mem_hold_find(ngx_http_a2a_mem_t        *m,
                                            ngx_http_a2a_hold_key_t   *key,
                                            ngx_http_a2a_mem_lookup_t *found);
static ngx_http_a2a_mem_hold_t *ngx_http_a2a_mem_hold_add(
    ngx_http_a2a_mem_t *m, ngx_str_t *name, ngx_http_a2a_usage_t *usage);
static void ngx_http_a2a_mem_spend(ngx_http_a2a_mem_t         *m,
                                   ngx_http_a2a_mem_account_t *account,
                                   ngx_http_a2a_money_t        amount);
static void ngx_http_a2a_mem_hold_save(ngx_http_a2a_mem_t      *m,
                                       ngx_http_a2a_mem_hold_t *hold,
                                       ngx_uint_t               saved);
static void ngx_http_a2a_mem_hold_drop(ngx_http_a2a_mem_t      *m,
                                       ngx_http_a2a_mem_hold_t *hold);


ngx_uint_t
ngx_http_a2a_mem_reserve(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_money_t      used;
    ngx_http_a2a_mem_hold_t  *hold;
    ngx_http_a2a_mem_lookup_t found;

    op->reserve.cause = ngx_http_a2a_mem_state_fault(m);

    if (op->reserve.cause.len) {
        return NGX_HTTP_A2A_STORE_DOWN;
    }

    if (ngx_http_a2a_mem_hold_find(m, &op->reserve.hold, &found) != NGX_OK) {
        return NGX_HTTP_A2A_STORE_FULL;
    }

    hold = found.hold;

    op->reserve.spent = found.account->spent;
    op->reserve.held = found.account->held - (hold ? hold->amount : 0);

    used = ngx_http_a2a_mem_sum(op->reserve.spent, op->reserve.held);

    if (used >= op->reserve.budget
        || op->reserve.amount > op->reserve.budget - used)
    {
        return NGX_HTTP_A2A_STORE_CONFLICT;
    }

    hold = ngx_http_a2a_mem_hold_add(m, &found.name, op->reserve.usage);
    if (hold == NULL) {
        return NGX_HTTP_A2A_STORE_FULL;
    }

    if (found.hold) {
        ngx_http_a2a_mem_hold_drop(m, found.hold);
    }

    hold->account = found.account;
    hold->amount = op->reserve.amount;
    found.account->held += op->reserve.amount;

    ngx_queue_insert_tail(&found.account->holds, &hold->sibling);
    ngx_http_a2a_mem_requeue(&hold->item, &m->slot->worker->holds);

    return NGX_HTTP_A2A_STORE_OK;
}


static ngx_http_a2a_mem_hold_t *
ngx_http_a2a_mem_hold_add(ngx_http_a2a_mem_t *m, ngx_str_t *name,
                          ngx_http_a2a_usage_t *usage)
{
    u_char                   buf[NGX_HTTP_A2A_MEM_NAME_MAX];
    ngx_str_t                row = ngx_null_string;
    ngx_http_a2a_mem_hold_t *hold;

    if (usage) {
        row = ngx_http_a2a_mem_row_name(usage, buf);
    }

    hold =
        ngx_http_a2a_mem_item_add(m, NGX_HTTP_A2A_MEM_HOLD, name, sizeof(*hold),
                                  (ngx_str_t *[]){ &row, NULL });

    if (hold && usage) {
        hold->row_len = row.len;
        ngx_memcpy(hold->figures, usage->figures, sizeof(hold->figures));
    }

    return hold;
}


/* the hold must have a row */

static void
ngx_http_a2a_mem_hold_row(ngx_http_a2a_mem_hold_t    *hold,
                          ngx_http_a2a_mem_booking_t *booking)
{
    ngx_str_t row = { hold->row_len, booking->text + hold->item.key.len };

    ngx_http_a2a_mem_item_copy(booking->text, &hold->item,
                               hold->item.key.len + row.len);

    (void) ngx_http_a2a_mem_row_read(&row, hold->figures, &booking->row);
}


ngx_uint_t
ngx_http_a2a_mem_charge(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_mem_lookup_t found;

    /* the money is spent already, so it must be counted */
    m->need = NGX_HTTP_A2A_MEM_ESSENTIAL;

    if (op->charge.hold.account.len) {
        if (ngx_http_a2a_mem_hold_find(m, &op->charge.hold, &found) != NGX_OK) {
            return NGX_HTTP_A2A_STORE_FULL;
        }

        ngx_http_a2a_mem_spend(m, found.account, op->charge.amount);

        if (found.hold) {
            ngx_http_a2a_mem_hold_drop(m, found.hold);
        }
    }

    if (op->charge.usage
        && ngx_http_a2a_mem_ledger_add(m, op->charge.usage) != NGX_OK)
    {

        /* after FULL the caller may repeat, and charge the account twice */

        if (op->charge.hold.account.len == 0) {
            return NGX_HTTP_A2A_STORE_FULL;
        }

        m->sh->refused++;
    }

    return NGX_HTTP_A2A_STORE_OK;
}


ngx_http_a2a_mem_account_t *
ngx_http_a2a_mem_account(ngx_http_a2a_mem_t *m, ngx_str_t *key,
                         ngx_msec_t timeout)
{
    ngx_http_a2a_mem_account_t *account;

    if (key->len > NGX_HTTP_A2A_MEM_NAME_MAX) {
        return NULL;
    }

    account = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_ACCOUNT, key);

    if (account == NULL) {
        account = ngx_http_a2a_mem_item_add(m, NGX_HTTP_A2A_MEM_ACCOUNT, key,
                                            sizeof(*account), NULL);
        if (account == NULL) {
            return NULL;
        }

        ngx_queue_init(&account->holds);
        ngx_http_a2a_mem_requeue(&account->item, &m->space->accounts);
    }

    ngx_http_a2a_mem_expire(m, &account->item, timeout);

    return account;
}


static void
ngx_http_a2a_mem_account_change(ngx_http_a2a_mem_t         *m,
                                ngx_http_a2a_mem_account_t *account,
                                ngx_http_a2a_money_t        amount)
{
    u_char    buf[NGX_HTTP_A2A_MEM_NAME_MAX];
    int64_t   figures[NGX_HTTP_A2A_USAGE_FIGURES] = { amount };
    ngx_str_t key = ngx_http_a2a_mem_item_key(&account->item, buf);

    ngx_http_a2a_mem_change(m, NGX_HTTP_A2A_MEM_ACCOUNT_CHANGE, &key, figures,
                            account->item.timer.at);
}


static void
ngx_http_a2a_mem_spend(ngx_http_a2a_mem_t         *m,
                       ngx_http_a2a_mem_account_t *account,
                       ngx_http_a2a_money_t        amount)
{
    account->spent = ngx_http_a2a_mem_sum(account->spent, amount);

    ngx_http_a2a_mem_account_change(m, account, amount);
}


/* renews the account, and looks for the task's hold */

static ngx_int_t
ngx_http_a2a_mem_hold_find(ngx_http_a2a_mem_t *m, ngx_http_a2a_hold_key_t *key,
                           ngx_http_a2a_mem_lookup_t *found)
{
    u_char                     *p;
    ngx_str_t                   id;
    ngx_http_a2a_mem_account_t *account;

    account = ngx_http_a2a_mem_account(m, &key->account, key->account_ttl);
    if (account == NULL) {
        return NGX_ERROR;
    }

    id.data = key->task_id.data;
    id.len = ngx_min(key->task_id.len, NGX_HTTP_A2A_ID_MAX);

    p = ngx_cpymem(found->buf, &account, sizeof(void *));
    p = ngx_http_a2a_mem_copy(p, &id);

    found->name.data = found->buf;
    found->name.len = p - found->buf;
    found->account = account;
    found->hold = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_HOLD, &found->name);

    return NGX_OK;
}


void
ngx_http_a2a_mem_hold_book(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_item_t *item)
{
    ngx_http_a2a_mem_hold_t    *hold;
    ngx_http_a2a_mem_space_t   *space;
    ngx_http_a2a_mem_account_t *account;
    ngx_http_a2a_mem_booking_t  booking;

    hold = (ngx_http_a2a_mem_hold_t *) item;
    account = hold->account;

    if (hold->row_len) {
        ngx_http_a2a_mem_hold_row(hold, &booking);

        space = m->space;
        m->space = item->space;

        ngx_http_a2a_mem_spend(m, account, booking.row.cost);

        /* making room for the row must not drop the account, with the hold */

        if (ngx_http_a2a_mem_is_expired(m, &account->item)) {
            ngx_http_a2a_mem_expire(m, &account->item, 1);
        }

        if (ngx_http_a2a_mem_ledger_add(m, &booking.row) != NGX_OK) {
            m->sh->refused++;
        }

        m->space = space;
    }

    ngx_http_a2a_mem_hold_drop(m, hold);
}


static void
ngx_http_a2a_mem_hold_save(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_hold_t *hold,
                           ngx_uint_t saved)
{
    int64_t                    sign;
    ngx_http_a2a_mem_space_t  *space;
    ngx_http_a2a_mem_booking_t booking;

    if (hold->row_len == 0 || hold->saved == saved) {
        return;
    }

    ngx_http_a2a_mem_hold_row(hold, &booking);

    hold->saved = saved;
    sign = saved ? 1 : -1;

    space = m->space;
    m->space = hold->item.space;

    ngx_http_a2a_mem_account_change(m, hold->account, sign * booking.row.cost);
    ngx_http_a2a_mem_ledger_change(m, &booking.row, sign);

    m->space = space;
}


void
ngx_http_a2a_mem_holds_save(ngx_http_a2a_mem_t *m, ngx_uint_t saved)
{
    ngx_uint_t                 i;
    ngx_queue_t               *q;
    ngx_http_a2a_mem_worker_t *worker;

    for (i = 0; i < m->sh->nslots; i++) {
        worker = m->sh->slots[i].worker;

        if (worker == NULL) {
            continue;
        }

        for (q = worker->holds.next; q != &worker->holds; q = q->next) {
            ngx_http_a2a_mem_hold_save(m, ngx_http_a2a_mem_queued(q), saved);
        }
    }
}


static void
ngx_http_a2a_mem_hold_drop(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_hold_t *hold)
{
    ngx_http_a2a_mem_hold_save(m, hold, 0);

    hold->account->held -= hold->amount;

    ngx_queue_remove(&hold->sibling);
    ngx_http_a2a_mem_item_free(m, &hold->item);
}


void
ngx_http_a2a_mem_account_drop(ngx_http_a2a_mem_t      *m,
                              ngx_http_a2a_mem_item_t *item)
{
    ngx_queue_t             *holds;
    ngx_http_a2a_mem_hold_t *hold;

    holds = &((ngx_http_a2a_mem_account_t *) item)->holds;

    while (!ngx_queue_empty(holds)) {
        hold = ngx_queue_data(ngx_queue_head(holds), ngx_http_a2a_mem_hold_t,
                              sibling);
        ngx_http_a2a_mem_hold_drop(m, hold);
    }

    ngx_http_a2a_mem_item_free(m, item);
}
