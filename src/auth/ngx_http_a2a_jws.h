
/*
 * Signed tokens (RFC 7515) and the key sets that check them (RFC 7517). Nothing
 * here knows of issuers, requests or the time.
 */


#ifndef _NGX_HTTP_A2A_JWS_H_INCLUDED_
#define _NGX_HTTP_A2A_JWS_H_INCLUDED_


#include "base/ngx_http_a2a_json.h"


#define NGX_HTTP_A2A_JWS_MAX 65536

/* of a set's usable keys, without their certificates */
#define NGX_HTTP_A2A_KEYSET_MAX 32768


typedef struct {
    const char *name;
    const char *curve; /* as a JWK names it; NULL for RSA */

    const EVP_MD *(*digest)(void); /* NULL for EdDSA */

    int        nid;  /* of an ECDSA curve */
    size_t     size; /* of a coordinate */
    ngx_uint_t pss;
} ngx_http_a2a_algorithm_t;


/* meant for the stack; its strings are in the text and the pool */

typedef struct {
    const ngx_http_a2a_algorithm_t *algorithm;

    ngx_str_t kid;
    ngx_str_t type;
    ngx_str_t input; /* what was signed, as it came */
    ngx_str_t signature;

    ngx_http_a2a_span_t *claims; /* an object */
    ngx_http_a2a_scan_t  scan;
} ngx_http_a2a_jws_t;


typedef struct {
    ngx_str_t kid;
    EVP_PKEY *key;

    /* its "alg" or else, unless "any_rsa" is set, the one of its curve */
    const ngx_http_a2a_algorithm_t *algorithm;
    ngx_uint_t                      any_rsa;
} ngx_http_a2a_jwk_t;


typedef struct {
    ngx_pool_t *pool;
    ngx_array_t keys; /* ngx_http_a2a_jwk_t, at least one */
    ngx_str_t   text; /* a set of only these keys */

    /* the first skipped key that is not for encryption, from 1; or 0 */
    ngx_uint_t unfit;
} ngx_http_a2a_keyset_t;


typedef enum {
    NGX_HTTP_A2A_SIGNATURE_GOOD = 0,
    NGX_HTTP_A2A_SIGNATURE_BAD,
    NGX_HTTP_A2A_SIGNATURE_OTHER_ALGORITHM, /* the key is not for this one */
    NGX_HTTP_A2A_SIGNATURE_NO_KEY
} ngx_http_a2a_signature_e;


/* jws.c */

/* whether a bearer was meant to be a JWT: a JSON object in base64, and a dot */

static ngx_inline ngx_uint_t
ngx_http_a2a_looks_like_jwt(ngx_str_t *s)
{
    return (ngx_http_a2a_starts(s, "ey") || ngx_http_a2a_starts(s, "ew"))
           && memchr(s->data, '.', s->len) != NULL;
}

/* takes only the one unpadded form that the bytes have; else NGX_DECLINED */
ngx_int_t ngx_http_a2a_base64url_decode(ngx_pool_t *pool, ngx_str_t *dst,
                                        ngx_str_t *src);

/*
 * Reads a token without checking its signature.  NGX_DECLINED sets "why", which
 * can follow "the token".  After NGX_OK, ngx_http_a2a_jws_free() frees the
 * claims.
 */
ngx_int_t ngx_http_a2a_jws_read(ngx_http_a2a_jws_t *jws, ngx_pool_t *pool,
                                ngx_str_t *text, const char **why);

#define ngx_http_a2a_jws_free(jws) ngx_http_a2a_scan_free(&(jws)->scan)


/* keyset.c */

#define NGX_HTTP_A2A_ALGORITHM_NAMES                                           \
    "RS, PS or ES with 256, 384 or 512, or EdDSA"

#define NGX_HTTP_A2A_KEY_KINDS                                                 \
    "RSA with 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519"

/* NULL if it is not supported, as "none" and those with a shared secret are */
const ngx_http_a2a_algorithm_t *ngx_http_a2a_algorithm(ngx_str_t *name);

/*
 * Reads a JWK set into the pool, which owns its keys, and skips those that
 * cannot check a signature.  NGX_DECLINED sets "why", which can follow "the key
 * set".
 */
ngx_int_t ngx_http_a2a_keyset_read(ngx_http_a2a_keyset_t **out,
                                   ngx_pool_t *pool, ngx_str_t *text,
                                   const char **why);

/* one of ngx_http_a2a_signature_e, or NGX_ERROR */
ngx_int_t ngx_http_a2a_keyset_verify(ngx_http_a2a_keyset_t *set,
                                     ngx_http_a2a_jws_t    *jws);


#endif /* _NGX_HTTP_A2A_JWS_H_INCLUDED_ */
