
/* Private to wire/: how the encodings differ, and the writers they share. */


#ifndef _NGX_HTTP_A2A_DIALECT_H_INCLUDED_
#define _NGX_HTTP_A2A_DIALECT_H_INCLUDED_


#include "base/ngx_http_a2a_json.h"
#include "base/ngx_http_a2a_util.h"
#include "wire/ngx_http_a2a_outbound.h"


/* 0.3 has only objects as data; the official SDKs mark other values so */
#define NGX_HTTP_A2A_WRAPPED_DATA "data_part_compat"

#define NGX_HTTP_A2A_BAD_JSON "Parse error: invalid JSON"


typedef struct {
    ngx_str_t *states;
    ngx_str_t *roles; /* by from_agent */

    const char *parts; /* of a message */

    /* the members of a file */
    const char *raw;
    const char *url;
    const char *filename;
    const char *media_type;

    unsigned v1:1;
    unsigned rpc:1;

    /* objects name their "kind"; else JSON is written as protobuf does it */
    unsigned tagged:1;
} ngx_http_a2a_dialect_t;


/* by ngx_http_a2a_dialect_e */
extern const ngx_http_a2a_dialect_t ngx_http_a2a_dialects[];

/* JSON-RPC's, by operation, then 0.3 and 1.0 */
extern ngx_str_t ngx_http_a2a_methods[][2];

#define ngx_http_a2a_dialect(req) (&ngx_http_a2a_dialects[(req)->dialect])
#define ngx_http_a2a_dialect_v1   (&ngx_http_a2a_dialects[NGX_HTTP_A2A_RPC_10])


/* a JSON-RPC response up to its result or error; nothing for HTTP+JSON */
void ngx_http_a2a_write_envelope(ngx_http_a2a_buf_t     *b,
                                 ngx_http_a2a_request_t *req);

/* one object of two in JSON, either of which may be empty; "over" wins */
void ngx_http_a2a_write_merged(ngx_http_a2a_buf_t *b, const char *key,
                               ngx_str_t *base, ngx_str_t *over);

void ngx_http_a2a_write_parts(ngx_http_a2a_buf_t *b, const char *key,
                              const ngx_http_a2a_dialect_t *d,
                              ngx_http_a2a_part_t *parts, ngx_uint_t nparts);

/* without a head->id, it is a message that belongs to no task */
void ngx_http_a2a_write_message(ngx_http_a2a_buf_t *b, const char *key,
                                const ngx_http_a2a_dialect_t *d,
                                ngx_http_a2a_head_t          *head,
                                ngx_http_a2a_message_t       *message);

/* the members of a Task, as much of it as "req" asks for */
void ngx_http_a2a_write_task(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                             ngx_http_a2a_snapshot_t *task);

/* a status or an artifact event, as a stream item */
void ngx_http_a2a_write_event(ngx_http_a2a_buf_t *b, const char *key,
                              const ngx_http_a2a_dialect_t *d,
                              ngx_http_a2a_head_t          *head,
                              ngx_http_a2a_event_t *ev, ngx_uint_t final);


/* Views of an answer, for clients that would lose part of the plain one. */

typedef enum {
    NGX_HTTP_A2A_VIEW_PLAIN = 0,
    NGX_HTTP_A2A_VIEW_ADK, /* data as text, and each artifact whole at last */
    NGX_HTTP_A2A_VIEW_TEXT /* an answer of data alone also as a status's text */
} ngx_http_a2a_view_e;

/* chooses the request's view, and adapts the task; a failure is left in "b" */
void ngx_http_a2a_view_task(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                            ngx_pool_t *pool, ngx_http_a2a_snapshot_t *task);

/* adapts a later event, and returns whether anything of it is left to send */
ngx_uint_t ngx_http_a2a_view_event(ngx_http_a2a_request_t *req,
                                   ngx_http_a2a_event_t   *ev);


/* OmniRoute's forms of the public functions. */

ngx_uint_t ngx_http_a2a_legacy_reply(ngx_http_a2a_buf_t      *b,
                                     ngx_http_a2a_request_t  *req,
                                     ngx_http_a2a_snapshot_t *task);

/* the "task" member of the result of a get or a cancel */
void ngx_http_a2a_legacy_member(ngx_http_a2a_buf_t      *b,
                                ngx_http_a2a_request_t  *req,
                                ngx_http_a2a_snapshot_t *task);

void ngx_http_a2a_legacy_frame_task(ngx_http_a2a_buf_t      *b,
                                    ngx_http_a2a_request_t  *req,
                                    ngx_http_a2a_snapshot_t *task,
                                    ngx_uint_t               final);
void ngx_http_a2a_legacy_frame_event(ngx_http_a2a_buf_t     *b,
                                     ngx_http_a2a_request_t *req,
                                     ngx_http_a2a_head_t    *head,
                                     ngx_http_a2a_event_t   *ev,
                                     ngx_uint_t              final);


#endif /* _NGX_HTTP_A2A_DIALECT_H_INCLUDED_ */
