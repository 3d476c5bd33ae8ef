"""Behind OmniRoute, our answers and figures agree with its own."""

from collections import Counter

import pytest

from omniroute import ACME, ESTIMATE, OmniRoute
from routing import Watch, ask, ledger

STREAM_COST = 0.02073


@pytest.fixture
def start(lab, store):
    def start(version="3.7", options="", budget="", server=""):
        gateway = OmniRoute(lab, version)
        ng = lab.nginx(
            f"""a2a on; a2a_gateway {gateway.url}/v1 {options}; {server}
            a2a_key app app-secret {budget}; a2a_key bob bob-secret;
            a2a_key ops ops-secret scope=manage;""",
            store=store,
        )
        ng.headers = {"Authorization": "Bearer app-secret"}
        return ng, gateway

    return start


def stream(ng, *args, **options):
    return Watch(ng, *args, **options).end()


def tokens(task):
    usage = task.meta["usage"]
    return usage["input_tokens"], usage["output_tokens"], usage["estimated"]


def books(ng):
    """Our ledger, in the form of the mock's."""
    rows = {}
    for row in ng.get("/api/a2a/usage", key="ops-secret").json["usage"]:
        rows.setdefault((row["provider"], row["model"]), Counter()).update(
            totalTokens=row["inputTokens"] + row["outputTokens"], cost=row["cost"]
        )
    return rows


@pytest.mark.parametrize(
    ("version", "options"),
    [("3.7", ""), ("3.8", ""), ("3.8", "key=gateway-secret auth=key")],
)
def test_one_callers_facts_stay_out_of_anothers_prompt(start, version, options):
    ng, gateway = start(version, options)
    for say in (ask, stream):
        assert say(ng, "I prefer tea").state == "completed"
        assert say(ng, "hello", key="bob-secret").state == "completed"
        assert gateway.prompts[-1] == [{"role": "user", "content": "hello"}]

    # A caller's own key keeps its memory.
    ask(ng, "hello")
    assert ("tea" in str(gateway.prompts[-1])) == (not options)


def test_callers_without_a_key_share_no_memory_under_the_stored_one(start):
    ng, gateway = start("3.8", "key=gateway-secret", server="a2a_require_key off;")
    ng.headers = {}
    for text in ("I prefer tea", "hello"):
        assert ask(ng, text).state == "completed"
    assert gateway.prompts[-1] == [{"role": "user", "content": "hello"}]


def test_provider_cost_and_usage_are_its_own(start):
    ng, gateway = start()
    for task, provider, cost, usage in (
        (ask(ng), ACME, 0.025, (1000, 500, False)),
        (stream(ng), ACME, STREAM_COST, (*ESTIMATE, True)),
        (stream(ng, model="cc/sonnet"), "claude", 0.0075, (0, 500, False)),
    ):
        assert (task.text, task.trace) == ("Hello", [(provider, "success")])
        assert (task.cost, tokens(task)) == (cost, usage)

    assert books(ng) == {
        name: {"totalTokens": row["totalTokens"], "cost": pytest.approx(row["cost"])}
        for name, row in gateway.books.items()
    }


def test_a_model_without_a_price_has_no_known_cost(start):
    ng, _ = start()
    assert ask(ng, model="acme/m2").cost is stream(ng, model="acme/m2").cost is None


@pytest.mark.parametrize("ending", ["early", "cut"])
def test_a_provider_that_dies_fails_the_task_and_keeps_the_text(start, ending):
    ng, gateway = start()
    gateway.ending = ending
    task = stream(ng)
    assert (task.state, task.text) == ("failed", "Hel")

    if ending == "early":
        assert task.cost == ledger(ng, ACME, "ops-secret")[0]["cost"] == STREAM_COST


def test_a_cache_hit_costs_nothing(start):
    ng, gateway = start()
    tasks = [say(ng, temperature=0) for say in (ask, ask, stream)]
    assert len(gateway.prompts) == 1
    assert [(task.text, task.cost) for task in tasks] == [("Hello", c) for c in (0.025, 0, 0)]
    assert books(ng) == {(ACME, "m1"): {"totalTokens": 1500, "cost": 0.025}}


@pytest.mark.parametrize("comments", [True, False])
def test_a_slow_start_does_not_name_the_model(start, comments):
    ng, gateway = start("3.8")
    gateway.slow, gateway.sse_comments = True, comments
    task = stream(ng)
    assert (task.text, task.meta["response_model"]) == ("Hello", "m1")
    assert [model for _, model in books(ng)] == ["m1"]
    assert task.cost == (STREAM_COST if comments else None)


def test_streams_without_a_cost_do_not_escape_a_budget(start):
    ng, gateway = start("3.8", budget="budget=0.5/day")
    tasks = [stream(ng) for _ in range(3)]
    assert [task.state for task in tasks] == ["completed", "rejected", "rejected"]
    assert "OMNIROUTE_SSE_COMMENTS" in tasks[-1].cause and "input=" in tasks[-1].cause
    assert len(gateway.prompts) == 1


@pytest.mark.parametrize(("comments", "prices"), [(True, ""), (False, "input=10 output=30")])
def test_either_cure_makes_streams_count_against_a_budget(start, comments, prices):
    ng, gateway = start("3.8", prices, "budget=0.1/day")
    gateway.sse_comments = comments
    tasks = [stream(ng) for _ in range(8)]
    assert (tasks[0].cost, tasks[1].cost, tasks[-1].state) == (STREAM_COST, STREAM_COST, "rejected")
    assert gateway.books[ACME, "m1"]["cost"] <= 0.1 + STREAM_COST
