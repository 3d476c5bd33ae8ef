
/*
 * Reads a2a_identity.  Some of nginx's variables only repeat what the client
 * claims, and an identity that is made of one counts only once nginx has
 * checked the claim.
 */


#include "base/ngx_http_a2a_directive.h"
#include "auth/ngx_http_a2a_access.h"


/* the settings of auth_request, which nginx keeps private */
typedef struct {
    ngx_str_t    uri;
    ngx_array_t *vars; /* each begins with the index that it sets */
} ngx_http_a2a_auth_request_conf_t;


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
    cln->data = r;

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

    module = ngx_http_a2a_module_named(cf->cycle, "ngx_http_auth_basic_module");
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


/*
 * Whether a name has been read from a certificate that no trusted authority
 * signed.  Such names are forgotten, so that another reading shows.
 */

static ngx_uint_t
ngx_http_a2a_read_untrusted(ngx_http_request_t *r)
{
    ngx_str_t                  verdict;
    ngx_uint_t                 i, found;
    ngx_http_variable_t       *v;
    ngx_http_core_main_conf_t *cmcf;

    if (r->connection->ssl == NULL
        || (ngx_ssl_get_client_verify(r->connection, r->pool, &verdict)
                == NGX_OK
            && !ngx_http_a2a_starts(&verdict, "FAILED")))
    {
        return 0;
    }

    cmcf = ngx_http_get_module_main_conf(r, ngx_http_core_module);
    v = cmcf->variables.elts;
    found = 0;

    for (i = 0; i < cmcf->variables.nelts; i++) {
        if (ngx_http_a2a_starts(&v[i].name, "ssl_client_s_dn")
            || ngx_http_a2a_starts(&v[i].name, "ssl_client_i_dn")
            || ngx_http_a2a_is(&v[i].name, "ssl_client_serial"))
        {
            found |= r->variables[i].valid;
            r->variables[i].valid = 0;
        }
    }

    return found;
}


/* whether "set", a map or a capture gives this variable its value */

static ngx_uint_t
ngx_http_a2a_is_derived(ngx_http_request_t *r, ngx_module_t *auth_request,
                        ngx_uint_t index)
{
    u_char                           *item;
    ngx_uint_t                        i;
    ngx_http_variable_t              *v;
    ngx_http_core_main_conf_t        *cmcf;
    ngx_http_a2a_auth_request_conf_t *arcf;

    cmcf = ngx_http_get_module_main_conf(r, ngx_http_core_module);
    v = cmcf->variables.elts;

    arcf = auth_request ? r->loc_conf[auth_request->ctx_index] : NULL;

    for (i = 0; arcf && arcf->vars && i < arcf->vars->nelts; i++) {
        item = (u_char *) arcf->vars->elts + i * arcf->vars->size;

        if (*(ngx_uint_t *) item == index) {
            return 0;
        }
    }

    return (v[index].flags & NGX_HTTP_VAR_CHANGEABLE) != 0;
}


/* whether the identity may use a copy of something that was read earlier */

static ngx_uint_t
ngx_http_a2a_may_use_copy(ngx_http_request_t      *r,
                          ngx_http_a2a_identity_t *identity)
{
    ngx_uint_t                 i, *index, used;
    ngx_module_t              *module;
    ngx_http_core_main_conf_t *cmcf;

    ngx_uint_t *parts[] = { identity->name.flushes, identity->scope.flushes };

    module = ngx_http_a2a_module_named((ngx_cycle_t *) ngx_cycle,
                                       "ngx_http_auth_request_module");
    used = 0;

    for (i = 0; i < 2; i++) {
        for (index = parts[i]; index && *index != (ngx_uint_t) -1; index++) {
            used |= ngx_http_a2a_is_derived(r, module, *index);
        }
    }

    cmcf = ngx_http_get_module_main_conf(r, ngx_http_core_module);

    for (i = 0; used && i < cmcf->variables.nelts; i++) {
        if (r->variables[i].valid && !r->variables[i].no_cacheable
            && ngx_http_a2a_is_derived(r, module, i))
        {
            return 1;
        }
    }

    return 0;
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
    ngx_uint_t                 user_copied, subject_copied;
    const char                *claim;
    ngx_http_variable_value_t *user;

    user = &r->variables[identity->remote_user];

    /* a subrequest shares the variables but not the headers */

    user_copied = user->valid && r->headers_in.user.len
                  && ngx_http_a2a_may_use_copy(r, identity);

    subject_copied = ngx_http_a2a_read_untrusted(r)
                     && ngx_http_a2a_may_use_copy(r, identity);

    /* one that is valid again afterwards was read, perhaps through a map */

    user->valid = 0;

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

    if ((user_copied || user->valid)
        && !ngx_http_a2a_cleanup_data(r->pool, ngx_http_a2a_password_passed))
    {
        claim = "$remote_user, and \"auth_basic\" has not checked its password";

    } else if (subject_copied || ngx_http_a2a_read_untrusted(r)) {
        claim = "a certificate that no trusted authority has signed";

    } else {
        return NGX_OK;
    }

    ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
                  "a2a takes the caller for nobody: the identity rests on %s",
                  claim);

    return NGX_DECLINED;
}
