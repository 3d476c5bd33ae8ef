
/*
 * JWS signatures of the agent card (RFC 7515), over its canonical form
 * (RFC 8785), and the key to check them with.
 */


#include "card/ngx_http_a2a_card.h"

#include <openssl/pem.h>


#define NGX_HTTP_A2A_P256_LEN    32
#define NGX_HTTP_A2A_ED25519_LEN 32
#define NGX_HTTP_A2A_RSA_BITS    2048

/* a signature or a modulus, at 8192 bits */
#define NGX_HTTP_A2A_NUMBER_MAX 1024


struct ngx_http_a2a_signer_s {
    EVP_PKEY     *key;
    const char   *algorithm;
    const EVP_MD *digest;  /* NULL for EdDSA */
    ngx_str_t     members; /* of the public JWK, sorted, in braces */
    ngx_str_t     id;      /* their thumbprint (RFC 7638) */
};


static void
ngx_http_a2a_base64url(ngx_http_a2a_buf_t *b, u_char *data, size_t len)
{
    ngx_str_t src = { len, data }, dst;

    dst.data = ngx_http_a2a_buf_reserve(b, ngx_base64_encoded_length(len));

    if (dst.data) {
        ngx_encode_base64url(&dst, &src);
        b->str.len += dst.len;
    }
}


/* "len" is 0 for as few bytes as it takes */

static void
ngx_http_a2a_jwk_number(ngx_http_a2a_buf_t *b, const char *before,
                        const BIGNUM *n, int len)
{
    u_char bytes[NGX_HTTP_A2A_NUMBER_MAX];

    len = len ? len : BN_num_bytes(n);

    if (len > (int) sizeof(bytes) || BN_bn2binpad(n, bytes, len) != len) {
        b->failed = NGX_HTTP_A2A_BUF_TOO_LARGE;
        return;
    }

    ngx_http_a2a_buf_printf(b, "%s", before);
    ngx_http_a2a_base64url(b, bytes, len);
}


static ngx_int_t
ngx_http_a2a_jwk_rsa(ngx_http_a2a_buf_t *b, EVP_PKEY *key)
{
    const RSA    *rsa;
    const BIGNUM *n, *e;

    rsa = EVP_PKEY_get0_RSA(key);

    if (rsa == NULL || EVP_PKEY_bits(key) < NGX_HTTP_A2A_RSA_BITS) {
        return NGX_ERROR;
    }

    RSA_get0_key(rsa, &n, &e, NULL);

    ngx_http_a2a_jwk_number(b, "{\"e\":\"", e, 0);
    ngx_http_a2a_jwk_number(b, "\",\"kty\":\"RSA\",\"n\":\"", n, 0);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_jwk_p256(ngx_http_a2a_buf_t *b, EVP_PKEY *key)
{
    BIGNUM       *x, *y;
    ngx_int_t     rc;
    const EC_KEY *ec;

    ec = EVP_PKEY_get0_EC_KEY(key);

    if (ec == NULL
        || EC_GROUP_get_curve_name(EC_KEY_get0_group(ec))
               != NID_X9_62_prime256v1)
    {
        return NGX_ERROR;
    }

    x = BN_new();
    y = BN_new();
    rc = NGX_ERROR;

    if (x && y
        && EC_POINT_get_affine_coordinates(
            EC_KEY_get0_group(ec), EC_KEY_get0_public_key(ec), x, y, NULL))
    {
        ngx_http_a2a_jwk_number(b, "{\"crv\":\"P-256\",\"kty\":\"EC\",\"x\":\"",
                                x, NGX_HTTP_A2A_P256_LEN);
        ngx_http_a2a_jwk_number(b, "\",\"y\":\"", y, NGX_HTTP_A2A_P256_LEN);
        rc = NGX_OK;
    }

    BN_free(x);
    BN_free(y);

    return rc;
}


static ngx_int_t
ngx_http_a2a_jwk_ed25519(ngx_http_a2a_buf_t *b, EVP_PKEY *key)
{
    u_char point[NGX_HTTP_A2A_ED25519_LEN];
    size_t len = sizeof(point);

    if (EVP_PKEY_get_raw_public_key(key, point, &len) != 1) {
        return NGX_ERROR;
    }

    ngx_http_a2a_buf_literal(b,
                             "{\"crv\":\"Ed25519\",\"kty\":\"OKP\",\"x\":\"");
    ngx_http_a2a_base64url(b, point, len);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_describe_key(ngx_pool_t *pool, ngx_http_a2a_signer_t *signer)
{
    u_char             digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_int_t          rc;
    ngx_http_a2a_buf_t jwk, id;

    ngx_http_a2a_buf_init(&jwk, pool, 512,
                          (size_t) 4 * NGX_HTTP_A2A_NUMBER_MAX);

    switch (EVP_PKEY_base_id(signer->key)) {

    case EVP_PKEY_RSA:
        signer->algorithm = "RS256";
        signer->digest = EVP_sha256();
        rc = ngx_http_a2a_jwk_rsa(&jwk, signer->key);
        break;

    case EVP_PKEY_EC:
        signer->algorithm = "ES256";
        signer->digest = EVP_sha256();
        rc = ngx_http_a2a_jwk_p256(&jwk, signer->key);
        break;

    case EVP_PKEY_ED25519:
        signer->algorithm = "EdDSA";
        rc = ngx_http_a2a_jwk_ed25519(&jwk, signer->key);
        break;

    default:
        return NGX_ERROR;
    }

    ngx_http_a2a_buf_literal(&jwk, "\"}");

    if (rc != NGX_OK || jwk.failed) {
        return NGX_ERROR;
    }

    ngx_http_a2a_digest(digest, &jwk.str, 1);

    ngx_http_a2a_buf_init(&id, pool, 64, 128);
    ngx_http_a2a_base64url(&id, digest, sizeof(digest));

    signer->members = jwk.str;
    signer->id = id.str;

    return id.failed ? NGX_ERROR : NGX_OK;
}


static void
ngx_http_a2a_signer_cleanup(void *data)
{
    ngx_http_a2a_signer_t *signer = data;

    EVP_PKEY_free(signer->key);
}


ngx_http_a2a_signer_t *
ngx_http_a2a_signer(ngx_conf_t *cf, ngx_str_t *path)
{
    BIO                   *bio;
    ngx_str_t              name;
    ngx_pool_cleanup_t    *cln;
    ngx_http_a2a_signer_t *signer;

    name = *path;

    if (ngx_http_a2a_starts(&name, "file:")) {
        name.data += sizeof("file:") - 1;
        name.len -= sizeof("file:") - 1;
    }

    signer = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_signer_t));
    cln = ngx_pool_cleanup_add(cf->pool, 0);

    if (signer == NULL || cln == NULL
        || ngx_conf_full_name(cf->cycle, &name, 1) != NGX_OK)
    {
        return NULL;
    }

    cln->handler = ngx_http_a2a_signer_cleanup;
    cln->data = signer;

    bio = BIO_new_file((char *) name.data, "r");

    if (bio == NULL) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, ngx_errno,
                           "cannot open the signing key \"%V\"", &name);
        ERR_clear_error();
        return NULL;
    }

    /* an empty password, lest OpenSSL prompt for one */

    signer->key = PEM_read_bio_PrivateKey(bio, NULL, NULL, "");
    BIO_free(bio);

    if (signer->key == NULL
        || ngx_http_a2a_describe_key(cf->pool, signer) != NGX_OK)
    {
        ngx_conf_log_error(
            NGX_LOG_EMERG, cf, 0,
            "\"%V\" is not an unencrypted PEM private key of type P-256, "
            "Ed25519 or RSA with 2048 to 8192 bits; make one with \"openssl "
            "genpkey -algorithm ed25519\"",
            &name);
        signer = NULL;
    }

    ERR_clear_error();

    return signer;
}


void
ngx_http_a2a_signer_jwk(ngx_http_a2a_buf_t *b, ngx_http_a2a_signer_t *signer)
{
    ngx_http_a2a_buf_add(b, signer->members.data, signer->members.len - 1);
    ngx_http_a2a_json_string(b, "kid", &signer->id);
    ngx_http_a2a_json_cstring(b, "alg", signer->algorithm);
    ngx_http_a2a_json_cstring(b, "use", "sig");
    ngx_http_a2a_json_object_end(b);
}


/* JWS has ECDSA's two numbers side by side, where OpenSSL gives DER */

static ngx_int_t
ngx_http_a2a_ecdsa_pair(u_char *signature, size_t *len)
{
    int           ok;
    ECDSA_SIG    *pair;
    const u_char *der;

    der = signature;

    pair = d2i_ECDSA_SIG(NULL, &der, (long) *len);
    if (pair == NULL) {
        return NGX_ERROR;
    }

    ok = BN_bn2binpad(ECDSA_SIG_get0_r(pair), signature, NGX_HTTP_A2A_P256_LEN)
             > 0
         && BN_bn2binpad(ECDSA_SIG_get0_s(pair),
                         signature + NGX_HTTP_A2A_P256_LEN,
                         NGX_HTTP_A2A_P256_LEN)
                > 0;

    ECDSA_SIG_free(pair);
    *len = (size_t) 2 * NGX_HTTP_A2A_P256_LEN;

    return ok ? NGX_OK : NGX_ERROR;
}


static void
ngx_http_a2a_sign(ngx_http_a2a_buf_t *b, ngx_http_a2a_card_conf_t *conf,
                  ngx_str_t *payload)
{
    size_t                 len, header_len;
    u_char                 signature[NGX_HTTP_A2A_NUMBER_MAX];
    EVP_MD_CTX            *md;
    ngx_http_a2a_buf_t     header, input;
    ngx_http_a2a_signer_t *signer;

    signer = conf->signer;

    ngx_http_a2a_buf_init(&header, b->pool, 256, b->max);
    ngx_http_a2a_json_object(&header, NULL);
    ngx_http_a2a_json_cstring(&header, "alg", signer->algorithm);
    ngx_http_a2a_json_cstring(&header, "typ", "JOSE");
    ngx_http_a2a_json_string(&header, "kid", &signer->id);
    ngx_http_a2a_buf_literal(&header, ",\"jku\":\"");
    ngx_http_a2a_json_escape(&header, &conf->url);
    ngx_http_a2a_buf_literal(&header, "/.well-known/jwks.json\"}");

    ngx_http_a2a_buf_init(&input, b->pool, 2 * payload->len, 2 * b->max);
    ngx_http_a2a_base64url(&input, header.str.data, header.str.len);
    header_len = input.str.len;

    ngx_http_a2a_buf_literal(&input, ".");
    ngx_http_a2a_base64url(&input, payload->data, payload->len);

    len = sizeof(signature);
    md = EVP_MD_CTX_new();

    if (header.failed || input.failed || md == NULL
        || EVP_DigestSignInit(md, NULL, signer->digest, NULL, signer->key) != 1
        || EVP_DigestSign(md, signature, &len, input.str.data, input.str.len)
               != 1
        || (EVP_PKEY_base_id(signer->key) == EVP_PKEY_EC
            && ngx_http_a2a_ecdsa_pair(signature, &len) != NGX_OK))
    {
        ngx_ssl_error(NGX_LOG_ERR, b->pool->log, 0, "signing the card failed");
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;

    } else {
        input.str.len = header_len;

        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_string(b, "protected", &input.str);
        ngx_http_a2a_buf_literal(b, ",\"signature\":\"");
        ngx_http_a2a_base64url(b, signature, len);
        ngx_http_a2a_buf_literal(b, "\"}");
    }

    EVP_MD_CTX_free(md);
}


/* signs a form of the card, unless that is the "last" one again */

static void
ngx_http_a2a_sign_form(ngx_http_a2a_buf_t *b, ngx_http_a2a_card_conf_t *conf,
                       ngx_http_a2a_span_t *card, ngx_uint_t form,
                       ngx_str_t *last)
{
    ngx_http_a2a_buf_t text;

    /* that scheme has no members, so pruning leaves nothing of it */

    if (conf->scheme == NGX_HTTP_A2A_SCHEME_MTLS
        && (form & NGX_HTTP_A2A_FORM_PRUNED))
    {
        form |= NGX_HTTP_A2A_FORM_NO_SCHEMES;
    }

    /* such a signature would vouch for any scheme that a forger puts in */

    if (!conf->partial && (form & NGX_HTTP_A2A_FORM_NO_SCHEMES)) {
        return;
    }

    ngx_http_a2a_buf_init(&text, b->pool, card->len, b->max);
    ngx_http_a2a_card_canonical(&text, card, form);

    if (text.failed) {
        b->failed = text.failed;

    } else if (!ngx_http_a2a_equal(&text.str, last)) {
        ngx_http_a2a_sign(b, conf, &text.str);
    }

    *last = text.str;
}


/*
 * The first signature is the standard one, over the variant as it is served.
 * A verifier needs only one to match, and the SDKs canonicalize otherwise, so
 * their forms are signed too where they differ: all drop what is empty,
 * Python's escapes all but ASCII, and JavaScript's loses "securitySchemes" from
 * a card that its own resolver has fetched.
 */

void
ngx_http_a2a_sign_card(ngx_http_a2a_buf_t *b, ngx_http_a2a_card_conf_t *conf,
                       ngx_uint_t variant, ngx_http_a2a_buf_t *shared)
{
    ngx_str_t            last = ngx_null_string;
    ngx_uint_t           form = NGX_HTTP_A2A_FORM_PRUNED;
    ngx_http_a2a_buf_t   first;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *card;

    card = ngx_http_a2a_scan(&scan, NULL, &b->str);

    if (card == NULL) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return;
    }

    ngx_http_a2a_buf_init(&first, b->pool, 512, b->max);
    ngx_http_a2a_sign_form(&first, conf, card, 0, &last);

    ngx_str_null(&last);

    if (variant == NGX_HTTP_A2A_CARD_PURE) {
        ngx_http_a2a_sign_form(shared, conf, card, form, &last);
        ngx_http_a2a_sign_form(shared, conf, card,
                               form | NGX_HTTP_A2A_FORM_PYTHON, &last);

        if (conf->scheme) {
            ngx_http_a2a_sign_form(shared, conf, card,
                                   form | NGX_HTTP_A2A_FORM_NO_SCHEMES, &last);
        }

    } else if (variant == NGX_HTTP_A2A_CARD_DUAL) {
        form |= NGX_HTTP_A2A_FORM_PYTHON | NGX_HTTP_A2A_FORM_03;

        ngx_http_a2a_sign_form(shared, conf, card, form, &last);
    }

    ngx_http_a2a_scan_free(&scan);

    if (first.failed) {
        b->failed = first.failed;
        return;
    }

    b->str.len--; /* the closing brace */

    ngx_http_a2a_json_array(b, "signatures");
    ngx_http_a2a_json_raw(b, NULL, &first.str);
    ngx_http_a2a_json_raw(b, NULL, &shared->str);
    ngx_http_a2a_buf_literal(b, "]}");
}
