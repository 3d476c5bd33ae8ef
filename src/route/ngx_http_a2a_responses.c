
/* OpenAI's Responses API.  Callers write their settings as for its chat API. */


#include "route/ngx_http_a2a_answer.h"
#include "route/ngx_http_a2a_chat.h"


static void
ngx_http_a2a_responses_image(ngx_http_a2a_buf_t *b, ngx_http_a2a_part_t *part)
{
    ngx_http_a2a_buf_literal(b, "\"type\":\"input_image\",\"detail\":\"auto\"");
    ngx_http_a2a_chat_image_url(b, "image_url", part);
}


static const ngx_http_a2a_blocks_t ngx_http_a2a_responses_blocks = {
    "input_text", ngx_http_a2a_responses_image
};


static void
ngx_http_a2a_responses_calls(ngx_http_a2a_buf_t *b, ngx_http_a2a_round_t *round)
{
    ngx_uint_t i;

    if (!ngx_http_a2a_is_blank(&round->text)) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_cstring(b, "role", "assistant");
        ngx_http_a2a_json_string(b, "content", &round->text);
        ngx_http_a2a_json_object_end(b);

        if (round->ncalls == 0) {
            ngx_http_a2a_chat_go_on(b);
        }
    }

    /* with an item's "id", the API would want the reasoning that led to it */

    for (i = 0; i < round->ncalls; i++) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_cstring(b, "type", "function_call");
        ngx_http_a2a_json_string(b, "call_id", &round->calls[i].sent_id);
        ngx_http_a2a_json_string(b, "name", &round->calls[i].plain_name);
        ngx_http_a2a_json_string(b, "arguments",
                                 &round->calls[i].plain_arguments);
        ngx_http_a2a_json_object_end(b);
    }
}


static void
ngx_http_a2a_responses_round(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                             ngx_http_a2a_round_t *round)
{
    ngx_uint_t i;

    if (round->exact) {
        ngx_http_a2a_chat_native(b, round);

    } else {
        ngx_http_a2a_responses_calls(b, round);
    }

    for (i = 0; i < round->ncalls; i++) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_cstring(b, "type", "function_call_output");
        ngx_http_a2a_json_string(b, "call_id", &round->calls[i].sent_id);
        ngx_http_a2a_chat_result(b, "output", &round->calls[i],
                                 ngx_http_a2a_chat_shows_images(chat, 1)
                                     ? &ngx_http_a2a_responses_blocks
                                     : NULL,
                                 1);
        ngx_http_a2a_json_object_end(b);
    }
}


/* an option whose "type" and inner object are one object in this API */

static void
ngx_http_a2a_responses_flatten(ngx_http_a2a_buf_t *b, const char *as,
                               ngx_http_a2a_span_t *option, const char *inner)
{
    ngx_str_t            name;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *object, *key;

    object =
        ngx_http_a2a_chat_scan(b, &scan, ngx_http_a2a_setting_json(option));

    ngx_http_a2a_json_object(b, as);
    ngx_http_a2a_json_span_member(b, "type", object, "type");

    object = ngx_http_a2a_span_member(object, inner);

    ngx_http_a2a_each_key (key, object) {
        if (ngx_http_a2a_span_text(key, &name)
            && !ngx_http_a2a_is(&name, "type")) {
            ngx_http_a2a_json_span_pair(b, key);
        }
    }

    ngx_http_a2a_json_object_end(b);
    ngx_http_a2a_scan_free(&scan);
}


static void
ngx_http_a2a_responses_options(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat)
{
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_chat_option(chat, NGX_HTTP_A2A_REASONING_EFFORT);

    if (value) {
        ngx_http_a2a_json_object(b, "reasoning");
        ngx_http_a2a_json_span(b, "effort", value);
        ngx_http_a2a_json_object_end(b);
    }

    value = ngx_http_a2a_chat_option(chat, NGX_HTTP_A2A_RESPONSE_FORMAT);

    if (value) {
        ngx_http_a2a_json_object(b, "text");
        ngx_http_a2a_responses_flatten(b, "format", value, "json_schema");
        ngx_http_a2a_json_object_end(b);
    }

    value = ngx_http_a2a_chat_option(chat, NGX_HTTP_A2A_TOOL_CHOICE);

    if (ngx_http_a2a_span_is(value, OBJECT)) {
        ngx_http_a2a_responses_flatten(b, "tool_choice", value, "function");

    } else if (value) {
        ngx_http_a2a_json_span(b, "tool_choice", value);
    }
}


void
ngx_http_a2a_responses_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                             ngx_str_t *words)
{
    ngx_uint_t          i, assistant;
    ngx_http_a2a_step_t step;

    ngx_http_a2a_chat_system(b, chat, words, ",\"instructions\":\"", "\"");
    ngx_http_a2a_json_array(b, "input");

    for (i = 0; i < chat->nsteps; i++) {
        step = ngx_http_a2a_chat_step(chat, i);

        if (step.round) {
            ngx_http_a2a_responses_round(b, chat, step.round);

        } else if (!ngx_http_a2a_is_system(step.message)) {
            assistant = ngx_http_a2a_is_assistant(step.message);

            ngx_http_a2a_json_object(b, NULL);
            ngx_http_a2a_json_cstring(b, "role",
                                      assistant ? "assistant" : "user");
            ngx_http_a2a_chat_content(
                b, "content", step.message,
                !assistant && ngx_http_a2a_chat_shows_images(chat, step.earlier)
                    ? &ngx_http_a2a_responses_blocks
                    : NULL);
            ngx_http_a2a_json_object_end(b);
        }
    }

    /* the provider keeps nothing, so reasoning comes to us and goes back */

    ngx_http_a2a_buf_literal(b, "],\"store\":false");

    if (ngx_http_a2a_chat_members(chat, NGX_HTTP_A2A_API_RESPONSES)
        & ngx_http_a2a_bit(INCLUDE))
    {
        ngx_http_a2a_buf_literal(
            b, ",\"include\":[\"reasoning.encrypted_content\"]");
    }

    if (chat->options) {
        ngx_http_a2a_responses_options(b, chat);
    }
}


static ngx_uint_t
ngx_http_a2a_responses_kind(ngx_http_a2a_span_t *item)
{
    ngx_str_t type;

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(item, "type"),
                                  &type);

    return ngx_http_a2a_is(&type, "function_call") ? NGX_HTTP_A2A_OUTPUT_CALL
           : ngx_http_a2a_is(&type, "message")     ? NGX_HTTP_A2A_OUTPUT_MESSAGE
           : ngx_http_a2a_is(&type, "reasoning") ? NGX_HTTP_A2A_OUTPUT_REASONING
                                                 : NGX_HTTP_A2A_OUTPUT_OTHER;
}


/* takes a whole item; its text and its tokens may have come as deltas */

static ngx_int_t
ngx_http_a2a_responses_item(ngx_http_a2a_answer_t *reply,
                            ngx_http_a2a_span_t   *item)
{
    int64_t              seen;
    ngx_int_t            rc;
    ngx_uint_t           kind, deltas;
    ngx_http_a2a_span_t *content, *part;

    kind = ngx_http_a2a_responses_kind(item);
    content = ngx_http_a2a_span_member(item, "content");
    seen = reply->seen_tokens;
    rc = NGX_OK;

    reply->nitems++;

    if (kind == NGX_HTTP_A2A_OUTPUT_CALL) {
        rc = ngx_http_a2a_answer_tool(
            reply, reply->nitems, ngx_http_a2a_span_member(item, "call_id"),
            ngx_http_a2a_span_member(item, "name"),
            ngx_http_a2a_span_member(item, "arguments"), NULL);

        if (reply->call_deltas) {
            reply->seen_tokens = seen;
        }

    } else if (kind == NGX_HTTP_A2A_OUTPUT_MESSAGE) {
        deltas = reply->deltas;
        reply->deltas = 0;

        for (part = deltas ? NULL : ngx_http_a2a_span_first(content);
             part && rc == NGX_OK; part = ngx_http_a2a_span_next(content, part))
        {
            ngx_http_a2a_answer_refusal(
                reply, ngx_http_a2a_span_member(part, "refusal"));
            rc = ngx_http_a2a_answer_text(
                reply, ngx_http_a2a_span_member(part, "text"), 0);
        }

    } else if (kind == NGX_HTTP_A2A_OUTPUT_REASONING
               && !ngx_http_a2a_span_get(item, "encrypted_content")
               && ngx_http_a2a_span_first(content) == NULL)
    {

        /* its id alone would refer to what the provider has not stored */

        reply->unreplayable = 1;
    }

    return rc == NGX_OK && reply->keeps
               ? ngx_http_a2a_answer_block(reply, reply->nitems, item, 0)
               : rc;
}


/* "status" is that of the stream's last event, or empty */

static ngx_int_t
ngx_http_a2a_responses_whole(ngx_http_a2a_answer_t *reply,
                             ngx_http_a2a_span_t *response, ngx_str_t status)
{
    ngx_str_t            reason;
    ngx_uint_t           before, *announced;
    ngx_http_a2a_span_t *output, *item;

    ngx_http_a2a_answer_name(reply, &reply->model,
                             ngx_http_a2a_span_member(response, "model"));
    ngx_http_a2a_openai_usage(reply,
                              ngx_http_a2a_span_member(response, "usage"));

    if (ngx_http_a2a_span_get(response, "error")) {
        return ngx_http_a2a_answer_error(reply, response);
    }

    output = ngx_http_a2a_span_member(response, "output");
    before = reply->nitems;

    /* a stream may leave out any kind of item, so positions do not match */

    ngx_http_a2a_each_element (item, output) {
        announced = &reply->announced[ngx_http_a2a_responses_kind(item)];

        if (*announced) {
            (*announced)--;

            /* what was kept is then not in the model's order */
            reply->unreplayable |= (reply->nitems != before);

        } else if (ngx_http_a2a_responses_item(reply, item) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    if (status.len == 0 || ngx_http_a2a_is(&status, "completed")) {
        (void) ngx_http_a2a_span_text(
            ngx_http_a2a_span_member(response, "status"), &status);
    }

    (void) ngx_http_a2a_span_text(
        ngx_http_a2a_span_member(
            ngx_http_a2a_span_member(response, "incomplete_details"), "reason"),
        &reason);

    /* callers get the chat API's reasons */

    if (ngx_http_a2a_is(&reason, "content_filter")) {
        ngx_str_set(&reply->finish_reason, "content_filter");

    } else if (ngx_http_a2a_is(&status, "incomplete")) {
        ngx_str_set(&reply->finish_reason, "length");

    } else if (status.len == 0 || ngx_http_a2a_is(&status, "completed")) {
        ngx_str_set(&reply->finish_reason, "stop");

    } else {
        ngx_str_set(&reply->finish_reason, "failed");
    }

    return ngx_http_a2a_span_is(output, ARRAY) || status.len ? NGX_OK
                                                             : NGX_DECLINED;
}


ngx_int_t
ngx_http_a2a_responses_read(ngx_http_a2a_answer_t *reply,
                            ngx_http_a2a_span_t   *root)
{
    ngx_str_t            type;
    ngx_http_a2a_span_t *delta, *item;

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(root, "type"),
                                  &type);

    if (ngx_http_a2a_is(&type, "error")) {
        return ngx_http_a2a_answer_error(reply, root);
    }

    if (!ngx_http_a2a_take(&type, "response.")) {
        return reply->streamed && !ngx_http_a2a_span_get(root, "error")
                   ? NGX_DECLINED
                   : ngx_http_a2a_responses_whole(reply, root,
                                                  (ngx_str_t) ngx_null_string);
    }

    delta = ngx_http_a2a_span_member(root, "delta");

    if (ngx_http_a2a_is(&type, "output_text.delta")) {
        reply->deltas = 1;
        return ngx_http_a2a_answer_text(reply, delta, 0);
    }

    if (ngx_http_a2a_is(&type, "refusal.delta")) {
        reply->deltas = 1;
        ngx_http_a2a_answer_refusal(reply, delta);
        return NGX_OK;
    }

    if (ngx_http_a2a_is(&type, "output_item.done")) {
        item = ngx_http_a2a_span_member(root, "item");
        reply->announced[ngx_http_a2a_responses_kind(item)]++;

        return ngx_http_a2a_responses_item(reply, item);
    }

    if (ngx_http_a2a_is(&type, "completed")
        || ngx_http_a2a_is(&type, "incomplete")
        || ngx_http_a2a_is(&type, "failed"))
    {
        reply->closed = 1;
        return ngx_http_a2a_responses_whole(
            reply, ngx_http_a2a_span_member(root, "response"), type);
    }

    reply->call_deltas |=
        ngx_http_a2a_is(&type, "function_call_arguments.delta");

    ngx_http_a2a_answer_unseen(reply, delta);

    return NGX_OK;
}
