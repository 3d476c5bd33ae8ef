
/* Keeps the rendered cards: the agent's own, and those of skills and grants. */


#include "card/ngx_http_a2a_card.h"


#define NGX_HTTP_A2A_CARD_MAX ((size_t) 16 * 1024 * 1024)

/* each skill's cards repeat what the agent's say, which a remote may set */
#define NGX_HTTP_A2A_OTHER_CARDS_MAX ((size_t) 16 * 1024 * 1024)


static ngx_int_t
ngx_http_a2a_card_variants(ngx_http_a2a_subject_t *subject, ngx_pool_t *scratch,
                           ngx_pool_t *pool, ngx_http_a2a_cards_t *cards)
{
    size_t                    i;
    u_char                    digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_str_t                 tagged[2];
    ngx_uint_t                n;
    ngx_http_a2a_buf_t        keys, signatures, b;
    ngx_http_a2a_rendered_t  *variant;
    ngx_http_a2a_card_conf_t *conf = &subject->conf;

    ngx_http_a2a_buf_init(&keys, scratch, 256, NGX_HTTP_A2A_CARD_MAX);
    ngx_http_a2a_buf_init(&signatures, scratch, 1024, NGX_HTTP_A2A_CARD_MAX);

    ngx_http_a2a_buf_literal(&keys, "{\"keys\":[");

    if (conf->signer) {
        ngx_http_a2a_signer_jwk(&keys, conf->signer);
    }

    ngx_http_a2a_buf_literal(&keys, "]}");

    for (n = 0; n < NGX_HTTP_A2A_CARD_VARIANTS; n++) {
        variant = &cards->variants[n];

        if (n == NGX_HTTP_A2A_CARD_KEYS) {
            b = keys;

        } else {
            ngx_http_a2a_buf_init(&b, scratch, 4096, NGX_HTTP_A2A_CARD_MAX);
            ngx_http_a2a_card_write(&b, subject, n);
        }

        if (b.failed || keys.failed) {
            return NGX_ERROR;
        }

        /* the key stands in for the signatures, which differ at each signing */

        tagged[0] = b.str;
        tagged[1] = keys.str;

        ngx_http_a2a_digest(digest, tagged, 2);
        ngx_hex_dump(variant->tag, digest, sizeof(variant->tag) / 2);

        if (conf->signer && n != NGX_HTTP_A2A_CARD_KEYS) {
            ngx_http_a2a_sign_card(&b, conf, n, &signatures);
        }

        if (b.failed || signatures.failed
            || ngx_http_a2a_copy(pool, &variant->text, &b.str) != NGX_OK)
        {
            return NGX_ERROR;
        }

        for (i = 0; i < b.str.len; i++) {
            variant->nmarks += b.str.data[i] == NGX_HTTP_A2A_CARD_URL_MARK[0];
        }

        cards->size += b.str.len;
    }

    return NGX_OK;
}


static ngx_http_a2a_cards_t *
ngx_http_a2a_card_render(ngx_http_a2a_agent_t *agent,
                         ngx_http_a2a_skill_t *skill,
                         ngx_http_a2a_grant_t *grant, ngx_log_t *log)
{
    ngx_int_t              rc;
    ngx_pool_t            *pool, *scratch;
    ngx_http_a2a_cards_t  *cards;
    ngx_http_a2a_subject_t subject;

    ngx_http_a2a_card_subject(agent, skill, grant, &subject);

    pool = ngx_create_pool(1024, log);
    if (pool == NULL) {
        return NULL;
    }

    rc = NGX_ERROR;
    cards = ngx_pcalloc(pool, sizeof(ngx_http_a2a_cards_t));
    scratch = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, log);

    if (cards && scratch
        && (skill == NULL
            || ngx_http_a2a_copy(pool, &cards->skill, &skill->id) == NGX_OK))
    {
        rc = ngx_http_a2a_card_variants(&subject, scratch, pool, cards);
    }

    if (scratch) {
        ngx_destroy_pool(scratch);
    }

    if (rc != NGX_OK) {
        ngx_log_error(NGX_LOG_ERR, log, 0,
                      "could not render a card of the agent in %V:%ui",
                      &agent->file, agent->line);

        ngx_destroy_pool(pool);
        return NULL;
    }

    cards->pool = pool;
    cards->grant = grant;
    cards->modified = ngx_time();
    cards->skills_version = ngx_http_a2a_skills_version(agent);
    cards->source = subject.source;

    return cards;
}


/* drops the other cards, least recently used first, down to "size" bytes */

static void
ngx_http_a2a_card_trim(ngx_http_a2a_card_t *card, size_t size)
{
    ngx_queue_t          *q = ngx_queue_last(&card->others);
    ngx_http_a2a_cards_t *cards;

    while (q != ngx_queue_sentinel(&card->others) && card->others_size > size) {
        cards = ngx_queue_data(q, ngx_http_a2a_cards_t, queue);
        q = ngx_queue_prev(q);

        card->others_size -= cards->size;

        ngx_queue_remove(&cards->queue);
        ngx_destroy_pool(cards->pool);
    }
}


static ngx_http_a2a_cards_t *
ngx_http_a2a_other_cards(ngx_http_a2a_agent_t *agent,
                         ngx_http_a2a_skill_t *skill,
                         ngx_http_a2a_grant_t *grant, ngx_uint_t version)
{
    ngx_queue_t          *q;
    ngx_http_a2a_card_t  *card = agent->card;
    ngx_http_a2a_cards_t *cards;

    for (q = ngx_queue_head(&card->others);
         q != ngx_queue_sentinel(&card->others); q = ngx_queue_next(q))
    {
        cards = ngx_queue_data(q, ngx_http_a2a_cards_t, queue);

        if (cards->skills_version != version) {
            ngx_http_a2a_card_trim(card, 0);
            break;
        }

        if (cards->grant == grant
            && (grant || ngx_http_a2a_equal(&cards->skill, &skill->id)))
        {
            ngx_queue_remove(q);
            ngx_queue_insert_head(&card->others, q);
            return cards;
        }
    }

    ngx_http_a2a_card_trim(card, NGX_HTTP_A2A_OTHER_CARDS_MAX);

    cards = ngx_http_a2a_card_render(agent, skill, grant, ngx_cycle->log);

    if (cards) {
        ngx_queue_insert_head(&card->others, &cards->queue);
        card->others_size += cards->size;
    }

    return cards;
}


ngx_http_a2a_cards_t *
ngx_http_a2a_cards(ngx_http_a2a_agent_t *agent, ngx_http_a2a_skill_t *skill,
                   ngx_http_a2a_grant_t *grant)
{
    ngx_uint_t            version = ngx_http_a2a_skills_version(agent);
    ngx_http_a2a_card_t  *card = agent->card;
    ngx_http_a2a_cards_t *cards;

    if (skill) {
        return ngx_http_a2a_other_cards(agent, skill, NULL, version);
    }

    if (grant && grant->skills) {
        return ngx_http_a2a_other_cards(agent, NULL, grant, version);
    }

    if (card->own->skills_version != version) {
        cards = ngx_http_a2a_card_render(agent, NULL, NULL, ngx_cycle->log);

        if (cards) {
            ngx_destroy_pool(card->own->pool);
            card->own = cards;
        }
    }

    return card->own;
}


static void
ngx_http_a2a_card_cleanup(void *data)
{
    ngx_http_a2a_card_t *card = data;

    ngx_http_a2a_card_trim(card, 0);

    if (card->own) {
        ngx_destroy_pool(card->own->pool);
    }
}


ngx_int_t
ngx_http_a2a_card_create(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent,
                         ngx_http_a2a_card_conf_t *conf)
{
    ngx_str_t           *path;
    ngx_pool_cleanup_t  *cln;
    ngx_http_a2a_card_t *card;

    card = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_card_t));
    cln = ngx_pool_cleanup_add(cf->pool, 0);

    if (card == NULL || cln == NULL) {
        return NGX_ERROR;
    }

    cln->handler = ngx_http_a2a_card_cleanup;
    cln->data = card;

    agent->card = card;
    card->conf = *conf;

    ngx_queue_init(&card->others);

    path = &card->path;

    path->data = ngx_pnalloc(cf->pool, 3 * agent->endpoint.len + 1);
    if (path->data == NULL) {
        return NGX_ERROR;
    }

    path->len = (u_char *) ngx_escape_uri(path->data, agent->endpoint.data,
                                          agent->endpoint.len, NGX_ESCAPE_URI)
                - path->data;

    card->own = ngx_http_a2a_card_render(agent, NULL, NULL, cf->log);
    if (card->own == NULL) {
        return NGX_ERROR;
    }

    /* cf->log belongs to the previous cycle */

    card->own->pool->log = &cf->cycle->new_log;

    return NGX_OK;
}


void
ngx_http_a2a_skill_path(ngx_http_a2a_buf_t *b, ngx_str_t *id)
{
    ngx_http_a2a_buf_literal(b, NGX_HTTP_A2A_SKILLS_PATH);
    ngx_http_a2a_buf_escape(b, id->data, id->len);
}
