
/* What another agent's card says, whichever version of A2A it is in. */


#ifndef _NGX_HTTP_A2A_PROFILE_H_INCLUDED_
#define _NGX_HTTP_A2A_PROFILE_H_INCLUDED_


#include "base/ngx_http_a2a_util.h"


#define NGX_HTTP_A2A_PROFILE_SKILLS 512


/* any string may be empty; a list is of ngx_str_t, and NULL if it is empty */

typedef struct {
    ngx_str_t    id; /* never empty, and with no control characters */
    ngx_str_t    name;
    ngx_str_t    description;
    ngx_array_t *tags; /* the id, if it has none */
    ngx_array_t *examples;
    ngx_array_t *input_modes;
    ngx_array_t *output_modes;
} ngx_http_a2a_profile_skill_t;


typedef struct {
    ngx_str_t name;
    ngx_str_t description;
    ngx_str_t version;
    ngx_str_t provider;

    /* as the card has them, so they may be anything */
    ngx_str_t provider_url;
    ngx_str_t documentation;
    ngx_str_t icon;

    ngx_array_t *input_modes;
    ngx_array_t *output_modes;

    ngx_str_t    extensions; /* JSON, an array */
    ngx_array_t *required;   /* the URIs of some of them, fit for a header */

    ngx_array_t skills; /* ngx_http_a2a_profile_skill_t, each id once */

    /* the interface to call */
    ngx_uint_t dialect;
    ngx_str_t  url; /* unchecked too */
    ngx_str_t  tenant;

    unsigned streaming:1;
    unsigned more_skills:1; /* than there is room for */
} ngx_http_a2a_profile_t;


/*
 * The profile points into the text and the pool.  NGX_DECLINED: the text is no
 * card that we can use, and "why" says so in words that can follow "the card".
 */
ngx_int_t ngx_http_a2a_wire_profile(ngx_pool_t *pool, ngx_str_t *text,
                                    ngx_http_a2a_profile_t *profile,
                                    const char            **why);


#endif /* _NGX_HTTP_A2A_PROFILE_H_INCLUDED_ */
