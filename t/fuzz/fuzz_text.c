/* JSON, addresses, times and money.  Nothing here opens a socket. */

#include "fuzz.h"
#include "route/ngx_http_a2a_health.h"
#include "task/ngx_http_a2a_push_hook.h"


static ngx_str_t json_seeds[] = {
    SEED("\xef\xbb\xbf{\"a\":[null,true,-0.0,19.99,1e-320,\"\\u0000\\n€\"]}"),
    SEED("[123456789012345678901234567890,\"\\\"99999999999999999999\"]"),
    SEED("{\"id\":-9223372036854775809,\"n\":9223372036854775807}"),
    SEED("{\"b\":1, "
         "\"a\":{\"\\u0062\":[],\"b\":2.50E+1},\"b\":\"\\ud83d\\ude00\"}"),
    SEED("[1e400,\"\\ude00\\ud83d\",{\"\\u0000\":0.000012345678901234567}]"),
    SEED("[-0,100000000000000.0,1e15,0.0001,1e-5,9.99e307,2.3e-308,1e-400]"),
};


/* the normal form is the writer's of jansson's values, less \b and \f */

static void
fuzz_check_digest(u_char *got, json_t *value)
{
    u_char              want[NGX_HTTP_A2A_DIGEST_LEN];
    u_char             *p, *last;
    ngx_http_a2a_buf_t *b = fuzz_buf(), *normal = fuzz_buf();

    ngx_http_a2a_json_value(b, NULL, value);

    for (p = b->str.data, last = p + b->str.len; p < last; p++) {
        ngx_http_a2a_buf_byte(normal, *p);

        if (*p != '\\') {
            continue;
        }

        if (*++p == 'b' || *p == 'f') {
            ngx_http_a2a_buf_printf(normal, "u000%c", *p == 'b' ? '8' : 'c');

        } else {
            ngx_http_a2a_buf_byte(normal, *p);
        }
    }

    ngx_http_a2a_digest(want, &normal->str, 1);

    CHECK(ngx_memcmp(got, want, sizeof(want)) == 0);
}


static void
fuzz_check_sorted(u_char *got, json_t *value)
{
    char                  *dump;
    ngx_str_t              text;
    ngx_http_a2a_scan_t    scan;
    ngx_http_a2a_digests_t want;

    dump = json_dumps(value, JSON_ENCODE_ANY | JSON_SORT_KEYS);
    text = unit_str(dump);
    free(dump);

    ngx_http_a2a_span_digests(ngx_http_a2a_scan(&scan, NULL, &text), &want);
    ngx_http_a2a_scan_free(&scan);

    CHECK(ngx_memcmp(got, want.sorted, sizeof(want.sorted)) == 0);
}


FUZZ(json)
{
    ngx_http_a2a_digests_t digests;
    json_t                *theirs, *ours;
    ngx_str_t              text, again;
    json_error_t           error;
    ngx_http_a2a_buf_t    *b = fuzz_buf();
    ngx_http_a2a_scan_t    scan;
    ngx_http_a2a_span_t   *value;

    /* any bytes make a string, and UTF-8 comes back as it was */

    ngx_http_a2a_json_string(b, NULL, &input);
    CHECK(ngx_http_a2a_json_text(fuzz_json(&b->str), &text));

    theirs = json_stringn((char *) input.data, input.len);
    CHECK_INT(ngx_http_a2a_equal(&text, &input), theirs != NULL);
    json_decref(theirs);

    text = input;
    (void) ngx_http_a2a_take(&text, "\xef\xbb\xbf");

    theirs = json_loadb((char *) text.data, text.len,
                        JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    value = ngx_http_a2a_scan(&scan, NULL, &input);

    /* jansson overlooks a NUL byte after a number or a literal */

    if (value == NULL) {
        CHECK(theirs == NULL || ngx_http_a2a_starts(&scan.why, "nested deeper")
              || memchr(input.data, '\0', input.len));
        json_decref(theirs);
        return;
    }

    CHECK(theirs || fuzz_is_beyond_jansson(&error)
          || ngx_strstr(error.text, "invalid Unicode"));


    /* the compact form is JSON, has each key once, and is its own */

    CHECK_INT(ngx_http_a2a_span_json(unit_pool, value, &text), NGX_OK);
    CHECK_INT(ngx_http_a2a_copy(unit_pool, &text, &text), NGX_OK);
    ngx_http_a2a_span_digests(value, &digests);
    ngx_http_a2a_scan_free(&scan);

    value = ngx_http_a2a_scan(&scan, NULL, &text);
    CHECK(value != NULL);
    CHECK_INT(ngx_http_a2a_span_json(unit_pool, value, &again), NGX_OK);
    CHECK_BYTES(again, text);
    ngx_http_a2a_scan_free(&scan);

    ours = json_loadb((char *) text.data, text.len,
                      JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES,
                      &error);
    CHECK(ours || fuzz_is_beyond_jansson(&error));

    if (theirs) {
        CHECK(json_equal(ours, theirs));
        fuzz_check_digest(digests.in_order, theirs);
        fuzz_check_sorted(digests.sorted, theirs);
    }

    json_decref(ours);
    json_decref(theirs);
}


/* a URL, a token, credentials and a scheme, a line each */
static ngx_str_t webhook_seeds[] = {
    SEED("https://a.example:8443/b/€?c=d#e\ntoken\nsecret\nBasic"),
    SEED("http://[2001:db8::1]:80?x"),
    SEED("HTTP://user:password@192.0.2.1/"),
    SEED("http://localhost./"),
};


static void
fuzz_check_header(ngx_str_t *value, u_char lowest)
{
    size_t i;

    for (i = 0; i < value->len; i++) {
        CHECK(value->data[i] >= lowest && value->data[i] <= '~');
    }
}


/* linked in place of call/'s, so it sees each URL that passed the checks */

ngx_int_t
__wrap_ngx_http_a2a_guard_target(ngx_http_a2a_guard_t *guard, ngx_pool_t *pool,
                                 ngx_http_a2a_url_t       *url,
                                 ngx_http_core_loc_conf_t *core,
                                 ngx_http_a2a_target_t    *target)
{
    CHECK(url->host.len && url->port && url->userinfo.data == NULL);
    CHECK(url->path.len == 0 || *url->path.data == '/');

    fuzz_check_header(&url->authority, '!');
    fuzz_check_header(&url->path, '!');

    if (url->literal.sockaddr) {
        (void) ngx_http_a2a_address_class(url->literal.sockaddr);

    } else {
        (void) ngx_http_a2a_url_is_localhost(url);
    }

    return NGX_OK;
}


FUZZ(webhook)
{
    ngx_http_a2a_buf_t     *b = fuzz_buf();
    ngx_http_a2a_hook_t     hook;
    ngx_http_a2a_push_t     push = { 0 };
    ngx_http_a2a_agent_t    agent = { .push = &push };
    ngx_http_a2a_error_t    err;
    ngx_http_a2a_receiver_t receiver;

    hook.url = fuzz_line(&input);
    hook.token = fuzz_line(&input);
    hook.credentials = fuzz_line(&input);

    ngx_http_a2a_json_array(b, NULL);
    ngx_http_a2a_json_string(b, NULL, &input);
    ngx_http_a2a_json_array_end(b);

    hook.schemes = b->str;

    if (ngx_http_a2a_push_receiver(&agent, unit_pool, &hook, &receiver, &err)
        != NGX_OK)
    {
        CHECK_INT(err.kind, NGX_HTTP_A2A_ERR_PARAMS);
        return;
    }

    fuzz_check_header(&hook.token, ' ');
    fuzz_check_header(&receiver.authorization, ' ');
}


static ngx_str_t units_seeds[] = {
    SEED("2026-01-02T03:04:05.678+05:30"),
    SEED("2024-02-29"),
    SEED("Thu, 01 Jan 2026 00:00:00 GMT"),
    SEED("1h2m59.56s20ms"),
    SEED("1767225600"),
    SEED(" 1.5e-7 "),
};


FUZZ(units)
{
    u_char    text[64];
    int64_t   n;
    ngx_str_t s = { 0, text };

    n = ngx_http_a2a_wait_parse(&input, INT64_C(1767225600000));
    CHECK(n >= NGX_HTTP_A2A_UNKNOWN && n <= 86400000);

    n = ngx_http_a2a_time_parse(&input);
    CHECK(n >= NGX_ERROR);

    /* an offset can lead past the year 9999, which has no spelling */

    if (n >= 0 && n < INT64_C(253402300800000)) {
        s.len = ngx_http_a2a_time_print(text, n) - text;
        CHECK_INT(ngx_http_a2a_time_parse(&s), n);
    }

    n = ngx_http_a2a_money_parse(&input);
    CHECK(n >= NGX_HTTP_A2A_UNKNOWN);

    if (n >= 0) {
        s.len = ngx_http_a2a_money_print(text, n) - text;
        CHECK_INT(ngx_http_a2a_money_parse(&s), n);
    }
}
