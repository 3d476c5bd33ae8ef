
/*
 * A context's tasks by creation.  The stores index a context only by update,
 * since a second index would cost every send.  So this goes through that one,
 * a few hundred heads at a time, and then reads the tasks of the page.  The
 * cost depends on the size of the context, and not on that of the store.
 *
 * Unfinished tasks come first, as one that ends meanwhile is then met twice
 * instead of never.
 */


#include "task/ngx_http_a2a_context_list.h"
#include "task/ngx_http_a2a_live.h"


#define NGX_HTTP_A2A_CONTEXT_STEP 256

#define NGX_HTTP_A2A_UNFINISHED_STATES ((1 << NGX_HTTP_A2A_COMPLETED) - 1)
#define NGX_HTTP_A2A_TERMINAL_STATES                                           \
    (((1 << NGX_HTTP_A2A_STATES) - 1) & ~NGX_HTTP_A2A_UNFINISHED_STATES)


typedef struct {
    ngx_http_a2a_time_t created;
    size_t              size;
    u_char              id[NGX_HTTP_A2A_UUID_LEN];
} ngx_http_a2a_match_t;


typedef struct {
    ngx_http_a2a_query_t  *query;
    ngx_http_a2a_filter_t *wanted;

    ngx_http_a2a_filter_t step;
    ngx_pool_t           *step_pool;
    ngx_event_t           resume; /* its data is the operation that has ended */
    u_char                last_id[NGX_HTTP_A2A_UUID_LEN];
    ngx_uint_t            seen; /* among the states of this step */

    /* the ids of the unfinished tasks */
    ngx_rbtree_t      unfinished;
    ngx_rbtree_node_t sentinel;

    /*
     * of ngx_http_a2a_match_t: the newest after the cursor, and perhaps others
     */
    ngx_array_t         matches;
    ngx_uint_t          needed;
    ngx_http_a2a_time_t oldest; /* that may still be needed; or 0 */

    ngx_uint_t reading;
} ngx_http_a2a_context_list_t;


static ngx_int_t ngx_http_a2a_context_step(ngx_http_a2a_context_list_t *list);
static void      ngx_http_a2a_context_stepped(ngx_http_a2a_op_t *op);
static ngx_int_t ngx_http_a2a_context_take(ngx_http_a2a_context_list_t *list,
                                           ngx_http_a2a_head_t         *head);
static void      ngx_http_a2a_context_sort(ngx_http_a2a_context_list_t *list);
static ngx_int_t ngx_http_a2a_context_page(ngx_http_a2a_context_list_t *list);
static void      ngx_http_a2a_context_read(ngx_http_a2a_op_t *op);


static void
ngx_http_a2a_context_cleanup(void *data)
{
    ngx_http_a2a_context_list_t *list = data;

    if (list->resume.posted) {
        ngx_delete_posted_event(&list->resume);
    }

    if (list->step_pool) {
        ngx_destroy_pool(list->step_pool);
        list->step_pool = NULL;
    }
}


ngx_int_t
ngx_http_a2a_context_list(ngx_http_a2a_query_t  *q,
                          ngx_http_a2a_filter_t *filter)
{
    ngx_pool_cleanup_t          *cln;
    ngx_http_a2a_context_list_t *list;

    cln = ngx_pool_cleanup_add(q->pool, sizeof(ngx_http_a2a_context_list_t));
    if (cln == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    list = cln->data;
    ngx_memzero(list, sizeof(ngx_http_a2a_context_list_t));

    cln->handler = ngx_http_a2a_context_cleanup;

    list->query = q;
    list->wanted = filter;

    if (filter->states == 0) {
        filter->states =
            NGX_HTTP_A2A_UNFINISHED_STATES | NGX_HTTP_A2A_TERMINAL_STATES;
    }

    if (filter->after_id.len) {
        filter->offset = 0;
    }

    /* one more shows that a page follows */
    list->needed = filter->offset + filter->limit + 1;

    list->step.by_update = 1;
    list->step.owner = filter->owner;
    list->step.context_id = filter->context_id;
    list->step.limit = NGX_HTTP_A2A_CONTEXT_STEP;

    /* no task is updated before it is created */
    list->step.from = filter->from;

    list->step.states = filter->states & NGX_HTTP_A2A_UNFINISHED_STATES;

    if (list->step.states == 0) {
        list->step.states = filter->states;
    }

    ngx_rbtree_init(&list->unfinished, &list->sentinel,
                    ngx_str_rbtree_insert_value);

    q->nitems = 0;
    q->total = 0;
    q->more = 0;

    if (ngx_array_init(&list->matches, q->pool, 8, sizeof(ngx_http_a2a_match_t))
        != NGX_OK)
    {
        return ngx_http_a2a_no_memory(&q->error);
    }

    return ngx_http_a2a_context_step(list);
}


static ngx_int_t
ngx_http_a2a_context_step(ngx_http_a2a_context_list_t *list)
{
    ngx_http_a2a_op_t    *op;
    ngx_http_a2a_query_t *q = list->query;

    ngx_http_a2a_context_cleanup(list);

    list->step_pool = ngx_create_pool(4096, q->pool->log);

    op = list->step_pool ? ngx_http_a2a_op(q->agent->space, list->step_pool,
                                           NGX_HTTP_A2A_OP_LIST)
                         : NULL;
    if (op == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    op->list.filter = &list->step;
    op->handler = ngx_http_a2a_context_stepped;
    op->data = list;

    ngx_http_a2a_store_submit(op);

    return NGX_OK;
}


/* whether the rest of the finished tasks all match, and none is for the page */

static ngx_uint_t
ngx_http_a2a_context_is_known(ngx_http_a2a_context_list_t *list)
{
    ngx_http_a2a_filter_t *wanted = list->wanted;

    return (list->step.states & NGX_HTTP_A2A_TERMINAL_STATES)
           && list->step.after_time < list->oldest && wanted->skill.len == 0
           && wanted->from == 0 && wanted->to == 0;
}


static ngx_int_t
ngx_http_a2a_context_advance(ngx_http_a2a_context_list_t *list,
                             ngx_http_a2a_op_list_t      *out)
{
    ngx_uint_t            i;
    ngx_http_a2a_head_t  *head;
    ngx_http_a2a_query_t *q = list->query;

    for (i = 0; i < out->ntasks; i++) {
        head = &out->tasks[i].head;

        if (head->id.len != NGX_HTTP_A2A_UUID_LEN) {
            continue;
        }

        if (ngx_http_a2a_context_take(list, head) != NGX_OK) {
            return ngx_http_a2a_no_memory(&q->error);
        }

        ngx_memcpy(list->last_id, head->id.data, NGX_HTTP_A2A_UUID_LEN);

        list->step.after_id.data = list->last_id;
        list->step.after_id.len = NGX_HTTP_A2A_UUID_LEN;
        list->step.after_time = head->updated;
        list->seen++;
    }

    if (list->matches.nelts / 2 >= list->needed) {
        ngx_http_a2a_context_sort(list);
    }

    if (out->more && !ngx_http_a2a_context_is_known(list)) {
        return ngx_http_a2a_context_step(list);
    }

    if (out->more && out->total > list->seen) {
        q->total += out->total - list->seen;
    }

    list->step.states = list->wanted->states & NGX_HTTP_A2A_TERMINAL_STATES
                        & ~list->step.states;

    if (list->step.states == 0) {
        return ngx_http_a2a_context_page(list);
    }

    list->step.after_id.len = 0;
    list->seen = 0;

    return ngx_http_a2a_context_step(list);
}


static void
ngx_http_a2a_context_resume(ngx_event_t *ev)
{
    ngx_int_t                    rc;
    ngx_http_a2a_op_t           *op = ev->data;
    ngx_http_a2a_context_list_t *list = op->data;
    ngx_http_a2a_query_t        *q = list->query;

    rc = (op->result == NGX_HTTP_A2A_STORE_OK)
             ? ngx_http_a2a_context_advance(list, &op->list)
             : ngx_http_a2a_store_error(op, &q->error);

    if (rc != NGX_OK) {
        q->handler(q);
    }
}


/* the memory store answers at once, so a long walk would hold up the worker */

static void
ngx_http_a2a_context_stepped(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_context_list_t *list = op->data;

    list->resume.handler = ngx_http_a2a_context_resume;
    list->resume.data = op;
    list->resume.log = op->event.log;

    if (op->list.more) {
        ngx_post_event(&list->resume, &ngx_posted_next_events);

    } else {
        ngx_http_a2a_context_resume(&list->resume);
    }
}


/* NGX_DECLINED if the task was met before it ended */

static ngx_int_t
ngx_http_a2a_context_meet(ngx_http_a2a_context_list_t *list,
                          ngx_http_a2a_head_t         *head)
{
    uint32_t        hash;
    ngx_pool_t     *pool = list->query->pool;
    ngx_str_node_t *node;

    hash = ngx_murmur_hash2(head->id.data, head->id.len);

    if (ngx_str_rbtree_lookup(&list->unfinished, &head->id, hash)) {
        return NGX_DECLINED;
    }

    if (ngx_http_a2a_is_terminal(head->state)) {
        return NGX_OK;
    }

    node = ngx_palloc(pool, sizeof(ngx_str_node_t));

    if (node == NULL
        || ngx_http_a2a_copy(pool, &node->str, &head->id) != NGX_OK) {
        return NGX_ERROR;
    }

    node->node.key = hash;
    ngx_rbtree_insert(&list->unfinished, &node->node);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_context_take(ngx_http_a2a_context_list_t *list,
                          ngx_http_a2a_head_t         *head)
{
    ngx_int_t              rc;
    ngx_http_a2a_match_t  *match;
    ngx_http_a2a_filter_t *wanted = list->wanted;

    if (head->created < wanted->from
        || (wanted->to && head->created > wanted->to)
        || (wanted->skill.len
            && !ngx_http_a2a_equal(&wanted->skill, &head->skill)))
    {
        return NGX_OK;
    }

    rc = ngx_http_a2a_context_meet(list, head);
    if (rc != NGX_OK) {
        return rc == NGX_DECLINED ? NGX_OK : NGX_ERROR;
    }

    list->query->total++;

    if (wanted->after_id.len
        && (head->created != wanted->after_time
                ? head->created > wanted->after_time
                : ngx_memn2cmp(head->id.data, wanted->after_id.data,
                               head->id.len, wanted->after_id.len)
                      >= 0))
    {
        return NGX_OK;
    }

    if (head->created < list->oldest) {
        return NGX_OK;
    }

    match = ngx_array_push(&list->matches);
    if (match == NULL) {
        return NGX_ERROR;
    }

    match->created = head->created;
    match->size = head->size;
    ngx_memcpy(match->id, head->id.data, NGX_HTTP_A2A_UUID_LEN);

    return NGX_OK;
}


/* that of the stores' lists */

static int ngx_libc_cdecl
ngx_http_a2a_match_order(const void *one, const void *two)
{
    const ngx_http_a2a_match_t *a = one, *b = two;

    if (a->created != b->created) {
        return a->created > b->created ? -1 : 1;
    }

    return ngx_memcmp(b->id, a->id, NGX_HTTP_A2A_UUID_LEN);
}


/* also drops the matches that are not needed */

static void
ngx_http_a2a_context_sort(ngx_http_a2a_context_list_t *list)
{
    ngx_http_a2a_match_t *matches = list->matches.elts;

    ngx_qsort(matches, list->matches.nelts, sizeof(ngx_http_a2a_match_t),
              ngx_http_a2a_match_order);

    if (list->matches.nelts >= list->needed) {
        list->matches.nelts = list->needed;
        list->oldest = matches[list->needed - 1].created;
    }
}


/* starts the reads of the page; NGX_DONE if it is empty */

static ngx_int_t
ngx_http_a2a_context_page(ngx_http_a2a_context_list_t *list)
{
    size_t                 bytes;
    ngx_uint_t             i;
    ngx_http_a2a_op_t     *op;
    ngx_http_a2a_query_t  *q = list->query;
    ngx_http_a2a_match_t  *matches = list->matches.elts;
    ngx_http_a2a_filter_t *wanted = list->wanted;

    ngx_http_a2a_context_sort(list);

    q->items =
        ngx_palloc(q->pool, wanted->limit * sizeof(ngx_http_a2a_stored_t));
    if (q->items == NULL) {
        return ngx_http_a2a_no_memory(&q->error);
    }

    bytes = 0;

    for (i = wanted->offset;
         i < list->matches.nelts && list->reading < wanted->limit
         && bytes <= wanted->max_bytes;
         i++)
    {
        op = ngx_http_a2a_op(q->agent->space, q->pool, NGX_HTTP_A2A_OP_READ);
        if (op == NULL) {
            (void) ngx_http_a2a_no_memory(&q->error);
            break;
        }

        op->read.id.data = matches[i].id;
        op->read.id.len = NGX_HTTP_A2A_UUID_LEN;
        op->read.at = wanted->max_bytes ? 0 : NGX_HTTP_A2A_ANY_SIZE;
        op->handler = ngx_http_a2a_context_read;
        op->data = list;

        bytes += wanted->max_bytes ? matches[i].size : 0;
        list->reading++;

        ngx_http_a2a_store_submit(op);
    }

    q->more = (i < list->matches.nelts);

    return list->reading ? NGX_OK : NGX_DONE;
}


/* the reads end in the order of the page; a task may have expired by then */

static void
ngx_http_a2a_context_read(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_stored_t       *task;
    ngx_http_a2a_context_list_t *list = op->data;
    ngx_http_a2a_query_t        *q = list->query;

    if (op->result == NGX_HTTP_A2A_STORE_OK) {
        task = (ngx_http_a2a_stored_t *) q->items + q->nitems++;
        task->head = op->read.head;
        task->log = op->read.log;

        ngx_http_a2a_task_classify(q->agent, &task->head);

    } else if (op->result != NGX_HTTP_A2A_STORE_NOT_FOUND) {
        (void) ngx_http_a2a_store_error(op, &q->error);
    }

    if (--list->reading == 0) {
        q->handler(q);
    }
}
