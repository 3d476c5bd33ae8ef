
/*
 * Reads a2a_identity.  Some of nginx's variables only repeat what the client
 * claims, and an identity that is made of one counts only once nginx has
 * checked the claim.
 */


#include "base/ngx_http_a2a_directive.h"
#include "http/ngx_http_a2a_access.h"


static ngx_http_handler_pt ngx_http_a2a_auth_basic;


/* marks a pool: unlike a context, that outlasts an internal redirect */

static void
ngx_http_a2a_password_passed(void *data)
{
    /* void */
}


static ngx_int_t
ngx_http_a2a_watch_auth_basic(ngx_http_request_t *r)
{
    ngx_int_t           rc;
    ngx_pool_cleanup_t *cln;

    rc = ngx_http_a2a_auth_basic(r);
    if (rc != NGX_OK) {
        return rc;
    }

    cln = ngx_pool_cleanup_add(r->pool, 0);
    if (cln == NULL) {
        return NGX_ERROR;
    }

    cln->handler = ngx_http_a2a_password_passed;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_watch_passwords(ngx_conf_t *cf)
{
    ngx_uint_t                 i;
    ngx_array_t               *all;
    ngx_module_t              *module;
    ngx_http_handler_pt       *h;
    ngx_http_core_main_conf_t *cmcf;

    module = ngx_http_a2a_conf_module(cf, "ngx_http_auth_basic_module");
    if (module == NULL) {
        return NGX_OK;
    }

    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
    all = &cmcf->phases[NGX_HTTP_ACCESS_PHASE].handlers;

    /* the handler is private, so the module is asked to add it once more */

    if (((ngx_http_module_t *) module->ctx)->postconfiguration(cf) != NGX_OK) {
        return NGX_ERROR;
    }

    h = all->elts;
    ngx_http_a2a_auth_basic = h[--all->nelts];

    for (i = 0; i < all->nelts; i++) {
        if (h[i] == ngx_http_a2a_auth_basic) {
            h[i] = ngx_http_a2a_watch_auth_basic;
        }
    }

    return NGX_OK;
}


static ngx_uint_t
ngx_http_a2a_has_password(ngx_http_request_t *r)
{
    ngx_pool_cleanup_t *cln;

    for (cln = r->pool->cleanup; cln; cln = cln->next) {
        if (cln->handler == ngx_http_a2a_password_passed) {
            return 1;
        }
    }

    return 0;
}


static ngx_uint_t
ngx_http_a2a_has_certificate(ngx_http_request_t *r)
{
    ngx_str_t verdict;

    return r->connection->ssl
           && ngx_ssl_get_client_verify(r->connection, r->pool, &verdict)
                  == NGX_OK
           && ngx_http_a2a_is(&verdict, "SUCCESS");
}


/* fixed text, as in "user-$name", names nobody while a variable is empty */

static ngx_uint_t
ngx_http_a2a_is_partial(ngx_http_request_t *r, ngx_http_complex_value_t *cv,
                        ngx_str_t *name)
{
    size_t                     len;
    ngx_uint_t                *index, empty;
    ngx_http_variable_value_t *v;

    len = 0;
    empty = 0;

    for (index = cv->flushes; index && *index != (ngx_uint_t) -1; index++) {
        v = &r->variables[*index];

        if (v->not_found || v->len == 0) {
            empty = 1;

        } else {
            len += v->len;
        }
    }

    return empty && len < name->len;
}


ngx_int_t
ngx_http_a2a_identity_read(ngx_http_request_t      *r,
                           ngx_http_a2a_identity_t *identity, ngx_str_t *name,
                           ngx_str_t *scope)
{
    ngx_uint_t                 copied;
    const char                *claim;
    ngx_http_variable_value_t *user, *subject;

    user = &r->variables[identity->remote_user];
    subject = &r->variables[identity->subject];

    /* by "set", say; a subrequest shares the variables but not the headers */

    copied = user->valid && r->headers_in.user.len;

    /* one that is valid again afterwards was read, perhaps through a map */

    user->valid = 0;
    subject->valid = 0;

    if (ngx_http_complex_value(r, &identity->name, name) != NGX_OK
        || ngx_http_complex_value(r, &identity->scope, scope) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (ngx_http_a2a_is_partial(r, &identity->name, name)) {
        return NGX_DECLINED;
    }

    ngx_http_a2a_trim(name);
    ngx_http_a2a_trim(scope);

    if (name->len == 0) {
        return NGX_DECLINED;
    }

    if ((copied || user->valid) && !ngx_http_a2a_has_password(r)) {
        claim = "$remote_user, and \"auth_basic\" has not checked its password";

    } else if (subject->valid && subject->len
               && !ngx_http_a2a_has_certificate(r)) {
        claim = "$ssl_client_s_dn, and no trusted authority has signed it";

    } else {
        return NGX_OK;
    }

    ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
                  "a2a takes the caller for nobody: the identity rests on %s",
                  claim);

    return NGX_DECLINED;
}
