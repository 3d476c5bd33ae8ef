
/*
 * Pairs the tool calls of a chat with their results, whether they are our own
 * rounds or a caller's messages, and decides in which form a model gets each.
 */


#include "route/ngx_http_a2a_chat.h"


/* OpenAI's chat API takes no longer id */
#define NGX_HTTP_A2A_PORTABLE_ID_MAX 40


typedef struct {
    ngx_pool_t           *pool;
    ngx_array_t           steps;
    ngx_http_a2a_round_t *open; /* the round that results now belong to */
    ngx_uint_t            open_step;
    ngx_uint_t            ncalls;
    ngx_uint_t            earlier; /* the message is a remembered one */
} ngx_http_a2a_history_t;


/* which call a message or a part answers */
typedef struct {
    ngx_str_t  id;
    ngx_uint_t is_result;
    ngx_uint_t is_error;
    ngx_uint_t shared; /* it is that of the whole message */
} ngx_http_a2a_link_t;


#define ngx_http_a2a_names_call(json)                                          \
    ngx_http_a2a_json_has_key(json, "\"tool_call_id\":")


ngx_uint_t
ngx_http_a2a_message_has_results(ngx_http_a2a_message_t *message)
{
    ngx_uint_t           i;
    ngx_http_a2a_part_t *part;

    for (i = 0; i < message->nparts; i++) {
        part = &message->parts[i];

        if ((part->metadata.len && ngx_http_a2a_names_call(&part->metadata))
            || (part->kind == NGX_HTTP_A2A_PART_DATA
                && ngx_http_a2a_starts(&part->value, "{")
                && ngx_http_a2a_names_call(&part->value)))
        {
            return 1;
        }
    }

    return ngx_http_a2a_is(&message->chat_role, "tool")
           || (message->metadata.len
               && ngx_http_a2a_names_call(&message->metadata));
}


static ngx_uint_t
ngx_http_a2a_history_is_plain(ngx_http_a2a_chat_t *chat)
{
    ngx_uint_t              i;
    ngx_http_a2a_message_t *message;

    for (i = 0; i < chat->nmessages; i++) {
        message = &chat->messages[i];

        if (ngx_http_a2a_is_assistant(message)
                ? ngx_http_a2a_has_calls_or_reasoning(&message->metadata)
                : ngx_http_a2a_message_has_results(message))
        {
            return 0;
        }
    }

    return chat->nrounds == 0;
}


static ngx_int_t
ngx_http_a2a_history_add(ngx_http_a2a_history_t *h,
                         ngx_http_a2a_message_t *message,
                         ngx_http_a2a_round_t   *round)
{
    ngx_http_a2a_step_t *step;

    step = ngx_array_push(&h->steps);
    if (step == NULL) {
        return NGX_ERROR;
    }

    step->message = message;
    step->round = round;
    step->earlier = h->earlier;

    return NGX_OK;
}


/* every call needs a result, unless the conversation went on without any */

static void
ngx_http_a2a_history_close(ngx_http_a2a_history_t *h)
{
    ngx_uint_t               i, answered;
    ngx_http_a2a_step_t     *step;
    ngx_http_a2a_tool_use_t *call;

    static ngx_http_a2a_part_t none = { .value = ngx_string(
                                            "the call has no result") };

    if (h->open == NULL) {
        return;
    }

    answered = 0;

    for (i = 0; i < h->open->ncalls; i++) {
        call = &h->open->calls[i];
        answered |= call->answered;

        if (!call->answered) {
            call->result.parts = &none;
            call->result.nparts = 1;
            call->is_error = 1;
        }
    }

    step = (ngx_http_a2a_step_t *) h->steps.elts + h->open_step;

    if (!answered && step->earlier && ngx_http_a2a_is_assistant(step->message))
    {
        step->round = NULL;
    }

    h->open = NULL;
}


/* NGX_DECLINED if the message has no calls */

static ngx_int_t
ngx_http_a2a_history_open(ngx_http_a2a_history_t *h,
                          ngx_http_a2a_message_t *message)
{
    ngx_int_t             rc;
    ngx_http_a2a_round_t *round;

    if (!ngx_http_a2a_json_has_key(&message->metadata, "\"tool_calls\":[{")) {
        return NGX_DECLINED;
    }

    round = ngx_palloc(h->pool, sizeof(ngx_http_a2a_round_t));
    if (round == NULL) {
        return NGX_ERROR;
    }

    rc = ngx_http_a2a_round_of_message(h->pool, message, round);
    if (rc != NGX_OK) {
        return rc;
    }

    h->ncalls += round->ncalls;
    h->open = round;
    h->open_step = h->steps.nelts;

    return ngx_http_a2a_history_add(h, message, round);
}


/* leaves "link" as it is unless the object names a call; may replace "part" */

static ngx_int_t
ngx_http_a2a_history_link(ngx_http_a2a_history_t *h, ngx_str_t *json,
                          ngx_http_a2a_link_t *link, ngx_http_a2a_part_t *part)
{
    ngx_int_t            rc;
    ngx_str_t            id;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *object, *content;

    if (!ngx_http_a2a_starts(json, "{") || !ngx_http_a2a_names_call(json)) {
        return NGX_OK;
    }

    object = ngx_http_a2a_scan(&scan, h->pool, json);
    rc = scan.no_memory ? NGX_ERROR : NGX_OK;

    if (ngx_http_a2a_span_text(ngx_http_a2a_span_member(object, "tool_call_id"),
                               &id))
    {
        link->id = id;
        link->is_result = 1;
        link->shared = 0;
        link->is_error = ngx_http_a2a_span_is(
            ngx_http_a2a_span_member(object, "is_error"), TRUE);

        content = part ? ngx_http_a2a_span_member(object, "content") : NULL;

        if (content && !ngx_http_a2a_span_text(content, &part->value)) {
            rc = ngx_http_a2a_span_json(h->pool, content, &part->value);
        }
    }

    ngx_http_a2a_scan_free(&scan);

    return rc;
}


/* a result without an id is that of the next call */

static ngx_http_a2a_tool_use_t *
ngx_http_a2a_history_call(ngx_http_a2a_history_t *h, ngx_str_t *id)
{
    ngx_uint_t               i;
    ngx_http_a2a_tool_use_t *call;

    for (i = 0; h->open && i < h->open->ncalls; i++) {
        call = &h->open->calls[i];

        if (!call->answered
            && (id->len == 0 || ngx_http_a2a_equal(id, &call->id))) {
            return call;
        }
    }

    return NULL;
}


/*
 * Gives a message's parts to the calls that they answer.  "rest" gets the
 * others, with results that have no call, since no API takes one as such.
 */

static ngx_int_t
ngx_http_a2a_history_results(ngx_http_a2a_history_t *h,
                             ngx_http_a2a_message_t *message,
                             ngx_http_a2a_message_t *rest)
{
    ngx_str_t                metadata = message->metadata;
    ngx_uint_t               i, unknown;
    ngx_http_a2a_link_t      whole, link, last;
    ngx_http_a2a_part_t     *part, *note;
    ngx_http_a2a_tool_use_t *call;

    ngx_memzero(&whole, sizeof(ngx_http_a2a_link_t));

    whole.is_result = ngx_http_a2a_is(&message->chat_role, "tool");

    part =
        ngx_pcalloc(h->pool, 3 * message->nparts * sizeof(ngx_http_a2a_part_t));

    if (part == NULL
        || ngx_http_a2a_history_link(h, &message->metadata, &whole, NULL)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    rest->parts = part + message->nparts;

    ngx_memzero(&last, sizeof(ngx_http_a2a_link_t));

    whole.shared = 1;
    call = NULL;
    unknown = 0;

    for (i = 0; i < message->nparts; i++, part++) {
        *part = message->parts[i];
        link = whole;

        if (ngx_http_a2a_history_link(h, &part->metadata, &link, NULL) != NGX_OK
            || (part->kind == NGX_HTTP_A2A_PART_DATA
                && ngx_http_a2a_history_link(h, &message->parts[i].value, &link,
                                             part)
                       != NGX_OK))
        {
            return NGX_ERROR;
        }

        /* the message's own id may be long, so it is not read for each part */

        if (link.is_result
            && !(last.is_result
                 && ((link.shared && last.shared)
                     || ngx_http_a2a_equal(&link.id, &last.id))))
        {
            call = link.shared && unknown
                       ? NULL
                       : ngx_http_a2a_history_call(h, &link.id);
            unknown |= (link.shared && call == NULL);

            if (call) {
                call->answered = 1;
                call->is_error = link.is_error;
                call->result.parts = part;
                call->result.metadata = metadata;

                /* it is written with the result, so only one has it */
                metadata.len = 0;

            } else {
                note = &rest->parts[rest->nparts++];
                ngx_str_set(&note->value, "A tool's result:");
            }
        }

        last = link;

        if (link.is_result && call) {
            call->result.nparts++;

        } else {
            rest->parts[rest->nparts++] = message->parts[i];
        }
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_history_message(ngx_http_a2a_history_t *h,
                             ngx_http_a2a_message_t *message)
{
    ngx_int_t               rc;
    ngx_http_a2a_step_t    *step;
    ngx_http_a2a_message_t *rest;

    if (ngx_http_a2a_is_assistant(message)) {
        ngx_http_a2a_history_close(h);

        rc = ngx_http_a2a_history_open(h, message);

        return rc == NGX_DECLINED ? ngx_http_a2a_history_add(h, message, NULL)
                                  : rc;
    }

    if (ngx_http_a2a_is_system(message)
        || !ngx_http_a2a_message_has_results(message))
    {
        return ngx_http_a2a_history_add(h, message, NULL);
    }

    /* without a context, one message has the question, calls and results */

    rc = h->open ? NGX_DECLINED : ngx_http_a2a_history_open(h, message);
    rest = ngx_pcalloc(h->pool, sizeof(ngx_http_a2a_message_t));

    if (rc == NGX_ERROR || rest == NULL
        || ngx_http_a2a_history_results(h, message, rest) != NGX_OK
        || (rest->nparts && ngx_http_a2a_history_add(h, rest, NULL) != NGX_OK))
    {
        return NGX_ERROR;
    }

    if (rc == NGX_OK && rest->nparts) {
        step = (ngx_http_a2a_step_t *) h->steps.elts + h->open_step++;

        step[1] = step[0];
        step[0].message = rest;
        step[0].round = NULL;
    }

    return NGX_OK;
}


static ngx_uint_t
ngx_http_a2a_is_portable_id(ngx_str_t *id)
{
    size_t i;

    for (i = 0; i < id->len && ngx_http_a2a_in_tool_name(id->data[i]); i++) {
        /* void */
    }

    return i && i == id->len && i <= NGX_HTTP_A2A_PORTABLE_ID_MAX;
}


/* ids are made from positions, so that each request begins as the last did */

static ngx_int_t
ngx_http_a2a_history_ids(ngx_pool_t *pool, ngx_http_a2a_chat_t *chat)
{
    uint32_t                 hash;
    ngx_uint_t               i, k, m, position;
    ngx_rbtree_t             seen;
    ngx_str_node_t          *node;
    ngx_rbtree_node_t        sentinel;
    ngx_http_a2a_round_t    *round;
    ngx_http_a2a_tool_use_t *call;

    ngx_rbtree_init(&seen, &sentinel, ngx_str_rbtree_insert_value);

    position = 0;

    for (i = 0; i < chat->nsteps; i++) {
        round = chat->steps[i].round;

        for (k = 0; round && k < round->ncalls; k++) {
            call = &round->calls[k];

            (void) ngx_snprintf(call->plain_id, NGX_HTTP_A2A_CALL_ID_LEN,
                                "Tc%07xi", position++);

            for (m = 0;
                 m < k && !ngx_http_a2a_equal(&round->calls[m].id, &call->id);
                 m++) {
                /* void */
            }

            hash = ngx_crc32_long(call->id.data, call->id.len);

            call->distinct = (m == k && call->id.len);
            call->portable = round->model.len == 0
                             && ngx_http_a2a_is_portable_id(&call->id)
                             && !ngx_str_rbtree_lookup(&seen, &call->id, hash);

            if (!call->portable) {
                continue;
            }

            node = ngx_palloc(pool, sizeof(ngx_str_node_t));
            if (node == NULL) {
                return NGX_ERROR;
            }

            node->node.key = hash;
            node->str = call->id;

            ngx_rbtree_insert(&seen, &node->node);
        }
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_history_read(ngx_pool_t *pool, ngx_http_a2a_chat_t *chat)
{
    ngx_uint_t             i;
    ngx_http_a2a_history_t h;

    chat->steps = NULL;
    chat->nsteps = chat->nmessages;

    if (ngx_http_a2a_history_is_plain(chat)) {
        return NGX_OK;
    }

    h.pool = pool;
    h.open = NULL;
    h.ncalls = 0;

    if (ngx_array_init(&h.steps, pool, chat->nmessages + chat->nrounds + 1,
                       sizeof(ngx_http_a2a_step_t))
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    for (i = 0; i < chat->nmessages; i++) {
        h.earlier = (i - chat->first_earlier < chat->nearlier);

        if (ngx_http_a2a_history_message(&h, &chat->messages[i]) != NGX_OK) {
            return NGX_ERROR;
        }

        if (h.ncalls > NGX_HTTP_A2A_MAX_CALLERS_CALLS) {
            return NGX_DECLINED;
        }
    }

    ngx_http_a2a_history_close(&h);

    h.earlier = 0;

    for (i = 0; i < chat->nrounds; i++) {
        if (ngx_http_a2a_history_add(&h, NULL, &chat->rounds[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    chat->steps = h.steps.elts;
    chat->nsteps = h.steps.nelts;

    return ngx_http_a2a_history_ids(pool, chat);
}


ngx_str_t *
ngx_http_a2a_history_model(ngx_http_a2a_chat_t *chat)
{
    ngx_uint_t           i;
    ngx_http_a2a_step_t *step;

    for (i = chat->steps ? chat->nsteps : 0; i--; /* void */) {
        step = &chat->steps[i];

        if (step->round) {
            return step->round->model.len ? &step->round->model : NULL;
        }

        if (ngx_http_a2a_is_assistant(step->message)) {
            break;
        }
    }

    return NULL;
}


#define ngx_http_a2a_made_by(round, by)                                        \
    ((round)->api == (by)->provider->api                                       \
     && ngx_http_a2a_equal(&(round)->model, &(by)->name))


ngx_uint_t
ngx_http_a2a_history_omits(ngx_http_a2a_chat_t  *chat,
                           ngx_http_a2a_model_t *model)
{
    ngx_uint_t            i;
    ngx_http_a2a_round_t *round;

    if (chat->steps == NULL) {
        return 0;
    }

    for (i = chat->nsteps; i--; /* void */) {
        round = chat->steps[i].round;

        if (round && round->omitted && ngx_http_a2a_made_by(round, model)) {
            return round->omitted & ~ngx_http_a2a_bit(SIGNATURES);
        }
    }

    /* any other model that wants these says so, and is then tried again */

    return (ngx_http_a2a_contains(&model->id, "gemini")
                ? ngx_http_a2a_bit(UNSIGNED)
                : 0)
           | (ngx_http_a2a_contains(&model->provider->target->text,
                                    "api.deepseek.com")
                  ? ngx_http_a2a_bit(UNREASONED)
                  : 0);
}


/*
 * A signature may be bound to all that came before it.  So once a model has
 * answered rounds in the neutral form, those stay in it.
 */

void
ngx_http_a2a_history_address(ngx_http_a2a_chat_t  *chat,
                             ngx_http_a2a_model_t *model)
{
    ngx_uint_t               i, k, neutral;
    ngx_http_a2a_round_t    *round;
    ngx_http_a2a_tool_use_t *call;

    neutral = chat->omitted & ngx_http_a2a_bit(SIGNATURES);

    for (i = chat->nsteps; i--; /* void */) {
        round = chat->steps[i].round;

        if (round == NULL) {
            continue;
        }

        round->exact =
            !neutral
            && (model->provider->api == NGX_HTTP_A2A_API_OPENAI
                    ? round->model.len == 0
                          || ngx_http_a2a_made_by(round, model)
                    : round->native.len && ngx_http_a2a_made_by(round, model));

        for (k = 0; k < round->ncalls; k++) {
            call = &round->calls[k];

            if (round->exact ? call->distinct : call->portable && !neutral) {
                call->sent_id = call->id;

            } else {
                call->sent_id.data = call->plain_id;
                call->sent_id.len = NGX_HTTP_A2A_CALL_ID_LEN;
            }
        }

        if (ngx_http_a2a_made_by(round, model)) {
            neutral |= round->omitted & ngx_http_a2a_bit(SIGNATURES);
        }
    }
}
