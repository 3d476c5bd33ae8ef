
/*
 * The memory store's money: budgets, the ledger and the file that keeps them.
 */


#ifndef _NGX_HTTP_A2A_MEM_MONEY_H_INCLUDED_
#define _NGX_HTTP_A2A_MEM_MONEY_H_INCLUDED_


#include "store/memory/ngx_http_a2a_mem.h"


/* a budget's account; item.queue is in its namespace's "accounts" */
typedef struct {
    ngx_http_a2a_mem_item_t item;
    ngx_queue_t             holds;
    ngx_http_a2a_money_t    spent;
    ngx_http_a2a_money_t    held;
} ngx_http_a2a_mem_account_t;


/* one day of the usage ledger */
typedef struct {
    ngx_queue_t queue;
    ngx_queue_t rows;
    ngx_queue_t totals; /* rows that add up all owners' */
    ngx_uint_t  day;
    size_t      size;
} ngx_http_a2a_mem_day_t;


/* a row of the ledger; item.queue is in its day's "rows" or "totals" */
typedef struct ngx_http_a2a_mem_row_s ngx_http_a2a_mem_row_t;

struct ngx_http_a2a_mem_row_s {
    ngx_http_a2a_mem_item_t item;
    ngx_http_a2a_mem_row_t *total; /* NULL in a total */
    int64_t                 figures[NGX_HTTP_A2A_USAGE_FIGURES];
};


/* Budgets and the ledger. */

ngx_http_a2a_mem_op_t ngx_http_a2a_mem_reserve;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_charge;
ngx_http_a2a_mem_op_t ngx_http_a2a_mem_usage;

/* finds or opens an account, and renews it */
ngx_http_a2a_mem_account_t *ngx_http_a2a_mem_account(ngx_http_a2a_mem_t *m,
                                                     ngx_str_t          *key,
                                                     ngx_msec_t timeout);

void ngx_http_a2a_mem_account_drop(ngx_http_a2a_mem_t      *m,
                                   ngx_http_a2a_mem_item_t *item);

/* ends a hold whose worker is gone, and charges what it was taken for */
void ngx_http_a2a_mem_hold_book(ngx_http_a2a_mem_t      *m,
                                ngx_http_a2a_mem_item_t *item);

/* records all open holds in the state file as spent; 0 reverses that */
void ngx_http_a2a_mem_holds_save(ngx_http_a2a_mem_t *m, ngx_uint_t saved);

/* records a row, times "sign", for the state file, and not in the ledger */
void ngx_http_a2a_mem_ledger_change(ngx_http_a2a_mem_t   *m,
                                    ngx_http_a2a_usage_t *usage, int64_t sign);

/* a row's key, in "buf", of MEM_NAME_MAX; overlong names become "other" */
ngx_str_t ngx_http_a2a_mem_row_name(ngx_http_a2a_usage_t *usage, u_char *buf);

/* parses a row's key into "usage", which points into it; or NGX_ERROR */
ngx_int_t ngx_http_a2a_mem_row_read(ngx_str_t *key, int64_t *figures,
                                    ngx_http_a2a_usage_t *usage);

ngx_int_t ngx_http_a2a_mem_ledger_add(ngx_http_a2a_mem_t   *m,
                                      ngx_http_a2a_usage_t *usage);


/* The state file. */

/* these four are called without the lock, the second in the master */
ngx_int_t ngx_http_a2a_mem_saver_init_conf(ngx_conf_t         *cf,
                                           ngx_http_a2a_mem_t *m);
void      ngx_http_a2a_mem_saver_prepare(ngx_http_a2a_mem_t *m);
ngx_int_t ngx_http_a2a_mem_saver_start(ngx_http_a2a_mem_t *m);
void      ngx_http_a2a_mem_saver_stop(ngx_http_a2a_mem_t *m);

/* a message that says why budgets cannot be saved, or empty if they can */
ngx_str_t ngx_http_a2a_mem_state_fault(ngx_http_a2a_mem_t *m);

/* records a change to an account or a row, for the file; evicts nothing */
void ngx_http_a2a_mem_change(ngx_http_a2a_mem_t *m, ngx_uint_t kind,
                             ngx_str_t *key, int64_t *figures, int64_t expires);


/* whether an account or a row has only zeros */

static ngx_inline ngx_uint_t
ngx_http_a2a_mem_is_zero(int64_t *figures)
{
    static const int64_t zeros[NGX_HTTP_A2A_USAGE_FIGURES];

    return ngx_memcmp(figures, zeros, sizeof(zeros)) == 0;
}


#endif /* _NGX_HTTP_A2A_MEM_MONEY_H_INCLUDED_ */
