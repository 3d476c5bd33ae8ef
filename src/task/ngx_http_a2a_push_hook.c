
/* "a2a_push", and what a caller may register under it. */


#include "task/ngx_http_a2a_push_hook.h"
#include "base/ngx_http_a2a_directive.h"
#include "base/ngx_http_a2a_json.h"


#define NGX_HTTP_A2A_HOOK_FIELD_MAX 4096
#define NGX_HTTP_A2A_PUSH_BACKOFF   1000


static ngx_int_t
ngx_http_a2a_push_allow(ngx_conf_t *cf, ngx_str_t *arg, ngx_array_t *allow)
{
    ngx_int_t    rc;
    ngx_str_t   *word;
    ngx_uint_t   i;
    ngx_cidr_t  *cidr;
    ngx_array_t *words = NULL;

    if (ngx_http_a2a_conf_list(cf, arg, &words) != NGX_OK) {
        return NGX_ERROR;
    }

    word = words->elts;

    for (i = 0; i < words->nelts; i++) {
        cidr = ngx_array_push(allow);
        if (cidr == NULL) {
            return NGX_ERROR;
        }

        rc = ngx_ptocidr(&word[i], cidr);

        if (rc == NGX_ERROR) {
            ngx_conf_log_error(
                NGX_LOG_EMERG, cf, 0,
                "invalid \"allow=%V\": give an address or a network, "
                "such as 10.0.0.0/8",
                &word[i]);
            return NGX_ERROR;
        }

        if (rc == NGX_DONE) {
            ngx_conf_log_error(NGX_LOG_WARN, cf, 0,
                               "low address bits of %V are meaningless",
                               &word[i]);
        }
    }

    return NGX_OK;
}


char *
ngx_http_a2a_push_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t            *args, value, ca = ngx_null_string;
    ngx_uint_t            i;
    ngx_msec_t            backoff = NGX_HTTP_A2A_PUSH_BACKOFF;
    ngx_array_t          *allow;
    ngx_http_a2a_push_t **slot;

    slot = (ngx_http_a2a_push_t **) ((char *) conf + cmd->offset);
    args = cf->args->elts;

    if (*slot != NGX_CONF_UNSET_PTR) {
        return "is duplicate";
    }

    *slot = NULL;

    if (!ngx_http_a2a_is(&args[1], "on") && !ngx_http_a2a_is(&args[1], "off")) {
        return "must start with \"on\" or \"off\"";
    }

    allow = ngx_array_create(cf->pool, 2, sizeof(ngx_cidr_t));
    if (allow == NULL) {
        return NGX_CONF_ERROR;
    }

    for (i = 2; i < cf->args->nelts; i++) {

        if (ngx_http_a2a_conf_option(&args[i], "allow", &value)) {
            if (ngx_http_a2a_push_allow(cf, &value, allow) != NGX_OK) {
                return NGX_CONF_ERROR;
            }

        } else if (ngx_http_a2a_conf_option(&args[i], "backoff", &value)) {
            if (ngx_http_a2a_conf_time(cf, &value, &backoff) != NGX_OK) {
                return NGX_CONF_ERROR;
            }

        } else if (!ngx_http_a2a_conf_option(&args[i], "ca", &ca)) {
            ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                               "invalid parameter \"%V\": \"a2a_push\" takes "
                               "\"allow=\", \"backoff=\" and \"ca=\"",
                               &args[i]);
            return NGX_CONF_ERROR;
        }
    }

    if (ngx_http_a2a_is(&args[1], "off")) {
        return NGX_CONF_OK;
    }

    *slot = ngx_palloc(cf->pool, sizeof(ngx_http_a2a_push_t));
    if (*slot == NULL) {
        return NGX_CONF_ERROR;
    }

    (*slot)->backoff = backoff;
    (*slot)->guard = ngx_http_a2a_guard(cf, allow, &ca);

    return (*slot)->guard ? NGX_CONF_OK : NGX_CONF_ERROR;
}


/* what goes into a header must go unchanged; "lowest" is its least byte */

static ngx_int_t
ngx_http_a2a_push_field(const char *name, ngx_str_t *value, u_char lowest,
                        ngx_http_a2a_error_t *err)
{
    size_t i;

    if (value->len > NGX_HTTP_A2A_HOOK_FIELD_MAX) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                  "The webhook's %s is longer than %d bytes",
                                  name, NGX_HTTP_A2A_HOOK_FIELD_MAX);
    }

    for (i = 0; i < value->len; i++) {
        if (value->data[i] < lowest || value->data[i] > '~') {
            return ngx_http_a2a_error(
                err, NGX_HTTP_A2A_ERR_PARAMS,
                "The webhook's %s has a character that an HTTP header "
                "cannot hold",
                name);
        }
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_push_authorization(ngx_pool_t *pool, ngx_http_a2a_hook_t *hook,
                                ngx_str_t *value, ngx_http_a2a_error_t *err)
{
    ngx_str_t scheme;

    if (ngx_http_a2a_hook_scheme(pool, hook, &scheme) != NGX_OK) {
        return ngx_http_a2a_no_memory(err);
    }

    if (scheme.len == 0) {
        ngx_str_set(&scheme, "Bearer");
    }

    if (ngx_http_a2a_push_field("authentication scheme", &scheme, '!', err)
            != NGX_OK
        || ngx_http_a2a_push_field("credentials", &hook->credentials, ' ', err)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    ngx_str_null(value);

    if (hook->credentials.len) {
        value->len = scheme.len + 1 + hook->credentials.len;

        value->data = ngx_pnalloc(pool, value->len);
        if (value->data == NULL) {
            return ngx_http_a2a_no_memory(err);
        }

        ngx_sprintf(value->data, "%V %V", &scheme, &hook->credentials);
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_push_receiver(ngx_http_a2a_agent_t *agent, ngx_pool_t *pool,
                           ngx_http_a2a_hook_t     *hook,
                           ngx_http_a2a_receiver_t *receiver,
                           ngx_http_a2a_error_t    *err)
{
    ngx_int_t          rc;
    ngx_str_t          text;
    const char        *wrong;
    ngx_http_a2a_url_t url;

    text = hook->url;
    ngx_http_a2a_trim(&text);

    if (text.len > NGX_HTTP_A2A_HOOK_FIELD_MAX) {
        return ngx_http_a2a_push_field("url", &text, '!', err);
    }

    wrong = ngx_http_a2a_url_parse(pool, &text, &url);

    if (wrong == ngx_http_a2a_url_no_memory) {
        return ngx_http_a2a_no_memory(err);
    }

    if (wrong == NULL && url.userinfo.data) {
        wrong = "must not hold credentials: use \"authentication\"";
    }

    if (wrong) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                  "The webhook's url %s", wrong);
    }

    if (ngx_http_a2a_push_field("token", &hook->token, ' ', err) != NGX_OK
        || ngx_http_a2a_push_authorization(pool, hook, &receiver->authorization,
                                           err)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    rc = ngx_http_a2a_guard_target(agent->push->guard, pool, &url, agent->core,
                                   &receiver->target);

    if (rc == NGX_DECLINED) {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_PARAMS,
            "The webhook's url has an address that is not public, "
            "and no \"allow=\" of a2a_push covers it");
    }

    return rc == NGX_OK ? NGX_OK : ngx_http_a2a_no_memory(err);
}


ngx_int_t
ngx_http_a2a_push_check(ngx_http_a2a_agent_t *agent, ngx_http_a2a_hook_t *hook,
                        ngx_http_a2a_error_t *err)
{
    ngx_int_t               rc;
    ngx_pool_t             *pool;
    ngx_http_a2a_receiver_t receiver;

    if (agent->push == NULL) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_NO_PUSH,
                                  "Push notifications are not supported");
    }

    pool = ngx_create_pool(2048, agent->core->error_log);
    if (pool == NULL) {
        return ngx_http_a2a_no_memory(err);
    }

    rc = ngx_http_a2a_push_receiver(agent, pool, hook, &receiver, err);

    ngx_destroy_pool(pool);

    return rc;
}
