
/* What a Redis Cluster says of where its slots are. */


#include "fuzz.h"
#include "store/redis/ngx_http_a2a_redis.h"


#define FUZZ_SPACES 3

#define NODE(len, host) "*3\r\n$" #len "\r\n" host "\r\n:7000\r\n$2\r\nid\r\n"


/* each reply follows its receiver: a namespace's number, or 3 for the finder */
/* clang-format off */
static ngx_str_t cluster_seeds[] = {
    SEED("\3*2\r\n"
         "*4\r\n:0\r\n:5000\r\n" NODE(8, "10.0.0.1") NODE(3, "::1")
         "*4\r\n:5001\r\n:16383\r\n" NODE(6, "A.test") NODE(0, "")),
    SEED("\3*1\r\n*3\r\n:0\r\n:9000\r\n" NODE(1, "?") "\3*0\r\n"),
    SEED("\3-NOPERM no\r\n" "\0-MOVED 1 :7001\r\n" "\1-MOVED 1 ::1:7001\r\n"
         "\2-MOVED 1 a.test:7000\r\n" "\1-MOVED 1 A.test:7000\r\n"),
    SEED("\0-ASK 1 10.0.0.1:7000\r\n" "\0-CLUSTERDOWN no\r\n" "\0-TRYAGAIN\r\n"
         "\0*2\r\n$0\r\n\r\n$0\r\n\r\n"),
};
/* clang-format on */


static void
fuzz_notified(ngx_http_a2a_space_t *space, ngx_str_t *id)
{
}


static void
fuzz_check_shards(ngx_http_a2a_redis_t *redis)
{
    ngx_uint_t                   i, j, n;
    ngx_http_a2a_redis_shard_t  *shard, *other;
    ngx_http_a2a_redis_server_t *primary;

    for (i = 0; i < FUZZ_SPACES; i++) {
        shard = &redis->shards[i];
        primary = &shard->primary.server;

        for (n = 0, j = 0; j < FUZZ_SPACES; j++) {
            other = redis->spaces[j].shard;
            n += (other == shard);

            CHECK(other == shard || shard->nspaces == 0
                  || !ngx_http_a2a_redis_is_at(&other->primary.server,
                                               &primary->host, primary->port));
        }

        CHECK_INT(shard->nspaces, n);
        CHECK(n == 0 || ngx_http_a2a_redis_port(&primary->host, primary->port));
        CHECK_INT(shard->commands.timer.timer_set, n != 0);
    }
}


/* No timer is run, so nothing is looked up and no socket is opened. */

FUZZ(cluster)
{
    void                      *reply;
    ngx_uint_t                 i, to;
    redisReader               *reader;
    ngx_cycle_t                cycle = { .pool = unit_pool };
    ngx_http_a2a_redis_t       redis = { .cluster = 1, .nspaces = FUZZ_SPACES };
    ngx_http_a2a_space_t       space = { .store = &redis.store };
    ngx_http_a2a_redis_space_t spaces[FUZZ_SPACES] = {
        { .space = &space,
          .prefix = ngx_string(NGX_HTTP_A2A_REDIS_PREFIX "{a}:") },
        { .space = &space,
          .prefix = ngx_string(NGX_HTTP_A2A_REDIS_PREFIX "{b}:") },
        { .space = &space,
          .prefix = ngx_string(NGX_HTTP_A2A_REDIS_PREFIX "{c}:") },
    };
    ngx_http_a2a_redis_server_t seed = { .host = ngx_string("a.test"),
                                         .port = 7000 };

    static ngx_http_a2a_redis_node_t *nodes;

    (void) ngx_event_timer_init(unit_log);
    ngx_queue_init(&ngx_posted_events);

    space.name = seed.name = seed.host;

    redis.store.data = &redis;
    redis.store.notify = fuzz_notified;
    redis.urls.elts = &seed;
    redis.urls.nelts = 1;
    redis.spaces = spaces;
    redis.flush.log = unit_log;
    redis.finder.nodes = nodes;

    ngx_http_a2a_redis_finder_init(&redis);
    CHECK_INT(ngx_http_a2a_redis_shards_init(&cycle, &redis), NGX_OK);

    for (i = 0; i < FUZZ_SPACES; i++) {
        ngx_queue_init(&spaces[i].requests);
        spaces[i].down = 1;
    }

    reader = ngx_http_a2a_redis_reader();

    while (input.len && reader->err == 0) {
        to = fuzz_byte(&input) % (FUZZ_SPACES + 1);
        reply = NULL;

        while (input.len && reply == NULL && reader->err == 0) {
            (void) redisReaderFeed(reader, (char *) input.data++, 1);
            (void) redisReaderGetReply(reader, &reply);
            input.len--;
        }

        if (reply == NULL) {
            break;
        }

        if (to == FUZZ_SPACES) {
            redis.finder.link.reply(&redis.finder.link, reply);

        } else {
            (void) ngx_http_a2a_redis_cluster_answered(&spaces[to], reply);
        }

        freeReplyObject(reply);
        fuzz_check_shards(&redis);
    }

    redisReaderFree(reader);

    /* they are in the cycle's pool */
    nodes = redis.finder.nodes;
}
