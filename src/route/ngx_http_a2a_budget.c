
/*
 * Lets a call start only within the budgets.  The call is sent with a limit on
 * its answer, which gives it a ceiling, the most that it can cost: by the
 * model's prices or, behind a gateway, by what the model has cost recently.
 * The store holds that much of the budget until the real charge is known.
 */


#include "route/ngx_http_a2a_route.h"


/* for a million tokens, where nothing is known: those of the dearest models */
#define NGX_HTTP_A2A_HIGH_INPUT_PRICE  (15 * NGX_HTTP_A2A_DOLLAR)
#define NGX_HTTP_A2A_HIGH_OUTPUT_PRICE (75 * NGX_HTTP_A2A_DOLLAR)

/* a call of unknown cost holds at least 1/n of the budget */
#define NGX_HTTP_A2A_UNKNOWN_SHARE 4

/* the wait of a gateway's call for the key's other calls, and its poll */
#define NGX_HTTP_A2A_BUDGET_WAIT 5000
#define NGX_HTTP_A2A_BUDGET_POLL 50


static void ngx_http_a2a_budget_waited(ngx_event_t *timer);


ngx_http_a2a_money_t
ngx_http_a2a_estimate(ngx_http_a2a_route_t *route, ngx_http_a2a_model_t *model)
{
    return ngx_http_a2a_model_cost(model, route->plan.input_tokens,
                                   ngx_http_a2a_expected_output(&route->chat));
}


ngx_http_a2a_money_t
ngx_http_a2a_forecast(ngx_http_a2a_model_t *model, ngx_http_a2a_costs_t *costs,
                      int64_t input, int64_t output)
{
    double               cost, high, least;
    ngx_http_a2a_money_t listed;

    listed = ngx_http_a2a_model_cost(
        model, input, output ? output : NGX_HTTP_A2A_DEFAULT_OUTPUT);

    high = NGX_HTTP_A2A_HIGH_OUTPUT_PRICE / 1e6 * NGX_HTTP_A2A_DEFAULT_OUTPUT;

    if (costs->cost < 0) {
        cost = listed >= 0 ? 0
                           : NGX_HTTP_A2A_HIGH_INPUT_PRICE / 1e6 * input
                                 + ngx_max(high, NGX_HTTP_A2A_HIGH_OUTPUT_PRICE
                                                     / 1e6 * output);

    } else {
        cost = costs->rate
               * ngx_http_a2a_call_size(input, output ? output : costs->output);

        /* a rate from short answers overstates a long one, so it is capped */

        if (output == 0) {
            cost += ngx_min(high, costs->rate
                                      * ngx_http_a2a_call_size(
                                          0, NGX_HTTP_A2A_DEFAULT_OUTPUT));
        }

        /*
         * Recent costs are a floor, since some models charge a flat fee.  The
         * floor is capped, so that one huge call does not inflate small ones.
         */

        least = ngx_min((double) costs->cost, ngx_max(4 * cost, high));
        cost = ngx_min(ngx_max(cost, least), (double) NGX_HTTP_A2A_MAX_PRICE);
    }

    return ngx_max((ngx_http_a2a_money_t) (cost + 0.5), listed);
}


/* digits, signs and rare scripts can take a token for each byte */

static int64_t
ngx_http_a2a_dense_tokens(ngx_str_t *text)
{
    size_t i, letters;

    letters = 0;

    for (i = 0; i < text->len; i++) {
        letters += (text->data[i] >= 'a' && text->data[i] <= 'z');
    }

    return text->len - letters / 2;
}


/* how many more tokens than their estimate the messages' texts may have */

static int64_t
ngx_http_a2a_dense_excess(ngx_http_a2a_message_t *message, ngx_uint_t n)
{
    int64_t              excess;
    ngx_uint_t           i, k;
    ngx_http_a2a_part_t *part;

    excess = 0;

    for (i = 0; i < n; i++) {
        for (k = 0; k < message[i].nparts; k++) {
            part = &message[i].parts[k];

            if (!ngx_http_a2a_is_file(part)) {
                excess += ngx_http_a2a_dense_tokens(&part->value)
                          - ngx_http_a2a_text_tokens(&part->value);
            }
        }
    }

    return excess;
}


static int64_t
ngx_http_a2a_most_input(ngx_http_a2a_route_t *route)
{
    int64_t                 usual, excess;
    ngx_uint_t              i, k;
    ngx_http_a2a_message_t *result;
    ngx_http_a2a_chat_t    *chat = &route->chat;

    usual = ngx_http_a2a_message_tokens(chat->messages, chat->nmessages)
            + ngx_http_a2a_text_tokens(&chat->prompt);
    excess = ngx_http_a2a_dense_excess(chat->messages, chat->nmessages);

    for (i = 0; i < chat->nrounds; i++) {
        for (k = 0; k < chat->rounds[i].ncalls; k++) {
            result = &chat->rounds[i].calls[k].result;

            usual += ngx_http_a2a_message_tokens(result, 1);
            excess += ngx_http_a2a_dense_excess(result, 1);
        }
    }

    /* the rest of the estimate is JSON, at three bytes a token */

    return usual + excess + 3 * (route->plan.input_tokens - usual);
}


/* the limit on an answer for which the caller sets none */

static int64_t
ngx_http_a2a_budget_limit(ngx_http_a2a_model_t *model, int64_t input,
                          ngx_http_a2a_money_t room)
{
    double  affordable;
    int64_t limit;

    limit = NGX_HTTP_A2A_DEFAULT_OUTPUT;

    /* some servers refuse a limit that the context has no room for */

    if (model->context > 0) {
        limit = ngx_min(limit, model->context - input);
    }

    if (room >= 0) {
        affordable = (room - ngx_http_a2a_model_cost(model, input, 0)) * 1e6
                     / model->output_price;

        if (affordable < limit) {
            limit = affordable > 0 ? (int64_t) affordable : 0;
        }
    }

    return ngx_max(limit, NGX_HTTP_A2A_USUAL_OUTPUT);
}


/*
 * Sets the candidate's limit on tokens and its ceiling so that it costs at
 * most "room", which may be NGX_HTTP_A2A_UNKNOWN; NGX_DECLINED if it cannot.
 */

static ngx_int_t
ngx_http_a2a_budget_fit(ngx_http_a2a_route_t *route, ngx_http_a2a_money_t room)
{
    int64_t               input;
    ngx_http_a2a_money_t  estimate;
    ngx_http_a2a_model_t *model;

    model = route->candidate->model;
    estimate = ngx_http_a2a_estimate(route, model);

    if (estimate < 0 || (room >= 0 && estimate > room)) {
        return NGX_DECLINED;
    }

    input = ngx_http_a2a_padded(route->plan.input_tokens);

    if (route->chat.max_tokens == 0 && model->output_price) {
        route->max_tokens = ngx_http_a2a_budget_limit(model, input, room);
    }

    route->ceiling =
        ngx_http_a2a_model_cost(model, route->most_input, route->max_tokens);

    if (room >= 0) {
        route->ceiling = ngx_min(route->ceiling, room);
    }

    return NGX_OK;
}


/* NGX_OK if the hold was made smaller, so as to fit in what is left */

static ngx_int_t
ngx_http_a2a_budget_shrink(ngx_http_a2a_route_t *route, ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_money_t room;

    room =
        ngx_max(op->reserve.budget - op->reserve.spent, 0) - op->reserve.held;

    if (room <= 0 || room >= op->reserve.amount) {
        return NGX_DECLINED;
    }

    /* a forecast is rough, so the key's only call may take all that is left */

    if (route->candidate->model->provider->gateway) {
        op->reserve.amount = room;

        return op->reserve.held ? NGX_DECLINED : NGX_OK;
    }

    if (ngx_http_a2a_budget_fit(route, room) != NGX_OK) {
        return NGX_DECLINED;
    }

    op->reserve.amount = route->ceiling;
    op->reserve.usage->cost = route->ceiling;

    return NGX_OK;
}


static ngx_uint_t
ngx_http_a2a_budget_may_wait(ngx_http_a2a_route_t *route)
{
    return ngx_current_msec - route->started
           < ngx_min(NGX_HTTP_A2A_BUDGET_WAIT, route->agent->task_ttl / 4);
}


static void
ngx_http_a2a_budget_wait(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_gauge_drop(route->cost_probe);
    route->cost_probe = NULL;

    route->timer.handler = ngx_http_a2a_budget_waited;

    ngx_add_timer(&route->timer, NGX_HTTP_A2A_BUDGET_POLL
                                     + ngx_random() % NGX_HTTP_A2A_BUDGET_POLL);
}


static void
ngx_http_a2a_budget_reserved(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_route_t *route;

    route = op->data;

    if (route->ended) {
        return;
    }

    if (op->result == NGX_HTTP_A2A_STORE_OK) {
        ngx_log_debug2(NGX_LOG_DEBUG_HTTP, route->log, 0,
                       "a2a route: budget held $%s, task: %V",
                       ngx_http_a2a_dollars(op->reserve.amount),
                       &route->vars->task_id);

        if (ngx_http_a2a_route_call(route) == NGX_DECLINED) {
            ngx_http_a2a_charge(route, NULL);
            ngx_http_a2a_route_next(route);
        }

        return;
    }

    if (op->result != NGX_HTTP_A2A_STORE_CONFLICT) {
        ngx_http_a2a_route_fail(
            route, "The store could not check the budget%s%V",
            op->reserve.cause.len ? ": " : "", &op->reserve.cause);
        return;
    }

    /* each try asks for less, so this ends */

    if (ngx_http_a2a_budget_shrink(route, op) == NGX_OK) {
        ngx_http_a2a_store_submit(op);
        return;
    }

    route->held = 0;

    /* a gateway's ceilings are loose, so the others will soon leave room */

    if (route->candidate->model->provider->gateway
        && op->reserve.spent < op->reserve.budget
        && ngx_http_a2a_budget_may_wait(route))
    {
        ngx_http_a2a_budget_wait(route);
        return;
    }

    ngx_http_a2a_route_skip(
        route, 1, 0,
        "the %s's budget of $%s a %s %s ($%s spent, $%s reserved by running "
        "tasks)",
        route->caller->key ? "key" : "caller",
        ngx_http_a2a_dollars(op->reserve.budget),
        route->caller->grant->monthly ? "month" : "day",
        op->reserve.spent >= op->reserve.budget ? "is spent"
                                                : "has too little left",
        ngx_http_a2a_dollars(op->reserve.spent),
        ngx_http_a2a_dollars(op->reserve.held));

    ngx_http_a2a_route_next(route);
}


static ngx_int_t
ngx_http_a2a_budget_reserve(ngx_http_a2a_route_t *route,
                            ngx_http_a2a_money_t  amount)
{
    if (ngx_http_a2a_charge_reserve(route, amount, ngx_http_a2a_budget_reserved)
        != NGX_OK)
    {
        ngx_http_a2a_route_fail(route, "Out of memory");
    }

    return NGX_OK;
}


/* each adds itself before it counts, so at most one racing worker goes */

static ngx_uint_t
ngx_http_a2a_budget_goes_first(ngx_http_a2a_route_t *route)
{
    uint64_t key;

    key = ngx_http_a2a_gauge_key("first", &route->caller->owner,
                                 &route->candidate->model->id)
          ^ route->candidate->model->provider->in_flight_key;

    route->cost_probe = ngx_http_a2a_gauge_add(key);

    return ngx_http_a2a_gauge_sum(key) <= 1;
}


static ngx_int_t
ngx_http_a2a_budget_gateway(ngx_http_a2a_route_t *route)
{
    ngx_uint_t            stream;
    ngx_http_a2a_costs_t  costs;
    ngx_http_a2a_model_t *model;

    model = route->candidate->model;
    stream = route->chat.input->stream;

    ngx_http_a2a_recent_costs(model, &costs);

    if (model->input_price < 0
        && costs.unpriced_until[stream] > ngx_http_a2a_now()) {
        ngx_http_a2a_route_skip(
            route, 1, 0,
            "the model has no price, so a budget cannot be kept: %s, or give "
            "a2a_gateway input= and output=",
            stream ? "have the gateway report the cost of streams "
                     "(OmniRoute: OMNIROUTE_SSE_COMMENTS=on; LiteLLM: "
                     "include_cost_in_streaming_usage)"
                   : "set its price at the gateway");
        return NGX_DECLINED;
    }

    route->ceiling = ngx_http_a2a_forecast(model, &costs, route->most_input,
                                           route->chat.max_tokens);

    if (costs.cost >= 0) {
        return ngx_http_a2a_budget_reserve(route, route->ceiling);
    }

    if (ngx_http_a2a_budget_may_wait(route)
        && !ngx_http_a2a_budget_goes_first(route))
    {
        ngx_http_a2a_budget_wait(route);
        return NGX_OK;
    }

    return ngx_http_a2a_budget_reserve(
        route, ngx_max(route->ceiling, route->caller->grant->budget
                                           / NGX_HTTP_A2A_UNKNOWN_SHARE));
}


static void
ngx_http_a2a_budget_waited(ngx_event_t *timer)
{
    if (ngx_http_a2a_budget_gateway(timer->data) == NGX_DECLINED) {
        ngx_http_a2a_route_next(timer->data);
    }
}


/* NGX_DECLINED if the candidate has no price or exceeds the request's budget */

static ngx_int_t
ngx_http_a2a_budget_afford(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_money_t room, estimate;

    estimate = ngx_http_a2a_estimate(route, route->candidate->model);

    /* a refusal shows the least that would have been needed */

    if (route->tried == 0 && estimate >= 0
        && (route->estimate < 0 || estimate < route->estimate))
    {
        route->estimate = estimate;
    }

    room = ngx_http_a2a_tally_room(route->tally);

    if (ngx_http_a2a_budget_fit(route, room) == NGX_OK) {
        return NGX_OK;
    }

    if (estimate < 0) {
        ngx_http_a2a_route_skip(
            route, 1, 0, "the model has no price, so a budget cannot be kept");

    } else {
        ngx_http_a2a_route_skip(
            route, 1, 0, "estimated cost $%s exceeds budget $%s",
            ngx_http_a2a_dollars(estimate), ngx_http_a2a_dollars(room));
    }

    return NGX_DECLINED;
}


static void
ngx_http_a2a_budget_freed(ngx_event_t *ev)
{
    if (ngx_http_a2a_route_try(ev->data) == NGX_DECLINED) {
        ngx_http_a2a_route_next(ev->data);
    }
}


/*
 * Holds the ceiling of the request's budget, or returns NGX_AGAIN to wait for
 * the task's other calls.  A call of unknown cost goes alone.
 */

static ngx_int_t
ngx_http_a2a_budget_hold(ngx_http_a2a_route_t *route, ngx_uint_t unbounded)
{
    ngx_http_a2a_money_t  room;
    ngx_http_a2a_tally_t *tally = route->tally;

    room = ngx_http_a2a_tally_room(tally);

    if (unbounded && room == 0 && tally->spent) {
        ngx_http_a2a_route_skip(route, 1, 0, "the budget of $%s is spent",
                                ngx_http_a2a_dollars(tally->budget));
        return NGX_DECLINED;
    }

    if ((unbounded || route->ceiling)
        && (tally->held.unbounded
            || (tally->held.amount
                && (unbounded || route->ceiling > room - tally->held.amount))))
    {
        route->timer.handler = ngx_http_a2a_budget_freed;

        ngx_post_event(&route->timer, &tally->waiting);
        return NGX_AGAIN;
    }

    ngx_http_a2a_tally_hold(tally, &route->hold, route->ceiling, unbounded);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_budget_call(ngx_http_a2a_route_t *route)
{
    ngx_int_t             rc;
    ngx_uint_t            gateway, priced;
    ngx_http_a2a_model_t *model;

    model = route->candidate->model;
    gateway = model->provider->gateway;

    route->most_input = ngx_http_a2a_most_input(route);

    if (!gateway) {
        route->most_input = ngx_max(
            route->most_input, ngx_http_a2a_padded(route->plan.input_tokens));
    }

    /* without configured prices, a gateway's cost is checked only afterwards */

    priced = !gateway || (route->tally->budget >= 0 && model->input_price >= 0);

    if (priced && ngx_http_a2a_budget_afford(route) != NGX_OK) {
        return NGX_DECLINED;
    }

    if (route->tally->budget >= 0) {
        rc = ngx_http_a2a_budget_hold(route, !priced);

        if (rc != NGX_OK) {
            return rc == NGX_AGAIN ? NGX_OK : rc;
        }
    }

    if (!ngx_http_a2a_has_key_budget(route)) {
        return ngx_http_a2a_route_call(route);
    }

    if (gateway) {
        if (route->max_tokens == 0) {
            route->max_tokens = NGX_HTTP_A2A_DEFAULT_OUTPUT;
        }

        route->started = ngx_current_msec;
        return ngx_http_a2a_budget_gateway(route);
    }

    return model->input_price || model->output_price
               ? ngx_http_a2a_budget_reserve(route, route->ceiling)
               : ngx_http_a2a_route_call(route);
}
