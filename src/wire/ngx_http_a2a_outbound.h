
/* The client's side of the four standard dialects: requests and replies. */


#ifndef _NGX_HTTP_A2A_OUTBOUND_H_INCLUDED_
#define _NGX_HTTP_A2A_OUTBOUND_H_INCLUDED_


#include "wire/ngx_http_a2a_wire.h"


typedef struct {
    ngx_uint_t dialect;
    ngx_uint_t operation; /* a send, stream, get or cancel */
    ngx_str_t  tenant;
    ngx_str_t  task_id; /* optional in a send */

    /* of a send, which asks not to wait for the task */
    ngx_str_t               context_id;
    ngx_http_a2a_message_t *message;
    ngx_str_t               metadata;     /* JSON */
    ngx_str_t               output_modes; /* JSON */
} ngx_http_a2a_outgoing_t;


typedef struct {
    ngx_uint_t  method;
    ngx_str_t   path; /* below the interface's URL, escaped */
    ngx_str_t   args;
    ngx_str_t   content; /* JSON, or empty */
    ngx_str_t   version; /* for A2A-Version */
    const char *extensions_header;
} ngx_http_a2a_written_t;


typedef enum {
    NGX_HTTP_A2A_ITEM_ARTIFACT = 0,
    NGX_HTTP_A2A_ITEM_STATUS,
    NGX_HTTP_A2A_ITEM_TASK,
    NGX_HTTP_A2A_ITEM_MESSAGE
} ngx_http_a2a_item_e;


/* a whole reply, or an item of a stream */
typedef struct {
    ngx_uint_t type;
    ngx_str_t  task_id; /* a task has one */
    ngx_str_t  context_id;
    ngx_str_t  timestamp; /* of a status, as it was written */

    /* an update, a task's status, or a message as a bare "completed" */
    ngx_http_a2a_event_t *event;

    /* of a task */
    ngx_http_a2a_event_t   *artifacts;
    ngx_uint_t              nartifacts;
    ngx_http_a2a_message_t *said; /* by the agent, since the user last spoke */
    ngx_uint_t              nsaid;
} ngx_http_a2a_item_t;


ngx_int_t ngx_http_a2a_wire_outgoing(ngx_pool_t              *pool,
                                     ngx_http_a2a_outgoing_t *out,
                                     ngx_http_a2a_written_t  *written);

/*
 * "status" is that of the HTTP reply.  NGX_DECLINED: the text is an error of
 * the agent's, now in "err".  NGX_ERROR: it is not A2A, and "err" says why, or
 * is of the kind INTERNAL for lack of memory.
 */
ngx_int_t ngx_http_a2a_wire_incoming(ngx_pool_t *pool, ngx_uint_t dialect,
                                     ngx_uint_t status, ngx_str_t *json,
                                     ngx_http_a2a_item_t  *item,
                                     ngx_http_a2a_error_t *err);


#endif /* _NGX_HTTP_A2A_OUTBOUND_H_INCLUDED_ */
