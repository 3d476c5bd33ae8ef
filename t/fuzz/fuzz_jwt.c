/* Tokens, which anyone can send, and the key sets that issuers send. */

#include "fuzz.h"
#include "auth/ngx_http_a2a_jwt.h"


/* a key set, and then a token */

static ngx_str_t keyset_seeds[] = {
    SEED("{\"keys\":[{\"kty\":\"OKP\",\"crv\":\"Ed25519\",\"x\":"
         "\"RevhZOx3aDtpvWpB5C9ss"
         "h2onq8TuO_721mZOB7rbLA\",\"kid\":\"e\",\"alg\":\"EdDSA\"}]}"
         "\n"
         "eyJhbGciOiJFZERTQSIsImtpZCI6ImUifQ.eyJzdWIiOiJhbm4ifQ.er2Uw8JKyu"
         "kCT_u8pHEjaEKm026ZnRfhm842RsSXMl7XnTqMeC5ONDnQNO5LVzvKuo7sbV2LQs"
         "imB7aKk_uTDA"),
    SEED("{\"keys\":[{\"kty\":\"EC\",\"crv\":\"P-256\",\"x\":\"Ty_"
         "LTT1lgbYkGQj8ldWUyLkZ"
         "U5FPzkG7Ub9EzKVjCH4\",\"y\":\"nBTXqotDRc2OsKLxhZSNsQcOvIt08lsHbpWj6z"
         "JwrFw\",\"kid\":\"c\",\"alg\":\"ES256\"}]}"
         "\n"
         "eyJhbGciOiJFUzI1NiIsImtpZCI6ImMifQ.eyJzdWIiOiJhbm4ifQ.dvf4ajik9N"
         "p_qne8hJ3VfEGWRNTy-PoZBJCRxgsQeFF_cctuPK7hCjInx32bNHL5Ff4gy5HwuO"
         "chp86136IPLQ"),
    SEED(
        "{\"keys\":[{\"kty\":\"RSA\",\"n\":"
        "\"956yhpObRPg92P2Aku1p1gJi2bgtpCl98uVcg"
        "hwQMB8i0Nma-0i4j0DGXmhVOu01r7pgMK-1kPRY0r5CsTVtbP0z-Epp0Y23KL23L"
        "tw2z1ekZLd1LmBu3_zLT1eAcnE-DAz6tQ-ClsnLEgZBPzDS7tnQN_Qqghp24z68-"
        "TwGHfoeRlHynZ9qrsV7X0MALwnJfS-CEMB7F3-D92v6EoQvWmAp2nrugeGXLQ9lZ"
        "NtBw4Mc7b_pespBZxzBMAXZo3DsNZbOefB9icqsxH2mHCIypBK8qCBiQ1DEWIK1x"
        "UTZ9HhlR1XuOMA4oVkMAZtIYDm_oRcHv6tzVGYwehCYf910TQ\",\"e\":\"AQAB\",\"k"
        "id\":\"r\",\"alg\":\"PS256\"}]}"
        "\n"
        "eyJhbGciOiJQUzI1NiIsImtpZCI6InIifQ.eyJzdWIiOiJhbm4ifQ.hoLKhR-l0m"
        "okBDJOnucSVXtEjnIAz5nTm2IIReXdnPSV58E0Ao8lKFBaoL_yKD0Oj1-j0pmakh"
        "Uw0IqOe6AzyUo9tzbVTink8182YI1Woh47tyFsM6P9sGBPtHHzLu7Qkw4PR8kOxW"
        "WywwQ-YTt770IUJRoDZ4tVQNJT06iEQY4YF_a3_qnoCPPbjI7ebAZlwbPWPH3iGs"
        "zUnWKcUJShOMmUHXFv5-4lQSntUTOjYTyD3vosEGsVH-FxCCbS-1JM7kiJuNf625"
        "R2i6mpjWCIJyNjzLnbcMsZ4hIvjU5QgsNwlzJ3d99u_n_5FIAOaZqzd4t8etgJst"
        "fAghOTJhIGqQ"),

    SEED(QUOTE({
        "keys": [
            1, {
                "kty": "EC",
                "crv": "P-521",
                "use": "sig",
                "key_ops": ["verify"],
                "x": "AQ==",
                "y": "AQ"
            }
        ]
    })),
};


FUZZ(keyset)
{
    ngx_int_t              rc;
    ngx_str_t              text;
    const char            *why;
    ngx_http_a2a_jws_t     jws;
    ngx_http_a2a_keyset_t *set, *again;

    text = fuzz_line(&input);

    rc = ngx_http_a2a_keyset_read(&set, unit_pool, &text, &why);

    CHECK(rc != NGX_ERROR && ERR_peek_error() == 0);

    if (rc != NGX_OK) {
        CHECK(*why);
        return;
    }

    /* workers read the keys from this text */

    CHECK(ngx_http_a2a_keyset_read(&again, unit_pool, &set->text, &why)
          == NGX_OK);
    CHECK(again->keys.nelts == set->keys.nelts);
    CHECK(ngx_http_a2a_equal(&again->text, &set->text));

    if (ngx_http_a2a_jws_read(&jws, unit_pool, &input, &why) != NGX_OK) {
        return;
    }

    ngx_http_a2a_jws_free(&jws);

    rc = ngx_http_a2a_keyset_verify(set, &jws);

    CHECK(rc == ngx_http_a2a_keyset_verify(again, &jws)
          && ERR_peek_error() == 0);

    if (rc == NGX_HTTP_A2A_SIGNATURE_GOOD) {
        jws.input.len--;
        CHECK(ngx_http_a2a_keyset_verify(set, &jws)
              != NGX_HTTP_A2A_SIGNATURE_GOOD);
    }
}


/*
 * A claim's path, the header and the claims, which are encoded here so that the
 * fuzzer works on their JSON.  With no claims, the header is the whole token.
 */

static ngx_str_t token_seeds[] = {
    SEED("a.b.c\n" QUOTE(
        { "alg": "RS256", "kid": "k", "typ": "JWT" }) "\n" QUOTE({
        "iss": "i/",
        "aud": ["x", "a"],
        "exp": 4e9,
        "nbf": 1,
        "a.b": { "c": "v" }
    })),
    SEED("scope\n" QUOTE(
        { "alg": "Ed25519", "typ": "application/at+jwt" }) "\n" QUOTE({
        "iss": "i/",
        "aud": "a",
        "exp": 1e999,
        "scope": "u v",
        "scp": ["v"]
    })),
    SEED("email\n" QUOTE({ "alg": "ES512", "crit": 0, "enc": 0 }) "\n" QUOTE({
        "iss": "i",
        "email": "\u00e9",
        "email_verified": false,
        "typ": "ID",
        "nonce": 1,
        "uti": 1,
        "azp": 1,
        "jti": "ID.",
        "cnf": {}
    })),
    SEED("sub\neyJhbGciOiJFUzI1NiJ9.e30.AQ"),
};


static void
add_part(ngx_http_a2a_buf_t *b, ngx_str_t part)
{
    ngx_str_t encoded;

    encoded.data =
        ngx_http_a2a_buf_reserve(b, ngx_base64_encoded_length(part.len));

    ngx_encode_base64url(&encoded, &part);
    b->str.len += encoded.len;

    ngx_http_a2a_buf_byte(b, '.');
}


FUZZ(token)
{
    size_t                i;
    time_t                expires;
    ngx_str_t             text, name, audience = ngx_string("a");
    const char           *why;
    ngx_http_a2a_buf_t   *b;
    ngx_http_a2a_jws_t    jws;
    ngx_http_a2a_error_t  err;
    ngx_http_a2a_rule_t   rule = { .value = ngx_string("v") }, *rules = &rule;
    ngx_http_a2a_issuer_t issuer = { .url = ngx_string("i/") }, *one = &issuer;

    ngx_array_t audiences = { .elts = &audience, .nelts = 1 };
    ngx_array_t issuers = { .elts = &one, .nelts = 1 };

    rule.claim = fuzz_line(&input);

    issuer.name = rule.claim;
    issuer.audiences = &audiences;
    issuer.rules.elts = &rules;
    issuer.rules.nelts = 1;

    text = fuzz_line(&input);

    if (input.len) {
        b = fuzz_buf();

        add_part(b, text);
        add_part(b, input);
        ngx_http_a2a_buf_literal(b, "AQ");

        text = b->str;
    }

    if (ngx_http_a2a_jws_read(&jws, unit_pool, &text, &why) != NGX_OK) {
        CHECK(*why);
        return;
    }

    (void) ngx_http_a2a_claims_rule(&issuer, jws.claims);

    if (ngx_http_a2a_claims_issuer(&issuers, &jws, &err)
        && ngx_http_a2a_claims_check(&issuer, &jws, &name, &expires, &err)
               == NGX_OK)
    {
        CHECK(name.len && expires >= ngx_time());

    } else {
        name.data = err.text;
        name.len = err.len;
    }

    /* both go into headers and logs */

    CHECK(ngx_http_a2a_is_utf8(&name) || !ngx_http_a2a_is_utf8(&rule.claim));

    for (i = 0; i < name.len; i++) {
        CHECK(name.data[i] != LF);
    }

    ngx_http_a2a_jws_free(&jws);
}
