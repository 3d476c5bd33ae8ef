
/* What every file of the module includes: libraries and forward types. */


#ifndef _NGX_HTTP_A2A_H_INCLUDED_
#define _NGX_HTTP_A2A_H_INCLUDED_


#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>

#include <jansson.h>


#define NGX_HTTP_A2A_VERSION "0.2.0"


typedef struct ngx_http_a2a_agent_s    ngx_http_a2a_agent_t;
typedef struct ngx_http_a2a_key_s      ngx_http_a2a_key_t;
typedef struct ngx_http_a2a_provider_s ngx_http_a2a_provider_t;
typedef struct ngx_http_a2a_push_s     ngx_http_a2a_push_t;
typedef struct ngx_http_a2a_run_s      ngx_http_a2a_run_t;
typedef struct ngx_http_a2a_skill_s    ngx_http_a2a_skill_t;
typedef struct ngx_http_a2a_store_s    ngx_http_a2a_store_t;
typedef struct ngx_http_a2a_target_s   ngx_http_a2a_target_t;


/* milliseconds since the epoch */
typedef int64_t ngx_http_a2a_time_t;

/* ten-billionths of a dollar, the finest that gateways report */
typedef int64_t ngx_http_a2a_money_t;

#define NGX_HTTP_A2A_DOLLAR INT64_C(10000000000)

/* for a cost, a count of tokens or any other figure that was not measured */
#define NGX_HTTP_A2A_UNKNOWN (-1)


extern ngx_module_t ngx_http_a2a_module;


#endif /* _NGX_HTTP_A2A_H_INCLUDED_ */
