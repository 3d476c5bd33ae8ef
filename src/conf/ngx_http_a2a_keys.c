
/* a2a_key and a2a_identity.  No message here may quote a secret. */


#include "conf/ngx_http_a2a_conf.h"


static ngx_int_t
ngx_http_a2a_parse_digest(ngx_conf_t *cf, ngx_str_t *hex, u_char *digest)
{
    ngx_int_t  byte;
    ngx_uint_t i;

    for (i = 0; i < NGX_HTTP_A2A_DIGEST_LEN; i++) {
        byte = hex->len == 2 * (size_t) NGX_HTTP_A2A_DIGEST_LEN
                   ? ngx_hextoi(hex->data + 2 * i, 2)
                   : NGX_ERROR;

        if (byte == NGX_ERROR) {
            return ngx_http_a2a_conf_error(
                cf, "\"sha256:\" takes 64 hexadecimal digits, as \"printf %%s "
                    "KEY | sha256sum\" prints");
        }

        digest[i] = (u_char) byte;
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_parse_secret(ngx_conf_t *cf, ngx_str_t *arg, u_char *digest)
{
    size_t    i;
    ngx_str_t secret;

    if (ngx_http_a2a_is_grant_word(arg)) {
        return ngx_http_a2a_conf_error(cf,
                                       "\"a2a_key\" takes a name and then a "
                                       "secret before its parameters");
    }

    if (ngx_http_a2a_conf_secret(cf, arg, &secret) != NGX_OK) {
        return NGX_ERROR;
    }

    if (ngx_http_a2a_starts(&secret, "sha256:")) {
        (void) ngx_http_a2a_take(&secret, "sha256:");
        return ngx_http_a2a_parse_digest(cf, &secret, digest);
    }

    for (i = 0; i < secret.len; i++) {
        if (secret.data[i] <= ' ') {
            return ngx_http_a2a_conf_error(
                cf,
                "the key has a space or a line break inside; give the secret "
                "alone, without \"Bearer\", and one \"a2a_key\" for each");
        }
    }

    ngx_http_a2a_digest(digest, &secret, 1);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_name_key(ngx_conf_t *cf, ngx_str_t *name, ngx_http_a2a_key_t *key)
{
    size_t i;

    for (i = 0; i < name->len && name->data[i] >= ' '; i++) {
        /* void */
    }

    if (i == 0 || i < name->len || i > NGX_HTTP_A2A_CALLER_MAX) {
        return ngx_http_a2a_conf_error(cf,
                                       "a key's name must be one line of 1 to "
                                       "%d bytes",
                                       NGX_HTTP_A2A_CALLER_MAX);
    }

    key->name = *name;

    return ngx_http_a2a_owner(cf->pool, "key", name, &key->owner);
}


char *
ngx_http_a2a_key_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_loc_conf_t *alcf = conf;

    ngx_str_t               *value;
    ngx_http_a2a_key_t      *key, *same;
    ngx_http_a2a_ring_key_t *entry;

    if (alcf->keys == NGX_CONF_UNSET_PTR) {
        alcf->keys = ngx_palloc(cf->pool, sizeof(ngx_http_a2a_keyring_t));
        if (alcf->keys == NULL) {
            return NGX_CONF_ERROR;
        }

        ngx_rbtree_init(&alcf->keys->tree, &alcf->keys->sentinel,
                        ngx_str_rbtree_insert_value);
    }

    entry = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_ring_key_t));

    if (entry == NULL) {
        return NGX_CONF_ERROR;
    }

    value = cf->args->elts;
    key = &entry->key;

    if (ngx_http_a2a_name_key(cf, &value[1], key) != NGX_OK
        || ngx_http_a2a_parse_secret(cf, &value[2], key->digest) != NGX_OK
        || ngx_http_a2a_conf_grant(cf, 3, alcf->keys, &key->grant, NULL)
               != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    same = ngx_http_a2a_keyring_find(alcf->keys, key->digest);

    if (same) {
        return ngx_http_a2a_reject(
            cf,
            "the key \"%V\" has the same secret as the key \"%V\"; give each "
            "a secret of its own",
            &key->name, &same->name);
    }

    ngx_http_a2a_keyring_add(alcf->keys, entry);

    return NGX_CONF_OK;
}


char *
ngx_http_a2a_identity_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_loc_conf_t *alcf = conf;

    ngx_str_t *value, scope;

    static ngx_str_t user = ngx_string("remote_user");

    if (alcf->identity != NGX_CONF_UNSET_PTR) {
        return "is duplicate";
    }

    value = cf->args->elts;

    if (cf->args->nelts == 2 && ngx_http_a2a_is(&value[1], "off")) {
        alcf->identity = NULL;
        return NGX_CONF_OK;
    }

    if (ngx_http_script_variables_count(&value[1]) == 0) {
        return "needs a variable, such as $remote_user: a fixed name would "
               "admit everyone";
    }

    if (ngx_http_a2a_starts(&value[1], "$http_")
        || ngx_http_a2a_starts(&value[1], "$cookie_")
        || ngx_http_a2a_starts(&value[1], "$arg_"))
    {
        ngx_conf_log_error(
            NGX_LOG_WARN, cf, 0,
            "the client chooses \"%V\"; unless only a proxy that sets it can "
            "reach this server, take the identity from \"auth_request_set\"",
            &value[1]);
    }

    alcf->identity = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_identity_t));

    if (alcf->identity == NULL
        || ngx_http_a2a_conf_grant(cf, 2, alcf->identity,
                                   &alcf->identity->grant, &scope)
               != NGX_OK
        || ngx_http_a2a_conf_compile(cf, &value[1], &alcf->identity->name)
               != NGX_OK
        || ngx_http_a2a_conf_compile(cf, &scope, &alcf->identity->scope)
               != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    alcf->identity->remote_user = ngx_http_get_variable_index(cf, &user);

    if (alcf->identity->remote_user == NGX_ERROR) {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}


ngx_int_t
ngx_http_a2a_init_access(ngx_conf_t *cf, ngx_http_a2a_loc_conf_t *alcf)
{
    ngx_http_a2a_access_t *access;

    access = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_access_t));
    if (access == NULL) {
        return NGX_ERROR;
    }

    access->keys = alcf->keys;
    access->identity = alcf->identity;
    access->issuers = alcf->issuers;
    access->require_login = alcf->require_login;

    access->require_key = alcf->require_key == NGX_CONF_UNSET
                              ? ngx_http_a2a_knows_callers(access)
                              : alcf->require_key;

    alcf->agent->access = access;
    alcf->agent->readmit = ngx_http_a2a_readmit;

    return NGX_OK;
}
