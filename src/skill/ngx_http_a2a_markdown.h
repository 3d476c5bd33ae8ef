
/* Markdown in which outside text stays text. */


#ifndef _NGX_HTTP_A2A_MARKDOWN_H_INCLUDED_
#define _NGX_HTTP_A2A_MARKDOWN_H_INCLUDED_


#include "base/ngx_http_a2a_buf.h"


/* on one line, and safe in a heading, a list item or a table's cell */
void ngx_http_a2a_markdown(ngx_http_a2a_buf_t *b, const ngx_str_t *text);

/* an array of ngx_str_t, or NULL, separated by commas */
void ngx_http_a2a_markdown_list(ngx_http_a2a_buf_t *b, ngx_array_t *items);

/* "$0.025", or "unknown" */
void ngx_http_a2a_markdown_money(ngx_http_a2a_buf_t  *b,
                                 ngx_http_a2a_money_t money);


#endif /* _NGX_HTTP_A2A_MARKDOWN_H_INCLUDED_ */
