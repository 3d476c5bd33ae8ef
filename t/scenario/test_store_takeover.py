"""What both stores do so that one worker can carry on another's task."""

import signal

import pytest

from harness import wait_for
from store_probe import (
    ANY,
    AUTH_REQUIRED,
    CONFLICT,
    DEADLINE,
    FINISHED,
    OK,
    ORPHAN,
    WORKING,
    Rig,
    create,
    new_id,
    op,
)

PREFIX = "a2a:1:{one}:"


@pytest.fixture
def rig(lab, store):
    with Rig(lab, store, workers=3) as rig:
        yield rig


def write(worker, task, at, log="", running=True, **fields):
    done = worker.append(id=task, at=at, log=log, as_runner=True, running=running, **fields)
    return done.pick("result replaced")


def due(worker):
    return [row.pick("kind id") for row in worker.poll(limit=9).rows]


def kill(rig, store, worker, heir):
    """Returns what falls due."""
    heir.poll()
    rig.nginx.kill_worker(worker.pid)
    if store == "redis":
        rig.end_leases()
    return [row.pick("kind id") for row in heir.wait_due()]


def test_a_replaced_runner_is_refused(rig):
    old, new, _ = rig.workers()
    task = old.add(running=True)
    assert write(old, task, 6, "a;") == write(old, task, 6, "a;") == (OK, False)
    assert write(old, task, 7, "b;") == (CONFLICT, False)
    assert write(new, task, 8, "b;") == (CONFLICT, True)

    assert new.append(id=task, at=8, log="b;", running=True).result == OK

    for at, log in (6, "a;"), (8, "b;"), (8, "c;"), (10, "c;"), (ANY, "c;"), (10, ""):
        assert write(old, task, at, log) == (CONFLICT, True)
    assert old.append(id=task, at=3, as_runner=True).size == 10
    assert write(new, task, 10, "c;") == (OK, False)
    new.finish(task, running=True)
    assert write(old, task, 10, "d;") == write(old, task, 16) == (FINISHED, False)
    assert old.read(id=task).log == "first;a;b;c;end;"


def test_an_empty_append_sets_the_runner_and_wakes_nobody(rig):
    runner, other, watcher = rig.workers()
    task = runner.add(running=True, hook="h", hook_value="v", state=WORKING)
    runner.hook_ack(id=task, hook="h", cursor=6)
    later = runner.add()
    watcher.run([op("read", id=one, watch=True) for one in (task, later)])

    assert write(runner, task, 6) == (OK, False)
    assert write(runner, task, 5) == (CONFLICT, False)
    assert write(other, task, 6) == (CONFLICT, True)
    assert write(runner, task, 6, running=False) == (OK, False)
    assert write(other, task, 6) == (OK, False)
    assert write(runner, task, 6) == (CONFLICT, True)

    wait_for(lambda: write(runner, later, ANY, new_id()) and later in watcher.heard(), "a notice")
    assert task not in watcher.heard() + runner.heard()
    assert due(runner) == []
    assert runner.read(id=task).pick("log state updated") == ("first;", WORKING, 1000)


@pytest.mark.parametrize("state, log", [(WORKING, "mine;"), (WORKING, ""), (AUTH_REQUIRED, "x")])
def test_an_orphan_has_one_heir_and_can_be_orphaned_again(rig, store, state, log):
    first, second, third = rig.workers()
    task = first.add(running=True)
    write(first, task, 6, "on;", state=state, updated=1500)
    assert kill(rig, store, first, second) == [(ORPHAN, task)]

    assert write(second, task, 9, log) == (OK, False)
    assert write(third, task, 9, log) == (CONFLICT, True)

    assert kill(rig, store, second, third) == [(ORPHAN, task)]
    assert third.read(id=task).pick("state updated") == (state, 1500)


def test_a_task_that_is_taken_over_is_next_due_at_its_deadline(rig, store):
    first, heir, _ = rig.workers()
    tasks = [first.add(running=True) for _ in range(3)]
    overdue, clock = first.add(running=True, timeout=1), first.add(running=True)
    assert [row.pick("kind id") for row in heir.wait_due()] == [(DEADLINE, overdue)]
    assert len(kill(rig, store, first, heir)) == 5

    write(heir, tasks[0], 6, "mine;")
    write(heir, tasks[1], 6)
    write(heir, tasks[2], 6, running=False)
    write(heir, overdue, 6, "mine;")
    assert due(heir) == [(DEADLINE, overdue)]
    heir.finish(overdue)

    # The one that was left comes back when all the claims would have run out.
    assert [row.pick("kind id") for row in heir.wait_due()] + due(heir) == [(ORPHAN, clock)]


@pytest.mark.parametrize("polled", [False, True])
@pytest.mark.parametrize("log", ["", "more;"])
def test_a_runner_gives_a_task_up(rig, log, polled):
    old, heir, _ = rig.workers()
    task, size = old.add(running=True), 6 + len(log)
    if polled:
        old.poll()

    assert write(old, task, 6, log, orphan=True) == (OK, False)
    assert write(old, task, 6, log, orphan=True) == (OK, False)
    assert due(heir) == [(ORPHAN, task)]
    done = heir.append(id=task, at=size, as_runner=True, running=True)
    assert done.pick("result had_runner") == (OK, False)

    assert write(old, task, 6, log, orphan=True) == (CONFLICT, True)
    write(heir, task, size, running=False)
    assert write(old, task, 6, log, orphan=True) == (OK, False)
    assert due(heir) == []


def test_a_task_that_is_given_up_keeps_its_deadline_and_one_that_ends_is_no_orphan(rig):
    old, heir, _ = rig.workers()
    task, ending = old.add(running=True, timeout=1), old.add(running=True)

    write(old, task, 6, orphan=True)
    assert old.finish(ending, as_runner=True, orphan=True).result == OK

    assert due(heir) == [(ORPHAN, task)]
    write(heir, task, 6, "mine;")
    assert [row.pick("kind id") for row in heir.wait_due()] == [(DEADLINE, task)]


@pytest.mark.parametrize("log", ["", "more;"])
def test_a_worker_that_was_taken_for_dead_carries_on(lab, log):
    with Rig(lab, "redis") as rig:
        frozen, other = rig.workers()
        kept, lost = frozen.add(running=True), frozen.add(running=True)
        frozen.poll()
        rig.end_leases()
        other.poll()
        assert write(other, lost, 6, "mine;") == (OK, False)

        frozen.poll()
        assert write(frozen, kept, 6, log) == (OK, False)
        assert write(frozen, lost, 6, log) == (CONFLICT, True)

        assert due(other) == []
        assert write(other, kept, 6 + len(log), "mine;") == (CONFLICT, True)
        assert kill(rig, "redis", frozen, other) == [(ORPHAN, kept)]


def test_a_full_redis_lets_a_runner_confirm(lab):
    with Rig(lab, "redis", workers=1) as rig:
        (worker,) = rig.workers()
        task = worker.add(running=True)
        rig.nginx.redis.call("CONFIG", "SET", "maxmemory", 1)
        assert write(worker, task, 6) == (OK, False)


def has_successor(rig, worker):
    worker.close()
    rig.nginx.wait_log(f"probe {worker.pid} has ")
    return f"probe {worker.pid} has a successor" in rig.nginx.log()


def test_successors_after_a_reload_and_a_graceful_stop(rig, store):
    old = rig.workers()
    rig.reload()
    old[0].wait_exiting()
    assert has_successor(rig, old[0])

    rest = rig.workers()[-3:] + old[1:]
    rig.nginx.signal(signal.SIGQUIT)
    for worker in rest:
        worker.wait_exiting()
    assert {has_successor(rig, worker) for worker in rest} == {store == "redis"}


def test_successors_after_a_fast_stop(rig, store):
    worker = rig.workers()[0]
    worker.send([op("count", terminate=True)])
    assert has_successor(rig, worker) == (store == "redis")


def test_a_worker_of_another_zone_is_no_successor(lab):
    with Rig(lab, options="size=2m", workers=1) as rig:
        (old,) = rig.workers()
        rig.reload(options="size=3m")
        assert not has_successor(rig, old)


@pytest.mark.parametrize("count, size", [(1, 5), (300, 5), (40, 200_000)])
def test_a_fast_exit_stores_what_is_under_way_and_leaves_orphans(rig, store, count, size):
    leaving, heir, _ = rig.workers()
    tasks = [(space, new_id()) for space in (0, 1) for _ in range(count)]
    leaving.run([create(task, space=space, running=True) for space, task in tasks])
    appends = [
        op("append", space=space, id=task, at=6, log="x" * size, running=True, as_runner=True)
        for space, task in tasks
    ]

    leaving.send([op("poll"), *appends, op("count", terminate=True)])
    wait_for(lambda: leaving.pid not in rig.nginx.workers(), "the exit")

    found = []
    for space in 0, 1:
        more = True
        while more:
            poll = heir.poll(space=space, limit=100)
            found, more = found + [row.pick("kind id size") for row in poll.rows], poll.more
    assert sorted(found) == sorted((ORPHAN, task, 6 + size) for _, task in tasks)


@pytest.mark.parametrize("graceful", [True, False])
def test_a_restarted_instance_finds_its_orphans_at_once(lab, graceful):
    with Rig(lab, "redis", workers=1) as rig:
        (old,) = rig.workers()
        old.poll()
        task = old.add(running=True)
        if graceful:
            old.close()
        rig.nginx.stop(graceful)
        rig.nginx.redis.call("HSET", f"{PREFIX}lease:clock", "polled", 1)
        rig.nginx.start()

        assert due(rig.workers()[0]) == [(ORPHAN, task)]


def test_a_silence_delays_a_death_by_half_a_lease_unless_redis_was_down(lab):
    def grace():
        redis.call("HSET", f"{PREFIX}lease:clock", "polled", 1)
        wait_for(lambda: worker.poll().result == OK, "a poll")
        polled, until = redis.call("HMGET", f"{PREFIX}lease:clock", "polled", "grace")
        return int(until) - int(polled)

    with Rig(lab, "redis", workers=1) as rig:
        (worker,), redis = rig.workers(), rig.nginx.redis
        assert grace() == 5000
        redis.restart()
        assert grace() == 10_000
