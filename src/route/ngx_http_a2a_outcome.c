
/* Whose fault a failed answer is, which decides what is held back for it. */


#include "route/ngx_http_a2a_route.h"


#define ngx_http_a2a_error_is(answer, word)                                    \
    (ngx_http_a2a_is(&(answer)->error_type, word)                              \
     || ngx_http_a2a_is(&(answer)->error_code, word))


/* an error inside a 200 is judged by the status that it names or implies */

static ngx_uint_t
ngx_http_a2a_answer_status(ngx_http_a2a_answer_t *answer)
{
    if (answer->status / 100 != 2) {
        return answer->status;
    }

    if (answer->error_status) {
        return answer->error_status;
    }

    if (ngx_http_a2a_error_is(answer, "rate_limit_error")
        || ngx_http_a2a_error_is(answer, "rate_limit_exceeded"))
    {
        return NGX_HTTP_TOO_MANY_REQUESTS;
    }

    return ngx_http_a2a_error_is(answer, "invalid_request_error")
               ? NGX_HTTP_BAD_REQUEST
               : NGX_HTTP_BAD_GATEWAY;
}


/*
 * Messages are matched only at their start: further on they may quote the
 * caller, who could then have a provider held back from everyone.
 */

ngx_uint_t
ngx_http_a2a_answer_outcome(ngx_http_a2a_answer_t *answer,
                            ngx_http_a2a_model_t *model, ngx_uint_t callers_key)
{
    ngx_uint_t status;

    /* any caller can ask for more than we keep */
    if (answer->oversized) {
        return NGX_HTTP_A2A_OUTCOME_CALLER_ERROR;
    }

    status = ngx_http_a2a_answer_status(answer);

    if (status == NGX_HTTP_REQUEST_TIME_OUT
        || status == NGX_HTTP_GATEWAY_TIME_OUT) {
        return NGX_HTTP_A2A_OUTCOME_TIMEOUT;
    }

    if (callers_key) {
        return status / 100 == 4 ? NGX_HTTP_A2A_OUTCOME_CALLER_ERROR
                                 : NGX_HTTP_A2A_OUTCOME_ERROR;
    }

    /* OpenRouter's 402 and OpenAI's 429 for a request that asks too much */
    if (ngx_http_a2a_starts(&answer->error, "This request requires more")
        || ngx_http_a2a_starts(&answer->error, "Request too large"))
    {
        return NGX_HTTP_A2A_OUTCOME_CALLER_ERROR;
    }

    if (status == 402 || ngx_http_a2a_error_is(answer, "insufficient_quota")
        || ngx_http_a2a_error_is(answer, "budget_exceeded")
        || ngx_http_a2a_starts(&answer->error,
                               "Your credit balance is too low"))
    {
        return NGX_HTTP_A2A_OUTCOME_NO_CREDIT;
    }

    switch (status) {

    case NGX_HTTP_BAD_REQUEST:
        /* Gemini's answer to a bad key */
        return ngx_http_a2a_starts(&answer->error, "API key ")
                   ? NGX_HTTP_A2A_OUTCOME_ERROR
                   : NGX_HTTP_A2A_OUTCOME_CALLER_ERROR;

    case NGX_HTTP_REQUEST_ENTITY_TOO_LARGE:
    case 422:
        return NGX_HTTP_A2A_OUTCOME_CALLER_ERROR;

    case NGX_HTTP_FORBIDDEN:
    case NGX_HTTP_NOT_FOUND:
        /* a name that is not configured is the caller's, as is flagged text */
        return !model->configured
                       || (answer->error.len
                           && ngx_strnstr(answer->error.data, "moderation",
                                          answer->error.len))
                   ? NGX_HTTP_A2A_OUTCOME_CALLER_ERROR
                   : NGX_HTTP_A2A_OUTCOME_NO_MODEL;

    case NGX_HTTP_TOO_MANY_REQUESTS:
    case 498: /* Groq's flex tier is full */
        return NGX_HTTP_A2A_OUTCOME_RATE_LIMITED;

    default:
        return NGX_HTTP_A2A_OUTCOME_ERROR;
    }
}
