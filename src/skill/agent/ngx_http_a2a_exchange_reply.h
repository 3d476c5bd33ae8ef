
/* What exchange.c, which sends a request, shares with exchange_reply.c. */


#ifndef _NGX_HTTP_A2A_EXCHANGE_REPLY_H_INCLUDED_
#define _NGX_HTTP_A2A_EXCHANGE_REPLY_H_INCLUDED_


#include "skill/agent/ngx_http_a2a_exchange.h"


/* a task's JSON is longer than its log, the more so where text is escaped */
#define ngx_http_a2a_exchange_max(x) (4 * (x)->agent->task_max_size + 65536)

/* notes the first failure of an operation, and is NGX_ERROR */
#define ngx_http_a2a_exchange_fail(x, outcome, ...)                            \
    ((x)->result ? NGX_ERROR                                                   \
                 : ((x)->result = NGX_HTTP_A2A_EXCHANGE_##outcome,             \
                    ngx_http_a2a_error(&(x)->error, NGX_HTTP_A2A_ERR_NONE,     \
                                       __VA_ARGS__)))


/* the call's handlers; its data is the exchange */
ngx_int_t ngx_http_a2a_exchange_header(ngx_http_a2a_call_t *call);
void      ngx_http_a2a_exchange_done(ngx_http_a2a_call_t *call);


#endif /* _NGX_HTTP_A2A_EXCHANGE_REPLY_H_INCLUDED_ */
