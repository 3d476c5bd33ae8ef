
/* A caller's trace context, and its stored form. */


#include "fuzz.h"
#include "trace/ngx_http_a2a_otel.h"


#define PARENT "4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"

static ngx_str_t trace_seeds[] = {
    SEED("00-" PARENT "\n0000000000000000\na=1, b@c=2,\t,d=x y"),
    SEED("cc-" PARENT "-more\n\nrojo=00f067aa0ba902b7"),
};


static void
fit_for_a_header(ngx_str_t *s)
{
    size_t i;

    for (i = 0; i < s->len; i++) {
        CHECK(s->data[i] >= ' ' && s->data[i] <= '~');
    }
}


FUZZ(trace)
{
    ngx_str_t             stored;
    ngx_http_a2a_event_t  ev = { .trace = input };
    ngx_http_a2a_trace_t *trace, *again;
    ngx_http_a2a_space_t  space = { .agents.nelts = 1 };
    ngx_http_a2a_agent_t  agent = { .space = &space };

    (void) ngx_http_a2a_otel_adopt(unit_pool, NULL, &ev);

    CHECK(ngx_http_a2a_trace_decode(unit_pool, NULL, &input, &trace) == NGX_OK);

    if (trace == NULL) {
        return;
    }

    fit_for_a_header(&trace->parent);
    fit_for_a_header(&trace->state);

    CHECK(trace->state.len <= NGX_HTTP_A2A_TRACESTATE_MAX);

    CHECK(ngx_http_a2a_trace_encode(unit_pool, &agent, trace, NULL, &stored)
          == NGX_OK);
    CHECK(ngx_http_a2a_trace_decode(unit_pool, NULL, &stored, &again)
          == NGX_OK);
    CHECK(again && ngx_http_a2a_equal(&again->parent, &trace->parent)
          && ngx_http_a2a_equal(&again->state, &trace->state));
}
