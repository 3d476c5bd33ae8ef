
/*
 * a2a_jwt: callers who show an access token of a trusted issuer.
 *
 *   jws.c, keyset.c  read a token and check its signature
 *   claims.c         judges what it says
 *   issuer.c         keeps an issuer's keys fresh for all workers of a host
 *   fetch.c          discovers and fetches them
 *   jwt.c            puts these together, and remembers good tokens by digest
 *
 * conf/ sets up the issuers in the cycle's pool, and an agent's "issuers" is an
 * array of pointers to them.  A token's own bytes are never kept.
 */


#ifndef _NGX_HTTP_A2A_JWT_H_INCLUDED_
#define _NGX_HTTP_A2A_JWT_H_INCLUDED_


#include "auth/ngx_http_a2a_access.h"
#include "auth/ngx_http_a2a_jws.h"
#include "call/ngx_http_a2a_call.h"


/* leaves room in an owner for the digest of a long name */
#define NGX_HTTP_A2A_ISSUER_MAX 200

#define NGX_HTTP_A2A_OPENID_PATH "/.well-known/openid-configuration"

#define ngx_http_a2a_is_http_url(s)                                            \
    (ngx_http_a2a_starts(s, "https://") || ngx_http_a2a_starts(s, "http://"))


/* an "allow" line */

typedef struct {
    ngx_str_t claim; /* empty: any token fits */
    ngx_str_t value;
    uint32_t  hint; /* made of those two, so it outlasts a reload */

    ngx_http_a2a_grant_t grant;
} ngx_http_a2a_rule_t;


typedef struct ngx_http_a2a_key_source_s  ngx_http_a2a_key_source_t;
typedef struct ngx_http_a2a_known_token_s ngx_http_a2a_known_token_t;


typedef struct {
    ngx_str_t url;       /* what "iss" must be */
    ngx_str_t discovery; /* its OpenID configuration; empty with "jwks" */
    ngx_str_t name;      /* the claim that names the caller */

    ngx_array_t *audiences;  /* ngx_str_t */
    ngx_array_t *scopes;     /* ngx_str_t, for clients to ask for; or NULL */
    ngx_array_t *algorithms; /* ngx_str_t; NULL: all */
    ngx_array_t  rules;      /* ngx_http_a2a_rule_t * */

    time_t     leeway;
    ngx_flag_t typed; /* only "at+jwt" is an access token */

    /* the last good ones, or NULL; valid until the next sync */
    ngx_http_a2a_keyset_t *keys;
    ngx_uint_t             version; /* changes with them */

    /* private to issuer.c, where a file has none, and to jwt.c */
    ngx_http_a2a_key_source_t   *source;
    ngx_http_a2a_known_token_t **known;
} ngx_http_a2a_issuer_t;


/* what is known of a request's token; in the request's pool */

typedef struct {
    u_char digest[NGX_HTTP_A2A_DIGEST_LEN];

    /* NULL if it is accepted; with FORBIDDEN, the caller is known anyway */
    ngx_http_a2a_error_t *refusal;

    ngx_str_t            owner; /* "jwt:ISSUER#NAME" */
    ngx_str_t            name;
    time_t               expires;
    ngx_http_a2a_rule_t *rule;

    /* private to jwt.c */

    u_char *bearer; /* in the request's header */

    ngx_array_t *issuers; /* that judged it, and when */
    ngx_msec_t   judged;

    ngx_http_a2a_issuer_t *lacking; /* whose newer keys might verify it */
    ngx_uint_t             fetches; /* that had ended then */
    ngx_uint_t             wanted;  /* the fetch that it waits for, or 0 */
    ngx_uint_t             urgent;  /* it names a key that is not known */
} ngx_http_a2a_token_t;


/* jwt.c */

/* the request's, with the digest of "bearer"; NULL if memory has run out */
ngx_http_a2a_token_t *ngx_http_a2a_token(ngx_http_request_t *r,
                                         ngx_str_t          *bearer);

/* the same, but NULL unless the issuers have judged one */
ngx_http_a2a_token_t *ngx_http_a2a_judged_token(ngx_http_request_t *r);

/* accepts or refuses it, unless that was just done; NGX_ERROR is neither */
ngx_int_t ngx_http_a2a_token_judge(ngx_http_request_t   *r,
                                   ngx_http_a2a_token_t *token,
                                   ngx_str_t *bearer, ngx_array_t *issuers);

/* whether a fetch of keys may yet change the refusal; may begin one */
ngx_uint_t ngx_http_a2a_token_may_pass(ngx_http_a2a_token_t *token);

/* from a stored task's owner and hint, sets the name and the grant, if any */
void ngx_http_a2a_token_recall(ngx_array_t           *issuers,
                               ngx_http_a2a_caller_t *caller);

ngx_int_t ngx_http_a2a_known_tokens_init(ngx_conf_t            *cf,
                                         ngx_http_a2a_issuer_t *issuer);


/* claims.c; these refuse as UNAUTHORIZED, and none trusts the signature */

/* "Unauthorized: the token " and the text */
#define ngx_http_a2a_bad_token(err, ...)                                       \
    ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_UNAUTHORIZED,                     \
                       "Unauthorized: the token " __VA_ARGS__)

/* those whose value may be words with spaces between */
#define ngx_http_a2a_is_scope_claim(name)                                      \
    (ngx_http_a2a_is(name, "scope") || ngx_http_a2a_is(name, "scp"))

ngx_http_a2a_issuer_t *ngx_http_a2a_claims_issuer(ngx_array_t          *issuers,
                                                  ngx_http_a2a_jws_t   *jws,
                                                  ngx_http_a2a_error_t *err);

/* whether it is an access token, for us and for now; "name" points into it */
ngx_int_t ngx_http_a2a_claims_check(ngx_http_a2a_issuer_t *issuer,
                                    ngx_http_a2a_jws_t *jws, ngx_str_t *name,
                                    time_t *expires, ngx_http_a2a_error_t *err);

/* the first that fits, or NULL */
ngx_http_a2a_rule_t *ngx_http_a2a_claims_rule(ngx_http_a2a_issuer_t *issuer,
                                              ngx_http_a2a_span_t   *claims);


/* issuer.c */

/*
 * Has the keys come from "target", which is the issuer's own URL unless "jwks"
 * is given: that argument, as written.
 */
ngx_int_t ngx_http_a2a_issuer_source(ngx_conf_t            *cf,
                                     ngx_http_a2a_issuer_t *issuer,
                                     ngx_http_a2a_target_t *target,
                                     ngx_str_t             *jwks);

/* once the agents exist; gives the issuers that they use their shared memory */
ngx_int_t ngx_http_a2a_issuers_init_conf(ngx_conf_t               *cf,
                                         ngx_http_a2a_main_conf_t *amcf);

void ngx_http_a2a_issuers_init_worker(ngx_http_a2a_main_conf_t *amcf);
void ngx_http_a2a_issuers_exit_worker(ngx_http_a2a_main_conf_t *amcf);

/* takes up what any worker has fetched, and gives the last fetch's number */
ngx_uint_t ngx_http_a2a_issuer_sync(ngx_http_a2a_issuer_t *issuer);

/*
 * Whether it is worth waiting for a fetch that begins after the first call, for
 * which "wanted" is 0.  Begins one if the limit on such fetches allows.
 */
ngx_uint_t ngx_http_a2a_issuer_await(ngx_http_a2a_issuer_t *issuer,
                                     ngx_uint_t *wanted, ngx_uint_t urgent);

/* why the last fetch failed, fit for callers, and the seconds to the next */
const char *ngx_http_a2a_issuer_trouble(ngx_http_a2a_issuer_t *issuer,
                                        ngx_uint_t            *retry);


#endif /* _NGX_HTTP_A2A_JWT_H_INCLUDED_ */
