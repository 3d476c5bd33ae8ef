
/* Budgets: what an account has spent, and what running tasks hold of it. */


#include "store/memory/ngx_http_a2a_mem.h"


/*
 * Named by the account's address and the task's id, and queued with its worker.
 * The names of its row follow the key.
 */
typedef struct {
    ngx_http_a2a_mem_item_t     item;
    ngx_queue_t                 sibling;
    ngx_http_a2a_mem_account_t *account;
    ngx_http_a2a_money_t        amount;
    ngx_http_a2a_usage_t       *usage; /* to book, or NULL */
    ngx_http_a2a_usage_t        row;
    ngx_uint_t                  saved; /* as booked, in the state file */
} ngx_http_a2a_mem_hold_t;


typedef struct {
    ngx_http_a2a_mem_account_t *account;
    ngx_http_a2a_mem_hold_t    *hold; /* or NULL */
    ngx_str_t                   name; /* of the hold */
    u_char                      buf[sizeof(void *) + NGX_HTTP_A2A_ID_MAX];
} ngx_http_a2a_mem_lookup_t;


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
    size_t                   extra;
    ngx_http_a2a_usage_t    *row;
    ngx_http_a2a_mem_hold_t *hold;

    extra =
        usage ? usage->provider.len + usage->model.len + usage->owner.len : 0;

    hold = ngx_http_a2a_mem_item_add(m, NGX_HTTP_A2A_MEM_HOLD, name,
                                     sizeof(*hold), extra);
    if (hold == NULL || usage == NULL) {
        return hold;
    }

    row = &hold->row;
    *row = *usage;

    row->provider.data = hold->item.key.data + name->len;
    row->model.data =
        ngx_http_a2a_mem_copy(row->provider.data, &usage->provider);
    row->owner.data = ngx_http_a2a_mem_copy(row->model.data, &usage->model);
    (void) ngx_http_a2a_mem_copy(row->owner.data, &usage->owner);

    hold->usage = row;

    return hold;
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

    account = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_ACCOUNT, key);

    if (account == NULL) {
        account = ngx_http_a2a_mem_item_add(m, NGX_HTTP_A2A_MEM_ACCOUNT, key,
                                            sizeof(*account), 0);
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
    int64_t figures[NGX_HTTP_A2A_USAGE_FIGURES] = { amount };

    ngx_http_a2a_mem_change(m, NGX_HTTP_A2A_MEM_ACCOUNT_CHANGE,
                            &account->item.key, figures,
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

    hold = (ngx_http_a2a_mem_hold_t *) item;
    account = hold->account;

    if (hold->usage) {
        space = m->space;
        m->space = item->space;

        ngx_http_a2a_mem_spend(m, account, hold->row.cost);

        /* making room for the row must not drop the account, with the hold */

        if (ngx_http_a2a_mem_is_expired(m, &account->item)) {
            ngx_http_a2a_mem_expire(m, &account->item, 1);
        }

        if (ngx_http_a2a_mem_ledger_add(m, hold->usage) != NGX_OK) {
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
    int64_t                   sign;
    ngx_http_a2a_mem_space_t *space;

    if (hold->usage == NULL || hold->saved == saved) {
        return;
    }

    hold->saved = saved;
    sign = saved ? 1 : -1;

    space = m->space;
    m->space = hold->item.space;

    ngx_http_a2a_mem_account_change(m, hold->account, sign * hold->row.cost);
    ngx_http_a2a_mem_ledger_change(m, hold->usage, sign);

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
