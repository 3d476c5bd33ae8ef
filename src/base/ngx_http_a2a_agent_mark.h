
/*
 * A number for the store that tells an agent from the others of its namespace.
 */


#ifndef _NGX_HTTP_A2A_AGENT_MARK_H_INCLUDED_
#define _NGX_HTTP_A2A_AGENT_MARK_H_INCLUDED_


#include "base/ngx_http_a2a_agent.h"


/* the same on every host, and after a reload */
uint64_t ngx_http_a2a_agent_mark(ngx_http_a2a_agent_t *agent);

/* NULL if no agent has the mark any more */
ngx_http_a2a_agent_t *ngx_http_a2a_marked_agent(ngx_http_a2a_space_t *space,
                                                uint64_t              mark);


#endif /* _NGX_HTTP_A2A_AGENT_MARK_H_INCLUDED_ */
