
/* What both APIs have in common in how they write messages. */


#include "route/ngx_http_a2a_chat.h"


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

    if (more) {
        ngx_http_a2a_system_text(b, more, before, &pieces);
    }

    if (pieces) {
        ngx_http_a2a_buf_add(b, after, ngx_strlen(after));
    }
}


void
ngx_http_a2a_chat_blocks(ngx_http_a2a_buf_t *b, ngx_http_a2a_message_t *message,
                         ngx_http_a2a_image_pt image)
{
    ngx_uint_t           i;
    ngx_http_a2a_part_t *parts;

    parts = message->parts;

    for (i = 0; i < message->nparts; i++) {
        if (ngx_http_a2a_is_blank(&parts[i].value)) {
            continue;
        }

        ngx_http_a2a_json_object(b, NULL);

        if (ngx_http_a2a_is_file(&parts[i])) {
            image(b, &parts[i]);

        } else {
            ngx_http_a2a_json_cstring(b, "type", "text");
            ngx_http_a2a_json_string(b, "text", &parts[i].value);
        }

        ngx_http_a2a_json_object_end(b);
    }
}


void
ngx_http_a2a_chat_content(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                          ngx_http_a2a_message_t *message,
                          ngx_http_a2a_image_pt   image)
{
    ngx_uint_t           i, files;
    ngx_http_a2a_part_t *parts;

    parts = message->parts;
    files = 0;

    for (i = 0; i < message->nparts; i++) {
        files += ngx_http_a2a_is_file(&parts[i]);
    }

    if ((chat->omitted & ngx_http_a2a_bit(EARLIER_IMAGES))
        && message >= chat->messages + chat->first_earlier
        && message < chat->messages + chat->first_earlier + chat->nearlier)
    {
        files = 0;
    }

    /* not every server takes an array of parts, so text goes as a string */

    if (files == 0) {
        ngx_http_a2a_buf_literal(b, ",\"content\":\"");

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

    ngx_http_a2a_json_array(b, "content");
    ngx_http_a2a_chat_blocks(b, message, image);
    ngx_http_a2a_json_array_end(b);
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


ngx_http_a2a_span_t *
ngx_http_a2a_chat_extras(ngx_http_a2a_buf_t *b, ngx_http_a2a_scan_t *scan,
                         ngx_http_a2a_chat_t    *chat,
                         ngx_http_a2a_message_t *message)
{
    static ngx_str_t none;

    return ngx_http_a2a_chat_scan(
        b, scan, chat->input->chat_form ? message->metadata : none);
}


void
ngx_http_a2a_chat_copy_extras(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                              ngx_http_a2a_message_t *message)
{
    ngx_str_t member, rest = message->metadata;

    while (chat->input->chat_form
           && ngx_http_a2a_json_next_member(&rest, &member)) {
        if ((ngx_http_a2a_starts(&member, "\"name\":")
             || ngx_http_a2a_starts(&member, "\"tool_calls\":")
             || ngx_http_a2a_starts(&member, "\"tool_call_id\":"))
            && ngx_memcmp(member.data + member.len - 5, ":null", 5) != 0)
        {
            ngx_http_a2a_json_raw(b, NULL, &member);
        }
    }
}


void
ngx_http_a2a_chat_member(ngx_http_a2a_buf_t *b, const char *as,
                         ngx_http_a2a_span_t *object, const char *key)
{
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_span_get(object, key);

    if (value) {
        ngx_http_a2a_json_span(b, as, value);
    }
}
