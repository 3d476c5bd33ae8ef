
/*
 * The Redis store, private to this directory.
 *
 *   submit -> request -> queue -> batch -> "commands" link -> batch.lua
 *   notify <------------------------------- "notices" link <- PUBLISH
 *                      which server to use: "sentinel" link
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

/* Redis's own limit on a string */
#define NGX_HTTP_A2A_REDIS_MAX (512 * 1024 * 1024)


typedef struct ngx_http_a2a_redis_s      ngx_http_a2a_redis_t;
typedef struct ngx_http_a2a_redis_link_s ngx_http_a2a_redis_link_t;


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


typedef void (*ngx_http_a2a_redis_link_pt)(ngx_http_a2a_redis_link_t *link);

/*
 * A connection that logs in and then passes replies on.  Its handlers may close
 * it, but open it only through ngx_http_a2a_redis_retry().
 */
struct ngx_http_a2a_redis_link_s {
    ngx_http_a2a_redis_t *redis;

    ngx_http_a2a_redis_link_pt start; /* it is time to open it */
    ngx_http_a2a_redis_link_pt opened;
    ngx_http_a2a_redis_link_pt failed; /* it is closed, and the cause logged */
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

    time_t     logged;
    ngx_uint_t nlogged;
    uint32_t   logged_hash;

    unsigned ready:1;
    unsigned waiting:1;    /* for a reply, within the timeout */
    unsigned subscriber:1; /* is pinged when silent */
    unsigned timedout:1;   /* how it last failed */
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

    ngx_queue_t requests;
    ngx_uint_t  nsent; /* how many of the first ones are in flight */
    ngx_queue_t queue; /* in "in_flight" */

    /* a charge that has never been sent, which later ones may be added to */
    ngx_http_a2a_redis_request_t *charge;

    ngx_msec_t checked;     /* when a batch last checked its rights */
    ngx_uint_t connections; /* that it has had */

    unsigned reconnected:1; /* after an outage or a broken connection, ever */
    unsigned full:1; /* Redis refused the last batch for lack of memory */
} ngx_http_a2a_redis_space_t;


struct ngx_http_a2a_redis_s {
    ngx_http_a2a_store_t store;

    /* the configuration */

    ngx_http_a2a_redis_server_t server;    /* with Sentinel, the last named */
    ngx_array_t                 sentinels; /* ngx_http_a2a_redis_server_t */
    ngx_str_t                   master_name;
    ngx_uint_t                  database;
    ngx_msec_t                  timeout;
    ngx_ssl_t                  *ssl;
    ngx_resolver_t             *resolver;
    ngx_str_t                   script;
    u_char                      script_sha[40];
    ngx_str_t                   file;
    ngx_uint_t                  line;

    /* a worker's state */

    u_char                      id[NGX_HTTP_A2A_REDIS_ID_LEN];
    ngx_http_a2a_redis_space_t *spaces; /* by the namespace's index */
    ngx_uint_t                  nspaces;
    ngx_queue_t                 in_flight;
    ngx_http_a2a_buf_t          fields;
    uint64_t                    serial;
    size_t                      queued; /* bytes, in all namespaces */

    ngx_http_a2a_redis_link_t commands;
    ngx_http_a2a_redis_link_t notices;
    ngx_http_a2a_redis_link_t sentinel;
    ngx_uint_t                next_sentinel;
    ngx_uint_t                failed_sentinels; /* in a row */

    ngx_addr_t     master_addr;
    ngx_sockaddr_t master_sockaddr;
    u_char         master_host[NGX_HTTP_A2A_REDIS_HOST_MAX + 1];
    u_char         master_text[NGX_HTTP_A2A_REDIS_HOST_MAX + sizeof(":65535")];

    ngx_uint_t connections;   /* that "commands" has had */
    ngx_uint_t attempts_left; /* to connect, before it is an outage */

    ngx_event_t flush;
    uint64_t    flush_serial; /* as "flush" last saw it */
    ngx_uint_t  flush_turns;  /* of the event loop, that it has waited */

    ngx_event_t exit_timer; /* keeps an exiting worker while requests wait */
    ngx_uint_t  exit_ticks; /* of "exit_timer", during an outage */

    unsigned down:1;        /* only durable requests wait */
    unsigned reconnected:1; /* after an outage or a broken connection, ever */
    unsigned script_known:1;
    unsigned needs_master:1; /* "commands" waits for a sentinel's answer */
    unsigned last_tick:1;    /* worker_shutdown_timeout has passed */
    unsigned gave_up:1;      /* nothing is durable any more */
    unsigned left:1;         /* the event loop has ended */
};


#define ngx_http_a2a_redis_space_of(op)                                        \
    (&((ngx_http_a2a_redis_t *) (op)->space->store->data)                      \
          ->spaces[(op)->space->index])


#define ngx_http_a2a_redis_link_of(op)                                         \
    (&((ngx_http_a2a_redis_t *) (op)->space->store->data)->commands)

/* logs, at a limited rate, what is not about one connection */
#define ngx_http_a2a_redis_store_warn(redis, ...)                              \
    ngx_http_a2a_redis_warn(&(redis)->commands, __VA_ARGS__)


/* ngx_http_a2a_redis.c */

void ngx_http_a2a_redis_init_store(ngx_http_a2a_redis_t *redis);

/* the server cannot be reached: fails the requests that do not wait */
void ngx_http_a2a_redis_outage(ngx_http_a2a_redis_t *redis);


/* ngx_http_a2a_redis_link.c */

void ngx_http_a2a_redis_link_init(ngx_http_a2a_redis_t      *redis,
                                  ngx_http_a2a_redis_link_t *link);
void ngx_http_a2a_redis_close(ngx_http_a2a_redis_link_t *link);

/* closes the link, and calls its "start" after a delay that grows */
void ngx_http_a2a_redis_retry(ngx_http_a2a_redis_link_t *link);

/* both log at a limited rate; the second closes the link and calls "failed" */
void ngx_http_a2a_redis_warn(ngx_http_a2a_redis_link_t *link, const char *fmt,
                             ...);
void ngx_http_a2a_redis_fail(ngx_http_a2a_redis_link_t *link, const char *fmt,
                             ...);

void ngx_http_a2a_redis_bulk(ngx_http_a2a_buf_t *b, const void *data,
                             size_t len);

/* adds a command to "out" */
void ngx_http_a2a_redis_command(ngx_http_a2a_redis_link_t *link,
                                const char *name, ngx_str_t *args,
                                ngx_uint_t nargs);

/* writes "out" and starts the wait for a reply; the link may fail */
void ngx_http_a2a_redis_send(ngx_http_a2a_redis_link_t *link);

/*
 * In place of the event loop, once that has ended: blocks until the link has
 * read or written, and returns NGX_OK, or until ngx_current_msec is "until".
 */
ngx_int_t ngx_http_a2a_redis_block(ngx_http_a2a_redis_link_t *link,
                                   ngx_msec_t                 until);

/* no reply is due any more */
void ngx_http_a2a_redis_idle(ngx_http_a2a_redis_link_t *link);

/* takes over a connection that is established, and logs in */
void ngx_http_a2a_redis_login(ngx_http_a2a_redis_link_t *link);

/* the text of an array's element, or of a reply that is no array; or empty */
ngx_str_t ngx_http_a2a_redis_text(redisReply *reply, size_t i);


/* ngx_http_a2a_redis_connect.c */

void ngx_http_a2a_redis_open(ngx_http_a2a_redis_link_t   *link,
                             ngx_http_a2a_redis_server_t *server);


/* ngx_http_a2a_redis_notices.c */

void ngx_http_a2a_redis_notices_init(ngx_http_a2a_redis_t *redis);
/* passes on packed task ids */
void ngx_http_a2a_redis_notify(ngx_http_a2a_redis_space_t *ns, ngx_str_t ids);


/* ngx_http_a2a_redis_sentinel.c */

void ngx_http_a2a_redis_sentinel_init(ngx_http_a2a_redis_t *redis);

/* asks for the primary, then opens "commands" */
void ngx_http_a2a_redis_find_master(ngx_http_a2a_redis_t *redis);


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
