/* JSON, addresses, times and money.  Nothing here opens a socket. */

#include "fuzz.h"
#include "route/ngx_http_a2a_health.h"
#include "task/ngx_http_a2a_push_hook.h"


static ngx_str_t json_seeds[] = {
    SEED("\xef\xbb\xbf{\"a\":[null,true,-0.0,19.99,1e-320,\"\\u0000\\n€\"]}"),
    SEED("[123456789012345678901234567890,\"\\\"99999999999999999999\"]"),
    SEED("{\"id\":-9223372036854775809,\"n\":9223372036854775807}"),
};


FUZZ(json)
{
    json_t             *value, *plain;
    ngx_str_t           text, again;
    ngx_uint_t          taken;
    json_error_t        error;
    ngx_http_a2a_buf_t *b = fuzz_buf();

    /* any bytes make a string, and UTF-8 comes back as it was */

    ngx_http_a2a_json_string(b, NULL, &input);
    CHECK(ngx_http_a2a_json_text(fuzz_json(&b->str), &text));

    plain = json_stringn((char *) input.data, input.len);
    CHECK_INT(ngx_http_a2a_equal(&text, &input), plain != NULL);
    json_decref(plain);

    plain = ngx_http_a2a_json_view(unit_pool, &input, NULL);
    value = ngx_http_a2a_json_parse(unit_pool, &input, &text);

    CHECK(value ? json_equal(value, plain) : plain == NULL);

    /* long integers make no text valid or invalid */

    plain = json_loadb(
        (char *) input.data, input.len,
        JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    taken = (plain != NULL);
    json_decref(plain);

    if (value == NULL) {
        CHECK(!taken || ngx_http_a2a_starts(&text, "nested deeper"));
        return;
    }

    CHECK(taken || *input.data == 0xef
          || json_error_code(&error) == json_error_numeric_overflow);

    CHECK_INT(ngx_http_a2a_json_dump(unit_pool, value, &text), NGX_OK);
    CHECK_INT(ngx_http_a2a_json_dump(unit_pool, fuzz_json(&text), &again),
              NGX_OK);
    CHECK_BYTES(again, text);

    /* but for integers of 19 digits, which are marked only beside longer ones
     */

    plain = json_loadb((char *) input.data, input.len,
                       JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    taken = (plain == NULL || json_equal(plain, fuzz_json(&text)));
    json_decref(plain);

    CHECK(taken);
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
