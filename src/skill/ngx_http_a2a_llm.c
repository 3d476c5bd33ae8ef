
/* "smart-routing", and the skills that are a prompt: a run becomes a route. */


#include "route/ngx_http_a2a_route.h"
#include "skill/ngx_http_a2a_conversation.h"


typedef struct {
    ngx_http_a2a_route_t route;

    /* this turn's messages, as a model takes them */
    ngx_http_a2a_message_t *messages;
    ngx_uint_t              nmessages;

    ngx_http_a2a_buf_t answer; /* the start of it, for the conversation */
    ngx_uint_t         remember;
} ngx_http_a2a_llm_t;


static ngx_int_t ngx_http_a2a_llm_check(ngx_http_a2a_agent_t *agent,
                                        ngx_http_a2a_skill_t *skill,
                                        ngx_http_a2a_input_t *input,
                                        ngx_http_a2a_error_t *err);
static void      ngx_http_a2a_llm_start(ngx_http_a2a_run_t *run);


const ngx_http_a2a_worker_t ngx_http_a2a_llm_worker = {
    .check = ngx_http_a2a_llm_check,
    .start = ngx_http_a2a_llm_start,
};


/* a skill's own model is the operator's choice, which no caller overrides */

static ngx_str_t *
ngx_http_a2a_llm_name(ngx_http_a2a_agent_t *agent, ngx_http_a2a_skill_t *skill,
                      ngx_http_a2a_chat_t *chat)
{
    return skill->model.len  ? &skill->model
           : chat->combo.len ? &chat->combo
           : chat->model.len ? &chat->model
                             : &agent->default_model;
}


static ngx_uint_t
ngx_http_a2a_is_image(ngx_http_a2a_part_t *part)
{
    ngx_str_t type;

    type = part->media_type;

    return ngx_http_a2a_take(&type, "image/");
}


static ngx_uint_t
ngx_http_a2a_is_text_file(ngx_http_a2a_part_t *part)
{
    ngx_str_t type;

    type = part->media_type;

    return part->kind == NGX_HTTP_A2A_PART_RAW
           && (ngx_http_a2a_take(&type, "text/")
               || ngx_http_a2a_take(&type, "application/json"));
}


/* a model server would read a "file:" URL from its own disk */

static ngx_uint_t
ngx_http_a2a_llm_takes(ngx_http_a2a_part_t *part)
{
    ngx_str_t url;

    url = part->value;

    switch (part->kind) {

    case NGX_HTTP_A2A_PART_RAW:
        return ngx_http_a2a_is_image(part) || ngx_http_a2a_is_text_file(part);

    case NGX_HTTP_A2A_PART_URL:
        return ngx_http_a2a_is_image(part)
               && (ngx_http_a2a_take(&url, "https://")
                   || ngx_http_a2a_take(&url, "http://")
                   || ngx_http_a2a_take(&url, "data:image/"));

    default:
        return 1;
    }
}


static ngx_int_t
ngx_http_a2a_llm_check(ngx_http_a2a_agent_t *agent, ngx_http_a2a_skill_t *skill,
                       ngx_http_a2a_input_t *input, ngx_http_a2a_error_t *err)
{
    ngx_str_t           *name;
    ngx_uint_t           i, k;
    ngx_http_a2a_chat_t  chat;
    ngx_http_a2a_plan_t  plan;
    ngx_http_a2a_part_t *part;

    if (ngx_http_a2a_chat_read(input, &chat, err) != NGX_OK) {
        return NGX_ERROR;
    }

    for (i = 0; i < input->nmessages; i++) {
        for (k = 0; k < input->messages[i].nparts; k++) {
            part = &input->messages[i].parts[k];

            if (ngx_http_a2a_is_file(part) && ngx_http_a2a_is_image(part)
                && ngx_http_a2a_is_system(&input->messages[i]))
            {
                return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
                                          "messages[%ui] is a system message, "
                                          "which cannot hold an image",
                                          i);
            }

            if (!ngx_http_a2a_llm_takes(part)) {
                return ngx_http_a2a_error(
                    err, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
                    "parts[%ui] cannot be given to a model: a file must have "
                    "a media type, and be text, an image or an image's HTTP "
                    "URL",
                    k);
            }
        }
    }

    name = ngx_http_a2a_llm_name(agent, skill, &chat);

    if (agent->gateway || ngx_http_a2a_resolve(agent, name, &plan) == NGX_OK) {
        return NGX_OK;
    }

    if (name == &chat.combo) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                  "combo \"%V\" is unknown", name);
    }

    return ngx_http_a2a_error(
        err, NGX_HTTP_A2A_ERR_PARAMS,
        "model \"%V\" is unknown: name a combo or a PROVIDER/MODEL", name);
}


/* turns a text file into text, and an image in a "data:" URL into its bytes */

static ngx_int_t
ngx_http_a2a_llm_part(ngx_pool_t *pool, ngx_http_a2a_part_t *part)
{
    u_char   *comma;
    ngx_str_t s;

    s = part->value;

    if (part->kind == NGX_HTTP_A2A_PART_URL && ngx_http_a2a_take(&s, "data:")) {
        comma = ngx_strnstr(s.data, ";base64,", s.len);

        if (comma) {
            part->kind = NGX_HTTP_A2A_PART_RAW;
            part->media_type.data = s.data;
            part->media_type.len = comma - s.data;
            part->value.data = comma + sizeof(";base64,") - 1;
            part->value.len = s.data + s.len - part->value.data;
        }

    } else if (ngx_http_a2a_is_text_file(part)) {
        part->kind = NGX_HTTP_A2A_PART_TEXT;

        part->value.data = ngx_pnalloc(pool, ngx_base64_decoded_length(s.len));
        if (part->value.data == NULL) {
            return NGX_ERROR;
        }

        if (ngx_decode_base64(&part->value, &s) != NGX_OK) {
            return ngx_decode_base64url(&part->value, &s);
        }
    }

    return NGX_OK;
}


/* the run's input may be in use elsewhere, so files are changed in a copy */

static ngx_int_t
ngx_http_a2a_llm_messages(ngx_http_a2a_run_t *run, ngx_http_a2a_llm_t *llm)
{
    size_t                  size;
    ngx_uint_t              i, k;
    ngx_http_a2a_part_t    *parts;
    ngx_http_a2a_message_t *message;

    llm->nmessages = run->input.nmessages;
    size = llm->nmessages * sizeof(ngx_http_a2a_message_t);

    llm->messages = ngx_palloc(run->pool, size);
    if (llm->messages == NULL) {
        return NGX_ERROR;
    }

    ngx_memcpy(llm->messages, run->input.messages, size);

    for (i = 0; i < llm->nmessages; i++) {
        message = &llm->messages[i];
        parts = message->parts;

        for (k = 0; k < message->nparts; k++) {
            if (!ngx_http_a2a_is_file(&parts[k])) {
                continue;
            }

            if (message->parts == parts) {
                size = message->nparts * sizeof(ngx_http_a2a_part_t);

                message->parts = ngx_palloc(run->pool, size);
                if (message->parts == NULL) {
                    return NGX_ERROR;
                }

                ngx_memcpy(message->parts, parts, size);
            }

            if (ngx_http_a2a_llm_part(run->pool, &message->parts[k]) != NGX_OK)
            {
                return NGX_ERROR;
            }
        }
    }

    return NGX_OK;
}


static void
ngx_http_a2a_llm_text(ngx_http_a2a_route_t *route, ngx_str_t *text)
{
    size_t              room;
    ngx_http_a2a_run_t *run;
    ngx_http_a2a_llm_t *llm;

    run = route->data;
    llm = run->data;

    if (llm->remember && llm->answer.str.len < NGX_HTTP_A2A_CONVERSATION_SIZE) {
        room = NGX_HTTP_A2A_CONVERSATION_SIZE - llm->answer.str.len;

        ngx_http_a2a_buf_add(&llm->answer, text->data,
                             ngx_min(text->len, room));
    }

    ngx_http_a2a_run_text(run, text);
}


static void
ngx_http_a2a_llm_decision(ngx_http_a2a_run_t *run, ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_buf_t b;

    if (run->agent->decision_log == NULL) {
        return;
    }

    ngx_http_a2a_buf_init(&b, run->pool, 512, run->agent->task_max_size);
    ngx_http_a2a_route_decision(route, &b);

    if (!b.failed) {
        run->decision = b.str;
    }
}


static void
ngx_http_a2a_llm_done(ngx_http_a2a_route_t *route)
{
    ngx_http_a2a_buf_t  b;
    ngx_http_a2a_run_t *run;
    ngx_http_a2a_llm_t *llm;

    run = route->data;
    llm = run->data;

    if (route->state == NGX_HTTP_A2A_COMPLETED && llm->remember
        && !llm->answer.failed)
    {
        ngx_http_a2a_conversation_add(run, llm->messages, llm->nmessages,
                                      &llm->answer.str);
    }

    ngx_http_a2a_llm_decision(run, route);

    ngx_http_a2a_buf_init(&b, run->pool, 768, run->agent->task_max_size);
    ngx_http_a2a_route_metadata(route, &b);

    if (b.failed) {
        ngx_http_a2a_run_fail(run, "The routing metadata could not be stored");
        return;
    }

    ngx_http_a2a_run_finish(run, route->state,
                            route->cause.len ? &route->cause : NULL, &b.str);
}


static void
ngx_http_a2a_llm_stop(ngx_http_a2a_run_t *run)
{
    ngx_http_a2a_llm_t *llm;

    llm = run->data;

    if (!llm->route.ended) {
        ngx_http_a2a_route_stop(&llm->route);
        ngx_http_a2a_llm_decision(run, &llm->route);
    }
}


static void
ngx_http_a2a_llm_route(ngx_http_a2a_run_t     *run,
                       ngx_http_a2a_message_t *messages, ngx_uint_t n)
{
    ngx_http_a2a_route_t *route;

    route = &((ngx_http_a2a_llm_t *) run->data)->route;

    route->pool = run->pool;
    route->log = run->log;
    route->agent = run->agent;
    route->caller = &run->caller;
    route->origin = &run->origin;
    route->vars = &run->vars;
    route->text = ngx_http_a2a_llm_text;
    route->done = ngx_http_a2a_llm_done;
    route->data = run;

    route->chat.prompt = run->skill->prompt;
    route->chat.messages = messages;
    route->chat.nmessages = n;

    run->stop = ngx_http_a2a_llm_stop;

    ngx_http_a2a_route_start(
        route, ngx_http_a2a_llm_name(run->agent, run->skill, &route->chat));
}


/* instructions that open this turn go before the earlier turns */

static void
ngx_http_a2a_llm_recalled(ngx_http_a2a_op_t *op)
{
    size_t                  size;
    ngx_uint_t              n;
    ngx_array_t             all;
    ngx_http_a2a_run_t     *run;
    ngx_http_a2a_llm_t     *llm;
    ngx_http_a2a_message_t *rest;

    run = op->data;
    llm = run->data;
    size = sizeof(ngx_http_a2a_message_t);

    if (run->ended) {
        return;
    }

    n = 0;

    while (n < llm->nmessages && ngx_http_a2a_is_system(&llm->messages[n])) {
        n++;
    }

    if (op->result != NGX_HTTP_A2A_STORE_OK
        || ngx_array_init(&all, run->pool, llm->nmessages + 2 * op->nitems,
                          size)
               != NGX_OK)
    {
        goto failed;
    }

    ngx_memcpy(all.elts, llm->messages, n * size);
    all.nelts = n;

    if (ngx_http_a2a_conversation_read(op, &all) != NGX_OK) {
        goto failed;
    }

    llm->route.chat.first_earlier = n;
    llm->route.chat.nearlier = all.nelts - n;

    rest = ngx_array_push_n(&all, llm->nmessages - n);
    if (rest == NULL) {
        goto failed;
    }

    ngx_memcpy(rest, llm->messages + n, (llm->nmessages - n) * size);

    ngx_http_a2a_llm_route(run, all.elts, all.nelts);

    return;

failed:

    ngx_http_a2a_run_fail(run, "The conversation could not be recalled");
}


static void
ngx_http_a2a_llm_start(ngx_http_a2a_run_t *run)
{
    ngx_int_t            rc;
    ngx_http_a2a_llm_t  *llm;
    ngx_http_a2a_error_t err;

    llm = ngx_pcalloc(run->pool, sizeof(ngx_http_a2a_llm_t));

    if (llm == NULL || ngx_http_a2a_llm_messages(run, llm) != NGX_OK
        || ngx_http_a2a_chat_read(&run->input, &llm->route.chat, &err)
               != NGX_OK)
    {
        ngx_http_a2a_run_fail(run, "The request could not be prepared");
        return;
    }

    run->data = llm;

    llm->remember = ngx_http_a2a_conversation_kept(run);

    ngx_http_a2a_buf_init(&llm->answer, run->pool, 64,
                          NGX_HTTP_A2A_CONVERSATION_SIZE + 1);

    rc = ngx_http_a2a_conversation_recall(run, ngx_http_a2a_llm_recalled);

    if (rc == NGX_DECLINED) {
        ngx_http_a2a_llm_route(run, llm->messages, llm->nmessages);

    } else if (rc != NGX_OK) {
        ngx_http_a2a_run_fail(run, "Out of memory");
    }
}
