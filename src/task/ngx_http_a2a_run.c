
/* The run that an executor is handed: its output becomes pending events. */

#include "call/ngx_http_a2a_connections.h"
#include "task/ngx_http_a2a_live.h"


#define NGX_HTTP_A2A_RUN_POOL 3328

/* a status that ends a task may pass the task's size limit by this much */
#define NGX_HTTP_A2A_FINAL_STATUS_ROOM 65536


#define ngx_http_a2a_turn_of(run) ((ngx_http_a2a_turn_t *) (run))


static ngx_int_t ngx_http_a2a_turn_admit(ngx_http_a2a_turn_t     *turn,
                                         ngx_http_a2a_run_spec_t *spec,
                                         ngx_http_a2a_error_t    *err);
static void      ngx_http_a2a_turn_cleanup(void *data);
static void      ngx_http_a2a_turn_end(ngx_http_a2a_turn_t *turn);
static void      ngx_http_a2a_turn_add(ngx_http_a2a_turn_t  *turn,
                                       ngx_http_a2a_event_t *ev,
                                       ngx_msec_t            hand_over);


ngx_http_a2a_turn_t *
ngx_http_a2a_turn_create(ngx_http_a2a_run_spec_t *spec,
                         ngx_http_a2a_live_t *live, ngx_http_a2a_error_t *err)
{
    ngx_pool_t            *pool;
    ngx_pool_cleanup_t    *cln;
    ngx_http_a2a_run_t    *run;
    ngx_http_a2a_turn_t   *turn;
    ngx_http_a2a_caller_t *caller;

    pool = ngx_create_pool(NGX_HTTP_A2A_RUN_POOL, &live->log);
    if (pool == NULL) {
        (void) ngx_http_a2a_no_memory(err);
        return NULL;
    }

    turn = ngx_pcalloc(pool, sizeof(ngx_http_a2a_turn_t));
    cln = ngx_pool_cleanup_add(pool, 0);

    if (turn == NULL || cln == NULL) {
        goto no_memory;
    }

    cln->handler = ngx_http_a2a_turn_cleanup;
    cln->data = turn;

    turn->live = live;
    turn->started = ngx_current_msec;

    run = &turn->run;

    run->pool = pool;
    run->log = &live->log;
    run->agent = spec->agent;
    run->skill = spec->skill;
    run->caller = *spec->caller;

    caller = &run->caller;

    if (ngx_http_a2a_copy(pool, &caller->name, &caller->name) != NGX_OK
        || ngx_http_a2a_copy(pool, &caller->owner, &caller->owner) != NGX_OK
        || ngx_http_a2a_copy(pool, &caller->bearer, &caller->bearer) != NGX_OK
        || ngx_http_a2a_copy(pool, &run->vars.method, &spec->method) != NGX_OK
        || ngx_http_a2a_origin_copy(pool, &run->origin, spec->origin) != NGX_OK)
    {
        goto no_memory;
    }

    run->vars.task_id = live->head.id;
    run->vars.context_id = live->head.context_id;
    run->vars.skill = spec->skill->id;
    run->vars.caller = caller->name;
    run->vars.state = ngx_http_a2a_state_names[NGX_HTTP_A2A_WORKING];

    if (ngx_http_a2a_turn_admit(turn, spec, err) == NGX_OK) {
        return turn;
    }

    ngx_destroy_pool(pool);

    return NULL;

no_memory:

    (void) ngx_http_a2a_no_memory(err);
    ngx_destroy_pool(pool);

    return NULL;
}


/* counting first and looking second keeps racing workers under the limit */

static ngx_int_t
ngx_http_a2a_turn_count(ngx_http_a2a_turn_t     *turn,
                        ngx_http_a2a_run_spec_t *spec,
                        ngx_http_a2a_error_t    *err)
{
    uint64_t               all, shares, owners;
    ngx_uint_t             running;
    ngx_http_a2a_own_t     own;
    ngx_http_a2a_agent_t  *agent = spec->agent;
    ngx_http_a2a_caller_t *caller = spec->caller;

    all = ngx_http_a2a_running_key(agent->space);
    shares = all ^ caller->share;
    owners = caller->bearer_share ? all ^ caller->bearer_share : shares;

    turn->caller_gauge = ngx_http_a2a_gauge_add(shares);

    if (caller->bearer_share) {
        turn->bearer_gauge = ngx_http_a2a_gauge_add(owners);
    }

    if (agent->max_tasks_per_caller
        && ngx_http_a2a_gauge_sum(owners) > agent->max_tasks_per_caller)
    {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_BUSY,
            "Too many running tasks: a caller may have %ui (a2a_max_tasks)",
            agent->max_tasks_per_caller);
    }

    turn->running = ngx_http_a2a_gauge_add(all);

    running = ngx_http_a2a_gauge_sum(all);

    if (running > agent->max_tasks) {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_UNAVAILABLE,
            "Too many running tasks: this server runs %ui (a2a_max_tasks)",
            agent->max_tasks);
    }

    /* a shortcut: there is room even if every running task is this caller's */

    own.caller = running;
    own.bearer = running;

    if (ngx_http_a2a_share_fits(agent->max_tasks, running, own, 0)) {
        return NGX_OK;
    }

    /* a gauge is missing if its table was full */

    own.caller = ngx_http_a2a_gauge_sum(shares) - (turn->caller_gauge != NULL);
    own.bearer = turn->bearer_gauge ? ngx_http_a2a_gauge_sum(owners) - 1 : 0;

    if (ngx_http_a2a_share_fits(agent->max_tasks,
                                running - (turn->running != NULL), own, 1))
    {
        return NGX_OK;
    }

    return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_UNAVAILABLE,
                              "Too many running tasks: this caller has %ui of "
                              "this server's %ui (a2a_max_tasks)",
                              own.caller, agent->max_tasks);
}


static ngx_int_t
ngx_http_a2a_turn_admit(ngx_http_a2a_turn_t     *turn,
                        ngx_http_a2a_run_spec_t *spec,
                        ngx_http_a2a_error_t    *err)
{
    ngx_http_a2a_own_t    own;
    ngx_http_a2a_claim_t *claim;

    if (ngx_http_a2a_closing) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_UNAVAILABLE,
                                  "The server is shutting down");
    }

    if (ngx_http_a2a_turn_count(turn, spec, err) != NGX_OK) {
        return NGX_ERROR;
    }

    claim = ngx_http_a2a_claim_create(turn->run.pool, spec->caller->share,
                                      spec->caller->bearer_share);
    if (claim == NULL) {
        return ngx_http_a2a_no_memory(err);
    }

    own = ngx_http_a2a_connections_of(spec->claim ? spec->claim : claim);

    /* a run makes one call at a time, so this one covers its fallbacks too */

    ngx_http_a2a_claim_set(claim, NGX_HTTP_A2A_CALLS, 1);

    return ngx_http_a2a_connections_admit(own, err);
}


static void
ngx_http_a2a_turn_cleanup(void *data)
{
    ngx_http_a2a_turn_t *turn = data;

    ngx_http_a2a_gauge_drop(turn->running);
    ngx_http_a2a_gauge_drop(turn->caller_gauge);
    ngx_http_a2a_gauge_drop(turn->bearer_gauge);
}


static void
ngx_http_a2a_turn_save(ngx_http_a2a_live_t *live, ngx_str_t *dst,
                       const ngx_str_t *src)
{
    if (ngx_http_a2a_copy(live->pool, dst, src) != NGX_OK) {
        ngx_str_null(dst);
    }
}


static void
ngx_http_a2a_turn_end(ngx_http_a2a_turn_t *turn)
{
    ngx_http_a2a_run_t  *run = &turn->run;
    ngx_http_a2a_live_t *live = turn->live;

    ngx_log_debug1(NGX_LOG_DEBUG_HTTP, run->log, 0, "a2a task: %V run ended",
                   &live->head.id);

    run->ended = 1;

    live->skill = run->skill;

    ngx_http_a2a_turn_save(live, &live->outcome.provider, &run->vars.provider);
    ngx_http_a2a_turn_save(live, &live->outcome.model, &run->vars.model);
    ngx_http_a2a_turn_save(live, &live->outcome.cost, &run->vars.cost);
    ngx_http_a2a_turn_save(live, &live->decision, &run->decision);

    ngx_http_a2a_live_wake(live);
}


void
ngx_http_a2a_turn_stop(ngx_http_a2a_live_t *live)
{
    ngx_http_a2a_turn_t *turn = live->turn;

    if (turn == NULL || turn->run.ended) {
        return;
    }

    turn->run.ended = 1;
    turn->has_text = 0;

    if (turn->run.stop) {
        turn->run.stop(&turn->run);
        ngx_http_a2a_turn_save(live, &live->metadata, &turn->run.metadata);
    }

    ngx_http_a2a_turn_end(turn);
}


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
    ngx_http_a2a_turn_stop(live);

    /* a failure here leaves the event without its message, which will do */

    (void) ngx_http_a2a_status_event(live->pool, &ev, NGX_HTTP_A2A_FAILED,
                                     &text);

    ev.metadata = live->metadata;

    ngx_http_a2a_turn_add_pending(live, &ev);

    live->pending.ends_run = 1;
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
    if (!turn->has_output) {
        turn->has_output = 1;

        ngx_http_a2a_observe(&turn->run.skill->stats->first_token,
                             ngx_current_msec - turn->started);
    }
}


void
ngx_http_a2a_run_text(ngx_http_a2a_run_t *run, const ngx_str_t *text)
{
    ngx_http_a2a_turn_t *turn = ngx_http_a2a_turn_of(run);
    ngx_http_a2a_live_t *live = turn->live;

    if (run->ended || (text->len == 0 && turn->answer_open)) {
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


static void
ngx_http_a2a_turn_add(ngx_http_a2a_turn_t *turn, ngx_http_a2a_event_t *ev,
                      ngx_msec_t hand_over)
{
    size_t               mark;
    ngx_uint_t           last;
    ngx_http_a2a_live_t *live = turn->live;

    last = ev->type == NGX_HTTP_A2A_EVENT_STATUS
           && (hand_over || !ngx_http_a2a_is_active(ev->state));

    /* an answer that broke off has no last chunk */

    ngx_http_a2a_turn_flush_text(live,
                                 last && ev->state != NGX_HTTP_A2A_FAILED);

    mark = live->pending.events.str.len;

    ngx_http_a2a_turn_add_pending(live, ev);

    if (!ngx_http_a2a_turn_fits(live, 0,
                                last ? NGX_HTTP_A2A_FINAL_STATUS_ROOM : 0)) {
        live->pending.events.str.len = mark;
        ngx_http_a2a_turn_overflow(live);
        return;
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


void
ngx_http_a2a_run_emit(ngx_http_a2a_run_t *run, ngx_http_a2a_event_t *ev)
{
    ngx_str_t           *id;
    ngx_http_a2a_turn_t *turn = ngx_http_a2a_turn_of(run);

    if (run->ended) {
        return;
    }

    if (ev->type == NGX_HTTP_A2A_EVENT_ARTIFACT) {
        id = &ev->artifact.id;

        /* a chunk that names no artifact continues the last unnamed one */

        if (id->len == 0 && ev->append) {
            *id = turn->unnamed_id;
        }

        ngx_http_a2a_turn_output(turn);

    } else {
        id = ev->nmessages ? &ev->messages->id : NULL;

        /* the time orders lists, so it is ours and not a service's */

        ev->time = ngx_http_a2a_now();
    }

    if (id && id->len == 0) {
        if (ngx_http_a2a_uuid(run->pool, id) != NGX_OK) {
            ngx_http_a2a_turn_fail(turn->live, "out of memory");
            return;
        }

        if (ev->type == NGX_HTTP_A2A_EVENT_ARTIFACT) {
            turn->unnamed_id = *id;
            ev->append = 0;
        }
    }

    ngx_http_a2a_turn_add(turn, ev, 0);
}


void
ngx_http_a2a_run_checkpoint(ngx_http_a2a_run_t *run,
                            const ngx_str_t    *checkpoint)
{
    ngx_http_a2a_turn_t *turn = ngx_http_a2a_turn_of(run);
    ngx_http_a2a_event_t ev;

    if (run->ended) {
        return;
    }

    (void) ngx_http_a2a_status_event(NULL, &ev, NGX_HTTP_A2A_WORKING, NULL);

    ev.amendment = 1;
    ev.checkpoint = *checkpoint;

    ngx_http_a2a_turn_add(turn, &ev, 0);
}


void
ngx_http_a2a_run_extensions(ngx_http_a2a_run_t *run, const ngx_str_t *uris)
{
    ngx_http_a2a_live_t *live = ngx_http_a2a_turn_of(run)->live;

    if (!run->ended && live->extensions.len == 0) {
        ngx_http_a2a_turn_save(live, &live->extensions, uris);
    }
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
        ngx_http_a2a_turn_fail(ngx_http_a2a_turn_of(run)->live,
                               "out of memory");
        return;
    }

    if (metadata) {
        ev.metadata = *metadata;
    }

    ngx_http_a2a_turn_add(ngx_http_a2a_turn_of(run), &ev, 0);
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
