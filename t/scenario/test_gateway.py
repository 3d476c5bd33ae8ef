"""smart-routing through a gateway."""

import json
import re

import pytest

from harness import CUT, Gate, Raw, Reply, chat, chat_error, free_port, sse, wait_for
from harness.openai import chat_chunk, chat_json
from routing import Watch, ask, health, ledger, send

HI = [{"role": "user", "content": "hi"}]
TOLD = {
    "X-OmniRoute-Provider": "acme",
    "X-OmniRoute-Model": "m1",
    "X-OmniRoute-Response-Cost": "0.0250000001",
    "X-OmniRoute-Tokens-In": "11",
    "X-OmniRoute-Tokens-Out": "7",
}


@pytest.fixture(scope="module")
def servers(module_lab, store):
    mock = module_lab.mock()
    log = module_lab.dir / f"{store}.log"
    ng = module_lab.nginx(
        f"""
        a2a on; a2a_gateway /v1 key=stored-gateway-secret; a2a_require_key off; a2a_log {log};
        location /v1/ {{ proxy_pass {mock.url}; proxy_buffering off; }}
        location /slow {{ a2a on; a2a_namespace slow; a2a_gateway {mock.url}/v1 timeout=200ms; }}
        location /dead {{ a2a on; a2a_namespace dead; a2a_gateway http://127.0.0.1:{free_port()}; }}
        location /own {{
            a2a on; a2a_namespace own; a2a_gateway {mock.url}/v1/chat/completions key=ours auth=key;
        }}
        a2a_namespace main;
        """,
        store=store,
    )
    ng.decisions = log
    return ng, mock


@pytest.fixture
def agent(servers):
    servers[1].reset()
    return servers


def legacy(ng, key=None, path=None, **metadata):
    return ng.rpc("message/send", {"messages": HI, "metadata": metadata}, key=key, path=path)


def decision(ng, task):
    def lines():
        return [line for line in ng.decisions.read_text().splitlines() if task in line]

    wait_for(lines, "the decision")
    (line,) = lines()
    return json.loads(line)


def test_figures_come_from_the_headers(agent):
    ng, mock = agent
    told = TOLD | {"X-OmniRoute-Provider": "headed", "X-OmniRoute-Fallback-Attempts": "2"}
    mock.queue(chat("4", model="m1", usage=(2011, 7), headers=told))
    result = legacy(ng, combo=" cheap ", model="other").result
    meta = result["metadata"]

    assert mock.requests[0].json == {"model": "cheap", "messages": HI, "stream": False}
    assert result["artifacts"] == [{"type": "text", "content": "4"}]
    pattern = r'Selected m1 via provider "headed" \(latency: \d+ms, cost: \$0.0250000001\)'
    assert re.fullmatch(pattern, meta["routing_explanation"])
    assert (meta["requested_combo"], meta["confirmed_combo"]) == ("cheap", None)
    assert (meta["dispatched_model"], meta["response_model"]) == ("cheap", "m1")
    assert meta["cost_envelope"] == {"estimated": None, "actual": 0.0250000001, "currency": "USD"}
    assert meta["usage"] == {"input_tokens": 11, "output_tokens": 7, "estimated": False}
    first, fallback = meta["resilience_trace"]
    assert (first["event"], first["provider"]) == ("primary_selected", "headed")
    assert (fallback["event"], fallback["attempts"]) == ("fallback_needed", 2)
    assert meta["policy_verdict"] == {"allowed": True, "reason": "within budget and quota limits"}

    (row,) = ledger(ng, "headed")
    assert (row["model"], row["inputTokens"], row["cost"]) == ("m1", 11, 0.0250000001)

    line = decision(ng, result["task"]["id"])
    assert (line["requestedCombo"], line["provider"]) == ("cheap", "headed")
    assert "combo" not in line


def test_figures_come_from_the_body(agent):
    ng, mock = agent
    mock.queue(chat_json("4", extra={"provider": "acme", "cost": 0.5, "combo": "cheap"}))
    task = ask(ng, combo="cheap", role="coder")
    assert (task.cost, task.meta["confirmed_combo"]) == (0.5, "cheap")
    assert task.trace == [("acme", "success")]

    line = decision(ng, task.json["id"])
    assert (line["combo"], line["role"], line["cost"]) == ("cheap", "coder", 0.5)
    assert "requestedCombo" not in line


def test_what_is_not_reported_is_unknown(agent):
    ng, mock = agent
    task = ask(ng, budget=1)
    assert mock.requests[0].json["model"] == "auto"
    assert (task.cost, task.trace) == (None, [("unknown", "success")])
    assert "cost: unknown" in task.meta["routing_explanation"]
    assert "could not be judged" in task.meta["policy_verdict"]["reason"]


def test_tokens_arrive_as_they_are_made_and_figures_after_them(agent):
    ng, mock = agent
    gate = Gate()
    comments = "".join(f": {name.lower()}={value}\n" for name, value in TOLD.items())
    zeros = {"X-OmniRoute-Response-Cost": "0.0000000000", "X-OmniRoute-Tokens-In": "0"}
    mock.queue(chat("Hel", gate, "lo", comments.encode(), headers=zeros))
    watch = Watch(ng)
    assert watch.text() == "Hel"
    gate.open()
    task = watch.end()

    assert mock.requests[0].json["stream"] is True
    assert mock.requests[0].json["stream_options"] == {"include_usage": True}
    assert (task.text, task.cost, task.trace) == ("Hello", 0.0250000001, [("acme", "success")])
    assert task.meta["usage"]["input_tokens"] == 11


def test_either_kind_of_reply_is_taken(agent):
    ng, mock = agent
    stream = Reply(chunks=[chat_chunk("a"), chat_chunk("b", finish="stop")])
    mock.queue(stream, chat_json("c"), chat_json(None))
    assert ask(ng).text == "ab"
    assert Watch(ng).end().text == "c"
    assert "the answer is empty (finish reason stop)" in legacy(ng).error["message"]


def test_a_budget_is_judged_afterwards(agent):
    ng, mock = agent
    mock.queue(chat("4", headers=TOLD))
    task = ask(ng, budget=0.01)
    assert (task.state, task.text) == ("completed", "4")
    verdict = task.meta["policy_verdict"]
    assert verdict["allowed"] is False
    assert verdict["reason"].startswith(
        "cost $0.0250000001 exceeds budget $0.01 (judged afterwards"
    )


def test_whose_key_goes_out(agent):
    ng, mock = agent
    for key, path in (("theirs", None), (None, None), ("theirs", "/own")):
        assert legacy(ng, key, path).result
    sent = [request.headers["Authorization"] for request in mock.requests]
    assert sent == ["Bearer theirs", "Bearer stored-gateway-secret", "Bearer ours"]
    assert {request.path for request in mock.requests} == {"/v1/chat/completions"}


def test_settings_pass_through(agent):
    ng, mock = agent
    settings = {"temperature": 0.2, "top_p": 1, "stop": ["x"], "response_format": {"type": "text"}}
    ask(ng, max_tokens=64.0, seed=7.0, combo=None, private="note", **settings)
    (request,) = mock.requests
    usual = {"model": "auto", "messages": HI, "stream": False}
    assert request.json == usual | settings | {"max_tokens": 64, "seed": 7}
    assert b"64.0" not in request.body and b"7.0" not in request.body


def test_bad_settings_are_refused_by_name(agent):
    ng, mock = agent
    for combo in ("", " \t", 7, ["a"], {}, False):
        error = legacy(ng, combo=combo).error
        assert error["code"] == -32602
        assert error["message"].endswith("combo must be a non-empty string")
    for name, values in {
        "model": ("", 3, "a\nb", "x" * 257),
        "budget": (-1, "1", True),
        "temperature": (2.5, -1, "0.5"),
        "max_tokens": (0, 1.5, "8", 10**30),
        "seed": (0.5,),
        "stop": (1,),
        "tools": ({},),
    }.items():
        for value in values:
            error = send(ng, **{name: value}).error
            assert error["code"] == -32602 and f"{name} must be" in error["message"], value
    assert not mock.requests


def test_a_failing_gateway_fails_the_task_with_its_cause(agent):
    ng, mock = agent
    events = "text/event-stream"
    for reply, cause in (
        (chat_error(500, "it\r\nbroke"), r"API \[500\]: it +broke"),
        (chat_error(502, "x" * 5000), r"API \[502\]: x{100,300}.{0,3}"),
        (Reply("<html>oops</html>", 503), r"API \[503\]: no cause was given"),
        (Reply(status=302, headers={"Location": "/v1/else"}), r"API \[302\]: .*"),
        (Reply("<html>"), r"API \[200\]: the reply is not valid JSON"),
        (Reply({"choices": []}), r"API \[200\]: the reply is not a chat completion"),
        (Reply(""), r"API \[200\]: the reply is empty"),
        (Reply({"error": {"message": "late"}}), r"API \[200\]: late"),
        (Reply(type=events, chunks=[chat_chunk("a")]), r".*before the answer was finished"),
        (Reply(type=events, chunks=[sse({"error": "no"}), sse("[DONE]")]), r"API \[200\]: no"),
        (chat("a", CUT), r"The call to the gateway for \"auto\" failed: .+"),
        (Raw(b"nonsense"), r"API \[.*|The call .*"),
    ):
        mock.queue(reply)
        task = ask(ng)
        assert task.state == "failed" and re.fullmatch(cause, task.cause), task.cause
        assert task.meta["resilience_trace"][0]["error"] == task.cause
        assert task.cost is None

    # It is the only way there is, so its open breaker is shown but stops nothing.
    assert health(ng, "gateway")["breaker"] == "OPEN"
    assert ask(ng).text == "echo: hi"
    assert health(ng, "gateway")["breaker"] == "CLOSED"


def test_a_slow_or_absent_gateway(agent):
    ng, mock = agent
    mock.queue(chat("late", hold=Gate()))
    assert "time" in legacy(ng, path="/slow").error["message"]
    reply = legacy(ng, path="/dead")
    assert (reply.status, reply.error["code"]) == (500, -32603)
    assert "The call to the gateway" in reply.error["message"]


def test_a_cut_stream_keeps_its_text(agent):
    ng, mock = agent
    gate = Gate()
    mock.queue(chat("Hel", gate, CUT))
    watch = Watch(ng)
    assert watch.text() == "Hel"
    gate.open()
    task = watch.end()
    assert (task.state, task.text) == ("failed", "Hel")


def test_a_quoted_key_is_hidden(agent):
    ng, mock = agent
    words = "bad key stored-gateway-secret, or stored-gateway-s..., or sk-live-9**7"
    mock.queue(chat_error(401, words))
    task = ask(ng)
    assert task.cause == "API [401]: bad key [key], or [key]..., or [key]"
    decision(ng, task.json["id"])
    assert "stored-gateway" not in json.dumps(task.json) + ng.log() + ng.decisions.read_text()


@pytest.mark.parametrize("skill", ["smart-routing", "provider-discovery"])
def test_the_quoted_secrets_of_a_gateways_url_are_hidden(lab, skill):
    mock = lab.mock(chat_error(400, "No token=0123456789abcdef for pa@ss-word"))
    url = f"http://bob:pa%40ss-word@{mock.address}/v1?token=0123456789abcdef"
    ng = lab.nginx(f"a2a on; a2a_gateway {url};")
    reply = json.dumps(ng.rpc("message/send", {"skill": skill, "messages": HI}).json)
    assert "No [key] for [key]" in reply
    assert "0123456789abcdef" not in reply + ng.log() and "ss-word" not in reply + ng.log()


def test_a_callers_bad_key_or_limit_is_theirs_alone(agent):
    ng, mock = agent
    ask(ng)
    limits = {"Retry-After": "600", "x-ratelimit-remaining-requests": "0"}
    for status in (400, 401, 403, 404, 429, 429):
        mock.queue(chat_error(status, headers=limits))
        assert ask(ng, key="theirs").trace == [("unknown", "caller_error")]
    state = health(ng, "gateway")
    assert (state["failuresInRow"], state["retryAfterMs"], state["quotas"]) == (0, 0, [])


def test_a_reply_that_stays_open_after_its_end(agent):
    ng, mock = agent
    late = b": x-omniroute-response-cost=0.5\n\n"
    chunks = [chat_chunk("all", finish="stop"), sse("[DONE]"), late, Gate()]
    mock.handler = Reply(type="text/event-stream", chunks=chunks)
    watch = Watch(ng)
    for task in (ask(ng), watch.end()):
        assert (task.state, task.text, task.cost) == ("completed", "all", 0.5)
    for request in mock.requests:
        request.wait_closed()


def test_a_stream_leaves_its_connection_for_the_next_call(agent):
    ng, mock = agent
    for _ in range(2):
        call = {"messages": HI}
        list(ng.rpc_stream("message/stream", call, path="/own"))
    first, second = mock.requests
    assert first.peer == second.peer


def test_made_up_keys_and_names_do_not_fill_the_ledger(lab, store):
    mock = lab.mock(chat_error(401))
    server = f"a2a on; a2a_gateway {mock.url}; a2a_require_key off; a2a_key k k scope=manage;"
    ng = lab.nginx(server, store=store)
    for n in range(3):
        ask(ng, key=f"guess{n}", model=f"name{n}")
    rows = ledger(ng, "gateway", "k")
    assert [(row["model"], row["failures"]) for row in rows] == [("unknown", 3)]


@pytest.mark.parametrize(
    ("option", "sent"), [("key=ours", "Bearer ours"), ("", None), ("auth=caller", "Bearer login")]
)
def test_a_login_token_goes_to_the_gateway_only_if_that_is_written_out(lab, option, sent):
    mock = lab.mock()
    server = f"""
        a2a on; a2a_gateway {mock.url}/v1 {option};
        auth_request /login; auth_request_set $who $upstream_http_x_user; a2a_identity $who;
        location = /login {{ auth_request off; proxy_pass {mock.url}; proxy_pass_request_body off;
            proxy_set_header Content-Length ""; }}
    """
    mock.on("/login", Reply("", headers={"X-User": "ann"}))
    assert ask(lab.nginx(server), key="login").state == "completed"
    headers = mock.requests[-1].headers
    assert headers["Authorization"] == sent
    assert headers["x-omniroute-no-memory"] == (None if sent == "Bearer login" else "true")
