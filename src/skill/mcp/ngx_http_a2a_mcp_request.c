
/*
 * A request, after whatever the server needs first:
 *
 *     server/discover   while its revision is unknown
 *     initialize        if it has sessions, and the caller has none
 *     initialized
 *
 * The request itself is never the probe, as a server without sessions would run
 * it whatever revision it names.  A caller's requests share one handshake.
 */


#include "skill/mcp/ngx_http_a2a_mcp_state.h"


/* for each message of a handshake */
#define NGX_HTTP_A2A_MCP_OPEN_DEADLINE 10000
#define NGX_HTTP_A2A_MCP_OPEN_REPLY    (1024 * 1024)

#define ngx_http_a2a_mcp_request_of(rpc) ((ngx_http_a2a_mcp_request_t *) (rpc))
#define ngx_http_a2a_mcp_state_of(req)   ((req)->rpc.terms.server->state)


typedef void (*ngx_http_a2a_mcp_step_pt)(ngx_http_a2a_mcp_rpc_t     *rpc,
                                         ngx_http_a2a_mcp_outcome_t *out);


static void ngx_http_a2a_mcp_connect(ngx_http_a2a_mcp_request_t *req);
static void ngx_http_a2a_mcp_probe(ngx_http_a2a_mcp_request_t *req);


/* ends its part in a handshake; the others go on, or fail as it did */

static void
ngx_http_a2a_mcp_leave_handshake(ngx_http_a2a_mcp_request_t *req,
                                 ngx_http_a2a_mcp_outcome_t *failure)
{
    ngx_queue_t                *q;
    ngx_http_a2a_mcp_request_t *other;
    ngx_http_a2a_mcp_session_t *session = req->session;

    if (req->waits) {
        req->waits = 0;
        ngx_queue_remove(&req->queue);
    }

    if (session == NULL || session->opener != req) {
        return;
    }

    session->opener = NULL;

    if (!session->open) {
        ngx_http_a2a_mcp_session_drop(session);
    }

    for (q = ngx_queue_head(&session->waiters);
         q != ngx_queue_sentinel(&session->waiters); q = ngx_queue_next(q))
    {
        other = ngx_queue_data(q, ngx_http_a2a_mcp_request_t, queue);
        other->waits = 0;

        if (failure) {
            ngx_http_a2a_mcp_why(&other->failure, "%s", failure->why);
        }

        ngx_post_event(&other->wake, &ngx_posted_events);
    }

    ngx_queue_init(&session->waiters);
}


static void
ngx_http_a2a_mcp_leave_session(ngx_http_a2a_mcp_request_t *req)
{
    if (req->session) {
        ngx_http_a2a_mcp_session_put(req->session);
        req->session = NULL;
    }
}


/* the request itself has not been sent, or has been refused unread */

static void
ngx_http_a2a_mcp_give_up(ngx_http_a2a_mcp_request_t *req,
                         ngx_http_a2a_mcp_outcome_t *out)
{
    out->in_doubt = 0;

    ngx_http_a2a_mcp_leave_handshake(req, out);
    ngx_http_a2a_mcp_leave_session(req);

    req->done(req, out);
}


static void
ngx_http_a2a_mcp_wake(ngx_event_t *ev)
{
    ngx_http_a2a_mcp_request_t *req = ev->data;
    ngx_http_a2a_mcp_outcome_t  out = req->failure;

    if (out.why[0]) {
        ngx_http_a2a_mcp_give_up(req, &out);

    } else {
        ngx_http_a2a_mcp_connect(req);
    }
}


#define ngx_http_a2a_mcp_mentions(out, word)                                   \
    (ngx_strcasestrn((out)->why, word, sizeof(word) - 2) != NULL)


/* whether the server has turned a request down for its session or revision */

static ngx_uint_t
ngx_http_a2a_mcp_is_unread(ngx_http_a2a_mcp_terms_t   *terms,
                           ngx_http_a2a_mcp_outcome_t *out)
{
    ngx_uint_t bad = (out->status == NGX_HTTP_BAD_REQUEST);
    ngx_uint_t absent = (out->status == NGX_HTTP_NOT_FOUND);

    if (out->ok || out->in_doubt) {
        return 0;
    }

    /* with another status, the code may be a legacy server's own */

    if (bad && out->code == NGX_HTTP_A2A_MCP_ERR_VERSION) {
        return 1;
    }

    /* it is then sent again only if the server turns out to have changed */

    if (terms->session.len == 0) {
        return (bad || absent)
               && !(out->addressed
                    && terms->revision == NGX_HTTP_A2A_MCP_MODERN);
    }

    if (absent && !out->addressed) {
        return 1;
    }

    /*
     * Any other error may be a tool's own.  But not all servers answer 404 for
     * a session that they do not know, and a modern one misses its headers.
     */

    return (bad && out->code == NGX_HTTP_A2A_MCP_ERR_HEADER)
           || ((bad || absent || out->status == NGX_HTTP_UNAUTHORIZED)
               && (ngx_http_a2a_mcp_mentions(out, "session")
                   || ngx_http_a2a_mcp_mentions(out, "not initialized")));
}


static void
ngx_http_a2a_mcp_answered(ngx_http_a2a_mcp_rpc_t     *rpc,
                          ngx_http_a2a_mcp_outcome_t *out)
{
    ngx_http_a2a_mcp_request_t *req = ngx_http_a2a_mcp_request_of(rpc);

    if (!ngx_http_a2a_mcp_is_unread(&rpc->terms, out)) {

        /* if the session is the cause, keeping it would fail every call */

        if (req->session && !out->addressed
            && out->status >= NGX_HTTP_BAD_REQUEST
            && (out->status == NGX_HTTP_BAD_REQUEST
                || ngx_http_a2a_mcp_mentions(out, "session")))
        {
            ngx_http_a2a_mcp_session_drop(req->session);
        }

        req->done(req, out);
        return;
    }

    if (req->session) {
        ngx_http_a2a_mcp_session_drop(req->session);

        /* there is nothing left to end */

        if (out->status == NGX_HTTP_NOT_FOUND) {
            req->session->terms.session.len = 0;
        }
    }

    if (req->renewed) {
        ngx_http_a2a_mcp_give_up(req, out);
        return;
    }

    req->renewed = 1;

    if (rpc->terms.session.len == 0) {
        ngx_http_a2a_mcp_state_of(req)->revision = NGX_HTTP_A2A_MCP_UNKNOWN;

        /* the same terms again would only get the same refusal */

        if (out->code != NGX_HTTP_A2A_MCP_ERR_VERSION) {
            req->refused = rpc->terms.revision;
            ngx_memcpy(req->refusal, out->why, sizeof(req->refusal));
        }
    }

    ngx_http_a2a_mcp_connect(req);
}


static void
ngx_http_a2a_mcp_ask(ngx_http_a2a_mcp_request_t *req, ngx_uint_t revision,
                     ngx_str_t *session)
{
    if (revision == req->refused && session->len == 0) {
        ngx_http_a2a_mcp_why(&req->failure, "%s", req->refusal);
        ngx_post_event(&req->wake, &ngx_posted_events);
        return;
    }

    req->rpc.terms.revision = revision;
    req->rpc.terms.session = *session;
    req->rpc.message = req->message;
    req->rpc.done = ngx_http_a2a_mcp_answered;

    ngx_http_a2a_mcp_rpc_start(&req->rpc);
}


/* one message of a handshake, in the session as far as that has got */

static void
ngx_http_a2a_mcp_step(ngx_http_a2a_mcp_request_t *req, const char *method,
                      ngx_str_t *params, ngx_http_a2a_mcp_step_pt done)
{
    ngx_http_a2a_mcp_message_t *message = &req->rpc.message;

    ngx_memzero(message, sizeof(ngx_http_a2a_mcp_message_t));

    message->method = method;
    message->max_reply = NGX_HTTP_A2A_MCP_OPEN_REPLY;
    message->deadline = NGX_HTTP_A2A_MCP_OPEN_DEADLINE;
    message->notification = (params == NULL);

    if (params) {
        message->params = *params;
    }

    req->rpc.terms = req->session->terms;
    req->rpc.done = done;

    ngx_http_a2a_mcp_rpc_start(&req->rpc);
}


static void
ngx_http_a2a_mcp_opened(ngx_http_a2a_mcp_request_t *req)
{
    ngx_http_a2a_mcp_state_t   *state = ngx_http_a2a_mcp_state_of(req);
    ngx_http_a2a_mcp_session_t *session = req->session;

    session->open = 1;

    state->revision = session->terms.revision;
    state->has_sessions = (session->terms.session.len != 0);

    /* terms that were kept would be tried first when the server next changes */

    if (!state->has_sessions) {
        ngx_http_a2a_mcp_session_drop(session);
        ngx_http_a2a_mcp_sessions_end(state);
    }

    ngx_http_a2a_mcp_leave_handshake(req, NULL);
    ngx_http_a2a_mcp_ask(req, session->terms.revision, &session->terms.session);
}


static void
ngx_http_a2a_mcp_confirmed(ngx_http_a2a_mcp_rpc_t     *rpc,
                           ngx_http_a2a_mcp_outcome_t *out)
{
    if (out->ok) {
        ngx_http_a2a_mcp_opened(ngx_http_a2a_mcp_request_of(rpc));

    } else {
        ngx_http_a2a_mcp_give_up(ngx_http_a2a_mcp_request_of(rpc), out);
    }
}


/* whether a failure shows that the server does not know what it was asked */

static ngx_uint_t
ngx_http_a2a_mcp_is_verdict(ngx_http_a2a_mcp_outcome_t *out)
{
    return out->status && out->status != NGX_HTTP_UNAUTHORIZED
           && out->status != NGX_HTTP_FORBIDDEN
           && out->status != NGX_HTTP_TOO_MANY_REQUESTS
           && out->status < NGX_HTTP_BAD_GATEWAY;
}


static void
ngx_http_a2a_mcp_initialized(ngx_http_a2a_mcp_rpc_t     *rpc,
                             ngx_http_a2a_mcp_outcome_t *out)
{
    u_char                      date[32];
    ngx_str_t                   version;
    ngx_http_a2a_mcp_request_t *req = ngx_http_a2a_mcp_request_of(rpc);
    ngx_http_a2a_mcp_terms_t   *terms = &req->session->terms;

    if (!out->ok && !req->probed && ngx_http_a2a_mcp_is_verdict(out)) {
        ngx_http_a2a_mcp_probe(req);
        return;
    }

    if (out->issued.len) {
        terms->session.data = ngx_alloc(out->issued.len, rpc->timer.log);

        if (terms->session.data) {
            terms->session.len = out->issued.len;
            ngx_memcpy(terms->session.data, out->issued.data, out->issued.len);

        } else {
            ngx_http_a2a_mcp_why(out, "out of memory");
        }
    }

    ngx_http_a2a_mcp_text(out->result, "protocolVersion", &version);

    terms->revision = ngx_http_a2a_mcp_revision(&version);

    if (out->ok
        && (terms->revision == NGX_HTTP_A2A_MCP_UNKNOWN
            || terms->revision > NGX_HTTP_A2A_MCP_LEGACY))
    {
        ngx_http_a2a_mcp_why(out, "it speaks the unknown revision \"%*s\"",
                             ngx_http_a2a_clean(date, sizeof(date), &version),
                             date);
    }

    if (!out->ok) {
        ngx_http_a2a_mcp_give_up(req, out);
        return;
    }

    ngx_http_a2a_mcp_step(req, "notifications/initialized", NULL,
                          ngx_http_a2a_mcp_confirmed);
}


/*
 * It declares no elicitation.  Such a question comes inside a stream that dies
 * with the worker, while the task's answer may come to any worker, days later.
 */

static void
ngx_http_a2a_mcp_initialize(ngx_http_a2a_mcp_request_t *req)
{
    static ngx_str_t params =
        ngx_string("{\"protocolVersion\":\"2025-11-25\",\"capabilities\":{},"
                   "\"clientInfo\":" NGX_HTTP_A2A_MCP_CLIENT_INFO "}");

    req->session->terms.revision = NGX_HTTP_A2A_MCP_UNKNOWN;

    ngx_http_a2a_mcp_step(req, "initialize", &params,
                          ngx_http_a2a_mcp_initialized);
}


static void
ngx_http_a2a_mcp_probed(ngx_http_a2a_mcp_rpc_t     *rpc,
                        ngx_http_a2a_mcp_outcome_t *out)
{
    ngx_str_t                   date;
    ngx_uint_t                  modern;
    ngx_http_a2a_span_t        *versions, *version;
    ngx_http_a2a_mcp_request_t *req = ngx_http_a2a_mcp_request_of(rpc);

    modern = out->code == NGX_HTTP_A2A_MCP_ERR_HEADER
             || out->code == NGX_HTTP_A2A_MCP_ERR_CAPABILITY;

    versions = out->ok
                   ? ngx_http_a2a_span_get(out->result, "supportedVersions")
                   : ngx_http_a2a_span_get(
                       ngx_http_a2a_span_get(out->error, "data"), "supported");

    ngx_http_a2a_each_element (version, versions) {
        ngx_http_a2a_span_text(version, &date);
        modern |= ngx_http_a2a_mcp_revision(&date) == NGX_HTTP_A2A_MCP_MODERN;
    }

    if (modern) {
        ngx_http_a2a_mcp_opened(req);

    } else if (ngx_http_a2a_mcp_is_verdict(out)) {
        ngx_http_a2a_mcp_initialize(req);

    } else {
        ngx_http_a2a_mcp_give_up(req, out);
    }
}


static void
ngx_http_a2a_mcp_probe(ngx_http_a2a_mcp_request_t *req)
{
    static ngx_str_t none = ngx_null_string;

    req->probed = 1;
    req->session->terms.revision = NGX_HTTP_A2A_MCP_MODERN;

    ngx_http_a2a_mcp_step(req, "server/discover", &none,
                          ngx_http_a2a_mcp_probed);
}


static void
ngx_http_a2a_mcp_connect(ngx_http_a2a_mcp_request_t *req)
{
    ngx_http_a2a_mcp_state_t   *state = ngx_http_a2a_mcp_state_of(req);
    ngx_http_a2a_mcp_session_t *session;

    static ngx_str_t none = ngx_null_string;

    if (req->session && req->session->gone) {
        ngx_http_a2a_mcp_leave_session(req);
    }

    if (state->revision && !state->has_sessions) {
        ngx_http_a2a_mcp_leave_session(req);
        ngx_http_a2a_mcp_ask(req, state->revision, &none);
        return;
    }

    if (req->session == NULL) {
        req->session =
            ngx_http_a2a_mcp_session_get(&req->rpc.terms, req->key, req->share);
    }

    session = req->session;

    if (session == NULL) {
        ngx_http_a2a_mcp_why(&req->failure, "out of memory");
        ngx_post_event(&req->wake, &ngx_posted_events);

    } else if (session->open) {
        ngx_http_a2a_mcp_ask(req, session->terms.revision,
                             &session->terms.session);

    } else if (session->opener) {
        req->waits = 1;
        ngx_queue_insert_tail(&session->waiters, &req->queue);

    } else {
        session->opener = req;
        req->probed = 0;

        if (state->revision) {
            ngx_http_a2a_mcp_initialize(req);

        } else {
            ngx_http_a2a_mcp_probe(req);
        }
    }
}


void
ngx_http_a2a_mcp_request_init(ngx_http_a2a_mcp_request_t *req,
                              ngx_http_a2a_mcp_server_t  *server,
                              ngx_http_a2a_agent_t       *agent,
                              ngx_http_a2a_run_t         *run)
{
    ngx_str_t whose[3];

    req->rpc.terms.server = server;
    req->rpc.terms.agent = agent;
    req->rpc.origin = run ? &run->origin : &agent->origin;

    req->wake.handler = ngx_http_a2a_mcp_wake;
    req->wake.data = req;
    req->wake.log = agent->core->error_log;

    if (run == NULL) {
        return;
    }

    req->rpc.vars = &run->vars;
    req->share = run->caller.share;

    /* an owner's name holds only in its namespace, and nobody is anybody */

    whose[0] = agent->space->name;
    whose[1] = run->caller.owner;
    whose[2] = run->vars.task_id;

    ngx_http_a2a_digest(req->key, whose, run->caller.owner.len ? 2 : 3);
}


void
ngx_http_a2a_mcp_request_send(ngx_http_a2a_mcp_request_t *req)
{
    req->failure.why[0] = '\0';
    req->refused = NGX_HTTP_A2A_MCP_UNKNOWN;
    req->renewed = 0;

    ngx_http_a2a_mcp_connect(req);
}


void
ngx_http_a2a_mcp_request_close(ngx_http_a2a_mcp_request_t *req,
                               ngx_uint_t                  cancel)
{
    if (req->wake.posted) {
        ngx_delete_posted_event(&req->wake);
    }

    ngx_http_a2a_mcp_rpc_stop(&req->rpc, cancel);
    ngx_http_a2a_mcp_leave_handshake(req, NULL);
    ngx_http_a2a_mcp_leave_session(req);
}
