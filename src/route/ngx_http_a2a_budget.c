
/*
 * Money.  Under a budget a call is sent with a limit on its answer, so that it
 * has a ceiling; that is held in the store, and then replaced by the charge.
 */


#include "route/ngx_http_a2a_route.h"


#define NGX_HTTP_A2A_DAY_MSEC 86400000


ngx_http_a2a_money_t
ngx_http_a2a_estimate(ngx_http_a2a_route_t *route, ngx_http_a2a_model_t *model)
{
    return ngx_http_a2a_model_cost(model, route->plan.input_tokens,
                                   ngx_http_a2a_expected_output(&route->chat));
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


ngx_int_t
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

    route->ceiling = ngx_http_a2a_model_cost(model, input, route->max_tokens);

    if (room >= 0) {
        route->ceiling = ngx_min(route->ceiling, room);
    }

    return NGX_OK;
}


/* an account is one key's in one UTC day or month */

static ngx_int_t
ngx_http_a2a_budget_account(ngx_http_a2a_route_t *route, ngx_http_a2a_op_t *op)
{
    u_char             *p;
    ngx_tm_t            tm;
    ngx_http_a2a_key_t *key;

    key = route->caller->key;

    if (route->account.len == 0) {
        p = ngx_pnalloc(route->pool, sizeof("2026-01-02 ") + key->owner.len);
        if (p == NULL) {
            return NGX_ERROR;
        }

        ngx_gmtime(ngx_time(), &tm);

        route->account.data = p;
        route->account.len =
            ngx_sprintf(p, "%4d-%02d-%02d %V", tm.ngx_tm_year, tm.ngx_tm_mon,
                        key->monthly ? 0 : tm.ngx_tm_mday, &key->owner)
            - p;
    }

    op->timeout = (ngx_msec_t) NGX_HTTP_A2A_DAY_MSEC * (key->monthly ? 32 : 2);

    if (ngx_http_a2a_copy(op->pool, &op->key, &route->account) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_http_a2a_copy(op->pool, &op->head.id, &route->vars->task_id);
}


ngx_int_t
ngx_http_a2a_budget_reserve(ngx_http_a2a_route_t *route,
                            ngx_http_a2a_op_pt    handler)
{
    ngx_http_a2a_op_t *op;

    op = ngx_http_a2a_op(route->agent->space, route->pool,
                         NGX_HTTP_A2A_OP_RESERVE);

    if (op == NULL || ngx_http_a2a_budget_account(route, op) != NGX_OK) {
        return NGX_ERROR;
    }

    op->amount = route->ceiling;
    op->budget = route->caller->key->budget;
    op->durable = 1;
    op->handler = handler;
    op->data = route;

    route->held = 1;

    ngx_http_a2a_store_submit(op);

    return NGX_OK;
}


static void
ngx_http_a2a_budget_charged(ngx_http_a2a_op_t *op)
{
    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        ngx_log_error(NGX_LOG_ERR, ngx_cycle->log, 0,
                      "a2a: the store did not confirm a charge in \"%V\"",
                      &op->space->name);
    }
}


static ngx_int_t
ngx_http_a2a_budget_usage(ngx_http_a2a_op_t *op, ngx_http_a2a_usage_t *usage)
{
    op->usage = ngx_palloc(op->pool, sizeof(ngx_http_a2a_usage_t));
    if (op->usage == NULL) {
        return NGX_ERROR;
    }

    *op->usage = *usage;

    op->usage->day = ngx_http_a2a_now() / NGX_HTTP_A2A_DAY_MSEC;
    op->amount = usage->cost;

    if (ngx_http_a2a_copy(op->pool, &op->usage->provider, &usage->provider)
            != NGX_OK
        || ngx_http_a2a_copy(op->pool, &op->usage->model, &usage->model)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_copy(op->pool, &op->usage->owner, &usage->owner);
}


void
ngx_http_a2a_budget_charge(ngx_http_a2a_route_t *route,
                           ngx_http_a2a_usage_t *usage)
{
    ngx_http_a2a_op_t *op;

    op = ngx_http_a2a_op(route->agent->space, NULL, NGX_HTTP_A2A_OP_CHARGE);
    if (op == NULL) {
        return;
    }

    if ((usage && ngx_http_a2a_budget_usage(op, usage) != NGX_OK)
        || (ngx_http_a2a_has_key_budget(route)
            && ngx_http_a2a_budget_account(route, op) != NGX_OK))
    {
        ngx_http_a2a_op_free(op);
        return;
    }

    op->durable = 1;
    op->handler = ngx_http_a2a_budget_charged;

    route->held = 0;

    ngx_http_a2a_store_submit(op);
}
