
/* The built-in skills.  The card, the status and the catalogue follow this. */


#include "route/ngx_http_a2a_route_conf.h"
#include "skill/ngx_http_a2a_skill.h"


const ngx_http_a2a_builtin_t ngx_http_a2a_builtins[] = {

    { ngx_string("smart-routing"), ngx_string("Smart Request Routing"),
      ngx_string("Answers a prompt with the best available model, falls back "
                 "when one fails, and reports the route and the cost."),
      ngx_string("routing,llm,optimization,fallback"),
      ngx_string("Explain what a reverse proxy does, in two sentences."),
      ngx_string("text/plain,text/markdown,application/json,image/*"),
      ngx_http_a2a_route_usable, &ngx_http_a2a_llm_worker },

    { ngx_null_string, ngx_null_string, ngx_null_string, ngx_null_string,
      ngx_null_string, ngx_null_string, NULL, NULL }
};
