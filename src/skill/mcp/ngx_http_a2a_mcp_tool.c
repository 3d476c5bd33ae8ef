
/* An MCP server's tool as a skill: one turn is one "tools/call". */


#include "skill/mcp/ngx_http_a2a_mcp_question.h"
#include "skill/mcp/ngx_http_a2a_mcp_state.h"
#include "task/ngx_http_a2a_nested.h"
#include "task/ngx_http_a2a_sink.h"


/* a server may ask to be called again, with no question; the pauses double */
#define NGX_HTTP_A2A_MCP_ROUNDS_MAX  10
#define NGX_HTTP_A2A_MCP_ROUND_PAUSE 25


typedef struct {
    ngx_http_a2a_mcp_server_t *server;
    ngx_str_t                  name;
} ngx_http_a2a_mcp_skill_t;


typedef struct {
    ngx_http_a2a_mcp_request_t request; /* comes first */
    ngx_http_a2a_run_t        *run;
    ngx_str_t                  arguments;
    ngx_event_t                pause;
    ngx_uint_t                 rounds;
    ngx_http_a2a_otel_span_t *span; /* the tool call's, until it is described */
} ngx_http_a2a_mcp_use_t;


static ngx_int_t
ngx_http_a2a_mcp_param_header(ngx_http_a2a_mcp_params_t *params,
                              ngx_str_t *name, ngx_str_t *text)
{
    ngx_str_t            header, value;
    ngx_http_a2a_call_t *call = params->data;

    if (text == NULL) {
        return NGX_OK;
    }

    if (ngx_http_a2a_format(call->pool, &header, "Mcp-Param-%V", name) != NGX_OK
        || ngx_http_a2a_mcp_header_encode(call->pool, text, &value) != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_call_verbatim(call, (char *) header.data, &value);
}


static ngx_int_t
ngx_http_a2a_mcp_tool_headers(ngx_http_a2a_mcp_rpc_t *rpc,
                              ngx_http_a2a_call_t    *call)
{
    u_char                    step[NGX_HTTP_A2A_STEP_LEN];
    ngx_str_t                 value;
    ngx_http_a2a_mcp_use_t   *use = (ngx_http_a2a_mcp_use_t *) rpc;
    ngx_http_a2a_mcp_skill_t *tool = use->run->skill->data;
    ngx_http_a2a_mcp_params_t params = { ngx_http_a2a_mcp_param_header, call,
                                         NULL };

    /* it may have ended during the handshake */

    if (use->run->ended) {
        return NGX_ERROR;
    }

    use->run->in_doubt = 1;

    if (use->span) {
        ngx_http_a2a_mcp_describe(rpc, use->span);
        use->span = NULL;
    }

    ngx_http_a2a_run_step(use->run, step, &value);

    /* another round is another request, which a cache must not answer */

    if ((use->rounds
         && ngx_http_a2a_format(call->pool, &value, "%V-%ui", &value,
                                use->rounds)
                != NGX_OK)
        || ngx_http_a2a_call_header(call, "Idempotency-Key", &value) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (rpc->terms.revision != NGX_HTTP_A2A_MCP_MODERN) {
        return NGX_OK;
    }

    if (ngx_http_a2a_mcp_header_encode(call->pool, &tool->name, &value)
            != NGX_OK
        || ngx_http_a2a_call_verbatim(call, "Mcp-Name", &value) != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_a2a_mcp_params_of_json(&params, &use->run->skill->schema,
                                           &use->arguments);
}


/* "paused" is NULL for a first call */

static ngx_int_t
ngx_http_a2a_mcp_tool_params(ngx_http_a2a_mcp_use_t *use,
                             ngx_http_a2a_span_t    *paused)
{
    ngx_http_a2a_buf_t        b;
    ngx_http_a2a_mcp_skill_t *tool = use->run->skill->data;

    ngx_http_a2a_buf_init(&b, use->run->pool, use->arguments.len + 256,
                          NGX_MAX_INT32_VALUE);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_string(&b, "name", &tool->name);
    ngx_http_a2a_json_raw(&b, "arguments", &use->arguments);

    ngx_http_a2a_json_span_member(&b, "inputResponses", paused,
                                  "inputResponses");
    ngx_http_a2a_json_span_member(&b, "requestState", paused, "requestState");

    ngx_http_a2a_json_object_end(&b);

    use->request.message.params = b.str;

    return b.failed ? NGX_ERROR : NGX_OK;
}


/*
 * Ends the turn with the open question, after what was wrong with the last
 * answer, if anything.  With none open, it has the tool called again.
 */

static ngx_int_t
ngx_http_a2a_mcp_tool_go_on(ngx_http_a2a_mcp_use_t *use, ngx_pool_t *pool,
                            ngx_str_t *stored, ngx_http_a2a_error_t *unfit)
{
    ngx_int_t              rc;
    ngx_http_a2a_part_t    parts[2];
    ngx_http_a2a_scan_t    scan;
    ngx_http_a2a_span_t   *paused;
    ngx_http_a2a_event_t   ev;
    ngx_http_a2a_message_t message;

    paused = ngx_http_a2a_scan(&scan, pool, stored);
    if (paused == NULL) {
        return NGX_ERROR;
    }

    rc = ngx_http_a2a_mcp_question(pool, paused, parts);

    if (rc == NGX_DONE) {
        rc = ngx_http_a2a_mcp_tool_params(use, paused);

        ngx_http_a2a_scan_free(&scan);

        if (rc == NGX_OK) {
            ngx_add_timer(
                &use->pause,
                use->rounds ? NGX_HTTP_A2A_MCP_ROUND_PAUSE << use->rounds : 0);
        }

        return rc;
    }

    ngx_http_a2a_scan_free(&scan);

    if (rc != NGX_OK
        || ngx_http_a2a_mcp_hide_key(pool, parts, 2, &use->run->skill->key)
               != NGX_OK
        || (unfit
            && ngx_http_a2a_format(pool, &parts[0].value,
                                   "That answer does not fit: %*s.\n\n%V",
                                   unfit->len, unfit->text, &parts[0].value)
                   != NGX_OK))
    {
        return NGX_ERROR;
    }

    message = (ngx_http_a2a_message_t){ .parts = parts,
                                        .nparts = 2,
                                        .from_agent = 1 };

    (void) ngx_http_a2a_status_event(NULL, &ev, NGX_HTTP_A2A_INPUT_REQUIRED,
                                     NULL);

    ev.messages = &message;
    ev.nmessages = 1;

    ngx_http_a2a_run_checkpoint(use->run, stored);
    ngx_http_a2a_run_emit(use->run, &ev);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_mcp_tool_asks(ngx_http_a2a_mcp_use_t     *use,
                           ngx_http_a2a_mcp_outcome_t *out)
{
    ngx_int_t   rc;
    ngx_str_t   stored;
    const char *why;

    if (use->rounds++ == NGX_HTTP_A2A_MCP_ROUNDS_MAX) {
        ngx_http_a2a_mcp_why(out, "it keeps asking to be called again");
        return NGX_OK;
    }

    rc = ngx_http_a2a_mcp_pause(out->pool, &use->arguments, out->result,
                                &stored, &why);

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_mcp_why(out, "%s", why);
        return NGX_OK;
    }

    return rc == NGX_OK
               ? ngx_http_a2a_mcp_tool_go_on(use, out->pool, &stored, NULL)
               : rc;
}


static ngx_int_t
ngx_http_a2a_mcp_tool_result(ngx_http_a2a_run_t         *run,
                             ngx_http_a2a_mcp_outcome_t *out)
{
    ngx_uint_t           failed;
    ngx_http_a2a_event_t ev;

    ngx_memzero(&ev, sizeof(ngx_http_a2a_event_t));

    ev.type = NGX_HTTP_A2A_EVENT_ARTIFACT;
    ev.last = 1;

    if (ngx_http_a2a_mcp_read_content(out->pool, out->result, &ev.artifact)
            != NGX_OK
        || ngx_http_a2a_mcp_hide_key(out->pool, ev.artifact.parts,
                                     ev.artifact.nparts, &run->skill->key)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    failed = ngx_http_a2a_span_is(ngx_http_a2a_span_get(out->result, "isError"),
                                  TRUE);

    if (ev.artifact.nparts) {
        ngx_http_a2a_run_emit(run, &ev);
    }

    ngx_http_a2a_run_finish(
        run, failed ? NGX_HTTP_A2A_FAILED : NGX_HTTP_A2A_COMPLETED, NULL, NULL);

    return NGX_OK;
}


static void
ngx_http_a2a_mcp_tool_done(ngx_http_a2a_mcp_request_t *req,
                           ngx_http_a2a_mcp_outcome_t *out)
{
    ngx_int_t                  rc = NGX_OK;
    ngx_str_t                  type;
    ngx_http_a2a_mcp_use_t    *use = (ngx_http_a2a_mcp_use_t *) req;
    ngx_http_a2a_run_t        *run = use->run;
    ngx_http_a2a_mcp_server_t *server = req->rpc.terms.server;

    if (run->ended) {
        return;
    }

    run->in_doubt = out->in_doubt;

    ngx_http_a2a_mcp_text(out->result, "resultType", &type);

    if (!out->ok) {

        /* the tool may be gone, or have another schema */

        server->state->changed |= out->code == NGX_HTTP_A2A_MCP_ERR_PARAMS
                                  || out->code == NGX_HTTP_A2A_MCP_ERR_HEADER;

    } else if (ngx_http_a2a_is(&type, "input_required")) {
        rc = ngx_http_a2a_mcp_tool_asks(use, out);

    } else if (type.len == 0 || ngx_http_a2a_is(&type, "complete")) {
        rc = ngx_http_a2a_mcp_tool_result(run, out);

    } else {
        ngx_http_a2a_mcp_why(out, "its result is of an unknown type");
        run->in_doubt = 1;
    }

    /* the tool has run, and its result is lost */

    if (rc != NGX_OK) {
        ngx_http_a2a_mcp_why(out, "out of memory");
        run->in_doubt = 1;
    }

    if (!out->ok) {
        ngx_log_error(NGX_LOG_ERR, run->log, 0,
                      "a2a tool \"%V\" failed at \"%V\": %s", &run->skill->id,
                      &server->target->text, out->why);

        ngx_http_a2a_run_fail(run, "The call to the MCP server failed: %s",
                              out->why);
    }
}


static void
ngx_http_a2a_mcp_tool_again(ngx_event_t *ev)
{
    ngx_http_a2a_mcp_request_send(ev->data);
}


static void
ngx_http_a2a_mcp_tool_cleanup(void *data)
{
    ngx_http_a2a_mcp_use_t *use = data;

    if (use->pause.timer_set) {
        ngx_del_timer(&use->pause);
    }

    ngx_http_a2a_mcp_request_close(&use->request, !use->run->goes_on);
}


static ngx_int_t
ngx_http_a2a_mcp_tool_answered(ngx_http_a2a_mcp_use_t *use)
{
    ngx_int_t                rc;
    ngx_str_t                next, *asked;
    ngx_http_a2a_run_t      *run = use->run;
    ngx_http_a2a_scan_t      scan;
    ngx_http_a2a_span_t     *paused;
    ngx_http_a2a_error_t     err;
    ngx_http_a2a_head_t      head;
    ngx_http_a2a_last_turn_t last;

    /* after a takeover, the run's checkpoint is not the one that is answered */

    ngx_memzero(&head, sizeof(ngx_http_a2a_head_t));

    if (run->resumed
        && ngx_http_a2a_last_turn(run->pool, &head, &run->stored, &last)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    asked = run->resumed ? &last.before.checkpoint : &run->checkpoint;

    paused = ngx_http_a2a_scan(&scan, run->pool, asked);

    if (ngx_http_a2a_span_get(paused, "arguments") == NULL) {
        rc = (paused == NULL && scan.no_memory) ? NGX_ERROR : NGX_DECLINED;

        ngx_http_a2a_scan_free(&scan);

        return rc;
    }

    rc = NGX_ERROR;

    if (ngx_http_a2a_span_json(run->pool,
                               ngx_http_a2a_span_get(paused, "arguments"),
                               &use->arguments)
        == NGX_OK)
    {
        rc = ngx_http_a2a_mcp_answer(
            run->pool, paused, &run->input.messages[run->input.nmessages - 1],
            &next, &err);
    }

    ngx_http_a2a_scan_free(&scan);

    if (rc == NGX_DECLINED) {
        return ngx_http_a2a_mcp_tool_go_on(use, run->pool, asked, &err);
    }

    return rc == NGX_OK
               ? ngx_http_a2a_mcp_tool_go_on(use, run->pool, &next, NULL)
               : rc;
}


static ngx_int_t
ngx_http_a2a_mcp_tool_first(ngx_http_a2a_mcp_use_t *use)
{
    ngx_http_a2a_message_t *message = use->run->input.messages;

    if (message->nparts != 1 || message->parts->kind != NGX_HTTP_A2A_PART_DATA
        || !ngx_http_a2a_starts(&message->parts->value, "{"))
    {
        return NGX_DECLINED;
    }

    use->arguments = message->parts->value;

    if (ngx_http_a2a_mcp_tool_params(use, NULL) != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_http_a2a_mcp_request_send(&use->request);

    return NGX_OK;
}


static void
ngx_http_a2a_mcp_tool_start(ngx_http_a2a_run_t *run)
{
    ngx_int_t                   rc;
    ngx_pool_cleanup_t         *cln;
    ngx_http_a2a_mcp_use_t     *use;
    ngx_http_a2a_mcp_skill_t   *tool = run->skill->data;
    ngx_http_a2a_mcp_request_t *req;

    if (run->origin.hops >= NGX_HTTP_A2A_HOPS_MAX) {
        ngx_http_a2a_run_fail(run,
                              "The request has passed through %d agents, which "
                              "probably form a loop",
                              NGX_HTTP_A2A_HOPS_MAX);
        return;
    }

    cln = ngx_pool_cleanup_add(run->pool, sizeof(ngx_http_a2a_mcp_use_t));
    if (cln == NULL) {
        ngx_http_a2a_run_fail(run, "Out of memory");
        return;
    }

    use = cln->data;
    req = &use->request;

    ngx_memzero(use, sizeof(ngx_http_a2a_mcp_use_t));

    cln->handler = ngx_http_a2a_mcp_tool_cleanup;

    use->run = run;
    use->span = ngx_http_a2a_nested_span(run);
    use->pause.handler = ngx_http_a2a_mcp_tool_again;
    use->pause.data = req;
    use->pause.log = run->log;

    ngx_http_a2a_mcp_request_init(req, tool->server, run->agent, run);

    req->message.method = "tools/call";
    req->message.max_reply = run->agent->task_max_size;
    req->message.headers = ngx_http_a2a_mcp_tool_headers;
    req->message.cancelable = 1;
    req->done = ngx_http_a2a_mcp_tool_done;

    rc = run->turn > 1 ? ngx_http_a2a_mcp_tool_answered(use)
                       : ngx_http_a2a_mcp_tool_first(use);

    if (rc != NGX_OK) {
        ngx_http_a2a_run_fail(run, rc == NGX_ERROR
                                       ? "Out of memory"
                                       : "The arguments must be a JSON object");
    }
}


static const char *
ngx_http_a2a_mcp_tool_cannot_resume(ngx_http_a2a_progress_t *progress)
{
    return progress->skill->idempotent
               ? NULL
               : "the outcome of the call to the MCP server is unknown";
}


static const ngx_http_a2a_executor_t ngx_http_a2a_mcp_executor = {
    .start = ngx_http_a2a_mcp_tool_start,
    .cannot_resume = ngx_http_a2a_mcp_tool_cannot_resume,
    .reads_answers = 1,
};


ngx_int_t
ngx_http_a2a_mcp_skill(ngx_pool_t *pool, ngx_http_a2a_mcp_server_t *server,
                       ngx_http_a2a_mcp_tool_t *tool,
                       ngx_http_a2a_skill_t    *skill)
{
    ngx_str_t                *names;
    ngx_uint_t                i;
    ngx_http_a2a_mcp_skill_t *data;

    static ngx_str_t   any = ngx_string("*/*");
    static ngx_array_t modes = { &any, 1, sizeof(ngx_str_t), 1, NULL };

    data = ngx_palloc(pool, sizeof(ngx_http_a2a_mcp_skill_t));

    if (data == NULL
        || ngx_http_a2a_format(pool, &skill->id, "%V/%V", &server->name,
                               &tool->name)
               != NGX_OK
        || ngx_http_a2a_copy(pool, &skill->description, &tool->description)
               != NGX_OK
        || ngx_http_a2a_copy(pool, &skill->schema, &tool->schema) != NGX_OK)
    {
        return NGX_ERROR;
    }

    data->server = server;
    data->name.data = skill->id.data + server->name.len + 1;
    data->name.len = tool->name.len;

    skill->name = data->name;
    skill->input_modes = &modes;
    skill->output_modes = &modes;
    skill->executor = &ngx_http_a2a_mcp_executor;
    skill->data = data;
    skill->key = server->key;
    skill->target = server->target;
    skill->body = NGX_HTTP_A2A_BODY_DATA;
    skill->internal = 1;

    for (i = 0; server->idempotent && i < server->idempotent->nelts; i++) {
        names = server->idempotent->elts;

        skill->idempotent |= ngx_http_a2a_equal(&names[i], &tool->name)
                             || ngx_http_a2a_is(&names[i], "*");
    }

    return NGX_OK;
}
