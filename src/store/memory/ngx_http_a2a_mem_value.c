
/* Named values, and the windows of rates. */


#include "store/memory/ngx_http_a2a_mem.h"


typedef struct {
    ngx_http_a2a_mem_item_t  item;
    ngx_http_a2a_mem_bytes_t bytes;
} ngx_http_a2a_mem_value_t;


/* keyed by its period and the rate's key; it expires when it ends */
typedef struct {
    ngx_http_a2a_mem_item_t item;
    ngx_uint_t              uses;
} ngx_http_a2a_mem_window_t;


ngx_uint_t
ngx_http_a2a_mem_get(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_mem_value_t *value;

    value = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_VALUE, &op->get.key);
    if (value == NULL) {
        return NGX_HTTP_A2A_STORE_NOT_FOUND;
    }

    op->get.value = ngx_http_a2a_mem_bytes_get(m, &value->bytes, 0);

    return NGX_HTTP_A2A_STORE_OK;
}


ngx_uint_t
ngx_http_a2a_mem_put(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_mem_value_t *value;

    value = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_VALUE, &op->put.key);

    if (value && op->put.compare
        && !ngx_http_a2a_mem_bytes_equal(&value->bytes, &op->put.expected)
        && !ngx_http_a2a_mem_bytes_equal(&value->bytes, &op->put.value))
    {
        op->put.old_value = ngx_http_a2a_mem_bytes_get(m, &value->bytes, 0);
        return NGX_HTTP_A2A_STORE_CONFLICT;
    }

    if (op->put.value.len == 0) {
        if (value) {
            ngx_http_a2a_mem_value_drop(m, &value->item);
        }

        return NGX_HTTP_A2A_STORE_OK;
    }

    if (value == NULL) {
        value = ngx_http_a2a_mem_item_add(m, NGX_HTTP_A2A_MEM_VALUE,
                                          &op->put.key, sizeof(*value), NULL);
        if (value == NULL) {
            return NGX_HTTP_A2A_STORE_FULL;
        }
    }

    if (ngx_http_a2a_mem_bytes_set(m, &value->bytes, &op->put.value) != NGX_OK)
    {
        if (value->bytes.len == 0) {
            ngx_http_a2a_mem_value_drop(m, &value->item);
        }

        return NGX_HTTP_A2A_STORE_FULL;
    }

    ngx_http_a2a_mem_expire(m, &value->item, op->put.ttl);

    return NGX_HTTP_A2A_STORE_OK;
}


void
ngx_http_a2a_mem_value_drop(ngx_http_a2a_mem_t      *m,
                            ngx_http_a2a_mem_item_t *item)
{
    ngx_http_a2a_mem_bytes_free(m, &((ngx_http_a2a_mem_value_t *) item)->bytes);
    ngx_http_a2a_mem_item_free(m, item);
}


ngx_uint_t
ngx_http_a2a_mem_rate(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    u_char   *p, buf[sizeof(ngx_msec_t) + NGX_HTTP_A2A_MEM_NAME_MAX];
    ngx_str_t key;
    ngx_http_a2a_mem_window_t *window;

    if (op->rate.key.len > NGX_HTTP_A2A_MEM_NAME_MAX) {
        return NGX_HTTP_A2A_STORE_FULL;
    }

    p = ngx_cpymem(buf, &op->rate.period, sizeof(ngx_msec_t));

    key.data = buf;
    key.len = ngx_http_a2a_mem_copy(p, &op->rate.key) - buf;

    window = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_WINDOW, &key);

    if ((window ? window->uses : 0) >= op->rate.limit) {
        op->rate.wait = window
                            ? (ngx_msec_t) (window->item.timer.at - m->sh->now)
                            : op->rate.period;
        return NGX_HTTP_A2A_STORE_CONFLICT;
    }

    if (window == NULL) {
        window = ngx_http_a2a_mem_item_add(m, NGX_HTTP_A2A_MEM_WINDOW, &key,
                                           sizeof(*window), NULL);
        if (window == NULL) {
            return NGX_HTTP_A2A_STORE_FULL;
        }

        ngx_http_a2a_mem_expire(m, &window->item, op->rate.period);
    }

    window->uses++;

    return NGX_HTTP_A2A_STORE_OK;
}
