"""A send that is repeated with its Idempotency-Key gets the first task, and runs nothing."""

import hashlib
import json

import pytest

from dialects import items, message, status
from harness import Reply
from harness.skills import answer, rpc, skills, state

KEY = {"Idempotency-Key": "order-7"}


def backwards(value):
    if isinstance(value, dict):
        return {name: backwards(value[name]) for name in reversed(value)}
    return [backwards(member) for member in value] if isinstance(value, list) else value


def order(lines=("bolt", "nut"), **ids):
    data = {"lines": lines, "to": [{"city": "Köln\u2028", "zip": 10**30}], "": {}}
    return {"message": message({"data": data}, messageId="1", **ids), "metadata": {"skill": "shop"}}


def send(nginx, params, headers=KEY):
    return rpc(nginx, "SendMessage", params, headers, key="ann")


@pytest.fixture
def shop(lab):
    return lab.mock(Reply("ok"))


@pytest.fixture
def nginx(lab, shop, store):
    return lab.nginx(skills(shop=shop.url) + "a2a_key ann ann;", store=store)


def test_the_order_of_members_does_not_matter_but_that_of_elements_does(nginx, shop):
    first = send(nginx, order()).result
    assert send(nginx, backwards(order())).result == first

    [streamed] = nginx.rpc_stream(
        "SendStreamingMessage", backwards(order()), headers=KEY, key="ann"
    )
    assert streamed.json["result"]["task"]["id"] == first["task"]["id"]

    assert "a different request" in send(nginx, order(("nut", "bolt"))).error["message"]
    assert len(shop.requests) == 1


def test_nor_does_it_in_a_follow_up(nginx, shop):
    shop.queue(items(status("INPUT_REQUIRED")), items(status("INPUT_REQUIRED")))
    id = send(nginx, order(), {}).result["task"]["id"]
    first = send(nginx, order(taskId=id)).result
    assert send(nginx, backwards(order(taskId=id))).result == first
    assert "a different request" in send(nginx, order(["nut"], taskId=id)).error["message"]
    assert (state(first["task"]), len(shop.requests)) == ("input_required", 2)


@pytest.mark.parametrize(
    "changed, refusal",
    [
        ("a2a_skill other { pass /other; }", "Unknown skill"),
        ("a2a_skill shop { pass /shop; body text; }", "cannot take"),
    ],
)
def test_a_repeat_outlasts_a_change_of_its_skill(nginx, shop, changed, refusal):
    first = send(nginx, order()).result
    nginx.reload(server=f"a2a on; a2a_key ann ann; {changed}")

    assert send(nginx, order()).result == send(nginx, backwards(order())).result == first
    assert "a different request" in send(nginx, order(["nut"])).error["message"]
    assert refusal in send(nginx, order(), {"Idempotency-Key": "new"}).error["message"]
    assert (answer(first["task"]), len(shop.requests)) == ("ok", 1)


def test_redis_holds_the_digest_that_the_first_release_compares(lab, shop):
    nginx = lab.nginx(skills(shop=shop.url) + "a2a_key ann ann;", store="redis")
    send(nginx, order())
    compact = json.dumps(order(), separators=(",", ":"), ensure_ascii=False).encode()
    [name] = nginx.redis.call("KEYS", "*once:*")
    digest = hashlib.sha256(compact).hexdigest()
    assert nginx.redis.call("GET", name).startswith("\0\0\0\x40" + digest)
