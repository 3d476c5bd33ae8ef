
/* A send: the checks that every one must pass, and a new task for a first. */

#include "base/ngx_http_a2a_json.h"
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

    /* a first send makes its run at once, and a follow-up after a read */

    if (input->task_id.len) {
        send->spec.origin = ngx_palloc(q->pool, sizeof(ngx_http_a2a_origin_t));

        if (send->spec.origin == NULL
            || ngx_http_a2a_origin_copy(q->pool, send->spec.origin, origin)
                   != NGX_OK)
        {
            return ngx_http_a2a_no_memory(&q->error);
        }

        return ngx_http_a2a_follow_up(q);
    }

    return ngx_http_a2a_send_first(q) == NGX_OK ? NGX_OK
                                                : ngx_http_a2a_send_refused(q);
}


/* frameworks can send only text, so a JSON object in it stands for data */

static ngx_int_t
ngx_http_a2a_send_as_data(ngx_http_a2a_query_t *q, ngx_http_a2a_skill_t *skill)
{
    ngx_int_t             rc;
    ngx_http_a2a_scan_t   scan;
    ngx_http_a2a_span_t  *value;
    ngx_str_t             other = ngx_string("it is another kind of value");
    ngx_http_a2a_part_t  *part;
    ngx_http_a2a_send_t  *send = q->state;
    ngx_http_a2a_input_t *input = send->spec.input;

    part = input->messages->parts;

    if (skill->body != NGX_HTTP_A2A_BODY_DATA || input->nmessages != 1
        || input->messages->nparts != 1 || part->kind != NGX_HTTP_A2A_PART_TEXT)
    {
        return NGX_DECLINED;
    }

    value = ngx_http_a2a_scan(&scan, NULL, &part->value);

    if (ngx_http_a2a_span_is(value, OBJECT)) {
        send->data.kind = NGX_HTTP_A2A_PART_DATA;

        /* whichever type the skill gives its data, this is of that type */

        send->data.media_type = *(ngx_str_t *) skill->input_modes->elts;

        rc = ngx_http_a2a_span_json(q->pool, value, &send->data.value);
        ngx_http_a2a_scan_free(&scan);

        return rc == NGX_OK ? NGX_OK : ngx_http_a2a_no_memory(&q->error);
    }

    ngx_http_a2a_scan_free(&scan);

    if (scan.no_memory) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
                              "Skill %V takes one data part, or text that is a "
                              "JSON object; this text is not: %V",
                              &skill->id, value ? &other : &scan.why);
}


static ngx_int_t
ngx_http_a2a_send_check_part(ngx_http_a2a_query_t *q,
                             ngx_http_a2a_skill_t *skill,
                             ngx_http_a2a_part_t  *part)
{
    ngx_str_t *type, *modes;
    ngx_uint_t i;

    static ngx_str_t any_text = ngx_string("text/*");

    static ngx_str_t usual[] = {
        ngx_string("text/plain"),
        ngx_string("application/octet-stream"),
        ngx_string("application/octet-stream"),
        ngx_string("application/json"),
    };

    type = part->media_type.len ? &part->media_type : &usual[part->kind];
    modes = skill->input_modes->elts;

    for (i = 0; i < skill->input_modes->nelts; i++) {

        /* text is text and data is JSON, whatever finer type they name */

        if (ngx_http_a2a_media_matches(type, &modes[i])
            || ((part->kind == NGX_HTTP_A2A_PART_TEXT
                 || part->kind == NGX_HTTP_A2A_PART_DATA)
                && ngx_http_a2a_media_matches(&usual[part->kind], &modes[i])))
        {
            return NGX_OK;
        }

        if (skill->executor->reads_text_formats
            && ngx_http_a2a_media_is_text(type)
            && ngx_http_a2a_media_matches(&any_text, &modes[i]))
        {
            return NGX_OK;
        }
    }

    return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
                              "Skill %V cannot take a part of type %V",
                              &skill->id, type);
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
    ngx_int_t               rc;
    ngx_uint_t              i, j, first;
    ngx_http_a2a_input_t    input;
    ngx_http_a2a_send_t    *send = q->state;
    ngx_http_a2a_skill_t   *skill;
    ngx_http_a2a_message_t *m, as_data;

    first = send->spec.input->task_id.len == 0;
    skill = first ? ngx_http_a2a_skill_chosen(q->agent, id)
                  : ngx_http_a2a_skill_find(q->agent, id);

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

    rc = ngx_http_a2a_send_as_data(q, skill);
    if (rc == NGX_ERROR) {
        return NGX_ERROR;
    }

    /* the history keeps the message as it was sent */

    input = *send->spec.input;

    if (rc == NGX_OK) {
        as_data = *input.messages;
        as_data.parts = &send->data;

        input.messages = &as_data;
    }

    for (i = 0; i < input.nmessages; i++) {
        m = &input.messages[i];

        for (j = 0; j < m->nparts; j++) {
            if (ngx_http_a2a_send_check_part(q, skill, &m->parts[j]) != NGX_OK)
            {
                return NGX_ERROR;
            }
        }
    }

    if (skill->executor->check
        && skill->executor->check(q->agent, skill, &input, &q->error) != NGX_OK)
    {
        return NGX_ERROR;
    }

    send->spec.skill = skill;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_send_first(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_send_t  *send = q->state;
    ngx_http_a2a_head_t  *head;
    ngx_http_a2a_live_t  *live;
    ngx_http_a2a_input_t *input = send->spec.input;

    if (ngx_http_a2a_send_skill(q, &input->skill) != NGX_OK) {
        return NGX_ERROR;
    }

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

    return ngx_http_a2a_send_turn(q, live);
}
