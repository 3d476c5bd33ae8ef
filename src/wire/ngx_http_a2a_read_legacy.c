
/*
 * The messages of OmniRoute's send: a chat as OpenAI writes it, or one message
 * that is loosely A2A's.  As in OmniRoute, empty entries are skipped; unlike
 * it, whatever has content is converted or refused.
 */


#include "wire/ngx_http_a2a_reader.h"


static ngx_uint_t ngx_http_a2a_legacy_message(ngx_http_a2a_reader_t  *rd,
                                              json_t                 *object,
                                              ngx_http_a2a_message_t *message);
static void ngx_http_a2a_legacy_role(ngx_http_a2a_reader_t *rd, json_t *object,
                                     ngx_http_a2a_message_t *message);
static ngx_uint_t ngx_http_a2a_legacy_tools(ngx_http_a2a_reader_t  *rd,
                                            json_t                 *object,
                                            ngx_http_a2a_message_t *message);
static void ngx_http_a2a_legacy_parts(ngx_http_a2a_reader_t *rd, json_t *object,
                                      const char             *key,
                                      ngx_http_a2a_message_t *message);
static void ngx_http_a2a_legacy_part(ngx_http_a2a_reader_t *rd, json_t *value,
                                     ngx_http_a2a_part_t *part);
static void ngx_http_a2a_legacy_image(ngx_http_a2a_reader_t *rd, json_t *image,
                                      ngx_http_a2a_part_t *part);


ngx_int_t
ngx_http_a2a_wire_legacy_input(ngx_pool_t *pool, json_t *params,
                               ngx_http_a2a_input_t *input,
                               ngx_http_a2a_error_t *err)
{
    ngx_http_a2a_reader_t rd;

    ngx_http_a2a_reader_init(&rd, pool, NGX_HTTP_A2A_OMNIROUTE, err);

    input->chat_form = 1;
    input->hides_context = 1;

    ngx_http_a2a_read_legacy_messages(&rd, params, input);
    ngx_http_a2a_read_addressing(&rd, params, input);

    return ngx_http_a2a_reader_result(&rd);
}


void
ngx_http_a2a_read_legacy_messages(ngx_http_a2a_reader_t *rd, json_t *params,
                                  ngx_http_a2a_input_t *input)
{
    size_t                  i, n;
    json_t                 *array, *entry;
    ngx_http_a2a_message_t *messages;

    array = ngx_http_a2a_enter(rd, params, "messages", JSON_ARRAY);

    messages =
        ngx_http_a2a_reader_alloc(rd, ngx_max(json_array_size(array), 1)
                                          * sizeof(ngx_http_a2a_message_t));

    n = 0;

    for (i = 0; i < json_array_size(array) && messages && !rd->failed; i++) {
        entry = ngx_http_a2a_enter_element(rd, array, i);

        if (json_is_object(entry)) {
            n += ngx_http_a2a_legacy_message(rd, entry, &messages[n]);

        } else if (!json_is_null(entry)) {
            ngx_http_a2a_refuse(rd, NULL,
                                "must be an object with role and content");
        }

        ngx_http_a2a_leave(rd);
    }

    ngx_http_a2a_leave(rd);

    if (n == 0 && messages) {
        entry = ngx_http_a2a_enter(rd, params, "message", JSON_OBJECT);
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
ngx_http_a2a_legacy_message(ngx_http_a2a_reader_t *rd, json_t *object,
                            ngx_http_a2a_message_t *message)
{
    size_t     room;
    json_t    *content;
    ngx_str_t  text;
    ngx_uint_t tools;

    ngx_memzero(message, sizeof(ngx_http_a2a_message_t));

    content = ngx_http_a2a_member(object, "content");

    room = 1 + json_array_size(content)
           + json_array_size(json_object_get(object, "parts"));

    message->parts =
        ngx_http_a2a_reader_alloc(rd, room * sizeof(ngx_http_a2a_part_t));
    if (message->parts == NULL) {
        return 0;
    }

    ngx_http_a2a_legacy_role(rd, object, message);

    if (ngx_http_a2a_json_text(content, &text)) {
        message->parts->value = text;
        message->nparts = (text.len != 0);

    } else if (json_is_array(content)) {
        ngx_http_a2a_legacy_parts(rd, object, "content", message);

    } else if (content) {
        ngx_http_a2a_refuse(rd, "content",
                            "must be a string or an array of parts");
    }

    /* most entries of a chat have nothing more */

    if (content && json_object_size(object) == 2
        && json_object_get(object, "role")) {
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
ngx_http_a2a_legacy_role(ngx_http_a2a_reader_t *rd, json_t *object,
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
ngx_http_a2a_legacy_tools(ngx_http_a2a_reader_t *rd, json_t *object,
                          ngx_http_a2a_message_t *message)
{
    json_t            *value;
    ngx_uint_t         i, tools;
    ngx_http_a2a_buf_t b;

    static const char *keys[] = { "name", "tool_call_id", "tool_calls", NULL };

    ngx_http_a2a_buf_init(&b, rd->pool, 128, NGX_MAX_INT32_VALUE);

    tools = 0;

    for (i = 0; keys[i]; i++) {
        value = ngx_http_a2a_json_get(object, keys[i]);

        if (value == NULL) {
            continue;
        }

        if (b.str.len == 0) {
            ngx_http_a2a_json_object(&b, NULL);
        }

        ngx_http_a2a_json_value(&b, keys[i], value);
        tools = i;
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
ngx_http_a2a_legacy_parts(ngx_http_a2a_reader_t *rd, json_t *object,
                          const char *key, ngx_http_a2a_message_t *message)
{
    size_t               i, n;
    json_t              *array;
    ngx_str_t            text;
    ngx_http_a2a_part_t *part;

    array = ngx_http_a2a_enter(rd, object, key, JSON_ARRAY);
    n = json_array_size(array);

    for (i = 0; i < n && !rd->failed; i++) {
        part = &message->parts[message->nparts];
        ngx_memzero(part, sizeof(ngx_http_a2a_part_t));

        ngx_http_a2a_legacy_part(rd, ngx_http_a2a_enter_element(rd, array, i),
                                 part);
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
ngx_http_a2a_legacy_part(ngx_http_a2a_reader_t *rd, json_t *value,
                         ngx_http_a2a_part_t *part)
{
    json_t *image;

    if (ngx_http_a2a_json_text(value, &part->value) || json_is_null(value)
        || (json_is_object(value) && json_object_size(value) == 0))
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
ngx_http_a2a_legacy_image(ngx_http_a2a_reader_t *rd, json_t *image,
                          ngx_http_a2a_part_t *part)
{
    u_char   *comma;
    ngx_str_t url, *type;

    if (json_is_object(image)) {
        image = ngx_http_a2a_member(image, "url");
    }

    if (!ngx_http_a2a_json_text(image, &url) || url.len == 0) {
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
