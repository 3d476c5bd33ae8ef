
/* Joins the pieces of an answer's tool calls. */


#include "route/ngx_http_a2a_answer.h"
#include "route/ngx_http_a2a_chat.h"


/*
 * Gemini gives every call the same index.  It tells them apart by their ids
 * or, where it has none, by sending each "at_once".
 */

static ngx_http_a2a_tool_call_t *
ngx_http_a2a_answer_tool_call(ngx_http_a2a_answer_t *reply, int64_t index,
                              ngx_http_a2a_span_t *id, ngx_uint_t at_once)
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

    (void) ngx_http_a2a_span_text(id, &s);

    for (i = reply->tool_calls->nelts; i; i--) {
        call = (ngx_http_a2a_tool_call_t *) reply->tool_calls->elts + i - 1;

        if (call->index == index
            && (s.len == 0 || call->id.len == 0
                || ngx_http_a2a_equal(&s, &call->id)))
        {
            if (at_once && call->at_once && call->id.len == 0) {
                break;
            }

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
        ngx_http_a2a_buf_init(&call->members, reply->pool, 128,
                              reply->text.max);
        call->index = index;
        call->at_once = at_once;
    }

    return call;
}


static ngx_uint_t
ngx_http_a2a_comes_at_once(ngx_http_a2a_span_t *name,
                           ngx_http_a2a_span_t *arguments)
{
    ngx_str_t           text;
    ngx_uint_t          whole;
    ngx_http_a2a_scan_t scan;

    if (!ngx_http_a2a_span_text(name, &text) || text.len == 0) {
        return 0;
    }

    (void) ngx_http_a2a_span_text(arguments, &text);

    whole = ngx_http_a2a_span_is(ngx_http_a2a_scan(&scan, NULL, &text), OBJECT);
    ngx_http_a2a_scan_free(&scan);

    return whole || ngx_http_a2a_span_is(arguments, OBJECT);
}


ngx_int_t
ngx_http_a2a_answer_tool(ngx_http_a2a_answer_t *reply, int64_t index,
                         ngx_http_a2a_span_t *id, ngx_http_a2a_span_t *name,
                         ngx_http_a2a_span_t *arguments,
                         ngx_http_a2a_span_t *whole)
{
    size_t                    before;
    ngx_str_t                 text[2];
    ngx_http_a2a_tool_call_t *call;

    call = ngx_http_a2a_answer_tool_call(
        reply, index, id, ngx_http_a2a_comes_at_once(name, arguments));
    if (call == NULL) {
        return reply->tool_calls
                       && reply->tool_calls->nelts
                              == NGX_HTTP_A2A_MAX_TOOL_CALLS
                   ? ngx_http_a2a_answer_oversized(reply, "too many tool calls")
                   : ngx_http_a2a_answer_no_memory(reply);
    }

    /* an id may hold a signature, so it is kept whole */

    if (call->id.len == 0 && ngx_http_a2a_span_text(id, &text[0])
        && text[0].len) {
        if (ngx_http_a2a_copy(reply->pool, &call->id, &text[0]) != NGX_OK) {
            return ngx_http_a2a_answer_no_memory(reply);
        }

        reply->other_bytes += text[0].len;
    }

    if (ngx_http_a2a_answer_keep_members(reply, &call->members, whole,
                                         ngx_http_a2a_call_members)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    ngx_http_a2a_answer_name(reply, &call->name, name);
    ngx_http_a2a_answer_unseen(reply, arguments);

    before = call->arguments.str.len;

    if (ngx_http_a2a_span_is(arguments, STRING)) {
        ngx_http_a2a_span_piece(arguments, &call->pieces, text);
        ngx_http_a2a_buf_str(&call->arguments, &text[0]);
        ngx_http_a2a_buf_str(&call->arguments, &text[1]);

    } else if (ngx_http_a2a_span_is(arguments, OBJECT)) {
        ngx_http_a2a_json_span(&call->arguments, NULL, arguments);

        text[0].data = arguments->data;
        text[0].len = arguments->len;

        reply->seen_tokens += ngx_http_a2a_text_tokens(&text[0]);
    }

    reply->other_bytes += call->arguments.str.len - before;

    return reply->other_bytes > reply->text.max
               ? ngx_http_a2a_answer_oversized(reply,
                                               "the tool calls are too large")
               : ngx_http_a2a_answer_check(reply, &call->arguments,
                                           "the tool calls are too large");
}
