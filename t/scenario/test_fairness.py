"""Whoever uses the most is refused first, and other locations always get through."""

import itertools
import json
import random
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from crowd import (
    MB,
    Caller,
    assert_others_get_through,
    assert_refused,
    keys,
    memory,
    message,
    reply_on,
    status_on,
)
from dialects import streamed_text
from harness import SANITIZED, Gate, Reply, chat, free_port, wait_for
from harness.skills import status_item, text

CONNECTIONS = "Too many open connections"
UNREAD = "waiting to be read"
GREEDY = ["greedy", "second", "third", "fourth"]
KEYS = keys(*GREEDY, "modest") + "a2a_key admin secret-of-admin scope=manage;"


def agent(lab, server=KEYS, http="", **settings):
    """The model waits for the gate on "slow", and answers "N bytes" with that many."""
    gate, never = Gate(), Gate()

    def model(request):
        words = request.json["messages"][-1]["content"].split()
        size = int(words[-2]) if words[-1] == "bytes" else 0
        stops = {"slow": [gate], "endless": [never]}.get(words[0], [])
        return chat(*stops, "x" * size or "fine")

    mock = lab.mock(model)
    server += f"a2a on; a2a_gateway {mock.url}/v1; location /other {{ return 200 other; }}"
    return lab.nginx(server, http, **{"connections": 512} | settings), mock, gate


def assert_served(caller, at_once=1):
    socks = [caller.begin("SendMessage", message()) for _ in range(at_once)]
    for sock in socks:
        with sock:
            assert text(reply_on(sock).result["task"]) == "fine"


def stream(caller):
    return caller.rpc_stream("SendStreamingMessage", message("slow"))


def test_sends_that_return_at_once_leave_connections_to_others(lab, store):
    ng, mock, gate = agent(lab, store=store)
    greedy = Caller(ng, "greedy")
    replies = [greedy.start() for _ in range(508)]
    taken = [reply.result["task"]["id"] for reply in replies if reply.status == 200]
    assert 380 < len(taken) < 400
    assert_refused(replies[-1], "worker_connections")
    mock.wait_request(len(taken))
    assert Caller(ng, "admin").get("/api/a2a/status").json["tasks"]["total"] == len(taken)

    assert_others_get_through(ng, 64)
    assert_served(Caller(ng, "modest"), at_once=8)
    assert greedy.rpc("GetTask", {"id": taken[0]}).status == 200
    assert greedy.rpc("CancelTask", {"id": taken[0]}).status == 200
    gate.open()
    wait_for(lambda: greedy.start("hi").status == 200, "room for another send")


def test_the_refusal_is_in_the_callers_dialect(lab):
    ng, _, _ = agent(lab, connections=64)
    greedy = Caller(ng, "greedy")
    greedy.fill(CONNECTIONS)
    rest = greedy.post("/a2a/message:send", message())
    assert (rest.status, rest.error["status"]) == (503, "UNAVAILABLE")
    legacy = {"messages": [{"role": "user", "content": "hi"}]}
    assert_refused(greedy.rpc("message/stream", legacy, headers={"A2A-Version": None}), CONNECTIONS)


@pytest.mark.parametrize("kind", ["streams", "subscriptions", "repeats"])
def test_clients_that_wait_count_too(lab, kind):
    ng, _, _ = agent(lab, connections=256)
    greedy, once = Caller(ng, "greedy"), {"Idempotency-Key": "once"}
    first = greedy.rpc_stream("SendStreamingMessage", message("slow"), headers=once)
    id = first.next().json["result"]["task"]["id"]
    take, each = {
        "streams": (stream, 2),
        "subscriptions": (lambda c: c.rpc_stream("SubscribeToTask", {"id": id}), 1),
        "repeats": (
            lambda c: c.rpc_stream("SendStreamingMessage", message("slow"), headers=once),
            1,
        ),
    }[kind]
    assert 180 < each * greedy.fill(CONNECTIONS, take) < 200
    assert_others_get_through(ng, 32)
    assert_served(Caller(ng, "modest"), at_once=4)


def test_a_modest_caller_gets_past_several_greedy_ones(lab):
    ng, _, _ = agent(lab)
    got = [Caller(ng, name).fill(CONNECTIONS) for name in GREEDY]
    assert got == sorted(got, reverse=True) and got[-1] > 0
    assert_served(Caller(ng, "modest"))
    assert_others_get_through(ng, 64)


def test_what_the_heaviest_caller_frees_goes_to_a_lighter_one(lab):
    ng, mock, _ = agent(lab, connections=128)
    greedy, second = Caller(ng, "greedy"), Caller(ng, "second")
    ids = [greedy.start().result["task"]["id"] for _ in range(30)]
    greedy.fill(CONNECTIONS)
    second.fill(CONNECTIONS)
    gained = 0
    for id in ids:
        greedy.rpc("CancelTask", {"id": id})
        greedy.fill(CONNECTIONS)
        gained += second.fill(CONNECTIONS)
    assert gained > 20


def test_sends_count_before_their_calls_begin(lab):
    """A Redis that is slow to answer keeps every admitted send short of its call."""
    ng, _, _ = agent(lab, store="redis", connections=256)
    greedy = Caller(ng, "greedy")
    assert_served(greedy)
    ng.redis.freeze()
    socks = [greedy.begin("SendMessage", message("slow")) for _ in range(110)]
    assert_refused(reply_on(socks[-1]), CONNECTIONS)
    ng.redis.thaw()
    assert_others_get_through(ng, 32)


def test_descriptors_can_be_the_limit(lab):
    """Neither bodies that went to a file nor clients that stay idle use up the reserve."""
    ng, _, _ = agent(lab, main="worker_rlimit_nofile 256;", connections=4096)
    greedy = Caller(ng, "greedy")
    for _ in range(300):
        reply_on(greedy.begin("SendMessage", message(returnImmediately=True)))
    done = {"status": "TASK_STATE_WORKING"}
    wait_for(lambda: greedy.rpc("ListTasks", done).result["totalSize"] == 0)
    large = message("slow " + "x" * 20_000)
    assert greedy.fill("rlimit", lambda c: c.rpc_stream("SendStreamingMessage", large)) > 70
    assert_served(Caller(ng, "modest"), at_once=2)
    assert_others_get_through(ng, 16)
    assert "Too many open files" not in ng.log()


def test_connections_that_are_kept_idle_make_way(lab):
    gate = Gate()
    services = [lab.mock(Reply("ok", hold=gate)) for _ in range(3)]
    skills = "".join(f"a2a_skill s{n} {{ pass {s.url}; }}" for n, s in enumerate(services))
    ng, _, _ = agent(lab, KEYS + skills + "a2a_default_skill smart-routing;", connections=256)
    greedy = Caller(ng, "greedy")
    for n, _ in itertools.product(range(3), range(60)):
        greedy.rpc(
            "SendMessage", message(returnImmediately=True) | {"metadata": {"skill": f"s{n}"}}
        )
    services[-1].wait_request(60)
    gate.open()
    done = {"status": "TASK_STATE_COMPLETED"}
    wait_for(lambda: greedy.rpc("ListTasks", done).result["totalSize"] == 180)
    assert greedy.fill(CONNECTIONS) > 180
    assert_others_get_through(ng, 32)


def test_the_reserve_is_kept_beside_what_other_locations_hold(lab):
    ng, _, _ = agent(lab, connections=256)
    for _ in range(100):
        ng.connect().sendall(b"GET /other HTTP/1.1\r\n")
    assert 80 < Caller(ng, "greedy").fill(CONNECTIONS) < 110
    assert_served(Caller(ng, "modest"))
    assert_others_get_through(ng, 32)


def http2(port, requests, window=65535):
    """Opens a stream for each request, which is a path and a body or None."""

    def frame(type, flags, stream, payload=b""):
        return len(payload).to_bytes(3, "big") + struct.pack(">BBI", type, flags, stream) + payload

    def field(name, value):
        return b"\0" + b"".join(bytes([len(s)]) + s.encode() for s in (name, value))

    data = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, struct.pack(">HI", 4, window))
    data += frame(4, 1, 0) + frame(8, 0, 0, struct.pack(">I", 1 << 30))
    for id, (path, body) in zip(itertools.count(1, 2), requests):
        fields = {":method": "POST" if body else "GET", ":scheme": "http", ":path": path}
        fields |= {":authority": "x", "authorization": "Bearer secret-of-greedy"}
        fields |= {"a2a-version": "1.0"}
        data += frame(1, 4 if body else 5, id, b"".join(field(*f) for f in fields.items()))
        data += frame(0, 1, id, json.dumps(body).encode()) if body else b""
    sock = socket.create_connection(("127.0.0.1", port), 30)
    sock.sendall(data)
    return sock


def test_http2_streams_take_one_connection_between_them(lab):
    port = free_port()
    ng, mock, _ = agent(lab, KEYS + f"listen 127.0.0.1:{port} http2;", connections=128)
    with http2(port, [("/a2a/message:stream", message("slow"))] * 120):
        metrics = lambda: Caller(ng, "admin").get("/api/a2a/metrics").text  # noqa: E731
        mock.wait_request(85)
        wait_for(lambda: "\na2a_tasks_refused_total 0\n" not in metrics(), "a refusal")
        assert_served(Caller(ng, "modest"))
        assert_others_get_through(ng, 16)


@pytest.mark.parametrize(
    ("limit", "why"), [("", CONNECTIONS), ("a2a_max_tasks 100;", "a2a_max_tasks")]
)
def test_made_up_bearers_only_divide_the_share_of_their_address(lab, limit, why):
    ng, _, _ = agent(lab, limit, connections=256)
    Caller(ng, "greedy").fill(why)
    assert_served(Caller(ng, "modest"))

    names = itertools.count()
    assert Caller(ng).fill(why, lambda _: Caller(ng, f"made-up-{next(names)}").start()) < 16
    assert Caller(ng).fill(why) == 0
    assert_served(Caller(ng, address="127.0.0.3"), at_once=3)


def test_running_tasks_are_shared_over_all_workers(lab, store):
    ng, mock, _ = agent(
        lab, KEYS + "a2a_max_tasks 100;", store=store, workers=2, listen="reuseport"
    )
    assert [Caller(ng, name).fill("a2a_max_tasks") for name in GREEDY[:3]] == [89, 5, 2]
    mock.wait_request(96)
    assert_served(Caller(ng, "modest"), at_once=2)
    assert len(mock.requests) == 98


def test_a_dead_workers_tasks_leave_their_callers_share(lab):
    ng, _, _ = agent(lab, KEYS + "a2a_max_tasks 20;")
    taken = Caller(ng, "greedy").fill("a2a_max_tasks")
    ng.kill_worker()
    assert Caller(ng, "greedy").fill("a2a_max_tasks") == taken


@pytest.mark.parametrize("server", [KEYS, ""], ids=["keys", "addresses"])
def test_a_slow_receiver_holds_up_no_other_callers_webhooks(lab, store, server):
    ng, _, _ = agent(lab, server + "a2a_push on allow=127.0.0.1;", store=store)
    gate = Gate()
    slow, prompt = lab.mock(Reply(hold=gate)), lab.mock(Reply())
    greedy = Caller(ng, server and "greedy")
    for _ in range(150):
        greedy.start("hi", taskPushNotificationConfig={"url": slow.url})
    slow.wait_request(57)

    modest = Caller(ng, server and "modest", address="127.0.0.3")
    modest.start("hi", taskPushNotificationConfig={"url": prompt.url})
    wait_for(lambda: any(b"COMPLETED" in request.body for request in prompt.requests))
    assert len(slow.requests) == 57 and not any(r.closed.is_set() for r in slow.requests)

    gate.open()
    wait_for(lambda: sum(b"COMPLETED" in request.body for request in slow.requests) == 150)


def test_one_callers_subscriptions_leave_the_task_to_others(lab):
    ng, _, _ = agent(lab)
    id = Caller(ng, "modest").start().result["task"]["id"]
    watching = [Caller(ng, "admin").rpc_stream("SubscribeToTask", {"id": id}) for _ in range(257)]
    assert watching[-1].status == 429
    assert Caller(ng, "modest").rpc_stream("SubscribeToTask", {"id": id}).status == 200


LARGE = f"{6 * MB} bytes"


def assert_within_bounds(ng, before):
    """The peak counts pages of the zones too, so those that are resident are taken off."""
    assert SANITIZED or memory(ng, "VmHWM") - memory(ng, "RssShmem") - before < 128 * MB


@pytest.mark.parametrize("kind", ["gets", "lists", "subscriptions", "management"])
def test_unread_replies_leave_memory_to_others(lab, store, kind):
    ng, mock, _ = agent(lab, store=store, listen="sndbuf=64k")
    greedy, modest = Caller(ng, "admin"), Caller(ng, "modest")
    before = memory(ng)
    id = greedy.ask(LARGE)["id"]

    def leave_unread():
        if kind == "management":
            sock = ng.connect()
            head = "Host: localhost\r\nAuthorization: Bearer secret-of-admin\r\n"
            sock.sendall(f"GET /api/a2a/tasks/{id} HTTP/1.1\r\n{head}\r\n".encode())
            return sock
        method, params = {
            "gets": ("GetTask", {"id": id}),
            "lists": ("ListTasks", {"includeArtifacts": True}),
            "subscriptions": ("SubscribeToTask", {"id": id}),
        }[kind]
        return greedy.begin(method, params, deaf=True)

    greedy.headers["Last-Event-ID"] = "2"
    socks = [leave_unread() for _ in range(40)]
    statuses = [status_on(sock) for sock in socks]
    if kind != "subscriptions":
        assert 3 < statuses.count(200) < 12
        refusal = reply_on(socks[statuses.index(503)])
        assert UNREAD in refusal.text and refusal.headers["Retry-After"] == "1"

    calls = len(mock.requests)
    assert_refused(greedy.rpc("SendMessage", message()), UNREAD)
    assert len(mock.requests) == calls

    assert_served(modest)
    task = modest.ask(LARGE)
    assert len(text(task)) == 6 * MB
    assert modest.rpc("GetTask", {"id": task["id"]}).result == task
    assert_within_bounds(ng, before)


def test_several_callers_who_read_nothing_stay_within_the_bound(lab, store):
    ng, _, _ = agent(lab, store=store, listen="sndbuf=64k")
    before = memory(ng)
    callers = [Caller(ng, name) for name in GREEDY]
    tasks = [(caller, caller.ask(LARGE)["id"]) for caller in callers]
    socks = [caller.begin("GetTask", {"id": id}, deaf=True) for caller, id in tasks * 10]
    assert {status_on(sock) for sock in socks} == {200, 503}
    assert_served(Caller(ng, "modest"))
    assert_within_bounds(ng, before)


@pytest.mark.parametrize("window", [65535, 1 << 30], ids=["flow control", "unread socket"])
def test_unread_http2_replies_make_way(lab, window):
    port = free_port()
    server = KEYS + f"listen 127.0.0.1:{port} http2 sndbuf=64k;"
    ng, _, _ = agent(lab, server, listen="sndbuf=64k")
    greedy, modest = Caller(ng, "greedy"), Caller(ng, "modest")
    before = memory(ng)
    ids = [caller.ask(LARGE)["id"] for caller in (greedy, modest)]
    with http2(port, [(f"/a2a/tasks/{ids[0]}", None)] * 40, window):
        wait_for(lambda: greedy.rpc("GetTask", {"id": ids[0]}).status == 503, "a refusal")
        socks = [modest.begin("GetTask", {"id": ids[1]}, deaf=True) for _ in range(3)]
        assert [status_on(sock) for sock in socks] == [200] * 3
        assert "drops a client" in ng.log()
        assert all(len(text(reply_on(sock).result)) == 6 * MB for sock in socks)
    assert_within_bounds(ng, before)


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
def test_work_that_has_run_is_answered_once_there_is_room(lab, store, method):
    ng, mock, gate = agent(lab, store=store, listen="sndbuf=64k")
    greedy = Caller(ng, "greedy")
    id = greedy.ask(LARGE)["id"]
    waiting = [greedy.begin(method, message(f"slow {LARGE}")) for _ in range(3)]
    mock.wait_request(4)
    unread = []
    while status_on(sock := greedy.begin("GetTask", {"id": id}, deaf=True)) == 200:
        unread.append(sock)

    gate.open()
    done = "/api/a2a/tasks/history?state=completed"
    wait_for(lambda: Caller(ng, "admin").get(done).json["total"] == 4)
    for sock in unread:
        sock.close()

    for reply in map(reply_on, waiting):
        if method == "SendMessage":
            assert len(text(reply.result["task"])) == 6 * MB
        else:
            lines = [line[5:] for line in reply.text.splitlines() if line.startswith("data:")]
            assert len(streamed_text([json.loads(line)["result"] for line in lines])) == 6 * MB
    assert len(mock.requests) == 4


def test_work_that_has_run_takes_the_place_of_replies_that_stay_unread(lab):
    ng, mock, gate = agent(lab, listen="sndbuf=64k")
    greedy = Caller(ng, "greedy")
    id = greedy.ask(LARGE)["id"]
    waiting = [greedy.begin("SendMessage", message(f"slow {LARGE}")) for _ in range(3)]
    mock.wait_request(4)
    while status_on(greedy.begin("GetTask", {"id": id}, deaf=True)) == 200:
        pass
    gate.open()
    assert [status_on(sock) for sock in waiting] == [200] * 3
    assert "drops a client" in ng.log()
    assert len(text(reply_on(waiting[0]).result["task"])) == 6 * MB


def ask_and_linger(caller, id):
    """A byte after the request makes nginx wait for the client to close."""
    sock = caller.connected()
    head = "".join(f"{name}: {value}\r\n" for name, value in caller.headers.items())
    sock.sendall(f"GET /a2a/tasks/{id} HTTP/1.0\r\n{head}\r\nx".encode())
    return reply_on(sock).status


def test_replies_that_left_at_once_are_not_kept_for_clients_who_linger(lab):
    ng, _, _ = agent(lab, http="lingering_timeout 30s;", listen="sndbuf=1m")
    greedy = Caller(ng, "greedy")
    id = greedy.ask("100000 bytes")["id"]
    before = memory(ng)
    assert {ask_and_linger(greedy, id) for _ in range(300)} == {200}
    assert SANITIZED or memory(ng) - before < 10 * MB


def test_clients_who_linger_after_a_large_reply_make_way(lab):
    ng, _, _ = agent(lab, http="lingering_timeout 60s; lingering_time 60s;", listen="sndbuf=64k")
    before = memory(ng)
    for caller in [Caller(ng, name) for name in [*GREEDY, "modest"]]:
        id = caller.ask(LARGE)["id"]
        while ask_and_linger(caller, id) == 200:
            pass
    assert "drops a client" in ng.log()
    assert_within_bounds(ng, before)


def test_unread_replies_count_as_connections(lab):
    ng, _, _ = agent(lab, connections=128, listen="sndbuf=8k")
    greedy = Caller(ng, "greedy")
    id = greedy.ask("50000 bytes")["id"]
    statuses = [status_on(greedy.begin("GetTask", {"id": id}, deaf=True)) for _ in range(200)]
    assert 80 < statuses.count(200) < 100 and statuses[-1] == 503
    assert_served(Caller(ng, "modest"))
    assert_others_get_through(ng, 16)


def test_a_greedy_caller_fails_no_request_of_a_modest_one(lab, store):
    """The greedy one does what a seeded draw says, whatever is refused."""
    asks = lab.mock(Reply(status_item("input_required", "Which?"), type="application/a2a+json"))
    server = KEYS + f"a2a_skill asks {{ pass {asks.url}; }} a2a_default_skill smart-routing;"
    store = lab.redis(config="maxmemory 64mb") if store == "redis" else store
    ng, _, gate = agent(lab, server, store=store, listen="sndbuf=64k")
    greedy, modest = Caller(ng, "greedy"), Caller(ng, "modest")
    large = greedy.ask(f"{2 * MB} bytes")["id"]
    running, held, refusals = [greedy.start().result["task"]["id"]], [], set()
    draw = random.Random(12)

    def note(reply):
        if reply.status != 200:
            assert reply.status in (429, 503) and reply.headers["Retry-After"], reply
            refusals.add(reply.error["message"].split(":")[0])
        return reply.status == 200

    def start_many():
        sends = [message("slow", returnImmediately=True)] * 16
        for sock in [greedy.begin("SendMessage", send) for send in sends]:
            with sock:
                if note(reply := reply_on(sock)):
                    running.append(reply.result["task"]["id"])

    def send_large(skill):
        note(greedy.rpc("SendMessage", message("x" * 900_000) | {"metadata": {"skill": skill}}))

    def cancel():
        for _ in range(min(8, len(running) - 1)):
            note(greedy.rpc("CancelTask", {"id": running.pop(draw.randrange(1, len(running)))}))

    def leave():
        for _ in range(min(12, len(held))):
            held.pop(draw.randrange(len(held))).close()

    def hold(method, params, count):
        held.extend(greedy.begin(method, params, deaf=True) for _ in range(count))

    moves = [
        start_many,
        cancel,
        leave,
        lambda: send_large("smart-routing"),
        lambda: hold("SendMessage", message("slow"), 8),
        lambda: hold("SendStreamingMessage", message("slow"), 8),
        lambda: hold("SendMessage", message(f"{MB} bytes"), 2),
        lambda: hold("GetTask", {"id": large}, 4),
        lambda: hold("SubscribeToTask", {"id": running[0]}, 8),
    ]
    once = {"Idempotency-Key": "hers"}
    first = modest.rpc("SendMessage", message(), headers=once).result["task"]
    over = threading.Event()

    def ask_for_much(step):
        """By the clock, she would become the heaviest caller on a slow machine."""
        if step % 16 == 15:
            assert len(text(modest.ask("200000 bytes"))) == 200_000

    def be_modest():
        while not over.wait(0.1):
            assert_served(modest, at_once=2)
            with modest.rpc_stream("SendStreamingMessage", message("endless")) as events:
                id = events.next().json["result"]["task"]["id"]
                assert modest.rpc("CancelTask", {"id": id}).result["id"] == id
                assert "TASK_STATE_CANCELED" in list(events)[-1].data
            assert modest.rpc("GetTask", {"id": first["id"]}).result == first
            assert modest.rpc("SendMessage", message(), headers=once).result["task"] == first
            assert_others_get_through(ng, 8)

    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(be_modest)
        try:
            # Which limit the draw meets first depends on timing, so this one is made sure of.
            for _ in range(26):
                start_many()
            assert CONNECTIONS in refusals
            while len(running) > 200:
                cancel()
            for step in range(400):
                draw.choice(moves)()
                ask_for_much(step)
            gate.open()
            while held:
                leave()
            # Each is more than the store holds: tasks that end, and tasks that wait for input.
            for step, skill in enumerate(["smart-routing"] * 80 + ["asks"] * 80):
                send_large(skill)
                ask_for_much(step)
        finally:
            over.set()
        served.result()
    assert any("store" in why for why in refusals), refusals
