
/* One call to one model: its request, its reply and its timers. */


#include "call/ngx_http_a2a_link.h"
#include "route/ngx_http_a2a_route.h"


/* how long a reply may go on after its last event, for comments and its end */
#define NGX_HTTP_A2A_LINGER 1000


/* whether the call uses the caller's own account, and so its own rate limits */

static ngx_uint_t
ngx_http_a2a_attempt_callers_key(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_provider_t *provider;

    provider = route->called->model->provider;

    return ngx_http_a2a_passes_key(provider, route->caller)
           || (provider->takes_callers_key && provider->key.len == 0);
}


static void
ngx_http_a2a_attempt_cause(ngx_http_a2a_route_t *route, ngx_uint_t outcome)
{
    ngx_str_t              words;
    const char            *ours;
    ngx_http_a2a_answer_t *answer;
    u_char                 text[200];

    answer = route->answer;

    words.data = text;
    words.len = ngx_http_a2a_call_redact(route->call, text, sizeof(text),
                                         answer->failed ? &answer->error.message
                                                        : &answer->refusal.str);

    if (!answer->failed) {
        ours = outcome == NGX_HTTP_A2A_OUTCOME_REFUSED
                   ? "the model refused to answer"
               : outcome != NGX_HTTP_A2A_OUTCOME_EMPTY ? "the answer broke off"
               : answer->tool_calls ? "the answer's tool calls are not whole"
                                    : "the answer is empty";

        ngx_http_a2a_route_cause(
            route, "API [%ui]: %s%s%V%s%s%V", answer->status, ours,
            answer->finish_reason.len ? " (finish reason " : "",
            &answer->finish_reason, answer->finish_reason.len ? ")" : "",
            words.len ? ": " : "", &words);
        return;
    }

    ours = answer->fault ? answer->fault
           : answer->status == NGX_HTTP_NOT_FOUND
                   || answer->status == NGX_HTTP_NOT_ALLOWED
               ? "the target has no chat API; check its path, and the "
                 "location that should serve it"
               : "no cause was given";

    if (words.len) {
        ours = answer->api == NGX_HTTP_A2A_API_OPENAI && answer->keeps
                       && ngx_http_a2a_contains(&answer->error.message,
                                                "/responses")
                   ? " (this model needs \"api responses\" in its a2a_provider)"
                   : "";
    }

    ngx_http_a2a_route_cause(route, "API [%ui]: %V%s", answer->status, &words,
                             ours);
}


ngx_uint_t
ngx_http_a2a_attempt_judge(ngx_http_a2a_route_t *route)
{
    ngx_uint_t              outcome, callers_key;
    ngx_http_a2a_model_t   *model;
    ngx_http_a2a_answer_t  *answer;
    ngx_http_a2a_attempt_t *attempt;

    attempt = &route->attempt;
    answer = route->answer;
    model = route->called->model;
    callers_key = ngx_http_a2a_attempt_callers_key(route);

    if (answer->failed || answer->finished) {
        outcome = ngx_http_a2a_answer_outcome(answer, model, callers_key);

        if (outcome == NGX_HTTP_A2A_OUTCOME_SUCCESS) {
            ngx_str_null(&route->cause);
            return outcome;
        }

        ngx_http_a2a_attempt_cause(route, outcome);

        if (attempt->limits.retry_after < 0 && !callers_key) {
            attempt->limits.retry_after = answer->error.retry_after;
        }

        return outcome;
    }

    ngx_http_a2a_route_cause(
        route, "The call to %s\"%V\" failed: %s",
        model->provider->gateway ? "the gateway for " : "", &model->name,
        route->call->cause ? route->call->cause : "there was no reply");

    switch (route->call->result) {

    case NGX_HTTP_A2A_CALL_TIMEOUT:
        return NGX_HTTP_A2A_OUTCOME_TIMEOUT;

    case NGX_HTTP_A2A_CALL_INTERNAL:
        return NGX_HTTP_A2A_OUTCOME_INTERNAL;

    case NGX_HTTP_A2A_CALL_REFUSED:
        return NGX_HTTP_A2A_OUTCOME_CALLER_ERROR;

    default:
        return NGX_HTTP_A2A_OUTCOME_ERROR;
    }
}


ngx_int_t
ngx_http_a2a_attempt_conclude(ngx_http_a2a_route_t *route, ngx_uint_t outcome)
{
    ngx_int_t               rc;
    ngx_http_a2a_attempt_t *attempt = &route->attempt;

    if (route->timer.timer_set) {
        ngx_del_timer(&route->timer);
    }

    if (!route->lingering) {
        attempt->duration = ngx_current_msec - route->started;
    }

    if (!route->emitted) {
        attempt->first_output = attempt->duration;
    }

    attempt->outcome = outcome;
    attempt->sent |= route->call->sent;
    attempt->stream = route->chat.input->stream;
    attempt->unsupported = route->unsupported;

    if (ngx_http_a2a_is_fault(outcome)) {
        ngx_http_a2a_attempt_blame(route);
    }

    ngx_log_debug3(NGX_LOG_DEBUG_HTTP, route->log, 0,
                   "a2a route: outcome %V after %M ms, task: %V",
                   &ngx_http_a2a_outcome_names[outcome], attempt->duration,
                   &route->vars->task_id);

    ngx_http_a2a_charge_attempt(route);

    if (route->call->recorded) {
        ngx_http_a2a_attempt_span(route, ngx_http_a2a_call_span(route->call));
    }

    ngx_http_a2a_note_call_end(attempt, &route->agent->space->name,
                               &route->vars->task_id, route->answer->status,
                               &route->cause);
    ngx_http_a2a_settle(attempt);
    ngx_http_a2a_budget_release(route);

    /* the key's other calls can now see what the model costs */

    ngx_http_a2a_gauge_drop(route->cost_probe);
    route->cost_probe = NULL;

    rc = ngx_http_a2a_keep_answer(route);
    ngx_http_a2a_trace_attempt(route);

    route->call = NULL;
    route->answer = NULL;

    return rc;
}


static void
ngx_http_a2a_attempt_lingered(ngx_event_t *timer)
{
    ngx_http_a2a_route_t *route = timer->data;

    ngx_http_a2a_call_end(route->call, NGX_HTTP_A2A_CALL_ABORTED,
                          "the reply stayed open after its last event");
}


/* a model may be silent for half of the time that the task had left */

static ngx_msec_int_t
ngx_http_a2a_attempt_time_left(ngx_http_a2a_route_t *route)
{
    return (ngx_msec_int_t) (route->deadline - route->heard) / 2
           - (ngx_msec_int_t) (ngx_current_msec - route->heard);
}


static void
ngx_http_a2a_attempt_silent(ngx_event_t *timer)
{
    ngx_msec_int_t        left;
    ngx_http_a2a_route_t *route = timer->data;

    if (route->emitted) {
        return;
    }

    if (route->call->held) {
        route->heard = ngx_current_msec;
    }

    left = ngx_http_a2a_attempt_time_left(route);

    if (left > 0) {
        ngx_add_timer(timer, (ngx_msec_t) left);

    } else if (!route->call->held && ngx_http_a2a_route_has_successor(route)) {
        ngx_http_a2a_call_end(
            route->call, NGX_HTTP_A2A_CALL_TIMEOUT,
            "timed out after half of the time that the task had left");
    }
}


static ngx_int_t
ngx_http_a2a_attempt_emit(ngx_http_a2a_answer_t *answer, ngx_str_t *text)
{
    ngx_http_a2a_route_t *route = answer->data;

    if (!route->emitted) {
        route->emitted = 1;
        route->attempt.first_output = ngx_current_msec - route->started;

        ngx_http_a2a_answering(&route->attempt);
    }

    route->text(route, text);

    return route->ended ? NGX_ERROR : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_attempt_header(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_route_t *route = call->data;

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


static ngx_int_t
ngx_http_a2a_attempt_body(ngx_http_a2a_call_t *call, u_char *p, size_t len)
{
    size_t                 progress;
    ngx_http_a2a_route_t  *route;
    ngx_http_a2a_answer_t *answer;

    route = call->data;
    answer = route->answer;

    if (route->ended) {
        return NGX_ERROR;
    }

    progress = ngx_http_a2a_answer_progress(answer);

    if (ngx_http_a2a_answer_feed(answer, p, len) != NGX_OK || route->ended) {
        return NGX_ERROR;
    }

    if (ngx_http_a2a_answer_progress(answer) != progress) {
        route->heard = ngx_current_msec;
    }

    /*
     * Read on for a while: a gateway's figures come last, and only a finished
     * reply leaves the connection reusable.
     */

    if (answer->closed && !route->lingering) {
        route->lingering = 1;
        route->attempt.duration = ngx_current_msec - route->started;
        route->timer.handler = ngx_http_a2a_attempt_lingered;

        ngx_add_timer(&route->timer, NGX_HTTP_A2A_LINGER);
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_attempt_start(ngx_http_a2a_route_t *route)
{
    size_t                   max;
    ngx_http_a2a_buf_t       b;
    ngx_http_a2a_call_t     *call;
    ngx_http_a2a_model_t    *model;
    ngx_http_a2a_answer_t   *answer;
    ngx_http_a2a_provider_t *provider;

    static const char *paths[] = { "/chat/completions", "/messages",
                                   "/responses" };

    model = route->candidate->model;
    provider = model->provider;
    max = route->agent->task_max_size;

    call = ngx_http_a2a_provider_call(route->pool, provider, provider->target,
                                      paths[provider->api], route->caller,
                                      route->origin);
    if (call == NULL) {
        return NGX_ERROR;
    }

    /* no cap: the input and the earlier turns each have their own */

    ngx_http_a2a_buf_init(
        &b, call->pool,
        ngx_min(192 + 4 * (size_t) route->plan.input_tokens, max),
        NGX_MAX_SIZE_T_VALUE / 4);
    ngx_http_a2a_chat_write(&b, &route->chat, model, route->max_tokens);

    answer = ngx_palloc(call->pool, sizeof(ngx_http_a2a_answer_t));

    if (b.failed || answer == NULL) {
        ngx_http_a2a_call_cancel(call);
        return NGX_ERROR;
    }

    ngx_http_a2a_answer_init(answer, call->pool, provider->api, max);

    answer->loops = ngx_http_a2a_chat_loops(&route->chat);
    answer->keeps = ngx_http_a2a_chat_has_tools(&route->chat);

    if (route->chat.input->stream) {
        answer->emit = ngx_http_a2a_attempt_emit;
        answer->data = route;
    }

    call->method = NGX_HTTP_POST;
    ngx_str_set(&call->content_type, "application/json");
    call->content = b.str;
    call->vars = route->vars;
    call->header = ngx_http_a2a_attempt_header;
    call->body = ngx_http_a2a_attempt_body;
    call->done = ngx_http_a2a_route_called;
    call->data = route;

    route->call = call;
    route->answer = answer;
    route->lingering = 0;
    route->began = ngx_http_a2a_now();
    route->started = ngx_current_msec;
    route->heard = ngx_current_msec;

    if (provider->target->timeout == 0 && route->next < route->plan.ncandidates)
    {
        route->timer.handler = ngx_http_a2a_attempt_silent;

        ngx_add_timer(
            &route->timer,
            (ngx_msec_t) ngx_max(ngx_http_a2a_attempt_time_left(route), 1));
    }

    ngx_log_debug3(NGX_LOG_DEBUG_HTTP, route->log, 0,
                   "a2a route: attempt provider \"%V\" model \"%V\", task: %V",
                   &provider->name, &model->id, &route->vars->task_id);

    ngx_http_a2a_note_call(&route->attempt, &route->vars->task_id);
    ngx_http_a2a_call_start(call);

    return NGX_OK;
}
