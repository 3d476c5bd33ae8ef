"""Providers and combos: the order of targets, fallback, and what holds a target back."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import CUT, Gate, Reply, chat, chat_error, free_port, wait_for
from routing import Watch, ask, calls, health, providers, send

FLAKY = ("down", "late", "broke", "picky", "busy", "hasty", "poor", "told", "counted", "wordy")
IMAGE = [{"text": "what?"}, {"raw": "aGk=", "mediaType": "image/png"}]


@pytest.fixture(scope="module")
def servers(module_lab, store):
    mock = module_lab.mock()
    blocks = dict.fromkeys(FLAKY, "model m; breaker failures=100;") | {
        "spare": "key spare-secret; model m;",
        "open": "",
        "late": "model m; timeout 200ms;",
        "broke": "model m; breaker failures=3 open=1h;",
        "picky": "model m; breaker failures=1 open=1h;",
        "mends": "model m; breaker failures=1 open=300ms;",
        "hasty": "model m; cooldown 300ms;",
        "lacks": "model m; model n; lockout 1h;",
        "counted": "model m; quota requests=5 per=1d;",
        "wordy": "model m; quota tokens=20 per=1h;",
        "renews": "model m; quota requests=1 per=300ms;",
        "stale": "model m;",
        "s": "model a input=1 output=9; model b input=2 output=2; model c; model d; model e;",
        "cheap": "model m input=1 output=1 context=1k capabilities=chat;",
        "dear": "model m input=9 output=9 capabilities=vision,tools;"
        "model e input=0 output=0 capabilities=embeddings;",
        "full": "model m input=1 output=1; quota requests=10 per=1h;",
        "same": "model m input=1 output=1;",
    }
    combos = "".join(f"a2a_combo {n} {n}/m spare/m;" for n in (*FLAKY, "mends", "lacks", "gone"))
    http = f"""
        {providers(mock, **blocks)} {combos}
        a2a_provider gone {{ url http://127.0.0.1:{free_port()}; }}
        a2a_combo turns strategy=round-robin s/a s/b s/c;
        a2a_combo odds strategy=weighted s/a@1 s/b@3 s/c@0;
        a2a_combo idle strategy=least-used s/d s/e;
        a2a_combo thrift strategy=cost-optimized s/c s/a s/b;
        a2a_combo scored strategy=auto full/m same/m;
        a2a_combo pair s/a s/b;
    """
    server = """
        a2a on; a2a_require_key off; a2a_require_login off;
        a2a_key one k-one models=s/b;
        a2a_key combo k-combo models=pair;
        a2a_key picks k-picks models=pair,s/b;
        a2a_key bare k-bare models=b;
        a2a_key star k-star models=open/*;
        a2a_key auto k-auto models=cheap/m,dear/m,dear/e;
        location /narrow { a2a on; a2a_namespace narrow; a2a_models s/b; }
        a2a_namespace main;
    """
    return module_lab.nginx(server, http, store=store, workers=2, listen="reuseport"), mock


@pytest.fixture
def agent(servers):
    servers[1].reset()
    return servers


def winners(ng, count, **options):
    with ThreadPoolExecutor(8) as pool:
        return Counter(pool.map(lambda _: ask(ng, **options).winner, range(count)))


def test_names(agent):
    ng, mock = agent
    assert ask(ng, model="spare/m", key="callers").winner == "spare/m"
    assert ask(ng, model="open/any/thing", key="callers").winner == "open/any/thing"
    assert [(r.path, r.json["model"], r.headers["Authorization"]) for r in mock.requests] == [
        ("/spare/chat/completions", "m", "Bearer spare-secret"),
        ("/open/chat/completions", "any/thing", None),
    ]
    assert ask(ng, model="b").winner == "s/b"
    meta = ask(ng, model="combo/pair").meta
    assert (meta["requested_combo"], meta["confirmed_combo"]) == (None, "pair")
    assert 'model "s/x" is unknown' in send(ng, model="s/x").error["message"]
    assert 'combo "paire" is unknown' in send(ng, combo="paire").error["message"]


def test_fallback(agent):
    ng, mock = agent
    for reply in (chat_error(500), chat_error(401), chat_error(529), chat("a", CUT)):
        mock.queue(reply)
        task = ask(ng, combo="down")
        assert (task.text, task.trace) == ("echo: hi", [("down", "error"), ("spare", "success")])
    events = [step["event"] for step in task.meta["resilience_trace"]]
    assert events == ["primary_selected", "fallback_needed"]
    assert "as a fallback after 1 failed" in task.meta["routing_explanation"]
    assert task.meta["confirmed_combo"] == "down"

    mock.queue(chat("never", hold=Gate()))
    assert ask(ng, combo="late").trace == [("late", "timeout"), ("spare", "success")]
    assert ask(ng, combo="gone").trace == [("gone", "error"), ("spare", "success")]

    mock.queue(chat_error(500), chat_error(503, "last"))
    task = ask(ng, combo="down")
    assert (task.state, task.cause) == ("failed", "API [503]: last")


def test_a_stream_falls_back_only_before_its_first_token(agent):
    ng, mock = agent
    mock.queue(chat(b": waiting\n\n", "", CUT))
    assert Watch(ng, combo="down").end().trace == [("down", "error"), ("spare", "success")]

    gate = Gate()
    mock.queue(chat("Hel", gate, CUT))
    watch = Watch(ng, combo="down")
    assert watch.text() == "Hel"
    gate.open()
    task = watch.end()
    assert (task.state, task.text, task.trace) == ("failed", "Hel", [("down", "error")])


def test_a_callers_mistake_falls_back_and_trips_nothing(agent):
    ng, mock = agent
    many = [{"id": f"c{i}", "function": {"name": "f", "arguments": ""}} for i in range(129)]
    for reply in (
        chat_error(400),
        chat_error(422),
        chat_error(451),
        chat_error(402, "This request requires more credits, or fewer max_tokens."),
        chat_error(429, "Request too large for m on tokens per min (TPM)", "tokens"),
        Reply({"choices": [{"message": {"tool_calls": many}}]}),
    ):
        mock.queue(reply)
        assert ask(ng, combo="picky").trace == [("picky", "caller_error"), ("spare", "success")]
    mock.queue(chat_error(403, "m requires moderation"))
    task = ask(ng, combo="picky")
    assert (task.state, task.trace) == ("rejected", [("picky", "refused")])
    assert ask(ng, combo="picky").winner == "picky/m"


def test_a_breaker_opens_for_every_worker_and_outlasts_a_reload(agent):
    ng, mock = agent
    mock.on("/broke/", chat_error(500))
    for _ in range(3):
        assert ask(ng, combo="broke").trace[0] == ("broke", "error")
    assert winners(ng, 16, combo="broke") == {"spare/m": 16}
    ng.reload()
    task = ask(ng, model="broke/m")
    assert (task.state, task.trace) == ("failed", [("broke", "skipped")])
    assert task.cause == "No model is available (broke/m: the circuit breaker is open)"
    assert len(calls(mock, "broke")) == 3


def half_open(ng, mock):
    mock.queue(chat_error(500))
    assert ask(ng, combo="mends").trace[0] == ("mends", "error")
    wait_for(lambda: health(ng, "mends")["breaker"] == "HALF_OPEN", "the breaker to relent")


def test_one_probe_closes_a_breaker(agent):
    ng, mock = agent
    half_open(ng, mock)
    half_open(ng, mock)  # a failed probe opens it again
    gate = Gate()
    mock.queue(chat("back", hold=gate))
    probe = Watch(ng, combo="mends")
    gate.wait_reached()
    assert winners(ng, 16, combo="mends") == {"spare/m": 16}
    gate.open()
    assert probe.end().winner == "mends/m"
    assert winners(ng, 16, combo="mends") == {"mends/m": 16}


def test_a_canceled_probe_is_given_up(agent):
    ng, mock = agent
    half_open(ng, mock)
    gate = Gate()
    mock.queue(chat("never", hold=gate))
    probe = Watch(ng, combo="mends")
    gate.wait_reached()
    probe.call("CancelTask")
    wait_for(lambda: health(ng, "mends")["inFlight"] == 0, "the call to end")
    assert ask(ng, combo="mends").winner == "mends/m"


def test_cooldown(agent):
    ng, mock = agent
    mock.queue(chat_error(429, headers={"Retry-After": "900"}))
    assert ask(ng, combo="busy").trace == [("busy", "rate_limited"), ("spare", "success")]
    skipped = ask(ng, combo="busy").meta["resilience_trace"][0]
    assert "cooldown" in skipped["reason"] and 800_000 < skipped["retry_after_ms"] <= 900_100
    assert health(ng, "busy")["breaker"] == "CLOSED"

    mock.queue(chat_error(429, type="insufficient_quota"))
    assert ask(ng, combo="poor").trace[0] == ("poor", "no_credit")
    assert health(ng, "poor")["retryAfterMs"] > 500_000

    mock.queue(chat_error(429))
    assert ask(ng, combo="hasty").winner == "spare/m"
    wait_for(lambda: ask(ng, combo="hasty").winner == "hasty/m", "the cooldown to end")


def test_a_lockout_is_one_models(agent):
    ng, mock = agent
    mock.queue(chat_error(404))
    assert ask(ng, combo="lacks").trace[0] == ("lacks", "model_unavailable")
    assert ask(ng, combo="lacks").trace[0] == ("lacks", "skipped")
    assert ask(ng, model="lacks/n").winner == "lacks/n"


def test_quotas(agent):
    ng, mock = agent
    assert winners(ng, 16, combo="counted") == {"counted/m": 5, "spare/m": 11}
    assert [ask(ng, combo="wordy").winner for _ in range(3)] == ["wordy/m", "wordy/m", "spare/m"]

    ask(ng, model="renews/m")
    wait_for(lambda: ask(ng, model="renews/m").state == "completed", "the next period")

    told = {"limit": "60", "remaining": "0", "reset": "6m0s"}
    mock.queue(chat("last", headers={f"x-ratelimit-{k}-requests": v for k, v in told.items()}))
    assert ask(ng, combo="told").winner == "told/m"
    skipped = ask(ng, combo="told").meta["resilience_trace"][0]
    assert "quota" in skipped["reason"] and 300_000 < skipped["retry_after_ms"] <= 360_100


def test_a_long_answer_does_not_bring_back_an_old_quota(agent):
    ng, mock = agent

    def left(count):
        return {"x-ratelimit-remaining-requests": count, "x-ratelimit-reset-requests": "1h"}

    gate = Gate()
    mock.queue(chat("a", gate, headers=left("1")), chat("b", headers=left("0")))
    watch = Watch(ng, model="stale/m")
    watch.text()
    ask(ng, model="stale/m")
    gate.open()
    watch.end()
    assert "quota is used up" in ask(ng, model="stale/m").cause


def test_priority_and_round_robin(agent):
    ng, _ = agent
    assert winners(ng, 8, combo="pair") == {"s/a": 8}
    assert winners(ng, 30, combo="turns") == {"s/a": 10, "s/b": 10, "s/c": 10}


def test_weighted(agent):
    ng, mock = agent
    won = winners(ng, 400, combo="odds")
    # A quarter of 400, within six standard deviations.
    assert set(won) == {"s/a", "s/b"} and 48 <= won["s/a"] <= 152
    mock.queue(chat_error(500), chat_error(500))
    assert ask(ng, combo="odds").winner == "s/c"


def test_least_used(agent):
    ng, _ = agent
    winners(ng, 8, model="s/d")
    assert ask(ng, combo="idle").winner == "s/e"
    won = Counter(ask(ng, combo="idle").winner for _ in range(19))
    # Uses are halved every ten minutes, which may fall inside this test.
    assert won["s/e"] > won["s/d"] >= 5


def test_cost_optimized_prices_this_very_request(agent):
    ng, _ = agent
    assert ask(ng, combo="thrift").winner == "s/b"
    assert ask(ng, "word " * 1000, combo="thrift", max_tokens=5).winner == "s/a"


def test_auto_goes_by_price_and_by_what_a_model_can_do(agent):
    ng, mock = agent
    options = {"key": "k-auto", "model": "auto/cheap"}
    task = ask(ng, key="k-auto")
    assert task.winner == "cheap/m" and "best score" in task.meta["routing_explanation"]
    assert ask(ng, **options).winner == "cheap/m"
    assert ask(ng, IMAGE, **options).winner == "dear/m"
    assert ask(ng, "word " * 1000, **options).winner == "dear/m"
    assert ask(ng, tools=[{"type": "function"}], **options).winner == "dear/m"
    assert "e" not in {request.json["model"] for request in mock.requests}

    task = ask(ng, IMAGE, model="cheap/m")
    assert task.state == "rejected" and 'lacks the capability "images"' in task.cause


def test_auto_goes_by_quota_and_health(agent):
    ng, mock = agent
    # Small enough a dent that, below, no difference in latency can outweigh health.
    ask(ng, model="full/m")
    assert ask(ng, combo="scored").winner == "same/m"
    mock.queue(chat_error(500), chat_error(500), chat_error(500))
    for _ in range(3):
        ask(ng, model="same/m")
    assert ask(ng, combo="scored").winner == "full/m"


def test_auto_fast_goes_by_measured_latency(lab):
    mock = lab.mock()
    ng = lab.nginx("a2a on;", providers(mock, slow="free; model m;", quick="model m;"))
    assert ask(ng, model="auto/fast").winner == "slow/m"
    gate = Gate()
    mock.queue(chat("at last", hold=gate))
    slow = Watch(ng, model="slow/m")
    gate.wait_reached()
    # However loaded the machine, the one call outlasts all of these together.
    for _ in range(60):
        ask(ng, model="quick/m")
    gate.open()
    slow.end()
    assert ask(ng, model="auto/fast").winner == "quick/m"
    assert ask(ng, model="auto/cheap").winner == "slow/m"


def test_lists_of_models_hold_for_every_target(agent):
    ng, mock = agent
    for key, name, winner in (
        ("k-one", "pair", "s/b"),
        ("k-one", "auto", "s/b"),
        ("k-one", "s/a", None),
        ("k-one", "down", None),
        ("k-combo", "pair", "s/a"),
        ("k-combo", "s/a", None),
        ("k-combo", "turns", None),
        ("k-picks", "pair", "s/b"),
        ("k-bare", "s/b", "s/b"),
        ("k-bare", "open/b", None),
        ("k-star", "open/x", "open/x"),
        ("k-star", "auto", None),
    ):
        mock.reset()
        task = ask(ng, key=key, model=name)
        assert task.meta["dispatched_model"] == winner, (key, name)
        assert task.meta["policy_verdict"]["allowed"] is bool(winner)
        assert task.state == ("completed" if winner else "rejected")
        assert len(mock.requests) == bool(winner)

    call = {"messages": [{"content": "hi"}], "metadata": {"combo": "pair"}}
    assert ng.rpc("message/send", call, path="/narrow").result["metadata"]["response_model"] == "b"


@pytest.mark.parametrize(
    ("http", "message"),
    [
        ("a2a_provider p { key k; }", 'provider "p" has no "url"'),
        ("a2a_provider a/b { url /v1; }", 'name without "/"'),
        ("a2a_provider p { url /v1; } a2a_provider p { url /v1; }", 'duplicate provider "p"'),
        ("a2a_provider p { url /v1; api gemini; }", '"openai" or "anthropic"'),
        ("a2a_provider p { url /v1; model m input=cheap; }", 'invalid price "cheap"'),
        ("a2a_provider p { url /v1; model m inptu=1; }", 'invalid parameter "inptu"'),
        ("a2a_provider p { url /v1; model m context=0; }", 'invalid number "0"'),
        ("a2a_provider p { url /v1; model m capabilities=; }", "names no capability"),
        ("a2a_provider p { url /v1; quota requests=1; }", "per=TIME"),
        ("a2a_provider p { url /v1; breaker 5; }", "failures= or open="),
        ("a2a_combo c p/m;", '"p/m" of combo "c" is not PROVIDER/MODEL'),
        ("a2a_combo c p/n; a2a_provider p { url /v1; model m; }", '"model" lines in /'),
        ("a2a_combo c strategy=best p/m;", 'unknown strategy "best"'),
        ("a2a_gateway /v1 auth=mine;", "auth=caller or auth=key"),
    ],
)
def test_mistakes_in_the_configuration(lab, http, message):
    assert message in lab.config_error("a2a on;", http)
