"""A Redis that misbehaves: prompt refusals, recovery, and running tasks kept whole."""

import socket

import pytest

from harness import wait_for
from harness.util import alive
from redis_rig import (
    PREFIX,
    Proxy,
    Running,
    agent,
    assert_refuses,
    assert_works,
    charged,
    get,
    send,
    try_call,
    wait_recovered,
)


@pytest.fixture
def redis(lab):
    return lab.redis()


@pytest.mark.parametrize("saved", [False, True], ids=["empty", "from an older snapshot"])
def test_restart(lab, redis, saved):
    nginx = agent(lab, redis.directive())
    task = Running(nginx)
    if saved:
        redis.call("SAVE")
    task.advance()
    while task.text != "one two ":
        task.take()

    redis.stop()
    assert_refuses(nginx)
    task.release()
    redis.start()

    task.assert_finishes(nginx)
    wait_for(lambda: charged(redis) == 1, "the charge")
    assert "puts back" in nginx.log()


ONCE = {"Idempotency-Key": "k" * 32}


def test_a_task_that_is_put_back_keeps_its_idempotency_key(lab, redis):
    nginx = agent(lab, redis.directive())
    task = Running(nginx, ONCE)
    redis.restart()
    task.assert_finishes(nginx)

    assert send(nginx, "count", ONCE).result["task"]["id"] == task.id
    assert len(nginx.mock.requests) == 1


@pytest.mark.parametrize("text", ["count", "something else"])
def test_a_task_is_put_back_although_its_key_was_taken_meanwhile(lab, redis, text):
    nginx = agent(lab, redis.directive())
    task = Running(nginx, ONCE)
    redis.call("DEL", *redis.call("KEYS", f"{PREFIX}once:*"))
    second = send(nginx, text, ONCE).result["task"]["id"]
    redis.call("DEL", f"{PREFIX}task:{task.id}")

    task.assert_finishes(nginx)
    assert send(nginx, text, ONCE).result["task"]["id"] == second != task.id


def test_task_whose_end_is_lost_fails_and_a_running_one_does_not(lab, redis):
    nginx = agent(lab, redis.directive())
    ended, running = Running(nginx), Running(nginx)
    redis.call("SAVE")
    ended.assert_finishes(nginx)
    redis.restart()

    def state():
        return get(nginx, ended.id).json.get("result", {}).get("task", {}).get("state")

    wait_for(lambda: state() == "failed", "the task to fail")
    assert "lost the end" in get(nginx, ended.id).text
    running.assert_finishes(nginx)


def test_idle_task_is_put_back_without_waiting_for_its_next_chunk(lab, redis):
    runner, other = (agent(lab, redis.directive()) for _ in range(2))
    task = Running(runner)
    redis.restart()
    wait_for(lambda: "result" in get(other, task.id).json, "the task to be back")
    task.assert_finishes(other)


def test_loading(lab):
    # Redis answers between keys, and loads one every 20 ms.
    slowly = "key-load-delay 20000\nloading-process-events-interval-bytes 1024\nrdbcompression no"
    redis = lab.redis(config=slowly)
    nginx = agent(lab, redis.directive())
    task = Running(nginx)
    redis.call("MSET", *(word for n in range(1500) for word in (f"filler{n}", "x" * 1100)))
    redis.call("SAVE")
    redis.restart()

    nginx.wait_log("LOADING")
    assert_refuses(nginx)
    task.release()
    redis.call("CONFIG", "SET", "key-load-delay", 0)
    task.assert_finishes(nginx)


def test_frozen(lab, redis):
    nginx = agent(lab, redis.directive("timeout=500ms"))
    wait_recovered(nginx)
    task = Running(nginx)

    redis.freeze()
    task.release()
    assert_refuses(nginx)
    nginx.wait_log("no answer within 500 ms")
    assert_refuses(nginx)
    redis.thaw()

    # The frozen server still had the first copy of what is now sent again.
    task.assert_finishes(nginx)
    wait_for(lambda: charged(redis) >= 2, "the charges")
    assert charged(redis) == len(nginx.mock.requests)


def test_busy_with_another_script(lab):
    redis = lab.redis(config="lua-time-limit 20")
    nginx = agent(lab, redis.directive())
    task = Running(nginx)

    with socket.create_connection(("127.0.0.1", redis.port)) as hog:
        hog.sendall(b'EVAL "while true do end" 0\r\n')
        wait_for(lambda: try_call(redis, "PING") is None, "Redis to be busy")
        try:
            task.release()
            assert_refuses(nginx)
            nginx.wait_log("BUSY")
        finally:
            redis.call("SCRIPT", "KILL")

    task.assert_finishes(nginx)


def test_out_of_memory(lab, redis):
    nginx = agent(lab, redis.directive(), server="a2a_task_retention 2s;")
    task = Running(nginx)

    redis.call("CONFIG", "SET", "maxmemory", 1)
    for _ in range(3):
        assert_refuses(nginx)
    nginx.wait_log("out of memory")

    task.assert_finishes()
    wait_for(lambda: charged(redis) == 1, "the charge")
    wait_for(lambda: not redis.call("KEYS", f"{PREFIX}task:*"), "expiry to free memory")

    redis.call("CONFIG", "SET", "maxmemory", 0)
    assert_works(nginx)


@pytest.mark.parametrize(
    ("refuse", "allow", "error"),
    [
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "NOREPLICAS"),
        ("REPLICAOF 127.0.0.1 {port}", "REPLICAOF NO ONE", "READONLY"),
    ],
)
def test_writes_refused(lab, redis, refuse, allow, error):
    nginx = agent(lab, redis.directive())
    task = Running(nginx)
    redis.call(*refuse.format(port=lab.redis(start=False).port).split())
    task.release()
    assert_refuses(nginx)
    nginx.wait_log(error)
    redis.call(*allow.split())
    task.assert_finishes(nginx)


def test_scripts_flushed(lab, redis):
    nginx = agent(lab, redis.directive())
    task = Running(nginx)
    for _ in range(5):
        redis.call("SCRIPT", "FLUSH")
        assert_works(nginx)
    redis.call("SCRIPT", "FLUSH")
    task.assert_finishes(nginx)
    assert "[error]" not in nginx.log()


@pytest.mark.parametrize("function", ["create", "append", "charge"])
def test_reply_cut_short_applies_once(lab, redis, function):
    with Proxy(redis) as proxy:
        nginx = agent(lab, proxy.directive())
        assert_works(nginx)
        wait_for(lambda: charged(redis) == 1, "the first charge")

        proxy.cut_after = b"\0%s\0" % function.encode()
        assert_works(nginx)
        assert_works(nginx)

        wait_for(lambda: charged(redis) >= 3, "the charges")
        assert (proxy.cuts, charged(redis), len(nginx.mock.requests)) == (1, 3, 3)
        assert len(redis.call("KEYS", f"{PREFIX}task:*")) == 3


@pytest.mark.parametrize("how", ["killed", "silenced", "forbidden"])
def test_cancel_arrives_although_the_subscription_is_lost(lab, redis, how):
    other = agent(lab, redis.directive())
    with Proxy(redis) as proxy:
        runner = agent(lab, proxy.directive("timeout=500ms"))
        wait_recovered(runner)
        task = Running(runner)
        wait_for(lambda: len(redis.call("PUBSUB", "CHANNELS")) == 2, "both to subscribe")

        if how == "silenced":
            proxy.silence_subscribers()
        else:
            if how == "forbidden":
                redis.call("ACL", "SETUSER", "default", "resetchannels")
            redis.call("CLIENT", "KILL", "TYPE", "pubsub")

        assert other.rpc("tasks/cancel", {"id": task.id}).result
        task.call.wait_closed()
        assert ("cannot notify other workers" in other.log()) == (how == "forbidden")


def test_closed_idle_connection_costs_no_request(lab, redis):
    nginx = agent(lab, redis.directive("timeout=20s"))
    # The connection for notices is "normal" too, until it has subscribed.
    wait_for(lambda: redis.call("CLIENT", "LIST", "TYPE", "pubsub"), "the subscription")
    for _ in range(10):
        assert send(nginx).status == 200
        assert redis.call("CLIENT", "KILL", "TYPE", "normal") == 1


def test_reload_during_an_outage(lab, redis):
    nginx = agent(lab, redis.directive())
    task = Running(nginx)
    redis.stop()
    task.release()
    (old,) = nginx.reload()
    assert_refuses(nginx)
    redis.start()

    task.assert_finishes(nginx)
    wait_for(lambda: not alive(old), "the old worker to exit")
    assert charged(redis) == 1


@pytest.mark.parametrize("fault", ["stop", "freeze"])
def test_shutdown_timeout_ends_the_wait(lab, redis, fault):
    nginx = agent(lab, redis.directive("timeout=5m"), main="worker_shutdown_timeout 500ms;")
    task = Running(nginx)
    getattr(redis, fault)()
    task.release()
    nginx.stop()
    assert "waits no longer" in nginx.log()
