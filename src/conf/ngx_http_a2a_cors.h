
/* a2a_cors: lets pages of other origins call an agent. */


#ifndef _NGX_HTTP_A2A_CORS_H_INCLUDED_
#define _NGX_HTTP_A2A_CORS_H_INCLUDED_


#include "conf/ngx_http_a2a_conf.h"


char *ngx_http_a2a_cors_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);

/* in postconfiguration; does nothing unless an agent has the directive */
ngx_int_t ngx_http_a2a_cors_init(ngx_conf_t               *cf,
                                 ngx_http_a2a_main_conf_t *amcf);


#endif /* _NGX_HTTP_A2A_CORS_H_INCLUDED_ */
