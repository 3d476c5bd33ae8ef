
/*
 * A reply of OpenAI's chat completions, as it and its many imitators give it.
 */


#include "route/ngx_http_a2a_answer.h"
#include "route/ngx_http_a2a_chat.h"


static ngx_http_a2a_money_t
ngx_http_a2a_openai_money(ngx_http_a2a_span_t *value)
{
    ngx_str_t text;

    if (ngx_http_a2a_span_is(value, OBJECT)) {
        value = ngx_http_a2a_span_member(value, "total_cost");
    }

    if (ngx_http_a2a_span_is_number(value)) {
        return ngx_http_a2a_money_from(ngx_http_a2a_span_number(value));
    }

    return ngx_http_a2a_span_text(value, &text)
               ? ngx_http_a2a_money_parse(&text)
               : NGX_HTTP_A2A_UNKNOWN;
}


static void
ngx_http_a2a_openai_cost(ngx_http_a2a_answer_t *reply,
                         ngx_http_a2a_span_t   *object)
{
    ngx_http_a2a_span_t *value;
    ngx_http_a2a_money_t cost, upstream;

    value = ngx_http_a2a_span_member(object, "cost");
    if (value == NULL) {
        return;
    }

    cost = ngx_http_a2a_openai_money(value);

    /* with the account's own key for the provider, "cost" is only a fee */

    if (ngx_http_a2a_span_is(ngx_http_a2a_span_member(object, "is_byok"), TRUE))
    {
        upstream = ngx_http_a2a_openai_money(ngx_http_a2a_span_member(
            ngx_http_a2a_span_member(object, "cost_details"),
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
ngx_http_a2a_openai_cached(ngx_http_a2a_tokens_t *tokens,
                           ngx_http_a2a_span_t   *usage,
                           ngx_http_a2a_span_t   *details)
{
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

    for (i = 0; i < sizeof(names) / sizeof(names[0]); i++) {
        n = ngx_http_a2a_answer_count(names[i].in_details ? details : usage,
                                      names[i].name);

        count = names[i].written ? &tokens->cache_write : &tokens->cache_read;
        *count = ngx_max(*count, n);
    }
}


/* some servers repeat the running totals on every chunk: the last one holds */

void
ngx_http_a2a_openai_usage(ngx_http_a2a_answer_t *reply,
                          ngx_http_a2a_span_t   *usage)
{
    int64_t    input, output, total;
    ngx_uint_t chat = (reply->api == NGX_HTTP_A2A_API_OPENAI);

    if (!ngx_http_a2a_span_is(usage, OBJECT)) {
        return;
    }

    reply->counted = 1;

    input = ngx_http_a2a_answer_count(usage,
                                      chat ? "prompt_tokens" : "input_tokens");
    output = ngx_http_a2a_answer_count(usage, chat ? "completion_tokens"
                                                   : "output_tokens");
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

    if (ngx_http_a2a_span_members(usage) > 3 || total < 0) {
        reply->estimated = ngx_http_a2a_span_is(
            ngx_http_a2a_span_member(usage, "estimated"), TRUE);

        ngx_http_a2a_openai_cached(
            &reply->tokens, usage,
            ngx_http_a2a_span_member(usage, chat ? "prompt_tokens_details"
                                                 : "input_tokens_details"));
        ngx_http_a2a_openai_cost(reply, usage);
    }
}


static ngx_int_t
ngx_http_a2a_openai_tools(ngx_http_a2a_answer_t *reply,
                          ngx_http_a2a_span_t   *calls)
{
    int64_t              i = 0;
    ngx_http_a2a_span_t *call, *index, *function;

    ngx_http_a2a_each_element (call, calls) {
        index = reply->streamed ? ngx_http_a2a_span_get(call, "index") : NULL;
        function = ngx_http_a2a_span_member(call, "function");

        if (ngx_http_a2a_answer_tool(
                reply, index ? ngx_http_a2a_span_integer(index) : i,
                ngx_http_a2a_span_member(call, "id"),
                ngx_http_a2a_span_member(function, "name"),
                ngx_http_a2a_span_member(function, "arguments"), call)
            != NGX_OK)
        {
            return NGX_ERROR;
        }

        i++;
    }

    return NGX_OK;
}


/* what the model wants back with its calls: texts, lists and objects */

static ngx_int_t
ngx_http_a2a_openai_keep(ngx_http_a2a_answer_t *reply,
                         ngx_http_a2a_span_t   *message)
{
    ngx_http_a2a_span_t *value, *element;
    const char *const   *name;

    for (name = ngx_http_a2a_reasoning_members; *name; name++) {
        value = ngx_http_a2a_span_get(message, *name);

        ngx_http_a2a_each_element (element, value) {
            if (ngx_http_a2a_answer_detail(reply, *name, element) != NGX_OK) {
                return NGX_ERROR;
            }
        }

        if ((ngx_http_a2a_span_is(value, STRING)
             || ngx_http_a2a_span_is(value, OBJECT))
            && ngx_http_a2a_answer_member(reply, *name, value) != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


/* the items of "content" or "images" */

static ngx_int_t
ngx_http_a2a_openai_parts(ngx_http_a2a_answer_t *reply,
                          ngx_http_a2a_span_t   *parts)
{
    ngx_http_a2a_span_t *part, *image;

    ngx_http_a2a_each_element (part, parts) {
        image = ngx_http_a2a_span_member(part, "image_url");

        ngx_http_a2a_answer_unseen(
            reply, ngx_http_a2a_span_member(
                       ngx_http_a2a_span_first(
                           ngx_http_a2a_span_member(part, "thinking")),
                       "text"));

        if (ngx_http_a2a_answer_text(reply,
                                     ngx_http_a2a_span_member(part, "text"), 0)
                != NGX_OK
            || ngx_http_a2a_answer_image(
                   reply, ngx_http_a2a_span_is(image, OBJECT)
                              ? ngx_http_a2a_span_member(image, "url")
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
ngx_http_a2a_openai_repeated(ngx_http_a2a_answer_t *reply,
                             ngx_http_a2a_span_t   *content)
{
    uint32_t  crc;
    ngx_str_t text;

    (void) ngx_http_a2a_span_text(content, &text);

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


/* a delta, or a message: "after_deltas" it repeats them and may add more */

static ngx_int_t
ngx_http_a2a_openai_message(ngx_http_a2a_answer_t *reply,
                            ngx_http_a2a_span_t *message, size_t repeated,
                            ngx_uint_t after_deltas)
{
    ngx_http_a2a_span_t *content, *reasoning;

    content = ngx_http_a2a_span_member(message, "content");

    if (ngx_http_a2a_answer_text(reply, content, repeated) != NGX_OK) {
        return NGX_ERROR;
    }

    /* nearly every chunk of a stream ends here */

    if (ngx_http_a2a_span_is(content, STRING)
        && ngx_http_a2a_span_members(message) == 1)
    {
        return NGX_OK;
    }

    if (!after_deltas) {
        reasoning = ngx_http_a2a_span_get(message, "reasoning");

        ngx_http_a2a_answer_unseen(
            reply,
            reasoning ? reasoning
                      : ngx_http_a2a_span_member(message, "reasoning_content"));
    }

    if (reply->keeps && !(after_deltas && reply->items)
        && ngx_http_a2a_openai_keep(reply, message) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (!(after_deltas && reply->refusal.str.len)) {
        ngx_http_a2a_answer_refusal(
            reply, ngx_http_a2a_span_member(message, "refusal"));
    }

    if (!(after_deltas && (reply->text_bytes || reply->images))
        && ngx_http_a2a_openai_parts(reply, content) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (!(after_deltas && reply->images)
        && ngx_http_a2a_openai_parts(
               reply, ngx_http_a2a_span_member(message, "images"))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return after_deltas && reply->tool_calls
               ? NGX_OK
               : ngx_http_a2a_openai_tools(
                   reply, ngx_http_a2a_span_member(message, "tool_calls"));
}


/* NGX_DECLINED if it has neither a message nor an end */

static ngx_int_t
ngx_http_a2a_openai_choice(ngx_http_a2a_answer_t *reply,
                           ngx_http_a2a_span_t   *choice)
{
    size_t               before;
    ngx_http_a2a_span_t *delta, *message;

    delta = ngx_http_a2a_span_member(choice, "delta");
    message = ngx_http_a2a_span_member(choice, "message");

    if (ngx_http_a2a_span_is(delta, OBJECT)) {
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

    ngx_http_a2a_answer_finish(
        reply, ngx_http_a2a_span_member(choice, "finish_reason"));

    if (ngx_http_a2a_span_is(message, OBJECT)) {
        return ngx_http_a2a_openai_message(
            reply, message,
            ngx_http_a2a_openai_repeated(
                reply, ngx_http_a2a_span_member(message, "content")),
            reply->deltas);
    }

    return ngx_http_a2a_span_is(delta, OBJECT) || reply->finish_reason.len
               ? NGX_OK
               : NGX_DECLINED;
}


/* what OpenRouter, Groq and gateways add; returns Groq's object, if any */

static ngx_http_a2a_span_t *
ngx_http_a2a_openai_extras(ngx_http_a2a_answer_t *reply,
                           ngx_http_a2a_span_t   *root)
{
    ngx_http_a2a_span_t *groq, *fallbacks;

    ngx_http_a2a_answer_name(reply, &reply->provider,
                             ngx_http_a2a_span_member(root, "provider"));
    ngx_http_a2a_answer_name(reply, &reply->combo,
                             ngx_http_a2a_span_member(root, "combo"));
    ngx_http_a2a_openai_cost(reply, root);

    fallbacks = ngx_http_a2a_span_member(root, "fallbacksTriggered");

    if (fallbacks) {
        reply->fallbacks = ngx_http_a2a_span_is(fallbacks, TRUE)
                               ? 1
                               : ngx_http_a2a_span_integer(fallbacks);
    }

    groq = ngx_http_a2a_span_member(root, "x_groq");

    ngx_http_a2a_openai_usage(reply, ngx_http_a2a_span_member(groq, "usage"));

    return groq;
}


ngx_int_t
ngx_http_a2a_openai_read(ngx_http_a2a_answer_t *reply,
                         ngx_http_a2a_span_t   *root)
{
    size_t               progress;
    ngx_http_a2a_span_t *groq, *choice;
    ngx_int_t            rc;
    ngx_str_t            object;

    groq = ngx_http_a2a_openai_extras(reply, root);
    ngx_http_a2a_openai_usage(reply, ngx_http_a2a_span_member(root, "usage"));

    choice = ngx_http_a2a_span_first(ngx_http_a2a_span_member(root, "choices"));

    if (ngx_http_a2a_span_get(root, "error")
        || (choice == NULL
            && ngx_http_a2a_span_text(ngx_http_a2a_span_member(root, "object"),
                                      &object)
            && ngx_http_a2a_is(&object, "error")))
    {
        return ngx_http_a2a_answer_error(reply, root);
    }

    if (ngx_http_a2a_span_get(groq, "error")) {
        return ngx_http_a2a_answer_error(reply, groq);
    }

    if (ngx_http_a2a_span_get(choice, "error")) {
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

    /* a chunk that only keeps the stream alive may name a dummy model */

    if (reply->model.len == 0
        && (!reply->streamed || ngx_http_a2a_answer_progress(reply)
            || reply->finish_reason.len))
    {
        ngx_http_a2a_answer_name(reply, &reply->model,
                                 ngx_http_a2a_span_member(root, "model"));
    }

    return rc;
}
