
/*
 * The arguments of "a2a_store" for Redis.  Any of them may hold a password, so
 * no message repeats one whole.
 */


#include "base/ngx_http_a2a_directive.h"
#include "store/redis/ngx_http_a2a_redis.h"


#define NGX_HTTP_A2A_REDIS_TIMEOUT       2000
#define NGX_HTTP_A2A_REDIS_PORT          6379
#define NGX_HTTP_A2A_REDIS_SENTINEL_PORT 26379


static ngx_int_t
ngx_http_a2a_redis_conf_error(ngx_conf_t *cf, const char *text)
{
    ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "\"a2a_store\": %s", text);

    return NGX_ERROR;
}


/* a null-terminated copy, with %XX decoded; a stray "%" stays as it is */

static ngx_int_t
ngx_http_a2a_redis_unescape(ngx_conf_t *cf, u_char *p, u_char *last,
                            ngx_str_t *s)
{
    ngx_int_t c;

    s->len = 0;
    s->data = ngx_pcalloc(cf->pool, last - p + 1);
    if (s->data == NULL) {
        return NGX_ERROR;
    }

    while (p < last) {
        c = (*p == '%' && last - p > 2) ? ngx_hextoi(p + 1, 2) : NGX_ERROR;

        s->data[s->len++] = (c == NGX_ERROR) ? *p : (u_char) c;
        p += (c == NGX_ERROR) ? 1 : 3;
    }

    return NGX_OK;
}


/* takes "USER:PASSWORD@", ":PASSWORD@" or, as redis-cli does, "PASSWORD@" */

static ngx_int_t
ngx_http_a2a_redis_credentials(ngx_conf_t *cf, ngx_str_t *url,
                               ngx_http_a2a_redis_server_t *server)
{
    u_char *start, *at, *colon;

    start = url->data;

    for (at = start + url->len; at > start && at[-1] != '@'; at--) {
        /* void */
    }

    if (at == start) {
        return NGX_OK;
    }

    url->len -= at - start;
    url->data = at--;

    colon = ngx_strlchr(start, at, ':');

    if (colon
        && ngx_http_a2a_redis_unescape(cf, start, colon, &server->user)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_redis_unescape(cf, colon ? colon + 1 : start, at,
                                       &server->password);
}


static ngx_int_t
ngx_http_a2a_redis_database(ngx_conf_t *cf, ngx_http_a2a_redis_t *redis,
                            u_char *p, size_t len)
{
    ngx_int_t n;

    n = ngx_atoi(p, len);

    if (n == NGX_ERROR) {
        return ngx_http_a2a_redis_conf_error(
            cf, "the database must be a number, as in redis://HOST:PORT/2");
    }

    if (redis->database != NGX_CONF_UNSET_UINT
        && redis->database != (ngx_uint_t) n) {
        return ngx_http_a2a_redis_conf_error(cf, "two databases are named");
    }

    redis->database = n;

    return NGX_OK;
}


/* "url" is without its scheme, unless that is "unix:" */

static ngx_int_t
ngx_http_a2a_redis_url(ngx_conf_t *cf, ngx_http_a2a_redis_t *redis,
                       ngx_str_t url, ngx_uint_t local,
                       ngx_http_a2a_redis_server_t *server)
{
    u_char   *slash, *last;
    ngx_url_t u;

    if (!local) {
        if (ngx_http_a2a_redis_credentials(cf, &url, server) != NGX_OK) {
            return NGX_ERROR;
        }

        last = url.data + url.len;
        slash = ngx_strlchr(url.data, last, '/');

        if (slash) {
            url.len = slash++ - url.data;

            if (slash < last
                && ngx_http_a2a_redis_database(cf, redis, slash, last - slash)
                       != NGX_OK)
            {
                return NGX_ERROR;
            }
        }
    }

    ngx_memzero(&u, sizeof(ngx_url_t));

    u.url = url;
    u.no_resolve = 1;
    u.default_port = redis->master_name.len ? NGX_HTTP_A2A_REDIS_SENTINEL_PORT
                                            : NGX_HTTP_A2A_REDIS_PORT;

    if (url.len == 0 || ngx_parse_url(cf->pool, &u) != NGX_OK) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "\"a2a_store\": %s in the URL",
                           u.err ? u.err : "no host");
        return NGX_ERROR;
    }

    server->name = url;
    server->port = u.port;
    server->addrs = u.addrs;
    server->naddrs = u.naddrs;
    server->named = (u.naddrs == 0);

    if (local) {
        return NGX_OK;
    }

    if (u.host.data[0] == '[') {
        u.host.data++;
        u.host.len -= 2;
    }

    return ngx_http_a2a_redis_unescape(cf, u.host.data,
                                       u.host.data + u.host.len, &server->host);
}


static ngx_int_t
ngx_http_a2a_redis_servers(ngx_conf_t *cf, ngx_http_a2a_redis_t *redis,
                           ngx_array_t *urls, ngx_str_t *ca, ngx_str_t *key)
{
    ngx_str_t                    url;
    ngx_uint_t                   i, secure, local, nsecure;
    ngx_http_a2a_redis_server_t *server;

    nsecure = 0;

    for (i = 0; i < urls->nelts; i++) {
        url = ((ngx_str_t *) urls->elts)[i];

        secure = ngx_http_a2a_take(&url, "rediss://");
        local = !secure && !ngx_http_a2a_take(&url, "redis://");

        if (local && !ngx_http_a2a_starts(&url, "unix:")) {
            return ngx_http_a2a_redis_conf_error(
                cf, "an argument is neither a redis://, rediss:// or unix: URL "
                    "nor user=, password=, database=, sentinel=, timeout=, "
                    "ca=, cert= or cert_key=");
        }

        server = ngx_array_push(&redis->urls);
        if (server == NULL) {
            return NGX_ERROR;
        }

        ngx_memzero(server, sizeof(ngx_http_a2a_redis_server_t));

        if (ngx_http_a2a_redis_url(cf, redis, url, local, server) != NGX_OK) {
            return NGX_ERROR;
        }

        nsecure += secure;
    }

    if (urls->nelts == 0) {
        return ngx_http_a2a_redis_conf_error(cf, "give at least one URL");
    }

    if ((redis->cert.len == 0) != (key->len == 0)) {
        return ngx_http_a2a_redis_conf_error(
            cf, "cert= and cert_key= go together; both may name one file");
    }

    if (nsecure == urls->nelts) {
        return ngx_http_a2a_redis_tls_init(cf, redis, ca, key);
    }

    if (nsecure || ca->len || key->len) {
        return ngx_http_a2a_redis_conf_error(
            cf, "for TLS, and for ca= and cert=, every URL must be rediss://");
    }

    return NGX_OK;
}


/*
 * A cluster's nodes all take the same user and password, whether those are in
 * one URL, in each or beside them.  "offset" is that of one in a server.
 */

static ngx_int_t
ngx_http_a2a_redis_credential(ngx_conf_t *cf, ngx_http_a2a_redis_t *redis,
                              ngx_str_t *shared, size_t offset)
{
    ngx_str_t                   *own;
    ngx_uint_t                   i, beside;
    ngx_http_a2a_redis_server_t *urls = redis->urls.elts;

    beside = (shared->len != 0);

    for (i = 0; i < redis->urls.nelts; i++) {
        own = (ngx_str_t *) ((u_char *) &urls[i] + offset);

        if (own->len == 0) {
            continue;
        }

        if (beside) {
            return ngx_http_a2a_redis_conf_error(
                cf, "a user or password is both in the URL and beside it");
        }

        if (shared->len && !ngx_http_a2a_equal(shared, own)) {
            return ngx_http_a2a_redis_conf_error(
                cf, "the URLs differ in user or password; that is only for "
                    "sentinels, with sentinel=NAME");
        }

        *shared = *own;
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_redis_share_credentials(ngx_conf_t           *cf,
                                     ngx_http_a2a_redis_t *redis)
{
    ngx_uint_t                   i;
    ngx_http_a2a_redis_server_t *urls = redis->urls.elts;

    if (ngx_http_a2a_redis_credential(
            cf, redis, &redis->user,
            offsetof(ngx_http_a2a_redis_server_t, user))
            != NGX_OK
        || ngx_http_a2a_redis_credential(
               cf, redis, &redis->password,
               offsetof(ngx_http_a2a_redis_server_t, password))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    for (i = 0; i < redis->urls.nelts; i++) {
        urls[i].user = redis->user;
        urls[i].password = redis->password;
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_redis_arguments(ngx_conf_t *cf, ngx_http_a2a_redis_t *redis,
                             ngx_str_t *args, ngx_uint_t nargs)
{
    ngx_int_t   rc;
    ngx_str_t   value, ca, key, *url;
    ngx_uint_t  i;
    ngx_array_t urls;

    if (ngx_array_init(&urls, cf->temp_pool, 4, sizeof(ngx_str_t)) != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_str_null(&ca);
    ngx_str_null(&key);

    for (i = 0; i < nargs; i++) {
        rc = NGX_OK;
        value = args[i];

        if (ngx_http_a2a_conf_option(&args[i], "user", &value)) {
            redis->user = value;

        } else if (ngx_http_a2a_conf_option(&args[i], "password", &value)) {
            rc = ngx_http_a2a_conf_secret(cf, &value, &redis->password);

        } else if (ngx_http_a2a_conf_option(&args[i], "database", &value)) {
            rc = ngx_http_a2a_redis_database(cf, redis, value.data, value.len);

        } else if (ngx_http_a2a_conf_option(&args[i], "sentinel", &value)) {
            redis->master_name = value;

        } else if (ngx_http_a2a_conf_option(&args[i], "timeout", &value)) {
            rc = ngx_http_a2a_conf_time(cf, &value, &redis->timeout);

        } else if (ngx_http_a2a_conf_option(&args[i], "ca", &value)) {
            ca = value;

        } else if (ngx_http_a2a_conf_option(&args[i], "cert", &value)) {
            redis->cert = value;

        } else if (ngx_http_a2a_conf_option(&args[i], "cert_key", &value)) {
            key = value;

        } else {
            url = ngx_array_push(&urls);
            if (url == NULL) {
                return NGX_ERROR;
            }

            *url = args[i];
        }

        if (rc != NGX_OK) {
            return NGX_ERROR;
        }

        if (value.len == 0) {
            return ngx_http_a2a_redis_conf_error(cf, "an option has no value");
        }
    }

    if (ngx_http_a2a_redis_servers(cf, redis, &urls, &ca, &key) != NGX_OK) {
        return NGX_ERROR;
    }

    if (redis->master_name.len) {
        return NGX_OK;
    }

    redis->cluster = (urls.nelts > 1);

    return ngx_http_a2a_redis_share_credentials(cf, redis);
}


/* with a resolver, a name need not exist yet */

static ngx_int_t
ngx_http_a2a_redis_look_up(ngx_conf_t *cf, ngx_http_a2a_redis_t *redis,
                           ngx_http_a2a_redis_server_t *server)
{
    ngx_url_t u;

    if (!server->named) {
        return NGX_OK;
    }

    ngx_memzero(&u, sizeof(ngx_url_t));

    u.host = server->host;
    u.port = server->port;

    if (ngx_inet_resolve_host(cf->pool, &u) == NGX_OK) {
        server->addrs = u.addrs;
        server->naddrs = u.naddrs;

    } else if (redis->resolver == NULL) {
        ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                      "\"a2a_store\": host \"%V\" not found; with a "
                      "\"resolver\", it is looked up when needed, in %V:%ui",
                      &server->host, &redis->file, redis->line);
        return NGX_ERROR;
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_redis_space(ngx_conf_t *cf, ngx_http_a2a_redis_space_t *ns,
                         ngx_http_a2a_space_t *space)
{
    u_char *p;

    p = ngx_pnalloc(cf->pool, sizeof(NGX_HTTP_A2A_REDIS_PREFIX "{}:")
                                  + 3 * space->name.len);
    if (p == NULL) {
        return NGX_ERROR;
    }

    ns->space = space;
    ns->prefix.data = p;

    /* no name can close the hash tag */

    p = ngx_sprintf(p, NGX_HTTP_A2A_REDIS_PREFIX "{");
    p = (u_char *) ngx_escape_uri(p, space->name.data, space->name.len,
                                  NGX_ESCAPE_URI_COMPONENT);

    ns->prefix.len = ngx_sprintf(p, "}:") - ns->prefix.data;

    ngx_queue_init(&ns->requests);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_redis_init_conf(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf)
{
    ngx_uint_t                   i;
    ngx_resolver_t              *resolver;
    ngx_http_a2a_redis_t        *redis;
    ngx_http_a2a_agent_t       **agents;
    ngx_http_a2a_space_t       **spaces;
    ngx_http_a2a_redis_server_t *urls;

    redis = amcf->store->data;
    agents = amcf->agents.elts;
    spaces = amcf->spaces.elts;
    urls = redis->urls.elts;

    for (i = 0; i < amcf->agents.nelts && redis->resolver == NULL; i++) {
        resolver = agents[i]->core ? agents[i]->core->resolver : NULL;

        if (resolver && resolver->connections.nelts) {
            redis->resolver = resolver;
        }
    }

    for (i = 0; i < redis->urls.nelts; i++) {
        if (ngx_http_a2a_redis_look_up(cf, redis, &urls[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    redis->nspaces = amcf->spaces.nelts;
    redis->spaces = ngx_pcalloc(
        cf->pool, redis->nspaces * sizeof(ngx_http_a2a_redis_space_t));
    if (redis->spaces == NULL) {
        return NGX_ERROR;
    }

    for (i = 0; i < redis->nspaces; i++) {
        if (ngx_http_a2a_redis_space(cf, &redis->spaces[i], spaces[i])
            != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return ngx_http_a2a_redis_script(cf, redis);
}


ngx_http_a2a_store_t *
ngx_http_a2a_redis_create(ngx_conf_t *cf, ngx_str_t *args, ngx_uint_t nargs)
{
    ngx_http_a2a_redis_t *redis;

    redis = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_redis_t));
    if (redis == NULL) {
        return NULL;
    }

    redis->database = NGX_CONF_UNSET_UINT;
    redis->timeout = NGX_HTTP_A2A_REDIS_TIMEOUT;
    redis->line = cf->conf_file->line;

    if (ngx_http_a2a_copy(cf->pool, &redis->file, &cf->conf_file->file.name)
            != NGX_OK
        || ngx_array_init(&redis->urls, cf->pool, 4,
                          sizeof(ngx_http_a2a_redis_server_t))
               != NGX_OK
        || ngx_http_a2a_redis_arguments(cf, redis, args, nargs) != NGX_OK)
    {
        return NULL;
    }

    ngx_conf_init_uint_value(redis->database, 0);

    ngx_http_a2a_redis_init_store(redis);

    redis->store.init_conf = ngx_http_a2a_redis_init_conf;

    return &redis->store;
}
