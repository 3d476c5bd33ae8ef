
/* A grant's rate, which the store counts for each owner on all hosts. */


#include "task/ngx_http_a2a_send.h"


static void
ngx_http_a2a_send_counted(ngx_http_a2a_op_t *op)
{
    ngx_int_t             rc;
    ngx_uint_t            seconds;
    ngx_http_a2a_query_t *q = op->data;
    ngx_http_a2a_send_t  *send = q->state;

    if (op->result == NGX_HTTP_A2A_STORE_OK) {
        rc = send->counted(q);

    } else if (op->result == NGX_HTTP_A2A_STORE_CONFLICT) {
        seconds = (op->rate.wait + 999) / 1000;

        (void) ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_BUSY,
            "The caller's rate of %ui %s %s is used up; try again in %ui s",
            op->rate.limit, op->rate.limit == 1 ? "send" : "sends",
            op->rate.period == 1000    ? "a second"
            : op->rate.period == 60000 ? "a minute"
                                       : "an hour",
            seconds);

        q->error.retry_after = seconds;
        send->over_limit = 1;

        rc = ngx_http_a2a_send_refused(q);

    } else {
        rc = ngx_http_a2a_store_error(op, &q->error);
    }

    if (rc != NGX_OK) {
        ngx_http_a2a_query_refuse(q);
    }
}


ngx_int_t
ngx_http_a2a_send_count(ngx_http_a2a_query_t *q,
                        ngx_int_t (*next)(ngx_http_a2a_query_t *q))
{
    ngx_http_a2a_op_t   *op;
    ngx_http_a2a_send_t *send = q->state;

    op = ngx_http_a2a_op(q->agent->space, q->pool, NGX_HTTP_A2A_OP_RATE);
    if (op == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    op->rate.key = q->caller->owner;
    op->rate.limit = q->caller->grant->rate;
    op->rate.period = q->caller->grant->period;
    op->handler = ngx_http_a2a_send_counted;
    op->data = q;

    send->counted = next;

    ngx_http_a2a_query_end(q);
    ngx_http_a2a_store_submit(op);

    return NGX_OK;
}
