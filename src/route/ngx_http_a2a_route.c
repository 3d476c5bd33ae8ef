
/* Tries a plan's candidates in turn until one answers. */


#include "route/ngx_http_a2a_route.h"


static void ngx_http_a2a_route_next(ngx_http_a2a_route_t *route);


void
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

    outcome = ngx_http_a2a_attempt_judge(route, call);

    if (ngx_http_a2a_attempt_conclude(route, outcome) != NGX_OK) {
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
                  route->log, 0, "a2a: \"%V\" at %V: %V",
                  &route->called->model->name,
                  &route->called->model->provider->target->text, &route->cause);

    if (route->spoke || !ngx_http_a2a_is_fault(outcome)) {
        ngx_http_a2a_route_end(route, NGX_HTTP_A2A_FAILED);
        return;
    }

    ngx_http_a2a_route_next(route);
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

    call = ngx_http_a2a_attempt_prepare(route, model);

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

    call->done = ngx_http_a2a_route_called;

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

    room = ngx_max(op->budget - op->spent, 0) - op->held;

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

    estimate = ngx_http_a2a_estimate(route, route->candidate->model);

    /* a refusal shows the least that would have been needed */

    if (route->attempts == 0 && estimate >= 0
        && (route->estimate < 0 || estimate < route->estimate))
    {
        route->estimate = estimate;
    }

    room = route->chat.budget < 0
               ? NGX_HTTP_A2A_UNKNOWN
               : ngx_max(route->chat.budget - route->spent, 0);

    if (ngx_http_a2a_budget_fit(route, room) == NGX_OK) {
        return NGX_OK;
    }

    if (estimate < 0) {
        ngx_http_a2a_route_skip(
            route, 1, 0, "the model has no price, so a budget cannot be kept");

    } else {
        ngx_http_a2a_route_skip(route, 1, 0,
                                "estimated cost $%V exceeds budget $%V",
                                ngx_http_a2a_dollars(&s[0], text[0], estimate),
                                ngx_http_a2a_dollars(&s[1], text[1], room));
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
        (void) ngx_http_a2a_attempt_conclude(route,
                                             NGX_HTTP_A2A_OUTCOME_CANCELED);
    }

    ngx_http_a2a_route_close(route, NGX_HTTP_A2A_CANCELED);
}
