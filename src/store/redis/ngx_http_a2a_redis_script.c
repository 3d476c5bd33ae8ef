
/* Joins the Lua files into the one script that Redis runs. */


#include "store/redis/ngx_http_a2a_redis.h"

#include <ngx_sha1.h>


/* in the order of ngx_http_a2a_redis_sources, after batch.lua */
static const char *ngx_http_a2a_redis_parts[] = { "budget", "hooks",    "index",
                                                  "ledger", "lifetime", "list",
                                                  "poll",   "rights",   "room",
                                                  "task",   "values",   NULL };

/* each ends in a null */
static const u_char ngx_http_a2a_redis_sources[] = {
#include "batch.lua.inc"
    0,
#include "budget.lua.inc"
    0,
#include "hooks.lua.inc"
    0,
#include "index.lua.inc"
    0,
#include "ledger.lua.inc"
    0,
#include "lifetime.lua.inc"
    0,
#include "list.lua.inc"
    0,
#include "poll.lua.inc"
    0,
#include "rights.lua.inc"
    0,
#include "room.lua.inc"
    0,
#include "task.lua.inc"
    0,
#include "values.lua.inc"
    0,
};


/* each file becomes a function, so a call pays only for the parts it uses */

ngx_int_t
ngx_http_a2a_redis_script(ngx_conf_t *cf, ngx_http_a2a_redis_t *redis)
{
    u_char             digest[20];
    ngx_sha1_t         sha1;
    ngx_http_a2a_buf_t b;
    const char        *text, **part;

    ngx_http_a2a_buf_init(&b, cf->pool, 65536, NGX_HTTP_A2A_REDIS_MAX);

    text = (const char *) ngx_http_a2a_redis_sources;

    ngx_http_a2a_buf_printf(&b, "return (function(...) %send)({\n", text);

    for (part = ngx_http_a2a_redis_parts; *part; part++) {
        text += ngx_strlen(text) + 1;

        ngx_http_a2a_buf_printf(&b, "%s = function(...) %send,\n", *part, text);
    }

    ngx_http_a2a_buf_literal(&b, "})\n");

    if (b.failed) {
        return NGX_ERROR;
    }

    redis->script = b.str;

    ngx_sha1_init(&sha1);
    ngx_sha1_update(&sha1, b.str.data, b.str.len);
    ngx_sha1_final(digest, &sha1);

    ngx_hex_dump(redis->script_sha, digest, sizeof(digest));

    return NGX_OK;
}
