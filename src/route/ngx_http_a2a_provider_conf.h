
/* Between the files that read "a2a_provider" and "a2a_gateway". */


#ifndef _NGX_HTTP_A2A_PROVIDER_CONF_H_INCLUDED_
#define _NGX_HTTP_A2A_PROVIDER_CONF_H_INCLUDED_


#include "base/ngx_http_a2a_directive.h"
#include "route/ngx_http_a2a_provider.h"


/* "conf" is the provider */
char *ngx_http_a2a_provider_model(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);
char *ngx_http_a2a_provider_quota(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);

/* dollars for a million tokens; logs a mistake */
ngx_int_t ngx_http_a2a_conf_price(ngx_conf_t *cf, ngx_str_t *arg,
                                  ngx_http_a2a_money_t *price);

/* logs the mistake and returns NGX_ERROR */
ngx_int_t ngx_http_a2a_bad_parameter(ngx_conf_t *cf, ngx_str_t *arg,
                                     const char *expected);


#endif /* _NGX_HTTP_A2A_PROVIDER_CONF_H_INCLUDED_ */
