
/* OpenAI's chat completions, as it and its many imitators speak them. */


#include "route/ngx_http_a2a_answer.h"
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
    ngx_uint_t              i, merged;
    ngx_http_a2a_message_t *message;

    ngx_http_a2a_json_array(b, "messages");

    /* many chat templates take one system message, and only as the first */

    merged = (chat->prompt.len != 0);

    for (i = 1; i < chat->nmessages; i++) {
        merged |= ngx_http_a2a_is_system(&chat->messages[i]);
    }

    if (merged) {
        ngx_http_a2a_chat_system(b, chat, NULL,
                                 "{\"role\":\"system\",\"content\":\"", "\"}");
    }

    for (i = 0; i < chat->nmessages; i++) {
        message = &chat->messages[i];

        if (merged && ngx_http_a2a_is_system(message)) {
            continue;
        }

        ngx_http_a2a_json_object(b, NULL);

        if (message->from_agent || message->chat_role.len == 0) {
            ngx_http_a2a_json_cstring(
                b, "role", message->from_agent ? "assistant" : "user");

        } else {
            ngx_http_a2a_json_string(b, "role", &message->chat_role);
        }

        ngx_http_a2a_chat_content(b, chat, message, ngx_http_a2a_openai_image);

        extras = ngx_http_a2a_chat_extras(b, chat, message);

        if (extras) {
            ngx_http_a2a_chat_member(b, "name", extras, "name");
            ngx_http_a2a_chat_member(b, "tool_calls", extras, "tool_calls");
            ngx_http_a2a_chat_member(b, "tool_call_id", extras, "tool_call_id");
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);

    if (chat->input->stream
        && !(chat->omitted & ngx_http_a2a_bit(STREAM_OPTIONS))) {
        ngx_http_a2a_buf_literal(
            b, ",\"stream_options\":{\"include_usage\":true}");
    }
}


static ngx_http_a2a_money_t
ngx_http_a2a_openai_money(json_t *value)
{
    ngx_str_t text;

    if (json_is_object(value)) {
        value = json_object_get(value, "total_cost");
    }

    if (json_is_number(value)) {
        return ngx_http_a2a_money_from(json_number_value(value));
    }

    return ngx_http_a2a_json_text(value, &text)
               ? ngx_http_a2a_money_parse(&text)
               : NGX_HTTP_A2A_UNKNOWN;
}


static void
ngx_http_a2a_openai_cost(ngx_http_a2a_answer_t *reply, json_t *object)
{
    json_t              *value;
    ngx_http_a2a_money_t cost, upstream;

    value = json_object_get(object, "cost");
    if (value == NULL) {
        return;
    }

    cost = ngx_http_a2a_openai_money(value);

    /* with the account's own key for the provider, "cost" is only a fee */

    if (json_is_true(json_object_get(object, "is_byok"))) {
        upstream = ngx_http_a2a_openai_money(
            json_object_get(json_object_get(object, "cost_details"),
                            "upstream_inference_cost"));

        cost = upstream < 0 ? upstream : upstream + ngx_max(cost, 0);
    }

    if (cost >= 0) {
        reply->cost = cost;
        reply->counted = 1;
    }
}


/* each count goes by several names, of which a reply may use more than one */

static void
ngx_http_a2a_openai_cached(ngx_http_a2a_tokens_t *tokens, json_t *usage)
{
    json_t    *details;
    int64_t    n, *count;
    ngx_uint_t i;

    static const struct {
        const char *name;
        ngx_uint_t  in_details;
        ngx_uint_t  written;
    } names[] = {
        { "cached_tokens", 1, 0 },
        { "cache_write_tokens", 1, 1 },
        { "prompt_cache_hit_tokens", 0, 0 },
        { "cache_read_input_tokens", 0, 0 },
        { "cache_creation_input_tokens", 0, 1 },
    };

    details = json_object_get(usage, "prompt_tokens_details");

    for (i = 0; i < sizeof(names) / sizeof(names[0]); i++) {
        n = ngx_http_a2a_answer_count(names[i].in_details ? details : usage,
                                      names[i].name);

        count = names[i].written ? &tokens->cache_write : &tokens->cache_read;
        *count = ngx_max(*count, n);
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

    reply->counted = 1;

    input = ngx_http_a2a_answer_count(usage, "prompt_tokens");
    output = ngx_http_a2a_answer_count(usage, "completion_tokens");
    total = ngx_http_a2a_answer_count(usage, "total_tokens");

    /* Gemini leaves thinking out of the output, but not out of the total */

    if (input >= 0 && total >= input) {
        output = ngx_max(output, total - input);
    }

    /* every prompt has tokens, so zeros mean that they were not counted */

    if (input > 0) {
        reply->tokens.input = input;
    }

    if (output > 0 || (output == 0 && input > 0)) {
        reply->tokens.output = output;
    }

    /* most have the three counts alone */

    if (json_object_size(usage) > 3 || total < 0) {
        reply->estimated = json_is_true(json_object_get(usage, "estimated"));

        ngx_http_a2a_openai_cached(&reply->tokens, usage);
        ngx_http_a2a_openai_cost(reply, usage);
    }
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


/* the items of "content" or "images" */

static ngx_int_t
ngx_http_a2a_openai_parts(ngx_http_a2a_answer_t *reply, json_t *parts)
{
    size_t  i;
    json_t *part, *image;

    for (i = 0; i < json_array_size(parts); i++) {
        part = json_array_get(parts, i);
        image = json_object_get(part, "image_url");

        ngx_http_a2a_answer_unseen(
            reply,
            json_object_get(
                json_array_get(json_object_get(part, "thinking"), 0), "text"));

        if (ngx_http_a2a_answer_text(reply, json_object_get(part, "text"), 0)
                != NGX_OK
            || ngx_http_a2a_answer_image(
                   reply, json_is_object(image) ? json_object_get(image, "url")
                                                : image)
                   != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


/*
 * How much of a streamed message's text has come before: some servers end with
 * the whole answer, and some send all of it so far each time.
 */

static size_t
ngx_http_a2a_openai_repeated(ngx_http_a2a_answer_t *reply, json_t *content)
{
    uint32_t  crc;
    ngx_str_t text;

    (void) ngx_http_a2a_json_text(content, &text);

    if (text.len > reply->text_bytes
        || (text.len == reply->text_bytes && reply->finish_reason.len))
    {
        crc = 0;
        ngx_crc32_update(&crc, text.data, reply->text_bytes);

        if (crc == reply->text_crc) {
            return reply->text_bytes;
        }
    }

    return reply->deltas ? text.len : 0;
}


/* a message or a delta; a "recap" repeats the deltas, and may add to them */

static ngx_int_t
ngx_http_a2a_openai_message(ngx_http_a2a_answer_t *reply, json_t *message,
                            size_t repeated, ngx_uint_t recap)
{
    json_t *content, *reasoning;

    content = json_object_get(message, "content");

    if (ngx_http_a2a_answer_text(reply, content, repeated) != NGX_OK) {
        return NGX_ERROR;
    }

    /* nearly every chunk of a stream ends here */

    if (json_is_string(content) && json_object_size(message) == 1) {
        return NGX_OK;
    }

    if (!recap) {
        reasoning = ngx_http_a2a_json_get(message, "reasoning");

        ngx_http_a2a_answer_unseen(
            reply, reasoning ? reasoning
                             : json_object_get(message, "reasoning_content"));
    }

    if (!(recap && reply->refusal.str.len)) {
        ngx_http_a2a_answer_refusal(reply, json_object_get(message, "refusal"));
    }

    if (!(recap && (reply->text_bytes || reply->images))
        && ngx_http_a2a_openai_parts(reply, content) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (!(recap && reply->images)
        && ngx_http_a2a_openai_parts(reply, json_object_get(message, "images"))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return recap && reply->tool_calls
               ? NGX_OK
               : ngx_http_a2a_openai_tools(
                   reply, json_object_get(message, "tool_calls"));
}


/* NGX_DECLINED if it has neither a message nor an end */

static ngx_int_t
ngx_http_a2a_openai_choice(ngx_http_a2a_answer_t *reply, json_t *choice)
{
    size_t  before;
    json_t *delta, *message;

    delta = json_object_get(choice, "delta");
    message = json_object_get(choice, "message");

    if (json_is_object(delta)) {
        before = reply->text_bytes;
        reply->deltas = 1;

        if (ngx_http_a2a_openai_message(reply, delta, 0, 0) != NGX_OK) {
            return NGX_ERROR;
        }

        /* an answer that goes on had not finished */

        if (reply->text_bytes != before) {
            reply->finish_reason.len = 0;
        }
    }

    ngx_http_a2a_answer_finish(reply, json_object_get(choice, "finish_reason"));

    if (json_is_object(message)) {
        return ngx_http_a2a_openai_message(
            reply, message,
            ngx_http_a2a_openai_repeated(reply,
                                         json_object_get(message, "content")),
            reply->deltas);
    }

    return json_is_object(delta) || reply->finish_reason.len ? NGX_OK
                                                             : NGX_DECLINED;
}


/* what OpenRouter, Groq and gateways add; returns Groq's object, if any */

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

    return groq;
}


ngx_int_t
ngx_http_a2a_openai_read(ngx_http_a2a_answer_t *reply, json_t *root)
{
    size_t    progress;
    json_t   *groq, *choice;
    ngx_int_t rc;
    ngx_str_t object;

    groq = ngx_http_a2a_openai_extras(reply, root);
    ngx_http_a2a_openai_usage(reply, json_object_get(root, "usage"));

    choice = json_array_get(json_object_get(root, "choices"), 0);

    if (ngx_http_a2a_json_get(root, "error")
        || (choice == NULL
            && ngx_http_a2a_json_text(json_object_get(root, "object"), &object)
            && ngx_http_a2a_is(&object, "error")))
    {
        return ngx_http_a2a_answer_error(reply, root);
    }

    if (ngx_http_a2a_json_get(groq, "error")) {
        return ngx_http_a2a_answer_error(reply, groq);
    }

    if (ngx_http_a2a_json_get(choice, "error")) {
        return ngx_http_a2a_answer_error(reply, choice);
    }

    progress = ngx_http_a2a_answer_progress(reply);

    rc = ngx_http_a2a_openai_choice(reply, choice);

    /* some servers send running totals, which say nothing of what follows */

    if (reply->streamed && ngx_http_a2a_answer_progress(reply) != progress
        && reply->finish_reason.len == 0)
    {
        reply->counted = 0;
    }

    /* a chunk that only keeps the stream alive may name a stand-in */

    if (reply->model.len == 0
        && (!reply->streamed || ngx_http_a2a_answer_progress(reply)
            || reply->finish_reason.len))
    {
        ngx_http_a2a_answer_name(reply, &reply->model,
                                 json_object_get(root, "model"));
    }

    return rc;
}
