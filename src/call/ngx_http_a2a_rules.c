
/*
 * nginx skips a location's limits and access rules for subrequests.  That would
 * let anyone past them through an agent that admits everyone, so the calls of
 * such an agent are checked as its client's request would be.
 */


#include "call/ngx_http_a2a_parent.h"


/* $limit_req_status and $limit_conn_status values, private to nginx */
#define NGX_HTTP_A2A_LIMIT_REQ_REJECTED  3
#define NGX_HTTP_A2A_LIMIT_CONN_REJECTED 2


/* the limits and access rules of one location, under way */
struct ngx_http_a2a_check_s {
    ngx_uint_t left; /* handlers, which nginx runs from the last to the first */
    ngx_uint_t denied;

    /* the call's own, saved while the client's are in their place */
    ngx_http_headers_in_t      headers;
    ngx_http_variable_value_t *variables;
};


/*
 * Whether "r" has a limit that the client's request was not counted against.
 * The settings of both modules begin with an array of limits, each of which
 * begins with its zone; "size" is how much of two limits must agree.
 */

static ngx_uint_t
ngx_http_a2a_has_own_limits(ngx_http_request_t    *r,
                            ngx_http_a2a_origin_t *origin, ngx_module_t *module,
                            size_t size)
{
    u_char      *limit;
    ngx_uint_t   i, n;
    ngx_array_t *own, *counted;

    if (module == NULL) {
        return 0;
    }

    own = r->loc_conf[module->ctx_index];
    counted = origin->loc_conf[module->ctx_index];

    for (i = 0; i < own->nelts; i++) {
        limit = (u_char *) own->elts + i * own->size;

        for (n = 0; n < counted->nelts; n++) {
            if (ngx_memcmp(limit, (u_char *) counted->elts + n * own->size,
                           size)
                == 0) {
                break;
            }
        }

        if (n == counted->nelts) {
            return 1;
        }
    }

    return 0;
}


static ngx_int_t
ngx_http_a2a_check_begin(ngx_http_a2a_parent_t     *parent,
                         ngx_http_core_main_conf_t *cmcf)
{
    size_t                     size;
    ngx_http_request_t        *r = parent->sub;
    ngx_http_a2a_check_t      *check;
    ngx_http_variable_value_t *variables;

    size = cmcf->variables.nelts * sizeof(ngx_http_variable_value_t);

    check = ngx_pcalloc(r->pool, sizeof(ngx_http_a2a_check_t));
    variables = ngx_palloc(r->pool, size);

    if (check == NULL || variables == NULL) {
        return NGX_ERROR;
    }

    check->headers = r->headers_in;
    check->variables = r->variables;

    parent->check = check;

    /* variables computed from the client's headers must not stay cached */

    ngx_memcpy(variables, r->variables, size);
    r->variables = variables;

    ngx_memzero(&r->headers_in, sizeof(ngx_http_headers_in_t));

    r->headers_in.server = check->headers.server;
    r->headers_in.content_length_n = check->headers.content_length_n;

    return ngx_http_a2a_request_headers(r, parent->transfer->origin->headers);
}


ngx_int_t
ngx_http_a2a_limits_phase(ngx_http_request_t *r)
{
    ngx_http_a2a_calls_t      *calls;
    ngx_http_a2a_origin_t     *origin;
    ngx_http_a2a_parent_t     *parent;
    ngx_http_a2a_main_conf_t  *amcf;
    ngx_http_core_main_conf_t *cmcf;

    parent = ngx_http_a2a_captured(r);

    if (parent == NULL || parent->transfer->origin->headers == NULL) {
        return NGX_DECLINED;
    }

    amcf = ngx_http_get_module_main_conf(r, ngx_http_a2a_module);
    calls = amcf->calls;
    origin = parent->transfer->origin;

    cmcf = ngx_http_get_module_main_conf(r, ngx_http_core_module);

    if (parent->check == NULL
        && ngx_http_a2a_check_begin(parent, cmcf) != NGX_OK) {
        return ngx_http_a2a_transfer_fault(parent->transfer);
    }

    parent->check->left = cmcf->phases[NGX_HTTP_ACCESS_PHASE].handlers.nelts;
    parent->check->denied = 0;

    /* limit_req is identified by its zone, limit_conn by zone and number */

    if (!parent->limit_req
        && ngx_http_a2a_has_own_limits(r, origin, calls->limit_req,
                                       sizeof(ngx_shm_zone_t *)))
    {
        parent->limit_req = 1;
        r->main->limit_req_status = 0;
    }

    if (!parent->limit_conn
        && ngx_http_a2a_has_own_limits(r, origin, calls->limit_conn,
                                       sizeof(ngx_shm_zone_t *)
                                           + sizeof(ngx_uint_t)))
    {
        parent->limit_conn = 1;
        r->main->limit_conn_status = 0;
    }

    return NGX_DECLINED;
}


ngx_uint_t
ngx_http_a2a_was_limited(ngx_http_request_t *r)
{
    return r->main->limit_req_status == NGX_HTTP_A2A_LIMIT_REQ_REJECTED
           || r->main->limit_conn_status == NGX_HTTP_A2A_LIMIT_CONN_REJECTED;
}


/* as nginx's access phase: NGX_OK, NGX_AGAIN or a failure */

static ngx_int_t
ngx_http_a2a_check_run(ngx_http_request_t *r, ngx_http_a2a_check_t *check,
                       ngx_http_handler_pt *handlers)
{
    ngx_int_t                 rc;
    ngx_uint_t                any;
    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_get_module_loc_conf(r, ngx_http_core_module);
    any = (clcf->satisfy == NGX_HTTP_SATISFY_ANY);

    for (/* void */; check->left; check->left--) {
        rc = handlers[check->left - 1](r);

        if (rc == NGX_AGAIN || rc == NGX_DONE) {
            return NGX_AGAIN;
        }

        if (rc == NGX_DECLINED || (rc == NGX_OK && !any)) {
            continue;
        }

        if (!any || (rc != NGX_HTTP_FORBIDDEN && rc != NGX_HTTP_UNAUTHORIZED)) {
            return rc;
        }

        check->denied = 1;
    }

    return check->denied ? NGX_HTTP_FORBIDDEN : NGX_OK;
}


ngx_int_t
ngx_http_a2a_check_access(ngx_http_a2a_parent_t *parent)
{
    ngx_int_t                  rc;
    ngx_http_request_t        *r = parent->sub;
    ngx_http_a2a_transfer_t   *t = parent->transfer;
    ngx_http_core_main_conf_t *cmcf;

    if (t->origin->headers == NULL) {
        return NGX_OK;
    }

    /* another module may have ended the preaccess phase before our handler */

    if (parent->check == NULL) {
        (void) ngx_http_a2a_limits_phase(r);
    }

    if (parent->check == NULL || t->ended) {
        return ngx_http_a2a_transfer_fault(t);
    }

    cmcf = ngx_http_get_module_main_conf(r, ngx_http_core_module);

    rc = ngx_http_a2a_check_run(
        r, parent->check, cmcf->phases[NGX_HTTP_ACCESS_PHASE].handlers.elts);

    if (rc == NGX_AGAIN) {
        return NGX_AGAIN;
    }

    r->headers_in = parent->check->headers;
    r->variables = parent->check->variables;
    parent->check = NULL;

    if (rc == NGX_OK) {
        return NGX_OK;
    }

    ngx_log_error(NGX_LOG_ERR, &t->log, 0,
                  "the location's access rules bind the callers of an open "
                  "agent; to lift them, give the agent \"a2a_key\", "
                  "\"a2a_identity\" or \"a2a_require_key off\"");

    return ngx_http_a2a_transfer_end(
        t, NGX_HTTP_A2A_CALL_REFUSED,
        "the location's access rules do not admit this caller");
}
