
/*
 * A mark is a hash of the agent's host and endpoint, plus its rank, from 1,
 * among the agents that have the same.  Ports are left out, as they differ
 * between hosts.
 */

#include "base/ngx_http_a2a_agent_mark.h"


static uint64_t
ngx_http_a2a_agent_hash(ngx_http_a2a_agent_t *agent)
{
    return ngx_murmur_hash2(agent->origin.host.data, agent->origin.host.len)
           + (uint64_t) ngx_crc32_short(agent->endpoint.data,
                                        agent->endpoint.len);
}


uint64_t
ngx_http_a2a_agent_mark(ngx_http_a2a_agent_t *agent)
{
    uint64_t               n;
    ngx_http_a2a_agent_t **other = agent->space->agents.elts;

    for (n = 1; *other != agent; other++) {
        n += ngx_http_a2a_equal(&(*other)->origin.host, &agent->origin.host)
             && ngx_http_a2a_equal(&(*other)->endpoint, &agent->endpoint);
    }

    return ngx_http_a2a_agent_hash(agent) + n;
}


ngx_http_a2a_agent_t *
ngx_http_a2a_marked_agent(ngx_http_a2a_space_t *space, uint64_t mark)
{
    ngx_uint_t             i;
    ngx_http_a2a_agent_t **agents = space->agents.elts;

    /* the hash rules most out, so that few have their rank counted */

    for (i = 0; i < space->agents.nelts; i++) {
        if (mark - ngx_http_a2a_agent_hash(agents[i]) <= i + 1
            && mark == ngx_http_a2a_agent_mark(agents[i]))
        {
            return agents[i];
        }
    }

    return NULL;
}
