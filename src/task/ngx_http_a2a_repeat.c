
/*
 * Idempotency: whether a send repeats an earlier one.
 *
 * The store compares a digest of the parameters in the order in which they
 * came, as every release that may share it does.  Only if that differs is the
 * first task read, for a digest that does not depend on the order.
 */

#include "base/ngx_http_a2a_json.h"
#include "task/ngx_http_a2a_send.h"


static ngx_int_t
ngx_http_a2a_repeat_hex(ngx_pool_t *pool, u_char *digest, ngx_str_t *hex)
{
    hex->len = 2 * NGX_HTTP_A2A_DIGEST_LEN;
    hex->data = ngx_pnalloc(pool, hex->len);
    if (hex->data == NULL) {
        return NGX_ERROR;
    }

    (void) ngx_hex_dump(hex->data, digest, NGX_HTTP_A2A_DIGEST_LEN);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_send_digest(ngx_http_a2a_query_t *q, ngx_str_t *key)
{
    u_char               digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_str_t            parts[2];
    ngx_http_a2a_send_t *send = q->state;

    if (key == NULL || !ngx_http_a2a_may_name(q->caller, key)) {
        return NGX_OK;
    }

    parts[0] = q->caller->owner;
    parts[1] = *key;

    ngx_http_a2a_digest(digest, parts, 2);

    if (ngx_http_a2a_repeat_hex(q->pool, digest, &send->key) != NGX_OK
        || ngx_http_a2a_repeat_hex(q->pool, send->spec.input->digests->in_order,
                                   &send->digest)
               != NGX_OK
        || ngx_http_a2a_repeat_hex(q->pool, send->spec.input->digests->sorted,
                                   &send->sorted_digest)
               != NGX_OK)
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_repeat_conflict(ngx_http_a2a_error_t *err)
{
    return ngx_http_a2a_error(
        err, NGX_HTTP_A2A_ERR_CONFLICT,
        "This Idempotency-Key was used for a different request");
}


ngx_int_t
ngx_http_a2a_send_repeats(ngx_http_a2a_query_t *q, ngx_str_t log)
{
    ngx_int_t            rc;
    ngx_http_a2a_send_t *send = q->state;
    ngx_http_a2a_event_t ev;

    if (send->key.len == 0) {
        return NGX_DECLINED;
    }

    while ((rc = ngx_http_a2a_event_decode(q->pool, &log, &ev)) == NGX_OK) {
        if (ngx_http_a2a_equal(&ev.unique, &send->key)) {
            return ngx_http_a2a_equal(&ev.digest, &send->digest)
                           || ngx_http_a2a_equal(&ev.sorted_digest,
                                                 &send->sorted_digest)
                       ? NGX_OK
                       : ngx_http_a2a_repeat_conflict(&q->error);
        }
    }

    return (rc == NGX_DONE) ? NGX_DECLINED : ngx_http_a2a_no_memory(&q->error);
}


static void
ngx_http_a2a_repeat_read(ngx_http_a2a_op_t *op)
{
    ngx_int_t             rc;
    ngx_http_a2a_query_t *q = op->data;

    /* the key was taken, so whatever became of its task, nothing runs again */

    if (op->result == NGX_HTTP_A2A_STORE_NOT_FOUND) {
        rc = NGX_DECLINED;

    } else if (op->result != NGX_HTTP_A2A_STORE_OK) {
        rc = ngx_http_a2a_store_error(op, &q->error);

    } else {
        rc = ngx_http_a2a_send_repeats(q, op->read.log);
    }

    if (rc == NGX_DECLINED) {
        rc = ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_CONFLICT,
            "This Idempotency-Key was used before, for a task that is gone");
    }

    if (rc != NGX_OK || ngx_http_a2a_task_follow(q, &op->read.id) != NGX_OK) {
        ngx_http_a2a_query_refuse(q);
    }
}


ngx_int_t
ngx_http_a2a_send_key_taken(ngx_http_a2a_query_t *q, ngx_uint_t result,
                            ngx_str_t *id)
{
    ngx_http_a2a_op_t *op;

    q->turn = 0;

    if (result == NGX_HTTP_A2A_STORE_EXISTS) {
        return ngx_http_a2a_task_follow(q, id);
    }

    if (id->len == 0) {
        return ngx_http_a2a_repeat_conflict(&q->error);
    }

    op = ngx_http_a2a_op(q->agent->space, q->pool, NGX_HTTP_A2A_OP_READ);

    if (op == NULL || ngx_http_a2a_copy(q->pool, &op->read.id, id) != NGX_OK) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    op->handler = ngx_http_a2a_repeat_read;
    op->data = q;

    ngx_http_a2a_query_end(q);
    ngx_http_a2a_store_submit(op);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_send_count_refusal(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_send_t *send = q->state;

    if (send->over_limit && q->error.kind != NGX_HTTP_A2A_ERR_INTERNAL) {
        ngx_http_a2a_count(q->agent->space->stats->tasks_refused);
    }

    return NGX_ERROR;
}


static void
ngx_http_a2a_repeat_looked_up(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_query_t *q = op->data;

    switch (op->result) {

    case NGX_HTTP_A2A_STORE_EXISTS:
    case NGX_HTTP_A2A_STORE_CONFLICT:
        q->error.kind = NGX_HTTP_A2A_ERR_NONE;

        if (ngx_http_a2a_send_key_taken(q, op->result, &op->find.task_id)
            == NGX_OK) {
            return;
        }

        break;

    case NGX_HTTP_A2A_STORE_NOT_FOUND:
        (void) ngx_http_a2a_send_count_refusal(q);
        break;

    default:
        /* the refusal could be wrong: the send may have run before */
        (void) ngx_http_a2a_store_error(op, &q->error);
    }

    ngx_http_a2a_query_refuse(q);
}


ngx_int_t
ngx_http_a2a_send_refused(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_op_t   *op;
    ngx_http_a2a_send_t *send = q->state;

    /* a follow-up's key is in its task's log, and not with the store */

    if (send->key.len == 0 || send->spec.input->task_id.len
        || ngx_http_a2a_closing || q->error.kind == NGX_HTTP_A2A_ERR_INTERNAL)
    {
        return ngx_http_a2a_send_count_refusal(q);
    }

    op = ngx_http_a2a_op(q->agent->space, q->pool, NGX_HTTP_A2A_OP_FIND);
    if (op == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    op->find.key = send->key;
    op->find.digest = send->digest;
    op->handler = ngx_http_a2a_repeat_looked_up;
    op->data = q;

    ngx_http_a2a_store_submit(op);

    return NGX_OK;
}
