
/* Serving the agent card. */


#include "card/ngx_http_a2a_card.h"
#include "http/ngx_http_a2a_http.h"


#define NGX_HTTP_A2A_ETAG_LEN (sizeof("W/\"0123456789abcdef-01234567\"") - 1)


ngx_int_t
ngx_http_a2a_request_url(ngx_http_a2a_ctx_t *ctx, ngx_str_t *url)
{
    u_char                    address[NGX_SOCKADDR_STRLEN];
    ngx_str_t                 host, given;
    ngx_connection_t         *c;
    ngx_http_complex_value_t *variable = ctx->agent->variable_url;

    c = ctx->request->connection;

    ngx_http_a2a_request_host(ctx->request, &host);

    /* HTTP/1.0 needs no Host */

    if (host.len == 0) {
        if (ngx_connection_local_sockaddr(c, NULL, 0) != NGX_OK) {
            return NGX_ERROR;
        }

        if (c->local_sockaddr->sa_family != AF_UNIX) {
            host.data = address;
            host.len = ngx_sock_ntop(c->local_sockaddr, c->local_socklen,
                                     address, sizeof(address), 1);
        }
    }

    if (variable
        && ngx_http_complex_value(ctx->request, variable, &given) != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_public_url(ctx->agent, c->ssl != NULL, &host,
                                   variable ? &given : NULL, ctx->request->pool,
                                   url);
}


/* a copy, as the variant may be replaced while a slow client reads */

static ngx_int_t
ngx_http_a2a_card_fill(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_rendered_t *from,
                       ngx_str_t *url, ngx_str_t *body)
{
    u_char    *p, *src, *last, *mark;
    ngx_uint_t n;

    ngx_str_null(url);

    if (from->nmarks && ngx_http_a2a_request_url(ctx, url) != NGX_OK) {
        return NGX_ERROR;
    }

    body->len = from->text.len - from->nmarks + from->nmarks * url->len;

    body->data = ngx_pnalloc(ctx->request->pool, body->len);
    if (body->data == NULL) {
        return NGX_ERROR;
    }

    p = body->data;
    src = from->text.data;
    last = src + from->text.len;

    for (n = 0; n < from->nmarks; n++) {
        mark = memchr(src, NGX_HTTP_A2A_CARD_URL_MARK[0], last - src);

        p = ngx_cpymem(p, src, mark - src);
        p = ngx_cpymem(p, url->data, url->len);
        src = mark + 1;
    }

    ngx_memcpy(p, src, last - src);

    return NGX_OK;
}


/* with these, nginx's own filter answers conditional requests */

static ngx_int_t
ngx_http_a2a_card_headers(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_cards_t *cards,
                          ngx_http_a2a_rendered_t *variant, ngx_str_t *url)
{
    /* by ngx_http_a2a_card_source_e */
    static ngx_str_t cache[] = { ngx_string("public, max-age=3600"),
                                 ngx_string("public, max-age=60"),
                                 ngx_string("no-store") };

    static ngx_str_t private = ngx_string("private, max-age=60");
    static ngx_str_t vary = ngx_string("A2A-Version");

    u_char             *p;
    ngx_str_t           etag, *control;
    ngx_list_part_t    *last;
    ngx_http_request_t *r;

    r = ctx->request;

    etag.data = ngx_pnalloc(r->pool, NGX_HTTP_A2A_ETAG_LEN);
    if (etag.data == NULL) {
        return NGX_ERROR;
    }

    /* workers and reloads may sign the same card with different bytes */

    p = ctx->agent->card->conf.signer ? ngx_cpymem(etag.data, "W/", 2)
                                      : etag.data;

    p = ngx_sprintf(p, "\"%*s-%08xD\"", sizeof(variant->tag), variant->tag,
                    ngx_crc32_long(url->data, url->len));

    etag.len = p - etag.data;

    /* a shared cache would give one client's headers to the next as the URL */

    control =
        (ctx->agent->variable_url && cards->source != NGX_HTTP_A2A_CARD_MISSING)
            ? &private
            : &cache[cards->source];

    if (ngx_http_a2a_reply_header(r, "Cache-Control", control) != NGX_OK
        || ngx_http_a2a_reply_header(r, "Vary", &vary) != NGX_OK
        || ngx_http_a2a_reply_header(r, "ETag", &etag) != NGX_OK)
    {
        return NGX_ERROR;
    }

    last = r->headers_out.headers.last;

    r->headers_out.etag = (ngx_table_elt_t *) last->elts + last->nelts - 1;

    /* a remote's card may arrive, or change, within the same second */

    if (cards->source == NGX_HTTP_A2A_CARD_OWN) {
        r->headers_out.last_modified_time = cards->modified;
    }

    return NGX_OK;
}


static ngx_uint_t
ngx_http_a2a_card_wants_pure(ngx_http_a2a_ctx_t *ctx)
{
    ngx_str_t          *version, arg;
    ngx_http_request_t *r;

    if (ctx->agent->card->conf.pure) {
        return 1;
    }

    r = ctx->request;
    version = ngx_http_a2a_header(&r->headers_in.headers, "a2a-version");

    if (version == NULL
        && ngx_http_arg(r, (u_char *) "A2A-Version", sizeof("A2A-Version") - 1,
                        &arg)
               == NGX_OK)
    {
        version = &arg;
    }

    return version && ngx_http_a2a_starts(version, "1.");
}


/* NGX_DECLINED: the path's skill has gone since the request began */

static ngx_int_t
ngx_http_a2a_route_cards(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_grant_t *grant,
                         ngx_http_a2a_cards_t **cards)
{
    ngx_http_a2a_skill_t *skill = ngx_http_a2a_route_skill(ctx);

    if (skill == NULL && ctx->skill.len) {
        return NGX_DECLINED;
    }

    *cards = ngx_http_a2a_cards(ctx->agent, skill, grant);

    return *cards ? NGX_OK : NGX_ERROR;
}


/* NGX_HTTP_A2A_CARD_VARIANTS if the path is no card's */

static ngx_uint_t
ngx_http_a2a_route_variant(ngx_http_a2a_ctx_t *ctx)
{
    ngx_uint_t n;

    if (ngx_http_a2a_is(&ctx->path, "/.well-known/agent-card.json")) {
        n = NGX_HTTP_A2A_CARD_DUAL;

    } else if (ngx_http_a2a_is(&ctx->path, "/.well-known/agent.json")) {
        n = NGX_HTTP_A2A_CARD_LEGACY;

    } else {
        return ngx_http_a2a_is(&ctx->path, "/.well-known/jwks.json")
                   ? NGX_HTTP_A2A_CARD_KEYS
                   : NGX_HTTP_A2A_CARD_VARIANTS;
    }

    return ngx_http_a2a_card_wants_pure(ctx) ? NGX_HTTP_A2A_CARD_PURE : n;
}


static void
ngx_http_a2a_card_answer(ngx_http_a2a_ctx_t *ctx)
{
    ngx_int_t             rc;
    ngx_str_t             url, body;
    ngx_uint_t            n = ngx_http_a2a_route_variant(ctx);
    ngx_http_a2a_cards_t *cards;

    rc = ngx_http_a2a_route_cards(ctx, NULL, &cards);

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_reply_error(ctx, NGX_HTTP_NOT_FOUND, "Unknown skill: %V",
                                 &ctx->skill);
        return;
    }

    if (rc != NGX_OK
        || ngx_http_a2a_card_fill(ctx, &cards->variants[n], &url, &body)
               != NGX_OK
        || ngx_http_a2a_card_headers(ctx, cards, &cards->variants[n], &url)
               != NGX_OK)
    {
        ngx_http_a2a_reply_error(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR,
                                 "Out of memory");
        return;
    }

    ngx_http_a2a_reply(ctx, NGX_HTTP_OK, "application/json", &body);
}


void
ngx_http_a2a_card_route(ngx_http_a2a_ctx_t *ctx)
{
    ngx_uint_t n = ngx_http_a2a_route_variant(ctx);

    if (n == NGX_HTTP_A2A_CARD_VARIANTS) {
        ngx_http_a2a_reply_error(ctx, NGX_HTTP_NOT_FOUND, "Not found");

    } else if (!(ctx->request->method & (NGX_HTTP_GET | NGX_HTTP_HEAD))) {
        ngx_http_a2a_reply_allow(ctx, "GET, HEAD, OPTIONS");

    } else if (n == NGX_HTTP_A2A_CARD_KEYS) {
        ngx_http_a2a_card_answer(ctx);

    } else {
        ngx_http_a2a_await(ctx, ctx->query.skill, 1, ngx_http_a2a_card_answer);
    }
}


ngx_int_t
ngx_http_a2a_card_extended(ngx_http_a2a_ctx_t *ctx, ngx_uint_t v1,
                           ngx_str_t *card)
{
    ngx_int_t             rc;
    ngx_str_t             url;
    ngx_uint_t            n;
    ngx_http_a2a_cards_t *cards;

    if (!ctx->agent->card->conf.extended) {
        return NGX_DECLINED;
    }

    rc = ngx_http_a2a_route_cards(ctx, ctx->caller.grant, &cards);
    if (rc != NGX_OK) {
        return rc;
    }

    n = v1 ? NGX_HTTP_A2A_CARD_PURE : NGX_HTTP_A2A_CARD_DUAL;

    return ngx_http_a2a_card_fill(ctx, &cards->variants[n], &url, card);
}


void
ngx_http_a2a_card_summary(ngx_http_a2a_ctx_t *ctx, ngx_http_a2a_buf_t *b)
{
    ngx_str_t              url;
    ngx_http_a2a_subject_t subject;

    if (!ctx->agent->enabled) {
        ngx_http_a2a_json_null(b, "agent");
        ngx_http_a2a_json_null(b, "capabilities");
        ngx_http_a2a_json_strings(b, "skills", NULL);
        return;
    }

    if (ngx_http_a2a_request_url(ctx, &url) != NGX_OK) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return;
    }

    ngx_http_a2a_learn_grant(ctx);
    ngx_http_a2a_card_subject(ctx->agent, NULL, ctx->caller.grant, &subject);

    ngx_http_a2a_json_object(b, "agent");
    ngx_http_a2a_json_string(b, "name", &subject.conf.name);
    ngx_http_a2a_json_string(b, "description", &subject.conf.description);
    ngx_http_a2a_json_string(b, "version", &subject.conf.version);
    ngx_http_a2a_json_string(b, "url", &url);
    ngx_http_a2a_json_object_end(b);

    ngx_http_a2a_card_offer(b, &subject);
}
