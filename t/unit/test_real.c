/* The normal form of reals. */

#include "unit.h"
#include "random.h"
#include "base/ngx_http_a2a_json.h"
#include "base/ngx_http_a2a_util.h"

#include <float.h>
#include <math.h>


/* for a long run, define a larger one in CFLAGS */
#ifndef REAL_ROUNDS
#define REAL_ROUNDS 20000
#endif


/* the reference is libc, through ngx_http_a2a_real_print() */

static void
check_real(const char *text)
{
    u_char              got[NGX_HTTP_A2A_REAL_LEN], want[sizeof(got)], *end;
    size_t              len;
    double              d = strtod(text, NULL);
    ngx_http_a2a_span_t span = { (u_char *) text, ngx_strlen(text),
                                 NGX_HTTP_A2A_JSON_REAL, 0, 1 };

    end = ngx_http_a2a_real_normal(got, &span);

    if (!isfinite(d)) {
        CHECK(end == NULL);
        return;
    }

    len = ngx_http_a2a_real_print(want, d) - want;

    if (end != got + len || ngx_memcmp(got, want, len) != 0) {
        FAIL("%s is not written as %*s", text, len, want);
    }
}


/* a double, and the point halfway to the next, each cut to several lengths */

static void
check_around(double d)
{
    char        text[1024];
    uint64_t    bits;
    double      next;
    ngx_uint_t  i;
    long double half;

    static const int places[] = { 15, 16, 18, 19, 21, 40, 800 };

    ngx_memcpy(&bits, &d, sizeof(d));
    bits++;
    ngx_memcpy(&next, &bits, sizeof(d));

    half = ((long double) d + next) / 2;

    for (i = 0; i < sizeof(places) / sizeof(int) && isfinite(next); i++) {
        snprintf(text, sizeof(text), "%.*e", places[i], d);
        check_real(text);
        snprintf(text, sizeof(text), "%.*Le", places[i], half);
        check_real(text);
    }

    /* just past the tie, by a digit that comes after all of its own */

    if (isfinite(next)) {
        strchr(text, 'e')[-1] = '1';
        check_real(text);
    }
}


TEST(reals_at_the_edges_are_written_as_libc_writes_them)
{
    char      text[64];
    double    d;
    ngx_int_t i;

    /* clang-format off */
    static const char *texts[] = {
        "0e999", "-0.0", "1e-999999999999", "1e999999999999", "1e309", "2e308",
        "1.7976931348623157e308", "1.7976931348623158e308",
        "1.7976931348623159e308", "2.2250738585072011e-308", "1e-324", "2e-324",
        "3e-324", "2.4703282292062327e-324", "2.4703282292062328e-324", "1e23",
        "2.22507385850720e-308", "2.22507385850721e-308", "1.79769313486231e308",
        "9007199254740993.0", "9007199254740993.00000000001", NULL
    };
    /* clang-format on */

    for (i = 0; texts[i]; i++) {
        check_real(texts[i]);
    }

    /* of all doubles, only these scale to within 2^-63 of a whole number */

    check_around(0x1.f92bacb3cb40cp+717);
    check_around(0x1.3de005bd620dfp+216);

    for (d = 0x1p-1074; isfinite(d); d *= 2) {
        check_around(d);
        check_around(d * (1 - DBL_EPSILON / 2));
    }

    for (i = -324; i <= 308; i++) {
        snprintf(text, sizeof(text), "1e%d", (int) i);
        check_around(strtod(text, NULL));
        check_around(strtod(text, NULL) * (1 - DBL_EPSILON / 2));
    }
}


TEST(random_reals_are_written_as_libc_writes_them)
{
    u_char     text[96], *p;
    double     d;
    uint64_t   bits;
    ngx_uint_t i, n;

    for (i = 0; i < REAL_ROUNDS; i++) {
        p = ngx_sprintf(text, "%s%uL.", i % 2 ? "-" : "",
                        i % 3 ? random_bits() >> random_below(64) : 0);

        for (n = 1 + random_below(20); n; n--) {
            *p++ = '0' + (random_below(2) ? random_below(10) : 0);
        }

        n = i % 5 ? 20 : 345;
        (void) ngx_sprintf(p, "e%i%Z", (ngx_int_t) (random_below(2 * n) - n));
        check_real((char *) text);

        /* any double, a subnormal one, and one whose digits can end in a tie */

        bits = random_bits() >> (i % 3 ? 1 : 12 + random_below(52));
        ngx_memcpy(&d, &bits, sizeof(d));

        if (i % 3 == 2) {
            d = (double) (bits >> random_below(40)) / 0x1p30
                * (double) (UINT64_C(1) << random_below(50));
        }

        check_around(d);
    }
}
