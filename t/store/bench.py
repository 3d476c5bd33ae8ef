"""CPU time of the memory store's operations, and what a task takes of the zone."""

import itertools
import random
import statistics
import tempfile
from pathlib import Path

from harness import Lab
from store_probe import ANY, COMPLETED, FAILED, HOUR, OK, Rig, create, finish, new_id, op

BATCH = 500
clock = itertools.count(1_790_000_000_000 * 20)


def task_steps(first=300, last=700):
    """Twenty tasks share a millisecond; one in ten fails; there are four callers."""
    task, time = new_id(), next(clock) // 20
    head = {"context": new_id(), "owner": f"key:caller{time % 4}", "skill": "smart-routing"}
    state = FAILED if random.random() < 0.1 else COMPLETED
    return (
        create(task, **head, created=time, updated=time, log="x" * first, running=True),
        finish(task, at=first, log="y" * last, state=state, updated=time),
    )


def churn(worker, count):
    """Microseconds for a create and a finish, over the last batches."""
    times = []
    for _ in range(count // BATCH):
        results = worker.run([step for _ in range(BATCH) for step in task_steps()])
        assert all(result.result == OK for result in results)
        times.append(worker.nanoseconds / BATCH / 1000)
    return statistics.median(times[-20:])


def timed(worker, make):
    times = []
    for _ in range(9):
        assert all(result.result == OK for result in worker.run([make() for _ in range(20)]))
        times.append(worker.nanoseconds / 20 / 1000)
    return statistics.median(times)


def measure(lab, size, count):
    with Rig(lab, options=f"size={size}", workers=1) as rig:
        (worker,) = rig.workers()
        churn(worker, count * 6 // 5 + 10_000)
        figures = {"create and finish, evicting": churn(worker, 10_000)}
        total = worker.list(filter={}).total
        ids = [row.id for row in worker.list(filter={"limit": 1000, "offset": total // 3}).rows]

        def page(**wanted):
            return op("list", filter={"limit": 50, "max_bytes": 1 << 20} | wanted)

        for name, make in {
            "read": lambda: op("read", id=random.choice(ids)),
            "count": lambda: op("count", at=ANY),
            "first page of 50": page,
            "page at a random offset": lambda: page(offset=random.randrange(total - 50)),
            "the same, of one caller and skill": lambda: page(
                owner="key:caller1", skill="smart-routing", offset=random.randrange(total // 5)
            ),
        }.items():
            figures[name] = timed(worker, make)
        return total, figures


def one_shot(log_size):
    """One caller's task, and a conversation that nobody comes back to."""
    first, last = task_steps(log_size * 3 // 10, log_size * 7 // 10)
    turn = {"key": first["context"], "value": "z" * (log_size - 300), "timeout": HOUR}
    return first | {"owner": "key:app"}, last, op("remember", owner="key:app", **turn)


def capacity(lab, log_size):
    with Rig(lab, options="size=64m", workers=1) as rig:
        (worker,) = rig.workers()
        sent = total = 0
        while sent <= 2 * total:
            worker.run([step for _ in range(BATCH) for step in one_shot(log_size)])
            sent, total = sent + BATCH, worker.list(filter={}).total
        return total


def main():
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        (few, small), (many, large) = measure(lab, "1900k", 1000), measure(lab, "170m", 100_000)
        print(f"| µs of CPU | {few:,} tasks | {many:,} tasks |\n|---|---|---|")
        for name in small:
            print(f"| {name} | {small[name]:.1f} | {large[name]:.1f} |")

        print("\n| Log | Tasks in 64m | Bytes each |\n|---|---|---|")
        for log_size in 1000, 3000, 10_000:
            tasks = capacity(lab, log_size)
            print(f"| {log_size:,} | {tasks:,} | {(64 << 20) // tasks:,} |")


if __name__ == "__main__":
    main()
