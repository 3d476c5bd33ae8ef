
/*
 * Private to wire/: reading scanned JSON into the model.
 *
 * Like a buffer's, a reader's failure is sticky: the first mistake is kept,
 * with the path of its field, and the caller checks once, at the end.  Every
 * function takes NULL for an object, as one with no members.  Members are
 * named in camelCase and also found in snake_case; null counts as absent.
 */


#ifndef _NGX_HTTP_A2A_READER_H_INCLUDED_
#define _NGX_HTTP_A2A_READER_H_INCLUDED_


#include "wire/ngx_http_a2a_dialect.h"


/* the schemas nest no deeper, whatever the input does */
#define NGX_HTTP_A2A_READER_DEPTH 8

/* in one send; each takes many times the memory of its shortest JSON */
#define NGX_HTTP_A2A_ENTRIES_MAX 10000


typedef struct {
    const char *key; /* NULL: an element of an array */
    size_t      index;
} ngx_http_a2a_step_t;


typedef struct {
    ngx_pool_t                   *pool;
    ngx_http_a2a_error_t         *err;
    const ngx_http_a2a_dialect_t *dialect;
    const char                   *prefix; /* of the error's text */

    ngx_uint_t entries; /* of the arrays of messages and parts so far */

    ngx_uint_t          depth;
    ngx_http_a2a_step_t path[NGX_HTTP_A2A_READER_DEPTH];

    unsigned failed:1;
    unsigned query:1;   /* every value is a string */
    unsigned service:1; /* the agent speaks, and may leave out ids and roles */
    unsigned remote:1;  /* and parts too, as the SDKs let an agent do */
} ngx_http_a2a_reader_t;


void ngx_http_a2a_reader_init(ngx_http_a2a_reader_t *rd, ngx_pool_t *pool,
                              ngx_uint_t dialect, ngx_http_a2a_error_t *err);

#define ngx_http_a2a_reader_result(rd) ((rd)->failed ? NGX_ERROR : NGX_OK)

/* blames a member of the current object, or for a NULL key that object */
void ngx_http_a2a_refuse(ngx_http_a2a_reader_t *rd, const char *key,
                         const char *complaint);

void ngx_http_a2a_reader_no_memory(ngx_http_a2a_reader_t *rd);

/* zeroed, or NULL with the reader failed */
void *ngx_http_a2a_reader_alloc(ngx_http_a2a_reader_t *rd, size_t size);

/* the length of an array of messages or parts; 0 if there are too many */
size_t ngx_http_a2a_count_entries(ngx_http_a2a_reader_t *rd,
                                  ngx_http_a2a_span_t   *array);

ngx_http_a2a_span_t *ngx_http_a2a_member(ngx_http_a2a_span_t *object,
                                         const char          *key);

/* NULL if it is absent, or is refused for not being an object or an array */
ngx_http_a2a_span_t *ngx_http_a2a_member_of(ngx_http_a2a_reader_t *rd,
                                            ngx_http_a2a_span_t   *object,
                                            const char *key, ngx_uint_t type);

/* These extend the path, whatever they return, until ngx_http_a2a_leave(). */

ngx_http_a2a_span_t *ngx_http_a2a_enter(ngx_http_a2a_reader_t *rd,
                                        ngx_http_a2a_span_t   *object,
                                        const char *key, ngx_uint_t type);
void ngx_http_a2a_enter_element(ngx_http_a2a_reader_t *rd, size_t index);

#define ngx_http_a2a_leave(rd) ((rd)->depth--)


/* These leave the result alone if the member is absent, and then return 0. */

ngx_uint_t ngx_http_a2a_read_string(ngx_http_a2a_reader_t *rd,
                                    ngx_http_a2a_span_t   *object,
                                    const char *key, ngx_str_t *s);

/* an empty id is an absent one */
ngx_uint_t ngx_http_a2a_read_id(ngx_http_a2a_reader_t *rd,
                                ngx_http_a2a_span_t *object, const char *key,
                                ngx_str_t *id);

ngx_uint_t ngx_http_a2a_read_count(ngx_http_a2a_reader_t *rd,
                                   ngx_http_a2a_span_t *object, const char *key,
                                   ngx_int_t *n);

ngx_uint_t ngx_http_a2a_read_flag(ngx_http_a2a_reader_t *rd,
                                  ngx_http_a2a_span_t *object, const char *key,
                                  ngx_uint_t *on);

/* in any encoding's spelling; TASK_STATE_UNSPECIFIED is absent */
ngx_uint_t ngx_http_a2a_read_state(ngx_http_a2a_reader_t *rd,
                                   ngx_http_a2a_span_t *object, const char *key,
                                   ngx_uint_t *state);

/* an array of strings, or NULL if it is absent, empty or refused */
ngx_http_a2a_span_t *ngx_http_a2a_read_strings(ngx_http_a2a_reader_t *rd,
                                               ngx_http_a2a_span_t   *object,
                                               const char            *key);

/* the JSON text of "value", unless that is NULL */
void ngx_http_a2a_read_json(ngx_http_a2a_reader_t *rd,
                            ngx_http_a2a_span_t *value, ngx_str_t *json);

/* the JSON text of the object's "metadata", unless that has no members */
void ngx_http_a2a_read_metadata(ngx_http_a2a_reader_t *rd,
                                ngx_http_a2a_span_t *object, ngx_str_t *json);


/* The objects of A2A, at the current path. */

/* makes "s" padded base64 of the standard alphabet, with no white space */
void ngx_http_a2a_read_base64(ngx_http_a2a_reader_t *rd, const char *key,
                              ngx_str_t *s);

void ngx_http_a2a_read_part(ngx_http_a2a_reader_t *rd,
                            ngx_http_a2a_span_t   *object,
                            ngx_http_a2a_part_t   *part);

ngx_http_a2a_part_t *ngx_http_a2a_read_parts(ngx_http_a2a_reader_t *rd,
                                             ngx_http_a2a_span_t   *object,
                                             const char            *key,
                                             ngx_uint_t            *nparts);

/* all of a message but its role and its parts */
void ngx_http_a2a_read_message_details(ngx_http_a2a_reader_t  *rd,
                                       ngx_http_a2a_span_t    *object,
                                       ngx_http_a2a_message_t *message);

ngx_http_a2a_message_t *ngx_http_a2a_read_message(ngx_http_a2a_reader_t *rd,
                                                  ngx_http_a2a_span_t *object);

/* adds the events that an item stands for; see ngx_http_a2a_wire_item() */
void ngx_http_a2a_read_item(ngx_http_a2a_reader_t *rd, ngx_uint_t type,
                            ngx_http_a2a_span_t *object, ngx_array_t *events);

/* the same for protobuf's form: moves "item" inside, and returns its type */
ngx_uint_t ngx_http_a2a_read_wrapped(ngx_http_a2a_reader_t *rd,
                                     ngx_http_a2a_span_t  **item,
                                     ngx_array_t           *events);


/* The parameters of requests. */

void ngx_http_a2a_read_params(ngx_http_a2a_reader_t  *rd,
                              ngx_http_a2a_span_t    *params,
                              ngx_http_a2a_request_t *req);

/* of a send in any dialect: the skill, the metadata and the ids */
void ngx_http_a2a_read_addressing(ngx_http_a2a_reader_t *rd,
                                  ngx_http_a2a_span_t   *params,
                                  ngx_http_a2a_input_t  *input);

/* of a send that has an idempotency key */
void ngx_http_a2a_read_digests(ngx_http_a2a_reader_t *rd,
                               ngx_http_a2a_span_t   *params,
                               ngx_http_a2a_input_t  *input);

/* "messages" or "message", in the shapes that OmniRoute takes */
void ngx_http_a2a_read_legacy_messages(ngx_http_a2a_reader_t *rd,
                                       ngx_http_a2a_span_t   *params,
                                       ngx_http_a2a_input_t  *input);


#endif /* _NGX_HTTP_A2A_READER_H_INCLUDED_ */
