"""A budget holds however calls overlap or end. It is $0.50, and each call costs $0.10."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from harness import Gate, Raw, Reply, chat, chat_error, sse, wait_for
from harness.openai import chat_chunk, chat_json
from routing import V1, Watch, ask, params, providers

BOSS = "k-boss"
DIME = {"prompt_tokens": 10, "completion_tokens": 10, "cost": 0.1}
NUMBERS = count()


class Account:
    """A key and a gateway's model that no test has used."""

    def __init__(self, ng, mock):
        self.ng, self.mock = ng, mock
        number = next(NUMBERS)
        self.key, self.model = f"k{number}", f"m{number}"

    def ask(self, *args, **options):
        return ask(self.ng, *args, **{"key": self.key, "model": self.model} | options)

    def watch(self, **options):
        return Watch(self.ng, **{"key": self.key, "model": self.model} | options)

    def crowd(self, *args, **options):
        with ThreadPoolExecutor(100) as pool:
            return Counter(pool.map(lambda _: self.ask(*args, **options).state, range(100)))

    def booked(self, requests):
        """The key's cost and estimated calls in the ledger, once it has them all."""

        def total(name):
            rows = self.ng.get("/api/a2a/usage", key=self.key).json["usage"]
            return round(sum(row[name] for row in rows), 10)

        wait_for(lambda: total("requests") == requests, "the charges")
        return total("cost"), total("estimated")


@pytest.fixture(scope="module")
def servers(module_lab, store):
    mock = module_lab.mock()
    dime = "model m input=0 output=10000; breaker failures=1000;"
    http = providers(
        mock, reader="model m input=10 output=0;", p=dime, late=f"{dime} timeout 100ms;"
    )
    keys = "".join(f"a2a_key k{n} k{n} budget=0.5/day;" for n in range(64))
    server = f"""
        a2a on; a2a_namespace main; a2a_gateway {mock.url}/v1 key=ours auth=key;
        a2a_require_login off; a2a_key boss {BOSS} scope=manage; {keys}
        location /priced {{ a2a on; a2a_gateway {mock.url}/v1 input=0 output=10000; a2a_management off; }}
        location /brief {{ a2a on; a2a_task_ttl 500ms; a2a_management off; }}
    """
    return module_lab.nginx(server, http, store=store, workers=2, listen="reuseport"), mock


@pytest.fixture
def account(servers):
    servers[1].reset()
    return Account(*servers)


def test_parallel_sends_to_a_gateway(account):
    account.mock.handler = chat("a", usage=DIME)
    assert account.crowd() == {"completed": 5, "rejected": 95}
    assert account.booked(5) == (0.5, 0)


def test_a_first_call_shows_the_cost_before_the_others_start(account):
    gate = Gate()
    account.mock.handler = chat("a", usage=DIME, hold=gate)
    watches = [account.watch() for _ in range(3)]
    gate.wait_reached()
    assert [watch.call("GetTask").state for watch in watches] == ["working"] * 3
    assert len(account.mock.requests) == 1
    gate.open()
    assert [watch.end().cost for watch in watches] == [0.1] * 3


def burst(account, prompt, cost, **options):
    """What is billed for sends that all begin before the first is answered."""
    gate = Gate()
    account.mock.reset()
    account.mock.handler = chat("a", usage=DIME | {"cost": cost}, hold=gate)
    options = {"key": account.key, "model": account.model} | options
    watches = [Watch(account.ng, prompt, **options) for _ in range(20)]
    gate.wait_reached()
    gate.open()
    assert "completed" in {watch.end().state for watch in watches}
    return round(cost * len(account.mock.requests), 10)


@pytest.mark.parametrize(
    ("prompt", "options"),
    [("word " * 4000, {"max_tokens": 1}), ("hi", {"max_tokens": 2000}), ("hi", {})],
    ids=["long prompt", "high limit", "no limit"],
)
def test_a_cheap_call_does_not_let_dear_ones_through(account, prompt, options):
    account.mock.queue(
        chat("a", usage={"prompt_tokens": 5, "completion_tokens": 2, "cost": 0.0002})
    )
    account.ask()
    assert burst(account, prompt, 0.1, **options) <= 0.6
    assert account.mock.requests[0].json["max_tokens"] == options.get("max_tokens", 4096)


def test_dense_text_is_reserved_for(account):
    assert burst(account, "1 2 " * 1250, 0.05, model="reader/m") <= 0.55


def test_anothers_huge_call_is_not_my_estimate(account):
    account.mock.queue(chat("a", usage=DIME | {"cost": 3}), chat("a", Gate()))
    account.ask("word " * 100_000, key=BOSS)
    watch = account.watch(max_tokens=5)
    watch.text()
    watch.call("CancelTask")
    assert account.booked(1)[0] < 0.5


def test_a_caller_cannot_switch_the_usage_off(account):
    def handler(request):
        if effort := request.json.get("reasoning_effort"):
            return chat_error(400, f"Invalid reasoning_effort: '{effort}'")
        return chat("a", usage=DIME if "stream_options" in request.json else None)

    account.mock.handler = handler
    assert account.watch(reasoning_effort="stream_options").end().cost == 0.1


@pytest.mark.parametrize("known", [False, True], ids=["cost unknown", "cost known"])
@pytest.mark.parametrize(
    "options", [{}, {"model": "p/m", "max_tokens": 10}], ids=["gateway", "provider"]
)
def test_canceling_before_the_usage_comes(account, known, options):
    account.mock.handler = chat("a", usage=DIME)
    early = sse({"usage": {"prompt_tokens": 10, "completion_tokens": 0, "cost": 0}})
    if known:
        account.ask(**options)
    account.mock.handler = Reply(
        chunks=[early, chat_chunk("all"), chat_chunk(finish="stop"), Gate()]
    )
    for _ in range(12):
        watch = account.watch(**options)
        if any("artifactUpdate" in event.json["result"] for event in watch.stream):
            watch.call("CancelTask")
    calls = len(account.mock.requests)
    cost, estimated = account.booked(calls)
    assert 2 <= calls <= 6 and cost >= round(0.1 * calls, 10) and estimated == calls - known


@pytest.mark.parametrize(
    ("model", "reply"),
    [("late/m", chat("never", hold=Gate())), ("p/m", chat_error(504)), ("p/m", Raw(b""))],
    ids=["silence", "504", "no reply"],
)
def test_calls_that_time_out_or_get_no_reply(account, model, reply):
    account.mock.handler = reply
    tasks = [account.ask(model=model, max_tokens=10) for _ in range(10)]
    assert Counter(task.state for task in tasks) == {"failed": 5, "rejected": 5}
    assert (tasks[0].cost, tasks[0].meta["cost_envelope"]["actual_is_estimate"]) == (0.1, True)
    assert account.booked(5) == (0.5, 5)


def test_a_call_that_is_refused_costs_nothing(account):
    account.mock.handler = chat_error(503)
    assert {account.ask().state for _ in range(10)} == {"failed"}
    assert account.booked(10) == (0, 0)


def test_a_gateways_model_without_a_cost_is_refused(account):
    def handler(request):
        return chat("a", usage=(10, 10) if request.json["stream"] else DIME)

    account.mock.handler = handler
    assert account.ask().cost == 0.1
    first = account.watch().end()
    assert first.cost >= 0.1 and first.meta["cost_envelope"]["actual_is_estimate"]
    account.booked(2)
    refused = account.watch().end()
    assert refused.state == "rejected"
    assert "OMNIROUTE_SSE_COMMENTS=on" in refused.cause and "input= and output=" in refused.cause
    assert account.ask().state == "completed"
    assert account.watch(key=BOSS).end().cost is None


def test_a_gateways_prices_stand_in_for_its_report(account):
    def priced():
        call = params(model=account.model)
        reply = account.ng.rpc("SendMessage", call, key=account.key, headers=V1, path="/priced")
        return reply.result["task"]["metadata"]["cost_envelope"]["actual"]

    account.mock.handler = chat("a", usage=(10, 10))
    account.mock.queue(chat("a", usage=DIME | {"cost": 0.2}))
    assert [priced() for _ in range(5)] == [0.2, 0.1, 0.1, 0.1, 0]


def test_a_canceled_task_has_its_provider_and_cost(account):
    for _ in range(4):  # The cancel reaches the task's own worker, or the other.
        account.mock.queue(chat("12345678", Gate()))
        watch = account.watch(key=BOSS, model="p/m")
        watch.text()
        assert watch.call("CancelTask").state == "canceled"
        wait_for(lambda watch=watch: "metadata" in watch.call("GetTask").json, "the metadata")
        task = watch.call("GetTask")
        assert (task.trace, task.cost) == ([("p", "canceled")], 0.02)
        assert (task.cause, task.text) == ("Cancelled by client", "12345678")


def test_an_expired_task_has_them_too(account):
    account.mock.queue(chat_json("never", hold=Gate()))
    call = params(model="p/m", max_tokens=10)
    task = account.ng.rpc("SendMessage", call, key=account.key, headers=V1, path="/brief").result[
        "task"
    ]
    assert task["status"]["message"]["parts"][0]["text"] == "TTL expired"
    assert (task["metadata"]["dispatched_model"], task["metadata"]["cost_envelope"]["actual"]) == (
        "p/m",
        0.1,
    )


@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_a_webhook_hears_of_a_cancel_once(lab, store, version):
    gate = Gate()
    model = lab.mock(chat("a", Gate()))
    receiver = lab.mock(lambda r: Reply("", hold=gate if b"canceled" in r.body.lower() else None))
    server = "a2a on; a2a_push on allow=127.0.0.1;"
    ng = lab.nginx(server, providers(model, p="free; model m;"), store=store)
    watch = Watch(ng, model="p/m")
    watch.text()
    hook = {"url": receiver.url}
    if version == "1.0":
        reply = ng.rpc("CreateTaskPushNotificationConfig", hook | {"taskId": watch.id}, headers=V1)
    else:
        call = {"taskId": watch.id, "pushNotificationConfig": hook}
        reply = ng.rpc("tasks/pushNotificationConfig/set", call)
    assert reply.result
    assert watch.call("CancelTask").trace == [("p", "canceled")]
    gate.wait_reached()
    gate.open()
    receiver.requests[0].answered.wait()
    # A graceful stop lets the deliveries under way finish.
    ng.disconnect()
    model.requests[0].wait_closed()
    wait_for(lambda: 'outcome="delivered"} 0' not in ng.get("/api/a2a/metrics").text, "the receipt")
    ng.stop()
    assert len(receiver.requests) == 1
