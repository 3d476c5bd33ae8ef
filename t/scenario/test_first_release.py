"""A Redis that the first release filled opens whole."""

from types import SimpleNamespace

import pytest

import first_release as old
from harness import Reply, free_port, wait_for
from harness.dns import Dns
from harness.skills import V1, answer, rpc, send, state

ANN = {"key": "ann-secret"}


@pytest.fixture
def site(lab):
    redis, mock = lab.redis(), lab.mock()
    data = old.load(redis)

    # A port that is ours gives an address that is.
    address = "127.1.{}.{}".format(*divmod(free_port(), 256))
    receiver = lab.mock(Reply(status=204), host=address, port=old.HOOK_PORT)

    with Dns({old.HOOK_HOST: [address]}) as dns:
        ng = old.agent(lab, redis, mock, dns)
        yield SimpleNamespace(ng=ng, mock=mock, receiver=receiver, **data)
        ng.stop()


def known(value, like):
    """The value without the members that later releases have added."""
    if isinstance(value, dict) and isinstance(like, dict):
        return {name: known(value[name], like[name]) for name in like if name in value}
    if isinstance(value, list) and isinstance(like, list) and len(value) == len(like):
        return list(map(known, value, like))
    return value


def posts(receiver, path):
    """Those to one webhook, once the task's end is among them."""

    def arrived():
        requests = [request for request in receiver.requests if request.path == path]
        return requests and b"TASK_STATE_COMPLETED" in requests[-1].body and requests

    return wait_for(arrived, f"the last POST to {path}")


def story(requests):
    updates = [next(iter(request.json.values())) for request in requests]
    return [state(u) if "status" in u else u["artifact"]["parts"][0]["text"] for u in updates]


def test_tasks_read_and_list_as_they_did(site):
    for task in site.tasks.values():
        assert known(rpc(site.ng, "GetTask", {"id": task["id"]}, **ANN).result, task) == task
        assert (
            rpc(site.ng, "GetTask", {"id": task["id"]}, key="daily-secret").error["code"] == -32001
        )

    assert site.tasks["repeated"]["history"][0]["parts"] == old.PARTS
    assert answer(site.tasks["chat"]) == "Hello, Ann."

    def listed(**filters):
        return {task["id"] for task in rpc(site.ng, "ListTasks", filters, **ANN).result["tasks"]}

    assert listed() == {task["id"] for task in site.tasks.values()}
    assert listed(contextId=old.CONTEXT) == {site.tasks["chat"]["id"]}
    assert listed(status="TASK_STATE_INPUT_REQUIRED") == {site.tasks["waiting"]["id"]}

    counts = site.ng.get("/api/a2a/status").json["tasks"]["counts"]
    expected = {"completed": 8, "failed": 3, "cancelled": 1, "input-required": 1}
    assert {name: count for name, count in counts.items() if count} == expected
    assert site.ng.get("/api/a2a/tasks", key="ops-secret").json["total"] == 13

    def managed(route):
        return site.ng.get(f"/api/a2a/{route}", key="ops-secret").json

    for route in ("tasks", "tasks/history"):
        for query, expected in (
            ("owner=key:ann", listed()),
            (f"contextId={old.CONTEXT}&from=2020-01-01", {site.tasks["chat"]["id"]}),
            ("owner=key:ann&state=input-required&to=2999-01-01", {site.tasks["waiting"]["id"]}),
        ):
            assert {task["id"] for task in managed(f"{route}?{query}")["tasks"]} == expected

    for task in site.tasks.values():
        reply = managed(f"tasks/{task['id']}")
        assert reply["conversation"][0]["message"] == task["history"][0]
        assert "canceledBy" not in reply

    wait_for(lambda: not managed("usage?by=owner")["truncated"], "the ledger's owners")
    costs = {row["owner"]: row["cost"] for row in managed("usage?by=owner")["usage"]}
    assert costs.keys() == {"key:ann", "key:daily", "key:monthly"}
    assert sum(costs.values()) == pytest.approx(0.4)


def test_a_waiting_task_goes_on_and_its_webhook_hears_only_what_is_new(site):
    id = site.tasks["waiting"]["id"]
    [hook] = rpc(site.ng, "ListTaskPushNotificationConfigs", {"taskId": id}, **ANN).result[
        "configs"
    ]
    assert (hook["id"], hook["url"]) == (old.HOOK["id"], old.HOOK["url"])

    assert answer(send(site.ng, "desk", "Oslo", taskId=id, **ANN)) == "Booked"
    [call] = site.mock.requests
    said = [m["parts"][0]["text"] for m in (*call.json["history"], call.json["message"])]
    assert said == ["A ticket, please", "Which city?", "Oslo"]

    requests = posts(site.receiver, "/in")
    assert story(requests) == ["working", "Boo", "ked", "completed"]
    for request in requests:
        assert request.headers["X-A2A-Notification-Token"] == "the-token"
        assert request.headers["Authorization"] == "Basic Ym9iOng="


def test_notifications_that_were_owed_are_delivered(site):
    assert story(posts(site.receiver, "/owed")) == ["working", "Boo", "ked", "completed"]


def test_an_idempotency_key_gives_its_first_task_and_refuses_another_body(site):
    first = [site.tasks[name]["id"] for name in ("repeated", "repeated_03", "repeated_omniroute")]
    assert old.repeats(site.ng) == first

    other = old.REPEATED | {"message": old.REPEATED["message"] | {"parts": [{"text": "other"}]}}
    assert site.ng.post("/a2a/message:send", other, headers=V1 | old.ONCE, **ANN).status == 409
    assert not site.mock.requests


def test_a_conversation_goes_on(site):
    assert answer(old.ask(site.ng, "ann", "Who am I?", contextId=old.CONTEXT))
    assert site.mock.requests[0].json["messages"] == [
        {"role": "user", "content": "I am Ann."},
        {"role": "assistant", "content": "Hello, Ann."},
        {"role": "user", "content": "Who am I?"},
    ]


def test_budgets_are_still_spent_and_the_ledger_adds_to_its_rows(site):
    def ledger():
        [row] = site.ng.get("/api/a2a/usage", key="ops-secret").json["usage"]
        assert (row["day"], row["provider"], row["model"]) == (old.date(site.day), "acme", "small")
        return [row[name] for name in ("requests", "inputTokens", "outputTokens", "cost")]

    assert ledger() == [4, 40, 400, 0.4]

    # Each key has $0.05 left, which pays for 40 tokens and not for 100.
    for name in ("daily", "monthly"):
        assert state(old.ask(site.ng, name)) == "rejected"
    assert not site.mock.requests

    for name in ("daily", "monthly"):
        small = {"metadata": {"max_tokens": 40}, "key": f"{name}-secret"}
        assert state(send(site.ng, "smart-routing", **small)) == "completed"
    wait_for(lambda: ledger() == [6, 60, 600, 0.6], "both calls in the ledger")
