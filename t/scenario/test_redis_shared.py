"""Two nginx instances on one Redis, and what they leave in it."""

import uuid

import pytest

from harness import Gate, chat, wait_for
from redis_rig import ADMIN, PREFIX, Running, agent, assert_works, get, text_of

V1 = {"A2A-Version": "1.0"}


@pytest.fixture(scope="module")
def pair(module_lab):
    redis = module_lab.redis()
    return [agent(module_lab, redis.directive("timeout=20s"), workers=2) for _ in range(2)]


def send_standard(nginx, context, configuration=None, **options):
    message = {
        "messageId": "m1",
        "contextId": context,
        "role": "ROLE_USER",
        "parts": [{"text": "hi"}],
    }
    params = {"message": message, "configuration": configuration or {}}
    headers = V1 | options.pop("headers", {})
    return nginx.rpc("SendMessage", params, headers=headers, **options).result["task"]


def test_either_reads_and_cancels(pair):
    one, other = pair
    assert text_of(get(other, assert_works(one)).result["task"]) == "echo: hi"

    task = Running(one)
    assert other.rpc("tasks/cancel", {"id": task.id}).result["task"]["state"] == "cancelled"
    task.call.wait_closed()
    assert get(one, task.id).result["task"]["state"] == "cancelled"


def test_subscriber_on_the_other_instance_hears_each_chunk(pair):
    one, other = pair
    task = Running(one)
    stream = other.rpc_stream("SubscribeToTask", {"id": task.id}, headers=V1)
    assert "one " in stream.next().data
    task.advance()
    assert "two " in stream.next().data
    task.assert_finishes(other)
    assert "TASK_STATE_COMPLETED" in list(stream)[-1].data


def test_idempotency_key_holds_across_instances(pair):
    headers = {"Idempotency-Key": str(uuid.uuid4())}
    ids = {send_standard(nginx, "repeated", headers=headers)["id"] for nginx in pair}
    assert len(ids) == 1


def test_contexts_that_resemble_the_index_stay_apart(pair):
    contexts = ["x", "x:", "1:x", "x\u0004", "{x}", "(x", "9:key:alice1:x", "é" * 100]
    ids = {context: send_standard(pair[0], context)["id"] for context in contexts}
    for context, task_id in ids.items():
        for key in (None, ADMIN):
            page = pair[1].rpc("ListTasks", {"contextId": context}, headers=V1, key=key).result
            assert [task["id"] for task in page["tasks"]] == [task_id]


def test_damaged_task_fails_alone(lab):
    redis = lab.redis()
    nginx = agent(lab, redis.directive())
    for damage in (("SET", "junk"), ("SET", "\x7f" * 300), ("LPUSH", "junk")):
        task_id = str(uuid.uuid4())
        redis.call(damage[0], f"{PREFIX}task:{task_id}", damage[1])
        assert get(nginx, task_id).error
        assert_works(nginx)


def test_only_the_ledger_and_leases_outlast_the_tasks(lab):
    redis, hooks = lab.redis(), lab.mock()
    settings = "a2a_task_retention 1s; a2a_context_ttl 1s; a2a_push on allow=127.0.0.1/32;"
    one, other = (agent(lab, redis.directive(), server=settings) for _ in range(2))

    task = Running(one)
    stream = other.rpc_stream("SubscribeToTask", {"id": task.id}, headers=V1)
    stream.next()
    wait_for(lambda: redis.call("KEYS", f"{PREFIX}runs:*"), "a poll to file the task")
    task.release()
    list(stream)

    one.mock.queue(chat("never", Gate()))
    waiting = send_standard(one, "held", {"returnImmediately": True})
    assert other.rpc("tasks/cancel", {"id": waiting["id"]}).result

    # The listener answers 404, so this webhook may still be due at the end.
    push = {"taskPushNotificationConfig": {"url": f"{hooks.url}/hook"}}
    send_standard(other, "hooked", push, headers={"Idempotency-Key": "once"})
    hooks.wait_request()

    def others():
        kept = (f"{PREFIX}usage:", f"{PREFIX}lease")
        return [key for key in redis.call("KEYS", "*") if not key.startswith(kept)]

    wait_for(lambda: not others(), "the keys to expire")
    ledger = redis.call("KEYS", f"{PREFIX}usage:*")
    assert ledger and {redis.call("TTL", key) for key in ledger} == {-1}
