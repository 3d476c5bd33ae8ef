
/* From a name to the models that may serve it, in the order to try them. */


#include "route/ngx_http_a2a_route.h"


/* differences well under these, in dollars and ms, hardly move a score */
#define NGX_HTTP_A2A_SMALL_PRICE   0.001
#define NGX_HTTP_A2A_SMALL_LATENCY 50.0


typedef struct {
    double health;
    double quota;
    double price;
    double latency;
} ngx_http_a2a_weights_t;


/* of "auto", "auto/fast" and "auto/cheap" */
static const ngx_http_a2a_weights_t ngx_http_a2a_weights[] = {
    { 0.35, 0.20, 0.25, 0.20 },
    { 0.20, 0.05, 0.00, 0.75 },
    { 0.20, 0.05, 0.75, 0.00 },
};

static ngx_str_t ngx_http_a2a_chats = ngx_string("chat");
static ngx_str_t ngx_http_a2a_images = ngx_string("images");
static ngx_str_t ngx_http_a2a_tools = ngx_string("tools");


static ngx_http_a2a_model_t *
ngx_http_a2a_find_bare(ngx_http_a2a_router_t *router, ngx_str_t *id)
{
    ngx_uint_t             i;
    ngx_http_a2a_member_t *members;

    members = router->pool.elts;

    for (i = 0; i < router->pool.nelts; i++) {
        if (ngx_http_a2a_equal(&members[i].model->id, id)) {
            return members[i].model;
        }
    }

    return NULL;
}


ngx_int_t
ngx_http_a2a_resolve(ngx_http_a2a_agent_t *agent, ngx_str_t *name,
                     ngx_http_a2a_plan_t *plan)
{
    ngx_str_t                id;
    ngx_uint_t               s;
    ngx_http_a2a_router_t   *router;
    ngx_http_a2a_provider_t *provider;

    router = ngx_http_a2a_router(agent);

    plan->name = *name;
    plan->strategy = NGX_HTTP_A2A_PRIORITY;
    plan->members = NULL;
    plan->model = NULL;
    plan->combo = ngx_http_a2a_find_combo(router->main, name);

    if (plan->combo) {
        plan->strategy = plan->combo->strategy;
        plan->members = &plan->combo->members;
        return NGX_OK;
    }

    for (s = NGX_HTTP_A2A_AUTO; s < NGX_HTTP_A2A_STRATEGIES; s++) {
        if (router->pool.nelts
            && ngx_http_a2a_equal(name, &ngx_http_a2a_strategy_names[s]))
        {
            plan->strategy = s;
            plan->members = &router->pool;
            return NGX_OK;
        }
    }

    provider = ngx_http_a2a_split_name(router->main, name, &id);

    if (provider) {
        plan->model = ngx_http_a2a_find_model(provider, &id);

        if (plan->model) {
            return NGX_OK;
        }
    }

    if (provider == NULL || !provider->any_model) {
        provider = agent->gateway;
        id = *name;
    }

    if (provider) {
        ngx_http_a2a_model_init(&plan->unlisted, provider, name, &id);
        plan->model = &plan->unlisted;

    } else {
        plan->model = ngx_http_a2a_find_bare(router, name);
    }

    return plan->model ? NGX_OK : NGX_DECLINED;
}


const char *
ngx_http_a2a_plan_lacks(ngx_http_a2a_route_t *route,
                        ngx_http_a2a_model_t *model)
{
    if (model->capabilities) {
        if (!ngx_http_a2a_model_can(model, &ngx_http_a2a_chats)) {
            return "the model lacks the capability \"chat\"";
        }

        if (route->plan.images
            && !ngx_http_a2a_model_can(model, &ngx_http_a2a_images)) {
            return "the model lacks the capability \"images\"";
        }

        if (ngx_http_a2a_chat_has_tools(&route->chat)
            && !ngx_http_a2a_model_can(model, &ngx_http_a2a_tools))
        {
            return "the model lacks the capability \"tools\"";
        }
    }

    /* the count is an estimate, so a model named directly is still tried */

    if (route->plan.members && model->context > 0
        && route->plan.input_tokens + route->chat.max_tokens > model->context)
    {
        return "the request is larger than the model's context";
    }

    return NULL;
}


ngx_uint_t
ngx_http_a2a_plan_omits(ngx_http_a2a_route_t *route,
                        ngx_http_a2a_model_t *model)
{
    ngx_uint_t omitted;

    omitted = ngx_http_a2a_unsupported(model)
              | ngx_http_a2a_history_omits(&route->chat, model);

    if (route->plan.earlier_images && model->capabilities
        && !ngx_http_a2a_model_can(model, &ngx_http_a2a_images))
    {
        omitted |= ngx_http_a2a_bit(EARLIER_IMAGES);
    }

    return omitted;
}


/* dollars a million tokens, at this chat's mix of in and out; -1: unknown */

static double
ngx_http_a2a_plan_price(ngx_http_a2a_route_t *route,
                        ngx_http_a2a_model_t *model)
{
    double in, out;

    if (model->input_price < 0 || model->output_price < 0) {
        return -1;
    }

    in = route->plan.input_tokens;
    out = ngx_http_a2a_expected_output(&route->chat);

    return (in * model->input_price + out * model->output_price) / (in + out)
           / NGX_HTTP_A2A_DOLLAR;
}


/*
 * Price and latency score as ratios to the best candidate that can serve.  A
 * latency not yet measured scores as the best, so that it gets measured.
 */

static ngx_int_t
ngx_http_a2a_plan_score(ngx_http_a2a_route_t *route)
{
    double                        price, cheapest, fastest;
    ngx_uint_t                    i;
    ngx_http_a2a_plan_t          *plan;
    ngx_http_a2a_rating_t        *ratings, *s;
    ngx_http_a2a_candidate_t     *c;
    const ngx_http_a2a_weights_t *weights;

    plan = &route->plan;
    weights = &ngx_http_a2a_weights[plan->strategy - NGX_HTTP_A2A_AUTO];

    ratings = ngx_palloc(route->pool,
                         plan->ncandidates * sizeof(ngx_http_a2a_rating_t));
    if (ratings == NULL) {
        return NGX_ERROR;
    }

    cheapest = 1e30;
    fastest = 1e30;

    for (i = 0; i < plan->ncandidates; i++) {
        c = &plan->candidates[i];
        s = &ratings[i];

        ngx_http_a2a_rating(c->model,
                            ngx_http_a2a_request_kind(route, c->model), s);

        /* those that cannot serve go first, so that the trace shows why */

        if (s->health == 0 || s->quota == 0
            || ngx_http_a2a_plan_lacks(route, c->model)) {
            c->rank = 2;
            continue;
        }

        price = ngx_http_a2a_plan_price(route, c->model);

        if (price >= 0) {
            cheapest = ngx_min(cheapest, price);
        }

        if (s->latency >= 0) {
            fastest = ngx_min(fastest, s->latency);
        }
    }

    for (i = 0; i < plan->ncandidates; i++) {
        c = &plan->candidates[i];
        s = &ratings[i];

        if (c->rank != 0) {
            continue;
        }

        price = ngx_http_a2a_plan_price(route, c->model);

        c->rank = weights->health * s->health + weights->quota * s->quota;

        if (price >= 0) {
            c->rank += weights->price * (cheapest + NGX_HTTP_A2A_SMALL_PRICE)
                       / (price + NGX_HTTP_A2A_SMALL_PRICE);
        }

        c->rank += s->latency < 0
                       ? weights->latency
                       : weights->latency
                             * (fastest + NGX_HTTP_A2A_SMALL_LATENCY)
                             / (s->latency + NGX_HTTP_A2A_SMALL_LATENCY);

        c->doubtful =
            (plan->images + plan->earlier_images
             && !ngx_http_a2a_model_can(c->model, &ngx_http_a2a_images))
            || (ngx_http_a2a_chat_has_tools(&route->chat)
                && c->model->capabilities == NULL);
    }

    return NGX_OK;
}


/* one draw by weight, and then the rest by falling weight */

static ngx_int_t
ngx_http_a2a_plan_draw(ngx_http_a2a_plan_t *plan)
{
    uint64_t                  total, draw;
    ngx_uint_t                i;
    ngx_http_a2a_candidate_t *c;

    total = 0;

    for (i = 0; i < plan->ncandidates; i++) {
        plan->candidates[i].rank = plan->candidates[i].weight;
        total += plan->candidates[i].weight;
    }

    if (total == 0) {
        return NGX_OK;
    }

    if (ngx_http_a2a_random((u_char *) &draw, sizeof(draw)) != NGX_OK) {
        return NGX_ERROR;
    }

    draw %= total;

    for (c = plan->candidates; draw >= c->weight; c++) {
        draw -= c->weight;
    }

    c->rank = total + 1;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_plan_rank(ngx_http_a2a_route_t *route)
{
    double                    price;
    ngx_uint_t                i, n, turn;
    ngx_http_a2a_rating_t     rating;
    ngx_http_a2a_candidate_t *c;

    c = route->plan.candidates;
    n = route->plan.ncandidates;

    switch (route->plan.strategy) {

    case NGX_HTTP_A2A_PRIORITY:
        return NGX_OK;

    case NGX_HTTP_A2A_WEIGHTED:
        return ngx_http_a2a_plan_draw(&route->plan);

    case NGX_HTTP_A2A_ROUND_ROBIN:
        /* a loop takes one turn, however many rounds it has */

        turn = ngx_atomic_fetch_add(route->plan.combo->turn,
                                    ngx_http_a2a_history_model(&route->chat)
                                        == NULL)
               % n;

        for (i = 0; i < n; i++) {
            c[(turn + i) % n].rank = n - i;
        }

        return NGX_OK;

    case NGX_HTTP_A2A_LEAST_USED:
        for (i = 0; i < n; i++) {
            ngx_http_a2a_rating(c[i].model, 0, &rating);
            c[i].rank = -(double) rating.uses;
        }

        return NGX_OK;

    case NGX_HTTP_A2A_COST_OPTIMIZED:
        for (i = 0; i < n; i++) {
            price = ngx_http_a2a_plan_price(route, c[i].model);
            c[i].rank = -price;
            c[i].doubtful = (price < 0);
        }

        return NGX_OK;

    default:
        return ngx_http_a2a_plan_score(route);
    }
}


static int ngx_libc_cdecl
ngx_http_a2a_compare_candidates(const void *one, const void *two)
{
    const ngx_http_a2a_candidate_t *a = one, *b = two;

    if (a->doubtful != b->doubtful) {
        return a->doubtful ? 1 : -1;
    }

    if (a->rank != b->rank) {
        return a->rank < b->rank ? 1 : -1;
    }

    return (a->position > b->position) - (a->position < b->position);
}


static void
ngx_http_a2a_plan_images(ngx_http_a2a_plan_t *plan, ngx_http_a2a_chat_t *chat)
{
    ngx_uint_t i, k, *count;

    plan->images = 0;
    plan->earlier_images = 0;

    for (i = 0; i < chat->nmessages; i++) {
        count = i - chat->first_earlier < chat->nearlier ? &plan->earlier_images
                                                         : &plan->images;

        *count += ngx_http_a2a_message_images(&chat->messages[i]);
    }

    for (i = 0; i < chat->nrounds; i++) {
        for (k = 0; k < chat->rounds[i].ncalls; k++) {
            plan->earlier_images +=
                ngx_http_a2a_message_images(&chat->rounds[i].calls[k].result);
        }
    }
}


ngx_int_t
ngx_http_a2a_plan_forget(ngx_http_a2a_route_t *route, int64_t room)
{
    ngx_uint_t              n;
    ngx_http_a2a_plan_t    *plan = &route->plan;
    ngx_http_a2a_chat_t    *chat = &route->chat;
    ngx_http_a2a_message_t *earlier;

    earlier = chat->messages + chat->first_earlier;

    for (n = 0; n < chat->nearlier; n++) {
        if (ngx_http_a2a_padded(plan->input_tokens) <= room
            && !earlier[n].from_agent) {
            break;
        }

        plan->input_tokens -=
            ngx_http_a2a_chat_message_tokens(chat, &earlier[n]);
    }

    chat->nearlier -= n;
    chat->nmessages -= n;

    ngx_memmove(earlier, earlier + n,
                (chat->nmessages - chat->first_earlier)
                    * sizeof(ngx_http_a2a_message_t));

    ngx_http_a2a_plan_images(plan, chat);

    return ngx_http_a2a_history_read(route->pool, chat);
}


/* another model would have to go on without this one's reasoning */

static void
ngx_http_a2a_plan_stay(ngx_http_a2a_route_t *route)
{
    ngx_str_t               *name;
    ngx_uint_t               i;
    ngx_http_a2a_rating_t    rating;
    ngx_http_a2a_candidate_t last, *c;

    name = ngx_http_a2a_history_model(&route->chat);
    c = route->plan.candidates;

    for (i = 0; name && i < route->plan.ncandidates; i++) {
        if (!ngx_http_a2a_equal(&c[i].model->name, name)) {
            continue;
        }

        ngx_http_a2a_rating(
            c[i].model, ngx_http_a2a_request_kind(route, c[i].model), &rating);

        if (rating.health > 0 && rating.quota > 0) {
            last = c[i];
            ngx_memmove(c + 1, c, i * sizeof(ngx_http_a2a_candidate_t));
            c[0] = last;

            route->plan.stays = 1;
        }

        return;
    }
}


/* the largest context among the candidates, as far as that is known */

static int64_t
ngx_http_a2a_plan_context(ngx_http_a2a_plan_t *plan)
{
    int64_t    context;
    ngx_uint_t i;

    context = 0;

    for (i = 0; i < plan->ncandidates; i++) {
        if (plan->candidates[i].model->context < 0) {
            return INT64_MAX;
        }

        context = ngx_max(context, plan->candidates[i].model->context);
    }

    return context;
}


static ngx_int_t
ngx_http_a2a_plan_candidates(ngx_http_a2a_route_t *route)
{
    ngx_uint_t                i, n;
    ngx_http_a2a_grant_t     *grant;
    ngx_http_a2a_plan_t      *plan;
    ngx_http_a2a_member_t    *members;
    ngx_http_a2a_candidate_t *c;

    plan = &route->plan;
    grant = route->caller->grant;
    n = plan->members ? plan->members->nelts : 1;

    plan->candidates =
        ngx_pcalloc(route->pool, n * sizeof(ngx_http_a2a_candidate_t));
    if (plan->candidates == NULL) {
        return NGX_ERROR;
    }

    if (plan->members == NULL) {
        plan->candidates->model = plan->model;
        plan->ncandidates =
            ngx_http_a2a_permits_directly(route->agent, grant, plan->model);
        return NGX_OK;
    }

    members = plan->members->elts;

    for (i = 0; i < n; i++) {
        if (ngx_http_a2a_permits(route->agent, grant, plan->combo,
                                 members[i].model)) {
            c = &plan->candidates[plan->ncandidates++];

            c->model = members[i].model;
            c->weight = members[i].weight;
            c->position = i;
        }
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_plan(ngx_http_a2a_route_t *route)
{
    ngx_int_t            rc;
    ngx_http_a2a_plan_t *plan;

    plan = &route->plan;

    if (ngx_http_a2a_plan_candidates(route) != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_http_a2a_chat_prefer_own(&route->chat);

    plan->input_tokens = ngx_http_a2a_chat_tokens(&route->chat);

    if (route->chat.nearlier) {
        rc = ngx_http_a2a_plan_forget(
            route, ngx_http_a2a_plan_context(plan)
                       - ngx_http_a2a_expected_output(&route->chat));

    } else {
        ngx_http_a2a_plan_images(plan, &route->chat);
        rc = ngx_http_a2a_history_read(route->pool, &route->chat);
    }

    if (rc != NGX_OK) {
        return rc;
    }

    if (plan->members == NULL || plan->ncandidates == 0) {
        return NGX_OK;
    }

    if (ngx_http_a2a_plan_rank(route) != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_qsort(plan->candidates, plan->ncandidates,
              sizeof(ngx_http_a2a_candidate_t),
              ngx_http_a2a_compare_candidates);

    ngx_http_a2a_plan_stay(route);

    return NGX_OK;
}
