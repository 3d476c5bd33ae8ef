
/*
 * What the workers of one nginx share whatever the store is, in a zone that
 * outlives reloads.  Nothing in it points to anything else, so a worker that
 * dies mid-update can leave a figure off but nothing broken.
 */


#ifndef _NGX_HTTP_A2A_HOST_H_INCLUDED_
#define _NGX_HTTP_A2A_HOST_H_INCLUDED_


#include "base/ngx_http_a2a_agent.h"


/*
 * Asks for a block of the zone, which is zeroed when first made and found
 * again, by its name and size, after a reload.  "slot" is the address of a
 * pointer, which is set once the configuration is loaded.
 */
ngx_int_t ngx_http_a2a_host_block(ngx_conf_t *cf, const char *kind,
                                  ngx_str_t *name, size_t size, void *slot);

/* for short updates of blocks that atomics cannot express */
void ngx_http_a2a_host_lock(void);
void ngx_http_a2a_host_unlock(void);


/*
 * Gauges count what is under way on this host, such as running tasks.  Each
 * worker has its own entry for a key, which is dropped if the worker dies.
 */

typedef struct ngx_http_a2a_gauge_s ngx_http_a2a_gauge_t;

uint64_t ngx_http_a2a_gauge_key(const char *kind, ngx_str_t *space,
                                ngx_str_t *name);

/* returns what to pass to ngx_http_a2a_gauge_drop(), which may be NULL */
ngx_http_a2a_gauge_t *ngx_http_a2a_gauge_add(uint64_t key);
void                  ngx_http_a2a_gauge_drop(ngx_http_a2a_gauge_t *gauge);
ngx_uint_t            ngx_http_a2a_gauge_sum(uint64_t key);


/*
 * Keys that a reload has taken away.  The master records them in the zone of
 * the old configuration, so that its exiting workers stop accepting them.
 */

typedef enum {
    NGX_HTTP_A2A_KEY_GONE = 0, /* no agent has it */
    NGX_HTTP_A2A_KEY_MOVED,    /* only other namespaces have it */
    NGX_HTTP_A2A_KEY_LOWERED,  /* it may no longer follow everyone's tasks */
    NGX_HTTP_A2A_KEY_KEPT
} ngx_http_a2a_key_change_e;

void ngx_http_a2a_host_revoke(ngx_http_a2a_main_conf_t *amcf,
                              ngx_http_a2a_space_t     *space,
                              ngx_http_a2a_key_t *key, ngx_uint_t change);

/* makes a new configuration's workers ignore the revocations so far */
void ngx_http_a2a_host_skip_revocations(ngx_http_a2a_main_conf_t *amcf);

/* these cover the time since this worker's configuration was loaded */
ngx_uint_t ngx_http_a2a_host_revocations(void);
ngx_uint_t ngx_http_a2a_host_is_revoked(ngx_http_a2a_space_t *space,
                                        ngx_http_a2a_key_t   *key);


ngx_int_t ngx_http_a2a_host_init_conf(ngx_conf_t *cf);
void      ngx_http_a2a_host_init_worker(ngx_cycle_t *cycle);

/* drops the gauge entries of dead workers */
void ngx_http_a2a_host_sweep(void);


#endif /* _NGX_HTTP_A2A_HOST_H_INCLUDED_ */
