
/* The headers in which a modern request repeats its body, for proxies. */

#include "mcp/ngx_http_a2a_mcpd.h"


/* NGX_DECLINED if it is there twice, since a proxy might heed the other one */

static ngx_int_t
ngx_http_a2a_mcpd_header(ngx_http_a2a_mcpd_request_t *req, const char *name,
                         ngx_str_t **value)
{
    ngx_uint_t       i;
    ngx_list_part_t *part;
    ngx_table_elt_t *h;

    *value = NULL;

    for (part = &req->headers->part; part; part = part->next) {
        for (i = 0, h = part->elts; i < part->nelts; i++, h++) {
            if (!ngx_http_a2a_is_word(&h->key, name)) {
                continue;
            }

            if (*value) {
                return NGX_DECLINED;
            }

            *value = &h->value;
        }
    }

    return NGX_OK;
}


/* whether both are numbers, and the same */

static ngx_uint_t
ngx_http_a2a_mcpd_same_number(ngx_str_t *a, ngx_str_t *b)
{
    double               n[2];
    ngx_uint_t           i, reals = 0;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *value;

    for (i = 0; i < 2; i++) {
        value = ngx_http_a2a_scan(&scan, NULL, i ? b : a);

        if (!ngx_http_a2a_span_is_number(value)) {
            ngx_http_a2a_scan_free(&scan);
            return 0;
        }

        n[i] = ngx_http_a2a_span_number(value);
        reals += ngx_http_a2a_span_is(value, REAL);

        ngx_http_a2a_scan_free(&scan);
    }

    /* integers that are written differently differ, however close they are */

    return reals && n[0] == n[1];
}


ngx_int_t
ngx_http_a2a_mcpd_expect(ngx_http_a2a_mcpd_request_t *req, const char *name,
                         ngx_str_t *expected, ngx_uint_t flags)
{
    ngx_int_t rc;
    ngx_str_t text = ngx_null_string, *value;

    rc = ngx_http_a2a_mcpd_header(req, name, &value);

    if (rc == NGX_OK && value) {
        text = *value;
        ngx_http_a2a_trim(&text);

        if (flags & NGX_HTTP_A2A_MCPD_ENCODED) {
            rc = ngx_http_a2a_mcp_header_decode(req->pool, &text, &text);
        }
    }

    if (rc == NGX_ERROR) {
        return ngx_http_a2a_no_memory(req->error);
    }

    if (rc == NGX_OK
        && ((value && expected)
                ? ngx_http_a2a_equal(&text, expected)
                      || ((flags & NGX_HTTP_A2A_MCPD_NUMERIC)
                          && ngx_http_a2a_mcpd_same_number(&text, expected))
                : value == expected))
    {
        return NGX_OK;
    }

    return ngx_http_a2a_mcpd_fail(
        req, 400, HEADER, "Header mismatch: %s %s", name,
        value ? "does not match the body" : "is missing");
}


static ngx_int_t
ngx_http_a2a_mcpd_check_param(ngx_http_a2a_mcp_params_t *params,
                              ngx_str_t *name, ngx_str_t *text)
{
    ngx_str_t                    header;
    ngx_http_a2a_mcpd_request_t *req = params->data;

    if (ngx_http_a2a_format(req->pool, &header, "Mcp-Param-%V", name) != NGX_OK)
    {
        return ngx_http_a2a_no_memory(req->error);
    }

    return ngx_http_a2a_mcpd_expect(req, (char *) header.data, text,
                                    NGX_HTTP_A2A_MCPD_ENCODED
                                        | NGX_HTTP_A2A_MCPD_NUMERIC);
}


ngx_int_t
ngx_http_a2a_mcpd_check_params(ngx_http_a2a_mcpd_request_t *req,
                               ngx_str_t                   *schema)
{
    ngx_int_t                 rc;
    ngx_http_a2a_mcp_params_t params = { ngx_http_a2a_mcpd_check_param, req,
                                         NULL };

    rc = req->modern
             ? ngx_http_a2a_mcp_params_of_json(&params, schema, &req->arguments)
             : NGX_OK;

    if (rc == NGX_ABORT) {
        return ngx_http_a2a_no_memory(req->error);
    }

    if (rc == NGX_DECLINED) {
        return ngx_http_a2a_error(req->error, NGX_HTTP_A2A_ERR_INTERNAL,
                                  "In the schema of %V, an x-mcp-header %s",
                                  &req->name, params.why);
    }

    return rc;
}
