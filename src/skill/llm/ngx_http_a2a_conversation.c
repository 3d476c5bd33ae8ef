
/* A turn is stored as an input event of the task log, and has its version. */


#include "skill/llm/ngx_http_a2a_conversation.h"
#include "route/ngx_http_a2a_chat.h"


ngx_uint_t
ngx_http_a2a_conversation_kept(ngx_http_a2a_run_t *run)
{
    /* nobody can go on with a context that we made up and do not tell */

    return (run->input.context_id.len || !run->input.hides_context)
           && ngx_http_a2a_may_name(&run->caller, &run->vars.context_id);
}


static ngx_int_t
ngx_http_a2a_conversation_key(ngx_http_a2a_run_t *run, ngx_pool_t *pool,
                              ngx_str_t *key)
{
    ngx_str_t parts[2];
    u_char    digest[NGX_HTTP_A2A_DIGEST_LEN];

    parts[0] = run->caller.owner;
    parts[1] = run->vars.context_id;

    ngx_http_a2a_digest(digest, parts, 2);

    key->len = NGX_HTTP_A2A_DIGEST_LEN;

    key->data = ngx_pnalloc(pool, key->len);
    if (key->data == NULL) {
        return NGX_ERROR;
    }

    (void) ngx_hex_dump(key->data, digest, key->len / 2);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_conversation_recall(ngx_http_a2a_run_t *run,
                                 ngx_http_a2a_op_pt  handler)
{
    ngx_http_a2a_op_t *op;

    if (run->input.context_id.len == 0 || !ngx_http_a2a_conversation_kept(run))
    {
        return NGX_DECLINED;
    }

    op = ngx_http_a2a_op(run->agent->space, run->pool, NGX_HTTP_A2A_OP_RECALL);

    if (op == NULL
        || ngx_http_a2a_conversation_key(run, op->pool, &op->recall.key)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    op->durable = 1;
    op->handler = handler;
    op->data = run;

    ngx_http_a2a_store_submit(op);

    return NGX_OK;
}


/* adds a message for "count" in a row of one side, or for none */

static ngx_int_t
ngx_http_a2a_conversation_say(ngx_array_t *messages, ngx_uint_t from_agent,
                              ngx_http_a2a_message_t *row, ngx_uint_t count)
{
    ngx_uint_t              i;
    ngx_http_a2a_part_t    *parts;
    ngx_http_a2a_message_t *message;

    static ngx_http_a2a_part_t nothing = { .value = ngx_string("[no text]") };

    message = ngx_array_push(messages);
    if (message == NULL) {
        return NGX_ERROR;
    }

    ngx_memzero(message, sizeof(ngx_http_a2a_message_t));

    message->from_agent = from_agent;

    for (i = 0; i < count; i++) {
        message->parts = row[i].parts;
        message->nparts += row[i].nparts;
        message->metadata = row[i].metadata;
    }

    if (count > 1) {
        parts = ngx_palloc(messages->pool,
                           message->nparts * sizeof(ngx_http_a2a_part_t));
        if (parts == NULL) {
            return NGX_ERROR;
        }

        message->parts = parts;

        for (i = 0; i < count; parts += row[i++].nparts) {
            ngx_memcpy(parts, row[i].parts,
                       row[i].nparts * sizeof(ngx_http_a2a_part_t));
        }
    }

    if (ngx_http_a2a_message_is_blank(message)) {
        message->parts = &nothing;
        message->nparts = 1;
    }

    return NGX_OK;
}


/* tools' results stay messages of their own, for their calls to find */

static ngx_int_t
ngx_http_a2a_conversation_row(ngx_array_t *messages, ngx_uint_t from_agent,
                              ngx_http_a2a_message_t *row, ngx_uint_t count)
{
    ngx_uint_t              i;
    ngx_http_a2a_message_t *copy;

    for (i = 0; i < count && !ngx_http_a2a_message_has_results(&row[i]); i++) {
        /* void */
    }

    if (from_agent || i == count) {
        return ngx_http_a2a_conversation_say(messages, from_agent, row, count);
    }

    copy = ngx_array_push_n(messages, count);
    if (copy == NULL) {
        return NGX_ERROR;
    }

    ngx_memcpy(copy, row, count * sizeof(ngx_http_a2a_message_t));

    return NGX_OK;
}


/* every API takes pairs of a question and an answer, neither of them blank */

ngx_int_t
ngx_http_a2a_conversation_read(ngx_http_a2a_op_t *op, ngx_array_t *messages)
{
    ngx_str_t            turn;
    ngx_uint_t           i, k, first, from_agent;
    ngx_http_a2a_event_t ev;

    for (i = 0; i < op->recall.nturns; i++) {
        turn = op->recall.turns[i];

        if (ngx_http_a2a_event_decode(op->pool, &turn, &ev) != NGX_OK) {
            return NGX_ERROR;
        }

        for (k = 0, from_agent = 0; k < ev.nmessages || from_agent;
             from_agent = !from_agent)
        {
            first = k;

            while (k < ev.nmessages
                   && ngx_http_a2a_is_assistant(&ev.messages[k]) == from_agent)
            {
                k++;
            }

            if (ngx_http_a2a_conversation_row(messages, from_agent,
                                              ev.messages + first, k - first)
                != NGX_OK)
            {
                return NGX_ERROR;
            }
        }
    }

    return NGX_OK;
}


/* of a turn too large to keep whole: no images, and the start of each text */

static ngx_int_t
ngx_http_a2a_conversation_shorten(ngx_pool_t *pool, ngx_http_a2a_event_t *ev)
{
    size_t                  share;
    ngx_uint_t              i, k, nparts;
    ngx_http_a2a_part_t    *part, *whole;
    ngx_http_a2a_message_t *message;

    nparts = 0;

    for (i = 0; i < ev->nmessages; i++) {
        nparts += ev->messages[i].nparts;
    }

    share = NGX_HTTP_A2A_CONVERSATION_SIZE / 2 / ngx_max(nparts, 1);

    for (i = 0; i < ev->nmessages; i++) {
        message = &ev->messages[i];
        whole = message->parts;

        part = ngx_pcalloc(pool, message->nparts * sizeof(ngx_http_a2a_part_t));
        if (part == NULL) {
            return NGX_ERROR;
        }

        message->parts = part;

        if (message->metadata.len
            > NGX_HTTP_A2A_CONVERSATION_SIZE / 4 / ev->nmessages) {
            message->metadata.len = 0;
        }

        for (k = 0; k < message->nparts; k++) {
            part[k].value = whole[k].value;

            if (whole[k].metadata.len < share / 4) {
                part[k].metadata = whole[k].metadata;
            }

            if (whole[k].kind == NGX_HTTP_A2A_PART_DATA
                && whole[k].value.len <= share) {
                part[k].kind = NGX_HTTP_A2A_PART_DATA;
            }

            if (ngx_http_a2a_is_file(&whole[k])) {
                ngx_str_set(&part[k].value, "[image]");

            } else if (whole[k].value.len > share) {
                part[k].value.len =
                    ngx_http_a2a_utf8_whole(whole[k].value.data, share);
            }
        }
    }

    return NGX_OK;
}


/* tells the store of the turn's longest part that the task's log has too */

static ngx_int_t
ngx_http_a2a_conversation_common(ngx_http_a2a_run_t *run, ngx_http_a2a_op_t *op,
                                 ngx_http_a2a_event_t *ev)
{
    size_t                      at;
    ngx_str_t                   turn, *value;
    ngx_uint_t                  i, k;
    ngx_http_a2a_event_t        encoded;
    ngx_http_a2a_op_remember_t *remember = &op->remember;

    turn = remember->turn;

    if (ngx_http_a2a_event_decode(op->pool, &turn, &encoded) != NGX_OK) {
        return NGX_ERROR;
    }

    for (i = 0; i < ev->nmessages; i++) {
        for (k = 0; k < ev->messages[i].nparts; k++) {
            value = &ev->messages[i].parts[k].value;
            at = (uintptr_t) value->data - (uintptr_t) run->stored.data;

            if (at < run->stored.len && value->len > remember->common.len) {
                remember->common.in_log = at;
                remember->common.in_turn =
                    encoded.messages[i].parts[k].value.data
                    - remember->turn.data;
                remember->common.len = value->len;
            }
        }
    }

    return ngx_http_a2a_copy(op->pool, &remember->common.task_id,
                             &run->vars.task_id);
}


static ngx_int_t
ngx_http_a2a_conversation_encode(ngx_http_a2a_run_t *run, ngx_http_a2a_op_t *op,
                                 ngx_http_a2a_message_t *messages, ngx_uint_t n,
                                 ngx_str_t *answer, ngx_str_t *round)
{
    ngx_uint_t              i, linked;
    ngx_http_a2a_buf_t      b;
    ngx_http_a2a_part_t     part;
    ngx_http_a2a_event_t    ev;
    ngx_http_a2a_message_t *message;

    ngx_memzero(&ev, sizeof(ngx_http_a2a_event_t));
    ngx_memzero(&part, sizeof(ngx_http_a2a_part_t));

    ev.type = NGX_HTTP_A2A_EVENT_INPUT;

    ev.messages =
        ngx_pcalloc(op->pool, (n + 1) * sizeof(ngx_http_a2a_message_t));
    if (ev.messages == NULL) {
        return NGX_ERROR;
    }

    /* a caller who sends instructions sends them again */

    for (i = 0; i < n; i++) {
        linked = ngx_http_a2a_is_assistant(&messages[i])
                     ? ngx_http_a2a_json_has_key(&messages[i].metadata,
                                                 "\"tool_calls\":")
                     : ngx_http_a2a_message_has_results(&messages[i]);

        if (!ngx_http_a2a_is_system(&messages[i]) && messages[i].nparts
            && (linked || messages[i].nparts > 1
                || messages[i].parts->value.len))
        {
            message = &ev.messages[ev.nmessages++];

            message->chat_role = messages[i].chat_role;
            message->from_agent = messages[i].from_agent;
            message->parts = messages[i].parts;
            message->nparts = messages[i].nparts;

            if (linked) {
                message->metadata = messages[i].metadata;
            }
        }
    }

    if (answer->len || (round && round->len)) {
        part.value = *answer;

        message = &ev.messages[ev.nmessages++];

        message->from_agent = 1;
        message->parts = &part;
        message->nparts = 1;

        if (round) {
            message->metadata = *round;
        }
    }

    if (ev.nmessages == 0) {
        return NGX_DECLINED;
    }

    ngx_http_a2a_buf_init(&b, op->pool, 256, NGX_HTTP_A2A_CONVERSATION_SIZE);
    ngx_http_a2a_event_encode(&b, &ev);

    if (b.failed == NGX_HTTP_A2A_BUF_TOO_LARGE
        && ngx_http_a2a_conversation_shorten(op->pool, &ev) == NGX_OK)
    {
        ngx_http_a2a_buf_reset(&b);
        ngx_http_a2a_event_encode(&b, &ev);
    }

    op->remember.turn = b.str;

    if (b.failed) {
        return NGX_ERROR;
    }

    return b.str.len > NGX_HTTP_A2A_SHORT_RUN
               ? ngx_http_a2a_conversation_common(run, op, &ev)
               : NGX_OK;
}


void
ngx_http_a2a_conversation_add(ngx_http_a2a_run_t     *run,
                              ngx_http_a2a_message_t *messages, ngx_uint_t n,
                              ngx_str_t *answer, ngx_str_t *round)
{
    ngx_http_a2a_op_t *op;

    op = ngx_http_a2a_op(run->agent->space, NULL, NGX_HTTP_A2A_OP_REMEMBER);
    if (op == NULL) {
        return;
    }

    if (ngx_http_a2a_conversation_key(run, op->pool, &op->remember.key)
            != NGX_OK
        || ngx_http_a2a_copy(op->pool, &op->remember.owner, &run->caller.owner)
               != NGX_OK
        || ngx_http_a2a_conversation_encode(run, op, messages, n, answer, round)
               != NGX_OK)
    {
        ngx_http_a2a_op_free(op);
        return;
    }

    op->remember.payer = ngx_http_a2a_payer(&run->caller);
    op->remember.ttl = run->agent->context_ttl;
    op->remember.max_turns = NGX_HTTP_A2A_CONVERSATION_TURNS;
    op->remember.max_bytes = NGX_HTTP_A2A_CONVERSATION_SIZE;
    op->durable = 1;

    ngx_http_a2a_store_submit(op);
}
