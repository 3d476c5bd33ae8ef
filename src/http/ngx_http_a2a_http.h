
/*
 * The client's side: routes, access and replies.
 *
 * The content handler takes one reference on the request and reads the body
 * before a route's handler runs.  That handler, or an event that it started,
 * must end in exactly one reply, which finalizes the request: nothing in the
 * request's pool may be touched afterwards.
 */


#ifndef _NGX_HTTP_A2A_HTTP_H_INCLUDED_
#define _NGX_HTTP_A2A_HTTP_H_INCLUDED_


#include "task/ngx_http_a2a_task.h"


typedef struct ngx_http_a2a_ctx_s    ngx_http_a2a_ctx_t;
typedef struct ngx_http_a2a_client_s ngx_http_a2a_client_t;

struct ngx_http_a2a_ctx_s {
    ngx_http_a2a_caller_t caller; /* first, where call/ finds it */
    ngx_http_request_t   *request;
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_vars_t   vars;
    ngx_str_t             path; /* below the endpoint or the management path */
    ngx_str_t             body;

    /* ready for use but for its handler; its data is this context */
    ngx_http_a2a_query_t query;

    void *data; /* the route's own */

    /* private to the content handler and the replies */
    void (*route)(ngx_http_a2a_ctx_t *ctx);
    ngx_http_a2a_client_t *client; /* NULL until it holds something */
    unsigned               in_content_handler:1;
};


/* the content handler of an agent's locations */
ngx_int_t ngx_http_a2a_handler(ngx_http_request_t *r);

/* the agent of the request's location, or NULL */
ngx_http_a2a_agent_t *ngx_http_a2a_agent_of(ngx_http_request_t *r);

ngx_int_t ngx_http_a2a_add_variables(ngx_conf_t *cf);


/* Replies.  A 401 gets WWW-Authenticate, and a 429 or 503 Retry-After. */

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


/* Access. */

typedef enum {
    NGX_HTTP_A2A_ENDPOINT = 0,
    NGX_HTTP_A2A_MANAGEMENT
} ngx_http_a2a_surface_e;

/*
 * Fills ctx->caller and ctx->vars.caller, or refuses as UNAUTHORIZED or
 * FORBIDDEN, a cross-site request that leans on an identity included.  On
 * management it also refuses a method that the scope does not allow; on the
 * endpoint the operation is left to be judged by the caller's rights.
 */
ngx_int_t ngx_http_a2a_authenticate(ngx_http_a2a_ctx_t *ctx, ngx_uint_t surface,
                                    ngx_http_a2a_error_t *err);


/* The routes' handlers; ctx->path starts with a slash or is empty. */

/* JSON-RPC and HTTP+JSON */
void ngx_http_a2a_endpoint_route(ngx_http_a2a_ctx_t *ctx);

/* the path is "/.well-known/" and a name */
void ngx_http_a2a_card_route(ngx_http_a2a_ctx_t *ctx);

/* the path is "/skills/" and more */
void ngx_http_a2a_skill_page_route(ngx_http_a2a_ctx_t *ctx);

void ngx_http_a2a_management_route(ngx_http_a2a_ctx_t *ctx);

/* POST of the management's "/tasks", once the caller is authenticated */
void ngx_http_a2a_delegate_route(ngx_http_a2a_ctx_t *ctx);

/* an error in the management API's shapes; "id" is the task's, or NULL */
void ngx_http_a2a_management_error(ngx_http_a2a_ctx_t   *ctx,
                                   ngx_http_a2a_error_t *err, ngx_str_t *id);


/* The card. */

/* the endpoint's URL as the client sees it, in "pool" */
ngx_int_t ngx_http_a2a_public_url(ngx_http_a2a_agent_t  *agent,
                                  ngx_http_a2a_origin_t *origin,
                                  ngx_pool_t *pool, ngx_str_t *url);

/* for 1.0 or else for 0.3; NGX_DECLINED if the agent has no extended card */
ngx_int_t ngx_http_a2a_card_extended(ngx_http_a2a_ctx_t *ctx, ngx_uint_t v1,
                                     ngx_str_t *card);

/* the "agent", "capabilities" and "skills" members of the status reply */
void ngx_http_a2a_card_summary(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_buf_t *b);


#endif /* _NGX_HTTP_A2A_HTTP_H_INCLUDED_ */
