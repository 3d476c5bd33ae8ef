
/*
 * Providers, their models and combos: read-only, in the cycle's pool.  The
 * main configuration lists the providers and the combos; an agent's gateway is
 * a provider of its own, with no models, that takes the caller's key.
 */


#ifndef _NGX_HTTP_A2A_PROVIDER_H_INCLUDED_
#define _NGX_HTTP_A2A_PROVIDER_H_INCLUDED_


#include "base/ngx_http_a2a_model.h"
#include "call/ngx_http_a2a_call.h"


/* of a model, and of the other names in requests and replies */
#define NGX_HTTP_A2A_NAME_MAX 256

/* "quota" lines in one provider */
#define NGX_HTTP_A2A_MAX_QUOTAS 4

/* the tokens of an answer, for estimates when the request sets no limit */
#define NGX_HTTP_A2A_USUAL_OUTPUT 256

/* counts and prices up to these multiply without overflow */
#define NGX_HTTP_A2A_MAX_TOKENS 100000000
#define NGX_HTTP_A2A_MAX_PRICE  (1000000 * NGX_HTTP_A2A_DOLLAR)


/* in the host zone; defined in ngx_http_a2a_health_state.h */
typedef struct ngx_http_a2a_provider_state_s ngx_http_a2a_provider_state_t;
typedef struct ngx_http_a2a_model_state_s    ngx_http_a2a_model_state_t;
typedef struct ngx_http_a2a_unlisted_s       ngx_http_a2a_unlisted_t;


typedef enum {
    NGX_HTTP_A2A_API_OPENAI = 0,
    NGX_HTTP_A2A_API_ANTHROPIC,
    NGX_HTTP_A2A_API_RESPONSES,
    NGX_HTTP_A2A_APIS
} ngx_http_a2a_api_e;


typedef struct {
    ngx_uint_t tokens; /* 0: it counts requests */
    int64_t    limit;
    ngx_msec_t period;
} ngx_http_a2a_quota_rule_t;


struct ngx_http_a2a_provider_s {
    ngx_str_t              name; /* "gateway" for one */
    ngx_http_a2a_target_t *target;
    ngx_http_a2a_target_t *reports; /* a gateway's own API, or NULL */
    ngx_str_t              key;
    ngx_str_t  key_header; /* terminated; empty: "Authorization: Bearer" */
    ngx_uint_t api;
    ngx_str_t  version_path; /* "/v1" if the target lacks it */
    ngx_str_t  max_tokens_field;

    ngx_array_t models; /* ngx_http_a2a_model_t * */

    /* of the models that have no line: a gateway's, or 0 if it is free */
    ngx_http_a2a_money_t input_price;
    ngx_http_a2a_money_t output_price;

    ngx_http_a2a_quota_rule_t quotas[NGX_HTTP_A2A_MAX_QUOTAS];
    ngx_uint_t                nquotas;

    ngx_uint_t breaker_failures;
    ngx_msec_t breaker_open;
    ngx_msec_t cooldown;
    ngx_msec_t lockout;

    ngx_http_a2a_provider_state_t *state;
    ngx_http_a2a_unlisted_t       *unlisted; /* with "any_model" */
    uint64_t                       in_flight_key;
    uint64_t                       probe_key;

    unsigned gateway:1;
    unsigned takes_callers_key:1;
    unsigned
        takes_login_token:1; /* even the token of a caller with an identity */
    unsigned free:1;
    unsigned any_model:1; /* it has no "model" line, so takes every id */
};


typedef struct {
    ngx_http_a2a_provider_t *provider;
    ngx_str_t                id;   /* as the provider knows it */
    ngx_str_t                name; /* as callers do: PROVIDER/ID */

    /* for a million tokens, or NGX_HTTP_A2A_UNKNOWN */
    ngx_http_a2a_money_t input_price;
    ngx_http_a2a_money_t output_price;
    ngx_http_a2a_money_t cache_read_price; /* unknown: as other input */
    ngx_http_a2a_money_t cache_write_price;

    int64_t context; /* tokens, or NGX_HTTP_A2A_UNKNOWN */

    /* ngx_str_t, with "vision" spelled "images"; NULL: not declared */
    ngx_array_t *capabilities;

    ngx_uint_t configured; /* 0: a name that only a caller gave */

    ngx_http_a2a_model_state_t *state; /* NULL unless it is configured */
    uint64_t                    key;   /* of its state, if it is not */
} ngx_http_a2a_model_t;


/* the cached ones are part of the input */
typedef struct {
    int64_t input;
    int64_t output;
    int64_t cache_read;
    int64_t cache_write;
} ngx_http_a2a_tokens_t;


typedef enum {
    NGX_HTTP_A2A_PRIORITY = 0,
    NGX_HTTP_A2A_WEIGHTED,
    NGX_HTTP_A2A_ROUND_ROBIN,
    NGX_HTTP_A2A_LEAST_USED,
    NGX_HTTP_A2A_COST_OPTIMIZED,
    NGX_HTTP_A2A_AUTO,
    NGX_HTTP_A2A_AUTO_FAST, /* these two are models, never a combo's strategy */
    NGX_HTTP_A2A_AUTO_CHEAP,
    NGX_HTTP_A2A_STRATEGIES
} ngx_http_a2a_strategy_e;


typedef struct {
    ngx_http_a2a_model_t *model;
    ngx_uint_t            weight;
} ngx_http_a2a_member_t;


typedef struct {
    ngx_str_t     name;
    ngx_uint_t    strategy;
    ngx_array_t   members; /* ngx_http_a2a_member_t */
    ngx_atomic_t *turn;    /* round-robin's counter, in the host zone */

    /* until the providers are known */
    ngx_array_t words; /* ngx_str_t */
    ngx_str_t   file;
    ngx_uint_t  line;
} ngx_http_a2a_combo_t;


/* an agent's "router" */
typedef struct {
    ngx_http_a2a_main_conf_t *main;

    /* ngx_http_a2a_member_t: every configured model that the agent may use */
    ngx_array_t pool;

    /* of the gateway and the providers that the agent may use */
    unsigned usable:1; /* there is one */
    unsigned spends:1; /* one has a configured key */
    unsigned local:1;  /* one is a local URI */
} ngx_http_a2a_router_t;

#define ngx_http_a2a_router(agent) ((ngx_http_a2a_router_t *) (agent)->router)


extern ngx_str_t ngx_http_a2a_api_names[NGX_HTTP_A2A_APIS];
extern ngx_str_t ngx_http_a2a_strategy_names[NGX_HTTP_A2A_STRATEGIES];


/* each gives NULL for an unknown name */
ngx_http_a2a_provider_t *ngx_http_a2a_find_provider(
    ngx_http_a2a_main_conf_t *amcf, ngx_str_t *name);
ngx_http_a2a_model_t *ngx_http_a2a_find_model(ngx_http_a2a_provider_t *provider,
                                              ngx_str_t               *id);
ngx_http_a2a_combo_t *ngx_http_a2a_find_combo(ngx_http_a2a_main_conf_t *amcf,
                                              ngx_str_t                *name);

/* the provider of PROVIDER/ID, or NULL; "id" points into "name" */
ngx_http_a2a_provider_t *ngx_http_a2a_split_name(ngx_http_a2a_main_conf_t *amcf,
                                                 ngx_str_t                *name,
                                                 ngx_str_t                *id);

/* a model of which only the name is known */
void ngx_http_a2a_model_init(ngx_http_a2a_model_t    *model,
                             ngx_http_a2a_provider_t *provider, ngx_str_t *name,
                             ngx_str_t *id);

/* such a model, added to the provider's while the configuration is read */
ngx_http_a2a_model_t *ngx_http_a2a_add_model(ngx_conf_t              *cf,
                                             ngx_http_a2a_provider_t *provider,
                                             ngx_str_t               *id);

/* a model that declares nothing can "chat", and is not known to do more */
ngx_uint_t ngx_http_a2a_model_can(ngx_http_a2a_model_t *model,
                                  const ngx_str_t      *capability);


/*
 * What "a2a_models" and the grant's "models=" permit; "grant" may be NULL.
 *
 * _name() is for a bare name, such as one that a gateway lists, and _directly()
 * for a model that the caller names.  The last is for a member of "combo" or,
 * if that is NULL, of "auto".
 */
ngx_uint_t ngx_http_a2a_permits_name(ngx_http_a2a_agent_t *agent,
                                     ngx_http_a2a_grant_t *grant,
                                     ngx_str_t            *name);
ngx_uint_t ngx_http_a2a_permits_directly(ngx_http_a2a_agent_t *agent,
                                         ngx_http_a2a_grant_t *grant,
                                         ngx_http_a2a_model_t *model);
ngx_uint_t ngx_http_a2a_permits(ngx_http_a2a_agent_t *agent,
                                ngx_http_a2a_grant_t *grant,
                                ngx_http_a2a_combo_t *combo,
                                ngx_http_a2a_model_t *model);

/* whether the agent may use anything of a configured provider's */
ngx_uint_t ngx_http_a2a_permits_provider(ngx_http_a2a_agent_t    *agent,
                                         ngx_http_a2a_grant_t    *grant,
                                         ngx_http_a2a_provider_t *provider);


/* "caller", "bearer", "none" or the name of the key's header */
const char *ngx_http_a2a_provider_auth(ngx_http_a2a_provider_t *provider);

/* whether a call for this caller carries the caller's own credential */
ngx_uint_t ngx_http_a2a_passes_key(ngx_http_a2a_provider_t *provider,
                                   ngx_http_a2a_caller_t   *caller);

/*
 * A call, not yet started, with its key and the API's headers, or NULL.
 * "target" is the provider's "target" or its "reports", and "path" a literal
 * such as "/models".  The method is GET.
 */
ngx_http_a2a_call_t *ngx_http_a2a_provider_call(
    ngx_pool_t *owner, ngx_http_a2a_provider_t *provider,
    ngx_http_a2a_target_t *target, const char *path,
    ngx_http_a2a_caller_t *caller, ngx_http_a2a_origin_t *origin);


#define ngx_http_a2a_is_file(part)                                             \
    ((part)->kind == NGX_HTTP_A2A_PART_RAW                                     \
     || (part)->kind == NGX_HTTP_A2A_PART_URL)

/* estimates, without a tokenizer; a file is taken for an image */
int64_t ngx_http_a2a_text_tokens(const ngx_str_t *text);
int64_t ngx_http_a2a_message_tokens(ngx_http_a2a_message_t *messages,
                                    ngx_uint_t              n);

/* both give NGX_HTTP_A2A_UNKNOWN if the model lacks a price */
ngx_http_a2a_money_t ngx_http_a2a_tokens_cost(ngx_http_a2a_model_t  *model,
                                              ngx_http_a2a_tokens_t *tokens);
ngx_http_a2a_money_t ngx_http_a2a_model_cost(ngx_http_a2a_model_t *model,
                                             int64_t               input_tokens,
                                             int64_t output_tokens);


static ngx_inline ngx_uint_t
ngx_http_a2a_is_blank(ngx_str_t *text)
{
    size_t i;

    for (i = 0; i < text->len && text->data[i] <= ' '; i++) {
        /* void */
    }

    return i == text->len;
}


/* where a text first holds a word, in any case; or NULL */

static ngx_inline u_char *
ngx_http_a2a_find_word(ngx_str_t *text, const char *word)
{
    size_t len;

    len = ngx_strlen(word);

    if (text->len < len) {
        return NULL;
    }

    return ngx_strlcasestrn(text->data, text->data + text->len, (u_char *) word,
                            len - 1);
}

#define ngx_http_a2a_contains(text, word)                                      \
    (ngx_http_a2a_find_word(text, word) != NULL)


/* the same for any of the words of a list that ends with NULL */

static ngx_inline ngx_uint_t
ngx_http_a2a_contains_any(ngx_str_t *text, const char *const *words)
{
    while (*words && !ngx_http_a2a_contains(text, *words)) {
        words++;
    }

    return *words != NULL;
}


#endif /* _NGX_HTTP_A2A_PROVIDER_H_INCLUDED_ */
