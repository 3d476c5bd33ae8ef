
/* Fetches a remote agent's card, one fetch at a time in each worker. */


#include "skill/agent/ngx_http_a2a_remote_state.h"


#define NGX_HTTP_A2A_REMOTE_DEADLINE 10000

/* the time between fetches: at least, after a failure, and at most */
#define NGX_HTTP_A2A_REMOTE_PAUSE   200
#define NGX_HTTP_A2A_REMOTE_BACKOFF 5000
#define NGX_HTTP_A2A_REMOTE_REFRESH 60000

/* a card that is shown to somebody is fetched again if it is this old */
#define NGX_HTTP_A2A_REMOTE_FRESH 2000


/* one of the handlers is set; neither once it has been called */
typedef struct {
    ngx_queue_t               queue;
    ngx_http_a2a_remote_t    *remote;
    ngx_http_a2a_interface_pt use;
    ngx_http_a2a_awaited_pt   resume;
    void                     *data;
} ngx_http_a2a_waiter_t;


static void ngx_http_a2a_remote_fetch(ngx_event_t *ev);
static void ngx_http_a2a_remote_fetched(ngx_http_a2a_call_t *call);


ngx_http_a2a_remote_t *
ngx_http_a2a_remote_create(ngx_conf_t *cf, ngx_http_a2a_skill_t *skill,
                           ngx_uint_t fronted)
{
    ngx_http_a2a_remote_t *remote;

    remote = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_remote_t));

    if (remote == NULL
        || ngx_http_a2a_remote_address(cf->pool, skill->target,
                                       &remote->address)
               != NGX_OK)
    {
        return NULL;
    }

    skill->fronted = fronted;

    if (!fronted) {
        remote->given = *skill;
    }

    return remote;
}


static void
ngx_http_a2a_remote_cleanup(void *data)
{
    ngx_http_a2a_remote_t *remote = data;

    if (remote->card) {
        ngx_destroy_pool(remote->card->pool);
        remote->card = NULL;
    }
}


/* agents that inherit a skill differ in their locations and other skills */

ngx_int_t
ngx_http_a2a_remote_init_agent(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent,
                               ngx_http_a2a_skill_t *skill)
{
    ngx_pool_cleanup_t    *cln;
    ngx_http_a2a_remote_t *remote;

    cln = ngx_pool_cleanup_add(cf->pool, sizeof(ngx_http_a2a_remote_t));
    if (cln == NULL) {
        return NGX_ERROR;
    }

    remote = cln->data;

    *remote = *(ngx_http_a2a_remote_t *) skill->data;

    remote->agent = agent;
    remote->skill = skill;
    ngx_queue_init(&remote->waiters);

    cln->handler = ngx_http_a2a_remote_cleanup;
    skill->data = remote;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_remote_init_worker(ngx_http_a2a_agent_t *agent,
                                ngx_http_a2a_skill_t *skill)
{
    ngx_http_a2a_remote_t *remote = skill->data;

    remote->timer.handler = ngx_http_a2a_remote_fetch;
    remote->timer.data = remote;
    remote->timer.log = agent->core->error_log;
    remote->timer.cancelable = 1;

    remote->ended = ngx_current_msec - NGX_HTTP_A2A_REMOTE_PAUSE;

    ngx_add_timer(&remote->timer, 0);

    return NGX_OK;
}


static void
ngx_http_a2a_remote_stop(ngx_http_a2a_remote_t *remote)
{
    if (remote->timer.timer_set) {
        ngx_del_timer(&remote->timer);
    }

    if (remote->fetch) {
        ngx_destroy_pool(remote->fetch);
        remote->fetch = NULL;
    }
}


/* a worker that is leaving fetches only for those who wait */

void
ngx_http_a2a_remote_exit_worker(ngx_http_a2a_skill_t *skill)
{
    ngx_http_a2a_remote_t *remote = skill->data;

    remote->exiting = 1;

    if (ngx_terminate || ngx_queue_empty(&remote->waiters)) {
        ngx_http_a2a_remote_stop(remote);
    }
}


#define ngx_http_a2a_remote_age(remote) (ngx_current_msec - (remote)->ended)


/* has a fetch begin as soon as one may */

static void
ngx_http_a2a_remote_hurry(ngx_http_a2a_remote_t *remote)
{
    ngx_msec_t age = ngx_http_a2a_remote_age(remote);

    if (remote->fetch) {
        return;
    }

    /* nginx leaves a timer alone that would move by less than 300 ms */

    ngx_http_a2a_remote_stop(remote);

    ngx_add_timer(&remote->timer,
                  NGX_HTTP_A2A_REMOTE_PAUSE
                      - ngx_min(age, NGX_HTTP_A2A_REMOTE_PAUSE));
}


static void
ngx_http_a2a_remote_withdraw(void *data)
{
    ngx_http_a2a_waiter_t *waiter = data;
    ngx_http_a2a_remote_t *remote = waiter->remote;

    if (waiter->use || waiter->resume) {
        ngx_queue_remove(&waiter->queue);

        if (remote->exiting && ngx_queue_empty(&remote->waiters)) {
            ngx_http_a2a_remote_stop(remote);
        }
    }
}


/* reuses an ended wait, so that a long-lived pool does not grow */

static ngx_http_a2a_waiter_t *
ngx_http_a2a_remote_wait(ngx_http_a2a_remote_t *remote, ngx_pool_t *pool,
                         void *data)
{
    ngx_pool_cleanup_t    *cln;
    ngx_http_a2a_waiter_t *waiter;

    for (cln = pool->cleanup; cln; cln = cln->next) {
        waiter = cln->data;

        if (cln->handler == ngx_http_a2a_remote_withdraw && waiter->use == NULL
            && waiter->resume == NULL)
        {
            break;
        }
    }

    if (cln == NULL) {
        cln = ngx_pool_cleanup_add(pool, sizeof(ngx_http_a2a_waiter_t));
        if (cln == NULL) {
            return NULL;
        }
    }

    cln->handler = ngx_http_a2a_remote_withdraw;

    waiter = cln->data;
    *waiter = (ngx_http_a2a_waiter_t){ .remote = remote, .data = data };

    ngx_queue_insert_tail(&remote->waiters, &waiter->queue);
    ngx_http_a2a_remote_hurry(remote);

    return waiter;
}


static void
ngx_http_a2a_remote_answer(ngx_http_a2a_remote_t    *remote,
                           ngx_http_a2a_interface_pt handler, void *data)
{
    if (remote->card) {
        handler(data, &remote->card->interface, NULL);

    } else {
        handler(data, NULL, (char *) remote->cause);
    }
}


void
ngx_http_a2a_remote_interface(ngx_http_a2a_skill_t *skill, ngx_pool_t *pool,
                              ngx_http_a2a_interface_pt handler, void *data)
{
    ngx_http_a2a_waiter_t *waiter;
    ngx_http_a2a_remote_t *remote = skill->data;

    if (remote->card && !remote->outdated) {
        ngx_http_a2a_remote_answer(remote, handler, data);
        return;
    }

    waiter = ngx_http_a2a_remote_wait(remote, pool, data);

    if (waiter == NULL) {
        handler(data, NULL, "out of memory");
        return;
    }

    waiter->use = handler;
}


ngx_int_t
ngx_http_a2a_remote_await(ngx_http_a2a_skill_t *skill, ngx_uint_t fresh,
                          ngx_pool_t *pool, ngx_http_a2a_awaited_pt handler,
                          void *data)
{
    ngx_msec_t             age;
    ngx_http_a2a_waiter_t *waiter;
    ngx_http_a2a_remote_t *remote = skill->data;

    age = ngx_http_a2a_remote_age(remote);

    /* a remote that hangs must not slow every request down */

    if (remote->agent == NULL || remote->timed_out
        || age < NGX_HTTP_A2A_REMOTE_PAUSE
        || (remote->card && !remote->outdated
            && (!fresh || age < NGX_HTTP_A2A_REMOTE_FRESH)))
    {
        return NGX_OK;
    }

    waiter = ngx_http_a2a_remote_wait(remote, pool, data);
    if (waiter == NULL) {
        return NGX_OK;
    }

    waiter->resume = handler;

    return NGX_AGAIN;
}


void
ngx_http_a2a_remote_outdated(ngx_http_a2a_skill_t *skill)
{
    ngx_http_a2a_remote_t *remote = skill->data;

    remote->outdated = 1;
}


/* a handler may end other waits, or begin one for the next fetch */

static void
ngx_http_a2a_remote_wake(ngx_http_a2a_remote_t *remote)
{
    ngx_queue_t            woken;
    ngx_http_a2a_waiter_t *waiter, copy;

    if (ngx_queue_empty(&remote->waiters)) {
        return;
    }

    /* having waited once, they make do with the last good card */

    remote->outdated = 0;

    ngx_queue_init(&woken);
    ngx_queue_add(&woken, &remote->waiters);
    ngx_queue_init(&remote->waiters);

    while (!ngx_queue_empty(&woken)) {
        waiter = ngx_queue_data(ngx_queue_head(&woken), ngx_http_a2a_waiter_t,
                                queue);

        ngx_queue_remove(&waiter->queue);

        copy = *waiter;
        waiter->use = NULL;
        waiter->resume = NULL;

        if (copy.use) {
            ngx_http_a2a_remote_answer(remote, copy.use, copy.data);

        } else {
            copy.resume(copy.data);
        }
    }
}


void
ngx_http_a2a_remote_end(ngx_http_a2a_remote_t *remote, ngx_uint_t ok)
{
    uint32_t cause;

    ngx_http_a2a_remote_stop(remote);

    remote->ended = ngx_current_msec;
    cause = ok ? 0 : ngx_crc32_long(remote->cause, ngx_strlen(remote->cause));

    if (ok) {
        remote->backoff = 0;
        remote->outdated = 0;

    } else {
        remote->backoff =
            ngx_min(2 * remote->backoff + NGX_HTTP_A2A_REMOTE_PAUSE,
                    NGX_HTTP_A2A_REMOTE_BACKOFF);
    }

    if (cause != remote->logged) {
        remote->logged = cause;

        ngx_log_error((ok ? NGX_LOG_NOTICE : NGX_LOG_WARN), remote->timer.log,
                      0, "a2a remote agent \"%V\": %s%s",
                      &remote->skill->target->text,
                      ok ? "its card has been fetched" : (char *) remote->cause,
                      !ok && remote->card ? "; the last good one is kept" : "");
    }

    if (!remote->exiting) {
        ngx_add_timer(&remote->timer,
                      ok ? NGX_HTTP_A2A_REMOTE_REFRESH : remote->backoff);
    }

    ngx_http_a2a_remote_wake(remote);
}


/* callers see this, so it names no address */

static void
ngx_http_a2a_remote_cause(ngx_http_a2a_remote_t *remote, const char *fmt, ...)
{
    va_list args;

    va_start(args, fmt);
    *ngx_vslprintf(remote->cause, remote->cause + sizeof(remote->cause) - 1,
                   fmt, args) = '\0';
    va_end(args);
}


ngx_http_a2a_call_t *
ngx_http_a2a_remote_call(ngx_http_a2a_remote_t *remote, ngx_str_t *version)
{
    ngx_http_a2a_call_t *call;

    static ngx_str_t json = ngx_string("application/json");

    call = ngx_http_a2a_call(remote->fetch, remote->skill->target,
                             &remote->agent->origin);

    if (call == NULL
        || ngx_http_a2a_call_header(call, "Accept", &json) != NGX_OK
        || ngx_http_a2a_call_header(call, "A2A-Version", version) != NGX_OK
        || ngx_http_a2a_call_key(call, NULL, &remote->skill->key) != NGX_OK)
    {
        return NULL;
    }

    call->data = remote;

    return call;
}


static void
ngx_http_a2a_remote_ask(ngx_http_a2a_remote_t *remote)
{
    ngx_http_a2a_call_t *call;

    static ngx_str_t version = ngx_string("1.0");

    call = remote->fetch ? ngx_http_a2a_remote_call(remote, &version) : NULL;

    if (call == NULL) {
        ngx_http_a2a_remote_cause(remote, "out of memory");
        ngx_http_a2a_remote_end(remote, 0);
        return;
    }

    call->method = NGX_HTTP_GET;
    call->uri = remote->address.cards[remote->attempt];
    call->deadline = NGX_HTTP_A2A_REMOTE_DEADLINE;
    call->done = ngx_http_a2a_remote_fetched;

    ngx_http_a2a_call_start(call);
}


static void
ngx_http_a2a_remote_fetch(ngx_event_t *ev)
{
    ngx_http_a2a_remote_t *remote = ev->data;

    remote->fetch = ngx_create_pool(512, ev->log);
    remote->attempt = 0;

    ngx_http_a2a_remote_ask(remote);
}


static const char *
ngx_http_a2a_remote_advice(ngx_http_a2a_remote_t *remote, ngx_uint_t status)
{
    if (status == NGX_HTTP_UNAUTHORIZED || status == NGX_HTTP_FORBIDDEN) {
        return remote->skill->key.len ? ": the configured key was refused"
                                      : ": it needs a key";
    }

    if (status == NGX_HTTP_NOT_FOUND && remote->address.cards[1].len) {
        return ": the target must be the URL that has "
               "/.well-known/agent-card.json or agent.json below it";
    }

    return status / 100 == 3 ? ": redirects are not followed" : "";
}


/*
 * A path below a local target may still lead to another location, such as a
 * regex, so calls keep to the card's; unless that is for the card alone.
 */

static ngx_str_t
ngx_http_a2a_remote_location(ngx_http_a2a_call_t *call)
{
    ngx_str_t name = call->location;

    if (name.len
        && (ngx_strnstr(name.data, "well-known", name.len)
            || ngx_strnstr(name.data, ".json", name.len)))
    {
        name.len = 0;
    }

    return name;
}


static void
ngx_http_a2a_remote_fetched(ngx_http_a2a_call_t *call)
{
    ngx_int_t              rc;
    const char            *why;
    ngx_http_a2a_remote_t *remote = call->data;
    ngx_uint_t             version = remote->version;

    remote->timed_out = call->result == NGX_HTTP_A2A_CALL_TIMEOUT;

    if (call->result != NGX_HTTP_A2A_CALL_OK) {
        ngx_http_a2a_remote_cause(remote, "its card could not be fetched: %s",
                                  call->cause);
        ngx_http_a2a_remote_end(remote, 0);
        return;
    }

    rc = NGX_DECLINED;

    if (call->status == NGX_HTTP_OK) {
        rc = ngx_http_a2a_remote_adopt(remote, &call->reply.str, &why);

        if (rc == NGX_OK) {
            remote->card->interface.location =
                ngx_http_a2a_remote_location(call);

        } else {
            ngx_http_a2a_remote_cause(remote, "its card %s",
                                      rc == NGX_ERROR ? "does not fit in memory"
                                                      : why);
        }

    } else if (remote->attempt == 0 || call->status == NGX_HTTP_UNAUTHORIZED) {

        /* any other status of the older name would hide the first cause */

        ngx_http_a2a_remote_cause(
            remote, "the request for its card got HTTP %ui%s", call->status,
            ngx_http_a2a_remote_advice(remote, call->status));
    }

    /* a server that lacks the newer name may answer anything to it */

    if (rc == NGX_DECLINED && call->status < NGX_HTTP_INTERNAL_SERVER_ERROR
        && remote->attempt++ == 0 && remote->address.cards[1].len)
    {
        ngx_http_a2a_remote_ask(remote);
        return;
    }

    if (rc == NGX_OK && remote->card->spare.len) {

        /* sends wait for the first answer about a new card */

        remote->outdated |= remote->version != version;

        ngx_http_a2a_remote_probe(remote, &remote->card->interface.uri);
        return;
    }

    ngx_http_a2a_remote_end(remote, rc == NGX_OK);
}
