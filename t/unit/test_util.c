/* Times, money and text. */

#include "unit.h"
#include "random.h"
#include "base/ngx_http_a2a_error.h"
#include "base/ngx_http_a2a_util.h"


#define NEW_YEAR INT64_C(1767225600000)


static int64_t
when(const char *text)
{
    ngx_str_t s = unit_str(text);

    return ngx_http_a2a_time_parse(&s);
}


static int64_t
dollars(const char *text)
{
    ngx_str_t s = unit_str(text);

    return ngx_http_a2a_money_parse(&s);
}


static ngx_str_t
printed(u_char *(*print)(u_char *, int64_t), int64_t value)
{
    u_char text[64];

    return unit_bytes(text, print(text, value) - text);
}


static ngx_uint_t
matches(const char *type, const char *pattern)
{
    ngx_str_t t = unit_str(type), p = unit_str(pattern);

    return ngx_http_a2a_media_matches(&t, &p);
}


TEST(times_are_read_as_people_write_them)
{
    CHECK_INT(when("2026-01-01"), NEW_YEAR);
    CHECK_INT(when("2026-01-01T00:00:00Z"), NEW_YEAR);
    CHECK_INT(when("2026-01-01t00:00:00.5z"), NEW_YEAR + 500);
    CHECK_INT(when("2026-01-01 00:00:00.123456789"), NEW_YEAR + 123);
    CHECK_INT(when("2026-01-01T05:30:00+05:30"), NEW_YEAR);
    CHECK_INT(when("2026-01-01T05:30:00 05:30"), NEW_YEAR);
    CHECK_INT(when("2025-12-31T16:00:00-0800"), NEW_YEAR);
    CHECK_INT(when("2024-02-29"), INT64_C(1709164800000));
    CHECK_INT(when("0001-01-01T00:00:00Z"), 0);
}


TEST(what_is_no_time_is_refused)
{
    const char **text;

    static const char *texts[] = {
        "",
        "yesterday",
        "2026-02-29",
        "2026-13-01",
        "2026-01-00",
        "2026-1-1",
        "2026-01-01T24:00:00Z",
        "2026-01-01T00:00Z",
        "2026-01-01T00:00:00+5",
        "2026-01-01T00:00:00Zulu",
        NULL,
    };

    for (text = texts; *text; text++) {
        if (when(*text) != NGX_ERROR) {
            FAIL("\"%s\" was taken", *text);
        }
    }
}


TEST(a_printed_time_reads_back)
{
    int64_t    time;
    ngx_str_t  text;
    ngx_uint_t i;

    CHECK_STR(printed(ngx_http_a2a_time_print, NEW_YEAR + 7),
              "2026-01-01T00:00:00.007Z");

    /* near ones share the cache of seconds */

    for (i = 0; i < 5000; i++) {
        time = i % 2 ? NEW_YEAR + random_below(20000)
                     : random_below(INT64_C(253402300800000));
        text = printed(ngx_http_a2a_time_print, time);

        CHECK_INT(ngx_http_a2a_time_parse(&text), time);
    }
}


TEST(money_is_exact)
{
    int64_t    money;
    ngx_str_t  text;
    ngx_uint_t i;

    CHECK_INT(dollars(" 0.025\r\n"), 250000000);
    CHECK_INT(dollars("1.5e-7"), 1500);
    CHECK_INT(dollars("19.99"), INT64_C(199900000000));
    CHECK_INT(ngx_http_a2a_money_from(0.1 + 0.2), INT64_C(3000000000));

    CHECK_STR(printed(ngx_http_a2a_money_print, 1), "0.0000000001");
    CHECK_STR(printed(ngx_http_a2a_money_print, 100 * NGX_HTTP_A2A_DOLLAR),
              "100");

    /* to the last digit, for as long as a double has fifteen */

    for (i = 0; i < 5000; i++) {
        money = random_below((size_t) 1 << random_below(50));
        text = printed(ngx_http_a2a_money_print, money);

        CHECK_INT(ngx_http_a2a_money_parse(&text), money);
    }
}


TEST(what_is_no_amount_is_unknown)
{
    const char **text;

    static const char *texts[] = { "",    "-1",   "1,50",  "$1", "0x10", "nan",
                                   "inf", "1e99", "1.2.3", ".",  NULL };

    for (text = texts; *text; text++) {
        if (dollars(*text) != NGX_HTTP_A2A_UNKNOWN) {
            FAIL("\"%s\" was taken", *text);
        }
    }
}


TEST(text_is_cut_between_characters)
{
    u_char               line[8];
    size_t               len;
    ngx_str_t            s = unit_str("a€😀");
    ngx_http_a2a_error_t err;

    static size_t whole[] = { 0, 1, 1, 1, 4, 4, 4, 4, 8 };

    for (len = 0; len <= s.len; len++) {
        CHECK_INT(ngx_http_a2a_utf8_whole(s.data, len), whole[len]);
        CHECK_INT(ngx_http_a2a_clean(line, len, &s), whole[len]);
    }

    s = unit_str("a\r\n\x1b\xff\x7f");
    CHECK_STR(unit_bytes(line, ngx_http_a2a_clean(line, 8, &s)), "a   ? ");

    ngx_http_a2a_error(&err, NGX_HTTP_A2A_ERR_PARAMS, "%0255d€", 0);
    CHECK_INT(err.len, 255);
}


static ngx_uint_t
is_text(const char *type)
{
    ngx_str_t s = unit_str(type);

    return ngx_http_a2a_media_is_text(&s);
}


TEST(media_types_match_by_essence)
{
    CHECK(matches("Text/Plain ; charset=utf-8", "text/plain"));
    CHECK(matches("text/html", "text/*") && matches("text/html", "text/"));
    CHECK(matches("image/png", "*/*"));
    CHECK(!matches("text/plainer", "text/plain"));
    CHECK(!matches("text", "text/*") && !matches("", "text/plain"));

    CHECK(is_text("text/csv") && is_text("application/atom+xml; a=b"));
    CHECK(is_text("application/x-ndjson") && !is_text("application/x-shar+"));
    CHECK(!is_text("application/pdf") && !is_text("application/epub+zip"));
    CHECK(!is_text("image/svg+xml") && !is_text(""));
}


TEST(a_digest_keeps_its_parts_apart)
{
    u_char    one[NGX_HTTP_A2A_DIGEST_LEN], two[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_str_t a[] = { ngx_string("ab"), ngx_string("c") };
    ngx_str_t b[] = { ngx_string("a"), ngx_string("bc") };

    ngx_http_a2a_digest(one, a, 2);
    ngx_http_a2a_digest(two, b, 2);

    CHECK(ngx_memcmp(one, two, sizeof(one)) != 0);
}
