
/* A loop's tool calls, as the task's metadata and as management shows them. */

#include "base/ngx_http_a2a_json.h"
#include "skill/llm/ngx_http_a2a_journal.h"


static const char
    *const ngx_http_a2a_step_outcomes[NGX_HTTP_A2A_STEP_OUTCOMES] = {
        "pending",        "awaiting_approval", "running",
        "input_required", "completed",         "failed",
        "declined",       "invalid",           "unknown",
        "canceled",
    };


/* opens the step's object */

static void
ngx_http_a2a_step_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_tool_step_t *step,
                        ngx_uint_t over)
{
    ngx_str_t  name;
    ngx_uint_t outcome = step->outcome;

    if (over && !ngx_http_a2a_has_result(step)) {
        outcome = (outcome == NGX_HTTP_A2A_STEP_RUNNING && step->acts)
                      ? NGX_HTTP_A2A_STEP_UNKNOWN
                      : NGX_HTTP_A2A_STEP_CANCELED;
    }

    name = step->tool ? step->tool->listed : step->use->name;
    name.len = ngx_http_a2a_utf8_whole(name.data,
                                       ngx_min(name.len, NGX_HTTP_A2A_ID_MAX));

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_string(b, "id", &step->id);
    ngx_http_a2a_json_string(b, "tool", &name);
    ngx_http_a2a_json_cstring(b, "outcome",
                              ngx_http_a2a_step_outcomes[outcome]);
    ngx_http_a2a_json_time(b, "started_at", step->started);

    if (step->started && step->ended) {
        ngx_http_a2a_json_int(b, "duration_ms",
                              ngx_max(step->ended - step->started, 0));

    } else {
        ngx_http_a2a_json_null(b, "duration_ms");
    }
}


void
ngx_http_a2a_steps_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_journal_t *j,
                         ngx_uint_t over)
{
    ngx_uint_t                 i;
    ngx_http_a2a_tool_step_t **steps = j->steps.elts;

    ngx_http_a2a_json_array(b, "steps");

    for (i = 0; i < j->steps.nelts; i++) {
        ngx_http_a2a_step_write(b, steps[i], over);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);
}


static void
ngx_http_a2a_step_detail(ngx_http_a2a_buf_t *b, ngx_http_a2a_journal_t *j,
                         ngx_http_a2a_tool_step_t *step)
{
    ngx_int_t            rc;
    ngx_str_t            text;
    ngx_http_a2a_error_t err;

    rc = ngx_http_a2a_step_arguments(j->pool, step, &text, &err);

    if (rc == NGX_OK) {
        ngx_http_a2a_json_raw(b, "args", &text);

    } else {
        ngx_http_a2a_json_string(b, "args", &step->use->arguments);
    }

    if (rc == NGX_ERROR
        || ngx_http_a2a_parts_text(j->pool, step->use->result.parts,
                                   step->use->result.nparts, &text)
               != NGX_OK)
    {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return;
    }

    ngx_http_a2a_json_nullable(b, "result", &text);
    ngx_http_a2a_json_nullable(b, "decided_by", &step->decided_by);
}


/* returns the journal whose approval the task waits for, or NULL */

static ngx_http_a2a_journal_t *
ngx_http_a2a_describe_log(ngx_http_a2a_buf_t *b, ngx_pool_t *pool,
                          ngx_str_t *log, ngx_uint_t over, ngx_uint_t depth)
{
    ngx_uint_t                i;
    ngx_http_a2a_tool_step_t *step;
    ngx_http_a2a_journal_t   *j, *inner, *asking;

    j = ngx_http_a2a_journal_read(pool, log, NULL);

    if (j == NULL) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return NULL;
    }

    if (j->steps.nelts == 0) {
        return NULL;
    }

    asking = (j->question == NGX_HTTP_A2A_ASKS_CALLER
              || j->question == NGX_HTTP_A2A_ASKS_MANAGE)
                 ? j
                 : NULL;

    ngx_http_a2a_json_array(b, "steps");

    for (i = 0; i < j->steps.nelts; i++) {
        step = ((ngx_http_a2a_tool_step_t **) j->steps.elts)[i];

        ngx_http_a2a_step_write(b, step, over);
        ngx_http_a2a_step_detail(b, j, step);

        if (depth < NGX_HTTP_A2A_MAX_DEPTH) {
            inner = ngx_http_a2a_describe_log(
                b, pool, &step->log.str, over || ngx_http_a2a_has_result(step),
                depth + 1);

            asking = (inner && step->asked) ? inner : asking;
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);

    return asking;
}


void
ngx_http_a2a_steps_describe(ngx_http_a2a_past_t *past, ngx_uint_t state,
                            ngx_http_a2a_buf_t *b)
{
    ngx_http_a2a_journal_t *asking;

    asking = ngx_http_a2a_describe_log(b, past->pool, &past->log,
                                       ngx_http_a2a_is_terminal(state), 1);

    if (asking && ngx_http_a2a_is_interrupted(state)) {
        ngx_http_a2a_json_object(b, "approval");
        ngx_http_a2a_approval_write(b, asking);
        ngx_http_a2a_json_object_end(b);
    }
}
