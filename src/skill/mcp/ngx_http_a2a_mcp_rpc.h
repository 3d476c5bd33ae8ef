
/* One JSON-RPC message to an MCP server over HTTP, and its answer. */


#ifndef _NGX_HTTP_A2A_MCP_RPC_H_INCLUDED_
#define _NGX_HTTP_A2A_MCP_RPC_H_INCLUDED_


#include "skill/mcp/ngx_http_a2a_mcp_client.h"
#include "call/ngx_http_a2a_sse.h"
#include "trace/ngx_http_a2a_otel.h"
#include "wire/ngx_http_a2a_mcp.h"


#define NGX_HTTP_A2A_MCP_WHY_LEN 480

#define NGX_HTTP_A2A_MCP_CLIENT_INFO                                           \
    "{\"name\":\"nginx-a2a\",\"version\":\"" NGX_HTTP_A2A_VERSION "\"}"


/* where a message goes, and on what terms */
typedef struct {
    ngx_http_a2a_mcp_server_t *server;
    ngx_http_a2a_agent_t      *agent;
    ngx_uint_t                 revision; /* unknown for "initialize" */
    ngx_str_t session; /* its id, which is a secret; or empty */
} ngx_http_a2a_mcp_terms_t;


typedef struct ngx_http_a2a_mcp_rpc_s ngx_http_a2a_mcp_rpc_t;

typedef struct {
    const char *method;
    ngx_str_t   params; /* a JSON object without "_meta"; or empty */
    size_t      max_reply;
    ngx_msec_t  deadline; /* 0: none */

    /* optional: adds headers to the POST; anything but NGX_OK stops it */
    ngx_int_t (*headers)(ngx_http_a2a_mcp_rpc_t *rpc,
                         ngx_http_a2a_call_t    *call);

    unsigned notification:1;
    unsigned cancelable:1; /* the server is told if we stop waiting */
} ngx_http_a2a_mcp_message_t;


/* the pointers last until "done" returns */
typedef struct {
    ngx_pool_t          *pool;
    ngx_http_a2a_span_t *result; /* an object; NULL unless "ok" */
    ngx_http_a2a_span_t *error;  /* JSON-RPC's, or NULL */
    ngx_str_t            issued; /* the reply's Mcp-Session-Id */

    ngx_uint_t status; /* of the POST; 0 if none came */
    int64_t    code;   /* the error's */

    /* unless "ok": a clause that is fit for callers */
    u_char why[NGX_HTTP_A2A_MCP_WHY_LEN];

    unsigned ok:1;
    unsigned addressed:1; /* the answer has the request's id */
    unsigned in_doubt:1;  /* the request may have been acted on */
} ngx_http_a2a_mcp_outcome_t;


/* zeroed at first; it may be started again, also from "done" */
struct ngx_http_a2a_mcp_rpc_s {
    ngx_http_a2a_mcp_terms_t   terms;
    ngx_http_a2a_mcp_message_t message;
    ngx_http_a2a_origin_t     *origin;
    ngx_http_a2a_vars_t       *vars; /* or NULL */

    /* runs from a later event, and may free the rpc */
    void (*done)(ngx_http_a2a_mcp_rpc_t *rpc, ngx_http_a2a_mcp_outcome_t *out);

    /* private */
    ngx_http_a2a_mcp_outcome_t out;
    ngx_http_a2a_call_t       *call;
    ngx_http_a2a_sse_t         sse;
    ngx_event_t                timer;
    ngx_str_t                  id;
    ngx_str_t                  answer;
    ngx_http_a2a_buf_t         event_id; /* of the event that is being read */
    ngx_http_a2a_buf_t         last_id;  /* and of the last whole one */
    ngx_msec_t                 retry;
    ngx_msec_t                 started;
    ngx_msec_t                 heard;    /* when "last_id" changed */
    ngx_uint_t                 failures; /* to resume, in a row */
    ngx_uint_t                 requests; /* that the server has made */

    unsigned sent:1;
    unsigned resuming:1;
    unsigned streams:1;
    unsigned garbled:1; /* an event was not JSON */
};


/* cannot fail: failures go to "done"; the terms' session id is copied */
void ngx_http_a2a_mcp_rpc_start(ngx_http_a2a_mcp_rpc_t *rpc);

/*
 * Frees what is under way, if anything is, without "done".  The owner must call
 * it before the rpc's memory goes.  With "cancel", the server is told.
 */
void ngx_http_a2a_mcp_rpc_stop(ngx_http_a2a_mcp_rpc_t *rpc, ngx_uint_t cancel);

/* a call with the headers that every message has, or NULL */
ngx_http_a2a_call_t *ngx_http_a2a_mcp_call(ngx_pool_t               *pool,
                                           ngx_http_a2a_mcp_terms_t *terms,
                                           ngx_http_a2a_origin_t    *origin);

/* adds the message's method and revision to a span */
void ngx_http_a2a_mcp_describe(ngx_http_a2a_mcp_rpc_t   *rpc,
                               ngx_http_a2a_otel_span_t *span);

/* makes the outcome a failure, with its cause in ngx_sprintf() formats */
void ngx_http_a2a_mcp_why(ngx_http_a2a_mcp_outcome_t *out, const char *fmt,
                          ...);


/* private to the files mcp_rpc.c and mcp_reply.c */

/* the call's "header"; its "data" is the rpc */
ngx_int_t ngx_http_a2a_mcp_reply_header(ngx_http_a2a_call_t *call);

/* at the call's end: sets rpc->answer, or else the outcome's cause */
void ngx_http_a2a_mcp_reply_end(ngx_http_a2a_mcp_rpc_t *rpc,
                                ngx_http_a2a_call_t    *call);


#endif /* _NGX_HTTP_A2A_MCP_RPC_H_INCLUDED_ */
