"""What a service is sent, and what each kind of reply does to the task."""

import base64
import gzip
import itertools
import random
from urllib.parse import unquote

import pytest

from harness import CUT, Gate, Raw, Reply, sse, wait_for
from harness.skills import (
    V1,
    answer,
    cause,
    chunk_item,
    params,
    parts,
    rpc,
    send,
    skills,
    start,
    state,
    status_item,
    text,
)

ITEM = "application/a2a+json"
STREAM = "text/event-stream"
KEY = "sk-service-secret"
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
MAX_SIZE = 2 * 1024 * 1024


@pytest.fixture(scope="module")
def shared(module_lab, store):
    mock = module_lab.mock(Reply("ok"))
    server = skills(
        task=f"{mock.url}/run?v=1; key {KEY}",
        text=f"{mock.url}; body text",
        data=f"{mock.url}/data; body data",
        hasty=f"{mock.url}; timeout 200ms",
    )
    server += f"a2a_key alice alice-key; a2a_task_max_size {MAX_SIZE};"
    return module_lab.nginx(server, store=store, workers=2), mock


@pytest.fixture
def agent(shared):
    shared[1].reset()
    return shared


@pytest.fixture
def replying(agent):
    """Gives the task that results from a reply."""
    ng, mock = agent

    def run(reply, skill="task"):
        mock.queue(reply)
        return send(ng, skill)

    return run


def test_the_service_gets_the_task_and_no_header_of_the_client(agent):
    ng, mock = agent
    sent = [{"text": "é\0"}, {"data": {"n": 19.99}}, {"raw": "AAEC", "mediaType": "image/png"}]
    headers = {"traceparent": TRACE, "Cookie": "a=b", "Accept-Encoding": "gzip", "X-Mine": "1"}
    headers |= {"X-A2A-Caller": "root", "X-Forwarded-For": "192.0.2.1"}
    task = send(ng, "task", sent, headers, "alice-key", metadata={"x": [1]}, messageId="m1")

    (request,) = mock.requests
    assert (request.method, request.target) == ("POST", "/run?v=1")
    assert request.headers["User-Agent"].startswith("nginx-a2a/")
    assert {k: v for k, v in request.headers.items() if k != "User-Agent"} == {
        "Host": mock.address,
        "Content-Length": str(len(request.body)),
        "Content-Type": "application/json",
        "Authorization": f"Bearer {KEY}",
        "X-A2A-Task-Id": task["id"],
        "X-A2A-Context-Id": task["contextId"],
        "X-A2A-Caller": "alice",
        "Idempotency-Key": f"{task['id']}-1",
        "traceparent": TRACE,
    }
    ids = {"taskId": task["id"], "contextId": task["contextId"]}
    assert request.json == ids | {
        "skill": "task",
        "caller": "alice",
        "message": ids | {"messageId": "m1", "role": "ROLE_USER", "parts": sent},
        "history": [],
        "metadata": {"skill": "task", "x": [1]},
    }


def test_the_callers_text_cannot_add_a_header(agent):
    ng, mock = agent
    context = "ünï-0123456789abcdef0123456789abcdef"
    send(ng, "task", headers={"traceparent": "00-junk"}, contextId=context)
    (request,) = mock.requests
    assert request.headers["X-A2A-Context-Id"] == "%C3%BCn%C3%AF" + context[3:]
    assert "traceparent" not in request.headers and "X-A2A-Caller" not in request.headers
    assert request.json["caller"] is None

    rpc(ng, "SendMessage", params("task", contextId=context + "\r\nX-Added: 1"))
    assert not any("X-Added" in request.headers for request in mock.requests)


def test_an_encoded_header_decodes_to_what_was_given(agent):
    ng, mock = agent
    context = " %61 %C3%BC ü 0123456789abcdef0123456789abcdef "
    assert send(ng, "task", contextId=context)["contextId"] == context
    assert unquote(mock.requests[0].headers["X-A2A-Context-Id"]) == context


def test_body_text_and_body_data(agent):
    ng, mock = agent
    send(ng, "text", [{"text": "one 🙂"}, {"text": "two"}])
    send(ng, "data", [{"data": {"city": "Zürich"}}])
    plain, data = mock.requests
    assert (plain.target, plain.body.decode()) == ("/", "one 🙂\ntwo")
    assert plain.headers["Content-Type"] == "text/plain; charset=utf-8"
    assert data.json == {"city": "Zürich"}
    assert data.headers["Content-Type"] == "application/json"


@pytest.mark.parametrize(
    ("skill", "sent"),
    [
        ("text", [{"text": "a"}, {"data": {}}]),
        ("text", [{"text": "a"}, {"raw": "AAEC", "mediaType": "text/plain"}]),
        ("data", [{"text": "a"}]),
        ("data", [{"data": {}}, {"text": "a"}]),
        ("data", [{"data": {}}, {"data": {}}]),
    ],
)
def test_a_part_that_the_body_would_drop_is_refused(agent, skill, sent):
    ng, mock = agent
    assert rpc(ng, "SendMessage", params(skill, sent)).error["code"] == -32005
    assert mock.requests == []


def test_text_streams_as_it_arrives_in_whole_characters(agent):
    ng, mock = agent
    smile, gate = "🙂".encode(), Gate()
    mock.queue(Reply(chunks=[b"\xef", b"\xbb\xbfa" + smile[:2], gate, smile[2:] + b"b"]))
    stream = ng.rpc_stream("SendStreamingMessage", params("task"), headers=V1)
    chunks = (
        update["artifact"]["parts"][0]["text"]
        for event in stream
        if (update := event.json["result"].get("artifactUpdate"))
    )
    assert next(chunks) == "a"
    gate.open()
    assert "".join(chunks) == "🙂b"


@pytest.mark.parametrize(
    ("type", "body", "want"),
    [
        ("TEXT/Markdown; Charset=UTF-8", "é\0".encode(), "é\0"),
        ('text/plain; a="b;c"; charset="ISO-8859-1"', b"caf\xe9 \x80", "café €"),
        ("text/plain", b"a\xffb\xf0\x9f", "a\ufffdb\ufffd"),
    ],
)
def test_text_in_any_encoding_becomes_utf8(replying, type, body, want):
    assert answer(replying(Reply(body, type=type))) == want


def test_json_becomes_a_data_part(replying):
    body = '\ufeff{\r\n "price": 19.99, "big": 123456789012345678901234567890}'
    task = replying(Reply(body, 201, type="application/json; charset=utf-8"))
    assert state(task) == "completed"
    assert [part["data"] for part in parts(task)] == [
        {"price": 19.99, "big": 123456789012345678901234567890}
    ]


@pytest.mark.parametrize(
    ("type", "disposition", "name"),
    [
        ("image/png", 'attachment; filename="../a b.png"', "a b.png"),
        ("application/pdf", "inline; filename=x; filename*=UTF-8''%C3%A9.pdf", "é.pdf"),
        ("text/plain; charset=utf-16", None, None),
        (None, None, None),
    ],
)
def test_anything_else_becomes_a_file(replying, type, disposition, name):
    body = random.Random(1).randbytes(300_000)
    headers = {"Content-Type": type, "Content-Disposition": disposition}
    (part,) = parts(replying(Reply(body, headers=headers)))
    assert base64.b64decode(part["raw"]) == body
    assert part["mediaType"] == (type or "application/octet-stream")
    assert part.get("filename") == name


@pytest.mark.parametrize(
    "reply",
    [Reply(status=204), Reply(), Reply(type="application/json"), Reply(type=ITEM, chunks=[])],
)
def test_no_body_leaves_no_artifact(replying, reply):
    task = replying(reply)
    assert (state(task), parts(task)) == ("completed", [])


def test_a_large_reply_arrives_whole(replying):
    body = "0123456789é" * 120_000
    assert answer(replying(Reply(body))) == body


def test_a_follow_up_carries_the_history(agent, replying):
    ng, mock = agent
    task = replying(Reply(status_item("input_required", "Which city?"), type=ITEM))
    assert state(task) == "input_required"
    assert answer(send(ng, "task", "Oslo", taskId=task["id"])) == "ok"
    body = mock.requests[1].json
    assert body["taskId"] == task["id"]
    assert [(m["role"], m["parts"][0]["text"]) for m in [*body["history"], body["message"]]] == [
        ("ROLE_USER", "hi"),
        ("ROLE_AGENT", "Which city?"),
        ("ROLE_USER", "Oslo"),
    ]


def test_a_service_can_reject_or_answer_with_a_bare_message(agent, replying):
    ng, mock = agent
    assert state(replying(Reply(status_item("rejected"), type=ITEM))) == "rejected"
    mock.queue(Reply({"message": {"role": "ROLE_AGENT", "parts": [{"text": "yo"}]}}, type=ITEM))
    assert rpc(ng, "SendMessage", params("task")).result["message"]["parts"] == [{"text": "yo"}]


def test_a_stream_of_items(replying):
    opening = {"task": {"id": "theirs", "status": {"state": "TASK_STATE_SUBMITTED"}}}
    items = [opening, status_item("working", "busy"), chunk_item("a", False), chunk_item("é")]
    body = b": hello\r\n\r\n" + b"".join(map(sse, items))
    task = replying(Reply(type=STREAM, chunks=[bytes([byte]) for byte in body]))
    assert answer(task) == "aé" and task["id"] != "theirs"


def test_a_final_item_ends_the_task_and_the_call(agent, replying):
    items = [sse(chunk_item("a", False)), sse(status_item("failed", "no luck")), sse("junk")]
    task = replying(Reply(type=STREAM, chunks=[b"".join(items), Gate()]))
    assert (cause(task), text(task)) == ("no luck", "a")
    agent[1].requests[0].wait_closed()


HEAD = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n"


@pytest.mark.parametrize(
    ("reply", "why", "kept"),
    [
        (Reply("trace", 500), "HTTP 500", ""),
        (Reply(status=302, headers={"Location": "/other"}), "redirects are not followed", ""),
        (Reply(gzip.compress(b"x"), 503, {"Content-Encoding": "gzip"}), "HTTP 503", ""),
        (Reply(gzip.compress(b"x"), 200, {"Content-Encoding": "gzip"}), "compressed", ""),
        (Reply(chunks=["par", CUT]), "cut short", "par"),
        (Raw(HEAD + "Content-Length: 9\r\n\r\npar"), "cut short", "par"),
        (Reply(type="image/png", chunks=["par", CUT]), "cut short", ""),
        (Reply(type=STREAM, chunks=[sse(chunk_item("par", False)), CUT]), "cut short", "par"),
        (Raw(HEAD), "headers were cut", ""),
        (Raw(HEAD + "X: " + "x" * 9000 + "\r\n\r\n"), "too large", ""),
        (Reply("{", type="application/json"), "not valid JSON", ""),
        (Reply({"hello": 1}, type=ITEM), "not an A2A stream item", ""),
        (Reply(sse("hello"), type=STREAM), "not an A2A stream item", ""),
    ],
)
def test_a_bad_reply_fails_the_task_with_its_cause(agent, replying, reply, why, kept):
    task = replying(reply)
    assert why in cause(task) and text(task) == kept
    assert len(agent[1].requests) == 1


def test_a_refusal_is_detailed_in_the_log_only_and_without_the_key(agent, replying):
    ng, _ = agent
    body = f"bad key {KEY}\n[alert] forged".ljust(504, ".") + KEY
    ng.expect("bad key")
    assert cause(replying(Reply(body, 401))) == "The service answered HTTP 401"
    ng.wait_log(r"got HTTP 401 .*bad key \[key\].*forged\.+\[key\]")
    assert KEY[:8] not in ng.log()


@pytest.mark.parametrize("reply", [Reply(hold=Gate()), Reply(chunks=["par", Gate()])])
def test_silence_times_out(agent, replying, reply):
    assert "timed out" in cause(replying(reply, "hasty"))
    wait_for(lambda: all(request.closed.is_set() for request in agent[1].requests))


@pytest.mark.parametrize("type", ["text/plain", "application/json", "image/png", STREAM])
def test_an_endless_reply_is_stopped_at_the_tasks_size(agent, replying, type):
    task = replying(Reply(type=type, chunks=itertools.repeat(b"x" * 65536, 4000)))
    assert "a2a_task_max_size" in cause(task)
    agent[1].requests[0].wait_closed()


def test_a_flood_leaves_the_worker_free_to_cancel(agent):
    ng, mock = agent
    mock.queue(Reply(type=STREAM, chunks=itertools.repeat(b":\n" * 32768, 100_000)))
    task = start(ng, "task")
    request = mock.wait_request()
    assert state(rpc(ng, "CancelTask", {"id": task}).result) == "canceled"
    request.wait_closed()
