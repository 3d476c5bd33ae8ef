"""Tasks as clients see them through several workers, on both stores."""

import os
import re
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import Client, Gate, Reply, chat, wait_for
from store_probe import new_id

PID = 'location = /pid { return 200 "<$pid>"; }'
QUESTION = {"statusUpdate": {"status": {"state": "TASK_STATE_INPUT_REQUIRED"}}}


class Pinned(Client):
    """An A2A 1.0 client whose every request reaches one worker."""

    def __init__(self, nginx, pid):
        super().__init__(nginx.port)
        self.pid = pid
        self.headers = {"A2A-Version": "1.0"}

    def _connect(self):
        for _ in range(1000):
            sock, reply = super()._connect(), b""
            sock.sendall(b"GET /pid HTTP/1.1\r\nHost: a\r\n\r\n")
            while not reply.endswith(b">"):
                reply += sock.recv(1000) or b">"
            if reply.endswith(b"<%d>" % self.pid):
                return sock
            sock.close()
        raise AssertionError(f"worker {self.pid} takes no connections")

    def send(self, text="hi", wait=True, skill=None, **fields):
        message = {"messageId": new_id(), "role": "ROLE_USER", "parts": [{"text": text}], **fields}
        params = {"message": message, "configuration": {"returnImmediately": not wait}}
        return self.rpc("SendMessage", params | {"metadata": {"skill": skill} if skill else {}})

    def start(self, **options):
        return self.send(wait=False, **options).result["task"]["id"]

    def task(self, task):
        return self.rpc("GetTask", {"id": task})

    def subscribe(self, task):
        stream = self.rpc_stream("SubscribeToTask", {"id": task})
        stream.first = stream.next().json["result"]
        return stream


def clients(nginx, pids=None):
    return [Pinned(nginx, pid) for pid in pids or nginx.workers()]


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def text(task):
    return "".join(part["text"] for one in task.get("artifacts", []) for part in one["parts"])


def outcome(stream):
    """The text of a whole subscription, and its last state."""
    items = [event.json["result"] for event in stream]
    chunks = [item["artifactUpdate"]["artifact"] for item in items if "artifactUpdate" in item]
    whole = text(stream.first["task"]) + text({"artifacts": chunks})
    return whole, state(items[-1]["statusUpdate"])


def start(lab, store="memory", server="", workers=3, http=""):
    mock = lab.mock()
    mock.on("/ask", Reply(QUESTION, type="application/a2a+json"))
    agent = f"a2a on; a2a_gateway {mock.url}/v1; a2a_skill ask {{ description d; pass {mock.url}/ask; }}"
    nginx = lab.nginx(
        f"{agent} {PID} {server}", http=http, store=store, workers=workers, listen="reuseport"
    )
    return nginx, mock


@pytest.fixture(scope="module")
def agent(module_lab, store):
    return start(module_lab, store)


@pytest.fixture
def mock(agent):
    agent[1].reset()
    return agent[1]


def test_any_worker_gets_and_follows_any_task(agent, mock):
    everyone = clients(agent[0])
    words = [f"{n} " for n in range(300)]
    for runner in everyone:
        gate = Gate()
        mock.queue(chat("go ", gate, *words))
        task = runner.start()
        gate.wait_reached()
        streams = [client.subscribe(task) for client in everyone]
        assert {state(client.task(task).result) for client in everyone} <= {"SUBMITTED", "WORKING"}

        gate.open()

        whole = "go " + "".join(words)
        assert [outcome(stream) for stream in streams] == [(whole, "COMPLETED")] * 3
        assert [text(client.task(task).result) for client in everyone] == [whole] * 3


@pytest.mark.parametrize("who", range(3), ids=["runner", "watcher", "bystander"])
def test_a_cancel_closes_the_upstream_socket(agent, mock, who):
    everyone = clients(agent[0])
    gate = Gate()
    mock.queue(chat("Hel", gate, "lo"))
    task = everyone[0].start()
    gate.wait_reached()
    stream = everyone[1].subscribe(task)

    assert state(everyone[who].rpc("CancelTask", {"id": task}).result) == "CANCELED"

    mock.wait_request().wait_closed()
    assert outcome(stream)[1] == "CANCELED"
    assert {state(client.task(task).result) for client in everyone} == {"CANCELED"}


def test_cancel_against_completion_has_one_winner(agent, mock):
    runner, canceller, watcher = everyone = clients(agent[0])
    for turn in range(25):
        gate = Gate()
        mock.queue(chat("Hel", gate, "lo"))
        task = runner.start()
        gate.wait_reached()
        stream = watcher.subscribe(task)

        # The delay sweeps the completion across the cancel.
        threading.Timer(turn / 10_000, gate.open).start()
        cancel = canceller.rpc("CancelTask", {"id": task}).json

        seen, winner = outcome(stream)
        if winner == "CANCELED":
            assert state(cancel["result"]) == winner
        else:
            assert (winner, seen, cancel["error"]["code"]) == ("COMPLETED", "Hello", -32002)
        tasks = [client.task(task).result for client in everyone]
        assert {(text(one), state(one)) for one in tasks} == {(seen, winner)}


def test_ttl_input_timeout_and_retention(lab, store):
    times = "a2a_task_ttl 1s; a2a_input_timeout 2s; a2a_task_retention 2s;"
    nginx, mock = start(lab, store, times)
    runner, watcher, _ = clients(nginx)
    gate = Gate()
    mock.queue(chat("Hel", gate, "lo"))
    slow = runner.start()
    gate.wait_reached()
    asking = runner.send(skill="ask").result["task"]
    assert state(asking) == "INPUT_REQUIRED"

    def ended(task):
        found = watcher.task(task).result
        return found if state(found) == "FAILED" else None

    assert text(wait_for(lambda: ended(slow), "the TTL")) == "Hel"
    mock.wait_request().wait_closed()
    cause = wait_for(lambda: ended(asking["id"]), "the input timeout")["status"]["message"]
    assert "input" in cause["parts"][0]["text"].lower()

    wait_for(lambda: "error" in watcher.task(asking["id"]).json, "the retention")
    assert watcher.task(slow).error["code"] == -32001
    wait_for(lambda: watcher.rpc("ListTasks", {}).result["totalSize"] == 0, "an empty list")


def test_a_reload_keeps_finished_running_and_waiting_tasks(lab, store):
    nginx, mock = start(lab, store, workers=1)
    (old,) = clients(nginx)
    done = old.send().result["task"]["id"]
    asking = old.send(skill="ask").result["task"]["id"]
    gate = Gate()
    mock.queue(chat("Hel", gate, "lo"))
    running = old.start()
    gate.wait_reached()

    nginx.reload()
    (new,) = clients(nginx, nginx.workers()[-1:])
    stream = new.subscribe(running)
    gate.open()

    assert outcome(stream) == ("Hello", "COMPLETED")
    assert text(new.task(done).result) == "echo: hi"
    mock.queue(Reply("thanks", type="text/plain"))
    assert state(new.send(taskId=asking).result["task"]) == "COMPLETED"
    wait_for(lambda: nginx.workers() == [new.pid], "the old worker to exit")


def test_a_resize_loses_stored_tasks_but_finishes_running_ones(lab):
    nginx, mock = start(lab, workers=1, http="a2a_store memory size=2m;")
    (old,) = clients(nginx)
    done = old.send().result["task"]["id"]
    gate = Gate()
    mock.queue(chat("Hel", gate, "lo"))
    stream = old.subscribe(old.start())

    nginx.reload(http="a2a_store memory size=4m;")
    gate.open()

    (new,) = clients(nginx, nginx.workers()[-1:])
    assert outcome(stream) == ("Hello", "COMPLETED")
    assert new.task(done).error["code"] == -32001
    assert state(new.send().result["task"]) == "COMPLETED"


@pytest.mark.parametrize("full", ["evict", "refuse"])
def test_a_full_zone(lab, full):
    nginx, mock = start(lab, workers=1, http=f"a2a_store memory size=1m full={full};")
    (client,) = clients(nginx)
    gate = Gate()
    mock.queue(chat("Hel", gate, "lo"))
    running = client.start()
    gate.wait_reached()
    mock.handler = chat("ok")

    with ThreadPoolExecutor(2) as pool:
        first = client.send("x" * 20_000).result["task"]["id"]
        replies = list(pool.map(client.send, ["x" * 20_000] * 60))

    metrics = client.get("/api/a2a/metrics").text
    evictions = int(re.search(r"^\w*evictions\S* (\d+)$", metrics, re.M)[1])
    if full == "evict":
        assert {state(reply.result["task"]) for reply in replies} == {"COMPLETED"}
        assert client.task(first).error["code"] == -32001 and evictions > 0
    else:
        assert replies[-1].status == 503 and replies[-1].headers["Retry-After"]
        assert state(client.task(first).result) == "COMPLETED" and evictions == 0
    assert nginx.log().count("a2a_store memory is full") == 1
    assert state(client.rpc("CancelTask", {"id": running}).result) == "CANCELED"


def leave_dirty_mark(pid, size):
    """Does to the zone what a worker that dies in the middle of a change does."""
    spans = re.findall(r"^(\w+)-(\w+) rw-s", Path(f"/proc/{pid}/maps").read_text(), re.M)
    (end,) = (int(end, 16) for start, end in spans if int(end, 16) - int(start, 16) == size)
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        # The fixed part begins with the mark, a random seed and the clock.
        for place in range(end - 64, end - 65536, -64):
            memory.seek(place)
            _, *seed, now = struct.unpack("QQQQ", memory.read(32))
            if max(seed) >> 48 and min(seed) >> 24 and 0 < now < 1 << 32:
                os.pwrite(memory.fileno(), b"\1", place)
                return
    raise AssertionError("no fixed part in the zone")


def test_running_tasks_outlive_a_reset(lab):
    nginx, mock = start(lab, workers=2, http="a2a_store memory size=3m;")
    runner, other = clients(nginx)
    done = runner.send().result["task"]["id"]
    gate = Gate()
    mock.queue(chat("Hel", gate, "lo"))
    running = runner.start()
    stream = runner.subscribe(running)

    # A change that is under way clears the mark again.
    def reset():
        leave_dirty_mark(other.pid, 3 << 20)
        return "error" in other.task(done).json

    wait_for(reset, "a reset")

    assert "a2a_store memory was reset" in nginx.log()
    wait_for(lambda: "result" in other.task(running).json, "the task to be stored again")
    gate.open()
    assert outcome(stream) == ("Hello", "COMPLETED")
    assert text(other.task(running).result) == "Hello"


def test_a_killed_workers_task_fails(lab):
    nginx, mock = start(lab, workers=2)
    runner, other = clients(nginx)
    mock.queue(chat("Hel", Gate(), "lo"))
    task = runner.start()
    wait_for(lambda: text(other.task(task).result), "the first chunk")
    stream = other.subscribe(task)

    nginx.kill_worker(runner.pid)

    assert outcome(stream) == ("Hel", "FAILED")
    assert "died" in other.task(task).result["status"]["message"]["parts"][0]["text"]
