
/*
 * A record is a checkpoint: a line of a word and numbers, and then bytes.
 *
 *   loop:begin                      an input event: the earlier conversation,
 *                                   and what else is fixed as its metadata
 *   loop:round                      an answer that calls tools, from route/
 *   loop:step N OUTCOME ACTS TIME   of the last round's call N: more of its
 *                                   log, or an event that holds its result
 *   loop:ask QUESTION N...          the next input answers this
 *   loop:tally                      what the whole task has used, from route/
 */

#include "base/ngx_http_a2a_json.h"
#include "skill/llm/ngx_http_a2a_journal.h"


#define NGX_HTTP_A2A_RECORD_MARK "loop:"

#define NGX_HTTP_A2A_TAG_LEN 8


static ngx_int_t ngx_http_a2a_journal_apply(ngx_http_a2a_journal_t *j,
                                            ngx_str_t               record);


/* takes the next number off a record's line; negative if there is none */

static int64_t
ngx_http_a2a_record_number(ngx_str_t *line)
{
    ngx_str_t word;

    (void) ngx_http_a2a_cut(line, ' ', &word, line);

    return ngx_atoof(word.data, word.len);
}


static ngx_int_t
ngx_http_a2a_apply_offered(ngx_http_a2a_journal_t *j, ngx_http_a2a_span_t *root)
{
    ngx_http_a2a_span_t    *listed, *names, *tools, *tool, *function;
    ngx_http_a2a_offered_t *offered;

    names = ngx_http_a2a_span_member(root, "listed");
    tools = ngx_http_a2a_span_member(root, "tools");
    listed = ngx_http_a2a_span_first(names);

    if (!ngx_http_a2a_span_is(tools, ARRAY)
        || ngx_http_a2a_span_json(j->pool, tools, &j->tools) != NGX_OK)
    {
        return NGX_ERROR;
    }

    ngx_http_a2a_each_element (tool, tools) {
        offered = listed ? ngx_array_push(&j->offered) : NULL;
        function = ngx_http_a2a_span_member(tool, "function");

        if (offered == NULL || !ngx_http_a2a_span_text(listed, &offered->listed)
            || !ngx_http_a2a_span_text(
                ngx_http_a2a_span_member(function, "name"), &offered->name)
            || ngx_http_a2a_span_member(function, "parameters") == NULL
            || ngx_http_a2a_span_json(
                   j->pool, ngx_http_a2a_span_member(function, "parameters"),
                   &offered->parameters)
                   != NGX_OK)
        {
            return NGX_ERROR;
        }

        listed = ngx_http_a2a_span_next(names, listed);
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_apply_begin(ngx_http_a2a_journal_t *j, ngx_str_t bytes)
{
    ngx_int_t            rc;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *root;
    ngx_http_a2a_event_t ev;

    if (j->tools.len
        || ngx_http_a2a_event_decode(j->pool, &bytes, &ev) != NGX_OK) {
        return NGX_ERROR;
    }

    j->earlier = ev.messages;
    j->nearlier = ev.nmessages;

    root = ngx_http_a2a_scan(&scan, j->pool, &ev.metadata);

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(root, "path"),
                                  &j->path);
    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(root, "tag"),
                                  &j->tag);
    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(root, "prompt"),
                                  &j->prompt);
    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(root, "schema"),
                                  &j->output_schema);

    j->input.nsettings = 0;

    rc = ngx_http_a2a_settings_add(j->pool, &j->input,
                                   ngx_http_a2a_span_member(root, "settings"));

    if (rc == NGX_OK) {
        rc = ngx_http_a2a_apply_offered(j, root);
    }

    ngx_http_a2a_scan_free(&scan);

    return rc;
}


static ngx_http_a2a_offered_t *
ngx_http_a2a_offered_named(ngx_http_a2a_journal_t *j, ngx_str_t *name)
{
    ngx_uint_t              i;
    ngx_http_a2a_offered_t *offered = j->offered.elts;

    for (i = 0; i < j->offered.nelts; i++) {
        if (ngx_http_a2a_equal(&offered[i].name, name)) {
            return &offered[i];
        }
    }

    return NULL;
}


static ngx_int_t
ngx_http_a2a_apply_round(ngx_http_a2a_journal_t *j, ngx_str_t bytes)
{
    ngx_uint_t                i;
    ngx_http_a2a_tool_step_t *step, **open;
    ngx_http_a2a_round_t      round, *added;

    if (j->tools.len == 0
        || ngx_http_a2a_round_decode(j->pool, &bytes, &round) != NGX_OK)
    {
        return NGX_ERROR;
    }

    step =
        ngx_pcalloc(j->pool, round.ncalls * sizeof(ngx_http_a2a_tool_step_t));
    if (step == NULL) {
        return NGX_ERROR;
    }

    for (i = 0; i < round.ncalls; i++) {
        step[i].index = i;
        step[i].use = &round.calls[i];
        step[i].tool = ngx_http_a2a_offered_named(j, &round.calls[i].name);

        ngx_http_a2a_buf_init(&step[i].log, j->pool, 0, NGX_MAX_INT32_VALUE);

        if (ngx_http_a2a_format(j->pool, &step[i].id, "call-%V%ui-%ui-%V",
                                &j->path, j->rounds.nelts + 1, i + 1, &j->tag)
            != NGX_OK)
        {
            return NGX_ERROR;
        }

        step[i].nested.path.data = step[i].id.data + sizeof("call-") - 1;
        step[i].nested.path.len =
            step[i].id.len - (sizeof("call-") - 1) - j->tag.len;
    }

    added = ngx_array_push(&j->rounds);
    if (added == NULL) {
        return NGX_ERROR;
    }

    *added = round;

    open = ngx_array_push_n(&j->steps, round.ncalls);
    if (open == NULL) {
        return NGX_ERROR;
    }

    for (i = 0; i < round.ncalls; i++) {
        open[i] = &step[i];
    }

    j->open = open;
    j->nopen = round.ncalls;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_apply_step(ngx_http_a2a_journal_t *j, ngx_str_t line,
                        ngx_str_t bytes)
{
    int64_t                   index, outcome, acts, time;
    ngx_http_a2a_tool_step_t *step;
    ngx_http_a2a_event_t      ev;

    index = ngx_http_a2a_record_number(&line);
    outcome = ngx_http_a2a_record_number(&line);
    acts = ngx_http_a2a_record_number(&line);
    time = ngx_http_a2a_record_number(&line);

    if ((uint64_t) index >= j->nopen
        || (uint64_t) outcome >= NGX_HTTP_A2A_STEP_OUTCOMES || time < 0)
    {
        return NGX_ERROR;
    }

    step = j->open[index];

    step->outcome = outcome;
    step->acts = (acts != 0);
    step->answer = NULL;

    if (outcome == NGX_HTTP_A2A_STEP_RUNNING && step->started == 0) {
        step->started = time;
    }

    if (!ngx_http_a2a_has_result(step)) {
        ngx_http_a2a_buf_str(&step->log, &bytes);

        return step->log.failed ? NGX_ERROR : NGX_OK;
    }

    if (ngx_http_a2a_event_decode(j->pool, &bytes, &ev) != NGX_OK
        || ev.nmessages != 1)
    {
        return NGX_ERROR;
    }

    step->ended = time;
    step->use->result = *ev.messages;
    step->use->is_error = (outcome != NGX_HTTP_A2A_STEP_COMPLETED);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_apply_ask(ngx_http_a2a_journal_t *j, ngx_str_t line)
{
    int64_t n;

    n = ngx_http_a2a_record_number(&line);

    if (n < NGX_HTTP_A2A_ASKS_CALLER || n > NGX_HTTP_A2A_ASKS_FOR_KEY
        || (line.len == 0 && n != NGX_HTTP_A2A_ASKS_FOR_KEY))
    {
        return NGX_ERROR;
    }

    j->question = n;

    while (line.len) {
        n = ngx_http_a2a_record_number(&line);

        if ((uint64_t) n >= j->nopen || j->open[n]->tool == NULL) {
            return NGX_ERROR;
        }

        j->open[n]->asked = 1;

        if (j->question <= NGX_HTTP_A2A_ASKS_MANAGE) {
            j->open[n]->outcome = NGX_HTTP_A2A_STEP_AWAITING;
        }
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_journal_apply(ngx_http_a2a_journal_t *j, ngx_str_t record)
{
    ngx_str_t kind, line, bytes;

    (void) ngx_http_a2a_cut(&record, LF, &line, &bytes);
    (void) ngx_http_a2a_cut(&line, ' ', &kind, &line);

    if (ngx_http_a2a_is(&kind, NGX_HTTP_A2A_RECORD_MARK "step")) {
        return ngx_http_a2a_apply_step(j, line, bytes);
    }

    if (ngx_http_a2a_is(&kind, NGX_HTTP_A2A_RECORD_MARK "round")) {
        return ngx_http_a2a_apply_round(j, bytes);
    }

    if (ngx_http_a2a_is(&kind, NGX_HTTP_A2A_RECORD_MARK "ask")) {
        return ngx_http_a2a_apply_ask(j, line);
    }

    /* any other is the tally's, or that of a skill of another kind */

    return ngx_http_a2a_is(&kind, NGX_HTTP_A2A_RECORD_MARK "begin")
               ? ngx_http_a2a_apply_begin(j, bytes)
               : NGX_OK;
}


ngx_http_a2a_tool_step_t *
ngx_http_a2a_journal_asked(ngx_http_a2a_journal_t *j)
{
    ngx_uint_t i;

    for (i = 0; i < j->nopen; i++) {
        if (j->open[i]->asked) {
            return j->open[i];
        }
    }

    return NULL;
}


ngx_http_a2a_tool_step_t *
ngx_http_a2a_journal_asking(ngx_http_a2a_journal_t *j)
{
    ngx_uint_t i;

    for (i = 0; i < j->nopen; i++) {
        if (j->open[i]->outcome == NGX_HTTP_A2A_STEP_ASKING) {
            return j->open[i];
        }
    }

    return NULL;
}


static ngx_int_t
ngx_http_a2a_apply_input(ngx_http_a2a_journal_t *j, ngx_http_a2a_event_t *ev)
{
    ngx_uint_t                i;
    ngx_http_a2a_tool_step_t *step;
    ngx_http_a2a_message_t   *message;

    if (ev->nmessages == 0) {
        return NGX_ERROR;
    }

    if (j->input.messages == NULL) {
        j->input.messages = ev->messages;
        j->input.nmessages = ev->nmessages;
        j->input.metadata = ev->metadata;
        j->input.chat_form = ev->chat_form;

        return NGX_OK;
    }

    message = ngx_array_push(&j->answered);
    if (message == NULL) {
        return NGX_ERROR;
    }

    *message = ev->messages[ev->nmessages - 1];

    if (j->question == NGX_HTTP_A2A_ASKS_FOR_TOOL) {
        step = ngx_http_a2a_journal_asked(j);

        step->answer = ngx_palloc(j->pool, sizeof(ngx_http_a2a_event_t));
        if (step->answer == NULL) {
            return NGX_ERROR;
        }

        *step->answer = *ev;

    } else if ((j->question == NGX_HTTP_A2A_ASKS_CALLER
                || (j->question == NGX_HTTP_A2A_ASKS_MANAGE && ev->actor.len))
               && ngx_http_a2a_approval_apply(j, ev) != NGX_OK)
    {
        return NGX_ERROR;
    }

    for (i = 0; i < j->nopen; i++) {
        j->open[i]->asked = 0;

        if (j->open[i]->outcome == NGX_HTTP_A2A_STEP_AWAITING) {
            j->open[i]->outcome = NGX_HTTP_A2A_STEP_PENDING;
        }
    }

    j->question = NGX_HTTP_A2A_ASKS_NOTHING;
    j->turn_began = j->rounds.nelts;

    return NGX_OK;
}


ngx_http_a2a_journal_t *
ngx_http_a2a_journal_read(ngx_pool_t *pool, ngx_str_t *log,
                          ngx_http_a2a_tally_t *tally)
{
    ngx_int_t               rc;
    ngx_str_t               rest = *log;
    ngx_http_a2a_event_t    ev;
    ngx_http_a2a_journal_t *j;

    j = ngx_pcalloc(pool, sizeof(ngx_http_a2a_journal_t));

    if (j == NULL
        || ngx_array_init(&j->offered, pool, 4, sizeof(ngx_http_a2a_offered_t))
               != NGX_OK
        || ngx_array_init(&j->rounds, pool, 4, sizeof(ngx_http_a2a_round_t))
               != NGX_OK
        || ngx_array_init(&j->steps, pool, 4,
                          sizeof(ngx_http_a2a_tool_step_t *))
               != NGX_OK
        || ngx_array_init(&j->answered, pool, 1, sizeof(ngx_http_a2a_message_t))
               != NGX_OK)
    {
        return NULL;
    }

    j->pool = pool;

    while ((rc = ngx_http_a2a_event_decode(pool, &rest, &ev)) == NGX_OK) {

        if (ev.type == NGX_HTTP_A2A_EVENT_INPUT) {
            rc = ngx_http_a2a_apply_input(j, &ev);

        } else if (ngx_http_a2a_take(&ev.checkpoint,
                                     NGX_HTTP_A2A_RECORD_MARK "tally\n"))
        {
            rc = tally ? ngx_http_a2a_tally_decode(tally, &ev.checkpoint)
                       : NGX_OK;

        } else if (ev.checkpoint.len) {
            rc = ngx_http_a2a_journal_apply(j, ev.checkpoint);
        }

        if (rc != NGX_OK) {
            return NULL;
        }
    }

    return rc == NGX_DONE ? j : NULL;
}


#define ngx_http_a2a_record_init(b, pool, size)                                \
    ngx_http_a2a_buf_init(b, pool, (size) + 64, NGX_MAX_INT32_VALUE)


static ngx_int_t
ngx_http_a2a_journal_add(ngx_http_a2a_journal_t *j, ngx_http_a2a_run_t *run,
                         ngx_http_a2a_buf_t *record)
{
    if (record->failed || ngx_http_a2a_journal_apply(j, record->str) != NGX_OK)
    {
        ngx_http_a2a_run_abort(run, "out of memory");

    } else {
        ngx_http_a2a_run_checkpoint(run, &record->str);
    }

    return run->ended ? NGX_ERROR : NGX_OK;
}


ngx_int_t
ngx_http_a2a_journal_begin(ngx_http_a2a_journal_t *j, ngx_http_a2a_run_t *run,
                           ngx_str_t *tools, ngx_http_a2a_message_t *earlier,
                           ngx_uint_t nearlier)
{
    ngx_http_a2a_buf_t   fixed, b;
    ngx_http_a2a_event_t ev;

    if (j->tag.len == 0) {
        if (ngx_http_a2a_uuid(j->pool, &j->tag) != NGX_OK) {
            ngx_http_a2a_run_abort(run, "out of memory");
            return NGX_ERROR;
        }

        j->tag.len = NGX_HTTP_A2A_TAG_LEN;
    }

    ngx_http_a2a_record_init(&fixed, j->pool,
                             tools->len + run->skill->prompt.len + 64);

    ngx_http_a2a_json_object(&fixed, NULL);
    ngx_http_a2a_json_optional(&fixed, "path", &run->path);
    ngx_http_a2a_json_string(&fixed, "tag", &j->tag);
    ngx_http_a2a_json_optional(&fixed, "prompt", &run->skill->prompt);
    ngx_http_a2a_json_optional(&fixed, "schema", &run->skill->output_schema);
    ngx_http_a2a_settings_write(&fixed, "settings", &run->input);
    ngx_http_a2a_json_raw(&fixed, NULL, tools);
    ngx_http_a2a_json_object_end(&fixed);

    ngx_memzero(&ev, sizeof(ngx_http_a2a_event_t));

    ev.type = NGX_HTTP_A2A_EVENT_INPUT;
    ev.messages = earlier;
    ev.nmessages = nearlier;
    ev.metadata = fixed.str;

    ngx_http_a2a_record_init(&b, j->pool, fixed.str.len);
    ngx_http_a2a_buf_literal(&b, NGX_HTTP_A2A_RECORD_MARK "begin\n");
    ngx_http_a2a_event_encode(&b, &ev);

    b.failed |= fixed.failed;

    ngx_http_a2a_buf_reset(&fixed);

    return ngx_http_a2a_journal_add(j, run, &b);
}


ngx_int_t
ngx_http_a2a_journal_round(ngx_http_a2a_journal_t *j, ngx_http_a2a_run_t *run,
                           ngx_str_t *round)
{
    ngx_http_a2a_buf_t b;

    ngx_http_a2a_record_init(&b, j->pool, round->len);
    ngx_http_a2a_buf_literal(&b, NGX_HTTP_A2A_RECORD_MARK "round\n");
    ngx_http_a2a_buf_str(&b, round);

    return ngx_http_a2a_journal_add(j, run, &b);
}


ngx_int_t
ngx_http_a2a_journal_step(ngx_http_a2a_journal_t *j, ngx_http_a2a_run_t *run,
                          ngx_http_a2a_tool_step_t *step, ngx_uint_t outcome,
                          ngx_str_t *events, ngx_http_a2a_message_t *result)
{
    ngx_http_a2a_buf_t   b;
    ngx_http_a2a_event_t ev;

    ngx_http_a2a_record_init(&b, j->pool,
                             result ? result->parts->value.len : events->len);
    ngx_http_a2a_buf_printf(
        &b, NGX_HTTP_A2A_RECORD_MARK "step %ui %ui %ui %L\n", step->index,
        outcome, (ngx_uint_t) step->acts, ngx_http_a2a_now());

    if (result) {
        ngx_memzero(&ev, sizeof(ngx_http_a2a_event_t));

        ev.type = NGX_HTTP_A2A_EVENT_INPUT;
        ev.messages = result;
        ev.nmessages = 1;

        ngx_http_a2a_event_encode(&b, &ev);

    } else {
        ngx_http_a2a_buf_str(&b, events);
    }

    return ngx_http_a2a_journal_add(j, run, &b);
}


ngx_int_t
ngx_http_a2a_journal_ask(ngx_http_a2a_journal_t *j, ngx_http_a2a_run_t *run,
                         ngx_uint_t question)
{
    ngx_uint_t         i;
    ngx_http_a2a_buf_t b;

    ngx_http_a2a_record_init(&b, j->pool, 0);
    ngx_http_a2a_buf_printf(&b, NGX_HTTP_A2A_RECORD_MARK "ask %ui", question);

    for (i = 0; i < j->nopen; i++) {
        if (j->open[i]->asked) {
            ngx_http_a2a_buf_printf(&b, " %ui", i);
        }
    }

    return ngx_http_a2a_journal_add(j, run, &b);
}


void
ngx_http_a2a_journal_tally(ngx_http_a2a_run_t *run, ngx_http_a2a_tally_t *tally)
{
    ngx_http_a2a_buf_t b;

    while (run->parent) {
        run = run->parent;
    }

    if (run->ended) {
        return;
    }

    ngx_http_a2a_record_init(&b, run->pool, 384);
    ngx_http_a2a_buf_literal(&b, NGX_HTTP_A2A_RECORD_MARK "tally\n");
    ngx_http_a2a_tally_encode(&b, tally);

    if (b.failed) {
        ngx_http_a2a_run_abort(run, "out of memory");

    } else {
        ngx_http_a2a_run_checkpoint(run, &b.str);
    }
}
