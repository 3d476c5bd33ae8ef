
/*
 * One chat completion, whatever the API: what is asked, and a reader of the
 * reply that takes JSON or a stream and can stop and go on at any byte.
 */


#ifndef _NGX_HTTP_A2A_CHAT_H_INCLUDED_
#define _NGX_HTTP_A2A_CHAT_H_INCLUDED_


#include "base/ngx_http_a2a_error.h"
#include "base/ngx_http_a2a_json.h"
#include "call/ngx_http_a2a_sse.h"
#include "route/ngx_http_a2a_provider.h"


#define NGX_HTTP_A2A_NAME_MAX 256

/* the limit on an answer where one is needed and the caller sets none */
#define NGX_HTTP_A2A_DEFAULT_OUTPUT 4096


typedef struct {
    /* read from the input's metadata, and pointing into it */
    ngx_http_a2a_input_t *input;
    ngx_str_t             model;
    ngx_str_t             combo;
    ngx_str_t             role;
    ngx_http_a2a_money_t  budget;     /* or NGX_HTTP_A2A_UNKNOWN */
    int64_t               max_tokens; /* or 0 */
    json_t               *tools;
    ngx_uint_t            has_options; /* any that pass through */

    /* every file in these is an image */
    ngx_str_t               prompt;
    ngx_http_a2a_message_t *messages;
    ngx_uint_t              nmessages;

    /* the remembered ones among them, which may be dropped to make room */
    ngx_uint_t first_earlier;
    ngx_uint_t nearlier;
} ngx_http_a2a_chat_t;


typedef struct {
    ngx_str_t          id;
    ngx_str_t          name;
    ngx_http_a2a_buf_t arguments;
    json_int_t         index;
} ngx_http_a2a_tool_call_t;


typedef struct ngx_http_a2a_answer_s ngx_http_a2a_answer_t;

/* strings are in "pool"; figures are NGX_HTTP_A2A_UNKNOWN until they come */
struct ngx_http_a2a_answer_s {
    ngx_pool_t *pool;
    ngx_uint_t  api;
    ngx_uint_t  status;

    /* takes a stream's text as it comes; if NULL, all of it goes to "text" */
    ngx_int_t (*emit)(ngx_http_a2a_answer_t *reply, ngx_str_t *text);
    void *data;

    ngx_http_a2a_buf_t text;
    ngx_array_t       *tool_calls; /* ngx_http_a2a_tool_call_t, or NULL */
    ngx_str_t          finish_reason;
    ngx_str_t          model;

    int64_t              input_tokens;
    int64_t              output_tokens;
    int64_t              seen_tokens; /* an estimate, reasoning included */
    ngx_http_a2a_money_t cost;

    /* what a gateway tells of its own routing */
    ngx_str_t provider;
    ngx_str_t combo;
    int64_t   fallbacks;

    /* once "failed": the provider's own words, uncleaned, or ours */
    ngx_str_t   error;
    ngx_str_t   error_type;
    ngx_str_t   error_code;
    ngx_uint_t  error_status; /* one that the error names, or 0 */
    const char *fault;

    unsigned failed:1;
    unsigned oversized:1; /* it failed on a limit of ours */
    unsigned finished:1;
    unsigned closed:1; /* the stream's last event has come */

    /* private */
    unsigned             labeled_stream:1;
    unsigned             cache_hit:1;
    unsigned             format:2;
    unsigned             told_names:4;
    size_t               tool_bytes;
    ngx_str_t            told_model;
    int64_t              told_input;
    int64_t              told_output;
    ngx_http_a2a_money_t told_cost;
    ngx_http_a2a_money_t header_cost;
    ngx_http_a2a_buf_t   body;
    ngx_http_a2a_sse_t   sse;
};


#define ngx_http_a2a_expected_output(chat)                                     \
    ((chat)->max_tokens ? (chat)->max_tokens : NGX_HTTP_A2A_USUAL_OUTPUT)

#define ngx_http_a2a_is_system(message)                                        \
    (ngx_http_a2a_is(&(message)->chat_role, "system")                          \
     || ngx_http_a2a_is(&(message)->chat_role, "developer"))


/* zeroes "chat" and reads the metadata; NGX_ERROR names the field */
ngx_int_t ngx_http_a2a_chat_read(ngx_http_a2a_input_t *input,
                                 ngx_http_a2a_chat_t  *chat,
                                 ngx_http_a2a_error_t *err);

/* an estimate of all that a model will read, or NGX_ERROR */
int64_t ngx_http_a2a_chat_tokens(ngx_http_a2a_chat_t *chat, ngx_pool_t *pool);

/* the body of the request; "max_tokens" is 0 for no limit */
void ngx_http_a2a_chat_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                             ngx_http_a2a_model_t *model, int64_t max_tokens);


/* "max" caps the reply, or one event and the text of a stream */
void ngx_http_a2a_answer_init(ngx_http_a2a_answer_t *reply, ngx_pool_t *pool,
                              ngx_uint_t api, size_t max);

/* "headers" may be NULL */
void ngx_http_a2a_answer_head(ngx_http_a2a_answer_t *reply, ngx_uint_t status,
                              ngx_str_t *type, ngx_list_t *headers);

/* NGX_ERROR: the reply has failed, or "emit" did; there is no need for more */
ngx_int_t ngx_http_a2a_answer_feed(ngx_http_a2a_answer_t *reply, u_char *p,
                                   size_t len);

/*
 * No more will come.  The answer is good if it is then "finished" and not
 * "failed"; it is neither if a reply that is not "whole" stopped short.
 */
void ngx_http_a2a_answer_end(ngx_http_a2a_answer_t *reply, ngx_uint_t whole);


/* Between the files of the APIs and the two above. */

void ngx_http_a2a_openai_write(ngx_http_a2a_buf_t  *b,
                               ngx_http_a2a_chat_t *chat);
void ngx_http_a2a_anthropic_write(ngx_http_a2a_buf_t  *b,
                                  ngx_http_a2a_chat_t *chat);

/* each takes a whole reply or one event; NGX_DECLINED if it is neither */
ngx_int_t ngx_http_a2a_openai_read(ngx_http_a2a_answer_t *reply, json_t *root);
ngx_int_t ngx_http_a2a_anthropic_read(ngx_http_a2a_answer_t *reply,
                                      json_t                *root);

/*
 * The "name", "tool_calls" and "tool_call_id" that a message in OmniRoute's
 * dialect may carry, as an object in the buffer's pool, or NULL.
 */
json_t *ngx_http_a2a_chat_extras(ngx_http_a2a_buf_t     *b,
                                 ngx_http_a2a_chat_t    *chat,
                                 ngx_http_a2a_message_t *message);

/* a member of "object", unless it is absent or null, under the name "as" */
void ngx_http_a2a_chat_member(ngx_http_a2a_buf_t *b, const char *as,
                              json_t *object, const char *key);

/* writes the members of an image's block */
typedef void (*ngx_http_a2a_image_pt)(ngx_http_a2a_buf_t  *b,
                                      ngx_http_a2a_part_t *part);

/* a message's parts as items of an array, and as the whole member "content" */
void ngx_http_a2a_chat_blocks(ngx_http_a2a_buf_t     *b,
                              ngx_http_a2a_message_t *message,
                              ngx_http_a2a_image_pt   image);
void ngx_http_a2a_chat_content(ngx_http_a2a_buf_t     *b,
                               ngx_http_a2a_message_t *message,
                               ngx_http_a2a_image_pt   image);

/* these ignore a value that is not a string, or is empty */
ngx_int_t ngx_http_a2a_answer_text(ngx_http_a2a_answer_t *reply, json_t *value);
void ngx_http_a2a_answer_unseen(ngx_http_a2a_answer_t *reply, json_t *value);
void ngx_http_a2a_answer_name(ngx_http_a2a_answer_t *reply, ngx_str_t *name,
                              json_t *value);

/* a piece of a tool call; any of the three may be NULL */
ngx_int_t ngx_http_a2a_answer_tool(ngx_http_a2a_answer_t *reply,
                                   json_int_t index, json_t *id, json_t *name,
                                   json_t *arguments);

/* an error object or string; returns NGX_ERROR */
ngx_int_t ngx_http_a2a_answer_error(ngx_http_a2a_answer_t *reply,
                                    json_t                *error);

/* a member that is a count of tokens, or NGX_HTTP_A2A_UNKNOWN */
int64_t ngx_http_a2a_answer_count(json_t *object, const char *key);


#endif /* _NGX_HTTP_A2A_CHAT_H_INCLUDED_ */
