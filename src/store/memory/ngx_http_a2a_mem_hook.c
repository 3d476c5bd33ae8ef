
/* Webhooks.  One is idle while its timer is not set. */


#include "store/memory/ngx_http_a2a_mem.h"


/* its id follows, and at NGX_HTTP_A2A_ID_MAX it is still smaller than a task */
struct ngx_http_a2a_mem_hook_s {
    ngx_http_a2a_mem_timer_t timer;
    ngx_http_a2a_mem_hook_t *next; /* by id */
    ngx_http_a2a_mem_task_t *task;
    ngx_str_t                id;
    ngx_http_a2a_mem_bytes_t value;
    size_t                   cursor;
    ngx_uint_t               attempts;
};


#define ngx_http_a2a_mem_hook_size(hook)                                       \
    (sizeof(*(hook)) + (hook)->id.len + (hook)->value.len)

#define ngx_http_a2a_mem_hook_due(hook, at)                                    \
    ngx_http_a2a_mem_timer_set(&(hook)->task->item.space->due, &(hook)->timer, \
                               at)


static ngx_http_a2a_mem_hook_t *ngx_http_a2a_mem_hook_find(
    ngx_http_a2a_mem_task_t *task, ngx_str_t *id,
    ngx_http_a2a_mem_hook_t ***link);
static void ngx_http_a2a_mem_hook_get(ngx_http_a2a_mem_t         *m,
                                      ngx_http_a2a_mem_hook_t    *hook,
                                      ngx_http_a2a_stored_hook_t *stored);
static void ngx_http_a2a_mem_hook_drop(ngx_http_a2a_mem_t       *m,
                                       ngx_http_a2a_mem_hook_t **link);


ngx_uint_t
ngx_http_a2a_mem_hook_set(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_mem_set_payer(m, m->task->use.share);

    if (ngx_http_a2a_mem_admit(m, op->webhook.hook.value.len, 0) != NGX_OK) {
        return NGX_HTTP_A2A_STORE_FULL;
    }

    return ngx_http_a2a_mem_hook_put(m, m->task, &op->webhook.hook);
}


ngx_uint_t
ngx_http_a2a_mem_hook_put(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_task_t *task,
                          ngx_http_a2a_stored_hook_t *stored)
{
    ngx_uint_t               n;
    ngx_http_a2a_mem_hook_t *hook, **link;

    hook = ngx_http_a2a_mem_hook_find(task, &stored->id, &link);

    if (hook) {
        n = hook->value.len;

        if (ngx_http_a2a_mem_bytes_set(m, &hook->value, &stored->value)
            != NGX_OK) {
            return NGX_HTTP_A2A_STORE_FULL;
        }

        ngx_http_a2a_mem_use_add(m, &task->use, hook->value.len - n);

        return NGX_HTTP_A2A_STORE_OK;
    }

    for (n = 0, hook = task->hooks; hook; hook = hook->next) {
        n++;
    }

    if (n >= NGX_HTTP_A2A_MAX_HOOKS) {
        return NGX_HTTP_A2A_STORE_CONFLICT;
    }

    hook = ngx_http_a2a_mem_alloc(m, sizeof(*hook) + stored->id.len);
    if (hook == NULL) {
        return NGX_HTTP_A2A_STORE_FULL;
    }

    if (ngx_http_a2a_mem_bytes_set(m, &hook->value, &stored->value) != NGX_OK) {
        ngx_http_a2a_mem_free(m, hook);
        return NGX_HTTP_A2A_STORE_FULL;
    }

    ngx_http_a2a_mem_kind(hook) = NGX_HTTP_A2A_MEM_HOOK;

    hook->task = task;
    hook->cursor = task->log.len;
    hook->id.data = (u_char *) &hook[1];
    hook->id.len = stored->id.len;
    (void) ngx_http_a2a_mem_copy(hook->id.data, &stored->id);

    hook->next = *link;
    *link = hook;

    ngx_http_a2a_mem_use_add(m, &task->use, ngx_http_a2a_mem_hook_size(hook));

    return NGX_HTTP_A2A_STORE_OK;
}


ngx_uint_t
ngx_http_a2a_mem_hook_delete(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_mem_hook_t **link;

    if (ngx_http_a2a_mem_hook_find(m->task, &op->webhook.hook.id, &link)) {
        ngx_http_a2a_mem_hook_drop(m, link);
    }

    return NGX_HTTP_A2A_STORE_OK;
}


ngx_uint_t
ngx_http_a2a_mem_hook_list(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_uint_t                  n;
    ngx_http_a2a_mem_hook_t    *hook;
    ngx_http_a2a_stored_hook_t *hooks;

    hooks = ngx_http_a2a_mem_output(m, NGX_HTTP_A2A_MAX_HOOKS * sizeof(*hooks));

    for (n = 0, hook = m->task->hooks; hooks && hook; hook = hook->next) {
        ngx_http_a2a_mem_hook_get(m, hook, &hooks[n++]);
    }

    op->webhooks.hooks = hooks;
    op->webhooks.nhooks = n;

    return NGX_HTTP_A2A_STORE_OK;
}


ngx_uint_t
ngx_http_a2a_mem_hook_ack(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    int64_t                  at;
    ngx_http_a2a_mem_hook_t *hook, **link;

    hook = ngx_http_a2a_mem_hook_find(m->task, &op->webhook.hook.id, &link);

    if (hook == NULL) {
        return NGX_HTTP_A2A_STORE_NOT_FOUND;
    }

    if (op->webhook.hook.cursor < hook->cursor) {
        return NGX_HTTP_A2A_STORE_OK;
    }

    hook->cursor = op->webhook.hook.cursor;
    hook->attempts = op->webhook.hook.attempts;

    at = op->webhook.delay ? ngx_http_a2a_mem_after(m, op->webhook.delay)
                           : m->sh->now;

    ngx_http_a2a_mem_hook_due(hook, hook->cursor < m->task->log.len ? at : 0);

    return NGX_HTTP_A2A_STORE_OK;
}


void
ngx_http_a2a_mem_hook_claim(ngx_http_a2a_mem_t      *m,
                            ngx_http_a2a_mem_hook_t *hook,
                            ngx_http_a2a_due_t      *due)
{
    ngx_http_a2a_mem_hook_due(hook, m->sh->now + NGX_HTTP_A2A_HOOK_CLAIM);

    due->kind = NGX_HTTP_A2A_DUE_HOOK;

    ngx_http_a2a_mem_task_head(m, hook->task, &due->head);
    ngx_http_a2a_mem_hook_get(m, hook, &due->hook);
}


void
ngx_http_a2a_mem_hooks_wake(ngx_http_a2a_mem_t      *m,
                            ngx_http_a2a_mem_task_t *task)
{
    ngx_http_a2a_mem_hook_t *hook;

    for (hook = task->hooks; hook; hook = hook->next) {
        if (hook->timer.at == 0 && hook->cursor < task->log.len) {
            ngx_http_a2a_mem_hook_due(hook, m->sh->now);
        }
    }
}


void
ngx_http_a2a_mem_hooks_drop(ngx_http_a2a_mem_t      *m,
                            ngx_http_a2a_mem_task_t *task)
{
    while (task->hooks) {
        ngx_http_a2a_mem_hook_drop(m, &task->hooks);
    }
}


/* "link" is where the webhook is, or where it would go */

static ngx_http_a2a_mem_hook_t *
ngx_http_a2a_mem_hook_find(ngx_http_a2a_mem_task_t *task, ngx_str_t *id,
                           ngx_http_a2a_mem_hook_t ***link)
{
    ngx_int_t                rc;
    ngx_http_a2a_mem_hook_t *hook;

    *link = &task->hooks;

    for (hook = task->hooks; hook; hook = hook->next) {
        rc = ngx_memn2cmp(hook->id.data, id->data, hook->id.len, id->len);

        if (rc >= 0) {
            return rc == 0 ? hook : NULL;
        }

        *link = &hook->next;
    }

    return NULL;
}


static void
ngx_http_a2a_mem_hook_get(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_hook_t *hook,
                          ngx_http_a2a_stored_hook_t *stored)
{
    stored->id = ngx_http_a2a_mem_output_string(m, &hook->id);
    stored->value = ngx_http_a2a_mem_bytes_get(m, &hook->value, 0);
    stored->cursor = hook->cursor;
    stored->attempts = hook->attempts;
}


static void
ngx_http_a2a_mem_hook_drop(ngx_http_a2a_mem_t       *m,
                           ngx_http_a2a_mem_hook_t **link)
{
    ngx_http_a2a_mem_hook_t *hook;

    hook = *link;
    *link = hook->next;

    ngx_http_a2a_mem_hook_due(hook, 0);
    ngx_http_a2a_mem_use_add(m, &hook->task->use,
                             -(ssize_t) ngx_http_a2a_mem_hook_size(hook));
    ngx_http_a2a_mem_bytes_free(m, &hook->value);
    ngx_http_a2a_mem_free(m, hook);
}
