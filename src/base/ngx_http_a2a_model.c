
#include "base/ngx_http_a2a_json.h"
#include "base/ngx_http_a2a_model.h"
#include "base/ngx_http_a2a_util.h"


ngx_str_t ngx_http_a2a_state_names[NGX_HTTP_A2A_STATES] = {
    ngx_string("submitted"),      ngx_string("working"),
    ngx_string("input-required"), ngx_string("auth-required"),
    ngx_string("completed"),      ngx_string("failed"),
    ngx_string("canceled"),       ngx_string("rejected"),
};


json_t *
ngx_http_a2a_setting(ngx_http_a2a_input_t *input, const char *key)
{
    json_t *value;

    value =
        input->metadata ? ngx_http_a2a_json_get(input->metadata, key) : NULL;

    if (value == NULL && input->message_metadata) {
        value = ngx_http_a2a_json_get(input->message_metadata, key);
    }

    return value;
}


ngx_int_t
ngx_http_a2a_parts_text(ngx_pool_t *pool, ngx_http_a2a_part_t *parts,
                        ngx_uint_t nparts, ngx_str_t *text)
{
    size_t     len;
    u_char    *p;
    ngx_uint_t i, n;

    ngx_str_set(text, "");

    len = 0;
    n = 0;

    for (i = 0; i < nparts; i++) {
        if (parts[i].kind == NGX_HTTP_A2A_PART_TEXT && parts[i].value.len) {
            *text = parts[i].value;
            len += text->len + 1;
            n++;
        }
    }

    if (n < 2) {
        return NGX_OK;
    }

    p = ngx_pnalloc(pool, len);
    if (p == NULL) {
        return NGX_ERROR;
    }

    text->data = p;
    text->len = len - 1;

    for (i = 0; i < nparts; i++) {
        if (parts[i].kind == NGX_HTTP_A2A_PART_TEXT && parts[i].value.len) {
            p = ngx_cpymem(p, parts[i].value.data, parts[i].value.len);
            *p++ = LF;
        }
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_status_event(ngx_pool_t *pool, ngx_http_a2a_event_t *ev,
                          ngx_uint_t state, const ngx_str_t *text)
{
    ngx_http_a2a_message_t *m;

    ngx_memzero(ev, sizeof(ngx_http_a2a_event_t));

    ev->type = NGX_HTTP_A2A_EVENT_STATUS;
    ev->state = state;
    ev->time = ngx_http_a2a_now();

    if (text == NULL || text->len == 0) {
        return NGX_OK;
    }

    m = ngx_pcalloc(pool, sizeof(*m) + sizeof(ngx_http_a2a_part_t));

    if (m == NULL || ngx_http_a2a_uuid(pool, &m->id) != NGX_OK) {
        return NGX_ERROR;
    }

    m->from_agent = 1;
    m->parts = (ngx_http_a2a_part_t *) (m + 1);
    m->nparts = 1;
    m->parts->value = *text;

    ev->messages = m;
    ev->nmessages = 1;

    return NGX_OK;
}
