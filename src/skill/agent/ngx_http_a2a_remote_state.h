
/* Private to the files that keep a remote agent's card. */


#ifndef _NGX_HTTP_A2A_REMOTE_STATE_H_INCLUDED_
#define _NGX_HTTP_A2A_REMOTE_STATE_H_INCLUDED_


#include "skill/agent/ngx_http_a2a_remote.h"


/* where a TARGET says that the card and the agent are; all still escaped */
typedef struct {
    ngx_str_t  cards[2]; /* URIs to try in turn; the second may be empty */
    ngx_str_t  base;     /* the agent's path, with no slash at the end */
    ngx_str_t  query;
    ngx_uint_t slash; /* a local URI whose location needs one after "base" */

    ngx_http_a2a_url_t url; /* zeroed for a local URI */
} ngx_http_a2a_remote_address_t;


/* all that comes of one text of the card, in a pool of its own */
typedef struct {
    ngx_pool_t              *pool;
    ngx_str_t                text;
    ngx_http_a2a_profile_t   profile;
    ngx_http_a2a_interface_t interface;
    ngx_array_t              skills; /* ngx_http_a2a_skill_t, to list */

    /* another URI that the agent may be at; empty once it has been found */
    ngx_str_t spare;
} ngx_http_a2a_remote_card_t;


struct ngx_http_a2a_remote_s {
    ngx_http_a2a_remote_address_t address;

    /* the skill as its block has it, before any defaults */
    ngx_http_a2a_skill_t given;

    /* NULL in the original, of which each enabled agent has a copy */
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_skill_t *skill;

    ngx_http_a2a_remote_card_t *card; /* the last good one, or NULL */
    ngx_uint_t                  version;
    ngx_array_t                 alone; /* the skill, to list without a card */

    ngx_pool_t *fetch;   /* NULL unless one is under way */
    ngx_uint_t  attempt; /* its index in address.cards */
    ngx_event_t timer;   /* starts the next */
    ngx_queue_t waiters;
    ngx_msec_t  ended;   /* when the last one did */
    ngx_msec_t  backoff; /* 0 unless it failed */

    /* why it failed, and the last such text that was logged */
    u_char   cause[192];
    uint32_t logged;

    unsigned outdated:1;
    unsigned timed_out:1;
    unsigned exiting:1;
};


ngx_int_t ngx_http_a2a_remote_address(ngx_pool_t                    *pool,
                                      ngx_http_a2a_target_t         *target,
                                      ngx_http_a2a_remote_address_t *address);

/* its interface's and its spare one; NGX_DECLINED if they are unsafe */
ngx_int_t ngx_http_a2a_remote_uris(ngx_http_a2a_remote_t      *remote,
                                   ngx_http_a2a_remote_card_t *card);

/* empties a card's link unless it is of use to our callers */
ngx_int_t ngx_http_a2a_remote_link(ngx_pool_t                    *pool,
                                   ngx_http_a2a_remote_address_t *address,
                                   ngx_str_t                     *link);

/* makes a text the remote's card; results as for ngx_http_a2a_wire_profile() */
ngx_int_t ngx_http_a2a_remote_adopt(ngx_http_a2a_remote_t *remote,
                                    ngx_str_t *text, const char **why);

/* a call of the fetch that is under way, with its key and "data"; or NULL */
ngx_http_a2a_call_t *ngx_http_a2a_remote_call(ngx_http_a2a_remote_t *remote,
                                              ngx_str_t             *version);

/* a fetch's last step, if the card has a spare URI */
void ngx_http_a2a_remote_probe(ngx_http_a2a_remote_t *remote, ngx_str_t *uri);

/* ends the fetch, and calls those who wait */
void ngx_http_a2a_remote_end(ngx_http_a2a_remote_t *remote, ngx_uint_t ok);


#endif /* _NGX_HTTP_A2A_REMOTE_STATE_H_INCLUDED_ */
