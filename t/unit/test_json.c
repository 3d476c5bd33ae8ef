/* The JSON scanner and writer. */

#include "unit.h"
#include "random.h"
#include "base/ngx_http_a2a_bytes.h"
#include "base/ngx_http_a2a_json.h"
#include "base/ngx_http_a2a_util.h"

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
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *value;

    value = ngx_http_a2a_scan(&scan, NULL, &text);
    if (value == NULL) {
        return unit_bytes(scan.why.data, scan.why.len);
    }

    ngx_http_a2a_json_span(fresh(), NULL, value);
    ngx_http_a2a_scan_free(&scan);

    return out.str;
}


#define CHECK_AGAIN(text, want) CHECK_STR(again(unit_str(text)), want)
#define CHECK_KEPT(text)        CHECK_STR(again(unit_str(text)), text)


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
            value = ngx_http_a2a_json_parse(unit_pool, &text);
            CHECK(json_is_real(value) && json_real_value(value) == d);
        }
    }
}


TEST(a_tree_holds_every_integer_of_64_bits)
{
    ngx_str_t text = unit_str("[9223372036854775807,-9223372036854775808,"
                              "9223372036854775808]");

    ngx_http_a2a_json_value(fresh(), NULL,
                            ngx_http_a2a_json_parse(unit_pool, &text));
    CHECK_STR(out.str, "[9223372036854775807,-9223372036854775808,"
                       "9.223372036854776e+18]");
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


/* the writer looks at up to sixteen bytes at a time */

TEST(a_byte_is_written_alike_at_any_place)
{
    u_char             c, line[45];
    ngx_str_t          alone;
    ngx_uint_t         n, at;
    ngx_http_a2a_buf_t want;

    for (n = 0; n < 256; n++) {
        c = n;
        alone = escaped(unit_bytes(&c, 1));

        for (at = 0; at < sizeof(line); at++) {
            ngx_memset(line, 'x', sizeof(line));

            ngx_http_a2a_buf_init(&want, unit_pool, 32, 64);
            ngx_http_a2a_buf_printf(&want, "%*s%V%*s", (size_t) at, line,
                                    &alone, sizeof(line) - at - 1, line);
            line[at] = c;

            CHECK_BYTES(escaped(unit_bytes(line, sizeof(line))), want.str);
        }
    }
}


TEST(numbers_keep_their_digits)
{
    CHECK_KEPT("123456789012345678901234567890");
    CHECK_AGAIN("[12345678901234567890.25, 1e400,-0,1.0E+02,0.10]",
                "[12345678901234567890.25,1e400,-0,1.0E+02,0.10]");
}


TEST(a_lone_surrogate_is_replaced)
{
    CHECK_AGAIN("[\"\\ud83d\",\"a\\ude00\\ud83d\\ud83d\\uDE00\\ud83d\\u0041\"]",
                "[\"" BAD "\",\"a" BAD BAD "😀" BAD "A\"]");
}


TEST(a_surrogate_pair_is_joined_across_strings)
{
    ngx_str_t             text[2], json;
    ngx_http_a2a_scan_t   scan;
    ngx_http_a2a_span_t  *array, *string;
    ngx_http_a2a_pieces_t pieces = { 0 };

    json = unit_str("[\"a\\ud83d\",\"\",\"\\ude00\\ud83d\",\"\\ude42b\\ud83d\","
                    "\"c\",\"\\ude00\"]");
    array = ngx_http_a2a_scan(&scan, NULL, &json);

    (void) fresh();

    ngx_http_a2a_each_element (string, array) {
        ngx_http_a2a_span_piece(string, &pieces, text);
        ngx_http_a2a_buf_printf(&out, "%V%V|", &text[0], &text[1]);
    }

    CHECK_STR(out.str, "a||😀|🙂b|" BAD "c|" BAD "|");
}


TEST(a_repeated_key_has_its_first_place_and_last_value)
{
    ngx_uint_t         i;
    ngx_http_a2a_buf_t text, want;

    CHECK_AGAIN(
        "[{\"a\":[1],\"b\":2,\"\\u0061\":{\"\":3,\"\":4},\"c\":5,\"b\":6}]",
        "[{\"a\":{\"\":4},\"b\":6,\"c\":5}]");

    ngx_http_a2a_buf_init(&text, unit_pool, 1, 1 << 20);
    ngx_http_a2a_buf_init(&want, unit_pool, 1, 1 << 20);

    for (i = 0; i < 9000; i++) {
        ngx_http_a2a_buf_printf(&text, "%c\"%ui\":%ui", i ? ',' : '{', i % 3000,
                                i);

        if (i < 3000) {
            ngx_http_a2a_buf_printf(&want, "%c\"%ui\":%ui", i ? ',' : '{', i,
                                    i + 6000);
        }
    }

    ngx_http_a2a_json_object_end(&text);
    ngx_http_a2a_json_object_end(&want);

    CHECK_BYTES(again(text.str), want.str);
}


TEST(merged_objects_keep_the_last_value_of_a_key)
{
    ngx_uint_t         i;
    ngx_http_a2a_buf_t objects;

    static ngx_str_t texts[] = { ngx_string("{}"),
                                 ngx_string("{\"a\":{\"x\":1},\"b\":1e400}"),
                                 ngx_null_string,
                                 ngx_string("{\"c\":3,\"a\":{\"y\":2}}") };

    ngx_http_a2a_buf_init(&objects, unit_pool, 1, 256);

    for (i = 0; i < 4; i++) {
        ngx_http_a2a_merge_add(&objects, &texts[i]);
    }

    ngx_http_a2a_merge_write(fresh(), "m", &objects);
    CHECK_STR(out.str, "\"m\":{\"a\":{\"y\":2},\"b\":1e400,\"c\":3}");
}


TEST(members_are_taken_off_a_compact_object)
{
    ngx_str_t member, rest;

    rest = unit_str("{\"a,\\\"\":[1,{\"b\":\"]\"}],\"\":\"\\\\\",\"c\":0}");

    CHECK(ngx_http_a2a_json_next_member(&rest, &member));
    CHECK_STR(member, "\"a,\\\"\":[1,{\"b\":\"]\"}]");
    CHECK(ngx_http_a2a_json_next_member(&rest, &member));
    CHECK_STR(member, "\"\":\"\\\\\"");
    CHECK(ngx_http_a2a_json_next_member(&rest, &member));
    CHECK_STR(member, "\"c\":0");
    CHECK(!ngx_http_a2a_json_next_member(&rest, &member));

    rest = unit_str("{}");
    CHECK(!ngx_http_a2a_json_next_member(&rest, &member));
}


TEST(only_an_objects_own_keys_are_found_in_its_text)
{
    ngx_str_t text = unit_str(
        "{\"a\":\"b\",\"c\\\"{\":[\"d\",{\"e\":1}],\"fg\":\",\\\"h\"}");

    CHECK(ngx_http_a2a_json_has_key(&text, "\"a\""));
    CHECK(ngx_http_a2a_json_has_key(&text, "\"f"));
    CHECK(!ngx_http_a2a_json_has_key(&text, "\"f\""));
    CHECK(!ngx_http_a2a_json_has_key(&text, "\"b"));
    CHECK(!ngx_http_a2a_json_has_key(&text, "\"d"));
    CHECK(!ngx_http_a2a_json_has_key(&text, "\"e"));
    CHECK(!ngx_http_a2a_json_has_key(&text, "\"h"));
}


TEST(a_mistake_is_named_with_its_line_and_column)
{
    CHECK_AGAIN("{\n \"é\":x}", "value expected at line 2, column 6");
    CHECK_AGAIN("[1,]", "value expected at line 1, column 4");
    CHECK_AGAIN("[01]", "',' or ']' expected at line 1, column 3");
    CHECK_AGAIN("{\"a\":1]", "',' or '}' expected at line 1, column 7");
    CHECK_AGAIN("{\"a\":1,}",
                "key in double quotes expected at line 1, column 8");
    CHECK_AGAIN("{\"a\" 1}", "':' expected at line 1, column 6");
    CHECK_AGAIN("[1.e1]", "digit expected at line 1, column 4");
    CHECK_AGAIN("\"\\u12g4\"", "invalid escape at line 1, column 2");
    CHECK_AGAIN("\"\t\"", "unescaped control character at line 1, column 2");
    CHECK_AGAIN("\"\\n\xed\xa0\x80\"", "invalid UTF-8 at line 1, column 4");
    CHECK_AGAIN("\"a\\", "unexpected end of the text at line 1, column 4");
    CHECK_AGAIN("1 2", "end of the text expected at line 1, column 3");
}


TEST(a_text_that_is_cut_anywhere_is_refused)
{
    size_t              len;
    ngx_str_t           whole, cut;
    ngx_http_a2a_scan_t scan;

    whole = unit_str("{\"a\":[null,false,-1.5e+3,\"é😀 and sixteen "
                     "bytes\\n\\ud83d\\ude00€\"]}");

    for (len = 0; len < whole.len; len++) {
        cut = unit_bytes(whole.data, len);
        CHECK(ngx_http_a2a_scan(&scan, NULL, &cut) == NULL);
    }
}


TEST(a_byte_is_scanned_alike_at_any_place)
{
    u_char     line[45];
    ngx_str_t  got, text;
    ngx_uint_t c, at, escape;

    for (escape = 0; escape < 2; escape++) {
        for (c = 0; c < 256; c++) {
            for (at = 3; at < sizeof(line) - 1; at++) {
                ngx_memset(line, 'x', sizeof(line));
                ngx_memcpy(line, escape ? "\"\\n" : "\"xx", 3);
                line[at] = c;
                line[sizeof(line) - 1] = '"';

                text = unit_bytes(line, sizeof(line));
                got = again(text);

                CHECK_INT(ngx_http_a2a_equal(&got, &text),
                          c >= ' ' && c < 0x80 && c != '"' && c != '\\');
            }
        }
    }
}


TEST(bytes_past_ascii_are_counted_at_any_length)
{
    size_t len, n;
    u_char text[9000];

    for (n = 0, len = 0; len < sizeof(text); len++) {
        CHECK_INT(ngx_http_a2a_count_non_ascii(text, len), n);

        text[len] = len < 4200 ? 0xff : random_below(256);
        n += text[len] >> 7;
    }
}


TEST(a_bom_is_skipped_and_a_nul_kept)
{
    CHECK_STR(again(unit_str("\xef\xbb\xbf [ 1 ]\r\n")), "[1]");
    CHECK_KEPT("{\"a\\u0000b\":\"\\u0000\",\"a\\u0000c\":1}");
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
              "nested deeper than 128 levels at line 1, column 129");
}


static ngx_uint_t countdown;

static void *
failing_malloc(size_t size)
{
    return (countdown && --countdown == 0) ? NULL : malloc(size);
}


TEST(a_failed_allocation_never_changes_a_tree)
{
    json_t    *value;
    ngx_str_t  text = unit_str("[\"a\",1,2.5,{\"k\":{\"l\":[\"b\"]}}]");
    ngx_uint_t n;

    json_set_alloc_funcs(failing_malloc, free);

    for (n = 1; /* void */; n++) {
        countdown = n;
        value = ngx_http_a2a_json_parse(unit_pool, &text);

        if (countdown) {
            break;
        }

        CHECK(value == NULL && ngx_http_a2a_json_no_memory);
    }

    countdown = 0;

    CHECK(n > 10 && !ngx_http_a2a_json_no_memory);

    ngx_http_a2a_json_value(fresh(), NULL, value);
    CHECK_BYTES(out.str, text);
}
