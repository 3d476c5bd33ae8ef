
/*
 * The configuration as workers see it: merged, checked and read-only, in the
 * cycle's pool.
 */


#ifndef _NGX_HTTP_A2A_AGENT_H_INCLUDED_
#define _NGX_HTTP_A2A_AGENT_H_INCLUDED_


#include "base/ngx_http_a2a_stats.h"
#include "base/ngx_http_a2a_util.h"


typedef struct {
    ngx_str_t             name;
    ngx_uint_t            index;  /* in the main configuration's "spaces" */
    ngx_array_t           agents; /* ngx_http_a2a_agent_t *, all enabled */
    ngx_http_a2a_store_t *store;
    ngx_http_a2a_stats_t *stats;
} ngx_http_a2a_space_t;


typedef struct {
    ngx_http_a2a_store_t *store;

    ngx_str_t  state_path; /* as written; null if it is not */
    ngx_uint_t budgets;    /* some caller has one */

    ngx_array_t agents;    /* ngx_http_a2a_agent_t *, disabled ones too */
    ngx_array_t spaces;    /* ngx_http_a2a_space_t *, of enabled agents */
    ngx_array_t providers; /* ngx_http_a2a_provider_t *, without gateways */
    ngx_array_t combos;    /* ngx_http_a2a_combo_t * */

    ngx_array_t mcp_servers; /* ngx_http_a2a_mcp_server_t * */

    /* private to conf/ */
    ngx_array_t mounts;
    ngx_array_t grants;

    /* private to base/ngx_http_a2a_host.c and to call/; NULL at first */
    void *host;
    void *calls;
} ngx_http_a2a_main_conf_t;


typedef enum {
    NGX_HTTP_A2A_SCOPE_INVOKE = 0,
    NGX_HTTP_A2A_SCOPE_READ,
    NGX_HTTP_A2A_SCOPE_MANAGE
} ngx_http_a2a_scope_e;


/* what a key, an identity or a token may do; limits count for each owner */

typedef struct {
    ngx_uint_t scope;

    ngx_http_a2a_money_t budget; /* or NGX_HTTP_A2A_UNKNOWN */
    ngx_uint_t           monthly;

    ngx_uint_t rate; /* sends in a period; 0: any number */
    ngx_msec_t period;

    /* ngx_str_t; NULL: any */
    ngx_array_t *models;
    ngx_array_t *skills;
} ngx_http_a2a_grant_t;


struct ngx_http_a2a_key_s {
    ngx_str_t            name;
    ngx_str_t            owner;
    u_char               digest[NGX_HTTP_A2A_DIGEST_LEN];
    ngx_http_a2a_grant_t grant;
};


/* tells the keys of one name apart, and is too short to give a secret away */
#define ngx_http_a2a_key_hint(key)                                             \
    ((ngx_uint_t) (key)->digest[0] << 8 | (key)->digest[1])


/* who is asking; a zeroed one may do nothing */
typedef struct {
    ngx_http_a2a_agent_t *agent; /* that admitted the caller */

    /* a key's name, an identity or a bearer's short digest; empty: nobody */
    ngx_str_t name;

    /* "key:NAME", "identity:NAME", "bearer:DIGEST" or empty; stored */
    ngx_str_t owner;

    /* its share of the limits, and an unchecked bearer's part of that, or 0 */
    uint64_t share;
    uint64_t bearer_share;

    ngx_str_t           bearer; /* the secret that was presented, if any */
    ngx_http_a2a_key_t *key;

    /* NULL for nobody, and for a bearer that is not checked here */
    ngx_http_a2a_grant_t *grant;

    /* stored with a task, for "readmit" to find the key or the rule again */
    uint32_t hint;

    unsigned may_write:1;    /* send, and cancel or hook its own tasks */
    unsigned may_delegate:1; /* start work that is handed over */
    unsigned reads_all:1;
    unsigned cancels_all:1;
    unsigned lists_own:1; /* 0: nobody, who must name an unguessable context */
} ngx_http_a2a_caller_t;


typedef struct ngx_http_a2a_gate_s  ngx_http_a2a_gate_t;
typedef struct ngx_http_a2a_trace_s ngx_http_a2a_trace_t;

/*
 * Holds back work that may not start yet.  "holds" returns 1 if it has taken
 * the event, which it will post; ngx_delete_posted_event() takes that back.
 */
struct ngx_http_a2a_gate_s {
    ngx_uint_t (*holds)(ngx_http_a2a_gate_t *gate, ngx_event_t *ev);
};


/* what a call to a local URI takes over from the client's request */
typedef struct {
    ngx_http_conf_ctx_t *server;
    ngx_sockaddr_t       sockaddr;
    socklen_t            socklen; /* 0: there is no client */
    ngx_sockaddr_t       local_sockaddr;
    socklen_t            local_socklen;
    ngx_str_t            addr_text;
    ngx_str_t            host;        /* the Host header as it came */
    ngx_str_t            server_name; /* $host */
    ngx_str_t            forwarded_for;
    ngx_str_t            forwarded_proto;
    ngx_str_t            ssl_protocol;
    ngx_str_t            ssl_client_verify;
    ngx_uint_t           https;
    ngx_uint_t           hops; /* how many agents have relayed the request */

    ngx_proxy_protocol_t *proxy_protocol; /* or NULL */
    ngx_str_t *url; /* the value of the agent's variable_url, or NULL */
    ngx_http_a2a_trace_t *trace; /* or NULL; see call/trace.h */

    /* the caller's; NULL and empty if there is no client */
    ngx_http_a2a_agent_t *agent;
    ngx_str_t             owner;

    /* for a location's rules to judge; NULL unless the agent is "bound" */
    ngx_list_t *headers;
    void      **loc_conf;

    /*
     * a run's, or NULL; a copy has none, and must drop one before the run goes
     */
    ngx_http_a2a_gate_t *gate;
} ngx_http_a2a_origin_t;


/* the values of the $a2a_ variables; empty ones are not found */
typedef struct {
    ngx_str_t method;
    ngx_str_t task_id;
    ngx_str_t context_id;
    ngx_str_t skill;
    ngx_str_t caller;
    ngx_str_t state;
    ngx_str_t provider;
    ngx_str_t model;
    ngx_str_t cost;
} ngx_http_a2a_vars_t;


/* where a2a_log writes: one of the two is set */
typedef struct {
    ngx_str_t          name; /* as configured */
    ngx_open_file_t   *file;
    ngx_syslog_peer_t *syslog;
    ngx_uint_t         content; /* with the messages and the answer */
} ngx_http_a2a_log_t;


typedef struct ngx_http_a2a_card_s     ngx_http_a2a_card_t;
typedef struct ngx_http_a2a_cors_s     ngx_http_a2a_cors_t;
typedef struct ngx_http_a2a_otel_s     ngx_http_a2a_otel_t;
typedef struct ngx_http_a2a_keyring_s  ngx_http_a2a_keyring_t;
typedef struct ngx_http_a2a_identity_s ngx_http_a2a_identity_t;


typedef struct {
    ngx_http_a2a_keyring_t  *keys;     /* or NULL */
    ngx_http_a2a_identity_t *identity; /* or NULL */
    ngx_array_t             *issuers;  /* of tokens; or NULL */
    ngx_flag_t               require_key;
    ngx_flag_t               require_login;
    ngx_flag_t               limits_skills; /* some grant has a list of them */
} ngx_http_a2a_access_t;


struct ngx_http_a2a_agent_s {
    ngx_uint_t            enabled; /* 0: "a2a off" in a server */
    ngx_http_a2a_space_t *space;   /* NULL if disabled */

    /* paths with no slash at the end, so "location /" is the empty one */
    ngx_str_t  endpoint;
    ngx_str_t  management;
    ngx_uint_t managed;      /* 0: "a2a_management off" */
    ngx_uint_t mcp;          /* its skills are MCP tools at "/mcp" too */
    ngx_uint_t server_level; /* also has the cards under /.well-known/ */

    /* the endpoint's, if the card names it: fixed, or else with variables */
    ngx_str_t                 url;
    ngx_http_complex_value_t *variable_url;

    ngx_http_a2a_origin_t     origin; /* for calls that have no client */
    ngx_http_core_loc_conf_t *core;   /* the resolver and the error log */

    ngx_http_a2a_card_t   *card;
    ngx_http_a2a_access_t *access;

    /*
     * Whether the caller of a stored task, known by its owner and its hint,
     * may still send.  If so, fills in its name, key and grant.
     */
    ngx_int_t (*readmit)(ngx_http_a2a_agent_t  *agent,
                         ngx_http_a2a_caller_t *caller);

    /* open without saying so: the rules of local URIs apply to its callers */
    ngx_uint_t bound;

    ngx_array_t           skills;        /* ngx_http_a2a_skill_t, usable ones */
    ngx_http_a2a_skill_t *default_skill; /* NULL if there are none */

    ngx_http_a2a_provider_t *gateway; /* or NULL */
    ngx_str_t                default_model;
    ngx_array_t             *models; /* ngx_str_t; NULL: all */
    void                    *router; /* private to route/ */
    ngx_uint_t routes_locally;       /* a model is called at a local URI */

    ngx_msec_t task_ttl;
    ngx_msec_t task_retention;
    ngx_msec_t input_timeout;
    ngx_msec_t context_ttl;
    ngx_msec_t heartbeat;
    size_t     task_max_size;
    ngx_uint_t takeovers; /* of one task, at most */
    ngx_uint_t max_tasks;
    ngx_uint_t max_tasks_per_caller; /* 0: no limit of its own */

    /* each NULL when off */
    ngx_http_a2a_push_t *push;
    ngx_http_a2a_log_t  *decision_log;
    ngx_http_a2a_cors_t *cors;
    ngx_http_a2a_otel_t *otel;

    /* where "a2a" stands, for mistakes that are found after parsing */
    ngx_str_t  file;
    ngx_uint_t line;
};


static ngx_inline ngx_uint_t
ngx_http_a2a_may_read(ngx_http_a2a_caller_t *caller, ngx_str_t *owner)
{
    return caller->reads_all || ngx_http_a2a_equal(&caller->owner, owner);
}


/*
 * Whose room in the store a caller takes; 0 for its owner's.  Anyone can make
 * up bearers, so those of an address are spread over eight payers.  The stores
 * also add up an address's payers, which differ only in the low four bits.
 */

static ngx_inline uint64_t
ngx_http_a2a_payer(ngx_http_a2a_caller_t *caller)
{
    if (caller->bearer_share) {
        return caller->share << 4 | 8 | caller->bearer_share % 8;
    }

    return caller->owner.len ? 0 : caller->share << 4;
}


/* an id that nobody chose scopes nothing unless it cannot be guessed */

static ngx_inline ngx_uint_t
ngx_http_a2a_may_name(ngx_http_a2a_caller_t *caller, ngx_str_t *id)
{
    return id->len >= (caller->owner.len ? 1 : 32);
}


#endif /* _NGX_HTTP_A2A_AGENT_H_INCLUDED_ */
