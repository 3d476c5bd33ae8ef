
/* a2a_jwt */


#include "auth/ngx_http_a2a_jwt.h"
#include "conf/ngx_http_a2a_conf.h"


#define NGX_HTTP_A2A_JWT_LEEWAY  60
#define NGX_HTTP_A2A_JWT_TIMEOUT 5000


/* the block's lines, which may come in any order */

typedef struct {
    ngx_http_a2a_issuer_t issuer;

    ngx_array_t *issuers; /* of its level */
    ngx_str_t    jwks;
    ngx_str_t    ca;
    ngx_msec_t   timeout;
} ngx_http_a2a_jwt_block_t;


static char *ngx_http_a2a_allow_line(ngx_conf_t *cf, ngx_command_t *cmd,
                                     void *conf);
static char *ngx_http_a2a_algorithms_line(ngx_conf_t *cf, ngx_command_t *cmd,
                                          void *conf);


#define ngx_http_a2a_jwt_line(name, args, set, field)                          \
    {                                                                          \
        ngx_string(name), args, set, 0,                                        \
            offsetof(ngx_http_a2a_jwt_block_t, field), NULL                    \
    }


static ngx_command_t ngx_http_a2a_jwt_commands[] = {
    ngx_http_a2a_jwt_line("issuer", NGX_CONF_TAKE1, ngx_http_a2a_text_directive,
                          issuer.url),
    ngx_http_a2a_jwt_line("audience", NGX_CONF_1MORE,
                          ngx_http_a2a_list_directive, issuer.audiences),
    ngx_http_a2a_jwt_line("jwks", NGX_CONF_TAKE1, ngx_http_a2a_text_directive,
                          jwks),
    ngx_http_a2a_jwt_line("name", NGX_CONF_TAKE1, ngx_http_a2a_text_directive,
                          issuer.name),
    ngx_http_a2a_jwt_line("allow", NGX_CONF_1MORE, ngx_http_a2a_allow_line,
                          issuer.rules),
    ngx_http_a2a_jwt_line("timeout", NGX_CONF_TAKE1,
                          ngx_http_a2a_time_directive, timeout),
    ngx_http_a2a_jwt_line("ca", NGX_CONF_TAKE1, ngx_http_a2a_text_directive,
                          ca),
    ngx_http_a2a_jwt_line("algorithms", NGX_CONF_1MORE,
                          ngx_http_a2a_algorithms_line, issuer.algorithms),
    ngx_http_a2a_jwt_line("leeway", NGX_CONF_TAKE1, ngx_conf_set_sec_slot,
                          issuer.leeway),
    ngx_http_a2a_jwt_line("require_type", NGX_CONF_FLAG, ngx_conf_set_flag_slot,
                          issuer.typed),
    ngx_http_a2a_jwt_line("scopes", NGX_CONF_1MORE, ngx_http_a2a_list_directive,
                          issuer.scopes),
    ngx_null_command
};


static ngx_int_t
ngx_http_a2a_allow_condition(ngx_conf_t *cf, ngx_str_t *arg,
                             ngx_http_a2a_rule_t *rule)
{
    u_char digest[NGX_HTTP_A2A_DIGEST_LEN];

    /* tasks store it, so the way it is made never changes */

    ngx_http_a2a_digest(digest, arg, 1);

    rule->hint = (uint32_t) (digest[0] | 0x80) << 24 | digest[1] << 16
                 | digest[2] << 8 | digest[3];

    if (ngx_http_a2a_is(arg, "any")) {
        return NGX_OK;
    }

    (void) ngx_http_a2a_cut(arg, '=', &rule->claim, &rule->value);

    /* "scope" is a claim as well as a part of a grant */

    if (rule->claim.len == 0 || rule->value.len == 0
        || (ngx_http_a2a_is_grant_word(arg)
            && !ngx_http_a2a_is(&rule->claim, "scope")))
    {
        return ngx_http_a2a_conf_error(
            cf,
            "\"allow\" begins with \"any\" or with CLAIM=VALUE, such as "
            "roles=admin, and not with \"%V\"",
            arg);
    }

    if (rule->claim.data[rule->claim.len - 1] == '!'
        || rule->value.data[0] == '=') {
        return ngx_http_a2a_conf_error(cf,
                                       "\"allow\" compares only for equality, "
                                       "with one \"=\", as in roles=admin");
    }

    if (rule->claim.data[0] == '$' || rule->value.data[0] == '$') {
        return ngx_http_a2a_conf_error(
            cf, "the condition of \"allow\" cannot have variables");
    }

    /* a directory's names, such as CN=Admins,OU=Groups, have commas too */
    if (memchr(rule->value.data, ',', rule->value.len)
        && !memchr(rule->value.data, '=', rule->value.len))
    {
        ngx_conf_log_error(NGX_LOG_WARN, cf, 0,
                           "\"%V\" is one value with a comma, and no list; "
                           "write an \"allow\" line for each value",
                           &rule->value);
    }

    /* nginx takes quotes only around a whole word */

    if (rule->value.data[0] == '"' || rule->value.data[0] == '\'') {
        return ngx_http_a2a_conf_error(
            cf, "put the quotes around all of CLAIM=VALUE, as in "
                "allow \"groups=Site Admins\"");
    }

    return NGX_OK;
}


static char *
ngx_http_a2a_allow_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_jwt_block_t *block = conf;

    ngx_str_t           *value = cf->args->elts;
    ngx_uint_t           i;
    ngx_array_t         *rules = &block->issuer.rules;
    ngx_http_a2a_rule_t *rule, **all;

    rule = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_rule_t));

    if (rule == NULL
        || ngx_http_a2a_allow_condition(cf, &value[1], rule) != NGX_OK
        || ngx_http_a2a_conf_grant(cf, 2, block->issuers, &rule->grant, NULL)
               != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    for (all = rules->elts, i = 0; i < rules->nelts; i++) {
        if (all[i]->claim.len == 0
            || (ngx_http_a2a_equal(&all[i]->claim, &rule->claim)
                && ngx_http_a2a_equal(&all[i]->value, &rule->value)))
        {
            ngx_conf_log_error(
                NGX_LOG_WARN, cf, 0,
                "\"allow %V\" never applies, since an earlier line fits the "
                "same tokens and the first decides",
                &value[1]);

            return NGX_CONF_OK;
        }

        if (all[i]->hint == rule->hint) {
            return "has the same digest as an earlier one, so stored tasks "
                   "could not tell them apart";
        }
    }

    all = ngx_array_push(rules);
    if (all == NULL) {
        return NGX_CONF_ERROR;
    }

    *all = rule;

    return NGX_CONF_OK;
}


static char *
ngx_http_a2a_algorithms_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_jwt_block_t *block = conf;

    ngx_str_t   *name;
    ngx_uint_t   i, first;
    ngx_array_t *names = block->issuer.algorithms;

    first = names ? names->nelts : 0;

    if (ngx_http_a2a_list_directive(cf, cmd, conf) != NGX_CONF_OK) {
        return NGX_CONF_ERROR;
    }

    names = block->issuer.algorithms;

    for (i = first; i < names->nelts; i++) {
        name = (ngx_str_t *) names->elts + i;

        if (ngx_http_a2a_algorithm(name) == NULL) {
            return ngx_http_a2a_reject(cf,
                                       "unsupported algorithm \"%V\"; "
                                       "use " NGX_HTTP_A2A_ALGORITHM_NAMES
                                       ", such as RS256",
                                       name);
        }
    }

    return NGX_CONF_OK;
}


static ngx_int_t
ngx_http_a2a_check_issuer(ngx_conf_t *cf, ngx_http_a2a_jwt_block_t *block)
{
    size_t                  i;
    ngx_str_t              *url = &block->issuer.url;
    ngx_http_a2a_issuer_t **others = block->issuers->elts;

    if (url->len == 0) {
        return ngx_http_a2a_conf_error(
            cf, "\"a2a_jwt\" needs an \"issuer\": the URL in "
                "its tokens' \"iss\" claim");
    }

    for (i = 0; i < url->len; i++) {
        if (url->data[i] <= ' ' || url->data[i] > '~' || url->data[i] == '#'
            || url->data[i] == '?' || url->data[i] == '$'
            || i == NGX_HTTP_A2A_ISSUER_MAX)
        {
            return ngx_http_a2a_conf_error(cf,
                                           "an issuer is up to %d bytes of "
                                           "ASCII, with no space, variable, "
                                           "\"?\" or \"#\"",
                                           NGX_HTTP_A2A_ISSUER_MAX);
        }
    }

    if (ngx_strnstr(url->data, "/.well-known/", url->len)) {
        return ngx_http_a2a_conf_error(
            cf, "\"issuer\" takes the URL in the tokens' "
                "\"iss\" claim, without \"/.well-known/\" and what follows it");
    }

    for (i = 0; i < block->issuers->nelts; i++) {
        if (ngx_http_a2a_equal(&others[i]->url, url)) {
            return ngx_http_a2a_conf_error(
                cf,
                "there is another \"a2a_jwt\" for the issuer \"%V\"; one block "
                "takes several audiences and \"allow\" lines",
                url);
        }
    }

    if (block->issuer.audiences == NULL) {
        return ngx_http_a2a_conf_error(
            cf, "\"a2a_jwt\" needs an \"audience\": this agent's name in the "
                "tokens' \"aud\" claim, so that tokens for other services are "
                "refused");
    }

    if (block->issuer.rules.nelts == 0) {
        return ngx_http_a2a_conf_error(
            cf, "\"a2a_jwt\" needs an \"allow\" line; \"allow any;\" admits "
                "everyone who has a token for the audience");
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_keys_from_file(ngx_conf_t *cf, ngx_http_a2a_jwt_block_t *block)
{
    ngx_int_t              rc;
    ngx_str_t              text = block->jwks;
    const char            *why;
    ngx_http_a2a_issuer_t *issuer = &block->issuer;

    if (ngx_http_a2a_conf_text(cf, &text) != NGX_OK) {
        return NGX_ERROR;
    }

    rc = ngx_http_a2a_keyset_read(&issuer->keys, cf->pool, &text, &why);

    if (rc == NGX_DECLINED) {
        return ngx_http_a2a_conf_error(cf, "the key set in \"%V\" %s",
                                       &block->jwks, why);
    }

    if (rc == NGX_OK && issuer->keys->unfit) {
        ngx_conf_log_error(
            NGX_LOG_WARN, cf, 0,
            "key %ui in \"%V\" is skipped, as it is not a valid key for "
            "signatures (\"use\": \"sig\") that is " NGX_HTTP_A2A_KEY_KINDS,
            issuer->keys->unfit, &block->jwks);
    }

    return rc;
}


static ngx_uint_t
ngx_http_a2a_names_file(ngx_conf_t *cf, ngx_str_t name)
{
    ngx_file_info_t info;

    return name.len && ngx_conf_full_name(cf->cycle, &name, 1) == NGX_OK
           && ngx_file_info(name.data, &info) != NGX_FILE_ERROR
           && ngx_is_file(&info);
}


static ngx_int_t
ngx_http_a2a_keys_from_target(ngx_conf_t *cf, ngx_http_a2a_jwt_block_t *block)
{
    ngx_http_a2a_issuer_t *issuer = &block->issuer;
    ngx_http_a2a_target_t *target;

    if (block->jwks.len == 0 && issuer->discovery.len == 0) {
        return ngx_http_a2a_conf_error(
            cf,
            "the issuer \"%V\" is no https:// URL, so its keys cannot be "
            "discovered; write it as in the tokens' \"iss\" claim and, if that "
            "is no URL, add \"jwks\"",
            &issuer->url);
    }

    /* an absolute path would pass for a local URI, and fail only at a fetch */
    if (ngx_http_a2a_names_file(cf, block->jwks)) {
        return ngx_http_a2a_conf_error(
            cf, "\"%V\" is a file; write \"file:%V\" to read the keys from it",
            &block->jwks, &block->jwks);
    }

    target =
        ngx_http_a2a_target(cf, block->jwks.len ? &block->jwks : &issuer->url);
    if (target == NULL) {
        return NGX_ERROR;
    }

    target->ca = block->ca;
    target->timeout = block->timeout;

    if (ngx_http_a2a_target_finish(cf, target, 0) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_http_a2a_issuer_source(cf, issuer, target, &block->jwks);
}


/* by default, clients ask for the OAuth scopes that only let them send */

static ngx_int_t
ngx_http_a2a_default_scopes(ngx_conf_t *cf, ngx_http_a2a_issuer_t *issuer)
{
    ngx_uint_t            i;
    ngx_http_a2a_rule_t **rules = issuer->rules.elts;

    for (i = 0; i < issuer->rules.nelts; i++) {
        if (ngx_http_a2a_is_scope_claim(&rules[i]->claim)
            && rules[i]->grant.scope == NGX_HTTP_A2A_SCOPE_INVOKE
            && ngx_http_a2a_conf_list(cf, &rules[i]->value, &issuer->scopes)
                   != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_finish_issuer(ngx_conf_t *cf, ngx_http_a2a_jwt_block_t *block)
{
    ngx_str_t              base;
    ngx_http_a2a_issuer_t *issuer = &block->issuer;

    ngx_conf_init_msec_value(block->timeout, NGX_HTTP_A2A_JWT_TIMEOUT);
    ngx_conf_init_value(issuer->leeway, NGX_HTTP_A2A_JWT_LEEWAY);
    ngx_conf_init_value(issuer->typed, 0);

    if (issuer->name.len == 0) {
        ngx_str_set(&issuer->name, "sub");
    }

    base = issuer->url;
    base.len -= (base.data[base.len - 1] == '/');

    if (block->jwks.len == 0 && ngx_http_a2a_is_http_url(&base)
        && ngx_http_a2a_format(cf->pool, &issuer->discovery,
                               "%V" NGX_HTTP_A2A_OPENID_PATH, &base)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if ((issuer->scopes == NULL
         && ngx_http_a2a_default_scopes(cf, issuer) != NGX_OK)
        || ngx_http_a2a_known_tokens_init(cf, issuer) != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_starts(&block->jwks, "file:")
               ? ngx_http_a2a_keys_from_file(cf, block)
               : ngx_http_a2a_keys_from_target(cf, block);
}


char *
ngx_http_a2a_jwt_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_loc_conf_t *alcf = conf;

    ngx_http_a2a_issuer_t   **slot;
    ngx_http_a2a_jwt_block_t *block;

    if (alcf->issuers == NGX_CONF_UNSET_PTR) {
        alcf->issuers = ngx_array_create(cf->pool, 1, sizeof(void *));
    }

    block = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_jwt_block_t));

    if (alcf->issuers == NULL || block == NULL
        || ngx_array_init(&block->issuer.rules, cf->pool, 2, sizeof(void *))
               != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    block->issuers = alcf->issuers;
    block->timeout = NGX_CONF_UNSET_MSEC;
    block->issuer.leeway = NGX_CONF_UNSET;
    block->issuer.typed = NGX_CONF_UNSET;

    if (ngx_http_a2a_conf_block(cf, ngx_http_a2a_jwt_commands, block)
            != NGX_CONF_OK
        || ngx_http_a2a_check_issuer(cf, block) != NGX_OK
        || ngx_http_a2a_finish_issuer(cf, block) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    slot = ngx_array_push(alcf->issuers);
    if (slot == NULL) {
        return NGX_CONF_ERROR;
    }

    *slot = &block->issuer;

    return NGX_CONF_OK;
}
