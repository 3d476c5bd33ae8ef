
/* Service skills: a reply of A2A stream items becomes the task's events. */


#include "skill/service/ngx_http_a2a_service_reply.h"
#include "wire/ngx_http_a2a_wire.h"


/* NGX_OK if the task had no artifact of this id until now, else NGX_DECLINED */

static ngx_int_t
ngx_http_a2a_answer_note(ngx_http_a2a_output_t *a, ngx_str_t *id)
{
    uint32_t        hash;
    ngx_str_node_t *known;

    hash = ngx_murmur_hash2(id->data, id->len);

    if (ngx_str_rbtree_lookup(&a->artifacts, id, hash)) {
        return NGX_DECLINED;
    }

    known = ngx_palloc(a->call->pool, sizeof(ngx_str_node_t));

    if (known == NULL
        || ngx_http_a2a_copy(a->call->pool, &known->str, id) != NGX_OK)
    {
        return NGX_ERROR;
    }

    known->node.key = hash;

    ngx_rbtree_insert(&a->artifacts, &known->node);

    return NGX_OK;
}


static void
ngx_http_a2a_answer_item(ngx_http_a2a_output_t *a, ngx_pool_t *pool,
                         ngx_str_t *json)
{
    ngx_int_t             rc;
    ngx_http_a2a_run_t   *run = a->run;
    ngx_uint_t            i;
    ngx_array_t           events;
    ngx_http_a2a_error_t  err;
    ngx_http_a2a_event_t *ev;

    if (ngx_array_init(&events, pool, 2, sizeof(ngx_http_a2a_event_t))
        != NGX_OK) {
        ngx_http_a2a_run_fail(run, "Out of memory");
        return;
    }

    if (ngx_http_a2a_wire_item(pool, json, &events, &err) != NGX_OK) {
        ngx_http_a2a_run_fail(
            run, "The service's reply is not an A2A stream item: %*s", err.len,
            err.text);
        return;
    }

    ev = events.elts;

    for (i = 0; i < events.nelts && !run->ended; i++) {

        /* a service's stream may open with a new task, but ours is under way */

        if (ev[i].type == NGX_HTTP_A2A_EVENT_STATUS
            && ev[i].state == NGX_HTTP_A2A_SUBMITTED)
        {
            if (ev[i].nmessages == 0 && ev[i].metadata.len == 0) {
                continue;
            }

            ev[i].state = NGX_HTTP_A2A_WORKING;
        }

        /* the SDKs drop or refuse a chunk that continues nothing */

        if (ev[i].artifact.id.len) {
            rc = ngx_http_a2a_answer_note(a, &ev[i].artifact.id);

            if (rc == NGX_ERROR) {
                ngx_http_a2a_run_fail(run, "Out of memory");
                return;
            }

            ev[i].append &= (rc == NGX_DECLINED);
        }

        ngx_http_a2a_run_emit(run, &ev[i]);
    }
}


static void
ngx_http_a2a_answer_one_item(ngx_http_a2a_output_t *a)
{
    ngx_http_a2a_answer_item(a, a->call->pool, &a->call->reply.str);
}


static ngx_int_t
ngx_http_a2a_answer_event(ngx_http_a2a_sse_t *sse, ngx_str_t *name,
                          ngx_str_t *data)
{
    ngx_pool_t            *pool;
    ngx_http_a2a_output_t *a = sse->data;

    if (a->run->ended || ngx_http_a2a_is(data, "[DONE]")) {
        return NGX_OK;
    }

    pool = ngx_create_pool(2048, a->run->log);
    if (pool == NULL) {
        return NGX_ERROR;
    }

    ngx_http_a2a_answer_item(a, pool, data);
    ngx_destroy_pool(pool);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_answer_fed(ngx_http_a2a_output_t *a, ngx_int_t rc)
{
    if (rc == NGX_ABORT) {
        ngx_http_a2a_service_too_large(a->run);

    } else if (rc != NGX_OK) {
        ngx_http_a2a_run_fail(a->run, "Out of memory");
    }

    return rc == NGX_OK ? NGX_OK : NGX_ERROR;
}


static ngx_int_t
ngx_http_a2a_answer_stream(ngx_http_a2a_call_t *call, u_char *p, size_t len)
{
    ngx_http_a2a_output_t *a = call->data;

    return ngx_http_a2a_answer_fed(a, ngx_http_a2a_sse_feed(a->sse, p, len));
}


static void
ngx_http_a2a_answer_stream_end(ngx_http_a2a_output_t *a)
{
    ngx_http_a2a_answer_fed(a, ngx_http_a2a_sse_end(a->sse));
}


ngx_int_t
ngx_http_a2a_expect_items(ngx_http_a2a_output_t *a, ngx_uint_t stream)
{
    ngx_uint_t           i;
    ngx_http_a2a_run_t  *run = a->run;
    ngx_http_a2a_call_t *call = a->call;

    ngx_rbtree_init(&a->artifacts, &a->sentinel, ngx_str_rbtree_insert_value);

    for (i = 0; i < run->nartifacts; i++) {
        if (ngx_http_a2a_answer_note(a, &run->artifacts[i].id) == NGX_ERROR) {
            return ngx_http_a2a_answer_fed(a, NGX_ERROR);
        }
    }

    if (!stream) {
        a->finish = ngx_http_a2a_answer_one_item;
        return NGX_OK;
    }

    a->sse = ngx_palloc(call->pool, sizeof(ngx_http_a2a_sse_t));
    if (a->sse == NULL) {
        return ngx_http_a2a_answer_fed(a, NGX_ERROR);
    }

    ngx_http_a2a_sse_init(a->sse, call->pool, call->max_reply);

    a->sse->event = ngx_http_a2a_answer_event;
    a->sse->data = a;

    call->body = ngx_http_a2a_answer_stream;
    a->finish = ngx_http_a2a_answer_stream_end;

    return NGX_OK;
}
