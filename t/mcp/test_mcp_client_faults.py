"""Fails each allocation of the MCP client's flows, as test_allocations.py does of the others."""

import json
from types import SimpleNamespace

import pytest
from scripted_server import LEGACY, MODERN, Agent, Scripted, answer, event, said, stream, text
from test_mcp_client import KEY, STRING, accept, asks, changed, form, marked, tool

from harness import Gate, wait_for
from harness.skills import rpc, state
from test_allocations import MODULE, Faults, Refused, active, result, submit

# So many values make the scanner ask for memory.
MANY = ["\n"] * 200


@pytest.fixture(scope="module")
def rig(module_lab):
    mock, path = module_lab.mock(), module_lab.file("faults", b"")
    agent = Agent(
        module_lab,
        {name: f"url {mock.url}/{name}; key {KEY};" for name in ("old", "new", "any")},
        load_module=f'load_module "{MODULE}";',
        env={"A2A_FAULTS": str(path)},
    )
    agent.ng.expect("out of memory")
    rig = SimpleNamespace(ng=agent.ng, mock=mock)
    for name, revision in (("old", LEGACY), ("new", MODERN)):
        serve(rig, name, revision)
        assert agent.offered(name)
    rig.faults = Faults(path)
    return rig


def serve(rig, name, revision):
    """A server that knows no session yet."""
    server = Scripted(revision)
    server.tools, server.page = [tool("other"), tool("do", a=marked("A") | {"enum": MANY})], 1
    rig.mock.on(f"/{name}", server)
    return server


ROUNDS = json.dumps([[("do", {"a": "é", "b": MANY})]])


def outcome(task):
    """A call that ran out of memory may have told the model so."""
    if state(task) != "completed" or said(task).startswith("!"):
        raise Refused(task)
    return said(task)


def list_of_a_changed_server(rig):
    server = serve(rig, "any", MODERN)
    server.will("tools/call", changed)
    assert outcome(submit(rig, "any", ROUNDS)) == "done"
    server.revision = LEGACY
    with rig.faults.armed():
        assert outcome(submit(rig, "any", "[]")) == "nothing"
    assert rig.faults.fired or len(server.accepted["tools/list"]) >= 2


def resumed_call_in_a_session(rig):
    server = serve(rig, "old", LEGACY)
    blob = {"type": "resource", "resource": {"uri": "a:b", "mimeType": "text/csv", "blob": "MSwy"}}
    link = {"type": "resource_link", "uri": "a:c", "name": KEY, "description": "d"}
    content = {"content": [blob, link], "structuredContent": {"many": MANY}}
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    server.will("tools/call", server.unknown_session, stream("retry: 1\n" + event(ping, "a")))
    server.will("GET", lambda _: stream(event(answer(server.calls[-1], content))))
    try:
        with rig.faults.armed():
            task = submit(rig, "old", ROUNDS)
    finally:
        assert len(server.calls) <= 2
    assert "1,2\n[key]\na:c\n" in outcome(task)


def question_and_answer(rig):
    server = serve(rig, "new", MODERN)
    asked, given = asks("state", q=form(a=STRING | {"enum": [*MANY, "x"]})), {"q": accept(a="x")}

    def step(request):
        responses = request.json["params"].get("inputResponses")
        return text(str(responses == given)) if responses else asked

    # The call of a task that has failed may come during the next run.
    server.will("tools/call", step, step, step)
    with rig.faults.armed():
        task = submit(rig, "new", ROUNDS)
        for typed in (json.dumps({"a": MANY}), "x"):
            if state(task) != "input_required":
                raise Refused(task)
            task = submit(rig, "new", typed, taskId=task["id"])
    assert outcome(task) == "True"


def cancel(rig):
    server, gate = serve(rig, "old", LEGACY), Gate()
    server.will("tools/call", stream(gate))
    task = submit(rig, "old", ROUNDS, configuration={"returnImmediately": True})
    gate.wait_reached()
    try:
        with rig.faults.armed():
            result(rpc(rig.ng, "CancelTask", {"id": task["id"]}))
            wait_for(lambda: rig.faults.fired or server.accepted["notifications/cancelled"])
    finally:
        rpc(rig.ng, "CancelTask", {"id": task["id"]})


@pytest.mark.parametrize(
    "flow", [question_and_answer, resumed_call_in_a_session, cancel, list_of_a_changed_server]
)
def test_each_allocation_may_fail(rig, flow):
    assert rig.faults.exhaust(lambda: flow(rig), 1) > 0
    wait_for(lambda: not active(rig.ng))
