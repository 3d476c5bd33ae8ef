
/* Service skills: what a poll's reply says of its job. */


#include "skill/service/ngx_http_a2a_service.h"


/* longer text is a result, and no word for a state */
#define NGX_HTTP_A2A_WORD_MAX 64

/* {"status": {"state": ...}} is the deepest that is usual */
#define NGX_HTTP_A2A_STATUS_DEPTH 2


/* "active" is missing, as it more often describes what a job has made */

static const ngx_str_t ngx_http_a2a_usual_working = ngx_string(
    "accepted building canceling cancelling created creating deferred delayed "
    "deleting deploying downloading enqueued executing finalizing generating "
    "indexing initializing initiated in_progress in_queue new not_started "
    "paused pending preparing processing progress provisioning queued queuing "
    "received rendering requested retry retrying running scheduled started "
    "starting submitted suspended transcoding updating uploading validating "
    "waiting working");

static const ngx_str_t ngx_http_a2a_usual_failed = ngx_string(
    "aborted canceled cancelled crashed dismissed error errored expired fail "
    "failed failure faulted killed rejected revoked stopped terminated "
    "timed_out timeout");


/* without regard to case, or to what stands between the words */

static ngx_uint_t
ngx_http_a2a_same_word(const ngx_str_t *a, const ngx_str_t *b)
{
    size_t i, j;

    for (i = 0, j = 0; /* void */; i++, j++) {
        while (i < a->len && ngx_strchr(" _-", a->data[i])) {
            i++;
        }

        while (j < b->len && ngx_strchr(" _-", b->data[j])) {
            j++;
        }

        if (i == a->len || j == b->len) {
            return i == a->len && j == b->len;
        }

        if (ngx_tolower(a->data[i]) != ngx_tolower(b->data[j])) {
            return 0;
        }
    }
}


static ngx_uint_t
ngx_http_a2a_is_listed(ngx_array_t *list, const ngx_str_t *word)
{
    ngx_uint_t i;

    for (i = 0; list && i < list->nelts; i++) {
        if (ngx_http_a2a_same_word((ngx_str_t *) list->elts + i, word)) {
            return 1;
        }
    }

    return 0;
}


static ngx_uint_t
ngx_http_a2a_names_status(ngx_str_t *name)
{
    return ngx_http_a2a_is_word(name, "status")
           || ngx_http_a2a_is_word(name, "state");
}


static ngx_uint_t
ngx_http_a2a_is_usual(ngx_str_t words, ngx_str_t word)
{
    ngx_str_t usual, rest = word;

    /* protobuf puts an enum's name before each value: JOB_STATE_RUNNING */

    while (ngx_http_a2a_cut(&rest, '_', &usual, &rest)) {
        if (ngx_http_a2a_names_status(&usual)) {
            word = rest;
        }
    }

    while (words.len) {
        ngx_http_a2a_cut(&words, ' ', &usual, &words);

        if (ngx_http_a2a_same_word(&usual, &word)) {
            return 1;
        }
    }

    return 0;
}


static ngx_int_t
ngx_http_a2a_status_word(ngx_http_a2a_poll_conf_t *poll, u_char *p, size_t len)
{
    ngx_str_t word = { len, p };

    ngx_http_a2a_trim(&word);

    if (word.len > NGX_HTTP_A2A_WORD_MAX) {
        return NGX_HTTP_A2A_JOB_DONE;
    }

    if (ngx_http_a2a_is_listed(poll->working, &word)) {
        return NGX_HTTP_A2A_JOB_WORKING;
    }

    if (poll->failed ? ngx_http_a2a_is_listed(poll->failed, &word)
                     : ngx_http_a2a_is_usual(ngx_http_a2a_usual_failed, word))
    {
        return NGX_HTTP_A2A_JOB_FAILED;
    }

    return (poll->working == NULL
            && ngx_http_a2a_is_usual(ngx_http_a2a_usual_working, word))
               ? NGX_HTTP_A2A_JOB_WORKING
               : NGX_HTTP_A2A_JOB_DONE;
}


/* the worst that "status" and "state" say, which may be objects with more */

static ngx_int_t
ngx_http_a2a_status_usual(ngx_http_a2a_poll_conf_t *poll,
                          ngx_http_a2a_span_t *value, ngx_uint_t depth)
{
    ngx_int_t            worst, status;
    ngx_str_t            name;
    ngx_http_a2a_span_t *key;

    if (!ngx_http_a2a_span_is(value, OBJECT)) {
        return ngx_http_a2a_status_word(poll, value->data, value->len);
    }

    worst = NGX_HTTP_A2A_JOB_DONE;

    ngx_http_a2a_each_key (key, value) {
        (void) ngx_http_a2a_span_text(key, &name);

        if (depth && ngx_http_a2a_names_status(&name)) {
            status = ngx_http_a2a_status_usual(
                poll, ngx_http_a2a_span_value(key), depth - 1);

            worst = ngx_max(worst, status);
        }
    }

    return worst;
}


/* RFC 6901; NULL if there is no such value */

static ngx_http_a2a_span_t *
ngx_http_a2a_pointed_at(ngx_http_a2a_span_t *value, ngx_array_t *names)
{
    ngx_int_t            n;
    ngx_str_t           *name = names->elts;
    ngx_uint_t           i;
    ngx_http_a2a_span_t *array;

    for (i = 0; i < names->nelts; i++) {
        if (!ngx_http_a2a_span_is(value, ARRAY)) {
            value = ngx_http_a2a_span_find(value, (char *) name[i].data,
                                           name[i].len);
            continue;
        }

        array = value;
        n = ngx_atoi(name[i].data, name[i].len);

        ngx_http_a2a_each_element (value, array) {
            if (n-- == 0) {
                break;
            }
        }
    }

    return value;
}


ngx_int_t
ngx_http_a2a_job_status(ngx_http_a2a_poll_conf_t *poll,
                        ngx_http_a2a_call_t      *call)
{
    ngx_int_t            status;
    ngx_str_t           *body = &call->reply.str;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *value, *key;

    static ngx_str_t item = ngx_string("application/a2a+json");
    static ngx_str_t no = ngx_string("false");
    static ngx_str_t null = ngx_string("null");

    if (body->len == 0) {
        return NGX_HTTP_A2A_JOB_DONE;
    }

    /* whatever its type is said to be: Go's default for JSON is text/plain */

    value = ngx_http_a2a_scan(&scan, NULL, body);
    key = ngx_http_a2a_span_first_key(value);

    if (value == NULL) {
        status = scan.no_memory ? NGX_ERROR
                 : poll->status
                     ? NGX_HTTP_A2A_JOB_DONE
                     : ngx_http_a2a_status_word(poll, body->data, body->len);

    } else if (poll->status) {
        value = ngx_http_a2a_pointed_at(value, poll->status);

        if (value && !ngx_http_a2a_span_is(value, NULL)) {
            status = ngx_http_a2a_status_usual(poll, value, 1);

        } else {

            /* protobuf's JSON leaves out a member that is false */

            status = (ngx_http_a2a_is_listed(poll->working, &no)
                      || ngx_http_a2a_is_listed(poll->working, &null))
                         ? NGX_HTTP_A2A_JOB_WORKING
                         : NGX_HTTP_A2A_JOB_DONE;
        }

    } else if (key && call->reply_type.len
               && ngx_http_a2a_media_matches(&call->reply_type, &item))
    {
        /*
         * the one member is a task or its update, which tells its own failure
         */

        status = ngx_http_a2a_status_usual(poll, ngx_http_a2a_span_value(key),
                                           NGX_HTTP_A2A_STATUS_DEPTH);

        if (status == NGX_HTTP_A2A_JOB_FAILED
            && call->status != NGX_HTTP_ACCEPTED) {
            status = NGX_HTTP_A2A_JOB_DONE;
        }

    } else {
        status =
            ngx_http_a2a_status_usual(poll, value, NGX_HTTP_A2A_STATUS_DEPTH);
    }

    ngx_http_a2a_scan_free(&scan);

    return status;
}
