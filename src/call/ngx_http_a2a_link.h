
/* What a reply says, held against the target that it came from. */


#ifndef _NGX_HTTP_A2A_LINK_H_INCLUDED_
#define _NGX_HTTP_A2A_LINK_H_INCLUDED_


#include "call/ngx_http_a2a_call.h"


/* a URL's scheme, host and port, as configured, or a local URI's path */
ngx_str_t ngx_http_a2a_target_origin(ngx_http_a2a_target_t *target);

/*
 * Turns a URL in the call's reply into the "uri" of another call to the same
 * target, in the call's pool.  Returns as ngx_http_a2a_url_parse() does.  That
 * a local URI stays in its location is for the next call's "location" to check.
 */
const char *ngx_http_a2a_call_link(ngx_http_a2a_call_t *call,
                                   const ngx_str_t *link, ngx_str_t *uri);

/* the words for a URL that leaves its location */
extern const char ngx_http_a2a_link_leaves[];

/*
 * As ngx_http_a2a_redact(), for all the secrets that the call carried: its key,
 * and the credentials and the parameters in the target's URL.
 */
size_t ngx_http_a2a_call_redact(ngx_http_a2a_call_t *call, u_char *dst,
                                size_t size, const ngx_str_t *src);


#endif /* _NGX_HTTP_A2A_LINK_H_INCLUDED_ */
