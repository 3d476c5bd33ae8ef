
/*
 * One answer of the model, as a route; it ends the turn unless it calls tools.
 */


#include "skill/llm/ngx_http_a2a_conversation.h"
#include "skill/llm/ngx_http_a2a_llm.h"
#include "skill/llm/ngx_http_a2a_llm_files.h"


#define NGX_HTTP_A2A_ROUTE_POOL 2048


static void
ngx_http_a2a_llm_commit(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_llm_t *llm = route->data;

    ngx_http_a2a_journal_tally(llm->run, route->tally);
}


static void
ngx_http_a2a_llm_text(ngx_http_a2a_route_t *route, ngx_str_t *text)
{
    size_t              room;
    ngx_http_a2a_llm_t *llm = route->data;

    static ngx_str_t between = ngx_string(NGX_HTTP_A2A_BETWEEN_ROUNDS);

    if (llm->holds_text) {
        ngx_http_a2a_buf_str(&llm->answer, text);
        return;
    }

    if (llm->remember && llm->answer.str.len < NGX_HTTP_A2A_CONVERSATION_SIZE) {
        room = NGX_HTTP_A2A_CONVERSATION_SIZE - llm->answer.str.len;

        ngx_http_a2a_buf_add(&llm->answer, text->data,
                             ngx_min(text->len, room));
    }

    if (text->len && !llm->in_text) {
        if (llm->has_text) {
            ngx_http_a2a_run_text(llm->run, &between);
        }

        llm->in_text = 1;
        llm->has_text = 1;
    }

    ngx_http_a2a_run_text(llm->run, text);
}


/*
 * Sets the decision and the metadata of a task's own run; the latter is empty
 * if that fails.  "over" if the task ends.
 */

static void
ngx_http_a2a_llm_account(ngx_http_a2a_llm_t *llm, ngx_uint_t over)
{
    ngx_http_a2a_buf_t  b;
    ngx_http_a2a_run_t *run = llm->run;

    if (run->parent) {
        return;
    }

    ngx_http_a2a_tally_cost(&llm->tally, &run->vars.cost);
    ngx_http_a2a_buf_init(&b, run->pool, 768, run->agent->task_max_size);

    if (llm->route) {
        ngx_http_a2a_route_metadata(llm->route, &b);

    } else {
        ngx_http_a2a_tally_metadata(&llm->tally, &b);
    }

    if ((ngx_http_a2a_has_begun(llm) || run->skill->tools) && !b.failed) {
        b.str.len--;

        ngx_http_a2a_steps_write(&b, llm->journal, over);

        if (llm->missing) {
            ngx_http_a2a_json_strings(&b, "unavailable_tools", llm->missing);
        }

        ngx_http_a2a_json_object_end(&b);
    }

    run->metadata.data = b.str.data;
    run->metadata.len = b.failed ? 0 : b.str.len;

    if (run->agent->decision_log == NULL || llm->route == NULL) {
        return;
    }

    ngx_http_a2a_buf_init(&b, run->pool, 512, run->agent->task_max_size);
    ngx_http_a2a_route_decision(llm->route, &b);

    if (!b.failed) {
        run->decision = b.str;
    }
}


void
ngx_http_a2a_llm_stop(ngx_http_a2a_run_t *run)
{
    ngx_http_a2a_llm_t *llm = run->data;

    if (llm->finish.posted) {
        ngx_delete_posted_event(&llm->finish);
    }

    if (llm->route) {
        ngx_http_a2a_route_stop(llm->route, run->expired);
    }

    ngx_http_a2a_loop_stop(llm);
    ngx_http_a2a_llm_account(llm, 1);
}


static void
ngx_http_a2a_llm_end(ngx_http_a2a_llm_t *llm, ngx_uint_t state,
                     ngx_str_t *cause)
{
    ngx_http_a2a_run_t *run = llm->run;

    if (run->ended) {
        return;
    }

    ngx_http_a2a_loop_stop(llm);
    ngx_http_a2a_llm_account(llm, 1);

    if (run->metadata.len == 0 && run->parent == NULL) {
        ngx_http_a2a_run_fail(run, "The routing metadata could not be stored");
        return;
    }

    ngx_http_a2a_run_finish(run, state, cause, &run->metadata);
}


void
ngx_http_a2a_llm_fail(ngx_http_a2a_llm_t *llm, const char *fmt, ...)
{
    u_char    text[1024];
    va_list   args;
    ngx_str_t cause = { 0, text };

    va_start(args, fmt);
    cause.len = ngx_http_a2a_utf8_whole(
        text, ngx_vslprintf(text, text + sizeof(text), fmt, args) - text);
    va_end(args);

    ngx_http_a2a_llm_end(llm, NGX_HTTP_A2A_FAILED, &cause);
}


void
ngx_http_a2a_llm_pause(ngx_http_a2a_llm_t *llm, ngx_uint_t state,
                       ngx_http_a2a_message_t *question)
{
    ngx_http_a2a_event_t ev;

    ngx_http_a2a_llm_account(llm, 0);

    (void) ngx_http_a2a_status_event(NULL, &ev, state, NULL);

    ev.messages = question;
    ev.nmessages = 1;
    ev.metadata = llm->run->metadata;

    ngx_http_a2a_run_emit(llm->run, &ev);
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
        ngx_http_a2a_run_abort(run, "out of memory");
        return;
    }

    for (i = 0; i < urls->nelts; i++) {
        ev.artifact.parts[i].kind = NGX_HTTP_A2A_PART_URL;
        ev.artifact.parts[i].value = ((ngx_str_t *) urls->elts)[i];

        ngx_http_a2a_llm_image(&ev.artifact.parts[i]);
    }

    ngx_http_a2a_run_emit(run, &ev);
}


/* passes on an answer that was held; NGX_ERROR has ended the run */

static ngx_int_t
ngx_http_a2a_llm_release(ngx_http_a2a_llm_t *llm)
{
    ngx_int_t            rc;
    ngx_http_a2a_error_t err;

    if (llm->answer.failed) {
        ngx_http_a2a_llm_fail(llm, "Out of memory");
        return NGX_ERROR;
    }

    if (llm->output_schema.len == 0
        || llm->route->state != NGX_HTTP_A2A_COMPLETED) {
        if (llm->answer.str.len) {
            ngx_http_a2a_run_text(llm->run, &llm->answer.str);
        }

        return NGX_OK;
    }

    rc = ngx_http_a2a_llm_output(llm->run, &llm->output_schema, llm->answer.str,
                                 &err);

    if (rc == NGX_OK) {
        return NGX_OK;
    }

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_run_text(llm->run, &llm->answer.str);
        ngx_http_a2a_llm_fail(
            llm, "The model's answer does not fit the output schema: %*s",
            err.len, err.text);

    } else {
        ngx_http_a2a_llm_fail(llm, "Out of memory");
    }

    return NGX_ERROR;
}


static void
ngx_http_a2a_llm_finish(ngx_event_t *ev)
{
    ngx_uint_t            state, remember;
    ngx_http_a2a_llm_t   *llm = ev->data;
    ngx_http_a2a_run_t   *run = llm->run;
    ngx_http_a2a_route_t *route = llm->route;

    state = route->state;
    remember =
        state == NGX_HTTP_A2A_COMPLETED && llm->remember && !llm->answer.failed;

    /* a worker that was replaced must not add the turn a second time */

    if (run->ended
        || (remember && run->origin.gate->holds(run->origin.gate, ev))) {
        return;
    }

    if (llm->holds_text && ngx_http_a2a_llm_release(llm) != NGX_OK) {
        return;
    }

    if (route->images.nelts) {
        ngx_http_a2a_llm_images(run, &route->images);
    }

    if (remember && !run->ended) {
        ngx_http_a2a_conversation_add(run, llm->messages, llm->nmessages,
                                      &llm->answer.str, &route->callers_round);
    }

    /* "rejected" would say that nothing was done */

    if (state == NGX_HTTP_A2A_REJECTED && ngx_http_a2a_has_begun(llm)) {
        state = NGX_HTTP_A2A_FAILED;
    }

    ngx_http_a2a_llm_end(llm, state, &route->cause);
}


static void
ngx_http_a2a_llm_round(ngx_http_a2a_llm_t *llm)
{
    ngx_uint_t              max;
    ngx_http_a2a_run_t     *run = llm->run;
    ngx_http_a2a_journal_t *j = llm->journal;

    max = run->skill->tools ? run->skill->tools->max_steps
                            : NGX_HTTP_A2A_DEFAULT_STEPS;

    /* no tool is run whose result the model would never see */

    if (j->rounds.nelts - j->turn_began + 1 >= max) {
        ngx_http_a2a_llm_fail(llm,
                              "The model still calls tools after %ui step%s, "
                              "the most that max_steps allows",
                              max, max == 1 ? "" : "s");
        return;
    }

    if (llm->route->images.nelts) {
        ngx_http_a2a_llm_images(run, &llm->route->images);
    }

    j->tag = llm->root->journal->tag;

    if (!ngx_http_a2a_has_begun(llm)
        && ngx_http_a2a_journal_begin(j, run, &llm->toolset, llm->earlier,
                                      llm->nearlier)
               != NGX_OK)
    {
        return;
    }

    if (ngx_http_a2a_journal_round(j, run, &llm->route->round) == NGX_OK) {
        ngx_http_a2a_loop_advance(llm);
    }
}


static void
ngx_http_a2a_llm_done(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_llm_t *llm = route->data;

    if (route->round.len || llm->run->parent) {
        ngx_http_a2a_journal_tally(llm->run, route->tally);
    }

    if (llm->run->ended) {
        return;
    }

    if (route->round.len) {
        ngx_http_a2a_llm_round(llm);
        return;
    }

    llm->finish.handler = ngx_http_a2a_llm_finish;
    llm->finish.data = llm;
    llm->finish.log = route->log;

    ngx_http_a2a_llm_finish(&llm->finish);
}


/* instructions that open the send go before the earlier turns */

static ngx_int_t
ngx_http_a2a_llm_messages(ngx_http_a2a_llm_t *llm, ngx_http_a2a_route_t *route)
{
    ngx_uint_t              n;
    ngx_http_a2a_chat_t    *chat = &route->chat;
    ngx_http_a2a_message_t *all;

    chat->messages = llm->messages;
    chat->nmessages = llm->nmessages + llm->nearlier;

    if (llm->nearlier == 0) {
        return NGX_OK;
    }

    /* each route has its own list, from which it may drop turns */

    all = ngx_palloc(route->pool, chat->nmessages * sizeof(*all));
    if (all == NULL) {
        return NGX_ERROR;
    }

    for (n = 0; n < llm->nmessages && ngx_http_a2a_is_system(&llm->messages[n]);
         n++)
    {
        all[n] = llm->messages[n];
    }

    ngx_memcpy(all + n, llm->earlier, llm->nearlier * sizeof(*all));
    ngx_memcpy(all + n + llm->nearlier, llm->messages + n,
               (llm->nmessages - n) * sizeof(*all));

    chat->messages = all;
    chat->first_earlier = n;
    chat->nearlier = llm->nearlier;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_llm_chat(ngx_http_a2a_llm_t *llm, ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_chat_t    *chat = &route->chat;
    ngx_http_a2a_run_t     *run = llm->run;
    ngx_http_a2a_input_t   *input;
    ngx_http_a2a_error_t    err;
    ngx_http_a2a_journal_t *j =
        ngx_http_a2a_has_begun(llm) ? llm->journal : NULL;

    input = j ? &j->input : &run->input;
    input->stream = run->input.stream && !llm->holds_text;

    if (ngx_http_a2a_chat_read(input, chat, &err) != NGX_OK) {
        return NGX_ERROR;
    }

    chat->prompt = j ? j->prompt : run->skill->prompt;
    chat->own_tools = j ? j->tools : llm->tools;
    chat->output_schema = llm->output_schema;

    if (j) {
        chat->rounds = j->rounds.elts;
        chat->nrounds = j->rounds.nelts;
    }

    if (run->parent == NULL) {
        llm->tally.budget = chat->budget;
    }

    return ngx_http_a2a_llm_messages(llm, route);
}


/* the structure stays, as the next route may start inside its "done" */

void
ngx_http_a2a_llm_free_route(ngx_http_a2a_llm_t *llm)
{
    if (llm->route && llm->route->pool != llm->run->pool) {
        ngx_destroy_pool(llm->route->pool);
    }

    llm->route = NULL;
}


void
ngx_http_a2a_llm_ask(ngx_http_a2a_llm_t *llm)
{
    ngx_str_t            *name;
    ngx_http_a2a_run_t   *run = llm->run;
    ngx_http_a2a_route_t *route;

    if (run->ended) {
        return;
    }

    route = ngx_pcalloc(run->pool, sizeof(ngx_http_a2a_route_t));

    if (route == NULL) {
        goto failed;
    }

    /* each route indexes the whole chat, which must not add up over rounds */

    route->pool = llm->route
                      ? ngx_create_pool(NGX_HTTP_A2A_ROUTE_POOL, run->log)
                      : run->pool;
    if (route->pool == NULL) {
        goto failed;
    }

    route->hold_id = run->vars.task_id;

    /* an earlier route's hold, or an earlier worker's, may still be there */

    if (ngx_http_a2a_llm_chat(llm, route) != NGX_OK
        || ((llm->journal || run->parent)
            && ngx_http_a2a_uuid(route->pool, &route->hold_id) != NGX_OK))
    {
        if (route->pool != run->pool) {
            ngx_destroy_pool(route->pool);
        }

        goto failed;
    }

    route->log = run->log;
    route->agent = run->agent;
    route->caller = &run->caller;
    route->origin = &run->origin;
    route->vars = &run->vars;
    route->tally = &llm->root->tally;
    route->deadline = run->deadline;
    route->text = ngx_http_a2a_llm_text;
    route->done = ngx_http_a2a_llm_done;
    route->commit = ngx_http_a2a_llm_commit;
    route->data = llm;

    name = ngx_http_a2a_llm_name(run->agent, run->skill, &route->chat);

    route->callers_name =
        run->skill->model.len == 0
        && !ngx_http_a2a_equal(name, &run->agent->default_model);

    ngx_http_a2a_llm_free_route(llm);

    llm->route = route;
    llm->in_text = 0;
    llm->answer.str.len = 0;

    ngx_http_a2a_route_start(route, name);

    return;

failed:

    ngx_http_a2a_llm_fail(llm, "The request could not be prepared");
}
