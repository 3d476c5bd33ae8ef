
/*
 * The Redis store, private to this directory.
 *
 *   submit -> request -> queue -> batch -> "commands" link -> batch.lua
 *   notify <------------------------------- "notices" link <- PUBLISH
 *
 * The two links make a shard: a primary, for the namespaces that live on it.
 * Only a cluster has more than one.  With Sentinel or a cluster, the "finder"
 * link asks where the primaries are.
 *
 * Each namespace queues its requests in order and has one batch, a single
 * script call, in flight.  What is submitted meanwhile makes the next batch, so
 * batches grow with the load, and a refused one can be sent again with nothing
 * having overtaken it.
 */


#ifndef _NGX_HTTP_A2A_REDIS_H_INCLUDED_
#define _NGX_HTTP_A2A_REDIS_H_INCLUDED_


#include "base/ngx_http_a2a_buf.h"
#include "store/ngx_http_a2a_store.h"

#include <hiredis/hiredis.h>


/* opens every key and channel; the number is the version of the format */
#define NGX_HTTP_A2A_REDIS_PREFIX "a2a:1:"

#define NGX_HTTP_A2A_REDIS_ID_LEN   16
#define NGX_HTTP_A2A_REDIS_HOST_MAX 255

/* ms: how often an exiting worker looks at what waits, and its last wait */
#define NGX_HTTP_A2A_REDIS_TICK 1000

/* Redis's own limit on a string */
#define NGX_HTTP_A2A_REDIS_MAX (512 * 1024 * 1024)


typedef struct ngx_http_a2a_redis_s       ngx_http_a2a_redis_t;
typedef struct ngx_http_a2a_redis_link_s  ngx_http_a2a_redis_link_t;
typedef struct ngx_http_a2a_redis_shard_s ngx_http_a2a_redis_shard_t;


typedef struct {
    ngx_str_t name; /* for the log: no credentials */
    ngx_str_t host; /* null-terminated; empty for a Unix socket */
    in_port_t port;

    /* the address itself, or what the name stood for at load; perhaps none */
    ngx_addr_t *addrs;
    ngx_uint_t  naddrs;
    ngx_uint_t  named;

    ngx_str_t user;
    ngx_str_t password;
} ngx_http_a2a_redis_server_t;


/* a server that Redis has named, with room for its name and address */
typedef struct {
    ngx_http_a2a_redis_server_t server;
    ngx_addr_t                  addr;
    ngx_sockaddr_t              sockaddr;
    u_char                      host[NGX_HTTP_A2A_REDIS_HOST_MAX + 1];
    u_char name[NGX_HTTP_A2A_REDIS_HOST_MAX + sizeof("[]:65535")];
} ngx_http_a2a_redis_node_t;


/* what has been logged lately */
typedef struct {
    time_t     since;
    ngx_uint_t lines;
    uint32_t   hash; /* of the last line */
} ngx_http_a2a_redis_logged_t;


typedef void (*ngx_http_a2a_redis_link_pt)(ngx_http_a2a_redis_link_t *link);

/*
 * A connection that logs in and then passes replies on.  Its handlers may close
 * it, but open it only through ngx_http_a2a_redis_retry().
 */
struct ngx_http_a2a_redis_link_s {
    ngx_http_a2a_redis_t       *redis;
    ngx_http_a2a_redis_shard_t *shard; /* NULL for the finder */

    ngx_http_a2a_redis_link_pt start; /* it is time to open it */
    ngx_http_a2a_redis_link_pt opened;
    ngx_http_a2a_redis_link_pt failed; /* it is closed, and the cause logged */
    ngx_http_a2a_redis_link_pt
        silent; /* it is ready, and its timer has run out */
    void (*reply)(ngx_http_a2a_redis_link_t *link, redisReply *reply);

    ngx_http_a2a_redis_server_t *server;
    ngx_connection_t            *connection;
    ngx_resolver_ctx_t          *resolving;
    redisReader                 *reader;
    size_t                       received; /* since the last whole reply */

    ngx_http_a2a_buf_t out;
    size_t             sent;

    ngx_event_t timer;
    ngx_uint_t  login_replies; /* replies to the login that are still to come */
    ngx_uint_t  attempts;      /* picks among a name's addresses */
    ngx_msec_t  delay; /* before the next attempt; the owner zeroes it */

    /* keeps nginx's last error on the connection, as ": TEXT", for our log */
    ngx_log_t log;
    ngx_str_t error;
    u_char    error_text[256];

    ngx_http_a2a_redis_logged_t logged;

    unsigned ready:1;
    unsigned waiting:1;    /* for a reply, within the timeout */
    unsigned subscriber:1; /* is pinged when silent */
    unsigned timedout:1;   /* how it last failed */
    unsigned greeted:1;    /* the server has answered HELLO */
    unsigned lacks_cert:1; /* the server has asked for one in vain */
};


typedef struct ngx_http_a2a_redis_request_s ngx_http_a2a_redis_request_t;

struct ngx_http_a2a_redis_request_s {
    ngx_queue_t        queue;
    ngx_http_a2a_op_t *op; /* NULL once abandoned */
    size_t             len;
    size_t             fields; /* where those after the serial number start */
    ngx_uint_t maybe_applied;  /* times that it was sent and not answered */

    /* the charges that were added to this one, and end with it */
    ngx_http_a2a_redis_request_t *merged;

    unsigned durable:1;
    unsigned writes:1;
    unsigned sent:1; /* at least once */

    u_char data[]; /* its two arguments, as they are sent */
};


typedef struct {
    ngx_http_a2a_space_t *space;
    ngx_str_t             prefix;

    ngx_http_a2a_redis_shard_t *shard; /* changes only with nothing in flight */

    ngx_queue_t requests;
    size_t      queued; /* bytes */
    ngx_uint_t  nsent;  /* how many of the first ones are in flight */
    ngx_queue_t queue;  /* in its shard's "in_flight" */

    /* a charge that has never been sent, which later ones may be added to */
    ngx_http_a2a_redis_request_t *charge;

    ngx_msec_t sent;        /* when the last batch left */
    ngx_msec_t checked;     /* when a batch last checked its rights */
    ngx_uint_t connections; /* that it has had */
    ngx_uint_t exit_ticks;  /* of "exit_timer", since a batch last worked */

    /* while "stalled" */
    ngx_msec_t  stalled_at;
    ngx_msec_t  delay;
    ngx_event_t pause; /* no batch is sent while this timer is set */

    unsigned in_flight:1;
    unsigned down:1;        /* only durable requests wait */
    unsigned stalled:1;     /* a cluster turns its batches away */
    unsigned reconnected:1; /* after an outage or a broken connection, ever */
    unsigned full:1;    /* Redis refused the last batch for lack of memory */
    unsigned gave_up:1; /* nothing is durable any more */
} ngx_http_a2a_redis_space_t;


struct ngx_http_a2a_redis_shard_s {
    ngx_http_a2a_redis_node_t primary;
    ngx_uint_t nspaces; /* 0: it is closed, and free for another primary */

    ngx_http_a2a_redis_link_t commands;
    ngx_http_a2a_redis_link_t notices;

    ngx_queue_t in_flight;
    ngx_uint_t  attempts_left; /* to connect, before it is an outage */

    unsigned script_known:1;
    unsigned asking:1; /* "commands" waits for the finder's answer */
    unsigned found:1;  /* "primary" is news, and needs no asking */
};


typedef struct {
    ngx_http_a2a_redis_link_t link;
    ngx_http_a2a_redis_node_t
        node; /* that is being asked, unless a URL names it */

    ngx_uint_t next;     /* counts through the URLs, then "nodes" */
    ngx_uint_t failures; /* in a row */
    ngx_uint_t timeouts; /* among those */

    /* of a cluster, by the last answer */
    ngx_http_a2a_redis_node_t *nodes;
    ngx_uint_t                 nnodes;

    unsigned started:1;
    unsigned answered:1; /* on this connection */
} ngx_http_a2a_redis_finder_t;


struct ngx_http_a2a_redis_s {
    ngx_http_a2a_store_t store;

    /* the configuration */

    ngx_array_t     urls; /* ngx_http_a2a_redis_server_t */
    ngx_str_t       user; /* for the primaries */
    ngx_str_t       password;
    ngx_str_t       master_name;
    ngx_uint_t      database;
    ngx_msec_t      timeout;
    ngx_ssl_t      *ssl;
    ngx_str_t       cert;
    ngx_resolver_t *resolver;
    ngx_str_t       script;
    u_char          script_sha[40];
    ngx_str_t       file;
    ngx_uint_t      line;

    /* a worker's state */

    u_char                      id[NGX_HTTP_A2A_REDIS_ID_LEN];
    ngx_http_a2a_redis_space_t *spaces; /* by the namespace's index */
    ngx_http_a2a_redis_shard_t
                      *shards; /* as many, as each could have its own */
    ngx_uint_t         nspaces;
    ngx_http_a2a_buf_t fields;
    uint64_t           serial;
    size_t             queued; /* bytes, in all namespaces */

    ngx_http_a2a_redis_finder_t finder;
    ngx_http_a2a_redis_logged_t logged;

    ngx_event_t flush;
    uint64_t    flush_serial; /* as "flush" last saw it */
    ngx_uint_t  flush_turns;  /* of the event loop, that it has waited */

    ngx_event_t exit_timer; /* keeps an exiting worker while requests wait */

    unsigned cluster:1; /* there are several URLs, or the server has said so */
    unsigned last_tick:1; /* worker_shutdown_timeout has passed */
    unsigned left:1;      /* the event loop has ended */
};


#define ngx_http_a2a_redis_space_of(op)                                        \
    (&((ngx_http_a2a_redis_t *) (op)->space->store->data)                      \
          ->spaces[(op)->space->index])

#define ngx_http_a2a_redis_to_sentinel(link)                                   \
    ((link)->shard == NULL && (link)->redis->master_name.len)

/* has the batches sent, behind the events that are posted already */
#define ngx_http_a2a_redis_flush_soon(redis)                                   \
    ngx_post_event(&(redis)->flush, &ngx_posted_events)


/* ngx_http_a2a_redis.c */

void ngx_http_a2a_redis_init_store(ngx_http_a2a_redis_t *redis);


/* ngx_http_a2a_redis_queue.c */

void ngx_http_a2a_redis_submit(ngx_http_a2a_op_t *op);
void ngx_http_a2a_redis_abandon(ngx_http_a2a_op_t *op);

void ngx_http_a2a_redis_enqueue(ngx_http_a2a_redis_t         *redis,
                                ngx_http_a2a_redis_space_t   *ns,
                                ngx_http_a2a_redis_request_t *req);

/* takes a request off its queue, ends its operations, and frees it */
void ngx_http_a2a_redis_finish(ngx_http_a2a_redis_space_t   *ns,
                               ngx_http_a2a_redis_request_t *req,
                               ngx_uint_t                    result);

/*
 * Takes back what was in flight on a connection that is gone, and fails what
 * cannot wait.  With "down", the namespace is out of reach from now on.
 */
void ngx_http_a2a_redis_requeue(ngx_http_a2a_redis_space_t *ns,
                                ngx_uint_t                  down);


/* ngx_http_a2a_redis_batch.c */

/* the handler of "flush" */
void ngx_http_a2a_redis_flush(ngx_event_t *ev);

/* one for each namespace that has something to send, and none in flight */
void ngx_http_a2a_redis_send_batches(ngx_http_a2a_redis_t *redis);

/* pipelines all unsent requests, which a slow server may yet get to */
void ngx_http_a2a_redis_send_rest(ngx_http_a2a_redis_space_t *ns);

/* the "reply" of a "commands" link */
void ngx_http_a2a_redis_answered(ngx_http_a2a_redis_link_t *link,
                                 redisReply                *reply);


/* ngx_http_a2a_redis_shard.c */

/* puts all namespaces on one shard, and starts to connect */
ngx_int_t ngx_http_a2a_redis_shards_init(ngx_cycle_t          *cycle,
                                         ngx_http_a2a_redis_t *redis);

/*
 * Moves a namespace, or confirms where it is.  If it leaves a batch in flight
 * behind, that connection is given up.
 */
void ngx_http_a2a_redis_place(ngx_http_a2a_redis_space_t *ns, ngx_str_t *host,
                              in_port_t port);

/* as ngx_http_a2a_redis_requeue(), once "commands" is closed */
void ngx_http_a2a_redis_requeue_shard(ngx_http_a2a_redis_shard_t *shard,
                                      ngx_uint_t                  down);


/* ngx_http_a2a_redis_finder.c */

void ngx_http_a2a_redis_finder_init(ngx_http_a2a_redis_t *redis);

/* asks the next server where the primaries are, unless one is being asked */
void ngx_http_a2a_redis_find(ngx_http_a2a_redis_t *redis);

/* an answer has placed every namespace that waited */
void ngx_http_a2a_redis_found(ngx_http_a2a_redis_t *redis);

/* the port, or 0 if this is no address */
in_port_t ngx_http_a2a_redis_port(ngx_str_t *host, ngx_int_t port);

/* "host" and "port" have passed ngx_http_a2a_redis_port() */
void ngx_http_a2a_redis_set_node(ngx_http_a2a_redis_t      *redis,
                                 ngx_http_a2a_redis_node_t *node,
                                 ngx_str_t *host, in_port_t port);

/* nginx's resolver puts a name in lower case, in place */
#define ngx_http_a2a_redis_has_host(server, name)                              \
    ngx_http_a2a_is_word(                                                      \
        name, (server)->host.len ? (char *) (server)->host.data : "")

#define ngx_http_a2a_redis_is_at(server, its_host, its_port)                   \
    ((server)->port == (its_port)                                              \
     && ngx_http_a2a_redis_has_host(server, its_host))


/* ngx_http_a2a_redis_sentinel.c and _cluster.c: the finder's two questions */

void ngx_http_a2a_redis_sentinel_init(ngx_http_a2a_redis_link_t *link);
void ngx_http_a2a_redis_cluster_init(ngx_http_a2a_redis_link_t *link);

/* sees each batch's reply first; NGX_DONE if the batch was turned away */
ngx_int_t ngx_http_a2a_redis_cluster_answered(ngx_http_a2a_redis_space_t *ns,
                                              redisReply *reply);


/* ngx_http_a2a_redis_link.c */

void ngx_http_a2a_redis_link_init(ngx_http_a2a_redis_t       *redis,
                                  ngx_http_a2a_redis_shard_t *shard,
                                  ngx_http_a2a_redis_link_t  *link);
void ngx_http_a2a_redis_close(ngx_http_a2a_redis_link_t *link);

/* closes the link, and calls its "start" after a delay that grows */
void ngx_http_a2a_redis_retry(ngx_http_a2a_redis_link_t *link);

/* both log at a limited rate; the second closes the link and calls "failed" */
void ngx_http_a2a_redis_warn(ngx_http_a2a_redis_link_t *link, const char *fmt,
                             ...);
void ngx_http_a2a_redis_fail(ngx_http_a2a_redis_link_t *link, const char *fmt,
                             ...);

/* the same for what is not about one connection */
void ngx_http_a2a_redis_store_warn(ngx_http_a2a_redis_t *redis, const char *fmt,
                                   ...);

void ngx_http_a2a_redis_bulk(ngx_http_a2a_buf_t *b, const void *data,
                             size_t len);

/* adds a command to "out" */
void ngx_http_a2a_redis_command(ngx_http_a2a_redis_link_t *link,
                                const char *name, ngx_str_t *args,
                                ngx_uint_t nargs);

/* writes "out" and starts the wait for a reply; the link may fail */
void ngx_http_a2a_redis_send(ngx_http_a2a_redis_link_t *link);

void ngx_http_a2a_redis_ping(ngx_http_a2a_redis_link_t *link);

/* in place of the event loop, once that has ended: acts on poll()'s result */
void ngx_http_a2a_redis_polled(ngx_http_a2a_redis_link_t *link, short revents);

/* no reply is due any more */
void ngx_http_a2a_redis_idle(ngx_http_a2a_redis_link_t *link);

/* with caps on what a reply may claim; for redisReaderFree(), or NULL */
redisReader *ngx_http_a2a_redis_reader(void);

/* takes over a connection that is established, and logs in */
void ngx_http_a2a_redis_established(ngx_http_a2a_redis_link_t *link);

/* the text of an array's element, or of a reply that is no array; or empty */
ngx_str_t ngx_http_a2a_redis_text(redisReply *reply, size_t i);


/* ngx_http_a2a_redis_connect.c */

void ngx_http_a2a_redis_open(ngx_http_a2a_redis_link_t   *link,
                             ngx_http_a2a_redis_server_t *server);


/* ngx_http_a2a_redis_tls.c */

/* "ca" and "key" may be empty, as may redis->cert */
ngx_int_t ngx_http_a2a_redis_tls_init(ngx_conf_t           *cf,
                                      ngx_http_a2a_redis_t *redis,
                                      ngx_str_t *ca, ngx_str_t *key);
void      ngx_http_a2a_redis_tls_start(ngx_http_a2a_redis_link_t *link);

/* what to add to the news that a connection is gone; may be empty */
const char *ngx_http_a2a_redis_tls_hint(ngx_http_a2a_redis_link_t *link);


/* ngx_http_a2a_redis_login.c */

void ngx_http_a2a_redis_login(ngx_http_a2a_redis_link_t *link);
void ngx_http_a2a_redis_login_reply(ngx_http_a2a_redis_link_t *link,
                                    redisReply                *reply);


/* ngx_http_a2a_redis_notices.c */

void ngx_http_a2a_redis_notices_init(ngx_http_a2a_redis_t       *redis,
                                     ngx_http_a2a_redis_shard_t *shard);

/* passes on packed task ids */
void ngx_http_a2a_redis_notify(ngx_http_a2a_redis_space_t *ns, ngx_str_t ids);


/* ngx_http_a2a_redis_script.c */

ngx_int_t ngx_http_a2a_redis_script(ngx_conf_t           *cf,
                                    ngx_http_a2a_redis_t *redis);


/* ngx_http_a2a_redis_request.c */

/* for ngx_free(), or NULL.  Without "op", it gives up the lease */
ngx_http_a2a_redis_request_t *ngx_http_a2a_redis_request(
    ngx_http_a2a_redis_t *redis, ngx_http_a2a_op_t *op);

/* adds a charge's row to another's; NGX_DECLINED unless they are alike */
ngx_int_t ngx_http_a2a_redis_add_charge(ngx_http_a2a_redis_request_t *sum,
                                        ngx_http_a2a_redis_request_t *req);


/* ngx_http_a2a_redis_reply.c */

/* fills in the operation's outputs, and returns its result */
ngx_uint_t ngx_http_a2a_redis_result(ngx_http_a2a_redis_t *redis,
                                     ngx_http_a2a_op_t *op, redisReply *reply);

/* takes a string, which follows its length, off "rest"; 0 if there is none */
ngx_uint_t ngx_http_a2a_redis_unpack_string(ngx_str_t *rest, ngx_str_t *s);


#endif /* _NGX_HTTP_A2A_REDIS_H_INCLUDED_ */
