"""What the store's interface promises on Redis alone, driven operation by operation."""

import itertools
import random
import struct

import pytest

from harness import wait_for
from redis_rig import Proxy
from store_probe import (
    COMPLETED,
    CONFLICT,
    DOWN,
    FAILED,
    FULL,
    HOUR,
    OK,
    ORPHAN,
    UNSURE,
    WORKING,
    Rig,
    create,
    finish,
    new_id,
    op,
)

DAY = 20_000
PREFIX = "a2a:1:{one}:"


@pytest.fixture
def redis(lab):
    return lab.redis()


@pytest.fixture
def rig(lab, redis):
    with Rig(lab, redis, workers=1) as rig:
        yield rig


@pytest.fixture
def worker(rig):
    return rig.workers()[0]


def writes(task, **flags):
    """One of each write that must not apply twice."""
    account = {"key": "account", "id": task, "timeout": HOUR} | flags
    return [
        create(task, **flags),
        op("append", id=task, at=6, log="more;", **flags),
        op("reserve", amount=9, budget=10, **account),
        op("charge", amount=7, usage={"day": DAY, "requests": 1}, **account),
        op("remember", key="talk", value="turn", timeout=HOUR, limit=9, at=99, **flags),
        op("rate", key="sends", limit=9, period=HOUR, **flags),
        finish(task, **flags),
    ]


def assert_written_once(worker, task):
    assert worker.read(id=task).log == "first;more;end;"
    assert [row.requests for row in worker.usage(filter={"since": DAY, "until": DAY}).rows] == [1]
    assert len(worker.recall(key="talk").rows) == 1
    assert [worker.rate(key="sends", limit=n, period=HOUR).result == OK for n in (1, 2)] == [0, 1]
    money = worker.reserve(key="account", id=new_id(), amount=1, budget=10, timeout=HOUR)
    assert money.pick("result spent held") == (OK, 7, 0)


def test_batch_whose_reply_is_lost_applies_once(lab, redis):
    with Proxy(redis) as proxy, Rig(lab, proxy, workers=1) as rig:
        (worker,) = rig.workers()
        task = new_id()
        assert worker.count().result == OK
        proxy.cut_after = task.encode()
        worker.run(writes(task))
        assert proxy.cuts == 1
        assert_written_once(worker, task)


def test_a_rate_decides_the_same_after_its_reply_was_lost(lab, redis):
    def use(key, limit):
        return op("rate", key=key, limit=limit, period=HOUR)

    with Proxy(redis) as proxy, Rig(lab, proxy, workers=1) as rig:
        (worker,) = rig.workers()
        assert worker.count().result == OK
        proxy.cut_after = b"filled"
        results = worker.run([use("filled", 2)] * 3 + [use("roomy", 2)])
        assert proxy.cuts == 1
        assert [one.result for one in results] == [OK, OK, CONFLICT, OK]
        results = worker.run([use("filled", 2), use("roomy", 2), use("roomy", 2)])
        assert [one.result for one in results] == [CONFLICT, OK, CONFLICT]


def test_owners_are_partial_while_the_first_release_polls(redis, worker):
    def owners():
        usage = worker.usage(filter={}, by_owner=True)
        return [row.owner for row in usage.rows], bool(usage.partial)

    worker.charge(usage={"day": DAY, "owner": "key:new", "requests": 1})
    worker.poll()
    worker.poll()
    assert owners() == (["key:new"], False)

    # What a worker of that release writes as it charges a caller and polls.
    redis.call("COPY", f"{PREFIX}usage:{DAY}:7:key:new", f"{PREFIX}usage:{DAY}:7:key:old")
    redis.call("HINCRBY", f"{PREFIX}lease:clock", "polled", 1)
    for _ in range(2):
        worker.poll()
        assert owners() == (["key:new"], True)

    # It leaves.
    redis.call("ZADD", f"{PREFIX}leases", 0, "old")
    worker.poll()
    assert owners() == (["key:new", "key:old"], False)


def test_batch_that_arrives_after_its_repeat_changes_nothing(lab, redis):
    with Proxy(redis) as proxy, Rig(lab, proxy, workers=1) as rig:
        (worker,) = rig.workers()
        task = new_id()
        account = {"key": "account", "id": task, "timeout": HOUR}
        assert worker.count().result == OK
        proxy.delay = task.encode()
        worker.run([op("put", key="k", value="old"), op("reserve", amount=9, budget=10, **account)])
        worker.run([op("put", key="k", value="new"), op("charge", amount=1, **account)])
        proxy.deliver_delayed()
        assert worker.get(key="k").value == "new"
        assert worker.reserve(key="account", id=new_id(), amount=1, budget=10).held == 0


@pytest.mark.parametrize("damage", ["SET", "LPUSH"])
def test_damaged_tasks_hold_up_no_others(redis, rig, worker, damage):
    ended, due = worker.add(retention=1000), worker.add(timeout=1)
    assert worker.list(filter={"limit": 9}).total == 2
    good, fresh = worker.add(timeout=1), worker.add()
    worker.finish(ended)
    for task in (ended, due, fresh):
        redis.call("DEL", f"{PREFIX}task:{task}")
        redis.call(damage, f"{PREFIX}task:{task}", "junk")

    assert [row.id for row in worker.wait_due()] == [good]
    wait_for(lambda: worker.poll().result == OK and not redis.call("KEYS", "*expiry"), "expiry")
    assert [row.id for row in worker.list(filter={"limit": 9}).rows] == [good]
    assert {"SET": "damaged", "LPUSH": "WRONGTYPE"}[damage] in rig.nginx.log()


def test_damaged_ledger_fails_no_task(redis, rig, worker):
    redis.call("SET", f"{PREFIX}usage:{DAY}", "junk")
    task = new_id()
    steps = [create(task), op("charge", usage={"day": DAY, "requests": 1}), finish(task)]
    assert [one.result for one in worker.run(steps)][::2] == [OK, OK]
    assert "WRONGTYPE" in rig.nginx.log()


@pytest.mark.parametrize("reply", [b"*100000000\r\n", b"*1\r\n" * 7], ids=["long", "deep"])
def test_absurd_array_is_refused(lab, redis, reply):
    with Proxy(redis) as proxy, Rig(lab, proxy, workers=1) as rig:
        (worker,) = rig.workers()
        assert worker.count().result == OK
        proxy.forged = reply
        assert worker.count().result == OK
        rig.nginx.wait_log("not Redis's protocol")


def test_lists_agree_for_more_owners_than_have_a_group(redis, worker):
    owners = [f"key:{n}" for n in range(12)]
    tasks = [(time, owners[time % 12], new_id()) for time in range(1, 61)]

    def add(some, retention):
        for time, owner, task in some:
            head = {"owner": owner, "context": "c", "created": time, "retention": retention}
            worker.run([create(task, **head), finish(task, updated=time)])

    # The first owners' groups come free, and pass to owners who have tasks already.
    add([(1, f"gone:{n}", new_id()) for n in range(12)], 700)
    add(tasks[:30], HOUR)
    wait_for(lambda: worker.list(filter={}).total == 30, "the first to expire")
    add(tasks[30:], HOUR)

    assert sum(row.count for row in worker.count().rows) == 60
    orders = {}, {"by_update": True}, {"by_update": True, "context": "c"}
    for owner, order in itertools.product((None, *owners), orders):
        page = worker.list(filter={"limit": 99, "owner": owner} | order)
        expected = [task for _, its, task in reversed(tasks) if owner in (None, its)]
        assert ([row.id for row in page.rows], page.total) == (expected, len(expected))


def test_durable_writes_wait_in_order_and_others_do_not(redis, worker):
    assert worker.count().result == OK
    redis.freeze()
    results = worker.run([op("put", key="k", value="v"), op("get", key="k")])
    assert [one.result for one in results] == [UNSURE, DOWN]
    assert worker.put(key="k", value="v").result == DOWN

    task = new_id()
    worker.send(writes(task, durable=True))
    redis.restart()
    assert [one.result for one in worker.receive()] == [OK] * 7
    assert_written_once(worker, task)
    worker.wait_notice(None)


def test_order_holds_over_many_batches_and_flushed_scripts(redis, worker):
    task = worker.add(log="x")
    worker.send([op("append", id=task, at=1 + 4 * n, log=f"{n:04}") for n in range(3000)])
    for _ in range(20):
        redis.call("SCRIPT", "FLUSH")
    assert {one.result for one in worker.receive()} == {OK}
    assert worker.read(id=task).log == "x" + "".join(f"{n:04}" for n in range(3000))


def test_full_redis_refuses_only_what_is_new(redis, worker):
    task = worker.add()
    redis.call("CONFIG", "SET", "maxmemory", 1)
    steps = [
        (create(new_id()), FULL),
        (op("append", id=task, at=6, log="more;"), FULL),
        (op("hook_set", id=task, hook="h", hook_value="v"), FULL),
        (op("put", key="k", value="v"), FULL),
        (op("remember", key="k", value="v", timeout=HOUR), FULL),
        (op("append", id=task, at=6, log="more;", durable=True), OK),
        (finish(task), OK),
        (op("poll"), OK),
        (op("list", filter={"limit": 1}), OK),
    ]
    assert [one.result for one in worker.run([s for s, _ in steps])] == [r for _, r in steps]


def test_full_redis_loses_no_task_from_the_index(redis, worker):
    task = worker.add()
    redis.call("CONFIG", "SET", "maxmemory", 1)
    assert [row.id for row in worker.list(filter={"limit": 9}).rows] == [task]


def test_like_charges_of_one_batch_add_up_once_and_in_order(lab, redis):
    def charge(model, cost):
        return op("charge", usage={"day": DAY, "model": model, "requests": 1, "cost": cost})

    def totals(result):
        return {row.model: (row.requests, row.cost) for row in result.rows}

    usage = op("usage", filter={"since": DAY, "until": DAY})
    with Proxy(redis) as proxy, Rig(lab, proxy, workers=1) as rig:
        (worker,) = rig.workers()
        first = worker.run([charge("a", 2**32 - 1), charge("a", 2), usage, charge("a", 4)])
        assert totals(first[2]) == {"a": (2, 2**32 + 1)}

        proxy.cut_after = b"charge"
        results = worker.run([*[charge("b", 2**62)] * 3, charge("a", 8), usage])
        assert ({one.result for one in results}, proxy.cuts) == ({OK}, 1)
        assert totals(results[-1]) == {"a": (4, 2**32 + 13), "b": (3, 2**63 - 1)}


def test_pages_merge_many_skills_and_states(worker):
    """More tasks await indexing than one script call takes."""
    rng = random.Random(1)
    skills = ["", "1:", "\xff", *(f"skill{n}" * n for n in range(1, 9))]
    tasks = [(rng.randrange(1, 400), new_id()) for _ in range(1500)]
    steps = [create(task, created=time, skill=rng.choice(skills)) for time, task in tasks]
    steps += [finish(task, state=rng.choice([WORKING, COMPLETED, FAILED])) for _, task in tasks]
    assert {one.result for one in worker.run(steps)} == {OK}

    expected = [task for _, task in sorted(tasks, reverse=True)]
    for offset in (0, 1, 33, *rng.sample(range(1500), 20), 1499, 1500, 10**12):
        page = worker.list(filter={"offset": offset, "limit": 40})
        assert [row.id for row in page.rows] == expected[offset : offset + 40]
        assert page.pick("total more") == (1500, offset + 40 < 1500)


def test_list_forgets_a_task_whose_key_was_deleted(redis, worker):
    kept, lost = worker.add(), worker.add()
    assert worker.list(filter={"limit": 9}).total == 2
    redis.call("DEL", f"{PREFIX}task:{lost}")
    page = worker.list(filter={"limit": 9})
    assert (page.total, [row.id for row in page.rows]) == (1, [kept])


def test_expiry_drops_a_backlog_in_steps(redis, worker):
    ids = [new_id() for _ in range(1000)]
    worker.run([step for task in ids for step in (create(task, retention=1), finish(task))])
    wait_for(lambda: worker.read(id=ids[-1]).result != OK, "the last to expire")
    assert worker.poll().more
    assert worker.list(filter={"limit": 9}).total == 0
    assert all(key.startswith(f"{PREFIX}lease") for key in redis.call("KEYS", "*"))


def test_worker_that_died_before_its_first_poll_loses_its_tasks(lab, redis):
    with Rig(lab, redis, workers=2) as rig:
        dying, living = rig.workers()
        ids = [new_id() for _ in range(450)]
        dying.run([create(task, running=True) for task in ids])
        dying.reserve(key="account", id=ids[0], amount=9, budget=10, timeout=HOUR)
        rig.nginx.kill_worker(dying.pid)

        # The clock is set by hand to what the seconds would make it.
        (worker_id,) = redis.call("ZRANGE", f"{PREFIX}leases", 0, -1)
        redis.call("ZADD", f"{PREFIX}leases", 1, worker_id)

        # After a silence, a lapsed lease proves nothing until the grace is over.
        redis.call("HSET", f"{PREFIX}lease:clock", "polled", 1, "grace", 1)
        assert not any(one.rows for one in living.run([op("poll", limit=100)] * 9))
        redis.call("HSET", f"{PREFIX}lease:clock", "grace", 1)

        due = living.wait_due(len(ids))
        assert {(row.id, row.kind) for row in due} == {(task, ORPHAN) for task in ids}
        assert living.reserve(key="account", id=ids[1], amount=9, budget=10).result == OK


def test_charge_of_a_worker_taken_for_dead_replaces_its_booking(lab, redis):
    account = {"key": "account", "id": "task", "timeout": HOUR, "budget": 2**40}
    guess = {"day": DAY, "model": "guess", "requests": 1, "estimated": 1, "cost": 2**32 + 9}
    with Rig(lab, redis, workers=2) as rig:
        frozen, other = rig.workers()

        def books():
            rows = other.usage(filter={"since": DAY, "until": DAY, "owner": ""}).rows
            money = other.reserve(**account | {"id": "look", "amount": 2**41})
            return [row.pick("model requests estimated cost") for row in rows], money.spent

        frozen.reserve(amount=5, usage=guess, **account)
        rig.end_leases()
        other.poll()
        assert books() == ([("guess", 1, 1, 2**32 + 9)], 2**32 + 9)

        real = {"day": DAY, "model": "real", "requests": 1, "cost": 4}
        for n in 1, 2:
            frozen.charge(amount=4, usage=real, **account)
            assert books() == ([("real", n, 0, 4 * n)], 4 * n)


def test_ledger_row_of_seven_figures_is_read_and_added_to(redis, worker):
    redis.call("HSET", f"{PREFIX}usage:{DAY}", "1:p1:m", struct.pack(">7Q", 2, 0, 0, 0, 0, 0, 5))
    redis.call("ZADD", f"{PREFIX}usage:days", 1, DAY)

    def usage():
        (row,) = worker.usage(filter={"since": DAY, "until": DAY}).rows
        return row.pick("requests estimated cost")

    assert usage() == (2, 0, 5)
    row = {"day": DAY, "provider": "p", "model": "m", "requests": 1, "estimated": 1, "cost": 1}
    worker.charge(usage=row)
    assert usage() == (3, 1, 6)


def test_ledger_caps_lose_no_total(redis, worker):
    def charge(model, owner):
        row = {"day": DAY, "provider": "p", "model": model, "owner": owner, "requests": 1}
        return op("charge", usage=row)

    def usage(owner=None):
        rows = worker.usage(filter={"since": DAY, "until": DAY, "owner": owner}).rows
        return {row.model: row.requests for row in rows}

    worker.run([charge(f"m{n}", "many") for n in range(1010)])
    assert len(usage()) == 1001 and usage()["other"] == 10 and usage("many") == usage()

    worker.run([charge("m0", "bearer:early")])
    redis.call("ZADD", f"{PREFIX}usage:days", 50_000, DAY)
    owners = "bearer:early", "bearer:late", "key:late"
    worker.run([charge(*row) for row in itertools.product(("m0", "m1"), owners)])
    assert usage("bearer:early") == {"m0": 2, "other": 1} and usage("bearer:late") == {}
    assert usage("key:late") == {"m0": 1, "m1": 1}

    for rows in 200_000, 250_000:
        redis.call("ZADD", f"{PREFIX}usage:days", rows, DAY)
        worker.run([charge("m0", f"key:{rows}")])
    assert usage("key:200000") == {"other": 1} and usage("other") == {"other": 3}
    assert sum(usage().values()) == 1019


def test_late_acknowledgement_leaves_the_cursor_and_the_claim(worker):
    task = worker.add(hook="h", hook_value="v")
    worker.hook_ack(id=task, hook="h", cursor=6)
    worker.append(id=task, at=6, log="more;")
    assert [due.cursor for due in worker.poll(limit=9).rows] == [6]
    assert worker.hook_ack(id=task, hook="h", cursor=0).result == OK
    assert (worker.poll(limit=9).rows, worker.hook_list(id=task).rows[0].cursor) == ([], 6)
