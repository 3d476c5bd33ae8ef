
/* "smart-routing", and the skills that are a prompt: the executor. */


#include "route/ngx_http_a2a_route_conf.h"
#include "skill/llm/ngx_http_a2a_conversation.h"
#include "skill/llm/ngx_http_a2a_llm.h"
#include "skill/llm/ngx_http_a2a_llm_files.h"
#include "skill/ngx_http_a2a_executors.h"


/* a skill's own model is the operator's choice, which no caller overrides */

ngx_str_t *
ngx_http_a2a_llm_name(ngx_http_a2a_agent_t *agent, ngx_http_a2a_skill_t *skill,
                      ngx_http_a2a_chat_t *chat)
{
    return skill->model.len  ? &skill->model
           : chat->combo.len ? &chat->combo
           : chat->model.len ? &chat->model
                             : &agent->default_model;
}


static ngx_int_t
ngx_http_a2a_llm_check(ngx_http_a2a_agent_t *agent, ngx_http_a2a_skill_t *skill,
                       ngx_http_a2a_input_t *input, ngx_http_a2a_error_t *err)
{
    ngx_str_t          *name;
    ngx_http_a2a_chat_t chat;
    ngx_http_a2a_plan_t plan;

    if (ngx_http_a2a_chat_read(input, &chat, err) != NGX_OK
        || ngx_http_a2a_llm_files_check(input, err) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (chat.tools && (skill->tools || skill->output_schema.len)) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                  "Skill %V takes no \"tools\" from its "
                                  "caller, as it has %s of its own",
                                  &skill->id,
                                  skill->tools ? "tools" : "an output schema");
    }

    name = ngx_http_a2a_llm_name(agent, skill, &chat);

    if (agent->gateway || ngx_http_a2a_resolve(agent, name, &plan) == NGX_OK) {
        return NGX_OK;
    }

    if (name == &chat.combo) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                  "combo \"%V\" is unknown", name);
    }

    return ngx_http_a2a_error(
        err, NGX_HTTP_A2A_ERR_PARAMS,
        "model \"%V\" is unknown: name a combo or a PROVIDER/MODEL", name);
}


static ngx_int_t
ngx_http_a2a_llm_init_agent(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent,
                            ngx_http_a2a_skill_t *skill)
{
    agent->routes_locally = ngx_http_a2a_route_is_local(agent);

    return NGX_OK;
}


static void
ngx_http_a2a_llm_exit_worker(ngx_http_a2a_skill_t *skill)
{
    ngx_http_a2a_mcp_shutdown();
}


ngx_uint_t
ngx_http_a2a_llm_lacks_key(ngx_http_a2a_agent_t  *agent,
                           ngx_http_a2a_skill_t  *skill,
                           ngx_http_a2a_caller_t *caller, ngx_uint_t had_bearer)
{
    ngx_http_a2a_caller_t before = *caller;

    /* any will do in place of the secret, which is not stored */

    ngx_str_set(&before.bearer, "-");

    return had_bearer && caller->bearer.len == 0 && agent->gateway
           && ngx_http_a2a_passes_key(agent->gateway, &before)
           && (skill->tools == NULL || skill->tools->use_gateway);
}


static ngx_uint_t
ngx_http_a2a_llm_needs_bearer(ngx_http_a2a_progress_t *progress)
{
    ngx_http_a2a_chat_t   chat;
    ngx_http_a2a_plan_t   plan;
    ngx_http_a2a_error_t  err;
    ngx_http_a2a_agent_t *agent = progress->agent;
    ngx_http_a2a_caller_t successor = *progress->caller;

    successor.bearer.len = 0;

    if (!ngx_http_a2a_llm_lacks_key(agent, progress->skill, &successor,
                                    progress->had_bearer))
    {
        return 0;
    }

    return progress->skill->tools
           || ngx_http_a2a_chat_read(progress->input, &chat, &err) != NGX_OK
           || ngx_http_a2a_resolve(
                  agent, ngx_http_a2a_llm_name(agent, progress->skill, &chat),
                  &plan)
                  != NGX_OK
           || (plan.model && plan.model->provider->gateway);
}


/* whether a tool call can be carried on is for the resumed run to find */

static const char *
ngx_http_a2a_llm_cannot_resume(ngx_http_a2a_progress_t *progress)
{
    /* many clients cannot take text back */

    if (progress->has_output && !progress->skill->idempotent) {
        return "";
    }

    if (ngx_http_a2a_llm_needs_bearer(progress)) {
        return "the outcome of its call is unknown: only the caller's own key "
               "could repeat it";
    }

    return NULL;
}


static void
ngx_http_a2a_llm_begin(ngx_http_a2a_llm_t *llm)
{
    if (llm->run->skill->tools) {
        ngx_http_a2a_toolset_gather(llm);

    } else {
        ngx_http_a2a_llm_ask(llm);
    }
}


static void
ngx_http_a2a_llm_recalled(ngx_http_a2a_op_t *op)
{
    ngx_array_t         earlier;
    ngx_http_a2a_run_t *run = op->data;
    ngx_http_a2a_llm_t *llm = run->data;

    if (run->ended) {
        return;
    }

    if (op->result != NGX_HTTP_A2A_STORE_OK
        || ngx_array_init(&earlier, run->pool, 2 * op->recall.nturns + 1,
                          sizeof(ngx_http_a2a_message_t))
               != NGX_OK
        || ngx_http_a2a_conversation_read(op, &earlier) != NGX_OK)
    {
        ngx_http_a2a_run_fail(run, "The conversation could not be recalled");
        return;
    }

    llm->earlier = earlier.elts;
    llm->nearlier = earlier.nelts;

    ngx_http_a2a_llm_begin(llm);
}


/* what this turn's rounds have said stands, as clients may have seen it */

static void
ngx_http_a2a_llm_keep_text(ngx_http_a2a_llm_t *llm)
{
    ngx_uint_t              i;
    ngx_http_a2a_buf_t      b;
    ngx_http_a2a_journal_t *j = llm->journal;
    ngx_http_a2a_round_t   *rounds = j->rounds.elts;

    ngx_http_a2a_buf_init(&b, j->pool, 256, NGX_MAX_INT32_VALUE);

    for (i = j->turn_began; i < j->rounds.nelts && !llm->holds_text; i++) {
        if (rounds[i].text.len && b.str.len) {
            ngx_http_a2a_buf_literal(&b, NGX_HTTP_A2A_BETWEEN_ROUNDS);
        }

        ngx_http_a2a_buf_str(&b, &rounds[i].text);
    }

    if (b.failed) {
        ngx_http_a2a_run_abort(llm->run, "out of memory");
        return;
    }

    llm->has_text = (b.str.len != 0);

    ngx_http_a2a_run_keep(llm->run, &b.str);
}


/* goes on from what an earlier turn, or another worker, has stored */

static void
ngx_http_a2a_llm_continue(ngx_http_a2a_llm_t *llm)
{
    ngx_uint_t                 i, open;
    ngx_http_a2a_run_t        *run = llm->run;
    ngx_http_a2a_tool_step_t **steps = llm->journal->steps.elts;

    llm->earlier = llm->journal->earlier;
    llm->nearlier = llm->journal->nearlier;

    for (open = 0, i = 0; i < llm->journal->steps.nelts; i++) {
        run->in_doubt |= steps[i]->acts;
        open |= !ngx_http_a2a_has_result(steps[i]);
    }

    if (run->resumed && !open) {
        ngx_http_a2a_tally_lost(&llm->root->tally);
    }

    if (run->resumed && llm->journal->rounds.nelts > llm->journal->turn_began) {
        ngx_http_a2a_llm_keep_text(llm);
    }

    ngx_http_a2a_loop_advance(llm);
}


static void
ngx_http_a2a_llm_cleanup(void *data)
{
    ngx_http_a2a_llm_t *llm = data;

    ngx_http_a2a_llm_free_route(llm);

    if (llm->stopped && !llm->run->goes_on && !ngx_terminate) {
        ngx_http_a2a_llm_withdraw(llm);
    }
}


static ngx_int_t
ngx_http_a2a_llm_prepare(ngx_http_a2a_llm_t *llm)
{
    ngx_pool_cleanup_t   *cln;
    ngx_http_a2a_run_t   *run = llm->run;
    ngx_http_a2a_input_t *input = &run->input;
    ngx_http_a2a_error_t  err;

    if (run->skill->tools || run->turn > 1 || run->resumed) {
        llm->journal = ngx_http_a2a_journal_read(
            run->pool, &run->stored, run->parent ? NULL : &llm->tally);
        cln = ngx_pool_cleanup_add(run->pool, 0);

        if (llm->journal == NULL || cln == NULL) {
            return NGX_ERROR;
        }

        cln->handler = ngx_http_a2a_llm_cleanup;
        cln->data = llm;
    }

    if (ngx_http_a2a_has_begun(llm)) {
        input = &llm->journal->input;
        llm->output_schema = llm->journal->output_schema;

    } else {
        llm->output_schema = run->skill->output_schema;
    }

    llm->nmessages = input->nmessages;
    llm->holds_text = (run->parent || llm->output_schema.len);
    llm->remember = run->parent == NULL && ngx_http_a2a_conversation_kept(run);

    ngx_http_a2a_buf_init(&llm->answer, run->pool, 64,
                          llm->holds_text ? run->agent->task_max_size
                                          : NGX_HTTP_A2A_CONVERSATION_SIZE + 1);

    return ngx_http_a2a_llm_files(run->pool, input, &llm->messages, &err);
}


static void
ngx_http_a2a_llm_start(ngx_http_a2a_run_t *run)
{
    ngx_int_t           rc;
    ngx_http_a2a_llm_t *llm;

    llm = ngx_pcalloc(run->pool, sizeof(ngx_http_a2a_llm_t));
    if (llm == NULL) {
        ngx_http_a2a_run_fail(run, "Out of memory");
        return;
    }

    llm->run = run;

    /* only a skill of this kind has tools */

    llm->root =
        run->parent ? ((ngx_http_a2a_llm_t *) run->parent->data)->root : llm;

    ngx_http_a2a_tally_init(&llm->tally, run->pool, run->agent->task_max_size);

    /* until its journal is read, what it has done is not known */

    run->in_doubt = (run->turn > 1 || run->resumed);

    if (ngx_http_a2a_llm_prepare(llm) != NGX_OK) {
        ngx_http_a2a_run_fail(run, "The request could not be prepared");
        return;
    }

    run->in_doubt = 0;
    run->data = llm;
    run->stop = ngx_http_a2a_llm_stop;

    if (ngx_http_a2a_has_begun(llm)) {
        ngx_http_a2a_llm_continue(llm);
        return;
    }

    if (run->resumed) {
        ngx_http_a2a_tally_lost(&llm->root->tally);
    }

    rc = run->parent
             ? NGX_DECLINED
             : ngx_http_a2a_conversation_recall(run, ngx_http_a2a_llm_recalled);

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_llm_begin(llm);

    } else if (rc != NGX_OK) {
        ngx_http_a2a_run_fail(run, "Out of memory");
    }
}


const ngx_http_a2a_executor_t ngx_http_a2a_llm_executor = {
    .check = ngx_http_a2a_llm_check,
    .check_answer = ngx_http_a2a_llm_check_answer,
    .start = ngx_http_a2a_llm_start,
    .cannot_resume = ngx_http_a2a_llm_cannot_resume,
    .cancel_waiting = ngx_http_a2a_llm_cancel_waiting,
    .describe = ngx_http_a2a_steps_describe,
    .init_agent = ngx_http_a2a_llm_init_agent,
    .exit_worker = ngx_http_a2a_llm_exit_worker,
    .reads_text_formats = 1,
};
