
/* Tries a plan's candidates in turn until one answers. */


#include "route/ngx_http_a2a_route.h"


void
ngx_http_a2a_route_cause(ngx_http_a2a_route_t *route, const char *fmt, ...)
{
    u_char *p, *text = route->cause_text;
    va_list args;

    va_start(args, fmt);
    p = ngx_vslprintf(text, text + NGX_HTTP_A2A_CAUSE_MAX, fmt, args);
    va_end(args);

    route->cause.data = text;
    route->cause.len = ngx_http_a2a_utf8_whole(text, p - text);
}


static void
ngx_http_a2a_route_add_up(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_tally_t *tally = route->tally;

    /* a refusal's estimate stands only if nothing else was ever called */

    if (!tally->called) {
        tally->estimate = route->estimate;
    }

    if (route->billed) {
        tally->tokens.input += route->tokens.input;
        tally->tokens.output += route->tokens.output;
        tally->tokens.cache_read += route->tokens.cache_read;
        tally->tokens.cache_write += route->tokens.cache_write;
        tally->billed = 1;
        tally->guessed |= route->guessed;

        route->billed = 0;
    }

    ngx_http_a2a_tally_cost(tally, &route->vars->cost);
}


/* the tally has one estimate for each route: that of its latest call */

static void
ngx_http_a2a_route_estimate(ngx_http_a2a_route_t *route,
                            ngx_http_a2a_model_t *model)
{
    ngx_http_a2a_money_t  before;
    ngx_http_a2a_tally_t *tally = route->tally;

    before = route->called ? route->estimate : 0;
    route->estimate = ngx_http_a2a_estimate(route, model);

    if (!tally->called) {
        tally->called = 1;
        tally->estimate = 0;
    }

    tally->estimate -= ngx_max(before, 0);
    tally->unestimated += (route->estimate < 0) - (before < 0);

    ngx_http_a2a_money_add(tally->estimate, ngx_max(route->estimate, 0));
}


static void
ngx_http_a2a_route_close(ngx_http_a2a_route_t *route, ngx_uint_t state)
{
    route->ended = 1;
    route->state = state;

    if (route->timer.timer_set) {
        ngx_del_timer(&route->timer);
    }

    if (route->timer.posted) {
        ngx_delete_posted_event(&route->timer);
    }

    ngx_http_a2a_budget_release(route);
    ngx_http_a2a_gauge_drop(route->cost_probe);

    if (route->held) {
        ngx_http_a2a_charge(route, NULL);
    }

    ngx_http_a2a_route_add_up(route);
}


void
ngx_http_a2a_route_end(ngx_http_a2a_route_t *route, ngx_uint_t state)
{
    ngx_http_a2a_route_close(route, state);
    route->done(route);
}


/*
 * If no model is ever called, the route's cause is the first temporary obstacle
 * or, without one, the first refusal.
 */

void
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

    ngx_log_debug3(NGX_LOG_DEBUG_HTTP, route->log, 0,
                   "a2a route: skip \"%V\" (%V), task: %V", name, &reason,
                   &route->vars->task_id);

    if (route->tried == 0 && !refused && route->skips == route->refusals) {
        ngx_http_a2a_route_cause(route, "No model is available (%V: %V)", name,
                                 &reason);

    } else if (route->tried == 0 && route->skips == 0) {
        ngx_http_a2a_route_cause(route, "%V: %V", name, &reason);
    }

    route->skips++;
    route->refusals += refused;

    ngx_http_a2a_trace_skip(route, &reason, wait);
}


ngx_uint_t
ngx_http_a2a_route_has_successor(ngx_http_a2a_route_t *route)
{
    ngx_uint_t            i;
    ngx_http_a2a_model_t *model;
    ngx_http_a2a_rating_t rating;

    for (i = route->next; i < route->plan.ncandidates; i++) {
        model = route->plan.candidates[i].model;

        ngx_http_a2a_rating(model, ngx_http_a2a_request_kind(route, model),
                            &rating);

        if (rating.health > 0 && rating.quota > 0
            && !ngx_http_a2a_plan_lacks(route, model))
        {
            return 1;
        }
    }

    return 0;
}


/* ends a route that has an answer; "text" has yet to reach the caller */

static void
ngx_http_a2a_route_answered(ngx_http_a2a_route_t *route, ngx_str_t *text,
                            ngx_uint_t state)
{
    /* an answer of a caller's tool calls alone still has its artifact */

    if (!route->emitted && (text->len || route->callers_round.len)) {
        route->text(route, text);
    }

    if (!route->ended) {
        ngx_http_a2a_route_end(route, state);
    }
}


ngx_int_t
ngx_http_a2a_route_try(ngx_http_a2a_route_t *route)
{
    const char *lack;

    route->max_tokens = route->chat.max_tokens;
    route->ceiling = 0;

    ngx_http_a2a_budget_release(route);

    lack = ngx_http_a2a_plan_lacks(route, route->candidate->model);

    if (lack) {
        ngx_http_a2a_route_skip(route, 1, 0, "%s", lack);
        return NGX_DECLINED;
    }

    return ngx_http_a2a_has_key_budget(route) || route->tally->budget >= 0
               ? ngx_http_a2a_budget_call(route)
               : ngx_http_a2a_route_call(route);
}


/* asks again, with the schema that was deferred */

static void
ngx_http_a2a_route_enforce(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_route_add_up(route);
    ngx_http_a2a_route_cause(
        route, "The model's answer does not fit the output schema");

    route->chat.omitted &= ~ngx_http_a2a_bit(OUTPUT_SCHEMA);
    route->images.nelts = 0;
    route->deferred = 0;
    route->retry = 1;

    if (ngx_http_a2a_route_try(route) == NGX_DECLINED) {
        ngx_http_a2a_route_next(route);
    }
}


void
ngx_http_a2a_route_called(ngx_http_a2a_call_t *call)
{
    ngx_uint_t             outcome;
    ngx_http_a2a_route_t  *route = call->data;
    ngx_http_a2a_answer_t *answer = route->answer;

    if (!route->ended) {
        ngx_http_a2a_answer_end(answer, call->result == NGX_HTTP_A2A_CALL_OK);
    }

    /* passing on the last of the text may have stopped the route */

    if (route->ended) {
        return;
    }

    outcome = ngx_http_a2a_attempt_judge(route);

    if (ngx_http_a2a_attempt_conclude(route, outcome) != NGX_OK) {
        ngx_http_a2a_route_fail(route, "Out of memory");
        return;
    }

    if (outcome == NGX_HTTP_A2A_OUTCOME_SUCCESS && route->deferred
        && route->round.len == 0 && !route->emitted
        && !ngx_http_a2a_answer_is_cut(answer)
        && ngx_http_a2a_chat_needs_schema(&route->chat, answer->text.str))
    {
        ngx_http_a2a_route_enforce(route);
        return;
    }

    if (outcome == NGX_HTTP_A2A_OUTCOME_SUCCESS) {
        ngx_http_a2a_route_answered(route, &answer->text.str,
                                    NGX_HTTP_A2A_COMPLETED);
        return;
    }

    ngx_log_error((ngx_http_a2a_is_fault(outcome) ? NGX_LOG_ERR : NGX_LOG_INFO),
                  route->log, 0, "a2a: \"%V\" at %V: %V",
                  &route->called->model->name,
                  &route->called->model->provider->target->text, &route->cause);

    if (outcome == NGX_HTTP_A2A_OUTCOME_REFUSED) {
        ngx_http_a2a_route_answered(route, &answer->text.str,
                                    NGX_HTTP_A2A_REJECTED);
        return;
    }

    route->retry = !route->emitted && ngx_http_a2a_retry(route, answer);

    if (route->retry && ngx_http_a2a_route_try(route) == NGX_OK) {
        return;
    }

    route->caller_errors += (outcome == NGX_HTTP_A2A_OUTCOME_CALLER_ERROR);

    if (route->emitted
        || route->caller_errors == NGX_HTTP_A2A_MAX_CALLER_ERRORS) {
        ngx_http_a2a_route_end(route, NGX_HTTP_A2A_FAILED);
        return;
    }

    ngx_http_a2a_route_next(route);
}


ngx_int_t
ngx_http_a2a_route_call(ngx_http_a2a_route_t *route)
{
    ngx_msec_t            wait;
    const char           *obstacle;
    ngx_http_a2a_model_t *model;

    model = route->candidate->model;

    obstacle = ngx_http_a2a_admit(
        &route->attempt, model, ngx_http_a2a_request_kind(route, model), &wait);

    if (obstacle) {
        ngx_http_a2a_route_skip(route, 0, wait, "%s", obstacle);
        return NGX_DECLINED;
    }

    if (ngx_http_a2a_attempt_start(route) != NGX_OK) {
        route->attempt.outcome = NGX_HTTP_A2A_OUTCOME_INTERNAL;

        ngx_http_a2a_settle(&route->attempt);
        ngx_http_a2a_route_fail(route, "Out of memory");
        return NGX_OK;
    }

    ngx_http_a2a_route_estimate(route, model);

    route->called = route->candidate;
    route->tried += !route->retry;

    route->vars->model = model->id;

    if (!model->provider->gateway) {
        route->vars->provider = model->provider->name;
    }

    if (route->tally->budget >= 0 && (route->ceiling || route->hold.unbounded))
    {

        /* the budget may have changed the ceiling */

        ngx_http_a2a_tally_hold(route->tally, &route->hold, route->ceiling,
                                route->ceiling == 0);

        route->commit(route);
    }

    return NGX_OK;
}


void
ngx_http_a2a_route_next(ngx_http_a2a_route_t *route)
{
    route->retry = 0;
    route->unsupported = 0;

    while (route->next < route->plan.ncandidates) {
        route->candidate = &route->plan.candidates[route->next++];
        route->chat.omitted =
            ngx_http_a2a_plan_omits(route, route->candidate->model);

        /*
         * Some servers of the chat API enforce a schema from the first token,
         * and their model then makes up what it should have called a tool for.
         */

        route->deferred = route->chat.own_tools.len
                          && route->chat.output_schema.len
                          && route->candidate->model->provider->api
                                 == NGX_HTTP_A2A_API_OPENAI;

        if (route->deferred) {
            route->chat.omitted |= ngx_http_a2a_bit(OUTPUT_SCHEMA);
        }

        if (ngx_http_a2a_route_try(route) == NGX_OK) {
            return;
        }
    }

    ngx_http_a2a_route_end(route,
                           route->tried == 0 && route->skips == route->refusals
                               ? NGX_HTTP_A2A_REJECTED
                               : NGX_HTTP_A2A_FAILED);
}


void
ngx_http_a2a_route_start(ngx_http_a2a_route_t *route, ngx_str_t *name)
{
    ngx_int_t rc;

    route->estimate = NGX_HTTP_A2A_UNKNOWN;

    route->timer.data = route;
    route->timer.log = route->log;

    if (ngx_http_a2a_resolve(route->agent, name, &route->plan) != NGX_OK) {
        ngx_http_a2a_route_cause(route, "Unknown model: %V", name);
        ngx_http_a2a_route_end(route, NGX_HTTP_A2A_REJECTED);
        return;
    }

    rc = ngx_http_a2a_plan(route);

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_route_cause(route,
                                 "The messages have more than %d tool calls",
                                 NGX_HTTP_A2A_MAX_CALLERS_CALLS);
        ngx_http_a2a_route_end(route, NGX_HTTP_A2A_REJECTED);
        return;
    }

    if (rc != NGX_OK) {
        ngx_http_a2a_route_fail(route, "Out of memory");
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
ngx_http_a2a_route_stop(ngx_http_a2a_route_t *route, ngx_uint_t expired)
{
    ngx_uint_t silent;

    if (route->ended) {
        return;
    }

    ngx_str_null(&route->cause);

    if (route->answer) {

        /* a model that was given little time is not to blame for the expiry */

        silent =
            expired && !route->call->held
            && ngx_current_msec - route->heard >= route->agent->task_ttl / 8;

        ngx_http_a2a_answer_end(route->answer, 0);

        /* the call goes on until its pool is destroyed, and may yet be sent */

        route->attempt.sent = !route->call->held;

        (void) ngx_http_a2a_attempt_conclude(
            route, silent ? NGX_HTTP_A2A_OUTCOME_TIMEOUT
                          : NGX_HTTP_A2A_OUTCOME_CANCELED);
    }

    ngx_http_a2a_route_close(route, NGX_HTTP_A2A_CANCELED);
}
