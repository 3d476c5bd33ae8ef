
/* What the files of conductor/ share. */


#ifndef _NGX_HTTP_A2A_HUB_H_INCLUDED_
#define _NGX_HTTP_A2A_HUB_H_INCLUDED_


#include "base/ngx_http_a2a_json.h"
#include "skill/conductor/ngx_http_a2a_conductor.h"
#include "task/ngx_http_a2a_task.h"


#define NGX_HTTP_A2A_CLI_PREFIX   "conductor-cli-"
#define NGX_HTTP_A2A_SKILL_PREFIX "conductor-skill-"


/* the skill's data; the agents that inherit one directive share it */
typedef struct {
    ngx_http_a2a_target_t *target;
    ngx_str_t              token;
    ngx_str_t              orchestrator_token;
    ngx_msec_t             ttl;

    /* the first agent that has it: the origin of calls that have no client */
    ngx_http_a2a_agent_t *agent;

    /* one ngx_http_a2a_skill_t: what the card lists when there is no fleet */
    ngx_array_t base;

    /* a worker's own, from here on */

    ngx_array_t *fleet; /* ngx_http_a2a_skill_t; in fleet_pool; or NULL */
    ngx_uint_t   version;

    ngx_pool_t *fleet_pool;
    ngx_pool_t *fetch_pool;
    ngx_event_t refresh;
    ngx_msec_t  backoff;
} ngx_http_a2a_hub_t;


/* one event of the hub, in a pool of its own */
typedef struct ngx_http_a2a_hub_event_s ngx_http_a2a_hub_event_t;

struct ngx_http_a2a_hub_event_s {
    ngx_queue_t           queue;
    ngx_pool_t           *pool;
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_skill_t *skill;
    ngx_str_t             id;
    ngx_str_t             type;
    json_t               *payload;
    size_t                size;
    ngx_http_a2a_time_t   received;

    /* called from a later event, with NGX_OK or, to try again, NGX_AGAIN */
    void (*done)(ngx_http_a2a_hub_event_t *event, ngx_int_t rc);
    void *data;
};


/* how long the hub has to answer a request */
ngx_msec_t ngx_http_a2a_hub_timeout(ngx_http_a2a_hub_t *hub);

/* a call, not yet started, with the token that fits */
ngx_http_a2a_call_t *ngx_http_a2a_hub_call(ngx_pool_t            *pool,
                                           ngx_http_a2a_hub_t    *hub,
                                           ngx_http_a2a_origin_t *origin,
                                           ngx_uint_t method, const char *path,
                                           ngx_uint_t orchestrator);

/* the store's key whose value is the task that mirrors a hub's id */
ngx_int_t ngx_http_a2a_hub_alias_key(ngx_pool_t *pool, ngx_str_t *hub_id,
                                     ngx_str_t *key);

/* the task's "conductor" metadata, an object that the pool owns; or NULL */
json_t *ngx_http_a2a_hub_metadata(ngx_pool_t *pool, ngx_str_t *metadata);

/* these are the executor's, and described with it */
ngx_int_t    ngx_http_a2a_delegation_check(ngx_http_a2a_agent_t *agent,
                                           ngx_http_a2a_skill_t *skill,
                                           ngx_http_a2a_input_t *input,
                                           ngx_http_a2a_error_t *err);
void         ngx_http_a2a_delegation_start(ngx_http_a2a_run_t *run);
ngx_int_t    ngx_http_a2a_delegation_cancel(ngx_http_a2a_cancel_t *cancel);
ngx_array_t *ngx_http_a2a_fleet_skills(ngx_http_a2a_skill_t *skill,
                                       ngx_uint_t           *version);

void ngx_http_a2a_fleet_start(ngx_http_a2a_hub_t *hub);
void ngx_http_a2a_fleet_stop(ngx_http_a2a_hub_t *hub);

/* whether "id" is among "skills", an array of ngx_http_a2a_skill_t */
ngx_uint_t ngx_http_a2a_fleet_has(ngx_array_t *skills, ngx_str_t *id);

/* a call for the runners, not yet started */
#define ngx_http_a2a_fleet_call(pool, hub, origin)                             \
    ngx_http_a2a_hub_call(pool, hub, origin, NGX_HTTP_GET, "/v1/runners", 0)

/* the skills that its answer offers, in "pool"; NULL, logged, for a bad one */
ngx_array_t *ngx_http_a2a_fleet_read(ngx_http_a2a_hub_t  *hub,
                                     ngx_http_a2a_call_t *call,
                                     ngx_pool_t          *pool);

/* the one subscription of the agent's namespace, for which workers compete */
ngx_int_t ngx_http_a2a_follower_start(ngx_http_a2a_agent_t *agent,
                                      ngx_http_a2a_skill_t *skill);
void      ngx_http_a2a_follower_stop(ngx_http_a2a_skill_t *skill);

/*
 * Applies an event to its task's mirror, with "pool" for scratch; destroying
 * that stops it.  NGX_DECLINED: it concerns no task.  Applying an event twice,
 * or on two workers at once, changes nothing more than once does.
 */
ngx_int_t ngx_http_a2a_mirror(ngx_pool_t               *pool,
                              ngx_http_a2a_hub_event_t *event);


#endif /* _NGX_HTTP_A2A_HUB_H_INCLUDED_ */
