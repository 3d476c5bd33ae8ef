
/*
 * A remote agent: its address, and its card as this worker last fetched it.
 * It lives in the cycle's pool, as the "data" of its skill.
 */


#ifndef _NGX_HTTP_A2A_REMOTE_H_INCLUDED_
#define _NGX_HTTP_A2A_REMOTE_H_INCLUDED_


#include "task/ngx_http_a2a_executor.h"


typedef struct ngx_http_a2a_remote_s ngx_http_a2a_remote_t;


/* how to call it: the first entry of its card that we speak */
typedef struct {
    ngx_uint_t dialect; /* ngx_http_a2a_dialect_e, but never OmniRoute's */
    ngx_str_t  uri; /* for call->uri: within the target, whatever its host */
    ngx_str_t  location; /* for call->location */
    ngx_str_t  tenant;   /* or empty */

    unsigned streaming:1;
} ngx_http_a2a_interface_t;


/* "interface" lasts until the handler returns; if it is NULL, "cause" is set */
typedef void (*ngx_http_a2a_interface_pt)(void                     *data,
                                          ngx_http_a2a_interface_t *interface,
                                          const char               *cause);


/*
 * For a skill whose target and key are set, but not yet its defaults: the card
 * fills in what its block leaves out.  With "fronted", as for a2a_pass, the
 * remote's skills and description appear on our card.
 */
ngx_http_a2a_remote_t *ngx_http_a2a_remote_create(ngx_conf_t           *cf,
                                                  ngx_http_a2a_skill_t *skill,
                                                  ngx_uint_t fronted);

/*
 * Calls the handler once: at once if the card is known, else when a fetch has
 * ended.  Destroying "pool" withdraws the wait.  A cause is fit for callers,
 * and speaks of the remote as "it": "its card is not JSON".
 */
void ngx_http_a2a_remote_interface(ngx_http_a2a_skill_t     *skill,
                                   ngx_pool_t               *pool,
                                   ngx_http_a2a_interface_pt handler,
                                   void                     *data);

/* a reply suggests that the card has changed, so the next use fetches it */
void ngx_http_a2a_remote_outdated(ngx_http_a2a_skill_t *skill);


/* Members for the skill's executor, which needs them all. */

ngx_int_t ngx_http_a2a_remote_init_agent(ngx_conf_t           *cf,
                                         ngx_http_a2a_agent_t *agent,
                                         ngx_http_a2a_skill_t *skill);
ngx_int_t ngx_http_a2a_remote_init_worker(ngx_http_a2a_agent_t *agent,
                                          ngx_http_a2a_skill_t *skill);
void      ngx_http_a2a_remote_exit_worker(ngx_http_a2a_skill_t *skill);

ngx_array_t *ngx_http_a2a_remote_skills(ngx_http_a2a_skill_t *skill,
                                        ngx_uint_t           *version);
ngx_uint_t   ngx_http_a2a_remote_has_skill(ngx_http_a2a_skill_t *skill,
                                           ngx_str_t            *id);

ngx_http_a2a_profile_t *ngx_http_a2a_remote_profile(
    ngx_http_a2a_skill_t *skill);
ngx_int_t ngx_http_a2a_remote_await(ngx_http_a2a_skill_t *skill,
                                    ngx_uint_t fresh, ngx_pool_t *pool,
                                    ngx_http_a2a_awaited_pt handler,
                                    void                   *data);


#endif /* _NGX_HTTP_A2A_REMOTE_H_INCLUDED_ */
