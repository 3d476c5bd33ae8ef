
/*
 * Lists and counts.  A filter is one range of ranks in an index for each
 * state, and a page is a merge of those ranges.
 */


#include "store/memory/ngx_http_a2a_mem_index.h"
#include "store/memory/ngx_http_a2a_mem_money.h"


/* the ranks from "low" up to "high" */
typedef struct {
    ngx_http_a2a_mem_tree_t  tree;
    ngx_uint_t               low;
    ngx_uint_t               high;
    ngx_http_a2a_mem_task_t *next; /* where the next step ends, if known */
} ngx_http_a2a_mem_range_t;


static ngx_uint_t                ngx_http_a2a_mem_ranges(ngx_http_a2a_mem_t       *m,
                                                         ngx_http_a2a_filter_t    *filter,
                                                         ngx_http_a2a_mem_range_t *ranges);
static ngx_http_a2a_mem_range_t *ngx_http_a2a_mem_newest(
    ngx_http_a2a_mem_range_t *ranges, ngx_uint_t step);
static void ngx_http_a2a_mem_skip(ngx_http_a2a_mem_range_t *ranges,
                                  ngx_uint_t                n);


ngx_uint_t
ngx_http_a2a_mem_list(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    size_t                    bytes;
    ngx_uint_t                i, left, rank;
    ngx_http_a2a_filter_t    *filter;
    ngx_http_a2a_stored_t    *items;
    ngx_http_a2a_mem_task_t  *task;
    ngx_http_a2a_mem_range_t *range, ranges[NGX_HTTP_A2A_STATES];

    filter = op->list.filter;
    op->list.total = ngx_http_a2a_mem_ranges(m, filter, ranges);
    left = op->list.total;

    if (filter->after_id.len) {
        for (range = ranges; range < ranges + NGX_HTTP_A2A_STATES; range++) {
            rank = ngx_http_a2a_mem_rank(&range->tree, filter->after_time,
                                         &filter->after_id);
            rank = ngx_max(range->low, ngx_min(rank, range->high));

            left -= range->high - rank;
            range->high = rank;
        }

    } else if (filter->offset < left) {
        ngx_http_a2a_mem_skip(ranges, filter->offset);
        left -= filter->offset;

    } else {
        left = 0;
    }

    items = ngx_http_a2a_mem_output(m, ngx_min(left, filter->limit)
                                           * sizeof(*items));

    bytes = 0;

    for (i = 0;
         items && i < left && i < filter->limit && bytes <= filter->max_bytes;
         i++)
    {
        range = ngx_http_a2a_mem_newest(ranges, 1);
        if (range == NULL) {
            break;
        }

        task = range->next;
        range->next = NULL;
        range->high--;

        ngx_http_a2a_mem_task_head(m, task, &items[i].head);

        items[i].log = ngx_http_a2a_mem_bytes_get(
            m, &task->log, filter->max_bytes ? 0 : NGX_HTTP_A2A_ANY_SIZE);

        bytes += items[i].log.len;
    }

    op->list.tasks = items;
    op->list.ntasks = m->no_memory ? 0 : i;
    op->list.more = (i < left);

    return NGX_HTTP_A2A_STORE_OK;
}


ngx_uint_t
ngx_http_a2a_mem_count(ngx_http_a2a_mem_t *m, ngx_http_a2a_op_t *op)
{
    ngx_uint_t                i;
    ngx_http_a2a_filter_t     filter;
    ngx_http_a2a_mem_range_t *newest, ranges[NGX_HTTP_A2A_STATES];


    ngx_memzero(&filter, sizeof(ngx_http_a2a_filter_t));
    filter.by_update = 1;

    (void) ngx_http_a2a_mem_ranges(m, &filter, ranges);

    for (i = 0; i < NGX_HTTP_A2A_STATES; i++) {
        op->count.tasks[i] = ranges[i].high - ranges[i].low;
    }

    newest = ngx_http_a2a_mem_newest(ranges, 1);

    op->count.updated = newest ? newest->next->time[1] : 0;


    op->count.warning = ngx_http_a2a_mem_state_fault(m);

    return NGX_HTTP_A2A_STORE_OK;
}


/* fills a range for each state, and returns how many tasks they hold */

static ngx_uint_t
ngx_http_a2a_mem_ranges(ngx_http_a2a_mem_t *m, ngx_http_a2a_filter_t *filter,
                        ngx_http_a2a_mem_range_t *ranges)
{
    ngx_str_t          *names[NGX_HTTP_A2A_MEM_TAGS], none = ngx_null_string;
    ngx_uint_t          state, total;
    ngx_http_a2a_time_t from, until;
    ngx_http_a2a_mem_tags_t   tags;
    ngx_http_a2a_mem_range_t *range;

    ngx_http_a2a_mem_dirty(m, 1);
    (void) ngx_http_a2a_mem_sweep(m);
    ngx_http_a2a_mem_index_flush(m, 0);
    ngx_http_a2a_mem_dirty(m, 0);

    names[0] = filter->owner;
    names[1] = !filter->by_update && filter->skill.len ? &filter->skill : NULL;
    names[2] = filter->by_update && filter->context_id.len ? &filter->context_id
                                                           : NULL;

    ngx_http_a2a_mem_tag(m, &tags, names);

    from = filter->from ? filter->from : INT64_MIN;
    until = filter->to ? ngx_http_a2a_mem_sum(filter->to, 1) : INT64_MAX;
    total = 0;

    for (state = 0; state < NGX_HTTP_A2A_STATES; state++) {
        range = &ranges[state];

        tags.state = ngx_http_a2a_mem_state_tag(m->space, state);
        ngx_http_a2a_mem_index_find(m, &range->tree, filter->by_update, &tags);

        range->low = 0;
        range->high = 0;
        range->next = NULL;

        if (from < until
            && (filter->states == 0 || (filter->states >> state & 1))) {
            range->low = ngx_http_a2a_mem_rank(&range->tree, from, &none);
            range->high = ngx_http_a2a_mem_rank(&range->tree, until, &none);
            total += range->high - range->low;
        }
    }

    return total;
}


/* the range that is newest "step" tasks down; NULL if all are empty */

static ngx_http_a2a_mem_range_t *
ngx_http_a2a_mem_newest(ngx_http_a2a_mem_range_t *ranges, ngx_uint_t step)
{
    ngx_uint_t                order;
    ngx_http_a2a_mem_range_t *range, *best;

    best = NULL;
    order = ranges->tree.by_update;

    for (range = ranges; range < ranges + NGX_HTTP_A2A_STATES; range++) {

        if (range->low == range->high) {
            continue;
        }

        if (range->next == NULL) {
            range->next = ngx_http_a2a_mem_select(
                &range->tree,
                range->high - ngx_min(step, range->high - range->low));
        }

        if (best == NULL
            || ngx_http_a2a_mem_is_later(order, range->next->time[order],
                                         &range->next->item.key, best->next))
        {
            best = range;
        }
    }

    return best;
}


/*
 * Skips the newest n tasks, in steps of at most n / 8.  Of the 8 ranges, the
 * one that is newest after such a step has then passed only tasks among those
 * n.
 */

static void
ngx_http_a2a_mem_skip(ngx_http_a2a_mem_range_t *ranges, ngx_uint_t n)
{
    ngx_uint_t                i, step, taken;
    ngx_http_a2a_mem_range_t *range;

    while (n) {
        step = ngx_max(n / (2 * NGX_HTTP_A2A_STATES), 1);

        do {
            range = ngx_http_a2a_mem_newest(ranges, step);
            if (range == NULL) {
                return;
            }

            taken = ngx_min(step, range->high - range->low);

            range->high -= taken;
            range->next = NULL;
            n -= taken;

        } while (n >= step * NGX_HTTP_A2A_STATES);

        for (i = 0; i < NGX_HTTP_A2A_STATES; i++) {
            ranges[i].next = NULL;
        }
    }
}
