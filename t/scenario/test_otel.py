"""The spans of a2a_otel.  A graceful stop sends what is queued, so no test waits for a batch."""

import json

import pytest

from collector import CLIENT, CONTEXT, INTERNAL, PARENT, STATE, TRACE, Collector, context_of
from harness import Gate, Reply, chat, chat_error, wait_for
from harness.crash import kill
from harness.skills import V1, answer, params, rpc, send, skills, start, state, status_item
from remote_agent import RemoteAgent
from routing import providers
from tool_models import Call, calls
from tooled import KEYS, OPEN, Tooled, results

OTHER_TRACE = "ab" * 16
OTHER = {"traceparent": f"00-{OTHER_TRACE}-{'cd' * 8}-01"}
ASKS = Reply(status_item("input_required", "Which?"), type="application/a2a+json")
PUSH = "a2a_push on allow=127.0.0.1 backoff=1ms;"


@pytest.fixture
def collector(lab):
    return Collector(lab)


def follow_up(ng, task, headers=None, **fields):
    return send(ng, "s", headers=headers, taskId=task["id"], **fields)


def logged_traces(path):
    return [json.loads(line).get("traceId") for line in path.read_text().splitlines()]


def test_each_attempt_at_a_model_is_a_span_without_content(lab, collector):
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    usage["prompt_tokens_details"] = {"cached_tokens": 4}
    mock = lab.mock(chat("SECRET answer", model="small-1", usage=usage))
    mock.on("/p/", chat_error(429, "SECRET quoted"))
    ng = lab.nginx(
        f"a2a on; a2a_key ann SECRET-key; a2a_default_model both; a2a_log {lab.dir}/tasks.log;",
        f"a2a_otel {collector.url} service=shop;"
        + providers(mock, p="model big; key SECRET-p;", q="model small input=1 output=2;")
        + "a2a_combo both p/big q/small;",
    )
    body = params("smart-routing", "SECRET question")
    stream = ng.rpc_stream("SendStreamingMessage", body, headers=V1 | CONTEXT, key="SECRET-key")
    task = [*stream][0].json["result"]["task"]
    ng.stop()

    assert collector.tree() == [
        "invoke_agent smart-routing",
        "  chat big !rate_limited",
        "  chat small",
    ]
    turn = collector.one("invoke_agent smart-routing")
    first, second = collector.one("chat big"), collector.one("chat small")
    assert (turn.kind, turn.trace, turn.state, second.kind) == (INTERNAL, TRACE, STATE, CLIENT)
    assert turn.start <= first.start <= first.end <= second.start <= second.end <= turn.end
    assert turn.resource["service.name"] == "shop"
    assert turn.attributes == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "smart-routing",
        "gen_ai.conversation.id": task["contextId"],
        "a2a.task.id": task["id"],
        "a2a.task.state": "TASK_STATE_COMPLETED",
        "nginx.a2a.namespace": "default",
    }
    assert second.attributes.pop("gen_ai.response.time_to_first_chunk") >= 0
    assert second.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "q",
        "gen_ai.conversation.id": task["contextId"],
        "gen_ai.request.model": "small",
        "gen_ai.request.stream": True,
        "gen_ai.response.model": "small-1",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 4,
        "nginx.a2a.cost": 0.00002,
        "http.request.method": "POST",
        "http.response.status_code": 200,
        "server.address": "127.0.0.1",
        "server.port": mock.port,
    }
    assert not any("usage" in key or "cost" in key for key in first.attributes)
    assert [context_of(request) for request in mock.requests] == [
        CONTEXT | {"traceparent": span.traceparent} for span in (first, second)
    ]
    assert "SECRET" not in collector.sent()
    assert logged_traces(lab.dir / "tasks.log") == [TRACE]


def test_tools_nest_and_an_approval_goes_on_in_the_trace(lab, store, collector):
    remote = RemoteAgent(lab)
    asks = {"message": "SECRET"}
    a = Tooled(
        lab,
        [
            calls(Call("order", {"id": "SECRET"})),
            calls(Call("clerk", asks)),
            calls(Call("far", asks)),
            calls(Call("SECRET")),
            calls(Call("refund", asks)),
            results,
        ],
        store,
        KEYS + collector.directive,
        support="tools order refund clerk far; approve refund by=manage;",
        order='pass "@/order/{id}"; method GET;',
        refund="pass @/refund; body data;",
        clerk="model q/m; tools order;",
        far=f"agent {remote.url};",
    )
    a.inner.script = [calls(Call("order", {"id": "gone"})), results]
    a.service.on("/order/gone", Reply("SECRET", 404))
    task = a.send(headers=CONTEXT)
    assert a.decide(task).status == 200
    task = a.settled(task)
    a.ng.stop()

    assert collector.tree() == [
        "invoke_agent support",
        "  chat m",
        "  execute_tool order",
        "    GET",
        "  chat m",
        "  execute_tool clerk",
        "    chat m",
        "    execute_tool order !tool_error",
        "      GET !404",
        "    chat m",
        "  chat m",
        "  execute_tool far",
        "    invoke_agent far",
        "  chat m",
        "  execute_tool unknown !invalid_call",
        "  chat m",
        "  invoke_agent support",
        "    execute_tool refund",
        "      POST",
        "    chat m",
    ]
    assert [turn["a2a.task.state"] for turn in collector.named("invoke_agent support")] == [
        "TASK_STATE_INPUT_REQUIRED",
        "TASK_STATE_COMPLETED",
    ]
    assert collector.one("execute_tool refund").attributes == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "refund",
        "gen_ai.tool.call.id": task["metadata"]["steps"][-1]["id"],
        "gen_ai.tool.type": "function",
    }
    far = collector.one("invoke_agent far")
    assert (far.kind, far["a2a.method.name"]) == (CLIENT, "SendStreamingMessage")
    for request, span in (
        (remote.calls["send"][0], far),
        (a.service.requests[-1], collector.one("POST")),
    ):
        assert context_of(request) == CONTEXT | {"traceparent": span.traceparent}
    assert "SECRET" not in collector.sent()


def test_follow_ups_and_webhooks_stay_in_the_tasks_trace(lab, store, collector):
    service, receiver = lab.mock(ASKS), lab.mock(Reply(status=204))
    server = skills(s=service.url) + PUSH + collector.directive + f"a2a_log {lab.dir}/tasks.log;"
    ng = lab.nginx(server, store=store, workers=2)

    def hook(name):
        return {"url": f"{receiver.url}/SECRET/{name}", "token": "SECRET"}

    def told(name):
        return [r for r in receiver.requests if r.path.endswith(name) and b"CANCELED" in r.body]

    receiver.queue(Reply(status=500))
    task = send(ng, "s", configuration={"taskPushNotificationConfig": hook("first")})
    follow_up(ng, task, OTHER, configuration={"taskPushNotificationConfig": hook("second")})
    trace = service.requests[0].headers["traceparent"].split("-")[1]
    follow_up(ng, task, {"traceparent": f"00-{trace}-{PARENT}-01"})
    assert rpc(
        ng, "CreateTaskPushNotificationConfig", {"taskId": task["id"]} | hook("third")
    ).result
    assert state(rpc(ng, "CancelTask", {"id": task["id"]}).result) == "canceled"
    wait_for(lambda: told("first") and told("second") and told("third"), "the webhooks")
    ng.stop()

    first, second, third = collector.named("invoke_agent s")
    assert {span.trace for span in collector.spans} == {trace}
    assert [turn.parent for turn in (first, second, third)] == ["", first.id, PARENT]
    assert [turn.links for turn in (first, second, third)] == [[], [(OTHER_TRACE, "cd" * 8)], []]
    hooks = {span.traceparent: span for span in collector.named("webhook")}
    posts = [hooks.pop(request.headers["traceparent"]) for request in receiver.requests]
    assert hooks == {} and {(span.kind, span.parent) for span in posts} == {(CLIENT, first.id)}
    assert [span.error for span in posts if span.error] == ["500"]
    assert [span.attributes.get("http.request.resend_count") for span in posts].count(1) == 1
    assert "SECRET" not in collector.sent()
    assert logged_traces(lab.dir / "tasks.log") == [trace]


@pytest.mark.parametrize(("where", "how"), [("redis", "dies"), ("memory", "leaves")])
def test_a_turn_that_is_taken_over_has_one_span(lab, collector, where, how):
    gate = Gate()
    a = Tooled(
        lab,
        [calls(Call("order")), results],
        where,
        OPEN + collector.directive,
        conf={"main": "worker_shutdown_timeout 400ms;"},
        support="tools order;",
        order="pass @/order; method GET;",
    )
    a.service.queue(Reply(hold=gate))
    task = a.begin(headers=CONTEXT)
    gate.wait_reached()
    if how == "dies":
        collector.wait(1)
        kill(a.ng)
    else:
        a.ng.reload()
    assert answer(a.settled(task)) == "did /order"
    a.ng.stop()

    assert collector.tree() == [
        "invoke_agent support",
        "  chat m",
        "  execute_tool order",
        *["    GET"] * (1 if how == "dies" else 2),
        "  chat m",
    ]
    turn, before = collector.one("invoke_agent support"), collector.named("chat m")[0]
    assert turn["nginx.a2a.takeovers"] == 1 and turn.start <= before.start
    assert turn.resource["service.instance.id"] != before.resource["service.instance.id"]
    again = collector.named("GET")[-1]
    assert context_of(a.service.requests[1]) == CONTEXT | {"traceparent": again.traceparent}


def test_a_turn_that_is_lost_with_its_worker_still_has_its_span(lab, store, collector):
    gate = Gate()
    service = lab.mock(Reply(hold=gate))
    ng = lab.nginx(skills(s=service.url) + collector.directive, store=store)
    task = send(ng, "s", headers=CONTEXT, configuration={"returnImmediately": True})
    gate.wait_reached()
    kill(ng)
    wait_for(lambda: state(rpc(ng, "GetTask", {"id": task["id"]}).result) == "failed")
    ng.stop()

    assert collector.tree() == ["invoke_agent s !worker_lost"]


def test_a_wait_for_authorization_that_another_host_ends_has_its_span(lab, collector):
    remote = RemoteAgent(lab)
    remote.behaviour = lambda turn: turn.status("COMPLETED" if turn.follow_up else "AUTH_REQUIRED")
    server = skills() + f"a2a_skill s {{ agent {remote.url}; }} {collector.directive}"
    redis = lab.redis()
    hosts = [lab.nginx(server, store=redis) for _ in range(2)]

    task = send(hosts[0], "s", headers=CONTEXT)
    assert state(task) == "auth_required"
    assert state(follow_up(hosts[1], task)) == "completed"
    assert state(rpc(hosts[0], "GetTask", {"id": task["id"]}).result) == "completed"
    for ng in hosts:
        ng.stop()

    turns = [span for span in collector.named("invoke_agent s") if span.kind == INTERNAL]
    assert sorted(turn["a2a.task.state"] for turn in turns) == [
        "TASK_STATE_AUTH_REQUIRED",
        "TASK_STATE_COMPLETED",
    ]
    assert collector.tree()[0] == "invoke_agent s"


def test_agents_that_share_a_namespace_keep_to_their_own_collectors(lab, collector):
    """The store does not say whose a webhook or a lost task is, and "first" would get them."""
    gate, other = Gate(), Collector(lab)
    service, receiver = lab.mock(Reply("ok")), lab.mock(Reply(status=204))
    lines = {"first": other.directive, "own": collector.directive, "off": ""}
    ng = lab.nginx(
        "".join(
            f"location /{name} {{ {skills(s=service.url)} {PUSH} {line} }}"
            for name, line in lines.items()
        ),
        "a2a_namespace shared;",
    )

    ng.endpoint = "/own"
    service.queue(Reply(hold=gate))
    lost = send(ng, "s", headers=CONTEXT, configuration={"returnImmediately": True})
    gate.wait_reached()
    kill(ng)
    wait_for(lambda: state(rpc(ng, "GetTask", {"id": lost["id"]}).result) == "failed")

    for name in ("own", "off"):
        ng.endpoint = f"/{name}"
        hook = {"taskPushNotificationConfig": {"url": f"{receiver.url}/{name}"}}
        send(ng, "s", headers=CONTEXT, configuration=hook)
    wait_for(lambda: sum(b"COMPLETED" in r.body for r in receiver.requests) == 2, "the webhooks")
    ng.stop()

    assert [span.name for span in other.spans] == []
    assert [turn.error for turn in collector.named("invoke_agent s")] == ["worker_lost", None]
    assert {r.headers["traceparent"] for r in receiver.requests if r.path == "/own"} == {
        span.traceparent for span in collector.named("webhook")
    }
    assert all(context_of(r) == CONTEXT for r in receiver.requests if r.path == "/off")


def test_failures_have_their_type_and_a_cancel_is_none(lab, collector):
    remote = RemoteAgent(lab, behaviour=lambda turn: turn.status("INPUT_REQUIRED"))
    gate = Gate()
    slow = lab.mock(Reply(hold=gate))
    closed = lab.mock()
    closed.stop()
    server = skills(down=closed.url, held=slow.url, local="/inner?SECRET")
    server += f"a2a_skill far {{ agent {remote.url}; }} location /inner {{ return 503; }}"
    server += (
        f"location /brief {{ a2a on; a2a_task_ttl 50ms; a2a_skill late {{ pass {slow.url}; }} }}"
    )
    ng = lab.nginx(server + collector.directive, "a2a_namespace shared;")

    held = send(ng, "held", headers=CONTEXT, configuration={"returnImmediately": True})
    gate.wait_reached()
    assert rpc(ng, "CancelTask", {"id": held["id"]}).result
    send(ng, "down", headers=CONTEXT)
    send(ng, "local", headers=CONTEXT)
    assert rpc(ng, "SendMessage", params("late"), CONTEXT, path="/brief").result
    assert rpc(ng, "CancelTask", {"id": send(ng, "far", headers=CONTEXT)["id"]}).result
    assert rpc(ng, "SendMessage", params("unknown"), CONTEXT).error
    ng.stop()

    assert collector.tree() == [
        "invoke_agent held",
        "  POST",
        "invoke_agent down !failed",
        "  POST !unreachable",
        "invoke_agent local !failed",
        "  POST !503",
        "invoke_agent late !timeout",
        "  POST",
        "invoke_agent far",
        "  invoke_agent far",
        "  CancelTask",
    ]
    assert collector.one("invoke_agent held")["a2a.task.state"] == "TASK_STATE_CANCELED"
    assert collector.named("POST")[2]["url.template"] == "/inner"
    cancel = remote.calls["cancel"][0]
    assert cancel.headers["traceparent"] == collector.one("CancelTask").traceparent
    assert "SECRET" not in collector.sent()


def test_a_repeated_send_adds_no_span(lab, collector):
    ng = lab.nginx(skills(s=lab.mock(Reply("ok")).url) + collector.directive)
    body, headers = params("s"), CONTEXT | {"Idempotency-Key": "k" * 32}
    first, again = (rpc(ng, "SendMessage", body, headers).result for _ in range(2))
    ng.stop()

    assert first == again and collector.tree() == ["invoke_agent s", "  POST"]


def test_sampling_follows_the_parent_and_else_the_ratio(lab, collector):
    service = lab.mock(Reply("ok"))
    options = {"none": "sample=0", "all": "", "own": "sample=0 parent=ignore", "half": "sample=50%"}
    ng = lab.nginx(
        "".join(
            f"location /{name} {{ {skills(s=service.url)} a2a_otel {collector.url} {option}; }}"
            for name, option in options.items()
        ),
        "a2a_namespace shared;",
    )

    def flags(agent, given=None):
        ng.endpoint = f"/{agent}"
        send(ng, "s", headers=given and {"traceparent": f"00-{TRACE}-{PARENT}-{given}"})
        _, trace, parent, flags = service.requests[-1].headers["traceparent"].split("-")
        assert (trace == TRACE) == bool(given) and parent != PARENT
        return flags

    assert [flags("none"), flags("none", "01"), flags("own", "01")] == ["00", "01", "00"]
    assert [flags("all"), flags("all", "00"), flags("all", "ff")] == ["01", "00", "03"]
    assert 5 < [flags("half") for _ in range(60)].count("01") < 55
    ng.stop()

    sent = [request.headers["traceparent"] for request in service.requests]
    assert {span.id for span in collector.named("POST")} == {
        header.split("-")[2] for header in sent if header[-1] != "0"
    }
    assert len(collector.spans) == 2 * len(collector.named("POST"))


def test_without_a2a_otel_the_callers_context_goes_on_unchanged(lab, store, collector):
    gate = Gate()
    service, receiver = lab.mock(ASKS), lab.mock(Reply(status=204))
    server = skills(s=f"{service.url}; idempotent") + PUSH + "a2a_otel off;"
    ng = lab.nginx(server + f"a2a_log {lab.dir}/tasks.log;", collector.directive, store)
    hook = {"taskPushNotificationConfig": {"url": receiver.url}}

    task = send(ng, "s", headers=CONTEXT, configuration=hook)
    follow_up(ng, task)
    service.queue(Reply(hold=gate), Reply("done"))
    follow_up(ng, task, OTHER, configuration={"returnImmediately": True})
    gate.wait_reached()
    assert context_of(receiver.wait_request()) == CONTEXT
    kill(ng)
    wait_for(lambda: state(rpc(ng, "GetTask", {"id": task["id"]}).result) == "completed")
    service.queue(Reply("done"))
    start(ng, "s")
    ng.stop()

    assert [context_of(r) for r in service.requests] == [CONTEXT, CONTEXT, OTHER, OTHER, {}]
    assert logged_traces(lab.dir / "tasks.log") == [TRACE, None]
    assert collector.mock.requests == []
