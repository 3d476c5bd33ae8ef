
/*
 * The tools of an LLM skill, as they are configured.  conf/ fills these in for
 * each agent; they are in the cycle's pool.
 */


#ifndef _NGX_HTTP_A2A_TOOLS_H_INCLUDED_
#define _NGX_HTTP_A2A_TOOLS_H_INCLUDED_


#include "skill/mcp/ngx_http_a2a_mcp_client.h"
#include "task/ngx_http_a2a_executor.h"


#define NGX_HTTP_A2A_DEFAULT_STEPS 10
#define NGX_HTTP_A2A_MAX_STEPS     1000

/* OpenAI takes no more in a request */
#define NGX_HTTP_A2A_MAX_TOOLS 128

/* of skills with tools, each a tool of the one before */
#define NGX_HTTP_A2A_MAX_DEPTH 4


/* whose yes a call needs; a later one will do for an earlier */
typedef enum {
    NGX_HTTP_A2A_BY_NOBODY = 0,
    NGX_HTTP_A2A_BY_CALLER,
    NGX_HTTP_A2A_BY_MANAGE
} ngx_http_a2a_approver_e;


/* a word of a "tools" or an "approve" line */
typedef struct {
    ngx_str_t
        name; /* a skill's id, "SERVER/TOOL", or the server's name and a star */
    ngx_uint_t by; /* of "approve" */

    /* of "tools": one of the two */
    ngx_http_a2a_skill_t      *skill;
    ngx_http_a2a_mcp_server_t *server;
} ngx_http_a2a_tool_rule_t;


struct ngx_http_a2a_tools_s {
    ngx_array_t listed;   /* ngx_http_a2a_tool_rule_t */
    ngx_array_t approved; /* ngx_http_a2a_tool_rule_t */
    ngx_uint_t  max_steps;
    ngx_uint_t  use_gateway; /* the skill or one of them may call it */
    ngx_uint_t  depth;       /* for conf/ */
};


/* whether a rule's name, which may end in a star, covers a tool's */
ngx_uint_t ngx_http_a2a_tool_matches(const ngx_str_t *rule,
                                     const ngx_str_t *name);

/* the rule that lists a tool, or NULL; "tools" may be NULL */
ngx_http_a2a_tool_rule_t *ngx_http_a2a_tool_listed(ngx_http_a2a_tools_t *tools,
                                                   const ngx_str_t      *name);

/* an ngx_http_a2a_approver_e */
ngx_uint_t ngx_http_a2a_tool_approver(ngx_http_a2a_tools_t *tools,
                                      const ngx_str_t      *name);


#endif /* _NGX_HTTP_A2A_TOOLS_H_INCLUDED_ */
