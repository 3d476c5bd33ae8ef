
/* A send: starts a task, or the next turn of one that waits for input. */

#include "base/ngx_http_a2a_json.h"
#include "conductor/ngx_http_a2a_conductor.h"
#include "task/ngx_http_a2a_live.h"


typedef struct {
    ngx_http_a2a_input_t *input;
    ngx_http_request_t   *request;

    /* with an idempotency key: digests of it and its owner, and of the send */
    ngx_str_t key;
    ngx_str_t digest;

    ngx_http_a2a_stored_hook_t hook;
} ngx_http_a2a_send_t;


static ngx_int_t ngx_http_a2a_send_digest(ngx_http_a2a_query_t *q,
                                          ngx_http_a2a_send_t  *send);
static ngx_int_t ngx_http_a2a_send_first(ngx_http_a2a_query_t *q);
static void      ngx_http_a2a_send_next(ngx_http_a2a_query_t *q);
static ngx_int_t ngx_http_a2a_send_continue(ngx_http_a2a_query_t *q);
static void      ngx_http_a2a_send_hooked(ngx_http_a2a_op_t *op);
static ngx_int_t ngx_http_a2a_send_turn(ngx_http_a2a_query_t *q,
                                        ngx_http_a2a_live_t  *live,
                                        ngx_http_a2a_skill_t *skill);
static void      ngx_http_a2a_send_stored(ngx_http_a2a_op_t *op);
static void      ngx_http_a2a_send_refused(ngx_http_a2a_op_t *op);


ngx_int_t
ngx_http_a2a_task_send(ngx_http_a2a_query_t *q, ngx_http_a2a_input_t *input,
                       ngx_http_request_t *r)
{
    ngx_uint_t           i;
    ngx_http_a2a_send_t *send;

    if (ngx_http_a2a_may_write(q) != NGX_OK) {
        return NGX_ERROR;
    }

    send = ngx_pcalloc(q->pool, sizeof(ngx_http_a2a_send_t));
    if (send == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    send->input = input;
    send->request = r;

    q->state = send;

    if (ngx_http_a2a_send_digest(q, send) != NGX_OK
        || (input->hook
            && ngx_http_a2a_hook_prepare(q, input->hook, &send->hook)
                   != NGX_OK))
    {
        return NGX_ERROR;
    }

    for (i = 0; i < input->nmessages; i++) {
        if (input->messages[i].id.len == 0
            && ngx_http_a2a_uuid(q->pool, &input->messages[i].id) != NGX_OK)
        {
            return ngx_http_a2a_no_memory(&q->error);
        }
    }

    if (input->task_id.len == 0) {
        return ngx_http_a2a_send_first(q);
    }

    q->step = ngx_http_a2a_send_next;

    return ngx_http_a2a_task_follow(q, &input->task_id);
}


static ngx_int_t
ngx_http_a2a_send_digest(ngx_http_a2a_query_t *q, ngx_http_a2a_send_t *send)
{
    u_char   *p, digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_str_t parts[2];

    if (!ngx_http_a2a_may_name(q->caller, &send->input->idempotency_key)) {
        return NGX_OK;
    }

    p = ngx_pnalloc(q->pool, 4 * sizeof(digest));

    if (p == NULL
        || ngx_http_a2a_json_dump(q->pool, send->input->content, parts)
               != NGX_OK)
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    ngx_http_a2a_digest(digest, parts, 1);

    send->digest.data = p;
    send->digest.len = 2 * sizeof(digest);

    p = ngx_hex_dump(p, digest, sizeof(digest));

    parts[0] = q->caller->owner;
    parts[1] = send->input->idempotency_key;

    ngx_http_a2a_digest(digest, parts, 2);

    send->key.data = p;
    send->key.len = 2 * sizeof(digest);

    ngx_hex_dump(p, digest, sizeof(digest));

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_send_conflict(ngx_http_a2a_error_t *err)
{
    return ngx_http_a2a_error(
        err, NGX_HTTP_A2A_ERR_CONFLICT,
        "This Idempotency-Key was used for a different request");
}


static ngx_int_t
ngx_http_a2a_send_check_part(ngx_http_a2a_query_t *q,
                             ngx_http_a2a_skill_t *skill,
                             ngx_http_a2a_part_t  *part)
{
    ngx_str_t *type, *modes;
    ngx_uint_t i;

    static ngx_str_t usual[] = {
        ngx_string("text/plain"),
        ngx_string("application/octet-stream"),
        ngx_string("application/octet-stream"),
        ngx_string("application/json"),
    };

    type = part->media_type.len ? &part->media_type : &usual[part->kind];
    modes = skill->input_modes->elts;

    for (i = 0; i < skill->input_modes->nelts; i++) {

        /* text is text and data is JSON, whatever finer type they name */

        if (ngx_http_a2a_media_matches(type, &modes[i])
            || ((part->kind == NGX_HTTP_A2A_PART_TEXT
                 || part->kind == NGX_HTTP_A2A_PART_DATA)
                && ngx_http_a2a_media_matches(&usual[part->kind], &modes[i])))
        {
            return NGX_OK;
        }
    }

    return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
                              "Skill %V cannot take a part of type %V",
                              &skill->id, type);
}


/* the skill of that id, or the default one, if it can take this send */

static ngx_http_a2a_skill_t *
ngx_http_a2a_send_skill(ngx_http_a2a_query_t *q, ngx_str_t *id)
{
    ngx_uint_t              i, j;
    ngx_http_a2a_send_t    *send = q->state;
    ngx_http_a2a_skill_t   *skill;
    ngx_http_a2a_message_t *m;

    skill = id->len ? ngx_http_a2a_skill_find(q->agent, id)
                    : q->agent->default_skill;

    if (skill == NULL) {
        (void) ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_UNKNOWN_SKILL,
            id->len ? "Unknown skill: %V"
                    : "No skill is named, and this agent has no default one",
            id);
        return NULL;
    }

    if (skill->worker->delegates && !q->caller->may_delegate) {
        (void) ngx_http_a2a_error(&q->error,
                                  q->caller->owner.len
                                      ? NGX_HTTP_A2A_ERR_FORBIDDEN
                                      : NGX_HTTP_A2A_ERR_UNAUTHORIZED,
                                  "Conductor's skills need management rights");
        return NULL;
    }

    for (i = 0; i < send->input->nmessages; i++) {
        m = &send->input->messages[i];

        for (j = 0; j < m->nparts; j++) {
            if (ngx_http_a2a_send_check_part(q, skill, &m->parts[j]) != NGX_OK)
            {
                return NULL;
            }
        }
    }

    if (skill->worker->check
        && skill->worker->check(q->agent, skill, send->input, &q->error)
               != NGX_OK)
    {
        return NULL;
    }

    return skill;
}


static ngx_int_t
ngx_http_a2a_send_first(ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_send_t  *send = q->state;
    ngx_http_a2a_head_t  *head;
    ngx_http_a2a_live_t  *live;
    ngx_http_a2a_input_t *input = send->input;
    ngx_http_a2a_skill_t *skill;

    skill = ngx_http_a2a_send_skill(q, &input->skill);
    if (skill == NULL) {
        return NGX_ERROR;
    }

    live = ngx_http_a2a_live_create(q->agent, NULL);
    if (live == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    head = &live->head;

    head->skill = skill->id;
    head->created = ngx_http_a2a_now();

    if (ngx_http_a2a_copy(live->pool, &head->owner, &q->caller->owner) != NGX_OK
        || (input->context_id.len
                ? ngx_http_a2a_copy(live->pool, &head->context_id,
                                    &input->context_id)
                : ngx_http_a2a_uuid(live->pool, &head->context_id))
               != NGX_OK)
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    q->turn = 1;

    return ngx_http_a2a_send_turn(q, live, skill);
}


static void
ngx_http_a2a_send_next(ngx_http_a2a_query_t *q)
{
    if (ngx_http_a2a_send_continue(q) == NGX_AGAIN) {
        return;
    }

    if (q->error.kind) {
        ngx_http_a2a_query_end(q);
    }

    q->handler(q);
}


/* NGX_OK if an earlier turn was this very send, NGX_DECLINED if none was */

static ngx_int_t
ngx_http_a2a_send_repeats(ngx_http_a2a_query_t *q)
{
    ngx_int_t            rc;
    ngx_str_t            log;
    ngx_http_a2a_send_t *send = q->state;
    ngx_http_a2a_event_t ev;

    if (send->key.len == 0) {
        return NGX_DECLINED;
    }

    log = *q->log;

    while ((rc = ngx_http_a2a_event_decode(q->pool, &log, &ev)) == NGX_OK) {
        if (ngx_http_a2a_equal(&ev.unique, &send->key)) {
            return ngx_http_a2a_equal(&ev.digest, &send->digest)
                       ? NGX_OK
                       : ngx_http_a2a_send_conflict(&q->error);
        }
    }

    return (rc == NGX_DONE) ? NGX_DECLINED : ngx_http_a2a_no_memory(&q->error);
}


/* NGX_AGAIN: under way; NGX_OK: a repeat, which only follows the task */

static ngx_int_t
ngx_http_a2a_send_continue(ngx_http_a2a_query_t *q)
{
    ngx_int_t             rc;
    ngx_http_a2a_op_t    *op;
    ngx_http_a2a_send_t  *send = q->state;
    ngx_http_a2a_live_t  *live = q->live;
    ngx_http_a2a_head_t  *head = q->head;
    ngx_http_a2a_input_t *input = send->input;
    ngx_http_a2a_skill_t *skill;

    q->turn = 0;

    if (ngx_http_a2a_must_own(q) != NGX_OK) {
        return NGX_ERROR;
    }

    if (input->context_id.len
        && !ngx_http_a2a_equal(&input->context_id, &head->context_id))
    {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_PARAMS,
            "Invalid params: message.contextId is not that of task %V",
            &head->id);
    }

    rc = ngx_http_a2a_send_repeats(q);
    if (rc != NGX_DECLINED) {
        return rc;
    }

    if (!ngx_http_a2a_is_interrupted(head->state)) {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_UNSUPPORTED,
            "Task %V is %V; it takes a message only when it asks for one",
            &head->id, &ngx_http_a2a_state_names[head->state]);
    }

    /* another send is ahead of this one; the store will say how it fared */

    if (live->turn || live->busy) {
        q->step = ngx_http_a2a_send_next;

        return ngx_http_a2a_task_follow(q, &head->id) == NGX_OK ? NGX_AGAIN
                                                                : NGX_ERROR;
    }

    skill = ngx_http_a2a_send_skill(q, &head->skill);
    if (skill == NULL) {
        return NGX_ERROR;
    }

    if (send->hook.value.len == 0) {
        return ngx_http_a2a_send_turn(q, live, skill) == NGX_OK ? NGX_AGAIN
                                                                : NGX_ERROR;
    }

    op = ngx_http_a2a_op(q->agent->space, q->pool, NGX_HTTP_A2A_OP_HOOK_SET);
    if (op == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    op->head.id = input->task_id;
    op->hook = send->hook;
    op->handler = ngx_http_a2a_send_hooked;
    op->data = q;

    send->hook.value.len = 0;

    ngx_http_a2a_query_end(q);
    ngx_http_a2a_store_submit(op);

    return NGX_AGAIN;
}


static void
ngx_http_a2a_send_hooked(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_query_t *q = op->data;

    q->step = ngx_http_a2a_send_next;

    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        (void) ngx_http_a2a_store_error(op, &q->error);
        q->handler(q);

    } else if (ngx_http_a2a_task_follow(q, &op->head.id) != NGX_OK) {
        q->handler(q);
    }
}


/* the events that open a turn */

static ngx_int_t
ngx_http_a2a_send_encode(ngx_http_a2a_query_t *q, ngx_http_a2a_run_t *run,
                         ngx_http_a2a_batch_t *batch)
{
    u_char               nonce[8];
    ngx_http_a2a_send_t *send = q->state;
    ngx_http_a2a_event_t ev;

    ngx_memzero(&ev, sizeof(ev));

    ev.type = NGX_HTTP_A2A_EVENT_INPUT;
    ev.time = ngx_http_a2a_now();
    ev.expires = ev.time + q->agent->task_ttl;
    ev.messages = send->input->messages;
    ev.nmessages = send->input->nmessages;
    ev.legacy = send->input->legacy;
    ev.unique = send->key;
    ev.digest = send->digest;

    if (send->input->metadata
        && ngx_http_a2a_json_dump(q->pool, send->input->metadata, &ev.metadata)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    ngx_http_a2a_event_encode(&batch->events, &ev);

    batch->state = NGX_HTTP_A2A_SUBMITTED;
    batch->updated = ev.time;

    if (run->skill->worker->delegates) {
        return batch->events.failed ? NGX_ERROR : NGX_OK;
    }

    batch->state = NGX_HTTP_A2A_WORKING;

    (void) ngx_http_a2a_status_event(NULL, &ev, batch->state, NULL);

    /* else the store would take the twin of a follow-up for its repeat */

    if (q->turn > 1) {
        if (ngx_http_a2a_random(nonce, sizeof(nonce)) != NGX_OK) {
            return NGX_ERROR;
        }

        ev.unique.data = nonce;
        ev.unique.len = sizeof(nonce);
    }

    ngx_http_a2a_event_encode(&batch->events, &ev);

    return batch->events.failed ? NGX_ERROR : NGX_OK;
}


/* gives the run its own copy of all that it needs, as the client may leave */

static ngx_int_t
ngx_http_a2a_send_prepare(ngx_http_a2a_query_t *q, ngx_http_a2a_turn_t *turn,
                          ngx_http_a2a_batch_t *batch)
{
    u_char                 *p;
    ngx_str_t               log;
    ngx_http_a2a_run_t     *run = &turn->run;
    ngx_http_a2a_send_t    *send = q->state;
    ngx_http_a2a_live_t    *live = turn->live;
    ngx_http_a2a_event_t    ev;
    ngx_http_a2a_snapshot_t task;

    ngx_str_set(&turn->answer_id, "answer");

    if (live->events.str.len) {
        p = ngx_pnalloc(run->pool, sizeof("answer-") + NGX_INT_T_LEN);

        if (p == NULL
            || ngx_http_a2a_copy(run->pool, &log, &live->events.str) != NGX_OK
            || ngx_http_a2a_snapshot(run->pool, &live->head, &log, 0, &task)
                   != NGX_OK)
        {
            return NGX_ERROR;
        }

        run->history = task.history.elts;
        run->nhistory = task.history.nelts;

        q->turn = task.sequence + 1;

        turn->answer_id.data = p;
        turn->answer_id.len = ngx_sprintf(p, "answer-%ui", q->turn) - p;
    }

    if (ngx_http_a2a_send_encode(q, run, batch) != NGX_OK) {
        return NGX_ERROR;
    }

    log = batch->events.str;

    if (ngx_http_a2a_event_decode(run->pool, &log, &ev) != NGX_OK
        || ngx_http_a2a_origin(send->request, run->pool, &run->origin) != NGX_OK
        || ngx_http_a2a_copy(run->pool, &run->input.skill, &send->input->skill)
               != NGX_OK
        || ngx_http_a2a_buf_reserve(&live->events, batch->events.str.len)
               == NULL)
    {
        live->events.failed = 0;
        return NGX_ERROR;
    }

    run->input.messages = ev.messages;
    run->input.nmessages = ev.nmessages;
    run->input.metadata = json_incref(send->input->metadata);
    run->input.message_metadata = json_incref(send->input->message_metadata);
    run->input.legacy = send->input->legacy;
    run->input.stream = send->input->stream;

    if (send->input->context_id.len) {
        run->input.context_id = live->head.context_id;
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_send_turn(ngx_http_a2a_query_t *q, ngx_http_a2a_live_t *live,
                       ngx_http_a2a_skill_t *skill)
{
    ngx_uint_t           first;
    ngx_http_a2a_op_t   *op;
    ngx_http_a2a_send_t *send = q->state;
    ngx_http_a2a_turn_t *turn;
    ngx_http_a2a_batch_t batch;

    turn = ngx_http_a2a_turn_create(q, live, skill);
    if (turn == NULL) {
        return NGX_ERROR;
    }

    first = (live->events.str.len == 0);

    live->agent = q->agent;

    ngx_http_a2a_buf_init(
        &batch.events, turn->run.pool, 384,
        q->agent->task_max_size
            - ngx_min(q->agent->task_max_size, live->events.str.len));

    op = ngx_http_a2a_writer_op(live, first ? NGX_HTTP_A2A_OP_CREATE
                                            : NGX_HTTP_A2A_OP_APPEND);

    if (op == NULL || ngx_http_a2a_send_prepare(q, turn, &batch) != NGX_OK) {
        goto failed;
    }

    if (first
        && (ngx_http_a2a_copy(live->pool, &op->key, &send->key) != NGX_OK
            || ngx_http_a2a_copy(live->pool, &op->value, &send->digest)
                   != NGX_OK
            || ngx_http_a2a_copy(live->pool, &op->hook.id, &send->hook.id)
                   != NGX_OK
            || ngx_http_a2a_copy(live->pool, &op->hook.value, &send->hook.value)
                   != NGX_OK))
    {
        goto failed;
    }

    if (ngx_http_a2a_live_attach(live, &live->reading, q) != NGX_OK) {
        goto failed;
    }

    q->may_be_bare = first && skill->worker->may_be_bare;

    op->log = batch.events.str;
    op->at = live->events.str.len;
    op->head.state = batch.state;
    op->head.updated = batch.updated;
    op->handler = ngx_http_a2a_send_stored;

    turn->opening = batch;

    live->turn = turn;
    live->busy = 1;

    ngx_add_timer(&live->timer, q->agent->task_ttl);

    ngx_http_a2a_store_submit(op);

    return NGX_OK;

failed:

    ngx_destroy_pool(turn->run.pool);

    if (batch.events.failed == NGX_HTTP_A2A_BUF_TOO_LARGE) {
        return ngx_http_a2a_error(
            &q->error, NGX_HTTP_A2A_ERR_TOO_LARGE,
            "The task would be larger than %uz bytes (a2a_task_max_size)",
            q->agent->task_max_size);
    }

    return ngx_http_a2a_no_memory(&q->error);
}


static void
ngx_http_a2a_send_stored(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_live_t *live = op->data;
    ngx_http_a2a_turn_t *turn = live->turn;

    live->busy = 0;

    ngx_http_a2a_live_wake(live);

    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        ngx_http_a2a_send_refused(op);
        return;
    }

    ngx_http_a2a_buf_str(&live->events, &turn->opening.events.str);

    live->stored = live->events.str.len;
    live->head.size = live->stored;
    live->head.state = turn->opening.state;
    live->head.updated = turn->opening.updated;
    live->writer = 1;

    turn->stored = 1;

    if (op->type == NGX_HTTP_A2A_OP_CREATE) {
        ngx_http_a2a_count(turn->run.skill->stats->started);
    }

    if (op->hooked || op->hook.value.len) {
        ngx_http_a2a_due_kick(op->space);
    }

    if (!turn->run.ended) {
        turn->run.skill->worker->start(&turn->run);
    }

    ngx_http_a2a_live_tell(live, &live->listeners, NULL);
    ngx_http_a2a_live_tell(live, &live->reading, NULL);
}


/* nobody will run what the store may have taken, so it must not stay active */

static void
ngx_http_a2a_send_retract(ngx_http_a2a_op_t *sent)
{
    ngx_str_t            cause = ngx_string("the task store did not answer");
    ngx_http_a2a_op_t   *op;
    ngx_http_a2a_live_t *live = sent->data;
    ngx_http_a2a_event_t ev;

    (void) ngx_http_a2a_status_event(live->pool, &ev, NGX_HTTP_A2A_FAILED,
                                     &cause);

    op = ngx_http_a2a_status_op(sent->space, NULL, &live->head, &ev);

    if (op) {
        op->at = live->events.str.len + live->turn->opening.events.str.len;
        op->durable = 1;

        ngx_http_a2a_store_submit(op);
    }
}


static void
ngx_http_a2a_send_refused(ngx_http_a2a_op_t *op)
{
    ngx_int_t             rc;
    ngx_http_a2a_live_t  *live = op->data;
    ngx_http_a2a_error_t  err;
    ngx_http_a2a_query_t *q;

    if (op->result == NGX_HTTP_A2A_STORE_UNSURE) {
        ngx_http_a2a_send_retract(op);
    }

    live->turn->run.ended = 1;
    live->turn->stored = 1;

    ngx_http_a2a_writer_resign(live, NGX_HTTP_A2A_WORKING);

    if (ngx_queue_empty(&live->reading)) {
        return;
    }

    q = ngx_queue_data(ngx_queue_head(&live->reading), ngx_http_a2a_query_t,
                       queue);

    q->turn = 0;
    q->may_be_bare = 0;

    if (op->result == NGX_HTTP_A2A_STORE_EXISTS) {
        rc = ngx_http_a2a_task_follow(q, &op->head.id);

    } else if (op->result == NGX_HTTP_A2A_STORE_CONFLICT
               && op->type == NGX_HTTP_A2A_OP_CREATE)
    {
        rc = ngx_http_a2a_send_conflict(&q->error);

    } else if (op->result == NGX_HTTP_A2A_STORE_CONFLICT
               || op->result == NGX_HTTP_A2A_STORE_FINISHED)
    {
        /* the task has moved on, so the follow-up is judged again */

        q->step = ngx_http_a2a_send_next;
        rc = ngx_http_a2a_task_follow(q, &live->head.id);

    } else {
        rc = ngx_http_a2a_store_error(op, &q->error);
    }

    if (rc != NGX_OK) {
        err = q->error;
        ngx_http_a2a_live_tell(live, &live->reading, &err);
    }
}
