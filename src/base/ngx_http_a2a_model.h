
/*
 * The dialect-free model: a task is a head and a log of events, and a
 * snapshot is what the events add up to.
 *
 * Strings are plain UTF-8, except those marked JSON, which hold one compact
 * value.  An empty string is an absent one.  No structure owns what it points
 * to; decoded ones point into the log.
 */


#ifndef _NGX_HTTP_A2A_MODEL_H_INCLUDED_
#define _NGX_HTTP_A2A_MODEL_H_INCLUDED_


#include "base/ngx_http_a2a_span.h"


/* the values of these enumerations are stored: never renumber them */

typedef enum {
    NGX_HTTP_A2A_SUBMITTED = 0,
    NGX_HTTP_A2A_WORKING,
    NGX_HTTP_A2A_INPUT_REQUIRED,
    NGX_HTTP_A2A_AUTH_REQUIRED,
    NGX_HTTP_A2A_COMPLETED,
    NGX_HTTP_A2A_FAILED,
    NGX_HTTP_A2A_CANCELED,
    NGX_HTTP_A2A_REJECTED,
    NGX_HTTP_A2A_STATES
} ngx_http_a2a_state_e;

#define ngx_http_a2a_is_active(s)   ((s) <= NGX_HTTP_A2A_WORKING)
#define ngx_http_a2a_is_terminal(s) ((s) >= NGX_HTTP_A2A_COMPLETED)

#define ngx_http_a2a_is_interrupted(s)                                         \
    (!ngx_http_a2a_is_active(s) && !ngx_http_a2a_is_terminal(s))


typedef enum {
    NGX_HTTP_A2A_PART_TEXT = 0,
    NGX_HTTP_A2A_PART_RAW,
    NGX_HTTP_A2A_PART_URL,
    NGX_HTTP_A2A_PART_DATA
} ngx_http_a2a_part_e;


typedef enum {
    NGX_HTTP_A2A_EVENT_INPUT = 1,
    NGX_HTTP_A2A_EVENT_STATUS,
    NGX_HTTP_A2A_EVENT_ARTIFACT
} ngx_http_a2a_event_e;


/* the longest context, message, artifact, webhook or skill id */
#define NGX_HTTP_A2A_ID_MAX 256


typedef struct {
    ngx_uint_t kind;
    ngx_str_t  value; /* text, base64, a URL or JSON, by kind */
    ngx_str_t  media_type;
    ngx_str_t  filename;
    ngx_str_t  metadata; /* JSON */
} ngx_http_a2a_part_t;


typedef struct {
    ngx_str_t id;
    ngx_str_t chat_role; /* "system" and the like, if one was given */
    ngx_http_a2a_part_t *parts;
    ngx_uint_t           nparts;
    ngx_str_t            metadata;   /* JSON */
    ngx_str_t            extensions; /* JSON */
    ngx_str_t            references; /* JSON */
    ngx_uint_t           from_agent;
} ngx_http_a2a_message_t;


typedef struct {
    ngx_str_t            id;
    ngx_str_t            name;
    ngx_str_t            description;
    ngx_http_a2a_part_t *parts;
    ngx_uint_t           nparts;
    ngx_str_t            metadata;   /* JSON */
    ngx_str_t            extensions; /* JSON */

    /* in a snapshot: its latest event, and whether that was all and the last */
    ngx_uint_t sequence;
    ngx_uint_t whole;
} ngx_http_a2a_artifact_t;


typedef struct {
    ngx_uint_t          type;
    ngx_uint_t          state; /* status */
    ngx_http_a2a_time_t time;  /* input, status */

    /* input: what the caller sent; status: none or one */
    ngx_http_a2a_message_t *messages;
    ngx_uint_t              nmessages;

    ngx_http_a2a_artifact_t artifact;

    /* a JSON object; input: the request's; others: merged into the task's */
    ngx_str_t metadata;

    /* status: the executor's private state, replacing any earlier one */
    ngx_str_t checkpoint;

    /* input or status: who sent the turn, for a takeover; see task/sender.c */
    ngx_str_t sender;

    /*
     * Input: the operator who sent it in the place of the task's owner.
     * Status: who canceled the task, "caller" or an operator.
     */
    ngx_str_t actor;

    /* input: where the turn stands in a trace; see trace/turn.c */
    ngx_str_t trace;

    /* status: how many takeovers the task has had, if this is the latest */
    ngx_uint_t epoch;

    /* input: when the turn times out, and what tells it from any other send */
    ngx_http_a2a_time_t expires;
    ngx_str_t           unique;
    ngx_str_t           digest;
    ngx_str_t           sorted_digest; /* the same for any order of members */

    unsigned append:1;    /* artifact: continues the one with this id */
    unsigned last:1;      /* artifact: its last chunk */
    unsigned bare:1;      /* status: the message is the whole answer */
    unsigned chat_form:1; /* input: as in ngx_http_a2a_input_t */

    /*
     * Status: no step of the task, and sent to no client.  It adds metadata to
     * an ended task, or holds a checkpoint or an epoch.
     */
    unsigned amendment:1;
} ngx_http_a2a_event_t;


/* what the store knows of a task without reading its log */
typedef struct {
    ngx_str_t           id; /* a UUID */
    ngx_str_t           context_id;
    ngx_str_t           owner; /* empty if the caller had no credential */
    ngx_str_t           skill;
    ngx_uint_t          state;
    ngx_http_a2a_time_t created;
    ngx_http_a2a_time_t updated; /* the time of the last status */
    size_t              size;    /* of the log */
    uint64_t            payer;   /* see ngx_http_a2a_payer(); not read back */

    /* not stored: task/ sets it if the skill's work is done elsewhere */
    ngx_uint_t delegated;
} ngx_http_a2a_head_t;


typedef struct {
    ngx_http_a2a_time_t     time;
    ngx_uint_t              state;
    ngx_http_a2a_message_t *message; /* or NULL */
} ngx_http_a2a_status_t;


typedef struct {
    /* state, updated and size are those of the last event taken */
    ngx_http_a2a_head_t head;
    ngx_uint_t          sequence; /* that event's number; the first is 1 */
    ngx_uint_t          turn;     /* that of the latest input */
    ngx_http_a2a_time_t expires;

    ngx_http_a2a_message_t *message; /* of the current status, or NULL */

    ngx_array_t statuses;  /* ngx_http_a2a_status_t, from "submitted" on */
    ngx_array_t history;   /* ngx_http_a2a_message_t, inputs and statuses */
    ngx_array_t artifacts; /* ngx_http_a2a_artifact_t, chunks of text joined */

    ngx_uint_t ninput;         /* how much of the history the first send was */
    ngx_str_t  input_metadata; /* JSON, of the first send */
    ngx_str_t  metadata;       /* JSON, the skill's */
    ngx_str_t  checkpoint;     /* the latest; no reply shows it */
    ngx_str_t  trace;          /* of the latest input that has one */
    ngx_uint_t epoch;          /* how many takeovers there have been */

    unsigned bare:1; /* a message and nothing else answered the first send */
    unsigned chat_form:1;
} ngx_http_a2a_snapshot_t;


/* a webhook */
typedef struct {
    ngx_str_t  id;
    ngx_str_t  url;
    ngx_str_t  token;
    ngx_str_t  schemes; /* JSON, an array of strings; the first is used */
    ngx_str_t  credentials;
    ngx_str_t  trace;   /* its task's, as in an event; no reply shows it */
    ngx_uint_t version; /* 3 or 10: the A2A version that it is called in */
    uint64_t   share;   /* of the caller who set it; 0 if it is not known */
} ngx_http_a2a_hook_t;


/* a member of the metadata; an array or an object has only its compact JSON */

typedef struct {
    const char         *name;
    ngx_http_a2a_span_t value;
} ngx_http_a2a_setting_t;


/* a send, as the caller made it */
typedef struct {
    ngx_str_t               skill;
    ngx_str_t               task_id;
    ngx_str_t               context_id;
    ngx_http_a2a_message_t *messages; /* one at least; ids may be absent */
    ngx_uint_t              nmessages;

    ngx_str_t metadata; /* JSON, the request's */
    ngx_str_t actor;    /* as in an event; no request can set it */

    /* not stored, so a run has neither after a takeover */
    ngx_str_t extensions;   /* those asked for, as a header's value */
    ngx_str_t output_modes; /* JSON, the media types that are accepted */

    /* see ngx_http_a2a_setting() */
    ngx_http_a2a_setting_t *settings;
    ngx_uint_t              nsettings;

    ngx_http_a2a_hook_t *hook;

    /* set before the send is decoded, which then gives the digests; or NULL */
    ngx_str_t *idempotency_key;
    ngx_http_a2a_digests_t
        *digests; /* of the parameters, which a repeat must match */

    /*
     * The messages came as a chat API's, and the metadata of each holds that
     * API's other members, such as "tool_calls".
     */
    unsigned chat_form:1;

    unsigned hides_context:1; /* the reply will not have the context's id */
    unsigned stream:1;        /* somebody may watch the output arrive */
} ngx_http_a2a_input_t;


/* "input-required", "canceled" and so on, for logs, variables and metrics */
extern ngx_str_t ngx_http_a2a_state_names[NGX_HTTP_A2A_STATES];

/*
 * A member of the request's metadata, else of the message's, else NULL.  Only
 * the names that are listed in ngx_http_a2a_model.c are kept.
 */
ngx_http_a2a_span_t *ngx_http_a2a_setting(ngx_http_a2a_input_t *input,
                                          const char           *name);

/* as an object from which ngx_http_a2a_settings_add() takes them again */
void ngx_http_a2a_settings_write(ngx_http_a2a_buf_t *b, const char *key,
                                 ngx_http_a2a_input_t *input);

/* the text to scan for the inside of an array or an object; else empty */
ngx_str_t ngx_http_a2a_setting_json(ngx_http_a2a_span_t *setting);

/* takes the settings in an object, or NULL, in place of those it repeats */
ngx_int_t ngx_http_a2a_settings_add(ngx_pool_t           *pool,
                                    ngx_http_a2a_input_t *input,
                                    ngx_http_a2a_span_t  *metadata);

/* gives "to" its own copy of them */
ngx_int_t ngx_http_a2a_settings_copy(ngx_pool_t *pool, ngx_http_a2a_input_t *to,
                                     ngx_http_a2a_input_t *from);

/* the first of a webhook's schemes; empty if it has none */
ngx_int_t ngx_http_a2a_hook_scheme(ngx_pool_t *pool, ngx_http_a2a_hook_t *hook,
                                   ngx_str_t *scheme);

/* the text parts of a message or an artifact, joined by newlines */
ngx_int_t ngx_http_a2a_parts_text(ngx_pool_t *pool, ngx_http_a2a_part_t *parts,
                                  ngx_uint_t nparts, ngx_str_t *text);

/* a status event of this moment; "text", if any, is the agent's message */
ngx_int_t ngx_http_a2a_status_event(ngx_pool_t *pool, ngx_http_a2a_event_t *ev,
                                    ngx_uint_t state, const ngx_str_t *text);


/* The stored form.  Decoders give NGX_ERROR for bytes that are not one. */

void ngx_http_a2a_event_encode(ngx_http_a2a_buf_t *b, ngx_http_a2a_event_t *ev);

/* takes one event off the front of "log"; NGX_DONE if there is none */
ngx_int_t ngx_http_a2a_event_decode(ngx_pool_t *pool, ngx_str_t *log,
                                    ngx_http_a2a_event_t *ev);

void ngx_http_a2a_hook_encode(ngx_http_a2a_buf_t *b, ngx_http_a2a_hook_t *hook);
ngx_int_t ngx_http_a2a_hook_decode(ngx_str_t           *stored,
                                   ngx_http_a2a_hook_t *hook);

/* adds up the first "limit" events, or all of them for 0 */
ngx_int_t ngx_http_a2a_snapshot(ngx_pool_t *pool, ngx_http_a2a_head_t *head,
                                ngx_str_t *log, ngx_uint_t limit,
                                ngx_http_a2a_snapshot_t *task);


#endif /* _NGX_HTTP_A2A_MODEL_H_INCLUDED_ */
