
/*
 * Who is calling, and what they may do.  conf/ sets up the keys and the
 * identity in the cycle's pool.
 */


#ifndef _NGX_HTTP_A2A_ACCESS_H_INCLUDED_
#define _NGX_HTTP_A2A_ACCESS_H_INCLUDED_


#include "base/ngx_http_a2a_agent.h"
#include "base/ngx_http_a2a_error.h"


/* the longest name of a key or an identity */
#define NGX_HTTP_A2A_CALLER_MAX 240


/* keys by their digest */
struct ngx_http_a2a_keyring_s {
    ngx_rbtree_t      tree;
    ngx_rbtree_node_t sentinel;
};


typedef struct {
    ngx_str_node_t     node;
    ngx_http_a2a_key_t key;
} ngx_http_a2a_ring_key_t;


struct ngx_http_a2a_identity_s {
    ngx_http_complex_value_t name;
    ngx_http_complex_value_t scope; /* empty: that of the grant */
    ngx_http_a2a_grant_t     grant;

    /* the index of $remote_user */
    ngx_int_t remote_user;
};


typedef enum {
    NGX_HTTP_A2A_ENDPOINT = 0,
    NGX_HTTP_A2A_MANAGEMENT
} ngx_http_a2a_surface_e;


#define ngx_http_a2a_only_reads(r)                                             \
    ((r)->method & (NGX_HTTP_GET | NGX_HTTP_HEAD | NGX_HTTP_OPTIONS))

#define ngx_http_a2a_knows_callers(access)                                     \
    ((access)->keys != NULL || (access)->identity != NULL                      \
     || (access)->issuers != NULL)


void                ngx_http_a2a_keyring_add(ngx_http_a2a_keyring_t  *ring,
                                             ngx_http_a2a_ring_key_t *entry);
ngx_http_a2a_key_t *ngx_http_a2a_keyring_find(ngx_http_a2a_keyring_t *ring,
                                              u_char                 *digest);

/* NGX_DECLINED if "name" is no scope */
ngx_int_t ngx_http_a2a_scope(ngx_str_t *name, ngx_uint_t *scope);

/* "KIND:NAME", in the pool */
ngx_int_t ngx_http_a2a_owner(ngx_pool_t *pool, const char *kind,
                             ngx_str_t *name, ngx_str_t *owner);

/*
 * The name that a request's bearer alone gives it, before nginx's access rules
 * have run; empty if there is none.
 */
ngx_int_t ngx_http_a2a_early_name(ngx_http_request_t   *r,
                                  ngx_http_a2a_agent_t *agent, ngx_str_t *name);

/* whether Authorization has a key or a token, valid or not */
ngx_uint_t ngx_http_a2a_shows_secret(ngx_http_request_t *r);

/*
 * Whether the request's token may pass once its issuer's keys are fetched,
 * which this sets off.  Nothing announces the end, so ask again.
 */
ngx_uint_t ngx_http_a2a_awaits_keys(ngx_http_request_t   *r,
                                    ngx_http_a2a_agent_t *agent);

/*
 * Fills "out", from the request's pool, or refuses as UNAUTHORIZED or
 * FORBIDDEN, or as UNAVAILABLE while a token's issuer has no keys.  A
 * cross-site request that relies on an identity is refused too. Whether the
 * caller may do the operation is left to those who know which it is.
 */
ngx_int_t ngx_http_a2a_authenticate(ngx_http_request_t    *r,
                                    ngx_http_a2a_agent_t  *agent,
                                    ngx_uint_t             surface,
                                    ngx_http_a2a_caller_t *out,
                                    ngx_http_a2a_error_t  *err);

/* an agent's "readmit"; NGX_DECLINED if the caller may no longer send */
ngx_int_t ngx_http_a2a_readmit(ngx_http_a2a_agent_t  *agent,
                               ngx_http_a2a_caller_t *caller);


/* site.c */

/* whether the client is on this machine, and not a proxy for somebody else */
ngx_uint_t ngx_http_a2a_is_local_client(ngx_http_request_t *r);

/*
 * Whether there is an Origin, and it is not known to be the agent's own.  After
 * DNS rebinding a page is of the same origin, so the Host must be ours too.
 */
ngx_uint_t ngx_http_a2a_has_foreign_origin(ngx_http_request_t   *r,
                                           ngx_http_a2a_agent_t *agent);


/* revocation.c; the module's init_module, when a reload can no longer fail */

ngx_int_t ngx_http_a2a_revoke_keys(ngx_cycle_t *cycle);


/* identity.c */

/* in postconfiguration; lets an identity know whether auth_basic has passed */
ngx_int_t ngx_http_a2a_watch_passwords(ngx_conf_t *cf);

/* NGX_DECLINED if nginx has established none */
ngx_int_t ngx_http_a2a_identity_read(ngx_http_request_t      *r,
                                     ngx_http_a2a_identity_t *identity,
                                     ngx_str_t *name, ngx_str_t *scope);


#endif /* _NGX_HTTP_A2A_ACCESS_H_INCLUDED_ */
