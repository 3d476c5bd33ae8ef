
/* Reads a chat reply: its framing, its errors and what gateways add to it. */


#include "route/ngx_http_a2a_chat.h"


#define NGX_HTTP_A2A_MAX_TOOL_CALLS 128
#define NGX_HTTP_A2A_MAX_ERROR_BODY 65536

#define ngx_http_a2a_named(name, word)                                         \
    ((name)->len == sizeof(word) - 1 && ngx_http_a2a_take(name, word))


typedef enum {
    NGX_HTTP_A2A_FORMAT_UNKNOWN = 0,
    NGX_HTTP_A2A_FORMAT_JSON,
    NGX_HTTP_A2A_FORMAT_STREAM
} ngx_http_a2a_format_e;


static ngx_int_t
ngx_http_a2a_answer_fault(ngx_http_a2a_answer_t *reply, const char *fault)
{
    if (!reply->failed) {
        reply->failed = 1;
        reply->fault = fault;
    }

    return NGX_ERROR;
}


static ngx_int_t
ngx_http_a2a_answer_oversized(ngx_http_a2a_answer_t *reply, const char *fault)
{
    reply->oversized = (reply->status / 100 == 2);

    return ngx_http_a2a_answer_fault(reply, fault);
}


/* the first value stands, so a stream that repeats it costs no memory */

static void
ngx_http_a2a_answer_keep(ngx_http_a2a_answer_t *reply, ngx_str_t *name,
                         ngx_str_t *value)
{
    size_t size;

    if (name->data || value->len == 0) {
        return;
    }

    size = ngx_min(value->len, NGX_HTTP_A2A_NAME_MAX);

    name->data = ngx_pnalloc(reply->pool, size);

    if (name->data) {
        name->len = ngx_http_a2a_clean(name->data, size, value);
    }
}


void
ngx_http_a2a_answer_name(ngx_http_a2a_answer_t *reply, ngx_str_t *name,
                         json_t *value)
{
    ngx_str_t s;

    if (value && name->len == 0 && ngx_http_a2a_json_text(value, &s)) {
        ngx_http_a2a_answer_keep(reply, name, &s);
    }
}


int64_t
ngx_http_a2a_answer_count(json_t *object, const char *key)
{
    double  n;
    json_t *value;

    value = json_object_get(object, key);
    n = json_is_number(value) ? json_number_value(value) : -1;

    return n >= 0 && n <= NGX_HTTP_A2A_MAX_TOKENS ? (int64_t) n
                                                  : NGX_HTTP_A2A_UNKNOWN;
}


void
ngx_http_a2a_answer_unseen(ngx_http_a2a_answer_t *reply, json_t *value)
{
    ngx_str_t s;

    if (value && ngx_http_a2a_json_text(value, &s)) {
        reply->seen_tokens += ngx_http_a2a_text_tokens(&s);
    }
}


ngx_int_t
ngx_http_a2a_answer_text(ngx_http_a2a_answer_t *reply, json_t *value)
{
    ngx_str_t text;

    if (value == NULL || !ngx_http_a2a_json_text(value, &text) || text.len == 0)
    {
        return NGX_OK;
    }

    reply->seen_tokens += ngx_http_a2a_text_tokens(&text);

    if (reply->emit && reply->format == NGX_HTTP_A2A_FORMAT_STREAM) {
        return reply->emit(reply, &text);
    }

    ngx_http_a2a_buf_str(&reply->text, &text);

    return reply->text.failed
               ? ngx_http_a2a_answer_oversized(reply, "the answer is too large")
               : NGX_OK;
}


/* Gemini gives every call the same index, and tells them apart by their ids */

static ngx_http_a2a_tool_call_t *
ngx_http_a2a_answer_tool_call(ngx_http_a2a_answer_t *reply, json_int_t index,
                              json_t *id)
{
    ngx_str_t                 s;
    ngx_uint_t                i;
    ngx_http_a2a_tool_call_t *call;

    if (reply->tool_calls == NULL) {
        reply->tool_calls =
            ngx_array_create(reply->pool, 2, sizeof(ngx_http_a2a_tool_call_t));
        if (reply->tool_calls == NULL) {
            return NULL;
        }
    }

    (void) ngx_http_a2a_json_text(id, &s);

    for (i = reply->tool_calls->nelts; i; i--) {
        call = (ngx_http_a2a_tool_call_t *) reply->tool_calls->elts + i - 1;

        if (call->index == index
            && (s.len == 0 || call->id.len == 0
                || ngx_http_a2a_equal(&s, &call->id)))
        {
            return call;
        }
    }

    if (reply->tool_calls->nelts == NGX_HTTP_A2A_MAX_TOOL_CALLS) {
        return NULL;
    }

    call = ngx_array_push(reply->tool_calls);

    if (call) {
        ngx_memzero(call, sizeof(ngx_http_a2a_tool_call_t));
        ngx_http_a2a_buf_init(&call->arguments, reply->pool, 128,
                              reply->text.max);
        call->index = index;
    }

    return call;
}


ngx_int_t
ngx_http_a2a_answer_tool(ngx_http_a2a_answer_t *reply, json_int_t index,
                         json_t *id, json_t *name, json_t *arguments)
{
    size_t                    before;
    ngx_str_t                 s;
    ngx_http_a2a_tool_call_t *call;

    call = ngx_http_a2a_answer_tool_call(reply, index, id);
    if (call == NULL) {
        return ngx_http_a2a_answer_oversized(reply, "too many tool calls");
    }

    ngx_http_a2a_answer_name(reply, &call->id, id);
    ngx_http_a2a_answer_name(reply, &call->name, name);
    ngx_http_a2a_answer_unseen(reply, arguments);

    before = call->arguments.str.len;

    if (ngx_http_a2a_json_text(arguments, &s)) {
        ngx_http_a2a_buf_str(&call->arguments, &s);

    } else if (json_is_object(arguments)) {
        ngx_http_a2a_json_value(&call->arguments, NULL, arguments);
    }

    reply->tool_bytes += call->arguments.str.len - before;

    return call->arguments.failed || reply->tool_bytes > reply->text.max
               ? ngx_http_a2a_answer_oversized(reply,
                                               "the tool calls are too large")
               : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_answer_words(ngx_http_a2a_answer_t *reply, ngx_str_t *words)
{
    if (words->len == 0
        || ngx_http_a2a_copy(reply->pool, &reply->error, words) != NGX_OK)
    {
        ngx_str_null(&reply->error);
    }

    return ngx_http_a2a_answer_fault(reply, NULL);
}


ngx_int_t
ngx_http_a2a_answer_error(ngx_http_a2a_answer_t *reply, json_t *error)
{
    json_t   *code;
    ngx_int_t status;
    ngx_str_t words;

    code = json_object_get(error, "code");

    ngx_http_a2a_answer_name(reply, &reply->error_code, code);
    ngx_http_a2a_answer_name(reply, &reply->error_type,
                             json_object_get(error, "type"));

    status = json_is_integer(code)
                 ? json_integer_value(code)
                 : ngx_atoi(reply->error_code.data, reply->error_code.len);

    reply->error_status = status >= 400 && status < 600 ? status : 0;

    if (!ngx_http_a2a_json_text(error, &words)
        && !ngx_http_a2a_json_text(json_object_get(error, "message"), &words)
        && !ngx_http_a2a_json_text(json_object_get(error, "detail"), &words))
    {
        words = reply->error_type;
    }

    return ngx_http_a2a_answer_words(reply, &words);
}


/* text that is known to be an error, in whatever form */

static ngx_int_t
ngx_http_a2a_answer_error_text(ngx_http_a2a_answer_t *reply, ngx_str_t *text)
{
    json_t   *root, *error;
    ngx_str_t words;

    root = ngx_http_a2a_json_parse(reply->pool, text, NULL);

    if (root == NULL) {
        words = *text;
        ngx_http_a2a_trim(&words);

        /* a proxy's page, or JSON that was cut, has no sentence to quote */

        if (words.len && ngx_strchr("<{[", words.data[0])) {
            words.len = 0;
        }

        return ngx_http_a2a_answer_words(reply, &words);
    }

    /* Google may wrap it in an array */

    if (json_is_array(root)) {
        root = json_array_get(root, 0);
    }

    error = ngx_http_a2a_json_get(root, "error");

    return ngx_http_a2a_answer_error(reply, error ? error : root);
}


static ngx_int_t
ngx_http_a2a_answer_json(ngx_http_a2a_answer_t *reply, ngx_pool_t *pool,
                         ngx_str_t *text)
{
    json_t *root;

    root = ngx_http_a2a_json_view(pool, text, NULL);
    if (root == NULL) {
        return ngx_http_a2a_answer_fault(reply, "the reply is not valid JSON");
    }

    return reply->api == NGX_HTTP_A2A_API_ANTHROPIC
               ? ngx_http_a2a_anthropic_read(reply, root)
               : ngx_http_a2a_openai_read(reply, root);
}


static ngx_int_t
ngx_http_a2a_answer_event(ngx_http_a2a_sse_t *sse, ngx_str_t *name,
                          ngx_str_t *data)
{
    ngx_int_t              rc;
    ngx_str_t              text;
    ngx_pool_t            *pool;
    ngx_http_a2a_answer_t *reply;

    reply = sse->data;

    if (reply->closed) {
        return NGX_OK;
    }

    if (ngx_http_a2a_is(name, "error")) {
        return ngx_http_a2a_answer_error_text(reply, data);
    }

    text = *data;
    ngx_http_a2a_trim(&text);

    if (ngx_http_a2a_is(&text, "[DONE]")) {
        reply->closed = 1;
        return NGX_OK;
    }

    if (text.len == 0 || ngx_http_a2a_is(name, "ping")) {
        return NGX_OK;
    }

    /* a stream has no end of events, so each has a pool of its own */

    pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE / 4, reply->pool->log);
    if (pool == NULL) {
        return NGX_ERROR;
    }

    rc = ngx_http_a2a_answer_json(reply, pool, &text);

    ngx_destroy_pool(pool);

    return (rc == NGX_ERROR) ? NGX_ERROR : NGX_OK;
}


static int64_t
ngx_http_a2a_told_count(ngx_str_t *value)
{
    ngx_int_t n;

    n = ngx_atoi(value->data, value->len);

    return n > 0 && n <= NGX_HTTP_A2A_MAX_TOKENS ? n : NGX_HTTP_A2A_UNKNOWN;
}


/* a later word replaces an earlier one, a bounded number of times */

static void
ngx_http_a2a_told_name(ngx_http_a2a_answer_t *reply, ngx_str_t *name,
                       ngx_str_t *value)
{
    if (value->len && reply->told_names < 15) {
        reply->told_names++;
        ngx_str_null(name);
        ngx_http_a2a_answer_keep(reply, name, value);
    }
}


/* one of OmniRoute's headers, which come again as comments that end a stream */

static void
ngx_http_a2a_answer_told(ngx_http_a2a_answer_t *reply, ngx_str_t name,
                         ngx_str_t value)
{
    ngx_http_a2a_trim(&value);

    if (ngx_http_a2a_named(&name, "provider")) {
        ngx_http_a2a_told_name(reply, &reply->provider, &value);

    } else if (ngx_http_a2a_named(&name, "model")) {
        ngx_http_a2a_told_name(reply, &reply->told_model, &value);

    } else if (ngx_http_a2a_named(&name, "combo")) {
        ngx_http_a2a_told_name(reply, &reply->combo, &value);

    } else if (ngx_http_a2a_named(&name, "response-cost")) {
        reply->told_cost = ngx_http_a2a_money_parse(&value);

    } else if (ngx_http_a2a_named(&name, "tokens-in")) {
        reply->told_input = ngx_http_a2a_told_count(&value);

    } else if (ngx_http_a2a_named(&name, "tokens-out")) {
        reply->told_output = ngx_http_a2a_told_count(&value);

    } else if (ngx_http_a2a_named(&name, "fallback-attempts")) {
        reply->fallbacks = ngx_http_a2a_told_count(&value);

    } else if (ngx_http_a2a_named(&name, "cache-hit")) {
        reply->cache_hit = ngx_http_a2a_is(&value, "true");
    }
}


static ngx_int_t
ngx_http_a2a_answer_field(ngx_http_a2a_sse_t *sse, ngx_str_t *name,
                          ngx_str_t *value)
{
    u_char   *equals;
    ngx_str_t key, rest;

    /* older llama.cpp writes "error:" in place of "data:" */

    if (ngx_http_a2a_is(name, "error")) {
        return ngx_http_a2a_answer_error_text(sse->data, value);
    }

    key = *value;
    ngx_http_a2a_trim(&key);

    if (name->len || !ngx_http_a2a_take(&key, "x-omniroute-")) {
        return NGX_OK;
    }

    equals = ngx_strlchr(key.data, key.data + key.len, '=');

    if (equals) {
        rest.data = equals + 1;
        rest.len = key.data + key.len - rest.data;
        key.len = equals - key.data;

        ngx_http_a2a_answer_told(sse->data, key, rest);
    }

    return NGX_OK;
}


void
ngx_http_a2a_answer_init(ngx_http_a2a_answer_t *reply, ngx_pool_t *pool,
                         ngx_uint_t api, size_t max)
{
    ngx_memzero(reply, sizeof(ngx_http_a2a_answer_t));

    reply->pool = pool;
    reply->api = api;
    reply->input_tokens = NGX_HTTP_A2A_UNKNOWN;
    reply->output_tokens = NGX_HTTP_A2A_UNKNOWN;
    reply->cost = NGX_HTTP_A2A_UNKNOWN;
    reply->told_input = NGX_HTTP_A2A_UNKNOWN;
    reply->told_output = NGX_HTTP_A2A_UNKNOWN;
    reply->told_cost = NGX_HTTP_A2A_UNKNOWN;
    reply->header_cost = NGX_HTTP_A2A_UNKNOWN;

    ngx_http_a2a_buf_init(&reply->text, pool, 64, max);
    ngx_http_a2a_buf_init(&reply->body, pool, 256, max);
}


void
ngx_http_a2a_answer_head(ngx_http_a2a_answer_t *reply, ngx_uint_t status,
                         ngx_str_t *type, ngx_list_t *headers)
{
    ngx_str_t        name;
    ngx_uint_t       i;
    ngx_list_part_t *part;
    ngx_table_elt_t *h;

    name = *type;

    reply->status = status;
    reply->labeled_stream = ngx_http_a2a_take(&name, "text/event-stream");

    if (status / 100 != 2) {
        reply->format = NGX_HTTP_A2A_FORMAT_JSON;
        reply->body.max = NGX_HTTP_A2A_MAX_ERROR_BODY;
    }

    for (part = headers ? &headers->part : NULL; part; part = part->next) {
        h = part->elts;

        for (i = 0; i < part->nelts; i++) {
            name = h[i].key;

            if (h[i].hash == 0 || !ngx_http_a2a_take(&name, "x-")) {
                continue;
            }

            if (ngx_http_a2a_take(&name, "omniroute-")) {
                ngx_http_a2a_answer_told(reply, name, h[i].value);

            } else if (ngx_http_a2a_named(&name, "litellm-response-cost")) {
                reply->header_cost = ngx_http_a2a_money_parse(&h[i].value);

            } else if (ngx_http_a2a_named(&name, "litellm-attempted-fallbacks"))
            {
                reply->fallbacks = ngx_http_a2a_told_count(&h[i].value);
            }
        }
    }
}


/* servers mislabel replies, so the first byte that means anything decides */

static u_char *
ngx_http_a2a_answer_sniff(ngx_http_a2a_answer_t *reply, u_char *p, u_char *last)
{
    while (p < last && (*p <= ' ' || *p == 0xef || *p == 0xbb || *p == 0xbf)) {
        p++;
    }

    if (p == last) {
        return p;
    }

    if (*p == '{' || !(reply->labeled_stream || ngx_strchr("de:", *p))) {
        reply->format = NGX_HTTP_A2A_FORMAT_JSON;
        return p;
    }

    reply->format = NGX_HTTP_A2A_FORMAT_STREAM;

    ngx_http_a2a_sse_init(&reply->sse, reply->pool, reply->body.max);

    reply->sse.event = ngx_http_a2a_answer_event;
    reply->sse.field = ngx_http_a2a_answer_field;
    reply->sse.data = reply;

    return p;
}


ngx_int_t
ngx_http_a2a_answer_feed(ngx_http_a2a_answer_t *reply, u_char *p, size_t len)
{
    u_char   *last;
    ngx_int_t rc;

    last = p + len;

    if (reply->format == NGX_HTTP_A2A_FORMAT_UNKNOWN) {
        p = ngx_http_a2a_answer_sniff(reply, p, last);
    }

    if (p == last) {
        return NGX_OK;
    }

    if (reply->format == NGX_HTTP_A2A_FORMAT_JSON) {
        ngx_http_a2a_buf_add(&reply->body, p, last - p);

        if (!reply->body.failed) {
            return NGX_OK;
        }

        /* an answer is billed whether or not we can keep it */
        if (reply->status / 100 == 2) {
            reply->seen_tokens = reply->body.max / 4;
        }

        return ngx_http_a2a_answer_oversized(reply, "the reply is too large");
    }

    rc = ngx_http_a2a_sse_feed(&reply->sse, p, last - p);

    if (rc == NGX_OK) {
        return NGX_OK;
    }

    return ngx_http_a2a_answer_fault(
        reply, rc == NGX_ABORT ? "the reply is too large"
                               : "the reply could not be read");
}


/*
 * A gateway's own figures go before the body's, which OmniRoute inflates.  Its
 * zero means "no price", and headers are sent too early to price a stream.
 */

static void
ngx_http_a2a_answer_figures(ngx_http_a2a_answer_t *reply)
{
    if (reply->told_input > 0) {
        reply->input_tokens = reply->told_input;
    }

    if (reply->told_output > 0) {
        reply->output_tokens = reply->told_output;
    }

    if (reply->told_cost > 0 || (reply->told_cost == 0 && reply->cache_hit)) {
        reply->cost = reply->told_cost;

    } else if (reply->header_cost > 0
               && reply->format != NGX_HTTP_A2A_FORMAT_STREAM)
    {
        reply->cost = reply->header_cost;
    }

    if (reply->model.len == 0) {
        reply->model = reply->told_model;
    }
}


static void
ngx_http_a2a_answer_end_stream(ngx_http_a2a_answer_t *reply, ngx_uint_t whole)
{
    if (whole && ngx_http_a2a_sse_end(&reply->sse) != NGX_OK) {
        (void) ngx_http_a2a_answer_fault(reply, "the reply could not be read");
    }

    reply->finished = reply->closed || reply->finish_reason.len;

    if (whole && !reply->finished) {
        (void) ngx_http_a2a_answer_fault(
            reply, "the stream ended before the answer was finished");
    }
}


void
ngx_http_a2a_answer_end(ngx_http_a2a_answer_t *reply, ngx_uint_t whole)
{
    if (reply->failed || reply->status == 0) {
        /* there is nothing more to read */

    } else if (reply->status / 100 != 2) {
        (void) ngx_http_a2a_answer_error_text(reply, &reply->body.str);

    } else if (reply->format == NGX_HTTP_A2A_FORMAT_STREAM) {
        ngx_http_a2a_answer_end_stream(reply, whole);

    } else if (whole && reply->body.str.len == 0) {
        (void) ngx_http_a2a_answer_fault(reply, "the reply is empty");

    } else if (whole) {
        reply->finished = 1;

        if (ngx_http_a2a_answer_json(reply, reply->pool, &reply->body.str)
            != NGX_OK) {
            (void) ngx_http_a2a_answer_fault(
                reply, "the reply is not a chat completion");
        }
    }

    ngx_http_a2a_answer_figures(reply);
}
