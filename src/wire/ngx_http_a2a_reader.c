
/* Typed members of JSON objects, and errors that name the field. */


#include "wire/ngx_http_a2a_reader.h"


static void ngx_http_a2a_step(ngx_http_a2a_reader_t *rd, const char *key,
                              size_t index);


void
ngx_http_a2a_reader_init(ngx_http_a2a_reader_t *rd, ngx_pool_t *pool,
                         ngx_uint_t dialect, ngx_http_a2a_error_t *err)
{
    ngx_memzero(rd, sizeof(ngx_http_a2a_reader_t));

    rd->pool = pool;
    rd->err = err;
    rd->dialect = &ngx_http_a2a_dialects[dialect];
    rd->prefix = "Invalid params: ";
}


void
ngx_http_a2a_refuse(ngx_http_a2a_reader_t *rd, const char *key,
                    const char *complaint)
{
    u_char              *p, *last, path[160];
    ngx_uint_t           i;
    ngx_http_a2a_step_t *step;

    if (rd->failed) {
        return;
    }

    rd->failed = 1;

    p = path;
    last = path + sizeof(path);

    for (i = 0; i < ngx_min(rd->depth, NGX_HTTP_A2A_READER_DEPTH); i++) {
        step = &rd->path[i];

        p = step->key ? ngx_slprintf(p, last, i ? ".%s" : "%s", step->key)
                      : ngx_slprintf(p, last, "[%uz]", step->index);
    }

    if (key) {
        p = ngx_slprintf(p, last, i ? ".%s" : "%s", key);
    }

    ngx_http_a2a_error(rd->err, NGX_HTTP_A2A_ERR_PARAMS, "%s%*s%s%s",
                       rd->prefix, (size_t) (p - path), path,
                       p == path ? "" : " ", complaint);
}


void
ngx_http_a2a_reader_no_memory(ngx_http_a2a_reader_t *rd)
{
    if (!rd->failed) {
        rd->failed = 1;
        ngx_http_a2a_no_memory(rd->err);
    }
}


void *
ngx_http_a2a_reader_alloc(ngx_http_a2a_reader_t *rd, size_t size)
{
    void *p;

    p = ngx_pcalloc(rd->pool, size);
    if (p == NULL) {
        ngx_http_a2a_reader_no_memory(rd);
    }

    return p;
}


size_t
ngx_http_a2a_count_entries(ngx_http_a2a_reader_t *rd,
                           ngx_http_a2a_span_t   *array)
{
    size_t n;

    n = ngx_http_a2a_span_elements(array);
    rd->entries += n;

    if (rd->entries > NGX_HTTP_A2A_ENTRIES_MAX && !rd->service) {
        ngx_http_a2a_refuse(
            rd, NULL,
            "goes past the limit of " ngx_value(
                NGX_HTTP_A2A_ENTRIES_MAX) " messages and parts in one send");
        return 0;
    }

    return n;
}


ngx_http_a2a_span_t *
ngx_http_a2a_member(ngx_http_a2a_span_t *object, const char *key)
{
    char                *p, snake[48];
    ngx_http_a2a_span_t *name, *value;
    const char          *k;

    /* most members are absent, which the first letters show for any spelling */

    ngx_http_a2a_each_key (name, object) {
        if (name->len && name->data[0] == (u_char) key[0]) {
            break;
        }
    }

    if (name == NULL) {
        return NULL;
    }

    value = ngx_http_a2a_span_get(object, key);

    if (value) {
        return value;
    }

    for (k = key, p = snake; *k && p < snake + sizeof(snake) - 2; k++) {
        if (*k >= 'A' && *k <= 'Z') {
            *p++ = '_';
        }

        *p++ = ngx_tolower(*k);
    }

    *p = '\0';

    return (p - snake == k - key) ? NULL : ngx_http_a2a_span_get(object, snake);
}


ngx_http_a2a_span_t *
ngx_http_a2a_member_of(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                       const char *key, ngx_uint_t type)
{
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_member(object, key);

    if (value && value->type != type) {
        ngx_http_a2a_refuse(rd, key,
                            type == NGX_HTTP_A2A_JSON_OBJECT
                                ? "must be an object"
                                : "must be an array");
        return NULL;
    }

    return value;
}


ngx_http_a2a_span_t *
ngx_http_a2a_enter(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                   const char *key, ngx_uint_t type)
{
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_member_of(rd, object, key, type);

    ngx_http_a2a_step(rd, key, 0);

    return value;
}


void
ngx_http_a2a_enter_element(ngx_http_a2a_reader_t *rd, size_t index)
{
    ngx_http_a2a_step(rd, NULL, index);
}


static void
ngx_http_a2a_step(ngx_http_a2a_reader_t *rd, const char *key, size_t index)
{
    if (rd->depth < NGX_HTTP_A2A_READER_DEPTH) {
        rd->path[rd->depth].key = key;
        rd->path[rd->depth].index = index;
    }

    rd->depth++;
}


ngx_uint_t
ngx_http_a2a_read_string(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                         const char *key, ngx_str_t *s)
{
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_member(object, key);

    if (value == NULL) {
        return 0;
    }

    if (!ngx_http_a2a_span_text(value, s)) {
        ngx_http_a2a_refuse(rd, key, "must be a string");
        return 0;
    }

    return 1;
}


ngx_uint_t
ngx_http_a2a_read_id(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                     const char *key, ngx_str_t *id)
{
    ngx_str_t s;

    if (!ngx_http_a2a_read_string(rd, object, key, &s) || s.len == 0) {
        return 0;
    }

    if (s.len > NGX_HTTP_A2A_ID_MAX) {
        ngx_http_a2a_refuse(
            rd, key,
            "must be at most " ngx_value(NGX_HTTP_A2A_ID_MAX) " bytes long");
        return 0;
    }

    *id = s;

    return 1;
}


ngx_uint_t
ngx_http_a2a_read_count(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                        const char *key, ngx_int_t *n)
{
    double               number;
    ngx_http_a2a_span_t *value;
    ngx_str_t            s;

    value = ngx_http_a2a_member(object, key);

    if (value == NULL) {
        return 0;
    }

    number = -1;

    if (ngx_http_a2a_span_is_number(value)) {
        number = ngx_http_a2a_span_number(value);

    } else if (!rd->dialect->tagged && ngx_http_a2a_span_text(value, &s)) {
        /* protobuf's JSON may quote a number */
        number = (double) ngx_atoi(s.data, s.len);
    }

    if (number < 0 || number > NGX_MAX_INT32_VALUE
        || number != (double) (ngx_int_t) number)
    {
        ngx_http_a2a_refuse(rd, key,
                            "must be a whole number from 0 to 2147483647");
        return 0;
    }

    *n = (ngx_int_t) number;

    return 1;
}


ngx_uint_t
ngx_http_a2a_read_flag(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                       const char *key, ngx_uint_t *on)
{
    ngx_http_a2a_span_t *value;
    ngx_str_t            s;

    value = ngx_http_a2a_member(object, key);

    if (value == NULL) {
        return 0;
    }

    if (ngx_http_a2a_span_is(value, TRUE) || ngx_http_a2a_span_is(value, FALSE))
    {
        *on = ngx_http_a2a_span_is(value, TRUE);
        return 1;
    }

    /* Python writes its own "True" into a query */

    if (rd->query && ngx_http_a2a_span_text(value, &s)) {
        *on = ngx_http_a2a_is_word(&s, "true");

        if (*on || ngx_http_a2a_is_word(&s, "false")) {
            return 1;
        }
    }

    ngx_http_a2a_refuse(rd, key, "must be true or false");

    return 0;
}


ngx_uint_t
ngx_http_a2a_read_state(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                        const char *key, ngx_uint_t *state)
{
    ngx_http_a2a_span_t *value;
    ngx_int_t            number;
    ngx_str_t            s;
    ngx_uint_t           d, i;

    /* protobuf's numbers for them, from 1 */
    static const u_char numbered[NGX_HTTP_A2A_STATES] = {
        NGX_HTTP_A2A_SUBMITTED, NGX_HTTP_A2A_WORKING,
        NGX_HTTP_A2A_COMPLETED, NGX_HTTP_A2A_FAILED,
        NGX_HTTP_A2A_CANCELED,  NGX_HTTP_A2A_INPUT_REQUIRED,
        NGX_HTTP_A2A_REJECTED,  NGX_HTTP_A2A_AUTH_REQUIRED
    };

    value = ngx_http_a2a_member(object, key);

    if (value == NULL) {
        return 0;
    }

    ngx_http_a2a_span_text(value, &s);

    for (d = 0; d <= NGX_HTTP_A2A_RPC_10; d++) {
        for (i = 0; i < NGX_HTTP_A2A_STATES; i++) {
            if (ngx_http_a2a_equal(&s, &ngx_http_a2a_dialects[d].states[i])) {
                *state = i;
                return 1;
            }
        }
    }

    number = ngx_atoi(value->data, value->len);

    if (number >= 1 && number <= NGX_HTTP_A2A_STATES) {
        *state = numbered[number - 1];
        return 1;
    }

    if (number != 0 && !ngx_http_a2a_is(&s, "TASK_STATE_UNSPECIFIED")) {
        ngx_http_a2a_refuse(rd, key,
                            "must be a state such as TASK_STATE_COMPLETED");
    }

    return 0;
}


ngx_http_a2a_span_t *
ngx_http_a2a_read_strings(ngx_http_a2a_reader_t *rd,
                          ngx_http_a2a_span_t *object, const char *key)
{
    ngx_http_a2a_span_t *array, *element;

    array = ngx_http_a2a_member_of(rd, object, key, NGX_HTTP_A2A_JSON_ARRAY);

    ngx_http_a2a_each_element (element, array) {
        if (!ngx_http_a2a_span_is(element, STRING)) {
            ngx_http_a2a_refuse(rd, key, "must hold only strings");
            return NULL;
        }
    }

    return ngx_http_a2a_span_first(array) ? array : NULL;
}


void
ngx_http_a2a_read_json(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *value,
                       ngx_str_t *json)
{
    if (value && ngx_http_a2a_span_json(rd->pool, value, json) != NGX_OK) {
        ngx_http_a2a_reader_no_memory(rd);
    }
}


void
ngx_http_a2a_read_metadata(ngx_http_a2a_reader_t *rd,
                           ngx_http_a2a_span_t *object, ngx_str_t *json)
{
    ngx_http_a2a_span_t *metadata;

    metadata = ngx_http_a2a_member_of(rd, object, "metadata",
                                      NGX_HTTP_A2A_JSON_OBJECT);

    if (ngx_http_a2a_span_first_key(metadata)) {
        ngx_http_a2a_read_json(rd, metadata, json);
    }
}
