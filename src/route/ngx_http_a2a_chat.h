
/* What is asked of a model, and the request for it in each API. */


#ifndef _NGX_HTTP_A2A_CHAT_H_INCLUDED_
#define _NGX_HTTP_A2A_CHAT_H_INCLUDED_


#include "base/ngx_http_a2a_error.h"
#include "base/ngx_http_a2a_json.h"
#include "route/ngx_http_a2a_provider.h"


/* the limit on an answer where one is needed and the caller sets none */
#define NGX_HTTP_A2A_DEFAULT_OUTPUT 4096


/* the members that a caller may set, and then our own; each is a bit */
typedef enum {
    NGX_HTTP_A2A_TEMPERATURE = 0,
    NGX_HTTP_A2A_TOP_P,
    NGX_HTTP_A2A_TOP_K,
    NGX_HTTP_A2A_PRESENCE_PENALTY,
    NGX_HTTP_A2A_FREQUENCY_PENALTY,
    NGX_HTTP_A2A_SEED,
    NGX_HTTP_A2A_STOP,
    NGX_HTTP_A2A_RESPONSE_FORMAT,
    NGX_HTTP_A2A_LOGIT_BIAS,
    NGX_HTTP_A2A_REASONING_EFFORT,
    NGX_HTTP_A2A_TOOLS,
    NGX_HTTP_A2A_TOOL_CHOICE,
    NGX_HTTP_A2A_PARALLEL_TOOL_CALLS,

    NGX_HTTP_A2A_STREAM_OPTIONS,
    NGX_HTTP_A2A_EARLIER_IMAGES,
    NGX_HTTP_A2A_LIMIT_NAME /* left out, the limit goes by its other name */
} ngx_http_a2a_chat_member_e;

#define ngx_http_a2a_bit(member) ((ngx_uint_t) 1 << NGX_HTTP_A2A_##member)


typedef struct {
    /* read from the input's metadata, and pointing into it */
    ngx_http_a2a_input_t *input;
    ngx_str_t             model;
    ngx_str_t             combo;
    ngx_str_t             role;
    ngx_http_a2a_money_t  budget;     /* or NGX_HTTP_A2A_UNKNOWN */
    int64_t               max_tokens; /* or 0 */
    ngx_http_a2a_span_t  *tools;      /* unless there are none */
    ngx_uint_t            options;    /* the bits of those that are set */

    /* every file in these is an image */
    ngx_str_t               prompt;
    ngx_http_a2a_message_t *messages;
    ngx_uint_t              nmessages;

    /* the remembered ones among them, which may be dropped to make room */
    ngx_uint_t first_earlier;
    ngx_uint_t nearlier;

    ngx_uint_t omitted; /* the bits of what the next request leaves out */
} ngx_http_a2a_chat_t;


#define ngx_http_a2a_expected_output(chat)                                     \
    ((chat)->max_tokens ? (chat)->max_tokens : NGX_HTTP_A2A_USUAL_OUTPUT)

#define ngx_http_a2a_is_assistant(message)                                     \
    ((ngx_uint_t) ((message)->from_agent                                       \
                   || ngx_http_a2a_is(&(message)->chat_role, "assistant")))

#define ngx_http_a2a_is_system(message)                                        \
    (ngx_http_a2a_is(&(message)->chat_role, "system")                          \
     || ngx_http_a2a_is(&(message)->chat_role, "developer"))


/* whether it holds nothing but white space, which some APIs refuse */
ngx_uint_t ngx_http_a2a_message_is_blank(ngx_http_a2a_message_t *message);

/* zeroes "chat" and reads the metadata; NGX_ERROR names the field */
ngx_int_t ngx_http_a2a_chat_read(ngx_http_a2a_input_t *input,
                                 ngx_http_a2a_chat_t  *chat,
                                 ngx_http_a2a_error_t *err);

const char *ngx_http_a2a_member_name(ngx_uint_t member);

/* the bits of the options and of "stream_options" that a request would hold */
ngx_uint_t ngx_http_a2a_chat_members(ngx_http_a2a_chat_t *chat, ngx_uint_t api);

/* the name under which a limit on the answer would be sent */
const ngx_str_t *ngx_http_a2a_chat_limit_name(
    ngx_http_a2a_chat_t *chat, ngx_http_a2a_provider_t *provider);

/* an estimate of all that a model will read */
int64_t ngx_http_a2a_chat_tokens(ngx_http_a2a_chat_t *chat);

/* the body of the request; "max_tokens" is 0 for no limit */
void ngx_http_a2a_chat_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                             ngx_http_a2a_model_t *model, int64_t max_tokens);


/* For the files of the APIs. */

void ngx_http_a2a_openai_write(ngx_http_a2a_buf_t  *b,
                               ngx_http_a2a_chat_t *chat);
void ngx_http_a2a_anthropic_write(ngx_http_a2a_buf_t  *b,
                                  ngx_http_a2a_chat_t *chat);

/* NULL if it is not JSON, or with "b" failed; free the scan in any case */
ngx_http_a2a_span_t *ngx_http_a2a_chat_scan(ngx_http_a2a_buf_t  *b,
                                            ngx_http_a2a_scan_t *scan,
                                            ngx_str_t            json);

/*
 * Likewise, the object with the "name", "tool_calls" and "tool_call_id" that a
 * message in OmniRoute's dialect may carry.
 */
ngx_http_a2a_span_t *ngx_http_a2a_chat_extras(ngx_http_a2a_buf_t     *b,
                                              ngx_http_a2a_scan_t    *scan,
                                              ngx_http_a2a_chat_t    *chat,
                                              ngx_http_a2a_message_t *message);

/* writes those of the three that are not null, as they are */
void ngx_http_a2a_chat_copy_extras(ngx_http_a2a_buf_t     *b,
                                   ngx_http_a2a_chat_t    *chat,
                                   ngx_http_a2a_message_t *message);

/* a member of "object", unless it is absent or null, under the name "as" */
void ngx_http_a2a_chat_member(ngx_http_a2a_buf_t *b, const char *as,
                              ngx_http_a2a_span_t *object, const char *key);

/* the value of an option, or NULL if it is not set or is left out */
ngx_http_a2a_span_t *ngx_http_a2a_chat_option(ngx_http_a2a_chat_t *chat,
                                              ngx_uint_t           member);

/* the prompt, every system message and "more" as one string, if not blank */
void ngx_http_a2a_chat_system(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                              ngx_str_t *more, const char *before,
                              const char *after);

/* writes the members of an image's block */
typedef void (*ngx_http_a2a_image_pt)(ngx_http_a2a_buf_t  *b,
                                      ngx_http_a2a_part_t *part);

/* a message's parts as items of an array, and as the whole member "content" */
void ngx_http_a2a_chat_blocks(ngx_http_a2a_buf_t     *b,
                              ngx_http_a2a_message_t *message,
                              ngx_http_a2a_image_pt   image);
void ngx_http_a2a_chat_content(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                               ngx_http_a2a_message_t *message,
                               ngx_http_a2a_image_pt   image);


#endif /* _NGX_HTTP_A2A_CHAT_H_INCLUDED_ */
