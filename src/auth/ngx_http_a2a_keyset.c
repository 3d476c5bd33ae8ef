
/* Public keys from a JWK set, and the signatures that they check. */


#include "auth/ngx_http_a2a_jws.h"


#define NGX_HTTP_A2A_RSA_MIN_BITS 2048
#define NGX_HTTP_A2A_RSA_MAX_BITS 8192

/* a longer exponent only makes each check slower */
#define NGX_HTTP_A2A_EXPONENT_BITS 33

/* what one token may cost if it names no key */
#define NGX_HTTP_A2A_KEYS_TRIED 8


/* clang-format off */

static const ngx_http_a2a_algorithm_t  ngx_http_a2a_algorithms[] = {
    { "RS256", NULL, EVP_sha256, 0, 0, 0 },
    { "RS384", NULL, EVP_sha384, 0, 0, 0 },
    { "RS512", NULL, EVP_sha512, 0, 0, 0 },
    { "PS256", NULL, EVP_sha256, 0, 0, 1 },
    { "PS384", NULL, EVP_sha384, 0, 0, 1 },
    { "PS512", NULL, EVP_sha512, 0, 0, 1 },
    { "ES256", "P-256", EVP_sha256, NID_X9_62_prime256v1, 32, 0 },
    { "ES384", "P-384", EVP_sha384, NID_secp384r1, 48, 0 },
    { "ES512", "P-521", EVP_sha512, NID_secp521r1, 66, 0 },
    { "EdDSA", "Ed25519", NULL, 0, 32, 0 },
    { NULL, NULL, NULL, 0, 0, 0 }
};

/* clang-format on */


static ngx_uint_t
ngx_http_a2a_is_named(ngx_str_t *s, const char *name)
{
    ngx_str_t wanted = { ngx_strlen(name), (u_char *) name };

    return ngx_http_a2a_equal(s, &wanted);
}


const ngx_http_a2a_algorithm_t *
ngx_http_a2a_algorithm(ngx_str_t *name)
{
    const ngx_http_a2a_algorithm_t *a;

    /* EdDSA's newer name is that of its curve */

    for (a = ngx_http_a2a_algorithms; a->name; a++) {
        if (ngx_http_a2a_is_named(name, a->name)
            || (a->digest == NULL && ngx_http_a2a_is_named(name, a->curve)))
        {
            return a;
        }
    }

    return NULL;
}


/* the first algorithm that a key of this type and curve is fit for, or NULL */

static const ngx_http_a2a_algorithm_t *
ngx_http_a2a_jwk_kind(ngx_http_a2a_span_t *jwk)
{
    ngx_str_t                       type, curve;
    const ngx_http_a2a_algorithm_t *a;

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_get(jwk, "kty"), &type);
    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_get(jwk, "crv"), &curve);

    if (ngx_http_a2a_is(&type, "RSA")) {
        return ngx_http_a2a_algorithms;
    }

    for (a = ngx_http_a2a_algorithms; a->name; a++) {
        if (a->curve && ngx_http_a2a_is_named(&curve, a->curve)) {
            return ngx_http_a2a_is_named(&type, a->nid ? "EC" : "OKP") ? a
                                                                       : NULL;
        }
    }

    return NULL;
}


static ngx_uint_t
ngx_http_a2a_jwk_verifies(ngx_http_a2a_span_t *jwk)
{
    ngx_str_t            word;
    ngx_http_a2a_span_t *operations, *operation;

    if (ngx_http_a2a_span_text(ngx_http_a2a_span_get(jwk, "use"), &word)
        && !ngx_http_a2a_is(&word, "sig"))
    {
        return 0;
    }

    operations = ngx_http_a2a_span_get(jwk, "key_ops");

    ngx_http_a2a_each_element (operation, operations) {
        if (ngx_http_a2a_span_text(operation, &word)
            && ngx_http_a2a_is(&word, "verify"))
        {
            return 1;
        }
    }

    return operations == NULL;
}


static ngx_int_t
ngx_http_a2a_jwk_bytes(ngx_pool_t *pool, ngx_http_a2a_span_t *jwk,
                       const char *name, ngx_str_t *bytes)
{
    ngx_str_t text;

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_get(jwk, name), &text);

    /* some issuers pad */

    while (text.len && text.data[text.len - 1] == '=') {
        text.len--;
    }

    return ngx_http_a2a_base64url_decode(pool, bytes, &text);
}


static EVP_PKEY *
ngx_http_a2a_rsa_key(ngx_str_t *modulus, ngx_str_t *exponent)
{
    RSA      *rsa;
    BIGNUM   *n, *e;
    EVP_PKEY *key;

    n = BN_bin2bn(modulus->data, modulus->len, NULL);
    e = BN_bin2bn(exponent->data, exponent->len, NULL);
    rsa = RSA_new();
    key = NULL;

    /* with an exponent of 1, anyone can sign */

    if (n && e && rsa && BN_num_bits(n) >= NGX_HTTP_A2A_RSA_MIN_BITS
        && BN_num_bits(n) <= NGX_HTTP_A2A_RSA_MAX_BITS && BN_is_odd(e)
        && !BN_is_one(e) && BN_num_bits(e) <= NGX_HTTP_A2A_EXPONENT_BITS
        && RSA_set0_key(rsa, n, e, NULL))
    {
        n = NULL;
        e = NULL;
        key = EVP_PKEY_new();

        if (key && !EVP_PKEY_set1_RSA(key, rsa)) {
            EVP_PKEY_free(key);
            key = NULL;
        }
    }

    BN_free(n);
    BN_free(e);
    RSA_free(rsa);

    return key;
}


static EVP_PKEY *
ngx_http_a2a_ec_key(int nid, ngx_str_t *first, ngx_str_t *second)
{
    BIGNUM   *x, *y;
    EC_KEY   *ec;
    EVP_PKEY *key;

    x = BN_bin2bn(first->data, first->len, NULL);
    y = BN_bin2bn(second->data, second->len, NULL);
    ec = EC_KEY_new_by_curve_name(nid);
    key = EVP_PKEY_new();

    /* OpenSSL refuses a point that is not on the curve */

    if (x == NULL || y == NULL || ec == NULL || key == NULL
        || !EC_KEY_set_public_key_affine_coordinates(ec, x, y)
        || !EVP_PKEY_set1_EC_KEY(key, ec))
    {
        EVP_PKEY_free(key);
        key = NULL;
    }

    BN_free(x);
    BN_free(y);
    EC_KEY_free(ec);

    return key;
}


/* NGX_DECLINED if it is no key for signatures that we can check */

static ngx_int_t
ngx_http_a2a_jwk_read(ngx_pool_t *pool, ngx_http_a2a_span_t *jwk,
                      ngx_http_a2a_jwk_t *out)
{
    ngx_int_t                       rc;
    ngx_str_t                       name, a, b;
    const ngx_http_a2a_algorithm_t *kind;

    kind = ngx_http_a2a_jwk_kind(jwk);

    if (kind == NULL || !ngx_http_a2a_jwk_verifies(jwk)) {
        return NGX_DECLINED;
    }

    out->algorithm = kind;
    out->any_rsa = (kind->curve == NULL);

    if (ngx_http_a2a_span_text(ngx_http_a2a_span_get(jwk, "alg"), &name)) {
        out->algorithm = ngx_http_a2a_algorithm(&name);
        out->any_rsa = 0;

        if (out->algorithm == NULL || out->algorithm->curve != kind->curve) {
            return NGX_DECLINED;
        }
    }

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_get(jwk, "kid"), &name);

    rc = ngx_http_a2a_copy(pool, &out->kid, &name);

    if (rc == NGX_OK) {
        rc = ngx_http_a2a_jwk_bytes(pool, jwk, kind->curve ? "x" : "n", &a);
    }

    if (rc == NGX_OK && kind->digest) {
        rc = ngx_http_a2a_jwk_bytes(pool, jwk, kind->curve ? "y" : "e", &b);
    }

    if (rc != NGX_OK) {
        return rc;
    }

    if (kind->digest == NULL) {
        out->key =
            EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, a.data, a.len);

    } else {
        out->key = kind->curve ? ngx_http_a2a_ec_key(kind->nid, &a, &b)
                               : ngx_http_a2a_rsa_key(&a, &b);
    }

    /* nginx would report what is left here as a fault of some connection */
    ERR_clear_error();

    return out->key ? NGX_OK : NGX_DECLINED;
}


static void
ngx_http_a2a_keyset_cleanup(void *data)
{
    ngx_uint_t   i;
    ngx_array_t *keys = data;

    for (i = 0; i < keys->nelts; i++) {
        EVP_PKEY_free(((ngx_http_a2a_jwk_t *) keys->elts)[i].key);
    }
}


static ngx_int_t
ngx_http_a2a_keyset_add(ngx_http_a2a_keyset_t *set, ngx_http_a2a_buf_t *b,
                        ngx_http_a2a_span_t *jwk)
{
    ngx_int_t          rc;
    ngx_uint_t         i;
    ngx_http_a2a_jwk_t key, *slot;

    static const char *const members[] = { "kty", "kid", "alg", "crv", "n",
                                           "e",   "x",   "y",   NULL };

    rc = ngx_http_a2a_jwk_read(set->pool, jwk, &key);

    if (rc != NGX_OK) {
        return rc;
    }

    slot = ngx_array_push(&set->keys);
    if (slot == NULL) {
        EVP_PKEY_free(key.key);
        return NGX_ERROR;
    }

    *slot = key;

    ngx_http_a2a_json_object(b, NULL);

    for (i = 0; members[i]; i++) {
        ngx_http_a2a_json_span_member(b, members[i], jwk, members[i]);
    }

    ngx_http_a2a_json_object_end(b);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_keyset_read(ngx_http_a2a_keyset_t **out, ngx_pool_t *pool,
                         ngx_str_t *text, const char **why)
{
    ngx_int_t              rc;
    ngx_str_t              use;
    ngx_uint_t             n;
    ngx_pool_cleanup_t    *cln;
    ngx_http_a2a_buf_t     b;
    ngx_http_a2a_scan_t    scan;
    ngx_http_a2a_span_t   *root, *keys, *jwk;
    ngx_http_a2a_keyset_t *set;

    set = ngx_pcalloc(pool, sizeof(ngx_http_a2a_keyset_t));
    cln = ngx_pool_cleanup_add(pool, 0);

    if (set == NULL || cln == NULL
        || ngx_array_init(&set->keys, pool, 4, sizeof(ngx_http_a2a_jwk_t))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    cln->handler = ngx_http_a2a_keyset_cleanup;
    cln->data = &set->keys;

    set->pool = pool;
    *out = set;

    root = ngx_http_a2a_scan(&scan, NULL, text);

    if (root == NULL && scan.no_memory) {
        return NGX_ERROR;
    }

    keys = ngx_http_a2a_span_get(root, "keys");

    if (ngx_http_a2a_span_is(keys, ARRAY)) {
        *why = "has no key for signatures that is " NGX_HTTP_A2A_KEY_KINDS;

    } else if (root) {
        *why = "is not a JSON object with a \"keys\" array";

    } else if (ngx_http_a2a_starts(text, "-----")) {
        *why = "is PEM, and must be a JWK set, as at the issuer's jwks_uri";

    } else {
        *why = "is not valid JSON";
    }

    ngx_http_a2a_buf_init(&b, pool, 1024, NGX_HTTP_A2A_KEYSET_MAX);
    ngx_http_a2a_buf_literal(&b, "{\"keys\":[");

    rc = NGX_OK;

    for (n = 1, jwk = ngx_http_a2a_span_first(keys);
         jwk && rc != NGX_ERROR && !b.failed;
         n++, jwk = ngx_http_a2a_span_next(keys, jwk))
    {
        rc = ngx_http_a2a_keyset_add(set, &b, jwk);

        (void) ngx_http_a2a_span_text(ngx_http_a2a_span_get(jwk, "use"), &use);

        if (rc == NGX_DECLINED && set->unfit == 0
            && !ngx_http_a2a_is(&use, "enc")) {
            set->unfit = n;
        }
    }

    ngx_http_a2a_scan_free(&scan);

    ngx_http_a2a_buf_literal(&b, "]}");

    if (rc == NGX_ERROR || b.failed == NGX_HTTP_A2A_BUF_NO_MEMORY) {
        return NGX_ERROR;
    }

    if (b.failed) {
        *why = "has more than 32 kB of keys";
        return NGX_DECLINED;
    }

    set->text = b.str;

    return set->keys.nelts ? NGX_OK : NGX_DECLINED;
}


/* JWS has ECDSA's two numbers side by side, where OpenSSL wants DER */

static int
ngx_http_a2a_ecdsa_der(ngx_str_t *pair, u_char **der)
{
    int        len;
    size_t     half = pair->len / 2;
    BIGNUM    *r, *s;
    ECDSA_SIG *signature;

    r = BN_bin2bn(pair->data, half, NULL);
    s = BN_bin2bn(pair->data + half, half, NULL);
    signature = ECDSA_SIG_new();

    if (r && s && signature && ECDSA_SIG_set0(signature, r, s)) {
        len = i2d_ECDSA_SIG(signature, der);

    } else {
        BN_free(r);
        BN_free(s);
        len = -1;
    }

    ECDSA_SIG_free(signature);

    return len;
}


static ngx_int_t
ngx_http_a2a_jwk_verify(EVP_PKEY *key, ngx_http_a2a_jws_t *jws)
{
    int                             len;
    u_char                         *der;
    ngx_int_t                       rc;
    EVP_MD_CTX                     *md;
    EVP_PKEY_CTX                   *options;
    const ngx_http_a2a_algorithm_t *a = jws->algorithm;

    if (jws->signature.len
        != (a->curve ? 2 * a->size : (size_t) EVP_PKEY_size(key)))
    {
        return NGX_HTTP_A2A_SIGNATURE_BAD;
    }

    der = NULL;
    len = a->nid ? ngx_http_a2a_ecdsa_der(&jws->signature, &der)
                 : (int) jws->signature.len;
    md = EVP_MD_CTX_new();

    if (len <= 0 || md == NULL
        || EVP_DigestVerifyInit(md, &options, a->digest ? a->digest() : NULL,
                                NULL, key)
               != 1
        || (a->pss
            && (EVP_PKEY_CTX_set_rsa_padding(options, RSA_PKCS1_PSS_PADDING)
                    <= 0
                || EVP_PKEY_CTX_set_rsa_pss_saltlen(options,
                                                    RSA_PSS_SALTLEN_DIGEST)
                       <= 0)))
    {
        rc = NGX_ERROR;

    } else {
        rc = EVP_DigestVerify(md, der ? der : jws->signature.data, len,
                              jws->input.data, jws->input.len)
                     == 1
                 ? NGX_HTTP_A2A_SIGNATURE_GOOD
                 : NGX_HTTP_A2A_SIGNATURE_BAD;
    }

    EVP_MD_CTX_free(md);
    OPENSSL_free(der);
    ERR_clear_error();

    return rc;
}


ngx_int_t
ngx_http_a2a_keyset_verify(ngx_http_a2a_keyset_t *set, ngx_http_a2a_jws_t *jws)
{
    ngx_int_t           rc;
    ngx_uint_t          i, named, tried;
    ngx_http_a2a_jwk_t *keys = set->keys.elts;

    rc = NGX_HTTP_A2A_SIGNATURE_NO_KEY;
    tried = 0;

    for (i = 0; i < set->keys.nelts && tried < NGX_HTTP_A2A_KEYS_TRIED; i++) {
        named = jws->kid.len && keys[i].kid.len;

        if (named && !ngx_http_a2a_equal(&jws->kid, &keys[i].kid)) {
            continue;
        }

        if (keys[i].any_rsa ? jws->algorithm->curve != NULL
                            : jws->algorithm != keys[i].algorithm)
        {
            rc =
                (named && !tried) ? NGX_HTTP_A2A_SIGNATURE_OTHER_ALGORITHM : rc;
            continue;
        }

        tried++;

        rc = ngx_http_a2a_jwk_verify(keys[i].key, jws);

        if (rc != NGX_HTTP_A2A_SIGNATURE_BAD) {
            break;
        }
    }

    return rc;
}
