
/* What the agent card says, in each of its variants. */


#include "card/ngx_http_a2a_card.h"


#define NGX_HTTP_A2A_CARD_MAX ((size_t) 16 * 1024 * 1024)


/* by ngx_http_a2a_scheme_e: a name, and members in 0.3's and 1.0's styles */
static const struct {
    const char *name;
    const char *v03;
    const char *v10;
} ngx_http_a2a_schemes[] = {
    { NULL, NULL, NULL },
    { "bearer", "\"type\":\"http\",\"scheme\":\"bearer\",",
      "\"httpAuthSecurityScheme\":{\"scheme\":\"bearer\"}" },
    { "basic", "\"type\":\"http\",\"scheme\":\"basic\",",
      "\"httpAuthSecurityScheme\":{\"scheme\":\"basic\"}" },
    { "mtls", "\"type\":\"mutualTLS\",", "\"mtlsSecurityScheme\":{}" },
};

static const char *ngx_http_a2a_bindings[] = { "JSONRPC", "HTTP+JSON" };


static void
ngx_http_a2a_card_own_url(ngx_http_a2a_buf_t *b, ngx_http_a2a_card_conf_t *conf)
{
    static ngx_str_t mark = ngx_string("\"" NGX_HTTP_A2A_CARD_URL_MARK "\"");

    if (conf->url.len) {
        ngx_http_a2a_json_string(b, "url", &conf->url);

    } else {
        ngx_http_a2a_json_raw(b, "url", &mark);
    }
}


static void
ngx_http_a2a_card_skills(ngx_http_a2a_buf_t *b, ngx_http_a2a_agent_t *agent)
{
    ngx_http_a2a_skill_t     *skill;
    ngx_http_a2a_skill_iter_t it = { agent, 0, 0 };

    while ((skill = ngx_http_a2a_skill_next(&it))) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_string(b, "id", &skill->id);
        ngx_http_a2a_json_string(b, "name", &skill->name);
        ngx_http_a2a_json_string(b, "description", &skill->description);
        ngx_http_a2a_json_strings(b, "tags", skill->tags);

        if (skill->examples && skill->examples->nelts) {
            ngx_http_a2a_json_strings(b, "examples", skill->examples);
        }

        ngx_http_a2a_json_strings(b, "inputModes", skill->input_modes);
        ngx_http_a2a_json_strings(b, "outputModes", skill->output_modes);
        ngx_http_a2a_json_object_end(b);
    }
}


void
ngx_http_a2a_card_offer(ngx_http_a2a_buf_t *b, ngx_http_a2a_agent_t *agent)
{
    ngx_http_a2a_json_object(b, "capabilities");
    ngx_http_a2a_json_bool(b, "streaming", agent->card->conf.streaming);
    ngx_http_a2a_json_bool(b, "pushNotifications", agent->push != NULL);

    if (agent->card->conf.extended) {
        ngx_http_a2a_json_bool(b, "extendedAgentCard", 1);
    }

    ngx_http_a2a_json_object_end(b);

    ngx_http_a2a_json_array(b, "skills");
    ngx_http_a2a_card_skills(b, agent);
    ngx_http_a2a_json_array_end(b);
}


/* plain text, unless the default skill cannot do that; "modes" may be NULL */

static void
ngx_http_a2a_card_default_modes(ngx_http_a2a_buf_t *b, const char *key,
                                ngx_array_t *modes)
{
    static ngx_str_t text = ngx_string("text/plain");

    ngx_uint_t i;

    for (i = 0; modes && i < modes->nelts; i++) {
        if (ngx_http_a2a_media_matches(&text, (ngx_str_t *) modes->elts + i)) {
            modes = NULL;
        }
    }

    if (modes) {
        ngx_http_a2a_json_strings(b, key, modes);
        return;
    }

    ngx_http_a2a_json_array(b, key);
    ngx_http_a2a_json_string(b, NULL, &text);
    ngx_http_a2a_json_array_end(b);
}


/* clients take the first entry that they can use, so 1.0 comes first */

static void
ngx_http_a2a_card_interfaces(ngx_http_a2a_buf_t       *b,
                             ngx_http_a2a_card_conf_t *conf)
{
    ngx_uint_t i;

    ngx_http_a2a_json_array(b, "supportedInterfaces");

    for (i = 0; i < 4; i++) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_card_own_url(b, conf);
        ngx_http_a2a_json_cstring(b, "protocolBinding",
                                  ngx_http_a2a_bindings[i % 2]);
        ngx_http_a2a_json_cstring(b, "protocolVersion", i < 2 ? "1.0" : "0.3");
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);
}


static void
ngx_http_a2a_card_03_members(ngx_http_a2a_buf_t       *b,
                             ngx_http_a2a_card_conf_t *conf)
{
    ngx_uint_t i;

    ngx_http_a2a_card_own_url(b, conf);
    ngx_http_a2a_json_cstring(b, "preferredTransport", "JSONRPC");
    ngx_http_a2a_json_cstring(b, "protocolVersion", "0.3.0");
    ngx_http_a2a_json_array(b, "additionalInterfaces");

    for (i = 0; i < 2; i++) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_card_own_url(b, conf);
        ngx_http_a2a_json_cstring(b, "transport", ngx_http_a2a_bindings[i]);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);

    if (conf->extended) {
        ngx_http_a2a_json_bool(b, "supportsAuthenticatedExtendedCard", 1);
    }
}


/* the dual card has no "securityRequirements", which the Go SDK misreads */

static void
ngx_http_a2a_card_security(ngx_http_a2a_buf_t *b, ngx_http_a2a_agent_t *agent,
                           ngx_uint_t pure)
{
    ngx_uint_t  n;
    const char *name;

    n = agent->card->conf.scheme;
    name = ngx_http_a2a_schemes[n].name;

    if (name == NULL) {
        return;
    }

    ngx_http_a2a_buf_printf(b, ",\"securitySchemes\":{\"%s\":{%s%s}}", name,
                            pure ? "" : ngx_http_a2a_schemes[n].v03,
                            ngx_http_a2a_schemes[n].v10);

    if (!agent->access->require_key) {
        return;
    }

    if (!pure) {
        ngx_http_a2a_buf_printf(b, ",\"security\":[{\"%s\":[]}]", name);
        return;
    }

    /* verifiers drop default values, so a signed card has none to drop */

    ngx_http_a2a_buf_printf(
        b, ",\"securityRequirements\":[{\"schemes\":{\"%s\":{%s}}}]", name,
        agent->card->conf.signer ? "" : "\"list\":[]");
}


static void
ngx_http_a2a_card_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_agent_t *agent,
                        ngx_uint_t variant)
{
    ngx_http_a2a_skill_t     *skill;
    ngx_http_a2a_card_conf_t *conf;

    conf = &agent->card->conf;
    skill = agent->default_skill;

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_string(b, "name", &conf->name);
    ngx_http_a2a_json_string(b, "description", &conf->description);
    ngx_http_a2a_json_string(b, "version", &conf->version);

    if (variant != NGX_HTTP_A2A_CARD_PURE) {
        ngx_http_a2a_card_03_members(b, conf);
    }

    ngx_http_a2a_card_interfaces(b, conf);

    if (conf->provider.len) {
        ngx_http_a2a_json_object(b, "provider");
        ngx_http_a2a_json_string(b, "organization", &conf->provider);

        if (conf->provider_url.len) {
            ngx_http_a2a_json_string(b, "url", &conf->provider_url);

        } else {
            ngx_http_a2a_card_own_url(b, conf);
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_optional(b, "documentationUrl", &conf->documentation);
    ngx_http_a2a_json_optional(b, "iconUrl", &conf->icon);

    ngx_http_a2a_card_security(b, agent, variant == NGX_HTTP_A2A_CARD_PURE);

    if (variant == NGX_HTTP_A2A_CARD_LEGACY) {
        ngx_http_a2a_buf_literal(
            b, ",\"authentication\":{\"schemes\":[\"api-key\"],"
               "\"apiKeyHeader\":\"Authorization\"}");
    }

    ngx_http_a2a_card_default_modes(b, "defaultInputModes",
                                    skill ? skill->input_modes : NULL);
    ngx_http_a2a_card_default_modes(b, "defaultOutputModes",
                                    skill ? skill->output_modes : NULL);

    ngx_http_a2a_card_offer(b, agent);
    ngx_http_a2a_json_object_end(b);
}


static ngx_int_t
ngx_http_a2a_card_variants(ngx_http_a2a_agent_t *agent, ngx_pool_t *pool,
                           ngx_http_a2a_rendered_t *variants)
{
    size_t                    i;
    u_char                    digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_str_t                 tagged[2];
    ngx_uint_t                n;
    ngx_http_a2a_buf_t        keys, signatures, b;
    ngx_http_a2a_card_conf_t *conf;

    conf = &agent->card->conf;

    ngx_http_a2a_buf_init(&keys, pool, 256, NGX_HTTP_A2A_CARD_MAX);
    ngx_http_a2a_buf_init(&signatures, pool, 1024, NGX_HTTP_A2A_CARD_MAX);

    ngx_http_a2a_buf_literal(&keys, "{\"keys\":[");

    if (conf->signer) {
        ngx_http_a2a_signer_jwk(&keys, conf->signer);
    }

    ngx_http_a2a_buf_literal(&keys, "]}");

    for (n = 0; n < NGX_HTTP_A2A_CARD_VARIANTS; n++) {
        if (n == NGX_HTTP_A2A_CARD_KEYS) {
            b = keys;

        } else {
            ngx_http_a2a_buf_init(&b, pool, 4096, NGX_HTTP_A2A_CARD_MAX);
            ngx_http_a2a_card_write(&b, agent, n);
        }

        if (b.failed || keys.failed) {
            return NGX_ERROR;
        }

        /* the key stands in for the signatures, which differ at each signing */

        tagged[0] = b.str;
        tagged[1] = keys.str;

        ngx_http_a2a_digest(digest, tagged, 2);
        ngx_hex_dump(variants[n].tag, digest, sizeof(variants[n].tag) / 2);

        if (conf->signer && n != NGX_HTTP_A2A_CARD_KEYS) {
            ngx_http_a2a_sign_card(&b, conf, n, &signatures);
        }

        if (b.failed || signatures.failed) {
            return NGX_ERROR;
        }

        variants[n].text = b.str;
        variants[n].nmarks = 0;

        for (i = 0; i < b.str.len; i++) {
            variants[n].nmarks +=
                b.str.data[i] == NGX_HTTP_A2A_CARD_URL_MARK[0];
        }
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_card_render(ngx_http_a2a_agent_t *agent, ngx_log_t *log)
{
    ngx_pool_t             *pool;
    ngx_http_a2a_card_t    *card;
    ngx_http_a2a_rendered_t variants[NGX_HTTP_A2A_CARD_VARIANTS];

    pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, log);
    if (pool == NULL) {
        return NGX_ERROR;
    }

    if (ngx_http_a2a_card_variants(agent, pool, variants) != NGX_OK) {
        ngx_log_error(NGX_LOG_ERR, log, 0,
                      "could not render the card of the agent in %V:%ui",
                      &agent->file, agent->line);

        ngx_destroy_pool(pool);
        return NGX_ERROR;
    }

    card = agent->card;

    if (card->pool) {
        ngx_destroy_pool(card->pool);
    }

    card->pool = pool;
    card->modified = ngx_time();
    card->skills_version = ngx_http_a2a_skills_version(agent);
    ngx_memcpy(card->variants, variants, sizeof(variants));

    return NGX_OK;
}


ngx_http_a2a_rendered_t *
ngx_http_a2a_card_variant(ngx_http_a2a_agent_t *agent, ngx_uint_t variant)
{
    if (agent->card->skills_version != ngx_http_a2a_skills_version(agent)) {
        (void) ngx_http_a2a_card_render(agent, ngx_cycle->log);
    }

    return &agent->card->variants[variant];
}


static void
ngx_http_a2a_card_cleanup(void *data)
{
    ngx_http_a2a_card_t *card = data;

    if (card->pool) {
        ngx_destroy_pool(card->pool);
    }
}


ngx_int_t
ngx_http_a2a_card_create(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent,
                         ngx_http_a2a_card_conf_t *conf)
{
    ngx_str_t           *path;
    ngx_pool_cleanup_t  *cln;
    ngx_http_a2a_card_t *card;

    card = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_card_t));
    cln = ngx_pool_cleanup_add(cf->pool, 0);

    if (card == NULL || cln == NULL) {
        return NGX_ERROR;
    }

    cln->handler = ngx_http_a2a_card_cleanup;
    cln->data = card;

    agent->card = card;
    agent->url = conf->url;
    card->conf = *conf;

    path = &card->path;

    path->data = ngx_pnalloc(cf->pool, 3 * agent->endpoint.len + 1);
    if (path->data == NULL) {
        return NGX_ERROR;
    }

    path->len = (u_char *) ngx_escape_uri(path->data, agent->endpoint.data,
                                          agent->endpoint.len, NGX_ESCAPE_URI)
                - path->data;

    if (ngx_http_a2a_card_render(agent, cf->log) != NGX_OK) {
        return NGX_ERROR;
    }

    /* cf->log belongs to the previous cycle */

    card->pool->log = &cf->cycle->new_log;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_public_url(ngx_http_a2a_agent_t *agent, ngx_uint_t https,
                        ngx_str_t *host, ngx_pool_t *pool, ngx_str_t *url)
{
    size_t               i;
    u_char              *p, c;
    ngx_http_a2a_card_t *card = agent->card;

    if (agent->url.len) {
        *url = agent->url;
        return NGX_OK;
    }

    if (host->len == 0) {
        host = &agent->origin.host;
    }

    url->data =
        ngx_pnalloc(pool, sizeof("https://") + 3 * host->len + card->path.len);
    if (url->data == NULL) {
        return NGX_ERROR;
    }

    p = https ? ngx_cpymem(url->data, "https://", sizeof("https://") - 1)
              : ngx_cpymem(url->data, "http://", sizeof("http://") - 1);

    for (i = 0; i < host->len; i++) {
        c = host->data[i];

        if (((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || (c >= '0' && c <= ':')
            || c == '.' || c == '-' || c == '_' || c == '[' || c == ']')
        {
            *p++ = c;

        } else {
            p = ngx_sprintf(p, "%%%02Xd", (int) c);
        }
    }

    url->len = ngx_cpymem(p, card->path.data, card->path.len) - url->data;

    return NGX_OK;
}
