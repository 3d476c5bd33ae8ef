
/* A send on its way to becoming a turn.  Private to task/. */


#ifndef _NGX_HTTP_A2A_SEND_H_INCLUDED_
#define _NGX_HTTP_A2A_SEND_H_INCLUDED_


#include "task/ngx_http_a2a_live.h"


/* the query's "state" */
typedef struct {
    ngx_http_a2a_run_spec_t spec;

    /* with an idempotency key: digests of it and its owner, and of the send */
    ngx_str_t key;
    ngx_str_t digest;
    ngx_str_t sorted_digest;

    /* the JSON that the skill gets in place of a lone text part, if any */
    ngx_str_t data;

    ngx_http_a2a_stored_hook_t hook;

    size_t seen; /* the log's size when a follow-up last found its question */

    /* what follows the count of its caller's rate; NULL until that starts */
    ngx_int_t (*counted)(ngx_http_a2a_query_t *q);

    unsigned over_limit:1; /* a limit refused it */
} ngx_http_a2a_send_t;


/*
 * Chooses the skill of that id, or the default one, if it takes this send.
 * NGX_DECLINED: a follow-up changes nothing.
 */
ngx_int_t ngx_http_a2a_send_skill(ngx_http_a2a_query_t *q, ngx_str_t *id);

#define ngx_http_a2a_has_rate(caller) ((caller)->grant && (caller)->grant->rate)

/* counts the send against its caller's rate, and calls "next" if it fits */
ngx_int_t ngx_http_a2a_send_count(ngx_http_a2a_query_t *q,
                                  ngx_int_t (*next)(ngx_http_a2a_query_t *q));

/* reads the task that the send names, and goes on if it takes a message */
ngx_int_t ngx_http_a2a_follow_up(ngx_http_a2a_query_t *q);

/* makes an operator's send one of the owner of the task that has been read */
ngx_int_t ngx_http_a2a_send_as_owner(ngx_http_a2a_query_t *q);

/* stores the turn's input; the run starts once the store has answered */
ngx_int_t ngx_http_a2a_send_turn(ngx_http_a2a_query_t *q,
                                 ngx_http_a2a_live_t  *live);

/* sets the key and the digests, if "key" is one that the caller may use */
ngx_int_t ngx_http_a2a_send_digest(ngx_http_a2a_query_t *q, ngx_str_t *key);

/*
 * NGX_OK if a turn in the log was this very send, NGX_DECLINED if none had its
 * key, else NGX_ERROR with the query's error.
 */
ngx_int_t ngx_http_a2a_send_repeats(ngx_http_a2a_query_t *q, ngx_str_t log);

/* goes on from a CREATE or a FIND that answered EXISTS or CONFLICT */
ngx_int_t ngx_http_a2a_send_key_taken(ngx_http_a2a_query_t *q,
                                      ngx_uint_t result, ngx_str_t *id);

/* refuses with q->error, unless the send is a repeat, which starts nothing */
ngx_int_t ngx_http_a2a_send_refused(ngx_http_a2a_query_t *q);


#endif /* _NGX_HTTP_A2A_SEND_H_INCLUDED_ */
