
/* The ids and digests of ngx_http_a2a_util.h. */

/*
 * SHA256_*() cannot fail and need no context to keep.  With EVP_sha256(), a
 * small send takes 3,200 more instructions.
 */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "base/ngx_http_a2a_util.h"

#include <openssl/rand.h>
#include <openssl/sha.h>


/* calling RAND_bytes() for each id adds 20,000 instructions to a small send */

ngx_int_t
ngx_http_a2a_random(u_char *p, size_t len)
{
    static u_char    batch[4096];
    static size_t    left;
    static ngx_pid_t drawn_by;

    if (len > sizeof(batch)) {
        return RAND_bytes(p, len) == 1 ? NGX_OK : NGX_ERROR;
    }

    if (left < len || drawn_by != ngx_pid) {
        if (RAND_bytes(batch, sizeof(batch)) != 1) {
            return NGX_ERROR;
        }

        left = sizeof(batch);
        drawn_by = ngx_pid;
    }

    left -= len;
    ngx_memcpy(p, batch + left, len);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_uuid(ngx_pool_t *pool, ngx_str_t *uuid)
{
    u_char *p, bytes[16];

    p = ngx_pnalloc(pool, NGX_HTTP_A2A_UUID_LEN);

    if (p == NULL || ngx_http_a2a_random(bytes, sizeof(bytes)) != NGX_OK) {
        return NGX_ERROR;
    }

    uuid->data = p;
    uuid->len = NGX_HTTP_A2A_UUID_LEN;

    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;

    p = ngx_hex_dump(p, bytes, 4);
    *p++ = '-';
    p = ngx_hex_dump(p, bytes + 4, 2);
    *p++ = '-';
    p = ngx_hex_dump(p, bytes + 6, 2);
    *p++ = '-';
    p = ngx_hex_dump(p, bytes + 8, 2);
    *p++ = '-';
    ngx_hex_dump(p, bytes + 10, 6);

    return NGX_OK;
}


void
ngx_http_a2a_digest(u_char *digest, const ngx_str_t *parts, ngx_uint_t n)
{
    uint32_t   len;
    ngx_uint_t i;
    SHA256_CTX sha;

    SHA256_Init(&sha);

    for (i = 0; i < n; i++) {
        if (n > 1) {
            len = htonl(parts[i].len);
            SHA256_Update(&sha, &len, sizeof(len));
        }

        SHA256_Update(&sha, parts[i].data, parts[i].len);
    }

    SHA256_Final(digest, &sha);
}
