"""Gets, lists and cancels take turns at the store."""

import os
import signal
import socket
from collections import Counter
from contextlib import contextmanager

import pytest

from crowd import (
    Caller,
    assert_others_get_through,
    assert_refused,
    memory,
    reply_on,
    status_on,
)
from harness import TIMEOUT, Gate, Reply, free_port, wait_for
from hub import Hub
from test_fairness import CONNECTIONS, KEYS, LARGE, agent, assert_within_bounds, http2


def distant(lab, options="timeout=20s", **settings):
    redis = lab.redis()
    ng, _, _ = agent(lab, store=redis, start=False, **settings)
    ng.configure(store=redis.directive(options))
    ng.start()
    return ng


def line_up(caller, ng, id, count, **options):
    """Gets that have all reached the worker, since a later request has."""
    socks = [caller.begin("GetTask", {"id": id}, **options) for _ in range(count)]
    assert_others_get_through(ng, 1)
    return socks


def statuses(socks):
    """Closes them too, so that no reply stays unread."""
    found = set(map(status_on, socks))
    for sock in socks:
        sock.close()
    return found


@contextmanager
def batches(ng, id):
    """Afterwards, how often each script call that Redis got has named the task."""
    with socket.create_connection(("127.0.0.1", ng.redis.port), TIMEOUT) as sock:
        sock.sendall(b"MONITOR\r\n")
        lines = sock.makefile("rb")
        assert lines.readline() == b"+OK\r\n"
        yield (counts := [])
        ng.redis.call("ECHO", "the end")
        while b"the end" not in (line := lines.readline()):
            if b'"EVAL' in line:
                counts.append(line.count(id.encode()))


@contextmanager
def one_batch(ng, caller, id):
    """Reads that begin meanwhile wait behind one of this task, and are sent together."""
    ng.redis.call("CLIENT", "PAUSE", 60_000, "WRITE")
    in_flight = line_up(caller, ng, id, 1)
    wait_for(lambda: "blocked_clients:1" in ng.redis.call("INFO"), "a batch in flight")
    yield
    ng.redis.call("CLIENT", "UNPAUSE")
    assert statuses(in_flight) == {200}


def largest_batch(ng, caller, id, count):
    """The most reads of the task that Redis was sent at once, out of that many."""
    with batches(ng, id) as counts:
        ng.redis.freeze()
        socks = line_up(caller, ng, id, count, deaf=True)
        ng.redis.thaw()
        assert 200 in statuses(socks)
    return max(counts)


def test_small_reads_share_a_round_trip(lab):
    ng = distant(lab)
    caller = Caller(ng, "modest")
    assert largest_batch(ng, caller, caller.ask()["id"], 200) in range(32, 65)


def test_reads_whose_clients_have_left_are_not_sent(lab):
    ng = distant(lab)
    caller = Caller(ng, "modest")
    first, id = caller.ask()["id"], caller.ask()["id"]
    left = "prematurely closed connection, client"
    with batches(ng, id) as counts:
        with one_batch(ng, caller, first):
            for sock in line_up(caller, ng, id, 100):
                sock.close()
            wait_for(lambda: ng.log().count(left) == 100, "the clients to leave")
        assert caller.rpc("GetTask", {"id": id}).status == 200
    assert sum(counts) == 1


def test_a_caller_who_has_read_much_has_few_reads_at_once(lab):
    """Or its reads would stand before everything else that the worker asks of Redis."""
    ng = distant(lab)
    caller = Caller(ng, "greedy")
    small, large = caller.ask()["id"], caller.ask("500000 bytes")["id"]
    assert largest_batch(ng, caller, large, 20) <= 4

    # In one batch, so that no time passes between the large read and the small one.
    with one_batch(ng, caller, small):
        socks = line_up(caller, ng, large, 1) + line_up(caller, ng, small, 1)
    assert statuses(socks) == {200}
    assert largest_batch(ng, caller, large, 20) <= 4


@pytest.mark.parametrize("method", ["GetTask", "ListTasks"])
def test_large_reads_after_small_ones_stay_within_the_bound(lab, store, method):
    ng, _, _ = agent(lab, store=store, listen="sndbuf=64k")
    caller, before = Caller(ng, "greedy"), memory(ng)
    small, large = caller.ask()["id"], caller.ask(LARGE)["id"]
    assert caller.rpc("GetTask", {"id": small}).status == 200
    params = {"id": large} if method == "GetTask" else {"includeArtifacts": True}
    # They are to arrive in one turn of the event loop.
    socks = [caller.connected(deaf=True) for _ in range(40)]
    assert_others_get_through(ng, 1)
    os.kill(worker := ng.workers()[0], signal.SIGSTOP)
    for sock in socks:
        caller.begin(method, params, sock=sock)
    os.kill(worker, signal.SIGCONT)
    assert set(map(status_on, socks)) == {200, 503}
    assert_within_bounds(ng, before)


def test_reads_in_line_hear_of_a_frozen_redis_together(lab):
    """One timeout after another would outlast the wait for a reply."""
    ng = distant(lab, "timeout=1s")
    caller = Caller(ng, "modest")
    id = caller.ask()["id"]
    ng.redis.freeze()
    for sock in line_up(caller, ng, id, 200):
        assert_refused(reply_on(sock), "store is unavailable")


def test_reads_in_line_leave_connections_to_others(lab):
    ng = distant(lab, connections=128)
    greedy, modest = Caller(ng, "greedy"), Caller(ng, "modest")
    ids = [caller.ask()["id"] for caller in (greedy, modest)]
    ng.redis.freeze()
    socks = [greedy.begin("GetTask", {"id": ids[0]}) for _ in range(110)]
    assert_refused(reply_on(socks.pop()), CONNECTIONS)
    hers = line_up(modest, ng, ids[1], 2)
    assert_others_get_through(ng, 16)
    ng.redis.thaw()
    assert [status_on(sock) for sock in hers] == [200] * 2
    assert Counter(map(status_on, socks))[200] > 85


def test_a_caller_at_its_limit_of_tasks_can_read_in_parallel(lab):
    ng = distant(lab)
    greedy = Caller(ng, "greedy")
    id = greedy.ask()["id"]
    greedy.fill(CONNECTIONS)
    ng.redis.freeze()
    socks = line_up(greedy, ng, id, 16)
    ng.redis.thaw()
    assert set(map(status_on, socks)) == {200}


def test_clients_that_leave_the_line_pass_their_turns_on(lab):
    port = free_port()
    ng = distant(lab, server=KEYS + f"listen 127.0.0.1:{port} http2;")
    caller = Caller(ng, "greedy")
    id, running = caller.ask()["id"], caller.start().result["task"]["id"]
    ng.redis.freeze()
    with caller.begin("CancelTask", {"id": running}):
        with http2(port, [(f"/a2a/tasks/{id}", None)] * 20):
            socks = line_up(caller, ng, id, 40)
    for sock in socks[::2]:
        sock.close()
    assert_others_get_through(ng, 1)
    ng.redis.thaw()
    assert set(map(status_on, socks[1::2])) == {200}


@pytest.mark.parametrize("main", ["", "worker_shutdown_timeout 200ms;"], ids=["waits", "cuts off"])
def test_a_reload_leaves_no_line_behind(lab, main):
    ng = distant(lab, main=main)
    caller, (old,) = Caller(ng, "modest"), ng.workers()
    id = caller.ask()["id"]
    ng.redis.freeze()
    socks = line_up(caller, ng, id, 40)
    ng.reload()
    if main:
        assert [sock.recv(1) for sock in socks] == [b""] * 40
    ng.redis.thaw()
    assert main or statuses(socks) == {200}
    wait_for(lambda: old not in ng.workers(), "the old worker to exit")


def test_cancels_that_wait_for_the_hub_hold_up_no_reads(lab, store):
    hub, gate = Hub(lab), Gate()
    hub.mock.on("/v1/tasks/", Reply({}, hold=gate))
    ng, _, _ = agent(lab, KEYS + f"a2a_conductor {hub.mock.url} token=t;", store=store)
    admin = Caller(ng, "admin")
    hub.emit("task.created", "t_1")
    wait_for(lambda: admin.get("/api/a2a/tasks/t_1").status == 200, "the mirror")
    socks = [admin.begin("CancelTask", {"id": "t_1"}) for _ in range(70)]
    wait_for(lambda: len(hub.requests("/v1/tasks/t_1/cancel")) == 70, "every cancel")
    assert admin.rpc("GetTask", {"id": "t_1"}).status == 200
    gate.open()
    assert set(map(status_on, socks)) == {200}
