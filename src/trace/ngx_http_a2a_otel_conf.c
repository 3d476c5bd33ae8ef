
/* The directive "a2a_otel". */


#include "base/ngx_http_a2a_directive.h"
#include "base/ngx_http_a2a_host.h"
#include "trace/ngx_http_a2a_otel.h"


#define NGX_HTTP_A2A_OTLP_PATH "/v1/traces"


static ngx_int_t
ngx_http_a2a_otel_ratio(ngx_conf_t *cf, ngx_str_t *value, ngx_uint_t *sample)
{
    ngx_int_t  n;
    ngx_uint_t percent;

    percent = value->len && value->data[value->len - 1] == '%';
    n = ngx_atofp(value->data, value->len - percent, percent ? 7 : 9);

    if (n == NGX_ERROR || n > NGX_HTTP_A2A_SAMPLE_ALL
        || (value->len - percent == 1 && value->data[0] == '.'))
    {
        return ngx_http_a2a_conf_error(
            cf, "invalid \"sample=%V\": give a ratio from 0 to 1, such as 0.25",
            value);
    }

    *sample = n;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_otel_option(ngx_conf_t *cf, ngx_http_a2a_otel_t *otel,
                         ngx_str_t *arg)
{
    ngx_int_t rc;
    ngx_str_t name, value;

    rc = ngx_http_a2a_target_option(cf, otel->target, arg);

    if (rc != NGX_DECLINED) {
        return rc;
    }

    if (ngx_http_a2a_conf_option(arg, "key", &value)) {
        return ngx_http_a2a_conf_secret(cf, &value, &otel->key);
    }

    if (ngx_http_a2a_conf_option(arg, "sample", &value)) {
        return ngx_http_a2a_otel_ratio(cf, &value, &otel->sample);
    }

    if (ngx_http_a2a_conf_option(arg, "service", &otel->service)) {
        /* nginx takes quotes away only around a whole argument */
        if (otel->service.len == 0 || otel->service.data[0] == '"'
            || otel->service.data[0] == '\'')
        {
            return ngx_http_a2a_conf_error(
                cf, "\"service=\" needs a name; quote one that has spaces as "
                    "\"service=my agent\"");
        }

        return NGX_OK;
    }

    if (ngx_http_a2a_is(arg, "parent=ignore")
        || ngx_http_a2a_is(arg, "parent=follow"))
    {
        otel->ignores_parent = ngx_http_a2a_is(arg, "parent=ignore");
        return NGX_OK;
    }

    /* the rest is not shown, as it may be a key */

    return ngx_http_a2a_conf_error(
        cf,
        "invalid parameter \"%*s...\": \"a2a_otel\" takes \"service=\", "
        "\"sample=\", "
        "\"parent=follow|ignore\", \"key=\", \"timeout=\" and \"ca=\"",
        ngx_http_a2a_cut(arg, '=', &name, &value) && value.len
            ? name.len + 1
            : ngx_min(arg->len, 3),
        arg->data);
}


/* collectors are named both with the signal's path and without */

static ngx_int_t
ngx_http_a2a_otel_uri(ngx_conf_t *cf, ngx_http_a2a_otel_t *otel)
{
    ngx_str_t path, query;

    static const size_t len = sizeof(NGX_HTTP_A2A_OTLP_PATH) - 1;

    (void) ngx_http_a2a_cut(&otel->target->path, '?', &path, &query);

    while (path.len && path.data[path.len - 1] == '/') {
        path.len--;
    }

    if (path.len >= len
        && ngx_memcmp(path.data + path.len - len, NGX_HTTP_A2A_OTLP_PATH, len)
               == 0)
    {
        path.len -= len;
    }

    return ngx_http_a2a_format(cf->pool, &otel->uri,
                               "%V" NGX_HTTP_A2A_OTLP_PATH "%s%V", &path,
                               query.len ? "?" : "", &query);
}


char *
ngx_http_a2a_otel_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t           *args = cf->args->elts;
    ngx_uint_t           i;
    ngx_http_a2a_otel_t *otel, **slot = ngx_http_a2a_field(conf, cmd);

    if (*slot != NGX_CONF_UNSET_PTR) {
        return "is duplicate";
    }

    *slot = NULL;

    if (ngx_http_a2a_is_word(&args[1], "off")) {
        return cf->args->nelts == 2 ? NGX_CONF_OK
                                    : "takes nothing after \"off\"";
    }

    otel = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_otel_t));
    if (otel == NULL) {
        return NGX_CONF_ERROR;
    }

    otel->tracer = ngx_http_a2a_call_tracer;
    otel->sample = NGX_HTTP_A2A_SAMPLE_ALL;
    ngx_str_set(&otel->service, "nginx-a2a");

    otel->target = ngx_http_a2a_target(cf, &args[1]);
    if (otel->target == NULL) {
        return NGX_CONF_ERROR;
    }

    for (i = 2; i < cf->args->nelts; i++) {
        if (ngx_http_a2a_otel_option(cf, otel, &args[i]) != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    if (ngx_http_a2a_otel_uri(cf, otel) != NGX_OK
        || ngx_http_a2a_target_finish(cf, otel->target, otel->key.len != 0)
               != NGX_OK
        || ngx_http_a2a_host_block(cf, "otel", &otel->target->text,
                                   sizeof(ngx_http_a2a_otel_stats_t),
                                   &otel->stats)
               != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    *slot = otel;

    return NGX_CONF_OK;
}
