
/* OmniRoute's results, task object and frames. */


#include "wire/ngx_http_a2a_dialect.h"


static void ngx_http_a2a_legacy_brief(ngx_http_a2a_buf_t *b, ngx_str_t *id,
                                      ngx_uint_t state);
static void ngx_http_a2a_legacy_text(ngx_http_a2a_buf_t *b, const char *key,
                                     const char             *prefix,
                                     ngx_http_a2a_message_t *message);
static void ngx_http_a2a_legacy_cause(ngx_http_a2a_buf_t *b, const char *key,
                                      const char             *prefix,
                                      ngx_http_a2a_message_t *message);
static void ngx_http_a2a_legacy_artifact(ngx_http_a2a_buf_t *b, const char *key,
                                         ngx_http_a2a_part_t *part);
static void ngx_http_a2a_legacy_artifacts(ngx_http_a2a_buf_t      *b,
                                          ngx_http_a2a_snapshot_t *task);
static void ngx_http_a2a_legacy_messages(ngx_http_a2a_buf_t      *b,
                                         ngx_http_a2a_snapshot_t *task);
static void ngx_http_a2a_legacy_open_frame(ngx_http_a2a_buf_t *b, ngx_str_t *id,
                                           ngx_uint_t state);
static void ngx_http_a2a_legacy_chunks(ngx_http_a2a_buf_t *b, ngx_str_t *id,
                                       ngx_http_a2a_part_t *parts,
                                       ngx_uint_t           nparts);
static void ngx_http_a2a_legacy_collect(ngx_http_a2a_buf_t     *b,
                                        ngx_http_a2a_request_t *req,
                                        ngx_str_t              *metadata);


#define ngx_http_a2a_legacy_failed(state)                                      \
    ((state) == NGX_HTTP_A2A_FAILED || (state) == NGX_HTTP_A2A_REJECTED)

/* artifacts are all that its clients read, so a question must be one too */
#define ngx_http_a2a_legacy_is_output(state, answered)                         \
    (ngx_http_a2a_is_interrupted(state)                                        \
     || ((state) == NGX_HTTP_A2A_COMPLETED && !(answered)))

#define ngx_http_a2a_legacy_metadata(b, key, json)                             \
    ngx_http_a2a_write_merged(b, key, json, &ngx_http_a2a_no_members)


#define ngx_http_a2a_legacy_close_frame(b) ngx_http_a2a_buf_literal(b, "}}\n\n")


static ngx_str_t ngx_http_a2a_no_members;


ngx_uint_t
ngx_http_a2a_legacy_reply(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                          ngx_http_a2a_snapshot_t *task)
{
    ngx_http_a2a_write_envelope(b, req);

    if (req->operation == NGX_HTTP_A2A_SEND
        && task->head.state == NGX_HTTP_A2A_FAILED)
    {
        ngx_http_a2a_buf_literal(b, ",\"error\":{\"code\":-32603");
        ngx_http_a2a_legacy_cause(b, "message",
                                  "Skill execution failed: ", task->message);

        ngx_http_a2a_json_object(b, "data");
        ngx_http_a2a_json_string(b, "taskId", &task->head.id);
        ngx_http_a2a_legacy_metadata(b, "metadata", &task->metadata);
        ngx_http_a2a_buf_literal(b, "}}}");

        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ngx_http_a2a_json_object(b, "result");
    ngx_http_a2a_legacy_member(b, req, task);

    if (req->operation == NGX_HTTP_A2A_SEND) {
        ngx_http_a2a_legacy_artifacts(b, task);
        ngx_http_a2a_legacy_metadata(b, "metadata", &task->metadata);
    }

    ngx_http_a2a_buf_literal(b, "}}");

    return NGX_HTTP_OK;
}


void
ngx_http_a2a_legacy_member(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                           ngx_http_a2a_snapshot_t *task)
{
    if (req->operation == NGX_HTTP_A2A_GET) {
        ngx_http_a2a_wire_legacy_task(b, "task", req->pool, task);

    } else {
        ngx_http_a2a_legacy_brief(b, &task->head.id, task->head.state);
    }
}


static void
ngx_http_a2a_legacy_brief(ngx_http_a2a_buf_t *b, ngx_str_t *id,
                          ngx_uint_t state)
{
    ngx_http_a2a_json_object(b, "task");
    ngx_http_a2a_json_string(b, "id", id);
    ngx_http_a2a_json_string(b, "state", ngx_http_a2a_wire_legacy_state(state));
    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_wire_legacy_task(ngx_http_a2a_buf_t *b, const char *key,
                              ngx_pool_t *pool, ngx_http_a2a_snapshot_t *task)
{
    ngx_uint_t             i;
    ngx_http_a2a_head_t   *head;
    ngx_http_a2a_status_t *status;

    head = &task->head;

    ngx_http_a2a_json_object(b, key);
    ngx_http_a2a_json_string(b, "id", &head->id);
    ngx_http_a2a_json_string(b, "skill", &head->skill);
    ngx_http_a2a_json_string(b, "state",
                             ngx_http_a2a_wire_legacy_state(head->state));

    ngx_http_a2a_json_object(b, "input");
    ngx_http_a2a_json_string(b, "skill", &head->skill);
    ngx_http_a2a_legacy_messages(b, task);
    ngx_http_a2a_json_raw(b, "metadata", &task->input_metadata);
    ngx_http_a2a_json_object_end(b);

    ngx_http_a2a_legacy_artifacts(b, task);

    ngx_http_a2a_json_array(b, "events");

    status = task->statuses.elts;

    for (i = 0; i < task->statuses.nelts; i++) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_time(b, "timestamp", status[i].time);
        ngx_http_a2a_json_string(
            b, "state", ngx_http_a2a_wire_legacy_state(status[i].state));

        if (status[i].message) {
            ngx_http_a2a_legacy_text(b, "message", "", status[i].message);
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);

    /* OmniRoute shows the request's, and of a delegated task the skill's too */

    ngx_http_a2a_write_merged(b, "metadata", &task->input_metadata,
                              head->delegated ? &task->metadata
                                              : &ngx_http_a2a_no_members);

    ngx_http_a2a_legacy_metadata(b, "skillMetadata", &task->metadata);

    ngx_http_a2a_json_time(b, "createdAt", head->created);
    ngx_http_a2a_json_time(b, "updatedAt", head->updated);
    ngx_http_a2a_json_time(b, "expiresAt", task->expires);
    ngx_http_a2a_json_optional(b, "owner", &head->owner);

    ngx_http_a2a_json_object_end(b);
}


/* a string of the prefix and the text parts, which newlines join */

static void
ngx_http_a2a_legacy_text(ngx_http_a2a_buf_t *b, const char *key,
                         const char *prefix, ngx_http_a2a_message_t *message)
{
    ngx_uint_t i, n;

    ngx_http_a2a_json_cstring(b, key, prefix);

    /* takes back the closing quote */

    b->str.len -= !b->failed;

    for (n = 0, i = 0; i < message->nparts; i++) {

        if (message->parts[i].kind != NGX_HTTP_A2A_PART_TEXT) {
            continue;
        }

        if (n++) {
            ngx_http_a2a_buf_literal(b, "\\n");
        }

        ngx_http_a2a_json_escape(b, &message->parts[i].value);
    }

    ngx_http_a2a_buf_literal(b, "\"");
}


static void
ngx_http_a2a_legacy_cause(ngx_http_a2a_buf_t *b, const char *key,
                          const char *prefix, ngx_http_a2a_message_t *message)
{
    static ngx_http_a2a_part_t part = {
        .value = ngx_string("the skill gave no reason"),
    };

    static ngx_http_a2a_message_t none = { .parts = &part, .nparts = 1 };

    ngx_http_a2a_legacy_text(b, key, prefix, message ? message : &none);
}


static void
ngx_http_a2a_legacy_artifact(ngx_http_a2a_buf_t *b, const char *key,
                             ngx_http_a2a_part_t *part)
{
    /* by the kind of part */
    static ngx_str_t types[] = {
        ngx_string("\"type\":\"text\""),
        ngx_string("\"type\":\"file\""),
        ngx_string("\"type\":\"url\""),
        ngx_string("\"type\":\"json\""),
    };

    ngx_http_a2a_json_object(b, key);
    ngx_http_a2a_buf_str(b, &types[part->kind]);
    ngx_http_a2a_json_string(b, "content", &part->value);

    if (part->kind == NGX_HTTP_A2A_PART_RAW
        || part->kind == NGX_HTTP_A2A_PART_URL) {
        ngx_http_a2a_json_optional(b, "filename", &part->filename);
        ngx_http_a2a_json_optional(b, "mediaType", &part->media_type);
    }

    ngx_http_a2a_json_object_end(b);
}


static void
ngx_http_a2a_legacy_artifacts(ngx_http_a2a_buf_t      *b,
                              ngx_http_a2a_snapshot_t *task)
{
    ngx_uint_t               i, k;
    ngx_http_a2a_artifact_t *artifacts;

    artifacts = task->artifacts.elts;

    ngx_http_a2a_json_array(b, "artifacts");

    for (i = 0; i < task->artifacts.nelts; i++) {
        for (k = 0; k < artifacts[i].nparts; k++) {
            ngx_http_a2a_legacy_artifact(b, NULL, &artifacts[i].parts[k]);
        }
    }

    if (ngx_http_a2a_legacy_failed(task->head.state)) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_cstring(b, "type", "error");
        ngx_http_a2a_legacy_cause(b, "content", "", task->message);
        ngx_http_a2a_json_object_end(b);

    } else if (task->message
               && ngx_http_a2a_legacy_is_output(task->head.state, i)) {
        for (k = 0; k < task->message->nparts; k++) {
            ngx_http_a2a_legacy_artifact(b, NULL, &task->message->parts[k]);
        }
    }

    ngx_http_a2a_json_array_end(b);
}


static void
ngx_http_a2a_legacy_messages(ngx_http_a2a_buf_t      *b,
                             ngx_http_a2a_snapshot_t *task)
{
    ngx_str_t              *roles;
    ngx_uint_t              i, k;
    ngx_http_a2a_message_t *m;

    roles = ngx_http_a2a_dialects[NGX_HTTP_A2A_OMNIROUTE].roles;
    m = task->history.elts;

    ngx_http_a2a_json_array(b, "messages");

    for (i = 0; i < task->ninput; i++, m++) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_string(b, "role",
                                 m->chat_role.len ? &m->chat_role
                                                  : &roles[m->from_agent != 0]);
        ngx_http_a2a_legacy_text(b, "content", "", m);

        /* "content" must be a string, so files and data stand beside it */

        for (k = 0; k < m->nparts; k++) {
            if (m->parts[k].kind != NGX_HTTP_A2A_PART_TEXT) {
                ngx_http_a2a_write_parts(b, "parts", ngx_http_a2a_dialect_v1,
                                         m->parts, m->nparts);
                break;
            }
        }

        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);
}


static void
ngx_http_a2a_legacy_open_frame(ngx_http_a2a_buf_t *b, ngx_str_t *id,
                               ngx_uint_t state)
{
    ngx_http_a2a_buf_literal(b, "data: {\"jsonrpc\":\"2.0\","
                                "\"method\":\"message/stream\",\"params\":{");
    ngx_http_a2a_legacy_brief(b, id, state);
}


static void
ngx_http_a2a_legacy_chunks(ngx_http_a2a_buf_t *b, ngx_str_t *id,
                           ngx_http_a2a_part_t *parts, ngx_uint_t nparts)
{
    ngx_uint_t i;

    for (i = 0; i < nparts; i++) {

        /* such as the one that only marks an artifact's end */

        if (parts[i].kind == NGX_HTTP_A2A_PART_TEXT && parts[i].value.len == 0)
        {
            continue;
        }

        ngx_http_a2a_legacy_open_frame(b, id, NGX_HTTP_A2A_WORKING);
        ngx_http_a2a_legacy_artifact(b, "chunk", &parts[i]);
        ngx_http_a2a_legacy_close_frame(b);
    }
}


void
ngx_http_a2a_legacy_frame_task(ngx_http_a2a_buf_t      *b,
                               ngx_http_a2a_request_t  *req,
                               ngx_http_a2a_snapshot_t *task, ngx_uint_t final)
{
    ngx_uint_t               i;
    ngx_http_a2a_event_t     ev;
    ngx_http_a2a_artifact_t *artifacts;

    static ngx_http_a2a_part_t empty_text;

    /* the id comes at once, to cancel with, in a frame that adds no text */

    ngx_http_a2a_legacy_open_frame(b, &task->head.id, NGX_HTTP_A2A_WORKING);
    ngx_http_a2a_legacy_artifact(b, "chunk", &empty_text);
    ngx_http_a2a_legacy_close_frame(b);

    artifacts = task->artifacts.elts;

    for (i = 0; i < task->artifacts.nelts; i++) {
        ngx_http_a2a_legacy_chunks(b, &task->head.id, artifacts[i].parts,
                                   artifacts[i].nparts);
        req->answered = 1;
    }

    ev = (ngx_http_a2a_event_t){ .type = NGX_HTTP_A2A_EVENT_STATUS,
                                 .state = task->head.state,
                                 .messages = task->message,
                                 .nmessages = (task->message != NULL),
                                 .metadata = task->metadata };

    ngx_http_a2a_legacy_frame_event(b, req, &task->head, &ev, final);
}


void
ngx_http_a2a_legacy_frame_event(ngx_http_a2a_buf_t     *b,
                                ngx_http_a2a_request_t *req,
                                ngx_http_a2a_head_t    *head,
                                ngx_http_a2a_event_t *ev, ngx_uint_t final)
{
    ngx_uint_t              failed;
    ngx_http_a2a_buf_t      error;
    ngx_http_a2a_message_t *message;

    if (ev->type == NGX_HTTP_A2A_EVENT_ARTIFACT) {
        ngx_http_a2a_legacy_chunks(b, &head->id, ev->artifact.parts,
                                   ev->artifact.nparts);
        req->answered = 1;
        final = 0;
    }

    if (!final) {
        ngx_http_a2a_legacy_collect(b, req, &ev->metadata);
        return;
    }

    message = ev->nmessages ? ev->messages : NULL;
    failed = ngx_http_a2a_legacy_failed(ev->state);

    if (message && ngx_http_a2a_legacy_is_output(ev->state, req->answered)) {
        ngx_http_a2a_legacy_chunks(b, &head->id, message->parts,
                                   message->nparts);
    }

    ngx_http_a2a_legacy_open_frame(b, &head->id, ev->state);

    if (req->metadata == NULL && !failed) {
        ngx_http_a2a_legacy_metadata(b, "metadata", &ev->metadata);
        ngx_http_a2a_legacy_close_frame(b);
        return;
    }

    ngx_http_a2a_legacy_collect(b, req, &ev->metadata);

    if (failed) {
        ngx_http_a2a_buf_init(&error, req->pool, 128, b->max);
        ngx_http_a2a_json_object(&error, NULL);
        ngx_http_a2a_legacy_cause(&error, "error", "", message);
        ngx_http_a2a_json_object_end(&error);

        if (error.failed) {
            b->failed = error.failed;
            return;
        }

        ngx_http_a2a_legacy_collect(b, req, &error.str);
    }

    if (req->metadata) {
        ngx_http_a2a_merge_write(b, "metadata", req->metadata);
    }

    ngx_http_a2a_legacy_close_frame(b);
}


/* only the last frame has metadata, so that of earlier events waits for it */

static void
ngx_http_a2a_legacy_collect(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                            ngx_str_t *metadata)
{
    if (metadata->len == 0) {
        return;
    }

    if (req->metadata == NULL) {
        req->metadata = ngx_palloc(req->pool, sizeof(ngx_http_a2a_buf_t));
        if (req->metadata == NULL) {
            b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
            return;
        }

        /* the task's log has its own cap */

        ngx_http_a2a_buf_init(req->metadata, req->pool, 256,
                              NGX_MAX_INT32_VALUE);
    }

    ngx_http_a2a_merge_add(req->metadata, metadata);
}
