
/* A send that names a task: its next turn, or the repeat of an earlier one. */

#include "task/ngx_http_a2a_send.h"
#include "task/ngx_http_a2a_tracing.h"


static void      ngx_http_a2a_follow_up_found(ngx_http_a2a_query_t *q);
static ngx_int_t ngx_http_a2a_follow_up_check(ngx_http_a2a_query_t *q);
static void      ngx_http_a2a_follow_up_hooked(ngx_http_a2a_op_t *op);


ngx_int_t
ngx_http_a2a_follow_up(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_send_t *send = q->state;

    q->step = ngx_http_a2a_follow_up_found;

    return ngx_http_a2a_task_follow(q, &send->spec.input->task_id);
}


static void
ngx_http_a2a_follow_up_found(ngx_http_a2a_query_t *q)
{
    ngx_int_t rc;

    rc = ngx_http_a2a_follow_up_check(q);

    if (rc == NGX_OK) {
        q->handler(q);

    } else if (rc != NGX_AGAIN) {
        ngx_http_a2a_query_refuse(q);
    }
}


/* NGX_OK if the task has gone on since its log had this size, if not 0 */

static ngx_int_t
ngx_http_a2a_follow_up_is_late(ngx_http_a2a_query_t *q, size_t size)
{
    ngx_int_t            rc;
    ngx_str_t            rest = *q->log;
    ngx_http_a2a_event_t ev;

    if (size == 0 || size > rest.len) {
        return NGX_DECLINED;
    }

    rest.data += size;
    rest.len -= size;

    while ((rc = ngx_http_a2a_event_decode(q->pool, &rest, &ev)) == NGX_OK) {
        if (ev.type == NGX_HTTP_A2A_EVENT_INPUT
            || (ev.type == NGX_HTTP_A2A_EVENT_STATUS
                && !ngx_http_a2a_is_interrupted(ev.state)))
        {
            return NGX_OK;
        }
    }

    return (rc == NGX_DONE) ? NGX_DECLINED : ngx_http_a2a_no_memory(&q->error);
}


/* NGX_AGAIN: under way; NGX_OK: a repeat, which only follows the task */

static ngx_int_t
ngx_http_a2a_follow_up_check(ngx_http_a2a_query_t *q)
{
    ngx_int_t             rc;
    ngx_http_a2a_op_t    *op;
    ngx_http_a2a_send_t  *send = q->state;
    ngx_http_a2a_live_t  *live = q->live;
    ngx_http_a2a_head_t  *head = q->head;
    ngx_http_a2a_input_t *input = send->spec.input;

    q->turn = 0;

    if ((input->actor.len ? ngx_http_a2a_send_as_owner(q)
                          : ngx_http_a2a_must_own(q))
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (input->context_id.len
        && !ngx_http_a2a_equal(&input->context_id, &head->context_id))
    {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_PARAMS,
            "Invalid params: message.contextId is not that of task %V",
            &head->id);
    }

    rc = ngx_http_a2a_send_repeats(q, *q->log);
    if (rc != NGX_DECLINED) {
        return rc;
    }

    rc =
        ngx_http_a2a_follow_up_is_late(q, q->answers ? q->answers : send->seen);

    if (rc == NGX_ERROR || (rc == NGX_OK && q->answers)) {
        return rc;
    }

    if (!ngx_http_a2a_is_interrupted(head->state)) {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_UNSUPPORTED,
            "Task %V is %V; it takes a message only when it asks for one",
            &head->id, &ngx_http_a2a_state_names[head->state]);
    }

    /* a "yes" that another answer has overtaken is not for the next question */

    if (rc == NGX_OK) {
        return ngx_http_a2a_error(
            &q->error,
            input->actor.len ? NGX_HTTP_A2A_ERR_CONFLICT
                             : NGX_HTTP_A2A_ERR_UNSUPPORTED,
            "Task %V has had another answer meanwhile, and asks anew",
            &head->id);
    }

    send->seen = q->log->len;

    rc = ngx_http_a2a_send_skill(q, &head->skill);

    if (rc != NGX_OK) {
        return rc == NGX_DECLINED ? NGX_OK : NGX_ERROR;
    }

    /* an operator's decision is nobody's send */

    if (ngx_http_a2a_has_rate(q->caller) && !send->counted && !input->actor.len)
    {
        return ngx_http_a2a_send_count(q, ngx_http_a2a_follow_up) == NGX_OK
                   ? NGX_AGAIN
                   : NGX_ERROR;
    }

    /* a run that awaits authentication makes way for the answer */

    if (live->turn && live->turn->awaits_auth && !live->turn->run.ended) {
        ngx_http_a2a_turn_yield(live);
    }

    /* another send is being stored; this one is checked again after it */

    if (live->turn || live->io != NGX_HTTP_A2A_IO_IDLE
        || ngx_http_a2a_is_runner(live))
    {
        return ngx_http_a2a_follow_up(q) == NGX_OK ? NGX_AGAIN : NGX_ERROR;
    }

    if (send->hook.value.len == 0) {
        return ngx_http_a2a_send_turn(q, live) == NGX_OK
                   ? NGX_AGAIN
                   : ngx_http_a2a_send_refused(q);
    }

    if (ngx_http_a2a_hook_join_trace(q, &send->hook.value) != NGX_OK) {
        return NGX_ERROR;
    }

    op = ngx_http_a2a_op(q->agent->space, q->pool, NGX_HTTP_A2A_OP_HOOK_SET);
    if (op == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    op->webhook.task_id = input->task_id;
    op->webhook.hook = send->hook;
    op->handler = ngx_http_a2a_follow_up_hooked;
    op->data = q;

    send->hook.value.len = 0;

    ngx_http_a2a_query_end(q);
    ngx_http_a2a_store_submit(op);

    return NGX_AGAIN;
}


static void
ngx_http_a2a_follow_up_hooked(ngx_http_a2a_op_t *op)
{
    ngx_int_t             rc;
    ngx_http_a2a_query_t *q = op->data;

    rc = (op->result == NGX_HTTP_A2A_STORE_OK)
             ? ngx_http_a2a_follow_up(q)
             : ngx_http_a2a_store_error(op, &q->error);

    if (rc != NGX_OK) {
        ngx_http_a2a_query_refuse(q);
    }
}
