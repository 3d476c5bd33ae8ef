"""Reloads, stops, upgrades and dying workers lose nothing, and leave nothing running."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness import Gate, Reply, chat, wait_for
from harness.skills import V1
from harness.util import alive
from valve import Valve


def message(text, **configuration):
    return {
        "message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}]},
        "configuration": configuration,
    }


def open_stream(ng, text="slow"):
    stream = ng.rpc_stream("SendStreamingMessage", message(text), headers=V1)
    return stream, stream.next().json["result"]["task"]["id"]


def outcome(events):
    """The text, the last state and the status message that a run of 1.0 items adds up to."""
    text = ""
    for event in events:
        ((kind, item),) = event.json["result"].items()
        artifacts = [item["artifact"]] if kind == "artifactUpdate" else item.get("artifacts", [])
        text += "".join(part["text"] for artifact in artifacts for part in artifact["parts"])
    status = item["status"]
    return text, status["state"], status.get("message", {}).get("parts", [{}])[0].get("text")


def state(ng, id):
    return ng.rpc("tasks/get", {"taskId": id}).result["task"]


@contextmanager
def steady_sends(ng):
    """Sends until the block ends, and then checks every answer."""
    stop = threading.Event()

    def run():
        count = 0
        while count < 20_000 and not (count and stop.is_set()):
            count += 1
            result = ng.rpc("message/send", {"messages": [{"content": str(count)}]}).result
            assert result["artifacts"][0]["content"] == f"echo: {count}"

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(run)
        try:
            yield
        finally:
            stop.set()
        sending.result()


def agent(lab, store, slow, server="", **settings):
    mock = lab.mock()
    echo = mock.handler
    mock.handler = lambda r: slow if r.json["messages"][-1]["content"] == "slow" else echo
    return lab.nginx(f"a2a on; a2a_gateway {mock.url}/v1; {server}", store=store, **settings), mock


def test_twenty_reloads_under_two_hundred_streams(lab, store):
    gates = [Gate() for _ in range(20)]
    slow = chat(*(piece for n, gate in enumerate(gates) for piece in (f"{n} ", gate)), "end")
    whole = "".join(f"{n} " for n in range(20)) + "end"
    ng, _ = agent(lab, store, slow, workers=2)

    started = [open_stream(ng) for _ in range(200)]
    streams = [stream for stream, _ in started]
    old = []
    with steady_sends(ng):
        for n, gate in enumerate(gates):
            old += ng.reload()
            streams.append(ng.rpc_stream("SubscribeToTask", {"id": started[n][1]}, headers=V1))
            streams.append(ng.rpc_stream("SendStreamingMessage", message("slow"), headers=V1))
            gate.open()

    for stream in streams:
        events = list(stream)
        ids = [int(event.id) for event in events]
        assert ids == list(range(ids[0], ids[0] + len(ids)))
        assert outcome(events) == (whole, "TASK_STATE_COMPLETED", None)
    wait_for(lambda: not any(map(alive, old)), "the old workers to exit")
    tasks = ng.get("/api/a2a/status").json["tasks"]
    assert tasks["counts"]["completed"] == tasks["total"] and tasks["activeStreams"] == 0


def test_a_task_with_no_client_holds_its_old_worker(lab, store):
    gate = Gate()
    ng, _ = agent(lab, store, chat("a", gate, "b"))
    stream, id = open_stream(ng)
    gate.wait_reached()
    stream.close(reset=True)
    (old,) = ng.reload()
    assert state(ng, id)["state"] == "working"
    gate.open()
    wait_for(lambda: not alive(old), "the old worker to exit")
    assert state(ng, id)["artifacts"] == [{"type": "text", "content": "ab"}]


SHUT_DOWN = "the server shut down before the task ended"


def test_the_shutdown_timeout_fails_what_is_left(lab, store):
    ng, mock = agent(lab, store, chat("a", Gate()), main="worker_shutdown_timeout 700ms;")
    stream, id = open_stream(ng)
    request = mock.wait_request()
    (old,) = ng.reload()
    subscriber = ng.rpc_stream("SubscribeToTask", {"id": id}, headers=V1 | {"Last-Event-ID": "1"})
    assert outcome(subscriber) == ("a", "TASK_STATE_FAILED", SHUT_DOWN)
    request.wait_closed()
    wait_for(lambda: not alive(old), "the old worker to exit")


@pytest.mark.parametrize("graceful", [True, False])
def test_a_stop_fails_what_is_left(lab, graceful):
    ng, mock = agent(lab, "redis", chat("a", Gate()), main="worker_shutdown_timeout 700ms;")
    _, id = open_stream(ng)
    mock.wait_request()
    ng.stop(graceful=graceful)
    ng.start()
    task = state(ng, id)
    assert (task["state"], task["events"][-1]["message"]) == ("failed", SHUT_DOWN)


def test_a_fast_stop_fails_a_task_whose_write_is_under_way(lab):
    gate, redis = Gate(), lab.redis()
    with Valve(redis, b"held back") as valve:
        ng, _ = agent(lab, "memory", chat(gate, "held back", Gate()), http=valve.directive())
        _, id = open_stream(ng)
        gate.open()
        wait_for(valve.shut.is_set)
        ng.stop(graceful=False)
        valve.opened.set()
        ng.start()
        task = wait_for(lambda: (t := state(ng, id))["state"] == "failed" and t)
        assert task["events"][-1]["message"] == SHUT_DOWN
        assert task["artifacts"][0]["content"] == "held back"
        ng.stop()


def test_a_fast_stop_after_a_graceful_one_fails_what_is_left(lab):
    ng, mock = agent(lab, "redis", chat("a", Gate()))
    stream, id = open_stream(ng)
    while "artifactUpdate" not in stream.next().data:
        pass
    ng.signal(signal.SIGQUIT)
    ng.wait_log("gracefully shutting down")
    ng.expect("open socket .* left|aborting")
    ng.stop(graceful=False)
    ng.start()
    task = state(ng, id)
    assert (task["state"], task["events"][-1].get("message")) == ("failed", SHUT_DOWN)


def test_a_binary_upgrade_keeps_redis_tasks(lab):
    gate = Gate()
    # nginx passes on only the variables that it is told to, and the sanitizer needs these.
    main = "env LD_PRELOAD; env ASAN_OPTIONS; env UBSAN_OPTIONS;"
    ng, _ = agent(lab, "redis", chat("a", gate, "b"), daemon="on", main=main)
    stream, id = open_stream(ng)
    master, (worker,) = ng.pid, ng.workers()

    mark = len(ng.log())
    ng.signal(signal.SIGUSR2)
    ng.wait_log("start worker process", mark)
    os.kill(master, signal.SIGQUIT)
    ng.wait_log(rf" {worker}#\d+: gracefully shutting down")

    subscriber = ng.rpc_stream("SubscribeToTask", {"id": id}, headers=V1)
    gate.open()
    assert outcome(stream) == outcome(subscriber) == ("ab", "TASK_STATE_COMPLETED", None)
    wait_for(lambda: not alive(master), "the old master to exit")
    assert ng.pid != master and state(ng, id)["state"] == "completed"


def test_a_killed_workers_tasks_fail_and_everyone_is_told(lab, store):
    gate = Gate()
    receiver = lab.mock(Reply({}))
    ng, mock = agent(lab, store, chat("a", gate), "a2a_push on allow=127.0.0.1; a2a_max_tasks 60;")
    hook = {"returnImmediately": True, "taskPushNotificationConfig": {"url": receiver.url}}
    ids = [
        ng.rpc("SendMessage", message("slow", **hook), headers=V1).result["task"]["id"]
        for _ in range(50)
    ]
    wait_for(lambda: all(state(ng, id)["artifacts"] for id in ids), "the first chunks")

    # The reload leaves the tasks to one worker and the subscribers to another.
    (runner,) = ng.reload()
    subscribers = [ng.rpc_stream("SubscribeToTask", {"id": id}, headers=V1) for id in ids]
    with steady_sends(ng):
        ng.expect(rf"process {runner} exited on signal 9")
        os.kill(runner, signal.SIGKILL)
        for subscriber in subscribers:
            text, final, cause = outcome(subscriber)
            assert (text, final) == ("a", "TASK_STATE_FAILED") and "worker process" in cause

    def told():
        updates = [r.json.get("statusUpdate") for r in receiver.requests]
        return {u["taskId"] for u in updates if u and u["status"]["state"] == "TASK_STATE_FAILED"}

    wait_for(lambda: told() == set(ids), "the webhooks")

    # The dead worker's tasks no longer count against the limit.
    wait_for(
        lambda: (
            "a2a_tasks_running" in (text := ng.get("/api/a2a/metrics").text)
            and any(
                line.startswith("a2a_tasks_running") and line.endswith(" 0")
                for line in text.splitlines()
            )
        ),
        "the count of running tasks to fall",
    )
