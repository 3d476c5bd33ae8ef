
/* The headers in which A2A extensions are asked for and confirmed. */


#include "http/ngx_http_a2a_endpoint.h"


#define NGX_HTTP_A2A_EXTENSIONS_MAX  64
#define NGX_HTTP_A2A_EXTENSIONS_SIZE 4096


/* whether it is fit to pass on, and is not among the first n already */

static ngx_uint_t
ngx_http_a2a_extension_is_new(ngx_str_t *uris, ngx_uint_t n, ngx_str_t *uri)
{
    size_t i;

    for (i = 0; i < uri->len; i++) {
        if (uri->data[i] <= ' ' || uri->data[i] > '~') {
            return 0;
        }
    }

    while (n--) {
        if (ngx_http_a2a_equal(&uris[n], uri)) {
            return 0;
        }
    }

    return uri->len != 0;
}


ngx_int_t
ngx_http_a2a_extensions_read(ngx_http_a2a_ctx_t *ctx, ngx_str_t *extensions)
{
    ngx_str_t          rest, uri, uris[NGX_HTTP_A2A_EXTENSIONS_MAX];
    ngx_uint_t         i, n = 0;
    ngx_list_part_t   *part = &ctx->request->headers_in.headers.part;
    ngx_table_elt_t   *h;
    ngx_http_a2a_buf_t b;

    ngx_http_a2a_buf_init(&b, ctx->request->pool, 128,
                          NGX_HTTP_A2A_EXTENSIONS_SIZE);

    for (/* void */; part; part = part->next) {
        for (i = 0, h = part->elts; i < part->nelts; i++, h++) {
            if (!ngx_http_a2a_is_word(&h->key, "a2a-extensions")
                && !ngx_http_a2a_is_word(&h->key, "x-a2a-extensions"))
            {
                continue;
            }

            for (rest = h->value; rest.len && !b.failed; /* void */) {
                ngx_http_a2a_cut(&rest, ',', &uri, &rest);
                ngx_http_a2a_trim(&uri);

                if (!ngx_http_a2a_extension_is_new(uris, n, &uri)) {
                    continue;
                }

                if (n == NGX_HTTP_A2A_EXTENSIONS_MAX) {
                    b.failed = NGX_HTTP_A2A_BUF_TOO_LARGE;
                    break;
                }

                ngx_http_a2a_buf_add(&b, ", ", n ? 2 : 0);
                ngx_http_a2a_buf_str(&b, &uri);

                uris[n++] = uri;
            }
        }
    }

    if (b.failed == NGX_HTTP_A2A_BUF_TOO_LARGE) {
        return ngx_http_a2a_error(&ctx->query.error, NGX_HTTP_A2A_ERR_PARAMS,
                                  "Invalid params: A2A-Extensions may name %d "
                                  "extensions, in %d bytes",
                                  NGX_HTTP_A2A_EXTENSIONS_MAX,
                                  NGX_HTTP_A2A_EXTENSIONS_SIZE);
    }

    *extensions = b.str;

    return b.failed ? ngx_http_a2a_no_memory(&ctx->query.error) : NGX_OK;
}


ngx_int_t
ngx_http_a2a_extensions_confirm(ngx_http_a2a_ctx_t     *ctx,
                                ngx_http_a2a_request_t *req)
{
    if (ctx->query.extensions.len == 0) {
        return NGX_OK;
    }

    return ngx_http_a2a_reply_header(
        ctx->request,
        ngx_http_a2a_wire_is_v1(req) ? "A2A-Extensions" : "X-A2A-Extensions",
        &ctx->query.extensions);
}
