
/*
 * The A2A client: one operation at a time on a remote agent, in whichever
 * dialect its card names.  It knows nothing of runs or of stored tasks.
 *
 * An exchange belongs to a pool, and ends when that is destroyed.  "item" may
 * run inside nginx's filters, so it must neither start an operation nor destroy
 * the pool.  "done" runs once for each operation, from a later event, and may
 * do anything.
 */


#ifndef _NGX_HTTP_A2A_EXCHANGE_H_INCLUDED_
#define _NGX_HTTP_A2A_EXCHANGE_H_INCLUDED_


#include "call/ngx_http_a2a_sse.h"
#include "task/ngx_http_a2a_executor.h"
#include "wire/ngx_http_a2a_outbound.h"


typedef enum {
    NGX_HTTP_A2A_EXCHANGE_OK = 0,  /* items came, and the reply has ended */
    NGX_HTTP_A2A_EXCHANGE_UNSENT,  /* nothing left nginx */
    NGX_HTTP_A2A_EXCHANGE_BROKEN,  /* no whole answer came, but one may later */
    NGX_HTTP_A2A_EXCHANGE_REFUSED, /* with an A2A error, of "error.kind" */
    NGX_HTTP_A2A_EXCHANGE_INVALID  /* the answer is of no use */
} ngx_http_a2a_exchange_e;


typedef struct ngx_http_a2a_exchange_s ngx_http_a2a_exchange_t;

struct ngx_http_a2a_exchange_s {
    ngx_pool_t            *pool;
    ngx_http_a2a_agent_t  *agent;
    ngx_http_a2a_skill_t  *skill;
    ngx_http_a2a_origin_t *origin;
    ngx_http_a2a_vars_t   *vars;

    /* its dialect, operation and tenant are set when an operation starts */
    ngx_http_a2a_outgoing_t request;
    ngx_str_t               extensions; /* to ask for, as a header's value */
    ngx_msec_t              deadline;   /* of each call; 0: none */

    /* the item lasts as long as "pool"; NGX_DONE ends the operation as OK */
    ngx_int_t (*item)(ngx_http_a2a_exchange_t *x, ngx_pool_t *pool,
                      ngx_http_a2a_item_t *item);
    void (*done)(ngx_http_a2a_exchange_t *x);
    void *data;

    ngx_http_a2a_call_t *call;   /* while there is one */
    ngx_str_t            active; /* the extensions that it has answered with */

    /* the outcome; the text is fit for callers, and has no remote ids */
    ngx_uint_t           result;
    ngx_http_a2a_error_t error;
    ngx_uint_t           status;        /* HTTP's, of the latest call */
    size_t               size;          /* of the largest item */
    unsigned             streamed:1;    /* the remote opened a stream */
    unsigned             streams:1;     /* its card says that it can */
    unsigned             unreachable:1; /* no connection could be made */

    /* private */
    ngx_event_t         posted;
    ngx_http_a2a_sse_t *sse;
    unsigned            waiting:1; /* for the card */
};


/* zeroes "x" */
ngx_int_t ngx_http_a2a_exchange_init(ngx_http_a2a_exchange_t *x,
                                     ngx_pool_t              *pool,
                                     ngx_http_a2a_agent_t    *agent,
                                     ngx_http_a2a_skill_t    *skill);

/*
 * A STREAM becomes a SEND if the remote does not stream.  Any operation under
 * way is abandoned.  The request must last until "call" is set or "done" runs.
 */
void ngx_http_a2a_exchange_start(ngx_http_a2a_exchange_t *x,
                                 ngx_uint_t               operation);

/* for a user that has nothing to ask: only runs "done" */
#define ngx_http_a2a_exchange_skip(x)                                          \
    ngx_post_event(&(x)->posted, &ngx_posted_events)


#endif /* _NGX_HTTP_A2A_EXCHANGE_H_INCLUDED_ */
