
/* Between the two halves of service skills. */


#ifndef _NGX_HTTP_A2A_SERVICE_H_INCLUDED_
#define _NGX_HTTP_A2A_SERVICE_H_INCLUDED_


#include "task/ngx_http_a2a_executor.h"


/* sets the call's handlers, which turn the reply into events and end the run */
ngx_int_t ngx_http_a2a_service_listen(ngx_http_a2a_run_t  *run,
                                      ngx_http_a2a_call_t *call);


#endif /* _NGX_HTTP_A2A_SERVICE_H_INCLUDED_ */
