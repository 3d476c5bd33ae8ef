
/* The run of a tool call: starts, resumes, stops and frees it. */

#include "call/ngx_http_a2a_connections.h"
#include "task/ngx_http_a2a_child.h"


#define NGX_HTTP_A2A_NESTED_POOL 4096


ngx_http_a2a_otel_span_t *
ngx_http_a2a_nested_span(ngx_http_a2a_run_t *run)
{
    return run->parent ? ((ngx_http_a2a_child_t *) run)->span : NULL;
}


void
ngx_http_a2a_nested_stop(ngx_http_a2a_nested_t *nested)
{
    ngx_http_a2a_child_t *child = (ngx_http_a2a_child_t *) nested->run;

    if (child == NULL) {
        return;
    }

    if (child->done.posted) {
        ngx_delete_posted_event(&child->done);
    }

    if (!child->run.ended) {
        child->run.expired = nested->parent->expired;
        child->run.goes_on = nested->parent->goes_on;
        ngx_http_a2a_child_stop(child);

        /* else the worker that resumes the call ends its span */

        if (child->span && !child->run.goes_on) {
            ngx_http_a2a_otel_error(child->span,
                                    child->run.expired ? "timeout" : "");
            ngx_http_a2a_otel_end(child->span);
        }
    }
}


static void
ngx_http_a2a_nested_free(void *data)
{
    ngx_http_a2a_nested_t *nested = data;

    if (nested->run == NULL) {
        return;
    }

    ngx_http_a2a_nested_stop(nested);

    nested->run->goes_on |= nested->parent->goes_on;

    ngx_destroy_pool(nested->run->pool);
    nested->run = NULL;
}


static void
ngx_http_a2a_child_done(ngx_event_t *ev)
{
    ngx_http_a2a_nested_t *nested = ev->data;

    ngx_http_a2a_nested_free(nested);

    if (!nested->parent->ended) {
        nested->done(nested);
    }
}


static ngx_http_a2a_child_t *
ngx_http_a2a_child_create(ngx_http_a2a_nested_t *nested, ngx_str_t *log)
{
    ngx_pool_t           *pool;
    ngx_pool_cleanup_t   *cln;
    ngx_http_a2a_run_t   *run, *parent = nested->parent;
    ngx_http_a2a_child_t *child;

    if (!nested->cleans_up) {
        cln = ngx_pool_cleanup_add(parent->pool, 0);
        if (cln == NULL) {
            return NULL;
        }

        cln->handler = ngx_http_a2a_nested_free;
        cln->data = nested;

        nested->cleans_up = 1;
    }

    pool = ngx_create_pool(NGX_HTTP_A2A_NESTED_POOL, parent->log);
    if (pool == NULL) {
        return NULL;
    }

    child = ngx_pcalloc(pool, sizeof(ngx_http_a2a_child_t));
    if (child == NULL) {
        ngx_destroy_pool(pool);
        return NULL;
    }

    child->nested = nested;
    child->done.handler = ngx_http_a2a_child_done;
    child->done.data = nested;
    child->done.log = parent->log;

    ngx_http_a2a_buf_init(&child->log, pool, log->len + 512,
                          NGX_MAX_INT32_VALUE);
    ngx_http_a2a_buf_init(&child->text, pool, 128,
                          parent->agent->task_max_size);
    child->said = child->text;

    ngx_http_a2a_buf_str(&child->log, log);

    run = &child->run;

    run->pool = pool;
    run->log = parent->log;
    run->agent = parent->agent;
    run->skill = nested->skill;
    run->caller = parent->caller;
    run->origin = parent->origin;
    run->parent = parent;
    run->path = nested->path;
    run->sink = &ngx_http_a2a_child_sink;
    run->deadline = parent->deadline;
    run->had_bearer = parent->had_bearer;

    run->vars.method = parent->vars.method;
    run->vars.task_id = parent->vars.task_id;
    run->vars.context_id = parent->vars.context_id;
    run->vars.caller = parent->vars.caller;
    run->vars.state = parent->vars.state;
    run->vars.skill = nested->skill->id;

    run->input.context_id = parent->input.context_id;

    return child;
}


/* gives the run its input, and its past, from its own copy of the log */

static ngx_int_t
ngx_http_a2a_child_read(ngx_http_a2a_child_t     *child,
                        ngx_http_a2a_last_turn_t *last)
{
    ngx_http_a2a_run_t *run = &child->run;
    ngx_http_a2a_head_t head;

    ngx_memzero(&head, sizeof(ngx_http_a2a_head_t));

    if (child->log.failed
        || ngx_http_a2a_last_turn(run->pool, &head, &child->log.str, last)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    ngx_http_a2a_run_after(run, last->task.turn > 1 ? &last->before : NULL);

    run->stored = child->log.str;
    run->input.messages = last->input.messages;
    run->input.nmessages = last->input.nmessages;

    child->log.pinned = 1;
    child->log.max =
        ngx_max(child->log.size, run->stored.len + run->agent->task_max_size);
    child->sequence = last->task.sequence;
    child->unnamed = run->nartifacts;

    return last->input.nmessages ? NGX_OK : NGX_ERROR;
}


/* the task's own claim covers one call at a time */

static ngx_int_t
ngx_http_a2a_child_claim(ngx_http_a2a_run_t *run, ngx_uint_t must)
{
    ngx_http_a2a_own_t    own;
    ngx_http_a2a_claim_t *claim;

    claim = ngx_http_a2a_claim_create(run->pool, run->caller.share,
                                      run->caller.bearer_share);
    if (claim == NULL) {
        return NGX_ERROR;
    }

    own = ngx_http_a2a_connections_of(claim);

    ngx_http_a2a_claim_set(claim, NGX_HTTP_A2A_CALLS, 1);

    return must || ngx_http_a2a_connections_admit(own, NULL) == NGX_OK
               ? NGX_OK
               : NGX_BUSY;
}


/* makes the run its call's, or frees it; "rc" is that of its preparation */

static ngx_int_t
ngx_http_a2a_child_admit(ngx_http_a2a_child_t *child, ngx_int_t rc,
                         ngx_uint_t must)
{
    if (rc == NGX_OK && child->nested->parallel) {
        rc = ngx_http_a2a_child_claim(&child->run, must);
    }

    if (rc == NGX_OK) {
        child->nested->run = &child->run;
        child->span = ngx_http_a2a_tool_span(child->run.pool, child->nested,
                                             &child->run.skill->id);

        if (child->span) {
            child->run.origin.trace = &child->span->context;
        }

    } else {
        ngx_destroy_pool(child->run.pool);
    }

    return rc;
}


static void
ngx_http_a2a_child_start(ngx_http_a2a_child_t *child)
{
    ngx_http_a2a_run_t *run = &child->run;

    ngx_log_debug3(NGX_LOG_DEBUG_HTTP, run->log, 0,
                   "a2a task: %V starts tool %V, turn %ui", &run->vars.task_id,
                   &run->skill->id, run->turn);

    if (!run->ended) {
        run->skill->executor->start(run);
    }
}


ngx_int_t
ngx_http_a2a_nested_send(ngx_http_a2a_nested_t *nested, ngx_str_t *log,
                         ngx_http_a2a_input_t *input)
{
    size_t                   at = log->len;
    ngx_int_t                rc;
    ngx_str_t                events;
    ngx_http_a2a_child_t    *child;
    ngx_http_a2a_event_t     ev;
    ngx_http_a2a_last_turn_t last;

    child = ngx_http_a2a_child_create(nested, log);
    if (child == NULL) {
        return NGX_ERROR;
    }

    ngx_memzero(&ev, sizeof(ngx_http_a2a_event_t));

    ev.type = NGX_HTTP_A2A_EVENT_INPUT;
    ev.messages = input->messages;
    ev.nmessages = input->nmessages;
    ev.actor = input->actor;

    ngx_http_a2a_event_encode(&child->log, &ev);

    (void) ngx_http_a2a_status_event(NULL, &ev, NGX_HTTP_A2A_WORKING, NULL);

    ngx_http_a2a_event_encode(&child->log, &ev);

    rc = ngx_http_a2a_child_read(child, &last);

    rc = ngx_http_a2a_child_admit(child, rc, 0);
    if (rc != NGX_OK) {
        return rc;
    }

    events.data = child->log.str.data + at;
    events.len = child->log.str.len - at;

    nested->grew(nested, &events);

    ngx_http_a2a_child_start(child);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_child_resume(ngx_http_a2a_run_t       *run,
                          ngx_http_a2a_last_turn_t *last)
{
    ngx_http_a2a_error_t           err;
    ngx_http_a2a_progress_t        progress;
    const ngx_http_a2a_executor_t *executor = run->skill->executor;

    progress.agent = run->agent;
    progress.skill = run->skill;
    progress.caller = &run->caller;
    progress.input = &run->input;
    progress.checkpoint = last->checkpoint;
    progress.has_output = 0;
    progress.had_bearer = run->had_bearer;

    /* a repeat must suit the skill as it is configured now */

    if (run->turn == 1 && executor->check
        && executor->check(run->agent, run->skill, &run->input, &err) != NGX_OK)
    {
        return NGX_DECLINED;
    }

    if (executor->cannot_resume && executor->cannot_resume(&progress) == NULL) {
        run->resumed = 1;
        run->checkpoint = last->checkpoint;

        return NGX_OK;
    }

    /* nothing is known of it, so it is sent again as it was */

    return run->skill->idempotent && last->task.checkpoint.len == 0
               ? NGX_OK
               : NGX_DECLINED;
}


ngx_int_t
ngx_http_a2a_nested_resume(ngx_http_a2a_nested_t *nested, ngx_str_t *log)
{
    ngx_int_t                rc;
    ngx_http_a2a_child_t    *child;
    ngx_http_a2a_last_turn_t last;

    child = ngx_http_a2a_child_create(nested, log);
    if (child == NULL) {
        return NGX_ERROR;
    }

    rc = ngx_http_a2a_child_read(child, &last);

    if (rc == NGX_OK) {
        rc = ngx_http_a2a_child_resume(&child->run, &last);
    }

    rc = ngx_http_a2a_child_admit(child, rc, 1);
    if (rc != NGX_OK) {
        return rc;
    }

    ngx_http_a2a_child_start(child);

    return NGX_OK;
}
