
/* The sessions that a worker has with one server, each for one caller. */


#include "skill/mcp/ngx_http_a2a_mcp_state.h"


/* of those that no call is using; the others are as many as the calls */
#define NGX_HTTP_A2A_MCP_IDLE_MAX  256
#define NGX_HTTP_A2A_MCP_IDLE_TIME 600000

#define ngx_http_a2a_mcp_idler(q)                                              \
    ngx_queue_data(q, ngx_http_a2a_mcp_session_t, idle)


static void
ngx_http_a2a_mcp_session_wake(ngx_http_a2a_mcp_session_t *session)
{
    ngx_queue_remove(&session->idle);
    session->terms.server->state->nidle--;
}


ngx_http_a2a_mcp_session_t *
ngx_http_a2a_mcp_session_get(ngx_http_a2a_mcp_terms_t *terms, u_char *key,
                             uint64_t share)
{
    uint32_t                    hash;
    ngx_str_t                   name = { NGX_HTTP_A2A_DIGEST_LEN, key };
    ngx_http_a2a_mcp_state_t   *state = terms->server->state;
    ngx_http_a2a_mcp_session_t *session;

    ngx_memcpy(&hash, key, sizeof(hash));

    session = (ngx_http_a2a_mcp_session_t *) ngx_str_rbtree_lookup(
        &state->sessions, &name, hash);

    if (session) {
        if (session->users++ == 0) {
            ngx_http_a2a_mcp_session_wake(session);
        }

        return session;
    }

    session = ngx_calloc(sizeof(ngx_http_a2a_mcp_session_t),
                         terms->agent->core->error_log);
    if (session == NULL) {
        return NULL;
    }

    ngx_memcpy(session->key, key, NGX_HTTP_A2A_DIGEST_LEN);

    session->node.node.key = hash;
    session->node.str.data = session->key;
    session->node.str.len = NGX_HTTP_A2A_DIGEST_LEN;

    session->terms.server = terms->server;
    session->terms.agent = terms->agent;
    session->share = share;
    session->users = 1;

    ngx_queue_init(&session->waiters);
    ngx_rbtree_insert(&state->sessions, &session->node.node);

    return session;
}


void
ngx_http_a2a_mcp_session_drop(ngx_http_a2a_mcp_session_t *session)
{
    if (!session->gone) {
        session->gone = 1;

        ngx_rbtree_delete(&session->terms.server->state->sessions,
                          &session->node.node);
    }
}


static void
ngx_http_a2a_mcp_session_end(ngx_http_a2a_mcp_session_t *session)
{
    ngx_http_a2a_mcp_session_drop(session);

    if (session->terms.session.len) {
        ngx_http_a2a_mcp_notify(&session->terms, NULL);
    }

    ngx_free(session->terms.session.data);
    ngx_free(session);
}


static void
ngx_http_a2a_mcp_sessions_expire(ngx_http_a2a_mcp_state_t *state,
                                 ngx_msec_t                age)
{
    ngx_msec_t                  unused;
    ngx_queue_t                *q, *next;
    ngx_http_a2a_mcp_session_t *session;

    if (state->expiry.timer_set) {
        ngx_del_timer(&state->expiry);
    }

    for (q = ngx_queue_head(&state->idle);
         q != ngx_queue_sentinel(&state->idle); q = next)
    {
        next = ngx_queue_next(q);
        session = ngx_http_a2a_mcp_idler(q);
        unused = ngx_current_msec - session->used;

        if (unused < age) {
            ngx_add_timer(&state->expiry, age - unused);
            return;
        }

        ngx_http_a2a_mcp_session_wake(session);
        ngx_http_a2a_mcp_session_end(session);
    }
}


void
ngx_http_a2a_mcp_sessions_end(ngx_http_a2a_mcp_state_t *state)
{
    ngx_http_a2a_mcp_sessions_expire(state, 0);
}


static void
ngx_http_a2a_mcp_sessions_timer(ngx_event_t *ev)
{
    ngx_http_a2a_mcp_sessions_expire(ev->data, NGX_HTTP_A2A_MCP_IDLE_TIME);
}


/* a caller that has several gives up its own; else the oldest goes */

static void
ngx_http_a2a_mcp_sessions_make_room(ngx_http_a2a_mcp_state_t *state,
                                    uint64_t                  share)
{
    ngx_queue_t                *q;
    ngx_http_a2a_mcp_session_t *session;

    session = ngx_http_a2a_mcp_idler(ngx_queue_head(&state->idle));

    for (q = ngx_queue_head(&state->idle);
         q != ngx_queue_sentinel(&state->idle); q = ngx_queue_next(q))
    {
        if ((ngx_http_a2a_mcp_idler(q))->share == share) {
            session = ngx_http_a2a_mcp_idler(q);
            break;
        }
    }

    ngx_http_a2a_mcp_session_wake(session);
    ngx_http_a2a_mcp_session_end(session);
}


void
ngx_http_a2a_mcp_session_put(ngx_http_a2a_mcp_session_t *session)
{
    ngx_http_a2a_mcp_state_t *state = session->terms.server->state;

    if (--session->users) {
        return;
    }

    if (session->gone || !session->open || session->terms.session.len == 0
        || ngx_exiting)
    {
        ngx_http_a2a_mcp_session_end(session);
        return;
    }

    if (state->nidle == NGX_HTTP_A2A_MCP_IDLE_MAX) {
        ngx_http_a2a_mcp_sessions_make_room(state, session->share);
    }

    session->used = ngx_current_msec;

    ngx_queue_insert_tail(&state->idle, &session->idle);
    state->nidle++;

    if (!state->expiry.timer_set) {
        state->expiry.handler = ngx_http_a2a_mcp_sessions_timer;
        state->expiry.data = state;
        state->expiry.log = ngx_cycle->log;
        state->expiry.cancelable = 1;

        ngx_add_timer(&state->expiry, NGX_HTTP_A2A_MCP_IDLE_TIME);
    }
}
