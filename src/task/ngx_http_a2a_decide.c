
/*
 * An operator's decision on an approval.  It is the task's next turn, and that
 * runs as the task's owner, with the owner's key, budget and share.
 */

#include "base/ngx_http_a2a_json.h"
#include "task/ngx_http_a2a_send.h"


#define NGX_HTTP_A2A_DECISION_MAX 65536


static ngx_int_t
ngx_http_a2a_decision_write(ngx_pool_t *pool, ngx_uint_t approved,
                            ngx_array_t *ids, ngx_str_t *json)
{
    ngx_uint_t         i;
    ngx_http_a2a_buf_t b;

    ngx_http_a2a_buf_init(&b, pool, 128, NGX_HTTP_A2A_DECISION_MAX);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_cstring(&b, "type", NGX_HTTP_A2A_APPROVAL_RESPONSE);

    if (ids == NULL) {
        ngx_http_a2a_json_bool(&b, "approved", approved);

    } else {
        ngx_http_a2a_json_array(&b, "approvals");

        for (i = 0; i < ids->nelts; i++) {
            ngx_http_a2a_json_object(&b, NULL);
            ngx_http_a2a_json_string(&b, "id", (ngx_str_t *) ids->elts + i);
            ngx_http_a2a_json_bool(&b, "approved", approved);
            ngx_http_a2a_json_object_end(&b);
        }

        ngx_http_a2a_json_array_end(&b);
    }

    ngx_http_a2a_json_object_end(&b);

    *json = b.str;

    return b.failed == NGX_HTTP_A2A_BUF_TOO_LARGE ? NGX_DECLINED
           : b.failed                             ? NGX_ERROR
                                                  : NGX_OK;
}


ngx_int_t
ngx_http_a2a_task_decide(ngx_http_a2a_query_t *q, ngx_str_t *id,
                         ngx_uint_t approved, ngx_array_t *ids)
{
    ngx_int_t rc;

    struct {
        ngx_http_a2a_send_t    send;
        ngx_http_a2a_input_t   input;
        ngx_http_a2a_message_t message;
        ngx_http_a2a_part_t    part;
    } * d;

    d = ngx_pcalloc(q->pool, sizeof(*d));

    if (d == NULL || ngx_http_a2a_uuid(q->pool, &d->message.id) != NGX_OK) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    rc = ngx_http_a2a_decision_write(q->pool, approved, ids, &d->part.value);

    if (rc != NGX_OK) {
        return rc == NGX_ERROR
                   ? ngx_http_a2a_no_memory(&q->error)
                   : ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_PARAMS,
                                        "The list of ids is too long");
    }

    d->part.kind = NGX_HTTP_A2A_PART_DATA;
    d->message.parts = &d->part;
    d->message.nparts = 1;

    d->input.task_id = *id;
    d->input.messages = &d->message;
    d->input.nmessages = 1;
    d->input.actor = q->caller->owner;

    if (d->input.actor.len == 0) {
        ngx_str_set(&d->input.actor, "management");
    }

    d->send.spec.input = &d->input;

    if (q->vars) {
        d->send.spec.method = q->vars->method;
    }

    q->state = &d->send;

    return ngx_http_a2a_follow_up(q);
}


/* the sender points into the task, so it is read again before each use */

ngx_int_t
ngx_http_a2a_send_as_owner(ngx_http_a2a_query_t *q)
{
    ngx_int_t                rc;
    ngx_http_a2a_send_t     *send = q->state;
    ngx_http_a2a_agent_t    *agent;
    ngx_http_a2a_sender_t   *sender;
    ngx_http_a2a_last_turn_t last;

    if (!ngx_http_a2a_is_interrupted(q->head->state)) {
        return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_CONFLICT,
                                  NGX_HTTP_A2A_NO_APPROVAL ": it is %V",
                                  &ngx_http_a2a_state_names[q->head->state]);
    }

    sender = ngx_palloc(q->pool, sizeof(ngx_http_a2a_sender_t));

    if (sender == NULL
        || ngx_http_a2a_last_turn(q->pool, q->head, q->log, &last) != NGX_OK)
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    rc = ngx_http_a2a_sender_decode(q->pool, &last.sent_by, q->head,
                                    &last.input, sender);

    if (rc == NGX_DECLINED) {
        return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_CONFLICT,
                                  NGX_HTTP_A2A_NO_APPROVAL);
    }

    agent = ngx_http_a2a_sender_agent(sender, q->agent->space, &q->head->skill);

    if (rc == NGX_OK) {
        rc = agent ? ngx_http_a2a_sender_bind(q->pool, sender, agent)
                   : NGX_DECLINED;
    }

    if (rc != NGX_OK) {
        return rc == NGX_ERROR
                   ? ngx_http_a2a_no_memory(&q->error)
                   : ngx_http_a2a_error(
                       &q->error, NGX_HTTP_A2A_ERR_CONFLICT,
                       "The task cannot go on, as %s",
                       agent ? "its caller's key or access has been revoked"
                             : "its skill is no longer configured");
    }

    q->agent = agent;

    send->spec.agent = agent;
    send->spec.caller = &sender->caller;
    send->spec.origin = &sender->origin;
    send->spec.had_bearer = sender->had_bearer;
    send->spec.input->context_id = sender->input.context_id;
    send->spec.input->hides_context = sender->input.hides_context;
    send->spec.input->stream = sender->input.stream;

    return NGX_OK;
}
