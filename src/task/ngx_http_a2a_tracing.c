
#include "task/ngx_http_a2a_nested.h"
#include "task/ngx_http_a2a_tracing.h"


#define NGX_HTTP_A2A_SPAN_POOL 1280


/* the values of a2a.task.state */
static const char *const ngx_http_a2a_otel_states[NGX_HTTP_A2A_STATES] = {
    "TASK_STATE_SUBMITTED",      "TASK_STATE_WORKING",
    "TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED",
    "TASK_STATE_COMPLETED",      "TASK_STATE_FAILED",
    "TASK_STATE_CANCELED",       "TASK_STATE_REJECTED",
};


/*
 * A turn's span lasts until the turn's end is stored, which may be before or
 * after its run is freed.  So it has a pool of its own, and the run a copy of
 * its context.
 */

static ngx_int_t
ngx_http_a2a_turn_span_keep(ngx_http_a2a_turn_t *turn, ngx_pool_t *pool,
                            ngx_http_a2a_otel_span_t *span)
{
    ngx_http_a2a_run_t *run = &turn->run;

    if (span == NULL) {
        ngx_destroy_pool(pool);
        return NGX_OK;
    }

    turn->live->span = span;
    run->origin.trace = ngx_http_a2a_trace_copy(run->pool, &span->context);

    return run->origin.trace ? NGX_OK : NGX_ERROR;
}


void
ngx_http_a2a_turn_span_drop(ngx_http_a2a_live_t *live)
{
    if (live->span) {
        ngx_destroy_pool(live->span->attributes.pool);
        live->span = NULL;
    }

    live->span_waits = 0;
}


ngx_int_t
ngx_http_a2a_turn_trace(ngx_http_a2a_turn_t *turn, ngx_str_t *last,
                        ngx_str_t *stored)
{
    ngx_pool_t           *pool;
    ngx_http_a2a_run_t   *run = &turn->run;
    ngx_http_a2a_otel_t  *otel = run->agent->otel;
    ngx_http_a2a_trace_t *task, *sent = run->origin.trace;

    ngx_http_a2a_turn_span_drop(turn->live);

    if (ngx_http_a2a_trace_decode(run->pool, NULL, last, &task) != NGX_OK) {
        return NGX_ERROR;
    }

    if (task && (sent == NULL || otel)) {
        run->origin.trace = task;
    }

    pool = otel ? ngx_create_pool(NGX_HTTP_A2A_SPAN_POOL, run->log) : NULL;

    if (pool
        && ngx_http_a2a_turn_span_keep(
               turn, pool, ngx_http_a2a_otel_turn(pool, otel, sent, task))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return run->origin.trace
               ? ngx_http_a2a_trace_encode(run->pool, run->agent,
                                           run->origin.trace, turn->live->span,
                                           stored)
               : NGX_OK;
}


ngx_int_t
ngx_http_a2a_turn_trace_on(ngx_http_a2a_turn_t  *turn,
                           ngx_http_a2a_event_t *input)
{
    ngx_pool_t               *pool;
    ngx_http_a2a_run_t       *run = &turn->run;
    ngx_http_a2a_otel_t      *otel = run->agent->otel;
    ngx_http_a2a_otel_span_t *span;

    ngx_http_a2a_turn_span_drop(turn->live);

    turn->live->span_waits = turn->awaits_auth;

    if (ngx_http_a2a_trace_decode(run->pool, otel, &input->trace,
                                  &run->origin.trace)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    pool = ngx_http_a2a_is_recorded(run->origin.trace)
               ? ngx_create_pool(NGX_HTTP_A2A_SPAN_POOL, run->log)
               : NULL;
    if (pool == NULL) {
        return NGX_OK;
    }

    span = ngx_http_a2a_otel_adopt(pool, otel, input);

    if (span) {
        ngx_http_a2a_otel_int(span, "nginx.a2a.takeovers", turn->epoch);
    }

    return ngx_http_a2a_turn_span_keep(turn, pool, span);
}


static void
ngx_http_a2a_turn_span_write(ngx_http_a2a_otel_span_t *span,
                             ngx_http_a2a_agent_t     *agent,
                             ngx_http_a2a_head_t *head, ngx_uint_t state)
{
    if (span->context.tracer == NULL) {
        return;
    }

    ngx_http_a2a_otel_operation(span, "invoke_agent", &head->skill);

    ngx_http_a2a_otel_string(span, "gen_ai.agent.name", &head->skill);
    ngx_http_a2a_otel_string(span, "gen_ai.conversation.id", &head->context_id);
    ngx_http_a2a_otel_string(span, "a2a.task.id", &head->id);
    ngx_http_a2a_otel_cstring(span, "a2a.task.state",
                              ngx_http_a2a_otel_states[state]);
    ngx_http_a2a_otel_string(span, "nginx.a2a.namespace", &agent->space->name);

    if (state != NGX_HTTP_A2A_FAILED && state != NGX_HTTP_A2A_REJECTED) {
        ngx_http_a2a_otel_no_error(span);

    } else if (span->error[0] == '\0') {
        ngx_http_a2a_otel_error(span, "%V", &ngx_http_a2a_state_names[state]);
    }

    ngx_http_a2a_otel_end(span);
}


void
ngx_http_a2a_turn_span_end(ngx_http_a2a_live_t *live, ngx_uint_t state)
{
    ngx_http_a2a_turn_span_write(live->span, live->agent, &live->head, state);
    ngx_http_a2a_turn_span_drop(live);
}


void
ngx_http_a2a_turn_span_lost(ngx_pool_t *pool, ngx_http_a2a_agent_t *agent,
                            ngx_http_a2a_head_t *head, ngx_str_t *log)
{
    ngx_str_t                 rest = *log;
    ngx_uint_t                running = 0, waits = 0;
    ngx_http_a2a_event_t      ev, input;
    ngx_http_a2a_otel_span_t *span;

    /* a turn that was handed over has "submitted", and its span has ended */

    while (ngx_http_a2a_event_decode(pool, &rest, &ev) == NGX_OK) {

        if (ev.type == NGX_HTTP_A2A_EVENT_INPUT) {
            input = ev;
            running = ngx_http_a2a_event_decode(pool, &rest, &ev) == NGX_OK
                      && ev.state == NGX_HTTP_A2A_WORKING;
            waits = 0;

        } else if (ev.type == NGX_HTTP_A2A_EVENT_STATUS
                   && !ngx_http_a2a_is_terminal(ev.state))
        {
            waits = ngx_http_a2a_is_interrupted(ev.state);
        }
    }

    if (!running || waits) {
        return;
    }

    agent = ngx_http_a2a_trace_agent(agent, &input.trace);

    span =
        agent->otel ? ngx_http_a2a_otel_adopt(pool, agent->otel, &input) : NULL;

    if (span) {
        ngx_http_a2a_otel_error(span, "worker_lost");
        ngx_http_a2a_turn_span_write(span, agent, head, head->state);
    }
}


ngx_http_a2a_otel_span_t *
ngx_http_a2a_tool_span(ngx_pool_t *pool, ngx_http_a2a_nested_t *nested,
                       ngx_str_t *name)
{
    u_char                    digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_str_t                 parts[2];
    ngx_http_a2a_run_t       *parent = nested->parent;
    ngx_http_a2a_trace_t     *trace = parent->origin.trace;
    ngx_http_a2a_otel_span_t *span;

    span =
        ngx_http_a2a_is_recorded(trace)
            ? ngx_http_a2a_otel_span(pool, ngx_http_a2a_otel_of(trace), trace)
            : NULL;
    if (span == NULL) {
        return NULL;
    }

    /* a worker that resumes the call arrives at the same id */

    parts[0] = trace->parent;
    parts[1] = nested->path;

    ngx_http_a2a_digest(digest, parts, 2);
    ngx_hex_dump(span->traceparent + NGX_HTTP_A2A_SPAN_ID_AT, digest,
                 NGX_HTTP_A2A_SPAN_ID_LEN / 2);

    if (nested->resumed_from) {
        span->start = (uint64_t) nested->resumed_from * 1000000;
    }

    ngx_http_a2a_otel_operation(span, "execute_tool", name);

    ngx_http_a2a_otel_string(span, "gen_ai.tool.name", name);
    ngx_http_a2a_otel_string(span, "gen_ai.tool.call.id", nested->id);
    ngx_http_a2a_otel_cstring(span, "gen_ai.tool.type", "function");

    return span;
}


ngx_int_t
ngx_http_a2a_hook_trace(ngx_pool_t *pool, ngx_str_t *hook, ngx_str_t *trace)
{
    ngx_http_a2a_buf_t  b;
    ngx_http_a2a_hook_t fields;

    if (hook->len == 0 || trace->len == 0) {
        return NGX_OK;
    }

    if (ngx_http_a2a_hook_decode(hook, &fields) != NGX_OK) {
        return NGX_ERROR;
    }

    fields.trace = *trace;

    ngx_http_a2a_buf_init(&b, pool, hook->len + trace->len + 32,
                          NGX_MAX_INT32_VALUE);
    ngx_http_a2a_hook_encode(&b, &fields);

    *hook = b.str;

    return b.failed ? NGX_ERROR : NGX_OK;
}


ngx_int_t
ngx_http_a2a_task_trace(ngx_pool_t *pool, ngx_str_t *log, ngx_str_t *stored)
{
    ngx_int_t            rc;
    ngx_str_t            rest = *log;
    ngx_http_a2a_event_t first;

    ngx_str_null(&first.trace);

    rc = ngx_http_a2a_event_decode(pool, &rest, &first);
    *stored = first.trace;

    return rc == NGX_ERROR ? NGX_ERROR : NGX_OK;
}


ngx_int_t
ngx_http_a2a_hook_join_trace(ngx_http_a2a_query_t *q, ngx_str_t *hook)
{
    ngx_str_t trace;

    if (ngx_http_a2a_task_trace(q->pool, q->log, &trace) != NGX_OK
        || ngx_http_a2a_hook_trace(q->pool, hook, &trace) != NGX_OK)
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    return NGX_OK;
}
