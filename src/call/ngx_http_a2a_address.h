
/* Parses URLs and classifies addresses.  Nothing here opens a socket. */


#ifndef _NGX_HTTP_A2A_ADDRESS_H_INCLUDED_
#define _NGX_HTTP_A2A_ADDRESS_H_INCLUDED_


#include "base/ngx_http_a2a_util.h"


typedef struct {
    ngx_str_t  userinfo;  /* still escaped */
    ngx_str_t  authority; /* the Host header */
    ngx_str_t  host;      /* without brackets */
    ngx_str_t  path;      /* with any query, fit to send; may be empty */
    in_port_t  port;
    ngx_uint_t tls;
    ngx_addr_t literal; /* its sockaddr is NULL if the host is a name */
} ngx_http_a2a_url_t;


typedef enum {
    NGX_HTTP_A2A_ADDRESS_PUBLIC = 0,
    NGX_HTTP_A2A_ADDRESS_PRIVATE, /* this host, or a network of its own */
    NGX_HTTP_A2A_ADDRESS_RESERVED /* neither: multicast, tunnels, examples */
} ngx_http_a2a_address_e;


/*
 * Both return NULL, or what is wrong in words that can follow "the URL".  The
 * result points into the text and the pool.
 */
const char *ngx_http_a2a_url_parse(ngx_pool_t *pool, const ngx_str_t *text,
                                   ngx_http_a2a_url_t *url);
const char *ngx_http_a2a_url_path(ngx_pool_t *pool, const ngx_str_t *text,
                                  ngx_str_t *path);

/*
 * The same for a reference, such as a Location, from the path and query in
 * "base".  The authority is empty unless the reference has one, and "tls" is
 * that given unless it has a scheme.  The path has no dot segments.
 */
const char *ngx_http_a2a_url_resolve(ngx_pool_t *pool, const ngx_str_t *base,
                                     ngx_uint_t tls, const ngx_str_t *reference,
                                     ngx_http_a2a_url_t *url);

/* what they return when memory runs out */
extern const char ngx_http_a2a_url_no_memory[];

/* by address if both are literals, and else by name, in any case */
ngx_uint_t ngx_http_a2a_same_host(ngx_http_a2a_url_t *a, ngx_http_a2a_url_t *b);

/* whether some server would find "." or ".." in a path that is decoded */
ngx_uint_t ngx_http_a2a_has_dot_segment(const ngx_str_t *path);

ngx_uint_t ngx_http_a2a_url_is_localhost(ngx_http_a2a_url_t *url);

ngx_uint_t ngx_http_a2a_address_class(struct sockaddr *sa);


#endif /* _NGX_HTTP_A2A_ADDRESS_H_INCLUDED_ */
