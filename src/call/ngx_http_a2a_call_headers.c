
/* The headers that a call sends. */


#include "call/ngx_http_a2a_transfer.h"


/*
 * With "text" the value is a caller's, and must decode to exactly what it was,
 * so "%" and a space at either end are encoded too.
 */

static ngx_inline ngx_uint_t
ngx_http_a2a_must_encode(const ngx_str_t *value, size_t i, ngx_uint_t text)
{
    u_char c = value->data[i];

    return c < ' ' || c > '~'
           || (text
               && (c == '%' || (c == ' ' && (i == 0 || i == value->len - 1))));
}


ngx_int_t
ngx_http_a2a_call_add(ngx_http_a2a_transfer_t *t, const char *name,
                      const char *prefix, const ngx_str_t *value,
                      ngx_uint_t text)
{
    u_char          *p;
    size_t           i, len, size;
    ngx_table_elt_t *h;

    if (value->len == 0) {
        return NGX_OK;
    }

    len = ngx_strlen(name);
    size = len + ngx_strlen(prefix) + value->len + 1;

    for (i = 0; i < value->len; i++) {
        size += ngx_http_a2a_must_encode(value, i, text) ? 2 : 0;
    }

    p = ngx_pnalloc(t->call.pool, size);
    if (p == NULL) {
        return NGX_ERROR;
    }

    h = ngx_list_push(&t->headers);
    if (h == NULL) {
        return NGX_ERROR;
    }

    ngx_memzero(h, sizeof(ngx_table_elt_t));

    h->key.len = len;
    h->key.data = (u_char *) name;
    h->lowcase_key = p;
    h->hash = ngx_hash_strlow(p, h->key.data, len);

    h->value.data = p + len;
    p = ngx_cpymem(h->value.data, prefix, ngx_strlen(prefix));

    for (i = 0; i < value->len; i++) {
        if (ngx_http_a2a_must_encode(value, i, text)) {
            p = ngx_sprintf(p, "%%%02Xd", (int) value->data[i]);

        } else {
            *p++ = value->data[i];
        }
    }

    /* nginx's modules expect a NUL after a request header's value */

    *p = '\0';
    h->value.len = p - h->value.data;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_call_header(ngx_http_a2a_call_t *call, const char *name,
                         const ngx_str_t *value)
{
    return ngx_http_a2a_call_add(ngx_http_a2a_transfer(call), name, "", value,
                                 1);
}


ngx_int_t
ngx_http_a2a_call_verbatim(ngx_http_a2a_call_t *call, const char *name,
                           const ngx_str_t *value)
{
    return ngx_http_a2a_call_push(ngx_http_a2a_transfer(call), name, "", value);
}


ngx_int_t
ngx_http_a2a_call_key(ngx_http_a2a_call_t *call, const char *name,
                      const ngx_str_t *key)
{
    ngx_http_a2a_transfer_t *t = ngx_http_a2a_transfer(call);

    if (key->len) {
        t->keyed = 1;

        if (ngx_http_a2a_copy(call->pool, &t->key, key) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return name ? ngx_http_a2a_call_push(t, name, "", key)
                : ngx_http_a2a_call_push(t, "Authorization", "Bearer ", key);
}
