
#include "base/ngx_http_a2a_share.h"


size_t ngx_http_a2a_held[NGX_HTTP_A2A_RESOURCES];

static ngx_rbtree_node_t ngx_http_a2a_no_share;
static ngx_rbtree_t      ngx_http_a2a_shares = { &ngx_http_a2a_no_share,
                                                 &ngx_http_a2a_no_share,
                                                 ngx_rbtree_insert_value };


uint64_t
ngx_http_a2a_share_id(ngx_str_t *space, ngx_str_t *name)
{
    uint32_t low, high;

    low = ngx_murmur_hash2(name->data, name->len)
          + 31 * ngx_murmur_hash2(space->data, space->len);
    high = ngx_crc32_long(name->data, name->len) >> 8 | 1;

    return (uint64_t) high << 32 | low;
}


uint64_t
ngx_http_a2a_share_of_address(struct sockaddr *sa)
{
    ngx_str_t bytes = ngx_string(""), no_space = ngx_string("");

    if (sa->sa_family == AF_INET) {
        bytes.data = (u_char *) &((struct sockaddr_in *) sa)->sin_addr;
        bytes.len = 4;
    }

#if (NGX_HAVE_INET6)
    if (sa->sa_family == AF_INET6) {
        bytes.data = ((struct sockaddr_in6 *) sa)->sin6_addr.s6_addr;
        bytes.len = 8;

        if (IN6_IS_ADDR_V4MAPPED((struct in6_addr *) bytes.data)) {
            bytes.data += 12;
            bytes.len = 4;
        }
    }
#endif

    return ngx_http_a2a_share_id(&no_space, &bytes);
}


static ngx_http_a2a_share_t *
ngx_http_a2a_share_get(ngx_rbtree_key_t key, ngx_log_t *log)
{
    ngx_rbtree_node_t    *node = ngx_http_a2a_shares.root;
    ngx_http_a2a_share_t *share;

    while (node != &ngx_http_a2a_no_share) {
        if (key == node->key) {
            share = (ngx_http_a2a_share_t *) node;
            share->claims++;

            return share;
        }

        node = (key < node->key) ? node->left : node->right;
    }

    share = ngx_calloc(sizeof(ngx_http_a2a_share_t), log);
    if (share == NULL) {
        return NULL;
    }

    share->node.key = key;
    share->claims = 1;

    ngx_queue_init(&share->readers);
    ngx_rbtree_insert(&ngx_http_a2a_shares, &share->node);

    return share;
}


void
ngx_http_a2a_share_put(ngx_http_a2a_share_t *share)
{
    if (share && --share->claims == 0) {
        ngx_rbtree_delete(&ngx_http_a2a_shares, &share->node);
        ngx_free(share);
    }
}


static void
ngx_http_a2a_claim_cleanup(void *data)
{
    ngx_uint_t            i;
    ngx_http_a2a_claim_t *claim = data;

    for (i = 0; i < NGX_HTTP_A2A_RESOURCES; i++) {
        if (claim->held[i]) {
            ngx_http_a2a_claim_set(claim, i, 0);
        }
    }

    ngx_http_a2a_share_put(claim->share);
    ngx_http_a2a_share_put(claim->bearer);
}


ngx_http_a2a_claim_t *
ngx_http_a2a_claim_create(ngx_pool_t *pool, uint64_t id, uint64_t bearer)
{
    ngx_pool_cleanup_t   *cln;
    ngx_http_a2a_claim_t *claim;

    cln = ngx_pool_cleanup_add(pool, sizeof(ngx_http_a2a_claim_t));
    if (cln == NULL) {
        return NULL;
    }

    claim = cln->data;
    ngx_memzero(claim, sizeof(ngx_http_a2a_claim_t));

    cln->handler = ngx_http_a2a_claim_cleanup;

    claim->share = ngx_http_a2a_share_get((ngx_rbtree_key_t) id, pool->log);

    if (claim->share && bearer) {

        /* a token that is used from two addresses has a part of each share */

        claim->bearer =
            ngx_http_a2a_share_get((ngx_rbtree_key_t) (id ^ bearer), pool->log);

        return claim->bearer ? claim : NULL;
    }

    return claim->share ? claim : NULL;
}
