
/* A tool loop that waits for its caller, and so has no run: answers and
 * cancels. */

#include "skill/llm/ngx_http_a2a_llm.h"


/* the cancels of a task's calls; each is in the pool of the task's own */
typedef struct {
    ngx_http_a2a_cancel_t *cancel;
    ngx_uint_t             left;
    ngx_http_a2a_error_t   ignored;
} ngx_http_a2a_canceling_calls_t;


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


/* a call that waits does no work, so its refusal does not stand in the way */

static void
ngx_http_a2a_call_canceled(ngx_http_a2a_cancel_t *cancel, ngx_int_t rc)
{
    ngx_http_a2a_canceling_calls_t *c = cancel->data;

    if (--c->left == 0) {
        c->cancel->done(c->cancel, NGX_OK);
    }
}


static ngx_int_t
ngx_http_a2a_cancel_call(ngx_http_a2a_canceling_calls_t *c,
                         ngx_http_a2a_tool_step_t       *step)
{
    ngx_http_a2a_skill_t  *skill = step->nested.skill;
    ngx_http_a2a_cancel_t *cancel;

    if (ngx_http_a2a_canceler(skill->executor, NGX_HTTP_A2A_INPUT_REQUIRED)
        == NULL) {
        return NGX_DECLINED;
    }

    cancel = ngx_palloc(c->cancel->pool, sizeof(ngx_http_a2a_cancel_t));
    if (cancel == NULL) {
        return NGX_ERROR;
    }

    *cancel = *c->cancel;

    cancel->skill = skill;
    cancel->log = step->log.str;
    cancel->error = &c->ignored;
    cancel->done = ngx_http_a2a_call_canceled;
    cancel->data = c;

    if (ngx_http_a2a_snapshot(cancel->pool, &c->cancel->task.head, &cancel->log,
                              0, &cancel->task)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    cancel->task.head.skill = skill->id;

    return ngx_http_a2a_canceler(skill->executor,
                                 NGX_HTTP_A2A_INPUT_REQUIRED)(cancel);
}


/* whatever goes wrong here, the task is canceled */

ngx_int_t
ngx_http_a2a_llm_cancel_waiting(ngx_http_a2a_cancel_t *cancel)
{
    ngx_uint_t                      i;
    ngx_http_a2a_tool_step_t       *step;
    ngx_http_a2a_journal_t         *j;
    ngx_http_a2a_canceling_calls_t *c;

    j = ngx_http_a2a_journal_read(cancel->pool, &cancel->log, NULL);
    c = ngx_pcalloc(cancel->pool, sizeof(ngx_http_a2a_canceling_calls_t));

    if (j == NULL || c == NULL || cancel->skill == NULL) {
        return NGX_DECLINED;
    }

    c->cancel = cancel;

    for (i = 0; i < j->nopen; i++) {
        step = j->open[i];

        c->left += step->outcome == NGX_HTTP_A2A_STEP_ASKING
                   && ngx_http_a2a_step_skill(j, cancel->skill, step) == NGX_OK
                   && ngx_http_a2a_cancel_call(c, step) == NGX_OK;
    }

    return c->left ? NGX_OK : NGX_DECLINED;
}
