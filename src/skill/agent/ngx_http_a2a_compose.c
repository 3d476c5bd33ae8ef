
/* A caller's send as the remote gets it: with the remote's ids for ours. */


#include "skill/agent/ngx_http_a2a_relay.h"
#include "base/ngx_http_a2a_json.h"
#include "store/ngx_http_a2a_store.h"


/* in bytes of a digest */
#define NGX_HTTP_A2A_MESSAGE_SUFFIX 8


/* in the run's pool, as are the operations on the store */
typedef struct {
    ngx_http_a2a_relay_t  *relay;
    ngx_http_a2a_message_t message;

    ngx_uint_t  next; /* of the copy's ids, the one to look up */
    ngx_pool_t *read; /* holds the task that is being looked up */
} ngx_http_a2a_draft_t;


static void ngx_http_a2a_look_up(ngx_http_a2a_draft_t *draft);


ngx_int_t
ngx_http_a2a_check_references(ngx_http_a2a_input_t *input,
                              ngx_http_a2a_error_t *err)
{
    size_t              n;
    ngx_str_t          *json;
    ngx_http_a2a_scan_t scan;

    json = &input->messages[input->nmessages - 1].references;

    if (json->len == 0) {
        return NGX_OK;
    }

    n = ngx_http_a2a_span_elements(ngx_http_a2a_scan(&scan, NULL, json));

    ngx_http_a2a_scan_free(&scan);

    if (scan.no_memory) {
        return ngx_http_a2a_no_memory(err);
    }

    if (n > NGX_HTTP_A2A_REFERENCES_MAX) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                  "Invalid params: message.referenceTaskIds "
                                  "may name at most %d tasks",
                                  NGX_HTTP_A2A_REFERENCES_MAX);
    }

    return NGX_OK;
}


/* a send has one message, so a chat's become its parts, under their roles */

static ngx_int_t
ngx_http_a2a_join_messages(ngx_http_a2a_run_t *run, ngx_http_a2a_message_t *all)
{
    ngx_uint_t              i, n;
    ngx_http_a2a_part_t    *part;
    ngx_http_a2a_message_t *m = run->input.messages;

    static ngx_str_t roles[] = { ngx_string("user"), ngx_string("assistant") };

    *all = m[run->input.nmessages - 1];

    if (run->input.nmessages == 1) {
        return NGX_OK;
    }

    for (n = 0, i = 0; i < run->input.nmessages; i++) {
        n += 1 + m[i].nparts;
    }

    part = ngx_pcalloc(run->pool, n * sizeof(ngx_http_a2a_part_t));
    if (part == NULL) {
        return NGX_ERROR;
    }

    all->parts = part;
    all->nparts = n;
    all->from_agent = 0;
    all->chat_role.len = 0;

    for (i = 0; i < run->input.nmessages; i++, m++) {
        if (ngx_http_a2a_format(run->pool, &part++->value, "%V:",
                                m->chat_role.len ? &m->chat_role
                                                 : &roles[m->from_agent != 0])
            != NGX_OK)
        {
            return NGX_ERROR;
        }

        for (n = 0; n < m->nparts; n++) {
            *part++ = m->parts[n];
        }
    }

    return NGX_OK;
}


/*
 * A remote may take a known message id for a repeat, so ids that two callers
 * could share get a suffix.  The caller's own stays in front, for logs.
 */

static ngx_int_t
ngx_http_a2a_message_id(ngx_http_a2a_run_t *run, ngx_str_t *id)
{
    u_char digest[NGX_HTTP_A2A_DIGEST_LEN];
    u_char suffix[2 * NGX_HTTP_A2A_MESSAGE_SUFFIX];
    size_t len;

    if (run->caller.owner.len == 0 && ngx_http_a2a_may_name(&run->caller, id)) {
        return NGX_OK;
    }

    /* the task's id itself would let the remote read the task */

    ngx_http_a2a_digest(digest, &run->vars.task_id, 1);
    (void) ngx_hex_dump(suffix, digest, NGX_HTTP_A2A_MESSAGE_SUFFIX);

    len = ngx_min(id->len, NGX_HTTP_A2A_ID_MAX - 1 - sizeof(suffix));

    return ngx_http_a2a_format(run->pool, id, "%*s-%*s",
                               ngx_http_a2a_utf8_whole(id->data, len), id->data,
                               sizeof(suffix), suffix);
}


/*
 * Takes the name of our own skill out of the metadata, as a remote that is
 * nginx too would refuse it, and gives that of one of the remote's if asked.
 */

static ngx_int_t
ngx_http_a2a_address_skill(ngx_http_a2a_run_t *run, ngx_str_t *metadata,
                           ngx_str_t *add)
{
    ngx_str_t          member, rest = *metadata;
    ngx_uint_t         named;
    ngx_http_a2a_buf_t b;

    named = ngx_http_a2a_json_has_key(metadata, "\"skill\"");

    if (!named && add == NULL) {
        return NGX_OK;
    }

    ngx_http_a2a_buf_init(&b, run->pool, metadata->len, NGX_MAX_INT32_VALUE);
    ngx_http_a2a_json_object(&b, NULL);

    while (ngx_http_a2a_json_next_member(&rest, &member)) {

        /* our ids need no escapes */

        if (member.len != sizeof("\"skill\":\"\"") - 1 + run->skill->id.len
            || !ngx_http_a2a_starts(&member, "\"skill\":\"")
            || ngx_memcmp(member.data + sizeof("\"skill\":\"") - 1,
                          run->skill->id.data, run->skill->id.len)
                   != 0)
        {
            ngx_http_a2a_json_raw(&b, NULL, &member);
        }
    }

    if (!named) {
        ngx_http_a2a_json_string(&b, "skill", add);
    }

    ngx_http_a2a_json_object_end(&b);

    metadata->data = b.str.data;
    metadata->len = b.str.len > 2 ? b.str.len : 0;

    return b.failed ? NGX_ERROR : NGX_OK;
}


/* a UUID that only one caller's tasks in one context share */

static ngx_int_t
ngx_http_a2a_derive_context(ngx_http_a2a_run_t *run, ngx_pool_t *pool,
                            ngx_str_t *id)
{
    u_char   *p, digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_str_t parts[4];

    parts[0] = run->agent->space->name;
    parts[1] = run->skill->id;
    parts[2] = run->caller.owner;
    parts[3] = run->vars.context_id;

    /* no owner has an empty name, so this is no caller's context */

    if (!ngx_http_a2a_may_name(&run->caller, &run->vars.context_id)) {
        parts[2] = run->vars.task_id;
        parts[3].len = 0;
    }

    ngx_http_a2a_digest(digest, parts, 4);

    digest[6] = (digest[6] & 0x0f) | 0x40;
    digest[8] = (digest[8] & 0x3f) | 0x80;

    p = ngx_pnalloc(pool, NGX_HTTP_A2A_UUID_LEN);
    if (p == NULL) {
        return NGX_ERROR;
    }

    id->data = p;
    id->len = NGX_HTTP_A2A_UUID_LEN;

    (void) ngx_sprintf(p, "%*xs-%*xs-%*xs-%*xs-%*xs", (size_t) 4, digest,
                       (size_t) 2, digest + 4, (size_t) 2, digest + 6,
                       (size_t) 2, digest + 8, (size_t) 6, digest + 10);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_list_references(ngx_http_a2a_draft_t *draft)
{
    ngx_str_t            id;
    ngx_array_t         *ids;
    ngx_keyval_t        *pair;
    ngx_http_a2a_run_t  *run = draft->relay->run;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *array, *element;

    array = ngx_http_a2a_scan(&scan, run->pool, &draft->message.references);
    if (array == NULL) {
        return NGX_ERROR;
    }

    ids = ngx_array_create(run->pool, array->size, sizeof(ngx_keyval_t));

    ngx_http_a2a_each_element (element, array) {
        (void) ngx_http_a2a_span_text(element, &id);

        pair = ids && ngx_http_a2a_is_uuid(&id) ? ngx_array_push(ids) : NULL;

        if (pair) {
            pair->key = id;
            ngx_str_null(&pair->value);
        }
    }

    ngx_http_a2a_scan_free(&scan);

    draft->relay->copy.ids = ids;

    return ids ? NGX_OK : NGX_ERROR;
}


static void
ngx_http_a2a_draft_send(ngx_http_a2a_draft_t *draft)
{
    ngx_uint_t          i;
    ngx_array_t        *ids = draft->relay->copy.ids;
    ngx_keyval_t       *pair;
    ngx_http_a2a_buf_t  b;
    ngx_http_a2a_run_t *run = draft->relay->run;

    if (ids) {
        ngx_http_a2a_buf_init(&b, run->pool, 64, NGX_MAX_INT32_VALUE);
        ngx_http_a2a_json_array(&b, NULL);

        for (i = 0, pair = ids->elts; i < ids->nelts; i++) {
            ngx_http_a2a_json_optional(&b, NULL, &pair[i].value);
        }

        ngx_http_a2a_json_array_end(&b);

        if (b.failed) {
            ngx_http_a2a_run_fail(run, "Out of memory");
            return;
        }

        draft->message.references.data = b.str.data;
        draft->message.references.len = b.str.len > 2 ? b.str.len : 0;
    }

    ngx_http_a2a_exchange_start(&draft->relay->exchange, NGX_HTTP_A2A_STREAM);
}


/* leaves the id empty unless the task is the caller's own, of this skill */

static ngx_int_t
ngx_http_a2a_take_reference(ngx_http_a2a_run_t *run, ngx_http_a2a_op_t *op,
                            ngx_str_t *id)
{
    ngx_int_t               rc;
    ngx_http_a2a_link_t     link;
    ngx_http_a2a_snapshot_t task;

    if (op->result == NGX_HTTP_A2A_STORE_NOT_FOUND) {
        return NGX_OK;
    }

    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        return NGX_ERROR;
    }

    if (!ngx_http_a2a_equal(&op->read.head.owner, &run->caller.owner)
        || !ngx_http_a2a_equal(&op->read.head.skill, &run->skill->id))
    {
        return NGX_OK;
    }

    if (ngx_http_a2a_snapshot(op->pool, &op->read.head, &op->read.log, 0, &task)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    rc = ngx_http_a2a_link_decode(op->pool, &task.checkpoint, &link);

    if (rc == NGX_OK) {
        return ngx_http_a2a_copy(run->pool, id, &link.task_id);
    }

    return rc == NGX_DECLINED ? NGX_OK : NGX_ERROR;
}


static void
ngx_http_a2a_reference_read(ngx_http_a2a_op_t *op)
{
    ngx_keyval_t         *pair;
    ngx_http_a2a_draft_t *draft = op->data;
    ngx_http_a2a_run_t   *run = draft->relay->run;

    pair = (ngx_keyval_t *) draft->relay->copy.ids->elts + draft->next++;

    if (ngx_http_a2a_take_reference(run, op, &pair->value) != NGX_OK) {
        ngx_http_a2a_run_fail(run, "A task in referenceTaskIds could not be "
                                   "read");
    }

    ngx_http_a2a_look_up(draft);
}


static void
ngx_http_a2a_draft_cleanup(void *data)
{
    ngx_http_a2a_draft_t *draft = data;

    if (draft->read) {
        ngx_destroy_pool(draft->read);
        draft->read = NULL;
    }
}


/* reads the referenced tasks singly, as each may be large, and then sends */

static void
ngx_http_a2a_look_up(ngx_http_a2a_draft_t *draft)
{
    ngx_array_t        *ids = draft->relay->copy.ids;
    ngx_http_a2a_op_t  *op;
    ngx_http_a2a_run_t *run = draft->relay->run;

    ngx_http_a2a_draft_cleanup(draft);

    if (run->ended) {
        return;
    }

    if (ids == NULL || draft->next == ids->nelts) {
        ngx_http_a2a_draft_send(draft);
        return;
    }

    draft->read = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, run->log);

    op = draft->read ? ngx_http_a2a_op(run->agent->space, draft->read,
                                       NGX_HTTP_A2A_OP_READ)
                     : NULL;
    if (op == NULL) {
        ngx_http_a2a_run_fail(run, "Out of memory");
        return;
    }

    op->read.id = ((ngx_keyval_t *) ids->elts)[draft->next].key;
    op->durable = 1;
    op->handler = ngx_http_a2a_reference_read;
    op->data = draft;

    ngx_http_a2a_store_submit(op);
}


static void
ngx_http_a2a_context_recalled(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_draft_t    *draft = op->data;
    ngx_http_a2a_exchange_t *x = &draft->relay->exchange;

    if (op->result != NGX_HTTP_A2A_STORE_OK
        || (op->recall.nturns
            && ngx_http_a2a_copy(x->pool, &x->request.context_id,
                                 op->recall.turns)
                   != NGX_OK))
    {
        ngx_http_a2a_run_fail(draft->relay->run,
                              "The context could not be read");
    }

    ngx_http_a2a_look_up(draft);
}


static ngx_int_t
ngx_http_a2a_draft_message(ngx_http_a2a_draft_t *draft)
{
    ngx_str_t               *skill;
    ngx_pool_cleanup_t      *cln;
    ngx_http_a2a_run_t      *run = draft->relay->run;
    ngx_http_a2a_message_t  *message = &draft->message;
    ngx_http_a2a_outgoing_t *out = &draft->relay->exchange.request;

    out->message = message;
    out->metadata = run->input.metadata;
    out->output_modes = run->input.output_modes;

    if (ngx_http_a2a_join_messages(run, message) != NGX_OK) {
        return NGX_ERROR;
    }

    skill = &run->input.skill;

    if (skill->len == 0 || ngx_http_a2a_equal(skill, &run->skill->id)
        || ngx_http_a2a_json_has_key(&message->metadata, "\"skill\""))
    {
        skill = NULL;
    }

    if (ngx_http_a2a_message_id(run, &message->id) != NGX_OK
        || ngx_http_a2a_address_skill(run, &message->metadata, NULL) != NGX_OK
        || ngx_http_a2a_address_skill(run, &out->metadata, skill) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (message->references.len == 0) {
        return NGX_OK;
    }

    cln = ngx_pool_cleanup_add(run->pool, 0);
    if (cln == NULL) {
        return NGX_ERROR;
    }

    cln->handler = ngx_http_a2a_draft_cleanup;
    cln->data = draft;

    return ngx_http_a2a_list_references(draft);
}


static ngx_int_t
ngx_http_a2a_draft_context(ngx_http_a2a_draft_t *draft)
{
    ngx_http_a2a_op_t       *op;
    ngx_http_a2a_relay_t    *relay = draft->relay;
    ngx_http_a2a_run_t      *run = relay->run;
    ngx_http_a2a_exchange_t *x = &relay->exchange;

    if (relay->link.task_id.len) {
        return NGX_OK;
    }

    if (ngx_http_a2a_derive_context(run, x->pool, &relay->context) != NGX_OK) {
        return NGX_ERROR;
    }

    x->request.context_id = relay->context;

    /* in a context that was used before, the remote may have chosen its own */

    if (!ngx_http_a2a_may_name(&run->caller, &run->input.context_id)) {
        return NGX_OK;
    }

    op = ngx_http_a2a_op(run->agent->space, run->pool, NGX_HTTP_A2A_OP_RECALL);
    if (op == NULL) {
        return NGX_ERROR;
    }

    op->recall.key = relay->context;
    op->durable = 1;
    op->handler = ngx_http_a2a_context_recalled;
    op->data = draft;

    ngx_http_a2a_store_submit(op);

    return NGX_AGAIN;
}


void
ngx_http_a2a_compose(ngx_http_a2a_relay_t *relay)
{
    ngx_int_t             rc = NGX_ERROR;
    ngx_http_a2a_draft_t *draft;

    draft = ngx_pcalloc(relay->run->pool, sizeof(ngx_http_a2a_draft_t));

    if (draft) {
        draft->relay = relay;

        if (ngx_http_a2a_draft_message(draft) == NGX_OK) {
            rc = ngx_http_a2a_draft_context(draft);
        }
    }

    if (rc == NGX_OK) {
        ngx_http_a2a_look_up(draft);

    } else if (rc == NGX_ERROR) {
        ngx_http_a2a_run_fail(relay->run, "Out of memory");
    }
}
