
/*
 * A model's reply, whatever the API: a reader that takes JSON or a stream and
 * can stop and go on at any byte.
 */


#ifndef _NGX_HTTP_A2A_ANSWER_H_INCLUDED_
#define _NGX_HTTP_A2A_ANSWER_H_INCLUDED_


#include "base/ngx_http_a2a_json.h"
#include "call/ngx_http_a2a_sse.h"
#include "route/ngx_http_a2a_provider.h"
#include "route/ngx_http_a2a_round.h"


typedef struct {
    ngx_str_t             id;
    ngx_str_t             name;
    ngx_http_a2a_buf_t    arguments;
    ngx_http_a2a_pieces_t pieces;  /* of the arguments */
    ngx_http_a2a_buf_t    members; /* any others, such as a signature */
    int64_t               index;
    ngx_uint_t at_once; /* its name and all its arguments came together */
} ngx_http_a2a_tool_call_t;


/* of the items in the Responses API's output */
typedef enum {
    NGX_HTTP_A2A_OUTPUT_CALL = 0,
    NGX_HTTP_A2A_OUTPUT_MESSAGE,
    NGX_HTTP_A2A_OUTPUT_REASONING,
    NGX_HTTP_A2A_OUTPUT_OTHER,
    NGX_HTTP_A2A_OUTPUT_KINDS
} ngx_http_a2a_output_kind_e;


/* an error in a provider's own words, which are not cleaned */
typedef struct {
    ngx_str_t  message; /* may quote the caller */
    ngx_str_t  codes;   /* its type, its code and the like, between spaces */
    ngx_str_t  param;
    ngx_uint_t status;      /* one that the error names, or 0 */
    int64_t    retry_after; /* milliseconds, or NGX_HTTP_A2A_UNKNOWN */
} ngx_http_a2a_api_error_t;


/* what a gateway says of a reply, in headers and comments */
typedef struct {
    ngx_str_t            model;
    int64_t              input_tokens;
    int64_t              output_tokens;
    ngx_http_a2a_money_t cost;
    ngx_http_a2a_money_t header_cost; /* too early to price a stream */
    unsigned             names:4;     /* how many have been copied */
    unsigned             omniroute:1;
    unsigned             cache_hit:1;
} ngx_http_a2a_gateway_says_t;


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
    ngx_http_a2a_buf_t refusal;    /* why the model will not answer */
    ngx_array_t       *tool_calls; /* ngx_http_a2a_tool_call_t, or NULL */
    ngx_array_t       *images;     /* ngx_str_t, their URLs; or NULL */
    ngx_str_t          finish_reason;
    ngx_str_t          model;
    size_t             text_bytes; /* emitted or kept */
    uint32_t           text_crc;   /* of a stream's */

    ngx_http_a2a_tokens_t tokens;      /* the cached ones start at 0 */
    int64_t               seen_tokens; /* an estimate, reasoning included */
    ngx_http_a2a_money_t  cost;

    /* what a gateway reports of its own routing */
    ngx_str_t                   provider;
    ngx_str_t                   combo;
    int64_t                     fallbacks;
    ngx_http_a2a_gateway_says_t gateway;

    /* once "failed": the provider's error, or our words for a broken reply */
    ngx_http_a2a_api_error_t error;
    const char              *fault;

    /* set before the reply comes */
    unsigned keeps:1; /* tools were offered, so the whole turn is kept */
    unsigned loops:1; /* and they are our own */

    unsigned failed:1;
    unsigned oversized:1; /* it failed on a limit of ours */
    unsigned no_memory:1; /* or on a shortage of ours */
    unsigned finished:1;
    unsigned closed:1; /* the stream's last event has come */
    unsigned streamed:1;
    unsigned visible:1;   /* the text is more than white space */
    unsigned counted:1;   /* the usage is that of all that has come */
    unsigned priced:1;    /* "cost" is that of the whole call */
    unsigned estimated:1; /* the counts are the provider's guess */

    unsigned reasoned:1;     /* the turn's blocks hold reasoning */
    unsigned unreplayable:1; /* some of them are missing */

    /* private */
    unsigned              call_deltas:1;
    unsigned              labeled_stream:1;
    unsigned              sniffed:1;
    unsigned              deltas:1;
    size_t                other_bytes; /* of tool calls and images */
    ngx_http_a2a_pieces_t pieces;      /* of the text */
    ngx_array_t          *items;       /* see answer_items.c; or NULL */
    ngx_uint_t            nitems;      /* of the Responses API, so far */
    ngx_uint_t            announced[NGX_HTTP_A2A_OUTPUT_KINDS]; /* of those */
    ngx_http_a2a_buf_t    body;
    ngx_http_a2a_sse_t    sse;
    u_char                finish_text[64];
};


/* "max" caps the reply, or one event and the text of a stream */
void ngx_http_a2a_answer_init(ngx_http_a2a_answer_t *reply, ngx_pool_t *pool,
                              ngx_uint_t api, size_t max);

/* "headers" may be NULL */
void ngx_http_a2a_answer_head(ngx_http_a2a_answer_t *reply, ngx_uint_t status,
                              ngx_str_t *type, ngx_list_t *headers);

/* NGX_ERROR: the reply has failed, or "emit" did; there is no need for more */
ngx_int_t ngx_http_a2a_answer_feed(ngx_http_a2a_answer_t *reply, u_char *p,
                                   size_t len);

/* grows with the answer, and not with what only keeps a connection alive */
#define ngx_http_a2a_answer_progress(reply)                                    \
    ((size_t) (reply)->seen_tokens + (reply)->other_bytes                      \
     + (reply)->body.str.len)

/*
 * No more will come.  The answer is good if it is then "finished" and not
 * "failed"; it is neither if a reply that is not "whole" stopped short.
 */
void ngx_http_a2a_answer_end(ngx_http_a2a_answer_t *reply, ngx_uint_t whole);

/* whether a limit on tokens ended it */
#define ngx_http_a2a_answer_is_cut(reply)                                      \
    (ngx_http_a2a_contains(&(reply)->finish_reason, "length")                  \
     || ngx_http_a2a_contains(&(reply)->finish_reason, "max_tokens")           \
     || ngx_http_a2a_contains(&(reply)->finish_reason, "context_window"))

/* whether the model wants to be asked again, to go on with its turn */
#define ngx_http_a2a_answer_is_paused(reply)                                   \
    ((reply)->loops && ngx_http_a2a_is(&(reply)->finish_reason, "pause_turn"))

/* write what was kept: the blocks, the chat API's members, and a call's */
void ngx_http_a2a_answer_write_native(ngx_http_a2a_buf_t    *b,
                                      ngx_http_a2a_answer_t *reply);
void ngx_http_a2a_answer_write_reasoning(ngx_http_a2a_buf_t    *b,
                                         ngx_http_a2a_answer_t *reply);
void ngx_http_a2a_answer_write_members(ngx_http_a2a_buf_t *b,
                                       ngx_http_a2a_buf_t *members);


/* Between the files that read a reply. */

/* each takes a whole reply or one event; NGX_DECLINED if it is neither */
ngx_int_t ngx_http_a2a_openai_read(ngx_http_a2a_answer_t *reply,
                                   ngx_http_a2a_span_t   *root);
ngx_int_t ngx_http_a2a_anthropic_read(ngx_http_a2a_answer_t *reply,
                                      ngx_http_a2a_span_t   *root);
ngx_int_t ngx_http_a2a_responses_read(ngx_http_a2a_answer_t *reply,
                                      ngx_http_a2a_span_t   *root);

void ngx_http_a2a_openai_usage(ngx_http_a2a_answer_t *reply,
                               ngx_http_a2a_span_t   *usage);

/* each fails the answer and returns NGX_ERROR */
ngx_int_t ngx_http_a2a_answer_fault(ngx_http_a2a_answer_t *reply,
                                    const char            *fault);
ngx_int_t ngx_http_a2a_answer_no_memory(ngx_http_a2a_answer_t *reply);
ngx_int_t ngx_http_a2a_answer_oversized(ngx_http_a2a_answer_t *reply,
                                        const char            *fault);

/* likewise, for what has or is an error, and for text of any form that is */
ngx_int_t ngx_http_a2a_answer_error(ngx_http_a2a_answer_t *reply,
                                    ngx_http_a2a_span_t   *root);
ngx_int_t ngx_http_a2a_answer_error_text(ngx_http_a2a_answer_t *reply,
                                         ngx_str_t             *text);

/* NGX_OK, unless the buffer has failed and so fails the answer */
ngx_int_t ngx_http_a2a_answer_check(ngx_http_a2a_answer_t *reply,
                                    ngx_http_a2a_buf_t    *b,
                                    const char            *too_large);

/* the first value of a name stands */
void ngx_http_a2a_answer_keep(ngx_http_a2a_answer_t *reply, ngx_str_t *name,
                              ngx_str_t *value);

/* these ignore a value that is not a string, or is empty */
ngx_int_t ngx_http_a2a_answer_image(ngx_http_a2a_answer_t *reply,
                                    ngx_http_a2a_span_t   *url);
void      ngx_http_a2a_answer_refusal(ngx_http_a2a_answer_t *reply,
                                      ngx_http_a2a_span_t   *value);
void      ngx_http_a2a_answer_unseen(ngx_http_a2a_answer_t *reply,
                                     ngx_http_a2a_span_t   *value);
void ngx_http_a2a_answer_name(ngx_http_a2a_answer_t *reply, ngx_str_t *name,
                              ngx_http_a2a_span_t *value);

/* likewise; a later reason replaces "stop", and no other */
void ngx_http_a2a_answer_finish(ngx_http_a2a_answer_t *reply,
                                ngx_http_a2a_span_t   *reason);

/* likewise; the text's first "skip" bytes have come before */
ngx_int_t ngx_http_a2a_answer_text(ngx_http_a2a_answer_t *reply,
                                   ngx_http_a2a_span_t *value, size_t skip);

/* a piece of a tool call; any may be NULL, and "whole" has its other members */
ngx_int_t ngx_http_a2a_answer_tool(ngx_http_a2a_answer_t *reply, int64_t index,
                                   ngx_http_a2a_span_t *id,
                                   ngx_http_a2a_span_t *name,
                                   ngx_http_a2a_span_t *arguments,
                                   ngx_http_a2a_span_t *whole);

/* keep a block or item of the turn, or a delta of one */
ngx_int_t ngx_http_a2a_answer_block(ngx_http_a2a_answer_t *reply, int64_t index,
                                    ngx_http_a2a_span_t *block,
                                    ngx_uint_t           delta);

/* keep a piece of one of ngx_http_a2a_reasoning_members: of a list, or not */
ngx_int_t ngx_http_a2a_answer_detail(ngx_http_a2a_answer_t *reply,
                                     const char            *member,
                                     ngx_http_a2a_span_t   *detail);
ngx_int_t ngx_http_a2a_answer_member(ngx_http_a2a_answer_t *reply,
                                     const char            *member,
                                     ngx_http_a2a_span_t   *value);

/* adds an object's members to "b", but for a list that ends with NULL */
ngx_int_t ngx_http_a2a_answer_keep_members(ngx_http_a2a_answer_t *reply,
                                           ngx_http_a2a_buf_t    *b,
                                           ngx_http_a2a_span_t   *object,
                                           const char *const     *except);

/* a member that is a count of tokens, or NGX_HTTP_A2A_UNKNOWN */
int64_t ngx_http_a2a_answer_count(ngx_http_a2a_span_t *object, const char *key);

/* take what a gateway says, and at the end let it correct the figures */
void ngx_http_a2a_gateway_headers(ngx_http_a2a_answer_t *reply,
                                  ngx_list_t            *headers);
void ngx_http_a2a_gateway_comment(ngx_http_a2a_answer_t *reply,
                                  ngx_str_t              comment);
void ngx_http_a2a_gateway_figures(ngx_http_a2a_answer_t *reply);


#endif /* _NGX_HTTP_A2A_ANSWER_H_INCLUDED_ */
