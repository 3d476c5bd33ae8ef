
/*
 * When an issuer's keys are fetched.  One worker at a time does that for the
 * whole host, and leaves them in the host zone, where they outlast workers and
 * reloads.
 */


#include "auth/ngx_http_a2a_issuer.h"
#include "base/ngx_http_a2a_host.h"


/* the time between fetches: at least, and at most after failures */
#define NGX_HTTP_A2A_FETCH_PAUSE   1000
#define NGX_HTTP_A2A_FETCH_BACKOFF 30000

/* the same while there are no keys */
#define NGX_HTTP_A2A_FETCH_BACKOFF_EMPTY 4000

/* tokens can cause this many fetches at once, and then one in each interval */
#define NGX_HTTP_A2A_DEMAND_BURST    3
#define NGX_HTTP_A2A_DEMAND_INTERVAL 5000

/* how often a worker looks whether a fetch is due */
#define NGX_HTTP_A2A_ISSUER_TICK 500

/* two documents that may lead to the keys, and the keys */
#define NGX_HTTP_A2A_FETCH_CALLS 3

#define ngx_http_a2a_msec_until(time)                                          \
    ((ngx_msec_int_t) ((time) -ngx_current_msec))


/* in the host zone, and changed under its lock; the clock is the host's */

struct ngx_http_a2a_shared_keys_s {
    /* fetches are numbered from 1, and one is under way if these differ */
    volatile ngx_uint_t begun;
    volatile ngx_uint_t ended;

    ngx_pid_t  fetcher;
    ngx_msec_t began;
    ngx_msec_t due;     /* of the next, even if this one never ends */
    ngx_msec_t backoff; /* 0 after a success */
    ngx_uint_t hangs;   /* the last one timed out */

    /* when the fetches that tokens have caused will all have been paid for */
    ngx_msec_t demands;

    u_char trouble[NGX_HTTP_A2A_TROUBLE_MAX];

    volatile ngx_uint_t version;
    size_t              len;
    u_char              text[NGX_HTTP_A2A_KEYSET_MAX];
};


static void
ngx_http_a2a_issuer_cleanup(void *data)
{
    ngx_http_a2a_issuer_t *issuer = data;

    if (issuer->keys) {
        ngx_destroy_pool(issuer->keys->pool);
        issuer->keys = NULL;
        issuer->version = 0;
    }
}


ngx_int_t
ngx_http_a2a_issuer_source(ngx_conf_t *cf, ngx_http_a2a_issuer_t *issuer,
                           ngx_http_a2a_target_t *target, ngx_str_t *jwks)
{
    ngx_pool_cleanup_t        *cln;
    ngx_http_a2a_key_source_t *source;

    source = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_key_source_t));
    cln = ngx_pool_cleanup_add(cf->pool, 0);

    if (source == NULL || cln == NULL) {
        return NGX_ERROR;
    }

    cln->handler = ngx_http_a2a_issuer_cleanup;
    cln->data = issuer;

    issuer->source = source;

    source->issuer = issuer;
    source->target = target;
    source->loaded = ngx_current_msec;

    source->jwks = *jwks;

    return jwks->len ? NGX_OK : ngx_http_a2a_discovery_init(cf, source);
}


ngx_http_a2a_keyset_t *
ngx_http_a2a_issuer_read(ngx_http_a2a_key_source_t *source, ngx_str_t *text,
                         const char **why)
{
    ngx_int_t              rc;
    ngx_pool_t            *pool;
    ngx_http_a2a_keyset_t *set;

    pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, source->timer.log);
    rc = pool ? ngx_http_a2a_keyset_read(&set, pool, text, why) : NGX_ERROR;

    if (rc == NGX_OK) {
        return set;
    }

    if (rc == NGX_ERROR) {
        *why = "does not fit in memory";
    }

    if (pool) {
        ngx_destroy_pool(pool);
    }

    return NULL;
}


ngx_uint_t
ngx_http_a2a_issuer_sync(ngx_http_a2a_issuer_t *issuer)
{
    ngx_str_t                   text;
    ngx_uint_t                  ended, version;
    const char                 *why;
    ngx_http_a2a_key_source_t  *source = issuer->source;
    ngx_http_a2a_shared_keys_t *shared;

    if (source == NULL || source->agent == NULL) {
        return 0;
    }

    shared = source->shared;

    /* in this order, the keys are never older than the number says */

    ended = shared->ended;
    ngx_memory_barrier();

    if (shared->version == issuer->version) {
        return ended;
    }

    text.data = ngx_alloc(NGX_HTTP_A2A_KEYSET_MAX, source->timer.log);

    /* without memory there are no keys: the old ones may have been withdrawn */
    if (text.data == NULL) {
        ngx_http_a2a_issuer_cleanup(issuer);
        return ended;
    }

    ngx_http_a2a_host_lock();

    version = shared->version;
    text.len = shared->len;
    ngx_memcpy(text.data, shared->text, text.len);

    ngx_http_a2a_host_unlock();

    /* there is no text if a worker has died while it wrote one */
    if (text.len) {
        ngx_http_a2a_issuer_cleanup(issuer);

        issuer->keys = ngx_http_a2a_issuer_read(source, &text, &why);
        issuer->version = issuer->keys ? version : 0;
    }

    ngx_free(text.data);

    return ended;
}


void
ngx_http_a2a_fetch_end(ngx_http_a2a_key_source_t *source, ngx_str_t *keys,
                       ngx_msec_t refresh, u_char *trouble)
{
    ngx_uint_t                  changed, news;
    ngx_http_a2a_shared_keys_t *shared = source->shared;

    news = 0;

    ngx_http_a2a_host_lock();

    /* a worker that was frozen has been replaced */

    if (shared->begun == source->number) {
        changed = keys
                  && (keys->len != shared->len
                      || ngx_memcmp(keys->data, shared->text, keys->len) != 0);

        /* if this worker dies here, the next fetch finds no text and is news */

        if (changed) {
            shared->len = 0;
            ngx_memory_barrier();
            ngx_memcpy(shared->text, keys->data, keys->len);
            shared->version++;

            ngx_memory_barrier();
            shared->len = keys->len;
        }

        shared->backoff =
            keys ? 0
                 : ngx_min(
                     ngx_max(2 * shared->backoff, NGX_HTTP_A2A_FETCH_PAUSE),
                     (shared->len ? NGX_HTTP_A2A_FETCH_BACKOFF
                                  : NGX_HTTP_A2A_FETCH_BACKOFF_EMPTY));

        shared->hangs = !keys && source->timed_out;
        shared->due = ngx_current_msec + (keys ? refresh : shared->backoff);

        news = changed || ngx_strcmp(shared->trouble, trouble) != 0;
        (void) ngx_cpystrn(shared->trouble, trouble, sizeof(shared->trouble));

        ngx_memory_barrier();
        shared->ended = source->number;
    }

    ngx_http_a2a_host_unlock();

    if (news) {
        ngx_log_error((keys ? NGX_LOG_NOTICE : NGX_LOG_ERR), source->timer.log,
                      0, "a2a issuer \"%V\": %s%s", &source->issuer->url,
                      keys ? "its keys have been fetched" : (char *) trouble,
                      !keys && shared->len ? "; the last good keys are kept"
                                           : "");
    }

    if (source->pool) {
        ngx_destroy_pool(source->pool);
        source->pool = NULL;
    }
}


#define ngx_http_a2a_fetch_is_due(shared)                                      \
    ((shared)->begun == 0 || ngx_http_a2a_msec_until((shared)->due) <= 0)


/*
 * Begins a fetch if one is due or, with "burst", if tokens have caused fewer
 * than that many of late.  Returns whether one is under way, in any worker.
 */

static ngx_uint_t
ngx_http_a2a_fetch_begin(ngx_http_a2a_key_source_t *source, ngx_uint_t burst)
{
    ngx_uint_t                  begin, busy;
    ngx_msec_int_t              owed;
    ngx_http_a2a_shared_keys_t *shared = source->shared;

    if (source->pool) {
        return 1;
    }

    ngx_http_a2a_host_lock();

    begin = ngx_http_a2a_fetch_is_due(shared);
    busy = (shared->begun != shared->ended);

    /*
     * A 32-bit clock wraps, after which an old time would seem far ahead.  The
     * margin is for a worker whose cached time lags that of the last fetcher.
     */

    owed = ngx_http_a2a_msec_until(shared->demands);
    owed =
        (owed < 0
         || owed > 4 * NGX_HTTP_A2A_DEMAND_BURST * NGX_HTTP_A2A_DEMAND_INTERVAL)
            ? 0
            : owed;

    if (!begin && !busy && burst
        && owed <= (ngx_msec_int_t) (burst - 1) * NGX_HTTP_A2A_DEMAND_INTERVAL)
    {
        shared->demands =
            ngx_current_msec + owed + NGX_HTTP_A2A_DEMAND_INTERVAL;
        begin = 1;
    }

    if (begin) {
        source->number = ++shared->begun;

        shared->fetcher = ngx_pid;
        shared->began = ngx_current_msec;
        shared->due = ngx_current_msec + NGX_HTTP_A2A_FETCH_PAUSE
                      + NGX_HTTP_A2A_FETCH_CALLS * source->target->timeout;
    }

    ngx_http_a2a_host_unlock();

    if (!begin) {
        return busy;
    }

    source->pool = ngx_create_pool(1024, source->timer.log);
    ngx_http_a2a_fetch_start(source);

    return 1;
}


/* makes the next fetch due, unless the numbered one has been replaced */

static void
ngx_http_a2a_fetch_forfeit(ngx_http_a2a_shared_keys_t *shared,
                           ngx_uint_t                  number)
{
    ngx_http_a2a_host_lock();

    if (shared->begun == number) {
        shared->due = ngx_current_msec;
    }

    ngx_http_a2a_host_unlock();
}


static void
ngx_http_a2a_fetch_abandon(ngx_http_a2a_key_source_t *source)
{
    if (source->pool) {
        ngx_destroy_pool(source->pool);
        source->pool = NULL;

        ngx_http_a2a_fetch_forfeit(source->shared, source->number);
    }
}


static void
ngx_http_a2a_issuer_tick(ngx_event_t *ev)
{
    ngx_uint_t                  number;
    ngx_http_a2a_key_source_t  *source = ev->data;
    ngx_http_a2a_shared_keys_t *shared = source->shared;

    ngx_add_timer(ev, NGX_HTTP_A2A_ISSUER_TICK);

    /* a worker that is leaving fetches only for those who wait */

    if (ngx_exiting) {
        if (ngx_http_a2a_msec_until(source->awaited + NGX_HTTP_A2A_FETCH_PAUSE)
            < 0) {
            ngx_http_a2a_fetch_abandon(source);
        }

        return;
    }

    number = shared->begun;

    /* its worker has died; or a reload asks for fresh keys, as a start does */

    if (number != shared->ended
            ? kill(shared->fetcher, 0) == -1 && ngx_errno == NGX_ESRCH
            : source->loaded
                  && (ngx_msec_int_t) (shared->began - source->loaded) < 0)
    {
        ngx_http_a2a_fetch_forfeit(shared, number);
    }

    if (number == shared->ended) {
        source->loaded = 0;
    }

    if (ngx_http_a2a_fetch_is_due(shared)) {
        (void) ngx_http_a2a_fetch_begin(source, 0);
    }
}


ngx_uint_t
ngx_http_a2a_issuer_await(ngx_http_a2a_issuer_t *issuer, ngx_uint_t *wanted,
                          ngx_uint_t urgent)
{
    ngx_http_a2a_key_source_t *source = issuer->source;

    if (source == NULL || source->agent == NULL) {
        return 0;
    }

    /* one that is under way may have left before the key was published */

    if (*wanted == 0) {
        *wanted = source->shared->begun + 1;
    }

    /* forged signatures leave the burst to new keys */

    if (source->shared->ended >= *wanted
        || !ngx_http_a2a_fetch_begin(source,
                                     urgent ? NGX_HTTP_A2A_DEMAND_BURST : 1))
    {
        return 0;
    }

    source->awaited = ngx_current_msec;

    /* an issuer that hangs must not hold every such request */

    return !source->shared->hangs;
}


const char *
ngx_http_a2a_issuer_trouble(ngx_http_a2a_issuer_t *issuer, ngx_uint_t *retry)
{
    ngx_http_a2a_shared_keys_t *shared;

    *retry = 0;

    if (issuer->source == NULL) {
        return "";
    }

    if (issuer->source->agent == NULL) {
        return "none are fetched while the agent is disabled";
    }

    shared = issuer->source->shared;

    if (shared->begun == shared->ended && shared->backoff
        && !ngx_http_a2a_fetch_is_due(shared))
    {
        *retry = (ngx_http_a2a_msec_until(shared->due) + 999) / 1000;
    }

    /* another worker may be writing it, but the last byte is always a NUL */

    return (char *) shared->trouble;
}


/* what a server is known by over a reload: its name and its addresses */

static void
ngx_http_a2a_server_print(ngx_conf_t *cf, ngx_http_a2a_buf_t *b,
                          ngx_http_core_srv_conf_t *cscf)
{
    ngx_uint_t                 p, a, s;
    ngx_http_conf_addr_t      *addr;
    ngx_http_conf_port_t      *port;
    ngx_http_core_srv_conf_t **servers;
    ngx_http_core_main_conf_t *cmcf;

    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);

    ngx_http_a2a_buf_str(b, &cscf->server_name);

    for (p = 0; cmcf->ports && p < cmcf->ports->nelts; p++) {
        port = (ngx_http_conf_port_t *) cmcf->ports->elts + p;

        for (a = 0, addr = port->addrs.elts; a < port->addrs.nelts; a++) {
            servers = addr[a].servers.elts;

            for (s = 0; s < addr[a].servers.nelts; s++) {
                if (servers[s] == cscf) {
                    ngx_http_a2a_buf_printf(b, " %V", &addr[a].opt.addr_text);
                }
            }
        }
    }
}


/*
 * Blocks share keys, also over a reload, only if they fetch them the same way.
 * A local URI means something else in each server.
 */

static ngx_int_t
ngx_http_a2a_source_share(ngx_http_a2a_key_source_t *source,
                          ngx_http_a2a_agent_t *agent, void *data)
{
    ngx_conf_t *cf = data;

    ngx_http_a2a_buf_t name;

    if (source->agent) {
        return NGX_OK;
    }

    source->agent = agent;

    ngx_http_a2a_buf_init(&name, cf->temp_pool, 256, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_buf_printf(&name, "%V\n%V\n%V\n", &source->issuer->url,
                            &source->jwks, &source->target->ca);

    if (source->target->local) {
        ngx_http_a2a_server_print(
            cf, &name,
            agent->origin.server->srv_conf[ngx_http_core_module.ctx_index]);
    }

    if (name.failed) {
        return NGX_ERROR;
    }

    return ngx_http_a2a_host_block(cf, "issuer", &name.str,
                                   sizeof(ngx_http_a2a_shared_keys_t),
                                   &source->shared);
}


static ngx_int_t
ngx_http_a2a_source_start(ngx_http_a2a_key_source_t *source,
                          ngx_http_a2a_agent_t *agent, void *data)
{
    if (source->agent == agent) {
        source->timer.handler = ngx_http_a2a_issuer_tick;
        source->timer.data = source;
        source->timer.log = agent->core->error_log;
        source->timer.cancelable = 1;

        ngx_add_timer(&source->timer, 0);
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_source_stop(ngx_http_a2a_key_source_t *source,
                         ngx_http_a2a_agent_t *agent, void *data)
{
    if (source->timer.timer_set) {
        ngx_del_timer(&source->timer);
    }

    ngx_http_a2a_fetch_abandon(source);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_sources_each(ngx_http_a2a_main_conf_t *amcf,
                          ngx_int_t (*visit)(ngx_http_a2a_key_source_t *source,
                                             ngx_http_a2a_agent_t      *agent,
                                             void                      *data),
                          void *data)
{
    ngx_uint_t             i, n;
    ngx_array_t           *issuers;
    ngx_http_a2a_agent_t **agents = amcf->agents.elts;
    ngx_http_a2a_issuer_t *issuer;

    for (i = 0; i < amcf->agents.nelts; i++) {
        issuers = agents[i]->enabled ? agents[i]->access->issuers : NULL;

        for (n = 0; issuers && n < issuers->nelts; n++) {
            issuer = ((ngx_http_a2a_issuer_t **) issuers->elts)[n];

            if (issuer->source
                && visit(issuer->source, agents[i], data) != NGX_OK) {
                return NGX_ERROR;
            }
        }
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_issuers_init_conf(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf)
{
    return ngx_http_a2a_sources_each(amcf, ngx_http_a2a_source_share, cf);
}


void
ngx_http_a2a_issuers_init_worker(ngx_http_a2a_main_conf_t *amcf)
{
    (void) ngx_http_a2a_sources_each(amcf, ngx_http_a2a_source_start, NULL);
}


void
ngx_http_a2a_issuers_exit_worker(ngx_http_a2a_main_conf_t *amcf)
{
    (void) ngx_http_a2a_sources_each(amcf, ngx_http_a2a_source_stop, NULL);
}
