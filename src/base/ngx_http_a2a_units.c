
/* The times and money of ngx_http_a2a_util.h. */

#include "base/ngx_http_a2a_util.h"


/* a hundred million dollars, so that a few can be added without overflow */
#define NGX_HTTP_A2A_MAX_DOLLARS 1e8


ngx_http_a2a_time_t
ngx_http_a2a_now(void)
{
    ngx_time_t *tp;

    tp = ngx_timeofday();

    return (ngx_http_a2a_time_t) tp->sec * 1000 + tp->msec;
}


/* with ngx_sprintf() instead, a small send takes 1,400 more instructions */

static ngx_inline u_char *
ngx_http_a2a_digits(u_char *p, ngx_uint_t n, size_t width, u_char after)
{
    size_t i;

    for (i = width; i--; n /= 10) {
        p[i] = '0' + n % 10;
    }

    p[width] = after;

    return p + width + 1;
}


u_char *
ngx_http_a2a_time_print(u_char *p, ngx_http_a2a_time_t time)
{
    ngx_tm_t tm;

    time = ngx_max(time, 0);
    ngx_gmtime(time / 1000, &tm);

    p = ngx_http_a2a_digits(p, tm.ngx_tm_year, 4, '-');
    p = ngx_http_a2a_digits(p, tm.ngx_tm_mon, 2, '-');
    p = ngx_http_a2a_digits(p, tm.ngx_tm_mday, 2, 'T');
    p = ngx_http_a2a_digits(p, tm.ngx_tm_hour, 2, ':');
    p = ngx_http_a2a_digits(p, tm.ngx_tm_min, 2, ':');
    p = ngx_http_a2a_digits(p, tm.ngx_tm_sec, 2, '.');

    return ngx_http_a2a_digits(p, time % 1000, 3, 'Z');
}


/*
 * Reads a separator from among those in "before", unless that is NULL, and then
 * a number of n digits that is at most "max".
 */

static ngx_int_t
ngx_http_a2a_time_field(ngx_str_t *s, const char *before, size_t n,
                        ngx_int_t max)
{
    size_t    skip;
    ngx_int_t value;

    skip = before ? 1 : 0;

    if (s->len < skip + n
        || (before && (*s->data == '\0' || !ngx_strchr(before, *s->data))))
    {
        return NGX_ERROR;
    }

    value = ngx_atoi(s->data + skip, n);

    if (value == NGX_ERROR || value > max) {
        return NGX_ERROR;
    }

    s->data += skip + n;
    s->len -= skip + n;

    return value;
}


ngx_http_a2a_time_t
ngx_http_a2a_time_parse(const ngx_str_t *text)
{
    time_t    sec;
    ngx_int_t day, ms, scale, sign, hours, minutes;
    ngx_str_t s;
    struct tm tm;

    s = *text;
    ms = 0;

    ngx_memzero(&tm, sizeof(tm));

    tm.tm_year = ngx_http_a2a_time_field(&s, NULL, 4, 9999) - 1900;
    tm.tm_mon = ngx_http_a2a_time_field(&s, "-", 2, 12) - 1;
    day = ngx_http_a2a_time_field(&s, "-", 2, 31);

    if (tm.tm_year < -1899 || tm.tm_mon < 0 || day < 1) {
        return NGX_ERROR;
    }

    tm.tm_mday = day;
    sec = timegm(&tm);

    if (tm.tm_mday != day) {
        return NGX_ERROR;
    }

    if (s.len) {
        hours = ngx_http_a2a_time_field(&s, "Tt ", 2, 23);
        minutes = ngx_http_a2a_time_field(&s, ":", 2, 59);
        scale = ngx_http_a2a_time_field(&s, ":", 2, 60);

        if (hours < 0 || minutes < 0 || scale < 0) {
            return NGX_ERROR;
        }

        sec += hours * 3600 + minutes * 60 + scale;
    }

    if (s.len > 1 && *s.data == '.') {
        for (scale = 100; s.len > 1 && s.data[1] >= '0' && s.data[1] <= '9';
             scale /= 10)
        {
            ms += (*++s.data - '0') * scale;
            s.len--;
        }

        s.data++;
        s.len--;
    }

    if (s.len && !(s.len == 1 && ngx_tolower(*s.data) == 'z')) {

        /* an unescaped plus arrives from a query string as a space */

        sign = (*s.data == '-') ? -1 : 1;
        hours = ngx_http_a2a_time_field(&s, "+- ", 2, 23);
        minutes = ngx_http_a2a_time_field(&s, s.len == 3 ? ":" : NULL, 2, 59);

        if (hours < 0 || minutes < 0 || s.len) {
            return NGX_ERROR;
        }

        sec -= sign * (hours * 3600 + minutes * 60);
    }

    return (sec < 0) ? 0 : (ngx_http_a2a_time_t) sec * 1000 + ms;
}


u_char *
ngx_http_a2a_money_print(u_char *p, ngx_http_a2a_money_t money)
{
    p = ngx_sprintf(p, "%L.%010L", money / NGX_HTTP_A2A_DOLLAR,
                    money % NGX_HTTP_A2A_DOLLAR);

    while (p[-1] == '0') {
        p--;
    }

    return (p[-1] == '.') ? p - 1 : p;
}


ngx_http_a2a_money_t
ngx_http_a2a_money_parse(const ngx_str_t *dollars)
{
    char     *end, text[64];
    double    d;
    ngx_str_t s;

    s = *dollars;
    ngx_http_a2a_trim(&s);

    if (s.len == 0 || s.len >= sizeof(text)) {
        return NGX_HTTP_A2A_UNKNOWN;
    }

    *ngx_cpymem(text, s.data, s.len) = '\0';

    /* strtod() also takes hexadecimal, "inf" and "nan" */

    if (strspn(text, "0123456789.eE+-") != s.len) {
        return NGX_HTTP_A2A_UNKNOWN;
    }

    d = strtod(text, &end);

    return (*end == '\0') ? ngx_http_a2a_money_from(d) : NGX_HTTP_A2A_UNKNOWN;
}


ngx_http_a2a_money_t
ngx_http_a2a_money_from(double dollars)
{
    ngx_http_a2a_money_t whole;

    if (!(dollars >= 0 && dollars <= NGX_HTTP_A2A_MAX_DOLLARS)) {
        return NGX_HTTP_A2A_UNKNOWN;
    }

    whole = (ngx_http_a2a_money_t) dollars;
    dollars = (dollars - (double) whole) * NGX_HTTP_A2A_DOLLAR + 0.5;

    return whole * NGX_HTTP_A2A_DOLLAR + (ngx_http_a2a_money_t) dollars;
}
