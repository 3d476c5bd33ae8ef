
/* Judges a request's token, once for the request and seldom for a worker. */


#include "auth/ngx_http_a2a_jwt.h"


/* a worker's good tokens of an issuer; a bucket keeps the last used */
#define NGX_HTTP_A2A_KNOWN_BUCKETS 2048
#define NGX_HTTP_A2A_KNOWN_WAYS    4
#define NGX_HTTP_A2A_KNOWN_TOKENS                                              \
    ((size_t) NGX_HTTP_A2A_KNOWN_BUCKETS * NGX_HTTP_A2A_KNOWN_WAYS)

/* as long as an identity's; only an owner with a shortened name is this long */
#define NGX_HTTP_A2A_TOKEN_OWNER_LEN                                           \
    (sizeof("identity:") - 1 + NGX_HTTP_A2A_CALLER_MAX)

/* how much of a long name's digest stands for its end, in hexadecimal */
#define NGX_HTTP_A2A_NAME_DIGEST_LEN 32

#define ngx_http_a2a_owner_prefix_len(issuer)                                  \
    (sizeof("jwt:#") - 1 + (issuer)->url.len)


/* a token whose signature was good */

struct ngx_http_a2a_known_token_s {
    u_char               digest[NGX_HTTP_A2A_DIGEST_LEN];
    time_t               expires;
    ngx_uint_t           version; /* of the keys */
    ngx_http_a2a_rule_t *rule;
    size_t               len;
    u_char               owner[];
};


static void
ngx_http_a2a_known_tokens_cleanup(void *data)
{
    size_t                 i;
    ngx_http_a2a_issuer_t *issuer = data;

    for (i = 0; i < NGX_HTTP_A2A_KNOWN_TOKENS; i++) {
        ngx_free(issuer->known[i]);
    }
}


ngx_int_t
ngx_http_a2a_known_tokens_init(ngx_conf_t *cf, ngx_http_a2a_issuer_t *issuer)
{
    ngx_pool_cleanup_t *cln;

    issuer->known =
        ngx_pcalloc(cf->pool, NGX_HTTP_A2A_KNOWN_TOKENS * sizeof(void *));
    cln = ngx_pool_cleanup_add(cf->pool, 0);

    if (issuer->known == NULL || cln == NULL) {
        return NGX_ERROR;
    }

    cln->handler = ngx_http_a2a_known_tokens_cleanup;
    cln->data = issuer;

    return NGX_OK;
}


/* the token's bucket, with its entry moved to the front if it has one */

static ngx_http_a2a_known_token_t **
ngx_http_a2a_known_token(ngx_http_a2a_issuer_t *issuer, u_char *digest,
                         ngx_uint_t *found)
{
    size_t                       i;
    ngx_http_a2a_known_token_t **bucket, *entry;

    i = (size_t) (digest[0] << 8 | digest[1]) % NGX_HTTP_A2A_KNOWN_BUCKETS;
    bucket = &issuer->known[i * NGX_HTTP_A2A_KNOWN_WAYS];

    for (i = 0; i < NGX_HTTP_A2A_KNOWN_WAYS; i++) {
        entry = bucket[i];

        if (entry
            && ngx_memcmp(entry->digest, digest, NGX_HTTP_A2A_DIGEST_LEN) == 0)
        {
            break;
        }
    }

    *found = (i < NGX_HTTP_A2A_KNOWN_WAYS);

    if (*found) {
        ngx_memmove(bucket + 1, bucket, i * sizeof(void *));
        bucket[0] = entry;
    }

    return bucket;
}


static void
ngx_http_a2a_token_remember(ngx_http_a2a_issuer_t *issuer,
                            ngx_http_a2a_token_t *token, ngx_log_t *log)
{
    ngx_uint_t                   found;
    ngx_http_a2a_known_token_t **bucket, *entry;

    entry =
        ngx_alloc(sizeof(ngx_http_a2a_known_token_t) + token->owner.len, log);
    if (entry == NULL) {
        return;
    }

    ngx_memcpy(entry->digest, token->digest, NGX_HTTP_A2A_DIGEST_LEN);
    ngx_memcpy(entry->owner, token->owner.data, token->owner.len);

    entry->len = token->owner.len;
    entry->expires = token->expires;
    entry->version = issuer->version;
    entry->rule = token->rule;

    bucket = ngx_http_a2a_known_token(issuer, token->digest, &found);

    if (found) {
        ngx_free(bucket[0]);

    } else {
        ngx_free(bucket[NGX_HTTP_A2A_KNOWN_WAYS - 1]);
        ngx_memmove(bucket + 1, bucket,
                    (NGX_HTTP_A2A_KNOWN_WAYS - 1) * sizeof(void *));
    }

    bucket[0] = entry;
}


/* NGX_DECLINED unless these very keys verified it, and it has not expired */

static ngx_int_t
ngx_http_a2a_token_recognize(ngx_http_a2a_issuer_t *issuer,
                             ngx_http_a2a_token_t *token, ngx_pool_t *pool)
{
    ngx_uint_t                  found;
    ngx_http_a2a_known_token_t *entry;

    entry = *ngx_http_a2a_known_token(issuer, token->digest, &found);

    if (!found || entry->version != issuer->version
        || entry->expires <= ngx_time()) {
        return NGX_DECLINED;
    }

    token->rule = entry->rule;
    token->expires = entry->expires;
    token->owner.data = entry->owner;
    token->owner.len = entry->len;

    return ngx_http_a2a_copy(pool, &token->owner, &token->owner);
}


/*
 * An issuer has no "#".  A name that is too long keeps its start and gets its
 * digest, at a length that no whole name has.
 */

static ngx_int_t
ngx_http_a2a_token_owner(ngx_pool_t *pool, ngx_http_a2a_issuer_t *issuer,
                         ngx_str_t *name, ngx_str_t *owner)
{
    u_char *p, *last, digest[NGX_HTTP_A2A_DIGEST_LEN];

    if (ngx_http_a2a_owner_prefix_len(issuer) + name->len
        < NGX_HTTP_A2A_TOKEN_OWNER_LEN)
    {
        return ngx_http_a2a_format(pool, owner, "jwt:%V#%V", &issuer->url,
                                   name);
    }

    owner->len = NGX_HTTP_A2A_TOKEN_OWNER_LEN;
    owner->data = ngx_pnalloc(pool, owner->len);

    if (owner->data == NULL) {
        return NGX_ERROR;
    }

    p = ngx_sprintf(owner->data, "jwt:%V#", &issuer->url);
    last = owner->data + owner->len - NGX_HTTP_A2A_NAME_DIGEST_LEN;

    p = ngx_cpymem(p, name->data,
                   ngx_http_a2a_utf8_whole(name->data, last - 1 - p));
    ngx_memset(p, '~', last - p);

    ngx_http_a2a_digest(digest, name, 1);
    ngx_hex_dump(last, digest, NGX_HTTP_A2A_NAME_DIGEST_LEN / 2);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_token_signature(ngx_http_a2a_issuer_t *issuer,
                             ngx_http_a2a_token_t  *token,
                             ngx_http_a2a_jws_t *jws, ngx_http_a2a_error_t *err)
{
    ngx_int_t   rc;
    ngx_uint_t  retry;
    const char *trouble;

    token->fetches = ngx_http_a2a_issuer_sync(issuer);

    rc = issuer->keys ? ngx_http_a2a_keyset_verify(issuer->keys, jws)
                      : NGX_HTTP_A2A_SIGNATURE_NO_KEY;

    if (rc == NGX_HTTP_A2A_SIGNATURE_GOOD) {
        return NGX_OK;
    }

    if (rc == NGX_ERROR) {
        return ngx_http_a2a_no_memory(err);
    }

    /* an issuer may also put a new key under an old id, or use no ids */

    token->lacking = issuer;
    token->urgent = (rc == NGX_HTTP_A2A_SIGNATURE_NO_KEY || jws->kid.len == 0);

    if (rc == NGX_HTTP_A2A_SIGNATURE_BAD) {
        return ngx_http_a2a_bad_token(
            err, "has a signature that is not its issuer's");
    }

    if (rc == NGX_HTTP_A2A_SIGNATURE_OTHER_ALGORITHM) {
        return ngx_http_a2a_bad_token(
            err,
            "is signed with %s, an algorithm that its key "
            "is not for",
            jws->algorithm->name);
    }

    trouble = ngx_http_a2a_issuer_trouble(issuer, &retry);

    if (issuer->keys) {
        return ngx_http_a2a_bad_token(
            err, "is signed with an unknown key (kid)%s%s",
            *trouble ? ", and its issuer's newer keys are unavailable: " : "",
            trouble);
    }

    (void) ngx_http_a2a_error(
        err, NGX_HTTP_A2A_ERR_UNAVAILABLE,
        "The token cannot be checked, as its issuer's keys are unavailable: %s",
        *trouble ? trouble : "they have not been fetched yet");

    err->retry_after = retry;

    return NGX_ERROR;
}


/* NULL with an error; the signature is last, as the one check that is costly */

static ngx_http_a2a_issuer_t *
ngx_http_a2a_token_verify(ngx_http_request_t *r, ngx_http_a2a_token_t *token,
                          ngx_str_t *bearer, ngx_http_a2a_error_t *err)
{
    ngx_int_t              rc;
    ngx_str_t              name;
    const char            *why;
    ngx_http_a2a_jws_t     jws;
    ngx_http_a2a_issuer_t *issuer;

    rc = ngx_http_a2a_jws_read(&jws, r->pool, bearer, &why);

    if (rc != NGX_OK) {
        (void) (rc == NGX_ERROR ? ngx_http_a2a_no_memory(err)
                                : ngx_http_a2a_bad_token(err, "%s", why));
        return NULL;
    }

    issuer = ngx_http_a2a_claims_issuer(token->issuers, &jws, err);

    if (issuer == NULL
        || ngx_http_a2a_claims_check(issuer, &jws, &name, &token->expires, err)
               != NGX_OK
        || ngx_http_a2a_token_signature(issuer, token, &jws, err) != NGX_OK)
    {
        issuer = NULL;

    } else if (ngx_http_a2a_token_owner(r->pool, issuer, &name, &token->owner)
               != NGX_OK)
    {
        (void) ngx_http_a2a_no_memory(err);
        issuer = NULL;

    } else {
        token->rule = ngx_http_a2a_claims_rule(issuer, jws.claims);

        ngx_http_a2a_token_remember(issuer, token, r->connection->log);
    }

    ngx_http_a2a_jws_free(&jws);

    return issuer;
}


/* NULL with an error */

static ngx_http_a2a_issuer_t *
ngx_http_a2a_token_issuer(ngx_http_request_t *r, ngx_http_a2a_token_t *token,
                          ngx_str_t *bearer, ngx_http_a2a_error_t *err)
{
    ngx_int_t               rc;
    ngx_uint_t              i;
    ngx_http_a2a_issuer_t **issuers = token->issuers->elts;

    for (i = 0; i < token->issuers->nelts; i++) {
        (void) ngx_http_a2a_issuer_sync(issuers[i]);

        rc = ngx_http_a2a_token_recognize(issuers[i], token, r->pool);

        if (rc == NGX_OK) {
            return issuers[i];
        }

        if (rc == NGX_ERROR) {
            (void) ngx_http_a2a_no_memory(err);
            return NULL;
        }
    }

    ngx_log_debug0(NGX_LOG_DEBUG_HTTP, r->connection->log, 0,
                   "a2a jwt: verifying a token");

    return ngx_http_a2a_token_verify(r, token, bearer, err);
}


ngx_int_t
ngx_http_a2a_token_judge(ngx_http_request_t *r, ngx_http_a2a_token_t *token,
                         ngx_str_t *bearer, ngx_array_t *issuers)
{
    ngx_http_a2a_error_t   err;
    ngx_http_a2a_issuer_t *issuer;

    if (token->issuers == issuers
        && (token->lacking
                ? token->fetches == ngx_http_a2a_issuer_sync(token->lacking)
                : token->judged == ngx_current_msec))
    {
        return NGX_OK;
    }

    token->issuers = issuers;
    token->judged = ngx_current_msec;
    token->lacking = NULL;
    token->refusal = NULL;

    issuer = ngx_http_a2a_token_issuer(r, token, bearer, &err);

    if (issuer == NULL) {
        token->rule = NULL;
        ngx_str_null(&token->owner);
        ngx_str_null(&token->name);

    } else {
        token->name.data =
            token->owner.data + ngx_http_a2a_owner_prefix_len(issuer);
        token->name.len =
            token->owner.len - ngx_http_a2a_owner_prefix_len(issuer);

        if (token->rule) {
            return NGX_OK;
        }

        (void) ngx_http_a2a_error(
            &err, NGX_HTTP_A2A_ERR_FORBIDDEN,
            "Forbidden: the token is valid, but its claims fit no \"allow\" "
            "line of this agent");
    }

    token->refusal = ngx_palloc(r->pool, sizeof(ngx_http_a2a_error_t));

    if (token->refusal == NULL) {
        token->issuers = NULL;
        return NGX_ERROR;
    }

    err.of_token = 1;
    *token->refusal = err;

    return NGX_OK;
}


ngx_uint_t
ngx_http_a2a_token_may_pass(ngx_http_a2a_token_t *token)
{
    if (token->lacking == NULL) {
        return 0;
    }

    /* another worker's fetch may have ended since the token was judged */

    return ngx_http_a2a_issuer_await(token->lacking, &token->wanted,
                                     token->urgent)
           || token->fetches != ngx_http_a2a_issuer_sync(token->lacking);
}


/* marks the request's pool, since $a2a_caller asks before there is a context */

static void
ngx_http_a2a_token_cleanup(void *data)
{
    /* void */
}


ngx_http_a2a_token_t *
ngx_http_a2a_token(ngx_http_request_t *r, ngx_str_t *bearer)
{
    ngx_pool_cleanup_t   *cln;
    ngx_http_a2a_token_t *token;

    token = ngx_http_a2a_cleanup_data(r->pool, ngx_http_a2a_token_cleanup);

    if (token && token->bearer == bearer->data) {
        return token;
    }

    cln = ngx_pool_cleanup_add(r->pool, sizeof(ngx_http_a2a_token_t));
    if (cln == NULL) {
        return NULL;
    }

    cln->handler = ngx_http_a2a_token_cleanup;

    token = cln->data;
    ngx_memzero(token, sizeof(ngx_http_a2a_token_t));

    token->bearer = bearer->data;
    ngx_http_a2a_digest(token->digest, bearer, 1);

    return token;
}


ngx_http_a2a_token_t *
ngx_http_a2a_judged_token(ngx_http_request_t *r)
{
    ngx_http_a2a_token_t *token =
        ngx_http_a2a_cleanup_data(r->pool, ngx_http_a2a_token_cleanup);

    return (token && token->issuers) ? token : NULL;
}


void
ngx_http_a2a_token_recall(ngx_array_t *issuers, ngx_http_a2a_caller_t *caller)
{
    ngx_str_t              url;
    ngx_uint_t             i, n;
    ngx_http_a2a_rule_t  **rules;
    ngx_http_a2a_issuer_t *issuer;

    (void) ngx_http_a2a_cut(&caller->owner, '#', &url, &caller->name);
    (void) ngx_http_a2a_take(&url, "jwt:");

    for (i = 0; issuers && i < issuers->nelts; i++) {
        issuer = ((ngx_http_a2a_issuer_t **) issuers->elts)[i];
        rules = issuer->rules.elts;

        for (n = 0; n < issuer->rules.nelts; n++) {
            if (rules[n]->hint == caller->hint
                && ngx_http_a2a_equal(&issuer->url, &url)) {
                caller->grant = &rules[n]->grant;
                return;
            }
        }
    }
}
