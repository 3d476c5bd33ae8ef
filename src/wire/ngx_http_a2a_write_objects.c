
/* Parts, messages, artifacts, tasks and events in the standard encodings. */


#include "wire/ngx_http_a2a_dialect.h"


static void ngx_http_a2a_write_part(ngx_http_a2a_buf_t           *b,
                                    const ngx_http_a2a_dialect_t *d,
                                    ngx_http_a2a_part_t          *part);
static void ngx_http_a2a_write_data(ngx_http_a2a_buf_t           *b,
                                    const ngx_http_a2a_dialect_t *d,
                                    ngx_http_a2a_part_t          *part);
static void ngx_http_a2a_write_artifact(ngx_http_a2a_buf_t *b, const char *key,
                                        const ngx_http_a2a_dialect_t *d,
                                        ngx_http_a2a_artifact_t      *artifact);
static void ngx_http_a2a_write_status(ngx_http_a2a_buf_t           *b,
                                      const ngx_http_a2a_dialect_t *d,
                                      ngx_http_a2a_head_t          *head,
                                      ngx_http_a2a_status_t        *status);
static ngx_http_a2a_message_t *ngx_http_a2a_repeat_answer(
    ngx_http_a2a_buf_t *b, ngx_http_a2a_snapshot_t *task);


/* the first member of an object, in the encoding that has it */
#define ngx_http_a2a_write_kind(b, d, kind)                                    \
    if ((d)->tagged) {                                                         \
        ngx_http_a2a_buf_literal(b, "\"kind\":\"" kind "\"");                  \
    }


void
ngx_http_a2a_write_merged(ngx_http_a2a_buf_t *b, const char *key,
                          ngx_str_t *base, ngx_str_t *over)
{
    ngx_http_a2a_buf_t both;

    static ngx_str_t empty = ngx_string("{}");

    if (base->len == 0 || over->len == 0) {
        ngx_http_a2a_json_raw(b, key,
                              base->len   ? base
                              : over->len ? over
                                          : &empty);
        return;
    }

    ngx_http_a2a_buf_init(&both, b->pool, base->len + over->len,
                          NGX_MAX_INT32_VALUE);

    ngx_http_a2a_merge_add(&both, base);
    ngx_http_a2a_merge_add(&both, over);
    ngx_http_a2a_merge_write(b, key, &both);

    ngx_http_a2a_buf_reset(&both);
}


void
ngx_http_a2a_write_parts(ngx_http_a2a_buf_t *b, const char *key,
                         const ngx_http_a2a_dialect_t *d,
                         ngx_http_a2a_part_t *parts, ngx_uint_t nparts)
{
    ngx_uint_t i;

    static ngx_http_a2a_part_t empty_text;

    ngx_http_a2a_json_array(b, key);

    /* the schemas want at least one */

    if (nparts == 0) {
        ngx_http_a2a_write_part(b, d, &empty_text);
    }

    for (i = 0; i < nparts; i++) {
        ngx_http_a2a_write_part(b, d, &parts[i]);
    }

    ngx_http_a2a_json_array_end(b);
}


static void
ngx_http_a2a_write_part(ngx_http_a2a_buf_t *b, const ngx_http_a2a_dialect_t *d,
                        ngx_http_a2a_part_t *part)
{
    ngx_uint_t file, wrapped;

    static ngx_str_t mark =
        ngx_string("{\"" NGX_HTTP_A2A_WRAPPED_DATA "\":true}");

    file = 0;
    wrapped = 0;

    ngx_http_a2a_json_object(b, NULL);

    switch (part->kind) {

    case NGX_HTTP_A2A_PART_TEXT:
        ngx_http_a2a_write_kind(b, d, "text");
        ngx_http_a2a_json_string(b, "text", &part->value);
        break;

    case NGX_HTTP_A2A_PART_DATA:
        ngx_http_a2a_write_kind(b, d, "data");
        wrapped = !d->v1 && !ngx_http_a2a_starts(&part->value, "{");
        ngx_http_a2a_write_data(b, d, part);
        break;

    default:
        ngx_http_a2a_write_kind(b, d, "file");
        file = !d->v1;

        if (file) {
            ngx_http_a2a_json_object(b, "file");
        }

        ngx_http_a2a_json_string(
            b, part->kind == NGX_HTTP_A2A_PART_RAW ? d->raw : d->url,
            &part->value);
    }

    if (d->v1 || file) {
        ngx_http_a2a_json_optional(b, d->filename, &part->filename);
        ngx_http_a2a_json_optional(b, d->media_type, &part->media_type);
    }

    if (file) {
        ngx_http_a2a_json_object_end(b);
    }

    if (wrapped) {
        ngx_http_a2a_write_merged(b, "metadata", &part->metadata, &mark);

    } else {
        ngx_http_a2a_json_raw(b, "metadata", &part->metadata);
    }

    ngx_http_a2a_json_object_end(b);
}


static void
ngx_http_a2a_write_data(ngx_http_a2a_buf_t *b, const ngx_http_a2a_dialect_t *d,
                        ngx_http_a2a_part_t *part)
{
    ngx_uint_t nested;

    nested = !d->v1 && !d->tagged;

    if (nested) {
        ngx_http_a2a_json_object(b, "data");
    }

    if (d->v1 || ngx_http_a2a_starts(&part->value, "{")) {
        ngx_http_a2a_json_raw(b, "data", &part->value);

    } else {
        ngx_http_a2a_json_object(b, "data");
        ngx_http_a2a_json_raw(b, "value", &part->value);
        ngx_http_a2a_json_object_end(b);
    }

    if (nested) {
        ngx_http_a2a_json_object_end(b);
    }
}


void
ngx_http_a2a_write_message(ngx_http_a2a_buf_t *b, const char *key,
                           const ngx_http_a2a_dialect_t *d,
                           ngx_http_a2a_head_t          *head,
                           ngx_http_a2a_message_t       *message)
{
    ngx_http_a2a_buf_t role;

    ngx_http_a2a_json_object(b, key);
    ngx_http_a2a_write_kind(b, d, "message");

    ngx_http_a2a_json_string(b, "messageId",
                             message->id.len ? &message->id : &head->id);
    ngx_http_a2a_json_optional(b, "contextId", &head->context_id);
    ngx_http_a2a_json_optional(b, "taskId", &head->id);
    ngx_http_a2a_json_string(b, "role", &d->roles[message->from_agent != 0]);

    ngx_http_a2a_write_parts(b, d->parts, d, message->parts, message->nparts);

    /* A2A has two roles, and a system prompt must not pass for the user's */

    if (message->chat_role.len && !message->from_agent) {
        ngx_http_a2a_buf_init(&role, b->pool, 32, b->max);

        ngx_http_a2a_json_object(&role, NULL);
        ngx_http_a2a_json_string(&role, "chatRole", &message->chat_role);
        ngx_http_a2a_json_object_end(&role);

        if (role.failed) {
            b->failed = role.failed;
            return;
        }

        ngx_http_a2a_write_merged(b, "metadata", &message->metadata, &role.str);

    } else {
        ngx_http_a2a_json_raw(b, "metadata", &message->metadata);
    }

    ngx_http_a2a_json_raw(b, "extensions", &message->extensions);

    if (d->v1 || d->tagged) {
        ngx_http_a2a_json_raw(b, "referenceTaskIds", &message->references);
    }

    ngx_http_a2a_json_object_end(b);
}


static void
ngx_http_a2a_write_artifact(ngx_http_a2a_buf_t *b, const char *key,
                            const ngx_http_a2a_dialect_t *d,
                            ngx_http_a2a_artifact_t      *artifact)
{
    ngx_http_a2a_json_object(b, key);

    ngx_http_a2a_json_string(b, "artifactId", &artifact->id);
    ngx_http_a2a_json_optional(b, "name", &artifact->name);
    ngx_http_a2a_json_optional(b, "description", &artifact->description);
    ngx_http_a2a_write_parts(b, "parts", d, artifact->parts, artifact->nparts);
    ngx_http_a2a_json_raw(b, "metadata", &artifact->metadata);
    ngx_http_a2a_json_raw(b, "extensions", &artifact->extensions);

    ngx_http_a2a_json_object_end(b);
}


static void
ngx_http_a2a_write_status(ngx_http_a2a_buf_t           *b,
                          const ngx_http_a2a_dialect_t *d,
                          ngx_http_a2a_head_t          *head,
                          ngx_http_a2a_status_t        *status)
{
    ngx_http_a2a_json_object(b, "status");
    ngx_http_a2a_json_string(b, "state", &d->states[status->state]);

    if (status->message) {
        ngx_http_a2a_write_message(b, "message", d, head, status->message);
    }

    if (status->time) {
        ngx_http_a2a_json_time(b, "timestamp", status->time);
    }

    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_write_task(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                        ngx_http_a2a_snapshot_t *task)
{
    ngx_uint_t                    i, n;
    ngx_http_a2a_status_t         status;
    ngx_http_a2a_message_t       *history;
    ngx_http_a2a_artifact_t      *artifacts;
    const ngx_http_a2a_dialect_t *d;

    d = ngx_http_a2a_dialect(req);

    ngx_http_a2a_write_kind(b, d, "task");
    ngx_http_a2a_json_string(b, "id", &task->head.id);
    ngx_http_a2a_json_string(b, "contextId", &task->head.context_id);

    status.state = task->head.state;
    status.time = task->head.updated;
    status.message = task->message;

    if (req->unversioned && status.message == NULL
        && status.state == NGX_HTTP_A2A_COMPLETED)
    {
        status.message = ngx_http_a2a_repeat_answer(b, task);
    }

    ngx_http_a2a_write_status(b, d, &task->head, &status);

    if (req->with_artifacts && task->artifacts.nelts) {
        artifacts = task->artifacts.elts;

        ngx_http_a2a_json_array(b, "artifacts");

        for (i = 0; i < task->artifacts.nelts; i++) {
            ngx_http_a2a_write_artifact(b, NULL, d, &artifacts[i]);
        }

        ngx_http_a2a_json_array_end(b);
    }

    n = task->history.nelts;

    if (n && req->history_length) {
        history = task->history.elts;

        ngx_http_a2a_json_array(b, "history");

        /* a length of -1 is the largest */

        for (i = n - ngx_min(n, (ngx_uint_t) req->history_length); i < n; i++) {
            ngx_http_a2a_write_message(b, NULL, d, &task->head, &history[i]);
        }

        ngx_http_a2a_json_array_end(b);
    }

    ngx_http_a2a_json_raw(b, "metadata", &task->metadata);
}


/* the artifacts' text as one message, where OmniRoute's callers look for it */

static ngx_http_a2a_message_t *
ngx_http_a2a_repeat_answer(ngx_http_a2a_buf_t *b, ngx_http_a2a_snapshot_t *task)
{
    ngx_uint_t               i, n;
    ngx_http_a2a_part_t     *parts;
    ngx_http_a2a_message_t  *message;
    ngx_http_a2a_artifact_t *artifacts;

    artifacts = task->artifacts.elts;

    for (n = 0, i = 0; i < task->artifacts.nelts; i++) {
        n += artifacts[i].nparts;
    }

    /* the message's own part comes after those that it joins */

    message = ngx_pcalloc(b->pool, sizeof(ngx_http_a2a_message_t));
    parts = ngx_pcalloc(b->pool, (n + 1) * sizeof(ngx_http_a2a_part_t));

    if (message == NULL || parts == NULL) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return NULL;
    }

    message->parts = parts;

    for (i = 0; i < task->artifacts.nelts; i++) {
        if (artifacts[i].nparts) {
            message->parts = (void *) ngx_cpymem(
                message->parts, artifacts[i].parts,
                artifacts[i].nparts * sizeof(ngx_http_a2a_part_t));
        }
    }

    if (ngx_http_a2a_parts_text(b->pool, parts, n, &parts[n].value) != NGX_OK) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return NULL;
    }

    ngx_str_set(&parts[n].media_type, "text/plain");

    message->nparts = 1;
    message->from_agent = 1;

    return message;
}


void
ngx_http_a2a_write_event(ngx_http_a2a_buf_t *b, const char *key,
                         const ngx_http_a2a_dialect_t *d,
                         ngx_http_a2a_head_t *head, ngx_http_a2a_event_t *ev,
                         ngx_uint_t final)
{
    ngx_uint_t            artifact;
    ngx_http_a2a_status_t status;

    artifact = (ev->type == NGX_HTTP_A2A_EVENT_ARTIFACT);

    ngx_http_a2a_json_object(b, key);

    if (!d->tagged) {
        ngx_http_a2a_json_object(b,
                                 artifact ? "artifactUpdate" : "statusUpdate");

    } else if (artifact) {
        ngx_http_a2a_write_kind(b, d, "artifact-update");

    } else {
        ngx_http_a2a_write_kind(b, d, "status-update");
    }

    ngx_http_a2a_json_string(b, "taskId", &head->id);
    ngx_http_a2a_json_string(b, "contextId", &head->context_id);

    if (artifact) {
        ngx_http_a2a_write_artifact(b, "artifact", d, &ev->artifact);

        if (ev->append) {
            ngx_http_a2a_buf_literal(b, ",\"append\":true");
        }

        if (ev->last) {
            ngx_http_a2a_buf_literal(b, ",\"lastChunk\":true");
        }

    } else {
        status.state = ev->state;
        status.time = ev->time;
        status.message = ev->nmessages ? ev->messages : NULL;

        ngx_http_a2a_write_status(b, d, head, &status);

        if (!d->v1) {
            ngx_http_a2a_json_bool(b, "final", final);
        }
    }

    ngx_http_a2a_json_raw(b, "metadata", &ev->metadata);

    if (!d->tagged) {
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_wire_message(ngx_http_a2a_buf_t *b, const char *key,
                          ngx_http_a2a_head_t    *head,
                          ngx_http_a2a_message_t *message)
{
    ngx_http_a2a_write_message(b, key, ngx_http_a2a_dialect_v1, head, message);
}


void
ngx_http_a2a_wire_push_event(ngx_http_a2a_buf_t *b, ngx_pool_t *pool,
                             ngx_http_a2a_head_t  *head,
                             ngx_http_a2a_event_t *ev)
{
    if (ev->type != NGX_HTTP_A2A_EVENT_INPUT) {
        ngx_http_a2a_write_event(b, NULL, ngx_http_a2a_dialect_v1, head, ev, 0);
    }
}


void
ngx_http_a2a_wire_push_task(ngx_http_a2a_buf_t *b, ngx_pool_t *pool,
                            ngx_http_a2a_snapshot_t *task)
{
    static ngx_http_a2a_request_t whole = { .dialect = NGX_HTTP_A2A_RPC_03,
                                            .history_length = -1,
                                            .with_artifacts = 1 };

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_write_task(b, &whole, task);
    ngx_http_a2a_json_object_end(b);
}
