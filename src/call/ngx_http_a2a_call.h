
/*
 * An outbound HTTP call: one subrequest of a parent that has no client.
 *
 * A call belongs to an owner's pool, and ends when that is destroyed.  Its own
 * memory, the reply's headers included, lasts until "done" returns or it is
 * canceled.  No handler runs inside ngx_http_a2a_call_start().  "header" and
 * "body" run inside nginx's filters: they end the call by returning NGX_ERROR
 * and must neither cancel it nor destroy the owner's pool.  "done" runs from a
 * posted event, once, unless the call was canceled, and may do anything.
 */


#ifndef _NGX_HTTP_A2A_CALL_H_INCLUDED_
#define _NGX_HTTP_A2A_CALL_H_INCLUDED_


#include "base/ngx_http_a2a_agent.h"
#include "base/ngx_http_a2a_buf.h"
#include "call/ngx_http_a2a_address.h"


struct ngx_http_a2a_target_s {
    ngx_str_t  text; /* for logs: without credentials or a query */
    ngx_str_t  path; /* of the URL, or the local URI; with any query */
    ngx_uint_t local;
    ngx_msec_t timeout; /* between reads; 0: the default */
    ngx_str_t  ca;
    void      *peer; /* private to call/ */
};


typedef enum {
    NGX_HTTP_A2A_CALL_OK = 0, /* a whole reply, of any status */
    NGX_HTTP_A2A_CALL_UNREACHABLE,
    NGX_HTTP_A2A_CALL_TIMEOUT,
    NGX_HTTP_A2A_CALL_CUT,
    NGX_HTTP_A2A_CALL_TOO_LARGE,
    NGX_HTTP_A2A_CALL_ABORTED, /* by a handler */
    NGX_HTTP_A2A_CALL_REFUSED, /* by our own rules, or a local location's */
    NGX_HTTP_A2A_CALL_INTERNAL /* our own shortage or fault, never the peer's */
} ngx_http_a2a_call_e;


typedef struct ngx_http_a2a_call_s ngx_http_a2a_call_t;

struct ngx_http_a2a_call_s {
    ngx_pool_t *pool; /* the call's own: the place for the request's body */
    ngx_log_t  *log;

    /* the request; strings must last as long as the call */

    ngx_uint_t method; /* NGX_HTTP_POST at first; GET, PUT, PATCH or DELETE */
    ngx_str_t  uri;    /* in place of the target's path and query, escaped */
    ngx_str_t  path;   /* added to the path, already escaped */
    ngx_str_t  args;
    ngx_str_t  content_type;
    ngx_str_t  content;
    ngx_msec_t deadline; /* for the whole call; 0: none */

    /*
     * The name of the location that a local URI leads to.  If it is set before
     * the start, a URI that leads to another is REFUSED.
     */
    ngx_str_t location;

    ngx_http_a2a_vars_t *vars; /* or NULL */

    ngx_http_a2a_trace_t
        *trace; /* the origin's, or its own if "recorded"; or NULL */

    ngx_int_t (*header)(ngx_http_a2a_call_t *call); /* may be NULL */

    /* without it, "reply" gets up to max_reply; "header" may still set it */
    ngx_int_t (*body)(ngx_http_a2a_call_t *call, u_char *p, size_t len);
    size_t max_reply; /* 1 MB at first */

    void (*done)(ngx_http_a2a_call_t *call);
    void *data;

    /* the reply */

    ngx_uint_t         result;
    const char        *cause;  /* short and fit for callers, unless OK */
    ngx_uint_t         status; /* 0 until the headers come */
    ngx_str_t          reply_type;
    ngx_list_t        *reply_headers; /* for ngx_http_a2a_header() */
    ngx_http_a2a_buf_t reply;

    /* some of the request may have reached the peer; always up to date */
    unsigned sent:1;

    unsigned held:1; /* by the origin's gate, so nothing is on its way */

    unsigned recorded:1; /* it has a span */

    /* set before the start: the reply is trusted, so guard it like a key */
    unsigned trusted:1;
};


/*
 * Takes a TARGET argument.  Set "timeout" and "ca" next, directly or by
 * ngx_http_a2a_target_option(), which gives NGX_DECLINED for other options,
 * and end with ngx_http_a2a_target_finish() in the same directive.  "keyed"
 * says that a configured key will be sent, which some URLs must refuse.
 */
ngx_http_a2a_target_t *ngx_http_a2a_target(ngx_conf_t *cf, ngx_str_t *arg);
ngx_int_t              ngx_http_a2a_target_option(ngx_conf_t            *cf,
                                                  ngx_http_a2a_target_t *target,
                                                  ngx_str_t             *arg);
ngx_int_t              ngx_http_a2a_target_finish(ngx_conf_t            *cf,
                                                  ngx_http_a2a_target_t *target,
                                                  ngx_uint_t             keyed);

/*
 * Targets that callers name, such as webhooks.  A guard lets calls through only
 * to public addresses and to those in "allow" (ngx_cidr_t), each over a new
 * connection.  ngx_http_a2a_guard_target() resolves nothing: it gives
 * NGX_DECLINED if the URL alone shows that a call would be refused.  The target
 * shares the strings of "url", and "core" has the resolver.
 */
typedef struct ngx_http_a2a_guard_s ngx_http_a2a_guard_t;

ngx_http_a2a_guard_t *ngx_http_a2a_guard(ngx_conf_t *cf, ngx_array_t *allow,
                                         ngx_str_t *ca);
ngx_int_t             ngx_http_a2a_guard_target(ngx_http_a2a_guard_t *guard,
                                                ngx_pool_t *pool, ngx_http_a2a_url_t *url,
                                                ngx_http_core_loc_conf_t *core,
                                                ngx_http_a2a_target_t    *target);

/* of a method that a call can have */
const char *ngx_http_a2a_method_name(ngx_uint_t method);

/* the host and port as the client gave them; empty if it did not */
void ngx_http_a2a_request_host(ngx_http_request_t *r, ngx_str_t *host);

/* the first points into the client's request, and the second into "pool" */
ngx_int_t ngx_http_a2a_origin(ngx_http_request_t    *r,
                              ngx_http_a2a_caller_t *caller,
                              ngx_http_a2a_origin_t *origin);
ngx_int_t ngx_http_a2a_origin_copy(ngx_pool_t *pool, ngx_http_a2a_origin_t *dst,
                                   ngx_http_a2a_origin_t *src);

/* "origin" must outlast the call; its trace context is sent along */
ngx_http_a2a_call_t *ngx_http_a2a_call(ngx_pool_t            *owner,
                                       ngx_http_a2a_target_t *target,
                                       ngx_http_a2a_origin_t *origin);

/* copies the value, percent-encoding "%" and what a header cannot hold */
ngx_int_t ngx_http_a2a_call_header(ngx_http_a2a_call_t *call, const char *name,
                                   const ngx_str_t *value);

/* the same for a value that came as a header, whose "%" stays as it is */
ngx_int_t ngx_http_a2a_call_verbatim(ngx_http_a2a_call_t *call,
                                     const char *name, const ngx_str_t *value);

/*
 * Sends "Authorization: Bearer KEY", or the bare key in the header named.  The
 * call is REFUSED if that would expose the key.  An empty key sends nothing.
 */
ngx_int_t ngx_http_a2a_call_key(ngx_http_a2a_call_t *call, const char *name,
                                const ngx_str_t *key);

/* cannot fail: failures go to "done"; the origin's gate may delay it */
void ngx_http_a2a_call_start(ngx_http_a2a_call_t *call);

/*
 * Ends a started call with this result, unless it has one, and posts "done".
 * Gives NGX_ERROR, for a handler to return.
 */
ngx_int_t ngx_http_a2a_call_end(ngx_http_a2a_call_t *call, ngx_uint_t result,
                                const char *cause);

/* closes the upstream socket and frees the call, started or not */
void ngx_http_a2a_call_cancel(ngx_http_a2a_call_t *call);

/* whether "r" belongs to a call, and if so its variables, or NULL */
ngx_uint_t ngx_http_a2a_call_owns(ngx_http_request_t   *r,
                                  ngx_http_a2a_vars_t **vars);


/* the internal "a2a_call_server", which only generated text may use */
char *ngx_http_a2a_call_server_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                         void *conf);

/* preconfiguration, and postconfiguration when there is an enabled agent */
ngx_int_t ngx_http_a2a_call_add_variables(ngx_conf_t *cf);
ngx_int_t ngx_http_a2a_call_init_conf(ngx_conf_t *cf);


#endif /* _NGX_HTTP_A2A_CALL_H_INCLUDED_ */
