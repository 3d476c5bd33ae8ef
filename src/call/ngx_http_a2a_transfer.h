
/*
 * What the files of call/ share.
 *
 *   target.c        reads a TARGET
 *   server.c        generates the servers and upstreams that proxy to URLs
 *   call.c          builds a request, and sees the call through to its end
 *   call_headers.c  adds to its headers
 *   peer.c          finds a URL's addresses, and balances among them
 *   request.c       turns the call into the fields of an nginx request
 *   subrequest.c    runs it under a parent without a client
 *   upstream.c      watches the upstream that the subrequest's location creates
 *   rules.c         applies a location's access rules and limits to it
 *   capture.c       takes the reply, or finds out why there is none
 *   gzip.c          unpacks a compressed reply
 *   shortage.c      tells a lack of our own resources from the peer's failure
 */


#ifndef _NGX_HTTP_A2A_TRANSFER_H_INCLUDED_
#define _NGX_HTTP_A2A_TRANSFER_H_INCLUDED_


#include "call/ngx_http_a2a_call.h"


#define NGX_HTTP_A2A_MAX_ADDRS     8
#define NGX_HTTP_A2A_TLS_VARIABLES 4


/*
 * A generated server, with one location that proxies calls.  nginx loads the
 * trusted certificates for each such location, so all URLs with the same ones
 * share a server.  The host name to verify is the request's, and sessions and
 * kept connections are the peer's.
 */
typedef struct {
    ngx_str_t ca; /* the file of trusted certificates; empty: plain HTTP */
    ngx_http_conf_ctx_t          *ctx;
    ngx_http_core_loc_conf_t     *location;
    ngx_http_upstream_srv_conf_t *upstream;
    void *proxy; /* the proxy module's settings, until they are merged */
} ngx_http_a2a_server_t;


struct ngx_http_a2a_guard_s {
    ngx_array_t           *allow;
    ngx_http_a2a_server_t *servers[2]; /* plain, TLS */
};


/* the other end of a URL, as this worker knows it */
typedef struct {
    ngx_http_a2a_url_t     url;
    ngx_http_a2a_server_t *server;
    ngx_http_a2a_guard_t  *guard; /* NULL if the URL is configured */
    ngx_str_t basic; /* the URL's credentials as a header's value */

    /* keeps the connections to a configured URL */
    ngx_http_upstream_srv_conf_t *upstream;

    /* has the resolver; NULL if the addresses never change */
    ngx_http_core_loc_conf_t *core;
    time_t                    valid;

    ngx_sockaddr_t addrs[NGX_HTTP_A2A_MAX_ADDRS];
    socklen_t      socklens[NGX_HTTP_A2A_MAX_ADDRS];
    ngx_uint_t     naddrs;
    ngx_uint_t     preferred; /* moves on when a connection cannot be made */
    ngx_uint_t     exposed;   /* a key would travel in the clear */

    ngx_ssl_session_t *session;

    /* for the checks and errors after the configuration is parsed */
    ngx_uint_t keyed;
    ngx_str_t  file;
    ngx_uint_t line;
} ngx_http_a2a_peer_t;


/* the main configuration's "calls" */
typedef struct {
    ngx_array_t            servers;    /* ngx_http_a2a_server_t * */
    ngx_array_t            peers;      /* ngx_http_a2a_peer_t * */
    ngx_uint_t             upstreams;  /* how many have been generated */
    ngx_http_a2a_server_t *generating; /* whose text is being parsed */

    /* indexes of $scheme, $https, $ssl_protocol and $ssl_client_verify */
    ngx_int_t tls_variables[NGX_HTTP_A2A_TLS_VARIABLES];

    /* NULL if nginx is built without */
    ngx_module_t *limit_req;
    ngx_module_t *limit_conn;
} ngx_http_a2a_calls_t;


typedef struct ngx_http_a2a_parent_s ngx_http_a2a_parent_t;

/* a call with its private part, in the call's pool */
typedef struct {
    ngx_http_a2a_call_t    call;
    ngx_http_a2a_target_t *target;
    ngx_http_a2a_peer_t   *peer; /* NULL for a local URI */
    ngx_http_a2a_origin_t *origin;
    ngx_pool_cleanup_t    *owner;

    ngx_list_t headers;
    ngx_str_t  uri; /* escaped, with the query */
    ngx_str_t  key; /* as it is sent, if "keyed" */

    ngx_log_t   log;
    ngx_event_t step;  /* posted: an attempt begins, or the call ends */
    ngx_event_t timer; /* the idle timeout and the deadline */
    ngx_msec_t  started;
    ngx_msec_t  last_read;
    off_t       received; /* bytes of the reply's body */

    ngx_resolver_ctx_t    *resolving;
    ngx_http_a2a_parent_t *parent;   /* of the attempt under way */
    ngx_str_t              address;  /* the last one tried */
    const char            *shortage; /* what we have run out of, or NULL */
    void                  *gzip;     /* zlib's stream, or NULL */
    off_t                  excess; /* unpacked bytes beyond the allowed ratio */

    unsigned unfinished:1; /* that stream has not come to its end */
    unsigned keyed:1;
    unsigned retried:1;
    unsigned tls_failed:1;
    unsigned unreadable:1; /* the body is compressed */
    unsigned ended:1;      /* the result is set, and no more is taken in */
    unsigned closing:1;    /* canceled, or "done" is running */
} ngx_http_a2a_transfer_t;


static ngx_inline ngx_http_a2a_calls_t *
ngx_http_a2a_calls(ngx_conf_t *cf)
{
    ngx_http_a2a_main_conf_t *amcf;

    amcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_a2a_module);

    return amcf->calls;
}


static ngx_inline void
ngx_http_a2a_cancel_event(ngx_event_t *ev)
{
    if (ev->timer_set) {
        ngx_del_timer(ev);
    }

    if (ev->posted) {
        ngx_delete_posted_event(ev);
    }
}


/* server.c */

/* finds or generates one; each gives NULL with the cause logged */
ngx_http_a2a_server_t *ngx_http_a2a_server(ngx_conf_t *cf, ngx_uint_t tls,
                                           ngx_str_t *ca);
ngx_http_upstream_srv_conf_t *ngx_http_a2a_server_upstream(
    ngx_conf_t *cf, ngx_uint_t keepalive);

/* once nginx has merged the configuration */
ngx_int_t ngx_http_a2a_server_finish(ngx_conf_t            *cf,
                                     ngx_http_a2a_server_t *server);


/* call_headers.c: copies the value after the prefix; "text" if a caller's */

ngx_int_t ngx_http_a2a_call_add(ngx_http_a2a_transfer_t *t, const char *name,
                                const char *prefix, const ngx_str_t *value,
                                ngx_uint_t text);

#define ngx_http_a2a_call_push(t, name, prefix, value)                         \
    ngx_http_a2a_call_add(t, name, prefix, value, 0)


/* call.c */

#define ngx_http_a2a_transfer(call) ((ngx_http_a2a_transfer_t *) (call))

#define ngx_http_a2a_transfer_end(t, result, cause)                            \
    ngx_http_a2a_call_end(&(t)->call, result, cause)

#define ngx_http_a2a_transfer_attempt(t)                                       \
    ngx_post_event(&(t)->step, &ngx_posted_events)

/* the reply, once the call has its status, type and headers */
ngx_int_t ngx_http_a2a_transfer_header(ngx_http_a2a_transfer_t *t);
ngx_int_t ngx_http_a2a_transfer_body(ngx_http_a2a_transfer_t *t, u_char *p,
                                     size_t len);


/* gzip.c; a failure has ended the call */

ngx_int_t ngx_http_a2a_gzip_begin(ngx_http_a2a_transfer_t *t);

/* passes on what the bytes unpack to; gives both sizes' sum, or NGX_ERROR */
ssize_t ngx_http_a2a_gzip_body(ngx_http_a2a_transfer_t *t, u_char *p,
                               size_t len);


/* shortage.c */

/* each sets t->shortage if that is why a socket, or its connect(), failed */
void ngx_http_a2a_note_no_socket(ngx_http_a2a_transfer_t *t, ngx_err_t err);
void ngx_http_a2a_note_no_connect(ngx_http_a2a_transfer_t *t, ngx_err_t err,
                                  ngx_str_t *address);

/* ends the call as INTERNAL; gives NGX_ERROR */
ngx_int_t ngx_http_a2a_transfer_fault(ngx_http_a2a_transfer_t *t);


/* peer.c */

/* sets the addresses of an IP literal or "localhost"; 0 for any other host */
ngx_uint_t ngx_http_a2a_peer_set_static(ngx_http_a2a_peer_t *peer);

/* gives 0 if the peer's guard refuses the address */
ngx_uint_t ngx_http_a2a_peer_add(ngx_http_a2a_peer_t *peer, struct sockaddr *sa,
                                 socklen_t socklen);

/* NGX_OK if the addresses are known; else posts an attempt or ends the call */
ngx_int_t ngx_http_a2a_peer_resolve(ngx_http_a2a_transfer_t *t);

#define ngx_http_a2a_has_resolver(core)                                        \
    ((core)->resolver && (core)->resolver->connections.nelts)

ngx_int_t ngx_http_a2a_peer_init_upstream(ngx_conf_t                   *cf,
                                          ngx_http_upstream_srv_conf_t *us);

/* a server's peer.init: uses the peer's kept connections, if it may */
ngx_int_t ngx_http_a2a_peer_choose(ngx_http_request_t           *r,
                                   ngx_http_upstream_srv_conf_t *us);


/* request.c */

/* makes these the request's headers; they are not copied */
ngx_int_t ngx_http_a2a_request_headers(ngx_http_request_t *r,
                                       ngx_list_t         *headers);

ngx_int_t ngx_http_a2a_request_fill(ngx_http_a2a_transfer_t *t,
                                    ngx_http_request_t      *r);


/* capture.c */

ngx_int_t ngx_http_a2a_capture_init(ngx_conf_t *cf);


/* subrequest.c */

void ngx_http_a2a_subrequest_run(ngx_http_a2a_transfer_t *t);

/* closes the upstream socket; the reply's headers stay */
void ngx_http_a2a_subrequest_halt(ngx_http_a2a_transfer_t *t);

/* after a halt; NGX_AGAIN while a thread still uses the request */
ngx_int_t ngx_http_a2a_subrequest_free(ngx_http_a2a_transfer_t *t);

/* the call that a request belongs to, or NULL */
ngx_http_a2a_transfer_t *ngx_http_a2a_transfer_of(ngx_http_request_t *r);


#endif /* _NGX_HTTP_A2A_TRANSFER_H_INCLUDED_ */
