
/* Adds up a task's events, in time and memory linear in the log. */


#include "base/ngx_http_a2a_model.h"
#include "base/ngx_http_a2a_util.h"


/* an artifact while its chunks are being joined */
typedef struct ngx_http_a2a_joined_s ngx_http_a2a_joined_t;

struct ngx_http_a2a_joined_s {
    ngx_str_node_t node;
    ngx_uint_t     index;
    ngx_array_t    parts;
    size_t         room; /* allocated for the last part's text; 0: the log's */

    ngx_http_a2a_buf_t    *metadata; /* once there are two to merge */
    ngx_http_a2a_joined_t *next;
};


typedef struct {
    ngx_pool_t              *pool;
    ngx_http_a2a_snapshot_t *task;
    ngx_rbtree_t             artifacts;
    ngx_rbtree_node_t        sentinel;
    ngx_http_a2a_joined_t   *joined;
    ngx_http_a2a_buf_t      *metadata; /* once there are two to merge */
    ngx_uint_t               inputs;
} ngx_http_a2a_fold_t;


static ngx_int_t ngx_http_a2a_fold_event(ngx_http_a2a_fold_t  *fold,
                                         ngx_http_a2a_event_t *ev);
static ngx_int_t ngx_http_a2a_fold_artifact(ngx_http_a2a_fold_t  *fold,
                                            ngx_http_a2a_event_t *ev);
static ngx_int_t ngx_http_a2a_fold_text(ngx_pool_t            *pool,
                                        ngx_http_a2a_joined_t *joined,
                                        ngx_http_a2a_part_t   *part);
static ngx_int_t ngx_http_a2a_fold_metadata(ngx_pool_t *pool, ngx_str_t *first,
                                            ngx_http_a2a_buf_t **merged,
                                            ngx_str_t           *more);
static ngx_int_t ngx_http_a2a_fold_merged(ngx_http_a2a_buf_t *merged,
                                          ngx_str_t          *json);


ngx_int_t
ngx_http_a2a_snapshot(ngx_pool_t *pool, ngx_http_a2a_head_t *head,
                      ngx_str_t *log, ngx_uint_t limit,
                      ngx_http_a2a_snapshot_t *task)
{
    ngx_int_t                rc;
    ngx_str_t                rest;
    ngx_http_a2a_fold_t      fold;
    ngx_http_a2a_event_t     ev;
    ngx_http_a2a_joined_t   *joined;
    ngx_http_a2a_artifact_t *a;

    ngx_memzero(task, sizeof(ngx_http_a2a_snapshot_t));

    task->head = *head;

    if (ngx_array_init(&task->statuses, pool, 3, sizeof(ngx_http_a2a_status_t))
            != NGX_OK
        || ngx_array_init(&task->history, pool, 2,
                          sizeof(ngx_http_a2a_message_t))
               != NGX_OK
        || ngx_array_init(&task->artifacts, pool, 1,
                          sizeof(ngx_http_a2a_artifact_t))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    fold.pool = pool;
    fold.task = task;
    fold.joined = NULL;
    fold.metadata = NULL;
    fold.inputs = 0;

    ngx_rbtree_init(&fold.artifacts, &fold.sentinel,
                    ngx_str_rbtree_insert_value);

    rest = *log;

    do {
        rc = ngx_http_a2a_event_decode(pool, &rest, &ev);

        if (rc == NGX_DONE && task->sequence) {
            break;
        }

        /* a log starts with an input */

        if (rc != NGX_OK
            || (task->sequence == 0 && ev.type != NGX_HTTP_A2A_EVENT_INPUT)
            || ngx_http_a2a_fold_event(&fold, &ev) != NGX_OK)
        {
            return NGX_ERROR;
        }

    } while (++task->sequence != limit);

    task->head.size = log->len - rest.len;

    for (joined = fold.joined; joined; joined = joined->next) {
        a = (ngx_http_a2a_artifact_t *) task->artifacts.elts + joined->index;

        if (ngx_http_a2a_fold_merged(joined->metadata, &a->metadata) != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    return ngx_http_a2a_fold_merged(fold.metadata, &task->metadata);
}


static ngx_int_t
ngx_http_a2a_fold_event(ngx_http_a2a_fold_t *fold, ngx_http_a2a_event_t *ev)
{
    ngx_uint_t               i;
    ngx_http_a2a_status_t   *status;
    ngx_http_a2a_message_t  *m;
    ngx_http_a2a_snapshot_t *task = fold->task;

    if (ev->checkpoint.len) {
        task->checkpoint = ev->checkpoint;
    }

    task->epoch = ngx_max(task->epoch, ev->epoch);

    if (ev->amendment && ev->type == NGX_HTTP_A2A_EVENT_STATUS) {
        return ngx_http_a2a_fold_metadata(fold->pool, &task->metadata,
                                          &fold->metadata, &ev->metadata);
    }

    for (i = 0; i < ev->nmessages; i++) {
        m = ngx_array_push(&task->history);
        if (m == NULL) {
            return NGX_ERROR;
        }

        *m = ev->messages[i];
    }

    if (ev->type == NGX_HTTP_A2A_EVENT_INPUT) {
        task->expires = ev->expires;
        task->turn = task->sequence + 1;
        task->trace = ev->trace.len ? ev->trace : task->trace;

        if (fold->inputs++) {
            return NGX_OK;
        }

        task->ninput = ev->nmessages;
        task->input_metadata = ev->metadata;
        task->chat_form = ev->chat_form;

        ev->state = NGX_HTTP_A2A_SUBMITTED;
        ev->nmessages = 0;

    } else if (ngx_http_a2a_fold_metadata(fold->pool, &task->metadata,
                                          &fold->metadata, &ev->metadata)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (ev->type == NGX_HTTP_A2A_EVENT_ARTIFACT) {
        return ngx_http_a2a_fold_artifact(fold, ev);
    }

    task->message = ev->nmessages ? ev->messages : NULL;

    /* an event that only carries metadata is no step in the task's life */

    if (task->message || ev->state != task->head.state || task->sequence == 0) {
        status = ngx_array_push(&task->statuses);
        if (status == NULL) {
            return NGX_ERROR;
        }

        status->time = ev->time;
        status->state = ev->state;
        status->message = task->message;
    }

    if (ev->expires) {
        task->expires = ev->expires;
    }

    task->head.state = ev->state;
    task->head.updated = ev->time;

    task->bare = ev->bare && task->message && fold->inputs == 1
                 && task->artifacts.nelts == 0;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_fold_artifact(ngx_http_a2a_fold_t *fold, ngx_http_a2a_event_t *ev)
{
    uint32_t                 hash;
    ngx_int_t                rc;
    ngx_uint_t               i;
    ngx_array_t             *artifacts = &fold->task->artifacts;
    ngx_http_a2a_part_t     *part;
    ngx_http_a2a_joined_t   *joined;
    ngx_http_a2a_artifact_t *a, *chunk = &ev->artifact;

    chunk->sequence = fold->task->sequence + 1;
    chunk->whole = ev->last && !ev->append;

    hash = ngx_murmur_hash2(chunk->id.data, chunk->id.len);

    joined = (ngx_http_a2a_joined_t *) ngx_str_rbtree_lookup(&fold->artifacts,
                                                             &chunk->id, hash);

    if (joined == NULL) {
        joined = ngx_palloc(fold->pool, sizeof(ngx_http_a2a_joined_t));

        if (joined == NULL || ngx_array_push(artifacts) == NULL) {
            return NGX_ERROR;
        }

        joined->node.node.key = hash;
        joined->node.str.len = chunk->id.len;
        joined->node.str.data = chunk->id.len ? chunk->id.data : (u_char *) "";
        joined->index = artifacts->nelts - 1;
        joined->next = fold->joined;

        fold->joined = joined;

        ngx_rbtree_insert(&fold->artifacts, &joined->node.node);

        ev->append = 0;
    }

    a = (ngx_http_a2a_artifact_t *) artifacts->elts + joined->index;

    if (!ev->append) {
        *a = *chunk;

        joined->room = 0;
        joined->parts.nalloc = 0;
        joined->metadata = NULL;

        return NGX_OK;
    }

    /* the parts move to an array of their own when the first chunk follows */

    if (joined->parts.nalloc == 0) {
        if (ngx_array_init(&joined->parts, fold->pool, a->nparts + 1,
                           sizeof(ngx_http_a2a_part_t))
            != NGX_OK)
        {
            return NGX_ERROR;
        }

        ngx_memcpy(joined->parts.elts, a->parts, a->nparts * sizeof(*part));
        joined->parts.nelts = a->nparts;
    }

    for (i = 0; i < chunk->nparts; i++) {
        rc = i ? NGX_DECLINED
               : ngx_http_a2a_fold_text(fold->pool, joined, chunk->parts);

        if (rc == NGX_OK) {
            continue;
        }

        part = (rc == NGX_DECLINED) ? ngx_array_push(&joined->parts) : NULL;
        if (part == NULL) {
            return NGX_ERROR;
        }

        *part = chunk->parts[i];
        joined->room = 0;
    }

    a->parts = joined->parts.elts;
    a->nparts = joined->parts.nelts;

    a->name = chunk->name.len ? chunk->name : a->name;
    a->description =
        chunk->description.len ? chunk->description : a->description;
    a->extensions = chunk->extensions.len ? chunk->extensions : a->extensions;
    a->sequence = chunk->sequence;
    a->whole = 0;

    return ngx_http_a2a_fold_metadata(fold->pool, &a->metadata,
                                      &joined->metadata, &chunk->metadata);
}


/* adds plain text to the text before it; NGX_DECLINED for anything else */

static ngx_int_t
ngx_http_a2a_fold_text(ngx_pool_t *pool, ngx_http_a2a_joined_t *joined,
                       ngx_http_a2a_part_t *part)
{
    size_t               len;
    u_char              *p;
    ngx_http_a2a_part_t *last;

    if (joined->parts.nelts == 0) {
        return NGX_DECLINED;
    }

    last = (ngx_http_a2a_part_t *) joined->parts.elts + joined->parts.nelts - 1;

    if (last->kind != NGX_HTTP_A2A_PART_TEXT
        || part->kind != NGX_HTTP_A2A_PART_TEXT || part->metadata.len
        || part->filename.len
        || (part->media_type.len
            && !ngx_http_a2a_equal(&part->media_type, &last->media_type)))
    {
        return NGX_DECLINED;
    }

    if (part->value.len == 0) {
        return NGX_OK;
    }

    len = last->value.len + part->value.len;

    if (len > joined->room) {
        p = ngx_pnalloc(pool, len * 2);
        if (p == NULL) {
            return NGX_ERROR;
        }

        ngx_memcpy(p, last->value.data, last->value.len);

        last->value.data = p;
        joined->room = len * 2;
    }

    ngx_memcpy(last->value.data + last->value.len, part->value.data,
               part->value.len);
    last->value.len = len;

    return NGX_OK;
}


/* one object stays text, in "first"; from the second on they are "merged" */

static ngx_int_t
ngx_http_a2a_fold_metadata(ngx_pool_t *pool, ngx_str_t *first,
                           ngx_http_a2a_buf_t **merged, ngx_str_t *more)
{
    if (more->len == 0) {
        return NGX_OK;
    }

    if (first->len == 0) {
        *first = *more;
        return NGX_OK;
    }

    if (*merged == NULL) {
        *merged = ngx_palloc(pool, sizeof(ngx_http_a2a_buf_t));
        if (*merged == NULL) {
            return NGX_ERROR;
        }

        /* the log has its own cap */

        ngx_http_a2a_buf_init(*merged, pool, first->len + more->len,
                              NGX_MAX_INT32_VALUE);
        ngx_http_a2a_merge_add(*merged, first);
    }

    ngx_http_a2a_merge_add(*merged, more);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_fold_merged(ngx_http_a2a_buf_t *merged, ngx_str_t *json)
{
    ngx_http_a2a_buf_t b;

    if (merged == NULL) {
        return NGX_OK;
    }

    ngx_http_a2a_buf_init(&b, merged->pool, merged->str.len + 1, merged->max);
    ngx_http_a2a_merge_write(&b, NULL, merged);

    *json = b.str;

    return b.failed ? NGX_ERROR : NGX_OK;
}
