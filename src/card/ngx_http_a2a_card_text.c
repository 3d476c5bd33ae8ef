
/* What the agent card says, in each of its variants. */


#include "card/ngx_http_a2a_card.h"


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


#define ngx_http_a2a_default_text(text, other)                                 \
    (text) = (text).len ? (text) : (other)


static void
ngx_http_a2a_subject_texts(ngx_http_a2a_card_conf_t *conf,
                           ngx_http_a2a_profile_t   *fronted)
{
    static ngx_str_t name = ngx_string("nginx A2A agent");
    static ngx_str_t description = ngx_string("An A2A agent served by nginx");
    static ngx_str_t version = ngx_string(NGX_HTTP_A2A_VERSION);

    if (fronted) {
        ngx_http_a2a_default_text(conf->name, fronted->name);
        ngx_http_a2a_default_text(conf->description, fronted->description);
        ngx_http_a2a_default_text(conf->version, fronted->version);
        ngx_http_a2a_default_text(conf->documentation, fronted->documentation);
        ngx_http_a2a_default_text(conf->icon, fronted->icon);

        if (conf->provider.len == 0) {
            conf->provider = fronted->provider;
            conf->provider_url = fronted->provider_url;
        }
    }

    ngx_http_a2a_default_text(conf->name, name);
    ngx_http_a2a_default_text(conf->description, description);
    ngx_http_a2a_default_text(conf->version, version);
}


/* plain text, unless the skill cannot do that */

static ngx_array_t *
ngx_http_a2a_usual_modes(ngx_array_t *modes)
{
    static ngx_str_t text = ngx_string("text/plain");

    ngx_uint_t i;

    for (i = 0; i < modes->nelts; i++) {
        if (ngx_http_a2a_media_matches(&text, (ngx_str_t *) modes->elts + i)) {
            return NULL;
        }
    }

    return modes;
}


/* those of the skill that a send reaches if it names none */

static void
ngx_http_a2a_subject_modes(ngx_http_a2a_subject_t *subject)
{
    ngx_uint_t            version;
    ngx_http_a2a_skill_t *skill =
        ngx_http_a2a_skill_default(subject->agent, subject->grant);
    ngx_http_a2a_profile_t *profile =
        skill ? ngx_http_a2a_skill_profile(skill) : NULL;

    if (subject->skill) {
        subject->input_modes = subject->skill->input_modes;
        subject->output_modes = subject->skill->output_modes;

    } else if (profile && skill->fronted) {
        subject->input_modes = profile->input_modes;
        subject->output_modes = profile->output_modes;

    } else if (skill) {
        if (profile) {
            skill = skill->executor->list_skills(skill, &version)->elts;
        }

        subject->input_modes = ngx_http_a2a_usual_modes(skill->input_modes);
        subject->output_modes = ngx_http_a2a_usual_modes(skill->output_modes);
    }
}


static ngx_uint_t
ngx_http_a2a_source_of(ngx_http_a2a_skill_t *skill)
{
    if (skill->executor->profile == NULL) {
        return NGX_HTTP_A2A_CARD_OWN;
    }

    return skill->executor->profile(skill) ? NGX_HTTP_A2A_CARD_REMOTE
                                           : NGX_HTTP_A2A_CARD_MISSING;
}


void
ngx_http_a2a_card_subject(ngx_http_a2a_agent_t   *agent,
                          ngx_http_a2a_skill_t   *skill,
                          ngx_http_a2a_grant_t   *grant,
                          ngx_http_a2a_subject_t *subject)
{
    ngx_uint_t              i, source;
    ngx_http_a2a_skill_t   *chief, *skills = agent->skills.elts;
    ngx_http_a2a_profile_t *profile;

    ngx_memzero(subject, sizeof(ngx_http_a2a_subject_t));

    subject->agent = agent;
    subject->skill = skill;
    subject->grant = grant;
    subject->conf = agent->card->conf;

    if (skill) {
        subject->conf.name = skill->name;
        subject->conf.description = skill->description;
        subject->source = ngx_http_a2a_source_of(skill);
    }

    for (i = 0; skill == NULL && i < agent->skills.nelts; i++) {
        if (!skills[i].internal) {
            source = ngx_http_a2a_source_of(&skills[i]);
            subject->source = ngx_max(subject->source, source);
        }
    }

    chief = skill ? skill : ngx_http_a2a_skill_fronted(agent);
    chief = chief ? chief : ngx_http_a2a_skill_default(agent, grant);
    profile = chief ? ngx_http_a2a_skill_profile(chief) : NULL;

    if (profile) {
        subject->extensions = profile->extensions;
    }

    ngx_http_a2a_subject_texts(&subject->conf,
                               profile && chief->fronted ? profile : NULL);
    ngx_http_a2a_subject_modes(subject);
}


static void
ngx_http_a2a_card_own_url(ngx_http_a2a_buf_t     *b,
                          ngx_http_a2a_subject_t *subject)
{
    ngx_http_a2a_json_put(b, "url", "\"", 1);

    if (subject->agent->url.len) {
        ngx_http_a2a_json_escape(b, &subject->agent->url);

    } else {
        ngx_http_a2a_buf_literal(b, NGX_HTTP_A2A_CARD_URL_MARK);
    }

    if (subject->skill) {
        ngx_http_a2a_skill_path(b, &subject->skill->id);
    }

    ngx_http_a2a_buf_literal(b, "\"");
}


static void
ngx_http_a2a_card_skill(ngx_http_a2a_buf_t *b, ngx_http_a2a_skill_t *skill)
{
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


void
ngx_http_a2a_card_offer(ngx_http_a2a_buf_t *b, ngx_http_a2a_subject_t *subject)
{
    ngx_http_a2a_skill_t     *skill;
    ngx_http_a2a_skill_iter_t it = { subject->agent, subject->grant, 0, 0 };

    ngx_http_a2a_json_object(b, "capabilities");
    ngx_http_a2a_json_bool(b, "streaming", subject->conf.streaming);
    ngx_http_a2a_json_bool(b, "pushNotifications",
                           subject->agent->push != NULL);
    ngx_http_a2a_json_raw(b, "extensions", &subject->extensions);

    if (subject->conf.extended) {
        ngx_http_a2a_json_bool(b, "extendedAgentCard", 1);
    }

    ngx_http_a2a_json_object_end(b);

    ngx_http_a2a_json_array(b, "skills");

    if (subject->skill) {
        ngx_http_a2a_card_skill(b, subject->skill);

    } else {
        while ((skill = ngx_http_a2a_skill_next(&it))) {
            ngx_http_a2a_card_skill(b, skill);
        }
    }

    ngx_http_a2a_json_array_end(b);
}


static void
ngx_http_a2a_card_default_modes(ngx_http_a2a_buf_t *b, const char *key,
                                ngx_array_t *modes)
{
    static ngx_str_t text = ngx_string("[\"text/plain\"]");

    if (modes) {
        ngx_http_a2a_json_strings(b, key, modes);

    } else {
        ngx_http_a2a_json_raw(b, key, &text);
    }
}


/* clients take the first entry that they can use, so 1.0 comes first */

static void
ngx_http_a2a_card_interfaces(ngx_http_a2a_buf_t     *b,
                             ngx_http_a2a_subject_t *subject)
{
    ngx_uint_t i;

    ngx_http_a2a_json_array(b, "supportedInterfaces");

    for (i = 0; i < 4; i++) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_card_own_url(b, subject);
        ngx_http_a2a_json_cstring(b, "protocolBinding",
                                  ngx_http_a2a_bindings[i % 2]);
        ngx_http_a2a_json_cstring(b, "protocolVersion", i < 2 ? "1.0" : "0.3");
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);
}


static void
ngx_http_a2a_card_03_members(ngx_http_a2a_buf_t     *b,
                             ngx_http_a2a_subject_t *subject)
{
    ngx_uint_t i;

    ngx_http_a2a_card_own_url(b, subject);
    ngx_http_a2a_json_cstring(b, "preferredTransport", "JSONRPC");
    ngx_http_a2a_json_cstring(b, "protocolVersion", "0.3.0");
    ngx_http_a2a_json_array(b, "additionalInterfaces");

    for (i = 0; i < 2; i++) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_card_own_url(b, subject);
        ngx_http_a2a_json_cstring(b, "transport", ngx_http_a2a_bindings[i]);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);

    if (subject->conf.extended) {
        ngx_http_a2a_json_bool(b, "supportsAuthenticatedExtendedCard", 1);
    }
}


/* "oidc", "oidc2" and so on; the text lasts until the next call */

static const char *
ngx_http_a2a_openid_name(ngx_uint_t i)
{
    static u_char name[sizeof("oidc") + NGX_INT_T_LEN];

    ngx_sprintf(name, i ? "oidc%ui%Z" : "oidc%Z", i + 1);

    return (char *) name;
}


static void
ngx_http_a2a_card_schemes(ngx_http_a2a_buf_t *b, ngx_http_a2a_card_conf_t *conf,
                          ngx_uint_t pure)
{
    ngx_uint_t             i, n = conf->scheme;
    ngx_http_a2a_openid_t *openid = conf->openid.elts;

    ngx_http_a2a_json_object(b, "securitySchemes");
    ngx_http_a2a_buf_printf(b, "\"%s\":{%s%s}", ngx_http_a2a_schemes[n].name,
                            pure ? "" : ngx_http_a2a_schemes[n].v03,
                            ngx_http_a2a_schemes[n].v10);

    for (i = 0; i < conf->openid.nelts; i++) {
        ngx_http_a2a_json_object(b, ngx_http_a2a_openid_name(i));

        if (!pure) {
            ngx_http_a2a_json_cstring(b, "type", "openIdConnect");
            ngx_http_a2a_json_string(b, "openIdConnectUrl", &openid[i].url);
        }

        ngx_http_a2a_json_object(b, "openIdConnectSecurityScheme");
        ngx_http_a2a_json_string(b, "openIdConnectUrl", &openid[i].url);
        ngx_http_a2a_json_object_end(b);

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_object_end(b);
}


static void
ngx_http_a2a_card_requirement(ngx_http_a2a_buf_t       *b,
                              ngx_http_a2a_card_conf_t *conf, ngx_uint_t pure,
                              const char *name, ngx_array_t *scopes)
{
    /* the SDKs' verifiers disagree on requirements unless those are empty */

    if (conf->signer) {
        scopes = NULL;
    }

    ngx_http_a2a_json_object(b, NULL);

    if (pure) {
        ngx_http_a2a_json_object(b, "schemes");
        ngx_http_a2a_json_object(b, name);

        /* verifiers drop default values, so a signed card has none to drop */

        if (conf->signer == NULL) {
            ngx_http_a2a_json_strings(b, "list", scopes);
        }

        ngx_http_a2a_json_object_end(b);
        ngx_http_a2a_json_object_end(b);

    } else {
        ngx_http_a2a_json_strings(b, name, scopes);
    }

    ngx_http_a2a_json_object_end(b);
}


/* the dual card has no "securityRequirements", which the Go SDK misreads */

static void
ngx_http_a2a_card_security(ngx_http_a2a_buf_t *b, ngx_http_a2a_agent_t *agent,
                           ngx_uint_t pure)
{
    ngx_uint_t                i;
    ngx_http_a2a_card_conf_t *conf = &agent->card->conf;
    ngx_http_a2a_openid_t    *openid = conf->openid.elts;

    if (conf->scheme == NGX_HTTP_A2A_SCHEME_NONE) {
        return;
    }

    ngx_http_a2a_card_schemes(b, conf, pure);

    if (!agent->access->require_key) {
        return;
    }

    /* any one of them will do */

    ngx_http_a2a_json_array(b, pure ? "securityRequirements" : "security");
    ngx_http_a2a_card_requirement(
        b, conf, pure, ngx_http_a2a_schemes[conf->scheme].name, NULL);

    for (i = 0; i < conf->openid.nelts; i++) {
        ngx_http_a2a_card_requirement(
            b, conf, pure, ngx_http_a2a_openid_name(i), openid[i].scopes);
    }

    ngx_http_a2a_json_array_end(b);
}


void
ngx_http_a2a_card_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_subject_t *subject,
                        ngx_uint_t variant)
{
    ngx_http_a2a_card_conf_t *conf = &subject->conf;

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_string(b, "name", &conf->name);
    ngx_http_a2a_json_string(b, "description", &conf->description);
    ngx_http_a2a_json_string(b, "version", &conf->version);

    if (variant != NGX_HTTP_A2A_CARD_PURE) {
        ngx_http_a2a_card_03_members(b, subject);
    }

    ngx_http_a2a_card_interfaces(b, subject);

    if (conf->provider.len) {
        ngx_http_a2a_json_object(b, "provider");
        ngx_http_a2a_json_string(b, "organization", &conf->provider);

        if (conf->provider_url.len) {
            ngx_http_a2a_json_string(b, "url", &conf->provider_url);

        } else {
            ngx_http_a2a_card_own_url(b, subject);
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_optional(b, "documentationUrl", &conf->documentation);
    ngx_http_a2a_json_optional(b, "iconUrl", &conf->icon);

    ngx_http_a2a_card_security(b, subject->agent,
                               variant == NGX_HTTP_A2A_CARD_PURE);

    if (variant == NGX_HTTP_A2A_CARD_LEGACY) {
        ngx_http_a2a_buf_literal(
            b, ",\"authentication\":{\"schemes\":[\"api-key\"],"
               "\"apiKeyHeader\":\"Authorization\"}");
    }

    ngx_http_a2a_card_default_modes(b, "defaultInputModes",
                                    subject->input_modes);
    ngx_http_a2a_card_default_modes(b, "defaultOutputModes",
                                    subject->output_modes);

    ngx_http_a2a_card_offer(b, subject);
    ngx_http_a2a_json_object_end(b);
}
