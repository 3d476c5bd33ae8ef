"""The MCP server with the official clients, old and new, on two workers and both stores."""

import base64
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from served import (
    ORDER,
    REPLY_TO,
    accept,
    agent,
    asks,
    asks_approval,
    items,
    modern,
    sent_parts,
    task_state,
    texts,
)

from harness import ROOT, Gate, Reply, wait_for
from harness.skills import chunk_item, status_item
from tool_models import Call, calls
from tooled import Tooled, results

HERE = Path(__file__).parent / "clients"

SAID = {"type": "object", "properties": {"refunded": {"type": "boolean"}}}

COMMANDS = {
    "python-1": [ROOT / "build/mcp-python-1/bin/python", HERE / "python_client.py"],
    "python-2": [ROOT / "build/mcp-python-2/bin/python", HERE / "python_client.py"],
    "js": ["node", HERE / "js_client.cjs"],
}

# The process, its mode, and the revision that the two sides must agree on.
CLIENTS = {
    "python-1": ("python-1", None, "2025-11-25"),
    "python-2": ("python-2", None, "2026-07-28"),
    "js-old": ("js", "old", "2025-11-25"),
    "js-legacy": ("js", "legacy", "2025-11-25"),
    "js-modern": ("js", "modern", "2026-07-28"),
}


class Sdk:
    def __init__(self, process, mode, nginx):
        self.process, self.mode, self.nginx = process, mode, nginx

    def run(self, **command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def connect(self, elicits):
        url = f"{self.nginx.url}/a2a/mcp"
        return self.run(url=url, key="ann-secret", mode=self.mode, elicits=elicits)

    def call(self, name="work", arguments=None, answers=(), cancel_at=None):
        arguments = {"message": "go"} if arguments is None else arguments
        return self.run(name=name, arguments=arguments, answers=answers, cancelAt=cancel_at)


@pytest.fixture(scope="module")
def processes():
    environment = os.environ | {"NODE_PATH": str(ROOT / "build/mcp-js/node_modules")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    started = {
        name: subprocess.Popen(command, env=environment, **pipes)
        for name, command in COMMANDS.items()
    }
    yield started
    for process in started.values():
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def servers(module_lab, store):
    service = module_lab.mock(Reply("done"))
    return module_lab.nginx(agent(service), store=store, workers=2, listen="reuseport"), service


@pytest.fixture
def service(servers):
    servers[1].reset()
    return servers[1]


@pytest.fixture(params=CLIENTS)
def sdk(request, processes, servers):
    process, mode, revision = CLIENTS[request.param]
    sdk = Sdk(processes[process], mode, servers[0])
    assert sdk.connect(elicits=True) == {"revision": revision}
    return sdk


def test_tools_are_listed_and_called(sdk, service):
    tools = {tool["name"]: tool for tool in sdk.run(list=True)["tools"]}
    assert tools.keys() == {"work", "order", "list-capabilities"}
    assert (tools["work"]["title"], tools["work"]["description"]) == ("Work", "Does work")
    assert tools["work"]["inputSchema"]["required"] == ["message"]
    assert tools["order"]["inputSchema"] == ORDER
    assert [tools[name]["annotations"]["idempotentHint"] for name in ("work", "order")] == [0, 1]

    result = sdk.call("work", {"message": "héllo\u2028"})["result"]
    assert (texts(result), result["isError"]) == (["done"], False)
    assert sent_parts(service.requests[0]) == [{"text": "héllo\u2028"}]
    assert service.requests[0].headers["X-A2A-Caller"] == "ann"

    # A modern client copies "shop" into a header, in base64.
    service.queue(Reply({"total": 12}))
    result = sdk.call("order", {"id": 7, "shop": "Zürich"})["result"]
    assert service.requests[1].json == {"id": 7, "shop": "Zürich"}
    assert (texts(result), result["structuredContent"]) == (['{"total":12}'], {"total": 12})

    service.queue(Reply({"detail": "no order 8"}, status=404))
    result = sdk.call("order", {"id": 8})["result"]
    assert result["isError"] and "no order 8" in texts(result)[0]

    assert sdk.call("work", {"text": "hi"})["result"]["isError"]
    assert sdk.call("missing")["code"] == -32602


def test_progress_and_every_type_of_content(sdk, service):
    raw = base64.b64encode(b"\x00\xff").decode()
    parts = [
        {"raw": raw, "mediaType": "image/png"},
        {"raw": raw, "mediaType": "audio/wav"},
        {"raw": raw, "mediaType": "application/pdf", "filename": "a b.pdf"},
        {"url": "https://files.example/r.csv", "filename": "r.csv"},
    ]
    service.queue(
        items(
            status_item("working", "one"),
            {"statusUpdate": {"status": {"state": "TASK_STATE_WORKING"}, "metadata": {"step": 2}}},
            chunk_item("Found "),
            chunk_item("four."),
            {"artifactUpdate": {"artifact": {"artifactId": "files", "parts": parts}}},
            status_item("completed", "Enjoy."),
        )
    )
    outcome = sdk.call()

    assert outcome["result"]["content"] == [
        {"type": "text", "text": "Found four."},
        {"type": "image", "data": raw, "mimeType": "image/png"},
        {"type": "audio", "data": raw, "mimeType": "audio/wav"},
        {
            "type": "resource",
            "resource": {
                "uri": "attachment:///a%20b.pdf",
                "mimeType": "application/pdf",
                "blob": raw,
            },
        },
        {"type": "resource_link", "uri": "https://files.example/r.csv", "name": "r.csv"},
        {"type": "text", "text": "Enjoy."},
    ]
    assert outcome["progress"][:3] == [
        {"progress": 1, "message": None},
        {"progress": 2, "message": "one"},
        {"progress": 3, "message": None},
    ]


def test_cancel_stops_the_work(sdk, service):
    service.queue(items(status_item("working", "started"), Gate()))
    assert sdk.call(cancel_at="started") == {"canceled": True}

    service.requests[0].wait_closed()
    wait_for(lambda: task_state(sdk.nginx, service.requests[0]) == "canceled")


def test_questions_and_approvals_are_forms(sdk, service):
    service.queue(asks("Which city?"), asks_approval("a"), asks_approval("b", "c"))
    answers = [accept(answer="Paris"), {"action": "decline"}, accept(call1=True, call2=False)]
    outcome = sdk.call(answers=answers)

    assert (texts(outcome["result"]), outcome["result"]["isError"]) == (["done"], False)
    assert [
        (form["message"], list(form["requestedSchema"]["properties"])) for form in outcome["forms"]
    ] == [
        ("Which city?", ["answer"]),
        ("May I?", ["call1"]),
        ("May I?", ["call1", "call2"]),
    ]
    assert outcome["forms"][1]["requestedSchema"]["properties"]["call1"] == {
        "type": "boolean",
        "title": "refund",
        "description": '{"order":"a"}',
        "default": True,
    }

    def decided(**ids):
        approvals = [{"id": id, "approved": approved} for id, approved in ids.items()]
        return [{"data": {"type": "tool_approval_response", "approvals": approvals}}]

    assert [sent_parts(request) for request in service.requests[1:]] == [
        [{"text": "Paris"}],
        decided(a=False),
        decided(b=True, c=False),
    ]
    assert len({request.json["taskId"] for request in service.requests}) == 1

    service.queue(asks("Which city?"))
    result = sdk.call(answers=[{"action": "cancel"}])["result"]
    assert (result["isError"], result["_meta"]["a2a/state"]) == (True, "canceled")


def test_a_client_without_forms_answers_by_another_call(sdk, service):
    sdk.connect(elicits=False)
    service.queue(asks("Which city?"))

    result = sdk.call()["result"]
    question, how = texts(result)
    assert (question, result["isError"]) == ("Which city?", True)

    token = re.search(f"call work again with {REPLY_TO}", how)[1]
    result = sdk.call("work", {"a2a_reply_to": token, "message": "Paris"})["result"]
    assert texts(result) == ["done"]
    assert service.requests[1].json["taskId"] == service.requests[0].json["taskId"]
    assert sent_parts(service.requests[1]) == [{"text": "Paris"}]


@pytest.fixture(scope="module")
def tooled(module_lab, store):
    return Tooled(
        module_lab,
        store=store,
        head="a2a on; a2a_mcp on; a2a_key ann ann-secret; a2a_key boss boss scope=manage;",
        conf={"workers": 2, "listen": "reuseport"},
        refund="pass @/refund; body data; internal;",
        support=f"tools refund; approve refund; output_schema '{json.dumps(SAID)}';",
        guarded="tools refund; approve refund by=manage;",
    )


@pytest.mark.parametrize("client", CLIENTS)
def test_a_models_tool_runs_only_once_it_is_approved(processes, tooled, client):
    process, mode, _ = CLIENTS[client]
    sdk = Sdk(processes[process], mode, tooled.ng)
    sdk.connect(elicits=True)
    tools = {tool["name"]: tool for tool in sdk.run(list=True)["tools"]}
    assert tools["support"]["outputSchema"] == SAID and "refund" not in tools

    tooled.model.script = [
        calls(Call("refund", {"order": 7})),
        lambda history: json.dumps({"refunded": not history.results[0].error}),
    ]
    for answer, refunds in ((accept(), 1), ({"action": "decline"}, 0), (accept(call1=False), 0)):
        tooled.service.reset()
        outcome = sdk.call("support", answers=[answer])

        assert 'refund {"order":7}' in outcome["forms"][0]["message"]
        assert outcome["result"]["structuredContent"] == {"refunded": bool(refunds)}
        assert [request.json for request in tooled.service.requests] == [{"order": 7}] * refunds

    sdk.connect(elicits=False)
    token = re.search(REPLY_TO, texts(sdk.call("support")["result"])[-1])[1]
    result = sdk.call("support", {"a2a_reply_to": token, "message": "yes"})["result"]
    assert result["structuredContent"] == {"refunded": True}


def test_a_call_stays_open_until_an_operator_decides(tooled):
    tooled.model.script = [calls(Call("refund", {"order": 7})), results]
    stream = modern(tooled.ng, "guarded", _meta={"progressToken": 1})
    while "operator" not in stream.next().json["params"].get("message", ""):
        pass

    (task,) = tooled.ng.get("/api/a2a/tasks?skill=guarded", key="boss").json["tasks"]
    assert tooled.decide(task).status == 200
    *progress, last = [event.json for event in stream]
    assert progress and texts(last["result"]) == ["did /refund"]
