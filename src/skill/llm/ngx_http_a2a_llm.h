
/*
 * LLM skills.  A run asks the model, and if that calls tools, runs them and
 * asks again.
 *
 *   llm.c        the executor: a run's start, in any worker and turn
 *   llm_answer.c one answer of the model, and the turn's end
 *   loop.c       runs a round's calls, and asks the caller what they need
 *   waiting.c    what can be done to a task that waits: an answer, a cancel
 *   toolset.c    the tools that the model is offered
 *   llm_output.c     an answer in the shape of "output_schema"
 *   journal.h    what is stored of all that
 *
 * Everything is in the run's pool, but for what only one route needs.
 */


#ifndef _NGX_HTTP_A2A_LLM_H_INCLUDED_
#define _NGX_HTTP_A2A_LLM_H_INCLUDED_


#include "route/ngx_http_a2a_route.h"
#include "skill/llm/ngx_http_a2a_journal.h"


/* between the texts of two rounds, in the one artifact of a turn */
#define NGX_HTTP_A2A_BETWEEN_ROUNDS "\n\n"

/* tool calls of a task that run beside another, however they are nested */
#define NGX_HTTP_A2A_MAX_PARALLEL 15


typedef struct ngx_http_a2a_llm_s ngx_http_a2a_llm_t;

struct ngx_http_a2a_llm_s {
    ngx_http_a2a_run_t *run;
    ngx_http_a2a_llm_t
        *root; /* that of the task's own run, which has the tally */
    ngx_http_a2a_tally_t tally;

    /* the latest, or NULL; any but the run's first has a pool of its own */
    ngx_http_a2a_route_t *route;

    /* NULL for a first turn with no tools, which stores no steps */
    ngx_http_a2a_journal_t *journal;

    /* the first send as a model takes it, and the conversation before it */
    ngx_http_a2a_message_t *messages;
    ngx_uint_t              nmessages;
    ngx_http_a2a_message_t *earlier;
    ngx_uint_t              nearlier;

    ngx_str_t output_schema;

    /* until the journal has them; "toolset" is two members of its record */
    ngx_str_t    toolset;
    ngx_str_t    tools;
    ngx_array_t *missing; /* ngx_str_t: listed tools that are not offered */
    ngx_uint_t   awaited; /* lists of tools that have yet to come */

    ngx_uint_t running;  /* tool calls of this run */
    ngx_uint_t parallel; /* at the root: those of any run beside its first */
    ngx_uint_t shown;    /* steps of past rounds in the task's metadata */

    ngx_http_a2a_buf_t
                answer; /* the latest; only its start, unless it is held */
    ngx_event_t finish; /* while the run's gate holds it back */

    unsigned remember:1;
    unsigned holds_text:1; /* only the last answer counts, and only whole */
    unsigned has_text:1;   /* an earlier round of this turn had some */
    unsigned in_text:1;    /* and the latest has */
    unsigned has_shown:1;  /* this run has written the steps */
    unsigned stopped:1;    /* it has ended, and not with a question */
};


#define ngx_http_a2a_has_begun(llm)                                            \
    ((llm)->journal && (llm)->journal->tools.len)


/* llm.c */

/* the model or combo to route */
ngx_str_t *ngx_http_a2a_llm_name(ngx_http_a2a_agent_t *agent,
                                 ngx_http_a2a_skill_t *skill,
                                 ngx_http_a2a_chat_t  *chat);

/* whether a model may be called with the caller's own key, which is gone */
ngx_uint_t ngx_http_a2a_llm_lacks_key(ngx_http_a2a_agent_t  *agent,
                                      ngx_http_a2a_skill_t  *skill,
                                      ngx_http_a2a_caller_t *caller,
                                      ngx_uint_t             had_bearer);


/* llm_answer.c */

/* the run's "stop" */
void ngx_http_a2a_llm_stop(ngx_http_a2a_run_t *run);

/* frees what the latest route has in a pool of its own */
void ngx_http_a2a_llm_free_route(ngx_http_a2a_llm_t *llm);

/* asks the model, with the results of the last round */
void ngx_http_a2a_llm_ask(ngx_http_a2a_llm_t *llm);

/* these end the turn, with the task's figures and steps */
void ngx_http_a2a_llm_pause(ngx_http_a2a_llm_t *llm, ngx_uint_t state,
                            ngx_http_a2a_message_t *question);
void ngx_http_a2a_llm_fail(ngx_http_a2a_llm_t *llm, const char *fmt, ...);


/* loop.c */

/* does what the last round's calls need next */
void ngx_http_a2a_loop_advance(ngx_http_a2a_llm_t *llm);

/* stops those that run */
void ngx_http_a2a_loop_stop(ngx_http_a2a_llm_t *llm);


/* waiting.c; the first two are members of the executor */

ngx_int_t ngx_http_a2a_llm_check_answer(ngx_http_a2a_past_t  *past,
                                        ngx_http_a2a_input_t *input,
                                        ngx_http_a2a_error_t *err);
ngx_int_t ngx_http_a2a_llm_cancel_waiting(ngx_http_a2a_cancel_t *cancel);

/* cancels the calls that wait for an answer, from a pool of its own */
void ngx_http_a2a_llm_withdraw(ngx_http_a2a_llm_t *llm);


/* toolset.c */

/*
 * sets "toolset" and "tools" once the lists have come, and calls
 * ngx_http_a2a_llm_ask()
 */
void ngx_http_a2a_toolset_gather(ngx_http_a2a_llm_t *llm);


/* llm_output.c */

/*
 * emits the answer as a data part; NGX_DECLINED, with "err", if it does not fit
 */
ngx_int_t ngx_http_a2a_llm_output(ngx_http_a2a_run_t *run, ngx_str_t *schema,
                                  ngx_str_t answer, ngx_http_a2a_error_t *err);


#endif /* _NGX_HTTP_A2A_LLM_H_INCLUDED_ */
