
/*
 * The output of a tool call.  Nobody watches it, so it is gathered and handed
 * over when the turn ends; only inputs and checkpoints go before.
 */

#include "task/ngx_http_a2a_child.h"


static void ngx_http_a2a_child_fail(ngx_http_a2a_run_t *run, const char *cause);


void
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


const ngx_http_a2a_sink_t ngx_http_a2a_child_sink = {
    ngx_http_a2a_child_text,
    ngx_http_a2a_child_event,
    ngx_http_a2a_child_fail,
};
