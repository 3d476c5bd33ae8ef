
/* What a token must say (RFC 7519, 8725, 9068), and the rules that fit it. */


#include "auth/ngx_http_a2a_jwt.h"


/* the year 9999, or as far as time_t goes */
#define NGX_HTTP_A2A_LAST_SECOND                                               \
    ngx_min(253402300799.0, (double) NGX_MAX_TIME_T_VALUE)


#define ngx_http_a2a_claim(claims, name) ngx_http_a2a_span_get(claims, name)

#define ngx_http_a2a_claim_text(claims, name, s)                               \
    ngx_http_a2a_span_text(ngx_http_a2a_span_get(claims, name), s)


/*
 * The claim at a dotted path, or NULL.  A name may hold dots itself, as
 * "https://example.com/roles" and "kubernetes.io" do, so the longest wins.
 */

static ngx_http_a2a_span_t *
ngx_http_a2a_claim_at(ngx_http_a2a_span_t *object, ngx_str_t path)
{
    size_t               len;
    ngx_http_a2a_span_t *value;

    for (len = path.len; len; len--) {
        if (len < path.len && path.data[len] != '.') {
            continue;
        }

        value = ngx_http_a2a_span_find(object, (char *) path.data, len);

        if (value && len == path.len) {
            return value;
        }

        if (ngx_http_a2a_span_is(value, OBJECT)) {
            object = value;
            path.data += len + 1;
            path.len -= len + 1;
            len = path.len + 1;
        }
    }

    return NULL;
}


/* a string's characters, or the JSON of an integer or a boolean; else empty */

static ngx_str_t
ngx_http_a2a_claim_scalar(ngx_http_a2a_span_t *value)
{
    ngx_str_t text = ngx_null_string;

    if (ngx_http_a2a_span_is(value, STRING)
        || ngx_http_a2a_span_is(value, INTEGER)
        || ngx_http_a2a_span_is(value, TRUE)
        || ngx_http_a2a_span_is(value, FALSE))
    {
        text.data = value->data;
        text.len = value->len;
    }

    return text;
}


/* whether the claim is "wanted", which is not empty, or is an array with it */

static ngx_uint_t
ngx_http_a2a_claim_has(ngx_http_a2a_span_t *value, ngx_str_t *wanted)
{
    ngx_str_t            text;
    ngx_http_a2a_span_t *item;

    ngx_http_a2a_each_element (item, value) {
        text = ngx_http_a2a_claim_scalar(item);

        if (ngx_http_a2a_equal(&text, wanted)) {
            return 1;
        }
    }

    text = ngx_http_a2a_claim_scalar(value);

    return ngx_http_a2a_equal(&text, wanted);
}


/* at many issuers, anyone can enter somebody else's address */

static ngx_uint_t
ngx_http_a2a_is_unverified(ngx_http_a2a_span_t *claims, ngx_str_t *claim)
{
    static ngx_str_t no = ngx_string("false");

    return ngx_http_a2a_is(claim, "email")
           && ngx_http_a2a_claim_has(
               ngx_http_a2a_claim(claims, "email_verified"), &no);
}


static ngx_uint_t
ngx_http_a2a_rule_fits(ngx_http_a2a_rule_t *rule, ngx_http_a2a_span_t *claims)
{
    ngx_str_t            word, words;
    ngx_http_a2a_span_t *value;

    if (rule->claim.len == 0) {
        return 1;
    }

    if (ngx_http_a2a_is_unverified(claims, &rule->claim)) {
        return 0;
    }

    value = ngx_http_a2a_claim_at(claims, rule->claim);

    if (ngx_http_a2a_is_scope_claim(&rule->claim)
        && ngx_http_a2a_span_text(value, &words))
    {
        while (words.len) {
            (void) ngx_http_a2a_cut(&words, ' ', &word, &words);

            if (ngx_http_a2a_equal(&word, &rule->value)) {
                return 1;
            }
        }
    }

    return ngx_http_a2a_claim_has(value, &rule->value);
}


ngx_http_a2a_rule_t *
ngx_http_a2a_claims_rule(ngx_http_a2a_issuer_t *issuer,
                         ngx_http_a2a_span_t   *claims)
{
    ngx_uint_t            i;
    ngx_http_a2a_rule_t **rules = issuer->rules.elts;

    for (i = 0; i < issuer->rules.nelts; i++) {
        if (ngx_http_a2a_rule_fits(rules[i], claims)) {
            return rules[i];
        }
    }

    return NULL;
}


ngx_http_a2a_issuer_t *
ngx_http_a2a_claims_issuer(ngx_array_t *issuers, ngx_http_a2a_jws_t *jws,
                           ngx_http_a2a_error_t *err)
{
    u_char                  shown[128];
    ngx_str_t               iss, a, b;
    ngx_uint_t              i, close;
    ngx_http_a2a_issuer_t **all = issuers->elts;

    if (!ngx_http_a2a_claim_text(jws->claims, "iss", &iss) || iss.len == 0) {
        (void) ngx_http_a2a_bad_token(err, "names no issuer (iss)");
        return NULL;
    }

    close = 0;

    for (i = 0; i < issuers->nelts; i++) {
        a = iss;
        b = all[i]->url;

        if (ngx_http_a2a_equal(&a, &b)) {
            return all[i];
        }

        a.len -= (a.data[a.len - 1] == '/');
        b.len -= (b.data[b.len - 1] == '/');

        close |= ngx_http_a2a_equal(&a, &b);
    }

    (void) ngx_http_a2a_bad_token(
        err, "is from the issuer %*s, which is not trusted here%s",
        ngx_http_a2a_clean(shown, sizeof(shown), &iss), shown,
        close ? "; a trusted one differs by the final slash" : "");

    return NULL;
}


/* few issuers say "at+jwt", so an ID token is known by what only those have */

static ngx_uint_t
ngx_http_a2a_is_id_token(ngx_http_a2a_span_t *claims)
{
    ngx_str_t text;

    /* Keycloak's access tokens may have a nonce, but it marks each kind */

    (void) ngx_http_a2a_claim_text(claims, "typ", &text);

    if (ngx_http_a2a_is(&text, "Bearer") || ngx_http_a2a_is(&text, "ID")) {
        return ngx_http_a2a_is(&text, "ID");
    }

    if (ngx_http_a2a_claim(claims, "at_hash")
        || ngx_http_a2a_claim(claims, "c_hash")
        || (ngx_http_a2a_claim_text(claims, "token_use", &text)
            && ngx_http_a2a_is(&text, "id"))
        || (ngx_http_a2a_claim_text(claims, "jti", &text)
            && ngx_http_a2a_starts(&text, "ID.")))
    {
        return 1;
    }

    if (ngx_http_a2a_claim(claims, "scope")
        || ngx_http_a2a_claim(claims, "scp")) {
        return 0;
    }

    /* Entra ID, whose tokens have "uti", names the client in access tokens */

    return ngx_http_a2a_claim(claims, "nonce")
           || (ngx_http_a2a_claim(claims, "uti")
               && !ngx_http_a2a_claim(claims, "azp")
               && !ngx_http_a2a_claim(claims, "appid"));
}


static ngx_int_t
ngx_http_a2a_check_purpose(ngx_http_a2a_issuer_t *issuer,
                           ngx_http_a2a_jws_t *jws, ngx_http_a2a_error_t *err)
{
    ngx_str_t type = jws->type;

    /* its sender would have to prove a key, which a thief of it cannot */

    if (ngx_http_a2a_claim(jws->claims, "cnf")) {
        return ngx_http_a2a_bad_token(
            err, "is bound to a key (cnf), and only bearer "
                 "tokens are accepted");
    }

    (void) ngx_http_a2a_take(&type, "application/");

    if (ngx_http_a2a_is_word(&type, "at+jwt")) {
        return NGX_OK;
    }

    if (ngx_http_a2a_is_id_token(jws->claims)) {
        return ngx_http_a2a_bad_token(err,
                                      "is an ID token; send the access token");
    }

    if (issuer->typed) {
        return ngx_http_a2a_bad_token(err,
                                      "does not have the type (typ) at+jwt");
    }

    if (type.len && !ngx_http_a2a_is_word(&type, "jwt")
        && !ngx_http_a2a_is_word(&type, "jose"))
    {
        return ngx_http_a2a_bad_token(
            err, "has a type (typ) other than an access token's");
    }

    (void) ngx_http_a2a_claim_text(jws->claims, "typ", &type);

    if (ngx_http_a2a_claim(jws->claims, "events")
        || ngx_http_a2a_is(&type, "Refresh")
        || ngx_http_a2a_is(&type, "Offline"))
    {
        return ngx_http_a2a_bad_token(err, "is not an access token");
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_check_audience(ngx_http_a2a_issuer_t *issuer,
                            ngx_http_a2a_span_t   *claims,
                            ngx_http_a2a_error_t  *err)
{
    ngx_str_t *ours = issuer->audiences->elts;
    ngx_uint_t i;

    for (i = 0; i < issuer->audiences->nelts; i++) {
        if (ngx_http_a2a_claim_has(ngx_http_a2a_claim(claims, "aud"), &ours[i]))
        {
            return NGX_OK;
        }
    }

    return ngx_http_a2a_bad_token(
        err,
        "is not for this agent: its audience (aud) does not "
        "include %V",
        &ours[0]);
}


static ngx_int_t
ngx_http_a2a_check_times(ngx_http_a2a_issuer_t *issuer,
                         ngx_http_a2a_span_t *claims, time_t *expires,
                         ngx_http_a2a_error_t *err)
{
    double               now, end;
    ngx_http_a2a_span_t *exp, *nbf;

    exp = ngx_http_a2a_claim(claims, "exp");
    nbf = ngx_http_a2a_claim(claims, "nbf");

    if (!ngx_http_a2a_span_is_number(exp)) {
        return ngx_http_a2a_bad_token(err,
                                      "has no expiry time (exp) in seconds");
    }

    now = (double) ngx_time();
    end = ngx_http_a2a_span_number(exp);

    if (end + (double) issuer->leeway <= now) {
        return ngx_http_a2a_bad_token(err, "has expired");
    }

    if (nbf
        && (!ngx_http_a2a_span_is_number(nbf)
            || ngx_http_a2a_span_number(nbf) - (double) issuer->leeway > now))
    {
        return ngx_http_a2a_bad_token(err, "is not valid yet (nbf)");
    }

    *expires = (time_t) ngx_min(end, NGX_HTTP_A2A_LAST_SECOND);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_check_name(ngx_http_a2a_issuer_t *issuer,
                        ngx_http_a2a_span_t *claims, ngx_str_t *name,
                        ngx_http_a2a_error_t *err)
{
    size_t               i;
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_claim_at(claims, issuer->name);
    *name = ngx_http_a2a_claim_scalar(value);

    if (name->len == 0 || ngx_http_a2a_span_is(value, TRUE)
        || ngx_http_a2a_span_is(value, FALSE))
    {
        return ngx_http_a2a_bad_token(err, "has no claim %V to name its caller",
                                      &issuer->name);
    }

    if (ngx_http_a2a_is_unverified(claims, &issuer->name)) {
        return ngx_http_a2a_bad_token(
            err, "has an email address that is not verified");
    }

    /* lone surrogates all read as U+FFFD, which would make two names one */

    for (i = 0; i < name->len; i++) {
        if (name->data[i] < ' ' || name->data[i] == 0x7f
            || (name->len - i >= 3
                && ngx_memcmp(&name->data[i], NGX_HTTP_A2A_REPLACEMENT, 3)
                       == 0))
        {
            return ngx_http_a2a_bad_token(
                err,
                "has a control or broken character in its "
                "claim %V",
                &issuer->name);
        }
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_claims_check(ngx_http_a2a_issuer_t *issuer,
                          ngx_http_a2a_jws_t *jws, ngx_str_t *name,
                          time_t *expires, ngx_http_a2a_error_t *err)
{
    ngx_str_t *names;
    ngx_uint_t i, allowed;

    allowed = (issuer->algorithms == NULL);

    for (i = 0; !allowed && i < issuer->algorithms->nelts; i++) {
        names = issuer->algorithms->elts;
        allowed = (ngx_http_a2a_algorithm(&names[i]) == jws->algorithm);
    }

    if (!allowed) {
        return ngx_http_a2a_bad_token(
            err,
            "is signed with %s, an algorithm that is not "
            "allowed here",
            jws->algorithm->name);
    }

    if (ngx_http_a2a_check_purpose(issuer, jws, err) != NGX_OK
        || ngx_http_a2a_check_audience(issuer, jws->claims, err) != NGX_OK
        || ngx_http_a2a_check_times(issuer, jws->claims, expires, err)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_check_name(issuer, jws->claims, name, err);
}
