
/* The upstream and the server that are generated for a URL. */


#include "call/ngx_http_a2a_transfer.h"
#include "base/ngx_http_a2a_directive.h"


#define NGX_HTTP_A2A_SITE_TEXT_MAX (64 * 1024)


extern ngx_module_t ngx_http_proxy_module;


/* the timeouts are long because the call has its own timer */

static const char ngx_http_a2a_site_text[] =
    "proxy_http_version 1.1;"
    "proxy_set_header Host $http_host;"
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
    "proxy_ssl_protocols TLSv1.2 TLSv1.3;";


char *
ngx_http_a2a_call_server_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                   void *conf)
{
    ngx_http_a2a_site_t      *site;
    ngx_http_core_srv_conf_t *cscf;

    site = ngx_http_a2a_calls(cf)->generating;
    if (site == NULL) {
        return "is for the module's own use";
    }

    site->server = cf->ctx;

    /* or nginx would have the server listen on port 80 */

    cscf = ngx_http_conf_get_module_srv_conf(cf, ngx_http_core_module);
    cscf->listen = 1;

    return NGX_CONF_OK;
}


/* the file of trusted certificates, quoted */

static ngx_int_t
ngx_http_a2a_site_ca(ngx_conf_t *cf, ngx_str_t *ca, ngx_str_t *quoted)
{
    ngx_str_t       bundle;
    ngx_file_info_t fi;

    if (ca->len) {
        return ngx_http_a2a_conf_quote(cf, ca, quoted);
    }

    bundle.data = (u_char *) getenv(X509_get_default_cert_file_env());

    if (bundle.data == NULL || bundle.data[0] == '\0') {
        bundle.data = (u_char *) X509_get_default_cert_file();
    }

    bundle.len = ngx_strlen(bundle.data);

    if (ngx_file_info(bundle.data, &fi) == NGX_FILE_ERROR) {
        return ngx_http_a2a_mistake(
            cf,
            "the system's CA bundle \"%V\" is missing: install the "
            "ca-certificates package, or name a file with \"ca\"",
            &bundle);
    }

    return ngx_http_a2a_conf_quote(cf, &bundle, quoted);
}


/* parses the text in another context than the directive's, and empties it */

static ngx_int_t
ngx_http_a2a_site_parse(ngx_conf_t *cf, ngx_http_a2a_buf_t *b,
                        ngx_http_conf_ctx_t *ctx, ngx_uint_t type)
{
    ngx_conf_t there;

    there = *cf;
    there.ctx = ctx;
    there.cmd_type = type;

    if (b->failed || ngx_http_a2a_conf_generate(&there, &b->str) != NGX_CONF_OK)
    {
        return NGX_ERROR;
    }

    b->str.len = 0;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_site_upstream(ngx_conf_t *cf, ngx_http_a2a_site_t *site,
                           ngx_http_a2a_buf_t *b, ngx_http_conf_ctx_t *http,
                           ngx_uint_t number)
{
    ngx_http_conf_ctx_t            ctx;
    ngx_http_upstream_srv_conf_t **all;
    ngx_http_upstream_main_conf_t *umcf;

    /* nginx wants a server in the block; the balancer never looks at it */

    ngx_http_a2a_buf_printf(b, "upstream a2a~%ui { server 127.0.0.1 down; }",
                            number);

    if (ngx_http_a2a_site_parse(cf, b, http, NGX_HTTP_MAIN_CONF) != NGX_OK) {
        return NGX_ERROR;
    }

    umcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_upstream_module);
    all = umcf->upstreams.elts;

    site->upstream = all[umcf->upstreams.nelts - 1];
    site->upstream->peer.init_upstream = ngx_http_a2a_peer_init_upstream;

    /* "keepalive" wraps the balancer that it finds, so it comes second */

    ctx = *http;
    ctx.srv_conf = site->upstream->srv_conf;

    ngx_http_a2a_buf_literal(b, "keepalive 64; keepalive_requests 100000;");

    return ngx_http_a2a_site_parse(cf, b, &ctx, NGX_HTTP_UPS_CONF);
}


ngx_http_a2a_site_t *
ngx_http_a2a_site(ngx_conf_t *cf, ngx_uint_t tls, ngx_str_t *ca,
                  const char *connection)
{
    void                     **proxy;
    ngx_int_t                  rc;
    ngx_str_t                  trusted;
    ngx_uint_t                 number;
    ngx_http_a2a_buf_t         b;
    ngx_http_module_t         *module = ngx_http_proxy_module.ctx;
    ngx_http_conf_ctx_t       *http;
    ngx_http_a2a_site_t       *site, **slot;
    ngx_http_a2a_calls_t      *calls;
    ngx_http_core_loc_conf_t  *clcf;
    ngx_http_location_queue_t *lq;

    calls = ngx_http_a2a_calls(cf);
    http = (ngx_http_conf_ctx_t *) cf->cycle->conf_ctx[ngx_http_module.index];
    number = calls->sites.nelts;

    site = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_site_t));
    slot = ngx_array_push(&calls->sites);

    if (site == NULL || slot == NULL) {
        return NULL;
    }

    *slot = site;

    ngx_http_a2a_buf_init(&b, cf->temp_pool, 2048, NGX_HTTP_A2A_SITE_TEXT_MAX);

    if (ngx_http_a2a_site_upstream(cf, site, &b, http, number) != NGX_OK) {
        return NULL;
    }

    ngx_http_a2a_buf_printf(
        &b,
        "server { a2a_call_server; request_pool_size 11k; location / {"
        "proxy_pass http%s://a2a~%ui; proxy_set_header Connection \"%s\";",
        tls ? "s" : "", number, connection);

    ngx_http_a2a_buf_literal(&b, ngx_http_a2a_site_text);

    if (tls) {
        if (ngx_http_a2a_site_ca(cf, ca, &trusted) != NGX_OK) {
            return NULL;
        }

        ngx_http_a2a_buf_literal(&b, ngx_http_a2a_tls_text);
        ngx_http_a2a_buf_printf(&b, "proxy_ssl_trusted_certificate %V;",
                                &trusted);
    }

    ngx_http_a2a_buf_literal(&b, "} }");

    calls->generating = site;
    rc = ngx_http_a2a_site_parse(cf, &b, http, NGX_HTTP_MAIN_CONF);
    calls->generating = NULL;

    if (rc != NGX_OK) {
        return NULL;
    }

    clcf = site->server->loc_conf[ngx_http_core_module.ctx_index];
    lq = (ngx_http_location_queue_t *) ngx_queue_head(clcf->locations);

    site->location = lq->inclusive;

    /*
     * No proxy setting of "http" may change a call, and some cannot be unset.
     * So nginx is given a dummy to merge into, and the real settings are merged
     * with blank ones in ngx_http_a2a_site_finish().
     */

    proxy = &site->location->loc_conf[ngx_http_proxy_module.ctx_index];

    site->proxy = *proxy;
    *proxy = module->create_loc_conf(cf);

    return *proxy ? site : NULL;
}


ngx_int_t
ngx_http_a2a_site_finish(ngx_conf_t *cf, ngx_http_a2a_site_t *site)
{
    void                    **proxy;
    ngx_http_module_t        *module = ngx_http_proxy_module.ctx;
    ngx_http_upstream_conf_t *blank, *merged;

    proxy = &site->location->loc_conf[ngx_http_proxy_module.ctx_index];

    /* the proxy's settings begin with those of its upstream */

    merged = *proxy;

    blank = module->create_loc_conf(cf);
    if (blank == NULL) {
        return NGX_ERROR;
    }

    /* never used, but nginx would create the default directory */

    blank->temp_path = merged->temp_path;

    *proxy = site->proxy;

    return module->merge_loc_conf(cf, blank, *proxy) == NGX_CONF_OK ? NGX_OK
                                                                    : NGX_ERROR;
}
