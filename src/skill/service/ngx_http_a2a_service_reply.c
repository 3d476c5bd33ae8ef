
/* Service skills: how a reply, or the lack of one, ends the run. */


#include "skill/service/ngx_http_a2a_service_reply.h"
#include "call/ngx_http_a2a_link.h"


/* how much of a refusal's body is read, is logged, and reaches the caller */
#define NGX_HTTP_A2A_EXCERPT 1024
#define NGX_HTTP_A2A_LOGGED  512
#define NGX_HTTP_A2A_QUOTED  500

#define NGX_HTTP_A2A_CAUSE_MAX 128


ngx_int_t
ngx_http_a2a_service_excerpt(ngx_http_a2a_call_t *call, u_char *p, size_t len)
{
    size_t room;

    room = NGX_HTTP_A2A_EXCERPT - call->reply.str.len;

    ngx_http_a2a_buf_add(&call->reply, p, ngx_min(len, room));

    return len < room ? NGX_OK : NGX_ERROR;
}


void
ngx_http_a2a_service_quote(ngx_http_a2a_run_t *run, ngx_http_a2a_call_t *call,
                           const char *text)
{
    u_char   *p, start[NGX_HTTP_A2A_QUOTED];
    u_char    line[NGX_HTTP_A2A_CAUSE_MAX + NGX_HTTP_A2A_QUOTED];
    ngx_str_t body, message;

    body.data = start;
    body.len =
        ngx_http_a2a_call_redact(call, start, sizeof(start), &call->reply.str);

    ngx_http_a2a_trim(&body);

    p = ngx_snprintf(line, sizeof(line), "%s%s%V", text, body.len ? ": " : "",
                     &body);

    message.data = line;
    message.len = p - line;

    ngx_http_a2a_run_finish(run, NGX_HTTP_A2A_FAILED, &message, NULL);
}


static void
ngx_http_a2a_service_refused(ngx_http_a2a_run_t *run, ngx_http_a2a_call_t *call,
                             const char *what)
{
    u_char     line[NGX_HTTP_A2A_LOGGED], text[NGX_HTTP_A2A_CAUSE_MAX];
    size_t     len;
    ngx_uint_t status = call->status;

    len = ngx_http_a2a_call_redact(call, line, sizeof(line), &call->reply.str);

    ngx_log_error(NGX_LOG_ERR, run->log, 0,
                  "a2a skill \"%V\" got HTTP %ui from \"%V\": \"%*s\"",
                  &run->skill->id, status, &run->skill->target->text, len,
                  line);

    *ngx_snprintf(
        text, sizeof(text) - 1, "The %s answered HTTP %ui%s", what, status,
        status < NGX_HTTP_BAD_REQUEST ? ", and redirects are not followed"
                                      : "") = '\0';

    /* 401 and 403 are about our key, which the caller can do nothing about */

    if (ngx_http_a2a_service_of(run->skill)->shows_4xx && status / 100 == 4
        && status != NGX_HTTP_UNAUTHORIZED && status != NGX_HTTP_FORBIDDEN)
    {
        ngx_http_a2a_service_quote(run, call, (char *) text);

    } else {
        ngx_http_a2a_run_fail(run, "%s", text);
    }
}


void
ngx_http_a2a_service_fail(ngx_http_a2a_run_t *run, ngx_http_a2a_call_t *call,
                          const char *what)
{
    if (run->ended) {
        return;
    }

    if (call->status >= NGX_HTTP_SPECIAL_RESPONSE) {
        ngx_http_a2a_service_refused(run, call, what);

    } else if (call->result == NGX_HTTP_A2A_CALL_TOO_LARGE) {
        ngx_http_a2a_service_too_large(run);

    } else {
        ngx_log_error(NGX_LOG_ERR, run->log, 0,
                      "a2a skill \"%V\" failed to call \"%V\": %s",
                      &run->skill->id, &run->skill->target->text, call->cause);

        ngx_http_a2a_run_fail(run, "The call to the %s failed: %s", what,
                              call->cause);
    }
}


static void
ngx_http_a2a_service_done(ngx_http_a2a_call_t *call)
{
    ngx_http_a2a_output_t *a = call->data;

    if (a->run->ended) {
        return;
    }

    if (call->status >= NGX_HTTP_SPECIAL_RESPONSE
        || call->result != NGX_HTTP_A2A_CALL_OK)
    {
        ngx_http_a2a_service_fail(a->run, call, "service");
        return;
    }

    if (call->body || call->reply.str.len) {
        a->finish(a);
    }

    ngx_http_a2a_run_finish(a->run, NGX_HTTP_A2A_COMPLETED, NULL, NULL);
}


ngx_int_t
ngx_http_a2a_service_listen(ngx_http_a2a_run_t *run, ngx_http_a2a_call_t *call)
{
    ngx_str_t             *type = &call->reply_type;
    ngx_http_a2a_output_t *a;

    static ngx_str_t stream = ngx_string("text/event-stream");
    static ngx_str_t item = ngx_string("application/a2a+json");

    a = ngx_pcalloc(call->pool, sizeof(ngx_http_a2a_output_t));
    if (a == NULL) {
        ngx_http_a2a_run_fail(run, "Out of memory");
        return NGX_ERROR;
    }

    a->run = run;
    a->call = call;

    call->data = a;
    call->done = ngx_http_a2a_service_done;
    call->max_reply = run->agent->task_max_size;

    if (call->status >= NGX_HTTP_SPECIAL_RESPONSE) {
        call->body = ngx_http_a2a_service_excerpt;
        return NGX_OK;
    }

    if (type->len && ngx_http_a2a_media_matches(type, &stream)) {
        return ngx_http_a2a_expect_items(a, 1);
    }

    if (type->len && ngx_http_a2a_media_matches(type, &item)) {
        return ngx_http_a2a_expect_items(a, 0);
    }

    ngx_http_a2a_expect_content(a);

    return NGX_OK;
}


void
ngx_http_a2a_service_deliver(ngx_http_a2a_run_t *run, ngx_http_a2a_call_t *call)
{
    ngx_str_t *body = &call->reply.str;

    if (ngx_http_a2a_service_listen(run, call) == NGX_OK
        && (call->body == NULL || body->len == 0
            || call->body(call, body->data, body->len) == NGX_OK))
    {
        call->done(call);
    }
}
