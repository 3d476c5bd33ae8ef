
/*
 * A request for OpenAI's chat completions, as its many imitators take it too.
 */


#include "route/ngx_http_a2a_chat.h"


/* Gemini's stand-in for the signature of a call that another model made */
#define NGX_HTTP_A2A_NO_SIGNATURE "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="


static void
ngx_http_a2a_openai_image(ngx_http_a2a_buf_t *b, ngx_http_a2a_part_t *part)
{
    ngx_http_a2a_buf_literal(b, "\"type\":\"image_url\",\"image_url\":{");
    ngx_http_a2a_chat_image_url(b, "url", part);
    ngx_http_a2a_json_object_end(b);
}


static const ngx_http_a2a_blocks_t ngx_http_a2a_openai_blocks = {
    "text", ngx_http_a2a_openai_image
};

static const char *const ngx_http_a2a_name_member[] = { "name", NULL };


/* copies a compact object's members that are among the names, or are not */

static void
ngx_http_a2a_openai_copy(ngx_http_a2a_buf_t *b, ngx_str_t object,
                         const char *const *names, ngx_uint_t among)
{
    size_t             len;
    ngx_str_t          member;
    const char *const *name;

    while (ngx_http_a2a_json_next_member(&object, &member)) {
        for (name = names; *name; name++) {
            len = ngx_strlen(*name);

            if (member.len > len + 2 && member.data[len + 1] == '"'
                && ngx_memcmp(member.data + 1, *name, len) == 0)
            {
                break;
            }
        }

        if ((*name != NULL) == among
            && !(member.len > 5
                 && ngx_memcmp(member.data + member.len - 5, ":null", 5) == 0))
        {
            ngx_http_a2a_json_raw(b, NULL, &member);
        }
    }
}


/* "turn" is the object that has the reasoning, or NULL to leave that out */

static void
ngx_http_a2a_openai_reasoning(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                              ngx_str_t *turn)
{
    if (turn) {
        ngx_http_a2a_openai_copy(b, *turn, ngx_http_a2a_reasoning_members, 1);
    }

    if ((chat->omitted & ngx_http_a2a_bit(UNREASONED))
        && !(turn
             && ngx_http_a2a_json_has_key(turn, "\"reasoning_content\":\"")))
    {
        ngx_http_a2a_json_cstring(b, "reasoning_content", " ");
    }
}


static void
ngx_http_a2a_openai_calls(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                          ngx_http_a2a_round_t *round)
{
    ngx_uint_t               i;
    ngx_http_a2a_tool_use_t *call;

    ngx_http_a2a_json_array(b, "tool_calls");

    for (i = 0; i < round->ncalls; i++) {
        call = &round->calls[i];

        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_string(b, "id", &call->sent_id);
        ngx_http_a2a_buf_literal(b, ",\"type\":\"function\",\"function\":{");
        ngx_http_a2a_json_string(
            b, "name",
            round->exact && call->name.len ? &call->name : &call->plain_name);
        ngx_http_a2a_json_string(b, "arguments",
                                 round->exact ? &call->arguments
                                              : &call->plain_arguments);
        ngx_http_a2a_json_object_end(b);

        if (round->exact) {
            ngx_http_a2a_openai_copy(b, call->json, ngx_http_a2a_call_members,
                                     0);
        }

        if (i == 0 && (chat->omitted & ngx_http_a2a_bit(UNSIGNED))
            && !(round->exact
                 && ngx_http_a2a_json_has_key(&call->json,
                                              "\"extra_content\":{")))
        {
            ngx_http_a2a_buf_literal(
                b, ",\"extra_content\":{\"google\":{\"thought_signature\":"
                   "\"" NGX_HTTP_A2A_NO_SIGNATURE "\"}}");
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);
}


/* a tool's message holds only text, so its images follow as the user's */

static void
ngx_http_a2a_openai_result_images(ngx_http_a2a_buf_t   *b,
                                  ngx_http_a2a_round_t *round)
{
    ngx_uint_t              i, k, n;
    ngx_http_a2a_message_t *result;

    n = 0;

    for (i = 0; i < round->ncalls; i++) {
        result = &round->calls[i].result;

        for (k = 0; k < result->nparts; k++) {
            if (!ngx_http_a2a_is_file(&result->parts[k])) {
                continue;
            }

            if (n++ == 0) {
                ngx_http_a2a_buf_literal(
                    b,
                    ",{\"role\":\"user\",\"content\":[{\"type\":\"text\","
                    "\"text\":\"The images in the results above, in order:\"}");
            }

            ngx_http_a2a_json_object(b, NULL);
            ngx_http_a2a_openai_image(b, &result->parts[k]);
            ngx_http_a2a_json_object_end(b);
        }
    }

    if (n) {
        ngx_http_a2a_buf_literal(b, "]}");
    }
}


static void
ngx_http_a2a_openai_round(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                          ngx_http_a2a_round_t *round)
{
    ngx_uint_t               i;
    ngx_http_a2a_tool_use_t *call;

    if (round->ncalls == 0 && ngx_http_a2a_is_blank(&round->text)) {
        return;
    }

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_cstring(b, "role", "assistant");
    ngx_http_a2a_json_string(b, "content", &round->text);
    ngx_http_a2a_openai_reasoning(b, chat, round->exact ? &round->json : NULL);

    if (round->ncalls == 0) {
        ngx_http_a2a_json_object_end(b);
        ngx_http_a2a_chat_go_on(b);
        return;
    }

    if (chat->input->chat_form) {
        ngx_http_a2a_openai_copy(b, round->json, ngx_http_a2a_name_member, 1);
    }

    ngx_http_a2a_openai_calls(b, chat, round);
    ngx_http_a2a_json_object_end(b);

    for (i = 0; i < round->ncalls; i++) {
        call = &round->calls[i];

        ngx_http_a2a_buf_literal(b, ",{\"role\":\"tool\"");
        ngx_http_a2a_json_string(b, "tool_call_id", &call->sent_id);
        ngx_http_a2a_chat_result(b, "content", call, NULL, 1);

        if (round->exact && chat->input->chat_form && call->answered) {
            ngx_http_a2a_openai_copy(b, call->result.metadata,
                                     ngx_http_a2a_name_member, 1);
        }

        ngx_http_a2a_json_object_end(b);
    }

    if (ngx_http_a2a_chat_shows_images(chat, 1)) {
        ngx_http_a2a_openai_result_images(b, round);
    }
}


static void
ngx_http_a2a_openai_turn(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                         ngx_http_a2a_step_t *step)
{
    ngx_http_a2a_message_t *message = step->message;

    ngx_http_a2a_json_object(b, NULL);

    if (message->from_agent || message->chat_role.len == 0) {
        ngx_http_a2a_json_cstring(b, "role",
                                  message->from_agent ? "assistant" : "user");

    } else {
        ngx_http_a2a_json_string(b, "role", &message->chat_role);
    }

    ngx_http_a2a_chat_content(
        b, "content", message,
        ngx_http_a2a_chat_shows_images(chat, step->earlier)
            ? &ngx_http_a2a_openai_blocks
            : NULL);

    if (message->metadata.len && chat->input->chat_form) {
        ngx_http_a2a_openai_copy(b, message->metadata, ngx_http_a2a_name_member,
                                 1);
    }

    if (chat->steps && ngx_http_a2a_is_assistant(message)) {
        ngx_http_a2a_openai_reasoning(
            b, chat,
            step->earlier || (chat->omitted & ngx_http_a2a_bit(SIGNATURES))
                ? NULL
                : &message->metadata);
    }

    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_openai_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                          ngx_str_t *words)
{
    ngx_uint_t          i, merged;
    ngx_http_a2a_step_t step;

    ngx_http_a2a_json_array(b, "messages");

    /* many chat templates take one system message, and only as the first */

    merged = (chat->prompt.len || words->len);

    for (i = 1; i < chat->nmessages; i++) {
        merged |= ngx_http_a2a_is_system(&chat->messages[i]);
    }

    if (merged) {
        ngx_http_a2a_chat_system(b, chat, words,
                                 "{\"role\":\"system\",\"content\":\"", "\"}");
    }

    for (i = 0; i < chat->nsteps; i++) {
        step = ngx_http_a2a_chat_step(chat, i);

        if (step.round) {
            ngx_http_a2a_openai_round(b, chat, step.round);

        } else if (!(merged && ngx_http_a2a_is_system(step.message))) {
            ngx_http_a2a_openai_turn(b, chat, &step);
        }
    }

    ngx_http_a2a_json_array_end(b);

    if (chat->input->stream
        && !(chat->omitted & ngx_http_a2a_bit(STREAM_OPTIONS))) {
        ngx_http_a2a_buf_literal(
            b, ",\"stream_options\":{\"include_usage\":true}");
    }
}
