
/*
 * What is shown to frameworks that would lose part of a plain answer.  Only
 * the reply changes: the task is stored once, and is the same for all others.
 *
 * Google ADK keeps only the artifact events that have "lastChunk", does not
 * join chunks, and passes on only text as a tool's result.  Strands, which
 * speaks 0.3 and does not identify itself, reads only text parts, and falls
 * back on the status message.
 */


#include "wire/ngx_http_a2a_dialect.h"


/* "adk_" starts the keys by which ADK knows its own kinds of part */

static ngx_uint_t
ngx_http_a2a_has_adk_key(ngx_http_a2a_part_t *part)
{
    return ngx_http_a2a_json_has_key(&part->metadata, "\"adk_");
}


static ngx_uint_t
ngx_http_a2a_is_from_adk(ngx_http_a2a_message_t *m)
{
    ngx_uint_t i;

    if (m->from_agent) {
        return 0;
    }

    /* what it relays of other agents has no metadata, but always this form */

    if (m->nparts > 1
        && ngx_http_a2a_starts(&m->parts[0].value,
                               "For context: below is a transcript of what "
                               "another agent did"))
    {
        return 1;
    }

    for (i = 0; i < m->nparts; i++) {
        if (ngx_http_a2a_has_adk_key(&m->parts[i])
            || ngx_http_a2a_json_has_key(&m->parts[i].metadata,
                                         "\"is_user_input\""))
        {
            return 1;
        }
    }

    return 0;
}


static void
ngx_http_a2a_data_to_text(ngx_http_a2a_part_t *parts, ngx_uint_t n)
{
    ngx_uint_t i;

    for (i = 0; i < n; i++) {
        if (parts[i].kind == NGX_HTTP_A2A_PART_DATA
            && !ngx_http_a2a_has_adk_key(&parts[i]))
        {
            parts[i].kind = NGX_HTTP_A2A_PART_TEXT;
        }
    }
}


/* the kinds of part that have content, as a mask of 1 << kind */

static ngx_uint_t
ngx_http_a2a_kinds(ngx_http_a2a_part_t *parts, ngx_uint_t n)
{
    ngx_uint_t i, kinds;

    for (kinds = 0, i = 0; i < n; i++) {
        kinds |= (ngx_uint_t) (parts[i].value.len != 0) << parts[i].kind;
    }

    return kinds;
}

#define ngx_http_a2a_has_kind(kinds, name)                                     \
    (((kinds) >> NGX_HTTP_A2A_PART_##name) & 1)


static void
ngx_http_a2a_add_data(ngx_http_a2a_buf_t *text, ngx_http_a2a_part_t *parts,
                      ngx_uint_t n)
{
    ngx_uint_t i;

    for (i = 0; i < n; i++) {
        if (parts[i].kind == NGX_HTTP_A2A_PART_DATA) {
            ngx_http_a2a_buf_add(text, "\n", text->str.len != 0);
            ngx_http_a2a_buf_str(text, &parts[i].value);
        }
    }
}


/* gives a completed task that has data and no text a status message of both */

static void
ngx_http_a2a_data_as_message(ngx_http_a2a_buf_t *b, ngx_pool_t *pool,
                             ngx_http_a2a_snapshot_t *task)
{
    ngx_uint_t               i, kinds;
    ngx_http_a2a_buf_t       text;
    ngx_http_a2a_part_t     *parts;
    ngx_http_a2a_message_t  *m, status;
    ngx_http_a2a_artifact_t *artifacts = task->artifacts.elts;

    if (task->head.state != NGX_HTTP_A2A_COMPLETED) {
        return;
    }

    status = task->message ? *task->message
                           : (ngx_http_a2a_message_t){ .from_agent = 1 };

    kinds = ngx_http_a2a_kinds(status.parts, status.nparts);

    for (i = 0; i < task->artifacts.nelts; i++) {
        kinds |= ngx_http_a2a_kinds(artifacts[i].parts, artifacts[i].nparts);
    }

    if (ngx_http_a2a_has_kind(kinds, TEXT)
        || !ngx_http_a2a_has_kind(kinds, DATA)) {
        return;
    }

    ngx_http_a2a_buf_init(&text, pool, 256, b->max);

    for (i = 0; i < task->artifacts.nelts; i++) {
        ngx_http_a2a_add_data(&text, artifacts[i].parts, artifacts[i].nparts);
    }

    ngx_http_a2a_add_data(&text, status.parts, status.nparts);

    m = ngx_palloc(pool, sizeof(ngx_http_a2a_message_t));
    parts =
        ngx_pcalloc(pool, (status.nparts + 1) * sizeof(ngx_http_a2a_part_t));

    if (m == NULL || parts == NULL || text.failed) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return;
    }

    for (i = 0; i < status.nparts; i++) {
        parts[i] = status.parts[i];
    }

    parts[i].value = text.str;

    *m = status;
    m->parts = parts;
    m->nparts++;

    task->message = m;
}


static ngx_uint_t
ngx_http_a2a_view_choose(ngx_http_a2a_request_t  *req,
                         ngx_http_a2a_snapshot_t *task)
{
    ngx_uint_t              i, sent;
    ngx_http_a2a_message_t *history = task->history.elts;

    /* the history decides, as a subscription or a follow-up may show nothing */

    for (sent = 0, i = 0; i < task->history.nelts; i++) {
        if (ngx_http_a2a_is_from_adk(&history[i])) {
            return NGX_HTTP_A2A_VIEW_ADK;
        }

        if (!history[i].from_agent) {
            sent |= ngx_http_a2a_kinds(history[i].parts, history[i].nparts);
        }
    }

    /* whoever writes data can read it */

    return ngx_http_a2a_dialect(req)->v1 || ngx_http_a2a_has_kind(sent, DATA)
               ? NGX_HTTP_A2A_VIEW_PLAIN
               : NGX_HTTP_A2A_VIEW_TEXT;
}


static void
ngx_http_a2a_view_apply(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                        ngx_pool_t *pool, ngx_http_a2a_snapshot_t *task)
{
    ngx_uint_t               i;
    ngx_http_a2a_artifact_t *a = task->artifacts.elts;

    if (req->view == NGX_HTTP_A2A_VIEW_TEXT) {
        ngx_http_a2a_data_as_message(b, pool, task);

    } else if (req->view == NGX_HTTP_A2A_VIEW_ADK) {
        for (i = 0; i < task->artifacts.nelts; i++) {
            ngx_http_a2a_data_to_text(a[i].parts, a[i].nparts);
        }

        if (task->message) {
            ngx_http_a2a_data_to_text(task->message->parts,
                                      task->message->nparts);
        }
    }
}


void
ngx_http_a2a_view_task(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                       ngx_pool_t *pool, ngx_http_a2a_snapshot_t *task)
{
    req->view = ngx_http_a2a_view_choose(req, task);

    /* the artifacts of turns that are over have been sent whole already */

    req->since =
        ngx_http_a2a_is_active(task->head.state) ? task->turn : task->sequence;

    req->opened = task->sequence;
    req->may_resend =
        req->view != NGX_HTTP_A2A_VIEW_PLAIN && task->artifacts.nelts;

    ngx_http_a2a_view_apply(b, req, pool, task);
}


ngx_uint_t
ngx_http_a2a_view_event(ngx_http_a2a_request_t *req, ngx_http_a2a_event_t *ev)
{
    ngx_http_a2a_artifact_t *a = &ev->artifact;

    if (req->view == NGX_HTTP_A2A_VIEW_TEXT) {
        req->may_resend |= ngx_http_a2a_has_kind(
            ngx_http_a2a_kinds(a->parts, a->nparts), DATA);
    }

    if (req->view != NGX_HTTP_A2A_VIEW_ADK) {
        return 1;
    }

    if (ev->nmessages) {
        ngx_http_a2a_data_to_text(ev->messages->parts, ev->messages->nparts);
    }

    ngx_http_a2a_data_to_text(a->parts, a->nparts);

    if (ev->type != NGX_HTTP_A2A_EVENT_ARTIFACT || (ev->last && !ev->append)) {
        return 1;
    }

    /* one pass over the log, at the end, then serves every artifact */

    req->may_resend = 1;
    ev->last = 0;

    return !ev->append || ev->metadata.len
           || ngx_http_a2a_kinds(a->parts, a->nparts);
}


ngx_uint_t
ngx_http_a2a_wire_needs_task(ngx_http_a2a_request_t *req,
                             ngx_http_a2a_event_t   *ev)
{
    if (req->view == NGX_HTTP_A2A_VIEW_TEXT) {
        return ev->state == NGX_HTTP_A2A_COMPLETED
               && (req->may_resend || ev->nmessages);
    }

    /* an answer that broke off has no last chunk */

    return req->may_resend
           && (ev->state == NGX_HTTP_A2A_COMPLETED
               || ngx_http_a2a_is_interrupted(ev->state));
}


void
ngx_http_a2a_wire_frame_ending(ngx_http_a2a_buf_t     *b,
                               ngx_http_a2a_request_t *req, ngx_pool_t *pool,
                               ngx_http_a2a_snapshot_t *task,
                               ngx_http_a2a_event_t    *ev)
{
    ngx_uint_t               i;
    ngx_http_a2a_event_t     whole;
    ngx_http_a2a_artifact_t *a = task->artifacts.elts;

    if (req->view == NGX_HTTP_A2A_VIEW_TEXT) {
        ngx_http_a2a_data_as_message(b, pool, task);

        ev->messages = task->message;
        ev->nmessages = (task->message != NULL);

        return;
    }

    ngx_memzero(&whole, sizeof(ngx_http_a2a_event_t));

    whole.type = NGX_HTTP_A2A_EVENT_ARTIFACT;
    whole.last = 1;

    /*
     * ADK takes what is in a working Task for thoughts, so that is sent again.
     * The ids are such that whoever resumes still gets the status.
     */

    for (i = 0; i < task->artifacts.nelts; i++) {
        if (a[i].sequence > req->since
            && (!a[i].whole || a[i].sequence <= req->opened)) {
            whole.artifact = a[i];

            ngx_http_a2a_wire_frame_event(b, req, pool, &task->head, &whole,
                                          task->sequence - 1, 0);
        }
    }
}
