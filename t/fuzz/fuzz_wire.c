/* What callers and services send: whatever is taken can be written out. */

#include "fuzz.h"
#include "golden.h"
#include "wire/ngx_http_a2a_wire.h"


/* clang-format off */

/* method, version, path, query and body, a line each */
#define RPC(version, method, params)                                           \
    SEED("P\n" version "\n\n\n" QUOTE({"jsonrpc":"2.0","id":1,"method":)       \
         "\"" method "\",\"params\":" params "}")

#define REST(method, path, query, body)                                        \
    SEED(method "\n\n" path "\n" query "\n" body)

#define PARTS_10                                                               \
    QUOTE([{"text":"hi","metadata":{"a":1}},{"data":[1,2.5]},                  \
           {"raw":"AAEC","mediaType":"image/png","filename":"a.png"},          \
           {"url":"http://a.example/b"}])

#define MESSAGE_10                                                             \
    QUOTE({"messageId":"m","role":"ROLE_USER","contextId":"c",                 \
           "extensions":["e"],"referenceTaskIds":["r"],                        \
           "metadata":{"skill":"s"},"parts":) PARTS_10 "}"

#define HOOK_03                                                                \
    QUOTE({"id":"h","url":"http://a.example","token":"t",                      \
           "authentication":{"schemes":["Basic"],"credentials":"c"}})

#define TASK "/tasks/" FUZZ_TASK_ID


static ngx_str_t request_seeds[] = {
    RPC("", "message/send",
        QUOTE({"skill":"s","metadata":{"model":"m"},"messages":[
            {"role":"system","content":"a"},
            {"role":"tool","tool_call_id":"t","name":"n","content":null},
            {"role":"user","content":[{"type":"text","text":"b"},
                {"type":"image_url",
                 "image_url":{"url":"data:image/png;base64,AAEC"}}]}]})),
    RPC("", "message/stream", QUOTE({"message":{"content":"hi"}})),
    RPC("", "tasks/get", QUOTE({"taskId":"t"})),
    RPC("0.3", "message/send",
        QUOTE({"message":{"kind":"message","messageId":"m","role":"user",
            "parts":[{"kind":"text","text":"hi"},{"kind":"data","data":{"a":1}},
                {"kind":"data","data":{"value":1},
                 "metadata":{"data_part_compat":true}},
                {"kind":"file","file":{"bytes":"AAEC","name":"a"}},
                {"kind":"file","file":{"uri":"http://a.example"}}]},
            "configuration":{"blocking":false,"historyLength":1,
                "acceptedOutputModes":["text/plain"],
                "pushNotificationConfig":) HOOK_03 "}}"),
    RPC("", "tasks/pushNotificationConfig/set",
        QUOTE({"taskId":"t","pushNotificationConfig":) HOOK_03 "}"),
    RPC("", "tasks/pushNotificationConfig/delete",
        QUOTE({"id":"t","pushNotificationConfigId":"h"})),
    RPC("", "tasks/resubscribe", QUOTE({"id":"t"})),
    RPC("1.0", "SendMessage",
        QUOTE({"configuration":{"returnImmediately":true},"message":)
        MESSAGE_10 "}"),
    RPC("1.0", "ListTasks",
        QUOTE({"contextId":"c","status":"TASK_STATE_WORKING","pageSize":5,
               "statusTimestampAfter":"2026-01-01T00:00:00Z"})),
    RPC("1.0", "CreateTaskPushNotificationConfig",
        QUOTE({"taskId":"t","url":"http://a.example",
               "authentication":{"scheme":"Basic","credentials":"c"}})),
    REST("P", "/message:stream", "", "{\"message\":" MESSAGE_10 "}"),
    REST("P", "/v1/message:send", "",
         QUOTE({"message":{"messageId":"m","role":"ROLE_USER","content":[
             {"text":"hi"},{"data":{"data":{"a":1}}},
             {"file":{"fileWithBytes":"AAEC","mimeType":"image/png"}}]}})),
    REST("G", "/tasks", "pageSize=2&includeArtifacts=true&status=1&x=%41+", ""),
    REST("G", TASK, "historyLength=2&A2A-Version=1.0", ""),
    REST("P", "/v1" TASK ":cancel", "", "{}"),
    REST("P", "/v1" TASK "/pushNotificationConfigs", "configId=h",
         QUOTE({"config":{"pushNotificationConfig":) HOOK_03 "}}"),
    REST("D", TASK "/pushNotificationConfigs/h", "", ""),
};


#define ARTIFACT                                                               \
    QUOTE({"artifactId":"out","name":"n","description":"d","metadata":{"a":1}, \
           "extensions":["e"],"parts":) PARTS_10 "}"

#define STATUS                                                                 \
    QUOTE({"state":"TASK_STATE_INPUT_REQUIRED","message":) MESSAGE_10 "}"

/* an item on each line */
static ngx_str_t item_seeds[] = {
    SEED("{\"message\":" MESSAGE_10 "}"),
    SEED("{\"statusUpdate\":{\"metadata\":{\"a\":1},\"status\":" STATUS "}}"),
    SEED("{\"task\":{\"artifacts\":[" ARTIFACT "],\"status\":" STATUS "}}"),
    SEED(QUOTE({"artifactUpdate":{"metadata":{"a":1},"artifact":) ARTIFACT "}}\n"
         QUOTE({"artifactUpdate":{"append":true,"lastChunk":true,
             "artifact":{"artifactId":"out","parts":[{"text":"b"}]}}}) "\n"
         QUOTE({"statusUpdate":{"metadata":{"b":2},
             "status":{"state":"TASK_STATE_COMPLETED"}}})),
};

                        /* clang-format on */


                        static void fuzz_refused(ngx_http_a2a_request_t * req,
                                                 ngx_http_a2a_error_t * err)
                        {
                            ngx_uint_t          status, as_stream = 0;
                            ngx_http_a2a_buf_t *b = fuzz_buf();

                            CHECK(err->kind != NGX_HTTP_A2A_ERR_NONE
                                  && err->len);
                            CHECK(err->kind != NGX_HTTP_A2A_ERR_INTERNAL);

                            status = ngx_http_a2a_wire_error(b, req, err,
                                                             &as_stream);

                            CHECK(status >= 200 && status < 600);
                            fuzz_check_reply(b, as_stream);
                        }


                        static void fuzz_sent(ngx_http_a2a_input_t * input)
                        {
                            ngx_http_a2a_buf_t  *b = fuzz_buf();
                            ngx_http_a2a_event_t ev = {
                                .type = NGX_HTTP_A2A_EVENT_INPUT, .time = 1
                            };

                            CHECK(input->nmessages > 0);

                            ev.messages = input->messages;
                            ev.nmessages = input->nmessages;
                            ev.legacy = input->legacy;

                            if (input->metadata) {
                                CHECK_INT(ngx_http_a2a_json_dump(
                                              unit_pool, input->metadata,
                                              &ev.metadata),
                                          NGX_OK);
                            }

                            ngx_http_a2a_event_encode(b, &ev);
                            fuzz_render(b->str, 1);
                        }


                        FUZZ(request)
                        {
                            ngx_str_t              method, allow;
                            ngx_http_a2a_buf_t    *b = fuzz_buf();
                            ngx_http_a2a_error_t   err = { 0 };
                            ngx_http_a2a_request_t req = { .pool = unit_pool };

                            method = fuzz_line(&input);

                            req.http_method = ngx_http_a2a_is(&method, "G")
                                                  ? NGX_HTTP_GET
                                              : ngx_http_a2a_is(&method, "D")
                                                  ? NGX_HTTP_DELETE
                                                  : NGX_HTTP_POST;
                            req.version = fuzz_line(&input);
                            req.path = fuzz_line(&input);
                            req.args = fuzz_line(&input);

                            if (ngx_http_a2a_wire_begin(&req, &allow) != NGX_OK)
                            {
                                return;
                            }

                            if (ngx_http_a2a_wire_decode(&req, &input, &err)
                                != NGX_OK) {
                                fuzz_refused(&req, &err);

                            } else if (req.operation <= NGX_HTTP_A2A_STREAM) {
                                fuzz_sent(&req.input);

                            } else if (req.operation == NGX_HTTP_A2A_HOOK_SET) {
                                ngx_http_a2a_wire_hooks(b, &req, &req.hook, 1);
                                fuzz_check_reply(b, 0);

                            } else {
                                (void) ngx_http_a2a_error(
                                    &err, NGX_HTTP_A2A_ERR_NOT_FOUND, "No %V",
                                    &req.task_id);
                                fuzz_refused(&req, &err);
                            }
                        }


                        FUZZ(item)
                        {
                            ngx_str_t            line;
                            ngx_uint_t           i;
                            ngx_array_t         *events;
                            ngx_http_a2a_buf_t  *b = fuzz_buf();
                            ngx_http_a2a_error_t err;

                            events = ngx_array_create(
                                unit_pool, 1, sizeof(ngx_http_a2a_event_t));
                            CHECK(events != NULL);

                            while (input.len) {
                                line = fuzz_line(&input);

                                if (ngx_http_a2a_wire_item(unit_pool, &line,
                                                           events, &err)
                                    != NGX_OK) {
                                    CHECK(err.len
                                          && err.kind
                                                 != NGX_HTTP_A2A_ERR_INTERNAL);
                                    return;
                                }
                            }

                            ngx_http_a2a_buf_literal(b, GOLDEN_INPUT);

                            for (i = 0; i < events->nelts; i++) {
                                ngx_http_a2a_event_encode(
                                    b,
                                    (ngx_http_a2a_event_t *) events->elts + i);
                            }

                            fuzz_render(b->str, 1);
                        }


                        static ngx_str_t cursor_seeds[] = {
                            SEED("1767225600000." FUZZ_TASK_ID),
                            SEED("1%2E" FUZZ_TASK_ID),
                        };


                        static ngx_int_t fuzz_list(ngx_http_a2a_request_t * req,
                                                   ngx_str_t * token)
                        {
                            ngx_str_t            allow, body = ngx_null_string;
                            ngx_http_a2a_buf_t  *b = fuzz_buf();
                            ngx_http_a2a_error_t err;

                            ngx_http_a2a_buf_literal(b, "pageToken=");
                            ngx_http_a2a_buf_str(b, token);

                            ngx_memzero(req, sizeof(*req));

                            req->pool = unit_pool;
                            req->http_method = NGX_HTTP_GET;
                            req->args = unit_bytes(b->str.data, b->str.len);
                            ngx_str_set(&req->path, "/tasks");

                            CHECK_INT(ngx_http_a2a_wire_begin(req, &allow),
                                      NGX_OK);

                            return ngx_http_a2a_wire_decode(req, &body, &err);
                        }


                        /* the place that a token names is the place of the
                         * token written for it */

                        FUZZ(cursor)
                        {
                            ngx_str_t token, log = ngx_string(GOLDEN_INPUT);
                            ngx_http_a2a_buf_t     *b = fuzz_buf();
                            ngx_http_a2a_head_t     head = { .id = ngx_string(
                                                                 FUZZ_TASK_ID) };
                            ngx_http_a2a_request_t  req, next;
                            ngx_http_a2a_snapshot_t task;

                            if (fuzz_list(&req, &input) != NGX_OK
                                || req.after_id.len == 0) {
                                return;
                            }

                            CHECK(req.after_time > 0
                                  && req.after_id.len == NGX_HTTP_A2A_UUID_LEN);
                            CHECK_INT(ngx_http_a2a_snapshot(unit_pool, &head,
                                                            &log, 0, &task),
                                      NGX_OK);

                            task.head.updated = req.after_time;
                            ngx_http_a2a_wire_tasks(b, &req, &task, 1, 2, 1);

                            CHECK(ngx_http_a2a_json_text(
                                json_object_get(fuzz_json(&b->str),
                                                "nextPageToken"),
                                &token));

                            CHECK_INT(fuzz_list(&next, &token), NGX_OK);
                            CHECK_INT(next.after_time, req.after_time);
                            CHECK_BYTES(next.after_id, head.id);
                        }
