
/* Reads a2a_cors, and spells each origin as a browser will send it. */


#include "auth/ngx_http_a2a_site.h"
#include "conf/ngx_http_a2a_cors.h"


/* whether "s" has only lower-case letters, digits and these signs, and some */

static ngx_uint_t
ngx_http_a2a_is_made_of(ngx_str_t *s, const char *signs)
{
    u_char c;
    size_t i;

    for (i = 0; i < s->len; i++) {
        c = s->data[i];

        if (!(c >= 'a' && c <= 'z') && !(c >= '0' && c <= '9')
            && (c == '\0' || ngx_strchr(signs, c) == NULL))
        {
            return 0;
        }
    }

    return s->len != 0;
}


#if (NGX_HAVE_INET6)

/* the URL standard's form: nginx and libc write some addresses with dots */

static u_char *
ngx_http_a2a_ipv6_print(u_char *p, u_char *address)
{
    ngx_uint_t i, run, longest, start;

    run = 0;
    longest = 1;
    start = 8;

    for (i = 0; i < 8; i++) {
        run = (address[2 * i] || address[2 * i + 1]) ? 0 : run + 1;

        if (run > longest) {
            longest = run;
            start = i + 1 - run;
        }
    }

    *p++ = '[';

    for (i = 0; i < 8; i++) {
        if (i == start) {
            p = ngx_cpymem(p, "::", i ? 1 : 2);
            i += longest - 1;

        } else {
            p = ngx_sprintf(p, i < 7 ? "%xd:" : "%xd",
                            address[2 * i] << 8 | address[2 * i + 1]);
        }
    }

    *p++ = ']';

    return p;
}

#endif


/* these two give what is wrong, or NULL; "text" is room for an IPv6 address */

static const char *
ngx_http_a2a_origin_host(ngx_str_t *authority, u_char *text, ngx_str_t *host,
                         ngx_str_t *port)
{
#if (NGX_HAVE_INET6)
    u_char address[16];

    if (ngx_http_a2a_take(authority, "[")) {
        if (!ngx_http_a2a_cut(authority, ']', host, port)
            || (port->len && !ngx_http_a2a_take(port, ":"))
            || ngx_inet6_addr(host->data, host->len, address) != NGX_OK)
        {
            return "its IPv6 address is not valid";
        }

        host->data = text;
        host->len = ngx_http_a2a_ipv6_print(text, address) - text;

        return NULL;
    }
#endif

    (void) ngx_http_a2a_cut(authority, ':', host, port);

    return ngx_http_a2a_is_made_of(host, "-._")
               ? NULL
               : "its host must be an address or a name in ASCII, with "
                 "\"xn--\" for other letters";
}


static const char *
ngx_http_a2a_origin_split(ngx_str_t *text, ngx_str_t *scheme,
                          ngx_str_t *authority)
{
    ngx_str_t rest, path;

    if (ngx_http_a2a_is(text, "null")) {
        return "any site can make a page whose origin is \"null\"";
    }

    if (ngx_strlchr(text->data, text->data + text->len, '*')) {
        return "there are no wildcards; name each origin, or write \"any\"";
    }

    if (ngx_strlchr(text->data, text->data + text->len, '$')) {
        return "there are no variables";
    }

    if (!ngx_http_a2a_cut(text, ':', scheme, &rest)
        || !ngx_http_a2a_take(&rest, "//")
        || !ngx_http_a2a_is_made_of(scheme, "+-."))
    {
        return "it must begin with a scheme, such as \"https://\"";
    }

    if (ngx_http_a2a_is(scheme, "file")) {
        return "a page from a file has no origin; serve it over HTTP";
    }

    (void) ngx_http_a2a_cut(&rest, '/', authority, &path);

    if (path.len || strpbrk((char *) rest.data, "?#@")) {
        return "it can have no path, query or user, since all pages of a host "
               "and port share one origin";
    }

    return NULL;
}


static ngx_int_t
ngx_http_a2a_origin_read(ngx_conf_t *cf, ngx_str_t *word, ngx_str_t *origin)
{
    u_char      address[NGX_INET6_ADDRSTRLEN + 2];
    ngx_int_t   number, usual;
    ngx_str_t   text, scheme, authority, host, port;
    const char *fault;

    if (ngx_http_a2a_format(cf->temp_pool, &text, "%V", word) != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_strlow(text.data, text.data, text.len);

    fault = ngx_http_a2a_origin_split(&text, &scheme, &authority);

    if (fault == NULL) {
        fault = ngx_http_a2a_origin_host(&authority, address, &host, &port);
    }

    if (fault) {
        return ngx_http_a2a_conf_error(cf, "invalid origin \"%V\": %s", word,
                                       fault);
    }

    usual = ngx_http_a2a_is(&scheme, "https")  ? 443
            : ngx_http_a2a_is(&scheme, "http") ? 80
                                               : 0;
    number = port.len ? ngx_atoi(port.data, port.len) : usual;

    if (port.len && (number < 1 || number > 65535)) {
        return ngx_http_a2a_conf_error(
            cf, "invalid origin \"%V\": its port must be from 1 to 65535",
            word);
    }

    return ngx_http_a2a_format(cf->pool, origin,
                               number == usual ? "%V://%V" : "%V://%V:%i",
                               &scheme, &host, number);
}


static ngx_int_t
ngx_http_a2a_cors_add(ngx_conf_t *cf, ngx_http_a2a_cors_t *cors,
                      ngx_str_t *word)
{
    ngx_str_t *origin;

    if (ngx_http_a2a_is_word(word, "off")) {
        return ngx_http_a2a_conf_error(
            cf, "\"a2a_cors off\" cannot stand beside origins");
    }

    if (ngx_http_a2a_is_word(word, "any") || ngx_http_a2a_is(word, "*")) {
        cors->any = 1;
        return NGX_OK;
    }

    origin = ngx_array_push(&cors->origins);

    return origin ? ngx_http_a2a_origin_read(cf, word, origin) : NGX_ERROR;
}


char *
ngx_http_a2a_cors_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t            *value, *word;
    ngx_uint_t            i;
    ngx_array_t          *words = NULL;
    ngx_http_a2a_cors_t **cors = ngx_http_a2a_field(conf, cmd);

    value = cf->args->elts;

    for (i = 1; i < cf->args->nelts; i++) {
        if (ngx_http_a2a_conf_list(cf, &value[i], &words) != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    if (words == NULL || words->nelts == 0) {
        return "names nothing";
    }

    word = words->elts;

    if (*cors == NULL) {
        return "follows \"a2a_cors off\"";
    }

    if (*cors == NGX_CONF_UNSET_PTR) {
        if (words->nelts == 1 && ngx_http_a2a_is_word(word, "off")) {
            *cors = NULL;
            return NGX_CONF_OK;
        }

        *cors = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_cors_t));

        if (*cors == NULL
            || ngx_array_init(&(*cors)->origins, cf->pool, words->nelts,
                              sizeof(ngx_str_t))
                   != NGX_OK)
        {
            return NGX_CONF_ERROR;
        }
    }

    for (i = 0; i < words->nelts; i++) {
        if (ngx_http_a2a_cors_add(cf, *cors, &word[i]) != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    return NGX_CONF_OK;
}
