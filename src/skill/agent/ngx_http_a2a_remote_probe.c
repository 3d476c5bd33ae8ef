
/*
 * Finds out which of a card's two URIs the agent is at, by asking each for a
 * task that does not exist.  A send cannot find out, as none is ever repeated.
 */


#include "skill/agent/ngx_http_a2a_remote_state.h"
#include "wire/ngx_http_a2a_outbound.h"


#define NGX_HTTP_A2A_PROBE_DEADLINE 2000


static void
ngx_http_a2a_remote_probed(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_item_t       item;
    ngx_http_a2a_error_t      err;
    ngx_http_a2a_remote_t    *remote = call->data;
    ngx_http_a2a_interface_t *interface = &remote->card->interface;

    ngx_uint_t first = ngx_http_a2a_equal(&call->uri, &interface->uri);

    if (call->result != NGX_HTTP_A2A_CALL_OK) {
        /* the next fetch asks again */

    } else if (ngx_http_a2a_wire_incoming(call->pool, interface->dialect,
                                          call->status, &call->reply.str, &item,
                                          &err)
               == NGX_DECLINED)
    {
        interface->uri = first ? interface->uri : remote->card->spare;
        remote->card->spare.len = 0;

    } else if (first
               && (call->status == NGX_HTTP_NOT_FOUND
                   || call->status == NGX_HTTP_NOT_ALLOWED))
    {
        ngx_http_a2a_remote_probe(remote, &remote->card->spare);
        return;
    }

    ngx_http_a2a_remote_end(remote, 1);
}


void
ngx_http_a2a_remote_probe(ngx_http_a2a_remote_t *remote, ngx_str_t *uri)
{
    ngx_http_a2a_call_t      *call;
    ngx_http_a2a_written_t    w;
    ngx_http_a2a_interface_t *interface = &remote->card->interface;

    ngx_http_a2a_outgoing_t get = {
        .dialect = interface->dialect,
        .operation = NGX_HTTP_A2A_GET,
        .tenant = interface->tenant,
        .task_id = ngx_string("00000000-0000-4000-8000-000000000000"),
    };

    call = ngx_http_a2a_wire_outgoing(remote->fetch, &get, &w) == NGX_OK
               ? ngx_http_a2a_remote_call(remote, &w.version)
               : NULL;

    if (call == NULL) {
        ngx_http_a2a_remote_end(remote, 1);
        return;
    }

    if (w.content.len) {
        ngx_str_set(&call->content_type, "application/json");
    }

    call->method = w.method;
    call->uri = *uri;
    call->path = w.path;
    call->args = w.args;
    call->content = w.content;
    call->location = interface->location;
    call->deadline = NGX_HTTP_A2A_PROBE_DEADLINE;
    call->done = ngx_http_a2a_remote_probed;

    ngx_http_a2a_call_start(call);
}
