
/* The directives "a2a_provider" and "a2a_gateway". */


#include "route/ngx_http_a2a_provider_conf.h"
#include "route/ngx_http_a2a_route_conf.h"


/* the lines of a provider's block that share one handler */
typedef enum {
    NGX_HTTP_A2A_SET_TIMEOUT = 0,
    NGX_HTTP_A2A_SET_CA,
    NGX_HTTP_A2A_SET_KEY,
    NGX_HTTP_A2A_SET_KEY_HEADER,
    NGX_HTTP_A2A_SET_API,
    NGX_HTTP_A2A_SET_COOLDOWN,
    NGX_HTTP_A2A_SET_LOCKOUT,
    NGX_HTTP_A2A_SET_TOKENS_FIELD,
    NGX_HTTP_A2A_SET_FREE
} ngx_http_a2a_provider_setting_e;


/* the base of an API, also when it is given as the endpoint's whole URL */

static ngx_http_a2a_target_t *
ngx_http_a2a_base_target(ngx_conf_t *cf, ngx_str_t *arg)
{
    size_t     len;
    ngx_str_t  base, query;
    ngx_uint_t i, has_query;

    static const char *endings[] = { "/", "/chat/completions", "/messages" };

    has_query = ngx_http_a2a_cut(arg, '?', &base, &query);

    for (i = 0; i < sizeof(endings) / sizeof(endings[0]); i++) {
        len = ngx_strlen(endings[i]);

        if (base.len >= len
            && ngx_memcmp(base.data + base.len - len, endings[i], len) == 0)
        {
            base.len -= len;
        }
    }

    if (base.len == 0) {
        base.len = (arg->data[0] == '/');
    }

    if (ngx_http_a2a_format(cf->pool, &base, has_query ? "%V?%V" : "%V", &base,
                            &query)
        != NGX_OK)
    {
        return NULL;
    }

    return ngx_http_a2a_target(cf, &base);
}


static ngx_int_t
ngx_http_a2a_provider_target_option(ngx_conf_t              *cf,
                                    ngx_http_a2a_provider_t *provider,
                                    ngx_str_t *arg, const char *expected)
{
    ngx_int_t rc;

    rc = ngx_http_a2a_target_option(cf, provider->target, arg);

    return rc == NGX_DECLINED ? ngx_http_a2a_bad_parameter(cf, arg, expected)
                              : rc;
}


static char *
ngx_http_a2a_provider_url(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_t *provider = conf;

    ngx_str_t             *value = cf->args->elts;
    ngx_uint_t             i;
    ngx_http_a2a_target_t *earlier = provider->target;

    if (earlier->text.len) {
        return "is duplicate";
    }

    provider->target = ngx_http_a2a_base_target(cf, &value[1]);
    if (provider->target == NULL) {
        return NGX_CONF_ERROR;
    }

    provider->target->timeout = earlier->timeout;
    provider->target->ca = earlier->ca;

    for (i = 2; i < cf->args->nelts; i++) {
        if (ngx_http_a2a_provider_target_option(cf, provider, &value[i],
                                                "timeout= or ca=")
            != NGX_OK)
        {
            return NGX_CONF_ERROR;
        }
    }

    return NGX_CONF_OK;
}


static char *
ngx_http_a2a_provider_breaker(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_t *provider = conf;

    ngx_int_t  rc = NGX_OK;
    ngx_str_t *value = cf->args->elts, s;
    ngx_uint_t i;

    for (i = 1; i < cf->args->nelts && rc == NGX_OK; i++) {

        if (ngx_http_a2a_conf_option(&value[i], "failures", &s)) {
            rc = ngx_http_a2a_conf_count(cf, &s, &provider->breaker_failures);

        } else if (ngx_http_a2a_conf_option(&value[i], "open", &s)) {
            rc = ngx_http_a2a_conf_time(cf, &s, &provider->breaker_open);

        } else {
            rc =
                ngx_http_a2a_bad_parameter(cf, &value[i], "failures= or open=");
        }
    }

    return ngx_http_a2a_conf_result(rc);
}


/* a time, or 0 for "off" */

static char *
ngx_http_a2a_provider_pause(ngx_conf_t *cf, ngx_str_t *arg, ngx_msec_t *pause)
{
    *pause = 0;

    return ngx_http_a2a_is(arg, "off")
               ? NGX_CONF_OK
               : ngx_http_a2a_conf_result(
                   ngx_http_a2a_conf_time(cf, arg, pause));
}


static char *
ngx_http_a2a_provider_header(ngx_http_a2a_provider_t *provider, ngx_str_t *name)
{
    if (provider->key_header.len) {
        return "is duplicate";
    }

    ngx_strlow(name->data, name->data, name->len);

    if (name->len == 0
        || strspn((char *) name->data, "abcdefghijklmnopqrstuvwxyz0123456789-_")
               != name->len)
    {
        return "needs the name of a header, such as api-key";
    }

    provider->key_header = *name;

    return NGX_CONF_OK;
}


/* cmd->offset is an ngx_http_a2a_provider_setting_e */

static char *
ngx_http_a2a_provider_setting(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_t *provider = conf;

    ngx_str_t *arg = (ngx_str_t *) cf->args->elts + 1;

    switch (cmd->offset) {

    case NGX_HTTP_A2A_SET_TIMEOUT:
        return ngx_http_a2a_conf_result(
            ngx_http_a2a_conf_time(cf, arg, &provider->target->timeout));

    case NGX_HTTP_A2A_SET_CA:
        provider->target->ca = *arg;
        return NGX_CONF_OK;

    case NGX_HTTP_A2A_SET_KEY:
        return provider->key.len
                   ? "is duplicate"
                   : ngx_http_a2a_conf_result(
                       ngx_http_a2a_conf_secret(cf, arg, &provider->key));

    case NGX_HTTP_A2A_SET_KEY_HEADER:
        return ngx_http_a2a_provider_header(provider, arg);

    case NGX_HTTP_A2A_SET_API:
        for (provider->api = 0; provider->api < NGX_HTTP_A2A_APIS;
             provider->api++) {
            if (ngx_http_a2a_is_word(
                    arg, (char *) ngx_http_a2a_api_names[provider->api].data))
            {
                return NGX_CONF_OK;
            }
        }

        return "must be \"responses\", \"openai\" or \"anthropic\"";

    case NGX_HTTP_A2A_SET_COOLDOWN:
        return ngx_http_a2a_provider_pause(cf, arg, &provider->cooldown);

    case NGX_HTTP_A2A_SET_LOCKOUT:
        return ngx_http_a2a_provider_pause(cf, arg, &provider->lockout);

    case NGX_HTTP_A2A_SET_TOKENS_FIELD:
        provider->max_tokens_field = *arg;
        return arg->len ? NGX_CONF_OK
                        : "needs a name, such as max_completion_tokens";

    default: /* NGX_HTTP_A2A_SET_FREE */
        provider->free = 1;
        provider->input_price = 0;
        provider->output_price = 0;
        return NGX_CONF_OK;
    }
}


#define ngx_http_a2a_provider_command(name, args, set)                         \
    {                                                                          \
        ngx_string(name), args, set, 0, 0, NULL                                \
    }

#define ngx_http_a2a_provider_line(name, args, what)                           \
    {                                                                          \
        ngx_string(name), args, ngx_http_a2a_provider_setting, 0,              \
            NGX_HTTP_A2A_SET_##what, NULL                                      \
    }

static ngx_command_t ngx_http_a2a_provider_commands[] = {
    ngx_http_a2a_provider_command("url", NGX_CONF_1MORE,
                                  ngx_http_a2a_provider_url),
    ngx_http_a2a_provider_command("model", NGX_CONF_1MORE,
                                  ngx_http_a2a_provider_model),
    ngx_http_a2a_provider_command("quota", NGX_CONF_1MORE,
                                  ngx_http_a2a_provider_quota),
    ngx_http_a2a_provider_command("breaker", NGX_CONF_TAKE12,
                                  ngx_http_a2a_provider_breaker),
    ngx_http_a2a_provider_line("timeout", NGX_CONF_TAKE1, TIMEOUT),
    ngx_http_a2a_provider_line("ca", NGX_CONF_TAKE1, CA),
    ngx_http_a2a_provider_line("key", NGX_CONF_TAKE1, KEY),
    ngx_http_a2a_provider_line("key_header", NGX_CONF_TAKE1, KEY_HEADER),
    ngx_http_a2a_provider_line("api", NGX_CONF_TAKE1, API),
    ngx_http_a2a_provider_line("cooldown", NGX_CONF_TAKE1, COOLDOWN),
    ngx_http_a2a_provider_line("lockout", NGX_CONF_TAKE1, LOCKOUT),
    ngx_http_a2a_provider_line("max_tokens_field", NGX_CONF_TAKE1,
                               TOKENS_FIELD),
    ngx_http_a2a_provider_line("free", NGX_CONF_NOARGS, FREE),
    ngx_null_command
};


/* a mistyped argument may be a secret, so only its name is shown */

ngx_int_t
ngx_http_a2a_bad_parameter(ngx_conf_t *cf, ngx_str_t *arg, const char *expected)
{
    ngx_str_t  name, value;
    ngx_uint_t shorten;

    shorten = !ngx_http_a2a_cut(arg, '=', &name, &value) && name.len > 8;

    return ngx_http_a2a_conf_error(
        cf, "invalid parameter \"%*s%s\", expected %s", shorten ? 8 : name.len,
        name.data, shorten ? "..." : "", expected);
}


static ngx_http_a2a_provider_t *
ngx_http_a2a_provider_create(ngx_conf_t *cf, ngx_str_t *name)
{
    ngx_http_a2a_provider_t *provider;

    provider = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_provider_t));

    if (provider == NULL
        || ngx_array_init(&provider->models, cf->pool, 4,
                          sizeof(ngx_http_a2a_model_t *))
               != NGX_OK)
    {
        return NULL;
    }

    provider->name = *name;
    provider->input_price = NGX_HTTP_A2A_UNKNOWN;
    provider->output_price = NGX_HTTP_A2A_UNKNOWN;
    provider->breaker_failures = 5;
    provider->breaker_open = 30000;
    provider->cooldown = 3000;
    provider->lockout = 120000;

    return provider;
}


/* fills in what follows from the target, once all else is set */

static char *
ngx_http_a2a_provider_finish(ngx_conf_t *cf, ngx_http_a2a_provider_t *provider)
{
    ngx_str_t *url;

    url = &provider->target->text;

    /* OpenAI's reasoning models refuse "max_tokens", which all others read */

    if (provider->max_tokens_field.len == 0) {
        if (provider->api == NGX_HTTP_A2A_API_RESPONSES) {
            ngx_str_set(&provider->max_tokens_field, "max_output_tokens");

        } else if (ngx_http_a2a_starts(url, "https://api.openai.com/")) {
            ngx_str_set(&provider->max_tokens_field, "max_completion_tokens");

        } else {
            ngx_str_set(&provider->max_tokens_field, "max_tokens");
        }
    }

    if (ngx_http_a2a_is(&provider->key_header, "authorization")) {
        ngx_str_null(&provider->key_header);

    } else if (provider->key_header.len == 0
               && provider->api == NGX_HTTP_A2A_API_ANTHROPIC)
    {
        ngx_str_set(&provider->key_header, "x-api-key");
    }

    /* Anthropic's own clients take a base URL without the version */

    if (provider->api == NGX_HTTP_A2A_API_ANTHROPIC
        && !ngx_strnstr(provider->target->path.data, "/v1",
                        provider->target->path.len))
    {
        ngx_str_set(&provider->version_path, "/v1");
    }

    return ngx_http_a2a_conf_result(ngx_http_a2a_target_finish(
        cf, provider->target, provider->key.len != 0));
}


char *
ngx_http_a2a_provider_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_main_conf_t *amcf = conf;

    char                    *rv;
    ngx_str_t                name;
    ngx_uint_t               i;
    ngx_http_a2a_model_t   **models;
    ngx_http_a2a_provider_t *provider, **slot;

    name = ((ngx_str_t *) cf->args->elts)[1];

    if (name.len == 0 || ngx_strchr(name.data, '/')
        || ngx_http_a2a_is(&name, "auto") || ngx_http_a2a_is(&name, "combo")
        || ngx_http_a2a_is(&name, "gateway"))
    {
        return "needs a name without \"/\", other than \"auto\", "
               "\"combo\" and \"gateway\"";
    }

    if (ngx_http_a2a_find_provider(amcf, &name)) {
        return ngx_http_a2a_reject(cf, "duplicate provider \"%V\"", &name);
    }

    provider = ngx_http_a2a_provider_create(cf, &name);
    slot = ngx_array_push(&amcf->providers);

    if (provider == NULL || slot == NULL) {
        return NGX_CONF_ERROR;
    }

    *slot = provider;

    /* "timeout" and "ca" may come before "url", which takes them over */

    provider->target =
        ngx_pcalloc(cf->temp_pool, sizeof(ngx_http_a2a_target_t));
    if (provider->target == NULL) {
        return NGX_CONF_ERROR;
    }

    rv = ngx_http_a2a_conf_block(cf, ngx_http_a2a_provider_commands, provider);
    if (rv != NGX_CONF_OK) {
        return rv;
    }

    if (provider->target->text.len == 0) {
        return ngx_http_a2a_reject(cf, "provider \"%V\" has no \"url\"", &name);
    }

    provider->any_model = (provider->models.nelts == 0);
    models = provider->models.elts;

    for (i = 0; provider->free && i < provider->models.nelts; i++) {
        models[i]->input_price = ngx_max(models[i]->input_price, 0);
        models[i]->output_price = ngx_max(models[i]->output_price, 0);
    }

    return ngx_http_a2a_provider_finish(cf, provider);
}


static char *
ngx_http_a2a_gateway_parameter(ngx_conf_t *cf, ngx_http_a2a_provider_t *gateway,
                               ngx_str_t *arg)
{
    ngx_int_t rc = NGX_OK;
    ngx_str_t s;

    if (ngx_http_a2a_conf_option(arg, "input", &s)) {
        rc = ngx_http_a2a_conf_price(cf, &s, &gateway->input_price);

    } else if (ngx_http_a2a_conf_option(arg, "output", &s)) {
        rc = ngx_http_a2a_conf_price(cf, &s, &gateway->output_price);

    } else if (ngx_http_a2a_conf_option(arg, "reports", &s)) {
        gateway->reports = ngx_http_a2a_base_target(cf, &s);
        rc = gateway->reports ? NGX_OK : NGX_ERROR;

    } else if (ngx_http_a2a_conf_option(arg, "key", &s)) {
        rc = ngx_http_a2a_conf_secret(cf, &s, &gateway->key);

    } else if (ngx_http_a2a_conf_option(arg, "auth", &s)) {
        if (!ngx_http_a2a_is(&s, "caller") && !ngx_http_a2a_is(&s, "key")) {
            return "takes auth=caller or auth=key";
        }

        gateway->takes_callers_key = ngx_http_a2a_is(&s, "caller");
        gateway->takes_login_token = gateway->takes_callers_key;

    } else if (ngx_http_a2a_conf_option(arg, "max_tokens_field", &s)) {
        gateway->max_tokens_field = s;

    } else {
        rc = ngx_http_a2a_provider_target_option(
            cf, gateway, arg,
            "reports=, key=, auth=, input=, output=, max_tokens_field=, "
            "timeout= or ca=");
    }

    return ngx_http_a2a_conf_result(rc);
}


char *
ngx_http_a2a_gateway_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    char                    *rv;
    ngx_str_t               *value;
    ngx_uint_t               i;
    ngx_http_a2a_provider_t *gateway, **slot;

    static ngx_str_t name = ngx_string("gateway");

    slot = ngx_http_a2a_field(conf, cmd);

    if (*slot != NGX_CONF_UNSET_PTR) {
        return "is duplicate";
    }

    value = cf->args->elts;

    if (cf->args->nelts == 2 && ngx_http_a2a_is(&value[1], "off")) {
        *slot = NULL;
        return NGX_CONF_OK;
    }

    gateway = ngx_http_a2a_provider_create(cf, &name);
    if (gateway == NULL) {
        return NGX_CONF_ERROR;
    }

    gateway->gateway = 1;
    gateway->takes_callers_key = 1;
    gateway->any_model = 1;

    gateway->target = ngx_http_a2a_base_target(cf, &value[1]);
    if (gateway->target == NULL) {
        return NGX_CONF_ERROR;
    }

    for (i = 2; i < cf->args->nelts; i++) {
        rv = ngx_http_a2a_gateway_parameter(cf, gateway, &value[i]);
        if (rv != NGX_CONF_OK) {
            return rv;
        }
    }

    if ((gateway->input_price < 0) != (gateway->output_price < 0)) {
        return "needs both input= and output=, or neither";
    }

    if (gateway->reports) {
        gateway->reports->timeout = gateway->target->timeout;

        if (!gateway->reports->local) {
            gateway->reports->ca = gateway->target->ca;
        }

        if (ngx_http_a2a_target_finish(cf, gateway->reports,
                                       gateway->key.len != 0)
            != NGX_OK)
        {
            return NGX_CONF_ERROR;
        }
    }

    *slot = gateway;

    return ngx_http_a2a_provider_finish(cf, gateway);
}
