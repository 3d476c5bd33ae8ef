"""A key that a reload takes away hears nothing more from the old workers."""

import json
import signal

import pytest

from crowd import Caller, keys, message, reply_on
from harness import Gate, chat, wait_for
from harness.skills import answer

BOB = keys("bob")
ALL = keys("ann") + BOB


def agent(lab, callers=ALL, **settings):
    gate = Gate()
    mock = lab.mock(chat("one ", gate, "two"))
    return lab.nginx("a2a on;", f"a2a_gateway {mock.url}/v1;" + callers, **settings), mock, gate


def reload(ng, mock, callers):
    ng.reload(http=f"a2a_gateway {mock.url}/v1;" + callers)


def stream(caller):
    events = caller.rpc_stream("SendStreamingMessage", message())
    return events, events.next().json["result"]["task"]["id"]


def assert_ended(events):
    assert "no longer valid" in list(events)[-1].json["error"]["message"]


def assert_whole(events):
    assert "TASK_STATE_COMPLETED" in list(events)[-1].data


@pytest.mark.parametrize(
    "after", [BOB, BOB + "a2a_key ann another-secret;"], ids=["removed", "changed"]
)
def test_its_streams_subscriptions_and_waiting_sends_end(lab, store, after):
    ng, mock, gate = agent(lab, store=store, workers=2)
    ann = Caller(ng, "ann")
    (hers, id), (his, _) = stream(ann), stream(Caller(ng, "bob"))
    subscription = ann.rpc_stream("SubscribeToTask", {"id": id})
    waiting = ann.begin("SendMessage", message())
    mock.wait_request(3)

    reload(ng, mock, after)
    assert_ended(hers)
    assert_ended(subscription)
    assert reply_on(waiting).status == 401

    gate.open()
    assert_whole(his)
    reload(ng, mock, ALL)
    wait_for(lambda: "COMPLETED" in ann.rpc("GetTask", {"id": id}).text)
    assert answer(ann.rpc("GetTask", {"id": id}).result) == "one two"


@pytest.mark.parametrize("server", ["a2a on;", ""], ids=["key", "agent"])
def test_a_later_reload_reaches_the_oldest_workers(lab, server):
    ng, mock, _ = agent(lab)
    hers, _ = stream(Caller(ng, "ann"))
    ng.reload()
    ng.configure(server=server)
    reload(ng, mock, BOB)
    assert_ended(hers)


@pytest.mark.parametrize(
    "between",
    [BOB + "a2a_key ann secret-of-ann scope=read;", ALL + "a2a_namespace renamed;"],
    ids=["scope", "namespace"],
)
def test_a_key_that_changed_before_it_was_removed_is_known_to_the_oldest_workers(lab, between):
    ng, mock, gate = agent(lab)
    (hers, _), (his, _) = stream(Caller(ng, "ann")), stream(Caller(ng, "bob"))
    reload(ng, mock, between)
    reload(ng, mock, BOB + between.partition(ALL)[2])
    assert_ended(hers)
    gate.open()
    assert_whole(his)


def test_a_key_that_leaves_one_namespace_goes_on_in_another(lab):
    def both(callers):
        return (
            f"location /one {{ a2a on; a2a_namespace one; {callers} }}"
            f"location /two {{ a2a on; a2a_namespace two; {ALL} }}"
        )

    gate = Gate()
    mock = lab.mock(chat("one ", gate, "two"))
    ng = lab.nginx(both(ALL), f"a2a_gateway {mock.url}/v1;")
    ann = Caller(ng, "ann")
    one, two = (ann.rpc_stream("SendStreamingMessage", message(), path=p) for p in ("/one", "/two"))
    ng.reload(server=both(BOB))
    assert_ended(one)
    gate.open()
    assert_whole(two)


def test_a_key_that_may_no_longer_read_all_tasks_loses_its_subscriptions(lab):
    ng, mock, _ = agent(lab, BOB + "a2a_key ann secret-of-ann scope=read;")
    _, id = stream(Caller(ng, "bob"))
    subscription = Caller(ng, "ann").rpc_stream("SubscribeToTask", {"id": id})
    reload(ng, mock, ALL)
    assert_ended(subscription)
    assert Caller(ng, "ann").start().status == 200


def test_a_request_whose_body_comes_after_the_reload_is_refused(lab):
    ng, mock, _ = agent(lab)
    body = json.dumps(message())
    sock = ng.connect()
    head = "Host: x\r\nAuthorization: Bearer secret-of-ann\r\nExpect: 100-continue\r\n"
    head += f"Content-Length: {len(body)}\r\n"
    sock.sendall(f"POST /a2a/message:send HTTP/1.1\r\n{head}\r\n".encode())
    assert b"100 Continue" in sock.recv(4096)
    reload(ng, mock, BOB)
    sock.sendall(body.encode())
    assert reply_on(sock).status == 401 and not mock.requests


def test_a_reload_that_fails_takes_no_key_away(lab):
    ng, mock, gate = agent(lab)
    hers, _ = stream(Caller(ng, "ann"))
    ng.expect("bind|still could not")
    ng.configure(http=BOB + f"server {{ listen {mock.address}; }}")
    ng.signal(signal.SIGHUP)
    ng.wait_log("still could not bind")
    reload(ng, mock, ALL)
    gate.open()
    assert_whole(hers)
