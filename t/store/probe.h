
#ifndef _PROBE_H_INCLUDED_
#define _PROBE_H_INCLUDED_


#include "store/ngx_http_a2a_store.h"


/* a test rig has no better answer to a failure than an alert in the log */
#define REQUIRE(condition) ((condition) ? (void) 0 : abort())

#define FLAG(json, name) json_is_true(json_object_get(json, name))


void   *probe_alloc(ngx_pool_t *pool, size_t size);
json_t *probe_encode(ngx_str_t *s);

/* an operation's inputs from JSON, and its outputs as JSON */
void    probe_fill(ngx_http_a2a_op_t *op, json_t *json);
json_t *probe_result(ngx_http_a2a_op_t *op);

/* dies with the memory store's lock, and perhaps with its slab in ruins */
void probe_crash(ngx_http_a2a_store_t *store, ngx_uint_t dirty);

/* moves the memory store's clock on, and checks its indexes */
void probe_audit(ngx_http_a2a_store_t *store, json_int_t later);


#endif /* _PROBE_H_INCLUDED_ */
