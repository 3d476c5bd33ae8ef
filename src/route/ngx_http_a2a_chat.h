
/* What is asked of a model, and the request for it in each API. */


#ifndef _NGX_HTTP_A2A_CHAT_H_INCLUDED_
#define _NGX_HTTP_A2A_CHAT_H_INCLUDED_


#include "base/ngx_http_a2a_error.h"
#include "base/ngx_http_a2a_json.h"
#include "route/ngx_http_a2a_provider.h"
#include "route/ngx_http_a2a_round.h"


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
    NGX_HTTP_A2A_INCLUDE,
    NGX_HTTP_A2A_EARLIER_IMAGES,
    NGX_HTTP_A2A_OUTPUT_SCHEMA, /* left out, it is only in words */
    NGX_HTTP_A2A_SIGNATURES, /* left out, every round goes in the neutral form
                              */
    NGX_HTTP_A2A_UNSIGNED, /* left out, calls without a signature get a stand-in
                            */
    NGX_HTTP_A2A_UNREASONED, /* likewise for turns without "reasoning_content"
                              */
    NGX_HTTP_A2A_LIMIT_NAME  /* left out, the limit goes by its other name */
} ngx_http_a2a_chat_member_e;

#define ngx_http_a2a_bit(member) ((ngx_uint_t) 1 << NGX_HTTP_A2A_##member)

/* the omissions that a round records, for the requests after it */
#define NGX_HTTP_A2A_REPLAY_MEMBERS                                            \
    (ngx_http_a2a_bit(LIMIT_NAME) - ngx_http_a2a_bit(EARLIER_IMAGES))

/* in all of a caller's messages; each takes many times its size */
#define NGX_HTTP_A2A_MAX_CALLERS_CALLS 4096

#define NGX_HTTP_A2A_ORIGIN_KEY "a2a_origin"

#define ngx_http_a2a_in_tool_name(c) (isalnum(c) || (c) == '_' || (c) == '-')


/* what a request holds next: a round with its results, or else a message */
typedef struct {
    ngx_http_a2a_message_t *message;
    ngx_http_a2a_round_t   *round;
    ngx_uint_t              earlier; /* it is a remembered one */
} ngx_http_a2a_step_t;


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

    /* JSON, in place of the caller's "tools" and "response_format" */
    ngx_str_t own_tools; /* an array in the chat API's form */
    ngx_str_t output_schema;

    /* they follow the messages; a route changes their private members */
    ngx_http_a2a_round_t *rounds;
    ngx_uint_t            nrounds;

    /* private to route/ */

    ngx_http_a2a_step_t *steps; /* NULL if they are just the messages */
    ngx_uint_t           nsteps;

    ngx_uint_t omitted; /* the bits of what the next request leaves out */
} ngx_http_a2a_chat_t;


#define ngx_http_a2a_expected_output(chat)                                     \
    ((chat)->max_tokens ? (chat)->max_tokens : NGX_HTTP_A2A_USUAL_OUTPUT)

#define ngx_http_a2a_chat_loops(chat) ((chat)->own_tools.len || (chat)->nrounds)

#define ngx_http_a2a_chat_has_tools(chat)                                      \
    ((chat)->tools || ngx_http_a2a_chat_loops(chat))

#define ngx_http_a2a_is_assistant(message)                                     \
    ((ngx_uint_t) ((message)->from_agent                                       \
                   || ngx_http_a2a_is(&(message)->chat_role, "assistant")))

#define ngx_http_a2a_is_system(message)                                        \
    (ngx_http_a2a_is(&(message)->chat_role, "system")                          \
     || ngx_http_a2a_is(&(message)->chat_role, "developer"))


/* whether it holds nothing but white space, which some APIs refuse */
ngx_uint_t ngx_http_a2a_message_is_blank(ngx_http_a2a_message_t *message);

ngx_uint_t ngx_http_a2a_message_images(ngx_http_a2a_message_t *message);

/* whether it, or a part of it, is marked as the result of a tool call */
ngx_uint_t ngx_http_a2a_message_has_results(ngx_http_a2a_message_t *message);

/* zeroes "chat" and reads the metadata; NGX_ERROR names the field */
ngx_int_t ngx_http_a2a_chat_read(ngx_http_a2a_input_t *input,
                                 ngx_http_a2a_chat_t  *chat,
                                 ngx_http_a2a_error_t *err);

/* drops the caller's settings that the chat's own members replace */
void ngx_http_a2a_chat_prefer_own(ngx_http_a2a_chat_t *chat);

const char *ngx_http_a2a_member_name(ngx_uint_t member);

/* the bits of the options and of "stream_options" that a request would hold */
ngx_uint_t ngx_http_a2a_chat_members(ngx_http_a2a_chat_t *chat, ngx_uint_t api);

/* the name under which a limit on the answer would be sent */
const ngx_str_t *ngx_http_a2a_chat_limit_name(
    ngx_http_a2a_chat_t *chat, ngx_http_a2a_provider_t *provider);

/* estimates of all that a model will read, and of one message's share */
int64_t ngx_http_a2a_chat_tokens(ngx_http_a2a_chat_t *chat);
int64_t ngx_http_a2a_chat_message_tokens(ngx_http_a2a_chat_t    *chat,
                                         ngx_http_a2a_message_t *message);

/* the body of the request; "max_tokens" is 0 for no limit */
void ngx_http_a2a_chat_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                             ngx_http_a2a_model_t *model, int64_t max_tokens);


/* schema.c: takes a code fence off an answer that should be JSON */
void ngx_http_a2a_chat_unfence(ngx_str_t *text);

/* whether an answer does not fit a schema that the chat API could enforce */
ngx_uint_t ngx_http_a2a_chat_needs_schema(ngx_http_a2a_chat_t *chat,
                                          ngx_str_t            answer);


/* history.c */

/*
 * Sets the steps, in the pool; again after any change to the messages.
 * NGX_DECLINED if those have too many calls.
 */
ngx_int_t ngx_http_a2a_history_read(ngx_pool_t          *pool,
                                    ngx_http_a2a_chat_t *chat);

/* the name of the model whose calls the chat ends with, or NULL */
ngx_str_t *ngx_http_a2a_history_model(ngx_http_a2a_chat_t *chat);

/* the bits of what the model is known not to take of the rounds */
ngx_uint_t ngx_http_a2a_history_omits(ngx_http_a2a_chat_t  *chat,
                                      ngx_http_a2a_model_t *model);

/* sets each round's "exact" and each call's "sent_id"; there must be steps */
void ngx_http_a2a_history_address(ngx_http_a2a_chat_t  *chat,
                                  ngx_http_a2a_model_t *model);


/* For the files of the APIs. */

/* each writes the messages, with "words" after the instructions, and more */
void ngx_http_a2a_openai_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                               ngx_str_t *words);
void ngx_http_a2a_anthropic_write(ngx_http_a2a_buf_t  *b,
                                  ngx_http_a2a_chat_t *chat, ngx_str_t *words);
void ngx_http_a2a_responses_write(ngx_http_a2a_buf_t  *b,
                                  ngx_http_a2a_chat_t *chat, ngx_str_t *words);

/* schema.c: "tools", if there are any */
void ngx_http_a2a_chat_tools(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                             ngx_uint_t api);

/* the API's member for it, and "words" that ask for it */
void ngx_http_a2a_chat_output_schema(ngx_http_a2a_buf_t  *b,
                                     ngx_http_a2a_chat_t *chat, ngx_uint_t api,
                                     ngx_str_t *words);


static ngx_inline ngx_http_a2a_step_t
ngx_http_a2a_chat_step(ngx_http_a2a_chat_t *chat, ngx_uint_t i)
{
    return chat->steps ? chat->steps[i]
                       : (ngx_http_a2a_step_t){ &chat->messages[i], NULL,
                                                i - chat->first_earlier
                                                    < chat->nearlier };
}

#define ngx_http_a2a_chat_shows_images(chat, earlier)                          \
    (!(earlier) || !((chat)->omitted & ngx_http_a2a_bit(EARLIER_IMAGES)))

/* the chat API's members that every call has, and those of reasoning */
extern const char *const ngx_http_a2a_call_members[];
extern const char *const ngx_http_a2a_reasoning_members[];

/* whether a compact object has "tool_calls" or any reasoning */
ngx_uint_t ngx_http_a2a_has_calls_or_reasoning(ngx_str_t *object);

/* NULL if it is not JSON, or with "b" failed; free the scan in any case */
ngx_http_a2a_span_t *ngx_http_a2a_chat_scan(ngx_http_a2a_buf_t  *b,
                                            ngx_http_a2a_scan_t *scan,
                                            ngx_str_t            json);

/* whether a key is in a list that ends with NULL */
ngx_uint_t ngx_http_a2a_key_in(ngx_http_a2a_span_t *key,
                               const char *const   *names);

/* the value of an option, or NULL if it is not set or is left out */
ngx_http_a2a_span_t *ngx_http_a2a_chat_option(ngx_http_a2a_chat_t *chat,
                                              ngx_uint_t           member);

/* the prompt, every system message and "more" as one string, if not blank */
void ngx_http_a2a_chat_system(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                              ngx_str_t *more, const char *before,
                              const char *after);

/* how an API writes content */
typedef struct {
    const char *text; /* the type of a block of text */

    /* writes the members of an image's block */
    void (*image)(ngx_http_a2a_buf_t *b, ngx_http_a2a_part_t *part);
} ngx_http_a2a_blocks_t;

/* the URL of an image, as a string */
void ngx_http_a2a_chat_image_url(ngx_http_a2a_buf_t *b, const char *key,
                                 ngx_http_a2a_part_t *part);

/* a message's parts as a string or, if it has images and "blocks", an array */
void ngx_http_a2a_chat_content(ngx_http_a2a_buf_t *b, const char *key,
                               ngx_http_a2a_message_t      *message,
                               const ngx_http_a2a_blocks_t *blocks);

/* likewise for a call's result, with "in_words" for an API without is_error */
void ngx_http_a2a_chat_result(ngx_http_a2a_buf_t *b, const char *key,
                              ngx_http_a2a_tool_use_t     *call,
                              const ngx_http_a2a_blocks_t *blocks,
                              ngx_uint_t                   in_words);

/* the elements of a round's "native" array */
void ngx_http_a2a_chat_native(ngx_http_a2a_buf_t   *b,
                              ngx_http_a2a_round_t *round);

/* what makes another model go on from a round without calls */
#define NGX_HTTP_A2A_GO_ON "{\"role\":\"user\",\"content\":\"Continue.\"}"

#define ngx_http_a2a_chat_go_on(b)                                             \
    ngx_http_a2a_json_put(b, NULL, NGX_HTTP_A2A_GO_ON,                         \
                          sizeof(NGX_HTTP_A2A_GO_ON) - 1)


#endif /* _NGX_HTTP_A2A_CHAT_H_INCLUDED_ */
