
/*
 * The agent card.  Its variants are rendered, and signed, when the
 * configuration is loaded, and again in a worker when a skill's list
 * changes.  A request only copies one, filling in the URL if none is
 * configured.
 */


#ifndef _NGX_HTTP_A2A_CARD_H_INCLUDED_
#define _NGX_HTTP_A2A_CARD_H_INCLUDED_


#include "base/ngx_http_a2a_json.h"
#include "task/ngx_http_a2a_executor.h"


/* stands for the URL in a rendered card; JSON text never holds this byte */
#define NGX_HTTP_A2A_CARD_URL_MARK "\001"


typedef enum {
    NGX_HTTP_A2A_SCHEME_NONE = 0,
    NGX_HTTP_A2A_SCHEME_BEARER,
    NGX_HTTP_A2A_SCHEME_BASIC,
    NGX_HTTP_A2A_SCHEME_MTLS
} ngx_http_a2a_scheme_e;


typedef enum {
    NGX_HTTP_A2A_CARD_PURE = 0, /* A2A 1.0 and nothing else */
    NGX_HTTP_A2A_CARD_DUAL,     /* also 0.3's members */
    NGX_HTTP_A2A_CARD_LEGACY,   /* also OmniRoute's, for agent.json */
    NGX_HTTP_A2A_CARD_KEYS,     /* jwks.json */
    NGX_HTTP_A2A_CARD_VARIANTS
} ngx_http_a2a_card_variant_e;


typedef struct ngx_http_a2a_signer_s ngx_http_a2a_signer_t;


typedef struct {
    ngx_str_t name;
    ngx_str_t description;
    ngx_str_t version;

    /* each may be empty */
    ngx_str_t url; /* with no slash at the end */
    ngx_str_t provider;
    ngx_str_t provider_url;
    ngx_str_t documentation;
    ngx_str_t icon;

    ngx_uint_t pure;
    ngx_uint_t extended;
    ngx_uint_t streaming;
    ngx_uint_t scheme;

    ngx_http_a2a_signer_t *signer; /* or NULL */
    ngx_uint_t partial; /* forms that lack the security scheme are signed too */
    ngx_str_t  sign_file;
    ngx_uint_t sign_line;
} ngx_http_a2a_card_conf_t;


typedef struct {
    ngx_str_t  text;
    ngx_uint_t nmarks;
    u_char     tag[16]; /* hexadecimal; the same in every worker */
} ngx_http_a2a_rendered_t;


struct ngx_http_a2a_card_s {
    ngx_http_a2a_card_conf_t conf;
    ngx_str_t                path; /* the endpoint, escaped for a URL */

    ngx_pool_t             *pool; /* of the variants, and replaced with them */
    ngx_http_a2a_rendered_t variants[NGX_HTTP_A2A_CARD_VARIANTS];
    time_t                  modified;

    ngx_uint_t skills_version; /* of the skills that it lists */
};


/* sets agent->card; "conf" is complete, and is copied */
ngx_int_t ngx_http_a2a_card_create(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent,
                                   ngx_http_a2a_card_conf_t *conf);

/*
 * A variant with the skills of this moment, valid until the next event.  If
 * the card cannot be rendered again, that is logged and the old one is given.
 */
ngx_http_a2a_rendered_t *ngx_http_a2a_card_variant(ngx_http_a2a_agent_t *agent,
                                                   ngx_uint_t variant);

/* the "capabilities" and "skills" members */
void ngx_http_a2a_card_offer(ngx_http_a2a_buf_t   *b,
                             ngx_http_a2a_agent_t *agent);

/*
 * The endpoint's URL as a client sees it, in "pool".  It needs no escaping in
 * JSON, HTML or Markdown.  "host" is the client's Host, and may be empty.
 */
ngx_int_t ngx_http_a2a_public_url(ngx_http_a2a_agent_t *agent, ngx_uint_t https,
                                  ngx_str_t *host, ngx_pool_t *pool,
                                  ngx_str_t *url);


/* Signatures. */

/* loads a PEM private key, which lasts as long as the cycle */
ngx_http_a2a_signer_t *ngx_http_a2a_signer(ngx_conf_t *cf, ngx_str_t *path);

/* the public key, as an element of a JWK set */
void ngx_http_a2a_signer_jwk(ngx_http_a2a_buf_t    *b,
                             ngx_http_a2a_signer_t *signer);

/*
 * Adds "signatures" to the variant in "b", and leaves a failure there.  Those
 * for the SDKs gather in "shared", as each variant needs the earlier ones' too.
 */
void ngx_http_a2a_sign_card(ngx_http_a2a_buf_t       *b,
                            ngx_http_a2a_card_conf_t *conf, ngx_uint_t variant,
                            ngx_http_a2a_buf_t *shared);


#endif /* _NGX_HTTP_A2A_CARD_H_INCLUDED_ */
