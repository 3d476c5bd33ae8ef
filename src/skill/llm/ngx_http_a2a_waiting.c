
/*
 * A tool loop that waits for its caller, and so has no run: answers and
 * cancels.
 */

#include "skill/llm/ngx_http_a2a_llm.h"


/* the cancels of a task's calls; each is in the pool of the task's own */
typedef struct {
    ngx_http_a2a_cancel_t *cancel;
    ngx_array_t            calls; /* ngx_http_a2a_cancel_t */
    ngx_uint_t             next;
    ngx_uint_t             left; /* under way */
    ngx_uint_t             at_once;
    ngx_http_a2a_error_t   ignored;
} ngx_http_a2a_canceling_calls_t;


#define ngx_http_a2a_call_canceler(skill)                                      \
    ngx_http_a2a_canceler((skill)->executor, NGX_HTTP_A2A_INPUT_REQUIRED)


static ngx_uint_t
ngx_http_a2a_same_parts(ngx_http_a2a_message_t *a, ngx_http_a2a_message_t *b)
{
    ngx_uint_t i;

    for (i = 0; i < a->nparts && i < b->nparts; i++) {
        if (a->parts[i].kind != b->parts[i].kind
            || (a->parts[i].kind != NGX_HTTP_A2A_PART_DATA
                && !ngx_http_a2a_equal(&a->parts[i].value, &b->parts[i].value)))
        {
            return 0;
        }
    }

    return a->nparts == b->nparts;
}


/* a repeat of an earlier answer must not be taken for the next one */

static ngx_int_t
ngx_http_a2a_check_repeat(ngx_http_a2a_journal_t *j,
                          ngx_http_a2a_message_t *message,
                          ngx_http_a2a_error_t   *err)
{
    ngx_uint_t              i;
    ngx_http_a2a_message_t *earlier = j->answered.elts;

    for (i = 0; i < j->answered.nelts; i++) {

        if (!ngx_http_a2a_equal(&earlier[i].id, &message->id)) {
            continue;
        }

        if (ngx_http_a2a_same_parts(&earlier[i], message)) {
            return NGX_DECLINED;
        }

        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_PARAMS,
            "Invalid params: message.messageId is that of an earlier answer; "
            "give each message its own");
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_check_journal(ngx_http_a2a_journal_t *j, ngx_http_a2a_past_t *past,
                           ngx_http_a2a_input_t *input,
                           ngx_http_a2a_error_t *err)
{
    ngx_int_t                 rc;
    ngx_http_a2a_tool_step_t *step;
    ngx_http_a2a_input_t      passed;
    ngx_http_a2a_message_t   *message = &input->messages[input->nmessages - 1];

    if (j->question == NGX_HTTP_A2A_ASKS_NOTHING && input->actor.len == 0) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_UNSUPPORTED,
                                  "The task cannot go on, as its skill has "
                                  "become one of another kind");
    }

    rc = ngx_http_a2a_check_repeat(j, message, err);

    if (rc == NGX_OK) {
        rc = ngx_http_a2a_approval_check(j, input, err);
    }

    if (rc != NGX_OK || j->question != NGX_HTTP_A2A_ASKS_FOR_TOOL) {
        return rc;
    }

    step = ngx_http_a2a_journal_asked(j);

    rc = ngx_http_a2a_step_skill(j, past->skill, step);

    if (rc == NGX_ERROR) {
        return ngx_http_a2a_no_memory(err);
    }

    /* the model is told that the tool is gone */

    if (rc == NGX_DECLINED) {
        return input->actor.len ? ngx_http_a2a_error(
                   err, NGX_HTTP_A2A_ERR_CONFLICT, NGX_HTTP_A2A_NO_APPROVAL)
                                : NGX_OK;
    }

    ngx_memzero(&passed, sizeof(ngx_http_a2a_input_t));

    passed.actor = input->actor;

    return ngx_http_a2a_step_input(j, past->agent, step, message, &passed, err);
}


ngx_int_t
ngx_http_a2a_llm_check_answer(ngx_http_a2a_past_t  *past,
                              ngx_http_a2a_input_t *input,
                              ngx_http_a2a_error_t *err)
{
    ngx_int_t               rc;
    ngx_pool_t             *pool;
    ngx_http_a2a_journal_t *j;

    pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, past->pool->log);
    if (pool == NULL) {
        return ngx_http_a2a_no_memory(err);
    }

    j = ngx_http_a2a_journal_read(pool, &past->log, NULL);

    rc = j ? ngx_http_a2a_check_journal(j, past, input, err)
           : ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_INTERNAL,
                                "The task's steps could not be read");

    ngx_destroy_pool(pool);

    return rc;
}


static ngx_uint_t
ngx_http_a2a_cancel_more(ngx_http_a2a_canceling_calls_t *c)
{
    ngx_http_a2a_cancel_t *call;

    while (c->left < c->at_once && c->next < c->calls.nelts) {
        call = (ngx_http_a2a_cancel_t *) c->calls.elts + c->next++;

        c->left += ngx_http_a2a_call_canceler(call->skill)(call) == NGX_OK;
    }

    return c->left;
}


/* a call that waits does no work, so its refusal does not stand in the way */

static void
ngx_http_a2a_call_canceled(ngx_http_a2a_cancel_t *cancel, ngx_int_t rc)
{
    ngx_http_a2a_canceling_calls_t *c = cancel->data;

    c->left--;

    if (!ngx_http_a2a_cancel_more(c)) {
        c->cancel->done(c->cancel, NGX_OK);
    }
}


static void
ngx_http_a2a_cancel_add(ngx_http_a2a_canceling_calls_t *c,
                        ngx_http_a2a_tool_step_t       *step)
{
    ngx_http_a2a_cancel_t call = *c->cancel, *added;

    call.skill = step->nested.skill;
    call.error = &c->ignored;
    call.done = ngx_http_a2a_call_canceled;
    call.data = c;

    if (ngx_http_a2a_copy(call.pool, &call.log, &step->log.str) != NGX_OK
        || ngx_http_a2a_snapshot(call.pool, &c->cancel->task.head, &call.log, 0,
                                 &call.task)
               != NGX_OK)
    {
        return;
    }

    call.task.head.skill = call.skill->id;
    call.task.trace = c->cancel->task.trace;

    added = ngx_array_push(&c->calls);

    if (added) {
        *added = call;
    }
}


/* whatever goes wrong here, the task ends; the journal may go after this */

static ngx_int_t
ngx_http_a2a_cancel_calls(ngx_http_a2a_cancel_t  *cancel,
                          ngx_http_a2a_journal_t *j)
{
    ngx_uint_t                      i;
    ngx_http_a2a_tool_step_t       *step;
    ngx_http_a2a_canceling_calls_t *c;

    c = ngx_pcalloc(cancel->pool, sizeof(ngx_http_a2a_canceling_calls_t));

    if (c == NULL
        || ngx_array_init(&c->calls, cancel->pool, 1,
                          sizeof(ngx_http_a2a_cancel_t))
               != NGX_OK)
    {
        return NGX_DECLINED;
    }

    c->cancel = cancel;

    /* a nested skill has only the place of its own call */

    c->at_once = cancel->done == ngx_http_a2a_call_canceled
                     ? 1
                     : 1 + NGX_HTTP_A2A_MAX_PARALLEL;

    for (i = 0; i < j->nopen; i++) {
        step = j->open[i];

        if (step->outcome == NGX_HTTP_A2A_STEP_ASKING
            && ngx_http_a2a_step_skill(j, cancel->skill, step) == NGX_OK
            && ngx_http_a2a_call_canceler(step->nested.skill))
        {
            ngx_http_a2a_cancel_add(c, step);
        }
    }

    return ngx_http_a2a_cancel_more(c) ? NGX_OK : NGX_DECLINED;
}


ngx_int_t
ngx_http_a2a_llm_cancel_waiting(ngx_http_a2a_cancel_t *cancel)
{
    ngx_http_a2a_journal_t *j;

    j = ngx_http_a2a_journal_read(cancel->pool, &cancel->log, NULL);

    return j && cancel->skill ? ngx_http_a2a_cancel_calls(cancel, j)
                              : NGX_DECLINED;
}


static void
ngx_http_a2a_withdrawn(ngx_http_a2a_cancel_t *cancel, ngx_int_t rc)
{
    ngx_destroy_pool(cancel->pool);
}


void
ngx_http_a2a_llm_withdraw(ngx_http_a2a_llm_t *llm)
{
    ngx_pool_t            *pool;
    ngx_http_a2a_run_t    *run = llm->run;
    ngx_http_a2a_head_t   *head;
    ngx_http_a2a_cancel_t *cancel;

    if (ngx_http_a2a_journal_asking(llm->journal) == NULL) {
        return;
    }

    pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, run->agent->core->error_log);
    if (pool == NULL) {
        return;
    }

    cancel = ngx_pcalloc(pool, sizeof(ngx_http_a2a_cancel_t));
    if (cancel == NULL) {
        ngx_destroy_pool(pool);
        return;
    }

    cancel->pool = pool;
    cancel->agent = run->agent;
    cancel->skill = run->skill;
    cancel->done = ngx_http_a2a_withdrawn;

    head = &cancel->task.head;

    if (ngx_http_a2a_copy(pool, &head->id, &run->vars.task_id) != NGX_OK
        || ngx_http_a2a_copy(pool, &head->context_id, &run->vars.context_id)
               != NGX_OK
        || ngx_http_a2a_copy(pool, &head->owner, &run->caller.owner) != NGX_OK
        || (run->origin.trace
            && ngx_http_a2a_trace_encode(pool, run->agent, run->origin.trace,
                                         NULL, &cancel->task.trace)
                   != NGX_OK)
        || ngx_http_a2a_cancel_calls(cancel, llm->journal) != NGX_OK)
    {
        ngx_destroy_pool(pool);
    }
}
