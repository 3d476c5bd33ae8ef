
/* A card as it is signed: RFC 8785's canonical JSON, or an SDK's idea of it. */


#include "card/ngx_http_a2a_card.h"


static ngx_uint_t ngx_http_a2a_canonical_value(ngx_http_a2a_buf_t  *b,
                                               ngx_http_a2a_span_t *value,
                                               ngx_uint_t           form,
                                               ngx_uint_t           depth);


/* the members that a form lacks; an extension's own lie deeper than these */
static const struct {
    ngx_uint_t form;
    ngx_uint_t depth;
    ngx_str_t  name;
} ngx_http_a2a_omissions[] = {
    { NGX_HTTP_A2A_FORM_NO_SCHEMES, 1, ngx_string("securitySchemes") },
    { NGX_HTTP_A2A_FORM_03, 1, ngx_string("supportedInterfaces") },
    { NGX_HTTP_A2A_FORM_03, 1, ngx_string("preferredTransport") },
    { NGX_HTTP_A2A_FORM_03, 1, ngx_string("protocolVersion") },
    { NGX_HTTP_A2A_FORM_03, 2, ngx_string("extendedAgentCard") },
    { NGX_HTTP_A2A_FORM_03, 3, ngx_string("type") },
    { NGX_HTTP_A2A_FORM_03, 3, ngx_string("httpAuthSecurityScheme") },
    { NGX_HTTP_A2A_FORM_03, 3, ngx_string("openIdConnectSecurityScheme") },
    { 0, 0, ngx_null_string },
};


static void
ngx_http_a2a_canonical_string(ngx_http_a2a_buf_t *b, ngx_http_a2a_span_t *value,
                              ngx_uint_t form)
{
    u_char   *p, *last;
    uint32_t  c;
    ngx_str_t plain;

    p = value->data;
    last = p + value->len;

    ngx_http_a2a_buf_literal(b, "\"");

    while (p < last) {
        plain.data = p;

        while (p < last && (*p < 0x7f || !(form & NGX_HTTP_A2A_FORM_PYTHON))) {
            p++;
        }

        plain.len = p - plain.data;
        ngx_http_a2a_json_escape(b, &plain);

        if (p == last) {
            break;
        }

        c = (*p == 0x7f) ? *p++ : ngx_utf8_decode(&p, last - p);

        if (c > 0xffff) {
            ngx_http_a2a_buf_printf(b, "\\u%04xD", 0xd7c0 + (c >> 10));
            c = 0xdc00 + (c & 0x3ff);
        }

        ngx_http_a2a_buf_printf(b, "\\u%04xD", c);
    }

    ngx_http_a2a_buf_literal(b, "\"");
}


/* a printed double's digits, with no zero at either end; returns its "point" */

static ngx_int_t
ngx_http_a2a_canonical_digits(u_char *p, u_char *last, ngx_str_t *digits)
{
    ngx_int_t  point = 0;
    ngx_uint_t whole = 1;

    *last = '\0';

    digits->data = p;
    digits->len = 0;

    for (/* void */; p < last && (*p | 0x20) != 'e'; p++) {
        if (*p == '.') {
            whole = 0;

        } else if (*p == '0' && digits->len == 0) {
            point -= !whole;

        } else if (*p != '-') {
            digits->data[digits->len++] = *p;
            point += whole;
        }
    }

    while (digits->len && digits->data[digits->len - 1] == '0') {
        digits->len--;
    }

    if (digits->len == 0) {
        ngx_str_set(digits, "0");
        return 1;
    }

    return p < last ? point + strtol((char *) p + 1, NULL, 10) : point;
}


/* as ECMAScript prints a double, or as Python prints a float */

static void
ngx_http_a2a_canonical_number(ngx_http_a2a_buf_t *b, ngx_http_a2a_span_t *value,
                              ngx_uint_t form)
{
    u_char    text[NGX_HTTP_A2A_REAL_LEN + 1], *last;
    ngx_int_t point, n, python;
    ngx_str_t digits;

    static const char zeros[] = "000000000000000000000";

    last = ngx_http_a2a_real_normal(text, value);

    /* 0.3's SDK does not pass them through protobuf, which has no integers */

    if (last == NULL
        || ((form & NGX_HTTP_A2A_FORM_03)
            && value->type == NGX_HTTP_A2A_JSON_INTEGER))
    {
        ngx_http_a2a_buf_add(b, value->data, value->len);
        return;
    }

    python = (form & NGX_HTTP_A2A_FORM_PYTHON) != 0;
    point = ngx_http_a2a_canonical_digits(text, last, &digits);
    n = digits.len;

    if (value->data[0] == '-' && (python || digits.data[0] != '0')) {
        ngx_http_a2a_buf_literal(b, "-");
    }

    if (point > (python ? 16 : 21) || point <= (python ? -4 : -6)) {
        ngx_http_a2a_buf_printf(b, python ? "%c%s%*se%c%02i" : "%c%s%*se%c%i",
                                digits.data[0], n > 1 ? "." : "",
                                digits.len - 1, digits.data + 1,
                                point > 0 ? '+' : '-', ngx_abs(point - 1));

    } else if (point <= 0) {
        ngx_http_a2a_buf_printf(b, "0.%*s%V", (size_t) -point, zeros, &digits);

    } else if (point < n) {
        ngx_http_a2a_buf_printf(b, "%*s.%*s", (size_t) point, digits.data,
                                (size_t) (n - point), digits.data + point);

    } else {
        ngx_http_a2a_buf_printf(b, "%V%*s%s", &digits, (size_t) (point - n),
                                zeros, python ? ".0" : "");
    }
}


static int ngx_libc_cdecl
ngx_http_a2a_by_code_point(const void *one, const void *two)
{
    ngx_http_a2a_span_t *a = *(ngx_http_a2a_span_t **) one,
                        *b = *(ngx_http_a2a_span_t **) two;

    return ngx_memn2cmp(a->data, b->data, a->len, b->len);
}


/* surrogates come before U+E000, whose first byte is 0xee */

static int ngx_libc_cdecl
ngx_http_a2a_by_utf16(const void *one, const void *two)
{
    size_t               i;
    ngx_http_a2a_span_t *a = *(ngx_http_a2a_span_t **) one,
                        *b = *(ngx_http_a2a_span_t **) two;

    for (i = 0; i < a->len && i < b->len && a->data[i] == b->data[i]; i++) {
        /* void */
    }

    if (i < a->len && i < b->len && ngx_min(a->data[i], b->data[i]) >= 0xee
        && (a->data[i] >= 0xf0) != (b->data[i] >= 0xf0))
    {
        return b->data[i] - a->data[i];
    }

    return ngx_http_a2a_by_code_point(one, two);
}


static ngx_uint_t
ngx_http_a2a_canonical_omits(ngx_http_a2a_span_t *key, ngx_uint_t form,
                             ngx_uint_t depth)
{
    ngx_str_t  name = { key->len, key->data };
    ngx_uint_t i;

    for (i = 0; ngx_http_a2a_omissions[i].form; i++) {
        if ((ngx_http_a2a_omissions[i].form & form)
            && ngx_http_a2a_omissions[i].depth == depth
            && ngx_http_a2a_equal(&ngx_http_a2a_omissions[i].name, &name))
        {
            return 1;
        }
    }

    return 0;
}


/* a member or, without a key, an element; returns whether it was kept */

static ngx_uint_t
ngx_http_a2a_canonical_item(ngx_http_a2a_buf_t *b, ngx_uint_t first,
                            ngx_http_a2a_span_t *key,
                            ngx_http_a2a_span_t *value, ngx_uint_t form,
                            ngx_uint_t depth)
{
    size_t start = b->str.len;

    ngx_http_a2a_buf_add(b, ",", !first);

    if (key) {
        ngx_http_a2a_canonical_string(b, key, form);
        ngx_http_a2a_buf_literal(b, ":");
    }

    if (ngx_http_a2a_canonical_value(b, value, form, depth + 1)
        || !(form & NGX_HTTP_A2A_FORM_PRUNED))
    {
        return 1;
    }

    b->str.len = start;

    return 0;
}


static ngx_uint_t
ngx_http_a2a_canonical_members(ngx_http_a2a_buf_t  *b,
                               ngx_http_a2a_span_t *object, ngx_uint_t form,
                               ngx_uint_t depth)
{
    ngx_uint_t           i, n, kept;
    ngx_http_a2a_span_t *key, **keys;

    keys = ngx_palloc(b->pool,
                      (ngx_http_a2a_span_members(object) + 1) * sizeof(void *));
    if (keys == NULL) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return 0;
    }

    n = 0;

    ngx_http_a2a_each_key (key, object) {
        if (!ngx_http_a2a_canonical_omits(key, form, depth)) {
            keys[n++] = key;
        }
    }

    ngx_qsort(keys, n, sizeof(void *),
              (form & NGX_HTTP_A2A_FORM_PYTHON) ? ngx_http_a2a_by_code_point
                                                : ngx_http_a2a_by_utf16);

    for (kept = 0, i = 0; i < n; i++) {
        kept |= ngx_http_a2a_canonical_item(
            b, !kept, keys[i], ngx_http_a2a_span_value(keys[i]), form, depth);
    }

    return kept;
}


/* returns 0 for an empty value; the scanner's limit bounds the recursion */

static ngx_uint_t
ngx_http_a2a_canonical_value(ngx_http_a2a_buf_t *b, ngx_http_a2a_span_t *value,
                             ngx_uint_t form, ngx_uint_t depth)
{
    ngx_uint_t           kept = 0;
    ngx_http_a2a_span_t *element;

    switch (value->type) {

    case NGX_HTTP_A2A_JSON_OBJECT:
        ngx_http_a2a_buf_literal(b, "{");
        kept = ngx_http_a2a_canonical_members(b, value, form, depth);
        ngx_http_a2a_buf_literal(b, "}");
        return kept;

    case NGX_HTTP_A2A_JSON_ARRAY:
        ngx_http_a2a_buf_literal(b, "[");

        ngx_http_a2a_each_element (element, value) {
            kept |= ngx_http_a2a_canonical_item(b, !kept, NULL, element, form,
                                                depth);
        }

        ngx_http_a2a_buf_literal(b, "]");
        return kept;

    case NGX_HTTP_A2A_JSON_STRING:
        ngx_http_a2a_canonical_string(b, value, form);
        return value->len != 0;

    case NGX_HTTP_A2A_JSON_INTEGER:
    case NGX_HTTP_A2A_JSON_REAL:
        ngx_http_a2a_canonical_number(b, value, form);
        return 1;

    default:
        ngx_http_a2a_buf_add(b, value->data, value->len);
        return value->type != NGX_HTTP_A2A_JSON_NULL;
    }
}


void
ngx_http_a2a_card_canonical(ngx_http_a2a_buf_t *b, ngx_http_a2a_span_t *card,
                            ngx_uint_t form)
{
    (void) ngx_http_a2a_canonical_value(b, card, form, 1);
}
