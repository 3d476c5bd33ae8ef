
/* Service skills: the executor. */


#include "skill/service/ngx_http_a2a_service.h"
#include "skill/ngx_http_a2a_executors.h"


static ngx_int_t
ngx_http_a2a_service_header(ngx_http_a2a_call_t *call)
{
    ngx_str_t          *location;
    ngx_http_a2a_run_t *run = call->data;

    run->in_doubt = !ngx_http_a2a_is_refusal(call->status);

    if (call->status == NGX_HTTP_ACCEPTED
        && !ngx_http_a2a_service_of(run->skill)->poll.off)
    {
        location = ngx_http_a2a_header(call->reply_headers, "location");

        if (location && location->len) {
            return ngx_http_a2a_job_accept(run, call, location);
        }
    }

    return ngx_http_a2a_service_listen(run, call);
}


static void
ngx_http_a2a_service_no_reply(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_run_t *run = call->data;

    run->in_doubt = call->sent;

    ngx_http_a2a_service_fail(run, call, "service");
}


static void
ngx_http_a2a_service_start(ngx_http_a2a_run_t *run)
{
    ngx_http_a2a_call_t *call;
    ngx_http_a2a_error_t err;

    if (run->resumed && run->checkpoint.len) {
        run->in_doubt = 1;

        ngx_http_a2a_job_resume(run);
        return;
    }

    call = ngx_http_a2a_service_call(run);

    if (call == NULL) {
        ngx_http_a2a_run_fail(run, "Out of memory");
        return;
    }

    if (ngx_http_a2a_service_request(run, call, &err) != NGX_OK) {
        ngx_http_a2a_run_fail(run, "%*s", err.len, err.text);
        return;
    }

    call->data = run;
    call->header = ngx_http_a2a_service_header;
    call->done = ngx_http_a2a_service_no_reply;

    ngx_http_a2a_call_start(call);
}


static const char *
ngx_http_a2a_service_cannot_resume(ngx_http_a2a_progress_t *progress)
{
    if (progress->checkpoint.len) {
        return ngx_http_a2a_job_is_stored(&progress->checkpoint)
                   ? NULL
                   : "the skill has become one of another kind";
    }

    return progress->skill->idempotent
               ? NULL
               : "the outcome of the call to the service is unknown";
}


const ngx_http_a2a_executor_t ngx_http_a2a_service_executor = {
    .check = ngx_http_a2a_service_check,
    .start = ngx_http_a2a_service_start,
    .cannot_resume = ngx_http_a2a_service_cannot_resume,
    .may_be_bare = 1,
};
