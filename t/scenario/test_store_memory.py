"""What is particular to the memory store: reloads, a full zone and dying workers."""

import os
import random
import re
import signal
import threading
from collections import Counter
from contextlib import suppress

import pytest

from harness import wait_for
from store_probe import (
    ANY,
    COMPLETED,
    FULL,
    HOUR,
    INPUT_REQUIRED,
    MODULE,
    NOT_FOUND,
    OK,
    ORPHAN,
    WORKING,
    Rig,
    create,
    finish,
    new_id,
    op,
    remember_prompt,
)

DAY = 20_000
RESET = "a2a_store memory was reset"


def churn(worker, count, log="x" * 600):
    """Creates and finishes tasks, and returns their ids."""
    tasks = [new_id() for _ in range(count)]
    results = worker.run([step for t in tasks for step in (create(t, log=log), finish(t))])
    assert {r.result for r in results} == {OK}
    return tasks


def fill(worker, **fields):
    """Creates unfinished tasks of as many owners until they are refused; returns the others."""
    kept = []
    for _ in range(100):
        results = worker.run([create(new_id(), owner=new_id(), **fields) for _ in range(200)])
        assert {r.result for r in results} <= {OK, FULL}
        kept += [r.id for r in results if r.result == OK]
        if results[-1].result == FULL:
            return kept
    raise AssertionError("the zone never filled")


def pin_every_page(worker):
    """Fills the zone with tasks of one size, a quarter of them finished."""
    while not worker.evictions:
        states = [COMPLETED, WORKING, WORKING, WORKING] * 50
        worker.run(
            create(new_id(), log="x" * 400, owner=str(n), state=state)
            for n, state in enumerate(states)
        )


def stored(worker, tasks):
    results = worker.run([op("read", id=task, at=ANY) for task in tasks])
    return [r.result == OK for r in results]


def audit(worker, later=0):
    """Aborts the worker if a tree is out of balance; also moves the store's clock on."""
    worker.get(key="none", audit=True, later=later)


def eventfds(pid):
    links = []
    for fd in os.scandir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            links.append(os.readlink(fd.path))
    return sum("eventfd" in link for link in links)


@pytest.mark.parametrize(
    ("directive", "cause"),
    [
        ("memory size=64", "give a size such as 64m"),
        ("memory size=64mb", "give a size such as 64m"),
        ("memory full=drop", "full=evict or full=refuse"),
        ("memory 64m", "takes size=SIZE"),
        ("memry", 'must begin with "memory"'),
        ("memory; a2a_store memory", "is duplicate"),
    ],
)
def test_mistakes(lab, directive, cause):
    load = f'load_module "{MODULE}";'
    assert cause in lab.config_error(http=f"a2a_store {directive};", load_module=load)


def test_old_and_new_workers_share_the_zone_and_wake_each_other(lab):
    with Rig(lab, workers=1) as rig:
        (old,) = rig.workers()
        task = old.add(running=True)
        at_start = eventfds(rig.nginx.pid)

        rig.reload()
        (new,) = rig.reload("full=refuse", namespaces=("added", "two", "one"))

        assert new.read(id=task).result == NOT_FOUND
        new.space = 2
        assert new.read(id=task, watch=True).log == "first;"
        old.append(id=task, at=ANY, log="old;", running=True, quiet=True)
        new.wait_notice(task)
        new.finish(task)
        old.wait_notice(task)

        assert old.notices == new.notices == [("one", task)]
        assert eventfds(rig.nginx.pid) == at_start > 0


def test_only_those_concerned_are_woken_also_without_an_eventfd(lab):
    with Rig(lab, workers=1) as rig:
        (writer,) = rig.workers()
        others = rig.reload(workers=eventfds(rig.nginx.pid) + 2)
        tasks = [writer.add() for _ in others]
        for worker, task in zip(others, tasks, strict=True):
            worker.read(id=task, watch=True)

        writer.run([finish(task) for task in tasks])

        for worker, task in zip(others, tasks, strict=True):
            worker.wait_notice(task)
            assert worker.heard() == [task]


def test_a_resized_zone_starts_empty(lab):
    with Rig(lab, options="size=2m") as rig:
        doomed, old = rig.workers()
        task = old.add()
        at_start = eventfds(rig.nginx.pid)

        new = rig.reload("size=1g", workers=1)[0]

        assert "has a new size and starts empty" in rig.nginx.log()
        assert new.read(id=task).result == NOT_FOUND
        assert eventfds(rig.nginx.pid) == at_start
        new.add()

        # The master no longer knows the old zone, so it cannot free its lock.
        rig.nginx.expect(f"process {doomed.pid} exited on signal 9")
        doomed.send([{"crash": True}])
        rig.nginx.wait_log("exited on signal 9")
        assert old.finish(task).result == OK


def test_a_killed_workers_tasks_and_holds_are_released(lab):
    with Rig(lab) as rig:
        doomed, other = rig.workers()
        task = doomed.add(running=True)
        other.add(running=True)
        doomed.reserve(key="a", id=task, amount=9, budget=10, timeout=HOUR)

        rig.nginx.kill_worker(doomed.pid)

        assert [due.pick("kind id") for due in other.wait_due()] == [(ORPHAN, task)]
        assert other.reserve(key="a", id=new_id(), amount=1, budget=10, timeout=HOUR).held == 0
        assert not other.finish(task).had_runner


@pytest.mark.parametrize("dirty", [False, True])
def test_a_worker_dies_with_the_lock(lab, dirty):
    with Rig(lab, options="size=2m", workers=3) as rig:
        doomed, first, second = rig.workers()
        task = first.add(running=True)
        churn(second, 400)
        rig.nginx.expect(f"process {doomed.pid} exited on signal 9|was locked by {doomed.pid}")

        doomed.send([{"crash": True, "dirty": dirty}])
        rig.nginx.wait_log("exited on signal 9")

        assert first.list(filter={}).total == (0 if dirty else 401)
        assert rig.nginx.log().count(RESET) == dirty
        if dirty:
            second.wait_notice(None)
            first.wait_notice(None)
            assert first.run([create(task, running=True)])[0].result == OK
        second.finish(task)
        first.wait_notice(task)
        churn(second, 2000)


def test_workers_killed_under_load_break_nothing(lab):
    rng = random.Random(1)
    with Rig(lab, options="size=2m") as rig:
        for _ in range(6):
            survivor, doomed = rig.workers()
            rig.nginx.expect(f"process {doomed.pid} exited on signal 9|was locked by {doomed.pid}")
            mark = len(rig.nginx.log())
            task = survivor.add()
            survivor.read(id=task, watch=True)
            batch = [finish(task), *(create(new_id(), state=4) for _ in range(3000))]

            doomed.send(batch)
            killer = threading.Timer(rng.random() / 200, os.kill, (doomed.pid, signal.SIGKILL))
            survivor.wait_notice(task)
            killer.start()
            rig.nginx.wait_log("start worker process", mark)

            tasks = churn(survivor, 300)
            listed = survivor.list(filter={"limit": 5000})
            assert len({row.id for row in listed.rows}) == listed.total
            assert all(stored(survivor, tasks))
            audit(survivor)


def test_eviction_takes_the_oldest_finished_tasks_and_nothing_else(lab):
    with Rig(lab, options="size=2m", workers=1) as rig:
        (one,) = rig.workers()
        waiting = one.add(state=INPUT_REQUIRED)
        one.put(key="k", value="v")
        one.charge(usage={"day": DAY, "provider": "p", "model": "m", "requests": 1})
        one.run([op("remember", key="c", value="v", timeout=HOUR, limit=9, at=99)] * 2)

        tasks = churn(one, 4000)

        kept = stored(one, tasks)
        assert kept == sorted(kept) and 1200 < sum(kept) < 4000
        assert one.evictions == kept.count(False) + 1
        assert one.list(filter={}).total == sum(kept) + 1
        assert one.recall(key="c").rows == []
        assert one.read(id=waiting).result == one.get(key="k").result == OK
        assert len(one.usage(filter={"since": DAY, "until": DAY}).rows) == 1
        assert rig.nginx.log().count("a2a_store memory is full") == 1
        assert "[crit]" not in rig.nginx.log()

        audit(one, later=60_000)
        counts = re.findall(r"is full: evicted (\d+)", rig.nginx.log())
        assert len(counts) == 2 and sum(map(int, counts)) == one.evictions

        assert one.append(id=waiting, at=ANY, log="x" * 3_000_000).result == FULL
        assert stored(one, tasks) == kept, "what cannot fit evicts nothing"

        oldest = tasks[kept.index(True)]
        assert one.hook_set(id=oldest, hook="h", hook_value="v" * 9000).result == OK
        assert len(one.hook_list(id=oldest).rows) == 1


@pytest.mark.parametrize("full", ["evict", "refuse"])
def test_every_task_can_end_in_a_full_zone(lab, full):
    with Rig(lab, options=f"size=2m full={full}", workers=1) as rig:
        (one,) = rig.workers()
        tasks = fill(one, log="x" * 112)
        assert one.append(id=tasks[0], at=ANY, log="y" * 20_000).result == FULL
        assert one.read(id=tasks[0]).size == 112
        assert "[error]" in rig.nginx.log() and "[crit]" not in rig.nginx.log()

        usage = {"day": DAY, "provider": "p", "model": "m", "cost": 5}
        assert one.charge(key="a", id=tasks[0], amount=5, timeout=HOUR, usage=usage).result == OK
        assert [row.cost for row in one.usage(filter={"since": DAY, "until": DAY}).rows] == [5]
        (one,) = rig.reload(f"size=2m full={full}")

        sizes = [4095, 4079, 2000, 4095]
        steps = [
            step
            for n, task in enumerate(tasks)
            for step in (finish(task, log="z" * sizes[n % 4]), create(new_id()))
        ]
        assert {r.result for r in one.run(steps)[::2]} == {OK}
        if full == "refuse":
            assert all(stored(one, tasks)) and one.evictions == 0


def test_a_refusing_zone_recovers_all_its_room(lab):
    with Rig(lab, options="size=2m full=refuse", workers=1) as rig:
        (one,) = rig.workers()
        rounds = []
        for _ in range(3):
            tasks = fill(one, retention=1, hook="h", hook_value="v" * 300)
            rounds.append(len(tasks))
            one.run([finish(task) for task in tasks])
            wait_for(lambda: one.poll() and one.list(filter={}).total == 0, "expiry")
            for n in range(300):
                turn = {"key": str(n % 7), "value": "v" * n, "timeout": 1}
                one.run(
                    [
                        op("put", **turn),
                        op("remember", limit=2, **turn),
                        op("reserve", id=new_id(), amount=1, budget=999, **turn),
                        create(new_id(), key=new_id(), value="d", state=4, retention=1),
                    ]
                )
            wait_for(lambda: one.poll() and one.list(filter={}).total == 0, "expiry")

        assert rounds[0] > 200 and rounds == [rounds[0]] * 3


def test_a_long_prompt_is_kept_once_and_freed_by_its_last_user(lab):
    prompt = "p" * 40_000

    def sends(one, retention, timeout):
        for count in range(200):
            task = new_id()
            results = one.run(
                [
                    create(task, log="log" + prompt, retention=retention, state=COMPLETED),
                    remember_prompt(task, task, prompt, timeout=timeout),
                ]
            )
            if {r.result for r in results} != {OK}:
                return count
        raise AssertionError("the zone never filled")

    with Rig(lab, options="size=4m full=refuse", workers=1) as rig:
        (one,) = rig.workers()
        rounds = []
        for lifetimes in [(HOUR, 3 * HOUR), (3 * HOUR, HOUR)] * 2:
            rounds.append(sends(one, *lifetimes))
            for _ in range(2):
                audit(one, later=2 * HOUR)
                one.poll()

        assert rounds[0] > (4 << 20) // (2 * len(prompt)) and rounds == [rounds[0]] * 4


def test_a_write_that_cannot_fit_beside_shared_prompts_evicts_nothing(lab):
    prompt = "p" * 40_000
    with Rig(lab, options="size=4m", workers=1) as rig:
        (one,) = rig.workers()
        for _ in range(80):
            task = one.add(log="log" + prompt, state=COMPLETED)
            assert one.run([remember_prompt(task, task, prompt)])[0].result == OK

        assert one.run([create(new_id(), log="x" * 4_500_000)])[0].result == FULL
        assert one.evictions == 0


LONG = "n" * 600
LONG_ROW = {"day": DAY, "provider": "p", "model": LONG, "cost": 1}
WRITES = {
    "log": create("t", log="x" * 5000),
    "longer log": create("t", log="x" * 5360),
    "new owner": create("t", log="x", owner="o" * 100),
    "context": create("t", log="x", context="c" * 200, owner="1"),
    "skill and payer": create("t", skill="s" * 100, owner="o" * 100, payer=1),
    "owner": create("t", owner=LONG),
    "idempotency key": create("t", key=LONG, value="d"),
    "webhook": create("t", hook="h" * 256, hook_value=LONG),
    "value": op("put", key=LONG, value=LONG),
    "conversation": op("remember", key=LONG, value=LONG, owner="1"),
    "account": op("reserve", key=LONG, id="t", amount=1, budget=9),
    "hold": op("reserve", key="a", id="t", amount=1, budget=9, usage=LONG_ROW),
    "row": op("charge", usage=LONG_ROW),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_evicts_little_where_no_page_can_be_freed(lab, name):
    with Rig(lab, options="size=4m", namespaces=["one"], workers=1) as rig:
        (one,) = rig.workers()
        pin_every_page(one)
        before = one.evictions

        assert one.run([WRITES[name]])[0].result == OK

        assert one.evictions - before < 20


def test_long_names_give_their_room_back_also_when_refused(lab):
    def fill_up(one, size):
        name = "n" * size
        return len(fill(one, context=name, skill=name, state=COMPLETED))

    with Rig(lab, options="size=2m full=refuse", workers=1) as rig:
        (one,) = rig.workers()
        rounds = []
        for _ in range(3):
            rounds.append(fill_up(one, 3000))
            names = [new_id() * 200 for _ in range(100)]
            results = one.run(op("put", key=name, value="v", timeout=HOUR) for name in names)
            assert {r.result for r in results} == {OK, FULL}
            audit(one, later=2 * HOUR)
            while one.poll().more:
                pass

        assert rounds[0] > 200 and rounds == [rounds[0]] * 3


def test_a_reload_evicts_little_where_no_page_can_be_freed(lab):
    with Rig(lab, options="size=16m", workers=1) as rig:
        (old,) = rig.workers()
        pin_every_page(old)
        before = old.list(filter={}).total

        for _ in range(3):
            (new,) = rig.reload("size=16m")
            new.add()

        assert before - new.list(filter={}).total < 100


def test_more_workers_than_there_are_free_pages_evict_little(lab):
    with Rig(lab, options="size=4m", workers=1) as rig:
        (old,) = rig.workers()
        pin_every_page(old)
        before = old.list(filter={}).total

        assert {new.count().result for new in rig.reload("size=4m", workers=30)} == {OK}

        assert before - old.list(filter={}).total < 30 * 20


def test_a_large_task_fits_in_a_zone_whose_pages_are_pinned(lab):
    rng = random.Random(1)
    with Rig(lab, options="size=8m", workers=1) as rig:
        (one,) = rig.workers()
        for _ in range(12):
            batch = []
            for n in range(700):
                task = new_id()
                batch.append(create(task, log="x" * rng.choice([50, 200, 400, 900, 1900])))
                batch += [finish(task)] if n % 6 else []
            assert {r.result for r in one.run(batch)} == {OK}
        assert one.evictions

        log = rng.randbytes(4_000_000).decode("latin-1")
        task = one.add(log=log[:1_000_000])
        steps = range(1_000_000, len(log), 5000)
        results = one.run([op("append", id=task, at=at, log=log[at : at + 5000]) for at in steps])

        assert {r.result for r in results} == {OK}
        assert one.read(id=task).log == log


def test_invented_names_cannot_exhaust_the_ledger(lab):
    def charge(day, model, owner):
        usage = {"day": day, "provider": "p", "model": model, "owner": owner}
        return op("charge", usage=usage | {"requests": 1, "cost": 3})

    def rows(since, until, owner=None):
        return one.usage(filter={"since": since, "until": until, "owner": owner}).rows

    with Rig(lab, options="size=4m", namespaces=["one"], workers=1) as rig:
        (one,) = rig.workers()
        one.run([charge(DAY, "m" * 5000, "key:a")])
        one.run([charge(DAY, f"model {n}", "key:a") for n in range(999)])
        one.run([charge(DAY, "honest", "key:b")])
        one.run([charge(DAY, "m", f"bearer:{n}") for n in range(1000)])

        assert sum(row.cost for row in rows(DAY, DAY)) == 3 * 2001
        assert sum(row.requests for row in rows(DAY, DAY, "key:a")) == 1000
        assert ("other", "other") in [row.pick("provider model") for row in rows(DAY, DAY)]
        assert [row.model for row in rows(DAY, DAY, "key:b")] == ["honest"]
        assert rows(DAY, DAY, "") == []

        for day in range(DAY + 1, DAY + 70):
            one.run([charge(day, f"model {n}", f"bearer:{n}") for n in range(80)])

        days = {row.day for row in rows(DAY, DAY + 99)}
        assert set(range(DAY + 38, DAY + 70)) <= days and len(days) < 40
        assert sum(stored(one, churn(one, 3000))) > 2000


def test_a_full_ledger_shows_and_logs_the_owners_that_it_folds(lab):
    def charge(owner):
        return op("charge", usage={"day": DAY, "model": "m", "owner": owner, "requests": 1})

    with Rig(lab, options="size=2m", namespaces=["one"], workers=1) as rig:
        (one,) = rig.workers()
        one.run([charge(f"bearer:{n}") for n in range(1000)])
        one.run([charge(f"key:{n}") for n in range(5000)])

        rows = one.usage(filter={"since": DAY, "until": DAY}, by_owner=True).rows
        kinds = Counter((row.owner.split(":")[0], row.model == "m") for row in rows)
        assert sum(row.requests for row in rows) == 6000 and kinds["other", False] == 1
        assert kinds["bearer", True] < 32 and kinds["key", True] > 3000
        assert kinds["key", False] > 1000
        assert rig.nginx.log().count('usage is booked to "other"') == 1
        assert sum(stored(one, churn(one, 3000))) > 200


def test_the_trees_stay_balanced(lab):
    rng = random.Random(1)
    with Rig(lab, options="size=2m", workers=1) as rig:
        (one,) = rig.workers()
        live = []
        for turn in range(20):
            for _ in range(300):
                live.append(new_id())
            times = [rng.choice([turn + 1, rng.randrange(1, 9999)]) for _ in range(300)]
            one.run(
                [create(t, created=n, updated=n) for t, n in zip(live[-300:], times, strict=True)]
            )
            rng.shuffle(live)
            one.run([finish(live.pop(), updated=rng.randrange(1, 9999)) for _ in range(270)])
            audit(one)
        assert one.evictions


def test_the_id_of_an_expired_task_can_be_used_at_once(lab):
    with Rig(lab, workers=1) as rig:
        (one,) = rig.workers()
        tasks = [new_id() for _ in range(1000)]
        for _ in range(3):
            assert {r.result for r in one.run([create(t, state=4) for t in tasks])} == {OK}
            audit(one)
            assert one.list(filter={}).total == 1000
            audit(one, later=HOUR)


def test_a_namespace_that_was_removed_gives_its_room_back(lab):
    with Rig(lab, options="size=2m", workers=1) as rig:
        (old,) = rig.workers()
        count = len(fill(old, hook="h", hook_value="v"))
        old.close()
        (new,) = rig.reload("size=2m", namespaces=["other"])
        assert new.run([create(new_id(), log="x" * 9000)])[0].result == FULL

        audit(new, later=2 * HOUR)
        while any(poll.more for poll in new.run([op("poll")] * 100)):
            pass

        assert len(fill(new, hook="h", hook_value="v")) > count * 0.99
