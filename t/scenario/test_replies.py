"""Replies that come in unusual ways: after interim ones, or compressed."""

import gzip
import json
import zlib

import pytest

from harness import CUT, Gate, Raw, Reply, chat_chunk, sse
from harness.skills import V1, answer, cause, params, send, skills

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
PROCESSING = b"HTTP/1.1 102\n\n"
HINTS = (
    b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\nContent-Length: 2\r\nConnection: close\r\n\r\n"
)
LONG_HINTS = b"HTTP/1.1 103 Early Hints\r\n" + b"Link: </a.css>; rel=preload\r\n" * 1000 + b"\r\n"
GZIP = {"Content-Encoding": "gzip"}


class Kept(Raw):
    """Exactly these pieces, on a connection that stays open."""

    def pieces(self):
        return super().pieces()[:-1]


def whole(text):
    return b"".join(Reply(text).pieces())


@pytest.fixture(scope="module")
def shared(module_lab):
    mock = module_lab.mock(Reply("ok"))
    secure = module_lab.mock(lambda request: mock.handler, tls=True)
    server = skills(
        url=mock.url,
        tls=f"{secure.url}; ca {module_lab.ca.path}",
        local="/s",
        cached="/cached; body text",
        packed="/v1/s",
    )
    server += """
        a2a_gateway /v1;
        proxy_http_version 1.1; proxy_set_header Connection "";
        location /s { proxy_pass http://pool; }
        location /cached {
            proxy_pass http://pool; proxy_cache all; proxy_cache_methods POST; proxy_cache_valid 1h;
        }
        location /v1/ { proxy_pass http://pool; gunzip on; proxy_set_header Accept-Encoding gzip; }
    """
    http = f"""
        upstream pool {{ server {mock.address}; keepalive 4; }}
        proxy_cache_path cache keys_zone=all:1m;
    """
    return module_lab.nginx(server, http), mock, secure


@pytest.fixture
def agent(shared):
    for mock in shared[1:]:
        mock.reset()
    return shared


@pytest.mark.parametrize("skill", ["url", "tls", "local"])
def test_interim_replies_are_skipped_and_the_connection_stays_in_step(agent, skill):
    ng, mock, secure = agent
    starts = [CONTINUE, PROCESSING, HINTS, CONTINUE + PROCESSING * 3 + HINTS, LONG_HINTS, b""]
    for number, interim in enumerate(starts):
        mock.handler = Kept(interim + whole(f"answer {number}"))
        assert answer(send(ng, skill)) == f"answer {number}"
    assert len({request.peer for request in mock.requests + secure.requests}) == 1


@pytest.mark.parametrize("skill", ["url", "local"])
@pytest.mark.parametrize("at", [5, 11, 12, len(HINTS) - 1, len(HINTS), len(HINTS) + 10])
def test_an_interim_reply_may_come_apart(agent, skill, at):
    ng, mock, _ = agent
    gate, reply = Gate(), HINTS + whole("first")
    mock.queue(Kept(reply[:at], gate, reply[at:]))
    stream = ng.rpc_stream("SendStreamingMessage", params(skill), headers=V1)
    gate.wait_reached()
    # The worker has read the first piece by the time that it answers another request.
    ng.get("/api/a2a/status")
    gate.open()
    events = "".join(event.data for event in stream)
    assert '"first"' in events and "TASK_STATE_COMPLETED" in events
    assert answer(send(ng, skill)) == "ok"


def test_a_cache_keeps_the_final_reply(agent):
    ng, mock, _ = agent
    mock.queue(Kept(HINTS + whole("final")))
    assert [answer(send(ng, "cached")) for _ in range(2)] == ["final"] * 2
    assert len(mock.requests) == 1


@pytest.mark.parametrize("skill", ["url", "local"])
@pytest.mark.parametrize(
    "reply",
    [Raw(CONTINUE), Kept(b"HTTP/1.1 101 Switching\r\n\r\n"), Kept(CONTINUE * 20_000)],
    ids=["closed", "switched", "endless"],
)
def test_an_interim_reply_is_no_answer(agent, skill, reply):
    ng, mock, _ = agent
    mock.queue(reply)
    assert "reply" in cause(send(ng, skill))
    assert answer(send(ng, skill)) == "ok"
    assert len(mock.requests) == 2


def test_a_gateway_that_is_asked_for_gzip_answers(agent):
    ng, mock, _ = agent
    choice = {"message": {"role": "assistant", "content": "Köln" * 9000}, "finish_reason": "stop"}
    body = gzip.compress(json.dumps({"choices": [choice]}).encode())
    mock.queue(Reply(body, headers=GZIP, type="application/json"))
    assert answer(send(ng, "smart-routing")) == "Köln" * 9000
    assert mock.requests[0].headers["Accept-Encoding"] == "gzip"

    refusal = gzip.compress(b'{"error":{"message":"No such model"}}')
    mock.queue(Reply(refusal, 404, GZIP, "application/json"))
    assert "No such model" in cause(send(ng, "smart-routing"))


def test_a_compressed_stream_arrives_as_it_is_written(agent):
    ng, mock, _ = agent
    gate, packer = Gate(), zlib.compressobj(wbits=31)
    first = packer.compress(chat_chunk("Hel")) + packer.flush(zlib.Z_SYNC_FLUSH)
    rest = chat_chunk("lo", finish="stop") + sse("[DONE]")
    last = packer.compress(rest) + packer.flush()
    mock.queue(Reply(chunks=[first, gate, last], headers=GZIP, type="text/event-stream"))
    stream = ng.rpc_stream("SendStreamingMessage", params("smart-routing"), headers=V1)
    assert any('"Hel"' in event.data for event in stream)
    gate.open()
    events = "".join(event.data for event in stream)
    assert '"lo"' in events and "TASK_STATE_COMPLETED" in events


def test_gzip_of_several_members_cut_or_spoilt(agent):
    ng, mock, _ = agent
    one, two = gzip.compress(b"one " * 5000), gzip.compress(b"two")
    mock.queue(Reply(chunks=[one[:7], one[7:] + two], headers=GZIP))
    assert answer(send(ng, "packed")) == "one " * 5000 + "two"
    for reply, why in (
        (Reply(one[:-4], headers=GZIP), "cut short"),
        (Reply(chunks=[one[:20], CUT], headers=GZIP), "cut short"),
        (Reply(b"plain text", headers=GZIP), "not valid gzip"),
        (Reply(gzip.compress(b"x" * 20_000_000), headers=GZIP), "large"),
    ):
        mock.queue(reply)
        assert why in cause(send(ng, "packed"))


@pytest.mark.parametrize("skill", ["smart-routing", "packed"])
def test_a_stream_that_unpacks_without_bounds_is_given_up(agent, skill):
    ng, mock, _ = agent
    comments = gzip.compress((b":" + b" " * 998 + b"\n") * 20_000)
    mock.queue(Reply(chunks=[comments] * 5, headers=GZIP, type="text/event-stream"))
    assert "too large" in cause(send(ng, skill))


def test_a_long_stream_of_a_usual_ratio_is_unpacked(agent):
    ng, mock, _ = agent
    comments = gzip.compress(b"".join(b":%300d\n" % n for n in range(20_000)), 1)
    end = gzip.compress(chat_chunk("done", finish="stop") + sse("[DONE]"))
    mock.queue(Reply(chunks=[comments] * 3 + [end], headers=GZIP, type="text/event-stream"))
    assert answer(send(ng, "smart-routing")) == "done"
