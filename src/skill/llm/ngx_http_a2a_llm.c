
/* "smart-routing", and the skills that are a prompt: a run becomes a route. */


#include "route/ngx_http_a2a_route.h"
#include "route/ngx_http_a2a_route_conf.h"
#include "skill/llm/ngx_http_a2a_conversation.h"
#include "skill/llm/ngx_http_a2a_llm_files.h"
#include "skill/ngx_http_a2a_executors.h"


typedef struct {
    ngx_http_a2a_route_t route;
    ngx_http_a2a_tally_t tally;

    /* this turn's messages, as a model takes them */
    ngx_http_a2a_message_t *messages;
    ngx_uint_t              nmessages;

    ngx_http_a2a_buf_t answer; /* the start of it, for the conversation */
    ngx_uint_t         remember;
    ngx_event_t        finish; /* while the run's gate holds it back */
} ngx_http_a2a_llm_t;


static ngx_int_t   ngx_http_a2a_llm_check(ngx_http_a2a_agent_t *agent,
                                          ngx_http_a2a_skill_t *skill,
                                          ngx_http_a2a_input_t *input,
                                          ngx_http_a2a_error_t *err);
static void        ngx_http_a2a_llm_start(ngx_http_a2a_run_t *run);
static const char *ngx_http_a2a_llm_cannot_resume(
    ngx_http_a2a_progress_t *progress);
static ngx_int_t ngx_http_a2a_llm_init_agent(ngx_conf_t           *cf,
                                             ngx_http_a2a_agent_t *agent,
                                             ngx_http_a2a_skill_t *skill);


const ngx_http_a2a_executor_t ngx_http_a2a_llm_executor = {
    .check = ngx_http_a2a_llm_check,
    .start = ngx_http_a2a_llm_start,
    .cannot_resume = ngx_http_a2a_llm_cannot_resume,
    .init_agent = ngx_http_a2a_llm_init_agent,
    .reads_text_formats = 1,
};


/* a skill's own model is the operator's choice, which no caller overrides */

static ngx_str_t *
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


static ngx_uint_t
ngx_http_a2a_llm_needs_bearer(ngx_http_a2a_progress_t *progress)
{
    ngx_http_a2a_chat_t   chat;
    ngx_http_a2a_plan_t   plan;
    ngx_http_a2a_error_t  err;
    ngx_http_a2a_agent_t *agent = progress->agent;
    ngx_http_a2a_caller_t caller = *progress->caller;

    /* any will do in place of the secret, which is not stored */

    ngx_str_set(&caller.bearer, "-");

    if (!progress->had_bearer || agent->gateway == NULL
        || !ngx_http_a2a_passes_key(agent->gateway, &caller))
    {
        return 0;
    }

    return ngx_http_a2a_chat_read(progress->input, &chat, &err) != NGX_OK
           || ngx_http_a2a_resolve(
                  agent, ngx_http_a2a_llm_name(agent, progress->skill, &chat),
                  &plan)
                  != NGX_OK
           || (plan.model && plan.model->provider->gateway);
}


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
ngx_http_a2a_llm_commit(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_buf_t  b;
    ngx_http_a2a_run_t *run = route->data;

    ngx_http_a2a_buf_init(&b, run->pool, 128, run->agent->task_max_size);
    ngx_http_a2a_tally_encode(&b, route->tally);

    if (b.failed) {
        ngx_http_a2a_run_fail(run, "Out of memory");
        return;
    }

    ngx_http_a2a_run_checkpoint(run, &b.str);
}


static ngx_int_t
ngx_http_a2a_llm_resume(ngx_http_a2a_run_t *run, ngx_http_a2a_route_t *route)
{
    if (ngx_http_a2a_tally_decode(route->tally, &run->checkpoint) == NGX_ERROR)
    {
        return NGX_ERROR;
    }

    ngx_http_a2a_tally_lost(route->tally);

    return ngx_http_a2a_uuid(run->pool, &route->hold_id);
}


static void
ngx_http_a2a_llm_text(ngx_http_a2a_route_t *route, ngx_str_t *text)
{
    size_t              room;
    ngx_http_a2a_run_t *run;
    ngx_http_a2a_llm_t *llm;

    run = route->data;
    llm = run->data;

    if (llm->remember && llm->answer.str.len < NGX_HTTP_A2A_CONVERSATION_SIZE) {
        room = NGX_HTTP_A2A_CONVERSATION_SIZE - llm->answer.str.len;

        ngx_http_a2a_buf_add(&llm->answer, text->data,
                             ngx_min(text->len, room));
    }

    ngx_http_a2a_run_text(run, text);
}


/* sets the run's decision and metadata; the latter is empty if that fails */

static void
ngx_http_a2a_llm_account(ngx_http_a2a_run_t *run, ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_buf_t b;

    ngx_http_a2a_buf_init(&b, run->pool, 768, run->agent->task_max_size);
    ngx_http_a2a_route_metadata(route, &b);

    if (!b.failed) {
        run->metadata = b.str;
    }

    if (run->agent->decision_log == NULL) {
        return;
    }

    ngx_http_a2a_buf_init(&b, run->pool, 512, run->agent->task_max_size);
    ngx_http_a2a_route_decision(route, &b);

    if (!b.failed) {
        run->decision = b.str;
    }
}


static void
ngx_http_a2a_llm_images(ngx_http_a2a_run_t *run, ngx_array_t *urls)
{
    ngx_uint_t           i;
    ngx_http_a2a_event_t ev;

    ngx_memzero(&ev, sizeof(ngx_http_a2a_event_t));

    ev.type = NGX_HTTP_A2A_EVENT_ARTIFACT;
    ev.last = 1;
    ev.artifact.nparts = urls->nelts;

    ev.artifact.parts =
        ngx_pcalloc(run->pool, urls->nelts * sizeof(ngx_http_a2a_part_t));
    if (ev.artifact.parts == NULL) {
        ngx_http_a2a_run_fail(run, "Out of memory");
        return;
    }

    for (i = 0; i < urls->nelts; i++) {
        ev.artifact.parts[i].kind = NGX_HTTP_A2A_PART_URL;
        ev.artifact.parts[i].value = ((ngx_str_t *) urls->elts)[i];

        ngx_http_a2a_llm_image(&ev.artifact.parts[i]);
    }

    ngx_http_a2a_run_emit(run, &ev);
}


static void
ngx_http_a2a_llm_finish(ngx_event_t *ev)
{
    ngx_http_a2a_run_t   *run = ev->data;
    ngx_http_a2a_llm_t   *llm = run->data;
    ngx_http_a2a_route_t *route = &llm->route;

    if (route->state == NGX_HTTP_A2A_COMPLETED && llm->remember
        && !llm->answer.failed && !run->ended)
    {
        /* a worker that was replaced must not add the turn a second time */

        if (run->origin.gate->holds(run->origin.gate, ev)) {
            return;
        }

        ngx_http_a2a_conversation_add(run, llm->messages, llm->nmessages,
                                      &llm->answer.str, &route->callers_round);
    }

    if (run->metadata.len == 0) {
        ngx_http_a2a_run_fail(run, "The routing metadata could not be stored");
        return;
    }

    ngx_http_a2a_run_finish(run, route->state,
                            route->cause.len ? &route->cause : NULL,
                            &run->metadata);
}


static void
ngx_http_a2a_llm_done(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_run_t *run = route->data;
    ngx_http_a2a_llm_t *llm = run->data;

    ngx_http_a2a_llm_account(run, route);

    if (route->images.nelts) {
        ngx_http_a2a_llm_images(run, &route->images);
    }

    llm->finish.handler = ngx_http_a2a_llm_finish;
    llm->finish.data = run;
    llm->finish.log = run->log;

    ngx_http_a2a_llm_finish(&llm->finish);
}


static void
ngx_http_a2a_llm_stop(ngx_http_a2a_run_t *run)
{
    ngx_http_a2a_llm_t *llm;

    llm = run->data;

    if (llm->finish.posted) {
        ngx_delete_posted_event(&llm->finish);
    }

    if (!llm->route.ended) {
        ngx_http_a2a_route_stop(&llm->route, run->expired);
        ngx_http_a2a_llm_account(run, &llm->route);
    }
}


static void
ngx_http_a2a_llm_route(ngx_http_a2a_run_t     *run,
                       ngx_http_a2a_message_t *messages, ngx_uint_t n)
{
    ngx_str_t            *name;
    ngx_http_a2a_route_t *route;

    route = &((ngx_http_a2a_llm_t *) run->data)->route;

    route->pool = run->pool;
    route->log = run->log;
    route->agent = run->agent;
    route->caller = &run->caller;
    route->origin = &run->origin;
    route->vars = &run->vars;
    route->text = ngx_http_a2a_llm_text;
    route->done = ngx_http_a2a_llm_done;
    route->commit = ngx_http_a2a_llm_commit;
    route->data = run;
    route->hold_id = run->vars.task_id;

    if (run->resumed && ngx_http_a2a_llm_resume(run, route) != NGX_OK) {
        ngx_http_a2a_run_fail(run, "Out of memory");
        return;
    }

    route->chat.prompt = run->skill->prompt;
    route->chat.messages = messages;
    route->chat.nmessages = n;

    run->stop = ngx_http_a2a_llm_stop;

    name = ngx_http_a2a_llm_name(run->agent, run->skill, &route->chat);

    route->callers_name =
        run->skill->model.len == 0
        && !ngx_http_a2a_equal(name, &run->agent->default_model);

    ngx_http_a2a_route_start(route, name);
}


/* instructions that open this turn go before the earlier turns */

static void
ngx_http_a2a_llm_recalled(ngx_http_a2a_op_t *op)
{
    size_t                  size;
    ngx_uint_t              n;
    ngx_array_t             all;
    ngx_http_a2a_run_t     *run;
    ngx_http_a2a_llm_t     *llm;
    ngx_http_a2a_message_t *rest;

    run = op->data;
    llm = run->data;
    size = sizeof(ngx_http_a2a_message_t);

    if (run->ended) {
        return;
    }

    n = 0;

    while (n < llm->nmessages && ngx_http_a2a_is_system(&llm->messages[n])) {
        n++;
    }

    if (op->result != NGX_HTTP_A2A_STORE_OK
        || ngx_array_init(&all, run->pool,
                          llm->nmessages + 2 * op->recall.nturns, size)
               != NGX_OK)
    {
        goto failed;
    }

    ngx_memcpy(all.elts, llm->messages, n * size);
    all.nelts = n;

    if (ngx_http_a2a_conversation_read(op, &all) != NGX_OK) {
        goto failed;
    }

    llm->route.chat.first_earlier = n;
    llm->route.chat.nearlier = all.nelts - n;

    rest = ngx_array_push_n(&all, llm->nmessages - n);
    if (rest == NULL) {
        goto failed;
    }

    ngx_memcpy(rest, llm->messages + n, (llm->nmessages - n) * size);

    ngx_http_a2a_llm_route(run, all.elts, all.nelts);

    return;

failed:

    ngx_http_a2a_run_fail(run, "The conversation could not be recalled");
}


static void
ngx_http_a2a_llm_start(ngx_http_a2a_run_t *run)
{
    ngx_int_t            rc;
    ngx_http_a2a_llm_t  *llm;
    ngx_http_a2a_error_t err;

    llm = ngx_pcalloc(run->pool, sizeof(ngx_http_a2a_llm_t));

    if (llm == NULL
        || ngx_http_a2a_llm_files(run->pool, &run->input, &llm->messages, &err)
               != NGX_OK
        || ngx_http_a2a_chat_read(&run->input, &llm->route.chat, &err)
               != NGX_OK)
    {
        ngx_http_a2a_run_fail(run, "The request could not be prepared");
        return;
    }

    run->data = llm;

    llm->nmessages = run->input.nmessages;
    llm->route.deadline = run->deadline;
    llm->route.tally = &llm->tally;
    llm->remember = ngx_http_a2a_conversation_kept(run);

    ngx_http_a2a_tally_init(&llm->tally, run->pool, run->agent->task_max_size);
    llm->tally.budget = llm->route.chat.budget;

    ngx_http_a2a_buf_init(&llm->answer, run->pool, 64,
                          NGX_HTTP_A2A_CONVERSATION_SIZE + 1);

    rc = ngx_http_a2a_conversation_recall(run, ngx_http_a2a_llm_recalled);

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_llm_route(run, llm->messages, llm->nmessages);

    } else if (rc != NGX_OK) {
        ngx_http_a2a_run_fail(run, "Out of memory");
    }
}
