/* What service skills read: a Location, data for a URL, and a job's status. */

#include "fuzz.h"
#include "skill/service/ngx_http_a2a_service.h"


static void
fuzz_check_request_target(ngx_str_t *uri)
{
    size_t i;

    CHECK(uri->len && uri->data[0] == '/');

    for (i = 0; i < uri->len; i++) {
        CHECK(uri->data[i] > ' ' && uri->data[i] <= '~' && uri->data[i] != '#');
    }
}


static ngx_str_t location_seeds[] = {
    SEED("../a/./%2e%2E/b c/..?d=../e#f"),
    SEED("HTTPS://me:pass@[::1]:8443/é/."),
    SEED("//a.example?b"),
    SEED("?job=7"),
};


FUZZ(location)
{
    ngx_str_t          base = ngx_string("/v1/jobs?a=b/c"), again;
    ngx_http_a2a_url_t url, same;

    if (ngx_http_a2a_url_resolve(unit_pool, &base, 0, &input, &url)) {
        return;
    }

    fuzz_check_request_target(&url.path);

    /* no dot segment is left, so the path resolves to itself */

    CHECK_INT(ngx_http_a2a_format(unit_pool, &again, "//h%V", &url.path),
              NGX_OK);
    CHECK(ngx_http_a2a_url_resolve(unit_pool, &base, 0, &again, &same) == NULL);
    CHECK(ngx_http_a2a_equal(&same.path, &url.path));
}


static ngx_str_t uri_seeds[] = {
    SEED(QUOTE({ "id": "a b?", "q": -1.5e3, "tag": [true, null, {}] })),
    SEED(QUOTE({ "id": "..;", "q": "%2f", "OWN[]": 0 })),
};


FUZZ(uri)
{
    size_t                 i, slashes;
    u_char                *p;
    ngx_str_t              uri, path, query, parameter;
    ngx_http_a2a_error_t   err;
    ngx_http_a2a_target_t  target = { .path = SEED("/a/{id}/b?own=1&q={q}") };
    ngx_http_a2a_service_t service = { .method = NGX_HTTP_GET };
    ngx_http_a2a_skill_t   skill = { .target = &target, .data = &service };

    if (ngx_http_a2a_service_uri(unit_pool, &skill, &input, &uri, &err)
        != NGX_OK) {
        CHECK_INT(err.kind, NGX_HTTP_A2A_ERR_PARAMS);
        return;
    }

    fuzz_check_request_target(&uri);

    ngx_http_a2a_cut(&uri, '?', &path, &query);
    CHECK(ngx_http_a2a_take(&query, "own=1&q="));

    while (query.len) {
        ngx_http_a2a_cut(&query, '&', &parameter, &query);
        CHECK(!ngx_http_a2a_take(&parameter, "own="));
    }

    /* decoded, the path still has its three segments */

    p = uri.data;
    ngx_unescape_uri(&p, &path.data, path.len, 0);
    uri.len = p - uri.data;

    for (i = 0, slashes = 0; i < uri.len; i++) {
        slashes += (uri.data[i] == '/');
    }

    CHECK(slashes == 3 && !ngx_http_a2a_has_dot_segment(&uri));
}


/* a byte that chooses the settings, and a poll's reply */
static ngx_str_t job_seeds[] = {
    SEED("0" QUOTE({ "Status": { "state": "IN-PROGRESS" }, "state": 1 })),
    SEED("1" QUOTE({ "a": [0, { "": "failed" }] })),
    SEED("2" QUOTE({ "task": { "status": { "state": "working" } } })),
    SEED("0 queued\n"),
};


FUZZ(job)
{
    ngx_int_t                status;
    ngx_str_t                names[] = { SEED("a"), SEED("1"), SEED("") };
    ngx_uint_t               choice = fuzz_byte(&input);
    ngx_array_t              pointer = { .elts = names, .nelts = 3 };
    ngx_http_a2a_call_t      call = { .reply.str = input };
    ngx_http_a2a_poll_conf_t poll = { .status = choice & 1 ? &pointer : NULL };

    if (choice & 2) {
        ngx_str_set(&call.reply_type, "application/a2a+json");
    }

    status = ngx_http_a2a_job_status(&poll, &call);

    CHECK(status >= NGX_HTTP_A2A_JOB_DONE && status <= NGX_HTTP_A2A_JOB_FAILED);
}
