
/* Who is calling, and what they may do. */


#include "base/ngx_http_a2a_host.h"
#include "auth/ngx_http_a2a_jwt.h"
#include "auth/ngx_http_a2a_site.h"
#include "base/ngx_http_a2a_share.h"
#include "route/ngx_http_a2a_provider.h"


/* how much of an unknown bearer's digest is its name, and tells owners apart */
#define NGX_HTTP_A2A_BEARER_NAME_LEN  12
#define NGX_HTTP_A2A_BEARER_OWNER_LEN 32


/* begins with the key's hint, so that keys can be found by that too */

static uint32_t
ngx_http_a2a_digest_hash(u_char *digest)
{
    uint32_t hash;

    ngx_memcpy(&hash, digest, sizeof(hash));

    return ntohl(hash);
}


void
ngx_http_a2a_keyring_add(ngx_http_a2a_keyring_t  *ring,
                         ngx_http_a2a_ring_key_t *entry)
{
    entry->node.str.data = entry->key.digest;
    entry->node.str.len = NGX_HTTP_A2A_DIGEST_LEN;
    entry->node.node.key = ngx_http_a2a_digest_hash(entry->key.digest);

    ngx_rbtree_insert(&ring->tree, &entry->node.node);
}


/* the time that this takes tells of digests only, which lead to no secret */

ngx_http_a2a_key_t *
ngx_http_a2a_keyring_find(ngx_http_a2a_keyring_t *ring, u_char *digest)
{
    ngx_str_t       name;
    ngx_str_node_t *node;

    name.data = digest;
    name.len = NGX_HTTP_A2A_DIGEST_LEN;

    node = ngx_str_rbtree_lookup(&ring->tree, &name,
                                 ngx_http_a2a_digest_hash(digest));

    return node ? &((ngx_http_a2a_ring_key_t *) node)->key : NULL;
}


static ngx_http_a2a_key_t *
ngx_http_a2a_keyring_recall(ngx_http_a2a_keyring_t *ring, ngx_str_t *owner,
                            ngx_uint_t hint)
{
    ngx_http_a2a_key_t *key;
    ngx_rbtree_node_t  *node, *first;

    first = NULL;

    for (node = ring->tree.root; node != &ring->sentinel; /* void */) {
        if (node->key >> 16 < hint) {
            node = node->right;

        } else {
            first = node;
            node = node->left;
        }
    }

    for (node = first; node && node->key >> 16 == hint;
         node = ngx_rbtree_next(&ring->tree, node))
    {
        key = &((ngx_http_a2a_ring_key_t *) node)->key;

        if (ngx_http_a2a_equal(&key->owner, owner)) {
            return key;
        }
    }

    return NULL;
}


ngx_int_t
ngx_http_a2a_readmit(ngx_http_a2a_agent_t *agent, ngx_http_a2a_caller_t *caller)
{
    ngx_str_t              kind;
    ngx_http_a2a_access_t *access = agent->access;

    (void) ngx_http_a2a_cut(&caller->owner, ':', &kind, &caller->name);

    if (ngx_http_a2a_is(&kind, "key")) {
        caller->key = access->keys ? ngx_http_a2a_keyring_recall(
                          access->keys, &caller->owner, caller->hint)
                                   : NULL;

        if (caller->key == NULL) {
            return NGX_DECLINED;
        }

        caller->grant = &caller->key->grant;

    } else if (ngx_http_a2a_is(&kind, "identity") && access->identity) {
        caller->grant = &access->identity->grant;

    } else if (ngx_http_a2a_is(&kind, "jwt")) {
        ngx_http_a2a_token_recall(access->issuers, caller);

        if (caller->grant == NULL) {
            return NGX_DECLINED;
        }
    }

    if (caller->grant) {
        return caller->grant->scope == NGX_HTTP_A2A_SCOPE_READ ? NGX_DECLINED
                                                               : NGX_OK;
    }

    if (ngx_http_a2a_is(&kind, "bearer")) {
        caller->name.len =
            ngx_min(caller->name.len, NGX_HTTP_A2A_BEARER_NAME_LEN);
    }

    return access->require_key ? NGX_DECLINED : NGX_OK;
}


ngx_int_t
ngx_http_a2a_scope(ngx_str_t *name, ngx_uint_t *scope)
{
    if (ngx_http_a2a_is(name, "invoke")) {
        *scope = NGX_HTTP_A2A_SCOPE_INVOKE;

    } else if (ngx_http_a2a_is(name, "read")) {
        *scope = NGX_HTTP_A2A_SCOPE_READ;

    } else if (ngx_http_a2a_is(name, "manage")) {
        *scope = NGX_HTTP_A2A_SCOPE_MANAGE;

    } else {
        return NGX_DECLINED;
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_owner(ngx_pool_t *pool, const char *kind, ngx_str_t *name,
                   ngx_str_t *owner)
{
    owner->len = ngx_strlen(kind) + 1 + name->len;

    owner->data = ngx_pnalloc(pool, owner->len);
    if (owner->data == NULL) {
        return NGX_ERROR;
    }

    ngx_sprintf(owner->data, "%s:%V", kind, name);

    return NGX_OK;
}


/*
 * Points "secret" at the key in Authorization, if there is one.  Returns
 * whether it came in the standard form, as opposed to bare or after a tab.
 */

static ngx_uint_t
ngx_http_a2a_presented(ngx_http_request_t *r, ngx_str_t *secret)
{
    size_t    n;
    ngx_str_t value;

    if (r->headers_in.authorization == NULL) {
        return 1;
    }

    value = r->headers_in.authorization->value;
    ngx_http_a2a_trim(&value);

    for (n = 0; n < value.len; n++) {
        if (value.data[n] == ' ' || value.data[n] == '\t') {
            break;
        }
    }

    if (n == sizeof("bearer") - 1
        && ngx_strncasecmp(value.data, (u_char *) "bearer", n) == 0)
    {
        secret->data = value.data + n;
        secret->len = value.len - n;
        ngx_http_a2a_trim(secret);

        return ngx_strlchr(value.data + n, secret->data, '\t') == NULL;
    }

    if (n == value.len) {
        *secret = value;
        return 0;
    }

    return 1;
}


/* whether management and delegation need more than the endpoint does */

static ngx_uint_t
ngx_http_a2a_needs_login(ngx_http_request_t *r, ngx_http_a2a_agent_t *agent)
{
    ngx_http_a2a_access_t *access = agent->access;

    if (!access->require_login) {
        return 0;
    }

    /* with no way to log in, the person at this machine is let in */

    return ngx_http_a2a_knows_callers(access)
           || !ngx_http_a2a_is_local_client(r)
           || ngx_http_a2a_may_be_forged(r, agent);
}


/* NGX_DECLINED if nginx has established none */

static ngx_int_t
ngx_http_a2a_identify(ngx_http_request_t *r, ngx_http_a2a_agent_t *agent,
                      ngx_http_a2a_caller_t *caller, ngx_uint_t *scope,
                      ngx_http_a2a_error_t *err)
{
    ngx_int_t                rc;
    ngx_str_t                name, rights;
    ngx_http_a2a_identity_t *identity = agent->access->identity;

    if (identity == NULL) {
        return NGX_DECLINED;
    }

    rc = ngx_http_a2a_identity_read(r, identity, &name, &rights);

    if (rc != NGX_OK) {
        return rc == NGX_ERROR ? ngx_http_a2a_no_memory(err) : rc;
    }

    if (name.len > NGX_HTTP_A2A_CALLER_MAX) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_FORBIDDEN,
                                  "Forbidden: the identity is longer than %d "
                                  "bytes",
                                  NGX_HTTP_A2A_CALLER_MAX);
    }

    *scope = identity->grant.scope;

    if (rights.len && ngx_http_a2a_scope(&rights, scope) != NGX_OK) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_FORBIDDEN,
                                  "Forbidden: the identity has an unknown "
                                  "scope; expected invoke, read or manage");
    }

    /* a browser adds cookies, passwords and certificates for any page */

    if (ngx_http_a2a_identity_may_be_forged(r, agent)) {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_FORBIDDEN,
            "Forbidden: a cross-site request needs an API key, a token "
            "without cookies, or an origin that a2a_cors names");
    }

    caller->name = name;
    caller->grant = &identity->grant;

    if (ngx_http_a2a_owner(r->pool, "identity", &name, &caller->owner)
        != NGX_OK) {
        return ngx_http_a2a_no_memory(err);
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_name_bearer(ngx_pool_t *pool, u_char *digest,
                         ngx_http_a2a_caller_t *caller)
{
    u_char    hex[NGX_HTTP_A2A_BEARER_OWNER_LEN];
    ngx_str_t name = { sizeof(hex), hex };

    ngx_hex_dump(hex, digest, sizeof(hex) / 2);

    if (ngx_http_a2a_owner(pool, "bearer", &name, &caller->owner) != NGX_OK) {
        return NGX_ERROR;
    }

    caller->name.data = caller->owner.data + sizeof("bearer:") - 1;
    caller->name.len = NGX_HTTP_A2A_BEARER_NAME_LEN;

    return NGX_OK;
}


/*
 * Digests the caller's bearer, and looks for its key or else judges it as a
 * token.  "token" is NULL unless it did the latter.
 */

static ngx_int_t
ngx_http_a2a_recognize(ngx_http_request_t *r, ngx_http_a2a_access_t *access,
                       ngx_http_a2a_caller_t *caller, u_char *digest,
                       ngx_http_a2a_token_t **token)
{
    *token = NULL;

    if (caller->bearer.len == 0) {
        return NGX_OK;
    }

    if (access->issuers && ngx_http_a2a_looks_like_jwt(&caller->bearer)) {
        *token = ngx_http_a2a_token(r, &caller->bearer);
        if (*token == NULL) {
            return NGX_ERROR;
        }

        ngx_memcpy(digest, (*token)->digest, NGX_HTTP_A2A_DIGEST_LEN);

    } else {
        ngx_http_a2a_digest(digest, &caller->bearer, 1);
    }

    caller->key =
        access->keys ? ngx_http_a2a_keyring_find(access->keys, digest) : NULL;

    if (caller->key) {
        *token = NULL;
    }

    return *token ? ngx_http_a2a_token_judge(r, *token, &caller->bearer,
                                             access->issuers)
                  : NGX_OK;
}


ngx_int_t
ngx_http_a2a_early_name(ngx_http_request_t *r, ngx_http_a2a_agent_t *agent,
                        ngx_str_t *name)
{
    u_char                 digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_http_a2a_token_t  *token;
    ngx_http_a2a_caller_t  caller;
    ngx_http_a2a_access_t *access;

    ngx_memzero(&caller, sizeof(ngx_http_a2a_caller_t));
    ngx_str_null(name);

    (void) ngx_http_a2a_presented(r, &caller.bearer);

    if (agent == NULL || caller.bearer.len == 0) {
        return NGX_OK;
    }

    access = agent->access;

    if (ngx_http_a2a_recognize(r, access, &caller, digest, &token) != NGX_OK) {
        return NGX_ERROR;
    }

    if (caller.key || token) {
        *name = token ? token->name : caller.key->name;
        return NGX_OK;
    }

    if (!access->require_key && access->identity == NULL
        && ngx_http_a2a_name_bearer(r->pool, digest, &caller) != NGX_OK)
    {
        return NGX_ERROR;
    }

    *name = caller.name;

    return NGX_OK;
}


ngx_uint_t
ngx_http_a2a_awaits_keys(ngx_http_request_t *r, ngx_http_a2a_agent_t *agent)
{
    u_char                digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_http_a2a_token_t *token;
    ngx_http_a2a_caller_t caller;

    ngx_str_null(&caller.bearer);

    (void) ngx_http_a2a_presented(r, &caller.bearer);

    return ngx_http_a2a_looks_like_jwt(&caller.bearer)
           && ngx_http_a2a_recognize(r, agent->access, &caller, digest, &token)
                  == NGX_OK
           && token && ngx_http_a2a_token_may_pass(token);
}


static void
ngx_http_a2a_admit_token(ngx_http_a2a_agent_t  *agent,
                         ngx_http_a2a_token_t  *token,
                         ngx_http_a2a_caller_t *caller)
{
    caller->name = token->name;
    caller->owner = token->owner;
    caller->grant = &token->rule->grant;
    caller->hint = token->rule->hint;

    /* it is for us alone, so no run gets a copy unless "auth=caller" asks */

    if (agent->gateway == NULL || !agent->gateway->takes_login_token) {
        ngx_str_null(&caller->bearer);
    }
}


static ngx_int_t
ngx_http_a2a_refuse_stranger(ngx_http_a2a_access_t *access, ngx_str_t *bearer,
                             ngx_http_a2a_error_t *err)
{
    if (access->issuers == NULL) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_UNAUTHORIZED,
                                  "Unauthorized: missing or invalid API key");
    }

    if (bearer->len == 0) {
        (void) ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_UNAUTHORIZED,
            "Unauthorized: send an access token%s as \"Authorization: Bearer\"",
            access->keys ? " or an API key" : "");

    } else {
        (void) ngx_http_a2a_bad_token(err,
                                      "is not a JWT%s; an issuer may give an "
                                      "opaque one unless the client "
                                      "asks for this agent's audience",
                                      access->keys ? " or a valid API key"
                                                   : "");
    }

    err->of_token = 1;

    return NGX_ERROR;
}


ngx_uint_t
ngx_http_a2a_shows_secret(ngx_http_request_t *r)
{
    ngx_str_t bearer = ngx_null_string;

    (void) ngx_http_a2a_presented(r, &bearer);

    return bearer.len != 0;
}


ngx_int_t
ngx_http_a2a_authenticate(ngx_http_request_t *r, ngx_http_a2a_agent_t *agent,
                          ngx_uint_t surface, ngx_http_a2a_caller_t *out,
                          ngx_http_a2a_error_t *err)
{
    u_char                 digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_int_t              rc;
    ngx_uint_t             login, strict, standard, scope;
    ngx_http_a2a_token_t  *token;
    ngx_http_a2a_caller_t  caller;
    ngx_http_a2a_access_t *access = agent->access;

    ngx_memzero(&caller, sizeof(ngx_http_a2a_caller_t));

    login = ngx_http_a2a_needs_login(r, agent);
    strict = login && surface == NGX_HTTP_A2A_MANAGEMENT;
    standard = ngx_http_a2a_presented(r, &caller.bearer);

    if (ngx_http_a2a_recognize(r, access, &caller, digest, &token) != NGX_OK) {
        return ngx_http_a2a_no_memory(err);
    }

    /* the name is for the log, and empty unless the token is genuine */

    if (token && token->refusal) {
        out->name = token->name;
        *err = *token->refusal;
        return NGX_ERROR;
    }

    if (strict && !standard) {
        caller.key = NULL;
    }

    /* the body of a request may arrive long after a reload */

    if (caller.key && agent->enabled
        && ngx_http_a2a_host_is_revoked(agent->space, caller.key))
    {
        caller.key = NULL;
    }

    scope = NGX_HTTP_A2A_SCOPE_INVOKE;
    rc = (caller.key || token)
             ? NGX_OK
             : ngx_http_a2a_identify(r, agent, &caller, &scope, err);

    if (rc == NGX_ERROR) {
        return NGX_ERROR;
    }

    if (caller.key) {
        caller.name = caller.key->name;
        caller.owner = caller.key->owner;
        caller.grant = &caller.key->grant;
        caller.hint = ngx_http_a2a_key_hint(caller.key);
        scope = caller.grant->scope;

    } else if (token) {
        ngx_http_a2a_admit_token(agent, token, &caller);
        scope = caller.grant->scope;

    } else if (rc == NGX_DECLINED) {
        if (strict || access->require_key) {
            return ngx_http_a2a_refuse_stranger(access, &caller.bearer, err);
        }

        if (caller.bearer.len
            && ngx_http_a2a_name_bearer(r->pool, digest, &caller) != NGX_OK)
        {
            return ngx_http_a2a_no_memory(err);
        }
    }

    if (caller.owner.len && agent->enabled) {
        caller.share =
            ngx_http_a2a_share_id(&agent->space->name, &caller.owner);
    }

    if (rc == NGX_DECLINED) {
        caller.bearer_share = caller.share;
        caller.share = ngx_http_a2a_share_of_address(r->connection->sockaddr);
    }

    caller.may_write = scope != NGX_HTTP_A2A_SCOPE_READ;
    caller.reads_all = scope != NGX_HTTP_A2A_SCOPE_INVOKE;
    caller.cancels_all = scope == NGX_HTTP_A2A_SCOPE_MANAGE;
    caller.lists_own = caller.owner.len || !login;

    if (access->keys && caller.key == NULL && token == NULL) {
        caller.may_delegate = 0;

    } else if (login) {
        caller.may_delegate =
            caller.cancels_all && (standard || caller.key == NULL);

    } else {

        /* where no key is required, to hold one is not enough */

        caller.may_delegate =
            ((access->keys || access->issuers) && !access->require_key)
                ? caller.cancels_all
                : caller.may_write;
    }

    caller.agent = agent;

    *out = caller;

    if (strict && scope == NGX_HTTP_A2A_SCOPE_INVOKE) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_FORBIDDEN,
                                  "Forbidden: management needs the scope "
                                  "\"manage\" or \"read\"");
    }

    return NGX_OK;
}
