
/* Whether a stream holds its first frame back for the skill's first word. */


#include "http/ngx_http_a2a_endpoint.h"


ngx_uint_t
ngx_http_a2a_stream_must_wait(ngx_http_a2a_query_t   *q,
                              ngx_http_a2a_request_t *req)
{
    ngx_http_a2a_skill_t *skill;

    if (q->may_be_bare || !q->turn || req->input.extensions.len == 0) {
        return q->may_be_bare;
    }

    skill = ngx_http_a2a_skill_find(q->agent, &q->head->skill);

    return skill && skill->executor->profile;
}


ngx_uint_t
ngx_http_a2a_stream_is_silent(ngx_http_a2a_query_t *q, size_t *offset)
{
    ngx_int_t            rc;
    ngx_str_t            rest;
    ngx_pool_t          *pool;
    ngx_http_a2a_event_t ev;

    if (!ngx_http_a2a_is_active(q->head->state)) {
        return 0;
    }

    pool = ngx_create_pool(1000, q->pool->log);
    if (pool == NULL) {
        return 0;
    }

    rest.data = q->log->data + *offset;
    rest.len = q->log->len - *offset;

    do {
        rc = ngx_http_a2a_event_decode(pool, &rest, &ev);
    } while (rc == NGX_OK && ev.amendment);

    ngx_destroy_pool(pool);

    *offset = q->log->len;

    return rc == NGX_DONE;
}
