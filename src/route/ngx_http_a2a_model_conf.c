
/* What a provider offers: its "model" and "quota" lines. */


#include "route/ngx_http_a2a_provider_conf.h"


ngx_http_a2a_model_t *
ngx_http_a2a_add_model(ngx_conf_t *cf, ngx_http_a2a_provider_t *provider,
                       ngx_str_t *id)
{
    ngx_str_t             name;
    ngx_http_a2a_model_t *model, **slot;


    model = ngx_palloc(cf->pool, sizeof(ngx_http_a2a_model_t));
    slot = ngx_array_push(&provider->models);

    if (model == NULL || slot == NULL
        || ngx_http_a2a_format(cf->pool, &name, "%V/%V", &provider->name, id)
               != NGX_OK)
    {
        return NULL;
    }

    ngx_http_a2a_model_init(model, provider, &name, id);
    model->configured = 1;
    *slot = model;

    return model;
}


ngx_int_t
ngx_http_a2a_conf_price(ngx_conf_t *cf, ngx_str_t *arg,
                        ngx_http_a2a_money_t *price)
{
    *price = ngx_http_a2a_money_parse(arg);

    if (*price < 0 || *price > NGX_HTTP_A2A_MAX_PRICE) {
        return ngx_http_a2a_conf_error(
            cf,
            "invalid price \"%V\", expected dollars for a "
            "million tokens, such as 0.15",
            arg);
    }

    return NGX_OK;
}


/* "128k" is 128,000, as providers mean it */

static ngx_int_t
ngx_http_a2a_conf_amount(ngx_conf_t *cf, ngx_str_t *arg, int64_t *amount)
{
    off_t  n, scale;
    u_char unit;

    unit = arg->len ? ngx_tolower(arg->data[arg->len - 1]) : 0;
    scale = unit == 'k' ? 1000 : unit == 'm' ? 1000000 : 1;

    n = ngx_atoof(arg->data, arg->len - (scale > 1));

    if (n <= 0 || n > INT64_MAX / 2 / scale) {
        return ngx_http_a2a_conf_error(
            cf,
            "invalid number \"%V\", expected one above zero, "
            "such as 8192 or 128k",
            arg);
    }

    *amount = n * scale;

    return NGX_OK;
}


/* normalizes the names, and adds "chat" if any of them implies it */

static ngx_int_t
ngx_http_a2a_conf_capabilities(ngx_conf_t *cf, ngx_str_t *arg,
                               ngx_http_a2a_model_t *model)
{
    ngx_str_t *word;
    ngx_uint_t i, chats;

    static ngx_str_t chat = ngx_string("chat");

    ngx_strlow(arg->data, arg->data, arg->len);

    if (ngx_http_a2a_conf_list(cf, arg, &model->capabilities) != NGX_OK) {
        return NGX_ERROR;
    }

    if (model->capabilities->nelts == 0) {
        return ngx_http_a2a_conf_error(cf,
                                       "\"capabilities=\" names no capability");
    }

    chats = 0;
    word = model->capabilities->elts;

    for (i = 0; i < model->capabilities->nelts; i++, word++) {
        if (ngx_http_a2a_is(word, "vision") || ngx_http_a2a_is(word, "image")) {
            ngx_str_set(word, "images");

        } else if (ngx_http_a2a_starts(word, "embed")) {
            ngx_str_set(word, "embeddings");
        }

        chats |= !ngx_http_a2a_is(word, "embeddings")
                 && !ngx_http_a2a_is(word, "rerank")
                 && !ngx_http_a2a_is(word, "audio")
                 && !ngx_http_a2a_is(word, "video");
    }

    if (chats && !ngx_http_a2a_model_can(model, &chat)) {
        word = ngx_array_push(model->capabilities);
        if (word == NULL) {
            return NGX_ERROR;
        }

        *word = chat;
    }

    return NGX_OK;
}


char *
ngx_http_a2a_provider_model(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_t *provider = conf;

    ngx_int_t             rc;
    ngx_str_t            *value, s;
    ngx_uint_t            i;
    ngx_http_a2a_model_t *model;

    value = cf->args->elts;

    if (value[1].len == 0 || ngx_strchr(value[1].data, '=')) {
        return "needs the model's id first";
    }

    if (ngx_http_a2a_find_model(provider, &value[1])) {
        return "is duplicate";
    }

    model = ngx_http_a2a_add_model(cf, provider, &value[1]);
    if (model == NULL) {
        return NGX_CONF_ERROR;
    }

    for (i = 2, rc = NGX_OK; i < cf->args->nelts && rc == NGX_OK; i++) {

        if (ngx_http_a2a_conf_option(&value[i], "input", &s)) {
            rc = ngx_http_a2a_conf_price(cf, &s, &model->input_price);

        } else if (ngx_http_a2a_conf_option(&value[i], "output", &s)) {
            rc = ngx_http_a2a_conf_price(cf, &s, &model->output_price);

        } else if (ngx_http_a2a_conf_option(&value[i], "cache_read", &s)) {
            rc = ngx_http_a2a_conf_price(cf, &s, &model->cache_read_price);

        } else if (ngx_http_a2a_conf_option(&value[i], "cache_write", &s)) {
            rc = ngx_http_a2a_conf_price(cf, &s, &model->cache_write_price);

        } else if (ngx_http_a2a_conf_option(&value[i], "context", &s)) {
            rc = ngx_http_a2a_conf_amount(cf, &s, &model->context);

        } else if (ngx_http_a2a_conf_option(&value[i], "capabilities", &s)) {
            rc = ngx_http_a2a_conf_capabilities(cf, &s, model);

        } else {
            rc = ngx_http_a2a_bad_parameter(
                cf, &value[i],
                "input=, output=, cache_read=, cache_write=, context= or "
                "capabilities=");
        }
    }

    return ngx_http_a2a_conf_result(rc);
}


static ngx_int_t
ngx_http_a2a_conf_period(ngx_conf_t *cf, ngx_str_t *arg, ngx_msec_t *period)
{
    ngx_str_t time;

    time = *arg;

    if (ngx_http_a2a_is(arg, "minute")) {
        ngx_str_set(&time, "1m");

    } else if (ngx_http_a2a_is(arg, "hour")) {
        ngx_str_set(&time, "1h");

    } else if (ngx_http_a2a_is(arg, "day")) {
        ngx_str_set(&time, "1d");

    } else if (ngx_http_a2a_is(arg, "month") || ngx_http_a2a_is(arg, "1M")) {
        ngx_str_set(&time, "30d");
    }

    return ngx_http_a2a_conf_time(cf, &time, period);
}


char *
ngx_http_a2a_provider_quota(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_provider_t *provider = conf;

    ngx_str_t                 *value, s;
    ngx_msec_t                 period;
    ngx_uint_t                 i, first, tokens;
    ngx_http_a2a_quota_rule_t *rule;

    value = cf->args->elts;
    first = provider->nquotas;
    period = 0;

    for (i = 1; i < cf->args->nelts; i++) {

        if (ngx_http_a2a_conf_option(&value[i], "per", &s)) {
            if (ngx_http_a2a_conf_period(cf, &s, &period) != NGX_OK) {
                return NGX_CONF_ERROR;
            }

            continue;
        }

        tokens = ngx_http_a2a_conf_option(&value[i], "tokens", &s);

        if (!tokens && !ngx_http_a2a_conf_option(&value[i], "requests", &s)) {
            (void) ngx_http_a2a_bad_parameter(cf, &value[i],
                                              "requests=, tokens= or per=");
            return NGX_CONF_ERROR;
        }

        if (provider->nquotas == NGX_HTTP_A2A_MAX_QUOTAS) {
            return "sets more than " ngx_value(
                NGX_HTTP_A2A_MAX_QUOTAS) " limits for one provider";
        }

        rule = &provider->quotas[provider->nquotas++];
        rule->tokens = tokens;

        if (ngx_http_a2a_conf_amount(cf, &s, &rule->limit) != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    if (period == 0 || first == provider->nquotas) {
        return "needs requests=N or tokens=N, and per=TIME";
    }

    for (i = first; i < provider->nquotas; i++) {
        provider->quotas[i].period = period;
    }

    return NGX_CONF_OK;
}
