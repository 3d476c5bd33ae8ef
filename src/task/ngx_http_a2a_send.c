
/* A send: the checks that every one must pass, and a new task for a first. */

#include "task/ngx_http_a2a_send.h"


static ngx_int_t ngx_http_a2a_send_first(ngx_http_a2a_query_t *q);


ngx_int_t
ngx_http_a2a_task_send(ngx_http_a2a_query_t *q, ngx_http_a2a_input_t *input,
                       ngx_http_a2a_origin_t *origin)
{
    ngx_uint_t           i;
    ngx_http_a2a_send_t *send;

    if (ngx_http_a2a_may_write(q) != NGX_OK) {
        return NGX_ERROR;
    }

    send = ngx_pcalloc(q->pool, sizeof(ngx_http_a2a_send_t));
    if (send == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    send->spec.agent = q->agent;
    send->spec.caller = q->caller;
    send->spec.origin = origin;
    send->spec.input = input;
    send->spec.claim = q->claim;

    if (q->vars) {
        send->spec.method = q->vars->method;
    }

    q->state = send;

    if (ngx_http_a2a_send_digest(q, input->idempotency_key) != NGX_OK) {
        return NGX_ERROR;
    }

    if (input->hook
        && ngx_http_a2a_hook_prepare(q, input->hook, &send->hook) != NGX_OK)
    {
        return ngx_http_a2a_send_refused(q);
    }

    for (i = 0; i < input->nmessages; i++) {
        if (input->messages[i].id.len == 0
            && ngx_http_a2a_uuid(q->pool, &input->messages[i].id) != NGX_OK)
        {
            return ngx_http_a2a_no_memory(&q->error);
        }
    }

    /* a run is made at once, unless the store is asked something first */

    if (input->task_id.len || ngx_http_a2a_has_rate(q->caller)) {
        send->spec.origin = ngx_palloc(q->pool, sizeof(ngx_http_a2a_origin_t));

        if (send->spec.origin == NULL
            || ngx_http_a2a_origin_copy(q->pool, send->spec.origin, origin)
                   != NGX_OK)
        {
            return ngx_http_a2a_no_memory(&q->error);
        }
    }

    if (input->task_id.len) {
        return ngx_http_a2a_follow_up(q);
    }

    if (ngx_http_a2a_send_skill(q, &input->skill) != NGX_OK) {
        return ngx_http_a2a_send_refused(q);
    }

    return ngx_http_a2a_has_rate(q->caller)
               ? ngx_http_a2a_send_count(q, ngx_http_a2a_send_first)
               : ngx_http_a2a_send_first(q);
}


static ngx_int_t
ngx_http_a2a_send_check_extensions(ngx_http_a2a_query_t *q,
                                   ngx_http_a2a_skill_t *skill,
                                   ngx_http_a2a_input_t *input)
{
    ngx_str_t              *required, asked, rest;
    ngx_uint_t              i;
    ngx_http_a2a_profile_t *profile;

    profile = ngx_http_a2a_skill_profile(skill);

    if (profile == NULL || profile->required == NULL) {
        return NGX_OK;
    }

    required = profile->required->elts;

    for (i = 0; i < profile->required->nelts; i++) {
        rest = input->extensions;

        do {
            if (rest.len == 0) {
                return ngx_http_a2a_error(
                    &q->error, NGX_HTTP_A2A_ERR_EXTENSION,
                    "The A2A-Extensions header (X-A2A-Extensions in 0.3) must "
                    "name the required extension %V",
                    &required[i]);
            }

            ngx_http_a2a_cut(&rest, ',', &asked, &rest);
            ngx_http_a2a_trim(&asked);

        } while (!ngx_http_a2a_equal(&asked, &required[i]));
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_send_skill(ngx_http_a2a_query_t *q, ngx_str_t *id)
{
    ngx_uint_t            first;
    ngx_http_a2a_past_t   past;
    ngx_http_a2a_send_t  *send = q->state;
    ngx_http_a2a_grant_t *grant = send->spec.caller->grant;
    ngx_http_a2a_skill_t *skill;

    first = send->spec.input->task_id.len == 0;
    skill = first ? ngx_http_a2a_skill_chosen(q->agent, grant, id)
                  : ngx_http_a2a_skill_find(q->agent, id);

    if (skill && !ngx_http_a2a_may_run(grant, skill)) {
        skill = NULL;
    }

    if (skill == NULL && id->len == 0 && q->agent->default_skill) {
        return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_UNKNOWN_SKILL,
                                  "No skill is named, and this agent has none "
                                  "that the caller may use");
    }

    if (skill == NULL && id->len && first
        && ngx_http_a2a_skills_missing(q->agent)) {
        return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_UNAVAILABLE,
                                  NGX_HTTP_A2A_SKILL_MISSING, id);
    }

    if (skill == NULL) {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_UNKNOWN_SKILL,
            id->len
                ? "Unknown skill: %V"
                : "No skill is named, and this agent has no default one; its "
                  "configuration needs a2a_gateway, a2a_provider or a2a_skill",
            id);
    }

    if (ngx_http_a2a_may_use(q, skill->executor) != NGX_OK
        || ngx_http_a2a_send_check_extensions(q, skill, send->spec.input)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    send->spec.skill = skill;

    past.pool = q->pool;
    past.agent = q->agent;
    past.skill = skill;

    if (first) {
        ngx_str_null(&past.log);

    } else {
        past.log = *q->log;
    }

    return ngx_http_a2a_check_input(&past, send->spec.input, &send->data,
                                    &q->error);
}


static ngx_int_t
ngx_http_a2a_send_first(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_send_t  *send = q->state;
    ngx_http_a2a_head_t  *head;
    ngx_http_a2a_live_t  *live;
    ngx_http_a2a_input_t *input = send->spec.input;

    live = ngx_http_a2a_live_create(q->agent, NULL);
    if (live == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    head = &live->head;

    head->skill = send->spec.skill->id;
    head->delegated = send->spec.skill->executor->delegates;
    head->created = ngx_http_a2a_now();
    head->payer = ngx_http_a2a_payer(q->caller);

    if (ngx_http_a2a_copy(live->pool, &head->owner, &q->caller->owner) != NGX_OK
        || (input->context_id.len
                ? ngx_http_a2a_copy(live->pool, &head->context_id,
                                    &input->context_id)
                : ngx_http_a2a_uuid(live->pool, &head->context_id))
               != NGX_OK)
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    q->turn = 1;

    return ngx_http_a2a_send_turn(q, live) == NGX_OK
               ? NGX_OK
               : ngx_http_a2a_send_refused(q);
}
