
/* Budgets: what an account has spent, and what running tasks hold of it. */


#include "store/memory/ngx_http_a2a_mem.h"


typedef struct {
    ngx_http_a2a_mem_item_t item;
    ngx_queue_t             holds;
    ngx_http_a2a_money_t    spent;
    ngx_http_a2a_money_t    held;
} ngx_http_a2a_mem_account_t;


/* named by the account's address and the task's id; queued with its worker */
typedef struct {
    ngx_http_a2a_mem_item_t     item;
    ngx_queue_t                 sibling;
    ngx_http_a2a_mem_account_t *account;
    ngx_http_a2a_money_t        amount;
} ngx_http_a2a_mem_hold_t;


typedef struct {
    ngx_http_a2a_mem_account_t *account;
    ngx_http_a2a_mem_hold_t    *hold; /* or NULL */
    ngx_str_t                   name; /* of the hold */
    u_char                      buf[sizeof(void *) + NGX_HTTP_A2A_ID_MAX];
} ngx_http_a2a_mem_stake_t;


static ngx_int_t ngx_http_a2a_mem_stake(ngx_http_a2a_mem_t       *m,
                                        ngx_http_a2a_op_t        *op,
                                        ngx_http_a2a_mem_stake_t *stake);


ngx_uint_t
ngx_http_a2a_mem_reserve(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_money_t     used;
    ngx_http_a2a_mem_hold_t *hold;
    ngx_http_a2a_mem_stake_t stake;

    if (ngx_http_a2a_mem_stake(m, op, &stake) != NGX_OK) {
        return NGX_HTTP_A2A_STORE_FULL;
    }

    hold = stake.hold;

    op->spent = stake.account->spent;
    op->held = stake.account->held - (hold ? hold->amount : 0);

    used = ngx_http_a2a_mem_sum(op->spent, op->held);

    if (used >= op->budget || op->amount > op->budget - used) {
        return NGX_HTTP_A2A_STORE_CONFLICT;
    }

    if (hold == NULL) {
        hold = ngx_http_a2a_mem_item_add(m, NGX_HTTP_A2A_MEM_HOLD, &stake.name,
                                         sizeof(*hold), 0);
        if (hold == NULL) {
            return NGX_HTTP_A2A_STORE_FULL;
        }

        hold->account = stake.account;
        ngx_queue_insert_tail(&stake.account->holds, &hold->sibling);
    }

    hold->amount = op->amount;
    stake.account->held = op->held + op->amount;

    ngx_http_a2a_mem_requeue(&hold->item, &m->slot->worker->holds);

    return NGX_HTTP_A2A_STORE_OK;
}


ngx_uint_t
ngx_http_a2a_mem_charge(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_mem_stake_t stake;

    /* the money is spent already, so it must be counted */
    m->need = NGX_HTTP_A2A_MEM_VITAL;

    if (op->key.len) {
        if (ngx_http_a2a_mem_stake(m, op, &stake) != NGX_OK) {
            return NGX_HTTP_A2A_STORE_FULL;
        }

        stake.account->spent =
            ngx_http_a2a_mem_sum(stake.account->spent, op->amount);
        if (stake.hold) {
            ngx_http_a2a_mem_hold_drop(m, &stake.hold->item);
        }
    }

    if (op->usage && ngx_http_a2a_mem_ledger_add(m, op->usage) != NGX_OK) {

        /* FULL would invite a repeat, and the account has been charged */

        if (op->key.len == 0) {
            return NGX_HTTP_A2A_STORE_FULL;
        }

        m->sh->refused++;
    }

    return NGX_HTTP_A2A_STORE_OK;
}


/* finds or opens the account, renews it, and looks for the task's hold */

static ngx_int_t
ngx_http_a2a_mem_stake(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op,
                       ngx_http_a2a_mem_stake_t *stake)
{
    u_char                     *p;
    ngx_str_t                   id;
    ngx_http_a2a_mem_account_t *account;

    account = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_ACCOUNT, &op->key);

    if (account == NULL) {
        account = ngx_http_a2a_mem_item_add(m, NGX_HTTP_A2A_MEM_ACCOUNT,
                                            &op->key, sizeof(*account), 0);
        if (account == NULL) {
            return NGX_ERROR;
        }

        ngx_queue_init(&account->holds);
    }

    ngx_http_a2a_mem_expire(m, &account->item, op->timeout);

    id.data = op->head.id.data;
    id.len = ngx_min(op->head.id.len, NGX_HTTP_A2A_ID_MAX);

    p = ngx_cpymem(stake->buf, &account, sizeof(void *));
    p = ngx_http_a2a_mem_copy(p, &id);

    stake->name.data = stake->buf;
    stake->name.len = p - stake->buf;
    stake->account = account;
    stake->hold = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_HOLD, &stake->name);

    return NGX_OK;
}


void
ngx_http_a2a_mem_hold_drop(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_item_t *item)
{
    ngx_http_a2a_mem_hold_t *hold;

    hold = (ngx_http_a2a_mem_hold_t *) item;
    hold->account->held -= hold->amount;

    ngx_queue_remove(&hold->sibling);
    ngx_http_a2a_mem_item_free(m, item);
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
        ngx_http_a2a_mem_hold_drop(m, &hold->item);
    }

    ngx_http_a2a_mem_item_free(m, item);
}
