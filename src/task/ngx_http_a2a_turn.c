
/* A run's life in its worker: its admission, its gate and its end. */

#include "call/ngx_http_a2a_connections.h"
#include "task/ngx_http_a2a_live.h"


#define NGX_HTTP_A2A_RUN_POOL 4096


static ngx_int_t  ngx_http_a2a_turn_admit(ngx_http_a2a_turn_t     *turn,
                                          ngx_http_a2a_run_spec_t *spec,
                                          ngx_http_a2a_error_t    *err);
static void       ngx_http_a2a_turn_cleanup(void *data);
static ngx_uint_t ngx_http_a2a_turn_holds(ngx_http_a2a_gate_t *gate,
                                          ngx_event_t         *ev);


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

    ngx_queue_init(&turn->held);

    turn->live = live;
    turn->started = ngx_current_msec;

    run = &turn->run;

    /* the log's own cap bounds it */

    ngx_http_a2a_buf_init(&turn->checkpoint, pool, 0, NGX_MAX_INT32_VALUE);

    run->pool = pool;
    run->sink = &ngx_http_a2a_turn_sink;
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

    run->had_bearer = (caller->bearer.len || spec->had_bearer);
    turn->gate.holds = ngx_http_a2a_turn_holds;
    run->origin.gate = &turn->gate;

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


ngx_int_t
ngx_http_a2a_turn_after(ngx_http_a2a_turn_t     *turn,
                        ngx_http_a2a_snapshot_t *before)
{
    ngx_http_a2a_run_t *run = &turn->run;

    ngx_http_a2a_run_after(run, before);

    if (before == NULL) {
        ngx_str_set(&turn->answer_id, "answer");

        return NGX_OK;
    }

    turn->epoch = before->epoch;
    turn->unnamed = run->nartifacts;

    return ngx_http_a2a_format(run->pool, &turn->answer_id, "answer-%ui",
                               run->turn);
}


/*
 * A worker that was frozen or cut off from the store may have been replaced.
 * So its runs start nothing until the store has taken a write under a lease
 * that still holds.
 */

static ngx_uint_t
ngx_http_a2a_turn_may_call(ngx_http_a2a_turn_t *turn)
{
    ngx_http_a2a_live_t *live = turn->live;

    return !turn->run.ended && !live->pending.holds_calls
           && !live->sending.holds_calls && ngx_http_a2a_is_confirmed(live);
}


static ngx_uint_t
ngx_http_a2a_turn_holds(ngx_http_a2a_gate_t *gate, ngx_event_t *ev)
{
    ngx_http_a2a_turn_t *turn =
        (ngx_http_a2a_turn_t *) ((u_char *) gate
                                 - offsetof(ngx_http_a2a_turn_t, gate));

    if (ngx_http_a2a_turn_may_call(turn)) {
        return 0;
    }

    ngx_post_event(ev, &turn->held);

    return 1;
}


void
ngx_http_a2a_turn_release(ngx_http_a2a_turn_t *turn)
{
    if (turn && !ngx_queue_empty(&turn->held)
        && ngx_http_a2a_turn_may_call(turn)) {
        ngx_queue_add(&ngx_posted_events, &turn->held);
        ngx_queue_init(&turn->held);
    }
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

    /* what is still held belongs to a pool that outlives the run's */

    if (!ngx_queue_empty(&turn->held)) {
        ngx_queue_add(&ngx_posted_events, &turn->held);
    }

    ngx_http_a2a_gauge_drop(turn->running);
    ngx_http_a2a_gauge_drop(turn->caller_gauge);
    ngx_http_a2a_gauge_drop(turn->bearer_gauge);
}


void
ngx_http_a2a_turn_end(ngx_http_a2a_turn_t *turn)
{
    ngx_http_a2a_run_t  *run = &turn->run;
    ngx_http_a2a_live_t *live = turn->live;

    ngx_log_debug1(NGX_LOG_DEBUG_HTTP, run->log, 0, "a2a task: %V run ended",
                   &live->head.id);

    run->ended = 1;
    run->goes_on |= !ngx_http_a2a_is_confirmed(live);

    live->skill = run->skill;

    ngx_http_a2a_live_save(live, &live->outcome.provider, &run->vars.provider);
    ngx_http_a2a_live_save(live, &live->outcome.model, &run->vars.model);
    ngx_http_a2a_live_save(live, &live->outcome.cost, &run->vars.cost);
    ngx_http_a2a_live_save(live, &live->decision, &run->decision);

    ngx_http_a2a_live_wake(live);
}


void
ngx_http_a2a_turn_stop(ngx_http_a2a_live_t *live, ngx_uint_t state)
{
    ngx_http_a2a_turn_t *turn = live->turn;

    if (turn == NULL || turn->run.ended) {
        return;
    }

    turn->run.ended = 1;
    turn->run.goes_on =
        !ngx_http_a2a_is_terminal(state) || !ngx_http_a2a_is_confirmed(live);
    turn->has_text = 0;

    if (turn->run.stop) {
        turn->run.stop(&turn->run);
        ngx_http_a2a_live_save(live, &live->metadata, &turn->run.metadata);
    }

    ngx_http_a2a_turn_end(turn);
}


void
ngx_http_a2a_turn_leave(ngx_http_a2a_live_t *live)
{
    ngx_http_a2a_turn_yield(live);

    live->pending.leaves = 1;
    live->left = 1;
}


void
ngx_http_a2a_turn_yield(ngx_http_a2a_live_t *live)
{
    ngx_http_a2a_turn_flush_text(live, 0);
    ngx_http_a2a_turn_stop(live, NGX_HTTP_A2A_WORKING);

    live->pending.ends_run = 1;
    live->pending.forced = 1;
}
