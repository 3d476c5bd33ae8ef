
/*
 * The messages of OmniRoute's send: a chat as OpenAI writes it, or one message
 * that is loosely A2A's.  As in OmniRoute, empty entries are skipped; unlike
 * it, whatever has content is converted or refused.
 */


#include "base/ngx_http_a2a_reasoning.h"
#include "wire/ngx_http_a2a_reader.h"


static ngx_uint_t ngx_http_a2a_legacy_message(ngx_http_a2a_reader_t  *rd,
                                              ngx_http_a2a_span_t    *object,
                                              ngx_http_a2a_message_t *message);
static void       ngx_http_a2a_legacy_role(ngx_http_a2a_reader_t  *rd,
                                           ngx_http_a2a_span_t    *object,
                                           ngx_http_a2a_message_t *message);
static ngx_uint_t ngx_http_a2a_legacy_tools(ngx_http_a2a_reader_t  *rd,
                                            ngx_http_a2a_span_t    *object,
                                            ngx_http_a2a_message_t *message);
static void       ngx_http_a2a_legacy_parts(ngx_http_a2a_reader_t  *rd,
                                            ngx_http_a2a_span_t    *object,
                                            const char             *key,
                                            ngx_http_a2a_message_t *message);
static void       ngx_http_a2a_legacy_part(ngx_http_a2a_reader_t *rd,
                                           ngx_http_a2a_span_t   *value,
                                           ngx_http_a2a_part_t   *part);
static void       ngx_http_a2a_legacy_image(ngx_http_a2a_reader_t *rd,
                                            ngx_http_a2a_span_t   *image,
                                            ngx_http_a2a_part_t   *part);


ngx_int_t
ngx_http_a2a_wire_legacy_input(ngx_pool_t *pool, ngx_str_t *body,
                               ngx_http_a2a_input_t *input,
                               ngx_http_a2a_error_t *err)
{
    ngx_http_a2a_scan_t   scan;
    ngx_http_a2a_span_t  *params;
    ngx_http_a2a_reader_t rd;

    params = ngx_http_a2a_scan(&scan, pool, body);
    if (params == NULL) {
        return scan.no_memory
                   ? ngx_http_a2a_no_memory(err)
                   : ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARSE,
                                        "Invalid JSON body: %V", &scan.why);
    }

    ngx_http_a2a_reader_init(&rd, pool, NGX_HTTP_A2A_OMNIROUTE, err);

    input->chat_form = 1;
    input->hides_context = 1;

    ngx_http_a2a_read_legacy_messages(&rd, params, input);
    ngx_http_a2a_read_addressing(&rd, params, input);
    ngx_http_a2a_read_digests(&rd, params, input);

    ngx_http_a2a_scan_free(&scan);

    return ngx_http_a2a_reader_result(&rd);
}


void
ngx_http_a2a_read_legacy_messages(ngx_http_a2a_reader_t *rd,
                                  ngx_http_a2a_span_t   *params,
                                  ngx_http_a2a_input_t  *input)
{
    size_t                  i, n, size;
    ngx_http_a2a_span_t    *array, *entry;
    ngx_http_a2a_message_t *messages;

    array = ngx_http_a2a_enter(rd, params, "messages", NGX_HTTP_A2A_JSON_ARRAY);

    size = ngx_http_a2a_count_entries(rd, array);

    messages = ngx_http_a2a_reader_alloc(
        rd, ngx_max(size, 1) * sizeof(ngx_http_a2a_message_t));

    n = 0;

    entry = ngx_http_a2a_span_first(array);

    for (i = 0; i < size && messages && !rd->failed; i++) {
        ngx_http_a2a_enter_element(rd, i);

        if (ngx_http_a2a_span_is(entry, OBJECT)) {
            n += ngx_http_a2a_legacy_message(rd, entry, &messages[n]);

        } else if (!ngx_http_a2a_span_is(entry, NULL)) {
            ngx_http_a2a_refuse(rd, NULL,
                                "must be an object with role and content");
        }

        entry = ngx_http_a2a_span_next(array, entry);

        ngx_http_a2a_leave(rd);
    }

    ngx_http_a2a_leave(rd);

    if (n == 0 && messages) {
        entry =
            ngx_http_a2a_enter(rd, params, "message", NGX_HTTP_A2A_JSON_OBJECT);
        n = ngx_http_a2a_legacy_message(rd, entry, messages);
        ngx_http_a2a_leave(rd);
    }

    if (n == 0) {
        ngx_http_a2a_refuse(rd, NULL,
                            "provide `messages[]` or `message.content`");
    }

    input->messages = messages;
    input->nmessages = n;
}


/* returns 0 for an empty one */

static ngx_uint_t
ngx_http_a2a_legacy_message(ngx_http_a2a_reader_t  *rd,
                            ngx_http_a2a_span_t    *object,
                            ngx_http_a2a_message_t *message)
{
    size_t               room;
    ngx_http_a2a_span_t *content;
    ngx_str_t            text;
    ngx_uint_t           tools;

    ngx_memzero(message, sizeof(ngx_http_a2a_message_t));

    content = ngx_http_a2a_member(object, "content");

    room = 1 + ngx_http_a2a_count_entries(rd, content)
           + ngx_http_a2a_count_entries(
               rd, ngx_http_a2a_span_member(object, "parts"));

    message->parts =
        ngx_http_a2a_reader_alloc(rd, room * sizeof(ngx_http_a2a_part_t));
    if (message->parts == NULL) {
        return 0;
    }

    ngx_http_a2a_legacy_role(rd, object, message);

    if (ngx_http_a2a_span_text(content, &text)) {
        message->parts->value = text;
        message->nparts = (text.len != 0);

    } else if (ngx_http_a2a_span_is(content, ARRAY)) {
        ngx_http_a2a_legacy_parts(rd, object, "content", message);

    } else if (content) {
        ngx_http_a2a_refuse(rd, "content",
                            "must be a string or an array of parts");
    }

    /* most entries of a chat have nothing more */

    if (content && ngx_http_a2a_span_members(object) == 2
        && ngx_http_a2a_span_member(object, "role"))
    {
        return message->nparts != 0;
    }

    ngx_http_a2a_legacy_parts(rd, object, "parts", message);

    /* some callers give the text both ways, to suit any server */

    if (text.len && message->nparts > 1
        && ngx_http_a2a_equal(&text, &message->parts[1].value))
    {
        message->parts++;
        message->nparts--;
    }

    tools = ngx_http_a2a_legacy_tools(rd, object, message);

    if (tools && message->nparts == 0) {
        message->nparts = 1;
    }

    ngx_http_a2a_read_message_details(rd, object, message);

    return message->nparts != 0;
}


static void
ngx_http_a2a_legacy_role(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                         ngx_http_a2a_message_t *message)
{
    ngx_str_t role;

    if (!ngx_http_a2a_read_id(rd, object, "role", &role)) {
        return;
    }

    ngx_http_a2a_trim(&role);

    if (ngx_http_a2a_is(&role, "agent") || ngx_http_a2a_is(&role, "ROLE_AGENT"))
    {
        message->from_agent = 1;

    } else if (!ngx_http_a2a_is(&role, "user")
               && !ngx_http_a2a_is(&role, "ROLE_USER"))
    {
        message->chat_role = role;
        message->from_agent = ngx_http_a2a_is(&role, "assistant");
    }
}


/*
 * What ties a chat's entry to a tool becomes the message's metadata.  Returns
 * whether that makes it worth keeping with no content.
 */

static ngx_uint_t
ngx_http_a2a_legacy_tools(ngx_http_a2a_reader_t  *rd,
                          ngx_http_a2a_span_t    *object,
                          ngx_http_a2a_message_t *message)
{
    ngx_http_a2a_span_t *value;
    ngx_uint_t           i, tools;
    ngx_http_a2a_buf_t   b;

    static const char *keys[] = { "tool_call_id",
                                  "tool_calls",
                                  "name",
                                  "is_error",
                                  NGX_HTTP_A2A_REASONING_MEMBERS,
                                  NULL };

    ngx_http_a2a_buf_init(&b, rd->pool, 64, NGX_MAX_INT32_VALUE);

    tools = 0;

    for (i = 0; keys[i]; i++) {
        value = ngx_http_a2a_span_get(object, keys[i]);

        if (value == NULL) {
            continue;
        }

        if (b.str.len == 0) {
            ngx_http_a2a_json_object(&b, NULL);
        }

        ngx_http_a2a_json_span(&b, keys[i], value);
        tools |= (i < 2);
    }

    if (b.str.len) {
        ngx_http_a2a_json_object_end(&b);
        message->metadata = b.str;
    }

    if (b.failed) {
        ngx_http_a2a_reader_no_memory(rd);
    }

    return tools != 0;
}


static void
ngx_http_a2a_legacy_parts(ngx_http_a2a_reader_t *rd,
                          ngx_http_a2a_span_t *object, const char *key,
                          ngx_http_a2a_message_t *message)
{
    size_t               i;
    ngx_http_a2a_span_t *array, *element;
    ngx_str_t            text;
    ngx_http_a2a_part_t *part;

    array = ngx_http_a2a_enter(rd, object, key, NGX_HTTP_A2A_JSON_ARRAY);
    element = ngx_http_a2a_span_first(array);

    for (i = 0; element && !rd->failed; i++) {
        part = &message->parts[message->nparts];
        ngx_memzero(part, sizeof(ngx_http_a2a_part_t));

        ngx_http_a2a_enter_element(rd, i);
        ngx_http_a2a_legacy_part(rd, element, part);
        element = ngx_http_a2a_span_next(array, element);
        ngx_http_a2a_leave(rd);

        text = part->value;
        ngx_http_a2a_trim(&text);

        if (part->kind != NGX_HTTP_A2A_PART_TEXT || text.len) {
            message->nparts++;
        }
    }

    ngx_http_a2a_leave(rd);
}


/* leaves an empty text for an empty entry */

static void
ngx_http_a2a_legacy_part(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *value,
                         ngx_http_a2a_part_t *part)
{
    ngx_http_a2a_span_t *image;

    if (ngx_http_a2a_span_text(value, &part->value)
        || ngx_http_a2a_span_is(value, NULL)
        || (ngx_http_a2a_span_is(value, OBJECT)
            && ngx_http_a2a_span_first_key(value) == NULL))
    {
        return;
    }

    if (ngx_http_a2a_read_string(rd, value, "content", &part->value)
        && (part->value.len || ngx_http_a2a_member(value, "text") == NULL))
    {
        return;
    }

    image = ngx_http_a2a_member(value, "imageUrl");

    if (image) {
        ngx_http_a2a_legacy_image(rd, image, part);

    } else {
        ngx_http_a2a_read_part(rd, value, part);
    }
}


static void
ngx_http_a2a_legacy_image(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *image,
                          ngx_http_a2a_part_t *part)
{
    u_char   *comma;
    ngx_str_t url, *type;

    if (ngx_http_a2a_span_is(image, OBJECT)) {
        image = ngx_http_a2a_member(image, "url");
    }

    if (!ngx_http_a2a_span_text(image, &url) || url.len == 0) {
        ngx_http_a2a_refuse(rd, "image_url.url", "must be a URL");
        return;
    }

    type = &part->media_type;

    if (!ngx_http_a2a_starts(&url, "data:")) {
        part->kind = NGX_HTTP_A2A_PART_URL;
        part->value = url;
        ngx_str_set(type, "image/*");
        return;
    }

    comma = ngx_strlchr(url.data, url.data + url.len, ',');

    if (comma == NULL || comma - url.data < (ssize_t) sizeof("data:;base64")
        || ngx_strncmp(comma - 7, ";base64", 7) != 0)
    {
        ngx_http_a2a_refuse(rd, "image_url.url",
                            "must have the form data:TYPE;base64,BYTES");
        return;
    }

    type->data = url.data + sizeof("data:") - 1;
    type->len = comma - 7 - type->data;

    part->kind = NGX_HTTP_A2A_PART_RAW;
    part->value.data = comma + 1;
    part->value.len = url.data + url.len - part->value.data;

    ngx_http_a2a_read_base64(rd, "image_url.url", &part->value);
}
