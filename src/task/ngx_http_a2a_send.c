
/* A send: the checks that every one must pass, and a new task for a first. */

#include "base/ngx_http_a2a_json.h"
#include "task/ngx_http_a2a_send.h"


static ngx_int_t ngx_http_a2a_send_digest(ngx_http_a2a_query_t *q,
                                          ngx_http_a2a_send_t  *send);
static ngx_int_t ngx_http_a2a_send_first(ngx_http_a2a_query_t *q);


ngx_int_t
ngx_http_a2a_task_send(ngx_http_a2a_query_t *q, ngx_http_a2a_input_t *input,
                       ngx_http_request_t *r)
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

    send->input = input;
    send->request = r;

    q->state = send;

    if (ngx_http_a2a_send_digest(q, send) != NGX_OK
        || (input->hook
            && ngx_http_a2a_hook_prepare(q, input->hook, &send->hook)
                   != NGX_OK))
    {
        return NGX_ERROR;
    }

    for (i = 0; i < input->nmessages; i++) {
        if (input->messages[i].id.len == 0
            && ngx_http_a2a_uuid(q->pool, &input->messages[i].id) != NGX_OK)
        {
            return ngx_http_a2a_no_memory(&q->error);
        }
    }

    return input->task_id.len ? ngx_http_a2a_follow_up(q)
                              : ngx_http_a2a_send_first(q);
}


static ngx_int_t
ngx_http_a2a_send_digest(ngx_http_a2a_query_t *q, ngx_http_a2a_send_t *send)
{
    u_char    *p, digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_str_t *key, parts[2];

    key = ngx_http_a2a_header(&send->request->headers_in.headers,
                              "idempotency-key");

    if (key == NULL || !ngx_http_a2a_may_name(q->caller, key)) {
        return NGX_OK;
    }

    p = ngx_pnalloc(q->pool, 4 * sizeof(digest));

    if (p == NULL
        || ngx_http_a2a_json_dump(q->pool, send->input->content, parts)
               != NGX_OK)
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    ngx_http_a2a_digest(digest, parts, 1);

    send->digest.data = p;
    send->digest.len = 2 * sizeof(digest);

    p = ngx_hex_dump(p, digest, sizeof(digest));

    parts[0] = q->caller->owner;
    parts[1] = *key;

    ngx_http_a2a_digest(digest, parts, 2);

    send->key.data = p;
    send->key.len = 2 * sizeof(digest);

    ngx_hex_dump(p, digest, sizeof(digest));

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_send_conflict(ngx_http_a2a_error_t *err)
{
    return ngx_http_a2a_error(
        err, NGX_HTTP_A2A_ERR_CONFLICT,
        "This Idempotency-Key was used for a different request");
}


static void
ngx_http_a2a_send_looked_up(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_query_t *q = op->data;

    if (op->result == NGX_HTTP_A2A_STORE_EXISTS) {
        q->error.kind = NGX_HTTP_A2A_ERR_NONE;
        q->turn = 0;

        if (ngx_http_a2a_task_follow(q, &op->head.id) == NGX_OK) {
            return;
        }

    } else if (op->result == NGX_HTTP_A2A_STORE_CONFLICT) {
        (void) ngx_http_a2a_send_conflict(&q->error);

    } else {
        ngx_http_a2a_count(op->space->stats->tasks_refused);
    }

    ngx_http_a2a_query_refuse(q);
}


ngx_int_t
ngx_http_a2a_send_unadmitted(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_op_t   *op;
    ngx_http_a2a_send_t *send = q->state;

    if (q->error.kind == NGX_HTTP_A2A_ERR_INTERNAL) {
        return NGX_ERROR;
    }

    /* a follow-up has looked for itself in its task's log by now */

    if (send->key.len == 0 || send->input->task_id.len || ngx_http_a2a_closing)
    {
        ngx_http_a2a_count(q->agent->space->stats->tasks_refused);
        return NGX_ERROR;
    }

    op = ngx_http_a2a_op(q->agent->space, q->pool, NGX_HTTP_A2A_OP_FIND);
    if (op == NULL) {
        return NGX_ERROR;
    }

    op->key = send->key;
    op->value = send->digest;
    op->handler = ngx_http_a2a_send_looked_up;
    op->data = q;

    ngx_http_a2a_store_submit(op);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_send_check_part(ngx_http_a2a_query_t *q,
                             ngx_http_a2a_skill_t *skill,
                             ngx_http_a2a_part_t  *part)
{
    ngx_str_t *type, *modes;
    ngx_uint_t i;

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
    }

    return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
                              "Skill %V cannot take a part of type %V",
                              &skill->id, type);
}


ngx_http_a2a_skill_t *
ngx_http_a2a_send_skill(ngx_http_a2a_query_t *q, ngx_str_t *id)
{
    ngx_uint_t              i, j;
    ngx_http_a2a_send_t    *send = q->state;
    ngx_http_a2a_skill_t   *skill;
    ngx_http_a2a_message_t *m;

    skill = id->len ? ngx_http_a2a_skill_find(q->agent, id)
                    : q->agent->default_skill;

    if (skill == NULL) {
        (void) ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_UNKNOWN_SKILL,
            id->len
                ? "Unknown skill: %V"
                : "No skill is named, and this agent has no default one; its "
                  "configuration needs a2a_gateway, a2a_provider or a2a_skill",
            id);
        return NULL;
    }

    if (skill->worker->delegates && ngx_http_a2a_may_delegate(q) != NGX_OK) {
        return NULL;
    }

    for (i = 0; i < send->input->nmessages; i++) {
        m = &send->input->messages[i];

        for (j = 0; j < m->nparts; j++) {
            if (ngx_http_a2a_send_check_part(q, skill, &m->parts[j]) != NGX_OK)
            {
                return NULL;
            }
        }
    }

    if (skill->worker->check
        && skill->worker->check(q->agent, skill, send->input, &q->error)
               != NGX_OK)
    {
        return NULL;
    }

    return skill;
}


static ngx_int_t
ngx_http_a2a_send_first(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_send_t  *send = q->state;
    ngx_http_a2a_head_t  *head;
    ngx_http_a2a_live_t  *live;
    ngx_http_a2a_input_t *input = send->input;
    ngx_http_a2a_skill_t *skill;

    skill = ngx_http_a2a_send_skill(q, &input->skill);
    if (skill == NULL) {
        return NGX_ERROR;
    }

    live = ngx_http_a2a_live_create(q->agent, NULL);
    if (live == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    head = &live->head;

    head->skill = skill->id;
    head->created = ngx_http_a2a_now();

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

    return ngx_http_a2a_send_turn(q, live, skill);
}
