
/* What OmniRoute and LiteLLM add to a reply, in headers and in comments. */


#include "route/ngx_http_a2a_answer.h"


#define ngx_http_a2a_named(name, word)                                         \
    ((name)->len == sizeof(word) - 1 && ngx_http_a2a_take(name, word))


static int64_t
ngx_http_a2a_gateway_count(ngx_str_t *value)
{
    ngx_int_t n;

    n = ngx_atoi(value->data, value->len);

    return n >= 0 && n <= NGX_HTTP_A2A_MAX_TOKENS ? n : NGX_HTTP_A2A_UNKNOWN;
}


/* a later word replaces an earlier one, a bounded number of times */

static void
ngx_http_a2a_gateway_name(ngx_http_a2a_answer_t *reply, ngx_str_t *name,
                          ngx_str_t *value)
{
    if (value->len && reply->gateway.names < 15) {
        reply->gateway.names++;
        ngx_str_null(name);
        ngx_http_a2a_answer_keep(reply, name, value);
    }
}


/* one of OmniRoute's headers, which come again as comments that end a stream */

static void
ngx_http_a2a_omniroute_field(ngx_http_a2a_answer_t *reply, ngx_str_t name,
                             ngx_str_t value)
{
    ngx_http_a2a_gateway_says_t *says = &reply->gateway;

    ngx_http_a2a_trim(&value);

    says->omniroute = 1;

    if (ngx_http_a2a_named(&name, "provider")) {
        ngx_http_a2a_gateway_name(reply, &reply->provider, &value);

    } else if (ngx_http_a2a_named(&name, "model")) {
        ngx_http_a2a_gateway_name(reply, &says->model, &value);

    } else if (ngx_http_a2a_named(&name, "combo")) {
        ngx_http_a2a_gateway_name(reply, &reply->combo, &value);

    } else if (ngx_http_a2a_named(&name, "response-cost")) {
        says->cost = ngx_http_a2a_money_parse(&value);

    } else if (ngx_http_a2a_named(&name, "tokens-in")) {
        says->input_tokens = ngx_http_a2a_gateway_count(&value);

    } else if (ngx_http_a2a_named(&name, "tokens-out")) {
        says->output_tokens = ngx_http_a2a_gateway_count(&value);

    } else if (ngx_http_a2a_named(&name, "fallback-attempts")) {
        reply->fallbacks = ngx_http_a2a_gateway_count(&value);

    } else if (ngx_http_a2a_named(&name, "cache-hit")) {
        says->cache_hit |= ngx_http_a2a_named(&value, "true");

    } else if (ngx_http_a2a_named(&name, "cache")) {
        says->cache_hit |= ngx_http_a2a_named(&value, "hit");
    }
}


void
ngx_http_a2a_gateway_headers(ngx_http_a2a_answer_t *reply, ngx_list_t *headers)
{
    ngx_str_t        name;
    ngx_uint_t       i;
    ngx_list_part_t *part;
    ngx_table_elt_t *h;

    for (part = headers ? &headers->part : NULL; part; part = part->next) {
        h = part->elts;

        for (i = 0; i < part->nelts; i++) {
            name = h[i].key;

            if (h[i].hash == 0 || !ngx_http_a2a_take(&name, "x-")) {
                continue;
            }

            if (ngx_http_a2a_take(&name, "omniroute-")) {
                ngx_http_a2a_omniroute_field(reply, name, h[i].value);

            } else if (ngx_http_a2a_named(&name, "litellm-response-cost")) {
                reply->gateway.header_cost =
                    ngx_http_a2a_money_parse(&h[i].value);

            } else if (ngx_http_a2a_named(&name, "litellm-attempted-fallbacks"))
            {
                reply->fallbacks = ngx_http_a2a_gateway_count(&h[i].value);
            }
        }
    }
}


void
ngx_http_a2a_gateway_comment(ngx_http_a2a_answer_t *reply, ngx_str_t comment)
{
    u_char   *equals;
    ngx_str_t value;

    ngx_http_a2a_trim(&comment);

    if (!ngx_http_a2a_take(&comment, "x-omniroute-")) {
        return;
    }

    equals = ngx_strlchr(comment.data, comment.data + comment.len, '=');

    if (equals) {
        value.data = equals + 1;
        value.len = comment.data + comment.len - value.data;
        comment.len = equals - comment.data;

        ngx_http_a2a_omniroute_field(reply, comment, value);
    }
}


/*
 * A gateway's own figures go before the body's, which OmniRoute inflates.  Its
 * zero means "no price", and with a cache hit it repeats the first figures.
 */

void
ngx_http_a2a_gateway_figures(ngx_http_a2a_answer_t *reply)
{
    ngx_http_a2a_money_t         cost;
    ngx_http_a2a_gateway_says_t *says = &reply->gateway;

    if (says->input_tokens > 0 || says->output_tokens > 0) {
        reply->estimated |= (!reply->finished && reply->tokens.output < 0);

        if (says->input_tokens >= 0) {
            reply->tokens.input = says->input_tokens;
        }

        if (says->output_tokens > 0) {
            reply->tokens.output = says->output_tokens;
        }
    }

    cost = says->cost > 0    ? says->cost
           : reply->streamed ? 0
                             : says->header_cost;

    if (says->cache_hit) {
        ngx_memzero(&reply->tokens, sizeof(ngx_http_a2a_tokens_t));
        cost = 0;
    }

    if (cost > 0 || says->cache_hit) {
        reply->cost = cost;
        reply->priced = 1;
    }

    if (reply->model.len == 0) {
        reply->model = says->model;
    }
}
