
/* Each kind of error in each dialect. */


#include "wire/ngx_http_a2a_dialect.h"


#define NGX_HTTP_A2A_RPC_REQUEST  (-32600)
#define NGX_HTTP_A2A_RPC_METHOD   (-32601)
#define NGX_HTTP_A2A_RPC_INTERNAL (-32603)


typedef struct {
    ngx_int_t   code;
    ngx_uint_t  status; /* on HTTP+JSON */
    const char *name;   /* of that status, in 1.0 */
    const char *reason; /* in 1.0, for the errors that A2A defines */
    const char *type;   /* their names in 0.3 */
} ngx_http_a2a_fault_t;


static ngx_uint_t ngx_http_a2a_write_error(ngx_http_a2a_buf_t     *b,
                                           ngx_http_a2a_request_t *req,
                                           ngx_http_a2a_error_t   *err);
static ngx_uint_t ngx_http_a2a_write_legacy_error(ngx_http_a2a_buf_t     *b,
                                                  ngx_http_a2a_request_t *req,
                                                  ngx_http_a2a_error_t   *err);
static void       ngx_http_a2a_write_error_text(ngx_http_a2a_buf_t     *b,
                                                ngx_http_a2a_request_t *req,
                                                ngx_http_a2a_error_t   *err);


/* clang-format off */

static const ngx_http_a2a_fault_t  ngx_http_a2a_faults[] = {
    [NGX_HTTP_A2A_ERR_NONE] =
        { -32603, 500, "INTERNAL", NULL, NULL },
    [NGX_HTTP_A2A_ERR_PARSE] =
        { -32700, 400, "INVALID_ARGUMENT", NULL, NULL },
    [NGX_HTTP_A2A_ERR_REQUEST] =
        { -32600, 400, "INVALID_ARGUMENT", NULL, NULL },
    [NGX_HTTP_A2A_ERR_METHOD] =
        { -32601, 404, "NOT_FOUND", NULL, NULL },
    [NGX_HTTP_A2A_ERR_PARAMS] =
        { -32602, 400, "INVALID_ARGUMENT", "INVALID_PARAMS",
          "InvalidParamsError" },
    [NGX_HTTP_A2A_ERR_INTERNAL] =
        { -32603, 500, "INTERNAL", NULL, NULL },
    [NGX_HTTP_A2A_ERR_NOT_FOUND] =
        { -32001, 404, "NOT_FOUND", "TASK_NOT_FOUND",
          "TaskNotFoundError" },
    [NGX_HTTP_A2A_ERR_NOT_CANCELABLE] =
        { -32002, 400, "FAILED_PRECONDITION", "TASK_NOT_CANCELABLE",
          "TaskNotCancelableError" },
    [NGX_HTTP_A2A_ERR_NO_PUSH] =
        { -32003, 400, "FAILED_PRECONDITION",
          "PUSH_NOTIFICATION_NOT_SUPPORTED",
          "PushNotificationNotSupportedError" },
    [NGX_HTTP_A2A_ERR_UNSUPPORTED] =
        { -32004, 400, "FAILED_PRECONDITION", "UNSUPPORTED_OPERATION",
          "UnsupportedOperationError" },
    [NGX_HTTP_A2A_ERR_CONTENT_TYPE] =
        { -32005, 415, "INVALID_ARGUMENT", "CONTENT_TYPE_NOT_SUPPORTED",
          "ContentTypeNotSupportedError" },
    [NGX_HTTP_A2A_ERR_MEDIA_TYPE] =
        { -32005, 400, "INVALID_ARGUMENT", "CONTENT_TYPE_NOT_SUPPORTED",
          "ContentTypeNotSupportedError" },
    [NGX_HTTP_A2A_ERR_NO_EXTENDED_CARD] =
        { -32007, 400, "FAILED_PRECONDITION",
          "EXTENDED_AGENT_CARD_NOT_CONFIGURED",
          "AuthenticatedExtendedCardNotConfiguredError" },
    [NGX_HTTP_A2A_ERR_EXTENSION] =
        { -32008, 400, "FAILED_PRECONDITION", "EXTENSION_SUPPORT_REQUIRED",
          "ExtensionSupportRequiredError" },
    [NGX_HTTP_A2A_ERR_VERSION] =
        { -32009, 400, "FAILED_PRECONDITION", "VERSION_NOT_SUPPORTED", NULL },
    [NGX_HTTP_A2A_ERR_UNKNOWN_SKILL] =
        { -32602, 400, "INVALID_ARGUMENT", "INVALID_PARAMS",
          "InvalidParamsError" },
    [NGX_HTTP_A2A_ERR_CONFLICT] =
        { -32602, 409, "ALREADY_EXISTS", "INVALID_PARAMS",
          "InvalidParamsError" },
    [NGX_HTTP_A2A_ERR_TOO_LARGE] =
        { -32602, 413, "INVALID_ARGUMENT", "INVALID_PARAMS",
          "InvalidParamsError" },
    [NGX_HTTP_A2A_ERR_UNAUTHORIZED] =
        { -32600, 401, "UNAUTHENTICATED", NULL, NULL },
    [NGX_HTTP_A2A_ERR_FORBIDDEN] =
        { -32600, 403, "PERMISSION_DENIED", NULL, NULL },
    [NGX_HTTP_A2A_ERR_BUSY] =
        { -32000, 429, "RESOURCE_EXHAUSTED", NULL, NULL },
    [NGX_HTTP_A2A_ERR_UNAVAILABLE] =
        { -32000, 503, "UNAVAILABLE", NULL, NULL },
    [NGX_HTTP_A2A_ERR_DISABLED] =
        { -32000, 503, "UNAVAILABLE", NULL, NULL }
};

/* clang-format on */


#define ngx_http_a2a_keeps_status(err)                                         \
    ((err)->kind >= NGX_HTTP_A2A_ERR_UNAUTHORIZED)


ngx_uint_t
ngx_http_a2a_wire_error(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                        ngx_http_a2a_error_t *err, ngx_uint_t *as_stream)
{
    *as_stream = req->dialect == NGX_HTTP_A2A_RPC_03
                 && (req->operation == NGX_HTTP_A2A_STREAM
                     || req->operation == NGX_HTTP_A2A_SUBSCRIBE)
                 && !ngx_http_a2a_keeps_status(err);

    if (*as_stream) {
        ngx_http_a2a_wire_frame_error(b, req, NULL, err);
        return NGX_HTTP_OK;
    }

    if (req->dialect == NGX_HTTP_A2A_OMNIROUTE) {
        return ngx_http_a2a_write_legacy_error(b, req, err);
    }

    return ngx_http_a2a_write_error(b, req, err);
}


void
ngx_http_a2a_wire_frame_error(ngx_http_a2a_buf_t     *b,
                              ngx_http_a2a_request_t *req,
                              ngx_http_a2a_head_t    *head,
                              ngx_http_a2a_error_t   *err)
{
    ngx_http_a2a_part_t    part;
    ngx_http_a2a_event_t   ev;
    ngx_http_a2a_message_t message;

    /* a failed last frame is the only error that OmniRoute's streams have */

    if (req->dialect == NGX_HTTP_A2A_OMNIROUTE) {
        part = (ngx_http_a2a_part_t){ .value = { err->len, err->text } };
        message = (ngx_http_a2a_message_t){ .parts = &part, .nparts = 1 };

        ev = (ngx_http_a2a_event_t){ .type = NGX_HTTP_A2A_EVENT_STATUS,
                                     .state = NGX_HTTP_A2A_FAILED,
                                     .messages = &message,
                                     .nmessages = 1 };

        ngx_http_a2a_legacy_frame_event(b, req, head, &ev, 1);
        return;
    }

    if (!ngx_http_a2a_dialect(req)->rpc) {
        ngx_http_a2a_buf_literal(b, "event: error\n");
    }

    ngx_http_a2a_buf_literal(b, "data: ");
    ngx_http_a2a_write_error(b, req, err);
    ngx_http_a2a_buf_literal(b, "\n\n");
}


static ngx_uint_t
ngx_http_a2a_write_error(ngx_http_a2a_buf_t *b, ngx_http_a2a_request_t *req,
                         ngx_http_a2a_error_t *err)
{
    const ngx_http_a2a_fault_t   *fault;
    const ngx_http_a2a_dialect_t *d;

    d = ngx_http_a2a_dialect(req);
    fault = &ngx_http_a2a_faults[err->kind];

    /* 1.0 keeps that error for a card that is declared and yet missing */

    if (d->v1 && err->kind == NGX_HTTP_A2A_ERR_NO_EXTENDED_CARD) {
        fault = &ngx_http_a2a_faults[NGX_HTTP_A2A_ERR_UNSUPPORTED];
    }

    if (d->rpc) {
        ngx_http_a2a_write_envelope(b, req);

    } else {
        ngx_http_a2a_json_object(b, NULL);
    }

    if (d->rpc || d->v1) {
        ngx_http_a2a_json_object(b, "error");
    }

    if (req->dialect == NGX_HTTP_A2A_REST_10) {
        ngx_http_a2a_json_int(b, "code", fault->status);
        ngx_http_a2a_json_cstring(b, "status", fault->name);

    } else {
        ngx_http_a2a_json_int(b, "code", fault->code);
    }

    ngx_http_a2a_write_error_text(b, req, err);

    /* 0.3 defines no body: its JS client reads the code, and its TCK this */

    if (req->dialect == NGX_HTTP_A2A_REST_03 && fault->type) {
        ngx_http_a2a_json_cstring(b, "error", fault->type);
    }

    if (d->v1 && fault->reason) {
        ngx_http_a2a_json_array(b, d->rpc ? "data" : "details");
        ngx_http_a2a_buf_printf(
            b,
            "{\"@type\":\"type.googleapis.com/google.rpc.ErrorInfo\","
            "\"reason\":\"%s\",\"domain\":\"a2a-protocol.org\"}]",
            fault->reason);
    }

    if (d->rpc || d->v1) {
        ngx_http_a2a_json_object_end(b);
    }

    ngx_http_a2a_json_object_end(b);

    /* under any other status, most JSON-RPC clients lose the code */

    return (d->rpc && !ngx_http_a2a_keeps_status(err)) ? NGX_HTTP_OK
                                                       : fault->status;
}


static ngx_uint_t
ngx_http_a2a_write_legacy_error(ngx_http_a2a_buf_t     *b,
                                ngx_http_a2a_request_t *req,
                                ngx_http_a2a_error_t   *err)
{
    ngx_int_t            code;
    ngx_http_a2a_error_t own;

    code = ngx_http_a2a_faults[err->kind].code;
    own = *err;

    if (err->kind == NGX_HTTP_A2A_ERR_NOT_CANCELABLE) {
        code = NGX_HTTP_A2A_RPC_INTERNAL;
        ngx_http_a2a_error(&own, err->kind,
                           "Invalid transition: %V \xe2\x86\x92 cancelled",
                           ngx_http_a2a_wire_legacy_state(err->state));

    } else if (err->kind == NGX_HTTP_A2A_ERR_UNKNOWN_SKILL) {
        code = NGX_HTTP_A2A_RPC_METHOD;

    } else if (err->kind == NGX_HTTP_A2A_ERR_NOT_FOUND) {

        if (req->operation == NGX_HTTP_A2A_CANCEL) {
            code = NGX_HTTP_A2A_RPC_INTERNAL;
            ngx_http_a2a_error(&own, err->kind, "Task %V not found",
                               &req->task_id);

        } else {
            code = NGX_HTTP_A2A_RPC_METHOD;
            ngx_http_a2a_error(&own, err->kind, "Task not found: %V",
                               req->task_id.len ? &req->task_id
                                                : &req->input.task_id);
        }
    }

    ngx_http_a2a_write_envelope(b, req);

    ngx_http_a2a_json_object(b, "error");
    ngx_http_a2a_json_int(b, "code", code);
    ngx_http_a2a_write_error_text(b, req, &own);
    ngx_http_a2a_buf_literal(b, "}}");

    if (ngx_http_a2a_keeps_status(err)) {
        return ngx_http_a2a_faults[err->kind].status;
    }

    switch (code) {

    case NGX_HTTP_A2A_RPC_REQUEST:
        return NGX_HTTP_BAD_REQUEST;

    case NGX_HTTP_A2A_RPC_METHOD:
        return NGX_HTTP_NOT_FOUND;

    case NGX_HTTP_A2A_RPC_INTERNAL:
        return NGX_HTTP_INTERNAL_SERVER_ERROR;

    default:
        return NGX_HTTP_OK;
    }
}


/* whoever may be OmniRoute's caller gets its words, which some compare */

static void
ngx_http_a2a_write_error_text(ngx_http_a2a_buf_t     *b,
                              ngx_http_a2a_request_t *req,
                              ngx_http_a2a_error_t   *err)
{
    ngx_str_t text;

    text.data = err->text;
    text.len = err->len;

    if (req->dialect == NGX_HTTP_A2A_OMNIROUTE
        || (req->dialect == NGX_HTTP_A2A_RPC_03 && !req->dialect_known))
    {
        switch (err->kind) {

        case NGX_HTTP_A2A_ERR_UNAUTHORIZED:
            if (!err->of_token) {
                ngx_str_set(&text, "Unauthorized: missing or invalid API key");
            }
            break;

        case NGX_HTTP_A2A_ERR_DISABLED:
            ngx_str_set(&text, "A2A endpoint is disabled. "
                               "Enable it from the Endpoints page.");
            break;

        case NGX_HTTP_A2A_ERR_PARSE:
            ngx_http_a2a_json_cstring(b, "message", NGX_HTTP_A2A_BAD_JSON);
            ngx_http_a2a_json_object(b, "data");
            ngx_http_a2a_json_string(b, "detail", &text);
            ngx_http_a2a_json_object_end(b);
            return;
        }
    }

    ngx_http_a2a_json_string(b, "message", &text);
}
