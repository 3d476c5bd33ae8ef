"""The four official clients, on both bindings and both stores."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dialects import (
    Refused,
    Rpc03,
    Rpc10,
    chunk,
    echo,
    echo_agent,
    items,
    message,
    read_until,
    refusal,
    state,
    status,
    streamed_text,
    text,
)
from harness import Gate

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build"

COMMANDS = {
    "python-0.3": [BUILD / "a2a-python-0.3/bin/python", HERE / "python_client.py"],
    "python-1": [BUILD / "a2a-python-1/bin/python", HERE / "python_client.py"],
    "js-0.3": ["node", HERE / "js_client.cjs", "0.3"],
    "js-1": ["node", HERE / "js_client.cjs", "1"],
}


class Bridge:
    """Sends a dialect's calls through a client's process."""

    busy = False
    path = ""

    def call(self, operation, params, **options):
        ((_, result),) = self.events(operation, params, **options)
        return result

    def events(self, operation, params, headers=None, **ids):
        call = {"url": self.client.url + self.path, "key": self.key, "binding": self.binding}
        call |= {"operation": operation, "params": self.with_ids(operation, params, **ids)}
        print(json.dumps(call), file=self.process.stdin, flush=True)
        self.busy = True
        while "result" in (line := json.loads(self.process.stdout.readline())):
            yield None, line["result"]
        self.busy = False
        if "error" in line:
            raise Refused(None, line["error"])


class Sdk03(Bridge, Rpc03):
    pass


class Sdk10(Bridge, Rpc10):
    pass


def start(name):
    environment = os.environ | {"NODE_PATH": str(BUILD / "a2a-js/node_modules")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen(COMMANDS[name], env=environment, **pipes)


def stop(process):
    process.kill()
    process.communicate()


@pytest.fixture(scope="module")
def processes():
    started = {name: start(name) for name in COMMANDS}
    yield started
    for process in started.values():
        stop(process)


@pytest.fixture(scope="module")
def servers(module_lab, store):
    service = module_lab.mock(echo)
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    config = f"""
        {echo_agent(service)}
        a2a_key unused {uuid.uuid4()};
        a2a_heartbeat 20ms;
        a2a_card {{
            name "Écho";
            url http://127.0.0.1:@PORT@/a2a;
            sign {module_lab.file(f"{store}.key", key)} partial;
        }}
    """
    return module_lab.nginx(config, store=store, workers=2), service


@pytest.fixture
def service(servers):
    servers[1].reset()
    return servers[1]


@pytest.fixture(params=["JSONRPC", "HTTP+JSON"])
def binding(request):
    return request.param


@pytest.fixture(params=COMMANDS)
def sdk(request, processes, servers, binding):
    sdk = (Sdk10 if request.param.endswith("-1") else Sdk03)(servers[0], str(uuid.uuid4()))
    sdk.sdk, sdk.process, sdk.binding = request.param, processes[request.param], binding
    yield sdk
    # The rest of a failed test's call must not answer the next test.
    if sdk.busy:
        stop(sdk.process)
        processes[sdk.sdk] = start(sdk.sdk)


@pytest.fixture
def direct(sdk):
    """The same caller without a client, to act while that reads a stream."""
    return Rpc10(sdk.client, sdk.key)


def wait_for_heartbeats(direct, task):
    stream = direct.request(direct.client.stream, "subscribe", {}, task=task)
    while len(stream.comments) < 3:
        stream.frame()
    stream.close()


def test_discover_and_verify_the_card(sdk):
    # JS 0.3 has no verifier.
    keys = {} if sdk.sdk == "js-0.3" else sdk.client.get("/a2a/.well-known/jwks.json").json
    card = sdk.call("discover", keys)
    assert card["name"] == "Écho" and card["capabilities"]["streaming"]
    assert [skill["id"] for skill in card["skills"]] == ["echo", "words"]


def test_send_and_get(sdk, direct, service):
    parts = [
        {"text": "é 👩‍👩‍👧\r\n"},
        {"url": "https://example.com/a", "mediaType": "image/png"},
        {"data": {"price": 19.99, "list": [True, "a"]}},
        {"raw": "AAH+/w==", "mediaType": "application/octet-stream"},
    ]
    task = sdk.send(message(*parts))["task"]
    assert state(task) == "COMPLETED"
    assert task["artifacts"][0]["parts"] == task["history"][0]["parts"] == parts
    assert sdk.get(task["id"]) == task

    # This client encodes a file's base64 once more on this binding.
    if (sdk.sdk, sdk.binding) == ("python-0.3", "HTTP+JSON"):
        parts[-1]["raw"] = "QUFIKy93PT0="
    assert service.wait_request().json["message"]["parts"] == parts


@pytest.fixture(scope="module")
def patient(module_lab, servers, store):
    """A stream waits a twelfth of the heartbeat for a bare message."""
    return module_lab.nginx(f"{echo_agent(servers[1])} a2a_heartbeat 10m;", store=store)


def test_skill_and_bare_message(sdk, service, patient):
    sdk.client = patient
    service.on("/words", items({"message": {"parts": [{"text": "Hi"}]}}))
    words = {"metadata": {"skill": "words"}}
    for (item,) in [sdk.send(message("a"), **words)], sdk.stream(message("a"), **words):
        assert text(item["message"]) == "Hi"


def test_a_skills_own_url(sdk, service):
    sdk.path = "/a2a/skills/words/"
    keys = {} if sdk.sdk == "js-0.3" else sdk.client.get("/a2a/.well-known/jwks.json").json
    card = sdk.call("discover", keys)
    assert [card["name"], *(skill["id"] for skill in card["skills"])] == ["words", "words"]

    service.queue(items(status("INPUT_REQUIRED", "Which?")))
    task = sdk.send(message("book"))["task"]
    assert streamed_text(list(sdk.stream(message("red", taskId=task["id"])))) == "red"
    assert state(sdk.get(task["id"])) == "COMPLETED"
    assert [request.path for request in service.requests] == ["/words", "/words"]


@pytest.mark.parametrize("operation", ["stream", "subscribe"])
def test_stream_through_heartbeats(sdk, direct, service, operation):
    gate = Gate()
    service.queue(items(chunk("Hel"), gate, chunk("lo", append=True, lastChunk=True)))
    if operation == "stream":
        stream = sdk.stream(message("a"))
    else:
        stream = sdk.subscribe(sdk.send(message("a"), wait=False)["task"]["id"])
    seen = read_until(stream, "Hel")
    wait_for_heartbeats(direct, seen[0]["task"]["id"])
    gate.open()
    seen += stream
    assert streamed_text(seen) == "Hello" and state(seen[-1]["statusUpdate"]) == "COMPLETED"


def test_cancel(sdk, service):
    service.queue(items(Gate()))
    task = sdk.send(message("a"), wait=False)["task"]
    request = service.wait_request()
    assert state(sdk.cancel(task["id"])) == "CANCELED"
    request.wait_closed()


def test_follow_up(sdk, service):
    service.queue(items(status("INPUT_REQUIRED", "Which?")))
    task = sdk.send(message("book"))["task"]
    assert (state(task), text(task["status"]["message"])) == ("INPUT_REQUIRED", "Which?")

    seen = list(sdk.stream(message("red", taskId=task["id"], contextId=task["contextId"])))
    assert streamed_text(seen) == "red" and state(seen[-1]["statusUpdate"]) == "COMPLETED"
    assert [text(m) for m in sdk.get(task["id"], historyLength=2)["history"]] == ["Which?", "red"]


def test_task_from_omniroute(sdk):
    params = {"messages": [{"role": "system", "content": "a"}, {"content": "b"}]}
    id = sdk.client.rpc("message/send", params, key=sdk.key).result["task"]["id"]
    assert text(*sdk.get(id)["artifacts"]) == "b"


@pytest.mark.parametrize("sdk", ["python-1", "js-1"], indirect=True)
def test_list(sdk, direct):
    ids = {direct.send(message("a", contextId="c d"))["task"]["id"] for _ in range(3)}
    filters = {"contextId": "c d", "status": "TASK_STATE_COMPLETED", "pageSize": 2}
    filters |= {"statusTimestampAfter": "2020-01-01T00:00:00Z", "includeArtifacts": True}
    first = sdk.list(**filters)
    second = sdk.list(**filters, pageToken=first["nextPageToken"])

    assert {task["id"] for task in first["tasks"] + second["tasks"]} == ids
    assert text(*second["tasks"][0]["artifacts"]) == "a" and not second.get("nextPageToken")
    assert sdk.list()["totalSize"] == 3


def test_webhooks(sdk, direct):
    task = direct.send(message("a"))["task"]["id"]
    hook = {"id": "h", "url": "https://example.com/", "token": "t"}
    hook["authentication"] = {"scheme": "Bearer", "credentials": "c"}
    assert sdk.set_hook(task, hook) == sdk.get_hook(task, "h") == hook

    # Python 0.3 has only those two calls.
    if sdk.sdk != "python-0.3":
        assert sdk.list_hooks(task) == [hook]
        sdk.delete_hook(task, "h")
        assert direct.list_hooks(task) == []


def test_errors(sdk, direct):
    done = direct.send(message("a"))["task"]["id"]
    for operation, argument, name, code, http in [
        (sdk.get, "missing", "TaskNotFound", -32001, 404),
        (sdk.stream, message("a", taskId="missing"), "TaskNotFound", -32001, 404),
        (sdk.cancel, done, "TaskNotCancelable", -32002, 400),
        (sdk.send, message("a", taskId=done), "UnsupportedOperation", -32004, 400),
    ]:
        # Python 0.3 has no classes for errors, and on HTTP+JSON keeps only the status.
        if sdk.sdk == "python-0.3":
            name = f"code={code if sdk.binding == 'JSONRPC' else http}"
        assert name in refusal(operation, argument).message
