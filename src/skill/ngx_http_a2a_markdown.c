
#include "base/ngx_http_a2a_util.h"
#include "skill/ngx_http_a2a_markdown.h"


void
ngx_http_a2a_markdown(ngx_http_a2a_buf_t *b, const ngx_str_t *text)
{
    size_t i;
    u_char c;

    for (i = 0; i < text->len; i++) {
        c = text->data[i];

        if (c < ' ' || c == 0x7f) {
            c = ' ';

        } else if (ngx_strchr("\\|<>[]`*", c)) {
            ngx_http_a2a_buf_literal(b, "\\");
        }

        ngx_http_a2a_buf_add(b, &c, 1);
    }
}


void
ngx_http_a2a_markdown_list(ngx_http_a2a_buf_t *b, ngx_array_t *items)
{
    ngx_uint_t i;

    for (i = 0; items && i < items->nelts; i++) {
        ngx_http_a2a_buf_add(b, ", ", i ? 2 : 0);
        ngx_http_a2a_markdown(b, (ngx_str_t *) items->elts + i);
    }
}


void
ngx_http_a2a_markdown_money(ngx_http_a2a_buf_t *b, ngx_http_a2a_money_t money)
{
    u_char text[NGX_HTTP_A2A_MONEY_LEN + 1];

    if (money < 0) {
        ngx_http_a2a_buf_literal(b, "unknown");
        return;
    }

    text[0] = '$';

    ngx_http_a2a_buf_add(b, text,
                         ngx_http_a2a_money_print(text + 1, money) - text);
}
