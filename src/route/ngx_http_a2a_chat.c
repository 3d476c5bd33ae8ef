
/* The caller's settings, and the request that carries them. */


#include "route/ngx_http_a2a_chat.h"


/* the largest whole number that every JSON client can write exactly */
#define NGX_HTTP_A2A_EXACT 9007199254740992.0

#define NGX_HTTP_A2A_WHOLE (1 << NGX_HTTP_A2A_JSON_INTEGER)
#define NGX_HTTP_A2A_REAL  (1 << NGX_HTTP_A2A_JSON_REAL)


typedef struct {
    const char *name;
    const char *expected;
    ngx_uint_t  types; /* a mask of 1 << type; numbers go by their value */
    double      min;
    double      max;
    ngx_uint_t  portable; /* Anthropic's API takes it as it is */
} ngx_http_a2a_option_t;


/* what passes through from the metadata, in the order of the members' bits */
static const ngx_http_a2a_option_t ngx_http_a2a_options[] = {
    { "temperature", "a number from 0 to 2", NGX_HTTP_A2A_REAL, 0, 2, 0 },
    { "top_p", "a number from 0 to 1", NGX_HTTP_A2A_REAL, 0, 1, 1 },
    { "top_k", "a whole number", NGX_HTTP_A2A_WHOLE, -1, 1e9, 1 },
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
      1 << NGX_HTTP_A2A_JSON_TRUE | 1 << NGX_HTTP_A2A_JSON_FALSE, 0, 0, 0 },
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
        chat->options &=
            ~(ngx_http_a2a_bit(TOOLS) | ngx_http_a2a_bit(TOOL_CHOICE)
              | ngx_http_a2a_bit(PARALLEL_TOOL_CALLS));
    }

    return NGX_OK;
}


int64_t
ngx_http_a2a_chat_tokens(ngx_http_a2a_chat_t *chat)
{
    size_t                       json;
    ngx_http_a2a_span_t         *value;
    ngx_uint_t                   i;
    const ngx_http_a2a_option_t *option;

    json = 0;

    /* tools and schemas are part of the prompt */
    for (option = ngx_http_a2a_options; chat->options && option->name; option++)
    {
        value = ngx_http_a2a_setting(chat->input, option->name);

        if (ngx_http_a2a_span_is(value, OBJECT)
            || ngx_http_a2a_span_is(value, ARRAY)) {
            json += value->len;
        }
    }

    /* and so are the names and tool calls of ngx_http_a2a_chat_extras() */
    for (i = 0; chat->input->chat_form && i < chat->nmessages; i++) {
        json += chat->messages[i].metadata.len;
    }

    return ngx_http_a2a_text_tokens(&chat->prompt)
           + ngx_http_a2a_message_tokens(chat->messages, chat->nmessages)
           + (int64_t) json / 3;
}


const char *
ngx_http_a2a_member_name(ngx_uint_t member)
{
    switch (member) {

    case NGX_HTTP_A2A_STREAM_OPTIONS:
        return "stream_options";

    case NGX_HTTP_A2A_EARLIER_IMAGES:
        return "earlier images";

    default:
        return ngx_http_a2a_options[member].name;
    }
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

    } else if (chat->input->stream) {
        members |= ngx_http_a2a_bit(STREAM_OPTIONS);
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
            || (api == NGX_HTTP_A2A_API_ANTHROPIC && !option->portable)) {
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
    ngx_http_a2a_provider_t *provider;

    provider = model->provider;

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_string(b, "model", &model->id);

    if (provider->api == NGX_HTTP_A2A_API_ANTHROPIC) {
        ngx_http_a2a_anthropic_write(b, chat);

        if (max_tokens == 0) {
            max_tokens = NGX_HTTP_A2A_DEFAULT_OUTPUT;
        }

    } else {
        ngx_http_a2a_openai_write(b, chat);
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
