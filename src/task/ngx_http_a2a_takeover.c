
/*
 * Carries on a task whose runner has gone, or fails it with the cause.
 *
 *   due queue --> read the log --> append the next epoch --> start the run
 *
 * Any number of workers may get that far, and the store takes one's append.
 */

#include "task/ngx_http_a2a_tracing.h"


#define NGX_HTTP_A2A_DIED "the worker process that ran the task died"


typedef struct {
    ngx_http_a2a_last_turn_t last;
    ngx_http_a2a_sender_t    sender;
} ngx_http_a2a_orphan_t;


static ngx_uint_t
ngx_http_a2a_may_resume(ngx_http_a2a_progress_t *progress, ngx_uint_t epoch,
                        const char **why)
{
    const ngx_http_a2a_executor_t *executor = progress->skill->executor;

    if (progress->agent->takeovers == 0 || executor->cannot_resume == NULL) {
        return 0;
    }

    *why = executor->cannot_resume(progress);

    if (*why == NULL && epoch >= progress->agent->takeovers) {
        *why = "it has been taken over as often as a2a_takeover allows";
    }

    return *why == NULL;
}


ngx_uint_t
ngx_http_a2a_turn_resumable(ngx_http_a2a_turn_t  *turn,
                            ngx_http_a2a_input_t *input, const char **why)
{
    const char             *ignored;
    ngx_http_a2a_progress_t progress;

    progress.agent = turn->run.agent;
    progress.skill = turn->run.skill;
    progress.caller = &turn->run.caller;
    progress.input = input;
    progress.checkpoint = turn->checkpoint.str;
    progress.has_output = turn->has_output;
    progress.had_bearer = turn->run.had_bearer;

    /* the sender is stored after the last takeover too, to explain a failure */

    return ngx_http_a2a_may_resume(&progress, why ? turn->epoch : 0,
                                   why ? why : &ignored);
}


void
ngx_http_a2a_takeover_begin(ngx_http_a2a_space_t *space,
                            ngx_http_a2a_head_t  *head)
{
    ngx_http_a2a_live_t *live;

    live = ngx_http_a2a_live_find(space, &head->id);

    if (live == NULL) {
        live = ngx_http_a2a_live_create(
            *(ngx_http_a2a_agent_t **) space->agents.elts, &head->id);
        if (live == NULL) {
            return;
        }
    }

    /* this worker was taken for dead, and claims its own task by a write */

    if (live->state != NGX_HTTP_A2A_LIVE_FOLLOWING) {
        live->pending.forced |= ngx_http_a2a_is_runner(live);

    } else {
        live->orphan_size = head->size;
    }

    ngx_http_a2a_live_wake(live);
}


/* NGX_OK with the run described, or NGX_DECLINED and perhaps why not */

static ngx_int_t
ngx_http_a2a_orphan_judge(ngx_pool_t *pool, ngx_http_a2a_live_t *live,
                          ngx_http_a2a_orphan_t   *o,
                          ngx_http_a2a_run_spec_t *spec, const char **why)
{
    ngx_int_t               rc, known;
    ngx_http_a2a_sender_t  *sender = &o->sender;
    ngx_http_a2a_progress_t progress;

    known = ngx_http_a2a_sender_decode(pool, &o->last.sent_by, &live->head,
                                       &o->last.input, sender);
    if (known == NGX_ERROR) {
        return NGX_ERROR;
    }

    spec->agent = ngx_http_a2a_sender_agent(sender, live->agent->space,
                                            &live->head.skill);

    if (spec->agent == NULL) {
        *why = "its skill is no longer configured";
        return NGX_DECLINED;
    }

    spec->skill = ngx_http_a2a_skill_find(spec->agent, &live->head.skill);
    spec->caller = &sender->caller;
    spec->origin = &sender->origin;
    spec->input = &sender->input;
    spec->method = sender->method;
    spec->claim = NULL;
    spec->had_bearer = sender->had_bearer;

    progress.agent = spec->agent;
    progress.skill = spec->skill;
    progress.caller = spec->caller;
    progress.input = spec->input;
    progress.checkpoint = o->last.checkpoint;
    progress.has_output = o->last.has_output;
    progress.had_bearer = sender->had_bearer;

    if (!ngx_http_a2a_may_resume(&progress, o->last.task.epoch, why)) {
        return NGX_DECLINED;
    }

    if (known != NGX_OK) {
        *why = "the outcome of its call is unknown";
        return NGX_DECLINED;
    }

    if (o->last.changed_earlier && !spec->skill->executor->keeps_output) {
        *why = "a repeat would add to an earlier turn's artifact twice";
        return NGX_DECLINED;
    }

    rc = ngx_http_a2a_sender_bind(pool, sender, spec->agent);

    if (rc == NGX_OK
        && !ngx_http_a2a_may_run(sender->caller.grant, spec->skill)) {
        rc = NGX_DECLINED;
    }

    if (rc == NGX_DECLINED) {
        *why = "its caller's key or access has been revoked";
    }

    return rc;
}


/* a task that waits for its caller can do without a runner */

static void
ngx_http_a2a_orphan_give_up(ngx_http_a2a_live_t *live, const char *why)
{
    u_char             cause[256];
    ngx_http_a2a_op_t *op;

    if (ngx_http_a2a_is_active(live->head.state)) {
        *ngx_snprintf(cause, sizeof(cause) - 1, NGX_HTTP_A2A_DIED "%s%s",
                      (why && *why) ? ", and " : "", why ? why : "") = '\0';

        ngx_http_a2a_due_fail(live->agent->space, &live->head,
                              NGX_HTTP_A2A_DUE_ORPHAN, (char *) cause);
        return;
    }

    ngx_log_error(NGX_LOG_WARN, &live->log, 0,
                  "a2a stops watching a waiting task, whose worker is gone");

    op = ngx_http_a2a_op(live->agent->space, NULL, NGX_HTTP_A2A_OP_APPEND);
    if (op == NULL) {
        return;
    }

    if (ngx_http_a2a_copy(op->pool, &op->append.id, &live->head.id) != NGX_OK) {
        ngx_http_a2a_op_free(op);
        return;
    }

    op->append.at = live->head.size;
    op->append.as_runner = 1;

    ngx_http_a2a_store_submit(op);
}


static ngx_int_t
ngx_http_a2a_takeover_artifacts(ngx_http_a2a_turn_t   *turn,
                                ngx_http_a2a_orphan_t *o)
{
    ngx_uint_t               i, n;
    ngx_str_node_t          *nodes;
    ngx_http_a2a_run_t      *run = &turn->run;
    ngx_http_a2a_artifact_t *a = o->last.task.artifacts.elts;

    n = o->last.task.artifacts.nelts;

    if (run->skill->executor->keeps_output) {
        run->artifacts = a;
        run->nartifacts = n;
        turn->unnamed = n;

        return NGX_OK;
    }

    /* the last node is the sentinel */

    turn->outdated = ngx_palloc(run->pool, sizeof(ngx_rbtree_t));
    nodes = ngx_palloc(run->pool, (n + 1) * sizeof(ngx_str_node_t));

    if (turn->outdated == NULL || nodes == NULL) {
        return NGX_ERROR;
    }

    ngx_rbtree_init(turn->outdated, &nodes[n].node,
                    ngx_str_rbtree_insert_value);

    for (i = run->nartifacts; i < n; i++) {
        nodes[i].str = a[i].id;
        nodes[i].node.key = ngx_murmur_hash2(a[i].id.data, a[i].id.len);

        ngx_rbtree_insert(turn->outdated, &nodes[i].node);

        turn->kept_artifacts++;

        if (a[i].nparts && ngx_http_a2a_equal(&a[i].id, &turn->answer_id)) {
            turn->kept_text = a[i].parts->value.len;
        }
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_takeover_prepare(ngx_http_a2a_turn_t   *turn,
                              ngx_http_a2a_orphan_t *o)
{
    ngx_http_a2a_run_t  *run = &turn->run;
    ngx_http_a2a_live_t *live = turn->live;

    if (ngx_http_a2a_turn_after(turn,
                                o->last.task.turn > 1 ? &o->last.before : NULL)
            != NGX_OK
        || ngx_http_a2a_takeover_artifacts(turn, o) != NGX_OK
        || ngx_http_a2a_writer_op(live, NGX_HTTP_A2A_OP_APPEND) == NULL)
    {
        return NGX_ERROR;
    }

    run->resumed = 1;
    run->input = o->sender.input;
    run->stored = live->events.str;
    run->checkpoint = o->last.checkpoint;
    run->deadline = ngx_current_msec
                    + ngx_max(o->last.task.expires - ngx_http_a2a_now(), 1);

    turn->epoch = o->last.task.epoch + 1;
    turn->has_sender = 1;
    turn->has_output = o->last.has_output;
    turn->timed_output =
        o->last.task.artifacts.nelts > o->last.before.artifacts.nelts;
    turn->awaits_auth = !ngx_http_a2a_is_active(live->head.state);

    ngx_http_a2a_buf_str(&turn->checkpoint, &run->checkpoint);

    return turn->checkpoint.failed
               ? NGX_ERROR
               : ngx_http_a2a_turn_trace_on(turn, &o->last.input);
}


/* NGX_OK: "pool" is the run's to destroy */

static ngx_int_t
ngx_http_a2a_takeover_claim(ngx_pool_t *pool, ngx_http_a2a_live_t *live,
                            ngx_http_a2a_orphan_t   *o,
                            ngx_http_a2a_run_spec_t *spec)
{
    u_char               nonce[8];
    ngx_http_a2a_turn_t *turn;
    ngx_http_a2a_error_t err;
    ngx_http_a2a_event_t ev;
    ngx_pool_cleanup_t  *cln;

    /* past a limit, the task is left to a later try or another worker */

    turn = ngx_http_a2a_turn_create(spec, live, &err);
    if (turn == NULL) {
        return NGX_ERROR;
    }

    cln = ngx_pool_cleanup_add(turn->run.pool, 0);

    if (cln == NULL || ngx_http_a2a_takeover_prepare(turn, o) != NGX_OK
        || ngx_http_a2a_random(nonce, sizeof(nonce)) != NGX_OK)
    {
        ngx_destroy_pool(turn->run.pool);
        return NGX_ERROR;
    }

    /* the store takes the same bytes for a repeat, so each claim has its own */

    (void) ngx_http_a2a_status_event(NULL, &ev, live->head.state, NULL);

    ev.amendment = 1;
    ev.epoch = turn->epoch;
    ev.unique.data = nonce;
    ev.unique.len = sizeof(nonce);

    ngx_http_a2a_event_encode(&live->pending.events, &ev);

    if (live->pending.events.failed) {
        ngx_http_a2a_buf_reset(&live->pending.events);
        ngx_destroy_pool(turn->run.pool);
        return NGX_ERROR;
    }

    cln->handler = (ngx_pool_cleanup_pt) ngx_destroy_pool;
    cln->data = pool;

    live->agent = spec->agent;
    live->turn = turn;
    live->claiming = 1;
    live->lease = 0;
    live->stored = live->events.str.len;
    live->head.payer = ngx_http_a2a_payer(spec->caller);
    live->events.pinned = 1;

    ngx_http_a2a_live_set_state(live, NGX_HTTP_A2A_LIVE_RUNNING);

    ngx_add_timer(&live->timer, turn->run.deadline - ngx_current_msec);

    return NGX_OK;
}


void
ngx_http_a2a_takeover(ngx_http_a2a_live_t *live)
{
    size_t                  size;
    ngx_int_t               rc;
    ngx_pool_t             *pool;
    const char             *why;
    ngx_http_a2a_orphan_t   orphan;
    ngx_http_a2a_run_spec_t spec;

    size = live->orphan_size;
    live->orphan_size = 0;

    if (live->events.str.len != size || live->turn
        || live->state != NGX_HTTP_A2A_LIVE_FOLLOWING
        || ngx_http_a2a_is_terminal(live->head.state) || ngx_exiting)
    {
        return;
    }

    pool = ngx_create_pool(2048, &live->log);
    if (pool == NULL) {
        return;
    }

    why = NULL;

    /* a log that cannot be read would come back for ever */

    rc = ngx_http_a2a_last_turn(pool, &live->head, &live->events.str,
                                &orphan.last)
                 == NGX_OK
             ? ngx_http_a2a_orphan_judge(pool, live, &orphan, &spec, &why)
             : NGX_DECLINED;

    if (rc == NGX_OK && ngx_http_a2a_is_active(live->head.state)
        && orphan.last.task.expires <= ngx_http_a2a_now())
    {
        why = "its TTL expired";
        rc = NGX_DECLINED;
    }

    if (rc == NGX_OK
        && ngx_http_a2a_takeover_claim(pool, live, &orphan, &spec) == NGX_OK)
    {
        return;
    }

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_orphan_give_up(live, why);
    }

    ngx_destroy_pool(pool);
}


void
ngx_http_a2a_takeover_stored(ngx_http_a2a_live_t *live)
{
    ngx_http_a2a_error_t err;
    ngx_http_a2a_turn_t *turn = live->turn;
    ngx_http_a2a_run_t  *run;

    ngx_http_a2a_count(live->agent->space->stats->takeovers);

    if (turn == NULL || turn->run.ended) {
        return;
    }

    run = &turn->run;

    ngx_log_error(NGX_LOG_WARN, &live->log, 0,
                  "a2a takes over a task whose worker is gone (%ui of %ui)",
                  turn->epoch, live->agent->takeovers);

    /* a repeat must suit the skill as it is configured now */

    if (!run->skill->executor->keeps_output && run->skill->executor->check
        && !(run->turn > 1 && run->skill->executor->check_answer)
        && run->skill->executor->check(run->agent, run->skill, &run->input,
                                       &err)
               != NGX_OK)
    {
        ngx_http_a2a_run_fail(
            run, NGX_HTTP_A2A_DIED ", and its skill now refuses the input: %*s",
            err.len, err.text);
        return;
    }

    run->skill->executor->start(run);
}
