
/* One call to one model: its request, its reply, and the account of it. */


#include "route/ngx_http_a2a_route.h"


/* how long a reply may go on after its last event, for comments and its end */
#define NGX_HTTP_A2A_LINGER 1000


static void
ngx_http_a2a_attempt_charge(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_usage_t    usage;
    ngx_http_a2a_model_t   *model;
    ngx_http_a2a_answer_t  *answer;
    ngx_http_a2a_attempt_t *attempt;

    attempt = &route->attempt;
    answer = route->answer;
    model = attempt->model;

    ngx_memzero(&usage, sizeof(ngx_http_a2a_usage_t));

    usage.provider = model->provider->name;
    usage.model = model->id;
    usage.owner = route->caller->owner;

    /* the ledger is capped, so made-up names and keys get no rows of their own
     */
    if (attempt->outcome == NGX_HTTP_A2A_OUTCOME_CALLER_ERROR
        && answer->status / 100 != 2)
    {
        if (!model->configured) {
            ngx_str_set(&usage.model, "unknown");
        }

        if (answer->status == NGX_HTTP_UNAUTHORIZED
            && ngx_http_a2a_starts(&usage.owner, "bearer:"))
        {
            ngx_str_set(&usage.owner, "bearer:refused");
        }
    }

    if (model->provider->gateway) {
        usage.provider =
            answer->provider.len ? answer->provider : usage.provider;
        usage.model = answer->model.len ? answer->model : usage.model;
    }

    usage.requests = 1;
    usage.failures = attempt->outcome != NGX_HTTP_A2A_OUTCOME_SUCCESS
                     && attempt->outcome != NGX_HTTP_A2A_OUTCOME_CANCELED;
    usage.fallbacks = (route->attempts > 1 || answer->fallbacks > 0);
    usage.unpriced = (attempt->cost < 0);
    usage.input_tokens = attempt->input_tokens;
    usage.output_tokens = attempt->output_tokens;
    usage.cost = ngx_max(attempt->cost, 0);

    ngx_http_a2a_budget_charge(route, &usage);
}


/* works out what the attempt used, tells the host and charges for it */

static void
ngx_http_a2a_attempt_account(ngx_http_a2a_route_t *route)
{
    ngx_uint_t              used, unsure;
    ngx_http_a2a_model_t   *model;
    ngx_http_a2a_answer_t  *answer;
    ngx_http_a2a_attempt_t *attempt;

    attempt = &route->attempt;
    answer = route->answer;
    model = attempt->model;

    if (route->linger == NULL) {
        attempt->duration = ngx_current_msec - route->started;
    }

    if (!route->spoke) {
        attempt->first_output = attempt->duration;
    }

    /* a provider that we leave still reads the prompt; a refusal is free */

    used = attempt->outcome == NGX_HTTP_A2A_OUTCOME_SUCCESS
           || answer->seen_tokens || answer->input_tokens > 0
           || (attempt->outcome == NGX_HTTP_A2A_OUTCOME_CANCELED
               && !answer->failed);

    unsure =
        attempt->outcome == NGX_HTTP_A2A_OUTCOME_TIMEOUT
        || (answer->status / 100 == 2 && (!answer->failed || answer->fault));

    route->guessed =
        used && (answer->input_tokens < 0 || answer->output_tokens < 0);

    attempt->input_tokens = 0;
    attempt->output_tokens = 0;
    attempt->cost = answer->cost;

    if (used) {
        attempt->input_tokens = answer->input_tokens < 0
                                    ? route->plan.input_tokens
                                    : answer->input_tokens;
        attempt->output_tokens = answer->output_tokens;

        if (attempt->output_tokens < 0) {
            attempt->output_tokens =
                route->max_tokens
                    ? ngx_min(answer->seen_tokens, route->max_tokens)
                    : answer->seen_tokens;
        }

        if (attempt->cost < 0) {
            attempt->cost = ngx_http_a2a_model_cost(
                model, attempt->input_tokens, attempt->output_tokens);
        }

        route->unpriced |= (attempt->cost < 0);
    }

    if (attempt->cost >= 0) {
        route->priced = 1;
        route->spent += ngx_min(attempt->cost, INT64_MAX - route->spent);

    } else if (!used && !unsure) {
        attempt->cost = 0;
    }

    ngx_http_a2a_attempt_charge(route);
    ngx_http_a2a_settle(attempt);
}


/* whether the call is on the caller's own account, limits and all */

static ngx_uint_t
ngx_http_a2a_attempt_callers_key(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_provider_t *provider;

    provider = route->called->model->provider;

    return provider->takes_callers_key
           && (route->caller->bearer.len || provider->key.len == 0);
}


ngx_uint_t
ngx_http_a2a_attempt_judge(ngx_http_a2a_route_t *route,
                           ngx_http_a2a_call_t  *call)
{
    size_t                 len;
    ngx_http_a2a_model_t  *model;
    ngx_http_a2a_answer_t *answer;
    u_char                 words[200];

    answer = route->answer;
    model = route->called->model;

    if (answer->failed) {
        len = ngx_http_a2a_redact(
            words, sizeof(words), &answer->error,
            ngx_http_a2a_provider_key(model->provider, route->caller));

        ngx_http_a2a_route_cause(
            route, "API [%ui]: %*s%s", answer->status, len, words,
            len             ? ""
            : answer->fault ? answer->fault
            : answer->status == NGX_HTTP_NOT_FOUND
                    || answer->status == NGX_HTTP_NOT_ALLOWED
                ? "the target has no chat API; check its path, and the "
                  "location that should serve it"
                : "no cause was given");

        return ngx_http_a2a_answer_outcome(
            answer, model, ngx_http_a2a_attempt_callers_key(route));
    }

    if (answer->finished) {
        ngx_str_null(&route->cause);
        return NGX_HTTP_A2A_OUTCOME_SUCCESS;
    }

    ngx_http_a2a_route_cause(route, "The call to %s\"%V\" failed: %s",
                             model->provider->gateway ? "the gateway for " : "",
                             &model->name,
                             call->cause ? call->cause : "there was no reply");

    switch (call->result) {

    case NGX_HTTP_A2A_CALL_TIMEOUT:
        return NGX_HTTP_A2A_OUTCOME_TIMEOUT;

    case NGX_HTTP_A2A_CALL_REFUSED:
        return ngx_http_a2a_attempt_callers_key(route)
                   ? NGX_HTTP_A2A_OUTCOME_CALLER_ERROR
                   : NGX_HTTP_A2A_OUTCOME_ERROR;

    default:
        return NGX_HTTP_A2A_OUTCOME_ERROR;
    }
}


static void
ngx_http_a2a_attempt_disarm(void *data)
{
    ngx_event_t *timer = data;

    if (timer->timer_set) {
        ngx_del_timer(timer);
    }
}


ngx_int_t
ngx_http_a2a_attempt_conclude(ngx_http_a2a_route_t *route, ngx_uint_t outcome)
{
    ngx_int_t rc;

    route->attempt.outcome = outcome;

    ngx_http_a2a_attempt_account(route);

    rc = ngx_http_a2a_keep_answer(route);
    ngx_http_a2a_trace_attempt(route);

    route->answer = NULL;

    if (route->linger) {
        ngx_http_a2a_attempt_disarm(route->linger);
        route->linger = NULL;
    }

    return rc;
}


static ngx_int_t
ngx_http_a2a_attempt_emit(ngx_http_a2a_answer_t *answer, ngx_str_t *text)
{
    ngx_http_a2a_route_t *route;

    route = answer->data;

    if (!route->spoke) {
        route->spoke = 1;
        route->attempt.first_output = ngx_current_msec - route->started;

        ngx_http_a2a_answering(&route->attempt);
    }

    route->text(route, text);

    return route->ended ? NGX_ERROR : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_attempt_header(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_route_t *route;

    route = call->data;

    if (route->ended) {
        return NGX_ERROR;
    }

    ngx_http_a2a_answer_head(route->answer, call->status, &call->reply_type,
                             call->reply_headers);

    if (!ngx_http_a2a_attempt_callers_key(route)) {
        ngx_http_a2a_limits_read(call->reply_headers, &route->attempt.limits);
    }

    return NGX_OK;
}


static void
ngx_http_a2a_attempt_lingered(ngx_event_t *timer)
{
    ngx_http_a2a_call_t *call = timer->data;

    call->result = NGX_HTTP_A2A_CALL_ABORTED;
    call->done(call);

    ngx_http_a2a_call_cancel(call);
}


/* ending the call at once would lose a gateway's figures and the connection */
static ngx_int_t
ngx_http_a2a_attempt_linger(ngx_http_a2a_route_t *route,
                            ngx_http_a2a_call_t  *call)
{
    ngx_pool_cleanup_t *cln;

    cln = ngx_pool_cleanup_add(route->pool, sizeof(ngx_event_t));
    if (cln == NULL) {
        return NGX_ERROR;
    }

    ngx_memzero(cln->data, sizeof(ngx_event_t));
    cln->handler = ngx_http_a2a_attempt_disarm;

    route->attempt.duration = ngx_current_msec - route->started;

    route->linger = cln->data;
    route->linger->handler = ngx_http_a2a_attempt_lingered;
    route->linger->data = call;
    route->linger->log = route->log;

    ngx_add_timer(route->linger, NGX_HTTP_A2A_LINGER);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_attempt_body(ngx_http_a2a_call_t *call, u_char *p, size_t len)
{
    ngx_http_a2a_route_t *route;

    route = call->data;

    if (route->ended
        || ngx_http_a2a_answer_feed(route->answer, p, len) != NGX_OK) {
        return NGX_ERROR;
    }

    return route->answer->closed && route->linger == NULL
               ? ngx_http_a2a_attempt_linger(route, call)
               : NGX_OK;
}


ngx_http_a2a_call_t *
ngx_http_a2a_attempt_prepare(ngx_http_a2a_route_t *route,
                             ngx_http_a2a_model_t *model)
{
    size_t                   max;
    ngx_http_a2a_buf_t       b;
    ngx_http_a2a_call_t     *call;
    ngx_http_a2a_provider_t *provider;

    provider = model->provider;
    max = route->agent->task_max_size;

    call = ngx_http_a2a_provider_call(route->pool, provider, provider->target,
                                      provider->api == NGX_HTTP_A2A_API_OPENAI
                                          ? "/chat/completions"
                                          : "/messages",
                                      route->caller, route->origin);
    if (call == NULL) {
        return NULL;
    }

    /* the input is within the task's size, and the memory within its own cap */

    ngx_http_a2a_buf_init(
        &b, call->pool,
        ngx_min(192 + 4 * (size_t) route->plan.input_tokens, max),
        NGX_MAX_SIZE_T_VALUE / 4);
    ngx_http_a2a_chat_write(&b, &route->chat, model, route->max_tokens);

    route->answer = ngx_palloc(call->pool, sizeof(ngx_http_a2a_answer_t));

    if (b.failed || route->answer == NULL) {
        route->answer = NULL;
        ngx_http_a2a_call_cancel(call);
        return NULL;
    }

    ngx_http_a2a_answer_init(route->answer, call->pool, provider->api, max);

    if (route->chat.input->stream) {
        route->answer->emit = ngx_http_a2a_attempt_emit;
        route->answer->data = route;
    }

    call->method = NGX_HTTP_POST;
    ngx_str_set(&call->content_type, "application/json");
    call->content = b.str;
    call->vars = route->vars;
    call->header = ngx_http_a2a_attempt_header;
    call->body = ngx_http_a2a_attempt_body;

    call->data = route;

    return call;
}
