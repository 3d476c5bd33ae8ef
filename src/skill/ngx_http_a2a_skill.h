
/*
 * Skills, and the run that one is handed: one turn of one stored task.
 *
 * A run ends when the skill finishes it, or from outside (cancel, expiry,
 * shutdown, a limit), in which case "stop" is called first.  From then on the
 * functions below do nothing, and a posted event destroys the run's pool with
 * the calls and store operations in it.  So they are safe inside a call's
 * handlers, and a skill needs no teardown beyond pool cleanups for its timers.
 * They copy their arguments, and a failure in one fails the task by itself.
 */


#ifndef _NGX_HTTP_A2A_SKILL_H_INCLUDED_
#define _NGX_HTTP_A2A_SKILL_H_INCLUDED_


#include "base/ngx_http_a2a_error.h"
#include "call/ngx_http_a2a_call.h"


typedef struct {
    /*
     * Optional: refuses a send before anything is stored.  Parts have already
     * been checked against the skill's input modes.
     */
    ngx_int_t (*check)(ngx_http_a2a_agent_t *agent, ngx_http_a2a_skill_t *skill,
                       ngx_http_a2a_input_t *input, ngx_http_a2a_error_t *err);

    void (*start)(ngx_http_a2a_run_t *run);

    /* it may answer with a bare message, so a stream's first frame waits */
    unsigned may_be_bare:1;

    /* a mode for all text types also admits XML, YAML and their like */
    unsigned reads_text_formats:1;

    /* the work happens elsewhere, so the task stays "submitted" at first */
    unsigned delegates:1;
} ngx_http_a2a_worker_t;


/* a row of the table of built-in skills; lists are separated by commas */
typedef struct {
    ngx_str_t id;
    ngx_str_t name;
    ngx_str_t description;
    ngx_str_t tags;
    ngx_str_t example;
    ngx_str_t input_modes;

    /* whether it can work as the agent is configured; NULL: always */
    ngx_uint_t (*usable)(ngx_http_a2a_agent_t *agent);

    const ngx_http_a2a_worker_t *worker;
} ngx_http_a2a_builtin_t;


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

    const ngx_http_a2a_worker_t *worker;

    /* a service skill */
    ngx_http_a2a_target_t *target;
    ngx_str_t              key;
    ngx_uint_t             body;

    /* an LLM skill */
    ngx_str_t prompt;
    ngx_str_t model;

    ngx_http_a2a_skill_stats_t *stats;
};


struct ngx_http_a2a_run_s {
    ngx_pool_t           *pool;
    ngx_log_t            *log;
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_skill_t *skill;
    ngx_http_a2a_caller_t caller;
    ngx_http_a2a_origin_t origin;

    /*
     * task_id and context_id are always set.  A skill that routes fills in
     * provider, model and cost, from the run's pool, before it finishes or
     * in "stop".
     */
    ngx_http_a2a_vars_t vars;

    /* likewise: a JSON object, the routing decision for a2a_log */
    ngx_str_t decision;

    /* set in "stop": a JSON object that the task still gets as metadata */
    ngx_str_t metadata;

    /* skill, messages, metadata, legacy and stream; context_id if given */
    ngx_http_a2a_input_t input;

    /* of a follow-up: the task's messages before this turn */
    ngx_http_a2a_message_t *history;
    ngx_uint_t              nhistory;

    /* and its artifacts */
    ngx_http_a2a_artifact_t *artifacts;
    ngx_uint_t               nartifacts;

    /* the skill's; "stop" is optional and settles what has been used */
    void (*stop)(ngx_http_a2a_run_t *run);
    void *data;

    unsigned ended:1;
    unsigned expired:1; /* by the task's TTL */
};


/* whole characters, added to this turn's text artifact */
void ngx_http_a2a_run_text(ngx_http_a2a_run_t *run, const ngx_str_t *text);

/*
 * A status or an artifact event; absent ids and times are filled in.  A state
 * that is not active finishes the run.
 */
void ngx_http_a2a_run_emit(ngx_http_a2a_run_t *run, ngx_http_a2a_event_t *ev);

/* "text" is the status message and "metadata" a JSON object; each or NULL */
void ngx_http_a2a_run_finish(ngx_http_a2a_run_t *run, ngx_uint_t state,
                             const ngx_str_t *text, const ngx_str_t *metadata);

/* finishes as failed, with a cause in ngx_sprintf() formats */
void ngx_http_a2a_run_fail(ngx_http_a2a_run_t *run, const char *fmt, ...);

/*
 * Ends the run but leaves the task active, with no runner, for up to "ttl":
 * its work goes on elsewhere and whoever follows that appends to it.
 */
void ngx_http_a2a_run_hand_over(ngx_http_a2a_run_t *run, ngx_msec_t ttl,
                                const ngx_str_t *metadata);


/* ends with a row whose id is empty */
extern const ngx_http_a2a_builtin_t ngx_http_a2a_builtins[];

extern const ngx_http_a2a_worker_t ngx_http_a2a_service_worker;
extern const ngx_http_a2a_worker_t ngx_http_a2a_llm_worker;


#endif /* _NGX_HTTP_A2A_SKILL_H_INCLUDED_ */
