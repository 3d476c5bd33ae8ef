
/* What each encoding calls things. */


#include "wire/ngx_http_a2a_dialect.h"


/* clang-format off */

/* OmniRoute has no rejection: its clients know one as a failure */
static ngx_str_t  ngx_http_a2a_legacy_states[NGX_HTTP_A2A_STATES] = {
    ngx_string("submitted"),
    ngx_string("working"),
    ngx_string("input-required"),
    ngx_string("auth-required"),
    ngx_string("completed"),
    ngx_string("failed"),
    ngx_string("cancelled"),
    ngx_string("failed")
};


#define ngx_http_a2a_proto_states(canceled)                                    \
    ngx_string("TASK_STATE_SUBMITTED"),                                        \
    ngx_string("TASK_STATE_WORKING"),                                          \
    ngx_string("TASK_STATE_INPUT_REQUIRED"),                                   \
    ngx_string("TASK_STATE_AUTH_REQUIRED"),                                    \
    ngx_string("TASK_STATE_COMPLETED"),                                        \
    ngx_string("TASK_STATE_FAILED"),                                           \
    ngx_string(canceled),                                                      \
    ngx_string("TASK_STATE_REJECTED")

static ngx_str_t  ngx_http_a2a_states_03[NGX_HTTP_A2A_STATES] = {
    ngx_http_a2a_proto_states("TASK_STATE_CANCELLED")
};

static ngx_str_t  ngx_http_a2a_states_10[NGX_HTTP_A2A_STATES] = {
    ngx_http_a2a_proto_states("TASK_STATE_CANCELED")
};


static ngx_str_t  ngx_http_a2a_chat_roles[] = {
    ngx_string("user"), ngx_string("assistant")
};

static ngx_str_t  ngx_http_a2a_plain_roles[] = {
    ngx_string("user"), ngx_string("agent")
};

static ngx_str_t  ngx_http_a2a_proto_roles[] = {
    ngx_string("ROLE_USER"), ngx_string("ROLE_AGENT")
};


const ngx_http_a2a_dialect_t  ngx_http_a2a_dialects[] = {

    [NGX_HTTP_A2A_OMNIROUTE] = {
        ngx_http_a2a_legacy_states, ngx_http_a2a_chat_roles,
        "parts", "bytes", "uri", "name", "mimeType",
        .rpc = 1, .tagged = 1 },

    [NGX_HTTP_A2A_RPC_03] = {
        ngx_http_a2a_state_names, ngx_http_a2a_plain_roles,
        "parts", "bytes", "uri", "name", "mimeType",
        .rpc = 1, .tagged = 1 },

    [NGX_HTTP_A2A_REST_03] = {
        ngx_http_a2a_states_03, ngx_http_a2a_proto_roles,
        "content", "fileWithBytes", "fileWithUri", "name", "mimeType",
        .rpc = 0 },

    [NGX_HTTP_A2A_RPC_10] = {
        ngx_http_a2a_states_10, ngx_http_a2a_proto_roles,
        "parts", "raw", "url", "filename", "mediaType",
        .rpc = 1, .v1 = 1 },

    [NGX_HTTP_A2A_REST_10] = {
        ngx_http_a2a_states_10, ngx_http_a2a_proto_roles,
        "parts", "raw", "url", "filename", "mediaType",
        .rpc = 0, .v1 = 1 }
};

/* clang-format on */


ngx_str_t *
ngx_http_a2a_wire_legacy_state(ngx_uint_t state)
{
    return &ngx_http_a2a_legacy_states[state];
}
