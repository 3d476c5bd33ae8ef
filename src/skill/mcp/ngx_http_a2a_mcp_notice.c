
/*
 * Messages that nobody waits for: a cancel, the answer to a ping, the end of a
 * session.  They outlive runs, and few go at once, to spare the connections.
 */


#include "skill/mcp/ngx_http_a2a_mcp_state.h"


#define NGX_HTTP_A2A_MCP_NOTICES_AT_ONCE 8
#define NGX_HTTP_A2A_MCP_NOTICES_MAX     1024
#define NGX_HTTP_A2A_MCP_NOTICE_DEADLINE 5000

/* how long one may wait for its turn in a worker that is leaving */
#define NGX_HTTP_A2A_MCP_NOTICE_WAIT 2000


typedef struct {
    ngx_queue_t              queue;
    ngx_pool_t              *pool;
    ngx_http_a2a_mcp_terms_t terms;
    ngx_str_t                json;
    ngx_msec_t               queued;
    ngx_uint_t               started;
} ngx_http_a2a_mcp_notice_t;


static void ngx_http_a2a_mcp_notices_run(ngx_http_a2a_mcp_state_t *state);


static void
ngx_http_a2a_mcp_notice_free(ngx_http_a2a_mcp_notice_t *notice)
{
    notice->terms.server->state->nnotices--;

    ngx_queue_remove(&notice->queue);
    ngx_destroy_pool(notice->pool);
}


void
ngx_http_a2a_mcp_notices_free(ngx_http_a2a_mcp_state_t *state)
{
    ngx_queue_t *q, *next;

    for (q = ngx_queue_head(&state->notices);
         q != ngx_queue_sentinel(&state->notices); q = next)
    {
        next = ngx_queue_next(q);

        ngx_http_a2a_mcp_notice_free(
            ngx_queue_data(q, ngx_http_a2a_mcp_notice_t, queue));
    }
}


static void
ngx_http_a2a_mcp_notice_done(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_mcp_notice_t *notice = call->data;
    ngx_http_a2a_mcp_state_t  *state = notice->terms.server->state;

    ngx_http_a2a_mcp_notice_free(notice);
    ngx_http_a2a_mcp_notices_run(state);
}


static ngx_int_t
ngx_http_a2a_mcp_notice_start(ngx_http_a2a_mcp_notice_t *notice)
{
    ngx_http_a2a_call_t *call;

    /* a slow server must not keep an old worker alive */

    if (ngx_exiting
        && ngx_current_msec - notice->queued >= NGX_HTTP_A2A_MCP_NOTICE_WAIT)
    {
        return NGX_DECLINED;
    }

    call = ngx_http_a2a_mcp_call(notice->pool, &notice->terms,
                                 &notice->terms.agent->origin);
    if (call == NULL) {
        return NGX_ERROR;
    }

    if (notice->json.len) {
        ngx_str_set(&call->content_type, "application/json");
        call->content = notice->json;

    } else {
        call->method = NGX_HTTP_DELETE;
    }

    call->deadline = NGX_HTTP_A2A_MCP_NOTICE_DEADLINE;
    call->max_reply = 4096;
    call->done = ngx_http_a2a_mcp_notice_done;
    call->data = notice;

    notice->started = 1;

    ngx_http_a2a_call_start(call);

    return NGX_OK;
}


static void
ngx_http_a2a_mcp_notices_run(ngx_http_a2a_mcp_state_t *state)
{
    ngx_uint_t                 n = 0;
    ngx_queue_t               *q;
    ngx_http_a2a_mcp_notice_t *notice;

    q = ngx_queue_head(&state->notices);

    while (q != ngx_queue_sentinel(&state->notices)
           && n < NGX_HTTP_A2A_MCP_NOTICES_AT_ONCE)
    {
        notice = ngx_queue_data(q, ngx_http_a2a_mcp_notice_t, queue);
        q = ngx_queue_next(q);

        if (notice->started || ngx_http_a2a_mcp_notice_start(notice) == NGX_OK)
        {
            n++;

        } else {
            ngx_http_a2a_mcp_notice_free(notice);
        }
    }
}


void
ngx_http_a2a_mcp_notify(ngx_http_a2a_mcp_terms_t *terms, ngx_str_t *json)
{
    ngx_pool_t                *pool;
    ngx_http_a2a_mcp_state_t  *state = terms->server->state;
    ngx_http_a2a_mcp_notice_t *notice;

    if (ngx_terminate || state->nnotices == NGX_HTTP_A2A_MCP_NOTICES_MAX) {
        return;
    }

    pool = ngx_create_pool(512, terms->agent->core->error_log);
    if (pool == NULL) {
        return;
    }

    notice = ngx_pcalloc(pool, sizeof(ngx_http_a2a_mcp_notice_t));

    if (notice) {
        notice->pool = pool;
        notice->terms = *terms;
        notice->queued = ngx_current_msec;
    }

    if (notice == NULL
        || ngx_http_a2a_copy(pool, &notice->terms.session, &terms->session)
               != NGX_OK
        || (json && ngx_http_a2a_copy(pool, &notice->json, json) != NGX_OK))
    {
        ngx_destroy_pool(pool);
        return;
    }

    ngx_queue_insert_tail(&state->notices, &notice->queue);
    state->nnotices++;

    ngx_http_a2a_mcp_notices_run(state);
}
