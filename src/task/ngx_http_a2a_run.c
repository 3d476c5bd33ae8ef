
/* What an executor does with its run, wherever the output goes. */

#include "task/ngx_http_a2a_sink.h"


void
ngx_http_a2a_run_after(ngx_http_a2a_run_t *run, ngx_http_a2a_snapshot_t *before)
{
    if (before == NULL) {
        run->turn = 1;
        return;
    }

    run->turn = before->sequence + 1;
    run->history = before->history.elts;
    run->nhistory = before->history.nelts;
    run->artifacts = before->artifacts.elts;
    run->nartifacts = before->artifacts.nelts;
    run->checkpoint = before->checkpoint;
}


void
ngx_http_a2a_run_step(ngx_http_a2a_run_t *run,
                      u_char buf[NGX_HTTP_A2A_STEP_LEN], ngx_str_t *key)
{
    u_char    digest[NGX_HTTP_A2A_DIGEST_LEN], hex[32];
    ngx_str_t task = run->vars.task_id;

    /* with the id of a task that has no owner, a tool could approve calls */

    if (run->parent) {
        ngx_http_a2a_digest(digest, &task, 1);

        task.data = hex;
        task.len = ngx_hex_dump(hex, digest, sizeof(hex) / 2) - hex;
    }

    key->data = buf;
    key->len = ngx_snprintf(buf, NGX_HTTP_A2A_STEP_LEN, "%V-%V%ui", &task,
                            &run->path, run->turn)
               - buf;
}


void
ngx_http_a2a_run_text(ngx_http_a2a_run_t *run, const ngx_str_t *text)
{
    if (!run->ended) {
        run->sink->text(run, text);
    }
}


void
ngx_http_a2a_run_emit(ngx_http_a2a_run_t *run, ngx_http_a2a_event_t *ev)
{
    if (run->ended) {
        return;
    }

    if (ev->type == NGX_HTTP_A2A_EVENT_STATUS) {

        if (ev->nmessages && ev->messages->id.len == 0
            && ngx_http_a2a_uuid(run->pool, &ev->messages->id) != NGX_OK)
        {
            run->sink->fail(run, "out of memory");
            return;
        }

        /* the time orders lists, so it is ours and not a service's */

        ev->time = ngx_http_a2a_now();

        if (ngx_http_a2a_is_terminal(ev->state)) {
            run->in_doubt = 0;
        }
    }

    run->sink->event(run, ev);
}


void
ngx_http_a2a_run_checkpoint(ngx_http_a2a_run_t *run,
                            const ngx_str_t    *checkpoint)
{
    ngx_http_a2a_event_t ev;

    if (run->ended) {
        return;
    }

    (void) ngx_http_a2a_status_event(NULL, &ev, NGX_HTTP_A2A_WORKING, NULL);

    ev.amendment = 1;
    ev.checkpoint = *checkpoint;

    run->sink->event(run, &ev);
}


void
ngx_http_a2a_run_finish(ngx_http_a2a_run_t *run, ngx_uint_t state,
                        const ngx_str_t *text, const ngx_str_t *metadata)
{
    ngx_http_a2a_event_t ev;

    if (run->ended) {
        return;
    }

    if (ngx_http_a2a_status_event(run->pool, &ev, state, text) != NGX_OK) {
        run->sink->fail(run, "out of memory");
        return;
    }

    if (metadata) {
        ev.metadata = *metadata;
    }

    run->sink->event(run, &ev);
}


void
ngx_http_a2a_run_fail(ngx_http_a2a_run_t *run, const char *fmt, ...)
{
    u_char    text[512], *end;
    va_list   args;
    ngx_str_t cause;

    va_start(args, fmt);
    end = ngx_vslprintf(text, text + sizeof(text), fmt, args);
    va_end(args);

    cause.data = text;
    cause.len = ngx_http_a2a_utf8_whole(text, end - text);

    ngx_http_a2a_run_finish(run, NGX_HTTP_A2A_FAILED, &cause, NULL);
}


void
ngx_http_a2a_run_abort(ngx_http_a2a_run_t *run, const char *cause)
{
    if (!run->ended) {
        run->sink->fail(run, cause);
    }
}
