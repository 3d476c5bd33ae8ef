
/*
 * The dialects.  Nothing outside wire/ knows how any of them spells anything,
 * and wire/ knows only the model.  What is decoded points into the
 * text that was decoded, or into the pool given.
 */


#ifndef _NGX_HTTP_A2A_WIRE_H_INCLUDED_
#define _NGX_HTTP_A2A_WIRE_H_INCLUDED_


#include "base/ngx_http_a2a_error.h"
#include "base/ngx_http_a2a_model.h"


typedef enum {
    NGX_HTTP_A2A_OMNIROUTE = 0,
    NGX_HTTP_A2A_RPC_03, /* also a request too broken to identify */
    NGX_HTTP_A2A_REST_03,
    NGX_HTTP_A2A_RPC_10,
    NGX_HTTP_A2A_REST_10
} ngx_http_a2a_dialect_e;


typedef enum {
    NGX_HTTP_A2A_SEND = 0,
    NGX_HTTP_A2A_STREAM,
    NGX_HTTP_A2A_GET,
    NGX_HTTP_A2A_LIST,
    NGX_HTTP_A2A_CANCEL,
    NGX_HTTP_A2A_SUBSCRIBE,
    NGX_HTTP_A2A_HOOK_SET,
    NGX_HTTP_A2A_HOOK_GET,
    NGX_HTTP_A2A_HOOK_LIST,
    NGX_HTTP_A2A_HOOK_DELETE,
    NGX_HTTP_A2A_EXTENDED_CARD
} ngx_http_a2a_operation_e;


typedef struct {
    /* given to ngx_http_a2a_wire_begin() */
    ngx_pool_t *pool;
    ngx_uint_t  http_method;
    ngx_str_t   path;    /* below the endpoint, unescaped; empty: JSON-RPC */
    ngx_str_t   args;    /* the query string as it came */
    ngx_str_t   version; /* the A2A-Version header */

    ngx_uint_t dialect;
    ngx_uint_t operation;
    ngx_str_t  method; /* its name in this dialect; empty if unknown */
    ngx_str_t  rpc_id; /* JSON; empty if there is none */

    ngx_str_t task_id;        /* of every operation on a task but a send */
    ngx_int_t history_length; /* -1: all */

    /*
     * but for "stream"; operations on one webhook have it, or its id, here too
     */
    ngx_http_a2a_input_t input;
    ngx_str_t            hook_id; /* in the path */

    /* a list */
    ngx_str_t           context_id;
    ngx_uint_t          states; /* a mask of 1 << state; 0: all */
    ngx_http_a2a_time_t updated_from;
    ngx_http_a2a_time_t after_time; /* the page token */
    ngx_str_t           after_id;
    ngx_uint_t          page_size;

    unsigned with_artifacts:1;
    unsigned blocking:1; /* a send waits until the task is no longer active */

    /* 0.3 may subscribe to a finished task, and gets its final state */
    unsigned may_be_finished:1;

    /* private to wire/ */
    unsigned dialect_known:1; /* the request itself shows it */
    unsigned unversioned:1;   /* a 1.0 send as OmniRoute's callers make it */
    unsigned answered:1;      /* OmniRoute's stream has carried some output */

    /* the metadata of that stream's events, for its last frame; or NULL */
    ngx_http_a2a_buf_t *metadata;

    ngx_uint_t view;   /* how the answer is adapted to its client */
    ngx_uint_t since;  /* only artifacts after this event are sent again */
    ngx_uint_t opened; /* the last event in its opening Task */
    unsigned   may_resend:1; /* there may be some to send again at the end */
} ngx_http_a2a_request_t;


/*
 * Looks at the path and the method, after which errors can be written.
 * NGX_DECLINED: no such route; NGX_HTTP_NOT_ALLOWED, with the methods that
 * are in "allow": not with this method.
 */
ngx_int_t ngx_http_a2a_wire_begin(ngx_http_a2a_request_t *req,
                                  ngx_str_t              *allow);

/* on NGX_ERROR, "req" still has the dialect and the id, as far as known */
ngx_int_t ngx_http_a2a_wire_decode(ngx_http_a2a_request_t *req, ngx_str_t *body,
                                   ngx_http_a2a_error_t *err);


/* What the request's dialect means for its handling. */

/* its body is JSON, whatever Content-Type says */
#define ngx_http_a2a_wire_takes_any_type(req)                                  \
    ((req)->dialect == NGX_HTTP_A2A_OMNIROUTE)

/* what the card does not offer is to be refused */
#define ngx_http_a2a_wire_follows_card(req)                                    \
    ((req)->dialect != NGX_HTTP_A2A_OMNIROUTE)

/* a blocking send waits for a delegated job too, which can take hours */
#define ngx_http_a2a_wire_awaits_delegated(req)                                \
    ((req)->dialect != NGX_HTTP_A2A_OMNIROUTE)

#define ngx_http_a2a_wire_is_v1(req) ((req)->dialect >= NGX_HTTP_A2A_RPC_10)


/* Whole bodies of replies.  Those that may not be a 200 return the status. */

/* of a send, a get or a cancel */
ngx_uint_t ngx_http_a2a_wire_task(ngx_http_a2a_buf_t      *b,
                                  ngx_http_a2a_request_t  *req,
                                  ngx_http_a2a_snapshot_t *task);

/* the next page starts after the id and the "updated" of "last"; NULL: none */
void ngx_http_a2a_wire_tasks(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                             ngx_http_a2a_snapshot_t *tasks, ngx_uint_t n,
                             ngx_uint_t total, ngx_http_a2a_head_t *last);

/* of the four webhook operations: one for set and get, none for delete */
void ngx_http_a2a_wire_hooks(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                             ngx_http_a2a_hook_t *hooks, ngx_uint_t n);

void ngx_http_a2a_wire_card(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                            ngx_str_t *card);

/* sets "as_stream" if the body is an event stream, as 0.3 clients need */
ngx_uint_t ngx_http_a2a_wire_error(ngx_http_a2a_buf_t     *b,
                                   ngx_http_a2a_request_t *req,
                                   ngx_http_a2a_error_t   *err,
                                   ngx_uint_t             *as_stream);


/*
 * Frames of a stream, each with its id where the dialect has them.  One call
 * may write several frames, or none.  The pool is for scratch.  The task or the
 * event is adapted to its client in place, as is the task of a send.
 */

/* the opening; "final" says that nothing follows it */
void ngx_http_a2a_wire_frame_task(ngx_http_a2a_buf_t     *b,
                                  ngx_http_a2a_request_t *req, ngx_pool_t *pool,
                                  ngx_http_a2a_snapshot_t *task,
                                  ngx_uint_t               final);

/* instead of the opening, when task->bare is set: the message alone */
void ngx_http_a2a_wire_frame_bare(ngx_http_a2a_buf_t     *b,
                                  ngx_http_a2a_request_t *req, ngx_pool_t *pool,
                                  ngx_http_a2a_snapshot_t *task);

/* of "head", only the ids are read; "final": the stream ends with this one */
void ngx_http_a2a_wire_frame_event(ngx_http_a2a_buf_t     *b,
                                   ngx_http_a2a_request_t *req,
                                   ngx_pool_t *pool, ngx_http_a2a_head_t *head,
                                   ngx_http_a2a_event_t *ev,
                                   ngx_uint_t sequence, ngx_uint_t final);

/*
 * Some clients need the whole answer again.  If the first says so of the event
 * that ends a stream, the second comes before that event's frame, with the
 * task as of that event.  It may change the event.
 */
ngx_uint_t ngx_http_a2a_wire_needs_task(ngx_http_a2a_request_t *req,
                                        ngx_http_a2a_event_t   *ev);
void       ngx_http_a2a_wire_frame_ending(ngx_http_a2a_buf_t      *b,
                                          ngx_http_a2a_request_t  *req,
                                          ngx_pool_t              *pool,
                                          ngx_http_a2a_snapshot_t *task,
                                          ngx_http_a2a_event_t    *ev);

void ngx_http_a2a_wire_frame_error(ngx_http_a2a_buf_t     *b,
                                   ngx_http_a2a_request_t *req,
                                   ngx_http_a2a_head_t    *head,
                                   ngx_http_a2a_error_t   *err);

void ngx_http_a2a_wire_heartbeat(ngx_http_a2a_buf_t     *b,
                                 ngx_http_a2a_request_t *req);


/* OmniRoute's task object and state names, for the management API */
void       ngx_http_a2a_wire_legacy_task(ngx_http_a2a_buf_t *b, const char *key,
                                         ngx_pool_t              *pool,
                                         ngx_http_a2a_snapshot_t *task);
ngx_str_t *ngx_http_a2a_wire_legacy_state(ngx_uint_t state);

/* the parameters of OmniRoute's send, for the delegation route */
ngx_int_t ngx_http_a2a_wire_legacy_input(ngx_pool_t *pool, ngx_str_t *body,
                                         ngx_http_a2a_input_t *input,
                                         ngx_http_a2a_error_t *err);


/* A2A 1.0 objects, for services and webhooks; the ids come from "head" */

void ngx_http_a2a_wire_message(ngx_http_a2a_buf_t *b, const char *key,
                               ngx_http_a2a_head_t    *head,
                               ngx_http_a2a_message_t *message);

/*
 * Adds the events that one stream item stands for to an array of
 * ngx_http_a2a_event_t: a task's artifacts and then its status, and for a
 * message a bare "completed".  Ids may be absent.
 */
ngx_int_t ngx_http_a2a_wire_item(ngx_pool_t *pool, ngx_str_t *json,
                                 ngx_array_t          *events,
                                 ngx_http_a2a_error_t *err);

/* whether a webhook gets the whole task each time, and its Content-Type */
#define ngx_http_a2a_wire_pushes_task(hook) ((hook)->version == 3)
#define ngx_http_a2a_wire_push_type(hook)                                      \
    ((hook)->version == 3 ? "application/json" : "application/a2a+json")

/* a webhook's body: one event in 1.0, or the whole task in 0.3 */
void ngx_http_a2a_wire_push_event(ngx_http_a2a_buf_t *b, ngx_pool_t *pool,
                                  ngx_http_a2a_head_t  *head,
                                  ngx_http_a2a_event_t *ev);
void ngx_http_a2a_wire_push_task(ngx_http_a2a_buf_t *b, ngx_pool_t *pool,
                                 ngx_http_a2a_snapshot_t *task);


#endif /* _NGX_HTTP_A2A_WIRE_H_INCLUDED_ */
