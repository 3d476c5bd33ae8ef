
/* The SKILL.md of each entry of the catalogue. */

#include "http/ngx_http_a2a_http.h"


void
ngx_http_a2a_skill_page_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_http_a2a_reply_error(ctx, NGX_HTTP_NOT_FOUND, "No such skill page");
}
