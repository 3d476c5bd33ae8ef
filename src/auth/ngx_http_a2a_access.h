
/* An agent's access rules, as conf/ sets them up in the cycle's pool. */


#ifndef _NGX_HTTP_A2A_ACCESS_H_INCLUDED_
#define _NGX_HTTP_A2A_ACCESS_H_INCLUDED_


#include "http/ngx_http_a2a_http.h"


/* the longest name of a key or an identity */
#define NGX_HTTP_A2A_CALLER_MAX 240


/* keys by their digest */
typedef struct {
    ngx_rbtree_t      tree;
    ngx_rbtree_node_t sentinel;
} ngx_http_a2a_keyring_t;


typedef struct {
    ngx_str_node_t     node;
    ngx_http_a2a_key_t key;
} ngx_http_a2a_ring_key_t;


typedef struct {
    ngx_http_complex_value_t name;
    ngx_http_complex_value_t scope;

    /* the index of $remote_user */
    ngx_int_t remote_user;
} ngx_http_a2a_identity_t;


struct ngx_http_a2a_access_s {
    ngx_http_a2a_keyring_t  *keys;     /* or NULL */
    ngx_http_a2a_identity_t *identity; /* or NULL */
    ngx_flag_t               require_key;
    ngx_flag_t               require_login;
};


#define ngx_http_a2a_knows_callers(access)                                     \
    ((access)->keys != NULL || (access)->identity != NULL)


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
ngx_int_t ngx_http_a2a_early_name(ngx_http_request_t *r, ngx_str_t *name);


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
