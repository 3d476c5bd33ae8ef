
/*
 * What a worker knows of an MCP server, and what the files of skill/mcp/ share.
 *
 *   server_conf.c  the directive, and a state's life
 *   tool.c         the executor
 *   question.c     a tool's questions, and the caller's answers
 *   list.c         the list of tools
 *   request.c      a request in whichever revision and session it needs
 *   session.c      the callers' sessions
 *   rpc.c          one message, and the resumption of its stream
 *   reply.c        what comes back for it
 *   notice.c       messages that nobody waits for
 */


#ifndef _NGX_HTTP_A2A_MCP_STATE_H_INCLUDED_
#define _NGX_HTTP_A2A_MCP_STATE_H_INCLUDED_


#include "skill/mcp/ngx_http_a2a_mcp_rpc.h"


typedef struct ngx_http_a2a_mcp_fetch_s   ngx_http_a2a_mcp_fetch_t;
typedef struct ngx_http_a2a_mcp_request_s ngx_http_a2a_mcp_request_t;


struct ngx_http_a2a_mcp_state_s {
    /* a local URI is another server in each "server" block, hence a chain */
    ngx_http_conf_ctx_t       *block;
    ngx_http_a2a_mcp_server_t *next;
    ngx_pool_t                *pool; /* the cycle's */

    ngx_uint_t revision; /* unknown until the server has been asked */

    /* the list */
    ngx_array_t              *tools; /* in a pool of its own; or NULL */
    ngx_http_a2a_mcp_fetch_t *fetch; /* or NULL */
    ngx_queue_t               waiters;
    ngx_msec_t                fetched; /* when the last fetch ended */
    ngx_msec_t                fresh;   /* how long no other is due */
    uint32_t                  logged;  /* a hash of its warnings */

    ngx_rbtree_t      sessions;
    ngx_rbtree_node_t sentinel;
    ngx_queue_t       idle; /* sessions, the longest unused first */
    ngx_uint_t        nidle;
    ngx_event_t       expiry;

    ngx_queue_t notices; /* those under way come first */
    ngx_uint_t  nnotices;

    unsigned has_sessions:1;
    unsigned changed:1; /* the list may have, since its fetch began */
    unsigned slow:1;    /* the last fetch was not worth waiting for */
};


/* session.c */

typedef struct {
    ngx_str_node_t              node; /* by "key"; in the tree unless "gone" */
    u_char                      key[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_http_a2a_mcp_terms_t    terms; /* the id is allocated */
    uint64_t                    share;
    ngx_uint_t                  users;
    ngx_queue_t                 idle; /* while it has none */
    ngx_msec_t                  used;
    ngx_http_a2a_mcp_request_t *opener;  /* makes the handshake; or NULL */
    ngx_queue_t                 waiters; /* for that */

    unsigned open:1;
    unsigned gone:1;
} ngx_http_a2a_mcp_session_t;

/* finds or adds the one with this key, and counts a user; or NULL */
ngx_http_a2a_mcp_session_t *ngx_http_a2a_mcp_session_get(
    ngx_http_a2a_mcp_terms_t *terms, u_char *key, uint64_t share);

/* one that is gone, or not open, or has no id, ends with its last user */
void ngx_http_a2a_mcp_session_put(ngx_http_a2a_mcp_session_t *session);

/* keeps any further user from getting it */
void ngx_http_a2a_mcp_session_drop(ngx_http_a2a_mcp_session_t *session);

/* ends those that have no user */
void ngx_http_a2a_mcp_sessions_end(ngx_http_a2a_mcp_state_t *state);


/* request.c */

struct ngx_http_a2a_mcp_request_s {
    ngx_http_a2a_mcp_rpc_t     rpc; /* comes first, for message.headers */
    ngx_http_a2a_mcp_message_t message;

    /* runs from a later event; it may send again, or close and free */
    void (*done)(ngx_http_a2a_mcp_request_t *req,
                 ngx_http_a2a_mcp_outcome_t *out);

    /* private */
    u_char                      key[NGX_HTTP_A2A_DIGEST_LEN];
    uint64_t                    share;
    ngx_http_a2a_mcp_session_t *session;
    ngx_queue_t                 queue; /* among its waiters */
    ngx_event_t                 wake;
    ngx_http_a2a_mcp_outcome_t  failure; /* to report when it wakes */
    ngx_uint_t                  refused; /* the revision that was, or 0 */
    u_char                      refusal[NGX_HTTP_A2A_MCP_WHY_LEN];

    unsigned waits:1;
    unsigned probed:1;
    unsigned renewed:1;
};

/* for a zeroed request: of the run's caller or, without one, of the worker */
void ngx_http_a2a_mcp_request_init(ngx_http_a2a_mcp_request_t *req,
                                   ngx_http_a2a_mcp_server_t  *server,
                                   ngx_http_a2a_agent_t       *agent,
                                   ngx_http_a2a_run_t         *run);

/* sends "message", and again only if the server refused it unread */
void ngx_http_a2a_mcp_request_send(ngx_http_a2a_mcp_request_t *req);

/* as ngx_http_a2a_mcp_rpc_stop(); it also gives up the session */
void ngx_http_a2a_mcp_request_close(ngx_http_a2a_mcp_request_t *req,
                                    ngx_uint_t                  cancel);


/* notice.c */

/* posts the JSON or, for NULL, ends the session; it copies what it needs */
void ngx_http_a2a_mcp_notify(ngx_http_a2a_mcp_terms_t *terms, ngx_str_t *json);

void ngx_http_a2a_mcp_notices_free(ngx_http_a2a_mcp_state_t *state);


/* list.c */

/* ends a fetch that nobody waits for */
void ngx_http_a2a_mcp_list_stop(ngx_http_a2a_mcp_state_t *state);

/* copies an element of "tools"; NGX_DECLINED with "why" if it is unusable */
ngx_int_t ngx_http_a2a_mcp_read_tool(ngx_pool_t              *pool,
                                     ngx_http_a2a_span_t     *json,
                                     ngx_http_a2a_mcp_tool_t *tool,
                                     ngx_http_a2a_error_t    *why);


#endif /* _NGX_HTTP_A2A_MCP_STATE_H_INCLUDED_ */
