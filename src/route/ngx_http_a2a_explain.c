
/* A route's account of itself: the trace, the metadata and the decision. */


#include "route/ngx_http_a2a_route.h"


static ngx_str_t ngx_http_a2a_unknown = ngx_string("unknown");


/* a gateway's provider is whichever it says it used */

static ngx_str_t *
ngx_http_a2a_provider_used(ngx_http_a2a_route_t *route)
{
    return route->vars->provider.len ? &route->vars->provider
                                     : &ngx_http_a2a_unknown;
}


static ngx_int_t
ngx_http_a2a_keep(ngx_pool_t *pool, ngx_str_t *dst, ngx_str_t *src)
{
    if (src->len && ngx_http_a2a_copy(pool, dst, src) == NGX_OK) {
        return NGX_OK;
    }

    ngx_str_null(dst);

    return src->len ? NGX_ERROR : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_keep_images(ngx_http_a2a_route_t *route, ngx_array_t *images)
{
    ngx_str_t *from, *to;
    ngx_uint_t i;

    if (ngx_array_init(&route->images, route->pool, images->nelts,
                       sizeof(ngx_str_t))
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    from = images->elts;
    to = route->images.elts;

    for (i = 0; i < images->nelts; i++) {
        if (ngx_http_a2a_keep(route->pool, &to[i], &from[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    route->images.nelts = images->nelts;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_keep_answer(ngx_http_a2a_route_t *route)
{
    ngx_pool_t            *lasting;
    ngx_http_a2a_answer_t *answer;

    answer = route->answer;

    /* the variables outlive the route */
    lasting = route->tally->trace.pool;

    if (ngx_http_a2a_keep(lasting, &route->response_model, &answer->model)
            != NGX_OK
        || ngx_http_a2a_keep(route->pool, &route->finish_reason,
                             &answer->finish_reason)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (route->plan.combo) {
        route->confirmed_combo = route->plan.combo->name;

    } else if (route->called->model->provider->gateway) {
        if (route->response_model.len) {
            route->vars->model = route->response_model;
        }

        if (ngx_http_a2a_keep(lasting, &route->vars->provider,
                              &answer->provider)
                != NGX_OK
            || ngx_http_a2a_keep(route->pool, &route->confirmed_combo,
                                 &answer->combo)
                   != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    if (route->attempt.outcome != NGX_HTTP_A2A_OUTCOME_SUCCESS) {
        return NGX_OK;
    }

    if (answer->images
        && ngx_http_a2a_keep_images(route, answer->images) != NGX_OK) {
        return NGX_ERROR;
    }

    return answer->tool_calls || ngx_http_a2a_answer_is_paused(answer)
               ? ngx_http_a2a_keep_round(route)
               : NGX_OK;
}


static void
ngx_http_a2a_trace_open(ngx_http_a2a_buf_t *b, const char *event,
                        ngx_str_t *provider, ngx_str_t *model,
                        ngx_http_a2a_time_t time)
{
    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_cstring(b, "event", event);
    ngx_http_a2a_json_string(b, "provider", provider);
    ngx_http_a2a_json_string(b, "model", model);
    ngx_http_a2a_json_time(b, "timestamp", time);
}


void
ngx_http_a2a_trace_skip(ngx_http_a2a_route_t *route, ngx_str_t *reason,
                        ngx_msec_t wait)
{
    ngx_http_a2a_model_t *model;

    model = route->candidate->model;

    ngx_http_a2a_trace_open(&route->tally->trace, "skipped",
                            &model->provider->name, &model->id,
                            ngx_http_a2a_now());
    ngx_http_a2a_json_string(&route->tally->trace, "reason", reason);

    if (wait) {
        ngx_http_a2a_json_int(&route->tally->trace, "retry_after_ms", wait);
    }

    ngx_http_a2a_json_object_end(&route->tally->trace);
}


/* names what the request would have held, had the model taken it */

static void
ngx_http_a2a_trace_omitted(ngx_http_a2a_route_t    *route,
                           ngx_http_a2a_provider_t *provider)
{
    ngx_uint_t          member, omitted;
    const char         *before;
    ngx_http_a2a_chat_t whole;

    whole = route->chat;
    whole.omitted = 0;

    omitted =
        route->chat.omitted
        & (ngx_http_a2a_chat_members(&whole, provider->api)
           | ngx_http_a2a_bit(EARLIER_IMAGES) | ngx_http_a2a_bit(SIGNATURES));

    before = ",\"dropped\":\"";

    for (member = 0; omitted >> member; member++) {
        if (omitted >> member & 1) {
            ngx_http_a2a_buf_printf(&route->tally->trace, "%s%s", before,
                                    ngx_http_a2a_member_name(member));
            before = ",";
        }
    }

    if (omitted) {
        ngx_http_a2a_buf_literal(&route->tally->trace, "\"");
    }

    if (route->max_tokens
        && (route->chat.omitted & ngx_http_a2a_bit(LIMIT_NAME))) {
        ngx_http_a2a_json_string(
            &route->tally->trace, "max_tokens_field",
            ngx_http_a2a_chat_limit_name(&route->chat, provider));
    }
}


void
ngx_http_a2a_trace_attempt(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_buf_t    *b;
    ngx_http_a2a_model_t  *model;
    ngx_http_a2a_answer_t *answer;

    b = &route->tally->trace;
    model = route->called->model;
    answer = route->answer;

    ngx_http_a2a_trace_open(b,
                            route->retry        ? "retried"
                            : route->tried == 1 ? "primary_selected"
                                                : "fallback_needed",
                            ngx_http_a2a_provider_used(route), &model->id,
                            route->began);

    ngx_http_a2a_json_string(
        b, "outcome", &ngx_http_a2a_outcome_names[route->attempt.outcome]);
    ngx_http_a2a_json_int(b, "latency_ms", route->attempt.duration);

    if (answer->status) {
        ngx_http_a2a_json_int(b, "status", answer->status);
    }

    if (route->chat.omitted) {
        ngx_http_a2a_trace_omitted(route, model->provider);
    }

    ngx_http_a2a_json_optional(b, "error", &route->cause);
    ngx_http_a2a_json_object_end(b);

    /* a gateway tells how often it fell back, but not from what */

    if (model->provider->gateway && answer->fallbacks > 0) {
        ngx_http_a2a_trace_open(b, "fallback_needed",
                                ngx_http_a2a_provider_used(route),
                                &route->vars->model, ngx_http_a2a_now());
        ngx_http_a2a_json_int(b, "attempts", answer->fallbacks);
        ngx_http_a2a_json_object_end(b);
    }
}


static void
ngx_http_a2a_explain_money(ngx_http_a2a_buf_t *b, ngx_http_a2a_money_t money)
{
    u_char text[NGX_HTTP_A2A_MONEY_LEN];

    if (money < 0) {
        ngx_http_a2a_buf_str(b, &ngx_http_a2a_unknown);
        return;
    }

    ngx_http_a2a_buf_literal(b, "$");
    ngx_http_a2a_buf_add(b, text, ngx_http_a2a_money_print(text, money) - text);
}


static void
ngx_http_a2a_explain_choice(ngx_http_a2a_route_t *route, ngx_http_a2a_buf_t *b)
{
    ngx_uint_t           stayed;
    ngx_http_a2a_plan_t *plan;

    static const char *merits[NGX_HTTP_A2A_STRATEGIES] = {
        "first in priority order",
        "drawn by weight",
        "next in the round-robin",
        "least used",
        "lowest price",
        "best score on health, quota, price and latency",
        "best score, mostly on latency",
        "best score, mostly on price",
    };

    plan = &route->plan;

    if (plan->members == NULL) {
        if (!plan->model->provider->gateway) {
            ngx_http_a2a_buf_literal(b, ": requested by name");
        }

        return;
    }

    stayed = plan->stays && route->called == plan->candidates;

    ngx_http_a2a_buf_printf(b, ": %s",
                            stayed ? "made the last tool calls"
                                   : merits[plan->strategy]);

    if (!stayed && plan->strategy >= NGX_HTTP_A2A_AUTO
        && route->called->rank <= 1.5)
    {
        ngx_http_a2a_buf_printf(b, " (%.2f)", route->called->rank);
    }

    ngx_http_a2a_buf_printf(b, " among %ui in %s\\\"", plan->ncandidates,
                            plan->combo ? "combo " : "");
    ngx_http_a2a_json_escape(b, plan->combo ? &plan->combo->name : &plan->name);
    ngx_http_a2a_buf_literal(b, "\\\"");

    if (plan->combo) {
        ngx_http_a2a_buf_printf(b, " (%V)",
                                &ngx_http_a2a_strategy_names[plan->strategy]);
    }

    if (route->tried > 1) {
        ngx_http_a2a_buf_printf(b, ", as a fallback after %ui failed",
                                route->tried - 1);
    }

    if (route->skips) {
        ngx_http_a2a_buf_printf(b, ", with %ui skipped", route->skips);
    }
}


static void
ngx_http_a2a_explanation(ngx_http_a2a_route_t *route, ngx_http_a2a_buf_t *b)
{
    ngx_http_a2a_buf_literal(b, "\"routing_explanation\":\"");

    if (route->state != NGX_HTTP_A2A_COMPLETED) {
        ngx_http_a2a_buf_printf(
            b, "%s%s", route->tried ? "No whole answer" : "No model was called",
            route->cause.len ? ": " : "");
        ngx_http_a2a_json_escape(b, &route->cause);
        ngx_http_a2a_buf_literal(b, "\"");

        return;
    }

    ngx_http_a2a_buf_literal(b, "Selected ");
    ngx_http_a2a_json_escape(b, &route->vars->model);
    ngx_http_a2a_buf_literal(b, " via provider \\\"");
    ngx_http_a2a_json_escape(b, ngx_http_a2a_provider_used(route));
    ngx_http_a2a_buf_printf(
        b, "\\\" (latency: %Mms, cost: ", route->attempt.duration);
    ngx_http_a2a_explain_money(b, ngx_http_a2a_tally_actual(route->tally));
    ngx_http_a2a_buf_literal(b, ")");

    ngx_http_a2a_explain_choice(route, b);

    ngx_http_a2a_buf_literal(b, "\"");
}


static void
ngx_http_a2a_verdict(ngx_http_a2a_route_t *route, ngx_http_a2a_buf_t *b)
{
    ngx_uint_t           over, afterwards;
    ngx_http_a2a_money_t budget, cost;

    budget = route->tally->budget;
    cost = ngx_http_a2a_tally_actual(route->tally);

    over = (budget >= 0 && cost > budget && !route->tally->estimated);
    afterwards =
        budget >= 0 && route->called && route->called->model->provider->gateway;

    ngx_http_a2a_json_object(b, "policy_verdict");
    ngx_http_a2a_json_bool(b, "allowed",
                           !over && route->state != NGX_HTTP_A2A_REJECTED);
    ngx_http_a2a_buf_literal(b, ",\"reason\":\"");

    if (route->state == NGX_HTTP_A2A_REJECTED) {
        ngx_http_a2a_json_escape(b, &route->cause);

    } else if (over) {
        ngx_http_a2a_buf_literal(b, "cost ");
        ngx_http_a2a_explain_money(b, cost);
        ngx_http_a2a_buf_literal(b, " exceeds budget ");
        ngx_http_a2a_explain_money(b, budget);

    } else if (afterwards && (cost < 0 || route->tally->estimated)) {
        ngx_http_a2a_buf_literal(b, "the gateway reported no cost, so the "
                                    "budget could not be judged afterwards");
        afterwards = 0;

    } else if (!route->tally->called) {
        ngx_http_a2a_buf_literal(b, "no call was made");

    } else {
        ngx_http_a2a_buf_literal(b, "within budget and quota limits");
    }

    if (afterwards) {
        ngx_http_a2a_buf_literal(
            b, " (judged afterwards: only the gateway knows the price)");
    }

    ngx_http_a2a_buf_literal(b, "\"}");
}


void
ngx_http_a2a_route_metadata(ngx_http_a2a_route_t *route, ngx_http_a2a_buf_t *b)
{
    static ngx_str_t none;

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_explanation(route, b);

    ngx_http_a2a_json_nullable(b, "requested_combo", &route->chat.combo);
    ngx_http_a2a_json_nullable(b, "confirmed_combo", &route->confirmed_combo);
    ngx_http_a2a_json_nullable(b, "dispatched_model",
                               route->called ? &route->called->model->name
                                             : &none);
    ngx_http_a2a_json_nullable(b, "response_model", &route->response_model);

    ngx_http_a2a_tally_members(route->tally, b);
    ngx_http_a2a_verdict(route, b);

    ngx_http_a2a_json_optional(b, "finish_reason", &route->finish_reason);
    ngx_http_a2a_json_raw(b, NULL, &route->tool_calls);
    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_route_decision(ngx_http_a2a_route_t *route, ngx_http_a2a_buf_t *b)
{
    ngx_str_t role;

    role = route->chat.role;

    if (role.len > NGX_HTTP_A2A_NAME_MAX) {
        role.len = ngx_http_a2a_utf8_whole(role.data, NGX_HTTP_A2A_NAME_MAX);
    }

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_nullable(b, "requestedModel", &route->plan.name);
    ngx_http_a2a_json_nullable(b, "provider", &route->vars->provider);
    ngx_http_a2a_json_nullable(b, "model", &route->vars->model);
    ngx_http_a2a_json_money(b, "cost", ngx_http_a2a_tally_actual(route->tally));
    ngx_http_a2a_json_optional(b, "combo", &route->confirmed_combo);

    if (!ngx_http_a2a_equal(&route->chat.combo, &route->confirmed_combo)) {
        ngx_http_a2a_json_optional(b, "requestedCombo", &route->chat.combo);
    }

    if (route->plan.members) {
        ngx_http_a2a_json_string(
            b, "strategy", &ngx_http_a2a_strategy_names[route->plan.strategy]);
    }

    ngx_http_a2a_json_optional(b, "role", &role);
    ngx_http_a2a_tally_trace(route->tally, b, "trace");
    ngx_http_a2a_json_object_end(b);
}
