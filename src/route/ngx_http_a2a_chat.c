
/* The caller's settings, and the request that carries them. */


#include "route/ngx_http_a2a_chat.h"


/* the largest whole number that every JSON client can write exactly */
#define NGX_HTTP_A2A_EXACT 9007199254740992.0

/* the Responses API refuses a lower limit on the answer */
#define NGX_HTTP_A2A_LEAST_OUTPUT 16

#define NGX_HTTP_A2A_WHOLE (1 << NGX_HTTP_A2A_JSON_INTEGER)
#define NGX_HTTP_A2A_REAL  (1 << NGX_HTTP_A2A_JSON_REAL)

#define NGX_HTTP_A2A_ANTHROPIC (1 << NGX_HTTP_A2A_API_ANTHROPIC)
#define NGX_HTTP_A2A_RESPONSES (1 << NGX_HTTP_A2A_API_RESPONSES)

#define NGX_HTTP_A2A_TOOL_MEMBERS                                              \
    (ngx_http_a2a_bit(TOOLS) | ngx_http_a2a_bit(TOOL_CHOICE)                   \
     | ngx_http_a2a_bit(PARALLEL_TOOL_CALLS))


typedef struct {
    const char *name;
    const char *expected;
    ngx_uint_t  types; /* a mask of 1 << type; numbers go by their value */
    double      min;
    double      max;
    ngx_uint_t  as_is; /* a mask of the other APIs that take it as it is */
} ngx_http_a2a_option_t;


/* what passes through from the metadata, in the order of the members' bits */
static const ngx_http_a2a_option_t ngx_http_a2a_options[] = {
    { "temperature", "a number from 0 to 2", NGX_HTTP_A2A_REAL, 0, 2,
      NGX_HTTP_A2A_RESPONSES },
    { "top_p", "a number from 0 to 1", NGX_HTTP_A2A_REAL, 0, 1,
      NGX_HTTP_A2A_ANTHROPIC | NGX_HTTP_A2A_RESPONSES },
    { "top_k", "a whole number", NGX_HTTP_A2A_WHOLE, -1, 1e9,
      NGX_HTTP_A2A_ANTHROPIC },
    { "presence_penalty", "a number from -2 to 2", NGX_HTTP_A2A_REAL, -2, 2,
      0 },
    { "frequency_penalty", "a number from -2 to 2", NGX_HTTP_A2A_REAL, -2, 2,
      0 },
    { "seed", "a whole number", NGX_HTTP_A2A_WHOLE, -1e19, 1e19, 0 },
    { "stop", "a string or an array of strings",
      1 << NGX_HTTP_A2A_JSON_STRING | 1 << NGX_HTTP_A2A_JSON_ARRAY, 0, 0, 0 },
    { "response_format", "an object", 1 << NGX_HTTP_A2A_JSON_OBJECT, 0, 0, 0 },
    { "logit_bias", "an object", 1 << NGX_HTTP_A2A_JSON_OBJECT, 0, 0, 0 },
    { "reasoning_effort", "a string", 1 << NGX_HTTP_A2A_JSON_STRING, 0, 0, 0 },
    { "tools", "an array", 1 << NGX_HTTP_A2A_JSON_ARRAY, 0, 0, 0 },
    { "tool_choice", "a string or an object",
      1 << NGX_HTTP_A2A_JSON_STRING | 1 << NGX_HTTP_A2A_JSON_OBJECT, 0, 0, 0 },
    { "parallel_tool_calls", "true or false",
      1 << NGX_HTTP_A2A_JSON_TRUE | 1 << NGX_HTTP_A2A_JSON_FALSE, 0, 0,
      NGX_HTTP_A2A_RESPONSES },
    { NULL, NULL, 0, 0, 0, 0 }
};


/* clients built on protobuf write 100 as 100.0 */

static ngx_uint_t
ngx_http_a2a_is_whole(ngx_http_a2a_span_t *value)
{
    double n;

    n = ngx_http_a2a_span_number(value);

    return ngx_http_a2a_span_is(value, INTEGER)
           || (ngx_http_a2a_span_is(value, REAL) && n >= -NGX_HTTP_A2A_EXACT
               && n <= NGX_HTTP_A2A_EXACT && n == (double) (int64_t) n);
}


static ngx_uint_t
ngx_http_a2a_option_fits(const ngx_http_a2a_option_t *option,
                         ngx_http_a2a_span_t         *value)
{
    if (ngx_http_a2a_span_is_number(value)) {
        return ngx_http_a2a_span_number(value) >= option->min
               && ngx_http_a2a_span_number(value) <= option->max
               && (option->types == NGX_HTTP_A2A_REAL
                   || (option->types == NGX_HTTP_A2A_WHOLE
                       && ngx_http_a2a_is_whole(value)));
    }

    return (option->types >> value->type) & 1;
}


static ngx_int_t
ngx_http_a2a_read_name(ngx_http_a2a_input_t *input, const char *key,
                       ngx_str_t *name, ngx_http_a2a_error_t *err)
{
    size_t               i;
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_setting(input, key);
    if (value == NULL) {
        return NGX_OK;
    }

    if (ngx_http_a2a_span_text(value, name)) {
        ngx_http_a2a_trim(name);
    }

    if (name->len == 0) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                  "%s must be a non-empty string", key);
    }

    for (i = 0; i < name->len; i++) {
        if (name->data[i] < ' ' || i == NGX_HTTP_A2A_NAME_MAX) {
            return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                      "%s must be one line of at most %d bytes",
                                      key, NGX_HTTP_A2A_NAME_MAX);
        }
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_read_max_tokens(ngx_http_a2a_chat_t *chat, const char *key,
                             ngx_http_a2a_error_t *err)
{
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_setting(chat->input, key);
    if (value == NULL) {
        return NGX_OK;
    }

    if (!ngx_http_a2a_is_whole(value) || ngx_http_a2a_span_number(value) < 1
        || ngx_http_a2a_span_number(value) > NGX_HTTP_A2A_MAX_TOKENS)
    {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                  "%s must be a whole number from 1 to %d", key,
                                  NGX_HTTP_A2A_MAX_TOKENS);
    }

    chat->max_tokens = (int64_t) ngx_http_a2a_span_number(value);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_chat_read(ngx_http_a2a_input_t *input, ngx_http_a2a_chat_t *chat,
                       ngx_http_a2a_error_t *err)
{

    ngx_http_a2a_span_t         *value;
    const ngx_http_a2a_option_t *option;

    ngx_memzero(chat, sizeof(ngx_http_a2a_chat_t));

    chat->input = input;
    chat->budget = NGX_HTTP_A2A_UNKNOWN;

    if (input->nsettings == 0) {
        return NGX_OK;
    }

    if (ngx_http_a2a_read_name(input, "combo", &chat->combo, err) != NGX_OK
        || ngx_http_a2a_read_name(input, "model", &chat->model, err) != NGX_OK
        || ngx_http_a2a_read_max_tokens(chat, "max_tokens", err) != NGX_OK
        || ngx_http_a2a_read_max_tokens(chat, "max_completion_tokens", err)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    value = ngx_http_a2a_setting(input, "budget");

    if (value) {
        if (!ngx_http_a2a_span_is_number(value)
            || ngx_http_a2a_span_number(value) < 0) {
            return ngx_http_a2a_error(
                err, NGX_HTTP_A2A_ERR_PARAMS,
                "budget must be a number of US dollars, 0 or more");
        }

        chat->budget = ngx_http_a2a_money_from(
            ngx_min(ngx_http_a2a_span_number(value), 1e6));
    }

    for (option = ngx_http_a2a_options; option->name; option++) {
        value = ngx_http_a2a_setting(input, option->name);

        if (value && !ngx_http_a2a_option_fits(option, value)) {
            return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                      "%s must be %s", option->name,
                                      option->expected);
        }

        chat->options |= (ngx_uint_t) (value != NULL)
                         << (option - ngx_http_a2a_options);
    }

    (void) ngx_http_a2a_span_text(ngx_http_a2a_setting(input, "role"),
                                  &chat->role);

    value = ngx_http_a2a_setting(input, "tools");
    chat->tools = value && !ngx_http_a2a_is(value, "[]") ? value : NULL;

    /* providers refuse an empty list, and settings for tools without any */

    if (chat->tools == NULL) {
        chat->options &= ~NGX_HTTP_A2A_TOOL_MEMBERS;
    }

    return NGX_OK;
}


void
ngx_http_a2a_chat_prefer_own(ngx_http_a2a_chat_t *chat)
{
    if (ngx_http_a2a_chat_loops(chat)) {
        chat->tools = NULL;
        chat->options &= ~NGX_HTTP_A2A_TOOL_MEMBERS;
    }

    if (chat->output_schema.len) {
        chat->options &= ~ngx_http_a2a_bit(RESPONSE_FORMAT);
    }
}


int64_t
ngx_http_a2a_chat_message_tokens(ngx_http_a2a_chat_t    *chat,
                                 ngx_http_a2a_message_t *message)
{
    ngx_str_t *json = &message->metadata;

    /* names and tool calls are part of the prompt */

    return ngx_http_a2a_message_tokens(message, 1)
           + (json->len
                      && (chat->input->chat_form
                          || ngx_http_a2a_has_calls_or_reasoning(json))
                  ? (int64_t) json->len / 3
                  : 0);
}


int64_t
ngx_http_a2a_chat_tokens(ngx_http_a2a_chat_t *chat)
{
    size_t                json;
    int64_t               tokens;
    ngx_uint_t            i, k;
    ngx_http_a2a_span_t  *value;
    ngx_http_a2a_round_t *round;

    /* tools and schemas are part of the prompt */

    json = chat->own_tools.len + chat->output_schema.len;

    for (i = 0; chat->options >> i; i++) {
        value = ngx_http_a2a_chat_option(chat, i);

        if (ngx_http_a2a_span_is(value, OBJECT)
            || ngx_http_a2a_span_is(value, ARRAY)) {
            json += value->len;
        }
    }

    tokens = ngx_http_a2a_text_tokens(&chat->prompt);

    for (i = 0; i < chat->nmessages; i++) {
        tokens += ngx_http_a2a_chat_message_tokens(chat, &chat->messages[i]);
    }

    for (i = 0; i < chat->nrounds; i++) {
        round = &chat->rounds[i];

        /* it goes in one of its two forms */
        json += ngx_max(round->native.len, round->json.len - round->native.len);

        for (k = 0; k < round->ncalls; k++) {
            tokens += ngx_http_a2a_message_tokens(&round->calls[k].result, 1);
        }
    }

    return tokens + (int64_t) json / 3;
}


const char *
ngx_http_a2a_member_name(ngx_uint_t member)
{
    /* rounds are stored with some of these */
    static const char *own[] = {
        "stream_options",         "include",    "earlier images",
        "output_schema",          "signatures", "unsigned calls",
        "turns without reasoning"
    };

    return member < NGX_HTTP_A2A_STREAM_OPTIONS
               ? ngx_http_a2a_options[member].name
               : own[member - NGX_HTTP_A2A_STREAM_OPTIONS];
}


ngx_uint_t
ngx_http_a2a_chat_members(ngx_http_a2a_chat_t *chat, ngx_uint_t api)
{
    ngx_uint_t members;

    members = chat->options;

    if (api == NGX_HTTP_A2A_API_ANTHROPIC) {
        members &= ngx_http_a2a_bit(TEMPERATURE) | ngx_http_a2a_bit(TOP_P)
                   | ngx_http_a2a_bit(TOP_K) | ngx_http_a2a_bit(STOP)
                   | ngx_http_a2a_bit(TOOLS) | ngx_http_a2a_bit(TOOL_CHOICE);

    } else if (api == NGX_HTTP_A2A_API_RESPONSES) {
        members &= ngx_http_a2a_bit(TEMPERATURE) | ngx_http_a2a_bit(TOP_P)
                   | ngx_http_a2a_bit(RESPONSE_FORMAT)
                   | ngx_http_a2a_bit(REASONING_EFFORT)
                   | NGX_HTTP_A2A_TOOL_MEMBERS;
        members |=
            ngx_http_a2a_chat_has_tools(chat) ? ngx_http_a2a_bit(INCLUDE) : 0;

    } else if (chat->input->stream) {
        members |= ngx_http_a2a_bit(STREAM_OPTIONS);
    }

    if (chat->output_schema.len) {
        members |= ngx_http_a2a_bit(OUTPUT_SCHEMA);
    }

    return members & ~chat->omitted;
}


ngx_http_a2a_span_t *
ngx_http_a2a_chat_option(ngx_http_a2a_chat_t *chat, ngx_uint_t member)
{
    return (chat->options & ~chat->omitted) >> member & 1
               ? ngx_http_a2a_setting(chat->input,
                                      ngx_http_a2a_options[member].name)
               : NULL;
}


const ngx_str_t *
ngx_http_a2a_chat_limit_name(ngx_http_a2a_chat_t     *chat,
                             ngx_http_a2a_provider_t *provider)
{
    static const ngx_str_t names[] = {
        ngx_string("max_tokens"),
        ngx_string("max_completion_tokens"),
    };

    return chat->omitted & ngx_http_a2a_bit(LIMIT_NAME)
               ? &names[ngx_http_a2a_equal(&provider->max_tokens_field, names)]
               : &provider->max_tokens_field;
}


static void
ngx_http_a2a_write_options(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                           ngx_uint_t api)
{
    ngx_http_a2a_span_t         *value;
    const ngx_http_a2a_option_t *option;

    for (option = ngx_http_a2a_options; option->name; option++) {
        value = ngx_http_a2a_chat_option(chat, option - ngx_http_a2a_options);

        if (value == NULL
            || (api != NGX_HTTP_A2A_API_OPENAI && !(option->as_is >> api & 1)))
        {
            continue;
        }

        if (option->types == NGX_HTTP_A2A_WHOLE
            && ngx_http_a2a_span_is(value, REAL)) {
            ngx_http_a2a_json_int(b, option->name,
                                  (int64_t) ngx_http_a2a_span_number(value));

        } else {
            ngx_http_a2a_json_span(b, option->name, value);
        }
    }
}


void
ngx_http_a2a_chat_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                        ngx_http_a2a_model_t *model, int64_t max_tokens)
{
    ngx_str_t                words = ngx_null_string;
    ngx_http_a2a_provider_t *provider = model->provider;

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_string(b, "model", &model->id);

    if (chat->steps) {
        ngx_http_a2a_history_address(chat, model);
    }

    if (chat->output_schema.len) {
        ngx_http_a2a_chat_output_schema(b, chat, provider->api, &words);
    }

    switch (provider->api) {

    case NGX_HTTP_A2A_API_ANTHROPIC:
        ngx_http_a2a_anthropic_write(b, chat, &words);
        max_tokens = max_tokens ? max_tokens : NGX_HTTP_A2A_DEFAULT_OUTPUT;
        break;

    case NGX_HTTP_A2A_API_RESPONSES:
        ngx_http_a2a_responses_write(b, chat, &words);
        max_tokens =
            max_tokens ? ngx_max(max_tokens, NGX_HTTP_A2A_LEAST_OUTPUT) : 0;
        break;

    default:
        ngx_http_a2a_openai_write(b, chat, &words);
    }

    /* a caller's tools go to the chat API as they are, among the options */

    if (chat->own_tools.len
        || (chat->tools && provider->api != NGX_HTTP_A2A_API_OPENAI))
    {
        ngx_http_a2a_chat_tools(b, chat, provider->api);
    }

    /* OmniRoute takes a request without "stream" for a streaming one */
    ngx_http_a2a_json_bool(b, "stream", chat->input->stream);

    if (max_tokens) {
        ngx_http_a2a_json_key(b, ngx_http_a2a_chat_limit_name(chat, provider));
        ngx_http_a2a_json_int(b, NULL, max_tokens);
    }

    if (chat->options) {
        ngx_http_a2a_write_options(b, chat, provider->api);
    }

    ngx_http_a2a_json_object_end(b);
}
