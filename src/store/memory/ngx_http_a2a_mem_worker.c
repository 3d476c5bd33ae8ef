
/*
 * The workers that share the zone, of this configuration and earlier ones.
 *
 * Each takes a slot and has an inbox of changed tasks.  Whoever puts the first
 * notice in an inbox writes to the slot's eventfd, which the master made.  A
 * worker whose slot has no eventfd reads its inbox on a timer.
 */


#include "store/memory/ngx_http_a2a_mem_money.h"


#define NGX_HTTP_A2A_MEM_MIN_EVENTFDS 32
#define NGX_HTTP_A2A_MEM_GENERATIONS  4
#define NGX_HTTP_A2A_MEM_READ_EVERY   20
#define NGX_HTTP_A2A_MEM_REAP_EVERY   250

#define ngx_http_a2a_mem_has_notices(inbox)                                    \
    ((inbox)->count || (inbox)->overflow)

#define ngx_http_a2a_mem_notice(inbox, i)                                      \
    (&(inbox)->blocks[(i) / NGX_HTTP_A2A_MEM_BLOCK]                            \
                     [(i) % NGX_HTTP_A2A_MEM_BLOCK])


static void      ngx_http_a2a_mem_eventfds_cleanup(void *data);
static void      ngx_http_a2a_mem_take_slot(ngx_http_a2a_mem_t *m);
static ngx_int_t ngx_http_a2a_mem_listen(ngx_http_a2a_mem_t *m);
static void      ngx_http_a2a_mem_free_slot(ngx_http_a2a_mem_t      *m,
                                            ngx_http_a2a_mem_slot_t *slot);
static void      ngx_http_a2a_mem_worker_free(ngx_http_a2a_mem_t        *m,
                                              ngx_http_a2a_mem_worker_t *worker);
static void      ngx_http_a2a_mem_inbox_add(ngx_http_a2a_mem_t        *m,
                                            ngx_http_a2a_mem_worker_t *worker,
                                            ngx_http_a2a_mem_task_t   *task);
static void      ngx_http_a2a_mem_eventfd_handler(ngx_event_t *rev);
static void      ngx_http_a2a_mem_wake_handler(ngx_event_t *ev);


ngx_int_t
ngx_http_a2a_mem_eventfds_init(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_t *old)
{
    ngx_pool_cleanup_t          *cln;
    ngx_http_a2a_mem_eventfds_t *eventfds;

    cln = ngx_pool_cleanup_add(m->cycle->pool, 0);
    if (cln == NULL) {
        return NGX_ERROR;
    }

    /* old workers would not have an eventfd that was made after their fork */

    eventfds =
        old ? old->eventfds
            : ngx_calloc(sizeof(ngx_http_a2a_mem_eventfds_t), m->cycle->log);
    if (eventfds == NULL) {
        return NGX_ERROR;
    }

    eventfds->cycles++;
    m->eventfds = eventfds;

    cln->handler = ngx_http_a2a_mem_eventfds_cleanup;
    cln->data = eventfds;

#if (NGX_HAVE_SYS_EVENTFD_H)

    if (old == NULL) {
        ngx_fd_t         fd;
        ngx_uint_t       n;
        ngx_core_conf_t *ccf;

        ccf = (ngx_core_conf_t *) ngx_get_conf(m->cycle->conf_ctx,
                                               ngx_core_module);

        n = ccf->worker_processes * NGX_HTTP_A2A_MEM_GENERATIONS;
        n = ngx_max(n, NGX_HTTP_A2A_MEM_MIN_EVENTFDS);
        n = ngx_min(n, NGX_HTTP_A2A_MEM_EVENTFDS);

        while (eventfds->count < n) {
            fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
            if (fd == -1) {
                ngx_log_error(NGX_LOG_EMERG, m->cycle->log, ngx_errno,
                              "eventfd() for a2a_store failed");
                return NGX_ERROR;
            }

            eventfds->fds[eventfds->count++] = fd;
        }
    }

#endif

    return NGX_OK;
}


static void
ngx_http_a2a_mem_eventfds_cleanup(void *data)
{
    ngx_http_a2a_mem_eventfds_t *eventfds = data;

    if (--eventfds->cycles) {
        return;
    }

    while (eventfds->count) {
        (void) close(eventfds->fds[--eventfds->count]);
    }

    ngx_free(eventfds);
}


ngx_int_t
ngx_http_a2a_mem_init_worker(ngx_cycle_t *cycle, ngx_http_a2a_main_conf_t *amcf)
{
    ngx_http_a2a_mem_t *m;

    m = amcf->store->data;

    m->wake.handler = ngx_http_a2a_mem_wake_handler;
    m->wake.data = m;
    m->wake.log = cycle->log;
    m->wake.cancelable = 1;

    ngx_http_a2a_mem_lock(m);
    ngx_http_a2a_mem_take_slot(m);
    ngx_http_a2a_mem_unlock(m);

    if (m->slot == NULL) {
        ngx_log_error(NGX_LOG_EMERG, cycle->log, 0,
                      "a2a_store memory has no slot for another worker");
        return NGX_ERROR;
    }

    if (ngx_http_a2a_mem_saver_start(m) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_http_a2a_mem_listen(m);
}


/* there are as many slots as nginx can have processes */

static void
ngx_http_a2a_mem_take_slot(ngx_http_a2a_mem_t *m)
{
    ngx_uint_t               i;
    ngx_http_a2a_mem_slot_t *slot;

    for (i = 0; i < NGX_MAX_PROCESSES; i++) {
        slot = &m->sh->slots[i];

        if (slot->pid
            && (slot->pid == ngx_pid || ngx_http_a2a_mem_is_dead(slot->pid))) {
            ngx_http_a2a_mem_free_slot(m, slot);
        }

        if (slot->pid == 0 && m->slot == NULL) {
            m->sh->nslots = ngx_max(m->sh->nslots, i + 1);
            m->slot = slot;
            slot->exiting = 0;
            slot->pid = ngx_pid;
        }
    }
}


static ngx_int_t
ngx_http_a2a_mem_listen(ngx_http_a2a_mem_t *m)
{
    ngx_uint_t        slot;
    ngx_connection_t *c;

    slot = m->slot - m->sh->slots;

    if (slot >= m->eventfds->count) {
        ngx_add_timer(&m->wake, NGX_HTTP_A2A_MEM_READ_EVERY);
        return NGX_OK;
    }

    c = ngx_get_connection(m->eventfds->fds[slot], m->wake.log);
    if (c == NULL) {
        return NGX_ERROR;
    }

    m->connection = c;

    c->data = m;
    c->read->handler = ngx_http_a2a_mem_eventfd_handler;
    c->read->log = c->log;
    c->write->log = c->log;

    /* like the channel to the master, it stays open during a shutdown */
    c->read->channel = 1;

    /* so its handler is called as soon as a graceful shutdown begins */
    c->idle = 1;

    return ngx_add_event(c->read, NGX_READ_EVENT, 0);
}


ngx_uint_t
ngx_http_a2a_mem_has_successor(ngx_http_a2a_store_t *store)
{
    ngx_uint_t               i, found;
    ngx_http_a2a_mem_t      *m;
    ngx_http_a2a_mem_slot_t *slot;

    if (ngx_terminate) {
        return 0;
    }

    m = store->data;
    found = 0;

    ngx_http_a2a_mem_lock(m);

    for (i = 0; i < m->sh->nslots && !found; i++) {
        slot = &m->sh->slots[i];

        found = slot->pid && slot != m->slot && !slot->exiting
                && !ngx_http_a2a_mem_is_dead(slot->pid);
    }

    ngx_http_a2a_mem_unlock(m);

    return found;
}


void
ngx_http_a2a_mem_exit_worker(ngx_http_a2a_store_t *store)
{
    ngx_http_a2a_mem_t *m;

    m = store->data;

    if (m->connection) {
        (void) ngx_del_event(m->connection->read, NGX_READ_EVENT, 0);
        ngx_free_connection(m->connection);

        m->connection->fd = (ngx_socket_t) -1;
        m->connection = NULL;
    }

    if (m->slot) {
        ngx_http_a2a_mem_lock(m);
        ngx_http_a2a_mem_free_slot(m, m->slot);
        ngx_http_a2a_mem_unlock(m);

        m->slot = NULL;
    }

    ngx_http_a2a_mem_saver_stop(m);
}


ngx_int_t
ngx_http_a2a_mem_join(ngx_http_a2a_mem_t *m)
{
    ngx_uint_t                 i;
    ngx_http_a2a_space_t     **spaces;
    ngx_http_a2a_mem_worker_t *worker;

    /* having joined before means that the zone has been reset */

    if (m->joined) {
        m->joined = 0;
        m->lost = 1;
        m->wake_self = 1;
    }

    ngx_http_a2a_mem_dirty(m, 1);

    m->need = NGX_HTTP_A2A_MEM_ESSENTIAL;
    spaces = m->amcf->spaces.elts;

    for (i = 0; i < m->amcf->spaces.nelts; i++) {
        m->spaces[i] = ngx_http_a2a_mem_space(m, &spaces[i]->name);
        if (m->spaces[i] == NULL) {
            return NGX_ERROR;
        }
    }

    worker = ngx_http_a2a_mem_alloc(m, sizeof(ngx_http_a2a_mem_worker_t));
    if (worker == NULL) {
        return NGX_ERROR;
    }

    for (i = 0; i < NGX_HTTP_A2A_MEM_BLOCKS; i++) {
        worker->inbox.blocks[i] = ngx_http_a2a_mem_alloc(
            m, NGX_HTTP_A2A_MEM_BLOCK * sizeof(ngx_http_a2a_mem_notice_t));

        if (worker->inbox.blocks[i] == NULL) {
            ngx_http_a2a_mem_worker_free(m, worker);
            return NGX_ERROR;
        }
    }

    worker->slot = m->slot - m->sh->slots;
    ngx_queue_init(&worker->tasks);
    ngx_queue_init(&worker->holds);

    m->slot->worker = worker;
    m->joined = 1;
    m->need = NGX_HTTP_A2A_MEM_ORDINARY;

    return NGX_OK;
}


ngx_http_a2a_mem_space_t *
ngx_http_a2a_mem_space(ngx_http_a2a_mem_t *m, ngx_str_t *name)
{
    ngx_http_a2a_mem_space_t *space;

    for (space = m->sh->spaces; space; space = space->next) {
        if (ngx_http_a2a_equal(&space->name, name)) {
            return space;
        }
    }

    space = ngx_http_a2a_mem_alloc(m, sizeof(*space) + name->len);
    if (space == NULL) {
        return NULL;
    }

    space->name.data = (u_char *) &space[1];
    space->name.len = name->len;
    (void) ngx_http_a2a_mem_copy(space->name.data, name);

    m->space = space;
    space->salt = ngx_http_a2a_mem_hash(m, NGX_HTTP_A2A_MEM_SPACE, name);
    space->polled = m->sh->now;

    ngx_http_a2a_mem_timers_init(&space->due);
    ngx_queue_init(&space->accounts);
    ngx_queue_init(&space->days);

    space->next = m->sh->spaces;
    m->sh->spaces = space;

    return space;
}


ngx_http_a2a_space_t *
ngx_http_a2a_mem_local(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_space_t *space)
{
    ngx_uint_t i;

    for (i = 0; i < m->amcf->spaces.nelts; i++) {
        if (m->spaces[i] == space) {
            return ((ngx_http_a2a_space_t **) m->amcf->spaces.elts)[i];
        }
    }

    return NULL;
}


ngx_uint_t
ngx_http_a2a_mem_is_dead(ngx_pid_t pid)
{
    return kill(pid, 0) == -1 && ngx_errno == NGX_ESRCH;
}


void
ngx_http_a2a_mem_reap(ngx_http_a2a_mem_t *m)
{
    ngx_uint_t               i;
    ngx_http_a2a_mem_slot_t *slot;

    /* whoever left a notice may have died before waking this worker */

    if (ngx_http_a2a_mem_has_notices(&m->slot->worker->inbox)) {
        m->wake_self = 1;
    }

    if (m->sh->now < m->sh->next_reap) {
        return;
    }

    m->sh->next_reap = m->sh->now + NGX_HTTP_A2A_MEM_REAP_EVERY;

    for (i = 0; i < m->sh->nslots; i++) {
        slot = &m->sh->slots[i];

        if (slot->pid && slot != m->slot && ngx_http_a2a_mem_is_dead(slot->pid))
        {
            ngx_http_a2a_mem_free_slot(m, slot);
        }
    }
}


static void
ngx_http_a2a_mem_free_slot(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_slot_t *slot)
{
    ngx_http_a2a_mem_worker_t *worker;

    worker = slot->worker;

    if (worker) {
        ngx_http_a2a_mem_dirty(m, 1);

        while (!ngx_queue_empty(&worker->tasks)) {
            ngx_http_a2a_mem_task_orphan(
                m, ngx_http_a2a_mem_queued(ngx_queue_head(&worker->tasks)));
        }

        while (!ngx_queue_empty(&worker->holds)) {
            ngx_http_a2a_mem_hold_book(
                m, ngx_http_a2a_mem_queued(ngx_queue_head(&worker->holds)));
        }

        slot->worker = NULL;
        ngx_http_a2a_mem_worker_free(m, worker);
        ngx_http_a2a_mem_dirty(m, 0);
    }

    slot->pid = 0;
}


static void
ngx_http_a2a_mem_worker_free(ngx_http_a2a_mem_t        *m,
                             ngx_http_a2a_mem_worker_t *worker)
{
    ngx_uint_t i;

    for (i = 0; i < NGX_HTTP_A2A_MEM_BLOCKS && worker->inbox.blocks[i]; i++) {
        ngx_http_a2a_mem_free(m, worker->inbox.blocks[i]);
    }

    ngx_http_a2a_mem_free(m, worker);
}


void
ngx_http_a2a_mem_notify_runner(ngx_http_a2a_mem_t      *m,
                               ngx_http_a2a_mem_task_t *task)
{
    if (task->runner && task->runner != m->slot->worker) {
        ngx_http_a2a_mem_inbox_add(m, task->runner, task);
    }
}


void
ngx_http_a2a_mem_notify(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                        ngx_uint_t quiet)
{
    ngx_uint_t                 i;
    ngx_http_a2a_mem_worker_t *worker, *self;

    self = m->slot->worker;

    if (!quiet) {
        ngx_http_a2a_mem_inbox_add(m, self, task);
    }

    ngx_http_a2a_mem_notify_runner(m, task);

    for (i = 0; task->watchers && i < m->sh->nslots; i++) {
        worker = m->sh->slots[i].worker;

        if ((task->watchers >> i % 64 & 1) && worker && worker != self) {
            ngx_http_a2a_mem_inbox_add(m, worker, task);
        }
    }
}


static void
ngx_http_a2a_mem_inbox_add(ngx_http_a2a_mem_t        *m,
                           ngx_http_a2a_mem_worker_t *worker,
                           ngx_http_a2a_mem_task_t   *task)
{
    ngx_str_t                 *id;
    ngx_uint_t                 i;
    ngx_http_a2a_mem_notice_t *notice;
    ngx_http_a2a_mem_inbox_t  *inbox;

    id = &task->item.key;
    inbox = &worker->inbox;

    if (!ngx_http_a2a_mem_has_notices(inbox)) {
        ngx_http_a2a_mem_wake(m, worker->slot);
    }

    for (i = 0; i < inbox->count; i++) {
        notice = ngx_http_a2a_mem_notice(inbox, i);

        if (notice->space == m->space && notice->len == id->len
            && ngx_memcmp(notice->id, id->data, id->len) == 0)
        {
            return;
        }
    }

    if (i == NGX_HTTP_A2A_MEM_NOTICES || id->len > NGX_HTTP_A2A_UUID_LEN) {
        inbox->overflow = 1;
        inbox->count = 0;
    }

    if (inbox->overflow) {
        return;
    }

    notice = ngx_http_a2a_mem_notice(inbox, i);
    inbox->count++;

    notice->space = m->space;
    notice->len = id->len;
    ngx_memcpy(notice->id, id->data, id->len);
}


void
ngx_http_a2a_mem_wake(ngx_http_a2a_mem_t *m, ngx_uint_t slot)
{
    if (&m->sh->slots[slot] == m->slot) {
        m->wake_self = 1;

    } else if (slot < m->eventfds->count
               && m->nwakeups < NGX_HTTP_A2A_MEM_EVENTFDS) {
        m->wakeups[m->nwakeups++] = m->eventfds->fds[slot];
    }
}


static void
ngx_http_a2a_mem_eventfd_handler(ngx_event_t *rev)
{
    uint64_t            count;
    ngx_connection_t   *c;
    ngx_http_a2a_mem_t *m;

    c = rev->data;
    m = c->data;

    m->slot->exiting = ngx_exiting;

    if (read(c->fd, &count, sizeof(count)) == -1 && ngx_errno != NGX_EAGAIN) {
        ngx_log_error(NGX_LOG_ALERT, rev->log, ngx_errno,
                      "read() from an eventfd of a2a_store failed");
    }

    ngx_post_event(&m->wake, &ngx_posted_events);
}


static void
ngx_http_a2a_mem_wake_handler(ngx_event_t *ev)
{
    ngx_str_t                 id;
    ngx_uint_t                i, n, all;
    ngx_http_a2a_mem_t       *m;
    ngx_http_a2a_space_t     *space, **spaces;
    ngx_http_a2a_mem_notice_t notices[NGX_HTTP_A2A_MEM_NOTICES];
    ngx_http_a2a_mem_inbox_t *inbox;

    m = ev->data;
    n = 0;

    if (m->connection == NULL && !ev->timer_set) {
        m->slot->exiting = ngx_exiting;
        ngx_add_timer(ev, NGX_HTTP_A2A_MEM_READ_EVERY);
    }

    ngx_http_a2a_mem_lock(m);

    if (m->slot->worker || ngx_http_a2a_mem_join(m) == NGX_OK) {
        inbox = &m->slot->worker->inbox;

        for (n = 0; n < inbox->count; n++) {
            notices[n] = *ngx_http_a2a_mem_notice(inbox, n);
        }

        m->lost |= inbox->overflow;

        inbox->count = 0;
        inbox->overflow = 0;
    }

    ngx_http_a2a_mem_unlock(m);

    all = m->lost;
    m->lost = 0;

    if (all) {
        spaces = m->amcf->spaces.elts;

        for (i = 0; i < m->amcf->spaces.nelts; i++) {
            m->store.notify(spaces[i], NULL);
        }

        return;
    }

    for (i = 0; i < n; i++) {
        space = ngx_http_a2a_mem_local(m, notices[i].space);

        if (space) {
            id.data = notices[i].id;
            id.len = notices[i].len;

            m->store.notify(space, &id);
        }
    }
}
