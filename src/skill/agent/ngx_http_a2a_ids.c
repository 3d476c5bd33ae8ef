
/* Where the remote's ids are kept, which no caller sees. */


#include "skill/agent/ngx_http_a2a_relay.h"
#include "base/ngx_http_a2a_json.h"
#include "store/ngx_http_a2a_store.h"


/* marks the checkpoint as ours, as a skill may change its kind in a reload */
#define NGX_HTTP_A2A_LINK_TASK "remoteTask"


ngx_int_t
ngx_http_a2a_link_decode(ngx_pool_t *pool, ngx_str_t *checkpoint,
                         ngx_http_a2a_link_t *link)
{
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *root;

    if (!ngx_http_a2a_starts(checkpoint, "{\"" NGX_HTTP_A2A_LINK_TASK "\":")) {
        return NGX_DECLINED;
    }

    if (link == NULL) {
        return NGX_OK;
    }

    root = ngx_http_a2a_scan(&scan, pool, checkpoint);
    if (root == NULL) {
        return scan.no_memory ? NGX_ERROR : NGX_DECLINED;
    }

    (void) ngx_http_a2a_span_text(
        ngx_http_a2a_span_get(root, NGX_HTTP_A2A_LINK_TASK), &link->task_id);
    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_get(root, "context"),
                                  &link->context_id);
    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_get(root, "asked"),
                                  &link->asked);

    ngx_http_a2a_scan_free(&scan);

    return link->task_id.len ? NGX_OK : NGX_DECLINED;
}


static ngx_int_t
ngx_http_a2a_link_store(ngx_http_a2a_relay_t *relay, ngx_pool_t *pool,
                        ngx_str_t *asked)
{
    ngx_http_a2a_buf_t b;

    ngx_http_a2a_buf_init(&b, pool, 160, NGX_MAX_INT32_VALUE);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_string(&b, NGX_HTTP_A2A_LINK_TASK, &relay->link.task_id);
    ngx_http_a2a_json_optional(&b, "context", &relay->link.context_id);
    ngx_http_a2a_json_optional(&b, "asked", asked);
    ngx_http_a2a_json_object_end(&b);

    if (b.failed) {
        return NGX_ERROR;
    }

    ngx_http_a2a_run_checkpoint(relay->run, &b.str);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_link_update(ngx_http_a2a_relay_t *relay, ngx_pool_t *pool,
                         ngx_http_a2a_item_t *item, ngx_str_t *asked)
{
    ngx_http_a2a_link_t     *link = &relay->link;
    ngx_http_a2a_exchange_t *x = &relay->exchange;

    if (relay->answered) {
        return asked && !ngx_http_a2a_equal(asked, &link->asked)
                   ? ngx_http_a2a_link_store(relay, pool, asked)
                   : NGX_OK;
    }

    if (item->task_id.len == 0) {
        return NGX_OK;
    }

    if (!ngx_http_a2a_equal(&item->task_id, &link->task_id)) {
        relay->asking = 0;

        if (ngx_http_a2a_copy(x->pool, &link->task_id, &item->task_id) != NGX_OK
            || ngx_http_a2a_copy(x->pool, &link->context_id, &item->context_id)
                   != NGX_OK)
        {
            return NGX_ERROR;
        }

        x->request.task_id = link->task_id;
        x->request.context_id = link->context_id;
    }

    relay->answered = 1;

    if (relay->run == NULL) {
        return NGX_OK;
    }

    relay->since = ngx_current_msec;

    return ngx_http_a2a_link_store(relay, pool, asked ? asked : &link->asked);
}


/* kept as a conversation of one turn, which expires and has a payer */

void
ngx_http_a2a_context_note(ngx_http_a2a_relay_t *relay, ngx_str_t *id)
{
    ngx_http_a2a_op_t  *op;
    ngx_http_a2a_run_t *run = relay->run;

    if (relay->context.len == 0 || id->len == 0
        || ngx_http_a2a_equal(id, &relay->context)
        || !ngx_http_a2a_may_name(&run->caller, &run->vars.context_id))
    {
        return;
    }

    op = ngx_http_a2a_op(run->agent->space, NULL, NGX_HTTP_A2A_OP_REMEMBER);
    if (op == NULL) {
        return;
    }

    if (ngx_http_a2a_copy(op->pool, &op->remember.key, &relay->context)
            != NGX_OK
        || ngx_http_a2a_copy(op->pool, &op->remember.turn, id) != NGX_OK
        || ngx_http_a2a_copy(op->pool, &op->remember.owner, &run->caller.owner)
               != NGX_OK)
    {
        ngx_http_a2a_op_free(op);
        return;
    }

    op->remember.payer = ngx_http_a2a_payer(&run->caller);
    op->remember.ttl = run->agent->context_ttl;
    op->remember.max_turns = 1;
    op->durable = 1;

    ngx_http_a2a_store_submit(op);

    relay->context.len = 0;
}


/* our id for one of the remote's tasks that this turn knows, or NULL */

static ngx_str_t *
ngx_http_a2a_our_task(ngx_http_a2a_copy_t *copy, ngx_str_t *id)
{
    ngx_uint_t    i;
    ngx_keyval_t *pair;

    if (ngx_http_a2a_equal(id, &copy->link->task_id)) {
        return &copy->run->vars.task_id;
    }

    for (i = 0; copy->ids && i < copy->ids->nelts; i++) {
        pair = (ngx_keyval_t *) copy->ids->elts + i;

        if (ngx_http_a2a_equal(id, &pair->value)) {
            return &pair->key;
        }
    }

    return NULL;
}


ngx_int_t
ngx_http_a2a_our_references(ngx_http_a2a_copy_t *copy, ngx_pool_t *pool,
                            ngx_str_t *json)
{
    ngx_str_t            id, *ours;
    ngx_http_a2a_buf_t   b;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *array, *element;

    array = ngx_http_a2a_scan(&scan, pool, json);
    if (array == NULL) {
        return NGX_ERROR;
    }

    ngx_http_a2a_buf_init(&b, pool, 64, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_json_array(&b, NULL);

    ngx_http_a2a_each_element (element, array) {
        (void) ngx_http_a2a_span_text(element, &id);

        ours = id.len ? ngx_http_a2a_our_task(copy, &id) : NULL;

        if (ours) {
            ngx_http_a2a_json_string(&b, NULL, ours);
        }
    }

    ngx_http_a2a_json_array_end(&b);
    ngx_http_a2a_scan_free(&scan);

    json->data = b.str.data;
    json->len = b.str.len > 2 ? b.str.len : 0;

    return b.failed ? NGX_ERROR : NGX_OK;
}
