
/* Accounts for a finished task, in the metrics and in a2a_log. */

#include "base/ngx_http_a2a_json.h"
#include "task/ngx_http_a2a_live.h"


#define NGX_HTTP_A2A_LOG_LINE_MAX (256 * 1024)

/* the priority, the time, the host's name and a tag of up to 32 bytes */
#define NGX_HTTP_A2A_SYSLOG_HEAD_MAX (NGX_MAXHOSTNAMELEN + 64)


static void ngx_http_a2a_report_log(ngx_http_a2a_agent_t *agent,
                                    ngx_http_a2a_head_t  *head,
                                    ngx_msec_t duration, ngx_str_t *decision);


void
ngx_http_a2a_report(ngx_http_a2a_space_t *space, ngx_http_a2a_head_t *head,
                    ngx_http_a2a_live_t *live)
{
    ngx_uint_t            i;
    ngx_msec_t            duration;
    ngx_http_a2a_agent_t *agent, **agents = space->agents.elts;
    ngx_http_a2a_skill_t *skill;

    agent = live ? live->agent : agents[0];
    skill = live ? live->skill : NULL;

    /* the store does not say which of a namespace's agents made the task */

    for (i = 0; skill == NULL && i < space->agents.nelts; i++) {
        skill = ngx_http_a2a_skill_find(agents[i], &head->skill);
        agent = skill ? agents[i] : agent;
    }

    duration = ngx_max(ngx_http_a2a_now() - head->created, 0);

    if (skill) {
        ngx_http_a2a_count(skill->stats->finished[head->state]);
        ngx_http_a2a_observe(&skill->stats->duration, duration);
    }

    if (agent->decision_log) {
        ngx_http_a2a_report_log(agent, head, duration,
                                live ? &live->decision : NULL);
    }
}


/* one datagram, or one write to a file opened for appending */

static ngx_int_t
ngx_http_a2a_report_write(ngx_http_a2a_log_t *to, ngx_http_a2a_buf_t *b)
{
    ssize_t n;

    if (to->file) {
        ngx_http_a2a_buf_literal(b, "\n");
    }

    if (b->failed) {
        return NGX_ERROR;
    }

    n = to->file ? ngx_write_fd(to->file->fd, b->str.data, b->str.len)
                 : ngx_syslog_send(to->syslog, b->str.data, b->str.len);

    return n == (ssize_t) b->str.len ? NGX_OK : NGX_ERROR;
}


static void
ngx_http_a2a_report_log(ngx_http_a2a_agent_t *agent, ngx_http_a2a_head_t *head,
                        ngx_msec_t duration, ngx_str_t *decision)
{
    u_char             *p;
    ngx_str_t           text;
    ngx_log_t          *log = agent->core->error_log;
    ngx_pool_t         *pool;
    ngx_http_a2a_buf_t  b;
    ngx_http_a2a_log_t *to = agent->decision_log;

    static time_t complained;

    pool = ngx_create_pool(2048, log);
    if (pool == NULL) {
        return;
    }

    ngx_http_a2a_buf_init(&b, pool, 1024, NGX_HTTP_A2A_LOG_LINE_MAX);

    if (to->syslog) {
        p = ngx_http_a2a_buf_reserve(&b, NGX_HTTP_A2A_SYSLOG_HEAD_MAX);

        b.str.len = p ? ngx_syslog_add_header(to->syslog, p) - p : 0;
    }

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_time(&b, "timestamp", ngx_http_a2a_now());
    ngx_http_a2a_json_string(&b, "namespace", &agent->space->name);
    ngx_http_a2a_json_string(&b, "taskId", &head->id);
    ngx_http_a2a_json_string(&b, "contextId", &head->context_id);
    ngx_http_a2a_json_string(&b, "skill", &head->skill);
    ngx_http_a2a_json_nullable(&b, "owner", &head->owner);
    ngx_http_a2a_json_string(&b, "state",
                             &ngx_http_a2a_state_names[head->state]);
    ngx_http_a2a_json_int(&b, "durationMs", duration);

    if (decision && decision->len > 2) {
        text.data = decision->data + 1;
        text.len = decision->len - 2;

        ngx_http_a2a_json_raw(&b, NULL, &text);
    }

    ngx_http_a2a_buf_literal(&b, "}");

    if (ngx_http_a2a_report_write(to, &b) != NGX_OK
        && ngx_time() - complained > 59) {
        complained = ngx_time();

        ngx_log_error(NGX_LOG_ERR, log, b.failed ? 0 : ngx_errno,
                      "a2a cannot write a line to \"%V\"", &to->name);
    }

    ngx_destroy_pool(pool);
}
