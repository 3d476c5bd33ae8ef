
/* Tries a plan's candidates in turn until one answers. */


#include "route/ngx_http_a2a_route.h"


static void ngx_http_a2a_route_next(ngx_http_a2a_route_t *route);


static void
ngx_http_a2a_route_cause(ngx_http_a2a_route_t *route, const char *fmt, ...)
{
    u_char *p;
    va_list args;

    va_start(args, fmt);
    p = ngx_vslprintf(route->cause_text,
                      route->cause_text + NGX_HTTP_A2A_CAUSE_MAX, fmt, args);
    va_end(args);

    route->cause.data = route->cause_text;
    route->cause.len =
        ngx_http_a2a_utf8_whole(route->cause_text, p - route->cause_text);
}


static void
ngx_http_a2a_route_close(ngx_http_a2a_route_t *route, ngx_uint_t state)
{
    route->ended = 1;
    route->state = state;

    if (route->held) {
        ngx_http_a2a_budget_charge(route, NULL);
    }

    if (route->priced && !route->unpriced) {
        route->vars->cost.data = route->cost_text;
        route->vars->cost.len =
            ngx_http_a2a_money_print(route->cost_text, route->spent)
            - route->cost_text;
    }
}


static void
ngx_http_a2a_route_end(ngx_http_a2a_route_t *route, ngx_uint_t state)
{
    ngx_http_a2a_route_close(route, state);
    route->done(route);
}


static void
ngx_http_a2a_route_no_memory(ngx_http_a2a_route_t *route)
{
    ngx_str_set(&route->cause, "Out of memory");
    ngx_http_a2a_route_end(route, NGX_HTTP_A2A_FAILED);
}


/*
 * Passes over the candidate.  If nothing is ever called, the cause is the
 * first obstacle that will pass, or else the first refusal.
 */

static void
ngx_http_a2a_route_skip(ngx_http_a2a_route_t *route, ngx_uint_t refused,
                        ngx_msec_t wait, const char *fmt, ...)
{
    va_list    args;
    ngx_str_t  reason;
    ngx_str_t *name;
    u_char     text[NGX_HTTP_A2A_CAUSE_MAX];

    va_start(args, fmt);
    reason.data = text;
    reason.len = ngx_vslprintf(text, text + sizeof(text), fmt, args) - text;
    va_end(args);

    name = &route->candidate->model->name;

    if (route->attempts == 0 && !refused && route->skips == route->refusals) {
        ngx_http_a2a_route_cause(route, "No model is available (%V: %V)", name,
                                 &reason);

    } else if (route->attempts == 0 && route->skips == 0) {
        ngx_http_a2a_route_cause(route, "%V: %V", name, &reason);
    }

    route->skips++;
    route->refusals += refused;

    ngx_http_a2a_trace_skip(route, &reason, wait);
}


/* works out what the attempt used, tells the host and charges for it */

static void
ngx_http_a2a_route_account(ngx_http_a2a_route_t *route)
{
    ngx_uint_t              used, unsure;
    ngx_http_a2a_usage_t    usage;
    ngx_http_a2a_model_t   *model;
    ngx_http_a2a_answer_t  *answer;
    ngx_http_a2a_attempt_t *attempt;

    attempt = &route->attempt;
    answer = route->answer;
    model = attempt->model;

    attempt->duration = ngx_current_msec - route->started;

    if (!route->spoke) {
        attempt->first_output = attempt->duration;
    }

    /* a provider that we leave still reads the prompt; a refusal is free */

    used = attempt->outcome == NGX_HTTP_A2A_OUTCOME_SUCCESS
           || answer->seen_tokens || answer->input_tokens > 0
           || (attempt->outcome == NGX_HTTP_A2A_OUTCOME_CANCELED
               && !answer->failed);

    unsure = !used && attempt->outcome == NGX_HTTP_A2A_OUTCOME_TIMEOUT;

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

    ngx_memzero(&usage, sizeof(ngx_http_a2a_usage_t));

    usage.provider = model->provider->name;
    usage.model = model->id;

    if (model->provider->gateway) {
        usage.provider =
            answer->provider.len ? answer->provider : usage.provider;
        usage.model = answer->model.len ? answer->model : usage.model;
    }

    usage.owner = route->caller->owner;
    usage.requests = 1;
    usage.failures = attempt->outcome != NGX_HTTP_A2A_OUTCOME_SUCCESS
                     && attempt->outcome != NGX_HTTP_A2A_OUTCOME_CANCELED;
    usage.fallbacks = (route->attempts > 1 || answer->fallbacks > 0);
    usage.unpriced = (attempt->cost < 0);
    usage.input_tokens = attempt->input_tokens;
    usage.output_tokens = attempt->output_tokens;
    usage.cost = ngx_max(attempt->cost, 0);

    ngx_http_a2a_settle(attempt);
    ngx_http_a2a_budget_charge(route, &usage);
}


/* whether the call is on the caller's own account, limits and all */

static ngx_uint_t
ngx_http_a2a_route_callers_key(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_provider_t *provider;

    provider = route->called->model->provider;

    return provider->takes_callers_key
           && (route->caller->bearer.len || provider->key.len == 0);
}


/* sets the cause of a failure, and returns the outcome */

static ngx_uint_t
ngx_http_a2a_route_judge(ngx_http_a2a_route_t *route, ngx_http_a2a_call_t *call)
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

        ngx_http_a2a_route_cause(route, "API [%ui]: %*s%s", answer->status, len,
                                 words,
                                 len             ? ""
                                 : answer->fault ? answer->fault
                                                 : "no cause was given");

        return ngx_http_a2a_answer_outcome(
            answer, model, ngx_http_a2a_route_callers_key(route));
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
        return ngx_http_a2a_route_callers_key(route)
                   ? NGX_HTTP_A2A_OUTCOME_CALLER_ERROR
                   : NGX_HTTP_A2A_OUTCOME_ERROR;

    default:
        return NGX_HTTP_A2A_OUTCOME_ERROR;
    }
}


static ngx_int_t
ngx_http_a2a_route_conclude(ngx_http_a2a_route_t *route, ngx_uint_t outcome)
{
    ngx_int_t rc;

    route->attempt.outcome = outcome;

    ngx_http_a2a_route_account(route);

    rc = ngx_http_a2a_keep_answer(route);
    ngx_http_a2a_trace_attempt(route);

    route->answer = NULL;

    return rc;
}


static void
ngx_http_a2a_route_called(ngx_http_a2a_call_t *call)
{
    ngx_uint_t             outcome;
    ngx_http_a2a_route_t  *route;
    ngx_http_a2a_answer_t *answer;

    route = call->data;
    answer = route->answer;

    if (!route->ended) {
        ngx_http_a2a_answer_end(answer, call->result == NGX_HTTP_A2A_CALL_OK);
    }

    /* the last of the text may have been what ended it */

    if (route->ended) {
        return;
    }

    outcome = ngx_http_a2a_route_judge(route, call);

    if (ngx_http_a2a_route_conclude(route, outcome) != NGX_OK) {
        ngx_http_a2a_route_no_memory(route);
        return;
    }

    if (outcome == NGX_HTTP_A2A_OUTCOME_SUCCESS) {

        /* even an empty answer is one */

        if (!route->spoke) {
            route->text(route, &answer->text.str);
        }

        if (!route->ended) {
            ngx_http_a2a_route_end(route, NGX_HTTP_A2A_COMPLETED);
        }

        return;
    }

    ngx_log_error((ngx_http_a2a_is_fault(outcome) ? NGX_LOG_ERR : NGX_LOG_INFO),
                  route->log, 0, "a2a: task %V: \"%V\" at %V: %V",
                  &route->vars->task_id, &route->called->model->name,
                  &route->called->model->provider->target->text, &route->cause);

    if (route->spoke || !ngx_http_a2a_is_fault(outcome)) {
        ngx_http_a2a_route_end(route, NGX_HTTP_A2A_FAILED);
        return;
    }

    ngx_http_a2a_route_next(route);
}


static ngx_int_t
ngx_http_a2a_route_emit(ngx_http_a2a_answer_t *answer, ngx_str_t *text)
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
ngx_http_a2a_route_header(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_route_t *route;

    route = call->data;

    if (route->ended) {
        return NGX_ERROR;
    }

    ngx_http_a2a_answer_head(route->answer, call->status, &call->reply_type,
                             call->reply_headers);

    if (!ngx_http_a2a_route_callers_key(route)) {
        ngx_http_a2a_limits_read(call->reply_headers, &route->attempt.limits);
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_route_body(ngx_http_a2a_call_t *call, u_char *p, size_t len)
{
    ngx_http_a2a_route_t *route;

    route = call->data;

    return route->ended ? NGX_ERROR
                        : ngx_http_a2a_answer_feed(route->answer, p, len);
}


/* NULL if memory runs out */

static ngx_http_a2a_call_t *
ngx_http_a2a_route_prepare(ngx_http_a2a_route_t *route,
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

    ngx_http_a2a_buf_init(&b, call->pool, 192 + 4 * route->plan.input_tokens,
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
        route->answer->emit = ngx_http_a2a_route_emit;
        route->answer->data = route;
    }

    call->method = NGX_HTTP_POST;
    ngx_str_set(&call->content_type, "application/json");
    call->content = b.str;
    call->vars = route->vars;
    call->header = ngx_http_a2a_route_header;
    call->body = ngx_http_a2a_route_body;
    call->done = ngx_http_a2a_route_called;
    call->data = route;

    return call;
}


/* NGX_DECLINED if the candidate is held back; else the route goes on or ends */

static ngx_int_t
ngx_http_a2a_route_call(ngx_http_a2a_route_t *route)
{
    ngx_msec_t            wait;
    const char           *obstacle;
    ngx_http_a2a_call_t  *call;
    ngx_http_a2a_model_t *model;

    model = route->candidate->model;

    obstacle = ngx_http_a2a_admit(&route->attempt, model, &wait);

    if (obstacle) {
        ngx_http_a2a_route_skip(route, 0, wait, "%s", obstacle);
        return NGX_DECLINED;
    }

    call = ngx_http_a2a_route_prepare(route, model);

    if (call == NULL) {
        ngx_http_a2a_settle(&route->attempt);
        ngx_http_a2a_route_no_memory(route);
        return NGX_OK;
    }

    route->called = route->candidate;
    route->attempts++;
    route->began = ngx_http_a2a_now();
    route->started = ngx_current_msec;
    route->estimate = ngx_http_a2a_estimate(route, model);

    route->vars->model = model->id;

    if (!model->provider->gateway) {
        route->vars->provider = model->provider->name;
    }

    ngx_http_a2a_call_start(call);

    return NGX_OK;
}


static ngx_str_t *
ngx_http_a2a_dollars(ngx_str_t *s, u_char *text, ngx_http_a2a_money_t money)
{
    s->data = text;
    s->len = ngx_http_a2a_money_print(text, money) - text;

    return s;
}


static void
ngx_http_a2a_route_reserved(ngx_http_a2a_op_t *op)
{
    ngx_str_t             s[3];
    ngx_http_a2a_money_t  room;
    ngx_http_a2a_route_t *route;
    u_char                text[3][NGX_HTTP_A2A_MONEY_LEN];

    route = op->data;

    if (route->ended) {
        return;
    }

    if (op->result == NGX_HTTP_A2A_STORE_OK) {
        if (ngx_http_a2a_route_call(route) == NGX_DECLINED) {
            ngx_http_a2a_route_next(route);
        }

        return;
    }

    if (op->result != NGX_HTTP_A2A_STORE_CONFLICT) {
        ngx_str_set(&route->cause,
                    "The store could not check the key's budget");
        ngx_http_a2a_route_end(route, NGX_HTTP_A2A_FAILED);
        return;
    }

    /* a shorter answer may fit; each try asks for less, so this ends */

    room = op->budget - op->spent - op->held;

    if (room > 0 && room < op->amount
        && ngx_http_a2a_budget_fit(route, room) == NGX_OK)
    {
        op->amount = route->ceiling;
        ngx_http_a2a_store_submit(op);
        return;
    }

    ngx_http_a2a_route_skip(
        route, 1, 0,
        "the key's budget of $%V a %s %s ($%V spent, $%V reserved by running "
        "tasks)",
        ngx_http_a2a_dollars(&s[0], text[0], op->budget),
        route->caller->key->monthly ? "month" : "day",
        op->spent >= op->budget ? "is spent" : "has too little left",
        ngx_http_a2a_dollars(&s[1], text[1], op->spent),
        ngx_http_a2a_dollars(&s[2], text[2], op->held));

    ngx_http_a2a_route_next(route);
}


/* NGX_DECLINED if the candidate has no price or does not fit the request's */

static ngx_int_t
ngx_http_a2a_route_afford(ngx_http_a2a_route_t *route)
{
    ngx_str_t            s[2];
    ngx_http_a2a_money_t room, estimate;
    u_char               text[2][NGX_HTTP_A2A_MONEY_LEN];

    room = route->chat.budget < 0
               ? NGX_HTTP_A2A_UNKNOWN
               : ngx_max(route->chat.budget - route->spent, 0);

    if (ngx_http_a2a_budget_fit(route, room) == NGX_OK) {
        return NGX_OK;
    }

    estimate = ngx_http_a2a_estimate(route, route->candidate->model);

    if (estimate < 0) {
        ngx_http_a2a_route_skip(
            route, 1, 0, "the model has no price, so a budget cannot be kept");

    } else {
        ngx_http_a2a_route_skip(route, 1, 0,
                                "estimated cost $%V exceeds budget $%V",
                                ngx_http_a2a_dollars(&s[0], text[0], estimate),
                                ngx_http_a2a_dollars(&s[1], text[1], room));
    }

    if (route->attempts == 0 && estimate >= 0
        && (route->estimate < 0 || estimate < route->estimate))
    {
        route->estimate = estimate;
    }

    return NGX_DECLINED;
}


static ngx_int_t
ngx_http_a2a_route_try(ngx_http_a2a_route_t *route)
{
    ngx_uint_t            keyed;
    const char           *lack;
    ngx_http_a2a_model_t *model;

    model = route->candidate->model;
    keyed = ngx_http_a2a_has_key_budget(route);

    route->max_tokens = route->chat.max_tokens;
    route->ceiling = 0;

    lack = ngx_http_a2a_plan_lacks(route, model);

    if (lack) {
        ngx_http_a2a_route_skip(route, 1, 0, "%s", lack);
        return NGX_DECLINED;
    }

    /* only a gateway knows its prices: there we learn the cost afterwards */

    if ((keyed || route->chat.budget >= 0) && !model->provider->gateway) {
        if (ngx_http_a2a_route_afford(route) != NGX_OK) {
            return NGX_DECLINED;
        }

        keyed &= (model->input_price || model->output_price);
    }

    if (!keyed) {
        return ngx_http_a2a_route_call(route);
    }

    if (ngx_http_a2a_budget_reserve(route, ngx_http_a2a_route_reserved)
        != NGX_OK) {
        ngx_http_a2a_route_no_memory(route);
    }

    return NGX_OK;
}


static void
ngx_http_a2a_route_next(ngx_http_a2a_route_t *route)
{
    while (route->next < route->plan.ncandidates) {
        route->candidate = &route->plan.candidates[route->next++];

        if (ngx_http_a2a_route_try(route) == NGX_OK) {
            return;
        }
    }

    ngx_http_a2a_route_end(route, route->attempts == 0
                                          && route->skips == route->refusals
                                      ? NGX_HTTP_A2A_REJECTED
                                      : NGX_HTTP_A2A_FAILED);
}


void
ngx_http_a2a_route_start(ngx_http_a2a_route_t *route, ngx_str_t *name)
{
    route->estimate = NGX_HTTP_A2A_UNKNOWN;

    ngx_http_a2a_buf_init(&route->trace, route->pool, 256,
                          route->agent->task_max_size);

    if (ngx_http_a2a_resolve(route->agent, name, &route->plan) != NGX_OK) {
        ngx_http_a2a_route_cause(route, "Unknown model: %V", name);
        ngx_http_a2a_route_end(route, NGX_HTTP_A2A_REJECTED);
        return;
    }

    if (ngx_http_a2a_plan(route) != NGX_OK) {
        ngx_http_a2a_route_no_memory(route);
        return;
    }

    if (route->plan.ncandidates == 0) {
        ngx_http_a2a_route_cause(route,
                                 route->plan.members
                                     ? "No model of \"%V\" is allowed for this "
                                       "caller"
                                     : "Model \"%V\" is not allowed for this "
                                       "caller",
                                 name);
    }

    ngx_http_a2a_route_next(route);
}


void
ngx_http_a2a_route_stop(ngx_http_a2a_route_t *route)
{
    if (route->ended) {
        return;
    }

    ngx_str_null(&route->cause);

    if (route->answer) {
        ngx_http_a2a_answer_end(route->answer, 0);
        (void) ngx_http_a2a_route_conclude(route,
                                           NGX_HTTP_A2A_OUTCOME_CANCELED);
    }

    ngx_http_a2a_route_close(route, NGX_HTTP_A2A_CANCELED);
}
