
/*
 * Who sent a turn and how, as a JSON object in the task's log, so that another
 * worker can run the turn as the first did.  It has no credential.  The
 * client's addresses are in it only if a local URI would see them.
 */

#include "base/ngx_http_a2a_agent_mark.h"
#include "base/ngx_http_a2a_json.h"
#include "task/ngx_http_a2a_live.h"


#define NGX_HTTP_A2A_SENDER_MAX (1024 * 1024)

#define ngx_http_a2a_sender_string(key, member)                                \
    {                                                                          \
        key, offsetof(ngx_http_a2a_origin_t, member)                           \
    }


/* these names are stored */

static const struct {
    const char *key;
    size_t      offset;
} ngx_http_a2a_sender_strings[] = {
    ngx_http_a2a_sender_string("address", addr_text),
    ngx_http_a2a_sender_string("host", host),
    ngx_http_a2a_sender_string("server", server_name),
    ngx_http_a2a_sender_string("for", forwarded_for),
    ngx_http_a2a_sender_string("proto", forwarded_proto),
    ngx_http_a2a_sender_string("tls", ssl_protocol),
    ngx_http_a2a_sender_string("verify", ssl_client_verify),
    { NULL, 0 },
};

#define ngx_http_a2a_sender_member(origin, i)                                  \
    ((ngx_str_t *) ((u_char *) (origin)                                        \
                    + ngx_http_a2a_sender_strings[i].offset))


static void
ngx_http_a2a_sender_number(ngx_http_a2a_buf_t *b, const char *key, int64_t n)
{
    if (n) {
        ngx_http_a2a_json_int(b, key, n);
    }
}


static void
ngx_http_a2a_sender_address(ngx_http_a2a_buf_t *b, const char *key,
                            ngx_sockaddr_t *sa, socklen_t len)
{
    u_char    text[NGX_SOCKADDR_STRLEN];
    ngx_str_t address;

    address.data = text;
    address.len =
        len ? ngx_sock_ntop(&sa->sockaddr, len, text, sizeof(text), 1) : 0;

    ngx_http_a2a_json_optional(b, key, &address);
}


static void
ngx_http_a2a_sender_origin(ngx_http_a2a_buf_t *b, ngx_http_a2a_origin_t *origin)
{
    ngx_uint_t            i;
    ngx_proxy_protocol_t *pp = origin->proxy_protocol;

    for (i = 0; ngx_http_a2a_sender_strings[i].key; i++) {
        ngx_http_a2a_json_optional(b, ngx_http_a2a_sender_strings[i].key,
                                   ngx_http_a2a_sender_member(origin, i));
    }

    ngx_http_a2a_sender_number(b, "https", origin->https);
    ngx_http_a2a_sender_address(b, "from", &origin->sockaddr, origin->socklen);
    ngx_http_a2a_sender_address(b, "to", &origin->local_sockaddr,
                                origin->local_socklen);

    if (pp) {
        ngx_http_a2a_json_object(b, "proxy");
        ngx_http_a2a_json_string(b, "from", &pp->src_addr);
        ngx_http_a2a_json_int(b, "fromPort", pp->src_port);
        ngx_http_a2a_json_string(b, "to", &pp->dst_addr);
        ngx_http_a2a_json_int(b, "toPort", pp->dst_port);
        ngx_http_a2a_json_object_end(b);
    }
}


ngx_int_t
ngx_http_a2a_sender_encode(ngx_http_a2a_turn_t  *turn,
                           ngx_http_a2a_input_t *input, ngx_str_t *text)
{
    ngx_http_a2a_buf_t     b;
    ngx_http_a2a_run_t    *run = &turn->run;
    ngx_http_a2a_caller_t *caller = &run->caller;

    ngx_http_a2a_buf_init(&b, run->pool, 96, NGX_HTTP_A2A_SENDER_MAX);
    ngx_http_a2a_json_object(&b, NULL);

    ngx_http_a2a_json_int(&b, "agent", ngx_http_a2a_agent_mark(run->agent));
    ngx_http_a2a_sender_number(&b, "others",
                               run->agent->space->agents.nelts - 1);
    ngx_http_a2a_json_optional(&b, "method", &run->vars.method);


    if (!ngx_http_a2a_equal(&input->skill, &run->skill->id)) {
        ngx_http_a2a_json_optional(&b, "skill", &input->skill);
    }

    /* the share of a key or an identity follows from the task's owner */

    if (caller->owner.len == 0 || caller->bearer_share) {
        ngx_http_a2a_sender_number(&b, "share", caller->share);
    }

    ngx_http_a2a_sender_number(&b, "key", caller->hint);
    ngx_http_a2a_sender_number(&b, "bearer", run->had_bearer);
    ngx_http_a2a_sender_number(&b, "context", turn->named_context);
    ngx_http_a2a_sender_number(&b, "data", turn->text_as_data);
    ngx_http_a2a_sender_number(&b, "hides", input->hides_context);
    ngx_http_a2a_sender_number(&b, "stream", input->stream);
    ngx_http_a2a_sender_number(&b, "settings", input->nsettings);

    if (run->skill->target
            ? run->skill->target->local
            : run->agent->routes_locally || run->skill->local_tools)
    {
        ngx_http_a2a_sender_origin(&b, &run->origin);
    }

    ngx_http_a2a_json_object_end(&b);

    *text = b.str;
    turn->has_sender = 1;

    return b.failed ? NGX_ERROR : NGX_OK;
}


#define ngx_http_a2a_sender_int(object, key)                                   \
    ngx_http_a2a_span_integer(ngx_http_a2a_span_member(object, key))
#define ngx_http_a2a_sender_text(object, key, s)                               \
    ngx_http_a2a_span_text(ngx_http_a2a_span_member(object, key), s)


static ngx_int_t
ngx_http_a2a_sender_read_address(ngx_pool_t *pool, ngx_http_a2a_span_t *object,
                                 const char *key, ngx_sockaddr_t *sa,
                                 socklen_t *len)
{
    ngx_int_t  rc;
    ngx_str_t  text;
    ngx_addr_t addr;

    if (!ngx_http_a2a_sender_text(object, key, &text)) {
        return NGX_OK;
    }

    /* no rule looks at the path of a socket */

    if (ngx_http_a2a_starts(&text, "unix:")) {
        sa->sockaddr.sa_family = AF_UNIX;
        *len = offsetof(struct sockaddr, sa_data);

        return NGX_OK;
    }

    rc = ngx_parse_addr_port(pool, &addr, text.data, text.len);

    if (rc == NGX_OK) {
        ngx_memcpy(sa, addr.sockaddr, addr.socklen);
        *len = addr.socklen;
    }

    return rc;
}


static ngx_int_t
ngx_http_a2a_sender_read_origin(ngx_pool_t *pool, ngx_http_a2a_span_t *object,
                                ngx_http_a2a_origin_t *origin)
{
    ngx_int_t             rc;
    ngx_uint_t            i;
    ngx_http_a2a_span_t  *proxy;
    ngx_proxy_protocol_t *pp;

    for (i = 0; ngx_http_a2a_sender_strings[i].key; i++) {
        ngx_http_a2a_sender_text(object, ngx_http_a2a_sender_strings[i].key,
                                 ngx_http_a2a_sender_member(origin, i));
    }


    origin->https = ngx_http_a2a_sender_int(object, "https");

    proxy = ngx_http_a2a_span_member(object, "proxy");

    if (proxy) {
        pp = ngx_pcalloc(pool, sizeof(ngx_proxy_protocol_t));
        if (pp == NULL) {
            return NGX_ERROR;
        }

        ngx_http_a2a_sender_text(proxy, "from", &pp->src_addr);
        ngx_http_a2a_sender_text(proxy, "to", &pp->dst_addr);

        pp->src_port = ngx_http_a2a_sender_int(proxy, "fromPort");
        pp->dst_port = ngx_http_a2a_sender_int(proxy, "toPort");

        origin->proxy_protocol = pp;
    }

    rc = ngx_http_a2a_sender_read_address(pool, object, "from",
                                          &origin->sockaddr, &origin->socklen);
    if (rc != NGX_OK) {
        return rc;
    }

    return ngx_http_a2a_sender_read_address(
        pool, object, "to", &origin->local_sockaddr, &origin->local_socklen);
}


static ngx_int_t
ngx_http_a2a_sender_add_settings(ngx_pool_t *pool, ngx_http_a2a_input_t *input,
                                 ngx_str_t *metadata)
{
    ngx_int_t            rc;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *object;

    if (metadata->len == 0) {
        return NGX_OK;
    }

    object = ngx_http_a2a_scan(&scan, pool, metadata);
    if (object == NULL) {
        return scan.no_memory ? NGX_ERROR : NGX_DECLINED;
    }

    rc = ngx_http_a2a_settings_add(pool, input, object);

    ngx_http_a2a_scan_free(&scan);

    return rc;
}


/* their number tells whether the message's metadata counted too */

static ngx_int_t
ngx_http_a2a_sender_settings(ngx_pool_t *pool, ngx_http_a2a_input_t *input,
                             ngx_uint_t n)
{
    ngx_int_t rc;

    rc = n ? ngx_http_a2a_sender_add_settings(pool, input, &input->metadata)
           : NGX_OK;

    if (rc != NGX_OK || input->nsettings == n) {
        return rc;
    }

    input->nsettings = 0;

    rc = ngx_http_a2a_sender_add_settings(pool, input,
                                          &input->messages->metadata);

    if (rc == NGX_OK) {
        rc = ngx_http_a2a_sender_add_settings(pool, input, &input->metadata);
    }

    return (rc == NGX_OK && input->nsettings != n) ? NGX_DECLINED : rc;
}


static ngx_int_t
ngx_http_a2a_sender_as_data(ngx_pool_t *pool, ngx_http_a2a_message_t *message)
{
    ngx_int_t            rc;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *value;

    if (message->nparts != 1) {
        return NGX_DECLINED;
    }

    value = ngx_http_a2a_scan(&scan, pool, &message->parts->value);
    if (value == NULL) {
        return scan.no_memory ? NGX_ERROR : NGX_DECLINED;
    }

    message->parts->kind = NGX_HTTP_A2A_PART_DATA;

    rc = ngx_http_a2a_span_json(pool, value, &message->parts->value);

    ngx_http_a2a_scan_free(&scan);

    return rc;
}


ngx_int_t
ngx_http_a2a_sender_decode(ngx_pool_t *pool, ngx_str_t *text,
                           ngx_http_a2a_head_t *head, ngx_http_a2a_event_t *ev,
                           ngx_http_a2a_sender_t *sender)
{
    ngx_int_t             rc;
    ngx_uint_t            nsettings, as_data;
    ngx_http_a2a_scan_t   scan;
    ngx_http_a2a_span_t  *object;
    ngx_http_a2a_input_t *input = &sender->input;

    ngx_memzero(sender, sizeof(ngx_http_a2a_sender_t));

    input->messages = ev->messages;
    input->nmessages = ev->nmessages;
    input->metadata = ev->metadata;
    input->chat_form = ev->chat_form;

    if (ev->nmessages == 0) {
        return NGX_DECLINED;
    }

    object = ngx_http_a2a_scan(&scan, pool, text);
    if (object == NULL) {
        return scan.no_memory ? NGX_ERROR : NGX_DECLINED;
    }

    sender->agent = ngx_http_a2a_sender_int(object, "agent");
    sender->had_others = (ngx_http_a2a_sender_int(object, "others") != 0);

    ngx_http_a2a_sender_text(object, "method", &sender->method);

    sender->caller.owner = head->owner;
    sender->caller.share = ngx_http_a2a_sender_int(object, "share");
    sender->caller.hint = ngx_http_a2a_sender_int(object, "key");
    sender->had_bearer = (ngx_http_a2a_sender_int(object, "bearer") != 0);

    if (!ngx_http_a2a_sender_text(object, "skill", &input->skill)) {
        input->skill = head->skill;
    }

    if (ngx_http_a2a_sender_int(object, "context")) {
        input->context_id = head->context_id;
    }

    input->hides_context = (ngx_http_a2a_sender_int(object, "hides") != 0);
    input->stream = (ngx_http_a2a_sender_int(object, "stream") != 0);

    nsettings = ngx_http_a2a_sender_int(object, "settings");
    as_data = (ngx_http_a2a_sender_int(object, "data") != 0);

    rc = ngx_http_a2a_sender_read_origin(pool, object, &sender->origin);

    ngx_http_a2a_scan_free(&scan);

    if (rc == NGX_OK) {
        rc = ngx_http_a2a_sender_settings(pool, input, nsettings);
    }

    if (rc == NGX_OK && as_data) {
        rc = ngx_http_a2a_sender_as_data(pool, input->messages);
    }

    return rc;
}


ngx_http_a2a_agent_t *
ngx_http_a2a_sender_agent(ngx_http_a2a_sender_t *sender,
                          ngx_http_a2a_space_t *space, ngx_str_t *skill)
{
    ngx_uint_t             i, any;
    ngx_http_a2a_agent_t **agents = space->agents.elts;

    /* a lone agent is the same under any name; an unknown sender only fails */

    any =
        (space->agents.nelts == 1 && !sender->had_others) || sender->agent == 0;

    for (i = 0; i < space->agents.nelts; i++) {
        if ((any || sender->agent == ngx_http_a2a_agent_mark(agents[i]))
            && ngx_http_a2a_skill_find(agents[i], skill))
        {
            return agents[i];
        }
    }

    return NULL;
}


ngx_int_t
ngx_http_a2a_sender_bind(ngx_pool_t *pool, ngx_http_a2a_sender_t *sender,
                         ngx_http_a2a_agent_t *agent)
{
    uint64_t               own;
    ngx_http_a2a_caller_t *caller = &sender->caller;
    ngx_http_a2a_origin_t *origin = &sender->origin;

    if (agent->readmit(agent, caller) != NGX_OK) {
        return NGX_DECLINED;
    }

    own = caller->owner.len
              ? ngx_http_a2a_share_id(&agent->space->name, &caller->owner)
              : 0;

    caller->agent = agent;
    caller->may_write = 1;
    caller->bearer_share = caller->share ? own : 0;
    caller->share = caller->share ? caller->share : own;

    if (origin->socklen == 0) {
        origin->host = agent->origin.host;
        origin->server_name = agent->origin.server_name;
        origin->https = agent->origin.https;
    }

    origin->server = agent->origin.server;
    origin->agent = agent;
    origin->owner = caller->owner;

    /* a location's rules still apply, to a client that shows no credential */

    if (agent->bound) {
        origin->loc_conf = agent->core->loc_conf;

        origin->headers = ngx_list_create(pool, 1, sizeof(ngx_table_elt_t));
        if (origin->headers == NULL) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}
