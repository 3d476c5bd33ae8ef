
/*
 * Our task as a copy of the remote's.  Updates are passed on as they come; a
 * snapshot is compared with what has been passed on, and gives the difference.
 *
 * Of an artifact only a length and a hash are kept.  Both run over its text
 * without regard to how that is cut into parts, since some servers join chunks
 * and others do not.  Any other part counts as one unit.
 */


#include "skill/agent/ngx_http_a2a_relay.h"


/* FNV-1a, which can stop and go on at any byte */
#define NGX_HTTP_A2A_HASH_START UINT64_C(0xcbf29ce484222325)
#define NGX_HTTP_A2A_HASH_PRIME UINT64_C(0x100000001b3)

#define ngx_http_a2a_part_length(part)                                         \
    ((part)->kind == NGX_HTTP_A2A_PART_TEXT ? (part)->value.len : 1)

#define ngx_http_a2a_continues(part, next)                                     \
    ((part)->kind == NGX_HTTP_A2A_PART_TEXT                                    \
     && (next)->kind == NGX_HTTP_A2A_PART_TEXT && (next)->metadata.len == 0    \
     && (next)->filename.len == 0                                              \
     && ((next)->media_type.len == 0                                           \
         || ngx_http_a2a_equal(&(next)->media_type, &(part)->media_type)))


typedef struct {
    ngx_str_node_t node;
    size_t         length;
    uint64_t       hash;
    uint64_t       metadata; /* a hash of the latest that was passed on */
} ngx_http_a2a_known_t;


static uint64_t
ngx_http_a2a_hash(uint64_t hash, const u_char *p, size_t len)
{
    while (len--) {
        hash = (hash ^ *p++) * NGX_HTTP_A2A_HASH_PRIME;
    }

    return hash;
}


/* protobuf gives an object's members in another order each time */

static uint64_t
ngx_http_a2a_hash_json(ngx_http_a2a_copy_t *copy, uint64_t hash,
                       ngx_str_t *json)
{
    ngx_http_a2a_scan_t    scan;
    ngx_http_a2a_span_t   *value;
    ngx_http_a2a_digests_t digests;

    if (json->len == 0) {
        return hash;
    }

    value = ngx_http_a2a_scan(&scan, NULL, json);

    if (value == NULL) {
        ngx_http_a2a_run_fail(copy->run, "Out of memory");
        return hash;
    }

    ngx_http_a2a_span_digests(value, &digests);
    ngx_http_a2a_scan_free(&scan);

    return ngx_http_a2a_hash(hash, digests.sorted, sizeof(uint64_t));
}


static uint64_t
ngx_http_a2a_hash_part(ngx_http_a2a_copy_t *copy, uint64_t hash,
                       ngx_http_a2a_part_t *part)
{
    return part->kind == NGX_HTTP_A2A_PART_DATA
               ? ngx_http_a2a_hash_json(copy, hash, &part->value)
               : ngx_http_a2a_hash(hash, part->value.data, part->value.len);
}


/* the text counts too, as some agents give all their messages one id */

static uint64_t
ngx_http_a2a_hash_message(ngx_http_a2a_message_t *message)
{
    uint64_t   hash;
    ngx_uint_t i;

    hash = ngx_http_a2a_hash(NGX_HTTP_A2A_HASH_START, message->id.data,
                             message->id.len);

    for (i = 0; i < message->nparts; i++) {
        if (message->parts[i].kind == NGX_HTTP_A2A_PART_TEXT) {
            hash = ngx_http_a2a_hash(hash, message->parts[i].value.data,
                                     message->parts[i].value.len);
        }
    }

    return hash;
}


static ngx_str_node_t *
ngx_http_a2a_copy_find(ngx_rbtree_t *tree, ngx_str_t *key)
{
    return ngx_str_rbtree_lookup(tree, key,
                                 ngx_murmur_hash2(key->data, key->len));
}


/* a zeroed structure of "size" bytes that starts with its node */

static void *
ngx_http_a2a_copy_add(ngx_http_a2a_copy_t *copy, ngx_rbtree_t *tree,
                      ngx_str_t *key, size_t size)
{
    ngx_str_node_t *node;

    node = ngx_pcalloc(copy->run->pool, size + key->len);
    if (node == NULL) {
        ngx_http_a2a_run_fail(copy->run, "Out of memory");
        return NULL;
    }

    node->node.key = ngx_murmur_hash2(key->data, key->len);
    node->str.data = (u_char *) node + size;
    node->str.len = key->len;

    ngx_memcpy(node->str.data, key->data, key->len);
    ngx_rbtree_insert(tree, &node->node);

    return node;
}


/* a message that has no id is given the same one each time that it is seen */

static void
ngx_http_a2a_name_message(ngx_http_a2a_message_t *message, u_char *buf)
{
    if (message->id.len == 0) {
        message->id.len =
            ngx_sprintf(buf, "%016xL", ngx_http_a2a_hash_message(message))
            - buf;
        message->id.data = buf;
    }
}


static uint64_t
ngx_http_a2a_message_key(ngx_http_a2a_message_t *message)
{
    u_char                 id[NGX_INT64_LEN];
    ngx_http_a2a_message_t named = *message;

    ngx_http_a2a_name_message(&named, id);

    return ngx_http_a2a_hash_message(&named);
}


ngx_uint_t
ngx_http_a2a_copy_has(ngx_http_a2a_copy_t    *copy,
                      ngx_http_a2a_message_t *message)
{
    uint64_t  hash = ngx_http_a2a_message_key(message);
    ngx_str_t key = { sizeof(hash), (u_char *) &hash };

    return ngx_http_a2a_copy_find(&copy->messages, &key) != NULL;
}


void
ngx_http_a2a_copy_note(ngx_http_a2a_copy_t    *copy,
                       ngx_http_a2a_message_t *message)
{
    uint64_t  hash = ngx_http_a2a_message_key(message);
    ngx_str_t key = { sizeof(hash), (u_char *) &hash };

    if (ngx_http_a2a_copy_find(&copy->messages, &key) == NULL) {
        (void) ngx_http_a2a_copy_add(copy, &copy->messages, &key,
                                     sizeof(ngx_str_node_t));
    }
}


/* returns whether the chunk continues an artifact */

static ngx_uint_t
ngx_http_a2a_note_chunk(ngx_http_a2a_copy_t     *copy,
                        ngx_http_a2a_artifact_t *chunk, ngx_uint_t append)
{
    ngx_uint_t            i;
    ngx_http_a2a_known_t *known;

    known = (void *) ngx_http_a2a_copy_find(&copy->artifacts, &chunk->id);

    if (known == NULL) {
        append = 0;

        known = ngx_http_a2a_copy_add(copy, &copy->artifacts, &chunk->id,
                                      sizeof(ngx_http_a2a_known_t));
        if (known == NULL) {
            return 0;
        }
    }

    if (!append) {
        known->length = 0;
        known->hash = NGX_HTTP_A2A_HASH_START;
    }

    if (!append || chunk->metadata.len) {
        known->metadata = ngx_http_a2a_hash_json(copy, 0, &chunk->metadata);
    }

    for (i = 0; i < chunk->nparts; i++) {
        known->length += ngx_http_a2a_part_length(&chunk->parts[i]);
        known->hash =
            ngx_http_a2a_hash_part(copy, known->hash, &chunk->parts[i]);
    }

    return append;
}


static void
ngx_http_a2a_copy_stored(ngx_http_a2a_copy_t     *copy,
                         ngx_http_a2a_snapshot_t *task)
{
    ngx_uint_t               i;
    ngx_http_a2a_status_t   *statuses = task->statuses.elts;
    ngx_http_a2a_message_t  *history = task->history.elts;
    ngx_http_a2a_artifact_t *artifacts = task->artifacts.elts;

    for (i = 0; i < task->artifacts.nelts; i++) {
        (void) ngx_http_a2a_note_chunk(copy, &artifacts[i], 0);
    }

    for (i = 0; i < task->history.nelts; i++) {
        if (history[i].from_agent) {
            ngx_http_a2a_copy_note(copy, &history[i]);
        }
    }

    for (i = 0; i < task->statuses.nelts; i++) {
        if (ngx_http_a2a_is_interrupted(statuses[i].state)) {
            copy->waited = statuses[i].state;
        }
    }

    copy->state = task->head.state;
    copy->metadata = ngx_http_a2a_hash_json(copy, 0, &task->metadata);
}


void
ngx_http_a2a_copy_init(ngx_http_a2a_copy_t *copy, ngx_http_a2a_run_t *run,
                       ngx_http_a2a_link_t *link)
{
    ngx_pool_t             *pool;
    ngx_http_a2a_head_t     head;
    ngx_http_a2a_snapshot_t task;

    copy->run = run;
    copy->link = link;
    copy->state = NGX_HTTP_A2A_WORKING;

    ngx_rbtree_init(&copy->artifacts, &copy->sentinel,
                    ngx_str_rbtree_insert_value);
    ngx_rbtree_init(&copy->messages, &copy->sentinel,
                    ngx_str_rbtree_insert_value);

    if (link->task_id.len == 0) {
        return;
    }

    ngx_memzero(&head, sizeof(ngx_http_a2a_head_t));

    pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, run->log);

    if (pool
        && ngx_http_a2a_snapshot(pool, &head, &run->stored, 0, &task) == NGX_OK)
    {
        ngx_http_a2a_copy_stored(copy, &task);

    } else {
        ngx_http_a2a_run_fail(run, "Out of memory");
    }

    if (pool) {
        ngx_destroy_pool(pool);
    }
}


static void
ngx_http_a2a_pass_status(ngx_http_a2a_copy_t *copy, ngx_pool_t *pool,
                         ngx_http_a2a_event_t *ev)
{
    u_char                 id[NGX_INT64_LEN];
    ngx_http_a2a_event_t   own = *ev;
    ngx_http_a2a_message_t message;

    /* ours is under way, even if the remote's is new */

    own.state = ngx_max(ev->state, NGX_HTTP_A2A_WORKING);

    if (own.state == copy->state && own.nmessages == 0 && own.metadata.len == 0)
    {
        return;
    }

    if (own.nmessages) {
        message = *ev->messages;
        own.messages = &message;

        ngx_http_a2a_name_message(&message, id);

        if (!ngx_http_a2a_is_terminal(own.state)) {
            ngx_http_a2a_copy_note(copy, &message);
        }

        if (message.references.len
            && ngx_http_a2a_our_references(copy, pool, &message.references)
                   != NGX_OK)
        {
            ngx_http_a2a_run_fail(copy->run, "Out of memory");
        }
    }

    copy->state = own.state;
    copy->events++;

    ngx_http_a2a_run_emit(copy->run, &own);
}


void
ngx_http_a2a_copy_event(ngx_http_a2a_copy_t *copy, ngx_pool_t *pool,
                        ngx_http_a2a_event_t *ev)
{
    if (ev->type == NGX_HTTP_A2A_EVENT_STATUS) {
        ngx_http_a2a_pass_status(copy, pool, ev);
        return;
    }

    /* protobuf leaves out an empty id, which its servers take as one name */

    if (ev->artifact.id.len == 0) {
        ngx_str_set(&ev->artifact.id, "artifact");
    }

    /* the SDKs drop or refuse a chunk that continues nothing */

    ev->append = ngx_http_a2a_note_chunk(copy, &ev->artifact, ev->append);

    copy->events++;

    ngx_http_a2a_run_emit(copy->run, ev);
}


/*
 * Cuts what is known off the front of an artifact.  NGX_AGAIN: it is shorter
 * than that; NGX_DECLINED: it starts otherwise.  Both leave it whole.
 */

static ngx_int_t
ngx_http_a2a_cut_known(ngx_http_a2a_copy_t *copy, ngx_http_a2a_known_t *known,
                       ngx_http_a2a_artifact_t *artifact)
{
    size_t               left;
    uint64_t             hash;
    ngx_http_a2a_part_t *part, *end;

    left = known->length;
    hash = NGX_HTTP_A2A_HASH_START;

    part = artifact->parts;
    end = part + artifact->nparts;

    for (/* void */; part < end && ngx_http_a2a_part_length(part) <= left;
         part++) {
        left -= ngx_http_a2a_part_length(part);
        hash = ngx_http_a2a_hash_part(copy, hash, part);
    }

    if (left && part == end) {
        return NGX_AGAIN;
    }

    if ((left ? ngx_http_a2a_hash(hash, part->value.data, left) : hash)
        != known->hash)
    {
        return NGX_DECLINED;
    }

    /* the rest of a part must join its start, which has these */

    if (left) {
        part->value.data += left;
        part->value.len -= left;
        part->metadata.len = 0;
        part->filename.len = 0;
    }

    artifact->parts = part;
    artifact->nparts = end - part;

    return NGX_OK;
}


/* as our own snapshots do, or readers would see a line for each chunk */

static ngx_int_t
ngx_http_a2a_join_chunks(ngx_pool_t *pool, ngx_http_a2a_artifact_t *artifact)
{
    ngx_uint_t           i, j, n;
    ngx_http_a2a_buf_t   text;
    ngx_http_a2a_part_t *parts = artifact->parts;

    for (n = 0, i = 0; i < artifact->nparts; i = j, n++) {
        parts[n] = parts[i];

        ngx_http_a2a_buf_init(&text, pool, 0, NGX_MAX_INT32_VALUE);

        for (j = i + 1; j < artifact->nparts
                        && ngx_http_a2a_continues(&parts[n], &parts[j]);
             j++)
        {
            if (j == i + 1) {
                ngx_http_a2a_buf_str(&text, &parts[i].value);
            }

            ngx_http_a2a_buf_str(&text, &parts[j].value);
            parts[n].value = text.str;
        }

        if (text.failed) {
            return NGX_ERROR;
        }
    }

    artifact->nparts = n;

    return NGX_OK;
}


static void
ngx_http_a2a_copy_artifact(ngx_http_a2a_copy_t *copy, ngx_pool_t *pool,
                           ngx_http_a2a_event_t *ev)
{
    ngx_int_t                rc;
    ngx_http_a2a_known_t    *known;
    ngx_http_a2a_artifact_t *artifact = &ev->artifact;

    known = (void *) ngx_http_a2a_copy_find(&copy->artifacts, &artifact->id);

    rc = known ? ngx_http_a2a_cut_known(copy, known, artifact) : NGX_DECLINED;

    /* a server may store a chunk after it has sent it; the end will tell */

    if (rc == NGX_AGAIN && !ev->last) {
        return;
    }

    if (rc == NGX_OK) {
        ev->append = 1;

        if (ngx_http_a2a_hash_json(copy, 0, &artifact->metadata)
            == known->metadata) {
            artifact->metadata.len = 0;
        }

        if (artifact->nparts == 0 && artifact->metadata.len == 0) {
            return;
        }
    }

    if ((ev->append || copy->in_chunks)
        && ngx_http_a2a_join_chunks(pool, artifact) != NGX_OK)
    {
        ngx_http_a2a_run_fail(copy->run, "Out of memory");
    }

    ngx_http_a2a_copy_event(copy, pool, ev);
}


void
ngx_http_a2a_copy_output(ngx_http_a2a_copy_t *copy, ngx_pool_t *pool,
                         ngx_http_a2a_item_t *task)
{
    u_char               name[sizeof("artifact-") + NGX_INT_T_LEN];
    uint64_t             skipped;
    ngx_str_t           *id;
    ngx_uint_t           i, unnamed;
    ngx_http_a2a_event_t ev;

    /* some servers have the status's message in the history too */

    skipped = task->event->nmessages
                  ? ngx_http_a2a_message_key(task->event->messages)
                  : 0;

    ngx_memzero(&ev, sizeof(ngx_http_a2a_event_t));

    ev.type = NGX_HTTP_A2A_EVENT_STATUS;
    ev.state = NGX_HTTP_A2A_WORKING;
    ev.nmessages = 1;

    for (i = 0; i < task->nsaid; i++) {
        ev.messages = &task->said[i];

        if (ngx_http_a2a_message_key(ev.messages) != skipped
            && !ngx_http_a2a_copy_has(copy, ev.messages))
        {
            ngx_http_a2a_pass_status(copy, pool, &ev);
        }
    }

    for (unnamed = 0, i = 0; i < task->nartifacts; i++) {
        id = &task->artifacts[i].artifact.id;

        if (id->len == 0) {
            unnamed++;

            id->data = name;
            id->len =
                ngx_sprintf(name, unnamed > 1 ? "artifact-%ui" : "artifact",
                            unnamed)
                - name;
        }

        task->artifacts[i].last = !ngx_http_a2a_is_active(task->event->state);

        ngx_http_a2a_copy_artifact(copy, pool, &task->artifacts[i]);
    }
}


void
ngx_http_a2a_copy_status(ngx_http_a2a_copy_t *copy, ngx_pool_t *pool,
                         ngx_http_a2a_event_t *ev)
{
    uint64_t hash;

    /* a status that ends the turn keeps its message, even if that is known */

    if (ev->nmessages
        && (ngx_http_a2a_is_active(ev->state) || ev->state == copy->state)
        && ngx_http_a2a_copy_has(copy, ev->messages))
    {
        ev->nmessages = 0;
    }

    hash = ngx_http_a2a_hash_json(copy, 0, &ev->metadata);

    if (hash == copy->metadata) {
        ev->metadata.len = 0;
    }

    copy->metadata = hash;

    /* metadata alone would take the place of a question that still stands */

    if (ev->state != NGX_HTTP_A2A_AUTH_REQUIRED || ev->state != copy->state
        || ev->nmessages)
    {
        ngx_http_a2a_pass_status(copy, pool, ev);

    } else {
        copy->metadata = 0;
    }
}
