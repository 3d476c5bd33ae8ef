
/* TLS: whom to trust, the client certificate, and the handshake. */


#include "base/ngx_http_a2a_directive.h"
#include "store/redis/ngx_http_a2a_redis.h"


/* OpenSSL calls it when a server asks for a certificate, and there is none */

static int
ngx_http_a2a_redis_tls_no_cert(SSL *ssl, X509 **cert, EVP_PKEY **key)
{
    ngx_connection_t          *c = ngx_ssl_get_connection(ssl);
    ngx_http_a2a_redis_link_t *link = c->data;

    link->lacks_cert = 1;

    return 0;
}


static ngx_int_t
ngx_http_a2a_redis_tls_cert(ngx_conf_t *cf, ngx_http_a2a_redis_t *redis,
                            ngx_str_t *key)
{
    ngx_str_t   none = ngx_string("");
    ngx_array_t passphrases = { .elts = &none,
                                .nelts = 1,
                                .size = sizeof(ngx_str_t),
                                .nalloc = 1,
                                .pool = cf->pool };

    if (redis->cert.len == 0) {
        SSL_CTX_set_client_cert_cb(redis->ssl->ctx,
                                   ngx_http_a2a_redis_tls_no_cert);
        return NGX_OK;
    }

    /* with no passphrase to try, OpenSSL would wait for one on the terminal */

    if (ngx_ssl_certificate(cf, redis->ssl, &redis->cert, key, &passphrases)
            != NGX_OK
        || SSL_CTX_check_private_key(redis->ssl->ctx) != 1)
    {
        ERR_clear_error();

        return ngx_http_a2a_conf_error(
            cf, "\"a2a_store\": cert= must be a certificate and cert_key= its "
                "key, both in PEM and without a passphrase");
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_redis_tls_init(ngx_conf_t *cf, ngx_http_a2a_redis_t *redis,
                            ngx_str_t *ca, ngx_str_t *key)
{
    ngx_pool_cleanup_t *cln;

    redis->ssl = ngx_pcalloc(cf->pool, sizeof(ngx_ssl_t));
    cln = ngx_pool_cleanup_add(cf->pool, 0);

    if (redis->ssl == NULL || cln == NULL) {
        return NGX_ERROR;
    }

    redis->ssl->log = cf->log;

    if (ngx_ssl_create(redis->ssl, NGX_SSL_TLSv1_2 | NGX_SSL_TLSv1_3, NULL)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    cln->handler = ngx_ssl_cleanup_ctx;
    cln->data = redis->ssl;

    if (ca->len ? ngx_ssl_trusted_certificate(cf, redis->ssl, ca, 10) != NGX_OK
                : SSL_CTX_set_default_verify_paths(redis->ssl->ctx) != 1)
    {
        return ngx_http_a2a_conf_error(
            cf, "\"a2a_store\": cannot load the CA certificates");
    }

    return ngx_http_a2a_redis_tls_cert(cf, redis, key);
}


static ngx_uint_t
ngx_http_a2a_redis_tls_is_for(X509 *cert, ngx_http_a2a_redis_server_t *server)
{
    char *host = (char *) server->host.data;

    return (server->named
                ? X509_check_host(cert, host, server->host.len, 0, NULL)
                : X509_check_ip_asc(cert, host, 0))
           == 1;
}


/*
 * The nodes of a managed cluster announce their addresses, but share one
 * certificate for the cluster's name.  Whoever has that is given the password
 * in any case, as a seed.
 */

static long
ngx_http_a2a_redis_tls_check_name(ngx_http_a2a_redis_link_t *link, X509 *cert)
{
    ngx_uint_t                   i;
    ngx_http_a2a_redis_t        *redis = link->redis;
    ngx_http_a2a_redis_server_t *urls = redis->urls.elts;

    if (ngx_http_a2a_redis_tls_is_for(cert, link->server)) {
        return X509_V_OK;
    }

    for (i = 0; redis->cluster && i < redis->urls.nelts; i++) {
        if (urls[i].named && ngx_http_a2a_redis_tls_is_for(cert, &urls[i])) {
            return X509_V_OK;
        }
    }

    return link->server->named ? X509_V_ERR_HOSTNAME_MISMATCH
                               : X509_V_ERR_IP_ADDRESS_MISMATCH;
}


static void
ngx_http_a2a_redis_tls_done(ngx_connection_t *c)
{
    long                       rc;
    X509                      *cert;
    ngx_http_a2a_redis_link_t *link;

    link = c->data;

    if (!c->ssl->handshaked) {
        ngx_http_a2a_redis_fail(link, "the TLS handshake failed%s%V",
                                ngx_http_a2a_redis_tls_hint(link),
                                &link->error);
        return;
    }

    rc = SSL_get_verify_result(c->ssl->connection);
    cert = SSL_get_peer_certificate(c->ssl->connection);

    /* without a certificate there was nothing to verify */

    if (rc == X509_V_OK) {
        rc = cert ? ngx_http_a2a_redis_tls_check_name(link, cert)
                  : X509_V_ERR_CERT_REJECTED;
    }

    X509_free(cert);

    if (rc != X509_V_OK) {
        ngx_http_a2a_redis_fail(
            link,
            "its certificate is not trusted for \"%V\" (%s); "
            "see ca= in \"a2a_store\"",
            &link->server->host, X509_verify_cert_error_string(rc));
        return;
    }

    ngx_http_a2a_redis_established(link);
}


void
ngx_http_a2a_redis_tls_start(ngx_http_a2a_redis_link_t *link)
{
    SSL              *ssl;
    char             *host;
    ngx_connection_t *c;

    c = link->connection;
    host = (char *) link->server->host.data;

    if (ngx_ssl_create_connection(link->redis->ssl, c, NGX_SSL_CLIENT)
        != NGX_OK) {
        ngx_http_a2a_redis_fail(link, "cannot start TLS%V", &link->error);
        return;
    }

    ssl = c->ssl->connection;

    /* commands are added to the buffer while a write waits */

    SSL_set_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE
                          | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);

    if (link->server->named && !SSL_set_tlsext_host_name(ssl, host)) {
        ngx_http_a2a_redis_fail(link, "cannot set the name for TLS");
        return;
    }

    if (ngx_ssl_handshake(c) == NGX_AGAIN) {
        c->ssl->handler = ngx_http_a2a_redis_tls_done;
        return;
    }

    ngx_http_a2a_redis_tls_done(c);
}


/* with TLS 1.3, a server refuses a certificate only after the handshake */

const char *
ngx_http_a2a_redis_tls_hint(ngx_http_a2a_redis_link_t *link)
{
    if (link->greeted) {
        return "";
    }

    if (link->redis->ssl == NULL) {
        return " (if it expects TLS, use rediss://)";
    }

    if (link->lacks_cert) {
        return " (it asks for a client certificate; add cert= and cert_key= to "
               "\"a2a_store\")";
    }

    return link->redis->cert.len
               ? " (it may not trust the certificate in cert=)"
               : "";
}
