
/*
 * The run of a tool call.  Nobody watches its output, so that is gathered and
 * handed over when the turn ends; only inputs and checkpoints go before.
 */

#include "call/ngx_http_a2a_connections.h"
#include "task/ngx_http_a2a_nested.h"
#include "task/ngx_http_a2a_sink.h"


#define NGX_HTTP_A2A_NESTED_POOL 4096


typedef struct {
    ngx_http_a2a_run_t     run;
    ngx_http_a2a_nested_t *nested;

    ngx_http_a2a_buf_t
        log; /* what was stored at the start, and then this turn's artifacts */
    ngx_http_a2a_buf_t text;
    ngx_http_a2a_buf_t said; /* the latest status that had a message */

    ngx_uint_t  sequence; /* the number of the last event that was stored */
    ngx_uint_t  unnamed;  /* numbers the artifacts that have no id */
    ngx_event_t done;

    ngx_http_a2a_otel_span_t *span; /* or NULL */
} ngx_http_a2a_child_t;


static void ngx_http_a2a_child_fail(ngx_http_a2a_run_t *run, const char *cause);


static void
ngx_http_a2a_child_stop(ngx_http_a2a_child_t *child)
{
    child->run.ended = 1;

    if (child->run.stop) {
        child->run.stop(&child->run);
    }
}


/* of each artifact that this turn has changed, one event with the whole */

static void
ngx_http_a2a_child_artifacts(ngx_http_a2a_child_t    *child,
                             ngx_http_a2a_snapshot_t *task,
                             ngx_http_a2a_buf_t      *b)
{
    ngx_uint_t               i;
    ngx_http_a2a_event_t     ev;
    ngx_http_a2a_artifact_t *a = task->artifacts.elts;

    ngx_memzero(&ev, sizeof(ngx_http_a2a_event_t));

    ev.type = NGX_HTTP_A2A_EVENT_ARTIFACT;

    for (i = 0; i < task->artifacts.nelts; i++) {
        if (a[i].sequence > child->sequence) {
            ev.artifact = a[i];
            ngx_http_a2a_event_encode(b, &ev);
        }
    }
}


static ngx_int_t
ngx_http_a2a_child_sum(ngx_http_a2a_child_t *child, ngx_http_a2a_event_t *last,
                       ngx_http_a2a_snapshot_t *task,
                       ngx_http_a2a_buf_t      *events)
{
    u_char               id[sizeof("answer-") + NGX_INT_T_LEN];
    ngx_str_t            said = child->said.str;
    ngx_pool_t          *pool = child->run.pool;
    ngx_http_a2a_head_t  head;
    ngx_http_a2a_part_t  part;
    ngx_http_a2a_event_t ev;

    ngx_memzero(&head, sizeof(ngx_http_a2a_head_t));
    ngx_memzero(&part, sizeof(ngx_http_a2a_part_t));
    ngx_memzero(&ev, sizeof(ngx_http_a2a_event_t));

    child->log.max = NGX_MAX_INT32_VALUE;

    if (child->text.str.len) {
        part.value = child->text.str;

        ev.type = NGX_HTTP_A2A_EVENT_ARTIFACT;
        ev.artifact.id.data = id;
        ev.artifact.id.len =
            ngx_sprintf(id, "answer-%ui", child->run.turn) - id;
        ev.artifact.parts = &part;
        ev.artifact.nparts = 1;

        ngx_http_a2a_event_encode(&child->log, &ev);
    }

    /* some agents say all that they have to say before their last status */

    if (last->nmessages == 0 && child->log.str.len == child->run.stored.len
        && ngx_http_a2a_event_decode(pool, &said, &ev) == NGX_OK)
    {
        last->messages = ev.messages;
        last->nmessages = 1;
    }

    ngx_http_a2a_event_encode(&child->log, last);

    if (child->log.failed
        || ngx_http_a2a_snapshot(pool, &head, &child->log.str, 0, task)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    /* only a call that has another turn needs its log */

    if (ngx_http_a2a_is_interrupted(last->state)) {
        ngx_http_a2a_child_artifacts(child, task, events);
        ngx_http_a2a_event_encode(events, last);
    }

    return events->failed ? NGX_ERROR : NGX_OK;
}


static void
ngx_http_a2a_child_end(ngx_http_a2a_child_t *child,
                       ngx_http_a2a_event_t *status)
{
    ngx_int_t               rc;
    ngx_http_a2a_buf_t      events;
    ngx_http_a2a_run_t     *run = &child->run;
    ngx_http_a2a_event_t    last = *status;
    ngx_http_a2a_snapshot_t task;

    /* the task waits for its caller, and watches nothing meanwhile */

    if (last.state == NGX_HTTP_A2A_AUTH_REQUIRED
        && run->skill->executor->watches_auth && !run->ended)
    {
        run->goes_on = 1;
        ngx_http_a2a_child_stop(child);
    }

    run->ended = 1;

    if (child->span) {
        if (ngx_http_a2a_is_terminal(last.state)
            && last.state != NGX_HTTP_A2A_COMPLETED)
        {
            ngx_http_a2a_otel_error(child->span, "tool_error");
        }

        ngx_http_a2a_otel_end(child->span);
    }

    ngx_post_event(&child->done, &ngx_posted_events);

    ngx_http_a2a_buf_init(&events, run->pool, 256, NGX_MAX_INT32_VALUE);

    rc = ngx_http_a2a_child_sum(child, &last, &task, &events);

    child->nested->ended(child->nested, run->pool, rc == NGX_OK ? &task : NULL,
                         &events.str);
}


static void
ngx_http_a2a_child_check(ngx_http_a2a_child_t *child, ngx_http_a2a_buf_t *b)
{
    if (b->failed) {
        ngx_http_a2a_child_fail(
            &child->run, b->failed == NGX_HTTP_A2A_BUF_TOO_LARGE
                             ? "The output is larger than a2a_task_max_size"
                             : "Out of memory");
    }
}


static void
ngx_http_a2a_child_text(ngx_http_a2a_run_t *run, const ngx_str_t *text)
{
    ngx_http_a2a_child_t *child = (ngx_http_a2a_child_t *) run;

    ngx_http_a2a_buf_str(&child->text, text);
    ngx_http_a2a_child_check(child, &child->text);
}


static void
ngx_http_a2a_child_event(ngx_http_a2a_run_t *run, ngx_http_a2a_event_t *ev)
{
    u_char                id[sizeof("artifact-") + NGX_INT_T_LEN];
    ngx_http_a2a_buf_t    b;
    ngx_http_a2a_child_t *child = (ngx_http_a2a_child_t *) run;
    ngx_http_a2a_event_t  named;

    if (ev->type == NGX_HTTP_A2A_EVENT_ARTIFACT) {
        named = *ev;

        if (named.artifact.id.len == 0) {
            child->unnamed += !ev->append;

            named.artifact.id.data = id;
            named.artifact.id.len =
                ngx_sprintf(id, "artifact-%ui", child->unnamed) - id;
        }

        ngx_http_a2a_event_encode(&child->log, &named);
        ngx_http_a2a_child_check(child, &child->log);

    } else if (ev->amendment) {
        ngx_http_a2a_buf_init(&b, run->pool, ev->checkpoint.len + 32,
                              NGX_MAX_INT32_VALUE);
        ngx_http_a2a_event_encode(&b, ev);

        if (!b.failed) {
            child->nested->grew(child->nested, &b.str);
        }

        ngx_http_a2a_child_check(child, &b);
        ngx_http_a2a_buf_reset(&b);

    } else if (!ngx_http_a2a_is_active(ev->state)) {
        ngx_http_a2a_child_end(child, ev);

    } else if (ev->nmessages) {
        child->said.str.len = 0;

        ngx_http_a2a_event_encode(&child->said, ev);
        ngx_http_a2a_child_check(child, &child->said);
    }
}


static void
ngx_http_a2a_child_fail(ngx_http_a2a_run_t *run, const char *cause)
{
    ngx_str_t             text;
    ngx_http_a2a_child_t *child = (ngx_http_a2a_child_t *) run;
    ngx_http_a2a_event_t  ev;

    if (run->ended) {
        return;
    }

    ngx_http_a2a_child_stop(child);

    child->log.str.len = run->stored.len;
    child->log.failed = 0;
    child->text.str.len = 0;
    child->said.str.len = 0;

    text.data = (u_char *) cause;
    text.len = ngx_strlen(cause);

    /* a failure here leaves the event without its message, which will do */

    (void) ngx_http_a2a_status_event(run->pool, &ev, NGX_HTTP_A2A_FAILED,
                                     &text);

    ngx_http_a2a_child_end(child, &ev);
}


static const ngx_http_a2a_sink_t ngx_http_a2a_child_sink = {
    ngx_http_a2a_child_text,
    ngx_http_a2a_child_event,
    ngx_http_a2a_child_fail,
};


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
