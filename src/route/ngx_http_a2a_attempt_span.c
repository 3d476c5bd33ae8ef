
/* The span of an attempt's call, by the GenAI conventions. */


#include "route/ngx_http_a2a_route.h"


/* only what the provider has counted */

static void
ngx_http_a2a_span_usage(ngx_http_a2a_otel_span_t *span,
                        ngx_http_a2a_route_t     *route)
{
    ngx_http_a2a_tokens_t  *tokens = &route->answer->tokens;
    ngx_http_a2a_attempt_t *attempt = &route->attempt;

    if (!route->answer->estimated) {
        ngx_http_a2a_otel_int(span, "gen_ai.usage.input_tokens", tokens->input);
        ngx_http_a2a_otel_int(span, "gen_ai.usage.output_tokens",
                              tokens->output);

        if (tokens->cache_read) {
            ngx_http_a2a_otel_int(span, "gen_ai.usage.cache_read.input_tokens",
                                  tokens->cache_read);
        }

        if (tokens->cache_write) {
            ngx_http_a2a_otel_int(span, "gen_ai.usage.cache_write.input_tokens",
                                  tokens->cache_write);
        }
    }

    if (route->billed && !attempt->estimated) {
        ngx_http_a2a_otel_real(span, "nginx.a2a.cost",
                               (double) attempt->cost / NGX_HTTP_A2A_DOLLAR);
    }
}


void
ngx_http_a2a_attempt_span(ngx_http_a2a_route_t     *route,
                          ngx_http_a2a_otel_span_t *span)
{
    ngx_http_a2a_model_t   *model = route->attempt.model;
    ngx_http_a2a_answer_t  *answer = route->answer;
    ngx_http_a2a_attempt_t *attempt = &route->attempt;


    ngx_http_a2a_otel_operation(span, "chat", &model->id);

    ngx_http_a2a_otel_string(span, "gen_ai.provider.name",
                             model->provider->gateway && answer->provider.len
                                 ? &answer->provider
                                 : &model->provider->name);
    ngx_http_a2a_otel_string(span, "gen_ai.conversation.id",
                             &route->vars->context_id);
    ngx_http_a2a_otel_string(span, "gen_ai.request.model", &model->id);
    ngx_http_a2a_otel_string(span, "gen_ai.response.model", &answer->model);
    ngx_http_a2a_otel_list(span, "gen_ai.response.finish_reasons",
                           &answer->finish_reason);

    if (route->max_tokens) {
        ngx_http_a2a_otel_int(span, "gen_ai.request.max_tokens",
                              route->max_tokens);
    }

    if (attempt->stream) {
        ngx_http_a2a_otel_flag(span, "gen_ai.request.stream");
    }

    if (attempt->stream && route->emitted) {
        ngx_http_a2a_otel_real(span, "gen_ai.response.time_to_first_chunk",
                               attempt->first_output / 1000.0);
    }

    ngx_http_a2a_span_usage(span, route);

    if (attempt->outcome == NGX_HTTP_A2A_OUTCOME_SUCCESS
        || attempt->outcome == NGX_HTTP_A2A_OUTCOME_CANCELED)
    {
        ngx_http_a2a_otel_no_error(span);

    } else {
        ngx_http_a2a_otel_error(span, "%V",
                                &ngx_http_a2a_outcome_names[attempt->outcome]);
    }
}
