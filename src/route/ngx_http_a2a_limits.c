
/* The waits and rate limits in a reply's headers, in each provider's form. */


#include "route/ngx_http_a2a_health.h"


#define NGX_HTTP_A2A_LONGEST_WAIT 86400000

/* a number above the first is seconds since the epoch; above the second, ms */
#define NGX_HTTP_A2A_EPOCH_SECONDS 1e9
#define NGX_HTTP_A2A_EPOCH_MSEC    1e12


/* takes digits and a fraction off the front of "s"; negative without any */

static double
ngx_http_a2a_take_number(ngx_str_t *s)
{
    double     n, scale;
    ngx_uint_t digits;

    n = 0;
    scale = 0;
    digits = 0;

    for (/* void */; s->len; s->data++, s->len--) {

        if (*s->data == '.' && scale == 0) {
            scale = 1;
            continue;
        }

        if (*s->data < '0' || *s->data > '9' || digits == 30) {
            break;
        }

        n = n * 10 + (*s->data - '0');
        scale *= 10;
        digits++;
    }

    if (digits == 0) {
        return -1;
    }

    return scale ? n / scale : n;
}


/* Go's durations, in milliseconds; negative for anything else */

static double
ngx_http_a2a_duration_parse(ngx_str_t s)
{
    char  *unit;
    double n, total;

    static const char   units[] = "smhd";
    static const double msec[] = { 1000, 60000, 3600000, 86400000 };

    total = 0;

    do {
        n = ngx_http_a2a_take_number(&s);
        unit = s.len ? memchr(units, *s.data, sizeof(units) - 1) : NULL;

        if (n < 0 || unit == NULL) {
            return -1;
        }

        if (ngx_http_a2a_starts(&s, "ms")) {
            total += n;
            (void) ngx_http_a2a_take(&s, "ms");

        } else {
            total += n * msec[unit - units];
            s.data++;
            s.len--;
        }

    } while (s.len);

    return total;
}


static int64_t
ngx_http_a2a_wait_clamp(double msec)
{
    if (msec <= 0) {
        return 0;
    }

    return msec < NGX_HTTP_A2A_LONGEST_WAIT ? (int64_t) (msec + 0.999)
                                            : NGX_HTTP_A2A_LONGEST_WAIT;
}


int64_t
ngx_http_a2a_wait_parse(ngx_str_t *value, ngx_http_a2a_time_t now)
{
    double              n;
    time_t              date;
    ngx_str_t           rest;
    ngx_http_a2a_time_t time;

    rest = *value;
    n = ngx_http_a2a_take_number(&rest);

    if (n >= 0 && rest.len == 0) {
        return ngx_http_a2a_wait_clamp(n > NGX_HTTP_A2A_EPOCH_MSEC ? n - now
                                       : n > NGX_HTTP_A2A_EPOCH_SECONDS
                                           ? n * 1000 - now
                                           : n * 1000);
    }

    n = ngx_http_a2a_duration_parse(*value);
    if (n >= 0) {
        return ngx_http_a2a_wait_clamp(n);
    }

    time = ngx_http_a2a_time_parse(value);
    if (time != NGX_ERROR) {
        return ngx_http_a2a_wait_clamp(time - now);
    }

    date = ngx_parse_http_time(value->data, value->len);
    if (date != NGX_ERROR) {
        return ngx_http_a2a_wait_clamp(date * 1000.0 - now);
    }

    return NGX_HTTP_A2A_UNKNOWN;
}


/*
 * OpenAI writes "limit-requests", Anthropic "requests-limit", and OpenRouter
 * "limit" alone.
 */

static void
ngx_http_a2a_limit_read(ngx_str_t name, ngx_str_t *value,
                        ngx_http_a2a_limits_t *limits)
{
    off_t      n;
    ngx_uint_t tokens, field;

    tokens = ngx_http_a2a_take(&name, "tokens-");
    (void) ngx_http_a2a_take(&name, "requests-");

    field = ngx_http_a2a_take(&name, "limit")       ? 'l'
            : ngx_http_a2a_take(&name, "remaining") ? 'n'
            : ngx_http_a2a_take(&name, "reset")     ? 't'
                                                    : 0;

    tokens |= ngx_http_a2a_take(&name, "-tokens");
    (void) ngx_http_a2a_take(&name, "-requests");

    if (name.len || field == 0) {
        return;
    }

    if (field == 't') {
        limits->of[tokens].reset = ngx_http_a2a_wait_parse(value, limits->when);
        return;
    }

    /* NGX_ERROR, for "-1" and "None", is NGX_HTTP_A2A_UNKNOWN */
    n = ngx_atoof(value->data, value->len);

    if (field == 'l') {
        limits->of[tokens].limit = n;

    } else {
        limits->of[tokens].remaining = n;
    }
}


void
ngx_http_a2a_limits_read(ngx_list_t *headers, ngx_http_a2a_limits_t *limits)
{
    double           msec;
    ngx_str_t        name, value;
    ngx_uint_t       i;
    ngx_list_part_t *part;
    ngx_table_elt_t *h;

    limits->when = ngx_http_a2a_now();
    limits->retry_after = NGX_HTTP_A2A_UNKNOWN;
    limits->refills = 0;

    for (i = 0; i < 2; i++) {
        limits->of[i].limit = NGX_HTTP_A2A_UNKNOWN;
        limits->of[i].remaining = NGX_HTTP_A2A_UNKNOWN;
        limits->of[i].reset = NGX_HTTP_A2A_UNKNOWN;
    }

    msec = -1;

    for (part = headers ? &headers->part : NULL; part; part = part->next) {
        h = part->elts;

        for (i = 0; i < part->nelts; i++) {
            if (h[i].hash == 0) {
                continue;
            }

            name = h[i].key;
            value = h[i].value;

            if (ngx_http_a2a_take(&name, "x-ratelimit-")) {
                ngx_http_a2a_limit_read(name, &value, limits);

            } else if (ngx_http_a2a_take(&name, "anthropic-ratelimit-")) {
                limits->refills = 1;
                ngx_http_a2a_limit_read(name, &value, limits);

            } else if (ngx_http_a2a_take(&name, "retry-after-ms")) {
                msec = ngx_http_a2a_take_number(&value);

            } else if (ngx_http_a2a_take(&name, "retry-after") && name.len == 0)
            {
                limits->retry_after =
                    ngx_http_a2a_wait_parse(&value, limits->when);
            }
        }
    }

    if (msec >= 0) {
        limits->retry_after = ngx_http_a2a_wait_clamp(msec);
    }
}
