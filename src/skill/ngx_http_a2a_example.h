
/* A value that fits a JSON Schema, to show how a skill is called. */


#ifndef _NGX_HTTP_A2A_EXAMPLE_H_INCLUDED_
#define _NGX_HTTP_A2A_EXAMPLE_H_INCLUDED_


#include "base/ngx_http_a2a_json.h"


/* "key" is as for the writer; an empty schema gives {} */
void ngx_http_a2a_schema_example(ngx_http_a2a_buf_t *b, const char *key,
                                 ngx_str_t *schema);


#endif /* _NGX_HTTP_A2A_EXAMPLE_H_INCLUDED_ */
