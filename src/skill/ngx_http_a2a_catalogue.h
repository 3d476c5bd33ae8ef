
/* What an agent offers: its skills, its API areas and its configuration. */


#ifndef _NGX_HTTP_A2A_CATALOGUE_H_INCLUDED_
#define _NGX_HTTP_A2A_CATALOGUE_H_INCLUDED_


#include "task/ngx_http_a2a_executor.h"


#define NGX_HTTP_A2A_NEEDS_MANAGEMENT 0x01
#define NGX_HTTP_A2A_NEEDS_PUSH       0x02


/*
 * A part of the API.  In "routes", "@" stands for the management path if it
 * needs that, else for the endpoint.
 */
struct ngx_http_a2a_area_s {
    ngx_str_t   id;
    ngx_str_t   name;
    ngx_str_t   area;
    ngx_uint_t  needs;
    const char *routes;
    ngx_str_t   description;
    const char *instructions;
};


typedef struct {
    ngx_str_t id;
    ngx_str_t name;
    ngx_str_t description;
    ngx_str_t category; /* "skill", "api" or "config" */
    ngx_str_t area;

    /* one of the two; a skill is valid until the next event */
    ngx_http_a2a_skill_t      *skill;
    const ngx_http_a2a_area_t *api;
} ngx_http_a2a_entry_t;


/* an array of ngx_http_a2a_entry_t, or NULL; "grant" may be NULL */
ngx_array_t *ngx_http_a2a_catalogue(ngx_http_a2a_agent_t *agent,
                                    ngx_http_a2a_grant_t *grant,
                                    ngx_pool_t           *pool);

/* how the entry is reached, as the text of a table's cell */
void ngx_http_a2a_entry_routes(ngx_http_a2a_buf_t   *b,
                               ngx_http_a2a_agent_t *agent,
                               ngx_http_a2a_entry_t *entry);

/* its SKILL.md, which is public; "url" is the endpoint's */
void ngx_http_a2a_entry_page(ngx_http_a2a_buf_t *b, ngx_http_a2a_agent_t *agent,
                             ngx_http_a2a_entry_t *entry, ngx_str_t *url);


#endif /* _NGX_HTTP_A2A_CATALOGUE_H_INCLUDED_ */
