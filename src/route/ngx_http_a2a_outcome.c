
/*
 * Classifies a provider's answer as an outcome, which decides what is held
 * back.  The HTTP status comes first; error codes and wording only refine it.
 */


#include "route/ngx_http_a2a_route.h"


/* a longer prompt, in tokens, may not fit a model of unknown context size */
#define NGX_HTTP_A2A_LONG_PROMPT 8192


typedef struct {
    const char *text;
    ngx_uint_t  outcome;
} ngx_http_a2a_pattern_t;


/* clang-format off */

/* pieces of an error's codes, which never quote the caller */
static const ngx_http_a2a_pattern_t ngx_http_a2a_code_patterns[] = {
    { "content_filter",       NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "_policy",              NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "refusal",              NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "moderation",           NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "insufficient_quota",   NGX_HTTP_A2A_OUTCOME_NO_CREDIT },
    { "budget_exceeded",      NGX_HTTP_A2A_OUTCOME_NO_CREDIT },
    { "credit_balance",       NGX_HTTP_A2A_OUTCOME_NO_CREDIT },
    { "spend_limit",          NGX_HTTP_A2A_OUTCOME_NO_CREDIT },
    { "usage_limit",          NGX_HTTP_A2A_OUTCOME_NO_CREDIT },
    { "billing",              NGX_HTTP_A2A_OUTCOME_NO_CREDIT },
    { "blocked_api_access",   NGX_HTTP_A2A_OUTCOME_NO_CREDIT },
    { "model_not_found",      NGX_HTTP_A2A_OUTCOME_NO_MODEL },
    { "model_decommissioned", NGX_HTTP_A2A_OUTCOME_NO_MODEL },
    { "invalid_model",        NGX_HTTP_A2A_OUTCOME_NO_MODEL },
    { "api_key",              NGX_HTTP_A2A_OUTCOME_ERROR },
    { "unsupported_country",  NGX_HTTP_A2A_OUTCOME_ERROR },
    { "failed_precondition",  NGX_HTTP_A2A_OUTCOME_ERROR },
    { "context_length",       NGX_HTTP_A2A_OUTCOME_CALLER_ERROR },
    { "context_size",         NGX_HTTP_A2A_OUTCOME_CALLER_ERROR },
    { NULL, 0 }
};


/*
 * Beginnings of messages.  Further on a message may quote the caller, who
 * could then have a model held back from everyone.
 */
static const ngx_http_a2a_pattern_t ngx_http_a2a_message_patterns[] = {
    { "Invalid prompt: your prompt was flagged", NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "Output blocked by content filter",  NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "Content Exists Risk",               NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "This request requires more",        NGX_HTTP_A2A_OUTCOME_CALLER_ERROR },
    { "Prompt tokens limit exceeded",      NGX_HTTP_A2A_OUTCOME_CALLER_ERROR },
    { "Request too large",                 NGX_HTTP_A2A_OUTCOME_CALLER_ERROR },
    { "Your credit balance is too low",    NGX_HTTP_A2A_OUTCOME_NO_CREDIT },
    { "You have reached your specified",   NGX_HTTP_A2A_OUTCOME_NO_CREDIT },
    { "Key limit exceeded",                NGX_HTTP_A2A_OUTCOME_NO_CREDIT },
    { "Model Not Exist",                   NGX_HTTP_A2A_OUTCOME_NO_MODEL },
    { "API key ",                          NGX_HTTP_A2A_OUTCOME_ERROR },
    { "Please pass a valid API key",       NGX_HTTP_A2A_OUTCOME_ERROR },
    { NULL, 0 }
};


/* pieces of finish reasons; any other reason is that of a whole answer */
static const ngx_http_a2a_pattern_t ngx_http_a2a_finish_patterns[] = {
    { "content_filter",     NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "refusal",            NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "safety",             NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "sensitive",          NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "guardrail",          NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "recitation",         NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "blocklist",          NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "prohibited_content", NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "spii",               NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "model_armor",        NGX_HTTP_A2A_OUTCOME_REFUSED },
    { "malformed",          NGX_HTTP_A2A_OUTCOME_EMPTY },
    { "schema_enforcement", NGX_HTTP_A2A_OUTCOME_EMPTY },
    { "error",              NGX_HTTP_A2A_OUTCOME_ERROR },
    { "cancel",             NGX_HTTP_A2A_OUTCOME_ERROR },
    { "timeout",            NGX_HTTP_A2A_OUTCOME_ERROR },
    { "interrupt",          NGX_HTTP_A2A_OUTCOME_ERROR },
    { "abort",              NGX_HTTP_A2A_OUTCOME_ERROR },
    { "failed",             NGX_HTTP_A2A_OUTCOME_ERROR },
    { "insufficient",       NGX_HTTP_A2A_OUTCOME_ERROR },
    { NULL, 0 }
};

/* clang-format on */


/* the outcome of the first pattern that the text contains, or else success */

static ngx_uint_t
ngx_http_a2a_pattern_outcome(const ngx_http_a2a_pattern_t *pattern,
                             ngx_str_t *text, ngx_uint_t at_start)
{
    ngx_str_t s;

    for (/* void */; pattern->text; pattern++) {
        s = *text;

        if (at_start) {
            s.len = ngx_min(s.len, ngx_strlen(pattern->text));
        }

        if (ngx_http_a2a_contains(&s, pattern->text)) {
            return pattern->outcome;
        }
    }

    return NGX_HTTP_A2A_OUTCOME_SUCCESS;
}


/* an error inside a 200 is judged by the status that it names or implies */

static ngx_uint_t
ngx_http_a2a_answer_status(ngx_http_a2a_answer_t *answer)
{
    if (answer->status / 100 != 2) {
        return answer->status;
    }

    if (answer->error.status) {
        return answer->error.status;
    }

    if (ngx_http_a2a_contains(&answer->error.codes, "rate_limit")) {
        return NGX_HTTP_TOO_MANY_REQUESTS;
    }

    if (ngx_http_a2a_contains(&answer->error.codes, "overloaded")) {
        return NGX_HTTP_SERVICE_UNAVAILABLE;
    }

    return ngx_http_a2a_contains(&answer->error.codes, "invalid_request")
                   || ngx_http_a2a_contains(&answer->error.codes,
                                            "invalid_prompt")
                   || ngx_http_a2a_contains(&answer->error.codes, "image")
               ? NGX_HTTP_BAD_REQUEST
               : NGX_HTTP_BAD_GATEWAY;
}


static ngx_uint_t
ngx_http_a2a_status_outcome(ngx_uint_t status)
{
    switch (status) {

    case NGX_HTTP_UNAUTHORIZED:
    case NGX_HTTP_NOT_ALLOWED:
    case 407:
    case NGX_HTTP_CONFLICT:
        return NGX_HTTP_A2A_OUTCOME_ERROR;

    case 402:
        return NGX_HTTP_A2A_OUTCOME_NO_CREDIT;

    case NGX_HTTP_FORBIDDEN:
    case NGX_HTTP_NOT_FOUND:
    case 410:
        return NGX_HTTP_A2A_OUTCOME_NO_MODEL;

    case NGX_HTTP_REQUEST_TIME_OUT:
    case NGX_HTTP_GATEWAY_TIME_OUT:
    case 524: /* Cloudflare's */
        return NGX_HTTP_A2A_OUTCOME_TIMEOUT;

    case NGX_HTTP_TOO_MANY_REQUESTS:
    case 498: /* Groq's flex tier is full */
        return NGX_HTTP_A2A_OUTCOME_RATE_LIMITED;

    default:
        return status / 100 == 4 ? NGX_HTTP_A2A_OUTCOME_CALLER_ERROR
                                 : NGX_HTTP_A2A_OUTCOME_ERROR;
    }
}


static ngx_uint_t
ngx_http_a2a_error_outcome(ngx_http_a2a_answer_t *answer, ngx_uint_t status)
{
    ngx_uint_t                outcome;
    ngx_http_a2a_api_error_t *error = &answer->error;

    outcome = ngx_http_a2a_pattern_outcome(ngx_http_a2a_message_patterns,
                                           &error->message, 1);

    if (outcome == NGX_HTTP_A2A_OUTCOME_SUCCESS) {
        outcome = ngx_http_a2a_pattern_outcome(ngx_http_a2a_code_patterns,
                                               &error->codes, 0);
    }

    if (outcome != NGX_HTTP_A2A_OUTCOME_SUCCESS) {
        return outcome;
    }

    /* safe if this quotes the caller: it refuses only their own request */

    if (status == NGX_HTTP_FORBIDDEN
        && (ngx_http_a2a_contains(&error->message, "requires moderation")
            || ngx_http_a2a_contains(&error->message, "was flagged")))
    {
        return NGX_HTTP_A2A_OUTCOME_REFUSED;
    }

    return ngx_http_a2a_status_outcome(status);
}


static ngx_uint_t
ngx_http_a2a_finished_outcome(ngx_http_a2a_answer_t *answer)
{
    ngx_uint_t                outcome;
    ngx_http_a2a_tool_call_t *call;

    if (answer->refusal.str.len) {
        return NGX_HTTP_A2A_OUTCOME_REFUSED;
    }

    if (!ngx_http_a2a_is(&answer->finish_reason, "stop")) {
        outcome = ngx_http_a2a_pattern_outcome(ngx_http_a2a_finish_patterns,
                                               &answer->finish_reason, 0);

        if (outcome != NGX_HTTP_A2A_OUTCOME_SUCCESS) {
            return outcome;
        }
    }

    if (answer->loops && answer->tool_calls
        && ngx_http_a2a_answer_is_cut(answer)) {
        return NGX_HTTP_A2A_OUTCOME_EMPTY;
    }

    if (answer->visible || answer->images
        || ngx_http_a2a_answer_is_paused(answer)) {
        return NGX_HTTP_A2A_OUTCOME_SUCCESS;
    }

    /* a tool call or blank text is an answer, unless a limit cut it off */

    call = answer->tool_calls ? answer->tool_calls->elts : NULL;

    return (call ? call->name.len : answer->text_bytes)
                   && !ngx_http_a2a_answer_is_cut(answer)
               ? NGX_HTTP_A2A_OUTCOME_SUCCESS
               : NGX_HTTP_A2A_OUTCOME_EMPTY;
}


ngx_uint_t
ngx_http_a2a_answer_outcome(ngx_http_a2a_answer_t *answer,
                            ngx_http_a2a_model_t *model, ngx_uint_t callers_key)
{
    ngx_uint_t status, outcome;

    if (!answer->failed) {
        return ngx_http_a2a_finished_outcome(answer);
    }

    if (answer->no_memory) {
        return NGX_HTTP_A2A_OUTCOME_INTERNAL;
    }

    /* any caller can ask for an answer that is larger than our limit */

    if (answer->oversized) {
        return NGX_HTTP_A2A_OUTCOME_CALLER_ERROR;
    }

    status = ngx_http_a2a_answer_status(answer);
    outcome = ngx_http_a2a_error_outcome(answer, status);

    if (outcome == NGX_HTTP_A2A_OUTCOME_REFUSED
        || outcome == NGX_HTTP_A2A_OUTCOME_TIMEOUT)
    {
        return outcome;
    }

    if (callers_key) {
        return status / 100 == 4 ? NGX_HTTP_A2A_OUTCOME_CALLER_ERROR
                                 : NGX_HTTP_A2A_OUTCOME_ERROR;
    }

    return outcome == NGX_HTTP_A2A_OUTCOME_NO_MODEL && !model->configured
               ? NGX_HTTP_A2A_OUTCOME_CALLER_ERROR
               : outcome;
}


/* whether the turns alternate from the user to the user, as templates demand */

static ngx_uint_t
ngx_http_a2a_turns_alternate(ngx_http_a2a_chat_t *chat)
{
    ngx_uint_t              i, turns, agent;
    ngx_http_a2a_message_t *message;

    turns = 0;

    for (i = 0; i < chat->nmessages; i++) {
        message = &chat->messages[i];

        if (ngx_http_a2a_is_system(message)) {
            continue;
        }

        agent = ngx_http_a2a_is_assistant(message);

        if (agent != turns++ % 2
            || (chat->input->chat_form && message->metadata.len)
            || !(agent || message->chat_role.len == 0
                 || ngx_http_a2a_is(&message->chat_role, "user")))
        {
            return 0;
        }
    }

    return turns % 2;
}


/* whether a request has anything that a healthy model might not accept */

static ngx_uint_t
ngx_http_a2a_is_demanding(ngx_http_a2a_route_t *route,
                          ngx_http_a2a_model_t *model)
{
    ngx_uint_t           sampling;
    ngx_http_a2a_chat_t *chat = &route->chat;

    sampling = ngx_http_a2a_bit(TEMPERATURE) | ngx_http_a2a_bit(TOP_P)
               | ngx_http_a2a_bit(PRESENCE_PENALTY)
               | ngx_http_a2a_bit(FREQUENCY_PENALTY);

    return route->plan.images || chat->steps || chat->own_tools.len
           || chat->output_schema.len
           || (route->plan.earlier_images
               && !(chat->omitted & ngx_http_a2a_bit(EARLIER_IMAGES)))
           || (chat->options & ~chat->omitted & ~sampling)
           || route->plan.input_tokens + chat->max_tokens
                  > (model->context > 0 ? model->context / 2
                                        : NGX_HTTP_A2A_LONG_PROMPT)
           || !ngx_http_a2a_turns_alternate(chat)
           || (route->callers_name && !model->configured
               && !ngx_http_a2a_has_answered(model));
}


ngx_http_a2a_kind_t
ngx_http_a2a_request_kind(ngx_http_a2a_route_t *route,
                          ngx_http_a2a_model_t *model)
{
    ngx_str_t owner;

    owner = route->caller->owner;

    /* anyone can make up bearer tokens, so these count as one caller */

    if (ngx_http_a2a_starts(&owner, "bearer:")) {
        owner.len = 0;
    }

    return (ngx_http_a2a_kind_t) ngx_murmur_hash2(owner.data, owner.len) << 2
           | 2
           | (route->chat.options || ngx_http_a2a_is_demanding(route, model)
                  ? NGX_HTTP_A2A_UNUSUAL
                  : 0);
}


void
ngx_http_a2a_attempt_blame(ngx_http_a2a_route_t *route)
{
    ngx_uint_t              status, unreadable;
    ngx_http_a2a_kind_t     kind;
    ngx_http_a2a_answer_t  *answer = route->answer;
    ngx_http_a2a_attempt_t *attempt = &route->attempt;

    if (!attempt->sent) {
        return;
    }

    kind = ngx_http_a2a_request_kind(route, attempt->model);
    unreadable = (answer->status / 100 == 2 && answer->fault);
    status = answer->failed || answer->finished
                 ? ngx_http_a2a_answer_status(answer)
                 : 0;

    /* plain text too can trip a firewall, or make a model write broken JSON */

    if ((kind & NGX_HTTP_A2A_UNUSUAL) || status == NGX_HTTP_FORBIDDEN
        || unreadable) {
        attempt->blame = kind;
    }

    /* these are how servers commonly answer input that they cannot take */

    attempt->excused =
        (status == NGX_HTTP_FORBIDDEN || status == NGX_HTTP_NOT_FOUND
         || (status >= NGX_HTTP_INTERNAL_SERVER_ERROR
             && status <= NGX_HTTP_BAD_GATEWAY))
        && !unreadable
        && (attempt->outcome == NGX_HTTP_A2A_OUTCOME_ERROR
            || attempt->outcome == NGX_HTTP_A2A_OUTCOME_NO_MODEL)
        && ngx_http_a2a_is_demanding(route, attempt->model);
}
