
/*
 * What each caller holds in this worker, and the rule by which callers share a
 * limit.
 *
 * A claim is what one request, run or delivery holds.  It lives in a pool, and
 * destroying that gives everything back.  A share is the sum of one caller's
 * claims, and lasts as long as they do.
 *
 * A caller is a key, an identity or else an address.  Anyone can make up a
 * bearer token that the agent does not check, so such a token gets only a part
 * of its address's share.
 */


#ifndef _NGX_HTTP_A2A_SHARE_H_INCLUDED_
#define _NGX_HTTP_A2A_SHARE_H_INCLUDED_


#include "base/ngx_http_a2a.h"


typedef enum {
    NGX_HTTP_A2A_CLIENTS = 0, /* that wait, stream or have yet to read */
    NGX_HTTP_A2A_CALLS,       /* open, or to be opened */
    NGX_HTTP_A2A_DELIVERIES,  /* to webhooks */
    NGX_HTTP_A2A_READS,       /* of the store, under way */
    NGX_HTTP_A2A_QUEUED,      /* clients that wait for a turn to read */
    NGX_HTTP_A2A_UNREAD,      /* replies */
    NGX_HTTP_A2A_MEMORY,      /* of those replies, in bytes */
    NGX_HTTP_A2A_RESOURCES
} ngx_http_a2a_resource_e;


typedef struct {
    ngx_rbtree_node_t node;
    ngx_uint_t        claims;
    size_t            held[NGX_HTTP_A2A_RESOURCES];
    ngx_queue_t       readers; /* private to http/ */
} ngx_http_a2a_share_t;


typedef struct {
    ngx_http_a2a_share_t *share;
    ngx_http_a2a_share_t *bearer; /* or NULL */
    size_t                held[NGX_HTTP_A2A_RESOURCES];
} ngx_http_a2a_claim_t;


/* how much of something a caller holds, and how much of that by one bearer */
typedef struct {
    size_t caller;
    size_t bearer;
} ngx_http_a2a_own_t;


/* what all callers hold together */
extern size_t ngx_http_a2a_held[NGX_HTTP_A2A_RESOURCES];


/* a share's id: the same on every host, never 0, and below 2^56 */
uint64_t ngx_http_a2a_share_id(ngx_str_t *space, ngx_str_t *name);

/* the same for an IPv4 address or an IPv6 /64; other sockets are all one */
uint64_t ngx_http_a2a_share_of_address(struct sockaddr *sa);

/* an empty claim, or NULL; "bearer" is that share's id, or 0 */
ngx_http_a2a_claim_t *ngx_http_a2a_claim_create(ngx_pool_t *pool, uint64_t id,
                                                uint64_t bearer);

/* a reference that keeps a share after its claims have gone */
#define ngx_http_a2a_share_hold(share) (share)->claims++
void ngx_http_a2a_share_put(ngx_http_a2a_share_t *share);


static ngx_inline void
ngx_http_a2a_claim_set(ngx_http_a2a_claim_t *claim, ngx_uint_t resource,
                       size_t amount)
{
    size_t change = amount - claim->held[resource];

    claim->held[resource] = amount;
    claim->share->held[resource] += change;

    if (claim->bearer) {
        claim->bearer->held[resource] += change;
    }

    ngx_http_a2a_held[resource] += change;
}


/* what the claim's caller holds in its other claims */

static ngx_inline ngx_http_a2a_own_t
ngx_http_a2a_claim_others(ngx_http_a2a_claim_t *claim, ngx_uint_t resource)
{
    size_t             held = claim->held[resource];
    ngx_http_a2a_own_t own;

    own.caller = claim->share->held[resource] - held;
    own.bearer = claim->bearer ? claim->bearer->held[resource] - held : 0;

    return own;
}


/*
 * Whether a caller may take "more" of a limit, of which all together hold
 * "used".  The more it holds, the more it must leave free, so the heaviest is
 * refused first.  A lone caller gets 15/17, or 14/17 with a single bearer, and
 * one who holds nothing may take all that is left.
 */

static ngx_inline ngx_uint_t
ngx_http_a2a_share_fits(size_t limit, size_t used, ngx_http_a2a_own_t own,
                        size_t more)
{
    return used + more
               + ngx_min(2 * own.caller, (limit + own.caller + more) / 16)
               + ngx_min(2 * own.bearer, limit / 16)
           <= limit;
}


#endif /* _NGX_HTTP_A2A_SHARE_H_INCLUDED_ */
