
/*
 * The journal of a tool loop: the checkpoints in its run's log, and the state
 * that they and the log's inputs add up to.  A run changes that state only by
 * adding a record, so any worker that reads the log has the same.
 *
 * A journal lives in a pool, and points into the log that it was read from.
 */


#ifndef _NGX_HTTP_A2A_JOURNAL_H_INCLUDED_
#define _NGX_HTTP_A2A_JOURNAL_H_INCLUDED_


#include "route/ngx_http_a2a_round.h"
#include "route/ngx_http_a2a_tally.h"
#include "skill/llm/ngx_http_a2a_tools.h"
#include "task/ngx_http_a2a_nested.h"


/* these values are stored */

typedef enum {
    NGX_HTTP_A2A_STEP_PENDING = 0,
    NGX_HTTP_A2A_STEP_AWAITING, /* an approval */
    NGX_HTTP_A2A_STEP_RUNNING,
    NGX_HTTP_A2A_STEP_ASKING, /* the tool wants input */
    NGX_HTTP_A2A_STEP_COMPLETED,
    NGX_HTTP_A2A_STEP_FAILED,
    NGX_HTTP_A2A_STEP_DECLINED,
    NGX_HTTP_A2A_STEP_INVALID, /* it could not be made */
    NGX_HTTP_A2A_STEP_UNKNOWN,
    NGX_HTTP_A2A_STEP_CANCELED,
    NGX_HTTP_A2A_STEP_OUTCOMES
} ngx_http_a2a_step_outcome_e;

#define ngx_http_a2a_has_result(step)                                          \
    ((step)->outcome >= NGX_HTTP_A2A_STEP_COMPLETED)


/* what a task that waits has asked; the first two are approvers too */
typedef enum {
    NGX_HTTP_A2A_ASKS_NOTHING = 0,
    NGX_HTTP_A2A_ASKS_CALLER = NGX_HTTP_A2A_BY_CALLER,
    NGX_HTTP_A2A_ASKS_MANAGE = NGX_HTTP_A2A_BY_MANAGE,
    NGX_HTTP_A2A_ASKS_FOR_TOOL,
    NGX_HTTP_A2A_ASKS_FOR_KEY /* any message will do, as it brings the caller's
                                 key */
} ngx_http_a2a_question_e;


/* a tool that the model has been offered */
typedef struct {
    ngx_str_t listed;     /* its name in the configuration */
    ngx_str_t name;       /* and for the model */
    ngx_str_t parameters; /* JSON */
} ngx_http_a2a_offered_t;


/* one call of a tool */
typedef struct {
    ngx_http_a2a_nested_t nested;

    ngx_str_t                id;    /* ours, as models repeat theirs */
    ngx_uint_t               index; /* in its round */
    ngx_http_a2a_tool_use_t *use;
    ngx_http_a2a_offered_t  *tool; /* NULL if the model made the name up */

    ngx_uint_t          outcome;
    ngx_http_a2a_time_t started; /* 0 until then */
    ngx_http_a2a_time_t ended;
    ngx_http_a2a_buf_t  log; /* of its run */

    ngx_uint_t            approved;   /* by which approver */
    ngx_str_t             decided_by; /* "caller", or the operator */
    ngx_http_a2a_event_t *answer; /* to its question, until the tool has it */

    unsigned asked:1; /* the question is about it */
    unsigned acts:1;  /* it has started, and is not safe to repeat */
} ngx_http_a2a_tool_step_t;


typedef struct {
    ngx_pool_t *pool;

    /* fixed for the task's life; "tools" is empty until there is a round */
    ngx_http_a2a_input_t    input; /* the first send's messages and settings */
    ngx_http_a2a_message_t *earlier; /* the conversation before it */
    ngx_uint_t              nearlier;
    ngx_str_t               path;
    ngx_str_t   tag; /* random, and in each id, which no tool can then guess */
    ngx_str_t   prompt;
    ngx_str_t   output_schema;
    ngx_str_t   tools;   /* JSON, as route/ takes it */
    ngx_array_t offered; /* ngx_http_a2a_offered_t */

    ngx_array_t rounds;     /* ngx_http_a2a_round_t */
    ngx_uint_t  turn_began; /* how many of them came before this turn */

    ngx_array_t steps; /* ngx_http_a2a_tool_step_t *, of all rounds */
    ngx_http_a2a_tool_step_t **open; /* those of the last one */
    ngx_uint_t                 nopen;

    ngx_uint_t  question;
    ngx_array_t answered; /* ngx_http_a2a_message_t: every follow-up so far */
} ngx_http_a2a_journal_t;


/* journal.c */

/*
 * NULL if memory runs out or the records are damaged.  The log may be empty or
 * have no records.  "tally" gets the stored ones, and may be NULL.
 */
ngx_http_a2a_journal_t *ngx_http_a2a_journal_read(ngx_pool_t           *pool,
                                                  ngx_str_t            *log,
                                                  ngx_http_a2a_tally_t *tally);

/* Each of these stores a record and applies it; NGX_ERROR has ended the run. */

/*
 * "tools" is two members of an object: "tools", and their "listed" names.  A
 * nested run's journal must have been given the tag of the task's.
 */
ngx_int_t ngx_http_a2a_journal_begin(ngx_http_a2a_journal_t *j,
                                     ngx_http_a2a_run_t *run, ngx_str_t *tools,
                                     ngx_http_a2a_message_t *earlier,
                                     ngx_uint_t              nearlier);
ngx_int_t ngx_http_a2a_journal_round(ngx_http_a2a_journal_t *j,
                                     ngx_http_a2a_run_t *run, ngx_str_t *round);

/*
 * "events" go in the call's log; a step that has ended has a "result" instead
 */
ngx_int_t ngx_http_a2a_journal_step(ngx_http_a2a_journal_t   *j,
                                    ngx_http_a2a_run_t       *run,
                                    ngx_http_a2a_tool_step_t *step,
                                    ngx_uint_t outcome, ngx_str_t *events,
                                    ngx_http_a2a_message_t *result);

/* the question is about the steps that are marked as "asked" */
ngx_int_t ngx_http_a2a_journal_ask(ngx_http_a2a_journal_t *j,
                                   ngx_http_a2a_run_t     *run,
                                   ngx_uint_t              question);

/* in the log of the task's own run; it needs no journal */
void ngx_http_a2a_journal_tally(ngx_http_a2a_run_t   *run,
                                ngx_http_a2a_tally_t *tally);

/* the first step that the question is about, or NULL */
ngx_http_a2a_tool_step_t *ngx_http_a2a_journal_asked(ngx_http_a2a_journal_t *j);

/* the first whose tool wants input, or NULL */
ngx_http_a2a_tool_step_t *ngx_http_a2a_journal_asking(
    ngx_http_a2a_journal_t *j);


/* approval.c */

/* the member "tools" of a request for the asked steps, and "by" */
void ngx_http_a2a_approval_write(ngx_http_a2a_buf_t     *b,
                                 ngx_http_a2a_journal_t *j);

/* the request as a message, in the journal's pool */
ngx_int_t ngx_http_a2a_approval_request(ngx_http_a2a_journal_t *j,
                                        ngx_http_a2a_message_t *message);

/* as an executor's "check_answer" */
ngx_int_t ngx_http_a2a_approval_check(ngx_http_a2a_journal_t *j,
                                      ngx_http_a2a_input_t   *input,
                                      ngx_http_a2a_error_t   *err);

/* approves or declines each asked step, by the input that answers */
ngx_int_t ngx_http_a2a_approval_apply(ngx_http_a2a_journal_t *j,
                                      ngx_http_a2a_event_t   *answer);

/* makes sure that no part of a tool's question looks like our request */
ngx_int_t ngx_http_a2a_approval_quote(ngx_http_a2a_journal_t   *j,
                                      ngx_http_a2a_tool_step_t *step,
                                      ngx_http_a2a_message_t   *question);


/* steps.c */

/* the member "steps" of a task's metadata; "over" if the task has ended */
void ngx_http_a2a_steps_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_journal_t *j,
                              ngx_uint_t over);

/* an executor's "describe" */
void ngx_http_a2a_steps_describe(ngx_http_a2a_past_t *past, ngx_uint_t state,
                                 ngx_http_a2a_buf_t *b);


/* tool_call.c */

/*
 * Sets step->nested.skill by the configuration as it is now.  NGX_DECLINED: the
 * skill no longer has that tool.
 */
ngx_int_t ngx_http_a2a_step_skill(ngx_http_a2a_journal_t   *j,
                                  ngx_http_a2a_skill_t     *skill,
                                  ngx_http_a2a_tool_step_t *step);

/* the first message of a call, or the answer to its question; checked */
ngx_int_t ngx_http_a2a_step_input(ngx_http_a2a_journal_t   *j,
                                  ngx_http_a2a_agent_t     *agent,
                                  ngx_http_a2a_tool_step_t *step,
                                  ngx_http_a2a_message_t   *answer,
                                  ngx_http_a2a_input_t     *input,
                                  ngx_http_a2a_error_t     *err);

/*
 * the arguments as compact JSON; NGX_DECLINED with "err" if they are no object
 */
ngx_int_t ngx_http_a2a_step_arguments(ngx_pool_t               *pool,
                                      ngx_http_a2a_tool_step_t *step,
                                      ngx_str_t                *json,
                                      ngx_http_a2a_error_t     *err);

/* what the model gets of a call that has ended, in "pool" */
ngx_int_t ngx_http_a2a_step_result(ngx_pool_t              *pool,
                                   ngx_http_a2a_agent_t    *agent,
                                   ngx_http_a2a_snapshot_t *call,
                                   ngx_http_a2a_message_t  *result);


#endif /* _NGX_HTTP_A2A_JOURNAL_H_INCLUDED_ */
