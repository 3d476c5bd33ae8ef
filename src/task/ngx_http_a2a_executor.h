
/*
 * Executors, which do the work of skills, and the run that one is handed: one
 * turn of one stored task, or of a tool call in one (see nested.h).  task/
 * knows a skill only through its executor.
 *
 * A run ends when its executor finishes it, or from outside (cancel, expiry,
 * shutdown, a limit), in which case "stop" is called first.  From then on the
 * run_ functions do nothing, and a posted event destroys the run's pool with
 * the calls and store operations in it.  So they are safe inside a call's
 * handlers, and an executor needs only pool cleanups for its timers.
 * They copy their arguments, and a failure in one fails the task by itself.
 */


#ifndef _NGX_HTTP_A2A_EXECUTOR_H_INCLUDED_
#define _NGX_HTTP_A2A_EXECUTOR_H_INCLUDED_


#include "base/ngx_http_a2a_error.h"
#include "base/ngx_http_a2a_model.h"
#include "call/ngx_http_a2a_call.h"
#include "wire/ngx_http_a2a_profile.h"


typedef struct ngx_http_a2a_cancel_s ngx_http_a2a_cancel_t;
typedef struct ngx_http_a2a_area_s   ngx_http_a2a_area_t;
typedef struct ngx_http_a2a_sink_s   ngx_http_a2a_sink_t;
typedef struct ngx_http_a2a_tools_s  ngx_http_a2a_tools_t;

typedef void (*ngx_http_a2a_awaited_pt)(void *data);


/*
 * A cancel that has yet to be stored.  If the client leaves, "pool" is
 * destroyed, which frees this and closes any call made from that pool.
 */
struct ngx_http_a2a_cancel_s {
    ngx_pool_t           *pool;
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_skill_t
        *skill; /* NULL if only another agent of the namespace has it */
    ngx_http_a2a_snapshot_t task;
    ngx_str_t               log;
    ngx_http_a2a_error_t   *error;

    /* NGX_OK: store the cancel; NGX_ERROR: refuse it, with "error" */
    void (*done)(ngx_http_a2a_cancel_t *cancel, ngx_int_t rc);
    void *data; /* the caller's */
};


/* what is stored of a task, or of a tool call; "pool" is for scratch */
typedef struct {
    ngx_pool_t           *pool;
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_skill_t *skill;
    ngx_str_t             log;
} ngx_http_a2a_past_t;


/* how far a turn has got, by what is stored of it */
typedef struct {
    ngx_http_a2a_agent_t  *agent;
    ngx_http_a2a_skill_t  *skill;
    ngx_http_a2a_caller_t *caller;
    ngx_http_a2a_input_t  *input;
    ngx_str_t              checkpoint; /* the latest of this turn, or empty */

    unsigned has_output:1; /* an artifact of this turn, after that checkpoint */
    unsigned had_bearer:1; /* the caller presented a secret, which is gone */
} ngx_http_a2a_progress_t;


/* all but "start" is optional */
typedef struct {
    /*
     * Refuses a send before anything is stored.  Parts have already been
     * checked against the skill's input modes.
     */
    ngx_int_t (*check)(ngx_http_a2a_agent_t *agent, ngx_http_a2a_skill_t *skill,
                       ngx_http_a2a_input_t *input, ngx_http_a2a_error_t *err);

    /*
     * Takes the place of "check" and of the input modes for a follow-up.
     * NGX_DECLINED: it changes nothing, so it is not stored, and the reply is
     * the task as it stands.  Without this member, no operator can answer.
     */
    ngx_int_t (*check_answer)(ngx_http_a2a_past_t  *past,
                              ngx_http_a2a_input_t *input,
                              ngx_http_a2a_error_t *err);

    /* called once the turn's input is stored, and again after a takeover */
    void (*start)(ngx_http_a2a_run_t *run);

    /*
     * NULL if another worker may carry on the turn from here, else why not,
     * as a clause for the failed task's message, which may be empty.  It may be
     * asked at any time.  Without this member, the answer is always no.
     */
    const char *(*cannot_resume)(ngx_http_a2a_progress_t *progress);

    /*
     * Stops work that goes on outside nginx, before the task is canceled.  It
     * runs in the worker that got the request, which need not have the run.
     * After NGX_OK it calls cancel->done, from a later event.
     */
    ngx_int_t (*cancel)(ngx_http_a2a_cancel_t *cancel);

    /* the same for a task that waits; NGX_DECLINED if nothing is to stop */
    ngx_int_t (*cancel_waiting)(ngx_http_a2a_cancel_t *cancel);

    /* adds members that are for management alone to an open JSON object */
    void (*describe)(ngx_http_a2a_past_t *past, ngx_uint_t state,
                     ngx_http_a2a_buf_t *b);

    /* builds the store key that maps an external id to our task's id */
    ngx_int_t (*alias_key)(ngx_pool_t *pool, ngx_str_t *id, ngx_str_t *key);

    /*
     * Skills that appear at run time.  list_skills returns those to list in
     * place of "skill", valid until the next nginx event; "version" grows when
     * they change.  has_skill says whether "skill" handles sends to "id", even
     * if that is not listed yet.
     */
    ngx_array_t *(*list_skills)(ngx_http_a2a_skill_t *skill,
                                ngx_uint_t           *version);
    ngx_uint_t (*has_skill)(ngx_http_a2a_skill_t *skill, ngx_str_t *id);

    /*
     * For a skill that is another agent; it has list_skills too, whose version
     * covers the profile.  That is NULL until the agent's card is known, and
     * valid until the next nginx event.  await gives NGX_AGAIN if the card is
     * worth waiting for, because it is unknown or, with "fresh", a few seconds
     * old.  It then calls the handler once, unless the pool is destroyed first.
     */
    ngx_http_a2a_profile_t *(*profile)(ngx_http_a2a_skill_t *skill);
    ngx_int_t (*await)(ngx_http_a2a_skill_t *skill, ngx_uint_t fresh,
                       ngx_pool_t *pool, ngx_http_a2a_awaited_pt handler,
                       void *data);

    /*
     * For each skill of an enabled agent: once the agent is configured, when a
     * worker starts, and when it begins to shut down.
     */
    ngx_int_t (*init_agent)(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent,
                            ngx_http_a2a_skill_t *skill);
    ngx_int_t (*init_worker)(ngx_http_a2a_agent_t *agent,
                             ngx_http_a2a_skill_t *skill);
    void (*exit_worker)(ngx_http_a2a_skill_t *skill);

    /* forbids a2a_skill ids "ID" and "ID-..."; the error cites "name" */
    ngx_str_t reserved_id;
    ngx_str_t name;

    /* for SKILL.md: sample metadata members, and a page on its own routes */
    ngx_str_t                  example_metadata;
    const ngx_http_a2a_area_t *area;

    /* may answer with a Message, not a Task, so a stream delays its start */
    unsigned may_be_bare:1;

    /* a wildcard text input mode also accepts XML, YAML and the like */
    unsigned reads_text_formats:1;

    /* a follow-up's text stays text, although the skill has "body data" */
    unsigned reads_answers:1;

    /*
     * It hands its tasks over to run elsewhere.  They stay "submitted" at
     * first, and only a caller with "may_delegate" can start one.
     */
    unsigned delegates:1;

    /*
     * After a takeover it adds to the turn's artifacts.  Else it produces them
     * again: the first event of each replaces it, and at completion those that
     * got none are emptied.
     */
    unsigned keeps_output:1;

    /*
     * Its run goes on in "auth-required", which the work may leave by itself.
     * A follow-up, the TTL or a shutdown then stops the run, with "goes_on".
     */
    unsigned watches_auth:1;
} ngx_http_a2a_executor_t;

#define ngx_http_a2a_canceler(executor, state)                                 \
    ((executor)->cancel || !ngx_http_a2a_is_interrupted(state)                 \
         ? (executor)->cancel                                                  \
         : (executor)->cancel_waiting)


typedef enum {
    NGX_HTTP_A2A_BODY_TASK = 0,
    NGX_HTTP_A2A_BODY_TEXT,
    NGX_HTTP_A2A_BODY_DATA
} ngx_http_a2a_body_e;


struct ngx_http_a2a_skill_s {
    ngx_str_t id;
    ngx_str_t name;
    ngx_str_t description;

    /* of ngx_str_t; the modes are never NULL or empty, and may be wildcards */
    ngx_array_t *tags;
    ngx_array_t *examples;
    ngx_array_t *input_modes;
    ngx_array_t *output_modes;

    const ngx_http_a2a_executor_t *executor;
    void                          *data; /* the executor's */

    ngx_str_t key; /* the secret that its calls carry, if any */

    ngx_str_t schema; /* JSON, of its input; or empty */

    /* a step may be repeated after a takeover */
    ngx_flag_t idempotent;

    /* a service skill, or a remote agent */
    ngx_http_a2a_target_t *target;
    ngx_uint_t             body;

    /* a remote agent whose profile stands for the whole of ours */
    ngx_uint_t fronted;

    /* an LLM skill */
    ngx_str_t             prompt;
    ngx_str_t             model;
    ngx_str_t             output_schema; /* JSON; or empty */
    ngx_http_a2a_tools_t *tools;         /* or NULL */
    ngx_uint_t            local_tools;   /* one is called at a local URI */

    /* only a tool: callers can neither see it nor send to it */
    ngx_flag_t internal;

    ngx_http_a2a_skill_stats_t *stats;
};


struct ngx_http_a2a_run_s {
    ngx_pool_t           *pool;
    ngx_log_t            *log;
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_skill_t *skill;
    ngx_http_a2a_caller_t caller;
    ngx_http_a2a_origin_t origin;

    /* of a tool call: the run that makes it, and its place there, as "2-1-" */
    ngx_http_a2a_run_t *parent;
    ngx_str_t           path;

    const ngx_http_a2a_sink_t *sink; /* private to task/ */

    /*
     * task_id and context_id are always set.  A skill that routes fills in
     * provider, model and cost, from the run's pool, before it finishes or
     * in "stop".
     */
    ngx_http_a2a_vars_t vars;

    /* likewise: a JSON object, the routing decision for a2a_log */
    ngx_str_t decision;

    /* set in "stop": a JSON object, added to the ended task's metadata */
    ngx_str_t metadata;

    /* the send, without its task_id, hook and content */
    ngx_http_a2a_input_t input;

    /* the task's log when the run began; the input points into it */
    ngx_str_t stored;

    /* the latest in that log, which is of an earlier turn unless "resumed" */
    ngx_str_t checkpoint;

    ngx_uint_t turn; /* the number of its input event; no takeover moves it */
    ngx_msec_t deadline; /* when the task expires, as ngx_current_msec */

    /* of a follow-up: the task's messages before this turn */
    ngx_http_a2a_message_t *history;
    ngx_uint_t              nhistory;

    /* and its artifacts; those of this turn too, if the run keeps them */
    ngx_http_a2a_artifact_t *artifacts;
    ngx_uint_t               nartifacts;

    /* set by the executor; "stop" is optional, and charges for usage so far */
    void (*stop)(ngx_http_a2a_run_t *run);
    void *data;

    unsigned ended:1;
    unsigned expired:1;    /* by the task's TTL */
    unsigned resumed:1;    /* another worker began this turn */
    unsigned had_bearer:1; /* the caller presented a secret; it may be gone */

    /*
     * Kept up by the executor: work outside nginx may have been done, and no
     * reply has said how it ended.  If the run is a tool call and fails so, by
     * run_finish or run_fail, its model must not take it for undone.
     */
    unsigned in_doubt:1;

    /* in "stop": the task has not ended, so work outside nginx must go on */
    unsigned goes_on:1;
};


/*
 * Whether an HTTP status says that the work was not done, or failed.  302 and
 * 303 may follow a request that was served, and a proxy gives 502, 504 or
 * Cloudflare's 52x while the server may still be at work.
 */
#define ngx_http_a2a_is_refusal(status)                                        \
    ((status) >= NGX_HTTP_SPECIAL_RESPONSE && (status) < 520                   \
     && (status) != NGX_HTTP_MOVED_TEMPORARILY                                 \
     && (status) != NGX_HTTP_SEE_OTHER && (status) != NGX_HTTP_BAD_GATEWAY     \
     && (status) != NGX_HTTP_GATEWAY_TIME_OUT)


/* appends to this turn's text artifact; must not split a UTF-8 character */
void ngx_http_a2a_run_text(ngx_http_a2a_run_t *run, const ngx_str_t *text);

/*
 * After a takeover: this turn's artifacts stand, and "text" is what its text
 * artifact should hold by now.  It replaces that only if the two differ.
 */
void ngx_http_a2a_run_keep(ngx_http_a2a_run_t *run, const ngx_str_t *text);

/*
 * A status or an artifact event.  Absent ids are filled in, and a status's
 * time is set to now.  A state that is not active finishes the run.
 */
void ngx_http_a2a_run_emit(ngx_http_a2a_run_t *run, ngx_http_a2a_event_t *ev);

/*
 * Stores private state, in order with the run's output, for a later turn, a
 * cancel or a takeover.  No reply shows it.  Calls that start after this wait
 * until it is stored, so a takeover knows of every step that may have begun.
 */
void ngx_http_a2a_run_checkpoint(ngx_http_a2a_run_t *run,
                                 const ngx_str_t    *checkpoint);

#define NGX_HTTP_A2A_STEP_LEN 160

/* names this turn of this run, alike in any worker, for an Idempotency-Key */
void ngx_http_a2a_run_step(ngx_http_a2a_run_t *run,
                           u_char buf[NGX_HTTP_A2A_STEP_LEN], ngx_str_t *key);

/* the extensions that are active, as a header's value, for the send's reply */
void ngx_http_a2a_run_extensions(ngx_http_a2a_run_t *run,
                                 const ngx_str_t    *uris);

/* "text" is the status message and "metadata" a JSON object; both optional */
void ngx_http_a2a_run_finish(ngx_http_a2a_run_t *run, ngx_uint_t state,
                             const ngx_str_t *text, const ngx_str_t *metadata);

/* finishes as failed, with a cause in ngx_sprintf() formats */
void ngx_http_a2a_run_fail(ngx_http_a2a_run_t *run, const char *fmt, ...);

/* fails it as from outside, so that "stop" is called first */
void ngx_http_a2a_run_abort(ngx_http_a2a_run_t *run, const char *cause);

/*
 * Ends the run but leaves the task active, with no runner, for up to "ttl":
 * its work goes on elsewhere and whoever follows that appends to it.  The
 * checkpoint is stored for the executor alone, and comes back in snapshots.
 */
void ngx_http_a2a_run_hand_over(ngx_http_a2a_run_t *run, ngx_msec_t ttl,
                                const ngx_str_t *checkpoint,
                                const ngx_str_t *metadata);


/* agents that a request may pass through; more are taken for a loop */
#define NGX_HTTP_A2A_HOPS_MAX 8

/* the types of the data parts that ask for an approval, and that answer */
#define NGX_HTTP_A2A_APPROVAL_REQUEST  "tool_approval_request"
#define NGX_HTTP_A2A_APPROVAL_RESPONSE "tool_approval_response"

#define NGX_HTTP_A2A_NO_APPROVAL "The task does not wait for an approval"

/*
 * Whether the skill takes this input, as a first message if the log is empty.
 * Returns as "check_answer" does.  If the skill is to get a data part in place
 * of a lone text part, its JSON is put in "data", which may be NULL if there is
 * no such part.
 */
ngx_int_t ngx_http_a2a_check_input(ngx_http_a2a_past_t  *past,
                                   ngx_http_a2a_input_t *sent, ngx_str_t *data,
                                   ngx_http_a2a_error_t *err);

/*
 * What a tool with "body data" gets when its question is answered: the call's
 * arguments, with the JSON "answer" as a member of that name.  An answer
 * changes no other, since a person or a proxy may have judged them.
 */
ngx_int_t ngx_http_a2a_answered_arguments(ngx_pool_t *pool,
                                          ngx_str_t  *arguments,
                                          ngx_str_t *answer, ngx_str_t *data);


/*
 * An agent's skills as its card lists them, including run-time ones.  To a
 * grant, which may be NULL, those that it leaves out do not exist.
 */

typedef struct {
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_grant_t *grant;
    ngx_uint_t            skill; /* both 0 at first */
    ngx_uint_t            listed;
} ngx_http_a2a_skill_iter_t;

/* NULL after the last; a skill is valid until the next nginx event */
ngx_http_a2a_skill_t *ngx_http_a2a_skill_next(ngx_http_a2a_skill_iter_t *it);

/* changes whenever they do */
ngx_uint_t ngx_http_a2a_skills_version(ngx_http_a2a_agent_t *agent);

/*
 * the skill that runs a send which names "id", or none if it is empty; or NULL
 */
ngx_http_a2a_skill_t *ngx_http_a2a_skill_chosen(ngx_http_a2a_agent_t *agent,
                                                ngx_http_a2a_grant_t *grant,
                                                ngx_str_t            *id);

/* the agent's default skill or, if the grant lacks that, its first; or NULL */
ngx_http_a2a_skill_t *ngx_http_a2a_skill_default(ngx_http_a2a_agent_t *agent,
                                                 ngx_http_a2a_grant_t *grant);

/* "skill" is one of agent->skills, and stands for all that it lists */
ngx_uint_t ngx_http_a2a_may_run(ngx_http_a2a_grant_t *grant,
                                ngx_http_a2a_skill_t *skill);

/*
 * The same for a stored task's id.  A remote's skills do not count, or they
 * could inherit the tasks of a skill that has been removed.
 */
ngx_http_a2a_skill_t *ngx_http_a2a_skill_find(ngx_http_a2a_agent_t *agent,
                                              ngx_str_t            *id);

/* NULL unless the skill is a remote agent whose card is known */
#define ngx_http_a2a_skill_profile(skill)                                      \
    ((skill)->executor->profile ? (skill)->executor->profile(skill) : NULL)

/* that of a2a_pass, or NULL */
ngx_http_a2a_skill_t *ngx_http_a2a_skill_fronted(ngx_http_a2a_agent_t *agent);

/* whether that has skills which are not known yet, for want of its card */
ngx_uint_t ngx_http_a2a_skills_missing(ngx_http_a2a_agent_t *agent);

#define NGX_HTTP_A2A_SKILL_MISSING                                             \
    "The remote agent's card could not be fetched yet, so it is not known "    \
    "whether there is a skill %V"

/* in an array of ngx_http_a2a_skill_t, or NULL */
ngx_http_a2a_skill_t *ngx_http_a2a_skill_among(ngx_array_t *skills,
                                               ngx_str_t   *id);

/* the one that reserves "id", or NULL; "executors" end with NULL */
const ngx_http_a2a_executor_t *ngx_http_a2a_executor_reserving(
    const ngx_http_a2a_executor_t *const *executors, ngx_str_t *id);


#endif /* _NGX_HTTP_A2A_EXECUTOR_H_INCLUDED_ */
