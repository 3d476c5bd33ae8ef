
/* Tasks: creating, appending, reading, and claiming what is due. */


#include "store/memory/ngx_http_a2a_mem_index.h"


#define NGX_HTTP_A2A_MEM_MAX_CLAIMS 1024

/* a namespace that nobody has polled for this long is no longer configured */
#define NGX_HTTP_A2A_MEM_UNUSED 3600000

/* about what the slab takes for an idempotency key */
#define NGX_HTTP_A2A_MEM_KEY_SIZE 256


/* its name is the digest of the send; it expires once its task is gone */
typedef struct {
    ngx_http_a2a_mem_item_t   item;
    ngx_http_a2a_mem_task_t  *task; /* NULL once evicted */
    ngx_http_a2a_mem_share_t *share;
    size_t                    digest_len;
} ngx_http_a2a_mem_idempotency_t;


static ngx_uint_t ngx_http_a2a_mem_key_check(ngx_http_a2a_mem_t     *m,
                                             ngx_http_a2a_op_find_t *find);
static ngx_int_t  ngx_http_a2a_mem_fill(ngx_http_a2a_mem_t       *m,
                                        ngx_http_a2a_mem_task_t  *task,
                                        ngx_http_a2a_op_create_t *create);
static ngx_uint_t ngx_http_a2a_mem_extend(ngx_http_a2a_mem_t       *m,
                                          ngx_http_a2a_mem_task_t  *task,
                                          ngx_http_a2a_op_append_t *append);
static ngx_int_t  ngx_http_a2a_mem_grow(ngx_http_a2a_mem_t      *m,
                                        ngx_http_a2a_mem_task_t *task,
                                        ngx_str_t *log, ngx_uint_t last);
static void       ngx_http_a2a_mem_schedule(ngx_http_a2a_mem_t      *m,
                                            ngx_http_a2a_mem_task_t *task,
                                            ngx_uint_t running, ngx_msec_t timeout);
static void       ngx_http_a2a_mem_task_free(ngx_http_a2a_mem_t      *m,
                                             ngx_http_a2a_mem_task_t *task);
static ngx_uint_t ngx_http_a2a_mem_sweep_unused(ngx_http_a2a_mem_t *m);


ngx_uint_t
ngx_http_a2a_mem_create(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    size_t                    size, text;
    ngx_str_t                 owner;
    ngx_uint_t                result;
    ngx_http_a2a_head_t      *head;
    ngx_http_a2a_mem_task_t  *task;
    ngx_http_a2a_op_create_t *create = &op->create;

    head = &create->head;
    create->idempotency.task_id = head->id;

    task = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_TASK, &head->id);

    if (task) {
        create->hooked = (task->hooks != NULL);

        return task->time[0] == head->created
                       && ngx_http_a2a_mem_bytes_match(&task->log, 0,
                                                       &create->log)
                   ? NGX_HTTP_A2A_STORE_OK
                   : NGX_HTTP_A2A_STORE_EXISTS;
    }

    if (create->idempotency.key.len) {
        result = ngx_http_a2a_mem_key_check(m, &create->idempotency);

        if (result != NGX_HTTP_A2A_STORE_NOT_FOUND) {
            return result;
        }
    }

    owner.data = head->owner.data;
    owner.len = head->payer ? head->owner.len : 0;

    size = NGX_HTTP_A2A_MEM_TASK_SIZE + create->log.len;
    text = head->id.len + head->context_id.len + head->skill.len + owner.len;

    if (sizeof(*task) + text > NGX_HTTP_A2A_MEM_TASK_SIZE) {
        size += text;
    }

    if (ngx_http_a2a_mem_share(m, &head->owner, head->payer) == NULL
        || ngx_http_a2a_mem_admit(m, size, 0) != NGX_OK)
    {
        return NGX_HTTP_A2A_STORE_FULL;
    }

    task = ngx_http_a2a_mem_item_add(
        m, NGX_HTTP_A2A_MEM_TASK, &head->id, sizeof(*task),
        (ngx_str_t *[]){ &head->context_id, &head->skill, &owner, NULL });
    if (task == NULL) {
        return NGX_HTTP_A2A_STORE_FULL;
    }

    task->use.item = &task->item;
    task->use.share = m->payer;

    m->sh->unfinished++;

    if (ngx_http_a2a_mem_fill(m, task, create) != NGX_OK) {
        m->sh->unfinished--;
        ngx_http_a2a_mem_task_free(m, task);

        return NGX_HTTP_A2A_STORE_FULL;
    }

    task->context_len = head->context_id.len;
    task->skill_len = head->skill.len;
    task->owner_len = owner.len;
    task->has_payer = (head->payer != 0);
    task->retention = create->retention;

    ngx_http_a2a_mem_use_add(m, &task->use, size);
    task->time[0] = head->created;

    ngx_http_a2a_mem_tag(
        m, &task->tags,
        (ngx_str_t *[]){ &head->owner, &head->skill, &head->context_id });
    ngx_http_a2a_mem_index_add(m, task, head->state, head->updated);
    ngx_http_a2a_mem_schedule(m, task, create->running, create->timeout);

    create->hooked = (task->hooks != NULL);

    return NGX_HTTP_A2A_STORE_OK;
}


ngx_uint_t
ngx_http_a2a_mem_key_find(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    return ngx_http_a2a_mem_key_check(m, &op->find);
}


static ngx_uint_t
ngx_http_a2a_mem_key_check(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_find_t *find)
{
    ngx_http_a2a_mem_idempotency_t *first;

    first = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_IDEMPOTENCY, &find->key);
    if (first == NULL) {
        return NGX_HTTP_A2A_STORE_NOT_FOUND;
    }

    if (first->task && ngx_http_a2a_mem_is_expired(m, &first->task->item)) {
        ngx_http_a2a_mem_task_drop(m, first->task);
        return NGX_HTTP_A2A_STORE_NOT_FOUND;
    }

    if (first->task) {
        find->task_id =
            ngx_http_a2a_mem_output_string(m, &first->task->item.key);
    }

    if (first->digest_len != find->digest.len
        || !ngx_http_a2a_mem_item_match(&first->item, find->key.len,
                                        &find->digest))
    {
        return NGX_HTTP_A2A_STORE_CONFLICT;
    }

    return first->task ? NGX_HTTP_A2A_STORE_EXISTS : NGX_HTTP_A2A_STORE_GONE;
}


static ngx_int_t
ngx_http_a2a_mem_fill(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                      ngx_http_a2a_op_create_t *create)
{
    ngx_http_a2a_mem_idempotency_t *first;

    if (create->idempotency.key.len) {
        first = ngx_http_a2a_mem_item_add(
            m, NGX_HTTP_A2A_MEM_IDEMPOTENCY, &create->idempotency.key,
            sizeof(*first),
            (ngx_str_t *[]){ &create->idempotency.digest, NULL });
        if (first == NULL) {
            return NGX_ERROR;
        }

        first->task = task;
        first->share = m->payer;
        first->digest_len = create->idempotency.digest.len;

        task->idempotency = &first->item;

        ngx_http_a2a_mem_share_add(m, m->payer, NGX_HTTP_A2A_MEM_KEY_SIZE);
    }

    /* before the log, so that it starts at the beginning */

    if (create->hook.id.len
        && ngx_http_a2a_mem_hook_put(m, task, &create->hook)
               != NGX_HTTP_A2A_STORE_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_mem_bytes_add(m, &task->log, &create->log, 0);
}


ngx_uint_t
ngx_http_a2a_mem_append(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_uint_t result;

    op->append.had_runner = (m->task->runner != NULL);
    op->append.hooked = (m->task->hooks != NULL);

    op->append.replaced = op->append.as_runner && op->append.had_runner
                          && m->task->runner != m->slot->worker;

    result = op->append.replaced
                 ? NGX_HTTP_A2A_STORE_CONFLICT
                 : ngx_http_a2a_mem_extend(m, m->task, &op->append);

    op->append.stored_state = m->task->state;
    op->append.stored_size = m->task->log.len;

    return result;
}


static ngx_uint_t
ngx_http_a2a_mem_extend(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                        ngx_http_a2a_op_append_t *append)
{
    size_t     at;
    ngx_uint_t any, ending, orphan;

    any = (append->at == NGX_HTTP_A2A_ANY_SIZE);
    at = any ? task->log.len - ngx_min(append->log.len, task->log.len)
             : append->at;

    if (append->log.len
        && ngx_http_a2a_mem_bytes_match(&task->log, at, &append->log))
    {
        return NGX_HTTP_A2A_STORE_OK;
    }

    if (append->amend) {
        if (!ngx_http_a2a_is_terminal(task->state)
            || append->at != task->log.len) {
            return NGX_HTTP_A2A_STORE_CONFLICT;
        }

        return ngx_http_a2a_mem_grow(m, task, &append->log, 1) == NGX_OK
                   ? NGX_HTTP_A2A_STORE_OK
                   : NGX_HTTP_A2A_STORE_FULL;
    }

    if (ngx_http_a2a_is_terminal(task->state)) {
        return NGX_HTTP_A2A_STORE_FINISHED;
    }

    if (!any && at != task->log.len) {
        return NGX_HTTP_A2A_STORE_CONFLICT;
    }

    ending = append->updated && ngx_http_a2a_is_terminal(append->state);
    orphan = append->orphan && !ending && (task->runner || task->orphan);

    if (append->log.len == 0 && append->updated == 0) {
        ngx_http_a2a_mem_notify_runner(m, task);

    } else if (ngx_http_a2a_mem_grow(m, task, &append->log, ending) == NGX_OK) {
        ngx_http_a2a_mem_notify(m, task, append->quiet);

    } else {
        return NGX_HTTP_A2A_STORE_FULL;
    }

    if (append->updated) {
        ngx_http_a2a_mem_index_remove(m, task);
        ngx_http_a2a_mem_index_add(m, task, append->state, append->updated);
    }

    ngx_http_a2a_mem_schedule(m, task, append->running && !append->orphan,
                              append->timeout);

    if (orphan) {
        ngx_http_a2a_mem_task_orphan(m, task);
    }

    return NGX_HTTP_A2A_STORE_OK;
}


static ngx_int_t
ngx_http_a2a_mem_grow(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                      ngx_str_t *log, ngx_uint_t last)
{
    ngx_http_a2a_mem_set_payer(m, task->use.share);

    if (last && log->len < NGX_HTTP_A2A_MEM_FINAL_APPEND) {
        m->need = NGX_HTTP_A2A_MEM_FINAL;

    } else if (ngx_http_a2a_mem_admit(m, log->len, 1) != NGX_OK) {
        return NGX_ERROR;
    }

    if (ngx_http_a2a_mem_bytes_add(m, &task->log, log, !last) != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_http_a2a_mem_use_add(m, &task->use, log->len);

    return NGX_OK;
}


/* sets the runner and the timers after a create or an append */

static void
ngx_http_a2a_mem_schedule(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                          ngx_uint_t running, ngx_msec_t timeout)
{
    ngx_http_a2a_mem_item_t   *item;
    ngx_http_a2a_mem_worker_t *runner;

    item = &task->item;

    if (task->hooks) {
        ngx_http_a2a_mem_hooks_wake(m, task);
    }

    if (ngx_http_a2a_is_terminal(task->state)) {
        task->runner = NULL;

        ngx_http_a2a_mem_timer_set(&item->space->due, &item->timer, 0);
        ngx_http_a2a_mem_expire(m, item, ngx_max(task->retention, 1));
        ngx_http_a2a_mem_use_evictable(m, &task->use, 0);

        m->sh->unfinished--;

        return;
    }

    runner = running ? m->slot->worker : NULL;

    if (runner != task->runner) {
        task->runner = runner;
        ngx_http_a2a_mem_requeue(item, runner ? &runner->tasks : NULL);
    }

    if (timeout) {
        task->deadline = ngx_http_a2a_mem_after(m, timeout);
    }

    if (timeout || task->orphan) {
        task->orphan = 0;
        ngx_http_a2a_mem_timer_set(&item->space->due, &item->timer,
                                   task->deadline);
    }
}


ngx_uint_t
ngx_http_a2a_mem_read(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_mem_task_head(m, m->task, &op->read.head);
    op->read.log = ngx_http_a2a_mem_bytes_get(m, &m->task->log, op->read.at);

    if (op->read.watch) {
        m->task->watchers |= UINT64_C(1) << m->slot->worker->slot % 64;
    }

    return NGX_HTTP_A2A_STORE_OK;
}


void
ngx_http_a2a_mem_task_head(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                           ngx_http_a2a_head_t *head)
{
    size_t                   len, owner_len;
    u_char                  *p;
    ngx_http_a2a_mem_item_t *share;

    len = task->item.key.len + task->context_len + task->skill_len;
    share = &task->use.share->item;
    owner_len = task->has_payer ? task->owner_len : share->key.len;

    p = ngx_http_a2a_mem_output(m, len + owner_len);
    if (p == NULL) {
        return;
    }

    ngx_http_a2a_mem_item_copy(p, &task->item, len + task->owner_len);

    if (!task->has_payer) {
        ngx_http_a2a_mem_item_copy(p + len, share, owner_len);
    }

    head->id.data = p;
    head->id.len = task->item.key.len;
    head->context_id.data = head->id.data + head->id.len;
    head->context_id.len = task->context_len;
    head->skill.data = head->context_id.data + task->context_len;
    head->skill.len = task->skill_len;
    head->owner.data = p + len;
    head->owner.len = owner_len;

    head->state = task->state;
    head->created = task->time[0];
    head->updated = task->time[1];
    head->size = task->log.len;
    head->payer = 0;
}


void
ngx_http_a2a_mem_task_orphan(ngx_http_a2a_mem_t      *m,
                             ngx_http_a2a_mem_task_t *task)
{
    task->runner = NULL;
    task->orphan = 1;

    ngx_http_a2a_mem_requeue(&task->item, NULL);
    ngx_http_a2a_mem_timer_set(&task->item.space->due, &task->item.timer,
                               m->sh->now);
}


void
ngx_http_a2a_mem_task_drop(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task)
{
    ngx_http_a2a_mem_idempotency_t *first;

    first = (ngx_http_a2a_mem_idempotency_t *) task->idempotency;

    if (!ngx_http_a2a_is_terminal(task->state)) {
        m->sh->unfinished--;
        ngx_http_a2a_mem_timer_set(&task->item.space->due, &task->item.timer,
                                   0);

    } else if (first && !ngx_http_a2a_mem_is_expired(m, &task->item)) {

        /* an evicted task's send must not run again */

        first->task = NULL;
        task->idempotency = NULL;

        ngx_http_a2a_mem_timer_set(&m->sh->expiry, &first->item.timer,
                                   task->item.timer.at);
    }

    ngx_http_a2a_mem_index_remove(m, task);
    ngx_http_a2a_mem_task_free(m, task);
}


static void
ngx_http_a2a_mem_task_free(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task)
{
    if (task->idempotency) {
        ngx_http_a2a_mem_idempotency_drop(m, task->idempotency);
    }

    ngx_http_a2a_mem_hooks_drop(m, task);
    ngx_http_a2a_mem_bytes_free(m, &task->log);
    ngx_http_a2a_mem_use_end(m, &task->use);
    ngx_http_a2a_mem_item_free(m, &task->item);
}


void
ngx_http_a2a_mem_idempotency_drop(ngx_http_a2a_mem_t      *m,
                                  ngx_http_a2a_mem_item_t *item)
{
    ngx_http_a2a_mem_share_add(m,
                               ((ngx_http_a2a_mem_idempotency_t *) item)->share,
                               -NGX_HTTP_A2A_MEM_KEY_SIZE);
    ngx_http_a2a_mem_item_free(m, item);
}


ngx_uint_t
ngx_http_a2a_mem_poll(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_uint_t                limit;
    ngx_http_a2a_due_t       *due;
    ngx_http_a2a_mem_task_t  *task;
    ngx_http_a2a_mem_timer_t *timer;

    m->space->polled = m->sh->now;

    ngx_http_a2a_mem_reap(m);
    ngx_http_a2a_mem_dirty(m, 1);

    op->poll.more =
        ngx_http_a2a_mem_sweep(m) || ngx_http_a2a_mem_sweep_unused(m);

    limit = ngx_min(op->poll.limit, NGX_HTTP_A2A_MEM_MAX_CLAIMS);
    timer = ngx_http_a2a_mem_timer_due(m, &m->space->due);

    due = (limit && timer) ? ngx_http_a2a_mem_output(m, limit * sizeof(*due))
                           : NULL;
    if (due == NULL) {
        return NGX_HTTP_A2A_STORE_OK;
    }

    op->poll.due = due;

    for (op->poll.ndue = 0; timer && op->poll.ndue < limit; op->poll.ndue++) {
        ngx_memzero(due, sizeof(ngx_http_a2a_due_t));

        if (timer->node.data == NGX_HTTP_A2A_MEM_HOOK) {
            ngx_http_a2a_mem_hook_claim(m, (ngx_http_a2a_mem_hook_t *) timer,
                                        due);

        } else {
            task = (ngx_http_a2a_mem_task_t *) timer;
            due->kind = task->orphan ? NGX_HTTP_A2A_DUE_ORPHAN
                                     : NGX_HTTP_A2A_DUE_DEADLINE;

            ngx_http_a2a_mem_task_head(m, task, &due->head);
            ngx_http_a2a_mem_timer_set(&m->space->due, timer,
                                       m->sh->now + NGX_HTTP_A2A_TASK_CLAIM);
        }

        due++;
        timer = ngx_http_a2a_mem_timer_due(m, &m->space->due);
    }

    op->poll.more |= (timer != NULL);

    return NGX_HTTP_A2A_STORE_OK;
}


/* nobody is left to end the overdue tasks of such a namespace */

static ngx_uint_t
ngx_http_a2a_mem_sweep_unused(ngx_http_a2a_mem_t *m)
{
    ngx_http_a2a_mem_space_t *space;
    ngx_http_a2a_mem_timer_t *timer;

    for (space = m->sh->spaces; space; space = space->next) {
        timer = ngx_http_a2a_mem_timer_due(m, &space->due);

        if (timer == NULL || ngx_http_a2a_mem_local(m, space)
            || m->sh->now - space->polled < NGX_HTTP_A2A_MEM_UNUSED)
        {
            continue;
        }

        if (timer->node.data == NGX_HTTP_A2A_MEM_HOOK) {
            ngx_http_a2a_mem_timer_set(&space->due, timer, 0);

        } else {
            ngx_http_a2a_mem_task_drop(m, (ngx_http_a2a_mem_task_t *) timer);
        }

        return 1;
    }

    return 0;
}
