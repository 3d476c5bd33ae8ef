

#include "base/ngx_http_a2a_model.h"
#include "base/ngx_http_a2a_json.h"


ngx_str_t ngx_http_a2a_state_names[NGX_HTTP_A2A_STATES] = {
    ngx_string("submitted"),      ngx_string("working"),
    ngx_string("input-required"), ngx_string("auth-required"),
    ngx_string("completed"),      ngx_string("failed"),
    ngx_string("canceled"),       ngx_string("rejected"),
};


/* what skills read of the metadata; the rest is only stored and passed on */

static const ngx_str_t ngx_http_a2a_setting_names[] = {
    ngx_string("model"),
    ngx_string("combo"),
    ngx_string("role"),
    ngx_string("budget"),
    ngx_string("max_tokens"),
    ngx_string("max_completion_tokens"),
    ngx_string("temperature"),
    ngx_string("top_p"),
    ngx_string("top_k"),
    ngx_string("presence_penalty"),
    ngx_string("frequency_penalty"),
    ngx_string("seed"),
    ngx_string("stop"),
    ngx_string("response_format"),
    ngx_string("logit_bias"),
    ngx_string("reasoning_effort"),
    ngx_string("tools"),
    ngx_string("tool_choice"),
    ngx_string("parallel_tool_calls"),
    ngx_string("range"),
    ngx_string("capability"),
    ngx_string("conductor"),
};

#define NGX_HTTP_A2A_SETTINGS                                                  \
    (sizeof(ngx_http_a2a_setting_names) / sizeof(ngx_str_t))


ngx_http_a2a_span_t *
ngx_http_a2a_setting(ngx_http_a2a_input_t *input, const char *name)
{
    ngx_uint_t i;

    /* the later of two wins */

    for (i = input->nsettings; i--; /* void */) {
        if (input->settings[i].name[0] == name[0]
            && ngx_strcmp(input->settings[i].name, name) == 0)
        {
            return &input->settings[i].value;
        }
    }

    return NULL;
}


ngx_str_t
ngx_http_a2a_setting_json(ngx_http_a2a_span_t *setting)
{
    ngx_str_t json = ngx_null_string;

    if (setting && setting->type >= NGX_HTTP_A2A_JSON_ARRAY) {
        json.data = setting->data;
        json.len = setting->len;
    }

    return json;
}


ngx_int_t
ngx_http_a2a_settings_add(ngx_pool_t *pool, ngx_http_a2a_input_t *input,
                          ngx_http_a2a_span_t *metadata)
{
    ngx_str_t            json;
    ngx_uint_t           i, n;
    ngx_http_a2a_span_t *key, *value;
    const ngx_str_t     *name,
        *end = ngx_http_a2a_setting_names + NGX_HTTP_A2A_SETTINGS;
    ngx_http_a2a_setting_t *all, found[NGX_HTTP_A2A_SETTINGS];

    n = 0;

    ngx_http_a2a_each_key (key, metadata) {
        for (name = ngx_http_a2a_setting_names; name < end; name++) {
            if (name->len == key->len && name->data[0] == key->data[0]
                && ngx_memcmp(name->data, key->data, key->len) == 0)
            {
                break;
            }
        }

        value = ngx_http_a2a_span_value(key);

        if (name == end || value->type == NGX_HTTP_A2A_JSON_NULL) {
            continue;
        }

        json.data = value->data;
        json.len = value->len;

        if (value->type >= NGX_HTTP_A2A_JSON_ARRAY
            && ngx_http_a2a_span_json(pool, value, &json) != NGX_OK)
        {
            return NGX_ERROR;
        }

        found[n].name = (char *) name->data;
        found[n++].value =
            (ngx_http_a2a_span_t){ json.data, json.len, value->type, 0, 1 };
    }

    if (n == 0) {
        return NGX_OK;
    }

    all = ngx_palloc(pool, (input->nsettings + n) * sizeof(*all));
    if (all == NULL) {
        return NGX_ERROR;
    }

    for (i = 0; i < input->nsettings; i++) {
        all[i] = input->settings[i];
    }

    ngx_memcpy(all + i, found, n * sizeof(*all));

    input->settings = all;
    input->nsettings += n;

    return NGX_OK;
}


void
ngx_http_a2a_settings_write(ngx_http_a2a_buf_t *b, const char *key,
                            ngx_http_a2a_input_t *input)
{
    ngx_uint_t i;

    ngx_http_a2a_json_object(b, key);

    for (i = 0; i < input->nsettings; i++) {
        ngx_http_a2a_json_span(b, input->settings[i].name,
                               &input->settings[i].value);
    }

    ngx_http_a2a_json_object_end(b);
}


ngx_int_t
ngx_http_a2a_settings_copy(ngx_pool_t *pool, ngx_http_a2a_input_t *to,
                           ngx_http_a2a_input_t *from)
{
    u_char              *p;
    ngx_uint_t           i;
    ngx_http_a2a_span_t *value;

    if (from->nsettings == 0) {
        return NGX_OK;
    }

    to->settings =
        ngx_palloc(pool, from->nsettings * sizeof(ngx_http_a2a_setting_t));
    if (to->settings == NULL) {
        return NGX_ERROR;
    }

    for (i = 0; i < from->nsettings; i++) {
        to->settings[i] = from->settings[i];
        value = &to->settings[i].value;

        /* a number needs a byte after it */

        p = ngx_pnalloc(pool, value->len + 1);
        if (p == NULL) {
            return NGX_ERROR;
        }

        *(u_char *) ngx_cpymem(p, value->data, value->len) = '\0';
        value->data = p;
    }

    to->nsettings = i;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_hook_scheme(ngx_pool_t *pool, ngx_http_a2a_hook_t *hook,
                         ngx_str_t *scheme)
{
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *schemes;

    schemes = ngx_http_a2a_scan(&scan, pool, &hook->schemes);

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_first(schemes), scheme);
    ngx_http_a2a_scan_free(&scan);

    return schemes || hook->schemes.len == 0 ? NGX_OK : NGX_ERROR;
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
