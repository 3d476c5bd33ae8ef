
/*
 * Conductor's skill: posts the job to the hub, maps the hub's id to the task,
 * and hands the task over to whichever worker follows the hub's events.
 */

#include "skill/conductor/ngx_http_a2a_hub.h"
#include "trace/ngx_http_a2a_otel.h"


/* every event of the task repeats the options, so they must be small */
#define NGX_HTTP_A2A_OPTION_MAX 2048


static void ngx_http_a2a_delegation_listed(ngx_http_a2a_call_t *call);
static void ngx_http_a2a_delegation_post(ngx_http_a2a_run_t *run);
static void ngx_http_a2a_delegation_answered(ngx_http_a2a_call_t *call);
static void ngx_http_a2a_delegation_mapped(ngx_http_a2a_op_t *op);


#define ngx_http_a2a_names_fleet(input)                                        \
    ngx_http_a2a_starts(&(input)->skill, "conductor-")


/* scans metadata.conductor; the scan is to be freed even after NULL */

static ngx_http_a2a_span_t *
ngx_http_a2a_delegation_options(ngx_http_a2a_scan_t  *scan,
                                ngx_http_a2a_input_t *input)
{
    ngx_str_t json =
        ngx_http_a2a_setting_json(ngx_http_a2a_setting(input, "conductor"));

    return ngx_http_a2a_scan(scan, NULL, &json);
}


static ngx_int_t
ngx_http_a2a_delegation_check_options(ngx_http_a2a_span_t  *options,
                                      ngx_http_a2a_error_t *err)
{
    ngx_http_a2a_span_t *repo, *value;
    ngx_str_t            url;
    ngx_uint_t           i;
    const char          *dot;

    static const char *names[] = { "mode", "model", "cli", "repo.url",
                                   "repo.base_ref" };


    repo = ngx_http_a2a_span_member(options, "repo");

    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(repo, "url"), &url);
    ngx_http_a2a_trim(&url);

    if (url.len == 0) {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_PARAMS,
            "Invalid params: metadata.conductor.repo.url is required");
    }

    for (i = 0; i < sizeof(names) / sizeof(names[0]); i++) {
        dot = strchr(names[i], '.');
        value = dot ? ngx_http_a2a_span_get(repo, dot + 1)
                    : ngx_http_a2a_span_get(options, names[i]);

        if (value
            && (!ngx_http_a2a_span_is(value, STRING)
                || value->len > NGX_HTTP_A2A_OPTION_MAX))
        {
            return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                      "Invalid params: metadata.conductor.%s "
                                      "must be a string of up to %d bytes",
                                      names[i], NGX_HTTP_A2A_OPTION_MAX);
        }
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_delegation_check(ngx_http_a2a_agent_t *agent,
                              ngx_http_a2a_skill_t *skill,
                              ngx_http_a2a_input_t *input,
                              ngx_http_a2a_error_t *err)
{
    ngx_int_t            rc;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *options;
    ngx_http_a2a_hub_t  *hub = skill->data;

    if (ngx_http_a2a_names_fleet(input) && hub->fleet
        && !ngx_http_a2a_fleet_has(hub->fleet, &input->skill))
    {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_UNKNOWN_SKILL,
                                  "Unknown skill: %V", &input->skill);
    }

    options = ngx_http_a2a_delegation_options(&scan, input);

    rc = scan.no_memory ? ngx_http_a2a_no_memory(err)
                        : ngx_http_a2a_delegation_check_options(options, err);

    ngx_http_a2a_scan_free(&scan);

    return rc;
}


static void
ngx_http_a2a_delegation_option(ngx_http_a2a_span_t *object, const char *key,
                               const char *fallback, ngx_str_t *value)
{
    (void) ngx_http_a2a_span_text(ngx_http_a2a_span_member(object, key), value);
    ngx_http_a2a_trim(value);

    if (value->len == 0) {
        value->data = (u_char *) fallback;
        value->len = ngx_strlen(fallback);
    }
}


/* the members that the job and the task's metadata have in common */

static void
ngx_http_a2a_delegation_where(ngx_http_a2a_buf_t  *b,
                              ngx_http_a2a_span_t *options)
{
    ngx_http_a2a_span_t *repo;
    ngx_str_t            s;

    repo = ngx_http_a2a_span_member(options, "repo");

    ngx_http_a2a_json_object(b, "repo");
    ngx_http_a2a_delegation_option(repo, "url", "", &s);
    ngx_http_a2a_json_string(b, "url", &s);
    ngx_http_a2a_delegation_option(repo, "base_ref", "main", &s);
    ngx_http_a2a_json_string(b, "base_ref", &s);
    ngx_http_a2a_json_object_end(b);

    ngx_http_a2a_delegation_option(options, "mode", "solo", &s);
    ngx_http_a2a_json_string(b, "mode", &s);
}


/* the last message of the user, else the last of all */

static ngx_int_t
ngx_http_a2a_delegation_prompt(ngx_http_a2a_run_t *run, ngx_str_t *prompt)
{
    ngx_uint_t              i;
    ngx_http_a2a_message_t *m, *all = run->input.messages;

    m = &all[run->input.nmessages - 1];

    for (i = run->input.nmessages; i--; /* void */) {
        if (all[i].chat_role.len ? ngx_http_a2a_is(&all[i].chat_role, "user")
                                 : !all[i].from_agent)
        {
            m = &all[i];
            break;
        }
    }

    return ngx_http_a2a_parts_text(run->pool, m->parts, m->nparts, prompt);
}


static void
ngx_http_a2a_delegation_needs(ngx_http_a2a_buf_t  *b,
                              ngx_http_a2a_span_t *options, ngx_str_t *id)
{
    ngx_str_t cli, model, skill = ngx_null_string;

    ngx_http_a2a_delegation_option(options, "cli", "", &cli);
    ngx_http_a2a_delegation_option(options, "model", "", &model);

    if (ngx_http_a2a_starts(id, NGX_HTTP_A2A_CLI_PREFIX)) {
        cli.data = id->data + sizeof(NGX_HTTP_A2A_CLI_PREFIX) - 1;
        cli.len = id->data + id->len - cli.data;

    } else if (ngx_http_a2a_starts(id, NGX_HTTP_A2A_SKILL_PREFIX)) {
        skill.data = id->data + sizeof(NGX_HTTP_A2A_SKILL_PREFIX) - 1;
        skill.len = id->data + id->len - skill.data;
    }

    if (cli.len + model.len + skill.len == 0) {
        return;
    }

    ngx_http_a2a_json_object(b, "requirements");
    ngx_http_a2a_json_optional(b, "cli", &cli);
    ngx_http_a2a_json_optional(b, "model", &model);

    if (skill.len) {
        ngx_http_a2a_json_array(b, "skills");
        ngx_http_a2a_json_string(b, NULL, &skill);
        ngx_http_a2a_json_array_end(b);
    }

    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_delegation_start(ngx_http_a2a_run_t *run)
{
    ngx_http_a2a_hub_t  *hub = run->skill->data;
    ngx_http_a2a_call_t *call;

    if (!ngx_http_a2a_names_fleet(&run->input)
        || (hub->fleet
            && ngx_http_a2a_fleet_has(hub->fleet, &run->input.skill)))
    {
        ngx_http_a2a_delegation_post(run);
        return;
    }

    /* this worker had no list to check by, as just after a reload */

    call = ngx_http_a2a_fleet_call(run->pool, hub, &run->origin);
    if (call == NULL) {
        ngx_http_a2a_run_fail(run, "out of memory");
        return;
    }

    call->vars = &run->vars;
    call->done = ngx_http_a2a_delegation_listed;
    call->data = run;

    ngx_http_a2a_call_start(call);
}


static void
ngx_http_a2a_delegation_listed(ngx_http_a2a_call_t *call)
{
    ngx_array_t        *fleet;
    ngx_http_a2a_run_t *run = call->data;

    static ngx_str_t unknown =
        ngx_string("Unknown skill: no runner of the Conductor hub offers it");

    fleet = ngx_http_a2a_fleet_read(run->skill->data, call, run->pool);

    if (fleet == NULL) {
        ngx_http_a2a_run_fail(run, "Conductor hub did not list its runners");

    } else if (ngx_http_a2a_fleet_has(fleet, &run->input.skill)) {
        ngx_http_a2a_delegation_post(run);

    } else {
        ngx_http_a2a_run_finish(run, NGX_HTTP_A2A_REJECTED, &unknown, NULL);
    }
}


static void
ngx_http_a2a_delegation_post(ngx_http_a2a_run_t *run)
{
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *options;
    ngx_str_t            prompt;
    ngx_http_a2a_buf_t   b;
    ngx_http_a2a_call_t *call;

    call = ngx_http_a2a_hub_call(run->pool, run->skill->data, &run->origin,
                                 NGX_HTTP_POST, "/v1/tasks", 1);

    if (call == NULL || ngx_http_a2a_delegation_prompt(run, &prompt) != NGX_OK)
    {
        ngx_http_a2a_run_fail(run, "out of memory");
        return;
    }

    options = ngx_http_a2a_delegation_options(&scan, &run->input);

    /* the input has its own cap */

    ngx_http_a2a_buf_init(&b, call->pool, 512, NGX_MAX_INT32_VALUE);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_delegation_where(&b, options);
    ngx_http_a2a_json_object(&b, "spec");
    ngx_http_a2a_json_string(&b, "prompt", &prompt);
    ngx_http_a2a_json_object_end(&b);
    ngx_http_a2a_delegation_needs(&b, options, &run->input.skill);
    ngx_http_a2a_scan_free(&scan);
    ngx_http_a2a_json_object_end(&b);

    if (options == NULL || b.failed) {
        ngx_http_a2a_run_fail(run, "out of memory");
        return;
    }

    ngx_str_set(&call->content_type, "application/json");

    call->content = b.str;
    call->vars = &run->vars;
    call->done = ngx_http_a2a_delegation_answered;
    call->data = run;

    ngx_http_a2a_call_start(call);
}


static void
ngx_http_a2a_delegation_refused(ngx_http_a2a_run_t *run, ngx_uint_t status)
{
    u_char    text[64], json[64];
    ngx_str_t cause, metadata;

    cause.data = text;
    cause.len =
        ngx_sprintf(text, "Conductor hub refused the delegation (HTTP %ui)",
                    status)
        - text;

    metadata.data = json;
    metadata.len =
        ngx_sprintf(json, "{\"conductor\":{\"hub_status\":%ui}}", status)
        - json;

    ngx_log_error(NGX_LOG_ERR, run->log, 0, "%V", &cause);

    ngx_http_a2a_run_finish(run, NGX_HTTP_A2A_FAILED, &cause, &metadata);
}


static void
ngx_http_a2a_delegation_answered(ngx_http_a2a_call_t *call)
{
    json_t             *reply;
    ngx_str_t           hub_id;
    ngx_http_a2a_op_t  *op;
    ngx_http_a2a_run_t *run = call->data;
    ngx_http_a2a_hub_t *hub = run->skill->data;

    if (call->result != NGX_HTTP_A2A_CALL_OK) {
        ngx_http_a2a_run_fail(run, "Conductor hub is unreachable: %s",
                              call->cause);
        return;
    }

    if (call->status / 100 != 2) {
        ngx_http_a2a_delegation_refused(run, call->status);
        return;
    }

    reply = ngx_http_a2a_json_parse(run->pool, &call->reply.str);
    run->data = json_object_get(reply, "id");

    if (!ngx_http_a2a_json_text(run->data, &hub_id) || hub_id.len == 0
        || hub_id.len > NGX_HTTP_A2A_ID_MAX)
    {
        ngx_http_a2a_run_fail(run, "Conductor hub answered without a task id");
        return;
    }

    op = ngx_http_a2a_op(run->agent->space, run->pool, NGX_HTTP_A2A_OP_PUT);

    if (op == NULL
        || ngx_http_a2a_hub_alias_key(run->pool, &hub_id, &op->put.key)
               != NGX_OK)
    {
        ngx_http_a2a_run_fail(run, "out of memory");
        return;
    }

    op->put.value = run->vars.task_id;
    op->put.ttl = hub->ttl + run->agent->task_retention;
    op->durable = 1;
    op->handler = ngx_http_a2a_delegation_mapped;
    op->data = run;

    ngx_http_a2a_store_submit(op);
}


static void
ngx_http_a2a_delegation_mapped(ngx_http_a2a_op_t *op)
{
    ngx_str_t           hub_id;
    ngx_http_a2a_buf_t  b;
    ngx_http_a2a_run_t *run = op->data;
    ngx_http_a2a_scan_t scan;
    ngx_http_a2a_hub_t *hub = run->skill->data;

    (void) ngx_http_a2a_json_text(run->data, &hub_id);

    ngx_http_a2a_buf_init(&b, run->pool, 256, run->agent->task_max_size);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_object(&b, "conductor");
    ngx_http_a2a_json_string(&b, "task_id", &hub_id);
    ngx_http_a2a_delegation_where(
        &b, ngx_http_a2a_delegation_options(&scan, &run->input));
    ngx_http_a2a_scan_free(&scan);
    ngx_http_a2a_json_optional(&b, "skill", &run->input.skill);
    ngx_http_a2a_json_object_end(&b);
    ngx_http_a2a_json_object_end(&b);

    if (op->result != NGX_HTTP_A2A_STORE_OK || b.failed || scan.no_memory) {
        ngx_http_a2a_run_fail(
            run, "Conductor hub has the job, but its id could not be stored");
        return;
    }

    ngx_http_a2a_run_hand_over(run, hub->ttl, &hub_id, &b.str);
}


static void
ngx_http_a2a_delegation_canceled(ngx_http_a2a_call_t *call)
{
    ngx_int_t              rc = NGX_OK;
    ngx_http_a2a_cancel_t *cancel = call->data;

    if (call->result != NGX_HTTP_A2A_CALL_OK) {
        rc = ngx_http_a2a_error(cancel->error, NGX_HTTP_A2A_ERR_UNAVAILABLE,
                                "Conductor hub did not take the cancel: %s",
                                call->cause);

    } else if (call->status / 100 != 2 && call->status != NGX_HTTP_NOT_FOUND) {
        rc = ngx_http_a2a_error(cancel->error, NGX_HTTP_A2A_ERR_UNAVAILABLE,
                                "Conductor hub refused the cancel (HTTP %ui)",
                                call->status);
    }

    cancel->done(cancel, rc);
}


ngx_int_t
ngx_http_a2a_delegation_cancel(ngx_http_a2a_cancel_t *cancel)
{
    u_char              *path, *p;
    ngx_str_t            id;
    ngx_http_a2a_call_t *call;

    if (cancel->skill == NULL) {
        return ngx_http_a2a_error(
            cancel->error, NGX_HTTP_A2A_ERR_UNSUPPORTED,
            "This agent has no Conductor hub to pass the cancel to");
    }

    ngx_http_a2a_conductor_hub_id(cancel->pool, &cancel->task, &id);

    if (id.len == 0) {
        return ngx_http_a2a_error(
            cancel->error, NGX_HTTP_A2A_ERR_UNAVAILABLE,
            "The task is on its way to the Conductor hub; try again");
    }

    path = ngx_pnalloc(cancel->pool, sizeof("/v1/tasks//cancel") + 3 * id.len);
    if (path == NULL) {
        return ngx_http_a2a_no_memory(cancel->error);
    }

    p = ngx_sprintf(path, "/v1/tasks/");
    p = (u_char *) ngx_escape_uri(p, id.data, id.len, NGX_ESCAPE_URI_COMPONENT);
    ngx_sprintf(p, "/cancel%Z");

    call = ngx_http_a2a_hub_call(
        cancel->pool, cancel->skill->data,
        ngx_http_a2a_traced_origin(cancel->pool, cancel->agent,
                                   &cancel->task.trace),
        NGX_HTTP_POST, (char *) path, 0);
    if (call == NULL) {
        return ngx_http_a2a_no_memory(cancel->error);
    }

    call->done = ngx_http_a2a_delegation_canceled;
    call->data = cancel;

    ngx_http_a2a_call_start(call);

    return NGX_OK;
}
