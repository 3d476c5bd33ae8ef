
#include "call/ngx_http_a2a_link.h"
#include "call/ngx_http_a2a_transfer.h"


/* as much as ngx_http_a2a_redact() gives */
#define NGX_HTTP_A2A_REDACTED_MAX 520


const char ngx_http_a2a_link_leaves[] = "is outside the target's location";


ngx_str_t
ngx_http_a2a_target_origin(ngx_http_a2a_target_t *target)
{
    ngx_str_t            origin = target->text, query;
    ngx_http_a2a_peer_t *peer = target->peer;

    if (peer) {
        origin.len =
            sizeof("http://") - 1 + peer->url.tls + peer->url.authority.len;

    } else {
        ngx_http_a2a_cut(&target->path, '?', &origin, &query);
    }

    return origin;
}


/*
 * Only the path is used.  A service behind a proxy seldom knows the scheme and
 * the port that the client used, so the host alone must be ours.
 */

static const char *
ngx_http_a2a_local_link(ngx_http_a2a_transfer_t *t, ngx_http_a2a_url_t *url)
{
    u_char            *p, *start;
    ngx_str_t          path, query, text;
    const char        *wrong;
    ngx_http_a2a_url_t own;

    if (url->authority.len) {
        if (ngx_http_a2a_format(t->call.pool, &text, "http://%V",
                                &t->origin->host)
            != NGX_OK)
        {
            return ngx_http_a2a_url_no_memory;
        }

        wrong = ngx_http_a2a_url_parse(t->call.pool, &text, &own);

        if (wrong == ngx_http_a2a_url_no_memory) {
            return wrong;
        }

        if (wrong || !ngx_http_a2a_same_host(url, &own)) {
            return ngx_http_a2a_link_leaves;
        }
    }

    /* the location gets the path decoded, and nginx will not normalize it */

    ngx_http_a2a_cut(&url->path, '?', &path, &query);

    start = ngx_pnalloc(t->call.pool, path.len);
    if (start == NULL) {
        return ngx_http_a2a_url_no_memory;
    }

    p = start;
    ngx_unescape_uri(&p, &path.data, path.len, 0);

    path.data = start;
    path.len = p - start;

    while (p-- > start + 1) {
        if (*p < ' ' || *p == 0x7f || (*p == '/' && p[-1] == '/')) {
            return "has a control character or a double slash";
        }
    }

    return ngx_http_a2a_has_dot_segment(&path) ? ngx_http_a2a_link_leaves
                                               : NULL;
}


const char *
ngx_http_a2a_call_link(ngx_http_a2a_call_t *call, const ngx_str_t *link,
                       ngx_str_t *uri)
{
    const char              *wrong;
    ngx_http_a2a_url_t       url, *own;
    ngx_http_a2a_transfer_t *t = (ngx_http_a2a_transfer_t *) call;

    own = t->peer ? &t->peer->url : NULL;

    wrong = ngx_http_a2a_url_resolve(call->pool, &t->uri, own && own->tls, link,
                                     &url);
    if (wrong) {
        return wrong;
    }

    *uri = url.path;

    if (own == NULL) {
        return ngx_http_a2a_local_link(t, &url);
    }

    if (url.authority.len
        && (url.tls != own->tls || url.port != own->port
            || !ngx_http_a2a_same_host(&url, own)))
    {
        return "is outside the target's origin";
    }

    return NULL;
}


/* "text" has room for NGX_HTTP_A2A_REDACTED_MAX bytes */

static void
ngx_http_a2a_hide(ngx_str_t *text, const ngx_str_t *secret)
{
    if (secret->len) {
        text->len = ngx_http_a2a_redact(text->data, NGX_HTTP_A2A_REDACTED_MAX,
                                        text, secret);
    }
}


size_t
ngx_http_a2a_call_redact(ngx_http_a2a_call_t *call, u_char *dst, size_t size,
                         const ngx_str_t *src)
{
    u_char                  *p, buf[NGX_HTTP_A2A_REDACTED_MAX];
    u_char                   plain[NGX_HTTP_A2A_REDACTED_MAX];
    ngx_str_t                text, secret, rest, name, value;
    ngx_http_a2a_transfer_t *t = (ngx_http_a2a_transfer_t *) call;

    text.data = buf;
    text.len = ngx_http_a2a_redact(buf, sizeof(buf), src, &t->key);

    if (t->peer && t->peer->basic.len) {
        ngx_http_a2a_hide(&text, &t->peer->basic);

        /* the password or, without one, the name, which is then a token */

        ngx_http_a2a_cut(&t->peer->url.userinfo, ':', &secret, &rest);
        rest = rest.len ? rest : secret;

        p = plain;
        ngx_unescape_uri(&p, &rest.data, ngx_min(rest.len, sizeof(plain)), 0);

        secret.data = plain;
        secret.len = p - plain;

        ngx_http_a2a_hide(&text, &secret);
    }

    ngx_http_a2a_cut(&t->target->path, '?', &secret, &rest);

    while (rest.len) {
        ngx_http_a2a_cut(&rest, '&', &secret, &rest);

        if (ngx_http_a2a_cut(&secret, '=', &name, &value) && value.len
            && memchr(value.data, '{', value.len) == NULL)
        {
            ngx_http_a2a_hide(&text, &secret);
        }
    }

    return ngx_http_a2a_clean(dst, size, &text);
}
