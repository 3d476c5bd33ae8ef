
/* The arguments that a skill takes as a tool, for a model or over MCP. */


#ifndef _NGX_HTTP_A2A_PARAMETERS_H_INCLUDED_
#define _NGX_HTTP_A2A_PARAMETERS_H_INCLUDED_


#include "task/ngx_http_a2a_executor.h"


/* for a skill that takes text; "more" adds properties, each after a comma */
#define ngx_http_a2a_message_schema(more)                                      \
    "{\"type\":\"object\",\"properties\":{\"message\":{\"type\":\"string\","   \
    "\"description\":\"The request, with all that is needed to act on "        \
    "it\"}" more "},\"required\":[\"message\"]}"


/* writes the arguments' JSON Schema */
void ngx_http_a2a_skill_parameters(ngx_http_a2a_buf_t *b, const char *key,
                                   ngx_http_a2a_skill_t *skill);


#endif /* _NGX_HTTP_A2A_PARAMETERS_H_INCLUDED_ */
