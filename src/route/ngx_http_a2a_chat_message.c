
/* What the APIs have in common in how they write messages. */


#include "base/ngx_http_a2a_reasoning.h"
#include "route/ngx_http_a2a_chat.h"


const char *const ngx_http_a2a_call_members[] = { "id", "type", "function",
                                                  "index", NULL };

const char *const ngx_http_a2a_reasoning_members[] = {
    NGX_HTTP_A2A_REASONING_MEMBERS, NULL
};


ngx_uint_t
ngx_http_a2a_has_calls_or_reasoning(ngx_str_t *object)
{
    return object->len
           && (ngx_http_a2a_json_has_key(object, "\"tool_calls\":")
               || ngx_http_a2a_json_has_key(object, "\"reasoning")
               || ngx_http_a2a_json_has_key(object, "\"thinking_blocks\":")
               || ngx_http_a2a_json_has_key(object, "\"extra_content\":"));
}


ngx_uint_t
ngx_http_a2a_message_images(ngx_http_a2a_message_t *message)
{
    ngx_uint_t i, n;

    n = 0;

    for (i = 0; i < message->nparts; i++) {
        n += ngx_http_a2a_is_file(&message->parts[i]);
    }

    return n;
}


ngx_uint_t
ngx_http_a2a_message_is_blank(ngx_http_a2a_message_t *message)
{
    ngx_uint_t i;

    for (i = 0; i < message->nparts; i++) {
        if (!ngx_http_a2a_is_blank(&message->parts[i].value)) {
            return 0;
        }
    }

    return 1;
}


static void
ngx_http_a2a_system_text(ngx_http_a2a_buf_t *b, ngx_str_t *text,
                         const char *before, ngx_uint_t *pieces)
{
    if (ngx_http_a2a_is_blank(text)) {
        return;
    }

    if ((*pieces)++) {
        before = "\\n\\n";
    }

    ngx_http_a2a_buf_add(b, before, ngx_strlen(before));
    ngx_http_a2a_json_escape(b, text);
}


void
ngx_http_a2a_chat_system(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                         ngx_str_t *more, const char *before, const char *after)
{
    ngx_uint_t              i, k, pieces;
    ngx_http_a2a_message_t *message;

    pieces = 0;

    ngx_http_a2a_system_text(b, &chat->prompt, before, &pieces);

    for (i = 0; i < chat->nmessages; i++) {
        message = &chat->messages[i];

        for (k = 0; k < message->nparts && ngx_http_a2a_is_system(message); k++)
        {
            ngx_http_a2a_system_text(b, &message->parts[k].value, before,
                                     &pieces);
        }
    }

    if (more->len) {
        ngx_http_a2a_system_text(b, more, before, &pieces);
    }

    if (pieces) {
        ngx_http_a2a_buf_add(b, after, ngx_strlen(after));
    }
}


void
ngx_http_a2a_chat_image_url(ngx_http_a2a_buf_t *b, const char *key,
                            ngx_http_a2a_part_t *part)
{
    ngx_http_a2a_json_put(b, key, "\"", 1);

    if (part->kind == NGX_HTTP_A2A_PART_RAW) {
        ngx_http_a2a_buf_literal(b, "data:");
        ngx_http_a2a_json_escape(b, &part->media_type);
        ngx_http_a2a_buf_literal(b, ";base64,");
    }

    ngx_http_a2a_json_escape(b, &part->value);
    ngx_http_a2a_buf_literal(b, "\"");
}


static void
ngx_http_a2a_chat_parts(ngx_http_a2a_buf_t *b, const char *key,
                        ngx_http_a2a_message_t      *message,
                        const ngx_http_a2a_blocks_t *blocks, const char *lead)
{
    ngx_uint_t           i;
    ngx_http_a2a_part_t *parts = message->parts;

    /* not every server takes an array of parts, so text goes as a string */

    if (blocks == NULL || ngx_http_a2a_message_images(message) == 0) {
        ngx_http_a2a_json_put(b, key, "\"", 1);

        if (lead) {
            ngx_http_a2a_buf_printf(b, "%s ", lead);
        }

        for (i = 0; i < message->nparts; i++) {
            if (i) {
                ngx_http_a2a_buf_literal(b, "\\n");
            }

            if (ngx_http_a2a_is_file(&parts[i])) {
                ngx_http_a2a_buf_literal(b, "[image]");

            } else {
                ngx_http_a2a_json_escape(b, &parts[i].value);
            }
        }

        ngx_http_a2a_buf_literal(b, "\"");

        return;
    }

    ngx_http_a2a_json_array(b, key);

    if (lead) {
        ngx_http_a2a_buf_printf(b, "{\"type\":\"%s\",\"text\":\"%s\"}",
                                blocks->text, lead);
    }

    for (i = 0; i < message->nparts; i++) {
        if (ngx_http_a2a_is_blank(&parts[i].value)) {
            continue;
        }

        ngx_http_a2a_json_object(b, NULL);

        if (ngx_http_a2a_is_file(&parts[i])) {
            blocks->image(b, &parts[i]);

        } else {
            ngx_http_a2a_json_cstring(b, "type", blocks->text);
            ngx_http_a2a_json_string(b, "text", &parts[i].value);
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);
}


void
ngx_http_a2a_chat_content(ngx_http_a2a_buf_t *b, const char *key,
                          ngx_http_a2a_message_t      *message,
                          const ngx_http_a2a_blocks_t *blocks)
{
    ngx_http_a2a_chat_parts(b, key, message, blocks, NULL);
}


void
ngx_http_a2a_chat_result(ngx_http_a2a_buf_t *b, const char *key,
                         ngx_http_a2a_tool_use_t     *call,
                         const ngx_http_a2a_blocks_t *blocks,
                         ngx_uint_t                   in_words)
{
    if (ngx_http_a2a_message_is_blank(&call->result)) {
        ngx_http_a2a_json_cstring(b, key,
                                  call->is_error ? "Error: no cause was given"
                                                 : "[no output]");
        return;
    }

    ngx_http_a2a_chat_parts(b, key, &call->result, blocks,
                            in_words && call->is_error ? "Error:" : NULL);
}


void
ngx_http_a2a_chat_native(ngx_http_a2a_buf_t *b, ngx_http_a2a_round_t *round)
{
    ngx_http_a2a_json_put(b, NULL, round->native.data + 1,
                          round->native.len - 2);
}


ngx_http_a2a_span_t *
ngx_http_a2a_chat_scan(ngx_http_a2a_buf_t *b, ngx_http_a2a_scan_t *scan,
                       ngx_str_t json)
{
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_scan(scan, NULL, &json);

    if (scan->no_memory) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
    }

    return value;
}
