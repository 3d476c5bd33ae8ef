
/*
 * Service skills: polls the job that a 202 names, to its end.
 *
 * A job has either a call under way or its timer set, except that the timer
 * does not wait for the body of the first 202.
 */


#include "skill/service/ngx_http_a2a_service.h"
#include "call/ngx_http_a2a_link.h"
#include "route/ngx_http_a2a_health.h"


/* without "every", polls are a quarter of the job's age apart, within these */
#define NGX_HTTP_A2A_POLL_MIN 200
#define NGX_HTTP_A2A_POLL_MAX 5000

/* how long polls may fail, unless "timeout" is set; and how often at least */
#define NGX_HTTP_A2A_POLL_PATIENCE 60000
#define NGX_HTTP_A2A_POLL_TRIES    4

/* a 404 that lasts means a lost job, and not a replica that lags */
#define NGX_HTTP_A2A_POLL_MISSING 10000

#define NGX_HTTP_A2A_JOB_REDIRECTS 5

/* a service may give a new Location each time, and the log must not grow */
#define NGX_HTTP_A2A_JOB_CHECKPOINTS 8

/* of a job's URI, and of its checkpoint */
#define NGX_HTTP_A2A_JOB_MAX 65536

#define NGX_HTTP_A2A_JOB_MARK "job "

#define NGX_HTTP_A2A_TOO_EARLY 425


/* in the run's pool */
typedef struct {
    ngx_http_a2a_run_t  *run;
    ngx_http_a2a_call_t *first; /* the 202, until it is done */
    ngx_event_t          timer;

    ngx_http_a2a_buf_t uri;   /* the path and query to poll */
    ngx_str_t          block; /* the location that a local URI must stay in */

    ngx_msec_t started;
    ngx_msec_t failing; /* since when polls have failed, if they do */
    ngx_uint_t failures;
    ngx_uint_t redirects; /* in a row */
    ngx_uint_t result;    /* a 303 has led to "uri" */
    ngx_uint_t checkpoints;
} ngx_http_a2a_job_t;


static void ngx_http_a2a_job_poll(ngx_event_t *ev);


static void
ngx_http_a2a_job_cleanup(void *data)
{
    ngx_http_a2a_job_t *job = data;

    if (job->timer.timer_set) {
        ngx_del_timer(&job->timer);
    }
}


/* a failure has ended the run */

static ngx_http_a2a_job_t *
ngx_http_a2a_job_create(ngx_http_a2a_run_t *run, ngx_str_t *block)
{
    ngx_pool_cleanup_t *cln;
    ngx_http_a2a_job_t *job;

    job = ngx_pcalloc(run->pool, sizeof(ngx_http_a2a_job_t));
    cln = ngx_pool_cleanup_add(run->pool, 0);

    if (job == NULL || cln == NULL) {
        ngx_http_a2a_run_fail(run, "Out of memory");
        return NULL;
    }

    cln->handler = ngx_http_a2a_job_cleanup;
    cln->data = job;

    job->run = run;
    job->block = *block;
    job->started = ngx_current_msec;

    job->timer.handler = ngx_http_a2a_job_poll;
    job->timer.data = job;
    job->timer.log = run->log;

    ngx_http_a2a_buf_init(&job->uri, run->pool, 128, NGX_HTTP_A2A_JOB_MAX);

    return job;
}


/* "job RESULT URI ORIGIN BLOCK"; only the last may hold a space */

static ngx_int_t
ngx_http_a2a_job_store(ngx_http_a2a_job_t *job, ngx_pool_t *pool)
{
    ngx_str_t checkpoint, origin;

    /* a result may turn out to be a job, so it leaves room to say so */

    if (job->checkpoints + job->result >= NGX_HTTP_A2A_JOB_CHECKPOINTS) {
        return NGX_OK;
    }

    job->checkpoints++;

    origin = ngx_http_a2a_target_origin(job->run->skill->target);

    if (ngx_http_a2a_format(pool, &checkpoint,
                            NGX_HTTP_A2A_JOB_MARK "%ui %V %V %V", job->result,
                            &job->uri.str, &origin, &job->block)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    ngx_http_a2a_run_checkpoint(job->run, &checkpoint);

    return NGX_OK;
}


static void
ngx_http_a2a_job_stray(ngx_http_a2a_job_t *job, const ngx_str_t *location,
                       const char *wrong)
{
    u_char              line[256];
    ngx_str_t           shown, rest;
    ngx_http_a2a_run_t *run = job->run;

    /* the query may be a signature, and what precedes an "@" a password */

    ngx_http_a2a_cut(location, '?', &shown, &rest);

    while (ngx_http_a2a_cut(&shown, '@', &shown, &rest)) {
        shown = rest;
    }

    ngx_log_error(
        NGX_LOG_ERR, run->log, 0,
        "a2a skill \"%V\" does not follow \"%*s\" from \"%V\": the "
        "URL %s%s",
        &run->skill->id, ngx_http_a2a_clean(line, sizeof(line), &shown), line,
        &run->skill->target->text, wrong,
        run->skill->target->local ? "; \"proxy_redirect\" can rewrite it" : "");

    ngx_http_a2a_run_fail(
        run, "The service's job cannot be followed: its Location %s", wrong);
}


/* takes a 202's or a 303's Location, or NULL; a failure has ended the run */

static ngx_int_t
ngx_http_a2a_job_move(ngx_http_a2a_job_t *job, ngx_http_a2a_call_t *call,
                      ngx_str_t *location)
{
    ngx_str_t   uri = job->uri.str;
    ngx_uint_t  moved, result;
    const char *wrong;

    wrong = location ? ngx_http_a2a_call_link(call, location, &uri) : NULL;

    if (wrong == ngx_http_a2a_url_no_memory) {
        goto failed;
    }

    if (wrong) {
        ngx_http_a2a_job_stray(job, location, wrong);
        return NGX_ERROR;
    }

    /* a 303 to the job itself asks only for another poll */

    moved = !ngx_http_a2a_equal(&uri, &job->uri.str);
    result = call->status == NGX_HTTP_SEE_OTHER && (moved || job->result);

    if (!moved && result == job->result) {
        return NGX_OK;
    }

    job->result = result;

    if (moved) {
        job->uri.str.len = 0;
        ngx_http_a2a_buf_str(&job->uri, &uri);
    }

    if (!job->uri.failed && ngx_http_a2a_job_store(job, call->pool) == NGX_OK) {
        return NGX_OK;
    }

failed:

    ngx_http_a2a_run_fail(job->run, "Out of memory");

    return NGX_ERROR;
}


/* in milliseconds; 0 if the reply asks for no wait */

static ngx_msec_t
ngx_http_a2a_job_retry_after(ngx_http_a2a_call_t *call)
{
    int64_t    wait;
    ngx_str_t *value;

    value = ngx_http_a2a_header(call->reply_headers, "retry-after");
    wait = value ? ngx_http_a2a_wait_parse(value, ngx_http_a2a_now()) : 0;

    return wait > 0 ? (ngx_msec_t) wait : 0;
}


static void
ngx_http_a2a_job_wait(ngx_http_a2a_job_t *job, ngx_http_a2a_call_t *call)
{
    ngx_msec_t asked, wait;

    asked = ngx_http_a2a_job_retry_after(call);
    wait = ngx_http_a2a_service_of(job->run->skill)->poll.every;

    if (wait == 0) {
        wait = asked ? 0 : (ngx_current_msec - job->started) / 4;
        wait = ngx_max(wait, NGX_HTTP_A2A_POLL_MIN);
        wait = ngx_min(wait, NGX_HTTP_A2A_POLL_MAX);
    }

    /* a service in trouble is asked less and less often */

    if (job->failures && wait < NGX_HTTP_A2A_POLL_MAX) {
        wait = ngx_max(wait, (ngx_current_msec - job->failing) / 2);
        wait = ngx_min(wait, NGX_HTTP_A2A_POLL_MAX);
    }

    wait = ngx_max(wait, asked);

    ngx_log_debug2(NGX_LOG_DEBUG_HTTP, job->run->log, 0,
                   "a2a job: %V is polled in %M ms", &job->run->vars.task_id,
                   wait);

    ngx_add_timer(&job->timer, wait);
}


/* whether a poll that failed is worth another */

static ngx_uint_t
ngx_http_a2a_job_may_retry(ngx_http_a2a_job_t *job, ngx_http_a2a_call_t *call)
{
    ngx_msec_t patience;
    ngx_uint_t status = call->status;

    if (job->failures++ == 0) {
        job->failing = ngx_current_msec;
    }

    /* the service is well, and only wants to be asked later */

    if (status == NGX_HTTP_TOO_MANY_REQUESTS
        || (status == NGX_HTTP_SERVICE_UNAVAILABLE
            && ngx_http_a2a_job_retry_after(call)))
    {
        job->failures = 1;
        return 1;
    }

    patience = job->run->skill->target->timeout;
    patience = patience ? patience : NGX_HTTP_A2A_POLL_PATIENCE;

    if (status == NGX_HTTP_NOT_FOUND) {
        patience = ngx_min(patience, NGX_HTTP_A2A_POLL_MISSING);

    } else if (status < NGX_HTTP_SPECIAL_RESPONSE) {
        if (call->result == NGX_HTTP_A2A_CALL_TOO_LARGE) {
            return 0;
        }

    } else if (status < NGX_HTTP_INTERNAL_SERVER_ERROR
               && status != NGX_HTTP_REQUEST_TIME_OUT
               && status != NGX_HTTP_A2A_TOO_EARLY)
    {
        return 0;
    }

    return job->failures < NGX_HTTP_A2A_POLL_TRIES
           || ngx_current_msec - job->failing < patience;
}


static void
ngx_http_a2a_job_redirected(ngx_http_a2a_job_t *job, ngx_http_a2a_call_t *call,
                            ngx_str_t *location)
{
    if (job->redirects++ >= NGX_HTTP_A2A_JOB_REDIRECTS) {
        ngx_http_a2a_run_fail(
            job->run, "The service's job cannot be followed: it has too many "
                      "redirects");

    } else if (ngx_http_a2a_job_move(job, call, location) == NGX_OK) {
        ngx_add_timer(&job->timer, ngx_http_a2a_job_retry_after(call));
    }
}


/* a whole reply of 2xx */

static void
ngx_http_a2a_job_answered(ngx_http_a2a_job_t *job, ngx_http_a2a_call_t *call,
                          ngx_str_t *location)
{
    ngx_int_t           status;
    ngx_uint_t          accepted = (call->status == NGX_HTTP_ACCEPTED);
    ngx_http_a2a_run_t *run = job->run;

    /* a result, such as an order, may have a "status" of its own */

    status = (job->result && !accepted)
                 ? NGX_HTTP_A2A_JOB_DONE
                 : ngx_http_a2a_job_status(
                     &ngx_http_a2a_service_of(run->skill)->poll, call);

    if (status == NGX_ERROR) {
        ngx_http_a2a_run_fail(run, "Out of memory");

    } else if (status == NGX_HTTP_A2A_JOB_FAILED) {
        run->in_doubt = 0;

        ngx_http_a2a_service_quote(run, call, "The service's job failed");

    } else if (status == NGX_HTTP_A2A_JOB_DONE && !accepted) {
        ngx_http_a2a_service_deliver(run, call);

    } else {
        job->redirects = 0;

        if (!accepted || ngx_http_a2a_job_move(job, call, location) == NGX_OK) {
            ngx_http_a2a_job_wait(job, call);
        }
    }
}


static void
ngx_http_a2a_job_polled(ngx_http_a2a_call_t *call)
{
    ngx_str_t          *location;
    ngx_http_a2a_job_t *job = call->data;

    if (job->run->ended) {
        return;
    }

    location = ngx_http_a2a_header(call->reply_headers, "location");
    location = (location && location->len) ? location : NULL;

    if (!ngx_http_a2a_equal(&call->location, &job->block)) {
        ngx_http_a2a_job_stray(job, &job->uri.str, ngx_http_a2a_link_leaves);

    } else if (call->status == NGX_HTTP_SEE_OTHER && location) {
        job->failures = 0;
        ngx_http_a2a_job_redirected(job, call, location);

    } else if (call->result == NGX_HTTP_A2A_CALL_OK
               && call->status < NGX_HTTP_SPECIAL_RESPONSE)
    {
        job->failures = 0;
        ngx_http_a2a_job_answered(job, call, location);

    } else if (ngx_http_a2a_job_may_retry(job, call)) {
        ngx_http_a2a_job_wait(job, call);

    } else {
        ngx_http_a2a_service_fail(job->run, call, "service's job");
    }
}


/*
 * A reply is gathered whole, so that none of a status reaches the task and a
 * result that is cut can be asked for again.  Only events are streamed.
 */

static ngx_int_t
ngx_http_a2a_job_header(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_job_t *job = call->data;

    static ngx_str_t stream = ngx_string("text/event-stream");

    if (call->status >= NGX_HTTP_SPECIAL_RESPONSE) {
        call->body = ngx_http_a2a_service_excerpt;

    } else if (call->status != NGX_HTTP_ACCEPTED && call->reply_type.len
               && ngx_http_a2a_media_matches(&call->reply_type, &stream))
    {
        return ngx_http_a2a_service_listen(job->run, call);
    }

    return NGX_OK;
}


static void
ngx_http_a2a_job_poll(ngx_event_t *ev)
{
    ngx_http_a2a_job_t  *job = ev->data;
    ngx_http_a2a_run_t  *run = job->run;
    ngx_http_a2a_call_t *call;

    if (run->ended) {
        return;
    }

    if (job->first) {
        ngx_http_a2a_call_cancel(job->first);
        job->first = NULL;
    }

    call = ngx_http_a2a_service_call(run);

    if (call == NULL) {
        ngx_http_a2a_run_fail(run, "Out of memory");
        return;
    }

    call->method = NGX_HTTP_GET;
    call->uri = job->uri.str;
    call->location = job->block;
    call->max_reply = run->agent->task_max_size;

    call->data = job;
    call->header = ngx_http_a2a_job_header;
    call->done = ngx_http_a2a_job_polled;

    ngx_http_a2a_call_start(call);
}


static void
ngx_http_a2a_job_accepted(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_job_t *job = call->data;

    job->first = NULL;
}


ngx_int_t
ngx_http_a2a_job_accept(ngx_http_a2a_run_t *run, ngx_http_a2a_call_t *call,
                        ngx_str_t *location)
{
    ngx_http_a2a_job_t *job;

    job = ngx_http_a2a_job_create(run, &call->location);

    if (job == NULL || ngx_http_a2a_job_move(job, call, location) != NGX_OK) {
        return NGX_ERROR;
    }

    /* the body is read only so that the connection can be kept */

    job->first = call;

    call->data = job;
    call->body = ngx_http_a2a_service_excerpt;
    call->done = ngx_http_a2a_job_accepted;

    ngx_http_a2a_job_wait(job, call);

    return NGX_OK;
}


ngx_uint_t
ngx_http_a2a_job_is_stored(const ngx_str_t *checkpoint)
{
    return ngx_http_a2a_starts(checkpoint, NGX_HTTP_A2A_JOB_MARK);
}


void
ngx_http_a2a_job_resume(ngx_http_a2a_run_t *run)
{
    ngx_str_t           mark, result, uri, stored, origin, rest;
    ngx_http_a2a_job_t *job;

    ngx_http_a2a_cut(&run->checkpoint, ' ', &mark, &rest);
    ngx_http_a2a_cut(&rest, ' ', &result, &rest);
    ngx_http_a2a_cut(&rest, ' ', &uri, &rest);
    ngx_http_a2a_cut(&rest, ' ', &stored, &rest);

    /* at another service, the same path would be somebody else's job */

    origin = ngx_http_a2a_target_origin(run->skill->target);

    if (!ngx_http_a2a_equal(&stored, &origin)) {
        ngx_http_a2a_run_fail(run, "The service's job cannot be followed: the "
                                   "skill's target has changed");
        return;
    }

    job = ngx_http_a2a_job_create(run, &rest);
    if (job == NULL) {
        return;
    }

    ngx_http_a2a_buf_str(&job->uri, &uri);

    if (job->uri.failed) {
        ngx_http_a2a_run_fail(run, "Out of memory");
        return;
    }

    job->result = ngx_http_a2a_is(&result, "1");

    ngx_http_a2a_job_poll(&job->timer);
}
