
/*
 * A tool call: one skill's run inside another's.  The call has a log like a
 * task's, which its parent keeps in its own checkpoints, so an executor works
 * and resumes in the same way in both places.  Its calls pass the task's gate.
 *
 * The structure is in the parent's pool.  Each turn's run has a pool of its
 * own, which goes before "done" is called, or with the parent's.
 */


#ifndef _NGX_HTTP_A2A_NESTED_H_INCLUDED_
#define _NGX_HTTP_A2A_NESTED_H_INCLUDED_


#include "task/ngx_http_a2a_executor.h"
#include "trace/ngx_http_a2a_otel.h"


typedef struct ngx_http_a2a_nested_s ngx_http_a2a_nested_t;

struct ngx_http_a2a_nested_s {
    ngx_http_a2a_run_t   *parent;
    ngx_http_a2a_skill_t *skill;
    ngx_str_t             path; /* for the run */

    /* for its span: the call's id and, after a takeover, when it began */
    ngx_str_t          *id;
    ngx_http_a2a_time_t resumed_from;

    /*
     * These two may run inside a call's handlers, or inside the functions
     * below.  "grew" gets events to add to the log.  "ended" gets the turn's
     * last ones, and what the log then adds up to; all of that lasts as long as
     * "pool".  If memory has run out, "task" is NULL.
     */
    void (*grew)(ngx_http_a2a_nested_t *nested, ngx_str_t *events);
    void (*ended)(ngx_http_a2a_nested_t *nested, ngx_pool_t *pool,
                  ngx_http_a2a_snapshot_t *task, ngx_str_t *events);

    /* after "ended", from a posted event */
    void (*done)(ngx_http_a2a_nested_t *nested);
    void *data;

    ngx_http_a2a_run_t *run; /* until "done" */

    /* it runs beside another, and so needs a connection of its own */
    unsigned parallel:1;

    unsigned cleans_up:1; /* private */
};


/*
 * Starts the next turn after "log", or the first if that is empty, with input
 * that ngx_http_a2a_check_input() has accepted.  NGX_BUSY: there is no room for
 * a parallel run.  Nothing is called unless the result is NGX_OK.
 */
ngx_int_t ngx_http_a2a_nested_send(ngx_http_a2a_nested_t *nested,
                                   ngx_str_t *log, ngx_http_a2a_input_t *input);

/* carries on the log's last turn; NGX_DECLINED if that is not safe */
ngx_int_t ngx_http_a2a_nested_resume(ngx_http_a2a_nested_t *nested,
                                     ngx_str_t             *log);

/* for a parent that ends: ends the run likewise, and calls nothing more */
void ngx_http_a2a_nested_stop(ngx_http_a2a_nested_t *nested);

/* begins the span of the call's turn; NULL unless the parent is recorded */
ngx_http_a2a_otel_span_t *ngx_http_a2a_tool_span(ngx_pool_t            *pool,
                                                 ngx_http_a2a_nested_t *nested,
                                                 ngx_str_t             *name);

/* that span, if the run is a tool call's; or NULL */
ngx_http_a2a_otel_span_t *ngx_http_a2a_nested_span(ngx_http_a2a_run_t *run);


#endif /* _NGX_HTTP_A2A_NESTED_H_INCLUDED_ */
