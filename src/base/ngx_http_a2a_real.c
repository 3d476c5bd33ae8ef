
/*
 * The text that ngx_http_a2a_real_print() gives for a real's double, without
 * its calls of snprintf() and strtod(), which would stall the worker on a
 * megabyte of reals.  Both conversions multiply by a power of ten of 128 bits.
 */

#include "base/ngx_http_a2a_json.h"

#include <float.h>


/* the powers of ten that the conversions need are within this of 10^0 */
#define NGX_HTTP_A2A_POWER_MAX 343

/* a double is a mantissa of up to 53 bits times a power of 2 from this one */
#define NGX_HTTP_A2A_TWO_MIN (DBL_MIN_EXP - DBL_MANT_DIG)

/* the highest bit of a normal double's mantissa */
#define NGX_HTTP_A2A_NORMAL (UINT64_C(1) << (DBL_MANT_DIG - 1))

/* the powers are worked out in so many words of 32 bits */
#define NGX_HTTP_A2A_WORDS 8

#define NGX_HTTP_A2A_E17 UINT64_C(100000000000000000)


/* mantissa * 10^exponent or mantissa * 2^exponent */

typedef struct {
    uint64_t  mantissa;
    ngx_int_t exponent;
} ngx_http_a2a_real_t;


/* (high * 2^64 + low) * 2^exponent */

typedef struct {
    uint64_t  high;
    uint64_t  low;
    ngx_int_t exponent;
} ngx_http_a2a_power_t;


/* each has its top bit set, and is too large by at most 1 in "low" */
static ngx_http_a2a_power_t ngx_http_a2a_powers[2 * NGX_HTTP_A2A_POWER_MAX + 1];


/* n = n * by / over, for a number whose first word is its highest */

static void
ngx_http_a2a_words_scale(uint32_t n[NGX_HTTP_A2A_WORDS], uint32_t by,
                         uint32_t over)
{
    uint64_t   carry = 0;
    ngx_uint_t i;

    for (i = NGX_HTTP_A2A_WORDS; i--; carry >>= 32) {
        carry += (uint64_t) n[i] * by;
        n[i] = (uint32_t) carry;
    }

    for (i = 0; i < NGX_HTTP_A2A_WORDS; i++) {
        carry = carry << 32 | n[i];
        n[i] = (uint32_t) (carry / over);
        carry %= over;
    }
}


/* fills the table from 10^0 upwards for a "step" of 1, or downwards for -1 */

static void
ngx_http_a2a_powers_init(ngx_int_t step)
{
    ngx_int_t ten, two = -127;

    /* a word for overflow, the four that are kept, and three for the errors */
    uint32_t n[NGX_HTTP_A2A_WORDS] = { 0, 0x80000000 };

    for (ten = 0; ngx_abs(ten) <= NGX_HTTP_A2A_POWER_MAX; ten += step) {
        ngx_http_a2a_powers[NGX_HTTP_A2A_POWER_MAX + ten] =
            (ngx_http_a2a_power_t){ (uint64_t) n[1] << 32 | n[2],
                                    ((uint64_t) n[3] << 32 | n[4]) + 1, two };

        ngx_http_a2a_words_scale(n, step > 0 ? 10 : 16, step > 0 ? 1 : 10);

        for (two -= (step > 0) ? 0 : 4; n[0]; two++) {
            ngx_http_a2a_words_scale(n, 1, 2);
        }
    }
}


/* returns the high half of the product */

static ngx_inline uint64_t
ngx_http_a2a_multiply(uint64_t a, uint64_t b, uint64_t *low)
{
    *low = a * b;

#if (defined __SIZEOF_INT128__ && !defined NGX_HTTP_A2A_NO_INT128)

    return (__uint128_t) a * b >> 64;

#else
    {
        uint64_t x, y;

        x = (a >> 32) * (uint32_t) b + ((a & 0xffffffff) * (uint32_t) b >> 32);
        y = (b >> 32) * (uint32_t) a + (uint32_t) x;

        return (a >> 32) * (b >> 32) + (x >> 32) + (y >> 32);
    }
#endif
}


/*
 * The first 128 bits of n * 10^ten, which are within 1 of the truth.  One of
 * the two top bits is set.
 */

static ngx_inline ngx_http_a2a_power_t
ngx_http_a2a_times_power(uint64_t n, ngx_int_t ten)
{
    int                  shift;
    uint64_t             carry, unused;
    ngx_http_a2a_power_t x;

    x = ngx_http_a2a_powers[NGX_HTTP_A2A_POWER_MAX + ten];
    shift = __builtin_clzll(n);

    carry = ngx_http_a2a_multiply(n << shift, x.low, &unused);

    x.high = ngx_http_a2a_multiply(n << shift, x.high, &x.low);
    x.low += carry;
    x.high += (x.low < carry);
    x.exponent += 64 - shift;

    return x;
}


/* the nearest double, unless the decimal is too near halfway between two */

static ngx_int_t
ngx_http_a2a_to_binary(ngx_http_a2a_real_t decimal, ngx_uint_t cut,
                       ngx_http_a2a_real_t *binary)
{
    uint64_t             half, rest;
    ngx_int_t            drop;
    ngx_http_a2a_power_t x;

    x = ngx_http_a2a_times_power(decimal.mantissa, decimal.exponent);

    drop = ngx_max(63 + (ngx_int_t) (x.high >> 63) - DBL_MANT_DIG,
                   NGX_HTTP_A2A_TWO_MIN - x.exponent - 64);

    binary->mantissa = 0;
    binary->exponent = x.exponent + 64 + drop;

    if (drop > 64) {
        return NGX_OK;
    }

    half = UINT64_C(1) << (drop - 1);
    rest = x.high & (2 * half - 1);

    /* digits past the 19th add less than 10^-18 of the value: 19 to "high" */

    if (cut ? half - rest <= 20 : half - rest == x.low >> 63 && x.low + 2 <= 4)
    {
        return NGX_DECLINED;
    }

    binary->mantissa = (x.high >> (drop - 1) >> 1) + (rest >= half);

    if (binary->mantissa == 2 * NGX_HTTP_A2A_NORMAL) {
        binary->mantissa /= 2;
        binary->exponent++;
    }

    return NGX_OK;
}


/*
 * n * 2^two * 10^ten in halves, with one more bit that is set if a fraction of
 * a half is left.  Only small powers of ten can leave none, and those never
 * leave less than 2^-64.  The unit test has the doubles for which other powers
 * come as near.
 */

static ngx_inline uint64_t
ngx_http_a2a_quarters(uint64_t n, ngx_int_t two, ngx_int_t ten)
{
    ngx_int_t            shift;
    ngx_http_a2a_power_t x;

    x = ngx_http_a2a_times_power(n, ten);
    shift = -(x.exponent + 64 + two + 1);

    return x.high >> shift << 1
           | (ngx_abs(ten) > 26 || x.high << (64 - shift) || x.low >> shift);
}


/* rounds to the fewest digits that read back the same, and returns how many */

static ngx_int_t
ngx_http_a2a_to_decimal(ngx_http_a2a_real_t  binary,
                        ngx_http_a2a_real_t *decimal)
{
    uint64_t  m, x, low, high, unit, n, rest;
    ngx_int_t two, ten, digits;

    m = binary.mantissa;
    two = binary.exponent;

    /* 78913 / 2^18 is log10(2); this leaves 17 or 18 digits before the point */

    ten = 16 - ((two + 63 - __builtin_clzll(m)) * 78913 >> 18);

    x = ngx_http_a2a_quarters(m, two, ten);

    /* halfway to each neighbour; a tie reads back as the even mantissa */

    n = (m == NGX_HTTP_A2A_NORMAL && two > NGX_HTTP_A2A_TWO_MIN) ? 1 : 2;

    low = ngx_http_a2a_quarters(4 * m - n, two - 2, ten) + m % 2;
    high = ngx_http_a2a_quarters(4 * m + 2, two - 2, ten) - m % 2;

    digits = (m < NGX_HTTP_A2A_NORMAL) ? 1 : DBL_DIG;
    unit = (m < NGX_HTTP_A2A_NORMAL) ? 4 * NGX_HTTP_A2A_E17 / 10 : 4 * 100;

    if (x >= 4 * NGX_HTTP_A2A_E17) {
        unit *= 10;
        ten--;
    }

    for (/* void */; /* void */; digits++, unit /= 10) {
        n = x / unit;
        rest = x % unit;
        n += (rest + n % 2 > unit / 2);

        if (digits == 17 || (n * unit >= low && n * unit <= high)) {
            decimal->mantissa = n;
            decimal->exponent = 17 - digits - ten;
            return digits;
        }
    }
}


/* not for 0; as "%g" does with this precision, but a whole number gets ".0" */

static u_char *
ngx_http_a2a_decimal_print(u_char *out, ngx_http_a2a_real_t decimal,
                           ngx_int_t precision)
{
    u_char   *p, *last, text[NGX_INT64_LEN];
    ngx_int_t n, whole, exponent;

    for (/* void */; decimal.mantissa % 10000 == 0; decimal.exponent += 4) {
        decimal.mantissa /= 10000;
    }

    for (/* void */; decimal.mantissa % 10 == 0; decimal.exponent++) {
        decimal.mantissa /= 10;
    }

    last = text + sizeof(text);
    p = last;

    do {
        *--p = '0' + decimal.mantissa % 10;
    } while (decimal.mantissa /= 10);

    exponent = decimal.exponent + (last - p) - 1;

    if (exponent < -4 || exponent >= precision) {
        *out++ = *p++;
        *out = '.';

        for (out += (p < last); p < last; p++) {
            *out++ = *p;
        }

        *out++ = 'e';
        *out++ = (exponent < 0) ? '-' : '+';
        n = ngx_abs(exponent);

        *out = '0' + n / 100;
        out += (n >= 100);
        *out++ = '0' + n / 10 % 10;
        *out++ = '0' + n % 10;

        return out;
    }

    /* the digits go over zeros, on either side of the point */

    ngx_memset(out, '0', 24);

    whole = ngx_max(exponent, 0) + 1;
    out[whole] = '.';

    for (n = ngx_max(-exponent, 0); p < last; n++) {
        out[n + (n >= whole)] = *p++;
    }

    return out + ngx_max(n, whole + 1) + 1;
}


/*
 * Reads up to 19 significant digits, and returns how many.  "cut" is set if one
 * of the rest is not 0.
 */

static ngx_int_t
ngx_http_a2a_decimal_read(u_char *p, u_char *last, ngx_http_a2a_real_t *decimal,
                          ngx_uint_t *cut)
{
    int64_t   written;
    uint64_t  mantissa = 0;
    ngx_int_t i, digits = 0, exponent = 0, fraction = 0;

    for (*cut = 0; p < last && *p <= '9'; p++) {
        if (*p == '.') {
            fraction = 1;

        } else if (digits < 19) {
            mantissa = mantissa * 10 + (*p - '0');
            digits += (mantissa != 0);
            exponent -= fraction;

        } else {
            *cut |= (*p != '0');
            exponent += !fraction;
        }
    }

    /*
     * no text has enough digits to make up for the exponent at which it stops
     */

    if (p < last) {
        for (written = 0, i = 1 + (p[1] < '0'); i < last - p; i++) {
            written = ngx_min(written * 10 + p[i] - '0', 1000000000);
        }

        exponent += (p[1] == '-') ? -written : written;
    }

    decimal->mantissa = mantissa;
    decimal->exponent = exponent;

    return digits;
}


u_char *
ngx_http_a2a_real_normal(u_char *out, const ngx_http_a2a_span_t *real)
{
    double              d;
    u_char             *p;
    uint64_t            bits;
    ngx_int_t           digits, magnitude, two;
    ngx_uint_t          cut;
    ngx_http_a2a_real_t decimal, binary;

    p = real->data;

    if (*p == '-') {
        *out++ = *p++;
    }

    digits =
        ngx_http_a2a_decimal_read(p, real->data + real->len, &decimal, &cut);
    magnitude = decimal.exponent + digits - 1;

    if (digits == 0 || magnitude < -324) {
        return ngx_cpymem(out, "0.0", 3);
    }

    if (magnitude > DBL_MAX_10_EXP) {
        return NULL;
    }

    /* a normal double keeps this many digits */

    if (digits <= DBL_DIG && ngx_abs(magnitude) <= -DBL_MIN_10_EXP) {
        return ngx_http_a2a_decimal_print(out, decimal, DBL_DIG);
    }

    if (ngx_http_a2a_powers[0].high == 0) {
        ngx_http_a2a_powers_init(1);
        ngx_http_a2a_powers_init(-1);
    }

    /* only long reals are declined, so a text has room for few */

    if (ngx_http_a2a_to_binary(decimal, cut, &binary) != NGX_OK) {
        d = strtod((char *) p, NULL);
        ngx_memcpy(&bits, &d, sizeof(bits));

        two = bits / NGX_HTTP_A2A_NORMAL;
        binary.exponent = NGX_HTTP_A2A_TWO_MIN + ngx_max(two, 1) - 1;
        binary.mantissa =
            bits % NGX_HTTP_A2A_NORMAL + (two ? NGX_HTTP_A2A_NORMAL : 0);
    }

    if (binary.mantissa == 0) {
        return ngx_cpymem(out, "0.0", 3);
    }

    if (binary.exponent > DBL_MAX_EXP - DBL_MANT_DIG) {
        return NULL;
    }

    digits = (digits <= DBL_DIG && binary.mantissa >= NGX_HTTP_A2A_NORMAL)
                 ? DBL_DIG
                 : ngx_http_a2a_to_decimal(binary, &decimal);

    return ngx_http_a2a_decimal_print(out, decimal, digits);
}
