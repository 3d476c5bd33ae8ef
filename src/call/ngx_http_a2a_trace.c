
#include "call/ngx_http_a2a_trace.h"


/* for versions that have yet to be defined */
#define NGX_HTTP_A2A_TRACEPARENT_MAX 256

#define NGX_HTTP_A2A_STATE_MEMBERS 32
#define NGX_HTTP_A2A_STATE_WORD    256 /* a key or a value */
#define NGX_HTTP_A2A_STATE_LONG                                                \
    128 /* longer members are the first to be dropped */


static ngx_uint_t
ngx_http_a2a_is_printable(ngx_str_t *s)
{
    size_t i;

    for (i = 0; i < s->len; i++) {
        if (s->data[i] < ' ' || s->data[i] > '~') {
            return 0;
        }
    }

    return 1;
}


static ngx_uint_t
ngx_http_a2a_is_traceparent(ngx_str_t *s)
{
    ngx_str_t known = { NGX_HTTP_A2A_TRACEPARENT_LEN, s->data };

    static const char zeros[] = "00000000000000000000000000000000";

    if (s->len < known.len
        || !ngx_http_a2a_has_form(
            &known, "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx")
        || ngx_http_a2a_starts(s, "ff")
        || ngx_memcmp(s->data + NGX_HTTP_A2A_TRACE_ID_AT, zeros,
                      NGX_HTTP_A2A_TRACE_ID_LEN)
               == 0
        || ngx_memcmp(s->data + NGX_HTTP_A2A_SPAN_ID_AT, zeros,
                      NGX_HTTP_A2A_SPAN_ID_LEN)
               == 0)
    {
        return 0;
    }

    return s->len == known.len
           || (!ngx_http_a2a_starts(s, "00") && s->data[known.len] == '-'
               && s->len <= NGX_HTTP_A2A_TRACEPARENT_MAX
               && ngx_http_a2a_is_printable(s));
}


static ngx_uint_t
ngx_http_a2a_is_state_member(ngx_str_t *member)
{
    size_t    i;
    u_char    c;
    ngx_str_t key, value;

    (void) ngx_http_a2a_cut(member, '=', &key, &value);

    for (i = 0; i < key.len; i++) {
        c = key.data[i];

        if (!((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9')
              || (i && c && ngx_strchr("_-*/@", c))))
        {
            return 0;
        }
    }

    return key.len && key.len <= NGX_HTTP_A2A_STATE_WORD && value.len
           && value.len <= NGX_HTTP_A2A_STATE_WORD
           && ngx_http_a2a_is_printable(&value)
           && memchr(value.data, '=', value.len) == NULL;
}


/* the text to pass on: "state" itself, or what "buf" is filled with */

static ngx_str_t
ngx_http_a2a_tracestate(ngx_str_t state,
                        u_char    buf[NGX_HTTP_A2A_TRACESTATE_MAX])
{
    size_t    size = 0; /* of the members, each with a comma */
    ngx_str_t rest, member, members[NGX_HTTP_A2A_STATE_MEMBERS],
        kept = { 0, buf };
    ngx_uint_t i, n = 0;

    for (rest = state; rest.len; /* void */) {
        (void) ngx_http_a2a_cut(&rest, ',', &member, &rest);
        ngx_http_a2a_trim(&member);

        if (member.len == 0) {
            continue;
        }

        if (n == NGX_HTTP_A2A_STATE_MEMBERS
            || !ngx_http_a2a_is_state_member(&member)) {
            return kept;
        }

        members[n++] = member;
        size += member.len + 1;
    }

    if (n && state.len <= NGX_HTTP_A2A_TRACESTATE_MAX
        && ngx_http_a2a_is_printable(&state))
    {
        return state;
    }

    for (i = n; i-- && size > NGX_HTTP_A2A_TRACESTATE_MAX + 1; /* void */) {
        if (members[i].len > NGX_HTTP_A2A_STATE_LONG) {
            size -= members[i].len + 1;
            members[i].len = 0;
        }
    }

    for (i = 0; i < n; i++) {
        if (members[i].len == 0) {
            continue;
        }

        if (kept.len + (kept.len != 0) + members[i].len
            > NGX_HTTP_A2A_TRACESTATE_MAX) {
            break;
        }

        kept.len =
            ngx_sprintf(buf + kept.len, kept.len ? ",%V" : "%V", &members[i])
            - buf;
    }

    return kept;
}


ngx_int_t
ngx_http_a2a_trace_read(ngx_pool_t *pool, ngx_str_t parent, ngx_str_t state,
                        ngx_http_a2a_trace_t **trace)
{
    u_char               buf[NGX_HTTP_A2A_TRACESTATE_MAX];
    ngx_http_a2a_trace_t found;

    *trace = NULL;

    ngx_http_a2a_trim(&parent);

    if (!ngx_http_a2a_is_traceparent(&parent)) {
        return NGX_OK;
    }

    ngx_http_a2a_trim(&state);

    found.parent = parent;
    found.state = ngx_http_a2a_tracestate(state, buf);
    found.tracer = NULL;

    *trace = ngx_http_a2a_trace_copy(pool, &found);

    return *trace ? NGX_OK : NGX_ERROR;
}


ngx_http_a2a_trace_t *
ngx_http_a2a_trace_copy(ngx_pool_t *pool, ngx_http_a2a_trace_t *trace)
{
    ngx_http_a2a_trace_t *copy;

    copy = ngx_palloc(pool, sizeof(ngx_http_a2a_trace_t) + trace->parent.len
                                + trace->state.len);
    if (copy == NULL) {
        return NULL;
    }

    *copy = *trace;

    copy->parent.data = (u_char *) (copy + 1);
    copy->state.data =
        ngx_cpymem(copy->parent.data, trace->parent.data, trace->parent.len);

    if (trace->state.len) {
        ngx_memcpy(copy->state.data, trace->state.data, trace->state.len);
    }

    return copy;
}
