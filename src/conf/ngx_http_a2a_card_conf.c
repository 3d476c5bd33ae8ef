
/* The a2a_card block. */


#include "auth/ngx_http_a2a_jwt.h"
#include "conf/ngx_http_a2a_conf.h"


#define ngx_http_a2a_card_field(name, args, set, field, post)                  \
    {                                                                          \
        ngx_string(name), args, set, 0,                                        \
            offsetof(ngx_http_a2a_card_conf_t, field), post                    \
    }


static ngx_conf_enum_t ngx_http_a2a_card_formats[] = {
    { ngx_string("dual"), 0 },
    { ngx_string("1.0"), 1 },
    { ngx_null_string, 0 },
};

static ngx_conf_enum_t ngx_http_a2a_card_switch[] = {
    { ngx_string("on"), 1 },
    { ngx_string("off"), 0 },
    { ngx_null_string, 0 },
};

static ngx_conf_enum_t ngx_http_a2a_card_schemes[] = {
    { ngx_string("bearer"), NGX_HTTP_A2A_SCHEME_BEARER },
    { ngx_string("basic"), NGX_HTTP_A2A_SCHEME_BASIC },
    { ngx_string("mtls"), NGX_HTTP_A2A_SCHEME_MTLS },
    { ngx_string("none"), NGX_HTTP_A2A_SCHEME_NONE },
    { ngx_null_string, 0 },
};


/*
 * A link is public, so it may hold no credentials.  The error does not quote
 * it, in case it does.
 */

static char *
ngx_http_a2a_check_link(ngx_conf_t *cf, ngx_str_t *link, ngx_uint_t variables)
{
    u_char    *host, *p, *last;
    ngx_uint_t in_host;

    last = link->data + link->len;
    host = ngx_http_a2a_starts(link, "https://")  ? link->data + 8
           : ngx_http_a2a_starts(link, "http://") ? link->data + 7
                                                  : last;
    in_host = 1;

    for (p = host; p < last; p++) {
        in_host &= *p != '/';

        if (*p <= ' ' || (*p == '$' && !variables) || (in_host && *p == '@')) {
            break;
        }
    }

    if (p == last && host < last && *host != '/') {
        return NGX_CONF_OK;
    }


    return ngx_http_a2a_reject(
        cf,
        "the card's \"%V\" needs an absolute http:// or https:// URL without "
        "spaces%s or credentials",
        (ngx_str_t *) cf->args->elts, variables ? "" : ", variables");
}


static char *
ngx_http_a2a_card_link(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    if (ngx_http_a2a_text_directive(cf, cmd, conf) != NGX_CONF_OK) {
        return NGX_CONF_ERROR;
    }

    return ngx_http_a2a_check_link(cf, ngx_http_a2a_field(conf, cmd), 0);
}


static char *
ngx_http_a2a_card_url(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_card_conf_t *card = conf;

    if (ngx_http_a2a_text_directive(cf, cmd, conf) != NGX_CONF_OK) {
        return NGX_CONF_ERROR;
    }

    /* a variable may stand for the scheme, or for the whole */

    if (card->url.data[0] != '$'
        && ngx_http_a2a_check_link(cf, &card->url, 1) != NGX_CONF_OK)
    {
        return NGX_CONF_ERROR;
    }

    if (strpbrk((char *) card->url.data, "?#")) {
        return ngx_http_a2a_reject(cf, "the card's \"url\" cannot have a query "
                                       "or a fragment, as clients add paths "
                                       "to it");
    }

    while (card->url.data[card->url.len - 1] == '/') {
        card->url.len--;
    }

    if (ngx_http_script_variables_count(&card->url) == 0) {
        return NGX_CONF_OK;
    }

    card->variable_url = ngx_palloc(cf->pool, sizeof(ngx_http_complex_value_t));
    if (card->variable_url == NULL) {
        return NGX_CONF_ERROR;
    }

    return ngx_http_a2a_conf_result(
        ngx_http_a2a_conf_compile(cf, &card->url, card->variable_url));
}


static char *
ngx_http_a2a_card_provider(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_card_conf_t *card = conf;

    if (ngx_http_a2a_text_directive(cf, cmd, conf) != NGX_CONF_OK) {
        return NGX_CONF_ERROR;
    }

    if (cf->args->nelts == 2) {
        return NGX_CONF_OK;
    }

    card->provider_url = ((ngx_str_t *) cf->args->elts)[2];

    return ngx_http_a2a_check_link(cf, &card->provider_url, 0);
}


/* ngx_conf_set_enum_slot() does not say what it would have taken */

static char *
ngx_http_a2a_card_choice(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    u_char           known[64], *p;
    ngx_str_t       *value;
    ngx_uint_t      *field;
    ngx_conf_enum_t *choice;

    field = ngx_http_a2a_field(conf, cmd);
    value = cf->args->elts;

    if (*field != NGX_CONF_UNSET_UINT) {
        return ngx_http_a2a_reject(cf, "\"%V\" is duplicate", &value[0]);
    }

    p = known;

    for (choice = cmd->post; choice->name.len; choice++) {
        if (ngx_http_a2a_equal(&choice->name, &value[1])) {
            *field = choice->value;
            return NGX_CONF_OK;
        }

        p = ngx_slprintf(p, known + sizeof(known), p == known ? "%V" : " or %V",
                         &choice->name);
    }

    return ngx_http_a2a_reject(cf, "invalid value \"%V\" of \"%V\"; use %*s",
                               &value[1], &value[0], p - known, known);
}


static char *
ngx_http_a2a_card_sign(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t                *value = cf->args->elts;
    ngx_http_a2a_card_conf_t *card = conf;

    if (card->signer) {
        return ngx_http_a2a_reject(cf, "\"sign\" is duplicate");
    }

    card->partial = (cf->args->nelts == 3);

    if (card->partial && !ngx_http_a2a_is(&value[2], "partial")) {
        return ngx_http_a2a_reject(
            cf, "invalid parameter \"%V\" of \"sign\"; use partial", &value[2]);
    }

    card->signer = ngx_http_a2a_signer(cf, &value[1]);
    card->sign_file = cf->conf_file->file.name;
    card->sign_line = cf->conf_file->line;

    return card->signer ? NGX_CONF_OK : NGX_CONF_ERROR;
}


static ngx_command_t ngx_http_a2a_card_commands[] = {
    ngx_http_a2a_card_field("name", NGX_CONF_TAKE1, ngx_http_a2a_text_directive,
                            name, NULL),
    ngx_http_a2a_card_field("description", NGX_CONF_TAKE1,
                            ngx_http_a2a_text_directive, description, NULL),
    ngx_http_a2a_card_field("version", NGX_CONF_TAKE1,
                            ngx_http_a2a_text_directive, version, NULL),
    ngx_http_a2a_card_field("url", NGX_CONF_TAKE1, ngx_http_a2a_card_url, url,
                            NULL),
    ngx_http_a2a_card_field("provider", NGX_CONF_TAKE12,
                            ngx_http_a2a_card_provider, provider, NULL),
    ngx_http_a2a_card_field("documentation", NGX_CONF_TAKE1,
                            ngx_http_a2a_card_link, documentation, NULL),
    ngx_http_a2a_card_field("icon", NGX_CONF_TAKE1, ngx_http_a2a_card_link,
                            icon, NULL),
    ngx_http_a2a_card_field("format", NGX_CONF_TAKE1, ngx_http_a2a_card_choice,
                            pure, ngx_http_a2a_card_formats),
    ngx_http_a2a_card_field("extended", NGX_CONF_TAKE1,
                            ngx_http_a2a_card_choice, extended,
                            ngx_http_a2a_card_switch),
    ngx_http_a2a_card_field("streaming", NGX_CONF_TAKE1,
                            ngx_http_a2a_card_choice, streaming,
                            ngx_http_a2a_card_switch),
    ngx_http_a2a_card_field("security", NGX_CONF_TAKE1,
                            ngx_http_a2a_card_choice, scheme,
                            ngx_http_a2a_card_schemes),
    ngx_http_a2a_card_field("sign", NGX_CONF_TAKE12, ngx_http_a2a_card_sign,
                            signer, NULL),
    ngx_null_command
};


char *
ngx_http_a2a_card_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_loc_conf_t *alcf = conf;

    if (alcf->card) {
        return "is duplicate";
    }

    alcf->card = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_card_conf_t));
    if (alcf->card == NULL) {
        return NGX_CONF_ERROR;
    }

    alcf->card->pure = NGX_CONF_UNSET_UINT;
    alcf->card->extended = NGX_CONF_UNSET_UINT;
    alcf->card->streaming = NGX_CONF_UNSET_UINT;
    alcf->card->scheme = NGX_CONF_UNSET_UINT;

    return ngx_http_a2a_conf_block(cf, ngx_http_a2a_card_commands, alcf->card);
}


#define ngx_http_a2a_inherit_text(field)                                       \
    card->field = card->field.len ? card->field : prev->field


void
ngx_http_a2a_inherit_card(ngx_http_a2a_card_conf_t *card,
                          ngx_http_a2a_card_conf_t *prev)
{
    ngx_http_a2a_inherit_text(name);
    ngx_http_a2a_inherit_text(description);
    ngx_http_a2a_inherit_text(version);
    ngx_http_a2a_inherit_text(documentation);
    ngx_http_a2a_inherit_text(icon);

    ngx_conf_init_uint_value(card->pure, prev->pure);
    ngx_conf_init_uint_value(card->extended, prev->extended);
    ngx_conf_init_uint_value(card->streaming, prev->streaming);
    ngx_conf_init_uint_value(card->scheme, prev->scheme);

    if (card->url.len == 0) {
        card->url = prev->url;
        card->variable_url = prev->variable_url;
    }

    if (card->provider.len == 0) {
        card->provider = prev->provider;
        card->provider_url = prev->provider_url;
    }

    if (card->signer == NULL) {
        card->signer = prev->signer;
        card->partial = prev->partial;
        card->sign_file = prev->sign_file;
        card->sign_line = prev->sign_line;
    }
}


static ngx_int_t
ngx_http_a2a_card_issuers(ngx_conf_t *cf, ngx_array_t *issuers,
                          ngx_array_t *declared)
{
    ngx_uint_t              i;
    ngx_http_a2a_openid_t  *openid;
    ngx_http_a2a_issuer_t **issuer = issuers->elts;

    if (ngx_array_init(declared, cf->pool, issuers->nelts,
                       sizeof(ngx_http_a2a_openid_t))
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    for (i = 0, openid = declared->elts; i < issuers->nelts; i++) {
        if (issuer[i]->discovery.len) {
            openid[declared->nelts].url = issuer[i]->discovery;
            openid[declared->nelts++].scopes = issuer[i]->scopes;
        }
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_init_card(ngx_conf_t *cf, ngx_http_a2a_loc_conf_t *alcf)
{
    ngx_http_a2a_place_t     place;
    ngx_http_a2a_access_t   *access;
    ngx_http_a2a_card_conf_t card, defaults;

    access = alcf->agent->access;

    ngx_memzero(&defaults, sizeof(ngx_http_a2a_card_conf_t));

    defaults.streaming = 1;
    defaults.extended = ngx_http_a2a_knows_callers(access);
    defaults.scheme = (access->keys || access->issuers)
                          ? NGX_HTTP_A2A_SCHEME_BEARER
                          : NGX_HTTP_A2A_SCHEME_NONE;

    card = alcf->card ? *alcf->card : defaults;
    ngx_http_a2a_inherit_card(&card, &defaults);

    if (card.signer && (card.url.len == 0 || card.variable_url)) {
        place.file = card.sign_file;
        place.line = card.sign_line;
        ngx_http_a2a_conf_move_to(cf, &place);

        return ngx_http_a2a_conf_error(
            cf, "\"sign\" needs \"url\" in \"a2a_card\", without variables: "
                "else the card would vouch for any Host that a client sends");
    }

    if (access->issuers
        && ngx_http_a2a_card_issuers(cf, access->issuers, &card.openid)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (card.variable_url) {
        alcf->agent->variable_url = card.variable_url;

    } else {
        alcf->agent->url = card.url;
    }

    return ngx_http_a2a_card_create(cf, alcf->agent, &card);
}
