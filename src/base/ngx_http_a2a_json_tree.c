
/* jansson's values, for documents that are changed or seldom read. */

#include "base/ngx_http_a2a_json.h"
#include "base/ngx_http_a2a_util.h"

#include <float.h>


static json_t *ngx_http_a2a_json_build(ngx_http_a2a_span_t *span);


ngx_uint_t ngx_http_a2a_json_no_memory;


/* older releases of jansson take a key only as a C string */

static int
ngx_http_a2a_json_set(json_t *object, ngx_http_a2a_span_t *key)
{
    int     rc;
    u_char *name;

    if (memchr(key->data, '\0', key->len)) {
        return 0;
    }

    name = ngx_alloc(key->len + 1, ngx_cycle->log);
    if (name == NULL) {
        return -1;
    }

    *(u_char *) ngx_cpymem(name, key->data, key->len) = '\0';

    rc = json_object_set_new_nocheck(
        object, (char *) name,
        ngx_http_a2a_json_build(ngx_http_a2a_span_value(key)));

    ngx_free(name);

    return rc;
}


static json_t *
ngx_http_a2a_json_build(ngx_http_a2a_span_t *span)
{
    int                  rc;
    double               d;
    json_t              *value;
    json_int_t           n;
    ngx_http_a2a_span_t *item;

    switch (span->type) {

    case NGX_HTTP_A2A_JSON_NULL:
        return json_null();

    case NGX_HTTP_A2A_JSON_FALSE:
    case NGX_HTTP_A2A_JSON_TRUE:
        return json_boolean(span->type == NGX_HTTP_A2A_JSON_TRUE);

    case NGX_HTTP_A2A_JSON_INTEGER:
        ngx_set_errno(0);
        n = strtoll((char *) span->data, NULL, 10);

        if (ngx_errno != ERANGE) {
            return json_integer(n);
        }

        /* fall through */

    case NGX_HTTP_A2A_JSON_REAL:
        d = ngx_http_a2a_span_number(span);

        return json_real(ngx_max(ngx_min(d, DBL_MAX), -DBL_MAX));

    case NGX_HTTP_A2A_JSON_STRING:
        return json_stringn_nocheck((char *) span->data, span->len);
    }

    value =
        (span->type == NGX_HTTP_A2A_JSON_ARRAY) ? json_array() : json_object();
    rc = (value == NULL);

    ngx_http_a2a_each_element (item, span) {
        rc = rc || json_array_append_new(value, ngx_http_a2a_json_build(item));
    }

    ngx_http_a2a_each_key (item, span) {
        rc = rc || ngx_http_a2a_json_set(value, item);
    }

    if (rc) {
        json_decref(value);
        return NULL;
    }

    return value;
}


static void
ngx_http_a2a_json_release(void *data)
{
    json_decref(data);
}


json_t *
ngx_http_a2a_json_parse(ngx_pool_t *pool, ngx_str_t *text)
{
    json_t              *value;
    ngx_pool_cleanup_t  *cln;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *root;

    root = ngx_http_a2a_scan(&scan, NULL, text);

    if (root == NULL) {
        ngx_http_a2a_json_no_memory = scan.no_memory;
        return NULL;
    }

    cln = ngx_pool_cleanup_add(pool, 0);
    value = cln ? ngx_http_a2a_json_build(root) : NULL;

    ngx_http_a2a_scan_free(&scan);

    if (value) {
        cln->handler = ngx_http_a2a_json_release;
        cln->data = value;
    }

    ngx_http_a2a_json_no_memory = (value == NULL);

    return value;
}


ngx_uint_t
ngx_http_a2a_json_text(json_t *value, ngx_str_t *s)
{
    s->data = (u_char *) json_string_value(value);
    s->len = json_string_length(value);

    return s->data != NULL;
}


json_t *
ngx_http_a2a_json_get(json_t *object, const char *key)
{
    json_t *value;

    value = json_object_get(object, key);

    return json_is_null(value) ? NULL : value;
}
