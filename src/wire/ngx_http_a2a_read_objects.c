
/*
 * Parts and messages.  Where it is unambiguous, one encoding's spelling is
 * taken in the others too: people mix them up, and the alternative is to skip
 * content as an unknown member.
 */


#include "wire/ngx_http_a2a_reader.h"


static ngx_uint_t ngx_http_a2a_read_file(ngx_http_a2a_reader_t        *rd,
                                         ngx_http_a2a_span_t          *object,
                                         const ngx_http_a2a_dialect_t *d,
                                         ngx_http_a2a_part_t          *part);

static void ngx_http_a2a_read_data(ngx_http_a2a_reader_t *rd,
                                   ngx_http_a2a_span_t   *object,
                                   ngx_http_a2a_part_t   *part);

static ngx_uint_t ngx_http_a2a_read_role(ngx_http_a2a_reader_t *rd,
                                         ngx_http_a2a_span_t   *object);


void
ngx_http_a2a_read_base64(ngx_http_a2a_reader_t *rd, const char *key,
                         ngx_str_t *s)
{
    u_char c, *out;
    size_t i, len, padding;

    /* comparisons would be mispredicted for every few digits */
    static u_char standard[256] = { ['-'] = '+', ['_'] = '/' };

    static const u_char digits[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

    for (i = 0; standard['/'] == 0; i++) {
        standard[digits[i]] = digits[i];
    }

    out = ngx_pnalloc(rd->pool, s->len + 3);
    if (out == NULL) {
        ngx_http_a2a_reader_no_memory(rd);
        return;
    }

    len = 0;
    padding = 0;

    for (i = 0; i < s->len; i++) {
        c = s->data[i];

        if (standard[c]) {
            if (padding) {
                break;
            }

            out[len++] = standard[c];

        } else if (c == '=') {
            padding++;

        } else if (c != ' ' && c != CR && c != LF) {
            break;
        }
    }

    if (i < s->len || len % 4 == 1 || padding > 2) {
        ngx_http_a2a_refuse(rd, key, "must be base64");
        return;
    }

    while (len % 4) {
        out[len++] = '=';
    }

    s->data = out;
    s->len = len;
}


void
ngx_http_a2a_read_part(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                       ngx_http_a2a_part_t *part)
{
    ngx_http_a2a_span_t *file, *data;
    ngx_str_t            kind;
    ngx_uint_t           n, dialect;
    const char          *tag;

    static ngx_str_t kinds[] = { ngx_string("text"), ngx_string("file"),
                                 ngx_string("file"), ngx_string("data") };

    if (!ngx_http_a2a_span_is(object, OBJECT)) {
        ngx_http_a2a_refuse(rd, NULL, "must be an object");
        return;
    }

    part->kind = NGX_HTTP_A2A_PART_TEXT;

    n = ngx_http_a2a_read_string(rd, object, "text", &part->value);
    n += ngx_http_a2a_read_file(rd, object, ngx_http_a2a_dialect_v1, part);

    file = ngx_http_a2a_enter(rd, object, "file", NGX_HTTP_A2A_JSON_OBJECT);

    if (file) {
        for (dialect = NGX_HTTP_A2A_RPC_03; dialect <= NGX_HTTP_A2A_REST_03;
             dialect++) {
            n += ngx_http_a2a_read_file(rd, file,
                                        &ngx_http_a2a_dialects[dialect], part);
        }

        if (part->kind == NGX_HTTP_A2A_PART_TEXT) {
            ngx_http_a2a_refuse(rd, NULL,
                                rd->dialect->tagged
                                    ? "must have bytes or uri"
                                    : "must have fileWithBytes or fileWithUri");
        }
    }

    ngx_http_a2a_leave(rd);

    /* in 1.0 null is a value, if the part has no other */

    data = ngx_http_a2a_span_member(object, "data");

    if (data
        && (!ngx_http_a2a_span_is(data, NULL) || (n == 0 && rd->dialect->v1))) {
        ngx_http_a2a_read_data(rd, object, part);
        n++;
    }

    /* before 0.2 the tag was "type", and some clients still write that */

    tag = (rd->dialect == &ngx_http_a2a_dialects[NGX_HTTP_A2A_RPC_03]
           && ngx_http_a2a_member(object, "kind") == NULL)
              ? "type"
              : "kind";

    if (ngx_http_a2a_read_string(rd, object, tag, &kind)
        && (n == 0 || !ngx_http_a2a_equal(&kind, &kinds[part->kind])))
    {
        ngx_http_a2a_refuse(
            rd, tag,
            "must be text, file or data, with a member of that name beside it");
    }

    if (n != 1) {
        ngx_http_a2a_refuse(
            rd, NULL,
            rd->dialect->v1 ? "must have exactly one of text, raw, url and data"
                            : "must have exactly one of text, file and data");
    }

    if (part->kind != NGX_HTTP_A2A_PART_DATA) {
        ngx_http_a2a_read_metadata(rd, object, &part->metadata);
    }
}


/* returns how many contents the object has, in the names of this encoding */

static ngx_uint_t
ngx_http_a2a_read_file(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                       const ngx_http_a2a_dialect_t *d,
                       ngx_http_a2a_part_t          *part)
{
    ngx_uint_t n;

    n = 0;

    if (ngx_http_a2a_read_string(rd, object, d->raw, &part->value)) {
        ngx_http_a2a_read_base64(rd, d->raw, &part->value);
        part->kind = NGX_HTTP_A2A_PART_RAW;
        n++;
    }

    if (ngx_http_a2a_read_string(rd, object, d->url, &part->value)) {
        if (part->value.len == 0) {
            ngx_http_a2a_refuse(rd, d->url, "must not be empty");
        }

        part->kind = NGX_HTTP_A2A_PART_URL;
        n++;
    }

    ngx_http_a2a_read_string(rd, object, d->filename, &part->filename);
    ngx_http_a2a_read_string(rd, object, d->media_type, &part->media_type);

    return n;
}


/* a part's metadata without the mark of wrapped data, unless that is all */

static void
ngx_http_a2a_read_unmarked(ngx_http_a2a_reader_t *rd,
                           ngx_http_a2a_span_t *metadata, ngx_str_t *json)
{
    ngx_str_t            name;
    ngx_http_a2a_buf_t   b;
    ngx_http_a2a_span_t *key;

    if (ngx_http_a2a_span_members(metadata) == 1) {
        return;
    }

    ngx_http_a2a_buf_init(&b, rd->pool, metadata->len, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_json_object(&b, NULL);

    ngx_http_a2a_each_key (key, metadata) {
        (void) ngx_http_a2a_span_text(key, &name);

        if (!ngx_http_a2a_is(&name, NGX_HTTP_A2A_WRAPPED_DATA)) {
            ngx_http_a2a_json_key(&b, &name);
            ngx_http_a2a_json_span(&b, NULL, ngx_http_a2a_span_value(key));
        }
    }

    ngx_http_a2a_json_object_end(&b);

    if (b.failed) {
        ngx_http_a2a_reader_no_memory(rd);
    }

    *json = b.str;
}


static void
ngx_http_a2a_read_data(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                       ngx_http_a2a_part_t *part)
{
    ngx_http_a2a_span_t *data, *metadata, *value;

    part->kind = NGX_HTTP_A2A_PART_DATA;

    if (rd->dialect->v1) {
        ngx_http_a2a_read_json(rd, ngx_http_a2a_span_member(object, "data"),
                               &part->value);
        ngx_http_a2a_read_metadata(rd, object, &part->metadata);
        return;
    }

    data = ngx_http_a2a_enter(rd, object, "data", NGX_HTTP_A2A_JSON_OBJECT);

    if (!rd->dialect->tagged && ngx_http_a2a_span_first_key(data)) {
        data =
            ngx_http_a2a_member_of(rd, data, "data", NGX_HTTP_A2A_JSON_OBJECT);

        if (data == NULL) {
            ngx_http_a2a_refuse(rd, "data", "is required");
        }
    }

    ngx_http_a2a_leave(rd);

    metadata = ngx_http_a2a_span_member(object, "metadata");
    value = ngx_http_a2a_span_member(data, "value");

    if (value && ngx_http_a2a_span_members(data) == 1
        && ngx_http_a2a_span_is(
            ngx_http_a2a_span_member(metadata, NGX_HTTP_A2A_WRAPPED_DATA),
            TRUE))
    {
        data = value;

        ngx_http_a2a_read_unmarked(rd, metadata, &part->metadata);

    } else {
        ngx_http_a2a_read_metadata(rd, object, &part->metadata);
    }

    ngx_http_a2a_read_json(rd, data, &part->value);
}


ngx_http_a2a_part_t *
ngx_http_a2a_read_parts(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                        const char *key, ngx_uint_t *nparts)
{
    size_t               i, n;
    ngx_http_a2a_span_t *array, *element;
    ngx_http_a2a_part_t *parts;

    array = ngx_http_a2a_enter(rd, object, key, NGX_HTTP_A2A_JSON_ARRAY);
    n = ngx_http_a2a_count_entries(rd, array);

    if (n == 0 && !rd->remote) {
        ngx_http_a2a_refuse(rd, NULL, "must have at least one part");
    }

    parts = ngx_http_a2a_reader_alloc(rd, n * sizeof(ngx_http_a2a_part_t));

    element = ngx_http_a2a_span_first(array);

    for (i = 0; i < n && parts && !rd->failed; i++) {
        ngx_http_a2a_enter_element(rd, i);
        ngx_http_a2a_read_part(rd, element, &parts[i]);
        element = ngx_http_a2a_span_next(array, element);
        ngx_http_a2a_leave(rd);
    }

    ngx_http_a2a_leave(rd);

    *nparts = i;

    return parts;
}


/* returns whether it is the agent's */

static ngx_uint_t
ngx_http_a2a_read_role(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object)
{
    ngx_http_a2a_span_t *role;
    ngx_str_t            s;
    ngx_uint_t           agent;

    role = ngx_http_a2a_member(object, "role");

    ngx_http_a2a_span_text(role, &s);

    for (agent = 0; agent < 2; agent++) {
        if (ngx_http_a2a_equal(&s, &ngx_http_a2a_dialect_v1->roles[agent])
            || ngx_http_a2a_equal(
                &s, &ngx_http_a2a_dialects[NGX_HTTP_A2A_RPC_03].roles[agent])
            || (!rd->dialect->tagged
                && ngx_http_a2a_span_integer(role) == (int64_t) agent + 1))
        {
            return agent;
        }
    }

    ngx_http_a2a_refuse(rd, "role",
                        rd->dialect->tagged
                            ? "must be user or agent"
                            : "must be ROLE_USER or ROLE_AGENT");
    return 0;
}


void
ngx_http_a2a_read_message_details(ngx_http_a2a_reader_t  *rd,
                                  ngx_http_a2a_span_t    *object,
                                  ngx_http_a2a_message_t *message)
{
    ngx_http_a2a_read_id(rd, object, "messageId", &message->id);
    ngx_http_a2a_read_metadata(rd, object, &message->metadata);

    ngx_http_a2a_read_json(rd,
                           ngx_http_a2a_read_strings(rd, object, "extensions"),
                           &message->extensions);

    ngx_http_a2a_read_json(
        rd, ngx_http_a2a_read_strings(rd, object, "referenceTaskIds"),
        &message->references);
}


ngx_http_a2a_message_t *
ngx_http_a2a_read_message(ngx_http_a2a_reader_t *rd,
                          ngx_http_a2a_span_t   *object)
{
    const char             *key, *other;
    ngx_http_a2a_message_t *message;

    if (object == NULL) {
        ngx_http_a2a_refuse(rd, NULL, "is required");
        return NULL;
    }

    message = ngx_http_a2a_reader_alloc(rd, sizeof(ngx_http_a2a_message_t));
    if (message == NULL) {
        return NULL;
    }

    ngx_http_a2a_read_message_details(rd, object, message);

    if (message->id.len == 0 && !rd->service) {
        ngx_http_a2a_refuse(rd, "messageId", "is required");
    }

    message->from_agent = rd->service || ngx_http_a2a_read_role(rd, object);

    key = rd->dialect->parts;
    other = ngx_strcmp(key, "parts") ? "parts" : "content";

    if (ngx_http_a2a_span_first(ngx_http_a2a_span_member(object, other))) {
        if (ngx_http_a2a_member(object, key)) {
            ngx_http_a2a_refuse(rd, NULL,
                                "must not have both parts and content");
        }

        key = other;
    }

    message->parts = ngx_http_a2a_read_parts(rd, object, key, &message->nparts);

    return message;
}
