
/*
 * Where a run's output goes: a task's log, or a tool call's.  Private to task/.
 */


#ifndef _NGX_HTTP_A2A_SINK_H_INCLUDED_
#define _NGX_HTTP_A2A_SINK_H_INCLUDED_


#include "task/ngx_http_a2a_executor.h"


/* none is called once the run has ended */
struct ngx_http_a2a_sink_s {
    void (*text)(ngx_http_a2a_run_t *run, const ngx_str_t *text);

    /* an artifact, a status, or an amendment with a checkpoint */
    void (*event)(ngx_http_a2a_run_t *run, ngx_http_a2a_event_t *ev);

    /* stops the run and fails it, even without memory */
    void (*fail)(ngx_http_a2a_run_t *run, const char *cause);
};


/* what a log says of its last turn; it points into the log and a pool */
typedef struct {
    ngx_http_a2a_snapshot_t task;
    ngx_http_a2a_snapshot_t before; /* zeroed if the turn is the first */
    ngx_http_a2a_event_t    input;
    ngx_str_t               checkpoint;
    ngx_str_t               sent_by;

    unsigned has_output:1;      /* after the checkpoint */
    unsigned changed_earlier:1; /* an artifact of an earlier turn */
} ngx_http_a2a_last_turn_t;

ngx_int_t ngx_http_a2a_last_turn(ngx_pool_t *pool, ngx_http_a2a_head_t *head,
                                 ngx_str_t                *log,
                                 ngx_http_a2a_last_turn_t *last);

/* sets what the run has of the task before its input, which may be NULL */
void ngx_http_a2a_run_after(ngx_http_a2a_run_t      *run,
                            ngx_http_a2a_snapshot_t *before);


#endif /* _NGX_HTTP_A2A_SINK_H_INCLUDED_ */
