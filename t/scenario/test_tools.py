"""The tool loop: what a model can call, what it gets back, and the limits."""

import base64
import json
import threading

import pytest

from crowd import memory
from harness import CUT, SANITIZED, Gate, Raw, Reply, free_port, sse, wait_for
from harness.skills import V1, answer, cause, params, parts, rpc, state, status_item, text
from remote_agent import RemoteAgent
from tool_models import APIS, Call, Say, calls, overloaded
from tooled import KEYS, OPEN, Tooled, question, results, steps

PNG = b"\x89PNG\r\n\x1a\n" + bytes(30)
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
SKILLS = {
    "support": "prompt 'Help.'; tools order refund, note; tools 2fa.check; max_steps 4;",
    "order": 'description "Gives an order"; pass "@/orders/{id}?copy={id}"; method GET;',
    "refund": f"pass @/refunds; schema '{json.dumps(SCHEMA)}'; internal;",
    "note": "pass @/notes; body text;",
    "2fa.check": "pass @/check;",
    "secret": "pass @/secret; body data;",
}


@pytest.fixture(scope="module")
def shared(module_lab):
    return Tooled(module_lab, head=KEYS, **SKILLS)


@pytest.fixture
def a(shared):
    shared.service.reset()
    shared.model.seen.clear()
    return shared


def run(a, *round, **fields):
    a.model.script = [calls(*round), results]
    return a.send(**fields)


@pytest.mark.parametrize("api", APIS)
def test_rounds_are_streamed_into_one_answer(lab, store, api):
    script = [
        calls(Call("order", {"id": 7}), text="Looking."),
        calls(Call("refund", {"order": 7})),
        lambda history: f"So: {results(history)}",
    ]
    a = Tooled(lab, script, store, api=api, **SKILLS)
    stream = a.ng.rpc_stream("SendStreamingMessage", params("support"), headers=V1)
    items = [event.json["result"] for event in stream]

    chunks = [item["artifactUpdate"] for item in items if "artifactUpdate" in item]
    said = "".join(part["text"] for chunk in chunks for part in chunk["artifact"]["parts"])
    assert said == "Looking.\n\nSo: did /refunds"
    assert [bool(chunk.get("append")) for chunk in chunks] == [False] + [True] * (len(chunks) - 1)
    updates = [item["statusUpdate"] for item in items if "statusUpdate" in item]
    assert [len(steps(update)) for update in updates if "metadata" in update] == [1, 2, 2]

    task = a.get(items[0]["task"])
    assert answer(task) == said == answer(a.send()) and len(task["history"]) == 1
    assert steps(task) == [("order", "completed"), ("refund", "completed")]
    assert task["metadata"]["usage"] == {
        "input_tokens": 30,
        "output_tokens": 15,
        "estimated": False,
    }
    assert task["metadata"]["cost_envelope"]["actual"] == 0.045
    for step in task["metadata"]["steps"]:
        assert set(step) == {"id", "tool", "outcome", "started_at", "duration_ms"}
        assert step["started_at"] and step["duration_ms"] >= 0
    assert '"order": 7' not in json.dumps(task)


def test_the_model_is_offered_what_is_listed(a):
    a.model.script = ["No need."]
    task = a.send()
    assert (answer(task), steps(task)) == ("No need.", [])

    (seen,) = a.model.seen
    assert list(seen.tools) == ["order", "refund", "note", "tool_2fa_check"]
    placeholder = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    assert seen.tools["order"] == {"description": "Gives an order", "parameters": placeholder}
    assert seen.tools["refund"]["parameters"] == SCHEMA
    assert seen.tools["note"]["parameters"]["required"] == ["message"]


def test_a_tool_is_called_as_the_caller(a):
    round = Call("refund", '{ "order": 1.50 }'), Call("note", {"message": "é\n"})
    task = run(a, *round, Call("tool_2fa_check", {"message": "123"}), round[0])
    assert answer(task) == "did /refunds|did /notes|did /check|did /refunds"

    sent = {request.path: request for request in a.service.requests}
    assert (sent["/refunds"].body, sent["/notes"].body) == (b'{"order":1.50}', "é\n".encode())
    body = sent["/check"].json
    assert (body["skill"], body["message"]["parts"]) == ("2fa.check", [{"text": "123"}])
    for request in a.service.requests:
        assert request.headers["X-A2A-Caller"] == "ann" and "Authorization" not in request.headers
        assert request.headers["X-A2A-Task-Id"] == task["id"]
        # An MCP server gets this too, and on an open agent the id would let it approve.
        assert task["id"] not in request.headers["Idempotency-Key"]
    assert len({request.headers["Idempotency-Key"] for request in a.service.requests}) == 4


@pytest.mark.parametrize(
    "call, told",
    [
        (Call("secret"), 'Unknown tool "secret"'),
        (Call("support", {"message": "x"}), "Unknown tool"),
        (Call("Order", {"id": 1}), "Unknown tool"),
        (Call("refund", '{"order": '), "not valid JSON"),
        (Call("refund", "[7]"), "must be a JSON object"),
        (Call("note", {"message": 7}), '"message", a string'),
        (Call("order"), "id"),
        (Call("order", {"id": "../secret"}), "slash"),
        (Call("order", {"id": ".."}), '".."'),
    ],
)
def test_a_call_that_cannot_be_made_goes_back_to_the_model(a, call, told):
    task = run(a, call, Call("order", {"id": 1}))
    refused, made = answer(task).split("|")
    assert refused.startswith("!") and told in refused and made == "did /orders/1"
    assert [outcome for _, outcome in steps(task)] == ["invalid", "completed"]
    assert a.paths() == ["/orders/1"]


def test_arguments_stay_data(a):
    run(a, Call("order", {"id": "a?b#c\r\nX: y", "copy": "no", "more": "&z=1"}))
    (request,) = a.service.requests
    id = "a%3Fb%23c%0D%0AX%3A%20y"
    assert request.target == f"/orders/{id}?copy={id}&more=%26z%3D1"


@pytest.mark.parametrize(
    "reply, told",
    [
        (Reply({"ok": 1.0}), '{"ok":1.0}'),
        (Reply(status=204), "The call ended as completed, with no text."),
        (Reply("no such order", 404), "!The service answered HTTP 404: no such order"),
        (Reply("a stack trace", 500), "!The service answered HTTP 500"),
        (Reply("busy", 503), "!The service answered HTTP 503"),
        (Reply(status_item("failed", "Too late"), type="application/a2a+json"), "!Too late"),
        (Reply(status_item("completed", "Done"), type="application/a2a+json"), "Done"),
        (Reply("a: 1", type="application/yaml"), "a: 1"),
        (
            Reply(bytes(30), type="application/pdf"),
            "[A file that cannot be shown: application/pdf, about 30 bytes]",
        ),
        (
            Reply("é" * 70000),
            "é" * 65536 + "\n[The result is cut here; 8928 more bytes are left out.]",
        ),
    ],
    ids=range(10),
)
def test_what_the_model_gets_of_a_reply(a, reply, told):
    a.service.queue(reply)
    assert answer(run(a, Call("refund", {"order": 1}))) == told


def test_an_image_reaches_the_model(a):
    a.service.queue(Reply(PNG, type="image/png"))
    run(a, Call("order", {"id": 1}))
    (result,) = a.model.seen[-1].results
    assert result.images == ["data:image/png;base64," + base64.b64encode(PNG).decode()]


DOUBTFUL = {
    "no reply": Raw(),
    "cut": Reply(chunks=["do", CUT]),
    "not JSON": Reply("{", type="application/json"),
    "502": Reply(status=502),
    "504": Reply(status=504),
    "524": Reply(status=524),
    "redirect": Reply(status=303, headers={"Location": "/refunds/1"}),
}


@pytest.mark.parametrize("how", DOUBTFUL)
def test_an_unknown_outcome_fails_the_task_unless_the_tool_is_idempotent(a, how):
    a.service.drop_connections()
    a.service.queue(DOUBTFUL[how])
    task = run(a, Call("refund", {"order": 1}))
    assert cause(task).startswith('The outcome of the call to "refund" is unknown')
    assert steps(task) == [("refund", "unknown")]
    assert (len(a.service.requests), len(a.model.seen)) == (1, 1)

    a.service.drop_connections()
    a.service.queue(DOUBTFUL[how])
    task = run(a, Call("order", {"id": 1}))
    assert answer(task).startswith("!") and steps(task) == [("order", "failed")]


def test_a_timeout_is_unknown_and_no_connection_is_not(lab):
    down = f"pass http://127.0.0.1:{free_port()};"
    a = Tooled(lab, support="tools slow down;", slow="pass @ timeout=100ms;", down=down)
    a.service.queue(Reply(hold=Gate()))
    assert steps(run(a, Call("slow", {"message": "x"}))) == [("slow", "unknown")]
    assert answer(run(a, Call("down", {"message": "x"}))).startswith("!The call to the service")


def test_sixteen_calls_run_at_once(a):
    gates = [Gate() for _ in range(20)]
    a.service.queue(*[lambda r, gate=gate: Reply(r.path, hold=gate) for gate in gates])
    a.model.script = [calls(*[Call("order", {"id": n}) for n in range(20)]), results]
    task = a.begin()
    a.service.wait_request(16)

    detail = a.ng.get(f"/api/a2a/tasks/{task['id']}", key="boss").json
    assert [step["outcome"] for step in detail["steps"]] == ["running"] * 16 + ["pending"] * 4
    for gate in reversed(gates):
        gate.open()
    assert answer(a.settled(task)) == "|".join(f"/orders/{n}" for n in range(20))


def test_max_steps(a):
    a.model.script = lambda _: calls(Call("refund", {"order": 1}))
    task = a.send()
    assert (
        cause(task) == "The model still calls tools after 4 steps, the most that max_steps allows"
    )
    assert (len(a.model.seen), len(a.service.requests)) == (4, 3)
    assert task["metadata"]["usage"]["input_tokens"] == 40


def test_a_caller_cannot_add_tools(a):
    tools = [{"type": "function", "function": {"name": "secret"}}]
    reply = rpc(a.ng, "SendMessage", params("support", metadata={"tools": tools}), key="ann")
    assert reply.error["code"] == -32602 and "tools of its own" in reply.error["message"]


def test_the_conversation_has_the_answer_and_not_the_calls(a):
    a.model.script = [calls(Call("order", {"id": 1}), text="Wait."), "Sent."]
    first = a.send("Where is it?")
    a.send("And now?", contextId=first["contextId"])
    turns = [(turn.role, turn.text) for turn in a.model.seen[-1].turns]
    assert turns[:3] == [("user", "Where is it?"), ("assistant", "Sent."), ("user", "And now?")]


def test_results_past_the_size_of_a_task_fail_it(lab):
    head = OPEN + "a2a_task_max_size 64k;"
    a = Tooled(lab, lambda _: calls(Call("order", {"id": 1})), head=head, **SKILLS)
    a.service.on("/orders/", Reply("x" * 40000))
    task = a.send()
    assert cause(task) == "the output is larger than a2a_task_max_size"
    assert len(a.service.requests) == 2


NESTED = {
    "support": "tools clerk research job health-report;",
    "clerk": "prompt 'Do it.'; model q/m; tools refund order; internal;",
    "job": "pass @/jobs; body data; poll every=10ms;",
    "order": SKILLS["order"],
    "refund": SKILLS["refund"],
}


def nested(lab, store="memory", behaviour=None, head=OPEN):
    remote = RemoteAgent(lab, **({"behaviour": behaviour} if behaviour else {}))
    return Tooled(lab, (), store, head, **NESTED, research=f"agent {remote.url};"), remote


def test_any_skill_can_be_a_tool(lab, store):
    a, _ = nested(lab, store)
    a.inner.script = [calls(Call("order", {"id": 3}), text="Hidden."), results]
    a.service.on("/jobs", Reply(status=202, headers={"Location": "/done"}))
    round = [Call(name, {"message": "Go"}) for name in ("clerk", "research", "health-report")]

    task = run(a, *round, Call("job"), contextId="c" * 32)
    clerk, research, health, job = (result.text for result in a.model.seen[-1].results)
    assert (clerk, research, job) == (
        "did /orders/3",
        "Go",
        "did /done",
    ) and "Providers: 2" in health
    assert {outcome for _, outcome in steps(task)} == {"completed"}
    assert task["metadata"]["cost_envelope"]["actual"] == 0.06
    assert a.model.seen[0].tools["research"]["description"] != "research"

    run(a, round[0], contextId="c" * 32)
    assert [turn.text for turn in a.inner.seen[2].turns] == ["Go"]
    assert a.inner.seen[2].system == "Do it."


@pytest.mark.parametrize("skill", ["clerk", "chief"])
@pytest.mark.parametrize("tool, outcome", [("order", "failed"), ("refund", "unknown")])
def test_a_nested_skill_that_fails_after_acting_is_not_called_again(lab, skill, tool, outcome):
    a = Tooled(lab, **NESTED | {"support": "tools clerk chief;"}, chief="model q/m; tools clerk;")
    if skill == "chief":
        a.inner.once(calls(Call("clerk", {"message": "Go"})))
    a.inner.once(calls(Call(tool, {"id": 1})), *["Done."] * (skill == "chief"), overloaded())
    task = run(a, Call(skill, {"message": "Go"}))
    assert steps(task) == [(skill, outcome)] and len(a.paths()) == 1
    assert state(task) == ("failed" if outcome == "unknown" else "completed")


@pytest.mark.parametrize(
    "reply, outcome",
    [(Reply(status=401), "failed"), (Reply(status=504), "unknown"), (Raw(), "unknown")],
)
def test_a_remote_that_does_not_answer_the_send(lab, reply, outcome):
    a, remote = nested(lab)
    remote.answer_next("send", reply)
    assert steps(run(a, Call("research", {"message": "Go"}))) == [("research", outcome)]


def test_a_send_in_the_remotes_own_context_can_be_in_doubt(lab):
    def floods(turn):
        turn.chunk("x" * 40000)
        turn.chunk("x" * 40000)
        turn.status("COMPLETED")

    a, remote = nested(lab, behaviour=floods, head=OPEN + "a2a_task_max_size 64k;")
    remote.contexts = "refuse"
    assert steps(run(a, Call("research", {"message": "Go"}))) == [("research", "unknown")]


@pytest.mark.parametrize("end", ["cancel", "ttl", "doubt"])
def test_the_end_of_a_task_stops_every_call(lab, store, end):
    go, cut = threading.Event(), Gate()
    head = OPEN + "a2a_task_ttl 1s;" * (end == "ttl")
    a, remote = nested(lab, store, lambda turn: turn.wait(go), head)
    a.inner.script = [calls(Call("order", {"id": 1}))]
    a.service.on("/orders/", Reply(hold=Gate()))
    a.service.on("/jobs", Raw(cut))
    round = [Call(name, {"message": "Go"}) for name in ("clerk", "research", "job")]
    a.model.script = [calls(*round)]
    task = a.begin()
    a.service.wait_request(2)
    wait_for(lambda: remote.tasks)

    if end == "cancel":
        a.cancel(task)
    elif end == "doubt":
        cut.open()
    task = wait_for(lambda: "steps" in (now := a.get(task)).get("metadata", {}) and now)
    assert state(task) == ("canceled" if end == "cancel" else "failed")
    assert steps(task) == [("clerk", "canceled"), ("research", "unknown"), ("job", "unknown")]
    assert task["metadata"]["cost_envelope"]["actual"] == 0.03

    next(request for request in a.service.requests if "orders" in request.path).wait_closed()
    (theirs,) = remote.tasks.values()
    wait_for(lambda: state(theirs.value) == "canceled")
    go.set()


def asks(turn):
    if turn.follow_up:
        turn.chunk(f"got {turn.text}")
        turn.status("COMPLETED")
    else:
        turn.status("AUTH_REQUIRED" if turn.text == "login" else "INPUT_REQUIRED", f"{turn.text}?")


def test_questions_come_one_at_a_time(lab, store):
    a, remote = nested(lab, store, asks)
    round = Call("research", {"message": "colour"}), Call("research", {"message": "login"})
    task = run(a, *round, Call("job"))
    assert question(task) == [{"text": "colour?"}]
    assert task["status"]["message"]["metadata"] == {"tool": "research"}
    assert [outcome for _, outcome in steps(task)] == ["input_required"] * 2 + ["completed"]

    task = a.send("red", task, messageId="first")
    assert (state(task), task["status"]["message"]["parts"]) == (
        "auth_required",
        [{"text": "login?"}],
    )
    assert a.send("red", task, messageId="first") == task

    assert answer(a.send("done", task)) == "got red|got done|did /jobs"
    assert a.paths() == ["/jobs"] and len(remote.tasks) == 2


@pytest.mark.parametrize("part", [{"text": 'a "red" one'}, {"data": {"n": 9, "more": 1}}])
def test_an_answer_does_not_change_a_calls_arguments(lab, part):
    a, _ = nested(lab)
    a.service.queue(Reply(type="text/event-stream", chunks=[sse(status_item("input_required"))]))
    task = run(a, Call("job", {"n": 7}))
    assert question(task) == [{"text": "A tool needs more input"}]

    refused = rpc(a.ng, "SendMessage", params("support", [part, part], taskId=task["id"]))
    assert "takes one text or data part" in refused.error["message"]
    assert answer(a.send([part], task)) == "did /jobs"
    first, second = a.service.requests
    assert second.json == {"n": 7, "answer": part.get("text", part.get("data"))}
    assert first.headers["Idempotency-Key"] != second.headers["Idempotency-Key"]


def test_cancel_reaches_a_remote_that_waits(lab):
    a, remote = nested(lab, behaviour=asks)
    task = run(a, Call("research", {"message": "colour"}), Call("research", {"message": "size"}))
    assert state(a.cancel(task)) == "canceled"
    assert [state(theirs.value) for theirs in remote.tasks.values()] == ["canceled"] * 2


@pytest.mark.parametrize("end", ["cancel", "doubt"])
def test_the_end_of_a_turn_reaches_the_remotes_that_wait(lab, store, end):
    remote, cut = RemoteAgent(lab, behaviour=asks), Gate()
    blocks = NESTED | {"clerk": "model q/m; tools research;", "research": f"agent {remote.url};"}
    a = Tooled(lab, (), store, KEYS, **blocks)
    ask = Call("research", {"message": "colour"})
    a.inner.script = [calls(ask, ask)]
    a.model.script = [calls(ask, Call("clerk", {"message": "Go"}), Call("job"))]
    a.service.on("/jobs", Raw(cut))
    task = a.begin()
    detail = f"/api/a2a/tasks/{task['id']}"
    wait_for(lambda: a.paths() and a.ng.get(detail, key="boss").text.count("input_required") == 4)

    a.cancel(task) if end == "cancel" else cut.open()
    wait_for(lambda: [state(theirs.value) for theirs in remote.tasks.values()] == ["canceled"] * 3)


def test_sixteen_remotes_are_canceled_at_once(lab):
    a, remote = nested(lab, behaviour=asks)
    task = run(a, *[Call("research", {"message": "colour"})] * 20)
    gate, ended = Gate(), []
    remote.answer_next("cancel", *[Reply(status=404, hold=gate)] * 16)
    canceling = threading.Thread(target=lambda: ended.append(a.cancel(task)))
    canceling.start()
    wait_for(lambda: len(remote.calls["cancel"]) >= 16)
    assert state(a.get(task)) == "input_required" and len(remote.calls["cancel"]) == 16

    gate.open()
    canceling.join()
    assert state(ended[0]) == "canceled" and len(remote.calls["cancel"]) == 20


def test_a_round_frees_what_the_last_one_needed(lab):
    a = Tooled(lab, support="tools order; max_steps 41;", order=SKILLS["order"])
    a.model.script = lambda _: calls(Call("none"))
    a.send()  # a worker that is still starting would give too low a baseline
    before = memory(a.ng, "VmHWM")
    task = a.send([{"text": "x", "metadata": {"tool_call_id": "a"}}] * 2000)
    assert len(steps(task)) == 40
    assert SANITIZED or memory(a.ng, "VmHWM") - before < 8 * 2**20


@pytest.fixture(scope="module")
def shaped(module_lab):
    support = f"tools order; output_schema '{json.dumps(SCHEMA)}';"
    return Tooled(module_lab, support=support, order=SKILLS["order"])


@pytest.mark.parametrize("said", ['{"order": 7}', '```json\n{"order":7}\n```\n', '\n {"order":7}'])
def test_output_schema_gives_a_data_part(shaped, said):
    shaped.model.script = [calls(Call("order", {"id": 7}), text="Wait."), said]
    stream = shaped.ng.rpc_stream("SendStreamingMessage", params("support"), headers=V1)
    task = shaped.get(list(stream)[0].json["result"]["task"])
    assert (state(task), parts(task)) == ("completed", [{"data": {"order": 7}}])
    assert json.dumps(SCHEMA).replace(" ", "") in shaped.model.seen[-1].system


@pytest.mark.parametrize(
    "said, why",
    [
        ("Seven.", "it is not JSON"),
        ('{"order": "7"}', '/order must be of type "integer"'),
        (Say('{"order": 7', stop="length"), "it is not JSON"),
    ],
)
def test_an_answer_of_another_shape_fails_and_is_kept(shaped, said, why):
    shaped.model.script = [said]
    task = shaped.send()
    assert cause(task).startswith(f"The model's answer does not fit the output schema: {why}")
    assert text(task) == getattr(said, "text", said)


WIKI = "a2a_mcp_server wiki { url http://127.0.0.1:9/mcp; }"
CHAIN = (
    "".join(f"a2a_skill s{n} {{ tools s{n + 1}; }}" for n in range(4)) + "a2a_skill s4 { tools t; }"
)


@pytest.mark.parametrize(
    "blocks, message",
    [
        ("a2a_skill a { tools a; }", 'the tools form a cycle: "a"'),
        ("a2a_skill a { tools b; } a2a_skill b { tools t a; }", "the tools form a cycle"),
        (CHAIN, '"s0" has tools more than 4 levels deep'),
        ("a2a_skill a { tools u; }", 'has no skill "u" to use as a tool'),
        ("a2a_skill a { tools docs/*; }", 'unknown MCP server "docs"'),
        ("a2a_skill a { tools wiki; }", 'write "wiki/*"'),
        ("a2a_skill a { tools wiki/get*; }", "is not a tool"),
        ("a2a_skill a { tools *; }", "is not a tool"),
        ("a2a_skill a { tools wiki/; }", "is not a tool"),
        ("a2a_skill a { tools conductor; }", "cannot be a tool"),
        ("a2a_skill a { tools t; approve u; }", 'names "u", which is not among the "tools"'),
        ("a2a_skill a { tools wiki/a; approve wiki/b; }", "is not among"),
        ("a2a_skill a { tools t; approve by=manage; }", '"approve" names no tool'),
        ("a2a_skill a { tools t; approve t by=boss; }", "write by=caller or by=manage"),
        ("a2a_skill a { prompt x; approve t; }", 'has no "tools"'),
        ("a2a_skill a { tools t; max_steps 0; }", '"0"'),
        ("a2a_skill a { tools t; max_steps 1001; }", "at most 1000"),
        ("a2a_skill a { pass /x; tools t; }", "belong to a skill that asks an LLM"),
        ("a2a_skill a { output_schema '[]'; }", "must be a JSON object"),
    ],
)
def test_mistakes_in_the_configuration(lab, blocks, message):
    head = "a2a on; a2a_require_key off; a2a_gateway http://127.0.0.1:9; a2a_skill t { pass /t; }"
    assert message in lab.config_error(head + blocks, WIKI)


def test_an_open_agent_cannot_spend_an_mcp_servers_key(lab):
    server = "a2a on; a2a_gateway http://127.0.0.1:9; a2a_skill a { tools wiki/*; }"
    assert "anyone could spend" in lab.config_error(server, WIKI.replace("}", "key k; }"))
