/* The digests of JSON values. */

#include "unit.h"
#include "random.h"
#include "base/ngx_http_a2a_json.h"
#include "base/ngx_http_a2a_util.h"


static ngx_http_a2a_digests_t
digests(ngx_str_t text)
{
    ngx_http_a2a_scan_t    scan;
    ngx_http_a2a_span_t   *value;
    ngx_http_a2a_digests_t got;

    value = ngx_http_a2a_scan(&scan, NULL, &text);
    CHECK(value != NULL);

    ngx_http_a2a_span_digests(value, &got);
    ngx_http_a2a_scan_free(&scan);

    return got;
}


static void
check_digests(ngx_str_t text, ngx_str_t normal, ngx_str_t reordered)
{
    ngx_http_a2a_digests_t got = digests(text), want = digests(reordered);

    ngx_http_a2a_digest(want.in_order, &normal, 1);

    if (ngx_memcmp(&got, &want, sizeof(got)) != 0) {
        FAIL("the digests of %V are not those of %V", &text, &normal);
    }
}


/* stores hold these digests, so the texts here must never change */

TEST(digests_are_of_the_normal_form)
{
    check_digests(unit_str("{\"b\":0, "
                           "\"\":1.50,\"a\\u000a\":\"\\/"
                           "\\b\",\"b\":[2,-0,{\"y\":{},\"x\":1E2}]}"),
                  unit_str("{\"b\":[2,0,{\"y\":{},\"x\":100.0}],\"\":1.5,"
                           "\"a\\n\":\"/\\u0008\"}"),
                  unit_str("{\"\":1.5,\"a\\n\":\"/"
                           "\\u0008\",\"b\":[2,0,{\"x\":100.0,\"y\":{}}]}"));

    check_digests(unit_str("{\"12345678é\":1,\"12345678z\":2,\"12345678\":3}"),
                  unit_str("{\"12345678é\":1,\"12345678z\":2,\"12345678\":3}"),
                  unit_str("{\"12345678\":3,\"12345678z\":2,\"12345678é\":1}"));
}


TEST(many_keys_have_one_digest_in_any_order)
{
    char       key[16], *sorted;
    json_t    *object;
    ngx_str_t  text, want;
    ngx_uint_t i, n, round;

    for (round = 0; round < 40; round++) {
        object = json_object();

        for (i = 0; i < round * round; i++) {
            n = random_below(sizeof(key));
            key[n] = '\0';

            while (n--) {
                key[n] =
                    n < round % 4 ? 'p' : 'a' + random_below(2 + round % 20);
            }

            json_object_set_new(object, key, json_integer(i));
        }

        CHECK_INT(ngx_http_a2a_json_dump(unit_pool, object, &text), NGX_OK);

        sorted = json_dumps(object, JSON_COMPACT | JSON_SORT_KEYS);
        want = unit_str(sorted);

        free(sorted);
        json_decref(object);

        check_digests(text, text, want);
    }
}


TEST(the_digest_for_any_order_never_changes)
{
    u_char                 hex[16];
    ngx_http_a2a_digests_t got;

    got =
        digests(unit_str("{\"a long key\":[1,2.50,null],\"b\":{\"\":\"é\"}}"));
    (void) ngx_hex_dump(hex, got.sorted, sizeof(hex) / 2);

    CHECK_STR(unit_bytes(hex, sizeof(hex)), "3b450ca020047f06");
}


TEST(other_values_have_other_digests_for_any_order)
{
    ngx_uint_t             i, k;
    ngx_http_a2a_digests_t got[64];

    /* clang-format off */
    static const char *texts[] = {
        "[]", "{}", "[[]]", "[{}]", "[[],[]]", "[[[]]]", "[1,2]", "[2,1]",
        "[12]", "[[1],2]", "[1,[2]]", "[[1,2]]", "1", "1.0", "\"1\"", "null",
        "\"null\"", "\"\"", "\"\\u0000\"", "[\"a\",\"b\"]", "{\"a\":\"b\"}",
        "{\"b\":\"a\"}", "{\"a\":1,\"b\":2}", "{\"a\":2,\"b\":1}",
        "{\"a\":{\"x\":1},\"b\":{\"y\":2}}", "{\"a\":{\"y\":2},\"b\":{\"x\":1}}",
        "{\"a\":{\"x\":1,\"y\":2},\"b\":{}}", "[{\"a\":1},{\"b\":2}]",
        "[{\"b\":2},{\"a\":1}]", "[1,{\"a\":1}]", "[2,{\"a\":1}]",
        "[{\"a\":1},1]", "[{\"a\":1},2]", "{\"a\":{\"a\":1}}",
        "\"12345678abcdefgh\"", "\"abcdefgh12345678\"",
        NULL
    };
    /* clang-format on */

    for (i = 0; texts[i]; i++) {
        got[i] = digests(unit_str(texts[i]));

        for (k = 0; k < i; k++) {
            if (!ngx_memcmp(got[i].sorted, got[k].sorted, sizeof(got->sorted)))
            {
                FAIL("%s and %s have one digest", texts[i], texts[k]);
            }
        }
    }
}


TEST(long_members_have_one_digest_in_any_order)
{
    ngx_str_t  a, b, text, reordered;
    ngx_uint_t i;

    /* so that the blocks of the normal form end at any place in them */

    for (i = 4080; i < 4112; i++) {
        CHECK_INT(ngx_http_a2a_format(unit_pool, &a, "\"a\":[\"%*s\",{}]", i,
                                      memset(ngx_palloc(unit_pool, i), 'x', i)),
                  NGX_OK);
        b = unit_str("\"b\":[1,{\"c\":\"a few more words\"}]");

        CHECK_INT(ngx_http_a2a_format(unit_pool, &text, "{%V,%V}", &a, &b),
                  NGX_OK);
        CHECK_INT(ngx_http_a2a_format(unit_pool, &reordered, "{%V,%V}", &b, &a),
                  NGX_OK);

        check_digests(text, text, reordered);
    }
}


TEST(long_values_are_digested_whole)
{
    ngx_uint_t         i, k;
    ngx_http_a2a_buf_t b;

    /* before, within and after the run of each */
    static const char *runs[][3] = { { "[\"", "\\u0001", "\"]" },
                                     { "[\"", "words and é\\n", "\"]" },
                                     { "[1", "0", "]" },
                                     { "[1", "0", ".50e400]" },
                                     { "[", "[[1.5,{}]],", "0]" } };

    for (i = 0; i < sizeof(runs) / sizeof(runs[0]); i++) {
        ngx_http_a2a_buf_init(&b, unit_pool, 64, 1000000);

        for (k = 0; k <= 10000; k++) {
            ngx_http_a2a_buf_printf(&b, "%s", runs[i][(k > 0) + k / 10000]);
        }

        check_digests(b.str, b.str, b.str);
    }
}
