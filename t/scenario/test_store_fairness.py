"""When the store's room is short, whoever uses the most is evicted from and refused first."""

import time
from functools import partial

import pytest

from crowd import Caller
from harness import Reply, chat, wait_for
from harness.skills import V1
from store_probe import (
    ANY,
    CONFLICT,
    EXISTS,
    FULL,
    GONE,
    HOUR,
    INPUT_REQUIRED,
    NOT_FOUND,
    OK,
    Rig,
    create,
    finish,
    new_id,
    op,
)

SIZE = 16 << 20
PIECE = "x" * 100_000
QUESTION = {"statusUpdate": {"status": {"state": "TASK_STATE_INPUT_REQUIRED"}}}


def limited(lab, kind):
    """The store and its options, with SIZE bytes of room."""
    if kind in ("evict", "refuse"):
        return "memory", f"size={SIZE} full={kind}"
    return lab.redis(config=f"maxmemory {SIZE}\nmaxmemory-policy {kind}"), ""


@pytest.fixture
def rig(lab, kind):
    with Rig(lab, *limited(lab, kind), workers=1) as rig:
        yield rig


@pytest.fixture
def one(rig):
    (worker,) = rig.workers()
    worker.poll()
    return worker


@pytest.fixture
def redis(rig):
    return rig.nginx.redis


every_kind = pytest.mark.parametrize("kind", ["evict", "refuse", "noeviction", "volatile-lru"])
evicting = pytest.mark.parametrize("kind", ["evict"])


def task(owner, **fields):
    return create(new_id(), owner=owner, created=int(time.time() * 1000), **fields)


def turn(owner, key, value="v"):
    return op("remember", owner=owner, key=key, value=value, timeout=HOUR, limit=9, at=1 << 20)


def until_refused(worker, step):
    """What was accepted, and the refusal."""
    accepted = []
    for _ in range(400):
        (done,) = worker.run([step()])
        if done.result != OK:
            return accepted, done
        accepted.append(done)
    raise AssertionError("never refused")


def whole_send(owner, log="x" * 2000, **fields):
    first = task(owner, **fields)
    return [first, turn(owner, first["id"], log[:60_000]), finish(first["id"], log=log)]


def assert_served(worker, owner="key:ann"):
    assert [r.result for r in worker.run(whole_send(owner, PIECE))] == [OK] * 3


@every_kind
def test_waiting_tasks_lock_out_only_their_owner(one):
    waiting, refusal = until_refused(
        one, lambda: task("key:greedy", log=PIECE, state=INPUT_REQUIRED, retention=1)
    )

    assert refusal.pick("result over_share") == (FULL, True)
    assert len(waiting) * len(PIECE) > SIZE * 0.6, "a lone caller gets most of the room"
    assert_served(one)
    assert one.append(id=waiting[0].id, at=ANY, log=PIECE).result == OK, "its tasks can go on"

    _, refusal = until_refused(one, lambda: task("key:second", log=PIECE))
    assert refusal.result == FULL
    assert_served(one, "key:bob")

    assert {r.result for r in one.run([finish(t.id) for t in waiting])} == {OK}
    wait_for(
        lambda: one.poll() and one.run([task("key:greedy", log=PIECE)])[0].result == OK, "room"
    )


@every_kind
def test_running_tasks_cannot_grow_into_the_room_of_others(one):
    running = [r.id for r in one.run([task("key:greedy") for _ in range(8)])]
    steps = iter(range(400))

    def grow():
        n = next(steps)
        return op("append", id=running[n % 8], at=ANY, log=f"{n}{PIECE}", durable=True)

    _, refusal = until_refused(one, grow)

    assert refusal.pick("result over_share") == (FULL, True)
    assert_served(one)
    assert {r.result for r in one.run([finish(t) for t in running])} == {OK}


@every_kind
def test_finished_tasks_and_conversations_cost_only_their_owner(one, kind):
    sent = whole_send("key:ann", key="once", value="d")
    one.run(sent)

    results = [r for _ in range(200) for r in one.run(whole_send("key:greedy", PIECE))]

    refusals = {r.pick("result over_share") for r in results[::3]} - {(OK, False)}
    assert refusals == (set() if kind == "evict" else {(FULL, True)})
    assert one.find(key="once", value="d").pick("result id") == (EXISTS, sent[0]["id"])
    assert one.read(id=sent[0]["id"]).result == OK
    assert len(one.recall(key=sent[0]["id"]).rows) == 1
    assert_served(one)


@pytest.mark.parametrize("kind", ["evict", "noeviction", "volatile-lru"])
def test_the_heaviest_owners_results_make_way_and_leave_their_keys(one):
    def result(owner, **fields):
        return task(owner, log=PIECE, state=4, **fields)

    first = result("key:greedy", key="once", value="d", updated=1)
    for step in [first, *(result("key:greedy") for _ in range(170))]:
        one.run([step])

    later = [one.run([result("key:ann")])[0] for _ in range(40)]

    assert {r.result for r in later} == {OK}
    assert one.list(filter={"owner": "key:ann"}).total == 40
    assert one.list(filter={"owner": "key:greedy"}).total > 60
    assert one.read(id=first["id"]).result == NOT_FOUND
    assert one.find(key="once", value="d").result == GONE
    assert one.run([task("key:greedy", key="once", value="d")])[0].result == GONE
    assert one.find(key="once", value="other").result == CONFLICT


@pytest.mark.parametrize("kind", ["evict", "noeviction"])
def test_the_owners_of_one_payer_make_way_together(one):
    sent = [whole_send(f"bearer:{n}", PIECE, payer=7, key=f"once{n}") for n in range(170)]
    for first, _, last in sent:
        one.run([first, last])

    later = [one.run([task("key:ann", log=PIECE, state=4)])[0] for _ in range(40)]

    assert {r.result for r in later} == {OK}
    assert one.list(filter={"owner": "key:ann"}).total == 40
    assert one.find(key="once0").result == GONE
    assert one.read(id=sent[100][0]["id"]).pick("owner log") == ("bearer:100", f"first;{PIECE}")


@every_kind
def test_the_payers_of_one_address_cannot_fill_the_store_in_turn(one):
    for payer in [0x70, *range(0x78, 0x80)]:
        for log in PIECE, PIECE[:10_000]:
            until_refused(one, partial(task, "b", payer=payer, log=log, state=INPUT_REQUIRED))

    assert one.run([task("b", payer=0x88, log=PIECE * 2, state=4)])[0].result == OK


@pytest.mark.parametrize("kind", ["noeviction"])
def test_a_waiting_task_takes_no_more_of_redis_than_is_counted(one, redis):
    id = one.add(log=PIECE)

    assert one.append(id=id, at=ANY, log="?", state=INPUT_REQUIRED, updated=1).result == OK

    assert redis.call("MEMORY", "USAGE", f"a2a:1:{{one}}:task:{id}") < len(PIECE) * 1.25


@pytest.mark.parametrize("kind", ["noeviction"])
@pytest.mark.parametrize("fate", [["DEL"], ["SET", "damaged"]])
def test_a_lost_task_does_not_stop_eviction(one, redis, fate):
    first = one.add(owner="key:greedy", state=4, updated=1)
    until_refused(one, lambda: task("key:greedy", log=PIECE, state=4))
    redis.call(fate[0], f"a2a:1:{{one}}:task:{first}", *fate[1:])

    later = [one.run([task("key:ann", log=PIECE, state=4)])[0] for _ in range(40)]

    assert {r.result for r in later} == {OK}


@every_kind
def test_a_store_that_many_fill_blames_nobody(one):
    _, refusal = until_refused(one, lambda: task(f"key:{new_id()}", log=PIECE))
    assert refusal.pick("result over_share") == (FULL, False)


@evicting
def test_waiting_tasks_evict_nothing_of_a_lighter_owner(one):
    results = [r.id for r in one.run([task("key:ann", log=PIECE, state=4) for _ in range(40)])]

    _, refusal = until_refused(one, lambda: task("key:greedy", log=PIECE))

    assert refusal.over_share and one.evictions == 0
    assert one.read(id=results[0], at=ANY).result == OK


@evicting
def test_among_light_owners_the_oldest_go_first(one):
    def results(count):
        steps = [task(f"key:{new_id()}", log="x" * 20_000, state=4) for _ in range(count)]
        return [r.id for r in one.run(steps)]

    old = results(900)
    (large,) = one.run([task("key:ann", log=PIECE * 10, state=4)])
    old += results(100)

    kept = [r.result == OK for r in one.run([op("read", id=t, at=ANY) for t in old])]
    assert kept == sorted(kept) and not kept[0]
    assert one.read(id=large.id, at=ANY).result == OK


@evicting
def test_an_idempotency_key_outlives_its_evicted_task_for_the_retention(one):
    first = one.add(owner="key:a", key="once", value="d", state=4)
    for _ in range(4):
        one.run([task("key:a", log=PIECE, state=4) for _ in range(50)])
    assert one.read(id=first).result == NOT_FOUND

    def repeat(digest):
        steps = [op("find", key="once", value=digest), task("key:a", key="once", value=digest)]
        return [r.result for r in one.run(steps)]

    assert (repeat("d"), repeat("other")) == ([GONE] * 2, [CONFLICT] * 2)
    one.get(key="none", audit=True, later=HOUR - 600_000)
    assert repeat("d") == [GONE] * 2
    one.get(key="none", audit=True, later=600_000)
    assert repeat("d") == [NOT_FOUND, OK]


@evicting
def test_conversations_that_nobody_comes_back_to_leave_the_room_to_tasks(one):
    def sends(count, remembered):
        for _ in range(count // 100):
            steps = [step for _ in range(100) for step in whole_send("key:app")]
            one.run([step for step in steps if remembered or "limit" not in step])
        return one.list(filter={}).total

    alone = sends(7000, remembered=False)
    assert sends(1000, remembered=True) > alone * 0.95

    one.run([turn("key:app", "talk", "one")])
    sends(100, remembered=True)
    one.run([turn("key:app", "talk", "two")])
    sends(1000, remembered=True)
    assert [row.value for row in one.recall(key="talk").rows] == ["one", "two"]


@pytest.mark.parametrize("kind", ["noeviction"])
def test_shares_in_redis_are_taken_back(one, redis):
    shares = "a2a:1:{one}:shares"
    one.run([*whole_send("key:ann"), task("key:bob", state=INPUT_REQUIRED)])
    assert int(redis.call("HGET", shares, "7:key:ann")) == 2006 + 1000 + 2004

    for minute in redis.call("ZRANGE", f"{shares}:due", 0, -1):
        redis.call("ZADD", f"{shares}:due", 0, minute)
    wait_for(lambda: not one.poll().more, "the sweep")

    assert redis.call("KEYS", f"{shares}*") == []


@pytest.mark.parametrize("kind", ["noeviction"])
def test_a_payers_list_in_redis_goes_with_its_tasks(one, redis):
    key = "a2a:1:{one}:shares:@7"
    one.add(payer=7, state=4, retention=1)
    wait_for(lambda: one.poll() and not redis.call("EXISTS", key), "the list to go")

    lasting = one.add(payer=7, state=4)
    brief = one.add(payer=7, state=4, retention=1)
    wait_for(lambda: one.poll() and one.read(id=brief).result == NOT_FOUND, "the expiry")
    last = one.add(payer=7, state=4, retention=2 * HOUR)

    assert redis.call("ZRANGE", key, 0, -1) == [lasting, last]


def test_a_redis_that_is_full_of_another_programs_cache_refuses_nobody(lab):
    redis, _ = limited(lab, "volatile-lru")
    for n in range(200):
        redis.call("SET", f"cache:{n}", PIECE, "EX", 3600)
    with Rig(lab, redis, workers=1) as rig:
        (one,) = rig.workers()
        one.poll()
        for _ in range(10):
            assert_served(one)


def agent(lab, kind, keys="a2a_key ann ann-secret; a2a_key bob bob-secret;"):
    store, options = limited(lab, kind)
    mock = lab.mock(chat("ok"))
    mock.on("/ask", Reply(QUESTION, type="application/a2a+json"))
    nginx = lab.nginx(
        f"""
        a2a on; a2a_gateway {mock.url}/v1; {keys}
        a2a_skill ask {{ description d; pass {mock.url}/ask; }}
        """,
        f"a2a_store memory {options};" if options else "",
        store=store,
    )
    return nginx, mock


def post(nginx, key, text, skill="smart-routing", once=None):
    message = {"messageId": once or new_id(), "role": "ROLE_USER", "parts": [{"text": text}]}
    body = {"message": message, "metadata": {"skill": skill}}
    headers = V1 | ({"Idempotency-Key": once} if once else {})
    return nginx.post("/a2a/message:send", body, headers=headers, key=key and f"{key}-secret")


@pytest.mark.parametrize("kind", ["evict", "noeviction"])
def test_the_heaviest_key_is_refused_before_any_work(lab, kind):
    nginx, mock = agent(lab, kind)

    replies = [post(nginx, "bob", PIECE * 4, "ask") for _ in range(45)]

    refused = [reply for reply in replies if reply.status != 200]
    assert {reply.status for reply in refused} == {503} and refused[0].headers["Retry-After"]
    assert "too much of the task store" in refused[0].text
    assert len(mock.requests) == len(replies) - len(refused)
    assert "TASK_STATE_COMPLETED" in post(nginx, "ann", PIECE).text


def test_a_repeat_whose_task_was_evicted_does_not_run_again(lab):
    nginx, mock = agent(lab, "evict")
    assert post(nginx, "ann", "once", once="k").status == 200
    for _ in range(45):
        post(nginx, "ann", PIECE * 4)
    calls = len(mock.requests)

    reply = post(nginx, "ann", "once", once="k")

    assert reply.status == 409 and "already ran, and its result is gone" in reply.text
    assert len(mock.requests) == calls


@pytest.mark.parametrize("kind", ["evict", "noeviction"])
@pytest.mark.parametrize("skill", ["smart-routing", "ask"])
@pytest.mark.parametrize(
    ("bearer", "address"),
    [(new_id, "127.0.0.3"), (lambda: None, "127.0.0.3"), (lambda: "bob", "127.0.0.1")],
    ids=["made up", "none", "one at the same address"],
)
def test_without_keys_no_bearer_takes_the_room_of_another_client(lab, kind, skill, bearer, address):
    nginx, _ = agent(lab, kind, keys="")
    ann, name, once = Caller(nginx, address=address), bearer() and "ann", new_id()
    first = post(ann, name, "once", once=once).json["task"]

    for _ in range(150):
        post(nginx, bearer(), PIECE * 2, skill)

    assert post(ann, name, "once", once=once).json.get("task") == first
    assert "TASK_STATE_COMPLETED" in post(ann, name, PIECE * 2).text
