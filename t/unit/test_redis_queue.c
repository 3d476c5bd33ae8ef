
#include "unit.h"
#include "store/redis/ngx_http_a2a_redis.h"


/* NULL if it has been refused */

static ngx_http_a2a_op_t *
put(ngx_http_a2a_space_t *space, ngx_str_t value)
{
    ngx_http_a2a_op_t *op =
        ngx_http_a2a_op(space, unit_pool, NGX_HTTP_A2A_OP_PUT);

    op->put.key = unit_str("key");
    op->put.value = value;

    ngx_http_a2a_store_submit(op);

    return op->pending ? op : NULL;
}


TEST(a_namespace_that_fills_the_queue_leaves_another_its_share)
{
    ngx_uint_t i;
    ngx_str_t  half = { 64 * 1024 * 1024, NULL };

    static ngx_http_a2a_redis_t       redis;
    static ngx_http_a2a_space_t       spaces[2];
    static ngx_http_a2a_redis_space_t queues[2];
    static ngx_http_a2a_stats_t       stats;

    (void) ngx_event_timer_init(unit_log);
    ngx_queue_init(&ngx_posted_events);

    ngx_http_a2a_redis_init_store(&redis);
    ngx_http_a2a_buf_init(&redis.fields, unit_pool, 64, 1024);

    redis.spaces = queues;
    redis.nspaces = 2;
    redis.flush.log = redis.exit_timer.log = unit_log;

    for (i = 0; i < 2; i++) {
        spaces[i].store = &redis.store;
        spaces[i].stats = &stats;
        spaces[i].index = i;
        queues[i].space = &spaces[i];
        ngx_queue_init(&queues[i].requests);
    }

    half.data = calloc(1, half.len);

    CHECK(put(&spaces[0], half) && put(&spaces[0], half));
    CHECK(!put(&spaces[0], unit_str("small")));

    CHECK(put(&spaces[1], half));
    CHECK(!put(&spaces[1], unit_str("small")));

    free(half.data);

    ngx_http_a2a_redis_requeue(&queues[0], 1);
    CHECK(put(&spaces[1], unit_str("small")));

    ngx_http_a2a_redis_requeue(&queues[1], 1);
    CHECK_INT(redis.queued + queues[0].queued + queues[1].queued, 0);
}
