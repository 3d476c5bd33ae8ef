
/*
 * What a model wants back with its tool calls: its reasoning, signatures, and
 * the blocks of its turn in order.  A stream gives each in pieces.
 */


#include "route/ngx_http_a2a_answer.h"
#include "route/ngx_http_a2a_chat.h"


#define NGX_HTTP_A2A_MAX_ITEMS 1024

#define NGX_HTTP_A2A_ITEMS_TOO_LARGE "the reasoning is too large"


typedef enum {
    NGX_HTTP_A2A_ITEM_BLOCK = 0, /* an element of the turn, or of a member */
    NGX_HTTP_A2A_ITEM_TEXT,      /* the whole of a member */
    NGX_HTTP_A2A_ITEM_OBJECT     /* likewise */
} ngx_http_a2a_item_e;


typedef struct {
    ngx_uint_t  form;
    const char *member; /* of a chat message; NULL in another API */
    int64_t     index;
    uint32_t    type; /* a checksum of it */
    ngx_uint_t  call; /* which of the answer's, if "is_call" */

    ngx_http_a2a_buf_t members; /* those that come whole */

    const char           *text_key;
    ngx_http_a2a_buf_t    text;
    ngx_http_a2a_pieces_t pieces;
    ngx_http_a2a_buf_t    signature;

    unsigned has_signature:1;
    unsigned is_call:1;
    unsigned is_text:1;
} ngx_http_a2a_item_t;


/* the members that come in pieces */
static const char *const ngx_http_a2a_item_texts[] = { "thinking", "text",
                                                       "summary", NULL };


static ngx_int_t
ngx_http_a2a_item_grown(ngx_http_a2a_answer_t *reply, ngx_http_a2a_buf_t *b,
                        size_t before)
{
    reply->other_bytes += b->str.len - before;

    if (!b->failed && reply->other_bytes > reply->text.max) {
        b->failed = NGX_HTTP_A2A_BUF_TOO_LARGE;
    }

    return ngx_http_a2a_answer_check(reply, b, NGX_HTTP_A2A_ITEMS_TOO_LARGE);
}


/* a stream repeats most members with each piece, and those are kept once */

ngx_int_t
ngx_http_a2a_answer_keep_members(ngx_http_a2a_answer_t *reply,
                                 ngx_http_a2a_buf_t    *b,
                                 ngx_http_a2a_span_t   *object,
                                 const char *const     *except)
{
    size_t               before, len;
    ngx_http_a2a_span_t *key;

    before = b->str.len;

    ngx_http_a2a_each_key (key, object) {
        if (!ngx_http_a2a_key_in(key, except)
            && !(reply->api == NGX_HTTP_A2A_API_OPENAI
                 && ngx_http_a2a_span_is(ngx_http_a2a_span_value(key), NULL)))
        {
            ngx_http_a2a_json_span_pair(b, key);
        }
    }

    /* less the comma before them */
    len = b->str.len - before - 1;

    if (b->str.len > before && len <= before
        && ngx_memcmp(b->str.data + before - len, b->str.data + before + 1, len)
               == 0)
    {
        b->str.len = before;
    }

    return ngx_http_a2a_item_grown(reply, b, before);
}


void
ngx_http_a2a_answer_write_members(ngx_http_a2a_buf_t *b,
                                  ngx_http_a2a_buf_t *members)
{
    ngx_http_a2a_buf_t   object;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *root, *key;

    if (members->str.len == 0) {
        return;
    }

    /* the scanner leaves the last value of each key */

    ngx_http_a2a_buf_init(&object, members->pool, members->str.len + 3,
                          NGX_MAX_INT32_VALUE);
    ngx_http_a2a_buf_printf(&object, "{%V}", &members->str);

    b->failed |= object.failed;
    root = ngx_http_a2a_chat_scan(b, &scan, object.str);

    ngx_http_a2a_each_key (key, root) {
        ngx_http_a2a_json_span_pair(b, key);
    }

    ngx_http_a2a_scan_free(&scan);
    ngx_http_a2a_buf_reset(&object);
}


/* the latest item of a member with this index, or NULL */

static ngx_http_a2a_item_t *
ngx_http_a2a_item_find(ngx_http_a2a_answer_t *reply, const char *member,
                       int64_t index, ngx_uint_t form)
{
    ngx_uint_t           i;
    ngx_http_a2a_item_t *item;

    for (i = reply->items ? reply->items->nelts : 0; i--; /* void */) {
        item = (ngx_http_a2a_item_t *) reply->items->elts + i;

        if (item->member == member && item->index == index
            && item->form == form) {
            return item;
        }
    }

    return NULL;
}


/* NULL after failing the answer */

static ngx_http_a2a_item_t *
ngx_http_a2a_item_add(ngx_http_a2a_answer_t *reply, const char *member,
                      int64_t index, ngx_uint_t form)
{
    ngx_http_a2a_item_t *item;

    if (reply->items == NULL) {
        reply->items =
            ngx_array_create(reply->pool, 2, sizeof(ngx_http_a2a_item_t));

    } else if (reply->items->nelts == NGX_HTTP_A2A_MAX_ITEMS) {
        (void) ngx_http_a2a_answer_oversized(reply,
                                             NGX_HTTP_A2A_ITEMS_TOO_LARGE);
        return NULL;
    }

    item = reply->items ? ngx_array_push(reply->items) : NULL;
    if (item == NULL) {
        (void) ngx_http_a2a_answer_no_memory(reply);
        return NULL;
    }

    ngx_memzero(item, sizeof(ngx_http_a2a_item_t));

    item->form = form;
    item->member = member;
    item->index = index;

    ngx_http_a2a_buf_init(&item->members, reply->pool, 64, reply->text.max);
    ngx_http_a2a_buf_init(&item->text, reply->pool, 64, reply->text.max);
    ngx_http_a2a_buf_init(&item->signature, reply->pool, 64, reply->text.max);

    return item;
}


static ngx_int_t
ngx_http_a2a_item_text(ngx_http_a2a_answer_t *reply, ngx_http_a2a_item_t *item,
                       ngx_http_a2a_span_t *value)
{
    size_t    before = item->text.str.len;
    ngx_str_t text[2];

    ngx_http_a2a_span_piece(value, &item->pieces, text);
    ngx_http_a2a_buf_str(&item->text, &text[0]);
    ngx_http_a2a_buf_str(&item->text, &text[1]);

    /* the answer's own text has been counted against the cap */

    return ngx_http_a2a_item_grown(reply, &item->text,
                                   item->is_text ? item->text.str.len : before);
}


static ngx_int_t
ngx_http_a2a_item_take(ngx_http_a2a_answer_t *reply, ngx_http_a2a_item_t *item,
                       ngx_http_a2a_span_t *object, ngx_uint_t delta)
{
    size_t               before;
    ngx_str_t            signature;
    ngx_uint_t           n;
    ngx_http_a2a_span_t *value;
    const char *const   *name;
    const char          *except[4];

    n = 0;

    for (name = ngx_http_a2a_item_texts; *name && n == 0; name++) {
        value = ngx_http_a2a_span_member(object, *name);

        if (ngx_http_a2a_span_is(value, STRING)) {
            except[n++] = *name;
            item->text_key = *name;

            if (ngx_http_a2a_item_text(reply, item, value) != NGX_OK) {
                return NGX_ERROR;
            }
        }
    }

    if (ngx_http_a2a_span_text(ngx_http_a2a_span_member(object, "signature"),
                               &signature))
    {
        before = item->signature.str.len;
        item->has_signature = 1;

        ngx_http_a2a_buf_str(&item->signature, &signature);

        if (ngx_http_a2a_item_grown(reply, &item->signature, before) != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    except[n++] = "signature";

    if (item->is_call) {
        except[n++] = "input";
    }

    except[n] = NULL;

    return delta ? NGX_OK
                 : ngx_http_a2a_answer_keep_members(reply, &item->members,
                                                    object, except);
}


ngx_int_t
ngx_http_a2a_answer_block(ngx_http_a2a_answer_t *reply, int64_t index,
                          ngx_http_a2a_span_t *block, ngx_uint_t delta)
{
    ngx_str_t            type;
    ngx_http_a2a_item_t *item;

    if (!ngx_http_a2a_span_text(ngx_http_a2a_span_member(block, "type"), &type))
    {
        return NGX_OK;
    }

    if (delta) {
        item =
            ngx_http_a2a_item_find(reply, NULL, index, NGX_HTTP_A2A_ITEM_BLOCK);

        reply->unreplayable |= (item == NULL);

        return item ? ngx_http_a2a_item_take(reply, item, block, 1) : NGX_OK;
    }

    item = ngx_http_a2a_item_add(reply, NULL, index, NGX_HTTP_A2A_ITEM_BLOCK);
    if (item == NULL) {
        return NGX_ERROR;
    }

    item->call = reply->tool_calls ? reply->tool_calls->nelts : 0;
    item->is_call = ngx_http_a2a_is(&type, "tool_use");
    item->is_text = ngx_http_a2a_is(&type, "text");

    reply->reasoned |= ngx_http_a2a_contains(&type, "thinking")
                       || ngx_http_a2a_is(&type, "reasoning");

    return ngx_http_a2a_item_take(reply, item, block, 0);
}


/* pieces of one detail have its index and type, and its signature comes last */

ngx_int_t
ngx_http_a2a_answer_detail(ngx_http_a2a_answer_t *reply, const char *member,
                           ngx_http_a2a_span_t *detail)
{
    int64_t              index;
    uint32_t             type;
    ngx_str_t            s;
    ngx_http_a2a_item_t *item;

    if (!ngx_http_a2a_span_is(detail, OBJECT)) {
        return NGX_OK;
    }

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(detail, "type"), &s);

    type = ngx_crc32_long(s.data, s.len);
    index =
        ngx_http_a2a_span_integer(ngx_http_a2a_span_member(detail, "index"));

    item = reply->streamed ? ngx_http_a2a_item_find(reply, member, index,
                                                    NGX_HTTP_A2A_ITEM_BLOCK)
                           : NULL;

    if (item == NULL || item->type != type || item->text_key == NULL
        || item->signature.str.len)
    {
        item = ngx_http_a2a_item_add(reply, member, index,
                                     NGX_HTTP_A2A_ITEM_BLOCK);
        if (item == NULL) {
            return NGX_ERROR;
        }

        item->type = type;
    }

    return ngx_http_a2a_item_take(reply, item, detail, 0);
}


ngx_int_t
ngx_http_a2a_answer_member(ngx_http_a2a_answer_t *reply, const char *member,
                           ngx_http_a2a_span_t *value)
{
    ngx_uint_t           form;
    ngx_http_a2a_item_t *item;

    static const char *const none[] = { NULL };

    form = ngx_http_a2a_span_is(value, STRING) ? NGX_HTTP_A2A_ITEM_TEXT
                                               : NGX_HTTP_A2A_ITEM_OBJECT;

    item = ngx_http_a2a_item_find(reply, member, 0, form);

    if (item == NULL) {
        item = ngx_http_a2a_item_add(reply, member, 0, form);
        if (item == NULL) {
            return NGX_ERROR;
        }
    }

    return form == NGX_HTTP_A2A_ITEM_TEXT
               ? ngx_http_a2a_item_text(reply, item, value)
               : ngx_http_a2a_answer_keep_members(reply, &item->members, value,
                                                  none);
}


/* Anthropic streams a call's "input" as text, and wants it back as an object */

static void
ngx_http_a2a_item_write_input(ngx_http_a2a_buf_t    *b,
                              ngx_http_a2a_answer_t *reply,
                              ngx_http_a2a_item_t   *item)
{
    ngx_str_t                 arguments = ngx_null_string;
    ngx_http_a2a_scan_t       scan;
    ngx_http_a2a_span_t      *input;
    ngx_http_a2a_tool_call_t *calls;

    if (reply->tool_calls && item->call < reply->tool_calls->nelts) {
        calls = reply->tool_calls->elts;
        arguments = calls[item->call].arguments.str;
    }

    input = ngx_http_a2a_chat_scan(b, &scan, arguments);

    if (ngx_http_a2a_span_is(input, OBJECT)) {
        ngx_http_a2a_json_span(b, "input", input);

    } else {
        ngx_http_a2a_json_put(b, "input", "{}", 2);
    }

    ngx_http_a2a_scan_free(&scan);
}


static void
ngx_http_a2a_item_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_answer_t *reply,
                        ngx_http_a2a_item_t *item)
{
    if (item->form == NGX_HTTP_A2A_ITEM_TEXT) {
        ngx_http_a2a_json_string(b, NULL, &item->text.str);
        return;
    }

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_answer_write_members(b, &item->members);

    if (item->text_key) {
        ngx_http_a2a_json_string(b, item->text_key, &item->text.str);
    }

    if (item->has_signature) {
        ngx_http_a2a_json_string(b, "signature", &item->signature.str);
    }

    if (item->is_call) {
        ngx_http_a2a_item_write_input(b, reply, item);
    }

    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_answer_write_native(ngx_http_a2a_buf_t    *b,
                                 ngx_http_a2a_answer_t *reply)
{
    ngx_uint_t           i;
    ngx_http_a2a_item_t *item = reply->items->elts;

    ngx_http_a2a_json_array(b, NULL);

    for (i = 0; i < reply->items->nelts; i++) {

        /* Anthropic sends blank text, and refuses to have it back */

        if (!(item[i].is_text && ngx_http_a2a_is_blank(&item[i].text.str))) {
            ngx_http_a2a_item_write(b, reply, &item[i]);
        }
    }

    ngx_http_a2a_json_array_end(b);
}


void
ngx_http_a2a_answer_write_reasoning(ngx_http_a2a_buf_t    *b,
                                    ngx_http_a2a_answer_t *reply)
{
    ngx_uint_t           i;
    ngx_http_a2a_item_t *item, *first;
    const char *const   *name;

    for (name = ngx_http_a2a_reasoning_members; reply->items && *name; name++) {
        item = reply->items->elts;
        first = NULL;

        for (i = 0; i < reply->items->nelts; i++, item++) {
            if (item->member != *name || (first && item->form != first->form)) {
                continue;
            }

            if (first == NULL) {
                first = item;
                ngx_http_a2a_json_put(b, *name, "[",
                                      item->form == NGX_HTTP_A2A_ITEM_BLOCK);
            }

            ngx_http_a2a_item_write(b, reply, item);
        }

        if (first && first->form == NGX_HTTP_A2A_ITEM_BLOCK) {
            ngx_http_a2a_json_array_end(b);
        }
    }
}
