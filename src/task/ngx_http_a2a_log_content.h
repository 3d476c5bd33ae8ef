
/* Private to task/. */


#ifndef _NGX_HTTP_A2A_LOG_CONTENT_H_INCLUDED_
#define _NGX_HTTP_A2A_LOG_CONTENT_H_INCLUDED_


#include "base/ngx_http_a2a_model.h"


/*
 * Adds a task's messages and answer to an open line of a2a_log, cut so that
 * the buffer has at most "most" bytes if it can.  "log" is NULL if it is lost.
 */
void ngx_http_a2a_log_content(ngx_http_a2a_buf_t *b, size_t most,
                              ngx_http_a2a_head_t *head, ngx_str_t *log);


#endif /* _NGX_HTTP_A2A_LOG_CONTENT_H_INCLUDED_ */
