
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


static ngx_http_a2a_money_t
ngx_http_a2a_actual_cost(ngx_http_a2a_route_t *route)
{
    return (route->tried == 0 || route->priced) && !route->unpriced
               ? route->spent
               : NGX_HTTP_A2A_UNKNOWN;
}


static ngx_int_t
ngx_http_a2a_keep_tool_calls(ngx_http_a2a_route_t *route, ngx_array_t *calls)
{
    ngx_uint_t                i;
    ngx_http_a2a_buf_t        b;
    ngx_http_a2a_tool_call_t *call;

    ngx_http_a2a_buf_init(&b, route->pool, 256, route->agent->task_max_size);
    ngx_http_a2a_json_array(&b, NULL);

    call = calls->elts;

    for (i = 0; i < calls->nelts; i++) {
        ngx_http_a2a_json_object(&b, NULL);
        ngx_http_a2a_json_nullable(&b, "id", &call[i].id);
        ngx_http_a2a_json_cstring(&b, "type", "function");
        ngx_http_a2a_json_object(&b, "function");
        ngx_http_a2a_json_nullable(&b, "name", &call[i].name);
        ngx_http_a2a_json_string(&b, "arguments", &call[i].arguments.str);
        ngx_http_a2a_buf_literal(&b, "}}");
    }

    ngx_http_a2a_json_array_end(&b);

    if (b.failed) {
        return NGX_ERROR;
    }

    route->tool_calls = b.str;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_keep(ngx_http_a2a_route_t *route, ngx_str_t *dst, ngx_str_t *src)
{
    if (src->len && ngx_http_a2a_copy(route->pool, dst, src) == NGX_OK) {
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
        if (ngx_http_a2a_keep(route, &to[i], &from[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    route->images.nelts = images->nelts;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_keep_answer(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_answer_t *answer;

    answer = route->answer;

    if (ngx_http_a2a_keep(route, &route->response_model, &answer->model)
            != NGX_OK
        || ngx_http_a2a_keep(route, &route->finish_reason,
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

        if (ngx_http_a2a_keep(route, &route->vars->provider, &answer->provider)
                != NGX_OK
            || ngx_http_a2a_keep(route, &route->confirmed_combo, &answer->combo)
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

    return answer->tool_calls
               ? ngx_http_a2a_keep_tool_calls(route, answer->tool_calls)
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

    ngx_http_a2a_trace_open(&route->trace, "skipped", &model->provider->name,
                            &model->id, ngx_http_a2a_now());
    ngx_http_a2a_json_string(&route->trace, "reason", reason);

    if (wait) {
        ngx_http_a2a_json_int(&route->trace, "retry_after_ms", wait);
    }

    ngx_http_a2a_json_object_end(&route->trace);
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

    omitted = route->chat.omitted
              & (ngx_http_a2a_chat_members(&whole, provider->api)
                 | ngx_http_a2a_bit(EARLIER_IMAGES));

    before = ",\"dropped\":\"";

    for (member = 0; omitted >> member; member++) {
        if (omitted >> member & 1) {
            ngx_http_a2a_buf_printf(&route->trace, "%s%s", before,
                                    ngx_http_a2a_member_name(member));
            before = ",";
        }
    }

    if (omitted) {
        ngx_http_a2a_buf_literal(&route->trace, "\"");
    }

    if (route->max_tokens
        && (route->chat.omitted & ngx_http_a2a_bit(LIMIT_NAME))) {
        ngx_http_a2a_json_string(
            &route->trace, "max_tokens_field",
            ngx_http_a2a_chat_limit_name(&route->chat, provider));
    }
}


void
ngx_http_a2a_trace_attempt(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_buf_t    *b;
    ngx_http_a2a_model_t  *model;
    ngx_http_a2a_answer_t *answer;

    b = &route->trace;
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

    ngx_http_a2a_buf_printf(b, ": %s", merits[plan->strategy]);

    if (plan->strategy >= NGX_HTTP_A2A_AUTO && route->called->rank <= 1.5) {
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
    ngx_http_a2a_explain_money(b, ngx_http_a2a_actual_cost(route));
    ngx_http_a2a_buf_literal(b, ")");

    ngx_http_a2a_explain_choice(route, b);

    ngx_http_a2a_buf_literal(b, "\"");
}


static void
ngx_http_a2a_verdict(ngx_http_a2a_route_t *route, ngx_http_a2a_buf_t *b)
{
    ngx_uint_t           over, afterwards;
    ngx_http_a2a_money_t budget, cost;

    budget = route->chat.budget;
    cost = ngx_http_a2a_actual_cost(route);

    over = (budget >= 0 && cost > budget && !route->estimated);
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

    } else if (afterwards && (cost < 0 || route->estimated)) {
        ngx_http_a2a_buf_literal(b, "the gateway reported no cost, so the "
                                    "budget could not be judged afterwards");
        afterwards = 0;

    } else if (route->tried == 0) {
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


static void
ngx_http_a2a_explain_trace(ngx_http_a2a_route_t *route, ngx_http_a2a_buf_t *b,
                           const char *key)
{
    b->failed |= route->trace.failed;

    ngx_http_a2a_json_array(b, key);
    ngx_http_a2a_buf_str(b, &route->trace.str);
    ngx_http_a2a_json_array_end(b);
}


void
ngx_http_a2a_route_metadata(ngx_http_a2a_route_t *route, ngx_http_a2a_buf_t *b)
{
    ngx_http_a2a_tokens_t *tokens = &route->tokens;

    static ngx_str_t none;

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_explanation(route, b);

    ngx_http_a2a_json_nullable(b, "requested_combo", &route->chat.combo);
    ngx_http_a2a_json_nullable(b, "confirmed_combo", &route->confirmed_combo);
    ngx_http_a2a_json_nullable(b, "dispatched_model",
                               route->called ? &route->called->model->name
                                             : &none);
    ngx_http_a2a_json_nullable(b, "response_model", &route->response_model);

    ngx_http_a2a_json_object(b, "cost_envelope");
    ngx_http_a2a_json_money(b, "estimated", route->estimate);
    ngx_http_a2a_json_money(b, "actual", ngx_http_a2a_actual_cost(route));

    if (route->estimated && !route->unpriced) {
        ngx_http_a2a_json_bool(b, "actual_is_estimate", 1);
    }

    ngx_http_a2a_buf_literal(b, ",\"currency\":\"USD\"}");

    ngx_http_a2a_explain_trace(route, b, "resilience_trace");
    ngx_http_a2a_verdict(route, b);

    if (route->billed) {
        ngx_http_a2a_json_object(b, "usage");
        ngx_http_a2a_json_int(b, "input_tokens", tokens->input);
        ngx_http_a2a_json_int(b, "output_tokens", tokens->output);

        if (tokens->cache_read) {
            ngx_http_a2a_json_int(b, "cache_read_tokens", tokens->cache_read);
        }

        if (tokens->cache_write) {
            ngx_http_a2a_json_int(b, "cache_write_tokens", tokens->cache_write);
        }

        ngx_http_a2a_json_bool(b, "estimated", route->guessed);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_optional(b, "finish_reason", &route->finish_reason);
    ngx_http_a2a_json_raw(b, "tool_calls", &route->tool_calls);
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
    ngx_http_a2a_json_money(b, "cost", ngx_http_a2a_actual_cost(route));
    ngx_http_a2a_json_optional(b, "combo", &route->confirmed_combo);

    if (!ngx_http_a2a_equal(&route->chat.combo, &route->confirmed_combo)) {
        ngx_http_a2a_json_optional(b, "requestedCombo", &route->chat.combo);
    }

    if (route->plan.members) {
        ngx_http_a2a_json_string(
            b, "strategy", &ngx_http_a2a_strategy_names[route->plan.strategy]);
    }

    ngx_http_a2a_json_optional(b, "role", &role);
    ngx_http_a2a_explain_trace(route, b, "trace");
    ngx_http_a2a_json_object_end(b);
}
