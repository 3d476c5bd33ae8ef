
/* Joins the pieces of an answer's tool calls. */


#include "route/ngx_http_a2a_answer.h"
#include "route/ngx_http_a2a_chat.h"


/* a piece of a call; what it lacks is empty */
typedef struct {
    int64_t    index;
    ngx_str_t  id;
    ngx_str_t  name;
    ngx_str_t  arguments;
    ngx_uint_t at_once; /* it has a name and all the arguments */
} ngx_http_a2a_call_piece_t;


/* some servers begin the arguments with "{}", and some send a call again */

static ngx_uint_t
ngx_http_a2a_starts_over(ngx_http_a2a_tool_call_t  *call,
                         ngx_http_a2a_call_piece_t *piece)
{
    return ngx_http_a2a_is(&call->arguments.str, "{}")
               ? !ngx_http_a2a_is_blank(&piece->arguments)
               : piece->at_once
                     && ngx_http_a2a_equal(&piece->arguments,
                                           &call->arguments.str);
}


/*
 * The call that a piece belongs to, or NULL.  Gemini gives every call the same
 * index.  It tells them apart by their ids or, where it has none, by sending
 * each "at_once".
 */

static ngx_http_a2a_tool_call_t *
ngx_http_a2a_tool_call_of(ngx_http_a2a_answer_t     *reply,
                          ngx_http_a2a_call_piece_t *piece)
{
    ngx_uint_t                i;
    ngx_http_a2a_tool_call_t *call;

    for (i = reply->tool_calls ? reply->tool_calls->nelts : 0; i--; /* void */)
    {
        call = (ngx_http_a2a_tool_call_t *) reply->tool_calls->elts + i;

        if (call->index != piece->index
            || (piece->id.len && call->id.len
                && !ngx_http_a2a_equal(&piece->id, &call->id)))
        {
            continue;
        }

        return !(piece->at_once && call->at_once)
                       || (call->id.len
                           && ngx_http_a2a_equal(&piece->name, &call->name)
                           && ngx_http_a2a_starts_over(call, piece))
                   ? call
                   : NULL;
    }

    return NULL;
}


/* NULL after failing the answer */

static ngx_http_a2a_tool_call_t *
ngx_http_a2a_tool_call_add(ngx_http_a2a_answer_t     *reply,
                           ngx_http_a2a_call_piece_t *piece)
{
    ngx_http_a2a_tool_call_t *call;

    if (reply->tool_calls == NULL) {
        reply->tool_calls =
            ngx_array_create(reply->pool, 2, sizeof(ngx_http_a2a_tool_call_t));

    } else if (reply->tool_calls->nelts == NGX_HTTP_A2A_MAX_TOOL_CALLS) {
        (void) ngx_http_a2a_answer_oversized(reply, "too many tool calls");
        return NULL;
    }

    call = reply->tool_calls ? ngx_array_push(reply->tool_calls) : NULL;
    if (call == NULL) {
        (void) ngx_http_a2a_answer_no_memory(reply);
        return NULL;
    }

    ngx_memzero(call, sizeof(ngx_http_a2a_tool_call_t));
    ngx_http_a2a_buf_init(&call->arguments, reply->pool, 128, reply->text.max);
    ngx_http_a2a_buf_init(&call->members, reply->pool, 128, reply->text.max);

    call->index = piece->index;
    call->at_once = piece->at_once;

    return call;
}


ngx_int_t
ngx_http_a2a_answer_tool(ngx_http_a2a_answer_t *reply, int64_t index,
                         ngx_http_a2a_span_t *id, ngx_http_a2a_span_t *name,
                         ngx_http_a2a_span_t *arguments,
                         ngx_http_a2a_span_t *whole)
{
    size_t                    before;
    ngx_str_t                 text[2];
    ngx_http_a2a_scan_t       scan;
    ngx_http_a2a_tool_call_t *call;
    ngx_http_a2a_call_piece_t piece = { .index = index };

    (void) ngx_http_a2a_span_text(id, &piece.id);
    (void) ngx_http_a2a_span_text(name, &piece.name);

    if (ngx_http_a2a_span_is(arguments, STRING)
        || ngx_http_a2a_span_is(arguments, OBJECT))
    {
        piece.arguments.data = arguments->data;
        piece.arguments.len = arguments->len;
    }

    if (piece.name.len) {
        piece.at_once = ngx_http_a2a_span_is(
            ngx_http_a2a_scan(&scan, NULL, &piece.arguments), OBJECT);
        ngx_http_a2a_scan_free(&scan);

        if (scan.no_memory) {
            return ngx_http_a2a_answer_no_memory(reply);
        }
    }

    call = ngx_http_a2a_tool_call_of(reply, &piece);

    if (call == NULL) {

        /* some servers put an empty call beside their text */

        if (piece.id.len + piece.name.len + piece.arguments.len == 0) {
            return NGX_OK;
        }

        call = ngx_http_a2a_tool_call_add(reply, &piece);
        if (call == NULL) {
            return NGX_ERROR;
        }
    }

    /* an id may hold a signature, so it is kept whole */

    if (call->id.len == 0 && piece.id.len) {
        if (ngx_http_a2a_copy(reply->pool, &call->id, &piece.id) != NGX_OK) {
            return ngx_http_a2a_answer_no_memory(reply);
        }

        reply->other_bytes += piece.id.len;
    }

    if (ngx_http_a2a_answer_keep_members(reply, &call->members, whole,
                                         ngx_http_a2a_call_members)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    ngx_http_a2a_answer_keep(reply, &call->name, &piece.name);

    if (piece.name.len && call->name.data == NULL) {
        return ngx_http_a2a_answer_no_memory(reply);
    }

    reply->seen_tokens += ngx_http_a2a_text_tokens(&piece.arguments);

    if (ngx_http_a2a_starts_over(call, &piece)) {
        call->arguments.str.len = 0;
    }

    before = call->arguments.str.len;

    if (ngx_http_a2a_span_is(arguments, STRING)) {
        ngx_http_a2a_span_piece(arguments, &call->pieces, text);
        ngx_http_a2a_buf_str(&call->arguments, &text[0]);
        ngx_http_a2a_buf_str(&call->arguments, &text[1]);

    } else if (ngx_http_a2a_span_is(arguments, OBJECT)) {
        ngx_http_a2a_json_span(&call->arguments, NULL, arguments);
    }

    reply->other_bytes += call->arguments.str.len - before;

    return reply->other_bytes > reply->text.max
               ? ngx_http_a2a_answer_oversized(reply,
                                               "the tool calls are too large")
               : ngx_http_a2a_answer_check(reply, &call->arguments,
                                           "the tool calls are too large");
}
