
/* Reads a log's last turn, for whoever runs it without having been sent it. */

#include "task/ngx_http_a2a_sink.h"


ngx_int_t
ngx_http_a2a_last_turn(ngx_pool_t *pool, ngx_http_a2a_head_t *head,
                       ngx_str_t *log, ngx_http_a2a_last_turn_t *last)
{
    ngx_str_t                rest;
    ngx_uint_t               i, turn;
    ngx_http_a2a_event_t     ev;
    ngx_http_a2a_artifact_t *a;

    ngx_memzero(last, sizeof(ngx_http_a2a_last_turn_t));

    if (ngx_http_a2a_snapshot(pool, head, log, 0, &last->task) != NGX_OK) {
        return NGX_ERROR;
    }

    turn = last->task.turn;

    if (turn > 1
        && ngx_http_a2a_snapshot(pool, head, log, turn - 1, &last->before)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    rest.data = log->data + last->before.head.size;
    rest.len = log->len - last->before.head.size;

    if (ngx_http_a2a_event_decode(pool, &rest, &last->input) != NGX_OK) {
        return NGX_ERROR;
    }

    last->sent_by = last->input.sender;

    while (rest.len) {
        if (ngx_http_a2a_event_decode(pool, &rest, &ev) != NGX_OK) {
            return NGX_ERROR;
        }

        last->sent_by = ev.sender.len ? ev.sender : last->sent_by;
        last->checkpoint = ev.checkpoint.len ? ev.checkpoint : last->checkpoint;
        last->has_output = ev.type == NGX_HTTP_A2A_EVENT_ARTIFACT
                           || (last->has_output && ev.checkpoint.len == 0);
    }

    a = last->task.artifacts.elts;

    for (i = 0; i < last->before.artifacts.nelts; i++) {
        last->changed_earlier |= (a[i].sequence > turn);
    }

    return NGX_OK;
}
