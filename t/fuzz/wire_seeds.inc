/* Requests and stream items to start from. */

#include "fuzz.h"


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

