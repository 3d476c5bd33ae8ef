
/*
 * The CORS protocol in an agent's locations.  A phase handler answers
 * preflights ahead of the location's rules and limits, which a request without
 * credentials would fail.  A filter adds the headers, so that nginx's own
 * refusals have them too.
 */


#include "auth/ngx_http_a2a_site.h"
#include "conf/ngx_http_a2a_cors.h"
#include "http/ngx_http_a2a_http.h"


static ngx_http_output_header_filter_pt ngx_http_next_header_filter;


/* the agent of this location, if it has a2a_cors */

static ngx_http_a2a_agent_t *
ngx_http_a2a_cors_agent(ngx_http_request_t *r)
{
    ngx_http_a2a_agent_t     *agent;
    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_get_module_loc_conf(r, ngx_http_core_module);

    if (clcf->handler != ngx_http_a2a_handler || r != r->main) {
        return NULL;
    }

    agent = ngx_http_a2a_agent_of(r);

    return agent && agent->cors ? agent : NULL;
}


/* marks a pool with the agent: unlike a context, that outlasts error_page */

static void
ngx_http_a2a_cors_mark(void *agent)
{
    /* void */
}


static ngx_uint_t
ngx_http_a2a_is_preflight(ngx_http_request_t *r)
{
    return r->method == NGX_HTTP_OPTIONS
           && ngx_http_a2a_header(&r->headers_in.headers,
                                  "access-control-request-method");
}


static ngx_int_t
ngx_http_a2a_preflight(ngx_http_request_t *r)
{
    ngx_int_t  rc;
    ngx_str_t *asked;

    static ngx_str_t methods = ngx_string("GET, HEAD, POST, DELETE, OPTIONS");
    static ngx_str_t hour = ngx_string("3600");

    rc = ngx_http_discard_request_body(r);
    if (rc != NGX_OK) {
        return rc;
    }

    /* no list would do: MCP's Mcp-Param-* and a verifier's headers are open */

    asked = ngx_http_a2a_header(&r->headers_in.headers,
                                "access-control-request-headers");

    if (ngx_http_a2a_reply_header(r, "Access-Control-Allow-Methods", &methods)
            != NGX_OK
        || ngx_http_a2a_reply_header(r, "Access-Control-Max-Age", &hour)
               != NGX_OK
        || (asked
            && ngx_http_a2a_reply_header(r, "Access-Control-Allow-Headers",
                                         asked)
                   != NGX_OK))
    {
        return NGX_ERROR;
    }

    r->headers_out.status = NGX_HTTP_NO_CONTENT;
    r->header_only = 1;

    return ngx_http_send_header(r);
}


static ngx_int_t
ngx_http_a2a_cors_phase(ngx_http_request_t *r)
{
    u_char                text[128];
    ngx_str_t            *origin;
    ngx_http_a2a_agent_t *agent;
    ngx_pool_cleanup_t   *cln;

    agent = ngx_http_a2a_cors_agent(r);
    if (agent == NULL) {
        return NGX_DECLINED;
    }

    if (ngx_http_a2a_cors_admits(r, agent, &origin)
        == NGX_HTTP_A2A_CORS_REFUSED) {
        if (origin && ngx_http_a2a_is_preflight(r)) {
            ngx_log_error(NGX_LOG_INFO, r->connection->log, 0,
                          "a2a_cors does not admit the origin \"%*s\"",
                          ngx_http_a2a_clean(text, sizeof(text), origin), text);
        }

        return NGX_DECLINED;
    }

    if (ngx_http_a2a_is_preflight(r)) {
        ngx_http_finalize_request(r, ngx_http_a2a_preflight(r));
        return NGX_DONE;
    }

    cln = ngx_pool_cleanup_add(r->pool, 0);
    if (cln == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    cln->handler = ngx_http_a2a_cors_mark;
    cln->data = agent;

    return NGX_DECLINED;
}


/* in one line, since the cache of nginx 1.22 heeds only the last Vary */

static ngx_int_t
ngx_http_a2a_cors_vary(ngx_http_request_t *r)
{
    ngx_str_t *vary, before;

    static ngx_str_t origin = ngx_string("Origin");
    static ngx_str_t both =
        ngx_string("Origin, Access-Control-Request-Headers");

    vary = ngx_http_a2a_header(&r->headers_out.headers, "vary");

    if (vary == NULL) {
        return ngx_http_a2a_reply_header(
            r, "Vary", ngx_http_a2a_is_preflight(r) ? &both : &origin);
    }

    before = *vary;

    return ngx_http_a2a_format(r->pool, vary, "%V, %V", &before, &origin);
}


/* a browser refuses most of these twice, but adds up the exposed headers */

static ngx_uint_t
ngx_http_a2a_cors_replaces(ngx_str_t name)
{
    return ngx_http_a2a_take(&name, "access-control-")
           && !ngx_http_a2a_is_word(&name, "expose-headers");
}


/* an error_page may be another server's reply, with headers of its own */

static void
ngx_http_a2a_cors_drop_headers(ngx_http_request_t *r)
{
    ngx_uint_t       i;
    ngx_list_part_t *part;
    ngx_table_elt_t *h;

    for (part = &r->headers_out.headers.part; part; part = part->next) {
        for (i = 0, h = part->elts; i < part->nelts; i++, h++) {
            if (h->hash && ngx_http_a2a_cors_replaces(h->key)) {
                h->hash = 0;
            }
        }
    }
}


static ngx_int_t
ngx_http_a2a_cors_filter(ngx_http_request_t *r)
{
    ngx_str_t            *origin;
    ngx_uint_t            admitted;
    ngx_http_a2a_agent_t *agent;

    static ngx_str_t any = ngx_string("*");
    static ngx_str_t yes = ngx_string("true");
    static ngx_str_t exposed = ngx_string(
        "WWW-Authenticate, Retry-After, A2A-Version, A2A-Extensions, "
        "X-A2A-Extensions, Mcp-Session-Id, MCP-Protocol-Version, ETag, Allow, "
        "X-Request-Id");

    agent = ngx_http_a2a_cors_agent(r);

    if (agent == NULL && r == r->main) {
        agent = ngx_http_a2a_cleanup_data(r->pool, ngx_http_a2a_cors_mark);
    }

    if (agent == NULL) {
        return ngx_http_next_header_filter(r);
    }

    /* on every reply, or a cache would give a page one that was not for it */

    if (ngx_http_a2a_cors_vary(r) != NGX_OK) {
        return NGX_ERROR;
    }

    admitted = ngx_http_a2a_cors_admits(r, agent, &origin);

    if (admitted == NGX_HTTP_A2A_CORS_REFUSED) {
        return ngx_http_next_header_filter(r);
    }

    if (r->upstream) {
        ngx_http_a2a_cors_drop_headers(r);
    }

    /* with "*", a browser gives a page no reply to a request with cookies */

    if (ngx_http_a2a_reply_header(r, "Access-Control-Allow-Origin",
                                  admitted == NGX_HTTP_A2A_CORS_NAMED ? origin
                                                                      : &any)
            != NGX_OK
        || (admitted == NGX_HTTP_A2A_CORS_NAMED
            && ngx_http_a2a_reply_header(r, "Access-Control-Allow-Credentials",
                                         &yes)
                   != NGX_OK)
        || (!ngx_http_a2a_is_preflight(r)
            && ngx_http_a2a_reply_header(r, "Access-Control-Expose-Headers",
                                         &exposed)
                   != NGX_OK))
    {
        return NGX_ERROR;
    }

    return ngx_http_next_header_filter(r);
}


ngx_int_t
ngx_http_a2a_cors_init(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf)
{
    ngx_uint_t                 i;
    ngx_http_a2a_agent_t     **agents = amcf->agents.elts;
    ngx_http_handler_pt       *h;
    ngx_http_core_main_conf_t *cmcf;

    for (i = 0; i < amcf->agents.nelts && agents[i]->cors == NULL; i++) {
        /* void */
    }

    if (i == amcf->agents.nelts) {
        return NGX_OK;
    }

    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);

    /* the handler that is added last runs first, so before "if" and "return" */

    h = ngx_array_push(&cmcf->phases[NGX_HTTP_REWRITE_PHASE].handlers);
    if (h == NULL) {
        return NGX_ERROR;
    }

    *h = ngx_http_a2a_cors_phase;

    ngx_http_next_header_filter = ngx_http_top_header_filter;
    ngx_http_top_header_filter = ngx_http_a2a_cors_filter;

    return NGX_OK;
}
