
/*
 * The content in a line of a2a_log.  If it is too long, every text is cut to
 * the same length, so that a long prompt cannot push out the answer.  If that
 * is not enough, the earliest messages go.
 */


#include "base/ngx_http_a2a_conversation.h"
#include "base/ngx_http_a2a_json.h"
#include "task/ngx_http_a2a_log_content.h"


/* below this length of texts, whole messages are left out instead */
#define NGX_HTTP_A2A_CONTENT_MIN_TEXT 200

/* of each message, and of the answer */
#define NGX_HTTP_A2A_CONTENT_FILES 16


typedef struct {
    ngx_http_a2a_buf_t          out;
    ngx_http_a2a_conversation_t conversation;
    ngx_array_t                 answer; /* ngx_http_a2a_part_t */

    size_t     most_text;
    ngx_uint_t most_messages;
    ngx_uint_t truncated;
} ngx_http_a2a_content_t;


#define ngx_http_a2a_is_file(part)                                             \
    ((part)->kind == NGX_HTTP_A2A_PART_RAW                                     \
     || (part)->kind == NGX_HTTP_A2A_PART_URL)


/* as much of "s" as "left" allows, which it lowers */

static ngx_str_t
ngx_http_a2a_content_cut(ngx_http_a2a_content_t *c, ngx_str_t s, size_t *left)
{
    if (s.len > *left) {
        s.len = ngx_http_a2a_utf8_whole(s.data, *left);
        c->truncated = 1;
        *left = 0;

    } else {
        *left -= s.len;
    }

    return s;
}


static void
ngx_http_a2a_content_name(ngx_http_a2a_content_t *c, const char *key,
                          ngx_str_t name)
{
    size_t left = c->most_text;

    name = ngx_http_a2a_content_cut(c, name, &left);
    ngx_http_a2a_json_optional(&c->out, key, &name);
}


/* the text and data parts, which newlines join */

static void
ngx_http_a2a_content_text(ngx_http_a2a_content_t *c, const char *key,
                          ngx_http_a2a_part_t *parts, ngx_uint_t nparts)
{
    size_t     left;
    ngx_str_t  text;
    ngx_uint_t i, n;

    static ngx_str_t newline = ngx_string("\n");

    ngx_http_a2a_json_put(&c->out, key, "\"", 1);

    left = c->most_text;

    for (n = 0, i = 0; i < nparts; i++) {
        if (ngx_http_a2a_is_file(&parts[i])) {
            continue;
        }

        if (n++) {
            text = ngx_http_a2a_content_cut(c, newline, &left);
            ngx_http_a2a_json_escape(&c->out, &text);
        }

        text = ngx_http_a2a_content_cut(c, parts[i].value, &left);
        ngx_http_a2a_json_escape(&c->out, &text);
    }

    ngx_http_a2a_buf_literal(&c->out, "\"");
}


/* files are named, and their bytes left out */

static void
ngx_http_a2a_content_files(ngx_http_a2a_content_t *c, const char *key,
                           ngx_http_a2a_part_t *parts, ngx_uint_t nparts)
{
    ngx_uint_t i, n;

    for (n = 0, i = 0; i < nparts; i++) {
        if (!ngx_http_a2a_is_file(&parts[i])) {
            continue;
        }

        if (n == NGX_HTTP_A2A_CONTENT_FILES) {
            c->truncated = 1;
            break;
        }

        if (n++ == 0) {
            ngx_http_a2a_json_array(&c->out, key);
        }

        ngx_http_a2a_json_object(&c->out, NULL);
        ngx_http_a2a_content_name(c, "filename", parts[i].filename);
        ngx_http_a2a_content_name(c, "mediaType", parts[i].media_type);

        if (parts[i].kind == NGX_HTTP_A2A_PART_URL) {
            ngx_http_a2a_content_name(c, "url", parts[i].value);
        }

        ngx_http_a2a_json_object_end(&c->out);
    }

    if (n) {
        ngx_http_a2a_json_array_end(&c->out);
    }
}


static void
ngx_http_a2a_content_write(ngx_http_a2a_content_t *c)
{
    ngx_uint_t           i, n;
    ngx_http_a2a_buf_t  *b = &c->out;
    ngx_http_a2a_said_t *said = c->conversation.said.elts;

    n = c->conversation.said.nelts;
    c->truncated = (c->most_messages < n);

    ngx_http_a2a_json_optional(b, "canceledBy", &c->conversation.canceled_by);
    ngx_http_a2a_json_array(b, "messages");

    for (i = n - c->most_messages; i < n && !b->failed; i++) {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_content_name(c, "role", said[i].role);
        ngx_http_a2a_json_optional(b, "by", &said[i].actor);
        ngx_http_a2a_content_text(c, "text", said[i].message->parts,
                                  said[i].message->nparts);
        ngx_http_a2a_content_files(c, "files", said[i].message->parts,
                                   said[i].message->nparts);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_array_end(b);

    ngx_http_a2a_content_text(c, "answer", c->answer.elts, c->answer.nelts);
    ngx_http_a2a_content_files(c, "answerFiles", c->answer.elts,
                               c->answer.nelts);
    ngx_http_a2a_json_bool(b, "truncated", c->truncated);

    ngx_http_a2a_json_escape_breaks(b);
}


static ngx_int_t
ngx_http_a2a_content_answer(ngx_http_a2a_content_t *c,
                            ngx_http_a2a_part_t *parts, ngx_uint_t nparts)
{
    ngx_http_a2a_part_t *copy;

    if (nparts == 0) {
        return NGX_OK;
    }

    copy = ngx_array_push_n(&c->answer, nparts);
    if (copy == NULL) {
        return NGX_ERROR;
    }

    ngx_memcpy(copy, parts, nparts * sizeof(ngx_http_a2a_part_t));

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_content_read(ngx_http_a2a_content_t *c, ngx_pool_t *pool,
                          ngx_http_a2a_head_t *head, ngx_str_t *log)
{
    ngx_uint_t               i;
    ngx_http_a2a_artifact_t *artifacts;
    ngx_http_a2a_snapshot_t  task;

    if (ngx_http_a2a_snapshot(pool, head, log, 0, &task) != NGX_OK
        || ngx_http_a2a_conversation(pool, log, &c->conversation) != NGX_OK
        || ngx_array_init(&c->answer, pool, 1, sizeof(ngx_http_a2a_part_t))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    artifacts = task.artifacts.elts;

    for (i = 0; i < task.artifacts.nelts; i++) {
        if (ngx_http_a2a_content_answer(c, artifacts[i].parts,
                                        artifacts[i].nparts)
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    if (i == 0 && task.message && task.head.state == NGX_HTTP_A2A_COMPLETED) {
        return ngx_http_a2a_content_answer(c, task.message->parts,
                                           task.message->nparts);
    }

    return NGX_OK;
}


/* each try stops at the cap, and there are a few dozen at most */

static ngx_int_t
ngx_http_a2a_content_fit(ngx_http_a2a_content_t *c)
{
    c->most_text = c->out.max;
    c->most_messages = c->conversation.said.nelts;

    for (;;) {
        ngx_http_a2a_content_write(c);

        if (c->out.failed != NGX_HTTP_A2A_BUF_TOO_LARGE) {
            return c->out.failed ? NGX_ERROR : NGX_OK;
        }

        if (c->most_text > NGX_HTTP_A2A_CONTENT_MIN_TEXT
            || (c->most_messages <= 1 && c->most_text))
        {
            c->most_text = c->most_text * 3 / 4;

        } else if (c->most_messages > 1) {
            c->most_messages = c->most_messages * 3 / 4;

        } else {
            return NGX_ERROR;
        }

        c->out.str.len = 0;
        c->out.failed = 0;
    }
}


void
ngx_http_a2a_log_content(ngx_http_a2a_buf_t *b, size_t most,
                         ngx_http_a2a_head_t *head, ngx_str_t *log)
{
    ngx_http_a2a_content_t c;

    if (log && b->str.len + 1 < most) {
        ngx_http_a2a_buf_init(&c.out, b->pool, 1024, most - b->str.len - 1);

        if (ngx_http_a2a_content_read(&c, b->pool, head, log) == NGX_OK
            && ngx_http_a2a_content_fit(&c) == NGX_OK)
        {
            ngx_http_a2a_json_raw(b, NULL, &c.out.str);
            return;
        }
    }

    ngx_http_a2a_json_null(b, "messages");
    ngx_http_a2a_json_null(b, "answer");
    ngx_http_a2a_json_bool(b, "truncated", 1);
}
