
/* Reads a provider's error, in the many shapes that errors have. */


#include "route/ngx_http_a2a_answer.h"
#include "route/ngx_http_a2a_health.h"


#define NGX_HTTP_A2A_ERROR_MESSAGE 2048
#define NGX_HTTP_A2A_ERROR_CODES   512

/* routers wrap their provider's error, also as JSON inside a string */
#define NGX_HTTP_A2A_ERROR_DEPTH 6


typedef struct {
    ngx_http_a2a_answer_t *reply;
    ngx_http_a2a_buf_t     message;
    ngx_http_a2a_buf_t     codes;
} ngx_http_a2a_error_reader_t;


/* adds as much of a text as there is room for */

static void
ngx_http_a2a_error_add(ngx_http_a2a_buf_t *b, const char *separator,
                       ngx_str_t *text)
{
    size_t len;

    len = b->str.len ? ngx_strlen(separator) : 0;

    if (text->len && b->str.len + len + 1 < b->max) {
        ngx_http_a2a_buf_add(b, separator, len);
        ngx_http_a2a_buf_add(b, text->data,
                             ngx_min(text->len, b->max - b->str.len - 1));
    }
}


static void
ngx_http_a2a_error_code(ngx_http_a2a_error_reader_t *rd,
                        ngx_http_a2a_span_t         *value)
{
    ngx_str_t text;
    int64_t   status;

    status = ngx_http_a2a_span_integer(value);

    if (ngx_http_a2a_span_text(value, &text)) {
        status = ngx_atoi(text.data, text.len);

        if (status == NGX_ERROR) {
            ngx_http_a2a_error_add(&rd->codes, " ", &text);
        }
    }

    if (status >= 400 && status < 600 && rd->reply->error.status == 0) {
        rd->reply->error.status = status;
    }
}


static void
ngx_http_a2a_error_wait(ngx_http_a2a_api_error_t *error,
                        ngx_http_a2a_span_t      *value)
{
    ngx_str_t text;

    if (error->retry_after < 0 && ngx_http_a2a_span_text(value, &text)) {
        error->retry_after = ngx_http_a2a_wait_parse(&text, ngx_http_a2a_now());
    }
}


/* what an error object says besides its message */

static void
ngx_http_a2a_error_members(ngx_http_a2a_error_reader_t *rd,
                           ngx_http_a2a_span_t         *error)
{
    ngx_http_a2a_span_t      *details, *detail, *metadata;
    ngx_http_a2a_api_error_t *read = &rd->reply->error;

    static ngx_str_t flagged = ngx_string("content_filter");

    details = ngx_http_a2a_span_member(error, "details");
    metadata = ngx_http_a2a_span_member(error, "metadata");

    ngx_http_a2a_error_code(rd, ngx_http_a2a_span_member(error, "type"));
    ngx_http_a2a_error_code(rd, ngx_http_a2a_span_member(error, "code"));
    ngx_http_a2a_error_code(rd, ngx_http_a2a_span_member(error, "status"));
    ngx_http_a2a_error_code(rd,
                            ngx_http_a2a_span_member(details, "error_code"));
    ngx_http_a2a_error_code(rd,
                            ngx_http_a2a_span_member(metadata, "error_type"));

    /* OpenRouter's moderation has no code of its own */

    if (ngx_http_a2a_span_member(metadata, "flagged_input")) {
        ngx_http_a2a_error_add(&rd->codes, " ", &flagged);
    }

    ngx_http_a2a_answer_name(rd->reply, &read->param,
                             ngx_http_a2a_span_member(error, "param"));

    ngx_http_a2a_each_element (detail, details) {
        ngx_http_a2a_error_code(rd, ngx_http_a2a_span_member(detail, "reason"));
        ngx_http_a2a_error_wait(read,
                                ngx_http_a2a_span_member(detail, "retryDelay"));
    }

    ngx_http_a2a_error_wait(
        read,
        ngx_http_a2a_span_member(ngx_http_a2a_span_member(metadata, "headers"),
                                 "X-RateLimit-Reset"));
}


/* one finding of a validator, such as FastAPI's; its "input" is the caller's */

static void
ngx_http_a2a_error_finding(ngx_http_a2a_error_reader_t *rd,
                           ngx_http_a2a_span_t         *place,
                           ngx_http_a2a_span_t         *message)
{
    ngx_str_t            text;
    const char          *separator;
    ngx_http_a2a_span_t *step;

    separator = "; ";

    ngx_http_a2a_each_element (step, place) {
        if (ngx_http_a2a_span_text(step, &text)
            && !(step == ngx_http_a2a_span_first(place)
                 && ngx_http_a2a_is(&text, "body")))
        {
            ngx_http_a2a_error_add(&rd->message, separator, &text);
            separator = ".";
        }
    }

    (void) ngx_http_a2a_span_text(message, &text);

    ngx_http_a2a_error_add(&rd->message, *separator == '.' ? ": " : separator,
                           &text);
}


static void
ngx_http_a2a_error_read(ngx_http_a2a_error_reader_t *rd,
                        ngx_http_a2a_span_t *value, ngx_uint_t depth)
{
    size_t               i;
    ngx_http_a2a_span_t *inner, *message;
    ngx_str_t            text;
    ngx_http_a2a_scan_t  scan;

    if (value == NULL || depth++ == NGX_HTTP_A2A_ERROR_DEPTH) {
        return;
    }

    if (ngx_http_a2a_span_text(value, &text)) {
        ngx_http_a2a_trim(&text);

        inner = text.len && text.len < 4 * NGX_HTTP_A2A_ERROR_MESSAGE
                        && (text.data[0] == '{' || text.data[0] == '[')
                    ? ngx_http_a2a_scan(&scan, NULL, &text)
                    : NULL;

        if (inner) {
            ngx_http_a2a_error_read(rd, inner, depth);
            ngx_http_a2a_scan_free(&scan);

        } else {
            ngx_http_a2a_error_add(&rd->message, ": ", &text);
        }

        return;
    }

    inner = ngx_http_a2a_span_first(value);

    for (i = 0; inner && i < 16; i++) {
        ngx_http_a2a_error_read(rd, inner, depth);
        inner = ngx_http_a2a_span_next(value, inner);
    }

    if (ngx_http_a2a_span_member(value, "msg")) {
        ngx_http_a2a_error_finding(rd, ngx_http_a2a_span_member(value, "loc"),
                                   ngx_http_a2a_span_member(value, "msg"));
        return;
    }

    inner = ngx_http_a2a_span_get(value, "error");
    message = ngx_http_a2a_span_get(value, "message");

    if (ngx_http_a2a_span_is(inner, OBJECT)) {
        ngx_http_a2a_error_read(rd, inner, depth);
        return;
    }

    ngx_http_a2a_error_members(rd, value);

    ngx_http_a2a_error_read(rd,
                            message ? message
                            : inner ? inner
                                    : ngx_http_a2a_span_member(value, "detail"),
                            depth);
    ngx_http_a2a_error_read(
        rd,
        ngx_http_a2a_span_member(ngx_http_a2a_span_member(value, "metadata"),
                                 "raw"),
        depth);
}


/* "try again in 7m12.5s." or "retry after 26 seconds" */

static int64_t
ngx_http_a2a_error_wait_in_words(ngx_str_t *message)
{
    u_char    *p, *last;
    ngx_str_t  wait, rest;
    ngx_uint_t i;

    static const char *leads[] = { "again in ", "retry in ", "retry after " };

    for (i = 0; i < sizeof(leads) / sizeof(leads[0]); i++) {
        p = ngx_http_a2a_find_word(message, leads[i]);
        if (p == NULL) {
            continue;
        }

        last = message->data + message->len;
        wait.data = p + ngx_strlen(leads[i]);

        for (p = wait.data;
             p < last
             && (isalnum(*p) || (*p == '.' && p + 1 < last && isdigit(p[1])));
             p++)
        {
            /* void */
        }

        wait.len = p - wait.data;
        rest.data = p;
        rest.len = last - p;

        if (wait.len
            && (isalpha(p[-1]) || ngx_http_a2a_starts(&rest, " second"))) {
            return ngx_http_a2a_wait_parse(&wait, ngx_http_a2a_now());
        }
    }

    return NGX_HTTP_A2A_UNKNOWN;
}


ngx_int_t
ngx_http_a2a_answer_error(ngx_http_a2a_answer_t *reply,
                          ngx_http_a2a_span_t   *root)
{
    ngx_http_a2a_error_reader_t rd;

    rd.reply = reply;

    ngx_http_a2a_buf_init(&rd.message, reply->pool, 256,
                          NGX_HTTP_A2A_ERROR_MESSAGE);
    ngx_http_a2a_buf_init(&rd.codes, reply->pool, 64, NGX_HTTP_A2A_ERROR_CODES);

    ngx_http_a2a_error_read(&rd, root, 0);

    if (rd.message.failed || rd.codes.failed) {
        return ngx_http_a2a_answer_no_memory(reply);
    }

    /* other errors may be quoting the caller */

    if (reply->status == NGX_HTTP_TOO_MANY_REQUESTS
        && reply->error.retry_after < 0) {
        reply->error.retry_after =
            ngx_http_a2a_error_wait_in_words(&rd.message.str);
    }

    reply->error.codes = rd.codes.str;
    reply->error.message = rd.message.str.len ? rd.message.str : rd.codes.str;

    return ngx_http_a2a_answer_fault(reply, NULL);
}


ngx_int_t
ngx_http_a2a_answer_error_text(ngx_http_a2a_answer_t *reply, ngx_str_t *text)
{
    ngx_int_t            rc;
    ngx_str_t            words;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *root;

    root = ngx_http_a2a_scan(&scan, NULL, text);
    if (root) {
        rc = ngx_http_a2a_answer_error(reply, root);
        ngx_http_a2a_scan_free(&scan);
        return rc;
    }

    words = *text;
    ngx_http_a2a_trim(&words);

    words.len = ngx_min(words.len, NGX_HTTP_A2A_ERROR_MESSAGE);

    /* a proxy's page, or JSON that was cut, has no sentence to quote */

    if (words.len && !ngx_strchr("<{[", words.data[0])
        && ngx_http_a2a_copy(reply->pool, &reply->error.message, &words)
               != NGX_OK)
    {
        return ngx_http_a2a_answer_no_memory(reply);
    }

    return ngx_http_a2a_answer_fault(reply, NULL);
}
