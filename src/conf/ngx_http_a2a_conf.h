
/*
 * The configuration as it is written, and the steps that turn it into agents.
 * Everything lives in the cycle's pool.  A function that fails has logged the
 * cause with the file and line.
 */


#ifndef _NGX_HTTP_A2A_CONF_H_INCLUDED_
#define _NGX_HTTP_A2A_CONF_H_INCLUDED_


#include "base/ngx_http_a2a_directive.h"
#include "auth/ngx_http_a2a_access.h"
#include "card/ngx_http_a2a_card.h"
#include "skill/ngx_http_a2a_executors.h"


/* where a directive stands, for mistakes that are found after parsing */
typedef struct {
    ngx_str_t  file;
    ngx_uint_t line;
} ngx_http_a2a_place_t;


typedef struct {
    ngx_str_t            value;
    ngx_http_a2a_place_t place;
} ngx_http_a2a_word_t;


typedef struct {
    ngx_array_t         *list; /* ngx_str_t */
    ngx_http_a2a_place_t place;
} ngx_http_a2a_words_t;


typedef struct {
    ngx_http_a2a_skill_t skill;
    ngx_http_a2a_place_t place;

    /* that of an "agent" line; that of "pass" is the skill's at once */
    ngx_http_a2a_target_t *agent;

    /* as written */
    ngx_str_t body;
    ngx_str_t timeout;
    ngx_str_t ca;

    /* the arguments of a service's lines, or NULL */
    ngx_http_a2a_words_t *method;
    ngx_http_a2a_words_t *schema;
    ngx_http_a2a_words_t *poll;

    /* and those of an LLM skill's */
    ngx_http_a2a_words_t *output_schema;
    ngx_http_a2a_place_t  tools_place;
} ngx_http_a2a_skill_conf_t;


typedef struct {
    /* not inherited, but for "if" and "limit_except" blocks */
    ngx_flag_t            enable;
    ngx_http_a2a_agent_t *agent;

    /* after inheriting, NULL if not given */
    ngx_http_a2a_word_t       *space;
    ngx_http_a2a_word_t       *management;
    ngx_http_a2a_word_t       *default_model;
    ngx_http_a2a_word_t       *default_skill;
    ngx_http_a2a_words_t      *models;
    ngx_http_a2a_words_t      *builtins;
    ngx_http_a2a_card_conf_t  *card;
    ngx_http_a2a_keyring_t    *keys;
    ngx_http_a2a_identity_t   *identity;
    ngx_array_t               *issuers;
    ngx_array_t               *skills; /* ngx_http_a2a_skill_conf_t */
    ngx_http_a2a_skill_conf_t *pass;
    ngx_http_a2a_provider_t   *gateway;
    ngx_http_a2a_push_t       *push;
    ngx_http_a2a_log_t        *decision_log;
    ngx_http_a2a_cors_t       *cors;
    ngx_http_a2a_otel_t       *otel;

    ngx_http_a2a_skill_t *directive_skills[NGX_HTTP_A2A_DIRECTIVE_SKILLS];

    ngx_flag_t require_key; /* stays unset if not given */
    ngx_flag_t require_login;
    ngx_flag_t mcp;

    ngx_msec_t task_ttl;
    ngx_msec_t task_retention;
    ngx_msec_t input_timeout;
    ngx_msec_t context_ttl;
    ngx_msec_t heartbeat;
    size_t     task_max_size;
    ngx_uint_t takeovers;
    ngx_uint_t max_tasks;
    ngx_uint_t max_tasks_per_caller;
} ngx_http_a2a_loc_conf_t;


/* a grant with limits, which are checked against the agents that accept it */

typedef struct {
    ngx_http_a2a_grant_t *grant;
    void                 *source;
    ngx_http_a2a_place_t  place;
} ngx_http_a2a_grant_conf_t;


/* an "a2a" directive that makes an agent */
typedef struct {
    ngx_http_a2a_loc_conf_t  *conf;
    ngx_http_core_srv_conf_t *server;
    ngx_http_a2a_place_t      place;
    ngx_uint_t                server_level;

    /* the location whose settings apply to every route */
    ngx_http_core_loc_conf_t *location;

    /* the generated locations that share them */
    ngx_array_t aliases; /* ngx_http_core_loc_conf_t * */
} ngx_http_a2a_mount_t;


/* settings.c */

ngx_http_a2a_place_t ngx_http_a2a_here(ngx_conf_t *cf);

/* makes later messages name this place; for use once parsing is over */
void ngx_http_a2a_conf_move_to(ngx_conf_t *cf, ngx_http_a2a_place_t *place);

/* for names that go into URLs, Redis keys and metrics unescaped */
ngx_int_t ngx_http_a2a_check_id(ngx_conf_t *cf, const char *what,
                                ngx_str_t *id);

ngx_int_t ngx_http_a2a_conf_compile(ngx_conf_t *cf, ngx_str_t *text,
                                    ngx_http_complex_value_t *value);

void *ngx_http_a2a_create_loc_conf(ngx_conf_t *cf);
void  ngx_http_a2a_inherit_settings(ngx_conf_t *cf);

/* sets an ngx_str_t that may be given once and may not be blank */
char *ngx_http_a2a_text_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);

/* adds comma- or space-separated words to an array, which is NULL at first */
char *ngx_http_a2a_list_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);

char *ngx_http_a2a_word_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);
char *ngx_http_a2a_words_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                   void *conf);
char *ngx_http_a2a_time_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);
char *ngx_http_a2a_namespace_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                       void *conf);
char *ngx_http_a2a_max_size_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                      void *conf);
char *ngx_http_a2a_max_tasks_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                       void *conf);
char *ngx_http_a2a_takeover_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                      void *conf);
char *ngx_http_a2a_log_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                 void *conf);


/* agents.c */

ngx_int_t ngx_http_a2a_create_agents(ngx_conf_t               *cf,
                                     ngx_http_a2a_main_conf_t *amcf);

/* reports the mistake, and is NGX_ERROR */
ngx_int_t ngx_http_a2a_unknown_model(ngx_conf_t           *cf,
                                     ngx_http_a2a_place_t *place,
                                     ngx_str_t            *name);


/* mount.c */

char *ngx_http_a2a_mount_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                   void *conf);
char *ngx_http_a2a_management_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                        void *conf);

/* sets the agent's endpoint and management path */
ngx_int_t ngx_http_a2a_choose_paths(ngx_conf_t           *cf,
                                    ngx_http_a2a_mount_t *mount);

/* the first before nginx builds its location trees, the second after */
ngx_int_t ngx_http_a2a_add_locations(ngx_conf_t               *cf,
                                     ngx_http_a2a_main_conf_t *amcf);
ngx_int_t ngx_http_a2a_bind_aliases(ngx_conf_t               *cf,
                                    ngx_http_a2a_main_conf_t *amcf);


/* the agent of the request's location, or NULL */
ngx_http_a2a_agent_t *ngx_http_a2a_agent_of(ngx_http_request_t *r);


/* dispatch.c, variables.c */

ngx_int_t ngx_http_a2a_handler(ngx_http_request_t *r);
ngx_int_t ngx_http_a2a_add_variables(ngx_conf_t *cf);


/* keys.c */

char *ngx_http_a2a_key_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                 void *conf);
char *ngx_http_a2a_identity_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                      void *conf);

ngx_int_t ngx_http_a2a_init_access(ngx_conf_t              *cf,
                                   ngx_http_a2a_loc_conf_t *alcf);


/* jwt_conf.c */

char *ngx_http_a2a_jwt_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                 void *conf);


/* grants.c */

/*
 * Reads a grant from the directive's arguments, starting at "first".  "source"
 * is the keyring, the identity or the array of issuers by which agents accept
 * it.  If "scope" is not NULL, scope= may have variables, and is put there.
 */
ngx_int_t ngx_http_a2a_conf_grant(ngx_conf_t *cf, ngx_uint_t first,
                                  void *source, ngx_http_a2a_grant_t *grant,
                                  ngx_str_t *scope);

/* whether the argument is a part of a grant */
ngx_uint_t ngx_http_a2a_is_grant_word(ngx_str_t *arg);

/* once all agents exist, as several may accept one grant */
ngx_int_t ngx_http_a2a_check_grants(ngx_conf_t               *cf,
                                    ngx_http_a2a_main_conf_t *amcf);


/* skill_conf.c */

char *ngx_http_a2a_skill_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                   void *conf);

ngx_int_t ngx_http_a2a_add_example(ngx_conf_t *cf, ngx_http_a2a_skill_t *skill,
                                   const ngx_str_t *text);

/* the compact JSON of a line's argument, which may name a file */
ngx_int_t ngx_http_a2a_conf_schema(ngx_conf_t *cf, ngx_http_a2a_words_t *line,
                                   ngx_str_t *schema);

/* applies the "timeout", "ca" and "key" lines to the skill's target */
ngx_int_t ngx_http_a2a_skill_target_finish(ngx_conf_t                *cf,
                                           ngx_http_a2a_skill_conf_t *scf);

/* fills in what the skill lacks; the lists are separated by commas */
ngx_int_t ngx_http_a2a_skill_defaults(ngx_conf_t           *cf,
                                      ngx_http_a2a_skill_t *skill,
                                      ngx_str_t tags, ngx_str_t input,
                                      ngx_str_t output);

/* in an array of skills, or of anything that starts with one; or NULL */
ngx_http_a2a_skill_t *ngx_http_a2a_skill_named(ngx_array_t     *skills,
                                               const ngx_str_t *id);

extern const ngx_str_t ngx_http_a2a_text_mode;


/* service_conf.c */

char *ngx_http_a2a_pass_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);

/* at the end of a block that has "pass" */
ngx_int_t ngx_http_a2a_finish_service(ngx_conf_t                *cf,
                                      ngx_http_a2a_skill_conf_t *scf);


/* tools_conf.c */

char *ngx_http_a2a_tools_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char *ngx_http_a2a_approve_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char *ngx_http_a2a_max_steps_line(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);

/* at the end of an LLM skill's block, and once an agent has all its skills */
ngx_int_t ngx_http_a2a_finish_tools(ngx_conf_t                *cf,
                                    ngx_http_a2a_skill_conf_t *scf);
ngx_int_t ngx_http_a2a_init_tools(ngx_conf_t              *cf,
                                  ngx_http_a2a_loc_conf_t *alcf);

/* whether one is of an MCP server that is called with a key; takes NULL too */
ngx_uint_t ngx_http_a2a_tools_spend(ngx_http_a2a_tools_t *tools);


/* agent_conf.c */

char *ngx_http_a2a_pass_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);
char *ngx_http_a2a_agent_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);

/* at the end of a block that has "agent" */
ngx_int_t ngx_http_a2a_finish_agent(ngx_conf_t                *cf,
                                    ngx_http_a2a_skill_conf_t *scf);


/* skills.c */

char *ngx_http_a2a_builtins_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                      void *conf);

ngx_int_t ngx_http_a2a_init_skills(ngx_conf_t              *cf,
                                   ngx_http_a2a_loc_conf_t *alcf);

/* whether any of the agent's skills goes through the router */
ngx_uint_t ngx_http_a2a_skills_route(ngx_http_a2a_agent_t *agent);


/* card_conf.c */

char *ngx_http_a2a_card_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);

/* fills what "card" leaves out from "prev" */
void ngx_http_a2a_inherit_card(ngx_http_a2a_card_conf_t *card,
                               ngx_http_a2a_card_conf_t *prev);

/* once the agent's access rules and skills are set */
ngx_int_t ngx_http_a2a_init_card(ngx_conf_t *cf, ngx_http_a2a_loc_conf_t *alcf);


#endif /* _NGX_HTTP_A2A_CONF_H_INCLUDED_ */
