
/* Requests to a remote agent. */


#include "wire/ngx_http_a2a_dialect.h"


/* some servers give no history unless they are asked for a length */
#define NGX_HTTP_A2A_HISTORY_ASKED 1000


static void
ngx_http_a2a_write_send(ngx_http_a2a_buf_t *b, ngx_http_a2a_outgoing_t *out)
{
    ngx_http_a2a_head_t           head;
    const ngx_http_a2a_dialect_t *d = ngx_http_a2a_dialect(out);

    ngx_memzero(&head, sizeof(ngx_http_a2a_head_t));

    head.id = out->task_id;
    head.context_id = out->context_id;

    ngx_http_a2a_write_message(b, "message", d, &head, out->message);

    if (out->operation == NGX_HTTP_A2A_SEND || out->output_modes.len) {
        ngx_http_a2a_json_object(b, "configuration");
        ngx_http_a2a_json_raw(b, "acceptedOutputModes", &out->output_modes);

        if (out->operation == NGX_HTTP_A2A_SEND) {
            ngx_http_a2a_json_bool(b, d->v1 ? "returnImmediately" : "blocking",
                                   d->v1);
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_raw(b, "metadata", &out->metadata);
}


static void
ngx_http_a2a_write_call(ngx_http_a2a_buf_t *b, ngx_http_a2a_outgoing_t *out)
{
    ngx_uint_t v1 = ngx_http_a2a_dialect(out)->v1;

    ngx_http_a2a_buf_literal(b, "\"jsonrpc\":\"2.0\",\"id\":1");
    ngx_http_a2a_json_string(b, "method",
                             &ngx_http_a2a_methods[out->operation][v1]);
    ngx_http_a2a_json_object(b, "params");

    if (v1) {
        ngx_http_a2a_json_optional(b, "tenant", &out->tenant);
    }

    if (out->operation <= NGX_HTTP_A2A_STREAM) {
        ngx_http_a2a_write_send(b, out);

    } else {
        ngx_http_a2a_json_string(b, "id", &out->task_id);
    }

    if (out->operation == NGX_HTTP_A2A_GET) {
        ngx_http_a2a_json_int(b, "historyLength", NGX_HTTP_A2A_HISTORY_ASKED);
    }

    ngx_http_a2a_json_object_end(b);
}


static void
ngx_http_a2a_write_segment(ngx_http_a2a_buf_t *b, ngx_str_t *text)
{
    ngx_http_a2a_buf_literal(b, "/");
    ngx_http_a2a_buf_escape(b, text->data, text->len);
}


static ngx_int_t
ngx_http_a2a_write_route(ngx_pool_t *pool, ngx_http_a2a_outgoing_t *out,
                         ngx_http_a2a_written_t *written)
{
    ngx_http_a2a_buf_t b;

    static ngx_str_t endings[] = {
        [NGX_HTTP_A2A_SEND] = ngx_string("/message:send"),
        [NGX_HTTP_A2A_STREAM] = ngx_string("/message:stream"),
        [NGX_HTTP_A2A_GET] = ngx_string(""),
        [NGX_HTTP_A2A_CANCEL] = ngx_string(":cancel"),
    };

    ngx_http_a2a_buf_init(&b, pool, 32, NGX_MAX_INT32_VALUE);

    if (!ngx_http_a2a_dialect(out)->v1) {
        ngx_http_a2a_buf_literal(&b, "/v1");

    } else if (out->tenant.len) {
        ngx_http_a2a_write_segment(&b, &out->tenant);
    }

    if (out->operation > NGX_HTTP_A2A_STREAM) {
        ngx_http_a2a_buf_literal(&b, "/tasks");
        ngx_http_a2a_write_segment(&b, &out->task_id);
    }

    ngx_http_a2a_buf_str(&b, &endings[out->operation]);

    written->path = b.str;

    return b.failed ? NGX_ERROR : NGX_OK;
}


ngx_int_t
ngx_http_a2a_wire_outgoing(ngx_pool_t *pool, ngx_http_a2a_outgoing_t *out,
                           ngx_http_a2a_written_t *written)
{
    ngx_http_a2a_buf_t            b;
    const ngx_http_a2a_dialect_t *d = ngx_http_a2a_dialect(out);

    ngx_memzero(written, sizeof(ngx_http_a2a_written_t));

    written->method = NGX_HTTP_POST;
    written->version.data = (u_char *) (d->v1 ? "1.0" : "0.3");
    written->version.len = sizeof("1.0") - 1;
    written->extensions_header = d->v1 ? "A2A-Extensions" : "X-A2A-Extensions";

    if (!d->rpc && ngx_http_a2a_write_route(pool, out, written) != NGX_OK) {
        return NGX_ERROR;
    }

    if (!d->rpc && out->operation == NGX_HTTP_A2A_GET) {
        written->method = NGX_HTTP_GET;

        ngx_str_set(&written->args,
                    "historyLength=" ngx_value(NGX_HTTP_A2A_HISTORY_ASKED));
        return NGX_OK;
    }

    /* a2a_task_max_size has bounded the message */

    ngx_http_a2a_buf_init(&b, pool, 512, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_json_object(&b, NULL);

    if (d->rpc) {
        ngx_http_a2a_write_call(&b, out);

    } else if (out->operation <= NGX_HTTP_A2A_STREAM) {
        ngx_http_a2a_write_send(&b, out);
    }

    ngx_http_a2a_json_object_end(&b);

    written->content = b.str;

    return b.failed ? NGX_ERROR : NGX_OK;
}
