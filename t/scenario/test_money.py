"""Costs, the ledger and budgets."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice

import pytest

from harness import CUT, Gate, chat, chat_error, wait_for
from harness.openai import chat_sse
from routing import Watch, ask, health, ledger, providers

# A cent for each token of output, and nothing for input.
CENT = "model m input=0 output=10000;"
BOSS = "k-boss"


@pytest.fixture(scope="module")
def servers(module_lab, store):
    mock = module_lab.mock()
    http = providers(
        mock,
        exact="model m input=0.15 output=0.6;",
        cut=CENT,
        left=CENT,
        cent=CENT,
        crowd=CENT,
        mill="model m input=0 output=1000;",
        reader="model m input=10000 output=0;",
        unpriced="model m;",
        gift="free; model m;",
    )
    http += "a2a_combo mixed unpriced/m cent/m mill/m; a2a_combo again cut/m cent/m;"
    keys = "".join(
        f"a2a_key {name} k-{name} budget={budget};"
        for name, budget in {
            "crowd": "1/day",
            "month": "0.25/month",
            "wide": "3/day",
            "reads": "3/day",
            "quits": "0.1/day",
            "gate": "0.03/day",
        }.items()
    )
    server = f"a2a on; a2a_gateway {mock.url}/v1; a2a_key boss {BOSS} scope=manage; {keys}"
    return module_lab.nginx(server, http, store=store, workers=2, listen="reuseport"), mock


@pytest.fixture
def agent(servers):
    servers[1].reset()
    return servers


def charged(ng, provider, requests):
    """The ledger's row, once another worker's charges have arrived too."""
    wait_for(
        lambda: [r for r in ledger(ng, provider, BOSS) if r["requests"] == requests], "charges"
    )
    return ledger(ng, provider, BOSS)[0]


def test_costs_are_exact(agent):
    ng, mock = agent
    reported = {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.1}
    thinking = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 200}
    mock.queue(*(chat("a", usage=usage) for usage in ((1234, 567), reported, thinking)))
    costs = [ask(ng, key=BOSS, model="exact/m").cost for _ in range(3)]
    assert costs == [0.0005253, 0.1, 0.000075]
    row = charged(ng, "exact", 3)
    assert (row["inputTokens"], row["outputTokens"], row["cost"]) == (1335, 668, 0.1006003)


def test_unknown_is_not_free(agent):
    ng, mock = agent
    assert ask(ng, key=BOSS, model="unpriced/m").cost is None
    assert charged(ng, "unpriced", 1)["unpriced"] == 1
    assert ask(ng, key=BOSS, model="gift/m", budget=0).cost == 0

    mock.queue(chat("12345678", usage=None))
    task = ask(ng, key=BOSS, model="cent/m")
    assert (task.cost, task.meta["usage"]["estimated"]) == (0.02, True)


def test_a_failed_attempt_counts_what_it_used(agent):
    ng, mock = agent
    mock.queue(chat_sse("1234", "1234", CUT))
    task = ask(ng, key=BOSS, combo="again")
    assert (task.text, task.cost) == ("echo: hi", 0.07)
    row = charged(ng, "cut", 1)
    assert (row["failures"], row["cost"]) == (1, 0.02)


def test_an_answer_too_large_to_keep_is_charged_and_trips_nothing(lab):
    mock = lab.mock(chat("x" * 9000))
    http = providers(mock, p=f"{CENT} breaker failures=1;")
    ng = lab.nginx("a2a on; a2a_task_max_size 8k;", http)
    task = ask(ng, model="p/m", max_tokens=1500)
    assert (task.state, task.cost) == ("failed", 15)
    assert health(ng, "p")["breaker"] == "CLOSED"


def test_a_canceled_call_under_a_budget_is_booked_at_its_ceiling(agent):
    ng, mock = agent
    options = {"key": "k-quits", "model": "left/m"}
    mock.queue(chat("12345678", Gate()))
    watch = Watch(ng, max_tokens=6, **options)
    watch.text()
    assert "$0.06 reserved" in ask(ng, max_tokens=5, **options).cause
    watch.call("CancelTask")
    mock.requests[0].wait_closed()
    row = charged(ng, "left", 1)
    assert (row["cost"], row["estimated"]) == (0.06, 1)
    assert ask(ng, max_tokens=5, **options).state == "rejected"
    assert ask(ng, max_tokens=4, **options).state == "completed"


def test_a_requests_budget_is_kept_before_the_call(agent):
    ng, mock = agent
    task = ask(ng, key=BOSS, model="cent/m", budget=0.09, max_tokens=10)
    reason = "cent/m: estimated cost $0.1 exceeds budget $0.09"
    assert (task.state, task.cause) == ("rejected", reason)
    assert task.meta["policy_verdict"] == {"allowed": False, "reason": reason}
    assert task.meta["cost_envelope"] == {"estimated": 0.1, "actual": 0, "currency": "USD"}
    assert not mock.requests

    task = ask(ng, key=BOSS, combo="mixed", budget=0.3)
    assert task.trace == [("unpriced", "skipped"), ("cent", "skipped"), ("mill", "success")]
    assert mock.requests[0].json["max_tokens"] == 300


def test_a_keys_budget_limits_the_answer_to_what_is_left(agent):
    ng, mock = agent
    assert ask(ng, key="k-wide", model="cent/m").cost == 0.05
    assert mock.requests[0].json["max_tokens"] == 300
    assert "no price" in ask(ng, key="k-wide", model="unpriced/m").cause


def test_a_hold_allows_for_more_input_than_was_estimated(agent):
    ng, mock = agent
    gate = Gate()
    mock.queue(chat("a", hold=gate))
    watch = Watch(ng, "x" * 384, key="k-reads", model="reader/m")
    gate.wait_reached()
    task = ask(ng, "x" * 384, key="k-reads", model="reader/m")
    assert task.meta["cost_envelope"]["estimated"] == 1
    assert "too little left ($0 spent, $2.14 reserved" in task.cause
    gate.open()
    assert watch.end().cost == 0.1


LONG = "x" * 6000


@pytest.mark.parametrize(
    ("message", "settings"),
    [
        ({}, {"tools": [{"function": {"description": LONG}}]}),
        ({}, {"tools": [{"function": {"description": LONG, "maximum": 10**30}}]}),
        ({}, {"response_format": {"json_schema": {"description": LONG}}}),
        ({"name": LONG}, {}),
        ({"role": "assistant", "tool_calls": [{"function": {"arguments": LONG}}]}, {}),
    ],
    ids=["tools", "huge number", "schema", "name", "tool calls"],
)
def test_all_that_a_model_reads_is_estimated(agent, message, settings):
    ng, mock = agent
    hi = {"role": "user", "content": "hi"}
    metadata = {"model": "reader/m", "budget": 5} | settings
    reply = ng.rpc("message/send", {"messages": [hi | message, hi], "metadata": metadata}, key=BOSS)
    assert "estimated cost" in reply.text
    assert not mock.requests


def test_a_refused_call_costs_a_budget_nothing(agent):
    ng, mock = agent
    options = {"key": "k-month", "model": "cent/m", "max_tokens": 25}
    mock.queue(chat_error(400), chat("all", usage=(1, 25)))

    def state():
        return ask(ng, **options).state

    assert state() == "failed"
    wait_for(lambda: state() == "completed", "the hold to be released")
    wait_for(lambda: "$0.25 a month is spent" in ask(ng, **options).cause, "the charge")
    assert ask(ng, key="k-month", model="gift/m").state == "completed"


def test_a_budget_holds_under_100_parallel_sends(agent):
    ng, mock = agent
    gate = Gate()
    mock.handler = chat("a", usage=(1, 10), hold=gate)
    options = {"key": "k-crowd", "model": "crowd/m", "max_tokens": 10}
    with ThreadPoolExecutor(100) as pool:
        sends = [pool.submit(ask, ng, **options) for _ in range(100)]
        try:
            list(islice(as_completed(sends), 90))
        finally:
            gate.open()
    assert Counter(s.result().state for s in sends) == {"completed": 10, "rejected": 90}
    assert len(mock.requests) == 10
    assert charged(ng, "crowd", 10)["cost"] == 1


def test_a_spent_budget_stops_calls_to_a_gateway(agent):
    ng, mock = agent
    mock.handler = chat("a", headers={"x-litellm-response-cost": "2e-02"})
    assert [ask(ng, key="k-gate", model="theirs").cost for _ in range(2)] == [0.02, 0.02]
    charged(ng, "gateway", 2)
    task = ask(ng, key="k-gate", model="theirs")
    assert task.state == "rejected" and "is spent ($0.04 spent" in task.cause
    assert len(mock.requests) == 2


def test_a_killed_workers_call_is_booked(lab):
    """One case for both stores, as each takes a lease to notice."""
    options = {"key": "k", "model": "p/m"}
    agents = []
    for store in ("memory", "redis"):
        mock = lab.mock()
        http = providers(mock, p=f"{CENT} breaker failures=1 open=1ms;")
        ng = lab.nginx("a2a on; a2a_key k k scope=manage budget=0.15/day;", http, store=store)
        mock.queue(chat_error(500), chat("all of it", Gate()))
        ask(ng, max_tokens=10, **options)
        wait_for(lambda ng=ng: health(ng, "p", "k")["breaker"] == "HALF_OPEN", "the breaker")
        Watch(ng, max_tokens=10, **options).text()
        ng.kill_worker(ng.workers()[0])
        agents.append(ng)

    for ng in agents:
        wait_for(lambda ng=ng: ledger(ng, "p", "k")[0]["requests"] == 2, "the booking", timeout=40)
        (row,) = ledger(ng, "p", "k")
        assert (row["cost"], row["estimated"]) == (0.1, 1)
        assert "($0.1 spent, $0 reserved" in ask(ng, max_tokens=6, **options).cause
        assert ask(ng, max_tokens=5, **options).state == "completed"
        assert health(ng, "p", "k")["inFlight"] == 0
