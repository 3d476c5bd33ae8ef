"""Each limit gives a clear refusal, and a client or an upstream cannot make a worker grow."""

import json
import re
import socket
import struct
from itertools import repeat

import pytest

from crowd import MB, memory
from dialects import streamed_text
from harness import SANITIZED, Gate, Reply, chat, chat_chunk, free_port, sse, wait_for
from harness.skills import V1, chunk_item


def message(text="hi", **extra):
    return {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}]}} | extra


def start(ng, **options):
    params = message(configuration={"returnImmediately": True})
    return ng.rpc("SendMessage", params, headers=V1, **options)


def get(ng, id):
    return ng.rpc("tasks/get", {"taskId": id}).result["task"]


def assert_flat(ng, before, allowance):
    # The sanitizer keeps freed memory aside, and finds leaks by itself.
    assert SANITIZED or memory(ng) - before < allowance


def streams(ng):
    return ng.get("/api/a2a/status").json["tasks"]["activeStreams"]


def test_running_tasks_are_limited_for_the_host_and_for_each_caller(lab, store):
    gate = Gate()
    mock = lab.mock(chat(gate, "done"))
    ng = lab.nginx(
        f"a2a on; a2a_gateway {mock.url}/v1; a2a_max_tasks 5 per_caller=3;", store=store, workers=2
    )
    assert [start(ng, key="ann").status for _ in range(4)] == [200, 200, 200, 429]
    assert [start(ng, key="bob").status for _ in range(2)] == [200, 200]
    refusal = start(ng, key="bob")
    assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
    assert "a2a_max_tasks" in refusal.error["message"]
    assert ng.get("/api/a2a/status").json["tasks"]["total"] == 5
    gate.open()
    wait_for(lambda: start(ng, key="ann").status == 200, "room for another task")


@pytest.mark.parametrize("limit, status", [("1", 503), ("9 per_caller=1", 429)])
def test_a_repeated_send_gets_its_task_at_the_limit(lab, store, limit, status):
    gate = Gate()
    mock = lab.mock(chat(gate, "done"))
    ng = lab.nginx(
        f"a2a on; a2a_gateway {mock.url}/v1; a2a_max_tasks {limit};", store=store, workers=2
    )

    def send(once, text="hi"):
        params = message(text, configuration={"returnImmediately": True})
        return ng.rpc("SendMessage", params, headers=V1 | {"Idempotency-Key": once}, key="ann")

    task = send("first").result["task"]["id"]
    assert send("first").result["task"]["id"] == task
    assert "different request" in send("first", "other").error["message"]
    assert send("second").status == status
    assert "\na2a_tasks_refused_total 1\n" in ng.get("/api/a2a/metrics").text
    gate.open()
    wait_for(lambda: send("second").status == 200, "room for another task")


def test_a_repeated_stream_follows_its_task_at_the_limit(lab, store):
    gate = Gate()
    mock = lab.mock(chat("one ", gate, "two"))
    ng = lab.nginx(f"a2a on; a2a_gateway {mock.url}/v1; a2a_max_tasks 1;", store=store, workers=2)
    once = V1 | {"Idempotency-Key": "first"}
    both = [ng.rpc_stream("SendStreamingMessage", message(), headers=once, key="ann") for _ in "ab"]
    gate.open()
    for stream in both:
        assert streamed_text([event.json["result"] for event in stream]) == "one two"
    assert len(mock.requests) == 1


@pytest.fixture(scope="module")
def small(module_lab, store):
    mock = module_lab.mock()
    server = f"""a2a on; a2a_gateway {mock.url}/v1; a2a_task_max_size 256k; client_max_body_size 0;
        a2a_skill service {{ pass {mock.url}/service; }}"""
    return module_lab.nginx(server, store=store), mock


def test_input_past_the_size_limit_is_refused_and_stores_nothing(small):
    ng, mock = small
    mock.reset()
    before = ng.get("/api/a2a/status").json["tasks"]["total"]
    refusal = ng.rpc("SendMessage", message("x" * 300_000), headers=V1)
    assert "a2a_task_max_size" in refusal.error["message"]
    refusal = ng.rpc("SendMessage", message("x" * 2 * MB), headers=V1)
    assert refusal.status == 413 and "a2a_task_max_size" in refusal.json["error"]
    assert ng.get("/api/a2a/status").json["tasks"]["total"] == before and not mock.requests


@pytest.mark.parametrize(
    ("skill", "type", "piece"),
    [
        ("smart-routing", "text/event-stream", chat_chunk("x" * 1000) * 20),
        ("smart-routing", "text/event-stream", "x" * 20_000),
        ("smart-routing", "application/json", "[" * 20_000),
        ("service", "text/plain", "x" * 20_000),
        ("service", "text/event-stream", "x" * 20_000),
        ("service", "text/event-stream", sse({"statusUpdate": {"status": {"state": 2}}}) * 400),
        ("service", "image/png", "x" * 20_000),
    ],
    ids=lambda value: value[:17].strip(),
)
def test_an_endless_upstream_fails_its_task(small, skill, type, piece):
    ng, mock = small
    mock.reset()
    mock.queue(Reply(type=type, chunks=repeat(piece, 20_000)))
    before = memory(ng)
    task = ng.rpc("SendMessage", message(metadata={"skill": skill}), headers=V1).result["task"]
    assert task["status"]["state"] == "TASK_STATE_FAILED"
    assert re.search("large|long", task["status"]["message"]["parts"][0]["text"])
    mock.wait_request().wait_closed()
    assert_flat(ng, before, 16 * MB)


def deaf_client(ng, method, params):
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    sock.connect((ng.host, ng.port))
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    head = f"POST /a2a HTTP/1.1\r\nHost: x\r\nA2A-Version: 1.0\r\nContent-Length: {len(body)}"
    sock.sendall(f"{head}\r\n\r\n{body}".encode())
    return sock


def test_clients_that_never_read_are_dropped_and_stall_nobody(lab, store):
    first, last = Gate(), Gate()
    mock = lab.mock(chat(first, *["x" * 10_000] * 400, last))
    ng = lab.nginx(
        """a2a on; send_timeout 500ms; location /patient { a2a on; send_timeout 60s; }""",
        f"a2a_gateway {mock.url}/v1; a2a_namespace shared;",
        store=store,
        listen="sndbuf=8k",
    )
    ng.endpoint = "/patient"
    id = start(ng).result["task"]["id"]
    deaf = [deaf_client(ng, "SubscribeToTask", {"id": id}) for _ in range(100)]
    wait_for(lambda: streams(ng) == 100)
    before = memory(ng)

    first.open()
    wait_for(lambda: streams(ng) == 0, "the deaf clients to be dropped")
    last.wait_reached()
    # One copy of the 4 MB and its buffers, where a copy for each would be 400.
    assert_flat(ng, before, 48 * MB)
    assert get(ng, id)["state"] == "working"

    last.open()
    wait_for(lambda: get(ng, id)["state"] == "completed")
    assert len(get(ng, id)["artifacts"][0]["content"]) == 4_000_000
    for sock in deaf:
        sock.close()


def test_a_long_replay_leaves_no_memory_with_its_stream(lab):
    gate = Gate()
    items = sse(chunk_item("x" * 100)) * 20_000 + sse(chunk_item("last"))
    mock = lab.mock(Reply(type="text/event-stream", chunks=[items, gate]))
    ng = lab.nginx(f"a2a on; a2a_skill service {{ pass {mock.url}; }} a2a_default_skill service;")
    id = start(ng).result["task"]["id"]

    def replay():
        sock, tail = ng.connect(), b""
        request = f"GET /a2a/tasks/{id}:subscribe HTTP/1.1\r\nHost: x\r\nLast-Event-ID: 1"
        sock.sendall(f"{request}\r\n\r\n".encode())
        while b'"last"' not in tail:
            assert (more := sock.recv(MB)), tail
            tail = tail[-8:] + more

    replay()
    before = memory(ng)
    for _ in range(8):
        replay()
    assert_flat(ng, before, 4 * MB)


def test_a_flood_of_subscribers_is_refused_past_the_limit(lab, store):
    gate = Gate()
    mock = lab.mock(chat(gate, "done"))
    ng = lab.nginx(f"a2a on; a2a_gateway {mock.url}/v1;", store=store)
    id = start(ng).result["task"]["id"]
    subscribers = [ng.rpc_stream("SubscribeToTask", {"id": id}, headers=V1) for _ in range(256)]
    refusal = ng.rpc("SubscribeToTask", {"id": id}, headers=V1)
    assert refusal.status == 429 and "subscribers" in refusal.error["message"]
    gate.open()
    assert all("TASK_STATE_COMPLETED" in list(stream)[-1].data for stream in subscribers)


def frame(type, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", type, flags, stream) + payload


def http2_flood(port, path, count, reset):
    """Opens streams and resets them or leaves them; returns once nginx has read all."""
    block = b"\x82\x86\x04" + bytes([len(path)]) + path.encode() + b"\x01\x01x"
    data = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0)
    for stream in range(1, 2 * count, 2):
        data += frame(1, 5, stream, block)
        data += frame(3, 0, stream, struct.pack(">I", 8)) if reset else b""
    with socket.create_connection(("127.0.0.1", port), 30) as sock:
        sock.sendall(data + frame(6, 0, 0, b"all read"))
        received = b""
        while b"all read" not in received:
            assert (more := sock.recv(65536)), "nginx closed the connection"
            received += more


@pytest.mark.parametrize("protocol", ["HTTP/1.1", "HTTP/2"])
def test_a_flood_of_resets_leaves_nothing_behind(lab, store, protocol):
    gate = Gate()
    mock = lab.mock(chat("a", gate, "b"))
    http2 = free_port()
    ng = lab.nginx(
        f"a2a on; a2a_gateway {mock.url}/v1; listen 127.0.0.1:{http2} http2;", store=store
    )
    id = start(ng).result["task"]["id"]

    def flood():
        for n in range(10):
            if protocol == "HTTP/2":
                http2_flood(http2, f"/a2a/tasks/{id}:subscribe", 100, reset=n % 2)
                continue
            for _ in range(60):
                sock = deaf_client(ng, "SubscribeToTask", {"id": id})
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                if n % 2:
                    sock.recv(1)
                sock.close()
        wait_for(lambda: streams(ng) == 0, "the streams to close")

    flood()
    before = memory(ng)
    flood()
    flood()
    assert_flat(ng, before, 4 * MB)
    gate.open()
    wait_for(lambda: get(ng, id)["state"] == "completed")
    assert get(ng, id)["artifacts"][0]["content"] == "ab"
