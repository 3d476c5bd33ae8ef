
/* What a remote agent's card adds to ours: its skills and its profile. */


#include "skill/agent/ngx_http_a2a_remote_state.h"


#define ngx_http_a2a_text_or(text, other) ((text).len ? (text) : (other))
#define ngx_http_a2a_list_or(list, other) ((list) ? (list) : (other))


/* the skill, with the card's words wherever its block has none */

static void
ngx_http_a2a_remote_whole(ngx_http_a2a_remote_t  *remote,
                          ngx_http_a2a_profile_t *profile,
                          ngx_http_a2a_skill_t   *skill)
{
    ngx_http_a2a_skill_t *given = &remote->given;

    *skill = *remote->skill;

    if (skill->fronted && profile->name.len) {
        skill->name = profile->name;
    }

    if (given->description.len == 0 && profile->description.len) {
        skill->description = profile->description;
    }

    if (given->input_modes == NULL && profile->input_modes) {
        skill->input_modes = profile->input_modes;
    }

    if (given->output_modes == NULL && profile->output_modes) {
        skill->output_modes = profile->output_modes;
    }
}


static ngx_int_t
ngx_http_a2a_remote_list(ngx_http_a2a_remote_t      *remote,
                         ngx_http_a2a_remote_card_t *card)
{
    ngx_uint_t                    i, n;
    ngx_http_a2a_skill_t          whole, *skill, *own;
    ngx_http_a2a_profile_skill_t *from = card->profile.skills.elts;

    n = remote->skill->fronted ? card->profile.skills.nelts : 0;

    if (ngx_array_init(&card->skills, card->pool, n + 1,
                       sizeof(ngx_http_a2a_skill_t))
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    ngx_http_a2a_remote_whole(remote, &card->profile, &whole);

    skill = card->skills.elts;

    for (i = 0; i < n; i++, from++) {
        own = ngx_http_a2a_skill_find(remote->agent, &from->id);

        if (own && own != remote->skill) {
            ngx_log_error(NGX_LOG_WARN, card->pool->log, 0,
                          "a2a leaves the skill \"%V\" of the agent \"%V\" off "
                          "the card, as it has a skill of that id itself",
                          &from->id, &whole.target->text);
            continue;
        }

        *skill = whole;

        skill->id = from->id;
        skill->name = ngx_http_a2a_text_or(from->name, from->id);
        skill->description =
            ngx_http_a2a_text_or(from->description, skill->name);
        skill->tags = from->tags;
        skill->examples = from->examples;
        skill->input_modes =
            ngx_http_a2a_list_or(from->input_modes, whole.input_modes);
        skill->output_modes =
            ngx_http_a2a_list_or(from->output_modes, whole.output_modes);

        skill++;
        card->skills.nelts++;
    }

    if (card->skills.nelts == 0) {
        *skill = whole;
        card->skills.nelts = 1;
    }

    if (n && card->profile.more_skills) {
        ngx_log_error(NGX_LOG_WARN, card->pool->log, 0,
                      "a2a lists only the first %d skills of the agent \"%V\"",
                      NGX_HTTP_A2A_PROFILE_SKILLS, &whole.target->text);
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_remote_read(ngx_http_a2a_remote_t      *remote,
                         ngx_http_a2a_remote_card_t *card, const char **why)
{
    ngx_int_t               rc;
    ngx_uint_t              i;
    ngx_http_a2a_profile_t *profile = &card->profile;

    ngx_str_t *links[] = { &profile->provider_url, &profile->documentation,
                           &profile->icon };

    rc = ngx_http_a2a_wire_profile(card->pool, &card->text, profile, why);
    if (rc != NGX_OK) {
        return rc;
    }

    rc = ngx_http_a2a_remote_uris(remote, card);
    if (rc != NGX_OK) {
        *why = "names a path or a tenant that is not safe to call";
        return rc;
    }

    card->interface.dialect = profile->dialect;
    card->interface.tenant = profile->tenant;
    card->interface.streaming = profile->streaming;

    for (i = 0; i < sizeof(links) / sizeof(links[0]); i++) {
        if (ngx_http_a2a_remote_link(card->pool, &remote->address, links[i])
            != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return ngx_http_a2a_remote_list(remote, card);
}


ngx_int_t
ngx_http_a2a_remote_adopt(ngx_http_a2a_remote_t *remote, ngx_str_t *text,
                          const char **why)
{
    ngx_int_t                   rc;
    ngx_pool_t                 *pool;
    ngx_http_a2a_remote_card_t *card;

    if (remote->card && ngx_http_a2a_equal(&remote->card->text, text)) {
        return NGX_OK;
    }

    pool = ngx_create_pool(4096, remote->timer.log);
    if (pool == NULL) {
        return NGX_ERROR;
    }

    rc = NGX_ERROR;
    card = ngx_pcalloc(pool, sizeof(ngx_http_a2a_remote_card_t));

    if (card && ngx_http_a2a_copy(pool, &card->text, text) == NGX_OK) {
        card->pool = pool;
        rc = ngx_http_a2a_remote_read(remote, card, why);
    }

    if (rc != NGX_OK) {
        ngx_destroy_pool(pool);
        return rc;
    }

    if (remote->card) {
        ngx_destroy_pool(remote->card->pool);
    }

    remote->card = card;
    remote->version++;

    return NGX_OK;
}


ngx_array_t *
ngx_http_a2a_remote_skills(ngx_http_a2a_skill_t *skill, ngx_uint_t *version)
{
    ngx_http_a2a_remote_t *remote = skill->data;

    *version = remote->version;

    if (remote->card) {
        return &remote->card->skills;
    }

    remote->alone.elts = skill;
    remote->alone.nelts = 1;

    return &remote->alone;
}


ngx_uint_t
ngx_http_a2a_remote_has_skill(ngx_http_a2a_skill_t *skill, ngx_str_t *id)
{
    ngx_uint_t version;

    return ngx_http_a2a_skill_among(ngx_http_a2a_remote_skills(skill, &version),
                                    id)
           != NULL;
}


ngx_http_a2a_profile_t *
ngx_http_a2a_remote_profile(ngx_http_a2a_skill_t *skill)
{
    ngx_http_a2a_remote_t *remote = skill->data;

    return remote->card ? &remote->card->profile : NULL;
}
