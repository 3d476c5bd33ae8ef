
/* The sink of a task's own run: its output becomes pending events. */

#include "task/ngx_http_a2a_live.h"


/* a status that ends a task may pass the task's size limit by this much */
#define NGX_HTTP_A2A_FINAL_STATUS_ROOM 65536


#define ngx_http_a2a_turn_of(run) ((ngx_http_a2a_turn_t *) (run))


static void ngx_http_a2a_turn_add(ngx_http_a2a_turn_t  *turn,
                                  ngx_http_a2a_event_t *ev,
                                  ngx_msec_t            hand_over);


static void
ngx_http_a2a_turn_add_pending(ngx_http_a2a_live_t  *live,
                              ngx_http_a2a_event_t *ev)
{
    ngx_http_a2a_event_encode(&live->pending.events, ev);

    if (ev->type == NGX_HTTP_A2A_EVENT_STATUS && !ev->amendment) {
        live->pending.state = ev->state;
        live->pending.updated = ev->time;
    }

    ngx_http_a2a_live_wake(live);
}


void
ngx_http_a2a_turn_fail(ngx_http_a2a_live_t *live, const char *cause)
{
    ngx_str_t            text;
    ngx_http_a2a_event_t ev;

    if (live->turn == NULL || live->turn->run.ended) {
        return;
    }

    ngx_log_error(NGX_LOG_WARN, &live->log, 0, "a2a task fails: %s", cause);

    text.data = (u_char *) cause;
    text.len = ngx_strlen(cause);

    ngx_http_a2a_turn_flush_text(live, 0);
    ngx_http_a2a_turn_stop(live, NGX_HTTP_A2A_FAILED);

    /* a failure here leaves the event without its message, which will do */

    (void) ngx_http_a2a_status_event(live->pool, &ev, NGX_HTTP_A2A_FAILED,
                                     &text);

    ev.metadata = live->metadata;

    ngx_http_a2a_turn_add_pending(live, &ev);

    live->pending.ends_run = 1;
}


/* makes the first event of an artifact that is produced again replace it */

static void
ngx_http_a2a_turn_replace(ngx_http_a2a_turn_t *turn, ngx_http_a2a_event_t *ev)
{
    ngx_str_t      *id = &ev->artifact.id;
    ngx_str_node_t *old;

    old = turn->outdated ? ngx_str_rbtree_lookup(
              turn->outdated, id, ngx_murmur_hash2(id->data, id->len))
                         : NULL;

    if (old) {
        ngx_rbtree_delete(turn->outdated, &old->node);
        ev->append = 0;
    }
}


/* an artifact cannot be removed, so those that were not replaced are emptied */

static void
ngx_http_a2a_turn_empty_outdated(ngx_http_a2a_turn_t *turn)
{
    ngx_http_a2a_part_t  part;
    ngx_http_a2a_event_t ev;

    ngx_memzero(&part, sizeof(part));
    ngx_memzero(&ev, sizeof(ev));

    ev.type = NGX_HTTP_A2A_EVENT_ARTIFACT;
    ev.artifact.parts = &part;
    ev.artifact.nparts = 1;
    ev.last = 1;

    while (turn->outdated && turn->outdated->root != turn->outdated->sentinel) {
        ev.artifact.id = ((ngx_str_node_t *) turn->outdated->root)->str;

        ngx_http_a2a_turn_replace(turn, &ev);
        ngx_http_a2a_turn_add_pending(turn->live, &ev);
    }
}


void
ngx_http_a2a_turn_flush_text(ngx_http_a2a_live_t *live, ngx_uint_t last)
{
    ngx_http_a2a_part_t  part;
    ngx_http_a2a_turn_t *turn = live->turn;
    ngx_http_a2a_event_t ev;

    if (turn == NULL || !(turn->has_text || (last && turn->answer_open))) {
        return;
    }

    ngx_memzero(&part, sizeof(part));
    ngx_memzero(&ev, sizeof(ev));

    part.value = live->text.str;

    ev.type = NGX_HTTP_A2A_EVENT_ARTIFACT;
    ev.artifact.id = turn->answer_id;
    ev.artifact.parts = &part;
    ev.artifact.nparts = 1;
    ev.append = turn->answer_open;
    ev.last = last;

    ngx_http_a2a_turn_replace(turn, &ev);

    ngx_http_a2a_event_encode(&live->pending.events, &ev);
    ngx_http_a2a_buf_reset(&live->text);

    turn->has_text = 0;
    turn->answer_open = 1;
}


static ngx_uint_t
ngx_http_a2a_turn_fits(ngx_http_a2a_live_t *live, size_t more, size_t slack)
{
    return live->events.str.len + live->sending.events.str.len
               + live->pending.events.str.len + live->text.str.len + more
           <= live->agent->task_max_size + slack;
}


static void
ngx_http_a2a_turn_overflow(ngx_http_a2a_live_t *live)
{
    ngx_http_a2a_turn_fail(live, "the output is larger than a2a_task_max_size");
}


static void
ngx_http_a2a_turn_output(ngx_http_a2a_turn_t *turn)
{
    turn->has_output = 1;

    if (!turn->timed_output) {
        turn->timed_output = 1;

        ngx_http_a2a_observe(&turn->run.skill->stats->first_token,
                             ngx_current_msec - turn->started);
    }
}


static void
ngx_http_a2a_turn_text(ngx_http_a2a_run_t *run, const ngx_str_t *text)
{
    ngx_http_a2a_turn_t *turn = ngx_http_a2a_turn_of(run);
    ngx_http_a2a_live_t *live = turn->live;

    if (text->len == 0 && turn->answer_open) {
        return;
    }

    if (!ngx_http_a2a_turn_fits(live, text->len, 0)) {
        ngx_http_a2a_turn_overflow(live);
        return;
    }

    ngx_http_a2a_buf_str(&live->text, text);

    if (live->text.failed) {
        ngx_http_a2a_turn_fail(live, "out of memory");
        return;
    }

    turn->has_text = 1;

    ngx_http_a2a_turn_output(turn);
    ngx_http_a2a_live_wake(live);
}


/* the time that a run spends in "auth-required" is not part of its TTL */

static void
ngx_http_a2a_turn_await_auth(ngx_http_a2a_turn_t  *turn,
                             ngx_http_a2a_event_t *ev, ngx_uint_t awaits)
{
    ngx_http_a2a_live_t  *live = turn->live;
    ngx_http_a2a_agent_t *agent = live->agent;

    if (awaits == turn->awaits_auth) {
        return;
    }

    turn->awaits_auth = awaits;

    if (awaits) {
        live->pending.timeout = agent->input_timeout;
        return;
    }

    ev->expires = ev->time + agent->task_ttl;
    turn->run.deadline = ngx_current_msec + agent->task_ttl;
    live->pending.timeout = agent->task_ttl + NGX_HTTP_A2A_EXPIRY_GRACE;

    ngx_add_timer(&live->timer, agent->task_ttl);
}


static void
ngx_http_a2a_turn_add(ngx_http_a2a_turn_t *turn, ngx_http_a2a_event_t *ev,
                      ngx_msec_t hand_over)
{
    size_t               mark;
    ngx_uint_t           status, awaits, last;
    ngx_http_a2a_live_t *live = turn->live;

    status = ev->type == NGX_HTTP_A2A_EVENT_STATUS && !ev->amendment;

    awaits = status && ev->state == NGX_HTTP_A2A_AUTH_REQUIRED
             && turn->run.skill->executor->watches_auth;

    last =
        status && !awaits && (hand_over || !ngx_http_a2a_is_active(ev->state));

    if (status && !last) {
        ngx_http_a2a_turn_await_auth(turn, ev, awaits);
    }

    /* an answer that broke off has no last chunk */

    ngx_http_a2a_turn_flush_text(live,
                                 last && ev->state != NGX_HTTP_A2A_FAILED);

    if (ev->type == NGX_HTTP_A2A_EVENT_ARTIFACT) {
        ngx_http_a2a_turn_replace(turn, ev);

    } else if (last && ev->state != NGX_HTTP_A2A_FAILED) {
        ngx_http_a2a_turn_empty_outdated(turn);
    }

    mark = live->pending.events.str.len;

    ngx_http_a2a_turn_add_pending(live, ev);

    if (!ngx_http_a2a_turn_fits(live, 0,
                                last ? NGX_HTTP_A2A_FINAL_STATUS_ROOM : 0)) {
        live->pending.events.str.len = mark;
        ngx_http_a2a_turn_overflow(live);
        return;
    }

    if (awaits && ngx_exiting) {
        ngx_http_a2a_worker_end_run(live);
    }

    if (!last) {
        return;
    }

    live->pending.ends_run = 1;

    live->pending.timeout = ngx_http_a2a_is_interrupted(ev->state)
                                ? live->agent->input_timeout
                                : hand_over;

    ngx_http_a2a_turn_end(turn);
}


/* made from the task's id, so that a repeat of the turn gives the same ids */

static ngx_int_t
ngx_http_a2a_turn_name_artifact(ngx_http_a2a_turn_t  *turn,
                                ngx_http_a2a_event_t *ev)
{
    ngx_str_t *task = &turn->live->head.id;

    if (!ev->append || turn->unnamed_id.len == 0) {
        ev->append = 0;

        if (ngx_http_a2a_format(turn->run.pool, &turn->unnamed_id, "%*s%012xi",
                                task->len - 12, task->data, ++turn->unnamed)
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    ev->artifact.id = turn->unnamed_id;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_turn_checkpoint(ngx_http_a2a_turn_t  *turn,
                             ngx_http_a2a_event_t *ev)
{
    /* the state is for a release that takes any status for a step */

    ev->state =
        turn->awaits_auth ? NGX_HTTP_A2A_AUTH_REQUIRED : NGX_HTTP_A2A_WORKING;

    turn->has_output = 0;
    turn->live->pending.holds_calls = 1;

    turn->checkpoint.str.len = 0;
    ngx_http_a2a_buf_str(&turn->checkpoint, &ev->checkpoint);

    if (turn->checkpoint.failed) {
        return NGX_ERROR;
    }

    return turn->has_sender ? NGX_OK
                            : ngx_http_a2a_sender_encode(turn, &turn->run.input,
                                                         &ev->sender);
}


static void
ngx_http_a2a_turn_event(ngx_http_a2a_run_t *run, ngx_http_a2a_event_t *ev)
{
    ngx_int_t            rc = NGX_OK;
    ngx_http_a2a_turn_t *turn = ngx_http_a2a_turn_of(run);

    if (ev->type == NGX_HTTP_A2A_EVENT_ARTIFACT) {

        /* a chunk that names no artifact continues the last unnamed one */

        if (ev->artifact.id.len == 0) {
            rc = ngx_http_a2a_turn_name_artifact(turn, ev);
        }

        ngx_http_a2a_turn_output(turn);

    } else if (ev->amendment) {
        rc = ngx_http_a2a_turn_checkpoint(turn, ev);
    }

    if (rc != NGX_OK) {
        ngx_http_a2a_turn_fail(turn->live, "out of memory");
        return;
    }

    ngx_http_a2a_turn_add(turn, ev, 0);
}


static void
ngx_http_a2a_turn_failed(ngx_http_a2a_run_t *run, const char *cause)
{
    ngx_http_a2a_turn_fail(ngx_http_a2a_turn_of(run)->live, cause);
}


const ngx_http_a2a_sink_t ngx_http_a2a_turn_sink = {
    ngx_http_a2a_turn_text,
    ngx_http_a2a_turn_event,
    ngx_http_a2a_turn_failed,
};


void
ngx_http_a2a_run_keep(ngx_http_a2a_run_t *run, const ngx_str_t *text)
{
    ngx_http_a2a_turn_t *turn = ngx_http_a2a_turn_of(run);

    if (run->parent || run->ended || turn->outdated == NULL) {
        return;
    }

    turn->outdated = NULL;
    turn->unnamed += turn->kept_artifacts;

    if (text->len == turn->kept_text) {
        turn->answer_open = (text->len != 0);

    } else {
        ngx_http_a2a_turn_text(run, text);
    }
}


void
ngx_http_a2a_run_extensions(ngx_http_a2a_run_t *run, const ngx_str_t *uris)
{
    ngx_http_a2a_live_t *live;

    if (run->parent || run->ended) {
        return;
    }

    live = ngx_http_a2a_turn_of(run)->live;

    if (live->extensions.len == 0) {
        ngx_http_a2a_live_save(live, &live->extensions, uris);
    }
}


void
ngx_http_a2a_run_hand_over(ngx_http_a2a_run_t *run, ngx_msec_t ttl,
                           const ngx_str_t *checkpoint,
                           const ngx_str_t *metadata)
{
    ngx_http_a2a_turn_t *turn = ngx_http_a2a_turn_of(run);
    ngx_http_a2a_event_t ev;

    if (run->ended) {
        return;
    }

    (void) ngx_http_a2a_status_event(NULL, &ev, turn->live->head.state, NULL);

    ev.checkpoint = *checkpoint;
    ev.metadata = *metadata;
    ev.expires = ev.time + ttl;

    ngx_http_a2a_turn_add(turn, &ev, ttl);
}
