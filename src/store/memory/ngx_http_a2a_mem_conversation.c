
/* Conversations and their turns. */


#include "store/memory/ngx_http_a2a_mem.h"


/* queued among the evictable */
typedef struct {
    ngx_http_a2a_mem_item_t item;
    ngx_queue_t             turns; /* oldest first */
    ngx_uint_t              count;
    size_t                  size;
    ngx_http_a2a_mem_use_t  use;
} ngx_http_a2a_mem_conversation_t;


/*
 * A long prompt is in its task's log too, and is then kept once: the turn is
 * "bytes" with what "log" has from "in_log" on inserted at "in_turn".  It
 * is also counted once, as the turn's.
 */
typedef struct {
    ngx_queue_t              queue;
    ngx_http_a2a_mem_bytes_t bytes;
    ngx_http_a2a_mem_bytes_t log;
    ngx_http_a2a_mem_task_t *task; /* valid while "log" is shared */
    uint32_t                 in_log;
    uint32_t                 in_turn;
} ngx_http_a2a_mem_turn_t;

#define ngx_http_a2a_mem_turn_len(turn)                                        \
    ((turn)->bytes.len + (turn)->log.len - (turn)->in_log)


static ngx_http_a2a_mem_conversation_t *ngx_http_a2a_mem_conversation(
    ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op);
static void ngx_http_a2a_mem_turn_drop(ngx_http_a2a_mem_t              *m,
                                       ngx_http_a2a_mem_conversation_t *conv);


static void
ngx_http_a2a_mem_turn_free(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_turn_t *turn)
{
    if (ngx_http_a2a_mem_bytes_is_shared(&turn->log)) {
        ngx_http_a2a_mem_use_add(m, &turn->task->use,
                                 turn->log.len - turn->in_log);
    }

    ngx_http_a2a_mem_bytes_free(m, &turn->bytes);
    ngx_http_a2a_mem_bytes_free(m, &turn->log);
    ngx_http_a2a_mem_free(m, turn);
}


static void
ngx_http_a2a_mem_turn_share(ngx_http_a2a_mem_t         *m,
                            ngx_http_a2a_mem_turn_t    *turn,
                            ngx_http_a2a_op_remember_t *remember)
{
    size_t                   at = remember->common.in_log;
    ngx_str_t                common;
    ngx_http_a2a_mem_task_t *task;

    common.data = remember->turn.data + remember->common.in_turn;
    common.len = remember->common.len;

    /* what comes before in the log is kept too, so it must be short */

    if (common.len <= NGX_HTTP_A2A_SHORT_RUN || at >= common.len / 16) {
        return;
    }

    task = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_TASK,
                                 &remember->common.task_id);

    if (task == NULL || task->log_shared
        || !ngx_http_a2a_mem_bytes_match(&task->log, at, &common))
    {
        return;
    }

    ngx_http_a2a_mem_bytes_share(&turn->log, &task->log, at + 1,
                                 at + common.len);

    if (turn->log.len) {
        turn->task = task;
        turn->in_log = at;
        turn->in_turn = remember->common.in_turn;

        task->log_shared = 1;
        ngx_http_a2a_mem_use_add(m, &task->use,
                                 -(ssize_t) (turn->log.len - at));
    }
}


static ngx_http_a2a_mem_turn_t *
ngx_http_a2a_mem_turn(ngx_http_a2a_mem_t         *m,
                      ngx_http_a2a_op_remember_t *remember)
{
    ngx_str_t                head, tail;
    ngx_http_a2a_mem_turn_t *turn;

    turn = ngx_http_a2a_mem_alloc(m, sizeof(ngx_http_a2a_mem_turn_t));
    if (turn == NULL) {
        return NULL;
    }

    ngx_http_a2a_mem_turn_share(m, turn, remember);

    head.data = remember->turn.data;
    head.len = turn->in_turn;

    tail.data = head.data + head.len + (turn->log.len - turn->in_log);
    tail.len = head.data + remember->turn.len - tail.data;

    if (ngx_http_a2a_mem_bytes_add(m, &turn->bytes, &head, 0) != NGX_OK
        || ngx_http_a2a_mem_bytes_add(m, &turn->bytes, &tail, 0) != NGX_OK)
    {
        ngx_http_a2a_mem_turn_free(m, turn);
        return NULL;
    }

    return turn;
}


static ngx_str_t
ngx_http_a2a_mem_turn_get(ngx_http_a2a_mem_t *m, ngx_http_a2a_mem_turn_t *turn)
{
    size_t    common = turn->log.len - turn->in_log;
    ngx_str_t s;

    s.len = ngx_http_a2a_mem_turn_len(turn);
    s.data = ngx_http_a2a_mem_output(m, s.len);

    if (s.data) {
        ngx_http_a2a_mem_bytes_copy(s.data + common, &turn->bytes, 0);
        ngx_memmove(s.data, s.data + common, turn->in_turn);
        ngx_http_a2a_mem_bytes_copy(s.data + turn->in_turn, &turn->log,
                                    turn->in_log);
    }

    return s;
}


ngx_uint_t
ngx_http_a2a_mem_remember(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_uint_t                       result, first;
    ngx_http_a2a_mem_turn_t         *turn;
    ngx_http_a2a_mem_conversation_t *conv;

    conv = ngx_http_a2a_mem_conversation(m, op);
    if (conv == NULL) {
        return NGX_HTTP_A2A_STORE_FULL;
    }

    result = NGX_HTTP_A2A_STORE_FULL;
    first = (conv->count == 0);

    turn = ngx_http_a2a_mem_admit(m, op->remember.turn.len, 1) == NGX_OK
               ? ngx_http_a2a_mem_turn(m, &op->remember)
               : NULL;

    if (turn) {
        ngx_queue_insert_tail(&conv->turns, &turn->queue);

        conv->count++;
        conv->size += op->remember.turn.len;
        ngx_http_a2a_mem_use_add(m, &conv->use, op->remember.turn.len);

        while (
            (op->remember.max_turns && conv->count > op->remember.max_turns)
            || (op->remember.max_bytes && conv->size > op->remember.max_bytes))
        {
            ngx_http_a2a_mem_turn_drop(m, conv);
        }

        ngx_http_a2a_mem_expire(m, &conv->item, op->remember.ttl);
        ngx_http_a2a_mem_use_evictable(m, &conv->use, first);

        result = NGX_HTTP_A2A_STORE_OK;
    }

    if (conv->count == 0) {
        ngx_http_a2a_mem_conversation_drop(m, &conv->item);
    }

    return result;
}


static ngx_http_a2a_mem_conversation_t *
ngx_http_a2a_mem_conversation(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_mem_conversation_t *conv;

    conv = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_CONVERSATION,
                                 &op->remember.key);

    if (conv) {
        m->pinned = &conv->item;
        ngx_http_a2a_mem_set_payer(m, conv->use.share);
        return conv;
    }

    if (ngx_http_a2a_mem_share(m, &op->remember.owner, op->remember.payer)
        == NULL) {
        return NULL;
    }

    conv = ngx_http_a2a_mem_item_add(m, NGX_HTTP_A2A_MEM_CONVERSATION,
                                     &op->remember.key, sizeof(*conv), NULL);
    if (conv == NULL) {
        return NULL;
    }

    ngx_queue_init(&conv->turns);

    conv->use.item = &conv->item;
    conv->use.share = m->payer;

    ngx_http_a2a_mem_use_add(m, &conv->use,
                             sizeof(*conv) + op->remember.key.len);

    return conv;
}


ngx_uint_t
ngx_http_a2a_mem_recall(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_str_t                       *items;
    ngx_uint_t                       i;
    ngx_queue_t                     *q;
    ngx_http_a2a_mem_turn_t         *turn;
    ngx_http_a2a_mem_conversation_t *conv;

    conv = ngx_http_a2a_mem_find(m, NGX_HTTP_A2A_MEM_CONVERSATION,
                                 &op->recall.key);
    items = conv ? ngx_http_a2a_mem_output(m, conv->count * sizeof(ngx_str_t))
                 : NULL;

    if (items == NULL) {
        return NGX_HTTP_A2A_STORE_OK;
    }

    q = ngx_queue_head(&conv->turns);

    for (i = 0; i < conv->count; i++, q = ngx_queue_next(q)) {
        turn = ngx_queue_data(q, ngx_http_a2a_mem_turn_t, queue);

        items[i] = ngx_http_a2a_mem_turn_get(m, turn);
    }

    op->recall.turns = items;
    op->recall.nturns = conv->count;

    return NGX_HTTP_A2A_STORE_OK;
}


static void
ngx_http_a2a_mem_turn_drop(ngx_http_a2a_mem_t              *m,
                           ngx_http_a2a_mem_conversation_t *conv)
{
    ngx_http_a2a_mem_turn_t *turn;

    turn = ngx_queue_data(ngx_queue_head(&conv->turns), ngx_http_a2a_mem_turn_t,
                          queue);

    conv->count--;
    conv->size -= ngx_http_a2a_mem_turn_len(turn);
    ngx_http_a2a_mem_use_add(m, &conv->use,
                             -(ssize_t) ngx_http_a2a_mem_turn_len(turn));

    ngx_queue_remove(&turn->queue);
    ngx_http_a2a_mem_turn_free(m, turn);
}


void
ngx_http_a2a_mem_conversation_drop(ngx_http_a2a_mem_t      *m,
                                   ngx_http_a2a_mem_item_t *item)
{
    ngx_http_a2a_mem_conversation_t *conv;

    conv = (ngx_http_a2a_mem_conversation_t *) item;

    while (conv->count) {
        ngx_http_a2a_mem_turn_drop(m, conv);
    }

    ngx_http_a2a_mem_use_end(m, &conv->use);
    ngx_http_a2a_mem_item_free(m, item);
}
