
/* Anthropic's Messages API.  Callers write their settings as for OpenAI's. */


#include "route/ngx_http_a2a_answer.h"
#include "route/ngx_http_a2a_chat.h"


static void
ngx_http_a2a_anthropic_image(ngx_http_a2a_buf_t *b, ngx_http_a2a_part_t *part)
{
    ngx_http_a2a_json_cstring(b, "type", "image");
    ngx_http_a2a_json_object(b, "source");

    if (part->kind == NGX_HTTP_A2A_PART_RAW) {
        ngx_http_a2a_json_cstring(b, "type", "base64");
        ngx_http_a2a_json_string(b, "media_type", &part->media_type);
        ngx_http_a2a_json_string(b, "data", &part->value);

    } else {
        ngx_http_a2a_json_cstring(b, "type", "url");
        ngx_http_a2a_json_string(b, "url", &part->value);
    }

    ngx_http_a2a_json_object_end(b);
}


static void
ngx_http_a2a_anthropic_tools(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat)
{
    size_t    i;
    json_t   *function, *schema, *choice;
    ngx_str_t mode;

    static ngx_str_t no_parameters = ngx_string("{\"type\":\"object\"}");

    ngx_http_a2a_json_array(b, "tools");

    for (i = 0; i < json_array_size(chat->tools); i++) {
        function = json_object_get(json_array_get(chat->tools, i), "function");
        schema = ngx_http_a2a_json_get(function, "parameters");

        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_chat_member(b, "name", function, "name");
        ngx_http_a2a_chat_member(b, "description", function, "description");

        if (schema) {
            ngx_http_a2a_json_value(b, "input_schema", schema);

        } else {
            ngx_http_a2a_json_raw(b, "input_schema", &no_parameters);
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);

    choice = ngx_http_a2a_setting(chat->input, "tool_choice");
    if (choice == NULL) {
        return;
    }

    if (!ngx_http_a2a_json_text(choice, &mode)) {
        ngx_str_set(&mode, "tool");

    } else if (ngx_http_a2a_is(&mode, "required")) {
        ngx_str_set(&mode, "any");
    }

    ngx_http_a2a_json_object(b, "tool_choice");
    ngx_http_a2a_json_string(b, "type", &mode);
    ngx_http_a2a_chat_member(b, "name", json_object_get(choice, "function"),
                             "name");
    ngx_http_a2a_json_object_end(b);
}


static void
ngx_http_a2a_anthropic_tool_use(ngx_http_a2a_buf_t *b, json_t *call)
{
    json_t   *function, *input;
    ngx_str_t arguments;

    function = json_object_get(call, "function");
    input = json_object_get(function, "arguments");

    if (ngx_http_a2a_json_text(input, &arguments)) {
        input = ngx_http_a2a_json_parse(b->pool, &arguments, NULL);
    }

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_cstring(b, "type", "tool_use");
    ngx_http_a2a_chat_member(b, "id", call, "id");
    ngx_http_a2a_chat_member(b, "name", function, "name");

    if (json_is_object(input)) {
        ngx_http_a2a_json_value(b, "input", input);

    } else {
        ngx_http_a2a_buf_literal(b, ",\"input\":{}");
    }

    ngx_http_a2a_json_object_end(b);
}


/* here tool calls and their results are blocks of the content */

static void
ngx_http_a2a_anthropic_content(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                               ngx_http_a2a_message_t *message, json_t *extras)
{
    size_t  i;
    json_t *calls;

    calls = json_object_get(extras, "tool_calls");

    if (ngx_http_a2a_json_get(extras, "tool_call_id")) {
        ngx_http_a2a_buf_literal(b, ",\"content\":[{\"type\":\"tool_result\"");
        ngx_http_a2a_chat_member(b, "tool_use_id", extras, "tool_call_id");
        ngx_http_a2a_chat_content(b, chat, message,
                                  ngx_http_a2a_anthropic_image);
        ngx_http_a2a_buf_literal(b, "}]");

    } else if (json_array_size(calls)) {
        ngx_http_a2a_json_array(b, "content");
        ngx_http_a2a_chat_blocks(b, message, ngx_http_a2a_anthropic_image);

        for (i = 0; i < json_array_size(calls); i++) {
            ngx_http_a2a_anthropic_tool_use(b, json_array_get(calls, i));
        }

        ngx_http_a2a_json_array_end(b);

    } else {
        ngx_http_a2a_chat_content(b, chat, message,
                                  ngx_http_a2a_anthropic_image);
    }
}


/* the API takes a schema; any other JSON can only be asked for in words */

static void
ngx_http_a2a_anthropic_instructions(ngx_http_a2a_buf_t  *b,
                                    ngx_http_a2a_chat_t *chat)
{
    json_t   *format, *schema;
    ngx_str_t type;

    static ngx_str_t json =
        ngx_string("Answer with one JSON object and nothing else.");

    format = ngx_http_a2a_chat_option(chat, NGX_HTTP_A2A_RESPONSE_FORMAT);
    schema =
        ngx_http_a2a_json_get(json_object_get(format, "json_schema"), "schema");

    (void) ngx_http_a2a_json_text(json_object_get(format, "type"), &type);

    ngx_http_a2a_chat_system(
        b, chat,
        schema == NULL && ngx_http_a2a_starts(&type, "json") ? &json : NULL,
        ",\"system\":\"", "\"");

    if (schema) {
        ngx_http_a2a_buf_literal(
            b, ",\"output_config\":{\"format\":{\"type\":\"json_schema\"");
        ngx_http_a2a_json_value(b, "schema", schema);
        ngx_http_a2a_buf_literal(b, "}}");
    }
}


void
ngx_http_a2a_anthropic_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat)
{
    json_t                 *value, *extras;
    ngx_uint_t              i;
    ngx_http_a2a_message_t *message;

    ngx_http_a2a_anthropic_instructions(b, chat);
    ngx_http_a2a_json_array(b, "messages");

    for (i = 0; i < chat->nmessages; i++) {
        message = &chat->messages[i];
        extras = ngx_http_a2a_chat_extras(b, chat, message);

        /* blank messages are refused; the last is left for the API to judge */

        if (ngx_http_a2a_is_system(message)
            || (i + 1 < chat->nmessages
                && ngx_http_a2a_message_is_blank(message)
                && !ngx_http_a2a_json_get(extras, "tool_call_id")
                && !json_array_size(json_object_get(extras, "tool_calls"))))
        {
            continue;
        }

        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_cstring(
            b, "role",
            ngx_http_a2a_is_assistant(message) ? "assistant" : "user");
        ngx_http_a2a_anthropic_content(b, chat, message, extras);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);

    value = ngx_http_a2a_chat_option(chat, NGX_HTTP_A2A_TEMPERATURE);

    if (value) {
        ngx_http_a2a_json_real(b, "temperature",
                               ngx_min(json_number_value(value), 1));
    }

    value = ngx_http_a2a_chat_option(chat, NGX_HTTP_A2A_STOP);

    if (json_is_string(value)) {
        ngx_http_a2a_json_array(b, "stop_sequences");
        ngx_http_a2a_json_value(b, NULL, value);
        ngx_http_a2a_json_array_end(b);

    } else if (value) {
        ngx_http_a2a_json_value(b, "stop_sequences", value);
    }

    if (chat->tools) {
        ngx_http_a2a_anthropic_tools(b, chat);
    }
}


/* "final" is false for message_start, whose count of output is a stand-in */

static void
ngx_http_a2a_anthropic_usage(ngx_http_a2a_answer_t *reply, json_t *usage,
                             ngx_uint_t final)
{
    int64_t input, written, read, output;

    input = ngx_http_a2a_answer_count(usage, "input_tokens");
    written = ngx_http_a2a_answer_count(usage, "cache_creation_input_tokens");
    read = ngx_http_a2a_answer_count(usage, "cache_read_input_tokens");
    output = ngx_http_a2a_answer_count(usage, "output_tokens");

    /* a later event may leave out the counts of the cache */

    reply->tokens.cache_write = ngx_max(reply->tokens.cache_write, written);
    reply->tokens.cache_read = ngx_max(reply->tokens.cache_read, read);

    if (input >= 0) {
        input += reply->tokens.cache_write + reply->tokens.cache_read;
        reply->tokens.input = ngx_max(reply->tokens.input, input);
    }

    if (final && output >= 0) {
        reply->tokens.output = output;
        reply->counted = 1;
    }
}


/* a content block, or a delta of one */

static ngx_int_t
ngx_http_a2a_anthropic_block(ngx_http_a2a_answer_t *reply, json_int_t index,
                             json_t *block, ngx_uint_t whole)
{
    json_t   *arguments;
    ngx_str_t type;

    (void) ngx_http_a2a_json_text(json_object_get(block, "type"), &type);

    if (ngx_http_a2a_is(&type, "tool_use")
        || ngx_http_a2a_is(&type, "input_json_delta"))
    {
        arguments = json_object_get(block, whole ? "input" : "partial_json");

        return ngx_http_a2a_answer_tool(
            reply, index, json_object_get(block, "id"),
            json_object_get(block, "name"), arguments);
    }

    ngx_http_a2a_answer_unseen(reply, json_object_get(block, "thinking"));

    return ngx_http_a2a_answer_text(reply, json_object_get(block, "text"), 0);
}


static void
ngx_http_a2a_anthropic_stop(ngx_http_a2a_answer_t *reply, json_t *object)
{
    ngx_http_a2a_answer_finish(reply, json_object_get(object, "stop_reason"));

    if (ngx_http_a2a_is(&reply->finish_reason, "refusal")) {
        ngx_http_a2a_answer_refusal(
            reply, json_object_get(json_object_get(object, "stop_details"),
                                   "explanation"));
    }
}


static ngx_int_t
ngx_http_a2a_anthropic_message(ngx_http_a2a_answer_t *reply, json_t *message,
                               ngx_uint_t whole)
{
    size_t  i;
    json_t *content;

    ngx_http_a2a_answer_name(reply, &reply->model,
                             json_object_get(message, "model"));
    ngx_http_a2a_anthropic_stop(reply, message);
    ngx_http_a2a_anthropic_usage(reply, json_object_get(message, "usage"),
                                 whole);

    content = json_object_get(message, "content");

    for (i = 0; i < json_array_size(content); i++) {
        if (ngx_http_a2a_anthropic_block(reply, i, json_array_get(content, i),
                                         1)
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    return json_is_array(content) || reply->finish_reason.len ? NGX_OK
                                                              : NGX_DECLINED;
}


ngx_int_t
ngx_http_a2a_anthropic_read(ngx_http_a2a_answer_t *reply, json_t *root)
{
    json_t   *delta;
    ngx_str_t type;

    (void) ngx_http_a2a_json_text(json_object_get(root, "type"), &type);

    delta = json_object_get(root, "delta");

    if (ngx_http_a2a_starts(&type, "content_block_")) {
        return ngx_http_a2a_anthropic_block(
            reply, json_integer_value(json_object_get(root, "index")),
            delta ? delta : json_object_get(root, "content_block"), 0);
    }

    if (ngx_http_a2a_json_get(root, "error")) {
        return ngx_http_a2a_answer_error(reply, root);
    }

    if (ngx_http_a2a_is(&type, "message_start")) {
        return ngx_http_a2a_anthropic_message(
            reply, json_object_get(root, "message"), 0);
    }

    if (ngx_http_a2a_is(&type, "message_delta")) {
        ngx_http_a2a_anthropic_stop(reply, delta);
        ngx_http_a2a_anthropic_usage(reply, json_object_get(root, "usage"), 1);

        return NGX_OK;
    }

    if (ngx_http_a2a_is(&type, "message_stop")) {
        reply->closed = 1;
        return NGX_OK;
    }

    return ngx_http_a2a_anthropic_message(reply, root, 1);
}
