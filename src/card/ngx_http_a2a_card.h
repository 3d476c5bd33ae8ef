
/*
 * The agent card.  Its variants are rendered, and signed, when the
 * configuration is loaded, and again in a worker when a skill's list changes.
 * Each skill, and each grant that names skills, has cards of its own, which are
 * rendered when first asked for.  A request only copies a variant, filling in
 * the URL if no fixed one is configured.
 */


#ifndef _NGX_HTTP_A2A_CARD_H_INCLUDED_
#define _NGX_HTTP_A2A_CARD_H_INCLUDED_


#include "base/ngx_http_a2a_json.h"
#include "task/ngx_http_a2a_executor.h"


/* stands for the URL in a rendered card; JSON text never holds this byte */
#define NGX_HTTP_A2A_CARD_URL_MARK "\001"

/* below the endpoint, and followed by a skill's id */
#define NGX_HTTP_A2A_SKILLS_PATH "/skills/"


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


/* where a card's content comes from; the later, the sooner it may change */
typedef enum {
    NGX_HTTP_A2A_CARD_OWN = 0,
    NGX_HTTP_A2A_CARD_REMOTE,
    NGX_HTTP_A2A_CARD_MISSING /* a remote's card, which is not known yet */
} ngx_http_a2a_card_source_e;


typedef struct ngx_http_a2a_signer_s ngx_http_a2a_signer_t;


/* an issuer of tokens that clients can discover */

typedef struct {
    ngx_str_t    url;
    ngx_array_t *scopes; /* ngx_str_t, or NULL */
} ngx_http_a2a_openid_t;


typedef struct {
    /* each is empty unless it is configured */
    ngx_str_t name;
    ngx_str_t description;
    ngx_str_t version;
    ngx_str_t url; /* with no slash at the end, and maybe variables */
    ngx_str_t provider;
    ngx_str_t provider_url;
    ngx_str_t documentation;
    ngx_str_t icon;

    ngx_http_complex_value_t *variable_url; /* "url" if it has any; or NULL */

    ngx_uint_t  pure;
    ngx_uint_t  extended;
    ngx_uint_t  streaming;
    ngx_uint_t  scheme;
    ngx_array_t openid; /* ngx_http_a2a_openid_t, declared after the scheme */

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


/* what a card describes; valid until the next event */
typedef struct {
    ngx_http_a2a_agent_t    *agent;
    ngx_http_a2a_skill_t    *skill; /* a listed one, or NULL for the agent */
    ngx_http_a2a_grant_t    *grant; /* whose skills the agent shows, or NULL */
    ngx_http_a2a_card_conf_t conf;  /* with a remote's texts, and defaults */
    ngx_array_t             *input_modes; /* NULL: plain text */
    ngx_array_t             *output_modes;
    ngx_str_t                extensions; /* JSON */
    ngx_uint_t               source;
} ngx_http_a2a_subject_t;


/* the variants of one subject's card, in a pool of their own */
typedef struct {
    ngx_http_a2a_rendered_t variants[NGX_HTTP_A2A_CARD_VARIANTS];
    time_t                  modified;
    ngx_uint_t              source;

    /* private to card/ */
    ngx_pool_t           *pool;
    ngx_queue_t           queue;
    ngx_str_t             skill;
    ngx_http_a2a_grant_t *grant;
    ngx_uint_t            skills_version;
    size_t                size;
} ngx_http_a2a_cards_t;


struct ngx_http_a2a_card_s {
    ngx_http_a2a_card_conf_t conf;
    ngx_str_t                path; /* the endpoint, escaped for a URL */

    ngx_http_a2a_cards_t *own;
    /* those of skills and of grants, the last used first */
    ngx_queue_t           others;
    size_t                others_size;
};


/* sets agent->card; "conf" is copied */
ngx_int_t ngx_http_a2a_card_create(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent,
                                   ngx_http_a2a_card_conf_t *conf);

/*
 * The cards of this moment, of a listed skill or else of the agent as "grant"
 * sees it, valid until the next call.  Both may be NULL.  A failure to render
 * them is logged, and gives the agent's old public cards, or for others NULL.
 */
ngx_http_a2a_cards_t *ngx_http_a2a_cards(ngx_http_a2a_agent_t *agent,
                                         ngx_http_a2a_skill_t *skill,
                                         ngx_http_a2a_grant_t *grant);

void ngx_http_a2a_card_subject(ngx_http_a2a_agent_t   *agent,
                               ngx_http_a2a_skill_t   *skill,
                               ngx_http_a2a_grant_t   *grant,
                               ngx_http_a2a_subject_t *subject);

/* a variant, unsigned */
void ngx_http_a2a_card_write(ngx_http_a2a_buf_t     *b,
                             ngx_http_a2a_subject_t *subject,
                             ngx_uint_t              variant);

/* its "capabilities" and "skills" members */
void ngx_http_a2a_card_offer(ngx_http_a2a_buf_t     *b,
                             ngx_http_a2a_subject_t *subject);

/* what a skill's own URL adds to the endpoint's; it needs no more escaping */
void ngx_http_a2a_skill_path(ngx_http_a2a_buf_t *b, ngx_str_t *id);

/*
 * The endpoint's URL as a client sees it, in "pool".  It needs no escaping in
 * JSON, HTML or Markdown.  "host" is the client's Host, and may be empty.
 * "given" is the value of the agent's variable_url, or NULL; one that is no
 * absolute URL, as when a variable is empty, does not count.
 */
ngx_int_t ngx_http_a2a_public_url(ngx_http_a2a_agent_t *agent, ngx_uint_t https,
                                  ngx_str_t *host, ngx_str_t *given,
                                  ngx_pool_t *pool, ngx_str_t *url);


/* Signatures. */

/*
 * how the text that a verifier checks may differ from RFC 8785's; 0: it is that
 */
#define NGX_HTTP_A2A_FORM_PRUNED     0x01 /* no null, and nothing that is empty */
#define NGX_HTTP_A2A_FORM_PYTHON     0x02 /* as json.dumps() writes it */
#define NGX_HTTP_A2A_FORM_03         0x04 /* what 0.3 knows, less its defaults */
#define NGX_HTTP_A2A_FORM_NO_SCHEMES 0x08

void ngx_http_a2a_card_canonical(ngx_http_a2a_buf_t  *b,
                                 ngx_http_a2a_span_t *card, ngx_uint_t form);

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
