"""Redis's CPU time and memory for the store's operations, as the store grows."""

import random
import re
import statistics
import tempfile
from pathlib import Path

from bench import task_steps
from harness import Lab
from store_probe import HOUR, OK, Rig, new_id, op

# With 32 clients, about half are waiting for Redis at any time.
AT_ONCE = 16

USAGE = {"day": 20_000, "provider": "gateway", "model": "m", "requests": 1, "cost": 12345}


def cost(redis, worker, batches, each=1):
    """Microseconds for each item, as the median of five rounds."""

    def cpu():
        return int(Path(f"/proc/{redis.process.pid}/schedstat").read_text().split()[0]) / 1000

    rounds = []
    for _ in range(5):
        work = [batches() for _ in range(60)]
        start = cpu()
        for steps in work:
            for step in steps:
                assert all(result.result == OK for result in worker.run(step))
        rounds.append((cpu() - start) / len(work) / each)
    return statistics.median(rounds)


def sends(count=AT_ONCE, remember=False):
    creates, finishes = zip(*(task_steps() for _ in range(count)), strict=True)
    rest = [*finishes, *(op("charge", usage=USAGE | {"owner": "key:caller1"}) for _ in creates)]
    if remember:
        turn = {"value": "z" * 400, "timeout": HOUR, "limit": 40, "at": 65536}
        rest += [op("remember", key=new_id(), **turn) for _ in creates]
    return creates, rest


def measure(redis, worker):
    total = worker.list(filter={}).total
    ids = [row.id for row in worker.list(filter={"limit": 1000, "offset": total // 3}).rows]
    streams = {worker.add(running=True): len("first;") for _ in range(AT_ONCE)}

    def chunks(count):
        tasks = list(streams)[:count]
        step = [op("append", id=t, at=streams[t], log="c" * 60, running=True) for t in tasks]
        streams.update({task: streams[task] + 60 for task in tasks})
        return [step]

    def page(**wanted):
        return [[op("list", filter={"limit": 50, "max_bytes": 1 << 20} | wanted)]]

    cases = {
        "first page of 50": (page, 1),
        "page at a random offset": (lambda: page(offset=random.randrange(total - 50)), 1),
        "the same, of one caller and skill": (
            lambda: page(
                owner="key:caller1", skill="smart-routing", offset=random.randrange(total // 5)
            ),
            1,
        ),
        "read, alone": (lambda: [[op("read", id=random.choice(ids))]], 1),
        "chunk, alone": (lambda: chunks(1), 1),
        "chunk, 16 at once": (lambda: chunks(AT_ONCE), AT_ONCE),
        "send, alone": (lambda: sends(1), 1),
        "send, 16 at once": (sends, AT_ONCE),
        "the same, remembered": (lambda: sends(remember=True), AT_ONCE),
    }
    return {name: cost(redis, worker, *case) for name, case in cases.items()}


def fill(worker, count):
    for _ in range(count // 500):
        for step in sends(500):
            worker.run(step)


def used_memory(redis):
    return int(re.search(r"used_memory:(\d+)", redis.call("INFO", "memory"))[1])


def main():
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        redis = lab.redis()
        with Rig(lab, redis, workers=1) as rig:
            (worker,) = rig.workers()
            fill(worker, 1000)
            small = measure(redis, worker)
            before = used_memory(redis)
            fill(worker, 100_000)
            each = (used_memory(redis) - before) // 100_000
            large = measure(redis, worker)

    print("| µs of Redis's CPU | From 1,000 tasks | From 110,000 tasks |\n|---|---|---|")
    for name in small:
        print(f"| {name} | {small[name]:.0f} | {large[name]:.0f} |")
    print(f"\nA task with a log of 1,000 bytes takes {each:,} bytes.")


if __name__ == "__main__":
    main()
