
/* The $a2a_ variables, of a client's request or of a skill's call. */

#include "conf/ngx_http_a2a_conf.h"
#include "http/ngx_http_a2a_http.h"


#define ngx_http_a2a_variable(name)                                            \
    {                                                                          \
        ngx_string("a2a_" #name), NULL, ngx_http_a2a_variable_get,             \
            offsetof(ngx_http_a2a_vars_t, name), NGX_HTTP_VAR_NOCACHEABLE, 0   \
    }


static ngx_int_t ngx_http_a2a_variable_get(ngx_http_request_t        *r,
                                           ngx_http_variable_value_t *v,
                                           uintptr_t                  data);


static ngx_http_variable_t ngx_http_a2a_variables[] = {
    ngx_http_a2a_variable(method),     ngx_http_a2a_variable(task_id),
    ngx_http_a2a_variable(context_id), ngx_http_a2a_variable(skill),
    ngx_http_a2a_variable(caller),     ngx_http_a2a_variable(state),
    ngx_http_a2a_variable(provider),   ngx_http_a2a_variable(model),
    ngx_http_a2a_variable(cost),       ngx_http_null_variable,
};


ngx_int_t
ngx_http_a2a_add_variables(ngx_conf_t *cf)
{
    ngx_http_variable_t *var, *v;

    for (v = ngx_http_a2a_variables; v->name.len; v++) {
        var = ngx_http_add_variable(cf, &v->name, v->flags);
        if (var == NULL) {
            return NGX_ERROR;
        }

        var->get_handler = v->get_handler;
        var->data = v->data;
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_variable_get(ngx_http_request_t *r, ngx_http_variable_value_t *v,
                          uintptr_t data)
{
    ngx_str_t           *value;
    ngx_http_a2a_ctx_t  *ctx;
    ngx_http_a2a_vars_t *vars, early;

    if (!ngx_http_a2a_call_owns(r, &vars)) {
        ctx = ngx_http_get_module_ctx(r, ngx_http_a2a_module);
        vars = ctx ? &ctx->vars : NULL;

        /* limit_req and limit_conn ask before the agent has the request */

        if (ctx == NULL && data == offsetof(ngx_http_a2a_vars_t, caller)) {
            vars = &early;

            if (ngx_http_a2a_early_name(r->main, ngx_http_a2a_agent_of(r->main),
                                        &early.caller)
                != NGX_OK)
            {
                return NGX_ERROR;
            }
        }
    }

    value = vars ? (ngx_str_t *) ((u_char *) vars + data) : NULL;

    if (value == NULL || value->len == 0) {
        v->not_found = 1;
        return NGX_OK;
    }

    /* callers choose some of these, and they end up in headers */

    v->data = ngx_pnalloc(r->pool, value->len);
    if (v->data == NULL) {
        return NGX_ERROR;
    }

    v->len = ngx_http_a2a_clean(v->data, value->len, value);
    v->valid = 1;
    v->no_cacheable = 1;
    v->not_found = 0;

    return NGX_OK;
}
