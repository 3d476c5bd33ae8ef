
#include "base/ngx_http_a2a_conversation.h"


ngx_int_t
ngx_http_a2a_conversation(ngx_pool_t *pool, ngx_str_t *log,
                          ngx_http_a2a_conversation_t *conversation)
{
    ngx_int_t               rc;
    ngx_str_t               rest;
    ngx_uint_t              i, input;
    ngx_http_a2a_said_t    *said;
    ngx_http_a2a_event_t    ev;
    ngx_http_a2a_message_t *m;

    static ngx_str_t roles[] = { ngx_string("user"), ngx_string("agent") };

    ngx_str_null(&conversation->canceled_by);

    if (ngx_array_init(&conversation->said, pool, 2,
                       sizeof(ngx_http_a2a_said_t))
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    rest = *log;

    while ((rc = ngx_http_a2a_event_decode(pool, &rest, &ev)) == NGX_OK) {
        input = (ev.type == NGX_HTTP_A2A_EVENT_INPUT);

        if (!input && conversation->canceled_by.len == 0) {
            conversation->canceled_by = ev.actor;
        }

        for (i = 0, m = ev.messages; i < ev.nmessages; i++, m++) {
            said = ngx_array_push(&conversation->said);
            if (said == NULL) {
                return NGX_ERROR;
            }

            said->message = m;
            said->role =
                m->chat_role.len ? m->chat_role : roles[m->from_agent != 0];
            said->time = ev.time;
            said->is_status = !input;
            said->state = ev.state;
            said->actor = ev.actor;
            said->actor.len = input ? ev.actor.len : 0;
        }
    }

    return rc == NGX_DONE ? NGX_OK : NGX_ERROR;
}
