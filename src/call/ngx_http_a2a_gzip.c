
/*
 * Unpacks the reply of a location that asks its upstream for gzip.  nginx's
 * gunzip filter comes after the point where a call's reply is taken.
 */


#include "call/ngx_http_a2a_transfer.h"

#include <zlib.h>


/*
 * One read may unpack to a thousand times its size, and nothing else runs
 * meanwhile.  So output may exceed RATIO times the input by at most EXCESS.
 */
#define NGX_HTTP_A2A_GZIP_RATIO  100
#define NGX_HTTP_A2A_GZIP_EXCESS (8 * 1024 * 1024)


static void
ngx_http_a2a_gzip_free(void *data)
{
    (void) inflateEnd(data);
}


ngx_int_t
ngx_http_a2a_gzip_begin(ngx_http_a2a_transfer_t *t)
{
    z_stream           *z;
    ngx_pool_cleanup_t *cln;

    cln = ngx_pool_cleanup_add(t->call.pool, sizeof(z_stream));
    if (cln == NULL) {
        return ngx_http_a2a_transfer_fault(t);
    }

    z = cln->data;
    ngx_memzero(z, sizeof(z_stream));

    /* 16 more window bits ask for gzip's header and checksum */

    if (inflateInit2(z, MAX_WBITS + 16) != Z_OK) {
        return ngx_http_a2a_transfer_fault(t);
    }

    cln->handler = ngx_http_a2a_gzip_free;
    t->gzip = z;

    return NGX_OK;
}


ssize_t
ngx_http_a2a_gzip_body(ngx_http_a2a_transfer_t *t, u_char *p, size_t len)
{
    int       rc;
    size_t    n, total, max;
    z_stream *z = t->gzip;
    u_char    out[8192];

    z->next_in = p;
    z->avail_in = len;
    total = len;

    max = ngx_max(t->call.max_reply, NGX_HTTP_A2A_GZIP_EXCESS);
    t->excess = ngx_max(t->excess, 0) - (off_t) len * NGX_HTTP_A2A_GZIP_RATIO;

    do {
        z->next_out = out;
        z->avail_out = sizeof(out);

        rc = inflate(z, Z_SYNC_FLUSH);

        if (rc == Z_MEM_ERROR) {
            return ngx_http_a2a_transfer_fault(t);
        }

        if (rc != Z_OK && rc != Z_STREAM_END && rc != Z_BUF_ERROR) {
            return ngx_http_a2a_transfer_end(t, NGX_HTTP_A2A_CALL_CUT,
                                             "the reply is not valid gzip");
        }

        /* another member may follow */

        if (rc == Z_STREAM_END) {
            (void) inflateReset(z);
        }

        t->unfinished = (z->total_in != 0);

        n = sizeof(out) - z->avail_out;
        total += n;
        t->excess += n;

        if (t->excess > (off_t) max) {
            return ngx_http_a2a_transfer_end(
                t, NGX_HTTP_A2A_CALL_TOO_LARGE,
                "the reply is too large once it is unpacked");
        }

        if (n && ngx_http_a2a_transfer_body(t, out, n) != NGX_OK) {
            return NGX_ERROR;
        }

    } while (z->avail_in || z->avail_out == 0);

    return total;
}
