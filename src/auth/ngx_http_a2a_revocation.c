
/* Tells old workers which of their keys a reload has taken away. */

#include "base/ngx_http_a2a_host.h"
#include "auth/ngx_http_a2a_access.h"


/* the best that any of the agents does for the key */

static ngx_uint_t
ngx_http_a2a_key_fate_among(ngx_array_t *agents, ngx_http_a2a_key_t *old)
{
    ngx_uint_t              i, fate;
    ngx_http_a2a_key_t     *key;
    ngx_http_a2a_keyring_t *ring;

    fate = NGX_HTTP_A2A_KEY_GONE;

    for (i = 0; i < agents->nelts; i++) {
        ring = ((ngx_http_a2a_agent_t **) agents->elts)[i]->access->keys;
        key = ring ? ngx_http_a2a_keyring_find(ring, old->digest) : NULL;

        if (key == NULL || !ngx_http_a2a_equal(&key->owner, &old->owner)) {
            continue;
        }

        if (key->grant.scope != NGX_HTTP_A2A_SCOPE_INVOKE
            || old->grant.scope == NGX_HTTP_A2A_SCOPE_INVOKE)
        {
            return NGX_HTTP_A2A_KEY_KEPT;
        }

        fate = NGX_HTTP_A2A_KEY_LOWERED;
    }

    return fate;
}


/* if the namespace was renamed or turned off, any agent may keep the key */

static ngx_uint_t
ngx_http_a2a_key_fate(ngx_http_a2a_main_conf_t *amcf,
                      ngx_http_a2a_space_t *space, ngx_http_a2a_key_t *key)
{
    ngx_uint_t             i, fate;
    ngx_http_a2a_space_t **spaces = amcf->spaces.elts;

    fate = ngx_http_a2a_key_fate_among(&amcf->agents, key);

    for (i = 0; fate != NGX_HTTP_A2A_KEY_GONE && i < amcf->spaces.nelts; i++) {
        if (ngx_http_a2a_equal(&spaces[i]->name, &space->name)) {
            fate = ngx_http_a2a_key_fate_among(&spaces[i]->agents, key);

            return fate == NGX_HTTP_A2A_KEY_GONE ? NGX_HTTP_A2A_KEY_MOVED
                                                 : fate;
        }
    }

    return fate;
}


ngx_int_t
ngx_http_a2a_revoke_keys(ngx_cycle_t *cycle)
{
    ngx_uint_t                i, fate;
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

            fate = amcf ? ngx_http_a2a_key_fate(amcf, agents[i]->space, key)
                        : NGX_HTTP_A2A_KEY_GONE;

            if (fate != NGX_HTTP_A2A_KEY_KEPT) {
                ngx_http_a2a_host_revoke(old, agents[i]->space, key, fate);
            }
        }
    }

    if (amcf) {
        ngx_http_a2a_host_skip_revocations(amcf);
    }

    return NGX_OK;
}
