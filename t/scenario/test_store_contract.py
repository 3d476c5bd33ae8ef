"""Every operation of src/store/ngx_http_a2a_store.h, on both stores."""

import itertools
import random
import uuid

import pytest

from harness import wait_for
from store_probe import (
    ANY,
    CANCELED,
    COMPLETED,
    CONFLICT,
    DEADLINE,
    EXISTS,
    FINISHED,
    HOOK,
    HOUR,
    INPUT_REQUIRED,
    NOT_FOUND,
    OK,
    ORPHAN,
    SUBMITTED,
    WORKING,
    Rig,
    create,
    finish,
    new_id,
    op,
    remember_prompt,
)

EVERY_BYTE = "".join(map(chr, range(256)))
HEAD = "id context owner skill state created updated size"
FIGURES = "requests failures fallbacks unpriced estimated input_tokens output_tokens cost"
DAY = 20_000


@pytest.fixture(scope="module")
def rig(module_lab, store):
    with Rig(module_lab, store, namespaces=[f"n{i}" for i in range(64)], workers=3) as rig:
        rig.spaces = itertools.count(0)
        yield rig


@pytest.fixture
def workers(rig):
    """Three workers, in a namespace of this test's own."""
    space = next(rig.spaces)
    for worker in rig.workers():
        worker.space = space
        worker.poll()
        worker.notices.clear()
    return rig.workers()


@pytest.fixture
def one(workers):
    return workers[0]


def test_another_worker_reads_what_was_created(workers):
    head = {"context": "c\0\r\n}", "owner": "key:\xff ", "skill": "s", "state": WORKING}
    task = workers[0].add(**head, created=1_790_000_000_001, updated=7, log=EVERY_BYTE)

    found = workers[1].read(id=task)

    assert found.pick(HEAD) == (task, *head.values(), 1_790_000_000_001, 7, 256)
    assert found.log == EVERY_BYTE
    for at, log in (200, EVERY_BYTE[200:]), (256, ""), (999, ""), (ANY, ""):
        assert workers[1].read(id=task, at=at).pick("result size log") == (OK, 256, log)


def test_names_of_any_length_are_kept_and_told_apart(one):
    rng = random.Random(1)
    for size in [*range(20, 400, 3), 5000]:
        name = rng.randbytes(size).decode("latin-1").replace("\0", "-")
        other = name[:-1] + "\0"
        head = {"context": name, "owner": other, "skill": name[::-1][: size // 9]}
        task = one.add(**head, payer=size % 2, key=name, value=name)
        one.run([op("put", key=name, value="v"), op("remember", key=name, value="v", owner=other)])

        assert one.read(id=task).pick("context owner skill") == tuple(head.values())
        wanted = {"owner": other, "context": name, "by_update": True, "limit": 9}
        assert [row.id for row in one.list(filter=wanted).rows] == [task]
        finds = (name, name), (name, other), (name, name[:-1]), (other, name)
        found = one.run(op("find", key=key, value=digest) for key, digest in finds)
        assert [r.result for r in found] == [EXISTS, CONFLICT, CONFLICT, NOT_FOUND]
        assert [one.get(key=key).value for key in (name, other)] == ["v", ""]
        assert [len(one.recall(key=key).rows) for key in (name, other)] == [1, 0]


@pytest.mark.parametrize("name", "read append hook_set hook_delete hook_list".split())
def test_a_missing_task(one, name):
    assert (
        one.run([op(name, id=new_id(), log="x", hook="h", hook_value="v")])[0].result == NOT_FOUND
    )


def test_namespaces_share_nothing(one):
    task = one.add(key="k", value="digest")
    one.put(key="k", value="v")
    one.remember(key="k", value="v", timeout=HOUR, limit=9, at=99)
    one.charge(key="k", id=task, amount=5, timeout=HOUR, usage={"day": DAY, "requests": 1})
    one.space = 63

    assert one.read(id=task).result == one.get(key="k").result == NOT_FOUND
    assert one.list(filter={"limit": 9}).total == 0
    assert one.recall(key="k").rows == one.usage(filter={"since": DAY, "until": DAY}).rows == []
    assert one.reserve(key="k", id=task, amount=1, budget=9, timeout=HOUR).spent == 0
    one.add(key="k", value="another digest")


def test_a_repeated_create_applies_once(one):
    task = new_id()
    first = create(task, key="k", value="d")
    grow = op("append", id=task, at=6, log="more;")
    other = create(task, log="other;", created=5)

    assert [r.result for r in one.run([first, first, grow, first, other])] == [OK] * 4 + [EXISTS]
    assert one.read(id=task).log == "first;more;"
    assert one.list(filter={"limit": 9}).total == 1


def test_an_idempotency_key_lasts_as_long_as_its_task(one):
    task = one.add(key="k\0", value=EVERY_BYTE[:32], retention=50)
    loser = new_id()

    same, changed = one.run(
        [create(loser, key="k\0", value=EVERY_BYTE[:32]), create(loser, key="k\0", value="x")]
    )

    assert (same.result, same.id, changed.result) == (EXISTS, task, CONFLICT)
    assert one.read(id=loser).result == NOT_FOUND
    assert one.find(key="k\0", value=EVERY_BYTE[:32]).pick("result id") == (EXISTS, task)
    assert one.find(key="k\0", value="x").pick("result id") == (CONFLICT, task)
    assert changed.id == task
    assert one.find(key="k", value="x").result == NOT_FOUND
    one.finish(task)
    wait_for(lambda: one.poll() and one.read(id=task).result == NOT_FOUND, "the task to expire")
    assert one.find(key="k\0", value=EVERY_BYTE[:32]).result == NOT_FOUND
    one.add(key="k\0", value="x")


def test_append_checks_the_size_and_applies_a_repeat_once(one):
    task = one.add(log="ab", running=True)

    def append(at, log, **fields):
        return one.append(id=task, at=at, log=log, **fields).pick("result state size")

    assert append(2, "cd", state=WORKING, updated=5) == (OK, WORKING, 4)
    assert append(2, "cd", state=WORKING, updated=5) == (OK, WORKING, 4)
    assert append(2, "xy") == append(5, "xy") == (CONFLICT, WORKING, 4)
    assert append(ANY, "ef", state=COMPLETED) == (OK, WORKING, 6), "no time, so no state"
    assert append(ANY, "ef") == append(2, "cd") == (OK, WORKING, 6)
    assert append(6, "gh", state=CANCELED, updated=9) == (OK, CANCELED, 8)
    assert append(6, "gh", state=CANCELED, updated=9) == (OK, CANCELED, 8)
    assert append(8, "ij") == append(ANY, "ij") == append(1, "ij") == (FINISHED, CANCELED, 8)
    assert one.read(id=task).pick("log updated") == ("abcdefgh", 9)


def test_a_terminal_task_is_amended_in_silence(workers):
    one, watcher, _ = workers
    task = one.add(hook="h", hook_value="v")
    watcher.read(id=task, watch=True)

    def amend(at, log):
        done = one.append(id=task, at=at, log=log, amend=True, state=COMPLETED, updated=9000)
        return done.pick("result state size")

    assert amend(6, "cost;") == (CONFLICT, SUBMITTED, 6)
    one.finish(task, state=CANCELED)
    one.hook_ack(id=task, hook="h", cursor=10)
    watcher.wait_notice(task)
    watcher.notices.clear()

    assert amend(9, "cost;") == amend(ANY, "cost;") == (CONFLICT, CANCELED, 10)
    assert amend(10, "cost;") == amend(10, "cost;") == (OK, CANCELED, 15)
    assert amend(10, "else;") == (CONFLICT, CANCELED, 15)

    assert watcher.read(id=task).pick("log state updated") == ("first;end;cost;", CANCELED, 2000)
    assert one.list(filter={"limit": 1, "max_bytes": 99}).rows[0].log == "first;end;cost;"
    assert one.poll(limit=9).rows == []
    assert task not in one.heard() + watcher.heard()


def test_a_webhook_that_was_behind_an_amendment_goes_idle(one):
    task = one.add(hook="h", hook_value="v", retention=HOUR)
    one.finish(task)
    one.wait_due()
    one.append(id=task, at=10, log="cost;", amend=True)

    one.hook_ack(id=task, hook="h", cursor=10)
    assert [due.pick("cursor size") for due in one.poll(limit=9).rows] == [(10, 15)]
    one.hook_ack(id=task, hook="h", cursor=15)
    assert one.poll(limit=9).rows == []


def test_an_append_says_whether_somebody_ran_the_task(workers):
    task = workers[0].add(running=True)
    steps = [(0, False), (1, True), (2, False)]

    had = [
        workers[n].append(id=task, at=ANY, log=str(n), running=running).had_runner
        for n, running in steps
    ]

    assert had == [True, False, True]


def test_a_long_log_reads_back_from_any_place(one):
    rng = random.Random(1)
    parts = [
        rng.randbytes(rng.choice([1, 9, 111, 4080, 70_000])).decode("latin-1") for _ in range(60)
    ]
    task, log = one.add(log="-"), "-"
    for part in parts:
        assert one.append(id=task, at=len(log), log=part).result == OK
        log += part

    for at in [0, *rng.sample(range(len(log)), 5)]:
        assert one.read(id=task, at=at).log == log[at:]
        assert one.append(id=task, at=at, log=log[at : at + 9000]).pick("result size") == (
            OK,
            len(log),
        )


def test_racing_endings_have_one_winner(workers):
    tasks = [workers[0].add() for _ in range(100)]
    for n, worker in enumerate(workers):
        worker.send([finish(task, state=COMPLETED + n, log=f"end {n};") for task in tasks])

    outcomes = zip(*(worker.receive() for worker in workers), strict=True)
    stored = workers[0].run([op("read", id=task) for task in tasks])

    for results, task in zip(outcomes, stored, strict=True):
        assert sorted(r.result for r in results) == [OK, FINISHED, FINISHED]
        assert {r.state for r in results} == {task.state}
        assert task.log == f"first;end {task.state - COMPLETED};"


def test_the_runner_and_the_watchers_are_notified(workers):
    runner, watcher, writer = workers
    task = runner.add(running=True)
    watcher.read(id=task, watch=True)
    writer.read(id=task, watch=True)

    for log, quiet in ("one;", True), ("two;", False):
        watcher.notices.clear()
        writer.append(id=task, at=ANY, log=log, quiet=quiet)
        watcher.wait_notice(task)
        if quiet:
            runner.wait_notice(task)
            assert task not in writer.heard()

    writer.wait_notice(task)
    assert (f"n{watcher.space}", task) in watcher.notices


@pytest.mark.parametrize("count", [80, 500])
def test_no_notice_is_lost_in_a_flood(workers, count):
    writer, watcher, _ = workers
    tasks = [new_id() for _ in range(count)]
    writer.run([create(task) for task in tasks])
    watcher.run([op("read", id=task, watch=True) for task in tasks])
    watcher.notices.clear()

    writer.run([finish(task) for task in tasks])

    wait_for(lambda: None in watcher.heard() or set(tasks) <= set(watcher.heard()), "notices")


def test_a_deadline_is_claimed_by_one_poll(workers):
    one = workers[0]
    late = one.add(timeout=1, owner="key:a", skill="s", context="c", running=True)
    ended, extended = new_id(), new_id()
    one.run(
        [
            create(ended, timeout=1),
            finish(ended),
            create(extended, timeout=1),
            op("append", id=extended, at=ANY, log="x", timeout=HOUR),
        ]
    )
    kept = one.add(timeout=30)
    one.append(id=kept, at=ANY, log="x")

    claimed = {due.id: due for due in workers[1].wait_due(2)}

    assert claimed.keys() == {late, kept}
    assert claimed[late].pick(f"kind {HEAD}") == (
        (DEADLINE, late, "c", "key:a", "s", SUBMITTED, 1000, 1000, 6)
    )
    assert workers[2].poll(limit=9).rows == []


def test_a_claim_lapses(one):
    task = one.add(timeout=1)
    assert [due.id for due in one.wait_due() + one.wait_due()] == [task, task]


def test_a_poll_keeps_to_its_limit(one):
    for _ in range(3):
        one.add(hook="h", hook_value="v")

    polls = one.run([op("poll", limit=limit) for limit in (0, 2, 2)])

    assert [(len(p.rows), p.more) for p in polls[1:]] == [(2, True), (1, False)]
    assert polls[0].rows == []


def test_retention_starts_when_a_task_ends(one):
    waiting = one.add(retention=1, state=INPUT_REQUIRED)
    born_finished = one.add(retention=1, state=COMPLETED)
    tasks = [new_id() for _ in range(700)]
    one.run([create(task, retention=50, hook="h", hook_value="v") for task in tasks])
    one.run([finish(task) for task in tasks])

    wait_for(lambda: not one.poll().more and one.list(filter={}).total == 1, "expiry")

    assert one.read(id=waiting).result == OK
    assert one.read(id=tasks[-1]).result == one.read(id=born_finished).result == NOT_FOUND
    assert one.poll(limit=9).rows == []
    assert [row.count for row in one.count().rows] == [0, 0, 1, 0, 0, 0, 0, 0]


def test_count(one):
    assert one.count().updated == 0
    one.add(state=WORKING, updated=50)
    one.finish(one.add(updated=10), updated=70)
    one.finish(one.add(updated=10), updated=60)

    count = one.count()

    assert ([row.count for row in count.rows], count.updated) == ([0, 1, 0, 0, 2, 0, 0, 0], 70)


def test_a_page_ends_with_the_log_that_passes_its_bytes(one):
    for created in range(1, 6):
        one.add(created=created, log=str(created) * 10)

    def page(max_bytes):
        found = one.list(filter={"limit": 9, "max_bytes": max_bytes})
        return [row.log[:1] for row in found.rows], found.more, found.total

    assert page(0) == ([""] * 5, False, 5)
    assert page(1) == (["5"], True, 5)
    assert page(25) == (["5", "4", "3"], True, 5)
    assert page(45) == (["5", "4", "3", "2", "1"], False, 5)


def test_webhooks_are_set_listed_and_deleted(one):
    task = one.add()
    one.finish(task)
    names = [f"h{n}" for n in (3, 1, 10, 2, 9, 8, 7, 6, 5, 4, 11)]

    results = [one.hook_set(id=task, hook=name, hook_value=EVERY_BYTE).result for name in names]

    assert results == [OK] * 10 + [CONFLICT]
    assert one.hook_set(id=task, hook="h1", hook_value="new").result == OK
    assert one.hook_delete(id=task, hook="h2").result == OK
    assert one.hook_delete(id=task, hook="h2").result == OK
    assert [row.pick("hook hook_value cursor") for row in one.hook_list(id=task).rows] == [
        (name, "new" if name == "h1" else EVERY_BYTE, 10)
        for name in sorted(set(names) - {"h2", "h11"})
    ]
    assert one.poll(limit=9).rows == []


def test_a_webhook_follows_the_log(one):
    task = one.add(hook="h", hook_value="v")

    def claims():
        return [
            d.pick("kind id hook hook_value cursor attempts size") for d in one.poll(limit=9).rows
        ]

    assert claims() == [(HOOK, task, "h", "v", 0, 0, 6)]
    assert one.append(id=task, at=6, log="more;").hooked
    assert claims() == [], "it is still claimed"

    one.hook_ack(id=task, hook="h", cursor=6)
    assert claims() == [(HOOK, task, "h", "v", 6, 0, 11)]

    one.hook_ack(id=task, hook="h", cursor=6, attempts=2, timeout=HOUR)
    one.hook_set(id=task, hook="h", hook_value="w")
    one.append(id=task, at=11, log="x")
    assert claims() == [], "it is backing off"

    one.hook_ack(id=task, hook="h", cursor=6, attempts=3, timeout=20)
    assert one.wait_due()[0].pick("hook_value cursor attempts") == ("w", 6, 3)

    one.hook_ack(id=task, hook="h", cursor=12)
    assert claims() == [], "it is idle"
    one.finish(task)
    assert claims() == [(HOOK, task, "h", "w", 12, 0, 16)]

    one.hook_ack(id=task, hook="h", cursor=12)
    one.hook_delete(id=task, hook="h")
    one.hook_ack(id=task, hook="h", cursor=12)
    assert claims() == one.hook_list(id=task).rows == []
    assert not one.finish(one.add()).hooked


def test_a_late_acknowledgement_changes_nothing(one):
    task = one.add(hook="h", hook_value="v")
    one.hook_ack(id=task, hook="h", cursor=6)
    one.append(id=task, at=6, log="more;")
    assert [due.cursor for due in one.poll(limit=9).rows] == [6]

    assert one.hook_ack(id=task, hook="h", cursor=0, attempts=3).result == OK
    assert one.poll(limit=9).rows == [], "the other claim stands"
    assert one.hook_list(id=task).rows[0].pick("cursor attempts") == (6, 0)


def test_values(one):
    def swap(value, expected):
        return one.put(key="k", value=value, expected=expected, compare=True).pick("result value")

    assert one.get(key="k").result == NOT_FOUND
    assert swap("a", "anything") == swap("a", "") == (OK, "")
    assert swap("b", "c") == swap("", "c") == swap("b", "") == (CONFLICT, "a")
    assert swap(EVERY_BYTE, "a")[0] == OK
    assert one.get(key="k").value == EVERY_BYTE
    assert swap("", EVERY_BYTE)[0] == OK
    assert one.get(key="k").result == NOT_FOUND


def test_values_and_conversations_expire_unless_renewed(one):
    turn = {"value": "v", "limit": 9, "at": 99}
    one.run(
        [
            op("put", key="kept", value="v", timeout=200),
            op("put", key="kept", value="v"),
            op("remember", key="kept", timeout=200, **turn),
            op("remember", key="kept", timeout=HOUR, **turn),
            op("remember", key="brief", timeout=200, **turn),
            op("put", key="brief", value="v", timeout=200),
        ]
    )

    wait_for(lambda: one.get(key="brief").result == NOT_FOUND, "the value to expire")

    assert one.recall(key="brief").pick("result rows") == (OK, [])
    assert one.get(key="kept").value == "v"
    assert len(one.recall(key="kept").rows) == 2
    assert one.put(key="brief", value="w", compare=True).result == OK


def test_a_conversation_keeps_its_latest_turns(one):
    def remember(value):
        assert one.remember(key="c", value=value, timeout=HOUR, limit=3, at=10).result == OK
        return [row.value for row in one.recall(key="c").rows]

    assert [remember(turn) for turn in "abcd"][-2:] == [["a", "b", "c"], ["b", "c", "d"]]
    assert remember("123456789") == ["d", "123456789"]
    assert remember("ef") == ["ef"]


@pytest.mark.parametrize("size", [100, 8193, 12_000, 70_000])
def test_a_turn_is_whole_whatever_becomes_of_its_task(one, size):
    prompt, other = (random.Random(seed).randbytes(size).decode("latin-1") for seed in (1, 2))
    task = one.add(log="log" + prompt, retention=1)
    # The wrong hints come first, as a log is shared only once.
    turns = [
        remember_prompt(task, "c", other),
        remember_prompt(task, "c", prompt, in_log=4),
        remember_prompt(new_id(), "c", prompt),
        remember_prompt(task, "c", prompt),
        remember_prompt(task, "c", prompt),
        remember_prompt(task, "c", prompt[: size * 3 // 4]),
    ]
    assert {r.result for r in one.run(turns)} == {OK}
    assert one.append(id=task, at=ANY, log=other, state=WORKING).result == OK
    assert one.read(id=task).log == "log" + prompt + other

    one.finish(task)
    wait_for(lambda: one.poll() and one.read(id=task).result == NOT_FOUND, "the task to expire")
    one.add(log=other * 2)

    assert [row.value for row in one.recall(key="c").rows] == [turn["value"] for turn in turns]


def test_a_log_is_whole_after_its_turn_is_gone(one):
    prompt = random.Random(1).randbytes(50_000).decode("latin-1")
    task = one.add(log="log" + prompt)
    one.run([remember_prompt(task, "c", prompt), op("remember", key="c", value="v", limit=1)])
    one.add(log="x" * 100_000)

    assert one.read(id=task).log == "log" + prompt


def test_a_rate_is_shared_by_racing_workers(workers):
    key = (EVERY_BYTE * 4)[:800]
    for worker in workers:
        worker.send([op("rate", key=key, limit=25, period=HOUR)] * 20)

    results = [result for worker in workers for result in worker.receive()]

    assert sorted(r.result for r in results) == [OK] * 25 + [CONFLICT] * 35
    assert all(HOUR / 2 < r.wait <= HOUR for r in results if r.result == CONFLICT)

    # The refused uses were not counted, and other keys and periods have windows of their own.
    one = workers[0]
    assert [one.rate(key=key, limit=26, period=HOUR).result for _ in "ab"] == [OK, CONFLICT]
    assert one.rate(key=key[:-1] + "x", limit=1, period=HOUR).result == OK
    assert one.rate(key=key, limit=1, period=2 * HOUR).result == OK
    assert one.rate(key="none", limit=0, period=HOUR).pick("result wait") == (CONFLICT, HOUR)


def test_a_window_ends_however_often_it_is_used(one):
    use = op("rate", key="k", limit=2, period=150)
    assert [r.result for r in one.run([use] * 3)] == [OK, OK, CONFLICT]
    wait_for(lambda: one.run([use])[0].result == OK, "the next window")

    # Counted uses do not prolong a window either: a limit of 1 fits only once it is gone.
    def reopened():
        more = op("rate", key="k", limit=10**9, period=150)
        return one.run([use | {"limit": 1}, more])[0].result == OK

    wait_for(reopened, "a window that is in use to end")


def test_a_budget_counts_spending_and_holds(workers):
    first, second = new_id(), new_id()
    big = 2**60

    def reserve(task, amount, worker=workers[0]):
        done = worker.reserve(key="a", id=task, amount=amount, budget=big + 100, timeout=HOUR)
        return done.result, done.spent - big, done.held

    workers[0].charge(key="a", id=new_id(), amount=big, timeout=HOUR)
    assert reserve(first, 90) == reserve(first, 60) == (OK, 0, 0)
    assert reserve(second, 41, workers[1]) == (CONFLICT, 0, 60)
    assert reserve(second, 40, workers[1]) == (OK, 0, 60)
    assert reserve(new_id(), 0) == (CONFLICT, 0, 100)

    workers[2].charge(key="a", id=first, amount=7, timeout=HOUR)
    assert reserve(new_id(), 54) == (CONFLICT, 7, 40)
    assert reserve(new_id(), 53) == (OK, 7, 40)


def test_an_account_expires(one):
    one.charge(key="a", id=new_id(), amount=9, timeout=1)
    one.put(key="clock", value="v", timeout=20)
    wait_for(lambda: one.get(key="clock").result == NOT_FOUND, "time to pass")
    one.poll()

    assert one.reserve(key="a", id=new_id(), amount=1, budget=5, timeout=HOUR).result == OK


def test_the_ledger_adds_up_exactly(one):
    figures = dict(zip(FIGURES.split(), (1, 2, 3, 4, 5, 6, 7, 2**53 + 1), strict=True))
    rows = [
        (DAY, "p", "m", "key:a"),
        (DAY, "p", "m", "key:a"),
        (DAY, "p", "m", ""),
        (DAY, "p", "m\0:|\n", "key:b"),
        (DAY + 1, "p", "m", "key:a"),
        (DAY - 1, "q", "m", "key:a"),
    ]
    for day, provider, model, owner in rows:
        names = {"day": day, "provider": provider, "model": model, "owner": owner}
        assert one.charge(usage=names | figures).result == OK

    def usage(since, until, owner=None):
        found = one.usage(filter={"since": since, "until": until, "owner": owner})
        for row in found.rows:
            assert row.pick(FIGURES) == tuple(row.requests * n for n in figures.values())
        return sorted(row.pick("day provider model owner requests") for row in found.rows)

    assert usage(DAY, DAY) == [(DAY, "p", "m", "", 3), (DAY, "p", "m\0:|\n", "", 1)]
    assert usage(DAY, DAY + 9, "key:a") == [(DAY, "p", "m", "", 2), (DAY + 1, "p", "m", "", 1)]
    assert usage(DAY - 9, DAY + 9, "") == [(DAY, "p", "m", "", 1)]
    assert usage(DAY - 9, DAY - 1) == [(DAY - 1, "q", "m", "", 1)]


def test_the_ledger_keeps_thousands_of_long_owners(lab, store):
    owners = [f"jwt:https://login.example/{'r' * (n % 200)}#{n}" for n in range(5100)] + [""]
    rows = [(DAY, owner, "m") for owner in owners]
    rows += [(DAY, owners[0], "n"), (DAY - 2, EVERY_BYTE, "m"), (DAY - 9, "key:early", "m")]

    def charge(day, owner, model):
        names = {"day": day, "provider": "p", "model": model, "owner": owner}
        return op("charge", usage=names | {"requests": 1, "cost": 3})

    with Rig(lab, store, namespaces=["one"], workers=1) as rig:
        (one,) = rig.workers()
        one.poll()
        one.run(charge(*row) for row in rows)

        found, wanted = [], {"since": DAY - 8, "until": DAY + 1}
        for n in itertools.count():
            page = one.usage(filter=wanted, by_owner=True)
            found += [row.pick("day owner model cost") for row in page.rows]
            if not page.more:
                break
            wanted |= {"until": page.until, "offset": page.offset}

            # A newcomer, who sorts before all the others, moves nobody to another page.
            rows.insert(0, (page.until, f"a:{n}", "m"))
            one.run([charge(*rows[0])])

        assert n and not page.partial
        assert sorted(found) == sorted((*row, 3) for row in rows[:-1])
        totals = one.usage(filter={"since": DAY, "until": DAY}).rows
        assert {row.model: row.requests for row in totals} == {"m": 5101 + n, "n": 1}


def test_operations_can_be_abandoned_detached_and_resubmitted(one):
    turn = {"key": "c", "value": "v", "timeout": HOUR, "limit": 9, "at": 99}

    abandoned, detached, _ = one.run(
        [
            op("get", key="k", abandon=True),
            op("remember", detached=True, twice=True, **turn),
            op("remember", twice=True, **turn),
        ]
    )

    assert (abandoned, detached.result) == (None, OK)
    assert len(one.recall(key="c").rows) == 4


def test_a_worker_that_leaves_gives_up_its_tasks_and_holds(lab, store):
    with Rig(lab, store, workers=1) as rig:
        (old,) = rig.workers()
        old.poll()
        running, taken = old.add(running=True), old.add(running=True)
        old.add(state=INPUT_REQUIRED)
        old.reserve(key="a", id=running, amount=9, budget=10, timeout=HOUR)
        (new,) = rig.reload()
        new.append(id=taken, at=ANY, log="mine;", running=True)
        assert new.poll(limit=9).rows == []

        old.close()

        assert [due.pick("kind id") for due in new.wait_due()] == [(ORPHAN, running)]
        assert new.reserve(key="a", id=taken, amount=10, budget=10, timeout=HOUR).result == OK


@pytest.mark.parametrize("end", ["leaves", "dies"])
def test_the_holds_of_a_worker_that_is_gone_are_booked(lab, store, end):
    def row(model, cost):
        names = {"day": DAY, "provider": "p", "model": model, "owner": "key:a"}
        return names | {"requests": 1, "estimated": 1, "input_tokens": 3, "cost": cost}

    account = {"key": "a", "budget": 100, "timeout": HOUR, "space": 1}
    with Rig(lab, store, workers=1) as rig:
        (old,) = rig.workers()
        old.reserve(id="replaced", amount=50, usage=row("first", 50), **account)
        old.reserve(id="replaced", amount=9, usage=row("m", 7), **account)
        old.reserve(id="replaced", amount=101, usage=row("refused", 101), **account)
        old.reserve(id="no row", amount=20, **account)
        old.reserve(id="charged", amount=30, usage=row("charged", 30), **account)
        old.charge(id="charged", amount=1, **account)
        if end == "leaves":
            rig.reload()
            old.close()
        else:
            rig.nginx.kill_worker(old.pid)
            if store != "memory":
                rig.end_leases("two")
        new = rig.workers()[-1]

        def money():
            new.poll(space=1)
            found = new.reserve(id="look", amount=101, **account)
            return found.held == 0 and found.spent

        assert wait_for(money, "the booking") == 8
        for owner in None, "key:a":
            rows = new.usage(space=1, filter={"since": DAY, "until": DAY, "owner": owner}).rows
            assert [
                r.pick("provider model requests estimated input_tokens cost") for r in rows
            ] == [("p", "m", 1, 1, 3, 7)]


class Model:
    """What the store should hold, as plainly as it can be said."""

    OWNERS = ("", "key:a", "key:b")
    TOPICS = ("x", "y", "z")

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.tasks = {}

    def step(self):
        """An operation, and its result and the task's state and size after it."""
        rng = self.rng
        if not self.tasks or rng.random() < 0.3:
            name = str(uuid_from(rng))
            task = self.tasks[name] = {
                "context": rng.choice(self.TOPICS),
                "owner": rng.choice(self.OWNERS),
                "skill": rng.choice(self.TOPICS),
                "state": rng.randrange(4),
                "created": rng.randrange(1, 200),
                "updated": rng.randrange(1, 200),
                "log": "first;",
            }
            return create(name, **task), (OK,)

        name = rng.choice(list(self.tasks))
        task = self.tasks[name]
        size = len(task["log"])
        change = {
            "at": rng.choice([ANY, size, size, size - 1]),
            "log": f"<{rng.getrandbits(64)}>",
            "state": rng.choice([0, 1, 1, 1, 2, 2, 3, 4, 5, 6, 7]),
            "updated": rng.choice([0, rng.randrange(1, 200)]),
        }
        if task["state"] >= COMPLETED:
            result = FINISHED
        elif change["at"] == size - 1:
            result = CONFLICT
        else:
            result = OK
            task["log"] += change["log"]
            if change["updated"]:
                task.update(state=change["state"], updated=change["updated"])
        return op("append", id=name, **change), (result, task["state"], len(task["log"]))

    def query(self):
        """A filter, and its page, total and "more"."""
        rng = self.rng
        by_update = rng.random() < 0.5
        time, topic = ("updated", "context") if by_update else ("created", "skill")
        wanted = {
            "by_update": by_update,
            "owner": rng.choice([None, None, *self.OWNERS]),
            topic: rng.choice(["", "", *self.TOPICS]),
            "states": rng.choice([0, 0, 1 << rng.randrange(8), rng.randrange(256)]),
            "since": rng.choice([0, 0, rng.randrange(120)]),
            "until": rng.choice([0, 0, rng.randrange(80, 200)]),
            "limit": rng.choice([0, 1, 7, 30]),
            "max_bytes": 1 << 20,
        }
        rows = sorted(
            (
                (task[time], name, task["state"], task["log"])
                for name, task in self.tasks.items()
                if wanted["owner"] in (None, task["owner"])
                and wanted[topic] in ("", task[topic])
                and (wanted["states"] or 255) >> task["state"] & 1
                and wanted["since"] <= task[time] <= (wanted["until"] or 200)
            ),
            reverse=True,
        )
        if rng.random() < 0.5:
            wanted["offset"] = rng.choice([0, rng.randrange(len(rows) + 3)])
            rest = rows[wanted["offset"] :]
        else:
            after = rng.choice([(rng.randrange(1, 200), str(uuid_from(rng))), *rows[:9]])[:2]
            wanted.update(after_time=after[0], after_id=after[1])
            rest = [row for row in rows if row[:2] < after]
        page = [row[1:] for row in rest[: wanted["limit"]]]
        return wanted, (page, len(rows), len(rest) > len(page))


def uuid_from(rng):
    return uuid.UUID(int=rng.getrandbits(128))


@pytest.mark.parametrize("seed", [1, 2])
def test_random_writes_and_pages_match_a_model(workers, seed):
    model = Model(seed)
    for _ in range(12):
        steps = [model.step() for _ in range(model.rng.choice([5, 500]))]
        results = model.rng.choice(workers).run([step for step, _ in steps])
        for (step, expected), result in zip(steps, results, strict=True):
            assert result.pick("result state size")[: len(expected)] == expected, step

        queries = [model.query() for _ in range(40)]
        results = model.rng.choice(workers).run([op("list", filter=f) for f, _ in queries])
        for (wanted, expected), found in zip(queries, results, strict=True):
            page = [row.pick("id state log") for row in found.rows]
            assert (page, found.total, found.more) == expected, wanted
