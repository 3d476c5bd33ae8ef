"""Envelopes, bad input, and the exact shapes of OmniRoute's dialect."""

import json
import re

import pytest

from dialects import (
    DIALECTS,
    Rest03,
    Rpc03,
    Rpc10,
    chunk,
    echo,
    echo_agent,
    items,
    message,
    refusal,
    state,
    status,
    text,
)
from harness import Gate, Reply

HI = {"messages": [{"role": "user", "content": "hi"}]}
NO_MESSAGE = "Invalid params: provide `messages[]` or `message.content`"
BAD_ENVELOPE = "Invalid request: missing jsonrpc or method"


@pytest.fixture(scope="module")
def servers(module_lab):
    service = module_lab.mock(echo)
    return module_lab.nginx(echo_agent(service)), service


@pytest.fixture
def nginx(servers):
    return servers[0]


@pytest.fixture
def service(servers):
    servers[1].reset()
    return servers[1]


@pytest.fixture(params=DIALECTS, ids=lambda dialect: dialect.__name__)
def agent(request, nginx):
    return request.param(nginx)


def call(method, params, id='"id":1,'):
    return f'{{"jsonrpc":"2.0",{id}"method":"{method}","params":{json.dumps(params)}}}'


def frames(stream):
    """The params of OmniRoute's frames, which have nothing but data."""
    for event in stream:
        assert (event.id, event.event) == (None, None)
        frame = event.json
        params = frame.pop("params")
        assert frame == {"jsonrpc": "2.0", "method": "message/stream"}
        yield params


@pytest.mark.parametrize(
    "id",
    ["0", "-7", "1.5", "19.99", "9007199254740993", "1" + "0" * 40, '""', '"é\\u0000"'],
)
def test_id_is_echoed_as_it_came(nginx, id):
    standard = {"message": message("hi")}
    for method, params in [
        ("message/send", HI),
        ("SendMessage", standard),
        ("SendStreamingMessage", standard),
        ("tasks/get", {"id": "missing"}),
        ("unknown", {}),
    ]:
        reply = nginx.post("/a2a", call(method, params, f'"id":{id},'))
        assert set(re.findall(r'"jsonrpc":"2.0","id":([^,]*),', reply.text)) == {id}


def test_null_absent_and_structured_ids(nginx):
    def answer(method, params, id):
        return nginx.post("/a2a", call(method, params, id)).json

    standard = {"message": message("hi")}
    assert answer("message/send", HI, '"id":null,')["id"] is None
    assert answer("message/send", HI, "").keys() == {"jsonrpc", "result"}
    assert answer("message/send", HI, '"id":{"a":[1]},')["id"] == {"a": [1]}
    assert answer("SendMessage", standard, "").keys() == {"jsonrpc", "id", "result"}
    refused = answer("SendMessage", standard, '"id":{},')
    assert (refused["id"], refused["error"]["code"]) == (None, -32600)
    assert answer("message/send", {}, '"id":{},')["error"]["code"] == -32600
    assert answer("message/stream", HI, f'"id":"{"x" * 5000}",')["error"]["code"] == -32600


def test_bom_and_crlf(nginx):
    body = json.dumps(json.loads(call("message/send", HI)), indent=2).replace("\n", "\r\n")
    for path in "/a2a", "/a2a/":
        assert nginx.post(path, "\ufeff" + body).result["artifacts"][0]["content"] == "hi"


@pytest.mark.parametrize(
    "body, http, code, said",
    [
        ("", 200, -32700, "Parse error: invalid JSON"),
        ('{"jsonrpc":', 200, -32700, "Parse error: invalid JSON"),
        (b'"\xff"', 200, -32700, "Parse error: invalid JSON"),
        ("[" * 200 + "]" * 200, 200, -32700, "Parse error: invalid JSON"),
        ("null", 200, -32600, BAD_ENVELOPE),
        ('{"jsonrpc":"2.0","method":1}', 200, -32600, BAD_ENVELOPE),
        (f"[{call('message/send', HI)}]", 200, -32600, BAD_ENVELOPE),
        (call("message/send", HI).replace("2.0", "1.0"), 400, -32600, BAD_ENVELOPE),
        (call("nope", {}), 200, -32601, "Method not found: nope"),
        (call("nope", HI), 404, -32601, "Method not found: nope"),
        (call("message/send", HI | {"skill": "x"}), 404, -32601, "Unknown skill: x"),
        (call("message/stream", HI | {"skill": "x"}), 404, -32601, "Unknown skill: x"),
        (call("message/send", {}), 200, -32602, NO_MESSAGE),
        (call("message/stream", {"messages": [{"content": ""}]}), 200, -32602, NO_MESSAGE),
        (call("message/send", []), 200, -32602, "Invalid params: params must be an object"),
        (call("tasks/get", {}), 200, -32602, "Invalid params: taskId required"),
        (call("tasks/get", {"taskId": "t"}), 404, -32601, "Task not found: t"),
        (call("tasks/cancel", {"taskId": "t"}), 500, -32603, "Task t not found"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_json_rpc_error(nginx, service, body, http, code, said):
    reply = nginx.post("/a2a", body)
    assert (reply.status, reply.error["code"], reply.error["message"]) == (http, code, said)
    assert not service.requests


def test_parse_error_has_its_cause(nginx):
    assert "128" in nginx.post("/a2a", "[" * 200 + "]" * 200).error["data"]["detail"]
    reply = nginx.post("/a2a/message:send", "{")
    assert reply.status == 400 and "invalid JSON: " in reply.error["message"]
    assert nginx.post("/a2a/v1/message:send", "[]").json == {
        "code": -32602,
        "message": "Invalid params: the body must be a JSON object",
        "error": "InvalidParamsError",
    }


def test_version_can_only_refuse(agent, nginx):
    for version in "0.3", "1.0", "1.0.1":
        assert agent.send(message("a"), headers={"A2A-Version": version})
    for version in "2.0", "1.01", "0.2":
        assert refusal(agent.send, message("a"), headers={"A2A-Version": version}).code == -32009
    assert nginx.post("/a2a?x=1&A2A-Version=9", call("GetTask", {})).error["code"] == -32009


def test_content_type(agent):
    for type in "application/a2a+json", "Application/JSON; charset=utf-8":
        assert agent.send(message("a"), headers={"Content-Type": type})
    reply = agent.request(
        agent.client.request,
        "send",
        {"message": agent.write_message(message("a"))},
        headers={"Content-Type": "text/xml"},
    )
    assert reply.status == (415 if agent.rest else 200)
    assert "-32005" in reply.text or "CONTENT_TYPE_NOT_SUPPORTED" in reply.text


@pytest.mark.parametrize(
    "method, path, allow",
    [
        ("GET", "", "POST, OPTIONS"),
        ("GET", "/message:send", "POST, OPTIONS"),
        ("GET", "/v1/tasks/t:cancel", "POST, OPTIONS"),
        ("PUT", "/tasks/t", "GET, HEAD, OPTIONS"),
        ("GET", "/tasks/t:pause", None),
        ("GET", "/v1/tasks/t/other", None),
    ],
)
def test_wrong_route(nginx, method, path, allow):
    reply = nginx.request(method, "/a2a" + path)
    assert (reply.status, reply.headers["Allow"]) == (405 if allow else 404, allow)


def test_bad_message_names_its_field(agent, service):
    good = agent.write_message(message("a", "b"))
    parts = "content" if type(agent) is Rest03 else "parts"
    raw = agent.write_message(message({"raw": "not base64!"}))[parts][0]
    for change, field in [
        ({"messageId": 5}, "message.messageId must be a string"),
        ({"messageId": ""}, "message.messageId is required"),
        ({"messageId": "x" * 257}, "message.messageId must be at most 256 bytes"),
        ({"contextId": "x" * 257}, "message.contextId must be at most 256 bytes"),
        ({"role": "system"}, "message.role must be"),
        ({"role": None}, "message.role must be"),
        ({"metadata": []}, "message.metadata must be an object"),
        ({"metadata": {"skill": 10**30}}, "message.metadata.skill must be a string"),
        ({"extensions": [1]}, "message.extensions must hold only strings"),
        ({parts: []}, f"message.{parts} must have at least one part"),
        ({parts: {}}, f"message.{parts} must be an array"),
        ({parts: [good[parts][0], "b"]}, f"message.{parts}[1] must be an object"),
        ({parts: [{"text": 1}]}, f"message.{parts}[0].text must be a string"),
        ({parts: [{"video": "v"}]}, f"message.{parts}[0] must have exactly one of"),
        ({parts: [{"text": "a", "url": "b"}]}, f"message.{parts}[0] must have exactly one of"),
        ({parts: [{"kind": "video", "text": "a"}]}, f"message.{parts}[0].kind must be"),
        ({parts: [{"file": {"name": "a"}}]}, f"message.{parts}[0].file must have"),
        ({parts: [raw]}, "must be base64"),
    ]:
        refused = refusal(agent.call, "send", {"message": good | change})
        assert refused.code == -32602 and field in refused.message, change
    for configuration, field in [
        ("fast", "configuration must be an object"),
        ({"blocking": "no"}, "configuration.blocking must be true or false"),
        ({"acceptedOutputModes": "text"}, "configuration.acceptedOutputModes must be an array"),
        ({"pushNotification": {"id": "a"}}, "configuration.pushNotification.url is required"),
    ]:
        params = {"message": good, "configuration": configuration}
        assert field in refusal(agent.call, "send", params).message
    assert not service.requests


def test_snake_case_nulls_and_unknown_members(nginx):
    part = {"raw": "", "text": None, "media_type": "a/b", "new": 1}
    sent = {"message_id": "m", "context_id": "c", "task_id": None, "role": 1, "parts": [part]}
    task = Rpc10(nginx).send(sent | {"reference_task_ids": ["r"]}, metadata=None, new=1)["task"]
    assert task["history"] == [
        message({"raw": "", "mediaType": "a/b"}, messageId="m", contextId="c", taskId=task["id"])
        | {"referenceTaskIds": ["r"]}
    ]


def test_03_part_tagged_with_type(nginx):
    def send(type):
        sent = message({"type": type, "text": "a"}, role="user")
        return nginx.rpc("message/send", {"message": sent})

    assert send("text").result["artifacts"][0]["parts"] == [{"kind": "text", "text": "a"}]
    assert "message.parts[0].type must be" in send("video").error["message"]


def test_added_metadata_replaces_a_member_of_its_name(nginx):
    params = {"messages": [{"role": "system", "content": "a", "metadata": {"chatRole": 1, "b": 2}}]}
    id = nginx.rpc("message/send", params).result["task"]["id"]
    assert '"metadata":{"chatRole":"system","b":2}' in nginx.get(f"/a2a/tasks/{id}").text


def test_base64_as_tools_write_it(agent):
    task = agent.send(message({"raw": "AAH-_w"}, {"raw": "AAH+\r\n/w==\n"}))["task"]
    assert task["artifacts"][0]["parts"] == [{"raw": "AAH+/w=="}] * 2


@pytest.mark.parametrize(
    "item, cause",
    [
        ({}, "exactly one of task"),
        (status("COMPLETED") | chunk("a"), "exactly one of task"),
        (status("DONE"), "statusUpdate.status.state must be a state"),
        ({"task": {}}, "task.status.state is required"),
        ({"task": {"artifacts": [{"parts": [{}]}]}}, "task.artifacts[0].parts[0] must have"),
        (chunk("a", append="yes"), "artifactUpdate.append must be true or false"),
    ],
)
def test_bad_item_from_a_service_names_its_field(nginx, service, item, cause):
    service.queue(Reply(item, type="application/a2a+json"))
    task = Rpc10(nginx).send(message("a"))["task"]
    assert state(task) == "FAILED" and cause in text(task["status"]["message"])


def test_omniroute_send_get_and_cancel(nginx, service):
    service.queue(items(chunk("4"), status("COMPLETED", metadata={"cost": 0.1})))
    result = nginx.rpc("message/send", HI | {"metadata": {"m": 1}}, key="k").result
    id = result["task"]["id"]
    assert result == {
        "task": {"id": id, "state": "completed"},
        "artifacts": [{"type": "text", "content": "4"}],
        "metadata": {"cost": 0.1},
    }

    (task,) = nginx.rpc("tasks/get", {"taskId": id}, key="k").result.values()
    assert nginx.rpc("tasks/get", {"id": id}, key="k").result["task"] == task
    events = task.pop("events")
    assert [event["state"] for event in events] == ["submitted", "working", "completed"]
    assert task.pop("createdAt") == events[0]["timestamp"]
    assert task.pop("updatedAt") == events[-1]["timestamp"] < task.pop("expiresAt")
    assert task.pop("owner").startswith("bearer:")
    assert task == {
        "id": id,
        "skill": "echo",
        "state": "completed",
        "input": HI | {"skill": "echo", "metadata": {"m": 1}},
        "artifacts": result["artifacts"],
        "metadata": {"m": 1},
        "skillMetadata": {"cost": 0.1},
    }

    reply = nginx.rpc("tasks/cancel", {"taskId": id}, key="k")
    assert reply.status == 500
    assert reply.error == {"code": -32603, "message": "Invalid transition: completed → cancelled"}


def test_standard_task_has_no_omniroute_member(nginx):
    id = Rpc03(nginx).send(message("a"))["task"]["id"]
    assert "task" not in nginx.rpc("tasks/get", {"id": id}).result


def test_omniroute_failure_rejection_and_question(nginx, service):
    service.queue(items(status("FAILED", "No.", metadata={"m": 1})))
    reply = nginx.rpc("message/send", HI)
    id = reply.error["data"]["taskId"]
    assert reply.status == 500 and reply.error == {
        "code": -32603,
        "message": "Skill execution failed: No.",
        "data": {"taskId": id, "metadata": {"m": 1}},
    }
    task = nginx.rpc("tasks/get", {"taskId": id}).result["task"]
    assert task["artifacts"] == [{"type": "error", "content": "No."}] and "owner" not in task
    assert task["events"][-1]["message"] == "No."

    service.queue(items(status("REJECTED", "Too dear.", metadata={"allowed": False})))
    result = nginx.rpc("message/send", HI).result
    assert (result["task"]["state"], result["metadata"]) == ("failed", {"allowed": False})
    assert result["artifacts"] == [{"type": "error", "content": "Too dear."}]

    service.queue(items(status("INPUT_REQUIRED", "Which?")))
    result = nginx.rpc("message/send", HI).result
    assert result["task"]["state"] == "input-required"
    assert result["artifacts"] == [{"type": "text", "content": "Which?"}]
    done = nginx.rpc("message/send", HI | {"taskId": result["task"]["id"]}).result
    assert done["task"] == result["task"] | {"state": "completed"}


@pytest.mark.parametrize(
    "ending, last, metadata",
    [
        (status("COMPLETED", "Done.", metadata={"b": 2}), "completed", {"b": 2}),
        (status("FAILED", 'No "x".', metadata={"error": 1}), "failed", {"error": 'No "x".'}),
        (status("REJECTED"), "failed", {"error": "the skill gave no reason"}),
    ],
)
@pytest.mark.parametrize("earlier", [{}, {"a": 1}])
def test_omniroute_stream(nginx, service, earlier, ending, last, metadata):
    service.queue(items(status("WORKING", "Busy.", metadata=earlier), chunk("4"), ending))
    *chunks, end = frames(nginx.rpc_stream("message/stream", HI))
    task = {"id": end["task"]["id"], "state": "working"}
    assert chunks == [{"task": task, "chunk": {"type": "text", "content": c}} for c in ("", "4")]
    assert end == {"task": task | {"state": last}, "metadata": earlier | metadata}


def test_omniroute_stream_of_a_bare_message(nginx, service):
    service.queue(items({"message": {"parts": [{"text": "Hi"}]}}))
    *chunks, end = frames(nginx.rpc_stream("message/stream", HI))
    assert "".join(each["chunk"]["content"] for each in chunks) == "Hi"
    assert end["task"]["state"] == "completed"


def test_omniroute_stream_gives_the_id_to_cancel_with(nginx, service):
    service.queue(items(Gate()))
    stream = frames(nginx.rpc_stream("message/stream", HI))
    task = next(stream)["task"] | {"state": "cancelled"}
    assert nginx.rpc("tasks/cancel", {"taskId": task["id"]}).result == {"task": task}
    assert list(stream) == [{"task": task, "metadata": {}}]


def image(url):
    return {"messages": [{"content": [{"type": "image_url", "image_url": {"url": url}}]}]}


@pytest.mark.parametrize(
    "params, parts",
    [
        ({"messages": [None, {}, {"content": "a"}, {"content": ""}]}, [{"text": "a"}]),
        ({"messages": [], "message": {"content": " a\r\n"}}, [{"text": " a\r\n"}]),
        (
            {"message": {"parts": ["a", " ", {}, {"content": "b"}, {"text": ""}, {"text": "c"}]}},
            [{"text": "a"}, {"text": "b"}, {"text": "c"}],
        ),
        ({"messages": [{"content": [{"type": "text", "text": "a"}]}]}, [{"text": "a"}]),
        (image("data:image/png;base64,AAAA"), [{"raw": "AAAA", "mediaType": "image/png"}]),
        (image("https://example.com/"), [{"url": "https://example.com/", "mediaType": "image/*"}]),
        (
            {"message": {"parts": [{"kind": "file", "file": {"uri": "u"}}, {"data": {"a": 1}}]}},
            [{"url": "u"}, {"data": {"a": 1}}],
        ),
        ({"message": {"content": "a", "parts": [{"url": "u"}]}}, [{"text": "a"}, {"url": "u"}]),
    ],
)
@pytest.mark.parametrize("method", ["message/send", "SendMessage"])
def test_omniroute_messages(nginx, service, method, params, parts):
    assert nginx.rpc(method, params).result
    body = service.wait_request().json
    assert body["message"]["parts"] == parts and not body["history"]


def test_omniroute_tool_messages_keep_their_links(nginx):
    calls = [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}]
    chat = [
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "content": "4", "tool_call_id": "c"},
    ]
    id = nginx.rpc("message/send", {"messages": chat}).result["task"]["id"]
    assert [m["metadata"] for m in Rpc10(nginx).get(id)["history"]] == [
        {"tool_calls": calls},
        {"tool_call_id": "c", "chatRole": "tool"},
    ]


@pytest.mark.parametrize(
    "params, field",
    [
        ({"messages": "hi"}, "messages must be an array"),
        ({"messages": ["hi"]}, "messages[0] must be an object"),
        ({"messages": [*HI["messages"], {"content": 4}]}, "messages[1].content must be a string"),
        ({"messages": [{"role": 1, "content": "a"}]}, "messages[0].role must be a string"),
        ({"messages": [{"content": [{"input_audio": {}}]}]}, "messages[0].content[0] must have"),
        (image("data:image/png,x"), "messages[0].content[0].image_url.url must have the form"),
        (image(""), "image_url.url must be a URL"),
        (HI | {"metadata": "m"}, "metadata must be an object"),
        (HI | {"skill": ["echo"]}, "skill must be a string"),
    ],
)
def test_bad_omniroute_params_name_their_field(nginx, service, params, field):
    error = nginx.rpc("message/send", params).error
    assert error["code"] == -32602 and field in error["message"]
    assert not service.requests


def test_send_message_without_a_version_repeats_the_answer(nginx):
    params = {"message": message("a", "b", contextId="c1")}
    task = Rpc10(nginx).read_item(nginx.rpc("SendMessage", params).result)["task"]
    assert task["contextId"] == "c1" and task["artifacts"][0]["parts"] == params["message"]["parts"]
    assert task["status"]["message"]["parts"] == [{"text": "a\nb", "mediaType": "text/plain"}]

    assert "message" not in Rpc10(nginx).send(params["message"])["task"]["status"]
    assert nginx.rpc("SendMessage", HI, headers={"A2A-Version": "1.0"}).error["code"] == -32602
