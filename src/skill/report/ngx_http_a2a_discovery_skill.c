
/* provider-discovery: which providers have a capability, best first. */

#include "skill/report/ngx_http_a2a_behind.h"


#define NGX_HTTP_A2A_DISCOVERY_TOP 10

/* the most capabilities of one provider */
#define NGX_HTTP_A2A_DISCOVERY_TAGS 32


typedef struct {
    ngx_str_t                id;
    ngx_http_a2a_provider_t *provider;     /* the gateway, for one behind it */
    ngx_http_a2a_behind_t   *behind;       /* or NULL */
    ngx_array_t              capabilities; /* ngx_str_t */
    ngx_uint_t               models;
    const char              *health;
    ngx_uint_t               active;
    ngx_int_t                rank;
    ngx_uint_t               position;
} ngx_http_a2a_found_t;


typedef struct {
    ngx_http_a2a_report_t report;
    ngx_str_t             capability;
    ngx_array_t           found; /* ngx_http_a2a_found_t */
} ngx_http_a2a_discovery_t;


static ngx_str_t ngx_http_a2a_capabilities[] = {
    ngx_string("images"),     ngx_string("video"),  ngx_string("audio"),
    ngx_string("embeddings"), ngx_string("rerank"), ngx_string("search"),
    ngx_string("local"),      ngx_string("chat"),
};

static const char *const ngx_http_a2a_capability_words[] = {
    "image|vision", "video",      "audio|transcription|speech", "embed",
    "rerank",       "search|web", "local|self-hosted",
};

#define NGX_HTTP_A2A_CAPABILITIES                                              \
    (sizeof(ngx_http_a2a_capabilities) / sizeof(ngx_str_t))

#define ngx_http_a2a_capability_local (&ngx_http_a2a_capabilities[6])
#define ngx_http_a2a_capability_chat  (&ngx_http_a2a_capabilities[7])


static ngx_int_t
ngx_http_a2a_discovery_check(ngx_http_a2a_agent_t *agent,
                             ngx_http_a2a_skill_t *skill,
                             ngx_http_a2a_input_t *input,
                             ngx_http_a2a_error_t *err)
{
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_setting(input, "capability");

    if (value
        && (!ngx_http_a2a_span_is(value, STRING)
            || value->len > NGX_HTTP_A2A_ID_MAX))
    {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_PARAMS,
            "Invalid params: metadata.capability must be a word such as chat, "
            "images or embeddings");
    }

    return NGX_OK;
}


/* "Vision" and "embedding" become our words for them; others stay */

static void
ngx_http_a2a_discovery_normalize(ngx_str_t *name)
{
    ngx_uint_t i;

    ngx_http_a2a_trim(name);

    i = ngx_http_a2a_topic(name, ngx_http_a2a_capability_words,
                           NGX_HTTP_A2A_CAPABILITIES);

    if (i + 1 < NGX_HTTP_A2A_CAPABILITIES) {
        *name = ngx_http_a2a_capabilities[i];
    }
}


static void
ngx_http_a2a_discovery_line(ngx_http_a2a_report_t *report,
                            ngx_http_a2a_found_t *found, ngx_uint_t place)
{
    ngx_int_t           free;
    ngx_str_t          *name, auth, token = ngx_null_string;
    ngx_http_a2a_buf_t *text = &report->text, *meta = &report->metadata;

    name = ngx_http_a2a_behind_name(report, &found->id);
    free = found->behind ? found->behind->free : found->provider->free;

    if (found->behind && found->behind->auth.len) {
        auth = found->behind->auth;

    } else {
        auth.data = (u_char *) ngx_http_a2a_provider_auth(found->provider);
        auth.len = ngx_strlen(auth.data);
    }

    if (found->behind && ngx_http_a2a_is(&auth, "oauth")) {
        token = found->behind->token_status;
    }

    ngx_http_a2a_buf_printf(text, "%ui. ", place);
    ngx_http_a2a_markdown(text, name);
    ngx_http_a2a_buf_printf(text, ": health %s, %ui model%s, %sauthentication ",
                            found->health, found->models,
                            found->models == 1 ? "" : "s",
                            free != 1       ? ""
                            : found->behind ? "free tier, "
                                            : "free, ");
    ngx_http_a2a_markdown(text, &auth);

    if (token.len) {
        ngx_http_a2a_buf_literal(text, ", token ");
        ngx_http_a2a_markdown(text, &token);
    }

    ngx_http_a2a_buf_literal(text, " (");
    ngx_http_a2a_markdown_list(text, &found->capabilities);
    ngx_http_a2a_buf_literal(text, ")\n");

    ngx_http_a2a_json_object(meta, NULL);
    ngx_http_a2a_json_string(meta, "id", &found->id);
    ngx_http_a2a_json_string(meta, "name", name);
    ngx_http_a2a_json_strings(meta, "capabilities", &found->capabilities);
    ngx_http_a2a_json_bool(meta, "configured", 1);
    ngx_http_a2a_json_bool(meta, "active", found->active);
    ngx_http_a2a_json_cstring(meta, "health", found->health);
    ngx_http_a2a_json_int(meta, "modelCount", found->models);
    ngx_http_a2a_json_string(meta, "auth", &auth);
    ngx_http_a2a_json_optional(meta, "tokenStatus", &token);

    if (free < 0) {
        ngx_http_a2a_json_null(meta, "free");

    } else {
        ngx_http_a2a_json_bool(meta, "free", free);
    }

    ngx_http_a2a_json_object_end(meta);
}


static ngx_uint_t
ngx_http_a2a_found_can(ngx_http_a2a_found_t *found, ngx_str_t *capability)
{
    ngx_str_t *has = found->capabilities.elts;
    ngx_uint_t i;

    for (i = 0; i < found->capabilities.nelts; i++) {
        if (has[i].len == capability->len
            && ngx_strncasecmp(has[i].data, capability->data, has[i].len) == 0)
        {
            return 1;
        }
    }

    return 0;
}


static void
ngx_http_a2a_found_add(ngx_http_a2a_found_t *found, ngx_str_t capability)
{
    ngx_array_t *has = &found->capabilities;

    ngx_http_a2a_discovery_normalize(&capability);

    if (capability.len && capability.len <= NGX_HTTP_A2A_ID_MAX
        && has->nelts < has->nalloc
        && !ngx_http_a2a_found_can(found, &capability))
    {
        ((ngx_str_t *) has->elts)[has->nelts++] = capability;
    }
}


static ngx_http_a2a_found_t *
ngx_http_a2a_discovery_add(ngx_http_a2a_discovery_t *d,
                           ngx_http_a2a_provider_t *provider, ngx_str_t *id)
{
    ngx_http_a2a_found_t *found;

    found = ngx_array_push(&d->found);

    if (found == NULL
        || ngx_array_init(&found->capabilities, d->found.pool,
                          NGX_HTTP_A2A_DISCOVERY_TAGS, sizeof(ngx_str_t))
               != NGX_OK)
    {
        return NULL;
    }

    found->id = *id;
    found->provider = provider;
    found->behind = NULL;
    found->models = 0;
    found->position = d->found.nelts;
    found->health = "unknown";
    found->active = 1;
    found->rank = 10;

    return found;
}


static void
ngx_http_a2a_found_rate(ngx_http_a2a_found_t *found, ngx_uint_t breaker,
                        ngx_uint_t called)
{
    if (breaker == NGX_HTTP_A2A_BREAKER_OPEN) {
        found->health = "down";
        found->active = 0;
        found->rank = -100;

    } else if (breaker == NGX_HTTP_A2A_BREAKER_HALF_OPEN) {
        found->health = "recovering";
        found->rank = 5;

    } else if (called) {
        found->health = "healthy";
        found->rank = 20;
    }
}


static ngx_int_t
ngx_http_a2a_discovery_own(ngx_http_a2a_discovery_t *d,
                           ngx_http_a2a_provider_t  *provider)
{
    ngx_uint_t             i, j;
    ngx_array_t           *declared;
    ngx_http_a2a_run_t    *run = d->report.run;
    ngx_http_a2a_found_t  *found;
    ngx_http_a2a_health_t  health;
    ngx_http_a2a_model_t **model = provider->models.elts;

    found = ngx_http_a2a_discovery_add(d, provider, &provider->name);
    if (found == NULL) {
        return NGX_ERROR;
    }

    ngx_http_a2a_health(provider, &health);

    found->active =
        !health.limited && !ngx_http_a2a_all_locked(provider, &health);

    /* one that has only ever failed has nothing to recover to */

    if (health.failures && health.last_success == 0) {
        health.breaker = NGX_HTTP_A2A_BREAKER_OPEN;

    } else if (health.failures && health.breaker == NGX_HTTP_A2A_BREAKER_CLOSED)
    {
        health.breaker = NGX_HTTP_A2A_BREAKER_HALF_OPEN;
    }

    ngx_http_a2a_found_rate(found, health.breaker, health.last_success != 0);

    if (provider->any_model) {
        ngx_http_a2a_found_add(found, *ngx_http_a2a_capability_chat);
    }

    if (provider->target->local) {
        ngx_http_a2a_found_add(found, *ngx_http_a2a_capability_local);
    }

    for (i = 0; i < provider->models.nelts; i++) {

        if (!ngx_http_a2a_permits(run->agent, run->caller.grant, NULL,
                                  model[i])) {
            continue;
        }

        found->models++;

        if (ngx_http_a2a_model_can(model[i], ngx_http_a2a_capability_chat)) {
            ngx_http_a2a_found_add(found, *ngx_http_a2a_capability_chat);
        }

        declared = model[i]->capabilities;

        for (j = 0; declared && j < declared->nelts; j++) {
            ngx_http_a2a_found_add(found, ((ngx_str_t *) declared->elts)[j]);
        }
    }

    return NGX_OK;
}


static void
ngx_http_a2a_found_listed(ngx_http_a2a_found_t *found, json_t *model)
{
    json_t     *declared, *value;
    ngx_str_t   word;
    ngx_uint_t  i;
    const char *key;

    if (!ngx_http_a2a_json_text(json_object_get(model, "type"), &word)
        || ngx_http_a2a_is(&word, "model"))
    {
        word = *ngx_http_a2a_capability_chat;
    }

    ngx_http_a2a_found_add(found, word);

    declared = json_object_get(model, "capabilities");

    for (i = 0; (value = json_array_get(declared, i)); i++) {
        (void) ngx_http_a2a_json_text(value, &word);
        ngx_http_a2a_found_add(found, word);
    }

    json_object_foreach(declared, key, value)
    {
        word.data = (u_char *) key;
        word.len = json_is_true(value) ? ngx_strlen(key) : 0;

        ngx_http_a2a_found_add(found, word);
    }
}


static ngx_int_t
ngx_http_a2a_discovery_behind(ngx_http_a2a_discovery_t *d,
                              ngx_http_a2a_behind_t    *behind)
{
    ngx_uint_t             i, unlisted;
    ngx_http_a2a_run_t    *run = d->report.run;
    ngx_http_a2a_found_t  *found;
    ngx_http_a2a_listed_t *listed = behind->models.elts;

    /* one that lists no model, such as a local server, but has taken chats */

    unlisted =
        behind->models.nelts == 0 && behind->exists && behind->breaker
        && run->agent->models == NULL
        && (run->caller.grant == NULL || run->caller.grant->models == NULL);

    if (behind->models.nelts == 0 && !unlisted) {
        return NGX_OK;
    }

    found = ngx_http_a2a_discovery_add(d, run->agent->gateway, &behind->id);
    if (found == NULL) {
        return NGX_ERROR;
    }

    found->behind = behind;
    found->models = behind->models.nelts;
    found->active = !ngx_http_a2a_is(&behind->token_status, "expired")
                    && !ngx_http_a2a_behind_is_spent(behind);

    /* with nothing known of them, they go after our own untried providers */

    found->rank = d->report.replies[NGX_HTTP_A2A_SOURCE_HEALTH] ? 10 : 0;

    ngx_http_a2a_found_rate(found, ngx_http_a2a_behind_state(behind),
                            behind->breaker != NULL);

    if (unlisted) {
        ngx_http_a2a_found_add(found, *ngx_http_a2a_capability_chat);
    }

    for (i = 0; i < behind->models.nelts; i++) {
        ngx_http_a2a_found_listed(found, listed[i].item);
    }

    return NGX_OK;
}


static int ngx_libc_cdecl
ngx_http_a2a_discovery_order(const void *one, const void *two)
{
    const ngx_http_a2a_found_t *a = one, *b = two;

    if (a->active != b->active) {
        return a->active ? -1 : 1;
    }

    if (a->rank != b->rank) {
        return a->rank > b->rank ? -1 : 1;
    }

    return a->position < b->position ? -1 : 1;
}


/* leaves those that have the capability, best first */

static ngx_int_t
ngx_http_a2a_discovery_rank(ngx_http_a2a_discovery_t *d)
{
    ngx_http_a2a_behind_t    *behind = d->report.behind.elts;
    ngx_uint_t                i, n;
    ngx_http_a2a_found_t     *found;
    ngx_http_a2a_provider_t **provider = d->report.providers.elts;

    if (ngx_array_init(&d->found, d->report.run->pool, 8, sizeof(*found))
        != NGX_OK) {
        return NGX_ERROR;
    }

    for (i = 0; i < d->report.providers.nelts; i++) {
        if (ngx_http_a2a_discovery_own(d, provider[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    for (i = 0; i < d->report.behind.nelts; i++) {
        if (ngx_http_a2a_discovery_behind(d, &behind[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    found = d->found.elts;

    for (i = 0, n = 0; i < d->found.nelts; i++) {
        if (ngx_http_a2a_found_can(&found[i], &d->capability)) {
            found[i].rank += ngx_min(found[i].models, 25);
            found[n++] = found[i];
        }
    }

    d->found.nelts = n;

    ngx_qsort(found, n, sizeof(*found), ngx_http_a2a_discovery_order);

    return NGX_OK;
}


static void
ngx_http_a2a_discovery_write(ngx_http_a2a_report_t *report, json_t *reply)
{
    ngx_uint_t                i, n;
    ngx_http_a2a_buf_t       *text = &report->text, *meta = &report->metadata;
    ngx_http_a2a_found_t     *found;
    ngx_http_a2a_discovery_t *d = (ngx_http_a2a_discovery_t *) report;

    (void) ngx_http_a2a_report_expect(report, reply, "data", JSON_ARRAY);

    if (ngx_http_a2a_discovery_rank(d) != NGX_OK) {
        ngx_http_a2a_run_fail(report->run, "out of memory");
        return;
    }

    found = d->found.elts;
    n = d->found.nelts;

    ngx_http_a2a_buf_literal(text, "**Providers for ");
    ngx_http_a2a_markdown(text, &d->capability);
    ngx_http_a2a_buf_literal(text, "**\n\n");

    ngx_http_a2a_json_string(meta, "capability", &d->capability);
    ngx_http_a2a_json_int(meta, "totalCandidates", n);
    ngx_http_a2a_json_int(meta, "configuredCandidates", n);

    if (n && found->active) {
        ngx_http_a2a_buf_literal(text, "Recommended: ");
        ngx_http_a2a_markdown(text,
                              ngx_http_a2a_behind_name(report, &found->id));
        ngx_http_a2a_buf_literal(text, "\n\n");
        ngx_http_a2a_json_string(meta, "recommendedProvider", &found->id);

    } else {
        ngx_http_a2a_buf_printf(text, "None %s.\n\n",
                                n ? "can take a call now"
                                  : "is known to have it");
        ngx_http_a2a_json_null(meta, "recommendedProvider");
    }

    ngx_http_a2a_json_array(meta, "candidates");

    for (i = 0; i < ngx_min(n, NGX_HTTP_A2A_DISCOVERY_TOP); i++) {
        ngx_http_a2a_discovery_line(report, &found[i], i + 1);
    }

    ngx_http_a2a_json_array_end(meta);

    ngx_http_a2a_report_end(report);
}


static void
ngx_http_a2a_discovery_start(ngx_http_a2a_run_t *run)
{
    ngx_http_a2a_discovery_t *d;

    d = ngx_http_a2a_report_begin(run, sizeof(ngx_http_a2a_discovery_t));
    if (d == NULL) {
        return;
    }

    (void) ngx_http_a2a_span_text(
        ngx_http_a2a_setting(&run->input, "capability"), &d->capability);

    ngx_http_a2a_discovery_normalize(&d->capability);

    if (d->capability.len == 0) {
        d->capability = ngx_http_a2a_capabilities[ngx_http_a2a_topic(
            &d->report.query, ngx_http_a2a_capability_words,
            NGX_HTTP_A2A_CAPABILITIES)];
    }

    ngx_http_a2a_report_ask(
        &d->report, NGX_HTTP_A2A_SOURCE_MODELS,
        ngx_http_a2a_extra(HEALTH) | ngx_http_a2a_extra(QUOTA)
            | ngx_http_a2a_extra(ACCOUNTS) | ngx_http_a2a_extra(PRICES)
            | ngx_http_a2a_extra(FREE),
        ngx_http_a2a_discovery_write);
}


const ngx_http_a2a_executor_t ngx_http_a2a_discovery_executor = {
    .check = ngx_http_a2a_discovery_check,
    .start = ngx_http_a2a_discovery_start,
};
