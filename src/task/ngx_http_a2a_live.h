
/*
 * A live task: this worker's view of one that it runs or that its clients
 * follow.  Private to task/.
 *
 *   run --> text --> pending --> sending ==store==> events --> listeners
 *                                  other workers ==> ^
 *
 * "events" is the task's log as far as the store has acknowledged it.
 * Listeners are offsets into it, so a slow one costs no copy.  The handler of
 * "event" starts the next read or write of the log, except for a turn's input,
 * which the send submits.  Only that handler frees the task and its run.
 *
 *   State      This worker                    Goes to
 *   FOLLOWING  only reads the task            OPENING, on a send
 *                                             RUNNING, on a takeover
 *   OPENING    is storing a turn's input;     RUNNING, once that is stored
 *              the run has not started        FOLLOWING, if it is refused
 *   RUNNING    runs the task, and             FAILING, if there is no room
 *              appends the run's output       FOLLOWING, see below
 *   FAILING    has dropped the output, and    FOLLOWING, see below
 *              appends only "failed"
 *
 * A runner goes back to FOLLOWING when its last event is stored, when someone
 * else has ended the task or taken it over, or when it gives up on the store.
 * A task is freed only while FOLLOWING, with no query, run or takeover.
 */


#ifndef _NGX_HTTP_A2A_LIVE_H_INCLUDED_
#define _NGX_HTTP_A2A_LIVE_H_INCLUDED_


#include "base/ngx_http_a2a_host.h"
#include "task/ngx_http_a2a_sink.h"
#include "task/ngx_http_a2a_task.h"
#include "trace/ngx_http_a2a_otel.h"


/* the runner expires its own task; the due queue does so this much later */
#define NGX_HTTP_A2A_EXPIRY_GRACE 2000

/* the pause after a store operation has failed */
#define NGX_HTTP_A2A_RETRY_DELAY 500


typedef enum {
    NGX_HTTP_A2A_LIVE_FOLLOWING = 0,
    NGX_HTTP_A2A_LIVE_OPENING,
    NGX_HTTP_A2A_LIVE_RUNNING,
    NGX_HTTP_A2A_LIVE_FAILING
} ngx_http_a2a_live_state_e;

#define ngx_http_a2a_is_runner(live)                                           \
    ((live)->state >= NGX_HTTP_A2A_LIVE_RUNNING)

/* unless this holds, the worker may have been replaced without knowing it */
#define ngx_http_a2a_is_confirmed(live)                                        \
    ((live)->lease && (live)->lease == ngx_http_a2a_lease((live)->agent->space))


/* the task's one store operation that is under way */
typedef enum {
    NGX_HTTP_A2A_IO_IDLE = 0,
    NGX_HTTP_A2A_IO_READING,
    NGX_HTTP_A2A_IO_WRITING
} ngx_http_a2a_live_io_e;


/* describes a run; the run copies all that it needs of this */
typedef struct {
    ngx_http_a2a_agent_t  *agent;
    ngx_http_a2a_skill_t  *skill;
    ngx_http_a2a_caller_t *caller;
    ngx_http_a2a_origin_t *origin;
    ngx_http_a2a_input_t  *input;
    ngx_str_t              method; /* for $a2a_method */
    ngx_http_a2a_claim_t  *claim;  /* of a client that waits for it, or NULL */
    ngx_uint_t had_bearer; /* the caller has presented a secret before */
} ngx_http_a2a_run_spec_t;


/* the events of one append, and the task's state after them */
typedef struct {
    ngx_http_a2a_buf_t  events;
    ngx_uint_t          state;
    ngx_http_a2a_time_t updated; /* 0: there is no status among them */
    ngx_msec_t          timeout;

    unsigned ends_run:1;    /* this worker stops being the runner */
    unsigned leaves:1;      /* and the task becomes an orphan */
    unsigned holds_calls:1; /* it has a checkpoint */
    unsigned forced:1;      /* it is written even if it has no events */
} ngx_http_a2a_batch_t;


/* a run, with what its executor does not see */
typedef struct {
    ngx_http_a2a_run_t   run;
    ngx_http_a2a_live_t *live;

    ngx_http_a2a_gauge_t *running;
    ngx_http_a2a_gauge_t *caller_gauge;
    ngx_http_a2a_gauge_t *bearer_gauge;

    ngx_http_a2a_gate_t gate;
    ngx_queue_t         held; /* the events that the gate has taken */

    ngx_msec_t         started;
    ngx_uint_t         epoch;      /* of the task */
    ngx_http_a2a_buf_t checkpoint; /* the latest of this turn */
    ngx_str_t          answer_id;  /* of the text artifact */
    ngx_str_t  unnamed_id; /* given to the last artifact that had none */
    ngx_uint_t unnamed;    /* numbers the next such artifact */

    /* the ids of the artifacts that a repeat has yet to replace; or NULL */
    ngx_rbtree_t *outdated;
    ngx_uint_t    kept_artifacts; /* how many there were at the takeover */
    size_t        kept_text;      /* and the length of the text artifact */

    /* the first events, which lie past the end of "events" until stored */
    size_t              opening_size;
    ngx_uint_t          opening_state;
    ngx_http_a2a_time_t opening_time;

    unsigned has_sender:1; /* the log says who sent this turn */
    unsigned named_context:1;
    unsigned text_as_data:1; /* its input's lone text part stands for data */
    unsigned awaits_auth:1;  /* the run goes on in "auth-required" */
    unsigned has_output:1;   /* since the latest checkpoint */
    unsigned timed_output:1; /* the first is in the metrics */
    unsigned has_text:1;     /* "text" is to be written, even if empty */
    unsigned answer_open:1;  /* a chunk of the text artifact is written */
} ngx_http_a2a_turn_t;


struct ngx_http_a2a_live_s {
    ngx_str_node_t        node;
    ngx_pool_t           *pool;
    ngx_log_t             log;
    ngx_http_a2a_agent_t *agent; /* the runner's, else the first listener's */

    ngx_uint_t state;
    ngx_uint_t io;

    ngx_http_a2a_head_t head;
    ngx_http_a2a_buf_t  events;

    /* of ngx_http_a2a_query_t */
    ngx_queue_t joining; /* wait for the next read to begin */
    ngx_queue_t reading; /* wait for the operation under way */
    ngx_queue_t listeners;
    ngx_uint_t  nqueries;

    ngx_event_t event; /* posted; or a timer, to try again */
    ngx_event_t timer; /* the run's TTL; always set, to delay a worker's exit */

    ngx_http_a2a_op_t *op;
    ngx_pool_t        *read_pool;
    ngx_uint_t         misses; /* reads in a row that found the task lost */

    ngx_http_a2a_turn_t *turn; /* freed by the handler once the run has ended */
    ngx_http_a2a_buf_t   text;
    ngx_http_a2a_batch_t pending;
    ngx_http_a2a_batch_t sending;
    size_t stored; /* bytes of "events" that the store still has */

    /* the lease under which the store last took a write, and the next one's */
    ngx_uint_t lease;
    ngx_uint_t lease_sent;

    size_t orphan_size; /* of a log that is being read for a takeover, or 0 */

    ngx_http_a2a_otel_span_t
        *span; /* the turn's, until its end is stored; or NULL */

    /* kept from the last run here, for the variables and a2a_log */
    ngx_http_a2a_skill_t *skill;
    ngx_http_a2a_vars_t   outcome;
    ngx_str_t             decision;
    ngx_str_t             extensions;
    ngx_str_t metadata; /* of a run that was stopped, until it is written */

    unsigned read_last:1; /* the latest operation was a read */
    unsigned stale:1;     /* the store may have more than "events" */
    unsigned watching:1;  /* the store tells this worker of appends */

    unsigned claiming:1;   /* the run starts once its takeover is stored */
    unsigned left:1;       /* its run has stopped, for another to carry on */
    unsigned span_waits:1; /* its turn has stored "auth-required" last */

    /* the store lost the task, and another send took its idempotency key */
    unsigned key_taken:1;
};


/* live.c */

ngx_int_t ngx_http_a2a_live_init(ngx_cycle_t              *cycle,
                                 ngx_http_a2a_main_conf_t *amcf);

ngx_http_a2a_live_t *ngx_http_a2a_live_find(ngx_http_a2a_space_t *space,
                                            ngx_str_t            *id);

/* with a new id if "id" is NULL; a task that nothing refers to is freed soon */
ngx_http_a2a_live_t *ngx_http_a2a_live_create(ngx_http_a2a_agent_t *agent,
                                              ngx_str_t            *id);

void ngx_http_a2a_live_set_state(ngx_http_a2a_live_t *live, ngx_uint_t state);

/* copies into the task's pool; "dst" is empty if that fails */
void ngx_http_a2a_live_save(ngx_http_a2a_live_t *live, ngx_str_t *dst,
                            const ngx_str_t *src);

/* have the task's handler run: from a posted event, or after a pause */
void ngx_http_a2a_live_wake(ngx_http_a2a_live_t *live);
void ngx_http_a2a_live_retry(ngx_http_a2a_live_t *live);

/* visits every live task; "visit" must not free any */
void ngx_http_a2a_live_each(ngx_http_a2a_space_t *space,
                            void (*visit)(ngx_http_a2a_live_t *live));

/* stops running the task; "reading" and "listeners" get the error */
void ngx_http_a2a_live_abort(ngx_http_a2a_live_t  *live,
                             ngx_http_a2a_error_t *err);


/* live_read.c: reads what the log lacks, and then calls the joining queries */

void ngx_http_a2a_live_read(ngx_http_a2a_live_t *live);


/* listeners.c */

/* puts the query on one of the task's queues, taking it off any other */
ngx_int_t ngx_http_a2a_live_attach(ngx_http_a2a_live_t *live,
                                   ngx_queue_t *queue, ngx_http_a2a_query_t *q);

/* moves the queries to "listeners" and calls them; with "err", ends them */
void ngx_http_a2a_live_notify_queries(ngx_http_a2a_live_t  *live,
                                      ngx_queue_t          *queue,
                                      ngx_http_a2a_error_t *err);

/* refuses the joining queries if the store is down, while a write waits */
void ngx_http_a2a_live_probe(ngx_http_a2a_live_t *live);

/* ends the query and calls its handler, with the error that it holds */
void ngx_http_a2a_query_refuse(ngx_http_a2a_query_t *q);


/* writer.c */

/* submits what there is to write; NGX_DECLINED if there is nothing */
ngx_int_t ngx_http_a2a_writer_flush(ngx_http_a2a_live_t *live);

/* at exit: submits a run's last event behind the write under way */
void ngx_http_a2a_writer_exit(ngx_http_a2a_live_t *live);

/* the task's one operation for writes, set up to make this worker the runner */
ngx_http_a2a_op_t *ngx_http_a2a_writer_op(ngx_http_a2a_live_t *live,
                                          ngx_uint_t           type);

/* if the task was ended elsewhere, stops the run and appends its metadata */
void ngx_http_a2a_writer_amend(ngx_http_a2a_live_t *live, ngx_uint_t state,
                               size_t size);

/* the same, and stops being the runner */
void ngx_http_a2a_writer_overtaken(ngx_http_a2a_live_t *live, ngx_uint_t state,
                                   size_t size);

/* stops being the runner, and reports the task if "state" is terminal */
void ngx_http_a2a_writer_stop(ngx_http_a2a_live_t *live, ngx_uint_t state);


/* turn.c */

/* a run that counts against the limits, for live->turn; or NULL with "err" */
ngx_http_a2a_turn_t *ngx_http_a2a_turn_create(ngx_http_a2a_run_spec_t *spec,
                                              ngx_http_a2a_live_t     *live,
                                              ngx_http_a2a_error_t    *err);

/* sets what the run has of the task before its input, which may be NULL */
ngx_int_t ngx_http_a2a_turn_after(ngx_http_a2a_turn_t     *turn,
                                  ngx_http_a2a_snapshot_t *before);

/* lets go of what the gate holds, if the run may go on */
void ngx_http_a2a_turn_release(ngx_http_a2a_turn_t *turn);

/* marks the run as ended, keeps its outcome, and has it freed */
void ngx_http_a2a_turn_end(ngx_http_a2a_turn_t *turn);

/*
 * These end the run, if any, from outside.  "state" is the task's from now on.
 * A run that leaves or yields stores what it has, and the task has no runner.
 * Only the first brings on a takeover.
 */
void ngx_http_a2a_turn_stop(ngx_http_a2a_live_t *live, ngx_uint_t state);
void ngx_http_a2a_turn_leave(ngx_http_a2a_live_t *live);
void ngx_http_a2a_turn_yield(ngx_http_a2a_live_t *live);


/* output.c */

extern const ngx_http_a2a_sink_t ngx_http_a2a_turn_sink;

/* moves the text that has gathered to the pending events */
void ngx_http_a2a_turn_flush_text(ngx_http_a2a_live_t *live, ngx_uint_t last);

/* ends the run, if any, and fails the task */
void ngx_http_a2a_turn_fail(ngx_http_a2a_live_t *live, const char *cause);


/* sender.c: what another worker needs to know of a send, beyond its input */

typedef struct {
    ngx_http_a2a_caller_t caller; /* its owner and shares */
    ngx_http_a2a_origin_t origin;
    ngx_http_a2a_input_t  input;
    ngx_str_t             method;
    uint64_t              agent; /* tells it from the others of its namespace */

    unsigned had_others:1;
    unsigned had_bearer:1;
} ngx_http_a2a_sender_t;

/* in the run's pool */
ngx_int_t ngx_http_a2a_sender_encode(ngx_http_a2a_turn_t  *turn,
                                     ngx_http_a2a_input_t *input,
                                     ngx_str_t            *text);

/*
 * "ev" is the turn's input, and "head" its task's.  The result points into them
 * and the pool.  NGX_DECLINED: it cannot be made out.
 */
ngx_int_t ngx_http_a2a_sender_decode(ngx_pool_t *pool, ngx_str_t *text,
                                     ngx_http_a2a_head_t   *head,
                                     ngx_http_a2a_event_t  *ev,
                                     ngx_http_a2a_sender_t *sender);

/* the agent that took the send, if it is still there and has the skill */
ngx_http_a2a_agent_t *ngx_http_a2a_sender_agent(ngx_http_a2a_sender_t *sender,
                                                ngx_http_a2a_space_t  *space,
                                                ngx_str_t             *skill);

/* completes the caller and the origin; NGX_DECLINED if the agent refuses it */
ngx_int_t ngx_http_a2a_sender_bind(ngx_pool_t            *pool,
                                   ngx_http_a2a_sender_t *sender,
                                   ngx_http_a2a_agent_t  *agent);


/* takeover.c */

/* whether another worker could carry on the run, and if not, perhaps why */
ngx_uint_t ngx_http_a2a_turn_resumable(ngx_http_a2a_turn_t  *turn,
                                       ngx_http_a2a_input_t *input,
                                       const char          **why);

/* deals with a task whose runner has gone: at once, or after a read */
void ngx_http_a2a_takeover_begin(ngx_http_a2a_space_t *space,
                                 ngx_http_a2a_head_t  *head);

/* once live->orphan_size is set and the log has been read */
void ngx_http_a2a_takeover(ngx_http_a2a_live_t *live);

/* the takeover is stored, so the run starts */
void ngx_http_a2a_takeover_stored(ngx_http_a2a_live_t *live);


/* report.c: metrics and the decision log; "live" is NULL with no runner */

void ngx_http_a2a_report(ngx_http_a2a_space_t *space, ngx_http_a2a_head_t *head,
                         ngx_http_a2a_live_t *live);


/* query.c */

/*
 * The executor of a stored task's skill, or NULL.  If the agent lacks the
 * skill, it is the executor whose reserved_id matches the skill's id.
 */
const ngx_http_a2a_executor_t *ngx_http_a2a_task_executor(
    ngx_http_a2a_agent_t *agent, ngx_http_a2a_head_t *head);

/* sets head->delegated */
void ngx_http_a2a_task_classify(ngx_http_a2a_agent_t *agent,
                                ngx_http_a2a_head_t  *head);

ngx_int_t ngx_http_a2a_not_found(ngx_http_a2a_error_t *err, ngx_str_t *id);
ngx_int_t ngx_http_a2a_query_vars(ngx_http_a2a_query_t *q,
                                  ngx_http_a2a_head_t  *head);

/* checks a webhook and gives it an id and its stored form */
ngx_int_t ngx_http_a2a_hook_prepare(ngx_http_a2a_query_t       *q,
                                    ngx_http_a2a_hook_t        *hook,
                                    ngx_http_a2a_stored_hook_t *stored);

/* reads a task that the caller may see, then calls "step", not q->handler */
ngx_int_t ngx_http_a2a_query_read(ngx_http_a2a_query_t *q, ngx_str_t *id,
                                  size_t at, ngx_http_a2a_query_pt step);

/* fills q->error unless the caller may use this executor */
ngx_int_t ngx_http_a2a_may_use(ngx_http_a2a_query_t          *q,
                               const ngx_http_a2a_executor_t *executor);

/* fills q->error unless the caller may change tasks, or the task in q->head */
ngx_int_t ngx_http_a2a_may_write(ngx_http_a2a_query_t *q);
ngx_int_t ngx_http_a2a_must_own(ngx_http_a2a_query_t *q);


/* due.c */

ngx_int_t ngx_http_a2a_due_init(ngx_cycle_t              *cycle,
                                ngx_http_a2a_main_conf_t *amcf);

/*
 * The number of this worker's lease, which grows whenever that may have run
 * out, or 0 while it may have.
 */
ngx_uint_t ngx_http_a2a_lease(ngx_http_a2a_space_t *space);

/* fails a task that no worker runs, unless its log has grown past head->size */
void ngx_http_a2a_due_fail(ngx_http_a2a_space_t *space,
                           ngx_http_a2a_head_t *head, ngx_uint_t kind,
                           const char *cause);


/* worker.c */

/* the worker is about to exit, and starts nothing more */
extern ngx_uint_t ngx_http_a2a_closing;

/* leaves the task's run, if any, to another worker, or else fails it */
void ngx_http_a2a_worker_end_run(ngx_http_a2a_live_t *live);

extern const ngx_http_a2a_executor_t *const *ngx_http_a2a_reserving_executors;


#endif /* _NGX_HTTP_A2A_LIVE_H_INCLUDED_ */
