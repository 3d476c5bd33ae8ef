
/* Finding, calling and pricing a provider's models. */


#include "base/ngx_http_a2a_bytes.h"
#include "route/ngx_http_a2a_provider.h"
#include "base/ngx_http_a2a_host.h"


/* the most that Anthropic charges for an image; others mostly charge less */
#define NGX_HTTP_A2A_IMAGE_TOKENS   1600
#define NGX_HTTP_A2A_MESSAGE_TOKENS 4


ngx_str_t ngx_http_a2a_api_names[] = {
    ngx_string("openai"),
    ngx_string("anthropic"),
    ngx_string("responses"),
};

ngx_str_t ngx_http_a2a_strategy_names[NGX_HTTP_A2A_STRATEGIES] = {
    ngx_string("priority"),       ngx_string("weighted"),
    ngx_string("round-robin"),    ngx_string("least-used"),
    ngx_string("cost-optimized"), ngx_string("auto"),
    ngx_string("auto/fast"),      ngx_string("auto/cheap"),
};


/* in an array of pointers, the item with this string at that offset */

static void *
ngx_http_a2a_find(ngx_array_t *items, size_t offset, ngx_str_t *name)
{
    u_char   **item = items->elts;
    ngx_uint_t i;

    for (i = 0; i < items->nelts; i++) {
        if (ngx_http_a2a_equal((ngx_str_t *) (item[i] + offset), name)) {
            return item[i];
        }
    }

    return NULL;
}


ngx_http_a2a_provider_t *
ngx_http_a2a_find_provider(ngx_http_a2a_main_conf_t *amcf, ngx_str_t *name)
{
    return ngx_http_a2a_find(&amcf->providers,
                             offsetof(ngx_http_a2a_provider_t, name), name);
}


ngx_http_a2a_model_t *
ngx_http_a2a_find_model(ngx_http_a2a_provider_t *provider, ngx_str_t *id)
{
    return ngx_http_a2a_find(&provider->models,
                             offsetof(ngx_http_a2a_model_t, id), id);
}


ngx_http_a2a_combo_t *
ngx_http_a2a_find_combo(ngx_http_a2a_main_conf_t *amcf, ngx_str_t *name)
{
    ngx_str_t bare = *name;

    if (ngx_http_a2a_starts(name, "combo/")) {
        (void) ngx_http_a2a_take(&bare, "combo/");
    }

    return ngx_http_a2a_find(&amcf->combos,
                             offsetof(ngx_http_a2a_combo_t, name), &bare);
}


ngx_http_a2a_provider_t *
ngx_http_a2a_split_name(ngx_http_a2a_main_conf_t *amcf, ngx_str_t *name,
                        ngx_str_t *id)
{
    ngx_str_t prefix;

    ngx_http_a2a_cut(name, '/', &prefix, id);

    return id->len ? ngx_http_a2a_find_provider(amcf, &prefix) : NULL;
}


void
ngx_http_a2a_model_init(ngx_http_a2a_model_t    *model,
                        ngx_http_a2a_provider_t *provider, ngx_str_t *name,
                        ngx_str_t *id)
{
    model->provider = provider;
    model->id = *id;
    model->name = *name;
    model->input_price = provider->input_price;
    model->output_price = provider->output_price;
    model->cache_read_price = NGX_HTTP_A2A_UNKNOWN;
    model->cache_write_price = NGX_HTTP_A2A_UNKNOWN;
    model->context = NGX_HTTP_A2A_UNKNOWN;
    model->capabilities = NULL;
    model->configured = 0;
    model->state = NULL;
    model->key = ngx_http_a2a_gauge_key("model", &provider->name, id);
}


ngx_uint_t
ngx_http_a2a_model_can(ngx_http_a2a_model_t *model, const ngx_str_t *capability)
{
    ngx_str_t *words;
    ngx_uint_t i;

    if (model->capabilities == NULL) {
        return ngx_http_a2a_is(capability, "chat");
    }

    words = model->capabilities->elts;

    for (i = 0; i < model->capabilities->nelts; i++) {
        if (ngx_http_a2a_equal(&words[i], capability)) {
            return 1;
        }
    }

    return 0;
}


const char *
ngx_http_a2a_provider_auth(ngx_http_a2a_provider_t *provider)
{
    if (provider->takes_callers_key) {
        return "caller";
    }

    if (provider->key.len == 0) {
        return "none";
    }

    return provider->key_header.len ? (char *) provider->key_header.data
                                    : "bearer";
}


ngx_uint_t
ngx_http_a2a_passes_key(ngx_http_a2a_provider_t *provider,
                        ngx_http_a2a_caller_t   *caller)
{
    return provider->takes_callers_key && caller->bearer.len
           && (provider->takes_login_token
               || !ngx_http_a2a_starts(&caller->owner, "identity:"));
}


static ngx_str_t *
ngx_http_a2a_provider_key(ngx_http_a2a_provider_t *provider,
                          ngx_http_a2a_caller_t   *caller)
{
    return ngx_http_a2a_passes_key(provider, caller) ? &caller->bearer
                                                     : &provider->key;
}


ngx_http_a2a_call_t *
ngx_http_a2a_provider_call(ngx_pool_t *owner, ngx_http_a2a_provider_t *provider,
                           ngx_http_a2a_target_t *target, const char *path,
                           ngx_http_a2a_caller_t *caller,
                           ngx_http_a2a_origin_t *origin)
{
    ngx_int_t            rc;
    ngx_http_a2a_call_t *call;

    static ngx_str_t version = ngx_string("2023-06-01");
    static ngx_str_t yes = ngx_string("true");

    call = ngx_http_a2a_call(owner, target, origin);
    if (call == NULL) {
        return NULL;
    }

    call->method = NGX_HTTP_GET;
    call->path.data = (u_char *) path;
    call->path.len = ngx_strlen(path);

    rc = NGX_OK;

    if (provider->api == NGX_HTTP_A2A_API_ANTHROPIC) {
        if (provider->version_path.len) {
            rc = ngx_http_a2a_format(call->pool, &call->path, "%V%s",
                                     &provider->version_path, path);
        }

        if (rc == NGX_OK) {
            rc = ngx_http_a2a_call_header(call, "anthropic-version", &version);
        }

    } else if (!ngx_http_a2a_passes_key(provider, caller)) {

        /* OmniRoute keeps memory per key, which would mix up our callers */

        rc = ngx_http_a2a_call_header(call, "x-omniroute-no-memory", &yes);
    }

    if (rc == NGX_OK
        && ngx_http_a2a_call_key(call, (char *) provider->key_header.data,
                                 ngx_http_a2a_provider_key(provider, caller))
               == NGX_OK)
    {
        return call;
    }


    ngx_http_a2a_call_cancel(call);

    return NULL;
}


/* a token is taken to be four bytes of ASCII, or two of any other text */

int64_t
ngx_http_a2a_text_tokens(const ngx_str_t *text)
{
    return (text->len + ngx_http_a2a_count_non_ascii(text->data, text->len) + 3)
           / 4;
}


int64_t
ngx_http_a2a_message_tokens(ngx_http_a2a_message_t *messages, ngx_uint_t n)
{
    int64_t              tokens;
    ngx_uint_t           i, k;
    ngx_http_a2a_part_t *part;

    tokens = 0;

    for (i = 0; i < n; i++) {
        /* the caller chooses the role too, and it may be long */
        tokens +=
            NGX_HTTP_A2A_MESSAGE_TOKENS + messages[i].chat_role.len / 10 * 3;

        for (k = 0; k < messages[i].nparts; k++) {
            part = &messages[i].parts[k];

            tokens += ngx_http_a2a_is_file(part)
                          ? NGX_HTTP_A2A_IMAGE_TOKENS
                          : ngx_http_a2a_text_tokens(&part->value);
        }
    }

    return tokens;
}


ngx_http_a2a_money_t
ngx_http_a2a_tokens_cost(ngx_http_a2a_model_t  *model,
                         ngx_http_a2a_tokens_t *tokens)
{
    int64_t    input, whole, rest, n[4], price[4];
    ngx_uint_t i;

    if (model->input_price < 0 || model->output_price < 0) {
        return NGX_HTTP_A2A_UNKNOWN;
    }

    input = ngx_min(tokens->input, NGX_HTTP_A2A_MAX_TOKENS);

    n[0] = ngx_min(tokens->cache_read, input);
    n[1] = ngx_min(tokens->cache_write, input - n[0]);
    n[2] = input - n[0] - n[1];
    n[3] = ngx_min(tokens->output, NGX_HTTP_A2A_MAX_TOKENS);

    price[0] = model->cache_read_price;
    price[1] = model->cache_write_price;
    price[2] = model->input_price;
    price[3] = model->output_price;

    whole = 0;
    rest = 0;

    for (i = 0; i < 4; i++) {
        if (price[i] < 0) {
            price[i] = model->input_price;
        }

        whole += price[i] / 1000000 * n[i];
        rest += price[i] % 1000000 * n[i];
    }

    return whole + (rest + 500000) / 1000000;
}


ngx_http_a2a_money_t
ngx_http_a2a_model_cost(ngx_http_a2a_model_t *model, int64_t input_tokens,
                        int64_t output_tokens)
{
    ngx_http_a2a_tokens_t tokens = { input_tokens, output_tokens, 0, 0 };

    return ngx_http_a2a_tokens_cost(model, &tokens);
}
