
/*
 * What a client holds of its caller's share: its connection while it waits,
 * a slot to read from the store, and the memory of a reply that it has not
 * taken yet.  All of it goes back with the request's pool.
 */


#ifndef _NGX_HTTP_A2A_CLIENT_H_INCLUDED_
#define _NGX_HTTP_A2A_CLIENT_H_INCLUDED_


#include "http/ngx_http_a2a_http.h"


/* how often a reply that waits for memory asks again */
#define NGX_HTTP_A2A_ROOM_POLL 100

/* up to this size, what a task's work has produced does not wait for room */
#define NGX_HTTP_A2A_SMALL_REPLY 65536

/* whether some of what was written has not left yet */
#define ngx_http_a2a_is_unread(r) ((r)->buffered || (r)->connection->buffered)


struct ngx_http_a2a_client_s {
    ngx_http_a2a_ctx_t   *ctx;
    ngx_http_a2a_claim_t *claim;

    /* each is in its queue unless "next" is NULL */
    ngx_queue_t unread;
    ngx_queue_t reader;

    /* what the client was last seen to have taken, and when */
    off_t      sent;
    ngx_msec_t seen;

    ngx_http_a2a_handler_pt start;
    size_t                  wanted;
    ngx_event_t            *resume;
    ngx_pool_t             *read_pool;
};


static ngx_inline void
ngx_http_a2a_client_unlink(ngx_queue_t *link)
{
    if (link->next) {
        ngx_queue_remove(link);
        link->next = NULL;
    }
}


/* the context's, made on first use; or NULL */
ngx_http_a2a_client_t *ngx_http_a2a_client(ngx_http_a2a_ctx_t *ctx);


/*
 * Before a send or a subscription: refuses a caller who has left too much
 * unread, and counts the connection of a client that "waits" for the task.
 */
ngx_int_t ngx_http_a2a_client_admit(ngx_http_a2a_ctx_t *ctx, ngx_uint_t waits);

/*
 * Calls "start", at once or from a later event, when the caller may read from
 * the store, and there is room for a reply of "size" bytes.  The query then
 * has a pool of its own, which lasts until ngx_http_a2a_client_read_end() or
 * the request's finalization.  After NGX_ERROR, "start" is not called.  Without
 * a size, a client whose caller has too many waiting for that is refused.
 */
ngx_int_t ngx_http_a2a_client_read(ngx_http_a2a_ctx_t *ctx, size_t size,
                                   ngx_http_a2a_handler_pt start);
void      ngx_http_a2a_client_read_end(ngx_http_a2a_ctx_t *ctx);

/* withdraws the client's read, whether it is queued or under way */
void ngx_http_a2a_read_queue_leave(ngx_http_a2a_client_t *client);

/*
 * Whether the client may be given "size" bytes that it may leave unread.  If
 * not, it fills "err".  That is NULL for the outcome of work that has been
 * done, which cannot be refused and may take more.
 */
ngx_int_t ngx_http_a2a_client_room(ngx_http_a2a_ctx_t *ctx, size_t size,
                                   ngx_http_a2a_error_t *err);

/*
 * Says how much memory waits for the client to read.  If the worker then
 * holds too much, other clients of the callers who hold most are dropped, each
 * from a later event.
 */
ngx_int_t ngx_http_a2a_client_unread(ngx_http_a2a_ctx_t *ctx, size_t size);
void      ngx_http_a2a_client_caught_up(ngx_http_a2a_ctx_t *ctx);


#endif /* _NGX_HTTP_A2A_CLIENT_H_INCLUDED_ */
