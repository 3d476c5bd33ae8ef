
/*
 * Reads a round.  It is stored as the members of an assistant's message in the
 * chat API, with its "text" and its origin:
 *
 *     {"text":"...","tool_calls":[...],"reasoning_content":"...",
 *      "a2a_origin":{"model":"p/m","api":"anthropic","native":[...]}}
 *
 * A caller sends back only the calls, so there the origin is in the first
 * one's "extra_content".
 */


#include "route/ngx_http_a2a_chat.h"


static ngx_str_t ngx_http_a2a_no_arguments = ngx_string("{}");


static ngx_int_t
ngx_http_a2a_round_plain_name(ngx_pool_t *pool, ngx_http_a2a_tool_use_t *call)
{
    size_t     i, lead;
    u_char     name[NGX_HTTP_A2A_TOOL_NAME_MAX];
    ngx_str_t *given = &call->name, plain;

    lead =
        given->len == 0 || !(isalpha(given->data[0]) || given->data[0] == '_');

    name[0] = '_';

    plain.data = name;
    plain.len = ngx_min(lead + given->len, sizeof(name));

    for (i = lead; i < plain.len; i++) {
        name[i] = ngx_http_a2a_in_tool_name(given->data[i - lead])
                      ? given->data[i - lead]
                      : '_';
    }

    call->plain_name = *given;

    return ngx_http_a2a_equal(&plain, given)
               ? NGX_OK
               : ngx_http_a2a_copy(pool, &call->plain_name, &plain);
}


static ngx_int_t
ngx_http_a2a_round_arguments(ngx_pool_t *pool, ngx_http_a2a_span_t *value,
                             ngx_http_a2a_tool_use_t *call)
{
    ngx_int_t           rc;
    ngx_http_a2a_scan_t scan;

    if (ngx_http_a2a_span_is(value, OBJECT)) {
        if (ngx_http_a2a_span_json(pool, value, &call->arguments) != NGX_OK) {
            return NGX_ERROR;
        }

    } else if (!ngx_http_a2a_span_text(value, &call->arguments)
               || ngx_http_a2a_is_blank(&call->arguments))
    {
        call->arguments = ngx_http_a2a_no_arguments;
    }

    call->plain_arguments = ngx_http_a2a_no_arguments;

    value = ngx_http_a2a_scan(&scan, NULL, &call->arguments);

    rc = ngx_http_a2a_span_is(value, OBJECT)
             ? ngx_http_a2a_span_json(pool, value, &call->plain_arguments)
         : scan.no_memory ? NGX_ERROR
                          : NGX_OK;

    ngx_http_a2a_scan_free(&scan);

    return rc;
}


static ngx_http_a2a_span_t *
ngx_http_a2a_round_name(ngx_http_a2a_span_t *call)
{
    ngx_http_a2a_span_t *name;

    name = ngx_http_a2a_span_member(ngx_http_a2a_span_member(call, "function"),
                                    "name");

    return ngx_http_a2a_span_is(name, STRING) ? name : NULL;
}


static ngx_int_t
ngx_http_a2a_round_calls(ngx_pool_t *pool, ngx_http_a2a_span_t *calls,
                         ngx_http_a2a_round_t *round)
{
    ngx_uint_t               n;
    ngx_http_a2a_span_t     *value;
    ngx_http_a2a_tool_use_t *call;

    n = 0;

    ngx_http_a2a_each_element (value, calls) {
        n +=
            (n < NGX_HTTP_A2A_MAX_TOOL_CALLS && ngx_http_a2a_round_name(value));
    }

    if (n == 0) {
        return NGX_OK;
    }

    round->calls = ngx_pcalloc(pool, n * sizeof(ngx_http_a2a_tool_use_t));
    if (round->calls == NULL) {
        return NGX_ERROR;
    }

    ngx_http_a2a_each_element (value, calls) {
        if (round->ncalls == n || ngx_http_a2a_round_name(value) == NULL) {
            continue;
        }

        call = &round->calls[round->ncalls++];

        (void) ngx_http_a2a_span_text(ngx_http_a2a_round_name(value),
                                      &call->name);
        (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(value, "id"),
                                      &call->id);

        if (ngx_http_a2a_span_json(pool, value, &call->json) != NGX_OK
            || ngx_http_a2a_round_plain_name(pool, call) != NGX_OK
            || ngx_http_a2a_round_arguments(
                   pool,
                   ngx_http_a2a_span_member(
                       ngx_http_a2a_span_member(value, "function"),
                       "arguments"),
                   call)
                   != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


/*
 * Whether blocks that a caller may have written are an assistant's words and
 * these calls.  Other kinds could refer to what the operator's account holds.
 */

static ngx_uint_t
ngx_http_a2a_round_is_native(ngx_http_a2a_span_t  *native,
                             ngx_http_a2a_round_t *round)
{
    ngx_str_t            type, s;
    ngx_uint_t           n;
    ngx_http_a2a_span_t *item;

    n = 0;

    ngx_http_a2a_each_element (item, native) {
        (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(item, "type"),
                                      &type);

        if (ngx_http_a2a_is(&type, "tool_use")
            || ngx_http_a2a_is(&type, "function_call"))
        {
            (void) ngx_http_a2a_span_text(
                ngx_http_a2a_span_member(
                    item,
                    (ngx_http_a2a_is(&type, "tool_use") ? "id" : "call_id")),
                &s);

            if (n == round->ncalls
                || !ngx_http_a2a_equal(&s, &round->calls[n++].id)) {
                return 0;
            }

        } else if (ngx_http_a2a_is(&type, "message")) {
            (void) ngx_http_a2a_span_text(
                ngx_http_a2a_span_member(item, "role"), &s);

            if (!ngx_http_a2a_is(&s, "assistant")) {
                return 0;
            }

        } else if (ngx_http_a2a_is(&type, "reasoning")
                       ? !ngx_http_a2a_span_get(item, "encrypted_content")
                             && !ngx_http_a2a_span_first(
                                 ngx_http_a2a_span_member(item, "content"))
                       : !ngx_http_a2a_is(&type, "text")
                             && !ngx_http_a2a_is(&type, "thinking")
                             && !ngx_http_a2a_is(&type, "redacted_thinking"))
        {
            return 0;
        }
    }

    return n == round->ncalls;
}


static ngx_int_t
ngx_http_a2a_round_origin(ngx_pool_t *pool, ngx_http_a2a_span_t *origin,
                          ngx_uint_t trusted, ngx_http_a2a_round_t *round)
{
    ngx_str_t            s;
    ngx_uint_t           i;
    ngx_http_a2a_span_t *list, *name, *native;

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(origin, "model"),
                                  &round->model);
    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(origin, "api"), &s);

    for (i = 0; i < NGX_HTTP_A2A_APIS; i++) {
        if (ngx_http_a2a_equal(&s, &ngx_http_a2a_api_names[i])) {
            round->api = i;
        }
    }

    list = ngx_http_a2a_span_member(origin, "without");

    ngx_http_a2a_each_element (name, list) {
        (void) ngx_http_a2a_span_text(name, &s);

        for (i = NGX_HTTP_A2A_EARLIER_IMAGES; i < NGX_HTTP_A2A_LIMIT_NAME; i++)
        {
            round->omitted |=
                ngx_http_a2a_is_word(&s, ngx_http_a2a_member_name(i)) << i;
        }
    }

    native = ngx_http_a2a_span_member(origin, "native");

    return ngx_http_a2a_span_first(native)
                   && (trusted || ngx_http_a2a_round_is_native(native, round))
               ? ngx_http_a2a_span_json(pool, native, &round->native)
               : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_round_read(ngx_pool_t *pool, ngx_str_t *json, ngx_uint_t trusted,
                        ngx_http_a2a_round_t *round)
{
    ngx_int_t            rc;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *root, *calls, *origin;

    ngx_memzero(round, sizeof(ngx_http_a2a_round_t));

    root = ngx_http_a2a_rescan(&scan, pool, json);
    calls = ngx_http_a2a_span_member(root, "tool_calls");
    origin = ngx_http_a2a_span_member(root, NGX_HTTP_A2A_ORIGIN_KEY);

    if (!ngx_http_a2a_span_is(calls, ARRAY) || (trusted && origin == NULL)) {
        ngx_http_a2a_scan_free(&scan);
        return scan.no_memory ? NGX_ERROR : NGX_DECLINED;
    }

    if (origin == NULL) {
        origin = ngx_http_a2a_span_member(
            ngx_http_a2a_span_member(ngx_http_a2a_span_first(calls),
                                     "extra_content"),
            NGX_HTTP_A2A_ORIGIN_KEY);
    }

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(root, "text"),
                                  &round->text);

    rc = ngx_http_a2a_span_json(pool, root, &round->json) == NGX_OK
                 && ngx_http_a2a_round_calls(pool, calls, round) == NGX_OK
             ? ngx_http_a2a_round_origin(pool, origin, trusted, round)
             : NGX_ERROR;

    ngx_http_a2a_scan_free(&scan);

    return rc;
}


ngx_int_t
ngx_http_a2a_round_decode(ngx_pool_t *pool, ngx_str_t *stored,
                          ngx_http_a2a_round_t *round)
{
    return ngx_http_a2a_round_read(pool, stored, 1, round);
}


ngx_int_t
ngx_http_a2a_round_of_message(ngx_pool_t *pool, ngx_http_a2a_message_t *message,
                              ngx_http_a2a_round_t *round)
{
    ngx_int_t          rc;
    ngx_uint_t         i;
    ngx_http_a2a_buf_t b;

    rc = ngx_http_a2a_round_read(pool, &message->metadata, 0, round);

    if (rc != NGX_OK || round->ncalls == 0) {
        return rc == NGX_OK ? NGX_DECLINED : rc;
    }

    if (round->text.data || !ngx_http_a2a_is_assistant(message)) {
        return NGX_OK;
    }

    ngx_http_a2a_buf_init(&b, pool, 16, NGX_MAX_INT32_VALUE);

    for (i = 0; i < message->nparts; i++) {
        if (!ngx_http_a2a_is_file(&message->parts[i])) {
            ngx_http_a2a_buf_add(&b, "\n", b.str.len != 0);
            ngx_http_a2a_buf_str(&b, &message->parts[i].value);
        }
    }

    round->text = b.str;

    return b.failed ? NGX_ERROR : NGX_OK;
}
