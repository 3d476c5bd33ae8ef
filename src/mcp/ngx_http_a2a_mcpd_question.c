
/* A task's question as a form, the form's result as an answer, and tokens. */

#include "mcp/ngx_http_a2a_mcpd.h"


#define NGX_HTTP_A2A_MCPD_FIELDS 256


/* a call that waits for approval */
typedef struct {
    ngx_str_t id; /* JSON */
    ngx_str_t name;
    ngx_str_t args; /* JSON */
} ngx_http_a2a_mcpd_pending_t;


ngx_str_t
ngx_http_a2a_mcpd_token_print(u_char *text, ngx_str_t *owner,
                              ngx_http_a2a_mcpd_request_t *req,
                              ngx_http_a2a_mcpd_token_t   *token)
{
    u_char    digest[NGX_HTTP_A2A_DIGEST_LEN], *p;
    ngx_str_t parts[4];

    p = ngx_sprintf(text, "%V.%ui", &token->task_id, token->number);

    parts[0].data = text;
    parts[0].len = p - text;
    parts[1] = *owner;
    parts[2] =
        token->use == NGX_HTTP_A2A_MCPD_FOR_SESSION ? req->session : req->name;
    parts[3].data = req->digests.sorted;
    parts[3].len = NGX_HTTP_A2A_DIGEST_LEN;

    ngx_http_a2a_digest(digest, parts,
                        token->use == NGX_HTTP_A2A_MCPD_FOR_CALL ? 4 : 3);

    parts[0].len = ngx_sprintf(p, ".%*xs", (size_t) 8, digest) - text;

    return parts[0];
}


ngx_int_t
ngx_http_a2a_mcpd_token_read(ngx_str_t *text, ngx_str_t *owner,
                             ngx_http_a2a_mcpd_request_t *req,
                             ngx_http_a2a_mcpd_token_t   *token)
{
    u_char    again[NGX_HTTP_A2A_MCPD_TOKEN_MAX];
    ngx_int_t n;
    ngx_str_t number, rest;

    ngx_http_a2a_cut(text, '.', &token->task_id, &rest);
    ngx_http_a2a_cut(&rest, '.', &number, &rest);

    n = ngx_atoi(number.data, number.len);

    if (n == NGX_ERROR || !ngx_http_a2a_is_uuid(&token->task_id)) {
        return NGX_DECLINED;
    }

    token->number = n;
    rest = ngx_http_a2a_mcpd_token_print(again, owner, req, token);

    return ngx_http_a2a_equal(&rest, text) ? NGX_OK : NGX_DECLINED;
}


static ngx_int_t
ngx_http_a2a_mcpd_approval(ngx_pool_t *pool, ngx_http_a2a_span_t *data,
                           ngx_http_a2a_mcpd_question_t *question)
{
    ngx_str_t                    word;
    ngx_http_a2a_span_t         *tools, *tool, *args;
    ngx_http_a2a_mcpd_pending_t *call;

    ngx_http_a2a_span_text(ngx_http_a2a_span_get(data, "type"), &word);

    if (!ngx_http_a2a_is(&word, NGX_HTTP_A2A_APPROVAL_REQUEST)) {
        return NGX_OK;
    }

    ngx_http_a2a_span_text(ngx_http_a2a_span_get(data, "by"), &word);

    question->for_operator = ngx_http_a2a_is(&word, "manage");

    question->calls = ngx_array_create(pool, 2, sizeof(*call));
    if (question->calls == NULL) {
        return NGX_ERROR;
    }

    tools = ngx_http_a2a_span_get(data, "tools");

    ngx_http_a2a_each_element (tool, tools) {
        if (ngx_http_a2a_span_get(tool, "id") == NULL) {
            continue;
        }

        call = ngx_array_push(question->calls);
        if (call == NULL) {
            return NGX_ERROR;
        }

        ngx_str_set(&call->args, "{}");
        args = ngx_http_a2a_span_get(tool, "args");

        ngx_http_a2a_span_text(ngx_http_a2a_span_get(tool, "name"),
                               &call->name);

        if (ngx_http_a2a_span_json(pool, ngx_http_a2a_span_get(tool, "id"),
                                   &call->id)
                != NGX_OK
            || (args
                && ngx_http_a2a_span_json(pool, args, &call->args) != NGX_OK))
        {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_mcpd_question(ngx_pool_t *pool, ngx_http_a2a_snapshot_t *task,
                           ngx_http_a2a_mcpd_question_t *question)
{
    ngx_int_t               rc;
    ngx_uint_t              i;
    ngx_http_a2a_scan_t     scan;
    ngx_http_a2a_span_t    *data;
    ngx_http_a2a_status_t  *statuses = task->statuses.elts;
    ngx_http_a2a_message_t *m;

    ngx_memzero(question, sizeof(ngx_http_a2a_mcpd_question_t));

    question->number = task->statuses.nelts;
    question->message = m =
        question->number ? statuses[question->number - 1].message : NULL;

    rc = m ? ngx_http_a2a_parts_text(pool, m->parts, m->nparts, &question->text)
           : NGX_OK;

    if (question->text.len == 0) {
        ngx_str_set(&question->text, "The task cannot go on without you.");
    }

    for (i = 0; rc == NGX_OK && m && i < m->nparts && !question->calls; i++) {
        if (m->parts[i].kind == NGX_HTTP_A2A_PART_DATA) {
            data = ngx_http_a2a_scan(&scan, pool, &m->parts[i].value);

            rc = scan.no_memory
                     ? NGX_ERROR
                     : ngx_http_a2a_mcpd_approval(pool, data, question);

            ngx_http_a2a_scan_free(&scan);
        }
    }

    return rc;
}


/* a form has no other place for the choices or links that a question holds */

static void
ngx_http_a2a_mcpd_form_message(ngx_http_a2a_buf_t           *b,
                               ngx_http_a2a_mcpd_question_t *question)
{
    ngx_uint_t              i;
    ngx_http_a2a_message_t *m = question->calls ? NULL : question->message;

    ngx_http_a2a_json_put(b, "message", "\"", 1);
    ngx_http_a2a_json_escape(b, &question->text);

    for (i = 0; m && i < m->nparts; i++) {
        if (m->parts[i].kind == NGX_HTTP_A2A_PART_DATA
            || m->parts[i].kind == NGX_HTTP_A2A_PART_URL)
        {
            ngx_http_a2a_buf_literal(b, "\\n\\n");
            ngx_http_a2a_json_escape(b, &m->parts[i].value);
        }
    }

    ngx_http_a2a_buf_literal(b, "\"");
}


#define NGX_HTTP_A2A_MCPD_FIELD_MAX (sizeof("call") + NGX_INT_T_LEN)

static char *
ngx_http_a2a_mcpd_field(u_char *text, ngx_uint_t i)
{
    ngx_sprintf(text, "call%ui%Z", i + 1);

    return (char *) text;
}


void
ngx_http_a2a_mcpd_form(ngx_http_a2a_buf_t           *b,
                       ngx_http_a2a_mcpd_question_t *question)
{
    u_char                       field[NGX_HTTP_A2A_MCPD_FIELD_MAX];
    ngx_uint_t                   i;
    ngx_array_t                 *calls = question->calls;
    ngx_http_a2a_mcpd_pending_t *call;

    static ngx_str_t words = ngx_string(
        "{\"type\":\"object\",\"properties\":{\"" NGX_HTTP_A2A_MCPD_ANSWER
        "\":{\"type\":\"string\",\"title\":\"Answer\"}},"
        "\"required\":[\"" NGX_HTTP_A2A_MCPD_ANSWER "\"]}");

    ngx_http_a2a_json_cstring(b, "method", "elicitation/create");
    ngx_http_a2a_json_object(b, "params");
    ngx_http_a2a_mcpd_form_message(b, question);

    if (calls == NULL) {
        ngx_http_a2a_json_raw(b, "requestedSchema", &words);
        ngx_http_a2a_json_object_end(b);
        return;
    }

    ngx_http_a2a_json_object(b, "requestedSchema");
    ngx_http_a2a_json_cstring(b, "type", "object");
    ngx_http_a2a_json_object(b, "properties");

    /* to accept the form is the yes, for each call that is left checked */

    for (i = 0, call = calls->elts; i < calls->nelts; i++) {
        ngx_http_a2a_json_object(b, ngx_http_a2a_mcpd_field(field, i));
        ngx_http_a2a_json_cstring(b, "type", "boolean");
        ngx_http_a2a_json_string(b, "title", &call[i].name);
        ngx_http_a2a_json_string(b, "description", &call[i].args);
        ngx_http_a2a_json_bool(b, "default", 1);
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_buf_literal(b, "}}}");
}


static void
ngx_http_a2a_mcpd_decisions(ngx_http_a2a_buf_t *b, ngx_array_t *calls,
                            ngx_uint_t accepted, ngx_http_a2a_span_t *content)
{
    u_char                       field[NGX_HTTP_A2A_MCPD_FIELD_MAX];
    ngx_uint_t                   i;
    ngx_http_a2a_span_t         *box;
    ngx_http_a2a_mcpd_pending_t *call = calls->elts;

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_cstring(b, "type", NGX_HTTP_A2A_APPROVAL_RESPONSE);
    ngx_http_a2a_json_array(b, "approvals");

    /* no real form is so large, and each of its fields is searched for */

    if (ngx_http_a2a_span_members(content) > NGX_HTTP_A2A_MCPD_FIELDS) {
        accepted = 0;
    }

    for (i = 0; i < calls->nelts; i++) {
        box = accepted ? ngx_http_a2a_span_get(
                  content, ngx_http_a2a_mcpd_field(field, i))
                       : NULL;

        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_json_raw(b, "id", &call[i].id);
        ngx_http_a2a_json_bool(
            b, "approved",
            accepted && (box == NULL || ngx_http_a2a_span_is(box, TRUE)));
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_buf_literal(b, "]}");
}


ngx_int_t
ngx_http_a2a_mcpd_answer(ngx_http_a2a_mcpd_request_t  *req,
                         ngx_http_a2a_mcpd_question_t *question,
                         ngx_str_t *data, ngx_http_a2a_part_t *part)
{
    ngx_int_t            rc = NGX_OK;
    ngx_uint_t           accepted = req->action == NGX_HTTP_A2A_MCPD_ACCEPT;
    ngx_str_t            json;
    ngx_http_a2a_buf_t   b;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *content, *words;

    if (req->action == NGX_HTTP_A2A_MCPD_UNANSWERED) {
        return NGX_DONE;
    }

    if (!accepted && question->calls == NULL) {
        return NGX_DECLINED;
    }

    content = ngx_http_a2a_scan(&scan, req->pool, &req->content);
    if (content == NULL) {
        return NGX_ERROR;
    }

    ngx_http_a2a_buf_init(&b, req->pool, 128, NGX_MAX_INT32_VALUE);

    /* what is not the string that was asked for is passed on as its JSON */

    words = ngx_http_a2a_span_get(content, NGX_HTTP_A2A_MCPD_ANSWER);
    words = words ? words : content;

    if (question->calls) {
        ngx_http_a2a_mcpd_decisions(&b, question->calls, accepted, content);

    } else if (ngx_http_a2a_span_first_key(content) == NULL) {
        rc = NGX_DONE;

    } else if (data) {
        if (ngx_http_a2a_span_json(req->pool, words, &json) != NGX_OK
            || ngx_http_a2a_answered_arguments(req->pool, data, &json, &b.str)
                   != NGX_OK)
        {
            rc = NGX_ERROR;
        }

    } else if (!ngx_http_a2a_span_text(words, &part->value)) {
        rc = ngx_http_a2a_span_json(req->pool, words, &part->value);
    }

    ngx_http_a2a_scan_free(&scan);

    part->kind = b.str.len ? NGX_HTTP_A2A_PART_DATA : NGX_HTTP_A2A_PART_TEXT;
    part->value = b.str.len ? b.str : part->value;

    return b.failed ? NGX_ERROR : rc;
}
