/* The JSON writer, and what the reader adds to jansson. */

#include "unit.h"
#include "random.h"
#include "base/ngx_http_a2a_json.h"

#include <float.h>
#include <math.h>


#define BAD "\xef\xbf\xbd"


static ngx_http_a2a_buf_t out;


static ngx_http_a2a_buf_t *
fresh(void)
{
    ngx_http_a2a_buf_init(&out, unit_pool, 1, 65536);

    return &out;
}


static ngx_str_t
real(double d)
{
    ngx_http_a2a_json_real(fresh(), NULL, d);

    return out.str;
}


static ngx_str_t
escaped(ngx_str_t s)
{
    ngx_http_a2a_json_escape(fresh(), &s);

    return out.str;
}


/* the text as it is written back, or why it is refused */

static ngx_str_t
again(ngx_str_t text)
{
    json_t   *value;
    ngx_str_t result;

    value = ngx_http_a2a_json_parse(unit_pool, &text, &result);

    if (value) {
        CHECK_INT(ngx_http_a2a_json_dump(unit_pool, value, &result), NGX_OK);
    }

    return result;
}

#define CHECK_KEPT(text) CHECK_STR(again(unit_str(text)), text)


TEST(commas_go_between_members_and_items)
{
    ngx_str_t           none = ngx_null_string, tricky = unit_str("{[: ");
    ngx_http_a2a_buf_t *b = fresh();

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_optional(b, "absent", &none);
    ngx_http_a2a_json_raw(b, "absent", &none);
    ngx_http_a2a_json_nullable(b, "a", &none);
    ngx_http_a2a_json_key(b, &tricky);
    ngx_http_a2a_json_array(b, NULL);
    ngx_http_a2a_json_string(b, NULL, &tricky);
    ngx_http_a2a_json_int(b, NULL, INT64_MIN);
    ngx_http_a2a_json_bool(b, NULL, 2);
    ngx_http_a2a_json_strings(b, NULL, NULL);
    ngx_http_a2a_json_array_end(b);
    ngx_http_a2a_json_time(b, "t", 0);
    ngx_http_a2a_json_time(b, "u", 1001);
    ngx_http_a2a_json_money(b, "m", NGX_HTTP_A2A_UNKNOWN);
    ngx_http_a2a_json_money(b, "n", 0);
    ngx_http_a2a_json_object_end(b);

    CHECK_STR(b->str,
              "{\"a\":null,\"{[: \":[\"{[: \",-9223372036854775808,true,[]],"
              "\"t\":null,\"u\":\"1970-01-01T00:00:01.001Z\",\"m\":null,"
              "\"n\":0}");
}


TEST(reals_have_the_fewest_digits)
{
    CHECK_STR(real(19.99), "19.99");
    CHECK_STR(real(0.1), "0.1");
    CHECK_STR(real(0.1 + 0.2), "0.30000000000000004");
    CHECK_STR(real(1.0 / 3), "0.3333333333333333");
    CHECK_STR(real(100), "100.0");
    CHECK_STR(real(-0.0), "-0.0");
    CHECK_STR(real(1e21), "1e+21");
    CHECK_STR(real(5e-324), "5e-324");
    CHECK_STR(real(-DBL_MAX), "-1.7976931348623157e+308");
    CHECK_STR(real(INFINITY), "null");
    CHECK_STR(real(NAN), "null");
}


TEST(any_real_reads_back_the_same)
{
    double     d;
    json_t    *value;
    uint64_t   bits;
    ngx_str_t  text;
    ngx_uint_t i;

    for (i = 0; i < 5000; i++) {
        bits = random_bits() >> (i % 8 ? 0 : random_below(64));
        ngx_memcpy(&d, &bits, sizeof(d));

        if (isfinite(d)) {
            text = real(d);
            value = ngx_http_a2a_json_parse(unit_pool, &text, NULL);

            CHECK(json_is_real(value) && json_real_value(value) == d);
        }
    }
}


TEST(controls_are_escaped_and_other_characters_kept)
{
    CHECK_STR(escaped(unit_bytes("\"\\/\n\r\t\0\x1f\x7f", 9)),
              "\\\"\\\\/\\n\\r\\t\\u0000\\u001f\x7f");
    CHECK_STR(escaped(unit_str("é€😀\xf4\x8f\xbf\xbf")), "é€😀\xf4\x8f\xbf\xbf");
}


TEST(line_breaks_are_escaped_at_any_place)
{
    ngx_uint_t         i, n, k;
    ngx_http_a2a_buf_t wanted;

    /* the others share their first or their last bytes with the three */
    static const char *pieces[][2] = {
        { "\xc2\x85", "\\u0085" },
        { "\xe2\x80\xa8", "\\u2028" },
        { "\xe2\x80\xa9", "\\u2029" },
        { "\xc3\x85", NULL },
        { "\xc2\xa9", NULL },
        { "\xe2\x80\xa7", NULL },
        { "\xe3\x80\xa8", NULL },
        { "\xe2\x81\xa9", NULL },
        { "a", NULL },
        { "1234567", NULL },
    };

    for (i = 0; i < 2000; i++) {
        (void) fresh();
        ngx_http_a2a_buf_init(&wanted, unit_pool, 1, 65536);

        for (n = 1 + random_below(12); n; n--) {
            k = random_below(10);

            ngx_http_a2a_buf_add(&out, pieces[k][0], strlen(pieces[k][0]));
            ngx_http_a2a_buf_add(&wanted, pieces[k][k < 3],
                                 strlen(pieces[k][k < 3]));
        }

        ngx_http_a2a_json_escape_breaks(&out);
        CHECK_BYTES(out.str, wanted.str);
    }
}


TEST(sorted_output_orders_members_and_not_elements)
{
    ngx_str_t text =
        ngx_string("{\"b\":[2,1,{\"y\":{},\"x\":[]}],\"\":1.5,\"a\\n\":null}");

    ngx_http_a2a_json_sorted(fresh(),
                             ngx_http_a2a_json_parse(unit_pool, &text, NULL));

    CHECK_STR(out.str,
              "{\"\":1.5,\"a\\n\":null,\"b\":[2,1,{\"x\":[],\"y\":{}}]}");
}


TEST(bad_utf8_is_replaced)
{
    CHECK_STR(escaped(unit_str("a\x80z")), "a" BAD "z");
    CHECK_STR(escaped(unit_str("cut \xe2\x82")), "cut " BAD BAD);
    CHECK_STR(escaped(unit_str("\xe2\"x")), BAD "\\\"x");
    CHECK_STR(escaped(unit_str("\xc3\xc3\xa9")), BAD "é");
    CHECK_STR(escaped(unit_str("\xc0\xaf")), BAD BAD);
    CHECK_STR(escaped(unit_str("\xe0\x80\xaf")), BAD BAD BAD);
    CHECK_STR(escaped(unit_str("\xed\xa0\x80")), BAD BAD BAD);
    CHECK_STR(escaped(unit_str("\xf4\x90\x80\x80")), BAD BAD BAD BAD);
}


/* the writer looks at eight bytes at a time */

TEST(a_byte_is_written_alike_at_any_place)
{
    u_char             c, line[24];
    ngx_str_t          alone;
    ngx_uint_t         n, at;
    ngx_http_a2a_buf_t want;

    for (n = 0; n < 256; n++) {
        c = n;
        alone = escaped(unit_bytes(&c, 1));

        for (at = 0; at < 17; at++) {
            ngx_memset(line, 'x', sizeof(line));

            ngx_http_a2a_buf_init(&want, unit_pool, 32, 64);
            ngx_http_a2a_buf_printf(&want, "%*s%V%*s", (size_t) at, line,
                                    &alone, sizeof(line) - at - 1, line);
            line[at] = c;

            CHECK_BYTES(escaped(unit_bytes(line, sizeof(line))), want.str);
        }
    }
}


TEST(long_integers_pass_unchanged_and_are_not_text)
{
    json_t   *value;
    ngx_str_t text = unit_str("[18446744073709551616,\"1\"]");

    CHECK_KEPT("123456789012345678901234567890");
    CHECK_KEPT("{\"a\":[-9223372036854775809,1.5,7],"
               "\"\\\"\":\"99999999999999999999\"}");

    value = ngx_http_a2a_json_parse(unit_pool, &text, NULL);

    CHECK(value && !ngx_http_a2a_json_is_text(json_array_get(value, 0)));
    CHECK(ngx_http_a2a_json_is_text(json_array_get(value, 1)));

    text = unit_str("[99999999999999999999,{99999999999999999999:1}]");
    CHECK(ngx_http_a2a_json_parse(unit_pool, &text, NULL) == NULL);
}


TEST(a_bom_is_skipped_and_a_nul_kept)
{
    CHECK_STR(again(unit_str("\xef\xbb\xbf [ 1 ]\r\n")), "[1]");
    CHECK_KEPT("\"a\\u0000b\"");
}


TEST(nesting_has_a_limit)
{
    u_char    deep[2 * (NGX_HTTP_A2A_JSON_DEPTH + 1)];
    ngx_str_t allowed;

    ngx_memset(deep, '[', sizeof(deep) / 2);
    ngx_memset(deep + sizeof(deep) / 2, ']', sizeof(deep) / 2);

    allowed = unit_bytes(deep + 1, sizeof(deep) - 2);

    CHECK_BYTES(again(allowed), allowed);
    CHECK_STR(again(unit_bytes(deep, sizeof(deep))),
              "nested deeper than 128 levels");
}


static ngx_uint_t countdown;

static void *
failing_malloc(size_t size)
{
    return (countdown && --countdown == 0) ? NULL : malloc(size);
}


TEST(a_failed_allocation_never_changes_a_text)
{
    ngx_str_t  got, text;
    ngx_uint_t n;

    /* the second string's quote is the byte for which the buffer grows */

    text = unit_str("[\"a\",\"12345678901234\",{\"k\":"
                    "\"the buffer grows twice more for the sake of this one,"
                    " which is why it is long\"}]");

    json_set_alloc_funcs(failing_malloc, free);

    for (n = 1; /* void */; n++) {
        countdown = n;
        got = again(text);

        if (countdown) {
            break;
        }

        CHECK_STR(got, "out of memory");
        CHECK(ngx_http_a2a_json_no_memory);
    }

    countdown = 0;

    CHECK(n > 10 && !ngx_http_a2a_json_no_memory);
    CHECK_BYTES(got, text);
}
