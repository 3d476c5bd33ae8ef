"""An LLM skill with the tools of the official packages' servers."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest
from scripted_server import Agent, said

from harness import ROOT, wait_for
from harness.skills import rpc, state
from tooled import question

SERVERS = ROOT / "t/mcp/servers"

COMMANDS = {
    "py1": [ROOT / "build/mcp-python-1/bin/python", SERVERS / "python_server.py"],
    "py2": [ROOT / "build/mcp-python-2/bin/python", SERVERS / "python_server.py"],
    "js1": ["node", SERVERS / "js_server.cjs", "old"],
    "js2": ["node", SERVERS / "js_server.cjs", "new"],
}

# A name's words after the package are its options.
ALL = [
    *(f"{old}{kind}" for old in ("py1", "js1") for kind in ("", "-json", "-stateless")),
    *("py1-json-stateless", "js1-json-stateless", "py1-resumable"),
    *("py2", "py2-json", "js2", "js2-json"),
]


@pytest.fixture(scope="module")
def agent(module_lab):
    env = os.environ | {
        "NODE_PATH": str(ROOT / "build/mcp-js/node_modules"),
        "PYTHONPATH": str(ROOT / "t/interop/servers"),
        "OTEL_SDK_DISABLED": "true",
    }
    with ExitStack() as stack:
        processes, servers = {}, {}
        for package, command in COMMANDS.items():
            processes[package] = process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(open(ROOT / f"build/server-mcp-{package}.log", "wb")),
                encoding="utf-8",
            )
            stack.enter_context(process)
            stack.callback(process.kill)
        for name in ALL:
            package, *options = name.split("-")
            process = processes[package]
            print(json.dumps(dict.fromkeys(options, True)), file=process.stdin, flush=True)
            servers[name] = f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        local = "".join(
            f"location /{old} {{ proxy_pass {servers[old]}; proxy_http_version 1.1; }}"
            for old in ("py1", "js1")
        )
        agent = Agent(
            module_lab,
            {name: f"url {url};" for name, url in servers.items()}
            | {f"{old}-local": f"url /{old};" for old in ("py1", "js1")},
            head=f"a2a_key ann ann; {local}",
        )
        agent.ng.headers = {"Authorization": "Bearer ann"}
        yield agent


@pytest.mark.parametrize("name", [*ALL, "py1-local", "js1-local"])
def test_tools_are_listed_and_called(agent, name):
    words = ' Grüße, "100%"\n'
    task = agent.run(name, [("add", {"a": 2, "b": 3}), ("echo", {"text": words})])

    # Neither result is doubled by its copy in the other form.
    assert said(task) == '{"sum":5}|' + words
    (add,) = (tool for key, tool in agent.model.seen[-1].tools.items() if key.endswith("add"))
    assert add["description"] == "Adds." and add["parameters"]["required"] == ["a", "b"]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_type_of_content_reaches_the_model(agent, name):
    content = [
        {"type": "text", "text": "words"},
        {"type": "image", "data": "aW1hZ2U=", "mimeType": "image/png"},
        {"type": "audio", "data": "c291bmQ=", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "file:///a.txt", "name": "link"},
        {"type": "resource", "resource": {"uri": "file:///b.txt", "text": "embedded"}},
        {"type": "resource", "resource": {"uri": "a:c", "mimeType": "text/csv", "blob": "MSwy"}},
    ]
    result = {"content": content, "structuredContent": {"n": 1}}
    answer = said(agent.call(name, "give", {"result": result}))

    for piece in ("words", "audio/wav", "file:///a.txt", "embedded", "1,2", '{"n":1}'):
        assert answer.count(piece) == 1, piece
    assert agent.model.seen[-1].results[0].images == ["data:image/png;base64,aW1hZ2U="]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_tools_failure_goes_to_the_model(agent, name):
    result = {"content": [{"type": "text", "text": "No such page"}], "isError": True}
    assert said(agent.call(name, "give", {"result": result})) == "!No such page"
    assert said(agent.call(name, "add", {"a": "two"})).startswith("!")


@pytest.mark.parametrize("name", [*COMMANDS, "py1-json", "js1-json"])
def test_a_cancel_stops_the_tool(agent, name):
    def history():
        return said(agent.call(name, "history"))

    task = agent.begin(name, "hang")
    wait_for(lambda: history() == "-began")
    assert state(rpc(agent.ng, "CancelTask", {"id": task["id"]}).result) == "canceled"
    wait_for(lambda: history() == "-began stopped")


@pytest.mark.parametrize("name", ["py2", "py2-json", "js2", "js2-json"])
def test_a_tools_question_goes_to_the_caller(agent, name):
    task = agent.call(name, "greet")
    words, form = question(task)
    assert "Who?" in words["text"] and form["data"]["required"] == ["name"]
    assert said(agent.reply(name, task, "Ann")) == "Hello, Ann"


def test_a_stream_that_the_server_closes_is_resumed(agent):
    assert said(agent.call("py1-resumable", "detach")) == "resumed"
    assert said(agent.call("py1-resumable", "history")) == "-detached"


@pytest.mark.parametrize("name", ["py1", "js1"])
def test_a_session_that_the_server_has_ended_is_replaced(agent, name):
    ended = said(agent.call(name, "session"))
    assert said(agent.call(name, "session")) == ended
    assert agent.ng.request("DELETE", f"/{name}", headers={"Mcp-Session-Id": ended}).status == 200
    new = said(agent.call(name, "session"))
    assert new != ended and len(new) == len(ended)
