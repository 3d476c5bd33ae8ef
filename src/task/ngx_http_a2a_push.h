
/* Webhooks: what may be registered, and delivery from the due queue. */


#ifndef _NGX_HTTP_A2A_PUSH_H_INCLUDED_
#define _NGX_HTTP_A2A_PUSH_H_INCLUDED_


#include "base/ngx_http_a2a_error.h"
#include "store/ngx_http_a2a_store.h"


/* sets the pointer at cmd->offset (NGX_CONF_UNSET_PTR before); NULL for off */
char *ngx_http_a2a_push_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);

/* checks a caller's webhook, resolving nothing; also that push is on */
ngx_int_t ngx_http_a2a_push_check(ngx_http_a2a_agent_t *agent,
                                  ngx_http_a2a_hook_t  *hook,
                                  ngx_http_a2a_error_t *err);

/* how many more deliveries this worker will take on */
ngx_uint_t ngx_http_a2a_push_room(void);

/* takes a claimed item, copying it, and acknowledges it when done */
void ngx_http_a2a_push_deliver(ngx_http_a2a_space_t *space,
                               ngx_http_a2a_due_t   *due);

/* worker_shutdown_timeout has passed: hands back the deliveries under way */
void ngx_http_a2a_push_abort(void);


#endif /* _NGX_HTTP_A2A_PUSH_H_INCLUDED_ */
