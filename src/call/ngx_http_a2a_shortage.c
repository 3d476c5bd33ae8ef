
/*
 * Tells a lack of our own resources from a peer's failure.  nginx reports both
 * as 500 or 502, but leaves errno as the failed system call set it.
 */


#include "call/ngx_http_a2a_transfer.h"


static const char ngx_http_a2a_no_memory_left[] = "nginx is out of memory";
static const char ngx_http_a2a_no_ports_left[] = "nginx is out of local ports";


void
ngx_http_a2a_note_no_socket(ngx_http_a2a_transfer_t *t, ngx_err_t err)
{
    if (err == NGX_EMFILE || err == NGX_ENFILE) {
        t->shortage = "nginx is out of file descriptors";

    } else if (err == NGX_ENOMEM || err == ENOBUFS) {
        t->shortage = ngx_http_a2a_no_memory_left;

    } else if (err == NGX_EADDRINUSE) {
        t->shortage = ngx_http_a2a_no_ports_left;

    } else if (ngx_cycle->free_connection_n == 0) {
        t->shortage = "nginx is out of connections (worker_connections)";
    }
}


/* connecting a datagram socket sends nothing, and takes no TCP port */

static ngx_uint_t
ngx_http_a2a_has_route(ngx_pool_t *pool, ngx_str_t *address)
{
    ngx_uint_t   found;
    ngx_addr_t   addr;
    ngx_socket_t s;

    if (ngx_parse_addr_port(pool, &addr, address->data, address->len) != NGX_OK)
    {
        return 0;
    }

    s = ngx_socket(addr.sockaddr->sa_family, SOCK_DGRAM, 0);
    if (s == (ngx_socket_t) -1) {
        return 0;
    }

    found = connect(s, addr.sockaddr, addr.socklen) == 0;

    (void) ngx_close_socket(s);

    return found;
}


void
ngx_http_a2a_note_no_connect(ngx_http_a2a_transfer_t *t, ngx_err_t err,
                             ngx_str_t *address)
{
    if (err == NGX_ENOMEM || err == ENOBUFS) {
        t->shortage = ngx_http_a2a_no_memory_left;
    }

    /* a host without IPv6 gives the same error for an address of that kind */

    if (err == EADDRNOTAVAIL && address
        && ngx_http_a2a_has_route(t->call.pool, address))
    {
        t->shortage = ngx_http_a2a_no_ports_left;
    }
}


ngx_int_t
ngx_http_a2a_transfer_fault(ngx_http_a2a_transfer_t *t)
{
    const char *cause = t->shortage;

    if (cause == NULL) {
        cause = ngx_errno == NGX_ENOMEM ? ngx_http_a2a_no_memory_left
                                        : "internal error";
    }

    return ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_INTERNAL, cause);
}
