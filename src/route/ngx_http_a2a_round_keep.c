
/* Writes an answer's tool calls as a round, and as a caller's metadata. */


#include "route/ngx_http_a2a_route.h"


/* gives ids to the calls that have none of their own; counts those in "made" */

static ngx_int_t
ngx_http_a2a_keep_ids(ngx_http_a2a_answer_t    *answer,
                      ngx_http_a2a_tool_call_t *call, ngx_uint_t n,
                      ngx_uint_t *made)
{
    u_char    *p;
    ngx_uint_t i, k;

    static const char letters[] = "abcdefghijklmnopqrstuvwxyz234567";

    *made = 0;

    for (i = 0; i < n; i++) {
        for (k = 0; k < i && !ngx_http_a2a_equal(&call[k].id, &call[i].id); k++)
        {
            /* void */
        }

        if (k == i && call[i].id.len) {
            continue;
        }

        p = ngx_pnalloc(answer->pool, NGX_HTTP_A2A_CALL_ID_LEN);

        if (p == NULL
            || ngx_http_a2a_random(p, NGX_HTTP_A2A_CALL_ID_LEN) != NGX_OK) {
            return NGX_ERROR;
        }

        for (k = 0; k < NGX_HTTP_A2A_CALL_ID_LEN; k++) {
            p[k] = letters[p[k] % 32];
        }

        call[i].id.data = p;
        call[i].id.len = NGX_HTTP_A2A_CALL_ID_LEN;

        (*made)++;
    }

    return NGX_OK;
}


/* the turn's blocks, or nothing if they nest too deeply to be read again */

static ngx_int_t
ngx_http_a2a_keep_native(ngx_http_a2a_answer_t *answer, ngx_str_t *native)
{
    ngx_http_a2a_buf_t  b;
    ngx_http_a2a_scan_t scan;

    /* more levels than a caller's request has around them */
    static const char open[] = "[[[[[[[[[[[[[[[[", close[] = "]]]]]]]]]]]]]]]]";

    ngx_http_a2a_buf_init(&b, answer->pool, 512, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_buf_literal(&b, open);
    ngx_http_a2a_answer_write_native(&b, answer);
    ngx_http_a2a_buf_literal(&b, close);

    if (ngx_http_a2a_chat_scan(&b, &scan, b.str)) {
        native->data = b.str.data + sizeof(open) - 1;
        native->len = b.str.len - 2 * (sizeof(open) - 1);
    }

    ngx_http_a2a_scan_free(&scan);

    return b.failed ? NGX_ERROR : NGX_OK;
}


static void
ngx_http_a2a_keep_origin(ngx_http_a2a_buf_t *b, ngx_http_a2a_route_t *route,
                         ngx_str_t *native)
{
    ngx_uint_t i, omitted;

    omitted = route->chat.omitted & NGX_HTTP_A2A_REPLAY_MEMBERS;

    ngx_http_a2a_json_object(b, NGX_HTTP_A2A_ORIGIN_KEY);
    ngx_http_a2a_json_string(b, "model", &route->called->model->name);
    ngx_http_a2a_json_string(b, "api",
                             &ngx_http_a2a_api_names[route->answer->api]);

    if (omitted) {
        ngx_http_a2a_json_array(b, "without");

        for (i = 0; omitted >> i; i++) {
            if (omitted >> i & 1) {
                ngx_http_a2a_json_cstring(b, NULL, ngx_http_a2a_member_name(i));
            }
        }

        ngx_http_a2a_json_array_end(b);
    }

    ngx_http_a2a_json_raw(b, "native", native);
    ngx_http_a2a_json_object_end(b);
}


/*
 * with blocks to "carry", the first call takes the origin to the caller and
 * back
 */

static void
ngx_http_a2a_keep_calls(ngx_http_a2a_buf_t *b, ngx_http_a2a_route_t *route,
                        ngx_http_a2a_tool_call_t *call, ngx_uint_t n,
                        ngx_str_t *carry)
{
    ngx_uint_t i;

    static ngx_str_t none = ngx_string("{}");

    ngx_http_a2a_json_array(b, "tool_calls");

    for (i = 0; i < n; i++) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_string(b, "id", &call[i].id);
        ngx_http_a2a_json_cstring(b, "type", "function");
        ngx_http_a2a_json_object(b, "function");
        ngx_http_a2a_json_string(b, "name", &call[i].name);
        ngx_http_a2a_json_string(b, "arguments",
                                 ngx_http_a2a_is_blank(&call[i].arguments.str)
                                     ? &none
                                     : &call[i].arguments.str);
        ngx_http_a2a_json_object_end(b);

        ngx_http_a2a_answer_write_members(b, &call[i].members);

        if (carry && i == 0) {
            ngx_http_a2a_json_object(b, "extra_content");
            ngx_http_a2a_keep_origin(b, route, carry);
            ngx_http_a2a_json_object_end(b);
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);
}


ngx_int_t
ngx_http_a2a_keep_round(ngx_http_a2a_route_t *route)
{
    ngx_str_t                 native = ngx_null_string;
    ngx_uint_t                n, made;
    ngx_http_a2a_buf_t        b;
    ngx_http_a2a_answer_t    *answer = route->answer;
    ngx_http_a2a_tool_call_t *calls;

    /* calls that a limit cut off are never passed on to be run */

    if (ngx_http_a2a_answer_is_cut(answer)) {
        return NGX_OK;
    }

    n = answer->tool_calls ? answer->tool_calls->nelts : 0;
    calls = n ? answer->tool_calls->elts : NULL;

    if (ngx_http_a2a_keep_ids(answer, calls, n, &made) != NGX_OK) {
        return NGX_ERROR;
    }

    if (answer->api != NGX_HTTP_A2A_API_OPENAI && answer->items
        && !answer->unreplayable && made == 0
        && ngx_http_a2a_keep_native(answer, &native) != NGX_OK)
    {
        return NGX_ERROR;
    }

    /* no cap: the answer had one */

    ngx_http_a2a_buf_init(&b, route->pool, 512, NGX_MAX_INT32_VALUE);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_string(&b, "text", &answer->text.str);
    ngx_http_a2a_keep_calls(&b, route, calls, n, NULL);
    ngx_http_a2a_answer_write_reasoning(&b, answer);
    ngx_http_a2a_keep_origin(&b, route, &native);
    ngx_http_a2a_json_object_end(&b);

    if (b.failed) {
        return NGX_ERROR;
    }

    if (n) {
        ngx_str_set(&route->finish_reason, "tool_calls");
    }

    if (answer->loops) {
        route->round = b.str;
        return NGX_OK;
    }

    route->callers_round = b.str;

    ngx_http_a2a_buf_init(&b, route->pool, 256, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_keep_calls(&b, route, calls, n,
                            native.len && answer->reasoned ? &native : NULL);
    ngx_http_a2a_answer_write_reasoning(&b, answer);

    if (b.failed) {
        return NGX_ERROR;
    }

    route->tool_calls = b.str;

    return NGX_OK;
}
