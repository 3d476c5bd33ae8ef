"""Fails each allocation of the main flows in turn; t/faults/faults.c does the failing.

A flow may be refused, cut or end in a failed task.  It may not hang, give a wrong answer or
leave a task running, and the harness sees to crashes, leaks and workers that will not leave.
"""

import ctypes
import http.client
import json
import mmap
import os
from collections import Counter
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest

from collector import CONTEXT, Collector
from harness import ROOT, Gate, Reply, chat, chat_error, sse, wait_for
from harness.skills import V1, chunk_item, params, rpc, state, status_item, text
from hub import Hub
from remote_agent import RemoteAgent
from tool_models import Call, Model, calls
from tooled import results

MODULE = os.environ.get("TEST_A2A_FAULTY_MODULE", ROOT / "build/release/t/faults/module.so")
LONG = "TEST_A2A_LONG" in os.environ

PROMPT = 'A "question" with escapes, which the scanner needs memory for'
CHAT = {"messages": [{"role": "user", "content": PROMPT}]}
API = "/api/a2a"
A2A_JSON = "application/a2a+json"


class Control(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint32) for name in "armed depth repeats round fired".split()]


class Refused(Exception):
    """The agent has said that it cannot do what was asked."""


class Faults:
    def __init__(self, path):
        with open(path, "r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 0)
        self._control = Control.from_buffer(self._memory)
        self._control.depth, self._control.repeats = (28, 1000) if LONG else (4, 1)
        self._burst = 0

    @property
    def fired(self):
        return self._control.fired

    def forget(self):
        start = ctypes.sizeof(Control)
        self._memory[start:] = bytes(len(self._memory) - start)

    @contextmanager
    def armed(self):
        self._control.armed = self._burst
        try:
            yield
        finally:
            self._control.armed = 0

    def exhaust(self, flow, burst):
        """Repeats the flow until it runs with no failure; returns how many runs had one."""
        self._burst = burst
        for failures in range(100_000):
            self._control.round += 1
            self._control.fired = 0
            try:
                flow()
            except (Refused, ConnectionError, http.client.IncompleteRead):
                assert self.fired, "refused with no allocation failing"
            if not self.fired:
                return failures
        raise AssertionError("the flow has no end of allocations")


@pytest.fixture(scope="module")
def rig(module_lab, store):
    mock, hub = module_lab.mock(), Hub(module_lab)
    remote, collector = RemoteAgent(module_lab), Collector(module_lab)
    path = module_lab.file(f"faults-{store}", b"")
    server = f"""
        a2a on;
        a2a_key ops secret scope=manage budget=1000/day;
        a2a_key narrow narrow rate=1000000/h skills=data,service models=up/m;
        a2a_card {{ url https://$host/a2a; }}
        a2a_cors https://app.example;
        a2a_log {module_lab.dir}/tasks-{store}.log content;
        a2a_gateway /v1 input=1 output=2;
        a2a_default_model plain;
        a2a_skill service {{ pass {mock.url}/service; }}
        a2a_skill data {{ pass {mock.url}/service; body data; }}
        a2a_skill relay {{ agent {remote.url}; }}
        a2a_skill job {{ pass "/jobs/{{id}}"; method DELETE; poll every=1ms; }}
        a2a_skill loop {{ model loop/m; tools data relay inner; approve data; }}
        a2a_skill inner {{ model loop/m; tools data; output_schema '{{"required":["n"]}}'; }}
        location /jobs/ {{ proxy_pass {mock.url}; }}
        a2a_otel {collector.url} sample=0;
        a2a_push on allow=127.0.0.1 backoff=1ms;
        a2a_conductor {hub.mock.url} token=hub-token;
        location /v1/ {{ proxy_pass {mock.url}; }}
    """
    providers = f"""
        a2a_provider down {{ url {mock.url}/down; model m; breaker failures=1000000; }}
        a2a_provider up {{ url {mock.url}/up; model m input=1 output=2; breaker failures=1000000; }}
        a2a_provider loop {{ url {mock.url}/loop; model m input=1 output=2;
                            breaker failures=1000000; }}
        a2a_combo both down/m up/m;
    """
    ng = module_lab.nginx(
        server,
        providers,
        store,
        load_module=f'load_module "{MODULE}";',
        env={"A2A_FAULTS": str(path)},
        main="env A2A_FAULTS_TRACE;",
    )
    ng.headers = {"Authorization": "Bearer secret"}
    ng.expect("out of memory")
    # Once it answers, the worker has made the allocations that it cannot start without.
    assert ng.get(f"{API}/status").status == 200
    faults = Faults(path)
    rig = SimpleNamespace(ng=ng, mock=mock, hub=hub, faults=faults, armed=faults.armed)
    rig.remote, rig.tool_calls = remote, Counter()
    rig.log = module_lab.dir / f"tasks-{store}.log"
    rig.receiver, rig.hooked = module_lab.mock(Reply(status=204)), set()
    yield rig

    # A delivery that could not even be put off is made when its claim lapses.
    wait_for(lambda: all(is_gone(ng, id) for id in rig.hooked - told(rig)), "every webhook's end")
    # A failure in the zone evicts one task, with what it has not yet delivered.
    assert len(rig.hooked - told(rig)) <= ng.log().count("failing ngx_slab_alloc_locked")
    hub.mock.drop_connections()
    ng.disconnect()
    ng.stop()
    ng.check_log()


def body(reply):
    if reply.status >= 400 or "error" in reply.json:
        raise Refused(reply)
    return reply.json


def result(reply):
    return body(reply)["result"]


def items(stream):
    """The results in a stream, as they come."""
    with stream:
        if stream.headers.get_content_type() != "text/event-stream":
            raise Refused(stream.response())
        for event in stream:
            if "error" in event.json:
                raise Refused(event)
            yield event.json.get("result") or event.json["params"]


def ended(task, wanted, answer=None):
    if state(task) == "failed":
        raise Refused(task)
    assert state(task) == wanted, task
    assert answer is None or text(task) == answer


def submit(rig, skill, parts=PROMPT, **fields):
    return result(rpc(rig.ng, "SendMessage", params(skill, parts, **fields)))["task"]


def outcome(stream):
    """The task that a 1.0 stream adds up to."""
    task = None
    for item in stream:
        task = item.get("task", task)
        if update := item.get("artifactUpdate"):
            task.setdefault("artifacts", []).append(update["artifact"])
        if update := item.get("statusUpdate"):
            task["status"] = update["status"]
    return task


@contextmanager
def running(rig):
    """A task that has said "a", and the gate after which it says "b"."""
    gate = Gate()
    rig.mock.on("/v1", chat("a", gate, "b"))
    task = submit(rig, "smart-routing", configuration={"returnImmediately": True})
    gate.wait_reached()
    try:
        yield task["id"], gate
    finally:
        gate.open()


def send(rig):
    with rig.armed():
        reply = result(rig.ng.rpc("message/send", CHAT))
    assert reply["artifacts"][0]["content"] == f"echo: {PROMPT}"


def send_with_fallback_and_memory(rig):
    rig.mock.on("/down", chat_error(500))
    context = os.urandom(16).hex()
    submit(rig, "smart-routing", contextId=context)
    with rig.armed():
        task = submit(rig, "smart-routing", contextId=context, metadata={"model": "both"})
    ended(task, "completed", f"echo: {PROMPT}")


def stream(rig):
    with rig.armed():
        request = params("smart-routing", PROMPT)
        task = outcome(items(rig.ng.rpc_stream("SendStreamingMessage", request, headers=V1)))
    ended(task, "completed", f"echo: {PROMPT}")


def stream_in_omniroutes_dialect(rig):
    with rig.armed():
        frames = list(items(rig.ng.rpc_stream("message/stream", CHAT)))
    if frames[-1]["task"]["state"] != "completed":
        raise Refused(frames)
    said = "".join(frame["chunk"]["content"] for frame in frames if "chunk" in frame)
    assert said == f"echo: {PROMPT}"


def get(rig):
    task = submit(rig, "smart-routing")
    with rig.armed():
        assert result(rpc(rig.ng, "GetTask", {"id": task["id"]})) == task
        assert body(rig.ng.get(f"{API}/tasks/{task['id']}"))["task"]["state"] == "completed"


def cancel(rig):
    with running(rig) as (id, _), rig.armed():
        ended(result(rpc(rig.ng, "CancelTask", {"id": id})), "canceled")


def subscribe(rig):
    with running(rig) as (id, gate), rig.armed():
        stream = rig.ng.rpc_stream("SubscribeToTask", {"id": id}, headers=V1)
        gate.open()
        ended(outcome(items(stream)), "completed", "ab")


def list_tasks(rig):
    context = os.urandom(16).hex()
    ids = {submit(rig, "smart-routing", contextId=context)["id"] for _ in range(2)}
    with rig.armed():
        page = body(rig.ng.get(f"/a2a/tasks?contextId={context}&includeArtifacts=true", headers=V1))
        assert {task["id"] for task in page["tasks"]} == ids
        assert len(body(rig.ng.get(f"{API}/tasks?limit=2"))["tasks"]) == 2
        page = body(rig.ng.get(f"{API}/tasks?contextId={context}&from=2020-01-01"))
        assert {task["id"] for task in page["tasks"]} == ids
        query = f"owner=key:ops&contextId={context}&skill=smart-routing&to=2999-01-01&limit=1"
        first = body(rig.ng.get(f"{API}/tasks/history?{query}"))
        last = body(rig.ng.get(f"{API}/tasks/history?{query}&cursor={first['nextCursor']}"))
        assert {task["id"] for task in first["tasks"] + last["tasks"]} == ids
        [said] = body(rig.ng.get(f"{API}/tasks/{min(ids)}"))["conversation"]
        assert said["message"]["parts"][0]["text"] == PROMPT


def usage(rig):
    submit(rig, "smart-routing")
    wait_for(lambda: rig.ng.get(f"{API}/usage?by=owner").json["usage"], "the charge")
    with rig.armed():
        for query in "by=owner", "by=owner&owner=key:ops&days=2":
            rows = body(rig.ng.get(f"{API}/usage?{query}"))["usage"]
            assert {row["owner"] for row in rows} == {"key:ops"}


def narrow_grant(rig):
    rig.mock.on("/service", Reply("done"))
    with rig.armed():
        assert body(rig.ng.get(f"{API}/whoami", key="narrow"))["limits"]["rate"]["sends"]
        card = body(rig.ng.get("/a2a/extendedAgentCard", key="narrow", headers=V1))
        assert {skill["id"] for skill in card["skills"]} == {"data", "service"}
        task = result(rpc(rig.ng, "SendMessage", params("service"), key="narrow"))["task"]
        with pytest.raises(Refused):
            result(rpc(rig.ng, "SendMessage", params("job"), key="narrow"))
    ended(task, "completed", "done")


def from_a_browser(rig):
    origin = {"Origin": "https://app.example"}
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-mine"}
    with rig.armed():
        preflight = rig.ng.request("OPTIONS", "/a2a", headers=origin | asks)
        reply = rpc(rig.ng, "ListTasks", {"pageSize": 1}, origin)
    if preflight.status >= 400:
        raise Refused(preflight)
    result(reply)
    for one in preflight, reply:
        assert one.headers["Access-Control-Allow-Origin"] == origin["Origin"]


def logged_content(rig):
    """A line may be lost or lack its content, but is never broken."""
    rig.mock.on("/service", Reply(status_item("input_required", "Which?"), type=A2A_JSON))
    file = {"url": "https://files.example/a", "filename": "a\u2028"}
    id = submit(rig, "service", [{"text": PROMPT * 200}, file])["id"]
    start = rig.log.stat().st_size

    def lines():
        with rig.log.open() as log:
            log.seek(start)
            return [line for line in map(json.loads, log) if line["taskId"] == id]

    with rig.armed():
        ended(result(rpc(rig.ng, "CancelTask", {"id": id})), "canceled")
        wait_for(lambda: rig.faults.fired or lines(), "the task's line")
    for line in lines():
        if line["messages"] is None:
            raise Refused(line)
        assert (line["canceledBy"], line["messages"][0]["text"]) == ("caller", PROMPT * 200)


def service_with_follow_up(rig):
    def service(request):
        if PROMPT in str(request.json["message"]):
            return Reply(status_item("input_required", "Which?"), type=A2A_JSON)
        chunks = [sse(chunk_item("a", False)), sse(chunk_item("b"))]
        return Reply(type="text/event-stream", chunks=chunks)

    rig.mock.on("/service", service)
    with rig.armed():
        task = submit(rig, "service", [{"text": PROMPT}, {"data": {"n": 1}}])
        ended(task, "input_required")
        ended(submit(rig, "service", "That", taskId=task["id"]), "completed", "ab")


def job(rig):
    rig.mock.on("/jobs/1", Reply(status=202, headers={"Location": "http://127.0.0.1/jobs/7"}))
    # So many values make the scanner ask for memory.
    rig.mock.on("/jobs/7", Reply({"status": "running", "log": [0] * 200}, 202, {"Location": "8"}))
    rig.mock.on("/jobs/8", Reply(status=303, headers={"Location": "out"}))
    rig.mock.on("/jobs/out", Reply("done"))
    with rig.armed():
        task = submit(rig, "job", [{"data": {"id": 1, "where": {"a": [0] * 200}}}])
    ended(task, "completed", "done")


def stream_for_adk(rig):
    pieces = [chunk_item("a\u2028"), chunk_item("b")]
    for n, piece in enumerate(pieces):
        piece["artifactUpdate"]["artifact"]["metadata"] = {f"key{n}": n}
    rig.mock.on("/service", Reply(type="text/event-stream", chunks=[*map(sse, pieces)]))
    request = params("service", [{"text": PROMPT, "metadata": {"is_user_input": True}}])
    with rig.armed():
        task = outcome(items(rig.ng.rpc_stream("SendStreamingMessage", request, headers=V1)))
    ended(task, "completed", "a\u2028b" * 2)
    assert task["artifacts"][-1]["metadata"] == {"key0": 0, "key1": 1}


def data_as_text(rig):
    rig.mock.on("/service", lambda request: Reply(request.json))
    said = {"kind": "text", "text": '{"n":1}'}
    message = {"messageId": "1", "role": "user", "parts": [said]}
    with rig.armed():
        task = result(
            rig.ng.rpc("message/send", {"message": message, "metadata": {"skill": "data"}})
        )
    ended(task, "completed")
    assert task["status"]["message"]["parts"] == [said]


def reordered_repeat(rig):
    rig.mock.on("/service", Reply("done"))
    request, key = params("service"), {"Idempotency-Key": os.urandom(8).hex()}
    first = result(rpc(rig.ng, "SendMessage", request, key))
    with rig.armed():
        assert result(rpc(rig.ng, "SendMessage", dict(reversed(request.items())), key)) == first


def told(rig):
    """The tasks of whose end the webhook has heard."""
    updates = (request.json.get("statusUpdate") for request in rig.receiver.requests)
    return {u["taskId"] for u in updates if u and state(u) in ("completed", "failed")}


def is_gone(ng, id):
    return ng.get(f"{API}/tasks/{id}").status == 404


def webhook(rig):
    rig.mock.on("/service", Reply("done"))
    hook = {"url": rig.receiver.url, "authentication": {"scheme": "Basic", "credentials": "c"}}
    with rig.armed():
        task = submit(rig, "service", configuration={"taskPushNotificationConfig": hook})
        rig.hooked.add(task["id"])
        wait_for(lambda: rig.faults.fired or task["id"] in told(rig), "the webhook")
        assert result(rpc(rig.ng, "ListTaskPushNotificationConfigs", {"taskId": task["id"]}))
    ended(task, "completed", "done")


def report(skill):
    def flow(rig):
        rig.mock.on("/v1/models", Reply({"data": [{"id": "m1"}]}))
        with rig.armed():
            task = submit(rig, skill, "today")
        ended(task, "completed")
        assert text(task)

    return flow


def card(rig):
    with rig.armed():
        card = body(rig.ng.get("/.well-known/agent-card.json", headers=V1))
        assert card["supportedInterfaces"][0]["url"] == "https://127.0.0.1/a2a"
        assert body(rig.ng.get("/a2a/healthz"))
        assert body(rig.ng.get(f"{API}/status"))["skills"]


def delegation(rig):
    id = f"t_{os.urandom(8).hex()}"
    # A refused request's job may reach the hub during the next run, so it names itself.
    rig.hub.on_delegation(lambda request: Reply({"id": request.json["spec"]["prompt"]}, 201))
    job = {
        "messages": [{"role": "user", "content": id}],
        "metadata": {"conductor": {"repo": {"url": "https://git.example/r.git"}}},
    }

    def finished():
        task = rig.ng.get(f"{API}/tasks/{id}")
        return task.status == 200 and task.json["task"]["state"] in ("completed", "failed")

    try:
        with rig.armed():
            assert body(rig.ng.post(f"{API}/tasks", job))["conductor_task_id"] == id
            rig.hub.emit("task.scheduled", id, runner_id="r1")
            rig.hub.emit("task.completed", id, manifest={"summary": "done"})
            wait_for(finished, "the mirror to end")
    except (Refused, ConnectionError):
        rig.hub.emit("task.completed", id)
        raise


def relay_with_follow_up(rig):
    def behaviour(turn):
        if not turn.follow_up:
            return turn.status("INPUT_REQUIRED", PROMPT, referenceTaskIds=[turn.task.value["id"]])
        turn.chunk("a", artifact={"metadata": {"n": 1}})
        turn.cut()
        turn.chunk("b")
        turn.status("COMPLETED", metadata={"n": 3})

    rig.remote.behaviour, rig.remote.contexts = behaviour, "replace"
    rig.remote.headers = {"A2A-Extensions": "urn:e"}
    with rig.armed():
        task = submit(rig, "relay", contextId=os.urandom(8).hex())
        ended(task, "input_required")
        request = params("relay", "That", taskId=task["id"])
        request["message"]["referenceTaskIds"] = [task["id"]]
        task = result(rpc(rig.ng, "SendMessage", request))["task"]
    if state(task) == "input_required" and "was not delivered" in str(task["status"]):
        assert rig.faults.fired
        task = submit(rig, "relay", "That", taskId=task["id"])
    ended(task, "completed", "ab")


def relay_with_cancel(rig):
    rig.remote.behaviour = lambda turn: turn.chunk("a")
    id = submit(rig, "relay", configuration={"returnImmediately": True})["id"]
    wait_for(lambda: text(result(rpc(rig.ng, "GetTask", {"id": id}))))
    try:
        with rig.armed():
            ended(result(rpc(rig.ng, "CancelTask", {"id": id})), "canceled")
    finally:
        rpc(rig.ng, "CancelTask", {"id": id})


def relay_of_a_chat(rig):
    rig.remote.behaviour = lambda turn: turn.reply("hi")
    with rig.armed():
        reply = result(
            rig.ng.rpc("message/send", {"messages": CHAT["messages"] * 2, "skill": "relay"})
        )
    if reply["task"]["state"] == "failed":
        raise Refused(reply)
    assert reply["artifacts"][0]["content"] == "hi"


def looping(rig, *round):
    """Has the skill "loop" make these calls, and "inner" one of its own."""

    def script(history):
        outer = "inner" in history.tools
        if not history.rounds:
            return calls(*round, text="So:") if outer else calls(Call("data", {"n": 2}))
        return results(history)

    def behaviour(turn):
        turn.status("COMPLETED" if turn.follow_up else "INPUT_REQUIRED", turn.text)

    def service(request):
        rig.tool_calls[request.headers["X-A2A-Task-Id"], request.body] += 1
        return Reply(request.json)

    rig.remote.behaviour = behaviour
    rig.mock.on("/loop", Model("openai", script))
    rig.mock.on("/service", service)


def waiting(task):
    """A call that ran out of memory may have told the model so, and asks nothing."""
    if state(task) != "input_required" or "was not delivered" in str(task["status"]):
        raise Refused(task)
    return task["id"]


def tool_loop(rig):
    asks = [Call(name, {"message": PROMPT}) for name in ("relay", "inner")]
    looping(rig, *asks, Call("data", {"n": [PROMPT] * 200}), Call("none"))
    with rig.armed():
        id = waiting(submit(rig, "loop", contextId=os.urandom(8).hex(), metadata={"budget": 9}))
        waiting(submit(rig, "loop", "That", taskId=id))
        assert body(rig.ng.get(f"{API}/tasks/{id}"))["approval"]["tools"][0]["name"] == "data"
        task = submit(rig, "loop", "yes", taskId=id)
    ended(task, "completed")
    assert text(task).count("|") == 3
    assert text(task).startswith('So:That|{"n":2}|{"n":[') or "!" in text(task)[:400]


def decision(rig):
    looping(rig, Call("data", {"n": 1}))
    task = submit(rig, "loop")
    ids = [task["metadata"]["steps"][0]["id"]]
    with rig.armed():
        body(rig.ng.post(f"{API}/tasks/{task['id']}/approve", {"approved": True, "ids": ids}))
    wait_for(lambda: not active(rig.ng))
    ended(result(rpc(rig.ng, "GetTask", {"id": task["id"]})), "completed")


def cancel_of_a_waiting_call(rig):
    looping(rig, Call("relay", {"message": PROMPT}))
    id = submit(rig, "loop")["id"]
    with rig.armed():
        ended(result(rpc(rig.ng, "CancelTask", {"id": id})), "canceled")


def traced_loop(rig):
    """The one flow whose caller asks for its spans."""
    looping(rig, Call("inner", {"message": PROMPT}), Call("data", {"n": 1}), Call("none"))
    hook = {"taskPushNotificationConfig": {"url": f"{rig.mock.url}/hook"}}
    rig.mock.on("/hook", Reply(status=204))

    def send(parts, **fields):
        request = params("loop", parts, configuration=hook, **fields)
        return result(rpc(rig.ng, "SendMessage", request, CONTEXT))["task"]

    with rig.armed():
        ended(send("yes", taskId=waiting(send(PROMPT))), "completed")


REPORTS = "cost-analysis quota-management provider-discovery health-report list-capabilities"

FLOWS = {
    flow.__name__: flow
    for flow in (
        *(webhook, send, send_with_fallback_and_memory, stream, stream_in_omniroutes_dialect),
        *(get, cancel, subscribe, list_tasks, service_with_follow_up, card, delegation),
        *(relay_with_follow_up, relay_with_cancel, relay_of_a_chat),
        *(stream_for_adk, data_as_text, reordered_repeat, job),
        *(usage, narrow_grant, from_a_browser, logged_content),
        *(tool_loop, decision, cancel_of_a_waiting_call, traced_loop),
    )
} | {skill: report(skill) for skill in REPORTS.split()}


def active(ng):
    pages = (rpc(ng, "ListTasks", {"status": f"TASK_STATE_{s}"}) for s in ("SUBMITTED", "WORKING"))
    return [task for page in pages for task in page.result["tasks"]]


@pytest.mark.parametrize("burst", [1, 4] if LONG else [1])
@pytest.mark.parametrize("name", FLOWS)
def test_each_allocation_may_fail(rig, name, burst):
    def flow():
        rig.mock.reset()
        FLOWS[name](rig)

    mark = len(rig.ng.log())
    # The quick run skips what earlier flows have failed, unless that leaves this one nothing.
    failures = 0 if LONG else rig.faults.exhaust(flow, burst)
    if not failures:
        rig.faults.forget()
        failures = rig.faults.exhaust(flow, burst)
    print(f" {name}: {failures} failures of {burst} in a row")

    assert 0 < failures <= rig.ng.log()[mark:].count("failing ")
    with suppress(AssertionError):
        wait_for(lambda: not active(rig.ng))
    assert active(rig.ng) == []
    assert [call for call, times in rig.tool_calls.items() if times > 1] == []

    # Tasks that a broken flow left waiting would fill the caller's share of the store.
    while tasks := rpc(rig.ng, "ListTasks", {"status": "TASK_STATE_INPUT_REQUIRED"}).result[
        "tasks"
    ]:
        for task in tasks:
            ended(result(rpc(rig.ng, "CancelTask", {"id": task["id"]})), "canceled")
