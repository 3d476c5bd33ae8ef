
/* The query strings of the management API. */


#include "manage/ngx_http_a2a_management.h"


/* how much of an unknown name its refusal repeats */
#define NGX_HTTP_A2A_PARAMETER_ECHO 40


/* its place among the names, or NGX_ERROR; as in nginx, case does not matter */

static ngx_int_t
ngx_http_a2a_parameter_index(const char *names, ngx_str_t *name)
{
    ngx_int_t i;
    ngx_str_t rest, known;

    rest.data = (u_char *) names;
    rest.len = ngx_strlen(names);

    for (i = 0; rest.len; i++) {
        (void) ngx_http_a2a_cut(&rest, ' ', &known, &rest);

        if (known.len == name->len
            && ngx_strncasecmp(known.data, name->data, name->len) == 0)
        {
            return i;
        }
    }

    return NGX_ERROR;
}


ngx_int_t
ngx_http_a2a_parameters_check(ngx_http_a2a_ctx_t *ctx, const char *route,
                              const char *names)
{
    u_char     echo[NGX_HTTP_A2A_PARAMETER_ECHO];
    ngx_int_t  i;
    ngx_str_t  rest, pair, name, value;
    ngx_uint_t given;

    given = 0;

    for (rest = ctx->request->args; rest.len; /* void */) {
        (void) ngx_http_a2a_cut(&rest, '&', &pair, &rest);
        (void) ngx_http_a2a_cut(&pair, '=', &name, &value);

        if (pair.len == 0) {
            continue;
        }

        i = ngx_http_a2a_parameter_index(names, &name);

        if (i == NGX_ERROR) {
            return ngx_http_a2a_reply_bad_query(
                ctx, route, "unknown parameter \"%*s\"; this route takes %s%s",
                ngx_http_a2a_clean(echo, sizeof(echo), &name), echo,
                *names ? "only these: " : "none", names);
        }

        if (given >> i & 1) {
            return ngx_http_a2a_reply_bad_query(
                ctx, route, "%V must be given only once", &name);
        }

        given |= (ngx_uint_t) 1 << i;
    }

    return NGX_OK;
}


/*
 * A form sends a space as "+", while a person means a plus, as in a time zone
 * or an address.  A form would have escaped each of these characters.
 */

static ngx_uint_t
ngx_http_a2a_is_from_form(ngx_str_t *raw)
{
    size_t i;

    for (i = 0; i < raw->len; i++) {
        if (ngx_strchr(":@/=", raw->data[i])) {
            return 0;
        }
    }

    return 1;
}


static ngx_int_t
ngx_http_a2a_parameter_read(ngx_http_request_t *r, const char *name,
                            ngx_uint_t spaces, ngx_str_t *value)
{
    size_t    i;
    u_char   *p, *from;
    ngx_str_t raw;

    ngx_str_null(value);

    if (ngx_http_arg(r, (u_char *) name, ngx_strlen(name), &raw) != NGX_OK
        || raw.len == 0)
    {
        return NGX_OK;
    }

    if (ngx_http_a2a_copy(r->pool, value, &raw) != NGX_OK) {
        return NGX_ERROR;
    }

    if (spaces && ngx_http_a2a_is_from_form(&raw)) {
        for (i = 0; i < raw.len; i++) {
            value->data[i] = (raw.data[i] == '+') ? ' ' : raw.data[i];
        }
    }

    p = value->data;
    from = p;

    ngx_unescape_uri(&p, &from, raw.len, 0);
    value->len = p - value->data;

    ngx_http_a2a_trim(value);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_parameter(ngx_http_request_t *r, const char *name,
                       ngx_str_t *value)
{
    return ngx_http_a2a_parameter_read(r, name, 0, value);
}


ngx_int_t
ngx_http_a2a_text_parameter(ngx_http_request_t *r, const char *name,
                            ngx_str_t *value)
{
    return ngx_http_a2a_parameter_read(r, name, 1, value);
}


ngx_int_t
ngx_http_a2a_number_parameter(ngx_http_request_t *r, const char *name,
                              ngx_int_t *n)
{
    size_t    i;
    int64_t   number;
    ngx_str_t text;

    if (ngx_http_a2a_parameter(r, name, &text) != NGX_OK) {
        return NGX_ERROR;
    }

    if (text.len == 0) {
        return NGX_OK;
    }

    number = 0;

    for (i = (text.len > 1 && text.data[0] == '-'); i < text.len; i++) {

        if (text.data[i] < '0' || text.data[i] > '9') {
            return NGX_DECLINED;
        }

        number = number * 10 + (text.data[i] - '0');
        number = ngx_min(number, (int64_t) NGX_MAX_INT32_VALUE);
    }

    *n = (ngx_int_t) (text.data[0] == '-' ? -number : number);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_time_parameter(ngx_http_a2a_ctx_t *ctx, const char *route,
                            const char *name, ngx_http_a2a_time_t day_part,
                            ngx_http_a2a_time_t *time)
{
    ngx_str_t text;

    if (ngx_http_a2a_parameter(ctx->request, name, &text) != NGX_OK) {
        ngx_http_a2a_reply_no_memory(ctx);
        return NGX_ERROR;
    }

    if (text.len == 0) {
        return NGX_OK;
    }

    *time = ngx_http_a2a_time_parse(&text);

    if (*time == NGX_ERROR) {
        return ngx_http_a2a_reply_bad_query(
            ctx, route,
            "%s must be a date or a time, as in 2026-01-02T03:04:05Z", name);
    }

    if (text.len == NGX_HTTP_A2A_DATE_LEN) {
        *time += day_part;
    }

    /* for the store, 0 means no bound */
    *time = ngx_max(*time, 1);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_owner_parameter(ngx_http_a2a_ctx_t *ctx, const char *route,
                             ngx_str_t **owner)
{
    ngx_str_t *text;

    text = ngx_palloc(ctx->request->pool, sizeof(ngx_str_t));

    if (text == NULL
        || ngx_http_a2a_text_parameter(ctx->request, "owner", text) != NGX_OK)
    {
        ngx_http_a2a_reply_no_memory(ctx);
        return NGX_ERROR;
    }

    /* a client takes what follows a bare "#" for a fragment, and drops it */

    if (ngx_http_a2a_starts(text, "jwt:")
        && ngx_strlchr(text->data, text->data + text->len, '#') == NULL)
    {
        return ngx_http_a2a_reply_bad_query(
            ctx, route,
            "owner must be jwt:ISSUER#NAME, with the # written as %%23");
    }

    *owner = text->len ? text : NULL;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_cursor_parameter(ngx_http_a2a_ctx_t *ctx, const char *route,
                              const char *form, int64_t *number,
                              ngx_str_t *rest)
{
    ngx_str_t text, digits;

    if (ngx_http_a2a_parameter(ctx->request, "cursor", &text) != NGX_OK) {
        ngx_http_a2a_reply_no_memory(ctx);
        return NGX_ERROR;
    }

    (void) ngx_http_a2a_cut(&text, '.', &digits, rest);

    if (text.len == 0) {
        return NGX_OK;
    }

    *number = digits.len <= 14 ? ngx_atoof(digits.data, digits.len) : NGX_ERROR;

    if (*number == NGX_ERROR || !ngx_http_a2a_has_form(rest, form)) {
        return ngx_http_a2a_reply_bad_query(
            ctx, route, "cursor must be the nextCursor of an earlier page");
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_reply_bad_query(ngx_http_a2a_ctx_t *ctx, const char *route,
                             const char *fmt, ...)
{
    u_char            *p, text[256];
    va_list            args;
    ngx_str_t          message;
    ngx_http_a2a_buf_t b;

    p = ngx_snprintf(text, sizeof(text), "Invalid %s query: ", route);

    va_start(args, fmt);
    p = ngx_vslprintf(p, text + sizeof(text), fmt, args);
    va_end(args);

    message.data = text;
    message.len = p - text;

    ngx_http_a2a_reply_buf(ctx, &b);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_object(&b, "error");
    ngx_http_a2a_json_string(&b, "message", &message);
    ngx_http_a2a_json_cstring(&b, "type", "invalid_request_error");
    ngx_http_a2a_json_cstring(&b, "code", "bad_request");
    ngx_http_a2a_json_object_end(&b);
    ngx_http_a2a_json_object_end(&b);

    ngx_http_a2a_reply_json(ctx, NGX_HTTP_BAD_REQUEST, &b);

    return NGX_ERROR;
}
