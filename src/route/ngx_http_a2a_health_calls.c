
/*
 * A provider's calls under way, and its last error.  Both are only shown, so
 * the calls take no lock and no write to the store, and may displace others.
 */


#include "route/ngx_http_a2a_health_state.h"


#define ngx_http_a2a_task_key(task) ngx_http_a2a_gauge_key("task", task, NULL)
#define ngx_http_a2a_space_key(space)                                          \
    ngx_http_a2a_gauge_key("space", space, NULL)

#define ngx_http_a2a_call_slot(provider, key)                                  \
    (&(provider)->state->calls[(key) % NGX_HTTP_A2A_OPEN_CALLS])

#define ngx_http_a2a_call_key(task_key, model)                                 \
    ((task_key) ^ ((model)->configured ? (model)->key : 0))


void
ngx_http_a2a_note_call(ngx_http_a2a_attempt_t *attempt, ngx_str_t *task)
{
    uint64_t                  key;
    ngx_http_a2a_open_call_t *call;

    key = ngx_http_a2a_task_key(task);

    call = ngx_http_a2a_call_slot(attempt->model->provider, key);
    call->began = (uint32_t) ngx_time();
    call->pid = ngx_pid;
    call->key = ngx_http_a2a_call_key(key, attempt->model);
}


static size_t
ngx_http_a2a_keep_start(u_char *dst, size_t size, ngx_str_t *src)
{
    size_t len;

    len = src->len > size ? ngx_http_a2a_utf8_whole(src->data, size) : src->len;

    if (len) {
        ngx_memcpy(dst, src->data, len);
    }

    return len;
}


void
ngx_http_a2a_note_call_end(ngx_http_a2a_attempt_t *attempt, ngx_str_t *space,
                           ngx_str_t *task, ngx_uint_t status, ngx_str_t *cause)
{
    uint64_t                   key;
    ngx_http_a2a_model_t      *model = attempt->model;
    ngx_http_a2a_open_call_t  *call;
    ngx_http_a2a_last_error_t *error;

    key = ngx_http_a2a_task_key(task);
    call = ngx_http_a2a_call_slot(model->provider, key);

    if (call->key == ngx_http_a2a_call_key(key, model)) {
        call->key = 0;
    }

    if (!ngx_http_a2a_is_fault(attempt->outcome) || attempt->excused) {
        return;
    }

    error = &model->provider->state->last_error;

    ngx_http_a2a_host_lock();

    /* if this worker is killed here, the texts are nobody's to read */

    error->space = 0;
    ngx_memory_barrier();

    error->when = ngx_http_a2a_now();
    error->outcome = attempt->outcome;
    error->status = status;
    error->model_len =
        ngx_http_a2a_keep_start(error->model, sizeof(error->model), &model->id);
    error->message_len =
        ngx_http_a2a_keep_start(error->message, sizeof(error->message), cause);

    ngx_memory_barrier();
    error->space = ngx_http_a2a_space_key(space);

    ngx_http_a2a_host_unlock();
}


void
ngx_http_a2a_last_error(ngx_http_a2a_provider_t *provider, ngx_str_t *space,
                        ngx_http_a2a_last_error_t *error)
{
    ngx_http_a2a_host_lock();
    *error = provider->state->last_error;
    ngx_http_a2a_host_unlock();

    if (space == NULL || error->space != ngx_http_a2a_space_key(space)) {
        error->model_len = 0;
        error->message_len = 0;
    }
}


ngx_http_a2a_time_t
ngx_http_a2a_called_since(ngx_http_a2a_provider_t *provider, ngx_str_t *task,
                          ngx_http_a2a_model_t **model)
{
    uint64_t                 key;
    ngx_uint_t               i;
    ngx_http_a2a_model_t   **models = provider->models.elts;
    ngx_http_a2a_open_call_t call;

    key = ngx_http_a2a_task_key(task);
    call = *ngx_http_a2a_call_slot(provider, key);

    *model = NULL;

    for (i = 0; i < provider->models.nelts; i++) {
        if (call.key == ngx_http_a2a_call_key(key, models[i])) {
            *model = models[i];
        }
    }

    /* a worker that died has left its calls here */

    if ((*model == NULL && call.key != key)
        || (kill(call.pid, 0) == -1 && ngx_errno == NGX_ESRCH))
    {
        return 0;
    }

    return (ngx_http_a2a_time_t) call.began * 1000;
}
