
/*
 * The MCP server: an agent's skills as tools, over Streamable HTTP.
 *
 * Nothing is kept between requests but the task, so any worker of any host can
 * take any request.  A session's id holds what its client declared, and a
 * question's token names the task and the question.  Neither is a credential:
 * every request is authenticated, and reaches only its caller's own tasks.
 *
 * "Modern" is revision 2026-07-28, and "legacy" those with a handshake.
 */


#ifndef _NGX_HTTP_A2A_MCPD_H_INCLUDED_
#define _NGX_HTTP_A2A_MCPD_H_INCLUDED_


#include "base/ngx_http_a2a_json.h"
#include "http/ngx_http_a2a_http.h"
#include "wire/ngx_http_a2a_mcp.h"


/* below the endpoint */
/* the argument by which a client without elicitation answers a question */
#define NGX_HTTP_A2A_MCPD_REPLY_TO "a2a_reply_to"

/* the key of our one input request, and the field of a question's form */
#define NGX_HTTP_A2A_MCPD_ANSWER "answer"

/* a session's id is a UUID and one of these, by whether the client has forms */
#define NGX_HTTP_A2A_MCPD_ELICITS ".1"
#define NGX_HTTP_A2A_MCPD_PLAIN   ".0"

#define NGX_HTTP_A2A_MCPD_NAME_MAX  128
#define NGX_HTTP_A2A_MCPD_TOKEN_MAX (NGX_HTTP_A2A_UUID_LEN + NGX_INT_T_LEN + 18)


typedef enum {
    NGX_HTTP_A2A_MCPD_IGNORED = 0, /* a notification that changes nothing */
    NGX_HTTP_A2A_MCPD_INITIALIZE,
    NGX_HTTP_A2A_MCPD_PING,
    NGX_HTTP_A2A_MCPD_DISCOVER,
    NGX_HTTP_A2A_MCPD_LIST,
    NGX_HTTP_A2A_MCPD_CALL,
    NGX_HTTP_A2A_MCPD_CANCEL,
    NGX_HTTP_A2A_MCPD_RESPONSE /* to a legacy elicitation */
} ngx_http_a2a_mcpd_kind_e;


typedef enum {
    NGX_HTTP_A2A_MCPD_UNANSWERED = 0,
    NGX_HTTP_A2A_MCPD_ACCEPT,
    NGX_HTTP_A2A_MCPD_DECLINE /* or the form was dismissed, or not shown */
} ngx_http_a2a_mcpd_action_e;


/* its strings point into the body and the headers, or are in the pool */
typedef struct {
    /* given to ngx_http_a2a_mcpd_read() */
    ngx_pool_t           *pool;
    ngx_list_t           *headers;
    ngx_http_a2a_error_t *error;

    ngx_uint_t kind;
    ngx_str_t  method;  /* empty if it is none of ours */
    ngx_str_t  id;      /* JSON; empty if there is none */
    ngx_str_t  version; /* as it was asked for */
    ngx_uint_t revision;
    ngx_str_t  session;

    /* a call */
    ngx_str_t              name;
    ngx_str_t              arguments; /* JSON, an object without REPLY_TO */
    ngx_http_a2a_digests_t digests;   /* of the arguments as they came */
    ngx_str_t              message;
    ngx_str_t              reply_to;
    ngx_str_t              progress_token; /* JSON */
    ngx_http_a2a_trace_t  *trace;          /* from its "_meta"; or NULL */

    /* an elicitation's token and its result */
    ngx_str_t  state;
    ngx_uint_t action;
    ngx_str_t  content; /* JSON */

    ngx_str_t canceled; /* JSON, the id of a call */

    /* with an error; 0 for those that go with its kind */
    ngx_uint_t status;
    ngx_int_t  code;

    unsigned modern:1;
    unsigned streams:1; /* the client accepts server-sent events */
    unsigned elicits:1; /* it can show a form */
} ngx_http_a2a_mcpd_request_t;


/* what a task waits for; it points into the snapshot and its pool */
typedef struct {
    ngx_uint_t              number;  /* of its status among the task's */
    ngx_http_a2a_message_t *message; /* or NULL */
    ngx_str_t               text;
    ngx_array_t            *calls; /* of an approval; else NULL */

    unsigned for_operator:1; /* the caller cannot answer it */
} ngx_http_a2a_mcpd_question_t;


/* the route's handler */
void ngx_http_a2a_mcpd_route(ngx_http_a2a_ctx_t *ctx);


/* mcpd_read.c */

/* after NGX_ERROR, "req" still has the id, as far as it is known */
ngx_int_t ngx_http_a2a_mcpd_read(ngx_http_a2a_mcpd_request_t *req,
                                 ngx_str_t                   *body);

/* refuses with this status, and the code NGX_HTTP_A2A_MCP_ERR_name */
#define ngx_http_a2a_mcpd_fail(req, http_status, name, ...)                    \
    ((req)->status = (http_status), (req)->code = NGX_HTTP_A2A_MCP_ERR_##name, \
     ngx_http_a2a_error((req)->error, NGX_HTTP_A2A_ERR_REQUEST, __VA_ARGS__))


/* mcpd_headers.c */

#define NGX_HTTP_A2A_MCPD_ENCODED 1 /* it may be in base64 */
#define NGX_HTTP_A2A_MCPD_NUMERIC 2 /* 42.0 is 42 */

/* "expected" is NULL if there must be no such header */
ngx_int_t ngx_http_a2a_mcpd_expect(ngx_http_a2a_mcpd_request_t *req,
                                   const char *name, ngx_str_t *expected,
                                   ngx_uint_t flags);

/* the Mcp-Param- headers that a tool's schema asks for must match the call */
ngx_int_t ngx_http_a2a_mcpd_check_params(ngx_http_a2a_mcpd_request_t *req,
                                         ngx_str_t                   *schema);


/* mcpd_write.c */

/* opens a response and its result; "type" is for modern clients */
void ngx_http_a2a_mcpd_result(ngx_http_a2a_buf_t          *b,
                              ngx_http_a2a_mcpd_request_t *req,
                              const char                  *type);

/* closes both, and names the task that ctx->vars has, if any */
void ngx_http_a2a_mcpd_result_end(ngx_http_a2a_buf_t          *b,
                                  ngx_http_a2a_ctx_t          *ctx,
                                  ngx_http_a2a_mcpd_request_t *req);

/* the agent's name and version */
void ngx_http_a2a_mcpd_server_info(ngx_http_a2a_buf_t *b, const char *key,
                                   ngx_http_a2a_agent_t *agent);
void ngx_http_a2a_mcpd_versions(ngx_http_a2a_buf_t *b, const char *key);

/*
 * A call's whole response, for a client that can get no form: the question, or
 * NULL if the task has only moved, and how to go on with the token.
 */
void ngx_http_a2a_mcpd_come_back(ngx_http_a2a_buf_t *b, ngx_http_a2a_ctx_t *ctx,
                                 ngx_http_a2a_mcpd_request_t  *req,
                                 ngx_http_a2a_mcpd_question_t *question,
                                 ngx_str_t *token, ngx_uint_t takes_data);

/* that for a task that has ended; "typed": the tool has an outputSchema */
void ngx_http_a2a_mcpd_outcome(ngx_http_a2a_buf_t *b, ngx_http_a2a_ctx_t *ctx,
                               ngx_http_a2a_mcpd_request_t *req,
                               ngx_http_a2a_snapshot_t *task, ngx_uint_t typed);

/* the response for req->error; returns its HTTP status */
ngx_uint_t ngx_http_a2a_mcpd_error(ngx_http_a2a_buf_t          *b,
                                   ngx_http_a2a_ctx_t          *ctx,
                                   ngx_http_a2a_mcpd_request_t *req);

/* replies with that */
void ngx_http_a2a_mcpd_refuse(ngx_http_a2a_ctx_t          *ctx,
                              ngx_http_a2a_mcpd_request_t *req);


/* mcpd_tools.c */

/* the members of a list's result, but for its caching */
void ngx_http_a2a_mcpd_tools(ngx_http_a2a_buf_t *b, ngx_http_a2a_ctx_t *ctx,
                             ngx_http_a2a_mcpd_request_t *req);

/* the listed skill that a call names, valid until the next event; or NULL */
ngx_http_a2a_skill_t *ngx_http_a2a_mcpd_tool(ngx_http_a2a_ctx_t *ctx,
                                             ngx_str_t          *name);

/* whether the list gives this client an outputSchema for it */
ngx_uint_t ngx_http_a2a_mcpd_is_typed(ngx_http_a2a_mcpd_request_t *req,
                                      ngx_http_a2a_skill_t        *skill);


/* mcpd_call.c */

/* these take ctx->data, which is the request, and reply */
void ngx_http_a2a_mcpd_call(ngx_http_a2a_ctx_t *ctx);
void ngx_http_a2a_mcpd_response(ngx_http_a2a_ctx_t *ctx);


/* mcpd_cancel.c */

/* likewise */
void ngx_http_a2a_mcpd_cancel(ngx_http_a2a_ctx_t *ctx);

/* the context of the task of a session's call, by which a cancel finds it */
ngx_int_t ngx_http_a2a_mcpd_context(ngx_http_a2a_mcpd_request_t *req,
                                    ngx_str_t *id, ngx_str_t *context);


/* mcpd_question.c */

/*
 * A token is TASK.NUMBER.CHECK, where NUMBER is 0 for no question.  CHECK is a
 * digest of those, the caller and, by the token's use, the session, the tool,
 * or the tool and its arguments.  It needs no secret: with a token of its own
 * making, a caller could do only what an A2A send lets it do.
 */

typedef enum {
    NGX_HTTP_A2A_MCPD_FOR_SESSION = 0,
    NGX_HTTP_A2A_MCPD_FOR_TOOL,
    NGX_HTTP_A2A_MCPD_FOR_CALL
} ngx_http_a2a_mcpd_use_e;

typedef struct {
    ngx_uint_t use;
    ngx_str_t  task_id;
    ngx_uint_t number;
} ngx_http_a2a_mcpd_token_t;

/* "text" has TOKEN_MAX bytes */
ngx_str_t ngx_http_a2a_mcpd_token_print(u_char *text, ngx_str_t *owner,
                                        ngx_http_a2a_mcpd_request_t *req,
                                        ngx_http_a2a_mcpd_token_t   *token);

/* token->use is given; NGX_DECLINED if the text is not for this request */
ngx_int_t ngx_http_a2a_mcpd_token_read(ngx_str_t *text, ngx_str_t *owner,
                                       ngx_http_a2a_mcpd_request_t *req,
                                       ngx_http_a2a_mcpd_token_t   *token);

/* of a task that is interrupted */
ngx_int_t ngx_http_a2a_mcpd_question(ngx_pool_t                   *pool,
                                     ngx_http_a2a_snapshot_t      *task,
                                     ngx_http_a2a_mcpd_question_t *question);

/* the "method" and "params" of an elicitation */
void ngx_http_a2a_mcpd_form(ngx_http_a2a_buf_t           *b,
                            ngx_http_a2a_mcpd_question_t *question);

/*
 * The part, in the request's pool, that stands for a form's result.
 * NGX_DECLINED: there is no answer, so the task is to be canceled.  NGX_DONE:
 * the result is empty.  "data" is the first input of a skill that
 * takes data, to which an answer in words is added; else it is NULL.
 */
ngx_int_t ngx_http_a2a_mcpd_answer(ngx_http_a2a_mcpd_request_t  *req,
                                   ngx_http_a2a_mcpd_question_t *question,
                                   ngx_str_t *data, ngx_http_a2a_part_t *part);


#endif /* _NGX_HTTP_A2A_MCPD_H_INCLUDED_ */
