
/* Why a request is refused.  Each dialect has its own code for a kind. */


#ifndef _NGX_HTTP_A2A_ERROR_H_INCLUDED_
#define _NGX_HTTP_A2A_ERROR_H_INCLUDED_


#include "base/ngx_http_a2a.h"


typedef enum {
    NGX_HTTP_A2A_ERR_NONE = 0,
    NGX_HTTP_A2A_ERR_PARSE,
    NGX_HTTP_A2A_ERR_REQUEST,
    NGX_HTTP_A2A_ERR_METHOD,
    NGX_HTTP_A2A_ERR_PARAMS,
    NGX_HTTP_A2A_ERR_INTERNAL,
    NGX_HTTP_A2A_ERR_NOT_FOUND,
    NGX_HTTP_A2A_ERR_NOT_CANCELABLE,
    NGX_HTTP_A2A_ERR_NO_PUSH,
    NGX_HTTP_A2A_ERR_UNSUPPORTED,
    NGX_HTTP_A2A_ERR_CONTENT_TYPE, /* of the HTTP request */
    NGX_HTTP_A2A_ERR_MEDIA_TYPE,   /* of a part */
    NGX_HTTP_A2A_ERR_NO_EXTENDED_CARD,
    NGX_HTTP_A2A_ERR_EXTENSION, /* a required one was not asked for */
    NGX_HTTP_A2A_ERR_VERSION,
    NGX_HTTP_A2A_ERR_UNKNOWN_SKILL,
    NGX_HTTP_A2A_ERR_CONFLICT,  /* an idempotency key with another body */
    NGX_HTTP_A2A_ERR_TOO_LARGE, /* past a2a_task_max_size */

    /* these have the same HTTP status in every dialect */
    NGX_HTTP_A2A_ERR_UNAUTHORIZED, /* 401 */
    NGX_HTTP_A2A_ERR_FORBIDDEN,    /* 403 */
    NGX_HTTP_A2A_ERR_BUSY,         /* 429: the caller's own limit */
    NGX_HTTP_A2A_ERR_UNAVAILABLE,  /* 503: the store, or a limit of the host */
    NGX_HTTP_A2A_ERR_DISABLED      /* 503 */
} ngx_http_a2a_error_e;


/* holds its own text, so that reporting a failure cannot fail */
typedef struct {
    ngx_uint_t kind;
    uint32_t   state; /* of the task that could not be canceled */

    /* both are cleared with each new error, so set them afterwards */
    unsigned retry_after:31; /* seconds, for a 429 or a 503; 0: one */
    unsigned of_token:1;     /* the text says why a JWT is refused */

    size_t len;
    u_char text[256];
} ngx_http_a2a_error_t;


/* fills "err" by ngx_sprintf() formats, cut to fit, and returns NGX_ERROR */
ngx_int_t ngx_http_a2a_error(ngx_http_a2a_error_t *err, ngx_uint_t kind,
                             const char *fmt, ...);

#define ngx_http_a2a_no_memory(err)                                            \
    ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_INTERNAL, "Out of memory")


#endif /* _NGX_HTTP_A2A_ERROR_H_INCLUDED_ */
