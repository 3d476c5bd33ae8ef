
/*
 * Service skills, which call an HTTP service.
 *
 *   service.c          the executor
 *   service_request.c  checks a send, and builds its request
 *   service_uri.c      puts the data's members into the path and the query
 *   service_reply.c    ends the run by a reply, or by the lack of one
 *   service_content.c  turns text, JSON or a file into an artifact
 *   service_items.c    turns A2A stream items into events
 *   service_job.c      polls the job that a 202 names
 *   service_status.c   reads from a poll's reply how the job stands
 */


#ifndef _NGX_HTTP_A2A_SERVICE_H_INCLUDED_
#define _NGX_HTTP_A2A_SERVICE_H_INCLUDED_


#include "task/ngx_http_a2a_executor.h"


typedef struct {
    ngx_flag_t off;
    ngx_msec_t every; /* 0: less often as the job ages */

    /* of ngx_str_t; each is NULL if the usual ones apply */
    ngx_array_t *status; /* a JSON Pointer's names, unescaped */
    ngx_array_t *working;
    ngx_array_t *failed;
} ngx_http_a2a_poll_conf_t;


/* a skill's "data", in the cycle's pool */
typedef struct {
    ngx_uint_t               method;
    ngx_http_a2a_poll_conf_t poll;

    unsigned builds_uri:1; /* the data goes into the path or the query */
    unsigned shows_4xx:1;  /* callers get the body of such a reply */
} ngx_http_a2a_service_t;

#define ngx_http_a2a_service_of(skill)                                         \
    ((ngx_http_a2a_service_t *) (skill)->data)

#define ngx_http_a2a_service_has_body(service)                                 \
    (!((service)->method & (NGX_HTTP_GET | NGX_HTTP_DELETE)))


/* service_request.c */

ngx_int_t ngx_http_a2a_service_check(ngx_http_a2a_agent_t *agent,
                                     ngx_http_a2a_skill_t *skill,
                                     ngx_http_a2a_input_t *input,
                                     ngx_http_a2a_error_t *err);

/* a call in the run's pool, with the key and the task's headers; or NULL */
ngx_http_a2a_call_t *ngx_http_a2a_service_call(ngx_http_a2a_run_t *run);

/* makes it the request of this turn; writes nothing to the run */
ngx_int_t ngx_http_a2a_service_request(ngx_http_a2a_run_t   *run,
                                       ngx_http_a2a_call_t  *call,
                                       ngx_http_a2a_error_t *err);


/* service_uri.c */

/* counts a target's placeholders; gives NULL, or what is wrong with the URL */
const char *ngx_http_a2a_placeholders(const ngx_str_t *uri, ngx_uint_t *n);

/* a JSON Schema that asks for each of them, and allows any other member */
void ngx_http_a2a_placeholders_schema(ngx_http_a2a_buf_t *b, const char *key,
                                      const ngx_str_t *uri);

/* the target's path and query for the JSON in "data" */
ngx_int_t ngx_http_a2a_service_uri(ngx_pool_t           *pool,
                                   ngx_http_a2a_skill_t *skill,
                                   const ngx_str_t *data, ngx_str_t *uri,
                                   ngx_http_a2a_error_t *err);


/* service_reply.c */

/*
 * For a call's "header" handler.  Takes over its data and its other handlers,
 * which turn the reply into events and end the run.
 */
ngx_int_t ngx_http_a2a_service_listen(ngx_http_a2a_run_t  *run,
                                      ngx_http_a2a_call_t *call);

/* the same at once, for a call that is done and has its body in "reply" */
void ngx_http_a2a_service_deliver(ngx_http_a2a_run_t  *run,
                                  ngx_http_a2a_call_t *call);

/* a "body" handler: keeps a body's start in "reply", and aborts a long one */
ngx_int_t ngx_http_a2a_service_excerpt(ngx_http_a2a_call_t *call, u_char *p,
                                       size_t len);

/*
 * Each fails the run.  The first gives the call's status or cause, and "what"
 * is the noun for whom it asked.  The second adds the reply's start to "text".
 */
void ngx_http_a2a_service_fail(ngx_http_a2a_run_t  *run,
                               ngx_http_a2a_call_t *call, const char *what);
void ngx_http_a2a_service_quote(ngx_http_a2a_run_t  *run,
                                ngx_http_a2a_call_t *call, const char *text);


/* service_job.c */

/* for the "header" handler of a 202; takes over the call likewise */
ngx_int_t ngx_http_a2a_job_accept(ngx_http_a2a_run_t  *run,
                                  ngx_http_a2a_call_t *call,
                                  ngx_str_t           *location);

/* whether a checkpoint names a job */
ngx_uint_t ngx_http_a2a_job_is_stored(const ngx_str_t *checkpoint);

/* polls the job that run->checkpoint names */
void ngx_http_a2a_job_resume(ngx_http_a2a_run_t *run);


/* service_status.c */

typedef enum {
    NGX_HTTP_A2A_JOB_DONE = 0, /* nothing says otherwise */
    NGX_HTTP_A2A_JOB_WORKING,
    NGX_HTTP_A2A_JOB_FAILED
} ngx_http_a2a_job_status_e;

/*
 * one of those, by the body in the call's "reply"; or NGX_ERROR if memory ran
 * out
 */
ngx_int_t ngx_http_a2a_job_status(ngx_http_a2a_poll_conf_t *poll,
                                  ngx_http_a2a_call_t      *call);


#endif /* _NGX_HTTP_A2A_SERVICE_H_INCLUDED_ */
