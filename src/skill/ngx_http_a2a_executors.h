
/* The executors and the built-in skills that this module has. */


#ifndef _NGX_HTTP_A2A_EXECUTORS_H_INCLUDED_
#define _NGX_HTTP_A2A_EXECUTORS_H_INCLUDED_


#include "task/ngx_http_a2a_executor.h"


/* the executors that a directive of their own gives one skill */
typedef enum {
    NGX_HTTP_A2A_CONDUCTOR = 0,
    NGX_HTTP_A2A_DIRECTIVE_SKILLS
} ngx_http_a2a_directive_skill_e;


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

    const ngx_http_a2a_executor_t *executor;
} ngx_http_a2a_builtin_t;


/* in the order of ngx_http_a2a_directive_skill_e, and then NULL */
extern const ngx_http_a2a_executor_t *const ngx_http_a2a_executors[];

/* ends with a row whose id is empty */
extern const ngx_http_a2a_builtin_t ngx_http_a2a_builtins[];

/* those that an a2a_skill block can have */
extern const ngx_http_a2a_executor_t ngx_http_a2a_service_executor;
extern const ngx_http_a2a_executor_t ngx_http_a2a_llm_executor;
extern const ngx_http_a2a_executor_t ngx_http_a2a_agent_executor;


#endif /* _NGX_HTTP_A2A_EXECUTORS_H_INCLUDED_ */
