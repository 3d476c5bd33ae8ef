
/*
 * What directive handlers share.  A function that fails has logged the cause
 * with the file and line.
 */


#ifndef _NGX_HTTP_A2A_DIRECTIVE_H_INCLUDED_
#define _NGX_HTTP_A2A_DIRECTIVE_H_INCLUDED_


#include "base/ngx_http_a2a.h"


/* the member of a configuration that a directive sets */
#define ngx_http_a2a_field(conf, cmd) (void *) ((char *) (conf) + (cmd)->offset)

/* logs an error with the current file and line, and gives NGX_ERROR */
#define ngx_http_a2a_conf_error(cf, ...)                                       \
    (ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, __VA_ARGS__), NGX_ERROR)

/* the same for a directive's handler */
#define ngx_http_a2a_reject(cf, ...)                                           \
    (ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, __VA_ARGS__), NGX_CONF_ERROR)

/* what a handler returns after a step that logs its own failure */
#define ngx_http_a2a_conf_result(rc)                                           \
    ((rc) == NGX_OK ? NGX_CONF_OK : NGX_CONF_ERROR)


/* whether "arg" is name=..., and its value */
ngx_uint_t ngx_http_a2a_conf_option(ngx_str_t *arg, const char *name,
                                    ngx_str_t *value);

/* replaces "file:PATH" by that file's UTF-8 text, with LF for CRLF */
ngx_int_t ngx_http_a2a_conf_text(ngx_conf_t *cf, ngx_str_t *text);

/* literal text, file:PATH or env:NAME, without a BOM or the spaces around it */
ngx_int_t ngx_http_a2a_conf_secret(ngx_conf_t *cf, ngx_str_t *arg,
                                   ngx_str_t *secret);

/* a time or a count above zero */
ngx_int_t ngx_http_a2a_conf_time(ngx_conf_t *cf, ngx_str_t *arg,
                                 ngx_msec_t *time);
ngx_int_t ngx_http_a2a_conf_count(ngx_conf_t *cf, ngx_str_t *arg,
                                  ngx_uint_t *n);

/* adds the words of "a,b, c" to an array of ngx_str_t, creating it if NULL */
ngx_int_t ngx_http_a2a_conf_list(ngx_conf_t *cf, ngx_str_t *arg,
                                 ngx_array_t **list);

/*
 * Parses the block that follows by a table of its own, calling each handler
 * with "conf".  Only the argument counts of a command's type are used.
 */
char *ngx_http_a2a_conf_block(ngx_conf_t *cf, ngx_command_t *commands,
                              void *conf);

/*
 * Parses generated text as if it stood at the current directive, in the context
 * of cf->ctx and cf->cmd_type.  Pass users' text through
 * ngx_http_a2a_conf_quote(), which makes it one word but does not escape "$".
 */
char     *ngx_http_a2a_conf_generate(ngx_conf_t *cf, ngx_str_t *text);
ngx_int_t ngx_http_a2a_conf_quote(ngx_conf_t *cf, ngx_str_t *word,
                                  ngx_str_t *quoted);

/* one of nginx's modules, or NULL if it is built without */
ngx_module_t *ngx_http_a2a_module_named(ngx_cycle_t *cycle, const char *name);


#endif /* _NGX_HTTP_A2A_DIRECTIVE_H_INCLUDED_ */
