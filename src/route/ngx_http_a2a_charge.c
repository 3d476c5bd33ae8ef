
/* What a call has cost, and the holds and charges that tell the store. */


#include "route/ngx_http_a2a_route.h"


#define NGX_HTTP_A2A_DAY_MSEC 86400000


/* an account is one owner's spending in one UTC day or month */

static ngx_int_t
ngx_http_a2a_charge_account(ngx_http_a2a_route_t *route, ngx_pool_t *pool,
                            ngx_http_a2a_hold_key_t *hold)
{
    ngx_tm_t               tm;
    ngx_http_a2a_caller_t *caller = route->caller;

    ngx_gmtime(ngx_time(), &tm);

    if (route->account.len == 0
        && ngx_http_a2a_format(route->pool, &route->account, "%4d-%02d-%02d %V",
                               tm.ngx_tm_year, tm.ngx_tm_mon,
                               caller->grant->monthly ? 0 : tm.ngx_tm_mday,
                               &caller->owner)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    hold->account_ttl =
        (ngx_msec_t) NGX_HTTP_A2A_DAY_MSEC * (caller->grant->monthly ? 32 : 2);

    if (ngx_http_a2a_copy(pool, &hold->account, &route->account) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_http_a2a_copy(pool, &hold->task_id, &route->hold_id);
}


/* the ledger's row for one call to the candidate */

static void
ngx_http_a2a_charge_row(ngx_http_a2a_route_t *route,
                        ngx_http_a2a_usage_t *usage)
{
    ngx_http_a2a_model_t *model = route->candidate->model;

    ngx_memzero(usage, sizeof(ngx_http_a2a_usage_t));

    usage->day = ngx_http_a2a_now() / NGX_HTTP_A2A_DAY_MSEC;
    usage->provider = model->provider->name;
    usage->model = model->id;
    usage->owner = route->caller->owner;
    usage->requests = 1;
}


ngx_int_t
ngx_http_a2a_charge_reserve(ngx_http_a2a_route_t *route,
                            ngx_http_a2a_money_t  amount,
                            ngx_http_a2a_op_pt    handler)
{
    ngx_http_a2a_op_t *op;

    op = route->reserve;

    if (op == NULL) {
        op = ngx_http_a2a_op(route->agent->space, route->pool,
                             NGX_HTTP_A2A_OP_RESERVE);

        if (op == NULL
            || ngx_http_a2a_charge_account(route, op->pool, &op->reserve.hold)
                   != NGX_OK)
        {
            return NGX_ERROR;
        }

        op->reserve.usage =
            ngx_palloc(route->pool, sizeof(ngx_http_a2a_usage_t));
        if (op->reserve.usage == NULL) {
            return NGX_ERROR;
        }

        route->reserve = op;
    }

    /* what the store books if this worker dies */

    ngx_http_a2a_charge_row(route, op->reserve.usage);

    op->reserve.usage->estimated = 1;
    op->reserve.usage->input_tokens = route->plan.input_tokens;
    op->reserve.usage->cost = route->ceiling;

    op->reserve.amount = amount;
    op->reserve.budget = route->caller->grant->budget;
    op->durable = 1;
    op->handler = handler;
    op->data = route;

    route->held = 1;

    ngx_http_a2a_store_submit(op);

    return NGX_OK;
}


static void
ngx_http_a2a_charge_stored(ngx_http_a2a_op_t *op)
{
    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        ngx_log_error(NGX_LOG_ERR, ngx_cycle->log, 0,
                      "a2a: the store did not confirm a charge in \"%V\"",
                      &op->space->name);
    }
}


static ngx_int_t
ngx_http_a2a_charge_usage(ngx_http_a2a_op_t *op, ngx_http_a2a_usage_t *usage)
{
    op->charge.usage = ngx_palloc(op->pool, sizeof(ngx_http_a2a_usage_t));
    if (op->charge.usage == NULL) {
        return NGX_ERROR;
    }

    *op->charge.usage = *usage;

    op->charge.amount = usage->cost;

    if (ngx_http_a2a_copy(op->pool, &op->charge.usage->provider,
                          &usage->provider)
            != NGX_OK
        || ngx_http_a2a_copy(op->pool, &op->charge.usage->model, &usage->model)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_copy(op->pool, &op->charge.usage->owner, &usage->owner);
}


void
ngx_http_a2a_charge(ngx_http_a2a_route_t *route, ngx_http_a2a_usage_t *usage)
{
    ngx_http_a2a_op_t *op;

    op = ngx_http_a2a_op(route->agent->space, NULL, NGX_HTTP_A2A_OP_CHARGE);
    if (op == NULL) {
        return;
    }

    if ((usage && ngx_http_a2a_charge_usage(op, usage) != NGX_OK)
        || (ngx_http_a2a_has_key_budget(route)
            && ngx_http_a2a_charge_account(route, op->pool, &op->charge.hold)
                   != NGX_OK))
    {
        ngx_http_a2a_op_free(op);
        return;
    }

    ngx_log_debug3(
        NGX_LOG_DEBUG_HTTP, route->log, 0, "a2a route: charged $%s%s, task: %V",
        ngx_http_a2a_dollars(op->charge.amount),
        route->held ? " and released the hold" : "", &route->vars->task_id);

    op->durable = 1;
    op->handler = ngx_http_a2a_charge_stored;

    route->held = 0;

    ngx_http_a2a_store_submit(op);
}


/* a request that went out is billed unless the provider itself refused it */

static ngx_uint_t
ngx_http_a2a_may_be_billed(ngx_http_a2a_attempt_t *attempt,
                           ngx_http_a2a_answer_t  *answer)
{
    if (answer->seen_tokens || answer->tokens.input > 0 || answer->cost > 0) {
        return 1;
    }

    if (answer->status / 100 == 2) {
        return !answer->failed || answer->fault;
    }

    if (answer->status == 0) {
        return attempt->sent;
    }

    return attempt->outcome == NGX_HTTP_A2A_OUTCOME_TIMEOUT
           && answer->status != NGX_HTTP_REQUEST_TIME_OUT;
}


/* whether the model may have written more than we saw, and be paid for it */

static ngx_uint_t
ngx_http_a2a_end_unseen(ngx_http_a2a_attempt_t *attempt,
                        ngx_http_a2a_answer_t  *answer)
{
    if (answer->priced
        || (answer->finished && answer->counted && answer->tokens.output >= 0))
    {
        return 0;
    }

    return attempt->outcome == NGX_HTTP_A2A_OUTCOME_CANCELED
           || attempt->outcome == NGX_HTTP_A2A_OUTCOME_TIMEOUT
           || attempt->outcome == NGX_HTTP_A2A_OUTCOME_INTERNAL
           || answer->oversized
           || (answer->seen_tokens == 0 && !answer->finished
               && (!answer->failed || answer->fault));
}


static void
ngx_http_a2a_charge_tokens(ngx_http_a2a_route_t *route, ngx_uint_t unseen)
{
    ngx_http_a2a_answer_t *answer = route->answer;
    ngx_http_a2a_tokens_t *tokens = &route->attempt.tokens;

    *tokens = answer->tokens;

    route->guessed =
        answer->estimated || unseen || tokens->input < 0 || tokens->output < 0;

    if (tokens->input < 0) {
        tokens->input = route->plan.input_tokens;
    }

    if (tokens->output >= 0) {
        return;
    }

    tokens->output = answer->seen_tokens;

    if (unseen && tokens->output == 0) {
        tokens->output = ngx_http_a2a_expected_output(&route->chat);
    }

    if (route->max_tokens) {
        tokens->output = ngx_min(tokens->output, route->max_tokens);
    }
}


/* under a budget, a cost that was not measured is estimated high */

static ngx_http_a2a_money_t
ngx_http_a2a_high_cost(ngx_http_a2a_route_t *route, ngx_uint_t unseen)
{
    ngx_http_a2a_costs_t  costs;
    ngx_http_a2a_money_t  cost;
    ngx_http_a2a_model_t *model = route->attempt.model;
    ngx_http_a2a_tokens_t tokens = route->attempt.tokens;

    if (!route->answer->counted || route->answer->tokens.output < 0) {
        tokens.output = ngx_http_a2a_padded(
            ngx_max(tokens.output, route->answer->seen_tokens));
    }

    if (route->max_tokens) {
        tokens.output = ngx_min(tokens.output, route->max_tokens);
    }

    if (route->answer->tokens.input < 0) {
        tokens.input = route->most_input;
    }

    cost = ngx_http_a2a_tokens_cost(model, &tokens);

    if (model->input_price >= 0) {
        return unseen ? route->ceiling : ngx_min(cost, route->ceiling);
    }

    ngx_http_a2a_recent_costs(model, &costs);

    cost = ngx_http_a2a_forecast(model, &costs, route->most_input,
                                 ngx_max(tokens.output, 1));

    return unseen ? ngx_max(cost, route->ceiling) : cost;
}


static void
ngx_http_a2a_charge_cost(ngx_http_a2a_route_t *route)
{
    ngx_uint_t              unseen, uncounted;
    ngx_http_a2a_money_t    high;
    ngx_http_a2a_answer_t  *answer = route->answer;
    ngx_http_a2a_attempt_t *attempt = &route->attempt;

    unseen = ngx_http_a2a_end_unseen(attempt, answer);

    ngx_http_a2a_charge_tokens(route, unseen);

    attempt->cost = answer->cost;

    if (attempt->cost < 0) {
        attempt->cost =
            ngx_http_a2a_tokens_cost(attempt->model, &attempt->tokens);
    }

    attempt->estimated =
        !answer->priced && (route->guessed || !answer->counted);

    attempt->input = route->plan.input_tokens;
    attempt->typical = attempt->model->provider->gateway && attempt->cost >= 0
                       && !answer->gateway.cache_hit;

    if (ngx_http_a2a_has_key_budget(route)
        && (attempt->cost < 0 || attempt->estimated))
    {
        /* a caller could provoke the retry that does not ask for usage */

        uncounted = route->retry
                    && (route->chat.omitted & ngx_http_a2a_bit(STREAM_OPTIONS))
                    && answer->tokens.output < 0;

        high = ngx_http_a2a_high_cost(route, unseen || uncounted);

        attempt->unpriced = (attempt->cost < 0 && !uncounted);
        attempt->cost = ngx_max(attempt->cost, high);
        attempt->estimated = 1;
    }

    attempt->estimated &= (attempt->cost > 0);

    route->tally->unpriced |= (attempt->cost < 0);
    route->tally->estimated |= attempt->estimated;

    if (attempt->cost >= 0) {
        route->tally->priced = 1;
        ngx_http_a2a_money_add(route->tally->spent, attempt->cost);
    }
}


void
ngx_http_a2a_charge_attempt(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_usage_t    usage;
    ngx_http_a2a_model_t   *model;
    ngx_http_a2a_answer_t  *answer;
    ngx_http_a2a_attempt_t *attempt;

    attempt = &route->attempt;
    answer = route->answer;
    model = attempt->model;

    route->billed = ngx_http_a2a_may_be_billed(attempt, answer);

    if (route->billed) {
        ngx_http_a2a_charge_cost(route);
    }

    route->tokens = attempt->tokens;

    /* the call never reached a provider */

    if (!attempt->sent && !ngx_http_a2a_is_fault(attempt->outcome)) {
        return;
    }

    ngx_http_a2a_charge_row(route, &usage);

    /* the ledger is capped, so made-up names and keys get no rows */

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

    usage.failures = attempt->outcome != NGX_HTTP_A2A_OUTCOME_SUCCESS
                     && attempt->outcome != NGX_HTTP_A2A_OUTCOME_CANCELED;
    usage.fallbacks =
        (route->tried > 1 && !route->retry) || answer->fallbacks > 0;
    usage.unpriced = (attempt->cost < 0);
    usage.estimated = attempt->estimated;
    usage.input_tokens = attempt->tokens.input;
    usage.output_tokens = attempt->tokens.output;
    usage.cost = ngx_max(attempt->cost, 0);

    ngx_http_a2a_charge(route, &usage);
}
