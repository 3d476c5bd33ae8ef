
/*
 * Turns a remote agent's reply into items, or into a failure that callers may
 * see.
 */

#include "skill/agent/ngx_http_a2a_exchange_reply.h"
#include "call/ngx_http_a2a_link.h"
#include "skill/agent/ngx_http_a2a_remote.h"
#include "trace/ngx_http_a2a_otel.h"


#define NGX_HTTP_A2A_ITEM_POOL 2048

/* how much of a body that is not A2A goes to the error log */
#define NGX_HTTP_A2A_LOGGED_BODY 256

#define ngx_http_a2a_is_word_byte(c)                                           \
    (((c) >= '0' && (c) <= '9') || (((c) | 0x20) >= 'a' && ((c) | 0x20) <= 'z'))


/* the length of a remote id at the start of "rest", or 0 */

static size_t
ngx_http_a2a_id_length(ngx_http_a2a_exchange_t *x, ngx_str_t *rest)
{
    ngx_str_t  uuid = { NGX_HTTP_A2A_UUID_LEN, rest->data };
    ngx_uint_t i;
    ngx_str_t *ids[] = { &x->request.task_id, &x->request.context_id };

    for (i = 0; i < 2; i++) {
        if (ids[i]->len && ids[i]->len <= rest->len
            && ngx_memcmp(rest->data, ids[i]->data, ids[i]->len) == 0
            && (ids[i]->len == rest->len
                || !ngx_http_a2a_is_word_byte(rest->data[ids[i]->len])))
        {
            return ids[i]->len;
        }
    }

    /* an error may name a task that we have not been told of */

    return rest->len >= uuid.len && ngx_http_a2a_is_uuid(&uuid) ? uuid.len : 0;
}


/* Python's 0.3 server refuses to stream with an internal error */

static ngx_uint_t
ngx_http_a2a_contradicts_card(ngx_http_a2a_exchange_t *x,
                              ngx_http_a2a_error_t    *said)
{
    if (said->kind == NGX_HTTP_A2A_ERR_METHOD
        || said->kind == NGX_HTTP_A2A_ERR_VERSION
        || (x->call->status == NGX_HTTP_NOT_FOUND
            && x->request.task_id.len == 0))
    {
        return 1;
    }

    return x->request.operation == NGX_HTTP_A2A_STREAM
           && (said->kind == NGX_HTTP_A2A_ERR_UNSUPPORTED
               || ngx_strlcasestrn(said->text, said->text + said->len,
                                   (u_char *) "streaming",
                                   sizeof("streaming") - 2));
}


static ngx_int_t
ngx_http_a2a_exchange_refused(ngx_http_a2a_exchange_t *x,
                              ngx_http_a2a_error_t    *said)
{
    size_t    n;
    u_char   *p, line[sizeof(said->text)], text[sizeof(said->text)];
    ngx_str_t rest = { said->len, said->text };

    rest.len = ngx_http_a2a_call_redact(x->call, line, sizeof(line), &rest);
    rest.data = line;

    for (p = text; rest.len && p < text + sizeof(text) - 4;
         rest.data += n, rest.len -= n)
    {
        n = rest.data > line && ngx_http_a2a_is_word_byte(rest.data[-1])
                ? 0
                : ngx_http_a2a_id_length(x, &rest);

        if (n) {
            p = ngx_cpymem(p, "[id]", 4);

        } else {
            *p++ = *rest.data;
            n = 1;
        }
    }

    if (ngx_http_a2a_contradicts_card(x, said)) {
        ngx_http_a2a_remote_outdated(x->skill);
    }

    x->result = said->kind == NGX_HTTP_A2A_ERR_UNAVAILABLE
                    ? NGX_HTTP_A2A_EXCHANGE_BROKEN
                    : NGX_HTTP_A2A_EXCHANGE_REFUSED;

    return ngx_http_a2a_error(&x->error, said->kind,
                              "The remote agent answered with an error: %*s",
                              (size_t) (p - text), text);
}


static void
ngx_http_a2a_exchange_log_body(ngx_http_a2a_exchange_t *x, ngx_str_t *body)
{
    u_char line[NGX_HTTP_A2A_LOGGED_BODY];
    size_t len;

    len = ngx_http_a2a_call_redact(x->call, line, sizeof(line), body);

    ngx_log_error(NGX_LOG_ERR, x->call->log, 0,
                  "a2a skill \"%V\" got HTTP %ui from \"%V\": \"%*s\"",
                  &x->skill->id, x->call->status, &x->skill->target->text, len,
                  line);
}


/* a failure that is not A2A's: callers get its number, and the log its body */

static ngx_int_t
ngx_http_a2a_exchange_status(ngx_http_a2a_exchange_t *x, ngx_str_t *body)
{
    ngx_uint_t status = x->call->status;

    ngx_http_a2a_exchange_log_body(x, body);

    if (status >= NGX_HTTP_INTERNAL_SERVER_ERROR
        || status == NGX_HTTP_TOO_MANY_REQUESTS
        || status == NGX_HTTP_REQUEST_TIME_OUT)
    {
        return ngx_http_a2a_exchange_fail(
            x, BROKEN, "The remote agent answered HTTP %ui", status);
    }

    if (status < NGX_HTTP_BAD_REQUEST || status == NGX_HTTP_NOT_FOUND
        || status == NGX_HTTP_NOT_ALLOWED)
    {
        ngx_http_a2a_remote_outdated(x->skill);
    }

    return ngx_http_a2a_exchange_fail(
        x, INVALID, "The remote agent answered HTTP %ui%s", status,
        status < NGX_HTTP_BAD_REQUEST ? ", and redirects are not followed"
                                      : "");
}


static ngx_int_t
ngx_http_a2a_exchange_decode(ngx_http_a2a_exchange_t *x, ngx_pool_t *pool,
                             ngx_str_t *json)
{
    ngx_int_t            rc;
    ngx_uint_t           status = x->call->status;
    ngx_http_a2a_item_t  item;
    ngx_http_a2a_error_t err;

    rc = ngx_http_a2a_wire_incoming(pool, x->request.dialect, status, json,
                                    &item, &err);

    if (rc == NGX_ERROR && err.kind == NGX_HTTP_A2A_ERR_INTERNAL) {
        return ngx_http_a2a_exchange_fail(x, BROKEN, "Out of memory");
    }

    /* these come from whatever guards the agent, or are about our key */

    if (status == NGX_HTTP_UNAUTHORIZED || status == NGX_HTTP_FORBIDDEN
        || status == NGX_HTTP_TOO_MANY_REQUESTS
        || status >= NGX_HTTP_BAD_GATEWAY
        || (status >= NGX_HTTP_SPECIAL_RESPONSE && rc != NGX_DECLINED))
    {
        return ngx_http_a2a_exchange_status(x, json);
    }

    if (rc == NGX_DECLINED) {
        return ngx_http_a2a_exchange_refused(x, &err);
    }

    if (rc == NGX_OK && x->request.operation == NGX_HTTP_A2A_GET
        && (item.type != NGX_HTTP_A2A_ITEM_TASK
            || !ngx_http_a2a_equal(&item.task_id, &x->request.task_id)))
    {
        rc = ngx_http_a2a_error(&err, NGX_HTTP_A2A_ERR_PARAMS,
                                "it is not the task that was asked for");
    }

    /* where a closed connection ends a reply, only this shows a cut */

    if (rc != NGX_OK && x->streamed && x->sse == NULL
        && err.kind == NGX_HTTP_A2A_ERR_PARSE)
    {
        return ngx_http_a2a_exchange_fail(
            x, BROKEN, "The remote agent's stream ended inside an event");
    }

    if (rc != NGX_OK) {
        ngx_http_a2a_remote_outdated(x->skill);

        return ngx_http_a2a_exchange_fail(
            x, INVALID, "The remote agent's answer is not A2A: %*s", err.len,
            err.text);
    }

    x->size = ngx_max(x->size, json->len);

    return x->item(x, pool, &item);
}


static ngx_int_t
ngx_http_a2a_exchange_event(ngx_http_a2a_sse_t *sse, ngx_str_t *name,
                            ngx_str_t *data)
{
    ngx_int_t                rc;
    ngx_pool_t              *pool;
    ngx_http_a2a_exchange_t *x = sse->data;

    /* some servers keep a stream alive, or end it, with events of their own */

    if (ngx_http_a2a_is(data, "[DONE]") || ngx_http_a2a_is(name, "ping")
        || ngx_http_a2a_is(name, "heartbeat"))
    {
        return NGX_OK;
    }

    pool = ngx_create_pool(NGX_HTTP_A2A_ITEM_POOL, x->call->log);
    if (pool == NULL) {
        return NGX_ERROR;
    }

    rc = ngx_http_a2a_exchange_decode(x, pool, data);

    ngx_destroy_pool(pool);

    return rc;
}


static ngx_int_t
ngx_http_a2a_exchange_too_large(ngx_http_a2a_exchange_t *x)
{
    return ngx_http_a2a_exchange_fail(x, INVALID,
                                      "The remote agent's answer is too large: "
                                      "a2a_task_max_size is %uz bytes",
                                      x->agent->task_max_size);
}


static ngx_int_t
ngx_http_a2a_exchange_fed(ngx_http_a2a_exchange_t *x, ngx_int_t rc)
{
    switch (rc) {

    case NGX_OK:
        return NGX_OK;

    case NGX_DONE:
        x->sse = NULL;
        return ngx_http_a2a_call_end(x->call, NGX_HTTP_A2A_CALL_OK, NULL);

    case NGX_ABORT:
        return ngx_http_a2a_exchange_too_large(x);

    default:
        return ngx_http_a2a_exchange_fail(x, BROKEN, "Out of memory");
    }
}


static ngx_int_t
ngx_http_a2a_exchange_body(ngx_http_a2a_call_t *call, u_char *p, size_t len)
{
    ngx_http_a2a_exchange_t *x = call->data;

    return ngx_http_a2a_exchange_fed(x, ngx_http_a2a_sse_feed(x->sse, p, len));
}


/* a server may send a header for each extension */

static ngx_int_t
ngx_http_a2a_exchange_active(ngx_http_a2a_exchange_t *x)
{
    ngx_str_t          name;
    ngx_uint_t         i;
    ngx_list_part_t   *part;
    ngx_table_elt_t   *h;
    ngx_http_a2a_buf_t b;

    ngx_http_a2a_buf_init(&b, x->call->pool, 128, NGX_MAX_INT32_VALUE);

    for (part = &x->call->reply_headers->part; part; part = part->next) {
        for (i = 0, h = part->elts; i < part->nelts; i++, h++) {
            name = h->key;

            (void) ngx_http_a2a_take(&name, "x-");

            if (h->hash && ngx_http_a2a_is_word(&name, "a2a-extensions")) {
                ngx_http_a2a_buf_printf(&b, b.str.len ? ", %V" : "%V",
                                        &h->value);
            }
        }
    }

    x->active = b.str;

    return b.failed ? NGX_ERROR : NGX_OK;
}


ngx_int_t
ngx_http_a2a_exchange_header(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_exchange_t *x = call->data;

    static ngx_str_t stream = ngx_string("text/event-stream");

    if (ngx_http_a2a_exchange_active(x) != NGX_OK) {
        return ngx_http_a2a_exchange_fed(x, NGX_ERROR);
    }

    if (call->status >= NGX_HTTP_SPECIAL_RESPONSE
        || !ngx_http_a2a_media_matches(&call->reply_type, &stream))
    {
        return NGX_OK;
    }

    x->streamed = 1;

    x->sse = ngx_palloc(call->pool, sizeof(ngx_http_a2a_sse_t));
    if (x->sse == NULL) {
        return ngx_http_a2a_exchange_fed(x, NGX_ERROR);
    }

    ngx_http_a2a_sse_init(x->sse, call->pool, call->max_reply);

    x->sse->event = ngx_http_a2a_exchange_event;
    x->sse->data = x;

    call->body = ngx_http_a2a_exchange_body;

    return NGX_OK;
}


static void
ngx_http_a2a_exchange_rest(ngx_http_a2a_exchange_t *x)
{
    ngx_http_a2a_sse_t  *sse = x->sse;
    ngx_http_a2a_call_t *call = x->call;

    x->sse = NULL;

    if (sse) {
        (void) ngx_http_a2a_exchange_fed(x, ngx_http_a2a_sse_end(sse));

    } else if (call->reply.str.len || call->status >= NGX_HTTP_SPECIAL_RESPONSE)
    {
        (void) ngx_http_a2a_exchange_decode(x, call->pool, &call->reply.str);
    }

    if (x->size == 0) {
        (void) ngx_http_a2a_exchange_fail(x, BROKEN,
                                          "The remote agent's answer is empty");
    }
}


void
ngx_http_a2a_exchange_done(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_exchange_t  *x = call->data;
    ngx_http_a2a_otel_span_t *span;

    if (x->result) {
        /* a handler has ended the call */

    } else if (call->result == NGX_HTTP_A2A_CALL_OK) {
        ngx_http_a2a_exchange_rest(x);

    } else if (call->result == NGX_HTTP_A2A_CALL_TOO_LARGE) {
        (void) ngx_http_a2a_exchange_too_large(x);

    } else {
        x->result = call->sent ? NGX_HTTP_A2A_EXCHANGE_BROKEN
                               : NGX_HTTP_A2A_EXCHANGE_UNSENT;
        x->unreachable = call->result == NGX_HTTP_A2A_CALL_UNREACHABLE;

        (void) ngx_http_a2a_error(&x->error, NGX_HTTP_A2A_ERR_NONE,
                                  "The call to the remote agent failed: %s",
                                  call->cause);
    }

    span = ngx_http_a2a_call_span(call);

    if (span && x->result && span->error[0] == '\0') {
        ngx_http_a2a_otel_error(span, x->result == NGX_HTTP_A2A_EXCHANGE_REFUSED
                                          ? "agent_error"
                                          : "invalid_reply");
    }

    ngx_str_null(&x->active);

    x->status = call->status;
    x->call = NULL;
    x->done(x);
}
