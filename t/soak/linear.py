"""Checks that CPU time and memory grow no faster than prompts and answers do."""

import sys
import tempfile
import threading
from pathlib import Path

from soak import resident

from harness import Lab, Reply, chat, sse
from harness.skills import V1, answer, params, rpc, send, text
from load import cpu
from rig import processes

# Ten times the input may cost this many times as much; a quadratic step would cost 100.
ALLOWED_RATIO = 20

# Memory comes in pages and heap increments, so less than this is not told apart.
LEAST_MEMORY = 256 * 1024

TOKEN = "token "


def prompt(ng, mock, size):
    words = ('A "line" of prose, é.\n' * size)[: size * 22 // 23]
    mock.handler = chat("ok")
    task = send(ng, "smart-routing", words)
    assert answer(task) == "ok" and mock.requests[-1].json["messages"][-1]["content"] == words
    assert rpc(ng, "GetTask", {"id": task["id"]}).result["history"][0]["parts"][0]["text"] == words


def chunks(ng, mock, count):
    """Each chunk waits until the client has the last, so none merge: the dearest case."""
    turn = threading.Semaphore(0)

    def paced():
        for _ in range(count):
            yield sse({"choices": [{"delta": {"content": TOKEN}}]})
            assert turn.acquire(timeout=30)
        yield sse({"choices": [{"delta": {}, "finish_reason": "stop"}]}) + sse("[DONE]")

    mock.handler = Reply(type="text/event-stream", chunks=paced())
    with ng.rpc_stream("SendStreamingMessage", params("smart-routing"), headers=V1) as stream:
        id = stream.next().json["result"]["task"]["id"]
        for event in stream:
            if TOKEN in event.data:
                turn.release()
    assert text(rpc(ng, "GetTask", {"id": id}).result) == TOKEN * count


def measure(store, work, size, rounds):
    """The least CPU time of nginx and Redis, and the peak that a new worker gains."""
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        mock = lab.mock()
        server = f"a2a on; a2a_gateway {mock.url}/v1; client_max_body_size 8m; a2a_task_ttl 1h;"
        ng = lab.nginx(server, store=store)
        pids = sum(processes(ng), [])
        work(ng, mock, 10)
        idle, peak, times = resident(pids, "VmHWM"), None, []
        for _ in range(rounds):
            before = cpu(pids)
            work(ng, mock, size)
            times.append(cpu(pids) - before)
            peak = peak or resident(pids, "VmHWM")
        return min(times), peak - idle


def main():
    linear = True
    print("| Store | Work | CPU, ms | Memory, kB |\n|---|---|---|---|")
    for store in ("memory", "redis"):
        for work, unit, least in ((prompt, "byte prompt", 50_000), (chunks, "chunks", 1000)):
            last = None
            for size, rounds in ((least, 5), (least * 10, 3), (least * 100, 1)):
                time, memory = measure(store, work, size, rounds)
                print(f"| {store} | {size:,} {unit} | {time / 1000:,.1f} | {memory // 1024:,} |")
                if last:
                    linear &= time <= last[0] * ALLOWED_RATIO
                    linear &= memory <= max(last[1], LEAST_MEMORY) * ALLOWED_RATIO
                last = time, memory
    if not linear:
        sys.exit(f"ten times the input cost more than {ALLOWED_RATIO} times as much")


if __name__ == "__main__":
    main()
