
/* A span, and its form in OTLP's JSON. */


#include "base/ngx_http_a2a_json.h"
#include "trace/ngx_http_a2a_otel.h"


#define NGX_HTTP_A2A_ATTRIBUTES_FIRST 768
#define NGX_HTTP_A2A_ATTRIBUTES_MAX   16384

/* of a name or a value; only a peer's can be longer */
#define NGX_HTTP_A2A_OTEL_TEXT_MAX 256

/* the flag that says a trace's id is random; unknown ones are not passed on */
#define NGX_HTTP_A2A_TRACE_RANDOM 2


uint64_t
ngx_http_a2a_otel_now(void)
{
    struct timespec ts;

    /* nginx's own clock stands still while it handles events */
    (void) clock_gettime(CLOCK_REALTIME, &ts);

    return (uint64_t) ts.tv_sec * 1000000000 + ts.tv_nsec;
}


ngx_http_a2a_otel_span_t *
ngx_http_a2a_otel_span(ngx_pool_t *pool, ngx_http_a2a_otel_t *otel,
                       ngx_http_a2a_trace_t *parent)
{
    u_char *p, id[(NGX_HTTP_A2A_SPAN_ID_LEN + NGX_HTTP_A2A_TRACE_ID_LEN) / 2];
    ngx_uint_t                flags = (otel != NULL);
    ngx_http_a2a_otel_span_t *span;

    span = ngx_pcalloc(pool, sizeof(ngx_http_a2a_otel_span_t));

    if (span == NULL
        || ngx_http_a2a_random(id, parent ? NGX_HTTP_A2A_SPAN_ID_LEN / 2
                                          : sizeof(id))
               != NGX_OK)
    {
        if (otel) {
            ngx_http_a2a_count(otel->stats->dropped);
        }

        return NULL;
    }

    p = ngx_cpymem(span->traceparent, "00-", 3);

    if (parent) {
        p = ngx_cpymem(p, parent->parent.data + NGX_HTTP_A2A_TRACE_ID_AT,
                       NGX_HTTP_A2A_TRACE_ID_LEN);
        ngx_memcpy(span->parent_id,
                   parent->parent.data + NGX_HTTP_A2A_SPAN_ID_AT,
                   NGX_HTTP_A2A_SPAN_ID_LEN);

        flags |=
            ngx_hextoi(parent->parent.data + NGX_HTTP_A2A_TRACE_FLAGS_AT, 2)
            & NGX_HTTP_A2A_TRACE_RANDOM;
        span->context.state = parent->state;

    } else {
        p = ngx_hex_dump(p, id + NGX_HTTP_A2A_SPAN_ID_LEN / 2,
                         NGX_HTTP_A2A_TRACE_ID_LEN / 2);
        ngx_memset(span->parent_id, '0', NGX_HTTP_A2A_SPAN_ID_LEN);
    }

    *p++ = '-';
    p = ngx_hex_dump(p, id, NGX_HTTP_A2A_SPAN_ID_LEN / 2);
    p = ngx_cpymem(p, "-0", 2);
    *p = '0' + flags;

    span->context.parent.data = span->traceparent;
    span->context.parent.len = NGX_HTTP_A2A_TRACEPARENT_LEN;
    span->context.tracer = otel ? &otel->tracer : NULL;
    span->kind = NGX_HTTP_A2A_OTEL_INTERNAL;
    span->start = ngx_http_a2a_otel_now();

    ngx_http_a2a_buf_init(&span->attributes, pool,
                          NGX_HTTP_A2A_ATTRIBUTES_FIRST,
                          NGX_HTTP_A2A_ATTRIBUTES_MAX);

    return span;
}


static ngx_str_t
ngx_http_a2a_otel_cut(const ngx_str_t *text)
{
    ngx_str_t cut = *text;

    if (cut.len > NGX_HTTP_A2A_OTEL_TEXT_MAX) {
        cut.len = ngx_http_a2a_utf8_whole(cut.data, NGX_HTTP_A2A_OTEL_TEXT_MAX);
    }

    return cut;
}


void
ngx_http_a2a_otel_name(ngx_http_a2a_otel_span_t *span, const char *operation,
                       const ngx_str_t *subject)
{
    span->operation = operation;

    if (subject) {
        span->subject = ngx_http_a2a_otel_cut(subject);

        if (ngx_http_a2a_copy(span->attributes.pool, &span->subject,
                              &span->subject)
            != NGX_OK)
        {
            span->attributes.failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        }
    }
}


void
ngx_http_a2a_otel_operation(ngx_http_a2a_otel_span_t *span,
                            const char *operation, const ngx_str_t *subject)
{
    ngx_http_a2a_otel_name(span, operation, subject);
    ngx_http_a2a_otel_cstring(span, "gen_ai.operation.name", operation);
}


/* an attribute up to the member of its value; "}}" closes it */

static void
ngx_http_a2a_otel_key(ngx_http_a2a_buf_t *b, const char *key)
{
    ngx_http_a2a_json_put(b, NULL, "{\"key\":\"", sizeof("{\"key\":\"") - 1);
    ngx_http_a2a_buf_add(b, key, ngx_strlen(key));
    ngx_http_a2a_buf_literal(b, "\",\"value\":{");
}


void
ngx_http_a2a_otel_write_string(ngx_http_a2a_buf_t *b, const char *key,
                               const ngx_str_t *value)
{
    ngx_str_t text = ngx_http_a2a_otel_cut(value);

    if (text.len) {
        ngx_http_a2a_otel_key(b, key);
        ngx_http_a2a_json_string(b, "stringValue", &text);
        ngx_http_a2a_buf_literal(b, "}}");
    }
}


void
ngx_http_a2a_otel_string(ngx_http_a2a_otel_span_t *span, const char *key,
                         const ngx_str_t *value)
{
    ngx_http_a2a_otel_write_string(&span->attributes, key, value);
}


void
ngx_http_a2a_otel_cstring(ngx_http_a2a_otel_span_t *span, const char *key,
                          const char *value)
{
    ngx_str_t text = { ngx_strlen(value), (u_char *) value };

    ngx_http_a2a_otel_string(span, key, &text);
}


void
ngx_http_a2a_otel_list(ngx_http_a2a_otel_span_t *span, const char *key,
                       const ngx_str_t *only_item)
{
    ngx_str_t           text = ngx_http_a2a_otel_cut(only_item);
    ngx_http_a2a_buf_t *b = &span->attributes;

    if (text.len) {
        ngx_http_a2a_otel_key(b, key);
        ngx_http_a2a_buf_literal(b, "\"arrayValue\":{\"values\":[{");
        ngx_http_a2a_json_string(b, "stringValue", &text);
        ngx_http_a2a_buf_literal(b, "}]}}}");
    }
}


/* protobuf's JSON has 64-bit numbers as strings */

static void
ngx_http_a2a_otel_write_int(ngx_http_a2a_buf_t *b, const char *key, int64_t n)
{
    ngx_http_a2a_json_put(b, key, "\"", 1);
    ngx_http_a2a_buf_printf(b, "%L\"", n);
}


void
ngx_http_a2a_otel_int(ngx_http_a2a_otel_span_t *span, const char *key,
                      int64_t n)
{
    if (n >= 0) {
        ngx_http_a2a_otel_key(&span->attributes, key);
        ngx_http_a2a_otel_write_int(&span->attributes, "intValue", n);
        ngx_http_a2a_buf_literal(&span->attributes, "}}");
    }
}


void
ngx_http_a2a_otel_real(ngx_http_a2a_otel_span_t *span, const char *key,
                       double d)
{
    if (d >= 0) {
        ngx_http_a2a_otel_key(&span->attributes, key);
        ngx_http_a2a_json_real(&span->attributes, "doubleValue", d);
        ngx_http_a2a_buf_literal(&span->attributes, "}}");
    }
}


void
ngx_http_a2a_otel_flag(ngx_http_a2a_otel_span_t *span, const char *key)
{
    ngx_http_a2a_otel_key(&span->attributes, key);
    ngx_http_a2a_buf_literal(&span->attributes, "\"boolValue\":true}}");
}


void
ngx_http_a2a_otel_error(ngx_http_a2a_otel_span_t *span, const char *fmt, ...)
{
    va_list args;

    va_start(args, fmt);
    *ngx_vslprintf(span->error, span->error + sizeof(span->error) - 1, fmt,
                   args) = '\0';
    va_end(args);
}


/* OTLP has ids in hex, unlike other bytes in protobuf's JSON */

static void
ngx_http_a2a_otel_write_ids(ngx_http_a2a_buf_t *b, u_char *traceparent)
{
    ngx_http_a2a_buf_literal(b, "\"traceId\":\"");
    ngx_http_a2a_buf_add(b, traceparent + NGX_HTTP_A2A_TRACE_ID_AT,
                         NGX_HTTP_A2A_TRACE_ID_LEN);
    ngx_http_a2a_buf_literal(b, "\",\"spanId\":\"");
    ngx_http_a2a_buf_add(b, traceparent + NGX_HTTP_A2A_SPAN_ID_AT,
                         NGX_HTTP_A2A_SPAN_ID_LEN);
    ngx_http_a2a_buf_literal(b, "\"");
}


static void
ngx_http_a2a_otel_write_span(ngx_http_a2a_buf_t       *b,
                             ngx_http_a2a_otel_span_t *span)
{
    ngx_str_t parent = { NGX_HTTP_A2A_SPAN_ID_LEN, span->parent_id };

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_otel_write_ids(b, span->traceparent);

    if (!ngx_http_a2a_is(&parent, "0000000000000000")) {
        ngx_http_a2a_json_string(b, "parentSpanId", &parent);
    }

    ngx_http_a2a_json_optional(b, "traceState", &span->context.state);

    ngx_http_a2a_json_put(b, "name", "\"", 1);
    ngx_http_a2a_buf_add(b, span->operation, ngx_strlen(span->operation));

    if (span->subject.len) {
        ngx_http_a2a_buf_literal(b, " ");
        ngx_http_a2a_json_escape(b, &span->subject);
    }

    ngx_http_a2a_buf_literal(b, "\"");

    ngx_http_a2a_json_int(b, "kind", span->kind);

    /* the clock may have been set back, or be another host's */
    ngx_http_a2a_otel_write_int(b, "startTimeUnixNano", span->start);
    ngx_http_a2a_otel_write_int(b, "endTimeUnixNano",
                                ngx_max(span->end, span->start));

    ngx_http_a2a_json_array(b, "attributes");
    ngx_http_a2a_buf_str(b, &span->attributes.str);
    ngx_http_a2a_json_array_end(b);

    if (span->link) {
        ngx_http_a2a_buf_literal(b, ",\"links\":[{");
        ngx_http_a2a_otel_write_ids(b, span->link);
        ngx_http_a2a_buf_literal(b, "}]");
    }

    if (span->error[0]) {
        ngx_http_a2a_buf_literal(b, ",\"status\":{\"code\":2");

        if (span->cause) {
            ngx_http_a2a_json_cstring(b, "message", span->cause);
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_otel_end(ngx_http_a2a_otel_span_t *span)
{
    ngx_http_a2a_buf_t  *b;
    ngx_http_a2a_otel_t *otel = ngx_http_a2a_otel_of(&span->context);

    if (otel == NULL) {
        return;
    }

    if (span->end == 0) {
        span->end = ngx_http_a2a_otel_now();
    }

    ngx_http_a2a_otel_cstring(span, "error.type", (char *) span->error);

    if (span->attributes.failed) {
        ngx_http_a2a_count(otel->stats->dropped);

    } else if ((b = ngx_http_a2a_export_begin(otel)) != NULL) {
        ngx_http_a2a_otel_write_span(b, span);
        ngx_http_a2a_export_end(otel);
    }

    ngx_http_a2a_buf_reset(&span->attributes);
}
