
/* Joins the Lua files into the one script that Redis runs. */


#include "store/redis/ngx_http_a2a_redis.h"

#include <ngx_sha1.h>


typedef struct {
    const char   *name;
    const u_char *text;
} ngx_http_a2a_redis_part_t;


static const u_char ngx_http_a2a_redis_batch_lua[] = {
#include "batch.lua.inc"
    0
};

static const u_char ngx_http_a2a_redis_budget_lua[] = {
#include "budget.lua.inc"
    0
};

static const u_char ngx_http_a2a_redis_hooks_lua[] = {
#include "hooks.lua.inc"
    0
};

static const u_char ngx_http_a2a_redis_index_lua[] = {
#include "index.lua.inc"
    0
};

static const u_char ngx_http_a2a_redis_keep_lua[] = {
#include "keep.lua.inc"
    0
};

static const u_char ngx_http_a2a_redis_ledger_lua[] = {
#include "ledger.lua.inc"
    0
};

static const u_char ngx_http_a2a_redis_list_lua[] = {
#include "list.lua.inc"
    0
};

static const u_char ngx_http_a2a_redis_poll_lua[] = {
#include "poll.lua.inc"
    0
};

static const u_char ngx_http_a2a_redis_rights_lua[] = {
#include "rights.lua.inc"
    0
};

static const u_char ngx_http_a2a_redis_room_lua[] = {
#include "room.lua.inc"
    0
};

static const u_char ngx_http_a2a_redis_task_lua[] = {
#include "task.lua.inc"
    0
};

static const u_char ngx_http_a2a_redis_values_lua[] = {
#include "values.lua.inc"
    0
};


static const ngx_http_a2a_redis_part_t ngx_http_a2a_redis_parts[] = {
    { "budget", ngx_http_a2a_redis_budget_lua },
    { "hooks", ngx_http_a2a_redis_hooks_lua },
    { "index", ngx_http_a2a_redis_index_lua },
    { "keep", ngx_http_a2a_redis_keep_lua },
    { "ledger", ngx_http_a2a_redis_ledger_lua },
    { "list", ngx_http_a2a_redis_list_lua },
    { "poll", ngx_http_a2a_redis_poll_lua },
    { "rights", ngx_http_a2a_redis_rights_lua },
    { "room", ngx_http_a2a_redis_room_lua },
    { "task", ngx_http_a2a_redis_task_lua },
    { "values", ngx_http_a2a_redis_values_lua },
    { NULL, NULL }
};


/* each file becomes a function, so a call pays only for the parts it uses */

ngx_int_t
ngx_http_a2a_redis_script(ngx_conf_t *cf, ngx_http_a2a_redis_t *redis)
{
    u_char                           digest[20];
    ngx_sha1_t                       sha1;
    ngx_http_a2a_buf_t               b;
    const ngx_http_a2a_redis_part_t *part;

    ngx_http_a2a_buf_init(&b, cf->pool, 65536, NGX_HTTP_A2A_REDIS_MAX);

    ngx_http_a2a_buf_literal(&b, "return (function(...) ");
    ngx_http_a2a_buf_add(&b, ngx_http_a2a_redis_batch_lua,
                         sizeof(ngx_http_a2a_redis_batch_lua) - 1);
    ngx_http_a2a_buf_literal(&b, "end)({\n");

    for (part = ngx_http_a2a_redis_parts; part->name; part++) {
        ngx_http_a2a_buf_printf(&b, "%s = function(...) ", part->name);
        ngx_http_a2a_buf_add(&b, part->text, ngx_strlen(part->text));
        ngx_http_a2a_buf_literal(&b, "end,\n");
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
