
/* Service skills: what an HTTP service is sent. */


#include "skill/service/ngx_http_a2a_service.h"
#include "base/ngx_http_a2a_json.h"
#include "wire/ngx_http_a2a_wire.h"


/* stored text grows at most sixfold when it is escaped */
#define ngx_http_a2a_service_max(run) (8 * (run)->agent->task_max_size + 65536)


/* the first data part's JSON, or an empty text */

static ngx_str_t
ngx_http_a2a_service_data(ngx_http_a2a_input_t *input)
{
    ngx_str_t  none = ngx_null_string;
    ngx_uint_t i, j;

    for (i = 0; i < input->nmessages; i++) {
        for (j = 0; j < input->messages[i].nparts; j++) {
            if (input->messages[i].parts[j].kind == NGX_HTTP_A2A_PART_DATA) {
                return input->messages[i].parts[j].value;
            }
        }
    }

    return none;
}


static ngx_int_t
ngx_http_a2a_service_check_uri(ngx_http_a2a_agent_t *agent,
                               ngx_http_a2a_skill_t *skill,
                               ngx_http_a2a_input_t *input,
                               ngx_http_a2a_error_t *err)
{
    ngx_int_t   rc;
    ngx_str_t   data, uri;
    ngx_pool_t *pool;

    pool = ngx_create_pool(1024, agent->core->error_log);
    if (pool == NULL) {
        return ngx_http_a2a_no_memory(err);
    }

    data = ngx_http_a2a_service_data(input);
    rc = ngx_http_a2a_service_uri(pool, skill, &data, &uri, err);

    ngx_destroy_pool(pool);

    return rc;
}


/* "body text" and "body data" have no place for some parts */

ngx_int_t
ngx_http_a2a_service_check(ngx_http_a2a_agent_t *agent,
                           ngx_http_a2a_skill_t *skill,
                           ngx_http_a2a_input_t *input,
                           ngx_http_a2a_error_t *err)
{
    ngx_uint_t           i, j, data, other;
    ngx_http_a2a_part_t *part;

    if (skill->body == NGX_HTTP_A2A_BODY_TASK) {
        return NGX_OK;
    }

    data = 0;
    other = 0;

    for (i = 0; i < input->nmessages; i++) {
        for (j = 0; j < input->messages[i].nparts; j++) {
            part = &input->messages[i].parts[j];

            if (part->kind == NGX_HTTP_A2A_PART_DATA) {
                data++;

            } else if (part->kind != NGX_HTTP_A2A_PART_TEXT
                       || (skill->body == NGX_HTTP_A2A_BODY_DATA
                           && part->value.len))
            {
                other++;
            }
        }
    }

    if (skill->body == NGX_HTTP_A2A_BODY_TEXT && data + other) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
                                  "Skill \"%V\" takes only text parts",
                                  &skill->id);
    }

    if (skill->body == NGX_HTTP_A2A_BODY_DATA && (data != 1 || other)) {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
            "Skill \"%V\" takes one data part and nothing else", &skill->id);
    }

    return ngx_http_a2a_service_of(skill)->builds_uri
               ? ngx_http_a2a_service_check_uri(agent, skill, input, err)
               : NGX_OK;
}


/* the parts of one kind in this turn's messages, joined by newlines */

static void
ngx_http_a2a_service_parts(ngx_http_a2a_buf_t *b, ngx_http_a2a_input_t *input,
                           ngx_uint_t kind)
{
    ngx_uint_t           i, j, n;
    ngx_http_a2a_part_t *part;

    n = 0;

    for (i = 0; i < input->nmessages; i++) {
        for (j = 0; j < input->messages[i].nparts; j++) {
            part = &input->messages[i].parts[j];

            if (part->kind != kind) {
                continue;
            }

            if (n++) {
                ngx_http_a2a_buf_literal(b, "\n");
            }

            ngx_http_a2a_buf_str(b, &part->value);
        }
    }
}


static void
ngx_http_a2a_service_task(ngx_http_a2a_buf_t *b, ngx_http_a2a_run_t *run)
{
    ngx_uint_t          i, last;
    ngx_http_a2a_head_t head;

    ngx_memzero(&head, sizeof(ngx_http_a2a_head_t));

    head.id = run->vars.task_id;
    head.context_id = run->vars.context_id;

    last = run->input.nmessages - 1;

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_string(b, "taskId", &head.id);
    ngx_http_a2a_json_string(b, "contextId", &head.context_id);
    ngx_http_a2a_json_string(b, "skill", &run->skill->id);
    ngx_http_a2a_json_nullable(b, "caller", &run->caller.name);
    ngx_http_a2a_wire_message(b, "message", &head, &run->input.messages[last]);

    ngx_http_a2a_json_array(b, "history");

    for (i = 0; i < run->nhistory; i++) {
        ngx_http_a2a_wire_message(b, NULL, &head, &run->history[i]);
    }

    for (i = 0; i < last; i++) {
        ngx_http_a2a_wire_message(b, NULL, &head, &run->input.messages[i]);
    }

    ngx_http_a2a_json_array_end(b);

    if (run->input.metadata.len) {
        ngx_http_a2a_json_raw(b, "metadata", &run->input.metadata);

    } else {
        ngx_http_a2a_json_object(b, "metadata");
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_object_end(b);
}


static ngx_int_t
ngx_http_a2a_service_body(ngx_http_a2a_run_t *run, ngx_http_a2a_call_t *call)
{
    size_t             size;
    ngx_http_a2a_buf_t b;

    /* a message is longer as JSON than in the log */

    size = run->skill->body == NGX_HTTP_A2A_BODY_TASK ? run->stored.len / 2 * 3
                                                      : 0;

    ngx_http_a2a_buf_init(&b, call->pool, size + 512,
                          ngx_http_a2a_service_max(run));
    ngx_str_set(&call->content_type, "application/json");

    switch (run->skill->body) {

    case NGX_HTTP_A2A_BODY_TEXT:
        ngx_str_set(&call->content_type, "text/plain; charset=utf-8");
        ngx_http_a2a_service_parts(&b, &run->input, NGX_HTTP_A2A_PART_TEXT);
        break;

    case NGX_HTTP_A2A_BODY_DATA:
        ngx_http_a2a_service_parts(&b, &run->input, NGX_HTTP_A2A_PART_DATA);
        break;

    default:
        ngx_http_a2a_service_task(&b, run);
    }

    call->content = b.str;

    return b.failed ? NGX_ERROR : NGX_OK;
}


ngx_http_a2a_call_t *
ngx_http_a2a_service_call(ngx_http_a2a_run_t *run)
{
    ngx_http_a2a_call_t *call;

    call = ngx_http_a2a_call(run->pool, run->skill->target, &run->origin);

    if (call == NULL
        || ngx_http_a2a_call_header(call, "X-A2A-Task-Id", &run->vars.task_id)
               != NGX_OK
        || ngx_http_a2a_call_header(call, "X-A2A-Context-Id",
                                    &run->vars.context_id)
               != NGX_OK
        || ngx_http_a2a_call_header(call, "X-A2A-Caller", &run->caller.name)
               != NGX_OK
        || ngx_http_a2a_call_key(call, NULL, &run->skill->key) != NGX_OK)
    {
        return NULL;
    }

    call->vars = &run->vars;

    return call;
}


ngx_int_t
ngx_http_a2a_service_request(ngx_http_a2a_run_t *run, ngx_http_a2a_call_t *call,
                             ngx_http_a2a_error_t *err)
{
    u_char                  step[NGX_HTTP_A2A_STEP_LEN];
    ngx_str_t               data, key;
    ngx_http_a2a_service_t *service = ngx_http_a2a_service_of(run->skill);

    call->method = service->method;

    if (service->builds_uri) {
        data = ngx_http_a2a_service_data(&run->input);

        if (ngx_http_a2a_service_uri(call->pool, run->skill, &data, &call->uri,
                                     err)
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    /* whichever worker sends this turn, the key is the same */

    ngx_http_a2a_run_step(run, step, &key);

    if (ngx_http_a2a_call_header(call, "Idempotency-Key", &key) != NGX_OK
        || (ngx_http_a2a_service_has_body(service)
            && ngx_http_a2a_service_body(run, call) != NGX_OK))
    {
        return ngx_http_a2a_no_memory(err);
    }

    return NGX_OK;
}
