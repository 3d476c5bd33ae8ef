
/*
 * Budgets and usage over a restart.
 *
 *   operations -> changes, in the zone -> each worker's thread -> the file
 *
 * The file is a journal of amounts to add.  An open hold is in it as if it were
 * booked, and is taken back when it ends, so a crash
 * leaves it charged.  For every account and row:
 *
 *   the zone's figure + saved holds = what the file adds up to + changes
 *
 * Two zones share one file during a binary upgrade, or after a reload with
 * another size.  Each adds what the other has written to its own figures.
 */


#ifndef _NGX_HTTP_A2A_MEM_STATE_H_INCLUDED_
#define _NGX_HTTP_A2A_MEM_STATE_H_INCLUDED_


#include "base/ngx_http_a2a_buf.h"
#include "store/memory/ngx_http_a2a_mem_money.h"

#include <pthread.h>


typedef enum {
    NGX_HTTP_A2A_MEM_NO_FAULT = 0,
    NGX_HTTP_A2A_MEM_UNREAD,
    NGX_HTTP_A2A_MEM_DAMAGED,
    NGX_HTTP_A2A_MEM_NEWER,
    NGX_HTTP_A2A_MEM_UNWRITABLE
} ngx_http_a2a_mem_fault_e;


struct ngx_http_a2a_mem_saver_s {
    ngx_str_t directory; /* null-terminated, as are the names */
    ngx_str_t spare;     /* in place of a default one that cannot be had */
    u_char    name[sizeof("0123456789abcdef.state")];
    u_char    temporary[sizeof("0123456789abcdef.state.new")];
    uint64_t  file; /* a hash of the whole path */

    /* the thread's own view of the zone, and its buffers */
    ngx_http_a2a_mem_t m;
    ngx_pool_t        *pool;
    ngx_http_a2a_buf_t in;
    ngx_http_a2a_buf_t out;

    ngx_uint_t started;
    pthread_t  thread;

    /* set by the worker for the thread */
    ngx_atomic_t wanted; /* a budget has changed */
    ngx_atomic_t stopping;
};


/* ngx_http_a2a_mem_journal.c; without the lock */

/*
 * Reads what is new in the file and writes what is new in the zone; "durable"
 * also waits until that is on the disk.  NGX_AGAIN if the directory is locked.
 */
ngx_int_t ngx_http_a2a_mem_sync(ngx_http_a2a_mem_saver_t *saver,
                                ngx_uint_t                durable);


/* ngx_http_a2a_mem_state.c; with the lock, and the zone marked as dirty */

/* whether entries are whole and well-formed; needs no lock */
ngx_uint_t ngx_http_a2a_mem_entries_valid(ngx_str_t *entries);

/* adds valid entries to the zone's figures */
void ngx_http_a2a_mem_entries_apply(ngx_http_a2a_mem_t *m, ngx_str_t *entries);

/* moves the changes to "b" or, with "all", writes every figure instead */
void ngx_http_a2a_mem_entries_take(ngx_http_a2a_mem_t *m, ngx_http_a2a_buf_t *b,
                                   ngx_uint_t all);

/* takes the file's amounts out of the figures, before a new file is applied */
void ngx_http_a2a_mem_entries_unapply(ngx_http_a2a_mem_t *m,
                                      ngx_http_a2a_buf_t *scratch);


#endif /* _NGX_HTTP_A2A_MEM_STATE_H_INCLUDED_ */
