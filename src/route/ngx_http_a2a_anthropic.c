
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


static const ngx_http_a2a_blocks_t ngx_http_a2a_anthropic_blocks = {
    "text", ngx_http_a2a_anthropic_image
};


static void
ngx_http_a2a_anthropic_tool_choice(ngx_http_a2a_buf_t  *b,
                                   ngx_http_a2a_chat_t *chat)
{
    ngx_str_t            mode;
    ngx_uint_t           serial;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *choice;

    choice = ngx_http_a2a_chat_option(chat, NGX_HTTP_A2A_TOOL_CHOICE);
    serial = ngx_http_a2a_span_is(
        ngx_http_a2a_chat_option(chat, NGX_HTTP_A2A_PARALLEL_TOOL_CALLS),
        FALSE);

    if (choice == NULL && !serial) {
        return;
    }

    if (choice == NULL) {
        ngx_str_set(&mode, "auto");

    } else if (!ngx_http_a2a_span_text(choice, &mode)) {
        ngx_str_set(&mode, "tool");

    } else if (ngx_http_a2a_is(&mode, "required")) {
        ngx_str_set(&mode, "any");
    }

    ngx_http_a2a_json_object(b, "tool_choice");
    ngx_http_a2a_json_string(b, "type", &mode);
    ngx_http_a2a_json_span_member(
        b, "name",
        ngx_http_a2a_span_member(
            ngx_http_a2a_chat_scan(b, &scan, ngx_http_a2a_setting_json(choice)),
            "function"),
        "name");
    ngx_http_a2a_scan_free(&scan);

    if (serial && !ngx_http_a2a_is(&mode, "none")) {
        ngx_http_a2a_json_bool(b, "disable_parallel_tool_use", 1);
    }

    ngx_http_a2a_json_object_end(b);
}


static void
ngx_http_a2a_anthropic_calls(ngx_http_a2a_buf_t *b, ngx_http_a2a_round_t *round)
{
    ngx_uint_t i;

    if (!ngx_http_a2a_is_blank(&round->text)) {
        ngx_http_a2a_buf_literal(b, "{\"type\":\"text\"");
        ngx_http_a2a_json_string(b, "text", &round->text);
        ngx_http_a2a_json_object_end(b);
    }

    for (i = 0; i < round->ncalls; i++) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_cstring(b, "type", "tool_use");
        ngx_http_a2a_json_string(b, "id", &round->calls[i].sent_id);
        ngx_http_a2a_json_string(b, "name", &round->calls[i].plain_name);
        ngx_http_a2a_json_raw(b, "input", &round->calls[i].plain_arguments);
        ngx_http_a2a_json_object_end(b);
    }
}


/* here tool calls and their results are blocks of the content */

static void
ngx_http_a2a_anthropic_round(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                             ngx_http_a2a_round_t *round)
{
    ngx_uint_t               i;
    ngx_http_a2a_tool_use_t *call;

    if (!round->exact && round->ncalls == 0
        && ngx_http_a2a_is_blank(&round->text)) {
        return;
    }

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_buf_literal(b, "\"role\":\"assistant\",\"content\":[");

    if (round->exact) {
        ngx_http_a2a_chat_native(b, round);

    } else {
        ngx_http_a2a_anthropic_calls(b, round);
    }

    ngx_http_a2a_buf_literal(b, "]}");

    if (round->ncalls == 0) {
        if (!round->exact) {
            ngx_http_a2a_chat_go_on(b);
        }

        return;
    }

    ngx_http_a2a_buf_literal(b, ",{\"role\":\"user\",\"content\":[");

    for (i = 0; i < round->ncalls; i++) {
        call = &round->calls[i];

        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_cstring(b, "type", "tool_result");
        ngx_http_a2a_json_string(b, "tool_use_id", &call->sent_id);
        ngx_http_a2a_chat_result(b, "content", call,
                                 ngx_http_a2a_chat_shows_images(chat, 1)
                                     ? &ngx_http_a2a_anthropic_blocks
                                     : NULL,
                                 0);

        if (call->is_error) {
            ngx_http_a2a_json_bool(b, "is_error", 1);
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_buf_literal(b, "]}");
}


/* the API takes a schema; any other JSON can only be asked for in words */

static void
ngx_http_a2a_anthropic_instructions(ngx_http_a2a_buf_t  *b,
                                    ngx_http_a2a_chat_t *chat, ngx_str_t *words)
{
    ngx_http_a2a_span_t *format, *schema;
    ngx_http_a2a_scan_t  scan;
    ngx_str_t            type;

    static ngx_str_t json =
        ngx_string("Answer with one JSON object and nothing else.");

    format = ngx_http_a2a_chat_scan(
        b, &scan,
        ngx_http_a2a_setting_json(
            ngx_http_a2a_chat_option(chat, NGX_HTTP_A2A_RESPONSE_FORMAT)));
    schema = ngx_http_a2a_span_get(
        ngx_http_a2a_span_member(format, "json_schema"), "schema");

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(format, "type"),
                                  &type);

    ngx_http_a2a_chat_system(
        b, chat,
        schema == NULL && ngx_http_a2a_starts(&type, "json") ? &json : words,
        ",\"system\":\"", "\"");

    if (schema) {
        ngx_http_a2a_buf_literal(
            b, ",\"output_config\":{\"format\":{\"type\":\"json_schema\"");
        ngx_http_a2a_json_span(b, "schema", schema);
        ngx_http_a2a_buf_literal(b, "}}");
    }

    ngx_http_a2a_scan_free(&scan);
}


void
ngx_http_a2a_anthropic_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                             ngx_str_t *words)
{
    ngx_uint_t           i;
    ngx_http_a2a_span_t *value;
    ngx_http_a2a_step_t  step;

    ngx_http_a2a_anthropic_instructions(b, chat, words);
    ngx_http_a2a_json_array(b, "messages");

    for (i = 0; i < chat->nsteps; i++) {
        step = ngx_http_a2a_chat_step(chat, i);

        if (step.round) {
            ngx_http_a2a_anthropic_round(b, chat, step.round);
            continue;
        }

        /* blank messages are refused; the last is left for the API to judge */

        if (ngx_http_a2a_is_system(step.message)
            || (i + 1 < chat->nsteps
                && ngx_http_a2a_message_is_blank(step.message)))
        {
            continue;
        }

        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_cstring(
            b, "role",
            ngx_http_a2a_is_assistant(step.message) ? "assistant" : "user");
        ngx_http_a2a_chat_content(
            b, "content", step.message,
            ngx_http_a2a_chat_shows_images(chat, step.earlier)
                ? &ngx_http_a2a_anthropic_blocks
                : NULL);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);

    value = ngx_http_a2a_chat_option(chat, NGX_HTTP_A2A_TEMPERATURE);

    if (value) {
        ngx_http_a2a_json_real(b, "temperature",
                               ngx_min(ngx_http_a2a_span_number(value), 1));
    }

    value = ngx_http_a2a_chat_option(chat, NGX_HTTP_A2A_STOP);

    if (ngx_http_a2a_span_is(value, STRING)) {
        ngx_http_a2a_json_array(b, "stop_sequences");
        ngx_http_a2a_json_span(b, NULL, value);
        ngx_http_a2a_json_array_end(b);

    } else if (value) {
        ngx_http_a2a_json_span(b, "stop_sequences", value);
    }

    if (chat->tools) {
        ngx_http_a2a_anthropic_tool_choice(b, chat);
    }
}


/* "final" is false for message_start, whose count of output is not yet real */

static void
ngx_http_a2a_anthropic_usage(ngx_http_a2a_answer_t *reply,
                             ngx_http_a2a_span_t *usage, ngx_uint_t final)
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
ngx_http_a2a_anthropic_block(ngx_http_a2a_answer_t *reply, int64_t index,
                             ngx_http_a2a_span_t *block, ngx_uint_t whole)
{
    ngx_http_a2a_span_t *arguments;
    ngx_str_t            type;

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(block, "type"),
                                  &type);

    if (reply->keeps
        && ngx_http_a2a_answer_block(reply, index, block,
                                     ngx_http_a2a_contains(&type, "_delta"))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (ngx_http_a2a_is(&type, "tool_use")
        || ngx_http_a2a_is(&type, "input_json_delta"))
    {
        arguments = ngx_http_a2a_span_member(block, "input");

        /*
         * a stream's call begins with an empty object, which is no part of it
         */

        if (!whole && ngx_http_a2a_span_first_key(arguments) == NULL) {
            arguments = ngx_http_a2a_span_member(block, "partial_json");
        }

        return ngx_http_a2a_answer_tool(
            reply, index, ngx_http_a2a_span_member(block, "id"),
            ngx_http_a2a_span_member(block, "name"), arguments, NULL);
    }

    ngx_http_a2a_answer_unseen(reply,
                               ngx_http_a2a_span_member(block, "thinking"));

    return ngx_http_a2a_answer_text(reply,
                                    ngx_http_a2a_span_member(block, "text"), 0);
}


static void
ngx_http_a2a_anthropic_stop(ngx_http_a2a_answer_t *reply,
                            ngx_http_a2a_span_t   *object)
{
    ngx_http_a2a_answer_finish(reply,
                               ngx_http_a2a_span_member(object, "stop_reason"));

    if (ngx_http_a2a_is(&reply->finish_reason, "refusal")) {
        ngx_http_a2a_answer_refusal(
            reply, ngx_http_a2a_span_member(
                       ngx_http_a2a_span_member(object, "stop_details"),
                       "explanation"));
    }
}


static ngx_int_t
ngx_http_a2a_anthropic_message(ngx_http_a2a_answer_t *reply,
                               ngx_http_a2a_span_t *message, ngx_uint_t whole)
{
    int64_t              i = 0;
    ngx_http_a2a_span_t *content, *block;

    ngx_http_a2a_answer_name(reply, &reply->model,
                             ngx_http_a2a_span_member(message, "model"));
    ngx_http_a2a_anthropic_stop(reply, message);
    ngx_http_a2a_anthropic_usage(
        reply, ngx_http_a2a_span_member(message, "usage"), whole);

    content = ngx_http_a2a_span_member(message, "content");

    ngx_http_a2a_each_element (block, content) {
        if (ngx_http_a2a_anthropic_block(reply, i++, block, 1) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return ngx_http_a2a_span_is(content, ARRAY) || reply->finish_reason.len
               ? NGX_OK
               : NGX_DECLINED;
}


ngx_int_t
ngx_http_a2a_anthropic_read(ngx_http_a2a_answer_t *reply,
                            ngx_http_a2a_span_t   *root)
{
    ngx_http_a2a_span_t *delta;
    ngx_str_t            type;

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(root, "type"),
                                  &type);

    delta = ngx_http_a2a_span_member(root, "delta");

    if (ngx_http_a2a_starts(&type, "content_block_")) {
        return ngx_http_a2a_anthropic_block(
            reply,
            ngx_http_a2a_span_integer(ngx_http_a2a_span_member(root, "index")),
            delta ? delta : ngx_http_a2a_span_member(root, "content_block"), 0);
    }

    if (ngx_http_a2a_span_get(root, "error")) {
        return ngx_http_a2a_answer_error(reply, root);
    }

    if (ngx_http_a2a_is(&type, "message_start")) {
        return ngx_http_a2a_anthropic_message(
            reply, ngx_http_a2a_span_member(root, "message"), 0);
    }

    if (ngx_http_a2a_is(&type, "message_delta")) {
        ngx_http_a2a_anthropic_stop(reply, delta);
        ngx_http_a2a_anthropic_usage(
            reply, ngx_http_a2a_span_member(root, "usage"), 1);

        return NGX_OK;
    }

    if (ngx_http_a2a_is(&type, "message_stop")) {
        reply->closed = 1;
        return NGX_OK;
    }

    return ngx_http_a2a_anthropic_message(reply, root, 1);
}
