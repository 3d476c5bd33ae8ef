
/*
 * The parameters of each operation.  On HTTP+JSON they are the body or the
 * query, and the path has already given the ids.
 */


#include "wire/ngx_http_a2a_reader.h"


#define NGX_HTTP_A2A_PAGE_SIZE     50
#define NGX_HTTP_A2A_PAGE_SIZE_MAX 100


static void ngx_http_a2a_read_send(ngx_http_a2a_reader_t  *rd,
                                   ngx_http_a2a_span_t    *params,
                                   ngx_http_a2a_request_t *req);
static void ngx_http_a2a_read_configuration(ngx_http_a2a_reader_t *rd,
                                            ngx_http_a2a_span_t *configuration,
                                            ngx_http_a2a_request_t *req);
static void ngx_http_a2a_read_list(ngx_http_a2a_reader_t  *rd,
                                   ngx_http_a2a_span_t    *params,
                                   ngx_http_a2a_request_t *req);

static ngx_int_t ngx_http_a2a_read_page_token(ngx_str_t              *token,
                                              ngx_http_a2a_request_t *req);

static void ngx_http_a2a_read_task_id(ngx_http_a2a_reader_t  *rd,
                                      ngx_http_a2a_span_t    *params,
                                      ngx_http_a2a_request_t *req);
static void ngx_http_a2a_read_hook_set(ngx_http_a2a_reader_t *rd,
                                       ngx_http_a2a_span_t   *params,
                                       ngx_http_a2a_hook_t   *hook);
static void ngx_http_a2a_read_hook(ngx_http_a2a_reader_t *rd,
                                   ngx_http_a2a_span_t   *object,
                                   ngx_http_a2a_hook_t   *hook);


/* few requests have one, and each open stream keeps its request */

static ngx_uint_t
ngx_http_a2a_new_hook(ngx_http_a2a_reader_t *rd, ngx_http_a2a_request_t *req)
{
    req->input.hook =
        ngx_http_a2a_reader_alloc(rd, sizeof(ngx_http_a2a_hook_t));
    if (req->input.hook == NULL) {
        return 0;
    }

    req->input.hook->id = req->hook_id;

    return 1;
}


void
ngx_http_a2a_read_params(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *params,
                         ngx_http_a2a_request_t *req)
{
    const char *key;

    if (rd->failed) {
        return;
    }

    switch (req->operation) {

    case NGX_HTTP_A2A_SEND:
    case NGX_HTTP_A2A_STREAM:
        ngx_http_a2a_read_send(rd, params, req);
        return;

    case NGX_HTTP_A2A_LIST:
        ngx_http_a2a_read_list(rd, params, req);
        return;

    case NGX_HTTP_A2A_EXTENDED_CARD:
        return;
    }

    ngx_http_a2a_read_task_id(rd, params, req);

    switch (req->operation) {

    case NGX_HTTP_A2A_GET:
        ngx_http_a2a_read_count(rd, params, "historyLength",
                                &req->history_length);
        break;

    case NGX_HTTP_A2A_SUBSCRIBE:
        req->may_be_finished = !rd->dialect->v1;
        break;

    case NGX_HTTP_A2A_HOOK_SET:
        if (ngx_http_a2a_new_hook(rd, req)) {
            ngx_http_a2a_read_hook_set(rd, params, req->input.hook);
        }


        break;

    case NGX_HTTP_A2A_HOOK_GET:
    case NGX_HTTP_A2A_HOOK_DELETE:
        key = rd->dialect->v1 ? "id" : "pushNotificationConfigId";

        /* 0.3 may ask for a task's webhook without naming one */

        if (ngx_http_a2a_new_hook(rd, req) && rd->dialect->rpc
            && !ngx_http_a2a_read_id(rd, params, key, &req->input.hook->id)
            && (rd->dialect->v1 || req->operation == NGX_HTTP_A2A_HOOK_DELETE))
        {
            ngx_http_a2a_refuse(rd, key, "is required");
        }

        break;
    }
}


static void
ngx_http_a2a_read_send(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *params,
                       ngx_http_a2a_request_t *req)
{
    ngx_uint_t            chat;
    ngx_http_a2a_input_t *input;

    input = &req->input;
    input->chat_form =
        (req->dialect == NGX_HTTP_A2A_OMNIROUTE || req->unversioned);

    if (req->dialect != NGX_HTTP_A2A_OMNIROUTE) {
        input->messages = ngx_http_a2a_read_message(
            rd, ngx_http_a2a_enter(rd, params, "message",
                                   NGX_HTTP_A2A_JSON_OBJECT));
        input->nmessages = 1;

        ngx_http_a2a_leave(rd);
    }

    /* a valid 1.0 message stays exactly that, whoever sent it */

    chat = req->dialect == NGX_HTTP_A2A_OMNIROUTE
           || (req->unversioned
               && (rd->failed || ngx_http_a2a_member(params, "messages")));

    if (chat) {
        rd->failed = 0;
        rd->entries = 0;
        rd->err->kind = NGX_HTTP_A2A_ERR_NONE;

        ngx_http_a2a_read_legacy_messages(rd, params, input);
    }

    ngx_http_a2a_read_addressing(rd, params, input);

    input->chat_form = chat;
    input->hides_context = chat && !req->unversioned;

    ngx_http_a2a_read_configuration(
        rd,
        ngx_http_a2a_enter(rd, params, "configuration",
                           NGX_HTTP_A2A_JSON_OBJECT),
        req);
    ngx_http_a2a_leave(rd);

    ngx_http_a2a_read_digests(rd, params, input);
}


void
ngx_http_a2a_read_digests(ngx_http_a2a_reader_t *rd,
                          ngx_http_a2a_span_t   *params,
                          ngx_http_a2a_input_t  *input)
{
    if (input->idempotency_key == NULL || rd->failed) {
        return;
    }

    input->digests =
        ngx_http_a2a_reader_alloc(rd, sizeof(ngx_http_a2a_digests_t));

    if (input->digests) {
        ngx_http_a2a_span_digests(params, input->digests);
    }
}


/* takes the skill and the settings in an object's metadata, and returns that */

static ngx_http_a2a_span_t *
ngx_http_a2a_read_settings(ngx_http_a2a_reader_t *rd,
                           ngx_http_a2a_span_t   *object,
                           ngx_http_a2a_input_t  *input)
{
    ngx_http_a2a_span_t *metadata;

    metadata =
        ngx_http_a2a_enter(rd, object, "metadata", NGX_HTTP_A2A_JSON_OBJECT);
    ngx_http_a2a_read_id(rd, metadata, "skill", &input->skill);
    ngx_http_a2a_leave(rd);

    if (ngx_http_a2a_settings_add(rd->pool, input, metadata) != NGX_OK) {
        ngx_http_a2a_reader_no_memory(rd);
    }

    return metadata;
}


void
ngx_http_a2a_read_addressing(ngx_http_a2a_reader_t *rd,
                             ngx_http_a2a_span_t   *params,
                             ngx_http_a2a_input_t  *input)
{
    ngx_http_a2a_span_t *message, *metadata;


    /* from the weakest place to the strongest */

    if (input->chat_form) {
        ngx_http_a2a_read_id(rd, params, "taskId", &input->task_id);
        ngx_http_a2a_read_id(rd, params, "contextId", &input->context_id);
    }

    message =
        ngx_http_a2a_enter(rd, params, "message", NGX_HTTP_A2A_JSON_OBJECT);

    ngx_http_a2a_read_id(rd, message, "taskId", &input->task_id);
    ngx_http_a2a_read_id(rd, message, "contextId", &input->context_id);

    (void) ngx_http_a2a_read_settings(rd, message, input);
    ngx_http_a2a_leave(rd);

    metadata = ngx_http_a2a_read_settings(rd, params, input);
    ngx_http_a2a_read_json(rd, metadata, &input->metadata);

    ngx_http_a2a_read_id(rd, params, "skill", &input->skill);
}


static void
ngx_http_a2a_read_configuration(ngx_http_a2a_reader_t  *rd,
                                ngx_http_a2a_span_t    *configuration,
                                ngx_http_a2a_request_t *req)
{
    ngx_http_a2a_span_t *hook;
    ngx_uint_t           i, on;

    static const char *hooks[] = { "taskPushNotificationConfig",
                                   "pushNotificationConfig", "pushNotification",
                                   NULL };

    req->blocking = 1;

    if (configuration == NULL) {
        return;
    }

    ngx_http_a2a_read_count(rd, configuration, "historyLength",
                            &req->history_length);

    /* protobuf cannot tell this encoding's zero and false from absent ones */

    if (req->dialect == NGX_HTTP_A2A_REST_03) {
        req->blocking = 0;

        if (req->history_length == 0) {
            req->history_length = -1;
        }
    }

    if (ngx_http_a2a_read_flag(rd, configuration, "blocking", &on)) {
        req->blocking = on;
    }

    if (ngx_http_a2a_read_flag(rd, configuration, "returnImmediately", &on)) {
        req->blocking = !on;
    }

    ngx_http_a2a_read_json(
        rd, ngx_http_a2a_read_strings(rd, configuration, "acceptedOutputModes"),
        &req->input.output_modes);

    for (i = 0; hooks[i] && req->input.hook == NULL; i++) {
        hook = ngx_http_a2a_enter(rd, configuration, hooks[i],
                                  NGX_HTTP_A2A_JSON_OBJECT);

        /* Python 0.3 sends an empty one on HTTP+JSON when it has none */

        if (ngx_http_a2a_span_first_key(hook) && ngx_http_a2a_new_hook(rd, req))
        {
            ngx_http_a2a_read_hook(rd, hook, req->input.hook);
        }

        ngx_http_a2a_leave(rd);
    }
}


static void
ngx_http_a2a_read_list(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *params,
                       ngx_http_a2a_request_t *req)
{
    ngx_int_t  size;
    ngx_str_t  s;
    ngx_uint_t state, on;

    ngx_http_a2a_read_id(rd, params, "contextId", &req->context_id);
    ngx_http_a2a_read_count(rd, params, "historyLength", &req->history_length);

    req->with_artifacts =
        ngx_http_a2a_read_flag(rd, params, "includeArtifacts", &on) && on;

    if (ngx_http_a2a_read_state(rd, params, "status", &state)) {
        req->states = (ngx_uint_t) 1 << state;
    }

    size = NGX_HTTP_A2A_PAGE_SIZE;

    ngx_http_a2a_read_count(rd, params, "pageSize", &size);

    if (size < 1 || size > NGX_HTTP_A2A_PAGE_SIZE_MAX) {
        ngx_http_a2a_refuse(
            rd, "pageSize",
            "must be from 1 to " ngx_value(NGX_HTTP_A2A_PAGE_SIZE_MAX));
    }

    req->page_size = size;

    if (ngx_http_a2a_read_string(rd, params, "statusTimestampAfter", &s)
        && s.len) {
        req->updated_from = ngx_http_a2a_time_parse(&s);

        if (req->updated_from == NGX_ERROR) {
            ngx_http_a2a_refuse(rd, "statusTimestampAfter",
                                "must be a time such as 2026-01-02T03:04:05Z");
        }
    }

    if (ngx_http_a2a_read_id(rd, params, "pageToken", &s)
        && ngx_http_a2a_read_page_token(&s, req) != NGX_OK)
    {
        ngx_http_a2a_refuse(rd, "pageToken",
                            "must be the nextPageToken of an earlier page");
    }
}


/* the time in decimal, a dot and the task's id */

static ngx_int_t
ngx_http_a2a_read_page_token(ngx_str_t *token, ngx_http_a2a_request_t *req)
{
    size_t len;

    if (token->len < NGX_HTTP_A2A_UUID_LEN + 2) {
        return NGX_ERROR;
    }

    len = token->len - NGX_HTTP_A2A_UUID_LEN - 1;

    req->after_time = ngx_atoof(token->data, len);
    req->after_id.data = token->data + len + 1;
    req->after_id.len = NGX_HTTP_A2A_UUID_LEN;

    return (len <= 15 && token->data[len] == '.' && req->after_time > 0)
               ? NGX_OK
               : NGX_ERROR;
}


static void
ngx_http_a2a_read_task_id(ngx_http_a2a_reader_t  *rd,
                          ngx_http_a2a_span_t    *params,
                          ngx_http_a2a_request_t *req)
{
    const char *key;

    if (!rd->dialect->rpc) {
        return;
    }

    key = "id";

    if (req->dialect == NGX_HTTP_A2A_OMNIROUTE
        || req->operation == NGX_HTTP_A2A_HOOK_SET
        || (req->operation > NGX_HTTP_A2A_HOOK_SET && rd->dialect->v1))
    {
        key = "taskId";
    }

    if (!ngx_http_a2a_read_id(rd, params, key, &req->task_id)) {
        ngx_http_a2a_refuse(rd, key,
                            req->dialect == NGX_HTTP_A2A_OMNIROUTE
                                ? "required"
                                : "is required");
    }
}


static void
ngx_http_a2a_read_hook_set(ngx_http_a2a_reader_t *rd,
                           ngx_http_a2a_span_t   *params,
                           ngx_http_a2a_hook_t   *hook)
{
    ngx_uint_t depth;

    depth = rd->depth;

    if (!rd->dialect->v1) {

        /* on HTTP+JSON, Python sends the whole request and JS its "config" */

        if (ngx_http_a2a_member(params, "config")) {
            ngx_http_a2a_read_id(rd, params, "configId", &hook->id);
            params = ngx_http_a2a_enter(rd, params, "config",
                                        NGX_HTTP_A2A_JSON_OBJECT);
        }

        params = ngx_http_a2a_enter(rd, params, "pushNotificationConfig",
                                    NGX_HTTP_A2A_JSON_OBJECT);
    }

    ngx_http_a2a_read_hook(rd, params, hook);

    rd->depth = depth;
}


static void
ngx_http_a2a_read_hook(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                       ngx_http_a2a_hook_t *hook)
{
    ngx_http_a2a_span_t *authentication;
    ngx_str_t            scheme;
    ngx_http_a2a_buf_t   b;

    hook->version = rd->dialect->v1 ? 10 : 3;

    ngx_http_a2a_read_id(rd, object, "id", &hook->id);
    ngx_http_a2a_read_string(rd, object, "url", &hook->url);
    ngx_http_a2a_read_string(rd, object, "token", &hook->token);

    if (hook->url.len == 0) {
        ngx_http_a2a_refuse(rd, "url", "is required");
    }

    if (hook->id.len == 0 && !rd->dialect->v1) {
        ngx_str_set(&hook->id, "default");
    }

    authentication = ngx_http_a2a_enter(rd, object, "authentication",
                                        NGX_HTTP_A2A_JSON_OBJECT);

    ngx_http_a2a_read_string(rd, authentication, "credentials",
                             &hook->credentials);

    ngx_http_a2a_read_json(
        rd, ngx_http_a2a_read_strings(rd, authentication, "schemes"),
        &hook->schemes);

    if (ngx_http_a2a_read_id(rd, authentication, "scheme", &scheme)) {
        ngx_http_a2a_buf_init(&b, rd->pool, 32, NGX_MAX_INT32_VALUE);

        ngx_http_a2a_json_array(&b, NULL);
        ngx_http_a2a_json_string(&b, NULL, &scheme);
        ngx_http_a2a_json_array_end(&b);

        if (b.failed) {
            ngx_http_a2a_reader_no_memory(rd);
        }

        hook->schemes = b.str;
    }

    ngx_http_a2a_leave(rd);
}
