
/*
 * Loops over text that take sixteen bytes at a time with SSE2, and else eight.
 * None reads past the end that it is given.
 */

#ifndef _NGX_HTTP_A2A_BYTES_H_INCLUDED_
#define _NGX_HTTP_A2A_BYTES_H_INCLUDED_


#include "base/ngx_http_a2a.h"

#if (defined __SSE2__ && !defined NGX_HTTP_A2A_NO_SSE2)
#define NGX_HTTP_A2A_SSE2 1
#include <emmintrin.h>
#endif


#define NGX_HTTP_A2A_EACH_BYTE(c) (UINT64_C(0x0101010101010101) * (c))

/* ASCII that stands for itself in a JSON string */
#define ngx_http_a2a_is_plain(c)                                               \
    ((u_char) ((c) - ' ') < 0x60 && (c) != '"' && (c) != '\\')


/*
 * Counts the plain bytes at "p", and copies them unless "dst" is NULL.  More
 * may be copied than is counted, so "dst" needs room for all up to "last".
 */

static ngx_inline size_t
ngx_http_a2a_plain_bytes(u_char *dst, const u_char *p, const u_char *last)
{
    size_t   n, len;
    uint64_t w, found;

    n = 0;
    len = last - p;

    /* escapes come in runs */

    if (len == 0 || !ngx_http_a2a_is_plain(*p)) {
        return 0;
    }

#if (NGX_HTTP_A2A_SSE2)

    for (/* void */; n + 16 <= len; n += 16) {
        unsigned mask;
        __m128i  v;

        v = _mm_loadu_si128((const __m128i *) (p + n));

        if (dst) {
            _mm_storeu_si128((__m128i *) (dst + n), v);
        }

        /* the comparison is signed, so bytes past ASCII are below a space */

        mask = _mm_movemask_epi8(
            _mm_or_si128(_mm_cmpgt_epi8(_mm_set1_epi8(' '), v),
                         _mm_or_si128(_mm_cmpeq_epi8(v, _mm_set1_epi8('"')),
                                      _mm_cmpeq_epi8(v, _mm_set1_epi8('\\')))));

        if (mask) {
            return n + __builtin_ctz(mask);
        }
    }

#endif

    for (/* void */; n + 8 <= len; n += 8) {
        ngx_memcpy(&w, p + n, 8);

        /* a byte below what is subtracted borrows, which sets its top bit */

        found =
            w | (w - NGX_HTTP_A2A_EACH_BYTE(' '))
            | ((w ^ NGX_HTTP_A2A_EACH_BYTE('"')) - NGX_HTTP_A2A_EACH_BYTE(1))
            | ((w ^ NGX_HTTP_A2A_EACH_BYTE('\\')) - NGX_HTTP_A2A_EACH_BYTE(1));

        if (found & NGX_HTTP_A2A_EACH_BYTE(0x80)) {
            break;
        }

        if (dst) {
            ngx_memcpy(dst + n, &w, 8);
        }
    }

    for (/* void */; n < len && ngx_http_a2a_is_plain(p[n]); n++) {
        if (dst) {
            dst[n] = p[n];
        }
    }

    return n;
}


/* the length of the well-formed UTF-8 character past ASCII at "p", or 0 */

static ngx_inline size_t
ngx_http_a2a_multibyte(const u_char *p, size_t len)
{
    if (len < 2 || p[0] < 0xc2 || (p[1] & 0xc0) != 0x80) {
        return 0;
    }

    if (p[0] < 0xe0) {
        return 2;
    }

    if (len < 3 || (p[2] & 0xc0) != 0x80) {
        return 0;
    }

    /* the second byte shows overlong forms, surrogates and what is too high */

    if (p[0] < 0xf0) {
        return p[0] == (p[1] < 0xa0 ? 0xe0 : 0xed) ? 0 : 3;
    }

    return len < 4 || (p[3] & 0xc0) != 0x80 || p[0] > 0xf4
                   || p[0] == (p[1] < 0x90 ? 0xf0 : 0xf4)
               ? 0
               : 4;
}


/* the same count and copy for well-formed characters past ASCII */

static ngx_inline size_t
ngx_http_a2a_multibyte_run(u_char *dst, const u_char *p, const u_char *last)
{
    size_t n, size;

    for (n = 0; (size = ngx_http_a2a_multibyte(p + n, last - p - n)); n += size)
    {
        if (dst) {
            ngx_memcpy(dst + n, p + n, 2);
            ngx_memcpy(dst + n + size - 2, p + n + size - 2, 2);
        }
    }

    return n;
}


static ngx_inline size_t
ngx_http_a2a_count_non_ascii(const u_char *p, size_t len)
{
    size_t   i, n;
    uint64_t w;

    i = 0;
    n = 0;

#if (NGX_HTTP_A2A_SSE2)

    while (i + 16 <= len) {
        size_t  end;
        __m128i sums, zero = _mm_setzero_si128();

        /* each of the sixteen sums is one byte, which must not overflow */

        end = i + ngx_min((len - i) / 16, 255) * 16;

        for (sums = zero; i < end; i += 16) {
            sums = _mm_sub_epi8(
                sums, _mm_cmplt_epi8(_mm_loadu_si128((const __m128i *) (p + i)),
                                     zero));
        }

        sums = _mm_sad_epu8(sums, zero);
        n += _mm_extract_epi16(sums, 0) + _mm_extract_epi16(sums, 4);
    }

#endif

    /* the product adds up the eight bits in its top byte */

    for (/* void */; i + 8 <= len; i += 8) {
        ngx_memcpy(&w, p + i, 8);
        n += (w >> 7 & NGX_HTTP_A2A_EACH_BYTE(1)) * NGX_HTTP_A2A_EACH_BYTE(1)
             >> 56;
    }

    for (/* void */; i < len; i++) {
        n += p[i] >> 7;
    }

    return n;
}


#endif /* _NGX_HTTP_A2A_BYTES_H_INCLUDED_ */
