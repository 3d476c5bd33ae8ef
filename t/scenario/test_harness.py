"""The harness must notice the faults that the other scenarios rely on it to notice."""

import http.client
import os
import signal

import pytest

from harness import CUT, Gate, Lab, Reply, chat_sse, sse


def proxy_to(mock):
    return f"location / {{ proxy_pass {mock.url}; proxy_http_version 1.1; proxy_buffering off; }}"


def test_a_crashed_worker_fails_the_test(tmp_path):
    with pytest.raises(AssertionError, match="exited on signal 9"), Lab(tmp_path) as lab:
        nginx = lab.nginx()
        mark = len(nginx.log())
        os.kill(nginx.workers()[0], signal.SIGKILL)
        nginx.wait_log("start worker process", mark)


def test_a_failing_mock_handler_fails_the_test(tmp_path):
    with pytest.raises(AssertionError, match="ZeroDivisionError"), Lab(tmp_path) as lab:
        nginx = lab.nginx(proxy_to(lab.mock(lambda request: 1 / 0)))
        assert nginx.get("/").status == 502


def test_a_gate_holds_a_stream_and_the_mock_sees_the_client_leave(lab):
    gate = Gate()
    mock = lab.mock(chat_sse("one", b": ping\n\n", gate, "two"), tls=True)
    nginx = lab.nginx(proxy_to(mock), tls=True)

    left, stayed = nginx.stream("GET", "/"), nginx.stream("GET", "/")
    assert left.next().json["choices"][0]["delta"] == {"content": "one"}
    left.close(reset=True)
    mock.requests[0].wait_closed()

    gate.open()
    events = list(stayed)
    assert events[1].json["choices"][0]["delta"] == {"content": "two"}
    assert (events[-1].data, stayed.comments) == ("[DONE]", ["ping"])
    assert not mock.requests[1].closed.is_set()


def test_a_cut_stream_is_not_a_finished_one(lab):
    mock = lab.mock(Reply(type="text/event-stream", chunks=[sse("one", id=7), CUT]))
    stream = lab.nginx(proxy_to(mock)).stream("GET", "/")
    assert stream.next().id == "7"
    with pytest.raises(http.client.IncompleteRead):
        stream.next()


def test_reload_returns_when_the_new_configuration_serves(lab):
    nginx = lab.nginx("return 200 old;", workers=2)
    nginx.kill_worker()
    nginx.reload(server="return 200 new;")
    assert nginx.get("/").text == "new"


def test_redis_restarts_empty_on_the_same_port(lab):
    redis = lab.redis(password="secret", tls=True)
    redis.call("SET", "key", 1, db=2)
    redis.freeze()
    redis.thaw()
    assert redis.call("MGET", "key", "other", db=2) == ["1", None]
    redis.restart()
    assert redis.call("DBSIZE", db=2) == 0


def test_config_error_shows_the_message(lab):
    assert 'unknown directive "nonsense"' in lab.config_error("nonsense;")
