
/*
 * The fleet's skills.  Each worker asks the hub on a timer and the card reads
 * the last answer, so no client ever waits for the hub.
 */

#include "skill/conductor/ngx_http_a2a_hub.h"


#define NGX_HTTP_A2A_FLEET_REFRESH 60000
#define NGX_HTTP_A2A_FLEET_RETRY   1000

#define NGX_HTTP_A2A_FLEET_SKILLS 128
#define NGX_HTTP_A2A_FLEET_MODELS 8
#define NGX_HTTP_A2A_FLEET_NAME   128


/* a CLI profile or a skill, and what the online runners have of it */
typedef struct {
    ngx_uint_t is_skill;
    ngx_str_t  name;
    ngx_uint_t runners;
    json_t    *last_runner;
    ngx_str_t  models[NGX_HTTP_A2A_FLEET_MODELS];
    ngx_uint_t nmodels;
} ngx_http_a2a_offer_t;


static void ngx_http_a2a_fleet_fetch(ngx_event_t *ev);
static void ngx_http_a2a_fleet_fetched(ngx_http_a2a_call_t *call);


ngx_array_t *
ngx_http_a2a_fleet_skills(ngx_http_a2a_skill_t *skill, ngx_uint_t *version)
{
    ngx_http_a2a_hub_t *hub = skill->data;

    *version = hub->version;

    return hub->fleet ? hub->fleet : &hub->base;
}


ngx_uint_t
ngx_http_a2a_fleet_has(ngx_array_t *skills, ngx_str_t *id)
{
    ngx_uint_t            i;
    ngx_http_a2a_skill_t *skill = skills->elts;

    for (i = 0; i < skills->nelts; i++) {
        if (ngx_http_a2a_equal(&skill[i].id, id)) {
            return 1;
        }
    }

    return 0;
}


void
ngx_http_a2a_fleet_start(ngx_http_a2a_hub_t *hub)
{
    hub->refresh.handler = ngx_http_a2a_fleet_fetch;
    hub->refresh.data = hub;
    hub->refresh.log = hub->agent->core->error_log;
    hub->refresh.cancelable = 1;
    hub->backoff = NGX_HTTP_A2A_FLEET_RETRY;

    ngx_add_timer(&hub->refresh, 0);
}


void
ngx_http_a2a_fleet_stop(ngx_http_a2a_hub_t *hub)
{
    if (hub->refresh.timer_set) {
        ngx_del_timer(&hub->refresh);
    }

    if (hub->fetch_pool) {
        ngx_destroy_pool(hub->fetch_pool);
        hub->fetch_pool = NULL;
    }
}


static void
ngx_http_a2a_fleet_fetch(ngx_event_t *ev)
{
    ngx_http_a2a_call_t *call;
    ngx_http_a2a_hub_t  *hub = ev->data;

    hub->fetch_pool = ngx_create_pool(1024, ev->log);

    call = hub->fetch_pool ? ngx_http_a2a_fleet_call(hub->fetch_pool, hub,
                                                     &hub->agent->origin)
                           : NULL;

    if (call == NULL) {
        ngx_http_a2a_fleet_stop(hub);
        ngx_add_timer(ev, NGX_HTTP_A2A_FLEET_RETRY);
        return;
    }

    call->done = ngx_http_a2a_fleet_fetched;
    call->data = hub;

    ngx_http_a2a_call_start(call);
}


static ngx_http_a2a_offer_t *
ngx_http_a2a_fleet_offer(ngx_array_t *offers, json_t *runner, json_t *named,
                         ngx_uint_t is_skill)
{
    ngx_str_t             name;
    ngx_uint_t            i;
    ngx_http_a2a_offer_t *offer = offers->elts;

    if (!ngx_http_a2a_json_text(named, &name) || name.len == 0
        || name.len > NGX_HTTP_A2A_FLEET_NAME)
    {
        return NULL;
    }

    for (i = 0; i < offers->nelts; i++, offer++) {
        if (offer->is_skill == is_skill
            && ngx_http_a2a_equal(&offer->name, &name)) {
            break;
        }
    }

    if (i == offers->nalloc) {
        return NULL;
    }

    if (i == offers->nelts) {
        offers->nelts++;

        ngx_memzero(offer, sizeof(ngx_http_a2a_offer_t));

        offer->is_skill = is_skill;
        offer->name = name;
    }

    offer->runners += (offer->last_runner != runner);
    offer->last_runner = runner;

    return offer;
}


static void
ngx_http_a2a_fleet_models(ngx_http_a2a_offer_t *offer, json_t *models)
{
    size_t     i;
    json_t    *model;
    ngx_str_t  id;
    ngx_uint_t n;

    for (i = 0; (model = json_array_get(models, i)); i++) {

        if (!ngx_http_a2a_json_text(json_object_get(model, "id"), &id)
            || id.len > NGX_HTTP_A2A_FLEET_NAME)
        {
            continue;
        }

        for (n = 0; n < offer->nmodels; n++) {
            if (ngx_http_a2a_equal(&offer->models[n], &id)) {
                break;
            }
        }

        if (n == offer->nmodels && n < NGX_HTTP_A2A_FLEET_MODELS) {
            offer->models[offer->nmodels++] = id;
        }
    }
}


static void
ngx_http_a2a_fleet_survey(ngx_array_t *offers, json_t *runner)
{
    size_t                i;
    json_t               *capabilities, *list, *item;
    ngx_http_a2a_offer_t *offer;

    if (json_is_false(json_object_get(runner, "online"))) {
        return;
    }

    capabilities = json_object_get(runner, "capabilities");
    list = json_object_get(capabilities, "clis");

    for (i = 0; (item = json_array_get(list, i)); i++) {
        offer = ngx_http_a2a_fleet_offer(offers, runner,
                                         json_object_get(item, "profile"), 0);

        if (offer) {
            ngx_http_a2a_fleet_models(offer, json_object_get(item, "models"));
        }
    }

    list = json_object_get(capabilities, "skills");

    for (i = 0; (item = json_array_get(list, i)); i++) {
        (void) ngx_http_a2a_fleet_offer(offers, runner, item, 1);
    }
}


static int ngx_libc_cdecl
ngx_http_a2a_fleet_order(const void *one, const void *two)
{
    const ngx_http_a2a_offer_t *a = one, *b = two;

    if (a->is_skill != b->is_skill) {
        return a->is_skill ? 1 : -1;
    }

    return ngx_memn2cmp(a->name.data, b->name.data, a->name.len, b->name.len);
}


static ngx_int_t
ngx_http_a2a_fleet_describe(ngx_pool_t *pool, ngx_http_a2a_offer_t *offer,
                            ngx_http_a2a_skill_t *skill)
{
    size_t             id, name;
    ngx_str_t         *tags;
    ngx_uint_t         i;
    ngx_http_a2a_buf_t b;

    ngx_http_a2a_buf_init(&b, pool, 256, 4096);

    ngx_http_a2a_buf_printf(&b, "%s%V",
                            offer->is_skill ? NGX_HTTP_A2A_SKILL_PREFIX
                                            : NGX_HTTP_A2A_CLI_PREFIX,
                            &offer->name);

    id = b.str.len;

    ngx_http_a2a_buf_printf(&b,
                            offer->is_skill ? "Conductor fleet skill: %V"
                                            : "Conductor fleet: %V CLI",
                            &offer->name);

    name = b.str.len;

    ngx_http_a2a_buf_printf(&b, "Runs a job with the %V %s, on %ui runner%s",
                            &offer->name, offer->is_skill ? "skill" : "CLI",
                            offer->runners, offer->runners == 1 ? "" : "s");

    for (i = 0; i < offer->nmodels; i++) {
        ngx_http_a2a_buf_printf(&b, i ? ", %V" : ". Models: %V",
                                &offer->models[i]);
    }

    skill->tags = ngx_array_create(pool, 4, sizeof(ngx_str_t));

    if (b.failed || skill->tags == NULL) {
        return NGX_ERROR;
    }

    skill->id.data = b.str.data;
    skill->id.len = id;
    skill->name.data = b.str.data + id;
    skill->name.len = name - id;
    skill->description.data = b.str.data + name;
    skill->description.len = b.str.len - name;

    tags = skill->tags->elts;

    ngx_str_set(&tags[0], "conductor");
    ngx_str_set(&tags[1], "fleet");

    if (offer->is_skill) {
        ngx_str_set(&tags[2], "skill");
        skill->tags->nelts = 3;

    } else {
        ngx_str_set(&tags[2], "cli");
        tags[3].data = skill->name.data - offer->name.len;
        tags[3].len = offer->name.len;
        skill->tags->nelts = 4;
    }

    return NGX_OK;
}


/* the skills, in "pool"; or NULL */

static ngx_array_t *
ngx_http_a2a_fleet_build(ngx_http_a2a_hub_t *hub, ngx_pool_t *pool,
                         ngx_pool_t *scratch, json_t *runners)
{
    size_t                i;
    ngx_array_t           offers, *fleet;
    ngx_http_a2a_skill_t *skill;

    if (ngx_array_init(&offers, scratch, NGX_HTTP_A2A_FLEET_SKILLS,
                       sizeof(ngx_http_a2a_offer_t))
        != NGX_OK)
    {
        return NULL;
    }

    for (i = 0; i < json_array_size(runners); i++) {
        ngx_http_a2a_fleet_survey(&offers, json_array_get(runners, i));
    }

    ngx_qsort(offers.elts, offers.nelts, offers.size, ngx_http_a2a_fleet_order);

    fleet =
        ngx_array_create(pool, offers.nelts + 1, sizeof(ngx_http_a2a_skill_t));
    if (fleet == NULL) {
        return NULL;
    }

    skill = fleet->elts;
    fleet->nelts = offers.nelts + 1;

    for (i = 0; i < fleet->nelts; i++) {
        skill[i] = *(ngx_http_a2a_skill_t *) hub->base.elts;

        if (i
            && ngx_http_a2a_fleet_describe(
                   pool, (ngx_http_a2a_offer_t *) offers.elts + i - 1,
                   &skill[i])
                   != NGX_OK)
        {
            return NULL;
        }
    }

    return fleet;
}


static ngx_uint_t
ngx_http_a2a_fleet_same(ngx_array_t *one, ngx_array_t *two)
{
    ngx_uint_t            i;
    ngx_http_a2a_skill_t *a = one->elts, *b = two->elts;

    for (i = 0; one->nelts == two->nelts && i < one->nelts; i++) {
        if (!ngx_http_a2a_equal(&a[i].id, &b[i].id)
            || !ngx_http_a2a_equal(&a[i].description, &b[i].description))
        {
            return 0;
        }
    }

    return one->nelts == two->nelts;
}


ngx_array_t *
ngx_http_a2a_fleet_read(ngx_http_a2a_hub_t *hub, ngx_http_a2a_call_t *call,
                        ngx_pool_t *pool)
{
    json_t      *runners;
    ngx_array_t *fleet;

    runners =
        (call->result == NGX_HTTP_A2A_CALL_OK && call->status == NGX_HTTP_OK)
            ? ngx_http_a2a_json_parse(call->pool, &call->reply.str)
            : NULL;

    fleet = json_is_array(runners)
                ? ngx_http_a2a_fleet_build(hub, pool, call->pool, runners)
                : NULL;

    if (fleet == NULL) {
        ngx_log_error(
            NGX_LOG_WARN, pool->log, 0,
            "a2a got no list of runners from the Conductor hub \"%V\": %s, "
            "status %ui",
            &hub->target->text,
            call->result == NGX_HTTP_A2A_CALL_OK ? "unusable reply"
                                                 : call->cause,
            call->status);
    }

    return fleet;
}


static void
ngx_http_a2a_fleet_fetched(ngx_http_a2a_call_t *call)
{
    ngx_pool_t         *pool;
    ngx_array_t        *fleet;
    ngx_http_a2a_hub_t *hub = call->data;

    pool = ngx_create_pool(2048, hub->refresh.log);
    fleet = pool ? ngx_http_a2a_fleet_read(hub, call, pool) : NULL;

    hub->version += !ngx_http_a2a_fleet_same(
        hub->fleet ? hub->fleet : &hub->base, fleet ? fleet : &hub->base);

    if (hub->fleet_pool) {
        ngx_destroy_pool(hub->fleet_pool);
    }

    hub->fleet_pool = pool;
    hub->fleet = fleet;

    ngx_http_a2a_fleet_stop(hub);

    ngx_add_timer(&hub->refresh,
                  fleet ? NGX_HTTP_A2A_FLEET_REFRESH : hub->backoff);

    hub->backoff = fleet
                       ? NGX_HTTP_A2A_FLEET_RETRY
                       : ngx_min(hub->backoff * 2, NGX_HTTP_A2A_FLEET_REFRESH);
}
