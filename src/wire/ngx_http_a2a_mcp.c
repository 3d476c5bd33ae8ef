
/* MCP's revisions, and the form of its headers' values. */


#include "wire/ngx_http_a2a_mcp.h"


#define NGX_HTTP_A2A_MCP_OPEN  "=?base64?"
#define NGX_HTTP_A2A_MCP_CLOSE "?="

#define NGX_HTTP_A2A_MCP_MARKS                                                 \
    (sizeof(NGX_HTTP_A2A_MCP_OPEN NGX_HTTP_A2A_MCP_CLOSE) - 1)


ngx_str_t ngx_http_a2a_mcp_revisions[NGX_HTTP_A2A_MCP_REVISIONS] = {
    ngx_null_string,          ngx_string("2024-11-05"),
    ngx_string("2025-03-26"), ngx_string("2025-06-18"),
    ngx_string("2025-11-25"), ngx_string("2026-07-28")
};


ngx_uint_t
ngx_http_a2a_mcp_revision(const ngx_str_t *date)
{
    ngx_uint_t i = NGX_HTTP_A2A_MCP_REVISIONS - 1;

    while (i && !ngx_http_a2a_equal(date, &ngx_http_a2a_mcp_revisions[i])) {
        i--;
    }

    return i;
}


static ngx_uint_t
ngx_http_a2a_mcp_is_marked(const ngx_str_t *s)
{
    return ngx_http_a2a_starts(s, NGX_HTTP_A2A_MCP_OPEN)
           && ngx_memcmp(s->data + s->len - 2, NGX_HTTP_A2A_MCP_CLOSE, 2) == 0;
}


static ngx_uint_t
ngx_http_a2a_mcp_is_printable(const ngx_str_t *s, ngx_uint_t tabs)
{
    size_t i;

    for (i = 0; i < s->len; i++) {
        if ((s->data[i] < ' ' || s->data[i] > '~')
            && !(tabs && s->data[i] == '\t')) {
            return 0;
        }
    }

    return 1;
}


/* an empty text is encoded too, as proxies drop a header that has no value */

ngx_int_t
ngx_http_a2a_mcp_header_encode(ngx_pool_t *pool, const ngx_str_t *text,
                               ngx_str_t *value)
{
    u_char   *p;
    ngx_str_t plain = *text, digits;

    if (plain.len && plain.data[0] != ' ' && plain.data[plain.len - 1] != ' '
        && ngx_http_a2a_mcp_is_printable(&plain, 0)
        && !ngx_http_a2a_mcp_is_marked(&plain))
    {
        *value = plain;
        return NGX_OK;
    }

    p = ngx_pnalloc(pool, ngx_base64_encoded_length(plain.len)
                              + NGX_HTTP_A2A_MCP_MARKS);
    if (p == NULL) {
        return NGX_ERROR;
    }

    digits.data = ngx_sprintf(p, NGX_HTTP_A2A_MCP_OPEN);
    ngx_encode_base64(&digits, &plain);

    value->data = p;
    value->len = digits.len + NGX_HTTP_A2A_MCP_MARKS;

    ngx_sprintf(digits.data + digits.len, NGX_HTTP_A2A_MCP_CLOSE);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_mcp_header_decode(ngx_pool_t *pool, const ngx_str_t *value,
                               ngx_str_t *text)
{
    ngx_str_t digits, plain;

    if (!ngx_http_a2a_mcp_is_marked(value)) {
        *text = *value;

        return ngx_http_a2a_mcp_is_printable(value, 1) ? NGX_OK : NGX_DECLINED;
    }

    if (value->len < NGX_HTTP_A2A_MCP_MARKS) {
        return NGX_DECLINED;
    }

    digits.data = value->data + sizeof(NGX_HTTP_A2A_MCP_OPEN) - 1;
    digits.len = value->len - NGX_HTTP_A2A_MCP_MARKS;

    plain.data = ngx_pnalloc(pool, ngx_base64_decoded_length(digits.len) + 1);
    if (plain.data == NULL) {
        return NGX_ERROR;
    }

    /* nginx stops at the first "=", whatever follows, and needs none */

    if (ngx_decode_base64(&plain, &digits) != NGX_OK
        || ngx_base64_encoded_length(plain.len) != digits.len
        || (plain.len % 3 && digits.data[digits.len - 1] != '=')
        || !ngx_http_a2a_is_utf8(&plain))
    {
        return NGX_DECLINED;
    }

    *text = plain;

    return NGX_OK;
}
