
/*
 * The handlers of the management routes.  Each ends in one reply.  Those that
 * read the store are not called for a disabled agent unless they say so.
 */


#ifndef _NGX_HTTP_A2A_MANAGEMENT_H_INCLUDED_
#define _NGX_HTTP_A2A_MANAGEMENT_H_INCLUDED_


#include "base/ngx_http_a2a_json.h"
#include "http/ngx_http_a2a_http.h"
#include "route/ngx_http_a2a_health.h"


#define NGX_HTTP_A2A_DAY      INT64_C(86400000)
#define NGX_HTTP_A2A_DATE_LEN (sizeof("2026-01-02") - 1)


typedef struct {
    ngx_http_a2a_provider_t *provider;
    ngx_http_a2a_health_t    health;
} ngx_http_a2a_provider_view_t;


/* picks one of the others by ctx->path */
void ngx_http_a2a_management_route(ngx_http_a2a_ctx_t *ctx);

/* POST of the management's "/tasks", once the caller is authenticated */
void ngx_http_a2a_delegate_route(ngx_http_a2a_ctx_t *ctx);

/* an error in the management API's shapes; "id" is the task's, or NULL */
void ngx_http_a2a_management_error(ngx_http_a2a_ctx_t   *ctx,
                                   ngx_http_a2a_error_t *err, ngx_str_t *id);


/* a disabled agent has no tasks, and these answer accordingly */
void ngx_http_a2a_status_route(ngx_http_a2a_ctx_t *ctx);
void ngx_http_a2a_tasks_route(ngx_http_a2a_ctx_t *ctx);
void ngx_http_a2a_history_route(ngx_http_a2a_ctx_t *ctx);

/* get and cancel; ctx->data is the task's id, an ngx_str_t */
void ngx_http_a2a_task_route(ngx_http_a2a_ctx_t *ctx);

/* the same for approve, once the caller is known to have the scope "manage" */
void ngx_http_a2a_approve_route(ngx_http_a2a_ctx_t *ctx);

/* how those two end: the query's error, its task or, for a POST, its state */
void ngx_http_a2a_task_reply(ngx_http_a2a_query_t *q);

/*
 * also for a disabled agent; the query has an error if no other route would
 * admit the caller
 */
void ngx_http_a2a_whoami_route(ngx_http_a2a_ctx_t *ctx);

void ngx_http_a2a_traffic_route(ngx_http_a2a_ctx_t *ctx);
void ngx_http_a2a_usage_route(ngx_http_a2a_ctx_t *ctx);
void ngx_http_a2a_providers_route(ngx_http_a2a_ctx_t *ctx);
void ngx_http_a2a_metrics_route(ngx_http_a2a_ctx_t *ctx);

/* the page, and its files: ctx->data is the name of one, an ngx_str_t */
void ngx_http_a2a_dashboard_route(ngx_http_a2a_ctx_t *ctx);
void ngx_http_a2a_dashboard_file_route(ngx_http_a2a_ctx_t *ctx);


/* ngx_http_a2a_provider_view_t: the gateway, then the permitted providers */
ngx_array_t *ngx_http_a2a_provider_views(ngx_http_a2a_ctx_t *ctx);

/* the member "calling", if a task waits for a model on this host */
void ngx_http_a2a_providers_calling(ngx_http_a2a_buf_t  *b,
                                    ngx_http_a2a_ctx_t  *ctx,
                                    ngx_http_a2a_head_t *head);

/* the mask of the states with this name, in OmniRoute's spelling or A2A's */
ngx_uint_t ngx_http_a2a_states_named(ngx_str_t *name);

/* a parameter of the query string, unescaped; empty if it is absent */
ngx_int_t ngx_http_a2a_parameter(ngx_http_request_t *r, const char *name,
                                 ngx_str_t *value);

/* the same for one that may have spaces */
ngx_int_t ngx_http_a2a_text_parameter(ngx_http_request_t *r, const char *name,
                                      ngx_str_t *value);

/*
 * A whole number, clamped to 31 bits and a sign.  "n" is left alone if the
 * parameter is absent (NGX_OK) or not such a number (NGX_DECLINED).
 */
ngx_int_t ngx_http_a2a_number_parameter(ngx_http_request_t *r, const char *name,
                                        ngx_int_t *n);

/*
 * These have replied when they return NGX_ERROR.  The first always does, with a
 * 400 that says "Invalid ROUTE query: " and the problem.
 */
ngx_int_t ngx_http_a2a_reply_bad_query(ngx_http_a2a_ctx_t *ctx,
                                       const char *route, const char *fmt, ...);

/*
 * refuses a parameter that is repeated or not among the space-separated names
 */
ngx_int_t ngx_http_a2a_parameters_check(ngx_http_a2a_ctx_t *ctx,
                                        const char *route, const char *names);

/*
 * a date alone stands for "day_part" of its day; "time" stays if it is absent
 */
ngx_int_t ngx_http_a2a_time_parameter(ngx_http_a2a_ctx_t *ctx,
                                      const char *route, const char *name,
                                      ngx_http_a2a_time_t  day_part,
                                      ngx_http_a2a_time_t *time);

/* NULL if it is absent */
ngx_int_t ngx_http_a2a_owner_parameter(ngx_http_a2a_ctx_t *ctx,
                                       const char *route, ngx_str_t **owner);

/* "NUMBER.REST", whose rest has that form; the rest is empty if it is absent */
ngx_int_t ngx_http_a2a_cursor_parameter(ngx_http_a2a_ctx_t *ctx,
                                        const char *route, const char *form,
                                        int64_t *number, ngx_str_t *rest);

void ngx_http_a2a_reply_no_memory(ngx_http_a2a_ctx_t *ctx);

/* submits a COUNT whose data is the context, or replies with an error */
void ngx_http_a2a_ask_counts(ngx_http_a2a_ctx_t *ctx,
                             ngx_http_a2a_op_pt  handler);


#endif /* _NGX_HTTP_A2A_MANAGEMENT_H_INCLUDED_ */
