
/* Reads a token in the compact form, HEADER.CLAIMS.SIGNATURE. */


#include "auth/ngx_http_a2a_jws.h"


ngx_int_t
ngx_http_a2a_base64url_decode(ngx_pool_t *pool, ngx_str_t *dst, ngx_str_t *src)
{
    size_t rest;

    /* nginx would stop at a "=", and ignore the last character's spare bits */

    static const char *const endings[] = { NULL, "", "AQgw",
                                           "AEIMQUYcgkosw048" };

    rest = src->len % 4;

    if (src->len == 0 || memchr(src->data, '=', src->len)
        || (rest && strchr(endings[rest], src->data[src->len - 1]) == NULL))
    {
        return NGX_DECLINED;
    }

    dst->data = ngx_pnalloc(pool, ngx_base64_decoded_length(src->len) + 1);
    if (dst->data == NULL) {
        return NGX_ERROR;
    }

    if (ngx_decode_base64url(dst, src) != NGX_OK) {
        return NGX_DECLINED;
    }

    dst->data[dst->len] = '\0';

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_jws_object(ngx_http_a2a_scan_t *scan, ngx_pool_t *pool,
                        ngx_str_t *part, ngx_http_a2a_span_t **object)
{
    ngx_int_t rc;
    ngx_str_t json;

    rc = ngx_http_a2a_base64url_decode(pool, &json, part);
    if (rc != NGX_OK) {
        return rc;
    }

    *object = ngx_http_a2a_scan(scan, pool, &json);

    if (ngx_http_a2a_span_is(*object, OBJECT)) {
        return NGX_OK;
    }

    rc = (*object == NULL && scan->no_memory) ? NGX_ERROR : NGX_DECLINED;

    ngx_http_a2a_scan_free(scan);

    return rc;
}


/* "jku", "x5u", "jwk" and "x5c" would let the sender choose the key: unread */

static const char *
ngx_http_a2a_jws_header(ngx_http_a2a_jws_t *jws, ngx_http_a2a_span_t *header)
{
    ngx_str_t            name;
    ngx_http_a2a_span_t *kid, *type;

    if (ngx_http_a2a_span_member(header, "enc")) {
        return "is encrypted, and only signed ones are accepted";
    }

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(header, "alg"),
                                  &name);

    jws->algorithm = ngx_http_a2a_algorithm(&name);

    if (jws->algorithm == NULL) {
        return "is not signed with a supported "
               "algorithm: " NGX_HTTP_A2A_ALGORITHM_NAMES;
    }

    if (ngx_http_a2a_span_member(header, "crit")) {
        return "has a critical header (crit) that is not supported";
    }

    kid = ngx_http_a2a_span_get(header, "kid");
    type = ngx_http_a2a_span_get(header, "typ");

    if (!ngx_http_a2a_span_text(kid, &jws->kid) && kid) {
        return "has a key id (kid) that is not a string";
    }

    if (!ngx_http_a2a_span_text(type, &jws->type) && type) {
        return "has a type (typ) that is not a string";
    }

    return NULL;
}


ngx_int_t
ngx_http_a2a_jws_read(ngx_http_a2a_jws_t *jws, ngx_pool_t *pool,
                      ngx_str_t *text, const char **why)
{
    ngx_int_t            rc;
    ngx_str_t            header, claims, signature;
    ngx_http_a2a_span_t *object;

    if (text->len > NGX_HTTP_A2A_JWS_MAX) {
        *why = "is longer than 64 kB";
        return NGX_DECLINED;
    }

    (void) ngx_http_a2a_cut(text, '.', &header, &claims);
    (void) ngx_http_a2a_cut(&claims, '.', &claims, &signature);

    rc = ngx_http_a2a_jws_object(&jws->scan, pool, &header, &object);

    if (rc != NGX_OK) {
        *why = "is malformed: its header is not a JSON object in base64url";
        return rc;
    }

    *why = ngx_http_a2a_jws_header(jws, object);

    ngx_http_a2a_scan_free(&jws->scan);

    if (*why) {
        return NGX_DECLINED;
    }

    rc = ngx_http_a2a_base64url_decode(pool, &jws->signature, &signature);

    if (rc != NGX_OK) {
        *why = "is malformed: its signature is missing, cut or not base64url";
        return rc;
    }

    jws->input.data = text->data;
    jws->input.len = header.len + 1 + claims.len;

    *why = "is malformed: its claims are not a JSON object in base64url";

    return ngx_http_a2a_jws_object(&jws->scan, pool, &claims, &jws->claims);
}
