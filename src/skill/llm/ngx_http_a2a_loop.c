
/*
 * The calls of one round.  Those that need nothing from the caller run first,
 * side by side.  Then the caller is asked one question at a time, and once each
 * call has a result, the model is asked again.
 */

#include "base/ngx_http_a2a_json.h"
#include "skill/llm/ngx_http_a2a_llm.h"


/* of a failure's cause, where the task's message quotes it */
#define NGX_HTTP_A2A_QUOTED_CAUSE 300


#define ngx_http_a2a_step_of(nested) ((ngx_http_a2a_tool_step_t *) (nested))


/* an LLM skill is as safe to repeat as its calls so far, whatever it says */

static void
ngx_http_a2a_step_acts(ngx_http_a2a_llm_t *llm, ngx_http_a2a_tool_step_t *step)
{
    ngx_http_a2a_nested_t *nested = &step->nested;

    if (nested->skill) {
        step->acts |= nested->skill->target
                          ? !nested->skill->idempotent
                          : nested->run && nested->run->in_doubt;
    }

    /* if this run is a tool call too, its failure must not lead to a repeat */

    llm->run->in_doubt |= step->acts;
}


static void
ngx_http_a2a_step_nest(ngx_http_a2a_llm_t *llm, ngx_http_a2a_tool_step_t *step)
{
    step->nested.parent = llm->run;
    step->nested.id = &step->id;
    step->nested.resumed_from =
        (llm->run->resumed && step->outcome == NGX_HTTP_A2A_STEP_RUNNING)
            ? step->started
            : 0;
}


/* a name that the model made up is content, and stays out */

static void
ngx_http_a2a_step_unmade_span(ngx_http_a2a_llm_t       *llm,
                              ngx_http_a2a_tool_step_t *step,
                              ngx_uint_t                outcome)
{
    ngx_http_a2a_otel_span_t *span;

    static ngx_str_t unknown = ngx_string("unknown");

    ngx_http_a2a_step_nest(llm, step);

    span = ngx_http_a2a_tool_span(llm->run->pool, &step->nested,
                                  step->tool ? &step->tool->listed : &unknown);

    if (span) {
        ngx_http_a2a_otel_error(
            span, outcome == NGX_HTTP_A2A_STEP_INVALID ? "invalid_call"
                  : step->nested.resumed_from          ? "worker_lost"
                                                       : "tool_error");
        ngx_http_a2a_otel_end(span);
    }
}


static void
ngx_http_a2a_step_settle(ngx_http_a2a_llm_t       *llm,
                         ngx_http_a2a_tool_step_t *step, ngx_uint_t outcome,
                         const char *fmt, ...)
{
    u_char                 buf[512];
    va_list                args;
    ngx_http_a2a_part_t    part;
    ngx_http_a2a_message_t result;

    if (ngx_http_a2a_is_recorded(llm->run->origin.trace)) {
        ngx_http_a2a_step_unmade_span(llm, step, outcome);
    }

    ngx_memzero(&part, sizeof(ngx_http_a2a_part_t));
    ngx_memzero(&result, sizeof(ngx_http_a2a_message_t));

    va_start(args, fmt);
    part.value.len = ngx_http_a2a_utf8_whole(
        buf, ngx_vslprintf(buf, buf + sizeof(buf), fmt, args) - buf);
    va_end(args);

    part.value.data = buf;
    result.parts = &part;
    result.nparts = 1;

    (void) ngx_http_a2a_journal_step(llm->journal, llm->run, step, outcome,
                                     NULL, &result);
}


static void
ngx_http_a2a_step_grew(ngx_http_a2a_nested_t *nested, ngx_str_t *events)
{
    ngx_http_a2a_llm_t       *llm = nested->data;
    ngx_http_a2a_tool_step_t *step = ngx_http_a2a_step_of(nested);

    ngx_http_a2a_step_acts(llm, step);

    (void) ngx_http_a2a_journal_step(llm->journal, llm->run, step,
                                     NGX_HTTP_A2A_STEP_RUNNING, events, NULL);
}


static void
ngx_http_a2a_step_ended(ngx_http_a2a_nested_t *nested, ngx_pool_t *pool,
                        ngx_http_a2a_snapshot_t *call, ngx_str_t *events)
{
    ngx_uint_t                outcome;
    ngx_http_a2a_llm_t       *llm = nested->data;
    ngx_http_a2a_tool_step_t *step = ngx_http_a2a_step_of(nested);
    ngx_http_a2a_message_t    result;

    if (call && ngx_http_a2a_is_interrupted(call->head.state)) {
        (void) ngx_http_a2a_journal_step(llm->journal, llm->run, step,
                                         NGX_HTTP_A2A_STEP_ASKING, events,
                                         NULL);
        return;
    }

    if (call == NULL
        || ngx_http_a2a_step_result(pool, llm->run->agent, call, &result)
               != NGX_OK)
    {
        ngx_http_a2a_run_abort(llm->run, "out of memory");
        return;
    }

    outcome = call->head.state == NGX_HTTP_A2A_COMPLETED
                  ? NGX_HTTP_A2A_STEP_COMPLETED
              : step->acts && nested->run->in_doubt ? NGX_HTTP_A2A_STEP_UNKNOWN
                                                    : NGX_HTTP_A2A_STEP_FAILED;

    (void) ngx_http_a2a_journal_step(llm->journal, llm->run, step, outcome,
                                     NULL, &result);
}


static void
ngx_http_a2a_step_count(ngx_http_a2a_llm_t *llm, ngx_http_a2a_tool_step_t *step,
                        ngx_int_t n)
{
    llm->running += n;
    llm->root->parallel += step->nested.parallel ? n : 0;
}


static void
ngx_http_a2a_step_done(ngx_http_a2a_nested_t *nested)
{
    ngx_http_a2a_step_count(nested->data, ngx_http_a2a_step_of(nested), -1);
    ngx_http_a2a_loop_advance(nested->data);
}


/* sends the call's next turn or, with no input, resumes its last */

static ngx_int_t
ngx_http_a2a_step_run(ngx_http_a2a_llm_t *llm, ngx_http_a2a_tool_step_t *step,
                      ngx_http_a2a_input_t *input)
{
    ngx_int_t              rc;
    ngx_http_a2a_nested_t *nested = &step->nested;

    ngx_http_a2a_step_nest(llm, step);

    nested->grew = ngx_http_a2a_step_grew;
    nested->ended = ngx_http_a2a_step_ended;
    nested->done = ngx_http_a2a_step_done;
    nested->data = llm;
    nested->parallel = (llm->running != 0);

    ngx_http_a2a_step_count(llm, step, 1);

    rc = input ? ngx_http_a2a_nested_send(nested, &step->log.str, input)
               : ngx_http_a2a_nested_resume(nested, &step->log.str);

    if (rc != NGX_OK) {
        ngx_http_a2a_step_count(llm, step, -1);
    }

    return rc;
}


static ngx_int_t
ngx_http_a2a_step_resume(ngx_http_a2a_llm_t       *llm,
                         ngx_http_a2a_tool_step_t *step)
{
    ngx_int_t rc;

    rc = ngx_http_a2a_step_skill(llm->journal, llm->run->skill, step);

    if (rc == NGX_OK) {
        rc = ngx_http_a2a_step_run(llm, step, NULL);
    }

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_step_acts(llm, step);
        ngx_http_a2a_step_settle(
            llm, step,
            step->acts ? NGX_HTTP_A2A_STEP_UNKNOWN : NGX_HTTP_A2A_STEP_FAILED,
            "The worker process that made the call is gone");
    }

    return rc;
}


/* NGX_BUSY if it must wait for another call to end */

static ngx_int_t
ngx_http_a2a_step_start(ngx_http_a2a_llm_t *llm, ngx_http_a2a_tool_step_t *step)
{
    ngx_int_t               rc;
    ngx_http_a2a_run_t     *run = llm->run;
    ngx_http_a2a_error_t    err;
    ngx_http_a2a_input_t    input;
    ngx_http_a2a_message_t *answer = NULL;

    rc = ngx_http_a2a_step_skill(llm->journal, run->skill, step);

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_step_settle(
            llm, step,
            step->started ? NGX_HTTP_A2A_STEP_FAILED
                          : NGX_HTTP_A2A_STEP_INVALID,
            step->tool
                ? "The tool \"%V\" is no longer available"
                : "Unknown tool \"%V\"; call only the tools that are offered",
            &step->use->name);
    }

    if (rc != NGX_OK) {
        return rc;
    }

    if (llm->running && llm->root->parallel >= NGX_HTTP_A2A_MAX_PARALLEL) {
        return NGX_BUSY;
    }

    ngx_memzero(&input, sizeof(ngx_http_a2a_input_t));

    if (step->answer) {
        answer = &step->answer->messages[step->answer->nmessages - 1];
        input.actor = step->answer->actor;
    }

    /* nobody is asked to approve a call that could not be made */

    rc = ngx_http_a2a_step_input(llm->journal, run->agent, step, answer, &input,
                                 &err);

    if (rc == NGX_ERROR && err.kind == NGX_HTTP_A2A_ERR_INTERNAL) {
        return NGX_ERROR;
    }

    if (rc != NGX_OK && answer) {
        step->answer = NULL;

    } else if (rc != NGX_OK) {
        ngx_http_a2a_step_settle(llm, step, NGX_HTTP_A2A_STEP_INVALID, "%*s",
                                 err.len, err.text);

    } else if (answer == NULL
               && step->approved < ngx_http_a2a_tool_approver(
                      run->skill->tools, &step->tool->listed))
    {
        step->outcome = NGX_HTTP_A2A_STEP_AWAITING;

    } else {
        return ngx_http_a2a_step_run(llm, step, &input);
    }

    return NGX_OK;
}


/* the tool's own words; only a loop of ours may ask for an approval in them */

static ngx_int_t
ngx_http_a2a_tool_question(ngx_http_a2a_journal_t   *j,
                           ngx_http_a2a_tool_step_t *step, ngx_uint_t *state,
                           ngx_http_a2a_message_t *message)
{
    ngx_http_a2a_buf_t       b;
    ngx_http_a2a_head_t      head;
    ngx_http_a2a_journal_t  *inner;
    ngx_http_a2a_snapshot_t  call;
    ngx_http_a2a_artifact_t *last;

    static ngx_http_a2a_part_t nothing = { .value = ngx_string(
                                               "A tool needs more input") };

    ngx_memzero(&head, sizeof(ngx_http_a2a_head_t));

    inner = ngx_http_a2a_journal_read(j->pool, &step->log.str, NULL);

    if (inner == NULL
        || ngx_http_a2a_snapshot(j->pool, &head, &step->log.str, 0, &call)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    *state = call.head.state;

    if (call.message && call.message->nparts) {
        message->parts = call.message->parts;
        message->nparts = call.message->nparts;
        message->metadata = call.message->metadata;

    } else if (call.artifacts.nelts) {
        last = (ngx_http_a2a_artifact_t *) call.artifacts.elts
               + call.artifacts.nelts - 1;

        message->parts = last->parts;
        message->nparts = last->nparts;
    }

    if (inner->question) {
        return NGX_OK;
    }

    ngx_http_a2a_buf_init(&b, j->pool, 64, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_string(&b, "tool", &step->tool->listed);
    ngx_http_a2a_json_object_end(&b);

    message->metadata = b.str;

    if (b.failed || ngx_http_a2a_approval_quote(j, step, message) != NGX_OK) {
        return NGX_ERROR;
    }

    if (message->nparts == 0) {
        message->parts = &nothing;
        message->nparts = 1;
    }

    return NGX_OK;
}


/*
 * marks the steps of the next question: tools' own, then approvals, an
 * operator's last
 */

static ngx_uint_t
ngx_http_a2a_loop_question(ngx_http_a2a_llm_t *llm)
{
    ngx_uint_t                i, by, n;
    ngx_http_a2a_journal_t   *j = llm->journal;
    ngx_http_a2a_tool_step_t *step = ngx_http_a2a_journal_asking(j);

    if (step) {
        step->asked = 1;
        return NGX_HTTP_A2A_ASKS_FOR_TOOL;
    }

    for (by = NGX_HTTP_A2A_BY_CALLER; by <= NGX_HTTP_A2A_BY_MANAGE; by++) {

        for (n = 0, i = 0; i < j->nopen; i++) {
            j->open[i]->asked =
                j->open[i]->outcome == NGX_HTTP_A2A_STEP_AWAITING
                && ngx_http_a2a_tool_approver(llm->run->skill->tools,
                                              &j->open[i]->tool->listed)
                       == by;

            n += j->open[i]->asked;
        }

        if (n) {
            return by;
        }
    }

    return NGX_HTTP_A2A_ASKS_NOTHING;
}


static void
ngx_http_a2a_loop_ask(ngx_http_a2a_llm_t *llm, ngx_uint_t question)
{
    ngx_int_t               rc = NGX_OK;
    ngx_uint_t              state = NGX_HTTP_A2A_INPUT_REQUIRED;
    ngx_http_a2a_journal_t *j = llm->journal;
    ngx_http_a2a_message_t  message;

    static ngx_http_a2a_part_t go_on = {
        .value = ngx_string("An operator has decided. Send any message to go "
                            "on, as the model needs your own key.")
    };

    ngx_memzero(&message, sizeof(ngx_http_a2a_message_t));

    message.from_agent = 1;

    if (ngx_http_a2a_journal_ask(j, llm->run, question) != NGX_OK) {
        return;
    }

    if (question == NGX_HTTP_A2A_ASKS_FOR_KEY) {
        message.parts = &go_on;
        message.nparts = 1;

    } else if (question == NGX_HTTP_A2A_ASKS_FOR_TOOL) {
        rc = ngx_http_a2a_tool_question(j, ngx_http_a2a_journal_asked(j),
                                        &state, &message);

    } else {
        rc = ngx_http_a2a_approval_request(j, &message);
    }

    if (rc == NGX_OK) {
        ngx_http_a2a_llm_pause(llm, state, &message);

    } else {
        ngx_http_a2a_run_abort(llm->run, "out of memory");
    }
}


/* the whole list is written each time, so a long one is written less often */

static void
ngx_http_a2a_loop_show(ngx_http_a2a_llm_t *llm, ngx_uint_t ended)
{
    ngx_http_a2a_buf_t      b;
    ngx_http_a2a_event_t    ev;
    ngx_http_a2a_journal_t *j = llm->journal;

    if (llm->run->parent
        || (llm->has_shown && ended <= llm->shown + llm->shown / 8))
    {
        return;
    }

    llm->has_shown = 1;
    llm->shown = ended;

    ngx_http_a2a_buf_init(&b, llm->run->pool, 128 * j->steps.nelts + 16,
                          NGX_MAX_INT32_VALUE);
    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_steps_write(&b, j, 0);

    /*
     * an earlier turn's figures must not stand if this one's are never written
     */

    if (llm->run->turn > 1) {
        ngx_http_a2a_json_null(&b, "cost_envelope");
        ngx_http_a2a_json_null(&b, "usage");
    }
    ngx_http_a2a_json_object_end(&b);

    if (!b.failed) {
        (void) ngx_http_a2a_status_event(NULL, &ev, NGX_HTTP_A2A_WORKING, NULL);

        ev.metadata = b.str;

        ngx_http_a2a_run_emit(llm->run, &ev);
    }

    ngx_http_a2a_buf_reset(&b);
}


/* the model would make the call again, so the task ends here */

static ngx_uint_t
ngx_http_a2a_loop_in_doubt(ngx_http_a2a_llm_t *llm)
{
    ngx_str_t                 cause;
    ngx_uint_t                i;
    ngx_http_a2a_tool_step_t *step;

    for (i = 0; i < llm->journal->nopen; i++) {
        step = llm->journal->open[i];

        if (step->outcome != NGX_HTTP_A2A_STEP_UNKNOWN || step->tool == NULL
            || step->use->result.nparts == 0)
        {
            continue;
        }

        cause = step->use->result.parts->value;

        (void) ngx_http_a2a_cut(&cause, LF, &cause, &(ngx_str_t){ 0, NULL });

        cause.len = ngx_http_a2a_utf8_whole(
            cause.data, ngx_min(cause.len, NGX_HTTP_A2A_QUOTED_CAUSE));

        ngx_http_a2a_llm_fail(llm,
                              "The outcome of the call to \"%V\" is unknown, "
                              "so it is not made again. %V",
                              &step->tool->listed, &cause);
        return 1;
    }

    return 0;
}


void
ngx_http_a2a_loop_advance(ngx_http_a2a_llm_t *llm)
{
    ngx_int_t                 rc = NGX_OK;
    ngx_uint_t                i, question;
    ngx_http_a2a_run_t       *run = llm->run;
    ngx_http_a2a_tool_step_t *step;
    ngx_http_a2a_journal_t   *j = llm->journal;

    if (run->parent == NULL
        && ngx_http_a2a_llm_lacks_key(run->agent, run->skill, &run->caller,
                                      run->had_bearer))
    {
        ngx_http_a2a_loop_ask(llm, NGX_HTTP_A2A_ASKS_FOR_KEY);
        return;
    }

    /*
     * work that goes on elsewhere is taken up first, so that a failure cancels
     * it
     */

    for (i = 0; i < j->nopen && rc != NGX_ERROR && !run->ended; i++) {
        step = j->open[i];

        if (step->outcome == NGX_HTTP_A2A_STEP_RUNNING
            && step->nested.run == NULL) {
            rc = ngx_http_a2a_step_resume(llm, step);
        }
    }

    if (run->ended || ngx_http_a2a_loop_in_doubt(llm)) {
        return;
    }

    for (i = 0;
         i < j->nopen && rc != NGX_ERROR && rc != NGX_BUSY && !run->ended; i++)
    {
        step = j->open[i];

        if (step->outcome == NGX_HTTP_A2A_STEP_PENDING || step->answer) {
            rc = ngx_http_a2a_step_start(llm, step);
        }
    }

    if (rc == NGX_ERROR) {
        ngx_http_a2a_run_abort(run, "out of memory");
    }

    if (run->ended) {
        return;
    }

    if (llm->running) {

        /* the last turn's list says of these calls that they wait */

        if (run->turn > 1 && !llm->has_shown) {
            ngx_http_a2a_loop_show(llm, j->steps.nelts - j->nopen);
        }

        return;
    }

    question = ngx_http_a2a_loop_question(llm);

    if (question) {
        ngx_http_a2a_loop_ask(llm, question);
        return;
    }

    ngx_http_a2a_loop_show(llm, j->steps.nelts);
    ngx_http_a2a_llm_ask(llm);
}


void
ngx_http_a2a_loop_stop(ngx_http_a2a_llm_t *llm)
{
    ngx_uint_t                i;
    ngx_http_a2a_tool_step_t *step;

    llm->stopped = 1;

    for (i = 0; llm->running && i < llm->journal->nopen; i++) {
        step = llm->journal->open[i];

        if (step->nested.run) {
            ngx_http_a2a_nested_stop(&step->nested);
            ngx_http_a2a_step_count(llm, step, -1);
        }
    }
}
