
/* The directives "a2a_provider" and "a2a_gateway". */


#include "route/ngx_http_a2a_provider_conf.h"
#include "route/ngx_http_a2a_route_conf.h"


static char *ngx_http_a2a_provider_url(ngx_conf_t *cf, ngx_command_t *cmd,
                                       void *conf);
static char *ngx_http_a2a_provider_option(ngx_conf_t *cf, ngx_command_t *cmd,
                                          void *conf);
static char *ngx_http_a2a_provider_secret(ngx_conf_t *cf, ngx_command_t *cmd,
                                          void *conf);
static char *ngx_http_a2a_provider_api(ngx_conf_t *cf, ngx_command_t *cmd,
                                       void *conf);
static char *ngx_http_a2a_provider_free(ngx_conf_t *cf, ngx_command_t *cmd,
                                        void *conf);
static char *ngx_http_a2a_provider_breaker(ngx_conf_t *cf, ngx_command_t *cmd,
                                           void *conf);
static char *ngx_http_a2a_provider_pause(ngx_conf_t *cf, ngx_command_t *cmd,
                                         void *conf);
static char *ngx_http_a2a_provider_field(ngx_conf_t *cf, ngx_command_t *cmd,
                                         void *conf);
static char *ngx_http_a2a_provider_header(ngx_conf_t *cf, ngx_command_t *cmd,
                                          void *conf);


#define ngx_http_a2a_provider_command(name, args, set, offset)                 \
    {                                                                          \
        ngx_string(name), args, set, 0, offset, NULL                           \
    }

static ngx_command_t ngx_http_a2a_provider_commands[] = {
    ngx_http_a2a_provider_command("url", NGX_CONF_1MORE,
                                  ngx_http_a2a_provider_url, 0),
    ngx_http_a2a_provider_command("timeout", NGX_CONF_TAKE1,
                                  ngx_http_a2a_provider_option, 0),
    ngx_http_a2a_provider_command("ca", NGX_CONF_TAKE1,
                                  ngx_http_a2a_provider_option, 0),
    ngx_http_a2a_provider_command("key", NGX_CONF_TAKE1,
                                  ngx_http_a2a_provider_secret, 0),
    ngx_http_a2a_provider_command("key_header", NGX_CONF_TAKE1,
                                  ngx_http_a2a_provider_header, 0),
    ngx_http_a2a_provider_command("api", NGX_CONF_TAKE1,
                                  ngx_http_a2a_provider_api, 0),
    ngx_http_a2a_provider_command("model", NGX_CONF_1MORE,
                                  ngx_http_a2a_provider_model, 0),
    ngx_http_a2a_provider_command("free", NGX_CONF_NOARGS,
                                  ngx_http_a2a_provider_free, 0),
    ngx_http_a2a_provider_command("quota", NGX_CONF_1MORE,
                                  ngx_http_a2a_provider_quota, 0),
    ngx_http_a2a_provider_command("breaker", NGX_CONF_TAKE12,
                                  ngx_http_a2a_provider_breaker, 0),
    ngx_http_a2a_provider_command("cooldown", NGX_CONF_TAKE1,
                                  ngx_http_a2a_provider_pause,
                                  offsetof(ngx_http_a2a_provider_t, cooldown)),
    ngx_http_a2a_provider_command("lockout", NGX_CONF_TAKE1,
                                  ngx_http_a2a_provider_pause,
                                  offsetof(ngx_http_a2a_provider_t, lockout)),
    ngx_http_a2a_provider_command("max_tokens_field", NGX_CONF_TAKE1,
                                  ngx_http_a2a_provider_field, 0),
    ngx_null_command
};


/* a mistyped argument may be a secret, so only its name is shown */

char *
ngx_http_a2a_bad_parameter(ngx_conf_t *cf, ngx_str_t *arg, const char *expected)
{
    u_char   *equals;
    ngx_str_t name;

    equals = ngx_strlchr(arg->data, arg->data + arg->len, '=');

    name.data = arg->data;
    name.len = equals ? (size_t) (equals - arg->data) : ngx_min(arg->len, 8);

    ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                       "invalid parameter \"%V%s\", expected %s", &name,
                       name.len < arg->len && !equals ? "..." : "", expected);

    return NGX_CONF_ERROR;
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


static ngx_uint_t
ngx_http_a2a_ends(ngx_str_t *s, const char *suffix)
{
    size_t len;

    len = ngx_strlen(suffix);

    return s->len >= len
           && ngx_memcmp(s->data + s->len - len, suffix, len) == 0;
}


/* the base of an API, also when it is given as the endpoint's whole URL */

static ngx_http_a2a_target_t *
ngx_http_a2a_base_target(ngx_conf_t *cf, ngx_str_t *arg)
{
    size_t     len;
    u_char    *p, *query;
    ngx_str_t  base;
    ngx_uint_t i;

    static const char *endings[] = { "/", "/chat/completions", "/messages" };

    query = ngx_strlchr(arg->data, arg->data + arg->len, '?');

    base.data = arg->data;
    base.len = query ? (size_t) (query - arg->data) : arg->len;
    len = arg->len - base.len;

    for (i = 0; i < sizeof(endings) / sizeof(endings[0]); i++) {
        if (ngx_http_a2a_ends(&base, endings[i])) {
            base.len -= ngx_strlen(endings[i]);
        }
    }

    if (base.len == 0) {
        base.len = (arg->data[0] == '/');
    }

    p = ngx_pnalloc(cf->pool, base.len + len + 1);
    if (p == NULL) {
        return NULL;
    }

    (void) ngx_sprintf(p, "%V%*s%Z", &base, len, arg->data + arg->len - len);

    base.data = p;
    base.len += len;

    return ngx_http_a2a_target(cf, &base);
}


static char *
ngx_http_a2a_provider_url(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_block_t *block = conf;

    ngx_str_t *value, *options;

    if (block->provider->target) {
        return "is duplicate";
    }

    value = cf->args->elts;

    block->provider->target = ngx_http_a2a_base_target(cf, &value[1]);
    options = ngx_array_push_n(&block->options, cf->args->nelts - 2);

    if (block->provider->target == NULL || options == NULL) {
        return NGX_CONF_ERROR;
    }

    ngx_memcpy(options, &value[2], (cf->args->nelts - 2) * sizeof(ngx_str_t));

    return NGX_CONF_OK;
}


/* "timeout 5s;" is "timeout=5s", and may come before the "url" */

static char *
ngx_http_a2a_provider_option(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_block_t *block = conf;

    ngx_str_t *value, *option;

    value = cf->args->elts;

    option = ngx_array_push(&block->options);
    if (option == NULL) {
        return NGX_CONF_ERROR;
    }

    option->len = value[0].len + 1 + value[1].len;

    option->data = ngx_pnalloc(cf->pool, option->len + 1);
    if (option->data == NULL) {
        return NGX_CONF_ERROR;
    }

    (void) ngx_sprintf(option->data, "%V=%V%Z", &value[0], &value[1]);

    return NGX_CONF_OK;
}


static char *
ngx_http_a2a_provider_secret(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_block_t *block = conf;

    ngx_str_t *value;

    if (block->provider->key.len) {
        return "is duplicate";
    }

    value = cf->args->elts;

    return ngx_http_a2a_conf_secret(cf, &value[1], &block->provider->key)
                   == NGX_OK
               ? NGX_CONF_OK
               : NGX_CONF_ERROR;
}


static char *
ngx_http_a2a_provider_api(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_block_t *block = conf;

    ngx_str_t *value;
    ngx_uint_t api;

    value = cf->args->elts;

    for (api = 0; api <= NGX_HTTP_A2A_API_ANTHROPIC; api++) {
        if (ngx_strcasecmp(value[1].data, ngx_http_a2a_api_names[api].data)
            == 0) {
            block->provider->api = api;
            return NGX_CONF_OK;
        }
    }

    return "must be \"openai\" or \"anthropic\"";
}


static char *
ngx_http_a2a_provider_free(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_block_t *block = conf;

    block->provider->free = 1;
    block->provider->input_price = 0;
    block->provider->output_price = 0;

    return NGX_CONF_OK;
}


static char *
ngx_http_a2a_provider_breaker(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_block_t *block = conf;

    ngx_int_t  rc;
    ngx_str_t *value, s;
    ngx_uint_t i;

    value = cf->args->elts;

    for (i = 1; i < cf->args->nelts; i++) {

        if (ngx_http_a2a_conf_option(&value[i], "failures", &s)) {
            rc = ngx_http_a2a_conf_count(cf, &s,
                                         &block->provider->breaker_failures);

        } else if (ngx_http_a2a_conf_option(&value[i], "open", &s)) {
            rc = ngx_http_a2a_conf_time(cf, &s, &block->provider->breaker_open);

        } else {
            return ngx_http_a2a_bad_parameter(cf, &value[i],
                                              "failures= or open=");
        }

        if (rc != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    return NGX_CONF_OK;
}


static char *
ngx_http_a2a_provider_pause(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_block_t *block = conf;

    ngx_str_t  *value;
    ngx_msec_t *pause;

    value = cf->args->elts;
    pause = (ngx_msec_t *) ((char *) block->provider + cmd->offset);

    if (ngx_http_a2a_is(&value[1], "off")) {
        *pause = 0;
        return NGX_CONF_OK;
    }

    return ngx_http_a2a_conf_time(cf, &value[1], pause) == NGX_OK
               ? NGX_CONF_OK
               : NGX_CONF_ERROR;
}


static char *
ngx_http_a2a_provider_field(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_block_t *block = conf;

    ngx_str_t *value;

    value = cf->args->elts;

    if (value[1].len == 0) {
        return "needs a name, such as max_completion_tokens";
    }

    block->provider->max_tokens_field = value[1];

    return NGX_CONF_OK;
}


static char *
ngx_http_a2a_provider_header(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_block_t *block = conf;

    ngx_str_t *name;

    if (block->provider->key_header.len) {
        return "is duplicate";
    }

    name = (ngx_str_t *) cf->args->elts + 1;

    ngx_strlow(name->data, name->data, name->len);

    if (name->len == 0
        || strspn((char *) name->data, "abcdefghijklmnopqrstuvwxyz0123456789-_")
               != name->len)
    {
        return "needs the name of a header, such as api-key";
    }

    block->provider->key_header = *name;

    return NGX_CONF_OK;
}


/* fills in what follows from the target, once all else is set */

static char *
ngx_http_a2a_provider_finish(ngx_conf_t *cf, ngx_http_a2a_provider_t *provider)
{
    ngx_str_t *url;

    url = &provider->target->text;

    /* OpenAI's reasoning models refuse the name that everyone else reads */

    if (provider->max_tokens_field.len == 0) {
        if (ngx_http_a2a_starts(url, "https://api.openai.com/")) {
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

    if (ngx_http_a2a_target_finish(cf, provider->target, provider->key.len != 0)
        != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}


static char *
ngx_http_a2a_provider_target_option(ngx_conf_t            *cf,
                                    ngx_http_a2a_target_t *target,
                                    ngx_str_t *arg, const char *expected)
{
    switch (ngx_http_a2a_target_option(cf, target, arg)) {

    case NGX_OK:
        return NGX_CONF_OK;

    case NGX_DECLINED:
        return ngx_http_a2a_bad_parameter(cf, arg, expected);

    default:
        return NGX_CONF_ERROR;
    }
}


char *
ngx_http_a2a_provider_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_main_conf_t *amcf = conf;

    char                         *rv;
    ngx_str_t                     name, *options;
    ngx_uint_t                    i;
    ngx_http_a2a_model_t        **models;
    ngx_http_a2a_provider_t      *provider, **slot;
    ngx_http_a2a_provider_block_t block;

    name = ((ngx_str_t *) cf->args->elts)[1];

    if (name.len == 0 || ngx_strchr(name.data, '/')
        || ngx_http_a2a_is(&name, "auto") || ngx_http_a2a_is(&name, "combo")
        || ngx_http_a2a_is(&name, "gateway"))
    {
        return "needs a name without \"/\", other than \"auto\", "
               "\"combo\" and \"gateway\"";
    }

    if (ngx_http_a2a_find_provider(amcf, &name)) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "duplicate provider \"%V\"",
                           &name);
        return NGX_CONF_ERROR;
    }

    provider = ngx_http_a2a_provider_create(cf, &name);
    slot = ngx_array_push(&amcf->providers);

    if (provider == NULL || slot == NULL
        || ngx_array_init(&block.options, cf->pool, 2, sizeof(ngx_str_t))
               != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    *slot = provider;
    block.provider = provider;

    rv = ngx_http_a2a_conf_block(cf, ngx_http_a2a_provider_commands, &block);
    if (rv != NGX_CONF_OK) {
        return rv;
    }

    if (provider->target == NULL) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "provider \"%V\" has no \"url\"", &name);
        return NGX_CONF_ERROR;
    }

    options = block.options.elts;

    for (i = 0; i < block.options.nelts; i++) {
        rv = ngx_http_a2a_provider_target_option(
            cf, provider->target, &options[i], "timeout= or ca=");
        if (rv != NGX_CONF_OK) {
            return rv;
        }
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
    ngx_str_t             s;
    ngx_http_a2a_money_t *price;

    price = ngx_http_a2a_conf_option(arg, "input", &s) ? &gateway->input_price
            : ngx_http_a2a_conf_option(arg, "output", &s)
                ? &gateway->output_price
                : NULL;

    if (price) {
        return ngx_http_a2a_conf_price(cf, &s, price) == NGX_OK
                   ? NGX_CONF_OK
                   : NGX_CONF_ERROR;
    }

    if (ngx_http_a2a_conf_option(arg, "reports", &s)) {
        gateway->reports = ngx_http_a2a_base_target(cf, &s);
        return gateway->reports ? NGX_CONF_OK : NGX_CONF_ERROR;
    }

    if (ngx_http_a2a_conf_option(arg, "key", &s)) {
        return ngx_http_a2a_conf_secret(cf, &s, &gateway->key) == NGX_OK
                   ? NGX_CONF_OK
                   : NGX_CONF_ERROR;
    }

    if (ngx_http_a2a_conf_option(arg, "auth", &s)) {
        gateway->takes_callers_key = ngx_http_a2a_is(&s, "caller");
        gateway->takes_login_token = gateway->takes_callers_key;

        return gateway->takes_callers_key || ngx_http_a2a_is(&s, "key")
                   ? NGX_CONF_OK
                   : "takes auth=caller or auth=key";
    }

    if (ngx_http_a2a_conf_option(arg, "max_tokens_field", &s)) {
        gateway->max_tokens_field = s;
        return NGX_CONF_OK;
    }

    return ngx_http_a2a_provider_target_option(
        cf, gateway->target, arg,
        "reports=, key=, auth=, input=, output=, max_tokens_field=, "
        "timeout= or ca=");
}


char *
ngx_http_a2a_gateway_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    char                    *rv;
    ngx_str_t               *value;
    ngx_uint_t               i;
    ngx_http_a2a_provider_t *gateway, **slot;

    static ngx_str_t name = ngx_string("gateway");

    slot = (ngx_http_a2a_provider_t **) ((char *) conf + cmd->offset);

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
