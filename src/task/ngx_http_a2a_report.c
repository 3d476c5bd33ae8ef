
/* Accounts for a finished task, in the metrics and in a2a_log. */

#include "base/ngx_http_a2a_json.h"
#include "task/ngx_http_a2a_log_content.h"
#include "task/ngx_http_a2a_tracing.h"


#define NGX_HTTP_A2A_LOG_LINE_MAX (256 * 1024)

/*
 * content is cut to fit these; rsyslog takes 8 kB unless it is told otherwise
 */
#define NGX_HTTP_A2A_LOG_CONTENT_MAX    (NGX_HTTP_A2A_LOG_LINE_MAX - 64)
#define NGX_HTTP_A2A_SYSLOG_CONTENT_MAX 8000

/* the priority, the time, the host's name and a tag of up to 32 bytes */
#define NGX_HTTP_A2A_SYSLOG_HEAD_MAX (NGX_MAXHOSTNAMELEN + 64)


typedef struct {
    ngx_http_a2a_agent_t *agent;
    ngx_http_a2a_head_t   head;
    ngx_msec_t            duration;
    ngx_str_t             decision;
    ngx_uint_t            traced; /* its last turn's span may be still open */
} ngx_http_a2a_report_t;


static ngx_int_t ngx_http_a2a_report_read(ngx_http_a2a_report_t *report);
static void      ngx_http_a2a_report_log(ngx_http_a2a_report_t *report,
                                         ngx_str_t             *events);


void
ngx_http_a2a_report(ngx_http_a2a_space_t *space, ngx_http_a2a_head_t *head,
                    ngx_http_a2a_live_t *live)
{
    ngx_uint_t            i, traced;
    ngx_msec_t            duration;
    ngx_http_a2a_agent_t *agent, **agents = space->agents.elts;
    ngx_http_a2a_skill_t *skill;
    ngx_http_a2a_report_t report;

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

    /* with no runner, only the task's log has its trace */

    traced = 0;

    for (i = 0; live == NULL && i < space->agents.nelts; i++) {
        traced |= (agents[i]->otel != NULL);
    }

    if (agent->decision_log == NULL && !traced) {
        return;
    }

    report = (ngx_http_a2a_report_t){
        .agent = agent, .head = *head, .duration = duration, .traced = traced
    };

    if (live) {
        report.decision = live->decision;
    }

    /* a runner lacks the end of a task that somebody else has ended */

    if ((traced
         || (agent->decision_log->content
             && !(live && ngx_http_a2a_is_terminal(live->head.state))))
        && !ngx_http_a2a_closing && ngx_http_a2a_report_read(&report) == NGX_OK)
    {
        return;
    }

    ngx_http_a2a_report_log(&report, live ? &live->events.str : NULL);
}


static void
ngx_http_a2a_report_was_read(ngx_http_a2a_op_t *op)
{
    ngx_http_a2a_report_t *report = op->data;
    ngx_str_t             *events =
        op->result == NGX_HTTP_A2A_STORE_OK ? &op->read.log : NULL;

    if (events && report->traced) {
        ngx_http_a2a_turn_span_lost(op->pool, report->agent, &report->head,
                                    events);
    }

    ngx_http_a2a_report_log(report, events);
}


/* writes the line once the task's log has been read */

static ngx_int_t
ngx_http_a2a_report_read(ngx_http_a2a_report_t *report)
{
    ngx_http_a2a_op_t     *op;
    ngx_http_a2a_head_t   *head;
    ngx_http_a2a_report_t *copy;

    op = ngx_http_a2a_op(report->agent->space, NULL, NGX_HTTP_A2A_OP_READ);
    if (op == NULL) {
        return NGX_ERROR;
    }

    copy = ngx_palloc(op->pool, sizeof(ngx_http_a2a_report_t));
    if (copy == NULL) {
        goto failed;
    }

    *copy = *report;
    head = &copy->head;

    if (ngx_http_a2a_copy(op->pool, &head->id, &head->id) != NGX_OK
        || ngx_http_a2a_copy(op->pool, &head->context_id, &head->context_id)
               != NGX_OK
        || ngx_http_a2a_copy(op->pool, &head->owner, &head->owner) != NGX_OK
        || ngx_http_a2a_copy(op->pool, &head->skill, &head->skill) != NGX_OK
        || ngx_http_a2a_copy(op->pool, &copy->decision, &copy->decision)
               != NGX_OK)
    {
        goto failed;
    }

    op->read.id = head->id;
    op->durable = 1;
    op->handler = ngx_http_a2a_report_was_read;
    op->data = copy;

    ngx_http_a2a_store_submit(op);

    return NGX_OK;

failed:

    ngx_http_a2a_op_free(op);

    return NGX_ERROR;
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


/* "events" is the task's log, or NULL if that is not at hand */

static void
ngx_http_a2a_report_log(ngx_http_a2a_report_t *report, ngx_str_t *events)
{
    u_char               *p;
    ngx_str_t             text;
    ngx_http_a2a_agent_t *agent = report->agent;
    ngx_http_a2a_head_t  *head = &report->head;
    ngx_log_t            *log = agent->core->error_log;
    ngx_pool_t           *pool;
    ngx_http_a2a_buf_t    b;
    ngx_http_a2a_log_t   *to = agent->decision_log;

    static time_t complained;

    pool = to ? ngx_create_pool(2048, log) : NULL;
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
    ngx_http_a2a_json_int(&b, "durationMs", report->duration);

    if (events && ngx_http_a2a_task_trace(pool, events, &text) == NGX_OK) {
        text = ngx_http_a2a_stored_trace_id(&text);
        ngx_http_a2a_json_optional(&b, "traceId", &text);
    }

    if (report->decision.len > 2) {
        text.data = report->decision.data + 1;
        text.len = report->decision.len - 2;

        ngx_http_a2a_json_raw(&b, NULL, &text);
    }

    /* some readers of logs end a line at U+2028 and the like */
    ngx_http_a2a_json_escape_breaks(&b);

    if (to->content) {
        ngx_http_a2a_log_content(&b,
                                 to->syslog ? NGX_HTTP_A2A_SYSLOG_CONTENT_MAX
                                            : NGX_HTTP_A2A_LOG_CONTENT_MAX,
                                 head, events);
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
