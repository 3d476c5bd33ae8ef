
/* The endpoint's URL as a client sees it. */


#include "card/ngx_http_a2a_card.h"


/* anything but letters, digits and "plain" is percent-encoded */

static u_char *
ngx_http_a2a_url_copy(u_char *p, ngx_str_t *text, const char *plain)
{
    size_t i;
    u_char c;

    for (i = 0; i < text->len; i++) {
        c = text->data[i];

        if (((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || (c >= '0' && c <= '9')
            || (c && strchr(plain, c)))
        {
            *p++ = c;

        } else {
            p = ngx_sprintf(p, "%%%02Xd", (int) c);
        }
    }

    return p;
}


ngx_int_t
ngx_http_a2a_public_url(ngx_http_a2a_agent_t *agent, ngx_uint_t https,
                        ngx_str_t *host, ngx_str_t *given, ngx_pool_t *pool,
                        ngx_str_t *url)
{
    u_char    *p;
    ngx_str_t  name, path = ngx_null_string, rest, *own = &agent->card->path;
    ngx_uint_t secure;

    if (agent->url.len) {
        *url = agent->url;
        return NGX_OK;
    }

    if (given) {
        rest = *given;
        secure = ngx_http_a2a_take(&rest, "https://");

        if (secure || ngx_http_a2a_take(&rest, "http://")) {
            ngx_http_a2a_cut(&rest, '/', &name, &path);

            if (name.len && name.data[0] != ':') {
                https = secure;
                host = &name;
                own = NULL;
            }
        }
    }

    if (host->len == 0) {
        host = &agent->origin.host;
    }

    url->data =
        ngx_pnalloc(pool, sizeof("https:///") + 3 * (host->len + path.len)
                              + agent->card->path.len);
    if (url->data == NULL) {
        return NGX_ERROR;
    }

    p = ngx_sprintf(url->data, https ? "https://" : "http://");
    p = ngx_http_a2a_url_copy(p, host, ":.-_[]");

    if (own) {
        p = ngx_cpymem(p, own->data, own->len);

    } else {
        *p++ = '/';
        p = ngx_http_a2a_url_copy(p, &path, "/%:.-_~@+=,");

        while (p[-1] == '/') {
            p--;
        }
    }

    url->len = p - url->data;

    return NGX_OK;
}
