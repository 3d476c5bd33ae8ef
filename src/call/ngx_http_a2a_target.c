
/* TARGET arguments, and what is checked of them once the file is read. */


#include "call/ngx_http_a2a_transfer.h"
#include "base/ngx_http_a2a_directive.h"


/* the URL as logs and reports may show it: no credentials and no query */

static ngx_int_t
ngx_http_a2a_target_name(ngx_pool_t *pool, ngx_http_a2a_target_t *target,
                         ngx_http_a2a_url_t *url, ngx_uint_t with_path)
{
    ngx_str_t path, query;

    ngx_http_a2a_cut(&url->path, '?', &path, &query);

    target->path = url->path;

    return ngx_http_a2a_format(pool, &target->text, "http%s://%V%*s",
                               url->tls ? "s" : "", &url->authority,
                               with_path ? path.len : 0, path.data);
}


static ngx_int_t
ngx_http_a2a_target_basic(ngx_pool_t *pool, ngx_http_a2a_peer_t *peer)
{
    u_char   *p, *src;
    size_t    len;
    ngx_str_t pair;

    src = peer->url.userinfo.data;
    len = peer->url.userinfo.len;

    pair.data = ngx_pnalloc(pool, len + 1);
    peer->basic.data = ngx_pnalloc(pool, ngx_base64_encoded_length(len + 1));

    if (pair.data == NULL || peer->basic.data == NULL) {
        return NGX_ERROR;
    }

    p = pair.data;
    ngx_unescape_uri(&p, &src, len, 0);

    if (ngx_strlchr(pair.data, p, ':') == NULL) {
        *p++ = ':';
    }

    pair.len = p - pair.data;
    ngx_encode_base64(&peer->basic, &pair);

    return NGX_OK;
}


ngx_http_a2a_target_t *
ngx_http_a2a_target(ngx_conf_t *cf, ngx_str_t *arg)
{
    ngx_str_t              query;
    const char            *wrong;
    ngx_http_a2a_peer_t   *peer;
    ngx_http_a2a_target_t *target;

    target = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_target_t));
    if (target == NULL) {
        return NULL;
    }

    peer = NULL;

    if (ngx_http_a2a_starts(arg, "/")) {
        target->local = 1;

        ngx_http_a2a_cut(arg, '?', &target->text, &query);

        wrong = ngx_http_a2a_url_path(cf->pool, arg, &target->path);

    } else {
        peer = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_peer_t));
        if (peer == NULL) {
            return NULL;
        }

        wrong = ngx_http_a2a_url_parse(cf->pool, arg, &peer->url);
    }

    /* a password may hold a "$" */

    if (ngx_strlchr((peer && peer->url.userinfo.len) ? peer->url.authority.data
                                                     : arg->data,
                    arg->data + arg->len, '$'))
    {
        wrong = "cannot hold variables (write a \"$\" as %24)";
    }

    /* the argument is not shown, as it may hold a password */

    if (wrong) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "invalid target: the URL %s; give one such as "
                           "\"https://host/path\", or a local \"/uri\"",
                           wrong);
        return NULL;
    }

    if (peer == NULL) {
        return target;
    }

    target->peer = peer;

    if (ngx_http_a2a_target_name(cf->pool, target, &peer->url, 1) != NGX_OK
        || (peer->url.userinfo.len
            && ngx_http_a2a_target_basic(cf->pool, peer) != NGX_OK))
    {
        return NULL;
    }

    return target;
}


ngx_int_t
ngx_http_a2a_target_option(ngx_conf_t *cf, ngx_http_a2a_target_t *target,
                           ngx_str_t *arg)
{
    ngx_str_t value;

    if (ngx_http_a2a_conf_option(arg, "timeout", &value)) {
        return ngx_http_a2a_conf_time(cf, &value, &target->timeout);
    }

    if (ngx_http_a2a_conf_option(arg, "ca", &value)) {
        target->ca = value;
        return NGX_OK;
    }

    return NGX_DECLINED;
}


static void
ngx_http_a2a_peer_cleanup(void *data)
{
    ngx_http_a2a_peer_t *peer = data;

    if (peer->session) {
        ngx_ssl_free_session(peer->session);
    }
}


ngx_int_t
ngx_http_a2a_target_finish(ngx_conf_t *cf, ngx_http_a2a_target_t *target,
                           ngx_uint_t keyed)
{
    ngx_pool_cleanup_t  *cln;
    ngx_http_a2a_peer_t *peer = target->peer, **slot;

    if (target->ca.len && (peer == NULL || !peer->url.tls)) {
        ngx_conf_log_error(
            NGX_LOG_WARN, cf, 0,
            "\"ca\" has no effect, as \"%V\" is not an https:// URL",
            &target->text);
    }

    if (peer == NULL) {
        return NGX_OK;
    }

    if (keyed && peer->basic.len) {
        return ngx_http_a2a_conf_error(
            cf,
            "a key is never sent to a URL that holds credentials: "
            "remove the key, or the credentials from \"%V\"",
            &target->text);
    }

    peer->keyed = keyed;
    peer->core = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    peer->line = cf->conf_file->line;
    peer->server = ngx_http_a2a_server(cf, peer->url.tls, &target->ca);
    peer->upstream = peer->server ? ngx_http_a2a_server_upstream(cf, 1) : NULL;

    slot = ngx_array_push(&ngx_http_a2a_calls(cf)->peers);
    cln = ngx_pool_cleanup_add(cf->pool, 0);

    if (peer->upstream == NULL || slot == NULL || cln == NULL) {
        return NGX_ERROR;
    }

    *slot = peer;

    cln->handler = ngx_http_a2a_peer_cleanup;
    cln->data = peer;

    return ngx_http_a2a_copy(cf->pool, &peer->file, &cf->conf_file->file.name);
}


ngx_http_a2a_guard_t *
ngx_http_a2a_guard(ngx_conf_t *cf, ngx_array_t *allow, ngx_str_t *ca)
{
    ngx_uint_t            tls;
    ngx_http_a2a_guard_t *guard;

    guard = ngx_palloc(cf->pool, sizeof(ngx_http_a2a_guard_t));
    if (guard == NULL) {
        return NULL;
    }

    guard->allow = allow;

    for (tls = 0; tls < 2; tls++) {
        guard->servers[tls] = ngx_http_a2a_server(cf, tls, ca);
        if (guard->servers[tls] == NULL) {
            return NULL;
        }
    }

    return guard;
}


ngx_int_t
ngx_http_a2a_guard_target(ngx_http_a2a_guard_t *guard, ngx_pool_t *pool,
                          ngx_http_a2a_url_t       *url,
                          ngx_http_core_loc_conf_t *core,
                          ngx_http_a2a_target_t    *target)
{
    ngx_http_a2a_peer_t *peer;

    ngx_memzero(target, sizeof(ngx_http_a2a_target_t));

    peer = ngx_pcalloc(pool, sizeof(ngx_http_a2a_peer_t));

    /* the path of such a URL is often its secret */

    if (peer == NULL
        || ngx_http_a2a_target_name(pool, target, url, 0) != NGX_OK) {
        return NGX_ERROR;
    }

    peer->url = *url;
    peer->server = guard->servers[url->tls];
    peer->guard = guard;
    peer->core = core;

    target->peer = peer;

    return (ngx_http_a2a_peer_set_static(peer) && peer->naddrs == 0)
               ? NGX_DECLINED
               : NGX_OK;
}


/* a provider is declared in "http", but may use the resolver of an agent */

static ngx_http_core_loc_conf_t *
ngx_http_a2a_find_resolver(ngx_http_a2a_main_conf_t *amcf,
                           ngx_http_core_loc_conf_t *own)
{
    ngx_uint_t             i;
    ngx_http_a2a_agent_t **agents = amcf->agents.elts;

    if (ngx_http_a2a_has_resolver(own)) {
        return own;
    }

    for (i = 0; own->name.len == 0 && i < amcf->agents.nelts; i++) {
        if (agents[i]->enabled && ngx_http_a2a_has_resolver(agents[i]->core)) {
            return agents[i]->core;
        }
    }

    return NULL;
}


static ngx_int_t
ngx_http_a2a_resolve_now(ngx_conf_t *cf, ngx_http_a2a_peer_t *peer)
{
    ngx_url_t  u;
    ngx_uint_t i;

    ngx_memzero(&u, sizeof(ngx_url_t));

    u.host = peer->url.host;
    u.port = peer->url.port;

    if (ngx_inet_resolve_host(cf->temp_pool, &u) != NGX_OK) {
        ngx_log_error(
            NGX_LOG_EMERG, cf->log, 0,
            "host \"%V\" not found: check the name, or add a \"resolver\" "
            "directive to look it up when it is called (an \"upstream\" block "
            "is reached through a location and its local URI) in %V:%ui",
            &peer->url.host, &peer->file, peer->line);
        return NGX_ERROR;
    }

    for (i = 0; i < u.naddrs; i++) {
        ngx_http_a2a_peer_add(peer, u.addrs[i].sockaddr, u.addrs[i].socklen);
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_call_init_conf(ngx_conf_t *cf)
{
    ngx_uint_t                i;
    ngx_http_a2a_server_t   **servers;
    ngx_http_a2a_peer_t     **peers, *peer;
    ngx_http_a2a_calls_t     *calls;
    ngx_http_a2a_main_conf_t *amcf;

    amcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_a2a_module);
    calls = amcf->calls;
    servers = calls->servers.elts;
    peers = calls->peers.elts;

    for (i = 0; i < calls->servers.nelts; i++) {
        if (ngx_http_a2a_server_finish(cf, servers[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    for (i = 0; i < calls->peers.nelts; i++) {
        peer = peers[i];

        if (!ngx_http_a2a_peer_set_static(peer)) {
            peer->core = ngx_http_a2a_find_resolver(amcf, peer->core);

            if (peer->core == NULL
                && ngx_http_a2a_resolve_now(cf, peer) != NGX_OK) {
                return NGX_ERROR;
            }
        }

        if (peer->keyed && peer->exposed) {
            ngx_log_error(
                NGX_LOG_EMERG, cf->log, 0,
                "a key is never sent over plain HTTP to a public address: "
                "use https:// for \"%V\" in %V:%ui",
                &peer->url.authority, &peer->file, peer->line);
            return NGX_ERROR;
        }
    }

    return ngx_http_a2a_capture_init(cf);
}


ngx_int_t
ngx_http_a2a_call_add_variables(ngx_conf_t *cf)
{
    ngx_uint_t                i;
    ngx_http_a2a_calls_t     *calls;
    ngx_http_a2a_main_conf_t *amcf;

    static ngx_str_t names[NGX_HTTP_A2A_TLS_VARIABLES] = {
        ngx_string("scheme"), ngx_string("https"), ngx_string("ssl_protocol"),
        ngx_string("ssl_client_verify")
    };

    calls = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_calls_t));

    if (calls == NULL
        || ngx_array_init(&calls->servers, cf->pool, 4, sizeof(void *))
               != NGX_OK
        || ngx_array_init(&calls->peers, cf->pool, 4, sizeof(void *)) != NGX_OK)
    {
        return NGX_ERROR;
    }

    amcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_a2a_module);
    amcf->calls = calls;

    calls->limit_req =
        ngx_http_a2a_module_named(cf->cycle, "ngx_http_limit_req_module");
    calls->limit_conn =
        ngx_http_a2a_module_named(cf->cycle, "ngx_http_limit_conn_module");

    for (i = 0; i < NGX_HTTP_A2A_TLS_VARIABLES; i++) {
        calls->tls_variables[i] = ngx_http_get_variable_index(cf, &names[i]);
        if (calls->tls_variables[i] == NGX_ERROR) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}
