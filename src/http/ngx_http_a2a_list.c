
/*
 * Lists of tasks.  The stores index a skill's tasks by their creation alone, so
 * at a skill's own URL that is the order.  A list there that needs another
 * index is read as at the endpoint, and loses the tasks of other skills.
 */


#include "http/ngx_http_a2a_endpoint.h"


#define NGX_HTTP_A2A_PAGE_BYTES (8 * 1024 * 1024)

#define ngx_http_a2a_lists_by_skill(q, req)                                    \
    ((q)->skill && (req)->context_id.len == 0 && (req)->updated_from == 0)


ngx_int_t
ngx_http_a2a_list_start(ngx_http_a2a_query_t *q, ngx_http_a2a_request_t *req)
{
    ngx_http_a2a_filter_t *filter;

    filter = ngx_pcalloc(req->pool, sizeof(ngx_http_a2a_filter_t));
    if (filter == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    if (ngx_http_a2a_lists_by_skill(q, req)) {
        filter->skill = q->skill->id;

    } else {
        filter->by_update = 1;
    }

    filter->context_id = req->context_id;
    filter->states = req->states;
    filter->from = req->updated_from;
    filter->after_time = req->after_time;
    filter->after_id = req->after_id;
    filter->limit = req->page_size;
    filter->max_bytes = NGX_HTTP_A2A_PAGE_BYTES;

    return ngx_http_a2a_task_list(q, filter);
}


ngx_int_t
ngx_http_a2a_list_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                        ngx_http_a2a_query_t *q)
{
    ngx_uint_t               i, n, more;
    ngx_http_a2a_head_t      last;
    ngx_http_a2a_stored_t   *stored = q->items;
    ngx_http_a2a_snapshot_t *tasks;

    tasks = ngx_palloc(q->pool, (q->nitems + 1) * sizeof(*tasks));
    if (tasks == NULL) {
        return NGX_ERROR;
    }

    for (n = 0, i = 0; i < q->nitems; i++) {
        if (!ngx_http_a2a_query_finds(q, &stored[i].head)) {
            continue;
        }

        if (ngx_http_a2a_snapshot(q->pool, &stored[i].head, &stored[i].log, 0,
                                  &tasks[n++])
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    more = q->more && q->nitems;

    if (more) {
        last = stored[q->nitems - 1].head;

        if (ngx_http_a2a_lists_by_skill(q, req)) {
            last.updated = last.created;
        }
    }

    ngx_http_a2a_wire_tasks(b, req, tasks, n, q->total - (q->nitems - n),
                            more ? &last : NULL);

    return NGX_HTTP_OK;
}
