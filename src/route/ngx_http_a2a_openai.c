
/* OpenAI's chat completions, as it and its many imitators speak them. */


#include "route/ngx_http_a2a_chat.h"


static void
ngx_http_a2a_openai_image(ngx_http_a2a_buf_t *b, ngx_http_a2a_part_t *part)
{
    ngx_http_a2a_buf_literal(
        b, "\"type\":\"image_url\",\"image_url\":{\"url\":\"");

    if (part->kind == NGX_HTTP_A2A_PART_RAW) {
        ngx_http_a2a_buf_literal(b, "data:");
        ngx_http_a2a_json_escape(b, &part->media_type);
        ngx_http_a2a_buf_literal(b, ";base64,");
    }

    ngx_http_a2a_json_escape(b, &part->value);
    ngx_http_a2a_buf_literal(b, "\"}");
}


void
ngx_http_a2a_openai_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat)
{
    json_t                 *extras;
    ngx_uint_t              i;
    ngx_http_a2a_message_t *message;

    ngx_http_a2a_json_array(b, "messages");

    if (chat->prompt.len) {
        ngx_http_a2a_buf_literal(b, "{\"role\":\"system\"");
        ngx_http_a2a_json_string(b, "content", &chat->prompt);
        ngx_http_a2a_json_object_end(b);
    }

    for (i = 0; i < chat->nmessages; i++) {
        message = &chat->messages[i];

        ngx_http_a2a_json_object(b, NULL);

        if (message->from_agent || message->chat_role.len == 0) {
            ngx_http_a2a_json_cstring(
                b, "role", message->from_agent ? "assistant" : "user");

        } else {
            ngx_http_a2a_json_string(b, "role", &message->chat_role);
        }

        ngx_http_a2a_chat_content(b, message, ngx_http_a2a_openai_image);

        extras = ngx_http_a2a_chat_extras(b, chat, message);

        if (extras) {
            ngx_http_a2a_chat_member(b, "name", extras, "name");
            ngx_http_a2a_chat_member(b, "tool_calls", extras, "tool_calls");
            ngx_http_a2a_chat_member(b, "tool_call_id", extras, "tool_call_id");
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);

    if (chat->input->stream) {
        ngx_http_a2a_buf_literal(
            b, ",\"stream_options\":{\"include_usage\":true}");
    }
}


static void
ngx_http_a2a_openai_cost(ngx_http_a2a_answer_t *reply, json_t *object)
{
    json_t *cost;

    cost = json_object_get(object, "cost");

    if (json_is_number(cost)) {
        reply->cost = ngx_http_a2a_money_from(json_number_value(cost));
    }
}


/* some servers repeat the running totals on every chunk: the last one holds */

static void
ngx_http_a2a_openai_usage(ngx_http_a2a_answer_t *reply, json_t *usage)
{
    int64_t input, output, total;

    if (!json_is_object(usage)) {
        return;
    }

    input = ngx_http_a2a_answer_count(usage, "prompt_tokens");
    output = ngx_http_a2a_answer_count(usage, "completion_tokens");
    total = ngx_http_a2a_answer_count(usage, "total_tokens");

    /* Gemini leaves thinking out of the output, but not out of the total */

    if (input >= 0 && total >= input) {
        output = ngx_max(output, total - input);
    }

    /* no prompt has no tokens: zeros are what a server says for "not counted"
     */

    if (input > 0) {
        reply->input_tokens = input;
    }

    if (output > 0 || (output == 0 && input > 0)) {
        reply->output_tokens = output;
    }

    ngx_http_a2a_openai_cost(reply, usage);
}


static ngx_int_t
ngx_http_a2a_openai_tools(ngx_http_a2a_answer_t *reply, json_t *calls)
{
    size_t  i;
    json_t *call, *index, *function;

    for (i = 0; i < json_array_size(calls); i++) {
        call = json_array_get(calls, i);
        index = json_object_get(call, "index");
        function = json_object_get(call, "function");

        if (ngx_http_a2a_answer_tool(
                reply, index ? json_integer_value(index) : (json_int_t) i,
                json_object_get(call, "id"), json_object_get(function, "name"),
                json_object_get(function, "arguments"))
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


/* a whole message, or a delta of one */

static ngx_int_t
ngx_http_a2a_openai_message(ngx_http_a2a_answer_t *reply, json_t *message)
{
    size_t  i;
    json_t *content, *reasoning;

    content = json_object_get(message, "content");

    if (ngx_http_a2a_answer_text(reply, content) != NGX_OK) {
        return NGX_ERROR;
    }

    /* nearly every chunk of a stream ends here */

    if (json_is_string(content) && json_object_size(message) == 1) {
        return NGX_OK;
    }

    for (i = 0; i < json_array_size(content); i++) {
        if (ngx_http_a2a_answer_text(
                reply, json_object_get(json_array_get(content, i), "text"))
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    reasoning = ngx_http_a2a_json_get(message, "reasoning");

    ngx_http_a2a_answer_unseen(
        reply,
        reasoning ? reasoning : json_object_get(message, "reasoning_content"));

    if (ngx_http_a2a_answer_text(reply, json_object_get(message, "refusal"))
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_openai_tools(reply,
                                     json_object_get(message, "tool_calls"));
}


/* what OpenRouter, Groq and gateways add; returns Groq's error, if any */

static json_t *
ngx_http_a2a_openai_extras(ngx_http_a2a_answer_t *reply, json_t *root)
{
    json_t *groq, *fallbacks;

    ngx_http_a2a_answer_name(reply, &reply->provider,
                             json_object_get(root, "provider"));
    ngx_http_a2a_answer_name(reply, &reply->combo,
                             json_object_get(root, "combo"));
    ngx_http_a2a_openai_cost(reply, root);

    fallbacks = json_object_get(root, "fallbacksTriggered");

    if (fallbacks) {
        reply->fallbacks =
            json_is_true(fallbacks) ? 1 : json_integer_value(fallbacks);
    }

    groq = json_object_get(root, "x_groq");

    ngx_http_a2a_openai_usage(reply, json_object_get(groq, "usage"));

    return ngx_http_a2a_json_get(groq, "error");
}


ngx_int_t
ngx_http_a2a_openai_read(ngx_http_a2a_answer_t *reply, json_t *root)
{
    json_t *choice, *message, *error, *other;

    ngx_http_a2a_answer_name(reply, &reply->model,
                             json_object_get(root, "model"));

    other = ngx_http_a2a_openai_extras(reply, root);
    ngx_http_a2a_openai_usage(reply, json_object_get(root, "usage"));

    choice = json_array_get(json_object_get(root, "choices"), 0);

    error = ngx_http_a2a_json_get(root, "error");

    if (error == NULL) {
        error = other ? other : ngx_http_a2a_json_get(choice, "error");
    }

    if (error) {
        return ngx_http_a2a_answer_error(reply, error);
    }

    ngx_http_a2a_answer_name(reply, &reply->finish_reason,
                             json_object_get(choice, "finish_reason"));

    if (ngx_http_a2a_is(&reply->finish_reason, "error")) {
        return ngx_http_a2a_answer_error(reply, NULL);
    }

    message = ngx_http_a2a_json_get(choice, "delta");

    if (message == NULL) {
        message = json_object_get(choice, "message");
    }

    if (!json_is_object(message)) {
        return NGX_DECLINED;
    }

    return ngx_http_a2a_openai_message(reply, message);
}
