
/* The zone: its settings, layout and lock, and the dispatch of operations. */


#include "base/ngx_http_a2a_directive.h"
#include "store/memory/ngx_http_a2a_mem_index.h"
#include "store/memory/ngx_http_a2a_mem_state.h"

#include <openssl/rand.h>


#define NGX_HTTP_A2A_MEM_SIZE         (64 * 1024 * 1024)
#define NGX_HTTP_A2A_MEM_MIN_PAGES    256
#define NGX_HTTP_A2A_MEM_REPORT_EVERY 60000

/* attempts at the lock before yielding, and before sleeping */
#define NGX_HTTP_A2A_MEM_SPINS  512
#define NGX_HTTP_A2A_MEM_YIELDS (NGX_HTTP_A2A_MEM_SPINS + 256)


typedef struct {
    ngx_http_a2a_mem_op_t *handler;
    unsigned writes:1;  /* else a worker may die in it and break nothing */
    unsigned on_task:1; /* NOT_FOUND unless its task exists */
} ngx_http_a2a_mem_command_t;


static ngx_int_t ngx_http_a2a_mem_option(ngx_conf_t *cf, ngx_http_a2a_mem_t *m,
                                         ngx_str_t *arg);
static ngx_int_t ngx_http_a2a_mem_init_conf(ngx_conf_t               *cf,
                                            ngx_http_a2a_main_conf_t *amcf);
static ngx_int_t ngx_http_a2a_mem_init_zone(ngx_shm_zone_t *zone, void *data);
static ngx_int_t ngx_http_a2a_mem_lay_out(ngx_http_a2a_mem_t *m);
static void      ngx_http_a2a_mem_clear(ngx_http_a2a_mem_t *m);
static void      ngx_http_a2a_mem_wait(ngx_shmtx_t *mutex);
static void      ngx_http_a2a_mem_submit(ngx_http_a2a_op_t *op);
static void      ngx_http_a2a_mem_stop_waiting(ngx_http_a2a_store_t *store);


static ngx_str_t ngx_http_a2a_mem_zone_name = ngx_string("a2a_store");


static const ngx_http_a2a_mem_command_t ngx_http_a2a_mem_commands[] = {
    [NGX_HTTP_A2A_OP_CREATE] = { ngx_http_a2a_mem_create, 1, 0 },
    [NGX_HTTP_A2A_OP_FIND] = { ngx_http_a2a_mem_key_find, 1, 0 },
    [NGX_HTTP_A2A_OP_APPEND] = { ngx_http_a2a_mem_append, 1, 1 },
    [NGX_HTTP_A2A_OP_READ] = { ngx_http_a2a_mem_read, 0, 1 },
    [NGX_HTTP_A2A_OP_LIST] = { ngx_http_a2a_mem_list, 0, 0 },
    [NGX_HTTP_A2A_OP_COUNT] = { ngx_http_a2a_mem_count, 0, 0 },
    [NGX_HTTP_A2A_OP_POLL] = { ngx_http_a2a_mem_poll, 1, 0 },
    [NGX_HTTP_A2A_OP_HOOK_SET] = { ngx_http_a2a_mem_hook_set, 1, 1 },
    [NGX_HTTP_A2A_OP_HOOK_DELETE] = { ngx_http_a2a_mem_hook_delete, 1, 1 },
    [NGX_HTTP_A2A_OP_HOOK_LIST] = { ngx_http_a2a_mem_hook_list, 0, 1 },
    [NGX_HTTP_A2A_OP_HOOK_ACK] = { ngx_http_a2a_mem_hook_ack, 1, 1 },
    [NGX_HTTP_A2A_OP_GET] = { ngx_http_a2a_mem_get, 0, 0 },
    [NGX_HTTP_A2A_OP_PUT] = { ngx_http_a2a_mem_put, 1, 0 },
    [NGX_HTTP_A2A_OP_REMEMBER] = { ngx_http_a2a_mem_remember, 1, 0 },
    [NGX_HTTP_A2A_OP_RECALL] = { ngx_http_a2a_mem_recall, 0, 0 },
    [NGX_HTTP_A2A_OP_RATE] = { ngx_http_a2a_mem_rate, 1, 0 },
    [NGX_HTTP_A2A_OP_RESERVE] = { ngx_http_a2a_mem_reserve, 1, 0 },
    [NGX_HTTP_A2A_OP_CHARGE] = { ngx_http_a2a_mem_charge, 1, 0 },
    [NGX_HTTP_A2A_OP_USAGE] = { ngx_http_a2a_mem_usage, 0, 0 }
};


ngx_http_a2a_store_t *
ngx_http_a2a_memory_create(ngx_conf_t *cf, ngx_str_t *args, ngx_uint_t nargs)
{
    ngx_uint_t          i;
    ngx_http_a2a_mem_t *m;

    m = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_mem_t));
    if (m == NULL) {
        return NULL;
    }

    m->cycle = cf->cycle;
    m->size = NGX_HTTP_A2A_MEM_SIZE;
    m->evict = 1;

    for (i = 1; i < nargs; i++) {
        if (ngx_http_a2a_mem_option(cf, m, &args[i]) != NGX_OK) {
            return NULL;
        }
    }

    ngx_str_set(&m->store.kind, "memory");
    m->store.init_conf = ngx_http_a2a_mem_init_conf;
    m->store.init_worker = ngx_http_a2a_mem_init_worker;
    m->store.stop_waiting = ngx_http_a2a_mem_stop_waiting;
    m->store.has_successor = ngx_http_a2a_mem_has_successor;
    m->store.exit_worker = ngx_http_a2a_mem_exit_worker;
    m->store.submit = ngx_http_a2a_mem_submit;
    m->store.data = m;

    return &m->store;
}


static ngx_int_t
ngx_http_a2a_mem_option(ngx_conf_t *cf, ngx_http_a2a_mem_t *m, ngx_str_t *arg)
{
    off_t     size, least;
    ngx_str_t value;

    if (ngx_http_a2a_conf_option(arg, "size", &value)) {

        /* unlike a size, an offset may be given in gigabytes */
        size = ngx_parse_offset(&value);
        least = NGX_HTTP_A2A_MEM_MIN_PAGES * ngx_pagesize;

        if (size < least || size > (off_t) NGX_MAX_SIZE_T_VALUE
            || (uint64_t) size >> 40)
        {
            ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                               "invalid \"%V\" in \"a2a_store\": give a size "
                               "such as 64m, from %Om to 1023g",
                               arg, least >> 20);
            return NGX_ERROR;
        }

        m->size = (size_t) size;

        return NGX_OK;
    }

    if (ngx_http_a2a_is(arg, "full=evict")) {
        m->evict = 1;
        return NGX_OK;
    }

    if (ngx_http_a2a_is(arg, "full=refuse")) {
        m->evict = 0;
        return NGX_OK;
    }

    ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                       "invalid parameter \"%V\": \"a2a_store memory\" takes "
                       "size=SIZE and full=evict or full=refuse",
                       arg);

    return NGX_ERROR;
}


static ngx_int_t
ngx_http_a2a_mem_init_conf(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf)
{
    ngx_shm_zone_t     *zone;
    ngx_http_a2a_mem_t *m;

    m = amcf->store->data;
    m->amcf = amcf;

    m->spaces = ngx_pcalloc(cf->pool, amcf->spaces.nelts * sizeof(void *));
    if (m->spaces == NULL) {
        return NGX_ERROR;
    }

    zone = ngx_shared_memory_add(cf, &ngx_http_a2a_mem_zone_name, m->size,
                                 &ngx_http_a2a_module);
    if (zone == NULL) {
        return NGX_ERROR;
    }

    zone->init = ngx_http_a2a_mem_init_zone;
    zone->data = m;

    return ngx_http_a2a_mem_saver_init_conf(cf, m);
}


static ngx_int_t
ngx_http_a2a_mem_init_zone(ngx_shm_zone_t *zone, void *data)
{
    ngx_http_a2a_mem_t       *m;
    ngx_http_a2a_main_conf_t *before;

    m = zone->data;
    m->shpool = (ngx_slab_pool_t *) zone->shm.addr;

    ngx_http_a2a_mem_saver_prepare(m);

    if (data) {
        m->sh = m->shpool->data;

        return ngx_http_a2a_mem_eventfds_init(m, data);
    }

    before = NULL;

    if (!ngx_is_init_cycle(m->cycle->old_cycle)
        && ngx_http_a2a_module.index < m->cycle->old_cycle->modules_n
        && m->cycle->old_cycle->modules[ngx_http_a2a_module.index]
               == &ngx_http_a2a_module)
    {
        before = ngx_http_cycle_get_module_main_conf(m->cycle->old_cycle,
                                                     ngx_http_a2a_module);
    }

    if (before && before->store
        && before->store->submit == ngx_http_a2a_mem_submit
        && ((ngx_http_a2a_mem_t *) before->store->data)->sh)
    {
        ngx_log_error(NGX_LOG_WARN, zone->shm.log, 0,
                      "a2a_store memory has a new size and starts empty: "
                      "earlier tasks%s are lost",
                      m->saver ? "" : " and usage");
    }

    if (ngx_http_a2a_mem_lay_out(m) != NGX_OK) {
        ngx_log_error(NGX_LOG_EMERG, zone->shm.log, 0, "RAND_bytes() failed");
        return NGX_ERROR;
    }

    return ngx_http_a2a_mem_eventfds_init(m, NULL);
}


/* takes the fixed parts off the end of the slab, so that they outlive it */

static ngx_int_t
ngx_http_a2a_mem_lay_out(ngx_http_a2a_mem_t *m)
{
    u_char                    *p;
    ngx_uint_t                 buckets, roots;
    ngx_http_a2a_mem_shared_t *sh;

    buckets = 1024;

    while (buckets * 1024 < m->size) {
        buckets *= 2;
    }

    roots = buckets / 2;

    p = m->shpool->end - sizeof(ngx_http_a2a_mem_shared_t);
    p -= (uintptr_t) p % 64;
    sh = (ngx_http_a2a_mem_shared_t *) p;

    p -= NGX_HTTP_A2A_MEM_INDEXES * roots * sizeof(uint32_t);
    sh->roots = (uint32_t *) p;
    sh->roots_mask = roots - 1;

    p -= buckets * sizeof(void *);
    sh->table = (ngx_http_a2a_mem_item_t **) p;
    sh->table_mask = buckets - 1;

    sh->now = 1;
    sh->tick = ngx_current_msec;

    m->shpool->end = p;
    m->shpool->data = sh;
    m->sh = sh;

    ngx_http_a2a_mem_clear(m);

    if (RAND_bytes((u_char *) sh->seed, sizeof(sh->seed)) != 1
        || RAND_bytes((u_char *) &sh->state.writer, sizeof(uint64_t)) != 1)
    {
        return NGX_ERROR;
    }

    return NGX_OK;
}


/* empties the zone, whatever state it is in; safe to repeat after a crash */

static void
ngx_http_a2a_mem_clear(ngx_http_a2a_mem_t *m)
{
    ngx_uint_t                 i;
    ngx_http_a2a_mem_shared_t *sh;

    sh = m->sh;

    ngx_slab_init(m->shpool);
    m->shpool->log_nomem = 0;

    ngx_memzero(sh->table, (u_char *) sh - (u_char *) sh->table);

    sh->spaces = NULL;
    sh->evictable_size = 0;
    sh->unfinished = 0;
    sh->nunindexed = 0;

    ngx_http_a2a_mem_timers_init(&sh->expiry);
    ngx_queue_init(&sh->evictable);
    ngx_queue_init(&sh->heavy);
    ngx_queue_init(&sh->unindexed);
    ngx_queue_init(&sh->state.changes);

    sh->state.writer++;
    sh->state.series = 0;
    sh->state.fault =
        sh->state.file ? NGX_HTTP_A2A_MEM_UNREAD : NGX_HTTP_A2A_MEM_NO_FAULT;

    for (i = 0; i < sh->nslots; i++) {
        sh->slots[i].worker = NULL;

        if (sh->slots[i].pid) {
            ngx_http_a2a_mem_wake(m, i);
        }
    }
}


void
ngx_http_a2a_mem_lock(ngx_http_a2a_mem_t *m)
{
    ngx_msec_int_t             passed;
    ngx_http_a2a_mem_shared_t *sh;

    if (!ngx_shmtx_trylock(&m->shpool->mutex)) {
        ngx_http_a2a_mem_wait(&m->shpool->mutex);
    }

    sh = m->sh;

    if (sh->dirty) {
        ngx_log_error(NGX_LOG_ERR, ngx_cycle->log, 0,
                      "a2a_store memory was reset, as process %P died while "
                      "changing it: stored tasks%s are lost",
                      (ngx_pid_t) sh->dirty,
                      sh->state.file ? "" : " and usage");

        ngx_http_a2a_mem_clear(m);
        ngx_http_a2a_mem_dirty(m, 0);
    }

    passed = (ngx_msec_int_t) (ngx_current_msec - sh->tick);

    if (passed > 0) {
        sh->tick = ngx_current_msec;
        sh->now += passed;
    }

    m->pinned = NULL;
    m->holes_made = 0;
    m->need = NGX_HTTP_A2A_MEM_ORDINARY;
}


/*
 * ngx_shmtx_lock() counts on the master to free a dead worker's lock, but the
 * master forgets a zone once it is resized, while old workers still use it.
 */

static void
ngx_http_a2a_mem_wait(ngx_shmtx_t *mutex)
{
    ngx_pid_t  holder;
    ngx_uint_t n;

    for (n = 0; !ngx_shmtx_trylock(mutex); n++) {

        if (n < NGX_HTTP_A2A_MEM_SPINS && ngx_ncpu > 1) {
            ngx_cpu_pause();
            continue;
        }

        if (n < NGX_HTTP_A2A_MEM_YIELDS) {
            ngx_sched_yield();
            continue;
        }

        holder = (ngx_pid_t) *mutex->lock;

        if (holder && ngx_http_a2a_mem_is_dead(holder)) {
            (void) ngx_shmtx_force_unlock(mutex, holder);

        } else {
            (void) usleep(100);
        }
    }
}


void
ngx_http_a2a_mem_unlock(ngx_http_a2a_mem_t *m)
{
    uint64_t                   one;
    ngx_fd_t                   fd;
    ngx_uint_t                 evicted, refused;
    ngx_http_a2a_mem_shared_t *sh;

    sh = m->sh;
    evicted = 0;
    refused = 0;

    ngx_http_a2a_mem_dirty(m, 0);

    if ((sh->evicted || sh->refused) && sh->now >= sh->next_report) {
        evicted = sh->evicted;
        refused = sh->refused;

        sh->evicted = 0;
        sh->refused = 0;
        sh->next_report = sh->now + NGX_HTTP_A2A_MEM_REPORT_EVERY;
    }

    ngx_shmtx_unlock(&m->shpool->mutex);

    one = 1;

    while (m->nwakeups) {
        fd = m->wakeups[--m->nwakeups];

        if (ngx_write_fd(fd, &one, sizeof(one)) == -1) {
            ngx_log_error(NGX_LOG_ALERT, ngx_cycle->log, ngx_errno,
                          "write() to an eventfd of a2a_store failed");
        }
    }

    if (m->wake_self) {
        m->wake_self = 0;
        ngx_post_event(&m->wake, &ngx_posted_events);
    }

    if (evicted || refused) {
        ngx_log_error((refused ? NGX_LOG_ERR : NGX_LOG_WARN), ngx_cycle->log, 0,
                      "a2a_store memory is full: evicted %ui finished tasks "
                      "or conversations and refused %ui writes; raise size= "
                      "or lower a2a_task_retention",
                      evicted, refused);
    }
}


static void
ngx_http_a2a_mem_submit(ngx_http_a2a_op_t *op)
{
    ngx_uint_t                        result;
    ngx_http_a2a_mem_t               *m;
    const ngx_http_a2a_mem_command_t *command;

    m = op->space->store->data;
    command = &ngx_http_a2a_mem_commands[op->type];

    /* an exiting worker has given up its slot, which may be another's by now */

    if (m->slot == NULL) {
        ngx_http_a2a_store_done(op, NGX_HTTP_A2A_STORE_DOWN);
        return;
    }

    ngx_http_a2a_mem_lock(m);

    if (m->slot->worker || ngx_http_a2a_mem_join(m) == NGX_OK) {
        m->space = m->spaces[op->space->index];

        ngx_http_a2a_mem_dirty(m, command->writes);
        m->op = op;
        m->no_memory = 0;
        m->task = command->on_task ? ngx_http_a2a_mem_find(
                      m, NGX_HTTP_A2A_MEM_TASK, ngx_http_a2a_op_task_id(op))
                                   : NULL;

        m->pinned = (ngx_http_a2a_mem_item_t *) m->task;

        result = command->on_task && m->task == NULL
                     ? NGX_HTTP_A2A_STORE_NOT_FOUND
                     : command->handler(m, op);

        if (m->no_memory) {
            result = NGX_HTTP_A2A_STORE_DOWN;
        }
        ngx_http_a2a_mem_set_payer(m, NULL);

    } else {
        result = NGX_HTTP_A2A_STORE_FULL;
    }

    if (result == NGX_HTTP_A2A_STORE_FULL) {
        m->sh->refused++;
    }

    ngx_http_a2a_mem_unlock(m);

    if (m->saver
        && (op->type == NGX_HTTP_A2A_OP_RESERVE
            || (op->type == NGX_HTTP_A2A_OP_CHARGE
                && op->charge.hold.account.len)))
    {
        m->saver->wanted = 1;
    }

    ngx_http_a2a_store_done(op, result);
}


void *
ngx_http_a2a_mem_output(ngx_http_a2a_mem_t *m, size_t size)
{
    void *p;

    p = ngx_palloc(m->op->pool, size);
    m->no_memory |= (p == NULL);

    return p;
}


ngx_str_t
ngx_http_a2a_mem_output_string(ngx_http_a2a_mem_t *m, ngx_str_t *s)
{
    ngx_str_t copy = ngx_null_string;

    if (ngx_http_a2a_copy(m->op->pool, &copy, s) != NGX_OK) {
        m->no_memory = 1;
        ngx_str_null(&copy);
    }

    return copy;
}


static void
ngx_http_a2a_mem_stop_waiting(ngx_http_a2a_store_t *store)
{
    /* no operation ever waits */
}
