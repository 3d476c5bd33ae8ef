
/*
 * Takes out of a request what a model has refused, so that it can be sent
 * again.  Each retry has less in it than the one before, so they end.
 */


#include "route/ngx_http_a2a_route.h"


/* an answer of the kind that was asked for needs the others */
#define NGX_HTTP_A2A_DISPENSABLE                                               \
    (~(ngx_http_a2a_bit(TOOLS) | ngx_http_a2a_bit(TOOL_CHOICE)                 \
       | ngx_http_a2a_bit(RESPONSE_FORMAT) | ngx_http_a2a_bit(OUTPUT_SCHEMA)))

/* these hold the caller's text */
#define NGX_HTTP_A2A_TEXT_MEMBERS                                              \
    (ngx_http_a2a_bit(STOP) | ngx_http_a2a_bit(LOGIT_BIAS)                     \
     | ngx_http_a2a_bit(REASONING_EFFORT))

/* we add these ourselves, always alike */
#define NGX_HTTP_A2A_OWN_MEMBERS                                               \
    (ngx_http_a2a_bit(STREAM_OPTIONS) | ngx_http_a2a_bit(INCLUDE)              \
     | ngx_http_a2a_bit(LIMIT_NAME))

#define ngx_http_a2a_in_word(c) (isalnum(c) || (c) == '_')


static const char *const ngx_http_a2a_unsupported_codes[] = {
    "unsupported_parameter", "unknown_parameter", NULL
};

static const char *const ngx_http_a2a_unsupported_words[] = {
    "unsupported",   "not support", "unknown",     "unrecognized", "unexpected",
    "not permitted", "not allowed", "not enabled", "deprecated",   NULL
};

/* another value, or the member on its own, would be accepted */
static const char *const ngx_http_a2a_value_words[] = {
    "value", "range",   "must be",   "should be", "between",  "tools",  "above",
    "below", "greater", "less than", "both",      "together", " when ", NULL
};

/* the other words that ngx_http_a2a_retry() acts on */
static const char *const ngx_http_a2a_other_names[] = { "penalty", "thinking",
                                                        "reasoning", "max_",
                                                        NULL };

static const char *const ngx_http_a2a_too_long_words[] = {
    "context_length",
    "context_size",
    "context length",
    "context size",
    "context window",
    "too long",
    "too large",
    "exceeds the maximum number",
    NULL
};

/*
 * of errors about the calls that we replay, and about a schema for the answer
 */
static const char *const ngx_http_a2a_replay_words[] = {
    "signature",         "thinking",      "reasoning_content",
    "reasoning_details", "extra_content", "encrypted_content",
    "call_id",           "call id",       "tool_use",
    "tool_calls",        "arguments",     NULL
};

static const char *const ngx_http_a2a_schema_words[] = { "response_format",
                                                         "text.format",
                                                         "output_config",
                                                         "json_schema",
                                                         "json mode",
                                                         "mime type",
                                                         NULL };


static ngx_uint_t
ngx_http_a2a_error_names(ngx_http_a2a_api_error_t *error, const char *name)
{
    size_t  len;
    u_char *p, *first, *last;

    len = ngx_strlen(name);

    if (error->param.len == len
        && ngx_memcmp(error->param.data, name, len) == 0) {
        return 1;
    }

    first = error->message.data;
    last = first + error->message.len;

    for (p = first; (size_t) (last - p) >= len; p++) {
        if (ngx_strncasecmp(p, (u_char *) name, len) == 0
            && (p == first || !ngx_http_a2a_in_word(p[-1]))
            && (p + len == last || !ngx_http_a2a_in_word(p[len])))
        {
            return 1;
        }
    }

    return 0;
}


/* the bits of the members that were sent, can be spared, and are named */

static ngx_uint_t
ngx_http_a2a_refused_members(ngx_http_a2a_route_t     *route,
                             ngx_http_a2a_api_error_t *error)
{
    ngx_uint_t member, sent, named;

    sent = ngx_http_a2a_chat_members(&route->chat,
                                     route->called->model->provider->api)
           & NGX_HTTP_A2A_DISPENSABLE;
    named = 0;

    for (member = 0; sent >> member; member++) {
        if ((sent >> member & 1)
            && ngx_http_a2a_error_names(error,
                                        ngx_http_a2a_member_name(member)))
        {
            named |= (ngx_uint_t) 1 << member;
        }
    }

    /* Gemini's, Ollama's and xAI's own names for them */

    if (ngx_http_a2a_error_names(error, "penalty")) {
        named |= ngx_http_a2a_bit(PRESENCE_PENALTY)
                 | ngx_http_a2a_bit(FREQUENCY_PENALTY);
    }

    if (ngx_http_a2a_error_names(error, "thinking")
        || ngx_http_a2a_error_names(error, "reasoningEffort")
        || ngx_http_a2a_error_names(error, "reasoning.effort"))
    {
        named |= ngx_http_a2a_bit(REASONING_EFFORT);
    }

    /* of two that exclude each other, the one that matters more stays */

    if ((named & ngx_http_a2a_bit(TEMPERATURE))
        && (named & ngx_http_a2a_bit(TOP_P))
        && ngx_http_a2a_error_names(error, "both"))
    {
        named &= ~ngx_http_a2a_bit(TEMPERATURE);
    }

    return named & sent;
}


/* whether the limit on the answer is refused for its name, not for its size */

static ngx_uint_t
ngx_http_a2a_refused_limit_name(ngx_http_a2a_route_t     *route,
                                ngx_http_a2a_api_error_t *error)
{
    ngx_http_a2a_provider_t *provider = route->called->model->provider;

    if (route->max_tokens == 0 || provider->api != NGX_HTTP_A2A_API_OPENAI
        || (route->chat.omitted & ngx_http_a2a_bit(LIMIT_NAME))
        || !ngx_http_a2a_error_names(error,
                                     (char *) provider->max_tokens_field.data))
    {
        return 0;
    }

    return ngx_http_a2a_contains_any(&error->codes,
                                     ngx_http_a2a_unsupported_codes)
           || ngx_http_a2a_contains_any(&error->message,
                                        ngx_http_a2a_unsupported_words)
           || ngx_http_a2a_contains(&error->message, "instead");
}


/* whether the error is about the caller's values, or they could mislead us */

static ngx_uint_t
ngx_http_a2a_may_mislead(ngx_http_a2a_route_t     *route,
                         ngx_http_a2a_api_error_t *error, ngx_uint_t members)
{
    ngx_http_a2a_span_t *value;
    ngx_str_t            text;
    ngx_uint_t           member, other;
    u_char               word[NGX_HTTP_A2A_NAME_MAX + 1];

    for (member = 0; member < NGX_HTTP_A2A_STREAM_OPTIONS; member++) {
        value = members >> member & 1
                    ? ngx_http_a2a_chat_option(&route->chat, member)
                    : NULL;

        if (value == NULL) {
            continue;
        }

        if (ngx_http_a2a_span_json(route->pool, value, &text) != NGX_OK
            || text.len > NGX_HTTP_A2A_NAME_MAX
            || ngx_http_a2a_contains_any(&text, ngx_http_a2a_unsupported_words)
            || ngx_http_a2a_contains_any(&text, ngx_http_a2a_other_names))
        {
            return 1;
        }

        if (ngx_http_a2a_span_is(value, STRING)) {
            (void) ngx_http_a2a_span_text(value, &text);
        }

        (void) ngx_sprintf(word, "%V%Z", &text);

        if (ngx_http_a2a_error_names(error, (char *) word)) {
            return 1;
        }

        for (other = 0; other <= NGX_HTTP_A2A_STREAM_OPTIONS; other++) {
            if ((members >> other & 1)
                && ngx_http_a2a_contains(&text,
                                         ngx_http_a2a_member_name(other)))
            {
                return 1;
            }
        }
    }

    /* an image's URL is quoted too */

    return route->plan.images || route->plan.earlier_images;
}


/*
 * Notes what the model should be spared in future, if the retry works.  That
 * touches every caller, so a message that may be quoting this one is not
 * believed; and a gateway's name may stand for another model each time.
 */

static void
ngx_http_a2a_note_unsupported(ngx_http_a2a_route_t     *route,
                              ngx_http_a2a_api_error_t *error,
                              ngx_uint_t                members)
{
    ngx_uint_t unsupported;

    if (ngx_http_a2a_contains_any(&error->codes,
                                  ngx_http_a2a_unsupported_codes)) {
        unsupported = members;

    } else if (ngx_http_a2a_may_mislead(route, error, members)) {
        route->unsupported = 0;
        return;

    } else if (ngx_http_a2a_contains_any(&error->message,
                                         ngx_http_a2a_unsupported_words)
               && !ngx_http_a2a_contains_any(&error->message,
                                             ngx_http_a2a_value_words))
    {
        unsupported = members;

    } else {
        unsupported = members & NGX_HTTP_A2A_OWN_MEMBERS;
    }

    route->unsupported |= route->called->model->provider->gateway
                              ? unsupported & NGX_HTTP_A2A_OWN_MEMBERS
                              : unsupported;
}


#define ngx_http_a2a_error_has(error, words)                                   \
    (ngx_http_a2a_contains_any(&(error)->message, words)                       \
     || ngx_http_a2a_contains_any(&(error)->codes, words)                      \
     || ngx_http_a2a_contains_any(&(error)->param, words))


static ngx_uint_t
ngx_http_a2a_is_too_long(ngx_http_a2a_answer_t *answer)
{
    return answer->status == NGX_HTTP_REQUEST_ENTITY_TOO_LARGE
           || ngx_http_a2a_error_has(&answer->error,
                                     ngx_http_a2a_too_long_words);
}


/* the bits of the changes to calls and schema that the error's words ask for */

static ngx_uint_t
ngx_http_a2a_refused_form(ngx_http_a2a_chat_t   *chat,
                          ngx_http_a2a_answer_t *answer)
{
    ngx_str_t *message = &answer->error.message;
    ngx_uint_t missing, bits;

    if (chat->output_schema.len
        && !(chat->omitted & ngx_http_a2a_bit(OUTPUT_SCHEMA))
        && ngx_http_a2a_error_has(&answer->error, ngx_http_a2a_schema_words))
    {
        return ngx_http_a2a_bit(OUTPUT_SCHEMA);
    }

    if (chat->steps == NULL
        || !ngx_http_a2a_error_has(&answer->error, ngx_http_a2a_replay_words))
    {
        return 0;
    }

    missing = ngx_http_a2a_contains(message, "missing")
              || ngx_http_a2a_contains(message, "passed back");
    bits = 0;

    if (answer->api == NGX_HTTP_A2A_API_OPENAI) {
        if (ngx_http_a2a_contains(message, "thought_signature")
            || ngx_http_a2a_contains(message, "thought signature"))
        {
            bits = ngx_http_a2a_bit(UNSIGNED);

        } else if (missing
                   && ngx_http_a2a_contains(message, "reasoning_content")) {
            bits = ngx_http_a2a_bit(UNREASONED);
        }
    }

    bits &= ~chat->omitted;

    return (missing && bits ? bits : bits | ngx_http_a2a_bit(SIGNATURES))
           & ~chat->omitted;
}


/* a refusal that names nothing may still be about one of them */

static ngx_uint_t
ngx_http_a2a_retry_plainer(ngx_http_a2a_route_t  *route,
                           ngx_http_a2a_answer_t *answer)
{
    ngx_uint_t           bits;
    ngx_http_a2a_chat_t *chat = &route->chat;

    if (route->attempt.outcome != NGX_HTTP_A2A_OUTCOME_CALLER_ERROR
        || (answer->status != NGX_HTTP_BAD_REQUEST && answer->status != 422)
        || ngx_http_a2a_is_too_long(answer))
    {
        return 0;
    }

    bits = ((chat->steps ? ngx_http_a2a_bit(SIGNATURES) : 0)
            | (chat->output_schema.len ? ngx_http_a2a_bit(OUTPUT_SCHEMA) : 0))
           & ~chat->omitted;

    chat->omitted |= bits;

    return bits != 0;
}


/* what we replay of a conversation must not keep a turn from being answered */

static ngx_uint_t
ngx_http_a2a_retry_forgetting(ngx_http_a2a_route_t  *route,
                              ngx_http_a2a_answer_t *answer)
{
    int64_t              earlier;
    ngx_http_a2a_chat_t *chat = &route->chat;

    route->unsupported = 0;

    if (route->plan.earlier_images
        && !(chat->omitted & ngx_http_a2a_bit(EARLIER_IMAGES)))
    {
        chat->omitted |= ngx_http_a2a_bit(EARLIER_IMAGES);
        return 1;
    }

    /* a model with a larger context is better than a shorter memory */

    if (chat->nearlier == 0
        || (route->caller_errors < NGX_HTTP_A2A_MAX_CALLER_ERRORS - 1
            && ngx_http_a2a_route_has_successor(route))
        || !ngx_http_a2a_is_too_long(answer))
    {
        return 0;
    }

    earlier = ngx_http_a2a_message_tokens(chat->messages + chat->first_earlier,
                                          chat->nearlier);

    if (ngx_http_a2a_plan_forget(
            route, ngx_http_a2a_padded(route->plan.input_tokens - earlier / 2))
        != NGX_OK)
    {
        /* the history has lost its calls, which a model would make again */

        route->next = route->plan.ncandidates;
        return 0;
    }

    return 1;
}


ngx_uint_t
ngx_http_a2a_retry(ngx_http_a2a_route_t *route, ngx_http_a2a_answer_t *answer)
{
    ngx_uint_t                members;
    ngx_http_a2a_api_error_t *error = &answer->error;

    if (!answer->failed || answer->fault
        || answer->status == NGX_HTTP_UNAUTHORIZED
        || !(route->attempt.outcome == NGX_HTTP_A2A_OUTCOME_CALLER_ERROR
             || route->attempt.excused))
    {
        return 0;
    }

    members = ngx_http_a2a_refused_form(&route->chat, answer);

    if (members) {
        route->unsupported = 0;
        route->chat.omitted |= members;
        return 1;
    }

    members = ngx_http_a2a_refused_members(route, error);

    if (ngx_http_a2a_refused_limit_name(route, error)) {
        members |= ngx_http_a2a_bit(LIMIT_NAME);
    }

    /* the error may be quoting the caller, and without ours no usage comes */

    if (members & NGX_HTTP_A2A_TEXT_MEMBERS) {
        members &= ~NGX_HTTP_A2A_OWN_MEMBERS;
    }

    if (members == 0) {
        return ngx_http_a2a_retry_forgetting(route, answer)
               || ngx_http_a2a_retry_plainer(route, answer);
    }

    ngx_http_a2a_note_unsupported(route, error, members);

    route->chat.omitted |= members;

    return 1;
}
