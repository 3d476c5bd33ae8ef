
/* Reading tasks from the store, and who may do what to them. */

#include "task/ngx_http_a2a_context_list.h"
#include "task/ngx_http_a2a_live.h"


typedef struct {
    ngx_http_a2a_query_t *query;
    ngx_str_t             id; /* as the caller gave it, which may be an alias */
    ngx_uint_t            tried_alias;
    size_t                at;
} ngx_http_a2a_lookup_t;


static void ngx_http_a2a_query_found(ngx_http_a2a_op_t *op);
static void ngx_http_a2a_query_listed(ngx_http_a2a_op_t *op);


const ngx_http_a2a_executor_t *
ngx_http_a2a_task_executor(ngx_http_a2a_agent_t *agent,
                           ngx_http_a2a_head_t  *head)
{
    ngx_http_a2a_skill_t *skill = ngx_http_a2a_skill_find(agent, &head->skill);

    return skill ? skill->executor
                 : ngx_http_a2a_executor_reserving(
                     ngx_http_a2a_reserving_executors, &head->skill);
}


void
ngx_http_a2a_task_classify(ngx_http_a2a_agent_t *agent,
                           ngx_http_a2a_head_t  *head)
{
    const ngx_http_a2a_executor_t *executor =
        ngx_http_a2a_task_executor(agent, head);

    head->delegated = executor && executor->delegates;
}


ngx_int_t
ngx_http_a2a_not_found(ngx_http_a2a_error_t *err, ngx_str_t *id)
{
    return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_NOT_FOUND,
                              "Task not found: %V", id);
}


ngx_int_t
ngx_http_a2a_store_error(ngx_http_a2a_op_t *op, ngx_http_a2a_error_t *err)
{
    if (op->result == NGX_HTTP_A2A_STORE_NOT_FOUND) {
        return ngx_http_a2a_not_found(err, ngx_http_a2a_op_task_id(op));
    }

    if (op->result == NGX_HTTP_A2A_STORE_CONFLICT
        && op->type == NGX_HTTP_A2A_OP_HOOK_SET)
    {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_PARAMS,
            "Invalid params: a task may have %d push notification configs",
            NGX_HTTP_A2A_MAX_HOOKS);
    }

    if (op->result == NGX_HTTP_A2A_STORE_GONE) {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_CONFLICT,
            "The send with this Idempotency-Key already ran, and its result "
            "is gone: the task store needed the room");
    }

    if (op->over_share) {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_UNAVAILABLE,
            "This caller's tasks take too much of the task store; finish or "
            "cancel some, or try again later");
    }

    return ngx_http_a2a_error(
        err, NGX_HTTP_A2A_ERR_UNAVAILABLE,
        "The task store is %s; try again later",
        op->result == NGX_HTTP_A2A_STORE_FULL ? "full" : "unavailable");
}


ngx_int_t
ngx_http_a2a_may_write(ngx_http_a2a_query_t *q)
{
    if (q->caller->may_write) {
        return NGX_OK;
    }

    return ngx_http_a2a_error(&q->error, NGX_HTTP_A2A_ERR_FORBIDDEN,
                              "Forbidden: this credential may only read");
}


ngx_int_t
ngx_http_a2a_may_use(ngx_http_a2a_query_t          *q,
                     const ngx_http_a2a_executor_t *executor)
{
    if (!executor->delegates || q->caller->may_delegate) {
        return NGX_OK;
    }

    return ngx_http_a2a_error(
        &q->error,
        q->caller->owner.len ? NGX_HTTP_A2A_ERR_FORBIDDEN
                             : NGX_HTTP_A2A_ERR_UNAUTHORIZED,
        "%V's skills need management rights", &executor->name);
}


ngx_int_t
ngx_http_a2a_must_own(ngx_http_a2a_query_t *q)
{
    if (ngx_http_a2a_equal(&q->caller->owner, &q->head->owner)) {
        return NGX_OK;
    }

    return ngx_http_a2a_error(
        &q->error, NGX_HTTP_A2A_ERR_FORBIDDEN,
        "Forbidden: only the owner of a task may do this");
}


ngx_int_t
ngx_http_a2a_query_vars(ngx_http_a2a_query_t *q, ngx_http_a2a_head_t *head)
{
    ngx_http_a2a_vars_t *vars = q->vars;

    if (vars == NULL) {
        return NGX_OK;
    }

    vars->state = ngx_http_a2a_state_names[head->state];

    if (vars->task_id.len == 0
        && (ngx_http_a2a_copy(q->pool, &vars->task_id, &head->id) != NGX_OK
            || ngx_http_a2a_copy(q->pool, &vars->context_id, &head->context_id)
                   != NGX_OK
            || ngx_http_a2a_copy(q->pool, &vars->skill, &head->skill)
                   != NGX_OK))
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    return NGX_OK;
}


/*
 * Makes "op" look the id up as an alias, once; else NGX_DECLINED.  Aliases can
 * be guessed, so they are not for callers with no credential and no rights.
 */

static ngx_int_t
ngx_http_a2a_query_try_alias(ngx_http_a2a_op_t *op)
{
    ngx_uint_t             i;
    ngx_http_a2a_lookup_t *lookup = op->data;
    ngx_http_a2a_query_t  *q = lookup->query;
    ngx_http_a2a_skill_t  *skill = q->agent->skills.elts;

    if (lookup->tried_alias++ || lookup->id.len > NGX_HTTP_A2A_ID_MAX
        || !(q->caller->owner.len || q->caller->may_delegate))
    {
        return NGX_DECLINED;
    }

    for (i = 0; i < q->agent->skills.nelts; i++, skill++) {
        if (skill->executor->alias_key) {
            ngx_http_a2a_op_reuse(op, NGX_HTTP_A2A_OP_GET);

            return skill->executor->alias_key(q->pool, &lookup->id,
                                              &op->get.key);
        }
    }

    return NGX_DECLINED;
}


ngx_int_t
ngx_http_a2a_query_read(ngx_http_a2a_query_t *q, ngx_str_t *id, size_t at,
                        ngx_http_a2a_query_pt step)
{
    ngx_int_t              rc;
    ngx_http_a2a_op_t     *op;
    ngx_http_a2a_lookup_t *lookup;

    op = ngx_http_a2a_op(q->agent->space, q->pool, NGX_HTTP_A2A_OP_READ);
    lookup = ngx_pcalloc(q->pool, sizeof(ngx_http_a2a_lookup_t));

    if (op == NULL || lookup == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    lookup->query = q;
    lookup->id = *id;
    lookup->at = at;

    op->read.id = *id;
    op->read.at = at;
    op->handler = ngx_http_a2a_query_found;
    op->data = lookup;

    rc = ngx_http_a2a_is_uuid(id) ? NGX_OK : ngx_http_a2a_query_try_alias(op);

    if (rc != NGX_OK) {
        return rc == NGX_DECLINED ? ngx_http_a2a_not_found(&q->error, id)
                                  : ngx_http_a2a_no_memory(&q->error);
    }

    q->step = step;

    ngx_http_a2a_store_submit(op);

    return NGX_OK;
}


static void
ngx_http_a2a_query_found(ngx_http_a2a_op_t *op)
{
    ngx_str_t              id;
    ngx_http_a2a_lookup_t *lookup = op->data;
    ngx_http_a2a_query_t  *q = lookup->query;
    ngx_http_a2a_query_pt  step = q->step;

    if (op->result == NGX_HTTP_A2A_STORE_OK && op->type == NGX_HTTP_A2A_OP_GET)
    {
        id = op->get.value;

        ngx_http_a2a_op_reuse(op, NGX_HTTP_A2A_OP_READ);
        op->read.id = id;
        op->read.at = lookup->at;

        ngx_http_a2a_store_submit(op);
        return;
    }

    /* an alias may be a UUID too */

    if (op->result == NGX_HTTP_A2A_STORE_NOT_FOUND
        && ngx_http_a2a_query_try_alias(op) == NGX_OK)
    {
        ngx_http_a2a_store_submit(op);
        return;
    }

    q->step = NULL;

    if (op->result == NGX_HTTP_A2A_STORE_OK
        && !ngx_http_a2a_query_finds(q, &op->read.head))
    {
        op->result = NGX_HTTP_A2A_STORE_NOT_FOUND;
    }

    if (op->result == NGX_HTTP_A2A_STORE_NOT_FOUND) {
        (void) ngx_http_a2a_not_found(&q->error, &lookup->id);

    } else if (op->result != NGX_HTTP_A2A_STORE_OK) {

        (void) ngx_http_a2a_store_error(op, &q->error);

    } else if (ngx_http_a2a_query_vars(q, &op->read.head) == NGX_OK) {
        q->head = &op->read.head;
        q->log = &op->read.log;

        ngx_http_a2a_task_classify(q->agent, q->head);

        step(q);
        return;
    }

    q->handler(q);
}


ngx_int_t
ngx_http_a2a_task_get(ngx_http_a2a_query_t *q, ngx_str_t *id)
{
    return ngx_http_a2a_query_read(q, id, 0, q->handler);
}


void
ngx_http_a2a_task_describe(ngx_http_a2a_buf_t *b, ngx_http_a2a_query_t *q)
{
    ngx_http_a2a_past_t past;

    past.pool = q->pool;
    past.agent = q->agent;
    past.skill = ngx_http_a2a_skill_find(q->agent, &q->head->skill);
    past.log = *q->log;

    if (past.skill && past.skill->executor->describe) {
        past.skill->executor->describe(&past, q->head->state, b);
    }
}


ngx_int_t
ngx_http_a2a_task_list(ngx_http_a2a_query_t *q, ngx_http_a2a_filter_t *filter)
{
    ngx_uint_t             hidden;
    ngx_http_a2a_op_t     *op;
    ngx_http_a2a_caller_t *caller = q->caller;

    hidden = 0;

    if (!caller->reads_all) {
        hidden = (filter->owner
                  && !ngx_http_a2a_equal(filter->owner, &caller->owner))
                 || (caller->owner.len == 0 && !caller->lists_own
                     && !ngx_http_a2a_may_name(caller, &filter->context_id));

        filter->owner = &caller->owner;
    }

    if (!hidden && filter->context_id.len && !filter->by_update) {
        return ngx_http_a2a_context_list(q, filter);
    }

    op = ngx_http_a2a_op(q->agent->space, q->pool, NGX_HTTP_A2A_OP_LIST);
    if (op == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    op->list.filter = filter;
    op->handler = ngx_http_a2a_query_listed;
    op->data = q;

    if (hidden) {
        ngx_http_a2a_store_done(op, NGX_HTTP_A2A_STORE_OK);

    } else {
        ngx_http_a2a_store_submit(op);
    }

    return NGX_OK;
}


static void
ngx_http_a2a_query_listed(ngx_http_a2a_op_t *op)
{
    ngx_uint_t            i;
    ngx_http_a2a_query_t *q = op->data;

    if (op->result != NGX_HTTP_A2A_STORE_OK) {
        (void) ngx_http_a2a_store_error(op, &q->error);
    }

    for (i = 0; i < op->list.ntasks; i++) {
        ngx_http_a2a_task_classify(q->agent, &op->list.tasks[i].head);
    }

    q->items = op->list.tasks;
    q->nitems = op->list.ntasks;
    q->total = op->list.total;
    q->more = op->list.more;

    q->handler(q);
}
