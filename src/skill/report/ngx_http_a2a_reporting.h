
/*
 * What the reporting skills share.  A report lives in its run's pool, and is
 * one text artifact in Markdown with an object of metadata.
 */


#ifndef _NGX_HTTP_A2A_REPORTING_H_INCLUDED_
#define _NGX_HTTP_A2A_REPORTING_H_INCLUDED_


#include "base/ngx_http_a2a_json.h"
#include "route/ngx_http_a2a_health.h"
#include "skill/ngx_http_a2a_markdown.h"
#include "task/ngx_http_a2a_executor.h"


/* the most rows that a report takes from a gateway */
#define NGX_HTTP_A2A_REPORT_ROWS 1000


/* what a gateway can be asked; all but the first need its "reports=" */
typedef enum {
    NGX_HTTP_A2A_SOURCE_MODELS = 0,
    NGX_HTTP_A2A_SOURCE_HEALTH,
    NGX_HTTP_A2A_SOURCE_TELEMETRY,
    NGX_HTTP_A2A_SOURCE_QUOTA,
    NGX_HTTP_A2A_SOURCE_COMBOS,
    NGX_HTTP_A2A_SOURCE_ANALYTICS,
    NGX_HTTP_A2A_SOURCE_ACCOUNTS,
    NGX_HTTP_A2A_SOURCE_PRICES,
    NGX_HTTP_A2A_SOURCE_FREE,
    NGX_HTTP_A2A_SOURCES
} ngx_http_a2a_source_e;

#define ngx_http_a2a_extra(source) (1 << NGX_HTTP_A2A_SOURCE_##source)


typedef struct ngx_http_a2a_report_s ngx_http_a2a_report_t;

/* "reply" is the needed source's; if NULL, "refusal" may say why */
typedef void (*ngx_http_a2a_fetched_pt)(ngx_http_a2a_report_t *report,
                                        json_t                *reply);

struct ngx_http_a2a_report_s {
    ngx_http_a2a_run_t *run;
    ngx_str_t           query; /* the text of the last message */

    /*
     * ngx_http_a2a_provider_t *: the configured ones that the caller may use.
     * The gateway, or NULL, follows the last.
     */
    ngx_array_t providers;

    ngx_http_a2a_buf_t text;
    ngx_http_a2a_buf_t metadata; /* an object that is still open */

    /*
     * the gateway's replies, owned by the pool; NULL for those it did not give
     */
    json_t     *replies[NGX_HTTP_A2A_SOURCES];
    ngx_array_t behind; /* ngx_http_a2a_behind_t */

    ngx_str_t  refusal;
    ngx_uint_t forbidden; /* the refusal is a 403 */
    ngx_uint_t usable;    /* the report is of use in spite of a refusal */

    ngx_str_t               args; /* for the needed source */
    ngx_uint_t              needed;
    ngx_uint_t              extras;
    ngx_uint_t              asking;
    ngx_http_a2a_fetched_pt fetched;

    u_char refusal_text[512];
};


/* zeroed, of "size" bytes that start with the report; NULL if the run failed */
void *ngx_http_a2a_report_begin(ngx_http_a2a_run_t *run, size_t size);

/*
 * Completes the task, with a note of any refusal by the gateway.  If the report
 * has nothing else to show, a refusal fails the task.
 */
void ngx_http_a2a_report_end(ngx_http_a2a_report_t *report);

/*
 * Picks one of n topics.  All but the last have keywords, as in "a|b|c", and
 * the first whose keyword is in the text, in any case, wins; else the last.
 */
ngx_uint_t ngx_http_a2a_topic(ngx_str_t *text, const char *const *keywords,
                              ngx_uint_t n);

/*
 * Asks the gateway for the "needed" source, unless there is no gateway or the
 * reply would show this caller the figures of others.  After an answer it asks
 * for the "extras", which may fail; after a 403, only for the models, which any
 * key may list.  Then it fills "behind" and calls "fetched".
 */
void ngx_http_a2a_report_ask(ngx_http_a2a_report_t *report, ngx_uint_t needed,
                             ngx_uint_t              extras,
                             ngx_http_a2a_fetched_pt fetched);

/* returns the member if it has that JSON type; else notes a refusal */
json_t *ngx_http_a2a_report_expect(ngx_http_a2a_report_t *report, json_t *reply,
                                   const char *member, json_type type);

/* a member as a count, or NGX_HTTP_A2A_UNKNOWN */
int64_t ngx_http_a2a_report_count(json_t *object, const char *key);

/* a member in dollars, likewise */
ngx_http_a2a_money_t ngx_http_a2a_report_money(json_t *object, const char *key);


extern const ngx_http_a2a_executor_t ngx_http_a2a_quota_executor;
extern const ngx_http_a2a_executor_t ngx_http_a2a_discovery_executor;
extern const ngx_http_a2a_executor_t ngx_http_a2a_cost_executor;
extern const ngx_http_a2a_executor_t ngx_http_a2a_health_executor;
extern const ngx_http_a2a_executor_t ngx_http_a2a_capabilities_executor;


#endif /* _NGX_HTTP_A2A_REPORTING_H_INCLUDED_ */
