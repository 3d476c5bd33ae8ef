
/* The fake connection and request that a call's subrequest runs under. */


#ifndef _NGX_HTTP_A2A_PARENT_H_INCLUDED_
#define _NGX_HTTP_A2A_PARENT_H_INCLUDED_


#include "call/ngx_http_a2a_transfer.h"


typedef struct ngx_http_a2a_check_s ngx_http_a2a_check_t;

struct ngx_http_a2a_parent_s {
    ngx_connection_t           connection;
    ngx_event_t                read;
    ngx_event_t                write;
    ngx_http_connection_t      http;
    ngx_http_log_ctx_t         log;
    ngx_http_post_subrequest_t finished;
    struct sockaddr_in         no_client;
    struct sockaddr_in         loopback;

    ngx_http_a2a_transfer_t *transfer;
    ngx_http_request_t      *request;
    ngx_http_request_t      *sub;
    ngx_http_a2a_check_t    *check;   /* of access, while it is under way */
    size_t                   taken;   /* bytes read since the last yield */
    size_t                   skipped; /* bytes of interim replies */
    ngx_uint_t               method;  /* r->method, while an upstream runs */

    /* the original handlers of the location and its upstream; ours wrap them */
    ngx_http_handler_pt        content;
    ngx_http_handler_pt        create_key;
    ngx_http_handler_pt        create;
    ngx_http_handler_pt        reinit;
    ngx_http_handler_pt        header;
    ngx_output_chain_filter_pt output;
    void                      *output_ctx;
    void (*finalize)(ngx_http_request_t *r, ngx_int_t rc);

    unsigned located:1;    /* the URI has led to its first location */
    unsigned limit_req:1;  /* has been applied to this call */
    unsigned limit_conn:1; /* likewise */
    unsigned deferred:1;   /* r->aio keeps the upstream from starting */
    unsigned no_memory:1;  /* the content handler ran out of it */
    unsigned interim:1;    /* within an interim reply */
    unsigned line_ended:1;
    unsigned no_family:1;   /* this host has no sockets for the address */
    unsigned timed_out:1;   /* by the location's own timeout */
    unsigned undelivered:1; /* the peer closed before the request reached it */
    unsigned last_buf:1;
    unsigned open:1; /* counts among the open calls */
    unsigned finalized:1;
};


/* always fails; as c->send_chain it also identifies a fake connection */
ngx_chain_t *ngx_http_a2a_no_send(ngx_connection_t *c, ngx_chain_t *in,
                                  off_t limit);

/* the subrequest's content handler, which runs parent->content */
ngx_int_t ngx_http_a2a_upstream_content(ngx_http_request_t *r);

/* lets the request go on if that handler answers or redirects by itself */
void ngx_http_a2a_upstream_release(ngx_http_a2a_parent_t *parent);

/* a handler that comes before limit_req and limit_conn */
ngx_int_t ngx_http_a2a_limits_phase(ngx_http_request_t *r);

/* whether either has refused the request */
ngx_uint_t ngx_http_a2a_was_limited(ngx_http_request_t *r);

/* NGX_AGAIN to be called again; NGX_ERROR has ended the call */
ngx_int_t ngx_http_a2a_check_access(ngx_http_a2a_parent_t *parent);

/* the subrequest's "post_subrequest"; "data" is the parent */
ngx_int_t ngx_http_a2a_capture_end(ngx_http_request_t *r, void *data,
                                   ngx_int_t rc);


static ngx_inline ngx_http_a2a_parent_t *
ngx_http_a2a_parent_of(ngx_http_request_t *r)
{
    return r->connection->send_chain == ngx_http_a2a_no_send
               ? (ngx_http_a2a_parent_t *) r->connection
               : NULL;
}


/* the parent, if "r" is the call's own subrequest and not a nested one */

static ngx_inline ngx_http_a2a_parent_t *
ngx_http_a2a_captured(ngx_http_request_t *r)
{
    ngx_http_a2a_parent_t *parent = ngx_http_a2a_parent_of(r);

    return (parent && parent->sub == r) ? parent : NULL;
}


#endif /* _NGX_HTTP_A2A_PARENT_H_INCLUDED_ */
