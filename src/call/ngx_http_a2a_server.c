
/* The servers and upstreams that are generated for calls to URLs. */


#include "call/ngx_http_a2a_transfer.h"
#include "base/ngx_http_a2a_directive.h"


#define NGX_HTTP_A2A_SERVER_TEXT_MAX (64 * 1024)


extern ngx_module_t ngx_http_proxy_module;


/* the timeouts are long because the call has its own timer */

static const char ngx_http_a2a_server_text[] =
    "proxy_http_version 1.1;"
    "proxy_set_header Host $http_host;"
    "proxy_set_header Connection $http_connection;"
    "proxy_socket_keepalive on;"
    "proxy_connect_timeout 5s;"
    "proxy_send_timeout 24d;"
    "proxy_read_timeout 24d;"
    "proxy_ignore_client_abort on;"
    "proxy_buffering off;"
    "proxy_buffer_size 8k;"
    "proxy_buffers 4 8k;"
    "proxy_max_temp_file_size 0;"
    "proxy_redirect off;"
    "proxy_ignore_headers X-Accel-Redirect X-Accel-Buffering X-Accel-Charset"
    " X-Accel-Limit-Rate X-Accel-Expires Expires Cache-Control Vary;"
    "log_subrequest off;";

static const char ngx_http_a2a_tls_text[] =
    "proxy_ssl_verify on;"
    "proxy_ssl_verify_depth 8;"
    "proxy_ssl_server_name on;"
    "proxy_ssl_name $http_host;"
    "proxy_ssl_protocols TLSv1.2 TLSv1.3;"
    "proxy_ssl_trusted_certificate ";


char *
ngx_http_a2a_call_server_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                   void *conf)
{
    ngx_http_a2a_server_t    *server;
    ngx_http_core_srv_conf_t *cscf;

    server = ngx_http_a2a_calls(cf)->generating;
    if (server == NULL) {
        return "is for the module's own use";
    }

    server->ctx = cf->ctx;

    /* or nginx would have the server listen on port 80 */

    cscf = ngx_http_conf_get_module_srv_conf(cf, ngx_http_core_module);
    cscf->listen = 1;

    return NGX_CONF_OK;
}


/* the system's file of trusted certificates */

static ngx_int_t
ngx_http_a2a_default_ca(ngx_conf_t *cf, ngx_str_t *ca)
{
    char           *bundle;
    ngx_file_info_t fi;

    bundle = getenv(X509_get_default_cert_file_env());

    if (bundle == NULL || bundle[0] == '\0') {
        bundle = (char *) X509_get_default_cert_file();
    }

    if (ngx_file_info(bundle, &fi) == NGX_FILE_ERROR) {
        return ngx_http_a2a_conf_error(
            cf,
            "the system's CA bundle \"%s\" is missing: install the "
            "ca-certificates package, or name a file with \"ca\"",
            bundle);
    }

    return ngx_http_a2a_format(cf->pool, ca, "%s", bundle);
}


/* parses the text in the "http" block or, if given, in an upstream's */

static ngx_int_t
ngx_http_a2a_server_parse(ngx_conf_t *cf, ngx_str_t *text,
                          ngx_http_upstream_srv_conf_t *us)
{
    ngx_conf_t          there;
    ngx_http_conf_ctx_t ctx;

    there = *cf;
    there.ctx = cf->cycle->conf_ctx[ngx_http_module.index];
    there.cmd_type = NGX_HTTP_MAIN_CONF;

    if (us) {
        ctx = *(ngx_http_conf_ctx_t *) there.ctx;
        ctx.srv_conf = us->srv_conf;

        there.ctx = &ctx;
        there.cmd_type = NGX_HTTP_UPS_CONF;
    }

    return ngx_http_a2a_conf_generate(&there, text) == NGX_CONF_OK ? NGX_OK
                                                                   : NGX_ERROR;
}


ngx_http_upstream_srv_conf_t *
ngx_http_a2a_server_upstream(ngx_conf_t *cf, ngx_uint_t keepalive)
{
    ngx_str_t                      text;
    ngx_http_upstream_srv_conf_t  *us, **all;
    ngx_http_upstream_main_conf_t *umcf;

    /* nginx wants a server in the block; the balancer never looks at it */

    if (ngx_http_a2a_format(cf->temp_pool, &text,
                            "upstream a2a~%ui { server 127.0.0.1 down; }",
                            ngx_http_a2a_calls(cf)->upstreams++)
            != NGX_OK
        || ngx_http_a2a_server_parse(cf, &text, NULL) != NGX_OK)
    {
        return NULL;
    }

    umcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_upstream_module);
    all = umcf->upstreams.elts;

    us = all[umcf->upstreams.nelts - 1];
    us->peer.init_upstream = ngx_http_a2a_peer_init_upstream;

    /* "keepalive" wraps the balancer that it finds, so it comes second */

    ngx_str_set(&text, "keepalive 64; keepalive_requests 100000;");

    return (!keepalive || ngx_http_a2a_server_parse(cf, &text, us) == NGX_OK)
               ? us
               : NULL;
}


static ngx_int_t
ngx_http_a2a_server_generate(ngx_conf_t *cf, ngx_http_a2a_server_t *server)
{
    void                     **proxy;
    ngx_int_t                  rc;
    ngx_str_t                  ca;
    ngx_http_a2a_buf_t         b;
    ngx_http_module_t         *module = ngx_http_proxy_module.ctx;
    ngx_http_core_loc_conf_t  *clcf;
    ngx_http_location_queue_t *lq;

    server->upstream = ngx_http_a2a_server_upstream(cf, 0);
    if (server->upstream == NULL) {
        return NGX_ERROR;
    }

    ngx_http_a2a_buf_init(&b, cf->temp_pool, 2048,
                          NGX_HTTP_A2A_SERVER_TEXT_MAX);
    ngx_http_a2a_buf_printf(
        &b,
        "server { a2a_call_server; request_pool_size 11k; location / {"
        "proxy_pass http%s://%V; %s",
        server->ca.len ? "s" : "", &server->upstream->host,
        ngx_http_a2a_server_text);

    if (server->ca.len) {
        if (ngx_http_a2a_conf_quote(cf, &server->ca, &ca) != NGX_OK) {
            return NGX_ERROR;
        }

        ngx_http_a2a_buf_printf(&b, "%s%V;", ngx_http_a2a_tls_text, &ca);
    }

    ngx_http_a2a_buf_literal(&b, "} }");

    ngx_http_a2a_calls(cf)->generating = server;
    rc = b.failed ? NGX_ERROR : ngx_http_a2a_server_parse(cf, &b.str, NULL);
    ngx_http_a2a_calls(cf)->generating = NULL;

    if (rc != NGX_OK) {
        return NGX_ERROR;
    }

    clcf = server->ctx->loc_conf[ngx_http_core_module.ctx_index];
    lq = (ngx_http_location_queue_t *) ngx_queue_head(clcf->locations);

    server->location = lq->inclusive;

    /*
     * No proxy setting of "http" may change a call, and some cannot be unset.
     * So nginx is given a dummy to merge into, and the real settings are merged
     * with blank ones in ngx_http_a2a_server_finish().
     */

    proxy = &server->location->loc_conf[ngx_http_proxy_module.ctx_index];

    server->proxy = *proxy;
    *proxy = module->create_loc_conf(cf);

    return *proxy ? NGX_OK : NGX_ERROR;
}


ngx_http_a2a_server_t *
ngx_http_a2a_server(ngx_conf_t *cf, ngx_uint_t tls, ngx_str_t *ca)
{
    ngx_str_t              file = ngx_null_string;
    ngx_uint_t             i;
    ngx_array_t           *all = &ngx_http_a2a_calls(cf)->servers;
    ngx_http_a2a_server_t *server, **slot = all->elts;

    if (tls) {
        file = *ca;

        if (file.len == 0 && ngx_http_a2a_default_ca(cf, &file) != NGX_OK) {
            return NULL;
        }
    }

    for (i = 0; i < all->nelts; i++) {
        if (ngx_http_a2a_equal(&slot[i]->ca, &file)) {
            return slot[i];
        }
    }

    server = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_server_t));
    slot = ngx_array_push(all);

    if (server == NULL || slot == NULL) {
        return NULL;
    }

    *slot = server;
    server->ca = file;

    return ngx_http_a2a_server_generate(cf, server) == NGX_OK ? server : NULL;
}


ngx_int_t
ngx_http_a2a_server_finish(ngx_conf_t *cf, ngx_http_a2a_server_t *server)
{
    void                    **proxy;
    ngx_http_module_t        *module = ngx_http_proxy_module.ctx;
    ngx_http_upstream_conf_t *blank, *merged;

    proxy = &server->location->loc_conf[ngx_http_proxy_module.ctx_index];

    /* the proxy's settings begin with those of its upstream */

    merged = *proxy;

    blank = module->create_loc_conf(cf);
    if (blank == NULL) {
        return NGX_ERROR;
    }

    /* never used, but nginx would create the default directory */

    blank->temp_path = merged->temp_path;

    *proxy = server->proxy;

    server->upstream->peer.init = ngx_http_a2a_peer_choose;

    return module->merge_loc_conf(cf, blank, *proxy) == NGX_CONF_OK ? NGX_OK
                                                                    : NGX_ERROR;
}
