
/*
 * Private to agent/: one turn of a task that a remote agent works on.
 *
 * A relay has a pool of its own, as it may outlive its run: to read a stream
 * to its end, or to cancel a remote task whose id has yet to arrive.
 */


#ifndef _NGX_HTTP_A2A_RELAY_H_INCLUDED_
#define _NGX_HTTP_A2A_RELAY_H_INCLUDED_


#include "skill/agent/ngx_http_a2a_exchange.h"


/* each costs a read of the store */
#define NGX_HTTP_A2A_REFERENCES_MAX 100

/* how long a remote may be away, unless its target has a timeout */
#define NGX_HTTP_A2A_AWAY_MAX 30000


/* what a checkpoint holds; all of it is the remote's */
typedef struct {
    ngx_str_t task_id;
    ngx_str_t context_id;
    ngx_str_t asked; /* the timestamp of its latest question, if that had one */
} ngx_http_a2a_link_t;


/* what our task has of the remote's, in the run's pool */
typedef struct {
    ngx_http_a2a_run_t *run;
    ngx_rbtree_t        artifacts;
    ngx_rbtree_t        messages;
    ngx_rbtree_node_t   sentinel;
    uint64_t            metadata; /* a hash of that of the last snapshot */
    ngx_uint_t          state;
    ngx_uint_t   waited; /* the state that this turn's message ended, or 0 */
    ngx_uint_t   events; /* how many it has given the run */
    ngx_array_t *ids;    /* ngx_keyval_t: our task ids and the remote's */
    ngx_http_a2a_link_t *link;

    unsigned
        in_chunks:1; /* a snapshot holds what its stream would have cut up */
} ngx_http_a2a_copy_t;


typedef struct ngx_http_a2a_relay_s ngx_http_a2a_relay_t;

struct ngx_http_a2a_relay_s {
    ngx_http_a2a_exchange_t exchange;
    ngx_http_a2a_run_t     *run; /* NULL once it is gone */
    ngx_http_a2a_origin_t   origin;
    ngx_http_a2a_vars_t     vars;
    ngx_http_a2a_link_t     link;
    ngx_http_a2a_copy_t     copy;
    ngx_str_t               context; /* the one that we chose for the remote */

    ngx_event_t timer;
    ngx_msec_t  pause;    /* before the next call */
    ngx_msec_t  since;    /* when the run began, was answered, or ended */
    ngx_msec_t  away;     /* when the first of the failed gets began */
    ngx_uint_t  failures; /* of gets, in a row */
    ngx_uint_t  invalid;  /* those of them that were answers of no use */
    ngx_uint_t  events;   /* those of the copy when the last call ended */

    /* an encoded status, of a message that may be the turn's answer */
    ngx_http_a2a_buf_t held;

    unsigned answered:1; /* the remote has answered this turn's send */
    unsigned asking:1;   /* it may still show the question of the last turn */
    unsigned settled:1;  /* it has ended the turn, or forgotten the task */
};


/* ids.c */

/* NGX_DECLINED if the checkpoint is not a relay's; with no link, only that */
ngx_int_t ngx_http_a2a_link_decode(ngx_pool_t *pool, ngx_str_t *checkpoint,
                                   ngx_http_a2a_link_t *link);

/* takes the item's ids, and stores what is new; "asked" may be NULL */
ngx_int_t ngx_http_a2a_link_update(ngx_http_a2a_relay_t *relay,
                                   ngx_pool_t *pool, ngx_http_a2a_item_t *item,
                                   ngx_str_t *asked);

/* keeps the context that the remote has put in place of ours */
void ngx_http_a2a_context_note(ngx_http_a2a_relay_t *relay, ngx_str_t *id);

/* puts our ids into a remote's referenceTaskIds, and drops those it cannot */
ngx_int_t ngx_http_a2a_our_references(ngx_http_a2a_copy_t *copy,
                                      ngx_pool_t *pool, ngx_str_t *json);


/* compose.c */

/* refuses a send that refers to too many tasks */
ngx_int_t ngx_http_a2a_check_references(ngx_http_a2a_input_t *input,
                                        ngx_http_a2a_error_t *err);

/* fills in the exchange's request and starts the send, or fails the run */
void ngx_http_a2a_compose(ngx_http_a2a_relay_t *relay);


/* copy.c; these fail the run for lack of memory.  "pool" is for scratch. */

/* from the run's stored log */
void ngx_http_a2a_copy_init(ngx_http_a2a_copy_t *copy, ngx_http_a2a_run_t *run,
                            ngx_http_a2a_link_t *link);

/* an update from a stream, which is new by its nature */
void ngx_http_a2a_copy_event(ngx_http_a2a_copy_t *copy, ngx_pool_t *pool,
                             ngx_http_a2a_event_t *ev);

/* the artifacts and the earlier messages of a task that we lack */
void ngx_http_a2a_copy_output(ngx_http_a2a_copy_t *copy, ngx_pool_t *pool,
                              ngx_http_a2a_item_t *task);

/* a task's status and metadata, as far as they are new */
void ngx_http_a2a_copy_status(ngx_http_a2a_copy_t *copy, ngx_pool_t *pool,
                              ngx_http_a2a_event_t *ev);

/* whether a message has been passed on, or noted as one that will be */
void       ngx_http_a2a_copy_note(ngx_http_a2a_copy_t    *copy,
                                  ngx_http_a2a_message_t *message);
ngx_uint_t ngx_http_a2a_copy_has(ngx_http_a2a_copy_t    *copy,
                                 ngx_http_a2a_message_t *message);


/* relay_items.c */

/* the exchange's handler, for as long as there is a run */
ngx_int_t ngx_http_a2a_relay_item(ngx_http_a2a_exchange_t *x, ngx_pool_t *pool,
                                  ngx_http_a2a_item_t *item);

/* passes on any message that is held, with this state */
void ngx_http_a2a_relay_flush(ngx_http_a2a_relay_t *relay, ngx_pool_t *pool,
                              ngx_uint_t state);


/* withdraw.c */

ngx_int_t ngx_http_a2a_relay_cancel(ngx_http_a2a_cancel_t *cancel);

/*
 * The cleanup of the run's pool.  Frees the relay, at once or when it has done
 * what the remote is still owed.
 */
void ngx_http_a2a_relay_release(void *data);


#define ngx_http_a2a_away_max(skill)                                           \
    ((skill)->target->timeout ? (skill)->target->timeout                       \
                              : NGX_HTTP_A2A_AWAY_MAX)

#define ngx_http_a2a_is_send(x) ((x)->request.operation <= NGX_HTTP_A2A_STREAM)


#endif /* _NGX_HTTP_A2A_RELAY_H_INCLUDED_ */
