
/* Nothing here opens a socket or looks up a name. */


#include "unit.h"
#include "call/ngx_http_a2a_transfer.h"


static void
expect_class(const char *addresses, ngx_uint_t kind)
{
    ngx_str_t  text;
    ngx_addr_t addr;

    while (*addresses) {
        text = unit_bytes(addresses, strcspn(addresses, " "));
        addresses += text.len + (addresses[text.len] == ' ');

        CHECK_INT(ngx_parse_addr(unit_pool, &addr, text.data, text.len),
                  NGX_OK);

        if (ngx_http_a2a_address_class(addr.sockaddr) != kind) {
            FAIL("%V is not of class %ui", &text, kind);
        }
    }
}


TEST(private_addresses)
{
    expect_class("0.0.0.0 0.255.0.1 10.0.0.0 10.255.255.255 100.64.0.0 "
                 "100.127.255.255 127.0.0.1 127.255.0.1 169.254.0.1 "
                 "169.254.255.255 172.16.0.0 172.31.255.255 192.168.0.1 "
                 "198.18.0.0 198.19.255.255 :: ::1 fc00::1 fdff::1 fe80::1 "
                 "fec0::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:a9fe:1",
                 NGX_HTTP_A2A_ADDRESS_PRIVATE);
}


TEST(reserved_addresses)
{
    expect_class("192.0.0.1 192.0.2.1 192.88.99.1 198.51.100.1 203.0.113.1 "
                 "224.0.0.1 239.0.0.1 240.0.0.1 255.255.255.254 168.63.129.16 "
                 "ff02::1 100::1 2001::1 2001:1ff::1 2001:db8::1 2002:7f00:1:: "
                 "3fff::1 4000::1 ::127.0.0.1 ::1.1.1.1 ::ffff:0:7f00:1 "
                 "64:ff9b::10.0.0.1 64:ff9b:1::1.1.1.1 ::ffff:224.0.0.1",
                 NGX_HTTP_A2A_ADDRESS_RESERVED);
}


TEST(public_addresses_next_to_the_others)
{
    expect_class("1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 "
                 "126.255.255.255 128.0.0.0 169.253.255.255 169.255.0.0 "
                 "172.15.255.255 172.32.0.0 192.0.1.0 192.167.255.255 "
                 "192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255 "
                 "2001:200::1 2001:db9::1 2003::1 2a00::1 ::ffff:1.1.1.1 "
                 "64:ff9b::1.1.1.1",
                 NGX_HTTP_A2A_ADDRESS_PUBLIC);
}


static ngx_http_a2a_url_t
expect_url(const char *text, const char *host, ngx_uint_t port,
           const char *path)
{
    ngx_str_t          s = unit_str(text);
    ngx_http_a2a_url_t url;

    CHECK(ngx_http_a2a_url_parse(unit_pool, &s, &url) == NULL);
    CHECK_STR(url.host, host);
    CHECK_INT(url.port, port);
    CHECK_STR(url.path, path);

    return url;
}


static void
expect_wrong(const char *text, const char *why)
{
    ngx_str_t          s = unit_str(text);
    const char        *wrong;
    ngx_http_a2a_url_t url;

    wrong = ngx_http_a2a_url_parse(unit_pool, &s, &url);

    if (wrong == NULL || strstr(wrong, why) == NULL) {
        FAIL("%s: %s", text, wrong ? wrong : "accepted");
    }
}


TEST(urls)
{
    ngx_http_a2a_url_t url;

    CHECK(!expect_url("http://a.test", "a.test", 80, "").tls);
    CHECK(expect_url("HTTPS://A.test/v1/", "A.test", 443, "/v1/").tls);

    expect_url("http://my_app:65535?a=b#c", "my_app", 65535, "/?a=b");
    expect_url("http://a/caf\303\251%20", "a", 80, "/caf%C3%A9%20");
    expect_url("http://a#@b/", "a", 80, "");

    url = expect_url("https://u:p@ss@[::1]:8/x@y", "::1", 8, "/x@y");

    CHECK_STR(url.userinfo, "u:p@ss");
    CHECK_STR(url.authority, "[::1]:8");
    CHECK_INT(url.literal.sockaddr->sa_family, AF_INET6);
}


TEST(only_plain_numbers_are_addresses)
{
    CHECK(expect_url("http://127.0.0.1", "127.0.0.1", 80, "").literal.sockaddr);
    CHECK(!expect_url("http://0x7f.1", "0x7f.1", 80, "").literal.sockaddr);
    CHECK(!expect_url("http://127.1", "127.1", 80, "").literal.sockaddr);
}


TEST(localhost)
{
    ngx_http_a2a_url_t url;

    url = expect_url("http://LocalHost.", "LocalHost.", 80, "");
    CHECK(ngx_http_a2a_url_is_localhost(&url));

    url = expect_url("http://localhost.test", "localhost.test", 80, "");
    CHECK(!ngx_http_a2a_url_is_localhost(&url));
}


TEST(wrong_urls)
{
    expect_wrong("", "must start");
    expect_wrong("a.test/v1", "must start");
    expect_wrong("file:///x", "must start");
    expect_wrong("http://", "no host");
    expect_wrong("https://u@:1/", "no host");
    expect_wrong("http://[]", "no host");
    expect_wrong("http://[::1", "invalid host");
    expect_wrong("http://[1.2.3.4]", "invalid host");
    expect_wrong("http://[a.test]", "invalid host");
    expect_wrong("http://a b/", "invalid host");
    expect_wrong("http://a\\b/", "invalid host");
    expect_wrong("http://a\r\nb/", "invalid host");
    expect_wrong("http://a..b/", "invalid host");
    expect_wrong("http://./", "invalid host");
    expect_wrong("http://a:0", "invalid port");
    expect_wrong("http://a:", "invalid port");
    expect_wrong("http://a:65536", "invalid port");
    expect_wrong("http://[::1]80", "invalid port");
    expect_wrong("http://a/b c", "a space");
    expect_wrong("http://a/b\r\nX:y", "control character");
}


static ngx_http_a2a_peer_t *
peer_of(const char *text, ngx_http_a2a_guard_t *guard)
{
    ngx_str_t            s = unit_str(text);
    ngx_http_a2a_peer_t *peer;

    peer = ngx_pcalloc(unit_pool, sizeof(ngx_http_a2a_peer_t));

    CHECK(peer != NULL);
    CHECK(ngx_http_a2a_url_parse(unit_pool, &s, &peer->url) == NULL);

    peer->guard = guard;

    CHECK(ngx_http_a2a_peer_set_static(peer));

    return peer;
}


TEST(a_key_is_exposed_by_plain_http_outside_private_networks)
{
    CHECK(peer_of("http://1.1.1.1", NULL)->exposed);
    CHECK(peer_of("http://[2a00::1]", NULL)->exposed);
    CHECK(peer_of("http://203.0.113.1", NULL)->exposed);
    CHECK(!peer_of("https://1.1.1.1", NULL)->exposed);
    CHECK(!peer_of("http://10.0.0.1", NULL)->exposed);
    CHECK(!peer_of("http://localhost", NULL)->exposed);
}


TEST(a_guard_admits_public_and_allowed_addresses)
{
    ngx_str_t            network = unit_str("10.1.0.0/16");
    ngx_http_a2a_guard_t guard;

    guard.allow = ngx_array_create(unit_pool, 1, sizeof(ngx_cidr_t));

    CHECK(guard.allow != NULL);
    CHECK_INT(ngx_ptocidr(&network, ngx_array_push(guard.allow)), NGX_OK);

    CHECK_INT(peer_of("https://1.1.1.1", &guard)->naddrs, 1);
    CHECK_INT(peer_of("https://10.1.2.3", &guard)->naddrs, 1);
    CHECK_INT(peer_of("https://[::ffff:10.1.2.3]", &guard)->naddrs, 1);
    CHECK_INT(peer_of("https://10.2.0.0", &guard)->naddrs, 0);
    CHECK_INT(peer_of("https://0.0.0.0", &guard)->naddrs, 0);
    CHECK_INT(peer_of("https://224.0.0.1", &guard)->naddrs, 0);
    CHECK_INT(peer_of("https://localhost", &guard)->naddrs, 0);
}
