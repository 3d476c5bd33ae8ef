
/*
 * The executor of remote agents.  A turn is one send, which is never repeated,
 * and then as many gets as it takes to see the turn end.
 *
 * A broken stream is not followed by a subscription, which cannot be exact.
 * Python's 1.0 server may send a chunk both in the opening task and after it;
 * its 0.3 server sends no task, and then stores each chunk twice.
 */


#include "skill/agent/ngx_http_a2a_relay.h"
#include "skill/agent/ngx_http_a2a_remote.h"
#include "skill/ngx_http_a2a_executors.h"


#define NGX_HTTP_A2A_RELAY_POOL 2048

/* between gets: at first, at most while there is news, and at most */
#define NGX_HTTP_A2A_PAUSE_FIRST 3
#define NGX_HTTP_A2A_PAUSE_BUSY  200
#define NGX_HTTP_A2A_PAUSE_MAX   1000

/* each get brings the whole task, so a large one is read less often */
#define NGX_HTTP_A2A_POLL_BYTES_PER_MSEC 2048

/* how long a send waits for a remote that takes no connections */
#define NGX_HTTP_A2A_RESTART_MAX 5000

/* answers in a row that are of no use, after which the task fails */
#define NGX_HTTP_A2A_INVALID_MAX 3


/* gives the task this state, with the exchange's error as its message */

static void
ngx_http_a2a_relay_report(ngx_http_a2a_relay_t *relay, ngx_uint_t state,
                          const char *before, const char *after)
{
    ngx_http_a2a_run_t      *run = relay->run;
    ngx_http_a2a_exchange_t *x = &relay->exchange;

    u_char    buf[2 * sizeof(x->error.text)];
    ngx_str_t text = { 0, buf };

    text.len = ngx_snprintf(buf, sizeof(buf), "%s%*s%s", before, x->error.len,
                            x->error.text, after)
               - buf;

    ngx_log_error(NGX_LOG_ERR, run->log, 0,
                  "a2a skill \"%V\" failed at \"%V\": %V", &x->skill->id,
                  &x->skill->target->text, &text);

    ngx_http_a2a_relay_flush(relay, run->pool, NGX_HTTP_A2A_WORKING);
    ngx_http_a2a_run_finish(run, state, &text, NULL);

    relay->copy.state = state;
}


static void
ngx_http_a2a_relay_resend(ngx_event_t *ev)
{
    ngx_http_a2a_relay_t *relay = ev->data;

    ngx_http_a2a_exchange_start(&relay->exchange, NGX_HTTP_A2A_STREAM);
}


static void
ngx_http_a2a_relay_poll(ngx_event_t *ev)
{
    ngx_http_a2a_relay_t *relay = ev->data;

    if (relay->run->ended) {
        return;
    }

    if (relay->failures == 0) {
        relay->away = ngx_current_msec;
    }

    relay->exchange.deadline = ngx_http_a2a_away_max(relay->run->skill);

    ngx_http_a2a_exchange_start(&relay->exchange, NGX_HTTP_A2A_GET);
}


static void
ngx_http_a2a_relay_wait(ngx_http_a2a_relay_t *relay)
{
    ngx_msec_t pause;

    if (relay->events != relay->copy.events) {
        relay->events = relay->copy.events;
        relay->pause = ngx_min(relay->pause, NGX_HTTP_A2A_PAUSE_BUSY);
    }

    pause = relay->pause;
    relay->pause = ngx_min(pause + pause / 2 + 1, NGX_HTTP_A2A_PAUSE_MAX);

    relay->timer.handler = ngx_http_a2a_relay_poll;

    ngx_add_timer(
        &relay->timer,
        pause + relay->exchange.size / NGX_HTTP_A2A_POLL_BYTES_PER_MSEC);
}


/* whether the remote has turned down the id that we chose for the context */

static ngx_uint_t
ngx_http_a2a_refuses_context(ngx_http_a2a_exchange_t *x)
{
    ngx_str_t *word;

    /* A2A has no error for it, and "context" alone is often a model's */
    static ngx_str_t words[] = { ngx_string("contextid"),
                                 ngx_string("context_id"),
                                 ngx_string("context id"),
                                 ngx_string("context [id]"),
                                 ngx_string("unknown context"),
                                 ngx_string("context not found"),
                                 ngx_null_string };

    if (x->size || x->request.task_id.len || x->request.context_id.len == 0
        || (x->error.kind != NGX_HTTP_A2A_ERR_PARAMS
            && x->error.kind != NGX_HTTP_A2A_ERR_NOT_FOUND))
    {
        return 0;
    }

    for (word = words; word->len; word++) {
        if (ngx_strlcasestrn(x->error.text, x->error.text + x->error.len,
                             word->data, word->len - 1))
        {
            return 1;
        }
    }

    return 0;
}


/* nothing has left, so this is no repeat; the card may change meanwhile */

static ngx_int_t
ngx_http_a2a_await_restart(ngx_http_a2a_relay_t *relay)
{
    ngx_msec_t               waited, max;
    ngx_http_a2a_exchange_t *x = &relay->exchange;

    ngx_http_a2a_remote_outdated(x->skill);

    waited = ngx_current_msec - relay->since;
    max = ngx_min(ngx_http_a2a_away_max(x->skill), NGX_HTTP_A2A_RESTART_MAX);

    if (!x->unreachable || waited >= max) {
        return NGX_DECLINED;
    }

    relay->timer.handler = ngx_http_a2a_relay_resend;

    ngx_add_timer(&relay->timer, ngx_min(waited / 2 + 1, max - waited));

    return NGX_OK;
}


/*
 * Whether a failed follow-up has left the remote's task as it was.  After a
 * login, a remote refuses one if it has gone on by itself.
 */

static ngx_uint_t
ngx_http_a2a_still_waits(ngx_http_a2a_relay_t *relay)
{
    ngx_http_a2a_exchange_t *x = &relay->exchange;

    if (x->result == NGX_HTTP_A2A_EXCHANGE_UNSENT) {
        return relay->copy.waited != 0;
    }

    return x->result == NGX_HTTP_A2A_EXCHANGE_REFUSED && x->size == 0
           && x->error.kind != NGX_HTTP_A2A_ERR_NOT_FOUND
           && relay->copy.waited == NGX_HTTP_A2A_AUTH_REQUIRED;
}


/*
 * whether the send is known to have started no work, now or in an earlier turn
 */

static ngx_uint_t
ngx_http_a2a_did_nothing(ngx_http_a2a_relay_t *relay)
{
    ngx_http_a2a_exchange_t *x = &relay->exchange;

    return relay->link.task_id.len == 0 && x->size == 0
           && (x->result == NGX_HTTP_A2A_EXCHANGE_UNSENT
               || x->result == NGX_HTTP_A2A_EXCHANGE_REFUSED
               || x->error.kind == NGX_HTTP_A2A_ERR_UNAVAILABLE
               || ngx_http_a2a_is_refusal(x->status));
}


/* NGX_OK if the remote has a task that can be followed */

static ngx_int_t
ngx_http_a2a_relay_sent(ngx_http_a2a_relay_t *relay)
{
    ngx_http_a2a_exchange_t *x = &relay->exchange;

    if (x->result == NGX_HTTP_A2A_EXCHANGE_UNSENT
        && ngx_http_a2a_await_restart(relay) == NGX_OK)
    {
        return NGX_AGAIN;
    }

    if (ngx_http_a2a_still_waits(relay)) {
        relay->settled = relay->copy.waited == NGX_HTTP_A2A_INPUT_REQUIRED;

        ngx_http_a2a_relay_report(relay, relay->copy.waited,
                                  "The message was not delivered, and the "
                                  "task still waits. ",
                                  "");
        return NGX_OK;
    }

    if (ngx_http_a2a_refuses_context(x)) {
        ngx_str_null(&x->request.context_id);

        ngx_http_a2a_exchange_start(x, NGX_HTTP_A2A_STREAM);
        return NGX_AGAIN;
    }

    relay->run->in_doubt = !ngx_http_a2a_did_nothing(relay);

    if (x->result == NGX_HTTP_A2A_EXCHANGE_OK) {
        if (relay->link.task_id.len) {
            return NGX_OK;
        }

        ngx_http_a2a_run_fail(relay->run, "The remote agent's stream ended "
                                          "early, and named no task");
        return NGX_ERROR;
    }

    if (x->result != NGX_HTTP_A2A_EXCHANGE_BROKEN) {
        relay->settled = x->error.kind == NGX_HTTP_A2A_ERR_NOT_FOUND;

        ngx_http_a2a_relay_report(relay, NGX_HTTP_A2A_FAILED, "", "");
        return NGX_ERROR;
    }

    /* a follow-up's task is known before the remote names it */

    if (relay->answered
        || (relay->link.task_id.len && x->streamed && !x->error.kind))
    {
        return NGX_OK;
    }

    ngx_http_a2a_relay_report(
        relay, NGX_HTTP_A2A_FAILED, "",
        x->error.kind ? ""
                      : "; the outcome is unknown, so it is not sent again");

    return NGX_ERROR;
}


static void
ngx_http_a2a_relay_get_failed(ngx_http_a2a_relay_t *relay)
{
    ngx_http_a2a_exchange_t *x = &relay->exchange;

    /* one that keeps no tasks has nothing to add to its message */

    if (relay->held.str.len && relay->failures == 0
        && x->result >= NGX_HTTP_A2A_EXCHANGE_REFUSED)
    {
        relay->settled = 1;

        ngx_http_a2a_relay_flush(relay, relay->run->pool,
                                 NGX_HTTP_A2A_COMPLETED);
        return;
    }

    if (x->error.kind == NGX_HTTP_A2A_ERR_NOT_FOUND) {
        relay->settled = 1;
        x->error.len = 0;

        ngx_http_a2a_relay_report(relay, NGX_HTTP_A2A_FAILED,
                                  "The remote agent no longer has the task; it "
                                  "may have restarted",
                                  "");
        return;
    }

    relay->failures++;

    /* long enough for a card that has changed to be fetched again */

    relay->pause = ngx_max(relay->pause, NGX_HTTP_A2A_PAUSE_BUSY);

    if (x->result >= NGX_HTTP_A2A_EXCHANGE_REFUSED
        && x->error.kind != NGX_HTTP_A2A_ERR_INTERNAL)
    {
        if (++relay->invalid == NGX_HTTP_A2A_INVALID_MAX) {
            ngx_http_a2a_relay_report(relay, NGX_HTTP_A2A_FAILED, "", "");
        }

    } else if (ngx_http_a2a_is_active(relay->copy.state)
               && ngx_current_msec - relay->away >= x->deadline)
    {
        ngx_http_a2a_relay_report(relay, NGX_HTTP_A2A_FAILED,
                                  "The remote agent has not come back. ", "");
    }
}


static void
ngx_http_a2a_relay_done(ngx_http_a2a_exchange_t *x)
{
    ngx_http_a2a_relay_t *relay = x->data;
    ngx_http_a2a_run_t   *run = relay->run;

    if (run->ended
        || (ngx_http_a2a_is_send(x)
            && ngx_http_a2a_relay_sent(relay) != NGX_OK))
    {
        return;
    }

    if (x->result == NGX_HTTP_A2A_EXCHANGE_OK) {
        /* the turn goes on */

    } else if (ngx_http_a2a_is_send(x)) {
        ngx_http_a2a_relay_flush(relay, run->pool, NGX_HTTP_A2A_WORKING);

    } else {
        ngx_http_a2a_relay_get_failed(relay);
    }

    if (!run->ended) {
        ngx_http_a2a_relay_wait(relay);
    }
}


static ngx_int_t
ngx_http_a2a_relay_init(ngx_http_a2a_relay_t *relay, ngx_pool_t *pool,
                        ngx_http_a2a_run_t *run)
{
    ngx_uint_t               i;
    ngx_http_a2a_exchange_t *x = &relay->exchange;

    ngx_str_t *strings[] = { &relay->vars.method, &relay->vars.task_id,
                             &relay->vars.context_id, &relay->vars.caller,
                             &x->extensions };

    if (ngx_http_a2a_exchange_init(x, pool, run->agent, run->skill) != NGX_OK
        || ngx_http_a2a_origin_copy(pool, &relay->origin, &run->origin)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    relay->run = run;
    relay->vars = run->vars;
    relay->origin.gate = run->origin.gate;
    relay->pause = NGX_HTTP_A2A_PAUSE_FIRST;
    relay->since = ngx_current_msec;

    relay->timer.data = relay;
    relay->timer.log = pool->log;

    ngx_http_a2a_buf_init(&relay->held, run->pool, 256, NGX_MAX_INT32_VALUE);

    x->origin = &relay->origin;
    x->vars = &relay->vars;
    x->extensions = run->input.extensions;
    x->item = ngx_http_a2a_relay_item;
    x->done = ngx_http_a2a_relay_done;
    x->data = relay;

    for (i = 0; i < sizeof(strings) / sizeof(strings[0]); i++) {
        if (ngx_http_a2a_copy(pool, strings[i], strings[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


static ngx_http_a2a_relay_t *
ngx_http_a2a_relay_create(ngx_http_a2a_run_t *run)
{
    ngx_str_t             checkpoint;
    ngx_pool_t           *pool;
    ngx_pool_cleanup_t   *cln;
    ngx_http_a2a_relay_t *relay;

    pool =
        ngx_create_pool(NGX_HTTP_A2A_RELAY_POOL, run->agent->core->error_log);
    if (pool == NULL) {
        return NULL;
    }

    relay = ngx_pcalloc(pool, sizeof(ngx_http_a2a_relay_t));
    cln = ngx_pool_cleanup_add(run->pool, 0);

    if (relay == NULL || cln == NULL
        || ngx_http_a2a_relay_init(relay, pool, run) != NGX_OK
        || ngx_http_a2a_copy(pool, &checkpoint, &run->checkpoint) != NGX_OK
        || ngx_http_a2a_link_decode(pool, &checkpoint, &relay->link)
               == NGX_ERROR)
    {
        ngx_destroy_pool(pool);
        return NULL;
    }

    cln->handler = ngx_http_a2a_relay_release;
    cln->data = relay;

    relay->exchange.request.task_id = relay->link.task_id;
    relay->exchange.request.context_id = relay->link.context_id;

    return relay;
}


static void
ngx_http_a2a_relay_start(ngx_http_a2a_run_t *run)
{
    ngx_http_a2a_relay_t *relay;

    if (run->origin.hops >= NGX_HTTP_A2A_HOPS_MAX) {
        ngx_http_a2a_run_fail(run,
                              "The message has been relayed %d times, so the "
                              "agents are taken to form a loop",
                              NGX_HTTP_A2A_HOPS_MAX);
        return;
    }

    run->in_doubt = 1;

    relay = ngx_http_a2a_relay_create(run);
    if (relay == NULL) {
        ngx_http_a2a_run_fail(run, "Out of memory");
        return;
    }

    if (relay->link.task_id.len == 0 && (run->resumed || run->turn > 1)) {
        ngx_http_a2a_run_fail(run, "The task cannot go on, as no task of the "
                                   "remote agent is known for it");
        return;
    }

    ngx_http_a2a_copy_init(&relay->copy, run, &relay->link);

    relay->asking = run->turn > 1;
    relay->answered = run->resumed;

    if (run->resumed) {
        ngx_http_a2a_relay_poll(&relay->timer);

    } else {
        ngx_http_a2a_compose(relay);
    }
}


static ngx_int_t
ngx_http_a2a_relay_check(ngx_http_a2a_agent_t *agent,
                         ngx_http_a2a_skill_t *skill,
                         ngx_http_a2a_input_t *input, ngx_http_a2a_error_t *err)
{
    return ngx_http_a2a_check_references(input, err);
}


static const char *
ngx_http_a2a_relay_cannot_resume(ngx_http_a2a_progress_t *progress)
{
    if (ngx_http_a2a_link_decode(NULL, &progress->checkpoint, NULL) == NGX_OK) {
        return NULL;
    }

    return "the remote agent had not yet answered the message, so the outcome "
           "is unknown";
}


const ngx_http_a2a_executor_t ngx_http_a2a_agent_executor = {
    .check = ngx_http_a2a_relay_check,
    .start = ngx_http_a2a_relay_start,
    .cannot_resume = ngx_http_a2a_relay_cannot_resume,
    .cancel = ngx_http_a2a_relay_cancel,
    .list_skills = ngx_http_a2a_remote_skills,
    .has_skill = ngx_http_a2a_remote_has_skill,
    .profile = ngx_http_a2a_remote_profile,
    .await = ngx_http_a2a_remote_await,
    .init_agent = ngx_http_a2a_remote_init_agent,
    .init_worker = ngx_http_a2a_remote_init_worker,
    .exit_worker = ngx_http_a2a_remote_exit_worker,
    .may_be_bare = 1,
    .keeps_output = 1,
    .watches_auth = 1,
};
