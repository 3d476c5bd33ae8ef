
/* Files on their way to a model: text is decoded, and images are labeled. */


#ifndef _NGX_HTTP_A2A_LLM_FILES_H_INCLUDED_
#define _NGX_HTTP_A2A_LLM_FILES_H_INCLUDED_


#include "base/ngx_http_a2a_error.h"
#include "base/ngx_http_a2a_model.h"


/* refuses a send with a file that no model can be given */
ngx_int_t ngx_http_a2a_llm_files_check(ngx_http_a2a_input_t *input,
                                       ngx_http_a2a_error_t *err);

/*
 * A copy of the input's messages in which every file is an image.  It is in
 * "pool", and points into the input, which is not changed.
 */
ngx_int_t ngx_http_a2a_llm_files(ngx_pool_t *pool, ngx_http_a2a_input_t *input,
                                 ngx_http_a2a_message_t **messages,
                                 ngx_http_a2a_error_t    *err);

/* turns a "data:" URL into its bytes, and gives those their true media type */
void ngx_http_a2a_llm_image(ngx_http_a2a_part_t *part);


#endif /* _NGX_HTTP_A2A_LLM_FILES_H_INCLUDED_ */
