#include "unit.h"
#include "random.h"
#include "base/ngx_http_a2a_buf.h"


TEST(it_holds_exactly_its_cap_and_then_stays_failed)
{
    ngx_http_a2a_buf_t b;

    ngx_http_a2a_buf_init(&b, unit_pool, 2, 5);
    ngx_http_a2a_buf_literal(&b, "abc");
    ngx_http_a2a_buf_literal(&b, "de");
    CHECK(!b.failed);

    ngx_http_a2a_buf_literal(&b, "f");
    CHECK_INT(b.failed, NGX_HTTP_A2A_BUF_TOO_LARGE);
    CHECK_STR(b.str, "abcde");

    b.str.len = 0;
    ngx_http_a2a_buf_literal(&b, "g");
    CHECK_STR(b.str, "");

    ngx_http_a2a_buf_reset(&b);
    ngx_http_a2a_buf_literal(&b, "h");
    CHECK_STR(b.str, "h");

    CHECK(ngx_http_a2a_buf_reserve(&b, (size_t) -1) == NULL);
}


TEST(printf_is_never_cut)
{
    size_t             first;
    ngx_http_a2a_buf_t b;

    for (first = 0; first < 16; first++) {
        ngx_http_a2a_buf_init(&b, unit_pool, first, 64);
        ngx_http_a2a_buf_printf(&b, "%s-%d", "abc", 123456);
        CHECK_STR(b.str, "abc-123456");
    }

    ngx_http_a2a_buf_init(&b, unit_pool, 1, 9);
    ngx_http_a2a_buf_printf(&b, "%s-%d", "abc", 123456);
    CHECK_INT(b.failed, NGX_HTTP_A2A_BUF_TOO_LARGE);
    CHECK_STR(b.str, "");
}


TEST(growth_keeps_the_contents_and_seldom_moves_them)
{
    size_t             i, n;
    u_char            *before;
    ngx_str_t          all;
    ngx_uint_t         moves;
    ngx_http_a2a_buf_t b;

    static u_char noise[1 << 20];

    for (i = 0; i < sizeof(noise); i++) {
        noise[i] = random_below(256);
    }

    ngx_http_a2a_buf_init(&b, unit_pool, 16, sizeof(noise));

    for (moves = 0; b.str.len < sizeof(noise); moves += b.str.data != before) {
        before = b.str.data;
        n = random_below(100);

        ngx_http_a2a_buf_add(&b, noise + b.str.len,
                             ngx_min(n, sizeof(noise) - b.str.len));
        CHECK(!b.failed);
    }

    all.data = noise;
    all.len = sizeof(noise);

    CHECK_BYTES(b.str, all);
    CHECK(moves <= 17);

    ngx_http_a2a_buf_reset(&b);
    CHECK_INT(b.size, 0);
}
