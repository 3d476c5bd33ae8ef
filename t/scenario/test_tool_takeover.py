"""Another worker carries on a tool loop, and repeats only what is safe to repeat."""

import os
import signal
import threading

import pytest

from harness import Gate, Reply, wait_for
from harness.crash import end_leases, kill, replace_and_kill
from harness.skills import V1, answer, cause, params, state, text
from harness.util import alive
from remote_agent import RemoteAgent
from tool_models import Call, Say, calls
from tooled import Tooled, results, steps

SKILLS = {
    "support": "tools order refund clerk job;",
    "order": "pass @/order; method GET;",
    "refund": "pass @/refund; body data;",
    "job": "pass @/job; body data; poll every=10ms;",
    "clerk": "model q/m; tools order refund; idempotent;",
}
UNKNOWN = 'The outcome of the call to "{}" is unknown, so it is not made again.'


def streamed(a):
    with a.ng.rpc_stream("SendStreamingMessage", params("support"), headers=V1) as stream:
        return stream.next().json["result"]["task"]


def test_the_text_of_earlier_rounds_stays(lab, store):
    gate = Gate()
    a = Tooled(lab, [calls(Call("refund"), text="One."), results], store, **SKILLS)
    a.model.once(a.model.script[0], Say("never", wait=gate))
    task = streamed(a)
    gate.wait_reached()
    kill(a.ng)

    task = a.settled(task)
    assert answer(task) == "One.\n\ndid /refund" and a.paths() == ["/refund"]
    assert task["metadata"]["cost_envelope"]["actual"] is None
    replay = a.ng.rpc_stream(
        "SubscribeToTask", {"id": task["id"]}, headers=V1 | {"Last-Event-ID": "1"}
    )
    chunks = [e.json["result"].get("artifactUpdate") for e in replay]
    assert [bool(chunk.get("append")) for chunk in chunks if chunk].count(False) == 1


@pytest.mark.parametrize("line", ["", "idempotent;"])
def test_a_half_streamed_round(lab, line):
    a = Tooled(lab, **SKILLS | {"support": SKILLS["support"] + line})
    a.model.script = [calls(Call("refund"), text="One."), "Two."]
    a.model.once(a.model.script[0], Say("Half", midway=Gate()))
    task = streamed(a)
    wait_for(lambda: text(a.get(task)) == "One.\n\nHalf")
    kill(a.ng)

    task = a.settled(task)
    assert (state(task), text(task)) == (
        ("completed", "One.\n\nTwo.") if line else ("failed", "One.\n\nHalf")
    )
    assert steps(task) == [("refund", "completed")] and a.paths() == ["/refund"]


@pytest.mark.parametrize("tool", ["order", "refund"])
@pytest.mark.parametrize("inside", [False, True])
def test_a_call_under_way(lab, store, tool, inside):
    round = calls(Call("refund", {"n": 1})), calls(Call(tool))
    a = Tooled(lab, [*round, results], store, **SKILLS)
    if inside:
        a.inner.script, a.model.script = (
            a.model.script,
            [calls(Call("clerk", {"message": "Go"})), results],
        )
    a.service.queue(Reply("first"), Reply(hold=Gate()))
    task = a.begin()
    a.service.wait_request(2)
    kill(a.ng)

    task = a.settled(task)
    if tool == "refund":
        assert cause(task).startswith(UNKNOWN.format("clerk" if inside else "refund"))
        assert steps(task)[-1][1] == "unknown" and a.paths() == ["/refund"] * 2
    else:
        assert answer(task) == "did /order" and a.paths() == ["/refund", "/order", "/order"]
        assert len({r.headers["Idempotency-Key"] for r in a.service.requests[1:]}) == 1
    asked = len(a.model.seen) + len(a.inner.seen)
    assert asked == (3 if tool == "order" else 2) + inside * (2 if tool == "order" else 1)
    assert task["metadata"]["cost_envelope"]["actual"] == pytest.approx(0.015 * asked)


def test_a_tool_that_is_no_longer_idempotent_is_not_left_to_the_model(lab):
    a = Tooled(lab, [calls(Call("order")), results], **SKILLS)
    a.service.queue(Reply(hold=Gate()))
    task = a.begin()
    a.service.wait_request(1)
    replace_and_kill(a.ng, server=a.server(order="pass @/order; body data;"))
    assert cause(a.settled(task)).startswith(UNKNOWN.format("order"))


def test_a_job_and_a_remote_task_are_attached_again(lab, store):
    go = threading.Event()

    def work(turn):
        turn.chunk("half", id="first")
        turn.wait(go)
        turn.chunk("whole")
        turn.status("COMPLETED")

    remote = RemoteAgent(lab, behaviour=work, streaming=False)
    blocks = SKILLS | {"support": "tools job far;", "far": f"agent {remote.url};"}
    a = Tooled(lab, [calls(Call("job"), Call("far", {"message": "Go"})), results], store, **blocks)
    a.service.on("/job", Reply(status=202, headers={"Location": "/poll"}))
    a.service.on("/poll", lambda _: Reply("done") if go.is_set() else Reply(status=202))
    task = a.begin()
    wait_for(lambda: "/poll" in a.paths() and remote.calls["get"])
    kill(a.ng)
    go.set()

    assert answer(a.settled(task)) == "done|half\nwhole"
    assert a.paths().count("/job") == len(remote.turns) == 1


def test_an_unknown_outcome_cancels_the_remote_beside_it(lab):
    go = threading.Event()
    remote = RemoteAgent(lab, behaviour=lambda turn: turn.wait(go), streaming=False)
    blocks = SKILLS | {"support": "tools refund far;", "far": f"agent {remote.url};"}
    a = Tooled(lab, [calls(Call("refund"), Call("far", {"message": "Go"}))], **blocks)
    a.service.queue(Reply(hold=Gate()))
    task = a.begin()
    wait_for(lambda: a.paths() and remote.calls["get"])
    kill(a.ng)

    assert cause(a.settled(task)).startswith(UNKNOWN.format("refund"))
    (theirs,) = remote.tasks.values()
    wait_for(lambda: state(theirs.value) == "canceled")
    go.set()


def test_a_worker_that_has_to_leave_hands_the_loop_on(lab, store):
    conf = {"main": "worker_shutdown_timeout 600ms;"}
    a = Tooled(
        lab, [calls(Call("refund")), calls(Call("order")), results], store, conf=conf, **SKILLS
    )
    a.service.queue(Reply("first"), Reply(hold=Gate()))
    task = a.begin()
    a.service.wait_request(2)
    a.ng.reload()
    assert answer(a.settled(task)) == "did /order" and a.paths().count("/refund") == 1


def test_a_frozen_worker_makes_no_call_when_it_wakes(lab):
    gate = Gate()
    a = Tooled(lab, [calls(Call("refund")), results], "redis", **SKILLS)
    a.model.once(calls(Call("refund", {"late": True}), wait=gate))
    task = a.begin()
    gate.wait_reached()

    (old,) = a.ng.reload()
    os.kill(old, signal.SIGSTOP)
    try:
        end_leases(a.ng)
        assert answer(a.settled(task)) == "did /refund"
        gate.open()
    finally:
        os.kill(old, signal.SIGCONT)
    wait_for(lambda: not alive(old))
    assert [request.json for request in a.service.requests] == [{}]
