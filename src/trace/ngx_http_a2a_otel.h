
/*
 * OpenTelemetry spans, for "a2a_otel".
 *
 * A span is in the pool of what it describes, and ending it copies it to the
 * worker's queue.  Every call whose origin is in a recorded trace has one.
 * No failure here reaches a task: the span is dropped and counted.
 *
 * Spans hold no content, so never give them the text of a message or an error.
 */


#ifndef _NGX_HTTP_A2A_OTEL_H_INCLUDED_
#define _NGX_HTTP_A2A_OTEL_H_INCLUDED_


#include "base/ngx_http_a2a_model.h"
#include "call/ngx_http_a2a_trace.h"


/* OTLP's numbers */
#define NGX_HTTP_A2A_OTEL_INTERNAL 1
#define NGX_HTTP_A2A_OTEL_CLIENT   3


/* of one collector, in the host zone */
typedef struct {
    ngx_atomic_t exported;
    ngx_atomic_t dropped;
} ngx_http_a2a_otel_stats_t;


typedef struct ngx_http_a2a_exporter_s ngx_http_a2a_exporter_t;

struct ngx_http_a2a_otel_s {
    ngx_http_a2a_tracer_t tracer; /* comes first */

    ngx_http_a2a_target_t *target;
    ngx_str_t              uri;
    ngx_str_t              key;
    ngx_str_t              service;
    ngx_uint_t             sample; /* billionths */
    ngx_uint_t             ignores_parent;

    ngx_http_a2a_otel_stats_t *stats;
    ngx_http_a2a_exporter_t
        *exporter; /* this worker's, from its first span on */
};

#define NGX_HTTP_A2A_SAMPLE_ALL 1000000000


typedef struct {
    ngx_http_a2a_trace_t context; /* for its children; comes first */

    u_char  traceparent[NGX_HTTP_A2A_TRACEPARENT_LEN];
    u_char  parent_id[NGX_HTTP_A2A_SPAN_ID_LEN]; /* zeros for a root */
    u_char *link;                                /* a traceparent, or NULL */

    /* nanoseconds since the epoch; the end is 0 until then */
    uint64_t start;
    uint64_t end;

    ngx_uint_t         kind;
    const char        *operation; /* the name's first word */
    ngx_str_t          subject;   /* and its second, if any */
    ngx_http_a2a_buf_t attributes;

    u_char      error[24]; /* error.type, terminated; empty: none */
    const char *cause;     /* a constant that explains it, or NULL */
} ngx_http_a2a_otel_span_t;


/* sets the pointer at cmd->offset (NGX_CONF_UNSET_PTR before); NULL for off */
char *ngx_http_a2a_otel_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);

/* counts what is still queued as dropped, and frees it */
void ngx_http_a2a_otel_exit_process(void);


/* otel_span.c */

#define ngx_http_a2a_is_recorded(trace) ((trace) && (trace)->tracer)
#define ngx_http_a2a_otel_of(trace)     ((ngx_http_a2a_otel_t *) (trace)->tracer)

/* NULL unless the call is recorded */
#define ngx_http_a2a_call_span(call)                                           \
    ((call)->recorded ? (ngx_http_a2a_otel_span_t *) (call)->trace : NULL)

/*
 * Begins a span in the parent's trace or, if that is NULL, in a new one.  With
 * no "otel" it is not sampled, and has only its ids.  The parent's tracestate
 * must outlast it.  NULL if there is no memory.
 */
ngx_http_a2a_otel_span_t *ngx_http_a2a_otel_span(ngx_pool_t           *pool,
                                                 ngx_http_a2a_otel_t  *otel,
                                                 ngx_http_a2a_trace_t *parent);

/* "subject" is copied, and may be NULL */
void ngx_http_a2a_otel_name(ngx_http_a2a_otel_span_t *span,
                            const char *operation, const ngx_str_t *subject);

/* names it as the GenAI conventions do, and adds gen_ai.operation.name */
void ngx_http_a2a_otel_operation(ngx_http_a2a_otel_span_t *span,
                                 const char               *operation,
                                 const ngx_str_t          *subject);

/* these add nothing for an empty string or a negative number */
void ngx_http_a2a_otel_string(ngx_http_a2a_otel_span_t *span, const char *key,
                              const ngx_str_t *value);
void ngx_http_a2a_otel_cstring(ngx_http_a2a_otel_span_t *span, const char *key,
                               const char *value);
void ngx_http_a2a_otel_list(ngx_http_a2a_otel_span_t *span, const char *key,
                            const ngx_str_t *only_item);
void ngx_http_a2a_otel_int(ngx_http_a2a_otel_span_t *span, const char *key,
                           int64_t n);
void ngx_http_a2a_otel_real(ngx_http_a2a_otel_span_t *span, const char *key,
                            double d);
void ngx_http_a2a_otel_flag(ngx_http_a2a_otel_span_t *span, const char *key);

/* makes it a failure; the type is in ngx_sprintf() formats */
void ngx_http_a2a_otel_error(ngx_http_a2a_otel_span_t *span, const char *fmt,
                             ...);

#define ngx_http_a2a_otel_no_error(span) ((span)->error[0] = '\0')

uint64_t ngx_http_a2a_otel_now(void);

/* queues it, if it is sampled; a call's span ends by itself */
void ngx_http_a2a_otel_end(ngx_http_a2a_otel_span_t *span);


/* turn.c: the spans of turns, and how a task stays in its trace */

/*
 * Begins a turn's span.  "sent" is the sender's context and "task" that of the
 * task's last turn; either may be NULL.  It keeps nothing of them.
 */
ngx_http_a2a_otel_span_t *ngx_http_a2a_otel_turn(ngx_pool_t           *pool,
                                                 ngx_http_a2a_otel_t  *otel,
                                                 ngx_http_a2a_trace_t *sent,
                                                 ngx_http_a2a_trace_t *task);

/* the stored form of a context; "span" is the turn's own, or NULL */
ngx_int_t ngx_http_a2a_trace_encode(ngx_pool_t               *pool,
                                    ngx_http_a2a_agent_t     *agent,
                                    ngx_http_a2a_trace_t     *trace,
                                    ngx_http_a2a_otel_span_t *span,
                                    ngx_str_t                *stored);

/* the agent of the namespace that stored it; "agent" if that is not known */
ngx_http_a2a_agent_t *ngx_http_a2a_trace_agent(ngx_http_a2a_agent_t *agent,
                                               ngx_str_t            *stored);

/* "trace" becomes NULL if there is none; "otel" records its calls, if given */
ngx_int_t ngx_http_a2a_trace_decode(ngx_pool_t *pool, ngx_http_a2a_otel_t *otel,
                                    ngx_str_t             *stored,
                                    ngx_http_a2a_trace_t **trace);

/* the span that another worker began for the turn with this input, or NULL */
ngx_http_a2a_otel_span_t *ngx_http_a2a_otel_adopt(ngx_pool_t           *pool,
                                                  ngx_http_a2a_otel_t  *otel,
                                                  ngx_http_a2a_event_t *input);

/* the agent's origin, in the stored trace if that can be read */
ngx_http_a2a_origin_t *ngx_http_a2a_traced_origin(ngx_pool_t           *pool,
                                                  ngx_http_a2a_agent_t *agent,
                                                  ngx_str_t            *stored);

/* empty if there is none */
static ngx_inline ngx_str_t
ngx_http_a2a_stored_trace_id(ngx_str_t *stored)
{
    ngx_str_t id = ngx_null_string;

    if (stored->len >= NGX_HTTP_A2A_TRACEPARENT_LEN) {
        id.data = stored->data + NGX_HTTP_A2A_TRACE_ID_AT;
        id.len = NGX_HTTP_A2A_TRACE_ID_LEN;
    }

    return id;
}


/* Between the files of trace/. */

extern const ngx_http_a2a_tracer_t ngx_http_a2a_call_tracer;

/* export.c: the buffer to write one span to, or NULL if it is dropped */
ngx_http_a2a_buf_t *ngx_http_a2a_export_begin(ngx_http_a2a_otel_t *otel);
void                ngx_http_a2a_export_end(ngx_http_a2a_otel_t *otel);

/* writes an element of OTLP's attributes */
void ngx_http_a2a_otel_write_string(ngx_http_a2a_buf_t *b, const char *key,
                                    const ngx_str_t *value);


#endif /* _NGX_HTTP_A2A_OTEL_H_INCLUDED_ */
