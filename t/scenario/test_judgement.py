"""Whose fault a failure is: what falls back, and what is held back for whom."""

import resource
from itertools import count

import pytest

from harness import Gate, Raw, Reply, chat, chat_error, sse
from harness.openai import chat_chunk
from routing import Task, Watch, ask, calls, health, providers
from test_shortage import begin

IMAGE = [{"text": "what?"}, {"raw": "aGk=", "mediaType": "image/png"}]
TOOLS = [{"type": "function", "function": {"name": "f"}}]
NUMBERS = count()


class Pair:
    """A provider that no test has used, with a sibling model and a healthy backup."""

    def __init__(self, ng, mock, kind):
        self.ng, self.mock = ng, mock
        self.name = f"{kind}{next(NUMBERS)}"

    def ask(self, *args, to="both", **metadata):
        name = f"{self.name}/{to}" if to in ("big", "small") else f"{to}-{self.name}"
        return ask(self.ng, *args, model=name, **metadata)

    def wait(self):
        """How long the first model is held back."""
        step = self.ask().meta["resilience_trace"][0]
        return step["retry_after_ms"] / 1000 if step["event"] == "skipped" else 0


@pytest.fixture(scope="module")
def servers(module_lab):
    mock = module_lab.mock()
    kinds = {"p": "model big; model small;", "a": "api anthropic; model big;", "any": ""}
    blocks = {f"{kind}{n}": body for kind, body in kinds.items() for n in range(64)}
    http = providers(mock, q="model m; model n; model o; model r;", **blocks)
    for name in blocks:
        http += f"a2a_combo both-{name} {name}/big q/m;"
        if name.startswith("p"):
            http += f"a2a_combo own-{name} {name}/big {name}/small;"
    http += "a2a_combo four q/m q/n q/o q/r;"
    return module_lab.nginx("a2a on; a2a_require_key off;", http), mock


@pytest.fixture
def pair(servers):
    servers[1].reset()
    return lambda kind="p": Pair(*servers, kind)


def choice(**members):
    return Reply({"choices": [members]})


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        ("a", chat_error(400, "Dépenses: plafond atteint", "invalid_request_error")),
        ("p", chat_error(400, "not in this region")),
        ("p", chat_error(400, "too much", code="context_length_exceeded")),
        ("p", Reply("", 418)),
        ("p", choice(message={"content": ""}, finish_reason="stop")),
        ("p", choice(message={"content": None, "reasoning": "hm"}, finish_reason="length")),
    ],
)
def test_fallback_needs_no_wording(pair, kind, reply):
    p = pair(kind)
    p.mock.on(f"/{p.name}/", reply)
    for _ in range(6):
        assert p.ask().winner == "q/m"
    assert len(calls(p.mock, p.name)) == 6


def test_three_refusals_end_the_search(pair):
    p = pair()
    p.mock.handler = chat_error(400, "no")
    assert ask(p.ng, model="four").trace == [("q", "caller_error")] * 3
    p.mock.queue(chat_error(400), chat_error(500), chat_error(400), chat("yes"))
    assert ask(p.ng, model="four").winner == "q/r"


def test_an_empty_answer_fails_with_its_reason(pair):
    p = pair()
    p.mock.handler = choice(message={"content": ""}, finish_reason="length")
    task = p.ask(to="big")
    assert (task.state, task.trace) == ("failed", [(p.name, "empty")])
    assert task.cause == "API [200]: the answer is empty (finish reason length)"


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (choice(finish_reason="content_filter: PROHIBITED_CONTENT"), "PROHIBITED_CONTENT"),
        (choice(message={"content": ""}, finish_reason="content_filter"), "content_filter"),
        (choice(message={"refusal": "I cannot."}, finish_reason="stop"), "I cannot."),
        (chat_error(400, "It was filtered.", code="content_filter"), "It was filtered."),
    ],
)
def test_moderation_rejects_and_holds_nothing(pair, reply, reason):
    p = pair()
    p.mock.on(f"/{p.name}/", reply)
    for _ in range(6):
        task = p.ask()
        assert (task.state, task.trace) == ("rejected", [(p.name, "refused")])
        assert reason in task.cause


def test_an_answer_that_moderation_stops_keeps_its_text(pair):
    p = pair()
    chunks = [chat_chunk("So"), chat_chunk(finish="content_filter"), sse("[DONE]")]
    p.mock.handler = Reply(type="text/event-stream", chunks=chunks)
    for task in (p.ask(), Watch(p.ng, model=f"both-{p.name}").end()):
        assert (task.state, task.text) == ("rejected", "So")


SPENT = {"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "24h"}


@pytest.mark.parametrize(
    "reply",
    [
        chat_error(429, headers={"Retry-After": "200"}),
        chat_error(503, headers={"Retry-After": "200"}),
        chat_error(402),
        chat_error(404),
        chat("last", headers=SPENT),
    ],
)
def test_limits_are_a_models_own(pair, reply):
    p = pair()
    p.mock.queue(reply)
    p.ask(to="big")
    task = p.ask(to="own")
    assert (task.winner, task.trace[0]) == (f"{p.name}/small", (p.name, "skipped"))

    state = health(p.ng, p.name)
    assert (state["status"], state["retryAfterMs"]) == ("degraded", 0)
    assert [model["lockedForMs"] > 60_000 for model in state["models"]] == [True, False]


def test_so_are_those_of_a_model_that_only_callers_name(pair):
    p = pair("any")
    p.mock.queue(chat_error(429, headers={"Retry-After": "200"}))
    ask(p.ng, model=f"{p.name}/x")
    assert "cooldown" in ask(p.ng, model=f"{p.name}/x").cause
    assert ask(p.ng, model=f"{p.name}/y").state == "completed"


def bucket(limit):
    prefix = "anthropic-ratelimit-requests"
    return {f"{prefix}-limit": limit, f"{prefix}-remaining": 0, f"{prefix}-reset": "6000s"}


RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "400s"}


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (chat_error(429, headers=bucket(2) | {"retry-after": "100"}), 100),
        (chat("last", headers=bucket(20)), 300),
        (Reply([{"error": {"code": 429, "details": [{}, RETRY_INFO]}}], 429), 400),
    ],
)
def test_a_model_is_held_only_as_long_as_asked(pair, reply, seconds):
    p = pair()
    p.mock.queue(reply)
    p.ask(to="big")
    assert seconds - 60 < p.wait() <= seconds + 1


@pytest.mark.parametrize("status", [404, 500])
@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (IMAGE, {}),
        ("hi", {"tools": TOOLS}),
        ("hi", {"response_format": {"type": "json_object"}}),
        ("word " * 10_000, {}),
    ],
    ids=["image", "tools", "format", "long"],
)
def test_one_callers_input_holds_nothing_back(pair, status, content, settings):
    p = pair()
    for _ in range(6):
        p.mock.queue(chat_error(status))
        assert p.ask(content, to="big", key="ann", **settings).state == "failed"
    assert p.ask(to="big", key="bob").state == "completed"
    assert health(p.ng, p.name)["status"] == "healthy"


def test_nor_do_odd_turns_or_made_up_names(pair):
    p = pair("any")
    turns = [{"role": "user", "content": "a"}, {"role": "user", "content": "b"}]
    for _ in range(6):
        p.mock.queue(chat_error(500), chat_error(500))
        p.ng.rpc("message/send", {"messages": turns, "metadata": {"model": f"{p.name}/big"}})
        ask(p.ng, model=f"{p.name}/made-up")
    assert len(p.mock.requests) == 12
    assert health(p.ng, p.name)["failuresInRow"] == 0


HUGE = {"max_tokens": 100_000}


@pytest.mark.parametrize(
    ("reply", "content", "settings"),
    [
        (Reply("<html>Blocked</html>", 403), "cat /etc/passwd", {}),
        (Reply(b'{"choices": "\xf0"}'), "hi", {}),
        (chat_error(402), IMAGE, {}),
        (chat_error(504), IMAGE, {}),
        (Raw(b""), IMAGE, {}),
        (chat_error(429, headers={"Retry-After": "86400"}), "hi", HUGE),
        (chat_error(500), "hi", {"temperature": 2}),
    ],
    ids=["firewall", "broken JSON", "402", "504", "no reply", "429", "temperature"],
)
def test_what_a_request_may_have_caused_holds_back_only_its_like(lab, reply, content, settings):
    mock = lab.mock(reply)
    keys = "".join(f"a2a_key {name} {name};" for name in ("ann", "bob", "cy"))
    http = providers(mock, p="model m; breaker failures=2;")
    ng = lab.nginx(f"a2a on; a2a_default_model p/m; {keys}", http)

    def outcomes(key, count):
        return [ask(ng, content, key=key, **settings).trace[0][1] for _ in range(count)]

    assert outcomes("ann", 3)[-1] == "skipped"
    assert outcomes("bob", 1) != ["skipped"]
    # Once a second caller fails too, the fault is the provider's.
    outcomes("bob", 1)
    assert outcomes("cy", 1) == ["skipped"]


def test_nor_does_a_hold_for_one_caller_stop_the_others(pair):
    p = pair()
    p.mock.queue(chat_error(429, headers={"Retry-After": "86400"}))
    p.ask(to="big", **HUGE)
    assert p.ask(to="big").state == "completed"
    assert "cooldown" in p.ask(to="big", **HUGE).cause


def chunk(delta=None, finish=None, **more):
    return sse({"choices": [{"delta": delta or {}, "finish_reason": finish}]} | more)


HALF = {"content": "half"}
CALL = {"index": 0, "id": "c", "function": {"name": "f", "arguments": '{"a'}}


@pytest.mark.parametrize(
    ("chunks", "state"),
    [
        ([chunk(HALF, usage={"prompt_tokens": 9, "completion_tokens": 1}), chunk(HALF)], "failed"),
        ([chunk(HALF, "null"), chunk(HALF)], "failed"),
        ([chunk(HALF, "stop"), chunk(HALF)], "failed"),
        ([chunk(HALF), chunk(finish="cancelled")], "failed"),
        ([chunk(HALF, "stop"), chunk(finish="content_filter")], "rejected"),
        ([chunk({"tool_calls": [CALL]}, "length")], "failed"),
        ([chunk({"tool_calls": [{"index": 0}]}, "stop")], "failed"),
    ],
)
def test_an_answer_that_is_not_whole_is_not_completed(pair, chunks, state):
    p = pair()
    p.mock.handler = Reply(type="text/event-stream", chunks=[*chunks, sse("[DONE]")])
    assert Watch(p.ng, model=f"{p.name}/big").end().state == state


def test_an_outage_counts_whatever_was_sent(pair):
    p = pair()
    p.mock.on(f"/{p.name}/", chat_error(503))
    for _ in range(5):
        p.ask(IMAGE)
    assert health(p.ng, p.name)["breaker"] == "OPEN"


def test_a_silent_provider_is_left_in_time_for_the_next(lab):
    mock = lab.mock()
    mock.on("/mute/", chat("never", hold=Gate()))
    mock.on("/idle/", chat(b": waiting\n\n", Gate()))
    mock.on("/patient/", chat("never", hold=Gate()))
    once = "model m; breaker failures=1;"
    http = providers(mock, mute=once, idle=once, patient=f"{once} timeout 1h;", q="model m;")
    http += "".join(f"a2a_combo {name} {name}/m q/m;" for name in ("mute", "idle", "patient"))
    ng = lab.nginx("a2a on; a2a_task_ttl 4s;", http)
    mute, idle, patient = (Watch(ng, model=name) for name in ("mute", "idle", "patient"))

    assert mute.end().trace == [("mute", "timeout"), ("q", "success")]
    assert idle.end().trace == [("idle", "timeout"), ("q", "success")]
    expired = patient.end()
    assert (expired.cause, expired.trace) == ("TTL expired", [("patient", "timeout")])
    assert {health(ng, name)["breaker"] for name in ("mute", "idle", "patient")} == {"OPEN"}


def test_our_own_shortage_counts_against_nobody(lab):
    mock = lab.mock()
    once = "model m; breaker failures=1; quota requests=1 per=1d;"
    http = providers(mock, p=once, q=once) + "a2a_combo both p/m q/m;"
    ng = lab.nginx("a2a on; a2a_default_model both;", http)
    ng.expect(r"socket\(\) failed")
    finish = begin(ng, "smart-routing")
    (worker,) = ng.workers()
    limits = resource.prlimit(worker, resource.RLIMIT_NOFILE)
    resource.prlimit(worker, resource.RLIMIT_NOFILE, (3, limits[1]))
    task = Task(finish())
    resource.prlimit(worker, resource.RLIMIT_NOFILE, limits)

    assert task.trace == [("p", "internal"), ("q", "internal")]
    assert [health(ng, name)["lastFailureAt"] for name in "pq"] == [None, None]
    assert ask(ng).winner == "p/m"
