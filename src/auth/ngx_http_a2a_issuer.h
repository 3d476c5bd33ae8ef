
/* Private to issuer.c and fetch.c. */


#ifndef _NGX_HTTP_A2A_ISSUER_H_INCLUDED_
#define _NGX_HTTP_A2A_ISSUER_H_INCLUDED_


#include "auth/ngx_http_a2a_jwt.h"


/* the longest time between fetches */
#define NGX_HTTP_A2A_FETCH_REFRESH 300000

#define NGX_HTTP_A2A_TROUBLE_MAX 180


typedef struct ngx_http_a2a_shared_keys_s ngx_http_a2a_shared_keys_t;


struct ngx_http_a2a_key_source_s {
    ngx_http_a2a_issuer_t      *issuer;
    ngx_http_a2a_shared_keys_t *shared;
    ngx_http_a2a_agent_t *agent; /* the first that is enabled; else NULL */

    ngx_http_a2a_target_t *target;
    ngx_str_t              jwks;   /* as written; empty for discovery */
    ngx_msec_t             loaded; /* when the configuration was */

    /* for discovery only: the documents' paths, and a way to other hosts */
    ngx_str_t             paths[2];
    ngx_http_a2a_url_t    url;
    ngx_http_a2a_guard_t *guard;

    ngx_event_t timer;
    ngx_msec_t  awaited; /* when a request last waited */

    /* this worker's fetch, if the pool is not NULL */
    ngx_pool_t *pool;
    ngx_uint_t  number;
    ngx_uint_t  path;
    ngx_uint_t  timed_out;
};


/* issuer.c */

/* a set in a pool of its own, or NULL and why */
ngx_http_a2a_keyset_t *ngx_http_a2a_issuer_read(
    ngx_http_a2a_key_source_t *source, ngx_str_t *text, const char **why);

/*
 * Ends the fetch and destroys its pool.  "keys" is the set's text; or NULL, and
 * then "trouble" is the cause.
 */
void ngx_http_a2a_fetch_end(ngx_http_a2a_key_source_t *source, ngx_str_t *keys,
                            ngx_msec_t refresh, u_char *trouble);


/* fetch.c */

ngx_int_t ngx_http_a2a_discovery_init(ngx_conf_t                *cf,
                                      ngx_http_a2a_key_source_t *source);

/* without a pool it ends at once */
void ngx_http_a2a_fetch_start(ngx_http_a2a_key_source_t *source);


#endif /* _NGX_HTTP_A2A_ISSUER_H_INCLUDED_ */
