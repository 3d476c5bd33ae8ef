
/* Tells old workers which of their keys a reload has taken away. */

#include "base/ngx_http_a2a_host.h"
#include "http/ngx_http_a2a_access.h"


static ngx_uint_t
ngx_http_a2a_agent_keeps(ngx_http_a2a_agent_t *agent, ngx_http_a2a_key_t *old)
{
    ngx_http_a2a_key_t *key;

    key = agent->access->keys
              ? ngx_http_a2a_keyring_find(agent->access->keys, old->digest)
              : NULL;

    /* a key that could follow everyone's tasks must still be able to */

    return key && ngx_http_a2a_equal(&key->owner, &old->owner)
           && (key->scope != NGX_HTTP_A2A_SCOPE_INVOKE
               || old->scope == NGX_HTTP_A2A_SCOPE_INVOKE);
}


/* if the namespace was renamed or turned off, any agent may keep the key */

static ngx_uint_t
ngx_http_a2a_key_is_kept(ngx_http_a2a_main_conf_t *amcf,
                         ngx_http_a2a_space_t *space, ngx_http_a2a_key_t *key)
{
    ngx_uint_t             i;
    ngx_array_t           *agents = &amcf->agents;
    ngx_http_a2a_space_t **spaces = amcf->spaces.elts;

    for (i = 0; i < amcf->spaces.nelts; i++) {
        if (ngx_http_a2a_equal(&spaces[i]->name, &space->name)) {
            agents = &spaces[i]->agents;
        }
    }

    for (i = 0; i < agents->nelts; i++) {
        if (ngx_http_a2a_agent_keeps(
                ((ngx_http_a2a_agent_t **) agents->elts)[i], key)) {
            return 1;
        }
    }

    return 0;
}


ngx_int_t
ngx_http_a2a_revoke_keys(ngx_cycle_t *cycle)
{
    ngx_uint_t                i;
    ngx_rbtree_node_t        *node;
    ngx_http_a2a_key_t       *key;
    ngx_http_a2a_agent_t    **agents;
    ngx_http_a2a_keyring_t   *ring;
    ngx_http_a2a_main_conf_t *old, *amcf;

    /* a module that the old cycle did not load has no index in it */

    for (i = 0; i < cycle->old_cycle->modules_n; i++) {
        if (cycle->old_cycle->modules[i] == &ngx_http_a2a_module) {
            break;
        }
    }

    if (i == cycle->old_cycle->modules_n) {
        return NGX_OK;
    }

    old = ngx_http_cycle_get_module_main_conf(cycle->old_cycle,
                                              ngx_http_a2a_module);
    amcf = ngx_http_cycle_get_module_main_conf(cycle, ngx_http_a2a_module);

    agents = old ? old->agents.elts : NULL;

    for (i = 0; old && i < old->agents.nelts; i++) {
        ring = agents[i]->enabled ? agents[i]->access->keys : NULL;

        if (ring == NULL || ring->tree.root == &ring->sentinel) {
            continue;
        }

        for (node = ngx_rbtree_min(ring->tree.root, &ring->sentinel); node;
             node = ngx_rbtree_next(&ring->tree, node))
        {
            key = &((ngx_http_a2a_ring_key_t *) node)->key;

            if (amcf == NULL
                || !ngx_http_a2a_key_is_kept(amcf, agents[i]->space, key)) {
                ngx_http_a2a_host_revoke(old, agents[i]->space, key);
            }
        }
    }

    return NGX_OK;
}
