
/*
 * The client's side: routes and replies.
 *
 * The content handler takes one reference on the request and reads the body
 * before a route's handler runs.  That handler, or an event that it started,
 * must end in exactly one reply, which finalizes the request: nothing in the
 * request's pool may be touched afterwards.
 */


#ifndef _NGX_HTTP_A2A_HTTP_H_INCLUDED_
#define _NGX_HTTP_A2A_HTTP_H_INCLUDED_


#include "task/ngx_http_a2a_task.h"


/* a refused caller's body is parsed, for its id, only up to this size */
#define NGX_HTTP_A2A_REFUSED_BODY_MAX 16384

/* below the endpoint */
#define NGX_HTTP_A2A_MCPD_PATH "/mcp"

#define NGX_HTTP_A2A_RESOURCE_PATH "/.well-known/oauth-protected-resource"


typedef struct ngx_http_a2a_ctx_s    ngx_http_a2a_ctx_t;
typedef struct ngx_http_a2a_client_s ngx_http_a2a_client_t;
typedef struct ngx_http_a2a_frames_s ngx_http_a2a_frames_t;

typedef void (*ngx_http_a2a_handler_pt)(ngx_http_a2a_ctx_t *ctx);

struct ngx_http_a2a_ctx_s {
    ngx_http_a2a_caller_t caller;
    ngx_http_request_t   *request;
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_vars_t   vars;
    ngx_str_t             path; /* below the endpoint or the management path */
    ngx_str_t             body;

    /* the id of the skill at whose own URL the path begins; else empty */
    ngx_str_t skill;

    /* ready for use but for its handler; its data is this context */
    ngx_http_a2a_query_t query;

    void *data; /* the route's own */

    /* private to the content handler and the replies */
    ngx_http_a2a_handler_pt route;
    ngx_http_a2a_client_t  *client; /* NULL until it holds something */
    ngx_http_a2a_frames_t  *frames; /* NULL unless it may be a stream */
    unsigned                in_content_handler:1;
};


/*
 * Does the work of a content handler: reads the body and calls "route".  "path"
 * is what lies below the endpoint or the management path.
 */
ngx_int_t ngx_http_a2a_serve(ngx_http_request_t *r, ngx_http_a2a_agent_t *agent,
                             ngx_http_a2a_handler_pt route, ngx_str_t *path);


/* starts ctx->query as a send, with what the request's headers add to it */
ngx_int_t ngx_http_a2a_client_send(ngx_http_a2a_ctx_t   *ctx,
                                   ngx_http_a2a_input_t *input);

/*
 * the A2A extensions that are asked for, each once; else fills the query's
 * error
 */
ngx_int_t ngx_http_a2a_extensions_read(ngx_http_a2a_ctx_t *ctx,
                                       ngx_str_t          *extensions);

/*
 * Calls "next" once it is known what a remote agent offers, or after a short
 * wait; mostly at once.  "skill" is one of the agent's, or NULL for all of
 * them, and "fresh" is as for an executor's "await".
 */
void ngx_http_a2a_await(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_skill_t *skill,
                        ngx_uint_t fresh, ngx_http_a2a_handler_pt next);

/* the same for the keys that the request's token needs */
void ngx_http_a2a_await_keys(ngx_http_a2a_ctx_t     *ctx,
                             ngx_http_a2a_handler_pt next);


/*
 * Replies.  A 401 gets WWW-Authenticate, and a 429 or 503 Retry-After, both by
 * the error of ctx->query.
 */

/* neither string is copied */
ngx_int_t ngx_http_a2a_reply_header(ngx_http_request_t *r, const char *name,
                                    const ngx_str_t *value);

/* a buffer in the request's pool with the cap that replies have */
void ngx_http_a2a_reply_buf(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_buf_t *b);

/* "body" may be NULL; if the pool can free it early, it may */
void ngx_http_a2a_reply(ngx_http_a2a_ctx_t *ctx, ngx_uint_t status,
                        const char *type, ngx_str_t *body);

/* application/json, or a 500 if the buffer has failed */
void ngx_http_a2a_reply_json(ngx_http_a2a_ctx_t *ctx, ngx_uint_t status,
                             ngx_http_a2a_buf_t *b);

/* {"error":TEXT} */
void ngx_http_a2a_reply_error(ngx_http_a2a_ctx_t *ctx, ngx_uint_t status,
                              const char *fmt, ...);

/* 405 with Allow, or 204 to OPTIONS */
void ngx_http_a2a_reply_allow(ngx_http_a2a_ctx_t *ctx, const char *allow);

/* ends a reply that the route has written by itself */
void ngx_http_a2a_finalize(ngx_http_a2a_ctx_t *ctx, ngx_int_t rc);

/*
 * Whether the body may be read as JSON: by its type, or because it has none
 * or curl's and no browser sent it.
 */
ngx_uint_t ngx_http_a2a_body_is_json(ngx_http_a2a_ctx_t *ctx);


/* The routes' handlers; ctx->path starts with a slash or is empty. */

/* JSON-RPC and HTTP+JSON */
void ngx_http_a2a_endpoint_route(ngx_http_a2a_ctx_t *ctx);

/* the path is "/.well-known/" and a name */
void ngx_http_a2a_card_route(ngx_http_a2a_ctx_t *ctx);

/* the path is "/skills/" and more */
void ngx_http_a2a_skill_route(ngx_http_a2a_ctx_t *ctx);

/*
 * For routes that are public: a valid credential, if there is one, hides the
 * skills that its grant leaves out.
 */
void ngx_http_a2a_learn_grant(ngx_http_a2a_ctx_t *ctx);

/*
 * the listed skill that ctx->skill names, valid until the next event; or NULL
 */
ngx_http_a2a_skill_t *ngx_http_a2a_route_skill(ngx_http_a2a_ctx_t *ctx);


/* The agent as a protected resource of OAuth. */

/* whether the URI is that of its metadata; "path" is the resource's own */
ngx_uint_t ngx_http_a2a_is_resource_uri(ngx_http_a2a_agent_t *agent,
                                        ngx_str_t *uri, ngx_str_t *path);

void ngx_http_a2a_resource_route(ngx_http_a2a_ctx_t *ctx);

/* adds WWW-Authenticate to a 401 or a 403, if it needs one */
ngx_int_t ngx_http_a2a_challenge(ngx_http_a2a_ctx_t *ctx, ngx_uint_t status);


/* The card. */

/* the endpoint's URL as the client sees it, in the request's pool */
ngx_int_t ngx_http_a2a_request_url(ngx_http_a2a_ctx_t *ctx, ngx_str_t *url);

/* for 1.0 or else for 0.3; NGX_DECLINED if the agent has no extended card */
ngx_int_t ngx_http_a2a_card_extended(ngx_http_a2a_ctx_t *ctx, ngx_uint_t v1,
                                     ngx_str_t *card);

/* the "agent", "capabilities" and "skills" members of the status reply */
void ngx_http_a2a_card_summary(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_buf_t *b);


#endif /* _NGX_HTTP_A2A_HTTP_H_INCLUDED_ */
